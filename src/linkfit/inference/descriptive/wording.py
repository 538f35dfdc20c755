"""How descriptive tables write their numbers and tests."""

from math import isnan

from linkfit.display import number, p_clause
from linkfit.inference.descriptive.comparisons import Comparison

_SYMBOLS = {"Cohen's d": "d", "eta squared": "η²", "Cramér's V": "V"}


def count_with_share(count: float, share: float) -> str:
    """A count and its percentage, if it has one.

    >>> count_with_share(1200, 0.25), count_with_share(0, float("nan"))
    ('1,200 (25.0%)', '0')
    """
    return f"{count:,.0f}" if isnan(share) else f"{count:,.0f} ({share:.1%})"


def effect_size(comparison: Comparison) -> str:
    """The effect size with its symbol, or nothing."""
    if comparison.effect is None:
        return ""
    return f"{_SYMBOLS[comparison.effect]} = {comparison.effect_size:z.2f}"


def result(comparison: Comparison) -> str:
    """A test of counts, as a sentence."""
    found = []
    if not isnan(comparison.statistic):
        found.append(f"{number(comparison.statistic)} on {comparison.df:g} df")
    if not isnan(comparison.p_value):
        found.append(p_clause(comparison.p_value))
    if comparison.effect:
        found.append(f"{comparison.effect} = {comparison.effect_size:.2f}")
    name = comparison.test[0].upper() + comparison.test[1:]
    return f"{name}: {', '.join(found)}." if found else f"{name}."
