"""Fits side by side."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import isnan, nan

from linkfit.present import numbers
from linkfit.present.labels import capitalised, ratio_name
from linkfit.present.tables import captions
from linkfit.present.tables.estimates import SMOOTHS, THRESHOLDS, Entry, Reported
from linkfit.present.tables.layout import (
    Cell,
    Column,
    Layout,
    Row,
    figure,
    interval_column,
    with_interval,
)

_LAST = ["Zero part", THRESHOLDS, SMOOTHS]
_SIZES = ("Observations", "Trials")


@dataclass
class _Line:
    """A row, with what each fit has in it, and the rows under it."""

    label: str
    order: int = 0
    entries: dict[int, Entry] = field(default_factory=dict)
    below: dict[Hashable, "_Line"] = field(default_factory=dict)


@dataclass(frozen=True)
class _Panel:
    """One fit's columns."""

    model: Reported
    shown: Sequence[str]
    digits: int

    def columns(self, spanner: str, *, short: bool) -> Iterator[Column]:
        fit = self.model.fit
        ratios = [str(ratio_name(fit, each, short=short)) for each in self.model.ratios.values()]
        scale = capitalised(ratios[0]) if len(ratios) == 1 else "Ratio" if ratios else "Estimate"
        level, posterior = numbers.level(self.model.level), fit.is_posterior
        columns = {
            "std_error": Column("SD" if posterior else "SE", spanner),
            "interval": interval_column(f"{level} {'HDI' if posterior else 'CI'}", spanner),
            "p_value": Column("p", spanner),
        }
        yield Column(scale, spanner)
        yield from (columns[name] for name in self.shown)

    def alone(self, cell: Cell) -> list[Cell]:
        """A cell in the first column, and nothing in the others."""
        return [cell, *[Cell()] * len(self.shown)]

    def cells(self, entry: Entry | None) -> list[Cell]:
        if entry is None:
            return self.alone(Cell())
        if entry.numbers is None:
            return self.alone(Cell("Ref.", float(entry.ratio)))
        value, low, high, error, p = (
            entry.numbers.get(name, nan)
            for name in ("estimate", "conf_low", "conf_high", "std_error", "p_value")
        )
        estimate, interval = with_interval(value, low, high, ratio=entry.ratio, digits=self.digits)
        cells = {
            "std_error": figure(error, partial(numbers.estimate, digits=self.digits)),
            "interval": interval,
            "p_value": figure(p, numbers.p_value),
        }
        return [estimate, *(cells[name] for name in self.shown)]

    def scale(self, group: str) -> Cell:
        """What a group's estimates are, where the column's heading does not say."""
        model = self.model
        if not any(entry.group == group for entry in model.entries):
            return Cell()
        if group == SMOOTHS:
            return Cell("edf")
        if group == THRESHOLDS:
            return Cell(model.fit.family.link.name if model.ratios else "")
        own = [each for each in model.ratios.values() if model.labels.group(each) == group]
        several = len(model.ratios) > 1
        return Cell(ratio_name(model.fit, own[0], short=True) or "" if several else "")


def side_by_side(
    models: Sequence[Reported], names: Sequence[str] | None, shown: Sequence[str], digits: int
) -> Layout:
    """Each fit's estimates under its name, with a row for each coefficient that any fit has."""
    names = names or captions.names(models)
    panels = [_Panel(model, list(_available(model, shown)), digits) for model in models]
    columns = [Column("Predictor", numeric=False)]
    for panel, name in zip(panels, names, strict=True):
        columns += panel.columns(name, short=len(models) > 1)
    rows = [*_coefficients(panels), *_measures(panels)]
    notes = captions.footnotes(models, names, [panel.shown for panel in panels])
    return Layout(captions.title(models), columns, rows, list(notes))


def _available(model: Reported, shown: Sequence[str]) -> Iterator[str]:
    """The columns in which a fit has anything: a posterior has no p, for one."""
    for name in shown:
        key = "conf_low" if name == "interval" else name
        if any(not isnan(entry.numbers.get(key, nan)) for entry in model.entries if entry.numbers):
            yield name


def _merged(models: Sequence[Reported]) -> dict[str, _Line]:
    """The rows of all the fits, by group, then by term, and then by level."""
    two_parts = any("zero" in model.fit.design.parts for model in models)
    groups: dict[str, _Line] = {}
    for place, model in enumerate(models):
        main = "Count part" if two_parts and model.fit.family.support == "counts" else ""
        for entry in model.entries:
            line = groups.setdefault(entry.group or main, _Line(entry.group or main))
            for named in filter(None, [entry.term, entry.level]):
                line = line.below.setdefault(named.key, _Line(named.label, entry.order))
            line.entries[place] = entry
    ranks = {"": -1} | {name: rank for rank, name in enumerate(_LAST, 1)}
    return dict(sorted(groups.items(), key=lambda item: ranks.get(item[0], 0)))


def _coefficients(panels: Sequence[_Panel]) -> Iterator[Row]:
    def cells(line: _Line) -> list[Cell]:
        found = (panel.cells(line.entries.get(place)) for place, panel in enumerate(panels))
        return [Cell(line.label), *(cell for each in found for cell in each)]

    for name, group in _merged([panel.model for panel in panels]).items():
        if name:
            scales = (cell for panel in panels for cell in panel.alone(panel.scale(name)))
            yield Row([Cell(name), *scales], "group")
        for term in sorted(group.below.values(), key=lambda line: line.order):
            yield Row(cells(term))
            yield from (Row(cells(level), "level") for level in term.below.values())


def _measures(panels: Sequence[_Panel]) -> Iterator[Row]:
    names = dict.fromkeys(name for panel in panels for name in panel.model.measures)
    ordered = sorted(
        names, key=lambda name: (name == "AIC", name.startswith("R²"), name not in _SIZES)
    )
    for place, name in enumerate(ordered):
        found = (panel.alone(panel.model.measures.get(name, Cell())) for panel in panels)
        yield Row([Cell(name), *(cell for each in found for cell in each)], "measure", not place)
