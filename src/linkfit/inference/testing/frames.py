"""A DataFrame that prints every column."""

from math import isnan

import pandas as pd

from linkfit import display


class WholeFrame(pd.DataFrame):
    """pandas hides the middle of a table that is wider than the terminal, where the answer is.

    Only printing differs, and anything derived from this frame is a plain one.
    """

    def __repr__(self) -> str:
        rows = [
            [str(label), *map(_cell, self.columns, values)] for label, *values in self.itertuples()
        ]
        return display.Grid(["", *map(str, self.columns)], rows).text()


def _cell(column: object, value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    if isnan(value):
        return ""
    if column == "p_value":
        return display.p_value(value)
    if column in ("df", "df_resid", "parameters"):
        return f"{round(value, 2):.15g}"
    if str(column).endswith("weight"):
        return f"{value:.3f}"
    return f"{value:.2f}" if 10 <= abs(value) < 1e12 else display.number(value)
