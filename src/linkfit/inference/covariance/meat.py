"""The variance of the total score: what any estimate of it gives, and that from single rows."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

from linkfit.arrays import Floats
from linkfit.fitting.fit import Fit
from linkfit.fitting.statistics import Statistics
from linkfit.inference.covariance.scores import Scored

FEWEST_DF = 4
"""With fewer degrees of freedom, over a tenth of errors come out under half their true size."""

_MANY_ROWS = 10  # for each coefficient


class Way(NamedTuple):
    """One way to part the rows into independent units, and the variance that it alone gives."""

    columns: tuple[str, ...]
    """Those that tell the units apart. With none, each observation is a unit."""

    matrix: Floats

    units: int

    df: float
    """The units, less 1 for each stratum."""

    scale: float | None
    """What the sum of squared scores was multiplied by; None if each was corrected instead."""


@dataclass(frozen=True)
class Meat:
    """The variance of the total score, and what it was estimated from."""

    ways: tuple[Way, ...]
    words: str
    statistics: Statistics

    df: float
    """The degrees of freedom of t tests."""

    unit: str
    """What one independent unit is called."""

    advice: str | None = None

    overlap: Floats | float = 0.0
    """What the sum of several ways counts more than once."""


class Filling(Protocol):
    """A way to estimate the meat."""

    def meat(self, fit: Fit, bread: Floats) -> Meat:
        """The meat for a fit, given a root of its inverse information."""


@dataclass(frozen=True)
class ByRow:
    """Rows are independent, but their variances need not be the family's."""

    kind: str

    def meat(self, fit: Fit, bread: Floats) -> Meat:
        rows, nobs, df = Scored.rows(fit), fit.statistics.nobs, fit.statistics.df_resid
        if power := {"HC2": 0.5, "HC3": 1.0}.get(self.kind):
            rows = rows.map(partial(Scored.inflated, bread=bread, power=power))
        scale = nobs / df if self.kind == "HC1" else 1
        way = Way((), scale * rows.sum(Scored.squares), nobs, nobs - 1, None if power else scale)
        advice = None
        if not power and nobs < _MANY_ROWS * (nobs - df):
            advice = (
                f"With under {_MANY_ROWS} rows for each coefficient, {self.kind} errors tend to "
                "be too small. vcov='HC3' is safer."
            )
        return Meat((way,), f"robust ({self.kind})", fit.statistics, df, "row", advice)
