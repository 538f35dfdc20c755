"""One fit for each group: against R's split, and against each group's own fit."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import as_json, flat, run
from fitting.cases import CASES, every_case
from large import dask_frame, pretend_cluster, streamed
from numpy.testing import assert_allclose

import linkfit as lf
from linkfit.io.sources import open_data

R = json.loads((Path(__file__).parents[1] / "reference" / "refits.json").read_text())
BIRTHS, QUINE = map(lf.datasets.load, ["birthwt", "quine"])
quiet = pytest.mark.filterwarnings("ignore::linkfit.LinkfitWarning")


def assert_same(fits, group, own):
    assert_allclose(fits.coef.loc[group], own.coef, rtol=1e-6, atol=1e-8)
    assert_allclose(fits.se.loc[group], own.se, rtol=1e-6)
    constants = [value for value, _ in own.constants.values()]
    expected = [own.nobs, own.df_resid, own.deviance, own.dispersion, *constants]
    assert_allclose(fits.statistics.loc[group].astype(float), expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("family", ["poisson", "quasipoisson", "negative_binomial"])
def test_it_agrees_with_glm_over_split(family):
    fits = lf.glm("Days ~ Eth + Sex", QUINE, family, by="Age")
    table = fits.tidy()
    assert list(table.columns[:2]) == ["Age", "term"] and (table.note == "").all()
    numbers = table[["estimate", "std_error", "statistic", "p_value"]]
    assert_allclose(numbers, R[family]["table"], rtol=1e-5, atol=1e-12)
    for adjust in "fdr", "holm", "bonferroni":
        assert_allclose(fits.tidy(adjust=adjust).p_adjusted, R[family][adjust], 1e-5, 1e-12)
    ratios = fits.tidy(exponentiate=True, level=0.9).query("Age == 'F2'")
    assert_allclose(ratios[["conf_low", "conf_high"]], np.exp(fits["F2"].confint(0.9, "wald")))


@quiet
@every_case
def test_each_group_gets_its_own_fit(case):
    d = case.data.assign(g=np.arange(120) % 9 % 2)
    assert_same(case.fit(d, by="g"), 1, case.fit(d[d.g == 1]))


@quiet
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("count ~ x", {"frequency": "copies", "subset": "z > -1", "offset": "log(exposure)"}),
        ("count ~ x", {"vcov": "HC3"}),
        ("count ~ x", {"cluster": "site"}),
        ("count ~ x", {"cluster": "site", "correlation": "exchangeable"}),
        ("count ~ x + (1 | site)", {}),
    ],
)
def test_options_apply_within_each_group(formula, options):
    d = CASES[0].data.assign(g=list("ab") * 60, site=np.arange(120) % 24)
    d.loc[d.index[::13], "x"] = np.nan
    fits = lf.glm(formula, d, "poisson", by="g", **options)
    own = lf.glm(formula, d[d.g == "b"], "poisson", **options)
    assert_same(fits, "b", own)
    assert_allclose(np.log(fits.tidy().p_value[2:]), np.log(own.tidy().p_value), rtol=1e-6)
    assert repr(fits["b"]) == repr(own) and fits["b"].fitted.index.equals(own.fitted.index)


def test_the_design_is_learned_from_all_the_rows():
    fits = lf.lm("bwt ~ scale(lwt)", BIRTHS, by="race")
    own = lf.lm("bwt ~ lwt", BIRTHS[BIRTHS.race == 2])
    assert_allclose(fits.coef.iloc[1, 1], own.coef["lwt"] * BIRTHS.lwt.std())
    assert_allclose(fits[2].predict(BIRTHS), own.predict(BIRTHS))
    assert lf.lm("bwt ~ .", BIRTHS[["bwt", "lwt", "race"]], by="race").terms == ["Intercept", "lwt"]


def test_irregular_groups_get_what_their_own_fits_would_and_stop_no_other():
    d = BIRTHS.assign(lwt=BIRTHS.lwt.mask(BIRTHS.ftv == 6), ftv=BIRTHS.ftv.mask(BIRTHS.index < 2))
    with pytest.warns(lf.LinkfitWarning) as caught:
        fits = lf.glm("low ~ lwt + ht", d, "binomial", by="ftv")
    kinds = {lf.AliasedWarning, lf.SeparationWarning, lf.LinkfitWarning}
    assert {each.category for each in caught} == kinds and len(caught) == 3
    with warnings.catch_warnings(action="ignore"):
        for group in range(5):
            assert_same(fits, group, lf.glm("low ~ lwt + ht", d[d.ftv == group], "binomial"))
    notes = fits.tidy().groupby("ftv").note.first()
    assert notes[0] == "" and "aliased" in notes[2] and "separated" in notes[3]
    assert "None of the 1 row is complete" in notes[6] and fits.coef.loc[6].isna().all()
    assert "2 rows with a missing ftv" in flat(repr(fits))
    with pytest.raises(lf.DataError, match="complete"):
        fits[6]


@quiet
@pytest.mark.parametrize("factor", ["group", "factor(race)", "C(group, 'sum')"])
def test_no_group_is_compared_with_a_reference_level_that_it_lacks(factor, tmp_path):
    d = BIRTHS.assign(group="race " + BIRTHS.race.astype(str)).query("smoke == 0 or race > 1")
    fits = lf.glm(f"low ~ lwt + {factor}", d, "binomial", by="smoke")
    own = lf.glm("low ~ lwt + group", d[d.smoke == 1], "binomial")
    assert_allclose(fits.coef.loc[1], [*own.coef[:2], np.nan, np.nan], rtol=1e-6)
    assert fits.tidy().p_adjusted[-2:].isna().all()
    for fit in fits[1], lf.load(fits[1].save(tmp_path / "one.json")):
        assert_allclose(fit.coef.dropna(), own.coef, rtol=1e-6)
        assert fit.coef.dropna().index[-1].endswith("3]")
        assert_allclose(fit.predict(d[d.smoke == 1]), own.fitted, rtol=1e-6)
    assert fits.update(". ~ . + I(2 * lwt)").typical.nobs == fits[0].nobs
    table = flat(str(lf.table(fits)))
    assert "Odds ratio" in table and table.count("No row has a level of") == 1


def test_several_columns_of_any_type_make_groups():
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(BIRTHS.index % 2, "D")
    d = BIRTHS.assign(
        day=day, smoker=BIRTHS.smoke == 1, term=pd.Categorical(BIRTHS.race, [3, 2, 1])
    )
    fits = lf.lm("bwt ~ 1", d, by=["term", "smoker", "day"])
    means = d.groupby(["term", "smoker", "day"], observed=True).bwt.mean()
    assert_allclose(fits.coef.Intercept, means)
    assert_allclose(fits[2, True, day[1]].coef, means[2, True, day[1]])
    assert list(fits.tidy().columns[:4]) == ["term_by", "smoker", "day", "term"]
    with pytest.raises(KeyError, match="not among the groups"):
        fits[4, True, day[1]]


def test_chunks_threads_and_dask_change_nothing():
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"x": rng.normal(size=3000), "gene": rng.integers(40, size=3000).astype(str)})
    d["y"] = rng.poisson(np.exp(d.x / 2)) * (d.gene != "7")
    d["w"] = weights = rng.uniform(1, 2, 3000)
    with warnings.catch_warnings(action="ignore", category=lf.SeparationWarning):
        fits = lf.glm("y ~ x", d, "poisson", weights="w", by="gene", threads=1)
        chunks = open_data(d, chunk_rows=700)
        assert fits.coef.equals(fits.update(threads=3).coef)
        assert_allclose(fits.update(data=chunks, weights=weights).coef, fits.coef, rtol=1e-9)
        with pretend_cluster(rows=False):
            spread = fits.update(data=dask_frame(d))
            pd.testing.assert_frame_equal(spread.tidy(), fits.tidy(), rtol=1e-8)
            assert_allclose(spread["12"].confint(), fits["12"].confint(), rtol=1e-6)


def test_update_keeps_the_groups():
    m = lf.glm("Days ~ Eth", QUINE, "poisson")
    fits = m.update(by="Age")
    assert "In a typical group" in repr(fits) and "overdispersed" in flat(repr(fits))
    assert_allclose(fits.update(". ~ . + Sex").coef.iloc[0], np.array(R["poisson"]["table"])[:3, 0])
    assert f"{np.exp(fits.coef.iloc[1, 1]):.2f}" in str(lf.table(fits))
    assert fits.update(by=None).coef.equals(m.coef)


def test_the_forest_names_a_few_groups_and_ranks_many():
    fits = lf.glm("Days ~ Eth + Sex", QUINE, "quasipoisson", by="Age")
    (axes,) = fits.plot(terms="Eth", labels={"Age[F0]": "Primary"}).axes
    names = [each.get_text() for each in axes.get_yticklabels()]
    assert (
        names[1:] == ["Primary", "F1", "F2", "F3"] and axes.get_xlabel() == "Incidence rate ratio"
    )
    bands = [line.get_xdata() for line in axes.lines if line.get_gid() == "band"]
    assert_allclose(bands, fits.tidy(exponentiate=True)[["conf_low", "conf_high"]][1::3])
    x, y = np.random.default_rng(0).normal(size=(2, 700))
    many = lf.lm("y ~ x", {"x": x, "y": y, "g": np.arange(700) % 70}, by="g")
    (axes,) = lf.plot.coefficients(many).axes
    assert axes.get_ylabel() == "Rank among 70"
    assert_allclose(axes.lines[0].get_xdata(), np.sort(many.coef.x))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"by": "rase"}, "Did you mean 'race'"),
        ({"by": "smoke"}, "cannot be in the formula"),
        ({"by": []}, "at least one column"),
        ({"by": BIRTHS.race.to_numpy()}, "name of a column"),
        ({"survey": lf.SurveyDesign(weights="age")}, "subset"),
        ({"penalty": lf.ElasticNet(0.1)}, "subset"),
        ({"method": "fifth"}, "no method 'fifth'"),
        ({"cluster": "ht"}, "None of the 3 groups of race could be fitted"),
    ],
)
def test_refusals(options, reason):
    with pytest.raises(lf.LinkfitError, match=reason):
        lf.glm("low ~ smoke", BIRTHS, "binomial", **{"by": "race", **options})


def test_absorbed_effects_are_refused():
    with pytest.raises(lf.OptionError, match="after the bar"):
        lf.lm("bwt ~ smoke | ftv", BIRTHS, by="race")


def test_what_needs_one_fit_says_so(tmp_path):
    fits = lf.lm("bwt ~ smoke", BIRTHS, by="race")
    with pytest.raises(lf.NotApplicableError, match=r"fits\[group\].save"):
        fits.save(tmp_path / "fits.json")
    for tool in lf.marginal_effects, lf.r2:
        with pytest.raises(lf.OptionError, match="Take one of its fits"):
            tool(fits)
    with pytest.raises(AttributeError, match="one group's fit"):
        fits.predict()
    with pytest.raises(lf.LimitError, match="Dask"):
        lf.lm("bwt ~ smoke", streamed(BIRTHS), by="race")
    loaded = lf.load(fits[2].save(tmp_path / "one.json"), data=BIRTHS[BIRTHS.race == 2])
    assert_allclose(lf.anova(loaded).p_value, lf.anova(fits[2]).p_value)


def test_the_command_line_prints_and_writes_the_table(tmp_path):
    line = "fit 'Days ~ Eth + Sex' quine.csv --family quasipoisson --by Age"
    found = as_json(f"{line} --adjust holm --table {tmp_path / 'ages.csv'}")
    adjusted = [row["p_adjusted"] for row in found["coefficients"]]
    assert_allclose(adjusted, R["quasipoisson"]["holm"], rtol=1e-5)
    assert_allclose(pd.read_csv(tmp_path / "ages.csv").p_adjusted, adjusted)
    status, out, _ = run(f"{line} --table {tmp_path / 'ages.html'}")
    assert status == 0 and "each of 4 groups of Age" in out and "F3" in out
    assert "Adjusted p" in (tmp_path / "ages.html").read_text("utf-8")
    assert "--save is for one fit" in run(f"{line} --save {tmp_path / 'm.json'}")[2]
