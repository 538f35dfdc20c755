"""Held-out deviance and AUC for each fold of a cross-validation, and their summary."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import isnan, nan
from typing import NamedTuple

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.data.source import Source
from linkfit.data.table import TableChunk
from linkfit.display import Displayed, TextTable, number
from linkfit.fitting.fit import Fit
from linkfit.fitting.folds import held_out_deviance, mean_over_folds
from linkfit.inference.metrics.evaluation import ProbabilityCounts, count_by_probability


class FoldScore(NamedTuple):
    """The held-out deviance and AUC of one fold."""

    observations: float
    weight: float
    deviance: float
    """Per unit of weight."""

    auc: float

    @staticmethod
    def of(fit: Fit, data: Source[TableChunk], *, binary: bool) -> "FoldScore":
        """Score a fit on held-out rows, except those whose predictions need an aliased coefficient.

        Separation also leaves rows undetermined, but those are the hardest to classify, so leaving
        them out would overstate performance. Their deviance is infinite, and they rank at 0.5.
        """
        family, coefficients = fit.family, fit.coefficients
        separated = not (coefficients.finite | coefficients.aliased).all()

        def sums(table: TableChunk) -> Floats:
            rows = fit.prediction_rows(table, with_outcome=True)
            outcome, eta = rows.batch.outcome, rows.eta()
            known = ~np.isnan(eta).any(axis=0) | separated
            deviance = np.where(known, held_out_deviance(family, outcome, eta), 0.0)
            weights = outcome.weigh(1.0)
            return np.array(
                [outcome.copies @ known, weights @ known, outcome.weigh(deviance).sum()]
            )

        def auc_columns(table: TableChunk) -> Sequence[Floats]:
            rows = fit.prediction_rows(table, with_outcome=True)
            outcome, probability = (
                rows.batch.outcome,
                rows.expected(family.class_probabilities)[1],
            )
            known = ~np.isnan(probability) | separated
            non_events, events = family.class_shares(outcome) * outcome.weigh(1.0 * known)
            return np.nan_to_num(probability, nan=0.5), events, non_events

        observations, weight, deviance = data.sum(sums).tolist()
        auc = (
            count_by_probability(data.map(auc_columns), auc_if_defined)
            if binary and weight
            else nan
        )
        return FoldScore(observations, weight, deviance / weight if weight else nan, auc)


def auc_if_defined(counts: ProbabilityCounts) -> float:
    """The area under the ROC curve; NaN if one of the classes does not occur."""
    return counts.auc if counts.events.any() and counts.non_events.any() else nan


@dataclass(frozen=True, repr=False)
class CrossValidation(Displayed):
    """How well a model predicts rows that were left out of its fitting."""

    description: str
    """How the rows were split, in words."""

    scores: Mapping[str, FoldScore]

    fitted_deviance: float
    """The in-sample mean deviance of the fit to all the rows, for comparison."""

    unscored: int
    """The number of observations that have no prediction when their fold is held out."""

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

    def blocks(self) -> Iterator[str | TextTable]:
        yield f"Cross-validation over {self.description}"
        summaries = {"Mean deviance": self._summary("deviance"), "AUC": self._summary("auc")}
        rows = [
            [name, number(value), "" if isnan(std_error) else number(std_error, 2)]
            for name, (value, std_error) in summaries.items()
            if not isnan(value)
        ]
        yield TextTable(["", "Held out", "Std. error"], rows)
        in_sample = f"On the fitted rows, the mean deviance is {number(self.fitted_deviance)}."
        yield "\n".join([in_sample, *(f"Note: {note}" for note in self.notes)])

    def _summary(self, measure: str) -> tuple[float, float]:
        known = self.folds.dropna(subset=measure)
        if known.empty:
            return nan, nan
        mean, std_error = mean_over_folds(known[measure].to_numpy(), known["weight"].to_numpy())
        return float(mean), float(std_error)
