"""A factor's reference is its first level that has any weight, however the model is fitted."""

import numpy as np
import pandas as pd
import pytest
from large import KINDS, out_of_memory
from numpy.testing import assert_allclose

import linkfit as lf

pytestmark = pytest.mark.filterwarnings("ignore::linkfit.AliasedWarning")

random = np.random.default_rng(0)
DATA = pd.DataFrame({"code": np.arange(180) % 3, "set": np.arange(180) // 12})
DATA = DATA.assign(g=DATA.code.map(dict(enumerate("abc"))), x=random.normal(size=180))
DATA = DATA.assign(y=DATA.x + DATA.set / 5 + random.normal(size=180), w=1 * (DATA.g != "a"))
DATA = DATA.assign(case=1 * (DATA.y > DATA.set / 5), half=DATA.set % 2)
COUNTED = DATA[DATA.w > 0]
WEIGHTS = {"weights": "w"}


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ g * x", WEIGHTS),
        ("y ~ g + x", {"frequency": "w"}),
        ("y ~ g + x", {"survey": lf.SurveyDesign(weights="w")}),
        ("y ~ x", {"dispersion": "~ g", **WEIGHTS}),
        ("y ~ g + x | set", WEIGHTS),
        ("y ~ g + x + (1 | set)", WEIGHTS),
        ("y ~ g + x", {"correlation": "exchangeable", "cluster": "set", **WEIGHTS}),
        ("y ~ g + x", {"penalty": lf.ElasticNet(0.1, 0), **WEIGHTS}),
        ("case ~ g + x | set", {"family": "binomial", "method": "conditional", **WEIGHTS}),
        ("cbind(w * case, w * (1 - case)) ~ g + x", {"family": "binomial"}),
    ],
)
def test_the_coefficients_are_those_of_the_rows_that_count(formula, options):
    m, without = (lf.glm(formula, rows, **options) for rows in (DATA, COUNTED))
    assert_allclose(m.coef[without.coef.index], without.coef, rtol=1e-6)
    assert not m.coef.drop(without.coef.index).fillna(0).any()


def test_groups_share_the_reference():
    fits, without = (lf.lm("y ~ g + x", rows, weights="w", by="half") for rows in (DATA, COUNTED))
    pd.testing.assert_frame_equal(fits.coef.drop(columns="g[a]"), without.coef)


@pytest.mark.parametrize("kind", KINDS)
def test_rows_need_not_be_in_memory(kind):
    with out_of_memory(kind, DATA.sort_values("g")) as rows:
        found = lf.lm("y ~ g", rows, weights="w").coef
    pd.testing.assert_series_equal(found.dropna(), lf.lm("y ~ g", COUNTED).coef)


@pytest.mark.parametrize(
    ("terms", "column", "contrast"),
    [
        ("g", "g", "c - b"),
        ("C(g, 'sum')", "g", "c - b"),
        ("factor(code, labels = c('a', 'b', 'c'))", "code", "2 - 1"),
        ("g + s(x, by = g, k = 4)", "g", "c - b"),
    ],
)
def test_tables_effects_and_files_follow(terms, column, contrast, tmp_path):
    with pytest.warns(lf.AliasedWarning, match=r"\[a\]. is 0 in every row"):
        m = lf.lm(f"y ~ {terms}", DATA, weights="w")
    assert "b Ref." in " ".join(str(lf.table(m)).split())
    effects = lf.marginal_effects(m, column).dropna(subset="estimate")
    assert effects.contrast.tolist() == [contrast]
    assert_allclose(lf.load(m.save(tmp_path / "m.json")).predict(COUNTED), m.fitted[DATA.w > 0])
