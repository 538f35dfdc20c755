"""The predictors that terms multiply: what a step in each is called, and where each is 0."""

from dataclasses import dataclass
from math import ceil, floor, inf, isclose, log, log10
from typing import NamedTuple

from linkfit.data.columns import label_of
from linkfit.design.expression import Applied, Expression, Fixed, Raw, raw_columns
from linkfit.design.part import Part, TermVariable
from linkfit.errors import listing
from linkfit.inference.effects.variables import Usage
from linkfit.present.interpret.scales import logarithm
from linkfit.present.interpret.voice import Voice, plain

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
