"""What the summary says, beyond the coefficients."""

import linkfit as lf


def test_a_linear_model_has_the_figures_of_summary_lm():
    text = str(lf.lm("bwt ~ age + smoke", lf.datasets.load("birthwt"), weights="lwt").summary())
    assert "weights: lwt" in text
    assert "0.0427 (adjusted 0.0324)" in text
    assert "4.151 on 2 and 186 degrees of freedom, p = 0.0172" in text


def test_there_is_no_f_test_where_it_would_not_hold():
    births = lf.datasets.load("birthwt")
    for fit in lf.lm("bwt ~ 1", births), lf.lm("bwt ~ age", births, vcov="HC3"):
        assert "\nF " not in str(fit.summary())


def test_a_survey_has_no_adjusted_r_squared():
    design = lf.SurveyDesign(strata="stype", weights="pw")
    text = str(lf.lm("api00 ~ ell", lf.datasets.load("apistrat"), survey=design).summary())
    assert "R-squared" in text and "adjusted" not in text
