"""Fit a conditional logistic regression: arrange the matched sets, and build the `Fit`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import log
from typing import Any

import numpy as np
import pandas as pd

from linkfit.arrays import Booleans, Integers
from linkfit.data.columns import cached_attribute
from linkfit.data.source import Source
from linkfit.data.table import row_labels
from linkfit.design.model_matrix import MatrixBlocks, NumericBlock, Rows
from linkfit.design.rows import concatenate_rows, take_rows
from linkfit.engine.indicators import Indicators, WeightedIndicators
from linkfit.engine.matrix import DenseMatrix
from linkfit.engine.objective import ParameterLayout, ProblemScale, RowBatch
from linkfit.engine.optimize import newton
from linkfit.errors import ConvergenceError, DataError, OptionError, SeparationWarning, counted
from linkfit.families.outcome import is_fractional
from linkfit.fitting.absorbed.effects import Estimability
from linkfit.fitting.absorbed.fit import check_absorbed_model, demean_columns, with_rows
from linkfit.fitting.conditional.likelihood import MOST_TERMS, ConditionalLikelihood, MatchedSets
from linkfit.fitting.conditional.separation import in_limit
from linkfit.fitting.estimators import CONDITIONAL
from linkfit.fitting.maximize import Maximum
from linkfit.fitting.model import Model
from linkfit.fitting.notes import Note, aliasing_notes, describe_limits
from linkfit.fitting.problem import Problem
from linkfit.fitting.statistics import (
    Coefficients,
    NamedStatistic,
    NullDeviance,
    Statistics,
    model_based_uncertainty,
)

_CELLS = 2**19  # of the largest array that the work on a chunk makes
_FLAT = 1e-10  # information this ill-conditioned may hide a direction that has gone flat


@dataclass(frozen=True)
class ConditionalStatistics(Statistics):
    """Those of the conditional likelihood. The deviance is minus twice its logarithm."""

    sets: int = field(kw_only=True)

    @cached_attribute
    def loglik(self) -> float:
        assert self.maximum
        return self._loglik(self.maximum.objective.evaluate(self.solution.parameters, 0).value)

    @cached_attribute
    def null(self) -> NullDeviance:
        value = self.solution.objective.evaluate(0 * self.solution.parameters, 0).value
        return NullDeviance(-2 * self._loglik(value), self._total_df)

    @property
    def _total_df(self) -> float:
        return self.nobs - self.sets

    @property
    def _deviance_and_pearson(self) -> tuple[float, float]:
        return 0.0 - 2 * self.loglik, np.nan

    def _loglik(self, value: float) -> float:
        """Add the binomial coefficients of any rows that have several trials."""
        model = self.solution.model

        def coefficients(rows: Rows) -> float:
            outcome = model.family.outcome_of(rows)
            even = model.family.log_likelihood(outcome, np.zeros((1, len(outcome.y))), 1.0)
            return np.sum(outcome.copies * even + outcome.weigh(log(2)), where=outcome.copies > 0)

        return value + float(model.rows.sum(coefficients))


def matched_counts(statistics: Statistics) -> list[NamedStatistic]:
    """The numbers of sets and of cases. Each set has cost a degree of freedom."""
    totals = statistics.solution.model.totals
    sets = statistics.nobs - statistics.coefficients - statistics.df_resid
    return [
        NamedStatistic("sets", "Matched sets", sets, 0),
        NamedStatistic("cases", "Cases", round(totals.average * totals.weight), 0),
    ]


def fit_conditional(model: Model, columns: Mapping[str, Sequence[int]] | None) -> dict[str, Any]:
    """Fit the model, or only these of its columns. Returns the fields of a `Fit`."""
    check_absorbed_model(model)
    informative, sets, dropped = _drop_uninformative(model)
    problem = _build_problem(informative, columns)
    maximum = Maximum(problem, newton(problem.objective, problem.starts[0]))
    if maximum.conditioning < _FLAT:
        maximum = in_limit(maximum)
    if not maximum.conditioning:
        maximum = maximum.resume(maximum.optimum.parameters, ignore_divergence=True)
    if maximum.conditioning < 1e-13:
        raise ConvergenceError(
            "The conditional likelihood has no unique maximum, so there are no estimates to "
            "report. The sets may not determine all the coefficients: try fewer terms."
        )
    coefficients = Coefficients.of(maximum.solution)
    statistics = ConditionalStatistics(maximum.solution, maximum, sets=sets)
    notes = *aliasing_notes(problem), *_separation_notes(maximum, coefficients), *dropped
    return {
        "solution": maximum.solution,
        "coefficients": coefficients,
        "uncertainty": model_based_uncertainty(maximum, statistics),
        "statistics": statistics,
        "estimator": CONDITIONAL,
        "notes": (*notes, *map(Note, model.design.notes)),
        "maximum": maximum,
    }


def _drop_uninformative(model: Model) -> tuple[Model, int, list[Note]]:
    """Keep the sets that have both cases and controls. Also count them."""
    grouping, *others = model.design.absorbed
    if others:
        raise OptionError(
            "A conditional likelihood removes one set of effects, and the formula has "
            f"{len(others) + 1}. Move {others[0].name} into the terms, as a factor; or, if the "
            f"rows were matched on both, write {grouping.name}^{others[0].name}."
        )
    chunks = model.rows.gather()
    whole, response = concatenate_rows(chunks), model.design.response.label
    outcome, sets = model.family.outcome_of(whole), Indicators(whole.absorbed, [grouping.size])
    shares = np.array([outcome.y, 1 - outcome.y])
    if is_fractional(outcome.precision * shares, 1e-3)[:, outcome.copies > 0].any():
        raise DataError(
            f"A conditional likelihood counts cases, and {response!r} times its trials is not "
            "always a whole number. Give 0 and 1, or cbind(cases, controls)."
        )
    cases, controls = (sets.sums(np.rint(outcome.weigh(each))) for each in shares)
    if not (is_used := (cases > 0) & (controls > 0)).any():
        raise DataError(
            f"In no {grouping.name!r} does {response!r} have both outcomes, so there is nothing to "
            "compare. Check that each set has its cases and their controls."
        )
    kept, notes = is_used[whole.absorbed[0]], []
    if lost := int(np.count_nonzero(cases + controls) - is_used.sum()):
        notes.append(
            Note(
                f"{counted(lost, 'set')} ({counted(int(np.sum(~kept)), 'row')}) had only "
                "cases or only controls. Such sets say nothing of the odds ratios, and are dropped."
            )
        )
    model = with_rows(model, chunks, kept, Estimability(sets.take(kept)))
    return replace(model, estimator=CONDITIONAL), int(is_used.sum()), notes


def _build_problem(model: Model, columns: Mapping[str, Sequence[int]] | None) -> Problem:
    """Centre the columns within the sets, which changes nothing but their rounding."""
    rows, design = model.all_rows(), model.design
    outcome = model.family.outcome_of(rows)
    sets = Indicators(rows.absorbed, [design.absorbed[0].size])
    kept = (columns or {}).get("mean", range(design.parts["mean"].width))
    within = demean_columns(model, rows, kept, WeightedIndicators(sets, outcome.weigh(1.0)))
    layout, working = ParameterLayout(model.family, {"mean": within.basis}), within.working

    def batch(chosen: Integers) -> RowBatch:
        own = take_rows(rows, chosen.ravel())
        numeric = tuple(NumericBlock(*each) for each in enumerate(working[:, chosen.ravel()]))
        blocks = MatrixBlocks(chosen.size, layout.size, numeric, (), own.parts["mean"].offset)
        return MatchedSets(layout, own, (DenseMatrix(blocks),), chosen.shape[1])

    has_several = sets.sums(outcome.weigh(outcome.y)) > 1.5
    chunks = [batch(each) for each in _like_sets(rows.absorbed[0], has_several, layout.size)]
    norms, size = np.sqrt(np.square(working) @ outcome.copies), model.totals.observations
    scale = ProblemScale(norms, size, 1.0, model.totals.weight / size, 1e-12)
    objective = ConditionalLikelihood(model.family, Source.of(chunks, model.rows.threads), scale)
    return Problem(model, layout, objective, [np.zeros(layout.size)], None)


def _like_sets(codes: Integers, has_several: Booleans, width: int) -> Iterator[Integers]:
    """Yield the rows of some sets, one set to a row, that take the same arithmetic."""
    order = np.argsort(codes, kind="stable")
    lengths = np.bincount(codes, minlength=len(has_several))
    starts, kinds = np.cumsum(lengths) - lengths, 2 * lengths + has_several
    for kind in np.unique(kinds[lengths > 0]):
        rows = order[starts[kinds == kind, None] + np.arange(kind // 2)]
        cells = rows.size * (1 + width + kind % 2 * MOST_TERMS)
        yield from np.array_split(rows, min(cells // _CELLS + 1, len(rows)))


def _separation_notes(maximum: Maximum, coefficients: Coefficients) -> Iterator[Note]:
    if maximum.separation:
        sentences = (
            "The sets are separated: by some combination of the predictors, no control ranks above "
            "a case of its own set.",
            *describe_limits(coefficients, ~coefficients.finite & ~coefficients.aliased),
            "Profile intervals and likelihood-ratio tests still hold. For finite estimates, "
            "simplify the terms concerned: merge levels, or drop them.",
        )
        yield Note(" ".join(sentences), SeparationWarning)


def case_probabilities(maximum: Maximum) -> pd.Series:
    """The probability that each fitted row is a case, given the number of cases in its set."""
    objective = maximum.objective
    assert isinstance(objective, ConditionalLikelihood)
    found = objective.batches.each(partial(objective.probabilities, maximum.optimum.parameters))
    places = np.concatenate(list(objective.batches.each(lambda sets: sets.rows.places)))
    order = np.argsort(places)
    index = row_labels(maximum.problem.model.data, places[order])
    return pd.Series(np.concatenate(list(found))[order], index, name="response")
