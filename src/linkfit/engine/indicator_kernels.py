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
    means, sums, left = np.zeros(len(inverse)), np.zeros(len(rest)), np.empty(len(first))
    for i in range(len(first)):
        fitted = 0.0
        for codes in others:
            fitted += rest[codes[i]]
        left[i] = (0.0 if values is None else values[i]) - weights[i] * fitted
        means[first[i]] += left[i]
    means *= inverse
    for i in range(len(first)):
        residual = left[i] - weights[i] * means[first[i]]
        for codes in others:
            sums[codes[i]] += residual
    return means, sums
