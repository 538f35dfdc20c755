"""What a formula's function is made of, and how it reads its arguments."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.columns import Column, Factor, Numbers
from linkfit.errors import listing, suggestion
from linkfit.formula.parser import Node
from linkfit.formula.training import Sample
from linkfit.formula.values import MisuseError, Value, scalars_of

Settings: TypeAlias = dict[str, Any]
"""Plain values and tuples of them, which are saved with a model."""

MANY = "..."


@dataclass(frozen=True)
class Arguments:
    """The arguments of one call, while the design is learned."""

    operands: Sequence[Sample | Column]
    """A `Sample` for each that varies by row, and a short column for each that does not."""

    options: Mapping[str, Column]

    def sample(self, place: int = 0) -> Sample:
        """An operand that has to be learned from."""
        operand = self.operands[place]
        if not isinstance(operand, Sample):
            raise MisuseError("a fixed value stands where a column is needed.")
        return operand

    def numbers(self, name: str, *, finite: bool = True) -> Floats:
        """An option that is a list of numbers."""
        if name not in self.options:
            raise MisuseError(f"{name} must be given.")
        option = self.options[name]
        if isinstance(option, Factor) or option.missing().any():
            raise MisuseError(f"{name} must be numbers.")
        if finite and np.isinf(option.values).any():
            raise MisuseError(f"{name} must be finite.")
        return option.values

    def number(self, name: str, default: float | None = None) -> float:
        """An option that is one number."""
        if name not in self.options and default is not None:
            return default
        if len(values := self.numbers(name)) != 1:
            raise MisuseError(f"{name} must be one number.")
        return float(values[0])

    def whole(self, name: str, default: int | None = None, *, least: int = 1) -> int:
        """An option that is one whole number."""
        value = self.number(name, default)
        if value % 1 or value < least:
            raise MisuseError(f"{name} must be a whole number, {least} or more.")
        return int(value)

    def is_flag(self, name: str) -> bool:
        """Whether an option is a boolean or absent, for those that may also be something else."""
        return name not in self.options or self.options[name].kind == "boolean"

    def flag(self, name: str, default: bool = False) -> bool:
        """An option that is TRUE or FALSE."""
        option = self.options.get(name)
        if option is None:
            return default
        if not isinstance(option, Numbers) or option.values.tolist() not in ([0], [1]):
            raise MisuseError(f"{name} must be TRUE or FALSE.")
        return bool(option.values[0])

    def labels(self, name: str) -> tuple[str, ...]:
        """An option that is a list of levels, of any kind."""
        if self.options[name].missing().any():
            raise MisuseError(f"{name} cannot hold NA.")
        return tuple(map(str, scalars_of(self.options[name].factor)))

    def label(self, name: str, default: str | None = None) -> str:
        """An option that is one level, or one piece of text."""
        if name not in self.options:
            if default is None:
                raise MisuseError(f"{name} must be given.")
            return default
        if len(labels := self.labels(name)) != 1:
            raise MisuseError(f"{name} must be one value.")
        return labels[0]


@dataclass(frozen=True, kw_only=True)
class Signature:
    """A function's parameters, in R's order. Operands may vary by row, and options may not."""

    operands: tuple[str, ...] = ("x",)
    """Their names; or `MANY`, after which options must be named."""

    options: tuple[str, ...] = ()
    words: tuple[str, ...] = ()
    """The options that take a bare word, as the contrast in ``C(g, sum)`` does."""

    def match(
        self, arguments: Sequence[tuple[str | None, Node]]
    ) -> tuple[list[Node], dict[str, Node]]:
        """Match arguments as R does: by name, then by the start of a name, then by position."""
        many = self.operands == (MANY,)
        parameters = self.options if many else self.operands + self.options
        given: dict[str, Node] = {}
        unnamed = []
        for keyword, node in arguments:
            if keyword is None or (many and not self.options):
                unnamed.append(node)
            elif (name := _completed(keyword, parameters)) in given:
                raise MisuseError(f"{name} is given twice.")
            else:
                given[name] = node
        if many:
            if not unnamed:
                raise MisuseError("there must be at least one argument.")
            return unnamed, given
        free = [name for name in parameters if name not in given]
        if len(unnamed) > len(free):
            raise MisuseError(f"there are too many arguments. It takes {listing(parameters)}.")
        given.update(zip(free, unnamed, strict=False))
        if absent := [name for name in self.operands if name not in given]:
            raise MisuseError(f"{listing(absent)} must be given.")
        return [given.pop(name) for name in self.operands], given


@dataclass(frozen=True)
class Function(Signature):
    """A function that gives a value for each row."""

    apply: Callable[..., Value]
    """Takes a column for each operand, and the settings by name. It sees one chunk only."""

    learn: Callable[[Arguments], Settings] = lambda arguments: {}
    """Reads the options, and summaries of the rows if it must, and returns the settings.

    Out of memory it is called again after each pass that it waits for: see `passes`.
    """

    omits: bool = False
    """Whether it makes values missing on purpose. If another does, that is an error."""

    remedy: str = ""
    """What to do about rows for which it has no finite value."""

    keeps: Literal["levels", "rows"] | None = None
    """Whether it only renames and reorders the levels of its one operand, or at least has a value
    in just the rows where that has one. The rows can then be counted before it is learned."""

    sound: Callable[..., bool] = lambda **settings: True
    """Whether settings of the right types, from a file, are such as could have been learned."""


@dataclass(frozen=True)
class Constant(Signature):
    """A function that gives the same values for all rows, so that only those are kept."""

    compute: Callable[[Arguments], Column]


def _completed(keyword: str, parameters: Sequence[str]) -> str:
    spelled = keyword.replace("_", ".")
    if spelled in parameters:
        return spelled
    if len(fitting := [name for name in parameters if name.startswith(spelled)]) == 1:
        return fitting[0]
    hint = suggestion(keyword, parameters) or f" It takes {listing(parameters, most=20)}."
    raise MisuseError(f"there is no argument {keyword!r}.{hint}")
