"""The footnotes of a table of fits. They speak only of what the table shows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import inf, isnan

import numpy as np

from linkfit.errors import AliasedWarning, NotApplicableError, SeparationWarning, counted, listing
from linkfit.fitting.notes import Note
from linkfit.formatting import capitalise
from linkfit.inference.testing.compare import compare
from linkfit.present import mixed
from linkfit.present.labels import model_name, ratio_name, term_cautions
from linkfit.present.tables.estimates import SMOOTHS, ReportedFit
from linkfit.present.tables.options import FitTableOptions
from linkfit.present.tables.panels import Panel, PanelRow
from linkfit.present.tables.statistics import RESTRICTED, StatisticCell

_ABBREVIATIONS = {
    "SE": "standard error",
    "SD": "standard deviation of the draws",
    "CI": "confidence interval",
    "HDI": "highest-density interval",
}

_JOINT_TESTS = {
    "LR": "likelihood-ratio",
    "penalised LR": "penalised likelihood-ratio",
    "Wald F": "F",
}


def footnotes(
    panels: Sequence[Panel],
    names: Sequence[str],
    shown: Sequence[Sequence[str]],
    statistics: Sequence[Sequence[StatisticCell]],
    options: FitTableOptions,
) -> Iterator[str]:
    """The footnotes: warnings, abbreviations, methods, notes, and cautions on comparing fits.

    ``shown`` and ``statistics`` are each fit's columns and statistics. A sentence that applies to
    only some fits is prefixed with their names.
    """
    models, notes = [panel.model for panel in panels], [list(_notes(each)) for each in panels]
    for warning in _attributed(names, [[n.text for n in own if n.category] for own in notes]):
        yield f"Warning. {warning}"
    if options.stars and any(panel.has("p_value") for panel in panels):
        levels = (np.format_float_positional(each).removeprefix("0") for each in options.stars)
        yield "; ".join(f"{'*' * k} p < {level}" for k, level in enumerate(levels, 1)) + "."
    if not options.footnotes:
        return
    meanings: dict[str, str] = {}
    for panel, columns in zip(panels, shown, strict=True):
        meanings.update(_abbreviations(panel, columns, len(panels)))
    if meanings:
        yield "; ".join(f"{short} = {meaning}" for short, meaning in meanings.items()) + "."
    yield from _attributed(
        names,
        [
            [
                *_identity_notes(panel.model, name, models),
                *_response_notes(panel.model),
                *_layout_notes(panel, options),
                *_inference_notes(panel, columns, starred=bool(options.stars)),
                *_mixed_notes(panel, columns, rows, starred=bool(options.stars)),
                *_test_notes(panel),
                *_reading_notes(panel),
                *(note.text for note in own if not note.category),
            ]
            for panel, name, columns, rows, own in zip(
                panels, names, shown, statistics, notes, strict=True
            )
        ],
    )
    yield from _comparison_notes(models, statistics)


def model_kind(model: ReportedFit) -> str:
    """The kind of model, such as ``logistic`` or ``Bayesian Poisson``."""
    estimator = model.fit.estimator
    if estimator.title:
        return estimator.title[0]
    return f"{estimator.adjective} {model_name(model.fit.family)}".lstrip()


def method_name(model: ReportedFit) -> str:
    """The method's full name, such as ``logistic regression``."""
    if model.fit.random:
        return mixed.model_title(model.fit)
    return f"{model_kind(model)} {'analysis' if model.fit.estimator.title else 'regression'}"


def _attributed(names: Sequence[str], per_fit: Sequence[Sequence[str]]) -> Iterator[str]:
    """Join sentences by the fits that they apply to, which are named unless they are all."""
    fits_by_sentence: dict[str, list[str]] = {}
    for name, sentences in zip(names, per_fit, strict=True):
        for sentence in dict.fromkeys(sentences):
            fits_by_sentence.setdefault(str(sentence), []).append(name)
    joined: dict[str, list[str]] = {"": []}
    for sentence, own in fits_by_sentence.items():
        prefix = "" if len(own) == len(names) else f"{listing(own, most=len(own))}: "
        joined.setdefault(prefix, []).append(sentence)
    return (prefix + " ".join(each) for prefix, each in joined.items() if each)


def _notes(panel: Panel) -> Iterator[Note]:
    """The fits' own notes and warnings, less those that concern only hidden rows."""
    hidden = {name for row in panel.hidden for name in row.loose_names}
    visible = {name for row in panel.rows for name in row.loose_names}
    visible.update(panel.model.fit.design.response.variables)
    for source in panel.sources:
        rows = [row for row in panel.rows if row.source is source]
        for note in source.fit.notes:
            if not panel.hidden:
                concerns = True
            elif note.category is SeparationWarning:
                concerns = not all(source.fit.coefficients.finite[_indices(rows)])
            elif note.category is AliasedWarning:
                concerns = _involves_aliasing(source, rows)
            else:
                named = {name for name in hidden | visible if repr(name) in note.text}
                concerns = bool(note.category or not named or named & visible)
            if concerns:
                yield note


def _indices(rows: Sequence[PanelRow]) -> list[int]:
    return [index for row in rows if not row.is_reference for index in row.entry.indices]


def _involves_aliasing(model: ReportedFit, rows: Sequence[PanelRow]) -> bool:
    """Whether a row is aliased, or has taken up the effect of a column that is."""
    fit = model.fit
    involved = {
        (name, fit.design.parts[name].columns[column])
        for name, basis in fit.layout.bases.items()
        for aliased, alias in basis.aliased.items()
        for column in (aliased, *alias.sources)
    }
    items = (fit.coefficients.items[index] for index in _indices(rows))
    return any((item.predictor.part, item.column) in involved for item in items)


def _abbreviations(panel: Panel, shown: Sequence[str], count: int) -> Iterator[tuple[str, str]]:
    """Each abbreviation in a fit's columns, with its meaning."""
    model = panel.model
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
    if any(row.basis for row in panel.rows):
        yield "df", "degrees of freedom"
    if any(row.entry.group == SMOOTHS for row in panel.rows):
        yield "edf", "effective degrees of freedom"
    if any(row.is_reference for row in panel.rows):
        yield "Ref.", "reference level"


def _identity_notes(model: ReportedFit, name: str, models: Sequence[ReportedFit]) -> Iterator[str]:
    """Name a fit's method and response, where neither the title nor its heading does."""
    kind, response = model_kind(model), model.labels.response
    lacks_kind = any(model_kind(other) != kind for other in models) and name != capitalise(kind)
    lacks_response = any(other.labels.response != response for other in models) and name != response
    if lacks_kind:
        yield f"{capitalise(method_name(model))}."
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


def _layout_notes(panel: Panel, options: FitTableOptions) -> Iterator[str]:
    """Footnotes on what univariable fits are, and on what the counts count."""
    if panel.is_univariable:
        crossed = any(row.entry.order > 1 for row in panel.rows)
        but = "; an interaction, with the terms that it contains" * crossed
        yield f"Each term is fitted alone, on the same rows{but}."
    if options.counts:
        if any(row.is_indicator for row in panel.rows):
            yield "A 0/1 variable is counted where it is 1."
        if panel.model.fit.statistics.is_survey:
            yield "Counts are unweighted."
        if panel.model.fit.family.models_rates and panel.model.fit.design.parts["mean"].has_offset:
            yield "N counts observations, not their exposure."


def _inference_notes(panel: Panel, shown: Sequence[str], *, starred: bool) -> Iterator[str]:
    """Footnotes on how intervals and tests were computed."""
    fit, sources = panel.model.fit, panel.sources
    shown = [*shown, *["p_value"] * (starred and "p_value" not in shown and panel.has("p_value"))]
    if fit.can("posterior"):
        yield f"Estimates are means of draws from {fit.estimator.source}."
        if panel.model.exponentiated:
            yield "A ratio's mean and interval are computed on the log scale."
    elif shown:
        methods = (each.tidy.attrs["intervals"] for each in sources)
        intervals = ("t-based" if each == "t" else str(each) for each in methods)
        own_p = [row for row in panel.rows if not row.basis and (starred or not row.test)]
        tested = {row.source: row.entry.term.label for row in own_p}
        tests = ("likelihood-ratio" if each.replaces_wald else each.test for each in tested)
        kinds = {
            "interval": " or ".join(dict.fromkeys(intervals)) + " intervals",
            "p_value": " or ".join(dict.fromkeys(tests)) + " tests",
        }
        if not tested:
            del kinds["p_value"]
        used = [kinds[name] for name in shown if name in kinds]
        if not (fit.errors or fit.sample):
            used.append("model-based standard errors")
        if used:
            yield f"Inference is by {listing(used)}."
        for source, term in tested.items():
            if "p_value" in shown or not source.replaces_wald:
                where = f"{term}: " * panel.is_univariable
                yield from (where + remark for remark in source.remarks_on_tests)
    if fit.errors and shown:
        descriptions = list(dict.fromkeys(str(each.fit.errors) for each in sources))
        if len(descriptions) > 1:
            descriptions = [f"{descriptions[0].rpartition('; ')[0]}; t on each fit's own df"]
        yield f"Standard errors: {descriptions[0]}."


def _test_notes(panel: Panel) -> Iterator[str]:
    """Footnotes on the joint tests of whole terms."""
    rows = [row for row in panel.rows if row.test]
    results = [(row, row.test.test) for row in rows if row.test and not isnan(row.test.p_value)]
    if results:
        kinds = dict.fromkeys(row.basis or "factor" for row, _ in results)
        tests = dict.fromkeys(_JOINT_TESTS.get(name, name) for _, name in results)
        terms = [term for part in panel.model.fit.design.parts.values() for term in part.terms]
        crossed = not panel.is_univariable and any(len(term.factors) > 1 for term in terms)
        classes = sum(each.part == "mean" for each in panel.model.fit.family.predictors) > 1
        yield (
            f"The p-value of a {listing(kinds, conjunction='or')} is from a joint "
            f"{' or '.join(tests)} test{' (type II)' * crossed} of all its coefficients"
            f"{', in all the classes' * classes}."
        )
    for row in rows:
        if row.test and isnan(row.test.p_value):
            yield f"{row.entry.term.label} has no joint test ({row.test.test.partition(': ')[2]})."


def _reading_notes(panel: Panel) -> Iterator[str]:
    """Footnotes on how to read the estimates."""
    rows = [row for row in panel.rows if not row.basis]
    if any(row.entry.ratio and not row.entry.order for row in rows):
        yield "An intercept is a baseline, not a ratio."
    for source in panel.sources:
        own = [row for row in rows if row.source is source]
        yield from term_cautions(source.fit, {r.formula_term[1] for r in own if r.formula_term})
        estimates = source.tidy["estimate"].iloc[_indices(own)]
        if source.exponentiated and any(709 < abs(each) < inf for each in estimates):
            yield (
                "Ratios beyond 10³⁰⁸ or its inverse show as ∞ or 0; rescale or centre the "
                "predictors."
            )


def _mixed_notes(
    panel: Panel, shown: Sequence[str], statistics: Sequence[StatisticCell], *, starred: bool
) -> Iterator[str]:
    """Footnotes on a mixed model's method and tests, and on what its statistics mean."""
    fit, keys = panel.model.fit, {each.key for each in statistics}
    if not fit.random:
        return
    if (df := mixed.degrees_of_freedom(fit)) and (starred or {"interval", "p_value"} & set(shown)):
        yield f"The t distributions have {df}."
    if not fit.can("posterior"):
        yield f"Estimation is by {mixed.estimation(fit)}."
    if panel.model.exponentiated:
        yield mixed.CONDITIONAL_RATIOS
    if "icc" in keys:
        yield "ICC = intraclass correlation, adjusted for the fixed terms."
    if "r2" in keys:
        yield "R² is Nakagawa's: of the fixed terms (marginal), or with the random (conditional)."
    if not fit.is_linear and keys & {"variance", "sd", "icc", "r2"}:
        yield f"Variation is measured on the {fit.family.link.name} scale."


def _comparison_notes(
    models: Sequence[ReportedFit], statistics: Sequence[Sequence[StatisticCell]]
) -> Iterator[str]:
    """Cautions against comparing statistics that cannot be compared."""

    def showing(*labels: str) -> list[ReportedFit]:
        pairs = zip(models, statistics, strict=True)
        return [model for model, own in pairs if any(each.label in labels for each in own)]

    for label, plural in ("AIC", "AICs"), ("BIC", "BICs"), ("Log-likelihood", "log-likelihoods"):
        compared, restricted = showing(label), showing(label + RESTRICTED)
        if restricted and not mixed.share_restricted_likelihood(
            [model.fit for model in compared + restricted]
        ):
            yield (
                f"{capitalise(plural)} by REML can be compared only with one another, and only for "
                "the same rows and fixed terms."
            )
        if len(compared) > 1:
            try:
                compare(*(replace(model.fit, errors=None) for model in compared))
            except NotApplicableError:
                yield f"The {plural} of these models cannot be compared with one another."
    relative = showing("R² (Nagelkerke)", "R² (deviance)", "R² (Cox-Snell)")
    if len({type(model.fit.family) for model in relative}) > 1:
        yield "Each R² is relative to its own family's null model, so R² cannot rank the families."
