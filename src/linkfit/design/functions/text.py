"""Functions that tidy text, or turn it into numbers and dates."""

import math
import re
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache

import numpy as np

from linkfit.data.columns import EPOCH, FACTOR_KINDS, Column, Factor, Numbers, value_of
from linkfit.design.functions.function import Arguments, Function, Settings
from linkfit.design.sample import Sample
from linkfit.design.values import MisuseError, parsed, recoded


def _relabelling(change: Callable[[str], str]) -> Function:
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
        if all(sample.pieces.each(lambda piece: _spells_no_number(piece.column.factor))):
            raise MisuseError(
                f"no value of {sample.label!r} spells a number. To number its levels, use "
                f"as.numeric(factor({sample.term}, levels = c(...)))."
            )
        return {"levels": None}
    levels = tuple(sample.levels())
    values = [value_of(level) for level in levels]
    spelled = sum(not math.isnan(value) for value in values)
    if 2 * spelled > len(levels) and values != list(range(1, len(levels) + 1)):
        raise MisuseError(
            f"the levels of {sample.label!r} look like numbers, but would be replaced by 1, 2, 3 "
            f"and so on. For the numbers themselves, use as.numeric(as.character({sample.term}))."
        )
    return {"levels": levels}


def _spells_no_number(text: Factor) -> bool:
    return bool(parsed(text, "number").missing().all())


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


FUNCTIONS = {
    "tolower": _relabelling(str.lower),
    "toupper": _relabelling(str.upper),
    "trimws": _relabelling(str.strip),
    "as.character": _relabelling(str),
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
