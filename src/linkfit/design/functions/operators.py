"""Arithmetic, comparisons and R's three-valued logic."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from linkfit.arrays import Booleans, Floats
from linkfit.data.columns import (
    FACTOR_KINDS,
    Column,
    Factor,
    Numbers,
    NumbersKind,
    in_order,
    value_of,
)
from linkfit.design.functions.function import MANY, Arguments, Function, Settings
from linkfit.design.passes import meanwhile
from linkfit.design.sample import Sample
from linkfit.design.values import (
    DESCRIPTIONS,
    MisuseError,
    NotNumbersError,
    code_map,
    as_numbers,
    parsed,
    recoded,
)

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
_MOMENTS = ("date", "instant")


def truth(holds: Booleans, unknown: Booleans | bool = False) -> Numbers:
    """A boolean column that is missing where the answer is unknown."""
    return Numbers(np.where(unknown, np.nan, holds), "boolean")


def _chain(
    first: Column, *rest: Column, symbols: tuple[str, ...], ranking: tuple[str, ...] | None = None
) -> Column:
    result = first
    for symbol, operand in zip(symbols, rest, strict=True):
        if symbol in _ARITHMETIC:
            values = _ARITHMETIC[symbol](as_numbers(result), as_numbers(operand))
            result = Numbers(values, _kind_after(symbol, result, operand))
        elif symbol in _COMPARISONS:
            left, right = _comparable(result, operand, ranking)
            result = truth(_COMPARISONS[symbol](left, right), result.missing() | operand.missing())
        elif symbol == "%in%":
            left, right = _comparable(result, operand, None)
            listed = np.isin(left, right[~np.isnan(right)])
            result = truth(listed | (result.missing() & operand.missing().any()))
        else:
            result = _logic(symbol, as_numbers(result), as_numbers(operand))
    return result


def _kind_after(symbol: str, left: Column, right: Column) -> NumbersKind:
    """A date moved by some days is still a date. All else is a number."""
    for moment, shift, symbols in ((left, right, "+-"), (right, left, "+")):
        moved = symbol in symbols and moment.kind in _MOMENTS and shift.kind not in _MOMENTS
        if moved and isinstance(moment, Numbers):
            return moment.kind
    return "number"


def _logic(symbol: str, left: Floats, right: Floats) -> Numbers:
    # One FALSE settles an 'and', and one TRUE an 'or', whatever the other side is.
    if symbol == "&":
        holds = (left != 0) & (right != 0)
        return truth(holds, holds & (np.isnan(left) | np.isnan(right)))
    holds = (np.abs(left) > 0) | (np.abs(right) > 0)
    return truth(holds, ~holds & (np.isnan(left) | np.isnan(right)))


def _comparable(
    left: Column, right: Column, ranking: tuple[str, ...] | None
) -> tuple[Floats, Floats]:
    """Two columns as numbers that compare as their values do."""
    if ranking is not None:
        return recoded(left, ranking).astype(float), recoded(right, ranking).astype(float)
    if isinstance(left, Numbers) and isinstance(right, Numbers):
        if {left.kind, right.kind} == set(_MOMENTS):
            raise MisuseError("a time with a zone cannot be compared with a date without one.")
        return left.values, right.values
    if isinstance(left, Factor) and isinstance(right, Factor):
        levels = in_order({*left.levels, *right.levels})
        rank = {level: place for place, level in enumerate(levels)}
        first, second = (side.spread(rank[a] for a in side.levels) for side in (left, right))
        return first, second
    if isinstance(left, Numbers):
        second, first = _comparable(right, left, ranking)
        return first, second
    assert isinstance(right, Numbers)
    return parsed(left, right.kind).values, right.values


def _learn_comparison(arguments: Arguments, symbol: str) -> Settings:
    """Check that what is compared can be, and learn the ranking of ordered levels."""
    left, right = arguments.operands[:2]
    for one, other in ((left, right), (right, left)):
        if isinstance(one, Factor) and other.kind not in FACTOR_KINDS:
            _check_spells(one, other.kind)
            if isinstance(other, Sample):
                other.check_spellings()
    for one, other in ((left, right), (right, left)):
        if not isinstance(one, Sample) or one.kind not in FACTOR_KINDS:
            continue
        if symbol in ("==", "!=", "%in%"):
            if isinstance(other, Factor):
                with meanwhile:
                    one.check_no_twin(other.levels)
        elif one.kind == "ordered":
            return {"ranking": _ranking(one, other)}
        elif other.kind not in FACTOR_KINDS:
            raise NotNumbersError("text is compared with numbers.")
        elif one.kind == "text":
            with meanwhile:
                one.check_text(as_factor=False)
        else:
            raise MisuseError(
                f"the levels of {one.label!r} are not ranked. Pick some with %in%, or rank them "
                f"with ordered({one.term}, levels=c({one.listed()})), from lowest to highest."
            )
    return {}


def _check_spells(text: Factor, kind: Any) -> None:
    examples = {"date": " as '2024-01-31' is", "instant": " as '2024-01-31 09:00+01:00' is"}
    for level in text.levels:
        if math.isnan(value_of(level, kind)):
            raise MisuseError(
                f"{level!r} is compared with {DESCRIPTIONS[kind]}, but is not written like "
                f"them{examples.get(kind, '')}."
            )


def _ranking(sample: Sample, other: Sample | Column) -> tuple[str, ...]:
    ranking = tuple(sample.levels())
    levels = tuple(other.levels()) if isinstance(other, Sample) else other.factor.levels
    for level, code in zip(levels, code_map(levels, ranking), strict=False):
        if code < 0:
            raise MisuseError(f"{level!r} is not a level of {sample.label!r}.")
    return ranking


def learn_chain(arguments: Arguments, symbols: tuple[str, ...]) -> Settings:
    """The settings of a run of operators."""
    if symbols[0] in _COMPARISONS or symbols[0] == "%in%":
        return {"symbols": symbols, **_learn_comparison(arguments, symbols[0])}
    return {"symbols": symbols}


def _sound_chain(*, symbols: tuple[str, ...], ranking: tuple[str, ...] | None = None) -> bool:
    return {*symbols} <= {*_ARITHMETIC, *_COMPARISONS, "%in%", "&", "|"}


# No formula can spell these names: the parser's operators are bound to them.
OPERATORS = {
    "(operators)": Function(_chain, operands=(MANY,), sound=_sound_chain),
    "(+)": Function(lambda x: Numbers(as_numbers(x))),
    "(-)": Function(lambda x: Numbers(-as_numbers(x))),
    "(!)": Function(lambda x: truth(as_numbers(x) == 0, x.missing())),
}
