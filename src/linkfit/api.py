"""`glm` and `lm`: the entry points for maximum-likelihood and penalised fits.

The code for each further kind of model is imported where it is first needed, to keep a first fit
quick.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from inspect import signature
from typing import Any, ParamSpec, cast

from linkfit.errors import OptionError, options_of
from linkfit.families import Family, Link, family_and_parts
from linkfit.fitting.elastic_net.penalty import ElasticNet, check_penalty
from linkfit.fitting.estimators import CONDITIONAL
from linkfit.fitting.fit import fit_model
from linkfit.fitting.model import check_whole_weights
from linkfit.fitting.options import (
    check_absorbed_options,
    check_conditional_options,
    check_gee_options,
    check_mixed_options,
)
from linkfit.formula.terms import has_absorbed_effects, has_random_effects
from linkfit.inference.covariance.options import check_options, choose_standard_errors
from linkfit.inference.covariance.sandwich import apply_standard_errors
from linkfit.inference.covariance.survey_design import SurveyDesign, columns_of
from linkfit.io.sources import is_several_tables
from linkfit.keywords import check_keywords
from linkfit.result import Call, Result, formula_options, issue_warnings, open_model

Options = ParamSpec("Options")


def _pools_tables(fit: Callable[Options, Result]) -> Callable[Options, Result]:
    """Let a fitting function take a sequence of completed tables as its data."""

    @wraps(fit)
    def fit_or_pool(*arguments: Options.args, **options: Options.kwargs) -> Result:
        if not is_several_tables(arguments[1] if len(arguments) > 1 else options.get("data")):
            return fit(*arguments, **options)
        from linkfit.pooled import fit_and_pool

        given = signature(fit).bind(*arguments, **options).arguments
        return fit_and_pool(fit, given.pop("formula"), given.pop("data"), given)

    return fit_or_pool


@_pools_tables
def glm(
    formula: str,
    data: object,
    family: str | Family = "gaussian",
    *,
    link: str | Link | None = None,
    weights: object = None,
    frequency: object = None,
    subset: object = None,
    offset: object = None,
    by: str | Sequence[str] | None = None,
    zero: str | None = None,
    dispersion: str | None = None,
    formulas: Mapping[str, str] | None = None,
    event: object = None,
    vcov: str | None = None,
    cluster: object = None,
    correlation: str | None = None,
    time: object = None,
    survey: SurveyDesign | None = None,
    test: str | None = None,
    method: str | None = None,
    quadrature: int | None = None,
    penalty: ElasticNet | None = None,
    threads: int | None = None,
) -> Result:
    """Fit a generalized linear model.

    Parameters
    ----------
    formula
        A formula in R's language, such as ``"low ~ age + factor(race)"``. Terms such as
        ``(1 + x | group)`` are random effects, as in lme4. After a bar come sets of absorbed fixed
        effects, as in fixest: ``"y ~ x | firm + region^year"``.
    data
        A pandas, Polars or Arrow table, a dict of columns, or the path of a file. It is never
        modified. A sequence of completed tables, as from `impute`, gives a `Pooled` fit.
    family
        A name in ``lf.families.FAMILIES``, such as ``"binomial"``, or a family object.
    link
        A name in ``lf.families.LINKS``, or a link object. The default is R's.
    weights
        R's prior weights: a column, an expression such as ``"yes + no"``, or an array.
        Sampling weights go in ``survey``.
    frequency
        Counts of identical rows, given likewise. Every result is that of the repeated rows.
    subset
        The rows to use: a condition such as ``"age >= 18"``, or a boolean array. The others are not
        counted as missing, and they stay in a survey's design.
    offset
        An ``offset()`` to add to the formula: a column, an expression such as ``"log(years)"``, or
        an array. New data need the same columns, so an array suits only the fitted rows.
    by
        A column, or several. Each group of rows gets its own fit, with the levels and knots of all
        the rows, and the result is a `GroupFits`.
    zero
        The formula for the logit of a structural zero. The default is ``"~ 1"``.
    dispersion
        The formula for ``log(phi)``, where a larger ``phi`` means more spread: the Gaussian's
        variance, or 1 / shape or 1 / precision for the gamma, negative binomial, beta and
        beta-binomial families. By default ``phi`` is constant.
    formulas
        The formulas of a family's other predictors, by name, such as ``{"shape": "~ age"}``.
        Each defaults to ``"~ 1"``. ``zero=`` is short for ``formulas={"zero": ...}``.
    event
        For a family of times, a column that is 0 where the time is right-censored.
    vcov
        ``"HC0"`` to ``"HC3"``, for robust standard errors, which allow a wrong variance. With
        ``cluster``, it is ``"HC0"``, ``"HC1"`` or the bias-reduced ``"CR2"``.
    cluster
        A column or an array that says which rows may be correlated; or a list of two or three
        columns, for clusters that cross. Rows that have no cluster are dropped.
    correlation
        With ``cluster``, a working correlation for generalized estimating equations (GEE):
        ``"independence"``, ``"exchangeable"``, ``"ar1"`` or ``"unstructured"``.
    time
        For the last two, each row's time in whole numbers: a column, an expression or an array.
    survey
        A `SurveyDesign`, for sampling weights and design-based standard errors.
    test
        With robust errors, the distribution behind tests and intervals: ``"z"``, ``"t"``, or
        ``"satterthwaite"`` for t with each estimate's own degrees of freedom. The default is the
        last for clusters, t for a survey or a linear model, and otherwise z. A mixed model
        has t tests if it is linear or has under 30 groups; ``"z"`` or ``"t"`` overrides that.
    method
        ``"ml"`` for maximum likelihood, or ``"firth"`` for Firth's bias-reduced estimates.
        The default is the first, except that a linear mixed model's is ``"reml"``.
        ``"conditional"`` is conditional logistic regression, of the matched sets after a bar.
    quadrature
        For a mixed model that is not linear, the number of adaptive Gauss-Hermite nodes, where 1
        is Laplace's approximation. By default, a single random effect gets as many as make the
        likelihood exact, and several get Laplace's.
    penalty
        An `ElasticNet`, for a ridge, lasso or elastic-net fit. The result is then `Penalised`.
    threads
        The maximum number of threads, for this fit and for tools that later use it. The
        default is one for each core. The results do not depend on it.

    Raises
    ------
    LinkfitError
        If the input is invalid, or the fit does not converge.

    Warns
    -----
    SeparationWarning, AliasedWarning, BoundaryWarning
        If some coefficients are infinite, redundant, or on the boundary of the parameter space.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("breaks ~ wool + tension", lf.datasets.load("warpbreaks"), family="poisson")
    >>> m.tidy(exponentiate=True)[["term", "estimate", "conf_low", "conf_high"]].round(3)
             term  estimate  conf_low  conf_high
    0   Intercept    40.124    36.669     43.814
    1     wool[B]     0.814     0.735      0.900
    2  tension[M]     0.725     0.644      0.816
    3  tension[H]     0.595     0.525      0.675
    """
    chosen, parts = family_and_parts(family, link, formulas, zero=zero, dispersion=dispersion)
    groups: list[str] = []
    if by is not None:
        from linkfit import grouped

        groups, formula = grouped.check_by(by, formula, survey=survey, penalty=penalty)
    robust = {"vcov": vcov, "cluster": cluster, "survey": survey}
    is_absorbed, is_mixed = has_absorbed_effects(formula), has_random_effects(formula)
    check_gee_options(correlation, time, cluster, method)
    if method == CONDITIONAL.name:
        check_conditional_options(is_absorbed, chosen, vcov=vcov, cluster=cluster, penalty=penalty)
    if is_absorbed:
        check_absorbed_options(chosen, survey)
    check_mixed_options(is_mixed, quadrature, **robust, penalty=penalty)
    if penalty is not None:
        check_penalty(penalty, chosen, method or "ml", **robust)
    if not is_mixed:
        check_options(**robust, test=test, weights=weights, method=method)

    extras = {"weights": weights, "frequency": frequency, "event": event, "cluster": cluster}
    extras |= {"subset": subset, "offset": offset, "time": time}
    other_columns = groups if survey is None else columns_of(survey)
    is_robust = any(each is not None for each in robust.values())
    prepared, names = open_model(
        formula,
        data,
        chosen,
        extras,
        parts=parts,
        expect=other_columns,
        threads=threads,
        robust=is_robust,
    )
    options: dict[str, Any] = {
        "family": family,
        "link": link,
        **formula_options(formulas, zero=zero, dispersion=dispersion),
        "method": method,
        "penalty": penalty,
        "correlation": correlation,
        **names,
    }
    options |= {"vcov": vcov, "survey": survey, "test": test, "quadrature": quadrature}
    call, model = Call(glm, prepared, options), prepared.model

    if method == CONDITIONAL.name:
        model = replace(model, estimator=CONDITIONAL)
    if correlation is not None:
        from linkfit.fitting.gee.fit import gee_estimator

        model = replace(model, estimator=gee_estimator(model, correlation))
    if penalty is not None and penalty.alpha != 0:
        from linkfit.penalised import fit_with_penalty

        return fit_with_penalty(call, model, penalty)
    if vcov is None and cluster is None:
        check_whole_weights(model.design, model.family, model.data, model.rows)
    if groups:
        return cast(Result, grouped.fit_by_group(call, groups))
    if is_mixed:
        from linkfit.fitting.mixed.fit import mixed_estimator

        fit = fit_model(replace(model, estimator=mixed_estimator(model, method, quadrature, test)))
        issue_warnings(fit)
        return Result(**fit.as_fields(), call=call)

    sample = None
    if survey is not None:
        from linkfit.inference.covariance.survey import SurveySample

        sample = SurveySample.of(survey, model)
        if weighted := sample.weighted(model.data):
            rows, names["weights"] = weighted
            sampled = chosen.for_sampling_weights()
            model = open_model(formula, rows, sampled, names, parts=parts, robust=True)[0].model
    errors = choose_standard_errors(
        vcov, names.get("cluster"), sample, test, smooths=model.has_smooths, absorbed=is_absorbed
    )
    model_based = prepared.fit or fit_model(model, method=method)
    fit = apply_standard_errors(model_based, errors)
    issue_warnings(fit)
    return Result(**fit.as_fields(), call=replace(call, data=replace(prepared, fit=model_based)))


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
        raise OptionError(f"lf.lm takes no {refused.pop()}=. To choose one, use lf.glm.")
    check_keywords(glm, options, "lf.lm")
    with options_of("lf.glm", "family=", "link="):
        return glm(formula, data, **options)
