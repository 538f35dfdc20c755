"""The options of a table of fits, and their validation."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from linkfit import formatting
from linkfit.errors import OptionError, check_choice, counted, type_name
from linkfit.messages import mention
from linkfit.present.tables.layout import TableCell, number_cell

STAR_LEVELS = (0.05, 0.01, 0.001)


@dataclass(frozen=True, kw_only=True)
class FitTableOptions:
    """What a table of fits shows, and how. `table` describes each option."""

    columns: Sequence[str]
    digits: int
    statistics: Sequence[str] | None
    footnotes: bool
    stars: Sequence[float]
    """The p-values below which an estimate gets one more star, in falling order."""

    stacked: bool
    counts: bool
    rows: Mapping[str, Sequence[TableCell]]


def check_list(option: str, names: object) -> list[str] | None:
    """Validate an option that takes one name or several."""
    if names is None:
        return None
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if wrong := [each for each in listed if not isinstance(each, str)]:
        raise OptionError(f"{mention(option)} takes a list of names, not {type_name(wrong[0])}.")
    return list(dict.fromkeys(map(str, listed)))


def check_columns(columns: object) -> list[str] | None:
    """Validate ``columns=``, and return the columns that follow the estimate."""
    if (wanted := check_list("columns", columns)) is None:
        return None
    for name in wanted:
        check_choice("column", name, ["estimate", "std_error", "interval", "p_value"])
    return [name for name in wanted if name != "estimate"]


def check_stars(stars: object) -> list[float]:
    """Validate ``stars=``, and return its significance levels in falling order."""
    if isinstance(stars, bool | np.bool_):
        return list(STAR_LEVELS) if stars else []
    levels: list[Any] = list(stars) if isinstance(stars, Iterable) else [stars]
    if not all(isinstance(each, Real) and 0 < float(each) < 1 for each in levels):
        raise OptionError(
            "stars takes True, or significance levels between 0 and 1 such as [0.1, 0.05, 0.01], "
            f"not {stars!r}."
        )
    return sorted(set(map(float, levels)), reverse=True)


def check_rows(rows: object, count: int, each: str) -> dict[str, list[TableCell]]:
    """Validate ``rows=``, which needs ``count`` values in a row, and make their cells."""
    if not isinstance(rows, Mapping | None):
        raise OptionError(
            "rows= takes a dict from labels to values, such as {'Controls': ['No', 'Yes']}, "
            f"not {type_name(rows)}."
        )
    cells = {}
    for name, given in (rows or {}).items():
        several = isinstance(given, Iterable) and not isinstance(given, str)
        values = list(given) if several else [given]
        if len(values) != count:
            raise OptionError(
                f"The row {name!r} has {counted(len(values), 'value')}, but the table has "
                f"{counted(count, each)}. Give one value for each."
            )
        cells[str(name)] = list(map(_given_cell, values))
    return cells


def check_label(label: object) -> str:
    """Validate ``label=``. LaTeX cannot escape a label, so only plain characters are allowed."""
    if label is None:
        return ""
    if not (isinstance(label, str) and re.fullmatch(r"[\w:./+-]+", label, re.ASCII)):
        raise OptionError(
            f"A table's label is a key such as 'tab:main', of letters, digits and the signs "
            f": . / + - _, but it is {label!r}. For a caption, use {mention('title')}."
        )
    return label


def _given_cell(value: object) -> TableCell:
    if isinstance(value, bool | np.bool_):
        return TableCell("Yes" if value else "No")
    if isinstance(value, Real):
        number = float(value)
        return number_cell(number, formatting.count if number.is_integer() else formatting.estimate)
    return TableCell("" if value is None else str(value))
