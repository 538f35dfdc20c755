"""Test each term of one fit, by comparing the models with it and without it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from math import inf, isnan, nan
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.linalg import block_diag

from linkfit.arrays import Floats
from linkfit.design.part import Part, Term
from linkfit.errors import ConvergenceError, NotApplicableError
from linkfit.fitting.fit import Fit
from linkfit.fitting.likelihood import fit_model
from linkfit.fitting.maximum import maximise
from linkfit.fitting.problem import Model, Problem, pose
from linkfit.inference.covariance import with_same_errors
from linkfit.inference.smooths import term_test
from linkfit.inference.testing.heights import height, penalised_height
from linkfit.inference.testing.nesting import embedding, is_nested
from linkfit.inference.testing.verdicts import Verdict, Wald, likelihood_ratio

_TANGLED = 1e6  # past this cancellation, coefficients are too alike to state a hypothesis in


class _Effect(NamedTuple):
    """A term, and the formula that it is in."""

    part: str
    term: Term

    @property
    def name(self) -> str:
        return self.term.label if self.part == "mean" else f"{self.part}~{self.term.label}"

    def contains(self, other: "_Effect") -> bool:
        """Whether this is an interaction of the other term with something more.

        A smooth is not: its curves are centred, so the effect of its ``by`` stands apart.
        """
        if self.term.smooth:
            return False
        return self.part == other.part and set(self.term.factors) > set(other.term.factors)


_Dropped: TypeAlias = frozenset[_Effect]
_Test: TypeAlias = Callable[[_Dropped, _Dropped], tuple[float, Verdict]]
"""From the terms that a smaller and a larger model lack, the drop in deviance and its test."""


def term_rows(fit: Fit, kind: int, *, wald: bool) -> Iterator[tuple[object, ...]]:
    """For each term: its name, the residual degrees of freedom, its deviance, and its test."""
    effects = [
        _Effect(name, term) for name, part in fit.design.parts.items() for term in part.terms
    ]
    models = _Submodels(fit, _sum_coded(fit, effects) if kind == 3 else fit.maximum.problem)
    test = models.ratio() if not wald else models.refitted_wald() if kind == 1 else models.wald()
    for place, effect in enumerate(effects):
        relatives = [other for other in effects if other.contains(effect)]
        absent = frozenset({1: effects[place + 1 :], 2: relatives, 3: []}[kind])
        try:
            if effect.term.smooth:
                drop, verdict = nan, _of_smooth(fit, effect)
            else:
                drop, verdict = test(absent | {effect}, absent)
        except ConvergenceError as error:
            raise ConvergenceError(
                f"The test of {effect.name} needs a smaller model, which failed. {error} "
                "lf.anova(m, test='wald') fits no other model."
            ) from None
        yield effect.name, fit.statistics.df_resid, drop, *verdict


def _of_smooth(fit: Fit, effect: _Effect) -> Verdict:
    """Wood's test, on the smooth's reference degrees of freedom."""
    found = term_test(fit, effect.part, effect.term)
    if isnan(found.statistic):
        return Verdict("none: no standard errors", df=found.ref_df)
    name = "smooth Wald" if fit.uncertainty.test_df == inf else "smooth Wald F"
    return Verdict(name, found.statistic, found.ref_df, found.p_value)


@dataclass(frozen=True)
class _Submodels:
    """The models that lack some of a fit's terms. Each is fitted once, and then let go."""

    fit: Fit
    whole: Problem
    """The fit's own problem, in the coding from which terms are dropped."""

    def ratio(self) -> _Test:
        """Likelihood ratios, or F tests. As in R, a negative binomial's theta is held."""
        fit, known = self.fit, self.fit.maximum.conditional_model().family
        as_fitted = known is fit.family
        model = self.whole.model if as_fitted else replace(self.whole.model, family=known)

        @cache
        def reached(dropped: _Dropped) -> tuple[float, int]:
            if as_fitted and not dropped:
                return height(fit.maximum), fit.layout.size
            problem = pose(model, self._columns(dropped))
            firth = fit.method == "firth"
            value = penalised_height(problem, fit) if firth else height(maximise(problem))
            return value, problem.layout.size

        def test(small: _Dropped, large: _Dropped) -> tuple[float, Verdict]:
            (low, fewer), (high, more) = reached(small), reached(large)
            drop = max(2 * (high - low), 0.0) if more > fewer else 0.0
            return drop, likelihood_ratio(fit, high - low, more - fewer)

        return test

    def wald(self) -> _Test:
        """Wald tests from the one fit. As in car, a term's relatives are projected out."""
        wald = Wald(self.fit)

        def test(*lacking: _Dropped) -> tuple[float, Verdict]:
            strict, loose = map(self._constraints, lacking)
            return nan, wald.test(strict, np.zeros(len(strict)), beyond=loose)

        return test

    def refitted_wald(self) -> _Test:
        """Wald tests, each in the model that ends with the term."""

        def test(small: _Dropped, large: _Dropped) -> tuple[float, Verdict]:
            fit = self.fit
            if large:
                refit = fit_model(fit.model, method=fit.method, columns=self._columns(large))
                fit = with_same_errors(refit, like=fit)
            constraints = _Submodels(fit, fit.maximum.problem)._constraints(small)
            return nan, Wald(fit).test(constraints, np.zeros(len(constraints)))

        return test

    def _constraints(self, dropped: _Dropped) -> Floats:
        """The combinations of the fit's parameters that are 0 in the model without these terms.

        They are those terms' coefficients, and cost no pass over the rows, unless other columns
        can all but stand in for theirs.
        """
        full, layout, columns = self.fit.maximum.problem, self.whole.layout, self._columns(dropped)
        if dropped and any(b.aliased or b.cancellation > _TANGLED for b in layout.bases.values()):
            small = pose(self.whole.model, columns)
            return embedding(small, full).constraints(full.objective.scale.norms)
        blocks = []
        for predictor in layout.family.predictors:
            if predictor.part is None:
                blocks.append(np.empty((0, 1)))
            else:
                basis, staying = layout.bases[predictor.part], set(columns[predictor.part])
                blocks.append(basis.transform[[j for j in basis.kept if j not in staying]])
        rows = block_diag(*blocks)
        return rows if self.whole is full else np.linalg.solve(self._recoding.T, rows.T).T

    @cached_property
    def _recoding(self) -> Floats:
        """The map from the parameters of the `whole` to the fit's."""
        return embedding(self.whole, self.fit.maximum.problem).matrix

    def _columns(self, dropped: _Dropped) -> dict[str, list[int]]:
        gone = {(effect.part, column) for effect in dropped for column in effect.term.columns}
        return {
            name: [column for column in range(part.width) if (name, column) not in gone]
            for name, part in self.whole.model.design.parts.items()
        }


def _sum_coded(fit: Fit, effects: Sequence[_Effect]) -> Problem:
    """The fit's problem with sum-to-zero contrasts, if they make a difference and keep its span."""
    parts = {name: _recoded(part) for name, part in fit.design.parts.items()}
    for effect in effects:
        aliased = fit.layout.bases[effect.part].aliased.keys() & effect.term.columns
        if aliased and any(map(effect.contains, effects)):
            raise NotApplicableError(
                f"Type 3 tests average over every cell of an interaction, but {effect.name} has "
                "aliased coefficients, as an empty cell gives. Use type=2."
            )
    if parts == fit.design.parts:
        return fit.maximum.problem
    recoded = pose(Model.of(fit.family, replace(fit.design, parts=parts), fit.model.data))
    if recoded.layout.size != fit.layout.size or not is_nested(recoded, fit.maximum.problem):
        raise NotApplicableError(
            "An interaction in this model lacks a lower-order term, so the model itself depends "
            "on the reference levels and has no type 3 tests. Add the missing term, or use type=2."
        )
    return recoded


def _recoded(part: Part) -> Part:
    """Beside an intercept, a factor in no interaction keeps its codes, which are far cheaper."""
    crossed = {label for term in part.terms if len(term.factors) > 1 for label in term.factors}
    summed = part.with_contrasts("sum").predictors
    changed = {label: summed[label] for label in summed if label in crossed or not part.intercept}
    return replace(part, predictors={**part.predictors, **changed})
