"""R² and its counterparts for other families."""

from collections.abc import Callable
from functools import partial
from math import inf, isnan, nan

import numpy as np
from scipy import special

from linkfit.arrays import Floats
from linkfit.errors import (
    ConvergenceError,
    DataError,
    NotApplicableError,
    OptionError,
    check_choice,
    type_name,
)
from linkfit.families.base import Family, restore_infinities
from linkfit.families.outcome import Outcome
from linkfit.fitting.fit import Fit, any_table, check_fits, fit_model
from linkfit.fitting.model import Model
from linkfit.inference.metrics.evaluation import EvaluationChunk, EvaluationSet


def r2(fit: Fit, kind: str | None = None, *, newdata: object = None) -> float:
    """R², or one of its counterparts for a model that is not linear.

    Grouped binomial rows give the same value as their single trials.

    Parameters
    ----------
    kind
        ``"deviance"``: the share of the null deviance explained, which is a linear model's R².
        ``"adjusted"``: a linear model's adjusted R².
        ``"within"``: the share explained of the deviance that absorbed effects alone would leave.
        ``"tjur"``: the mean probability of the events less that of the non-events.
        ``"cox_snell"``, ``"nagelkerke"``: from the fall in deviance for each observation.
        ``"mcfadden"``: 1 less the ratio of the log-likelihood to the null model's.
        ``"correlation"``: of the observed with the predicted response, not squared.
        ``"marginal"``, ``"conditional"``: Nakagawa's for a mixed model, which are the shares of the
        variance on the link scale that the fixed terms explain, alone and with the random effects.

        The default for a mixed model is ``"marginal"``. Otherwise it is ``"deviance"`` wherever
        the dispersion is estimated, and for counts or times with robust errors; else Tjur's for two
        classes, and else Nagelkerke's. Where the deviance depends on a fitted spread, as a beta or
        Weibull model's does, it is Cox and Snell's, from the likelihood ratio. No default changes
        with the unit of the response.
    newdata
        Rows to evaluate the fit on, with their response. The null model is then fitted to them,
        and a fit that predicts them worse than it does has a negative R².

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ lwt + smoke + ht", lf.datasets.load("birthwt"), family="binomial")
    >>> round(lf.r2(m), 3), round(lf.r2(m, "nagelkerke"), 3)
    (0.093, 0.126)
    """
    if not isinstance(kind, str | None):
        raise OptionError(f"kind must be a name, not {type_name(kind)}. Give new data as newdata=.")
    check_choice("kind of R²", kind, [*_MEASURES, None])
    check_fits("lf.r2", [fit])
    if fit.fits and newdata is None:
        return _pooled(np.array([r2(each, kind or default_kind(fit)) for each in fit.fits]))
    evaluation = EvaluationSet.of(fit, newdata)
    fit.require_predictions()
    kind = kind or (_ordinary_kind(fit) if fit.random and evaluation.is_new else default_kind(fit))

    def measure() -> float | str:
        with evaluation.model.rows.numerical_context():
            return float(_MEASURES[kind](evaluation))

    if isinstance(
        value := evaluation.cached(("R²", kind), measure), str
    ):  # a refusal that was saved
        raise NotApplicableError(value)
    return value


def _pooled(each: Floats) -> float:
    """Average the tables' values as Fisher's z of their square roots, as mice does, if all can."""
    if not ((each >= 0) & (each < 1)).all():
        return float(each.mean())
    return float(np.tanh(np.arctanh(np.sqrt(each)).mean()) ** 2)


def default_kind(fit: Fit) -> str:
    """Choose the kind of R² that suits a fit."""
    fit = any_table(fit)
    return fit.cached("default R²", lambda: "marginal" if fit.random else _ordinary_kind(fit))


def _ordinary_kind(fit: Fit) -> str:
    fit, comparable = any_table(fit), fit.family.has_comparable_deviances
    if comparable and has_free_scale(fit.family, robust=fit.errors is not None):
        return "deviance"
    if len(EvaluationSet.of(fit, None).classes or ()) == 2:
        return "tjur"
    return "nagelkerke" if comparable else "cox_snell"


def has_free_scale(family: Family, *, robust: bool) -> bool:
    """Whether the dispersion is not taken to be 1, so that only ratios of deviances have meaning.

    Nagelkerke's R² reads the fall in deviance as a likelihood ratio, which it then is not.
    """
    return family.estimates_dispersion or (robust and not family.kind.predicts_probability)


def _nakagawa(evaluation: EvaluationSet, *, conditional: bool) -> float:
    if evaluation.is_new and evaluation.fit.random_attributes:
        raise NotApplicableError(
            "Nakagawa's R² comes from the fitted variances, so it takes no new data. Leave out "
            "kind=, to judge the predictions for those rows."
        )
    from linkfit.inference.mixed.explained import explained_share

    return explained_share(evaluation.fit, conditional=conditional)


def from_deviances(kind: str, deviance: float, null: float, size: float = nan) -> float:
    """The share explained, or Cox and Snell's or Nagelkerke's R² for ``size`` observations."""
    if kind == "deviance":
        return 1 - deviance / null
    cox_snell = -np.expm1((deviance - null) / size)
    return cox_snell / -np.expm1(-null / size) if kind == "nagelkerke" else cox_snell


def _deviance_explained(evaluation: EvaluationSet) -> float:
    return from_deviances("deviance", *_deviances(evaluation))


def _adjusted(evaluation: EvaluationSet) -> float:
    statistics = evaluation.fit.statistics
    if not evaluation.fit.is_linear or evaluation.is_new or evaluation.is_survey:
        raise NotApplicableError(
            "Adjusted R² applies only to a linear model on its fitted rows, with no survey "
            "design. For other fits and for new data, leave out kind=."
        )
    if statistics.df_resid <= 0:
        return nan
    return (
        1 - (1 - _deviance_explained(evaluation)) * statistics.null.df_resid / statistics.df_resid
    )


def _within(evaluation: EvaluationSet) -> float:
    fit = evaluation.fit
    if not fit.absorbed or evaluation.is_new:
        raise NotApplicableError(
            "The within R² is for a model with absorbed effects, such as y ~ x | firm, on its "
            "fitted rows. For other fits and for new data, leave out kind=."
        )
    alone = fit_model(fit.solution.conditional_model(), columns={"mean": ()}).statistics
    return nan if alone.exact else 1 - fit.statistics.deviance / alone.deviance


def _cox_snell(evaluation: EvaluationSet) -> float:
    comparable = evaluation.fit.family.has_comparable_deviances
    deviance, null = _deviances(evaluation) if comparable else _likelihood_losses(evaluation)
    return from_deviances("cox_snell", deviance, null, _sample_size(evaluation))


def likelihood_loss(family: Family, outcome: Outcome, eta: Floats) -> float:
    """Minus twice the log-likelihood, less a constant: what R² compares if deviances cannot be."""
    return -2 * outcome.weigh(family.derivatives(outcome, eta, 0).value).sum()


def _likelihood_losses(evaluation: EvaluationSet) -> tuple[float, float]:
    """The `likelihood_loss` of the fit and of the null model."""
    loss = partial(likelihood_loss, evaluation.fit.family)
    if _is_constant(evaluation):
        raise _constant_response_error(evaluation)
    null = evaluation.fit.statistics.null_of(_with_implied_intercept(evaluation.model)).solution
    return (
        _restore_infinity(evaluation.chunks.sum(lambda chunk: loss(chunk.outcome, chunk.eta))),
        null.objective.batches.sum(lambda batch: loss(batch.outcome, null.eta(batch))),
    )


def _nagelkerke(evaluation: EvaluationSet) -> float:
    return from_deviances("nagelkerke", *_deviances(evaluation), _sample_size(evaluation))


def _mcfadden(evaluation: EvaluationSet) -> float:
    if evaluation.classes:  # a perfect fit to single trials has a log-likelihood of 0
        return _deviance_explained(evaluation)
    family = evaluation.fit.family
    if not family.has_likelihood or evaluation.is_survey:
        lacks = "survey weights make" if evaluation.is_survey else f"the {family.name} family gives"
        raise NotApplicableError(
            f"McFadden's R² compares likelihoods, but {lacks} none. Use kind='deviance'."
        )
    (deviance, _), totals = _deviances(evaluation), evaluation.model.totals
    dispersion = np.float64(
        family.likelihood_dispersion(deviance, totals.observations, totals.weight)
    )

    def log_likelihood(chunk: EvaluationChunk) -> float:
        return chunk.outcome.total(family.log_likelihood(chunk.outcome, chunk.eta, dispersion))

    model = _with_implied_intercept(evaluation.model)
    columns = {name: range(part.intercept) for name, part in model.design.parts.items()}
    null = fit_model(model, columns=columns).statistics.loglik
    fitted = _restore_infinity(evaluation.chunks.sum(log_likelihood))
    if not (null < 0 and fitted <= 0):
        raise NotApplicableError(
            "In the units of this response a log-likelihood is positive, so McFadden's ratio of "
            "two has no meaning. Use kind='deviance'."
        )
    return 1 - fitted / null


def tjur_sums(observed: Floats, probability: Floats) -> Floats:
    """The size of each of two classes, and its total of the predicted probability of an event."""
    return np.array([observed.sum(axis=1), (observed * probability).sum(1, where=observed > 0)])


def tjur_from(sums: Floats) -> float:
    """Tjur's R², from the `tjur_sums` of all the rows."""
    non_events, events = sums[1] / sums[0]
    return events - non_events


def _tjur(evaluation: EvaluationSet) -> float:
    classes = evaluation.require_classes("Tjur's R²")
    if len(classes) > 2:
        raise NotApplicableError(
            f"Tjur's R² compares two classes, but this response has {len(classes)}. Use "
            "kind='nagelkerke' or kind='mcfadden'."
        )
    sums = evaluation.chunks.sum(lambda each: tjur_sums(each.observed(), each.probabilities()[1]))
    if not sums[0].all():
        raise _constant_response_error(evaluation)
    return tjur_from(sums)


def _correlation(evaluation: EvaluationSet) -> float:
    family, classes = evaluation.fit.family, evaluation.classes
    if classes and len(classes) > 2:
        raise NotApplicableError(
            f"A response of {len(classes)} classes has no predicted number to correlate with. "
            "Use kind='nagelkerke' or kind='mcfadden'."
        )

    def columns(chunk: EvaluationChunk) -> tuple[Floats, Floats]:
        """The observed and the predicted response, and their weights."""
        outcome = chunk.outcome
        if outcome.event is not None and outcome.weigh(1 - outcome.event).any():
            raise NotApplicableError(
                "A censored time was not observed, so it cannot be correlated with its "
                "prediction. Use kind='nagelkerke'."
            )
        predicted = chunk.probabilities()[1] if classes else chunk.rows.expected(family.mean)
        weight = outcome.weigh(1.0)
        return np.array([outcome.y, predicted])[:, weight > 0], weight[weight > 0]

    weighted_values = evaluation.chunks.map(columns)
    centre = weighted_values.sum(lambda chunk: chunk[0] @ chunk[1]) / evaluation.model.totals.weight

    def products(chunk: tuple[Floats, Floats]) -> Floats:
        values, weight = chunk
        centred = values - centre[:, None]
        total = (centred * weight) @ centred.T
        if classes:  # the trials of a grouped row vary about its proportion
            total[0, 0] += weight @ (values[0] * (1 - values[0]))
        return total

    covariance = weighted_values.sum(products) / evaluation.model.totals.weight
    sds = np.sqrt(covariance.diagonal())
    observed_varies, predicted_varies = sds > 1e-13 * np.abs(centre)
    if not observed_varies:
        raise _constant_response_error(evaluation)
    return np.clip(covariance[0, 1] / sds.prod(), -1, 1) if predicted_varies else nan


def deviance_within(family: Family, outcome: Outcome) -> float:
    """How much more deviance grouped rows of classes have when taken as single trials."""
    return 2 * outcome.weigh(special.entr(family.class_shares(outcome)).sum(axis=0)).sum()


def _deviances(evaluation: EvaluationSet) -> tuple[float, float]:
    """The deviances of the fit and of the null model; for classes, those of single trials."""
    family, classes = evaluation.fit.family, evaluation.classes
    if evaluation.fit.random and not evaluation.is_new:
        raise NotApplicableError(
            "The deviance of a mixed model depends on each group's estimated effects, so it has no "
            "null deviance to be compared with. Use kind='marginal' or kind='conditional'."
        )
    if not family.has_comparable_deviances:
        raise NotApplicableError(
            f"The deviance of a {family.name} model depends on its estimated "
            f"{family.predictors[-1].name}, so it cannot be compared with the null model's to give "
            "this R². Use kind='cox_snell' or kind='correlation'."
        )

    def sums(chunk: EvaluationChunk) -> Floats:
        outcome = chunk.outcome
        deviance = outcome.weigh(family.unit_deviance(outcome, chunk.eta)).sum()
        if not classes:
            return np.array([deviance, 0.0])
        return np.array([deviance, deviance_within(family, outcome), *chunk.observed().sum(axis=1)])

    deviance, within, *sizes = evaluation.chunks.sum(sums)
    if isnan(deviance):
        raise DataError(
            f"For some of these rows, the {family.link.name} link predicts a mean that the "
            f"{family.name} family cannot have, so there is no deviance. Use "
            "kind='correlation', or another link."
        )
    if classes and _has_constant_null(evaluation):
        # This needs no search, which could not end if new data lacked a class.
        null = 2 * sum(sizes) * special.entr(np.divide(sizes, sum(sizes))).sum()
    else:
        null = _null_deviance(evaluation) + within
    if isnan(null):
        raise NotApplicableError(
            f"With no intercept, the null model has no valid mean under the {family.link.name} "
            "link, so there is nothing to compare with. Use kind='correlation', or an intercept."
        )
    if not null > 0 or _is_constant(evaluation):
        raise _constant_response_error(evaluation)
    return _restore_infinity(deviance + within), null


def null_fit(fit: Fit) -> Fit:
    """The fit with which R² compares this one. A nuisance constant keeps its value."""
    model = _with_implied_intercept(fit.solution.conditional_model())
    columns = {name: range(part.intercept) for name, part in model.design.parts.items()}
    return fit_model(model, columns=columns)


def _null_deviance(evaluation: EvaluationSet) -> float:
    """NaN if there is no null model, as when a predictor of 0 gives no valid mean."""
    statistics, model = evaluation.fit.statistics, _with_implied_intercept(evaluation.model)
    if model is evaluation.fit.model:
        return statistics.null.deviance
    try:
        return statistics.null_of(model).deviance
    except ConvergenceError:
        if model.design.parts["mean"].intercept:
            raise
        return nan


def _with_implied_intercept(model: Model) -> Model:
    """Give ``0 + group`` an explicit intercept under the log link, for use as the null model.

    Under the log link, the null model would otherwise predict 1, in whatever unit the response has.
    Absorbed effects imply an intercept under any link.
    """
    design, part = model.design, model.design.parts["mean"]
    implied = any(term.indicators == term.factors for term in part.terms)
    is_needed = implied and not part.intercept and model.family.link.name == "log"
    return model.with_intercept_alone() if is_needed or design.absorbed else model


def _has_constant_null(evaluation: EvaluationSet) -> bool:
    """Whether the null model predicts the average response for every row."""
    design = evaluation.model.design
    return all(
        (part.intercept or design.absorbed) and not part.offsets for part in design.parts.values()
    )


def _is_constant(evaluation: EvaluationSet) -> bool:
    """Whether the null model fits exactly, so that its deviance is only rounding."""
    if evaluation.classes or not _has_constant_null(evaluation):
        return False

    def ends(chunk: EvaluationChunk) -> Floats:
        y = chunk.outcome.y[chunk.outcome.copies > 0]
        return np.array([y.max(initial=-inf), -y.min(initial=inf)])

    def widest(left: Floats, right: Floats) -> Floats:
        return np.maximum(left, right)

    chunks = evaluation.chunks  # the first chunk alone usually shows that the response varies
    return bool(chunks.ask(ends).sum() <= 0 and chunks.reduce(ends, widest).sum() == 0)


def _sample_size(evaluation: EvaluationSet) -> float:
    """The number of observations over which a deviance was summed."""
    totals = evaluation.model.totals
    return totals.weight if evaluation.classes or evaluation.is_survey else totals.observations


def _restore_infinity(total: float) -> float:
    """A sum over rows; infinite if a separated fit gives an observed response probability 0."""
    return float(restore_infinities(np.asarray(total)))


def _constant_response_error(evaluation: EvaluationSet) -> DataError:
    return DataError(
        f"{evaluation.fit.design.response.label!r} is the same in all these rows, so there is no "
        "variation for R² to explain. Evaluate the fit on rows whose responses differ."
    )


_MEASURES: dict[str, Callable[[EvaluationSet], float]] = {
    "deviance": _deviance_explained,
    "adjusted": _adjusted,
    "within": _within,
    "tjur": _tjur,
    "nagelkerke": _nagelkerke,
    "cox_snell": _cox_snell,
    "mcfadden": _mcfadden,
    "correlation": _correlation,
    "marginal": partial(_nakagawa, conditional=False),
    "conditional": partial(_nakagawa, conditional=True),
}
