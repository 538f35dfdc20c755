"""Tables in LaTeX, with booktabs."""

from collections.abc import Iterator

from linkfit.present.numbers import MINUS
from linkfit.present.tables.layout import Layout
from linkfit.present.tables.writers.latex_text import code_point_note, escaped

MOST_FLOATING_ROWS = 40
"""A float cannot break across pages, so a longer table is a longtable."""


def write_latex(table: Layout) -> str:
    r"""The table, for ``\input`` into a document."""
    columns = "@{}" + "".join("c" if each.numeric else "l" for each in table.columns) + "@{}"
    caption = [rf"\caption{{{escaped(table.title)}}}"] * bool(table.title)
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


def _head(table: Layout) -> Iterator[str]:
    yield r"\toprule"
    if table.spans:
        spanners = (rf"\multicolumn{{{len(at)}}}{{c}}{{{escaped(s)}}}" for s, at in table.spans)
        yield " & ".join(spanners) + r" \\"
        yield " ".join(rf"\cmidrule(lr){{{at[0] + 1}-{at.stop}}}" for s, at in table.spans if s)
    yield " & ".join(escaped(column.heading) for column in table.columns) + r" \\"
    yield r"\midrule"


def _body(table: Layout) -> Iterator[str]:
    for place, (row, margins) in enumerate(zip(table.rows, table.margins(_ems), strict=True)):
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
        yield r"\quad " * (row.role == "level") + " & ".join(cells) + r" \\"
    yield r"\bottomrule"


def _ems(text: str) -> float:
    """The width of a number in Computer Modern."""
    return sum(0.278 if c in ".," else 0.778 if c in f"<>{MINUS}" else 0.5 for c in text)


def _space(ems: float) -> str:
    return rf"\hspace*{{{ems:.2f}em}}" if ems > 0.005 else ""
