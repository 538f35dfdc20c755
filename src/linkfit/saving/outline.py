"""What a file keeps of a separated fit's cone, where its facets would be rows.

Nothing exact can be kept: the rows that are predicted with certainty form a cone whose edges are
fitted rows. An ellipsoid of directions within the cone is, like a covariance, a sum over the rows.
Wherever all the cone's directions agree, so do the ellipsoid's; and they disagree in the middle of
the gap.
"""

from dataclasses import dataclass

import numpy as np

from linkfit.arrays import Booleans, Floats
from linkfit.errors import MissingRowsError
from linkfit.fitting.separation.limit import Limit

_MOST_STEPS, _MOST_WORK = 100, 10**9


@dataclass(frozen=True)
class Outline(Limit):
    """A cone that is known by the directions ``centre + axes @ v``, for ``|v| <= 1``."""

    centre: Floats
    axes: Floats

    constants: Floats
    """For each parameter, where it goes if it is one of the family's constants; otherwise 0."""

    def signs_of(self, combinations: Floats, norms: Floats) -> Floats:
        """The ellipsoid would give a sign to some combinations that the cone leaves open."""
        moving = super().signs_of(combinations, norms) != 0
        if combinations[moving][:, self.constants == 0].any():
            raise MissingRowsError
        signs = np.where(combinations != 0, np.sign(combinations) * self.constants, 0)
        return np.where(moving, signs.sum(axis=1), 0)

    def _implied(self, rows: Floats) -> Booleans:
        return rows @ self.centre >= np.linalg.norm(rows @ self.axes, axis=1)


def ellipsoid(limit: Limit) -> tuple[Floats, Floats]:
    """The centre and axes of about the largest one within the cone.

    Each step takes Dikin's ellipsoid for some weights on the facets, moves towards their analytic
    centre, and shifts weight to the facets that are nearest. Every step's is within the cone.
    """
    facets, point, weights = limit.facets, limit.inside, np.ones(len(limit.facets))
    if not len(facets) or (facets @ point).min() <= 0:
        return point, np.zeros((len(point), 0))
    for _ in range(min(1 + _MOST_WORK // (facets.size * len(point)), _MOST_STEPS)):
        centre, scaled = point, facets / (facets @ point)[:, None]
        _, sizes, right = np.linalg.svd(np.sqrt(weights)[:, None] * scaled, full_matrices=False)
        axes = right[seen := sizes > 1e-12 * sizes[0]].T / sizes[seen]
        reaches, middle = np.linalg.norm(scaled @ axes, axis=1), facets.mean(axis=0)
        step = axes @ ((weights @ scaled - weights.sum() * middle / (middle @ point)) @ axes)
        point = point + step / (1 + 2 * np.abs(scaled @ step).max())
        weights = weights * (1 + reaches**2 / np.average(reaches**2, weights=weights)) / 2 + 1e-9
    return centre, 0.99 * axes / reaches.max()
