"""Log-likelihoods on one scale, for comparing mixed models with each other and with ordinary ones.

A REML criterion compares only with another for the same fixed terms, and Laplace's approximation
only with itself. Where the fits' own values do not compare, the models are refitted.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import exp, log, pi
from typing import Any, NamedTuple

import numpy as np

from linkfit.errors import NotApplicableError
from linkfit.fitting.estimators import MIXED_ML
from linkfit.fitting.fit import Fit, PredictionRows, fit_model
from linkfit.fitting.model import Model
from linkfit.inference.testing.nesting import is_nested
from linkfit.messages import in_python


class CommonLikelihoods(NamedTuple):
    """The maximised log-likelihood of each of several models."""

    values: list[float]
    is_restricted: bool = False

    note: str = ""
    """What to say under a table of them."""


def common_likelihoods(fits: Sequence[Fit]) -> CommonLikelihoods:
    """Put fits of the same rows, of which some are mixed models, on one scale."""
    mixed = [fit for fit in fits if fit.random]
    if any(fit.model.has_smooths and not fit.random for fit in fits):
        raise NotApplicableError(
            "A mixed model's likelihood has any smooths integrated out, and that of an ordinary "
            "fit with smooths does not, so the two cannot be compared. Use splines of fixed size, "
            f"such as ns(x, 4), or {in_python('lf.cross_validate')}."
        )
    restricted = [fit.estimator.is_restricted for fit in mixed]
    if all(restricted) and all(_same_fixed_part(fits[0], fit) for fit in fits):
        note = "The fixed terms are the same, so the REML criteria are compared."
        return CommonLikelihoods(_restricted_logliks(fits), True, note)

    notes = ["REML fits were refitted by maximum likelihood, to be comparable."] * any(restricted)
    rules = {fit.estimator.nodes for fit in mixed if not fit.is_linear}
    if len(rules) > 1:
        needs_laplace = any(_needs_laplace(fit) for fit in mixed if not fit.is_linear)
        rules = {1 if needs_laplace else None}
        method = "Laplace's approximation" if needs_laplace else "exact quadrature"
        notes.append(f"The integrals differed, so all were fitted by {method}, to be comparable.")
    nodes = next(iter(rules), None)
    return CommonLikelihoods([max_loglik(fit, nodes) for fit in fits], False, " ".join(notes))


def max_loglik(fit: Fit, nodes: int | None) -> float:
    """The maximum of the full likelihood, with these nodes if it takes quadrature."""
    if not fit.random:
        return _at_best_dispersion(fit)
    nodes = None if fit.is_linear else nodes
    if not fit.estimator.is_restricted and nodes == fit.estimator.nodes:
        return fit.statistics.loglik
    return fit.cached(
        ("maximum likelihood", nodes), lambda: refit_by_ml(fit.model, nodes).statistics.loglik
    )


def refit_by_ml(
    model: Model, nodes: int | None, columns: Mapping[str, Sequence[int]] | None = None
) -> Fit:
    """Fit a mixed model, or only these columns of its formulas, by maximum likelihood."""
    estimator = replace(MIXED_ML, nodes=nodes, test="z")
    return fit_model(replace(model, estimator=estimator), columns=columns)


def _needs_laplace(fit: Fit) -> bool:
    groupings = fit.design.groupings
    is_scalar = len(groupings) == len(groupings[0].columns) == 1
    return not is_scalar or bool(np.isfinite(fit.family.bounds).any())


def _same_fixed_part(one: Fit, other: Fit) -> bool:
    if not other.is_linear or other.model.has_smooths or one.layout.size != other.layout.size:
        return False
    return one is other or is_nested(one.solution, other.solution)


def _restricted_logliks(fits: Sequence[Fit]) -> list[float]:
    """The REML criteria, in the first model's columns: a change of columns adds a constant."""
    determinants, values = list(map(_log_determinant, fits)), []
    for fit, determinant in zip(fits, determinants, strict=True):
        value = fit.statistics.loglik
        if not fit.random:
            n, p, squares = fit.statistics.nobs, fit.layout.size, fit.statistics.deviance
            value += n * (log(2 * pi * squares / n) + 1) / 2
            value -= ((n - p) * (log(2 * pi * squares / (n - p)) + 1) + determinant) / 2
        values.append(value + (determinant - determinants[0]) / 2)
    return values


def _log_determinant(fit: Fit) -> float:
    """``log|X'WX|``, which is the same in working columns as in the user's."""
    batches = fit.solution.objective.batches
    gram = batches.sum(lambda batch: batch.gram({(0, 0): batch.outcome.weigh(1.0)}))
    return float(np.linalg.slogdet(gram).logabsdet)


def _at_best_dispersion(fit: Fit) -> float:
    """An ordinary fit's likelihood as a mixed model defines it, which is not always R's.

    The dispersion is the one that maximises it, and a prior weight divides the dispersion.
    """
    family = fit.family
    if fit.is_linear or not family.estimates_dispersion:
        return fit.statistics.loglik

    def shortfall(log_dispersion: float) -> float:
        def total(rows: PredictionRows) -> float:
            outcome = rows.batch.outcome
            own: Any = exp(log_dispersion) / outcome.precision
            each = family.log_likelihood(replace(outcome, prior=None), rows.eta(), own)
            return outcome.total(each)

        return -fit.fitted_rows().sum(total)

    start = log(fit.statistics.deviance / fit.statistics.nobs)
    from scipy.optimize import minimize_scalar  # which is slow to import

    return -float(minimize_scalar(shortfall, (start - 0.1, start)).fun)
