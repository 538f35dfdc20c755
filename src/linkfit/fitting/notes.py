"""The warnings and notes on a fit: aliasing, separation and boundaries."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from linkfit.arrays import Booleans, Floats, Integers
from linkfit.design.design import Design
from linkfit.design.model_matrix import ModelMatrixSpec, Rows, Term
from linkfit.engine.objective import RowBatch
from linkfit.engine.rank import ColumnBasis
from linkfit.errors import (
    AliasedWarning,
    BoundaryWarning,
    LinkfitWarning,
    SeparationWarning,
    counted,
    listing,
)
from linkfit.families import Family
from linkfit.fitting import penalties
from linkfit.fitting.maximize import Maximum
from linkfit.fitting.model import Model
from linkfit.fitting.penalties import has_firth
from linkfit.fitting.problem import Problem
from linkfit.fitting.statistics import Coefficients, Statistics
from linkfit.messages import Message, mention

_MOST_EXPLAINED = 5


class _NoteFields(NamedTuple):
    text: str
    category: type[LinkfitWarning] | None


class Note(_NoteFields):
    """Something that a reader of the results must know; with a category, it is also a warning."""

    def __new__(cls, text: str, category: type[LinkfitWarning] | None = None) -> "Note":
        return super().__new__(cls, Message.of(text), category)


def notes_on(
    maximum: Maximum, coefficients: Coefficients, statistics: Statistics
) -> Iterator[Note]:
    """Generate every note and warning for a fit."""
    model = maximum.problem.model
    yield from aliasing_notes(maximum.problem)
    if maximum.separation:
        yield from _limit_notes(maximum, coefficients)
    yield from _settled_limit_notes(model.family)
    if maximum.boundary:
        yield Note(_describe_boundary(maximum), BoundaryWarning)
    if not statistics.dispersion >= 0:
        yield Note("No residual degrees of freedom remain, so there are no standard errors.")
    elif statistics.exact:
        yield Note(
            "The fit is exact: the residuals, and so the standard errors, are only rounding, and "
            "there is nothing to test. Check that the response is not computed from the predictors."
        )
    if "event" in model.design.inputs.extras:
        events = round(model.rows.sum(partial(_count_events, model)))
        yield Note(f"{counted(events, 'event')}, and {statistics.nobs - events:,} censored.")
    if model.estimator.has_weak_prior:
        yield Note(penalties.DESCRIPTION)
    yield from map(Note, model.design.notes)


def _settled_limit_notes(family: Family) -> Iterator[Note]:
    """Generate a warning for each constant that was estimated at an end of its range."""
    for predictor in family.unsettled().predictors:
        value, _ = family.estimates.get(predictor.name, (None, None))
        for sign, end in zip((-1, 1), predictor.link.means, strict=True):
            if value == end and sign in predictor.limits:
                yield Note(predictor.limits[sign], BoundaryWarning)


def _count_events(model: Model, rows: Rows) -> float:
    return float(model.family.outcome_of(rows).copies @ rows.extras["event"])


def aliasing_notes(problem: Problem) -> Iterator[Note]:
    """Generate a warning for each formula that has aliased columns."""
    for name, basis in problem.layout.bases.items():
        if basis.aliased:
            text = _describe_aliasing(name, problem.model.design, basis)
            if problem.objective.batches.ask(partial(_uses_some_rows, name)):
                text = f"{text} {problem.model.family.predictor_of(name).rows_note}".rstrip()
            yield Note(text, AliasedWarning)


def _uses_some_rows(part: str, batch: RowBatch) -> bool:
    """Whether only some rows inform this formula, as in the count part of a hurdle model."""
    return np.ndim(batch.layout.family.relevance(batch.outcome, part)) > 0


def _describe_aliasing(name: str, design: Design, basis: ColumnBasis) -> str:
    part, is_absorbed = design.parts[name], bool(design.absorbed)
    prefix = "" if name == "mean" else f"{name}~"
    names = [repr(prefix + column.name) for column in part.columns]

    def explain(column: int) -> str:
        sources = [names[source] for source in basis.aliased[column].sources]
        if is_absorbed:
            others = f", with {listing(sources, most=4)}" if sources else ""
            return f"{names[column]} is explained by the absorbed effects{others}"
        if sources:
            return f"{names[column]} is a linear combination of {listing(sources, most=4)}"
        cause = " (no row has those levels)" if len(part.columns[column].levels) > 1 else ""
        return f"{names[column]} is 0 in every row used{cause}"

    columns = list(basis.aliased)
    reasons = [explain(column) for column in columns[:_MOST_EXPLAINED]]
    if others := [names[column] for column in columns[_MOST_EXPLAINED:]]:
        reasons.append(f"likewise {listing(others, most=3)}")
    verb = "is" if len(columns) == 1 else "are"
    return (
        f"{counted(len(columns), 'coefficient')} {verb} aliased, and so NaN: {'; '.join(reasons)}. "
        "The others are those of the model without the aliased columns. Drop the redundant terms, "
        "or merge levels."
    )


def _limit_notes(maximum: Maximum, coefficients: Coefficients) -> Iterator[Note]:
    """Generate the warnings for infinite estimates.

    A predictor that is at the same infinity in every row gets the family's own explanation.
    """
    assert maximum.separation
    predictors, explained = (
        maximum.objective.family.predictors,
        maximum.solution.predictor_limits != 0,
    )
    for predictor, sign in zip(predictors, maximum.solution.predictor_limits, strict=True):
        if sign:
            yield Note(predictor.limits[int(sign)], BoundaryWarning)
    # A shape of 0 takes the count's intercept with it, as its own note says.
    zero_shape = 0.0 in [value for _, value in maximum.solution.constants().values()]
    already_noted = [
        predictor for predictor, done in zip(predictors, explained, strict=True) if done
    ]
    unexplained = [
        item.predictor not in already_noted and not (zero_shape and item.name == "Intercept")
        for item in coefficients
    ]
    affected = np.array(unexplained) & ~coefficients.finite & ~coefficients.aliased
    if affected.any():
        category = SeparationWarning if maximum.separation.proved else BoundaryWarning
        yield Note(
            " ".join(_describe_separation(maximum, coefficients, affected, ~explained)), category
        )


def _describe_separation(
    maximum: Maximum, coefficients: Coefficients, affected: Booleans, predictors: Booleans
) -> Iterator[str]:
    """Generate the sentences of a separation warning: where, which coefficients, and remedies."""
    assert maximum.separation
    model, response = maximum.problem.model, maximum.problem.model.design.response
    all_separated, cells = _separated_cells(maximum, predictors)
    rows = f"{all_separated.rows:,.0f} of {counted(model.totals.observations, 'row')}"
    if not maximum.separation.proved:
        yield f"The likelihood has no finite maximum: a linear predictor is infinite in {rows}."
    elif len(predictors) > 1:
        yield f"The data are separated: some values of {response.label!r} are ruled out in {rows}."
    elif model.family.kind.is_continuous:
        yield f"The data are separated: the mean of {response.label!r} tends to a limit in {rows}."
    else:
        yield f"The data are separated: {response.label!r} is predicted perfectly in {rows}."
    if model.family.kind.is_categorical and (apart := _perfectly_predicted_classes(maximum)):
        yield (
            f"The model distinguishes {listing(map(repr, apart))} perfectly from every other class."
        )

    def outcome(cell: _SeparatedCell) -> str | None:
        if model.family.takes_event:
            return "the time is censored"
        if cell.lowest != cell.highest:
            return None
        if response.levels:
            return f"{response.label} is {response.levels[int(cell.lowest)]!r}"
        if model.family.kind.has_trials and response.width == 2:
            return f"every trial {'succeeds' if cell.lowest else 'fails'}"
        return f"{response.label} is {cell.lowest:g}"

    for value in dict.fromkeys(map(outcome, cells)):
        conditions = listing(
            (c.name for c in cells if outcome(c) == value), conjunction="or", most=5
        )
        yield (
            f"In every row where {conditions}, {value}."
            if value
            else f"These include every row where {conditions}."
        )

    yield from describe_limits(coefficients, affected)
    if model.design.groupings or model.design.absorbed:
        yield "For finite estimates, simplify the terms concerned: merge levels, or drop them."
    else:
        has_clusters = bool(model.design.inputs.required)
        offers_firth = has_firth(model.family) and not (model.has_smooths or has_clusters)
        yield _separation_remedy(offers_firth)


def describe_limits(coefficients: Coefficients, affected: Booleans) -> Iterator[str]:
    """Generate the sentences that say what has become of these coefficients."""
    names = np.array([repr(name) for name in coefficients.names], dtype=object)
    limits = zip(names[affected], coefficients.limit_value[affected], strict=True)
    if infinite := [f"{name} is {limit}" for name, limit in limits if not np.isnan(limit)]:
        yield f"So the estimate of {listing(infinite)}."
    if undetermined := list(names[affected & np.isnan(coefficients.limit_value)]):
        yield (
            "The direction of the limit is not unique, so the data give no value, nor even a "
            f"sign, for {listing(undetermined)}."
        )
    if coefficients.finite.any():
        yield "The other coefficients have their limiting values."


def _separation_remedy(offers_firth: bool) -> str:
    firth = f"use Firth's method ({mention('method', 'firth')}), " if offers_firth else ""
    return (
        f"For finite estimates, {firth}put a prior on the coefficients "
        f"({mention('bayes', python='lf.bayes_glm')}), or simplify the terms concerned: merge "
        "levels, or drop them."
    )


SEPARATION_REMEDIES = _separation_remedy(True), _separation_remedy(False)
"""The sentences that may end a warning of separation."""


def _describe_boundary(maximum: Maximum) -> str:
    """The warning for a maximum on the boundary."""
    assert maximum.boundary
    objective, boundary = maximum.objective, maximum.boundary
    family = objective.family

    def tally(batch: RowBatch) -> Floats:
        eta, rows = objective.eta(batch, boundary.after)[0], boundary.rows(objective, batch)
        lower = eta - family.bounds[0] < family.bounds[1] - eta
        return np.array([rows & lower, rows & ~lower]) @ batch.outcome.copies

    with np.errstate(divide="ignore"):
        means = family.link.inverse(np.array(family.bounds))
    counts = objective.batches.sum(tally)
    places = [
        f"{mean:g} in {counted(n, 'row')}" for mean, n in zip(means, counts, strict=True) if n
    ]
    return (
        f"The maximum lies on the boundary: the fitted mean is exactly {listing(places)}. The "
        "estimates are the maximum-likelihood ones, but their standard errors and tests take the "
        "boundary as known, and so are too confident. Use profile intervals, or a link that has "
        "no boundary."
    )


class _SeparatedCell(NamedTuple):
    """A set of separated rows, and the range of their responses."""

    name: str
    rows: float
    lowest: float
    highest: float


def _separated_cells(
    maximum: Maximum, predictors: Booleans
) -> tuple[_SeparatedCell, list[_SeparatedCell]]:
    """Summarise the rows separated in these predictors, and the cells that are wholly so.

    A cell is a level of a factor, a value of a 0/1 column, or a column of an interaction of
    factors that neither of its levels explains.
    """
    assert maximum.separation
    objective, direction = maximum.objective, maximum.separation.direction
    parts = maximum.problem.model.design.parts
    terms = [(name, term) for name, part in parts.items() for term in part.terms]
    terms = objective.batches.ask(partial(_with_cells, parts, terms))
    conditions = [(), *(cell for name, term in terms for cell in _conditions(parts[name], term))]

    def tally(batch: RowBatch) -> Floats:
        separated = objective.scale.sign_of(batch.times(direction))[predictors].any(axis=0)
        copies, y = batch.outcome.copies, batch.outcome.y
        groups = [(np.where(separated, 0, -1), 1)]
        for name, term in terms:
            groups.append((_codes(batch, name, term), len(_conditions(parts[name], term))))
        tallies = []
        for codes, size in groups:
            sums = np.zeros((4, size + 2))  # -1 is no cell, and -2 a value that is not 0 or 1
            np.add.at(sums[0], codes, copies * separated)
            np.add.at(sums[1], codes, copies * ~separated)
            sums[2:] = -np.inf
            np.maximum.at(sums[2], codes, np.where(copies > 0, -y, -np.inf))
            np.maximum.at(sums[3], codes, np.where(copies > 0, y, -np.inf))
            sums[1] += sums[:2, -2].sum()
            tallies.append(sums[:, :-2])
        return np.hstack(tallies)

    def merge(left: Floats, right: Floats) -> Floats:
        return np.vstack([left[:2] + right[:2], np.maximum(left[2:], right[2:])])

    separated, not_separated, minus_lowest, highest = objective.batches.reduce(tally, merge)
    separated_wholly = {
        cell: _SeparatedCell(" and ".join(cell), separated[i], -minus_lowest[i] + 0.0, highest[i])
        for i, cell in enumerate(conditions)
        if separated[i] > 0 and not_separated[i] == 0
    }
    all_separated = separated_wholly.pop((), _SeparatedCell("", 0, 0, 0))
    # Under complete separation every level qualifies; only one of a single outcome says anything.
    complete = all_separated.rows == maximum.problem.model.totals.observations
    return all_separated, [
        cell
        for key, cell in separated_wholly.items()
        if (len(key) == 1 or not any((condition,) in separated_wholly for condition in key))
        and not (complete and cell.lowest != cell.highest)
    ]


def _perfectly_predicted_classes(maximum: Maximum) -> list[str]:
    """The classes whose rows all have a fitted probability of 1."""
    objective, family = maximum.objective, maximum.objective.family

    def count_uncertain(batch: RowBatch) -> Floats:
        probabilities = family.class_probabilities(objective.eta(batch, maximum.optimum.parameters))
        return (family.class_shares(batch.outcome) * (probabilities < 1)) @ batch.outcome.copies

    classes = family.classes(maximum.problem.model.design.response) or ()
    return [
        name
        for name, n in zip(classes, objective.batches.sum(count_uncertain), strict=True)
        if n == 0
    ]


def _conditions(part: ModelMatrixSpec, term: Term) -> list[tuple[str, ...]]:
    """The conditions that define each of the term's cells; empty if it has no cells."""
    members = [part.predictors[label] for label in term.factors]
    if len(members) == len(term.columns) == 1 and not members[0].levels:
        return [(f"{term.label} is 0",), (f"{term.label} is 1",)]
    if not all(member.reference for member in members):
        return []
    if len(members) == 1:
        return [(f"{term.label} is {level!r}",) for level in members[0].levels or ()]
    levels = (part.columns[column].levels for column in term.columns)
    return [tuple(f"{label} is {level!r}" for label, level in pairs) for pairs in levels]


def _with_cells(
    parts: Mapping[str, ModelMatrixSpec], terms: list[tuple[str, Term]], batch: RowBatch
) -> list[tuple[str, Term]]:
    """The terms that may have cells: not those that this batch shows to be other numbers."""
    return [
        (name, term)
        for name, term in terms
        if _conditions(parts[name], term)
        and not batch.outcome.copies @ (_codes(batch, name, term) == -2)
    ]


def _codes(batch: RowBatch, name: str, term: Term) -> Integers:
    """Each row's index among the term's `_conditions`."""
    blocks, last = batch.rows.parts[name], term.columns[-1]
    for coded in blocks.coded:
        if last in coded.columns and len(term.factors) == 1:
            return coded.codes
        if last in coded.columns:
            return np.maximum(coded.columns - term.columns.start, -1)[coded.codes]
    (values,) = (numeric.values for numeric in blocks.numeric if numeric.column == last)
    return np.select([values == 0, values == 1], [0, 1], -2)
