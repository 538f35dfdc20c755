"""Find the directions in which a likelihood rises for ever, by linear programming.

The data are separated if some direction makes free margins grow and moves no other (Albert and
Anderson, 1984). The stalled search only narrows down where to look; the proof is a direction
that has been checked against every row. Rows enter the program only when a solution violates
them, so its size does not grow with the data.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.engine.batch import Batch
from linkfit.engine.linear import null_space
from linkfit.engine.newton import Ending, Optimum, spread
from linkfit.engine.objective import Objective
from linkfit.families.base import Margin
from linkfit.fitting.limit import Limit, probe

_LOOSE = 20.0  # a margin that its own uncertainty moves this far is not pinned down by the data
_ROWS = 4_000  # distinct rows in the first program

Margins = Callable[[Batch], Sequence[Margin]]


def find_limit(
    objective: Objective,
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
    program = _Program(objective, _candidates(objective, optimum, travel))
    direction = program.widest_direction()
    if direction is None:
        return None
    norms, still = objective.scale.norms, objective.scale.still
    growing = partial(program.growing, direction)
    space = _null_space(objective, growing)
    if space.shape[1] <= (known.space.shape[1] if known else 0):
        return None
    mixed = space @ probe(space.shape[1])
    nearby = mixed / objective.scale.reach(mixed)
    if _violation(objective, partial(_fixed_only, growing), nearby) > 100 * still:
        return None  # the other rows do determine that space, if barely

    program.tighten(reported * -np.sign(reported @ direction)[:, None])
    facets = program.facets @ (program.space.T * norms**2 @ space)
    lengths = np.linalg.norm(facets, axis=1)
    facets = facets[lengths > 1e3 * still] / lengths[lengths > 1e3 * still, None]
    proved = travel is None or (known is not None and known.proved)
    return Limit(space, facets, direction * norms**2 @ space, proved, still)


def _candidates(objective: Objective, optimum: Optimum, travel: Floats | None) -> Margins:
    """The family's margins, free only where the fit leaves them loose."""
    scale, here = objective.scale, optimum.evaluation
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
            # A search that failed outright has narrowed nothing down.
            side = 1.0 * (free & (loose | (optimum.ending is Ending.FAILED)))
            if travel is not None:
                side = np.where(loose, np.sign(_speed(batch, weights, travel)), 0.0)
            if objective.direction is not None:
                gone = scale.heading(_speed(batch, weights, objective.direction))
                side = np.where(gone == 0, side, gone)
            yield Margin(np.where(side < 0, -weights, weights), side != 0)

    return lambda batch: list(margins(batch))


class _Program:
    """Linear programs over the directions that move no fixed margin and shrink no free one."""

    def __init__(self, objective: Objective, margins: Margins) -> None:
        self.objective, self.margins, self.still = objective, margins, objective.scale.still
        self.space = _null_space(objective, margins)
        self.facets = np.empty((0, self.space.shape[1]))
        self.complete = True

    def widest_direction(self) -> Floats | None:
        """A direction, of reach 1, along which as many margins grow as can; or None."""
        if not self.space.size:
            return None
        self.complete = self._add(self.space @ probe(self.space.shape[1]), only_violated=False)
        direction, grown = np.zeros(len(self.space)), 0
        while True:
            pull = self.objective.batches.sum(partial(self._pull, direction))
            more = self._maximise(pull)
            if more is None or not more.any():
                break
            wider = direction + more / self.objective.scale.reach(more)
            wider /= self.objective.scale.reach(wider)
            count = self.objective.batches.sum(partial(self._count, wider))
            if count <= grown:
                break
            direction, grown = wider, count
        return direction if grown else None

    def growing(self, direction: Floats, batch: Batch) -> list[Margin]:
        """The margins, free only where they grow along the direction."""
        return [
            Margin(weights, free & (_speed(batch, weights, direction) > self.still))
            for weights, free in self.margins(batch)
        ]

    def tighten(self, goals: Floats) -> None:
        """Take in the rows that stop these linear functions from growing."""
        if not self.complete:
            for goal in goals:
                self._maximise(goal)

    def _maximise(self, goal: Floats) -> Floats | None:
        """The direction in a box that does most for the goal; None if rounding hides it."""
        from scipy.optimize import linprog

        goal = goal @ self.space
        while goal.any():
            # HiGHS drops tiny entries, so bring each column's typical one to 1.
            sizes = np.array([_typical(column) for column in np.abs(self.facets.T)])
            facets, cost = self.facets / sizes, -goal / sizes
            solution = linprog(
                cost / np.abs(cost).max(),
                A_ub=-facets / np.abs(facets).max(axis=1, keepdims=True),
                b_ub=np.zeros(len(facets)),
                bounds=(-1, 1),
                method="highs-ds",
                options={"primal_feasibility_tolerance": 1e-10},
            )
            if not solution.success or np.abs(solution.x).max() < 1e-6:
                return None
            direction = self.space @ (solution.x / sizes)
            unit, known = direction / self.objective.scale.reach(direction), len(self.facets)
            if _violation(self.objective, self.margins, unit) <= self.still:
                return direction
            self._add(unit, only_violated=True)
            if len(self.facets) == known:
                return None
        return None

    def _add(self, direction: Floats, *, only_violated: bool) -> bool:
        """Take in a spread of distinct rows, with the extreme ones. Says whether that was all."""
        most = max(_ROWS // (8 if only_violated else 1) // len(self.objective.batches), 50)
        most += self.space.shape[1]

        def choose(batch: Batch) -> tuple[list[Floats], bool]:
            chosen, whole = [], True
            for weights, free in self.margins(batch):
                speed = _speed(batch, weights, direction)
                if only_violated:
                    weights = np.where(free | (speed < 0), weights, -weights)
                    speed = np.where(free, speed, -np.abs(speed))
                rows: Integers = np.flatnonzero(speed < -self.still if only_violated else free)
                rows = rows[np.unique(speed[rows].round(14), return_index=True)[1]]
                if len(rows) > most:
                    spaced = np.linspace(0, 1, most) ** (4 if only_violated else 1)
                    rows, whole = rows[np.unique((spaced * (len(rows) - 1)).astype(int))], False
                chosen.append(batch.jacobian(weights, rows) @ self.space)
            return chosen, whole

        chosen, whole = self.objective.batches.reduce(
            choose, lambda left, right: (left[0] + right[0], left[1] and right[1])
        )
        rows = np.vstack(chosen)
        rows = np.where(np.abs(rows) > self.still / 100, rows, 0.0)
        lengths = np.linalg.norm(rows, axis=1)
        rows = np.vstack([self.facets, (rows / lengths[:, None])[lengths > self.still]])
        self.facets = rows[np.unique(rows @ probe(rows.shape[1]), return_index=True)[1]]
        return whole

    def _pull(self, direction: Floats, batch: Batch) -> Floats:
        """The sum of the free margins that do not yet grow."""
        waiting = (
            weights * (free & (_speed(batch, weights, direction) <= self.still))
            for weights, free in self.margins(batch)
        )
        return batch.transpose_times(reduce(np.add, waiting))

    def _count(self, direction: Floats, batch: Batch) -> int:
        return sum(int(free.sum()) for _, free in self.growing(direction, batch))


def _typical(sizes: Floats) -> float:
    present = sizes[sizes > 1e-14]
    return float(np.median(present)) if len(present) else 1.0


def _speed(batch: Batch, weights: Floats, direction: Floats) -> Floats:
    return (weights * batch.times(direction)).sum(axis=0)


def _fixed_only(margins: Margins, batch: Batch) -> list[Margin]:
    return [Margin(weights * ~free, free) for weights, free in margins(batch)]


def _null_space(objective: Objective, margins: Margins) -> Floats:
    """The directions that move no fixed margin."""

    def gram(batch: Batch) -> Floats:
        grams = (batch.outer(weights, (~free).astype(float)) for weights, free in margins(batch))
        return reduce(np.add, grams)

    fixed, norms = objective.batches.sum(gram), objective.scale.norms
    if objective.penalty:  # it keeps finite every parameter that it bears on
        penalised = objective.penalty(np.zeros_like(norms), 2).information.diagonal() > 0
        fixed = fixed + np.diag(penalised * norms**2)
    return null_space(fixed, norms, objective.scale.rounding)


def _violation(objective: Objective, margins: Margins, direction: Floats) -> float:
    """The most that a fixed margin moves along the direction, or a free one shrinks."""

    def worst(batch: Batch) -> float:
        speeds = ((_speed(batch, weights, direction), free) for weights, free in margins(batch))
        return max(np.where(free, -speed, np.abs(speed)).max(initial=0) for speed, free in speeds)

    return objective.batches.reduce(worst, max)
