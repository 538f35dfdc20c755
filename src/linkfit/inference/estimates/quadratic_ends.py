"""The ends of profile intervals where the likelihood is nearly quadratic, as it is on many rows.

Each end starts at Wald's and is corrected as by Venzon and Moolgavkar (1988), but always with the
information at the maximum. So a step needs only a gradient, and all the ends share each pass.
"""

import numpy as np

from linkfit.arrays import Floats
from linkfit.engine.newton import spread
from linkfit.engine.objective import Objective

_TOGETHER = 512  # ends in one pass
_CLOSE = 1e-4  # in standard errors. The last correction leaves about the square of this.


def quadratic_ends(
    objective: Objective,
    centre: Floats,
    information: Floats,
    combinations: Floats,
    *,
    top: float,
    target: float,
    dispersion: float,
) -> Floats:
    """The upper end for each combination of the parameters; NaN where it is not quickly found.

    It is where the root of twice the fall from ``top``, the value at ``centre``, is the ``target``.
    """
    root = spread(objective, information)

    def ends(rows: Floats) -> Floats:
        # Where the information is the identity, each profile runs along a unit vector.
        units = rows @ root
        units /= np.linalg.norm(units, axis=1, keepdims=True)
        points = centre + target * dispersion**0.5 * units @ root.T
        found, misses = np.full(len(rows), np.nan), np.ones(len(rows))
        pending = np.arange(len(rows))
        while len(pending):
            values, gradients = objective.gradients(points[pending])
            white, unit = gradients @ root, units[pending]
            along = (white * unit).sum(axis=1)
            across = white - along[:, None] * unit
            gain = (across**2).sum(axis=1)  # twice what the other parameters can still win
            height = np.sqrt((2 * (top - values) - gain) / dispersion)
            step = (height - target) * height * dispersion / along
            points[pending] += (across + step[:, None] * unit) @ root.T
            miss = np.maximum(np.abs(height - target), np.sqrt(gain / dispersion))
            done, closing = pending[miss < _CLOSE], miss < misses[pending] / 5
            found[done] = (points[done] * rows[done]).sum(axis=1)
            misses[pending], pending = miss, pending[closing & (miss >= _CLOSE)]
        return found

    groups = np.array_split(combinations, 1 + len(combinations) // _TOGETHER)
    return np.concatenate([ends(rows) for rows in groups])
