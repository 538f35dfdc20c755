"""Analysis of deviance: tests of each term, or of nested models."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from math import nan

import pandas as pd

from linkfit.display import UntruncatedFrame
from linkfit.errors import NotApplicableError, OptionError, check_choice, check_names
from linkfit.families import family_between
from linkfit.fitting.fit import Fit, any_table, check_fits, fit_model
from linkfit.fitting.problem import WorkingModel
from linkfit.inference.mixed.nesting import added_effects
from linkfit.inference.mixed.tests import compare_nested
from linkfit.inference.testing.nesting import (
    USE_COMPARE,
    check_same_rows,
    embedding,
    is_nested,
    model_names,
    penalised_max_loglik,
)
from linkfit.inference.testing.terms import default_test, needs_wald, term_rows
from linkfit.inference.testing.variance_table import with_sums_of_squares
from linkfit.inference.testing.wald import TestResult, Wald, check_testable, likelihood_ratio
from linkfit.messages import Message, in_python, mention

_TYPES = {1: 1, 2: 2, 3: 3, "I": 1, "II": 2, "III": 3, None: 2}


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
        _check_same_kind(fits)
        wald = needs_wald(fit, test if others else test or default_test(fit))
        largest = max(fits, key=_size)
        check_testable(largest)
        if others and not wald and any(each.random for each in fits):
            _check_steps(fits, wald=False)
            return compare_nested(fits)
        if others:
            rows, leading = _test_models(fits, wald=wald), ["model", "df_resid", "deviance"]
        else:
            rows, leading = term_rows(fit, _TYPES[type], wald=wald), ["term", "df_resid"]
        table = UntruncatedFrame(
            list(rows), columns=[*leading, "deviance_drop", *TestResult._fields[:-1]]
        )
    if largest.errors:
        table.attrs["errors"] = str(largest.errors)
    if largest.fits or not largest.has_residual_deviance:
        return _without_deviances(table, note="" if wald else _note_on_ratios(largest))
    return with_sums_of_squares(table, largest) if largest.is_linear and not wald else table


def _note_on_ratios(fit: Fit) -> str:
    """What to say under a mixed model's likelihood-ratio tests."""
    if fit.estimator.is_restricted:
        return "The models were refitted by maximum likelihood, as their fixed terms differ."
    if fit.uncertainty.own_df is None:
        return ""
    return Message.of(
        f"With few groups, likelihood ratios reject too often. {mention('test', 'wald')} gives F "
        "tests, like the coefficients' t tests."
    )


def _without_deviances(table: pd.DataFrame, *, note: str) -> pd.DataFrame:
    """Leave out the deviances, which depend on the groups' effects, or on the imputed values."""
    unused = ["deviance", "deviance_drop", *["df_resid"] * bool(table["df_resid"].isna().all())]
    table = table.drop(columns=unused, errors="ignore")
    return UntruncatedFrame.of(table, note=note)


def _check_same_kind(fits: Sequence[Fit]) -> None:
    """Refuse fits that maximise different things, or whose uncertainty is of different kinds."""
    if any(fit.random for fit in fits) and any(fit.absorbed for fit in fits):
        raise NotApplicableError(f"Random and absorbed effects are not nested. {USE_COMPARE}")
    if len({len(fit.fits) for fit in fits}) > 1:
        raise NotApplicableError(
            "The models are not pooled over the same completed tables. Fit all to one sequence."
        )
    first, *others = fits
    for fit in others:
        if len({fit.estimator.correlation, first.estimator.correlation} - {None}) > 1:
            raise NotApplicableError(
                "The models have different working correlations, which no test compares. Give "
                f"them the same one, or rank them by QIC with {in_python('lf.compare')}."
            )
        if (fit.sample is None) != (first.sample is None):
            raise NotApplicableError(
                "Only some of the models are bootstrapped, so it is not clear which test is meant. "
                "Bootstrap them all, or none."
            )
        both_plain = all(any_table(each).estimator.is_plain for each in (fit, first))
        if fit.estimator != first.estimator and not both_plain:
            raise NotApplicableError(
                f"Fits by {first.method!r} and by {fit.method!r} maximise different things, so "
                "they cannot be tested against each other. Fit them by the same method."
            )
        if (fit.errors is None) != (first.errors is None):
            raise NotApplicableError(
                "Only some of the models have robust or survey standard errors, so it is not clear "
                "which test is meant. Give them all the same vcov, cluster or survey."
            )


def _size(fit: Fit) -> int:
    """The number of parameters, with any variances of random effects or absorbed effects."""
    return round(fit.statistics.parameters)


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
    """Refuse a Wald test of models that differ in more than their coefficients."""
    others = {_size(fit) - fit.layout.size for fit in (small, large)}
    if len(others) == 1 and added_effects(small, large) == 0:
        return
    if large.design.absorbed or small.design.absorbed:
        raise NotApplicableError(
            "The models absorb different effects, which have no standard errors for a Wald test. "
            "Move the set to be tested into the terms, as a factor; or, with one table and "
            "model-based standard errors, test it by likelihood ratio."
        )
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
        df = _size(fits[large]) - _size(fits[small])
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
            f"Give them the same link. Alternatively, {USE_COMPARE}"
        )
    if outer.is_limit_of(inner):
        raise NotApplicableError(
            f"The {outer.name} model is not nested in the {inner.name} model, which lacks some "
            f"of its terms. {USE_COMPARE}"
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
        raise NotApplicableError(f"{inner!r} is not a special case of {outer!r}. {USE_COMPARE}")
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
        f"both. Alternatively, {USE_COMPARE}"
    )
