"""What a message suggests can be run as it stands, however the columns and levels are named."""

import re
import shlex
import warnings
from inspect import signature

import numpy as np
import pandas as pd
import pytest
from command_line import flat, run
from hypothesis import given
from hypothesis import strategies as st
from typer.main import get_command

import linkfit as lf
from linkfit.cli import app
from linkfit.display import printable
from linkfit.formula.parser import parse_expression, quote_name
from linkfit.messages import mention
from linkfit.sklearn import GLMClassifier, GLMRegressor

NAMES = ["final grade", "a`b", "2nd", "TRUE", "in", "not", "np.inf", "a\\b", "größe (%)", "it's"]
LEVELS = ["it's", "both ' and \"", "a\\b", "très\xa0bien", "a\u200bb", "体\t重", "(a"]
RANDOM = np.random.default_rng(0)
X, NOISE = RANDOM.normal(size=(2, 120))
COUNTS = RANDOM.negative_binomial(1, 0.2, 120)
names = pytest.mark.parametrize("name", NAMES)


def refusal(call, *arguments, **options):
    with pytest.raises(lf.LinkfitError) as caught:
        call(*arguments, **options)
    return str(caught.value)


def between(start, end, message):
    return re.search(f"{re.escape(start)}(.*?){re.escape(end)}", message, re.DOTALL)[1]


def finding(fit, check):
    return lf.check(fit).table.set_index("check").loc[check, "message"]


@given(st.text() | st.sampled_from(NAMES + LEVELS))
def test_any_name_and_level_can_be_spelled(text):
    assert parse_expression(quote_name(text)).name == text
    assert parse_expression(printable(quote_name(text))).name == text
    for spelled in repr(text), ascii(text), parse_expression(repr(text)).text:
        assert parse_expression(spelled).value == text


@pytest.mark.parametrize(("name", "level"), list(zip(NAMES, LEVELS * 2, strict=False)))
def test_one_level_against_the_rest(name, level):
    data = {name: pd.Categorical(["a", "b", level] * 40, ["a", "b", level]), "x": X}
    said = refusal(lf.glm, f"{quote_name(name)} ~ x", data, "binomial")
    fit = lf.glm(between("write ", "; to model", said) + " ~ 1", data, "binomial")
    assert fit.fitted.mean() == pytest.approx(1 / 3)


@names
def test_the_event_of_two_codes(name):
    data = {name: [1, 1, 2] * 40}
    said = refusal(lf.glm, f"{quote_name(name)} ~ 1", data, "binomial")
    fit = lf.glm(between("as in ", ". For", said) + " ~ 1", data, "binomial")
    assert fit.fitted.mean() == pytest.approx(1 / 3)


@names
def test_the_order_of_classes(name):
    data = {name: LEVELS * 20}
    said = refusal(lf.glm, f"{quote_name(name)} ~ 1", data, "ordinal")
    fit = lf.glm(between("Write ", " with the", said) + " ~ 1", data, "ordinal")
    assert sorted(fit.design.response.levels) == sorted(LEVELS)


@names
def test_the_event_of_a_time(name, tmp_path):
    data = pd.DataFrame({"t": [1.0, 2, 3, 6], name: [1, 1234567, 1234567, 1]})
    said = refusal(lf.glm, "t ~ 1", data, "exponential", event=name)
    event = parse_expression(said.partition("event=")[2][:-1]).value
    assert lf.glm("t ~ 1", data, "exponential", event=event).fitted[0] == pytest.approx(6)
    data.to_csv(tmp_path / "t.csv", index=False)
    said = run(f"fit t~1 t.csv --event {shlex.quote(name)}", tmp_path)[2]
    assert shlex.split(said.partition("as in ")[2][:-1]) == ["--event", event]


def test_an_array_of_events_is_not_named_in_a_formula():
    assert "event=" not in refusal(lf.glm, "t ~ 1", {"t": [1, 2]}, "exponential", event=[1, 2])


@names
@pytest.mark.parametrize("term", ["{}", "log({})", "scale({})"])
def test_a_curve(name, term):
    data = {name: np.r_[np.nan, X[1:] + 5], "y": X**2 + NOISE}
    said = finding(lf.lm("y ~ " + term.format(quote_name(name)), data), "non_linearity")
    polynomial, smooth = between("Try ", ", or a", said).split(", s(")
    for curve in polynomial, "s(" + smooth:
        assert lf.r2(lf.lm(f"y ~ {curve}", data)) > 0.5


@pytest.mark.parametrize(
    ("x", "options"),
    [
        ((2 * X).round().clip(-4, 4), {}),
        (X, {"method": "firth"}),
        (X, {"family": "poisson", "vcov": "HC0"}),
        (pd.Timestamp("2020-01-01") + pd.to_timedelta((100 * X).round(), "D"), {}),
    ],
)
def test_only_curves_that_fit_are_offered(x, options):
    data = {"x": x, "y": 1 * (X**2 + 1.5 * NOISE > 1)}
    fit = lf.glm("y ~ x", data, **{"family": "binomial"} | options)
    curves = re.findall(r"\w+\(.*?\)", finding(fit, "non_linearity").partition("Try ")[2])
    assert curves
    for curve in curves:
        assert fit.update(f". ~ {curve}").deviance < fit.deviance


@names
@pytest.mark.parametrize(
    ("formula", "start", "end"),
    [
        ("{0}^2", "write ", ".\n"),
        ("{0}:{0}", "write ", ".\n"),
        ("{1!r}", "write ", ".\n"),
    ],
)
def test_arithmetic_and_quoted_text(name, formula, start, end):
    data = {name: X, "y": NOISE}
    said = refusal(lf.lm, "y ~ " + formula.format(quote_name(name), name), data)
    assert len(lf.lm("y ~ " + between(start, end, said), data).coef) == 2


@names
def test_complete_rows(name, tmp_path):
    data = pd.DataFrame({name: np.r_[np.nan, X[1:]], "y": NOISE})
    data.to_parquet(tmp_path / "rows.parquet")
    stream, formulas = lf.scan(tmp_path / "rows.parquet"), ["y ~ 1", f"y ~ {quote_name(name)}"]
    said = refusal(lf.anova, *(lf.lm(each, data) for each in formulas))
    assert f"dropna(subset={[name]!r})" in said
    said = refusal(lf.anova, *(lf.lm(each, stream) for each in formulas))
    complete = parse_expression(said.partition("subset=")[2][:-1]).value
    tests = lf.anova(*(lf.lm(each, stream, subset=complete) for each in formulas))
    assert tests["df_resid"].tolist() == [118, 117]


DATA = pd.DataFrame(
    {
        "x": X,
        "n": COUNTS,
        "g": ["a", "b", "c"] * 40,
        "id": [f"p{each % 60}" for each in range(120)],
        "half": 0.5,
        "sign": 1 * (X > 0),
        "coin": 1 * (NOISE > 0),
    }
)
OWNED = r"(?:\b(lf\.\w+)'s )?(?<![\w(])(\w+)=(?!=)"


@pytest.mark.parametrize(
    ("call", "arguments", "options", "words"),
    [
        (lf.lm, ["g ~ x", DATA], {}, "Use lf.glm's family='binomial'"),
        (lf.lm, ["cbind(n, n) ~ x", DATA], {}, "use lf.glm's family='binomial'"),
        (lf.lm, ["n ~ x", DATA], {"zero": "~ x"}, "lf.glm's family='zero_inflated_poisson'"),
        (lf.lm, ["n ~ x", DATA], {"event": "sign"}, "lf.glm's family='weibull'"),
        (lf.lm, ["n ~ x", DATA], {"frequency": "half"}, "go in weights="),
        (lf.lda, ["id ~ x", DATA], {}, "lf.glm's family='gaussian'"),
        (lf.lda, ["g ~ x", DATA], {"frequency": "half"}, "go in lf.glm's weights="),
        (lf.describe, [DATA], {"frequency": "half"}, "go in lf.glm's weights="),
        (lf.crosstab, [DATA, "g", "sign"], {"frequency": "half"}, "go in lf.glm's weights="),
        (lf.bayes_glm, ["half ~ x", DATA, "poisson"], {}, "lf.glm's family='quasipoisson'"),
        (lf.glm, ["n ~ x", DATA[:5]], {"penalty": lf.ElasticNet()}, "lf.ElasticNet's folds="),
    ],
)
def test_an_option_is_the_calls_own_or_its_owner_is_named(call, arguments, options, words):
    said = refusal(call, *arguments, **options)
    assert words in said
    for owner, option in re.findall(OWNED, said):
        taker = getattr(lf, owner[3:]) if owner else lf.glm if call is lf.lm else call
        assert option in signature(taker).parameters


def test_an_estimator_names_whose_options_it_suggests():
    with pytest.warns(lf.SeparationWarning, match="lf.glm's method='firth'") as caught:
        GLMClassifier().fit(DATA[["x"]], DATA["sign"])
    assert caught[0].filename == __file__
    assert "I(" not in refusal(GLMClassifier("binomial").fit, DATA[["x"]], DATA["g"])
    said = refusal(GLMRegressor(alpha="cv").fit, DATA[["x"]][:5], DATA["n"][:5])
    assert "lf.ElasticNet's folds=" in said


def test_firths_method_is_not_offered_beside_robust_errors():
    rare = DATA.assign(y=1 * (NOISE > 1.5))
    fit = lf.glm("y ~ x + g", rare, "binomial")
    assert "firth" in finding(fit, "too_few_events")
    assert "firth" not in finding(fit.update(vcov="HC0"), "too_few_events")


def test_a_plot_of_all_effects_takes_the_weights_that_it_asks_for():
    fit = lf.lm("x ~ coin + sign", DATA, weights="half")
    assert "weights=1" in refusal(lf.plot.effects, fit, interval="prediction")
    assert len(lf.plot.effects(fit, interval="prediction", weights=1).axes) == 2


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("advice")
    DATA.to_csv(folder / "d.csv", index=False)
    DATA[:5].to_csv(folder / "few.csv", index=False)
    with warnings.catch_warnings(action="ignore"):
        lf.glm("sign ~ x", DATA, "binomial").save(folder / "separated.json")
    lf.glm("n ~ x", DATA, "poisson").save(folder / "overdispersed.json")
    return folder


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("fit sign~x d.csv", "(--method firth), put a prior on the coefficients (--bayes)"),
        ("fit sign~x d.csv --json", "(--method firth)"),
        ("fit sign~x d.csv --interpret", "(--method firth)"),
        ("fit n~x d.csv --family poisson", "Try --family negative_binomial"),
        ("fit coin~x d.csv --family poisson", "pass --vcov HC0, or --cluster"),
        ("fit n~x few.csv --family poisson --penalty lasso", "with --folds."),
        ("fit n~x d.csv --family poisson --penalty ridge --alpha 1", "Python's lf.cross_validate"),
        ("fit g~x d.csv --family lda --frequency half", "go in --weights"),
        ("fit x~n d.csv --survey-ids sign", "Check that --survey-ids names"),
        ("compare sign~1 sign~x d.csv", "(--method firth)"),
        ("compare n~1 n~x d.csv --family quasipoisson --family poisson", "Python's lf.anova"),
        ("show separated.json", "(fit --method firth), put a prior on the coefficients (fit --"),
        ("show overdispersed.json", "Try fit --family negative_binomial"),
        ("describe d.csv --frequency half", "go in fit --weights"),
    ],
)
def test_a_command_names_its_own_options(folder, line, words):
    said = flat("".join(run(line, folder)[1:]))
    assert words in said
    assert not re.findall(OWNED, said)
    commands = get_command(app).commands
    for other, flag in re.findall(r"(fit )?(--[a-z][\w-]*)", said):
        command = commands["fit" if other else line.split()[0]]
        assert flag in {name for option in command.params for name in option.opts}


def test_the_samplers_remedies_are_options(folder, monkeypatch):
    def sampled(*_, **options):
        assert (options["target_accept"], options["default_prior"]) == (0.99, "student_t")
        accept, prior = mention("target_accept", 0.99), mention("default_prior", "student_t")
        raise lf.OptionError(f"Set {accept}. Try {prior}, or {mention('draws', 80)}.")

    monkeypatch.setattr(lf, "bayes_glm", sampled)
    said = run("fit coin~x d.csv --bayes --target-accept 0.99 --default-prior student_t", folder)[2]
    assert "Set --target-accept 0.99. Try --default-prior student_t, or --draws 80." in said


@pytest.mark.parametrize(
    ("term", "fitted"),
    [("as.numeric(g)", "{}"), ("I(factor(g) > 'low')", "I({} > 'low')")],
)
def test_a_few_levels_are_listed_in_full(term, fitted):
    data = pd.DataFrame({"y": np.sin(range(12)), "g": ["low", "mid", "it's high"] * 4})
    with pytest.raises(lf.LinkfitError) as caught:
        lf.lm(f"y ~ {term}", data)
    advice = re.search(r"(?:use|with) ((?:as.numeric|ordered)\(.*\)),", str(caught.value))[1]
    assert lf.lm(f"y ~ {fitted.format(advice)}", data).nobs == 12
