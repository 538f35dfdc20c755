"""Say in words what the data left aliased, infinite or on a boundary, and what to do."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from linkfit.arrays import Booleans, Floats
from linkfit.design.blocks import Rows
from linkfit.design.part import Part
from linkfit.engine.basis import Basis
from linkfit.engine.batch import Batch
from linkfit.errors import (
    AliasedWarning,
    BoundaryWarning,
    LinkfitWarning,
    SeparationWarning,
    counted,
    listing,
)
from linkfit.fitting import weak_prior
from linkfit.fitting.coefficients import Coefficients
from linkfit.fitting.firth import has_firth
from linkfit.fitting.maximum import Maximum
from linkfit.fitting.problem import Model, Problem
from linkfit.fitting.separation.cells import Cell, certain_classes, separated_cells
from linkfit.fitting.statistics import Statistics

_MOST_EXPLAINED = 5


class Note(NamedTuple):
    """Something that a reader of the results must know; with a category, it is also a warning."""

    text: str
    category: type[LinkfitWarning] | None = None


def notes_on(
    maximum: Maximum, coefficients: Coefficients, statistics: Statistics
) -> Iterator[Note]:
    """Everything worth saying about a fit."""
    model = maximum.problem.model
    yield from aliasing(maximum.problem)
    if maximum.limit:
        yield from _limits(maximum, coefficients)
    if maximum.edge:
        yield Note(_edge(maximum), BoundaryWarning)
    if model.family.estimates_dispersion and statistics.df_resid <= 0:
        yield Note("No residual degrees of freedom remain, so there are no standard errors.")
    elif statistics.exact:
        yield Note(
            "The fit is exact: the residuals, and so the standard errors, are only rounding, and "
            "there is nothing to test. Check that the response is not computed from the predictors."
        )
    if "event" in model.design.inputs.extras:
        events = round(model.rows.sum(partial(_events, model)))
        yield Note(f"{counted(events, 'event')}, and {statistics.nobs - events:,} censored.")
    if model.method == "map":
        yield Note(weak_prior.DESCRIPTION)
    yield from map(Note, model.design.notes)


def _events(model: Model, rows: Rows) -> float:
    return float(model.family.outcome_of(rows).copies @ rows.extras["event"])


def aliasing(problem: Problem) -> Iterator[Note]:
    """A warning for each formula that has aliased columns."""
    for name, basis in problem.layout.bases.items():
        if basis.aliased:
            text = _aliased(name, problem.model.design.parts[name], basis)
            if problem.objective.batches.ask(partial(_is_selective, name)):
                text += " Only the rows with a positive count are used for the count part."
            yield Note(text, AliasedWarning)


def _is_selective(part: str, batch: Batch) -> bool:
    return np.ndim(batch.layout.family.relevance(batch.outcome, part)) > 0


def _aliased(name: str, part: Part, basis: Basis) -> str:
    prefix = "" if name == "mean" else f"{name}~"
    names = [repr(prefix + column.name) for column in part.columns]

    def explain(column: int) -> str:
        sources = [names[source] for source in basis.aliased[column].sources]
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


def _limits(maximum: Maximum, coefficients: Coefficients) -> Iterator[Note]:
    """A predictor that is at one infinity in every row has a meaning of its own."""
    assert maximum.limit
    predictors, explained = maximum.objective.family.predictors, maximum.vanished != 0
    for predictor, sign in zip(predictors, maximum.vanished, strict=True):
        if sign:
            yield Note(predictor.limits[int(sign)], BoundaryWarning)
    # A shape of 0 takes the count's intercept with it, as its own note says.
    shapeless = 0.0 in [value for _, value in maximum.constants().values()]
    settled = [predictor for predictor, done in zip(predictors, explained, strict=True) if done]
    unexplained = [
        item.predictor not in settled and not (shapeless and item.name == "Intercept")
        for item in coefficients
    ]
    affected = np.array(unexplained) & ~coefficients.finite & ~coefficients.aliased
    if affected.any():
        category = SeparationWarning if maximum.limit.proved else BoundaryWarning
        yield Note(" ".join(_separation(maximum, coefficients, affected, ~explained)), category)


def _separation(
    maximum: Maximum, coefficients: Coefficients, affected: Booleans, predictors: Booleans
) -> Iterator[str]:
    assert maximum.limit
    model, response = maximum.problem.model, maximum.problem.model.design.response
    everything, cells = separated_cells(maximum, predictors)
    rows = f"{everything.rows:,.0f} of {counted(model.totals.observations, 'row')}"
    if not maximum.limit.proved:
        yield f"The likelihood is highest in a limit, with an infinite predictor in {rows}."
    elif len(predictors) > 1:
        yield f"The data are separated: some values of {response.label!r} are ruled out in {rows}."
    elif model.family.support == "amounts":
        yield f"The data are separated: the mean of {response.label!r} runs to a limit in {rows}."
    else:
        yield f"The data are separated: {response.label!r} is predicted perfectly in {rows}."
    if model.family.support == "classes" and (apart := certain_classes(maximum)):
        yield f"The model tells {listing(map(repr, apart))} from every other class without error."

    def outcome(cell: Cell) -> str | None:
        if model.family.takes_event:
            return "the time is censored"
        if cell.lowest != cell.highest:
            return None
        if response.levels:
            return f"{response.label} is {response.levels[int(cell.lowest)]!r}"
        if model.family.support == "trials" and response.width == 2:
            return f"every trial {'succeeds' if cell.lowest else 'fails'}"
        return f"{response.label} is {cell.lowest:g}"

    for value in dict.fromkeys(map(outcome, cells)):
        places = listing((c.name for c in cells if outcome(c) == value), conjunction="or", most=5)
        yield (
            f"In every row where {places}, {value}."
            if value
            else f"They include all where {places}."
        )

    names = np.array([repr(name) for name in coefficients.names], dtype=object)
    fates = zip(names[affected], coefficients.fate[affected], strict=True)
    if infinite := [f"{name} is {fate}" for name, fate in fates if not np.isnan(fate)]:
        yield f"So the estimate of {listing(infinite)}."
    if undetermined := list(names[affected & np.isnan(coefficients.fate)]):
        yield (
            "The direction of the limit is not unique, so the data give no value, nor even a "
            f"sign, for {listing(undetermined)}."
        )
    if coefficients.finite.any():
        yield "The other coefficients have their limiting values."
    offered = has_firth(model.family) and not model.has_smooths
    firth = "use Firth's method (method='firth'), " if offered else ""
    yield (
        f"For finite estimates, {firth}put a prior on the coefficients (lf.bayes_glm), or simplify "
        "the terms concerned: merge levels, or drop them."
    )


def _edge(maximum: Maximum) -> str:
    assert maximum.edge
    objective, edge = maximum.objective, maximum.edge
    family = objective.family

    def tally(batch: Batch) -> Floats:
        eta, rows = objective.eta(batch, edge.after)[0], edge.rows(objective, batch)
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
