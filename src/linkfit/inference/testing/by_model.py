"""Test each of a chain of nested fits against the one before it."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import nan

from linkfit.errors import NotApplicableError
from linkfit.fitting.fit import Fit
from linkfit.fitting.problem import Problem
from linkfit.inference.testing.heights import height, penalised_height
from linkfit.inference.testing.naming import model_names
from linkfit.inference.testing.nesting import embedding, is_nested
from linkfit.inference.testing.same_rows import check_same_rows
from linkfit.inference.testing.verdicts import Verdict, Wald, likelihood_ratio

_LIMITS = {
    ("poisson", "negative_binomial"),
    ("hurdle_poisson", "hurdle_negative_binomial"),
    ("zero_inflated_poisson", "zero_inflated_negative_binomial"),
    ("poisson", "zero_inflated_poisson"),
    ("negative_binomial", "zero_inflated_negative_binomial"),
}
"""Each first family is the second with one parameter on its boundary."""

_COMPARE = "lf.compare ranks models by AIC and BIC, and needs no nesting."


def model_rows(fits: Sequence[Fit], *, wald: bool) -> Iterator[tuple[object, ...]]:
    """For each fit: its name, residual degrees of freedom and deviance, and the step to it."""
    check_same_rows(fits)
    rising = sorted(range(len(fits)), key=lambda place: fits[place].layout.size)
    steps = [sorted(step, key=rising.index) for step in pairwise(range(len(fits)))]
    for small, large in steps:
        _check_families(fits[small], fits[large], wald=wald)
    for small, large in pairwise(rising):
        _check_nested(fits, small, large)

    heights = [] if wald else _heights(fits, fits[rising[-1]])
    results = [(nan, Verdict(df=nan))]
    for small, large in steps:
        if wald:
            results.append((nan, _wald_between(fits[small].maximum.problem, fits[large])))
            continue
        gain = heights[large] - heights[small]
        df = fits[large].layout.size - fits[small].layout.size
        boundary = fits[small].family.name != fits[large].family.name
        verdict = likelihood_ratio(fits[rising[-1]], gain, df, on_boundary=boundary)
        results.append((max(2 * gain, 0.0) if df else 0.0, verdict))
    for name, fit, (drop, verdict) in zip(model_names(fits), fits, results, strict=True):
        yield name, verdict.shown_df(fit), fit.statistics.deviance, drop, *verdict[:-1]


def _wald_between(small: Problem, large: Fit) -> Verdict:
    """The Wald test that the larger fit's parameters are those of a model within it."""
    place = embedding(small, large.maximum.problem)
    constraints = place.constraints(large.maximum.objective.scale.norms)
    return Wald(large).test(constraints, constraints @ place.shift)


def _heights(fits: Sequence[Fit], full: Fit) -> list[float]:
    if full.method == "firth":
        return [
            height(fit.maximum) if fit is full else penalised_height(fit.maximum.problem, full)
            for fit in fits
        ]
    if len({fit.family.name for fit in fits}) > 1:
        return [fit.statistics.loglik for fit in fits]
    return [height(fit.maximum) for fit in fits]


def _check_families(small: Fit, large: Fit, *, wald: bool) -> None:
    inner, outer = small.family, large.family
    if repr(inner) == repr(outer):
        return
    if inner.link != outer.link:
        raise NotApplicableError(
            f"Models with the {inner.link.name} and {outer.link.name} links are not nested. "
            f"Give them the same link. Or else, {_COMPARE}"
        )
    if (outer.name, inner.name) in _LIMITS:
        raise NotApplicableError(
            f"The {outer.name} model is not nested in the {inner.name} model, which lacks some "
            f"of its terms. {_COMPARE}"
        )
    if (inner.name, outer.name) not in _LIMITS:
        between = [b for a, b in sorted(_LIMITS) if a == inner.name and (b, outer.name) in _LIMITS]
        if between:
            raise NotApplicableError(
                f"The {inner.name} family is the {outer.name} family with two parameters on their "
                f"boundaries, where the likelihood ratio has no standard distribution. Put a "
                f"{between[0]} model between them, or use lf.compare."
            )
        raise NotApplicableError(f"{inner!r} is not a special case of {outer!r}. {_COMPARE}")
    boundary = f"The {inner.name} family lies on the boundary of the {outer.name} family"
    if wald:
        raise NotApplicableError(
            f"{boundary}, where a Wald test has no meaning. Test them by likelihood ratio, "
            "without robust or survey errors."
        )
    for name, part in large.design.parts.items():
        if name not in small.design.parts and (part.terms or not part.intercept):
            raise NotApplicableError(
                f"{boundary}. There the terms of its {name} part have no effect, so the likelihood "
                f"ratio has no standard distribution. Put a model with {name}='~ 1' between them, "
                "or use lf.compare."
            )


def _check_nested(fits: Sequence[Fit], small: int, large: int) -> None:
    inner, outer = fits[small].maximum.problem, fits[large].maximum.problem
    if inner.layout.bases.keys() <= outer.layout.bases.keys() and is_nested(inner, outer):
        return
    offsets = [
        [p.offsets for p in fits[k].design.parts.values() if p.offsets] for k in (small, large)
    ]
    hint = " Note that their offsets differ." if offsets[0] != offsets[1] else ""
    raise NotApplicableError(
        f"Models {min(small, large) + 1} and {max(small, large) + 1} are not nested: each can fit "
        f"something that the other cannot.{hint} Test each against a model with the terms of "
        f"both. Or else, {_COMPARE}"
    )
