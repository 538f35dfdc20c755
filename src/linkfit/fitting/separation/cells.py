"""Find the levels of the data whose rows all go to a limit, so that a message can name them."""

from typing import NamedTuple

import numpy as np

from linkfit.arrays import Booleans, Floats, Integers
from linkfit.design.part import Part, Term
from linkfit.engine.batch import Batch
from linkfit.fitting.maximum import Maximum


class Cell(NamedTuple):
    """Some rows that go to a limit, and the range of their responses."""

    name: str
    rows: float
    lowest: float
    highest: float


def separated_cells(maximum: Maximum, predictors: Booleans) -> tuple[Cell, list[Cell]]:
    """All the rows that go to a limit in these predictors, and the cells that do so whole.

    A cell is a level of a factor, a value of a 0/1 column, or a column of an interaction of
    factors that neither of its levels explains.
    """
    assert maximum.limit
    objective, direction = maximum.objective, maximum.limit.direction
    parts = maximum.problem.model.design.parts
    terms = [(name, term) for name, part in parts.items() for term in part.terms]
    terms = [(name, term) for name, term in terms if _conditions(parts[name], term)]
    conditions = [(), *(cell for name, term in terms for cell in _conditions(parts[name], term))]

    def tally(batch: Batch) -> Floats:
        gone = objective.scale.heading(batch.times(direction))[predictors].any(axis=0)
        copies, y = batch.outcome.copies, batch.outcome.y
        groups = [(np.where(gone, 0, -1), 1)]
        for name, term in terms:
            groups.append((_codes(batch, name, term), len(_conditions(parts[name], term))))
        tallies = []
        for codes, size in groups:
            sums = np.zeros((4, size + 2))  # -1 is no cell, and -2 a value that is not 0 or 1
            np.add.at(sums[0], codes, copies * gone)
            np.add.at(sums[1], codes, copies * ~gone)
            sums[2:] = -np.inf
            np.maximum.at(sums[2], codes, np.where(copies > 0, -y, -np.inf))
            np.maximum.at(sums[3], codes, np.where(copies > 0, y, -np.inf))
            sums[1] += sums[:2, -2].sum()
            tallies.append(sums[:, :-2])
        return np.hstack(tallies)

    def merge(left: Floats, right: Floats) -> Floats:
        return np.vstack([left[:2] + right[:2], np.maximum(left[2:], right[2:])])

    gone, stayed, minus_lowest, highest = objective.batches.reduce(tally, merge)
    whole = {
        cell: Cell(" and ".join(cell), gone[i], -minus_lowest[i] + 0.0, highest[i])
        for i, cell in enumerate(conditions)
        if gone[i] > 0 and stayed[i] == 0
    }
    everything = whole.pop((), Cell("", 0, 0, 0))
    # Under complete separation every level qualifies; only one of a single outcome says anything.
    complete = everything.rows == maximum.problem.model.totals.observations
    return everything, [
        cell
        for key, cell in whole.items()
        if (len(key) == 1 or not any((condition,) in whole for condition in key))
        and not (complete and cell.lowest != cell.highest)
    ]


def certain_classes(maximum: Maximum) -> list[str]:
    """The classes whose rows all have a fitted probability of 1."""
    objective, family = maximum.objective, maximum.objective.family

    def doubts(batch: Batch) -> Floats:
        chances = family.class_probabilities(objective.eta(batch, maximum.optimum.parameters))
        return (family.class_shares(batch.outcome) * (chances < 1)) @ batch.outcome.copies

    classes = family.classes(maximum.problem.model.design.response) or ()
    return [name for name, n in zip(classes, objective.batches.sum(doubts), strict=True) if n == 0]


def _conditions(part: Part, term: Term) -> list[tuple[str, ...]]:
    """What is true of each of the term's cells; nothing, if it has none."""
    members = [part.predictors[label] for label in term.factors]
    if len(members) == len(term.columns) == 1 and not members[0].levels:
        return [(f"{term.label} is 0",), (f"{term.label} is 1",)]
    if not all(member.reference for member in members):
        return []
    if len(members) == 1:
        return [(f"{term.label} is {level!r}",) for level in members[0].levels or ()]
    levels = (part.columns[column].levels for column in term.columns)
    return [tuple(f"{label} is {level!r}" for label, level in pairs) for pairs in levels]


def _codes(batch: Batch, name: str, term: Term) -> Integers:
    """Each row's place among the term's `_conditions`."""
    blocks, last = batch.rows.parts[name], term.columns[-1]
    for coded in blocks.coded:
        if last in coded.columns and len(term.factors) == 1:
            return coded.codes
        if last in coded.columns:
            return np.maximum(coded.columns - term.columns.start, -1)[coded.codes]
    (values,) = (numeric.values for numeric in blocks.numeric if numeric.column == last)
    return np.select([values == 0, values == 1], [0, 1], -2)
