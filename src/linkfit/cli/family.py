"""Choose a family for the command line, where the response leaves no doubt."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.columns import label_of
from linkfit.data.source import Source
from linkfit.data.table import Table
from linkfit.design.design import Design
from linkfit.design.update import update_formula
from linkfit.design.variables import Response
from linkfit.errors import OptionError, ResponseError
from linkfit.families.outcome import fractional

_MOST_CLASSES = 20
_COUNTS = {
    "poisson": "counts",
    "negative_binomial": "counts that vary more than a Poisson's",
}
_CLASSES = {
    "ordinal": "a rating, or other ordered classes",
    "multinomial": "classes with no order",
}
_MEASUREMENTS = {"gaussian": "measurements"}
TWO_PARTS = {
    "zero_inflated_poisson": "counts with extra zeros",
    "zero_inflated_negative_binomial": "the same, varying more than a Poisson's",
    "hurdle_poisson": "counts whose zeros all have a model of their own",
    "hurdle_negative_binomial": "the same, varying more than a Poisson's",
}


class Choice(NamedTuple):
    """A family, and the formula as that family needs it."""

    family: str
    formula: str
    reason: str | None = None
    """Why it was chosen, if the user did not choose it."""

    @property
    def announcement(self) -> str:
        """What to tell the user; nothing, if the choice was their own."""
        said = f"No --family was given, so {self.family} is used: {self.reason}."
        return said if self.reason else ""


class _Values(NamedTuple):
    """As much of a response as the choice needs, however many rows there are."""

    distinct: Floats
    """In order. Of many, only the lowest few and the highest are kept."""

    whole: bool

    @staticmethod
    def of(values: Floats, whole: bool = True) -> "_Values":
        distinct = np.unique(values)
        kept = np.delete(distinct, slice(_MOST_CLASSES, -1))
        return _Values(kept, whole and not fractional(distinct).any())

    def merged(self, other: "_Values") -> "_Values":
        return _Values.of(np.append(self.distinct, other.distinct), self.whole and other.whole)


def evident_family(formula: str, source: Source[Table], *, weighted: bool) -> Choice:
    """The family that the response calls for; or an error that lists those that could fit."""
    design = Design.learn(formula, source)
    response, name = design.response, design.response.label
    if response.width == 2:
        return Choice("binomial", formula, f"{name} gives successes and failures")
    responses = source.map(lambda table: np.asarray(design.rows(table).response))
    values, whole = responses.reduce(_Values.of, _Values.merged)
    if len(values) == 1:
        raise ResponseError(
            f"{name!r} has the same value in every row used, so nothing predicts it."
        )
    if response.levels or values.tolist() == [0, 1]:
        if len(values) == 2:
            return Choice("binomial", formula, f"{name} has two values")
    elif weighted and values[0] >= 0 and values[-1] <= 1:
        choices = {"binomial": "proportions, weighted by their trials"} | _MEASUREMENTS
        raise left_open(f"{name!r} lies between 0 and 1 and has weights", choices.items())
    elif len(values) == 2:
        low, high = (label_of(value, "number") for value in values.tolist())
        reason = f"{name} has two values, and the higher, {high}, is modelled against {low}"
        return Choice("binomial", update_formula(design.formula, "factor(.) ~ ."), reason)
    choices = _candidates(response, values) if whole else _MEASUREMENTS
    if choices == _MEASUREMENTS:
        return Choice("gaussian", formula, f"{name} is continuous")
    held = "classes" if response.levels else "whole numbers"
    count = len(values) if len(values) <= _MOST_CLASSES else f"more than {_MOST_CLASSES}"
    raise left_open(f"{name!r} holds {count} distinct {held}", choices.items())


def left_open(cause: str, choices: Iterable[tuple[str, str]]) -> OptionError:
    """The error that lists some families, each with what it is for."""
    listed = list(choices)
    width = max(len(name) for name, _ in listed)
    lines = "".join(f"\n  --family {name:<{width}}  {use}" for name, use in listed)
    return OptionError(f"{cause}, which leaves the family open. Say which it is:{lines}")


def _candidates(response: Response, values: Floats) -> dict[str, str]:
    if response.levels:
        return _CLASSES | {"lda": "the same, by linear discriminant analysis"}
    counts = _COUNTS if values[0] >= 0 else {}
    return counts | _MEASUREMENTS | (_CLASSES if len(values) <= _MOST_CLASSES else {})
