"""Tables of mixed models. The sleep study's values are those of lme4 and performance."""

import zipfile

import pytest
from mixed.shown import MODELS, data, fitted, flat

import linkfit as lf

INTERCEPTS = "Reaction ~ Days + (1 | Subject)"


def test_variances_the_icc_and_the_groups_are_shown_by_default():
    text = flat(lf.table(fitted("sleep"), labels={"Subject": "Driver", "Days": "Nights"}))
    for line in (
        "Linear mixed model of Reaction",
        "Groups (Driver) 18",
        "Variance of Intercept (Driver) 612.09",
        "Variance of Nights (Driver) 35.07",
        "Residual variance 654.94",
        "Correlation of Intercept, Nights (Driver) 0.07",
        "ICC 0.722",
        "R² (marginal) 0.279 R² (conditional) 0.799",
        "AIC (REML) 1,755.6",
        "Satterthwaite's degrees of freedom",
    ):
        assert line in text


def test_statistics_are_chosen_and_footnotes_follow_them():
    wanted = ["sd", "sigma", "groups", "deviance", "df_resid", "adjusted_r2"]
    text = flat(lf.table(fitted("sleep"), statistics=wanted))
    assert "(Subject) 24.74 SD of Days (Subject) 5.92 Residual SD 25.59 Groups (Subject) 18" in text
    assert not any(word in text for word in ("ICC", "R²", "Variance", "Deviance", "Residual df"))


def test_fits_share_rows_and_reml_is_not_compared_with_other_likelihoods():
    plain, caution = lf.lm("Reaction ~ Days", data("sleep")), "AICs by REML can be compared only"
    text = flat(lf.table(plain, fitted("sleep", INTERCEPTS), fitted("sleep")))
    assert "Intercept (Subject) 1,378 612.09" in text and "variance 2,277 960.46 654.94" in text
    assert caution in text
    assert caution not in flat(lf.table(fitted("sleep", INTERCEPTS), fitted("sleep")))
    assert caution in flat(lf.table(fitted("sleep", "Reaction ~ (1 | Subject)"), fitted("sleep")))
    assert "AICs" not in flat(lf.table(plain, fitted("sleep", method="ml")))


def test_footnotes_name_the_tests():
    few, many = flat(lf.table(fitted("herds"))), flat(lf.table(fitted("visits")))
    assert "between-within degrees of freedom" in few and "between-within" not in many
    assert "Ratios are conditional on the random effects" in many and "logit scale" in many


def test_a_factor_has_the_test_of_anova():
    m = fitted("herds")
    rows = lf.table(m, term_tests=True, counts=True).layout.rows
    (heading,) = (row for row in rows if row.cells[0].text == "period")
    assert heading.cells[-1].value == pytest.approx(lf.anova(m, test="wald").p_value[0])


def test_components_and_effects_make_tables():
    m, labels = fitted("sleep"), {"Subject": "Driver", "Subject[309]": "Second"}
    text = flat(lf.table(m.variance_components(), labels=labels))
    assert "Driver SD of Intercept 24.74" in text and "Correlation of Intercept, Days 0.07" in text
    assert "Residual SD 25.59" in text and "profile-likelihood" in text
    effects = m.random_effects()
    assert "Second -40.40 12.07 -8.62 2.30" in flat(lf.table(effects, labels=labels))
    assert "308 9.20 2.30" in flat(lf.table(effects[effects.term == "Days"]))


@pytest.mark.parametrize("suffix", ["html", "tex", "md", "csv", "docx", "xlsx"])
def test_every_format_has_the_rows(suffix, tmp_path):
    path = lf.table(*map(fitted, MODELS), layout="stacked").save(tmp_path / f"table.{suffix}")
    content = path.read_bytes()
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            content = b"".join(map(archive.read, archive.namelist()))
    assert b"Variance of Intercept (judge)" in content and b"ICC" in content


def test_a_pooled_model_names_its_degrees_of_freedom_once():
    rows = data("sleep")
    m = lf.lm(INTERCEPTS, [rows, rows.assign(Days=rows.Days.mask(rows.index < 5, 3))])
    for shown in m.summary(), lf.table(m), lf.interpret(m):
        assert flat(shown).count("degrees of freedom") == flat(shown).count("Barnard") == 1
