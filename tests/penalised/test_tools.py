"""Every tool gives a penalised fit's point estimates, or says why it gives nothing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from penalised.nets import TERMS, net, simulated

import linkfit as lf

DATA = simulated()


@pytest.fixture(scope="module")
def fit():
    fit = net(f"event ~ {TERMS}", DATA, "binomial", 0.05)
    assert {"x0", "x1"} <= set(fit.selected) and "x3" not in fit.selected
    return fit


@pytest.mark.parametrize(
    "tool",
    [
        *(lf.anova, lf.goodness_of_fit, lf.influence, lf.dfbetas, lf.vif, lf.check),
        lambda fit: fit.se,
        lambda fit: fit.vcov,
        lambda fit: fit.confint(),
        lambda fit: fit.aic,
        lambda fit: fit.bic,
        lambda fit: fit.residuals("studentized"),
        lambda fit: lf.anova(fit.update("~ x0", penalty=None), fit),
        lambda fit: lf.compare(fit, fit.update(penalty=None)),
        lambda fit: lf.contrast(fit, {"x0": 1}),
        lambda fit: lf.predictions(fit, interval="prediction"),
    ],
)
def test_inference_is_refused(fit, tool):
    with pytest.raises(lf.NotApplicableError, match="cross_validate"):
        tool(fit)


def test_estimates_come_with_no_spread(fit):
    mean, slopes = fit.fitted, fit.coef[["x0", "x3"]]
    at_b = fit.predict(DATA.assign(g="b")).mean()
    pairs = [
        (fit.tidy(), fit.coef),
        (lf.predictions(fit), mean),
        (lf.marginal_effects(fit, ["x0", "x3"]), slopes * np.mean(mean * (1 - mean))),
        (lf.average_predictions(fit, {"g": ["b"]}), at_b),
        (lf.ratios(fit, {"x0": 2, "x3": 2}), np.exp(2 * slopes)),
    ]
    for table, expected in pairs:
        assert_allclose(table.estimate, expected, rtol=1e-6)
        assert table.filter(regex="std_error|statistic|p_value|conf_").isna().all(axis=None)


def test_what_is_written_says_why_there_are_no_tests(fit, tmp_path):
    page = lf.report(fit, tmp_path / "report.html").read_text()
    for text in *map(repr, [fit, lf.table(fit), lf.interpret(fit)]), page:
        words = " ".join(text.split())
        assert "no standard errors, p-values or intervals" in words
        assert "Lasso with alpha = 0.05" in words and "95% CI" not in words


def test_a_variable_that_was_dropped_is_not_said_to_have_no_association(fit):
    words = lf.interpret(fit)
    assert "unit of x3" not in words.text and "x3" not in words.equation[0]
    assert "x3" in words.paragraphs[-1] and "does not show" in words.paragraphs[-1]


def test_the_plots_draw_the_path_and_the_search():
    fit = lf.glm(f"y ~ {TERMS}", DATA, penalty=lf.ElasticNet(alphas=8, folds=3))
    axes = lf.plot.path(fit, labels={"x0": "$dose$"}).axes[0]
    assert axes.get_legend().get_texts()[0].get_text() == r"\$dose\$"
    first = next(line for line in axes.lines if line.get_gid() == "estimate")
    assert_allclose(first.get_ydata(), fit.path().coef.x0 * DATA.x0.std(ddof=0))
    axes = fit.cv.plot().axes[0]
    assert_allclose(axes.lines[0].get_xydata(), fit.cv.table[["alpha", "deviance"]])
    marked = [line.get_xdata()[0] for line in axes.lines if line.get_gid() == "alpha"]
    assert marked == [fit.alpha, fit.cv.alpha_min]
    with pytest.raises(lf.NotApplicableError, match="no penalty"):
        lf.plot.path(fit.update(penalty=None))


def test_a_loaded_model_is_interpreted_without_its_rows(tmp_path):
    fit = lf.glm("count ~ x0 + g + offset(log(n))", DATA, "poisson")
    loaded = lf.load(fit.save(tmp_path / "model.json"))
    words, whole = lf.interpret(loaded), lf.interpret(fit)
    assert all(map(str.startswith, whole.paragraphs, words.paragraphs))
    assert len(words.paragraphs) == 2 and not words.prediction
    at = {"x0": 1, "g": "b", "n": 2}
    assert lf.interpret(loaded, at=at).prediction == lf.interpret(fit, at=at).prediction
    with pytest.raises(lf.OptionError, match="must also give 'g' and 'n'"):
        lf.interpret(loaded, at={"x0": 1})
