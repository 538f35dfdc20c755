"""A model of counts that is fitted to a 0/1 response speaks of risks."""

import json
import re

import pytest
from matplotlib.figure import Figure

import linkfit as lf
from linkfit.cli.commands import fit_to_json
from linkfit.saving.file import serialise

BIRTHS = lf.datasets.load("birthwt").assign(ward=lambda d: d.index % 60)
FITS = {
    "plain": {"family": "poisson"},
    "robust": {"family": "poisson", "vcov": "HC0"},
    "clustered": {"family": "poisson", "cluster": "ward"},
    "survey": {"family": "quasipoisson", "survey": lf.SurveyDesign(weights="age")},
    "quasi": {"family": "quasipoisson"},
    "penalised": {"family": "poisson", "penalty": lf.ElasticNet(alpha=0.01)},
}


def said(m):
    return " ".join(f"{m} {lf.table(m)} {lf.interpret(m)} {fit_to_json(m, 0.95)}".lower().split())


def assert_risks(text):
    assert "risk ratio" in text and "times the risk of low" in text
    assert not any(words in text for words in ("rate ratio", "expected count", "irr"))


@pytest.mark.parametrize("name", FITS)
def test_ratios_are_risk_ratios_before_and_after_saving(name, tmp_path):
    m = lf.glm("low ~ smoke + lwt", BIRTHS, **FITS[name])
    path = m.save(tmp_path / "m.json")
    for each in m, lf.load(path):
        assert_risks(said(each))
        assert lf.plot.coefficients(each, ax=Figure()).axes[0].get_xlabel() == "Risk ratio"
    assert set(lf.ratios(m).ratio) == {"risk ratio"}


@pytest.mark.parametrize("right", ["smoke", "0 + smoke"])
@pytest.mark.parametrize(("response", "risks"), [("low", True), ("ptl", False)])
@pytest.mark.parametrize("name", ["robust", "survey"])
def test_a_file_that_does_not_say_is_known_by_its_deviance(name, response, risks, right, tmp_path):
    path = lf.glm(f"{response} ~ {right}", BIRTHS, **FITS[name]).save(tmp_path / "m.json")
    model = json.loads(path.read_text())["model"]
    assert model.pop("estimates_risks") is risks
    path.write_text(serialise(model))
    assert ("Risk ratio" in str(lf.table(lf.load(path)))) is risks


def test_a_posterior_has_risk_ratios():
    assert_risks(said(lf.bayes_glm("low ~ smoke", BIRTHS, "poisson", method="laplace", seed=1)))


def test_axes_and_the_report_show_probabilities(tmp_path):
    m = lf.glm("low ~ smoke", BIRTHS, "poisson", vcov="HC0")
    for scale, label in ("response", "Probability of low"), ("link", "Log risk of low"):
        assert lf.plot.effect(m, scale=scale, ax=Figure()).axes[0].get_ylabel() == label
    drawn = lf.plot.marginal_effects(m, ax=Figure())
    assert drawn.axes[0].get_xlabel() == "Change in probability of low"
    page = lf.report(m, tmp_path / "report.html").read_text(encoding="utf-8")
    assert_risks(re.sub(r'base64,[^"]+', "", page).lower())
    assert "RR = risk ratio" in str(lf.table(m, lf.glm("low ~ smoke", BIRTHS, "binomial")))


def test_the_identity_link_gives_risk_differences():
    m = lf.glm("low ~ smoke", BIRTHS, "poisson", link="identity", vcov="HC0")
    assert "+15.32 percentage points in the probability of low" in lf.interpret(m).text


@pytest.mark.parametrize("formula", ["low ~ smoke + offset(log(age))", "ptl ~ smoke"])
def test_an_exposure_or_a_true_count_keeps_its_rate_ratios(formula):
    text = said(lf.glm(formula, BIRTHS, "poisson", vcov="HC0"))
    assert "rate ratio" in text and "risk" not in text


def test_the_worked_prediction_states_no_probability_above_one():
    m = lf.glm("low ~ ptl", BIRTHS, "poisson", vcov="HC0")
    beyond, near = (" ".join(str(lf.interpret(m, at={"ptl": ptl})).split()) for ptl in (5, 2))
    assert beyond.endswith(
        "not a possible value of the probability of low, so there is no prediction."
    )
    assert near.endswith("to 100.0%).")
