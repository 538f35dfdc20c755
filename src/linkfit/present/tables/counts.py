"""Tables of counts: descriptions, cross-tabulations and classifications."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import isnan

import pandas as pd

from linkfit.inference.descriptive import wording
from linkfit.inference.descriptive.comparisons import Comparison
from linkfit.inference.descriptive.cross_table import Crosstab
from linkfit.inference.descriptive.description import Description, Measured, Variable
from linkfit.inference.predictive.classification import Classification
from linkfit.present import numbers
from linkfit.present.labels import capitalised
from linkfit.present.tables.layout import Cell, Column, Layout, Row, figure, row_of

_BASES = {"row": "each row", "column": "each column", "total": "the total"}


def described(result: Description, labels: Mapping[str, str]) -> Layout:
    """A paper's "Table 1"."""
    by = labels.get(result.by or "", result.by_label)
    variables = tuple(replace(v, label=labels.get(v.name, v.label)) for v in result.variables)
    groups = [_level(labels, result.by, group) for group in result.groups]
    columns = [Column("Characteristic", numeric=False), _paired("Overall", "")]
    columns += [_paired(group, by) for group in groups]
    columns += [Column("p"), Column("Effect size")] * bool(groups)
    chosen = [slice(None), *(slice(place, place + 1) for place in range(len(groups)))]
    sizes = [int(result.sizes[each].sum()) for each in chosen]
    width = len(columns)
    rows = [row_of("N", *map(_count, sizes), width=width, role="measure")]
    for variable in variables:
        rows += _variable(variable, chosen, labels, width)
        if any(missing := [n - variable.present(c) for n, c in zip(sizes, chosen, strict=True)]):
            rows.append(row_of("Missing", *map(_count, missing), width=width, role="level"))
    *_, notes = replace(result, variables=variables, by_label=by).blocks()
    title = "Descriptive statistics" + f" by {by}" * bool(groups)
    return Layout(title, columns, rows, [" ".join(str(notes).splitlines())] * bool(notes))


def crossed(result: Crosstab, labels: Mapping[str, str]) -> Layout:
    """Counts with their margins, and the test as a footnote."""
    table = result.table
    labels = {**table.attrs.get("labels", {}), **labels}
    down, across = (labels.get(str(axis.name), str(axis.name)) for axis in table.axes)
    counts = _with_totals(table)
    bases = {
        "row": counts.iloc[:, [-1]],
        "column": counts.iloc[[-1]],
        "total": counts.iloc[-1:, -1:],
    }
    shares = counts.to_numpy() / (
        bases[result.percent].to_numpy() if result.percent else float("nan")
    )
    headings = [(_level(labels, table.columns.name, name), across) for name in table.columns]
    columns = [Column(down, numeric=False)]
    for heading, spanner in [*headings, ("Total", "")]:
        parts = (f"{heading}: n", f"{heading}: %") if result.percent else ()
        columns.append(Column(heading, spanner, parts=parts))
    names = [*(_level(labels, table.index.name, name) for name in table.index), "Total"]
    rows = [
        Row([Cell(name), *map(_count, row, own)], ruled=place == len(table))
        for place, (name, row, own) in enumerate(zip(names, counts.to_numpy(), shares, strict=True))
    ]
    notes = [f"Percentages are of {_BASES[result.percent]}."] if result.percent else []
    notes.append(_sentence(result.test))
    if result.dropped:
        notes.append(f"Left out for missing values: {result.dropped:,}.")
    return Layout(f"{down} by {across}", columns, rows, [" ".join(notes)])


def classified(result: Classification, labels: Mapping[str, str]) -> Layout:
    """Observed against predicted classes, and then the rates."""
    classes = [labels.get(name, name) for name in result.table.index]
    columns = [Column("Observed", numeric=False)]
    columns += [*(Column(name, "Predicted") for name in classes), Column("Total")]
    counts = _with_totals(result.table).to_numpy()
    rows = [
        Row([Cell(name), *map(_count, row)])
        for name, row in zip([*classes, "Total"], counts, strict=True)
    ]
    blank = [Cell()] * len(classes)
    rows.append(Row([Cell("Accuracy"), *blank, _share(result.accuracy)], "measure", ruled=True))
    for name, rates in result.rates.items():
        cells = [_share(rate) for rate in rates]
        cells = [*cells, Cell()] if result.threshold is None else [*blank, cells[1]]
        rows.append(Row([Cell(capitalised(str(name).replace("_", " "))), *cells], "measure"))
    rule = (
        "The most probable class is predicted. Rates are for each class against the rest."
        if result.threshold is None
        else f"{classes[1]!r} is predicted where its probability is above {result.threshold:.4g}."
    )
    baseline = (
        f"Always predicting the commonest class is {numbers.percent(result.baseline)} accurate."
    )
    return Layout("Classification", columns, rows, [f"{result.rows} {rule} {baseline}"])


def _variable(
    variable: Variable, chosen: Sequence[slice], labels: Mapping[str, str], width: int
) -> Iterator[Row]:
    (heading, *texts), *_ = variable.lines(chosen)
    records = [list(variable.records(each)) for each in chosen]
    cells = [Cell()] * len(chosen)
    if isinstance(variable, Measured):
        dated = variable.kind in ("date", "instant")
        cells = [
            _mean(text, None if dated else record["mean"], record["sd"])
            for text, (record,) in zip(texts, records, strict=True)
        ]
    yield row_of(heading, *cells, *_test(variable.test), width=width, role="entry")
    for level in zip(*records, strict=True):
        if "level" in level[0]:
            name = _level(labels, variable.name, level[0]["level"])
            cells = [_count(each["n"], each["proportion"]) for each in level]
            yield row_of(name, *cells, width=width, role="level")


def _mean(text: str, mean: float | None, sd: float) -> Cell:
    """A description's own text for a mean and its SD. The mean of dates stays text."""
    signed = numbers.MINUS + text[1:] if text.startswith("-") else text
    centre, _, spread = signed.partition(" ")
    parts = Cell(centre, None if mean is None else float(mean)), Cell(spread.strip("()"), float(sd))
    return Cell(f"{centre} {spread}".strip(), parts=parts)


def _test(test: Comparison | None) -> list[Cell]:
    if test is None:
        return []
    effect = wording.effect_size(test).replace("-", numbers.MINUS)
    return [figure(test.p_value, numbers.p_value), figure(test.effect_size, lambda _: effect)]


def _sentence(test: Comparison) -> str:
    found = []
    if not isnan(test.statistic):
        found.append(f"{numbers.estimate(test.statistic)} on {numbers.count(test.df)} df")
    if not isnan(test.p_value):
        found.append(numbers.p_phrase(test.p_value))
    if test.effect:
        found.append(f"{test.effect} = {numbers.fixed(test.effect_size, 2)}")
    return capitalised(test.test) + f": {', '.join(found)}" * bool(found) + "."


def _paired(heading: str, spanner: str) -> Column:
    return Column(heading, spanner, parts=(f"{heading}: n or mean", f"{heading}: % or SD"))


def _count(count: float, share: float = float("nan")) -> Cell:
    cell = figure(count, numbers.count)
    if isnan(share):
        return cell
    return Cell(f"{cell.text} ({numbers.percent(share)})", parts=(cell, _share(share)))


def _share(share: float) -> Cell:
    return Cell(numbers.percent(share), float(share))


def _with_totals(table: pd.DataFrame) -> pd.DataFrame:
    counts = pd.DataFrame(table.to_numpy())  # numbered, since a level may be called "Total"
    counts[counts.shape[1]] = counts.sum(axis=1)
    counts.loc[len(counts)] = counts.sum()
    return counts


def _level(labels: Mapping[str, str], variable: object, level: str) -> str:
    return labels.get(f"{variable}[{level}]", level)
