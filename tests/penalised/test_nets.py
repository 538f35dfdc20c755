"""Penalised fits are minima, whatever the data, or are refused with a reason."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from large import KINDS, out_of_memory
from numpy.testing import assert_allclose
from penalised.nets import TERMS, net, simulated, violation
from scipy import optimize

import linkfit as lf
from linkfit.engine import matrix
from linkfit.io.sources import open_data

DATA = simulated()
WIDE = simulated(rows=40, columns=150, seed=1)
ALL = " + ".join(WIDE.filter(like="x"))
RATIOS = pytest.mark.parametrize("l1_ratio", [1, 0.4, 0])

MODELS = [
    *[("event", "binomial", link) for link in ("logit", "probit", "cloglog", "cauchit")],
    *[("amount", "gamma", link) for link in ("inverse", "log", "identity")],
    *[("amount", "gaussian", link) for link in ("identity", "log", "inverse")],
    ("amount", "inverse_gaussian", None),
    ("amount", "exponential", None),
    ("count", "quasipoisson", None),
    ("count", lf.families.Tweedie(power=1.5), None),
    ("count", lf.families.NegativeBinomial(theta=2), None),
]


@pytest.mark.parametrize(("response", "family", "link"), MODELS, ids=str)
def test_every_family_and_link_reaches_a_minimum(response, family, link):
    for alpha, l1_ratio in (0.03, 1), (1e-3, 0.5), (0.1, 0):
        fit = net(f"{response} ~ {TERMS}", DATA, family, alpha, l1_ratio, link=link, weights="n")
        assert violation(fit) < 1e-7


@RATIOS
@pytest.mark.parametrize(
    "formula",
    [
        f"event ~ 0 + {TERMS}",
        "event ~ g * x0 + g:x1 + offset(x2)",
        "event ~ C(g, sum) + poly(x0, 3)",
        f"I(x0 > 0) ~ {TERMS}",
        f"event ~ I(3 * x0) + I(x0 + x1) + I(0 * x0) + {TERMS}",
        f"cbind(count, n) ~ {TERMS}",
    ],
)
def test_awkward_columns_and_separation_reach_a_minimum(formula, l1_ratio):
    for alpha in 0.02, 1e-6:
        assert violation(net(formula, DATA, "binomial", alpha, l1_ratio)) < 1e-6


@RATIOS
@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("event", "binomial")])
def test_more_columns_than_rows(response, family, l1_ratio):
    fit = net(f"{response} ~ {ALL}", WIDE, family, 1e-3, l1_ratio)
    assert violation(fit) < 1e-7
    assert fit.shrinkage.df <= len(WIDE)
    for alpha, coef in fit.path(6).coef.iterrows():
        assert violation(fit, coef, alpha) < 1e-4


@pytest.mark.parametrize("data", [DATA, WIDE], ids=["long", "wide"])
def test_ridge_has_its_closed_form_and_degrees_of_freedom(data):
    x = data.filter(like="x")
    z, alpha = ((x - x.mean()) / x.std(ddof=0)).to_numpy(), 0.3
    solver = np.linalg.solve(z.T @ z + len(z) * alpha * np.eye(z.shape[1]), z.T)
    fit = net(f"y ~ {' + '.join(x)}", data, alpha=alpha, l1_ratio=0)
    assert_allclose(fit.coef[1:] * x.std(ddof=0), solver @ data.y, rtol=1e-8)
    assert_allclose(fit.nobs - fit.df_resid, 1 + np.trace(z @ solver))


def test_a_wide_lasso_makes_no_square_matrix():
    data = simulated(rows=30, columns=1200).filter(regex="^[xy]")
    tracemalloc.start()
    net("y ~ .", data, alpha=0.1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 1200**2 / 2


def test_a_minimum_on_the_edge_is_the_constrained_one():
    with pytest.warns(lf.BoundaryWarning, match="boundary"):
        fit = net("count ~ x0 + x1", DATA, "poisson", 0.1, 0, link="identity")
    x, mean = np.column_stack([np.ones(len(DATA)), DATA.x0, DATA.x1]), fit.fitted.to_numpy()
    gradient = (1 - DATA["count"] / mean) @ x / len(x) + 0.1 * fit.coef * x.var(axis=0)
    # The only way down is through the rows whose means are at 0.
    multipliers, residual = optimize.nnls(x[mean < 1e-6].T, gradient)
    assert mean.min() > 0 and multipliers.max() > 0.1 and residual < 1e-7


def test_an_inverse_link_needs_no_intercept():
    fit = net("amount ~ 0 + g + x0", DATA, "gamma")
    assert violation(fit) < 1e-7 and "Residual deviance" in repr(fit)
    assert "Null" not in repr(plain := fit.update(penalty=None)) + repr(lf.table(plain))
    assert violation(fit, fit.path([0.5]).coef.iloc[0], 0.5) < 1e-5
    with pytest.raises(lf.NotApplicableError, match="list the alphas"):
        fit.path()


def test_the_path_starts_at_the_least_alpha_that_leaves_no_slope():
    fit = net(f"count ~ {TERMS}", DATA, "poisson", l1_ratio=0.5)
    first = fit.path(5).table.iloc[0]
    assert (first.nonzero, first.explained) == (0, 0)
    assert len(fit.update(penalty=lf.ElasticNet(first.alpha * 0.9999, 0.5)).selected) == 1


@RATIOS
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_path_spans_all_shrinkage_whatever_the_units_of_the_response(unit, l1_ratio):
    data = DATA.assign(y=unit * DATA.y)
    explained = net("y ~ x0 + x1", data, l1_ratio=l1_ratio).path(20).table.explained
    assert explained.iloc[0] < 0.005
    assert_allclose(explained.iloc[-1], lf.r2(lf.lm("y ~ x0 + x1", data)), rtol=1e-4)


def test_frequency_is_repetition_and_weights_have_no_scale():
    formula, repeated = f"event ~ {TERMS}", DATA.loc[DATA.index.repeat(DATA.n)]
    expected = net(formula, repeated, "binomial").coef
    assert_allclose(net(formula, DATA, "binomial", frequency="n").coef, expected)
    assert_allclose(net(formula, DATA, "binomial", weights="7 * n").coef, expected)
    penalty = lf.ElasticNet(alphas=6, folds=3)
    counted = lf.glm(formula, DATA, "binomial", frequency="n", penalty=penalty)
    assert_allclose(
        counted.cv.table, lf.glm(formula, repeated, "binomial", penalty=penalty).cv.table
    )


def test_the_origin_and_units_of_a_column_change_no_prediction():
    moved = DATA.assign(x0=1.7e9 + 1e3 * DATA.x0, x1=1e-9 * DATA.x1)
    fits = (net(f"event ~ {TERMS}", data, "binomial", l1_ratio=0.5) for data in (DATA, moved))
    assert_allclose(*(fit.fitted for fit in fits), rtol=1e-7)


def test_constant_and_duplicate_columns():
    data, plain = DATA.assign(copy=DATA.x0, five=5.0), net("y ~ x0 + x1", DATA)
    fit = net("y ~ x0 + x1 + copy + five", data)
    assert_allclose(fit.fitted, plain.fitted)
    assert_allclose(fit.coef[["x0", "copy", "five"]], plain.coef.x0 * np.array([0.5, 0.5, 0]), 1e-3)
    assert fit.df_resid == plain.df_resid
    assert "combinations of others" in repr(fit) and "'five'" in repr(fit)
    assert_allclose(net("y ~ 0 + five + x0 + x1", data).fitted, plain.fitted)


def test_a_fit_with_no_coefficient_left_predicts_0():
    fit = net("y ~ 0 + x0 + x1", DATA, alpha=100)
    assert not fit.coef.any() and not fit.predict(DATA).any()
    assert lf.predictions(fit).std_error.isna().all()
    assert "Set to 0: x0 and x1" in repr(fit)


def test_an_alpha_of_0_is_the_ordinary_fit():
    assert_allclose(net("y ~ x0", DATA, alpha=0).se, lf.lm("y ~ x0", DATA).se)


def test_chunks_and_compiled_kernels_change_nothing(monkeypatch):
    formula, penalty = f"count ~ {TERMS} + g:x0", lf.ElasticNet(l1_ratio=0.5, alphas=5, folds=3)
    data = DATA.sort_values("g")
    expected = lf.glm(formula, data, "poisson", penalty=penalty)
    monkeypatch.setattr(matrix, "DENSE_CELLS", 0)
    found = lf.glm(formula, open_data(data, chunk_rows=25), "poisson", penalty=penalty)
    assert_allclose(found.coef, expected.coef)
    assert_allclose(found.cv.table, expected.cv.table, rtol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_out_of_memory_a_given_alpha_works_and_a_path_is_refused(kind):
    formula = f"event ~ {TERMS}"
    expected = net(formula, DATA, "binomial")
    with out_of_memory(kind, DATA) as data:
        fit = net(formula, data, "binomial")
        assert_allclose(fit.coef, expected.coef)
        assert repr(lf.table(fit)) == repr(lf.table(expected))
        assert repr(lf.interpret(fit, "x0")) == repr(lf.interpret(expected, "x0"))
        for refused in fit.path, lambda: fit.update(penalty=lf.ElasticNet()):
            with pytest.raises(lf.LimitError, match="on a sample"):
                refused()


def test_small_fits_load_nothing_heavy():
    script = (
        "import sys, linkfit as lf; d = lf.datasets.load('birthwt')\n"
        "for p in None, lf.ElasticNet(alphas=3, folds=2):\n"
        "    repr(lf.glm('low ~ age + factor(race)', d, 'binomial', penalty=p))\n"
        "print({'numba', 'matplotlib', 'scipy.stats', 'docx'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"alpha": -1}, "0 or more"),
        ({"alpha": np.nan}, "0 or more"),
        ({"alpha": "auto"}, "'cv'"),
        ({"alpha": [1, 2]}, "a number"),
        ({"l1_ratio": 1.5}, "between 0"),
        ({"alphas": [1, 0]}, "positive numbers"),
        ({"alphas": 10**6}, "1,000"),
        ({"folds": 1}, "from 2"),
        ({"folds": "k", "groups": "g"}, "Give only one"),
        ({"groups": np.arange(9)}, "name of a column"),
        ({"seed": 0.5}, "whole number"),
        ({"rule": "1se"}, "'one_se'"),
        ({"alpha": 0.1, "folds": 5}, "alpha='cv'"),
    ],
)
def test_a_bad_penalty_is_refused(options, words):
    with pytest.raises(lf.OptionError, match=words):
        lf.ElasticNet(**options)


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("g ~ x0", {"family": "multinomial"}, "exponential families"),
        ("count ~ x0", {"family": "negative_binomial"}, "Give theta"),
        ("count ~ x0", {"family": "hurdle_poisson"}, "exponential families"),
        ("event ~ x0", {"family": "robust_binomial"}, "exponential families"),
        ("event ~ x0", {"family": "binomial", "method": "firth"}, "leave method out"),
        ("y ~ s(x0)", {}, "penalty of its own"),
        ("y ~ x0", {"vcov": "HC0"}, "no standard errors"),
        ("y ~ x0", {"cluster": "unit"}, "groups="),
        ("y ~ x0", {"survey": lf.SurveyDesign(weights="n")}, "weights="),
        ("y ~ x0", {"penalty": "lasso"}, "lf.ElasticNet"),
        ("y ~ 1", {}, "no alpha to choose"),
        ("I(0 * y + 0.1) ~ x0", {}, "no alpha to choose"),
        ("I(0 * count) ~ x0", {"family": "poisson"}, "0 in every row"),
        ("y ~ x0", {"penalty": lf.ElasticNet(groups="g")}, "4 groups cannot fill 10"),
    ],
)
def test_a_model_that_cannot_be_penalised_is_refused(formula, options, words):
    with pytest.raises(lf.LinkfitError, match=words):
        lf.glm(formula, DATA, **{"penalty": lf.ElasticNet(), **options})
