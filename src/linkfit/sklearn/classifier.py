"""A GLM for classes."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from linkfit.arrays import Floats
from linkfit.errors import OptionError, ResponseError, counted
from linkfit.families import Family, as_family
from linkfit.fitting.penalised.softmax import centred
from linkfit.sklearn.base import GLMEstimator, as_value_errors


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
        with as_value_errors():
            table, labels, weights = self._weighted_rows(X, labels, sample_weight)
            classes, codes = np.unique(labels, return_inverse=True)
            family = self._family(len(classes))
            order = _ranked(classes, y) if family.ordered else np.arange(len(classes))
            self.classes_, self._places = classes, np.argsort(order)
            names = pd.Index([str(each) for each in classes[order]])
            self._fit(table, pd.Categorical.from_codes(self._places[codes], names), weights, family)
        slopes, intercepts = self._coefficients()
        if self._is_softmax and len(slopes) < len(classes):
            slopes, intercepts = centred(slopes), centred(intercepts)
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
            return centred(eta).T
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
        if family.name == "multinomial" and classes == 2:
            return as_family(usual)  # the same model
        if family.support not in ("trials", "classes"):
            raise OptionError(f"The {family.name} family predicts a number. Use GLMRegressor.")
        if family.support == "trials" and classes > 2:
            raise ResponseError(
                f"The {family.name} family needs two classes, but y has {classes}. Merge some, or "
                "use family='multinomial' or 'ordinal'."
            )
        return family


def _ranked(classes: Any, given: Any) -> Any:
    """The places of the sorted classes, from the lowest rank to the highest."""
    if isinstance(kind := getattr(given, "dtype", None), pd.CategoricalDtype) and kind.ordered:
        return np.argsort(kind.categories.get_indexer(classes))
    if classes.dtype.kind not in "biuf":
        raise ResponseError(
            "The ordinal family needs the order of the classes. Give y as numbers, or as an "
            "ordered pandas categorical."
        )
    return np.arange(len(classes))
