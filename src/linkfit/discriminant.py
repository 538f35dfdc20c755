"""Linear discriminant analysis, the generative counterpart of logistic regression."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from linkfit.errors import NotApplicableError, options_of
from linkfit.families import Multinomial
from linkfit.fitting.lda import ClassDistributions, fit_discriminant
from linkfit.keywords import checked_methods
from linkfit.present.summary.discriminant import DiscriminantSummary
from linkfit.result import Call, Result, issue_warnings, open_model


@checked_methods
@dataclass(frozen=True, repr=False, eq=False)
class Discriminant(Result):
    """A fitted discriminant analysis.

    Its `coef` are the log-odds that it implies, laid out as those of a multinomial fit.
    """

    normals: ClassDistributions = field(kw_only=True)
    """The fitted normal distributions of the classes."""

    @property
    def prior(self) -> pd.Series:
        """The prior probability of each class."""
        return pd.Series(self.normals.prior, index=self.design.response.levels, name="prior")

    @property
    def means(self) -> pd.DataFrame:
        """The mean of each column in each class."""
        return pd.DataFrame(self.normals.means, index=self.prior.index, columns=self._columns)

    @property
    def scaling(self) -> pd.DataFrame:
        """The discriminants, each signed so that it rises from the first class to the last."""
        names = [f"LD{place + 1}" for place in range(len(self.normals.shares))]
        return pd.DataFrame(self.normals.scaling, index=self._columns, columns=names)

    def confint(self, level: float = 0.95, method: str | None = None) -> pd.DataFrame:
        raise NotApplicableError(
            "Discriminant analysis gives no confidence intervals. For those, use lf.glm's "
            "family='multinomial'."
        )

    def summary(self, level: float = 0.95) -> DiscriminantSummary:
        classes = pd.concat([self.means.T, self.prior.to_frame("(prior probability)").T])
        shares = pd.DataFrame([self.normals.shares], ["(share of the trace)"], self.scaling.columns)
        return DiscriminantSummary(
            self, self.tidy(), level, classes, pd.concat([self.scaling, shares])
        )

    @property
    def _columns(self) -> list[str]:
        return [column.name for column in self.design.parts["mean"].columns[1:]]


def lda(
    formula: str,
    data: object,
    *,
    prior: Mapping[object, float] | None = None,
    frequency: object = None,
) -> Discriminant:
    """Linear discriminant analysis, as ``MASS::lda``.

    Parameters
    ----------
    formula, data, frequency
        As for `glm`. The response is the class.
    prior
        The probability of each class, by name. The default is its share of the rows.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.lda("species ~ petal_length", lf.datasets.load("iris"))
    >>> m.predict({"petal_length": [5]}).round(3)
       setosa  versicolor  virginica
    0     0.0       0.342      0.658
    """
    with options_of("lf.glm", "family=", "weights="):
        prepared, extras = open_model(formula, data, Multinomial(), {"frequency": frequency})
    fit, normals = fit_discriminant(prepared.model, prior)
    issue_warnings(fit)
    call = Call(lda, prepared, {"prior": prior, **extras})
    return Discriminant(**fit.as_fields(), call=call, normals=normals)
