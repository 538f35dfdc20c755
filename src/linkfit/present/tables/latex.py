"""Write tables in LaTeX, escaping text for pdfLaTeX, XeLaTeX and LuaLaTeX."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import groupby

from linkfit.display import LONE_GREEK, SUPERSCRIPTS, greek_name, printable
from linkfit.formatting import MINUS
from linkfit.present.tables.layout import TableLayout

MOST_FLOATING_ROWS = 40
"""A float cannot break across pages, so a longer table is a longtable."""

_EMS = {
    **dict.fromkeys(".,", 0.278),
    **dict.fromkeys("()t", 0.389),
    **dict.fromkeys(f"<>{MINUS}", 0.778),
    " ": 0.333,
    "%": 0.833,
}


def write_latex(table: TableLayout) -> str:
    r"""Write the table as LaTeX, to be included in a document."""
    columns = "@{}" + "".join("c" if each.numeric else "l" for each in table.columns) + "@{}"
    label = rf"\label{{{table.label}}}" * bool(table.label)  # it takes a caption's number
    caption = [rf"\caption{{{escaped(table.title)}}}{label}"] * bool(table.title or label)
    notes = r"\footnotesize\raggedright " + "\\par\n".join(map(escaped, table.notes)) + r"\par"
    head, body = list(_head(table)), list(_body(table))
    notes += code_point_note("".join([*caption, *head, *body, notes]))
    if len(table.rows) > MOST_FLOATING_ROWS:
        lines = [
            r"% Needs \usepackage{booktabs, graphicx, longtable}.",
            rf"\begin{{longtable}}{{{columns}}}",
            *(line + r" \\" for line in caption),
            *[*head, r"\endfirsthead", *head, r"\endhead"],
            *body,
            r"\end{longtable}",
            f"{{{notes}}}",
        ]
    else:
        lines = [
            r"% Needs \usepackage{booktabs, graphicx}.",
            r"\begin{table}[htbp]\centering",
            *(line + r"\medskip" for line in caption),
            rf"\sbox0{{\begin{{tabular}}{{{columns}}}",
            *head,
            *body,
            r"\end{tabular}}",
            r"\ifdim\wd0>\linewidth \sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi",
            r"\begin{minipage}{\wd0}\usebox0\par\smallskip",
            notes,
            r"\end{minipage}",
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def _head(table: TableLayout) -> Iterator[str]:
    yield r"\toprule"
    if table.spans:
        spanners = (rf"\multicolumn{{{len(at)}}}{{c}}{{{escaped(s)}}}" for s, at in table.spans)
        yield " & ".join(spanners) + r" \\"
        yield " ".join(rf"\cmidrule(lr){{{at[0] + 1}-{at.stop}}}" for s, at in table.spans if s)
    yield " & ".join(escaped(column.heading) for column in table.columns) + r" \\"
    yield r"\midrule"


def _body(table: TableLayout) -> Iterator[str]:
    for place, (row, margins) in enumerate(
        zip(table.rows, table.margins(_width_in_ems), strict=True)
    ):
        cells = [
            _space(before) + escaped(cell.text) + _space(after)
            for cell, (before, after) in zip(row.cells, margins, strict=True)
        ]
        if row.ruled:
            yield r"\midrule"
        elif row.role == "group" and place:
            yield r"\addlinespace"
        if row.role == "group":
            cells = [cell and rf"\textit{{{cell}}}" for cell in cells]
        ending = r" \\" + "*" * (table.continued[place] and len(table.rows) > MOST_FLOATING_ROWS)
        yield r"\quad " * (row.role == "level") + " & ".join(cells) + ending
    yield r"\bottomrule"


def _width_in_ems(text: str) -> float:
    """The width of a number in Computer Modern, in ems."""
    return sum(_EMS.get(c, 0.5) for c in text)


def _space(ems: float) -> str:
    return rf"\hspace*{{{ems:.2f}em}}" if ems > 0.005 else ""


_ESCAPES = (
    {c: rf"\{c}" for c in "#$%&_{}"}
    | {c: f"{{{c}}}" for c in "[]*"}  # after \\ or a rule, these would be taken for options
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "'": r"\textquotesingle{}",
        '"': r"\texttt{\char34}",  # the default roman font has no straight double quote
        "-": "-{}",  # two would make a dash
        MINUS: "$-$",
        "\N{NO-BREAK SPACE}": "~",
        "\N{NARROW NO-BREAK SPACE}": r"\,",
        "\N{PRIME}": "$'$",
        "\N{DOUBLE PRIME}": "$''$",
    }
    | {
        c: rf"$\{name}$"
        for c, name in re.findall(
            r"(\S)(\w+)",
            "×times ∞infty ≤leq ≥geq ≠neq ≈approx ≡equiv ∼sim ∓mp √surd ∑Sigma ∆Delta ∂partial "  # noqa: RUF001
            "∈in ⋅cdot ∗ast ↔leftrightarrow ⇒Rightarrow ϵepsilon ϑvartheta ϕphi ϖvarpi ϱvarrho",  # noqa: RUF001
            re.ASCII,
        )
    }
)

_IN_T1 = "«»ÐÞðþĄąĐđĘęĮįŊŋŲų‚„‹›"  # noqa: RUF001
"""Characters that pdfLaTeX has only in its T1 fonts, which are not the default."""

_NATIVE = re.compile(f"(?![{_IN_T1}ĦħĸĿŀŉŦŧſ])[ -ſȘ-țƒ‐-‖‘’“”†‡•…‰‱⁄₡₤₦₩₫€₱℃№™←-↓]")  # noqa: RUF001
"""Characters that every engine typesets without escaping."""

_DRAWN = {
    "Ħ": r"\mbox{\rlap{\raisebox{.6ex}{\kern.1em--}}H}",
    "ħ": r"$\hbar$",
    "Ŧ": r"\mbox{\rlap{\kern.1em\raisebox{.1ex}{--}}T}",
    "ŧ": r"\mbox{\rlap{-}t}",
    "ẞ": "SS",
    "ĸ": r"\textsc{k}",
    "Ə": r"\rotatebox[origin=c]{180}{\scalebox{1.45}{e}}",
    "ə": r"\rotatebox[origin=c]{180}{e}",
    "\N{MODIFIER LETTER APOSTROPHE}": "'",
    "\N{MODIFIER LETTER TURNED COMMA}": "`",
    "\N{COMBINING HORN}": r"\kern-.1em'",
    "\N{COMBINING HOOK ABOVE}": r"\llap{\raisebox{1.2ex}{\tiny ?}\kern.1em}",
    **dict.fromkeys("\u200c\u200d", "{}"),
}
"""Letters of Latin alphabets that pdfLaTeX has in no font, and joiners, which have no shape."""

_ACCENTS_ABOVE = {
    "\u0300": ("`", "grave"),
    "\u0301": ("'", "acute"),
    "\u0302": ("^", "hat"),
    "\u0303": ("~", "tilde"),
    "\u0304": ("=", "bar"),
    "\u0306": ("u", "breve"),
    "\u0307": (".", "dot"),
    "\u0308": ('"', "ddot"),
    "\u030a": ("r", "mathring"),
    "\u030c": ("v", "check"),
}
"""Each accent's command in text and in mathematics."""

_ACCENTS_BELOW = {"\u0323": "d", "\u0327": "c", "\u0328": "k", "\u0331": "b"}

_DECOMPOSITION_COMMANDS = {
    "<sub>": r"\textsubscript",
    "<super>": r"\textsuperscript",
    "<fraction>": r"\ ",
}
_AS_LATIN = dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True))  # noqa: RUF001
_VARIANTS = {"ε": r"\varepsilon", "φ": r"\varphi", "ς": r"\varsigma"}
_FROM_SUPERSCRIPT = str.maketrans(dict(zip(SUPERSCRIPTS, [*"0123456789", "$-$"], strict=True)))
_MARKS = "\u0300-\u036f"
_PIECE = re.compile(
    f"(?P<power>[{SUPERSCRIPTS}]+)|(?P<symbol>{LONE_GREEK}(?![{_MARKS}]))|.[{_MARKS}]*"
)
_IF_UNICODE_ENGINE = r"\ifdefined\Umathchar {}\else {}\fi{{}}"
_CODE_POINT = r"\allowbreak{\scriptsize[U+"


def escaped(text: str) -> str:
    r"""Escape text for LaTeX, with a fallback for each character that pdfLaTeX cannot typeset.

    >>> print(escaped("5% of χ² in þ"))
    5\% of $\chi$\textsuperscript{2} in
    \ifdefined\Umathchar þ\else {\fontencoding{T1}\selectfont þ}\fi{}
    """
    pieces = _PIECE.finditer(unicodedata.normalize("NFC", printable(text)))
    spellings = ((piece[0], _spell_for_all_engines(piece)) for piece in pieces)
    written: list[str] = []
    # A word stays whole, since some scripts join their letters.
    for is_shared, run in groupby(spellings, lambda pair: pair[1] is not None):
        letters, shared = zip(*run, strict=True)
        if is_shared:
            written += shared
        else:
            raw = "".join(letters).translate(str.maketrans(_ESCAPES))
            written.append(
                _IF_UNICODE_ENGINE.format(raw, "".join(map(_spell_for_pdflatex, letters)))
            )
    return "".join(written)


def code_point_note(source: str) -> str:
    """A footnote that only pdfLaTeX prints, if it cannot typeset some of the characters."""
    words = r"U+ marks a character that pdfLaTeX cannot set. Compile with XeLaTeX or LuaLaTeX.\par"
    return _IF_UNICODE_ENGINE.format("", words) if _CODE_POINT in source else ""


def _spell_for_all_engines(piece: re.Match[str]) -> str | None:
    """The LaTeX for a character that works in every engine, or None if there is none."""
    text = piece[0]
    if piece["power"]:
        return rf"\textsuperscript{{{text.translate(_FROM_SUPERSCRIPT)}}}"
    if piece["symbol"]:
        return f"${_greek(text)}$"
    return _ESCAPES.get(text, text if _NATIVE.fullmatch(text) else None)


def _spell_for_pdflatex(letter: str) -> str:
    """The pdfLaTeX for a character with its accents, or failing that its code point."""
    return _compose_letter(letter) or "".join(f"{_CODE_POINT}{ord(each):04X}]}}" for each in letter)


def _compose_letter(letter: str) -> str | None:
    """Build a character from commands that pdfLaTeX has; None if that is impossible."""
    if letter in _ESCAPES or letter in _DRAWN:
        return _ESCAPES.get(letter) or _DRAWN[letter]
    if _NATIVE.fullmatch(letter):
        return letter
    if len(letter) == 1 and letter in _IN_T1:
        return _in_t1(letter)
    base, *marks = list(unicodedata.normalize("NFD", letter))
    if re.match(LONE_GREEK, base) and set(marks) <= _ACCENTS_ABOVE.keys():
        spelled = _greek(base)
        for mark in marks:
            spelled = rf"\{_ACCENTS_ABOVE[mark][1]}{{{spelled}}}"
        return f"${spelled}$"
    if marks:
        return _add_accents(base, marks)
    plain = unicodedata.normalize("NFKC", letter)
    parts = [None] if plain == letter else list(map(_compose_letter, plain))
    if None in parts:
        return None
    command = _DECOMPOSITION_COMMANDS.get(unicodedata.decomposition(letter).partition(" ")[0], "")
    return command + "{" + "".join(filter(None, parts)) + "}"


def _add_accents(base: str, marks: list[str]) -> str | None:
    """Put combining accents on a Latin letter; None if pdfLaTeX lacks any of them."""
    if not (base.isascii() and base.isalpha()) and base not in "ÆæØø":
        return None
    above, after = [each for each in marks if each in _ACCENTS_ABOVE], ""
    spelled = rf"\{base}" if above and base in "ij" else base
    for mark in [*above, *(each for each in marks if each not in _ACCENTS_ABOVE)]:
        if command := _ACCENTS_ABOVE.get(mark, _ACCENTS_BELOW.get(mark, "")):
            spelled = rf"\{command[0]}{{{spelled}}}"
        elif mark in _DRAWN:
            after += _DRAWN[mark]
        else:
            return None
    return _in_t1(spelled + after)  # where an accented letter is one glyph, and can take another


def _in_t1(source: str) -> str:
    return rf"{{\fontencoding{{T1}}\selectfont {source}}}"


def _greek(letter: str) -> str:
    if letter in _AS_LATIN:
        return rf"\mathrm{{{_AS_LATIN[letter]}}}" if letter.isupper() else _AS_LATIN[letter]
    return _VARIANTS.get(letter) or rf"\{greek_name(letter)}"
