"""The printed summary of a mixed model. Its numbers are those that lme4 and lmerTest print."""

import pytest
from mixed.shown import MODELS, data, fitted, flat

import linkfit as lf


def test_the_sleep_study_reads_as_in_lmertest():
    text = flat(fitted("sleep"))
    for line in (
        "Linear mixed model, by REML",
        "Groups: 18 of Subject.",
        "Subject: SD of Intercept 24.74",
        "Subject: SD of Days 5.922",
        "Subject: correlation of Intercept, Days 0.06555",
        "Residual SD 25.59",
        "Days 10.467 1.5458 6.771 17.0 3.26e-06",
        "REML criterion 1743.63",
        "t on Satterthwaite's degrees of freedom",
        "Intervals of SDs and correlations: profile-likelihood.",
    ):
        assert line in text
    by_ml = flat(fitted("sleep", method="ml"))
    assert "by maximum likelihood" in by_ml and "Log-likelihood -875.97" in by_ml


def test_the_method_and_the_tests_are_named():
    few, laplace = flat(fitted("herds")), flat(fitted("herds", quadrature=1, test="z"))
    assert few.startswith("Mixed-effects logistic regression")
    assert f"quadrature at {fitted('herds').random.nodes} nodes" in few
    assert "as there are under 30 groups; test='z' gives lme4's" in few
    assert "Laplace" in laplace and "Tests: Wald z." in laplace and "between" not in laplace
    assert "between-within degrees of freedom; test" in flat(fitted("visits", test="t"))


@pytest.mark.parametrize("name", MODELS)
def test_nothing_meaningless_is_shown(name):
    for text in flat(fitted(name)), fitted(name)._repr_html_():
        assert "Random effects" in text
        assert not any(word in text for word in ("deviance", " F ", "nan", "NaN", "\ufdd0"))


def test_a_smooth_that_is_a_line_has_the_line_s_test():
    line = fitted("sleep", "Reaction ~ Days + (1 | Subject)").tidy().statistic[1]
    text = flat(fitted("sleep", "Reaction ~ s(Days, k = 5) + (1 | Subject)"))
    assert text.startswith("Additive mixed model") and f"s(Days) 1.00 1.00 {line**2:.1f}" in text


def test_a_correlation_is_written_as_one_only_if_it_is():
    m = lf.lm("Reaction ~ year + (year | Subject)", data("sleep").eval("year = Days + 2000"))
    for text in m.summary(), lf.table(m), lf.interpret(m).equation:
        assert "0.99999" in str(text) and "1.000" not in str(text)


def test_many_coefficients_for_the_groups_bring_advice():
    herds = data("herds").assign(region=lambda d: "R" + (d.herd % 3).astype(str))
    m = lf.glm("cbind(incidence, size - incidence) ~ region + (1 | herd)", herds, "binomial")
    assert "3 coefficients are constant within the 15 levels of 'herd'" in flat(m)
    assert "constant within" not in flat(fitted("herds"))
