"""Formula functions that edit text, or convert between text, numbers, dates and durations."""

import math
import re
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache

import numpy as np
import pandas as pd

from linkfit.data.columns import EPOCH, FACTOR_KINDS, Column, Factor, Numbers, parse_value
from linkfit.data.metadata import non_answer_codes
from linkfit.data.passes import deferrable
from linkfit.errors import DataError, listing
from linkfit.formula.function import Arguments, Function, Settings
from linkfit.formula.training import TrainingColumn
from linkfit.formula.values import KIND_NAMES, ArgumentError, as_numbers, parse_levels, recode

_PER_DAY = {"secs": 86_400.0, "mins": 1440.0, "hours": 24.0, "days": 1.0, "weeks": 1 / 7}
# The formats of a duration. Those with two fields give the second field's units per day.
_DURATION_FORMATS = {"%H:%M:%S": math.nan, "%H:%M": 1440.0, "%M:%S": 86_400.0}


def _define_text_edit(change: Callable[[str], str]) -> Function:
    """Define a function that edits the text of each level."""

    def apply(x: Column) -> Factor:
        return Factor.of(x.factor.codes, [change(level) for level in x.factor.levels])

    return Function(apply, _learn_text)


def _learn_text(arguments: Arguments, *options: str) -> Settings:
    """Check that the operand can be used as text, and read these whole-number options."""
    if isinstance(operand := arguments.operands[0], TrainingColumn):
        operand.check_spellings()
    return {name: arguments.whole(name) for name in options}


def _as_numeric(
    x: Column,
    *,
    levels: tuple[str, ...] | None,
    codes: tuple[float | None, ...] | None = None,
    per_day: float = 1.0,
) -> Numbers:
    if levels is not None:
        numbers = range(1, len(levels) + 1) if codes is None else codes
        return Numbers(np.array([*numbers, None], dtype=np.float64)[recode(x, levels)])
    return parse_levels(x, "number") if isinstance(x, Factor) else Numbers(x.values * per_day)


def _as_integer(
    x: Column,
    *,
    levels: tuple[str, ...] | None,
    codes: tuple[float | None, ...] | None = None,
    per_day: float = 1.0,
) -> Numbers:
    values = _as_numeric(x, levels=levels, codes=codes, per_day=per_day).values
    return Numbers(np.trunc(values if per_day == 1 else values.round(6)))


def _is_valid_numeric(
    *,
    levels: tuple[str, ...] | None,
    codes: tuple[float | None, ...] | None = None,
    per_day: float = 1.0,
) -> bool:
    return per_day > 0 and (codes is None or len(codes) == len(levels or ()))


def _learn_numeric(arguments: Arguments) -> Settings:
    """Learn ``as.numeric()``: text is parsed, and levels become their file's codes or positions."""
    sample = arguments.operands[0]
    if "units" in arguments.options:
        if sample.kind != "duration" or (units := arguments.label("units")) not in _PER_DAY:
            offered = listing(map(repr, _PER_DAY), conjunction="or")
            raise ArgumentError(f"units is only for durations, and is one of {offered}.")
        return {"levels": None, "per_day": _PER_DAY[units]}
    if not isinstance(sample, TrainingColumn) or sample.kind not in FACTOR_KINDS:
        return {"levels": None}
    if sample.kind == "text":
        with deferrable:
            sample.check_parses_as_numbers()
        return {"levels": None}
    levels = tuple(sample.levels())
    codes = (sample.is_raw and sample.codes()) or {}
    certain, doubtful = sample.find_non_answers(levels)
    if codes.keys() >= set(levels) and not doubtful:
        unanswered = non_answer_codes({code: level for level, code in codes.items()})
        numbers = tuple(None if code in unanswered else code for code in codes.values())
        return {"levels": tuple(codes), "codes": numbers}
    if certain or doubtful:
        raise DataError(sample.scale_problem(levels))
    values = [parse_value(level) for level in levels]
    spelled = sum(not math.isnan(value) for value in values)
    # as.numeric(factor(x)) plainly asks for positions, so only a column of the data is ambiguous.
    if sample.is_raw and 2 * spelled > len(levels) and values != list(range(1, len(levels) + 1)):
        raise ArgumentError(
            f"the levels of {sample.label!r} look like numbers, but would be replaced by 1, 2, 3 "
            f"and so on. For the numbers themselves, use as.numeric(as.character({sample.term})). "
            f"For their positions, use as.numeric(factor({sample.term}))."
        )
    return {"levels": levels}


def _as_date(x: Column, *, pattern: str, origin: float = 0.0) -> Numbers:
    # Given a format, a number such as 20240131 is read by its digits.
    if isinstance(x, Numbers) and not (pattern and x.kind == "number"):
        return Numbers(np.floor(x.values) + origin, "date")
    text = x.factor
    return Numbers(
        text.spread(_parse_date(level.strip(), pattern) for level in text.levels), "date"
    )


@lru_cache(maxsize=2**16)
def _parse_date(text: str, pattern: str) -> float:
    """Parse a date as days since 1970-01-01, or NaN."""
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
        raise ArgumentError("format must have a year, as in '%d/%m/%Y'.")
    operand = arguments.operands[0]
    counts_days = operand.kind == "number" and not pattern
    if "origin" in arguments.options:
        origin = arguments.label("origin")
        if not counts_days or math.isnan(day := _parse_date(origin, "")):
            raise ArgumentError("origin is a date, such as '1899-12-30', from which numbers count.")
        return {"pattern": pattern, "origin": float(day)}
    if counts_days:
        term = operand.term if isinstance(operand, TrainingColumn) else "x"
        raise ArgumentError(
            "these are numbers, and programs count days from different dates. Write "
            f"as.Date({term}, origin='1899-12-30') for a spreadsheet's, in which 45292 is the "
            "start of 2024. The origin is '1960-01-01' in Stata and SAS, and '1970-01-01' in R. "
            f"For digits such as 20240131, write as.Date({term}, '%Y%m%d')."
        )
    return {"pattern": pattern}


def _as_duration(x: Column, *, pattern: str) -> Numbers:
    if isinstance(x, Numbers):
        return Numbers(x.values, "duration")
    return Numbers(
        x.spread(_parse_duration(level.strip(), _DURATION_FORMATS[pattern]) for level in x.levels),
        "duration",
    )


def _parse_duration(text: str, last_per_day: float) -> float:
    """Parse a duration as days, or NaN. The first of two fields may exceed 23 or 59."""
    if two := re.fullmatch(r"(\d+):([0-5]\d(?:\.\d+)?)", text):
        return (60 * int(two[1]) + float(two[2])) / last_per_day
    return parse_value(text, "duration") if ":" in text else math.nan


def _learn_duration(arguments: Arguments) -> Settings:
    pattern = arguments.label("format", "%H:%M:%S")
    if pattern not in _DURATION_FORMATS or arguments.operands[0].kind not in {
        *FACTOR_KINDS,
        "duration",
    }:
        offered = listing(map(repr, _DURATION_FORMATS), conjunction="or")
        raise ArgumentError(f"text is needed, and a format that is {offered}.")
    return {"pattern": pattern}


def _format(x: Column, *, pattern: str) -> Factor:
    codes, days = pd.factorize(as_numbers(x))
    moments = np.datetime64(EPOCH, "ms") + np.round(days * 86_400e3).astype("timedelta64[ms]")
    return Factor.of(codes, pd.DatetimeIndex(moments).strftime(pattern).tolist())


def _learn_format(arguments: Arguments, default: str | None = None) -> Settings:
    sample = arguments.sample()
    # Time zones are not kept, and the month or hour in UTC would differ from the local one.
    if sample.kind != "date":
        raise ArgumentError(
            f"dates are needed, but {sample.label!r} holds {KIND_NAMES[sample.kind]}. Convert "
            "text with as.Date(), and drop a time's zone with pandas' .dt.tz_localize(None)."
        )
    return {"pattern": arguments.label("format", default)}


def _substring(x: Column, *, start: int, stop: int) -> Factor:
    return Factor.of(x.factor.codes, [level[start - 1 : stop] for level in x.factor.levels])


def _define_as_numeric(apply: Callable[..., Numbers]) -> Function:
    """Define ``as.numeric()`` or one of its variants."""
    return Function(
        apply, _learn_numeric, omits=True, options=("units",), is_valid=_is_valid_numeric
    )


FUNCTIONS = {
    "tolower": _define_text_edit(str.lower),
    "toupper": _define_text_edit(str.upper),
    "trimws": _define_text_edit(str.strip),
    "as.character": _define_text_edit(str),
    "substr": Function(
        _substring,
        lambda arguments: _learn_text(arguments, "start", "stop"),
        options=("start", "stop"),
        is_valid=lambda *, start, stop: min(start, stop) >= 1,
    ),
    "format": Function(_format, _learn_format, options=("format",)),
    "months": Function(_format, lambda arguments: _learn_format(arguments, "%B")),
    "weekdays": Function(_format, lambda arguments: _learn_format(arguments, "%A")),
    "as.numeric": _define_as_numeric(_as_numeric),
    "as.double": _define_as_numeric(_as_numeric),
    "as.integer": _define_as_numeric(_as_integer),
    "as.Date": Function(
        _as_date,
        _learn_date,
        options=("format", "origin"),
        remedy="Give the format that the dates are in, such as '%d/%m/%Y', or correct those rows.",
    ),
    "as.difftime": Function(
        _as_duration,
        _learn_duration,
        options=("format",),
        remedy="Give the format that the times are in, '%H:%M' or '%M:%S', or correct those rows.",
        is_valid=lambda *, pattern: pattern in _DURATION_FORMATS,
    ),
}
