"""Phrases that sentences share: for estimates, the response's scale, and changes in predictors."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import ceil, e, floor, inf, isclose, isinf, isnan, log, log10, nan
from typing import NamedTuple

import numpy as np
import pandas as pd

from linkfit import formatting
from linkfit.arrays import Floats
from linkfit.data.columns import Column, format_level
from linkfit.design.model_matrix import ModelMatrixSpec, TermVariable
from linkfit.errors import listing
from linkfit.families.base import Predictor
from linkfit.fitting.fit import Fit
from linkfit.fitting.uncertainty import Quantity
from linkfit.formula.expressions import DataColumn, Expression, FixedValues, Transform, raw_columns
from linkfit.inference.coefficients import estimates_risks, ratio_of
from linkfit.inference.effects.population import Population
from linkfit.inference.effects.variables import Levels, VariableUsage, resolve_values
from linkfit.present.exposure import Exposure
from linkfit.present.interpret.settings import LevelNames, Setting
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


_DAYS = ("date", "instant", "duration")
_PERCENTILES = {0.5: "median", 0.1: "10th percentile", 0.9: "90th percentile"}
_MULTIPLES = {2.0: "doubling of", 10.0: "tenfold increase in"}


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
    def population(self) -> Population:
        """The rows that were fitted."""
        return Population.of(self.fit)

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

    def setting(self, name: str, level: str) -> str:
        """Write a variable at a level for an equation, as in ``race = Black``."""
        return self.equals(name, self.labels.level(name, level))

    def equals(self, name: str, value: str) -> str:
        """Write a variable at a value that is already labelled. A condition is just ``x > 1``."""
        label, expression = self.labels.variable(name), self.fit.design.inputs.expressions.get(name)
        if isinstance(expression, Transform) and expression.kind == "boolean":
            return {"True": label, "False": f"not ({label})"}.get(value, value)
        return f"{label} = {value}"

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


def format_value(value: float, digits: int = 6) -> str:
    """Format a value of a variable as one would type it.

    >>> format_value(2003.0), format_value(1 / 3, 4), format_value(1.7e9 + 0.5)
    ('2003', '0.3333', '1700000000')
    """
    whole = 10 ** (digits - 1) <= abs(value) < 1e15
    text = f"{value:.0f}" if whole else f"{value + 0.0:.{digits}g}"
    return text.replace("-", formatting.MINUS)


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
    def _article(self) -> str:
        return "" if self.noun.endswith("odds") else "a "


def _split_logarithm(expression: Expression) -> tuple[Expression, float] | None:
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
    logged = _split_logarithm(_response_expression(context)) if context.fit.is_linear else None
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


class PredictorChange(NamedTuple):
    """A change in one predictor."""

    name: str
    """Such as ``each additional unit of age``, or ``race 2``."""

    multiplier: float = 1.0
    """The change in the predictor's column."""

    levels: tuple[Setting, Setting] | None = None
    """For a comparison of levels, the reference and then the other."""

    @staticmethod
    def between(start: Setting, end: Setting, multiplier: float = 1.0) -> "PredictorChange":
        """The change from one level to another."""
        return PredictorChange(end.name, multiplier, (start, end))

    @property
    def reference(self) -> str:
        """Such as ``compared with race 1``; empty if that goes without saying."""
        is_stated = self.levels and not self.levels[0].is_implied
        return f"compared with {self.levels[0].name}" if self.levels and is_stated else ""

    def __str__(self) -> str:
        return f"{self.name} {self.reference}".rstrip()


@dataclass(frozen=True)
class NumericWording:
    """A numeric variable's range and standard deviation in the fitted rows, and phrases for it."""

    context: SentenceContext
    expression: Expression
    low: float
    high: float
    sd: float
    two_valued: bool

    @staticmethod
    def of(context: SentenceContext, expression: Expression) -> "NumericWording":
        """Summarise the variable. Without the rows, it is unbounded and its increment is 1."""
        if not context.has_rows:
            return NumericWording(context, expression, -inf, inf, 0.0, two_valued=False)
        summary, sd = (
            context.population.summary(expression),
            context.population.sd(expression),
        )
        two_valued = summary.values is not None and len(summary.values) == 2
        return NumericWording(context, expression, summary.low, summary.high, sd, two_valued)

    @property
    def name(self) -> str:
        """Its label."""
        return self.context.labels.variable(self.expression.label)

    @property
    def increment(self) -> float:
        """The change to quote: 1, or a power of ten if 1 is too small or large for the data."""
        if 0 < self.high - self.low <= 1:
            return 10.0 ** (ceil(log10(self.high - self.low)) - 1)
        return 10.0 ** floor(log10(self.sd)) if self.sd >= 100 else 1.0

    def amount(self, increment: float) -> str:
        """Write a change, such as ``unit of age`` or ``10 days of date``."""
        unit = "day" if self.expression.kind in _DAYS else "unit"
        count = f"{increment:,.0f}" if increment >= 1000 else format_value(increment, 3)
        return f"{unit} of {self.name}" if increment == 1 else f"{count} {unit}s of {self.name}"

    def setting(self, value: float) -> Setting:
        """Word the variable at a value."""
        dated = self.expression.kind in ("date", "instant")
        text = format_level(value, self.expression.kind) if dated else format_value(value, 10)
        return Setting.of_number(self.name, self.context.labels.level(self.expression.label, text))

    @property
    def ends(self) -> list[Setting]:
        """Word the two values of a variable that has no others, as the levels that they are."""
        ends = self.low, self.high
        if self.expression.kind != "number":
            return list(map(self.setting, ends))
        levels = [format_value(each, 10).replace(formatting.MINUS, "-") for each in ends]
        return list(self.context.names.settings(self.expression.label, levels).values())


class ComparedValues(NamedTuple):
    """The values of a variable at which to describe the model. The first is the reference."""

    settings: Sequence[Setting]

    values: list[object] | None = None
    """The values themselves; None if they are the variable's levels."""

    statistics: Sequence[str] = ()
    """What each value is in the data, such as ``median``."""

    @staticmethod
    def of(context: SentenceContext, usage: VariableUsage, *, spread: bool) -> "ComparedValues":
        """Its levels or its two values; else three percentiles if ``spread``, or none."""
        if levels := usage.levels(context.population):
            return ComparedValues(_word_levels(context, usage, levels))
        variable = NumericWording.of(context, usage.as_number())
        if variable.two_valued:
            points, settings = {variable.low: "", variable.high: ""}, variable.ends
        else:
            points = _percentiles(variable) if spread else {}
            settings = list(map(variable.setting, points))
        kind = variable.expression.kind
        values: list[object] = [v if kind == "number" else format_level(v, kind) for v in points]
        return ComparedValues(settings, values or None, list(filter(None, points.values())))

    def column(self, context: SentenceContext, usage: VariableUsage) -> Column:
        """The values, as a column of the data."""
        return resolve_values(usage, context.population, self.values)


def _word_levels(context: SentenceContext, usage: VariableUsage, levels: Levels) -> list[Setting]:
    """Word a variable's levels, or the steps that a function such as ``cut`` makes of it."""
    if list(levels.labels) == Levels.of(levels.values).labels:
        return list(context.names.settings(usage.name, levels.labels).values())
    factors = {
        key: each for part in usage.design.parts.values() for key, each in part.factors.items()
    }
    key, *others = usage.expressions
    if not others and key in factors and factors[key].variables == (usage.name,):
        steps = factors[key].levels or ()
        if len(steps) == len(levels.labels):
            return list(context.names.settings(key, steps).values())
    name = context.labels.variable(usage.name)
    return [Setting.of_level(name, f"in step {each}", alone=False) for each in levels.labels]


def _percentiles(variable: NumericWording) -> dict[float, str]:
    """A variable's rounded median and outer deciles, each with its name."""
    shares, points = np.array(list(_PERCENTILES)), dict[float, str]()
    quantiles = variable.context.population.quantiles(variable.expression, shares)
    for value, name in zip(quantiles.tolist(), _PERCENTILES.values(), strict=True):
        points.setdefault(
            min(max(round_to_sd(value, variable.sd), variable.low), variable.high), name
        )
    if len(points) == 1:  # nearly all of the rows have one value
        return {variable.low: "least value", variable.high: "greatest value"}
    return points


@dataclass(frozen=True)
class PredictorWording:
    """How to word one predictor's coefficients, or why they cannot be worded."""

    step: PredictorChange | None = None
    """The change to quote for a number. A factor's levels are compared with its reference."""

    zero: float | None = None
    """The value of its column at which a number is 0, so that its interactions drop out."""

    limitation: str | None = None
    """Why its coefficients cannot be interpreted singly, as the rest of "x enters ..."."""

    increment: float | None = None
    """The change in the variable's own units, if the predictor is linear in it."""

    @staticmethod
    def of(
        context: SentenceContext,
        part: ModelMatrixSpec,
        predictor: TermVariable,
        increment: float | None,
    ) -> "PredictorWording":
        """Word a predictor. ``increment`` is the user's choice of a change in its variable."""
        expression = context.fit.design.inputs.expressions[predictor.label]
        if len(sharers := _predictors_sharing(context, part, predictor)) > 1:
            names = listing(map(context.labels.variable, sharers))
            return PredictorWording(
                limitation=f"through {names}, which cannot be read one at a time"
            )
        if predictor.levels and predictor.reference is None:
            coding = f"through {predictor.contrast} contrasts, which have no reference level"
            return PredictorWording(limitation=coding)
        if predictor.reference is not None:
            return PredictorWording()
        if isinstance(expression, Transform) and expression.width:
            return PredictorWording(limitation="as a curve, which no single coefficient describes")
        core, slope, shift = _affine(expression)
        if (logged := _split_logarithm(core)) and not shift:
            return _word_logarithmic(
                NumericWording.of(context, logged[0]), slope / log(logged[1]), logged[1]
            )
        return _word_linear(NumericWording.of(context, core), slope, shift, increment)


def enters_linearly(usage: VariableUsage) -> bool:
    """Whether a variable enters only linearly, so that a change has the same effect everywhere."""
    linear = all(_affine(expression)[0] == usage.raw for expression in usage.expressions.values())
    return linear and not usage.design.variables[usage.name].levels


def _predictors_sharing(
    context: SentenceContext, part: ModelMatrixSpec, predictor: TermVariable
) -> list[str]:
    """List the predictors and offsets that share a variable with this one, so change with it."""
    variables, expressions = set(predictor.variables), context.fit.design.inputs.expressions
    keys = dict.fromkeys([*part.predictors, *part.offsets])
    sharing = [
        key for key in keys if any(r.label in variables for r in raw_columns(expressions[key]))
    ]
    return sharing + ["its offset"] * (predictor.label in part.offsets)


def _word_linear(
    variable: NumericWording, slope: float, shift: float, increment: float | None
) -> PredictorWording:
    """Word a predictor of the form ``slope * number + shift``."""
    is_column = isinstance(variable.expression, DataColumn)
    zero = -shift / slope if is_column else None
    if variable.two_valued and increment is None:
        start, end = variable.ends
        change = slope * (variable.high - variable.low)
        return PredictorWording(PredictorChange.between(start, end, change), zero)
    # A variable that the formula rescales is quoted in the rescaled unit.
    chosen = increment or (variable.increment if abs(slope) == 1 else 1 / abs(slope))
    amount = variable.amount(chosen)
    if increment is None and abs(slope) != 1 and isclose(chosen, variable.sd, rel_tol=1e-6):
        amount = f"standard deviation of {variable.name} ({format_value(chosen, 3)} units)"
    step = PredictorChange(f"each additional {amount}", slope * chosen)
    return PredictorWording(step, zero, increment=chosen if is_column else None)


def _word_logarithmic(variable: NumericWording, slope: float, base: float) -> PredictorWording:
    """Word a predictor ``slope * log(number)``, by a multiple that the data's range covers."""
    factors = [base] * (base in _MULTIPLES) + [2.0, 1.1]
    factor = next((each for each in factors if variable.high >= each * variable.low), 1.01)
    words = _MULTIPLES.get(factor, f"{factor - 1:.0%} increase in")
    return PredictorWording(
        PredictorChange(f"each {words} {variable.name}", slope * log(factor)),
        1.0 if isinstance(variable.expression, DataColumn) else None,
    )


def _affine(expression: Expression) -> tuple[Expression, float, float]:
    """Write the expression as ``slope * core + shift``, for the innermost core that allows it."""
    itself = expression, 1.0, 0.0
    if not isinstance(expression, Transform):
        return itself
    varying = [each for each in expression.operands if not isinstance(each, FixedValues)]
    if len(varying) != 1 or varying[0].kind != "number":
        return itself
    core, slope, shift = _affine(varying[0])
    if expression.function == "scale":
        centre, sd = expression.settings["centre"], expression.settings["spread"]
        return core, slope / sd, (shift - centre) / sd
    if expression.function == "(-)":
        return core, -slope, -shift
    if not (symbols := expression.settings.get("symbols")):
        return itself
    a, b = 0.0, 0.0
    for symbol, operand in zip(("+", *symbols), expression.operands, strict=True):
        if isinstance(operand, DataColumn | Transform):
            c, d = slope, shift
        elif isinstance(number := operand.scalars[0], float) and len(operand.scalars) == 1:
            c, d = 0.0, number
        else:
            return itself
        if symbol in ("+", "-"):
            a, b = (a + c, b + d) if symbol == "+" else (a - c, b - d)
        elif symbol == "*":
            a, b = a * d + b * c, b * d
        elif symbol == "/" and not c and d:
            a, b = a / d, b / d
        else:
            return itself
    return (core, a, b) if a else itself
