"""Optimism: against long runs of rms::validate, and against the measures of refits."""

import json
from pathlib import Path

import numpy as np
import pytest
from fitting.cases import CASES
from numpy.testing import assert_allclose

import linkfit as lf
from linkfit.inference.resampling.cases import CaseSampler

R = json.loads((Path(__file__).parents[1] / "reference" / "refits.json").read_text())
BIRTHS = lf.datasets.load("birthwt")
TERMS = "age + lwt + smoke + ui + ftv"


def test_it_agrees_with_rms():
    found = lf.validate(lf.glm(f"low ~ {TERMS}", BIRTHS, "binomial"), 1000, seed=0)
    assert list(found.index) == ["auc", "brier", "calibration_slope", "r2"]
    assert list(found.columns) == ["apparent", "optimism", "corrected"]
    somers, brier, slope = R["logistic"]
    expected = np.array([[(1 + somers[0]) / 2, somers[1] / 2], brier, slope])
    assert_allclose(found.apparent[:3], expected[:, 0], rtol=1e-3)
    assert_allclose(found.optimism[:3], expected[:, 1], rtol=0.12)
    assert_allclose(found.corrected, found.apparent - found.optimism)
    linear = lf.validate(lf.lm(f"bwt ~ {TERMS}", BIRTHS), 1000, seed=0)
    assert_allclose(linear.loc[["r2", "calibration_slope"]].iloc[:, :2], R["linear"], rtol=0.12)


@pytest.mark.parametrize(
    ("place", "kind"),
    [(1, None), (2, None), (6, "nagelkerke"), (8, "deviance"), (19, None), (24, "cox_snell")],
)
def test_the_optimism_is_that_of_the_refits_own_measures(place, kind):
    case = CASES[place]
    m, gaps, d = case.plain, [], case.data.assign(n=1)
    for frequency in CaseSampler.of(m).draw(2, 0):
        own = case.fit(d.assign(n=frequency), frequency="n")
        gaps.append({"r2": lf.r2(own, kind) - lf.r2(own, kind, newdata=d)})
        if m.family.name == "binomial":
            gaps[-1]["auc"] = lf.roc(own).auc - lf.roc(own, newdata=d).auc
    found = lf.validate(m, 2, seed=0, r2=kind)
    assert_allclose(found.apparent["r2"], lf.r2(m, kind))
    for name in gaps[0]:
        assert_allclose(found.optimism[name], np.mean([gap[name] for gap in gaps]), rtol=1e-6)


def test_the_slope_is_that_of_the_response_on_the_linear_predictor():
    case = CASES[15]
    (m, d), slopes = (case.plain, case.data), []
    for frequency in CaseSampler.of(m).draw(2, 0):
        d["score"] = case.fit(frequency=frequency).predict(d, "link") - np.log(d.exposure)
        slopes.append(
            lf.glm("spread ~ score", d, case.family, offset="log(exposure)").coef["score"]
        )
    assert_allclose(lf.validate(m, 2, seed=0).corrected["calibration_slope"], np.mean(slopes))


def test_separated_refits_are_counted(capsys):
    m = lf.glm("low ~ lwt + smoke + ht + I(ptl > 1)", BIRTHS, "binomial")
    found = lf.validate(m, 30, seed=0, progress=True)
    assert "Left out of calibration slope:" in found.attrs["note"]
    assert found.notna().all(axis=None) and "Validating" in capsys.readouterr().err


def test_a_slope_that_divides_by_almost_nothing_is_not_corrected():
    found = lf.validate(lf.glm("low ~ ftv", BIRTHS, "binomial"), 50, seed=0)
    assert found.corrected.isna().tolist() == [False, False, True, False]
    assert "too erratic to correct calibration slope" in found.attrs["note"]


def test_other_fits_are_sent_to_cross_validation():
    for m in (
        lf.lm("bwt ~ smoke + (1 | race)", BIRTHS),
        lf.lm("bwt ~ smoke", BIRTHS, penalty=lf.ElasticNet(1.0)),
    ):
        with pytest.raises(lf.NotApplicableError, match="cross_validate"):
            lf.validate(m)


def test_a_refusal_does_not_point_to_a_tool_that_also_refuses():
    births = lf.datasets.load("birthwt")
    matched = lf.glm("low ~ smoke | age", births, "binomial", method="conditional")
    for fit, remedy in (matched, "lf.ratios"), (lf.lm("bwt ~ smoke", [births] * 2), "each table"):
        with pytest.raises(lf.NotApplicableError, match=remedy):
            lf.validate(fit)
