"""Summaries of many variables, which one pass over the rows finds together."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.data.columns import FACTOR_KINDS
from linkfit.data.table import Table
from linkfit.design.design import Design
from linkfit.design.expression import Applied, Expression, Raw, evaluate
from linkfit.design.summaries.moments import Moments
from linkfit.design.values import arrays_of, recoded

FEW = 10
"""A number with no more values than this has them listed."""

FRACTIONAL = "fractional weights"
"""The key of the number of chunks in which some weight is not whole."""

Answers: TypeAlias = dict[Hashable, Any]


@dataclass(frozen=True)
class Summary:
    """Weighted numbers. The sum of two summaries is that of all their numbers."""

    moments: Moments

    values: tuple[float, ...] | None
    """The distinct values in order, if there are at most `FEW`."""

    @staticmethod
    def of(values: Floats, weights: Floats) -> "Summary":
        """From finite values, of which the first few mostly show that there are many."""
        return Summary(
            Moments.of((values, weights)), _if_few(values[: 8 * FEW]) and _if_few(values)
        )

    def __add__(self, other: "Summary") -> "Summary":
        if self.values is None or other.values is None:
            return Summary(self.moments + other.moments, None)
        return Summary(self.moments + other.moments, _if_few(np.array(self.values + other.values)))

    @property
    def mean(self) -> float:
        """The weighted mean."""
        return self.moments.mean

    @property
    def low(self) -> float:
        """The least value."""
        return self.moments.low

    @property
    def high(self) -> float:
        """The greatest value."""
        return self.moments.high


@dataclass(frozen=True)
class Census:
    """What to find out: a `Summary` of each number, and the weight at each level of each factor."""

    numbers: Sequence[Expression] = ()
    factors: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @staticmethod
    def of(design: Design) -> "Census":
        """All that tools ask of a model's variables and of the numbers made from them."""
        variables = design.variables.items()
        raw: list[Expression] = [
            Raw(name, each.kind) for name, each in variables if not each.levels
        ]
        made = [e for e in design.new_inputs.expressions.values() if isinstance(e, Applied)]
        numbers = [each for each in [*raw, *made] if each.kind not in FACTOR_KINDS]
        return Census(numbers, {name: each.levels for name, each in variables if each.levels})

    def __or__(self, other: "Census") -> "Census":
        numbers = {key_of(each): each for each in (*self.numbers, *other.numbers)}
        return Census(list(numbers.values()), {**self.factors, **other.factors})

    def answers(self, table: Table, weights: Floats) -> Answers:
        """For some rows: summaries under `key_of`, and levels' weights under ``(name,)``."""
        found: Answers = {FRACTIONAL: int((weights != np.rint(weights)).any())}
        for expression in self.numbers:
            value = evaluate(expression, table)
            for column, values in enumerate(arrays_of(value)):
                kept = slice(None) if value.clean else np.isfinite(values)
                found[key_of(expression, column)] = Summary.of(values[kept], weights[kept])
        for name, levels in self.factors.items():
            codes = recoded(table[name], levels).astype(np.intp) + 1
            found[(name,)] = np.bincount(codes, weights, len(levels) + 1)[1:]
        return found


def merged(left: Answers, right: Answers) -> Answers:
    """The answers for two sets of rows together."""
    return left | {key: left[key] + each if key in left else each for key, each in right.items()}


def key_of(expression: Expression, column: int = 0) -> Hashable:
    """What tells one number from another, even a column that is named ``log(x)`` from the log."""
    return expression.label, isinstance(expression, Raw), column


def _if_few(values: Floats) -> tuple[float, ...] | None:
    distinct = pd.unique(values + 0.0)
    return tuple(sorted(distinct.tolist())) if len(distinct) <= FEW else None
