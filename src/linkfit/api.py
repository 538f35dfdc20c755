"""The calls that fit a model."""

import sys
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from linkfit.arrays import Floats
from linkfit.data.source import Source
from linkfit.data.table import Table, open_data
from linkfit.design.design import Design
from linkfit.design.expression import evaluate_column
from linkfit.design.values import arrays_of
from linkfit.errors import OptionError
from linkfit.families import Family, Link, as_family
from linkfit.fitting.likelihood import fit_model
from linkfit.fitting.problem import Model
from linkfit.inference.covariance.choice import check_options, chosen_errors
from linkfit.inference.covariance.sandwich import with_errors
from linkfit.inference.covariance.survey import Sample, SurveyDesign
from linkfit.result import Result


def glm(
    formula: str,
    data: object,
    family: str | Family = "gaussian",
    *,
    link: str | Link | None = None,
    weights: object = None,
    frequency: object = None,
    zero: str | None = None,
    event: object = None,
    vcov: str | None = None,
    cluster: object = None,
    survey: SurveyDesign | None = None,
    test: str | None = None,
    method: str = "ml",
) -> Result:
    """Fit a generalized linear model.

    Parameters
    ----------
    formula
        A formula in R's language, such as ``"low ~ age + factor(race)"``.
    data
        A pandas, Polars or Arrow table, a dict of columns, or the path of a file. It is never
        modified.
    family
        A name in ``lf.families.FAMILIES``, such as ``"binomial"``, or a family object.
    link
        A name in ``lf.families.LINKS``, or a link object. The default is R's.
    weights
        R's prior weights: a column, an expression such as ``"yes + no"``, or an array.
        Sampling weights go in ``survey``.
    frequency
        Counts of identical rows, given likewise. Every result is that of the repeated rows.
    zero
        The formula for the logit of a structural zero. The default is ``"~ 1"``.
    event
        For the exponential family, a column that is 0 where the time is right-censored.
    vcov
        ``"HC0"`` to ``"HC3"``, for standard errors that do not trust the family's variance.
    cluster
        A column or an array that says which rows may be correlated. The errors are then HC0, or
        HC1, over the clusters. Rows that have no cluster are dropped.
    survey
        A `SurveyDesign`, for sampling weights and design-based errors.
    test
        With any of those three, ``"t"`` or ``"z"``: the distribution behind tests and intervals.
        The default is t for a survey or a linear model, and otherwise z.
    method
        ``"ml"`` for maximum likelihood, or ``"firth"`` for Firth's bias-reduced estimates.

    Raises
    ------
    LinkfitError
        If the input is unfit, or the search does not converge.

    Warns
    -----
    SeparationWarning, AliasedWarning, BoundaryWarning
        If some coefficients are infinite, redundant, or on the edge of their space.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("breaks ~ wool + tension", lf.datasets.load("warpbreaks"), family="poisson")
    >>> m.tidy(exponentiate=True)[["term", "estimate", "conf_low", "conf_high"]].round(3)
             term  estimate  conf_low  conf_high
    0   Intercept    40.124    36.668     43.813
    1     wool[B]     0.814     0.735      0.900
    2  tension[M]     0.725     0.644      0.816
    3  tension[H]     0.595     0.525      0.675
    """
    chosen = as_family(family, link)
    if event is not None and not chosen.takes_event:
        raise OptionError(
            f"The {chosen.name} family has no censoring, so it takes no event. "
            "For times to an event, use family='exponential'."
        )
    check_options(
        vcov=vcov, cluster=cluster, survey=survey, test=test, weights=weights, method=method
    )
    source, named = _opened(
        data, weights=weights, frequency=frequency, event=event, cluster=cluster
    )
    extras = {role: name for role, name in named.items() if role != "cluster"}
    required = [named["cluster"]] if "cluster" in named else []
    rows, sample = source, None
    if survey is not None:
        sample = Sample.of(survey, source, _frequency(formula, source, extras))
        rows, sampling = sample.weighted(source)
        extras |= sampling
    parts = _other_formulas(chosen, zero)
    design = Design.learn(formula, rows, parts=parts, extras=extras, required=required)
    fit = fit_model(Model.of(chosen, design, rows), method=method)
    fit = with_errors(fit, chosen_errors(vcov, named.get("cluster"), sample, test))
    for note in fit.notes:
        if note.category:
            warnings.warn(note.text, note.category, stacklevel=_caller_level())
    refit = partial(glm, data=source, family=family, link=link, zero=zero, method=method, **named)
    return Result(**vars(fit), refit=partial(refit, vcov=vcov, survey=survey, test=test))


def lm(formula: str, data: object, **options: Any) -> Result:
    """Fit a linear model by least squares: `glm` with the Gaussian family, and its options.

    Examples
    --------
    >>> import linkfit as lf
    >>> lf.lm("bwt ~ smoke", lf.datasets.load("birthwt")).confint().round(1)
               conf_low  conf_high
    Intercept    2923.7     3187.7
    smoke        -494.8      -72.8
    """
    if refused := {"family", "link"} & set(options):
        raise OptionError(f"A linear model has no {refused.pop()} to choose. Use lf.glm.")
    return glm(formula, data, **options)


def _opened(data: object, **given: object) -> tuple[Source[Table], dict[str, Any]]:
    """The data with any arrays attached as columns, and the name of each thing given."""
    given = {role: value for role, value in given.items() if value is not None}
    arrays = {f"({role})": value for role, value in given.items() if not isinstance(value, str)}
    names = {
        role: value if isinstance(value, str) else f"({role})" for role, value in given.items()
    }
    return open_data(data, attach=arrays), names


def _frequency(
    formula: str, data: Source[Table], extras: Mapping[str, str]
) -> Callable[[Table], Floats] | None:
    """The frequency of every row of a chunk, complete or not, as a survey needs it."""
    if "frequency" not in extras:
        return None
    inputs = Design.learn(formula, data, extras=extras).inputs
    expression = inputs.expressions[inputs.extras["frequency"]]
    return lambda table: arrays_of(evaluate_column(expression, table))[0]


def _other_formulas(family: Family, zero: str | None) -> Mapping[str, str]:
    if any(predictor.part == "zero" for predictor in family.predictors):
        return {"zero": zero or "~ 1"}
    if zero is not None:
        raise OptionError(
            f"The {family.name} family has no zero part, so it takes no zero formula. "
            "For excess zeros, use family='zero_inflated_poisson'."
        )
    return {}


def _caller_level() -> int:
    """The stack level of the nearest code outside linkfit, which is where a warning belongs."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("linkfit."):
        frame, level = frame.f_back, level + 1
    return level
