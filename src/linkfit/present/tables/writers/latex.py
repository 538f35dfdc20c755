"""Tables in LaTeX, with booktabs."""

import re
from collections.abc import Iterator

from linkfit.display import printable
from linkfit.present.numbers import MINUS, SUPERSCRIPTS, TIMES
from linkfit.present.tables.layout import Layout

MOST_FLOATING_ROWS = 40
"""A float cannot break across pages, so a longer table is a longtable."""

_ESCAPES = str.maketrans(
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
        TIMES: r"$\times$",
        "∞": r"$\infty$",
        "Δ": r"$\Delta$",
        "η": r"$\eta$",
        "≤": r"$\leq$",
        "≥": r"$\geq$",
    }
)
_LOWERED = str.maketrans(dict(zip(SUPERSCRIPTS, [*"0123456789", "$-$"], strict=True)))


def write(table: Layout) -> str:
    r"""The table, for ``\input`` into a document."""
    columns = "@{}" + "".join("c" if each.numeric else "l" for each in table.columns) + "@{}"
    caption = [rf"\caption{{{_escaped(table.title)}}}"] * bool(table.title)
    notes = r"\footnotesize\raggedright " + "\\par\n".join(map(_escaped, table.notes)) + r"\par"
    if len(table.rows) > MOST_FLOATING_ROWS:
        lines = [
            r"% Needs \usepackage{booktabs, longtable}.",
            rf"\begin{{longtable}}{{{columns}}}",
            *(line + r" \\" for line in caption),
            *[*_head(table), r"\endfirsthead", *_head(table), r"\endhead"],
            *_body(table),
            r"\end{longtable}",
            f"{{{notes}}}",
        ]
    else:
        lines = [
            r"% Needs \usepackage{booktabs, graphicx}.",
            r"\begin{table}[htbp]\centering",
            *(line + r"\medskip" for line in caption),
            rf"\sbox0{{\begin{{tabular}}{{{columns}}}",
            *_head(table),
            *_body(table),
            r"\end{tabular}}",
            r"\ifdim\wd0>\linewidth \sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi",
            r"\begin{minipage}{\wd0}\usebox0\par\smallskip",
            notes,
            r"\end{minipage}",
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def _head(table: Layout) -> Iterator[str]:
    yield r"\toprule"
    if table.spans:
        spanners = (rf"\multicolumn{{{len(at)}}}{{c}}{{{_escaped(s)}}}" for s, at in table.spans)
        yield " & ".join(spanners) + r" \\"
        yield " ".join(rf"\cmidrule(lr){{{at[0] + 1}-{at.stop}}}" for s, at in table.spans if s)
    yield " & ".join(_escaped(column.heading) for column in table.columns) + r" \\"
    yield r"\midrule"


def _body(table: Layout) -> Iterator[str]:
    for place, (row, margins) in enumerate(zip(table.rows, table.margins(_ems), strict=True)):
        cells = [
            _space(before) + _escaped(cell.text) + _space(after)
            for cell, (before, after) in zip(row.cells, margins, strict=True)
        ]
        if row.ruled:
            yield r"\midrule"
        elif row.role == "group" and place:
            yield r"\addlinespace"
        if row.role == "group":
            cells = [cell and rf"\textit{{{cell}}}" for cell in cells]
        yield r"\quad " * (row.role == "level") + " & ".join(cells) + r" \\"
    yield r"\bottomrule"


def _ems(text: str) -> float:
    """The width of a number in Computer Modern."""
    return sum(0.278 if c in ".," else 0.778 if c in f"<>{MINUS}" else 0.5 for c in text)


def _space(ems: float) -> str:
    return rf"\hspace*{{{ems:.2f}em}}" if ems > 0.005 else ""


def _escaped(text: str) -> str:
    return re.sub(
        f"[{SUPERSCRIPTS}]+",
        lambda raised: rf"\textsuperscript{{{raised[0].translate(_LOWERED)}}}",
        printable(text).translate(_ESCAPES),
    )
