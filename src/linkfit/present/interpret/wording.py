"""Phrases that sentences share: for estimates, and for the scale of the response."""

from dataclasses import dataclass, field
from functools import cached_property
from math import e, floor, isinf, isnan, log, log10, nan
from typing import NamedTuple

import numpy as np
import pandas as pd

from linkfit import formatting
from linkfit.arrays import Floats
from linkfit.families import Predictor
from linkfit.fitting.fit import Fit
from linkfit.fitting.uncertainty import Quantity
from linkfit.formula.expressions import DataColumn, Expression, Transform
from linkfit.inference.absorbed.views import slopes_view
from linkfit.inference.coefficients import estimates_risks, ratio_of
from linkfit.inference.effects.population import Population
from linkfit.inference.prediction.view import apply_random
from linkfit.present.exposure import Exposure
from linkfit.present.interpret.settings import LevelNames
from linkfit.present.labels import Labels, ratio_name
from linkfit.present.tables.estimates import ReportedFit

_BASES = {"log": e, "log2": 2.0, "log10": 10.0}
_LINKS = {
    "logit": "logit",
    "cloglog": "complementary log-log",
    "sqrt": "square root",
    "inverse": "reciprocal",
    "inverse_squared": "squared reciprocal",
}


class QuotedEstimate(NamedTuple):
    """An estimate with its interval and p-value, which are NaN if unknown."""

    estimate: float
    low: float = nan
    high: float = nan
    p_value: float = nan

    @staticmethod
    def rows(table: pd.DataFrame) -> list["QuotedEstimate"]:
        """Read the rows of any table that is shaped like ``tidy``."""
        columns = table.reindex(columns=["estimate", "conf_low", "conf_high", "p_value"])
        return [QuotedEstimate(*row) for row in columns.to_numpy(float).tolist()]

    def multiply(self, size: float) -> "QuotedEstimate":
        """Multiply the estimate and its interval by a constant. The p-value is unchanged."""
        low, high = (self.low, self.high) if size > 0 else (self.high, self.low)
        return QuotedEstimate(size * self.estimate, size * low, size * high, self.p_value)

    def exponentiate(self) -> "QuotedEstimate":
        """Exponentiate the estimate and its interval."""
        with np.errstate(all="ignore"):
            return QuotedEstimate._make([*np.exp(self[:3]).tolist(), self.p_value])

    def covers(self, null: float) -> bool:
        """Whether the interval has a value strictly inside it."""
        return self.low < null < self.high


@dataclass(frozen=True)
class SentenceContext:
    """What every sentence needs of a fit: its estimates, its labels and its rows."""

    reported: ReportedFit

    notes: dict[str, None] = field(default_factory=dict)
    """Remarks on method that the sentences written so far call for, in order."""

    @property
    def fit(self) -> Fit:
        """The fit itself."""
        return self.reported.fit

    @property
    def labels(self) -> Labels:
        """The display names of its variables and levels."""
        return self.reported.labels

    @property
    def has_rows(self) -> bool:
        """False for a model that was loaded without its data."""
        return self.fit.has_rows

    @cached_property
    def typical(self) -> Fit:
        """The fit that predicts from the coefficients alone, with any random effects at 0."""
        return apply_random(self.fit, "zero") if self.fit.random else slopes_view(self.fit)

    @cached_property
    def population(self) -> Population:
        """The rows that were fitted."""
        return Population.of(self.typical)

    @cached_property
    def names(self) -> LevelNames:
        """The words for its variables' levels."""
        return LevelNames(self.labels)

    @cached_property
    def exposure(self) -> Exposure | None:
        """The exposure in its offset, if it has one."""
        return Exposure.of(self.fit)

    @cached_property
    def coefficients(self) -> list[QuotedEstimate]:
        """Each coefficient, on the scale of the link."""
        return QuotedEstimate.rows(self.reported.tidy)

    @cached_property
    def is_exact(self) -> bool:
        """Whether the residuals are only rounding error, so intervals and tests mean nothing."""
        return self.fit.statistics.exact

    def is_dropped(self, index: int) -> bool:
        """Whether a penalty set a coefficient to 0."""
        return self.fit.can("path") and self.coefficients[index].estimate == 0

    @cached_property
    def unused(self) -> set[str]:
        """The variables all of whose coefficients a penalty set to 0."""
        terms = self.fit.design.parts["mean"].terms if self.fit.can("path") else ()
        left = (term for term in terms if not all(map(self.is_dropped, term.columns)))
        used = {name for term in left for name in term.variables}
        return {name for term in terms for name in term.variables} - used

    def probability_positive(self, weights: Floats) -> float:
        """The posterior probability that a weighted sum of the coefficients is positive."""
        row = weights[None] @ self.fit.coefficients.combinations
        rises = Quantity(lambda at: (row @ at > 0).astype(float), lambda _: 0 * row)
        return float(self.fit.uncertainty.summarise(rises).estimate[0])

    def outcome(self, level: str) -> str:
        """Write one class of the response as an event, such as ``species being setosa``."""
        text = self.labels.level(self.fit.design.response.label, level)
        return f"{self.labels.response} being {text}"

    def format_estimate(
        self, quoted: QuotedEstimate, *, ratio: bool = False, digits: int = 2
    ) -> tuple[str, list[str]]:
        """Format a ratio or a signed difference, and the interval and p-value for its brackets."""
        written = formatting.with_interval(*quoted[:3], ratio=ratio, digits=digits)
        if isinf(quoted.estimate):  # the interval's width cannot set the digits
            written = formatting.FormattedEstimate(*map(formatting.estimate, quoted[:3]))
        sign = "+" * (quoted.estimate > 0 and not ratio)
        test = (
            [] if isnan(quoted.p_value) or self.is_exact else [formatting.p_phrase(quoted.p_value)]
        )
        return sign + written.estimate, [
            *self.format_interval(quoted, written.low, written.high),
            *test,
        ]

    def format_interval(self, quoted: QuotedEstimate, low: str, high: str) -> list[str]:
        """Format an interval, such as ``95% CI 1.40 to 1.59``; nothing, if there is none."""
        if isnan(quoted.low) or isnan(quoted.high) or self.is_exact:
            return []
        kind = self.fit.uncertainty.terms.in_sentences
        return [f"{formatting.level(self.reported.level)} {kind} {low} to {high}"]


def in_brackets(remarks: list[str]) -> str:
    """Put remarks in brackets, after a space; with no remarks, return nothing."""
    return f" ({', '.join(remarks)})" if remarks else ""


def round_to_sd(value: float, sd: float) -> float:
    """Round a value to about a hundredth of its variable's standard deviation.

    >>> round_to_sd(23.238, 5.3), round_to_sd(2003.46, 12.0), round_to_sd(1e-17, 1.0)
    (23.2, 2003.0, 0.0)
    """
    if not sd > 0:
        return value
    short = round(value, max(1 - floor(log10(sd)), 0))
    # A small value may not become 0, which a logarithm could not take.
    return short or (float(f"{value:.2g}") if abs(value) > 1e-6 * sd else 0.0)


@dataclass(frozen=True)
class ScaleWording:
    """The words for a modelled quantity, such as the odds of an event."""

    noun: str
    """Such as ``odds``."""

    subject: str
    """Such as ``low``."""

    ratio: str | None = None
    """What a ratio of two of these is called. With None, they are compared by difference."""

    multiplier: float = 1.0
    """What a coefficient is multiplied by, before it is quoted or exponentiated."""

    unit: str = ""
    among: str = ""
    """A phrase for the rows that it applies to; empty if it applies to all."""

    falling: str | None = None
    """Under a decreasing link, the quantity that falls as this one rises."""

    def __str__(self) -> str:
        repeats = self.noun.split()[-1] == self.subject.lower()  # as for a column named "count"
        return f"the {self.noun}" + f" of {self.subject}" * (not repeats)

    @property
    def both_directions(self) -> str:
        """Such as ``both lower and higher odds``."""
        return f"both {self._article}lower and {self.higher}"

    @property
    def higher(self) -> str:
        """Such as ``a higher mean``."""
        return f"{self._article}higher {self.noun}"

    @property
    def is_plural(self) -> bool:
        """Whether its noun is a plural, as "odds" is."""
        return self.noun.endswith("odds")

    @property
    def _article(self) -> str:
        return "" if self.is_plural else "a "


def split_logarithm(expression: Expression) -> tuple[Expression, float] | None:
    """Split a logarithm into its argument and base; None for any other expression."""
    if not isinstance(expression, Transform) or expression.function not in _BASES:
        return None
    return expression.operands[0], expression.settings.get("base") or _BASES[expression.function]


def response_scale(context: SentenceContext) -> ScaleWording:
    """Name what the model predicts: a probability, an expected count or a mean."""
    family, response = context.fit.family, context.labels.response
    if family.kind.predicts_probability or estimates_risks(context.fit):
        subject = response if family.kind.is_categorical else _event_name(context)
        return ScaleWording("probability", subject, multiplier=100, unit=" percentage points")
    counts = family.kind.is_count or family.predictors[0].ratio == "rate ratio"
    return ScaleWording("expected count" if counts else "mean", response)


def predictor_scale(context: SentenceContext, predictor: Predictor) -> ScaleWording:
    """Name the quantity that one linear predictor models."""
    fit, family, response = context.fit, context.fit.family, context.labels.response
    ratio, link, mean = ratio_name(fit, predictor), family.link, response_scale(context)
    subject, among = (
        predictor.of.replace("{response}", mean.subject),
        f" {predictor.among}".rstrip(),
    )
    if predictor.quantity:
        return ScaleWording(predictor.quantity, subject, ratio, among=among)
    if family.ordered:
        if ratio:
            return ScaleWording("odds", f"a higher rather than a lower class of {response}", ratio)
        return ScaleWording(f"latent {_LINKS.get(link.name, link.name)} score", response)
    if family.kind.is_categorical:
        key = fit.design.response.label
        first = context.labels.level(key, (family.classes(fit.design.response) or ("",))[0])
        return ScaleWording("odds", f"{context.outcome(predictor.name)} rather than {first}", ratio)
    if ratio:
        nouns = {"odds ratio": "odds", "risk ratio": "risk", "rate ratio": _count_or_rate(context)}
        return ScaleWording(
            nouns.get(ratio_of(fit, predictor) or "", "mean"), subject, ratio, among=among
        )
    if link.name == "identity":
        return mean
    noun = _LINKS.get(link.name, link.name)
    with np.errstate(all="ignore"):
        decreasing = link.slope(link.link(np.array([0.5])))[0] < 0
    return ScaleWording(noun, str(mean), falling=str(mean) if decreasing else None)


def sentence_scale(context: SentenceContext, predictor: Predictor) -> ScaleWording:
    """Like `predictor_scale`, but a linear model of a logarithm gets the geometric mean."""
    logged = split_logarithm(_response_expression(context)) if context.fit.is_linear else None
    if logged is None or logged[1] < 1:
        return predictor_scale(context, predictor)
    subject = context.labels.variable(logged[0].label)
    return ScaleWording("geometric mean", subject, "ratio of geometric means", log(logged[1]))


def _count_or_rate(context: SentenceContext) -> str:
    return "rate" if context.fit.design.parts["mean"].has_offset else "expected count"


def _response_expression(context: SentenceContext) -> Expression:
    inputs = context.fit.design.inputs
    return inputs.expressions[inputs.response or ""]


def _event_name(context: SentenceContext) -> str:
    """Name the event whose probability a binary model predicts."""
    response, expression = context.fit.design.response, _response_expression(context)
    if response.width == 2:
        first = expression.operands[0] if isinstance(expression, Transform) else None
        return context.labels.variable(first.label) if isinstance(first, DataColumn) else "success"
    levels = () if expression.kind == "boolean" else response.levels
    if levels and not context.names.presence(response.label, levels).get(levels[1]):
        return context.outcome(levels[1])
    return context.labels.response
