"""Absorbed effects: hard graphs and columns, notes, refusals, limits and the paths for size."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linkfit as lf
from linkfit import limits
from linkfit.engine import indicators

DATA = Path(__file__).parents[1] / "data" / "absorbed"
JOBS, TRADE, BRIDGE = (pd.read_csv(DATA / f"{name}.csv") for name in ("jobs", "trade", "bridge"))
WAGES = "wage ~ tenure + hours | worker + firm"
FLOWS = "flow ~ rta + tariff | exporter^year + importer^year + pair"


def chain(length):
    """Each worker links one firm to the next, which is the slowest graph for iterations."""
    rng, worker = np.random.default_rng(0), np.repeat(np.arange(length), 4)
    firm, x = worker + np.tile([0, 0, 1, 1], length), rng.normal(size=4 * length)
    y = 2 * x + np.sqrt(firm) + rng.normal(size=length)[worker] + rng.normal(size=len(x))
    return pd.DataFrame(
        {"worker": worker, "firm": firm, "x": x, "y": y, "wave": np.sin(firm / 900)}
    )


def test_a_long_chain_is_fitted_as_its_cells_are():
    rows = chain(3000)
    with pytest.warns(lf.AliasedWarning, match="'wave' is explained by the absorbed effects"):
        fit = lf.lm("y ~ x + wave | worker + firm", rows)
    cells = lf.lm("y ~ x | worker^firm", rows)
    assert fit.df_resid == cells.df_resid == 5999
    assert_allclose([fit.coef["x"], fit.se["x"]], [cells.coef["x"], cells.se["x"]], 1e-10)
    assert_allclose(fit.predict(rows), cells.fitted, atol=1e-7)
    assert (
        fit.predict({"x": [0], "wave": [np.sin(2900 / 900)], "worker": [0], "firm": [2900]})
        .notna()
        .all()
    )


def test_iterations_that_do_not_converge_raise(monkeypatch):
    monkeypatch.setattr(indicators, "_MOST_ITERATIONS", 5)
    with pytest.raises(lf.ConvergenceError, match="did not converge in 5 iterations"):
        lf.lm("y ~ x | worker + firm", chain(50))


def test_a_maximum_on_a_boundary_raises():
    rows = {"y": [0, 0, 5, 9, 1, 3], "x": [0, 1, 2, 3, 0, 1], "g": list("aaaabb")}
    with pytest.raises(lf.ConvergenceError, match="use another link"):
        lf.glm("y ~ x | g", rows, "poisson", link="identity")


def test_large_and_nearly_dependent_columns_keep_their_digits():
    plain = lf.lm("wage ~ tenure + I(tenure^2) | worker + firm", JOBS)
    moved = JOBS.assign(tenure=JOBS.tenure + 1e4, wage=JOBS.wage + 1e6 * JOBS.worker)
    far = plain.update(data=moved)
    assert_allclose(
        [far.coef.iloc[1], far.se.iloc[1]], [plain.coef.iloc[1], plain.se.iloc[1]], 1e-5
    )


def test_an_exact_fit_says_so():
    rows = JOBS.assign(
        wage=0.1 * JOBS.tenure + np.sqrt(JOBS.worker) + JOBS.firm.str[1:].astype(float)
    )
    assert "The fit is exact" in str(lf.lm(WAGES, rows))


def test_the_compiled_pass_and_threads_change_nothing(monkeypatch):
    plain = lf.glm(FLOWS, TRADE, "quasipoisson")
    monkeypatch.setattr(indicators, "_COMPILED_ROWS", 0)
    monkeypatch.setattr(indicators, "_CHEAP_PRODUCTS", 0)
    monkeypatch.setattr("linkfit.fitting.absorbed.within._THREADED_ROWS", 0)
    one, two = (lf.glm(FLOWS, TRADE, "quasipoisson", threads=count) for count in (1, 2))
    assert one.vcov.equals(two.vcov)
    assert_allclose([one.coef, one.se], [plain.coef, plain.se], 1e-8)


def test_degrees_of_freedom_that_are_a_bound_say_so(monkeypatch):
    exact = lf.glm(FLOWS, TRADE, "quasipoisson")
    monkeypatch.setattr(limits, "EXACT_RANK", 10)
    bound = lf.glm(FLOWS, TRADE, "quasipoisson")
    assert exact.df_resid == 154 > bound.df_resid > 145
    assert "lower bound" in str(bound) and "lower bound" not in str(exact)


def test_predictions_need_levels_that_the_rows_connect():
    fit = lf.lm(WAGES, JOBS)
    used = JOBS.loc[fit.fitted.index]
    here, there = (used[used.island == each].iloc[0] for each in used.island.unique()[:2])
    new = {
        "worker": [here.worker, here.worker, -1, None],
        "firm": [here.firm, there.firm] + [here.firm] * 2,
    }
    new = pd.DataFrame(new).assign(tenure=1, hours=38)
    assert fit.predict(new).notna().tolist() == [True, False, False, False]
    assert lf.predictions(fit, new).std_error.notna().tolist() == [True, False, False, False]
    firsts = used.groupby("island").firm.min()
    assert (fit.fixed_effects("firm")[firsts] == 0).all()


def test_a_regressor_that_separates_is_infinite():
    with pytest.warns(lf.SeparationWarning, match="'ban' is -inf"):
        fit = lf.glm("y ~ x + ban | origin + target", BRIDGE, "poisson")
    rest = lf.glm("y ~ x | origin + target", BRIDGE[BRIDGE.ban == 0], "poisson")
    assert_allclose([fit.coef["x"], fit.se["x"]], [rest.coef["x"], rest.se["x"]], 1e-7)
    assert_allclose(fit.fixed_effects("origin"), rest.fixed_effects("origin"), 1e-6)


def test_the_poisson_family_takes_any_amounts_only_with_robust_errors():
    fit = lf.glm("flow ~ rta + distance", TRADE, "poisson", vcov="HC1")
    quasi = fit.update(family="quasipoisson")
    assert_allclose([fit.coef, fit.se], [quasi.coef, quasi.se])
    assert np.isnan(fit.loglik) and lf.cross_validate(fit, folds=2).deviance > 0
    with pytest.raises(lf.ResponseError, match="whole counts"):
        fit.update(vcov=None)


def test_the_summary_and_tables_describe_the_effects():
    fit = lf.glm("I(wage > 4) ~ tenure | worker + island^year", JOBS, "binomial")
    said = " ".join(str(fit).split())
    assert "method='conditional', with worker alone after the bar" in said
    assert f"{fit.absorbed.dropped} rows that the absorbed effects alone fit perfectly" in said
    assert (
        "none dropped" not in said
        and f"Absorbed: {len(fit.fixed_effects('worker'))} levels of worker" in said
    )
    linear = lf.lm(WAGES, JOBS)
    lines = [
        line.split() for line in str(lf.table(linear.update(". ~ . | firm"), linear)).splitlines()
    ]
    assert ["Fixed", "effects:", "firm", "yes", "yes"] in lines and [
        "Fixed",
        "effects:",
        "worker",
        "yes",
    ] in lines
    assert any(
        line[:2] == ["Within", "R²"] and line[-1] == f"{lf.r2(linear, 'within'):.3f}"
        for line in lines
    )
    assert lf.interpret(linear).equation[0].endswith("effect of worker + effect of firm")


def test_sets_are_tested_by_comparing_models():
    large_fit = lf.lm("wage ~ tenure | worker + year", JOBS)
    rows = JOBS.loc[large_fit.fitted.index]
    dummies = lf.lm("wage ~ tenure + factor(year) | worker", rows)
    found = lf.anova(large_fit.update(". ~ . | worker"), large_fit).iloc[1]
    assert_allclose(found.p_value, lf.anova(dummies).p_value[1])
    with pytest.raises(lf.NotApplicableError, match="not nested"):
        lf.anova(lf.lm("wage ~ tenure | island^grade", rows), large_fit)
    with pytest.raises(lf.NotApplicableError, match="absorb different effects"):
        lf.anova(large_fit.update(". ~ . | worker"), large_fit, test="wald")


def test_with_many_levels_only_differences_have_standard_errors(monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "DUMMY_EFFECTS", 10)
    fit = lf.glm(FLOWS, TRADE, "quasipoisson")
    for tool in lf.predictions, lf.marginal_effects, lf.influence, lambda m: m.update(vcov="HC3"):
        with pytest.raises(lf.NotApplicableError, match="effects' own uncertainty"):
            tool(fit)
    assert_allclose(lf.marginal_effects(fit, scale="link").std_error, fit.se)
    assert_allclose(lf.ratios(fit).estimate, np.exp(fit.coef))
    assert "skipped" in lf.check(fit).table.status.tolist()
    lf.report(fit, tmp_path / "report.html")
    assert "Fixed effects: pair" in (tmp_path / "report.html").read_text("utf-8")


def test_a_variable_that_is_absorbed_has_no_marginal_effect():
    fit = lf.lm("wage ~ hours:year + tenure | worker + year", JOBS)
    assert lf.marginal_effects(fit).term.tolist() == ["tenure", "hours"]
    with pytest.raises(lf.NotApplicableError, match="'year' are absorbed"):
        lf.marginal_effects(fit, "year")


def test_a_stream_is_gathered(tmp_path):
    JOBS.to_parquet(tmp_path / "jobs.parquet")
    streamed = lf.lm(WAGES, lf.scan(tmp_path / "jobs.parquet", chunk_rows=50), cluster="firm")
    whole = lf.lm(WAGES, JOBS, cluster="firm")
    assert_allclose(streamed.tidy().iloc[:, 1:], whole.tidy().iloc[:, 1:], 1e-7)
    assert_allclose(streamed.fitted, whole.fitted)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x | z", {"family": "hurdle_poisson"}, "goes in zero="),
        ("y ~ x | origin", {"family": "ordinal"}, "as factors"),
        ("y > 1 ~ x | origin", {"family": "robust_binomial"}, "as factors"),
        ("y ~ x | origin", {"dispersion": "~ z"}, "with one formula"),
        ("y ~ x", {"family": "zero_inflated_poisson", "zero": "~ 1 | origin"}, "main formula"),
        ("y ~ x | origin", {"family": "poisson", "method": "firth"}, "cannot absorb"),
        ("y ~ x | origin", {"penalty": lf.ElasticNet()}, "no penalty"),
        ("y ~ x | origin", {"survey": lf.SurveyDesign(ids="target")}, "takes no survey"),
        ("y ~ s(x) | origin", {}, "spline of fixed size"),
        ("y ~ x | origin^x", {}, "fit every row perfectly"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(lf.LinkfitError, match=message):
        lf.glm(formula, BRIDGE, **options)


def test_limits(monkeypatch):
    for levels in 5_100, 10_100:
        with pytest.raises(lf.LimitError, match=r"absorb them, as in y ~ x \| group"):
            lf.lm("y ~ factor(g)", {"y": np.arange(2.0 * levels), "g": np.arange(2 * levels) // 2})
    monkeypatch.setattr(limits, "WITHIN_CELLS", 100)
    with pytest.raises(lf.LimitError, match="rows times the slopes and sets"):
        lf.lm(WAGES, JOBS)


def test_means_over_disconnected_sets_point_to_average_predictions():
    rows = chain(6).assign(g=["a", "b", "b"] * 8)
    rows["firm"] += 10 * (rows.worker > 2)
    fit = lf.lm("y ~ x + g | worker + firm", rows)
    with pytest.raises(lf.NotApplicableError, match=r"lf\.average_predictions"):
        lf.marginal_means(fit, "g")
    assert lf.average_predictions(fit, "g").std_error.notna().all()


@pytest.mark.parametrize("tool", [lf.pairwise, lf.marginal_effects])
def test_comparing_absorbed_levels_points_to_the_effects(tool):
    with pytest.raises(lf.NotApplicableError, match=r"'firm' are absorbed.*m\.fixed_effects"):
        tool(lf.lm("y ~ x | firm", chain(6)), "firm")
