"""Properties of mixed fits: exact gradients and integrals, invariance, limits, and refusals."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from large import dask_frame, pretend_cluster, streamed
from scipy import integrate, stats
from scipy.special import expit

import linkfit as lf
from linkfit.fitting import penalties
from linkfit.fitting.mixed import laplace
from linkfit.inference.mixed import profile


def make(seed=0, groups=14, rows=210):
    random = np.random.default_rng(seed)
    g, h = np.arange(rows) % groups, random.integers(6, size=rows)
    x = random.normal(size=rows)
    eta = 0.4 * x + random.normal(size=groups)[g] + 0.6 * random.normal(size=groups)[g] * x
    eta += 0.6 * random.normal(size=6)[h]
    counts = random.poisson(np.exp(eta / 2 + 1) * random.gamma(3, 1 / 3, rows))
    columns = {"g": g, "h": h, "x": x, "w": random.integers(1, 4, rows), "arm": g % 2}
    return pd.DataFrame(columns).assign(
        y=eta + random.normal(size=rows),
        binary=random.binomial(1, expit(eta)),
        count=counts,
        inflated=counts * (random.random(rows) < 0.7),
        amount=random.gamma(4, np.exp(eta / 2)),
        grade=np.digitize(eta + random.logistic(size=rows), [-1, 1]),
    )


DATA = make()
MODELS = {
    "REML": ("y", {}),
    "ML": ("y", {"method": "ml"}),
    "logistic": ("binary", {"family": "binomial"}),
    "probit": ("binary", {"family": "binomial", "link": "probit"}),
    "negative binomial": ("count", {"family": "negative_binomial"}),
    "gamma": ("amount", {"family": "gamma", "link": "log"}),
    "ordinal": ("grade", {"family": "ordinal"}),
    "zero-inflated": ("inflated", {"family": "zero_inflated_poisson", "zero": "~ x"}),
    "hurdle": ("inflated", {"family": "hurdle_negative_binomial"}),
}
CROSSED = "x + (x | g) + (1 | h)"


def fit(name, terms, data=DATA, **options):
    response, own = MODELS[name]
    with warnings.catch_warnings(action="ignore", category=lf.BoundaryWarning):
        return lf.glm(f"{response} ~ {terms}", data, **own, **options)


def sds(m):
    return np.concatenate([each.sds for each in m.random.groups])


def assert_same(one, other, rtol=2e-5):
    np.testing.assert_allclose(one.coef, other.coef, rtol=rtol, atol=1e-6)
    np.testing.assert_allclose(one.se, other.se, rtol=rtol)
    np.testing.assert_allclose(sds(one), sds(other), rtol=rtol)
    assert one.loglik == pytest.approx(other.loglik, abs=1e-6)


@pytest.mark.parametrize("terms", ["x + (1 | g)", CROSSED])
@pytest.mark.parametrize("name", MODELS)
def test_the_gradient_is_that_of_the_value(name, terms):
    maximum = fit(name, terms, weights="w").random.likelihood
    likelihood, random = maximum.likelihood, np.random.default_rng(0)
    if name not in ("REML", "ML") and terms != CROSSED:
        likelihood = replace(likelihood, nodes=3)  # so few that their moving matters
    point = maximum.point + maximum.root @ random.normal(size=maximum.root.shape[1])
    step = 1e-4 * maximum.root @ random.normal(size=maximum.root.shape[1])
    with np.errstate(all="ignore"):
        behind, centre, ahead = (likelihood.at(point + k * step) for k in (-1, 0, 1))
    assert (ahead.value - behind.value) / 2 == pytest.approx(centre.gradient @ step, rel=1e-5)


def test_a_linear_models_likelihood_is_the_multivariate_normals():
    m, d = fit("ML", CROSSED, weights="w"), DATA
    g, h = m.random.groups
    z = np.column_stack([np.ones(len(d)), d.x]) @ g.user_factor
    same = {name: np.equal.outer(d[name].to_numpy(), d[name].to_numpy()) for name in "gh"}
    covariance = same["g"] * (z @ z.T) + same["h"] * h.sds**2 + np.diag(m.dispersion / d.w)
    law = stats.multivariate_normal(m.coef.iloc[0] + m.coef.x * d.x, covariance)
    assert m.loglik == pytest.approx(law.logpdf(d.y), abs=1e-8)


def test_the_default_with_one_effect_is_the_exact_integral():
    d = make(groups=30, rows=90).assign(binary=lambda d: 1 * (d.y + 2 * np.sin(d.g) > 0))
    m = fit("logistic", "x + (1 | g)", d)

    def likelihood(rows):
        eta, sign = (m.coef.iloc[0] + m.coef.x * rows.x).to_numpy(), 2 * rows.binary.to_numpy() - 1
        density = lambda u: expit(sign * (eta + sd * u)).prod() * np.exp(-u * u / 2)  # noqa: E731
        return integrate.quad(density, -10, 10)[0] / np.sqrt(2 * np.pi)

    (sd,) = sds(m)
    exact = sum(np.log(likelihood(rows)) for _, rows in d.groupby("g"))
    assert m.loglik == pytest.approx(exact, abs=1e-4)
    assert abs(m.update(quadrature=1).loglik - exact) > 0.1


@pytest.mark.parametrize("name", ["REML", "logistic", "gamma"])
def test_a_frequency_repeats_its_row(name):
    repeated = DATA.loc[DATA.index.repeat(DATA.w)].sample(frac=1, random_state=0)
    assert_same(fit(name, CROSSED, frequency="w"), fit(name, CROSSED, repeated))


@pytest.mark.parametrize("name", ["ML", "gamma"])
def test_the_scale_of_precision_weights_does_not_matter(name):
    assert_same(fit(name, CROSSED, weights="w"), fit(name, CROSSED, weights="1000 * w"))


@pytest.mark.parametrize("name", ["ML", "logistic", "negative binomial"])
@pytest.mark.parametrize(("origin", "unit"), [(2020, 1), (1.7e12, 8.64e7), (0, 1e-9)])
def test_the_origin_and_unit_of_a_predictor_do_not_matter(name, origin, unit):
    plain, moved = (fit(name, CROSSED, d) for d in (DATA, DATA.assign(x=origin + unit * DATA.x)))
    assert moved.notes == plain.notes == ()
    assert moved.loglik == pytest.approx(plain.loglik, abs=1e-6)
    got = np.array([moved.coef.x, moved.se.x, sds(moved)[1]]) * unit
    np.testing.assert_allclose(got, [plain.coef.x, plain.se.x, sds(plain)[1]], rtol=2e-5)


@pytest.mark.parametrize("ratio", [1e2, 1e4])
def test_groups_may_differ_far_more_than_their_rows(ratio):
    d = DATA.assign(y=ratio * np.sin(DATA.g) + DATA.x)
    m, means = lf.lm("y ~ 1 + (1 | g)", d), d.groupby("g").y
    within = means.var().mean()  # the groups are balanced
    assert m.dispersion == pytest.approx(within, rel=1e-5)
    assert sds(m)[0] ** 2 == pytest.approx(means.mean().var() - within / 15, rel=1e-4)


@pytest.mark.parametrize(
    "ids",
    [
        lambda g: "id" + g.astype(str),
        lambda g: pd.Categorical(g, range(20, -1, -1)),
        lambda g: g + 2**60,
        lambda g: g / 8,
        lambda g: pd.Timestamp("2020-01-01") + pd.to_timedelta(g, "D"),
    ],
    ids=["text", "categorical", "long", "fractions", "dates"],
)
def test_any_kind_of_column_can_group_the_rows(ids):
    assert_same(fit("REML", "x + (x | g)", DATA.assign(g=ids(DATA.g))), fit("REML", "x + (x | g)"))


def test_levels_are_in_order_and_incomplete_rows_are_dropped():
    d = DATA.assign(g=DATA.g.mask(DATA.index < 3), z=DATA.x.mask(DATA.g == 5))
    m = fit("REML", "1 + (z | g/arm) - (z | g/arm) + (z | g) + (1 | arm:h)", d)
    assert m.nobs == 210 - 3 - 15
    assert m.random_effects("g").level[:7].tolist() == list("0123467")
    assert m.random_effects("g").level[12] == "13"
    assert m.random_effects("arm:h").level[4:8].tolist() == ["0:4", "0:5", "1:0", "1:1"]


def test_a_dot_leaves_out_the_groups_and_update_edits_random_terms():
    m = lf.lm("y ~ . + (1 | g)", DATA[["y", "x", "g"]])
    assert m.formula == "y ~ x + (1 | g)"
    assert m.update(". ~ . - (1 | g)").random is None
    assert m.update(". ~ . - (1 | g)").update(". ~ . + (x || g)").method == "reml"


def test_a_double_bar_is_separate_terms():
    assert_same(fit("REML", "x + (x || g)"), fit("REML", "x + (1 | g) + (0 + x | g)"))


@pytest.mark.parametrize("name", ["logistic", "gamma"])
def test_sharing_the_levels_among_threads_changes_nothing(name, monkeypatch):
    whole = fit(name, "x + (1 | g)")
    monkeypatch.setattr(laplace, "_PART_ROWS", 50)
    one, two = (fit(name, "x + (1 | g)", threads=threads) for threads in (1, 2))
    assert len(one.random.likelihood.likelihood.parts) == 4
    assert_same(one, whole)
    pd.testing.assert_frame_equal(one.random_effects(), whole.random_effects(), atol=1e-6)
    pd.testing.assert_frame_equal(one.tidy(), two.tidy(), check_exact=True)


@pytest.mark.parametrize("large", [streamed, dask_frame])
def test_a_linear_model_with_one_grouping_needs_no_memory(large):
    d = DATA.assign(g="id" + DATA.g.astype(str), y=DATA.y.mask(DATA.index <= len(DATA) / 3))
    with pretend_cluster():
        whole, parts = (fit("REML", "x + (x | g)", rows, weights="w") for rows in (d, large(d)))
        assert_same(parts, whole)
        assert parts.deviance == pytest.approx(whole.deviance)
        pd.testing.assert_frame_equal(parts.tidy(), whole.tidy(), rtol=1e-4)
        pd.testing.assert_frame_equal(parts.random_effects(), whole.random_effects(), atol=1e-6)
        for name, terms in ("REML", CROSSED), ("logistic", "x + (1 | g)"):
            with pytest.raises(lf.LimitError, match="needs all the rows at once"):
                fit(name, terms, large(d))


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        ("(x | g) + (1 | noise)", "for 'noise', the standard deviation of 'Intercept' is 0"),
        ("(1 + flat || g)", r"deviation of 'flat' is 0.* Try \(1 \| g\)"),
        ("(1 + flat | g)", r"correlation of 'Intercept' and 'flat' is -?1.*\(1 \+ flat \|\| g\)"),
    ],
)
def test_a_singular_fit_names_its_component(terms, words):
    noise = DATA.groupby("g").y.rank().astype(int) % 2
    d = DATA.assign(noise=noise, flat=noise - 0.5)
    with pytest.warns(lf.BoundaryWarning, match=words):
        m = lf.lm(f"y ~ x + {terms}", d)
    table = m.variance_components().dropna()
    assert ((table.conf_low <= table.estimate) & (table.estimate <= table.conf_high)).all()


def test_separation_has_its_limit():
    d = DATA.assign(rare=1 * ((DATA.index < 30) & (DATA.binary == 1)))
    with pytest.warns(lf.SeparationWarning, match="'rare' is inf"):
        m = lf.glm("binary ~ x + rare + (1 | g)", d, "binomial")
    rest = lf.glm("binary ~ x + (1 | g)", d[d.rare == 0], "binomial")
    np.testing.assert_allclose([*m.coef[:2], *m.se[:2]], [*rest.coef, *rest.se], rtol=1e-4)
    low, high = m.confint().loc["rare"]
    held = lf.glm(f"binary ~ x + offset({low} * rare) + (1 | g)", d, "binomial")
    assert (2 * (m.loglik - held.loglik), high) == pytest.approx((3.8415, np.inf), abs=2e-3)


def test_an_aliased_column_is_left_out():
    with pytest.warns(lf.AliasedWarning):
        m = lf.lm("y ~ x + I(2 * x) + (1 | g)", DATA)
    plain = fit("REML", "x + (1 | g)")
    pd.testing.assert_frame_equal(m.tidy()[:2], plain.tidy()[:2], rtol=1e-6)
    assert np.isnan(m.coef.iloc[2])


def test_a_shape_may_be_infinite_once_the_groups_are_allowed_for():
    d = DATA.assign(count=np.random.default_rng(0).binomial(3 * DATA.g + 2, 0.5))
    assert lf.glm("count ~ x", d, "negative_binomial").theta < 10
    with pytest.warns(lf.BoundaryWarning, match="theta is infinite"):
        m = lf.glm("count ~ x + (1 | g)", d, "negative_binomial")
    assert m.theta == np.inf
    assert_same(m, m.update(family="poisson"), rtol=1e-4)


def test_few_groups_give_between_within_degrees_of_freedom():
    m = fit("logistic", "x * arm + (1 | g)")
    table, z = m.tidy(), m.update(test="z").tidy()
    assert table.df.tolist() == [12, 194, 12, 194]
    np.testing.assert_allclose(table.p_value, 2 * stats.t.sf(table.statistic.abs(), table.df))
    np.testing.assert_allclose(table.conf_high, m.coef + stats.t.ppf(0.975, table.df) * m.se)
    np.testing.assert_allclose(z.p_value, 2 * stats.norm.sf(table.statistic.abs()))
    np.testing.assert_allclose(
        m.confint(method="wald").conf_high, m.coef + stats.norm.ppf(0.975) * m.se
    )
    assert fit("logistic", "x * arm + (x | g)").tidy().df.tolist() == [12] * 4
    many = make(groups=30)
    assert "df" not in fit("logistic", "x + (1 | g)", many).tidy()
    assert fit("logistic", "x + (1 | g)", many, test="t").tidy().df.tolist() == [29, 179]


def test_constant_columns_each_cost_a_group_whatever_the_random_slopes():
    d = DATA.assign(site=DATA.g % 3, size=np.sqrt(DATA.g))
    m = fit("logistic", "x + arm + factor(site) + size + (x | g)", d)
    assert m.tidy().df.tolist() == [14 - 5] * 6
    assert fit("logistic", "arm + (x | g)").tidy().df.tolist() == [12, 12]
    assert fit("logistic", "x + x:arm + x:size + (x | g)", d).tidy().df.tolist() == [11] * 4


@pytest.mark.parametrize("name", ["REML", "logistic"])
def test_a_model_needs_no_fixed_term(name):
    m = fit(name, "0 + (1 | g)")
    assert m.tidy().empty and "SD of Intercept" in str(m.summary())


def test_a_split_plot_has_its_usual_degrees_of_freedom():
    d = make(groups=18).assign(block=lambda d: d.g // 3, dose=lambda d: np.resize(list("abc"), 210))
    m = fit("negative binomial", "dose + (1 | block/dose)", d)
    assert m.tidy().df.tolist() == [5, 10, 10]


def test_a_profile_that_levels_off_has_no_limit_and_is_not_followed(monkeypatch):
    d = make(3, rows=70)
    with warnings.catch_warnings(action="ignore", category=lf.BoundaryWarning):
        m = lf.glm("count ~ (1 | g)", d, "zero_inflated_negative_binomial", zero="~ arm")
    tried, at = [], profile._MixedProfile.at
    monkeypatch.setattr(profile._MixedProfile, "at", lambda *a: tried.append(a[1]) or at(*a))
    ends = m.confint().to_numpy()  # with no excess zeros at all, any effect of arm fits as well
    assert ends[1, 0] == -np.inf < m.coef.iloc[1] < ends[1, 1] < 0
    assert ends[2].tolist() == [-np.inf, np.inf]
    assert np.abs(tried).max() < 1000


@pytest.mark.parametrize(("response", "family"), [("I(x > 0)", "binomial"), ("zero", "poisson")])
def test_perfect_prediction_leaves_the_variances_unknown(response, family):
    with (
        pytest.warns(lf.SeparationWarning),
        pytest.warns(lf.BoundaryWarning, match="say nothing of the random effects"),
    ):
        m = lf.glm(f"{response} ~ x + (1 | g)", DATA.assign(zero=0), family)
    assert not np.isfinite(m.variance_components(method="wald").conf_high).any()
    assert "0 to 0" not in str(m.summary())


def test_update_says_how_to_drop_an_option_that_it_kept():
    m = fit("logistic", "x + (1 | g)", quadrature=3)
    for formula in ". ~ x", ". ~ . + (1 | h)":
        with pytest.raises(lf.OptionError, match="give it quadrature=None"):
            m.update(formula)
    assert m.update(". ~ x", quadrature=None).random is None
    with pytest.raises(lf.OptionError, match="give it method=None"):
        fit("REML", "x + (1 | g)", method="reml").update(". ~ x")


def test_update_does_not_advise_dropping_an_option_that_is_needed():
    m = lf.glm("breaks ~ wool | tension", lf.datasets.load("warpbreaks"), "poisson")
    with pytest.raises(lf.OptionError, match=r"give the same slopes\.$"):
        m.update(method="conditional")
    mixed = lf.lm("breaks ~ wool + (1 | tension)", lf.datasets.load("warpbreaks"))
    with pytest.raises(lf.OptionError, match=r"out of the formula\.$"):
        mixed.update(vcov="HC0")


def test_slow_profiles_give_way_to_walds(monkeypatch):
    exact = fit("ML", "x + (x | g)", make(groups=100, rows=1500)).variance_components()
    monkeypatch.setattr("linkfit.inference.mixed.components.PROFILE_WORK", 0)
    wald = fit("ML", "x + (x | g)", make(groups=100, rows=1500)).variance_components()
    assert wald.attrs["intervals"].startswith("Wald (the model is large")
    pd.testing.assert_frame_equal(wald, exact, atol=0.01)


@pytest.mark.parametrize(
    ("formula", "options", "error", "words"),
    [
        ("y ~ x + (1 | one)", {}, lf.DataError, "'one' has only one level"),
        ("y ~ x + (1 | row)", {}, lf.DataError, "a level for each of the 210 rows"),
        ("binary ~ x + (1 | row)", {"family": "binomial"}, lf.DataError, "never varies within"),
        ("arm ~ x + (1 | g)", {"family": "binomial"}, lf.DataError, "never varies within"),
        ("y ~ x + (x | pair)", {}, lf.DataError, "210 random effects"),
        ("y ~ x + (arm | g)", {}, lf.DataError, "does not vary within the levels"),
        ("y ~ x + (1 | g) + (1 | g:arm)", {}, lf.DataError, "group the rows in the same way"),
        ("y ~ x + (x + I(2 * x) | g)", {}, lf.DataError, "'I\\(2 \\* x\\)' for 'g' cannot be"),
        ("y ~ factor(g) + (1 | g)", {}, lf.FormulaError, "is a fixed term"),
        ("y ~ factor(g + 1) + (1 | twin)", {}, lf.ConvergenceError, "tells the same groups apart"),
        ("I(sin(g)) ~ x + (1 | h) + (1 | twin)", {}, lf.ConvergenceError, "hardly varies within"),
        ("I(2 * x) ~ x + (1 | g)", {}, lf.DataError, "exactly"),
        ("y ~ (factor(pair) | h)", {}, lf.LimitError, "more than 30 random effects"),
        ("y ~ x + (1 | spelled)", {}, lf.DataError, "differ only in letter case"),
        ("y ~ x + (1 | g)", {"quadrature": 1}, lf.OptionError, "is exact"),
        ("y ~ x", {"quadrature": 1}, lf.OptionError, "formula has none"),
        ("y ~ x + (1 | g)", {"vcov": "HC0"}, lf.OptionError, "takes no vcov="),
        ("y ~ x + (1 | g)", {"cluster": "h"}, lf.OptionError, "takes no cluster="),
        ("y ~ x + (1 | g)", {"survey": lf.SurveyDesign(ids="h")}, lf.OptionError, "survey="),
        ("y ~ x + (1 | g)", {"penalty": lf.ElasticNet(alpha=1)}, lf.OptionError, "no penalty="),
        ("count ~ (1 | g)", {"family": "poisson", "method": "reml"}, lf.OptionError, "for linear"),
        ("count ~ (1 | g)", {"family": "poisson", "method": "firth"}, lf.OptionError, "firth"),
        ("count ~ (x | g)", {"family": "poisson", "quadrature": 5}, lf.OptionError, "Laplace"),
        ("count ~ (1 | g)", {"family": "poisson", "quadrature": 0}, lf.OptionError, "quadrature"),
        ("count ~ (1 | g)", {"family": "quasipoisson"}, lf.OptionError, "need a likelihood"),
        ("grade ~ (1 | g)", {"family": "multinomial"}, lf.OptionError, "one main predictor"),
        ("count ~ x", {"family": "hurdle_poisson", "zero": "(1 | g)"}, lf.FormulaError, "main"),
    ],
)
def test_a_refusal(formula, options, error, words):
    d = DATA.assign(one="a", row=DATA.index, pair=DATA.index // 2, twin=DATA.g)
    with pytest.raises(error, match=words):
        lf.glm(formula, d.assign(spelled=np.resize(["a", "A", "b"], 210)), **options)


def test_discriminant_analysis_refuses_random_effects():
    with pytest.raises(lf.OptionError, match="random effects"):
        lf.lda("binary ~ x + (1 | g)", DATA)


def test_too_many_crossed_effects_are_refused():
    random = np.random.default_rng(0)
    d = {name: random.integers(7000, size=40_000) for name in "yab"}
    with pytest.raises(lf.LimitError, match="more than 6,000 random effects for"):
        lf.lm("y ~ (1 | a) + (1 | b)", d)


def test_levels_summed_by_chunk_give_the_fit_of_one_chunk():
    """The first of four chunks has no complete row, and the rest of the table fits in one."""
    random = np.random.default_rng(0)
    g, (x, noise) = random.integers(300, size=40_000), random.normal(size=(2, 40_000))
    intercept, slope = random.normal(size=(2, 300))[:, g]
    data = pd.DataFrame({"g": g, "x": x, "y": intercept + slope * x + noise, "w": 1 + g % 3})
    data.loc[(data.index < 10_000) | (data.index % 2 == 0), "y"] = np.nan
    chunked, whole = (lf.lm("y ~ x + (x | g)", each, weights="w") for each in (data, data.dropna()))
    assert (len(chunked.model.rows), len(whole.model.rows)) == (4, 1)
    np.testing.assert_allclose([chunked.loglik, *chunked.se], [whole.loglik, *whole.se], rtol=1e-7)


@pytest.mark.parametrize("factor", [1e5, 1e7])
def test_a_smooth_recovers_from_too_stiff_a_start(factor, monkeypatch):
    random = np.random.default_rng(0)
    x, g = random.uniform(0, 6, 200), np.arange(200) % 14
    y = random.poisson(np.exp(0.5 * np.sin(x) + 0.7 * random.normal(size=14)[g]))
    usual = lf.glm("y ~ s(x) + (1 | g)", {"x": x, "g": g, "y": y}, "poisson")
    information = penalties._information_per_row
    monkeypatch.setattr(penalties, "_information_per_row", lambda *a: factor * information(*a))
    assert lf.smooths(usual.update()).edf[0] == pytest.approx(lf.smooths(usual).edf[0], rel=1e-4)


def test_a_response_at_the_mean_does_not_straighten_a_smooth_with_a_modelled_dispersion():
    random = np.random.default_rng(3)
    z, x, g = random.uniform(0, 6, 300), random.normal(size=300), np.arange(300) % 15
    y = 0.4 * np.cos(2 * z) + random.normal(size=300) * np.exp(0.3 * x)
    y += 0.3 * random.normal(size=15)[g]
    y[0] = y[1:].mean() + 1e-4
    data, formula = {"x": x, "z": z, "g": g, "y": y}, "y ~ s(z) + (1 | g)"
    modelled = lf.lm(formula, data, dispersion="~ x")
    known = lf.lm(formula, data, weights="exp(-0.6 * x)")
    assert lf.smooths(modelled).edf[0] == pytest.approx(lf.smooths(known).edf[0], rel=0.05)
