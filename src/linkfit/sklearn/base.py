"""What the two estimators share: a fit by `glm`, read in scikit-learn's terms."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted

import linkfit as lf
from linkfit.arrays import Floats
from linkfit.calling import open_model, reworded_warnings
from linkfit.data.table import open_data
from linkfit.design.design import Design
from linkfit.errors import LinkfitError, attributed, attributing, counted, listing
from linkfit.families import Family, Link, Multinomial
from linkfit.families.outcome import fractional
from linkfit.fitting.penalised.softmax import Softmax, fit_softmax
from linkfit.inference.rowwise.possible import at_nearest, outside, warn_of_impossible
from linkfit.sklearn.features import table_of

SLIGHT_RIDGE = lf.ElasticNet(alpha=1e-8, l1_ratio=0)
"""What picks one finite estimate, where the likelihood alone does not."""

_OPTIONS_OF_GLM = "(weights|frequency|zero|event|vcov|cluster|survey|test|method|penalty)="


class EstimatorError(LinkfitError, ValueError):
    """linkfit's refusal, as the ValueError that scikit-learn's users catch."""


class GLMEstimator(BaseEstimator):  # type: ignore[misc]
    """A subclass says what the response and family are, and shapes the coefficients."""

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
        """The features, response and weights, without the rows that weigh nothing."""
        table = table_of(self, features, reset=True)
        check_consistent_length(table, response)
        if sample_weight is None:
            return table, response, None
        weights = _checked_weights(sample_weight, len(table))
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

        # Weights that count no cases leave only robust errors with a meaning.
        sampled = family.weighs_cases and weights is not None and fractional(weights).any()

        def fit(penalty: lf.ElasticNet | None) -> lf.Result | Softmax:
            if penalty is None or not isinstance(family, Multinomial):
                vcov = "HC0" if sampled and penalty is None else None
                with reworded_warnings(partial(attributed, lacking=_OPTIONS_OF_GLM)):
                    return lf.glm(
                        formula, data, family, weights=weights, vcov=vcov, penalty=penalty
                    )
            model, _ = open_model(formula, data, family, {"weights": weights})
            return fit_softmax(model, penalty)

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
        table, fit = table_of(self, features, reset=False), self._predictor
        of_chunk = fit.eta if isinstance(fit, Softmax) else lambda chunk: fit.place(chunk).eta()
        with as_value_errors():
            eta = np.hstack(list(open_data(table, threads=self.threads).each(of_chunk)))
        if lacking := len(table) - np.isfinite(eta).all(axis=0).sum():
            raise EstimatorError(
                f"The fitted data do not determine a prediction for {counted(lacking, 'row')} of "
                "X. Remove the columns that the fit warned of, or the terms that give NA."
            )
        return eta

    def _valid_eta(self, features: Any) -> Floats:
        """The same, with NaN and a warning where they give a mean that the family cannot have."""
        eta, fit = self._eta(features), self._predictor
        if isinstance(fit, Softmax):
            return eta
        beyond = outside(fit, eta)
        warn_of_impossible(fit.family, int(beyond.sum()), len(beyond))
        return np.where(beyond, np.nan, at_nearest(fit.family, eta))


@contextmanager
def as_value_errors() -> Iterator[None]:
    """Raise linkfit's errors as errors of both libraries."""
    try:
        with attributing(_OPTIONS_OF_GLM):
            yield
    except LinkfitError as error:
        raise EstimatorError(str(error)) from None


def _right_side(formula: str) -> str:
    if not isinstance(formula, str) or not formula.lstrip().startswith("~"):
        raise lf.OptionError(
            f"The formula must start with ~, as in '~ age + region', since y is the response. "
            f"It is {formula!r}."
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


def _checked_weights(given: Any, rows: int) -> Floats:
    if np.isscalar(given):
        given = np.full(rows, given)
    weights = check_array(given, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight must have the shape ({rows},), not {weights.shape}.")
    if weights.min() < 0 or not weights.any():
        raise ValueError("Each sample weight must be zero or more, and they cannot all be zero.")
    return weights
