"""Every documented value of every option of the plots, tables and sentences can be used.

An option that is added to one of them fails `test_every_option_is_listed` until it is given here.
"""

import inspect
import re
from dataclasses import dataclass, field
from functools import cache

import pytest
from fitting.cases import CASES
from matplotlib.figure import Figure
from saving.kinds import FILES

import linkfit as lf
from linkfit.families import FAMILIES, LINKS
from linkfit.present.tables.table import FORMATS

plot = lf.plot
DATA = CASES[0].data
LABELS = {"x": "Dose", "region": "Region", "region[north]": "North", "event": "Death"}
GAPPY = DATA[["x", "region"]].mask(DATA.z > 1, axis=0).assign(z=DATA.z)
BOTH = [True, False]


@cache
def fit(name):
    """The models that the calls below name."""
    if name == "posterior":
        return lf.bayes_glm("measure ~ x", DATA, method="laplace", draws=50, chains=2, seed=1)
    if name == "chains":
        return lf.load(FILES / "posterior.json")
    if name == "subgroups":
        return lf.subgroups(fit("logistic"), {"x": [0, 1]}, by="region")
    if name == "imputed":
        return lf.impute(GAPPY, 2, seed=1, iterations=2)
    if name == "times":
        return lf.glm("amount ~ x + region", DATA, "weibull", event="event")
    if name == "lasso":
        return lf.glm("measure ~ x + z", DATA, penalty=lf.ElasticNet(alphas=5, folds=3, seed=1))
    formula, family = {
        "linear": ("measure ~ x", "gaussian"),
        "logistic": ("event ~ x + z + region", "binomial"),
        "curve": ("event ~ x", "binomial"),
        "counts": ("count ~ x + region", "poisson"),
        "zeros": ("inflated ~ x", "zero_inflated_poisson"),
        "classes": ("grade ~ x", "multinomial"),
        "mixed": ("measure ~ x + (1 | region)", "gaussian"),
    }[name]
    return lf.glm(formula, DATA, family)


@dataclass(frozen=True)
class Call:
    """A tool, what it is always given, and the values of its options, which are tried singly."""

    tool: object
    model: str | None
    options: dict
    always: dict = field(default_factory=dict)

    def run(self, option, value):
        given = self.always | {option: value}
        parameters = inspect.signature(self.tool).parameters
        first = [fit(self.model)] if self.model else []
        if option in parameters and parameters[option].kind is inspect.Parameter.VAR_POSITIONAL:
            first += [fit(each) if self.model else each for each in given.pop(option)]
        if "ax" in parameters:
            given.setdefault("ax", Figure())
        return self.tool(*first, **given)


LEVEL, POINTS, COLUMNS = {"level": [0.8]}, {"points": [False]}, {"columns": [1]}
NAMED, ONE_NAME = {"labels": [LABELS]}, {"names": [["Adjusted"]]}
CURVES = {
    "interval": ["confidence", "prediction", None],
    "points": [True, False, "data", "partial"],
    "scale": ["response", "link"],
    "rug": [True],
    **LEVEL,
    **COLUMNS,
    **NAMED,
}
RANDOM = {"random": ["marginal", "zero", "conditional"]}
ZERO_SCALES = {"scale": ["count", "zero", "any_zero"]}
JUDGED = {"newdata": [DATA[:60]], **LEVEL, **NAMED}
PANELS = ["residuals", "qq", "spread", "binned", "rootogram", "influence"]
DISTRIBUTIONS = ["normal", "poisson", "negative_binomial", "gamma", "exponential"]
GROUPED = {"variables": [["x", "z"]], "by": ["region", None], **POINTS, **NAMED}
SOME_COLUMNS = {"data": DATA[["x", "z", "region"]]}
SHOWN = ["std_error", "interval", "p_value"]
WITH_LAWS = [
    name
    for name, family in FAMILIES.items()
    if family.has_likelihood and family.support != "classes" and name != "robust_binomial"
]

CALLS = [
    Call(plot.survival, "times", {"by": ["region", "x", "event"], "level": [0.8], **NAMED}),
    Call(plot.survival, "times", {"names": [["Weibull"]]}),
    Call(plot.effect, "linear", CURVES | {"residuals": [True], "tangent": [0.5]}),
    Call(plot.effect, "linear", {"weights": [2]}, {"interval": "prediction"}),
    Call(plot.effect, "zeros", ZERO_SCALES),
    Call(plot.effect, "classes", {"interval": [None]}),
    Call(plot.effect, "posterior", {"interval": ["prediction", None]}),
    Call(plot.effect, "counts", {"interval": ["prediction", None]}, {"variable": "region"}),
    Call(
        plot.effect,
        "logistic",
        {
            "variable": ["region", {"x": [-1, 1]}, {"region": ["east", "west"]}],
            "by": ["region", "z", {"z": [0, 1]}],
            "at": [{"z": 1}],
        },
        {"variable": "x"},
    ),
    Call(plot.effect, "counts", {"panels": [True]}, {"variable": "x", "by": "region"}),
    Call(plot.effects, "linear", CURVES),
    Call(plot.effects, "linear", {"weights": [2]}, {"interval": "prediction"}),
    Call(plot.effects, "zeros", ZERO_SCALES),
    Call(plot.effects, "counts", {"variables": ["x", ["region"], {"x": [0, 1]}], "at": [{"x": 0}]}),
    Call(
        plot.coefficients,
        "logistic",
        {
            "more": [["curve"]],
            "terms": ["region", ["x", "region[west]"]],
            "exponentiate": [None, *BOTH],
            "intercept": [True],
            **LEVEL,
            **NAMED,
        },
    ),
    Call(
        plot.marginal_effects,
        "logistic",
        {
            "variables": ["x", ["x", "region"], {"x": [0, 1]}],
            "at": ["average", "mean", DATA[:3]],
            "by": ["region"],
            "scale": ["response", "link"],
            **LEVEL,
            **NAMED,
        },
    ),
    Call(plot.marginal_effects, "zeros", ZERO_SCALES),
    Call(
        plot.marginal_effects,
        "counts",
        {"comparison": ["difference", "ratio"], "at": ["balanced"], "weighted": BOTH, **ONE_NAME},
    ),
    Call(
        plot.marginal_means,
        "logistic",
        {
            "variables": [{"x": [0, 1]}],
            "at": [{"z": [0, 1]}],
            "scale": ["link"],
            "letters": BOTH,
            "adjust": ["holm"],
            "weighted": [False],
            **LEVEL,
            **NAMED,
        },
        {"variables": "region", "letters": True},
    ),
    Call(plot.marginal_means, "counts", {"by": ["region"]}, {"variables": {"x": [0, 1]}}),
    *(Call(tool, "mixed", RANDOM) for tool in (plot.effect, plot.effects, plot.marginal_effects)),
    Call(plot.marginal_means, "mixed", {"random": ["zero"]}, {"variables": {"x": [0, 1]}}),
    Call(plot.diagnostics, "mixed", {"panels": ["effects"]}),
    Call(plot.subgroups, "subgroups", {"favours": [("Less", "More")], **NAMED}),
    Call(plot.lift, "counts", {"groups": [4], "newdata": [DATA[:60]], **NAMED}),
    Call(plot.effects, "counts", {"by": ["region", {"x": [0, 1]}], **ONE_NAME}),
    *(
        Call(tool, "curve", ONE_NAME)
        for tool in (plot.effect, plot.coefficients, plot.roc, plot.calibration)
    ),
    Call(plot.rootogram, "counts", ONE_NAME),
    Call(plot.diagnostics, "counts", {"panels": [*PANELS, PANELS[:2]], **POINTS}),
    Call(plot.diagnostics, "curve", COLUMNS | NAMED),
    Call(plot.residuals, "linear", {"against": ["x", "z"], **POINTS, **NAMED}),
    Call(plot.random_effects, "mixed", {"group": ["region"], "named": BOTH, **LEVEL, **NAMED}),
    Call(plot.random_effects, "mixed", {"terms": ["Intercept", ["Intercept"]]}),
    Call(plot.qq, "linear", POINTS | NAMED),
    Call(plot.influence, "linear", POINTS | NAMED),
    Call(plot.binned_residuals, "curve", {"against": ["z"], "bins": [5], **NAMED}),
    Call(plot.rootogram, "counts", {"more": [["zeros"]], "up_to": [5], **COLUMNS, **NAMED}),
    Call(plot.roc, "curve", {"cuts": [0.3, [0.3, 0.5]], "interval": [None, *BOTH], **JUDGED}),
    Call(plot.roc, "classes", {"outcome": [None, "1"]}),
    Call(plot.calibration, "curve", {"bins": [4], **JUDGED}),
    Call(plot.calibration, "classes", {"outcome": [None, "1"]}),
    Call(plot.decision_boundary, "curve", {"x": ["x"], "threshold": [0.4], **LEVEL, **POINTS}),
    Call(plot.decision_boundary, "logistic", {"y": ["z"], "at": [{"z": 1}], **NAMED}, {"x": "x"}),
    Call(plot.strip, None, GROUPED | COLUMNS, SOME_COLUMNS),
    Call(plot.missing, None, NAMED, {"data": GAPPY}),
    Call(plot.imputations, "imputed", {"columns": ["x", ["region"]], **NAMED}),
    Call(plot.pairs, None, GROUPED, SOME_COLUMNS),
    Call(
        plot.distribution,
        None,
        {"distribution": DISTRIBUTIONS, "frequency": [DATA.copies], **POINTS, **NAMED},
        {"values": DATA.trials},
    ),
    Call(
        plot.distribution,
        None,
        {"distribution": ["binomial"], "trials": [20]},
        {"values": DATA.trials, "distribution": "binomial", "trials": 12},
    ),
    Call(plot.trace, "chains", {"parameters": ["x", ["x", "Intercept"]], **NAMED}),
    Call(
        plot.posterior, "posterior", {"parameters": ["x", ["sigma"]], **LEVEL, **COLUMNS, **NAMED}
    ),
    Call(
        plot.posterior_predictive,
        "posterior",
        {
            "statistics": [{"top": max}],
            "prior": [True],
            "draws": [5],
            "seed": [2],
            **LEVEL,
            **NAMED,
        },
        {"draws": 10},
    ),
    Call(plot.path, "lasso", NAMED),
    Call(plot.alpha_search, "lasso", {}),
    Call(plot.link, None, {"links": [[], list(LINKS)]}),
    Call(plot.family, None, {"family": [*WITH_LAWS, lf.families.Tweedie(power=1.5)]}),
    Call(plot.family, None, {"means": [2, [1, 4]], "dispersion": [0.5]}, {"family": "gamma"}),
    Call(plot.family, None, {"sigma": [1.2]}, {"family": "weibull"}),
    Call(plot.family, None, {"power": [1.2], "phi": [2]}, {"family": "tweedie"}),
    Call(plot.family, None, {"trials": [5]}, {"family": "binomial"}),
    Call(plot.family, None, {"theta": [5], "zero": [0.1]}, {"family": "hurdle_negative_binomial"}),
    Call(
        lf.table,
        "logistic",
        {
            "results": [["curve", "zeros", "posterior", "lasso"]],
            "names": [["Adjusted"]],
            "title": ["Deaths", ""],
            "notes": ["One.", ["One.", "Two."]],
            "exponentiate": [None, *BOTH],
            "columns": [[], *([name] for name in SHOWN), SHOWN],
            "digits": range(9),
            "terms": ["x", ["region", "Intercept"]],
            "drop": ["Intercept", ["x", "region"]],
            "statistics": [
                [],
                ["nobs", "trials", "events", "r2", "adjusted_r2", "sigma"],
                ["aic", "bic", "loglik", "deviance", "df_resid"],
            ],
            "rows": [{"Controls": "Yes"}],
            "stars": [*BOTH, [0.1, 0.05]],
            "layout": ["wide", "stacked"],
            "label": ["tab:main"],
            **dict.fromkeys(["footnotes", "term_tests", "counts", "basis"], BOTH),
            **LEVEL,
            **NAMED,
        },
    ),
    Call(
        lf.interpret,
        "logistic",
        {"variables": ["x", ["x", "region"]], "units": [{"x": 10}], "at": [{"x": 1}], **LEVEL},
    ),
    Call(lf.interpret, "curve", NAMED),
    Call(lf.table, "mixed", {"statistics": [["groups", "variance", "residual_variance", "icc"]]}),
    Call(lf.table, "mixed", {"statistics": [["sd", "correlation"]]}),
]
REPORT = {
    "title": "Doses",
    "variables": ["x"],
    "labels": LABELS,
    "level": 0.8,
    "points": False,
    "data_code": "data = lf.read('doses.csv')",
}
TOOLS = [*(getattr(plot, name) for name in plot.__all__), lf.table, lf.interpret]
PASSED_ON = {
    plot.distribution: lf.check_distribution,
    plot.posterior_predictive: lf.predictive_check,
}


def listed(tool):
    """Each option of a tool, with all the values that are tried."""
    found = {}
    for call in (call for call in CALLS if call.tool is tool):
        for option, values in call.options.items():
            found.setdefault(option, []).extend(values)
    return found


def options_of(tool):
    return set(inspect.signature(tool).parameters) - {
        "fit",
        "result",
        "data",
        "tables",
        "values",
        "path",
        "options",
    }


@pytest.mark.parametrize(
    ("call", "option"),
    [(call, option) for call in CALLS for option in call.options],
    ids=lambda each: each if isinstance(each, str) else f"{each.tool.__name__}-{each.model}",
)
def test_every_value_gives_a_result(call, option):
    for value in call.options[option]:
        found = call.run(option, value)
        assert any(axes.has_data() for axes in found.axes) if hasattr(found, "axes") else str(found)


@pytest.mark.parametrize("tool", TOOLS[:-2], ids=lambda tool: tool.__name__)
def test_every_plot_draws_on_a_single_axes(tool):
    call, axes = next(call for call in CALLS if call.tool is tool), Figure().subplots()
    always = call.always | {"family": "poisson"} if tool is plot.family else call.always
    figure = axes.figure
    Call(tool, call.model, {}, always).run("ax", axes)
    assert any(each.has_data() for each in figure.axes)


def test_the_report_takes_all_its_options(tmp_path):
    assert set(REPORT) == options_of(lf.report)
    page = lf.report(fit("linear"), tmp_path / "report.html", **REPORT).read_text(encoding="utf-8")
    assert all(words in page for words in ("Doses", "80% CI", "doses.csv"))


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_table_is_written_in_every_format(suffix):
    assert lf.table(fit("curve"), columns=SHOWN).render(suffix)


@pytest.mark.parametrize("tool", TOOLS, ids=lambda tool: tool.__name__)
def test_every_option_is_listed(tool):
    assert set(listed(tool)) == (options_of(tool) | options_of(PASSED_ON.get(tool, tool))) - {"ax"}


@pytest.mark.parametrize("tool", TOOLS, ids=lambda tool: tool.__name__)
def test_every_word_that_a_docstring_offers_is_listed(tool):
    text, tried = inspect.getdoc(PASSED_ON.get(tool, tool)), listed(tool)
    for names, meaning in re.findall(r"^(\w+(?:, \w+)*)\n((?: {4}.*\n)+)", text, re.M):
        values = [each for name in names.split(", ") for each in tried.get(name, ())]
        for word in re.findall(r'``"(\w+)"``', meaning):
            assert repr(word) in repr(values), (names, word)


def test_a_curve_without_an_interval_has_no_band():
    figure = plot.effect(fit("linear"), interval=None, ax=Figure())
    bands = figure.findobj(lambda artist: artist.get_gid() == "band")
    assert not any(len(path.vertices) for band in bands for path in band.get_paths())
    assert "interval" not in figure.get_supxlabel()
