"""Analysis of deviance: tests of each term, or of nested models."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise
from math import inf, isnan, nan
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from linkfit.arrays import Floats
from linkfit.design.model_matrix import Part, Term
from linkfit.display import WholeFrame
from linkfit.errors import ConvergenceError, NotApplicableError, OptionError, check_choice
from linkfit.families import family_between
from linkfit.fitting.fit import Fit, check_fits, fit_model
from linkfit.fitting.maximize import maximise
from linkfit.fitting.model import Model
from linkfit.fitting.problem import WorkingModel, pose
from linkfit.inference.covariance.sandwich import with_same_errors
from linkfit.inference.smooths import term_test
from linkfit.inference.testing.nesting import (
    check_same_rows,
    embedding,
    held_height,
    is_nested,
    model_names,
    penalised_height,
)
from linkfit.inference.testing.wald import Verdict, Wald, check_testable, likelihood_ratio
from linkfit.messages import encode, in_python, mention

_TYPES = {1: 1, 2: 2, 3: 3, "I": 1, "II": 2, "III": 3, None: 2}


def anova(
    fit: Fit, *others: Fit, type: int | str | None = None, test: str | None = None
) -> pd.DataFrame:
    """Test each term of one model, or each of several nested models against the one before.

    Parameters
    ----------
    fit, *others
        Models of the same rows, response and weights, in any order. Nesting is judged by what
        they can fit, so ``x`` is nested in ``factor(x)`` and in ``poly(x, 2)``.
    type
        For one model. 2, the default, tests each term after all that do not contain it; 1, after
        those before it; 3, after all others, with factors recoded to sum to zero.
    test
        ``"lr"`` for likelihood ratios, which are F tests if the dispersion is estimated, or
        ``"wald"``. The default is ``"wald"`` under robust or survey errors and with smooths,
        and otherwise ``"lr"``.

    Returns
    -------
    pandas.DataFrame
        A row for each ``term`` or ``model``, with ``df_resid``, ``deviance_drop``, the kind of
        ``test``, and its ``statistic``, ``df`` and ``p_value``. Models also have a ``deviance``.
        With clusters, ``df_resid`` is the denominator's degrees of freedom in that row's F test.

    Raises
    ------
    NotApplicableError
        If the models were fitted to different data, or are not nested.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ smoke + factor(race)", lf.datasets.load("birthwt"), family="binomial")
    >>> lf.anova(m).round(4)
               term  df_resid  deviance_drop test  statistic  df  p_value
    0         smoke       185         9.6869   LR     9.6869   1   0.0019
    1  factor(race)       185         9.8299   LR     9.8299   2   0.0073
    >>> lf.anova(m.update("~ 1"), m).p_value.round(4).tolist()
    [nan, 0.0021]
    """
    fits = fit, *others
    check_fits("lf.anova", fits)
    for each in fits:
        each.require("maximum", "An analysis of deviance")
    check_choice("type", type, list(_TYPES))
    check_choice("test", test, ["lr", "wald", None])
    if others and type is not None:
        raise OptionError("type is for the terms of one model. Leave it out to compare models.")
    if any(each.model.has_smooths for each in fits) and (others or _TYPES[type] == 1):
        raise NotApplicableError(
            "Each model chooses how smooth its own curves are, so one is not nested in another. "
            f"{in_python('lf.anova(m)')} tests each term within one model, and "
            f"{in_python('lf.compare')} ranks models by AIC."
        )
    with fit.model.rows.at_work():
        wald = _needs_wald(fits, test)
        check_testable(max(fits, key=lambda each: each.layout.size))
        if others:
            rows, leading = model_rows(fits, wald=wald), ["model", "df_resid", "deviance"]
        else:
            rows, leading = term_rows(fit, _TYPES[type], wald=wald), ["term", "df_resid"]
        return WholeFrame(list(rows), columns=[*leading, "deviance_drop", *Verdict._fields[:-1]])


def _needs_wald(fits: Sequence[Fit], test: str | None) -> bool:
    first = fits[0]
    for fit in fits:
        if fit.estimator != first.estimator:
            raise NotApplicableError(
                f"Fits by {first.method!r} and by {fit.method!r} maximise different things, so "
                "they cannot be tested against each other. Fit them by the same method."
            )
        if (fit.errors is None) != (first.errors is None):
            raise NotApplicableError(
                "Only some of the models have robust or survey errors, so it is not clear which "
                "test is meant. Give them all the same vcov, cluster or survey."
            )
    if first.can("likelihood ratios") and not first.errors:
        return test == "wald"
    if test == "lr":
        instead = f"Use {mention('test', 'wald')}."
        first.require("likelihood ratios", mention("test", "lr"), instead)
        raise NotApplicableError(
            "A likelihood ratio is not chi-square for a fit with robust or survey errors. "
            f"{instead}"
        )
    return True


_COMPARE = f"{in_python('lf.compare')} ranks models by AIC and BIC, and needs no nesting."


def model_rows(fits: Sequence[Fit], *, wald: bool) -> Iterator[tuple[object, ...]]:
    """For each fit: its name, residual degrees of freedom and deviance, and the step to it."""
    check_same_rows(fits)
    rising = sorted(range(len(fits)), key=lambda place: fits[place].layout.size)
    steps = [sorted(step, key=rising.index) for step in pairwise(range(len(fits)))]
    for small, large in steps:
        _check_families(fits[small], fits[large], wald=wald)
    for small, large in pairwise(rising):
        _check_nested(fits, small, large)

    heights = [] if wald else _heights(fits, fits[rising[-1]])
    results = [(nan, Verdict(df=nan))]
    for small, large in steps:
        if wald:
            results.append((nan, _wald_between(fits[small].solution, fits[large])))
            continue
        gain = heights[large] - heights[small]
        df = fits[large].layout.size - fits[small].layout.size
        boundary = fits[small].family.is_limit_of(fits[large].family)
        verdict = likelihood_ratio(fits[rising[-1]], gain, df, on_boundary=boundary)
        results.append((max(2 * gain, 0.0) if df else 0.0, verdict))
    for name, fit, (drop, verdict) in zip(model_names(fits), fits, results, strict=True):
        yield name, verdict.shown_df(fit), fit.statistics.deviance, drop, *verdict[:-1]


def _wald_between(small: WorkingModel, large: Fit) -> Verdict:
    """The Wald test that the larger fit's parameters are those of a model within it."""
    place = embedding(small, large.solution)
    constraints = place.constraints(large.scale.norms)
    return Wald(large).test(constraints, constraints @ place.shift)


def _heights(fits: Sequence[Fit], full: Fit) -> list[float]:
    if full.estimator.reduces_bias:
        return [
            fit.likelihood.value if fit is full else penalised_height(fit.likelihood.problem, full)
            for fit in fits
        ]
    if len({type(fit.family) for fit in fits}) > 1:
        return [fit.statistics.loglik for fit in fits]
    return [fit.likelihood.value for fit in fits]


def _check_families(small: Fit, large: Fit, *, wald: bool) -> None:
    inner, outer = small.family, large.family
    if repr(inner) == repr(outer):
        return
    if inner.link != outer.link:
        raise NotApplicableError(
            f"Models with the {inner.link.name} and {outer.link.name} links are not nested. "
            f"Give them the same link. Or else, {_COMPARE}"
        )
    if outer.is_limit_of(inner):
        raise NotApplicableError(
            f"The {outer.name} model is not nested in the {inner.name} model, which lacks some "
            f"of its terms. {_COMPARE}"
        )
    if not inner.is_limit_of(outer):
        if between := family_between(inner, outer):
            raise NotApplicableError(
                f"The {inner.name} family is the {outer.name} family with two parameters on their "
                f"boundaries, where the likelihood ratio has no standard distribution. Put a "
                f"{between} model between them, or use {in_python('lf.compare')}."
            )
        raise NotApplicableError(f"{inner!r} is not a special case of {outer!r}. {_COMPARE}")
    boundary = f"The {inner.name} family lies on the boundary of the {outer.name} family"
    if wald:
        raise NotApplicableError(
            f"{boundary}, where a Wald test has no meaning. Test them by likelihood ratio, "
            "without robust or survey errors."
        )
    for name, part in large.design.parts.items():
        if name not in small.design.parts and (part.terms or not part.intercept):
            raise NotApplicableError(
                f"{boundary}. There the terms of its {name} part have no effect, so the likelihood "
                f"ratio has no standard distribution. Put a model with {mention(name, '~ 1')} "
                f"between them, or use {in_python('lf.compare')}."
            )


def _check_nested(fits: Sequence[Fit], small: int, large: int) -> None:
    inner, outer = fits[small].solution, fits[large].solution
    if inner.layout.bases.keys() <= outer.layout.bases.keys() and is_nested(inner, outer):
        return
    offsets = [
        [p.offsets for p in fits[k].design.parts.values() if p.offsets] for k in (small, large)
    ]
    hint = " Note that their offsets differ." if offsets[0] != offsets[1] else ""
    raise NotApplicableError(
        f"Models {min(small, large) + 1} and {max(small, large) + 1} are not nested: each can fit "
        f"something that the other cannot.{hint} Test each against a model with the terms of "
        f"both. Or else, {_COMPARE}"
    )


_TANGLED = 1e6  # past this cancellation, coefficients are too alike to state a hypothesis in


class Effect(NamedTuple):
    """A term, and the formula that it is in."""

    part: str
    term: Term

    @property
    def name(self) -> str:
        return self.term.label if self.part == "mean" else f"{self.part}~{self.term.label}"

    def contains(self, other: "Effect") -> bool:
        """Whether this is an interaction of the other term with something more.

        A smooth is not: its curves are centred, so the effect of its ``by`` stands apart.
        """
        if self.term.smooth:
            return False
        return self.part == other.part and set(self.term.factors) > set(other.term.factors)


Dropped: TypeAlias = frozenset[Effect]


@dataclass(frozen=True)
class Submodels:
    """The models within a fit. Any that is fitted is then let go."""

    fit: Fit
    whole: WorkingModel
    """The fit's own problem, in the coding from which terms are dropped."""

    def columns(self, dropped: Dropped) -> dict[str, list[int]]:
        """The columns of each formula that remain."""
        gone = {(effect.part, column) for effect in dropped for column in effect.term.columns}
        return {
            name: [column for column in range(part.width) if (name, column) not in gone]
            for name, part in self.whole.model.design.parts.items()
        }

    def constraints(self, dropped: Dropped) -> Floats:
        """The combinations of the fit's parameters that are 0 in the model without these terms.

        They are those terms' coefficients, and cost no pass over the rows, unless other columns
        can all but stand in for theirs.
        """
        full, layout, columns = self.fit.solution, self.whole.layout, self.columns(dropped)
        if dropped and self._tangled:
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

    def reached(self, dropped: Dropped) -> tuple[float, int]:
        """The greatest log-likelihood without these terms, and the parameters that it takes.

        As in R, a negative binomial's theta is held.
        """
        fit, known = self.fit, self.fit.solution.conditional_model().family
        size = fit.layout.size - (len(fit.family.predictors) - len(known.predictors))
        if not dropped and (known is fit.family or not fit.solution.separation):
            return fit.likelihood.value, size
        # A fresh fit starts from a sample, which saves arithmetic but costs passes.
        if not self._tangled and (fit.is_linear or not fit.model.rows.in_memory):
            constraints = self.constraints(dropped)
            if (value := held_height(fit, constraints)) is not None:
                return value, size - len(constraints)
        problem = pose(replace(self.whole.model, family=known), self.columns(dropped))
        if not problem.layout.size and not problem.objective.evaluate(np.zeros(0), 0).feasible:
            return -inf, 0  # a predictor of 0 gives some row no valid mean
        firth = fit.estimator.reduces_bias
        value = penalised_height(problem, fit) if firth else maximise(problem).value
        return value, problem.layout.size

    @property
    def _tangled(self) -> bool:
        bases = self.whole.layout.bases.values()
        return any(basis.aliased or basis.cancellation > _TANGLED for basis in bases)

    @cached_property
    def _recoding(self) -> Floats:
        """The map from the parameters of the `whole` to the fit's."""
        return embedding(self.whole, self.fit.solution).matrix


def sum_coded(fit: Fit, effects: Sequence[Effect]) -> WorkingModel:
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
        return fit.solution
    recoded = pose(Model.of(fit.family, replace(fit.design, parts=parts), fit.model.data))
    if recoded.layout.size != fit.layout.size or not is_nested(recoded, fit.solution):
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


_Test: TypeAlias = Callable[[Dropped, Dropped], tuple[float, Verdict]]
"""From the terms that a smaller and a larger model lack, the drop in deviance and its test."""


def term_rows(fit: Fit, kind: int, *, wald: bool) -> Iterator[tuple[object, ...]]:
    """For each term: its name, the residual degrees of freedom, its deviance, and its test."""
    effects = [Effect(name, term) for name, part in fit.design.parts.items() for term in part.terms]
    models = Submodels(fit, sum_coded(fit, effects) if kind == 3 else fit.solution)
    test = (_by_ratio if not wald else _by_refitted_wald if kind == 1 else _by_wald)(models)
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
                f"The test of {effect.name} needs a smaller model, which failed. {encode(error)} "
                f"{in_python('lf.anova')}(m, test='wald') fits no other model."
            ) from None
        yield effect.name, verdict.shown_df(fit), drop, *verdict[:-1]


def _of_smooth(fit: Fit, effect: Effect) -> Verdict:
    """Wood's test, on the smooth's reference degrees of freedom."""
    found = term_test(fit, effect.part, effect.term)
    if isnan(found.statistic):
        return Verdict("none: no standard errors", df=found.ref_df)
    name = "smooth Wald" if fit.uncertainty.test_df == inf else "smooth Wald F"
    return Verdict(name, found.statistic, found.ref_df, found.p_value, found.df_resid)


def _by_ratio(models: Submodels) -> _Test:
    """Likelihood ratios, or F tests."""
    reached = cache(models.reached)

    def test(small: Dropped, large: Dropped) -> tuple[float, Verdict]:
        (low, fewer), (high, more) = reached(small), reached(large)
        drop = max(2 * (high - low), 0.0) if more > fewer else 0.0
        return drop, likelihood_ratio(models.fit, high - low, more - fewer)

    return test


def _by_wald(models: Submodels) -> _Test:
    """Wald tests from the one fit. As in car, a term's relatives are projected out."""
    wald = Wald(models.fit)

    def test(*lacking: Dropped) -> tuple[float, Verdict]:
        strict, loose = map(models.constraints, lacking)
        return nan, wald.test(strict, np.zeros(len(strict)), beyond=loose)

    return test


def _by_refitted_wald(models: Submodels) -> _Test:
    """Wald tests, each in the model that ends with the term."""

    def test(small: Dropped, large: Dropped) -> tuple[float, Verdict]:
        fit = models.fit
        if large:
            refit = fit_model(fit.model, columns=models.columns(large))
            fit = with_same_errors(refit, like=fit)
        return _by_wald(Submodels(fit, fit.solution))(small, frozenset())

    return test
