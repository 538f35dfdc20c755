"""Detect separation: find the directions along which the likelihood rises for ever.

Find the directions in which a likelihood rises for ever, by linear programming.

The data are separated if some direction makes free margins grow and moves no other (Albert and
Anderson, 1984). The stalled search only narrows down where to look; the proof is a direction
that has been checked against every row.

Linear programs over the directions that move no fixed margin and shrink no free one.

Rows enter a program only when a solution violates them, so its size does not grow with the data.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from linkfit.arrays import Booleans, Floats, Integers
from linkfit.data.source import Source
from linkfit.engine.linalg import null_space
from linkfit.engine.objective import Batch, RowLikelihood
from linkfit.engine.optimize import Ending, Optimum, spread
from linkfit.families.base import Margin
from linkfit.fitting.separation.ellipsoids import vertices
from linkfit.fitting.separation.limit import Limit, probe

_FIRST_ROWS = 4_000  # distinct rows in the first program
_FURTHER_ROWS = 500  # and the most that join it for one solution that they violate
_AT_ONCE = 16  # solutions to check in one pass


@dataclass(frozen=True)
class Margins:
    """A chunk of rows, and their margins."""

    batch: Batch
    margins: Sequence[Margin]

    @property
    def owned_bytes(self) -> int:
        """The memory that these take beyond the table's own."""
        return self.batch.owned_bytes + sum(a.nbytes for margin in self.margins for a in margin)

    def along(self, direction: Floats) -> Iterator[tuple[Floats, Booleans, Floats]]:
        """Each margin's weights, where it is free, and its speed along a direction."""
        speeds = self.batch.times(direction)
        return ((weights, free, (weights * speeds).sum(axis=0)) for weights, free in self.margins)

    def growing(self, direction: Floats, still: float) -> "Margins":
        """The same margins, free only where they grow along a direction."""
        margins = [Margin(w, free & (speed > still)) for w, free, speed in self.along(direction)]
        return replace(self, margins=margins)

    def fixed_speed(self, direction: Floats) -> float:
        """The most that a fixed margin moves along a direction."""
        return max(np.abs(speed[~free]).max(initial=0) for _, free, speed in self.along(direction))


def still_space(objective: RowLikelihood, chunks: Source[Margins]) -> Floats:
    """The directions that move no fixed margin."""

    def gram(chunk: Margins) -> Floats:
        grams = (chunk.batch.outer(w, (~free).astype(float)) for w, free in chunk.margins)
        return reduce(np.add, grams)

    fixed, norms = chunks.sum(gram), objective.scale.norms
    if objective.penalty:  # it keeps finite every parameter that it bears on
        penalised = objective.penalty(np.zeros_like(norms), 2).information.diagonal() > 0
        fixed = fixed + np.diag(penalised * norms**2)
    return null_space(fixed, norms, objective.scale.rounding)


class Cone:
    """The directions in ``space`` that every row allows, known so far by some of its ``facets``."""

    def __init__(self, objective: RowLikelihood, chunks: Source[Margins]) -> None:
        self.chunks, self.scale = chunks, objective.scale
        self.space = still_space(objective, chunks)
        self.facets = np.empty((0, self.space.shape[1]))
        self.complete = True

    def widest_direction(self) -> Floats | None:
        """A direction, of reach 1, along which as many margins grow as can; or None."""
        if not self.space.size:
            return None
        (first,) = self._choose([self.space @ probe(self.space.shape[1])], violated=False)
        self._add(first.rows)
        self.complete, direction = first.whole, np.zeros(len(self.space))
        if (even := self._even_direction()) is not None:
            return even
        grown, pull = self._progress(direction)
        while found := self._maximise([pull]):
            wider = direction + found[0]
            wider /= self.scale.reach(wider)
            count, pull = self._progress(wider)
            if count <= grown:
                break
            direction, grown = wider, count
        return direction if grown else None

    def tighten(self, goals: Floats) -> None:
        """Take in the rows that stop these linear functions from growing."""
        if not self.complete:
            self._maximise(list(goals))

    def _even_direction(self) -> Floats | None:
        """The direction that raises every facet alike, if there is one and no row objects.

        Levels that each have one outcome, however many, are settled so with no program to solve.
        """
        if not (self.complete and 0 < len(self.facets) <= self.space.shape[1]):
            return None
        point = np.linalg.lstsq(self.facets, np.ones(len(self.facets)), rcond=1e-6)[0]
        if not np.allclose(self.facets @ point, 1):
            return None
        direction = self.space @ point / self.scale.reach(self.space @ point)
        (violation,) = self._choose([direction], violated=True)
        return None if len(violation.rows) else direction

    def _maximise(self, goals: list[Floats]) -> list[Floats]:
        """Directions that all the rows allow, among them one for each goal that can grow."""
        allowed: list[Floats] = []
        while goals:
            tried: list[tuple[Floats, Floats]] = []
            waiting = []
            for goal in goals:
                if any(self._serves(each, goal) for each in allowed):
                    continue
                if len(tried) == _AT_ONCE or any(self._serves(each, goal) for _, each in tried):
                    waiting.append(goal)
                elif (direction := self._solve(goal)) is not None:
                    tried.append((goal, direction))
            violations = self._choose([each for _, each in tried], violated=True) if tried else []
            known = self.facets
            for (goal, direction), violation in zip(tried, violations, strict=True):
                if not len(violation.rows):
                    allowed.append(direction)
                elif len(self._with(known, violation.rows)) > len(known):  # or it is only rounding
                    self._add(violation.rows)
                    waiting.append(goal)
            goals = waiting
        return allowed

    def _serves(self, direction: Floats, goal: Floats) -> bool:
        return bool(goal @ direction > 1e-6 * np.abs(goal / self.scale.norms).max())

    def _solve(self, goal: Floats) -> Floats | None:
        """The direction in a box that does most for the goal, as far as the facets go."""
        if not (goal := goal @ self.space).any():
            return None
        polished = map(self._polished, vertices(self.facets, goal))
        return next((direction for direction in polished if direction is not None), None)

    def _polished(self, point: Floats) -> Floats | None:
        """The direction of a solution, put back on the facets that HiGHS let it cross a little."""
        point = point / self.scale.reach(self.space @ point)
        if (worst := (slacks := self.facets @ point).min(initial=0)) < -self.scale.still:
            touched = slacks < -100 * worst
            point -= np.linalg.lstsq(self.facets[touched], slacks[touched], rcond=1e-9)[0]
        return self.space @ point if self.scale.reach(self.space @ point) > 0.5 else None

    def _progress(self, direction: Floats) -> tuple[float, Floats]:
        """How many free margins grow along a direction, and the sum of those that do not."""
        sums = self.chunks.sum(partial(_progress, direction, self.scale.still))
        return sums[0], sums[1:]

    def _choose(self, directions: Sequence[Floats], *, violated: bool) -> list["_Chosen"]:
        """For each direction, some of the rows that it violates, or else of all the free ones."""
        most = _FURTHER_ROWS if violated else _FIRST_ROWS
        each = max(most // len(self.chunks), 50) + self.space.shape[1]
        rule = _Rule(self.space, self.scale.still, violated, each, 2 * max(most, each))
        return self.chunks.reduce(
            lambda chunk: [rule.choose(chunk, direction) for direction in directions],
            lambda left, right: list(map(rule.merge, left, right)),
        )

    def _add(self, rows: Floats) -> None:
        self.facets = self._with(self.facets, rows)

    def _with(self, facets: Floats, rows: Floats) -> Floats:
        rows = np.where(np.abs(rows) > self.scale.still / 100, rows, 0.0)
        lengths = np.linalg.norm(rows, axis=1)
        rows = np.vstack([facets, (rows / lengths[:, None])[lengths > self.scale.still]])
        return rows[np.unique(rows @ probe(rows.shape[1]), return_index=True)[1]]


class _Chosen(NamedTuple):
    """Some rows' margins, in the cone's space, and their speeds along one direction."""

    rows: Floats
    speeds: Floats
    whole: bool
    """Whether no distinct row was passed over."""


class _Rule(NamedTuple):
    """How to choose a spread of distinct rows, with the extreme ones."""

    space: Floats
    still: float
    violated: bool
    from_each_chunk: int
    in_all: int

    def choose(self, chunk: Margins, direction: Floats) -> _Chosen:
        found = []
        for weights, free, speed in chunk.along(direction):
            if self.violated:
                weights = np.where(free | (speed < 0), weights, -weights)
                speed = np.where(free, speed, -np.abs(speed))
            rows = np.flatnonzero(speed < -self.still if self.violated else free)
            some, whole = self._spread(speed[rows], self.from_each_chunk)
            chosen = chunk.batch.jacobian(weights, rows[some]) @ self.space
            found.append(_Chosen(chosen, speed[rows[some]], whole))
        return reduce(self.merge, found)

    def merge(self, left: _Chosen, right: _Chosen) -> _Chosen:
        rows, speeds = np.vstack([left.rows, right.rows]), np.append(left.speeds, right.speeds)
        if len(rows) <= self.in_all:
            return _Chosen(rows, speeds, left.whole and right.whole)
        some, whole = self._spread(speeds, self.in_all // 2)
        return _Chosen(rows[some], speeds[some], whole and left.whole and right.whole)

    def _spread(self, speeds: Floats, most: int) -> tuple[Integers, bool]:
        distinct = np.unique(speeds.round(14), return_index=True)[1]
        if len(distinct) <= most:
            return distinct, True
        spaced = np.linspace(0, 1, most) ** (4 if self.violated else 1)
        return distinct[np.unique((spaced * (len(distinct) - 1)).astype(int))], False


def _progress(direction: Floats, still: float, chunk: Margins) -> Floats:
    count, waiting = 0, np.zeros(())
    for weights, free, speed in chunk.along(direction):
        count += int(np.count_nonzero(free & (speed > still)))
        waiting = waiting + weights * (free & (speed <= still))
    return np.append(count, chunk.batch.transpose_times(waiting))


_LOOSE = 20.0  # a margin that its own uncertainty moves this far is not pinned down by the data


def find_limit(
    objective: RowLikelihood,
    optimum: Optimum,
    reported: Floats,
    *,
    known: Limit | None = None,
    travel: Floats | None = None,
) -> Limit | None:
    """A limit beyond the ``known`` one, at which ``objective`` already stands; or None.

    Margins may grow only as the family allows, or else, if the search's ``travel`` is given, in
    the way that they have been going. The limits of the ``reported`` combinations of the
    parameters are decided against all the rows.
    """
    cone = Cone(objective, _candidates(objective, optimum, travel))
    direction = cone.widest_direction()
    if direction is None:
        return None
    norms, still = objective.scale.norms, objective.scale.still
    growing = cone.chunks.map(lambda chunk: chunk.growing(direction, still))
    space = still_space(objective, growing)
    if space.shape[1] <= (known.space.shape[1] if known else 0):
        return None
    mixed = space @ probe(space.shape[1])
    nearby = mixed / objective.scale.reach(mixed)
    if growing.reduce(lambda chunk: chunk.fixed_speed(nearby), max) > 100 * still:
        return None  # the other rows do determine that space, if barely

    cone.tighten(reported * -np.sign(reported @ direction)[:, None])
    facets = cone.facets @ (cone.space.T * norms**2 @ space)
    lengths = np.linalg.norm(facets, axis=1)
    facets = facets[lengths > 1e3 * still] / lengths[lengths > 1e3 * still, None]
    proved = travel is None or (known is not None and known.proved)
    return Limit(space, facets, direction * norms**2 @ space, proved, still, cone.complete)


def _candidates(
    objective: RowLikelihood, optimum: Optimum, travel: Floats | None
) -> Source[Margins]:
    """The family's margins, free only where the fit leaves them loose."""
    scale, here, failed = objective.scale, optimum.evaluation, optimum.ending is Ending.FAILED
    # The ridge gives a direction whose information has underflowed a huge, finite spread.
    ridge = 1e-20 * np.diag(scale.norms**2) * scale.gain
    root = spread(objective, here.information + ridge)
    # Shake the estimates by their own uncertainty, and see which margins move.
    shakes = [root @ probe(root.shape[1], seed) * scale.gain**0.5 for seed in range(4)]
    if travel is not None:  # with no proof to come, only what is plainly running off counts
        shakes = [shake / 50 for shake in shakes]
    shakes.append(1e3 * root @ (here.gradient @ root))  # the next Newton step

    def margins(batch: Batch) -> Iterator[Margin]:
        moves = np.array([batch.times(shake) for shake in shakes])
        for weights, free in objective.family.margins(batch.outcome):
            weights = weights * (batch.outcome.copies > 0)
            loose = np.abs((weights * moves).sum(axis=1)).max(axis=0) > _LOOSE
            side = 1.0 * (free & (loose | failed))  # a search that failed narrows nothing down
            if travel is not None:
                side = np.where(loose, np.sign((weights * batch.times(travel)).sum(axis=0)), 0.0)
            if objective.direction is not None:
                gone = scale.heading((weights * batch.times(objective.direction)).sum(axis=0))
                side = np.where(gone == 0, side, gone)
            yield Margin(np.where(side < 0, -weights, weights), side != 0)

    chunks = objective.batches.map(lambda batch: Margins(batch, tuple(margins(batch))))
    return chunks.kept(lambda chunk: chunk.owned_bytes)
