"""The two internal column types: `Numbers` (floats) and `Factor` (integer codes with levels).

Also converts between a number or time and its text as a level, and sorts levels.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Generic, Literal, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from linkfit.arrays import Booleans, Floats, Integers

T = TypeVar("T")

NumbersKind: TypeAlias = Literal["number", "boolean", "date", "instant", "duration"]
"""Times are counted in days: a date from 1970-01-01, and an instant from that midnight in UTC."""

FactorKind: TypeAlias = Literal["text", "factor", "categorical", "ordered"]
"""Where a factor's levels come from, which decides their order.

"text" is plain text, "factor" has levels in no chosen order, "categorical" has levels in the user's
order, and "ordered" has ranked levels.
"""

Kind: TypeAlias = NumbersKind | FactorKind
FACTOR_KINDS = frozenset({"text", "factor", "categorical", "ordered"})
EPOCH = datetime(1970, 1, 1)

TEXT = pd.Series([""]).dtype
"""The dtype that the installed pandas uses for text: object before pandas 3."""

DURATION = (
    r"(-?[0-9]+ days?,? \+?)?(-?)([0-9]+):([0-5][0-9]):([0-5][0-9](?:\.[0-9]+)?)"
    r"|([01]?[0-9]):([0-5][0-9])(?::([0-5][0-9]))? ?([AaPp])\.?[Mm]\.?"
)
"""Regex for a duration or time of day whose units are unambiguous: 29:30:00, or 9:30 PM."""


class cached_attribute(Generic[T]):
    """A cached property without the class-wide lock of Python 3.11's, which stalls threads."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self.compute.__name__] = self.compute(instance)
        return value


@dataclass(frozen=True, eq=False)
class Numbers:
    """A numeric column: contiguous floats, NaN where missing. Booleans are 0 and 1."""

    values: Floats
    kind: NumbersKind = "number"
    exact: Integers | None = None
    """The same values as integers, kept when floats would merge some, as with long IDs."""

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: slice | Integers | Booleans) -> "Numbers":
        """Select rows. A slice gives a view."""
        exact = None if self.exact is None else self.exact[rows]
        part = Numbers(self.values[rows], self.kind, exact)
        # Checking the whole column once is quicker than checking each of its chunks.
        return mark_clean(part) if self.clean else part

    def missing(self) -> Booleans:
        """A mask of the missing rows."""
        return np.isnan(self.values)

    @cached_attribute
    def clean(self) -> bool:
        """True only if every value is present and finite. Computed once for each column."""
        # This sum neither warns nor wakes BLAS's threads. On overflow, callers check each value.
        return math.isfinite(np.einsum("i->", self.values))

    @cached_attribute
    def factor(self) -> "Factor":
        """The column with each distinct value as a level."""
        if self.kind == "boolean":
            truths = np.where(self.missing(), -1, self.values).astype(np.int8)
            return Factor(truths, ("False", "True"), "categorical")
        if self.exact is None:
            codes, distinct = pd.factorize(self.values)
            labels = [format_level(value, self.kind) for value in distinct.tolist()]
        else:
            present = ~self.missing()
            codes = np.full(len(self), -1)
            codes[present], whole = pd.factorize(self.exact[present])
            labels = [str(value) for value in whole.tolist()]
        return Factor.of(codes, labels)

    def to_pandas(self) -> Any:
        """The values as a pandas array of the matching type."""
        if self.kind == "number":
            return self.values
        if self.kind == "boolean":
            return pd.arrays.BooleanArray(self.values == 1, self.missing())
        spans = np.round(self.values * 86_400e6).astype("timedelta64[us]")
        if self.kind == "duration":
            return pd.TimedeltaIndex(spans).array
        zone = UTC if self.kind == "instant" else None
        return pd.DatetimeIndex(np.datetime64(EPOCH) + spans, tz=zone).array


@dataclass(frozen=True, eq=False)
class Factor:
    """A categorical column: signed integer codes into distinct levels, -1 where missing."""

    codes: Integers
    levels: tuple[str, ...]
    kind: FactorKind = "text"

    @staticmethod
    def of(codes: Integers, labels: Sequence[str | None], kind: FactorKind = "text") -> "Factor":
        """Build a factor from labels. Repeated labels are merged, and None means missing."""
        levels = tuple(label for label in dict.fromkeys(labels) if label is not None)
        if len(levels) < len(labels):
            code_of: dict[str | None, int] = {level: code for code, level in enumerate(levels)}
            codes = np.array([*(code_of.get(label, -1) for label in labels), -1])[codes]
        return Factor(codes.astype(code_type(len(levels)), copy=False), levels, kind)

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, rows: slice | Integers | Booleans) -> "Factor":
        """Select rows. A slice gives a view."""
        codes = self.codes[rows]
        if self.kind != "text" or len(self.levels) <= max(len(codes), 1000):
            part = Factor(codes, self.levels, self.kind)
            return mark_clean(part) if self.clean else part
        # Work on a chunk must not grow with the distinct values of the whole table.
        used, codes = np.unique(codes, return_inverse=True)
        return Factor.of(codes, [self.levels[code] if code >= 0 else None for code in used])

    def missing(self) -> Booleans:
        """A mask of the missing rows."""
        return self.codes < 0

    @cached_attribute
    def counts(self) -> Integers:
        """The number of rows at each level."""
        return self._bincount(self.codes)

    def weighted_counts(self, weights: Floats | None) -> Integers | Floats:
        """The total weight at each level; with no weights, the `counts`."""
        return self.counts if weights is None else self._bincount(self.codes, weights)

    @cached_attribute
    def occurs(self) -> Booleans:
        """Whether each level occurs. The first few rows often show that all do."""
        few = 512 + 24 * len(self.levels)
        if 2 * few < len(self.codes) and (seen := self._bincount(self.codes[:few]) > 0).all():
            return seen
        return self.counts > 0

    @cached_attribute
    def clean(self) -> bool:
        """Whether every value is present."""
        return bool(self.codes.min(initial=0) >= 0)

    @property
    def factor(self) -> "Factor":
        """The column itself, so that any column can be asked for its levels."""
        return self

    def spread(self, by_level: Iterable[float]) -> Floats:
        """Map each row to the number given for its level, or to NaN if it is missing."""
        return np.array([*by_level, math.nan], dtype=np.float64)[self.codes]

    def to_pandas(self) -> Any:
        """The values as a pandas array of the matching type."""
        levels = pd.Index(self.levels, dtype=TEXT)
        values = pd.Categorical.from_codes(self.codes, levels, ordered=self.kind == "ordered")
        return values.astype(TEXT) if self.kind == "text" else values

    def _bincount(self, codes: Integers, weights: Floats | None = None) -> Any:
        if self.clean:
            return np.bincount(codes, weights, len(self.levels))
        return np.bincount(np.add(codes, 1, dtype=np.intp), weights, len(self.levels) + 1)[1:]


Column: TypeAlias = Numbers | Factor


def mark_clean(column: T) -> T:
    """Mark a column as `clean`, so that its values are not scanned to find that out."""
    column.__dict__["clean"] = True
    return column


def as_text(values: "pd.Series[Any]") -> "pd.Series[Any]":
    """Convert to text, keeping missing values missing, as ``astype(str)`` does only in pandas 3."""
    return values.astype(str).astype(TEXT).mask(values.isna())


def code_type(levels: int) -> type[np.signedinteger[Any]]:
    """The smallest integer type that can code this many levels."""
    return np.int8 if levels < 2**7 else np.int16 if levels < 2**15 else np.int32


def format_level(value: float, kind: Kind = "number") -> str:
    """Format a number as a level's name: to 15 digits, as in R, or as a date or a time.

    >>> format_level(2.0), format_level(0.1 + 0.2)
    ('2', '0.3')
    >>> format_level(365.0, "date"), format_level(1.25, "duration")
    ('1971-01-01', '30:00:00')
    """
    if kind == "duration" and value % 1 and abs(value) < 1e5:
        return format_duration(value)
    if kind in ("date", "instant") and -719_162 <= value < 2_932_896:  # the years 1 to 9999
        moment = EPOCH + timedelta(milliseconds=round(value * 86_400e3))
        if kind == "instant":
            return moment.replace(tzinfo=UTC).isoformat(" ")
        return moment.isoformat(" ").removesuffix(" 00:00:00")
    if value % 1 == 0 and abs(value) <= 2**53:
        return str(int(value))
    return f"{value:.15g}".replace("inf", "Inf")


def format_duration(days: float) -> str:
    """Format a duration in days as hours:minutes:seconds."""
    minutes, micro = divmod(round(abs(days) * 86_400e6), 60_000_000)
    seconds = f"{micro / 1e6:09.6f}".rstrip("0").rstrip(".")
    return f"{'-' * (days < 0)}{minutes // 60:02}:{minutes % 60:02}:{seconds}"


def parse_value(label: str, kind: Kind = "number") -> float:
    """Parse text as a number of the given kind, or return NaN if it is not one.

    >>> parse_value(" 2.50"), parse_value("TRUE", "boolean"), parse_value("1971-01-01", "date")
    (2.5, 1.0, 365.0)
    >>> parse_value("1 day, 6:00:00", "duration"), parse_value("6:00 PM", "duration")
    (1.25, 0.75)
    """
    label = label.strip()
    if kind == "duration" and (clock := re.fullmatch(DURATION, label)):
        return _to_seconds(*clock.groups("0")) / 86_400
    try:
        if kind in ("date", "instant"):
            moment = datetime.fromisoformat(label)
            if (moment.tzinfo is not None) != (kind == "instant"):
                return math.nan
            return (moment - EPOCH.replace(tzinfo=moment.tzinfo and UTC)) / timedelta(days=1)
        if kind == "boolean" and label.lower() in ("false", "true"):
            return float(label.lower() == "true")
        return math.nan if "_" in label else float(label)
    except ValueError:
        return math.nan


def _to_seconds(days: str, sign: str, *parts: str) -> float:
    """Convert the groups of a `DURATION` match to seconds. Unmatched groups must be "0"."""
    *numbers, half_day = parts
    hours, minutes, seconds = map(float, numbers[:3] if half_day == "0" else numbers[3:])
    if half_day != "0":
        hours = hours % 12 + 12 * (half_day in "Pp")
    clock = 3600 * hours + 60 * minutes + seconds
    return 86_400 * int(days.split()[0]) + (-clock if sign == "-" else clock)


def sort_levels(levels: Iterable[str]) -> list[str]:
    """Sort levels by value if all are numbers or times, else by letter, ignoring case and accents.

    >>> sort_levels(["10", "9"]), sort_levels(["Zoe", "émile", "Eva"])
    (['9', '10'], ['émile', 'Eva', 'Zoe'])
    """
    ordered = sorted(levels, key=_alphabetical_key)
    if not any(math.isnan(parse_value(level, "duration")) for level in ordered):
        ordered.sort(key=lambda level: parse_value(level, "duration"))
    return ordered


def _alphabetical_key(level: str) -> tuple[str, str]:
    """A sort key that ignores case and accents, and breaks ties with lower case first."""
    letters = level.casefold()
    if not letters.isascii():
        parts = unicodedata.normalize("NFKD", letters)
        letters = "".join(part for part in parts if not unicodedata.combining(part))
    return letters, level.swapcase()
