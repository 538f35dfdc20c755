"""Compare one variable with the distributions that might describe it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from math import ceil, floor, frexp, inf, ldexp, log, log2, log10, sqrt

import numpy as np
import pandas as pd
from scipy import special

from linkfit.arrays import Booleans, Floats
from linkfit.data.columns import FACTOR_KINDS, format_level
from linkfit.data.source import Source
from linkfit.design.design import Design
from linkfit.display import Displayed, TextTable, number
from linkfit.errors import (
    BoundaryWarning,
    DataError,
    LimitError,
    OptionError,
    check_choice,
    check_whole,
    counted,
    type_name,
    warn_caller,
)
from linkfit.families import as_family
from linkfit.families.laws import Law
from linkfit.families.outcome import Outcome, is_fractional
from linkfit.fitting.fit import Fit, fit_model
from linkfit.fitting.model import Model
from linkfit.inference.describe import tests
from linkfit.inference.describe.groups import Observations
from linkfit.inference.describe.tests import FEWEST_EXPECTED, Comparison
from linkfit.inference.plottable import Plottable
from linkfit.io.sources import open_data

Parameters = Mapping[str, tuple[float, float]]
"""The estimate and the standard error of each parameter."""

_POWERS = {"mean": 1, "sd": 1, "rate": -1}
"""The power of the values' unit that a parameter is measured in, if it has a unit."""


@dataclass(frozen=True)
class _FittedDistribution:
    """A distribution at its maximum-likelihood parameters."""

    parameters: Parameters
    loglik: float
    law: Law
    unit: float
    """What the law's responses are multiplied by to give the values."""

    notes: tuple[str, ...]


@dataclass(frozen=True)
class _DistributionSpec:
    """A distribution, and the family that fits it."""

    title: str
    family: str
    link: str
    parameters: Callable[[Fit, float], Parameters]
    """From the fit and the dispersion."""

    dispersion: Callable[[float], float] = lambda _: 1.0
    """Its maximum-likelihood estimate, from the mean deviance. A fit's own is Pearson's."""

    least: float = -inf
    """Stands in for a value of 0 that the distribution allows but its family takes the log of."""

    def fit(self, values: Floats, frequency: Floats, trials: int) -> _FittedDistribution:
        """Fit by maximum likelihood, to values that are known to lie in the support."""
        family = as_family(self.family, self.link)
        # Squares of very small or large amounts leave the range of floats. Powers of 2 are exact.
        size = ldexp(0.5, frexp(np.abs(values).max())[1]) if family.kind.is_continuous else 1.0
        y = np.maximum(values / (size * trials), self.least)
        outcome = Outcome(y, np.full(len(values), float(trials)), frequency)
        data = open_data({"y": outcome.y, "weights": outcome.prior, "frequency": frequency})
        design = Design.learn("y ~ 1", data, extras={n: n for n in ("weights", "frequency")})
        fit = fit_model(Model.of(family, design, data))
        eta = fit.fitted_rows().first().eta()[:, :1]
        with np.errstate(all="ignore"):
            dispersion = self.dispersion(fit.statistics.deviance / frequency.sum())
            rows = family.log_likelihood(outcome, eta.repeat(len(values), axis=1), dispersion)
            law = family.law(eta, dispersion, trials)
        notes = tuple(note.text for note in fit.notes if note.category)
        parameters = {
            name: (estimate * size ** _POWERS.get(name, 0), error * size ** _POWERS.get(name, 0))
            for name, (estimate, error) in self.parameters(fit, dispersion).items()
        }
        return _FittedDistribution(
            parameters, float(frequency @ (rows - log(size))), law, size * trials, notes
        )


def _mean(fit: Fit) -> tuple[float, int]:
    """The mean, which is each of these distributions' estimate of it, and the sample's size."""
    return fit.model.totals.average, fit.statistics.nobs


def _normal(fit: Fit, variance: float) -> Parameters:
    (mean, n), sd = _mean(fit), sqrt(variance)
    return {"mean": (mean, sd / sqrt(n)), "sd": (sd, sd / sqrt(2 * n))}


def _poisson(fit: Fit, _: float) -> Parameters:
    mean, n = _mean(fit)
    return {"mean": (mean, sqrt(mean / n))}


def _negative_binomial(fit: Fit, _: float) -> Parameters:
    (mean, n), theta = _mean(fit), fit.constants["theta"]
    return {"theta": theta, "mean": (mean, sqrt(mean * (1 + mean / theta[0]) / n))}


def _gamma(fit: Fit, dispersion: float) -> Parameters:
    (mean, n), shape = _mean(fit), 1 / dispersion
    error = sqrt(shape / (n * _shape_terms(shape)[1]))
    rate = shape / mean
    return {
        "shape": (shape, error),
        "rate": (rate, rate * sqrt((error / shape) ** 2 + 1 / (n * shape))),
    }


def _exponential(fit: Fit, _: float) -> Parameters:
    mean, n = _mean(fit)
    return {"rate": (1 / mean, 1 / (mean * sqrt(n)))}


def _binomial(fit: Fit, _: float) -> Parameters:
    share, trials = fit.model.totals.average, fit.model.totals.weight
    return {"probability": (share, sqrt(share * (1 - share) / trials))}


def _gamma_dispersion(mean_deviance: float) -> float:
    """Solve ``log(shape) - digamma(shape) = mean_deviance / 2``.

    The left side is nearly linear in the dispersion, so Newton's method needs only a few steps.
    """
    dispersion = mean_deviance
    for _ in range(12):
        gap, bend = _shape_terms(1 / dispersion)
        dispersion -= (gap - mean_deviance / 2) * dispersion / bend
    return dispersion


def _shape_terms(shape: float) -> tuple[float, float]:
    """``log(shape) - digamma(shape)`` and ``shape * trigamma(shape) - 1``, without cancelling."""
    if shape > 1e4:
        return (1 + 1 / (6 * shape)) / (2 * shape), (1 + 1 / (3 * shape)) / (2 * shape)
    return np.log(shape) - special.digamma(shape), shape * special.zeta(2, shape) - 1


CANDIDATES = {
    "normal": _DistributionSpec("Normal", "gaussian", "identity", _normal, float),
    "poisson": _DistributionSpec("Poisson", "poisson", "log", _poisson),
    "negative_binomial": _DistributionSpec(
        "Negative binomial", "negative_binomial", "log", _negative_binomial
    ),
    "gamma": _DistributionSpec("Gamma", "gamma", "log", _gamma, _gamma_dispersion),
    "exponential": _DistributionSpec(
        "Exponential", "exponential", "log", _exponential, least=1e-100
    ),
    "binomial": _DistributionSpec("Binomial", "binomial", "logit", _binomial),
}


UNNAMED = "values"


@dataclass(frozen=True)
class _FrequencyTable:
    """A frequency table: at least two distinct values, in rising order, with their counts."""

    name: str
    values: Floats
    counts: Floats
    missing: int
    first_row: Callable[[str], str]
    """How a message names the first row that has a value."""

    @staticmethod
    def of(values: object, frequency: object) -> "_FrequencyTable":
        """Tabulate anything that can be a column of a table."""
        if isinstance(values, Source) or hasattr(values, "__dask_graph__"):
            raise LimitError(
                "A check of a distribution needs the values in memory. Count them first, as with "
                "n = values.value_counts().compute(), and give n.index with frequency=n.to_numpy()."
            )
        if isinstance(values, str | Mapping) or len(getattr(values, "shape", ())) > 1:
            raise OptionError(f"values must be one column, as d['x'] is, not {type_name(values)}.")
        name = getattr(values, "name", None)
        name = name if name and isinstance(name, str) else UNNAMED
        return Observations.run(
            partial(_FrequencyTable._from_rows, name), {name: values}, frequency, None
        )

    @staticmethod
    def _from_rows(name: str, rows: Observations) -> "_FrequencyTable":
        expression = rows.variable(name)
        if expression.kind in FACTOR_KINDS:
            raise rows.learner.not_numbers(expression, "A distribution")
        sample = rows.learner.sample(expression)
        chunks = sample.numbers().chunks.each(lambda chunk: chunk)
        present, frequencies = np.hstack(list(chunks))
        distinct, codes = np.unique(present, return_inverse=True)
        counts = np.bincount(codes, frequencies).astype(float)
        if len(distinct) < 2:
            found = f"is always {format_level(distinct[0])}" if len(distinct) else "has no values"
            raise DataError(f"{name!r} {found}, so it has no distribution to check.")
        missing = int(rows.sizes(None).sum() - counts.sum())
        return _FrequencyTable(name, distinct, counts, missing, sample.first_row)

    @property
    def size(self) -> int:
        """The number of observations."""
        return int(self.counts.sum())

    def at_ranks(self, ranks: Floats) -> Floats:
        """The values at these ranks, counted from 1."""
        return self.values[self.counts.cumsum().searchsorted(ranks)]

    def check_support(self, distribution: str, trials: int) -> None:
        """Refuse values that the distribution cannot give."""
        values = self.values

        def refuse(wrong: Booleans, needs: str, found: str, remedy: str) -> None:
            if wrong.any():
                example = format_level(values[wrong][0])
                raise DataError(
                    f"The {distribution} distribution needs {needs}, but {self.name!r} is {found} "
                    f"in {self.counts[wrong].sum():,.0f} of {counted(self.size, 'observation')} "
                    f"({self.first_row(example)} has {example}). {remedy}"
                )

        if distribution == "normal":
            return
        remedy = "If such values stand for missing, set them to missing."
        if distribution == "gamma":
            refuse(values <= 0, "positive values", "0 or negative", remedy)
            return
        refuse(values < 0, "values of 0 or more", "negative", remedy)
        if distribution == "exponential":
            return
        refuse(is_fractional(values), "counts", "not a whole number", "Try 'gamma' or 'normal'.")
        if distribution == "binomial":
            remedy = "Give the number of trials behind each value as trials=."
            refuse(values > trials, "no more successes than trials", f"above {trials}", remedy)


_MOST_BINS, _MOST_PAIRS = 25, 2000


@dataclass(frozen=True, repr=False, eq=False)
class DistributionCheck(Displayed, Plottable):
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

    def blocks(self) -> Iterator[str | TextTable]:
        yield self.heading
        yield from (f"Warning: {note}" for note in self.notes)
        estimates = zip(self.params.index, self.params, self.se, strict=True)
        yield TextTable(
            ["", "Estimate", "Std. error"],
            [[name, number(a, 5), "" if np.isnan(b) else number(b)] for name, a, b in estimates],
        )
        yield f"Log-likelihood {self.loglik:.2f}, AIC {self.aic:.2f}"
        name = _counts_between if self.test else _amounts_between
        yield TextTable(
            ["Values", "Observed", "Expected"],
            [
                [name(low, high), f"{observed:,}", f"{expected:,.1f}"]
                for low, high, observed, expected in self.table.itertuples(index=False)
            ],
        )
        if self.test:
            yield tests.result(self.test)


def check_distribution(
    values: object, distribution: str = "normal", *, trials: int = 1, frequency: object = None
) -> DistributionCheck:
    """Fit a distribution to some values, and compare observed with expected frequencies.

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
    sample = _FrequencyTable.of(values, frequency)
    sample.check_support(distribution, trials)
    candidate = CANDIDATES[distribution]
    fitted = candidate.fit(sample.values, sample.counts, trials)
    for note in fitted.notes:
        warn_caller(note, BoundaryWarning)

    discrete = not as_family(candidate.family).kind.is_continuous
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


def _central_range(sample: _FrequencyTable) -> Floats:
    """The range of all but the outermost values, so that a stray one does not widen every bin."""
    outer = sample.size // 100
    ends = sample.at_ranks(np.array([1 + outer, sample.size - outer]))
    return ends if ends[0] < ends[1] else sample.values[[0, -1]]


def _whole_edges(sample: _FrequencyTable) -> Floats:
    """Bin edges for counts: a bin for each or, if they are many, for runs of equal length."""
    low, high = np.rint(_central_range(sample))
    width = ceil((high - low + 1) / _MOST_BINS)
    return np.arange(low + width - 1, high, width)


def _round_edges(sample: _FrequencyTable) -> Floats:
    """Bin edges at round numbers, for about as many bins as Sturges's rule gives."""
    low, high = _central_range(sample)
    least = (high - low) / (2 + log2(sample.size))
    power = floor(log10(least))
    step = next(step for step in (1, 2, 5, 10) if step * 10.0**power >= least * 0.7)
    unit = step * 10.0**power
    # Parsing gives the very float that the user's 0.3 is, as multiplying would not.
    multiples = range(floor(low / unit) + 1, ceil(high / unit))
    return np.unique([float(f"{multiple * step}e{power}") for multiple in multiples])


def _quantiles(fitted: _FittedDistribution, probability: Floats) -> Floats:
    return fitted.law.quantile(probability) * fitted.unit


def _whole_quantiles(fitted: _FittedDistribution, probability: Floats) -> Floats:
    """Quantiles of counts, by bisection: SciPy's search gives NaN for huge Poisson counts."""
    most = 1.0
    while fitted.law.at_most(most / fitted.unit) < probability.max():
        most *= 2
    low, high = np.full_like(probability, -1), np.full_like(probability, most)
    for _ in range(round(log2(most)) + 1):
        middle = np.ceil((low + high) / 2)
        reached = fitted.law.at_most(middle / fitted.unit) >= probability
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return high


def _quantile_pairs(sample: _FrequencyTable, quantile: Callable[[Floats], Floats]) -> pd.DataFrame:
    """Observed and expected quantiles, at the probabilities of R's ``ppoints``."""
    size = sample.size
    if size <= _MOST_PAIRS:
        ranks = np.arange(1.0, size + 1)
    else:
        scores = special.ndtri(0.5 / size) * np.linspace(1, -1, _MOST_PAIRS)
        ranks = np.unique(np.rint(size * special.ndtr(scores) + 0.5))
    offset = 3 / 8 if size <= 10 else 1 / 2
    probability = (ranks - offset) / (size + 1 - 2 * offset)
    columns = {"observed": sample.at_ranks(ranks), "expected": quantile(probability)}
    return pd.DataFrame({"probability": probability, **columns})


def _chi_square(table: pd.DataFrame, parameters: int) -> Comparison:
    """Chi-square test of fit. Sparse bins are pooled from the left; any rest joins the last."""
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
    first, last = format_level(max(low + 1, 0)), format_level(high)
    return f"{first} or more" if high == inf else first if first == last else f"{first} to {last}"


def _amounts_between(low: float, high: float) -> str:
    if low == -inf:
        return f"up to {format_level(high)}"
    return (
        f"over {format_level(low)}"
        if high == inf
        else f"{format_level(low)} to {format_level(high)}"
    )
