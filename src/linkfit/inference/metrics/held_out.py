"""Judge a fit on rows that it never saw, and gather the verdicts of several folds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import isnan, nan
from typing import NamedTuple

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.data.source import Source
from linkfit.data.table import Table
from linkfit.display import Displayed, Grid, number
from linkfit.fitting.fit import Fit
from linkfit.fitting.folds import held_out_deviance, mean_over_folds
from linkfit.inference.metrics.evaluation import Tally, tallied


class Score(NamedTuple):
    """One fold's verdict."""

    observations: float
    weight: float
    deviance: float
    """Per unit of weight."""

    auc: float

    @staticmethod
    def of(fit: Fit, data: Source[Table], *, binary: bool) -> "Score":
        """Over the rows whose predictions do not rest on an aliased coefficient.

        Separation also leaves rows undetermined, but those are the hardest to classify, so leaving
        them out would flatter the fit. Their deviance is infinite, and they rank as a toss-up.
        """
        family, coefficients = fit.family, fit.coefficients
        separated = not (coefficients.finite | coefficients.aliased).all()

        def sums(table: Table) -> Floats:
            placed = fit.place(table, with_outcome=True)
            outcome, eta = placed.batch.outcome, placed.eta()
            known = ~np.isnan(eta).any(axis=0) | separated
            deviance = np.where(known, held_out_deviance(family, outcome, eta), 0.0)
            weights = outcome.weigh(1.0)
            return np.array(
                [outcome.copies @ known, weights @ known, outcome.weigh(deviance).sum()]
            )

        def ranked(table: Table) -> Sequence[Floats]:
            placed = fit.place(table, with_outcome=True)
            outcome, chance = placed.batch.outcome, placed.expected(family.class_probabilities)[1]
            known = ~np.isnan(chance) | separated
            others, events = family.class_shares(outcome) * outcome.weigh(1.0 * known)
            return np.nan_to_num(chance, nan=0.5), events, others

        observations, weight, deviance = data.sum(sums).tolist()
        auc = tallied(data.map(ranked), _area) if binary and weight else nan
        return Score(observations, weight, deviance / weight if weight else nan, auc)


def _area(tally: Tally) -> float:
    return tally.area if tally.events.any() and tally.others.any() else nan


@dataclass(frozen=True, repr=False)
class CrossValidation(Displayed):
    """How well a model predicts rows that were left out of its fitting."""

    description: str
    """How the rows were split, in words."""

    scores: Mapping[str, Score]

    fitted_deviance: float
    """The mean deviance of the whole fit on its own rows, for comparison."""

    unscored: int
    """The observations for which no fit without them has a prediction."""

    notes: tuple[str, ...]

    @property
    def folds(self) -> pd.DataFrame:
        """For each fold: the ``observations`` scored, ``weight``, ``deviance`` and ``auc``."""
        table = pd.DataFrame(self.scores.values(), pd.Index(list(self.scores), name="fold"))
        return table.astype({"observations": int})

    @property
    def deviance(self) -> float:
        """The mean held-out deviance per unit of weight. Lower is better."""
        return self._summary("deviance")[0]

    @property
    def deviance_se(self) -> float:
        """Its standard error, from the spread between folds."""
        return self._summary("deviance")[1]

    @property
    def auc(self) -> float:
        """The mean of the folds' areas under the ROC curve; NaN unless there are two classes."""
        return self._summary("auc")[0]

    @property
    def auc_se(self) -> float:
        """Its standard error, from the spread between folds."""
        return self._summary("auc")[1]

    def blocks(self) -> Iterator[str | Grid]:
        yield f"Cross-validation over {self.description}"
        found = {"Mean deviance": self._summary("deviance"), "AUC": self._summary("auc")}
        rows = [
            [name, number(value), "" if isnan(error) else number(error, 2)]
            for name, (value, error) in found.items()
            if not isnan(value)
        ]
        yield Grid(["", "Held out", "Std. error"], rows)
        own = f"On its own rows, the fit's mean deviance is {number(self.fitted_deviance)}."
        yield "\n".join([own, *(f"Note: {note}" for note in self.notes)])

    def _summary(self, measure: str) -> tuple[float, float]:
        known = self.folds.dropna(subset=measure)
        if known.empty:
            return nan, nan
        mean, error = mean_over_folds(known[measure].to_numpy(), known["weight"].to_numpy())
        return float(mean), float(error)
