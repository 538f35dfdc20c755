"""Tables of a mixed model's variance components and effects."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby

import pandas as pd

from linkfit.present.tables.frames import label_term, lay_out_frame
from linkfit.present.tables.layout import TableCell, TableLayout, TableRow, padded_row

_COMPONENTS = ["group", "term", "kind", "estimate", "conf_low", "conf_high"]
_EFFECTS = ["level", "term", "estimate", "std_error"]


def lay_out_random(
    frame: pd.DataFrame, labels: Mapping[str, str], digits: int
) -> TableLayout | None:
    """Lay out the result of ``variance_components`` or ``random_effects``; None for another."""
    labels = {**frame.attrs.get("labels", {}), **labels}
    if list(frame.columns[: len(_COMPONENTS)]) == _COMPONENTS and "intervals" in frame.attrs:
        return _lay_out_components(frame, labels, digits)
    if list(frame.columns) == _EFFECTS and "grouping" in frame.attrs:
        is_tidy = len(frame) and not frame.duplicated(["level", "term"]).any()
        return _lay_out_effects(frame, labels, digits) if is_tidy else None
    return None


def _lay_out_components(frame: pd.DataFrame, labels: Mapping[str, str], digits: int) -> TableLayout:
    """A row for each sd and correlation, under its grouping's name."""
    numbers = frame.drop(columns=["group", "term"])
    layout, rows = lay_out_frame(numbers, {"kind": "Component"}, digits), []
    pairs = zip(frame.itertuples(), layout.rows, strict=True)
    for group, own in groupby(pairs, lambda pair: str(pair[0].group)):
        heading = labels.get(group, ":".join(labels.get(key, key) for key in group.split(":")))
        rows.append(padded_row(heading, width=len(layout.columns), role="entry"))
        for component, row in own:
            term = str(component.term)
            names = term.split(", ") if component.kind == "correlation" else [term]
            term = ", ".join(label_term(name, labels) for name in names)
            kind = "SD" if component.kind == "sd" else "Correlation"
            name = f"{kind} of {term}" if term else kind
            rows.append(TableRow([TableCell(name), *row.cells[1:]], "level"))
    return replace(layout, rows=rows)


def _lay_out_effects(frame: pd.DataFrame, labels: Mapping[str, str], digits: int) -> TableLayout:
    """A row for each level, with its effects side by side."""
    grouping, levels = frame.attrs["grouping"], frame["level"].unique()
    name = labels.get(grouping, grouping)
    wide = pd.concat(
        {
            label_term(str(term), labels): own.set_index("level")[_EFFECTS[2:]].reindex(levels)
            for term, own in frame.groupby("term", sort=False)
        },
        axis=1,
    )
    wide.index = pd.Index([labels.get(f"{grouping}[{each}]", each) for each in levels], name=name)
    wide.attrs = {"title": f"Random effects for {name}"}
    note = (
        "Estimates are conditional modes, on the scale of the linear predictor. SE = conditional "
        "standard deviation, with the other parameters taken as known."
    )
    if frame.attrs.get("posterior"):
        note = "Estimates are posterior means, on the scale of the linear predictor. SE = their SD."
    return replace(lay_out_frame(wide, {}, digits), notes=[note])
