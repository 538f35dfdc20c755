"""The table of a subgroup analysis, which its forest plot also draws."""

from collections.abc import Iterator, Mapping
from functools import partial
from math import isnan
from typing import Any

from linkfit import formatting
from linkfit.inference.effects.subgroups import Subgroups
from linkfit.present.labels import Labels, capitalise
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

_TRUTHS = {"False": "No", "True": "Yes"}
_SIGNS = {">=": "≥", "<=": "≤", "==": "=", "!=": "≠"}


def lay_out_subgroups(result: Subgroups, given: Mapping[str, str], digits: int) -> TableLayout:
    """Lay out the subgroups, with each arm's counts, the estimate, its interval and the test."""
    labels = Labels.of(result.fit, given)
    arms = {arm: labels.level(result.treatment, arm) for arm in result.arms}
    if set(arms.values()) in ({"0", "1"}, set(_TRUTHS)):
        name = labels.variable(result.treatment)
        arms = dict(
            zip(arms, (name if arm in ("1", "True") else f"No {name}" for arm in arms), strict=True)
        )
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
            rows.append(TableRow([TableCell(_variable_label(labels, variable)), *blanks, *test]))
            for row in own:
                name = labels.level(variable, row["level"])
                found = cells(row, arm, variable, row["level"])
                rows.append(padded_row(_TRUTHS.get(name, name), *found, width=width, role="level"))
    title = f"Effect of {labels.variable(result.treatment)} on {labels.response}, by subgroup"
    if not counts:
        title += f": {', '.join(others)} vs. {reference}"
    return TableLayout(title, columns, rows, [result.note(partial(_variable_label, labels))])


def _variable_label(labels: Labels, variable: str) -> str:
    """Label a column, or a comparison such as ``age >= 65`` by the label of its column."""
    if variable in labels.given:
        return labels.given[variable]
    return " ".join(_SIGNS.get(word) or labels.given.get(word, word) for word in variable.split())


def _count_cell(counts: Mapping[Any, float]) -> TableCell:
    size = number_cell(counts["n"], formatting.count)
    if isnan(counts.get("events", float("nan"))):
        return size
    events = number_cell(counts["events"], formatting.count)
    return TableCell(f"{events.text} / {size.text}", parts=(events, size))
