"""Classification tables: one, or several side by side, as at several cut-offs."""

from collections.abc import Iterator, Mapping, Sequence

from linkfit import formatting
from linkfit.errors import NotApplicableError, listing
from linkfit.formatting import capitalise
from linkfit.inference.describe.crosstab import add_totals
from linkfit.inference.metrics.classify import Classification
from linkfit.present.tables.layout import (
    TableCell,
    TableColumn,
    TableLayout,
    TableRow,
    count_cell,
    percent_cell,
)


def lay_out_one(result: Classification, labels: Mapping[str, str]) -> TableLayout:
    """Lay out a confusion matrix, followed by the accuracy and other rates."""
    classes = [labels.get(name, name) for name in result.table.index]
    columns = [TableColumn("Observed", numeric=False)]
    columns += [*(TableColumn(name, "Predicted") for name in classes), TableColumn("Total")]
    counts = add_totals(result.table)
    rows = [
        TableRow([TableCell(name), *map(count_cell, row)])
        for name, row in zip([*classes, "Total"], counts, strict=True)
    ]
    blank = [TableCell()] * len(classes)
    rows.append(
        TableRow(
            [TableCell("Accuracy"), *blank, percent_cell(result.accuracy)], "measure", ruled=True
        )
    )
    for name, rates in result.rates.items():
        cells = [percent_cell(rate) for rate in rates]
        cells = [*cells, TableCell()] if result.threshold is None else [*blank, cells[1]]
        rows.append(
            TableRow([TableCell(capitalise(str(name).replace("_", " "))), *cells], "measure")
        )
    rule = _rule(classes, None if result.threshold is None else f"{result.threshold:.4g}")
    note = f"{result.rows} {rule} {_baseline(result)}"
    return TableLayout("Classification", columns, rows, [note])


def lay_out_several(
    results: Sequence[Classification], names: Sequence[str] | None, labels: Mapping[str, str]
) -> TableLayout:
    """Lay out confusion matrices of the same classes side by side, each above its rates."""
    first, *others = (list(each.table.index) for each in results)
    if other := next((each for each in others if each != first), None):
        raise NotApplicableError(
            f"One table has the classes {listing(map(repr, first))}, and another has "
            f"{listing(map(repr, other))}, so they cannot share rows. Make a table of each."
        )
    classes, names = [labels.get(name, name) for name in first], names or _headings(results)
    columns = [TableColumn("Observed", numeric=False)]
    columns += [TableColumn(f"Predicted {each}", name) for name in names for each in classes]
    rows = []
    for same in zip(*(lay_out_one(each, labels).rows for each in results), strict=True):
        cells = [cell for row in same for cell in _without_total(row)]
        rows.append(same[0]._replace(cells=[same[0].cells[0], *cells]))
    return TableLayout("Classification", columns, rows, [" ".join(_notes(results, names, classes))])


def _headings(results: Sequence[Classification]) -> list[str]:
    """Head each table by its cut-off, if those differ; else number them."""
    cuts = [f"Cut-off {each.threshold:.4g}" for each in results if each.threshold is not None]
    numbered = [f"Model {number}" for number in range(1, len(results) + 1)]
    return cuts if len(set(cuts)) == len(results) else numbered


def _without_total(row: TableRow) -> list[TableCell]:
    """A row's cells for the classes. A rate of the whole table moves under the last of them."""
    *cells, total = row.cells[1:]
    return [*cells[:-1], total] if row.role == "measure" and total.text else cells


def _notes(
    results: Sequence[Classification], names: Sequence[str], classes: Sequence[str]
) -> Iterator[str]:
    cuts = [f"{each.threshold:.4g}" for each in results if each.threshold is not None]
    for sentences in [each.rows for each in results], list(map(_baseline, results)):
        if len(set(sentences)) == 1:
            yield sentences[0]
        else:
            yield from (f"{name}: {text}" for name, text in zip(names, sentences, strict=True))
    if not cuts:
        yield _rule(classes, None)
    elif list(names) == [f"Cut-off {cut}" for cut in cuts]:
        yield _rule(classes, "the cut-off")
    else:
        yield _rule(classes, cuts[0] if len(set(cuts)) == 1 else f"{listing(cuts)}, in turn")


def _rule(classes: Sequence[str], cut: str | None) -> str:
    if cut is None:
        return "The most probable class is predicted. Rates are for each class against the rest."
    return f"{classes[1]!r} is predicted where its probability is above {cut}."


def _baseline(result: Classification) -> str:
    share = formatting.percent(result.baseline)
    return f"Always predicting the commonest class is {share} accurate."
