"""Lists, sequences, and summaries of a column: the same values for all rows."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.columns import Column, Factor, Numbers
from linkfit.design import limits
from linkfit.design.distribution import Distribution
from linkfit.design.functions.arithmetic import common_kind
from linkfit.design.functions.function import MANY, Arguments, Constant
from linkfit.design.sample import Sample
from linkfit.design.values import MisuseError, column_of, as_numbers, scalars_of


def _combine(arguments: Arguments) -> Column:
    columns = [operand for operand in arguments.operands if not isinstance(operand, Sample)]
    if len(columns) < len(arguments.operands):
        raise MisuseError("c() lists fixed values. To put columns side by side, use cbind().")
    limits.check(sum(map(len, columns)), limits.VALUES, "A list has {} values")
    if any(isinstance(column, Factor) for column in columns):
        return column_of([a for column in columns for a in scalars_of(column.factor)], "text")
    return Numbers(np.concatenate([as_numbers(column) for column in columns]), common_kind(columns))


def _reversed(arguments: Arguments) -> Column:
    if isinstance(values := arguments.operands[0], Sample):
        raise MisuseError("rev() turns a list of fixed values round, and not a column.")
    return values.take(np.arange(len(values))[::-1])


def _sequence(arguments: Arguments) -> Numbers:
    start, end = arguments.number("from", 1), arguments.number("to")
    if "length.out" in arguments.options:
        if "by" in arguments.options:
            raise MisuseError("give by or length.out, not both.")
        limits.check(count := arguments.whole("length.out"), limits.VALUES, "A list has {} values")
        return Numbers(np.linspace(start, end, count))
    step = arguments.number("by", math.copysign(1, end - start))
    if step == 0 or (end - start) / step < 0:
        raise MisuseError("by must lead from the start to the end.")
    steps = (end - start) / step + 1e-10  # R's allowance for rounding
    limits.check(steps, limits.VALUES, "A list has {} values")
    values = start + step * np.arange(int(steps) + 1.0)
    return Numbers(values.clip(min(start, end), max(start, end)))


def _summary(
    statistic: Callable[[Distribution], float | Sequence[float] | Floats], *, dated: bool = True
) -> Constant:
    """``dated`` says whether this summary of dates is itself a date."""

    def compute(arguments: Arguments) -> Numbers:
        if not arguments.is_flag("na.rm"):
            raise MisuseError("it sums up one column. To compare in each row, use pmin or pmax.")
        sample = arguments.sample()
        kind: Any = sample.kind if dated and sample.kind != "boolean" else "number"
        return Numbers(np.array(statistic(sample.numbers()), dtype=np.float64, ndmin=1), kind)

    return Constant(compute, options=("na.rm",))


def _quantile(arguments: Arguments) -> Column:
    given = "probs" in arguments.options
    probabilities = arguments.numbers("probs") if given else np.linspace(0, 1, 5)
    if ((probabilities < 0) | (probabilities > 1)).any():
        raise MisuseError("probs must lie between 0 and 1.")
    return _summary(lambda x: x.quantiles(probabilities)).compute(arguments)


CONSTANTS = {
    "c": Constant(_combine, operands=(MANY,)),
    "rev": Constant(_reversed),
    "seq": Constant(_sequence, operands=(), options=("from", "to", "by", "length.out")),
    "mean": _summary(Distribution.mean),
    "median": _summary(lambda x: x.quantiles(np.array([0.5]))),
    "min": _summary(lambda x: x.range()[0]),
    "max": _summary(lambda x: x.range()[1]),
    "range": _summary(Distribution.range),
    "sum": _summary(lambda x: x.moments().total, dated=False),
    "var": _summary(Distribution.variance, dated=False),
    "sd": _summary(lambda x: math.sqrt(x.variance()), dated=False),
    "IQR": _summary(lambda x: np.diff(x.quantiles(np.array([0.25, 0.75]))), dated=False),
    "quantile": Constant(_quantile, options=("probs", "na.rm")),
}
