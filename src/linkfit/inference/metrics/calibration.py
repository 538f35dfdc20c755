"""Calibration of predicted probabilities."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import isnan, nan

import numpy as np
import pandas as pd
from scipy import special

from linkfit import formatting
from linkfit.arrays import Floats, Integers
from linkfit.data.quantiles import describe_widening
from linkfit.design.design import Design
from linkfit.display import Displayed, TextTable, number
from linkfit.errors import DataError, check_whole
from linkfit.families import Binomial, QuasiBinomial
from linkfit.fitting.fit import Fit, fit_model
from linkfit.fitting.model import Model
from linkfit.fitting.uncertainty import Estimates, critical_value
from linkfit.inference.metrics.evaluation import (
    EvaluationSet,
    EventClass,
    ProbabilityCounts,
    format_count,
)
from linkfit.inference.plottable import Plottable
from linkfit.io.sources import open_data

SATURATED_NOTE = (
    "The model has a coefficient for each group of rows, so it matches them by construction."
)
_IN_SAMPLE_NOTE = (
    "Calibration is optimistic on the fitted rows. For its intercept and slope, give newdata=."
)


@dataclass(frozen=True, repr=False, eq=False)
class Calibration(Displayed, Plottable):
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
    """Which rows were evaluated, in words."""

    notes: tuple[str, ...]

    is_new: bool
    """Whether the rows are new data.

    On the fitted rows a logistic fit has intercept 0 and slope 1 by construction, and other fits
    come close to that, so the line is then neither printed nor plotted.
    """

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

    def blocks(self) -> Iterator[str | TextTable]:
        yield f"Calibration for {self.subject}\n{self.rows}"
        interval = f"{formatting.level(self.level)} interval" * bool(
            self.table["conf_low"].notna().any()
        )
        bins = [
            [
                str(place),
                *map(format_count, (n, events)),
                number(p, 3),
                number(o, 3),
                _format_interval(*ends),
            ]
            for place, n, events, p, o, *ends in self.table.itertuples()
        ]
        yield TextTable(["Bin", "n", "Events", "Predicted", "Observed", interval], bins)
        measures = [
            [term.capitalize(), f"{estimate:z.3f}", ideal, _format_interval(low, high)]
            for (term, estimate, _, low, high), ideal in zip(
                self.line.to_numpy(), "01", strict=True
            )
        ]
        brier = ["Brier score", number(self.brier, 3)]
        if self.is_new:
            yield TextTable(["", "Estimate", "Ideal", interval], [*measures, [*brier, "0", ""]])
        else:
            yield TextTable((), [brier], align="left")
        yield "\n".join(self.notes)


def calibration(
    fit: Fit,
    *,
    newdata: object = None,
    bins: int = 10,
    outcome: object = None,
    level: float = 0.95,
    random: str | None = None,
) -> Calibration:
    """Observed against predicted shares of events, the calibration line, and the Brier score.

    Each trial of a grouped binomial row is counted, and so are weights and frequencies.

    Parameters
    ----------
    newdata
        Rows to evaluate the fit on, with their response; by default, those that were fitted.
    random
        For a mixed model, as for `predictions`.
    bins
        Rows are binned at this many quantiles of the probability. Equal probabilities stay
        together, so there may be fewer bins. On Dask, a bin has 20 rows or more.
    outcome
        The class to compare with the rest. It is needed with more than two.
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
    critical = critical_value(level)
    evaluation = EvaluationSet.of(fit, newdata, random)
    event, link = EventClass.of(evaluation, outcome, "Calibration"), fit.family.link.name
    subject, rows, dependence = event.subject, evaluation.describe_rows(), evaluation.dependence
    counted, is_new = evaluation.counts_trials, evaluation.is_new
    most_distinct = (
        0 if is_new else fit.statistics.coefficients / (len(evaluation.classes or ()) - 1)
    )

    def summary(counts: ProbabilityCounts) -> Calibration:
        if counts.bands.low[0] < 0 or counts.bands.high[-1] > 1:
            raise DataError(
                f"For some of these rows, the {link} link predicts a probability outside 0 to 1, "
                "which cannot be calibrated. Use the logit link."
            )
        starts = counts.bands.spaced(wanted := _quantile_starts(counts, bins, counted=counted))
        table = _bin_table(counts, starts)
        table["conf_low"], table["conf_high"] = _wilson_interval(
            table, nan if dependence else critical
        )
        squares = (
            counts.events * (1 - counts.probability) ** 2
            + counts.non_events * counts.probability**2
        )
        brier = float(squares.sum() / table["n"].sum())
        line = _calibration_line(counts, level, independent=not dependence)
        saturated = len(counts.probability) <= most_distinct
        notes = (
            f"There are no intervals, since {dependence}." * bool(dependence),
            f"{counts.pooling}, each taken at its mean." * bool(counts.pooling),
            describe_widening("bin") * (len(starts) < len(wanted)),
            SATURATED_NOTE * saturated,
            _IN_SAMPLE_NOTE * (not is_new),
        )
        shown_notes = tuple(filter(None, notes))
        return Calibration(table, brier, line, level, subject, rows, shown_notes, is_new, saturated)

    return event.summarise(summary)


def _quantile_starts(counts: ProbabilityCounts, bins: int, *, counted: bool) -> Integers:
    """Find where each quantile bin starts.

    For counts, the bins are those of R's ``cut`` at the ``quantile`` of the single trials.
    """
    sizes = counts.events + counts.non_events
    before = (sizes.cumsum() - sizes).astype(float)
    last = max(sizes.sum() - 1, 1) if counted else sizes.sum()
    places = np.maximum(np.ceil(before * bins / last), 1)
    return np.flatnonzero(np.diff(places, prepend=0))


def _bin_table(counts: ProbabilityCounts, starts: Integers) -> pd.DataFrame:
    sizes = counts.events + counts.non_events
    n, events, expected = (
        np.add.reduceat(column, starts)
        for column in (sizes, counts.events, sizes * counts.probability)
    )
    columns = {"n": n, "events": events, "predicted": expected / n, "observed": events / n}
    return pd.DataFrame(columns, index=pd.RangeIndex(1, len(n) + 1, name="bin"))


def _wilson_interval(table: pd.DataFrame, critical: float) -> tuple[Floats, Floats]:
    """Wilson's score interval for each bin's share of events."""
    n, share = table["n"].to_numpy(float), table["observed"].to_numpy(float)
    centre = n * share + critical**2 / 2
    half_width = critical * np.sqrt(n * share * (1 - share) + critical**2 / 4)
    low, high = np.array([centre - half_width, centre + half_width]) / (n + critical**2)
    return np.minimum(np.maximum(low, 0), share), np.maximum(np.minimum(high, 1), share)


def _calibration_line(
    counts: ProbabilityCounts, level: float, *, independent: bool
) -> pd.DataFrame:
    """Estimate the calibration intercept and slope, by logistic regression on the log odds.

    The log odds are an offset for the intercept, and a predictor for the slope. A probability of 0
    or 1 carries no information if it is right, and makes both NaN if it is wrong.
    """
    log_odds = special.logit(counts.probability)
    finite = np.isfinite(log_odds)
    contradicted = (
        counts.events[log_odds == -np.inf].any() or counts.non_events[log_odds == np.inf].any()
    )
    columns = {"x": log_odds, "events": counts.events, "others": counts.non_events}
    data = open_data({name: values[finite] for name, values in columns.items()})

    def last_coefficient(right: str) -> Floats:
        if contradicted or not finite.any():
            return np.full(len(Estimates._fields), nan)
        design = Design.learn(f"cbind(events, others) ~ {right}", data)
        fit = fit_model(Model.of(Binomial() if independent else QuasiBinomial(), design, data))
        estimates = np.array(fit.coefficients.estimates(fit.uncertainty, level))[:, -1]
        return estimates if independent else estimates * [1, nan, nan, nan]

    estimates = [last_coefficient("offset(x)"), last_coefficient("x")]
    line = pd.DataFrame(estimates, columns=list(Estimates._fields))
    line.insert(0, "term", ["intercept", "slope"])
    return line


def _format_interval(low: float, high: float) -> str:
    return "" if isnan(low) else f"{low:z.3f} to {high:z.3f}"
