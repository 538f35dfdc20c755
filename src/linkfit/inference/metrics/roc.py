"""ROC curves, and the test of two."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import inf, nan, sqrt
from typing import overload

import numpy as np
import pandas as pd
from scipy import special

from linkfit import formatting
from linkfit.arrays import Floats
from linkfit.data.quantiles import describe_widening
from linkfit.display import Displayed, TextTable, UntruncatedFrame, number, p_clause
from linkfit.errors import DataError, NotApplicableError, check_names
from linkfit.fitting.fit import Fit, check_fits
from linkfit.fitting.uncertainty import critical_value
from linkfit.inference.metrics.delong import std_error_of_difference
from linkfit.inference.metrics.evaluation import (
    EvaluationSet,
    EventClass,
    ProbabilityCounts,
)
from linkfit.inference.plottable import Plottable
from linkfit.inference.testing.nesting import model_names

_ROUNDING = 1e-12
_IN_SAMPLE_TEST = (
    "On the fitted rows they ignore that the models were estimated: the areas are optimistic, and "
    "nested models are better tested by their likelihoods."
)
_APPROXIMATE_TEST = "They rest on approximate curves, as the rows are not in memory."


@dataclass(frozen=True, repr=False, eq=False)
class Roc(Displayed, Plottable):
    """A ROC curve and its area: how well predicted probabilities rank events above non-events."""

    auc: float
    """The chance that an event is ranked above a non-event. A tie counts as half."""

    curve: pd.DataFrame
    """``threshold``, ``sensitivity`` and ``specificity``, from -inf through the points midway
    between the distinct probabilities to inf."""

    best: pd.Series
    """The point with the greatest sum of sensitivity and specificity."""

    level: float
    subject: str
    """What the event is, in words."""

    rows: str
    """Which rows were ranked, in words."""

    is_new: bool
    """Whether the rows are new data.

    On the fitted rows even a fit to noise has an area above 0.5, which an interval would seem to
    confirm, so the interval is then neither printed nor plotted.
    """

    auc_error: float
    """0, unless probabilities were pooled: then the most by which that can have moved the area."""

    pooling: str
    """A note on any pooling that makes the curve or the area approximate; otherwise empty."""

    _std_error: float | str
    """The standard error, or the reason that there is none."""

    _probabilities: Floats
    """The mean probability between each two neighbouring thresholds of the curve."""

    @property
    def auc_se(self) -> float:
        """DeLong's standard error of the area."""
        if isinstance(self._std_error, str):
            raise NotApplicableError(f"{self._std_error} The area itself is in .auc.")
        return self._std_error

    @property
    def auc_ci(self) -> tuple[float, float]:
        """DeLong's interval for the area, cut off at 0 and 1."""
        half_width = critical_value(self.level) * self.auc_se
        return max(self.auc - half_width, 0.0), min(self.auc + half_width, 1.0)

    def at(self, cut: float) -> pd.Series:
        """The point of the curve at which probabilities above ``cut`` are called events."""
        return self.curve.iloc[int(self._probabilities.searchsorted(cut, "right"))].rename(cut)

    def blocks(self) -> Iterator[str | TextTable]:
        yield f"ROC curve for {self.subject}\n{self.rows}"
        lines = [("Area under the curve", f"{self.auc:.4f}")]
        if self.is_new and not isinstance(self._std_error, str) and self._std_error > 0:
            low, high = self.auc_ci
            lines.append(
                (f"{formatting.level(self.level)} interval (DeLong)", f"{low:.4f} to {high:.4f}")
            )
        threshold, sensitivity, specificity = self.best
        if abs(threshold) < inf:
            rates = f"sensitivity {sensitivity:.1%}, specificity {specificity:.1%}"
            lines.append(("Best threshold (Youden)", f"{number(threshold)}: {rates}"))
        yield TextTable((), lines, align="left")
        if self.pooling:
            yield self.pooling
        if isinstance(self._std_error, str):
            yield self._std_error
        elif self._std_error == 0 and self.auc != 0.5:
            yield "The classes do not overlap, so DeLong's method gives no interval."
        elif not self.is_new:
            yield (
                "The area is optimistic on the fitted rows. For a confidence interval, give "
                "newdata=."
            )


@dataclass(frozen=True, repr=False, eq=False)
class RocComparison(Displayed, Plottable):
    """Two ROC curves of the same rows, and DeLong's test that their areas are equal."""

    curves: Mapping[str, Roc]
    """Each model's curve, by name."""

    std_error: float
    """The standard error of the `difference`."""

    level: float
    rows: str
    """Which rows were ranked, in words."""

    notes: tuple[str, ...]

    @property
    def difference(self) -> float:
        """The first area minus the second."""
        first, second = self.curves.values()
        return first.auc - second.auc

    @property
    def statistic(self) -> float:
        """The difference over its standard error: 0 if the models rank the rows alike."""
        if self.std_error < _ROUNDING:
            return 0.0 if abs(self.difference) < _ROUNDING else nan
        return self.difference / self.std_error

    @property
    def p_value(self) -> float:
        """The two-sided p-value, from the normal distribution."""
        return float(2 * special.ndtr(-abs(self.statistic)))

    @property
    def table(self) -> pd.DataFrame:
        """Each ``model``'s area and then their difference, with the columns of ``tidy``."""
        rows = [(name, c.auc, c.auc_se, nan, nan, *c.auc_ci) for name, c in self.curves.items()]
        half_width = critical_value(self.level) * self.std_error
        ends = self.difference - half_width, self.difference + half_width
        rows.append(
            ("Difference", self.difference, self.std_error, self.statistic, self.p_value, *ends)
        )
        columns = [
            "model",
            "estimate",
            "std_error",
            "statistic",
            "p_value",
            "conf_low",
            "conf_high",
        ]
        return UntruncatedFrame(rows, columns=columns)

    def blocks(self) -> Iterator[str | TextTable]:
        yield f"ROC curves for {next(iter(self.curves.values())).subject}\n{self.rows}"
        lines = [
            [name, f"{area:z.4f}", f"{low:z.4f} to {high:z.4f}"]
            for name, area, *_, low, high in self.table.to_numpy()
        ]
        yield TextTable(["", "Area", f"{formatting.level(self.level)} interval"], lines)
        yield f"z = {self.statistic:z.3f}, {p_clause(self.p_value)}"
        yield " ".join(self.notes)


@overload
def roc(
    fit: Fit,
    *,
    newdata: object = ...,
    outcome: object = ...,
    level: float = ...,
    random: str | None = ...,
) -> Roc: ...


@overload
def roc(
    fit: Fit,
    other: Fit,
    *,
    newdata: object = ...,
    outcome: object = ...,
    level: float = ...,
    names: Sequence[str] | None = ...,
    random: str | None = ...,
) -> RocComparison: ...


def roc(
    fit: Fit,
    other: Fit | None = None,
    *,
    newdata: object = None,
    outcome: object = None,
    level: float = 0.95,
    names: Sequence[str] | None = None,
    random: str | None = None,
) -> Roc | RocComparison:
    """The ROC curve, and the area under it with DeLong's interval, as R's pROC gives them.

    Each trial of a grouped binomial row is counted, and so are weights and frequencies. The
    curve is never flipped: a fit that ranks new data backwards has an area below 0.5.

    Of rows that are not in memory, at most 32,768 distinct probabilities are told apart. More are
    pooled into narrow bands, and ``auc_error`` is the most by which that can move the area.
    On Dask, the curve has a point for every 20 rows at most, as a finer one would spell them out.

    Parameters
    ----------
    other
        A second model of the same rows. The result is then DeLong's test of the two areas.
    newdata
        Rows to rank, with their response; by default, those that were fitted.
    outcome
        The class to compare with the rest. It is needed with more than two.
    level
        The confidence level of the interval.
    names
        What to call two models, as for `compare`.
    random
        For a mixed model, as for `predictions`.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ lwt + smoke + ht", lf.datasets.load("birthwt"), family="binomial")
    >>> result = lf.roc(m)
    >>> round(result.auc, 3), [round(end, 3) for end in result.auc_ci]
    (0.691, [0.611, 0.772])
    """
    critical_value(level)  # refuses a wrong level now, rather than when it is printed
    fits = [fit] if other is None else [fit, other]
    check_fits("lf.roc", fits)
    headings = check_names(names, len(fits))
    mixed = [each for each in fits if each.random] or fits
    sets = (EvaluationSet.of(each, newdata, random if each in mixed else None) for each in fits)
    events = [EventClass.of(each, outcome, "A ROC curve") for each in sets]
    curves = [_curve_of(event, level) for event in events]
    if other is None:
        return curves[0]
    for curve in curves:
        if isinstance(curve._std_error, str):
            raise NotApplicableError(f"{curve._std_error} lf.roc of each model gives its area.")
    if len(set(headings := headings or model_names(fits))) < 2:
        headings = ["Model 1", "Model 2"]
    std_error = std_error_of_difference(events, [curve.curve for curve in curves])
    notes = (
        "The difference is the first area minus the second. The test and intervals are DeLong's.",
        _IN_SAMPLE_TEST * (newdata is None),
        _APPROXIMATE_TEST * any(curve.pooling for curve in curves),
    )
    named = dict(zip(headings, curves, strict=True))
    return RocComparison(named, std_error, level, curves[0].rows, tuple(filter(None, notes)))


def _curve_of(event: EventClass, level: float) -> Roc:
    evaluation = event.evaluation
    words = event.subject, evaluation.describe_rows(), evaluation.is_new, evaluation.dependence
    return event.summarise(partial(_build_roc, level, *words))


def _build_roc(
    level: float,
    subject: str,
    rows: str,
    is_new: bool,
    dependence: str | None,
    counts: ProbabilityCounts,
) -> Roc:
    events, non_events = counts.events, counts.non_events
    if not (events.any() and non_events.any()):
        raise DataError(
            f"A ROC curve needs events and non-events, but {subject} is true of "
            f"{'all' if events.any() else 'none'} of these rows. Use rows that have both, or "
            "lf.classify."
        )
    specificity, missed = _cumulative_shares(non_events), _cumulative_shares(events)
    midpoints = (counts.bands.low[1:] + counts.bands.high[:-1]) / 2
    curve = pd.DataFrame(
        {
            "threshold": np.concatenate([[-inf], midpoints, [inf]]),
            "sensitivity": 1 - missed,
            "specificity": specificity,
        }
    )
    best = curve.iloc[int((1 - missed + specificity).argmax())].rename("best")
    # DeLong's placements: the share of the other class that each score is ranked rightly against.
    event_placements = (specificity[1:] + specificity[:-1]) / 2
    non_event_placements = 1 - (missed[1:] + missed[:-1]) / 2
    auc, bound = counts.auc, counts.auc_error

    std_error: float | str
    if dependence:
        std_error = f"DeLong's interval is for independent observations, but {dependence}."
    elif min(events.sum(), non_events.sum()) < 2:
        std_error = "DeLong's interval needs at least two events and two non-events."
    else:
        std_error = sqrt(
            _variance_of_mean(event_placements - auc, events)
            + _variance_of_mean(non_event_placements - auc, non_events)
        )

    notes, probabilities = [], counts.probability
    if counts.pooling:
        notes.append(f"{counts.pooling}, which moves the area by at most {number(bound, 2)}.")
    if len(starts := counts.bands.spaced(np.arange(len(events)))) < len(events):
        notes.append(describe_widening("step of the curve"))
        curve = curve.iloc[np.append(starts, -1)].reset_index(drop=True)
        *step_counts, expected = counts.bands.joined(starts).sums
        probabilities = expected / sum(step_counts)
    pooling = " ".join(notes)
    return Roc(
        auc, curve, best, level, subject, rows, is_new, bound, pooling, std_error, probabilities
    )


def _cumulative_shares(counts: Floats) -> Floats:
    """The share of the counts below each threshold."""
    totals = np.concatenate([[0], counts.cumsum()])
    return totals / totals[-1]


def _variance_of_mean(deviations: Floats, counts: Floats) -> float:
    """The variance of a mean, from the deviations about it."""
    return float(np.average(deviations**2, weights=counts) / (counts.sum() - 1))
