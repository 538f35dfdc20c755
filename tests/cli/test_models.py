"""Every kind of model from the command line, and the commands that compare and describe."""

import os
import shlex
import subprocess
import sys

import pytest
from command_line import COMMAND, TABLES, as_json, flat, run

import linkfit as lf
from linkfit.cli import app


def read(name):
    return lf.read(TABLES / f"{name}.csv")


def estimates(document):
    return [each["estimate"] for each in document["coefficients"]]


@pytest.mark.parametrize(
    ("line", "make"),
    [
        (
            "'Days ~ Eth' quine.csv --family tweedie",
            lambda: lf.glm("Days ~ Eth", read("quine"), "tweedie"),
        ),
        (
            "'Days ~ Eth' quine.csv --family negative_binomial --dispersion '~ Sex'",
            lambda: lf.glm("Days ~ Eth", read("quine"), "negative_binomial", dispersion="~ Sex"),
        ),
        (
            "'Days ~ Eth' quine.csv --family tweedie --power 1.3 --link sqrt",
            lambda: lf.glm("Days ~ Eth", read("quine"), lf.families.Tweedie("sqrt", power=1.3)),
        ),
        (
            "'species ~ petal_width' iris.csv --family lda",
            lambda: lf.lda("species ~ petal_width", read("iris")),
        ),
        (
            "'time ~ age' lung.csv --event status",
            lambda: lf.glm("time ~ age", read("lung"), "exponential", event="status"),
        ),
        (
            "'low ~ age' birthwt.csv --bayes --method laplace --draws 300 --chains 2 --seed 0",
            lambda: lf.bayes_glm(
                "low ~ age",
                read("birthwt"),
                "binomial",
                method="laplace",
                draws=300,
                chains=2,
                seed=0,
            ),
        ),
        (
            "'bwt ~ age + lwt' birthwt.csv --family gaussian --penalty elastic_net --l1-ratio 0.2 "
            "--alpha 3 --no-standardize",
            lambda: lf.lm(
                "bwt ~ age + lwt", read("birthwt"), penalty=lf.ElasticNet(3, 0.2, standardize=False)
            ),
        ),
        (
            "'Wind ~ Temp' airquality.csv --penalty lasso --groups Day --folds 3 "
            "--rule min --seed 2",
            lambda: lf.lm(
                "Wind ~ Temp",
                read("airquality"),
                penalty=lf.ElasticNet(groups="Day", folds=3, rule="min", seed=2),
            ),
        ),
        ("'sex ~ age' lung.csv", lambda: lf.glm("I(sex == 2) ~ age", read("lung"), "binomial")),
        ("'accel ~ s(times)' mcycle.csv", lambda: lf.lm("accel ~ s(times)", read("mcycle"))),
    ],
)
@pytest.mark.filterwarnings("ignore::linkfit.SamplingWarning")
def test_the_fit_is_pythons(line, make):
    assert estimates(as_json(f"fit {line}")) == pytest.approx(make().coef.tolist(), rel=1e-12)


def test_a_response_of_one_and_two_models_two_and_says_so():
    assert "the higher, 2, is modelled against 1" in flat(run("fit 'sex ~ age' lung.csv")[1])


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("'ftv ~ age' birthwt.csv", "poisson negative_binomial gaussian ordinal multinomial"),
        ("'I(race - 2) ~ age' birthwt.csv", "gaussian ordinal multinomial"),
        ("'bwt ~ age' birthwt.csv", "poisson negative_binomial gaussian"),
        ("'species ~ sepal_width' iris.csv", "ordinal multinomial lda"),
        ("'I(0.2 + low / 2) ~ age' birthwt.csv --weights lwt", "binomial gaussian"),
    ],
)
def test_an_open_family_gets_its_choices_and_no_fit(line, offered):
    status, out, err = run(f"fit {line}")
    assert (status, out) == (1, "")
    assert [each.split()[1] for each in err.splitlines()[1:]] == offered.split()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--seed 0", "--seed goes with --bayes"),
        ("--alpha 0.1", "--alpha goes with --penalty"),
        ("--no-standardize", "--no-standardize goes with --penalty"),
        ("--penalty lasso --l1-ratio 0.5", "--l1-ratio goes with --penalty elastic_net"),
        ("--penalty ridge --alpha 1 --folds 5", "does not go with --alpha"),
        ("--penalty ridge --vcov HC0", "--vcov does not go with --penalty"),
        ("--threads 0", "--threads must be"),
        ("--method laplace", "goes with --bayes"),
        ("--bayes --cluster race", "--cluster does not go with --bayes"),
        ("--family lda --link probit", "--link does not go with --family lda"),
        ("--family poisson --power 1.5", "--power goes with --family tweedie"),
        ("--family tweedy", "Did you mean 'tweedie'?"),
        ("--family gamma", "--family tweedie"),
        ("--test z", "--test goes with --vcov, --cluster"),
        ("--zero '~ age'", "--family hurdle_poisson"),
    ],
)
def test_options_that_conflict_are_refused_in_the_command_s_own_words(options, words):
    status, out, err = run(f"fit 'low ~ age' birthwt.csv {options}")
    assert (status, out) == (1, "")
    assert words in err


def test_json_tells_an_infinity_from_what_is_unknown():
    found = as_json("fit 'low ~ factor(ptl) + age + I(2 * age)' birthwt.csv --interpret")
    *_, separated, _, aliased = found["coefficients"]
    assert (separated["estimate"], separated["ratio"]) == ("-Infinity", 0)
    assert separated["std_error"] is aliased["estimate"] is None
    assert len(found["warnings"]) == len(found["sentences"]) == 2


def test_compare_tests_nested_models_on_the_rows_that_all_can_use():
    line = "compare 'Wind ~ Temp' 'Wind ~ Temp + Ozone' airquality.csv"
    small = lf.lm("Wind ~ Temp", read("airquality").dropna(subset="Ozone"))
    large = small.update(". ~ . + Ozone")
    found = as_json(line)
    assert [each["aic"] for each in found["criteria"]] == pytest.approx([small.aic, large.aic])
    assert found["tests"][1]["p_value"] == pytest.approx(lf.anova(small, large).p_value[1])
    assert "116 rows, of 153" in flat(run(line)[1])


def test_compare_takes_several_families_and_says_why_it_has_no_test():
    families = "--family poisson --family hurdle_poisson --zero '~ Sex'"
    found = as_json(f"compare 'Days ~ Eth' quine.csv {families}")
    assert [each["zero_formula"] for each in found["models"]] == [None, "~ Sex"]
    assert found["tests"] is None
    assert len(found["notes"]) == 1


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("'low ~ age' birthwt.csv", "only one model"),
        (
            "'low ~ 1' 'low ~ ui' 'low ~ ht' birthwt.csv --family poisson --family binomial",
            "3 form",
        ),
    ],
)
def test_compare_needs_models_that_pair_up(line, words):
    assert words in run(f"compare {line}")[2]


def test_describe_is_pythons():
    line = "describe birthwt.csv age ftv --by low --continuous ftv"
    expected = lf.describe(read("birthwt"), ["age", "ftv"], "low", continuous="ftv")
    assert run(line)[1] == f"{expected}\n"
    assert [each["p_value"] for each in as_json(line)["tests"]] == expected.tests.p_value.tolist()


@pytest.mark.parametrize("name", [each.callback.__name__ for each in app.registered_commands])
def test_help_has_examples_whose_options_exist(name):
    head, _, options = run(f"{name} --help")[1].partition("Options:")
    examples = [shlex.split(line) for line in head.splitlines() if line.startswith("    linkfit")]
    assert examples
    assert all(word in options for each in examples for word in each if word.startswith("--"))


def test_messages_count_rows_from_one_and_name_skipped_lines(tmp_path):
    (tmp_path / "d.csv").write_text("Trial 3\n\nx,y\n1,-2\n2,5\n3,4\n")
    err = run("fit 'y ~ x' d.csv --family poisson", tmp_path)[2]
    assert "Skipped 1 line of titles, notes or totals: 'Trial 3'." in err
    assert "first: row 1," in err


def test_an_ascii_locale_gets_escapes():
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = subprocess.run(
        [*COMMAND, "fit", "y ~ g", "-", "--interpret"],
        input="g,y\na,4.5\na,5\né,1\né,2\n".encode(),
        capture_output=True,
        env=os.environ | ascii_only | {"PYTHONIOENCODING": ""},
    )
    assert (done.returncode, done.stderr) == (0, b"")
    assert rb"g[\xe9]" in done.stdout
    assert b"difference of -3.25" in b" ".join(done.stdout.split())


def test_a_cold_fit_imports_nothing_heavy():
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr));"
    script += "from linkfit.cli import main; main()"
    command = [sys.executable, "-c", script, "fit", "low ~ age", str(TABLES / "birthwt.csv")]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    packages = "matplotlib numba nutpie arviz dask sklearn tqdm docx pyreadstat python_calamine"
    parts = "scipy.stats scipy.optimize scipy.sparse pyarrow.parquet pyarrow.dataset"
    own = "present.plot present.report present.tables present.interpret saving cli.scoring"
    heavy = {*packages.split(), *parts.split(), *(f"linkfit.{name}" for name in own.split())}
    needed = "import sys, scipy.special; print(*sys.modules)"  # heavy itself in older SciPy
    heavy -= set(subprocess.check_output([sys.executable, "-c", needed], text=True).split())
    assert heavy.intersection(done.stderr.split()) == set()
