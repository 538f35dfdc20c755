"""Hard inputs on the path that large tables take: a sample first, chunks and compiled code."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linkfit as lf

ROWS = 1_000_000


@pytest.fixture(scope="module")
def data():
    """Few distinct rows, so that the same model can be fitted to their counts on the small path."""
    rng = np.random.default_rng(3)
    day, shop = rng.integers(0, 20, ROWS), np.sort(rng.integers(0, 5, ROWS))
    y = rng.logistic(size=ROWS) < day / 10 - shop / 3
    return pd.DataFrame({"day": day, "shop": shop, "y": y})


def fit_both_ways(formula, data):
    large = lf.glm(formula, data, "binomial")
    small = lf.glm(formula, data.value_counts().reset_index(), "binomial", frequency="count")
    assert_allclose([large.coef, large.se], [small.coef, small.se], rtol=1e-6)
    assert_allclose(large.deviance, small.deviance, rtol=1e-10)
    assert large.notes == small.notes
    assert large.iterations < 60  # each is a pass over every row
    return large


def test_a_level_with_no_events(data):
    with pytest.warns(lf.SeparationWarning, match=r"factor\(shop\) is '3'"):
        fit = fit_both_ways("y ~ day + factor(shop)", data.assign(y=data.y & (data.shop != 3)))
    assert fit.coef[~np.isfinite(fit.coef)].to_dict() == {"factor(shop)[3]": -np.inf}


def test_levels_too_rare_for_the_sample(data):
    rare = data.copy()
    rare.loc[[99_991, 555_555], ["shop", "y"]] = [[5, True], [5, False]]
    rare.loc[777_771, ["shop", "y"]] = [6, True]
    with pytest.warns(lf.SeparationWarning, match="1 of 1,000,000 rows"):
        fit = fit_both_ways("y ~ day + factor(shop)", rare)
    assert fit.coef[~np.isfinite(fit.coef)].to_dict() == {"factor(shop)[6]": np.inf}


def test_a_timestamp_and_a_column_aliased_with_it(data):
    with pytest.warns(lf.AliasedWarning, match="'day' is a linear combination"):
        fit = fit_both_ways("y ~ stamp + day + shop", data.assign(stamp=1.7e12 + 1000 * data.day))
    assert abs(1000 * fit.coef["stamp"] - 0.1) < 4000 * fit.se["stamp"]
