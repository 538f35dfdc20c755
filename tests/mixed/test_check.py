"""Checks, residuals and influence of mixed models."""

import warnings

import numpy as np
import pandas as pd
import pytest
from mixed.shown import data, fitted
from numpy.testing import assert_allclose
from scipy import special, stats

import linkfit as lf
from linkfit.inference.mixed.conditional import with_drawn_effects
from linkfit.present.plot.diagnostics_data import bin_residuals

FORMULA = "y ~ x + w + (1 | g)"


def grouped(groups=40, size=8, seed=1):
    """Rows with a predictor of their own, one of their group, and a linear predictor."""
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(groups), size)
    x, w, b = rng.normal(size=len(g)), rng.normal(size=groups)[g], rng.normal(size=groups)[g]
    eta = 0.8 + 0.4 * x + 0.3 * w + 0.7 * b
    return pd.DataFrame({"g": g, "x": x, "w": w, "b": b, "eta": eta}), rng


RESPONSES = {
    "linear": ("gaussian", lambda d, r: r.normal(d.eta), None),
    "counts": ("poisson", lambda d, r: r.poisson(np.exp(d.eta)), None),
    "binary": ("binomial", lambda d, r: r.binomial(1, special.expit(d.eta + d.b)), None),
    "grades": ("ordinal", lambda d, r: np.digitize(r.logistic(d.eta), [-1, 0.5, 2]), None),
    "overdispersed": (
        "poisson",
        lambda d, r: r.poisson(r.gamma(2, np.exp(d.eta) / 2)),
        "overdispersion",
    ),
    "inflated": (
        "poisson",
        lambda d, r: r.poisson(np.exp(d.eta)) * r.binomial(1, 0.75, len(d)),
        "excess_zeros",
    ),
    "underdispersed": ("poisson", lambda d, r: np.rint(3 * np.exp(d.eta)), "wrong_distribution"),
    "curved": ("poisson", lambda d, r: r.poisson(np.exp(d.eta - 0.3 * d.x**2)), "non_linearity"),
    "curved between groups": ("gaussian", lambda d, r: r.normal(d.eta + d.w**2), "non_linearity"),
    "fanning": ("gaussian", lambda d, r: r.normal(d.eta, np.exp(d.eta / 2)), "unequal_variance"),
    "one wild row": ("gaussian", lambda d, r: r.normal(d.eta + 8 * (d.index == 7)), "outliers"),
    "skewed groups": ("gaussian", lambda d, r: r.normal(d.eta + d.b**4), "non_normal_effects"),
}


@pytest.mark.parametrize("name", RESPONSES)
def test_a_fault_is_found_and_a_right_model_passes(name):
    (family, draw, fault), (d, rng) = RESPONSES[name], grouped()
    found = lf.check(lf.glm(FORMULA, d.assign(y=draw(d, rng)), family))
    assert fault in found.problems if fault else not found.problems
    assert not found.table.message.str.contains("quasi|vcov|firth|multinomial").any()


def test_outliers_and_unusual_levels_are_named():
    d, rng = grouped()
    d["y"] = rng.normal(d.eta) + 9 * (d.index == 7) + 9 * (d.g == 12)
    messages = lf.check(lf.lm(FORMULA, d)).table.set_index("check").message
    assert "row 7." in messages["outliers"] and "'12'" in messages["non_normal_effects"]


def test_few_groups_and_singular_fits_are_problems():
    d, rng = grouped(groups=4)
    assert "too_few_groups" in lf.check(lf.lm(FORMULA, d.assign(y=rng.normal(9 * d.b)))).problems
    singular = lf.check(fitted("dyestuff")).table
    assert singular.message[0].startswith("The fit is singular")
    assert "singular_fit" not in set(singular.check)


def test_a_summary_warns_of_plain_overdispersion():
    assert "overdispersed" in str(fitted("owls"))


def test_draws_for_a_linear_model_have_the_conditional_covariance():
    m = fitted("pastes")
    draws = [with_drawn_effects(m, seed).random.groups for seed in range(150)]
    for g, effects in enumerate(m.random.groups):
        errors = np.array([each[g].modes - effects.modes for each in draws])
        scaled = errors / np.sqrt(effects.mode_covariances[0])
        assert abs(scaled.mean()) < 0.06 and scaled.std() == pytest.approx(1, abs=0.05)


def test_draws_for_small_binary_groups_are_normal_though_their_modes_are_not():
    d, rng = grouped(groups=3000, size=2)
    m = lf.glm(FORMULA, d.assign(y=rng.binomial(1, special.expit(d.eta + 2 * d.b))), "binomial")
    (modes,), (drawn,) = m.random.groups, with_drawn_effects(m).random.groups
    assert modes.modes.std() < 0.75 * modes.sds
    assert stats.kstest(drawn.modes[0] / modes.sds, "norm").pvalue > 0.01
    assert stats.kstest(m.residuals("quantile", seed=1), "norm").pvalue > 0.01
    (bins,) = bin_residuals(with_drawn_effects(m), None, 20)
    assert bins.z.abs().max() < 3.5 < bin_residuals(m, None, 20)[0].z.abs().max()


def test_a_stream_has_the_same_checks(tmp_path):
    data("sleep").to_parquet(tmp_path / "sleep.parquet", row_group_size=50)
    m = fitted("sleep")
    streamed = lf.lm(m.formula, lf.scan(tmp_path / "sleep.parquet"))
    assert_allclose(lf.check(streamed).table.value, lf.check(m).table.value, rtol=1e-3)
    assert_allclose(lf.influence(streamed), lf.influence(m), atol=1e-4)


def test_influence_is_that_of_deleting_the_row_at_fixed_ratios_of_variances():
    d = data("cake")[:108].assign(w=lambda d: 1 + d.index % 3)
    with warnings.catch_warnings(action="ignore", category=lf.BoundaryWarning):
        m = lf.lm("angle ~ temp + (1 | replicate) + (1 | recipe)", d, weights="w")
    *sds, sigma = m.variance_components(method="wald").estimate
    x, y = np.column_stack([np.ones(len(d)), d.temp]), d.angle.to_numpy(float)
    same = [np.equal.outer(*[d[name].to_numpy(object)] * 2) for name in ("replicate", "recipe")]
    between = sum(sd**2 * each for sd, each in zip(sds, same, strict=True)) / sigma**2

    def gls(rows):
        inverse = np.linalg.inv((between + np.diag(1 / d.w))[np.ix_(rows, rows)])
        unscaled = np.linalg.inv(x[rows].T @ inverse @ x[rows])
        b = unscaled @ x[rows].T @ inverse @ y[rows]
        scores = inverse @ (y - x @ b)[rows]
        variance = scores @ (y - x @ b)[rows] / (len(rows) - 2)
        return b, unscaled, variance, x @ b + between[:, rows] @ scores

    b, unscaled, variance, predicted = gls(np.arange(len(d)))
    found, shifts = lf.influence(m), lf.dfbetas(m)
    for row in 0, 50, 107:
        own, less, smaller, without = gls(np.delete(np.arange(len(d)), row))
        hat = 1 - (y - predicted)[row] / (y - without)[row]
        studentized = (y - without)[row] * np.sqrt(d.w[row] * (1 - hat) / smaller)
        expected = {
            "hat": hat,
            "cooks_d": (b - own) @ np.linalg.solve(unscaled, b - own) / (2 * variance),
            "dffits": (predicted - without)[row] * np.sqrt(d.w[row] / (hat * smaller)),
            "cov_ratio": np.linalg.det(less * smaller) / np.linalg.det(unscaled * variance),
            "studentized": studentized,
        }
        assert_allclose(found.loc[row, list(expected)], list(expected.values()), rtol=1e-4)
        assert_allclose(shifts.loc[row], (b - own) / np.sqrt(unscaled.diagonal() * smaller), 1e-4)
    assert_allclose(m.residuals("standardized"), found.standardized)


def test_what_is_not_known_is_refused():
    with pytest.raises(lf.NotApplicableError, match="only by refitting"):
        lf.influence(fitted("owls"))
    assert lf.goodness_of_fit(fitted("owls")).table.reason.str.contains("mixed model").all()
    with pytest.raises(lf.OptionError, match="random effects"):
        lf.simulate("y ~ Days + (1 | Subject)", data("sleep"), "poisson", coefficients=[1, 0])


def test_too_few_rows_for_a_shape_point_to_the_posterior():
    rows, rng = grouped(groups=6, size=4)
    rows["y"] = rng.negative_binomial(2, 2 / (2 + 5 * np.exp(rows.eta)))
    found = lf.check(lf.glm(FORMULA, rows, "negative_binomial")).table.set_index("check")
    assert "lf.bayes_glm" in found.message["too_few_rows"]
