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
from linkfit.design.model_matrix import ModelMatrixSpec, Term
from linkfit.display import UntruncatedFrame
from linkfit.errors import (
    ConvergenceError,
    NotApplicableError,
    OptionError,
    check_choice,
    check_names,
)
from linkfit.families import family_between
from linkfit.fitting.fit import Fit, check_fits, fit_model
from linkfit.fitting.maximize import maximise
from linkfit.fitting.model import Model
from linkfit.fitting.pooling import any_table
from linkfit.fitting.problem import WorkingModel, build_problem
from linkfit.inference.covariance.sandwich import apply_same_standard_errors
from linkfit.inference.mixed.likelihoods import max_loglik, refit_by_ml
from linkfit.inference.mixed.nesting import added_effects
from linkfit.inference.mixed.tests import compare_nested, marginal_likelihood_ratio
from linkfit.inference.smooths import term_test
from linkfit.inference.testing.nesting import (
    check_same_rows,
    constrained_max_loglik,
    embedding,
    is_nested,
    model_names,
    penalised_max_loglik,
)
from linkfit.inference.testing.variance_table import with_sums_of_squares
from linkfit.inference.testing.wald import TestResult, Wald, check_testable, likelihood_ratio
from linkfit.messages import Message, encode, in_python, mention

_TYPES = {1: 1, 2: 2, 3: 3, "I": 1, "II": 2, "III": 3, None: 2}


_COMPARE = f"{in_python('lf.compare')} ranks models by AIC and BIC, and needs no nesting."
_MAX_CANCELLATION = 1e6  # above this cancellation, columns are too collinear to test by coefficient


def anova(
    fit: Fit,
    *others: Fit,
    type: int | str | None = None,
    test: str | None = None,
    names: Sequence[str] | None = None,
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
        ``"wald"``. The default is ``"wald"`` with robust or survey standard errors, with smooths,
        and for the terms of a linear mixed model; and otherwise ``"lr"``.
    names
        What to call several models, as for `compare`.

    Returns
    -------
    pandas.DataFrame
        A row for each ``term`` or ``model``, with ``df_resid``, ``deviance_drop``, the kind of
        ``test``, and its ``statistic``, ``df`` and ``p_value``. Models also have a ``deviance``.
        With clusters, ``df_resid`` is the denominator's degrees of freedom in that row's F test.
        A linear model's terms also have ``sum_sq``, ``mean_sq`` and ``partial_eta_sq``, and are
        printed above a row for the residuals, whose numbers are in ``attrs["residual"]``.
        Mixed models have no deviances. Their likelihood ratios show each model's ``parameters``
        and ``loglik``, and ``attrs["note"]`` says if any had to be refitted to be comparable.
        A pooled fit has the D1 test, with Reiter's degrees of freedom as ``df_resid``.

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
        each.require("tests", "An analysis of deviance")
    check_choice("type", type, list(_TYPES))
    check_choice("test", test, ["lr", "wald", None])
    if names is not None:
        if not others:
            raise OptionError("names is for several models. Label terms with lf.table's labels=.")
        headings, table = check_names(names, len(fits)), anova(*fits, type=type, test=test)
        table["model"] = headings
        return table
    if others and type is not None:
        raise OptionError("type is for the terms of one model. Leave it out to compare models.")
    if any(each.model.has_smooths for each in fits) and (others or _TYPES[type] == 1):
        has_aic = not any(each.errors for each in fits)
        ranking = f", and {in_python('lf.compare')} ranks models by AIC" if has_aic else ""
        raise NotApplicableError(
            "Each model chooses how smooth its own curves are, so one is not nested in another. "
            f"{in_python('lf.anova(m)')} tests each term within one model{ranking}."
        )
    with fit.model.rows.numerical_context():
        wald = _needs_wald(fits, test)
        largest = max(fits, key=_coefficients)
        check_testable(largest)
        if others and not wald and any(each.random for each in fits):
            _check_steps(fits, wald=False)
            return compare_nested(fits)
        if others:
            rows, leading = _test_models(fits, wald=wald), ["model", "df_resid", "deviance"]
        else:
            rows, leading = _test_terms(fit, _TYPES[type], wald=wald), ["term", "df_resid"]
        table = UntruncatedFrame(
            list(rows), columns=[*leading, "deviance_drop", *TestResult._fields[:-1]]
        )
    if largest.errors:
        table.attrs["errors"] = str(largest.errors)
    if largest.random or largest.fits:
        return _without_deviances(table, note="" if wald else _note_on_ratios(largest))
    return with_sums_of_squares(table, largest) if largest.is_linear and not wald else table


def has_group_df(fit: Fit) -> bool:
    """Whether a mixed model's Wald tests allow for its number of groups, as its ratios cannot."""
    return fit.random is not None and fit.uncertainty.own_df is not None


def _note_on_ratios(fit: Fit) -> str:
    """What to say under a mixed model's likelihood-ratio tests."""
    if fit.estimator.is_restricted:
        return "The models were refitted by maximum likelihood, as their fixed terms differ."
    remedy = f"{mention('test', 'wald')} gives F tests, like the coefficients' t tests."
    return Message.of(
        f"With few groups, likelihood ratios reject too often. {remedy}" * has_group_df(fit)
    )


def _without_deviances(table: pd.DataFrame, *, note: str) -> pd.DataFrame:
    """Leave out the deviances, which depend on the groups' effects, or on the imputed values."""
    unused = ["deviance", "deviance_drop", *["df_resid"] * bool(table["df_resid"].isna().all())]
    table = table.drop(columns=unused, errors="ignore")
    return UntruncatedFrame.of(table, note=note)


def term_result(fit: Fit, part: str, term: Term, *, wald: bool = False) -> TestResult:
    """One term's type 2 test, without the cost of testing the others.

    It is that of `anova`, except that a mixed model with t tests of coefficients gets an F test.
    """
    check_testable(fit)
    wald = wald or has_group_df(fit) or _needs_wald([fit], None)
    tested, models = _FormulaTerm(part, term), _Submodels(fit, any_table(fit).solution)
    others = (_FormulaTerm(part, each) for each in fit.design.parts[part].terms)
    absent = frozenset(other for other in others if other.contains(tested))
    tester = _wald_tester if wald else _likelihood_ratio_tester
    with fit.model.rows.numerical_context():
        return tester(models)(absent | {tested}, absent)[1]


def _needs_wald(fits: Sequence[Fit], test: str | None) -> bool:
    """Decide between Wald and likelihood-ratio tests, and refuse fits that cannot be mixed."""
    first, is_mixed = fits[0], any(fit.random for fit in fits)
    has_groups = is_mixed or any(fit.absorbed for fit in fits)
    if is_mixed and any(fit.absorbed for fit in fits):
        raise NotApplicableError(f"Random and absorbed effects are not nested. {_COMPARE}")
    if len({len(fit.fits) for fit in fits}) > 1:
        raise NotApplicableError(
            "The models are not pooled over the same completed tables. Fit all to one sequence."
        )
    for fit in fits:
        both_likelihoods = has_groups and all(
            any_table(each).estimator.is_plain for each in (fit, first)
        )
        if fit.working and first.working and fit.working.kind != first.working.kind:
            raise NotApplicableError(
                "The models have different working correlations, which no test compares. Give "
                f"them the same one, or rank them by QIC with {in_python('lf.compare')}."
            )
        if (fit.sample is None) != (first.sample is None):
            raise NotApplicableError(
                "Only some of the models are bootstrapped, so it is not clear which test is meant. "
                "Bootstrap them all, or none."
            )
        if fit.estimator != first.estimator and not both_likelihoods:
            raise NotApplicableError(
                f"Fits by {first.method!r} and by {fit.method!r} maximise different things, so "
                "they cannot be tested against each other. Fit them by the same method."
            )
        if (fit.errors is None) != (first.errors is None):
            raise NotApplicableError(
                "Only some of the models have robust or survey standard errors, so it is not clear "
                "which test is meant. Give them all the same vcov, cluster or survey."
            )
    if first.can("likelihood ratios") and not first.errors:
        has_f_tests = is_mixed and first.is_linear and len(fits) == 1
        return test == "wald" or (test is None and has_f_tests)
    if test == "lr":
        instead = f"Use {mention('test', 'wald')}."
        first.require("likelihood ratios", mention("test", "lr"), instead)
        raise NotApplicableError(
            "A likelihood ratio is not chi-square for a fit with robust or survey standard errors. "
            f"{instead}"
        )
    return True


def _coefficients(fit: Fit) -> int:
    return fit.layout.size + (fit.absorbed.rank if fit.absorbed else 0)


def _size(fit: Fit) -> int:
    return _coefficients(fit) + (fit.random.parameters if fit.random else 0)


def _check_steps(fits: Sequence[Fit], *, wald: bool) -> list[list[int]]:
    """Refuse fits that are not nested. Returns the smaller and larger of each with the next."""
    check_same_rows(fits)
    by_size = sorted(range(len(fits)), key=lambda place: _size(fits[place]))
    steps = [sorted(step, key=by_size.index) for step in pairwise(range(len(fits)))]
    for small, large in steps:
        _check_families(fits[small], fits[large], wald=wald)
    for small, large in pairwise(by_size):
        _check_nested(fits, small, large)
        if wald:
            _check_same_effects(fits[small], fits[large])
    return steps


def _check_same_effects(small: Fit, large: Fit) -> None:
    if len({_coefficients(fit) - fit.layout.size for fit in (small, large)}) > 1:
        raise NotApplicableError(
            "The models absorb different effects, which have no standard errors for a Wald test. "
            "Move the set to be tested into the terms, as a factor; or, with one table and "
            "model-based standard errors, test it by likelihood ratio."
        )
    variances = {_size(fit) - fit.layout.size for fit in (small, large)}
    if len(variances) > 1 or added_effects(small, large) != 0:
        raise NotApplicableError(
            "The models have different random effects, and a Wald test has no meaning for a "
            f"variance of 0. Leave {mention('test')} out, to test them by likelihood ratio."
        )


def _test_models(fits: Sequence[Fit], *, wald: bool) -> Iterator[tuple[object, ...]]:
    """Yield a table row for each model, with its test against the model before it."""
    steps = _check_steps(list(map(any_table, fits)), wald=wald)
    full = max(reversed(fits), key=_size)
    names, held = model_names(fits), full.family
    if held.estimates and not wald:  # as in a test of one term, those of the largest are held
        fits = [fit_model(replace(fit.model, family=held)) for fit in fits]
    logliks = [] if wald else _max_logliks(fits, full)
    results = [(nan, TestResult(df=nan))]
    for small, large in steps:
        if wald:
            results.append((nan, _wald_between(any_table(fits[small]).solution, fits[large])))
            continue
        gain = logliks[large] - logliks[small]
        df = _coefficients(fits[large]) - _coefficients(fits[small])
        boundary = fits[small].family.is_limit_of(fits[large].family)
        result = likelihood_ratio(full, gain, df, on_boundary=boundary)
        results.append((max(2 * gain, 0.0) if df else 0.0, result))
    for name, fit, (drop, result) in zip(names, fits, results, strict=True):
        yield name, result.shown_df(fit), fit.statistics.deviance, drop, *result[:-1]


def _wald_between(small: WorkingModel, large: Fit) -> TestResult:
    """The Wald test of the constraints that reduce the larger model to the smaller."""
    mapping = embedding(small, any_table(large).solution)
    constraints = mapping.constraints(large.scale.norms)
    return Wald(large).test(constraints, constraints @ mapping.shift)


def _max_logliks(fits: Sequence[Fit], full: Fit) -> list[float]:
    """Each model's maximised log-likelihood, on a scale that they all share."""
    if full.estimator.reduces_bias:
        return [
            fit.likelihood.value
            if fit is full
            else penalised_max_loglik(fit.likelihood.problem, full)
            for fit in fits
        ]
    if len({type(fit.family) for fit in fits}) > 1:
        return [fit.statistics.loglik for fit in fits]
    return [fit.peak.value for fit in fits]


def _check_families(small: Fit, large: Fit, *, wald: bool) -> None:
    """Refuse two families unless they are the same, or one is a testable limit of the other."""
    inner, outer = small.family, large.family
    if repr(inner.unsettled()) == repr(outer.unsettled()):
        return
    if inner.link != outer.link:
        raise NotApplicableError(
            f"Models with the {inner.link.name} and {outer.link.name} links are not nested. "
            f"Give them the same link. Alternatively, {_COMPARE}"
        )
    if outer.is_limit_of(inner):
        raise NotApplicableError(
            f"The {outer.name} model is not nested in the {inner.name} model, which lacks some "
            f"of its terms. {_COMPARE}"
        )
    if inner.name in outer.special_cases and not wald:
        return
    if inner.name == outer.name and (parts := large.design.parts.keys() ^ small.design.parts):
        raise NotApplicableError(
            f"Only one of the models has a {min(parts)} formula. To test them against each other, "
            f"give the other {mention(min(parts), '~ 1')}."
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
            "without robust or survey standard errors."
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
        f"both. Alternatively, {_COMPARE}"
    )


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
        full, layout, columns = (
            any_table(self.fit).solution,
            self.whole.layout,
            self.columns(dropped),
        )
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

        As in R, a negative binomial's theta is held, unless the model is mixed.
        """
        if self.fit.random:
            return self._marginal_loglik(dropped)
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

    def _marginal_loglik(self, dropped: _Dropped) -> tuple[float, int]:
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
    recoded = _working_model(
        replace(model, estimator=fit.estimator) if fit.random or fit.design.absorbed else model
    )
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


_Test: TypeAlias = Callable[[_Dropped, _Dropped], tuple[float, TestResult]]
"""A function from the terms dropped in two nested models to the drop in deviance and its test."""


def _test_terms(fit: Fit, kind: int, *, wald: bool) -> Iterator[tuple[object, ...]]:
    """Yield a table row for each term, by tests of type ``kind``: 1, 2 or 3."""
    effects = [
        _FormulaTerm(name, term) for name, part in fit.design.parts.items() for term in part.terms
    ]
    table = any_table(fit)
    models = _Submodels(fit, _recode_for_type_3(table, effects) if kind == 3 else table.solution)
    test = (
        _likelihood_ratio_tester
        if not wald
        else _sequential_wald_tester
        if kind == 1 and not (fit.random or fit.fits)
        else _wald_tester
    )(models)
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


def _test_smooth(fit: Fit, effect: _FormulaTerm) -> TestResult:
    """Wood's test, on the smooth's reference degrees of freedom."""
    found = term_test(fit, effect.part, effect.term)
    if isnan(found.statistic):
        return TestResult("none: no standard errors", df=found.ref_df)
    name = "smooth Wald" if fit.uncertainty.test_df == inf else "smooth Wald F"
    return TestResult(name, found.statistic, found.ref_df, found.p_value, found.df_resid)


def _likelihood_ratio_tester(models: _Submodels) -> _Test:
    """Likelihood ratios, or F tests."""
    loglik = cache(models.max_loglik)

    def test(small: _Dropped, large: _Dropped) -> tuple[float, TestResult]:
        (low, fewer), (high, more) = loglik(small), loglik(large)
        drop = max(2 * (high - low), 0.0) if more > fewer else 0.0
        if models.fit.random:
            return drop, marginal_likelihood_ratio(high - low, more - fewer)
        return drop, likelihood_ratio(models.fit, high - low, more - fewer)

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
