"""Penalties on the likelihood: Firth's, a weak prior, and the roughness of smooths."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy import special

from linkfit.arrays import Floats, Integers
from linkfit.data.columns import cached_attribute
from linkfit.data.source import Source
from linkfit.design.design import Design
from linkfit.design.model_matrix import Term
from linkfit.engine.linalg import Cholesky, factorise
from linkfit.engine.objective import (
    INFEASIBLE,
    Evaluation,
    ParameterLayout,
    PenaltyTerm,
    RowBatch,
    RowLikelihood,
    sum_derivatives,
)
from linkfit.errors import OptionError
from linkfit.families import Binomial, Family, Poisson
from linkfit.families.base import Derivatives
from linkfit.messages import mention


def has_firth(family: Family) -> bool:
    """Whether Jeffreys' penalty is Firth's correction for this family."""
    return type(family) in (Binomial, Poisson) and not family.has_fisher


def check_firth(family: Family) -> None:
    """Refuse a family that has no Firth correction here."""
    if not has_firth(family):
        raise OptionError(
            f"{mention('method', 'firth')} is for the binomial family with the logit link and the "
            f"Poisson family with the log link, not for {family.name} with the {family.link.name} "
            "link."
        )


@dataclass(frozen=True)
class Jeffreys:
    """Firth's penalty: half the log-determinant of the information, for a canonical link.

    Its gradient is that of adding ``hat / 2`` successes, and as many failures, to each row. The
    information of those pseudo-data stands in for its Hessian, as it does in logistf.
    """

    likelihood: RowLikelihood

    def __call__(self, parameters: Floats, order: int) -> Evaluation:
        information = self.likelihood.evaluate(parameters, 2).information
        factor = Cholesky.of(information) if information.ndim else None
        if factor is None:
            return INFEASIBLE
        value = Evaluation(factor.log_determinant() / 2)
        if order == 0:
            return value
        family, root = self.likelihood.family, factor.inverse_root()

        def pseudo_data(batch: RowBatch) -> Evaluation:
            eta = batch.eta(parameters)
            variance = family.variance_at(eta)
            hat = variance * batch.squared_lengths(np.ones((1, 1)), root)  # for a weight of 1
            if isinstance(family, Binomial):
                score, weight = hat * (0.5 - family.mean(eta)), hat * variance
            else:
                score, weight = hat / 2, np.zeros_like(hat)
            return sum_derivatives(
                batch, Derivatives(np.zeros_like(hat), [score], {(0, 0): weight}), order
            )

        return value + self.likelihood.batches.sum(pseudo_data)


_PRIOR_SD = 5.0
"""The prior SD of the predictor along each uncorrelated direction of the columns."""

GUESSING_PRIOR = (1, 9)
"""The beta prior of the guessing share: its mean is 0.1, and 0.5 is very unlikely."""

DESCRIPTION = (
    "The estimates are a posterior mode under weak priors, since the likelihood alone can prefer a "
    f"step function: normal with SD {_PRIOR_SD:g} on the centre of the linear predictor and on its "
    f"change per SD of the predictors, and Beta{GUESSING_PRIOR} on the guessing share. Standard "
    "errors and intervals come from the curvature at that mode."
)


@dataclass(frozen=True)
class WeakPrior:
    """The robust binomial's prior: normal on the linear predictor, and invariant to units.

    The last parameter is the logit of the guessing share. Its density is taken on that scale,
    which keeps the mode above 0.
    """

    precision: Floats

    def __call__(self, parameters: Floats, order: int) -> Evaluation:
        gradient, information = -self.precision @ parameters, self.precision.copy()
        value = gradient @ parameters / 2 + GUESSING_PRIOR @ special.log_expit(
            parameters[-1] * np.array([1, -1])
        )
        share = special.expit(parameters[-1])
        gradient[-1] += GUESSING_PRIOR[0] - sum(GUESSING_PRIOR) * share
        information[-1, -1] += sum(GUESSING_PRIOR) * share * (1 - share)
        return Evaluation(float(value), gradient, information)


def weak_prior(objective: RowLikelihood, average: float) -> tuple[WeakPrior, list[Floats]]:
    """Build the weak prior and starting values, both from the rows that are not outliers.

    Outliers, which the family exists to discount, would otherwise set the prior's scale and pull
    every least-squares start towards them.
    """
    family, bulk = objective.family, RobustMoments.of(objective.batches)

    def sums(batch: RowBatch) -> Floats:
        # A tiny weight on every row gives a prior even to a column that is 0 but for outliers.
        weights = bulk.weights(batch) + 1e-30 * batch.outcome.weigh(1.0)
        offsets = batch.eta(np.zeros(batch.layout.size))
        guesses = (weights * (guess - offsets) for guess in family.starts(batch.outcome, average))
        gram = batch.gram({(0, 0): weights, (1, 1): weights})
        return np.vstack([gram, *map(batch.transpose_times, guesses)])

    size = len(objective.scale.norms)
    gram, moments = np.split(objective.batches.sum(sums), [size])
    factor = factorise(gram)
    precision = np.pad(gram[:-1, :-1], (0, 1)) / (gram[-1, -1] * _PRIOR_SD**2)
    return WeakPrior(precision), [factor.solve(moment) for moment in moments]


# The information in the data, as a share of the penalty's, at which a curve is a line; and the
# penalty's, as a share of the data's, at which there might as well be none.
_LINEAR_RATIO, _UNPENALISED_RATIO = 1e-6, 1e-9


class SmoothCurve(NamedTuple):
    """One curve with its own smoothing parameter: a smooth term at one level, in one predictor."""

    name: str
    part: str
    term: Term

    parameters: Integers
    columns: Integers
    """Each parameter's index among the curve's own columns, of which some may be aliased."""


def curves_of(design: Design, layout: ParameterLayout) -> Iterator[SmoothCurve]:
    """Every curve that has parameters in the layout, in their order."""
    for predictor, indices in zip(layout.family.predictors, layout.slices, strict=True):
        if predictor.part is None:
            continue
        kept = np.array(layout.bases[predictor.part].kept, dtype=np.intp)
        prefix = f"{predictor.name}~" if predictor.name else ""
        for term in design.parts[predictor.part].terms:
            if smooth := term.smooth:
                curve, column = np.divmod(kept - term.columns.start, len(smooth.roughness))
                for index, suffix in enumerate(smooth.suffixes):
                    if len(found := np.flatnonzero(curve == index)):
                        name = prefix + smooth.name + suffix
                        yield SmoothCurve(
                            name, predictor.part, term, indices.start + found, column[found]
                        )


@dataclass(frozen=True)
class SmoothingPenalty:
    """The penalty on smooths: minus half the sum of each curve's roughness times its lambda.

    Lambda is the curve's smoothing parameter. The penalty matrix is diagonal.
    """

    curves: tuple[SmoothCurve, ...]

    unit_penalties: Floats
    """One row for each curve: the diagonal of its penalty matrix at a lambda of 1."""

    log_lambdas: Floats
    bounds: Floats
    """The range of each log lambda, beyond which the fit no longer changes."""

    prior: PenaltyTerm | None = None
    """Any other penalty that the family needs."""

    design_effects: Floats | None = None
    """For each curve, how many times its variance exceeds what independent rows would give it."""

    @staticmethod
    def of(
        design: Design,
        layout: ParameterLayout,
        objective: RowLikelihood,
        sample: Source[RowBatch],
        average: float,
    ) -> "SmoothingPenalty | None":
        """Build the penalty with starting values for lambda; None if nothing is penalised.

        It outweighs the information in half of each curve's penalised columns, as estimated from a
        ``sample`` of rows and their ``average`` response.
        """
        curves, penalties = [], []
        for curve in curves_of(design, layout):
            assert curve.term.smooth
            penalty = np.zeros(layout.size)
            penalty[curve.parameters] = np.take(curve.term.smooth.roughness, curve.columns)
            if penalty.any():
                curves.append(curve)
                penalties.append(penalty)
        if not curves:
            return None
        information = _information_per_row(sample, average) * objective.scale.rows
        ratios = [information[penalty > 0] / penalty[penalty > 0] for penalty in penalties]
        start, *bounds = np.log(
            [
                (np.median(each), _UNPENALISED_RATIO * each.min(), each.sum() / _LINEAR_RATIO)
                for each in ratios
            ]
        ).T
        return SmoothingPenalty(
            tuple(curves), np.array(penalties), start, np.array(bounds), objective.penalty
        )

    def at(self, log_lambdas: Floats) -> "SmoothingPenalty":
        """The same penalty with other smoothing parameters."""
        return replace(self, log_lambdas=log_lambdas)

    @cached_attribute
    def contributions(self) -> Floats:
        """One row for each curve: its contribution to the `diagonal`."""
        return np.exp(self.log_lambdas)[:, None] * self.unit_penalties

    @cached_attribute
    def diagonal(self) -> Floats:
        """The information that the penalty adds to each parameter."""
        return self.contributions.sum(axis=0)

    def __call__(self, parameters: Floats, order: int) -> Evaluation:
        gradient = self.diagonal * parameters
        penalty = Evaluation(-float(gradient @ parameters) / 2, -gradient, np.diag(self.diagonal))
        return penalty if self.prior is None else penalty + self.prior(parameters, order)

    def bias(self, parameters: Floats) -> Floats:
        """The variance that the curves' true roughness adds to the score, for a dispersion of 1."""
        found = self(parameters, 2).information
        if self.design_effects is None:
            return found
        return found + np.diag((self.design_effects - 1) @ self.contributions)

    def effective_df(self, root: Floats) -> tuple[Floats, Floats]:
        """Each parameter's effective degrees of freedom, given a root of the inverse information.

        They are the diagonal of ``F``, which takes unpenalised estimates to penalised ones. The
        second kind, from ``2F - FF``, also allows for the bias of smoothing.
        """
        scaled = np.sqrt(self.diagonal)[:, None] * root
        shrinkage = scaled @ scaled.T
        return (1 - shrinkage.diagonal()).clip(0), (1 - (shrinkage**2).sum(axis=1)).clip(0)


def roughness_of(objective: RowLikelihood) -> SmoothingPenalty | None:
    """The objective's penalty, if it has smooths."""
    return objective.penalty if isinstance(objective.penalty, SmoothingPenalty) else None


def _information_per_row(batches: Source[RowBatch], average: float) -> Floats:
    """The diagonal of the information where every row has the same predictors."""

    def sums(batch: RowBatch) -> Floats:
        family, outcome = batch.layout.family, batch.outcome
        # A dispersion is guessed row by row, and one guess near 0 would outweigh all the rest.
        guess = family.starts(outcome, average)[-1]
        level = np.outer(guess.sum(axis=1) / max(len(batch), 1), np.ones(len(batch)))
        rows = family.derivatives(outcome, level, 2, fisher=True).information
        gram = batch.gram({(k, k): outcome.weigh(np.abs(rows[k, k])) for k in range(len(level))})
        return np.append(gram.diagonal(), outcome.copies.sum())

    summed = batches.sum(sums)
    return summed[:-1] / summed[-1]


def predictor_covariances(batch: RowBatch, root: Floats, rows: slice) -> Floats:
    """The K by K covariance of each row's predictors, if the parameters' is ``root @ root.T``."""
    count = len(batch.matrices)
    covariances = np.zeros((len(range(len(batch))[rows]), count, count))
    factors = {
        k: batch.matrices[k].dense(rows) @ root[indices]
        for k, indices in enumerate(batch.layout.slices)
        if root[indices].any()
    }
    for j, k in combinations_with_replacement(factors, 2):
        covariances[:, j, k] = covariances[:, k, j] = np.einsum("ij,ij->i", factors[j], factors[k])
    return covariances


_OUTLIER_SDS = 6.0
"""The distance from the robust centre, in robust SDs, beyond which a value is an outlier."""


@dataclass(frozen=True)
class RobustMoments:
    """A robust centre and variance for each numeric column of the first predictor."""

    centre: Floats
    variance: Floats

    @staticmethod
    def of(batches: Source[RowBatch]) -> "RobustMoments":
        """Estimate the moments by iterative reweighting, downweighting values beyond 3 SD."""
        size = batches.ask(lambda batch: len(batch.matrices[0].blocks.numeric))
        plain = bulk = RobustMoments(np.zeros(size), np.full(size, np.inf))._reweight(batches)
        for _ in range(60):
            before, bulk = bulk, bulk._reweight(batches)
            # A column that is mostly one value shrinks to it. It has no scale, and so no outliers.
            no_scale = (before.variance == np.inf) | ~(bulk.variance > 1e-24 * plain.variance)
            bulk = RobustMoments(
                np.nan_to_num(bulk.centre), np.where(no_scale, np.inf, bulk.variance)
            )
            if np.allclose(before.variance, bulk.variance, rtol=1e-3, atol=0):
                break
        return bulk

    def weights(self, batch: RowBatch) -> Floats:
        """The rows' own weights, and 0 for outliers."""
        inside = np.ones(len(batch), dtype=bool)
        for index, block in enumerate(batch.matrices[0].blocks.numeric):
            inside &= (block.values - self.centre[index]) ** 2 <= _OUTLIER_SDS**2 * self.variance[
                index
            ]
        return batch.outcome.weigh(inside.astype(float))

    def _reweight(self, batches: Source[RowBatch]) -> "RobustMoments":
        weight, shift, square = batches.sum(self._moments)
        return RobustMoments(self.centre + shift / weight, square / weight - (shift / weight) ** 2)

    def _moments(self, batch: RowBatch) -> Floats:
        moments = np.empty((3, len(self.centre)))
        for index, block in enumerate(batch.matrices[0].blocks.numeric):
            deviation = block.values - self.centre[index]
            weight = batch.outcome.weigh(np.fmin(9 * self.variance[index] / deviation**2, 1) ** 2)
            moments[:, index] = weight.sum(), weight @ deviation, weight @ deviation**2
        return moments
