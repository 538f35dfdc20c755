"""What every sentence about one fit needs: its names, its rows, and a way to quote a number."""

from dataclasses import dataclass
from functools import cached_property
from math import floor, isinf, isnan, log10, nan
from typing import NamedTuple

import numpy as np
import pandas as pd

from linkfit.design.expression import Applied
from linkfit.fitting.fit import Fit
from linkfit.fitting.uncertainty import Quantity
from linkfit.inference.effects.population import Population
from linkfit.present import numbers
from linkfit.present.labels import Labels
from linkfit.present.tables.estimates import Reported


class Figure(NamedTuple):
    """An estimate, with whatever is known of its interval and its test."""

    estimate: float
    low: float = nan
    high: float = nan
    p_value: float = nan

    @staticmethod
    def rows(table: pd.DataFrame) -> list["Figure"]:
        """The rows of any table that is shaped like ``tidy``."""
        columns = table.reindex(columns=["estimate", "conf_low", "conf_high", "p_value"])
        return [Figure(*row) for row in columns.to_numpy(float).tolist()]

    def times(self, size: float) -> "Figure":
        """The same finding, for a change of another size or in other units."""
        low, high = (self.low, self.high) if size > 0 else (self.high, self.low)
        return Figure(size * self.estimate, size * low, size * high, self.p_value)

    def spans(self, null: float) -> bool:
        """Whether the interval reaches to both sides of a value."""
        return self.low < null < self.high


@dataclass(frozen=True)
class Voice:
    """One fit, as sentences speak of it."""

    reported: Reported

    @property
    def fit(self) -> Fit:
        """The fit itself."""
        return self.reported.fit

    @property
    def labels(self) -> Labels:
        """Its names in words."""
        return self.reported.labels

    @property
    def has_rows(self) -> bool:
        """False for a model that was loaded without its data."""
        return self.fit.record is None

    @cached_property
    def population(self) -> Population:
        """The rows that were fitted."""
        return Population.of(self.fit)

    @cached_property
    def coefficients(self) -> list[Figure]:
        """Each coefficient, on the scale of the link."""
        return Figure.rows(self.reported.tidy)

    @cached_property
    def is_exact(self) -> bool:
        """Whether the residuals are only rounding, so that no interval or test means anything."""
        return self.fit.statistics.exact

    def is_dropped(self, place: int) -> bool:
        """Whether a penalty set a coefficient to 0."""
        return self.fit.is_penalised and self.coefficients[place].estimate == 0

    @cached_property
    def unused(self) -> set[str]:
        """The variables of which a penalty left no coefficient."""
        terms = self.fit.design.parts["mean"].terms if self.fit.is_penalised else ()
        left = (term for term in terms if not all(map(self.is_dropped, term.columns)))
        used = {name for term in left for name in term.variables}
        return {name for term in terms for name in term.variables} - used

    def multiple(self, place: int, size: float, *, ratio: bool) -> Figure:
        """A multiple of one coefficient, or the ratio of which that is the logarithm."""
        figure = self.coefficients[place].times(size)
        if not ratio:
            return figure
        with np.errstate(all="ignore"):
            return Figure._make([*np.exp(figure[:3]).tolist(), figure.p_value])

    def chance_of_rise(self, place: int, size: float) -> float:
        """The posterior probability that a multiple of one coefficient is positive."""
        row = size * self.fit.coefficients.combinations[[place]]
        rises = Quantity(lambda at: (row @ at > 0).astype(float), lambda _: 0 * row)
        return float(self.fit.uncertainty.summarise(rises).estimate[0])

    def setting(self, name: str, level: str) -> str:
        """Such as ``race = Black``."""
        return self.equals(name, self.labels.level(name, level))

    def equals(self, name: str, value: str) -> str:
        """The same, for a value that is in words already. A test such as ``x > 1`` needs none."""
        label, expression = self.labels.variable(name), self.fit.design.inputs.expressions.get(name)
        if isinstance(expression, Applied) and expression.kind == "boolean":
            return {"True": label, "False": f"not ({label})"}.get(value, value)
        return f"{label} = {value}"

    def quoted(
        self, figure: Figure, *, ratio: bool = False, digits: int = 2
    ) -> tuple[str, list[str]]:
        """A ratio or a signed difference, and the interval and test that go in brackets."""
        written = numbers.with_interval(*figure[:3], ratio=ratio, digits=digits)
        if isinf(figure.estimate):  # there is no width to go by
            written = numbers.Written(*map(numbers.estimate, figure[:3]))
        sign = "+" * (figure.estimate > 0 and not ratio)
        test = [] if isnan(figure.p_value) or self.is_exact else [numbers.p_phrase(figure.p_value)]
        return sign + written.estimate, [*self.interval(figure, written.low, written.high), *test]

    def interval(self, figure: Figure, low: str, high: str) -> list[str]:
        """Such as ``95% CI 1.40 to 1.59``; nothing, if the figure has no interval."""
        if isnan(figure.low) or isnan(figure.high) or self.is_exact:
            return []
        kind = "credible interval" if self.fit.is_posterior else "CI"
        return [f"{numbers.level(self.reported.level)} {kind} {low} to {high}"]


def bracketed(remarks: list[str]) -> str:
    """Remarks in brackets, after a space; or nothing."""
    return f" ({', '.join(remarks)})" if remarks else ""


def plain(value: float, digits: int = 6) -> str:
    """A value of a variable, as one would type it.

    >>> plain(2003.0), plain(1 / 3, 4), plain(1.7e9 + 0.5)
    ('2003', '0.3333', '1700000000')
    """
    whole = 10 ** (digits - 1) <= abs(value) < 1e15
    text = f"{value:.0f}" if whole else f"{value + 0.0:.{digits}g}"
    return text.replace("-", numbers.MINUS)


def rounded(value: float, spread: float) -> float:
    """A value without the digits that are below about a hundredth of its variable's spread.

    >>> rounded(23.238, 5.3), rounded(2003.46, 12.0), rounded(1e-17, 1.0)
    (23.2, 2003.0, 0.0)
    """
    if not spread > 0:
        return value
    short = round(value, max(1 - floor(log10(spread)), 0))
    # A small value may not become 0, which a logarithm could not take.
    return short or (float(f"{value:.2g}") if abs(value) > 1e-9 * spread else 0.0)
