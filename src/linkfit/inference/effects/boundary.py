"""The decision boundary: where a predicted probability crosses a threshold."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from linkfit import limits
from linkfit.arrays import Booleans, Floats, Integers
from linkfit.data.columns import label_of
from linkfit.data.table import Table
from linkfit.errors import NotApplicableError, OptionError, check_choice, listing
from linkfit.families.base import Reading
from linkfit.fitting.fit import Fit, Placed, check_fits
from linkfit.fitting.penalties import has_firth
from linkfit.fitting.uncertainty import (
    Estimates,
    Quantity,
    critical_value,
    paired_eta,
    summarise_draws,
)
from linkfit.formula.expressions import Expression, evaluate
from linkfit.formula.values import arrays_of, as_numbers, column_of
from linkfit.inference.effects.average import MOST_GROUPS, described, own_names, summarised
from linkfit.inference.effects.population import Population
from linkfit.inference.effects.slopes import Rate, batch_of, blind_speeds, in_formulas
from linkfit.inference.effects.variables import (
    Usage,
    chosen,
    crossed,
    filled,
    shown_columns,
    values_of,
)

_POINTS = 400
_POINTS_DRAWN = 48
_DOUBLINGS = 40

Lead = Callable[[Floats], Reading]
"""From the predictors to a number that is 0 on the boundary, and positive on the event's side."""


@dataclass(frozen=True)
class Search:
    """Crossings in one variable, along each of several lines on which the others are fixed."""

    fit: Fit
    lead: Lead
    contrast: Floats | None
    rate: Rate
    number: Expression
    lines: Table

    def roots(
        self, parameters: Floats, low: float, high: float, *, beyond: bool
    ) -> tuple[Integers, Floats]:
        """The line and the place of every crossing, in order."""
        points = np.linspace(low, high, _POINTS)
        if low > 0:  # a logarithm does most of its moving near the lower end
            points = np.union1d(points, np.geomspace(low, high, _POINTS // 4))
        further = self._outside(low, high) if beyond else np.empty(0)
        points = np.union1d(points, further)
        found = [self._brackets(parameters, k, points, low, high) for k in range(self.lines.rows)]
        line = np.repeat(np.arange(len(found)), [len(brackets) for brackets in found])
        if not len(line):
            return line, np.empty(0)
        from scipy.optimize.elementwise import find_root

        result = find_root(
            lambda x, lines: self._values(parameters, lines.astype(np.intp), x),
            tuple(np.concatenate(found).T),
            args=(line,),
            tolerances={"xatol": 1e-13 * self.rate.spread},
        )
        return line[result.success], result.x[result.success]

    def quantity(self, line: Integers, roots: Floats, low: float, high: float) -> Quantity:
        """These crossings as the parameters change: each becomes the nearest on its line."""

        def value(parameters: Floats) -> Floats:
            if parameters is self.fit.parameters:
                return roots
            lines, moved = self.roots(parameters, low, high, beyond=True)
            gaps = np.where(line[:, None] == lines, np.abs(roots[:, None] - moved), np.inf)
            gaps = np.column_stack([np.full(len(line), np.inf), gaps])
            return np.append(np.nan, moved)[gaps.argmin(axis=1)]

        def jacobian(parameters: Floats) -> Floats:
            """By the implicit function theorem, which says nothing of a crossing at a jump."""
            table = self._table(line, value(parameters))
            placed = self._placed(table)
            lead, slopes, _ = self.lead(placed.eta(parameters))
            moved, pulls = batch_of(self.fit, self.rate.rows(table)), in_formulas(self.fit) * slopes
            speed = (pulls * moved.eta(parameters)).sum(axis=0)
            smooth = np.abs(lead) < 1e-6 * np.abs(speed) * self.rate.spread
            for blind in blind_speeds(self.fit, moved):
                smooth &= self.rate.spread * np.abs((pulls * blind).sum(axis=0)) <= 1
            gradient = placed.batch.jacobian(slopes, slice(None))
            return -gradient / np.where(smooth, speed, np.nan)[:, None]

        def drawn(draws: Floats) -> Floats:
            points = np.union1d(
                np.linspace(low, high, _POINTS_DRAWN), self._outside(low, high)[::3]
            )
            pairs = zip(line, roots, strict=True)
            return np.array([self._nearest(draws, k, root, points) for k, root in pairs])

        return Quantity(value, jacobian, drawn)

    def interval(self, line: int, root: float, low: float, high: float, level: float) -> Floats:
        """Fieller's interval for a crossing: the points that a test cannot tell from it.

        An end is infinite if there is no such limit, as when the slope may be 0.
        """
        from scipy.optimize.elementwise import find_root

        def excess(x: Floats) -> Floats:
            """How far the interval of the lead stays clear of 0."""
            placed = self._placed(self._table(np.full(len(x), line), x))
            lead, slopes, _ = self.lead(placed.eta())
            at_estimates = Quantity(
                lambda _: lead, lambda _: placed.batch.jacobian(slopes, slice(None))
            )
            found = self.fit.uncertainty.summarise(at_estimates, level)
            return np.maximum(found.conf_low, -found.conf_high)

        steps = 2.0 ** np.arange(-_DOUBLINGS, _DOUBLINGS, 0.25)
        ends, one_crossing = np.array([-np.inf, np.inf]), len(self._outside(low, high)) > 0
        for end, side in enumerate((-1, 1)):
            points = np.concatenate([[root], root + side * self.rate.spread * steps, root * steps])
            points = side * np.unique(side * points[side * points >= side * root])
            valid = self._valid(line, points)
            clear = excess(points[valid]) > 0
            # A curve's interval stops short of its other crossings, and a line's takes in them all.
            first = len(clear) - clear[::-1].argmin() if one_crossing else clear.argmax()
            if 0 < first < len(clear):
                ends[end] = find_root(
                    excess, tuple(np.sort(points[valid][first - 1 :][:2])[:, None])
                ).x[0]
            elif not valid[-1]:
                ends[end] = points[valid][-1].round(9)
        return ends

    def excuse(self, low: float, high: float, threshold: float) -> str:
        """Why there is no crossing."""
        name, points = self.rate.usage.name, np.linspace(low, high, _POINTS)
        values = self._values(self.fit.parameters, np.zeros(_POINTS, dtype=np.intp), points)
        if not ((values > 0).all() or (values < 0).all()):
            firth = " or, for separation, use method='firth'" * has_firth(self.fit.family)
            return (
                f"The data do not determine where the probability crosses {threshold:g}, because "
                "of the separated or aliased coefficients that the summary notes. Simplify the "
                f"model{firth}."
            )
        side = "" if self.lines.rows > 1 else f": it stays {'above' if values[0] > 0 else 'below'}"
        ends = " to ".join(label_of(end, self.number.kind) for end in (low, high))
        return (
            f"The probability does not cross {threshold:g} as {name!r} goes from {ends}{side}. "
            "Try another threshold=, a wider within=, or other variables' values with along=."
        )

    def _brackets(
        self, parameters: Floats, line: int, points: Floats, low: float, high: float
    ) -> Floats:
        """The pairs of points between which one line changes sign."""
        lines = np.full(len(points), line)
        valid = self._valid(line, points)
        values = np.full(len(points), np.nan)
        values[valid] = self._values(parameters, lines[valid], points[valid])
        points, signs = points[values != 0], np.sign(values[values != 0])
        first = np.flatnonzero(signs[:-1] * signs[1:] < 0)
        brackets = np.column_stack([points[first], points[first + 1]])
        distance = np.maximum(low - brackets[:, 0], brackets[:, 1] - high).clip(0)
        return brackets[distance == distance.min(initial=np.inf)]

    def _nearest(self, draws: Floats, line: int, root: float, points: Floats) -> Floats:
        """For every draw at once, the crossing nearest to a root that goes in its direction."""
        from scipy.optimize.elementwise import find_root

        points = points[self._valid(line, points)]
        placed = self._placed(self._table(np.full(len(points), line), points))
        leads = [each.values(lambda eta, _: self.lead(eta).value) for each in placed.sweeps(draws)]
        around = root + 1e-6 * self.rate.spread * np.array([-1, 1])
        before, after = self._values(self.fit.parameters, np.full(2, line), around)
        turns = np.diff(np.sign(np.vstack(leads)), axis=0)
        distances = np.abs((points[1:] + points[:-1]) / 2 - root)[:, None]
        # A crossing the other way counts only for want of a better, as when a slope changes sign.
        distances = distances + (turns * (after - before) < 0) * 2 * np.ptp(points)
        crosses = np.abs(turns) > 0
        first, some = np.where(crosses, distances, np.inf).argmin(axis=0), crosses.any(axis=0)

        def lead(x: Floats, which: Floats) -> Floats:
            batch = self._placed(self._table(np.full(len(x), line), x)).batch
            return self.lead(paired_eta(batch, draws[which.astype(np.intp)])).value

        found, ends = np.full(len(draws), np.nan), (points[first[some]], points[first[some] + 1])
        if some.any():
            tolerances = {"xatol": 1e-8 * self.rate.spread, "fatol": 1e-10}
            found[some] = find_root(
                lead, ends, args=(np.flatnonzero(some),), tolerances=tolerances
            ).x
        return found

    def _valid(self, line: int, points: Floats) -> Booleans:
        """The points at which the formula has a value, as ``log(x)`` has none below 0."""
        valid = np.ones(len(points), dtype=bool)
        table = self._table(np.full(len(points), line), points)
        for reader in self.rate.usage.readers.values():
            value = evaluate(reader, table)
            valid &= ~value.missing() & np.isfinite(arrays_of(value) or 0).all(axis=0)
        return valid

    def _outside(self, low: float, high: float) -> Floats:
        """Ever further points beyond the data, unless the model's shape out there is arbitrary."""
        usage = self.rate.usage
        reader, *others = usage.readers.values()
        if others or usage.jumps or (getattr(reader, "width", None) or 1) > 1:
            return np.empty(0)
        steps = 2.0 ** np.arange(_DOUBLINGS)
        reach = (high - low) / 16 * steps
        return np.concatenate([low - reach, high + reach, low / steps if low > 0 else []])

    def _table(self, lines: Integers, x: Floats) -> Table:
        column = column_of(x.tolist(), self.number.kind)
        return self.lines.take(lines).with_columns({self.rate.usage.name: column})

    def _placed(self, table: Table) -> Placed:
        batch = batch_of(self.fit, self.fit.design.new_rows(table))
        return Placed(self.fit, batch, contrast=self.contrast)

    def _values(self, parameters: Floats, lines: Integers, x: Floats) -> Floats:
        placed, values = self._placed(self._table(lines, x)), np.full(len(x), np.nan)
        values[placed.batch.rows.places] = self.lead(placed.eta(parameters)).value
        return values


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
        for k in np.flatnonzero(np.isfinite(found.std_error) & (fit.sample is None)):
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
    if not (fit.sample and fit.can("posterior")):
        return summarised(fit, crossings, level)
    values = fit.sample.of_quantity(crossings)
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

    if not family.kind.is_categorical:
        return of_event, None
    one, other = np.eye(len(classes))[[classes.index(name) for name in pair], 1:]
    return of_pair, None if family.ordered else other - one
