"""The plot that each result's ``plot`` method draws."""

from collections.abc import Callable
from typing import Any

from linkfit.inference.by_group import GroupFits
from linkfit.inference.describe.distribution import DistributionCheck
from linkfit.inference.effects.subgroups import Subgroups
from linkfit.inference.metrics.calibration import Calibration
from linkfit.inference.metrics.lift import Lift
from linkfit.inference.metrics.roc import Roc, RocComparison
from linkfit.inference.missing.impute import Imputations
from linkfit.inference.missing.pattern import MissingValues
from linkfit.inference.paths import AlphaSearch, CoefficientPath
from linkfit.inference.posterior.checks import PredictiveCheck
from linkfit.keywords import check_keywords
from linkfit.present.plot.classification import calibration, roc
from linkfit.present.plot.distributions import distribution
from linkfit.present.plot.figure import FigureOrAxes
from linkfit.present.plot.forest import coefficients
from linkfit.present.plot.lift_chart import lift
from linkfit.present.plot.missing_values import imputations, missing
from linkfit.present.plot.paths import alpha_search, path
from linkfit.present.plot.posterior import posterior_predictive
from linkfit.present.plot.subgroup_forest import subgroups

_PLOTS: dict[type, Callable[..., FigureOrAxes]] = {
    AlphaSearch: alpha_search,
    Calibration: calibration,
    CoefficientPath: path,
    DistributionCheck: distribution,
    GroupFits: coefficients,
    Imputations: imputations,
    Lift: lift,
    MissingValues: missing,
    PredictiveCheck: posterior_predictive,
    Roc: roc,
    RocComparison: roc,
    Subgroups: subgroups,
}


def draw(result: object, **options: Any) -> FigureOrAxes:
    """Draw the plot that belongs to a `Plottable` result."""
    check_keywords(plot := _PLOTS[type(result)], options, "plot")
    return plot(result, **options)
