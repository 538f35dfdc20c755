"""Fit by GEE: check the options, and put together the estimates, statistics and notes."""

from dataclasses import dataclass, replace
from math import floor, log10, nan
from typing import Any

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.source import Source
from linkfit.data.table import row_labels, row_name
from linkfit.errors import ConvergenceError, DataError, OptionError, counted
from linkfit.fitting.estimators import GEE, MAXIMUM_LIKELIHOOD, Estimator
from linkfit.fitting.gee.clusters import Clusters, sort_into_clusters
from linkfit.fitting.gee.correlation import STRUCTURES, Independence
from linkfit.fitting.gee.equations import Equations, solve
from linkfit.fitting.maximize import Maximum, Solution, maximise
from linkfit.fitting.model import Model
from linkfit.fitting.notes import Note, notes_on
from linkfit.fitting.problem import Problem
from linkfit.fitting.separation.outline import prepare_prediction
from linkfit.fitting.statistics import Coefficients, NamedStatistic, Statistics
from linkfit.fitting.uncertainty import NormalApproximation
from linkfit.messages import in_python, mention, unwanted


@dataclass(frozen=True)
class WorkingCorrelation:
    """The correlation that a GEE fit used, and what its QIC needs of the fit without it."""

    kind: str
    names: tuple[str, ...]
    values: Floats

    information: Floats
    """That of the fit to independent rows, at a dispersion of 1."""

    dispersion: float
    """The mean squared Pearson residual of that fit."""

    equations: Equations | None = None
    """None for a model that was loaded without its rows."""

    def __str__(self) -> str:
        return f"{STRUCTURES[self.kind].description} working correlation"

    def penalty(self, sandwich: NormalApproximation) -> float:
        """The trace of the information times the sandwich. Over the `dispersion`, it is CIC."""
        return float(np.sum(sandwich.root * (self.information @ sandwich.root)))

    def qic(self, deviance: float, sandwich: NormalApproximation) -> float:
        """Pan's (2001) criterion, in the units of the deviance.

        A common dispersion would divide both of its terms, and so change no ranking.
        """
        return deviance + 2 * self.penalty(sandwich)

    def statistics(self, deviance: float, sandwich: NormalApproximation) -> list[NamedStatistic]:
        """The rows under a table: the correlation, if it is one number, and QIC."""
        qic, label = self.qic(deviance, sandwich), "Working correlation"
        single = self.values if len(self.values) == 1 else ()
        return [
            *(NamedStatistic("working_correlation", label, value, 3) for value in single),
            NamedStatistic("qic", "QIC", qic, max(3 - floor(log10(qic)), 1)),
        ]


@dataclass(frozen=True)
class GeeStatistics(Statistics):
    """The deviance is that of independent rows, at the GEE estimates. There is no likelihood."""

    @property
    def dispersion(self) -> float:
        return self.pearson / self.nobs

    @property
    def loglik(self) -> float:
        return nan


def gee_estimator(model: Model, correlation: str) -> Estimator:
    """Check that a model can have a working correlation, and return its estimator."""
    family, instead = model.family, f"leave {unwanted('correlation')} out"
    if len(family.predictors) > 1 or family.takes_event or family.kind.is_categorical:
        raise OptionError(
            f"GEE models only a mean and a variance that follows from it, and the {family.name} "
            "family has more. Use 'gaussian', 'binomial', 'poisson' or 'gamma', whose dispersion "
            f"GEE estimates; or {instead}, for clustered standard errors."
        )
    if model.design.absorbed:
        raise OptionError(
            f"GEE cannot absorb the effects of {model.design.absorbed[0].name!r}. Take the bar out "
            f"of the formula, or {instead}, for clustered standard errors."
        )
    if len(model.design.inputs.required) > 1:
        raise OptionError(
            f"A working correlation needs one column of clusters. Choose one, or {instead}, for "
            "standard errors that allow for clusters that cross."
        )
    model.rows.require_memory(
        "GEE",
        f"Load the columns that it uses with {in_python('lf.read')} or compute(), or {instead}, "
        "for clustered standard errors.",
    )
    return replace(GEE, correlation=correlation)


def fit_gee(problem: Problem) -> dict[str, Any]:
    """Solve the equations, from the fit to independent rows. Returns the fields of a `Fit`."""
    model, estimator = problem.model, problem.model.estimator
    assert estimator.correlation
    independent = maximise(replace(problem, model=replace(model, estimator=MAXIMUM_LIKELIHOOD)))
    coefficients = Coefficients.of(independent.solution)
    independent = prepare_prediction(independent, coefficients)
    start, before = independent.solution, Statistics(independent.solution, independent)
    _check_start(before)
    structure = _structure(start, estimator.correlation)
    equations, iterations = solve(independent.objective, structure, start.parameters)
    solution = replace(start, model=model, parameters=equations.parameters, iterations=iterations)
    root = equations.regress()[0] * equations.dispersion**0.5
    return {
        "solution": solution,
        "coefficients": coefficients,
        "uncertainty": NormalApproximation(solution.parameters, root),
        "statistics": GeeStatistics(solution),
        "estimator": estimator,
        "notes": (*notes_on(independent, coefficients, before), *map(Note, structure.advice())),
        "working": WorkingCorrelation(
            estimator.correlation,
            tuple(structure.names),
            equations.alpha,
            independent.objective.evaluate(start.parameters, 2, fisher=True).information,
            before.pearson / before.nobs,
            equations,
        ),
    }


def with_equations(working: WorkingCorrelation, solution: Solution) -> WorkingCorrelation:
    """Rebuild the equations of a model that was loaded with its rows."""
    solution.model.rows.require_memory("GEE", f"Load the table with {in_python('lf.read')}.")
    structure = _structure(solution, working.kind)
    equations = Equations.at(Maximum.at(solution).objective, structure, solution.parameters)
    return replace(working, equations=equations)


def _check_start(independent: Statistics) -> None:
    """Refuse a fit whose Pearson residuals, or their slopes, have no meaning."""
    if independent.solution.boundary:
        raise ConvergenceError(
            f"With the {independent.solution.model.family.link.name} link, some fitted means are "
            "at the end of their range, where the estimating equations are not defined. Use "
            f"another link or, for risk ratios, {mention('family', 'poisson')}."
        )
    if independent.exact or not independent.pearson > 0:
        raise DataError(
            "The model fits every row exactly, so there are no residuals to be correlated. Use "
            "fewer terms, and check that no predictor is a copy of the response."
        )


def _structure(solution: Solution, kind: str) -> Independence:
    model, structure = solution.model, STRUCTURES[kind]
    clusters = sort_into_clusters(solution)
    if structure.needs_time:
        _check_times(model, clusters)
    if structure is not Independence and all(clusters.each(lambda chunk: chunk.sizes.max() == 1)):
        raise DataError(
            f"No two of the rows used share a value of {model.design.inputs.required[0]!r}, so "
            "there is no correlation to estimate. Check that it names the clusters."
        )
    return structure(clusters)


def _check_times(model: Model, clusters: Source[Clusters]) -> None:
    """Refuse a time that occurs twice in one cluster."""

    def repeated(chunk: Clusters) -> list[tuple[int, float]]:
        same = (np.diff(chunk.occasions) == 0) & (chunk.keys[1:] == chunk.keys[:-1])
        rows = np.append(False, same) | (chunk.batch.outcome.copies > 1)
        places, times = chunk.batch.rows.places[rows], chunk.times[chunk.occasions[rows]]
        return list(zip(places.tolist(), times.tolist(), strict=True))

    if found := clusters.sum(repeated):
        inputs, (place, time) = model.design.inputs, min(found)
        raise DataError(
            f"This correlation needs each {inputs.required[0]!r} to have one observation at a "
            f"time, but {inputs.expressions[inputs.extras['time']].label!r} is repeated in "
            f"{counted(len(found), 'row')} (first: {row_name(row_labels(model.data, [place])[0])}, "
            f"which has {time:.0f}). Remove the duplicates, or use "
            f"{mention('correlation', 'exchangeable')}."
        )
