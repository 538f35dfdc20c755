"""Detect separation by linear programming.

A margin is a linear combination of one row's predictors. It is free if the row's likelihood keeps
rising as it grows, and fixed otherwise. The data are separated if some direction increases free
margins, decreases none, and moves no fixed one (Albert and Anderson, 1984). The point at which
Newton's method stalled only narrows down where to look; the proof is a direction that has been
checked against every row.

The programs use constraint generation: a row enters only when a solution violates it, so their size
does not grow with the data.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from linkfit.arrays import Booleans, Floats, Integers
from linkfit.data.source import Source
from linkfit.engine.linalg import null_space
from linkfit.engine.objective import RowBatch, RowLikelihood
from linkfit.engine.optimize import Optimum, Status, covariance_factor
from linkfit.families.base import Margin
from linkfit.fitting.separation.ellipsoids import vertices
from linkfit.fitting.separation.limit import SeparationLimit, generic_direction

_FIRST_ROWS = 4_000  # distinct rows in the first program
_FURTHER_ROWS = 500  # and the most that join it for one solution that they violate
_SOLUTIONS_PER_PASS = 16  # solutions to check in one pass


_LOOSE = 20.0  # a margin that its own uncertainty moves this far is not pinned down by the data


def find_separation(
    objective: RowLikelihood,
    optimum: Optimum,
    reported: Floats,
    *,
    known: SeparationLimit | None = None,
    displacement: Floats | None = None,
) -> SeparationLimit | None:
    """Find a separation beyond the ``known`` one, at whose limit ``objective`` is; or None.

    Margins may grow only as the family allows or, if the optimiser's ``displacement`` from its
    start is given, in the way that they have been moving. The limits of the ``reported``
    combinations of the parameters are checked against all the rows.
    """
    cone = _SeparatingCone(objective, _candidates(objective, optimum, displacement))
    direction = cone.widest_direction()
    if direction is None:
        return None
    norms, tolerance = objective.scale.norms, objective.scale.zero_tolerance
    growing = cone.chunks.map(lambda chunk: chunk.growing(direction, tolerance))
    space = _fixed_margin_null_space(objective, growing)
    if space.shape[1] <= (known.space.shape[1] if known else 0):
        return None
    mixed = space @ generic_direction(space.shape[1])
    nearby = mixed / objective.scale.step_norm(mixed)
    if growing.reduce(lambda chunk: chunk.max_fixed_slope(nearby), max) > 100 * tolerance:
        return None  # the other rows do determine that space, if barely

    cone.tighten(reported * -np.sign(reported @ direction)[:, None])
    facets = cone.facets @ (cone.space.T * norms**2 @ space)
    lengths = np.linalg.norm(facets, axis=1)
    facets = facets[lengths > 1e3 * tolerance] / lengths[lengths > 1e3 * tolerance, None]
    proved = displacement is None or (known is not None and known.proved)
    return SeparationLimit(
        space, facets, direction * norms**2 @ space, proved, tolerance, cone.complete
    )


@dataclass(frozen=True)
class _MarginChunk:
    """A chunk of rows, and their margins."""

    batch: RowBatch
    margins: Sequence[Margin]

    @property
    def owned_bytes(self) -> int:
        """The memory that these take beyond the table's own."""
        return self.batch.owned_bytes + sum(a.nbytes for margin in self.margins for a in margin)

    def along(self, direction: Floats) -> Iterator[tuple[Floats, Booleans, Floats]]:
        """Each margin's weights, where it is free, and its slope along a direction."""
        slopes = self.batch.times(direction)
        return ((weights, free, (weights * slopes).sum(axis=0)) for weights, free in self.margins)

    def growing(self, direction: Floats, tolerance: float) -> "_MarginChunk":
        """The same margins, free only where they grow along a direction."""
        margins = [
            Margin(w, free & (slope > tolerance)) for w, free, slope in self.along(direction)
        ]
        return replace(self, margins=margins)

    def max_fixed_slope(self, direction: Floats) -> float:
        """The largest absolute slope of a fixed margin along a direction."""
        return max(np.abs(slope[~free]).max(initial=0) for _, free, slope in self.along(direction))


def _fixed_margin_null_space(objective: RowLikelihood, chunks: Source[_MarginChunk]) -> Floats:
    """A basis for the directions that move no fixed margin."""

    def gram(chunk: _MarginChunk) -> Floats:
        grams = (chunk.batch.outer(w, (~free).astype(float)) for w, free in chunk.margins)
        return reduce(np.add, grams)

    fixed, norms = chunks.sum(gram), objective.scale.norms
    if objective.penalty:  # it keeps finite every parameter that it bears on
        penalised = objective.penalty(np.zeros_like(norms), 2).information.diagonal() > 0
        fixed = fixed + np.diag(penalised * norms**2)
    return null_space(fixed, norms, objective.scale.rounding)


class _SeparatingCone:
    """The directions in ``space`` that every row allows, with the ``facets`` found so far."""

    def __init__(self, objective: RowLikelihood, chunks: Source[_MarginChunk]) -> None:
        self.chunks, self.scale = chunks, objective.scale
        self.space = _fixed_margin_null_space(objective, chunks)
        self.facets = np.empty((0, self.space.shape[1]))
        self.complete = True

    def widest_direction(self) -> Floats | None:
        """Find a direction, of step norm 1, that increases the most margins; or None."""
        if not self.space.size:
            return None
        (first,) = self._choose(
            [self.space @ generic_direction(self.space.shape[1])], violated=False
        )
        self._add(first.rows)
        self.complete, direction = first.complete, np.zeros(len(self.space))
        if (uniform := self._uniform_direction()) is not None:
            return uniform
        grown, goal = self._progress(direction)
        while found := self._maximise([goal]):
            wider = direction + found[0]
            wider /= self.scale.step_norm(wider)
            count, goal = self._progress(wider)
            if count <= grown:
                break
            direction, grown = wider, count
        return direction if grown else None

    def tighten(self, goals: Floats) -> None:
        """Add as facets the rows that stop these linear functions from growing."""
        if not self.complete:
            self._maximise(list(goals))

    def _uniform_direction(self) -> Floats | None:
        """The direction that raises every facet equally, if it exists and violates no row.

        Levels that each have one outcome, however many, are thus handled with no linear program.
        """
        if not (self.complete and 0 < len(self.facets) <= self.space.shape[1]):
            return None
        point = np.linalg.lstsq(self.facets, np.ones(len(self.facets)), rcond=1e-6)[0]
        if not np.allclose(self.facets @ point, 1):
            return None
        direction = self.space @ point / self.scale.step_norm(self.space @ point)
        (violation,) = self._choose([direction], violated=True)
        return None if len(violation.rows) else direction

    def _maximise(self, goals: list[Floats]) -> list[Floats]:
        """Directions that all the rows allow, among them one for each goal that can grow."""
        allowed: list[Floats] = []
        while goals:
            tried: list[tuple[Floats, Floats]] = []
            waiting = []
            for goal in goals:
                if any(self._increases(each, goal) for each in allowed):
                    continue
                if len(tried) == _SOLUTIONS_PER_PASS or any(
                    self._increases(each, goal) for _, each in tried
                ):
                    waiting.append(goal)
                elif (direction := self._solve(goal)) is not None:
                    tried.append((goal, direction))
            violations = self._choose([each for _, each in tried], violated=True) if tried else []
            known = self.facets
            for (goal, direction), violation in zip(tried, violations, strict=True):
                if not len(violation.rows):
                    allowed.append(direction)
                elif len(self._append_facets(known, violation.rows)) > len(
                    known
                ):  # or it is only rounding
                    self._add(violation.rows)
                    waiting.append(goal)
            goals = waiting
        return allowed

    def _increases(self, direction: Floats, goal: Floats) -> bool:
        """Whether the goal increases along a direction by more than rounding error."""
        return bool(goal @ direction > 1e-6 * np.abs(goal / self.scale.norms).max())

    def _solve(self, goal: Floats) -> Floats | None:
        """Maximise the goal over a box, subject to the facets found so far."""
        if not (goal := goal @ self.space).any():
            return None
        projected = map(self._project, vertices(self.facets, goal))
        return next((direction for direction in projected if direction is not None), None)

    def _project(self, point: Floats) -> Floats | None:
        """Project a solution back on to the facets that HiGHS let it cross slightly."""
        point = point / self.scale.step_norm(self.space @ point)
        if (worst := (slacks := self.facets @ point).min(initial=0)) < -self.scale.zero_tolerance:
            touched = slacks < -100 * worst
            point -= np.linalg.lstsq(self.facets[touched], slacks[touched], rcond=1e-9)[0]
        return self.space @ point if self.scale.step_norm(self.space @ point) > 0.5 else None

    def _progress(self, direction: Floats) -> tuple[float, Floats]:
        """How many free margins grow along a direction, and the sum of those that do not."""
        sums = self.chunks.sum(partial(_progress, direction, self.scale.zero_tolerance))
        return sums[0], sums[1:]

    def _choose(self, directions: Sequence[Floats], *, violated: bool) -> list["_SelectedRows"]:
        """For each direction, some of the rows that it violates, or else of all the free ones."""
        most = _FURTHER_ROWS if violated else _FIRST_ROWS
        each = max(most // len(self.chunks), 50) + self.space.shape[1]
        selector = _RowSelector(
            self.space, self.scale.zero_tolerance, violated, each, 2 * max(most, each)
        )
        return self.chunks.reduce(
            lambda chunk: [selector.choose(chunk, direction) for direction in directions],
            lambda left, right: list(map(selector.merge, left, right)),
        )

    def _add(self, rows: Floats) -> None:
        self.facets = self._append_facets(self.facets, rows)

    def _append_facets(self, facets: Floats, rows: Floats) -> Floats:
        """Append rows to the facets, normalised and without duplicates."""
        rows = np.where(np.abs(rows) > self.scale.zero_tolerance / 100, rows, 0.0)
        lengths = np.linalg.norm(rows, axis=1)
        rows = np.vstack([facets, (rows / lengths[:, None])[lengths > self.scale.zero_tolerance]])
        return rows[np.unique(rows @ generic_direction(rows.shape[1]), return_index=True)[1]]


class _SelectedRows(NamedTuple):
    """Some rows' margins, in the cone's space, and their slopes along one direction."""

    rows: Floats
    slopes: Floats
    complete: bool
    """Whether no distinct row was passed over."""


class _RowSelector(NamedTuple):
    """Selects evenly spaced distinct rows, including the extremes, for a linear program."""

    space: Floats
    zero_tolerance: float
    violated: bool
    from_each_chunk: int
    in_all: int

    def choose(self, chunk: _MarginChunk, direction: Floats) -> _SelectedRows:
        found = []
        for weights, free, slope in chunk.along(direction):
            if self.violated:
                weights = np.where(free | (slope < 0), weights, -weights)
                slope = np.where(free, slope, -np.abs(slope))
            rows = np.flatnonzero(slope < -self.zero_tolerance if self.violated else free)
            some, complete = self._evenly_spaced(slope[rows], self.from_each_chunk)
            chosen = chunk.batch.jacobian(weights, rows[some]) @ self.space
            found.append(_SelectedRows(chosen, slope[rows[some]], complete))
        return reduce(self.merge, found)

    def merge(self, left: _SelectedRows, right: _SelectedRows) -> _SelectedRows:
        rows, slopes = np.vstack([left.rows, right.rows]), np.append(left.slopes, right.slopes)
        if len(rows) <= self.in_all:
            return _SelectedRows(rows, slopes, left.complete and right.complete)
        some, complete = self._evenly_spaced(slopes, self.in_all // 2)
        return _SelectedRows(
            rows[some], slopes[some], complete and left.complete and right.complete
        )

    def _evenly_spaced(self, slopes: Floats, most: int) -> tuple[Integers, bool]:
        distinct = np.unique(slopes.round(14), return_index=True)[1]
        if len(distinct) <= most:
            return distinct, True
        spaced = np.linspace(0, 1, most) ** (4 if self.violated else 1)
        return distinct[np.unique((spaced * (len(distinct) - 1)).astype(int))], False


def _progress(direction: Floats, tolerance: float, chunk: _MarginChunk) -> Floats:
    count, not_growing = 0, np.zeros(())
    for weights, free, slope in chunk.along(direction):
        count += int(np.count_nonzero(free & (slope > tolerance)))
        not_growing = not_growing + weights * (free & (slope <= tolerance))
    return np.append(count, chunk.batch.transpose_times(not_growing))


def _candidates(
    objective: RowLikelihood, optimum: Optimum, displacement: Floats | None
) -> Source[_MarginChunk]:
    """The family's margins, free only where the fit leaves them poorly determined."""
    scale, current, failed = objective.scale, optimum.evaluation, optimum.status is Status.FAILED
    # The ridge gives a direction whose information has underflowed a huge, finite variance.
    ridge = 1e-20 * np.diag(scale.norms**2) * scale.row_loglik
    root = covariance_factor(objective, current.information + ridge)
    # Perturb the estimates by their own uncertainty, and see which margins move.
    perturbations = [
        root @ generic_direction(root.shape[1], seed) * scale.row_loglik**0.5 for seed in range(4)
    ]
    if displacement is not None:  # with no proof to come, only clear divergence counts
        perturbations = [perturbation / 50 for perturbation in perturbations]
    perturbations.append(1e3 * root @ (current.gradient @ root))  # the next Newton step

    def margins(batch: RowBatch) -> Iterator[Margin]:
        moves = np.array([batch.times(perturbation) for perturbation in perturbations])
        for weights, free in objective.family.margins(batch.outcome):
            weights = weights * (batch.outcome.copies > 0)
            loose = np.abs((weights * moves).sum(axis=1)).max(axis=0) > _LOOSE
            side = 1.0 * (free & (loose | failed))  # a search that failed narrows nothing down
            if displacement is not None:
                side = np.where(
                    loose, np.sign((weights * batch.times(displacement)).sum(axis=0)), 0.0
                )
            if objective.direction is not None:
                limit_sign = scale.sign_of((weights * batch.times(objective.direction)).sum(axis=0))
                side = np.where(limit_sign == 0, side, limit_sign)
            yield Margin(np.where(side < 0, -weights, weights), side != 0)

    chunks = objective.batches.map(lambda batch: _MarginChunk(batch, tuple(margins(batch))))
    return chunks.cached(lambda chunk: chunk.owned_bytes)
