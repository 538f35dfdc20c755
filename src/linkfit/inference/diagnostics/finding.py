"""What one check concludes."""

from dataclasses import dataclass
from math import nan
from typing import Literal

from scipy import special

from linkfit import display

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


def quoted(p_value: float) -> str:
    """A p-value for the middle of a sentence.

    >>> quoted(0.0123), quoted(0.0)
    ('p = 0.0123', 'p < 2e-16')
    """
    return f"p = {display.p_value(p_value)}".replace("= <", "< ")


def upper_tail(excess: float, variance: float, third: float) -> float:
    """The chance of exceeding the mean by this much, from the gamma law with these cumulants.

    Sums over sparse counts are so skewed that a normal tail would raise false alarms.

    >>> round(upper_tail(3.841 - 1, 2, 8), 3)  # chi-squared on one degree of freedom
    0.05
    """
    scale = third / (2 * variance)
    shape = variance / scale**2
    return float(special.gammaincc(shape, max(shape + excess / scale, 0)))
