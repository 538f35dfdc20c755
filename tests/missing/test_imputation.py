"""Imputation recovers what complete cases lose; and the pattern of missing values."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from command_line import as_json, flat, run
from numpy.testing import assert_allclose
from scipy.special import expit

import linkfit as lf
from linkfit.cli.missing import imputation_options
from linkfit.inference.missing import impute as module
from linkfit.inference.missing.chains import ImputationChain
from linkfit.io.sources import open_data

AIR = lf.datasets.load("airquality")


def lose(rows, name, cause, random):
    """Make values missing at random, more often where another column is high."""
    high = (rows[cause] - rows[cause].mean()) / rows[cause].std()
    return rows.assign(**{name: rows[name].mask(random.random(len(rows)) < expit(high - 0.5))})


def simulated(rows=2000, groups=1):
    random = np.random.default_rng(1)
    x, z, noise = random.normal(size=(3, rows))
    return pd.DataFrame({"x": x + z / 2, "z": z, "site": np.arange(rows) % groups}), noise, random


def gap(formula, data, whole, family="gaussian"):
    """The largest difference from the coefficients with nothing missing."""
    return (lf.glm(formula, data, family).coef - lf.glm(formula, whole, family).coef).abs().max()


@pytest.mark.parametrize(
    ("method", "column"),
    [
        ("predictive mean matching", lambda x: x),
        ("logistic", lambda x: x > 0),
        ("ordinal", lambda x: pd.cut(x, [-9, -0.5, 0.5, 9], labels=["low", "mid", "high"])),
        ("multinomial", lambda x: np.array(list("cab"))[np.digitize(x, [-0.5, 0.5])]),
    ],
)
def test_each_method_removes_the_bias_of_complete_cases(method, column):
    rows, noise, random = simulated()
    whole = rows.assign(y=rows.x + rows.z + 2 * noise, x=column(rows.x))
    gappy = lose(whole, "x", "y", random)
    tables = lf.impute(gappy, 4, seed=1, iterations=3)
    assert tables.table.method.tolist() == [method]
    assert gap("y ~ x + z", tables, whole) < gap("y ~ x + z", gappy, whole) / 2


@pytest.mark.parametrize(("formula", "term"), [("y ~ x * z", "x * z"), ("y ~ x + I(x^2)", "x**2")])
def test_a_formula_keeps_its_interactions_and_curves(formula, term):
    rows, noise, random = simulated(1000)
    whole = rows.assign(y=rows.x + rows.eval(term) + noise)
    gappy = whole.assign(x=whole.x.mask(random.random(1000) < 0.4))
    assert gap(formula, lf.impute(gappy, 2, formula, seed=1), whole) < 0.07
    with pytest.warns(lf.LinkfitWarning, match="ignored .*x.* towards 0"):
        assert gap(formula, list(lf.impute(gappy, 2, seed=1, iterations=1)), whole) > 0.1


def test_the_formulas_family_comes_from_its_response_unless_it_is_given():
    rows, noise, random = simulated(200)
    rows = rows.assign(count=random.poisson(np.exp(rows.x)), mark=(50 + 9 * noise).round())
    rows = rows.assign(event=noise > 0, amount=np.exp(noise), x=rows.x.shift())
    for response, given, used in [
        ("count", None, "negative_binomial"),
        ("mark", None, "gaussian"),
        ("event", None, "binomial"),
        ("amount", "gamma", "gamma"),
        ("count", "hurdle_poisson", "hurdle_poisson"),
    ]:
        tables = lf.impute(rows, 2, f"{response} ~ x * z", family=given, iterations=1)
        assert f"the {used} model" in str(tables) and tables[1].x.notna().all()


def test_a_transformed_column_is_matched_on_that_scale():
    rows, noise, _ = simulated(500)
    whole = rows.assign(y=3 * rows.x + noise / 2, x=np.exp(3 * rows.x))
    tables = lf.impute(whole.assign(x=whole.x.mask(rows.index % 3 == 0)), 2, "y ~ log(x)", seed=1)
    assert_allclose(lf.lm("y ~ log(x)", tables).dispersion, 0.25, 0.2)


def test_clusters_keep_their_variance_and_their_own_values():
    rows, noise, random = simulated(600, groups=40)
    size, effect = random.normal(size=(2, 40))[:, rows.site]
    whole = rows.assign(
        size=size, y=rows.x + size + effect + noise, site=rows.site.map("s{}".format)
    )
    gappy = lose(whole, "y", "z", random).assign(
        size=whole["size"].mask(rows.index % 40 + rows.index % 7 < 9)
    )
    formula, tables = "y ~ x + size + (1 | site)", lf.impute(gappy, 2, cluster="site", seed=1)
    assert abs(lf.icc(lf.lm(formula, tables)) - lf.icc(lf.lm(formula, whole))) < 0.08
    assert (tables[0].groupby("site")["size"].nunique() == 1).all()
    assert gappy.groupby("site")["size"].count().min() == 0
    with pytest.warns(lf.LinkfitWarning, match="the groups of site"):
        lf.lm(formula, lf.impute(gappy, 2, columns=["x", "y", "size"], seed=1, iterations=1))


def test_a_formula_keeps_its_random_slopes():
    rows, noise, random = simulated(600, groups=30)
    intercept, slope = random.normal(size=(2, 30))[:, rows.site]
    whole, formula = rows.assign(y=intercept + slope * rows.x + noise / 2), "y ~ x + (x | site)"
    gappy = whole.assign(x=whole.x.mask(random.random(600) < 0.3))
    tables = lf.impute(gappy, 2, formula, seed=1, iterations=10)
    assert_allclose(*(lf.lm(formula, each).dispersion for each in (tables, whole)), 0.2)


def test_parameters_are_drawn_so_that_a_mean_has_the_error_of_the_values_seen():
    seen = np.random.default_rng(1).normal(size=100)
    tables = lf.impute({"y": [*seen, *[np.nan] * 300]}, 100, seed=1, iterations=1)
    means = [table.y.mean() for table in tables]
    assert_allclose(np.var(means) + seen.var() / 400, seen.var() / 100, 0.3)


def test_a_column_and_its_copy_do_not_hold_each_other_at_their_random_start():
    rows, noise, _ = simulated(500)
    gappy = rows.assign(y=(rows.x + noise / 5).mask(rows.index % 2 == 0), copy=lambda d: 2 * d.y)
    assert lf.impute(gappy, 2, seed=1)[0][["x", "y", "copy"]].corr().min(axis=None) > 0.95


def test_types_labels_and_observed_values_are_kept():
    rows = pd.DataFrame(
        {
            "count": pd.array(range(40), "Int64"),
            "flag": pd.array([True, False] * 20, "boolean"),
            "day": pd.date_range("2024-01-01", periods=40),
            "grade": pd.Categorical(list("abca") * 10, list("cbad"), ordered=True),
            "same": 1.0,
            "name": [f"person {k}" for k in range(40)],
            "empty": np.nan,
        },
        index=range(140, 100, -1),
    )
    rows = rows.mask(np.random.default_rng(1).random(rows.shape) < 0.2)
    rows.attrs["labels"], before = {"count": "Visits"}, rows.copy()
    table = (tables := lf.impute(rows, 2, seed=1, iterations=2))[-1]
    pd.testing.assert_frame_equal(table.mask(rows.isna()), before)
    assert rows.equals(before) and table.attrs["labels"] == {"count": "Visits"}
    assert all(table[name].isin(rows[name].dropna()).all() for name in rows.columns[:5])
    assert "Neither used nor imputed: name (too many levels) and empty (no values)" in str(tables)


def test_more_columns_than_rows_leave_those_most_related():
    wide = pd.DataFrame(np.random.default_rng(1).normal(size=(60, 150))).add_prefix("x")
    tables = lf.impute(wide.assign(y=wide.x70.mask(wide.index < 15)), 2, seed=1)
    assert tables[0].y.corr(wide.x70) > 0.97


def test_a_seed_gives_the_same_tables_on_any_threads_and_from_any_kind_of_table(monkeypatch):
    monkeypatch.setattr(module, "_ROWS_FOR_THREADS", 0)
    first = lf.impute(AIR, 3, iterations=2, threads=1)
    again = lf.impute(pl.from_pandas(AIR), 3, seed=first.seed, iterations=2, threads=3)
    assert_allclose(list(first), again[:])
    assert not first[0].equals(first[1])


def test_progress_is_shown_and_an_interruption_stops_the_threads(monkeypatch, capsys):
    sweeps = []

    def sweep(chain):
        sweeps.append(chain)
        raise KeyboardInterrupt

    monkeypatch.setattr(module, "_ROWS_FOR_THREADS", 0)
    monkeypatch.setattr(ImputationChain, "sweep", sweep)
    with pytest.raises(KeyboardInterrupt):
        lf.impute(AIR, 50, threads=2, progress=True)
    assert len(sweeps) < 10 and "Imputing" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (AIR.dropna(), {}, "no value is missing"),
        (AIR, {"m": 1}, "m must be"),
        (AIR, {"cluster": "Ozone"}, "'Ozone' cannot be imputed"),
        (AIR, {"cluster": "Month:Week"}, "Week"),
        (AIR, {"family": "poisson"}, "Give that too"),
        (AIR, {"formula": "Ozone ~ Wind", "family": "weibull"}, "censoring"),
        (AIR.assign(Wind=np.inf), {}, "'Wind' is infinite"),
        (AIR.assign(Wind=np.nan), {"formula": "Ozone ~ Wind"}, "Wind"),
    ],
)
def test_bad_input_is_refused(rows, options, message):
    with pytest.raises(lf.LinkfitError, match=message):
        lf.impute(rows, **options)


def test_the_plots_draw_the_chains_and_the_values():
    tables = lf.impute(AIR, 3, seed=1, iterations=2)
    chains, _, values = tables.plot(columns="Solar.R", labels={"Solar.R": "Sun"}).axes
    means = [table["Solar.R"][AIR["Solar.R"].isna()].mean() for table in tables]
    assert_allclose([line.get_ydata()[-1] for line in chains.lines], means)
    assert (
        values.get_xlabel() == "Sun" and values.lines[0].get_xdata().max() == AIR["Solar.R"].max()
    )
    _, cells = lf.missing(AIR).plot().axes[0].lines
    assert cells.get_xydata().tolist() == [[1, 0], [2, 1], [3, 0], [3, 1]]


def test_patterns_are_those_of_md_pattern_in_any_chunks():
    found = lf.missing(open_data(AIR, chunk_rows=20))
    assert found.patterns.index.tolist() == [111, 35, 5, 2] and found.complete == 111
    assert found.table[:2].to_numpy().tolist() == [
        ["Ozone", 37, 37 / 153, 35],
        ["Solar.R", 7, 7 / 153, 5],
    ]
    assert (
        lf.missing(lf.lm("Temp ~ log(Solar.R)", AIR)).complete
        == lf.missing(AIR, "Solar.R").complete
        == 146
    )
    assert as_json("missing airquality.csv")["patterns"][3] == {
        "rows": 2,
        "missing": ["Ozone", "Solar.R"],
    }


@pytest.mark.parametrize(("lost", "points"), [(10, False), (11, True)])
def test_the_summary_points_to_imputation_when_over_a_tenth_is_dropped(lost, points):
    rows = AIR[:100].assign(Wind=lambda d: d.Wind.mask(d.index < lost))
    assert ("lf.impute keeps those rows" in flat(str(lf.lm("Temp ~ Wind", rows)))) == points


def test_the_command_line_imputes_as_python_does(tmp_path):
    formula = "log(Ozone) ~ Solar.R + Wind"
    line = f"'{formula}' airquality.csv --impute 3 --seed 2 --impute-with Temp"
    m = lf.lm(formula, lf.impute(AIR, 3, formula, seed=2, columns=["Temp"]))
    found = as_json(f"fit {line} --save {tmp_path / 'm.json'}")
    assert found["imputations"] == 3 and lf.load(tmp_path / "m.json").coef.equals(m.coef)
    assert_allclose([row["fmi"] for row in found["coefficients"]], m.pooling.fmi)
    assert as_json(f"compare 'log(Ozone) ~ Wind' {line}")["tests"][1]["test"] == "D1 Wald F"
    assert "does not go with --impute" in run(f"fit {line} --bayes")[2]


@pytest.mark.parametrize("subset", ["Month > 6", "Month == 5"])
def test_rows_outside_a_fits_subset_are_not_in_its_pattern(subset):
    fit = lf.lm("Ozone ~ Solar.R", open_data(AIR, chunk_rows=20), subset=subset)
    found = lf.missing(fit)
    assert found.rows == len(AIR.query(subset))
    assert found.patterns.index[~found.patterns.any(axis=1)].item() == fit.nobs


def test_an_impossible_response_is_blamed_on_the_data_only_if_it_is_there():
    trials = np.tile([2, 20], 20)
    rows = pd.DataFrame({"n": trials, "s": trials / 2, "x": np.arange(40)})
    rows.loc[:15, "s"] = np.nan
    with pytest.raises(lf.DataError, match="imputed one at a time"):
        lf.impute(rows, formula="cbind(s, n - s) ~ x", family="binomial")
    rows.loc[30, "s"] = 3
    with pytest.raises(lf.LinkfitError, match="first: row 30"):
        lf.impute(rows, formula="cbind(s, n - s) ~ x", family="binomial")


@pytest.mark.parametrize(
    ("formulas", "joined"),
    [
        (["y ~ x | g", "y ~ 1 | g"], "y ~ x | g"),
        (["y ~ x | g", "y ~ z | a^b"], "y ~ x + z | g + a^b"),
        (["y ~ x * z", "y ~ x * z - x:z"], "y ~ x + z + x:z"),
    ],
)
def test_one_imputation_respects_every_model_that_is_compared(formulas, joined):
    options = imputation_options(open_data({"y": [1.0]}), formulas, [], None, None, None)
    assert options["formula"] == joined
