"""Small results of passes over a fit's rows, kept for as long as the fit is."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from linkfit.fitting.fit import Fit

T = TypeVar("T")

_KNOWN: WeakKeyDictionary[Fit, dict[Hashable, Any]] = WeakKeyDictionary()


def remembered(fit: Fit, key: Hashable, compute: Callable[[], T]) -> T:
    """``compute()``, the first time. Its result must not hold the fit, or neither is ever freed."""
    known = _KNOWN.setdefault(fit, {})
    if key not in known:
        known[key] = compute()
    found: T = known[key]
    return found


def settle(fit: Fit) -> None:
    """Have the fit work out the measures that take a pass, before a chunk can ask for them."""
    for name in "deviance", "df_resid", "dispersion":
        getattr(fit.statistics, name)
