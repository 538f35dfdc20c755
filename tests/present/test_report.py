"""The report: what it holds, what it keeps out, and that its script repeats the fit."""

import html
import json
import os
import re
import shutil
import subprocess
import warnings
from base64 import b64decode
from functools import cache

import numpy as np
import pandas as pd
import pytest

import linkfit as lf
from linkfit.present.report.reproduction import write_script

load = cache(lf.datasets.load)


def written(model, folder, **options):
    return lf.report(model, folder / "report.html", **options).read_text(encoding="utf-8")


def pictures(page):
    return [b64decode(each).decode() for each in re.findall(r'base64,([^"]+)"', page)]


def section(page, name):
    return html.unescape(re.search(rf'<section id="{name}">(.*?)</section>', page, re.S)[1])


def repeated(script, **given):
    exec(script, given)
    return given["m"]


@pytest.fixture(scope="module")
def awkward():
    """Names that mean something to HTML or TeX, named rows, missing values and a wild row."""
    random = np.random.default_rng(0)
    data = pd.DataFrame(
        {
            "体重": random.normal(size=60),
            "<script>": [np.nan, 40.0, *random.normal(size=58)],
            "a_b & 5%": ["=1+1", "$x$", "</td>[red]"] * 20,
            "diagnosis": "confidential",
        },
        index=[f"Patient{row}" for row in range(60)],
    )
    data.iloc[1, 0] = 50
    return lf.lm("`体重` ~ `<script>` + `a_b & 5%`", data), data


@pytest.fixture(scope="module")
def page(awkward, tmp_path_factory):
    return written(awkward[0], tmp_path_factory.mktemp("report"))


def test_problems_come_before_results(page):
    assert re.findall("<h2>(.*)</h2>", page) == [
        *["Model and data", "Problems", "Estimates", "In words"],
        *["Effect plots", "Fit", "Diagnostics", "Code"],
    ]
    assert "59 of 60" in section(page, "model-and-data")
    assert "Influential rows" in section(page, "problems")


def test_the_page_stands_alone_and_gives_nothing_away(page, tmp_path_factory):
    assert all(each.startswith(("#", "data:")) for each in re.findall('(?:src|href)="(.*?)"', page))
    everything = page + "".join(pictures(page))
    for secret in "Patient", "confidential", str(tmp_path_factory.getbasetemp()), lf.__path__[0]:
        assert secret not in everything


def test_names_stay_text(page):
    drawn = "".join(pictures(page))
    assert "<script" not in page + drawn
    for name in "&lt;script&gt;", "a_b &amp; 5%", "$x$", "&lt;/td&gt;[red]", "体重":
        assert name in page
        assert name in drawn


def test_points_can_be_left_off(tmp_path):
    model = lf.lm("bwt ~ lwt", load("birthwt"))

    def most_marks(**options):
        return max(each.count("<use ") for each in pictures(written(model, tmp_path, **options)))

    assert most_marks(points=False) < 60 < 189 <= most_marks()


def test_the_page_s_script_runs(page, awkward):
    model, data = awkward
    script = html.unescape(re.search("<code>(.*)</code>", page, re.S)[1])
    pd.testing.assert_series_equal(repeated(script, data=data).coef, model.coef)


@pytest.mark.parametrize(
    "make",
    [
        lambda: lf.glm("low ~ . - bwt", load("birthwt"), "binomial", link="probit", vcov="HC1"),
        lambda: lf.glm("low ~ smoke", load("birthwt"), "binomial", method="firth"),
        lambda: lf.glm("Days ~ Age", load("quine"), lf.families.Tweedie(power=1.23456789)),
        lambda: lf.glm("Days ~ Age", load("quine"), lf.families.NegativeBinomial(theta=2)),
        lambda: lf.glm("Days ~ Age", load("quine"), "hurdle_poisson", zero="~ Eth"),
        lambda: lf.glm("time ~ age", load("lung"), "exponential", event="status", cluster="age"),
        lambda: lf.glm("Sat ~ Infl", load("housing"), "ordinal", frequency="Freq"),
        lambda: lf.lm("ell ~ meals", load("apistrat"), survey=lf.SurveyDesign(weights="pw")),
        lambda: lf.lm("bwt ~ age", load("birthwt"), weights="1 / lwt").update(". ~ . + s(lwt)"),
        lambda: lf.lda("low ~ lwt", load("birthwt"), prior={0: 0.2, 1: np.float64(0.8)}),
        lambda: lf.bayes_glm(
            "bwt ~ age",
            load("birthwt"),
            priors={"age": lf.priors.Normal(0.123456789, 10)},
            method="laplace",
        ),
    ],
)
def test_the_script_for_a_bundled_table_needs_nothing_else(make):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lf.SamplingWarning)  # the seed is left to chance
        model = make()
        again = repeated(write_script(model, model.call, None, 0.95))
    pd.testing.assert_series_equal(again.coef, model.coef, check_exact=True)
    pd.testing.assert_series_equal(again.se, model.se, check_exact=True)


def test_the_script_asks_for_what_only_the_user_has():
    data = load("warpbreaks").copy()
    data["tension"] = data["tension"].cat.reorder_categories(["H", "M", "L"])
    weights = np.arange(54) % 3 + 1.5
    model = lf.lm("breaks ~ tension", data, weights=weights)
    script = write_script(model, model.call, None, 0.95)
    assert "datasets" not in script
    assert "Let `weights` be" in script
    pd.testing.assert_series_equal(repeated(script, data=data, weights=weights).coef, model.coef)


@pytest.mark.filterwarnings("ignore::linkfit.LinkfitWarning")
@pytest.mark.parametrize(
    ("make", "name", "words"),
    [
        (lambda: lf.glm("low ~ factor(ptl)", load("birthwt"), "binomial"), "problems", "separated"),
        (lambda: lf.glm("Days ~ 1", load("quine"), "poisson"), "problems", "overdispersed"),
        (lambda: lf.lm("bwt ~ age", load("birthwt")[:2]), "problems", "every row exactly"),
        (lambda: lf.lda("species ~ petal_width", load("iris")), "fit", "Accuracy"),
        (
            lambda: lf.bayes_glm("low ~ smoke", load("birthwt"), "binomial", method="laplace"),
            "fit",
            "PSIS-LOO",
        ),
    ],
)
def test_what_does_not_apply_is_left_out(tmp_path, make, name, words):
    page = written(make(), tmp_path)
    assert words in section(page, name)
    assert not re.search(r"\bnan\b", re.sub(r'src="[^"]*"', "", page))


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [("data.csv", {}, r"End the name with \.html"), ("old.html", {"level": 95}, "between 0 and 1")],
)
def test_a_refusal_leaves_the_file_alone(awkward, tmp_path, name, options, words):
    (tmp_path / name).write_text("kept")
    with pytest.raises(lf.OptionError, match=words):
        lf.report(awkward[0], tmp_path / name, **options)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["kept"]


BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), ""
)
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--dump-dom",
]

# The report allows no script of its own, so it is measured from a page around it.
MEASURE = """<script>onload = () => {
  const found = [...document.querySelectorAll("iframe")].map(({contentDocument: page}) => ({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    drawn: [...page.images].map(image => image.naturalWidth > 0),
    columns: new Set([...page.querySelectorAll("#effect-plots img")].map(each => each.x)).size,
    scripts: page.scripts.length,
    title: page.querySelector("h1").innerText,
  }));
  document.body.textContent = JSON.stringify(found);
}</script>"""


@pytest.mark.skipif(not (BROWSER or os.environ.get("CI")), reason="needs Chromium")
def test_it_fits_a_phone_and_a_desktop_in_a_browser(page, tmp_path):
    assert BROWSER, "Install Chromium."
    frames = (f'<iframe width="{w}" srcdoc="{html.escape(page)}"></iframe>' for w in (360, 1200))
    outer = tmp_path / "frames.html"
    outer.write_text(f'<meta charset="utf-8">{MEASURE}<body>{"".join(frames)}', encoding="utf-8")
    as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [BROWSER, *FLAGS, *as_root, f"--user-data-dir={tmp_path / 'profile'}", outer.as_uri()]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    found = json.loads(re.search("<body>(.*)</body>", done.stdout, re.S)[1])
    sound = {"overflow": 0, "drawn": [True] * len(pictures(page)), "scripts": 0}
    sound["title"] = "Linear regression of 体重"
    assert found == [sound | {"columns": 1}, sound | {"columns": 2}]


def test_a_penalised_fit_has_its_path_and_residuals_but_no_influence(tmp_path):
    m = lf.lm("bwt ~ ftv + lwt", lf.datasets.load("birthwt"), penalty=lf.ElasticNet(60))
    page = lf.report(m, tmp_path / "lasso.html").read_text(encoding="utf-8")
    assert m.coef["ftv"] == 0 and "Prediction by lwt" in page and "Prediction by ftv" not in page
    assert "Coefficient paths as the penalty weakens" in page and "Normal Q-Q plot" in page
    assert "<figcaption>Influence" not in page and "penalty=lf.ElasticNet(alpha=60" in page


def test_an_f_test_of_a_term_has_both_its_degrees_of_freedom(tmp_path):
    births = lf.datasets.load("birthwt").assign(ward=lambda d: d.index % 12)
    m = lf.glm("low ~ factor(race)", births, "binomial", cluster="ward")
    tests = written(m, tmp_path).partition("Each term as a whole")[2].partition("</table>")[0]
    assert "Residual df" in tests and f"{lf.anova(m).df_resid[0]:.2f}" in tests


@pytest.mark.parametrize("points", [True, False])
def test_times_get_a_survival_curve_unless_single_rows_are_withheld(points, tmp_path):
    m = lf.glm("time ~ 1", load("lung"), "weibull", event="status")
    assert ("observed survival" in written(m, tmp_path, points=points)) == points
