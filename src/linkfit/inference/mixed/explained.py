"""How the variance of a mixed model divides: the intraclass correlation, and Nakagawa's R².

All are on the scale of the linear predictor (Nakagawa, Johnson and Schielzeth, 2017).
"""

from functools import partial
from math import inf, isfinite
from typing import NamedTuple

import numpy as np

from linkfit.arrays import Floats
from linkfit.design.model_matrix import Rows
from linkfit.errors import NotApplicableError
from linkfit.families.links import Log
from linkfit.fitting.fit import Fit, check_fits
from linkfit.fitting.mixed.covariance import working_columns
from linkfit.inference.mixed.components import effects_of, random_of


class VariancePartition(NamedTuple):
    """The variances that add up to that of the response, on the link scale."""

    fixed: float
    """That of the fixed terms, without any offset. It is infinite under separation."""

    groups: tuple[float, ...]
    """For each grouping, the mean over the rows of its effects' variance."""

    residual: float


def icc(fit: Fit, group: str | None = None) -> float:
    """The intraclass correlation of a mixed model.

    It is the share of the variance left by the fixed terms that lies between groups: Nakagawa's
    adjusted ICC. With one random intercept, that is the correlation of two rows of a group. For a
    model that is not linear, it is on the scale of the linear predictor.

    Parameters
    ----------
    group
        The one grouping whose share is wanted. The default is that of all the groupings together.

    Raises
    ------
    NotApplicableError
        If the model has no random effects, or no residual variance on the link scale.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.lm("flexion ~ week + (1 | patient)", lf.datasets.load("recovery"))
    >>> round(lf.icc(m), 2)
    0.71
    """
    check_fits("lf.icc", [fit])
    names = [each.grouping.name for each in random_of(fit, "An intraclass correlation").groups]
    _, groups, residual = variance_partition(fit)
    if group is None:
        return sum(groups) / (sum(groups) + residual)
    return groups[names.index(effects_of(fit, group).grouping.name)] / (sum(groups) + residual)


def explained_share(fit: Fit, *, conditional: bool) -> float:
    """Nakagawa's R²: the share of the fixed terms, or of those and the random effects."""
    random_of(fit, f"A {'conditional' if conditional else 'marginal'} R²")
    fixed, groups, residual = variance_partition(fit)
    if not isfinite(fixed):
        raise NotApplicableError(
            "Some coefficients are infinite, so the variance of the linear predictor is too, and "
            "there is no R² on its scale. Use kind='correlation', or a model without separation."
        )
    return (fixed + conditional * sum(groups)) / (fixed + sum(groups) + residual)


def variance_partition(fit: Fit) -> VariancePartition:
    """Divide the variance. Beside other groupings, effects for single rows count as residual."""
    if fit.fits:
        fixed, groups, rest = (
            np.mean(v, axis=0) for v in zip(*map(variance_partition, fit.fits), strict=True)
        )
        return VariancePartition(float(fixed), tuple(groups.tolist()), float(rest))
    found: VariancePartition | str = fit.cached("variance partition", partial(_partition, fit))
    if isinstance(found, str):  # a refusal that was saved
        raise NotApplicableError(found)
    return found


@np.errstate(all="ignore")  # a response that is always 0 has no finite link, and is refused
def _partition(fit: Fit) -> VariancePartition:
    model, family = fit.model, fit.family
    groups, kind = random_of(fit, "This").for_rows().groups, model.matrix_kind()
    layout, parameters, totals = fit.layout, fit.parameters, model.totals
    by_case = family.kind.predicts_probability  # grouped rows count as their single trials
    count = totals.weight if by_case else totals.observations
    dispersion, origin = fit.statistics.dispersion, np.zeros(1)
    latent = family.latent_variance(fit.constants)
    if latent is None:
        origin = family.link.link(np.array([totals.average]))

    def sums(rows: Rows) -> Floats:
        batch = layout.batch(rows, kind)
        outcome, eta = batch.outcome, batch.eta(parameters)
        weights = outcome.weigh(1.0) if by_case else outcome.copies
        fixed = batch.times(parameters)[0] - origin
        variances = [
            ((each.factor.T @ working_columns(own, each.transform)) ** 2).sum(axis=0)
            for each, own in zip(groups, rows.groups, strict=True)
        ]
        eta[0] = origin
        spread, gap = np.zeros((2, len(weights)))
        if latent is None:
            spread = dispersion * family.variance_at(eta) / (1.0 if by_case else outcome.precision)
            gap = np.abs(family.mean(eta) - totals.average)
        values = np.array([fixed, fixed**2, spread + 0 * fixed, gap, *variances])
        return values[:, weights > 0] @ weights[weights > 0]

    with model.rows.numerical_context():
        mean, square, spread, gap, *between = map(float, model.rows.sum(sums) / count)
    residual = latent or _residual_variance(fit, spread, gap)
    if not 0 < residual < inf:
        raise NotApplicableError(
            f"The {family.link.name} link gives no finite residual variance on its own scale, "
            f"which an ICC or Nakagawa's R² needs. Use the {family.kind.safe_link} link."
        )
    for g, each in enumerate(groups):
        if each.grouping.size >= totals.observations and len(groups) > 1:
            residual, between[g] = residual + between[g], 0.0
    fixed = max(square - mean**2, 0.0) * count / (count - 1)
    if not fit.coefficients.finite[~fit.coefficients.aliased].all():
        fixed = inf
    return VariancePartition(fixed, tuple(between), residual)


def _residual_variance(fit: Fit, variance: float, gap: float) -> float:
    """Take the response's variance at its average to the link scale.

    That is by the log-normal approximation for the log link, and otherwise by the delta method.
    ``gap`` is how far the family's mean then is from the inverse link of its first predictor.
    """
    link, average = fit.family.link, np.array([fit.model.totals.average])
    if not gap <= 1e-9 * (abs(average[0]) + variance**0.5):
        raise NotApplicableError(
            f"The mean of a {fit.family.name} model does not follow from one linear predictor and "
            "its link, so there is no scale on which to divide the variance for an ICC or "
            "Nakagawa's R². Read the sds in variance_components(), or use "
            "lf.r2(m, 'correlation')."
        )
    on_link_scale = float(variance / link.slope(link.link(average))[0] ** 2)
    return float(np.log1p(on_link_scale)) if isinstance(link, Log) else on_link_scale
