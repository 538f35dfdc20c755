"""The plot of a predictive check."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from linkfit.errors import OptionError
from linkfit.fitting.fit import Fit
from linkfit.inference.common.arguments import check_fits
from linkfit.inference.posterior.checks import PredictiveCheck, predictive_check
from linkfit.inference.views.shapes import density, shares
from linkfit.present import numbers
from linkfit.present.labels import Labels, capitalised, checked_labels
from linkfit.present.plot import marks, style
from linkfit.present.plot.sheet import Drawn, Key, Sheet, Target, legend


def posterior_predictive(
    fit: Fit | PredictiveCheck,
    *,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
    **options: Any,
) -> Drawn:
    """The distribution of the response, against those of replicates that the model draws.

    It takes the arguments of `linkfit.predictive_check`, or its result. With ``statistics=``,
    each of them has a panel too.

    Examples
    --------
    >>> import linkfit as lf
    >>> d = lf.datasets.load("bioChemists")
    >>> m = lf.bayes_glm("art ~ ment", d, "poisson", method="laplace", seed=1)
    >>> lf.plot.posterior_predictive(m).axes[0].get_ylabel()
    'Share'
    """
    if isinstance(fit, PredictiveCheck):
        if options:
            raise OptionError(
                "This check is already worked out, so its plot takes only labels= and ax=."
            )
        check, given = fit, checked_labels(labels)
        shown = [] if fit.classes else list(fit.statistics)
    else:
        check_fits("This plot", [fit])
        shown, given = list(options.get("statistics") or ()), dict(Labels.of(fit, labels).given)
        check = predictive_check(fit, **{"seed": 0, "draws": 500 if shown else 50, **options})
    sheet, name = Sheet.open(ax, 1 + len(shown)), str(check.observed.name)
    first, *others = sheet.axes
    classes = [given.get(f"{name}[{each}]", each) for each in check.classes or ()]
    key = _bars(first, check, classes) if check.discrete else _densities(first, check)
    style.name(first, given.get(name, name), "Share" if check.discrete else "Density")
    legend(first, key, loc="upper right")
    for axes, statistic in zip(others, shown, strict=True):
        _statistic(axes, check, str(statistic))
    count = check.replicates.shape[1]
    drawn = f"the median and middle {numbers.level(check.level)} of " * check.discrete
    return sheet.close(
        f"Blue: {drawn}{count} replicates from the {check.source}.",
        f"Histograms: statistics of {len(check.statistics):,} replicates. Lines: the data's."
        * bool(shown),
    )


def _bars(axes: Axes, check: PredictiveCheck, classes: list[str]) -> Key:
    found = shares(
        check.observed.to_numpy(), check.replicates.to_numpy(), len(classes) or None, check.level
    )
    starts, observed, median, low, high = found
    x = np.arange(len(starts), dtype=float)
    bar = marks.bars(axes, x, observed)
    marks.ranges(axes, x, low, high)
    dots = marks.estimates(axes, x, median, ms=5.5)
    if classes:
        style.levels_on(axes, classes)
    else:
        style.counts_on(axes.xaxis, starts)
    axes.margins(y=0.25 if classes else 0.05)
    return Key([bar, dots], ["Observed", "Replicated"])


def _densities(axes: Axes, check: PredictiveCheck) -> Key:
    for values in check.replicates.to_numpy().T:
        x, height = density(values[np.isfinite(values)])
        marks.line(axes, x, height, linewidth=0.6, alpha=0.25, gid="replicate")
    x, height = density(check.observed.to_numpy())
    line = marks.line(axes, x, height, style.RED, linewidth=2.2, gid="observed")
    axes.set_ylim(bottom=0)
    return Key([line, Line2D([], [], color=style.BLUE, linewidth=0.8)], ["Observed", "Replicated"])


def _statistic(axes: Axes, check: PredictiveCheck, name: str) -> None:
    values = check.statistics[name].to_numpy()
    values = values[np.isfinite(values)]
    axes.hist(values, min(25, max(len(np.unique(values)), 1)), color=style.BLUE, alpha=0.45)
    observed = check.table.set_index("statistic")["observed"][name]
    axes.axvline(observed, color=style.RED, linewidth=2, gid="observed")
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    style.name(axes, "SD" if name == "sd" else capitalised(name))
