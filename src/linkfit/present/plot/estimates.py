"""Forest plots of coefficients and of marginal effects."""

from collections.abc import Iterator, Mapping, Sequence
from math import isnan
from typing import Any

from linkfit.errors import NotApplicableError, OptionError, check_choice
from linkfit.fitting.coefficients import Coefficient
from linkfit.fitting.fit import Fit
from linkfit.inference import effects
from linkfit.inference.effects.tables import own_names
from linkfit.inference.estimates.coefficients import exponentiated
from linkfit.present.labels import Labels, capitalised, ratio_name, term_cautions
from linkfit.present.plot import wording
from linkfit.present.plot.forest import Entry, forest
from linkfit.present.plot.sheet import Drawn, Target
from linkfit.present.plot.wording import Fits


def coefficients(
    fit: Fits,
    *more: Fit,
    terms: str | Sequence[str] | None = None,
    exponentiate: bool | None = None,
    intercept: bool = False,
    level: float = 0.95,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> Drawn:
    """The coefficients of one or more fits, with the intervals of ``tidy``.

    Parameters
    ----------
    terms
        The variables, terms or coefficients to show. Smooths are never shown: use `effect`.
    exponentiate
        Whether to show ratios, on a log scale. By default they are shown if they have a meaning.
    intercept
        Whether to show intercepts and thresholds.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ smoke + factor(race)", lf.datasets.load("birthwt"), "binomial")
    >>> lf.plot.coefficients(m).axes[0].get_xlabel()
    'Odds ratio'
    """
    check_choice("exponentiate", exponentiate, [None, True, False])
    fits = wording.named([fit, *more] if more else fit)  # type: ignore[list-item]
    shown = {name: list(_shown(each, terms, intercept)) for name, each in fits.items()}
    _check_terms(list(fits.values()), terms)
    if not any(shown.values()):
        raise NotApplicableError(
            "There are no coefficients to show besides intercepts and smooths. "
            "Use intercept=True, or lf.plot.effects."
        )
    ratios = dict.fromkeys(
        ratio_name(fits[name], item.predictor)
        for name, own in shown.items()
        for _, item in own
        if item.predictor.part
    )
    if exponentiate is None:
        exponentiate = None not in ratios
    entries, two_part = [], any("zero" in each.design.parts for each in fits.values())
    for name, each in fits.items():
        words, table = Labels.of(each, labels), each.tidy(False, level)  # type: ignore[attr-defined]
        table = exponentiated(table) if exponentiate else table
        for place, item in shown[name]:
            heading = words.group(item.predictor) or ("Count part" if two_part else "")
            ends = table[["estimate", "conf_low", "conf_high"]].iloc[place]
            entries.append(Entry(name, heading, _label(words, item), *ends))
    axis = "Coefficient"
    if exponentiate:
        parts = (f"{r} (zero part)" if two_part and r == "odds ratio" else str(r) for r in ratios)
        axis = "exp(coefficient)" if None in ratios else capitalised(" or ".join(parts) or "odds")
    smooths = "Smooths are not shown." * any(each.model.has_smooths for each in fits.values())
    cautions = dict.fromkeys(text for each in fits.values() for text in term_cautions(each))
    caption = _caption(entries, list(fits.values()), level), *cautions, smooths
    return forest(entries, axis, "", caption, ax, ratio=exponentiate)


def marginal_effects(
    fit: Fits,
    variables: str | Sequence[str] | Mapping[str, Any] | None = None,
    at: object = "average",
    by: str | None = None,
    *,
    scale: str = "response",
    level: float = 0.95,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> Drawn:
    """The effects that `linkfit.marginal_effects` gives, for one or more fits.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ smoke + factor(race)", lf.datasets.load("birthwt"), "binomial")
    >>> lf.plot.marginal_effects(m).axes[0].get_xlabel()
    'Change in probability of low'
    """
    if not isinstance(by, str | None):
        raise OptionError("by takes the name of one column, whose groups are each given a colour.")
    fits, entries = wording.named(fit), []
    for name, each in fits.items():
        words = Labels.of(each, labels)
        table = effects.marginal_effects(each, variables, at, by, scale=scale, level=level)
        for row in table.to_dict("records"):
            series = [name] if len(fits) > 1 else []
            if by is not None:
                series.append(words.level(by, str(row[next(iter(own_names({by: None})))])))
            heading = words.level(each.design.response.label, row.get("outcome", ""))
            ends = row["estimate"], row["conf_low"], row["conf_high"]
            label = _contrast(words, row["term"], row["contrast"])
            entries.append(Entry(", ".join(series), heading, label, *ends))
    subject = wording.predicted(words, scale)
    subject = subject if subject == words.response else subject[0].lower() + subject[1:]
    where = "at the means" if isinstance(at, str) and at == "mean" else "averaged over the rows"
    caption = f"Effects are {where}.", _caption(entries, list(fits.values()), level)
    title = "" if by is None else words.variable(by)
    return forest(entries, f"Change in {subject}", title, caption, ax, ratio=False)


def _names(fit: Fit, item: Coefficient) -> set[str]:
    """All that a user may call a coefficient by."""
    if item.predictor.part is None or item.column.term is None:
        return {item.name, item.column.name}
    term = fit.design.parts[item.predictor.part].terms[item.column.term]
    return {item.name, item.column.name, term.label, *term.variables}


def _check_terms(fits: Sequence[Fit], terms: str | Sequence[str] | None) -> None:
    known = {name for fit in fits for item in fit.coefficients for name in _names(fit, item)}
    for name in [terms] if isinstance(terms, str) else terms or ():
        check_choice("term", name, sorted(known))


def _shown(
    fit: Fit, terms: str | Sequence[str] | None, intercept: bool
) -> Iterator[tuple[int, Coefficient]]:
    wanted = {terms} if isinstance(terms, str) else set(terms or ())
    for place, item in enumerate(fit.coefficients):
        part, term = item.predictor.part, item.column.term
        if part is None or term is None:
            if intercept or wanted & _names(fit, item):
                yield place, item
        elif not fit.design.parts[part].terms[term].smooth and (
            not wanted or wanted & _names(fit, item)
        ):
            yield place, item


def _label(labels: Labels, item: Coefficient) -> str:
    """A level is shown with its reference."""
    text, pieces = labels.coefficient(item), labels.pieces(item)
    if len(pieces) != 1 or item.predictor.part is None or item.column.term is None:
        return text
    part, name = labels.fit.design.parts[item.predictor.part], pieces[0].predictor
    reference = part.predictors[name].reference
    if reference is None or labels.own(item) or name in part.terms[item.column.term].indicators:
        return text
    return f"{text} vs. {labels.level(name, reference)}"


def _contrast(labels: Labels, name: str, contrast: str) -> str:
    if contrast.startswith("slope") and " - " not in contrast:
        dated = labels.fit.design.variables[name].kind in ("date", "instant")
        return f"{labels.variable(name)}, per {'day' if dated else 'unit'}"
    reference = labels.fit.design.variables[name].reference or contrast.rpartition(" - ")[2]
    if not contrast.endswith(f" - {reference}"):
        reference = contrast.rpartition(" - ")[2]
    level = contrast.removesuffix(f" - {reference}")
    return (
        f"{labels.variable(name)}: {labels.level(name, level)} vs. {labels.level(name, reference)}"
    )


def _caption(entries: Sequence[Entry], fits: Sequence[Fit], level: float) -> str:
    if all(isnan(entry.low) and isnan(entry.high) for entry in entries):
        return "These estimates have no intervals."
    return f"Lines: {wording.intervals(fits, level)}."
