"""How a function of the formula language is defined, and how it reads its arguments.

An operand is an argument that may vary by row, as ``x`` in ``ns(x, df = 3)``. An option is one that
may not, as ``df``. A `Function` first learns its settings from both, and is then applied to the
operands of each chunk.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.columns import Column, Factor, Numbers
from linkfit.errors import listing, suggestion
from linkfit.formula.parser import Node
from linkfit.formula.training import TrainingColumn
from linkfit.formula.values import ArgumentError, Value, scalars_of

Settings: TypeAlias = dict[str, Any]
"""What a function learned, as plain values and tuples of them. They are saved with the model."""

MANY = "..."
"""Stands for any number of operands, like R's ``...``."""


@dataclass(frozen=True, kw_only=True)
class Signature:
    """A function's parameters, in R's order. Operands may vary by row, and options may not."""

    operands: tuple[str, ...] = ("x",)
    """The operands' names; or `MANY`, in which case options must be given by name."""

    options: tuple[str, ...] = ()
    words: tuple[str, ...] = ()
    """The options that take an unquoted word, as the contrast in ``C(g, sum)`` does."""

    def match(
        self, arguments: Sequence[tuple[str | None, Node]]
    ) -> tuple[list[Node], dict[str, Node]]:
        """Match arguments as R does: by exact name, then by partial name, then by position.

        Returns the operands in order, and the options by name.
        """
        many = self.operands == (MANY,)
        parameters = self.options if many else self.operands + self.options
        given: dict[str, Node] = {}
        unnamed = []
        for keyword, node in arguments:
            if keyword is None or (many and not self.options):
                unnamed.append(node)
            elif (name := _match_keyword(keyword, parameters)) in given:
                raise ArgumentError(f"{name} is given twice.")
            else:
                given[name] = node
        if many:
            if not unnamed:
                raise ArgumentError("there must be at least one argument.")
            return unnamed, given
        free = [name for name in parameters if name not in given]
        if len(unnamed) > len(free):
            raise ArgumentError(f"there are too many arguments. It takes {listing(parameters)}.")
        given.update(zip(free, unnamed, strict=False))
        if absent := [name for name in self.operands if name not in given]:
            raise ArgumentError(f"{listing(absent)} must be given.")
        return [given.pop(name) for name in self.operands], given


@dataclass(frozen=True)
class Function(Signature):
    """A function that gives a value for each row."""

    apply: Callable[..., Value]
    """Computes the values of one chunk, from a column for each operand and the settings by name."""

    learn: Callable[["Arguments"], Settings] = lambda arguments: {}
    """Returns the settings, from the options and any summaries of the training data.

    If the data are not in memory, it is called again after each pass that it needs: see `passes`.
    """

    omits: bool = False
    """Whether it may turn values into NA on purpose. For any other function that is an error."""

    remedy: str = ""
    """Advice for the error about rows in which it gives no finite value."""

    keeps: Literal["levels", "rows"] | None = None
    """What it preserves of its one operand, which lets rows be counted before it is learned.

    ``"levels"``: it only renames and reorders levels. ``"rows"``: it is missing in the same rows.
    """

    is_valid: Callable[..., bool] = lambda **settings: True
    """Validates settings from a saved model, whose types have already been checked."""


@dataclass(frozen=True)
class ConstantFunction(Signature):
    """A function whose result is the same for all rows, such as ``c()`` or ``mean()``.

    It is computed once, and only the result is kept.
    """

    compute: Callable[["Arguments"], Column]


@dataclass(frozen=True)
class Arguments:
    """The arguments of one call, as `Function.learn` receives them. The methods validate them."""

    operands: Sequence[TrainingColumn | Column]
    """A `TrainingColumn` for each operand that varies by row; a short column for a fixed one."""

    options: Mapping[str, Column]

    def sample(self, place: int = 0) -> TrainingColumn:
        """Read an operand that must vary by row."""
        operand = self.operands[place]
        if not isinstance(operand, TrainingColumn):
            raise ArgumentError("a column is needed, not a fixed value.")
        return operand

    def numbers(self, name: str, *, finite: bool = True) -> Floats:
        """Read an option that is a list of numbers."""
        if name not in self.options:
            raise ArgumentError(f"{name} must be given.")
        option = self.options[name]
        if isinstance(option, Factor) or option.missing().any():
            raise ArgumentError(f"{name} must be numbers.")
        if finite and np.isinf(option.values).any():
            raise ArgumentError(f"{name} must be finite.")
        return option.values

    def number(self, name: str, default: float | None = None) -> float:
        """Read an option that is one number."""
        if name not in self.options and default is not None:
            return default
        if len(values := self.numbers(name)) != 1:
            raise ArgumentError(f"{name} must be one number.")
        return float(values[0])

    def whole(self, name: str, default: int | None = None, *, least: int = 1) -> int:
        """Read an option that is one whole number."""
        value = self.number(name, default)
        if value % 1 or value < least:
            raise ArgumentError(f"{name} must be a whole number, {least} or more.")
        return int(value)

    def is_flag(self, name: str) -> bool:
        """Whether an option is a boolean or absent. Some, like ``center``, take other types too."""
        return name not in self.options or self.options[name].kind == "boolean"

    def flag(self, name: str, default: bool = False) -> bool:
        """Read an option that is TRUE or FALSE."""
        option = self.options.get(name)
        if option is None:
            return default
        if not isinstance(option, Numbers) or option.values.tolist() not in ([0], [1]):
            raise ArgumentError(f"{name} must be TRUE or FALSE.")
        return bool(option.values[0])

    def labels(self, name: str) -> tuple[str, ...]:
        """Read an option that is a list of levels, of any type, as strings."""
        if self.options[name].missing().any():
            raise ArgumentError(f"{name} cannot contain NA.")
        return tuple(map(str, scalars_of(self.options[name].factor)))

    def label(self, name: str, default: str | None = None) -> str:
        """Read an option that is one level or one string."""
        if name not in self.options:
            if default is None:
                raise ArgumentError(f"{name} must be given.")
            return default
        if len(labels := self.labels(name)) != 1:
            raise ArgumentError(f"{name} must be one value.")
        return labels[0]


def _match_keyword(keyword: str, parameters: Sequence[str]) -> str:
    """Find the parameter that a keyword names, in full or by a unique prefix."""
    spelled = keyword.replace("_", ".")
    if spelled in parameters:
        return spelled
    if len(matches := [name for name in parameters if name.startswith(spelled)]) == 1:
        return matches[0]
    hint = suggestion(keyword, parameters) or f" It takes {listing(parameters, most=20)}."
    raise ArgumentError(f"there is no argument {keyword!r}.{hint}")
