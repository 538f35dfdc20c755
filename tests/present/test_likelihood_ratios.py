"""No table or sentence sets a p-value beside an interval that contradicts it."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import linkfit as lf
from linkfit.cli.commands import fit_to_json
from linkfit.inference.coefficients import consistent_tidy, find_disagreements
from linkfit.present.interpret import sentences
from linkfit.saving.file import serialise

pytestmark = pytest.mark.filterwarnings("ignore::linkfit.LinkfitWarning")

R = json.loads((Path(__file__).parents[1] / "reference" / "likelihood_ratios.json").read_text())
STEEP = {"x": range(40), "y": [0] * 18 + [1, 0] + [1] * 20}
GROUP = [0] * 12 + [1] * 12
MODELS = {
    "logit": (STEEP, "binomial", "logit"),
    "probit": (STEEP, "binomial", "probit"),
    "separated": ({"x": GROUP, "y": [0, 1, 0] * 4 + [1] * 12}, "binomial", "logit"),
    "no_counts": ({"x": GROUP, "y": [0, 1, 3] * 4 + [0] * 12}, "poisson", "log"),
}


def fitted(name, **options):
    data, family, link = MODELS[name]
    return lf.glm("y ~ x", data, family, link=link, **options)


def words(result):
    return " ".join(str(result).split())


@pytest.mark.parametrize("name", MODELS)
def test_the_p_values_are_those_of_r(name):
    assert_allclose(consistent_tidy(fitted(name), 0.95).p_value, R[name], rtol=1e-5)


@pytest.mark.parametrize("level", [0.8, 0.95, 0.99])
def test_tables_and_sentences_give_the_likelihood_ratio_at_any_level(level):
    m = fitted("logit")
    for text in words(lf.table(m, level=level)), words(lf.interpret(m, level=level)):
        assert "<.001" in text.replace(" ", "") and ".113" not in text
        assert "p-values are from likelihood-ratio tests" in text


def test_a_disagreement_at_another_level_counts_at_that_level():
    m = lf.glm("low ~ ht", lf.datasets.load("birthwt"), "binomial")
    level = 1 - (m.tidy().p_value[1] + lf.anova(m).p_value[0]) / 2
    assert "Wald tests" in words(lf.table(m))
    assert "likelihood-ratio tests" in words(lf.table(m, level=level))


def test_the_summary_keeps_walds_and_gives_the_other():
    m = fitted("logit")
    assert m.tidy().p_value[1] == pytest.approx(0.113, abs=1e-3)
    assert m.tidy().attrs["tests"] == "Wald" and "0.113" in words(m)
    for text in words(m), " ".join(fit_to_json(m, 0.95)["notes"]):
        assert f"p = {R['logit'][1]:.2e} for x" in text


def test_ratios_and_standardised_coefficients_have_the_tests_of_the_table():
    m = fitted("logit")
    for table in lf.ratios(m, {"x": -2}), lf.standardized(m):
        assert table.p_value[0] == pytest.approx(R["logit"][1], rel=1e-5)
        assert "Tests: likelihood ratio" in words(lf.table(table))
    assert lf.ratios(m, {"x": -2}).statistic[0] < 0


def test_only_the_fit_that_needs_them_has_them():
    text = words(lf.table(fitted("logit"), fitted("logit", method="firth"), names=["ML", "Firth"]))
    assert "Logistic regression. Inference is by profile-likelihood intervals, likelihood-" in text
    assert text.count("p-values are from") == 1
    for options in {"method": "firth"}, {"vcov": "HC0"}:
        assert not find_disagreements(fitted("logit", **options), 0.95).any()


def test_the_report_has_no_wald_test(tmp_path, monkeypatch):
    monkeypatch.setattr(sentences, "REFIT_LIMIT", 0)
    data = {"g": list("abc") * 12, "y": [0, 1, 1, 1, 0, 1, 0, 0, 1] * 4}
    page = lf.report(lf.glm("y ~ g", data, "binomial"), tmp_path / "report.html").read_text("utf-8")
    assert "likelihood-ratio tests" in page and "Wald chi-square" not in page


@pytest.mark.parametrize("name", ["logit", "separated"])
def test_a_model_without_its_rows_presents_the_same(name, tmp_path):
    m = fitted(name)
    loaded = lf.load(m.save(tmp_path / "m.json"))
    assert (str(loaded), str(lf.table(loaded))) == (str(m), str(lf.table(m)))
    assert "p < .001" in lf.interpret(loaded).text


def test_a_file_without_likelihood_ratios_leaves_the_contradiction_out(tmp_path):
    path = fitted("logit").save(tmp_path / "m.json")
    model = json.loads(path.read_text())["model"]
    del model["coefficients"]["signed_roots"]
    path.write_text(serialise(model))
    loaded = lf.load(path)
    for text in words(lf.table(loaded)), words(lf.interpret(loaded)):
        assert ".113" not in text and "load the model with data=" in text
    assert "0.113" in words(loaded) and "disagree about Intercept and x" in words(loaded)


@pytest.mark.parametrize(
    "family",
    ["binomial", "poisson", "negative_binomial", "hurdle_poisson", "multinomial", "ordinal"],
)
def test_in_small_samples_every_test_agrees_with_its_interval(family):
    random, replaced = np.random.default_rng(0), 0
    for _ in range(12):
        x, g = random.normal(size=24), np.array(list("abc") * 8)
        eta = 3 * x + 1.5 * (g == "b") - 1
        latent, counts = eta + random.logistic(size=24), random.poisson(np.exp(eta.clip(-9, 2) - 1))
        responses = {"trials": 1 * (latent > 0), "classes": np.digitize(latent, [-1, 1])}
        y = responses.get(lf.families.FAMILIES[family].support, counts)
        m = lf.glm("y ~ x + g", {"x": x, "g": g, "y": y}, family)
        table = consistent_tidy(m, 0.95).dropna(subset=["estimate", "conf_low"])
        assert ((table.conf_low > 0) | (table.conf_high < 0)).equals(table.p_value < 0.05)
        if find_disagreements(m, 0.95).any() and family in ("binomial", "poisson", "ordinal"):
            assert_allclose(table.p_value[table.term == "x"], lf.anova(m).p_value[0], rtol=1e-3)
        replaced += find_disagreements(m, 0.95).any()
    assert replaced
