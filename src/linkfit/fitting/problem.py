"""Turn a model into an optimisation problem: decide the rank, and find starting values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil, isfinite
from typing import Any

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.data.source import Source
from linkfit.design.model_matrix import CodedBlock, GroupedRows, MatrixBlocks, NumericBlock, Rows
from linkfit.engine.linalg import factorise
from linkfit.engine.objective import (
    Evaluation,
    ParameterLayout,
    ProblemScale,
    RowBatch,
    RowLikelihood,
    sum_derivatives,
)
from linkfit.engine.optimize import covariance_factor, rough_dispersion
from linkfit.engine.rank import ALIASED, ColumnBasis, orthogonalise
from linkfit.errors import DataError, OptionError
from linkfit.families.base import Derivatives
from linkfit.fitting.model import Model, ResponseTotals
from linkfit.fitting.penalties import Jeffreys, SmoothingPenalty, weak_prior
from linkfit.messages import worded

_FEWEST_ROWS = 50_000  # a smaller table is quick as it is
_RUNS = 32  # from each chunk
_JOINED = 4  # chunks, whose runs make one chunk of the sample

# Of rows that are not in memory, only so many chunks are read, and only so many values held.
_MOST_CHUNKS = 64
_MOST_CELLS = 4_000_000


@dataclass(frozen=True)
class WorkingModel:
    """A model in its working parameters, with its likelihood as a function of them."""

    model: Model
    layout: ParameterLayout
    objective: RowLikelihood


@dataclass(frozen=True)
class Problem(WorkingModel):
    """An objective, and the starting values from which to maximise it."""

    starts: Sequence[Floats]

    pilot: RowLikelihood | None
    """The same objective over a sample of the rows, if there are many."""


def build_problem(model: Model, columns: Mapping[str, Sequence[int]] | None = None) -> Problem:
    """Build the optimisation problem for a model, or for only these columns of its formulas.

    Smooths get the smoothing parameters from which REML starts.
    """
    if model.has_smooths and "smooths" not in model.estimator.capabilities:
        raise OptionError(
            f"{model.estimator.limitation} It cannot choose the smoothness of s(). Use a "
            "spline of fixed size, such as ns(x, 4)."
        )
    if model.design.groupings and "random effects" not in model.estimator.capabilities:
        raise OptionError(
            f"The formula has random effects for {model.design.groupings[0].name!r}, which this "
            f"method cannot fit. Fit it by likelihood, with {worded('lf.glm', 'no --bayes')} and "
            "no penalty, or take those terms out."
        )
    if model.design.absorbed:
        raise OptionError(
            f"The formula absorbs the effects of {model.design.absorbed[0].name!r}, which this "
            f"method cannot do. Fit it by likelihood, with {worded('lf.glm', 'no --bayes')} and no "
            "penalty, or move what follows the bar into the terms, as factors."
        )
    raw_bases = {
        name: ColumnBasis(part.width, tuple((columns or {}).get(name, range(part.width))))
        for name, part in model.design.parts.items()
    }
    sample = sample_of(
        model.rows, model.design.rows_used, ParameterLayout(model.family, raw_bases).size
    )
    bases, grams = _orthogonalise_formulas(
        model, raw_bases, sample or model.rows, partial(_weights, model)
    )
    # Full rank in a sample implies full rank. Aliasing must be confirmed on all the rows.
    if sample and any(basis.aliased for basis in bases.values()):
        exact, exact_grams = _orthogonalise_formulas(
            model, raw_bases, model.rows, partial(_weights, model)
        )
        if any(exact[name].kept != bases[name].kept for name in bases):
            sample, bases, grams = None, exact, exact_grams
        else:
            bases = {name: replace(exact[name], replaced=bases[name].replaced) for name in bases}

    layout = ParameterLayout(model.family, bases)
    batches = model.batches(layout)
    sample_batches = model.batches(layout, sample) if sample else batches
    starts, scale = _least_squares_starts(layout, sample_batches, grams, model.totals)
    objective = RowLikelihood(model.family, batches, scale)
    objective, better_starts = add_estimators_penalty(objective, model)
    starts = [*better_starts, *starts[:2]] if better_starts else starts
    pilot = _pilot(objective, sample_batches) if sample and not objective.penalty else None
    if smoothing := SmoothingPenalty.of(
        model.design, layout, objective, sample_batches, model.totals.average
    ):
        objective = replace(objective, penalty=smoothing)
        if pilot:
            weaker = smoothing.log_lambdas + np.log(pilot.scale.rows / scale.rows)
            pilot = replace(pilot, penalty=smoothing.at(weaker))
    return Problem(model, layout, objective, starts, pilot)


def add_estimators_penalty(
    objective: RowLikelihood, model: Model
) -> tuple[RowLikelihood, Sequence[Floats]]:
    """Add Firth's penalty or a weak prior, as the estimator asks. Also return any better starts."""
    if model.estimator.reduces_bias:
        return replace(objective, penalty=Jeffreys(objective)), ()
    if model.estimator.has_weak_prior:
        prior, starts = weak_prior(objective, model.totals.average)
        return replace(objective, penalty=prior), starts
    return objective, ()


def reorthogonalise(problem: Problem, parameters: Floats) -> tuple[Problem, Floats]:
    """Re-orthogonalise the columns under the working weights at this point.

    Returns the new problem, and the same point in its parameters. Working weights that differ by
    many orders of magnitude can make columns collinear that are not so under the prior weights.
    """
    model, old = problem.model, problem.layout
    parts = [predictor.part for predictor in model.family.predictors]

    def information(rows: Rows, part: str) -> Floats:
        batch = old.batch(rows, model.matrix_kind())
        found = model.family.derivatives(batch.outcome, batch.eta(parameters), 2, fisher=True)
        indices = (np.abs(found.information[k, k]) for k, name in enumerate(parts) if name == part)
        return batch.outcome.weigh(sum(indices))

    bases, _ = _orthogonalise_formulas(model, old.bases, model.rows, information, tolerance=0)
    layout, moved = ParameterLayout(model.family, bases), parameters.copy()
    if layout.size < old.size:
        return problem, parameters
    for part, indices in zip(parts, layout.slices, strict=True):
        if part is not None:
            kept, raw = list(bases[part].kept), old.bases[part].transform @ parameters[indices]
            moved[indices] = np.linalg.solve(bases[part].transform[kept], raw[kept])
    batches = model.batches(layout)
    norms = _column_norms(batches, model.totals.observations)
    objective = RowLikelihood(model.family, batches, replace(problem.objective.scale, norms=norms))
    return Problem(model, layout, objective, [moved], None), moved


def _weights(model: Model, rows: Rows, part: str) -> Floats:
    outcome = model.family.outcome_of(rows)
    return outcome.weigh(model.family.relevance(outcome, part))


def _orthogonalise_formulas(
    model: Model,
    bases: Mapping[str, ColumnBasis],
    rows: Source[Rows],
    weights: Callable[[Rows, str], Floats],
    tolerance: float = ALIASED,
) -> tuple[dict[str, ColumnBasis], dict[str, Floats]]:
    """Find well-conditioned working columns for each formula, and their Gram matrices."""

    def gram_of(part: str, basis: ColumnBasis) -> Floats:
        def chunk_gram(chunk: Rows) -> Floats:
            matrix = basis.apply(chunk.parts[part], model.matrix_kind())
            return matrix.cross(weights(chunk, part), matrix)

        gram = rows.sum(chunk_gram)
        if not np.isfinite(gram.diagonal()).all():
            column = model.design.parts[part].columns[basis.kept[np.argmax(gram.diagonal())]]
            raise DataError(f"{column.name!r} is too large to be squared. Rescale it.")
        return gram

    weight = model.totals.weight / model.totals.observations
    working, grams = {}, {}
    for part, basis in bases.items():
        gram, roughness = partial(gram_of, part), model.design.parts[part].roughness
        unpenalised = replace(basis, kept=tuple(j for j in basis.kept if not roughness[j]))
        working[part], grams[part] = orthogonalise(unpenalised, gram, weight, tolerance=tolerance)
        if penalised_columns := [j for j in basis.kept if roughness[j]]:
            working[part], grams[part] = _add_penalised_columns(
                working[part], penalised_columns, gram
            )
    return working, grams


def _add_penalised_columns(
    basis: ColumnBasis, penalised_columns: Sequence[int], gram_of: Callable[[ColumnBasis], Floats]
) -> tuple[ColumnBasis, Floats]:
    """Add the smooths' penalised columns to a basis, with a ridged Gram matrix for the starts.

    A penalty determines what the rows do not, so such a column is never aliased; and it is never
    mixed with another, which keeps the penalty diagonal.
    """
    kept = np.sort([*basis.kept, *penalised_columns])
    gram = gram_of(replace(basis, kept=tuple(kept.tolist())))
    gram += np.diag(0.1 * gram.diagonal() * np.isin(kept, penalised_columns))
    used = gram.diagonal() > 0  # not so at a level whose rows all have a weight of 0
    return replace(basis, kept=tuple(kept[used].tolist())), gram[np.ix_(used, used)]


def _pilot(objective: RowLikelihood, sample: Source[RowBatch]) -> RowLikelihood:
    """Restrict the objective to a subsample, and rescale its tolerances."""
    full = objective.scale
    rows = max(sample.sum(lambda batch: float(batch.outcome.copies.sum())), 1.0)
    scale = ProblemScale(full.norms * (rows / full.rows) ** 0.5, rows, full.eta, full.row_loglik)
    return replace(objective, batches=sample, scale=scale)


def _least_squares_starts(
    layout: ParameterLayout,
    batches: Source[RowBatch],
    grams: Mapping[str, Floats],
    totals: ResponseTotals,
) -> tuple[list[Floats], ProblemScale]:
    """Regress each of the family's guesses at ``eta`` on the columns; also return the scale.

    ``grams`` are those of these batches, which may be a sample of the rows in ``totals``.
    """
    family = layout.family

    def sums(batch: RowBatch) -> Floats:
        weigh, offsets = batch.outcome.weigh, batch.eta(np.zeros(layout.size))
        guesses = family.starts(batch.outcome, totals.average)
        loss = family.derivatives(batch.outcome, guesses[-1], 0).value
        sizes = [weigh(1.0).sum(), weigh(np.abs(guesses[0]).max(axis=0)).sum(), weigh(loss).sum()]
        relevance = [family.relevance(batch.outcome, p.part) for p in family.predictors]
        moments = [
            batch.transpose_times(
                [weigh(c * g) for c, g in zip(relevance, guess - offsets, strict=True)]
            )
            for guess in guesses
        ]
        return np.concatenate([sizes, *moments])

    summed = batches.sum(sums)
    weight, eta, loss = summed[:3]
    starts = summed[3:].reshape(-1, layout.size) if layout.size else np.zeros((1, 0))
    squares = np.empty(layout.size)
    for predictor, indices in zip(family.predictors, layout.slices, strict=True):
        gram = np.array([[weight]]) if predictor.part is None else grams[predictor.part]
        factor, squares[indices] = factorise(gram), gram.diagonal()
        for start in starts:
            start[indices] = factor.solve(start[indices])
    rows = totals.observations
    norms = np.sqrt(squares * rows / weight)
    if batches.ask(lambda batch: batch.outcome.prior is not None):
        norms = _column_norms(batches, rows)
    loglik_per_row = abs(loss) / weight * totals.weight / rows
    cancellation = max(basis.cancellation for basis in layout.bases.values())
    return list(starts), ProblemScale(
        norms, rows, eta / weight, loglik_per_row, ProblemScale.rounding * cancellation
    )


def _column_norms(batches: Source[RowBatch], rows: float) -> Floats:
    """Estimate the norm of each parameter's column over so many rows, from these batches."""

    def squares(batch: RowBatch) -> Floats:
        return np.append(_gram(batch).diagonal(), batch.outcome.copies.sum())

    summed = batches.sum(squares)
    return np.sqrt(summed[:-1] * rows / summed[-1])


def is_imprecise(objective: RowLikelihood, peak: Evaluation) -> bool:
    """Whether the predictors' standard errors at a maximum are near their own typical size."""
    scale, root = objective.scale, covariance_factor(objective, peak.information)
    dispersion = rough_dispersion(objective, peak)
    variance = dispersion * (objective.batches.sum(_gram) @ root * root).sum() / scale.rows
    return not variance < (scale.eta / 4) ** 2


def find_feasible_start(objective: RowLikelihood, start: Floats) -> Floats | None:
    """Move a start inside the family's bounds if need be; None if no point inside is found.

    Rows are pushed a margin inside, by least squares on their shortfalls. If that margin cannot be
    reached, a smaller one is tried.
    """
    if not objective.bounded:
        return start
    margin = 0.1 * min(objective.scale.eta, np.ptp(objective.family.bounds))
    for _ in range(7):
        for _ in range(10):
            if objective.least_slack(start) > 0.1 * margin:
                return start
            shortfall = objective.batches.sum(partial(_shortfall, objective, start, margin))
            ridge = 1e-12 * np.diag(objective.scale.norms**2)
            root = covariance_factor(replace(objective, barrier=0.0), shortfall.information + ridge)
            start = start + root @ (shortfall.gradient @ root)
        margin /= 8
    return None


def _gram(batch: RowBatch) -> Floats:
    return batch.gram({(k, k): batch.outcome.copies for k in range(len(batch.matrices))})


def _shortfall(
    objective: RowLikelihood, parameters: Floats, margin: float, batch: RowBatch
) -> Evaluation:
    eta = objective.eta(batch, parameters)
    low, high = objective.family.bounds
    push = np.zeros_like(eta)
    push[0] = np.clip(eta[0], low + margin if isfinite(low) else low, high - margin) - eta[0]
    return sum_derivatives(
        batch, Derivatives(-(push[0] ** 2) / 2, list(push), {(0, 0): 1.0 * (push[0] != 0)}), 2
    )


def sample_of(rows: Source[Rows], count: int, parameters: int) -> Source[Rows] | None:
    """Take a systematic sample of runs of rows; None where a sample would save nothing."""
    wanted = max(count // 20, 30 * parameters, 10_000)
    if count < max(_FEWEST_ROWS, 4 * wanted):
        return None
    share = wanted / count
    if not rows.in_memory:
        wanted = min(wanted, _MOST_CELLS // rows.ask(_values_in_a_row))
        if wanted < 10 * parameters:
            return None
        chosen = np.linspace(0, len(rows) - 1, min(len(rows), _MOST_CHUNKS)).round().astype(int)
        share, rows = wanted / count * len(rows) / len(chosen), rows.only(chosen.tolist())
    if rows.on_cluster:
        return rows.map(lambda chunk: _thin(share, [chunk])).held()
    # Copying many short arrays is no work for threads, which would only pass the lock around.
    count = max(ceil(len(rows) / _JOINED), min(len(rows), 2))
    groups = (rows.only(group) for group in np.array_split(range(len(rows)), count))
    return Source.of([_thin(share, list(group.each(lambda c: c))) for group in groups], rows.threads)


def _values_in_a_row(chunk: Rows) -> int:
    return 2 + sum(len(part.numeric) + len(part.coded) for part in chunk.parts.values())


def _thin(share: float, chunks: Sequence[Rows]) -> Rows:
    """Join evenly spaced runs of these chunks' rows."""

    def runs(values: Any) -> Any:
        period = max(len(values) // _RUNS, 1)
        periods = values[: len(values) // period * period].reshape(-1, period)
        return periods[:, : ceil(period * share)]

    def join(arrays: Sequence[Any]) -> Any:
        if arrays[0].ndim > 1:
            return np.array([join(same) for same in zip(*arrays, strict=True)])
        return np.concatenate([runs(values) for values in arrays], axis=None)

    return combine_rows(chunks, join)


def take_rows(rows: Rows, chosen: Integers) -> Rows:
    """Select rows by their position in the chunk."""
    return combine_rows([rows], lambda arrays: arrays[0].take(chosen, -1))


def concatenate_rows(chunks: Sequence[Rows]) -> Rows:
    """Join chunks of rows into one."""
    return combine_rows(chunks, partial(np.concatenate, axis=-1))


def combine_rows(chunks: Sequence[Rows], combine: Callable[[list[Any]], Any]) -> Rows:
    """Build rows by applying ``combine`` to the corresponding arrays of these chunks."""

    def combine_optional(arrays: list[Any]) -> Any:
        return None if arrays[0] is None else combine(arrays)

    def blocks(parts: Sequence[MatrixBlocks]) -> MatrixBlocks:
        numeric = [
            NumericBlock(same[0].column, combine([block.values for block in same]))
            for same in zip(*(part.numeric for part in parts), strict=True)
        ]
        coded = [
            CodedBlock(
                same[0].columns,
                combine_optional([b.codes for b in same]),
                combine_optional([b.values for b in same]),
            )
            for same in zip(*(part.coded for part in parts), strict=True)
        ]
        offset = combine_optional([part.offset for part in parts])
        return MatrixBlocks(len(positions), parts[0].width, tuple(numeric), tuple(coded), offset)

    def grouped(same: Sequence[GroupedRows]) -> GroupedRows:
        terms = zip(*(each.terms for each in same), strict=True)
        return GroupedRows(combine([each.codes for each in same]), tuple(map(blocks, terms)))

    first, positions = chunks[0], combine_optional([chunk.places for chunk in chunks])
    return Rows(
        positions,
        parts={name: blocks([chunk.parts[name] for chunk in chunks]) for name in first.parts},
        response=combine_optional([chunk.response for chunk in chunks]),
        extras={
            name: combine_optional([chunk.extras[name] for chunk in chunks])
            for name in first.extras
        },
        owned_bytes=0,
        groups=tuple(map(grouped, zip(*(chunk.groups for chunk in chunks), strict=True))),
        absorbed=tuple(
            combine([c.absorbed[k] for c in chunks]) for k in range(len(first.absorbed))
        ),
    )
