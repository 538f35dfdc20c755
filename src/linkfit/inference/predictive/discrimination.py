"""ROC curves, and the area under them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from math import inf, sqrt

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.display import Displayed, Grid, number
from linkfit.errors import DataError, NotApplicableError
from linkfit.fitting.fit import Fit
from linkfit.fitting.uncertainty import critical_value
from linkfit.inference.common.bands import widened
from linkfit.inference.common.plotted import Plotted
from linkfit.inference.predictive.judged import Judged
from linkfit.inference.predictive.tally import Event, Tally


@dataclass(frozen=True, repr=False, eq=False)
class Roc(Displayed, Plotted):
    """How well the predicted probabilities rank events above non-events."""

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
    """Whether the rows are new. On its own, even a fit of noise has an area above 0.5, which an
    interval would seem to confirm, so that is then neither printed nor plotted."""

    auc_error: float
    """0, unless probabilities were pooled: then the most by which that can have moved the area."""

    pooling: str
    """In words, how the curve or the area is coarser than the rows; or nothing."""

    _error: float | str
    """The standard error, or the reason that there is none."""

    _probabilities: Floats
    """The mean of those between each two of the curve's thresholds."""

    @property
    def auc_se(self) -> float:
        """DeLong's standard error of the area."""
        if isinstance(self._error, str):
            raise NotApplicableError(f"{self._error} The area itself is in .auc.")
        return self._error

    @property
    def auc_ci(self) -> tuple[float, float]:
        """DeLong's interval for the area, cut off at 0 and 1."""
        half = critical_value(self.level) * self.auc_se
        return max(self.auc - half, 0.0), min(self.auc + half, 1.0)

    def at(self, cut: float) -> pd.Series:
        """The point of the curve at which probabilities above ``cut`` are called events."""
        return self.curve.iloc[int(self._probabilities.searchsorted(cut, "right"))].rename(cut)

    def blocks(self) -> Iterator[str | Grid]:
        yield f"ROC curve for {self.subject}\n{self.rows}"
        lines = [("Area under the curve", f"{self.auc:.4f}")]
        if self.is_new and not isinstance(self._error, str) and self._error > 0:
            low, high = self.auc_ci
            lines.append((f"{100 * self.level:g}% interval (DeLong)", f"{low:.4f} to {high:.4f}"))
        threshold, sensitivity, specificity = self.best
        if abs(threshold) < inf:
            rates = f"sensitivity {sensitivity:.1%}, specificity {specificity:.1%}"
            lines.append(("Best threshold (Youden)", f"{number(threshold)}: {rates}"))
        yield Grid((), lines, align="left")
        if self.pooling:
            yield self.pooling
        if isinstance(self._error, str):
            yield self._error
        elif self._error == 0 and self.auc != 0.5:
            yield "The classes do not overlap, so DeLong's method gives no interval."
        elif not self.is_new:
            yield "A fit flatters its own rows. For an interval of the area, give newdata=."


def roc(fit: Fit, *, newdata: object = None, outcome: object = None, level: float = 0.95) -> Roc:
    """The ROC curve, and the area under it with DeLong's interval, as R's pROC gives them.

    Each trial of a grouped binomial row is counted, and so are weights and frequencies. The
    curve is never flipped: a fit that ranks new data backwards has an area below 0.5.

    Of rows that are not in memory, at most 32,768 distinct probabilities are told apart. More are
    pooled into narrow bands, and ``auc_error`` is the most by which that can move the area.
    On Dask, the curve has a point for every 20 rows at most, as a finer one would spell them out.

    Parameters
    ----------
    newdata
        Rows to rank, with their response; by default, those that were fitted.
    outcome
        The class to set against the rest. It is needed with more than two.
    level
        The confidence level of the interval.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ lwt + smoke + ht", lf.datasets.load("birthwt"), family="binomial")
    >>> result = lf.roc(m)
    >>> round(result.auc, 3), [round(end, 3) for end in result.auc_ci]
    (0.691, [0.611, 0.772])
    """
    critical_value(level)  # refuses a wrong level now, rather than when it is printed
    judged = Judged.of(fit, newdata)
    event = Event.of(judged, outcome, "A ROC curve")
    words = event.subject, judged.sentence(), judged.is_new, judged.dependence
    return event.summarised(partial(_roc, level, *words))


def _roc(
    level: float, subject: str, rows: str, is_new: bool, dependence: str | None, tally: Tally
) -> Roc:
    events, others = tally.events, tally.others
    if not (events.any() and others.any()):
        raise DataError(
            f"A ROC curve needs events and non-events, but {subject} is true of "
            f"{'all' if events.any() else 'none'} of these rows. Use rows that have both, or "
            "lf.classify."
        )
    specificity, missed = _cumulative(others), _cumulative(events)
    midpoints = (tally.bands.low[1:] + tally.bands.high[:-1]) / 2
    curve = pd.DataFrame(
        {
            "threshold": np.concatenate([[-inf], midpoints, [inf]]),
            "sensitivity": 1 - missed,
            "specificity": specificity,
        }
    )
    best = curve.iloc[int((1 - missed + specificity).argmax())].rename("best")
    # DeLong's placements: the share of the other class that each score is ranked rightly against.
    of_events = (specificity[1:] + specificity[:-1]) / 2
    of_others = 1 - (missed[1:] + missed[:-1]) / 2
    auc, bound = tally.area, tally.area_error

    error: float | str
    if dependence:
        error = f"DeLong's interval is for independent observations, but {dependence}."
    elif min(events.sum(), others.sum()) < 2:
        error = "DeLong's interval needs at least two events and two non-events."
    else:
        error = sqrt(_variance(of_events - auc, events) + _variance(of_others - auc, others))

    notes, probabilities = [], tally.probability
    if tally.pooling:
        notes.append(f"{tally.pooling}, which moves the area by at most {number(bound, 2)}.")
    if len(starts := tally.bands.spaced(np.arange(len(events)))) < len(events):
        notes.append(widened("step of the curve"))
        curve = curve.iloc[np.append(starts, -1)].reset_index(drop=True)
        *counts, expected = tally.bands.joined(starts).sums
        probabilities = expected / sum(counts)
    pooling = " ".join(notes)
    return Roc(auc, curve, best, level, subject, rows, is_new, bound, pooling, error, probabilities)


def _cumulative(counts: Floats) -> Floats:
    """The share of the counts below each threshold."""
    totals = np.concatenate([[0], counts.cumsum()])
    return totals / totals[-1]


def _variance(deviations: Floats, counts: Floats) -> float:
    """The variance of a mean, from the deviations about it."""
    return float(np.average(deviations**2, weights=counts) / (counts.sum() - 1))
