"""Replicate weights and two stages of sampling, against R's survey package."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import as_json, run
from numpy.testing import assert_allclose

import linkfit as lf
from linkfit.io.sources import open_data

TESTS = Path(__file__).parents[1]
FROM_R = json.loads((TESTS / "reference" / "surveys.json").read_text())
HOMES = pd.read_csv(TESTS / "data" / "households.csv")
FAY, JACK = ([name for name in HOMES if name.startswith(start)] for start in ("fay", "jack"))
STAGES = {"ids": ["psu", "home"], "strata": "region", "fpc": ["psus", "homes"]}


def replicated(columns=FAY, kind="brr", **options):
    return lf.SurveyDesign(weights="w", replicates=columns, kind=kind, **options)


DESIGNS = {
    "jk1": replicated(JACK, "jk1"),
    "jkn": replicated(JACK, "jkn", rscales=np.arange(1, 13) / 12),
    "fay": replicated(rho=0.5),
    "brr_mse": replicated(mse=True),
    "bootstrap": replicated(kind="bootstrap", df=30),
    "sdr": replicated(kind="sdr"),
    "stages": lf.SurveyDesign(**STAGES),
    "weighted_stages": lf.SurveyDesign(**STAGES, weights="w"),
}


@pytest.mark.parametrize("name", DESIGNS)
def test_fits_are_those_of_svyglm(name):
    design = DESIGNS[name]
    fits = {
        "linear": lf.lm("y ~ x + job", HOMES, survey=design),
        "logistic": lf.glm("ill ~ x", HOMES, "binomial", survey=design),
        "subset": lf.lm("y ~ x", HOMES, survey=design, subset="region > 1 & home > 1"),
    }
    for kind, fit in fits.items():
        expected = FROM_R[name][kind]
        assert_allclose([fit.coef, fit.se], [expected["estimate"], expected["std_error"]], 1e-6)
        assert fit.df_resid == expected["df_resid"]


@pytest.mark.parametrize("name", ["jkn", "fay", "sdr", "stages"])
def test_the_tests_of_a_description_are_surveys(name):
    def p_value(variable, **options):
        return lf.describe(HOMES, [variable], "ill", survey=DESIGNS[name], **options).tests.p_value[
            0
        ]

    found = p_value("y"), p_value("y", median=True), p_value("job")
    assert_allclose(found, [FROM_R[name][each] for each in ("t_test", "ranks", "counts")], 1e-7)


@pytest.mark.parametrize("name", ["fay", "stages"])
def test_chunks_threads_and_frequencies_change_nothing(name):
    twice = lf.lm("y ~ x", pd.concat([HOMES] * 2), survey=DESIGNS[name])
    chunks = open_data(HOMES.assign(n=2), chunk_rows=20, threads=2)
    assert_allclose(lf.lm("y ~ x", chunks, survey=DESIGNS[name], frequency="n").vcov, twice.vcov)


def test_a_second_stage_adds_nothing_without_a_finite_population():
    first, both = (lf.SurveyDesign(ids=ids, strata="region") for ids in ("psu", ["psu", "home"]))
    assert_allclose(*(lf.lm("y ~ x", HOMES, survey=each).vcov for each in (first, both)))


def test_after_a_census_of_the_first_stage_its_units_are_strata():
    rows = HOMES.assign(psus=2, unit=2 * HOMES.region + HOMES.psu)
    alone = lf.SurveyDesign(ids="home", strata="unit", fpc="homes")
    assert_allclose(*(lf.lm("y ~ x", rows, survey=s).vcov for s in (alone, DESIGNS["stages"])))


def test_a_replicate_weight_may_be_negative():
    rows = HOMES.dropna().assign(fay1=lambda d: d.fay1.mask(d.index < 3, -5.0))
    x, m = np.c_[np.ones(len(rows)), rows.x], lf.lm("y ~ x", rows, survey=DESIGNS["sdr"])
    weighted = (x.T * rows[name].to_numpy() for name in FAY)
    gaps = np.array([np.linalg.solve(each @ x, each @ rows.y) - m.coef for each in weighted])
    assert_allclose(m.vcov, 4 / 8 * gaps.T @ gaps)


def test_each_replicate_of_any_family_is_its_own_weighted_fit():
    rows = HOMES.assign(grade=np.digitize(HOMES.y, [-1, 1]))
    m = lf.glm("grade ~ x", rows, "ordinal", survey=DESIGNS["sdr"])
    gaps = np.array([m.update(survey=lf.SurveyDesign(weights=w)).coef - m.coef for w in FAY])
    assert_allclose(m.vcov, 4 / 8 * gaps.T @ gaps, 1e-6)


@pytest.mark.parametrize("name", ["jkn", "stages"])
def test_a_design_is_saved(name, tmp_path):
    m = lf.lm("y ~ x + job", HOMES, survey=DESIGNS[name])
    again = lf.load(m.save(tmp_path / "m.json"), data=HOMES)
    assert again.call.options["survey"] == DESIGNS[name]
    assert_allclose(again.update("~ x").vcov, m.update("~ x").vcov)
    with pytest.raises(lf.DataError, match="not the table"):
        lf.load(tmp_path / "m.json", data=HOMES.assign(jack3=1.0, homes=9))


@pytest.mark.parametrize("name", ["fay", "stages"])
def test_only_a_first_stage_is_resampled(name):
    with pytest.raises(lf.NotApplicableError, match="primary units"):
        lf.bootstrap(lf.lm("y ~ x", HOMES, survey=DESIGNS[name]))


def test_folds_keep_the_first_stage_together():
    one, two = (
        lf.cross_validate(
            lf.lm("y ~ x", HOMES, survey=lf.SurveyDesign(ids=ids, strata="region")), 3
        )
        for ids in ("psu", ["psu", "home"])
    )
    assert str(one) == str(two)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("fay", "--survey-replicates 'fay*' --survey-kind brr --survey-rho 0.5"),
        (
            "brr_mse",
            "--survey-replicates 'fay[1-7]' --survey-replicates fay8 --survey-kind brr "
            "--survey-mse",
        ),
        ("bootstrap", "--survey-replicates 'fay?' --survey-kind bootstrap --survey-df 30"),
        ("jk1", f"--survey-replicates 'jack*' --survey-kind jkn --survey-rscales {11 / 12}"),
        (
            "weighted_stages",
            "--survey-strata region --survey-ids psu --survey-ids home --survey-fpc psus "
            "--survey-fpc homes",
        ),
    ],
)
def test_the_command_line_takes_a_design(name, flags):
    rest = f"households.csv --survey-weights w {flags}"
    fit = as_json(f"fit 'ill ~ x' {rest}", TESTS / "data")
    errors = [row["std_error"] for row in fit["coefficients"]]
    assert_allclose(errors, FROM_R[name]["logistic"]["std_error"], 1e-6)
    (test,) = as_json(f"describe {rest} y --by ill", TESTS / "data")["tests"]
    assert_allclose(test["p_value"], FROM_R[name]["t_test"])


def test_a_pattern_must_match_some_column():
    status, _, error = run(
        "fit 'ill ~ x' households.csv --survey-replicates 'r?p*'", TESTS / "data"
    )
    assert status == 1 and "matches no column" in error


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": None}, "how the replicates were made"),
        ({"kind": "fay"}, "no kind of replicates 'fay'"),
        ({"weights": None}, "full sample's weights"),
        ({"replicates": "fay1"}, "two or more different"),
        ({"strata": "region"}, "already allow for the design"),
        ({"rho": 1}, "from 0 to below 1"),
        ({"df": 0}, "a positive number"),
        ({"kind": "jk1", "rho": 0.5}, "for the kind 'brr'"),
        ({"kind": "jkn", "rscales": [1, 2]}, "there are 8 replicates"),
        ({"replicates": None}, "goes with"),
        ({"replicates": None, "kind": None, "ids": list("abc")}, "name the first two"),
        ({"replicates": None, "kind": None, "fpc": list("ab")}, "needs two too"),
    ],
)
def test_a_wrong_design_is_refused(options, message):
    with pytest.raises(lf.OptionError, match=message):
        lf.SurveyDesign(**{"weights": "w", "replicates": FAY, "kind": "brr"} | options)


@pytest.mark.parametrize(
    ("name", "rows", "message"),
    [
        ("fay", HOMES.assign(**HOMES[FAY].div(HOMES.w, axis=0)), "multiply each by 'w'"),
        ("fay", HOMES.assign(fay2=HOMES.fay2.shift()), "'fay2' is missing in 1 row"),
        ("fay", HOMES.assign(fay2="a"), "'fay2' must be finite numbers"),
        ("jk1", HOMES.assign(job=HOMES.jack3 == 0), r"under 'jack3', 'job\[True\]' cannot be"),
        ("stages", HOMES.assign(homes=2), "less than the 4 units sampled"),
        ("stages", HOMES.assign(home=1), "only one sampling unit where 'region, psu'"),
    ],
)
def test_data_that_do_not_suit_a_design_are_refused(name, rows, message):
    with pytest.raises(lf.LinkfitError, match=message):
        lf.lm("y ~ x + job", rows, survey=DESIGNS[name])
