"""Newton's method for many small likelihoods at once, as resampling and grouped fits need.

A small fit spends its time in Python, not in arithmetic. So the likelihoods are stacked: each step
of all of them takes one call to the family, and one to each matrix routine. Only ordinary maxima
are found here. A member that is separated, aliased, on a boundary or merely slow is left
unconverged, for the caller to fit alone.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf, isfinite
from typing import Any, NamedTuple

import numpy as np

from linkfit.arrays import Booleans, Floats, Integers
from linkfit.data.columns import cached_attribute
from linkfit.engine.objective import ParameterLayout, RowBatch
from linkfit.families.outcome import Outcome

_ROWS = 2**16  # in one call to a family, as in a chunk: enough to outweigh the overhead
_CELLS = 2**20  # of the members' weighted matrices, or of their information matrices
_MOST_ITERATIONS, _MOST_HALVINGS = 25, 10
_LEAST_PIVOT = 1e-6  # below this, an inverse would have fewer than ten digits


def stack_size(rows: int, parameters: int) -> int:
    """How many members of this size make one stack. It never depends on the threads."""
    return max(min(_ROWS // rows, _CELLS // (max(rows, parameters) * max(parameters, 1))), 1)


class StackEvaluation(NamedTuple):
    """Each member's value, gradient and information. The value is -inf where it is infeasible."""

    value: Floats
    gradient: Floats
    information: Floats


@dataclass(frozen=True)
class Stack:
    """Log-likelihoods of one family and layout, each over the same number of rows.

    Every array has an axis for the members, of length 1 if they share it. Members that differ in
    size are padded with rows of frequency 0.
    """

    layout: ParameterLayout
    members: int

    columns: tuple[Floats, ...]
    """For each predictor: members by columns by rows."""

    offsets: Floats
    """Predictors by members by rows."""

    outcome: Outcome
    """The rows of one member after another."""

    ridge: Floats | float = 0.0
    """The diagonal of a quadratic penalty that all share."""

    @staticmethod
    def sharing(batch: RowBatch, varying: Mapping[str, Floats]) -> "Stack":
        """Stack copies of some rows that differ in their ``"response"`` or in extras.

        Each array in ``varying`` has the members on its last axis but one.
        """
        members, rows = next(iter(varying.values())).shape[-2], batch.rows
        given: dict[str, Any] = {**rows.extras, "response": rows.response}
        arrays = {role: np.tile(each, members) for role, each in given.items()}
        arrays |= {role: each.reshape(*each.shape[:-2], -1) for role, each in varying.items()}
        return Stack(
            batch.layout,
            members,
            tuple(matrix.dense().T[None] for matrix in batch.matrices),
            batch.eta(np.zeros(batch.layout.size))[:, None],
            batch.layout.family.outcome(arrays.pop("response"), arrays),
        )

    @staticmethod
    def dividing(batch: RowBatch, members: int) -> "Stack":
        """Stack the consecutive and equally long runs of some rows."""
        matrices = (matrix.dense().T for matrix in batch.matrices)
        shape = members, len(batch) // members
        return Stack(
            batch.layout,
            members,
            tuple(each.reshape(len(each), *shape).swapaxes(0, 1) for each in matrices),
            batch.eta(np.zeros(batch.layout.size)).reshape(-1, *shape),
            batch.outcome,
        )

    def take(self, chosen: Integers) -> "Stack":
        """Keep some of the members, in order."""
        if len(chosen) == self.members:
            return self
        return replace(
            self,
            members=len(chosen),
            columns=tuple(each[chosen] if len(each) > 1 else each for each in self.columns),
            offsets=self.offsets[:, chosen] if self.offsets.shape[1] > 1 else self.offsets,
            outcome=self.outcome.map(lambda each: self.split(each)[chosen].ravel()),
        )

    def split(self, values: Floats) -> Floats:
        """Give each member a row of its own, from values that run over all the members' rows."""
        return values.reshape(self.members, -1)

    def total(self, values: Floats | float) -> Floats:
        """Each member's weighted sum of one value for each row."""
        return self._weigh(values).sum(axis=1)

    @cached_attribute
    def observations(self) -> Floats:
        """How many observations each member has."""
        return self.split(self.outcome.copies).sum(axis=1)

    def times(self, points: Floats) -> Floats:
        """The predictors without their offsets: predictors by members by rows."""
        products = np.empty((len(self.columns), self.members, self.offsets.shape[2]))
        for out, columns, indices in zip(products, self.columns, self.layout.slices, strict=True):
            if len(columns) == 1:
                np.matmul(points[:, indices], columns[0], out=out)
            else:
                np.matmul(points[:, None, indices], columns, out=out[:, None])
        return products

    def eta(self, points: Floats) -> Floats:
        """The linear predictors, as the family takes them, given one point for each member."""
        return (self.times(points) + self.offsets).reshape(len(self.columns), -1)

    def transpose_times(self, scores: Sequence[Floats] | Floats) -> Floats:
        """Each member's ``X.T @ (weights * scores)``."""
        pairs = zip(self.columns, map(self._weigh, scores), strict=True)
        return np.hstack([(columns @ score[:, :, None])[:, :, 0] for columns, score in pairs])

    def gram(self, information: Mapping[tuple[int, int], Floats | float]) -> Floats:
        """Each member's ``X.T @ (weights * information) @ X``, from pairs of predictors."""
        slices, size = self.layout.slices, self.layout.size
        gram = np.zeros((self.members, size, size))
        for (j, k), rows in information.items():
            block = (self.columns[j] * self._weigh(rows)[:, None]) @ _transposed(self.columns[k])
            gram[:, slices[j], slices[k]], gram[:, slices[k], slices[j]] = block, _transposed(block)
        return gram

    def slack(self, eta: Floats) -> Floats:
        """How far inside the family's bounds each member's nearest row is."""
        low, high = self.layout.family.bounds
        if not (isfinite(low) or isfinite(high)):
            return np.full(self.members, inf)
        slack = np.where(self.outcome.copies > 0, np.minimum(eta[0] - low, high - eta[0]), inf)
        return self.split(slack).min(axis=1)

    def evaluate(self, points: Floats, *, fisher: bool = False) -> StackEvaluation:
        """The value and two derivatives of each member, at a point of its own."""
        eta, pull = self.eta(points), self.ridge * points
        rows = self.layout.family.derivatives(self.outcome, eta, 2, fisher=fisher)
        value = self.total(rows.value) - (pull * points).sum(axis=1) / 2
        gradient = self.transpose_times(rows.score) - pull
        information = self.gram(rows.information) + self.ridge * np.eye(self.layout.size)
        finite = np.isfinite(value + gradient.sum(axis=1) + information.sum(axis=(1, 2)))
        value[~(finite & (self.slack(eta) > 0))] = -inf
        return StackEvaluation(value, gradient, information)

    def _weigh(self, values: Floats | float) -> Floats:
        return self.split(self.outcome.weigh(values))


class StackOptima(NamedTuple):
    """Where each member's search ended, the value there, and whether that is a plain maximum."""

    parameters: Floats
    value: Floats
    converged: Booleans


@np.errstate(all="ignore")
def maximise_stack(stack: Stack, starts: Floats, eta_size: Floats | float) -> StackOptima:
    """Maximise every member by Newton's method with step halving.

    As in `newton`, convergence needs both a negligible gain and a step that is small beside
    ``eta_size``, the typical size of a linear predictor.
    """
    points, sizes = np.array(starts), np.broadcast_to(eta_size, stack.members)
    value, gradient, information = stack.evaluate(points)
    converged, failed = np.zeros(stack.members, dtype=bool), value == -inf
    active = np.arange(stack.members)
    for _ in range(_MOST_ITERATIONS):
        here, noise = points[active], np.abs(value[active]) / stack.observations
        step, is_newton = _ascent_steps(gradient[active], information[active])
        gain = (step * gradient[active]).sum(axis=1)
        done = is_newton & (gain <= 1e-11 * noise) & ~failed[active]
        if done.any():
            done &= np.abs(stack.times(step)).max(axis=(0, 2)) <= 1e-5 * sizes[active]
            points[active[done]] += step[done]
            converged[active] = done & (stack.slack(stack.eta(here)) > 1e-4 * sizes[active])
        going = np.flatnonzero(~done & ~failed[active] & np.isfinite(gain))
        if not len(going):
            break
        stack, active, step, gain = stack.take(going), active[going], step[going], gain[going]
        trying = np.arange(len(active))
        for length in 0.5 ** np.arange(_MOST_HALVINGS):
            own = active[trying]
            trial = points[own] + length * step[trying]
            found = stack.take(trying).evaluate(trial)
            least = value[own] + 1e-4 * length * gain[trying] - 1e-11 * np.abs(value[own])
            better = found.value >= least
            for held, new in zip(
                (points, value, gradient, information), (trial, *found), strict=True
            ):
                held[own[better]] = new[better]
            if not len(trying := trying[~better]):
                break
        failed[active[trying]] = True
    return StackOptima(points, value, converged)


def inverse_roots(matrices: Floats) -> tuple[Floats, Booleans]:
    """For each matrix, ``R`` with ``R @ R.T`` its inverse, and whether it is well conditioned.

    This is Cholesky's method, which LAPACK would abandon for all the matrices if one were singular.
    """
    scale = np.sqrt(np.diagonal(matrices, axis1=1, axis2=2))[:, :, None]
    scaled, roots = matrices / scale / _transposed(scale), np.zeros_like(matrices)
    definite = np.ones(len(matrices), dtype=bool)
    for j in range(matrices.shape[1]):
        earlier = roots[:, :j, :j]
        row = scaled[:, j, None, :j] @ earlier
        pivot = 1 - (row**2).sum(axis=(1, 2))
        definite &= (pivot > _LEAST_PIVOT) & (scale[:, j, 0] > 0)
        roots[:, :j, j], roots[:, j, j] = -(row @ _transposed(earlier))[:, 0], 1
        roots[:, :, j] /= np.sqrt(pivot)[:, None]
    return roots / scale, definite


def solve_stack(roots: Floats, vectors: Floats) -> Floats:
    """``inverse @ vector`` for each member, given its `inverse_roots`."""
    return (vectors[:, None] @ roots @ _transposed(roots))[:, 0]


def _ascent_steps(gradient: Floats, information: Floats) -> tuple[Floats, Booleans]:
    """Newton's steps; with negative curvature made positive, or NaN if there is too little."""
    roots, definite = inverse_roots(information)
    steps = solve_stack(roots, gradient)
    if not definite.all():
        scale = np.sqrt(np.abs(np.diagonal(information[~definite], axis1=1, axis2=2)))[:, :, None]
        scaled = information[~definite] / scale / _transposed(scale)
        values, vectors = np.linalg.eigh(np.where(np.isfinite(scaled), scaled, 0.0))
        values = np.where(values[:, :1] < -_LEAST_PIVOT, np.abs(values), np.nan)
        roots = vectors / np.sqrt(values)[:, None] / scale
        steps[~definite] = solve_stack(roots, gradient[~definite])
    return steps, definite


def _transposed(matrices: Floats) -> Floats:
    return matrices.swapaxes(1, 2)
