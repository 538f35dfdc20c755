"""Pooled fits with absorbed effects or matched sets, and the imputations that respect those."""

import warnings

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from numpy.testing import assert_allclose

import linkfit as lf


def completed_panels():
    """Unsorted rows, with a singleton and a firm that has only zeros. Every fifth x varies."""
    rng = np.random.default_rng(0)
    firm, x = rng.integers(0, 10, 120), rng.normal(size=120)
    rows = pd.DataFrame({"firm": [f"f{k}" for k in firm], "year": rng.choice(list("abc"), 120)})
    rows["y"] = rng.poisson(np.exp(0.4 * x + np.sin(firm))) * (firm > 0)
    rows["case"], rows["g"] = np.minimum(rows.y, 1), rng.choice(["u", "v"], 120)
    rows.loc[1, "firm"] = "alone"
    return [rows.assign(x=x + rng.normal(size=120) * (rows.index % 5 == 0)) for _ in range(3)]


TABLES = completed_panels()
KEPT = [table[~table.firm.isin(["f0", "alone"])] for table in TABLES]
NEW = KEPT[0][:4]


@pytest.fixture(scope="module")
def absorbed():
    return lf.glm("y ~ x + g | firm + year", TABLES, "poisson")


@pytest.fixture(scope="module")
def dummies():
    return lf.glm("y ~ x + g + firm + year", KEPT, "poisson")


@pytest.mark.parametrize(
    "tool",
    [
        lambda m: m.tidy().set_index("term").loc[["x", "g[v]"]],
        lambda m: m.fitted.to_frame(),
        lambda m: lf.predictions(m, NEW)[["estimate", "std_error", "conf_low"]],
        lambda m: lf.marginal_effects(m, "x"),
        lambda m: lf.pairwise(m, "g", scale="link"),
        lambda m: lf.marginal_means(m, "g"),
        lambda m: lf.anova(m.update(". ~ . - x"), m),
        lambda m: pd.DataFrame([lf.r2(m, "deviance", newdata=KEPT[1])]),
    ],
)
def test_pooled_absorbed_effects_equal_pooled_dummy_columns(tool, absorbed, dummies):
    assert_allclose(*(tool(m).select_dtypes("number") for m in (absorbed, dummies)), rtol=1e-6)


def test_the_effects_are_the_tables_means_and_are_saved(absorbed, dummies, tmp_path):
    loaded = lf.load(absorbed.save(tmp_path / "m.json"))
    for fit in absorbed, loaded:
        assert_allclose(fit.fixed_effects("year")[1:], dummies.coef[-2:], rtol=1e-6)
        assert_allclose(fit.predict(NEW), dummies.predict(NEW), rtol=1e-6)
    assert_allclose(lf.load(absorbed.save(tmp_path / "m.json", groups=False)).se, absorbed.se)


def test_what_rests_on_one_cluster_has_no_pooled_standard_error():
    fit = lf.lm("y ~ x | firm", TABLES, cluster="firm")
    assert lf.average_predictions(fit, "firm").std_error.isna().all()
    caption = " ".join(text.get_text() for text in lf.plot.effects(fit, "x").findobj(Text))
    assert "rest on a single row or cluster" in " ".join(caption.split())


def test_a_set_has_no_pooled_test():
    with pytest.raises(lf.NotApplicableError, match="into the terms, as a factor"):
        lf.anova(lf.lm("y ~ x", TABLES), lf.lm("y ~ x | year", TABLES))


def test_an_imputed_response_that_changes_the_levels_is_refused():
    other = TABLES[1].assign(y=TABLES[1].y + 1)
    with pytest.raises(lf.DataError, match="leave out the rows that lacked it"):
        lf.glm("y ~ x | firm", [TABLES[0], other], "poisson")


def test_conditional_fits_follow_rubins_rules():
    def fit(data):
        return lf.glm("case ~ x + g | firm", data, "binomial", method="conditional")

    pooled, each = fit(TABLES), list(map(fit, TABLES))
    between = np.var([m.coef for m in each], axis=0, ddof=1) * 4 / 3
    assert_allclose(pooled.coef, np.mean([m.coef for m in each], axis=0))
    assert_allclose(pooled.se**2, np.mean([m.se**2 for m in each], axis=0) + between)
    assert_allclose(pooled.fitted, np.mean([m.fitted for m in each], axis=0))
    assert_allclose(lf.pairwise(pooled, "g", scale="link").std_error, pooled.se["g[v]"])
    assert "matched sets" in str(pooled)
    with pytest.raises(lf.NotApplicableError, match=r"lf\.ratios"):
        pooled.predict(NEW)


def test_imputations_respect_the_slope_within_absorbed_groups():
    rng, group = np.random.default_rng(1), np.repeat(np.arange(300), 3)
    effect = rng.normal(size=300)[group]
    x = effect + rng.normal(size=900)
    rows = pd.DataFrame({"the firm": group, "x": x, "y": x - 3 * effect + rng.normal(size=900)})
    gappy, formula = rows.assign(x=rows.x.mask(rng.random(900) < 0.3)), "y ~ x | `the firm`"
    with warnings.catch_warnings(action="error"):
        pooled = lf.lm(formula, lf.impute(gappy, 4, formula, seed=1))
    assert pooled.coef.x == pytest.approx(lf.lm(formula, rows).coef.x, abs=0.08)
    with pytest.warns(lf.LinkfitWarning, match="ignored the groups of the firm"):
        lf.lm(formula, lf.impute(gappy, 2, seed=1, iterations=1))
