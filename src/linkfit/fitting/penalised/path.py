"""Fits at a run of strengths, each started from the last; and the choice among them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from linkfit.arrays import Floats
from linkfit.design.blocks import Rows
from linkfit.errors import LinkfitError, NotApplicableError
from linkfit.fitting.folds import Folds, Split, fold_failure, held_out_deviance, mean_over_folds
from linkfit.fitting.penalised.descent import Descent
from linkfit.fitting.penalised.net import ElasticNet
from linkfit.fitting.penalised.standard import Standard
from linkfit.fitting.problem import Model
from linkfit.fitting.response import checked_totals

_PATH_TOLERANCE, _FOLD_TOLERANCE = 1e-14, 1e-12


@dataclass(frozen=True)
class Trail:
    """The fits along a path, from the largest alpha down."""

    alphas: Floats
    coefficients: Floats
    """One row for each alpha, on the data's scale."""

    deviances: Floats

    @staticmethod
    def of(
        descent: Descent, alphas: int | Sequence[float] | Floats, tolerance: float = _PATH_TOLERANCE
    ) -> "Trail":
        """At these strengths; or at so many, of which the last are left off if they gain nothing.

        The rule for ending early is glmnet's.
        """
        standard, chosen = descent.standard, not isinstance(alphas, int)
        grid = _grid(descent, alphas) if isinstance(alphas, int) else np.array(alphas)
        coefficients, deviances, null = [], [], standard.origin.deviance
        for alpha in grid:
            point, deviance = descent.minimise(alpha, tolerance)
            coefficients.append(standard.coefficients(point))
            deviances.append(deviance)
            if not chosen and len(deviances) >= 5:
                explained, gained = null - deviance, deviances[-2] - deviance
                if explained > 0.999 * null or gained < 1e-5 * explained:
                    break
        return Trail(grid[: len(deviances)], np.array(coefficients), np.array(deviances))


@dataclass(frozen=True)
class Tuning:
    """A path, and the cross-validated deviance per unit of weight along it."""

    trail: Trail
    deviances: Floats
    errors: Floats
    folds: str
    """How the rows were split, in words."""

    @staticmethod
    def of(standard: Standard, penalty: ElasticNet) -> "Tuning":
        """Follow the path of all the rows, and then the same alphas without each fold."""
        model = standard.model
        folds = Folds.of(model, penalty.splitting)
        trail = Trail.of(Descent(standard, penalty.l1_ratio), penalty.alphas)
        sums = np.empty((folds.count, 1 + len(trail.alphas)))
        for fold in range(folds.count):
            try:
                rest = Standard.of(_without(model, folds, fold), standardize=penalty.standardize)
                found = Trail.of(Descent(rest, penalty.l1_ratio), trail.alphas, _FOLD_TOLERANCE)
            except LinkfitError as error:
                raise fold_failure(error, folds, fold) from error
            held_out = folds.split(fold).map(partial(Split.side, held_out=True))
            sums[fold] = held_out.sum(partial(_held_out_sums, model, found.coefficients))
        mean, errors = mean_over_folds(sums[:, 1:] / sums[:, :1], sums[:, 0])
        if not np.isfinite(mean).any():
            raise NotApplicableError(
                f"At every alpha, the {model.family.link.name} link gives some held-out row a mean "
                f"that no {model.family.name} response can have. Use another link, or give alpha."
            )
        return Tuning(trail, mean, errors, folds.description)

    def alpha(self, rule: str) -> float:
        """The alpha that ``"min"`` or ``"one_se"`` chooses."""
        best = int(self.deviances.argmin())
        allowed = self.deviances[best] + (self.errors[best] if rule == "one_se" else 0.0)
        return float(self.trail.alphas[np.argmax(self.deviances <= allowed)])


def _grid(descent: Descent, count: int) -> Floats:
    """glmnet's, which follows the gradient, unless a ridge calls for another range.

    How much a ridge shrinks depends on the information instead. Gradients have the units of the
    response, so a large response would otherwise be given only ridges that are far too strong.
    """
    standard, l1_ratio, pull = descent.standard, descent.l1_ratio, descent.strongest_pull
    if standard.start[standard.strength > 0].any():
        raise NotApplicableError(
            f"With no intercept, the {standard.model.family.link.name} link has no valid means "
            "once every slope is 0, where a path starts. Add an intercept, or list the alphas."
        )
    if not pull > 0 or standard.origin.exact:
        raise NotApplicableError(
            "Every alpha gives this model the same fit, since no column varies with the response. "
            "So there is no path to follow, and no alpha to choose."
        )
    strengths = standard.strength[standard.strength > 0]
    share = 1e-2 if standard.model.totals.observations < len(strengths) else 1e-4
    if l1_ratio == 1:
        return np.geomspace(pull, share * pull, count)
    # The alpha at which the ridge alone would halve each slope.
    halving = standard.row_information() / strengths**2 / (1 - l1_ratio)
    largest = pull / max(l1_ratio, 1e-3) if l1_ratio else 1e3 * halving.max()
    return np.geomspace(largest, share * min(largest, 10 * halving.min()), count)


def _without(model: Model, folds: Folds, fold: int) -> Model:
    """The model with the same columns, of the rows outside a fold."""
    rows = folds.split(fold).map(partial(Split.side, held_out=False))
    rows = rows.kept(lambda chunk: chunk.owned_bytes)
    totals = checked_totals(model.design, model.family, model.data, rows)
    return replace(model, rows=rows, totals=totals)


def _held_out_sums(model: Model, coefficients: Floats, rows: Rows) -> Floats:
    """The rows' weight, and then their deviance under each set of coefficients."""
    family, blocks = model.family, rows.parts["mean"]
    outcome, matrix = family.outcome_of(rows), model.matrix_kind()(blocks)
    sums = [outcome.weigh(1.0).sum()]
    for own in coefficients:
        eta = matrix.times(own) + (0.0 if blocks.offset is None else blocks.offset)
        sums.append(outcome.weigh(held_out_deviance(family, outcome, eta[None])).sum())
    return np.array(sums)
