"""Parse a formula into a syntax tree, with R's precedence. Nothing is evaluated as Python."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from linkfit import limits
from linkfit.errors import FormulaError, type_name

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


_TOKEN = re.compile(
    rf"""
      (?P<number> (?:[0-9]+\.?[0-9]* | \.[0-9]+) (?:[eE][+-]?[0-9]+)? L? )
    | (?P<name> (?:(?:splines|stats|base)::)? {NAME.pattern} )
    | (?P<quoted> `(?:[^`\\]|\\.)*` )
    | (?P<text> "(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\.)*' )
    | (?P<symbol> %in% | %% | %/% | \*\* | // | && | \|\| | [<>=!]= | [-+*/^:~<>=!&|(),\[\]] )
    | (?P<stray> \S )
    """,
    re.VERBOSE | re.DOTALL,
)
_SPELLINGS = {"**": "^", "//": "%/%", "&&": "&", "||": "|"}
_WORD_OPERATORS = {"and": "&", "or": "|", "in": "%in%"}
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f"}
_ESCAPE = re.compile(
    r"\\(x[0-9a-fA-F]{2}|u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|U00(?:0[1-9a-fA-F]|10)[0-9a-fA-F]{4}|.)",
    re.DOTALL,
)
"""As in R and Python, so that ``repr`` spells any level as a formula must."""

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_NOT, _SIGN, _POWER = 3, 9, 10
PRECEDENCE = {
    "|": 1,
    "&": 2,
    **dict.fromkeys(COMPARISONS, 4),
    **dict.fromkeys(["+", "-"], 5),
    **dict.fromkeys(["*", "/"], 6),
    **dict.fromkeys(["%in%", "%%", "%/%"], 7),
    ":": 8,
    "^": _POWER,
}
_UNSPACED = ("/", ":", "^", "%%", "%/%")

_STRAYS = {
    **dict.fromkeys("`'\"", "This quote is never closed."),
    **dict.fromkeys("\u2018\u2019\u201c\u201d", "This quote is curly; type a straight one."),
    "%": "The operators with a % are %in%, %% and %/%. A name with one goes in `back quotes`.",
    "$": "Names come from the data, so write the column's name alone, without the $.",
}


class _Token(NamedTuple):
    kind: str
    text: str
    start: int


def parse_formula(typed: str) -> Formula:
    """Parse ``response ~ terms`` or ``~ terms``.

    >>> parse_formula("y~I(x**2)+log( z,2 )").right.text
    'I(x^2) + log(z, 2)'
    """
    return _parse_formula(_checked(typed))


def parse_expression(typed: str) -> Node:
    """Parse an expression with no tilde, such as ``yes + no``."""
    return _parse_expression(_checked(typed))


def _checked(typed: object) -> str:
    if not isinstance(typed, str):
        raise FormulaError(f"A formula is text, such as 'y ~ x', not {type_name(typed)}.")
    limits.check(len(typed), limits.CHARACTERS, "The formula has {} characters")
    return typed


@lru_cache(maxsize=128)
def _parse_formula(typed: str) -> Formula:
    parser = _Parser(typed)
    if not any(token.text == "~" for token in parser.tokens):
        raise mistake("A formula needs a ~, as in 'y ~ x'.", typed, max(typed.find("="), 0))
    left = None if parser.next.text == "~" else parser.expression()
    parser.expect("~")
    right = parser.expression()
    parser.expect("")
    return Formula(typed, left, right)


@lru_cache(maxsize=128)
def _parse_expression(typed: str) -> Node:
    parser = _Parser(typed)
    node = parser.expression()
    parser.expect("")
    return node


def _tokens(typed: str) -> Iterator[_Token]:
    for match in _TOKEN.finditer(typed):
        text = match.group()
        if match.lastgroup == "stray":
            usual = f"A formula cannot hold {text!r}, except in a name in `back quotes`."
            raise mistake(_STRAYS.get(text, usual), typed, match.start())
        yield _Token(str(match.lastgroup), _SPELLINGS.get(text, text), match.start())
    yield _Token("end", "", len(typed))


def unquoted(text: str) -> str:
    """What stands between a pair of quotes, with its escapes read."""

    def meant(escape: str) -> str:
        return chr(int(escape[1:], 16)) if escape[1:] else _ESCAPES.get(escape, escape)

    return _ESCAPE.sub(lambda match: meant(match[1]), text[1:-1])


class _Parser:
    """Precedence climbing."""

    def __init__(self, typed: str) -> None:
        self.typed, self.tokens = typed, list(_tokens(typed))
        self.place, self.next, self.depth = 0, self.tokens[0], 0

    def advance(self) -> _Token:
        token = self.next
        self.place = min(self.place + 1, len(self.tokens) - 1)
        self.next = self.tokens[self.place]
        return token

    def expect(self, text: str) -> None:
        token = self.advance()
        if token.text == text:
            return
        if token.kind == "end":
            message = f"The formula ends where a {text!r} should be."
        elif token.kind != "symbol":
            message = "An operator is missing here. A name with spaces goes in `back quotes`."
        elif token.text == "=":
            message = "A comparison is written ==."
        else:
            message = f"This {token.text!r} is out of place."
        raise mistake(message, self.typed, token.start)

    def infix(self) -> tuple[str, int]:
        """The next token as an operator, with its precedence: 0 if it is not one."""
        symbol = _WORD_OPERATORS.get(self.next.text, self.next.text)
        return symbol, PRECEDENCE.get(symbol, 0)

    def expression(self, above: int = 0) -> Node:
        """An expression whose operators all bind more tightly than ``above``."""
        self.depth += 1
        limits.check(self.depth, limits.NESTING, "The formula is nested {} deep")
        node = self.operand()
        while (level := self.infix()[1]) > above:
            node = self.chain(node, level)
        self.depth -= 1
        return node

    def chain(self, first: Node, level: int) -> Chain:
        symbols: list[str] = []
        operands, pieces = [first], [first.text]
        while (infix := self.infix())[1] == level:
            symbol, token = infix[0], self.advance()
            if symbols and symbol in COMPARISONS:
                message = "Comparisons cannot be chained. Join them, as in 1 < x & x < 5."
                raise mistake(message, self.typed, token.start)
            operand = self.expression(_SIGN if level == _POWER else level)
            symbols.append(symbol)
            operands.append(operand)
            pieces += [symbol if symbol in _UNSPACED else f" {symbol} ", operand.text]
        return Chain("".join(pieces), first.start, tuple(symbols), tuple(operands))

    def operand(self) -> Node:
        kind, text, start = self.advance()
        if text == "not" and (self.next.kind in ("name", "quoted") or self.next.text == "("):
            text = "!"
        if text in ("+", "-", "!"):
            operand = self.expression(_NOT if text == "!" else _SIGN)
            return Prefix(text + operand.text, start, text, operand)
        if text == "(":
            inner = self.expression()
            self.expect(")")
            return Group(f"({inner.text})", start, inner)
        if text == "[":
            return self.call("c", start, "]")
        if kind == "number":
            return Literal(text, start, float(text.removesuffix("L")))
        if kind == "text":
            value = unquoted(text)
            return Literal(json.dumps(value, ensure_ascii=False), start, value)
        if kind == "quoted":
            return Name(quoted(name := unquoted(text)), start, name)
        if kind == "name":
            return self.word(text, start)
        found = "The formula ends" if kind == "end" else f"There is a {text!r}"
        raise mistake(f"{found} where a name or a value should be.", self.typed, start)

    def word(self, text: str, start: int) -> Node:
        if self.next.text == "(":
            self.advance()
            return self.call(text, start, ")")
        if text in WORDS:
            return Literal(text, start, WORDS[text])
        if text in ("Inf", "np.inf"):
            return Literal(text, start, float("inf"))
        return Dot(text, start) if text == "." else Name(quoted(text), start, text)

    def call(self, function: str, start: int, closing: str) -> Node:
        arguments: list[tuple[str | None, Node]] = []
        while self.next.text != closing:
            keyword = None
            if self.next.kind == "name" and self.tokens[self.place + 1].text == "=":
                keyword = self.advance().text
                self.advance()
            arguments.append((keyword, self.expression()))
            if self.next.text != ",":
                break
            self.advance()
        self.expect(closing)
        match function, arguments:
            case "Q", [(None, Literal(value=str(name)))]:  # patsy's way to quote a name
                return Name(quoted(name), start, name)
        inside = ", ".join(f"{key} = {node.text}" if key else node.text for key, node in arguments)
        return Call(f"{function}({inside})", start, function, tuple(arguments))
