"""Lay out fits side by side: their headings, estimates, counts and statistics."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from math import isnan, nan

from linkfit import formatting
from linkfit.errors import check_choice
from linkfit.formatting import capitalise
from linkfit.inference.describe.events import EventCount
from linkfit.present.labels import main_heading, ratio_name
from linkfit.present.tables.estimates import SMOOTHS, THRESHOLDS, ReportedFit
from linkfit.present.tables.footnotes import footnotes, method_name, model_kind
from linkfit.present.tables.layout import (
    Role,
    TableCell,
    TableColumn,
    TableLayout,
    TableRow,
    estimate_cells,
    interval_column,
    number_cell,
)
from linkfit.present.tables.options import FitTableOptions
from linkfit.present.tables.panels import Panel, PanelRow
from linkfit.present.tables.statistics import StatisticCell, statistic_keys

_FINAL_GROUP_ORDER = {THRESHOLDS: 2, SMOOTHS: 3}
_BRACKETS = {"std_error": "({})", "interval": "[{}]"}


def side_by_side(
    panels: Sequence[Panel], names: Sequence[str] | None, options: FitTableOptions
) -> TableLayout:
    """Lay out fits side by side, with a row for each coefficient that any of them has."""
    names = names or _headings(panels)
    groups = _merge_rows(panels)
    blocks = [_FitColumns(panel, index, options) for index, panel in enumerate(panels)]
    counts = _count_columns(panels, groups) if options.counts else []
    grid = _Grid([*counts, *blocks] if len(counts) < 2 else _interleave(counts, blocks))
    columns = [TableColumn("Predictor", numeric=False)]
    for block in grid.blocks:
        shared = len(counts) == 1 and block is counts[0]
        columns += block.columns("" if shared else names[block.index], short=len(panels) > 1)
    keys = _statistic_keys(panels, options.statistics)
    statistics = [panel.statistics(keys) for panel in panels]
    rows = [
        *_coefficient_rows(groups, grid, options),
        *_final_rows(keys, statistics, grid, options),
    ]
    notes = footnotes(panels, names, [block.shown for block in blocks], statistics, options)
    title = default_title([panel.model for panel in panels])
    return TableLayout(title, columns, rows, list(notes))


def default_title(models: Sequence[ReportedFit]) -> str:
    """The default title, naming the kind of model and the response where the fits share them."""
    kinds, responses = {method_name(m) for m in models}, {m.labels.response for m in models}
    kind = capitalise(kinds.pop()) if len(kinds) == 1 else "Regression models"
    return f"{kind} of {responses.pop()}" if len(responses) == 1 else kind


def _headings(panels: Sequence[Panel]) -> list[str]:
    """Head each fit by its response, its kind of model or its adjustment; else number them."""
    if len(panels) == 1:
        return [""]
    responses = [panel.model.labels.response for panel in panels]
    adjustments = ["Unadjusted" if panel.is_univariable else "Adjusted" for panel in panels]
    choices = [responses, [capitalise(model_kind(panel.model)) for panel in panels]]
    if "Unadjusted" in adjustments:
        pairs = zip(responses, adjustments, strict=True)
        choices = [adjustments, *choices, [f"{name}, {how.lower()}" for name, how in pairs]]
    for headings in choices:
        if len(set(headings)) == len(panels):
            return headings
    return [f"Model {number}" for number in range(1, len(panels) + 1)]


@dataclass
class _RowNode:
    """A row of the merged table: each fit's row, by the fit's index, and the nested rows."""

    label: str
    order: int = 0
    rows: dict[int, PanelRow] = field(default_factory=dict)
    below: dict[Hashable, "_RowNode"] = field(default_factory=dict)

    def descendants(self) -> Iterator["_RowNode"]:
        for node in self.below.values():
            yield from (node, *node.descendants())


def _merge_rows(panels: Sequence[Panel]) -> list[_RowNode]:
    """Merge the fits' rows into a tree: by linear predictor, then term, then level."""
    groups: dict[tuple[str, str], _RowNode] = {}
    for index, panel in enumerate(panels):
        main = main_heading(panel.model.fit, (each.model.fit for each in panels))
        for row in panel.rows:
            heading, predictor = row.entry.group or main, row.entry.predictor
            rank = -1
            if heading:
                rank = int(predictor.is_secondary) if predictor else _FINAL_GROUP_ORDER[heading]
            key = predictor.name if predictor else "", heading
            line = groups.setdefault(key, _RowNode(heading, rank))
            for named in filter(None, [row.entry.term, row.entry.level]):
                line = line.below.setdefault(named.key, _RowNode(named.label, row.rank))
            line.rows[index] = row
    return sorted(groups.values(), key=lambda line: line.order)


@dataclass(frozen=True)
class _CountColumn:
    """A column of one fit's observations and events."""

    index: int
    has_events: bool

    def columns(self, spanner: str, *, short: bool) -> list[TableColumn]:
        if self.has_events:
            return [TableColumn("Events / N", spanner, parts=("Events", "N"))]
        return [TableColumn("N", spanner)]

    def first_only(self, cell: TableCell) -> list[TableCell]:
        return [TableCell()]

    def cells(self, line: _RowNode) -> list[TableCell]:
        if (count := self.count(line)) is None:
            return [TableCell()]
        n, events = (number_cell(each, formatting.count) for each in count)
        text = f"{events.text} / {n.text}"
        return [TableCell(text, parts=(events, n)) if self.has_events else n]

    def count(self, line: _RowNode) -> EventCount | None:
        return line.rows[self.index].count if self.index in line.rows else None


@dataclass(frozen=True)
class _SharedCountColumn(_CountColumn):
    """The one column of counts, for fits that agree in all of theirs."""

    def count(self, line: _RowNode) -> EventCount | None:
        return next((row.count for row in line.rows.values()), None)


def _count_columns(panels: Sequence[Panel], groups: Sequence[_RowNode]) -> list[_CountColumn]:
    """A column of counts for each fit; or only one, if their samples are the same."""
    totals = [panel.total for panel in panels]
    lines = [line for group in groups for line in group.descendants()]
    counts: list[Sequence[object]] = [
        totals,
        *([row.count for row in line.rows.values()] for line in lines),
    ]
    if all(len(set(map(repr, each))) < 2 for each in counts):  # as text, NaN equals NaN
        return [_SharedCountColumn(0, not isnan(totals[0].events))]
    return [_CountColumn(index, not isnan(each.events)) for index, each in enumerate(totals)]


@dataclass(frozen=True)
class _FitColumns:
    """The columns of the table that hold one fit's estimates."""

    panel: Panel
    index: int
    options: FitTableOptions

    @cached_property
    def shown(self) -> list[str]:
        """The requested numbers for which the fit has values."""
        names = self.options.columns
        return [name for name in names if self.panel.has(name.replace("interval", "conf_low"))]

    @cached_property
    def details(self) -> dict[str, TableColumn]:
        """The columns of the numbers that can go with an estimate."""
        model = self.panel.model
        level, terms = formatting.level(model.level), model.fit.uncertainty.terms
        return {
            "std_error": TableColumn(terms.std_error),
            "interval": interval_column(f"{level} {terms.interval}"),
            "p_value": TableColumn("p"),
        }

    def columns(self, spanner: str, *, short: bool) -> list[TableColumn]:
        model, fit = self.panel.model, self.panel.model.fit
        ratios = [str(ratio_name(fit, each, short=short)) for each in model.ratios.values()]
        scale = capitalise(ratios[0]) if len(ratios) == 1 else "Ratio" if ratios else "Estimate"
        if any(each.part and not each.ratio for each in fit.family.predictors):
            scale = "Estimate"
        heading = scale
        if self.options.stacked:
            beneath = (name for name in self.shown if name in _BRACKETS)
            heading += "".join(f" {_BRACKETS[n].format(self.details[n].heading)}" for n in beneath)
        first = TableColumn(heading, spanner, parts=(scale, "Stars") if self.options.stars else ())
        if self.options.stacked and not first.parts:
            first = first._replace(parts=(scale,))
        return [first, *(self.details[name]._replace(spanner=spanner) for name in self._beside)]

    def first_only(self, cell: TableCell) -> list[TableCell]:
        """This cell in the fit's first column, and blanks in its others."""
        return [cell, *[TableCell()] * len(self._beside)]

    def cells(self, line: _RowNode) -> list[TableCell]:
        """The fit's cells in one row; blanks if it lacks that coefficient."""
        numbers = self._numbers(line)
        return [numbers.get(name, TableCell()) for name in ("estimate", *self._beside)]

    def beneath(self, line: _RowNode, name: str) -> TableCell:
        """The cell for one of the numbers that are stacked beneath an estimate."""
        numbers, own = self._numbers(line), self.index in line.rows
        joint = name == "p_value" and own and line.rows[self.index].basis
        if not (
            own and (name in self.shown or joint) and (cell := numbers.get(name)) and cell.text
        ):
            return TableCell()
        if name == "p_value":
            return _p_phrase_cell(cell)
        text = _BRACKETS[name].format(cell.text)
        return TableCell(text, parts=cell.parts or (cell,), aligned=not cell.parts)

    def scale(self, group: str) -> TableCell:
        """The scale of a group's estimates, such as ``OR``, if the column's heading omits it."""
        model = self.panel.model
        if not (entries := [row.entry for row in self.panel.rows if row.entry.group == group]):
            return TableCell()
        if group == SMOOTHS:
            return TableCell("edf")
        if group == THRESHOLDS:
            return TableCell(model.fit.family.link.name if model.ratios else "")
        if not model.mixes_scales:
            return TableCell()
        predictor = next(entry.predictor for entry in entries if entry.predictor)
        return TableCell(ratio_name(model.fit, predictor, short=True) or "coefficient")

    @property
    def _beside(self) -> list[str]:
        return [] if self.options.stacked else self.shown

    def _numbers(self, line: _RowNode) -> dict[str, TableCell]:
        """The cells of a row's estimate, standard error, interval and p-value, by name."""
        if (row := line.rows.get(self.index)) is None:
            return self._heading_numbers(line)
        if (numbers := row.entry.numbers) is None:
            return {"estimate": TableCell("Ref.", float(row.entry.ratio))}
        if row.basis:
            p = row.test.p_value if row.test else nan
            estimates = row.source.tidy["estimate"].iloc[list(row.entry.indices)]
            kept = estimates.notna() & (estimates != 0)  # neither aliased nor dropped by a lasso
            size = TableCell(f"{kept.sum()} df", aligned=False)
            return {"estimate": self._starred(size, p), "p_value": _p_cell(p)}
        value, low, high, std_error, p = (
            numbers.get(name, nan)
            for name in ("estimate", "conf_low", "conf_high", "std_error", "p_value")
        )
        digits = self.options.digits
        estimate, interval = estimate_cells(value, low, high, ratio=row.entry.ratio, digits=digits)
        return {
            "estimate": self._starred(estimate, p),
            "std_error": number_cell(std_error, partial(formatting.estimate, digits=digits)),
            "interval": interval,
            "p_value": TableCell() if row.test else _p_cell(p),
        }

    def _heading_numbers(self, line: _RowNode) -> dict[str, TableCell]:
        """A factor's joint test, which goes on the row that heads its levels."""
        levels = (each.rows[self.index] for each in line.below.values() if self.index in each.rows)
        if (level := next(levels, None)) is None or level.test is None:
            return {}
        cell = _p_cell(level.test.p_value)
        return {"estimate": _p_phrase_cell(cell)} if self.options.stacked else {"p_value": cell}

    def _starred(self, cell: TableCell, p: float) -> TableCell:
        if not (stars := "*" * sum(p < level for level in self.options.stars)):
            return cell
        return cell._replace(text=cell.text + stars, parts=(cell, TableCell(stars)))


def _p_cell(p: float) -> TableCell:
    return number_cell(p, formatting.p_value)


def _p_phrase_cell(cell: TableCell) -> TableCell:
    """A p-value that says what it is, for a column of other numbers."""
    if cell.value is None:
        return cell
    return TableCell(formatting.p_phrase(cell.value), cell.value, aligned=False)


def _interleave(
    counts: Sequence[_CountColumn], blocks: Sequence[_FitColumns]
) -> list[_CountColumn | _FitColumns]:
    return [each for count, block in zip(counts, blocks, strict=True) for each in (count, block)]


@dataclass(frozen=True)
class _Grid:
    """The groups of columns that follow the labels, from left to right."""

    blocks: Sequence[_CountColumn | _FitColumns]

    @property
    def fits(self) -> list[_FitColumns]:
        return [block for block in self.blocks if isinstance(block, _FitColumns)]

    def one_each(self, label: str, cells: Sequence[TableCell], role: Role) -> TableRow:
        """A row with one cell for each fit, in the column of its estimates."""
        spread = (cell for each in self.blocks for cell in each.first_only(cells[each.index]))
        return TableRow([TableCell(label), *spread], role)

    def rows(self, line: _RowNode, role: Role, options: FitTableOptions) -> Iterator[TableRow]:
        """A term's or a level's row, and any that are stacked beneath it."""
        cells = (cell for block in self.blocks for cell in block.cells(line))
        yield TableRow([TableCell(line.label), *cells], role)
        for name in dict.fromkeys([*options.columns, "p_value"]) if options.stacked else ():
            beneath = [block.beneath(line, name) for block in self.fits]
            if owner := next((b for b, c in zip(self.fits, beneath, strict=True) if c.text), None):
                column = owner.details[name]
                row = self.one_each("", beneath, "detail")
                yield row._replace(parts=column.parts or (column.heading,))


def _coefficient_rows(
    groups: Sequence[_RowNode], grid: _Grid, options: FitTableOptions
) -> Iterator[TableRow]:
    for group in groups:
        if name := group.label:
            yield grid.one_each(name, [block.scale(name) for block in grid.fits], "group")
        for term in sorted(group.below.values(), key=lambda line: line.order):
            yield from grid.rows(term, "entry", options)
            for level in term.below.values():
                yield from grid.rows(level, "level", options)


def _statistic_keys(panels: Sequence[Panel], wanted: Sequence[str] | None) -> Sequence[str]:
    """The statistics to show: the usual ones, or else those that were asked for, once checked."""
    known = statistic_keys([panel.model.fit for panel in panels], default=wanted is None)
    for key in wanted or ():
        check_choice("statistic", key, known)
    return known if wanted is None else wanted


def _final_rows(
    keys: Sequence[str],
    statistics: Sequence[Sequence[StatisticCell]],
    grid: _Grid,
    options: FitTableOptions,
) -> Iterator[TableRow]:
    """The user's own rows, and then the statistics."""
    found: dict[str, list[TableCell]] = {}
    for key in keys:
        for index, own in enumerate(statistics):
            for _, label, cell in (each for each in own if each.key == key):
                found.setdefault(label, [TableCell()] * len(statistics))[index] = cell
    for place, (label, cells) in enumerate([*options.rows.items(), *found.items()]):
        yield grid.one_each(label, cells, "measure")._replace(ruled=not place)
