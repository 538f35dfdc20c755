"""Functions of numbers, and choices between values."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.columns import Column, Factor, Numbers, NumbersKind
from linkfit.design.functions.function import MANY, Arguments, Function, Settings
from linkfit.design.functions.operators import truth
from linkfit.design.values import Matrix, MisuseError, as_numbers

_LOG_REMEDY = (
    "A logarithm needs values above 0. Remove those rows, or shift the values as log1p() does; "
    "for a response, a log link takes zeros."
)


def common_kind(columns: Sequence[Column]) -> NumbersKind:
    """The kind that columns of numbers share, where a bare NA goes with any."""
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
        raise MisuseError("base must be above 0, and not 1.")
    return {"base": base}


def _round(x: Column, *, digits: int) -> Numbers:
    """The nearer of the two candidates as floats, and the even one in a tie, as in R 4."""
    values, power = as_numbers(x), 10.0 ** min(digits, 300)
    floor = np.floor(values * power)
    down, up = floor / power, np.ceil(values * power) / power
    below, above = values - down, up - values
    nearest = np.where((below < above) | ((below == above) & (floor % 2 == 0)), down, up)
    return Numbers(np.where(np.abs(floor) < 2**53, nearest, values))


def _extreme(strict: np.ufunc, lenient: np.ufunc) -> Function:
    def apply(*columns: Column, skip_missing: bool) -> Numbers:
        values = reduce(lenient if skip_missing else strict, map(as_numbers, columns))
        kind = common_kind(columns)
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
        return Numbers(values, common_kind([yes, no]))
    first, second = yes.factor, no.factor
    shifted = np.where(second.missing(), -1, second.codes.astype(np.intp) + len(first.levels))
    codes = np.where(unknown, -1, np.where(chosen, first.codes, shifted))
    return Factor.of(codes, first.levels + second.levels)


def _cbind(*columns: Column) -> Matrix:
    arrays = np.broadcast_arrays(*map(as_numbers, columns))
    return Matrix(tuple(np.ascontiguousarray(array) for array in arrays))


FUNCTIONS = {
    "log": Function(_log, _learn_log, options=("base",), remedy=_LOG_REMEDY, sound=_is_base),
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
        sound=lambda *, digits: digits >= -300,
    ),
    "pmin": _extreme(np.minimum, np.fmin),
    "pmax": _extreme(np.maximum, np.fmax),
    "ifelse": Function(_ifelse, operands=("test", "yes", "no")),
    "is.na": Function(lambda x: truth(x.missing())),
    "cbind": Function(_cbind, operands=(MANY,)),
}
