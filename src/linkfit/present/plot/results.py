"""Which plot each result's ``plot`` method draws."""

from collections.abc import Callable
from typing import Any

from linkfit.inference.descriptive.distribution import DistributionCheck
from linkfit.inference.estimates.paths import AlphaSearch, CoefficientPath
from linkfit.inference.posterior.checks import PredictiveCheck
from linkfit.inference.predictive.discrimination import Roc
from linkfit.inference.predictive.reliability import Calibration
from linkfit.present.plot.classification import calibration, roc
from linkfit.present.plot.distributions import distribution
from linkfit.present.plot.paths import alpha_search, path
from linkfit.present.plot.replicates import posterior_predictive
from linkfit.present.plot.sheet import Drawn

_PLOTS: dict[type, Callable[..., Drawn]] = {
    AlphaSearch: alpha_search,
    Calibration: calibration,
    CoefficientPath: path,
    DistributionCheck: distribution,
    PredictiveCheck: posterior_predictive,
    Roc: roc,
}


def draw(result: object, **options: Any) -> Drawn:
    """The plot of a `Plotted` result."""
    return _PLOTS[type(result)](result, **options)
