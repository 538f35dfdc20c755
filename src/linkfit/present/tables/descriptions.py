"""Lay out descriptive statistics, as in a paper's "Table 1"."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import isnan, nan
from typing import Any

from linkfit import formatting
from linkfit.inference.describe import tests
from linkfit.inference.describe.description import Description
from linkfit.inference.describe.variables import (
    CategoricalVariable,
    ContinuousVariable,
    DescribedVariable,
)
from linkfit.inference.effects.population import is_binary_code
from linkfit.present.labels import yes_and_no
from linkfit.present.tables.layout import (
    TableCell,
    TableColumn,
    TableLayout,
    TableRow,
    count_cell,
    number_cell,
    padded_row,
)

_SIGN = re.compile(r"(?<!\w)-")


def lay_out_description(result: Description, labels: Mapping[str, str]) -> TableLayout:
    """Lay out a description, with a column for each group."""
    by = labels.get(result.by or "", result.by_label)
    variables = tuple(replace(v, label=labels.get(v.name, v.label)) for v in result.variables)
    result = replace(result, variables=variables, by_label=by)
    levels = {v.name: v.levels for v in variables if isinstance(v, CategoricalVariable)}
    levels[result.by or ""] = result.groups
    labels = yes_and_no(labels, (name for name in levels if is_binary_code(levels[name])))
    medians = any(isinstance(v, ContinuousVariable) and v.quartiles is not None for v in variables)
    parts = ("n, mean or median", "% or SD", "Q1", "Q3") if medians else ("n or mean", "% or SD")
    groups = [(labels.get(f"{result.by}[{group}]", group), by) for group in result.groups]
    columns = [TableColumn("Characteristic", numeric=False)]
    for heading, spanner in [("Overall", "")] * result.overall + groups:
        columns.append(TableColumn(heading, spanner, parts=tuple(f"{heading}: {p}" for p in parts)))
    columns += map(TableColumn, result.comparison_headings)
    sizes = (count_cell(result.sizes[chosen].sum()) for chosen in result.columns)
    rows = [padded_row("N", *sizes, width=len(columns), role="measure")]
    for variable in variables:
        rows += _variable_rows(result, variable, dict(labels), len(columns))
    notes = ["IQR = interquartile range (lower to upper quartile)."] * medians + [
        *result.footnotes()
    ]
    title = "Descriptive statistics" + f" by {by}" * bool(groups)
    return TableLayout(title, columns, rows, [" ".join(notes)] * bool(notes))


def _variable_rows(
    result: Description, variable: DescribedVariable, labels: dict[str, str], width: int
) -> Iterator[TableRow]:
    """The rows that describe one variable. Its test goes on the first."""
    dated = isinstance(variable, ContinuousVariable) and variable.kind in ("date", "instant")
    for place, line in enumerate(result.lines(variable, labels)):
        pairs = zip(line.cells, line.records, strict=False)
        cells = [_cell(text, record, dated=dated) for text, record in pairs]
        cells = cells or [TableCell()] * len(line.cells)
        if not place and (test := variable.test):
            effect = _SIGN.sub(formatting.MINUS, tests.effect_size(test))
            cells += [number_cell(test.p_value, formatting.p_value)] * result.tested
            cells += [TableCell(effect, test.effect_size if effect else None)] * bool(
                result.effect_heading
            )
        yield padded_row(line.label, *cells, width=width, role="level" if place else "entry")


def _cell(text: str, record: Mapping[str, Any], *, dated: bool) -> TableCell:
    """Make a cell of a count, a mean or a median, with its numbers apart. Dates stay text."""
    if "mean" not in record:
        return count_cell(record["n"], record.get("proportion", nan))
    text = _SIGN.sub(formatting.MINUS, text)
    centre, *spread = re.split(r" \(| to ", text.removesuffix(")"))

    def part(text: str, name: str) -> TableCell:
        is_text = isnan(record[name]) or (dated and name != "sd")
        return TableCell(text, None if is_text else float(record[name]))

    if "median" in record:
        quartiles = map(part, spread, ["q1", "q3"])
        return TableCell(text, parts=(part(centre, "median"), TableCell(), *quartiles))
    return TableCell(text, parts=(part(centre, "mean"), *map(part, spread, ["sd"])))
