"""What one check concludes."""

from dataclasses import dataclass
from math import nan
from typing import Literal

from scipy import special

from linkfit.messages import Message

LEVEL = 0.01
"""The level of every test: a sound model has to pass several."""


@dataclass(frozen=True)
class Finding:
    """A verdict, with a sentence on what was found and, for a problem, what to try."""

    status: Literal["problem", "ok", "skipped"]
    message: str

    value: float = nan
    """The size of what was found, in the check's own measure."""

    p_value: float = nan

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", Message.of(self.message))


def upper_tail(excess: float, variance: float, third: float) -> float:
    """The chance of exceeding the mean by this much, from the gamma law with these cumulants.

    Sums over sparse counts are so skewed that a normal tail would raise false alarms.

    >>> round(upper_tail(3.841 - 1, 2, 8), 3)  # chi-squared on one degree of freedom
    0.05
    """
    scale = third / (2 * variance)
    shape = variance / scale**2
    return float(special.gammaincc(shape, max(shape + excess / scale, 0)))
