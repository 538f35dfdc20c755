"""Counts of a fit's observations and events, in all and for each indicator column."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from linkfit.arrays import Floats
from linkfit.design.model_matrix import MatrixBlocks, Rows, Term
from linkfit.families import Family
from linkfit.families.outcome import is_fractional
from linkfit.fitting.fit import Fit


class EventCount(NamedTuple):
    """A number of observations or trials, and of events; NaN if the response has no events."""

    n: float
    events: float


@dataclass(frozen=True)
class EventCounts:
    """Counts of the rows that were fitted. Sampling and precision weights are not applied."""

    total: EventCount

    columns: dict[str, list[EventCount | None]]
    """For each formula and each column of 0s and 1s, the counts where it is 1."""

    def reference(self, part: str, term: Term) -> EventCount:
        """The counts for the level of a factor that has no column."""
        others = [self.columns[part][column] for column in term.columns]
        return EventCount(*(self.total - np.sum(others, axis=0)).tolist())  # type: ignore[arg-type]


def count_events(fit: Fit) -> EventCounts:
    """Count a fit's observations and events, in one pass over its rows."""

    def count() -> EventCounts:
        if fit.fits:
            return _mean_counts(list(map(count_events, fit.fits)))
        family, rows = fit.family, fit.model.rows
        cases = family.kind.predicts_probability and not fit.statistics.is_survey
        cases = cases and not rows.sum(_fractional_weights)
        sums = rows.sum(partial(_tally, family, cases)).round(6)
        if sums[2, 0]:  # some rows have a fraction of an event
            sums[1] = np.nan
        total = EventCount(*sums[:2, 0].tolist())
        found = (None if other else EventCount(n, y) for n, y, other in sums[:, 1:].T.tolist())
        parts = fit.design.parts.items()
        return EventCounts(total, {name: [next(found) for _ in p.columns] for name, p in parts})

    return fit.cached("events", count)


def _mean_counts(tables: Sequence[EventCounts]) -> EventCounts:
    """The mean of each count over some completed tables, to the nearest whole number."""

    def mean(*counts: EventCount) -> EventCount:
        return EventCount(*np.mean(counts, axis=0).round().tolist())

    columns = {
        part: [
            mean(*own) if all(own) else None
            for own in zip(*(t.columns[part] for t in tables), strict=True)
        ]
        for part in tables[0].columns
    }
    return EventCounts(mean(*(table.total for table in tables)), columns)


def _fractional_weights(rows: Rows) -> int:
    return int(is_fractional(rows.extras["weights"]).sum()) if "weights" in rows.extras else 0


def _tally(family: Family, weights_are_cases: bool, rows: Rows) -> Floats:
    """Observations, events and irregular values: for all the rows, and then for each column."""
    outcome = family.outcome_of(rows)
    trials = 1.0 if outcome.trials is None else outcome.trials
    n = outcome.copies * (outcome.precision if weights_are_cases else trials)
    if outcome.event is not None:
        events = n * outcome.event
    else:
        events = n * (outcome.y if family.kind.counts_events else np.nan)
    total = [[n.sum()], [events.sum()], [is_fractional(events, 1e-3).sum()]]
    return np.hstack([total, *(_by_column(blocks, n, events) for blocks in rows.parts.values())])


def _by_column(blocks: MatrixBlocks, n: Floats, events: Floats) -> Floats:
    sums = np.zeros((3, blocks.width + 1))  # the last is for levels that have no column
    for numeric in blocks.numeric:
        ones = numeric.values == 1
        sums[:, numeric.column] = n @ ones, events @ ones, np.sum(~ones & (numeric.values != 0))
    for coded in blocks.coded:
        values = np.ones(blocks.rows) if coded.values is None else coded.values
        ones, columns = values == 1, coded.columns[coded.codes] % (blocks.width + 1)
        for total, each in zip(sums, (n * ones, events * ones, ~ones & (values != 0)), strict=True):
            total += np.bincount(columns, each, blocks.width + 1)
    return sums[:, :-1]
