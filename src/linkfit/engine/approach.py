"""Get close to a maximum on gradients, which cost far less than information matrices."""

from collections.abc import Callable, Sequence
from math import inf, log

from linkfit.arrays import Floats
from linkfit.engine.batch import Batch
from linkfit.engine.newton import line_search, negligible_gain, solver
from linkfit.engine.objective import Objective


def approach(objective: Objective, start: Floats, information: Floats) -> tuple[Floats, int]:
    """A point near the maximum, by BFGS from a rough information matrix; and the steps taken.

    This proves nothing, and stops short if progress is slow: Newton's method goes on from here.
    """
    if not objective.batches.in_memory:
        return start, 0  # fetching the rows is the cost of a pass, whatever is made of them
    parameters, solve = start, solver(objective, information)
    here, previous, steps = objective.evaluate(start, 1), inf, 0
    price = objective.batches.ask(_price_of_information)
    secants: list[tuple[Floats, Floats]] = []
    while here.feasible:
        step = _bfgs_step(here.gradient, solve, secants)
        decrement = float(step @ here.gradient)
        target, rate = negligible_gain(objective, here), decrement / previous
        enough = decrement <= target or 0 < rate * decrement <= target / 4
        if enough and objective.scale.spares_every_row(2 * rate**0.5 * step):
            return parameters + step, steps + 1  # at the rate seen so far, this step is enough
        if rate > 0.5 or target == 0:
            break
        # The exact information pays once it will hardly change again, if many steps remain.
        near = target < decrement < 1e-4 * abs(here.value)
        refresh = near and rate > 0 and log(target / decrement) / log(rate) > price + 2
        length, there, _ = line_search(objective, parameters, here, step, 2 if refresh else 1)
        if length == 0:
            break
        step, change = length * step, here.gradient - there.gradient
        if refresh:
            solve, secants, price = solver(objective, there.information), [], inf
        elif step @ change > 0:
            secants.append((step, change))
        parameters, here, previous, steps = parameters + step, there, decrement, steps + 1
    return parameters, steps


def _bfgs_step(
    gradient: Floats, solve: Callable[[Floats], Floats], secants: Sequence[tuple[Floats, Floats]]
) -> Floats:
    """Newton's step, corrected by each earlier step and the fall in the gradient along it.

    This is the two-loop recursion (Nocedal 1980), which never writes an inverse out.
    """
    shares = []
    for step, change in reversed(secants):
        shares.append(step @ gradient / (step @ change))
        gradient = gradient - shares[-1] * change
    result = solve(gradient)
    for (step, change), share in zip(secants, reversed(shares), strict=True):
        result += (share - change @ result / (step @ change)) * step
    return result


def _price_of_information(batch: Batch) -> float:
    """Roughly how many gradients cost as much as one information matrix."""
    blocks = [matrix.blocks for matrix in batch.matrices]
    return 1.5 + sum(len(own.numeric) + 12 * len(own.coded) for own in blocks) / 35
