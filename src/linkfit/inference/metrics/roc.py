"""ROC curves and calibration of predicted probabilities."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from math import inf, isnan, nan, sqrt

import numpy as np
import pandas as pd
from scipy import special

from linkfit.arrays import Floats, Integers
from linkfit.data.quantiles import widened
from linkfit.design.design import Design
from linkfit.display import Displayed, Grid, number
from linkfit.errors import DataError, NotApplicableError, check_whole
from linkfit.families import Binomial, QuasiBinomial
from linkfit.fitting.fit import Fit, fit_model
from linkfit.fitting.model import Model
from linkfit.fitting.uncertainty import Estimates, critical_value
from linkfit.inference.metrics.evaluation import Event, Judged, Tally, count_text
from linkfit.inference.plottable import Plotted
from linkfit.io.sources import open_data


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


SATURATED = (
    "The model has a coefficient for each group of rows, so it matches them by construction."
)
_OWN_ROWS = (
    "A fit is tuned to its own rows. For the calibration intercept and slope, give newdata=."
)


@dataclass(frozen=True, repr=False, eq=False)
class Calibration(Displayed, Plotted):
    """Predicted probabilities against the shares of events that were observed."""

    table: pd.DataFrame
    """For each bin: ``n``, ``events``, the mean ``predicted`` probability, and the ``observed``
    share with Wilson's interval, ``conf_low`` and ``conf_high``."""

    brier: float
    """The mean squared difference between the probability and the 0/1 response."""

    line: pd.DataFrame
    """The `intercept` and the `slope`, with standard errors and Wald intervals."""

    level: float
    subject: str
    """What the event is, in words."""

    rows: str
    """Which rows were judged, in words."""

    notes: tuple[str, ...]

    is_new: bool
    """Whether the rows are new. On its own, a logistic fit has a line of 0 and 1 by construction,
    and any other is drawn towards that, so the line is then neither printed nor plotted."""

    saturated: bool
    """Whether these are the fitted rows, and each distinct probability has a coefficient to itself.
    The bins then agree by construction too."""

    @property
    def intercept(self) -> float:
        """What must be added to the log odds to predict the right number of events. Ideally 0."""
        return float(self.line["estimate"].iloc[0])

    @property
    def slope(self) -> float:
        """The slope of the response on the log odds. Below 1, predictions are too extreme."""
        return float(self.line["estimate"].iloc[1])

    def blocks(self) -> Iterator[str | Grid]:
        yield f"Calibration for {self.subject}\n{self.rows}"
        interval = f"{100 * self.level:g}% interval" * bool(self.table["conf_low"].notna().any())
        bins = [
            [str(place), *map(count_text, (n, events)), number(p, 3), number(o, 3), _span(*ends)]
            for place, n, events, p, o, *ends in self.table.itertuples()
        ]
        yield Grid(["Bin", "n", "Events", "Predicted", "Observed", interval], bins)
        measures = [
            [term.capitalize(), f"{estimate:z.3f}", ideal, _span(low, high)]
            for (term, estimate, _, low, high), ideal in zip(
                self.line.to_numpy(), "01", strict=True
            )
        ]
        brier = ["Brier score", number(self.brier, 3)]
        if self.is_new:
            yield Grid(["", "Estimate", "Ideal", interval], [*measures, [*brier, "0", ""]])
        else:
            yield Grid((), [brier], align="left")
        yield "\n".join(self.notes)


def calibration(
    fit: Fit, *, newdata: object = None, bins: int = 10, outcome: object = None, level: float = 0.95
) -> Calibration:
    """Observed against predicted shares of events, the calibration line, and the Brier score.

    Each trial of a grouped binomial row is counted, and so are weights and frequencies.

    Parameters
    ----------
    newdata
        Rows to judge the fit on, with their response; by default, those that were fitted.
    bins
        Rows are binned at this many quantiles of the probability. Equal probabilities stay
        together, so there may be fewer bins. On Dask, a bin has 20 rows or more.
    outcome
        The class to set against the rest. It is needed with more than two.
    level
        The confidence level of the intervals.

    Examples
    --------
    >>> import linkfit as lf
    >>> d = lf.datasets.load("students")
    >>> m = lf.glm("passed_test ~ hours_studied + alcohol", d[:500], family="binomial")
    >>> result = lf.calibration(m, newdata=d[500:])
    >>> round(result.slope, 2), round(result.brier, 3)
    (0.93, 0.139)
    """
    check_whole("bins", bins, least=1)
    reach = critical_value(level)
    judged = Judged.of(fit, newdata)
    event, link = Event.of(judged, outcome, "Calibration"), fit.family.link.name
    subject, rows, dependence = event.subject, judged.sentence(), judged.dependence
    counted, is_new = judged.counts_trials, judged.is_new
    free = 0 if is_new else fit.statistics.coefficients / (len(judged.classes or ()) - 1)

    def summary(tally: Tally) -> Calibration:
        if tally.bands.low[0] < 0 or tally.bands.high[-1] > 1:
            raise DataError(
                f"For some of these rows, the {link} link predicts a probability outside 0 to 1, "
                "which cannot be calibrated. Use the logit link."
            )
        starts = tally.bands.spaced(wanted := _quantile_starts(tally, bins, counted=counted))
        table = _binned(tally, starts)
        table["conf_low"], table["conf_high"] = _wilson(table, nan if dependence else reach)
        squares = tally.events * (1 - tally.probability) ** 2 + tally.others * tally.probability**2
        brier = float(squares.sum() / table["n"].sum())
        line = _line(tally, level, independent=not dependence)
        saturated = len(tally.probability) <= free
        notes = (
            f"There are no intervals, since {dependence}." * bool(dependence),
            f"{tally.pooling}, each taken at its mean." * bool(tally.pooling),
            widened("bin") * (len(starts) < len(wanted)),
            SATURATED * saturated,
            _OWN_ROWS * (not is_new),
        )
        said = tuple(filter(None, notes))
        return Calibration(table, brier, line, level, subject, rows, said, is_new, saturated)

    return event.summarised(summary)


def _quantile_starts(tally: Tally, bins: int, *, counted: bool) -> Integers:
    """For counts, those of the bins that R's ``cut`` makes at the ``quantile`` of single trials."""
    sizes = tally.events + tally.others
    before = (sizes.cumsum() - sizes).astype(float)
    last = max(sizes.sum() - 1, 1) if counted else sizes.sum()
    places = np.maximum(np.ceil(before * bins / last), 1)
    return np.flatnonzero(np.diff(places, prepend=0))


def _binned(tally: Tally, starts: Integers) -> pd.DataFrame:
    sizes = tally.events + tally.others
    n, events, expected = (
        np.add.reduceat(column, starts)
        for column in (sizes, tally.events, sizes * tally.probability)
    )
    columns = {"n": n, "events": events, "predicted": expected / n, "observed": events / n}
    return pd.DataFrame(columns, index=pd.RangeIndex(1, len(n) + 1, name="bin"))


def _wilson(table: pd.DataFrame, reach: float) -> tuple[Floats, Floats]:
    n, share = table["n"].to_numpy(float), table["observed"].to_numpy(float)
    centre = n * share + reach**2 / 2
    half = reach * np.sqrt(n * share * (1 - share) + reach**2 / 4)
    low, high = np.array([centre - half, centre + half]) / (n + reach**2)
    return np.minimum(np.maximum(low, 0), share), np.maximum(np.minimum(high, 1), share)


def _line(tally: Tally, level: float, *, independent: bool) -> pd.DataFrame:
    """Logistic regressions of the response on the log odds: as an offset, and as a predictor.

    A probability of 0 or 1 says nothing of them if it is right, and rules them out if it is not.
    """
    log_odds = special.logit(tally.probability)
    finite = np.isfinite(log_odds)
    refuted = tally.events[log_odds == -np.inf].any() or tally.others[log_odds == np.inf].any()
    columns = {"x": log_odds, "events": tally.events, "others": tally.others}
    data = open_data({name: values[finite] for name, values in columns.items()})

    def last_coefficient(right: str) -> Floats:
        if refuted or not finite.any():
            return np.full(len(Estimates._fields), nan)
        design = Design.learn(f"cbind(events, others) ~ {right}", data)
        fit = fit_model(Model.of(Binomial() if independent else QuasiBinomial(), design, data))
        found = np.array(fit.coefficients.estimates(fit.uncertainty, level))[:, -1]
        return found if independent else found * [1, nan, nan, nan]

    found = [last_coefficient("offset(x)"), last_coefficient("x")]
    line = pd.DataFrame(found, columns=list(Estimates._fields))
    line.insert(0, "term", ["intercept", "slope"])
    return line


def _span(low: float, high: float) -> str:
    return "" if isnan(low) else f"{low:z.3f} to {high:z.3f}"
