"""Minimise a quadratic plus a lasso penalty, exactly, by an active-set method.

On each *face*, where the signs are fixed, the minimum solves a linear system. That takes a few
calls of LAPACK where coordinate descent would take a compiled loop, and it is not slowed by
correlated columns. It is feature-sign search (Lee, Battle, Raina and Ng, 2007), except that many
columns may enter or leave at once.
"""

from dataclasses import dataclass

import numpy as np

from linkfit.arrays import Booleans, Floats
from linkfit.fitting.penalised.curvature import Curvature

MARGIN = 1 + 1e-10
"""A column enters when its gradient passes its penalty by this factor, which rounding cannot."""


@dataclass(frozen=True)
class Quadratic:
    """``step @ (H + diag(ridge)) @ step / 2 - pull @ step + lasso @ abs(origin + step)``."""

    curvature: Curvature
    ridge: Floats
    lasso: Floats
    origin: Floats
    pull: Floats

    def minimum(self) -> tuple[Floats, bool]:
        """The point ``origin + step`` at the minimum, and whether it was reached.

        Every move goes downhill, so a search that is cut short still gives a useful step.
        """
        point, pull, smooth = self.origin, self.pull, self.lasso == 0
        settled = False  # whether the point is the minimum of its face
        for move in range(100 + 2 * len(point)):
            held = (point == 0) & ~smooth
            entering = held & (np.abs(pull) > MARGIN * self.lasso) & (settled or move == 0)
            if settled and not entering.any():
                return point, True
            signs = np.sign(np.where(entering, pull, point))
            step, entered = self._newton(~held, entering, signs, pull - self.lasso * signs)
            if settled and not entered:
                return point, True
            crossing = (signs * (point + step) < 0) & ~smooth
            settled = not crossing.any()
            moved = point + step if settled else self._stopped(point, step, pull, crossing)
            point, pull = moved, pull - self._times(moved - point)
        return point, False

    def _newton(
        self, active: Booleans, entering: Booleans, signs: Floats, pull: Floats
    ) -> tuple[Floats, bool]:
        """The step to a face's minimum, without the columns that would enter the wrong way."""
        while True:
            step = self.curvature.solve(active | entering, self.ridge, pull)
            wrong = entering & (step * signs <= 0)
            if not wrong.any():
                return step, bool(entering.any())
            entering = entering & ~wrong

    def _stopped(self, point: Floats, step: Floats, pull: Floats, crossing: Booleans) -> Floats:
        """The best of some points along a step, with each entry stopped once it reaches 0."""
        zeros = np.where(crossing, -point / step, np.inf)
        ordered = np.sort(zeros[crossing])
        shares = [*ordered[2 ** np.arange(len(ordered).bit_length()) - 1], 1.0]
        points = [np.where(zeros <= share, 0.0, point + share * step) for share in shares]

        def rise(other: Floats) -> float:
            change = other - point
            penalty = self.lasso @ (np.abs(other) - np.abs(point))
            return change @ (self._times(change) / 2 - pull) + penalty

        return min(points, key=rise)

    def _times(self, vector: Floats) -> Floats:
        return self.curvature.times(vector) + self.ridge * vector
