"""Classification tables."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.display import Displayed, TextTable
from linkfit.errors import OptionError, type_name
from linkfit.fitting.fit import Fit
from linkfit.inference.metrics.evaluation import (
    TIE_TOLERANCE,
    EvaluationChunk,
    EvaluationSet,
    as_counts,
    format_count,
)


@dataclass(frozen=True, repr=False, eq=False)
class Classification(Displayed):
    """A classification table (confusion matrix) of observed against predicted classes.

    With two classes, each rate is a number, for the second. With more it is a Series, for each
    class against the rest. A rate is NaN if there are no cases to take it over.
    """

    table: pd.DataFrame
    """Observed classes in rows and predicted ones in columns, the non-event first."""

    threshold: float | None
    """The probability above which the event is predicted; None with more than two classes."""

    rows: str
    """Which rows were classified, in words."""

    @property
    def accuracy(self) -> float:
        """The share that is classified correctly."""
        counts = self.table.to_numpy()
        return float(counts.trace() / counts.sum())

    @property
    def baseline(self) -> float:
        """The accuracy of always predicting the commonest class."""
        sizes = self.table.to_numpy().sum(axis=1)
        return float(sizes.max() / sizes.sum())

    @property
    def rates(self) -> pd.DataFrame:
        """Sensitivity, specificity and the predictive values, for each class against the rest."""
        counts = self.table.to_numpy()
        true_positives = counts.diagonal()
        false_negatives, false_positives = (
            counts.sum(axis=1) - true_positives,
            counts.sum(axis=0) - true_positives,
        )
        rest = [np.delete(np.delete(counts, k, 0), k, 1).sum() for k in range(len(counts))]
        true_negatives = np.array(rest)
        with np.errstate(invalid="ignore"):
            rates = {
                "sensitivity": true_positives / (true_positives + false_negatives),
                "specificity": true_negatives / (true_negatives + false_positives),
                "positive_predictive_value": true_positives / (true_positives + false_positives),
                "negative_predictive_value": true_negatives / (true_negatives + false_negatives),
            }
        return pd.DataFrame(rates, index=self.table.index.rename("outcome"))

    @property
    def sensitivity(self) -> float | pd.Series:
        """The share of events that are predicted to be events."""
        return self._rate("sensitivity")

    @property
    def specificity(self) -> float | pd.Series:
        """The share of non-events that are predicted to be non-events."""
        return self._rate("specificity")

    @property
    def positive_predictive_value(self) -> float | pd.Series:
        """The share of predicted events that are events."""
        return self._rate("positive_predictive_value")

    @property
    def negative_predictive_value(self) -> float | pd.Series:
        """The share of predicted non-events that are non-events."""
        return self._rate("negative_predictive_value")

    def blocks(self) -> Iterator[str | TextTable]:
        classes, counts = list(self.table.index), self.table.to_numpy()
        rule = (
            "the most probable class"
            if self.threshold is None
            else f"{classes[1]!r} where its probability is above {self.threshold:.4g}"
        )
        yield f"Classification, predicting {rule}\n{self.rows}"
        yield TextTable(
            ["Observed", *(f"Predicted {name}" for name in classes)],
            [[name, *map(format_count, row)] for name, row in zip(classes, counts, strict=True)],
        )
        rates = self.rates if self.threshold is None else self.rates.iloc[1:]
        yield TextTable(
            ["", *classes] if self.threshold is None else [],
            [
                [name.replace("_", " ").capitalize(), *map(_percent, rates[name])]
                for name in rates.columns
            ],
        )
        yield (
            f"Accuracy is {self.accuracy:.1%}, against {self.baseline:.1%} for always predicting "
            "the commonest class."
        )

    def _rate(self, name: str) -> float | pd.Series:
        rates = self.rates[name]
        return rates if self.threshold is None else float(rates.iloc[1])


def classify(
    fit: Fit, threshold: float | str = 0.5, *, newdata: object = None, random: str | None = None
) -> Classification:
    """Tabulate the classes that a fit predicts against those that were observed.

    Each trial of a grouped binomial row is counted, and so are weights and frequencies.

    Parameters
    ----------
    threshold
        The event is predicted where its probability is above this. ``"proportion"`` is the
        share of events in the fitted rows, for new data too. With more than two classes there
        is no threshold: the most probable class is predicted.
    newdata
        Rows to classify, with their response; by default, those that were fitted.
    random
        For a mixed model, as for `predictions`.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ lwt + smoke + ht", lf.datasets.load("birthwt"), family="binomial")
    >>> result = lf.classify(m, threshold="proportion")
    >>> result.table
    predicted   0   1
    observed
    0          86  44
    1          22  37
    >>> round(result.sensitivity, 3), round(result.specificity, 3)
    (0.627, 0.662)
    """
    evaluation = EvaluationSet.of(fit, newdata, random)
    classes = evaluation.require_classes("A classification table")
    cutoff = _resolve_threshold(fit, threshold, len(classes))

    def tabulate(chunk: EvaluationChunk) -> Floats:
        probabilities = chunk.probabilities()
        # A tie goes to the earlier class, however rounding has left it.
        if cutoff is None:
            predicted = (probabilities >= probabilities.max(axis=0) * (1 - TIE_TOLERANCE)).argmax(
                axis=0
            )
        else:
            predicted = (probabilities[1] > cutoff * (1 + TIE_TOLERANCE / 2)).astype(np.intp)
        return np.array([np.bincount(predicted, row, len(classes)) for row in chunk.observed()])

    table = pd.DataFrame(
        as_counts(evaluation.chunks.sum(tabulate), evaluation.counts_trials),
        index=pd.Index(classes, name="observed"),
        columns=pd.Index(classes, name="predicted"),
    )
    return Classification(table, cutoff, evaluation.describe_rows())


def _resolve_threshold(fit: Fit, threshold: object, classes: int) -> float | None:
    if not isinstance(threshold, Real | str):
        raise OptionError(
            f"threshold must be a number, not {type_name(threshold)}. Give new data as newdata=."
        )
    if not (
        threshold == "proportion" if isinstance(threshold, str) else 0 <= float(threshold) <= 1
    ):
        raise OptionError(
            "threshold must be a probability, such as 0.5, or 'proportion' for the share of "
            f"events in the sample, but it is {threshold!r}."
        )
    if classes > 2:
        if threshold != 0.5:
            raise OptionError(
                f"With {classes} classes the most probable is predicted, so there is no "
                "threshold. For one class against the rest, use lf.roc with outcome=."
            )
        return None
    if isinstance(threshold, Real):
        return float(threshold)
    sizes = EvaluationSet.of(fit, None).chunks.sum(lambda chunk: chunk.observed().sum(axis=1))
    return float(sizes[1] / sizes.sum())


def _percent(share: float) -> str:
    return "undefined" if np.isnan(share) else f"{share:.1%}"
