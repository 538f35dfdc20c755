"""The table of a subgroup analysis, which its forest plot also draws."""

import re
from collections.abc import Iterator, Mapping
from math import isnan
from typing import Any

from linkfit import formatting
from linkfit.formatting import capitalise
from linkfit.inference.effects.population import is_binary_code
from linkfit.inference.effects.subgroups import Subgroups
from linkfit.present.labels import Labels, yes_and_no
from linkfit.present.tables.frames import label_term
from linkfit.present.tables.layout import (
    TableCell,
    TableColumn,
    TableLayout,
    TableRow,
    estimate_cells,
    interval_column,
    number_cell,
    padded_row,
)

_SIGNS = {">=": "≥", "<=": "≤", "==": "=", "!=": "≠"}
_OPPOSITES = {">=": "<", ">": "≤", "<=": ">", "<": "≥"}
_COLUMN = r"(?P<column>[\w.]+|`[^`]+`)"
_THRESHOLD = re.compile(rf"{_COLUMN} *(?P<sign>[<>]=?) *(?P<number>-?[\d.]+)")
_BANDS = re.compile(rf"cut\({_COLUMN},.*\)")


def lay_out_subgroups(result: Subgroups, given: Mapping[str, str], digits: int) -> TableLayout:
    """Lay out the subgroups, with each arm's counts, the estimate, its interval and the test."""
    labels = _label_subgroups(result, Labels.of(result.fit, given))
    arms = {arm: labels.level(result.treatment, arm) for arm in result.arms}
    if all(text.isdigit() or text in ("No", "Yes", "False", "True") for text in arms.values()):
        arms = {arm: f"{labels.variable(result.treatment)}: {text}" for arm, text in arms.items()}
    reference, *others = arms.values()
    counts = {
        (row["variable"], row["level"], row["arm"]): row for row in result.counts.to_dict("records")
    }
    columns = [TableColumn("Subgroup", numeric=False)]
    if not counts:
        columns.append(TableColumn("N"))
    for heading in (others[0] if len(others) == 1 else "Treated", reference) if counts else ():
        if "events" in result.counts:
            parts = f"{heading}: events", f"{heading}: N"
            columns.append(TableColumn(heading, "Events / N", parts=parts))
        else:
            columns.append(TableColumn(heading, "N"))
    interval = f"{formatting.level(result.level)} {result.fit.uncertainty.terms.interval}"
    columns += [TableColumn(capitalise(result.measure)), interval_column(interval)]
    has_tests = bool(result.table["p_interaction"].notna().any())
    columns += [TableColumn("p for interaction")] * has_tests
    width = len(columns)

    def cells(row: Any, arm: str, variable: str = "", level: str = "") -> Iterator[TableCell]:
        if counts:
            yield from (_count_cell(counts[variable, level, a]) for a in (arm, result.arms[0]))
        else:
            yield number_cell(row["n"], formatting.count)
        ends = row["estimate"], row["conf_low"], row["conf_high"]
        yield from estimate_cells(*ends, ratio=result.is_ratio, digits=digits)

    rows = []
    for arm, overall, table in result.by_arm():
        if len(others) > 1:
            rows.append(padded_row(f"{arms[arm]} vs. {reference}", width=width, role="group"))
        rows.append(padded_row("Overall", *cells(overall, arm), width=width, role="entry"))
        for variable in table["variable"].unique():
            own = table[table["variable"] == variable].to_dict("records")
            test = [number_cell(own[0]["p_interaction"], formatting.p_value)] * has_tests
            blanks = [TableCell()] * (width - 1 - len(test))
            rows.append(TableRow([TableCell(labels.variable(variable)), *blanks, *test]))
            for row in own:
                name = labels.level(variable, row["level"])
                found = cells(row, arm, variable, row["level"])
                rows.append(padded_row(name, *found, width=width, role="level"))
    title = f"Effect of {labels.variable(result.treatment)} on {labels.response}, by subgroup"
    if not counts:
        title += f": {', '.join(others)} vs. {reference}"
    return TableLayout(title, columns, rows, [result.note(labels.variable)])


def _label_subgroups(result: Subgroups, labels: Labels) -> Labels:
    """Label the variables that make the subgroups, and their levels, unless the user has.

    A threshold such as ``age >= 65`` takes its column's label, with the levels ``< 65``, ``≥ 65``.
    """
    given, added = labels.given, dict[str, str]()
    for name in result.table["variable"].unique():
        added |= {f"{name}[False]": "No", f"{name}[True]": "Yes"}
        if name in given:
            if is_binary_code(result.table["level"][result.table["variable"] == name]):
                given = yes_and_no(given, [name])
        elif found := _THRESHOLD.fullmatch(name):
            column, sign, number = found.groups()
            added[name] = labels.variable(column.strip("`"))
            added[f"{name}[False]"] = f"{_OPPOSITES[sign]} {number}"
            added[f"{name}[True]"] = f"{_SIGNS.get(sign, sign)} {number}"
        elif found := _BANDS.fullmatch(name):
            added[name] = labels.variable(found["column"].strip("`"))
        else:
            added[name] = " ".join(_SIGNS.get(w) or label_term(w, given) for w in name.split())
    return Labels(result.fit, {**added, **given})


def _count_cell(counts: Mapping[Any, float]) -> TableCell:
    size = number_cell(counts["n"], formatting.count)
    if isnan(counts.get("events", float("nan"))):
        return size
    events = number_cell(counts["events"], formatting.count)
    return TableCell(f"{events.text} / {size.text}", parts=(events, size))
