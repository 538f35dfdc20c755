"""The log-likelihood near the estimates, from which diagnostics tell what a refit would do."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from linkfit.arrays import Floats
from linkfit.engine.newton import spread
from linkfit.errors import NotApplicableError
from linkfit.families import Family
from linkfit.families.base import Derivatives
from linkfit.families.links import product
from linkfit.families.outcome import Outcome
from linkfit.fitting.fit import Fit, Placed


class RowTerms(NamedTuple):
    """The derivatives of the log-likelihood of one copy of each row, with its prior weight."""

    eta: Floats
    score: Floats
    information: Mapping[tuple[int, int], Floats]
    """For pairs of predictors ``j <= k``."""

    def square(self, change: Floats) -> Floats:
        """Each row's ``change @ information @ change``."""
        pairs = self.information.items()
        return np.sum([(2 - (j == k)) * part * change[j] * change[k] for (j, k), part in pairs], 0)


@dataclass(frozen=True)
class Quadratic:
    """A fit's scores and expected information. Constants such as theta stay put, as in glm.nb."""

    fit: Fit

    root: Floats
    """A root of the inverse information at a dispersion of 1, with the constants apart."""

    @staticmethod
    def of(fit: Fit) -> "Quadratic":
        """The approximation at the estimates, whatever kind of standard errors the fit has."""
        if fit.method == "lda":
            raise NotApplicableError(
                "Discriminant analysis does not maximise the likelihood of the classes, on which "
                "this diagnostic rests. Fit the same formula with family='multinomial'."
            )
        objective = fit.maximum.objective

        def total(placed: Placed) -> Floats:
            weigh, parts = placed.batch.outcome.weigh, _derivatives(placed).information
            return placed.batch.gram({pair: weigh(part) for pair, part in parts.items()})

        with fit.model.rows.at_work():
            if fit.maximum.edge:
                return Quadratic(fit, fit.maximum.spread())
            information = fit.fitted_rows().sum(total)
            # Firth's hat values are by definition those of the likelihood alone.
            if objective.penalty and fit.method != "firth":
                information = information + objective.penalty(fit.parameters, 2).information
            return Quadratic(fit, spread(objective, information))

    def terms(self, placed: Placed) -> RowTerms:
        """The derivatives in these rows: 0 for a constant, and in rows that tell nothing."""
        outcome, rows = placed.batch.outcome, _derivatives(placed)
        weight, free = outcome.precision * (outcome.copies > 0), moving(self.fit.family)
        if edge := self.fit.maximum.edge:
            weight = weight * ~edge.rows(self.fit.maximum.objective, placed.batch)
        score = [product(weight * (k in free), part) for k, part in enumerate(rows.score)]
        parts = rows.information.items()
        information = {pair: product(weight, p) for pair, p in parts if pair[0] in free}
        return RowTerms(placed.eta(), np.array(score), information)


def moving(family: Family) -> list[int]:
    """The predictors that coefficients are part of."""
    return [k for k, each in enumerate(family.predictors) if each.part or each.threshold]


def _derivatives(placed: Placed) -> Derivatives:
    """Those for a weight of 1, without the information that ties a constant to the rest."""
    family, eta = placed.fit.family, placed.eta()
    rows, free = family.derivatives(placed.batch.outcome, eta, 2, fisher=True), set(moving(family))
    mixture = family.support != "classes" and (len(free) > 1 or family.needs_prior)
    found = _expected(family, eta) if mixture else rows.information
    own = {(j, k): part for (j, k), part in rows.information.items() if j == k and k not in free}
    return rows._replace(information=own | {p: found[p] for p in found if free.issuperset(p)})


def _expected(family: Family, eta: Floats) -> Mapping[tuple[int, int], Floats | float]:
    """The expected information of a mixture, whose observed one would give negative leverages.

    Constants aside, it is linear in a positive response, so two responses give its mean: 0, and
    the mean of the others.
    """
    zeros = Outcome(np.zeros(eta.shape[1]))
    positive = -np.expm1(family.log_likelihood(zeros, eta, 1.0))
    others = np.where(positive > 0, np.maximum(family.mean(eta) / positive, 1), 1.0)
    rest = Outcome(np.nan_to_num(others) if family.support == "counts" else np.ones_like(others))
    if_zero, if_not = (family.derivatives(y, eta, 2).information for y in (zeros, rest))
    return {
        pair: product(1 - positive, part) + product(positive, if_not[pair])
        for pair, part in if_zero.items()
    }


def residual_df(fit: Fit) -> float:
    """Observations less coefficients, in a survey too."""
    return replace(fit.statistics, design_df=None).df_resid


def coefficient_count(fit: Fit) -> float:
    """The coefficients that were estimated; with smooths, their effective number."""
    return fit.statistics.nobs - residual_df(fit)


def is_exact(fit: Fit) -> bool:
    """Whether the residuals are nothing but rounding, in which no pattern means anything."""
    return residual_df(fit) <= 0 or fit.statistics.exact
