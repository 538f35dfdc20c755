"""The tree of a parsed formula. Every node knows its own text, spaced as R would print it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from linkfit.errors import FormulaError

NAME = re.compile(r"(?:[^\W\d]|\.(?!\d))[\w.]*")
WORDS = {"TRUE": True, "True": True, "FALSE": False, "False": False} | dict.fromkeys(
    ["NA", "NaN", "None", "np.nan"]
)


@dataclass(frozen=True, eq=False)
class _Node:
    text: str
    start: int
    """Where the node begins in the formula as typed."""


@dataclass(frozen=True, eq=False)
class Name(_Node):
    """A column."""

    name: str


@dataclass(frozen=True, eq=False)
class Dot(_Node):
    """All other columns; or, in an update, what was there before."""


@dataclass(frozen=True, eq=False)
class Literal(_Node):
    """A number, some quoted text, a boolean or, as None, ``NA``."""

    value: float | str | bool | None


@dataclass(frozen=True, eq=False)
class Group(_Node):
    """Parentheses."""

    inner: "Node"


@dataclass(frozen=True, eq=False)
class Prefix(_Node):
    """A sign, or ``!``."""

    symbol: str
    operand: "Node"


@dataclass(frozen=True, eq=False)
class Chain(_Node):
    """Operators of one precedence, from left to right. A long sum is wide, and never deep."""

    symbols: tuple[str, ...]
    operands: tuple["Node", ...]


@dataclass(frozen=True, eq=False)
class Call(_Node):
    """A function, and its arguments with their names, where they have one."""

    function: str
    arguments: tuple[tuple[str | None, "Node"], ...]


Node: TypeAlias = Name | Dot | Literal | Group | Prefix | Chain | Call


@dataclass(frozen=True, eq=False)
class Formula:
    """The two sides of a tilde."""

    typed: str
    left: Node | None
    right: Node


def walk(node: Node, *, in_calls: bool = True) -> Iterator[Node]:
    """A node and everything in it, from left to right."""
    yield node
    if isinstance(node, Chain):
        for operand in node.operands:
            yield from walk(operand, in_calls=in_calls)
    elif isinstance(node, Call) and in_calls:
        for _, argument in node.arguments:
            yield from walk(argument)
    elif isinstance(node, Group | Prefix):
        yield from walk(node.inner if isinstance(node, Group) else node.operand, in_calls=in_calls)


def names_in(node: Node, *, in_calls: bool = True) -> list[Name]:
    """The names in a node, from left to right."""
    return [each for each in walk(node, in_calls=in_calls) if isinstance(each, Name)]


def ungrouped(node: Node) -> Node:
    """A node without the parentheses around it."""
    return ungrouped(node.inner) if isinstance(node, Group) else node


def quoted(name: str) -> str:
    """A column's name as a formula must spell it.

    >>> quoted("Sepal.Length"), quoted("body mass")
    ('Sepal.Length', '`body mass`')
    """
    # A column called Intercept is quoted so that no two coefficients share a name.
    if NAME.fullmatch(name) and name not in (*WORDS, ".", "Inf", "np.inf", "Intercept"):
        return name
    return "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"


def mistake(message: str, typed: str, position: int) -> FormulaError:
    """An error that shows the formula, with a caret under the place."""
    low, high = max(position - 50, 0), position + 30
    before = ("..." if low else "") + typed[low:position]
    line = before + typed[position:high] + ("..." if high < len(typed) else "")
    line = "".join(character if character.isprintable() else " " for character in line)
    return FormulaError(f"{message}\n    {line}\n    {' ' * len(before)}^")
