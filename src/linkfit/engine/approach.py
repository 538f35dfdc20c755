"""Get close to a maximum on gradients, which cost far less than information matrices."""

from math import inf, log

import numpy as np

from linkfit.arrays import Floats
from linkfit.engine.newton import line_search, negligible_gain, spread
from linkfit.engine.objective import Objective


def approach(objective: Objective, start: Floats, information: Floats) -> tuple[Floats, int]:
    """A point near the maximum, by BFGS from a rough information matrix; and the steps taken.

    This proves nothing, and stops short if progress is slow: Newton's method goes on from here.
    """
    parameters, inverse = start, _inverse(objective, information)
    here, previous, steps = objective.evaluate(start, 1), inf, 0
    price = _price_of_information(objective)
    while here.feasible:
        step = inverse @ here.gradient
        decrement = float(step @ here.gradient)
        target, rate = negligible_gain(objective, here), decrement / previous
        if decrement <= target or 0 < rate * decrement <= target / 4:
            return parameters + step, steps + 1  # at the rate seen so far, this step is enough
        if rate > 0.5 or target == 0:
            break
        # The exact information pays once it will hardly change again, if many steps remain.
        near = decrement < 1e-4 * abs(here.value)
        refresh = near and rate > 0 and log(target / decrement) / log(rate) > price + 2
        length, there, _ = line_search(objective, parameters, here, step, 2 if refresh else 1)
        if length == 0:
            break
        step, change = length * step, here.gradient - there.gradient
        if refresh:
            inverse, price = _inverse(objective, there.information), inf
        elif (bending := step @ change) > 0:
            image = inverse @ change
            correction = np.outer(step, (1 + change @ image / bending) / 2 * step - image)
            inverse += (correction + correction.T) / bending
        parameters, here, previous, steps = parameters + step, there, decrement, steps + 1
    return parameters, steps


def _inverse(objective: Objective, information: Floats) -> Floats:
    root = spread(objective, information)
    return root @ root.T


def _price_of_information(objective: Objective) -> float:
    """Roughly how many gradients cost as much as one information matrix."""
    matrices = objective.batches.first().matrices
    return 1.5 + sum(len(m.blocks.numeric) + 12 * len(m.blocks.coded) for m in matrices) / 35
