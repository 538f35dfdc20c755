"""``subset=`` is the fit of those rows, and ``offset=`` that of the formula with the offset."""

import numpy as np
import pytest
from command_line import as_json
from large import KINDS, out_of_memory
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import linkfit as lf

load = lf.datasets.load
AIR, BIRTHS, CARS, SCHOOLS = map(load, ["airquality", "birthwt", "Insurance", "apistrat"])
CURVE = "Ozone ~ ns(Temp, 3) + scale(Wind) + factor(Month)"
RATES = "Claims ~ Age + offset(log(Holders))"


def assert_same(one, other):
    assert one.coef.index.tolist() == other.coef.index.tolist()
    assert_allclose([one.coef, one.se], [other.coef, other.se], rtol=1e-7)
    assert one.nobs == other.nobs


@pytest.mark.parametrize(
    "subset", ["Month > 5 & Solar.R > 50", (AIR.Month > 5) & (AIR["Solar.R"] > 50)]
)
def test_a_subset_is_the_fit_of_its_rows(subset):
    m = lf.lm(CURVE, AIR, subset=subset)
    alone = lf.lm(CURVE, AIR[(AIR.Month > 5) & (AIR["Solar.R"] > 50)])
    assert_same(m, alone)
    assert (m.design.rows_total, m.design.missing) == (
        alone.design.rows_total,
        alone.design.missing,
    )
    assert m.fitted.index.equals(alone.fitted.index) and "subset: " in str(m)
    assert_same(m.update("~ Temp"), alone.update("~ Temp"))
    assert_same(m.update(subset=None), lf.lm(CURVE, AIR))


@pytest.mark.parametrize(
    "tool",
    [
        lambda m: lf.marginal_effects(m).std_error,
        lambda m: lf.anova(m).p_value,
        lambda m: lf.influence(m).cooks_d,
        lambda m: lf.cross_validate(m, folds="ftv").deviance,
        lambda m: lf.subgroups(m, "smoke", by="ui").table[["n", "estimate"]],
        lambda m: lf.univariable(m).coef,
        lambda m: lf.roc(m, newdata=BIRTHS.drop(columns="age")).auc,
        lambda m: lf.simulate(m, seed=1).index,
        lambda m: m.update(cluster="age").se,
        lambda m: m.update("bwt ~ . + (1 | race)", family="gaussian").coef,
        lambda m: m.update(penalty=lf.ElasticNet(alpha=0.01)).coef,
        lambda m: lf.plot.effect(m, "lwt", ax=Figure()).axes[0].get_xlim(),
    ],
)
def test_tools_see_only_the_subset(tool):
    m = lf.glm("low ~ lwt + smoke", BIRTHS, "binomial", subset="age < median(age)")
    assert_allclose(tool(m), tool(m.update(data=BIRTHS[BIRTHS.age < 23], subset=None)), rtol=1e-6)


def test_values_outside_the_subset_are_not_checked_and_a_dot_keeps_its_variables():
    data = BIRTHS[["low", "age", "ptl", "race"]]
    assert lf.lm("age ~ log(ptl)", data, subset="ptl > 0").nobs == 30
    assert "age" in lf.lm("low ~ .", data, subset="age > 20").coef
    assert lf.glm("factor(race) ~ age", data, "binomial", subset="race != 2").nobs == 163


def test_the_other_rows_stay_in_a_surveys_design():
    design = lf.SurveyDesign(strata="stype", weights="pw", fpc="fpc")
    m = lf.lm("api00 ~ ell", SCHOOLS, survey=design, subset="meals > 50")
    masked = SCHOOLS.assign(api00=SCHOOLS.api00.where(SCHOOLS.meals > 50))
    assert_same(m, lf.lm("api00 ~ ell", masked, survey=design))
    filtered = lf.lm("api00 ~ ell", SCHOOLS[SCHOOLS.meals > 50], survey=design)
    assert not np.allclose(m.se, filtered.se, rtol=1e-3) and "none dropped" in str(m)


@pytest.mark.parametrize("kind", KINDS)
def test_rows_out_of_memory(kind):
    with out_of_memory(kind, AIR) as rows:  # the first chunk has no row of the subset
        m = lf.glm(CURVE, rows, "quasipoisson", subset="Month > 6", offset="log(Day)")
    assert_same(m, lf.glm(f"{CURVE} + offset(log(Day))", AIR[AIR.Month > 6], "quasipoisson"))


@pytest.mark.parametrize("offset", ["log( Holders )", "log holders", np.log(CARS.Holders)])
def test_an_offset_is_a_term_that_update_keeps(offset):
    data = CARS.assign(**{"log holders": np.log(CARS.Holders)})
    m, written = (
        lf.glm("Claims ~ Age", data, "poisson", offset=offset),
        lf.glm(RATES, CARS, "poisson"),
    )
    assert_same(m, written)
    assert_same(m.update(". ~ . + Group"), written.update(". ~ . + Group"))
    assert_same(m.update("~ Group"), written.update("~ Group + offset(log(Holders))"))
    assert_same(
        m.update(offset="sqrt(Holders) / 50"), written.update("~ Age + offset(sqrt(Holders) / 50)")
    )
    assert_same(m.update(offset=None), written.update("~ Age"))
    assert_allclose(lf.cross_validate(m, 3).deviance, lf.cross_validate(written, 3).deviance)


def test_an_offset_is_predicted_with_and_can_be_subtracted():
    m = lf.glm("Claims ~ Age", CARS, "poisson", offset="log(Holders)")
    assert_allclose(m.predict(CARS.assign(Holders=2 * CARS.Holders)), 2 * m.fitted)
    assert m.update(". ~ . - offset(log(Holders))").update().formula == "Claims ~ Age"


def test_arrays_are_given_again_to_a_loaded_model(tmp_path):
    arrays = {"subset": CARS.Holders > 30, "offset": np.log(CARS.Holders)}
    m = lf.glm("Claims ~ Age", CARS, "poisson", **arrays)
    loaded = lf.load(m.save(tmp_path / "m.json"), CARS, **arrays)
    assert_same(loaded.update("~ Group"), m.update("~ Group"))


def test_a_posterior_takes_both():
    options = {"family": "poisson", "method": "laplace", "seed": 1}
    m = lf.bayes_glm("Claims ~ Age", CARS, subset="Holders > 30", offset="log(Holders)", **options)
    assert_same(m, lf.bayes_glm(RATES, CARS[CARS.Holders > 30], **options))


def test_the_command_line_takes_both():
    options = "--family poisson --subset 'Holders > 30' --offset 'log(Holders)'"
    found = as_json(f"fit 'Claims ~ Holders' Insurance.csv {options}")
    m = lf.glm("Claims ~ Holders + offset(log(Holders))", CARS[CARS.Holders > 30], "poisson")
    assert_allclose([row["estimate"] for row in found["coefficients"]], m.coef)
    assert (
        as_json("fit 'species ~ sepal_width' iris.csv --subset \"species != 'setosa'\"")["nobs"]
        == 100
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subset": "age"}, "true or false in each row, but 'age' holds numbers"),
        ({"subset": np.arange(189)}, "but the array holds numbers"),
        ({"subset": "age > 99"}, "'age > 99' is never true"),
        ({"subset": "aeg > 9"}, "Did you mean 'age'"),
        ({"offset": "log(lwtt)"}, "Did you mean 'lwt'"),
        ({"offset": "age) + ht + offset(age"}, r"\)"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(lf.LinkfitError, match=message):
        lf.lm("bwt ~ smoke", BIRTHS, **options)


def test_an_array_of_offsets_cannot_serve_new_rows():
    m = lf.glm("Claims ~ Age", CARS, "poisson", offset=np.log(CARS.Holders))
    with pytest.raises(lf.DataError, match="offset was given as an array"):
        m.predict(CARS.head())


@pytest.mark.parametrize("role", ["offset", "weights", "frequency"])
def test_a_refit_to_other_rows_takes_no_column_for_an_array(role):
    m, other = lf.lm("bwt ~ smoke", BIRTHS, **{role: BIRTHS.age}), BIRTHS.assign(**{role: 2})
    with pytest.raises(lf.OptionError, match=f"Give {role}= again"):
        m.update(data=other)
    assert_same(m.update(data=other, **{role: other.age}), m)
