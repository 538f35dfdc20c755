"""The covariance of the areas under two ROC curves of the same rows, by DeLong's method."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.data.source import Source
from linkfit.errors import DataError
from linkfit.inference.metrics.evaluation import EvaluationChunk, EventClass
from linkfit.inference.testing.nesting import check_same_rows


class _Placements(NamedTuple):
    """For each row, first as an event and then as a non-event: its weight and its placement.

    A placement is the share of the other class against which the row is ranked rightly.
    """

    weights: Floats
    values: Floats
    positions: Floats


def std_error_of_difference(events: list[EventClass], curves: list[pd.DataFrame]) -> float:
    """The standard error of the difference of two areas, given each fit's event and its curve."""
    first, second = (event.evaluation for event in events)
    if not first.is_new:
        check_same_rows([first.fit, second.fit])
    one, other = (
        _in_one_chunk(event.evaluation.chunks.map(partial(_place, event.index, curve)))
        for event, curve in zip(events, curves, strict=True)
    )
    count, total, squares = one.zip(other).sum(partial(_sum_differences, first.is_new))
    variances = (squares - total**2 / count).clip(min=0) / (count - 1)
    return float(np.sqrt((variances / count).sum()))


def _place(index: int, curve: pd.DataFrame, chunk: EvaluationChunk) -> _Placements:
    """Place each row of positive weight in the middle of its step of the curve."""
    observed, used = chunk.observed(), chunk.outcome.copies > 0
    weights = np.array([observed[index], np.delete(observed, index, axis=0).sum(axis=0)])
    step = curve["threshold"].to_numpy().searchsorted(chunk.probabilities()[index, used])
    shares = curve[["specificity", "sensitivity"]].to_numpy().T
    values = (shares[:, step - 1] + shares[:, step]) / 2
    return _Placements(weights[:, used], values, chunk.rows.batch.rows.places[used].astype(float))


def _in_one_chunk(chunks: Source[_Placements]) -> Source[_Placements]:
    """Join chunks that are in memory, as two tables of the same complete rows may be cut apart."""
    if not chunks.in_memory:
        return chunks
    return Source.of([_Placements(*map(np.hstack, zip(*chunks.each(tuple), strict=True)))])


def _sum_differences(is_new: bool, pair: tuple[_Placements, _Placements]) -> Floats:
    """For each class: its weight, and the sum and sum of squares of the placements' differences."""
    one, other = pair
    if is_new and not np.array_equal(one.positions, other.positions):
        raise DataError(
            "Some new rows lack a variable of only one of the models, so the curves are not of the "
            "same rows. Leave out the incomplete rows, as in newdata.dropna()."
        )
    if not np.allclose(one.weights, other.weights):
        raise DataError(
            "The two models have different events or weights in these rows, so their curves cannot "
            "be compared. Fit them to the same response, with the same weights."
        )
    differences = one.values - other.values
    return np.array([(one.weights * differences**power).sum(axis=1) for power in range(3)])
