"""Effects, comparisons, intervals and boundaries against tests/reference/effects.R."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linkfit as lf

R = json.loads((Path(__file__).parents[1] / "reference" / "effects.json").read_text())
load = lf.datasets.load
ENDS = ["estimate", "conf_low", "conf_high"]


def crossed(**options):
    formula = "low ~ age * smoke + poly(lwt, 2) + factor(race) * ui"
    return lf.glm(formula, load("birthwt"), "binomial", **options)


def menarche(right="Age"):
    formula = f"cbind(Menarche, Total - Menarche) ~ {right}"
    return lf.glm(formula, load("menarche"), "binomial", link="probit")


def effects_of(formula, table, family, **options):
    return lambda: lf.marginal_effects(lf.glm(formula, load(table), family, **options))


SLOPES = {
    "crossed": lambda: lf.marginal_effects(crossed()),
    "by_race": lambda: lf.marginal_effects(crossed(), ["age", "smoke"], by="race"),
    "at_mean": lambda: lf.marginal_effects(crossed(), at="mean"),
    "robust": lambda: lf.marginal_effects(crossed(vcov="HC3")),
    "curved": effects_of(
        "Ozone ~ ns(Temp, knots = c(74, 82)) + log(Wind) * Solar.R",
        "airquality",
        "gamma",
        link="log",
    ),
    "rates": effects_of(
        "Claims ~ District + Group + Age + offset(log(Holders))", "Insurance", "poisson"
    ),
    "trials": lambda: lf.marginal_effects(menarche()),
    "inflated": effects_of(
        "art ~ fem + ment + kid5", "bioChemists", "zero_inflated_poisson", zero="~ ment + mar"
    ),
    "hurdle": effects_of("art ~ fem + ment", "bioChemists", "hurdle_poisson", zero="~ ment + mar"),
    "softmax": effects_of("Sat ~ Infl + Cont", "housing", "multinomial", frequency="Freq"),
    "ordinal": effects_of("pmin(ftv, 2) ~ age + smoke", "birthwt", "ordinal"),
    "survey": effects_of(
        "sch.wide ~ ell + stype",
        "apistrat",
        "quasibinomial",
        survey=lf.SurveyDesign(strata="stype", weights="pw", fpc="fpc"),
    ),
}


@pytest.mark.parametrize("case", SLOPES)
def test_marginal_effects_are_those_of_marginaleffects(case):
    found, expected = SLOPES[case](), pd.DataFrame(R["slopes"][case])
    expected = expected.rename(columns={"group": "outcome"}).replace("dY/dX", "slope")
    keys = [key for key in ("outcome", "term", "contrast", "race") if key in found]
    both = expected.merge(found.astype(dict.fromkeys(keys, str)), on=keys, suffixes=("_r", ""))
    assert len(both) == len(found) == len(expected)
    assert_allclose(both.estimate, both.estimate_r, rtol=2e-5, atol=1e-8)
    assert_allclose(both.std_error, both.std_error_r, rtol=5e-4)


def test_average_predictions_are_those_of_marginaleffects():
    found = lf.average_predictions(crossed(), {"race": None, "age": [20, 30]})
    expected = pd.DataFrame(R["averages"]).sort_values(["race", "age"])
    assert_allclose(found[["race", "age"]], expected[["race", "age"]].astype(int))
    assert_allclose(found.estimate, expected.estimate, rtol=1e-8)
    assert_allclose(found.std_error, expected.std_error, rtol=1e-4)


@pytest.mark.parametrize("adjust", R["pairs"]["linear"])
@pytest.mark.parametrize("case", R["pairs"])
def test_pairs_are_those_of_emmeans(case, adjust):
    if case == "linear":
        m, variable, other = lf.lm("breaks ~ wool + tension", load("warpbreaks")), "tension", "wool"
    else:
        m, variable, other = lf.glm("Days ~ Age + Sex", load("quine"), "poisson"), "Age", "Sex"
    found = lf.pairwise(m, variable, at=lf.grid(m, other), adjust=adjust, scale="link")
    expected = pd.DataFrame(R["pairs"][case][adjust]).set_index("contrast")
    found = found.set_index("contrast").loc[expected.index, expected.columns]
    assert_allclose(found, expected, rtol=1e-5, atol=1e-7)


def test_a_linear_models_prediction_interval_is_exact():
    m = lf.lm("bwt ~ age + lwt", load("birthwt"), weights="ftv + 1")
    new = pd.DataFrame({"age": [18, 40], "lwt": [100, 220], "ftv": [0, 3]})
    for data, weights in (new, None), (new[["age", "lwt"]], [1, 4]), (new.assign(w=[1, 4]), "w"):
        found = lf.predictions(m, data, interval="prediction", level=0.9, weights=weights)
        assert_allclose(found[ENDS], R["prediction"], rtol=1e-9)


def test_boundaries_are_the_doses_of_mass():
    found = [lf.decision_boundary(menarche(), "Age", threshold=p).iloc[0, :2] for p in (0.5, 0.9)]
    assert_allclose(found, R["doses"], rtol=1e-6)
    logged = lf.decision_boundary(menarche("log(Age)"), "Age")
    assert_allclose(logged.iloc[0, :2], R["log_dose"], rtol=1e-6)


def test_standardized_coefficients_are_those_of_scaled_columns():
    births = load("birthwt")
    found = lf.standardized(lf.glm("low ~ age + lwt + factor(race)", births, "binomial"))
    assert_allclose(found[["estimate", "std_error"]], R["standardized"], rtol=1e-6)
    betas = lf.standardized(lf.lm("bwt ~ age + lwt", births), response=True)
    assert_allclose(betas.estimate, R["betas"], rtol=1e-9)


def test_a_ratio_for_ten_units_keeps_the_profile_interval():
    m = lf.glm("low ~ age + lwt + factor(race)", load("birthwt"), "binomial")
    assert_allclose(lf.ratios(m, {"lwt": 10})[ENDS].iloc[0], R["ten_pounds"], rtol=1e-4)
    falling = lf.ratios(m, {"lwt": -10})[["estimate", "conf_high", "conf_low"]]
    assert_allclose(1 / falling.iloc[0], R["ten_pounds"], rtol=1e-4)


def test_tukeys_tail_is_scipys():
    from scipy.stats import studentized_range

    from linkfit.inference.effects.multiplicity import range_tail

    widths = np.array([0.5, 3.9, 7.0])
    for means, df in (3, 10), (200, 1), (40, np.inf):
        with np.errstate(all="ignore"):
            found = range_tail(widths, means, df)
        assert_allclose(found, studentized_range.sf(widths, means, df), rtol=1e-6)
