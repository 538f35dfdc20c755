"""Functions that tidy text, or turn it into numbers and dates."""

import math
import re
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache

import numpy as np
import pandas as pd

from linkfit.data.columns import EPOCH, FACTOR_KINDS, Column, Factor, Numbers, value_of
from linkfit.design.functions.function import Arguments, Function, Settings
from linkfit.design.passes import meanwhile
from linkfit.design.sample import Sample
from linkfit.design.values import DESCRIPTIONS, MisuseError, numbers, parsed, recoded


def _respelling(change: Callable[[str], str]) -> Function:
    def apply(x: Column) -> Factor:
        return Factor.of(x.factor.codes, [change(level) for level in x.factor.levels])

    return Function(apply)


def _as_numeric(x: Column, *, levels: tuple[str, ...] | None) -> Numbers:
    if levels is not None:
        return Numbers(np.where(x.missing(), np.nan, recoded(x, levels) + 1.0))
    return parsed(x, "number") if isinstance(x, Factor) else Numbers(x.values)


def _as_integer(x: Column, *, levels: tuple[str, ...] | None) -> Numbers:
    return Numbers(np.trunc(_as_numeric(x, levels=levels).values))


def _learn_numeric(arguments: Arguments) -> Settings:
    """Text is read as the numbers it spells, and categories are numbered from 1, as in R."""
    sample = arguments.operands[0]
    if not isinstance(sample, Sample) or sample.kind not in FACTOR_KINDS:
        return {"levels": None}
    if sample.kind == "text":
        with meanwhile:
            if not sample.spells_a_number():
                raise MisuseError(
                    f"no value of {sample.label!r} spells a number. To number its levels, use "
                    f"as.numeric(factor({sample.term}, levels = c(...)))."
                )
        return {"levels": None}
    levels = tuple(sample.levels())
    values = [value_of(level) for level in levels]
    spelled = sum(not math.isnan(value) for value in values)
    # A factor that the formula makes only to number it leaves no doubt about what is meant.
    if sample.is_raw and 2 * spelled > len(levels) and values != list(range(1, len(levels) + 1)):
        raise MisuseError(
            f"the levels of {sample.label!r} look like numbers, but would be replaced by 1, 2, 3 "
            f"and so on. For the numbers themselves, use as.numeric(as.character({sample.term})). "
            f"For their positions, use as.numeric(factor({sample.term}))."
        )
    return {"levels": levels}


def _as_date(x: Column, *, pattern: str) -> Numbers:
    # Given a format, a number such as 20240131 is read by its digits.
    if isinstance(x, Numbers) and not (pattern and x.kind == "number"):
        return Numbers(np.floor(x.values), "date")
    text = x.factor
    return Numbers(text.spread(_day(level.strip(), pattern) for level in text.levels), "date")


@lru_cache(maxsize=2**16)
def _day(text: str, pattern: str) -> float:
    try:
        if pattern:
            moment = datetime.strptime(text, pattern)
        else:
            moment = datetime.fromisoformat(text.replace("/", "-"))
    except (ValueError, re.error):
        return math.nan
    return moment.toordinal() - EPOCH.toordinal()


def _learn_date(arguments: Arguments) -> Settings:
    pattern = arguments.label("format", "")
    if pattern and "%y" not in pattern.lower():
        raise MisuseError("format must have a year, as '%d/%m/%Y' has.")
    return {"pattern": pattern}


def _format(x: Column, *, pattern: str) -> Factor:
    codes, days = pd.factorize(numbers(x))
    moments = EPOCH + pd.to_timedelta(np.round(days * 86_400e3), unit="ms")
    return Factor.of(codes, moments.strftime(pattern).tolist())


def _learn_format(arguments: Arguments, default: str | None = None) -> Settings:
    sample = arguments.sample()
    # The zone of a time is not kept, and its month or hour in UTC is not the one that is meant.
    if sample.kind != "date":
        raise MisuseError(
            f"dates are needed, but {sample.label!r} holds {DESCRIPTIONS[sample.kind]}. Convert "
            "text with as.Date(), and drop a time's zone with pandas' .dt.tz_localize(None)."
        )
    return {"pattern": arguments.label("format", default)}


def _substring(x: Column, *, start: int, stop: int) -> Factor:
    return Factor.of(x.factor.codes, [level[start - 1 : stop] for level in x.factor.levels])


FUNCTIONS = {
    "tolower": _respelling(str.lower),
    "toupper": _respelling(str.upper),
    "trimws": _respelling(str.strip),
    "as.character": _respelling(str),
    "substr": Function(
        _substring,
        lambda arguments: {name: arguments.whole(name) for name in ("start", "stop")},
        options=("start", "stop"),
        sound=lambda *, start, stop: min(start, stop) >= 1,
    ),
    "format": Function(_format, _learn_format, options=("format",)),
    "months": Function(_format, lambda arguments: _learn_format(arguments, "%B")),
    "weekdays": Function(_format, lambda arguments: _learn_format(arguments, "%A")),
    "as.numeric": Function(_as_numeric, _learn_numeric, omits=True),
    "as.double": Function(_as_numeric, _learn_numeric, omits=True),
    "as.integer": Function(_as_integer, _learn_numeric, omits=True),
    "as.Date": Function(
        _as_date,
        _learn_date,
        options=("format",),
        remedy="Give the format that the dates are in, such as '%d/%m/%Y', or correct those rows.",
    ),
}
