"""Prediction intervals for a new observation.

They are quantiles of the family's distribution, mixed by quadrature over the sampling distribution
of the estimates, and over any random effects that are unknown.
"""

from collections.abc import Callable
from functools import cache, reduce
from math import inf

import numpy as np
from scipy import special

from linkfit.arrays import Floats, Integers
from linkfit.families.averaged import AveragedFamily, conditional_family
from linkfit.families.laws import Law
from linkfit.fitting.fit import Fit, PredictionRows
from linkfit.fitting.uncertainty import critical_value
from linkfit.inference.prediction.distribution import unit_dispersion
from linkfit.inference.prediction.rows import clip_to_bounds, outside_bounds

_TIERS = np.array([0.0, 0.02, 0.15, 0.6])
"""Thresholds of estimation error, relative to the response's SD, that call for more nodes."""

_NODES = np.array([1, 2, 3, 7, 61])
_FINE_TIER, _FINE_NODES = 6.0, 401  # for an error that dwarfs the response's SD, as a group's may
_MOST_NODES = 2_000
_MOST_SHAPE_ERROR = 1.0  # on the link scale
_BLOCK = 2**17  # rows times nodes


def prediction_interval(chunk: PredictionRows, precision: Floats, level: float) -> Floats:
    """Compute each row's lower and upper limits. ``precision`` is its prior weight or trials."""
    fit, batch, eta = chunk.fit, chunk.batch, chunk.eta()
    eta = np.where(outside_bounds(fit, eta), np.nan, clip_to_bounds(fit.family, eta))
    dispersion, df = _dispersion(fit)
    family, pieces = conditional_family(fit.family), []
    for piece in batch.pieces():
        units = np.eye(len(eta))[:, :, None]
        slopes = np.array([batch.jacobian(unit, piece) for unit in units])
        if isinstance(fit.family, AveragedFamily):
            loadings = _with_random_effects(fit, slopes, eta[:, piece], precision[piece], level)
        else:
            loadings = slopes @ fit.uncertainty.root
        pieces.append(_covariance_factors(fit, loadings))
    eta, factors = eta[: len(family.predictors)], np.concatenate(pieces, axis=-1)
    if not df > 0:
        return np.full((2, len(batch)), np.nan)
    if fit.is_linear:
        sd = np.sqrt(factors[0, 0] ** 2 + dispersion / precision)
        return eta[0] + np.array([[-1], [1]]) * critical_value(level, df) * sd
    ends = np.full((2, len(batch)), np.nan)
    known = np.flatnonzero(np.isfinite(family.mean(eta) + dispersion) & (precision > 0))
    counts = _node_counts(fit, eta[:, known], factors[..., known], precision[known])
    node_plans, plan_of = np.unique(counts, axis=1, return_inverse=True)
    for place, plan in enumerate(node_plans.T):
        rows = known[plan_of.ravel() == place]
        for block in np.array_split(rows, len(rows) * plan.prod() // _BLOCK + 1):
            mixture = _PredictiveMixture(
                fit, eta[:, block], factors[..., block], precision[block], tuple(plan)
            )
            ends[:, block] = [mixture.quantile((1 + sign * level) / 2) for sign in (-1, 1)]
    return ends


def _dispersion(fit: Fit) -> tuple[float, float]:
    """The dispersion of an observation of weight 1, and its degrees of freedom."""
    if not fit.family.estimates_dispersion:
        return 1.0, inf
    return unit_dispersion(fit), fit.statistics.df_resid


def _constant_predictors(fit: Fit) -> list[int]:
    """The indices of the predictors that have no formula, such as a shape."""
    return [k for k, predictor in enumerate(fit.family.predictors) if predictor.part is None]


def _with_random_effects(
    fit: Fit, slopes: Floats, eta: Floats, precision: Floats, level: float
) -> Floats:
    """The loadings of the conditional family's predictors, with a mixed model's effects as errors.

    The variances are estimates, from what may be few groups. So the first predictor's is raised as
    far as a t interval on Satterthwaite's degrees of freedom would raise it.
    """
    family, uncertainty = conditional_family(fit.family), fit.normal
    loadings, centre = slopes @ uncertainty.root, eta[:-2]
    loadings[0] += loadings[-2]
    error, variance_error = (np.square(loadings[k]).sum(axis=1) for k in (0, -1))
    _, own, link = (reading := family.readings(centre, "response")["response"])
    steepness = link.slope(reading.value) * own[0]
    noise = _dispersion(fit)[0] * family.variance_at(centre) / precision / steepness**2
    total, between = noise + error + eta[-1], eta[-1].clip(0)
    error_df = uncertainty.own_df.single(slopes[0]) if uncertainty.own_df else inf
    df = np.fmax(total**2 / (variance_error / 2 + error**2 / error_df), 1)
    widening = (special.stdtrit(df, (1 + level) / 2) / critical_value(level)) ** 2 - 1
    loadings = np.pad(loadings[:-2], ((0, 0), (0, 0), (0, 1)))
    loadings[0, :, -1] = np.sqrt(between + np.where(total < inf, total * widening.clip(0), 0))
    return loadings


def _covariance_factors(fit: Fit, loadings: Floats) -> Floats:
    """Factor each row's covariance of the linear predictors, by Gram-Schmidt.

    ``loadings`` has a root of that covariance, by predictor and then row.

    ``factors[j, k]`` is what one standard deviation of independent component ``j`` adds to
    predictor ``k``. Constants come first, so only their own components move them, equally in all
    rows.

    Near a limit, such as an infinite shape, the likelihood is flat on one side alone. A huge
    standard error then says nothing of the other side, so it is not followed far.
    """
    factors, predictors = np.zeros((len(loadings), *loadings.shape[:2])), fit.family.predictors
    limited = [k for k, p in enumerate(predictors) if p.limits and (p.spread or p.part is None)]
    for j in dict.fromkeys([*_constant_predictors(fit), *limited, *range(len(loadings))]):
        length = np.linalg.norm(loadings[j], axis=1, keepdims=True)
        direction = loadings[j] / np.where(length > 0, length, 1)
        factors[j] = (loadings * direction).sum(axis=2)
        loadings -= factors[j][:, :, None] * direction
        if j in limited:
            factors[j] /= np.maximum(length[:, 0] / _MOST_SHAPE_ERROR, 1)
    return factors


def _node_counts(fit: Fit, eta: Floats, factors: Floats, precision: Floats) -> Integers:
    """Choose each row's number of quadrature nodes per component, and last for the dispersion."""
    family, (dispersion, df) = conditional_family(fit.family), _dispersion(fit)
    response_sd = np.sqrt(dispersion * family.variance_at(eta) / precision)
    shift = np.abs(family.mean(eta + factors[0]) - family.mean(eta - factors[0])) / 2
    sizes = [np.abs(factors[j, j]) for j in range(len(eta))] + [
        np.full(len(response_sd), (2 / df) ** 0.5)
    ]
    sizes[0] = np.where(sizes[0] > 0, shift / response_sd, 0)
    counts = _NODES[_TIERS.searchsorted(sizes)]
    counts[1:] = np.where(counts.prod(axis=0) > _MOST_NODES, np.minimum(counts[1:], 7), counts[1:])
    if fit.random_attributes:
        far = (eta + k * factors[0] for k in (1, 2))
        step = np.abs(np.subtract(*map(family.mean, far)))
        is_sharp = np.fmax(sizes[0], step / response_sd) > _FINE_TIER
        counts[0] = np.where(is_sharp, _FINE_NODES, counts[0])
    return counts


@cache
def _quadrature_rule(count: int) -> tuple[Floats, Floats]:
    """Quadrature nodes and weights for a standard normal.

    Small rules are Gauss-Hermite. The largest is evenly spaced, to follow a sharp edge.
    """
    if count < _NODES[-1]:
        nodes, weights = special.roots_hermitenorm(count)
        return nodes, weights / weights.sum()
    nodes = np.linspace(-4.5, 4.5, count)
    return nodes, special.softmax(-(nodes**2) / 2)


class _PredictiveMixture:
    """Each row's response distribution, mixed over estimation error by product quadrature."""

    def __init__(
        self, fit: Fit, eta: Floats, factors: Floats, precision: Floats, counts: tuple[int, ...]
    ) -> None:
        self.family, self.precision = conditional_family(fit.family), precision
        self.dispersion, df = _dispersion(fit)
        nodes, weights = zip(*map(_quadrature_rule, counts), strict=True)
        *errors, last = (axis.ravel() for axis in np.meshgrid(*nodes, indexing="ij"))
        # Scaling by a chi-square turns a normal into a t, as for the linear model.
        widths = np.ones_like(last) if df == inf else df / special.chdtri(df, special.ndtr(last))
        moves = np.einsum("jq,jkn->kqn", np.sqrt(widths) * errors, factors)
        etas, (low, high) = eta[:, None] + moves, fit.family.bounds
        valid = (low < etas[0]) & (etas[0] < high)
        valid |= ~valid.any(axis=0)  # a mean that is fixed on its bound
        self.etas = np.where(valid, etas, eta[:, None])
        self.weights = valid * reduce(np.multiply.outer, weights).reshape(-1, 1)
        self.weights /= self.weights.sum(axis=0)
        self.precisions = self.precision / widths[:, None]
        # A family takes its constants to be the same in all the rows that it is given.
        settings = np.array([0 * last, *(errors[k] for k in _constant_predictors(fit))])
        shared = np.unique(settings, axis=1, return_inverse=True)[1].ravel()
        self.groups = [np.flatnonzero(shared == group) for group in range(shared.max() + 1)]

    def quantile(self, probability: float) -> Floats:
        """The least response with this much probability at or below it."""
        every = np.arange(len(self.precision))
        each = self._by_node(every, lambda law, _: law.quantile(probability))
        low, high = np.fmin.reduce(each), np.fmax.reduce(each)
        rows = np.flatnonzero(low < high)
        rows = rows[self._cdf(low[rows], rows) < probability]
        if self.family.kind.counts_events:
            low[rows] = self._discrete_quantile(low[rows], high[rows], rows, probability)
        elif len(rows):
            from scipy.optimize.elementwise import find_root

            low[rows] = find_root(
                lambda y, some: self._cdf(y, some.astype(np.intp)) - probability,
                (low[rows], high[rows]),
                args=(rows,),
                tolerances={"fatol": 1e-8 * min(probability, 1 - probability)},
            ).x
        return low

    def _discrete_quantile(
        self, low: Floats, high: Floats, rows: Integers, probability: float
    ) -> Floats:
        """Bisect over whole counts, keeping the quantile above ``low`` and at most ``high``."""
        trials = np.maximum(np.rint(self.precision[rows]), 1)
        unit = trials if self.family.kind.has_trials else np.ones(len(rows))
        low, high = np.rint(low * unit), np.rint(high * unit)
        while True:
            middle = np.floor(low / 2 + high / 2)
            if not len(searching := np.flatnonzero((low < middle) & (middle < high))):
                return high / unit
            enough = self._cdf(middle[searching] / unit[searching], rows[searching]) >= probability
            high[searching[enough]], low[searching[~enough]] = (
                middle[searching[enough]],
                middle[searching[~enough]],
            )

    def _cdf(self, y: Floats, rows: Integers) -> Floats:
        each = self._by_node(rows, lambda law, nodes: law.at_most(np.tile(y, nodes)))
        return (self.weights[:, rows] * each).sum(axis=0)

    def _by_node(self, rows: Integers, function: Callable[[Law, int], Floats]) -> Floats:
        results = np.empty((len(self.weights), len(rows)))
        for nodes in self.groups if len(rows) else ():
            eta = self.etas[:, nodes[:, None], rows].reshape(len(self.etas), -1)
            precision = self.precisions[nodes[:, None], rows].ravel()
            law = self.family.law(eta, self.dispersion, precision)
            results[nodes] = function(law, len(nodes)).reshape(len(nodes), -1)
        return results
