"""The result of one check, and the significance level that all checks share."""

from dataclasses import dataclass
from math import nan
from typing import Literal

from scipy import special

from linkfit.display import p_clause
from linkfit.messages import Message

LEVEL = 0.01
"""The significance level of every check. It is strict because a correct model must pass several."""


@dataclass(frozen=True)
class CheckResult:
    """The status of a check, with a sentence on what was found and, for a problem, what to try."""

    status: Literal["problem", "ok", "skipped"]
    message: str

    value: float = nan
    """The size of what was found, in the check's own measure."""

    p_value: float = nan

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", Message.of(self.message))


def explain_pass(p_value: float, threshold: str, subject: str = "This") -> str:
    """Say why a test found no problem: it is not significant, or the effect is too small.

    >>> explain_pass(0.0123, "1.5")
    'This is not significant at the 1% level (p = 0.0123).'
    """
    evidence = p_clause(p_value)
    if p_value < LEVEL:
        return f"{subject} is significant ({evidence}), but below the threshold of {threshold}."
    return f"{subject} is not significant at the {LEVEL:.0%} level ({evidence})."


def upper_tail(excess: float, variance: float, third: float) -> float:
    """The probability of exceeding the mean by ``excess``, by a three-cumulant gamma approximation.

    Sums over sparse counts are so skewed that a normal tail would raise false alarms.

    >>> round(upper_tail(3.841 - 1, 2, 8), 3)  # chi-squared on one degree of freedom
    0.05
    """
    scale = third / (2 * variance)
    shape = variance / scale**2
    return float(special.gammaincc(shape, max(shape + excess / scale, 0)))
