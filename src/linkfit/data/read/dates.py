"""Dates, durations and times of day, as people write them."""

import re
from functools import partial
from operator import itemgetter

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from linkfit.data.columns import DURATION, value_of
from linkfit.data.read.cells import Cells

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
# These leave the century open, so they are never read. 1.2.10 is more likely a version.
_SHORT_YEAR_ORDERS = {
    f"{_SHORT}/{_SHORT}/[0-9]{{2}}|[0-9]{{2}}[-.][0-9]{{2}}[-.][0-9]{{2}}": ["dmy", "mdy"],
    f"{_SHORT}[-/ ]{_MONTH}[-/ ][0-9]{{2}}": ["dby", "dBy"],
}
DATE = f"(?:{'|'.join(_ORDERS | _SHORT_YEAR_ORDERS)}){_TIME}"
_PART = "[0-9]+|[A-Za-z]+"


def read_dates(values: Cells, known: str | None) -> tuple[Cells, str | None] | None:
    """The dates in a column of tidy text, and the order of their day and month if that shows.

    There must be just one way to read them all, unless the order is ``known`` from a like file.
    """
    if not values.all_match(f"(?:{'|'.join(_ORDERS)}){_TIME}"):
        return None
    first = next(present[0].as_py() for block in values if len(present := block.drop_null()))
    readings = values.map(partial(_row_readings, first=first))
    layouts = sorted(set.intersection(*map(set, readings)))
    one, *others = [each for each in layouts if _order(each) == known] or layouts or [""]
    if not one or any(not found[one].equals(found[o]) for o in others for found in readings):
        return None
    is_shown = not others and _order(one) in ("dmY", "mdY")
    return readings.map(itemgetter(one)), _order(one) if is_shown else None


def read_durations(values: Cells) -> Cells | None:
    """The durations or times of day in a column of tidy text. 5:30 could be hours or minutes."""
    return values.map(_durations) if values.all_match(DURATION) else None


def _durations(values: pa.Array) -> pa.Array:
    distinct = pc.unique(values).drop_null()
    days = np.array([value_of(each, "duration") for each in distinct.to_pylist()])
    spans = np.round(days * 86_400e6).astype("timedelta64[us]")
    return pc.take(pa.array(spans), pc.index_in(values, distinct))


def _order(layout: str) -> str:
    return "".join(re.findall("%(.)", layout)[:3])


def _row_readings(values: pa.Array, first: str) -> dict[str, pa.Array]:
    distinct = pc.unique(values).drop_null()
    positions, found = pc.index_in(values, distinct), date_readings(distinct, first)
    return {layout: pc.take(pa.array(dates), positions) for layout, dates in found.items()}


def date_readings(values: pa.Array, first: str | None = None) -> dict[str, pd.DatetimeIndex]:
    """The dates under each format, such as '%d/%m/%Y', that suits every value.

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
    """The format of what follows a date.

    >>> _time_layout(" 9:30 PM")
    ' %I:%M %p'
    """
    time, half_day = re.subn("[AaPp][Mm]", "%p", re.sub("Z|[-+][0-9:]+", "%z", time))
    for field in ("%I" if half_day else "%H", "%M", "%S", "%f"):
        time = re.sub("[0-9]+", field, time, count=1)
    return time
