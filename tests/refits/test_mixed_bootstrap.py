"""The parametric bootstrap of a mixed model, against fits to the same simulated responses."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

import linkfit as lf
from linkfit.inference.resampling.responses import draw_responses

RECOVERY = lf.datasets.load("recovery")
ENDS = ["conf_low", "conf_high"]
DRAWS = 6


@cache
def bootstrapped(family):
    d = RECOVERY[:120].assign(good=1 * (RECOVERY.flexion > RECOVERY.flexion.median()))
    d.loc[3, "week"] = np.nan
    d["good"] ^= d.index % 5 == 0
    response, slope = ("flexion", " + week") if family == "gaussian" else ("good", "")
    m = lf.glm(f"{response} ~ week + (1{slope} | patient)", d, family)
    refits = [m.update(data=d.assign(**{response: y})) for y in draw_responses(m, DRAWS, 1)]
    return m, lf.bootstrap(m, DRAWS, seed=1), refits


def percentiles(values):
    return np.nanquantile(values, [0.025, 0.975], axis=0).T


@pytest.mark.filterwarnings("ignore::linkfit.BoundaryWarning")
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_coefficients_components_and_predictions_come_from_the_refits(family):
    m, b, refits = bootstrapped(family)
    assert_allclose(b.draws[m.coef.index], [each.coef for each in refits], rtol=1e-6)
    components = [each.variance_components(method="wald").estimate for each in refits]
    assert_allclose(b.variance_components()[ENDS], percentiles(components), rtol=1e-5, atol=1e-6)
    new = {"week": [0, 6]}
    for random in "marginal", "zero":
        expected = percentiles([each.predict(new, random=random) for each in refits])
        assert_allclose(lf.predictions(b, new, random=random)[ENDS], expected, rtol=1e-5)
    slopes = [lf.marginal_effects(each).estimate for each in refits]
    assert_allclose(lf.marginal_effects(b)[ENDS], percentiles(slopes), rtol=1e-5)
    assert_allclose(lf.predictions(b), lf.predictions(m))
    assert "the model's own" in lf.predictions(b).attrs["note"]
    assert "parametric bootstrap" in repr(b) and "Satterthwaite" not in str(lf.table(b))


def test_the_groups_are_simulated_anew():
    m, *_ = bootstrapped("gaussian")
    means = np.array(list(draw_responses(m, 300, 0)))[:, m.fitted.index].mean(axis=1)
    expected = lf.average_predictions(m)
    assert_allclose(np.std(means), expected.std_error, rtol=0.15)
