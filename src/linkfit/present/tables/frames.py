"""Tables of results other than fits: DataFrames, contrasts and cross-tabulations."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import isnan
from typing import Any

import pandas as pd

from linkfit import formatting
from linkfit.data.columns import as_text
from linkfit.errors import DataError, LimitError, counted
from linkfit.formatting import capitalise
from linkfit.inference.describe.crosstab import PERCENT_BASES, Crosstab
from linkfit.inference.describe.tests import Comparison
from linkfit.inference.effects.population import is_binary_code
from linkfit.inference.testing.contrasts import Contrasts, PosteriorContrasts
from linkfit.present.labels import BASES, CROSS, qualify, strip_factor_calls, yes_and_no
from linkfit.present.tables.layout import (
    TableCell,
    TableColumn,
    TableLayout,
    TableRow,
    count_cell,
    estimate_cells,
    interval_column,
    number_cell,
    padded_row,
)
from linkfit.present.tables.means import ADJUSTMENTS, describe_means, group_families

MOST_CELLS = 50_000

_CAPITALISED_HEADINGS = (
    "term contrast model outcome test statistic estimate deviance parameters ratio at probability"
)

_HEADINGS = {name: name.capitalize() for name in _CAPITALISED_HEADINGS.split()} | {
    "std_error": "SE",
    "p_value": "p",
    "p_adjusted": "Adjusted p",
    "sd": "SD",
    "df_resid": "Residual df",
    "sum_sq": "Sum of squares",
    "mean_sq": "Mean square",
    "partial_eta_sq": "Partial η²",
    "deviance_drop": "Δ deviance",
    "loglik": "Log-likelihood",
    "gvif": "GVIF",
    "ref_df": "Reference df",
    "r_hat": "R-hat",
    "ess_bulk": "Bulk ESS",
    "ess_tail": "Tail ESS",
    "mcse": "MCSE",
    "letters": "Letters",
    **{
        key.format(name.lower()): heading.format(name)
        for name in ("AIC", "BIC", "AICc", "QAIC", "QAICc", "QIC", "CIC")
        for key, heading in [("{}", "{}"), ("delta_{}", "Δ{}"), ("{}_weight", "{} weight")]
    },
}

_DECIMALS = {
    **dict.fromkeys(["loglik", "aic", "bic", "delta_aic", "delta_bic"], 1),
    **dict.fromkeys(["aic_weight", "bic_weight", "r_hat", "partial_eta_sq"], 3),
    **dict.fromkeys(["ess_bulk", "ess_tail"], 0),
    **dict.fromkeys(["aicc", "qaic", "qaicc", "delta_aicc", "delta_qaic", "delta_qaicc"], 1),
    **dict.fromkeys(["aicc_weight", "qaic_weight", "qaicc_weight"], 3),
}

_TESTS = {
    "LR": "LR = likelihood-ratio chi-square.",
    "Wald": "Wald = Wald chi-square.",
    **dict.fromkeys(
        ["LR, boundary", "REML LR, boundary"],
        "Boundary: a likelihood ratio, referred to a mixture of chi-squares.",
    ),
    **dict.fromkeys(
        ["LR, conservative", "REML LR, conservative"],
        "Conservative: several parameters are on their boundaries, so p is an upper bound.",
    ),
}

_ColumnWithCells = tuple[TableColumn, list[TableCell]]

_SIMPLE_CALL = re.compile(r"(?P<function>\w+)\((?P<column>[\w.]+)(?P<options>,[^()]*)?\)")


def lay_out_frame(frame: pd.DataFrame, labels: Mapping[str, str], digits: int) -> TableLayout:
    """Lay out a DataFrame's rows in order, grouped if its first column is ``outcome``."""
    if frame.size > MOST_CELLS:
        raise LimitError(
            f"The table has {counted(frame.size, 'cell')}, and linkfit's limit for a printed one "
            f"is {MOST_CELLS:,}. Choose some rows, or save data with pandas' to_csv."
        )
    attrs = frame.attrs
    sd_label = {"std_error": "SD"} if _is_posterior(frame) else {}
    labels = {**sd_label, **attrs.get("labels", {}), **labels}
    labels = yes_and_no(labels, attrs.get("indicators", ()))
    frame = _FrameLabels.of(labels, attrs.get("response")).apply(group_families(frame))
    columns_with_cells = [
        *_index_columns(frame, labels, digits),
        *_data_columns(frame, labels, digits),
    ]
    if not columns_with_cells:
        raise DataError("The DataFrame has no columns, so there is no table to make.")
    grouped = (
        list(frame.columns[:2]) == ["outcome", "term"]
        and columns_with_cells[0][0].heading == "Outcome"
    )
    groups = columns_with_cells.pop(0)[1] if grouped else None
    rows = []
    for index, cells in enumerate(zip(*(cells for _, cells in columns_with_cells), strict=True)):
        if groups and (not index or groups[index] != groups[index - 1]):
            rows.append(padded_row(groups[index].text, width=len(cells), role="group"))
        rows.append(TableRow(cells))
    columns = [column for column, _ in columns_with_cells]
    notes = [*describe_means(frame, labels), *_frame_notes(frame)]
    return TableLayout(str(attrs.get("title", "")), columns, rows, notes)


def lay_out_contrasts(
    result: Contrasts | PosteriorContrasts, labels: Mapping[str, str], digits: int
) -> TableLayout:
    """Lay out linear hypotheses, with their joint test as a footnote."""
    frame = result.table.copy()
    frame.attrs |= {"level": result.level, "exponentiated": result.exponentiated}
    layout = lay_out_frame(frame, {"term": "Hypothesis", **labels}, digits)
    sentences = [block for block in result.blocks() if isinstance(block, str)]
    return replace(layout, notes=[*layout.notes, *sentences])


def lay_out_crosstab(result: Crosstab, labels: Mapping[str, str]) -> TableLayout:
    """Lay out a cross-tabulation with its totals, and its test as a footnote."""
    table = result.table
    coded = (str(axis.name) for axis in table.axes if is_binary_code(axis))
    labels = yes_and_no({**table.attrs.get("labels", {}), **labels}, coded)
    row_label, column_label = (labels.get(str(axis.name), str(axis.name)) for axis in table.axes)
    counts, shares = result.with_totals()
    headings = [
        (_level_label(labels, table.columns.name, name), column_label) for name in table.columns
    ]
    columns = [TableColumn(row_label, numeric=False)]
    for heading, spanner in [*headings, ("Total", "")]:
        parts = (f"{heading}: n", f"{heading}: %") if result.percent else ()
        columns.append(TableColumn(heading, spanner, parts=parts))
    names = [*(_level_label(labels, table.index.name, name) for name in table.index), "Total"]
    rows = [
        TableRow([TableCell(name), *map(count_cell, row, row_shares)], ruled=place == len(table))
        for place, (name, row, row_shares) in enumerate(zip(names, counts, shares, strict=True))
    ]
    notes = [f"Percentages are of {PERCENT_BASES[result.percent]}."] if result.percent else []
    notes.append(_describe_test(result.test))
    if result.dropped:
        notes.append(f"Left out for missing values: {result.dropped:,}.")
    return TableLayout(f"{row_label} by {column_label}", columns, rows, [" ".join(notes)])


def _index_columns(
    frame: pd.DataFrame, labels: Mapping[str, str], digits: int
) -> Iterator[_ColumnWithCells]:
    """The index as columns, unless it only numbers rows that are in order or have names."""
    index = frame.index
    if index.name is None and pd.api.types.is_integer_dtype(index):
        named = frame.shape[1] and not _is_numeric(frame.iloc[:, 0])
        if named or index.equals(pd.RangeIndex(len(index))):
            return
    for place, name in enumerate(index.names):
        heading = "" if name is None else _heading(name, labels)
        cells = _column_cells("term", pd.Series(index.get_level_values(place)), labels, digits)
        yield TableColumn(heading, numeric=False), cells


def _data_columns(
    frame: pd.DataFrame, labels: Mapping[str, str], digits: int
) -> Iterator[_ColumnWithCells]:
    """The frame's columns, with the ends of an interval joined in one."""
    intervals = list(_estimate_columns(frame, labels, digits))
    for place, name in enumerate(frame.columns):
        values = frame.iloc[:, place]
        if intervals and name == "estimate":
            yield from intervals
        elif not (intervals and name in ("conf_low", "conf_high")):
            path: tuple[object, ...] = name if isinstance(name, tuple) else (name,)
            *above, last = path
            spanner = ": ".join(labels.get(str(each), str(each)) for each in above)
            column = TableColumn(_heading(last, labels), spanner, _is_numeric(values))
            cells = _column_cells(last, values, {}, digits)
            if not intervals or any(cell.text for cell in cells):
                yield column, cells


def _estimate_columns(
    frame: pd.DataFrame, labels: Mapping[str, str], digits: int
) -> Iterator[_ColumnWithCells]:
    """The columns of estimates and intervals, which are rounded together."""
    names, attrs = ["estimate", "conf_low", "conf_high"], frame.attrs
    if any(list(frame.columns).count(name) != 1 or not _is_numeric(frame[name]) for name in names):
        return
    ratio = bool(attrs.get("exponentiated")) or "ratio" in frame
    pairs = [
        estimate_cells(*row, ratio=ratio, digits=digits)
        for row in frame[names].astype(float).to_numpy()
    ]
    scale = "exp(Estimate)" if ratio and "ratio" not in frame else "Estimate"
    yield TableColumn(labels.get("estimate", scale)), [each for each, _ in pairs]
    if frame[names[1:]].isna().all(axis=None):
        return
    kind = "HDI" if _is_posterior(frame) else "CI"
    heading = f"{formatting.level(attrs['level'])} {kind}" if "level" in attrs else "Interval"
    yield interval_column(heading), [each for _, each in pairs]


def _is_posterior(frame: pd.DataFrame) -> bool:
    return "HDI" in str(frame.attrs.get("intervals"))


def _heading(name: object, labels: Mapping[str, str]) -> str:
    return labels.get(str(name), _HEADINGS.get(str(name), str(name)))


def _is_numeric(values: "pd.Series[Any]") -> bool:
    return pd.api.types.is_any_real_numeric_dtype(values)


def _column_cells(
    name: object, values: "pd.Series[Any]", labels: Mapping[str, str], digits: int
) -> list[TableCell]:
    if not _is_numeric(values):
        texts = as_text(values).fillna("").tolist()
        return [TableCell(labels.get(text, text)) for text in texts]
    floats = values.astype(float).tolist()
    if pd.api.types.is_integer_dtype(values) and any(abs(each) >= 1e15 for each in floats):
        return _column_cells(name, as_text(values), {}, digits)  # a float would lose their digits
    write = _choose_formatter(str(name), floats, digits)
    return [number_cell(each, write) for each in floats]


def _choose_formatter(name: str, values: Sequence[float], digits: int) -> Callable[[float], str]:
    """Choose how to format a numeric column, from its name and values."""
    if name in ("p_value", "p_adjusted"):
        return formatting.p_value
    if name in ("df", "df_resid", "n", "parameters"):
        return formatting.count
    if (places := _DECIMALS.get(name)) is not None:
        return lambda value: formatting.fixed(round(value, places), places)
    if all(isnan(each) or (each.is_integer() and abs(each) < 1e15) for each in values):
        return lambda value: f"{value:z.0f}".replace("-", formatting.MINUS)  # a year takes no comma
    return partial(formatting.estimate, digits=digits)


def _frame_notes(frame: pd.DataFrame) -> Iterator[str]:
    """Footnotes on the methods that the frame's ``attrs`` record."""
    attrs, names = frame.attrs, list(frame.columns)
    ratio = attrs.get("exponentiated") or {"ratio", "conf_low"} <= set(names)
    if ratio and "std_error" in names:
        yield f"{'SD' if _is_posterior(frame) else 'SE'} is on the log scale."
    if names.count("test") == 1 and "statistic" in names:
        yield from (meaning for test, meaning in _TESTS.items() if (frame["test"] == test).any())
    if "likelihood ratio" in str(attrs.get("tests")) and "p_value" in names:
        yield f"Tests: {attrs['tests']}."
    if "dispersion" in attrs:
        yield f"QAIC uses a common dispersion of {formatting.estimate(attrs['dispersion'])}."
    for key, subject in ("intervals", "Intervals"), ("errors", "Standard errors"):
        if attrs.get(key):
            yield f"{subject}: {attrs[key]}."
    if adjust := attrs.get("adjust"):
        scope = ", within each group" * bool(attrs.get("adjust_within") and adjust != "none")
        yield f"Multiple comparisons: {ADJUSTMENTS.get(adjust, adjust)}{scope}."
    if adjust := attrs.get("p_adjusted"):
        yield f"Each term's tests in all the groups: {ADJUSTMENTS.get(adjust, adjust)}."
    if attrs.get("note"):
        yield str(attrs["note"])


def _describe_test(test: Comparison) -> str:
    """A sentence giving a test's statistic, p-value and effect size."""
    parts = []
    if not isnan(test.statistic):
        parts.append(f"{formatting.estimate(test.statistic)} on {formatting.count(test.df)} df")
    if not isnan(test.p_value):
        parts.append(formatting.p_phrase(test.p_value))
    if test.effect:
        parts.append(f"{test.effect} = {formatting.fixed(test.effect_size, 2)}")
    return capitalise(test.test) + f": {', '.join(parts)}" * bool(parts) + "."


def _level_label(labels: Mapping[str, str], variable: object, level: str) -> str:
    return labels.get(f"{variable}[{level}]", level)


@dataclass(frozen=True)
class _FrameLabels:
    """Labels for the terms and levels in a DataFrame, which are recognised from their text.

    Anything without a label stays as it is.
    """

    exact: Mapping[str, str]

    given: Mapping[str, str]
    """The `exact` labels, each also keyed by its name without calls such as ``factor``."""

    response: str | None

    @staticmethod
    def of(labels: Mapping[str, str], response: str | None) -> "_FrameLabels":
        """Collect labels. One for ``factor(race)`` or its level also applies to ``race``."""
        bare = {strip_factor_calls(name): label for name, label in labels.items()}
        return _FrameLabels(labels, {**bare, **labels}, response)

    def apply(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Copy the frame, with its terms, contrasts, ``at`` values and levels labelled."""
        labelled = frame.copy()
        has_terms = list(frame.columns).count("term") == 1
        terms = _texts(frame["term"]) if has_terms else [""] * len(frame)
        factors = {key[:place] for key in self.given for place in _find_all(key, "[")}
        for place, name in enumerate(frame.columns):
            if name in ("term", "contrast", "at", "outcome") or name in factors:
                texts = _texts(frame.iloc[:, place])
                replaced = [self._cell(name, *pair) for pair in zip(terms, texts, strict=True)]
                if replaced != texts:
                    labelled.isetitem(place, pd.array(replaced))
        return labelled

    def _cell(self, column: str, term: str, text: str) -> str:
        match column:
            case "term":
                return self._term(text)
            case "contrast":
                return self._contrast(term, text)
            case "at":
                return ", ".join(map(self._at_value, re.split(r", (?=[^,=]+ = )", text)))
            case "outcome":
                return self._level(self.response or column, text)
        return self._level(column, text)

    def _level(self, name: str, level: str) -> str:
        key = f"{name}[{level}]"
        return self.given.get(key, self.given.get(strip_factor_calls(key), level))

    def _variable(self, name: str) -> str:
        if label := self.given.get(name) or self.given.get(strip_factor_calls(name)):
            return label
        call = _SIMPLE_CALL.fullmatch(name)
        if not call or call["column"] not in self.given:
            return name
        label = self.given[call["column"]]
        if call["function"] in BASES:
            return qualify(label, BASES[call["function"]])
        return name if call["options"] else f"{call['function']}({label})"

    def _term(self, term: str) -> str:
        """Label a variable, term or coefficient, after any prefix ``class~`` or ``part~``."""
        if term in self.exact:
            return self.exact[term]
        part, tilde, rest = term.rpartition("~")
        if tilde:
            return f"{self._level(self.response or '', part)}~{self._term(rest)}"
        pieces = re.split(r":(?![^][()]*[])])", term)  # at colons outside brackets
        if len(pieces) > 1 and (labelled := list(map(self._term, pieces))) != pieces:
            return CROSS.join(labelled)
        if not (match := re.fullmatch(r"([^][:]+)\[([^][]*)\]", term)):
            return self._variable(term)
        name, level = match.groups()
        words = self._variable(name), self._level(name, level)
        return term if words == (name, level) else f"{strip_factor_calls(words[0])}: {words[1]}"

    def _contrast(self, term: str, text: str) -> str:
        """Label ``a - b`` or ``a / b``.

        A level may itself contain a dash or slash, so the split that finds most labels is used.
        """
        name, best, most = term.rpartition("~")[2], text, 0
        for sign in " - ", " / ":
            for place in _find_all(text, sign):
                levels = text[:place], text[place + len(sign) :]
                if (count := sum(f"{name}[{each}]" in self.given for each in levels)) > most:
                    best, most = sign.join(self._level(name, each) for each in levels), count
        return best

    def _at_value(self, text: str) -> str:
        """Label ``name = value``."""
        name, equals, level = text.partition(" = ")
        return self._variable(name) + equals + self._level(name, level) if equals else text


def label_term(term: str, labels: Mapping[str, str]) -> str:
    """Label a variable, a term or a coefficient, which is recognised from its text."""
    return _FrameLabels.of(labels, None)._term(term)


def _texts(values: "pd.Series[str] | pd.DataFrame") -> list[str]:
    return as_text(pd.Series(values)).fillna("").tolist()


def _find_all(text: str, sign: str) -> list[int]:
    """Every position at which ``sign`` occurs in the text."""
    return [place for place in range(len(text)) if text.startswith(sign, place)]
