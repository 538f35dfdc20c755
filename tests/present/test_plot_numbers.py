"""What is drawn equals what the tools give."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import special, stats

import linkfit as lf
from linkfit.io.sources import open_data
from linkfit.present.plot.diagnostics_data import count_frequencies, density

load = cache(lf.datasets.load)
MODELS = {
    "linear": ("Ozone ~ Temp + Wind", "airquality", "gaussian", {}),
    "gamma": ("Ozone ~ Temp + Wind", "airquality", "gamma", {"link": "log"}),
    "smooth": ("Ozone ~ s(Temp) + Wind", "airquality", "gaussian", {}),
    "logistic": ("low ~ lwt * smoke + factor(race)", "birthwt", "binomial", {}),
    "robust": ("low ~ lwt + smoke", "birthwt", "binomial", {"vcov": "HC3"}),
    "poisson": ("art ~ ment + kid5", "bioChemists", "poisson", {}),
    "hurdle": ("art ~ ment + kid5", "bioChemists", "hurdle_poisson", {"zero": "~ ment"}),
    "classes": ("species ~ sepal_length", "iris", "multinomial", {}),
    "students": ("passed_test ~ hours_studied + alcohol", "students", "binomial", {}),
}


@cache
def fit(name):
    if name == "posterior":
        return lf.bayes_glm("art ~ ment", load("bioChemists"), "poisson", method="laplace", seed=1)
    if name == "lda":
        return lf.lda("species ~ sepal_length + sepal_width", load("iris"))
    formula, data, family, options = MODELS[name]
    return lf.glm(formula, load(data), family, **options)


def draw(plot, *arguments, **options):
    return plot(*arguments, ax=Figure(), **options)


def marked(figure, gid):
    return figure.findobj(lambda artist: artist.get_gid() == gid)


def caption(figure):
    return " ".join(marked(figure, "caption")[0].get_text().split())


def points(figure):
    return np.vstack([each.get_offsets() for each in marked(figure, "points")]).T


def ends(band):
    """The lower and upper edge of a filled band."""
    heights = pd.DataFrame(band.get_paths()[0].vertices).groupby(0)[1]
    return np.column_stack([heights.min(), heights.max()])


def segments(ranges):
    return np.array(ranges.get_segments())[:, :, 1]


INTERVAL = ["conf_low", "conf_high"]


@pytest.mark.parametrize(
    ("name", "variable", "scale"),
    [
        ("linear", "Temp", "response"),
        ("smooth", "Temp", "response"),
        ("logistic", "lwt", "link"),
        ("robust", "lwt", "response"),
        ("hurdle", "ment", "response"),
        ("hurdle", "ment", "zero"),
        ("classes", "sepal_length", "response"),
        ("posterior", "ment", "response"),
    ],
)
def test_curves_and_bands_are_the_predictions(name, variable, scale):
    m = fit(name)
    figure = draw(lf.plot.effect, m, variable, scale=scale, level=0.9)
    lines = marked(figure, "estimate")
    expected = lf.predictions(m, lf.grid(m, {variable: lines[0].get_xdata()}), scale, level=0.9)
    assert_allclose(np.concatenate([line.get_ydata() for line in lines]), expected["estimate"])
    assert_allclose(np.vstack([ends(each) for each in marked(figure, "band")]), expected[INTERVAL])
    assert "90%" in caption(figure)


def test_a_prediction_band_is_the_prediction_interval():
    m = fit("gamma")
    figure = draw(lf.plot.effect, m, {"Temp": [60, 100]}, at={"Wind": 5}, interval="prediction")
    x = marked(figure, "estimate")[0].get_xdata()
    expected = lf.predictions(m, lf.grid(m, Temp=x, Wind=5), interval="prediction")
    assert (x[0], x[-1]) == (60, 100)
    assert_allclose(ends(marked(figure, "prediction")[0]), expected[INTERVAL])
    assert "Held at Wind = 5." in caption(figure)


def test_levels_are_drawn_for_each_group():
    m = fit("logistic")
    figure = draw(lf.plot.effect, m, "race", by="smoke")
    expected = lf.predictions(m, lf.grid(m, "smoke", "race"))
    drawn = np.concatenate([line.get_ydata() for line in marked(figure, "estimate")])
    assert_allclose(drawn, expected["estimate"])
    assert_allclose(np.vstack([segments(r) for r in marked(figure, "band")]), expected[INTERVAL])
    assert points(figure).shape == (2, 189)
    assert "Held at lwt = 130." in caption(figure)


def test_panels_share_out_the_rows_by_their_nearest_value():
    figure = draw(lf.plot.effect, fit("linear"), "Temp", by={"Wind": [5, 15]}, panels=True)
    wind = load("airquality").dropna(subset="Ozone")["Wind"]
    assert [axes.get_title("left") for axes in figure.axes] == ["Wind = 5", "Wind = 15"]
    assert [points(axes).shape[1] for axes in figure.axes] == [sum(wind <= 10), sum(wind > 10)]


def test_overlaid_models_are_each_their_own_and_named_by_what_differs():
    d = load("birthwt")
    fits = [lf.lm("low ~ lwt", d), lf.glm("low ~ lwt", d, "binomial")]
    figure = draw(lf.plot.effect, [*fits, lf.glm("low ~ s(lwt)", d, "binomial")])
    for m, line in zip(fits, marked(figure, "estimate"), strict=False):
        assert_allclose(line.get_ydata(), m.predict({"lwt": line.get_xdata()}))
    names = [text.get_text() for text in figure.axes[0].get_legend().get_texts()]
    assert names == ["linear", "logistic", "logistic, smooth"]


def test_a_factor_and_a_number_can_be_overlaid():
    d = load("birthwt")
    fits = [lf.lm(f"bwt ~ {right}", d) for right in ("factor(race)", "race", "1")]
    for m, line in zip(fits, marked(draw(lf.plot.effect, fits, "race"), "estimate"), strict=True):
        assert_allclose(line.get_ydata(), m.predict({"race": [1, 2, 3]}))


def test_partial_residuals_are_the_term_plus_the_working_residual():
    m, lwt = fit("robust"), load("birthwt")["lwt"]
    figure = draw(lf.plot.effect, m, "lwt", scale="link")
    expected = m.coef["Intercept"] + m.coef["lwt"] * lwt + m.residuals("working")
    assert_allclose(points(figure), [lwt, expected])


def test_counts_with_an_offset_are_brought_to_one_exposure():
    d = load("Insurance")
    m = lf.glm("Claims ~ Age + offset(log(Holders))", d, "poisson")
    figure = draw(lf.plot.effect, m, "Age", at={"Holders": 1000})
    assert_allclose(points(figure)[1], 1000 * d["Claims"] / d["Holders"])


def test_drop_lines_are_the_residuals_and_the_tangent_is_the_slope():
    m = fit("linear")
    drops = segments(marked(draw(lf.plot.effect, m, "Temp", residuals=True), "drops")[0])
    assert_allclose(drops[:, 1] - drops[:, 0], m.residuals("response"))
    m = fit("gamma")
    x, y = marked(draw(lf.plot.effect, m, "Temp", tangent=80), "tangent")[0].get_data()
    height = m.predict(lf.grid(m, Temp=80)).item()
    assert_allclose([y.mean(), np.diff(y)[0] / np.diff(x)[0]], [height, height * m.coef["Temp"]])


@pytest.mark.parametrize("name", ["logistic", "hurdle", "linear", "posterior"])
def test_a_forest_is_the_tidy_table(name):
    m = fit(name)
    table = m.tidy()
    if name != "linear":
        table[["estimate", *INTERVAL]] = np.exp(table[["estimate", *INTERVAL]])
    table = table[~table["term"].str.endswith("Intercept")]
    figure = draw(lf.plot.coefficients, m)
    assert_allclose([each.get_xdata()[0] for each in marked(figure, "estimate")], table["estimate"])
    assert_allclose([each.get_xdata() for each in marked(figure, "band")], table[INTERVAL])
    assert figure.axes[0].get_xscale() == ("linear" if name == "linear" else "log")


def test_marginal_effects_are_the_tools():
    figure = draw(lf.plot.marginal_effects, fit("logistic"), by="smoke")
    expected = lf.marginal_effects(fit("logistic"), by="smoke")[INTERVAL]
    assert_allclose([each.get_xdata() for each in marked(figure, "band")], expected)


def test_separation_and_aliasing_are_shown_as_such():
    d = load("birthwt").assign(twice=lambda d: 2 * d.age, g=lambda d: (d.age > 29) & (d.low == 0))
    with pytest.warns(lf.LinkfitWarning):
        m = lf.glm("low ~ g + age + twice", d, "binomial")
    forest = draw(lf.plot.coefficients, m)
    assert [each.get_marker() for each in marked(forest, "arrow")] == ["<"]
    assert marked(forest, "numbers")[-1].get_text() == "not estimable"
    grid = draw(lf.plot.effects, m)
    assert [len(axes.texts) for axes in grid.axes] == [0, 1, 1]
    assert "infinite" in caption(grid)


@pytest.mark.parametrize("cut", [0.2, 0.31, 0.5])
def test_a_cut_point_is_the_classification_at_that_threshold(cut):
    m = fit("logistic")
    figure, table = draw(lf.roc(m).plot, cuts=cut), lf.classify(m, cut)
    point = marked(figure, "cut")[0].get_xydata()[0]
    assert_allclose(point, [1 - table.specificity, table.sensitivity])
    x, y = marked(figure, "estimate")[0].get_data()
    assert_allclose(-np.trapezoid(y, x), lf.roc(m).auc)


def test_calibration_has_a_series_for_each_class():
    m = fit("lda")
    lines = marked(draw(lf.plot.calibration, m, bins=4), "estimate")
    for line, name in zip(lines, ["setosa", "versicolor", "virginica"], strict=True):
        table = lf.calibration(m, bins=4, outcome=name).table
        assert_allclose(line.get_xydata(), table[["predicted", "observed"]])
    assert len(marked(draw(lf.calibration(fit("logistic")).plot), "estimate")) == 1


def test_a_rootogram_hangs_the_counts_from_their_probabilities():
    m, art = fit("hurdle"), load("bioChemists")["art"]
    figure = draw(lf.plot.rootogram, m, up_to=6)
    expected = lf.count_probabilities(m, up_to=6).sum().to_numpy()
    tops = marked(figure, "estimate")[0].get_ydata()
    assert_allclose(tops**2, [*expected, len(art) - expected.sum()])
    heights = np.array([bar.get_height() for bar in marked(figure, "observed")])
    assert_allclose(heights**2, np.bincount(art.clip(upper=7)))


def test_residual_panels_show_the_fits_own_numbers():
    m = fit("linear")
    residuals, qq, _, influence = draw(lf.plot.diagnostics, m).axes
    standardized, table = m.residuals("standardized"), lf.influence(m)
    assert_allclose(points(residuals), [m.fitted, standardized])
    normal = special.ndtri((np.arange(m.nobs) + 0.5) / m.nobs)
    assert_allclose(points(qq), [normal, np.sort(standardized)])
    assert_allclose(points(influence), [table["hat"], standardized])
    named = {int(each.get_text()) for each in marked(influence, "note")}
    assert named == set(table["cooks_d"].nlargest(3).index)


def test_binned_residuals_are_means_within_the_models_own_limits():
    m, d = fit("logistic"), load("birthwt")
    figure = draw(lf.plot.binned_residuals, m, "smoke")
    means = m.residuals("response").groupby(d["smoke"]).mean()
    variances = (m.fitted * (1 - m.fitted)).groupby(d["smoke"])
    assert_allclose(marked(figure, "estimate")[0].get_ydata(), means, atol=1e-12)
    limits = special.ndtri(0.975) * variances.sum() ** 0.5 / variances.size()
    assert_allclose(segments(marked(figure, "band")[0])[:, 1], limits)


def test_boundaries_are_the_tools():
    m = fit("classes")
    drawn = [each.get_xdata()[0] for each in marked(draw(lf.plot.decision_boundary, m), "boundary")]
    pairs = ["setosa", "versicolor"], ["versicolor", "virginica"]
    tables = [lf.decision_boundary(m, "sepal_length", between=pair) for pair in pairs]
    assert_allclose(drawn, pd.concat(tables)["estimate"])


def test_the_band_of_a_plane_ends_where_an_interval_meets_the_threshold():
    m = fit("students")
    figure = draw(lf.plot.decision_boundary, m, threshold=0.7)

    def predicted(gid):
        x, y = marked(figure, gid)[0].get_paths()[0].vertices.T
        inside = (y > y.min()) & (y < y.max()) & (x > load("students")["hours_studied"].min())
        return lf.predictions(m, {"hours_studied": x[inside], "alcohol": y[inside]})

    assert_allclose(predicted("boundary")["estimate"], 0.7)
    assert (predicted("doubt")[INTERVAL] - 0.7).abs().min(axis=1).max() < 1e-3


def test_a_distribution_check_shows_its_table():
    check = lf.check_distribution(load("bioChemists")["art"], "poisson")
    figure, table = draw(check.plot), check.table
    bars = marked(figure, "observed")
    assert_allclose([bar.get_center()[0] for bar in bars], range(len(table)), atol=1e-12)
    assert_allclose([bar.get_height() for bar in bars], table["observed"])
    assert_allclose(marked(figure, "estimate")[0].get_ydata(), table["expected"])
    deviates = 2 * (table["observed"] ** 0.5 - table["expected"] ** 0.5)
    assert_allclose([bar.get_height() for bar in marked(figure, "deviates")], deviates)


def test_strips_and_pairs_show_the_data():
    d = load("iris")
    strips = draw(lf.plot.strip, d, "petal_length", "species")
    medians = d.groupby("species", observed=True)["petal_length"].median()
    assert_allclose([line.get_ydata()[0] for line in marked(strips, "estimate")], medians)
    assert_allclose(points(strips)[1], d["petal_length"])
    names = ["sepal_length", "petal_width"]
    assert_allclose(points(draw(lf.plot.pairs, d, names, "species")).T, d[names])


def test_a_posterior_shows_its_means_and_intervals():
    m = fit("posterior")
    figure, table = draw(lf.plot.posterior, m, level=0.8), m.tidy(level=0.8)
    assert_allclose([each.get_xdata()[0] for each in marked(figure, "estimate")], table["estimate"])
    spans = [band.get_paths()[0].get_extents().intervalx for band in marked(figure, "band")]
    assert_allclose(spans, table[INTERVAL])


def test_a_trace_shows_each_chain():
    m = lf.bayes_glm("low ~ smoke", load("birthwt"), "binomial", chains=2, seed=1)
    chains = [line.get_ydata() for line in marked(draw(lf.plot.trace, m, "smoke"), "chain")]
    assert_allclose(chains, m.draws["smoke"].unstack())


def test_a_predictive_check_shows_the_observed_shares_and_statistics():
    check = lf.predictive_check(fit("posterior"), {"largest": np.max}, draws=60, seed=1)
    shares, largest = draw(check.plot).axes
    art = load("bioChemists")["art"]
    heights = [bar.get_height() for bar in marked(shares, "observed")]
    assert_allclose(heights, np.bincount(art.clip(upper=len(heights) - 1)) / len(art))
    assert marked(largest, "observed")[0].get_xdata()[0] == art.max()


def test_teaching_plots_are_the_textbook_curves():
    link, inverse = (line.get_data() for line in marked(draw(lf.plot.link, "probit"), "estimate"))
    assert_allclose(link[0], special.ndtr(link[1]))
    assert_allclose(inverse, link[::-1])
    figure = draw(lf.plot.family, "zero_inflated_poisson", 3, zero=0.2)
    counts, chances = marked(figure, "atoms")[0].get_data()
    assert_allclose(chances, 0.8 * stats.poisson.pmf(counts, 3) + 0.2 * (counts == 0))
    x, height = marked(draw(lf.plot.family, "gamma", 2, dispersion=0.2), "estimate")[0].get_data()
    assert_allclose(height, stats.gamma.pdf(x, 5, scale=0.4), atol=1e-4)


def test_a_density_is_scipys():
    values = np.random.default_rng(0).normal(size=500)
    x, height = density(values)
    width = 0.9 * min(values.std(), stats.iqr(values) / 1.34) * 500**-0.2
    assert_allclose(height, stats.gaussian_kde(values, width / values.std(ddof=1))(x), atol=2e-3)
    assert np.abs(density(np.tanh(values))[0]).max() < 1  # as a correlation's draws are


@pytest.mark.parametrize("family", ["poisson", "ordinal"])
def test_frequencies_and_chunks_draw_as_the_repeated_rows(family):
    rows = load("bioChemists").assign(art=lambda d: d.art.clip(upper=3))
    table = (
        (3 * rows.groupby(["art", "kid5", "fem"], observed=True).size()).rename("n").reset_index()
    )
    repeated = lf.glm("art ~ kid5 + fem", table.loc[table.index.repeat(table["n"])], family)
    counted = lf.glm("art ~ kid5 + fem", open_data(table, chunk_rows=7), family, frequency="n")

    def drawn(m):
        figures = [draw(lf.plot.effect, m, "kid5"), draw(lf.plot.binned_residuals, m, "kid5")]
        if family == "poisson":
            figures.append(draw(lf.plot.diagnostics, m, ["qq", "rootogram"]))
        lines = [line.get_xydata() for f in figures for axes in f.axes for line in axes.lines]
        clouds = [c.get_offsets() for f in figures for axes in f.axes for c in axes.collections]
        return np.vstack(lines + clouds)

    assert_allclose(drawn(counted), drawn(repeated), atol=1e-6)


def test_many_rows_are_thinned_but_keep_their_outliers_and_their_counts():
    random = np.random.default_rng(0)
    x = random.normal(size=30_000)
    y = random.poisson(np.exp(0.5 + 0.4 * x))
    y[123] = 60
    m = lf.glm("y ~ x", {"x": x, "y": y}, "poisson")
    effect = draw(lf.plot.effect, m)
    assert points(effect).shape[1] == 2000
    assert "2,000 of 30,000" in caption(effect)
    shown = points(draw(lf.plot.residuals, m))[1]
    assert len(shown) < 2100
    assert shown.max() == m.residuals("quantile", seed=0)[123]
    expected = lf.count_probabilities(m, up_to=8).sum()
    assert_allclose(count_frequencies(m, 8)["expected"][:-1], expected, rtol=1e-3)


def test_an_infinite_ratio_does_not_stretch_the_forest():
    d = load("birthwt").assign(g=lambda d: (d.age > 25) & (d.low == 1))
    with pytest.warns(lf.SeparationWarning):
        m = lf.glm("low ~ g + smoke", d, "binomial")
    ends = m.tidy(exponentiate=True)[INTERVAL].to_numpy()[1:]
    assert draw(lf.plot.coefficients, m).axes[0].get_xlim()[1] < 2 * ends[ends < np.inf].max()


def test_a_discriminant_of_two_classes_overlays_a_logistic_fit():
    d = load("birthwt").assign(size=lambda d: np.where(d.low, "small", "normal"))
    rule, curve = lf.lda("size ~ lwt", d), lf.glm("size ~ lwt", d, "binomial")
    figure = draw(lf.plot.effect, [rule, curve])
    first, second = (each.get_ydata() for each in marked(figure, "estimate"))
    assert_allclose(first, second, atol=0.03)
    assert figure.axes[0].get_legend().get_texts()[0].get_text() == "LDA"
    assert figure.axes[0].get_ylabel() == "Probability of size = small"


def test_an_axis_names_every_scale_that_is_overlaid():
    d = load("birthwt")
    fits = [lf.glm("low ~ lwt", d, "binomial", link=link) for link in ("logit", "probit")]
    label = draw(lf.plot.effect, fits, scale="link").axes[0].get_ylabel()
    assert label.replace("\n", " ") == "Log odds of low or Probit of low"


def test_the_zero_scale_says_which_zeros():
    figure = draw(lf.plot.effect, fit("hurdle"), "ment", scale="zero")
    assert figure.axes[0].get_ylabel() == "Probability that art is 0"


@pytest.mark.parametrize("points", [True, False])
def test_the_axis_of_a_positive_mean_is_not_padded_below_zero(points):
    random = np.random.default_rng(1)
    x = random.uniform(0, 1, 80)
    m = lf.glm("y ~ x", {"x": x, "y": random.gamma(5, 0.2 / (1.2 - x))}, "gamma")
    figure = draw(lf.plot.effect, m, {"x": [0, 2]}, points=points)
    assert np.isnan(marked(figure, "estimate")[0].get_ydata()[-1])
    assert figure.axes[0].get_ylim()[0] == 0


def test_observed_zeros_stay_clear_of_the_axis():
    assert draw(lf.plot.effect, fit("poisson"), "ment").axes[0].get_ylim()[0] < 0
