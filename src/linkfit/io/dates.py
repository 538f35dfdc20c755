"""Parse cells as dates or durations, in each format that fits every value of their column."""

import re
from functools import partial
from operator import itemgetter

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from linkfit.data.columns import DURATION, parse_value
from linkfit.io.cells import (
    CellColumn,
)

_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]{0,6}"
_CLOCK = r"[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?"
_TIME = f"(?:(?:[T:]|,? ){_CLOCK}(?: ?[AaPp][Mm]|Z| UTC| ?[-+][0-9]{{2}}(?::?[0-9]{{2}})?)?)?"
_SHORT, _YEAR = "[0-9]{1,2}", "(?:1[5-9]|2[0-2])[0-9]{2}"

# The shape of a date, with the orders that its three parts may be in.
_ORDERS = {
    f"{_YEAR}[-/.]{_SHORT}[-/.]{_SHORT}": ["Ymd"],
    f"{_SHORT}[-/.]{_SHORT}[-/.]{_YEAR}": ["dmY", "mdY"],
    f"{_SHORT}[-/ ]?{_MONTH}[-/ ]?{_YEAR}": ["dbY", "dBY"],
    f"{_MONTH} {_SHORT},? {_YEAR}": ["bdY", "BdY"],
}
# These leave the century unknown, so are recognised but not parsed. 1.2.10 is likelier a version.
_SHORT_YEAR_ORDERS = {
    f"{_SHORT}/{_SHORT}/[0-9]{{2}}|[0-9]{{2}}[-.][0-9]{{2}}[-.][0-9]{{2}}": ["dmy", "mdy"],
    f"{_SHORT}[-/ ]{_MONTH}[-/ ][0-9]{{2}}": ["dby", "dBy"],
}
DATE = f"(?:{'|'.join(_ORDERS | _SHORT_YEAR_ORDERS)}){_TIME}"
_PART = "[0-9]+|[A-Za-z]+"


def parse_dates(values: CellColumn, known: str | None) -> tuple[CellColumn, str | None] | None:
    """Parse a column of trimmed text as dates; None if they are not dates, or are ambiguous.

    Also returns the order of day and month, if the values show it. An order that is ``known`` from
    a model's fitted file resolves an ambiguity.
    """
    if not values.all_match(f"(?:{'|'.join(_ORDERS)}){_TIME}"):
        return None
    first = next(present[0].as_py() for block in values if len(present := block.drop_null()))
    parses = values.map(partial(_parse_distinct_dates, first=first))
    layouts = sorted(set.intersection(*map(set, parses)))
    one, *others = [each for each in layouts if _date_order(each) == known] or layouts or [""]
    if not one or any(not found[one].equals(found[o]) for o in others for found in parses):
        return None
    is_shown = not others and _date_order(one) in ("dmY", "mdY")
    return parses.map(itemgetter(one)), _date_order(one) if is_shown else None


def parse_durations(values: CellColumn) -> CellColumn | None:
    """Parse durations or times of day. 5:30 is not accepted, as it may be hours or minutes."""
    return values.map(_to_durations) if values.all_match(DURATION) else None


def _to_durations(values: pa.Array) -> pa.Array:
    distinct = pc.unique(values).drop_null()
    days = np.array([parse_value(each, "duration") for each in distinct.to_pylist()])
    spans = np.round(days * 86_400e6).astype("timedelta64[us]")
    return pc.take(pa.array(spans), pc.index_in(values, distinct))


def _date_order(layout: str) -> str:
    """The order of the parts in a date format: "dmY" for "%d/%m/%Y"."""
    return "".join(re.findall("%(.)", layout)[:3])


def _parse_distinct_dates(values: pa.Array, first: str) -> dict[str, pa.Array]:
    """Like `parse_date_formats`, but parse each distinct value only once."""
    distinct = pc.unique(values).drop_null()
    positions, found = pc.index_in(values, distinct), parse_date_formats(distinct, first)
    return {layout: pc.take(pa.array(dates), positions) for layout, dates in found.items()}


def parse_date_formats(values: pa.Array, first: str | None = None) -> dict[str, pd.DatetimeIndex]:
    """Parse dates under each format, such as '%d/%m/%Y', that fits every value.

    The formats are those that the column's ``first`` value could be in.
    """
    first, text = first or values[0].as_py(), pd.Index(values.to_pandas())
    found = {}
    for shape, orders in (_ORDERS | _SHORT_YEAR_ORDERS).items():
        if not (date := re.match(f"(?:{shape})(?![0-9])", first)):
            continue
        for order in orders:
            layout = re.sub(_PART, "%{}", date[0]).format(*order)
            layout += _time_layout(first[date.end() :])
            lenient = "ISO8601" if order == "Ymd" else layout
            # Times with an offset become UTC; the others keep their face value.
            dates = pd.to_datetime(text, format=lenient, errors="coerce", utc=True)
            if not dates.hasnans:
                found[layout] = dates.tz_localize(None).as_unit("us")
    return found


def _time_layout(time: str) -> str:
    """Infer the strptime format of the time that follows a date.

    >>> _time_layout(" 9:30 PM")
    ' %I:%M %p'
    """
    time, half_day = re.subn("[AaPp][Mm]", "%p", re.sub("Z|[-+][0-9:]+", "%z", time))
    for code in ("%I" if half_day else "%H", "%M", "%S", "%f"):
        time = re.sub("[0-9]+", code, time, count=1)
    return time
