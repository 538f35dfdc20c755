"""Detect separation, by finding a direction along which the likelihood rises for ever.

A margin is a linear combination of one row's predictors. It is free if the row's likelihood keeps
rising as it grows, and fixed otherwise. The data are separated if some direction increases free
margins, decreases none, and moves no fixed one (Albert and Anderson, 1984). The point at which
Newton's method stalled only narrows down where to look; the proof is a direction that has been
checked against every row.

That point usually leads to a direction that increases every margin in question. If not, linear
programs find which can grow. Both work on a few thousand rows, which others join when a solution
violates them, so their size does not grow with the data.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import starmap
from typing import NamedTuple

import numpy as np

from linkfit.arrays import Booleans, Floats, Integers
from linkfit.data.source import Source, single_threaded_blas
from linkfit.engine.linalg import null_space
from linkfit.engine.objective import ProblemScale, RowBatch, RowLikelihood
from linkfit.engine.optimize import Optimum, Status, covariance_factor
from linkfit.families.base import Margin
from linkfit.fitting.separation.certificates import barrier_search, lengths, vertices
from linkfit.fitting.separation.limit import SeparationLimit, distinct, generic_direction, row_key

_FIRST_ROWS = 4_000  # distinct rows that the search starts from
_FURTHER_ROWS = 500  # and the most that join them for one solution that they violate
_MOST_PASSES = 12  # in search of a direction that increases every free margin
_LOOSE = 20.0  # a margin that its own uncertainty moves this far is not pinned down by the data


@single_threaded_blas()  # its matrices are too thin to share, and idle threads would spin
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
    direction = cone.widest_direction(optimum.parameters)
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

    facets = cone.facets @ (cone.space.T * norms**2 @ space)
    sizes = lengths(facets)
    facets = facets[sizes > 1e3 * tolerance] / sizes[sizes > 1e3 * tolerance, None]
    proved = displacement is None or (known is not None and known.proved)
    limit = SeparationLimit(
        space, facets, direction * norms**2 @ space, proved, tolerance, cone.complete
    )
    return limit if limit.complete else _settle(limit, reported, growing, objective.scale)


def _settle(
    limit: SeparationLimit, reported: Floats, chunks: Source["_MarginChunk"], scale: ProblemScale
) -> SeparationLimit:
    """Decide the combinations' limits, adding as facets the rows that rule out a counterexample."""
    rows = limit.oriented(limit.slopes_of(reported, scale.norms))[1]
    against, tolerance = limit.counterexamples(rows), scale.zero_tolerance
    while (falls := lengths(against) > 0).any():
        points = against[falls] / (np.abs(against[falls] @ limit.space.T) @ scale.norms)[:, None]
        violated = _select(chunks, limit.space, points, tolerance, violated=True).rows
        facets = _with_facets(limit.facets, violated, tolerance)
        if len(facets) <= len(limit.facets):  # any violation is only rounding
            break
        limit = replace(limit, facets=facets)
        again = np.flatnonzero(falls)[(points @ violated.T < -tolerance).any(axis=1)]
        against[again] = limit.counterexamples(rows[again])
    return replace(limit, settled=dict(zip(map(row_key, rows), ~falls, strict=True)))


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

    def lowest(self, directions: Floats) -> Iterator[tuple[Floats, Booleans, Floats]]:
        """The same, but with a free margin's least slope along any of these directions."""
        if len(directions) == 1:
            yield from self.along(directions[0])
            return
        for weights, free in self.margins:
            least, rows = np.zeros(len(free)), np.flatnonzero(free)
            for some in filter(len, (rows[piece] for piece in self.batch.pieces())):
                least[some] = (directions @ self.batch.jacobian(weights, some).T).min(axis=0)
            yield weights, free, least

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
        fixed = ((w, 1.0 * ~free) for w, free in chunk.margins if not free.all())
        return sum(starmap(chunk.batch.outer, fixed), np.zeros((chunk.batch.layout.size,) * 2))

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

    def widest_direction(self, guess: Floats) -> Floats | None:
        """Find a direction, of step norm 1, that increases the most margins; or None."""
        if not self.space.size:
            return None
        point = guess * self.scale.norms**2 @ self.space
        first = self._select(point, violated=False)
        self._add(first.rows)
        self.complete, direction = first.complete, np.zeros(len(self.space))
        if (interior := self._interior_direction(point)) is not None:
            return interior
        grown, goal = self._progress(direction)
        while (found := self._maximise(goal)) is not None:
            wider = direction + found
            wider /= self.scale.step_norm(wider)
            count, goal = self._progress(wider)
            if count <= grown:
                break
            direction, grown = wider, count
        return direction if grown else None

    def _interior_direction(self, point: Floats) -> Floats | None:
        """Search from this point for a direction that increases every margin that can move."""
        for _ in range(_MOST_PASSES):
            if not len(self.facets) or (found := barrier_search(self.facets, point)[0]) is None:
                break
            point = found / self.scale.step_norm(self.space @ found)
            nearest = self._select(point, violated=False)
            added = not self.complete and self._add(nearest.rows)
            if nearest.slopes.min(initial=np.inf) > self.scale.zero_tolerance:
                return self.space @ point
            if not added:
                break
        return None

    def _maximise(self, goal: Floats) -> Floats | None:
        """A direction that all the rows allow, and along which the goal grows; or None."""
        while (point := self._solve(goal)) is not None:
            if not len(violated := self._select(point, violated=True).rows):
                return self.space @ point
            if not self._add(violated):  # it is only rounding
                break
        return None

    def _solve(self, goal: Floats) -> Floats | None:
        """Maximise the goal over a box, subject to the facets found so far."""
        if not (goal := goal @ self.space).any():
            return None
        projected = map(self._project, vertices(self.facets, goal))
        return next((point for point in projected if point is not None), None)

    def _project(self, point: Floats) -> Floats | None:
        """Project a solution back on to the facets that HiGHS let it cross slightly."""
        point = point / self.scale.step_norm(self.space @ point)
        if (worst := (slacks := self.facets @ point).min(initial=0)) < -self.scale.zero_tolerance:
            touched = slacks < -100 * worst
            point -= np.linalg.lstsq(self.facets[touched], slacks[touched], rcond=1e-9)[0]
        return point if self.scale.step_norm(self.space @ point) > 0.5 else None

    def _progress(self, direction: Floats) -> tuple[float, Floats]:
        """How many free margins grow along a direction, and the sum of those that do not."""
        sums = self.chunks.sum(partial(_progress, direction, self.scale.zero_tolerance))
        return sums[0], sums[1:]

    def _select(self, point: Floats, *, violated: bool) -> "_SelectedRows":
        point = point / max(self.scale.step_norm(self.space @ point), 1)
        tolerance = self.scale.zero_tolerance
        return _select(self.chunks, self.space, point[None], tolerance, violated=violated)

    def _add(self, rows: Floats) -> bool:
        """Add rows to the facets, and say whether any is new."""
        before = len(self.facets)
        self.facets = _with_facets(self.facets, rows, self.scale.zero_tolerance)
        return len(self.facets) > before


def _with_facets(facets: Floats, rows: Floats, tolerance: float) -> Floats:
    """Append rows to the facets, normalised and without duplicates."""
    rows = np.where(np.abs(rows) > tolerance / 100, rows, 0.0)
    sizes = lengths(rows)
    rows = np.vstack([facets, rows[sizes > tolerance] / sizes[sizes > tolerance, None]])
    return rows[np.unique(rows @ generic_direction(rows.shape[1]), return_index=True)[1]]


class _SelectedRows(NamedTuple):
    """Some rows' margins, in the cone's space, and their least slopes along some directions."""

    rows: Floats
    slopes: Floats
    complete: bool
    """Whether no distinct row was passed over."""


def _select(
    chunks: Source[_MarginChunk], space: Floats, points: Floats, tolerance: float, *, violated: bool
) -> _SelectedRows:
    """Select some of the rows that the points violate and, unless ``violated``, of all free ones.

    If there are too many, half are those of lowest slope, and half are evenly spaced.
    """
    most = _FURTHER_ROWS if violated else _FIRST_ROWS
    each = max(most // len(chunks), 50) + space.shape[1]
    in_all, generic = 2 * max(most, each), space @ generic_direction(space.shape[1])
    directions = points @ space.T

    def choose(chunk: _MarginChunk) -> _SelectedRows:
        found, mixed = [], chunk.batch.times(generic)
        for weights, free, slope in chunk.lowest(directions):
            weights = np.where(free | (slope < 0), weights, -weights)
            slope, key = np.where(free, slope, -np.abs(slope)), (weights * mixed).sum(axis=0)
            moving = False if violated else free & (np.abs(key) > tolerance)
            rows = np.flatnonzero((slope < -tolerance) | moving)
            some, complete = thin(key[rows], slope[rows], each)
            chosen = chunk.batch.jacobian(weights, rows[some]) @ space
            found.append(_SelectedRows(chosen, slope[rows[some]], complete))
        return reduce(merge, found)

    def merge(left: _SelectedRows, right: _SelectedRows) -> _SelectedRows:
        rows, slopes = np.vstack([left.rows, right.rows]), np.append(left.slopes, right.slopes)
        if len(rows) <= in_all:
            return _SelectedRows(rows, slopes, left.complete and right.complete)
        some, complete = thin(rows @ generic_direction(rows.shape[1]), slopes, in_all // 2)
        complete = complete and left.complete and right.complete
        return _SelectedRows(rows[some], slopes[some], complete)

    def thin(keys: Floats, slopes: Floats, count: int) -> tuple[Integers, bool]:
        kept = distinct(keys[:, None], tolerance)[0]
        if len(kept) <= count:
            return kept, True
        spaced = np.linspace(0, len(kept) - 1, count // 2).astype(int)
        return kept[np.union1d(slopes[kept].argpartition(count // 2)[: count // 2], spaced)], False

    return chunks.reduce(choose, merge)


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
