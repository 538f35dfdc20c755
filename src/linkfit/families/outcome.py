"""A chunk's responses and weights, and the values that a family refuses."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from linkfit.arrays import Booleans, Floats
from linkfit.data.columns import cached_attribute


@dataclass(frozen=True)
class Outcome:
    """The responses of a chunk of rows, with their weights."""

    y: Floats
    """The response on the scale of the mean: a proportion for binomial rows."""

    prior: Floats | None = None
    """R's prior weights, times the trials of a ``cbind`` response."""

    frequency: Floats | None = None
    """How many identical rows each row stands for."""

    trials: Floats | None = None
    """The trials of a ``cbind`` response."""

    event: Floats | None = None
    """0 where the response is a censored time, and 1 where it is not."""

    @property
    def precision(self) -> Floats | float:
        """The prior weight of each row, without its frequency."""
        return 1.0 if self.prior is None else self.prior

    @cached_attribute
    def weight(self) -> Floats | None:
        """The weight of each row in the likelihood, or None if all are 1."""
        return self.prior if self.frequency is None else self.frequency * self.precision

    @cached_attribute
    def ignored(self) -> Booleans | None:
        """The rows of weight 0, or None if there are none."""
        return None if self.weight is None or self.weight.all() else self.weight == 0

    @cached_attribute
    def largest(self) -> float:
        """The largest response."""
        return float(self.y.max(initial=0))

    @cached_attribute
    def binary(self) -> bool:
        """Whether every response is 0 or 1."""
        return bool(np.count_nonzero(self.y != 0) == np.count_nonzero(self.y == 1))

    @property
    def events(self) -> Floats | float:
        """1 where the response was observed, and 0 where it is a censored time."""
        return 1.0 if self.event is None else self.event

    @cached_attribute
    def log_y(self) -> Floats:
        """The logarithm of the response."""
        return np.log(self.y)

    @cached_attribute
    def entropy(self) -> Floats:
        """``-y * log(y)``, which deviances need on every pass."""
        return special.entr(self.y)

    @property
    def copies(self) -> Floats:
        """How many observations each row counts as."""
        copies = np.ones(len(self.y)) if self.frequency is None else self.frequency
        return copies if self.ignored is None else np.where(self.ignored, 0.0, copies)

    def map(self, function: Callable[[Floats], Floats]) -> "Outcome":
        """Select or repeat rows, by applying a function to each array."""
        arrays = (getattr(self, field.name) for field in fields(self))
        changed: list[Any] = [each if each is None else function(each) for each in arrays]
        return Outcome(*changed)

    def total(self, values: Floats) -> float:
        """Add up values over the observations, without prior weights, as log-likelihoods are."""
        copies = self.copies
        return float(np.sum(copies * values, where=copies > 0))

    def weigh(self, values: Floats | float) -> Floats:
        """Multiply values by their rows' weights. An ignored row gives 0, whatever its value."""
        weighed = values if self.weight is None else self.weight * values
        if self.ignored is not None:
            return np.where(self.ignored, 0.0, weighed)
        return weighed if isinstance(weighed, np.ndarray) else np.full(len(self.y), weighed)


class Fault(NamedTuple):
    """A requirement that a family makes of the response, and the rows that violate it."""

    rows: Booleans
    needs: str
    """Completes "The poisson family needs ..."."""
    found: str
    """Completes "but 'y' is ..."."""
    remedy: str
    """``{condition}`` in it becomes the formula for the first such value, such as ``y == 2``."""


def is_fractional(values: Floats, tolerance: float = 1e-7) -> Booleans:
    """Which values are not whole numbers, beyond the rounding that arithmetic leaves."""
    return np.abs(values - np.rint(values)) > tolerance + 1e-14 * np.abs(values)
