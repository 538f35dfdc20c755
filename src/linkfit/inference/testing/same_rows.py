"""Check that fits describe the same observations, and name the fits in tables."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.data.source import Source
from linkfit.data.table import Table, row_labels, row_name
from linkfit.design.blocks import Rows
from linkfit.errors import NotApplicableError, counted, listing
from linkfit.fitting.fit import Fit
from linkfit.fitting.problem import Model
from linkfit.inference.testing.pairing import chunk_ends, outcome_of, paired, weighing

_MARK = "(mark)"


def model_names(fits: Sequence[Fit]) -> list[str]:
    """Each fit's right sides, with its family and link if those set it apart."""
    families, links = {fit.family.name for fit in fits}, {fit.family.link for fit in fits}

    def name(fit: Fit) -> str:
        sides = [part.formula.partition("~")[2].strip() for part in fit.design.parts.values()]
        kind = [fit.family.name] * (len(families) > 1) + [fit.family.link.name] * (len(links) > 1)
        if len({repr(each.family) for each in fits if _same_names(each, fit)}) > 1:
            kind = [repr(fit.family)]
        return " | ".join(sides) + (f" ({', '.join(kind)})" if kind else "")

    return [name(fit) for fit in fits]


def _same_names(one: Fit, other: Fit) -> bool:
    """Even so, the families may differ in a setting, such as Tweedie's power."""
    return (one.family.name, one.family.link) == (other.family.name, other.family.link)


def check_same_rows(fits: Sequence[Fit]) -> None:
    """Refuse fits unless their rows, responses and weights are the same, in the same order."""
    for place, fit in enumerate(fits[1:], 2):
        first, second = fits[0].model, fit.model
        if problem := _other_rows(first, second) or _other_outcomes(first, second):
            raise NotApplicableError(f"Models 1 and {place} cannot be compared: {problem}")


def _other_rows(first: Model, second: Model) -> str | None:
    """Rows are the same if they have the same places and labels, or else the same predictors.

    The second holds for a table and its copy without the incomplete rows. The first holds
    for a table and its copy with a column recoded.
    """
    sizes = [int(chunk_ends(weighing(model))[-1]) for model in (first, second)]
    if sizes[0] != sizes[1]:
        found = f"they were fitted to {sizes[0]:,} and {counted(sizes[1], 'row')}."
        return f"{found} {_remedy(first, second)}"
    if _marks_agree(first, second, _place):
        return None
    read = {**first.design.variables, **second.design.variables}
    shared = [name for name in read if name in first.data.first() and name in second.data.first()]
    if not read or (shared and _marks_agree(first, second, lambda t: t.to_pandas(shared))):
        return None
    found = f"each was fitted to {counted(sizes[0], 'row')}, but not the same ones in one order."
    return f"{found} {_remedy(first, second)}"


def _remedy(first: Model, second: Model) -> str:
    designs = first.design, second.design
    gaps = [{name for name, count in design.missing.items() if count} for design in designs]
    if gaps[0] == gaps[1]:
        return "Fit them to the same table, with the same weights."
    causes = sorted(gaps[0] ^ gaps[1])
    remedy = f"Only one drops the rows that lack {listing(causes)}. Fit all to the complete rows"
    if all(any(name in design.variables for design in designs) for name in causes):
        return f"{remedy}, as in data.dropna(subset={causes!r})."
    return f"{remedy}."


def _place(table: Table) -> pd.DataFrame:
    labels = pd.util.hash_pandas_object(table.index).to_numpy()
    return pd.DataFrame({"label": labels, "position": table.start + np.arange(table.rows)})


def _marks_agree(first: Model, second: Model, marks: Callable[[Table], pd.DataFrame]) -> bool:
    def marked(model: Model) -> Source[Rows]:
        def mark(table: Table) -> Rows:
            rows = model.design.rows(table)
            hashes = pd.util.hash_pandas_object(marks(table), index=False).to_numpy()
            own = hashes[rows.places - table.start].astype(np.float64)
            return replace(rows, extras={**rows.extras, _MARK: own})

        return weighing(model, model.data.map(mark))

    pairs = paired(marked(first), marked(second))
    return all(pairs.each(lambda pair: (pair[0].extras[_MARK] == pair[1].extras[_MARK]).all()))


def _other_outcomes(first: Model, second: Model) -> str | None:
    def first_difference(pair: tuple[Rows, Rows]) -> tuple[str, int, float, float] | None:
        ours, theirs = _observed(first, pair[0]), _observed(second, pair[1])
        for role in ours:
            one, other, _ = np.broadcast_arrays(ours[role], theirs[role], pair[0].places)
            # A proportion that the user worked out may differ from ours in its last digit.
            if (differs := ~np.isclose(one, other, rtol=1e-14, atol=0)).any():
                row = int(differs.argmax())
                return role, int(pair[0].positions[row]), one[row], other[row]
        return None

    differences = paired(weighing(first), weighing(second)).each(first_difference)
    if (found := next(filter(None, differences), None)) is None:
        return None
    role, position, one, other = found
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
    outcome = outcome_of(model, rows)
    return {
        "responses": outcome.y,
        "weights": outcome.precision,
        "trials": outcome.precision if outcome.trials is None else outcome.trials,
        "frequencies": outcome.copies,
        "events": rows.extras.get("event", 1.0),
    }
