"""Refuse the options that do not go with a kind of model, before any rows are read."""

from linkfit.errors import SURVEY, OptionError, check_choice
from linkfit.families import Binomial, ExponentialFamily, Family, NegativeBinomial
from linkfit.fitting.estimators import CONDITIONAL, GEE
from linkfit.messages import mention, unwanted


def check_mixed_options(
    is_mixed: bool,
    quadrature: object,
    *,
    vcov: object,
    cluster: object,
    survey: object,
    penalty: object,
) -> None:
    """Refuse the options that have no meaning beside random effects, or without them."""
    if not is_mixed:
        if quadrature is not None:
            raise OptionError(
                f"{unwanted('quadrature')} is for random effects, such as (1 | group), and the "
                "formula has none. Leave it out."
            )
        return
    given = {unwanted("vcov"): vcov, unwanted("cluster"): cluster}
    given[unwanted("survey", command="survey design")] = survey
    for option in (option for option, value in given.items() if value is not None):
        raise OptionError(
            f"A mixed model allows for its groups by random effects, so it takes no {option}. "
            "Leave that out, or take the random effects out of the formula."
        )
    if penalty is not None:
        raise OptionError(
            f"A mixed model takes no {unwanted('penalty')}. Leave that out, or take the random "
            "effects out of the formula."
        )


def check_absorbed_options(family: Family, survey: object) -> None:
    """Refuse a family or a survey that cannot go with absorbed effects."""
    if survey is not None:
        raise OptionError(
            f"A model with absorbed effects takes no {SURVEY}. Move what follows the bar into the "
            f"terms, as factors; or give {mention('weights')} and {mention('cluster')}."
        )
    if family.models_zeros:
        raise OptionError(
            f"The {family.name} family takes no bar. The formula for its zeros, which pscl puts "
            f"after one, goes in {mention('zero')}. For fixed effects, use factors."
        )
    is_ordinary = isinstance(family, ExponentialFamily | NegativeBinomial)
    has_more_formulas = any(each.part for each in family.predictors[1:])
    if not is_ordinary or has_more_formulas or family.needs_prior:
        raise OptionError(
            "Absorbed effects are for linear, binomial, Poisson, negative-binomial and gamma "
            f"models and their like, with one formula. In this {family.name} model, move what "
            "follows the bar into the terms, as factors."
        )


def check_conditional_options(formula_has_sets: bool, family: Family, **others: object) -> None:
    """Refuse a formula, a family or an option that a conditional likelihood cannot have."""
    method = mention("method", CONDITIONAL.name)
    if type(family) is not Binomial or family.link.name != "logit":
        raise OptionError(
            f"{method} is conditional logistic regression, so it needs "
            f"{mention('family', 'binomial')} and the logit link. For a Poisson or linear model, "
            f"leave {unwanted('method')} out: absorbed effects give the same slopes."
        )
    if not formula_has_sets:
        raise OptionError(f"{method} needs the matched sets after a bar, as in case ~ x | set.")
    for option in (option for option, value in others.items() if value is not None):
        raise OptionError(
            f"{unwanted('method', CONDITIONAL.name)} takes no {unwanted(option)}. It allows for "
            "the sets, and takes them to be independent of each other. Leave one of the two out."
        )


def check_gee_options(
    correlation: str | None, time: object, cluster: object, method: object
) -> None:
    """Refuse a correlation without what it needs, and a time without a correlation."""
    if correlation is None:
        if time is not None:
            raise OptionError(
                f"{unwanted('time')} goes with {mention('correlation')}, which is not given. Leave "
                "it out; for a trend in time, put the column in the formula."
            )
        return
    from linkfit.fitting.gee.correlation import STRUCTURES

    check_choice("correlation", correlation, list(STRUCTURES))
    if cluster is None:
        raise OptionError(
            f"{mention('correlation')} describes the rows of a cluster, so it needs "
            f"{mention('cluster')}: the column that says whose each row is."
        )
    if time is None and STRUCTURES[correlation].needs_time:
        raise OptionError(
            f"{mention('correlation', correlation)} needs {mention('time')}: a column of whole "
            "numbers, such as the visit or the week. The order of the rows is never used."
        )
    if method not in (None, GEE.name):
        raise OptionError(
            f"A fit with {unwanted('correlation')} is by estimating equations, so it takes no "
            f"{unwanted('method')}. Leave one of the two out."
        )
