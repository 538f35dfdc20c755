"""The value of a variable at which a classifier changes its mind."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.data.columns import label_of
from linkfit.design import limits
from linkfit.design.expression import Expression
from linkfit.design.values import as_numbers
from linkfit.errors import NotApplicableError, OptionError, check_choice, listing
from linkfit.families.base import Reading
from linkfit.fitting.fit import Fit
from linkfit.fitting.uncertainty import Draws, Estimates, Quantity, critical_value, summarise_draws
from linkfit.inference.common.arguments import check_fits
from linkfit.inference.effects.crossings import Lead, Search
from linkfit.inference.effects.grids import crossed, filled, shown_columns, values_of
from linkfit.inference.effects.groups import MOST_GROUPS
from linkfit.inference.effects.population import Population
from linkfit.inference.effects.tables import described, own_names, summarised
from linkfit.inference.effects.terms import Rate
from linkfit.inference.effects.variables import Usage, chosen


def decision_boundary(
    fit: Fit,
    x: str,
    along: str | Sequence[str] | Mapping[str, Any] | None = None,
    *,
    between: Sequence[object] | None = None,
    threshold: float = 0.5,
    within: Sequence[object] | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """The value of ``x`` at which the probability is 0.5, with the others at their mean or mode.

    There is a row for each crossing, as a curve may have several. They are sought in the range of
    ``x``. If there is none and ``x`` enters through a single column, as ``x`` or ``log(x)`` does,
    the nearest one beyond is given. The interval is Fieller's, which has an infinite end if the
    data do not bound the crossing. A posterior gives each crossing's highest-density interval
    and, since a ratio has no mean, its median; or NaN if over 5% of the draws have no crossing.

    Parameters
    ----------
    along
        Other variables, with values as for `grid`, to trace the boundary over. Where it does not
        exist, the row is NaN.
    between
        Two of several classes. The probability is that of the second, given one of the two.
    threshold
        The probability to find; 0.9 gives the ED90.
    within
        The lowest and highest ``x`` to search.

    Examples
    --------
    >>> import linkfit as lf
    >>> girls = lf.datasets.load("menarche")
    >>> m = lf.glm("cbind(Menarche, Total - Menarche) ~ Age", girls, "binomial")
    >>> lf.decision_boundary(m, "Age").round(3)
       estimate  std_error  conf_low  conf_high
    0    13.007      0.039    12.931     13.082
    """
    check_fits("lf.decision_boundary", [fit])
    critical_value(level)
    lead, contrast = _lead(fit, between, threshold)
    usage, sample = Usage.of(fit.design, x), Population.of(fit)
    if (number := usage.number) is None or usage.levels(sample):
        raise NotApplicableError(
            f"The probability does not vary continuously with {x!r}, so no value of it is a "
            f"boundary. For the probability at each level, use lf.average_predictions(m, {x!r})."
        )
    wanted = chosen(fit.design, [] if along is None else along)
    if x in wanted:
        raise OptionError(f"{x!r} is what is solved for, so along must name another variable.")
    columns = crossed(fit, sample, wanted)
    lines = filled(fit, sample, columns)
    limits.check(lines.rows, MOST_GROUPS, "along has {} points", "Ask for fewer values.")
    rate = Rate.of(usage, sample.deviation(number) or 1.0)
    search = Search(fit, lead, contrast, rate, number, lines)
    with fit.model.rows.at_work():
        low, high = _limits(usage, number, sample, within)
        line, roots = search.roots(fit.parameters, low, high, beyond=within is None)
        if not len(line):
            raise NotApplicableError(search.excuse(low, high, threshold))
        found = _located(fit, search.quantity(line, roots, low, high), level)
        for k in np.flatnonzero(np.isfinite(found.std_error) & (not fit.is_posterior)):
            found.conf_low[k], found.conf_high[k] = search.interval(
                line[k], roots[k], low, high, level
            )
    table = pd.DataFrame(found._asdict(), index=line)
    labels = pd.DataFrame(own_names(shown_columns(fit, columns, columns)), index=range(lines.rows))
    return described(labels.join(table).reset_index(drop=True), fit, f"Boundary in {x}", level)


def divided_classes(fit: Fit, threshold: object) -> tuple[str, ...]:
    """The classes that a boundary at this probability could lie between."""
    if (classes := fit.family.classes(fit.design.response)) is None:
        raise NotApplicableError(
            f"A {fit.family.name} model predicts no classes, so it has no decision boundary. To "
            "see where its mean reaches a value, use lf.plot.effect, or lf.predictions on a grid."
        )
    if not isinstance(threshold, Real) or not 0 < float(threshold) < 1:
        raise OptionError(f"threshold must lie between 0 and 1, but it is {threshold!r}.")
    return classes


def _located(fit: Fit, crossings: Quantity, level: float) -> Estimates:
    if not isinstance(fit.uncertainty, Draws):
        return summarised(fit, crossings, level)
    values = fit.uncertainty.of_quantity(crossings)
    found = summarise_draws(values, level)
    usable = ~np.isnan(found.estimate)
    found.estimate[usable] = [np.nanmedian(row) for row in values[usable]]
    return found


def _limits(
    usage: Usage, number: Expression, sample: Population, within: object
) -> tuple[float, float]:
    if within is None:
        found = sample.summary(number)
        return found.low, found.high
    ends = as_numbers(values_of(usage, sample, within))
    if len(ends) != 2 or not -np.inf < ends[0] < ends[1] < np.inf:
        raise OptionError(f"within must be two finite values, the lower first, not {within!r}.")
    return ends[0], ends[1]


def _lead(
    fit: Fit, between: Sequence[object] | None, threshold: float
) -> tuple[Lead, Floats | None]:
    """The lead; and, for two unordered classes, the contrast of predictors that it is."""
    family, classes = fit.family, divided_classes(fit, threshold)
    named = classes if between is None else between if isinstance(between, list | tuple) else ()
    pair = [label_of(c) if isinstance(c, float) else str(c) for c in named]
    if len(pair) != 2 or pair[0] == pair[1]:
        raise OptionError(
            f"A boundary lies between two classes. Name two of {listing(map(repr, classes))}, as "
            f"in between={classes[:2]!r}."
        )
    for name in pair:
        check_choice("class", name, classes)

    def of_event(eta: Floats) -> Reading:
        ((value, slopes, link),) = family.readings(eta, "response").values()
        target = np.array([threshold if pair[1] == classes[1] else 1 - threshold])
        sign = np.sign(link.slope(link.link(target))) * (1 if pair[1] == classes[1] else -1)
        return Reading(sign * (value - link.link(target)), sign * slopes)

    def of_pair(eta: Floats) -> Reading:
        first, second = (family.readings(eta, "response")[name] for name in pair)
        one, other = first.link.log_mean(first.value), second.link.log_mean(second.value)
        slopes = other.slope * second.slopes - one.slope * first.slopes
        return Reading(other.value - one.value - np.log(threshold / (1 - threshold)), slopes)

    if family.support != "classes":
        return of_event, None
    one, other = np.eye(len(classes))[[classes.index(name) for name in pair], 1:]
    return of_pair, None if family.ordered else other - one
