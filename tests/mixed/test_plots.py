"""Plots of mixed models draw the numbers that the tables give."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from mixed.shown import data, fitted, flat

import linkfit as lf


def drawn(plot, *arguments, **options):
    return plot(*arguments, ax=Figure(), **options)


def marks(axes, gid):
    return axes.findobj(lambda artist: artist.get_gid() == gid)


def caption(figure):
    return flat(figure.get_supxlabel())


def test_a_caterpillar_has_each_level_s_mode_and_interval():
    m = fitted("sleep")
    figure = drawn(lf.plot.random_effects, m, level=0.9, labels={"Days": "Nights"})
    table = m.random_effects().set_index(["term", "level"])
    names = [label.get_text() for label in figure.axes[0].get_yticklabels()]
    assert table.loc["Intercept"].estimate[names].is_monotonic_increasing
    assert figure.axes[1].get_title("left") == "Subject: Nights"
    for axes, term in zip(figure.axes, ["Intercept", "Days"], strict=True):
        own = table.loc[term].loc[names]
        np.testing.assert_allclose(marks(axes, "estimate")[0].get_xdata(), own.estimate)
        widths = [np.ptp(each[:, 0]) for each in marks(axes, "band")[0].get_segments()]
        np.testing.assert_allclose(widths, 2 * 1.6448536 * own.std_error)


def test_a_caterpillar_chooses_groupings_terms_and_names():
    def titles(*arguments, **options):
        figure = drawn(lf.plot.random_effects, *arguments, **options)
        return [axes.get_title("left") for axes in figure.axes]

    assert titles(fitted("pastes")) == ["batch: Intercept", "batch:cask: Intercept"]
    assert titles(fitted("pastes"), "batch") == ["batch: Intercept"]
    assert titles(fitted("sleep"), terms="Days") == ["Subject: Days"]
    ranked = drawn(lf.plot.random_effects, fitted("sleep"), named=False)
    assert ranked.axes[0].get_ylabel() == "Rank among 18" and not marks(ranked, "note")
    assert "estimated as 0" in caption(drawn(lf.plot.random_effects, fitted("dyestuff")))
    with pytest.raises(lf.OptionError, match="Days"):
        titles(fitted("sleep"), terms="days")
    with pytest.raises(lf.NotApplicableError, match="needs a mixed model"):
        titles(lf.lm("Reaction ~ Days", data("sleep")))


def test_thousands_of_levels_are_ranked_with_the_extremes_named():
    rng, groups = np.random.default_rng(0), np.arange(9000) // 3
    d = pd.DataFrame({"g": groups, "y": rng.normal(size=3000)[groups] + rng.normal(size=9000)})
    m = lf.lm("y ~ (1 | g)", d)
    ranked, figure = m.random_effects().sort_values("estimate"), drawn(lf.plot.random_effects, m)
    x, ranks = marks(figure, "estimate")[0].get_data()
    np.testing.assert_allclose(x, ranked.estimate.iloc[ranks - 1])
    assert len(x) == 1000 and "1,000 in all" in caption(figure)
    assert [each.get_text() for each in marks(figure, "note")] == list(ranked.level.iloc[[0, -1]])


@pytest.mark.parametrize("options", [{"by": "Subject"}, {"random": "conditional"}])
def test_each_group_s_line_has_its_own_effects(options):
    m = fitted("sleep")
    figure = drawn(lf.plot.effect, m, "Days", **options)
    lines = np.array(marks(figure.axes[0], "groups")[0].get_segments())
    effects = m.random_effects().pivot(index="level", columns="term", values="estimate")
    own = effects[m.coef.index] + m.coef
    np.testing.assert_allclose(lines[:, [0, -1], 1], own @ [[1, 1], [0, 9]])
    assert "Thin lines: the 18 levels of Subject" in caption(figure)


def test_no_group_s_line_joins_unordered_levels():
    figure = drawn(lf.plot.effects, fitted("owls"), "food", random="conditional")
    dashes = np.array(marks(figure.axes[0], "groups")[0].get_segments())
    assert (np.ptp(dashes, axis=1) < [0.5, 1e-12]).all()


@pytest.mark.parametrize("random", [None, "zero"])
def test_an_effect_plot_is_marginal_unless_told(random):
    m = fitted("visits")
    figure = drawn(lf.plot.effect, m, "visit", at={"treated": 1}, random=random, points=False)
    x, y = figure.axes[0].lines[0].get_data()
    rows = pd.DataFrame({"visit": x, "treated": 1})
    np.testing.assert_allclose(y, m.predict(rows, random=random or "marginal"), rtol=1e-6)
    assert ("typical group" in caption(figure)) == bool(random)


def test_plots_of_averages_take_random():
    m = fitted("visits")
    for plot, more in (lf.plot.marginal_effects, ()), (lf.plot.marginal_means, ["treated"]):
        assert "typical group" in caption(drawn(plot, m, *more, random="zero"))
    with pytest.raises(lf.OptionError, match="this fit has none"):
        drawn(lf.plot.effect, lf.lm("Reaction ~ Days", data("sleep")), random="zero")


def test_the_diagnostics_end_with_the_normality_of_the_effects():
    axes = drawn(lf.plot.diagnostics, fitted("herds")).axes[-1]
    assert axes.get_title("left") == "Random effects"
    assert len(axes.collections[-1].get_offsets()) == 15


def test_plots_of_predictive_power_say_how_the_effects_enter():
    m = fitted("visits")
    assert "Conditional on each group's" in caption(drawn(lf.plot.roc, m))
    assert "Marginal: averaged" in caption(
        drawn(lf.plot.calibration, lf.calibration(m, random="marginal"))
    )
