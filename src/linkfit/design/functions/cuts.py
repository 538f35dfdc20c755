"""``cut()``: numbers into intervals, with R's breaks and labels."""

import math
from itertools import pairwise

import numpy as np

from linkfit.data.columns import Column, Factor, FactorKind, Numbers
from linkfit.design import limits
from linkfit.design.functions.function import Arguments, Function, Settings
from linkfit.design.values import MisuseError, as_numbers


def _cut(
    x: Column,
    *,
    breaks: tuple[float, ...],
    labels: tuple[str, ...] | None,
    right: bool,
    closed: bool,
    kind: FactorKind,
) -> Column:
    values, last = as_numbers(x), len(breaks) - 2
    codes = np.searchsorted(breaks, values, side="left" if right else "right") - 1
    codes[codes > last] = -1  # NaN sorts last
    if closed:
        codes[values == breaks[0 if right else -1]] = 0 if right else last
    if labels is None:
        return Numbers(np.where(codes < 0, np.nan, codes + 1.0))
    return Factor.of(codes, labels, kind)


def _sound_cut(*, breaks: tuple[float, ...], labels: tuple[str, ...] | None, **_: object) -> bool:
    rising = len(breaks) > 1 and all(low < high for low, high in pairwise(breaks))
    return rising and (labels is None or len(labels) == len(breaks) - 1)


def _learn_cut(arguments: Arguments) -> Settings:
    breaks = np.sort(arguments.numbers("breaks", finite=False))
    if len(breaks) == 1:
        count = arguments.whole("breaks", least=2)
        limits.check(count, limits.VALUES, "A cut() has {} intervals")
        low, high = arguments.sample().numbers().range()
        if math.isinf(high - low):
            raise MisuseError("the values are too large to be divided up. Rescale them.")
        breaks = np.linspace(low, high, count + 1)
        breaks[[0, -1]] += np.array([-1, 1]) * (high - low) / 1000
    if (breaks[1:] == breaks[:-1]).any():
        raise MisuseError("the breaks are not all different.")
    right, closed = arguments.flag("right", True), arguments.flag("include.lowest")
    labels: tuple[str, ...] | None = None
    if not arguments.is_flag("labels"):
        labels = arguments.labels("labels")
        if len(labels) != len(breaks) - 1:
            raise MisuseError(f"there are {len(labels)} labels for {len(breaks) - 1} intervals.")
    elif arguments.flag("labels", True):
        labels = _intervals(breaks.tolist(), arguments.whole("dig.lab", 3), right, closed)
    return {
        "breaks": tuple(breaks.tolist()),
        "labels": labels,
        "right": right,
        "closed": closed,
        "kind": "ordered" if arguments.flag("ordered.result") else "categorical",
    }


def _intervals(breaks: list[float], digits: int, right: bool, closed: bool) -> tuple[str, ...]:
    """R's labels: the fewest digits, from those asked for, that tell the breaks apart."""
    for precision in range(min(digits, 17), 18):
        ends = [f"{value + 0:.{precision}g}".replace("inf", "Inf") for value in breaks]
        if len(set(ends)) == len(ends):
            break
    labels = [f"({low},{high}]" if right else f"[{low},{high})" for low, high in pairwise(ends)]
    if closed:
        end = 0 if right else -1
        labels[end] = f"[{labels[end][1:-1]}]"
    return tuple(labels)


CUTS = {
    "cut": Function(
        _cut,
        _learn_cut,
        options=("breaks", "labels", "include.lowest", "right", "dig.lab", "ordered.result"),
        sound=_sound_cut,
        remedy="Those values lie outside the breaks. Start with -Inf and end with Inf, or, for a "
        "value on the outermost break, add include.lowest = TRUE. To leave those rows out of a "
        "fit, make them missing first, as in cut(ifelse(x <= 10, x, NA), ...).",
    ),
}
