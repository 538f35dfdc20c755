"""The log-likelihood near the estimates, from which diagnostics tell what a refit would do."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space

from linkfit.arrays import Floats
from linkfit.engine.newton import spread
from linkfit.errors import NotApplicableError
from linkfit.families.links import product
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
    """A fit's scores and information. Constants such as theta stay put, as in ``glm.nb``."""

    fit: Fit

    whole_root: Floats
    """A root of the inverse information of all the parameters, at a dispersion of 1."""

    @staticmethod
    def of(fit: Fit) -> "Quadratic":
        """The approximation at the estimates, whatever kind of standard errors the fit has."""
        if fit.method == "lda":
            raise NotApplicableError(
                "Discriminant analysis does not maximise the likelihood of the classes, on which "
                "this diagnostic rests. Fit the same formula with family='multinomial'."
            )
        maximum, objective = fit.maximum, fit.maximum.objective
        with fit.model.rows.at_work():
            if maximum.edge:
                return Quadratic(fit, maximum.spread())
            if fit.method == "firth":  # its hat values are by definition the likelihood's own
                objective = replace(objective, penalty=None)
            # The search's last information is a step old, too stale to tell a hat value of 1.
            information = objective.evaluate(fit.parameters, 2, fisher=True).information
            return Quadratic(fit, spread(objective, information))

    @cached_property
    def moving(self) -> tuple[int, ...]:
        """The predictors that coefficients are part of."""
        slices, combinations = self.fit.layout.slices, self.fit.coefficients.combinations
        return tuple(k for k, own in enumerate(slices) if k == 0 or combinations[:, own].any())

    @cached_property
    def root(self) -> Floats:
        """The same root, given the constants."""
        slices = self.fit.layout.slices
        held = [self.whole_root[own] for k, own in enumerate(slices) if k not in self.moving]
        fixed = np.vstack(held) if held else np.zeros(0)
        return self.whole_root @ null_space(fixed) if fixed.any() else self.whole_root

    def terms(self, placed: Placed) -> RowTerms:
        """The derivatives in these rows: 0 for a constant, and in rows that tell nothing."""
        outcome, eta = placed.batch.outcome, placed.eta()
        rows = self.fit.family.derivatives(outcome, eta, 2, fisher=True)
        weight = outcome.precision * (outcome.copies > 0)
        if edge := self.fit.maximum.edge:
            weight = weight * ~edge.rows(self.fit.maximum.objective, placed.batch)
        score = [product(weight * (k in self.moving), part) for k, part in enumerate(rows.score)]
        information = {
            pair: product(weight, part)
            for pair, part in rows.information.items()
            if set(pair) <= set(self.moving)
        }
        return RowTerms(eta, np.array(score), information)


def residual_df(fit: Fit) -> float:
    """Observations less coefficients, in a survey too."""
    return replace(fit.statistics, design_df=None).df_resid


def coefficient_count(fit: Fit) -> float:
    """The coefficients that were estimated; with smooths, their effective number."""
    return fit.statistics.nobs - residual_df(fit)
