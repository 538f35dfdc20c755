"""The log-likelihood near the estimates, from which diagnostics tell what a refit would do."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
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
from linkfit.inference.common.remembered import settle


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
        fit.refuse_posterior(
            "Leverage and the effects of deleting a row rest",
            "For each row's influence, use the Pareto k of lf.loo(m).pointwise.",
        )
        fit.refuse_penalised()
        if fit.method == "lda":
            raise NotApplicableError(
                "Discriminant analysis does not maximise the likelihood of the classes, on which "
                "this diagnostic rests. Fit the same formula with lf.glm's "
                "family='multinomial'."
            )
        objective = fit.maximum.objective

        def total(placed: Placed) -> Floats:
            weigh, parts = placed.batch.outcome.weigh, _derivatives(placed).information
            return placed.batch.gram({pair: weigh(part) for pair, part in parts.items()})

        with fit.model.rows.at_work():
            settle(fit)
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
        weight, free = np.where(outcome.copies > 0, outcome.precision, 0.0), moving(self.fit.family)
        if edge := self.fit.maximum.edge:
            weight[edge.rows(self.fit.maximum.objective, placed.batch)] = 0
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
    observed = family.ordered or family.needs_prior or "zero" in placed.fit.design.parts
    found = _expected(family, eta) if observed else rows.information
    own = {(j, k): part for (j, k), part in rows.information.items() if j == k and k not in free}
    return rows._replace(information=own | {p: found[p] for p in found if free.issuperset(p)})


def _expected(family: Family, eta: Floats) -> Mapping[tuple[int, int], Floats | float]:
    """The expected information of a family that gives only the observed one.

    That one makes a mixture's leverages negative, and score tests erratic in small samples.
    """
    expected: dict[tuple[int, int], Floats | float] = {}
    for chance, y in _possible(family, eta):
        for pair, part in family.derivatives(Outcome(y), eta, 2).information.items():
            expected[pair] = expected.get(pair, 0.0) + product(chance, part)
    return expected


def _possible(family: Family, eta: Floats) -> Iterable[tuple[Floats, Floats]]:
    """Responses to average over, with their chances.

    Constants aside, the information is linear in a positive count, so their mean stands for all.
    """
    ones = np.ones(eta.shape[1])
    if family.support != "counts":
        return (
            (chance, code * ones) for code, chance in enumerate(family.class_probabilities(eta))
        )
    positive = -np.expm1(family.log_likelihood(Outcome(0 * ones), eta, 1.0))
    mean = np.nan_to_num(family.mean(eta) / positive, posinf=1.0)
    return (1 - positive, 0 * ones), (positive, np.maximum(mean, 1))


def residual_df(fit: Fit) -> float:
    """Observations less coefficients, in a survey too."""
    return fit.statistics.nobs - fit.statistics.coefficients


def is_exact(fit: Fit) -> bool:
    """Whether the residuals are nothing but rounding, in which no pattern means anything."""
    return residual_df(fit) <= 0 or fit.statistics.exact
