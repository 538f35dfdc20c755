"""Tables of lift, and of two ROC curves."""

from collections.abc import Mapping
from dataclasses import replace
from math import floor, isnan, log10

import numpy as np
import pandas as pd

from linkfit import formatting
from linkfit.inference.metrics.lift import Lift
from linkfit.inference.metrics.roc import RocComparison
from linkfit.present.tables.frames import lay_out_frame
from linkfit.present.tables.layout import (
    TableCell,
    TableColumn,
    TableLayout,
    TableRow,
    number_cell,
)


def lay_out_lift(result: Lift, labels: Mapping[str, str], digits: int) -> TableLayout:
    """Lay out each band and their total, with Gini's index as a footnote."""
    table, rate = result.table, "Rate" if result.has_offset else "Mean"
    n, exposure, actual, expected = table[["n", "exposure", "actual", "expected"]].sum()
    total = n, exposure, actual, expected, actual / exposure, expected / exposure, actual / expected
    columns = [TableColumn("Band", numeric=False), TableColumn("N"), TableColumn("Exposure")]
    columns += [TableColumn(h, over) for over in ("Total", rate) for h in ("Actual", "Expected")]
    columns.append(TableColumn("Actual / expected"))
    lines = [*table.to_numpy(), total]
    decimals = [_decimals(table[name], 3) for name in ("n", "exposure", "actual", "expected")]
    decimals += [_decimals(table["expected_rate"], digits + 1)] * 2 + [digits]
    rows = [
        TableRow([TableCell(name), *map(_fixed_cell, line, decimals)], ruled=line is total)
        for name, line in zip([*map(str, table.index), "All"], lines, strict=True)
    ]
    if not result.has_exposure:
        del columns[2]
        rows = [row._replace(cells=[*row.cells[:2], *row.cells[3:]]) for row in rows]
    title = f"Actual and expected {labels.get(result.response, result.response)}"
    note = " ".join([*describe_lift(result), *result.notes])
    return TableLayout(f"{title}, by band of predicted {rate.lower()}", columns, rows, [note])


def describe_lift(result: Lift) -> list[str]:
    """Sentences on the bands, the rows and Gini's index."""
    bands = f"Bands are as equal in {'exposure' if result.has_exposure else 'size'} as ties allow."
    gini = [f"Gini index: {formatting.fixed(result.gini, 3)}."] * (not isnan(result.gini))
    return [bands, result.rows, *gini]


def lay_out_roc_comparison(
    result: RocComparison, labels: Mapping[str, str], digits: int
) -> TableLayout:
    """Lay out two areas and their difference, with DeLong's test."""
    frame = result.table.drop(columns=["std_error", "statistic"])
    frame.attrs = {"level": result.level, "title": "Areas under the ROC curves"}
    layout = lay_out_frame(frame, {"estimate": "AUC", **labels}, max(digits, 3))
    return replace(layout, notes=[" ".join([result.rows, *result.notes])])


def _fixed_cell(value: float, decimals: int) -> TableCell:
    return number_cell(value, lambda each: formatting.fixed(each, decimals))


def _decimals(values: "pd.Series[float]", significant: int) -> int:
    """The decimals that give a column's median so many significant digits; 0 if all are whole."""
    if np.allclose(values, values.round(), rtol=1e-12, atol=0):
        return 0
    return max(significant - 1 - floor(log10(values.abs().median() or 1)), 0)
