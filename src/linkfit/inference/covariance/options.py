"""From the options of a call to a choice of standard errors."""

from collections.abc import Sequence

from linkfit.errors import OptionError, check_choice
from linkfit.inference.covariance.clusters import MOST_WAYS, ByCluster
from linkfit.inference.covariance.sandwich import Errors
from linkfit.inference.covariance.scores import ByRow
from linkfit.inference.covariance.survey import Sample, SurveyDesign


def chosen_errors(
    vcov: str | None,
    cluster: str | Sequence[str] | None,
    sample: Sample | None,
    test: str | None,
    *,
    smooths: bool,
) -> Errors | None:
    """The errors that sound options ask for, or None for the model's own."""
    if sample is not None:
        return Errors(sample, test or ("satterthwaite" if smooths else "t"))
    if columns := cluster_columns(cluster):
        return Errors(ByCluster(vcov or "HC0", columns), "z" if test == "z" else "satterthwaite")
    return None if vcov is None else Errors(ByRow(vcov), test)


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
            f"cluster= takes the names of up to {MOST_WAYS} columns, or a value for each row. To "
            "cross two arrays, make them columns of the data."
        )
    return tuple(dict.fromkeys(cluster))


def check_options(
    *, vcov: object, cluster: object, survey: object, test: object, weights: object, method: str
) -> None:
    """Refuse options that are unknown, or that conflict."""
    if vcov is not None:
        check_choice("vcov", vcov, ["HC0", "HC1", "HC2", "HC3", "CR2"])
    if test is not None:
        check_choice("test", test, ["t", "z", "satterthwaite"])
    if vcov is None and cluster is None and survey is None:
        if test is not None:
            raise OptionError(
                "test= goes with vcov=, cluster= or survey=. With the model's own errors, the "
                "family decides between t and z."
            )
    elif method == "firth":
        raise OptionError(
            "Firth's correction is for sparse data, where robust errors come out far too small, "
            "so method='firth' takes no vcov=, cluster= or survey=. Choose one or the other."
        )
    if survey is not None:
        _check_survey(survey, robust=vcov is not None or cluster is not None, weights=weights)
    if cluster is not None and vcov in ("HC2", "HC3"):
        raise OptionError(
            f"vcov={vcov!r} corrects for the leverage of single rows, so it does not go with "
            "cluster=. With clusters, vcov is 'HC0' (the default), 'HC1' or 'CR2'."
        )
    if len(cluster_columns(cluster) or ()) > 1 and vcov == "CR2":
        raise OptionError(
            "vcov='CR2' is for one column of clusters. For clusters that cross, vcov is 'HC0' (the "
            "default) or 'HC1'."
        )
    if cluster is None and vcov == "CR2":
        raise OptionError(
            "vcov='CR2' corrects for the leverage of clusters, so it needs cluster=. For "
            "independent rows, the same correction is vcov='HC2'."
        )


def _check_survey(survey: object, *, robust: bool, weights: object) -> None:
    if not isinstance(survey, SurveyDesign):
        raise OptionError(
            "survey= takes a design, such as lf.SurveyDesign(ids='school', weights='weight'), "
            f"not {type(survey).__name__}."
        )
    if robust:
        raise OptionError(
            "A survey design gives robust errors of its own, so it takes no vcov= or cluster=. "
            "Its clusters go in SurveyDesign(ids=...)."
        )
    if weights is not None:
        raise OptionError(
            "A survey fit takes no weights=. Sampling weights go in SurveyDesign(weights=...), "
            "and binomial trials in the response, as cbind(successes, failures)."
        )
