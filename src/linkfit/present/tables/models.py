"""Tables of fits side by side, with their titles and footnotes."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf, isnan, nan

from linkfit import formatting
from linkfit.errors import NotApplicableError, counted, listing
from linkfit.inference.testing.compare import compare
from linkfit.present.labels import (
    capitalise,
    family_in_prose,
    main_heading,
    ratio_name,
    term_cautions,
)
from linkfit.present.tables.estimates import SMOOTHS, THRESHOLDS, ReportedFit, TableEntry
from linkfit.present.tables.layout import (
    TableCell,
    TableColumn,
    TableLayout,
    TableRow,
    estimate_cells,
    interval_column,
    number_cell,
)

_FINAL_GROUP_ORDER = {THRESHOLDS: 2, SMOOTHS: 3}

_SAMPLE_SIZES = ("Observations", "Trials")

_ABBREVIATIONS = {
    "SE": "standard error",
    "SD": "standard deviation of the draws",
    "CI": "confidence interval",
    "HDI": "highest-density interval",
}


def side_by_side(
    models: Sequence[ReportedFit], names: Sequence[str] | None, shown: Sequence[str], digits: int
) -> TableLayout:
    """Lay out fits side by side, with a row for each coefficient that any of them has."""
    names = names or _model_headings(models)
    panels = [
        _FitColumns(model, list(_available_columns(model, shown)), digits) for model in models
    ]
    columns = [TableColumn("Predictor", numeric=False)]
    for panel, name in zip(panels, names, strict=True):
        columns += panel.columns(name, short=len(models) > 1)
    rows = [*_coefficient_rows(panels), *_statistic_rows(panels)]
    notes = _footnotes(models, names, [panel.shown for panel in panels])
    return TableLayout(default_title(models), columns, rows, list(notes))


def default_title(models: Sequence[ReportedFit]) -> str:
    """The default title, naming the kind of model and the response where the fits share them."""
    kinds, responses = {_method_name(m) for m in models}, {m.labels.response for m in models}
    kind = capitalise(kinds.pop()) if len(kinds) == 1 else "Regression models"
    return f"{kind} of {responses.pop()}" if len(responses) == 1 else kind


def _model_headings(models: Sequence[ReportedFit]) -> list[str]:
    """Head each fit by its response or kind of model, if either differs; else number them."""
    if len(models) == 1:
        return [""]
    for headings in (
        [m.labels.response for m in models],
        [capitalise(_model_kind(m)) for m in models],
    ):
        if len(set(headings)) == len(models):
            return headings
    return [f"Model {number}" for number in range(1, len(models) + 1)]


def _footnotes(
    models: Sequence[ReportedFit], names: Sequence[str], shown: Sequence[Sequence[str]]
) -> Iterator[str]:
    """The footnotes: warnings, abbreviations, methods, notes, and cautions on comparing fits.

    A sentence that applies to only some fits is prefixed with their names.
    """

    def attributed(per_fit: Sequence[Sequence[str]]) -> Iterator[str]:
        fits_by_sentence: dict[str, list[str]] = {}
        for name, sentences in zip(names, per_fit, strict=True):
            for sentence in dict.fromkeys(sentences):
                fits_by_sentence.setdefault(str(sentence), []).append(name)
        joined: dict[str, list[str]] = {"": []}
        for sentence, fit_names in fits_by_sentence.items():
            prefix = (
                ""
                if len(fit_names) == len(models)
                else f"{listing(fit_names, most=len(fit_names))}: "
            )
            joined.setdefault(prefix, []).append(sentence)
        return (prefix + " ".join(each) for prefix, each in joined.items() if each)

    for warning in attributed([[n.text for n in m.fit.notes if n.category] for m in models]):
        yield f"Warning. {warning}"
    meanings: dict[str, str] = {}
    for model, columns in zip(models, shown, strict=True):
        meanings.update(_abbreviations(model, columns, len(models)))
    if meanings:
        yield "; ".join(f"{short} = {meaning}" for short, meaning in meanings.items()) + "."
    yield from attributed(
        [
            [
                *_identity_notes(model, name, models),
                *_response_notes(model),
                *_inference_notes(model, columns),
            ]
            for model, name, columns in zip(models, names, shown, strict=True)
        ]
    )
    yield from attributed([[n.text for n in m.fit.notes if not n.category] for m in models])
    if not _have_comparable_aics([model for model in models if "AIC" in model.measures]):
        yield "The AICs of these models cannot be compared with one another."
    relative = [m for m in models if {"R² (Nagelkerke)", "R² (deviance)"} & set(m.measures)]
    if len({type(model.fit.family) for model in relative}) > 1:
        yield "Each R² is relative to its own family's null model, so R² cannot rank the families."


@dataclass
class _RowNode:
    """A row of the merged table: each fit's entry, by the fit's index, and the nested rows."""

    label: str
    order: int = 0
    entries: dict[int, TableEntry] = field(default_factory=dict)
    below: dict[Hashable, "_RowNode"] = field(default_factory=dict)


@dataclass(frozen=True)
class _FitColumns:
    """The columns of the table that belong to one fit."""

    model: ReportedFit
    shown: Sequence[str]
    digits: int

    def columns(self, spanner: str, *, short: bool) -> Iterator[TableColumn]:
        fit = self.model.fit
        ratios = [str(ratio_name(fit, each, short=short)) for each in self.model.ratios.values()]
        scale = capitalise(ratios[0]) if len(ratios) == 1 else "Ratio" if ratios else "Estimate"
        if any(each.part and not each.ratio for each in fit.family.predictors):
            scale = "Estimate"
        level, terms = formatting.level(self.model.level), fit.uncertainty.terms
        columns = {
            "std_error": TableColumn(terms.std_error, spanner),
            "interval": interval_column(f"{level} {terms.interval}", spanner),
            "p_value": TableColumn("p", spanner),
        }
        yield TableColumn(scale, spanner)
        yield from (columns[name] for name in self.shown)

    def first_only(self, cell: TableCell) -> list[TableCell]:
        """This cell in the fit's first column, and blanks in its others."""
        return [cell, *[TableCell()] * len(self.shown)]

    def cells(self, entry: TableEntry | None) -> list[TableCell]:
        """The fit's cells in one row; blanks if it lacks that coefficient."""
        if entry is None:
            return self.first_only(TableCell())
        if entry.numbers is None:
            return self.first_only(TableCell("Ref.", float(entry.ratio)))
        value, low, high, std_error, p = (
            entry.numbers.get(name, nan)
            for name in ("estimate", "conf_low", "conf_high", "std_error", "p_value")
        )
        estimate, interval = estimate_cells(value, low, high, ratio=entry.ratio, digits=self.digits)
        cells = {
            "std_error": number_cell(std_error, partial(formatting.estimate, digits=self.digits)),
            "interval": interval,
            "p_value": number_cell(p, formatting.p_value),
        }
        return [estimate, *(cells[name] for name in self.shown)]

    def scale(self, group: str) -> TableCell:
        """The scale of a group's estimates, such as ``OR``, if the column's heading omits it."""
        model = self.model
        if not any(entry.group == group for entry in model.entries):
            return TableCell()
        if group == SMOOTHS:
            return TableCell("edf")
        if group == THRESHOLDS:
            return TableCell(model.fit.family.link.name if model.ratios else "")
        if not model.mixes_scales:
            return TableCell()
        predictor = next(e.predictor for e in model.entries if e.group == group and e.predictor)
        return TableCell(ratio_name(model.fit, predictor, short=True) or "coefficient")


def _available_columns(model: ReportedFit, shown: Sequence[str]) -> Iterator[str]:
    """The requested columns for which a fit has values. A Bayesian fit has no p-values."""
    for name in shown:
        key = "conf_low" if name == "interval" else name
        if any(not isnan(entry.numbers.get(key, nan)) for entry in model.entries if entry.numbers):
            yield name


def _merge_rows(models: Sequence[ReportedFit]) -> list[_RowNode]:
    """Merge the fits' rows into a tree: by linear predictor, then term, then level."""
    groups: dict[tuple[str, str], _RowNode] = {}
    for index, model in enumerate(models):
        main = main_heading(model.fit, (each.fit for each in models))
        for entry in model.entries:
            heading, predictor = entry.group or main, entry.predictor
            rank = (
                (int(predictor.is_secondary) if predictor else _FINAL_GROUP_ORDER[heading])
                if heading
                else -1
            )
            line = groups.setdefault(
                (predictor.name if predictor else "", heading), _RowNode(heading, rank)
            )
            for named in filter(None, [entry.term, entry.level]):
                line = line.below.setdefault(named.key, _RowNode(named.label, entry.order))
            line.entries[index] = entry
    return sorted(groups.values(), key=lambda line: line.order)


def _coefficient_rows(panels: Sequence[_FitColumns]) -> Iterator[TableRow]:
    def cells(line: _RowNode) -> list[TableCell]:
        per_fit = (panel.cells(line.entries.get(index)) for index, panel in enumerate(panels))
        return [TableCell(line.label), *(cell for each in per_fit for cell in each)]

    for group in _merge_rows([panel.model for panel in panels]):
        if name := group.label:
            scales = (cell for panel in panels for cell in panel.first_only(panel.scale(name)))
            yield TableRow([TableCell(name), *scales], "group")
        for term in sorted(group.below.values(), key=lambda line: line.order):
            yield TableRow(cells(term))
            yield from (TableRow(cells(level), "level") for level in term.below.values())


def _statistic_rows(panels: Sequence[_FitColumns]) -> Iterator[TableRow]:
    """The rows of fit statistics: sample sizes first, and R² and AIC last."""
    names = dict.fromkeys(name for panel in panels for name in panel.model.measures)
    ordered = sorted(
        names, key=lambda name: (name == "AIC", name.startswith("R²"), name not in _SAMPLE_SIZES)
    )
    for index, name in enumerate(ordered):
        per_fit = (
            panel.first_only(panel.model.measures.get(name, TableCell())) for panel in panels
        )
        yield TableRow(
            [TableCell(name), *(cell for each in per_fit for cell in each)], "measure", not index
        )


def _model_kind(model: ReportedFit) -> str:
    """The kind of model, such as ``logistic`` or ``Bayesian Poisson``."""
    fit, family = model.fit, model.fit.family
    if title := fit.estimator.title:
        return title[0]
    if not (kind := family.model_name):
        kind = family_in_prose(family)
        kind += f" ({family.link.name} link)" * (family.link.name != family.default_link)
    return f"{fit.estimator.adjective} {kind}".lstrip()


def _method_name(model: ReportedFit) -> str:
    """The method's full name, such as ``logistic regression``."""
    return f"{_model_kind(model)} {'analysis' if model.fit.estimator.title else 'regression'}"


def _abbreviations(
    model: ReportedFit, shown: Sequence[str], count: int
) -> Iterator[tuple[str, str]]:
    """Each abbreviation in a fit's columns, with its meaning."""
    if count > 1 or model.mixes_scales:
        for name, predictor in model.ratios.items():
            yield str(ratio_name(model.fit, predictor, short=True)), name
    of_logarithm = " (for a ratio, of its logarithm)" * model.exponentiated
    if "std_error" in shown:
        short = model.fit.uncertainty.terms.std_error
        yield short, _ABBREVIATIONS[short] + of_logarithm
    if "interval" in shown:
        short = model.fit.uncertainty.terms.interval
        yield short, _ABBREVIATIONS[short]
    if any(entry.group == SMOOTHS for entry in model.entries):
        yield "edf", "effective degrees of freedom"
    if any(entry.numbers is None for entry in model.entries):
        yield "Ref.", "reference level"


def _identity_notes(model: ReportedFit, name: str, models: Sequence[ReportedFit]) -> Iterator[str]:
    """Name a fit's method and response, where neither the title nor its heading does."""
    kind, response = _model_kind(model), model.labels.response
    lacks_kind = any(_model_kind(other) != kind for other in models) and name != capitalise(kind)
    lacks_response = any(other.labels.response != response for other in models) and name != response
    if lacks_kind:
        yield f"{capitalise(_method_name(model))}."
    if lacks_response:
        yield f"The response is {response}."


def _response_notes(model: ReportedFit) -> Iterator[str]:
    """Footnotes on what is modelled, any offset, and the rows that were dropped."""
    fit, design = model.fit, model.fit.design
    response = replace(design.response, label=model.labels.response)
    if response.levels:
        named = (model.labels.level(design.response.label, each) for each in response.levels)
        response = replace(response, levels=tuple(named))
    if (response.levels or response.width > 1) and (subject := fit.family.subject(response)):
        yield subject
    yield from (each.footnote for each in fit.family.predictors if each.footnote)
    if offsets := [name for part in design.parts.values() for name in part.offsets]:
        yield f"Offset: {listing(map(model.labels.variable, offsets))}."
    if dropped := design.rows_total - design.rows_used:
        yield f"{counted(dropped, 'row')} with missing values left out."


def _inference_notes(model: ReportedFit, shown: Sequence[str]) -> Iterator[str]:
    """Footnotes on how intervals and tests were computed, and how to read the estimates."""
    fit, attrs = model.fit, model.tidy.attrs
    if fit.can("posterior"):
        yield f"Estimates are means of draws from {fit.estimator.source}."
        if model.exponentiated:
            yield "A ratio's mean and interval are computed on the log scale."
    elif shown:
        intervals = "t-based" if attrs["intervals"] == "t" else attrs["intervals"]
        tests = "likelihood-ratio" if model.replaces_wald else model.test
        kinds = {"interval": f"{intervals} intervals", "p_value": f"{tests} tests"}
        used = [kinds[name] for name in shown if name in kinds]
        if not fit.errors:
            used.append("model-based standard errors")
        if used:
            yield f"Inference is by {listing(used)}."
        if "p_value" in shown or not model.replaces_wald:
            yield from model.remarks_on_tests
        if fit.errors:
            yield f"Standard errors: {fit.errors}."
    if any(entry.ratio and not entry.order for entry in model.entries):
        yield "An intercept is a baseline, not a ratio."
    yield from term_cautions(fit)
    if model.exponentiated and any(709 < abs(each) < inf for each in model.tidy["estimate"]):
        yield "Ratios beyond 10³⁰⁸ or its inverse show as ∞ or 0; rescale or centre the predictors."


def _have_comparable_aics(models: Sequence[ReportedFit]) -> bool:
    if len(models) > 1:
        try:
            compare(*(replace(model.fit, errors=None) for model in models))
        except NotApplicableError:
            return False
    return True
