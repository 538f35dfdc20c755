"""The rows on which predictions are evaluated, and their outcomes by predicted probability."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import special

from linkfit.arrays import Floats
from linkfit.data.quantiles import Bands, banded
from linkfit.data.source import Source
from linkfit.data.table import Table, row_name
from linkfit.design.design import Design
from linkfit.display import number
from linkfit.errors import (
    DataError,
    NotApplicableError,
    OptionError,
    check_choice,
    counted,
    listing,
)
from linkfit.families.base import Outcome, fractional
from linkfit.fitting.fit import Fit, Placed, check_fits
from linkfit.fitting.model import Model
from linkfit.formula.expressions import raw_columns
from linkfit.inference.prediction.distribution import is_weighted
from linkfit.inference.prediction.rows import within

T = TypeVar("T")

_ROUNDING = 1e-3  # of a count rebuilt from a written proportion, as the binomial family allows


class Pair(NamedTuple):
    """One chunk's responses and linear predictors."""

    outcome: Outcome
    eta: Floats
    placed: Placed

    def probabilities(self) -> Floats:
        """One row for each class; from a posterior, the mean over its draws."""
        return self.placed.expected(self.placed.fit.family.class_probabilities)

    def observed(self) -> Floats:
        """One row for each class: how many of each row's trials fell in it."""
        return self.placed.fit.family.class_shares(self.outcome) * self.outcome.weigh(1.0)


@dataclass(frozen=True)
class Judged:
    """A fit, and the rows to judge it on."""

    fit: Fit
    model: Model
    """The fit's family and design, over those rows."""

    @staticmethod
    def of(fit: Fit, newdata: object) -> "Judged":
        """The complete rows of the new data, or else those that were fitted."""
        check_fits("A measure of predictive power", [fit])
        if newdata is None:
            return Judged(fit, fit.model)
        data = fit.design.open(newdata, with_response=True)
        return Judged(fit, Model.of(fit.family, _design_over(fit.design, data), data))

    @property
    def is_new(self) -> bool:
        """Whether these are new data."""
        return self.model is not self.fit.model

    @property
    def is_survey(self) -> bool:
        """Whether the weights are sampling weights."""
        return self.fit.statistics.design_df is not None

    @property
    def pairs(self) -> Source[Pair]:
        """The rows, chunk by chunk."""
        fit, kind = self.fit, self.model.matrix_kind()
        if self.is_new:
            placed = self.model.rows.map(lambda rows: Placed(fit, fit.layout.batch(rows, kind)))
        else:
            placed = fit.fitted_rows()
        return self.model.data.zip(placed).map(_pair)

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """A small result of a pass. That of the fitted rows is never sought again."""
        return compute() if self.is_new else self.fit.cached(key, compute)

    @cached_property
    def classes(self) -> tuple[str, ...] | None:
        """The classes that the rows count; None for amounts, counts and mere proportions."""
        family = self.fit.family
        classes = family.classes(self.fit.design.response)
        if not classes or family.has_likelihood:
            return classes
        mere = self.once("mere proportions", lambda: self.pairs.sum(_mere_proportions))
        return None if mere else classes

    def needed_classes(self, tool: str) -> tuple[str, ...]:
        """The `classes`, for a tool that cannot do without them."""
        if self.classes is None:
            family, label = self.fit.family, self.fit.design.response.label
            holds = (
                "holds proportions that are not counts of successes"
                if family.kind.has_trials
                else f"is modelled by the {family.name} family, which has none"
            )
            raise NotApplicableError(
                f"{tool} needs a response in classes, such as yes and no, but {label!r} {holds}. "
                "For its predictive power, use lf.r2."
            )
        return self.classes

    @cached_property
    def counts_trials(self) -> bool:
        """Whether the weights count observations, as sampling weights and fractions do not."""

        def fractions(pair: Pair) -> bool:
            outcome = pair.outcome
            return outcome.prior is not None and bool(fractional(outcome.prior).any())

        if self.is_survey or not is_weighted(self.fit.design):
            return not self.is_survey
        return not self.once("fractional weights", lambda: self.pairs.sum(fractions))

    @property
    def dependence(self) -> str | None:
        """Why the rows cannot be taken as so many independent observations, if they cannot."""
        if self.is_survey:
            return "the rows come from a survey design"
        if not self.fit.has_independent_rows:
            return "the rows come in clusters"
        return None if self.counts_trials else "the weights are not whole numbers"

    def sentence(self) -> str:
        """Which rows these are, for the reader of a result."""
        design, weight = self.model.design, self.model.totals.weight
        rows = counted(design.rows_used, "new row" if self.is_new else "fitted row")
        if not self.counts_trials:
            rows += ", weighted"
        elif round(weight) != design.rows_used:
            rows += f", which count as {counted(round(weight), 'observation')}"
        if dropped := design.rows_total - design.rows_used:
            rows += f"; {dropped:,} dropped for missing values"
        return f"Judged on {rows}."


def as_counts(totals: Floats, whole: bool) -> NDArray[Any]:
    """Sums of `Pair.observed`: integers if they are ``whole``, as `Judged.counts_trials` says."""
    return np.rint(totals).astype(np.int64) if whole else totals


def count_text(count: float) -> str:
    """One of `as_counts`, for printing."""
    return f"{count:,}" if isinstance(count, int | np.integer) else number(count)


def _pair(chunk: tuple[Table, Placed]) -> Pair:
    table, placed = chunk
    outcome, eta = placed.batch.outcome, placed.eta()
    if (undetermined := np.isnan(eta).any(axis=0) & (outcome.copies > 0)).any():
        row = row_name(table.index[within(placed, table)[undetermined.argmax()]])
        raise DataError(
            f"The fit has no prediction for {row}, which turns on a coefficient that the fitted "
            "data left undetermined. Leave out the rows where predict() gives NaN, or simplify "
            "the model."
        )
    return Pair(outcome, eta, placed)


def _mere_proportions(pair: Pair) -> bool:
    outcome = pair.outcome
    trials = outcome.precision if outcome.trials is None else outcome.trials
    between = (outcome.y > 0) & (outcome.y < 1)
    return bool((between & fractional(outcome.y * trials, _ROUNDING)).any())


def _design_over(design: Design, data: Source[Table]) -> Design:
    """The design with the row counts of new data, which need no clusters or strata."""
    data.ask(partial(_check_columns, design))
    design = replace(design, inputs=replace(design.inputs, required=()))

    def count(table: Table) -> Floats:
        frame = design.inputs.frame(table)
        return np.array([frame.table.rows, len(frame.positions)])

    total, used = map(int, data.sum(count))
    if not used:
        raise DataError(
            "The new data has no row that counts and has both the response and every predictor, "
            "so there is nothing to judge the fit on."
        )
    return replace(design, rows_total=total, rows_used=used)


def _check_columns(design: Design, table: Table) -> None:
    """Say why a column is needed that a mere prediction would not need."""
    for name in design.response.variables:
        if name not in table:
            raise DataError(
                f"The new data has no column {name!r}. To judge predictions, it needs the "
                "observed response as well as the predictors."
            )
    for role, key in design.inputs.extras.items():
        for raw in raw_columns(design.inputs.expressions[key]):
            if raw.label in table:
                continue
            if raw.label == f"({role})":
                raise DataError(
                    f"The fit was given its {role} as an array, which new data cannot supply. "
                    f"Fit with {role}= the name of a column that both tables have."
                )
            raise DataError(
                f"The new data has no column {raw.label!r}, from which the fit takes its {role}. "
                "Add that column; it is 1 where a row is one ordinary observation."
            )


TIED = 1e-11
"""Probabilities closer than this share of their size differ only by rounding, and are tied."""


@dataclass(frozen=True)
class Tally:
    """The distinct probabilities of one class, in rising order, and what was observed at each.

    Where the rows are not in memory and the probabilities are too many, they are in narrow bands.
    """

    probability: Floats
    """For a band, its mean."""

    events: Floats
    others: Floats
    bands: Bands

    @property
    def area(self) -> float:
        """The chance that an event is ranked above a non-event. A tie counts as half."""
        below = self.others.cumsum()
        return float(np.average(below - self.others / 2, weights=self.events) / below[-1])

    @property
    def area_error(self) -> float:
        """The most by which pooling can have moved the `area`, by tying the pairs in a band."""
        shares = self.events / self.events.sum() * self.others / self.others.sum()
        return float(shares[self.bands.low < self.bands.high].sum() / 2)

    @property
    def pooling(self) -> str:
        """The start of a sentence on the bands, if there are any."""
        return (
            "The rows are not in memory, so their probabilities were pooled into "
            f"{len(self.probability):,} narrow bands"
        ) * bool(self.bands.step)


def tallied(rows: Source[Sequence[Floats]], summary: Callable[[Tally], T]) -> T:
    """What ``summary`` makes of a tally, which is as good as the rows and stays where they are.

    Each chunk is three arrays: probabilities, and the weights of events and of others.
    """

    def columns(chunk: Sequence[Floats]) -> list[tuple[Floats, Floats]]:
        probability, events, others = chunk
        sums = np.array([events, others, (events + others) * probability])
        counted = events + others > 0
        return [(probability[counted], sums[:, counted])]

    def log_odds(probability: Floats) -> Floats:
        return special.logit(probability.clip(0, 1))

    return banded(rows.map(columns), log_odds, lambda bands: summary(_tally(bands)))[0]


@dataclass(frozen=True)
class Event:
    """One class against all the others."""

    judged: Judged
    place: int

    subject: str
    """What it is, in words."""

    @staticmethod
    def of(judged: Judged, outcome: object, tool: str) -> "Event":
        """The class that is named; by default, the second of two."""
        classes = judged.needed_classes(tool)
        if outcome is None and len(classes) > 2:
            raise OptionError(
                f"{tool} sets one class against the rest, and this response has {len(classes)}. "
                f"Choose with outcome={listing(map(repr, classes), conjunction='or')}."
            )
        name = classes[1] if outcome is None else str(outcome)
        check_choice("outcome", name, classes)
        place, response = classes.index(name), judged.fit.design.response
        subject = (
            f"{response.label} being {name!r}"
            if response.width == 1
            else f"the {('second', 'first')[place]} outcome in {response.label}"
        )
        return Event(judged, place, subject)

    def summarised(self, summary: Callable[[Tally], T]) -> T:
        """What ``summary`` makes of its tally. Tools share the one pass over a stream."""
        place, whole = self.place, self.judged.counts_trials

        def columns(pair: Pair) -> Sequence[Floats]:
            observed = pair.observed()
            others = np.delete(observed, place, axis=0).sum(axis=0)
            return pair.probabilities()[place], observed[place], others

        def of_counts(tally: Tally) -> T:
            events, others = as_counts(tally.events, whole), as_counts(tally.others, whole)
            return summary(replace(tally, events=events, others=others))

        rows = self.judged.pairs.map(columns)
        if rows.in_memory or rows.on_cluster:
            return tallied(rows, of_counts)
        return of_counts(self.judged.once(("tally", place), lambda: tallied(rows, lambda t: t)))


def _tally(bands: Bands) -> Tally:
    gaps = bands.low - np.append(-np.inf, bands.high[:-1])
    bands = bands.joined(np.flatnonzero(gaps > TIED * np.abs(bands.low)))
    events, others, expected = bands.sums
    if not bands.step:
        return Tally(bands.low, events, others, bands._replace(high=bands.low))
    return Tally((expected / (events + others)).clip(bands.low, bands.high), events, others, bands)
