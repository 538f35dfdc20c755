"""Turn a model into an optimisation problem: decide the rank, and find starting values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import isfinite

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.source import Source
from linkfit.design.model_matrix import Rows
from linkfit.design.rows import sample_of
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
from linkfit.errors import OptionError
from linkfit.families.base import Derivatives
from linkfit.fitting.model import Model, ResponseTotals
from linkfit.fitting.penalties import Jeffreys, SmoothingPenalty, weak_prior
from linkfit.messages import worded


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
        model.design.parts[part].check_squares(basis.kept, gram.diagonal())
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
