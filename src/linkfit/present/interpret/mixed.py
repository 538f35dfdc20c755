"""Write sentences on a mixed model: which rows a ratio compares, and how the groups vary."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial, reduce
from math import isfinite, nan

import numpy as np
from scipy import special

from linkfit import formatting
from linkfit.arrays import Booleans, Floats
from linkfit.design.model_matrix import Rows
from linkfit.errors import NotApplicableError, listing
from linkfit.fitting.fit import Fit, any_table
from linkfit.fitting.mixed.effects import GroupEffects
from linkfit.formatting import capitalise
from linkfit.inference.metrics.r2 import r2
from linkfit.inference.mixed.components import variance_components
from linkfit.inference.mixed.explained import icc
from linkfit.present.interpret.wording import (
    QuotedEstimate,
    SentenceContext,
    in_brackets,
    sentence_scale,
)
from linkfit.present.labels import CROSS
from linkfit.present.mixed import GroupingLabels, degrees_of_freedom, estimation, labelled_groups

_MOST_CORRELATIONS = 3


def comparison_scope(context: SentenceContext, part: str, key: str) -> str:
    """Say which rows the coefficients of a predictor compare; nothing, if that needs no saying.

    Under the identity link, an effect within groups is also the average over them.
    """
    fit, groups = context.fit, list(labelled_groups(context.labels))
    if part != "mean" or not groups:
        return ""
    is_direct = fit.family.link.name == "identity"
    if varying := [
        names.name
        for names, _ in groups
        if any(key in term.matrix.predictors for term in names.grouping.terms)
    ]:
        if is_direct:
            return f"on average over the levels of {listing(varying)}"
        return f"within a typical {listing(varying)}"
    if is_direct:
        return ""
    if not fit.has_rows:
        return "for given random effects"
    pairs = list(zip(groups, _varies_within(any_table(fit), key), strict=True))
    within = listing(names.name for (names, _), varies in pairs if varies)
    between = listing(names.name for (names, _), varies in pairs if not varies)
    phrases = (
        f"within a given {within}" * bool(within),
        f"between levels of {between} that have the same random effects" * bool(between),
    )
    return " and ".join(filter(None, phrases))


def _varies_within(fit: Fit, key: str) -> Booleans:
    """For each grouping, whether a predictor differs between the rows of any one level."""
    part = fit.design.parts["mean"]
    term = min((t for t in part.terms if key in t.factors), key=lambda t: len(t.factors))
    weights = np.zeros(part.width)
    weights[term.columns] = np.sqrt(np.arange(2, len(term.columns) + 2))  # a value for each level
    ranges = reduce(np.maximum, fit.model.rows.each(partial(_level_ranges, fit, weights)))
    sizes = np.cumsum([each.size for each in fit.design.groupings])[:-1]
    spreads = np.split(ranges.sum(axis=0), sizes)
    return np.array([each.max() > 1e-12 * np.abs(ranges).max() for each in spreads])


def _level_ranges(fit: Fit, weights: Floats, rows: Rows) -> Floats:
    """The largest of a combination of columns, and of its negative, at each grouping's levels."""
    values, found = fit.model.matrix_kind()(rows.parts["mean"]).times(weights), []
    for grouping, own in zip(fit.design.groupings, rows.groups, strict=True):
        found.append(ends := np.full((2, grouping.size), -np.inf))
        np.maximum.at(ends[0], own.codes, values)
        np.maximum.at(ends[1], own.codes, -values)
    return np.hstack(found)


def averaging_scope(context: SentenceContext) -> str:
    """Words to follow "Averaged over the sample", where the random effects make a difference."""
    is_averaged = context.fit.random and context.fit.family.link.name != "identity"
    return " and over the random effects" if is_averaged else ""


def describe_variation(context: SentenceContext) -> Iterator[str]:
    """Write a paragraph on the variation between groups; nothing, for an ordinary fit."""
    fit = context.fit
    if not fit.random:
        return
    quoted = iter(QuotedEstimate.rows(variance_components(fit, context.reported.level)))
    for names, effects in labelled_groups(context.labels):
        sds = [next(quoted) for _ in names.columns]
        correlations = [next(quoted) for _ in effects.correlated_pairs]
        yield _describe_sds(context, names, sds)
        yield from _describe_correlations(context, names, effects, correlations)
        yield from _describe_spread(context, names, effects)
    for residual in quoted:
        yield f"The residual standard deviation is {_quote(context, residual)}."
    with suppress(NotApplicableError):  # not every family has a residual variance
        scale = "" if fit.is_linear else f"on the {fit.family.link.name} scale, "
        share = formatting.fixed(round(icc(fit), 2), 2)
        yield capitalise(
            f"{scale}{formatting.percent(icc(fit), 0)} of the variance that the fixed terms leave "
            f"lies between groups (intraclass correlation {share})."
        )
        marginal, both = (formatting.percent(r2(fit, k), 0) for k in ("marginal", "conditional"))
        if fit.design.parts["mean"].terms:
            yield (
                f"The fixed terms explain {marginal} of the variance (marginal R²), and {both} "
                "together with the random effects (conditional R²)."
            )


def _quote(context: SentenceContext, quoted: QuotedEstimate) -> str:
    value, low, high = formatting.with_interval(*quoted[:3])
    return value + in_brackets(context.format_interval(quoted, low, high))


def _name_effects(names: GroupingLabels) -> list[str]:
    return [
        "the intercept" if column == "Intercept" else f"the coefficient of {label}"
        for column, label in zip(names.grouping.columns, names.columns, strict=True)
    ]


def _describe_sds(
    context: SentenceContext, names: GroupingLabels, sds: list[QuotedEstimate]
) -> str:
    (first, sd), *others = zip(_name_effects(names), sds, strict=True)
    scale = "" if context.fit.is_linear else f" on the {context.fit.family.link.name} scale"
    clauses = [f"{first} has a standard deviation{scale} of {_quote(context, sd)}"]
    clauses += [f"{name} one of {_quote(context, each)}" for name, each in others]
    among = f"Among the {names.grouping.size:,} levels of {names.name}"
    return f"{among}, {listing(clauses, most=len(clauses))}."


def _describe_correlations(
    context: SentenceContext,
    names: GroupingLabels,
    effects: GroupEffects,
    correlations: list[QuotedEstimate],
) -> Iterator[str]:
    pairs = zip(effects.correlated_pairs, correlations, strict=True)
    known = [(pair, each) for pair, each in pairs if isfinite(each.estimate)]
    if known and len(names.columns) == 2:
        yield f"Their correlation is {_quote(context, known[0][1])}."
    elif 0 < len(known) <= _MOST_CORRELATIONS:
        clauses = (
            f"{_quote(context, each)} between {names.columns[j]} and {names.columns[i]}"
            for (j, i), each in known
        )
        yield f"The correlation is {listing(clauses)}."


def _describe_spread(
    context: SentenceContext, names: GroupingLabels, effects: GroupEffects
) -> Iterator[str]:
    """Put the sds in the units of the coefficients: as a median ratio, or as a range of slopes."""
    fit, predictor = context.fit, context.fit.family.predictors[0]
    scale, part = sentence_scale(context, predictor), fit.design.parts["mean"]
    if names.grouping.columns == ["Intercept"] and scale.ratio and effects.sds[0] > 0:
        with np.errstate(over="ignore"):  # Larsen and others (2000)
            median = np.exp(scale.multiplier * 2**0.5 * special.ndtri(0.75) * effects.sds[0])
        ratio = formatting.with_interval(float(median), ratio=True).estimate
        yield (
            f"Between two of them taken at random, the median {scale.ratio} of the higher to the "
            f"lower is {ratio}."
        )
    fixed = {
        item.column.name: context.coefficients[index].estimate
        for index, item in enumerate(fit.coefficients)
        if item.predictor == predictor and item.column.term is not None
        if not any(set(part.terms[item.column.term].factors) < set(t.factors) for t in part.terms)
    }
    for column, name, sd in zip(
        names.grouping.columns, _name_effects(names), effects.sds, strict=True
    ):
        if sd > 0 and isfinite(centre := fixed.get(column, nan)):
            reach = special.ndtri(0.975) * sd
            _, low, high = formatting.with_interval(centre, centre - reach, centre + reach)
            yield f"In about 95% of such groups, {name} lies between {low} and {high}."


def method_notes(context: SentenceContext) -> Iterator[str]:
    """Notes on how a mixed model was estimated, and on how its ratios differ from its averages."""
    fit = context.fit
    if not fit.random:
        return
    if df := degrees_of_freedom(fit):
        yield f"The t distributions have {df}."
    kind = variance_components(fit, context.reported.level).attrs["intervals"]
    yield f"Intervals of standard deviations and correlations: {kind}."
    yield f"Estimation is by {estimation(fit)}."
    if fit.family.predictors[0].ratio:
        has_slopes = any(each.columns != ["Intercept"] for each in fit.design.groupings)
        if fit.family.link.name == "log" and not has_slopes and len(fit.design.parts) == 1:
            yield "With only random intercepts, each ratio also holds on average over the groups."
        else:
            yield "Ratios hold for given random effects, and can differ from ratios of averages."


def _symbols(names: GroupingLabels) -> list[str]:
    """A symbol for each of a grouping's effects, such as ``u1(school)``."""
    first, count = names.grouping.columns[0] != "Intercept", len(names.columns)
    return [f"u{str(first + k) * (count > 1)}({names.name})" for k in range(count)]


def effect_summands(context: SentenceContext) -> Iterator[str]:
    """The random or absorbed effects' terms in the fitted equation."""
    for each in context.fit.design.absorbed:
        yield f"effect of {CROSS.join(map(context.labels.variable, each.keys))}"
    for names, _ in labelled_groups(context.labels):
        columns = zip(_symbols(names), names.grouping.columns, names.columns, strict=True)
        for symbol, column, label in columns:
            yield symbol + (CROSS + label) * (column != "Intercept")


def describe_symbols(context: SentenceContext) -> Iterator[str]:
    """The lines that give the distribution of the random effects in an equation."""
    for names, effects in labelled_groups(context.labels):
        own = _symbols(names)
        sds = listing((formatting.short(sd, 4) for sd in effects.sds), most=len(own))
        text = f"{listing(own, most=len(own))} {'vary' if own[1:] else 'varies'} between the levels"
        text += f" of {names.name}: normal, with mean 0 and SD{'s' * bool(own[1:])} {sds}"
        if len(pairs := effects.correlated_pairs) == 1 and effects.sds[list(pairs[0])].all():
            value = effects.correlations[pairs[0]]
            digits = formatting.correlation_decimals(value, 3)
            text += f", and a correlation of {formatting.short(value, digits)}"
        yield text + ", and correlated" * (len(pairs) > 1) + "."
