"""One fit's share of a table: the rows that were chosen, with the tests and counts of terms."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import permutations
from math import isnan, nan

from linkfit.design.model_matrix import Term
from linkfit.errors import (
    ConvergenceError,
    MissingRowsError,
    NotApplicableError,
    OptionError,
    check_choice,
)
from linkfit.fitting.fit import Fit
from linkfit.formula.expressions import Transform
from linkfit.inference.coefficients import is_quick_to_profile
from linkfit.inference.describe.events import EventCount, count_events
from linkfit.inference.testing.terms import term_result
from linkfit.inference.testing.wald import TestResult
from linkfit.inference.univariable import Univariable
from linkfit.messages import mention
from linkfit.present.labels import Labels, basis_kind, strip_factor_calls
from linkfit.present.tables.estimates import SMOOTHS, KeyedLabel, ReportedFit, TableEntry
from linkfit.present.tables.statistics import SAMPLE_SIZES, StatisticCell, statistic_cells


@dataclass(frozen=True)
class PanelRow:
    """An entry, with the fit that it comes from and its rank among the rows."""

    entry: TableEntry
    source: ReportedFit
    rank: int

    basis: str | None = None
    """If the row stands for all the columns of a spline or a polynomial, which of those it is."""

    test: TestResult | None = None
    """If the row stands for a whole term, or heads its levels, that term's joint test."""

    @property
    def formula_term(self) -> tuple[str, Term] | None:
        """The name of its formula, and its term there; None for an intercept or a threshold."""
        item = self.source.fit.coefficients.items[self.entry.indices[0]]
        if item.predictor.part is None or item.column.term is None:
            return None
        parts = self.source.fit.design.parts
        return item.predictor.part, parts[item.predictor.part].terms[item.column.term]

    @property
    def is_reference(self) -> bool:
        """Whether it is a factor's reference level."""
        return self.entry.numbers is None

    @cached_property
    def names(self) -> set[str]:
        """The names that select it: its coefficient's and its term's, with or without a prefix."""
        item = self.source.fit.coefficients.items[self.entry.indices[0]]
        names = set() if self.is_reference or self.basis else {item.column.name}
        if self.formula_term:
            term = self.formula_term[1]
            orders = permutations(term.factors) if len(term.factors) <= 3 else [term.factors]
            for factors in [] if term.smooth else orders:
                names |= {":".join(factors), ":".join(map(strip_factor_calls, factors))}
            names |= {term.label, term.smooth.name} if term.smooth else set()
        names |= set(map(strip_factor_calls, names))
        prefix = item.predictor.name
        return names | {f"{prefix}~{name}" for name in names if prefix}

    @property
    def loose_names(self) -> tuple[str, ...]:
        """The names that select it if no row of its fit has them as its own."""
        return self.formula_term[1].variables if self.formula_term else ("Intercept",)

    @property
    def count(self) -> EventCount | None:
        """The observations and events at its level, or in all for a term that has no levels."""
        if self.formula_term is None or self.entry.order > 1:
            return None
        counts = count_events(self.source.fit)
        if self.is_reference:
            return counts.reference(*self.formula_term)
        if self.entry.level:
            item = self.source.fit.coefficients.items[self.entry.indices[0]]
            return self._count_where_one if item.column.levels else None
        return self._count_where_one if self.is_indicator else counts.total

    @property
    def is_indicator(self) -> bool:
        """Whether it is the main effect of a number that is always 0 or 1."""
        simple = self.entry.order == len(self.entry.indices) == 1 and not self.entry.level
        return simple and self._count_where_one is not None

    @property
    def _count_where_one(self) -> EventCount | None:
        fit = self.source.fit
        predictor, column = fit.coefficients.items[self.entry.indices[0]]
        part = predictor.part or ""
        return count_events(fit).columns[part][fit.design.parts[part].columns.index(column)]


@dataclass(frozen=True)
class Panel:
    """The rows of one fit, or of one fit for each term, that go in one group of columns."""

    model: ReportedFit
    """The fit; or for univariable fits, the model that their terms come from."""

    rows: Sequence[PanelRow]
    is_univariable: bool = False

    hidden: Sequence[PanelRow] = ()
    """The rows that were not chosen."""

    @staticmethod
    def of(model: ReportedFit, result: Fit | Univariable, *, basis: bool) -> "Panel":
        """Collect a result's rows. Unless ``basis``, a spline or polynomial has only one."""
        if isinstance(result, Fit):
            rows = [PanelRow(entry, model, entry.order) for entry in model.entries]
        else:
            rows, own = [], set(result.sources)
            for fit in result.fits.values():
                source = replace(model, fit=fit, labels=Labels(fit, model.labels.given))
                entries = (each for each in source.entries if (fit, each.indices[0]) in own)
                rows += (PanelRow(entry, source, entry.order) for entry in entries)
        return Panel(model, rows if basis else _join_bases(rows), not isinstance(result, Fit))

    @cached_property
    def sources(self) -> list[ReportedFit]:
        """The fits whose rows are shown."""
        return list(dict.fromkeys(row.source for row in self.rows)) or [self.model]

    @property
    def total(self) -> EventCount:
        """The observations and events in all."""
        return count_events(self.model.fit).total

    def has(self, number: str) -> bool:
        """Whether any row has this number of ``tidy``'s. A posterior has no p-values."""
        if number == "p_value" and any(row.test for row in self.rows):
            return True
        return any(not isnan((row.entry.numbers or {}).get(number, nan)) for row in self.rows)

    def statistics(self, keys: Sequence[str]) -> list[StatisticCell]:
        """Those of the named statistics that it has. Univariable fits share only their sizes."""
        wanted = [key for key in keys if key in SAMPLE_SIZES or not self.is_univariable]
        return list(statistic_cells(self.model.labels, wanted))

    def select(self, terms: Sequence[str] | None, drop: Sequence[str]) -> "Panel":
        """Keep the rows that ``terms`` names, in its order, less those that ``drop`` names."""
        own = set().union(*(row.names for row in self.rows))

        def place(row: PanelRow, names: Sequence[str]) -> int | None:
            loose = set(row.loose_names) - own
            return next((k for k, name in enumerate(names) if name in row.names | loose), None)

        ranks = [
            None
            if place(row, drop) is not None or row.is_reference
            else row.rank
            if terms is None
            else place(row, terms)
            for row in self.rows
        ]
        # A term stands where it is first named, and its reference level is shown with any other.
        first: dict[object, int] = {}
        for row, rank in zip(self.rows, ranks, strict=True):
            if rank is not None:
                first[row.entry[:2]] = min(rank, first.get(row.entry[:2], rank))
        shown, hidden = [], []
        for row, rank in zip(self.rows, ranks, strict=True):
            if rank is not None or (row.is_reference and row.entry[:2] in first):
                shown.append(replace(row, rank=first[row.entry[:2]]))
            else:
                hidden.append(row)
        return replace(self, rows=shown, hidden=hidden)

    def with_tests(self, *, of_factors: bool) -> "Panel":
        """Give a joint test to each spline and polynomial, and if asked to each factor."""
        test = cache(_joint_test)
        rows = [
            replace(row, test=test(row.source.fit, *row.formula_term))
            if row.formula_term and (row.basis or (of_factors and row.entry.level))
            else row
            for row in self.rows
        ]
        return replace(self, rows=rows)


def select_rows(
    panels: Sequence[Panel], terms: Sequence[str] | None, drop: Sequence[str] | None
) -> list[Panel]:
    """Apply ``terms=`` and ``drop=``, whose names must each be in at least one fit."""
    if terms is None and drop is None:
        return list(panels)
    rows = [row for panel in panels for row in panel.rows]
    known = {"Intercept", *(name for row in rows for name in (*row.names, *row.loose_names))}
    labels = (row.formula_term[1].label for row in rows if row.formula_term)
    offered = list(dict.fromkeys(["Intercept", *labels]))
    for name in [*(terms or ()), *(drop or ())]:
        if name not in known:
            check_choice("term", name, offered)
    chosen = [panel.select(terms, drop or ()) for panel in panels]
    if not any(panel.rows for panel in chosen):
        option = mention("drop" if terms is None else "terms")
        raise OptionError(f"With this {option}, the table would have no estimates. Keep a term.")
    return chosen


def _joint_test(fit: Fit, part: str, term: Term) -> TestResult | None:
    """A term's test by `anova`; Wald's if refitting would be slow, needs absent rows, or fails."""
    try:
        can_refit = fit.has_rows and fit.can("likelihood ratios")
        if can_refit and (fit.is_linear or is_quick_to_profile(fit)):
            with suppress(ConvergenceError):
                return term_result(fit, part, term)
        return term_result(fit, part, term, wald=True)
    except MissingRowsError:
        return TestResult("none: the model was loaded without its rows")
    except NotApplicableError:  # as for a posterior or an exact fit, which have no p-values
        return None


def _join_bases(rows: Sequence[PanelRow]) -> list[PanelRow]:
    """Replace the rows of each spline or polynomial, and of each interaction with one, by one."""
    joined: dict[object, PanelRow] = {}
    for place, row in enumerate(rows):
        if not (kinds := list(_basis_kinds(row))) or not any(kinds):
            joined[place] = row
        elif earlier := joined.get(row.entry[:2]):
            indices = earlier.entry.indices + row.entry.indices
            joined[row.entry[:2]] = replace(earlier, entry=earlier.entry._replace(indices=indices))
        else:
            entry = row.entry._replace(term=_basis_label(row, kinds), level=None, numbers={})
            joined[row.entry[:2]] = replace(row, entry=entry, basis=next(filter(None, kinds)))
    return list(joined.values())


def _basis_kinds(row: PanelRow) -> Iterator[str | None]:
    if row.formula_term and row.entry.group != SMOOTHS:
        yield from (basis_kind(row.source.fit, name) for name in row.formula_term[1].factors)


def _basis_label(row: PanelRow, kinds: Sequence[str | None]) -> KeyedLabel:
    """Such as ``Age (spline)``. Splines of one variable share a row, whatever their knots."""
    assert row.formula_term
    term, labels = row.formula_term[1], row.source.labels
    expressions = row.source.fit.design.inputs.expressions
    keys = (
        (call.operands[0].label, kind)
        if kind and isinstance(call := expressions[name], Transform)
        else name
        for name, kind in zip(term.factors, kinds, strict=True)
    )
    return KeyedLabel(frozenset(keys), labels.whole_term(term))
