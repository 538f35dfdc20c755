"""`GLMRegressor` and `GLMClassifier`: a fit by `glm`, in scikit-learn's terms."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

import linkfit as lf
from linkfit.arrays import Floats
from linkfit.design.design import Design
from linkfit.errors import (
    LinkfitError,
    OptionError,
    ResponseError,
    counted,
    listing,
    options_of,
)
from linkfit.families import (
    Binomial,
    Family,
    Link,
    Multinomial,
    Poisson,
    QuasiBinomial,
    QuasiPoisson,
    as_family,
)
from linkfit.families.outcome import is_fractional
from linkfit.fitting.elastic_net.fit import Softmax, centre_classes, fit_softmax
from linkfit.formula.terms import has_random_effects
from linkfit.inference.prediction.rows import clip_to_bounds, outside_bounds, warn_of_invalid_means
from linkfit.io.sources import open_data
from linkfit.result import open_model

SLIGHT_RIDGE = lf.ElasticNet(alpha=1e-8, l1_ratio=0)
"""A negligible ridge penalty, which gives finite estimates where the likelihood does not."""

_OPTIONS_OF_GLM = (
    *("weights=", "frequency=", "zero=", "event=", "vcov="),
    *("cluster=", "survey=", "test=", "method=", "penalty="),
)


class EstimatorError(LinkfitError, ValueError):
    """An error of linkfit that is also the ValueError that scikit-learn's users catch."""


class GLMEstimator(BaseEstimator):  # type: ignore[misc]
    """The estimators' base. A subclass chooses the family, and shapes the coefficients."""

    def __init__(
        self,
        family: str | Family | None = None,
        *,
        link: str | Link | None = None,
        formula: str | None = None,
        alpha: float | str = 0.0,
        l1_ratio: float = 1.0,
        standardize: bool = True,
        fit_intercept: bool = True,
        threads: int | None = None,
    ) -> None:
        self.family = family
        self.link = link
        self.formula = formula
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.standardize = standardize
        self.fit_intercept = fit_intercept
        self.threads = threads

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _weighted_rows(
        self, features: Any, response: Any, sample_weight: Any
    ) -> tuple[pd.DataFrame, Any, Floats | None]:
        """The features, response and weights, without the rows of zero weight."""
        table = _to_frame(self, features, reset=True)
        check_consistent_length(table, response)
        if sample_weight is None:
            return table, response, None
        weights = _check_weights(sample_weight, len(table))
        return table[weights > 0], response[weights > 0], weights[weights > 0]

    def _fit(
        self, table: pd.DataFrame, response: Any, weights: Floats | None, family: Family
    ) -> None:
        """Set ``result_``, ``alpha_`` and what predicts."""
        name = "y"
        while name in table.columns:
            name += "_"
        terms = "." if self.formula is None else _right_side(self.formula)
        formula = f"{name} ~ {terms}{'' if self.fit_intercept else ' - 1'}"
        data = open_data(table.assign(**{name: response}), threads=self.threads)

        # Fractional weights are not counts of cases, so only robust standard errors are valid.
        sampled = family.weighs_cases and weights is not None and is_fractional(weights).any()

        def fit(penalty: lf.ElasticNet | None) -> lf.Result | Softmax:
            if penalty is None or not isinstance(family, Multinomial):
                vcov = "HC0" if sampled and penalty is None else None
                return lf.glm(formula, data, family, weights=weights, vcov=vcov, penalty=penalty)
            prepared, _ = open_model(formula, data, family, {"weights": weights})
            return fit_softmax(prepared.model, penalty)

        penalty = lf.ElasticNet(self.alpha, self.l1_ratio, standardize=self.standardize)
        found = fit(penalty if penalty.alpha else None)
        _check_design(found.design, name)
        self.result_ = found if isinstance(found, lf.Result) else None
        if isinstance(found, lf.Result) and not found.coefficients.finite.all():
            # Some families take no penalty, and a constant response has no finite intercept.
            with suppress(lf.OptionError, lf.ResponseError):
                found, penalty = fit(SLIGHT_RIDGE), SLIGHT_RIDGE
        self._predictor = found
        self.alpha_ = float(found.alpha if isinstance(found, lf.Penalised) else penalty.alpha)

    def _coefficients(self) -> tuple[Floats, Floats]:
        """The slopes and intercept of each predictor of the mean. Also sets ``coef_names_``."""
        fit = self._predictor
        part = fit.design.parts["mean"]
        columns = [column.name for column in part.columns]
        if isinstance(fit, Softmax):
            found = fit.coefficients
        else:
            prefixes = [p.name and f"{p.name}~" for p in fit.family.predictors if p.part == "mean"]
            rows = [fit.coef.reindex([prefix + name for name in columns]) for prefix in prefixes]
            found = np.where(np.isnan(rows), 0.0, rows)  # aliased, or an ordinal model's intercept
        first = int(part.intercept)
        self.coef_names_ = np.array(columns[first:], dtype=object)
        return found[:, first:].copy(), found[:, :first].sum(axis=1)

    def _eta(self, features: Any) -> Floats:
        """The linear predictors: a row for each, with a column for each row of the features."""
        check_is_fitted(self, "coef_")
        table, fit = _to_frame(self, features, reset=False), self._predictor
        of_chunk = (
            fit.eta if isinstance(fit, Softmax) else lambda chunk: fit.prediction_rows(chunk).eta()
        )
        with _as_value_errors():
            eta = np.hstack(list(open_data(table, threads=self.threads).each(of_chunk)))
        if lacking := len(table) - np.isfinite(eta).all(axis=0).sum():
            raise EstimatorError(
                f"The fitted data do not determine a prediction for {counted(lacking, 'row')} of "
                "X. Remove the columns that the fit warned of, or the terms that give NA."
            )
        return eta

    def _valid_eta(self, features: Any) -> Floats:
        """The linear predictors, with NaN and a warning where the mean would be impossible."""
        eta, fit = self._eta(features), self._predictor
        if isinstance(fit, Softmax):
            return eta
        beyond = outside_bounds(fit, eta)
        warn_of_invalid_means(fit.family, int(beyond.sum()), len(beyond))
        return np.where(beyond, np.nan, clip_to_bounds(fit.family, eta))


@contextmanager
def _as_value_errors() -> Iterator[None]:
    """Raise linkfit's errors as errors of both libraries."""
    try:
        with options_of("lf.glm", *_OPTIONS_OF_GLM):
            yield
    except LinkfitError as error:
        raise EstimatorError(str(error)) from None


def _right_side(formula: str) -> str:
    if not isinstance(formula, str) or not formula.lstrip().startswith("~"):
        raise lf.OptionError(
            f"The formula must start with ~, as in '~ age + region', since y is the response. "
            f"It is {formula!r}."
        )
    if has_random_effects(formula):
        raise lf.FormulaError(
            "The scikit-learn estimators take no random effects. Fit this model with lf.glm and "
            "judge it with lf.cross_validate, or give the groups as a factor: '~ x + factor(g)'."
        )
    return formula.lstrip()[1:]


def _check_design(design: Design, response: str) -> None:
    """Refuse what `glm` allows and an estimator cannot: terms in y, and rows left out."""
    if response in design.variables:
        raise lf.FormulaError(
            f"The formula uses {response!r}, which is not a column of X. The response cannot be "
            "used to predict itself."
        )
    if lacking := design.rows_total - design.rows_used:
        raise lf.DataError(
            f"The formula gives NA for {listing(map(repr, design.missing))} in "
            f"{counted(lacking, 'row')} of X. Drop those rows, or change the terms."
        )


def _check_weights(given: Any, rows: int) -> Floats:
    if np.isscalar(given):
        given = np.full(rows, given)
    weights = check_array(given, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight must have the shape ({rows},), not {weights.shape}.")
    if weights.min() < 0 or not weights.any():
        raise ValueError("Each sample weight must be zero or more, and they cannot all be zero.")
    return weights


_QUASI: dict[type[Family], type[Family]] = {Poisson: QuasiPoisson, Binomial: QuasiBinomial}


class GLMRegressor(RegressorMixin, GLMEstimator):  # type: ignore[misc]
    """A generalized linear model that predicts the mean of a number.

    Parameters
    ----------
    family
        A name or an object, as for `linkfit.glm`; by default, ``"gaussian"``. Rates and
        proportions make the Poisson and binomial families quasi, with the same coefficients.
    link
        A name or an object. The default is R's, which for the gamma family is the inverse.
    formula
        The right side of a formula over the columns of ``X``, such as
        ``"~ s(age) + region + offset(log(years))"``. By default, every column is a term.
    alpha
        The strength of `linkfit.ElasticNet`, or ``"cv"``. With 0 there is no penalty.
    l1_ratio
        The lasso's share of the penalty: 1 is the lasso, and 0 ridge.
    standardize
        Whether the slopes are penalised per standard deviation, or in the columns' own units.
    fit_intercept
        Whether the model has an intercept, which is never penalised.
    threads
        The most threads to use. The default is one for each core.

    Attributes
    ----------
    coef_ : ndarray of shape (n_coefficients,)
        The coefficients other than the intercept, on the scale of the link.
    coef_names_ : ndarray of shape (n_coefficients,)
        Their names. A categorical column has one for each level after the first.
    intercept_ : float
        The intercept, or 0.
    alpha_ : float
        The strength of the penalty behind ``coef_`` and the predictions.
    result_ : linkfit.Result
        The fit, for summaries, intervals, tests and plots.

    Examples
    --------
    >>> import linkfit as lf
    >>> from linkfit.sklearn import GLMRegressor
    >>> looms = lf.datasets.load("warpbreaks")
    >>> model = GLMRegressor("poisson").fit(looms[["wool", "tension"]], looms["breaks"])
    >>> model.coef_names_.tolist(), model.coef_.round(3).tolist()
    (['wool[B]', 'tension[M]', 'tension[H]'], [-0.206, -0.321, -0.518])
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        name = getattr(self.family, "name", self.family)
        tags.target_tags.positive_only = name not in (None, "gaussian")
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. ``sample_weight`` is the ``weights`` of `linkfit.glm`."""
        response = check_array(
            column_or_1d(y, warn=True), ensure_2d=False, dtype=float, input_name="y"
        )
        with _as_value_errors():
            family = as_family(self.family or "gaussian", self.link)
            if family.kind.is_categorical:
                raise OptionError(f"The {family.name} family predicts classes. Use GLMClassifier.")
            table, response, weights = self._weighted_rows(X, response, sample_weight)
            if type(family) in _QUASI and is_fractional(response).any():
                family = _QUASI[type(family)](family.link)
            self._fit(table, response, weights, family)
        slopes, intercepts = self._coefficients()
        self.coef_, self.intercept_ = slopes[0], float(intercepts[0])
        return self

    def predict(self, X: Any) -> Floats:
        """The expected response in each row."""
        eta = self._valid_eta(X)
        return self._predictor.family.mean(eta)


class GLMClassifier(ClassifierMixin, GLMEstimator):  # type: ignore[misc]
    """A generalized linear model that predicts the probability of each class.

    Parameters
    ----------
    family
        By default, ``"binomial"`` for two classes and ``"multinomial"`` for more. The others are
        ``"robust_binomial"``, and ``"ordinal"`` for numbers or an ordered categorical.
    link
        A name or an object. The default is the logit.
    formula, alpha, l1_ratio, standardize, fit_intercept, threads
        As for `GLMRegressor`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes, sorted.
    coef_ : ndarray of shape (1, n_coefficients) or (n_classes, n_coefficients)
        The coefficients other than the intercept. A multinomial model of three or more classes
        has a row for each. Unless there is a lasso, each column sums to 0.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The intercepts, likewise. An ordinal model has 0, and its thresholds are in ``result_``.
    coef_names_, alpha_, result_
        As for `GLMRegressor`. A penalised multinomial model has no ``result_``: it is None.

    Examples
    --------
    >>> import linkfit as lf
    >>> from linkfit.sklearn import GLMClassifier
    >>> births = lf.datasets.load("birthwt")
    >>> model = GLMClassifier().fit(births[["age", "smoke"]], births["low"])
    >>> model.coef_.round(3), model.result_.se.round(3).tolist()
    (array([[-0.05 ,  0.692]]), [0.757, 0.032, 0.322])
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. ``sample_weight`` is the ``weights`` of `linkfit.glm`."""
        labels = column_or_1d(y, warn=True)
        check_array(labels, ensure_2d=False, dtype=None, input_name="y")
        check_classification_targets(labels)
        with _as_value_errors():
            table, labels, weights = self._weighted_rows(X, labels, sample_weight)
            classes, codes = np.unique(labels, return_inverse=True)
            family = self._family(len(classes))
            order = _class_order(classes, y) if family.ordered else np.arange(len(classes))
            self.classes_, self._places = classes, np.argsort(order)
            names = pd.Index([str(each) for each in classes[order]])
            self._fit(table, pd.Categorical.from_codes(self._places[codes], names), weights, family)
        slopes, intercepts = self._coefficients()
        if self._is_softmax and len(slopes) < len(classes):
            slopes, intercepts = centre_classes(slopes), centre_classes(intercepts)
        self.coef_, self.intercept_ = slopes, intercepts
        return self

    def predict(self, X: Any) -> Any:
        """The likeliest class in each row."""
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)]

    def predict_proba(self, X: Any) -> Floats:
        """The probabilities, with a column for each of ``classes_``."""
        eta = self._valid_eta(X)
        with np.errstate(all="ignore"):
            return self._predictor.family.class_probabilities(eta)[self._places].T

    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithms of the probabilities."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def decision_function(self, X: Any) -> Floats:
        """Scores that rank the classes as their probabilities do.

        With two classes it is the linear predictor, shifted where the link needs it so that 0 is
        a probability of a half. With more, it is each class's linear predictor less their mean;
        or in an ordinal model, its log-probability.
        """
        eta = self._eta(X)
        if self._is_softmax:
            return centre_classes(eta).T
        family = self._predictor.family
        if not family.ordered:
            return eta[0] - family.link.link(np.array([0.5]))
        scores = self.predict_log_proba(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    @property
    def _is_softmax(self) -> bool:
        return len(self.classes_) > 2 and not self._predictor.family.ordered

    def _family(self, classes: int) -> Family:
        if classes < 2:
            raise ResponseError(f"y has {counted(classes, 'class')}, and a classifier needs two.")
        usual = "binomial" if classes == 2 else "multinomial"
        family = as_family(self.family or usual, self.link)
        if family.kind.is_categorical and not family.ordered and classes == 2:
            return as_family(usual)  # the same model
        if not family.kind.predicts_probability:
            raise OptionError(f"The {family.name} family predicts a number. Use GLMRegressor.")
        if family.kind.has_trials and classes > 2:
            raise ResponseError(
                f"The {family.name} family needs two classes, but y has {classes}. Merge some, or "
                "use family='multinomial' or 'ordinal'."
            )
        return family


def _class_order(classes: Any, given: Any) -> Any:
    """The places of the sorted classes, from the lowest rank to the highest."""
    if isinstance(kind := getattr(given, "dtype", None), pd.CategoricalDtype) and kind.ordered:
        return np.argsort(kind.categories.get_indexer(classes))
    if classes.dtype.kind not in "biuf":
        raise ResponseError(
            "The ordinal family needs the order of the classes. Give y as numbers, or as an "
            "ordered pandas categorical."
        )
    return np.arange(len(classes))


MOST_DENSE_CELLS = 2**28
"""A sparse matrix is made dense, which takes 2 GB at this size."""


def _to_frame(estimator: Any, features: Any, *, reset: bool) -> pd.DataFrame:
    """Validate the features as a complete frame. With ``reset``, record their names."""
    if hasattr(features, "to_pandas"):
        features = features.to_pandas()
    if isinstance(features, pd.DataFrame) and not _is_numeric(features):
        validate_data(estimator, features, reset=reset, skip_check_array=True)
        _check_complete(features)
        table = features.reset_index(drop=True)
        # As a factor, a flag that is constant in one fold would have no contrast.
        for place, kind in enumerate(table.dtypes):
            if kind.kind == "b":
                table.isetitem(place, table.iloc[:, place].to_numpy(float))
    else:
        least = 2 if reset else 1
        numbers = validate_data(
            estimator, features, reset=reset, accept_sparse="csc", ensure_min_samples=least
        )
        table = pd.DataFrame(_dense(numbers) if sparse.issparse(numbers) else numbers, dtype=float)
    numbered = [f"x{place}" for place in range(table.shape[1])]
    return table.set_axis(list(getattr(estimator, "feature_names_in_", numbered)), axis=1)


def _is_numeric(frame: pd.DataFrame) -> bool:
    return all(kind.kind in "biufc" for kind in frame.dtypes)


def _check_complete(frame: pd.DataFrame) -> None:
    """Refuse missing values: `glm` would drop such rows, but an estimator must predict all."""
    for name, count in frame.isna().sum().items():
        if count:
            raise ValueError(
                f"Input X contains NaN: {name!r} is missing in {counted(count, 'row')}. Drop "
                "those rows, or put a SimpleImputer before this estimator."
            )


def _dense(matrix: Any) -> Any:
    rows, columns = matrix.shape
    if rows * columns > MOST_DENSE_CELLS:
        raise ValueError(
            f"A sparse X is made dense, and its {rows:,} by {columns:,} cells are past the limit "
            f"of {MOST_DENSE_CELLS:,}. Give categories as columns of a data frame, not one-hot."
        )
    return matrix.toarray()
