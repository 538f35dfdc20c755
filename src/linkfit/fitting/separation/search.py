"""Find the directions in which a likelihood rises for ever, by linear programming.

The data are separated if some direction makes free margins grow and moves no other (Albert and
Anderson, 1984). The stalled search only narrows down where to look; the proof is a direction
that has been checked against every row.
"""

from collections.abc import Iterator

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.source import Source
from linkfit.engine.batch import Batch
from linkfit.engine.newton import Ending, Optimum, spread
from linkfit.engine.objective import Objective
from linkfit.families.base import Margin
from linkfit.fitting.separation.cone import Cone, Margins, still_space
from linkfit.fitting.separation.limit import Limit, probe

_LOOSE = 20.0  # a margin that its own uncertainty moves this far is not pinned down by the data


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


def _candidates(objective: Objective, optimum: Optimum, travel: Floats | None) -> Source[Margins]:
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
