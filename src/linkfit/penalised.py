"""The result of a ridge, lasso or elastic-net fit."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import pandas as pd

from linkfit.errors import NotApplicableError, options_of
from linkfit.fitting.elastic_net.fit import (
    RegularisationPath,
    Shrinkage,
    fit_penalised,
    require_memory,
)
from linkfit.fitting.elastic_net.penalty import ElasticNet, StandardisedProblem, validate_alphas
from linkfit.fitting.elastic_net.solver import ProximalNewton
from linkfit.fitting.estimators import MAXIMUM_LIKELIHOOD
from linkfit.fitting.model import Model
from linkfit.inference.paths import AlphaSearch, CoefficientPath
from linkfit.keywords import checked_methods
from linkfit.present.summary.penalised import PenalisedSummary
from linkfit.result import Call, Result, issue_warnings


@checked_methods
@dataclass(frozen=True, repr=False, eq=False)
class Penalised(Result):
    """A ridge, lasso or elastic-net fit, as ``glm(..., penalty=)`` returns it.

    It has estimates and predictions, but no standard errors, tests or intervals.

    Examples
    --------
    >>> import linkfit as lf
    >>> births, lasso = lf.datasets.load("birthwt"), lf.ElasticNet(alpha=0.06)
    >>> m = lf.glm("low ~ age + lwt + smoke", births, "binomial", penalty=lasso)
    >>> m.selected
    ['lwt', 'smoke']
    >>> m.path([0.1, 0.01]).coef.round(3)
           Intercept   age   lwt  smoke
    alpha
    0.10       -0.79  0.00  0.00  0.000
    0.01        0.99 -0.03 -0.01  0.577
    """

    shrinkage: Shrinkage = field(kw_only=True)

    @property
    def penalty(self) -> ElasticNet:
        """The penalty, as it was given."""
        return self.shrinkage.penalty

    @property
    def alpha(self) -> float:
        """The strength of the penalty, whether it was given or chosen."""
        return self.shrinkage.alpha

    @property
    def selected(self) -> list[str]:
        """The names of the slopes that are not 0."""
        coef = self.coef
        return coef.index[(coef != 0) & (self.shrinkage.scales > 0)].tolist()

    @property
    def cv(self) -> AlphaSearch:
        """The cross-validation that chose alpha: a ``table``, each rule's alpha, and ``plot()``."""
        if self.shrinkage.tuning is None:
            raise NotApplicableError(
                "This fit's alpha was not cross-validated. To choose alpha by cross-validation, "
                "use lf.ElasticNet(alpha='cv'). To evaluate this fit, use lf.cross_validate."
            )
        return AlphaSearch(self.path(), self.shrinkage.tuning)

    @property
    def se(self) -> pd.Series:
        """Not available for a penalised fit."""
        self.estimator.refuse("standard errors", "This")

    @property
    def aic(self) -> float:
        """Not available for a penalised fit, and neither is `bic`."""
        raise NotApplicableError(
            "AIC and BIC apply to maximum-likelihood fits, not to penalised ones. Compare "
            "penalised fits with lf.cross_validate."
        )

    bic = aic

    def confint(self, level: float = 0.95, method: str | None = None) -> pd.DataFrame:
        """Not available for a penalised fit."""
        self.estimator.refuse("standard errors", "A confidence interval")

    def path(self, alphas: int | Sequence[float] | None = None) -> CoefficientPath:
        """Fit the regularisation path, which has ``coef``, a ``table`` and ``plot()``.

        ``alphas`` are the strengths, or how many to use. Given a number, they run down from the
        smallest alpha at which every slope is 0, and end early once the deviance stops falling. The
        default is those that cross-validation tried, or else 100.
        """
        shrinkage, penalty = self.shrinkage, self.penalty
        if alphas is None and shrinkage.tuning:
            return CoefficientPath(self, shrinkage, shrinkage.tuning.fits)
        asked = validate_alphas(penalty.alphas if alphas is None else alphas)
        require_memory(self.model, "A path")
        with self.model.rows.numerical_context():
            model = replace(self.model, estimator=MAXIMUM_LIKELIHOOD)
            problem = StandardisedProblem.of(model, standardize=penalty.standardize)
            return CoefficientPath(
                self,
                shrinkage,
                RegularisationPath.of(ProximalNewton(problem, penalty.l1_ratio), asked),
            )

    def summary(self, level: float = 0.95) -> PenalisedSummary:
        """Summarise the fit, for printing or for a notebook."""
        return PenalisedSummary(self, self.tidy(level=level), level, self.shrinkage)


def fit_with_penalty(call: Call, model: Model, penalty: ElasticNet) -> Penalised:
    """Fit the model of a call that has a penalty."""
    with options_of("lf.ElasticNet", "folds=", "groups="):
        fit, shrinkage = fit_penalised(model, penalty)
    issue_warnings(fit)
    return Penalised(**fit.as_fields(), call=call, shrinkage=shrinkage)
