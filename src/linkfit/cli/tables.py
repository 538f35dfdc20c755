"""The options that shape a table of fits, which ``fit``, ``compare`` and ``show`` share."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import linkfit as lf
from linkfit.cli.options import TablePath, flag, option
from linkfit.errors import OptionError, check_choice

if TYPE_CHECKING:
    from linkfit.present.tables.table import Table


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """The file for a table, and the options of `lf.table`."""

    table: TablePath = None
    terms: Annotated[
        list[str] | None, option("TERM", "In the table, show only these, in order. Repeatable.")
    ] = None
    drop: Annotated[list[str] | None, option("TERM", "Hide it in the table. Repeatable.")] = None
    statistics: Annotated[
        str | None, option("NAMES", "The table's last rows, as nobs,events,r2,aic; or none.")
    ] = None
    table_row: Annotated[
        list[str] | None, option("ROW", "A further row, as 'Controls=No,Yes'. Repeatable.")
    ] = None
    columns: Annotated[
        str | None, option("NAMES", "With each estimate, any of std_error,interval,p_value.")
    ] = None
    layout: Annotated[str, option("NAME", "wide, or stacked beneath each estimate.")] = "wide"
    stars: Annotated[bool, flag("--stars", "Mark p below .05, .01 and .001.")] = False
    term_tests: Annotated[bool, flag("--term-tests", "One p-value for each factor.")] = False
    counts: Annotated[bool, flag("--counts", "The events and N at each level.")] = False
    basis: Annotated[bool, flag("--basis", "Each coefficient of a spline, not one row.")] = False
    univariable: Annotated[
        bool, flag("--univariable", "A first column with each term (of the last model) alone.")
    ] = False
    footnotes: Annotated[bool, Option(help="Give the table its automatic footnotes.")] = True
    title: Annotated[str | None, option("TEXT", "The table's title.")] = None
    label: Annotated[str | None, option("KEY", "The table's label in LaTeX, as tab:main.")] = None

    def check(self, *, printed: bool = False) -> None:
        """Refuse options that would be ignored, unless a table is ``printed`` or saved."""
        check_choice("layout", self.layout, ["wide", "stacked"])
        for field in () if printed or self.table is not None else fields(self):
            if (value := getattr(self, field.name)) != field.default:
                name = "no-" * (value is False) + field.name.replace("_", "-")
                raise OptionError(f"--{name} goes with --table.")

    def results(self, fits: Sequence["lf.Result"]) -> list[object]:
        """What the table shows: the fits, after any univariable ones."""
        return [lf.univariable(fits[-1]), *fits] if self.univariable else [*fits]

    def make(self, results: Sequence[object], **options: Any) -> "Table":
        """Make the table of the `results`."""
        if self.univariable and "names" in options:
            options["names"] = ["Unadjusted", *options["names"]]
        same = ["terms", "drop", "layout", "stars", "term_tests", "counts", "basis", "footnotes"]
        return lf.table(
            results,
            statistics=_split(self.statistics),
            columns=_split(self.columns),
            rows=dict(map(_parse_row, self.table_row or ())),
            **{name: getattr(self, name) for name in (*same, "title", "label")},
            **options,
        )


def _split(names: str | None) -> list[str] | None:
    if names is None:
        return None
    return [name for each in names.split(",") if (name := each.strip()) not in ("", "none")]


def _parse_row(text: str) -> tuple[str, list[str]]:
    label, equals, values = text.partition("=")
    if not equals:
        raise OptionError(
            f"--table-row takes a label and a value for each model, as 'Controls=No,Yes', not "
            f"{text!r}."
        )
    return label.strip(), [each.strip() for each in values.split(",")]
