"""Summaries that are merged from chunks equal those of all the values."""

from fractions import Fraction
from functools import reduce
from operator import add

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from linkfit.data import quantiles
from linkfit.data.columns import Factor
from linkfit.data.source import Source
from linkfit.data.summaries import Distribution, Recurrence

RNG = np.random.default_rng(5)
VALUES = {
    "normal": RNG.normal(size=3000),
    "sorted": np.sort(RNG.lognormal(0, 2, 3000)),
    "timestamps": 1.7e12 + RNG.uniform(0, 1e4, 3000),
    "runs": np.repeat(np.arange(12.0), 250),
    "mostly zeros": RNG.normal(size=3000) * (RNG.random(3000) < 0.1),
}
EXTREME = {
    "all sizes": RNG.choice([-1, 1], 3000) * 10 ** RNG.uniform(-320, 300, 3000),
    "neighbours": np.append(1 + np.arange(2999) * 2.0**-52, -1e300),
    "constant": np.full(3000, 0.1),
}
COPIES = RNG.integers(1, 4, 3000)
CUTS = [0, 0, 1, 3, 250, 1700, 1700]


def chunks(values, weights=COPIES):
    return list(zip(np.split(values, CUTS), np.split(weights * 1.0, CUTS), strict=True))


@pytest.mark.parametrize("bins", [8, 4096])
@pytest.mark.parametrize("name", VALUES | EXTREME)
def test_quantiles_are_order_statistics(name, bins, monkeypatch):
    monkeypatch.setattr(quantiles, "BINS", bins)
    values, shares = (VALUES | EXTREME)[name], np.array([0, 0.001, 0.25, 0.5, 0.5, 0.93, 1])
    ordered = np.sort(values.repeat(COPIES))
    place = 1 + (len(ordered) - 1) * shares
    low, high = ordered[np.floor(place).astype(int) - 1], ordered[np.ceil(place).astype(int) - 1]
    expected = np.where(low == high, low, (1 - place % 1) * low + place % 1 * high)
    assert_array_equal(Distribution("x", Source.of(chunks(values))).quantiles(shares), expected)


def test_rounding_in_the_weights_moves_a_quantile_by_one_value_at_most(monkeypatch):
    monkeypatch.setattr(quantiles, "BINS", 8)
    values, shares = RNG.permutation(3000) * 1.0, np.linspace(0, 1, 301)
    source = Source.of(chunks(values, np.full(3000, 1e17 / 3000)))
    assert_allclose(Distribution("x", source).quantiles(shares), 2999 * shares, atol=1.001)


@pytest.mark.parametrize("name", [*VALUES, "constant"])
def test_moments_lose_no_digits(name):
    values = (VALUES | EXTREME)[name]
    exact = list(map(Fraction, values.repeat(COPIES)))
    mean = sum(exact) / len(exact)
    found = Distribution("x", Source.of(chunks(values)))
    assert found.mean() == pytest.approx(float(mean), rel=1e-13, abs=0)
    variance = float(sum((each - mean) ** 2 for each in exact) / (len(exact) - 1))
    assert found.variance() == pytest.approx(variance, rel=1e-13, abs=0)
    assert found.range() == (values.min(), values.max())


@pytest.mark.parametrize("degree", [1, 4, 10])
@pytest.mark.parametrize("name", VALUES)
def test_a_recurrence_is_that_of_exact_arithmetic(name, degree):
    import mpmath

    values = VALUES[name][::10].repeat(10)
    found = reduce(add, (Recurrence.of(degree, chunk) for chunk in chunks(values)))
    with mpmath.workdps(60):
        x = np.array([mpmath.mpf(each) for each in values[::10]]) - found.centre
        weights = COPIES.reshape(-1, 10).sum(axis=1).astype(object)
        before, now, norm = 0 * x, x**0 / mpmath.sqrt(weights.sum()), 0
        for found_shift, found_norm in zip(found.shifts[:degree], found.norms, strict=True):
            shift = (x * now**2) @ weights
            after = (x - shift) * now - before * norm
            norm = mpmath.sqrt(after**2 @ weights)
            before, now = now, after / norm
            assert abs(found_shift - shift) + abs(found_norm - norm) < 1e-12 * np.ptp(values)
    assert len(found.norms) == degree


@pytest.mark.parametrize("last", [0, 2, -1])
def test_a_level_that_only_the_last_row_has_is_seen(last):
    codes = np.append(np.arange(9000) % 2, last).astype(np.int8)
    assert Factor(codes, ("a", "b", "c")).occurs.tolist() == [True, True, last == 2]
    assert Factor(codes[:-1], ("a", "b")).occurs.all()
