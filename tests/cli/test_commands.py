"""The command line, as a user meets it."""

import os
import subprocess

import pytest
from command_line import COMMAND, TABLES, flat, run

import linkfit as lf


def test_the_summary_has_rs_numbers():
    status, out, err = run("fit 'low ~ age + smoke' birthwt.csv --family binomial")
    assert (status, err) == (0, "")
    for line in (
        "smoke 0.69185 0.32181 2.150 0.0316 1.997 1.064 to 3.770",
        "Null deviance 234.67 on 188 degrees of freedom",
        "Residual deviance 227.28 on 186 degrees of freedom",
        "AIC 233.28",
        "Odds ratio",
        "Iterations",
    ):
        assert line in flat(out)


def test_the_summary_names_the_modelled_level_and_the_rows_dropped():
    assert "sch.wide is 'Yes'" in run("fit 'sch.wide ~ ell' apistrat.csv")[1]
    assert "111 rows used; 42 dropped" in run("fit 'Wind ~ Ozone + Solar.R' airquality.csv")[1]


@pytest.mark.parametrize(
    ("formula", "file", "options"),
    [
        ("Days ~ Eth", "quine.csv", {"family": "quasipoisson", "link": "sqrt"}),
        ("api00 ~ ell", "apistrat.csv", {"family": "gamma", "weights": "pw"}),
        ("Cont ~ Infl", "housing.csv", {"family": "binomial", "frequency": "Freq"}),
        ("low ~ smoke", "birthwt.csv", {"family": "binomial", "method": "firth"}),
        ("Days ~ Sex", "quine.csv", {"family": "zero_inflated_poisson", "zero": "~ Eth"}),
    ],
)
def test_options_mean_what_they_do_in_python(formula, file, options):
    flags = " ".join(f"--{name} {value!r}" for name, value in options.items())
    _, out, _ = run(f"fit {formula!r} {file} {flags} --level 0.9")
    assert out == f"{lf.glm(formula, TABLES / file, **options).summary(0.9)}\n"


@pytest.mark.parametrize(
    ("arguments", "model"),
    [
        ("'low ~ age' birthwt.csv", "Binomial model"),
        ("'cbind(Menarche, Total - Menarche) ~ Age' menarche.csv", "Binomial model"),
        ("'sepal_width ~ species' iris.csv", "Linear model"),
    ],
)
def test_an_evident_family_is_chosen_aloud(arguments, model):
    _, out, err = run(f"fit {arguments}")
    assert model in out
    assert "No --family" in out + err


def test_a_weighted_proportion_is_not_taken_for_a_measurement():
    _, out, err = run("fit 'Menarche / Total ~ Age' menarche.csv --weights Total")
    assert "binomial" in (out + err).lower()


def test_a_warning_is_shown_once():
    status, out, err = run("fit 'low ~ factor(ptl)' birthwt.csv --family binomial")
    assert (status, err, out.count("Warning:")) == (0, "", 1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("'low ~ agee' birthwt.csv", "Did you mean 'age'?"),
        ("'low ~ age +' birthwt.csv", "^"),
        ("'low ~ age' absent.csv", "no such file"),
        ("'low ~ age'", "Missing argument"),
        ("'low ~ age' birthwt.csv --famly binomial", "--famly"),
        ("'low ~ age' birthwt.csv --family Binomial", "Did you mean 'binomial'?"),
        ("'low ~ age' birthwt.csv --family binomial --level 95", "between 0 and 1"),
        ("'low ~ age' birthwt.csv --family binomial --weights=-age", "negative"),
        ("'bwt ~ age' birthwt.csv --family binomial", "'bwt'"),
        ("'Days ~ Eth' quine.csv", "--family poisson"),
    ],
)
def test_bad_input_gets_one_message(arguments, words):
    status, out, err = run(f"fit {arguments}")
    assert status != 0
    assert (out, err.count("Error:")) == ("", 1)
    assert words in err


@pytest.mark.parametrize(
    ("line", "words"),
    [("demo", "Odds ratio"), ("--version", lf.__version__), ("fit --help", "--family")],
)
def test_the_other_commands(line, words):
    status, out, _ = run(line)
    assert status == 0
    assert words in out


def test_a_table_can_be_piped_in():
    arguments = [*COMMAND, "fit", "y ~ x", "-", "--family", "poisson"]
    done = subprocess.run(arguments, input="x,y\n0,2\n1,8\n", capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "x 1.3863" in flat(done.stdout)


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        buffered = os.environ | {"PYTHONUNBUFFERED": ""}
        done = subprocess.run([*COMMAND, "demo"], stdout=pipe, stderr=subprocess.PIPE, env=buffered)
    assert done.stderr == b""
