"""The rows on which a fit is judged: each one's prediction beside what was observed."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from linkfit.arrays import Floats
from linkfit.data.source import Source
from linkfit.data.table import Table, row_name
from linkfit.design.design import Design
from linkfit.design.expression import raw_columns
from linkfit.display import number
from linkfit.errors import DataError, NotApplicableError, counted
from linkfit.families.outcome import Outcome, fractional
from linkfit.fitting.fit import Fit, Placed
from linkfit.fitting.problem import Model
from linkfit.inference.common.arguments import check_fits
from linkfit.inference.common.remembered import remembered
from linkfit.inference.rowwise.responses import is_weighted
from linkfit.inference.rowwise.rows import within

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
        return compute() if self.is_new else remembered(self.fit, key, compute)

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
                if family.support == "trials"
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
