"""DataFrames that print on any console, and with every column."""

from math import isnan
from typing import Any

import pandas as pd

from linkfit import display

_MOST_ROWS = 60  # past this, pandas too leaves rows out


class LegibleFrame(pd.DataFrame):
    """It prints as pandas does, but in characters that the console has."""

    def __repr__(self) -> str:
        text = super().__repr__()
        if display.legible(text) == text:
            return text
        # Stand-ins are wider, so they go in before pandas lines the columns up.
        plain = self.rename(index=_legible, columns=_legible).map(_legible)
        return display.legible(repr(plain))


class WholeFrame(LegibleFrame):
    """pandas hides the middle of a table that is wider than the terminal, where the answer is.

    Only printing differs, and anything derived from this frame is a plain one.
    """

    @staticmethod
    def of(table: pd.DataFrame, **attributes: object) -> "WholeFrame":
        """The table, with its own ``attrs`` and these."""
        whole = WholeFrame(table)
        whole.attrs.update(table.attrs, **attributes)
        return whole

    def __repr__(self) -> str:
        if self.empty or len(self) > _MOST_ROWS:
            with pd.option_context("display.max_columns", None):
                return super().__repr__()
        rows = [
            [str(label), *map(_cell, self.columns, values)] for label, *values in self.itertuples()
        ]
        return display.Grid(["", *map(str, self.columns)], rows).text()


def _legible(value: Any) -> Any:
    return display.legible(value) if isinstance(value, str) else value


def _cell(column: object, value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    if isnan(value):
        return "NaN" if column == "estimate" else ""
    if column == "p_value":
        return display.p_value(value)
    if column in ("df", "df_resid", "parameters"):
        return f"{round(value, 2):.15g}"
    if str(column).endswith("weight"):
        return f"{value:.3f}"
    return f"{value:.2f}" if 10 <= abs(value) < 1e12 else display.number(value)
