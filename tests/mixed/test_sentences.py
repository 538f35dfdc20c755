"""Sentences and reports on mixed models say which rows are compared, and how the groups vary."""

import numpy as np
import pytest
from mixed.shown import MODELS, data, fitted, flat

import linkfit as lf


@pytest.mark.parametrize(
    ("name", "variable", "scope"),
    [
        ("visits", "visit", "within a given patient"),
        ("visits", "treated", "between levels of patient that have the same random effects"),
        ("sleep", "Days", "on average over the levels of Subject"),
    ],
)
def test_a_sentence_says_which_rows_it_compares(name, variable, scope):
    assert scope in lf.interpret(fitted(name), variable).paragraphs[0]


def test_an_average_is_over_the_random_effects():
    m = fitted("visits")
    means = lf.average_predictions(m, "treated", random="marginal").estimate
    text = flat(lf.interpret(m, "treated").text)
    assert "Averaged over the sample and over the random effects" in text
    assert all(f"{100 * mean:.1f}%" in text for mean in means)


def test_the_variation_between_groups():
    m = fitted("sleep")
    _, _, _, sd, low, high = m.variance_components().iloc[0]
    expected = f"a standard deviation of {sd:.2f} (95% CI {low:.2f} to {high:.2f})"
    assert expected in flat(lf.interpret(m).paragraphs[-1])
    m = fitted("herds")
    median = np.exp(0.95387 * m.variance_components().estimate[0])
    assert f"median odds ratio of the higher to the lower is {median:.2f}" in lf.interpret(m).text


def test_the_equation_has_the_effects_and_the_prediction_is_for_a_typical_group():
    m = fitted("sleep")
    written = lf.interpret(m, at={"Days": 2})
    assert written.equation[0].endswith("+ u0(Subject) + u1(Subject) \N{MULTIPLICATION SIGN} Days")
    assert "whose random effects are 0" in written.prediction[0]
    assert f"{m.coef @ [1, 2]:.1f}" in written.prediction[-1]


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_model_is_described_without_its_rows(name, tmp_path):
    fitted(name).save(tmp_path / "m.json", groups=False)
    assert "standard deviation" in lf.interpret(lf.load(tmp_path / "m.json")).paragraphs[-1]


def test_a_slope_that_is_only_random():
    m = lf.lm("Reaction ~ 1 + (Days | Subject)", data("sleep"))
    assert "the coefficient of Days one of" in lf.interpret(m).text


@pytest.mark.parametrize("points", [True, False])
def test_a_report_shows_the_effects_and_names_no_group(points, tmp_path):
    sleep = data("sleep").assign(Subject=lambda d: "Name" + d.Subject.astype(str))
    m = lf.lm("Reaction ~ Days + (1 | Subject)", sleep)
    page = lf.report(m, tmp_path / "m.html", points=points).read_text(encoding="utf-8")
    assert "Variance components" in page
    assert ("Estimated effects of each Subject" in page) == points
    assert "Name3" not in page


@pytest.mark.parametrize(("name", "criterion"), [("dyestuff", "BIC (REML)"), ("herds", "BIC")])
def test_a_report_has_the_statistics_of_a_table(name, criterion, tmp_path):
    page = lf.report(fitted(name), tmp_path / "m.html", points=False).read_text(encoding="utf-8")
    measures = page.partition('<dl class="measures">')[2].partition("</dl>")[0]
    assert f"<dt>{criterion}</dt>" in measures
    assert "deviance" not in measures.lower() and "Residual df" not in measures


def test_refusals_give_the_true_reason_and_a_remedy_that_works():
    m = fitted("visits")
    for tool in lf.marginal_means, lf.marginal_effects, lf.pairwise, lf.interpret:
        with pytest.raises(lf.OptionError, match="'patient' is only in the random effects"):
            tool(m, "patient")
    first = {"patient": data("visits").patient[0]}
    assert len(lf.average_predictions(m, first, random="conditional")) == 1
    with pytest.raises(lf.DataError, match=r"at= has no column 'treated'.*at=lf\.grid"):
        lf.marginal_effects(m, "treated", at={"visit": 2})
    assert len(lf.marginal_effects(m, "treated", at=lf.grid(m, visit=2))) == 1
    with pytest.raises(lf.NotApplicableError, match="with smooths"):
        lf.ranova(fitted("sleep", "Reaction ~ s(Days, k = 4) + (1 | Subject)"))


def test_a_report_s_term_tests_name_a_spline_as_its_coefficients_do(tmp_path):
    m = fitted("sleep", "Reaction ~ ns(Days, 2) + (1 | Subject)")
    lf.report(m, tmp_path / "m.html", labels={"Days": "Time (days)"})
    text = (tmp_path / "m.html").read_text(encoding="utf-8").partition("Each term as a whole")[2]
    assert "Time (days; spline)" in text.partition("</table>")[0]


def test_with_few_groups_a_term_has_an_f_test_and_anova_points_to_it():
    m = fitted("wine", "rating ~ temp * contact + (1 | judge)")
    p = m.tidy().set_index("term").p_value.filter(like=":").item()
    assert f"p = {p:.3f} for the interaction".replace("0.", ".") in flat(lf.interpret(m).text)
    assert "test='wald' gives F tests" in flat(lf.anova(m))
    assert "few groups" not in flat(lf.anova(m, test="wald"))
