"""What axes, legends and captions say."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias

from linkfit.data.columns import Column, Numbers, label_of
from linkfit.design.values import scalars_of
from linkfit.errors import listing
from linkfit.families import Family, Tweedie
from linkfit.fitting.fit import Fit
from linkfit.inference.common.arguments import check_fits
from linkfit.inference.estimates.risks import estimates_risks
from linkfit.inference.views.slices import Setting
from linkfit.present import numbers
from linkfit.present.labels import Labels, family_words

Fits: TypeAlias = Fit | Sequence[Fit] | Mapping[str, Fit]
"""One fit, or several: in a list, or by the names that a legend is to give them."""

_ON_THE_LINK = {"logit": "Log odds", "log": "Log mean", "probit": "Probit"}
_METHODS = {"firth": "Firth", "lda": "LDA", "penalised": "penalised"}


def named(fits: Fits) -> dict[str, Fit]:
    """Fits by name. Unless names are given, each is called by what sets it apart."""
    if isinstance(fits, Mapping) and fits:
        check_fits("This plot", list(fits.values()))
        return {str(name): fit for name, fit in fits.items()}
    listed: list[Any] = list(fits) if isinstance(fits, list | tuple) and fits else [fits]
    check_fits("This plot", listed)
    traits = [own for own in zip(*map(_traits, listed), strict=True) if len(set(own)) > 1]
    if len({frozenset(fit.design.variables) for fit in listed}) == 1:
        # Where these few words tell the fits apart, their formulas need not.
        smooth = tuple("smooth" * fit.model.has_smooths for fit in listed)
        families = tuple(_traits(fit)[0] for fit in listed)
        if len(set(zip(families, smooth, strict=True))) == len(listed):
            traits = [families, smooth]
    names = [", ".join(filter(None, own)) for own in zip(*traits, strict=True)]
    if len(set(names)) < len(listed) or max(map(len, names)) > 60 or not all(names):
        names = [f"Model {place + 1}" for place in range(len(listed))]
    return dict(zip(names, listed, strict=True))


def family_name(family: Family) -> str:
    """Such as ``negative binomial``, with the link if it is not the usual one."""
    words = family_words(family)
    if isinstance(family, Tweedie):
        words = f"Tweedie, power {family.power:g}"
    return words if family.link.name == family.default_link else f"{words} ({family.link.name})"


def predicted(labels: Labels, scale: str) -> str:
    """What a fit predicts on one of its scales."""
    family, response = labels.fit.family, labels.fit.design.response
    subject = labels.response
    chance = family.support in ("trials", "classes") or estimates_risks(labels.fit)
    if family.support == "trials" and response.width == 2:
        subject = labels.variable(response.variables[0]) if response.variables else subject
    elif family.support == "trials" and response.levels not in (None, ("False", "True")):
        subject += f" = {labels.level(response.label, (response.levels or ('', ''))[1])}"
    if scale == "response" or (scale == "link" and family.link.name == "identity"):
        return f"Probability of {subject}" if chance else subject
    if scale != "link":
        zero = (
            f"that {subject} is 0" if family.name.startswith("hurdle") else "of a structural zero"
        )
        return {
            "count": f"Mean {subject} in the count part",
            "zero": f"Probability {zero}",
            "any_zero": f"Probability that {subject} is 0",
        }.get(scale, f"{subject} ({scale})")
    words = _ON_THE_LINK.get(family.link.name, "Linear predictor")
    words = "Log risk" if chance and family.link.name == "log" else words
    if family.ordered:
        return f"Cumulative {words.lower()} of {subject}"
    if family.support == "classes":
        first = (family.classes(response) or ("",))[0]
        return f"Log odds against {labels.level(response.label, first)}"
    return f"{words} of {subject}" + " (count part)" * ("count" in family.scales)


def values(
    labels: Labels, name: str, column: Column, *, exact: bool = False, spread: float = 0.0
) -> list[str]:
    """Values of a variable: levels by their labels, and numbers to the digits that part them."""
    if exact or not isinstance(column, Numbers) or column.kind == "boolean":
        return [labels.level(name, str(level)) for level in scalars_of(column.factor)]
    amounts = column.values.tolist()
    if column.kind in ("date", "instant"):
        days = [label_of(amount // 1, "date") for amount in amounts]
        return days if len(set(days)) == len(days) else [label_of(a, column.kind) for a in amounts]
    amounts = [0.0 if abs(a) < 1e-9 * spread else a for a in amounts]  # as a centred mean is
    options = ([short(amount, digits) for amount in amounts] for digits in range(3, 18))
    texts = next((each for each in options if len(set(each)) == len(set(amounts))), None)
    return [labels.level(name, text) for text in texts or map(label_of, amounts)]


def short(value: float, digits: int = 3) -> str:
    """A number to so many significant digits, but with all its whole ones.

    >>> short(23.238), short(2.0), short(1987.4), short(0.012345)
    ('23.2', '2', '1987', '0.0123')
    """
    text = f"{value:.0f}" if 10**digits - 1 <= abs(value) < 1e15 else f"{value + 0.0:.{digits}g}"
    return text.replace("-", numbers.MINUS)


def held(
    settings: Sequence[Setting], labels: Labels, moved: Collection[str], start: str = "Held at"
) -> str:
    """Where the variables that do not move are held."""
    found: dict[str, dict[str, None]] = {}
    for setting in settings:
        for name in setting.fit.design.variables:
            if name not in moved:
                (text,) = values(labels, name, setting.held[name], spread=setting.spread(name))
                found.setdefault(name, {})[text] = None
    pairs = [
        f"{labels.variable(name)}\u00a0=\u00a0{' or '.join(own)}" for name, own in found.items()
    ]
    if len(pairs) > 9:
        pairs[8:] = [f"{len(pairs) - 8} more at their mean or commonest level"]
    return f"{start} {listing(pairs, most=9)}." if pairs else ""


def intervals(fits: Collection[Fit], level: float, kind: str = "confidence") -> str:
    """Such as ``95% confidence intervals; standard errors: robust (HC3)``."""
    posterior = {fit.is_posterior for fit in fits}
    if kind == "confidence" and True in posterior:
        kind = "confidence or highest-density" if False in posterior else "highest-density"
    errors = dict.fromkeys(str(fit.errors).split(";")[0] for fit in fits if fit.errors)
    return f"{numbers.level(level)} {kind} intervals" + "".join(
        f"; standard errors: {each}" for each in errors
    )


def separation(fits: Collection[Fit]) -> str:
    """A warning that some estimates are infinite."""
    if not any(fit.maximum.limit and not fit.coefficients.finite.all() for fit in fits):
        return ""
    return "Some estimates are infinite: what rests on them has no interval, or is left blank."


def thinned(shown: int, total: int) -> str:
    """How many of the observations are drawn, if not all."""
    return f"{shown:,} of {total:,} observations are shown, chosen at random." * (shown < total)


def no_points(fit: Fit) -> str:
    """Why no observations are drawn, of rows that are not in memory."""
    return f"No points are drawn, as the rows {fit.model.data.whereabouts}."


def _traits(fit: Fit) -> tuple[str, str, str]:
    method = "Bayesian" if fit.is_posterior else _METHODS.get(fit.method, "")
    family = "linear" if fit.is_linear else family_name(fit.family)
    if fit.family.name == "binomial":
        family = "logistic" if fit.family.link.name == "logit" else fit.family.link.name
    errors = str(fit.errors or "").split(";")[0]
    return (
        method if fit.method == "lda" else " ".join(filter(None, [method, family])),
        fit.design.formula.partition("~")[2].strip(),
        errors,
    )
