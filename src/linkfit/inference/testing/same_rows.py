"""Check that fits describe the same observations."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.data.source import Source
from linkfit.data.table import Table, row_labels, row_name
from linkfit.design.blocks import Rows
from linkfit.design.syntax import quoted
from linkfit.errors import NotApplicableError, counted, listing
from linkfit.fitting.fit import Fit
from linkfit.fitting.problem import Model
from linkfit.inference.testing.pairing import paired, weighing, weighing_count

_MARK = "(mark)"


class _Difference(NamedTuple):
    """The first place where two models' outcomes differ."""

    role: str
    position: int
    one: float
    other: float


def check_same_rows(fits: Sequence[Fit]) -> None:
    """Refuse fits unless their rows, responses and weights are the same, in the same order."""
    first, *others = (fit.model for fit in fits)
    size = weighing_count(first) if others else 0
    for place, second in enumerate(others, 2):
        if (count := weighing_count(second)) != size:
            found = f"they were fitted to {size:,} and {counted(count, 'row')}."
            problem: str | None = f"{found} {_remedy(first, second)}"
        else:
            problem = _mismatch(first, second, size)
        if problem:
            raise NotApplicableError(f"Models 1 and {place} cannot be compared: {problem}")


def _mismatch(first: Model, second: Model, size: int) -> str | None:
    """Rows are the same if they have the same places and labels, or else the same predictors.

    The second holds for a table and its copy without the incomplete rows. The first holds
    for a table and its copy with a column recoded.
    """
    same, difference = _compared(first, second, _place)
    if not (same or _same_predictors(first, second)):
        order = "in one order" if first.data.in_memory else "in each chunk"
        found = f"each was fitted to {counted(size, 'row')}, but not the same ones {order}."
        return f"{found} {_remedy(first, second)}"
    return _described(first, second, difference) if difference else None


def _same_predictors(first: Model, second: Model) -> bool:
    read = shared = list({**first.design.variables, **second.design.variables})
    for model in first, second:
        present = model.data.ask(lambda table: {name for name in read if name in table})
        shared = [name for name in shared if name in present]
    if read and not shared:
        return False
    return _compared(first, second, lambda table: table.to_pandas(shared).assign(**{_MARK: 0}))[0]


def _remedy(first: Model, second: Model) -> str:
    designs = first.design, second.design
    gaps = [{name for name, count in design.missing.items() if count} for design in designs]
    if gaps[0] == gaps[1]:
        return "Fit them to the same table, with the same weights."
    causes = sorted(gaps[0] ^ gaps[1])
    lacking = listing(causes, conjunction="or")
    remedy = f"Only one drops the rows that lack {lacking}. Fit all to the complete rows"
    if not all(any(name in design.variables for design in designs) for name in causes):
        return f"{remedy}."
    if first.data.in_memory or first.data.on_cluster:
        return f"{remedy}, as in data.dropna(subset={causes!r})."
    complete = " & ".join(f"!is.na({quoted(name)})" for name in causes)
    return f"{remedy}, as with frequency={complete!r}."


def _place(table: Table) -> pd.DataFrame:
    labels = pd.util.hash_pandas_object(table.index).to_numpy()
    return pd.DataFrame({"label": labels, "position": table.start + np.arange(table.rows)})


def _compared(
    first: Model, second: Model, marks: Callable[[Table], pd.DataFrame]
) -> tuple[bool, _Difference | None]:
    """In one pass: whether all the rows have the same marks, and how their outcomes differ."""

    def marked(model: Model) -> Source[Rows]:
        def mark(table: Table) -> Rows:
            rows = model.design.rows(table)
            hashes = pd.util.hash_pandas_object(marks(table), index=False).to_numpy()
            own = hashes[rows.places - table.start].astype(np.float64)
            return replace(rows, extras={**rows.extras, _MARK: own})

        return weighing(model, model.data.map(mark))

    def compare(pair: tuple[Rows, Rows]) -> tuple[bool, _Difference | None]:
        if len(pair[0].positions) != len(pair[1].positions):
            return False, None
        same = bool((pair[0].extras[_MARK] == pair[1].extras[_MARK]).all())
        ours, theirs = _observed(first, pair[0]), _observed(second, pair[1])
        for role in ours:
            one, other, places = np.broadcast_arrays(ours[role], theirs[role], pair[0].places)
            # A proportion that the user worked out may differ from ours in its last digit.
            if (differs := ~np.isclose(one, other, rtol=1e-14, atol=0)).any():
                row = differs.argmax()
                return same, _Difference(role, int(places[row]), one[row], other[row])
        return same, None

    pairs = paired(marked(first), marked(second))
    return pairs.reduce(compare, lambda left, right: (left[0] and right[0], left[1] or right[1]))


def _described(first: Model, second: Model, difference: _Difference) -> str:
    role, position, one, other = difference
    where = row_name(row_labels(first.data, [position])[0])
    problem = f"their {role} differ (first in {where}: {one:.10g} and {other:.10g})."
    labels = first.design.response.label, second.design.response.label
    if role == "responses" and labels[0] != labels[1]:
        return (
            f"{problem} A likelihood for {labels[0]!r} says nothing of one for {labels[1]!r}. "
            "Keep one response, and change the family or the link instead."
        )
    return f"{problem} Fit them to the same table, with the same {role}."


def _observed(model: Model, rows: Rows) -> dict[str, Floats | float]:
    outcome = model.family.outcome_of(rows)
    return {
        "responses": outcome.y,
        "weights": outcome.precision,
        "trials": outcome.precision if outcome.trials is None else outcome.trials,
        "frequencies": outcome.copies,
        "events": rows.extras.get("event", 1.0),
    }
