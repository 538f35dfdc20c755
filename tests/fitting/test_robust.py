"""Far rows set neither the prior nor the starts of the robust binomial family."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linkfit as lf


@pytest.mark.parametrize("strays", [[20, 25], [100], [900, 950, 1000], [1e9]])
@pytest.mark.parametrize("rows", [slice(0, 100), slice(50, 150)])
def test_the_boundary_stays_put_however_far_the_mislabelled_rows_are(rows, strays):
    iris = lf.datasets.load("iris")[rows]
    clean = iris.assign(y=(iris.species == iris.species.iloc[-1]) * 1)
    spoilt = pd.concat([clean, pd.DataFrame({"sepal_length": strays, "y": 0})])
    fits = [lf.glm("y ~ sepal_length", data, "robust_binomial") for data in (clean, spoilt)]
    assert_allclose(*(-fit.coef.iloc[0] / fit.coef.iloc[1] for fit in fits), atol=0.03)
    assert fits[1].coef.iloc[1] > fits[0].coef.iloc[1]


def test_a_rare_indicator_is_no_stray():
    births = lf.datasets.load("birthwt")
    as_number, as_factor = (
        lf.glm(f"low ~ {ht}", births, "robust_binomial") for ht in ("ht", "C(ht)")
    )
    assert_allclose(as_number.coef, as_factor.coef, rtol=1e-8)
