"""The marginal likelihood of any family, by Laplace's method or adaptive Gauss-Hermite quadrature.

The effects enter the family's first predictor. Both methods centre on the effects' conditional mode
and use the observed curvature there, so the exact gradient must follow both as the parameters move.
That takes the slope of each row's information, weighted by its leverage, and one more solve.

A point holds the family's parameters, any log dispersion, and the covariance parameters.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import pairwise
from math import exp, inf
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from linkfit.arrays import Floats, run_starts
from linkfit.data.columns import code_type
from linkfit.data.source import Source
from linkfit.design.rows import take_rows
from linkfit.engine.block_cholesky import every_level, inner
from linkfit.engine.objective import RowBatch, RowLikelihood
from linkfit.families.base import Derivatives
from linkfit.fitting.dispersion import saturated_curve
from linkfit.fitting.mixed.likelihood import (
    EffectModes,
    EffectsMatrix,
    EffectsPrecision,
    MarginalEvaluation,
    MarginalLikelihood,
    outer_sums,
    transform_blocks,
)
from linkfit.fitting.problem import WorkingModel

_PART_ROWS = 25_000  # about as many as a core's cache holds
_MODE_TOLERANCE = 1e-8  # in the linear predictor; the last step is then taken to first order
_MOST_STEPS = 200


@dataclass(frozen=True)
class RowModes(EffectModes):
    """Also the rows' predictors and weighted derivatives there, from which a new search starts."""

    eta: Floats
    information: Sequence[Floats]
    """Between the first predictor and each of them."""

    weight: float


class _Integral(NamedTuple):
    """The integral over the effects, without ``log|H| / 2``, and what its gradient needs."""

    value: float
    loglik: float
    """The rows' log-likelihood. Like the next two, it is a mean over the quadrature nodes."""

    scores: Sequence[Floats]
    factor_gradients: Sequence[Floats]

    mode_slopes: Floats | float = 0.0
    """Its derivative in the centre of each level's nodes."""

    spread_slopes: Floats | float = 1.0
    """The whole integral's derivative in the logarithm of their spread."""


class _Share(NamedTuple):
    """One part's share of the marginal likelihood, and of its derivatives."""

    value: float
    gradient: Floats
    dispersion_slope: float
    factor_gradients: Sequence[Floats]
    modes: RowModes


@dataclass(frozen=True)
class IndependentRows:
    """Some rows that share no effect with any others."""

    batch: RowBatch
    z: EffectsMatrix

    @staticmethod
    def split(working: WorkingModel, transforms: Sequence[Floats]) -> Iterator["IndependentRows"]:
        """Share out the levels of a single grouping. With several, all the rows are one part."""
        model, groupings = working.model, working.model.design.groupings
        rows = model.all_rows()
        if len(groupings) > 1:
            ranges = [range(each.size) for each in groupings]
            z = EffectsMatrix.of(rows, transforms, ranges, model.rows.threads)
            z.check_size(groupings)
            yield IndependentRows(working.layout.batch(rows, model.matrix_kind()), z)
            return
        codes, levels = rows.groups[0].codes, groupings[0].size
        order = np.argsort(codes.astype(code_type(levels)), kind="stable")
        ends = np.append(0, np.bincount(codes, minlength=levels).cumsum())
        count = 1 if len(codes) < 2 * _PART_ROWS else 2 * round(len(codes) / _PART_ROWS / 2)
        for low, high in pairwise(
            np.unique(ends.searchsorted(np.linspace(0, len(codes), count + 1)))
        ):
            own = take_rows(rows, order[ends[low] : ends[high]])
            batch = working.layout.batch(own, model.matrix_kind(len(own.positions)))
            yield IndependentRows(batch, EffectsMatrix.of(own, transforms, [range(low, high)]))


@dataclass(frozen=True, kw_only=True)
class LaplaceLikelihood(MarginalLikelihood):
    """The marginal likelihood by Laplace's approximation or, given more `nodes`, by quadrature."""

    objective: RowLikelihood
    """The likelihood without the effects, which has the family and any limit under separation."""

    parts: Sequence[IndependentRows]
    nodes: int = 1

    def at(
        self, point: Floats, near: MarginalEvaluation | None = None
    ) -> MarginalEvaluation | None:
        size, factors = len(self.ridge), self.structure.factors(point)
        coefficients, dispersed = point[:size], self.objective.family.estimates_dispersion
        weight = exp(-point[size]) if dispersed else 1.0

        def share(index: int) -> _Share | None:
            start = near.modes[index] if near else None
            assert isinstance(start, RowModes | None)
            return _PartLikelihood(self, self.parts[index], factors, weight).at(coefficients, start)

        shares = [each for each in self._each_part(share) if each]
        if len(shares) < len(self.parts):
            return None
        values, gradients, slopes, by_part, modes = zip(*shares, strict=True)
        value, slope = sum(values) - self.ridge @ coefficients**2 / 2, [sum(slopes)] * dispersed
        if dispersed:
            saturated, first, _ = saturated_curve(self.objective, coefficients, 1 / weight)
            value, slope = value + saturated, [slope[0] + first]
        factor_gradients = [np.sum(each, axis=0) for each in zip(*by_part, strict=True)]
        own = self.structure.coordinates(factor_gradients)
        gradient = np.concatenate([sum(gradients) - self.ridge * coefficients, slope, own])
        if not np.isfinite(value + gradient.sum()):
            return None
        return MarginalEvaluation(
            point, float(value), gradient, coefficients, factor_gradients, modes
        )

    def scoring_information(self, found: MarginalEvaluation) -> Floats:
        """That of the working linear model, as if coefficients and variances were independent."""
        family = self.objective.family

        def share(index: int) -> Floats:
            batch, modes = self.parts[index].batch, found.modes[index]
            assert isinstance(modes, RowModes)
            rows = family.derivatives(batch.outcome, modes.eta, 2).information
            gram = batch.gram({pair: batch.outcome.weigh(each) for pair, each in rows.items()})
            columns = modes.precision.standardise(self._weighted_columns(index, modes))
            explained = inner(columns, modes.precision.cholesky.solve(columns))
            average, _ = modes.precision.average_information(self.structure, modes.scores)
            dispersion = np.eye(int(family.estimates_dispersion)) * batch.outcome.copies.sum() / 2
            return np.asarray(block_diag(modes.weight * gram - explained, dispersion, average))

        information, own = reduce(np.add, self._each_part(share)), slice(-self.structure.size, None)
        information[own, own] += self._curvature(found)
        information[np.diag_indices(len(self.ridge))] += self.ridge
        return np.asarray(information)

    def reach(self, point: Floats) -> Floats:
        scale = self.objective.scale
        coefficients = 100 * max(scale.eta, 1) * scale.rows**0.5 / scale.norms
        for predictor, indices in zip(
            self.objective.family.predictors, self.parts[0].batch.layout.slices, strict=True
        ):
            if predictor.part != "mean":  # a long step could land where its likelihood is flat
                coefficients[indices] = 2 * scale.rows**0.5 / scale.norms[indices]
        dispersion = [2.0] * self.objective.family.estimates_dispersion
        return np.concatenate([coefficients, dispersion, self._covariance_reach(point)])

    def work(self, found: MarginalEvaluation) -> float:
        rows = sum(len(part.batch) for part in self.parts) + 2_000
        predictors = len(self.objective.family.predictors)
        return 3 * self._factor_work(found) + 20 * rows * predictors**2 * (self.nodes + 6)

    def constant(self, found: MarginalEvaluation) -> float:
        """What `at` leaves out of the log-likelihood, since no parameter changes it."""
        family = self.objective.family

        def share(index: int) -> float:
            outcome, modes = self.parts[index].batch.outcome, found.modes[index]
            assert isinstance(modes, RowModes)
            whole = family.log_likelihood(outcome, modes.eta, 1.0)
            varying = outcome.weigh(family.derivatives(outcome, modes.eta, 0).value)
            return float(np.sum(outcome.copies * whole - varying, where=outcome.copies > 0))

        return 0.0 if family.estimates_dispersion else float(sum(self._each_part(share)))

    def weighted_columns(self, found: MarginalEvaluation) -> list[list[Floats]]:
        return [self._weighted_columns(*each) for each in enumerate(found.modes)]

    def _weighted_columns(self, index: int, modes: EffectModes) -> list[Floats]:
        assert isinstance(modes, RowModes)
        part = self.parts[index]
        columns = map(part.z.cross_fixed, modes.information, part.batch.matrices)
        return [np.hstack(each) for each in zip(*columns, strict=True)]

    def _each_part(self, function: Any) -> Iterator[Any]:
        return Source.of(range(len(self.parts)), self.objective.batches.threads).each(function)


@dataclass(frozen=True)
class _PartLikelihood:
    """The marginal likelihood of one part of the rows, at given variances."""

    whole: LaplaceLikelihood
    part: IndependentRows
    factors: Sequence[Floats]

    weight: float
    """The reciprocal of the dispersion."""

    def at(self, coefficients: Floats, near: RowModes | None) -> _Share | None:
        """The value and its derivatives, at these parameters of the family."""
        fixed, z = self.whole.objective.eta(self.part.batch, coefficients), self.part.z
        zeros = [np.zeros((effects, 1, levels)) for effects, levels in z.pattern.shapes]
        found = near and self._find_modes(fixed, self._predict_modes(fixed, near))
        if not (found := found or self._find_modes(fixed, zeros)):
            return None
        modes, rows, integral, change = found
        precision, information = modes.precision, modes.information
        if self.whole.nodes > 1:
            integral, change = self._quadrature(fixed, modes), np.zeros_like(change)

        inverse = {
            pair: block * integral.spread_slopes for pair, block in precision.inverse.items()
        }
        leverages = z.pattern.quadratic_forms(z.columns, transform_blocks(inverse, self.factors))
        slopes = self.part.batch.layout.family.information_slopes(
            self.part.batch.outcome, modes.eta, rows, self.whole.objective.scale.eta
        )
        through_logdet = [self._weigh(slope) * leverages / -2 for slope in slopes]
        # The gradient in the modes, and from it the cost of their moving with the parameters.
        pull = precision.standardise(z.transpose_times(through_logdet[0]))
        adjoint = precision.cholesky.solve([each + integral.mode_slopes for each in pull])
        shift = z.times(precision.effects(adjoint))
        corrections = [t - w * shift for t, w in zip(through_logdet, information, strict=True)]
        gradients = zip(
            integral.factor_gradients,
            outer_sums(z.transpose_times(corrections[0]), modes.standardised),
            outer_sums(modes.scores, adjoint),
            precision.half_logdet_gradients(inverse),
            strict=True,
        )
        scores_shift = inner(modes.scores, precision.effects(adjoint)).item()
        return _Share(
            integral.value
            + float(through_logdet[0] @ change)
            - precision.cholesky.log_determinant / 2,
            self.part.batch.transpose_times(list(map(np.add, integral.scores, corrections))),
            float(information[0] @ leverages) / 2 - integral.loglik - scores_shift,
            [direct + moved + pulled - logdet for direct, moved, pulled, logdet in gradients],
            modes,
        )

    def _predict_modes(self, fixed: Floats, near: RowModes) -> list[Floats]:
        """Take one Newton step from the modes at another point, with the derivatives there."""
        z, ratio = self.part.z, self.weight / near.weight
        change = fixed - near.eta
        change[0] += z.times(list(map(every_level, self.factors, near.standardised)))
        change[np.abs(change) > 1e50] = 0  # where a predictor is at its limit
        losses = z.transpose_times(
            sum(map(np.multiply, near.information[1:], change[1:]), near.information[0] * change[0])
        )
        terms = zip(self.factors, near.scores, losses, near.standardised, strict=True)
        gradient = [
            ratio * every_level(factor.T, score - loss) - u for factor, score, loss, u in terms
        ]
        steps = near.precision.cholesky.solve(gradient)
        # The prediction is linear, so it is not followed far.
        return [u + step.clip(-2, 2) for u, step in zip(near.standardised, steps, strict=True)]

    def _find_modes(
        self, fixed: Floats, start: Sequence[Floats]
    ) -> tuple[RowModes, Derivatives, _Integral, Floats] | None:
        """Find the modes by damped Newton steps.

        Also returns the rows' derivatives, Laplace's integral, and the last step's change in the
        linear predictor.
        """
        z, objective = self.part.z, self.whole.objective
        modes, accepted, best = start, start, -inf
        for _ in range(_MOST_STEPS):
            eta = fixed.copy()
            eta[0] += z.times(list(map(every_level, self.factors, modes)))
            rows = self._derivatives(eta, 2)
            loglik = float(self._weigh(rows.value).sum())
            value = loglik - inner(modes, modes).item() / 2
            if not value > best - 1e-10 * (abs(best) + len(eta[0])):
                if best == -inf:
                    return None
                modes = [(new + old) / 2 for new, old in zip(modes, accepted, strict=True)]
                continue
            accepted, best = modes, value
            information = [self._weigh(rows.information.get((0, k), 0.0)) for k in range(len(eta))]
            exact = EffectsPrecision.of(z.pattern, z.cross(information[0]), self.factors)
            # A row's information may be negative, as under zero inflation.
            precision = exact or EffectsPrecision.of(
                z.pattern, z.cross(np.abs(information[0])), self.factors
            )
            if precision is None:
                return None
            scores = z.transpose_times(self._weigh(rows.score[0]))
            gradient = list(map(np.subtract, precision.standardise(scores), modes))
            step = precision.cholesky.solve(gradient)
            modes, moves = list(map(np.add, modes, step)), precision.effects(step)
            if max(np.abs(each).max() for each in moves) < _MODE_TOLERANCE * objective.scale.eta:
                break
        else:
            return None
        if not exact:
            return None
        change = z.times(moves)
        eta[0] += change
        row_scores = [
            self._weigh(s) - w * change for s, w in zip(rows.score, information, strict=True)
        ]
        scores = list(map(np.subtract, scores, z.pattern.times(exact.cross, moves)))
        loglik += float(row_scores[0] @ change)
        integral = _Integral(
            value + inner(gradient, step).item() / 2, loglik, row_scores, outer_sums(scores, modes)
        )
        return RowModes(modes, exact, scores, eta, information, self.weight), rows, integral, change

    def _quadrature(self, fixed: Floats, modes: RowModes) -> _Integral:
        """Integrate over each level's one effect. The rows are in order of their levels."""
        (codes,), ((column,),), sd = self.part.z.codes, self.part.z.columns, self.factors[0].item()
        spread, centre = np.sqrt(modes.precision.inverse[0, 0][0, 0]), modes.standardised[0][0, 0]
        offsets, log_weights = gauss_hermite(self.whole.nodes)
        nodes = centre + offsets[:, None] * spread
        starts = run_starts(codes)
        counts, eta = np.diff(starts, append=len(codes)), modes.eta.copy()
        scores = np.empty((len(nodes), *eta.shape))
        logliks, slopes = np.empty((2, *nodes.shape))
        step = column * (sd * spread).repeat(counts)
        for node, offset in enumerate(offsets):
            np.add(modes.eta[0], offset * step, out=eta[0])
            rows = self._derivatives(eta, 1)
            logliks[node] = np.add.reduceat(self._weigh(rows.value), starts)
            for k, score in enumerate(rows.score):
                scores[node, k] = self._weigh(score)
            slopes[node] = np.add.reduceat(scores[node, 0] * column, starts)
        if (lost := ~np.isfinite(logliks + slopes)).any():  # far out, or past a bound of the link
            logliks[lost], slopes[lost] = -1e300, 0
            np.nan_to_num(scores, copy=False, posinf=0, neginf=0)
        terms = logliks - nodes**2 / 2 + (log_weights + offsets**2 / 2)[:, None]
        peak = terms.max(axis=0)
        shares = np.exp(terms - peak)
        total = shares.sum(axis=0)
        shares /= total
        ascents = shares * (sd * slopes - nodes)
        return _Integral(
            float((peak + np.log(total)).sum()),
            float((shares * logliks).sum()),
            list(np.einsum("mn,mkn->kn", shares.repeat(counts, axis=1), scores)),
            [np.full((1, 1), (shares * slopes * nodes).sum())],
            ascents.sum(axis=0),
            1 + spread * (offsets @ ascents),
        )

    def _derivatives(self, eta: Floats, order: int) -> Derivatives:
        objective, batch = self.whole.objective, self.part.batch
        rows = objective.family.derivatives(batch.outcome, eta, order)
        if objective.bounded:
            return rows._replace(value=np.where(objective.slack(batch, eta) > 0, rows.value, -inf))
        return rows

    def _weigh(self, values: Floats | float) -> Floats:
        return self.part.batch.outcome.weigh(values if self.weight == 1 else self.weight * values)


@lru_cache(maxsize=32)
def gauss_hermite(count: int) -> tuple[Floats, Floats]:
    """The nodes for a mean under the standard normal distribution, and their log weights."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, np.log(weights / weights.sum())
