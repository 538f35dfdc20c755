"""Print results as text or HTML, on any console."""

import codecs
import html
import re
import sys
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import floor, isfinite, isnan, log10
from typing import Any

import pandas as pd

_WIDTH = 96
_SCRIPT_SPACES = "\u00a0\u202f\u3000\u200c\u200d"
"""Spaces and joiners that Python calls unprintable, but French, Japanese and Persian spell with."""

SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻"
GREEK = "\u0370-\u03ff\u1f00-\u1fff"
LONE_GREEK = f"(?<![{GREEK}])[\u0391-\u03a1\u03a3-\u03a9\u03b1-\u03c9](?![{GREEK}])"
"""The pattern of a Greek letter that is a symbol, and no part of a word."""

_ASCII_SUBSTITUTES = {
    **dict.fromkeys("\N{MINUS SIGN}\N{HYPHEN}\N{EN DASH}\N{EM DASH}─", "-"),
    **dict.fromkeys("\u2018\u2019", "'"),
    **dict.fromkeys("“”„", '"'),
    **dict.fromkeys("\u00a0\u202f", " "),
    "\N{MULTIPLICATION SIGN}": "*",
    "÷": "/",
    "±": "+/-",
    "√": "sqrt ",
    "∞": "inf",
    "≤": "<=",
    "≥": ">=",
    "…": "...",
    "Cramér": "Cramer",
}
_NOT_ASCII = re.compile(f"Cramér|(?P<power>[{SUPERSCRIPTS}]+)|(?P<greek>{LONE_GREEK})|[^\0-\x7f]")
_LOWERED = str.maketrans(SUPERSCRIPTS, "0123456789-")


@dataclass(frozen=True)
class TextTable:
    """A table of text. The first column is aligned left, and the others as ``align`` says."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str = "right"

    def text(self) -> str:
        """Render the table in columns of fixed width."""
        rows = filter(None, (self.header, *self.rows))
        lines = [[legible(printable(cell)) for cell in row] for row in rows]
        widths = column_widths(lines)
        aligns = ["left", *[self.align] * (len(widths) - 1)]
        return "\n".join("  ".join(map(pad, row, widths, aligns)).rstrip() for row in lines)

    def html(self) -> str:
        """Render the table as an HTML element."""

        def row(cells: Sequence[str], tag: str) -> str:
            return "<tr>{}</tr>".format(
                "".join(
                    f'<{tag} style="text-align: {self.align if index else "left"}; '
                    f'padding: 0.15em 0.6em; white-space: pre-wrap">{escape_html(cell)}</{tag}>'
                    for index, cell in enumerate(cells)
                )
            )

        head = f"<thead>{row(self.header, 'th')}</thead>" if self.header else ""
        body = "".join(row(cells, "td") for cells in self.rows)
        return f"<table>{head}<tbody>{body}</tbody></table>"


class Displayed:
    """A result that prints itself. Subclasses say what there is to show."""

    def blocks(self) -> Iterable[str | TextTable]:
        """Paragraphs, which may have several lines, and tables."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return as_text(self.blocks())

    def _repr_html_(self) -> str:
        parts = (
            f"<p>{'<br>'.join(map(escape_html, b.split(chr(10))))}</p>"
            if isinstance(b, str)
            else b.html()
            for b in self.blocks()
            if b
        )
        # The classes keep notebooks from reading dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def as_text(blocks: Iterable[str | TextTable]) -> str:
    """Render paragraphs and tables for a terminal."""
    return "\n\n".join(wrap(legible(b)) if isinstance(b, str) else b.text() for b in blocks if b)


class Text(str):
    """A string that any console can print. Its value keeps every character."""

    def __str__(self) -> str:
        return legible(super().__str__())

    def __repr__(self) -> str:
        return legible(super().__repr__())

    def __format__(self, spec: str) -> str:
        return format(super().__str__(), spec)


class Markup(Text):
    """HTML or Markdown. It prints a character that the console lacks as a numeric reference.

    An ASCII substitute, such as ``<=``, could be taken for a tag.
    """

    def __str__(self) -> str:
        encoding = encoding_of(sys.stdout)
        return self.encode(encoding, "xmlcharrefreplace").decode(encoding)


def encoding_of(stream: object) -> str:
    """A stream's encoding. One that has none takes any text."""
    try:
        return codecs.lookup(getattr(stream, "encoding", "")).name
    except (LookupError, TypeError):
        return "utf-8"


def legible(text: str, encoding: str | None = None) -> str:
    """Transliterate text for an encoding: by default, that of standard output.

    Symbols get ASCII substitutes. Letters get escapes, so that different names stay different.

    >>> print(legible("η² ≤ 10⁻³ in Köln", "ascii"))
    eta^2 <= 10^-3 in K\\xf6ln
    """
    encoding = encoding or encoding_of(sys.stdout)
    if encoding.startswith("utf"):
        return text

    def shown(found: re.Match[str]) -> str:
        piece = found[0]
        if found["power"]:
            plain = "^" + piece.translate(_LOWERED)
        elif found["greek"]:
            plain = greek_name(piece)
        elif piece in _ASCII_SUBSTITUTES:
            plain = _ASCII_SUBSTITUTES[piece]
        else:
            return piece.encode(encoding, "backslashreplace").decode(encoding)
        # East Asian code pages give a symbol two bytes, and their consoles give it two columns.
        sizes = {len(each.encode(encoding, "ignore")) for each in piece}
        return piece if sizes == {1} else plain

    return _NOT_ASCII.sub(shown, text)


def greek_name(letter: str) -> str:
    """The English name of a Greek letter, such as ``Delta`` or ``eta``."""
    name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
    return name.capitalize() if letter.isupper() else name.lower()


def printable(text: str, *, keep: str = "") -> str:
    """Escape control characters, so that text cannot command a terminal.

    >>> print(printable("red\\x1b[31m"))
    red\\x1b[31m
    """
    keep += _SCRIPT_SPACES
    return "".join(c if c.isprintable() or c in keep else repr(c)[1:-1] for c in text)


def number(value: float, digits: int = 4) -> str:
    """Format a number to some significant digits, in plain notation where that is not too long.

    >>> [number(v) for v in (0.46796, -11.3852, 187.457, 12345.6, 2.3e-8, 0.0, float("inf"))]
    ['0.4680', '-11.39', '187.5', '12346', '2.300e-08', '0', 'inf']
    """
    if not isfinite(value) or value == 0:
        return "NaN" if isnan(value) else f"{value + 0.0:g}"
    exponent = floor(log10(abs(float(f"{value:.{digits - 1}e}"))))
    if -4 <= exponent < 8:
        return f"{value:.{max(digits - 1 - exponent, 0)}f}"
    return f"{value:.{digits - 1}e}"


def p_value(value: float) -> str:
    """Format a p-value, never as a bare zero.

    >>> [p_value(v) for v in (0.5912, 0.00123, 9.26e-6, 0.0)]
    ['0.591', '0.00123', '9.26e-06', '<2e-16']
    """
    return "<2e-16" if value < 2e-16 else number(value, 3)


def p_clause(value: float) -> str:
    """Format a p-value for the middle of a sentence.

    >>> p_clause(0.0123), p_clause(0.0)
    ('p = 0.0123', 'p < 2e-16')
    """
    return f"p = {p_value(value)}".replace("= <", "< ")


def text_width(text: str) -> int:
    """The columns that text takes in a terminal."""
    return sum(
        0
        if unicodedata.category(c) in ("Mn", "Me", "Cf")
        else 1 + (unicodedata.east_asian_width(c) in "WF")
        for c in text
    )


def column_widths(rows: Iterable[Sequence[str]]) -> list[int]:
    """The width of the widest cell in each column."""
    return [max(map(text_width, column)) for column in zip(*rows, strict=True)]


def pad(text: str, width: int, align: str) -> str:
    """Pad text to a width in terminal columns, aligned ``left``, ``right`` or ``centre``."""
    spare = width - text_width(text)
    before = {"left": 0, "centre": (spare + 1) // 2, "right": spare}[align]
    return " " * before + text + " " * (spare - before)


def wrap(paragraph: str, width: int = _WIDTH) -> str:
    """Wrap each line of a paragraph, with a hanging indent."""
    wrapper = textwrap.TextWrapper(
        width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    # A p-value stays on one line. No printable text has the character that stands for its spaces.
    lines = (re.sub(r"\bp ([<=>]) ", "p\0\\1\0", printable(line)) for line in paragraph.split("\n"))
    return "\n".join(map(wrapper.fill, lines)).replace("\0", " ")


def escape_html(text: str) -> str:
    """Escape text for HTML."""
    return html.escape(printable(text))


_MOST_ROWS = 60  # past this, pandas too leaves rows out


class ConsoleFrame(pd.DataFrame):
    """A DataFrame that prints as usual, but in characters that the console has."""

    def __repr__(self) -> str:
        text = super().__repr__()
        if legible(text) == text:
            return text
        # Substitutes are wider, so they go in before pandas lines the columns up.
        plain = self.rename(index=_legible, columns=_legible).map(_legible)
        return legible(repr(plain))


class UntruncatedFrame(ConsoleFrame):
    """A DataFrame that prints every column, where pandas would hide the middle ones.

    Any ``attrs["note"]`` goes under it. Only printing differs, and anything derived from this frame
    is a plain one.
    """

    @staticmethod
    def of(table: pd.DataFrame, **attributes: object) -> "UntruncatedFrame":
        """Wrap a table, keeping its ``attrs`` and adding these."""
        whole = UntruncatedFrame(table)
        whole.attrs.update(table.attrs, **attributes)
        return whole

    def __repr__(self) -> str:
        if self.empty or len(self) > _MOST_ROWS:
            with pd.option_context("display.max_columns", None):
                return with_note(super().__repr__(), self)
        rows = [
            [str(label), *map(_format_cell, self.columns, values)]
            for label, *values in self.itertuples()
        ]
        return with_note(TextTable(["", *map(str, self.columns)], rows).text(), self)

    def _repr_html_(self) -> Any:
        return with_html_note(super()._repr_html_(), self)  # type: ignore[misc]


def with_note(text: str, table: pd.DataFrame) -> str:
    """Follow a printed table with the ``note`` in its ``attrs``, if it has one."""
    return f"{text}\n{wrap(legible(table.attrs['note']))}" if "note" in table.attrs else text


def with_html_note(page: str | None, table: pd.DataFrame) -> str | None:
    """The same, for a notebook."""
    note = table.attrs.get("note")
    return f"{page}<p>{escape_html(note)}</p>" if page and note else page


def _legible(value: Any) -> Any:
    return legible(value) if isinstance(value, str) else value


def _format_cell(column: object, value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    if isnan(value):
        return "NaN" if column == "estimate" else ""
    if column in ("p_value", "p_adjusted"):
        return p_value(value)
    if column in ("df", "df_resid", "parameters"):
        return f"{round(value, 2):.15g}"
    if str(column).endswith("weight"):
        return f"{value:.3f}"
    return f"{value:.2f}" if 10 <= abs(value) < 1e12 else number(value)
