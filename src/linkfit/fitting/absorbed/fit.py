"""Fit a model with absorbed effects: drop the rows that they fit perfectly, and build the `Fit`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from linkfit import limits
from linkfit.arrays import Booleans, Floats
from linkfit.data.columns import cached_attribute
from linkfit.data.source import Source
from linkfit.design.design import Estimable
from linkfit.design.model_matrix import Rows
from linkfit.design.rows import concatenate_rows, take_rows
from linkfit.engine.indicators import Indicators, WeightedIndicators
from linkfit.engine.matrix import DenseMatrix
from linkfit.engine.objective import ParameterLayout, ProblemScale, RowBatch, RowLikelihood
from linkfit.errors import DataError, OptionError, counted, listing
from linkfit.fitting.absorbed.effects import AbsorbedEffects, Estimability
from linkfit.fitting.absorbed.newton import LARGEST_SHAPE, AbsorbedLikelihood
from linkfit.fitting.absorbed.separation import (
    Supremum,
    can_reverse,
    find_supremum,
    informative_rows,
)
from linkfit.fitting.absorbed.within import Within
from linkfit.fitting.estimators import ABSORBED
from linkfit.fitting.maximize import Maximum, Solution, maximise
from linkfit.fitting.model import Model, check_response
from linkfit.fitting.notes import Note, notes_on
from linkfit.fitting.problem import Problem
from linkfit.fitting.separation.outline import prepare_prediction
from linkfit.fitting.statistics import Coefficients, Statistics, model_based_uncertainty
from linkfit.messages import mention, unwanted, worded

_SHORT_PANEL = 30  # trials for each level, below which the bias of a slope is over about 3%


def _check_model(model: Model, method: str | None) -> None:
    if method not in (None, ABSORBED.name):
        raise OptionError(
            f"{unwanted('method', method)} cannot absorb effects. Leave it out, or move what "
            "follows the bar into the terms, as factors."
        )
    check_absorbed_model(model)


def check_absorbed_model(model: Model) -> None:
    """Refuse a model whose columns cannot be demeaned."""
    if model.has_smooths:
        raise OptionError(
            "The smoothness of s() cannot be chosen beside absorbed effects. Use a spline of fixed "
            "size, such as ns(x, 4)."
        )
    if model.rows.on_cluster:
        remedy = worded("Load its columns with compute()", "Fit it without the cluster")
        model.rows.require_memory("A model with absorbed effects", f"{remedy}.")
    design = model.design
    limits.check(
        design.rows_used * (design.parts["mean"].width + len(design.absorbed)),
        limits.WITHIN_CELLS,
        "With absorbed effects, the rows times the slopes and sets are {}",
        "Move any factor with many levels behind the bar, or fit a sample of the groups.",
    )


@dataclass(frozen=True)
class AbsorbedStatistics(Statistics):
    """Those of the model with dummy columns."""

    rank: int = field(kw_only=True)

    @cached_attribute
    def exact(self) -> bool:
        """Whether the residuals are only the rounding of the linear predictor, effects and all."""
        solution, family = self.solution, self.solution.model.family
        if not family.estimates_dispersion or self.df_resid <= 0:
            return family.estimates_dispersion
        scale, mean = solution.objective.scale, np.array([solution.model.totals.average])
        eta = family.link.link(mean)
        unit = family.link.slope(eta)[0] ** 2 / family.variance_at(eta[None])[0]
        size = scale.eta + scale.step_norm(solution.parameters) / scale.rows**0.5
        return bool(self.pearson <= 1e-27 * unit * size**2 * solution.model.totals.weight)

    def _count(self, effective_df: Floats) -> float:
        return len(effective_df) + self.rank


def fit_absorbed(
    model: Model, method: str | None, columns: Mapping[str, Sequence[int]] | None
) -> dict[str, Any]:
    """Fit the model, or only these of its columns. Returns the fields of a `Fit`."""
    _check_model(model, method)
    design, chunks = model.design, model.rows.gather()
    kept = (columns or {}).get("mean", range(design.parts["mean"].width))
    found, used, fitted = _fit_informative(model, chunks, kept)
    indicators = found.likelihood.indicators
    estimable = Estimability(replace(indicators))  # without what the solver has cached
    if any(model.family.outcome_of(rows).ignored is not None for rows in chunks):
        everything = _likelihood(model, chunks)
        used = used | (
            (everything.outcome.weigh(1.0) == 0) & estimable(everything.indicators.codes)
        )
    model = with_rows(model, chunks, used, estimable)

    column_means, slopes = _column_means(found, model, fitted), found.point.slopes
    effects = AbsorbedEffects(
        tuple(indicators.sizes),
        found.point.effects + slopes @ column_means,
        column_means,
        tuple(int(np.count_nonzero(indicators.sum_by(k))) for k in range(len(indicators.sizes))),
        *indicators.rank(),
        dropped=design.rows_used - model.design.rows_used,
    )
    maximum = _maximum(
        model, found, ParameterLayout(model.family, {"mean": found.first.basis}, effects.within)
    )
    coefficients = _coefficients(maximum.solution, found, found.likelihood.free_directions)
    maximum = prepare_prediction(maximum, coefficients)
    statistics = AbsorbedStatistics(maximum.solution, maximum, rank=effects.rank)
    return {
        "solution": maximum.solution,
        "coefficients": coefficients,
        "uncertainty": model_based_uncertainty(maximum, statistics),
        "statistics": statistics,
        "estimator": ABSORBED,
        "notes": (*notes_on(maximum, coefficients, statistics), *map(Note, _notes(model, effects))),
        "absorbed": effects,
    }


def _fit_informative(
    model: Model, chunks: list[Rows], kept: Sequence[int]
) -> tuple[Supremum, Booleans, Source[Rows]]:
    """Fit the rows that the effects alone do not fit perfectly. Also returns those rows."""
    likelihood = _likelihood(model, chunks)
    used = informative_rows(
        likelihood.indicators, likelihood.outcome.copies, likelihood.free_directions
    )
    while used.any():
        rows = _select(chunks, used)
        if not used.all():
            likelihood = _likelihood(model, chunks, used)
        demean = partial(demean_columns, model, rows)
        alone = found = find_supremum(likelihood, demean, kept)
        if found.separated.any() and found.first.basis.kept:
            alone = find_supremum(replace(likelihood, offset=None), demean, ())
        if not alone.separated.any():
            return found, used, rows
        copies = likelihood.outcome.copies * ~alone.separated
        used[used] = informative_rows(likelihood.indicators, copies, likelihood.free_directions)
    raise DataError(
        f"The effects of {listing(repr(each.name) for each in model.design.absorbed)} alone fit "
        "every row perfectly, so nothing is left to estimate from. Each level needs several rows, "
        f"in which {model.design.response.label!r} is not always at one extreme. Absorb coarser "
        "groups, or fewer sets."
    )


def _select(chunks: list[Rows], kept: Booleans) -> Source[Rows]:
    """Select rows from chunks, as each is needed. One that loses none is not copied."""

    def select(rows: Rows, own: Booleans) -> Rows:
        return rows if own.all() else take_rows(rows, np.flatnonzero(own))

    parts = np.split(kept.copy(), np.cumsum([len(rows.positions) for rows in chunks])[:-1])
    return Source([partial(select, *pair) for pair in zip(chunks, parts, strict=True)], 1)


def _likelihood(
    model: Model, chunks: list[Rows], kept: Booleans | None = None
) -> AbsorbedLikelihood:
    def without_columns(rows: Rows) -> Rows:
        return replace(rows, parts={"mean": replace(rows.parts["mean"], numeric=(), coded=())})

    chunks = list(map(without_columns, chunks))
    rows = concatenate_rows(chunks if kept is None else _select(chunks, kept).gather())
    sizes = [each.size for each in model.design.absorbed]
    indicators = Indicators(rows.absorbed, sizes, model.rows.threads if chunks[1:] else 1)
    outcome = model.family.outcome_of(rows)
    return AbsorbedLikelihood(model.family, outcome, rows.parts["mean"].offset, indicators)


def demean_columns(
    model: Model, rows: Rows | Source[Rows], kept: Sequence[int], system: WeightedIndicators
) -> Within:
    """Take the effects out of these columns of the model matrix."""
    columns, start = np.empty((model.design.parts["mean"].width, len(system.weights))), 0
    chunks = rows if isinstance(rows, Source) else Source.of([rows])
    for blocks in chunks.each(lambda chunk: chunk.parts["mean"]):
        columns[:, start : (start := start + blocks.rows)] = DenseMatrix(blocks).array.T
    model.design.parts["mean"].check_squares(
        kept, np.array([columns[j] @ columns[j] for j in kept])
    )
    return Within.of(columns, kept, system, model.rows.threads)


def with_rows(model: Model, chunks: list[Rows], kept: Booleans, estimable: Estimability) -> Model:
    """The model of the rows that are kept. Its design leaves the others out of any table."""
    design, dropped = model.design, len(kept) - int(kept.sum())
    if dropped:
        chunks = _select(chunks, kept).gather()
    design = replace(
        design,
        rows_total=design.rows_total - dropped,
        rows_used=design.rows_used - dropped,
        estimable=(not dropped and design.estimable) or Estimable(design.absorbed, estimable),
    )
    data, rows = model.data, Source.of(chunks, model.rows.threads)
    if not data.in_memory:  # a file's chunks read a column when it is first asked for
        data = Source.of(data.gather(), data.threads)
    totals = check_response(design, model.family, data, rows) if dropped else model.totals
    return Model(model.family, design, data, rows, totals, ABSORBED)


def _column_means(found: Supremum, model: Model, rows: Source[Rows]) -> Floats:
    """The regression of each column on the effects, under the working weights at the maximum."""
    likelihood, within = found.likelihood, found.within
    if model.family.is_linear:
        return within.effects
    system = WeightedIndicators(likelihood.indicators, likelihood.expected_weights(found.point))
    if found.direction is None:
        within.project(system, 1e-8)
        return within.with_aliased(within.effects)
    # Where only separated rows have a level, it must follow the slopes to their limit.
    first, slopes = found.first, found.direction.slopes
    means = demean_columns(model, rows, first.basis.kept, system).effects
    shares = slopes * np.square(first.values).sum(axis=1)
    means -= np.outer(shares / (shares @ slopes), found.direction.effects + slopes @ means)
    return first.with_aliased(means)


def _maximum(model: Model, found: Supremum, layout: ParameterLayout) -> Maximum:
    """The maximum as tools see it. The usual search describes any infinite estimates."""
    basis, point, rows = found.first.basis, found.point, model.totals.observations
    kept, has_shape = list(basis.kept), layout.size > len(basis.kept)
    slopes = np.linalg.solve(basis.transform[kept], point.slopes[kept])
    parameters = np.append(slopes, [point.shape] * has_shape)
    batches = model.rows.map(partial(layout.batch, kind=model.matrix_kind()))
    working, copies = found.first.working, found.likelihood.outcome.frequency
    squares = np.einsum("ji,ji->j", working, working if copies is None else working * copies)
    norms = np.sqrt(np.append(squares, [rows] * has_shape))
    weight, size = model.totals.weight / rows, float(np.abs(point.eta).mean()) or 1.0
    loglik = weight * np.var(found.likelihood.outcome.y) if model.family.is_linear else 1.0
    scale = ProblemScale(norms, rows, size, loglik, rounding=1e-9)
    objective = RowLikelihood(model.family, batches, scale)
    if found.direction is None and point.shape < LARGEST_SHAPE:
        return Maximum.at(Solution(model, layout, objective, parameters, found.iterations))
    return maximise(Problem(model, layout, objective, [parameters], None))


def _coefficients(solution: Solution, found: Supremum, directions: Floats) -> Coefficients:
    """The slopes. An infinite one has no sign if the effects of separated levels can reverse it."""
    coefficients, limit = Coefficients.of(solution), solution.separation
    indicators, values = found.likelihood.indicators, coefficients.limit_value.copy()
    if found.direction is None or limit is None or limit.space.shape[1] < 2:
        return coefficients
    if Estimability(indicators.take(~found.separated))(indicators.codes).all():
        return coefficients

    def changes(batch: RowBatch) -> Floats:
        along = np.column_stack([batch.times(axis)[0] for axis in limit.space.T])
        return along[batch.outcome.copies > 0]

    slopes = np.vstack(list(solution.objective.batches.each(changes)))
    for j in np.flatnonzero(np.isinf(values)):
        combination = np.sign(values[j]) * coefficients.combinations[j] @ limit.space
        if can_reverse(indicators, slopes, directions * found.separated, combination):
            values[j] = np.nan
    return replace(coefficients, limit_value=values)


def _notes(model: Model, effects: AbsorbedEffects) -> Iterator[str]:
    family, sets = model.family, model.design.absorbed
    if effects.dropped:
        extremes = "levels with only one outcome" if family.kind.has_trials else "separated zeros"
        yield (
            f"{counted(effects.dropped, 'row')} that the absorbed effects alone fit perfectly "
            f"{'was' if effects.dropped == 1 else 'were'} dropped, as singletons"
            f"{f' or {extremes}' * (family.kind.has_trials or family.models_rates)}. Such rows say "
            "nothing of the slopes."
        )
    if not effects.is_rank_exact:
        yield (
            "The residual degrees of freedom are a lower bound. With three or more sets and so "
            "many levels, a few redundant effects may have been counted."
        )
    most = int(np.argmax(effects.used))
    if family.kind.has_trials and (each := model.totals.weight / effects.used[most]) < _SHORT_PANEL:
        yield (
            f"Each level of {sets[most].name!r} has only {each:.1f} trials on average, so "
            "estimating their intercepts biases the slopes away from 0. Conditional logistic "
            f"regression has no such bias: use {mention('method', 'conditional')}, with "
            f"{sets[most].name} alone after the bar."
        )
