"""Tables of fits side by side, with their titles and footnotes."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf, isnan, nan

from linkfit import formatting
from linkfit.errors import NotApplicableError, counted, listing
from linkfit.inference.testing.compare import compare
from linkfit.present.labels import (
    capitalised,
    family_words,
    main_heading,
    ratio_name,
    term_cautions,
)
from linkfit.present.tables.estimates import SMOOTHS, THRESHOLDS, Entry, Reported
from linkfit.present.tables.layout import (
    Cell,
    Column,
    Layout,
    Row,
    figure,
    interval_column,
    with_interval,
)

_LAST = {THRESHOLDS: 2, SMOOTHS: 3}
_SIZES = ("Observations", "Trials")


@dataclass
class _Line:
    """A row, with what each fit has in it, and the rows under it."""

    label: str
    order: int = 0
    entries: dict[int, Entry] = field(default_factory=dict)
    below: dict[Hashable, "_Line"] = field(default_factory=dict)


@dataclass(frozen=True)
class _Panel:
    """One fit's columns."""

    model: Reported
    shown: Sequence[str]
    digits: int

    def columns(self, spanner: str, *, short: bool) -> Iterator[Column]:
        fit = self.model.fit
        ratios = [str(ratio_name(fit, each, short=short)) for each in self.model.ratios.values()]
        scale = capitalised(ratios[0]) if len(ratios) == 1 else "Ratio" if ratios else "Estimate"
        if any(each.part and not each.ratio for each in fit.family.predictors):
            scale = "Estimate"
        level, terms = formatting.level(self.model.level), fit.uncertainty.terms
        columns = {
            "std_error": Column(terms.spread, spanner),
            "interval": interval_column(f"{level} {terms.interval}", spanner),
            "p_value": Column("p", spanner),
        }
        yield Column(scale, spanner)
        yield from (columns[name] for name in self.shown)

    def alone(self, cell: Cell) -> list[Cell]:
        """A cell in the first column, and nothing in the others."""
        return [cell, *[Cell()] * len(self.shown)]

    def cells(self, entry: Entry | None) -> list[Cell]:
        if entry is None:
            return self.alone(Cell())
        if entry.numbers is None:
            return self.alone(Cell("Ref.", float(entry.ratio)))
        value, low, high, error, p = (
            entry.numbers.get(name, nan)
            for name in ("estimate", "conf_low", "conf_high", "std_error", "p_value")
        )
        estimate, interval = with_interval(value, low, high, ratio=entry.ratio, digits=self.digits)
        cells = {
            "std_error": figure(error, partial(formatting.estimate, digits=self.digits)),
            "interval": interval,
            "p_value": figure(p, formatting.p_value),
        }
        return [estimate, *(cells[name] for name in self.shown)]

    def scale(self, group: str) -> Cell:
        """What a group's estimates are, where the column's heading does not say."""
        model = self.model
        if not any(entry.group == group for entry in model.entries):
            return Cell()
        if group == SMOOTHS:
            return Cell("edf")
        if group == THRESHOLDS:
            return Cell(model.fit.family.link.name if model.ratios else "")
        if not model.mixes_scales:
            return Cell()
        own = next(e.predictor for e in model.entries if e.group == group and e.predictor)
        return Cell(ratio_name(model.fit, own, short=True) or "coefficient")


def side_by_side(
    models: Sequence[Reported], names: Sequence[str] | None, shown: Sequence[str], digits: int
) -> Layout:
    """Each fit's estimates under its name, with a row for each coefficient that any fit has."""
    names = names or model_headings(models)
    panels = [_Panel(model, list(_available(model, shown)), digits) for model in models]
    columns = [Column("Predictor", numeric=False)]
    for panel, name in zip(panels, names, strict=True):
        columns += panel.columns(name, short=len(models) > 1)
    rows = [*_coefficients(panels), *_measures(panels)]
    notes = footnotes(models, names, [panel.shown for panel in panels])
    return Layout(title(models), columns, rows, list(notes))


def _available(model: Reported, shown: Sequence[str]) -> Iterator[str]:
    """The columns in which a fit has anything: a posterior has no p, for one."""
    for name in shown:
        key = "conf_low" if name == "interval" else name
        if any(not isnan(entry.numbers.get(key, nan)) for entry in model.entries if entry.numbers):
            yield name


def _merged(models: Sequence[Reported]) -> list[_Line]:
    """The rows of all the fits, by linear predictor, then by term, and then by level."""
    groups: dict[tuple[str, str], _Line] = {}
    for place, model in enumerate(models):
        main = main_heading(model.fit, (each.fit for each in models))
        for entry in model.entries:
            heading, own = entry.group or main, entry.predictor
            rank = (int(own.is_secondary) if own else _LAST[heading]) if heading else -1
            line = groups.setdefault((own.name if own else "", heading), _Line(heading, rank))
            for named in filter(None, [entry.term, entry.level]):
                line = line.below.setdefault(named.key, _Line(named.label, entry.order))
            line.entries[place] = entry
    return sorted(groups.values(), key=lambda line: line.order)


def _coefficients(panels: Sequence[_Panel]) -> Iterator[Row]:
    def cells(line: _Line) -> list[Cell]:
        found = (panel.cells(line.entries.get(place)) for place, panel in enumerate(panels))
        return [Cell(line.label), *(cell for each in found for cell in each)]

    for group in _merged([panel.model for panel in panels]):
        if name := group.label:
            scales = (cell for panel in panels for cell in panel.alone(panel.scale(name)))
            yield Row([Cell(name), *scales], "group")
        for term in sorted(group.below.values(), key=lambda line: line.order):
            yield Row(cells(term))
            yield from (Row(cells(level), "level") for level in term.below.values())


def _measures(panels: Sequence[_Panel]) -> Iterator[Row]:
    names = dict.fromkeys(name for panel in panels for name in panel.model.measures)
    ordered = sorted(
        names, key=lambda name: (name == "AIC", name.startswith("R²"), name not in _SIZES)
    )
    for place, name in enumerate(ordered):
        found = (panel.alone(panel.model.measures.get(name, Cell())) for panel in panels)
        yield Row([Cell(name), *(cell for each in found for cell in each)], "measure", not place)


_MEANINGS = {
    "SE": "standard error",
    "SD": "standard deviation of the draws",
    "CI": "confidence interval",
    "HDI": "highest-density interval",
}


def title(models: Sequence[Reported]) -> str:
    """What was fitted, and to what, as far as the fits agree."""
    kinds, responses = {_method(m) for m in models}, {m.labels.response for m in models}
    kind = capitalised(kinds.pop()) if len(kinds) == 1 else "Regression models"
    return f"{kind} of {responses.pop()}" if len(responses) == 1 else kind


def model_headings(models: Sequence[Reported]) -> list[str]:
    """The response or the kind of model, if either tells the fits apart; else their numbers."""
    if len(models) == 1:
        return [""]
    for found in [m.labels.response for m in models], [capitalised(_kind(m)) for m in models]:
        if len(set(found)) == len(models):
            return found
    return [f"Model {place}" for place in range(1, len(models) + 1)]


def footnotes(
    models: Sequence[Reported], names: Sequence[str], shown: Sequence[Sequence[str]]
) -> Iterator[str]:
    """Warnings, then what holds for every fit, and then what holds for some."""

    def attributed(said: Sequence[Sequence[str]]) -> Iterator[str]:
        speakers: dict[str, list[str]] = {}
        for name, sentences in zip(names, said, strict=True):
            for sentence in dict.fromkeys(sentences):
                speakers.setdefault(str(sentence), []).append(name)
        joined: dict[str, list[str]] = {"": []}
        for sentence, who in speakers.items():
            prefix = "" if len(who) == len(models) else f"{listing(who, most=len(who))}: "
            joined.setdefault(prefix, []).append(sentence)
        return (prefix + " ".join(each) for prefix, each in joined.items() if each)

    for warning in attributed([[n.text for n in m.fit.notes if n.category] for m in models]):
        yield f"Warning. {warning}"
    meanings: dict[str, str] = {}
    for model, columns in zip(models, shown, strict=True):
        meanings.update(_short(model, columns, len(models)))
    if meanings:
        yield "; ".join(f"{short} = {meaning}" for short, meaning in meanings.items()) + "."
    yield from attributed(
        [
            [*_identity(model, name, models), *_subject(model), *_methods(model, columns)]
            for model, name, columns in zip(models, names, shown, strict=True)
        ]
    )
    yield from attributed([[n.text for n in m.fit.notes if not n.category] for m in models])
    if not _comparable([model for model in models if "AIC" in model.measures]):
        yield "The AICs of these models cannot be compared with one another."
    relative = [m for m in models if {"R² (Nagelkerke)", "R² (deviance)"} & set(m.measures)]
    if len({type(model.fit.family) for model in relative}) > 1:
        yield "Each R² is against its own family's null model, so they do not rank the families."


def _kind(model: Reported) -> str:
    fit, family = model.fit, model.fit.family
    if title := fit.estimator.title:
        return title[0]
    if not (kind := family.model_name):
        kind = family_words(family)
        kind += f" ({family.link.name} link)" * (family.link.name != family.default_link)
    return f"{fit.estimator.adjective} {kind}".lstrip()


def _method(model: Reported) -> str:
    return f"{_kind(model)} {'analysis' if model.fit.estimator.title else 'regression'}"


def _short(model: Reported, shown: Sequence[str], count: int) -> Iterator[tuple[str, str]]:
    """The abbreviations in a fit's columns."""
    if count > 1 or model.mixes_scales:
        for name, predictor in model.ratios.items():
            yield str(ratio_name(model.fit, predictor, short=True)), name
    of_logarithm = " (for a ratio, of its logarithm)" * model.exponentiated
    if "std_error" in shown:
        short = model.fit.uncertainty.terms.spread
        yield short, _MEANINGS[short] + of_logarithm
    if "interval" in shown:
        short = model.fit.uncertainty.terms.interval
        yield short, _MEANINGS[short]
    if any(entry.group == SMOOTHS for entry in model.entries):
        yield "edf", "effective degrees of freedom"
    if any(entry.numbers is None for entry in model.entries):
        yield "Ref.", "reference level"


def _identity(model: Reported, name: str, models: Sequence[Reported]) -> Iterator[str]:
    """What a fit is, where neither the title nor its name says."""
    kind, response = _kind(model), model.labels.response
    lacks_kind = any(_kind(other) != kind for other in models) and name != capitalised(kind)
    lacks_response = any(other.labels.response != response for other in models) and name != response
    if lacks_kind:
        yield f"{capitalised(_method(model))}."
    if lacks_response:
        yield f"The response is {response}."


def _subject(model: Reported) -> Iterator[str]:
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


def _methods(model: Reported, shown: Sequence[str]) -> Iterator[str]:
    fit, about = model.fit, model.tidy.attrs
    if fit.can("posterior"):
        yield f"Estimates are means of draws from {fit.estimator.source}."
        if model.exponentiated:
            yield "A ratio's mean and interval are found on the log scale."
    elif shown:
        intervals = "t-based" if about["intervals"] == "t" else about["intervals"]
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


def _comparable(models: Sequence[Reported]) -> bool:
    if len(models) > 1:
        try:
            compare(*(replace(model.fit, errors=None) for model in models))
        except NotApplicableError:
            return False
    return True
