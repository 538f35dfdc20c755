"""A GLM for amounts, counts and proportions."""

from typing import Any, Self

from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_array, column_or_1d

from linkfit.arrays import Floats
from linkfit.errors import OptionError
from linkfit.families import Binomial, Family, Poisson, QuasiBinomial, QuasiPoisson, as_family
from linkfit.families.outcome import fractional
from linkfit.sklearn.base import GLMEstimator, as_value_errors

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
        with as_value_errors():
            family = as_family(self.family or "gaussian", self.link)
            if family.support == "classes":
                raise OptionError(f"The {family.name} family predicts classes. Use GLMClassifier.")
            table, response, weights = self._weighted_rows(X, response, sample_weight)
            if type(family) in _QUASI and fractional(response).any():
                family = _QUASI[type(family)](family.link)
            self._fit(table, response, weights, family)
        slopes, intercepts = self._coefficients()
        self.coef_, self.intercept_ = slopes[0], float(intercepts[0])
        return self

    def predict(self, X: Any) -> Floats:
        """The expected response in each row."""
        eta = self._valid_eta(X)
        return self._predictor.family.mean(eta)
