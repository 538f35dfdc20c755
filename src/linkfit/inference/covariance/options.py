"""Validate ``vcov``, ``cluster``, ``survey`` and ``test``, and choose the standard errors."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from linkfit.errors import SURVEY, OptionError, check_choice, type_name
from linkfit.inference.covariance.clusters import MOST_WAYS, ClusterMeat
from linkfit.inference.covariance.sandwich import StandardErrors
from linkfit.inference.covariance.scores import RowMeat
from linkfit.inference.covariance.survey_design import SurveyDesign
from linkfit.messages import mention

if TYPE_CHECKING:
    from linkfit.inference.covariance.survey import SurveySample


def choose_standard_errors(
    vcov: str | None,
    cluster: str | Sequence[str] | None,
    sample: "SurveySample | None",
    test: str | None,
    *,
    smooths: bool,
    absorbed: bool = False,
) -> StandardErrors | None:
    """Turn validated options into a choice of standard errors; None means model-based."""
    if sample is not None:
        return StandardErrors(sample, test or ("satterthwaite" if smooths else "t"))
    if columns := cluster_columns(cluster):
        meat = ClusterMeat(vcov or ("HC1" if absorbed else "HC0"), columns)
        return StandardErrors(meat, "z" if test == "z" else "satterthwaite")
    return None if vcov is None else StandardErrors(RowMeat(vcov), test)


def cluster_columns(cluster: object) -> tuple[str, ...] | None:
    """The columns that ``cluster=`` names; None if it is absent, or has a value for each row.

    >>> cluster_columns("firm"), cluster_columns(["firm", "year"]), cluster_columns(list("aabbc"))
    (('firm',), ('firm', 'year'), None)
    """
    if isinstance(cluster, str):
        return (cluster,)
    if not isinstance(cluster, list | tuple) or len(cluster) > MOST_WAYS:
        return None
    if not (cluster and all(isinstance(name, str) for name in cluster)):
        raise OptionError(
            f"{mention('cluster')} takes the names of up to {MOST_WAYS} columns, or a value for "
            "each row. To cross two arrays, make them columns of the data."
        )
    return tuple(dict.fromkeys(cluster))


def check_options(
    *,
    vcov: object,
    cluster: object,
    survey: object,
    test: object,
    weights: object,
    method: str | None,
) -> None:
    """Refuse options that are unknown, or that conflict."""
    if vcov is not None:
        check_choice("vcov", vcov, ["HC0", "HC1", "HC2", "HC3", "CR2"])
    if test is not None:
        check_choice("test", test, ["t", "z", "satterthwaite"])
    if vcov is None and cluster is None and survey is None:
        if test is not None:
            raise OptionError(
                f"{mention('test')} goes with {mention('vcov')}, {mention('cluster')} or "
                f"{SURVEY}. With model-based standard errors, the family decides between t and z."
            )
    elif method == "firth":
        raise OptionError(
            "Firth's correction is for sparse data, where robust standard errors come out far too "
            f"small, so {mention('method', 'firth')} takes no {mention('vcov')}, "
            f"{mention('cluster')} or {SURVEY}. Choose one or the other."
        )
    if survey is not None:
        _check_survey(survey, robust=vcov is not None or cluster is not None, weights=weights)
    if cluster is not None and vcov in ("HC2", "HC3"):
        raise OptionError(
            f"{mention('vcov', vcov)} corrects for the leverage of single rows, so it does not go "
            f"with {mention('cluster')}. With clusters, vcov is 'HC0' (the default), 'HC1' or "
            "'CR2'."
        )
    if len(cluster_columns(cluster) or ()) > 1 and vcov == "CR2":
        raise OptionError(
            f"{mention('vcov', 'CR2')} is for one column of clusters. For clusters that cross, "
            "vcov is 'HC0' (the default) or 'HC1'."
        )
    if cluster is None and vcov == "CR2":
        raise OptionError(
            f"{mention('vcov', 'CR2')} corrects for the leverage of clusters, so it needs "
            f"{mention('cluster')}. For independent rows, the same correction is "
            f"{mention('vcov', 'HC2')}."
        )


def _check_survey(survey: object, *, robust: bool, weights: object) -> None:
    if not isinstance(survey, SurveyDesign):
        raise OptionError(
            "survey= takes a design, such as lf.SurveyDesign(ids='school', weights='weight'), "
            f"not {type_name(survey)}."
        )
    if robust:
        raise OptionError(
            "A survey design gives robust standard errors of its own, so it takes no "
            f"{mention('vcov')} or {mention('cluster')}. Its clusters go in "
            f"{mention('survey_ids', python='SurveyDesign(ids=...)')}."
        )
    if weights is not None:
        raise OptionError(
            f"A survey fit takes no {mention('weights')}. Sampling weights go in "
            f"{mention('survey_weights', python='SurveyDesign(weights=...)')}, and binomial "
            "trials in the response, as cbind(successes, failures)."
        )
