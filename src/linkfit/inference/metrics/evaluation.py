"""The rows on which predictions are evaluated, and their outcomes by predicted probability."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import special

from linkfit.arrays import Floats
from linkfit.data.quantiles import Bands, sum_by_band
from linkfit.data.source import Source
from linkfit.data.table import TableChunk, row_name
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
from linkfit.families.outcome import Outcome, is_fractional
from linkfit.fitting.fit import Fit, PredictionRows, check_fits
from linkfit.fitting.model import Model
from linkfit.formula.expressions import raw_columns
from linkfit.inference.prediction.distribution import is_weighted
from linkfit.inference.prediction.rows import positions_in_chunk

T = TypeVar("T")

_ROUNDING = 1e-3  # of a count rebuilt from a written proportion, as the binomial family allows


TIE_TOLERANCE = 1e-11
"""Probabilities closer than this share of their size differ only by rounding, and are tied."""


class EvaluationChunk(NamedTuple):
    """One chunk's observed responses and predicted linear predictors."""

    outcome: Outcome
    eta: Floats
    rows: PredictionRows
    table: TableChunk

    def probabilities(self) -> Floats:
        """The predicted probabilities, a row per class; for a posterior, their mean over draws."""
        return self.rows.expected(self.rows.fit.family.class_probabilities)

    def observed(self) -> Floats:
        """The observed weighted counts, a row per class."""
        return self.rows.fit.family.class_shares(self.outcome) * self.outcome.weigh(1.0)


@dataclass(frozen=True)
class EvaluationSet:
    """A fit, and the rows on which to evaluate its predictions."""

    fit: Fit
    model: Model
    """The fit's family and design, over those rows. For new rows, it has no random effects."""

    @staticmethod
    def of(fit: Fit, newdata: object, random: str | None = None) -> "EvaluationSet":
        """Use the complete rows of the new data, or else the rows that were fitted."""
        check_fits("A measure of predictive power", [fit])
        if newdata is None and random is None:  # a mixed fit's own rows are conditional
            return EvaluationSet(fit, fit.model)
        from linkfit.inference.prediction.view import apply_random

        view = apply_random(fit, random, default="conditional", errors=None)
        if newdata is None:
            return EvaluationSet(view, view.model)
        data = view.design.open(newdata, with_response=True)
        design = replace(fit.design, inputs=view.design.inputs, groupings=())
        return EvaluationSet(view, Model.of(fit.family, _design_for_new_data(design, data), data))

    @property
    def is_new(self) -> bool:
        """Whether these are new data."""
        return self.model is not self.fit.model

    @property
    def is_survey(self) -> bool:
        """Whether the weights are sampling weights."""
        return self.fit.statistics.is_survey

    @property
    def chunks(self) -> Source[EvaluationChunk]:
        """The rows, chunk by chunk."""
        fit, kind = self.fit, self.model.matrix_kind()
        if self.is_new:
            rows = (
                self.model.data.map(fit.design.rows) if fit.random_attributes else self.model.rows
            )
            chunk = rows.map(lambda each: PredictionRows(fit, fit.layout.batch(each, kind)))
        else:
            chunk = fit.fitted_rows()
        return self.model.data.zip(chunk).map(_evaluation_chunk)

    def cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Compute a small summary. For the fitted rows it is cached on the fit."""
        return compute() if self.is_new else self.fit.cached(key, compute)

    @cached_property
    def classes(self) -> tuple[str, ...] | None:
        """The response's classes; None for amounts, counts, and proportions not made of counts."""
        family = self.fit.family
        classes = family.classes(self.fit.design.response)
        if not classes or family.has_likelihood:
            return classes
        continuous = self.cached(
            "mere proportions", lambda: self.chunks.sum(_has_continuous_proportions)
        )
        return None if continuous else classes

    def require_classes(self, tool: str) -> tuple[str, ...]:
        """Return `classes`, or refuse in the name of a tool that needs them."""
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
        """Whether the weights are counts of observations, unlike sampling or fractional weights."""

        def fractions(chunk: EvaluationChunk) -> bool:
            outcome = chunk.outcome
            return outcome.prior is not None and bool(is_fractional(outcome.prior).any())

        if self.is_survey or not is_weighted(self.fit.design):
            return not self.is_survey
        return not self.cached("fractional weights", lambda: self.chunks.sum(fractions))

    @property
    def dependence(self) -> str | None:
        """Why the rows cannot be treated as independent observations; None if they can."""
        if self.is_survey:
            return "the rows come from a survey design"
        if not self.fit.has_independent_rows:
            return "the rows come in clusters"
        return None if self.counts_trials else "the weights are not whole numbers"

    def describe_rows(self) -> str:
        """Say which rows were evaluated, for a printed result."""
        from linkfit.inference.prediction.view import MEANINGS, describe_random

        design, weight = self.model.design, self.model.totals.weight
        rows = counted(design.rows_used, "new row" if self.is_new else "fitted row")
        if not self.counts_trials:
            rows += ", weighted"
        elif round(weight) != design.rows_used:
            rows += f", which count as {counted(round(weight), 'observation')}"
        if dropped := design.rows_total - design.rows_used:
            rows += f"; {dropped:,} dropped for missing values"
            rows += " or levels that were not fitted" * bool(design.absorbed and self.is_new)
        found = describe_random(self.fit, self.model.data if self.is_new else None)
        note = MEANINGS["conditional"] if self.fit.random else found.get("note", "")
        return f"Evaluated on {rows}. {note}".rstrip()


def _evaluation_chunk(chunk: tuple[TableChunk, PredictionRows]) -> EvaluationChunk:
    """Pair a chunk's responses with its predictions, and refuse a row that has none."""
    table, rows = chunk
    outcome, eta = rows.batch.outcome, rows.eta()
    if (undetermined := np.isnan(eta).any(axis=0) & (outcome.copies > 0)).any():
        row = row_name(table.index[positions_in_chunk(rows, table)[undetermined.argmax()]])
        raise DataError(
            f"The fit has no prediction for {row}, which depends on a coefficient that the fitted "
            "data left undetermined. Leave out the rows where predict() gives NaN, or simplify "
            "the model."
        )
    return EvaluationChunk(outcome, eta, rows, table)


def _has_continuous_proportions(chunk: EvaluationChunk) -> bool:
    outcome = chunk.outcome
    trials = outcome.precision if outcome.trials is None else outcome.trials
    between = (outcome.y > 0) & (outcome.y < 1)
    return bool((between & is_fractional(outcome.y * trials, _ROUNDING)).any())


def _design_for_new_data(design: Design, data: Source[TableChunk]) -> Design:
    """The design with the row counts of new data, which need no subset, clusters or strata."""
    design = replace(design, inputs=design.inputs.for_new_data(design.new_inputs))
    data.ask(partial(_check_columns, design))

    def count(table: TableChunk) -> Floats:
        frame = design.inputs.frame(table)
        used = design.rows(table).positions if design.absorbed else frame.positions
        return np.array([frame.table.rows, len(used)])

    total, used = map(int, data.sum(count))
    if not used:
        raise DataError(
            "The new data has no row with a nonzero weight, the response and every predictor, "
            "so there is nothing to evaluate the fit on."
        )
    return replace(design, rows_total=total, rows_used=used)


def _check_columns(design: Design, table: TableChunk) -> None:
    """Check for the response and weight columns, which evaluation needs but prediction does not."""
    for name in design.response.variables:
        if name not in table:
            raise DataError(
                f"The new data has no column {name!r}. To evaluate predictions, it needs the "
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


def as_counts(totals: Floats, whole: bool) -> NDArray[Any]:
    """Round sums of `EvaluationChunk.observed` to integers, if they are ``whole`` counts."""
    return np.rint(totals).astype(np.int64) if whole else totals


def format_count(count: float) -> str:
    """Format a count from `as_counts`."""
    return f"{count:,}" if isinstance(count, int | np.integer) else number(count)


@dataclass(frozen=True)
class ProbabilityCounts:
    """The weight of events and non-events at each distinct predicted probability, in rising order.

    Where the rows are not in memory and the probabilities are too many, they are in narrow bands.
    """

    probability: Floats
    """For a band, its mean."""

    events: Floats
    non_events: Floats
    bands: Bands

    @property
    def auc(self) -> float:
        """The area under the ROC curve: the chance that an event outranks a non-event.

        A tie counts as half.
        """
        below = self.non_events.cumsum()
        return float(np.average(below - self.non_events / 2, weights=self.events) / below[-1])

    @property
    def auc_error(self) -> float:
        """A bound on the error in `auc` from treating the probabilities in a band as tied."""
        shares = self.events / self.events.sum() * self.non_events / self.non_events.sum()
        return float(shares[self.bands.low < self.bands.high].sum() / 2)

    @property
    def pooling(self) -> str:
        """The start of a note that probabilities were pooled into bands; empty if they were not."""
        return (
            "The rows are not in memory, so their probabilities were pooled into "
            f"{len(self.probability):,} narrow bands"
        ) * bool(self.bands.step)


@dataclass(frozen=True)
class EventClass:
    """One class of the response, taken as the event against all the others."""

    evaluation: EvaluationSet
    index: int

    subject: str
    """The event in words."""

    @staticmethod
    def of(evaluation: EvaluationSet, outcome: object, tool: str) -> "EventClass":
        """Choose the class that is named; by default, the second of two."""
        classes = evaluation.require_classes(tool)
        if outcome is None and len(classes) > 2:
            raise OptionError(
                f"{tool} compares one class with the rest, and this response has {len(classes)}. "
                f"Choose with outcome={listing(map(repr, classes), conjunction='or')}."
            )
        name = classes[1] if outcome is None else str(outcome)
        check_choice("outcome", name, classes)
        index, response = classes.index(name), evaluation.fit.design.response
        subject = (
            f"{response.label} being {name!r}"
            if response.width == 1
            else f"the {('second', 'first')[index]} outcome in {response.label}"
        )
        return EventClass(evaluation, index, subject)

    def summarise(self, summary: Callable[[ProbabilityCounts], T]) -> T:
        """Return ``summary`` of the event's counts. On a stream, tools share one cached pass."""
        index, whole = self.index, self.evaluation.counts_trials

        def columns(chunk: EvaluationChunk) -> Sequence[Floats]:
            observed = chunk.observed()
            non_events = np.delete(observed, index, axis=0).sum(axis=0)
            return chunk.probabilities()[index], observed[index], non_events

        def of_counts(counts: ProbabilityCounts) -> T:
            events, non_events = (
                as_counts(counts.events, whole),
                as_counts(counts.non_events, whole),
            )
            return summary(replace(counts, events=events, non_events=non_events))

        rows = self.evaluation.chunks.map(columns)
        if rows.in_memory or rows.on_cluster:
            return count_by_probability(rows, of_counts)
        return of_counts(
            self.evaluation.cached(
                ("tally", index), lambda: count_by_probability(rows, lambda t: t)
            )
        )


def count_by_probability(
    rows: Source[Sequence[Floats]], summary: Callable[[ProbabilityCounts], T]
) -> T:
    """Count outcomes by probability, and return ``summary`` of the counts.

    The counts can reveal single rows, so they are summarised where the rows are held. Each chunk is
    three arrays: probabilities, and the weights of events and of non-events.
    """

    def columns(chunk: Sequence[Floats]) -> list[tuple[Floats, Floats]]:
        probability, events, non_events = chunk
        sums = np.array([events, non_events, (events + non_events) * probability])
        counted = events + non_events > 0
        return [(probability[counted], sums[:, counted])]

    def log_odds(probability: Floats) -> Floats:
        return special.logit(probability.clip(0, 1))

    return sum_by_band(
        rows.map(columns), log_odds, lambda bands: summary(_counts_from_bands(bands))
    )[0]


def join_ties(bands: Bands) -> Bands:
    """Join the bands of predictions that differ only by rounding."""
    gaps = bands.low - np.append(-np.inf, bands.high[:-1])
    return bands.joined(np.flatnonzero(gaps > TIE_TOLERANCE * np.abs(bands.low)))


def _counts_from_bands(bands: Bands) -> ProbabilityCounts:
    bands = join_ties(bands)
    events, non_events, expected = bands.sums
    if not bands.step:
        return ProbabilityCounts(bands.low, events, non_events, bands._replace(high=bands.low))
    return ProbabilityCounts(
        (expected / (events + non_events)).clip(bands.low, bands.high), events, non_events, bands
    )
