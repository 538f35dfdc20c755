"""The `table` function, and the `Table` that it returns, which can be printed or saved."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from linkfit.display import Markup, Text, encoding_of
from linkfit.errors import OptionError, check_choice, counted, listing, type_name
from linkfit.files import write_atomic
from linkfit.fitting.fit import Fit
from linkfit.inference.describe.crosstab import Crosstab
from linkfit.inference.describe.describe import Description
from linkfit.inference.effects.subgroups import Subgroups
from linkfit.inference.metrics.classify import Classification
from linkfit.inference.testing.contrasts import Contrasts, PosteriorContrasts
from linkfit.present.labels import check_labels
from linkfit.present.tables import frames, latex, models, spreadsheets, text_formats
from linkfit.present.tables.estimates import ReportedFit
from linkfit.present.tables.layout import TableLayout
from linkfit.present.tables.subgroups import lay_out_subgroups


def _write_word(table: TableLayout) -> bytes:
    """Write a Word document, importing python-docx only when it is needed."""
    from linkfit.present.tables import word

    return word.write_word(table)


_WRITERS: dict[str, Callable[[TableLayout], str | bytes]] = {
    ".html": text_formats.write_html_page,
    ".tex": latex.write_latex,
    ".md": text_formats.write_markdown,
    ".docx": _write_word,
    ".csv": spreadsheets.write_csv,
    ".xlsx": spreadsheets.write_excel,
    ".txt": lambda table: text_formats.write_text(table) + "\n",
}

FORMATS = tuple(_WRITERS)


@dataclass(frozen=True, repr=False)
class Table:
    """A table for a paper, as `table` returns it."""

    layout: TableLayout

    def __repr__(self) -> str:
        return text_formats.write_text(self.layout, encoding_of(sys.stdout))

    def _repr_html_(self) -> str:
        return text_formats.write_html(self.layout)

    def html(self) -> str:
        """The table as a piece of HTML, with its own style, to go in any page."""
        return Markup(text_formats.write_html(self.layout))

    def latex(self) -> str:
        """The table as LaTeX. Its first line names the packages that it needs."""
        return Text(latex.write_latex(self.layout))

    def markdown(self) -> str:
        """The table as Markdown."""
        return Markup(text_formats.write_markdown(self.layout))

    def render(self, suffix: str) -> bytes:
        """The bytes that `save` writes to a file with this suffix, such as ``".docx"``."""
        content = _WRITERS[format_of(f"table.{suffix.removeprefix('.')}")](self.layout)
        return content.encode() if isinstance(content, str) else content

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the table atomically, in the format that the file's suffix names.

        The formats are ``.html``, ``.tex``, ``.md``, ``.docx``, ``.csv``, ``.xlsx`` and ``.txt``.
        """
        return write_atomic(path, self.render(format_of(path)))


def table(
    *results: object,
    names: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    title: str | None = None,
    notes: str | Sequence[str] = (),
    exponentiate: bool | None = None,
    level: float | None = None,
    columns: Sequence[str] | None = None,
    digits: int = 2,
) -> Table:
    """Make a table for a paper. It prints, shows in a notebook, and has ``save(path)``.

    Parameters
    ----------
    *results
        Fits, to go side by side. Or one result of `describe`, `crosstab`, `classify` or
        `contrast`, or one DataFrame, such as `anova`, `compare` and `marginal_effects` give.
    names
        A heading for each fit.
    labels
        Labels for columns, terms, coefficients, and levels as in ``"sex[male]"``. They
        override the variable labels of an SPSS or Stata file.
    title
        A title to replace the default; ``""`` for none.
    notes
        Further footnotes.
    exponentiate
        Whether fits show ratios. By default each does if its coefficients are their logarithms.
    level
        The confidence level of the fits' intervals; 0.95 by default.
    columns
        What to show for each fit beside its estimates: any of ``"std_error"``, ``"interval"``
        and ``"p_value"``. The default is the last two.
    digits
        The decimals of estimates. More are shown where fewer would hide a number or an interval.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ lwt + factor(race)", lf.datasets.load("birthwt"), family="binomial")
    >>> print(lf.table(m, labels={"lwt": "Weight", "race": "Race"}, columns=["interval"]))
    Logistic regression of low
    ...
    Predictor      Odds ratio       95% CI
    ...
    Weight            0.985     0.972 to 0.997
    Race
      1               Ref.
      2               2.95       1.13 to 7.76
    ...
    """
    if len(results) == 1 and isinstance(results[0], list | tuple):
        results = tuple(results[0])
    check_choice("digits", digits, range(9))
    given = check_labels(labels)
    fits = [each for each in results if isinstance(each, Fit)]
    if fits and len(fits) == len(results):
        check_choice("exponentiate", exponentiate, [True, False, None])
        level = 0.95 if level is None else level
        shown, headings = _check_columns(columns), _check_names(names, len(fits))
        reported = [ReportedFit.of(fit, given, level, exponentiate) for fit in fits]
        layout = models.side_by_side(reported, headings, shown, digits)
    elif len(results) == 1:
        _refuse_fit_options(names=names, exponentiate=exponentiate, level=level, columns=columns)
        layout = _lay_out_result(results[0], given, digits)
    else:
        kinds = listing(type_name(each) for each in results) or "nothing"
        raise OptionError(f"lf.table takes one or more fits, or one other result, but got {kinds}.")
    extra = [notes] if isinstance(notes, str) else map(str, notes)
    title = layout.title if title is None else str(title)
    return Table(replace(layout, title=title, notes=[*layout.notes, *extra]))


def format_of(path: str | os.PathLike[str]) -> str:
    """The suffix of a path, which must name a format that tables can be saved in."""
    name = Path(path)
    if (suffix := name.suffix.lower()) not in FORMATS:
        raise OptionError(
            f"A table cannot be saved as {name.name!r}. End the name with "
            f"{listing(FORMATS, conjunction='or')}."
        )
    return suffix


def _lay_out_result(result: Any, labels: Mapping[str, str], digits: int) -> TableLayout:
    """Lay out any supported result other than a fit."""
    match result:
        case Description():
            return frames.lay_out_description(result, labels)
        case Crosstab():
            return frames.lay_out_crosstab(result, labels)
        case Classification():
            return frames.lay_out_classification(result, labels)
        case Contrasts() | PosteriorContrasts():
            return frames.lay_out_contrasts(result, labels, digits)
        case Subgroups():
            return lay_out_subgroups(result, labels, digits)
        case pd.DataFrame():
            return frames.lay_out_frame(result, labels, digits)
        case pd.Series():
            return frames.lay_out_frame(result.to_frame(result.name or ""), labels, digits)
    if hasattr(result, "to_pandas"):  # Polars and Arrow
        return _lay_out_result(result.to_pandas(), labels, digits)
    hint = (
        " Pass its .table attribute instead."
        if isinstance(getattr(result, "table", None), pd.DataFrame)
        else ""
    )
    raise OptionError(
        "lf.table takes fits, a DataFrame, or the result of describe, crosstab, classify or "
        f"contrast, not {type_name(result)}.{hint}"
    )


def _check_columns(columns: Sequence[str] | None) -> list[str]:
    """Validate ``columns=``, and return the columns that follow the estimate."""
    if columns is None:
        return ["interval", "p_value"]
    wanted = [columns] if isinstance(columns, str) else list(columns)
    for name in wanted:
        check_choice("column", name, ["estimate", "std_error", "interval", "p_value"])
    return [name for name in dict.fromkeys(wanted) if name != "estimate"]


def _check_names(names: Sequence[str] | None, count: int) -> list[str] | None:
    """Validate ``names=``, which needs a different heading for each fit."""
    if names is None:
        return None
    headings = [names] if isinstance(names, str) else list(map(str, names))
    if not len(set(headings)) == len(headings) == count:
        raise OptionError(f"names must be a list of {counted(count, 'name')}, all different.")
    return headings


def _refuse_fit_options(**options: object) -> None:
    """Raise if options that only apply to fits were given with another result."""
    if given := [f"{name}=" for name, value in options.items() if value is not None]:
        raise OptionError(
            f"Only a table of fits takes {listing(given)}. Any other result is shown as it was "
            "computed, so give such options to the function that made it."
        )
