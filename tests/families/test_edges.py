"""Limits, refusals and several maxima in the families with more than one predictor."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import linkfit as lf
from linkfit.families.base import FAR
from linkfit.families.outcome import Outcome

load = lf.datasets.load


@pytest.fixture
def steady():
    """Counts that vary less than a Poisson's, with few zeros."""
    rng = np.random.default_rng(5)
    x = rng.normal(size=200)
    return pd.DataFrame({"x": x, "y": rng.binomial(6, special.expit(0.3 * x - 0.4))})


@pytest.mark.parametrize(
    ("family", "simpler", "words"),
    [
        ("negative_binomial", "poisson", ["theta is infinite"]),
        ("zero_inflated_poisson", "poisson", ["no excess zeros"]),
        ("zero_inflated_negative_binomial", "poisson", ["theta is infinite", "no excess zeros"]),
        ("hurdle_negative_binomial", "hurdle_poisson", ["theta is infinite"]),
    ],
)
def test_a_family_that_the_data_do_not_need_ends_as_the_simpler_one(steady, family, simpler, words):
    with pytest.warns(lf.BoundaryWarning) as caught:
        fit = lf.glm("y ~ x", steady, family)
    plain = lf.glm("y ~ x", steady, simpler)
    assert all(word in str(warning.message) for word, warning in zip(words, caught, strict=True))
    assert_allclose(fit.coef[:2], plain.coef[:2], rtol=1e-8)
    assert_allclose(fit.se[:2], plain.se[:2], rtol=1e-7)
    assert_allclose([fit.loglik, *fit.fitted], [plain.loglik, *plain.fitted], rtol=1e-9)
    assert fit.theta in (None, np.inf)
    assert family.startswith("zero") == (fit.coef.get("zero~Intercept") == -np.inf)


def test_a_shape_of_zero_gives_the_logarithmic_distribution():
    rng = np.random.default_rng(2)
    x = rng.normal(size=300)
    y = rng.zipf(2.2, 300) * rng.binomial(1, 0.7, 300)
    with pytest.warns(lf.BoundaryWarning, match="theta is 0"):
        fit = lf.glm("y ~ x", {"x": x, "y": y}, "hurdle_negative_binomial")

    def loss(b, k=y[y > 0]):
        eta = b[0] + b[1] * x[y > 0]
        return -(k * special.log_expit(eta) - np.log(-k * special.log_expit(-eta))).sum()

    best = optimize.minimize(loss, [1, 0], method="Nelder-Mead", tol=1e-10)
    zeros = special.xlogy([(y == 0).sum(), (y > 0).sum()], [(y == 0).mean(), (y > 0).mean()])
    assert (fit.theta, fit.coef["Intercept"]) == (0, -np.inf)
    assert_allclose([fit.coef["x"], fit.loglik], [best.x[1], zeros.sum() - best.fun], rtol=1e-5)
    ratio = np.exp(best.x[0] + best.x[1] * x)
    assert_allclose(fit.fitted, (y > 0).mean() * ratio / np.log1p(ratio), rtol=1e-5)
    assert (fit.predict(scale="count") == 0).all()


def test_a_hurdle_level_with_no_positive_count_has_no_count_coefficient(steady):
    data = steady.assign(g=np.resize(["a", "b"], 200))
    data.loc[data.g == "b", "y"] = 0
    with pytest.warns(lf.AliasedWarning, match=r"g\[b\]"):
        fit = lf.glm("y ~ g", data, "hurdle_poisson")
    assert (fit.fitted.isna() == (data.g == "b")).all()


def test_a_hurdle_level_whose_positive_counts_are_all_one_is_separated(steady):
    data = steady.assign(g=np.resize(["a", "b"], 200))
    data.loc[data.g == "b", "y"] = np.resize([0, 1, 1, 1], 100)
    with pytest.warns(lf.SeparationWarning):
        fit = lf.glm("y ~ g", data, "hurdle_poisson", zero="~ g")
    assert fit.coef["g[b]"] == -np.inf
    assert_allclose(fit.predict({"g": ["b"]}), 0.75)


def test_a_class_that_stands_apart_leaves_the_odds_of_the_others():
    iris = load("iris")
    with pytest.warns(lf.SeparationWarning, match="distinguishes 'setosa' perfectly from"):
        fit = lf.glm("species ~ .", iris, "multinomial")
    rest = lf.glm("species ~ .", iris[50:], "binomial")
    assert not np.isfinite(fit.coef).any()
    assert (fit.fitted.setosa == (iris.species == "setosa")).all()
    assert_allclose(fit.predict(iris[50:]).virginica, rest.fitted, rtol=1e-6)
    assert_allclose(fit.loglik, rest.loglik, rtol=1e-9)
    at = {name: [iris[name].mean()] for name in ("sepal_length", "sepal_width", "petal_length")}
    boundary = lf.decision_boundary(fit, "petal_width", at, between=("versicolor", "virginica"))
    assert_allclose(boundary, lf.decision_boundary(rest, "petal_width", at), rtol=1e-6)


def test_an_ordinal_level_that_is_always_highest_is_separated():
    housing = load("housing").query("Type != 'Atrium' or Sat == 'High'")
    with pytest.warns(lf.SeparationWarning, match="Type is 'Atrium', Sat is 'High'"):
        fit = lf.glm("Sat ~ Type", housing, "ordinal", frequency="Freq")
    rest = lf.glm("Sat ~ Type", housing.query("Type != 'Atrium'"), "ordinal", frequency="Freq")
    assert fit.coef["Type[Atrium]"] == np.inf
    assert_allclose(fit.coef[rest.coef.index], rest.coef, rtol=1e-8)
    assert fit.predict({"Type": ["Atrium"]}).to_numpy().tolist() == [[0, 0, 1]]


def test_a_level_with_no_events_has_an_infinite_mean_time():
    lung = load("lung").assign(event=lambda d: d.status * (d.sex == 1))
    with pytest.warns(lf.SeparationWarning):
        assert (
            lf.glm("time ~ factor(sex)", lung, "exponential", event="event").coef.iloc[1] == np.inf
        )


@pytest.mark.parametrize("family", ["multinomial", "ordinal"])
def test_classes_may_be_numbers_words_or_categories(family):
    housing = load("housing")
    expected = lf.glm("Sat ~ Infl", housing, family, frequency="Freq")
    data = housing.assign(code=housing.Sat.cat.codes * 5 + 2, word=housing.Sat.astype(str))
    for response in "code", "factor(word, levels=c('Low', 'Medium', 'High'))":
        fit = lf.glm(f"{response} ~ Infl", data, family, frequency="Freq")
        assert_allclose(fit.coef, expected.coef)
    assert list(lf.glm("code ~ Infl", data, family).fitted.columns) == ["2", "7", "12"]


@pytest.mark.parametrize("dtype", [str, "category"])
def test_an_alphabetical_order_is_not_an_order(dtype):
    housing = load("housing").assign(Sat=lambda d: d.Sat.astype(str).astype(dtype))
    with pytest.raises(lf.ResponseError, match=r"only an alphabetical one.*factor\(Sat, levels="):
        lf.glm("Sat ~ Infl", housing, "ordinal")


@pytest.mark.parametrize(
    ("formula", "family", "options", "words"),
    [
        ("sex ~ 0 + age", "ordinal", {}, "thresholds in place of an intercept"),
        ("ph.ecog ~ offset(age)", "multinomial", {}, "offset has no single meaning"),
        ("time ~ age", "multinomial", {}, "the limit is 50"),
        ("time ~ age", "exponential", {"event": "sex"}, "neither 0 nor 1.*event='sex == 2'"),
        ("time ~ age", "gamma", {"event": "status"}, "takes no event"),
        ("time / 2 ~ age", "negative_binomial", {}, "whole counts"),
        ("time ~ age", "hurdle_poisson", {"link": "sqrt"}, "only the log link"),
        ("time ~ age", "poisson", {"link": "logit"}, "keeps the mean below 1"),
        ("status ~ age", "robust_binomial", {"method": "firth"}, "not for robust_binomial"),
    ],
)
def test_what_a_family_cannot_mean_is_refused(formula, family, options, words):
    with pytest.raises(lf.LinkfitError, match=words):
        lf.glm(formula, load("lung"), family, **options)


def test_lda_refuses_a_column_that_is_constant_within_classes():
    iris = load("iris").assign(tag=lambda d: d.species.cat.codes)
    with pytest.raises(lf.DataError, match="'tag' does not vary within the classes"):
        lf.lda("species ~ sepal_length + tag", iris)


def test_far_mislabelled_rows_move_the_ordinary_boundary_but_not_the_robust_one():
    clean = load("iris")[:100].assign(y=lambda d: (d.species == "versicolor") * 1)
    strays = pd.DataFrame({"sepal_length": [4.2, 4.5, 4.0, 4.3, 4.2, 4.4], "y": 1})

    def shift(family):
        fits = (lf.glm("y ~ sepal_length", d, family) for d in (clean, pd.concat([clean, strays])))
        return np.ptp([-fit.coef.iloc[0] / fit.coef.iloc[1] for fit in fits])

    assert shift("robust_binomial") < 0.05  # half of the 0.1 cm to which lengths were measured
    assert shift("binomial") > 0.1


MIXTURES = {
    "zero_inflated_poisson": {"zero": "~ z"},
    "zero_inflated_negative_binomial": {"zero": "~ z"},
    "hurdle_negative_binomial": {"zero": "~ z"},
    "negative_binomial": {},
    "robust_binomial": {},
}


@pytest.mark.parametrize("family", MIXTURES)
@pytest.mark.parametrize("seed", range(12))
def test_a_fit_is_never_below_the_truth_on_its_own_objective(family, seed):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, rng.choice([60, 300])))
    steep = 4 if family == "robust_binomial" else 0.7
    truth, eta = [], []
    for predictor in lf.families.FAMILIES[family]().predictors:
        columns = {"mean": [x**0, steep * x], "zero": [z**0, z], None: [x**0]}[predictor.part]
        values = rng.normal(size=len(columns)) - 2 * (predictor.name == "guess")
        eta.append(values @ columns)
        truth += list(values * [1, steep if predictor.part == "mean" else 1][: len(values)])
    with np.errstate(all="ignore"):
        y = lf.families.FAMILIES[family]().law(np.array(eta), 1.0).draw(rng)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lf.LinkfitWarning)
        fit = lf.glm("y ~ x", {"x": x, "z": z, "y": y}, family, **MIXTURES[family])
    at_truth = fit.maximum.problem.objective.evaluate(
        np.linalg.solve(fit.layout.transform, truth), 0
    )
    assert fit.maximum.optimum.evaluation.value >= at_truth.value


@pytest.mark.parametrize("family", [f for f in lf.families.FAMILIES if f[:4] in ("zero", "hurd")])
def test_a_level_of_certain_zeros_needs_no_count_coefficient(family):
    data = load("bioChemists").assign(art=lambda d: d.art * (d.kid5 < 3))
    with pytest.warns(lf.LinkfitWarning):
        fit = lf.glm("art ~ factor(kid5)", data, family, zero="~ factor(kid5)")
    certain = data.kid5 == 3
    assert (fit.fitted[certain] == 0).all()
    assert (fit.residuals("pearson")[certain] == 0).all()
    assert (lf.simulate(fit, seed=1)[certain] == 0).all(axis=None)
    assert lf.count_probabilities(fit, {"kid5": [3]}, up_to=1).to_numpy().tolist() == [[1, 0]]


@pytest.mark.parametrize("eta", [[np.nan, FAR], [FAR, FAR], [-FAR, np.nan]])
def test_either_source_of_zeros_can_make_one_certain(eta):
    family, eta = lf.families.ZeroInflatedPoisson(), np.array(eta)[:, None]
    with np.errstate(all="ignore"):
        assert (family.mean(eta), family.variance_at(eta)) == (0, 0)
        assert family.law(eta, 1.0).exactly(0.0) == 1


@pytest.mark.parametrize("family", ["hurdle_poisson", "hurdle_negative_binomial"])
def test_a_truncated_count_whose_mean_underflows_is_one(family):
    data = load("bioChemists")[["art", "ment"]]
    far = pd.DataFrame({"art": [1], "ment": [-1e6]})
    fit, plain = (lf.glm("art ~ ment", d, family) for d in (pd.concat([data, far]), data))
    assert_allclose(fit.coef[:2], plain.coef[:2], rtol=1e-6)
    assert_allclose(plain.predict(far), (data.art > 0).mean())


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_ordinal_probabilities_sum_to_one_however_far_out(link):
    data = pd.DataFrame({"x": np.arange(12.0), "y": np.repeat([1, 2, 3, 4], 3)})
    with pytest.warns(lf.SeparationWarning):
        separated = lf.glm("y ~ x", data, "ordinal", link=link)
    assert (separated.fitted == np.eye(4)[data.y - 1]).all(axis=None)
    fit = lf.glm("y ~ x", data.assign(x=data.x + np.resize([3, -3], 12)), "ordinal", link=link)
    assert_allclose(fit.predict({"x": [-1e5, 1e5]}), np.eye(4)[[0, 3]])


def test_constants_may_be_numpy_numbers(steady):
    for make in (
        lambda number: lf.families.NegativeBinomial(theta=number(2)),
        lambda number: lf.families.Tweedie(power=number(1.5)),
    ):
        assert (
            lf.glm("y ~ x", steady, make(np.float32)).aic
            == lf.glm("y ~ x", steady, make(float)).aic
        )


@pytest.mark.parametrize("depth", [-150, -250, -2000])
def test_a_truncated_count_with_a_vanishing_shape_stays_logarithmic(depth):
    """A profile of the intercept goes this far, to find that the likelihood has levelled off."""
    family, y = lf.families.HurdleNegativeBinomial(), np.array([1.0, 2, 7])
    eta = np.repeat([[depth + 0.5], [depth], [0]], 3, axis=1)
    with np.errstate(all="ignore"):
        value, mean = family.derivatives(Outcome(y), eta, 0).value, family.mean(eta)
    law = stats.logser(special.expit(0.5))
    assert_allclose(value, np.log(law.pmf(y) / 2))
    assert_allclose(mean, law.mean() / 2)


@pytest.mark.parametrize("family", ["gamma", lf.families.Tweedie(power=1.3)])
def test_a_likelihood_counts_each_row_as_often_as_its_weight_as_in_r(steady, family):
    data = steady.assign(y=steady.y + (family == "gamma"), w=np.resize([1, 4, 0, 2], 200))
    repeated = lf.glm("y ~ x", data.loc[data.index.repeat(data.w)], family)
    assert_allclose(lf.glm("y ~ x", data, family, weights="w").aic, repeated.aic)
