"""Whether a sample could have come from a distribution."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from math import ceil, floor, inf, log2, log10

import numpy as np
import pandas as pd
from scipy import special

from linkfit.arrays import Floats
from linkfit.data.columns import label_of
from linkfit.display import Displayed, Grid, number
from linkfit.errors import BoundaryWarning, OptionError, check_choice, check_whole, counted
from linkfit.families import as_family
from linkfit.inference.common.plotted import Plotted
from linkfit.inference.descriptive import wording
from linkfit.inference.descriptive.candidates import CANDIDATES, Fitted
from linkfit.inference.descriptive.comparisons import FEWEST_EXPECTED, Comparison
from linkfit.inference.descriptive.tabulated import UNNAMED, Tabulated

_MOST_BINS, _MOST_PAIRS = 25, 2000


@dataclass(frozen=True, repr=False, eq=False)
class DistributionCheck(Displayed, Plotted):
    """A distribution fitted to a sample, and how the sample departs from it."""

    distribution: str
    params: pd.Series
    """The maximum-likelihood estimates."""

    se: pd.Series
    loglik: float
    nobs: int
    table: pd.DataFrame
    """The ``observed`` and ``expected`` number of values above ``low`` and at most ``high``."""

    quantiles: pd.DataFrame
    """Ranked values, ``observed`` and ``expected``, with each one's cumulative ``probability``.

    A long sample is thinned to 2,000 ranks, which keep its tails.
    """

    test: Comparison | None
    """For counts, a chi-square test, with sparse bins pooled."""

    name: str
    """What the values are called."""

    heading: str
    notes: tuple[str, ...]

    @property
    def aic(self) -> float:
        """Akaike's information criterion, for setting one distribution against another."""
        return 2 * len(self.params) - 2 * self.loglik

    @property
    def deviates(self) -> pd.Series:
        """Each bin's departure, as Freeman and Tukey's nearly standard normal deviate."""
        roots = self.table[["observed", "expected"]] ** 0.5
        return (2 * (roots["observed"] - roots["expected"])).rename("deviate")

    def blocks(self) -> Iterator[str | Grid]:
        yield self.heading
        yield from (f"Warning: {note}" for note in self.notes)
        estimates = zip(self.params.index, self.params, self.se, strict=True)
        yield Grid(
            ["", "Estimate", "Std. error"],
            [[name, number(a, 5), "" if np.isnan(b) else number(b)] for name, a, b in estimates],
        )
        yield f"Log-likelihood {self.loglik:.2f}, AIC {self.aic:.2f}"
        name = _counts_between if self.test else _amounts_between
        yield Grid(
            ["Values", "Observed", "Expected"],
            [
                [name(low, high), f"{observed:,}", f"{expected:,.1f}"]
                for low, high, observed, expected in self.table.itertuples(index=False)
            ],
        )
        if self.test:
            yield wording.result(self.test)


def check_distribution(
    values: object, distribution: str = "normal", *, trials: int = 1, frequency: object = None
) -> DistributionCheck:
    """Fit a distribution to some values, and set what was observed against what it expects.

    Parameters
    ----------
    values
        A column, an array or a list. Missing values are dropped and counted.
    distribution
        ``"normal"``, ``"poisson"``, ``"negative_binomial"``, ``"gamma"``, ``"exponential"`` or
        ``"binomial"``.
    trials
        For the binomial, the number of trials of which each value counts the successes.
    frequency
        How often each value was seen.

    Examples
    --------
    >>> import linkfit as lf
    >>> days = lf.datasets.load("quine")["Days"]
    >>> result = lf.check_distribution(days, "negative_binomial")
    >>> result.params.round(3).to_dict()
    {'theta': 1.067, 'mean': 16.459}
    >>> round(result.aic), round(lf.check_distribution(days, "poisson").aic)
    (1122, 2664)
    """
    check_choice("distribution", distribution, list(CANDIDATES))
    check_whole("trials", trials)
    if trials != 1 and distribution != "binomial":
        raise OptionError(f"The {distribution} distribution has no trials. Leave them out.")
    sample = Tabulated.of(values, frequency)
    sample.check_support(distribution, trials)
    candidate = CANDIDATES[distribution]
    fitted = candidate.fit(sample.values, sample.counts, trials)
    for note in fitted.notes:
        warnings.warn(note, BoundaryWarning, stacklevel=2)

    discrete = as_family(candidate.family).support != "amounts"
    edges = _whole_edges(sample) if discrete else _round_edges(sample)
    ends = np.concatenate([[-inf], edges, [inf]])
    shares = np.diff(fitted.law.at_most(edges / fitted.unit), prepend=0, append=1)
    observed = np.bincount(edges.searchsorted(sample.values), sample.counts, len(shares))
    table = pd.DataFrame(
        {
            "low": ends[:-1],
            "high": ends[1:],
            "observed": observed.astype(np.int64),
            "expected": sample.size * shares,
        }
    )
    quantile = partial(_whole_quantiles if discrete else _quantiles, fitted)
    estimates = pd.DataFrame(dict(fitted.parameters), index=["estimate", "std_error"]).T
    heading = f"{candidate.title} distribution, fitted to {counted(sample.size, 'value')}"
    heading += f" of {sample.name}" * (sample.name != UNNAMED)
    heading += f", each out of {trials:,} trials" * (trials > 1)
    heading += f"; {sample.missing:,} missing" * bool(sample.missing)
    return DistributionCheck(
        distribution,
        estimates["estimate"],
        estimates["std_error"],
        fitted.loglik,
        sample.size,
        table,
        _quantile_pairs(sample, quantile),
        _chi_square(table, len(estimates)) if discrete else None,
        sample.name,
        heading,
        fitted.notes,
    )


def _bulk(sample: Tabulated) -> Floats:
    """The range of all but the outermost values, so that a stray one does not widen every bin."""
    outer = sample.size // 100
    ends = sample.ranked(np.array([1 + outer, sample.size - outer]))
    return ends if ends[0] < ends[1] else sample.values[[0, -1]]


def _whole_edges(sample: Tabulated) -> Floats:
    """A bin for each count or, if they are many, for runs of equal length."""
    low, high = np.rint(_bulk(sample))
    width = ceil((high - low + 1) / _MOST_BINS)
    return np.arange(low + width - 1, high, width)


def _round_edges(sample: Tabulated) -> Floats:
    """About as many bins as Sturges's rule gives, at round numbers."""
    low, high = _bulk(sample)
    least = (high - low) / (2 + log2(sample.size))
    power = floor(log10(least))
    step = next(step for step in (1, 2, 5, 10) if step * 10.0**power >= least * 0.7)
    unit = step * 10.0**power
    # Parsing gives the very float that the user's 0.3 is, as multiplying would not.
    multiples = range(floor(low / unit) + 1, ceil(high / unit))
    return np.unique([float(f"{multiple * step}e{power}") for multiple in multiples])


def _quantiles(fitted: Fitted, probability: Floats) -> Floats:
    return fitted.law.quantile(probability) * fitted.unit


def _whole_quantiles(fitted: Fitted, probability: Floats) -> Floats:
    """By bisection, since SciPy's own search gives NaN for very large Poisson counts."""
    most = 1.0
    while fitted.law.at_most(most / fitted.unit) < probability.max():
        most *= 2
    low, high = np.full_like(probability, -1), np.full_like(probability, most)
    for _ in range(round(log2(most)) + 1):
        middle = np.ceil((low + high) / 2)
        reached = fitted.law.at_most(middle / fitted.unit) >= probability
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return high


def _quantile_pairs(sample: Tabulated, quantile: Callable[[Floats], Floats]) -> pd.DataFrame:
    """At the probabilities of R's ``ppoints``."""
    size = sample.size
    if size <= _MOST_PAIRS:
        ranks = np.arange(1.0, size + 1)
    else:
        scores = special.ndtri(0.5 / size) * np.linspace(1, -1, _MOST_PAIRS)
        ranks = np.unique(np.rint(size * special.ndtr(scores) + 0.5))
    offset = 3 / 8 if size <= 10 else 1 / 2
    probability = (ranks - offset) / (size + 1 - 2 * offset)
    columns = {"observed": sample.ranked(ranks), "expected": quantile(probability)}
    return pd.DataFrame({"probability": probability, **columns})


def _chi_square(table: pd.DataFrame, parameters: int) -> Comparison:
    """Bins are pooled from the left until each expects enough; what is left joins the last."""
    pooled = [np.zeros(2)]
    for counts in table[["observed", "expected"]].to_numpy():
        if pooled[-1][1] >= FEWEST_EXPECTED:
            pooled.append(np.zeros(2))
        pooled[-1] += counts
    if len(pooled) > 1 and pooled[-1][1] < FEWEST_EXPECTED:
        pooled[-2:] = [pooled[-2] + pooled[-1]]
    if (df := len(pooled) - 1 - parameters) < 1:
        return Comparison(f"not tested, since too few bins expect {FEWEST_EXPECTED} or more")
    observed, expected = np.transpose(pooled)
    statistic = float(((observed - expected) ** 2 / expected).sum())
    name = f"chi-square test of fit, over {len(pooled)} pooled bins"
    return Comparison(name, statistic, df, p_value=float(special.chdtrc(df, statistic)))


def _counts_between(low: float, high: float) -> str:
    first, last = label_of(max(low + 1, 0)), label_of(high)
    return f"{first} or more" if high == inf else first if first == last else f"{first} to {last}"


def _amounts_between(low: float, high: float) -> str:
    if low == -inf:
        return f"up to {label_of(high)}"
    return f"over {label_of(low)}" if high == inf else f"{label_of(low)} to {label_of(high)}"
