"""Degrees of freedom under clusters, CR2, and smooths of clustered rows."""

import json
from pathlib import Path

import large
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from responses import response_for
from scipy import stats

import linkfit as lf
from linkfit.inference.covariance import clusters, satterthwaite

R = json.loads((Path(__file__).parents[1] / "reference" / "clustered.json").read_text())


def grouped(sizes, seed=0):
    """``x`` and the noise are partly shared within clusters, and ``arm`` is wholly so."""
    random, c = np.random.default_rng(seed), np.repeat(range(len(sizes)), sizes)
    x, noise = random.normal(size=(2, len(sizes)))[:, c] + random.normal(size=(2, len(c))) / 2
    mean = np.exp(1 + noise / 2)
    return pd.DataFrame(
        {
            "c": c,
            "x": x,
            "arm": np.array(list("abc"))[c % 3],
            "level": random.permutation(len(c)) % 20,
            "y": noise,
            "amounts": random.gamma(4, mean),
            "counts": random.negative_binomial(3, 3 / (3 + mean)) * (random.random(len(c)) < 0.7),
            "trials": (noise + random.logistic(size=len(c)) > 0) * 1,
            "classes": np.digitize(noise + random.logistic(size=len(c)), [-1, 1]),
        }
    )


UNEQUAL = grouped(range(8, 32))
WIDE = "y ~ x + arm + factor(level)"


@pytest.mark.parametrize("case", R, ids=lambda case: case["formula"])
def test_cr2_agrees_with_clubsandwich(case):
    d = lf.datasets.load(case["table"])
    d = d.assign(g=np.floor(np.sqrt(d.index * case["size"])), w=1 + d.index % 3)
    weights = "w" if case["weighted"] else None
    m = lf.glm(case["formula"], d, case["family"], weights=weights, cluster="g", vcov="CR2")
    table = m.tidy().rename(columns={"std_error": "se"})
    for name in "se", "df", "p_value", "conf_low":
        assert_allclose(table[name], case[name], rtol=1e-6, err_msg=name)
    joint = lf.anova(m).set_index("term").loc[case["term"]]
    assert_allclose([joint.statistic, joint.df_resid, joint.p_value], case["joint"], rtol=1e-6)
    difference = lf.contrast(m, case["gap"]).table.iloc[0]
    assert_allclose([difference.df, difference.p_value], case["difference"], rtol=1e-6)


def test_equal_arms_have_the_degrees_of_freedom_of_a_t_test_of_cluster_means():
    d = grouped([6] * 20).assign(treated=lambda d: d.c % 2)
    m = lf.lm("y ~ treated", d, cluster="c")
    assert_allclose(m.tidy().df, [9, 18])
    means = d.groupby("c").y.mean()
    exact = stats.ttest_ind(means[1::2], means[::2])
    assert_allclose(m.update(vcov="CR2").tidy().p_value[1], exact.pvalue)
    assert m.update(test="t").tidy().equals(m.tidy())
    assert "df" not in m.update(test="z").tidy()


def test_errors_that_are_too_small_get_fewer_degrees_of_freedom():
    """With 4 treated clusters, the variance is about 3/4 of the truth. The test still holds."""
    d = grouped([5] * 200).assign(treated=lambda d: 1 * (d.c < 4))
    m = lf.lm("y ~ treated", d, cluster="c")
    true_df, df = m.update(vcov="CR2").tidy().df[1], m.tidy().df[1]
    bias = (3 / 16 + 195 / 196**2) / (1 / 4 + 1 / 196) * 200 / 199
    size = 2 * stats.t.sf(stats.t.ppf(0.975, df) * bias**0.5, true_df)
    assert df < true_df
    assert size == pytest.approx(satterthwaite.MOST_REJECTED, rel=1e-3)


@pytest.mark.filterwarnings("ignore::linkfit.BoundaryWarning")
@pytest.mark.parametrize("family", lf.families.FAMILIES)
def test_every_tool_of_every_family_uses_its_own_degrees_of_freedom(family):
    response = response_for(family)
    m = lf.glm(f"{response} ~ x + arm", UNEQUAL, family, cluster="c")
    name = next(name for name in m.coef.index if name.endswith("arm[b]"))
    contrast = lf.contrast(m, {name: 1})
    effects = lf.marginal_effects(m)
    for table in m.tidy(), contrast.table, effects, lf.pairwise(m, "arm", adjust="none"):
        table = table.dropna(subset="p_value")
        assert table.df.between(1, 23).all()
        assert table.df.min() < 20
        assert_allclose(table.p_value, 2 * stats.t.sf(abs(table.statistic), table.df))
        reach = (table.conf_high - table.estimate) / table.std_error
        assert_allclose(reach, stats.t.ppf(0.975, table.df))
    own = m.tidy().set_index("term").loc[name]
    assert_allclose([contrast.df_resid, contrast.p_value], [own.df, own.p_value])


@pytest.mark.parametrize("family", ["poisson", "ordinal", "multinomial", "hurdle_poisson"])
def test_clusters_of_one_row_make_cr2_hc2(family):
    formula = f"{lf.families.FAMILIES[family].support} ~ x"
    m = lf.glm(formula, UNEQUAL, family, vcov="HC2", test="satterthwaite")
    own = m.update(vcov="CR2", cluster=np.arange(len(UNEQUAL)))
    assert_allclose(own.vcov, m.vcov, rtol=1e-8, atol=1e-14)
    assert_allclose(own.tidy().df, m.tidy().df, rtol=1e-8)


def test_tukeys_method_takes_each_pairs_degrees_of_freedom():
    d = UNEQUAL.assign(arm=lambda d: d.arm.mask((d.arm == "c") & (d.c > 9), "a"))
    table = lf.pairwise(lf.lm("y ~ arm", d, cluster="c"), "arm")
    assert table.df.max() > 2 * table.df.min()
    tails = stats.studentized_range.sf(abs(table.statistic) * 2**0.5, 3, table.df)
    assert_allclose(table.p_value, tails, rtol=1e-6)
    reach = (table.conf_high - table.estimate) / table.std_error
    assert_allclose(stats.studentized_range.sf(reach * 2**0.5, 3, table.df), 0.05, rtol=1e-6)


def test_the_coding_of_the_model_changes_no_test():
    one = lf.lm("y ~ x * arm", UNEQUAL, cluster="c")
    other = one.update("y ~ I(1000 * x + 5) * relevel(factor(arm), ref = 'c')")
    columns = ["df_resid", "statistic", "p_value"]
    assert_allclose(lf.anova(one)[columns], lf.anova(other)[columns], rtol=1e-7)
    assert_allclose(lf.predictions(one), lf.predictions(other), rtol=1e-7)
    nested = lf.anova(one.update("y ~ x + arm"), one)
    assert_allclose(nested[columns].iloc[1], lf.anova(one)[columns].iloc[2], rtol=1e-7)


def test_a_frequency_is_so_many_rows():
    d = UNEQUAL.assign(n=UNEQUAL.index % 3)
    repeated = d.loc[d.index.repeat(d.n)]
    for vcov in None, "CR2":
        m = lf.glm("trials ~ x + arm", repeated, "binomial", cluster="c", vcov=vcov)
        counted = m.update(data=d, frequency="n")
        assert_allclose(counted.tidy().iloc[:, 1:], m.tidy().iloc[:, 1:], rtol=1e-7)


def test_crossed_clusters_have_the_fewer_degrees_of_freedom():
    m = lf.lm("y ~ x", UNEQUAL, cluster=["c", "level"])
    singly = [m.update(cluster=name).tidy().df for name in ("c", "level")]
    assert_allclose(m.tidy().df, np.minimum(*singly))


def test_fixed_effects_of_the_clusters_leave_the_slope_its_test():
    with pytest.warns(lf.LinkfitWarning, match="rests on a single cluster"):
        m = lf.lm("y ~ x + factor(c)", UNEQUAL, cluster="c", vcov="CR2")
    centred = UNEQUAL[["x", "y"]] - UNEQUAL.groupby("c")[["x", "y"]].transform("mean")
    within = lf.lm("y ~ 0 + x", centred, cluster=UNEQUAL.c.to_numpy(), vcov="CR2")
    assert_allclose(m.tidy().iloc[1, 1:].astype(float), within.tidy().iloc[0, 1:].astype(float))
    assert m.tidy().df.drop(1).isna().all()


def test_a_joint_test_with_nothing_to_spare_says_so():
    d = grouped([20] * 30).assign(arm=lambda d: (d.c // 2).clip(upper=5))
    row = lf.anova(lf.lm("y ~ factor(arm)", d, cluster="c")).iloc[0]
    assert row.test == "none: too few clusters"
    assert np.isnan(row.p_value)


@pytest.mark.parametrize("formula", ["y ~ x + arm", WIDE, "y ~ s(x)"])
@pytest.mark.parametrize(
    "options",
    [
        {"vcov": "HC2", "test": "satterthwaite"},
        {"survey": lf.SurveyDesign(strata="arm"), "test": "satterthwaite"},
        {"survey": lf.SurveyDesign(strata="arm")},
    ],
)
def test_without_clusters_each_copy_of_a_row_is_a_unit(formula, options):
    d = grouped([5] * 20).assign(n=lambda d: d.index % 4)
    short = lf.lm(formula, d, frequency="n", **options)
    long = lf.lm(formula, d.loc[d.index.repeat(d.n)].reset_index(drop=True), **options)
    for name in "std_error", "conf_low":
        assert_allclose(short.tidy()[name], long.tidy()[name], rtol=1e-6)
    assert [note.text for note in short.notes] == [note.text for note in long.notes]


def test_copies_of_rows_that_are_averaged_change_little(monkeypatch):
    d = grouped([4] * 100).assign(n=lambda d: 1 + d.index % 3, rare=lambda d: 1 * (d.index < 3))
    options = {"frequency": "n", "vcov": "HC2", "test": "satterthwaite"}
    exact = lf.lm(f"{WIDE} + rare", d, **options).tidy()
    monkeypatch.setattr(clusters, "MOST_CLUSTERS", 60)
    averaged = lf.lm(f"{WIDE} + rare", d, **options).tidy()
    assert_allclose(*(stats.t.ppf(0.975, each.df) for each in (averaged, exact)), rtol=0.03)


@pytest.mark.filterwarnings("ignore::linkfit.SeparationWarning")
@pytest.mark.parametrize("formula", ["I(x > 0) ~ x", "trials ~ 0 + offset(x)"])
@pytest.mark.parametrize(
    "options",
    [
        {"cluster": "c"},
        {"cluster": "c", "vcov": "CR2"},
        {"cluster": ["c", "level"]},
        {"survey": lf.SurveyDesign(ids="c")},
        {"vcov": "HC2", "test": "satterthwaite"},
    ],
)
def test_a_fit_with_no_finite_estimate_still_has_a_summary(formula, options, tmp_path):
    m = lf.glm(formula, UNEQUAL, "binomial", **options)
    assert m.se.isna().all()
    assert str(lf.load(m.save(tmp_path / "m.json")).summary()) == str(m.summary())


# Wide models, and many clusters


def test_a_wide_model_has_what_the_moments_would_give(monkeypatch):
    def results():
        m = lf.lm(WIDE, UNEQUAL, cluster="c")
        exact = [m.tidy().df, lf.pairwise(m, "arm").df, lf.anova(m).df_resid[:2]]
        return np.concatenate(exact), lf.predictions(m)

    exact, bounded = results()
    monkeypatch.setattr(satterthwaite, "MOST_FOR_MOMENTS", 30)
    expected, predictions = results()
    assert_allclose(exact, expected, rtol=1e-7)
    ratio = (bounded.conf_high - bounded.estimate) / (predictions.conf_high - predictions.estimate)
    assert ratio.between(1, 1.35).all()


def test_a_loaded_wide_model_gives_the_fits_answer_or_asks_for_its_rows(tmp_path):
    m = lf.lm(WIDE, UNEQUAL, cluster="c")
    path = m.save(tmp_path / "m.json")
    loaded, hypothesis = lf.load(path), "arm[b] = arm[c]"
    assert_allclose(loaded.confint(0.9), m.confint(0.9), rtol=1e-12)
    assert_allclose(lf.predictions(loaded, UNEQUAL), lf.predictions(m, UNEQUAL), rtol=1e-12)
    exact = lf.contrast(m, hypothesis).df_resid
    assert_allclose(lf.contrast(loaded, "x = 1").p_value, lf.contrast(m, "x = 1").p_value)
    with pytest.raises(lf.MissingRowsError):
        lf.contrast(loaded, hypothesis)
    assert_allclose(lf.contrast(lf.load(path, data=UNEQUAL), hypothesis).df_resid, exact)


def test_a_wide_model_on_dask_has_the_tests_that_it_has_in_memory():
    def results(m):
        joint = lf.anova(m).df_resid[:2]
        return np.concatenate([joint, lf.pairwise(m, "arm").df, lf.marginal_effects(m, "x").df])

    with large.pretend_cluster():
        found = results(lf.lm(WIDE, large.dask_frame(UNEQUAL), cluster="c"))
    assert_allclose(found, results(lf.lm(WIDE, UNEQUAL, cluster="c")), rtol=1e-8)


@pytest.mark.parametrize("formula", ["y ~ x + treated", f"{WIDE} + treated"])
def test_clusters_that_are_averaged_change_little(monkeypatch, formula):
    d = grouped([4] * 400).assign(treated=lambda d: 1 * d.c.isin([7, 250, 391]))
    exact = lf.lm(formula, d, cluster="c").tidy()
    monkeypatch.setattr(clusters, "MOST_CLUSTERS", 60)
    averaged = lf.lm(formula, d, cluster="c").tidy()
    assert exact.df.iloc[-1] < 2.5
    assert_allclose(*(stats.t.ppf(0.975, each.df) for each in (averaged, exact)), rtol=0.03)


# Options and advice


@pytest.mark.parametrize(
    ("options", "words"),
    [({}, "needs cluster="), ({"cluster": ["c", "level"]}, "one column of clusters")],
)
def test_cr2_is_for_one_column_of_clusters(options, words):
    with pytest.raises(lf.OptionError, match=words):
        lf.lm("y ~ x", UNEQUAL, vcov="CR2", **options)


def test_the_summary_shows_each_coefficients_degrees_of_freedom():
    m = lf.glm("trials ~ x", UNEQUAL, "binomial", cluster="c")
    text = repr(m)
    assert f"  {m.tidy().df[1]:.1f}  " in text
    assert "t on Satterthwaite's degrees of freedom" in " ".join(text.split())
    assert "Note" not in text


def test_a_cluster_with_half_the_rows_brings_advice():
    (note,) = lf.lm("y ~ x", grouped([190] + [10] * 19), cluster="c").notes
    assert "count as only 3.8 equal ones" in note.text


def test_a_survey_term_that_few_units_inform_brings_advice():
    d = grouped([5] * 90).assign(treated=lambda d: 1 * (d.c < 3))
    m = lf.lm("y ~ x + treated", d, survey=lf.SurveyDesign(ids="c"))
    (note,) = m.notes
    assert "inform 'treated'," in note.text
    corrected = m.update(test="satterthwaite")
    assert not corrected.notes
    clustered = lf.lm("y ~ x + treated", d, cluster="c")
    assert_allclose(corrected.tidy().iloc[:, 1:], clustered.tidy().iloc[:, 1:], rtol=1e-8)


# Smooths

DESIGNS = {"cluster": {"cluster": "c"}, "survey": {"survey": lf.SurveyDesign(ids="c")}}


def shared(seed):
    d = grouped([25] * 40, seed)
    return d.assign(u=np.random.default_rng(seed).uniform(size=40)[d.c], within=d.level / 20)


@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
def test_a_smooth_does_not_follow_what_clusters_share(design):
    rows = pd.concat(lf.smooths(lf.lm("y ~ s(u)", shared(seed), **design)) for seed in range(12))
    assert (rows.p_value < 0.05).sum() <= 2
    assert rows.edf.median() < 1.5
    assert lf.smooths(lf.lm("y ~ s(u)", shared(0))).edf[0] > 6


def test_a_smooth_of_whole_clusters_is_about_that_of_their_means():
    d = shared(1).assign(y=lambda d: d.y + 2 * np.sin(6 * d.u))
    m = lf.lm("y ~ s(u)", d, cluster="c")
    of_means = lf.lm("y ~ s(u)", d.groupby("c")[["u", "y"]].mean())
    assert lf.smooths(m).edf[0] == pytest.approx(lf.smooths(of_means).edf[0], abs=0.5)
    assert lf.smooths(m).p_value[0] < 1e-3
    errors = [lf.predictions(each, d).std_error.mean() for each in (m, of_means)]
    assert errors[0] == pytest.approx(errors[1], rel=0.2)


@pytest.mark.parametrize("family", ["gaussian", "negative_binomial"])
def test_each_curve_has_its_own_design_effect(family):
    """A curve within clusters is well determined, however much noise the clusters share."""
    d = shared(2)
    mean = np.exp(1 + d.y / 2 + 0.4 * np.sin(12 * d.within))
    d["y"] = np.random.default_rng(0).negative_binomial(5, 5 / (5 + mean))
    plain = lf.glm("y ~ s(u) + s(within)", d, family)
    before, after = lf.smooths(plain).edf, lf.smooths(plain.update(cluster="c")).edf
    assert after[0] < before[0] / 2
    assert after[1] == pytest.approx(before[1], rel=0.15)


@pytest.mark.parametrize("family", ["quasipoisson", "gamma", "inverse_gaussian"])
def test_an_interval_ends_at_no_effect_at_the_level_of_its_p_value(family):
    m = lf.glm("amounts ~ x", UNEQUAL[::30], family, link="log")
    wald, effect, ratio = m.tidy().p_value[1], lf.marginal_effects(m), lf.anova(m).p_value[0]
    assert m.confint(1 - wald, "wald").iloc[1].abs().min() < 1e-9
    ends = lf.marginal_effects(m, level=1 - effect.p_value[0])[["conf_low", "conf_high"]]
    assert ends.abs().min(axis=None) < 1e-9
    if m.family.has_likelihood:
        assert m.confint(1 - float(ratio)).iloc[1].abs().min() < 1e-6


def test_few_rows_of_a_skewed_response_bring_advice():
    few, many = (lf.glm("counts ~ x + arm", UNEQUAL[::n], "negative_binomial") for n in (20, 4))
    assert "too_few_rows" in lf.check(few).problems
    assert "too few to estimate theta" in " ".join(repr(few).split())
    assert "too_few_rows" not in lf.check(many).problems
