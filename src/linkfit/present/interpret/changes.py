"""Which change in a predictor a sentence is about, and at which values it is described."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, floor, inf, isclose, log, log10
from typing import NamedTuple

import numpy as np

from linkfit import formatting
from linkfit.data.columns import Column, format_level
from linkfit.design.model_matrix import ModelMatrixSpec, TermVariable
from linkfit.errors import listing
from linkfit.formula.expressions import DataColumn, Expression, FixedValues, Transform, raw_columns
from linkfit.inference.effects.variables import Levels, VariableUsage, resolve_values
from linkfit.present.interpret.settings import Setting
from linkfit.present.interpret.wording import SentenceContext, round_to_sd, split_logarithm
from linkfit.present.units import Measure

_DAYS = ("date", "instant", "duration")
_PERCENTILES = {0.5: "median", 0.1: "10th percentile", 0.9: "90th percentile"}
_MULTIPLES = {2.0: "doubling of", 10.0: "tenfold increase in"}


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
    def measure(self) -> Measure:
        """Its label, and the unit that it is in."""
        label = self.context.labels.expression(self.expression)
        return Measure(label, "day", "days") if self.expression.kind in _DAYS else Measure.of(label)

    @property
    def increment(self) -> float:
        """The change to quote: 1, or a power of ten if 1 is too small or large for the data."""
        if 0 < self.high - self.low <= 1:
            return 10.0 ** (ceil(log10(self.high - self.low)) - 1)
        return 10.0 ** floor(log10(self.sd)) if self.sd >= 100 else 1.0

    def amount(self, increment: float) -> str:
        """Write a change, such as ``unit of age`` or ``10 days of date``."""
        count = f"{increment:,.0f}" if increment >= 1000 else formatting.short(increment, 3)
        return self.measure.amount(count)

    def setting(self, value: float) -> Setting:
        """Word the variable at a value."""
        if self.expression.kind in ("date", "instant"):
            code = text = format_level(value, self.expression.kind)
        else:
            text = self.measure.value(code := formatting.short(value, 10))
        label = self.context.labels.level(self.expression.label, code)
        return Setting.of_number(self.measure.name, text if label == code else label)

    @property
    def ends(self) -> list[Setting]:
        """Word the two values of a variable that has no others, as the levels that they are."""
        ends = self.low, self.high
        if self.expression.kind != "number":
            return list(map(self.setting, ends))
        levels = [formatting.short(each, 10).replace(formatting.MINUS, "-") for each in ends]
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
        if (logged := split_logarithm(core)) and not shift:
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
        name, _, units = variable.measure
        amount = f"standard deviation of {name} ({formatting.short(chosen, 3)} {units})"
    step = PredictorChange(f"each additional {amount}", slope * chosen)
    return PredictorWording(step, zero, increment=chosen if is_column else None)


def _word_logarithmic(variable: NumericWording, slope: float, base: float) -> PredictorWording:
    """Word a predictor ``slope * log(number)``, by a multiple that the data's range covers."""
    factors = [base] * (base in _MULTIPLES) + [2.0, 1.1]
    factor = next((each for each in factors if variable.high >= each * variable.low), 1.01)
    words = _MULTIPLES.get(factor, f"{factor - 1:.0%} increase in")
    return PredictorWording(
        PredictorChange(f"each {words} {variable.measure.name}", slope * log(factor)),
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
