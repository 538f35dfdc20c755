"""Every tool on every family: a right answer, or a refusal that says why.

Each tool's answer is held against something computed another way, from ``predict`` or a refit.
A refusal is a `NotApplicableError`, and only where `MAY_REFUSE` expects one.
"""

import io
import re
from dataclasses import replace
from functools import cache

import independent
import numpy as np
import pandas as pd
import pytest
from fitting.cases import CASES, TERMS, Case
from fitting.test_extension import Beta
from numpy.testing import assert_allclose
from scipy import stats

import linkfit as lf

OTHERS = [
    Case("measure ~ s(x) + z + region", "gaussian"),
    Case("count ~ s(x, k=5) + z + region", "negative_binomial"),
    Case(f"event ~ {TERMS}", "binomial", {"vcov": "HC3"}),
    Case(f"count ~ {TERMS}", "poisson", {"survey": lf.SurveyDesign(weights="weight")}),
]
FITS = {str(case)[:60]: case for case in CASES + OTHERS}
DATA = CASES[0].data.assign(proportion=lambda rows: rows.amount / (3 + rows.amount))


def beta_fit(family):
    """A family from outside the package, with a second formula."""
    return lf.glm(f"proportion ~ {TERMS}", DATA, family, formulas={"precision": "~ z + weight"})


MIXED = {
    "mixed-linear": (f"measure ~ {TERMS} + (1 + z | site)", "gaussian"),
    "mixed-binomial": (f"event ~ {TERMS} + (1 | site)", "binomial"),
    "mixed-poisson": (f"count ~ {TERMS} + (1 | site) + (1 | day)", "poisson"),
    "mixed-beta": (f"cover ~ {TERMS} + (1 | site)", "beta"),
    "mixed-ordinal": (f"grade ~ {TERMS} + (1 | site)", "ordinal"),
}
ABSORBED = {
    "absorbed-linear": (f"measure ~ {TERMS} | copies", "gaussian"),
    "absorbed-binomial": (f"event ~ {TERMS} | copies", "binomial"),
}
GEE = {
    "gee-linear": (f"measure ~ {TERMS}", "gaussian", "ar1"),
    "gee-binomial": (f"event ~ {TERMS}", "binomial", "exchangeable"),
}


BOOTSTRAPPED = {"bootstrap": str(CASES[2])}


@cache
def grouped_rows():
    """The groups are not in `DATA`, so predictions for its rows are marginal."""
    rng, site, day = np.random.default_rng(2), np.arange(len(DATA)) // 8, np.arange(len(DATA)) % 8
    shift, slope = rng.normal(scale=0.8, size=(2, 15))[:, site]
    eta = 0.8 * DATA.x + 0.3 * DATA.z + shift
    return DATA.assign(
        site=site,
        day=day,
        measure=DATA.measure + shift + slope * DATA.z / 2,
        event=1 * (rng.logistic(eta + shift) > 0),
        count=rng.poisson(np.exp(1 + eta / 2 + day / 8)),
        cover=stats.logistic.cdf(stats.logistic.ppf(DATA.cover) + shift),
        grade=np.digitize(rng.logistic(2 * eta), [-1, 0.3, 1.5]),
    )


@cache
def fitted(name):
    if name in MIXED:
        return lf.glm(MIXED[name][0], grouped_rows(), MIXED[name][1])
    if name in ABSORBED:
        return lf.glm(ABSORBED[name][0], DATA, ABSORBED[name][1])
    if name in GEE:
        formula, family, correlation = GEE[name]
        options = {"cluster": "site", "correlation": correlation, "time": "day"}
        return lf.glm(formula, grouped_rows(), family, **options)
    if name == "conditional":
        return lf.glm(f"event ~ {TERMS} | site", grouped_rows(), "binomial", method=name)
    if name in BOOTSTRAPPED:
        return lf.bootstrap(fitted(BOOTSTRAPPED[name]), 400, seed=1)
    if (
        name == "pooled"
    ):  # only the response is imputed, so that `DATA` has every table's predictors
        gappy = DATA.assign(event=DATA.event.mask(DATA.z > 0.8))
        formula = f"event ~ {TERMS}"
        return lf.glm(
            formula, lf.impute(gappy, 3, formula, seed=1, columns=["x"], iterations=1), "binomial"
        )
    if name == "multilevel":
        formula, short = f"count ~ {TERMS} + (1 + z | site)", {"draws": 200, "warmup": 40}
        return lf.bayes_glm(formula, grouped_rows(), "poisson", chains=1, seed=1, **short)
    if name == "custom":
        return beta_fit(Beta())
    return lf.lda(f"grade ~ {TERMS}", DATA) if name == "lda" else FITS[name].plain


def average(fit, **changes):
    return np.ravel(np.mean(np.asarray(fit.predict(DATA.assign(**changes))), axis=0))


def intervals(fit):
    ends, estimate = fit.confint(), fit.coef
    assert (ends.conf_low < estimate).all() and (estimate < ends.conf_high).all()
    width = (ends.conf_high - ends.conf_low) / (2 * 1.96 * fit.se)
    assert width.between(0.9, 3).all()


def predictions(fit):
    table = lf.predictions(fit, DATA[:5])
    assert_allclose(np.sort(table.estimate), np.sort(np.ravel(fit.predict(DATA[:5]))))
    assert fit.method == "lda" or table.estimate.between(table.conf_low, table.conf_high).all()


def prediction_intervals(fit):
    table = lf.predictions(fit, DATA, interval="prediction", level=0.8)
    y = DATA.amount if fit.family.takes_event else fit.fitted + fit.residuals("response")
    assert y.between(table.conf_low - 1e-9, table.conf_high + 1e-9).mean() > 0.6


def marginal_effects(fit):
    slope = (average(fit, x=DATA.x + 1e-5) - average(fit, x=DATA.x - 1e-5)) / 2e-5
    assert_allclose(lf.marginal_effects(fit, "x", weighted=False).estimate, slope, rtol=1e-5)


def errors_of_predictions(fit):
    """One row's average is its prediction, but the two tools find their errors separately."""
    average, alone = lf.average_predictions(fit, at=DATA[:1]), lf.predictions(fit, DATA[:1])
    assert_allclose(average[["estimate", "std_error"]], alone[["estimate", "std_error"]], 1e-6)


def pairwise(fit):
    table = lf.pairwise(fit, "region", weighted=False).set_index("contrast")
    change = average(fit, region="west") - average(fit, region="north")
    assert_allclose(table.estimate[["west - north"]], change, rtol=1e-8)


def average_predictions(fit):
    table = lf.average_predictions(fit, {"region": ["north"]}, weighted=False)
    assert_allclose(table.estimate, average(fit, region="north"))


def marginal_means(fit):
    """With one factor, each mean is a prediction at the means of the numbers."""
    held = {name: 0.5 for name in fit.design.variables if name != "region"}
    held |= {"copies": 1} if fit.absorbed else {}
    means = lf.marginal_means(fit, "region", at=held, letters=not is_lda(fit))
    columns = ["estimate", "std_error", "conf_low", "conf_high"]
    assert_allclose(
        means[columns], lf.predictions(fit, lf.grid(fit, "region", held))[columns], 1e-6
    )


def ratios_of_averages(fit):
    table = lf.marginal_effects(fit, {"x": [0, 0.1]}, comparison="ratio", weighted=False)
    assert_allclose(table.estimate, average(fit, x=0.1) / average(fit, x=0))


def ratios(fit):
    table = lf.ratios(fit, {"z": 2})
    assert table.estimate.between(table.conf_low, table.conf_high).all() or fit.method == "lda"


def subgroups(fit):
    found = lf.subgroups(fit, {"z": [0, 1]}, by="region").table.iloc[0]
    b = fit.update(". ~ . + z * region").coef
    slope = b[next(name for name in b.index if name.split("~")[-1] == "z")]
    slope += b.get("x:z", 0) * DATA.x[DATA.region == found.level].mean()
    assert_allclose(
        found.estimate, np.exp(slope) if fit.family.predictors[0].ratio else slope, 1e-6
    )


def standardized(fit):
    name = next(name for name in fit.coef.index if name.split("~")[-1] == "z")
    table = lf.standardized(fit, weighted=False).set_index("term")
    assert_allclose(table.estimate[name], fit.coef[name] * DATA.z.std())


def contrast(fit):
    name = fit.coef.index[1]
    assert_allclose(lf.contrast(fit, {name: 2}).table.std_error, 2 * fit.se[name])


def anova(fit):
    row = lf.anova(fit).set_index("term").loc["region"]
    assert 0 <= row.p_value <= 1
    if row.test == "LR" and fit.method == "ml" and not fit.family.has_fisher:
        smaller = fit.update(". ~ . - region")
        assert_allclose(row.statistic, 2 * (fit.loglik - smaller.loglik), rtol=1e-6)
    elif row.test == "LR" and fit.family.name == "negative_binomial":
        held = fit.update(family=lf.families.NegativeBinomial(theta=fit.theta))
        assert_allclose(row.statistic, held.update(". ~ . - region").deviance - fit.deviance, 1e-6)
    elif row.test.startswith("Wald") and ":" not in "".join(fit.coef.index):
        joint = lf.contrast(fit, [{name: 1} for name in fit.coef.index if "region[" in name])
        assert_allclose(row.p_value, joint.p_value, rtol=1e-6)


def nested(fit):
    smaller = fit.update(". ~ . - region" if "x * region" not in fit.formula else ". ~ . - z")
    row = lf.anova(smaller, fit).iloc[1]
    assert row.df == smaller.df_resid - fit.df_resid
    if fit.rests_on_likelihood and fit.method == "ml" and not fit.family.estimates_dispersion:
        assert_allclose(row.p_value, stats.chi2.sf(2 * (fit.loglik - smaller.loglik), row.df))


def compare(fit):
    null = fit.update(". ~ 1")
    table = lf.compare(null, fit)
    if fit.working:
        assert_allclose(table.qic, [null.qic, fit.qic])
    elif fit.family.has_likelihood:
        by_ml = fit.update(method="ml") if fit.estimator.is_restricted else fit
        assert_allclose(table.aic[1], by_ml.aic)
    else:
        assert_allclose(2 * table.loglik.diff()[1], null.deviance - fit.deviance)


def goodness_of_fit(fit):
    table = lf.goodness_of_fit(fit).table
    assert (table.p_value.between(0, 1) | (table.reason.str.len() > 20)).all()


def robust_errors(fit):
    if fit.method == "lda" or fit.errors:
        return
    if fit.random:
        with pytest.raises(lf.OptionError, match="random effects"):
            fit.update(vcov="HC0")
        return
    robust = fit.update(vcov="HC0", method="ml")
    if fit.model.has_smooths or fit.family.needs_prior:  # their information includes a penalty
        assert (robust.se / fit.se).between(0.6, 1.5).all()
    elif fit.absorbed:
        dummies = robust.update(". ~ . + factor(copies) | 0")
        assert_allclose(robust.se, dummies.se[robust.se.index], rtol=1e-6)
    else:
        assert_allclose(robust.se, independent.sandwich_errors(robust, DATA), rtol=1e-4)


def residuals(fit):
    assert np.isfinite(fit.residuals("quantile", seed=1)).all()


def deviance_residuals(fit):
    assert_allclose((fit.residuals("deviance") ** 2).sum(), fit.deviance)
    expected = independent.row_deviances(fit, grouped_rows() if fit.random or fit.working else DATA)
    assert_allclose(fit.residuals("deviance") ** 2, expected, atol=1e-8)


def table(fit):
    """Each coefficient outside a smooth has a row of its own, under its own term."""
    rows = pd.read_csv(io.BytesIO(lf.table(fit, exponentiate=False).render(".csv")), dtype=str)
    labels, values = rows.iloc[:, 0], pd.to_numeric(rows.iloc[:, 1], errors="coerce")
    assert labels.is_unique
    for name, estimate in fit.coef.items():
        if "s(x" not in name:
            (label,) = labels[np.isclose(values, estimate, rtol=1e-9, atol=0)]
            assert re.findall(r"\w+", name)[-1] in label


def interpret(fit):
    """Each coefficient of z is quoted for its own quantity, and no absent effect is described."""
    said = lf.interpret(fit, "z", units={"z": 1}).text.replace("\N{MINUS SIGN}", "-")
    pattern = (
        r"is associated with [a-z ]*([-+]?[\d.]+) (?:times|in) (.*?)(?: \(95%|, holding|\.(?!\d))"
    )
    quoted = re.findall(pattern, said)
    own = [item for item in fit.coefficients if item.column.name == "z"]
    assert len({quantity for _, quantity in quoted}) == len(own)
    for (number, quantity), item in zip(quoted, own, strict=True):
        slope = fit.coef[item.name]
        if x := quantity.partition("when x is ")[2]:
            slope += float(x) * fit.coef["x:z"]
        value = np.exp(slope) if item.predictor.ratio else slope
        assert abs(float(number) - value) <= 0.51 * 10.0 ** -len(number.partition(".")[2])
    for name in fit.design.variables:
        if name != "region" and (average(fit, **{name: DATA[name] + 0.1}) == average(fit)).all():
            assert "mean" not in lf.interpret(fit, name).text


def influence(fit):
    hat = lf.influence(fit).hat
    assert (hat >= 0).all()
    if fit.random:  # the effects add less than one each
        assert len(fit.coef) < hat.sum() < len(fit.coef) + len(fit.random_effects())
        return
    assert_allclose(hat.sum(), fit.nobs - fit.df_resid, atol=1.01 if fit.constants else 1e-6)


def vif(fit):
    assert (lf.vif(fit).gvif > 1 - 1e-9).all()


def check(fit):
    assert lf.check(fit).table.message.str.endswith(".").all()


def simulate(fit):
    kept = {"random": "conditional"} if fit.random else {}
    draws = lf.simulate(fit, draws=200, seed=1, **kept).to_numpy()
    if fit.family.support == "classes":
        shares = [(draws.astype(str) == name).mean() for name in fit.fitted.columns]
        assert_allclose(shares, fit.fitted.mean(), atol=0.02)
    elif fit.family.support != "trials":
        assert_allclose(draws.mean(), fit.fitted.mean(), rtol=0.03)


def r2(fit):
    assert 0 < lf.r2(fit) < 1


def random_terms(fit):
    found, shares = lf.ranova(fit), [lf.r2(fit, kind) for kind in ("marginal", "conditional")]
    assert (found.loglik < fit.loglik).all() and found.p_value.between(0, 0.5).all()
    assert_allclose(lf.icc(fit), (shares[1] - shares[0]) / (1 - shares[0]))


def classify(fit):
    assert 0.25 < lf.classify(fit).accuracy < 1


def roc(fit):
    outcome = {"outcome": "3"} if fit.family.support == "classes" else {}
    assert 0.5 < lf.roc(fit, **outcome).auc < 1
    assert 0 < lf.calibration(fit, **outcome).brier < 0.3


def lift(fit):
    result = lf.lift(fit, groups=3)
    assert result.table.expected_rate.is_monotonic_increasing and result.table.n.sum() == fit.nobs
    assert_allclose(result.table.actual.sum(), fit.model.totals.average * fit.model.totals.weight)


def decision_boundary(fit):
    classes = fit.family.support == "classes"
    level = {"copies": [1]} if fit.absorbed else {}
    between = {"between": ("0", "3")} if classes else {}
    x = lf.decision_boundary(fit, "x", level or None, **between).estimate
    at = fit.predict(lf.grid(fit, x=[x.iloc[0]], **level))
    assert_allclose(*(at["0"], at["3"]) if classes else (at, 0.5), rtol=1e-6)


def count_probabilities(fit):
    table = lf.count_probabilities(fit, DATA[:3], up_to=300)
    assert_allclose(table @ table.columns.to_numpy(float), fit.predict(DATA[:3]))


def summary(fit):
    assert fit.formula in str(fit) and "<table>" in fit._repr_html_()


def no_distribution(fit):
    return not fit.family.has_likelihood


def no_classes(fit):
    return fit.family.support not in ("trials", "classes") or no_distribution(fit)


def is_lda(fit):
    return fit.method == "lda"


def is_gee(fit):
    return fit.method == "gee"


def never(fit):
    return False


MAY_REFUSE = {
    intervals: is_lda,
    predictions: never,
    prediction_intervals: lambda fit: (
        no_distribution(fit)
        or fit.family.support == "classes"
        or (fit.working and not fit.is_linear)
    ),
    marginal_effects: never,
    errors_of_predictions: never,
    pairwise: never,
    average_predictions: never,
    marginal_means: never,
    ratios_of_averages: never,
    ratios: lambda fit: not any(predictor.ratio for predictor in fit.family.predictors),
    subgroups: lambda fit: is_lda(fit) or fit.family.name == "multinomial",
    standardized: never,
    contrast: is_lda,
    anova: is_lda,
    nested: lambda fit: is_lda(fit) or fit.model.has_smooths,
    compare: lambda fit: no_distribution(fit) or fit.errors or fit.method not in ("ml", "reml"),
    goodness_of_fit: is_gee,
    robust_errors: never,
    residuals: lambda fit: no_distribution(fit) or fit.family.name == "multinomial",
    deviance_residuals: never,
    table: never,
    interpret: never,
    influence: lambda fit: is_lda(fit) or is_gee(fit) or (fit.random and not fit.is_linear),
    vif: is_lda,
    check: is_lda,
    simulate: lambda fit: no_distribution(fit) or is_gee(fit),
    r2: never,
    random_terms: lambda fit: not fit.random,
    classify: no_classes,
    roc: no_classes,
    lift: lambda fit: fit.family.support == "classes" or "event" in fit.design.inputs.extras,
    decision_boundary: no_classes,
    count_probabilities: lambda fit: fit.family.support != "counts",
    summary: never,
}


def test_every_family_takes_part():
    assert {fitted(name).family.name for name in FITS} >= set(lf.families.FAMILIES)


@pytest.mark.parametrize("tool", MAY_REFUSE, ids=lambda tool: tool.__name__)
@pytest.mark.parametrize("name", [*FITS, *MIXED, *ABSORBED, *GEE, *BOOTSTRAPPED, "lda", "custom"])
def test_a_tool_answers_rightly_or_says_why_not(name, tool):
    fit = fitted(name)
    try:
        tool(fit)
    except lf.NotApplicableError as refusal:
        assert MAY_REFUSE[tool](fit), refusal
        assert str(refusal).count(". ") >= 1, "a refusal gives its reason, and then a remedy"


@pytest.mark.parametrize(
    "tool",
    [intervals, ratios, contrast, anova, nested, compare, table, vif, check, summary],
    ids=lambda tool: tool.__name__,
)
def test_a_conditional_fit_has_every_tool_that_predicts_nothing(tool):
    tool(fitted("conditional"))


NOT_POOLED = {
    *(prediction_intervals, residuals, deviance_residuals, influence, simulate, robust_errors),
    *(compare, goodness_of_fit, classify, roc, lift, random_terms, count_probabilities),
    # These work, but not through the mean of the tables' predictions: see tests/missing/.
    *(ratios_of_averages, subgroups, decision_boundary),
}


@pytest.mark.parametrize(
    "tool", [each for each in MAY_REFUSE if each not in NOT_POOLED], ids=lambda t: t.__name__
)
def test_a_pooled_fit_has_every_tool_that_needs_no_one_set_of_rows(tool):
    tool(fitted("pooled"))


NOT_FOR_POSTERIORS = {
    *(anova, nested, compare, goodness_of_fit, robust_errors, influence, random_terms),
    # These work, but draw by draw or with no letters: see tests/bayes/.
    *(ratios_of_averages, deviance_residuals, marginal_means, count_probabilities),
    *(classify, roc, decision_boundary),  # which need a binary response
}


@pytest.mark.filterwarnings("ignore::linkfit.SamplingWarning")
@pytest.mark.parametrize(
    "tool",
    [each for each in MAY_REFUSE if each not in NOT_FOR_POSTERIORS],
    ids=lambda t: t.__name__,
)
def test_a_multilevel_posterior_has_every_tool_that_needs_no_maximum(tool):
    tool(fitted("multilevel"))


MEAN, PRECISION = Beta.predictors
FAULTS = {
    deviance_residuals: {"relative_to_saturated": True},
    table: {"predictors": (MEAN, replace(PRECISION, name="", heading="Mean part"))},
    interpret: {"predictors": (MEAN, replace(PRECISION, quantity="mean"))},
}


@pytest.mark.parametrize("tool", FAULTS, ids=lambda tool: tool.__name__)
def test_the_checks_catch_a_family_that_describes_itself_wrongly(tool):
    fit = beta_fit(type("Faulty", (Beta,), FAULTS[tool])())
    with pytest.raises((AssertionError, ValueError), match=r"assert|Not equal|values to unpack"):
        tool(fit)
