"""The `table` function, and the `Table` that it returns, which can be printed or saved."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from linkfit.display import Markup, Text, encoding_of
from linkfit.errors import OptionError, check_choice, check_names, listing, type_name
from linkfit.files import write_atomic
from linkfit.fitting.fit import Fit
from linkfit.formatting import capitalise
from linkfit.inference.by_group import GroupFits
from linkfit.inference.describe.crosstab import Crosstab
from linkfit.inference.describe.description import Description
from linkfit.inference.effects.subgroups import Subgroups
from linkfit.inference.metrics.classify import Classification
from linkfit.inference.metrics.lift import Lift
from linkfit.inference.metrics.roc import RocComparison
from linkfit.inference.prediction.frame import PredictionFrame
from linkfit.inference.testing.contrasts import Contrasts, PosteriorContrasts
from linkfit.inference.testing.variance_table import usual_form
from linkfit.inference.univariable import Univariable
from linkfit.keywords import checked_methods
from linkfit.present.labels import check_labels, ratio_name
from linkfit.present.tables import (
    classifications,
    descriptions,
    frames,
    latex,
    models,
    spreadsheets,
    text_formats,
)
from linkfit.present.tables.estimates import ReportedFit
from linkfit.present.tables.layout import TableCell, TableLayout, TableRow
from linkfit.present.tables.metrics import lay_out_lift, lay_out_roc_comparison
from linkfit.present.tables.mixed import lay_out_random
from linkfit.present.tables.options import (
    FitTableOptions,
    check_columns,
    check_label,
    check_list,
    check_rows,
    check_stars,
)
from linkfit.present.tables.panels import Panel, select_rows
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


@checked_methods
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
    terms: str | Sequence[str] | None = None,
    drop: str | Sequence[str] | None = None,
    statistics: str | Sequence[str] | None = None,
    rows: Mapping[str, object] | None = None,
    footnotes: bool = True,
    stars: bool | Sequence[float] = False,
    layout: str = "wide",
    term_tests: bool = False,
    counts: bool = False,
    basis: bool = False,
    label: str | None = None,
) -> Table:
    """Make a table for a paper. It prints, shows in a notebook, and has ``save(path)``.

    Parameters
    ----------
    *results
        Fits and results of `univariable`, or several results of `classify`, to go side by side.
        Or one result of `describe`, `crosstab` or `contrast`, or one DataFrame, such as `anova`,
        `compare` and `marginal_effects` give.
    names
        A heading for each fit or classification.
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
        and ``"p_value"``. The default is the last two; or if they are stacked, the interval of a
        ratio or a posterior, and otherwise the standard error.
    digits
        The decimals of estimates. More are shown where fewer would hide a number or an interval.
    terms, drop
        Show only these terms, in this order; or all but these. A name is that of a term, a
        coefficient or a variable. ``"Intercept"`` is a term.
    statistics
        The rows under the estimates, in order: any of ``"nobs"``, ``"trials"``, ``"events"``,
        ``"r2"``, ``"adjusted_r2"``, ``"sigma"``, ``"aic"``, ``"bic"``, ``"loglik"``,
        ``"deviance"``, ``"df_resid"``, and a fit's own, such as theta. ``[]`` for none.
        A mixed model has ``"groups"``, ``"variance"``, ``"sd"``, ``"correlation"``,
        ``"residual_variance"`` and ``"icc"``, and its ``"r2"`` is marginal and conditional.
    rows
        Further rows, each with a value for each fit, as in ``{"Controls": ["No", "Yes"]}``.
    footnotes
        False leaves only ``notes``, the key to any stars, and warnings about what is shown.
    stars
        True marks p below .05, .01 and .001. Or give the levels, as in ``[0.1, 0.05, 0.01]``.
    layout
        ``"wide"`` puts ``columns`` beside each estimate, and ``"stacked"`` beneath it.
    term_tests
        Whether each factor has one p-value, that of `anova`, in place of one for each level.
    counts
        Whether to show the events and observations at each level.
    basis
        Whether a spline or polynomial shows its coefficients, and not one row with a joint test.
    label
        The key for LaTeX's ``\\ref``, which is also the table's ``id`` in HTML.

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
    if len(results) == 1 and isinstance(groups := results[0], GroupFits):
        results, exponentiate, level = (_group_frame(groups, exponentiate, level),), None, None
    check_choice("digits", digits, range(9))
    check_choice("layout", layout, ["wide", "stacked"])
    check_choice("exponentiate", exponentiate, [True, False, None])
    switches = {"footnotes": footnotes, "term_tests": term_tests, "counts": counts, "basis": basis}
    for name, value in switches.items():
        check_choice(name, value, [True, False])
    given, key, stacked = check_labels(labels), check_label(label), layout == "stacked"
    fits = [each for each in results if isinstance(each, Fit | Univariable)]
    if fits and len(fits) == len(results):
        headings, shown = check_names(names, len(fits)), check_columns(columns)
        level = 0.95 if level is None else level
        panels = []
        for each in fits:
            whole = each.adjusted if isinstance(each, Univariable) else each
            model = ReportedFit.of(whole, given, level, exponentiate)
            panels.append(Panel.of(model, each, basis=basis))
        panels = select_rows(panels, check_list("terms", terms), check_list("drop", drop))
        shown = _default_columns(panels, stacked=stacked) if shown is None else shown
        options = FitTableOptions(
            columns=[
                *shown,
                *["p_value"] * (term_tests and not stacked and "p_value" not in shown),
            ],
            digits=digits,
            statistics=check_list("statistics", statistics),
            footnotes=footnotes,
            stars=check_stars(stars),
            stacked=stacked,
            counts=counts,
            rows=check_rows(rows, len(fits), "fit"),
        )
        if stacked or options.stars or "p_value" in options.columns:
            panels = [panel.with_tests(of_factors=term_tests) for panel in panels]
        made = models.side_by_side(panels, headings, options)
    else:
        _refuse_fit_options(
            exponentiate=exponentiate,
            level=level,
            columns=columns,
            terms=terms,
            drop=drop,
            statistics=statistics,
            stars=stars or None,
            layout=stacked or None,
            term_tests=term_tests or None,
            counts=counts or None,
            basis=basis or None,
        )
        made = _with_rows(_lay_out_results(results, names, given, digits), rows)
        made = made if footnotes else replace(made, notes=[])
    extra = [notes] if isinstance(notes, str) else map(str, notes)
    title = made.title if title is None else str(title)
    return Table(replace(made, title=title, notes=[*made.notes, *extra], label=key))


def format_of(path: str | os.PathLike[str]) -> str:
    """The suffix of a path, which must name a format that tables can be saved in."""
    name = Path(path)
    if (suffix := name.suffix.lower()) not in FORMATS:
        raise OptionError(
            f"A table cannot be saved as {name.name!r}. End the name with "
            f"{listing(FORMATS, conjunction='or')}."
        )
    return suffix


def _default_columns(panels: Sequence[Panel], *, stacked: bool) -> list[str]:
    """What goes with an estimate. A ratio's standard error is its logarithm's, so is avoided."""
    if not stacked:
        return ["interval", "p_value"]
    skewed = any(each.model.exponentiated or each.model.fit.sample for each in panels)
    return ["interval" if skewed else "std_error"]


def _group_frame(fits: GroupFits, exponentiate: bool | None, level: float | None) -> pd.DataFrame:
    """The long table of ``by=``, with the groups' warnings as footnotes."""
    fit = fits.typical
    names = dict.fromkeys(ratio_name(fit, item.predictor) for item in fit.coefficients)
    has_ratios = None not in names
    frame = fits.tidy(has_ratios if exponentiate is None else exponentiate, level or 0.95)
    if has_ratios and frame.attrs.get("exponentiated"):
        frame.attrs["labels"] = {"estimate": capitalise(" or ".join(map(str, names)))}
    notes = frame.pop("note")[:: len(fits.terms)]
    groups = pd.Series(fits.labels).groupby(notes.to_numpy(), sort=False)
    frame.attrs["note"] = " ".join(
        f"For {fits.by} {listing(map(repr, own))}: {text}" for text, own in groups if text
    )
    return frame


def _lay_out_results(
    results: Sequence[Any], names: Sequence[str] | None, labels: Mapping[str, str], digits: int
) -> TableLayout:
    """Lay out several classifications, or one result of any other kind."""
    if len(results) > 1 and all(isinstance(each, Classification) for each in results):
        return classifications.lay_out_several(results, check_names(names, len(results)), labels)
    if len(results) != 1:
        kinds = listing(type_name(each) for each in results) or "nothing"
        raise OptionError(
            "lf.table takes one or more fits, one or more classifications, or one other result, "
            f"but got {kinds}."
        )
    _refuse_fit_options(names=names)
    return _lay_out_result(results[0], labels, digits)


def _with_rows(layout: TableLayout, rows: object) -> TableLayout:
    """Add the user's rows, which have a value for each column after the first."""
    cells = check_rows(rows, len(layout.columns) - 1, "further column")
    added = (
        TableRow([TableCell(name), *values], "measure", ruled=not place)
        for place, (name, values) in enumerate(cells.items())
    )
    return replace(layout, rows=[*layout.rows, *added])


def _lay_out_result(result: Any, labels: Mapping[str, str], digits: int) -> TableLayout:
    """Lay out any supported result other than a fit."""
    match result:
        case Description():
            return descriptions.lay_out_description(result, labels)
        case Crosstab():
            return frames.lay_out_crosstab(result, labels)
        case Classification():
            return classifications.lay_out_one(result, labels)
        case Contrasts() | PosteriorContrasts():
            return frames.lay_out_contrasts(result, labels, digits)
        case Subgroups():
            return lay_out_subgroups(result, labels, digits)
        case Lift():
            return lay_out_lift(result, labels, digits)
        case RocComparison():
            return lay_out_roc_comparison(result, labels, digits)
        case PredictionFrame():
            return frames.lay_out_frame(result.with_inputs(), labels, digits)
        case pd.DataFrame():
            of_groups = lay_out_random(result, labels, digits)
            return of_groups or frames.lay_out_frame(usual_form(result), labels, digits)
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


def _refuse_fit_options(**options: object) -> None:
    """Raise if options that only apply to fits were given with another result."""
    if given := [f"{name}=" for name, value in options.items() if value is not None]:
        raise OptionError(
            f"Only a table of fits takes {listing(given)}. Any other result is shown as it was "
            "computed, so give such options to the function that made it."
        )
