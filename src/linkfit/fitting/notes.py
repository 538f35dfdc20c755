"""Say in words what the data left aliased, infinite or on a boundary, and what to do."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from linkfit.arrays import Booleans, Floats
from linkfit.design.part import Part
from linkfit.engine.basis import Basis
from linkfit.engine.batch import Batch
from linkfit.engine.objective import heading
from linkfit.errors import (
    AliasedWarning,
    BoundaryWarning,
    LinkfitWarning,
    SeparationWarning,
    counted,
    listing,
)
from linkfit.fitting import prior
from linkfit.fitting.coefficients import Coefficients
from linkfit.fitting.firth import has_firth
from linkfit.fitting.maximum import Maximum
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
    for name, basis in maximum.problem.layout.bases.items():
        if basis.aliased:
            yield Note(_aliased(name, model.design.parts[name], basis), AliasedWarning)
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
    if model.method == "map":
        yield Note(prior.DESCRIPTION)
    yield from map(Note, model.design.notes)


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
    objective, direction = maximum.objective, maximum.limit.direction

    def extremes(batch: Batch) -> Floats:
        signs = heading(batch.times(direction))[:, batch.outcome.copies > 0]
        return np.array([signs.max(axis=1, initial=-1), -signs.min(axis=1, initial=1)])

    highest, minus_lowest = np.max(list(objective.batches.each(extremes)), axis=0)
    predictors, explained = objective.family.predictors, np.zeros(len(highest), dtype=bool)
    for k, predictor in enumerate(predictors):
        if highest[k] == -minus_lowest[k] and (text := predictor.limits.get(int(highest[k]))):
            explained[k] = True
            yield Note(text, BoundaryWarning)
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
    model = maximum.problem.model
    count, levels = _separated_rows(maximum, predictors)
    rows = f"{count:,} of {counted(model.totals.observations, 'row')}"
    if maximum.limit.proved:
        response = model.design.response.label
        certain = f"{response!r} is predicted"
        if len(predictors) > 1:
            certain = f"some values of {response!r} are ruled out"
        yield f"The data are separated: {certain} with certainty in {rows}."
    else:
        yield f"The likelihood is highest in a limit, with an infinite predictor in {rows}."
    if levels:
        yield f"These include every row where {listing(levels, conjunction='or', most=5)}."

    fates = [
        (repr(n), f)
        for n, f, a in zip(coefficients.names, coefficients.fate, affected, strict=True)
        if a
    ]
    if infinite := [f"{name} is {fate}" for name, fate in fates if not np.isnan(fate)]:
        yield f"So the estimate of {listing(infinite)}."
    if undetermined := [name for name, fate in fates if np.isnan(fate)]:
        yield (
            "The direction of the limit is not unique, so the data give no value, nor even a "
            f"sign, for {listing(undetermined)}."
        )
    if coefficients.finite.any():
        yield "The other coefficients have their limiting values."
    firth = "use method='firth', " if has_firth(model.family) else ""
    yield (
        f"For finite estimates, {firth}put a prior on the coefficients, or merge levels or drop "
        "the terms concerned."
    )


def _separated_rows(maximum: Maximum, predictors: Booleans) -> tuple[int, list[str]]:
    """How many rows go to a limit in these predictors, and the factor levels whose rows all do."""
    assert maximum.limit
    direction, design = maximum.limit.direction, maximum.problem.model.design
    cells = [
        (name, index, part.predictors[term.label])
        for name, part in design.parts.items()
        for index, term in enumerate(part.terms)
        if term.label in part.factors and part.predictors[term.label].contrast == "treatment"
    ]

    def tally(batch: Batch) -> Floats:
        copies = batch.outcome.copies
        gone = heading(batch.times(direction))[predictors].any(axis=0)
        tallies = [np.array([[copies @ gone], [copies @ ~gone]])]
        for name, index, factor in cells:
            last = design.parts[name].terms[index].columns[-1]
            (codes,) = (
                block.codes for block in batch.rows.parts[name].coded if last in block.columns
            )
            size = len(factor.levels or ())
            tallies.append(
                np.array([np.bincount(codes, copies * rows, size) for rows in (gone, ~gone)])
            )
        return np.hstack(tallies)

    gone, stayed = maximum.objective.batches.sum(tally)
    names = [
        f"{factor.label} is {level!r}" for _, _, factor in cells for level in factor.levels or ()
    ]
    whole = (gone[1:] > 0) & (stayed[1:] == 0) & (stayed[0] > 0)
    return round(gone[0]), list(dict.fromkeys(np.array(names, dtype=object)[whole]))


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
