"""An unknown option gets a suggestion, from every public function, even one that relays it."""

import inspect
import pickle
import subprocess
import sys

import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

import linkfit as lf
from linkfit.api import glm

BIRTHS = lf.datasets.load("birthwt")
FUNCTIONS = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (lf, lf.plot)
    for name in module.__all__
    if inspect.isfunction(getattr(module, name))
}


@pytest.fixture(scope="module")
def m():
    return lf.glm("low ~ age + smoke", BIRTHS, "binomial")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_public_function_suggests_its_own_options(name):
    function = FUNCTIONS[name]
    assert pickle.loads(pickle.dumps(function)) is function
    last = list(inspect.signature(function).parameters.values())[-1]
    if last.kind in (last.KEYWORD_ONLY, last.POSITIONAL_OR_KEYWORD):
        with pytest.raises(lf.OptionError, match=f"Did you mean '{last.name}'"):
            function(**{f"{last.name}_": 1})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda m: lf.lm("bwt ~ age", BIRTHS, weight="age"),
            "lf.lm has no option 'weight'.*'weights'",
        ),
        (lambda m: m.update(famly="poisson"), "update has .*mean 'family'"),
        (lambda m: m.predict(BIRTHS, type="link"), "predict has .*mean 'scale'"),
        (lambda m: m.tidy(conf_level=0.9), "mean 'level'"),
        (lambda m: lf.roc(m).plot(cut=0.3), "mean 'cuts'"),
        (lambda m: lf.plot.distribution(BIRTHS.age, trails=3), "mean 'trials'"),
        (lambda m: lf.simulate(m, nsim=3), "mean 'draws'"),
        (lambda m: lf.table(m).save(file="a.md"), "It takes path"),
        (lambda m: lf.SurveyDesign(id="a"), "SurveyDesign has .*mean 'ids'"),
        (lambda m: lf.priors.Cauchy(0, scales=1), "Cauchy has .*mean 'scale'"),
        (lambda m: lf.datasets.load(nam="iris"), "mean 'name'"),
    ],
)
def test_methods_classes_and_relayed_options(m, call, message):
    with pytest.raises(lf.OptionError, match=message):
        call(m)


def test_it_is_still_a_type_error_and_functions_keep_their_signatures():
    with pytest.raises(TypeError):
        lf.odds(p=0.5)
    assert inspect.signature(lf.glm) == inspect.signature(glm)
    assert (lf.glm.__name__, lf.glm.__doc__) == ("glm", glm.__doc__)


def test_importing_the_package_loads_none_of_it():
    code = "import sys, linkfit; print([name for name in sys.modules if 'linkfit.' in name])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_siblings_take_by(m):
    crossed = m.update("~ age * smoke")
    assert lf.ratios(crossed, "age", by="smoke").equals(
        lf.ratios(crossed, "age", lf.grid(crossed, "smoke"))
    )
    with pytest.raises(lf.OptionError, match="only one"):
        lf.ratios(crossed, "age", BIRTHS[:1], "smoke")


def texts(figure):
    return " ".join(text.get_text() for text in figure.findobj(Text))


def test_plots_of_every_variable_take_the_options_of_one(m):
    figure = lf.plot.effects(m, by="smoke", ax=Figure())
    alone = lf.plot.effect(m, "age", by="smoke", ax=Figure())
    curves = [
        [line.get_ydata().tolist() for line in each.axes[0].lines] for each in (figure, alone)
    ]
    assert len(figure.axes) == 1 and curves[0] == curves[1]
    ratios = lf.plot.marginal_effects(m, comparison="ratio", weighted=False, ax=Figure())
    estimate = lf.marginal_effects(m, "smoke", comparison="ratio").estimate[0]
    assert all(each in texts(ratios) for each in (f"{estimate:.2f} (", "1 vs. 0", "age, per unit"))
    assert ratios.axes[0].get_xscale() == "log"


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if ".plot." in name])
def test_every_plot_of_several_fits_takes_names(m, name):
    parameters = inspect.signature(plot := FUNCTIONS[name]).parameters
    first = str(next(iter(parameters.values())).annotation)
    assert ("Sequence[linkfit.fitting.fit.Fit]" in first) == ("names" in parameters)
    if "names" in parameters:
        model = (
            m.update("ptl ~ age", family="poisson") if "rootogram" in name else m.update("~ age")
        )
        if "survival" in name:
            model = m.update("bwt ~ age", family="weibull")
        assert "Second" in texts(plot([model, model], names=["First", "Second"], ax=Figure()))


def test_anova_takes_names(m):
    assert lf.anova(m.update("~ 1"), m, names=["a", "b"]).model.tolist() == ["a", "b"]
    with pytest.raises(lf.OptionError, match="2 names"):
        lf.anova(m, m, names=["a", "a"])
