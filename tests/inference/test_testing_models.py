"""Which models anova and compare accept, and what must not change their answers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from responses import response_for
from scipy import stats

import linkfit as lf
from linkfit.engine import matrix
from linkfit.io.sources import open_data


def simulated(rows=150):
    rng = np.random.default_rng(4)
    d = pd.DataFrame({"x": rng.normal(size=rows), "z": rng.normal(size=rows)})
    d["a"], d["b"] = rng.choice(list("pqr"), rows), rng.choice(list("uv"), rows)
    d["year"], d["copies"] = rng.integers(2000, 2021, rows), rng.integers(0, 4, rows)
    d["exposure"] = rng.uniform(1, 3, rows)
    d["amount"] = rng.gamma(4, np.exp(0.3 * d.x) / 4)
    d["event"] = rng.binomial(1, 1 / (1 + np.exp(-2 * d.x)))
    d["count"] = rng.poisson(6 * d.amount) * rng.binomial(1, 0.7, rows)
    d["rating"] = pd.cut(d.x + 2 * rng.normal(size=rows), [-99, -1, 1, 99], labels=list("lmh"))
    return d.set_axis([f"id{k}" for k in range(rows)])


D = simulated()
RESPONSES = {"amounts": "amount", "counts": "count", "trials": "event", "classes": "rating"}
METHODS = [{}, {"method": "firth"}, {"vcov": "HC0"}]


def logistic(right, data=D, **options):
    return lf.glm(f"event ~ {right}", data, "binomial", **options)


def counts(right, family="poisson", **options):
    return lf.glm(f"count ~ {right}", D, family, **options)


def refused(match):
    return pytest.raises(lf.NotApplicableError, match=match)


@pytest.mark.filterwarnings("ignore::linkfit.BoundaryWarning")
@pytest.mark.parametrize("name", lf.families.FAMILIES)
def test_every_family_agrees_by_term_by_model_and_by_contrast(name):
    fit = lf.glm(f"{response_for(name, **RESPONSES)} ~ x + a", D, name)
    columns, known = ["statistic", "df", "p_value"], fit.solution.conditional_model().family
    held = fit.update(family=known) if name == "negative_binomial" else fit
    for test, larger in (None, held), ("wald", fit):
        by_term = lf.anova(fit, test=test)[columns].iloc[1]
        by_model = lf.anova(larger.update("~ x"), larger, test=test)[columns].iloc[1]
        assert_allclose(by_model, by_term, rtol=1e-6)
    joint = lf.contrast(fit, [name for name in fit.coef.index if "a[" in name])
    assert_allclose([joint.statistic, joint.df, joint.p_value], by_term, rtol=1e-6)
    goodness = lf.goodness_of_fit(fit).table
    assert (goodness.p_value.isna() == (goodness.reason != "")).all()


@pytest.mark.parametrize("options", METHODS, ids=str)
@pytest.mark.parametrize("kind", [1, 2, 3])
def test_frequencies_and_chunks_give_the_table_of_the_repeated_rows(kind, options):
    chunks = open_data(D.sort_values("a"), chunk_rows=40)
    counted = logistic("a * b + x", chunks, frequency="copies", **options)
    repeated = logistic("a * b + x", D.loc[D.index.repeat(D.copies)], **options)
    assert_frame_equal(lf.anova(counted, type=kind), lf.anova(repeated, type=kind), rtol=1e-6)


@pytest.mark.parametrize("options", METHODS, ids=str)
def test_type_three_ignores_the_reference_level(options):
    turned = D.assign(a=pd.Categorical(D.a, list("rpq")))
    tables = [lf.anova(logistic("a * b + a * x", d, **options), type=3) for d in (D, turned)]
    assert_frame_equal(*tables, rtol=1e-6)


def test_type_three_is_refused_if_recoding_changes_the_model():
    with refused("depends on the reference levels"):
        lf.anova(logistic("x:z + x:a"), type=3)


def test_a_redundant_term_adds_nothing():
    with pytest.warns(lf.AliasedWarning):
        fit = logistic("x + I(2 * x) + z")
    for test in "lr", "wald":
        table = lf.anova(fit, test=test)
        assert table.df.tolist() == [0, 0, 1]
        assert_allclose(
            table.p_value, [np.nan, np.nan, lf.anova(logistic("x + z"), test=test).p_value[1]]
        )


def test_a_model_without_terms_has_an_empty_table():
    assert lf.anova(logistic("1")).empty


def test_separation_leaves_likelihood_ratios_and_the_other_wald_tests():
    d = D.assign(event=D.event * (D.a != "r"))
    with pytest.warns(lf.SeparationWarning):
        fit = logistic("x + a", d)
    assert_allclose(lf.anova(fit).statistic[1], logistic("x", d).deviance - fit.deviance)
    wald = lf.anova(fit, test="wald")
    assert wald.test.tolist() == ["Wald", "none: infinite estimate"]
    assert_allclose(wald.statistic, [(fit.coef.x / fit.se.x) ** 2, np.nan])
    firth = logistic("x + I(a == 'r')", d, method="firth")
    assert_allclose(lf.anova(firth).p_value, firth.tidy().p_value[1:], rtol=1e-6)


@pytest.mark.filterwarnings("ignore::linkfit.LinkfitWarning")
def test_too_few_clusters_for_a_term_leave_it_untested(tmp_path):
    d = D.assign(site=np.arange(len(D)) % 30, wave=np.arange(len(D)) % 37)
    for term, reason in (
        ("site > 0", "rests on one row or cluster"),
        ("wave", "singular covariance"),
    ):
        fit = lf.lm(f"amount ~ x + factor({term})", d, cluster="site")
        fit.save(tmp_path / "model.json")
        table = lf.anova(fit)
        pd.testing.assert_frame_equal(lf.anova(lf.load(tmp_path / "model.json")), table)
        assert table.test.tolist() == ["Wald F", f"none: {reason}"]
        assert table.p_value.isna().tolist() == [False, True]


STAMP = "I(1.7e12 + 1000 * year)"
CUBIC = "year + I(year^2) + I(year^3)"


@pytest.mark.parametrize("options", METHODS, ids=str)
@pytest.mark.parametrize(
    ("small", "large", "df"),
    [
        ("year", "poly(year, 2)", 1),
        ("poly(year, 2)", CUBIC, 1),
        (CUBIC, "poly(year, 4)", 1),
        (STAMP, "year + x", 1),
        ("year", f"{STAMP} + x", 1),
        ("I(x + z)", "x + z", 1),
        ("I(1e-9 * x)", "I(1e9 * x) + z", 1),
        ("I(a == 'q')", "0 + a", 1),
        ("0", "x", 2),
        ("x + offset(z / 9)", "x + z", 1),
        ("offset(z / 9 + 1)", "x + offset(z / 9)", 1),
        ("a * b", "0 + a:b", 0),
    ],
)
def test_nesting_is_by_column_space(small, large, df, options):
    table = lf.anova(logistic(small, **options), logistic(large, **options))
    assert table.df[1] == df
    assert np.isnan(table.p_value[1]) == (df == 0)


@pytest.mark.parametrize("options", METHODS, ids=str)
def test_the_units_of_a_column_do_not_change_a_test(options):
    raw, neat = (
        lf.anova(logistic(small, **options), logistic(large, **options)).statistic[1]
        for small, large in ((STAMP, CUBIC), ("scale(year)", "poly(year, 3)"))
    )
    assert_allclose(raw, neat, rtol=1e-5)


def test_an_offset_tests_a_coefficient_against_its_value():
    fixed, free = counts("offset(log(exposure))"), counts("log(exposure)")
    expected = lf.contrast(free, "log(exposure) = 1").statistic
    assert_allclose(lf.anova(fixed, free, test="wald").statistic[1], expected)


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ("x", "z"),
        ("x", "z + a"),
        ("1", "0 + x + z"),
        ("I(x + 1e-6 * z)", "x + a"),
        (f"{STAMP} + I(x + 1e-6 * z)", "year + x + a"),
        ("I(year^3)", "poly(year, 2)"),
        ("offset(z / 9)", "x"),
        ("1", "x + offset(z / 9)"),
    ],
)
def test_models_that_are_not_nested_are_refused(small, large):
    with refused("not nested.*lf.compare"):
        lf.anova(logistic(small), logistic(large))


def test_models_must_form_one_chain():
    with refused("Models 1 and 3 are not nested"):
        lf.anova(logistic("x"), logistic("1"), logistic("z + a"))


@pytest.mark.parametrize("cells", [0, matrix.DENSE_CELLS], ids=["blocks", "dense"])
@pytest.mark.parametrize("options", METHODS, ids=str)
def test_the_same_rows_may_be_reached_in_different_ways(options, cells, monkeypatch):
    monkeypatch.setattr(matrix, "DENSE_CELLS", cells)
    kept = (np.arange(len(D)) >= 25) & (D.copies > 0)
    small, large = "a:x + offset(z / 9)", "a * x + z"
    expected = lf.anova(*(logistic(right, D[kept], **options) for right in (small, large)))
    gaps = open_data(D.assign(z=D.z.where(kept)), chunk_rows=20)
    weighted = open_data(D.assign(w=1.0 * kept), chunk_rows=70)
    renumbered = D[kept].reset_index(drop=True)
    for first, second in [
        (logistic(small, gaps, **options), logistic(large, renumbered, **options)),
        (logistic(small, weighted, weights="w", **options), logistic(large, gaps, **options)),
    ]:
        assert_allclose(lf.anova(first, second).statistic, expected.statistic, rtol=1e-6)


def test_a_recoded_column_leaves_the_rows_the_same():
    recoded = logistic("copies", D.assign(copies=D.copies.astype("category")))
    assert lf.anova(logistic("copies"), recoded).df[1] == 2


@pytest.mark.parametrize("tool", ["anova", "compare"])
class TestDifferentData:
    def test_a_missing_predictor(self, tool):
        d = D.assign(z=D.z.mask(D.index == "id7"))
        with refused(r"150 and 149 rows.*lack z.*dropna\(subset=\['z'\]\)"):
            getattr(lf, tool)(logistic("x", d), logistic("x + z", d))

    def test_other_rows_with_the_same_count_and_responses(self, tool):
        d = D.sort_values("event")
        gaps = d.assign(x=d.x.mask(d.index == d.index[0]), z=d.z.mask(d.index == d.index[9]))
        for data in (gaps, gaps), (d[1:], d.drop(d.index[9])):
            with refused("149 rows, but not the same"):
                getattr(lf, tool)(logistic("x", data[0]), logistic("z", data[1]))

    def test_responses(self, tool):
        with refused(r"responses differ \(first in row 'id0'.*'log\(amount\)'"):
            getattr(lf, tool)(lf.lm("amount ~ 1", D), lf.lm("log(amount) ~ x", D))

    def test_weights(self, tool):
        with refused("weights differ"):
            getattr(lf, tool)(counts("1"), counts("x", weights="exposure"))

    def test_censoring(self, tool):
        fit = lf.glm("amount ~ x", D, "exponential")
        with refused("events differ"):
            getattr(lf, tool)(fit, fit.update(event="event"))


def test_a_proportion_and_its_counts_are_one_response():
    d = D.assign(trials=D["count"] + D.copies + 3)
    small = lf.glm("I(count / trials) ~ 1", d, "binomial", weights="trials")
    large = lf.glm("cbind(count, trials - count) ~ x", d, "binomial")
    assert_allclose(lf.anova(small, large).statistic[1], lf.anova(large).statistic[0])


@pytest.mark.parametrize("family", ["negative_binomial", "zero_inflated_poisson"])
def test_a_boundary_gives_a_mixture_of_chi_squares(family):
    small, large = counts("x"), counts("x + z", family)
    _, row = lf.anova(large, small).itertuples()
    assert (row.test, row.df) == ("LR, boundary", 2)
    assert_allclose(row.statistic, 2 * (large.loglik - small.loglik))
    assert_allclose(row.p_value, stats.chi2.sf(row.statistic, [1, 2]).mean())


def test_an_estimate_that_stays_on_the_boundary_is_no_evidence():
    with pytest.warns(lf.BoundaryWarning):
        large = lf.glm("event ~ z", D, "negative_binomial")
    assert lf.anova(lf.glm("event ~ z", D, "poisson"), large).p_value[1] == 1


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        ({}, {"link": "sqrt"}, "log and sqrt links"),
        ({}, {"family": "quasipoisson"}, "not a special case"),
        ({}, {"family": "hurdle_poisson"}, "not a special case"),
        ({}, {"family": "zero_inflated_poisson", "zero": "~ z"}, "zero='~ 1'"),
        ({}, {"family": "zero_inflated_negative_binomial"}, "two parameters"),
        ({}, {"method": "firth"}, "same method"),
        ({}, {"vcov": "HC0"}, "Only some"),
        ({"vcov": "HC0"}, {"family": "negative_binomial", "vcov": "HC0"}, "Wald test has no"),
    ],
)
def test_models_of_different_kinds_are_refused(first, second, reason):
    with refused(reason):
        lf.anova(counts("1", **first), counts("b", **second))


def test_tweedie_powers_are_different_families():
    fits = [counts("x", lf.families.Tweedie(power=power)) for power in (1.3, 1.6)]
    with refused("not a special case"):
        lf.anova(*fits)
    assert lf.compare(*fits).model.is_unique


def test_bad_arguments_and_exact_fits():
    fit = logistic("x")
    for arguments, options in [((fit, 3), {}), ((fit,), {"type": 4}), ((fit, fit), {"type": 1})]:
        with pytest.raises(lf.OptionError):
            lf.anova(*arguments, **options)
    with refused("test='wald'"):
        lf.anova(logistic("x", vcov="HC0"), test="lr")
    with refused("every row exactly"):
        lf.anova(lf.lm("I(3 * x + 1) ~ x + z", D))


def test_weights_of_evidence():
    fits = [counts("x"), counts("z", "negative_binomial"), counts("1", "negative_binomial")]
    table = lf.compare(*fits)
    assert table.model[1] == "z (negative_binomial)"
    for name in "aic", "bic":
        delta = table[name] - table[name].min()
        assert_allclose(table[f"delta_{name}"], delta)
        assert_allclose(table[f"{name}_weight"], np.exp(-delta / 2) / np.exp(-delta / 2).sum())
    assert lf.compare(*fits, names=list("abc")).model.tolist() == list("abc")


def test_a_wide_table_prints_whole():
    table = lf.compare(logistic("x"), logistic("z"), names=["first " * 20, "\x1b[31m"])
    assert repr(table).splitlines()[0].split() == list(table)
    assert "\x1b" not in repr(table)
    assert type(table[["aic"]]) is pd.DataFrame


def test_densities_are_compared_with_densities():
    fits = [lf.glm("amount ~ x", D, name, link="log") for name in ("gaussian", "gamma")]
    assert lf.compare(*fits).aic.tolist() == [fit.aic for fit in fits]
    with refused("prior weights"):
        lf.compare(*(fit.update(weights="exposure") for fit in fits))
    with refused("gives probabilities where the gaussian"):
        lf.compare(counts("x", "gaussian"), counts("x", lf.families.Tweedie(power=1.5)))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"family": "gaussian"}, "poisson family gives probabilities"),
        ({"family": "quasipoisson"}, "no likelihood"),
        ({"method": "firth"}, "maximises a penalised likelihood"),
        ({"vcov": "HC0"}, "robust or survey"),
    ],
)
def test_likelihoods_that_cannot_be_compared(options, reason):
    with refused(reason):
        lf.compare(counts("x"), counts("x", **options))


def test_an_infinite_shape_gives_the_terms_their_poisson_tests():
    with pytest.warns(lf.BoundaryWarning):
        fit = lf.glm("event ~ x + z", D, "negative_binomial")
    assert_allclose(lf.anova(fit).statistic, lf.anova(fit.update(family="poisson")).statistic)


@pytest.mark.parametrize("smooth", ["s(lwt)", "s(lwt, by=factor(ui))", "s(age, k=20) + s(lwt)"])
@pytest.mark.parametrize("kind", [2, 3])
def test_terms_beside_smooths_have_the_tests_of_their_coefficients(smooth, kind):
    fit = lf.lm(f"bwt ~ factor(race) + factor(ui) + {smooth}", lf.datasets.load("birthwt"))
    table = lf.anova(fit, type=kind).set_index("term")
    joint = lf.contrast(fit, "factor(race)[2] = factor(race)[3] = 0")
    assert_allclose(table.p_value["factor(race)"], joint.p_value, rtol=1e-6)
    assert_allclose(table.statistic["factor(ui)"], fit.tidy().statistic[3] ** 2, rtol=1e-6)
    assert table.p_value.between(0, 1).all()


def test_smooths_are_compared_by_aic_and_not_by_deviance():
    line, curve = counts("x"), counts("s(x)")
    assert lf.compare(line, curve).aic.tolist() == [line.aic, curve.aic]
    for fits, options in [([line, curve], {}), ([curve], {"type": 1}), ([curve], {"test": "lr"})]:
        with pytest.raises(lf.NotApplicableError, match="smooth"):
            lf.anova(*fits, **options)


@pytest.mark.parametrize(
    ("response", "family", "link", "p_value"),
    [
        ("y", "poisson", "identity", 0.4738),
        ("y", "gamma", "identity", 0.1776),
        ("y", "gamma", "inverse", None),
        ("b", "binomial", "log", 0.8943),
    ],
)
def test_a_first_term_is_needed_where_a_predictor_of_zero_is_impossible(
    response, family, link, p_value
):
    """The p-values are R's. Its own inverse-link fit of these rows does not converge."""
    data = {"x": range(1, 9), "z": [2, 1, 4, 3, 6, 5, 9, 7], "y": [2, 3, 7, 6, 12, 11, 15, 19]}
    data["b"] = [1, 1, 0, 1, 0, 0, 1, 0]
    fit = lf.glm(f"{response} ~ 0 + x + z", data, family, link=link)
    first, second = lf.anova(fit, type=1).itertuples()
    assert (first.deviance_drop, first.df, first.p_value) == (np.inf, 1, 0)
    expected = p_value or lf.anova(fit.update(". ~ . - z"), fit).p_value[1]
    assert second.p_value == pytest.approx(expected, abs=5e-5)
