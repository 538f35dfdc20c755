"""Linear discriminant analysis: normal classes with one covariance, which imply softmax odds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from math import nan

import numpy as np

from linkfit.arrays import Floats
from linkfit.engine.linalg import Cholesky, find_collinear
from linkfit.engine.matrix import Matrix
from linkfit.engine.objective import RowBatch
from linkfit.engine.optimize import Optimum, Status
from linkfit.errors import DataError, FormulaError, OptionError, listing
from linkfit.fitting.estimators import DISCRIMINANT
from linkfit.fitting.fit import Fit, fit_at
from linkfit.fitting.maximize import Maximum
from linkfit.fitting.model import Model
from linkfit.fitting.problem import Problem, build_problem
from linkfit.fitting.uncertainty import NormalApproximation


@dataclass(frozen=True)
class ClassDistributions:
    """The normal distributions of the classes, over the raw columns after the intercept."""

    prior: Floats
    means: Floats
    """One row for each class."""

    scaling: Floats
    """One column for each discriminant, which has a variance of 1 within classes."""

    shares: Floats
    """Each discriminant's share of the variance between classes."""


def fit_discriminant(
    model: Model, prior: Mapping[object, float] | None
) -> tuple[Fit, ClassDistributions]:
    """Fit linear discriminant analysis, as the multinomial logit that Bayes' rule implies."""
    if not model.design.parts["mean"].intercept or model.design.parts["mean"].has_offset:
        raise FormulaError(
            "Discriminant analysis needs an intercept and allows no offset. Remove any offset, "
            "0 or -1 from the formula."
        )
    with model.rows.numerical_context():
        problem = build_problem(replace(model, estimator=DISCRIMINANT))
        counts, means, within = _moments(problem)
        probabilities = counts / counts.sum() if prior is None else _prior(model, prior)
        centre = probabilities @ means
        slopes = np.array([within.solve(mean - centre) for mean in means])
        intercepts = np.log(probabilities) - np.sum(slopes * (means + centre), axis=1) / 2
        scores = np.column_stack([intercepts, slopes])
        parameters = (scores[1:] - scores[0]).ravel()
        optimum = Optimum(
            parameters, problem.objective.evaluate(parameters, 2), Status.CONVERGED, 0
        )
        fit = fit_at(Maximum(problem, optimum))

        root = within.inverse_root()
        _, singular_values, axes = np.linalg.svd(
            np.sqrt(probabilities)[:, None] * (means - centre) @ root
        )
        kept = min(len(probabilities) - 1, len(root))
        scaling = problem.layout.bases["mean"].transform[1:, 1:] @ root @ axes[:kept].T
        scaling *= np.where((means[-1] - means[0]) @ root @ axes[:kept].T < 0, -1, 1)
        between = singular_values[:kept] ** 2
        _, raw_means = _class_means(problem, _raw_matrix)
        classes = ClassDistributions(probabilities, raw_means, scaling, between / between.sum())
    # The logistic likelihood was not what was maximised, so its curvature says nothing here.
    unknown = NormalApproximation(parameters, np.full((len(parameters), 1), nan))
    return replace(fit, uncertainty=unknown, maximum=None), classes


def _moments(problem: Problem) -> tuple[Floats, Floats, Cholesky]:
    """The classes' sizes and means, and their pooled covariance, in the working columns."""
    counts, means = _class_means(problem, lambda batch: batch.matrices[0])

    def scatter(batch: RowBatch) -> Floats:
        codes, weights = batch.outcome.y.astype(np.intp), batch.outcome.weigh(1.0)
        total = np.zeros((means.shape[1], means.shape[1]))
        for rows in batch.pieces():
            deviations = batch.matrices[0].dense(rows)[:, 1:] - means[codes[rows]]
            total += deviations.T * weights[rows] @ deviations
        return total

    pooled = problem.objective.batches.sum(scatter)
    constant = (
        np.sqrt(pooled.diagonal()) < 1e-9 * problem.objective.scale.norms[1 : len(pooled) + 1]
    )
    factor = Cholesky.of(pooled / (counts.sum() - len(counts)))
    degenerate = np.flatnonzero(constant).tolist() or list(find_collinear(pooled, 1e-10))
    if degenerate or factor is None:
        columns = problem.model.design.parts["mean"].columns
        kept = problem.layout.bases["mean"].kept
        raise DataError(
            f"{listing(repr(columns[kept[j + 1]].name) for j in degenerate)} does not vary within "
            "the classes, given the columns before it, so the classes have no common normal "
            "distribution. Drop it, or get more rows."
        )
    return counts, means, factor


def _class_means(problem: Problem, matrix: Callable[[RowBatch], Matrix]) -> tuple[Floats, Floats]:
    """Each class's size, and its mean of every column of a matrix after the intercept."""

    def sums(batch: RowBatch) -> Floats:
        members = map(batch.outcome.weigh, problem.model.family.class_shares(batch.outcome))
        return np.array(list(map(matrix(batch).transpose_times, members)))

    totals = problem.objective.batches.sum(sums)
    return totals[:, 0], totals[:, 1:] / totals[:, :1]


def _raw_matrix(batch: RowBatch) -> Matrix:
    return type(batch.matrices[0])(batch.rows.parts["mean"])


def _prior(model: Model, prior: Mapping[object, float]) -> Floats:
    """Check the user's prior probabilities, and put them in the order of the classes."""
    levels = model.design.response.levels or ()
    given = (
        {str(name): share for name, share in prior.items()} if isinstance(prior, Mapping) else {}
    )
    shares = np.array([given.get(level, nan) for level in levels], dtype=float)
    if len(given) != len(levels) or not (shares.min() > 0 and abs(shares.sum() - 1) < 1e-3):
        raise OptionError(
            f"prior must map each of {listing(map(repr, levels))} to a positive probability, and "
            f"those must sum to 1; but it is {prior!r}."
        )
    return shares / shares.sum()
