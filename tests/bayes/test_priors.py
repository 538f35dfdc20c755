"""Priors: their densities, their names, and what the defaults promise."""

from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest
from bayes.exact import load, quietly
from numpy.testing import assert_allclose
from scipy import special, stats

import linkfit as lf
from linkfit import priors
from linkfit.io.sources import open_data
from linkfit.priors import Beta, Cauchy, Gamma, HalfNormal, Normal, StudentT, Uniform

LAWS = [
    (Normal(1, 2), stats.norm(1, 2)),
    (StudentT(3, 1, 2), stats.t(3, 1, 2)),
    (Cauchy(1, 2), stats.cauchy(1, 2)),
    (priors.Logistic(1, 2), stats.logistic(1, 2)),
    (priors.Laplace(0.4, 2), stats.laplace(0.4, 2)),
    (HalfNormal(2), stats.halfnorm(0, 2)),
    (priors.Exponential(4), stats.expon(0, 0.25)),
    (Gamma(2, 0.1), stats.gamma(2, 0, 10)),
    (priors.LogNormal(1, 2), stats.lognorm(2, 0, np.e)),
    (Beta(2, 5), stats.beta(2, 5)),
    (Uniform(-1, 3), stats.uniform(-1, 4)),
]


@pytest.mark.parametrize(("prior", "law"), LAWS, ids=[str(prior) for prior, _ in LAWS])
def test_densities_and_their_derivatives_are_scipys(prior, law):
    x, step = np.array([0.1, 0.5, 0.8]), 1e-4
    value, slope, bend = prior.log_density(x, *astuple(prior))
    below, here, above = (law.logpdf(x + k * step) for k in (-1, 0, 1))
    assert_allclose(np.diff(value), np.diff(here), atol=1e-12)
    assert_allclose(slope, (above - below) / (2 * step), rtol=1e-5, atol=1e-8)
    assert_allclose(bend, (above - 2 * here + below) / step**2, rtol=1e-4, atol=1e-6)
    assert_allclose(prior.to_scipy().cdf(x), law.cdf(x))
    assert prior.support == law.support()


@pytest.mark.parametrize(
    "make",
    [
        lambda: Normal(0, 0),
        lambda: Normal("0", 1),
        lambda: Cauchy(np.nan, 1),
        lambda: Beta(-1, 1),
        lambda: Uniform(2, 1),
    ],
)
def test_impossible_priors_are_refused(make):
    with pytest.raises(lf.OptionError, match="must be"):
        make()


def prior_of(formula, table, family, given=None, **options):
    return quietly(formula, load(table), family, priors=given, method="prior", **options)


def test_a_given_prior_is_on_the_coefficient_as_reported():
    given = {"Intercept": Normal(3, 2), "lwt": Normal(-1, 0.1), "factor(race)": HalfNormal(4)}
    given["factor(race)[3]"] = Beta(2, 5)
    m = prior_of("low ~ lwt * age + factor(race)", "birthwt", "binomial", given)
    for name, key in {"factor(race)[2]": "factor(race)", **{k: k for k in given}}.items():
        if name in m.draws:
            assert stats.kstest(m.draws[name], given[key].to_scipy().cdf).pvalue > 0.001
    assert m.priors.query("default")["term"].tolist() == ["age", "lwt:age"]


def test_natural_scales_and_truncation():
    given = {"mean": Gamma(2, 0.1), "zero_probability": Beta(1, 3), "theta": Cauchy(0, 5)}
    draws = prior_of("art ~ 1", "bioChemists", "zero_inflated_negative_binomial", given).draws
    for values, law in [
        (np.exp(draws["Intercept"]), stats.gamma(2, 0, 10)),
        (special.expit(draws["zero~Intercept"]), stats.beta(1, 3)),
        (draws["theta"], stats.halfcauchy(0, 5)),
    ]:
        assert stats.kstest(values, law.cdf).pvalue > 0.001


def test_a_term_covers_every_class_but_not_the_zero_part():
    wide, narrow = Normal(0, 7), Normal(0, 3)
    given = {"sepal_length": wide, "virginica~sepal_length": narrow}
    table = prior_of("species ~ sepal_length", "iris", "multinomial", given).priors
    assert table.query("not default")["prior"].tolist() == [wide, narrow]
    m = prior_of("art ~ fem", "bioChemists", "hurdle_poisson", {"fem": wide}, zero="~ fem")
    assert m.priors.query("not default")["term"].tolist() == ["fem[Women]"]


def test_update_keeps_the_priors_of_the_terms_that_remain():
    m = prior_of("bwt ~ age + lwt", "birthwt", "gaussian", {"age": Normal(1), "lwt": Normal(2)})
    assert m.update(". ~ . - age").priors.query("not default")["prior"].tolist() == [Normal(2)]
    with pytest.raises(lf.OptionError, match="not in this model"):
        m.update(". ~ . - age", priors={"age": Normal()})


def test_a_name_may_be_typed_as_in_the_formula():
    arguments = "low ~ age + smoke + smoke:age + I(lwt/10)", load("birthwt"), "binomial"
    given = {"smoke:age": Normal(0, 3), "I(lwt / 10)": Normal(0, 2)}
    table = quietly(*arguments, priors=given, method="prior").priors
    assert table.prior[~table.default].tolist() == [Normal(0, 2), Normal(0, 3)]
    with pytest.raises(lf.LinkfitError, match="'smoke:age' and 'age:smoke' name the same term"):
        quietly(*arguments, priors=given | {"age:smoke": Normal()}, method="prior")


def test_a_column_may_be_called_sigma():
    data = load("birthwt").rename(columns={"age": "sigma"})
    given = {"sigma": Normal(5, 1), "(sigma)": Uniform(1, 2)}
    m = quietly("bwt ~ sigma", data, priors=given, method="prior")
    assert (m.coef["sigma"], m.sigma) == pytest.approx((5, 1.5), abs=0.1)


@pytest.mark.parametrize(
    ("formula", "given", "words"),
    [
        ("bwt ~ age", {"agee": Normal()}, "'agee', which is not in this model. Did you mean 'age'"),
        ("bwt ~ age", {"theta": Normal()}, "'Intercept', 'age', 'sigma' or 'dispersion'"),
        ("bwt ~ age", {"mean": Normal()}, "an intercept and nothing else"),
        ("bwt ~ 1", {"mean": Normal(), "Intercept": Normal()}, "describe the same parameter"),
        ("bwt ~ age", {"sigma": Uniform(-2, -1)}, "lies between 0 and inf"),
        ("bwt ~ age", {"age": (0, 1)}, "must come from lf.priors"),
        ("bwt ~ age", {"age": Normal}, "must come from lf.priors"),
        ("bwt ~ age", Normal(), "must map names to priors"),
    ],
)
def test_priors_that_make_no_sense_are_refused(formula, given, words):
    with pytest.raises(lf.OptionError, match=words):
        lf.bayes_glm(formula, load("birthwt"), priors=given)


def test_defaults_are_scaled_to_the_data_and_printed():
    data = load("birthwt")
    m = prior_of("bwt ~ age", "birthwt", "gaussian")
    sd, spread = data["bwt"].std(ddof=0), data["age"].std(ddof=0)
    expected = [data["bwt"].mean(), 2.5 * sd, 0, 2.5 * sd / spread, 1 / sd]
    assert_allclose([x for prior in m.priors["prior"] for x in astuple(prior)], expected)
    assert "Normal(2945, 1818)" in repr(m) and "default, centred" in m._repr_html_()
    heavy = m.update(default_prior="student_t").priors["prior"][1]
    assert astuple(heavy) == pytest.approx((4, 0, 2.5 * sd / spread))


def at_the_mode(formula, data, family, **options):
    """Approximate draws from one seed, which move with the model and with nothing else."""
    return quietly(formula, data, family, method="laplace", draws=25, **options)


@pytest.mark.parametrize(
    ("response", "family"),
    [("low", "binomial"), ("bwt", "gaussian"), ("bwt", "gamma"), ("ftv", "negative_binomial")],
)
def test_units_and_origins_change_no_prediction(response, family):
    data, formula = load("birthwt").iloc[::4], f"{response} ~ age * smoke + I(age^2) + lwt"
    other = data.assign(age=2000 + data["age"] / 3, lwt=1e9 + 1e4 * data["lwt"])
    unit = 1000 if response == "bwt" else 1
    other[response] = data[response] / unit
    first, second = (at_the_mode(formula, each, family) for each in (data, other))
    assert_allclose(first.fitted, second.fitted * unit, rtol=1e-5)


def test_frequencies_trials_and_chunks_give_the_posterior_of_the_single_rows():
    groups = pd.DataFrame({"x": [0, 1, 2, 5, 9], "yes": [0, 1, 3, 4, 0], "no": [4, 2, 2, 1, 0]})
    counted = groups.melt("x", value_name="n").assign(y=lambda d: d["variable"] == "yes")
    single = counted.loc[counted.index.repeat(counted["n"])]
    expected = at_the_mode("y ~ x", single, "binomial").draws
    for formula, data, options in [
        ("cbind(yes, no) ~ x", groups, {}),
        ("y ~ x", counted, {"frequency": "n"}),
        ("y ~ x", open_data(single, chunk_rows=7), {}),
    ]:
        assert_allclose(
            at_the_mode(formula, data, "binomial", **options).draws, expected, atol=1e-7
        )


def test_without_an_intercept_the_slopes_can_carry_the_level():
    data = {"g": list("ab") * 10, "y": 1e4 + np.random.default_rng(1).normal(size=20)}
    assert_allclose(at_the_mode("y ~ 0 + g", data, "gaussian").coef, 1e4, atol=1)


def test_separated_data_have_a_finite_posterior():
    two = load("iris").query("species != 'virginica'")
    m = lf.bayes_glm("species ~ petal_length", two, "binomial", seed=1)
    low, high = m.confint().loc["petal_length"]
    assert 2 < low < high < 7 and lf.classify(m).accuracy == 1


def test_the_summary_check_and_report_say_where_the_prior_matters(tmp_path):
    x = np.linspace(-1, 1, 40)
    m = quietly("y ~ x", {"x": x, "y": x > 0}, "binomial", draws=150)
    said = "The priors matter for 'x'. At half their weight, they would move 'x' from"
    assert said in " ".join(repr(m).split())
    assert "prior_sensitivity" in lf.check(m).problems
    assert "The priors matter for" in lf.report(m, tmp_path / "m.html", variables=[]).read_text()
    assert lf.load(m.save(tmp_path / "m.json")).prior_sensitivity.equals(m.prior_sensitivity)
    ample = at_the_mode("low ~ age", load("birthwt"), "binomial")
    assert (
        "priors matter" not in repr(ample) and "prior_sensitivity" not in lf.check(ample).problems
    )


@pytest.mark.parametrize(("high", "matters"), [(0.5, True), (5, False)])
def test_a_flat_prior_matters_where_its_limit_binds(high, matters):
    data = {"y": np.random.default_rng(0).normal(1, size=40)}
    m = quietly("y ~ 1", data, priors={"Intercept": Uniform(-5, high)}, draws=150)
    assert m.prior_sensitivity["matters"].tolist() == [matters, False]
    assert ("'Intercept' press against a limit" in " ".join(repr(m).split())) == matters


def test_values_far_from_0_are_written_with_enough_digits_to_show():
    data, priors = {"y": 2000 + np.linspace(-1, 1, 40)}, {"Intercept": Normal(2000.2, 0.1)}
    m = quietly("y ~ 1", data, priors=priors, method="laplace")
    before = m.coef["Intercept"]
    after = before + m.prior_sensitivity["shift"][0] * m.draws["Intercept"].std(ddof=0)
    assert f"from {before:,.3f} to about {after:,.3f}" in " ".join(repr(m).split())
    assert "{:.3f} to {:.3f}".format(*m.confint().iloc[0]) in repr(m)
    assert "Normal(2000.2, 0.1)" in repr(m) and repr(Normal(0, 1 / 3)) == "Normal(0, 0.3333)"


def test_sensitivity_is_the_slope_of_a_conjugate_posterior():
    """A prior and a mean of equal precision, 2 apart: the mean is 1, and its variance 1/2."""
    options = {"dispersion": "~ 0 + offset(log(v))", "method": "laplace", "draws": 20_000}
    data = {"y": [1.0, 3.0], "v": [2.0, 2.0]}
    m = quietly("y ~ 1", data, priors={"Intercept": Normal(0, 1)}, **options)
    slopes = m.prior_sensitivity[["shift", "widening"]].to_numpy()[0] / np.log(2)
    np.testing.assert_allclose(slopes, [0.5 / 0.5**0.5, 0.25], rtol=0.08)


def test_a_parameter_with_a_prior_on_its_natural_scale_is_reported():
    priors = {"mean": Gamma(2, 0.1), "zero_probability": Beta(1, 1)}
    m = quietly(
        "art ~ 1", load("bioChemists")[::5], "zero_inflated_poisson", priors=priors, draws=50
    )
    np.testing.assert_allclose(m.draws["mean"], np.exp(m.draws["Intercept"]))
    assert m.summary().table["term"].tolist()[2:] == ["mean", "zero_probability"]
    assert lf.plot.trace(m).axes[-2].get_title("left") == "zero_probability"


def test_prior_draws_keep_within_the_family():
    ordinal = prior_of("factor(ftv) ~ age", "birthwt", "ordinal")
    assert (np.diff(ordinal.draws.iloc[:, 1:], axis=1) > 0).all()
    risks = prior_of("low ~ age", "birthwt", "binomial", link="log")
    assert lf.predictions(risks, level=0.999)["conf_high"].max() < 1
    vague = prior_of("ftv ~ lwt", "birthwt", "poisson", {"lwt": Normal(0, 10)})
    assert lf.prior_predictive(vague, draws=20, seed=1).to_numpy().min() >= 0
