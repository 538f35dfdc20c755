"""R² and its counterparts for other families."""

from collections.abc import Callable
from dataclasses import replace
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
from linkfit.families.base import Family, unbounded
from linkfit.fitting.fit import Fit, fit_model
from linkfit.fitting.model import Model
from linkfit.inference.metrics.evaluation import Judged, Pair


def r2(fit: Fit, kind: str | None = None, *, newdata: object = None) -> float:
    """R², or one of its counterparts for a model that is not linear.

    Grouped binomial rows give the same value as their single trials.

    Parameters
    ----------
    kind
        ``"deviance"``: the share of the null deviance explained, which is a linear model's R².
        ``"adjusted"``: a linear model's adjusted R².
        ``"tjur"``: the mean probability of the events less that of the non-events.
        ``"cox_snell"``, ``"nagelkerke"``: from the fall in deviance for each observation.
        ``"mcfadden"``: 1 less the ratio of the log-likelihood to the null model's.
        ``"correlation"``: of the observed with the predicted response, not squared.

        The default is ``"deviance"`` wherever the dispersion is estimated, and for counts or times
        with robust errors. Otherwise it is Tjur's for two classes, and else Nagelkerke's. No
        default changes with the unit of the response.
    newdata
        Rows to judge the fit on, with their response. The null model is then fitted to them,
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
    judged = Judged.of(fit, newdata)
    kind = kind or default_kind(fit)

    def measure() -> float | str:
        with judged.model.rows.at_work():
            return float(_MEASURES[kind](judged))

    if isinstance(found := judged.once(("R²", kind), measure), str):  # a refusal that was saved
        raise NotApplicableError(found)
    return found


def default_kind(fit: Fit) -> str:
    """The kind of R² that suits a fit."""
    return fit.cached("default R²", lambda: _choose_kind(fit))


def _choose_kind(fit: Fit) -> str:
    if has_free_scale(fit.family, robust=fit.errors is not None):
        return "deviance"
    return "tjur" if len(Judged.of(fit, None).classes or ()) == 2 else "nagelkerke"


def has_free_scale(family: Family, *, robust: bool) -> bool:
    """Whether a fit does not take its dispersion to be 1, so that only ratios of deviances count.

    Nagelkerke's R² reads the fall in deviance as a likelihood ratio, which it then is not.
    """
    return family.estimates_dispersion or (robust and not family.kind.predicts_probability)


def _explained(judged: Judged) -> float:
    deviance, null = _deviances(judged)
    return 1 - deviance / null


def _adjusted(judged: Judged) -> float:
    statistics = judged.fit.statistics
    if not judged.fit.is_linear or judged.is_new or judged.is_survey:
        raise NotApplicableError(
            "Adjusted R² allows for the optimism of least squares on a simple sample of the "
            "very rows that were fitted. For other fits and for new data, leave out the kind."
        )
    if statistics.df_resid <= 0:
        return nan
    return 1 - (1 - _explained(judged)) * statistics.null.df_resid / statistics.df_resid


def _cox_snell(judged: Judged) -> float:
    deviance, null = _deviances(judged)
    return -np.expm1((deviance - null) / _size(judged))


def _nagelkerke(judged: Judged) -> float:
    (deviance, null), size = _deviances(judged), _size(judged)
    return np.expm1((deviance - null) / size) / np.expm1(-null / size)


def _mcfadden(judged: Judged) -> float:
    if judged.classes:  # a perfect fit to single trials has a log-likelihood of 0
        return _explained(judged)
    family = judged.fit.family
    if not family.has_likelihood or judged.is_survey:
        lacks = "survey weights make" if judged.is_survey else f"the {family.name} family gives"
        raise NotApplicableError(
            f"McFadden's R² compares likelihoods, but {lacks} none. Use kind='deviance'."
        )
    (deviance, _), totals = _deviances(judged), judged.model.totals
    dispersion = np.float64(
        family.likelihood_dispersion(deviance, totals.observations, totals.weight)
    )

    def log_likelihood(pair: Pair) -> float:
        copies = pair.outcome.copies
        rows = family.log_likelihood(pair.outcome, pair.eta, dispersion)
        return np.sum(copies * rows, where=copies > 0)

    model = _with_implied_intercept(judged.model)
    columns = {name: range(part.intercept) for name, part in model.design.parts.items()}
    null = fit_model(model, columns=columns).statistics.loglik
    own = _limit(judged.pairs.sum(log_likelihood))
    if not (null < 0 and own <= 0):
        raise NotApplicableError(
            "In the units of this response a log-likelihood is positive, so McFadden's ratio of "
            "two has no meaning. Use kind='deviance'."
        )
    return 1 - own / null


def _tjur(judged: Judged) -> float:
    classes = judged.needed_classes("Tjur's R²")
    if len(classes) > 2:
        raise NotApplicableError(
            f"Tjur's R² compares two classes, but this response has {len(classes)}. Use "
            "kind='nagelkerke' or kind='mcfadden'."
        )

    def sums(pair: Pair) -> Floats:
        observed = pair.observed()
        probability = pair.probabilities()[1]
        return np.array([observed.sum(axis=1), (observed * probability).sum(1, where=observed > 0)])

    sizes, probabilities = judged.pairs.sum(sums)
    if not sizes.all():
        raise _constant(judged)
    non_events, events = probabilities / sizes
    return events - non_events


def _correlation(judged: Judged) -> float:
    family, classes = judged.fit.family, judged.classes
    if classes and len(classes) > 2:
        raise NotApplicableError(
            f"A response of {len(classes)} classes has no predicted number to correlate with. "
            "Use kind='nagelkerke' or kind='mcfadden'."
        )

    def columns(pair: Pair) -> tuple[Floats, Floats]:
        """The observed and the predicted response, and their weights."""
        outcome = pair.outcome
        if outcome.event is not None and outcome.weigh(1 - outcome.event).any():
            raise NotApplicableError(
                "A censored time was not observed, so it cannot be correlated with its "
                "prediction. Use kind='nagelkerke'."
            )
        predicted = pair.probabilities()[1] if classes else pair.placed.expected(family.mean)
        weight = outcome.weigh(1.0)
        return np.array([outcome.y, predicted])[:, weight > 0], weight[weight > 0]

    chunks = judged.pairs.map(columns)
    centre = chunks.sum(lambda chunk: chunk[0] @ chunk[1]) / judged.model.totals.weight

    def products(chunk: tuple[Floats, Floats]) -> Floats:
        values, weight = chunk
        centred = values - centre[:, None]
        total = (centred * weight) @ centred.T
        if classes:  # the trials of a grouped row vary about its proportion
            total[0, 0] += weight @ (values[0] * (1 - values[0]))
        return total

    covariance = chunks.sum(products) / judged.model.totals.weight
    spread = np.sqrt(covariance.diagonal())
    observed_varies, predicted_varies = spread > 1e-13 * np.abs(centre)
    if not observed_varies:
        raise _constant(judged)
    return np.clip(covariance[0, 1] / spread.prod(), -1, 1) if predicted_varies else nan


def _deviances(judged: Judged) -> tuple[float, float]:
    """The deviances of the fit and of the null model; for classes, those of single trials."""
    family, classes = judged.fit.family, judged.classes
    if not family.has_comparable_deviances:
        raise NotApplicableError(
            f"The deviance of a {family.name} model depends on its estimated "
            f"{family.predictors[-1].name}, so it cannot be compared with the null model's to give "
            "an R². Compare models with lf.compare or lf.anova."
        )

    def sums(pair: Pair) -> Floats:
        outcome = pair.outcome
        deviance = outcome.weigh(family.unit_deviance(outcome, pair.eta)).sum()
        if not classes:
            return np.array([deviance, 0.0])
        within = 2 * outcome.weigh(special.entr(family.class_shares(outcome)).sum(axis=0)).sum()
        return np.array([deviance, within, *pair.observed().sum(axis=1)])

    deviance, within, *sizes = judged.pairs.sum(sums)
    if isnan(deviance):
        raise DataError(
            f"For some of these rows, the {family.link.name} link predicts a mean that the "
            f"{family.name} family cannot have, so there is no deviance. Use "
            "kind='correlation', or another link."
        )
    if classes and _has_constant_null(judged):
        # This needs no search, which could not end if new data lacked a class.
        null = 2 * sum(sizes) * special.entr(np.divide(sizes, sum(sizes))).sum()
    else:
        null = _null_deviance(judged) + within
    if isnan(null):
        raise NotApplicableError(
            f"With no intercept, the null model has no valid mean under the {family.link.name} "
            "link, so there is nothing to compare with. Use kind='correlation', or an intercept."
        )
    if not null > 0 or _is_constant(judged):
        raise _constant(judged)
    return _limit(deviance + within), null


def _null_deviance(judged: Judged) -> float:
    """NaN if there is no null model, as when a predictor of 0 gives no valid mean."""
    statistics, model = judged.fit.statistics, _with_implied_intercept(judged.model)
    if model is judged.fit.model:
        return statistics.null.deviance
    try:
        return statistics.null_of(model).deviance
    except ConvergenceError:
        if model.design.parts["mean"].intercept:
            raise
        return nan


def _with_implied_intercept(model: Model) -> Model:
    """The model whose intercepts make the null model; for ``0 + group``, one that has its own.

    Under the log link, the null model would otherwise predict 1, in whatever unit the response has.
    """
    design, part = model.design, model.design.parts["mean"]
    implied = any(term.indicators == term.factors for term in part.terms)
    if part.intercept or not implied or model.family.link.name != "log":
        return model
    design = replace(
        design, parts={**design.parts, "mean": replace(part, intercept=True, terms=())}
    )
    return replace(model, design=design, rows=model.data.map(design.rows))


def _has_constant_null(judged: Judged) -> bool:
    """Whether the null model predicts the average response for every row."""
    return all(part.intercept and not part.offsets for part in judged.model.design.parts.values())


def _is_constant(judged: Judged) -> bool:
    """Whether the null model fits exactly, so that its deviance is only rounding."""
    if judged.classes or not _has_constant_null(judged):
        return False

    def ends(pair: Pair) -> Floats:
        y = pair.outcome.y[pair.outcome.copies > 0]
        return np.array([y.max(initial=-inf), -y.min(initial=inf)])

    def widest(left: Floats, right: Floats) -> Floats:
        return np.maximum(left, right)

    pairs = judged.pairs  # of which the first chunk mostly settles it
    return bool(pairs.ask(ends).sum() <= 0 and pairs.reduce(ends, widest).sum() == 0)


def _size(judged: Judged) -> float:
    """The observations over which a deviance was summed."""
    totals = judged.model.totals
    return totals.weight if judged.classes or judged.is_survey else totals.observations


def _limit(total: float) -> float:
    """A sum over rows; infinite if a response happened that a separated fit rules out."""
    return float(unbounded(np.asarray(total)))


def _constant(judged: Judged) -> DataError:
    return DataError(
        f"{judged.fit.design.response.label!r} is the same in all these rows, so there is no "
        "variation for R² to explain. Judge the fit on rows whose responses differ."
    )


_MEASURES: dict[str, Callable[[Judged], float]] = {
    "deviance": _explained,
    "adjusted": _adjusted,
    "tjur": _tjur,
    "nagelkerke": _nagelkerke,
    "cox_snell": _cox_snell,
    "mcfadden": _mcfadden,
    "correlation": _correlation,
}
