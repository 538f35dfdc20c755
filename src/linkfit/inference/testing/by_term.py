"""Test each term of one fit, by comparing the models with it and without it."""

from collections.abc import Callable, Iterator
from functools import cache
from math import inf, isnan, nan
from typing import TypeAlias

import numpy as np

from linkfit.errors import ConvergenceError
from linkfit.fitting.fit import Fit
from linkfit.fitting.likelihood import fit_model
from linkfit.inference.covariance.sandwich import with_same_errors
from linkfit.inference.estimates.smooths import term_test
from linkfit.inference.testing.submodels import Dropped, Effect, Submodels, sum_coded
from linkfit.inference.testing.verdicts import Verdict, Wald, likelihood_ratio

_Test: TypeAlias = Callable[[Dropped, Dropped], tuple[float, Verdict]]
"""From the terms that a smaller and a larger model lack, the drop in deviance and its test."""


def term_rows(fit: Fit, kind: int, *, wald: bool) -> Iterator[tuple[object, ...]]:
    """For each term: its name, the residual degrees of freedom, its deviance, and its test."""
    effects = [Effect(name, term) for name, part in fit.design.parts.items() for term in part.terms]
    models = Submodels(fit, sum_coded(fit, effects) if kind == 3 else fit.maximum.problem)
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
                f"The test of {effect.name} needs a smaller model, which failed. {error} "
                "lf.anova(m, test='wald') fits no other model."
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
            refit = fit_model(fit.model, method=fit.method, columns=models.columns(large))
            fit = with_same_errors(refit, like=fit)
        return _by_wald(Submodels(fit, fit.maximum.problem))(small, frozenset())

    return test
