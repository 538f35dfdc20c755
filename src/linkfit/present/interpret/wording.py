"""The words for a fit's response, predictors and estimates, which all its sentences share."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil, e, floor, inf, isclose, isinf, isnan, log, log10, nan
from typing import NamedTuple

import numpy as np
import pandas as pd

from linkfit import formatting
from linkfit.data.columns import label_of
from linkfit.design.model_matrix import Part, TermVariable
from linkfit.errors import listing
from linkfit.families.base import Predictor
from linkfit.fitting.fit import Fit
from linkfit.fitting.uncertainty import Quantity
from linkfit.formula.expressions import Applied, Expression, Fixed, Raw, raw_columns
from linkfit.inference.coefficients import estimates_risks, ratio_of
from linkfit.inference.effects.population import Population
from linkfit.inference.effects.variables import Usage
from linkfit.present.labels import Labels, ratio_name
from linkfit.present.tables.estimates import Reported


class Figure(NamedTuple):
    """An estimate, with whatever is known of its interval and its test."""

    estimate: float
    low: float = nan
    high: float = nan
    p_value: float = nan

    @staticmethod
    def rows(table: pd.DataFrame) -> list["Figure"]:
        """The rows of any table that is shaped like ``tidy``."""
        columns = table.reindex(columns=["estimate", "conf_low", "conf_high", "p_value"])
        return [Figure(*row) for row in columns.to_numpy(float).tolist()]

    def times(self, size: float) -> "Figure":
        """The same finding, for a change of another size or in other units."""
        low, high = (self.low, self.high) if size > 0 else (self.high, self.low)
        return Figure(size * self.estimate, size * low, size * high, self.p_value)

    def spans(self, null: float) -> bool:
        """Whether the interval reaches to both sides of a value."""
        return self.low < null < self.high


@dataclass(frozen=True)
class Voice:
    """One fit, as sentences speak of it."""

    reported: Reported

    @property
    def fit(self) -> Fit:
        """The fit itself."""
        return self.reported.fit

    @property
    def labels(self) -> Labels:
        """Its names in words."""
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
    def coefficients(self) -> list[Figure]:
        """Each coefficient, on the scale of the link."""
        return Figure.rows(self.reported.tidy)

    @cached_property
    def is_exact(self) -> bool:
        """Whether the residuals are only rounding, so that no interval or test means anything."""
        return self.fit.statistics.exact

    def is_dropped(self, place: int) -> bool:
        """Whether a penalty set a coefficient to 0."""
        return self.fit.can("path") and self.coefficients[place].estimate == 0

    @cached_property
    def unused(self) -> set[str]:
        """The variables of which a penalty left no coefficient."""
        terms = self.fit.design.parts["mean"].terms if self.fit.can("path") else ()
        left = (term for term in terms if not all(map(self.is_dropped, term.columns)))
        used = {name for term in left for name in term.variables}
        return {name for term in terms for name in term.variables} - used

    def multiple(self, place: int, size: float, *, ratio: bool) -> Figure:
        """A multiple of one coefficient, or the ratio of which that is the logarithm."""
        figure = self.coefficients[place].times(size)
        if not ratio:
            return figure
        with np.errstate(all="ignore"):
            return Figure._make([*np.exp(figure[:3]).tolist(), figure.p_value])

    def chance_of_rise(self, place: int, size: float) -> float:
        """The posterior probability that a multiple of one coefficient is positive."""
        row = size * self.fit.coefficients.combinations[[place]]
        rises = Quantity(lambda at: (row @ at > 0).astype(float), lambda _: 0 * row)
        return float(self.fit.uncertainty.summarise(rises).estimate[0])

    def setting(self, name: str, level: str) -> str:
        """Such as ``race = Black``."""
        return self.equals(name, self.labels.level(name, level))

    def equals(self, name: str, value: str) -> str:
        """The same, for a value that is in words already. A test such as ``x > 1`` needs none."""
        label, expression = self.labels.variable(name), self.fit.design.inputs.expressions.get(name)
        if isinstance(expression, Applied) and expression.kind == "boolean":
            return {"True": label, "False": f"not ({label})"}.get(value, value)
        return f"{label} = {value}"

    def quoted(
        self, figure: Figure, *, ratio: bool = False, digits: int = 2
    ) -> tuple[str, list[str]]:
        """A ratio or a signed difference, and the interval and test that go in brackets."""
        written = formatting.with_interval(*figure[:3], ratio=ratio, digits=digits)
        if isinf(figure.estimate):  # there is no width to go by
            written = formatting.Written(*map(formatting.estimate, figure[:3]))
        sign = "+" * (figure.estimate > 0 and not ratio)
        test = (
            [] if isnan(figure.p_value) or self.is_exact else [formatting.p_phrase(figure.p_value)]
        )
        return sign + written.estimate, [*self.interval(figure, written.low, written.high), *test]

    def interval(self, figure: Figure, low: str, high: str) -> list[str]:
        """Such as ``95% CI 1.40 to 1.59``; nothing, if the figure has no interval."""
        if isnan(figure.low) or isnan(figure.high) or self.is_exact:
            return []
        kind = self.fit.uncertainty.terms.in_sentences
        return [f"{formatting.level(self.reported.level)} {kind} {low} to {high}"]


def bracketed(remarks: list[str]) -> str:
    """Remarks in brackets, after a space; or nothing."""
    return f" ({', '.join(remarks)})" if remarks else ""


def plain(value: float, digits: int = 6) -> str:
    """A value of a variable, as one would type it.

    >>> plain(2003.0), plain(1 / 3, 4), plain(1.7e9 + 0.5)
    ('2003', '0.3333', '1700000000')
    """
    whole = 10 ** (digits - 1) <= abs(value) < 1e15
    text = f"{value:.0f}" if whole else f"{value + 0.0:.{digits}g}"
    return text.replace("-", formatting.MINUS)


def rounded(value: float, spread: float) -> float:
    """A value without the digits that are below about a hundredth of its variable's spread.

    >>> rounded(23.238, 5.3), rounded(2003.46, 12.0), rounded(1e-17, 1.0)
    (23.2, 2003.0, 0.0)
    """
    if not spread > 0:
        return value
    short = round(value, max(1 - floor(log10(spread)), 0))
    # A small value may not become 0, which a logarithm could not take.
    return short or (float(f"{value:.2g}") if abs(value) > 1e-9 * spread else 0.0)


_BASES = {"log": e, "log2": 2.0, "log10": 10.0}
_LINKS = {
    "logit": "logit",
    "cloglog": "complementary log-log",
    "sqrt": "square root",
    "inverse": "reciprocal",
    "inverse_squared": "squared reciprocal",
}


@dataclass(frozen=True)
class Scale:
    """Something that is modelled, such as the odds of an event."""

    noun: str
    """Such as ``odds``."""

    subject: str
    """Such as ``low``."""

    ratio: str | None = None
    """What a ratio of two of these is called. With None, they are compared by difference."""

    size: float = 1.0
    """What a coefficient is multiplied by, before it is quoted or exponentiated."""

    unit: str = ""
    among: str = ""
    """The rows that it holds for, if not all."""

    falling: str | None = None
    """What falls as this rises, under a link that runs backwards."""

    def __str__(self) -> str:
        return f"the {self.noun} of {self.subject}"

    @property
    def either_way(self) -> str:
        """Such as ``both lower and higher odds``."""
        return f"both {self._article}lower and {self.higher}"

    @property
    def higher(self) -> str:
        """Such as ``a higher mean``."""
        return f"{self._article}higher {self.noun}"

    @property
    def _article(self) -> str:
        return "" if self.noun.endswith("odds") else "a "


def logarithm(expression: Expression) -> tuple[Expression, float] | None:
    """What an expression is the logarithm of, and to which base; None for any other."""
    if not isinstance(expression, Applied) or expression.function not in _BASES:
        return None
    return expression.operands[0], expression.settings.get("base") or _BASES[expression.function]


def response_scale(voice: Voice) -> Scale:
    """What the model predicts: a probability, an expected count or a mean."""
    family, response = voice.fit.family, voice.labels.response
    if family.kind.predicts_probability or estimates_risks(voice.fit):
        subject = response if family.kind.is_categorical else _event(voice)
        return Scale("probability", subject, size=100, unit=" percentage points")
    counts = family.kind.is_count or family.predictors[0].ratio == "rate ratio"
    return Scale("expected count" if counts else "mean", response)


def predictor_scale(voice: Voice, predictor: Predictor) -> Scale:
    """What a change in one linear predictor is a change in."""
    fit, family, response = voice.fit, voice.fit.family, voice.labels.response
    ratio, link, mean = ratio_name(fit, predictor), family.link, response_scale(voice)
    subject, among = (
        predictor.of.replace("{response}", mean.subject),
        f" {predictor.among}".rstrip(),
    )
    if predictor.quantity:
        return Scale(predictor.quantity, subject, ratio, among=among)
    if family.ordered:
        if ratio:
            return Scale("odds", f"a higher rather than a lower class of {response}", ratio)
        return Scale(f"latent {_LINKS.get(link.name, link.name)} score", response)
    if family.kind.is_categorical:
        key = fit.design.response.label
        first = voice.labels.level(key, (family.classes(fit.design.response) or ("",))[0])
        return Scale("odds", f"{voice.setting(key, predictor.name)} rather than {first}", ratio)
    if ratio:
        nouns = {"odds ratio": "odds", "risk ratio": "risk", "rate ratio": _count_or_rate(voice)}
        return Scale(nouns.get(ratio_of(fit, predictor) or "", "mean"), subject, ratio, among=among)
    if link.name == "identity":
        return mean
    noun = _LINKS.get(link.name, link.name)
    with np.errstate(all="ignore"):
        backwards = link.slope(link.link(np.array([0.5])))[0] < 0
    return Scale(noun, str(mean), falling=str(mean) if backwards else None)


def sentence_scale(voice: Voice, predictor: Predictor) -> Scale:
    """The same; but a linear model of a logarithm speaks of the response before it was logged."""
    logged = logarithm(_response(voice)) if voice.fit.is_linear else None
    if logged is None or logged[1] < 1:
        return predictor_scale(voice, predictor)
    subject = voice.labels.variable(logged[0].label)
    return Scale("geometric mean", subject, "ratio of geometric means", log(logged[1]))


def _count_or_rate(voice: Voice) -> str:
    return "rate" if voice.fit.design.parts["mean"].has_offset else "expected count"


def _response(voice: Voice) -> Expression:
    inputs = voice.fit.design.inputs
    return inputs.expressions[inputs.response or ""]


def _event(voice: Voice) -> str:
    """What a model of a binary response gives the probability of."""
    response, expression = voice.fit.design.response, _response(voice)
    if response.width == 2:
        first = expression.operands[0] if isinstance(expression, Applied) else None
        return voice.labels.variable(first.label) if isinstance(first, Raw) else "success"
    if response.levels and expression.kind != "boolean":
        return voice.setting(response.label, response.levels[1])
    return voice.labels.response


_DAYS = ("date", "instant", "duration")
_MULTIPLES = {2.0: "doubling of", 10.0: "tenfold increase in"}


class Step(NamedTuple):
    """A change in one predictor."""

    to: str
    """Such as ``each additional unit of age``, or ``race = 2``."""

    start: str | None = None
    """For a comparison, what it is with."""

    size: float = 1.0
    """The change in the predictor's column."""

    def __str__(self) -> str:
        return self.to if self.start is None else f"{self.to} compared with {self.start}"


class Zero(NamedTuple):
    """Where a predictor's columns are all 0, so that its interactions drop out."""

    setting: str
    outside: str | None = None
    """The variable, if none of the rows comes to that value."""


@dataclass(frozen=True)
class Spread:
    """A number as the fitted rows have it."""

    voice: Voice
    expression: Expression
    low: float
    high: float
    deviation: float
    two_valued: bool

    @staticmethod
    def of(voice: Voice, expression: Expression) -> "Spread":
        """Without the rows, a number may have any value, and its steps are of 1."""
        if not voice.has_rows:
            return Spread(voice, expression, -inf, inf, 0.0, two_valued=False)
        found, deviation = (
            voice.population.summary(expression),
            voice.population.deviation(expression),
        )
        two_valued = found.values is not None and len(found.values) == 2
        return Spread(voice, expression, found.low, found.high, deviation, two_valued)

    @property
    def name(self) -> str:
        """Its label."""
        return self.voice.labels.variable(self.expression.label)

    @property
    def stride(self) -> float:
        """1, unless that is lost among the values or reaches beyond them: then a power of ten."""
        if 0 < self.high - self.low <= 1:
            return 10.0 ** (ceil(log10(self.high - self.low)) - 1)
        return 10.0 ** floor(log10(self.deviation)) if self.deviation >= 100 else 1.0

    def amount(self, stride: float) -> str:
        """Such as ``unit of age``, or ``10 days of date``."""
        unit = "day" if self.expression.kind in _DAYS else "unit"
        count = f"{stride:,.0f}" if stride >= 1000 else plain(stride, 3)
        return f"{unit} of {self.name}" if stride == 1 else f"{count} {unit}s of {self.name}"

    def setting(self, value: float, digits: int = 6) -> str:
        """Such as ``age = 20``."""
        dated = self.expression.kind in ("date", "instant")
        text = label_of(value, self.expression.kind) if dated else plain(value, digits)
        return self.voice.setting(self.expression.label, text)

    def zero(self, value: float) -> Zero:
        """The value at which a predictor that is made of this number is 0."""
        outside = None if self.low <= value <= self.high else self.name
        return Zero(self.setting(value, 6 if abs(value) > 10 * self.deviation else 3), outside)


@dataclass(frozen=True)
class Member:
    """One predictor, as far as its coefficients can be put into words."""

    step: Step | None = None
    """For a number. A factor's steps are from its reference to each other level."""

    zero: Zero | None = None

    obstacle: str | None = None
    """Why its coefficients cannot be read alone, as the rest of "x enters ..."."""

    stride: float | None = None
    """The step in the variable's own units, if the predictor is a straight line in it."""

    @staticmethod
    def of(voice: Voice, part: Part, predictor: TermVariable, stride: float | None) -> "Member":
        """Read a predictor. ``stride`` is the user's own choice of a change in its variable."""
        expression = voice.fit.design.inputs.expressions[predictor.label]
        if len(sharers := _sharers(voice, part, predictor)) > 1:
            names = listing(map(voice.labels.variable, sharers))
            return Member(obstacle=f"through {names}, which cannot be read one at a time")
        if predictor.levels and predictor.reference is None:
            coding = f"through {predictor.contrast} contrasts, which have no reference level"
            average = f"the levels of {voice.labels.variable(predictor.label)} are averaged over"
            return Member(zero=Zero(average), obstacle=coding)
        if predictor.reference is not None:
            return Member(zero=Zero(voice.setting(predictor.label, predictor.reference)))
        if isinstance(expression, Applied) and expression.width:
            return Member(obstacle="as a curve, which no single coefficient describes")
        core, slope, shift = _affine(expression)
        if (logged := logarithm(core)) and not shift:
            return _multiplied(Spread.of(voice, logged[0]), slope / log(logged[1]), logged[1])
        return _added(Spread.of(voice, core), slope, shift, stride)


def takes_units(usage: Usage) -> bool:
    """Whether a variable enters only as a straight line, so that any change has one meaning."""
    straight = all(_affine(reader)[0] == usage.raw for reader in usage.readers.values())
    return straight and not usage.design.variables[usage.name].levels


def _sharers(voice: Voice, part: Part, predictor: TermVariable) -> list[str]:
    """The predictors and offsets that cannot be held still while this one changes."""
    own, expressions = set(predictor.variables), voice.fit.design.inputs.expressions
    keys = dict.fromkeys([*part.predictors, *part.offsets])
    found = [key for key in keys if any(r.label in own for r in raw_columns(expressions[key]))]
    return found + ["its offset"] * (predictor.label in part.offsets)


def _added(spread: Spread, slope: float, shift: float, stride: float | None) -> Member:
    """The predictor is ``slope * number + shift``."""
    zero = spread.zero(-shift / slope)
    if spread.two_valued and stride is None:
        ends = spread.setting(spread.high), spread.setting(spread.low)
        return Member(Step(*ends, slope * (spread.high - spread.low)), zero)
    # Whoever rescales a variable has chosen its unit.
    chosen = stride or (spread.stride if abs(slope) == 1 else 1 / abs(slope))
    amount = spread.amount(chosen)
    if stride is None and abs(slope) != 1 and isclose(chosen, spread.deviation, rel_tol=1e-6):
        amount = f"standard deviation of {spread.name} ({plain(chosen, 3)} units)"
    step = Step(f"each additional {amount}", None, slope * chosen)
    return Member(step, zero, stride=chosen if isinstance(spread.expression, Raw) else None)


def _multiplied(spread: Spread, slope: float, base: float) -> Member:
    """The predictor is ``slope * log(number)``. The step is one that the rows do span."""
    factors = [base] * (base in _MULTIPLES) + [2.0, 1.1]
    factor = next((each for each in factors if spread.high >= each * spread.low), 1.01)
    words = _MULTIPLES.get(factor, f"{factor - 1:.0%} increase in")
    return Member(Step(f"each {words} {spread.name}", None, slope * log(factor)), spread.zero(1.0))


def _affine(expression: Expression) -> tuple[Expression, float, float]:
    """The expression as ``slope * core + shift``, for the innermost core that allows it."""
    itself = expression, 1.0, 0.0
    if not isinstance(expression, Applied):
        return itself
    varying = [each for each in expression.operands if not isinstance(each, Fixed)]
    if len(varying) != 1 or varying[0].kind != "number":
        return itself
    core, slope, shift = _affine(varying[0])
    if expression.function == "scale":
        centre, spread = expression.settings["centre"], expression.settings["spread"]
        return core, slope / spread, (shift - centre) / spread
    if expression.function == "(-)":
        return core, -slope, -shift
    if not (symbols := expression.settings.get("symbols")):
        return itself
    a, b = 0.0, 0.0
    for symbol, operand in zip(("+", *symbols), expression.operands, strict=True):
        if isinstance(operand, Raw | Applied):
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
