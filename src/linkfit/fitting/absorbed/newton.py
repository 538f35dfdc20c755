"""Newton's method for the slopes and the absorbed effects together.

In the columns of `Within`, the information has no block between slopes and effects. So a step is
one solution for the effects, and a small regression. Far from the maximum, both may be rough.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.columns import cached_attribute
from linkfit.engine.indicators import PRECISE, Indicators, WeightedIndicators
from linkfit.engine.linalg import factorise
from linkfit.errors import ConvergenceError
from linkfit.families import Family
from linkfit.families.base import Derivatives
from linkfit.families.outcome import Outcome
from linkfit.fitting.absorbed.within import Within

LARGEST_SHAPE = 25.0
"""The logarithm of a shape that is as good as infinite."""

_MOST_STEPS = 200
_ROUGH = 0.03  # the precision of a step far from the maximum


class Point(NamedTuple):
    """Values of the parameters, or a change in them, with the rows' linear predictor."""

    slopes: Floats
    """Of the raw columns."""

    effects: Floats
    eta: Floats

    shape: float = 0.0
    """The family's second predictor, if it has one, as the negative binomial has."""

    def plus(self, step: "Point", length: float = 1.0) -> "Point":
        """The point that lies so far along a step."""
        return Point(
            self.slopes + length * step.slopes,
            self.effects + length * step.effects,
            self.eta + length * step.eta,
            self.shape + length * step.shape,
        )


@dataclass(frozen=True)
class AbsorbedLikelihood:
    """A family's likelihood over all the rows, of which some may have a weight of 0."""

    family: Family
    outcome: Outcome
    offset: Floats | None
    indicators: Indicators

    def derivatives(self, point: Point, *, fisher: bool = False) -> tuple[float, Derivatives]:
        """The log-likelihood, which is -inf or NaN where there is none, and the rows' parts."""
        eta, (low, high) = point.eta[None], self.family.bounds
        if len(self.family.predictors) > 1:
            eta = np.vstack([eta, np.full_like(eta, point.shape)])
        rows = self.family.derivatives(self.outcome, eta, 2, fisher=fisher)
        weigh, is_bounded = self.outcome.weigh, (low, high) != (-inf, inf)
        if is_bounded and weigh((eta[0] <= low) | (eta[0] >= high)).any():
            return -inf, rows
        return float(weigh(rows.value).sum()), rows

    def expected_weights(self, point: Point) -> Floats:
        """The working weights on which standard errors rest."""
        return self.outcome.weigh(self.derivatives(point, fisher=True)[1].information[0, 0])

    @cached_attribute
    def free_directions(self) -> Floats:
        """For each row, -1 or 1 if its likelihood rises for ever that way, and otherwise 0."""
        margin = self.family.margins(self.outcome)[0]
        return np.where(margin.free, margin.weights[0], 0.0)

    def start(self, width: int) -> tuple[Point, float]:
        """A point at which the means are about the average, and a predictor's typical size."""
        outcome, indicators = self.outcome, self.indicators
        weights, first = outcome.weigh(1.0), indicators.by_size[0]
        sample = Outcome(outcome.y[:: len(weights) // 4096 + 1])
        guess, *_, constant = self.family.starts(sample, weights @ outcome.y / weights.sum())
        effects, offset = np.zeros(indicators.spans[-1].stop), self.offset
        eta = np.zeros(len(weights)) if offset is None else offset.copy()
        if offset is not None:
            effects -= WeightedIndicators(indicators, weights).demean(eta, _ROUGH)
        effects[indicators.spans[first]] += constant[0, 0]
        size = float(np.abs(guess[0]).mean())
        return Point(np.zeros(width), effects, eta + constant[0, 0]), size or 1.0

    def rescale(self, point: Point) -> Point:
        """Under the log link, match each set's fitted totals to the observed ones, in turn."""
        indicators, weigh, change = self.indicators, self.outcome.weigh, 0 * point.effects
        means, totals = weigh(np.exp(point.eta)), indicators.sums(weigh(self.outcome.y))
        for k in indicators.by_size[::-1] * 2:
            span = indicators.spans[k]
            ratios = totals[span] / indicators.sum_by(k, means)
            ratios = np.nan_to_num(ratios, nan=1).clip(1e-4, 1e8)
            means = means * ratios.take(indicators.codes[k])
            change[span] += np.log(ratios)
        return point.plus(Point(0 * point.slopes, change, indicators.times(change)))


class Iterate(NamedTuple):
    """Where one step of Newton's method has led."""

    point: Point
    step: Point
    is_shrinking: bool
    is_last: bool


def newton_steps(
    likelihood: AbsorbedLikelihood, within: Within, system: WeightedIndicators
) -> Iterator[Iterate]:
    """Yield each step towards the maximum, from columns that were demeaned by this system."""
    family, weigh = likelihood.family, likelihood.outcome.weigh
    point, scale = likelihood.start(len(within.values))
    if family.link.name == "log" and not family.has_fisher:
        point = likelihood.rescale(point)
    value, rows = likelihood.derivatives(point)
    size, reach = inf, inf if family.link.name == "identity" else 3 * max(scale, 1.0)
    for count in range(1, _MOST_STEPS + 1) if value > -inf else ():
        is_precise = family.is_linear or size < 1e-2 * scale
        if not family.is_linear:
            weights = weigh(rows.information[0, 0])
            if not weights.min() >= 0 or not (family.concave or weights.all()):
                weights = likelihood.expected_weights(point)
            system = WeightedIndicators(likelihood.indicators, weights)
            if size > 0.1 * scale:  # or else the weights have hardly changed
                within.project(system, _ROUGH)
        step = _newton_step(likelihood, within, system, point, rows, 0.0 if is_precise else _ROUGH)
        moved = float(np.abs(step.eta).max(initial=0, where=system.weights > 0))
        size, before = max(moved, scale * abs(step.shape)), size
        length, previous = min(reach / size, 1.0) if size else 1.0, value
        reach *= 2 if length < 1 else 1
        for _ in range(60):
            value, rows = likelihood.derivatives(trial := point.plus(step, length))
            if value >= previous - 1e-11 * abs(previous) or (size < 1e-6 * scale and value > -inf):
                break
            length /= 2
        else:
            break
        point = trial
        if family.is_linear:  # one step is exact, but what it leaves may be mostly its rounding
            is_last = value <= 1e-4 * previous or count == 3
        else:  # the error that remains is about the next step
            is_last = is_precise and length == 1 and size**2 <= 1e-9 * scale * max(before, size)
        yield Iterate(point, step, size < before / 2, is_last)
    remedy = "Use fewer terms, or absorb fewer sets."
    if family.bounds != (-inf, inf):
        remedy = "The maximum may lie where a mean is at the end of its range: use another link."
    raise ConvergenceError(
        f"The {family.name} fit with the {family.link.name} link and absorbed effects did not "
        f"converge, so there are no estimates to report. {remedy}"
    )


def _newton_step(
    likelihood: AbsorbedLikelihood,
    within: Within,
    system: WeightedIndicators,
    point: Point,
    rows: Derivatives,
    share: float,
) -> Point:
    weigh, weights, working = likelihood.outcome.weigh, system.weights, within.working
    factor = factorise(within.gram(weights))

    def solve(scores: Floats) -> Point:
        size = float(np.abs(scores).sum() / weights.sum() ** 0.5)
        effects = system.solve(scores, PRECISE * size, share)
        eta = system.indicators.times(effects)
        change = factor.solve(working @ (scores - weights * eta))
        slopes = within.basis.transform @ change
        return Point(slopes, effects - slopes @ within.effects, eta + change @ working)

    step = solve(weigh(rows.score[0]))
    if len(rows.score) == 1:
        return step
    response = solve(cross := weigh(rows.information[0, 1]))
    slope = weigh(rows.score[1]).sum() - cross @ step.eta
    curvature = weigh(rows.information[1, 1]).sum() - cross @ response.eta
    change = slope / max(curvature, abs(slope) / 2, 1e-300)
    change = 0.0 if point.shape >= LARGEST_SHAPE else change
    return step.plus(response._replace(shape=-1.0), -change)
