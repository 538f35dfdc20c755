"""Parse a formula into a syntax tree, with R's operator precedence.

`parse_formula` is the entry point. Nothing is evaluated as Python. Each node carries its own text,
spaced as R prints it, which later names the variable and its coefficients.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from linkfit import limits
from linkfit.errors import FormulaError, type_name


@dataclass(frozen=True, eq=False)
class _Node:
    text: str
    """The node as R would print it. Parsing this text gives the same node again."""

    start: int
    """Where the node begins in the formula as typed."""


@dataclass(frozen=True, eq=False)
class Name(_Node):
    """The name of a column."""

    name: str


@dataclass(frozen=True, eq=False)
class Dot(_Node):
    """A ``.``: all other columns or, in an update, that side of the old formula."""


@dataclass(frozen=True, eq=False)
class Literal(_Node):
    """A number, a quoted string, a boolean, or ``NA``, whose value is None."""

    value: float | str | bool | None


@dataclass(frozen=True, eq=False)
class Parentheses(_Node):
    """An expression in parentheses."""

    inner: "Node"


@dataclass(frozen=True, eq=False)
class Prefix(_Node):
    """A unary operator, ``+``, ``-`` or ``!``, and its operand."""

    symbol: str
    operand: "Node"


@dataclass(frozen=True, eq=False)
class Chain(_Node):
    """A run of binary operators of equal precedence, such as ``a + b - c``.

    The run is one flat node, so a sum of thousands of terms needs no deep recursion.
    """

    symbols: tuple[str, ...]
    operands: tuple["Node", ...]


@dataclass(frozen=True, eq=False)
class FunctionCall(_Node):
    """A function call. Each argument is paired with its keyword, or with None."""

    function: str
    arguments: tuple[tuple[str | None, "Node"], ...]


Node: TypeAlias = Name | Dot | Literal | Parentheses | Prefix | Chain | FunctionCall


@dataclass(frozen=True, eq=False)
class Formula:
    """A parsed formula: the text as typed, and the two sides of the ``~``."""

    typed: str
    left: Node | None
    right: Node
    """The terms, up to any bar that is outside all parentheses."""

    absorbed: Node | None = None
    """What follows that bar: the sets of absorbed effects."""

    def with_right(self, right: str) -> str:
        """The formula's text, with other terms between the ``~`` and any bar."""
        left = f"{self.left.text} " if self.left else ""
        return f"{left}~ {right}" + (f" | {self.absorbed.text}" if self.absorbed else "")


def parse_formula(typed: str) -> Formula:
    """Parse ``response ~ terms``, ``response ~ terms | sets`` or ``~ terms``.

    >>> parse_formula("y~I(x**2)+log( z,2 )").right.text
    'I(x^2) + log(z, 2)'
    """
    return _parse_formula(_check_text(typed))


def parse_expression(typed: str) -> Node:
    """Parse an expression with no tilde, such as ``yes + no``."""
    return _parse_expression(_check_text(typed))


def walk(node: Node, *, in_calls: bool = True) -> Iterator[Node]:
    """Yield a node and all its descendants, from left to right."""
    yield node
    if isinstance(node, Chain):
        for operand in node.operands:
            yield from walk(operand, in_calls=in_calls)
    elif isinstance(node, FunctionCall) and in_calls:
        for _, argument in node.arguments:
            yield from walk(argument)
    elif isinstance(node, Parentheses | Prefix):
        yield from walk(
            node.inner if isinstance(node, Parentheses) else node.operand, in_calls=in_calls
        )


def names_in(node: Node, *, in_calls: bool = True) -> list[Name]:
    """The column names in a node, from left to right, like R's ``all.vars``."""
    return [each for each in walk(node, in_calls=in_calls) if isinstance(each, Name)]


def strip_parentheses(node: Node) -> Node:
    """Remove any parentheses around a node."""
    return strip_parentheses(node.inner) if isinstance(node, Parentheses) else node


def quote_name(name: str) -> str:
    """Put a column's name in back quotes, if a formula needs them.

    >>> quote_name("Sepal.Length"), quote_name("body mass")
    ('Sepal.Length', '`body mass`')
    """
    # A column called Intercept is quoted so that no two coefficients share a name.
    if _NAME.fullmatch(name) and name not in (*_LITERAL_WORDS, ".", "Inf", "np.inf", "Intercept"):
        return name
    return "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"


def unquote(text: str) -> str:
    """Remove the quotes around a string or name, and decode its backslash escapes."""

    def decode(escape: str) -> str:
        return chr(int(escape[1:], 16)) if escape[1:] else _ESCAPES.get(escape, escape)

    return _ESCAPE.sub(lambda match: decode(match[1]), text[1:-1])


def formula_error(message: str, typed: str, position: int) -> FormulaError:
    """Make an error that shows the formula, with a caret under the position."""
    low, high = max(position - 50, 0), position + 30
    before = ("..." if low else "") + typed[low:position]
    line = before + typed[position:high] + ("..." if high < len(typed) else "")
    line = "".join(character if character.isprintable() else " " for character in line)
    return FormulaError(f"{message}\n    {line}\n    {' ' * len(before)}^")


def _check_text(typed: object) -> str:
    if not isinstance(typed, str):
        raise FormulaError(f"A formula is text, such as 'y ~ x', not {type_name(typed)}.")
    limits.check(len(typed), limits.CHARACTERS, "The formula has {} characters")
    return typed


@lru_cache(maxsize=128)
def _parse_formula(typed: str) -> Formula:
    parser = _Parser(typed)
    if not any(token.text == "~" for token in parser.tokens):
        raise formula_error("A formula needs a ~, as in 'y ~ x'.", typed, max(typed.find("="), 0))
    left = None if parser.next.text == "~" else parser.expression()
    parser.expect("~")
    parser.in_terms = True
    right, absorbed = parser.expression(_PRECEDENCE["|"]), None
    if parser.next.text == "|":
        parser.advance()
        absorbed = parser.expression(_PRECEDENCE["|"])
    if parser.infix()[0] in BARS:
        raise formula_error(
            "Outside parentheses, a formula can have one |, before its absorbed effects, as in "
            "y ~ x | firm + year. A random effect goes in parentheses, as in x + (1 | group). "
            "For a logical 'or', write I(a | b).",
            typed,
            parser.next.start,
        )
    parser.expect("")
    return Formula(typed, left, right, absorbed)


@lru_cache(maxsize=128)
def _parse_expression(typed: str) -> Node:
    parser = _Parser(typed)
    node = parser.expression()
    parser.expect("")
    return node


_NAME = re.compile(r"(?:[^\W\d]|\.(?!\d))[\w.]*")
_LITERAL_WORDS = {"TRUE": True, "True": True, "FALSE": False, "False": False} | dict.fromkeys(
    ["NA", "NaN", "None", "np.nan"]
)


_TOKEN = re.compile(
    rf"""
      (?P<number> (?:[0-9]+\.?[0-9]* | \.[0-9]+) (?:[eE][+-]?[0-9]+)? L? )
    | (?P<name> (?:(?:splines|stats|base)::)? {_NAME.pattern} )
    | (?P<quoted> `(?:[^`\\]|\\.)*` )
    | (?P<text> "(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\.)*' )
    | (?P<symbol> %in% | %% | %/% | \*\* | // | && | \|\| | [<>=!]= | [-+*/^:~<>=!&|(),\[\]] )
    | (?P<stray> \S )
    """,
    re.VERBOSE | re.DOTALL,
)
_SPELLINGS = {"**": "^", "//": "%/%", "&&": "&"}
_WORD_OPERATORS = {"and": "&", "or": "|", "in": "%in%"}
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f"}
_ESCAPE = re.compile(
    r"\\(x[0-9a-fA-F]{2}|u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|U00(?:0[1-9a-fA-F]|10)[0-9a-fA-F]{4}|.)",
    re.DOTALL,
)
"""The escapes that R and Python share, so that the ``repr`` of any level is valid in a formula."""

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
BARS = ("|", "||")
_NOT, _SIGN, _POWER = 3, 9, 10
_PRECEDENCE = {
    **dict.fromkeys(BARS, 1),
    "&": 2,
    **dict.fromkeys(COMPARISONS, 4),
    **dict.fromkeys(["+", "-"], 5),
    **dict.fromkeys(["*", "/"], 6),
    **dict.fromkeys(["%in%", "%%", "%/%"], 7),
    ":": 8,
    "^": _POWER,
}
_UNSPACED = ("/", ":", "^", "%%", "%/%")

_STRAY_MESSAGES = {
    **dict.fromkeys("`'\"", "This quote is never closed."),
    **dict.fromkeys("\u2018\u2019\u201c\u201d", "This quote is curly; type a straight one."),
    "%": "The operators with a % are %in%, %% and %/%. A name with one goes in `back quotes`.",
    "$": "Names come from the data, so write the column's name alone, without the $.",
}
"""Messages for characters that start no token."""


class _Token(NamedTuple):
    kind: str
    text: str
    start: int


def _tokenize(typed: str) -> Iterator[_Token]:
    for match in _TOKEN.finditer(typed):
        text = match.group()
        if match.lastgroup == "stray":
            usual = f"A formula cannot contain {text!r}, except in a name in `back quotes`."
            raise formula_error(_STRAY_MESSAGES.get(text, usual), typed, match.start())
        yield _Token(str(match.lastgroup), _SPELLINGS.get(text, text), match.start())
    yield _Token("end", "", len(typed))


class _Parser:
    """A precedence-climbing parser over the tokens of one formula."""

    def __init__(self, typed: str) -> None:
        self.typed, self.tokens = typed, list(_tokenize(typed))
        self.place, self.next, self.depth = 0, self.tokens[0], 0
        self.in_terms = False
        """Whether operators combine terms here. Elsewhere ``||`` is just another way to say or."""

    def advance(self) -> _Token:
        token = self.next
        self.place = min(self.place + 1, len(self.tokens) - 1)
        self.next = self.tokens[self.place]
        return token

    def expect(self, text: str) -> None:
        """Consume the next token, which must be ``text``. The end of the formula is ``""``."""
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
        raise formula_error(message, self.typed, token.start)

    def infix(self) -> tuple[str, int]:
        """The next token as an operator, with its precedence: 0 if it is not one."""
        symbol = _WORD_OPERATORS.get(self.next.text, self.next.text)
        symbol = "|" if symbol == "||" and not self.in_terms else symbol
        return symbol, _PRECEDENCE.get(symbol, 0)

    def expression(self, above: int = 0) -> Node:
        """Parse an expression whose operators all have a precedence higher than ``above``."""
        self.depth += 1
        limits.check(self.depth, limits.NESTING, "The formula is nested {} deep")
        node = self.operand()
        while (level := self.infix()[1]) > above:
            node = self.chain(node, level)
        self.depth -= 1
        return node

    def chain(self, first: Node, level: int) -> Chain:
        """Parse the operators of precedence ``level`` that follow the operand ``first``."""
        symbols: list[str] = []
        operands, pieces = [first], [first.text]
        while (infix := self.infix())[1] == level:
            symbol, token = infix[0], self.advance()
            if symbols and symbol in COMPARISONS:
                message = "Comparisons cannot be chained. Join them, as in 1 < x & x < 5."
                raise formula_error(message, self.typed, token.start)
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
            return Parentheses(f"({inner.text})", start, inner)
        if text == "[":
            return self.call("c", start, "]")
        if kind == "number":
            return Literal(text, start, float(text.removesuffix("L")))
        if kind == "text":
            value = unquote(text)
            return Literal(json.dumps(value, ensure_ascii=False), start, value)
        if kind == "quoted":
            return Name(quote_name(name := unquote(text)), start, name)
        if kind == "name":
            return self.word(text, start)
        found = "The formula ends" if kind == "end" else f"There is a {text!r}"
        raise formula_error(f"{found} where a name or a value should be.", self.typed, start)

    def word(self, text: str, start: int) -> Node:
        """Parse what starts with an unquoted name: a call, a constant, a dot or a column."""
        if self.next.text == "(":
            self.advance()
            return self.call(text, start, ")")
        if text in _LITERAL_WORDS:
            return Literal(text, start, _LITERAL_WORDS[text])
        if text in ("Inf", "np.inf"):
            return Literal(text, start, float("inf"))
        return Dot(text, start) if text == "." else Name(quote_name(text), start, text)

    def call(self, function: str, start: int, closing: str) -> Node:
        arguments: list[tuple[str | None, Node]] = []
        outside, self.in_terms = self.in_terms, False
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
        self.in_terms = outside
        match function, arguments:
            case "Q", [(None, Literal(value=str(name)))]:  # patsy's way to quote a name
                return Name(quote_name(name), start, name)
        inside = ", ".join(f"{key} = {node.text}" if key else node.text for key, node in arguments)
        return FunctionCall(f"{function}({inside})", start, function, tuple(arguments))
