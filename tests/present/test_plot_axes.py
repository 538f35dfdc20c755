"""Axes suit the estimates, show rates under an exposure, and have labels that can be read."""

import pickle
import re
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import linkfit as lf

BIRTHS, INSURANCE = lf.datasets.load("birthwt"), lf.datasets.load("Insurance")


def draw(plot, *arguments, **options):
    figure = plot(*arguments, ax=Figure(), **options)
    FigureCanvasAgg(figure).draw()
    return figure


def marks(figure, gid):
    return figure.findobj(lambda artist: artist.get_gid() == gid)


def shown_labels(axes):
    low, high = axes.get_xlim()
    return [each for each in axes.get_xticklabels() if low <= each.get_position()[0] <= high]


def test_a_far_point_is_marked_at_the_edge():
    random = np.random.default_rng(0)
    x = random.uniform(size=2000)
    data = pd.DataFrame({"x": x, "y": 5 * x + random.uniform(size=2000)})
    assert not marks(draw(lf.plot.effect, lf.lm("y ~ x", data)), "beyond")
    data.loc[0, "y"] = 300
    figure = draw(lf.plot.effect, lf.lm("y ~ x", data))
    bottom, top = figure.axes[0].get_ylim()
    assert bottom < data["y"].min() and data["y"][1:].max() < top < 8
    assert [line.get_xdata().tolist() for line in marks(figure, "beyond")] == [[x[0]]]
    assert "1 point beyond the axis" in marks(figure, "caption")[0].get_text().replace("\n", " ")


def test_one_very_wide_interval_runs_off_a_forest():
    noise = np.random.default_rng(0).normal(size=len(BIRTHS))
    data = BIRTHS.assign(tiny=0.001 * noise)
    model = lf.lm("bwt ~ smoke + ui + ht + tiny", data)
    model = model.update(data=data.assign(bwt=data["bwt"] - model.coef["tiny"] * data["tiny"]))
    figure = draw(lf.plot.coefficients, model)
    low, high = figure.axes[0].get_xlim()
    others = model.confint().loc[["smoke", "ui", "ht"]].to_numpy()
    assert -3000 < low < others.min() and others.max() < high < 3000
    assert len(marks(figure, "arrow")) == 2


@pytest.mark.parametrize(
    ("term", "variable", "joins"),
    [("factor(race)", "race", 0), ("ui", "ui", 0), ("ordered(race)", "race", 2)],
)
def test_a_line_joins_only_ordered_levels(term, variable, joins):
    figure = draw(lf.plot.effect, lf.lm(f"bwt ~ smoke * {term}", BIRTHS), variable, "smoke")
    assert len(marks(figure, "join")) == joins


@pytest.mark.parametrize(
    ("count", "name"),
    [(3, "Levamisole plus fluorouracil {}"), (8, "Yorkshire and Humber {}"), (30, "WWWWWWWWWW{}")],
)
def test_every_level_is_named_without_overprinting(count, name):
    levels = [name.format(f"g{k}") for k in range(count)]
    data = pd.DataFrame({"g": levels * 3, "y": np.arange(3 * count) % 7})
    figure = draw(lf.plot.effect, lf.lm("y ~ g", data))
    labels = shown_labels(figure.axes[0])
    assert sorted(" ".join(each.get_text().split()) for each in labels) == sorted(levels)
    boxes = [each.get_window_extent() for each in labels]
    assert all(figure.bbox.contains(*box.p0) for box in boxes)
    if labels[0].get_rotation() != 45:
        assert not any(left.overlaps(right) for left, right in pairwise(boxes))


def test_labels_are_thinned_and_restored_as_a_figure_is_resized():
    model = lf.lm("age ~ value", BIRTHS.assign(value=100 * BIRTHS["bwt"]))
    figure = pickle.loads(pickle.dumps(draw(lf.plot.effect, model)))
    figure.axes[0].set_xticks(range(100_000, 500_001, 25_000))
    marks(figure, "caption")[0].set_visible(False)
    counts = []
    for width in 3, 16:
        figure.set_figwidth(width)
        FigureCanvasAgg(figure).draw()
        boxes = [each.get_window_extent() for each in shown_labels(figure.axes[0])]
        assert not any(left.overlaps(right) for left, right in pairwise(boxes))
        counts.append(len(boxes))
    assert 1 < counts[0] < counts[1] == 17


def test_a_line_over_a_logistic_curve_has_ticks_beyond_1():
    students = lf.datasets.load("students")
    fits = [lf.glm("passed_test ~ hours_studied", students, f) for f in ("binomial", "gaussian")]
    axes = draw(lf.plot.effect, fits).axes[0]
    top = axes.get_ylim()[1]
    assert max(tick for tick in axes.get_yticks() if tick <= top) > 1.3


def test_a_predictive_check_gives_0_its_own_bar():
    quine = lf.datasets.load("quine")
    model = lf.bayes_glm("Days ~ Eth", quine, "poisson", method="laplace", seed=1)
    figure = draw(lf.plot.posterior_predictive, model)
    heights = [bar.get_height() for bar in marks(figure, "observed")]
    assert_allclose([heights[0], sum(heights)], [(quine["Days"] == 0).mean(), 1])
    assert shown_labels(figure.axes[0])[0].get_text() == "0"


def test_an_exposure_makes_plots_show_rates():
    model = lf.glm("Claims ~ Age + offset(log(Holders))", INSURANCE, "poisson")
    totals = INSURANCE.groupby("Age", observed=True)[["Claims", "Holders"]].sum()
    rates = (totals["Claims"] / totals["Holders"]).to_numpy()
    for points in True, "data":
        figure = draw(lf.plot.effect, model, "Age", points=points)
        assert figure.axes[0].get_ylabel() == "Claims per unit of Holders"
        assert_allclose(marks(figure, "estimate")[0].get_ydata(), rates)
        observed = marks(figure, "points")[0].get_offsets()[:, 1]
        assert_allclose(observed, INSURANCE["Claims"] / INSURANCE["Holders"], atol=1e-12)
    figure = draw(lf.plot.marginal_effects, model)
    assert figure.axes[0].get_xlabel() == "Change in Claims per unit of Holders"
    changes = [line.get_xdata()[0] for line in marks(figure, "estimate")]
    assert_allclose(changes, rates[1:] - rates[0])
    counts = draw(lf.plot.effect, model, "Age", at={"Holders": 50})
    assert counts.axes[0].get_ylabel() == "Claims"
    assert_allclose(marks(counts, "estimate")[0].get_ydata(), 50 * rates)


def test_the_report_draws_each_interaction_once(tmp_path):
    model = lf.lm("bwt ~ smoke * (age + factor(race))", BIRTHS)
    page = lf.report(model, tmp_path / "report.html", points=False).read_text(encoding="utf-8")
    assert re.findall(r"<figcaption>Prediction by (.*?)<", page) == [
        "age and smoke",
        "race and smoke",
    ]
    assert "Not plotted" not in page
    assert '"plot wide"><figcaption>Estimates and intervals' in page
