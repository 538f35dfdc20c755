"""A user's own link or family, in a few lines, does all that a built-in one does."""

import io

import independent
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import betaln, digamma, expit, logit, polygamma, xlogy

import linkfit as lf
from linkfit.families import LINKS, Derivatives, Predictor
from linkfit.families.laws import Continuous, scipy_law

BIRTHS, SCHOOL = lf.datasets.load("birthwt"), lf.datasets.load("quine")


class LogLog(lf.families.Link):
    """The mirror image of the complementary log-log."""

    name, means = "loglog", (0, 1)

    def link(self, mean):
        return -np.log(-np.log(mean))

    def inverse(self, eta):
        return np.exp(-np.exp(-eta))

    def slope(self, eta):
        return np.exp(-eta - np.exp(-eta))


class Counts(lf.families.ExponentialFamily):
    """The quasi-Poisson family over again."""

    name, default_link, means = "counts", "log", (0, np.inf)

    def variance(self, mean):
        return mean

    def deviance(self, y, mean):
        return 2 * (xlogy(y, y) - xlogy(y, mean) - y + mean)


class Beta(lf.families.Family):
    """Proportions strictly between 0 and 1, with a formula for their precision."""

    name, default_link, takes_other_links = "beta", "logit", False
    predictors = (
        Predictor(""),
        Predictor("precision", part="precision", ratio="precision ratio", link=LINKS["log"]),
    )

    def derivatives(self, outcome, eta, order, *, fisher=False):
        y, mean, precision = outcome.y, expit(eta[0]), np.exp(eta[1])
        a, b = mean * precision, (1 - mean) * precision
        value = (a - 1) * np.log(y) + (b - 1) * np.log1p(-y) - betaln(a, b)
        in_a = np.log(y) - digamma(a) + digamma(precision)
        in_b = np.log1p(-y) - digamma(b) + digamma(precision)
        aa, bb, ab = polygamma(1, a), polygamma(1, b), polygamma(1, precision)
        slope = a * (1 - mean)
        score = [slope * (in_a - in_b), a * in_a + b * in_b]
        information = {
            (0, 0): slope**2 * (aa + bb) - (1 - 2 * mean) * score[0],
            (0, 1): slope * (a * aa - b * bb) - score[0],
            (1, 1): a**2 * aa + b**2 * bb - precision**2 * ab - score[1],
        }
        return Derivatives(value, score, information)

    def log_likelihood(self, outcome, eta, dispersion):
        return outcome.precision * self.derivatives(outcome, eta, 0).value

    def starts(self, outcome, average):
        return [np.outer([logit(average), 1.0], np.ones(len(outcome.y)))]

    def margins(self, outcome):
        return ()

    def variance_at(self, eta):
        return expit(eta[0]) * expit(-eta[0]) / (1 + np.exp(eta[1]))

    def law(self, eta, dispersion, precision=1.0):
        a, b = expit([eta[0], -eta[0]]) * np.exp(eta[1])
        return Continuous(scipy_law("beta", a, b))


def assert_mirrors_cloglog(terms):
    own = lf.glm(f"low ~ {terms}", BIRTHS, "binomial", link=LogLog())
    mirror = lf.glm(f"1 - low ~ {terms}", BIRTHS, "binomial", link="cloglog")
    assert_allclose([own.coef, own.se], [-mirror.coef, mirror.se], rtol=1e-6)
    assert_allclose(own.confint(), -mirror.confint().iloc[:, ::-1], rtol=1e-5)
    assert_allclose(own.fitted, 1 - mirror.fitted, rtol=1e-6)
    assert_allclose(own.aic, mirror.aic)


def assert_matches_quasipoisson(data, link):
    own = lf.glm("Days ~ Eth + Age", data, Counts(link))
    known = lf.glm("Days ~ Eth + Age", data, "quasipoisson", link=link)
    assert_allclose(own.tidy().set_index("term"), known.tidy().set_index("term"), rtol=1e-6)
    assert_allclose([own.deviance, own.null_deviance], [known.deviance, known.null_deviance])
    assert_allclose(own.residuals(), known.residuals(), atol=1e-6)


def test_a_users_link():
    assert_mirrors_cloglog("age + smoke")


def test_a_users_link_under_separation():
    with pytest.warns(lf.SeparationWarning):
        assert_mirrors_cloglog("age + factor(ptl)")


@pytest.mark.parametrize("link", ["log", "identity", "sqrt"])
def test_a_users_family(link):
    assert_matches_quasipoisson(SCHOOL, link)


def test_a_users_family_under_separation():
    with pytest.warns(lf.SeparationWarning):
        assert_matches_quasipoisson(SCHOOL.assign(Days=SCHOOL.Days * (SCHOOL.Age != "F2")), "log")


def test_a_users_family_checks_its_support():
    with pytest.raises(lf.ResponseError, match="at least 0"):
        lf.glm("Days - 1 ~ Eth", SCHOOL, Counts())


class Shifted(Counts):
    """A log-likelihood that is not measured from the saturated model."""

    def derivatives(self, outcome, eta, order, *, fisher=False):
        found = super().derivatives(outcome, eta, order, fisher=fisher)
        return found._replace(value=found.value + outcome.y)


@pytest.mark.parametrize("link", ["log", "identity", "sqrt"])
def test_the_deviance_does_not_depend_on_the_constant_in_the_likelihood(link):
    own, known = (lf.glm("Days ~ Eth + Age", SCHOOL, kind(link)) for kind in (Shifted, Counts))
    assert_allclose([own.deviance, own.null_deviance], [known.deviance, known.null_deviance])
    assert_allclose(own.residuals(), known.residuals(), atol=1e-6)


def test_a_deviance_that_cannot_be_found_is_refused():
    class Mixture(lf.families.ZeroInflatedPoisson):
        def derivatives(self, outcome, eta, order, *, fisher=False):
            return super().derivatives(outcome, eta, order)

    with pytest.raises(lf.NotApplicableError, match="unit_deviance"):
        lf.glm("Days ~ Eth", SCHOOL, Mixture()).residuals("deviance")


class VaryingShape(lf.families.NegativeBinomial):
    predictors = Predictor("", ratio="rate ratio"), Predictor("theta", "theta", link=LINKS["log"])

    def given(self, nuisance):
        return self


def test_a_negative_binomial_with_a_formula_for_its_shape():
    both = lf.glm("Days ~ Eth", SCHOOL, VaryingShape(), formulas={"theta": "Eth"})
    apart = [lf.glm("Days ~ 1", SCHOOL[SCHOOL.Eth == each], "negative_binomial") for each in "AN"]
    assert_allclose(both.predict({"Eth": ["A", "N"]}, "theta"), [m.theta for m in apart], 1e-6)
    assert_allclose(both.loglik, sum(m.loglik for m in apart))
    assert_allclose(both.deviance, sum(m.deviance for m in apart), 1e-6)


@pytest.fixture(scope="module")
def shares():
    """The mean depends on x alone, and the precision on w alone."""
    rng = np.random.default_rng(3)
    x, w = rng.normal(size=(2, 300))
    mean, precision = expit(-0.4 + 0.7 * x), np.exp(2.5 + 0.6 * w)
    return pd.DataFrame({"x": x, "w": w, "y": rng.beta(mean * precision, (1 - mean) * precision)})


@pytest.fixture(scope="module")
def beta(shares):
    return lf.glm("y ~ x", shares, Beta(), formulas={"precision": "~ w"})


def test_a_second_formula_is_fitted(beta, shares):
    def loss(b):
        mean, precision = expit(b[0] + b[1] * shares.x), np.exp(b[2] + b[3] * shares.w)
        return -stats.beta.logpdf(shares.y, mean * precision, (1 - mean) * precision).sum()

    best = optimize.minimize(loss, [0, 0, 1, 0])
    assert list(beta.coef.index) == ["Intercept", "x", "precision~Intercept", "precision~w"]
    assert_allclose([*beta.coef, beta.loglik], [*best.x, -best.fun], atol=1e-5)
    assert_allclose(
        beta.predict(shares, "precision"), np.exp(best.x[2] + best.x[3] * shares.w), 1e-4
    )
    assert "precision~w" in beta.update(". ~ 1").coef
    assert "precision~w" not in beta.update(formulas=None).coef


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formulas": {"precison": "~ w"}}, "no precison part.*use 'precision'"),
        ({"zero": "~ w"}, "no zero part.*use 'precision'"),
        ({"formulas": {"mean": "~ w"}}, "first argument"),
        ({"formulas": "~ w"}, "takes a dict"),
        ({"formulas": {"zero": "~ w"}, "zero": "~ w"}, "Give it once"),
    ],
)
def test_a_formula_that_the_family_lacks_is_refused(shares, options, message):
    with pytest.raises(lf.OptionError, match=message):
        lf.glm("y ~ x", shares, Beta(), **options)


def test_zero_is_short_for_formulas(tmp_path):
    short = lf.glm("Days ~ Eth", SCHOOL, "hurdle_poisson", zero="~ Sex")
    long = lf.glm("Days ~ Eth", SCHOOL, "hurdle_poisson", formulas={"zero": "~ Sex"})
    loaded = lf.load(long.save(tmp_path / "model.json"), data=SCHOOL)
    assert_allclose(loaded.update().coef, short.coef)
    assert "zero~Sex[M]" not in long.update(zero="~ 1").coef


def test_its_table_has_a_section_for_each_formula(beta):
    table = lf.table(beta)
    found = pd.read_csv(io.BytesIO(table.render(".csv")), index_col=0).iloc[:, 0]
    names = [
        "Mean part: Intercept",
        "Mean part: x",
        "Precision part: Intercept",
        "Precision part: w",
    ]
    assert_allclose(found[names].astype(float), [*beta.coef[:2], *np.exp(beta.coef[2:])])
    text = " ".join(str(table).split())
    assert "Mean part coefficient" in text and "Precision part PR" in text
    assert "PR = precision ratio" in text and "R² (Cox-Snell)" in text


def test_its_sentences_tell_the_precision_from_the_mean(beta):
    said = lf.interpret(beta)
    of_x, of_w = said.paragraphs
    assert f"{beta.coef['x']:.2f} in the logit of the mean of y" in of_x
    assert f"{np.exp(beta.coef['precision~w']):.2f} times the precision of y" in of_w
    assert "precision" not in of_x and "mean" not in of_w
    assert said.equation[1].startswith("log(precision of y) = ")


def test_its_plots_name_the_precision(beta, shares):
    (axes,) = lf.plot.coefficients(beta, ax=Figure()).axes
    words = {text.get_text() for text in [*axes.texts, *axes.get_yticklabels()]}
    assert {"Mean part", "Precision part"} <= words
    figure = lf.plot.effect(beta, "w", scale="precision", ax=Figure())
    assert "Precision of y" in (figure.axes[0].get_ylabel(), figure.get_supylabel())
    w, height = max(figure.axes[0].lines, key=lambda line: len(line.get_xdata())).get_data()
    assert_allclose(np.log(height), beta.coef.iloc[2] + beta.coef.iloc[3] * w)


def test_its_report_gives_both_formulas(beta, tmp_path):
    page = lf.report(beta, tmp_path / "report.html", variables=[]).read_text(encoding="utf-8")
    assert "Precision part" in page and "~ w" in page and "Zero part" not in page


def test_its_residuals(beta, shares):
    deviance = beta.residuals("deviance")
    assert_allclose(deviance**2, independent.row_deviances(beta, shares), atol=1e-8)
    mean, precision = beta.fitted, beta.predict(scale="precision")
    law = stats.beta(mean * precision, (1 - mean) * precision)
    assert_allclose(beta.residuals("pearson"), (shares.y - mean) / law.std())
    assert_allclose(beta.residuals("quantile", seed=1), stats.norm.ppf(law.cdf(shares.y)))


def test_deviances_with_different_precisions_are_not_compared(beta):
    assert np.isnan(beta.null_deviance)
    found, own = lf.cross_validate(beta, folds=3), -2 * beta.loglik / beta.nobs
    assert own < found.deviance < own + 0.1 and f"{own:.4g}" in str(found)
    with pytest.raises(lf.NotApplicableError, match="depends on its estimated precision"):
        lf.r2(beta, "deviance")
