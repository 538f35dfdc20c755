"""Test a model's terms, by dropping each in turn."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from math import inf, isnan, nan
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.linalg import block_diag

from linkfit.arrays import Floats
from linkfit.design.model_matrix import ModelMatrixSpec, Term
from linkfit.errors import ConvergenceError, NotApplicableError
from linkfit.fitting.fit import Fit, any_table, fit_model
from linkfit.fitting.maximize import maximise
from linkfit.fitting.model import Model
from linkfit.fitting.problem import WorkingModel, build_problem
from linkfit.inference.covariance.sandwich import apply_same_standard_errors
from linkfit.inference.mixed.likelihoods import max_loglik, refit_by_ml
from linkfit.inference.smooths import term_test
from linkfit.inference.testing.nesting import (
    constrained_max_loglik,
    embedding,
    is_nested,
    penalised_max_loglik,
)
from linkfit.inference.testing.wald import (
    TestResult,
    Wald,
    check_testable,
    likelihood_ratio,
    marginal_likelihood_ratio,
)
from linkfit.messages import encode, in_python, mention

_MAX_CANCELLATION = 1e6  # above this cancellation, columns are too collinear to test by coefficient


def default_test(fit: Fit) -> str | None:
    """The test of a fit's terms: Wald's F for a linear mixed model, and otherwise any it has."""
    return "wald" if fit.random and fit.is_linear else None


def needs_wald(fit: Fit, test: str | None) -> bool:
    """Whether a fit's tests are to be Wald's. Likelihood ratios are refused if it has none."""
    if test == "lr":
        instead = f"Use {mention('test', 'wald')}."
        fit.require("likelihood ratios", mention("test", "lr"), instead)
        if fit.errors:
            raise NotApplicableError(
                "A likelihood ratio is not chi-square for a fit with robust or survey standard "
                f"errors. {instead}"
            )
    return test == "wald" or bool(fit.errors) or not fit.can("likelihood ratios")


class _FormulaTerm(NamedTuple):
    """A term, and the formula that it is in."""

    part: str
    term: Term

    @property
    def name(self) -> str:
        return self.term.label if self.part == "mean" else f"{self.part}~{self.term.label}"

    def contains(self, other: "_FormulaTerm") -> bool:
        """Whether this is an interaction of the other term with something more.

        A smooth is not: its curves are centred, so the effect of its ``by`` stands apart.
        """
        if self.term.smooth:
            return False
        return self.part == other.part and set(self.term.factors) > set(other.term.factors)


_Dropped: TypeAlias = frozenset[_FormulaTerm]
_Test: TypeAlias = Callable[[_Dropped, _Dropped], tuple[float, TestResult]]
"""A function from the terms dropped in two nested models to the drop in deviance and its test."""


def term_rows(fit: Fit, kind: int, *, wald: bool) -> Iterator[tuple[object, ...]]:
    """Yield a table row for each term, by tests of type ``kind``: 1, 2 or 3."""
    effects = [
        _FormulaTerm(name, term) for name, part in fit.design.parts.items() for term in part.terms
    ]
    table = any_table(fit)
    models = _Submodels(fit, _recode_for_type_3(table, effects) if kind == 3 else table.solution)
    test = _choose_tester(models, wald=wald, is_sequential=kind == 1)
    for place, effect in enumerate(effects):
        relatives = [other for other in effects if other.contains(effect)]
        absent = frozenset({1: effects[place + 1 :], 2: relatives, 3: []}[kind])
        try:
            if effect.term.smooth:
                drop, result = nan, _test_smooth(fit, effect)
            else:
                drop, result = test(absent | {effect}, absent)
        except ConvergenceError as error:
            raise ConvergenceError(
                f"The test of {effect.name} needs a smaller model, which failed. {encode(error)} "
                f"{in_python('lf.anova')}(m, test='wald') fits no other model."
            ) from None
        yield effect.name, result.shown_df(fit), drop, *result[:-1]


def term_result(fit: Fit, part: str, term: Term, *, wald: bool = False) -> TestResult:
    """One term's type 2 test, without the cost of testing the others.

    It is that of `anova`, except that a mixed model with t tests of coefficients gets an F test.
    """
    check_testable(fit)
    wald = wald or bool(fit.uncertainty.own_df) or needs_wald(fit, default_test(fit))
    tested, models = _FormulaTerm(part, term), _Submodels(fit, any_table(fit).solution)
    others = (_FormulaTerm(part, each) for each in fit.design.parts[part].terms)
    absent = frozenset(other for other in others if other.contains(tested))
    with fit.model.rows.numerical_context():
        return _choose_tester(models, wald=wald)(absent | {tested}, absent)[1]


@dataclass(frozen=True)
class _Submodels:
    """The models obtained by dropping terms from a fit. Their fits are not kept."""

    fit: Fit
    whole: WorkingModel
    """The fit's own problem, in the coding from which terms are dropped."""

    def columns(self, dropped: _Dropped) -> dict[str, list[int]]:
        """The columns of each formula that remain."""
        removed = {(effect.part, column) for effect in dropped for column in effect.term.columns}
        return {
            name: [column for column in range(part.width) if (name, column) not in removed]
            for name, part in self.whole.model.design.parts.items()
        }

    def constraints(self, dropped: _Dropped) -> Floats:
        """The combinations of the fit's parameters that are 0 in the model without these terms.

        They are those terms' coefficients, and cost no pass over the rows, unless other columns
        are nearly collinear with theirs.
        """
        full, layout = any_table(self.fit).solution, self.whole.layout
        columns = self.columns(dropped)
        if dropped and self._collinear:
            small = _working_model(self.whole.model, columns)
            return embedding(small, full).constraints(full.objective.scale.norms)
        blocks = []
        for predictor in layout.family.predictors:
            if predictor.part is None:
                blocks.append(np.empty((0, 1)))
            else:
                basis, kept = layout.bases[predictor.part], set(columns[predictor.part])
                blocks.append(basis.transform[[j for j in basis.kept if j not in kept]])
        rows = block_diag(*blocks)
        return rows if self.whole is full else np.linalg.solve(self._recoding.T, rows.T).T

    def max_loglik(self, dropped: _Dropped) -> tuple[float, int]:
        """The maximised log-likelihood without these terms, and the number of parameters.

        As in R, a negative binomial's theta is held.
        """
        fit, known = self.fit, self.fit.solution.conditional_model().family
        size = fit.layout.size - (len(fit.family.predictors) - len(known.predictors))
        if not dropped and (known is fit.family or not fit.solution.separation):
            return fit.peak.value, size
        # A fresh fit starts from a sample, which saves arithmetic but costs passes.
        if not self._collinear and (fit.is_linear or not fit.model.rows.in_memory):
            constraints = self.constraints(dropped)
            if (value := constrained_max_loglik(fit, constraints)) is not None:
                return value, size - len(constraints)
        model, columns = replace(self.whole.model, family=known), self.columns(dropped)
        if fit.design.absorbed:
            small = fit_model(model, columns=columns)
            return small.peak.value, small.layout.size
        problem = build_problem(model, columns)
        if not problem.layout.size and not problem.objective.evaluate(np.zeros(0), 0).feasible:
            return -inf, 0  # a predictor of 0 gives some row no valid mean
        firth = fit.estimator.reduces_bias
        value = penalised_max_loglik(problem, fit) if firth else maximise(problem).value
        return value, problem.layout.size

    def marginal_loglik(self, dropped: _Dropped) -> tuple[float, int]:
        """The same for a mixed model, in which everything is estimated again, and not by REML."""
        fit, nodes = self.fit, self.fit.estimator.nodes
        if not dropped:
            return max_loglik(fit, nodes), fit.layout.size
        small = refit_by_ml(self.whole.model, nodes, self.columns(dropped))
        return small.statistics.loglik, small.layout.size

    @property
    def _collinear(self) -> bool:
        """Whether some columns are aliased or nearly collinear."""
        bases = self.whole.layout.bases.values()
        return any(basis.aliased or basis.cancellation > _MAX_CANCELLATION for basis in bases)

    @cached_property
    def _recoding(self) -> Floats:
        """The map from the parameters of the `whole` to the fit's."""
        return embedding(self.whole, any_table(self.fit).solution).matrix


def _working_model(model: Model, columns: dict[str, list[int]] | None = None) -> WorkingModel:
    """The model in working columns. With absorbed effects, only a fit can find them."""
    if model.design.absorbed:
        return fit_model(model, columns=columns).solution
    return build_problem(model, columns)


def _recode_for_type_3(fit: Fit, effects: Sequence[_FormulaTerm]) -> WorkingModel:
    """Recode the model with sum-to-zero contrasts, or refuse if that would change its fit."""
    parts = {name: _sum_code(part) for name, part in fit.design.parts.items()}
    for effect in effects:
        aliased = fit.layout.bases[effect.part].aliased.keys() & effect.term.columns
        if aliased and any(map(effect.contains, effects)):
            raise NotApplicableError(
                f"Type 3 tests average over every cell of an interaction, but {effect.name} has "
                "aliased coefficients, as an empty cell gives. Use type=2."
            )
    if parts == fit.design.parts:
        return fit.solution
    model = Model.of(fit.family, replace(fit.design, parts=parts), fit.model.data)
    recoded = _working_model(replace(model, estimator=fit.estimator))
    if recoded.layout.size != fit.layout.size or not is_nested(recoded, fit.solution):
        raise NotApplicableError(
            "An interaction in this model lacks a lower-order term, so the model itself depends "
            "on the reference levels and has no type 3 tests. Add the missing term, or use type=2."
        )
    return recoded


def _sum_code(part: ModelMatrixSpec) -> ModelMatrixSpec:
    """Sum-code a formula. With an intercept, factors in no interaction keep cheaper codes."""
    crossed = {label for term in part.terms if len(term.factors) > 1 for label in term.factors}
    summed = part.with_contrasts("sum").predictors
    changed = {label: summed[label] for label in summed if label in crossed or not part.intercept}
    return replace(part, predictors={**part.predictors, **changed})


def _test_smooth(fit: Fit, effect: _FormulaTerm) -> TestResult:
    """Wood's test, on the smooth's reference degrees of freedom."""
    found = term_test(fit, effect.part, effect.term)
    if isnan(found.statistic):
        return TestResult("none: no standard errors", df=found.ref_df)
    name = "smooth Wald" if fit.uncertainty.test_df == inf else "smooth Wald F"
    return TestResult(name, found.statistic, found.ref_df, found.p_value, found.df_resid)


def _choose_tester(models: _Submodels, *, wald: bool, is_sequential: bool = False) -> _Test:
    """Sequential Wald tests refit the model, unless it is mixed (as in lmerTest) or pooled."""
    fit = models.fit
    if fit.random:
        by_ratio = _ratio_tester(models.marginal_loglik, marginal_likelihood_ratio)
        return _wald_tester(models) if wald else by_ratio
    if not wald:
        return _ratio_tester(models.max_loglik, partial(likelihood_ratio, fit))
    return (_sequential_wald_tester if is_sequential and not fit.fits else _wald_tester)(models)


def _ratio_tester(
    max_loglik: Callable[[_Dropped], tuple[float, int]], ratio: Callable[[float, int], TestResult]
) -> _Test:
    """Likelihood ratios, or F tests."""
    loglik = cache(max_loglik)

    def test(small: _Dropped, large: _Dropped) -> tuple[float, TestResult]:
        (low, fewer), (high, more) = loglik(small), loglik(large)
        drop = max(2 * (high - low), 0.0) if more > fewer else 0.0
        return drop, ratio(high - low, more - fewer)

    return test


def _wald_tester(models: _Submodels) -> _Test:
    """Wald tests from the one fit. As in car, a term's relatives are projected out."""
    wald = Wald(models.fit)

    def test(*dropped: _Dropped) -> tuple[float, TestResult]:
        strict, loose = map(models.constraints, dropped)
        return nan, wald.test(strict, np.zeros(len(strict)), given=loose)

    return test


def _sequential_wald_tester(models: _Submodels) -> _Test:
    """Wald tests, each in the model that ends with the term."""

    def test(small: _Dropped, large: _Dropped) -> tuple[float, TestResult]:
        fit = models.fit
        if large:
            refit = fit_model(fit.model, columns=models.columns(large))
            fit = apply_same_standard_errors(refit, like=fit)
        return _wald_tester(_Submodels(fit, fit.solution))(small, frozenset())

    return test
