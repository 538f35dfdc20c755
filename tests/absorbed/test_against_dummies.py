"""Every number of a fit with absorbed effects is that of the same model with dummy columns."""

import json
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import linkfit as lf

TESTS = Path(__file__).parents[1]
FAMILIES = [
    ("gaussian", None),
    ("poisson", None),
    ("binomial", None),
    ("binomial", "probit"),
    ("negative_binomial", None),
    ("gamma", "log"),
    ("gamma", None),
    ("quasipoisson", None),
    ("quasibinomial", "cloglog"),
]


def draw(seed, family, rows=160, level=-0.7):
    """Unsorted rows in two islands of levels, some of them tiny, with a few values missing."""
    rng = np.random.default_rng(seed)
    island, x, g = rng.integers(2, size=rows), rng.normal(size=rows), rng.choice(list("pqr"), rows)
    sets = {
        name: (size * rng.random(rows) ** 2).astype(int) + size * island
        for name, size in zip("abc", (14, 4, 2), strict=True)
    }
    eta = (
        level
        + 0.5 * x
        + 0.3 * (g == "q")
        + sum(rng.normal(0, 0.6, 28)[each] for each in sets.values())
    )
    y = {
        "gaussian": rng.normal(eta),
        "poisson": rng.poisson(np.exp(eta)),
        "binomial": rng.binomial(1, special.expit(eta)),
        "negative_binomial": rng.poisson(np.exp(eta + 2) * rng.gamma(1, 1, rows)),
        "gamma": rng.gamma(4, np.exp(eta)),
    }[family.removeprefix("quasi")]
    frame = pd.DataFrame({**sets, "y": y, "x": x, "g": g, "z": rng.normal(2000, 1, rows)})
    frame["a"] = [f"unit {each}" for each in frame.a]
    frame["fixed"] = frame.x + np.sin(sets["a"])
    frame["w"], frame["f"] = rng.choice([0, 1, 1, 2, 3], rows), rng.integers(1, 3, rows)
    frame["o"], frame["site"] = rng.normal(0, 0.2, rows), rng.integers(12, size=rows)
    frame.loc[[3, 50], "x"], frame.loc[70, "a"] = np.nan, None
    return frame


def informative(frame, sets, family, copies):
    """The rows that remain without singletons and separation, by linear programs."""
    dummies = np.hstack([pd.get_dummies(frame[name]) for name in sets]).astype(float)
    sign = (frame.y == 1).to_numpy() * (family in ("binomial", "quasibinomial")) - 1.0 * (
        frame.y == 0
    ).to_numpy()
    kept = copies > 0
    while True:
        lost = kept & (dummies @ ((copies * kept) @ dummies == 1) > 0)
        if not lost.any() and (free := kept & (sign != 0)).any():
            count, fixed = free.sum(), dummies[kept & ~free]
            rises = np.hstack([(dummies * sign[:, None])[free], -np.eye(count)])
            is_slack = np.arange(rises.shape[1]) >= dummies.shape[1]
            constraints = [(rises, 0, np.inf), (np.pad(fixed, ((0, 1), (0, count))), 0, 0)]
            bounds = np.where(is_slack, 0, -np.inf), np.where(is_slack, 1, np.inf)
            found = optimize.milp(-1.0 * is_slack, bounds=bounds, constraints=constraints)
            lost[free] = found.x[is_slack] > 0.5
        if not lost.any():
            return frame[kept]
        kept = kept & ~lost


def both(frame, terms, sets, family, **options):
    """The fit, and that with dummy columns to the rows that ought to remain."""
    complete = frame.dropna()
    copies = complete.f.to_numpy() if "frequency" in options else np.ones(len(complete))
    rows = informative(
        complete, sets, family, copies * (complete.w.to_numpy() > 0 if "weights" in options else 1)
    )
    factors = " + ".join(f"factor({name})" for name in sets)
    with warnings.catch_warnings(action="ignore", category=lf.LinkfitWarning):
        dummies = lf.glm(f"y ~ {factors} + {terms}", rows, family, **options)
        return lf.glm(f"y ~ {terms} | {' + '.join(sets)}", frame, family, **options), dummies, rows


def assert_same_slopes(fit, dummies):
    slopes = fit.coef.index
    assert (fit.nobs, fit.df_resid) == (dummies.nobs, dummies.df_resid)
    assert_allclose(fit.coef, dummies.coef[slopes], 1e-6, 1e-8)
    assert_allclose(fit.vcov, dummies.vcov.loc[slopes, slopes], 1e-6, 1e-9)


@pytest.mark.parametrize("seed", range(27))
def test_estimates_and_statistics(seed):
    (family, link), sets = FAMILIES[seed % 9], "abc"[: 1 + seed // 9]
    options = [{}, {"weights": "w"}, {"frequency": "f"}, {"offset": "o"}][seed % 4]
    frame, terms = draw(seed, family), "x + z + g" + " + fixed" * (seed % 2)
    frame["o"] *= (family, link) != ("gamma", None)
    fit, dummies, rows = both(frame, terms, sets, family, link=link, **options)
    assert_same_slopes(fit, dummies)
    for name in "deviance", "null_deviance", "dispersion", "loglik", "aic", "bic":
        assert_allclose(getattr(fit, name), getattr(dummies, name), 1e-7, err_msg=name)
    assert_allclose(fit.constants.get("theta", 0), dummies.constants.get("theta", 0), 1e-6)
    assert_allclose(fit.fitted[rows.index], dummies.fitted, 1e-6, 1e-9)
    counted = frame.w > 0 if "weights" in options else slice(None)
    assert_allclose(fit.predict(frame)[counted], dummies.fitted.reindex(frame.index)[counted], 1e-6)
    eta = sum(fit.fixed_effects(name)[rows[name].astype(str)].to_numpy() for name in sets)
    zeros = rows.assign(x=0, z=0, g="p", o=0)
    if not seed % 2:
        assert_allclose(eta, dummies.predict(zeros, "link"), 1e-6, 1e-6)
    with warnings.catch_warnings(action="ignore", category=lf.LinkfitWarning):
        assert_same_slopes(*(each.update(vcov="HC1") for each in (fit, dummies)))


@pytest.mark.parametrize("seed", range(12))
def test_separation_by_effects_and_by_slopes(seed):
    family, sets = ["poisson", "binomial"][seed % 2], "abc"[: 2 + seed // 6]
    frame = draw(seed, family, rows=110, level=-1.5)
    frame["rare"] = 1.0 * ((frame.y == 0) & (frame.site < 2)) if seed % 3 else frame.z
    fit, dummies, _ = both(frame, "x + rare", sets, family)
    assert_same_slopes(fit, dummies)
    assert_allclose(fit.fitted, dummies.fitted, 1e-6, 1e-9)
    assert np.isfinite(fit.coef["rare"]) == (not seed % 3) or not np.isfinite(fit.coef["x"])


@cache
def pair(family):
    frame = draw(3, family, rows=260, level=0)
    frame["b"] %= 4
    return both(frame, "x * g + z", "ab", family)


OWN = "term in ['x', 'g', 'z', 'x:g']"
TOOLS = {
    "predictions": lambda m, rows: lf.predictions(m, rows[:5], interval="prediction"),
    "slopes": lambda m, rows: lf.marginal_effects(m, ["x", "g"], by="b"),
    "at means": lambda m, rows: lf.marginal_effects(m, "x", scale="link", at="mean"),
    "pairwise": lambda m, rows: lf.pairwise(m, "g"),
    "pairs of means": lambda m, rows: lf.pairwise(m, "g", scale="link", at="balanced"),
    "averages": lambda m, rows: lf.average_predictions(m, "g"),
    "means": lambda m, rows: lf.marginal_means(m, "g"),
    "standardized": lambda m, rows: lf.standardized(m).query("term == 'z'")[["sd", "std_error"]],
    "contrast": lambda m, rows: lf.contrast(m, "x + z").table,
    "terms": lambda m, rows: lf.anova(m).query(OWN),
    "type 3": lambda m, rows: lf.anova(m, type=3, test="wald").query(OWN),
    "nested": lambda m, rows: lf.anova(m.update(". ~ . - x:g"), m),
    "nested by Wald": lambda m, rows: lf.anova(m.update(". ~ . - x:g"), m, test="wald"),
    "no effects": lambda m, rows: lf.anova(lf.glm("y ~ x", rows, m.family), m),
    "compare": lambda m, rows: lf.compare(m, m.update(". ~ . - z")),
    "goodness": lambda m, rows: lf.goodness_of_fit(m).table,
    "influence": lambda m, rows: lf.influence(m).join(lf.dfbetas(m)[["x", "z"]]),
    "residuals": lambda m, rows: [m.residuals(kind) for kind in ("pearson", "studentized")],
    "check": lambda m, rows: lf.check(m).table.query(
        "check not in ['collinearity', 'too_few_events']"
    ),
    "r2": lambda m, rows: [lf.r2(m), lf.r2(m, "cox_snell"), lf.r2(m, newdata=rows[:99])],
    "simulate": lambda m, rows: lf.simulate(m, rows, seed=1),
    "subgroups": lambda m, rows: lf.subgroups(m, {"z": [0, 1]}, by="g").table,
}


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_tools(family, tool):
    *fits, rows = pair(family)
    found, expected = (TOOLS[tool](each, rows) for each in fits)
    if isinstance(found, pd.DataFrame):
        found, expected = (pd.DataFrame(each).select_dtypes("number") for each in (found, expected))
    assert_allclose(np.array(found, dtype=float), np.array(expected, dtype=float), 1e-5, 1e-8)


@pytest.mark.parametrize(
    "options",
    [
        {"vcov": "HC3", "test": "satterthwaite"},
        {"cluster": "a", "vcov": "HC0"},
        {"cluster": "a", "vcov": "CR2"},
        {"cluster": "site", "vcov": "CR2"},
    ],
    ids=str,
)
@pytest.mark.parametrize("family", ["gaussian", "negative_binomial"])
def test_robust_errors_and_their_degrees_of_freedom(family, options):
    fit, dummies, _ = pair(family)
    found = fit.update(**options).tidy().set_index("term")
    with warnings.catch_warnings(action="ignore", category=lf.LinkfitWarning):
        expected = dummies.update(**options).tidy().set_index("term").loc[found.index]
    assert_allclose(found, expected, 1e-5)


def test_a_slope_that_rests_on_one_cluster_has_no_standard_error():
    frame = draw(1, "gaussian").assign(treated=lambda rows: 1.0 * (rows.site == 3) * (rows.c % 2))
    with pytest.warns(lf.LinkfitWarning, match="'treated' rests on a single cluster"):
        fit = lf.lm("y ~ x + treated | site + c", frame, cluster="site")
    assert fit.se.isna().tolist() == [False, True]


FIXEST = json.loads((TESTS / "reference" / "absorbed.json").read_text())
OPTIONS = {
    "model": {},
    "robust": {"vcov": "HC1", "weights": "w"},
    "nested": {"cluster": "worker"},
    "crossed": {"cluster": "firm"},
    "two_way": {"cluster": ["worker", "firm"]},
    "ppml": {"cluster": "pair", "family": "poisson"},
}


@pytest.mark.parametrize("name", OPTIONS)
def test_against_fixest(name):
    formula, table = "wage ~ tenure + hours | worker + year", "jobs"
    if name == "ppml":
        formula, table = "flow ~ rta + tariff | exporter^year + importer^year + pair", "trade"
    fit = lf.glm(formula, TESTS / "data" / "absorbed" / f"{table}.csv", **OPTIONS[name])
    assert fit.nobs == FIXEST[name]["nobs"]
    assert_allclose([fit.coef, fit.se], [FIXEST[name]["coef"], FIXEST[name]["se"]], 1e-6)
    assert name != "model" or lf.r2(fit, "within") == pytest.approx(FIXEST["within_r2"])


def test_effects_do_not_count_as_slopes_that_need_events():
    fit, _, rows = pair("poisson")
    found = lf.check(fit).table.set_index("check").value["too_few_events"]
    assert found == pytest.approx(rows.y.sum() / len(fit.coef))


@pytest.mark.parametrize("method", [None, "conditional"])
def test_a_reference_level_that_is_only_in_dropped_rows_gives_way(method):
    random = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.arange(240) // 6, "f": random.choice(list("bcd"), 240)})
    data["y"] = random.binomial(1, 0.5, 240)
    data.loc[data.g == 0, ["f", "y"]] = "a", 0
    with pytest.warns(lf.AliasedWarning, match=r"f\[a\]"):
        m = lf.glm("y ~ f | g", data, "binomial", method=method)
    without = lf.glm("y ~ f | g", data[data.g > 0], "binomial", method=method)
    pd.testing.assert_series_equal(m.coef.dropna(), without.coef)
    assert "Compared with f b" in lf.interpret(m).text
