"""The compiled form of the pass over the rows that `WeightedIndicators` repeats most."""

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.engine.kernels import kernel


@kernel
def eliminate(
    first: Integers,
    others: tuple[Integers, ...],
    weights: Floats,
    inverse: Floats,
    values: Floats | None,
    rest: Floats,
) -> tuple[Floats, Floats]:
    """`WeightedIndicators.eliminate`. The codes are unsigned, and ``others`` index ``rest``."""
    means, sums = np.zeros(len(inverse)), np.zeros(len(rest))
    level, total = first[0], 0.0  # a run of rows at one level is summed in a register
    for i in range(len(first)):
        if first[i] != level:
            means[level] += total
            level, total = first[i], 0.0
        fitted = 0.0
        for codes in others:
            fitted += rest[codes[i]]
        total += (0.0 if values is None else values[i]) - weights[i] * fitted
    means[level] += total
    means *= inverse
    for i in range(len(first)):
        fitted = means[first[i]]
        for codes in others:
            fitted += rest[codes[i]]
        residual = (0.0 if values is None else values[i]) - weights[i] * fitted
        for codes in others:
            sums[codes[i]] += residual
    return means, sums
