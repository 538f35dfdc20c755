"""How plots behave: with users' text, figures and style, and with what they cannot draw."""

import io
import subprocess
import sys
from functools import cache, partial
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from responses import response_for

import linkfit as lf
from linkfit.families import FAMILIES

plot = lf.plot
LEVELS = ["_hidden", r"$\oops$ & 5%", "Привет"]


@cache
def data():
    random, size = np.random.default_rng(1), 90
    x = random.uniform(1, 4, size)
    columns = {
        "$x$": x,
        "z": random.normal(size=size),
        "<script>": LEVELS * (size // 3),
        "amounts": random.gamma(5, x),
        "counts": random.negative_binomial(2, 1 / (1 + x)) * (random.random(size) < 0.75),
        "trials": (random.random(size) < x / 5).astype(int),
        "classes": pd.Categorical(random.choice(LEVELS, size), LEVELS, ordered=True),
    }
    return pd.DataFrame(columns, index=[f"${row}$" for row in range(size)])


@cache
def fit(family, right="`$x$` + z"):
    return lf.glm(f"{response_for(family)} ~ {right}", data(), family)


def printed(figure):
    """The lines of text in the saved figure. Mathematics would come apart into letters."""
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(file := io.StringIO(), format="svg")
    return {each.text for each in ElementTree.fromstring(file.getvalue()).findall(".//{*}text")}


def raster(figure):
    figure.savefig(file := io.BytesIO(), format="raw", dpi=40)
    return file.getvalue()


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_has_effects_and_diagnostics(family):
    m = fit(family)
    assert len(plot.effects(m, ax=Figure()).axes) == 2
    titles = [axes.get_title("left") for axes in plot.diagnostics(m, ax=Figure()).axes]
    binned = m.family.kind.predicts_probability and m.design.response.width == 1
    own = "Binned residuals" if binned else "Rootogram" if m.family.kind.is_count else "Spread"
    assert own in titles


def test_names_stay_text():
    m = fit("poisson", "`$x$` + `<script>`")
    assert {"$x$", "<script>", *LEVELS} <= printed(plot.effect(m, "$x$", "<script>", ax=Figure()))
    grid = plot.effects(m, labels={"counts": "$ per $"}, columns=1, ax=Figure())
    assert {"$ per $", "_hidden", "Привет"} <= printed(grid)
    assert f"<script>: _hidden vs. {LEVELS[1]}" in printed(plot.coefficients(m, ax=Figure()))
    assert set(LEVELS) <= printed(plot.decision_boundary(fit("multinomial"), ax=Figure()))
    assert {"$x$", *LEVELS} <= printed(plot.strip(data(), "$x$", "<script>", ax=Figure()))
    worst = lf.influence(m)["cooks_d"].idxmax()
    assert worst in printed(plot.influence(m, ax=Figure()))


def test_labels_name_variables_and_levels():
    m = fit("gaussian", "`$x$` + `<script>`")
    labels = {"$x$": "Dose", "amounts": "Yield", "<script>[_hidden]": "Control"}
    axes = plot.effect(m, "$x$", "<script>", labels=labels, ax=Figure()).axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("Dose", "Yield")
    assert "Control" in [text.get_text() for text in axes.get_legend().get_texts()]


@pytest.mark.parametrize(
    "draw",
    [
        lambda **options: plot.effects(fit("gaussian"), **options),
        lambda **options: plot.effect(fit("multinomial"), "z", **options),
        lambda **options: plot.diagnostics(fit("poisson"), **options),
        lambda **options: plot.decision_boundary(fit("binomial"), **options),
        lambda **options: plot.strip(data(), "z", "classes", **options),
        lambda **options: plot.pairs(data(), ["z", "amounts"], "classes", **options),
        lambda **options: plot.distribution(data()["z"], **options),
    ],
)
def test_points_can_be_left_off(draw):
    for points in (True, False):
        figure = draw(points=points, ax=Figure())
        assert bool(figure.findobj(lambda each: each.get_gid() in ("points", "note"))) == points


def test_style_is_left_alone_and_the_look_is_kept():
    before = dict.copy(mpl.rcParams)
    first, second = (plot.effect(fit("binomial"), "$x$", "z", ax=Figure()) for _ in range(2))
    assert dict.copy(mpl.rcParams) == before
    with mpl.rc_context({"font.size": 30, "axes.grid": True, "text.parse_math": False}):
        later = raster(second)
    assert later == raster(first)


def test_a_new_figure_is_pyplots_and_a_refusal_opens_none():
    pyplot.close("all")
    with pytest.raises(lf.NotApplicableError):
        plot.rootogram(fit("gaussian"))
    assert pyplot.get_fignums() == []
    assert plot.link("log") is pyplot.gcf()
    pyplot.close("all")


def test_a_notebook_shows_a_figure_once(monkeypatch):
    figure = plot.link("log")
    figure._repr_mimebundle_()
    assert pyplot.fignum_exists(figure.number)
    monkeypatch.setattr(pyplot, "get_backend", lambda: "module://matplotlib_inline.backend_inline")
    figure._repr_mimebundle_()
    assert not pyplot.fignum_exists(figure.number)


def test_ones_own_axes_are_drawn_on_or_divided():
    figure = Figure()
    left, right = figure.subplots(1, 2)
    assert plot.qq(fit("gamma"), ax=left) is left
    assert plot.effects(fit("gamma"), ax=right) is figure
    assert [axes.get_xlabel() for axes in figure.axes] == ["Normal quantile", r"\$x\$", "z"]
    axes = Figure().subplots(2)
    plot.link("log", ax=axes)
    assert [each.get_xlabel() for each in axes] == ["Mean", "Linear predictor"]
    assert tuple(plot.link(ax=Figure(figsize=(9, 2))).get_size_inches()) == (9, 2)


@pytest.mark.parametrize("draw", [partial(plot.effect, variable="z", by="$x$"), plot.coefficients])
def test_nothing_is_cut_off_in_a_figure_with_no_layout(draw):
    axes = draw(fit("binomial"), ax=Figure().subplots())
    filled = axes.get_tightbbox()
    assert all(axes.figure.bbox.contains(*corner) for corner in filled.corners())


def test_matplotlib_is_loaded_late_and_pyplot_only_for_a_new_figure():
    script = """
import sys, linkfit as lf
m = lf.glm("low ~ age", lf.datasets.load("birthwt"), "binomial")
result = lf.roc(m)
assert "matplotlib" not in sys.modules
from matplotlib.figure import Figure
result.plot(ax=Figure()).draw_without_rendering()
assert "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("draw", "words"),
    [
        (lambda m: plot.effect(m), "Name the variable"),
        (lambda m: plot.effect(m, "Z"), "Did you mean 'z'"),
        (lambda m: plot.effect(m, "z", by="z"), "another variable"),
        (lambda m: plot.effect(m, "z", at={"z": 1}), "varies in this plot"),
        (lambda m: plot.effect(m, "z", at={"$x$": [1, 2]}), "use by="),
        (lambda m: plot.effect(m, "z", residuals=True, points=False), "points=False"),
        (lambda m: plot.effect([m, fit("poisson")], "z"), "cannot share an axis"),
        (lambda m: plot.effect(data(), "z"), "needs a fitted model"),
        (lambda m: plot.effect(m, "z", ax="left"), "ax takes"),
        (lambda m: plot.effects(m, ax=Figure().subplots(3)), "2 panels"),
        (lambda m: plot.coefficients(m, terms="w"), "no term 'w'"),
        (lambda m: plot.diagnostics(m, "leverage"), "no panel"),
        (lambda m: plot.residuals(m, "<script>"), "column of numbers"),
        (lambda m: plot.decision_boundary(m), "predicts no classes"),
        (lambda m: plot.trace(m), "has no draws"),
        (lambda m: plot.roc(fit("binomial"), cuts=[2]), "probabilities"),
        (lambda m: plot.strip(data(), "z", by="amounts"), "more than 12 values"),
        (lambda m: plot.family("poisson", [-1]), "means must be"),
        (lambda m: plot.family("poisson", theta=2), "has no theta"),
    ],
)
def test_refusals_say_what_to_do(draw, words):
    with pytest.raises(lf.LinkfitError, match=words):
        draw(fit("gaussian"))
