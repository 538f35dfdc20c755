"""Predictions as functions of the linear predictors, at the estimates or over draws."""

from dataclasses import dataclass

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.families import Family, Link
from linkfit.families.averaged import conditional_eta, conditional_family
from linkfit.families.base import FAR, restore_infinities
from linkfit.families.links import product
from linkfit.fitting.fit import PredictionRows
from linkfit.fitting.uncertainty import (
    DrawBlock,
    Estimates,
    PosteriorDraws,
    mean_of_draws,
)
from linkfit.inference.posterior.draws import posterior_of
from linkfit.inference.prediction.rows import clip_to_bounds

_STEP = 1e-5
_PROBES = 96
_WORTH_SHARING = 2_000  # rows; with fewer, every shift is quicker than the search for a few
_EXACT = 1e-13


@dataclass(frozen=True)
class ResponseFunction:
    """The prediction on one of a family's scales, as a function of the linear predictors.

    Arrays are indexed by outcome, then predictor, then row.
    """

    family: Family
    scale: str

    @property
    def links(self) -> dict[str, Link]:
        """Each outcome, with the link on which its intervals are built."""
        with np.errstate(all="ignore"):
            readings = self.family.readings(np.ones((len(self.family.predictors), 1)), self.scale)
        return {name: reading.link for name, reading in readings.items()}

    def values(self, eta: Floats) -> Floats:
        """The predictions, with a row for each outcome."""
        return _predict_on_scale(self.family, eta, self.scale)

    def values_and_slopes(self, eta: Floats) -> Floats:
        """For each outcome, a row of values and then a row of slopes for each predictor."""
        readings = self.family.readings(eta, self.scale)
        result = np.empty((len(readings), 1 + len(eta), eta.shape[1]))
        for outcome, (value, slopes, link) in zip(result, readings.values(), strict=True):
            outcome[0] = link.inverse(value)
            np.multiply(link.slope(value), slopes, out=outcome[1:])
            if not np.abs(outcome).max(initial=0) < FAR / 1e10:
                outcome[0], outcome[1:] = (
                    link.inverse(restore_infinities(value)),
                    product(link.slope(value), slopes),
                )
        return result

    def second_derivatives(self, eta: Floats, predictor: int) -> Floats:
        """The derivative of every slope with respect to one linear predictor."""
        step = _STEP * np.eye(len(eta))[:, [predictor]]
        around = (self.family.readings(eta + k * step, self.scale).values() for k in (-1, 0, 1))
        result = []
        # The link's own curvature is exact. Only that of a mixture or softmax is a difference.
        for before, (value, slopes, link), after in zip(*around, strict=True):
            slope_change = (after.slopes - before.slopes) / (2 * _STEP)
            curvature = product(link.bend(value), slopes * slopes[predictor])
            result.append(
                curvature + product(link.slope(value), slope_change)
                if slope_change.any()
                else curvature
            )
        return np.array(result)

    def interpolation_basis(self, eta: Floats, shifts: Floats) -> tuple[Integers, Floats | None]:
        """Find a few shifts of ``eta`` whose curves give those of all, and the weights that do so.

        Shifted copies of a smooth curve are nearly dependent: ``exp`` needs one copy, and the
        logistic about ten. An interpolative decomposition finds them, on points that cover the
        range of the rows. With no mixture, every shift is needed.
        """
        every = np.arange(shifts.shape[1])
        if eta.shape[1] < _WORTH_SHARING or len(every) < 3:
            return every, None
        from scipy.linalg import interpolative

        points = _probe_points(eta)
        shifted = (points[:, :, None] + shifts[:, None]).reshape(len(eta), -1)
        curves = self.values_and_slopes(shifted).reshape(-1, len(every))
        curves /= np.maximum(np.abs(curves).max(axis=1, keepdims=True), 1e-300)
        sizes = np.abs(curves).max(axis=0)
        if not np.isfinite(sizes).all() or not sizes.all():
            return every, None
        rank, order, rest = interpolative.interp_decomp(curves / sizes, _EXACT, rand=False)
        mixture = interpolative.reconstruct_interp_matrix(order, rest) if rest.size else None
        if mixture is None or rank > _PROBES // 2:
            return every, None
        return order[:rank], (mixture * sizes / sizes[order[:rank], None]).T


def _probe_points(eta: Floats) -> Floats:
    """Choose test points: some rows, the extreme ones, and points across their finite range."""
    generator = np.random.default_rng(0)
    extremes = np.concatenate([eta.argmin(axis=1), eta.argmax(axis=1)])
    rows = eta[:, np.append(extremes, generator.integers(eta.shape[1], size=_PROBES // 2))]
    low, high = rows.min(axis=1), rows.max(axis=1)
    for k in np.flatnonzero(np.maximum(-low, high) >= FAR):
        if len(finite := eta[k][np.abs(eta[k]) < FAR]):
            low[k], high[k] = finite.min(), finite.max()
    # These crowd towards the ends, as Chebyshev's points do.
    shares = np.sin(np.pi / 2 * generator.random((len(eta), _PROBES))) ** 2
    return np.hstack([rows, low[:, None] + shares * (high - low)[:, None]])


def _predict_on_scale(family: Family, eta: Floats, scale: str) -> Floats:
    """Predict on one of a family's scales, with a row for each outcome."""
    readings = family.readings(eta, scale).values()
    return np.array([each.link.inverse(restore_infinities(each.value)) for each in readings])


def predict_in_range(family: Family, eta: Floats, scale: str) -> Floats:
    """Predict, moving any draw that is past a bound of the mean back on to that bound."""
    return _predict_on_scale(
        family, clip_to_bounds(family, eta) if scale == "response" else eta, scale
    )


def summarise_drawn_predictions(rows: PredictionRows, scale: str, level: float) -> list[Estimates]:
    """Summarise each outcome over the draws: every row's mean, SD and interval."""
    family, draws = rows.fit.family, rows.fit.sample
    assert draws

    def of_sweep(sweep: DrawBlock) -> Floats:
        outcomes = sweep.values(lambda eta, _: predict_in_range(family, eta, scale))
        return np.array([draws.summarise_values(values, level) for values in outcomes])

    result = np.concatenate(list(map(of_sweep, rows.draw_blocks(draws.values))), axis=-1)
    return [Estimates(*outcome) for outcome in result]


def posterior_predictive_interval(rows: PredictionRows, precision: Floats, level: float) -> Floats:
    """Compute posterior predictive intervals, as quantiles of one new response per draw."""
    draws, sampling = posterior_of(rows.fit)
    random = np.random.default_rng([sampling.seed, *rows.batch.rows.places[:1]])

    def of_sweep(sweep: DrawBlock) -> Floats:
        new = sweep.values(
            lambda eta, draw_slice: _draw_responses(
                rows.fit.family, eta, draws, draw_slice, precision[sweep.rows], random
            )
        )
        ends, known = np.full((2, len(sweep)), np.nan), ~np.isnan(mean_of_draws(new))
        tails = [(1 - level) / 2, (1 + level) / 2]
        if known.any():
            ends[:, known] = np.nanquantile(new[known], tails, axis=1, method="inverted_cdf")
        return ends

    return np.hstack(list(map(of_sweep, rows.draw_blocks(draws.values))))


def _draw_responses(
    family: Family,
    eta: Floats,
    draws: PosteriorDraws,
    draw_slice: slice,
    precision: Floats,
    random: np.random.Generator,
) -> Floats:
    """Draw one response per row and draw; NaN where the draw gives the row no distribution.

    Each draw's dispersion is applied by dividing the weights by it.
    """
    family, eta = conditional_family(family), conditional_eta(family, eta, random)
    eta, result = clip_to_bounds(family, eta), np.full(eta.shape[1], np.nan)
    weights = (precision / draws.dispersions[draw_slice, None]).ravel()
    valid = weights > 0
    valid &= np.abs(family.mean(eta)) < family.kind.largest_mean
    if valid.any():
        result[valid] = family.law(eta[:, valid], 1.0, weights[valid]).draw(random)
    return result
