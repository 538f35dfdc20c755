"""The numeric part of the formula language, in three tables.

`FUNCTIONS` has functions of numbers, such as ``log()`` and ``ifelse()``. `OPERATORS` has
arithmetic, comparisons and logic. `CONSTANTS` has lists and summaries, such as ``c()`` and
``mean()``. Missing values propagate as in R.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from linkfit import limits
from linkfit.arrays import Booleans, Floats
from linkfit.data.columns import (
    FACTOR_KINDS,
    Column,
    Factor,
    Numbers,
    NumbersKind,
    parse_value,
    sort_levels,
)
from linkfit.data.passes import deferrable
from linkfit.data.summaries import Distribution
from linkfit.formula.function import MANY, Arguments, ConstantFunction, Function, Settings
from linkfit.formula.training import TrainingColumn
from linkfit.formula.values import (
    KIND_NAMES,
    ArgumentError,
    MatrixValue,
    NotNumbersError,
    as_numbers,
    code_map,
    column_of,
    parse_levels,
    recode,
    scalars_of,
)

_LOG_REMEDY = (
    "A logarithm needs values above 0. Remove those rows, or shift the values as log1p() does; "
    "for a response, a log link takes zeros."
)


def _common_kind(columns: Sequence[Column]) -> NumbersKind:
    """The type that numeric columns share, or else "number". A literal NA fits any type."""
    kinds = {
        column.kind
        for column in columns
        if isinstance(column, Numbers)
        and not (column.kind == "boolean" and len(column) == 1 and column.missing()[0])
    }
    return "number" if len(kinds) > 1 else kinds.pop() if kinds else "boolean"


def _elementwise(function: Callable[[Floats], Floats], remedy: str = "") -> Function:
    return Function(lambda x: Numbers(function(as_numbers(x))), remedy=remedy)


def _special(name: str) -> Function:
    """Wrap a function of ``scipy.special``, which is imported on first use."""

    def function(values: Floats) -> Floats:
        from scipy import special

        return getattr(special, name)(values)

    return _elementwise(function)


def _log(x: Column, *, base: float | None) -> Numbers:
    if base is None:
        return Numbers(np.log(as_numbers(x)))
    exact = {2.0: np.log2, 10.0: np.log10}.get(base)
    return Numbers(exact(as_numbers(x)) if exact else np.log(as_numbers(x)) / np.log(base))


def _is_base(*, base: float | None) -> bool:
    return base is None or (0 < base < np.inf and base != 1)


def _learn_log(arguments: Arguments) -> Settings:
    base = arguments.number("base") if "base" in arguments.options else None
    if not _is_base(base=base):
        raise ArgumentError("base must be above 0, and not 1.")
    return {"base": base}


def _round(x: Column, *, digits: int) -> Numbers:
    """Round as R 4 does: to the nearer of the two candidate floats, and to even in a tie."""
    values, power = as_numbers(x), 10.0 ** min(digits, 300)
    floor = np.floor(values * power)
    down, up = floor / power, np.ceil(values * power) / power
    below, above = values - down, up - values
    nearest = np.where((below < above) | ((below == above) & (floor % 2 == 0)), down, up)
    return Numbers(np.where(np.abs(floor) < 2**53, nearest, values))


def _define_extreme(strict: np.ufunc, lenient: np.ufunc) -> Function:
    """Define ``pmin`` or ``pmax``. ``lenient`` is the ufunc that skips missing values."""

    def apply(*columns: Column, skip_missing: bool) -> Numbers:
        values = reduce(lenient if skip_missing else strict, map(as_numbers, columns))
        kind = _common_kind(columns)
        return Numbers(values, "number" if kind == "boolean" else kind)

    return Function(
        apply,
        lambda arguments: {"skip_missing": arguments.flag("na.rm")},
        operands=(MANY,),
        options=("na.rm",),
    )


def _ifelse(test: Column, yes: Column, no: Column) -> Column:
    chosen, unknown = as_numbers(test) != 0, test.missing()
    if isinstance(yes, Numbers) and isinstance(no, Numbers):
        values = np.where(unknown, np.nan, np.where(chosen, yes.values, no.values))
        return Numbers(values, _common_kind([yes, no]))
    first, second = yes.factor, no.factor
    shifted = np.where(second.missing(), -1, second.codes.astype(np.intp) + len(first.levels))
    codes = np.where(unknown, -1, np.where(chosen, first.codes, shifted))
    return Factor.of(codes, first.levels + second.levels)


def _cbind(*columns: Column) -> MatrixValue:
    arrays = np.broadcast_arrays(*map(as_numbers, columns))
    return MatrixValue(tuple(np.ascontiguousarray(array) for array in arrays))


FUNCTIONS = {
    "log": Function(_log, _learn_log, options=("base",), remedy=_LOG_REMEDY, is_valid=_is_base),
    "log2": _elementwise(np.log2, _LOG_REMEDY),
    "log10": _elementwise(np.log10, _LOG_REMEDY),
    "log1p": _elementwise(np.log1p, "It needs values above -1. Correct or remove those rows."),
    "sqrt": _elementwise(np.sqrt, "It needs values of 0 or more. Correct or remove those rows."),
    **{
        name: _elementwise(getattr(np, name))
        for name in (
            *("abs", "sign", "exp", "expm1", "floor", "trunc", "square"),
            *("sin", "cos", "tan", "sinh", "cosh", "tanh"),
            *("asin", "acos", "atan", "asinh", "acosh", "atanh"),
        )
    },
    "ceiling": _elementwise(np.ceil),
    "plogis": _special("expit"),
    "qlogis": _special("logit"),
    "pnorm": _special("ndtr"),
    "qnorm": _special("ndtri"),
    "lgamma": _special("gammaln"),
    "power": Function(lambda x, y: Numbers(as_numbers(x) ** as_numbers(y)), operands=("x", "y")),
    "round": Function(
        _round,
        lambda arguments: {"digits": arguments.whole("digits", 0, least=-300)},
        options=("digits",),
        is_valid=lambda *, digits: digits >= -300,
    ),
    "pmin": _define_extreme(np.minimum, np.fmin),
    "pmax": _define_extreme(np.maximum, np.fmax),
    "ifelse": Function(_ifelse, operands=("test", "yes", "no")),
    "is.na": Function(lambda x: _boolean_column(x.missing())),
    "cbind": Function(_cbind, operands=(MANY,)),
}


_ARITHMETIC: dict[str, Callable[[Floats, Floats], Floats]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "%%": np.mod,
    "%/%": np.floor_divide,
}
_COMPARISONS: dict[str, Callable[[Any, Any], Booleans]] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
_DATE_KINDS = ("date", "instant")


def _boolean_column(holds: Booleans, unknown: Booleans | bool = False) -> Numbers:
    """Make a boolean column that is missing where ``unknown`` is true."""
    return Numbers(np.where(unknown, np.nan, holds), "boolean")


def _apply_chain(
    first: Column, *rest: Column, symbols: tuple[str, ...], ranking: tuple[str, ...] | None = None
) -> Column:
    """Apply a run of binary operators from left to right."""
    result = first
    for symbol, operand in zip(symbols, rest, strict=True):
        if symbol in _ARITHMETIC:
            values = _ARITHMETIC[symbol](as_numbers(result), as_numbers(operand))
            result = Numbers(values, _result_kind(symbol, result, operand))
        elif symbol in _COMPARISONS:
            left, right = _make_comparable(result, operand, ranking)
            result = _boolean_column(
                _COMPARISONS[symbol](left, right), result.missing() | operand.missing()
            )
        elif symbol == "%in%":
            left, right = _make_comparable(result, operand, None)
            listed = np.isin(left, right[~np.isnan(right)])
            result = _boolean_column(listed | (result.missing() & operand.missing().any()))
        else:
            result = _logic(symbol, as_numbers(result), as_numbers(operand))
    return result


def _result_kind(symbol: str, left: Column, right: Column) -> NumbersKind:
    """The type of an arithmetic result: a date plus or minus days is a date, all else a number."""
    for moment, shift, symbols in ((left, right, "+-"), (right, left, "+")):
        moved = symbol in symbols and moment.kind in _DATE_KINDS and shift.kind not in _DATE_KINDS
        if moved and isinstance(moment, Numbers):
            return moment.kind
    return "number"


def _logic(symbol: str, left: Floats, right: Floats) -> Numbers:
    # One FALSE settles an 'and', and one TRUE an 'or', whatever the other side is.
    if symbol == "&":
        holds = (left != 0) & (right != 0)
        return _boolean_column(holds, holds & (np.isnan(left) | np.isnan(right)))
    holds = (np.abs(left) > 0) | (np.abs(right) > 0)
    return _boolean_column(holds, ~holds & (np.isnan(left) | np.isnan(right)))


def _make_comparable(
    left: Column, right: Column, ranking: tuple[str, ...] | None
) -> tuple[Floats, Floats]:
    """Convert two columns to numbers that compare as their values do."""
    if ranking is not None:
        return recode(left, ranking).astype(float), recode(right, ranking).astype(float)
    if isinstance(left, Numbers) and isinstance(right, Numbers):
        if {left.kind, right.kind} == set(_DATE_KINDS):
            raise ArgumentError("a time with a zone cannot be compared with a date without one.")
        return left.values, right.values
    if isinstance(left, Factor) and isinstance(right, Factor):
        levels = sort_levels({*left.levels, *right.levels})
        rank = {level: place for place, level in enumerate(levels)}
        first, second = (side.spread(rank[a] for a in side.levels) for side in (left, right))
        return first, second
    if isinstance(left, Numbers):
        second, first = _make_comparable(right, left, ranking)
        return first, second
    assert isinstance(right, Numbers)
    return parse_levels(left, right.kind).values, right.values


def _learn_comparison(arguments: Arguments, symbol: str) -> Settings:
    """Check that two operands can be compared, and learn the order of an ordered factor."""
    left, right = arguments.operands[:2]
    for one, other in ((left, right), (right, left)):
        if isinstance(one, Factor) and other.kind not in FACTOR_KINDS:
            _check_parses(one, other.kind)
            if isinstance(other, TrainingColumn):
                other.check_spellings()
    for one, other in ((left, right), (right, left)):
        if not isinstance(one, TrainingColumn) or one.kind not in FACTOR_KINDS:
            continue
        if symbol in ("==", "!=", "%in%"):
            if isinstance(other, Factor):
                with deferrable:
                    one.check_near_duplicates(other.levels)
        elif one.kind == "ordered":
            return {"ranking": _learn_ranking(one, other)}
        elif other.kind not in FACTOR_KINDS:
            raise NotNumbersError("text is compared with numbers.")
        elif one.kind == "text":
            with deferrable:
                one.check_text(as_factor=False)
        else:
            raise ArgumentError(
                f"the levels of {one.label!r} are not ranked. Pick some with %in%, or rank them "
                f"with ordered({one.term}, levels=c({one.format_levels()})), "
                "from lowest to highest."
            )
    return {}


def _check_parses(text: Factor, kind: Any) -> None:
    """Check that text which is compared with numbers or dates can be parsed as such."""
    examples = {"date": " as '2024-01-31' is", "instant": " as '2024-01-31 09:00+01:00' is"}
    for level in text.levels:
        if math.isnan(parse_value(level, kind)):
            raise ArgumentError(
                f"{level!r} is compared with {KIND_NAMES[kind]}, but is not written like "
                f"them{examples.get(kind, '')}."
            )


def _learn_ranking(sample: TrainingColumn, other: TrainingColumn | Column) -> tuple[str, ...]:
    """An ordered factor's levels, which must include those that it is compared with."""
    ranking = tuple(sample.levels())
    levels = tuple(other.levels()) if isinstance(other, TrainingColumn) else other.factor.levels
    for level, code in zip(levels, code_map(levels, ranking), strict=False):
        if code < 0:
            raise ArgumentError(f"{level!r} is not a level of {sample.label!r}.")
    return ranking


def learn_chain(arguments: Arguments, symbols: tuple[str, ...]) -> Settings:
    """Learn the settings of a run of binary operators."""
    if symbols[0] in _COMPARISONS or symbols[0] == "%in%":
        return {"symbols": symbols, **_learn_comparison(arguments, symbols[0])}
    return {"symbols": symbols}


def _is_valid_chain(*, symbols: tuple[str, ...], ranking: tuple[str, ...] | None = None) -> bool:
    return {*symbols} <= {*_ARITHMETIC, *_COMPARISONS, "%in%", "&", "|"}


# A formula cannot call these by name: `Binder` maps the parser's operators to them.
OPERATORS = {
    "(operators)": Function(_apply_chain, operands=(MANY,), is_valid=_is_valid_chain),
    "(+)": Function(lambda x: Numbers(as_numbers(x))),
    "(-)": Function(lambda x: Numbers(-as_numbers(x))),
    "(!)": Function(lambda x: _boolean_column(as_numbers(x) == 0, x.missing())),
}


def _combine(arguments: Arguments) -> Column:
    columns = [operand for operand in arguments.operands if not isinstance(operand, TrainingColumn)]
    if len(columns) < len(arguments.operands):
        raise ArgumentError("c() lists fixed values. To put columns side by side, use cbind().")
    limits.check(sum(map(len, columns)), limits.VALUES, "A list has {} values")
    if any(isinstance(column, Factor) for column in columns):
        return column_of([a for column in columns for a in scalars_of(column.factor)], "text")
    return Numbers(
        np.concatenate([as_numbers(column) for column in columns]), _common_kind(columns)
    )


def _reverse(arguments: Arguments) -> Column:
    if isinstance(values := arguments.operands[0], TrainingColumn):
        raise ArgumentError("rev() reverses a list of fixed values, not a column.")
    return values.take(np.arange(len(values))[::-1])


def _sequence(arguments: Arguments) -> Numbers:
    start, end = arguments.number("from", 1), arguments.number("to")
    if "length.out" in arguments.options:
        if "by" in arguments.options:
            raise ArgumentError("give by or length.out, not both.")
        limits.check(count := arguments.whole("length.out"), limits.VALUES, "A list has {} values")
        return Numbers(np.linspace(start, end, count))
    step = arguments.number("by", math.copysign(1, end - start))
    if step == 0 or (end - start) / step < 0:
        raise ArgumentError("by must be nonzero, with the sign of to - from.")
    steps = (end - start) / step + 1e-10  # R's allowance for rounding
    limits.check(steps, limits.VALUES, "A list has {} values")
    values = start + step * np.arange(int(steps) + 1.0)
    return Numbers(values.clip(min(start, end), max(start, end)))


def _summary(
    statistic: Callable[[Distribution], float | Sequence[float] | Floats], *, dated: bool = True
) -> ConstantFunction:
    """Define a summary of a column. ``dated`` says whether that of dates is itself a date."""

    def compute(arguments: Arguments) -> Numbers:
        if not arguments.is_flag("na.rm"):
            raise ArgumentError(
                "it summarises one column. To compare in each row, use pmin or pmax."
            )
        sample = arguments.sample()
        kind: Any = sample.kind if dated and sample.kind != "boolean" else "number"
        return Numbers(np.array(statistic(sample.numbers()), dtype=np.float64, ndmin=1), kind)

    return ConstantFunction(compute, options=("na.rm",))


def _quantile(arguments: Arguments) -> Column:
    given = "probs" in arguments.options
    probabilities = arguments.numbers("probs") if given else np.linspace(0, 1, 5)
    if ((probabilities < 0) | (probabilities > 1)).any():
        raise ArgumentError("probs must lie between 0 and 1.")
    return _summary(lambda x: x.quantiles(probabilities)).compute(arguments)


CONSTANTS = {
    "c": ConstantFunction(_combine, operands=(MANY,)),
    "rev": ConstantFunction(_reverse),
    "seq": ConstantFunction(_sequence, operands=(), options=("from", "to", "by", "length.out")),
    "mean": _summary(Distribution.mean),
    "median": _summary(lambda x: x.quantiles(np.array([0.5]))),
    "min": _summary(lambda x: x.range()[0]),
    "max": _summary(lambda x: x.range()[1]),
    "range": _summary(Distribution.range),
    "sum": _summary(lambda x: x.moments().total, dated=False),
    "var": _summary(Distribution.variance, dated=False),
    "sd": _summary(lambda x: math.sqrt(x.variance()), dated=False),
    "IQR": _summary(lambda x: np.diff(x.quantiles(np.array([0.25, 0.75]))), dated=False),
    "quantile": ConstantFunction(_quantile, options=("probs", "na.rm")),
}
