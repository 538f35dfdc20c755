"""Compare models by information criteria: AIC and its relatives, or PSIS-LOO for Bayesian fits."""

from collections.abc import Mapping, Sequence
from math import inf, isfinite, nan
from numbers import Real

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.display import UntruncatedFrame
from linkfit.errors import NotApplicableError, OptionError, check_names
from linkfit.fitting.fit import Fit, PredictionRows, check_fits
from linkfit.inference.mixed.likelihoods import common_likelihoods
from linkfit.inference.posterior.loo import compare_by_loo
from linkfit.inference.testing.nesting import check_same_rows, model_names
from linkfit.messages import in_python, mention


def compare(
    fit: Fit, *others: Fit, names: Sequence[str] | None = None, dispersion: float | None = None
) -> pd.DataFrame:
    """AIC, BIC and AICc of models of the same data, nested or not; or QAIC, QIC or PSIS-LOO.

    Parameters
    ----------
    fit, *others
        Maximum-likelihood fits, with smooths or without, or else GEE fits or posteriors, of the
        same rows, response and weights.
        Mixed models are refitted if their likelihoods would not compare, as
        REML criteria for different fixed terms do not; ``attrs["note"]`` then says so.
    names
        What to call them. The default is their formulas, and any families or links that differ.
    dispersion
        For a quasi family, the dispersion that QAIC uses for every model, often called c-hat. The
        default is that of the model with the most parameters.

    Returns
    -------
    pandas.DataFrame
        A row for each ``model``, in the order given: ``parameters``, ``loglik``, and for each
        criterion its value, its excess over the least, and a weight. The weights are
        proportional to ``exp(-delta / 2)`` and add up to 1. The criteria are ``aic``, ``bic`` and
        the small-sample ``aicc``; or for a quasi family, ``qaic`` and ``qaicc``.

        For GEE: ``qic``, which is in the units of the deviance, and its excess over the least;
        and ``cic``, which is the better guide to a working correlation. Lower is better in both.

        For posteriors: ``elpd_loo``, its ``std_error`` and ``p_loo``; the shortfall from the best,
        ``delta_elpd``, with its ``delta_std_error``; a stacking ``weight``; and the number of
        observations whose Pareto k makes them ``unreliable``.

    Raises
    ------
    NotApplicableError
        If the data differ, or the likelihoods are missing or of different kinds.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ smoke", lf.datasets.load("birthwt"), family="binomial")
    >>> lf.compare(m, m.update("~ lwt"))[["model", "aic", "delta_aic", "aic_weight"]].round(2)
       model     aic  delta_aic  aic_weight
    0  smoke  233.80       1.11        0.36
    1    lwt  232.69       0.00        0.64
    """
    fits = fit, *others
    check_fits("lf.compare", fits)
    headings = check_names(names, len(fits))
    posteriors = all(each.can("posterior") for each in fits)
    is_gee, names_of_families = all(each.working for each in fits), {f.family.name for f in fits}
    is_quasi = len(names_of_families) == 1 and bool(fit.family.with_likelihood()) and not is_gee
    for place, each in enumerate(() if posteriors or is_gee else fits, 1):
        if reason := _why_no_criterion(each, is_quasi=is_quasi):
            raise NotApplicableError(f"Model {place} has no AIC to compare: {reason}")
    if dispersion is not None and not (
        is_quasi and isinstance(dispersion, Real) and 0 < dispersion < inf
    ):
        raise OptionError(
            "dispersion takes a positive number, and only for fits of a quasi family."
        )
    check_same_rows(fits)
    (_check_same_variance if is_gee else _check_same_measure)(fits)

    table = UntruncatedFrame({"model": headings or model_names(fits)})
    if posteriors:
        return UntruncatedFrame(table.assign(**compare_by_loo(fits)))
    table["parameters"] = k = np.array([each.statistics.parameters for each in fits])
    if is_gee:
        return _with_qic(table, fits)
    spare = fit.statistics.nobs - k - 1
    correction = 2 * k * (k + 1) / np.where(spare > 0, spare, nan)
    if is_quasi:
        dispersion = dispersion or fits[k.argmax()].statistics.dispersion
        table["loglik"] = _quasi_logliks(fits)
        qaic = 2 * k - 2 * table["loglik"].to_numpy() / dispersion
        criteria = {"qaic": qaic, "qaicc": qaic + correction}
        table.attrs["dispersion"] = dispersion
    else:
        logliks = [each.statistics.loglik for each in fits]
        if any(each.random for each in fits):
            logliks, _, table.attrs["note"] = common_likelihoods(fits)
        table["loglik"], misfit = logliks, -2 * np.array(logliks)
        criteria = {"aic": misfit + 2 * k, "bic": misfit + np.log(fit.statistics.nobs) * k}
    _add_criteria(table, criteria)
    if not is_quasi:
        _add_criteria(table, {"aicc": criteria["aic"] + correction})
    return table


def _add_criteria(table: pd.DataFrame, criteria: Mapping[str, Floats]) -> None:
    """Add a column for each criterion, and then each one's excess over the least, and weights."""
    for name, values in criteria.items():
        table[name] = values
    for name in criteria:
        table[f"delta_{name}"] = excess = table[name] - table[name].min()
        likelihoods = np.exp(-excess / 2)
        table[f"{name}_weight"] = likelihoods / np.nansum(likelihoods)


def _with_qic(table: pd.DataFrame, fits: Sequence[Fit]) -> pd.DataFrame:
    """Add Pan's (2001) QIC, and Hin and Wang's (2009) CIC."""
    pairs = [(fit.working, fit) for fit in fits if fit.working]
    table["parameters"] = [fit.layout.size for fit in fits]
    table["qic"] = [working.qic(fit.statistics.deviance, fit.normal) for working, fit in pairs]
    table["delta_qic"] = table["qic"] - table["qic"].min()
    table["cic"] = [working.penalty(fit.normal) / working.dispersion for working, fit in pairs]
    return table


def _check_same_variance(fits: Sequence[Fit]) -> None:
    """Refuse GEE fits whose deviances or sandwiches are of different kinds."""
    families = [fit.family.with_likelihood() or fit.family for fit in fits]
    if len({(each.name, repr(each.settings)) for each in families}) > 1:
        raise NotApplicableError(
            "QIC is in the units of a family's deviance, so it cannot compare families. Give the "
            f"models the same one, or compare their predictions with {in_python('lf.r2')}."
        )
    if len({fit.design.inputs.required for fit in fits}) > 1:
        raise NotApplicableError(
            "QIC relies on the clusters being independent, so it cannot choose them. Give the "
            f"models the same {mention('cluster')}."
        )


def _quasi_logliks(fits: Sequence[Fit]) -> Floats:
    """The log-likelihoods of quasi fits under the family with their variance and no dispersion.

    They differ by half their deviances, even where a response is not one that the family can give.
    """
    family = fits[0].family.with_likelihood()
    assert family is not None

    def total(rows: PredictionRows) -> float:
        outcome = rows.batch.outcome
        return outcome.total(family.log_likelihood(outcome, rows.eta(), 1.0))

    deviances, first = (
        np.array([f.statistics.deviance for f in fits]),
        fits[0].fitted_rows().sum(total),
    )
    return (first + deviances[0] / 2 if isfinite(first) else 0.0) - deviances / 2


def _why_no_criterion(fit: Fit, *, is_quasi: bool) -> str | None:
    """The reason why a fit has no AIC, or None if it has one."""
    if not fit.can("information criteria"):
        reason = fit.estimator.limitation
        return f"{reason[:1].lower()}{reason[1:]} {fit.estimator.compare_by}"
    if not (fit.family.has_likelihood or is_quasi):
        qaic = ", and QAIC needs every model to be of it" * bool(fit.family.with_likelihood())
        return (
            f"the {fit.family.name} family has no likelihood{qaic}. {in_python('lf.anova')} tests "
            "nested models."
        )
    if fit.errors:
        return (
            f"it has {'bootstrap' if fit.sample else 'robust or survey'} standard errors, which do "
            "not assume that its likelihood is right. Compare fits without them, or test nested "
            f"models with {in_python('lf.anova')}."
        )
    if is_quasi and (fit.statistics.exact or not fit.statistics.dispersion > 0):
        return "it fits every row exactly, so it has no dispersion. Use fewer terms."
    if not (is_quasi or isfinite(fit.statistics.loglik)):
        return "it fits every row exactly, so its likelihood is infinite. Use fewer terms."
    return None


def _check_same_measure(fits: Sequence[Fit]) -> None:
    """Refuse likelihoods whose difference would change with the units of response or weight."""
    if len({(fit.family.name, fit.family.weighs_precision) for fit in fits}) == 1:
        return
    families = {fit.family.name: fit for fit in fits}
    exact = {name: _rows_with_probabilities(fit) for name, fit in families.items()}
    fewest, most = min(exact, key=exact.__getitem__), max(exact, key=exact.__getitem__)
    if exact[fewest] < exact[most]:
        raise NotApplicableError(
            f"The {most} family gives probabilities where the {fewest} family gives densities, "
            "which depend on the units of the response, so their likelihoods cannot be compared. "
            "Compare families of one kind, or compare their predictions."
        )
    weighted = fits[0].family.kind.is_continuous and _has_prior_weights(fits[0])
    # A posterior takes a weight as a precision in every family that has a dispersion.
    precisions = (
        f.family.weighs_precision or (f.can("posterior") and f.family.estimates_dispersion)
        for f in fits
    )
    if weighted and not all(precisions):
        raise NotApplicableError(
            "Continuous families use prior weights in their likelihoods in different ways, so "
            "these cannot be compared. If the weights count rows, give them as frequency."
        )


def _has_prior_weights(fit: Fit) -> bool:
    """Whether some row has a weight other than 0 or 1, apart from its trials and frequency."""

    def found(rows: PredictionRows) -> bool:
        return not np.isin(rows.batch.rows.extras.get("weights", 1.0), (0, 1)).all()

    return "weights" in fit.design.inputs.extras and any(fit.fitted_rows().each(found))


def _rows_with_probabilities(fit: Fit) -> float:
    """Count the observations whose likelihood is a probability rather than a density."""
    if not fit.family.kind.is_continuous:
        return fit.statistics.nobs

    dispersion = fit.statistics.dispersion

    def zeros(rows: PredictionRows) -> float:
        outcome = rows.batch.outcome
        zero = (outcome.y == 0) & (outcome.copies > 0)
        if not zero.any():
            return 0.0
        law = fit.family.law(rows.eta()[:, zero], dispersion)
        return float(outcome.copies[zero] @ (law.exactly(0.0) > 0))

    return fit.fitted_rows().sum(zeros)
