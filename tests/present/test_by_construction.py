"""What holds on the fitted rows for any model is not shown as evidence for this one."""

import re
from base64 import b64decode

from matplotlib.figure import Figure

import linkfit as lf

BIRTHS = lf.datasets.load("birthwt")


def shown(m, folder):
    """The words of a report, those in its pictures too."""
    page = lf.report(m, folder / "report.html", variables=[]).read_text(encoding="utf-8")
    return page + "".join(b64decode(each).decode() for each in re.findall(r'base64,([^"]+)"', page))


def test_the_calibration_line_is_shown_for_new_rows_alone():
    m = lf.glm("low ~ lwt + smoke", BIRTHS[::2], "binomial")
    for newdata in None, BIRTHS[1::2]:
        result, is_new = lf.calibration(m, newdata=newdata), newdata is not None
        (key,) = result.plot(ax=Figure()).axes[0].get_legend().get_texts()
        assert ("Slope" in str(result), "slope" in key.get_text()) == (is_new, is_new)
        assert "Brier score" in str(result)


def test_so_is_the_interval_of_the_area_unless_it_is_asked_for():
    m = lf.glm("low ~ lwt + smoke", BIRTHS[::2], "binomial")
    for newdata in None, BIRTHS[1::2]:
        result = lf.roc(m, newdata=newdata)
        for text in str(result), result.plot(ax=Figure()).get_supxlabel():
            assert ("DeLong" in text) == (newdata is not None)
    assert "DeLong" in lf.plot.roc(m, interval=True, ax=Figure()).get_supxlabel()


def test_the_report_has_no_calibration_slope_and_no_interval_for_the_area(tmp_path):
    text = shown(lf.glm("low ~ lwt + smoke", BIRTHS, "binomial"), tmp_path)
    assert "Calibration</" in text and "Binned residuals" in text and "AUC" in text
    assert "slope 1" not in text and "DeLong" not in text


def test_a_saturated_model_is_not_shown_to_match_its_groups(tmp_path):
    m = lf.glm("low ~ factor(race) * smoke", BIRTHS, "binomial")
    assert "by construction" in " ".join(str(lf.calibration(m)).split())
    assert not lf.calibration(m, newdata=BIRTHS[::2]).saturated
    assert not lf.calibration(m.update("~ factor(race) + smoke")).saturated
    text = shown(m, tmp_path)
    assert "Calibration</" not in text and "Binned residuals" not in text


def test_a_posterior_passes_no_check_by_its_intercept(tmp_path):
    def finding(m):
        return lf.check(m).table.set_index("check").loc["predictive_check"]

    options = {"method": "laplace", "draws": 100, "seed": 1}
    binary = lf.bayes_glm("low ~ lwt", BIRTHS, "binomial", **options)
    assert finding(binary).status == "skipped"
    assert "Posterior predictive check" not in shown(binary, tmp_path)
    linear = lf.bayes_glm("bwt ~ lwt", BIRTHS, **options)
    assert finding(linear).message == "The model reproduces the min and max."
    misled = binary.update(
        priors={"Intercept": lf.priors.Normal(3, 0.01), "lwt": lf.priors.Normal(0, 1e-4)}
    )
    assert finding(misled).status == "problem"
