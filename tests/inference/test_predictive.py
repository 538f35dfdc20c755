"""R² measures, classification tables, ROC curves and calibration."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from responses import response_for

import linkfit as lf
from linkfit.io.sources import open_data

R = json.loads((Path(__file__).parents[1] / "reference/predictive.json").read_text())
BIRTHWT, STUDENTS, QUINE, MENARCHE, IRIS, API = map(
    lf.datasets.load, ["birthwt", "students", "quine", "menarche", "iris", "apistrat"]
)
HOUSING = lf.datasets.load("housing")
HOUSING["Sat"] = pd.Categorical(HOUSING["Sat"], ["Low", "Medium", "High"], ordered=True)
KINDS = ["deviance", "adjusted", "tjur", "nagelkerke", "cox_snell", "mcfadden", "correlation"]
LOW = "low ~ lwt + smoke + ht"


def logistic(data=BIRTHWT, **options):
    return lf.glm(LOW, data, "binomial", **options)


def survey(formula="sch.wide ~ ell + meals", family="quasibinomial"):
    return lf.glm(formula, API, family, survey=lf.SurveyDesign(strata="stype", weights="pw"))


FITS = {
    "logistic": logistic,
    "tied": lambda: lf.glm("low ~ smoke + factor(race)", BIRTHWT, "binomial"),
    "grouped": lambda: lf.glm(
        "cbind(Menarche, Total - Menarche) ~ Age", MENARCHE, "binomial", link="probit"
    ),
    "held_out": lambda: lf.glm("passed_test ~ hours_studied + alcohol", STUDENTS[:500], "binomial"),
    "poisson": lambda: lf.glm("Days ~ Eth + Age", QUINE, "poisson"),
    "rate": lambda: lf.glm(
        "Claims ~ Age + offset(log(Holders))", lf.datasets.load("Insurance"), "poisson"
    ),
    "negative_binomial": lambda: lf.glm("Days ~ Eth + Age", QUINE, "negative_binomial"),
    "gamma": lambda: lf.glm("bwt ~ lwt + smoke", BIRTHWT, "gamma", link="log"),
    "weighted": lambda: lf.lm("bwt ~ lwt + smoke", BIRTHWT, weights="age"),
    "through_origin": lambda: lf.lm("bwt ~ 0 + lwt", BIRTHWT),
    "ordinal": lambda: lf.glm("Sat ~ Infl + Type", HOUSING, "ordinal", frequency="Freq"),
    "multinomial": lambda: lf.glm("Sat ~ Infl + Type", HOUSING, "multinomial", frequency="Freq"),
    "survey": survey,
}


def measures(fit, **where):
    """Every number that applies to a fit, by name."""
    outcome = fit.family.classes(fit.design.response)
    last = {"outcome": outcome and outcome[-1], **where}
    tools = {kind: lambda kind=kind: lf.r2(fit, kind, **where) for kind in [None, *KINDS]} | {
        "table": lambda: lf.classify(fit, **where).table,
        "proportion": lambda: lf.classify(fit, "proportion", **where).table,
        "curve": lambda: lf.roc(fit, **last).curve,
        "auc_ci": lambda: lf.roc(fit, **last).auc_ci,
        "bins": lambda: lf.calibration(fit, **last).table,
        "line": lambda: lf.calibration(fit, **last).line.iloc[:, 1:],
        "brier": lambda: lf.calibration(fit, **last).brier,
    }
    if outcome and len(outcome) > 2:
        del tools["proportion"]
    found = {}
    for name, tool in tools.items():
        try:
            found[name] = np.asarray(tool(), dtype=float)
        except lf.NotApplicableError:
            continue
    return found


def assert_same(found, expected):
    assert found.keys() | {"adjusted"} == expected.keys() | {"adjusted"}
    for name, values in found.items():
        assert not np.isnan(values).any(), name
        assert_allclose(values, expected[name], rtol=1e-6, atol=1e-7, err_msg=str(name))


@pytest.mark.parametrize("case", R["r2"])
def test_r2_agrees_with_r(case):
    fit, expected = FITS[case](), R["r2"][case]
    assert {kind: lf.r2(fit, kind) for kind in expected} == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("case", R["binary"])
def test_binary_measures_agree_with_r(case):
    fit, expected = FITS[case](), R["binary"][case]
    where = {"newdata": STUDENTS[500:] if case == "held_out" else None}
    found = {kind: lf.r2(fit, kind, **where) for kind in expected["r2"]}
    assert found == pytest.approx(expected["r2"], rel=1e-6)
    assert lf.classify(fit, **where).table.to_numpy().tolist() == expected["table"]

    roc = lf.roc(fit, level=0.9, **where)
    assert_allclose([roc.auc, *roc.auc_ci], [expected["auc"], *expected["auc_ci"]], rtol=1e-9)
    assert_allclose(roc.curve["threshold"], [-np.inf, *expected["thresholds"], np.inf], rtol=1e-5)
    for name in "sensitivity", "specificity":
        assert_allclose(roc.curve[name], expected[name], atol=1e-10)

    calibration = lf.calibration(fit, **where)
    for name in "n", "events", "predicted":
        assert_allclose(calibration.table[name], expected[name], rtol=1e-5)
    assert_allclose(calibration.table[["conf_low", "conf_high"]], expected["wilson"], atol=1e-9)
    assert_allclose(calibration.line[["estimate", "std_error"]], expected["line"], atol=1e-6)
    assert calibration.brier == pytest.approx(expected["brier"])


@pytest.mark.parametrize("case", ["ordinal", "multinomial"])
def test_several_classes_get_the_most_probable(case):
    fit, expected = FITS[case](), np.array(R["classes"][case])
    result = lf.classify(fit)
    assert_array_equal(result.table, expected)
    assert result.accuracy == pytest.approx(expected.trace() / expected.sum())
    assert_allclose(result.sensitivity, expected.diagonal() / expected.sum(axis=1))
    assert result.specificity["Low"] == pytest.approx(expected[1:, 1:].sum() / expected[1:].sum())
    with pytest.raises(lf.OptionError, match="no threshold"):
        lf.classify(fit, "proportion")


def test_one_class_against_the_rest():
    fit = FITS["multinomial"]()
    roc = lf.roc(fit, outcome="High")
    assert_allclose([roc.auc_ci[0], roc.auc, roc.auc_ci[1]], R["classes"]["auc_high"])
    with pytest.raises(lf.OptionError, match="outcome='Low', 'Medium' or 'High'"):
        lf.roc(fit)


@pytest.mark.parametrize(
    ("case", "kind"),
    [
        ("weighted", "deviance"),
        ("logistic", "tjur"),
        ("grouped", "tjur"),
        ("poisson", "nagelkerke"),
        ("gamma", "deviance"),
        ("ordinal", "nagelkerke"),
    ],
)
def test_the_default_kind(case, kind):
    fit = FITS[case]()
    assert lf.r2(fit) == lf.r2(fit, kind)


@pytest.mark.parametrize("family", ["inverse_gaussian", lf.families.Tweedie(power=1.5)], ids=str)
def test_other_amounts_default_to_the_deviance(family):
    fit = lf.glm("I(bwt / 1000) ~ lwt", BIRTHWT, family)
    shares = np.expm1(np.array([fit.deviance - fit.null_deviance, -fit.null_deviance]) / fit.nobs)
    assert lf.r2(fit, "nagelkerke") == pytest.approx(shares[0] / shares[1])
    assert lf.r2(fit) == pytest.approx(1 - fit.deviance / fit.null_deviance)


@pytest.mark.parametrize("family", ["gaussian", "gamma", "exponential"])
def test_mcfadden_of_amounts_needs_negative_log_likelihoods(family):
    fit = lf.glm("bwt ~ lwt", BIRTHWT, family)
    assert lf.r2(fit, "mcfadden") == pytest.approx(1 - fit.loglik / fit.update("~ 1").loglik)
    with pytest.raises(lf.NotApplicableError, match="positive"):
        lf.r2(fit.update("I(bwt / 1e6) ~ ."), "mcfadden")


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
def test_the_default_does_not_depend_on_units(family):
    grams, kilos = (
        lf.r2(lf.glm(f"{response} ~ lwt", BIRTHWT, family, link="log"))
        for response in ("bwt", "I(bwt / 1000)")
    )
    assert grams == pytest.approx(kilos)


def every_response():
    generator = np.random.default_rng(3)
    x = generator.normal(size=120).round(1)
    score = x + generator.logistic(size=120)
    columns = {
        "trials": score > 0,
        "classes": pd.cut(score, [-np.inf, -1, 1, np.inf], labels=list("abc")),
        "counts": generator.negative_binomial(2, 1 / (1 + np.exp(x / 2 + 1))) * (score > -1),
        "amounts": generator.gamma(8, 1 / (8 + x)),
    }
    return pd.DataFrame({**columns, "x": x, "copies": generator.integers(0, 4, 120)})


@pytest.mark.parametrize("family", lf.families.FAMILIES)
def test_frequencies_chunks_and_new_data_give_what_repeated_rows_do(family):
    data, formula = every_response(), f"{response_for(family)} ~ x"
    expected = measures(lf.glm(formula, data.loc[data.index.repeat(data["copies"])], family))
    assert 0 < expected[None] < 1
    fit = lf.glm(formula, open_data(data, chunk_rows=50), family, frequency="copies")
    assert_same(measures(fit), expected)
    assert_same(measures(fit, newdata=data[::-1]), expected)


@pytest.mark.parametrize("right", ["x", "0 + x", "x + offset(x^2 / 9)"])
def test_every_layout_of_binomial_rows_gives_what_single_trials_do(right):
    wide = pd.DataFrame({"x": [-2, -1, 0.5, 1, 2, 3], "yes": [0, 3, 4, 0, 9, 7]})
    wide["no"] = [6, 8, 3, 0, 2, 0]
    long = wide.melt("x", var_name="y", value_name="n")
    expected = measures(lf.glm(f"y ~ {right}", long.loc[long.index.repeat(long["n"])], "binomial"))
    for left, data, weights in [
        ("cbind(yes, no)", wide, None),
        ("I(yes / (yes + no))", wide, "yes + no"),
        ("y", long, "n"),
    ]:
        fit = lf.glm(f"{left} ~ {right}", data, "binomial", weights=weights)
        assert_same(measures(fit), expected)
        assert_same(measures(fit, newdata=data), expected)


def test_discriminant_analysis_and_firth_are_judged_by_their_probabilities():
    for fit in lf.lda(LOW, BIRTHWT), logistic(method="firth"):
        p, y = np.asarray(fit.predict()).reshape(189, -1)[:, -1], BIRTHWT["low"] == 1
        assert lf.r2(fit) == pytest.approx(p[y].mean() - p[~y].mean())
        assert lf.classify(fit).accuracy == pytest.approx(((p > 0.5) == y).mean())
        assert_same(measures(fit, newdata=BIRTHWT), measures(fit))


def test_each_point_of_the_curve_is_a_classification():
    fit = FITS["tied"]()
    for threshold, *rates in lf.roc(fit).curve[1:-1].to_numpy():
        result = lf.classify(fit, threshold)
        assert [result.sensitivity, result.specificity] == pytest.approx(rates)


def test_probabilities_that_differ_only_by_rounding_are_tied():
    data = {"g": list("abc") * 2, "y": [1] * 3 + [0] * 3, "n": [3, 21, 9, 7, 49, 21]}
    fit = lf.glm("y ~ g", data, "binomial", frequency="n")
    assert (lf.roc(fit).auc, len(lf.roc(fit).curve)) == (0.5, 2)
    assert lf.classify(fit, "proportion").table["1"].sum() == 0
    assert np.isnan(lf.calibration(fit).slope)
    assert np.isnan(lf.r2(fit, "correlation"))


def test_the_proportion_is_that_of_the_fitted_rows():
    result = lf.classify(logistic(), "proportion", newdata=BIRTHWT[100:])
    assert result.threshold == pytest.approx(59 / 189)


def test_r2_on_new_data_is_against_their_own_mean():
    fit, new = lf.lm("bwt ~ lwt", BIRTHWT[:100]), BIRTHWT[100:]
    errors = new["bwt"] - fit.predict(new)
    assert lf.r2(fit, newdata=new) == pytest.approx(1 - (errors**2).mean() / new["bwt"].var(ddof=0))


def test_new_data_may_lack_classes_but_not_add_them():
    fit = lf.glm("species ~ sepal_length", IRIS, "multinomial")
    new = IRIS[50:].astype({"species": str})
    assert lf.classify(fit, newdata=new).table.sum(axis=1).tolist() == [0, 50, 50]
    probabilities = fit.predict(new).to_numpy()[np.arange(100), np.repeat([1, 2], 50)]
    expected = 1 - np.log(probabilities).mean() / np.log(0.5)
    assert lf.r2(fit, "mcfadden", newdata=new) == pytest.approx(expected)
    with pytest.raises(lf.DataError, match="'rosea'"):
        lf.classify(fit, newdata=new.assign(species="rosea"))


def test_new_data_of_one_class():
    fit, new = logistic(), BIRTHWT[BIRTHWT["low"] == 0]
    assert np.isnan(lf.classify(fit, newdata=new).sensitivity)
    assert lf.calibration(fit, newdata=new).intercept == -np.inf
    with pytest.raises(lf.DataError, match="none of these rows"):
        lf.roc(fit, newdata=new)
    for kind in "tjur", "nagelkerke", "correlation":
        with pytest.raises(lf.DataError, match="no variation"):
            lf.r2(fit, kind, newdata=new)


def test_incomplete_new_rows_are_dropped_and_counted():
    new = BIRTHWT.astype(float)
    new.loc[:4, "low"], new.loc[3:6, "lwt"] = np.nan, np.nan
    fit = logistic()
    assert_same(measures(fit, newdata=new), measures(fit, newdata=BIRTHWT[7:]))
    assert "182 new rows; 7 dropped" in repr(lf.roc(fit, newdata=new))


@pytest.mark.parametrize(
    ("options", "new", "words"),
    [
        ({}, BIRTHWT.drop(columns="low"), "observed response"),
        ({}, BIRTHWT.assign(low=2), "between 0 and 1"),
        ({}, BIRTHWT[:0], "nothing to evaluate"),
        ({"frequency": "age"}, BIRTHWT.drop(columns="age"), "takes its frequency"),
        ({"weights": np.ones(189)}, BIRTHWT, "as an array"),
    ],
)
def test_unfit_new_data_is_refused(options, new, words):
    with pytest.raises(lf.DataError, match=words):
        lf.classify(logistic(**options), newdata=new)


def test_rows_without_a_prediction_are_refused():
    with pytest.warns(lf.AliasedWarning):
        fit = lf.glm("low ~ lwt + twice", BIRTHWT.eval("twice = 2 * lwt"), "binomial")
    with pytest.raises(lf.DataError, match="no prediction for row 0"):
        lf.roc(fit, newdata=BIRTHWT.assign(twice=1))


def test_separation():
    data = {"x": [1, 2, 3, 4, 5, 6], "y": [0, 0, 0, 1, 1, 1]}
    with pytest.warns(lf.SeparationWarning):
        fit = lf.glm("y ~ x", data, "binomial")
    assert [lf.r2(fit), lf.r2(fit, "nagelkerke"), lf.roc(fit).auc] == [1, 1, 1]
    assert lf.calibration(fit).brier == 0
    assert "do not overlap" in repr(lf.roc(fit))
    backwards = {"x": [0, 9], "y": [1, 0]}
    assert lf.r2(fit, "mcfadden", newdata=backwards) == -np.inf
    assert lf.roc(fit, newdata=backwards).auc == 0
    assert np.isnan(lf.calibration(fit, newdata=backwards).slope)


def test_survey_weights_give_estimates_but_no_intervals():
    fit = survey()
    p, y, w = fit.predict().to_numpy(), (API["sch.wide"] == "Yes").to_numpy(), API["pw"].to_numpy()
    above = np.sign(p[y, None] - p[~y]) / 2 + 0.5
    assert lf.roc(fit).auc == pytest.approx(np.average(above, weights=np.outer(w[y], w[~y])))
    assert lf.classify(fit, 0.8).accuracy == pytest.approx(np.average((p > 0.8) == y, weights=w))
    assert lf.calibration(fit).table["conf_low"].isna().all()
    assert_allclose(lf.r2(fit, "nagelkerke", newdata=API), lf.r2(fit, "nagelkerke"))
    with pytest.raises(lf.NotApplicableError, match="survey design"):
        _ = lf.roc(fit).auc_ci


def test_r2_of_a_survey_does_not_depend_on_the_scale_of_its_weights():
    fit = survey("mobility ~ ell", "poisson")
    assert lf.r2(fit, newdata=API.eval("pw = pw * 1000")) == pytest.approx(lf.r2(fit))


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"cluster": "age"}, "clusters"), ({"weights": "age / 7", "vcov": "HC0"}, "whole")],
)
def test_delong_needs_independent_observations(options, reason):
    result = lf.roc(logistic(**options), newdata=BIRTHWT)
    assert reason in repr(result)
    with pytest.raises(lf.NotApplicableError, match=reason):
        _ = result.auc_ci


def test_responses_that_are_not_classes_are_refused():
    shares = lf.glm("I(bwt / 5001) ~ lwt", BIRTHWT, "quasibinomial")
    assert lf.r2(shares, "deviance") == pytest.approx(1 - shares.deviance / shares.null_deviance)
    for fit in shares, FITS["poisson"]():
        for tool in lf.classify, lf.roc, lf.calibration:
            with pytest.raises(lf.NotApplicableError, match=r"lf\.r2"):
                tool(fit)


def test_censored_times_have_no_correlation():
    fit = lf.glm("time ~ sex", lf.datasets.load("lung"), "exponential", event="status")
    with pytest.raises(lf.NotApplicableError, match="censored"):
        lf.r2(fit, "correlation")


@pytest.mark.parametrize("threshold", [50, -0.1, np.nan, "mean", BIRTHWT])
def test_a_threshold_is_a_probability(threshold):
    with pytest.raises(lf.OptionError, match="threshold must be"):
        lf.classify(logistic(), threshold)


def test_levels_stay_text():
    fit = logistic(BIRTHWT.assign(low=np.where(BIRTHWT["low"], "z<script>", "a")))
    for result in lf.classify(fit), lf.roc(fit), lf.calibration(fit):
        assert "z<script>" in repr(result)
        assert "<script>" not in result._repr_html_()


def test_r_squared_is_refused_where_there_is_no_null_model():
    m = lf.glm("breaks ~ 0 + tension", lf.datasets.load("warpbreaks"), "gamma")
    with pytest.raises(lf.NotApplicableError, match="no valid mean"):
        lf.r2(m)
    assert 0 < lf.r2(m, "correlation") < 1


@pytest.mark.parametrize("kind", ["deviance", "nagelkerke", "mcfadden"])
def test_r2_is_refused_where_there_is_no_null_model(kind, tmp_path):
    breaks = lf.datasets.load("warpbreaks")
    m = lf.glm("breaks ~ 0 + tension", breaks, "gamma")
    m.save(tmp_path / "m.json")
    loaded = lf.load(tmp_path / "m.json")
    for arguments, newdata in ((m, kind), None), ((m, kind), breaks), ((loaded,), None):
        with pytest.raises(lf.NotApplicableError, match="null model has no valid mean"):
            lf.r2(*arguments, newdata=newdata)
