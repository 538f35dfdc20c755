"""The decision boundary: where a predicted probability crosses a threshold."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from linkfit import limits
from linkfit.arrays import Booleans, Floats, Integers
from linkfit.data.columns import format_level
from linkfit.data.table import TableChunk
from linkfit.errors import NotApplicableError, OptionError, check_choice, listing
from linkfit.families.base import Reading
from linkfit.fitting.fit import Fit, PredictionRows, check_fits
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
from linkfit.inference.effects.average import (
    MOST_GROUPS,
    annotate_table,
    rename_reserved,
    summarise_quantity,
)
from linkfit.inference.effects.population import Population
from linkfit.inference.effects.slopes import (
    DesignDerivative,
    formula_mask,
    make_batch,
    unidentified_changes,
)
from linkfit.inference.effects.variables import (
    VariableUsage,
    cross_values,
    fill_typical,
    parse_variables,
    resolve_values,
    to_pandas_columns,
)
from linkfit.inference.prediction.view import apply_random, check_groups_given
from linkfit.messages import mention

_POINTS = 400
_POINTS_FOR_DRAWS = 48
_DOUBLINGS = 40

_DecisionFunction = Callable[[Floats], Reading]
"""A function of the linear predictors: 0 on the boundary, positive on the event's side."""


def decision_boundary(
    fit: Fit,
    x: str,
    along: str | Sequence[str] | Mapping[str, Any] | None = None,
    *,
    between: Sequence[object] | None = None,
    threshold: float = 0.5,
    within: Sequence[object] | None = None,
    level: float = 0.95,
    random: str | None = None,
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
    random
        For a mixed model, as for `marginal_effects`. Each group's own boundary needs
        ``"conditional"``, with its grouping in ``along``.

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
    fit = apply_random(fit, random)
    decision, contrast = _decision_function(fit, between, threshold)
    usage, population = VariableUsage.of(fit.design, x), Population.of(fit)
    if (number := usage.number) is None or usage.levels(population):
        raise NotApplicableError(
            f"The probability does not vary continuously with {x!r}, so no value of it is a "
            f"boundary. For the probability at each level, use lf.average_predictions(m, {x!r})."
        )
    wanted = parse_variables(fit.design, [] if along is None else along)
    if x in wanted:
        raise OptionError(f"{x!r} is being solved for, so along= must name another variable.")
    check_groups_given(fit, wanted, partial(mention, "along"))
    columns = cross_values(fit, population, wanted)
    lines = fill_typical(fit, population, columns)
    limits.check(lines.rows, MOST_GROUPS, "along= has {} points", "Ask for fewer values.")
    derivative = DesignDerivative.of(usage, population.sd(number) or 1.0)
    search = _BoundarySearch(fit, decision, contrast, derivative, number, lines)
    with fit.model.rows.numerical_context():
        low, high = _search_range(usage, number, population, within)
        line, roots = search.roots(fit.parameters, low, high, beyond=within is None)
        if not len(line):
            raise NotApplicableError(search.explain_no_crossing(low, high, threshold))
        estimates = _summarise_crossings(fit, search.quantity(line, roots, low, high), level)
        for k in np.flatnonzero(np.isfinite(estimates.std_error) & (fit.sample is None)):
            estimates.conf_low[k], estimates.conf_high[k] = search.fieller_interval(
                line[k], roots[k], low, high, level
            )
    table = pd.DataFrame(estimates._asdict(), index=line)
    labels = pd.DataFrame(
        rename_reserved(to_pandas_columns(fit, columns, columns)), index=range(lines.rows)
    )
    return annotate_table(labels.join(table).reset_index(drop=True), fit, f"Boundary in {x}", level)


def boundary_classes(fit: Fit, threshold: object) -> tuple[str, ...]:
    """Check that a boundary at this threshold makes sense, and return the response's classes."""
    if (classes := fit.family.classes(fit.design.response)) is None:
        raise NotApplicableError(
            f"A {fit.family.name} model predicts no classes, so it has no decision boundary. To "
            "see where its mean reaches a value, use lf.plot.effect, or lf.predictions on a grid."
        )
    if not isinstance(threshold, Real) or not 0 < float(threshold) < 1:
        raise OptionError(f"threshold must lie between 0 and 1, but it is {threshold!r}.")
    return classes


def _decision_function(
    fit: Fit, between: Sequence[object] | None, threshold: float
) -> tuple[_DecisionFunction, Floats | None]:
    """Build the decision function and, for two unordered classes, its contrast of predictors."""
    family, classes = fit.family, boundary_classes(fit, threshold)
    named = classes if between is None else between if isinstance(between, list | tuple) else ()
    pair = [format_level(c) if isinstance(c, float) else str(c) for c in named]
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


def _search_range(
    usage: VariableUsage, number: Expression, population: Population, within: object
) -> tuple[float, float]:
    if within is None:
        summary = population.summary(number)
        return summary.low, summary.high
    ends = as_numbers(resolve_values(usage, population, within))
    if len(ends) != 2 or not -np.inf < ends[0] < ends[1] < np.inf:
        raise OptionError(f"within must be two finite values, the lower first, not {within!r}.")
    return ends[0], ends[1]


def _summarise_crossings(fit: Fit, crossings: Quantity, level: float) -> Estimates:
    """Summarise the crossings: by the delta method, or by their posterior medians."""
    if not (fit.sample and fit.can("posterior")):
        return summarise_quantity(fit, crossings, level)
    values = fit.sample.of_quantity(crossings)
    estimates = summarise_draws(values, level)
    usable = ~np.isnan(estimates.estimate)
    estimates.estimate[usable] = [np.nanmedian(row) for row in values[usable]]
    return estimates


@dataclass(frozen=True)
class _BoundarySearch:
    """A root search for the values of one variable at which the decision function is 0.

    Each row of ``lines`` fixes the other variables, and so defines one line to search along.
    """

    fit: Fit
    decision: _DecisionFunction
    contrast: Floats | None
    derivative: DesignDerivative
    number: Expression
    lines: TableChunk

    def roots(
        self, parameters: Floats, low: float, high: float, *, beyond: bool
    ) -> tuple[Integers, Floats]:
        """Find every crossing, in order. Returns the index of each one's line, and its position."""
        points = np.linspace(low, high, _POINTS)
        if low > 0:  # a logarithm changes fastest near the lower end
            points = np.union1d(points, np.geomspace(low, high, _POINTS // 4))
        further = self._points_beyond(low, high) if beyond else np.empty(0)
        points = np.union1d(points, further)
        by_line = [
            self._find_brackets(parameters, k, points, low, high) for k in range(self.lines.rows)
        ]
        line = np.repeat(np.arange(len(by_line)), [len(brackets) for brackets in by_line])
        if not len(line):
            return line, np.empty(0)
        from scipy.optimize.elementwise import find_root

        result = find_root(
            lambda x, lines: self._decision_values(parameters, lines.astype(np.intp), x),
            tuple(np.concatenate(by_line).T),
            args=(line,),
            tolerances={"xatol": 1e-13 * self.derivative.sd},
        )
        return line[result.success], result.x[result.success]

    def quantity(self, line: Integers, roots: Floats, low: float, high: float) -> Quantity:
        """Express the crossings as a function of the parameters; each follows its nearest root."""

        def value(parameters: Floats) -> Floats:
            if parameters is self.fit.parameters:
                return roots
            lines, moved = self.roots(parameters, low, high, beyond=True)
            gaps = np.where(line[:, None] == lines, np.abs(roots[:, None] - moved), np.inf)
            gaps = np.column_stack([np.full(len(line), np.inf), gaps])
            return np.append(np.nan, moved)[gaps.argmin(axis=1)]

        def jacobian(parameters: Floats) -> Floats:
            """Apply the implicit function theorem. A crossing at a jump gets NaN."""
            table = self._table(line, value(parameters))
            rows = self._prediction_rows(table)
            decision, slopes, _ = self.decision(rows.eta(parameters))
            derivative_rows, predictor_slopes = (
                make_batch(self.fit, self.derivative.rows(table)),
                formula_mask(self.fit) * slopes,
            )
            slope_in_x = (predictor_slopes * derivative_rows.eta(parameters)).sum(axis=0)
            smooth = np.abs(decision) < 1e-6 * np.abs(slope_in_x) * self.derivative.sd
            for change in unidentified_changes(self.fit, derivative_rows):
                smooth &= self.derivative.sd * np.abs((predictor_slopes * change).sum(axis=0)) <= 1
            gradient = rows.batch.jacobian(slopes, slice(None))
            return -gradient / np.where(smooth, slope_in_x, np.nan)[:, None]

        def by_draw(draws: Floats) -> Floats:
            points = np.union1d(
                np.linspace(low, high, _POINTS_FOR_DRAWS), self._points_beyond(low, high)[::3]
            )
            pairs = zip(line, roots, strict=True)
            return np.array([self._nearest_by_draw(draws, k, root, points) for k, root in pairs])

        return Quantity(value, jacobian, by_draw)

    def fieller_interval(
        self, line: int, root: float, low: float, high: float, level: float
    ) -> Floats:
        """Compute Fieller's interval: the points where the decision function may be 0.

        An end is infinite if there is no such limit, as when the slope may be 0.
        """
        from scipy.optimize.elementwise import find_root

        def excess(x: Floats) -> Floats:
            """The distance from 0 to the decision function's interval; negative if it covers 0."""
            rows = self._prediction_rows(self._table(np.full(len(x), line), x))
            decision, slopes, _ = self.decision(rows.eta())
            at_estimates = Quantity(
                lambda _: decision, lambda _: rows.batch.jacobian(slopes, slice(None))
            )
            estimates = self.fit.uncertainty.summarise(at_estimates, level)
            return np.maximum(estimates.conf_low, -estimates.conf_high)

        steps = 2.0 ** np.arange(-_DOUBLINGS, _DOUBLINGS, 0.25)
        ends, one_crossing = np.array([-np.inf, np.inf]), len(self._points_beyond(low, high)) > 0
        for end, side in enumerate((-1, 1)):
            points = np.concatenate(
                [[root], root + side * self.derivative.sd * steps, root * steps]
            )
            points = side * np.unique(side * points[side * points >= side * root])
            valid = self._is_defined(line, points)
            excludes_zero = excess(points[valid]) > 0
            # A curve's interval stops short of its other crossings, and a line's takes in them all.
            first = (
                len(excludes_zero) - excludes_zero[::-1].argmin()
                if one_crossing
                else excludes_zero.argmax()
            )
            if 0 < first < len(excludes_zero):
                ends[end] = find_root(
                    excess, tuple(np.sort(points[valid][first - 1 :][:2])[:, None])
                ).x[0]
            elif not valid[-1]:
                ends[end] = points[valid][-1].round(9)
        return ends

    def explain_no_crossing(self, low: float, high: float, threshold: float) -> str:
        """Write the error message for a search that found no crossing."""
        name, points = self.derivative.usage.name, np.linspace(low, high, _POINTS)
        values = self._decision_values(
            self.fit.parameters, np.zeros(_POINTS, dtype=np.intp), points
        )
        if not ((values > 0).all() or (values < 0).all()):
            firth = " or, for separation, use method='firth'" * has_firth(self.fit.family)
            return (
                f"The data do not determine where the probability crosses {threshold:g}, because "
                "of the separated or aliased coefficients that the summary notes. Simplify the "
                f"model{firth}."
            )
        side = "" if self.lines.rows > 1 else f": it stays {'above' if values[0] > 0 else 'below'}"
        ends = " to ".join(format_level(end, self.number.kind) for end in (low, high))
        return (
            f"The probability does not cross {threshold:g} as {name!r} goes from {ends}{side}. "
            "Try another threshold=, a wider within=, or other variables' values with along=."
        )

    def _find_brackets(
        self, parameters: Floats, line: int, points: Floats, low: float, high: float
    ) -> Floats:
        """Find the pairs of neighbouring points between which one line changes sign."""
        lines = np.full(len(points), line)
        valid = self._is_defined(line, points)
        values = np.full(len(points), np.nan)
        values[valid] = self._decision_values(parameters, lines[valid], points[valid])
        points, signs = points[values != 0], np.sign(values[values != 0])
        first = np.flatnonzero(signs[:-1] * signs[1:] < 0)
        brackets = np.column_stack([points[first], points[first + 1]])
        distance = np.maximum(low - brackets[:, 0], brackets[:, 1] - high).clip(0)
        return brackets[distance == distance.min(initial=np.inf)]

    def _nearest_by_draw(self, draws: Floats, line: int, root: float, points: Floats) -> Floats:
        """Find, for every draw at once, the crossing nearest to a root and in its direction."""
        from scipy.optimize.elementwise import find_root

        points = points[self._is_defined(line, points)]
        rows = self._prediction_rows(self._table(np.full(len(points), line), points))
        decisions = [
            each.values(lambda eta, _: self.decision(eta).value) for each in rows.draw_blocks(draws)
        ]
        around = root + 1e-6 * self.derivative.sd * np.array([-1, 1])
        before, after = self._decision_values(self.fit.parameters, np.full(2, line), around)
        sign_changes = np.diff(np.sign(np.vstack(decisions)), axis=0)
        distances = np.abs((points[1:] + points[:-1]) / 2 - root)[:, None]
        # A crossing in the other direction, as when a slope changes sign, is a last resort.
        distances = distances + (sign_changes * (after - before) < 0) * 2 * np.ptp(points)
        crosses = np.abs(sign_changes) > 0
        first, has_crossing = (
            np.where(crosses, distances, np.inf).argmin(axis=0),
            crosses.any(axis=0),
        )

        def decision(x: Floats, which: Floats) -> Floats:
            batch = self._prediction_rows(self._table(np.full(len(x), line), x)).batch
            return self.decision(paired_eta(batch, draws[which.astype(np.intp)])).value

        roots, ends = (
            np.full(len(draws), np.nan),
            (points[first[has_crossing]], points[first[has_crossing] + 1]),
        )
        if has_crossing.any():
            tolerances = {"xatol": 1e-8 * self.derivative.sd, "fatol": 1e-10}
            roots[has_crossing] = find_root(
                decision, ends, args=(np.flatnonzero(has_crossing),), tolerances=tolerances
            ).x
        return roots

    def _is_defined(self, line: int, points: Floats) -> Booleans:
        """Mark the points at which the formula is defined; ``log(x)``, say, is not below 0."""
        valid = np.ones(len(points), dtype=bool)
        table = self._table(np.full(len(points), line), points)
        for expression in self.derivative.usage.expressions.values():
            value = evaluate(expression, table)
            valid &= ~value.missing() & np.isfinite(arrays_of(value) or 0).all(axis=0)
        return valid

    def _points_beyond(self, low: float, high: float) -> Floats:
        """Points ever further beyond the data; none if extrapolating the model is arbitrary."""
        usage = self.derivative.usage
        expression, *others = usage.expressions.values()
        if others or usage.has_steps or (getattr(expression, "width", None) or 1) > 1:
            return np.empty(0)
        steps = 2.0 ** np.arange(_DOUBLINGS)
        distances = (high - low) / 16 * steps
        return np.concatenate([low - distances, high + distances, low / steps if low > 0 else []])

    def _table(self, lines: Integers, x: Floats) -> TableChunk:
        column = column_of(x.tolist(), self.number.kind)
        return self.lines.take(lines).with_columns({self.derivative.usage.name: column})

    def _prediction_rows(self, table: TableChunk) -> PredictionRows:
        batch = make_batch(self.fit, self.fit.design.new_rows(table))
        return PredictionRows(self.fit, batch, contrast=self.contrast)

    def _decision_values(self, parameters: Floats, lines: Integers, x: Floats) -> Floats:
        rows, values = self._prediction_rows(self._table(lines, x)), np.full(len(x), np.nan)
        values[rows.batch.rows.places] = self.decision(rows.eta(parameters)).value
        return values
