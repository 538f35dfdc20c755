"""Results print, legibly and in line, on a stream of any encoding. Files do not depend on it."""

import io
import os
import re
import subprocess
from contextlib import contextmanager, redirect_stdout, suppress

import numpy as np
import pandas as pd
import pytest
from command_line import COMMAND
from saving.kinds import rows
from saving.tools import OTHERS, WITHOUT_ROWS

import linkfit as lf
from linkfit.display import legible
from linkfit.present.tables.table import FORMATS

ENCODINGS = ["ascii", "cp1252", "cp437", "cp932"]


@contextmanager
def console(encoding):
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)) as stream:
        yield stream.buffer
    assert (stream.encoding, stream.errors) == (encoding, "strict")
    stream.detach()


def printed(result, encoding):
    with console(encoding) as content:
        print(result)
    return content.getvalue().decode(encoding)


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    x, town = random.normal(size=90), ["Köln", "Łódź", "東京"] * 30
    y = random.random(90) < 1 / (1 + np.exp(x))
    return pd.DataFrame({"y": y, "x": x, "β": 1e6 * random.normal(size=90), "town": town})


@pytest.fixture(scope="module")
def fit(data):
    return lf.glm("y ~ x + β + town", data, "binomial", link="probit")


@pytest.fixture(scope="module")
def results(fit, data):
    words, table = lf.interpret(fit), lf.table(fit)
    return [
        *(fit, fit.summary(), fit.tidy(), lf.check(fit), lf.anova(fit), lf.table(lf.anova(fit))),
        *(table, table.html(), table.markdown(), table.latex()),
        *(words, words.text, words.equation, *words.equation, *words.prediction),
        *(lf.describe(data, by="town"), lf.crosstab(data, "y", "town")),
        lf.describe(data, by="town").tests,
        *(lf.pairwise(fit, "town"), lf.average_predictions(fit, {"x": range(30), "town": None})),
    ]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_results_print_with_escapes_for_letters_alone(results, encoding):
    for result in results:
        text = printed(result, encoding)
        for letter in "öŁóź東京β":
            text = text.replace(ascii(letter)[1:-1], "")
        assert not re.search(r"\\[ux][0-9a-f]{2}", text)


@pytest.mark.filterwarnings("ignore::linkfit.LinkfitWarning")
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_every_tool_prints_in_ascii(family):
    model = lf.glm(("x" if family == "gaussian" else "I(x > 0)") + " ~ region", rows(), family)
    tools = {n: tool for n, tool in (WITHOUT_ROWS | OTHERS).items() if "plot" not in n}
    for name in tools.keys() - {"report"}:
        with suppress(lf.LinkfitError), console("ascii"):
            print(tools[name](model))


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_columns_stay_in_line(fit, encoding):
    """On these consoles a character takes a column for each of its bytes."""
    table = lf.table(pd.DataFrame({"R² ≤": ["Łódź", "東京", "η"], "x": [1e-9, -np.inf, 1], "n": 7}))
    lines = printed(table, encoding).encode(encoding).splitlines()
    assert len(lines) == 7 and len(set(map(len, lines))) == 1
    lines = printed(fit.tidy(), encoding).encode(encoding).splitlines()
    assert len(set(map(len, lines))) == 1


@pytest.mark.parametrize(
    ("encoding", "expected"),
    [
        ("utf-8", "R² Δ ≤ −1.1×10⁻², Cramér é 体 Αθ"),  # noqa: RUF001
        ("ascii", r"R^2 Delta <= -1.1*10^-2, Cramer \xe9 \u4f53 \u0391\u03b8"),
        ("cp1252", r"R² Delta <= -1.1×10^-2, Cramér é \u4f53 \u0391\u03b8"),  # noqa: RUF001
        ("cp932", r"R^2 Delta <= -1.1*10^-2, Cramer \xe9 体 Αθ"),
    ],
)
def test_stand_ins(encoding, expected):
    assert legible("R² Δ ≤ −1.1×10⁻², Cramér é 体 Αθ", encoding) == expected  # noqa: RUF001


def test_a_stream_with_no_encoding_gets_every_character(fit):
    with redirect_stdout(io.StringIO()) as stream:
        print(lf.table(fit))
    assert (
        stream.getvalue()
        == printed(lf.table(fit), "utf-8")
        == lf.table(fit).render(".txt").decode()
    )
    assert "─" in stream.getvalue()


def test_files_and_values_keep_every_character(fit, tmp_path):
    def written():
        texts = [each for each in FORMATS if each not in (".docx", ".xlsx")]  # those hold a time
        report = lf.report(
            fit.update("β ~ town", family="gaussian", link=None), tmp_path / "r.html"
        )
        table, words = lf.table(fit), lf.interpret(fit)
        return [*map(table.render, texts), report.read_bytes(), words.text, fit._repr_html_()]

    expected = written()
    with console("ascii"):
        assert written() == expected


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["fit", "y ~ x + town", "-", "--interpret"], 0, "* x"),
        (["describe", "-", "--by", "town"], 0, "eta^2"),
        (["fit", "y ~ η²", "-"], 1, "eta^2"),
        (["fit", "--help"], 0, "--family"),
    ],
)
def test_the_command_line_in_ascii(data, arguments, status, words):
    done = subprocess.run(
        [*COMMAND, *arguments],
        input=data.to_csv(index=False).encode(),
        capture_output=True,
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
    )
    text = (done.stdout + done.stderr).decode("ascii")
    assert done.returncode == status
    assert words in text and r"\u2212" not in text
