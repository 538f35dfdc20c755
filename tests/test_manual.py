"""The manual's lists are held against the code."""

import re
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pandas as pd
import pytest
from command_line import run

import linkfit as lf
from linkfit.datasets import LICENCES, TABLES

ROOT = Path(__file__).parents[1]
MODULES = [
    "linkfit",
    *(f"linkfit.{name}" for name in ["datasets", "families", "plot", "priors", "sklearn"]),
]
DIRECTIVE = re.compile(r"^\.\. (\w+):: ([\w.]+)(\n +:members:$)?", re.MULTILINE)


def read(name):
    return (ROOT / name).read_text(encoding="utf-8")


def public(module):
    return {f"{module}.{name}" for name in resolve_name(module).__all__} - set(MODULES)


def in_the_reference():
    pages = "\n".join(map(read, (ROOT / "docs" / "reference").glob("*.md")))
    names, module = set(), None
    for directive, name, members in DIRECTIVE.findall(pages):
        if directive.endswith("module"):
            module = name
            names |= public(module) if members else set()
        else:
            names.add(name if "." in name else f"{module}.{name}")
    return names


def test_the_reference_has_every_public_name():
    assert set().union(*map(public, MODULES)) - in_the_reference() == set()


@pytest.mark.parametrize("module", MODULES)
def test_every_public_name_has_a_docstring(module):
    assert [name for name in public(module) if not resolve_name(name).__doc__] == []


def test_the_limits_are_those_in_the_code():
    """Each figure on the page is followed by a comment that names its constant."""
    stated = re.findall(r"([\d,]+)[^\d<]*<!-- (\S+) -->", read("docs/limits.md"))
    assert len(stated) == read("docs/limits.md").count("<!--") > 0
    actual = [(f"{resolve_name(f'linkfit.{name}'):,}", name) for _, name in stated]
    assert stated == actual


@pytest.mark.parametrize("name", TABLES)
def test_each_table_is_credited(name):
    table = TABLES[name]
    credit = table.credit.replace("|", r"\|")
    assert f"| `{name}` | {table.description} | {credit} |" in read("docs/data.md")
    if table.package:
        licence = re.escape(LICENCES[table.package])
        assert re.search(rf"^{table.package} +{licence} .*\b{name}\b", read("NOTICE"), re.MULTILINE)


def test_the_readme_leads_to_every_page():
    pages = set(re.findall(r"file: (\S+)", read("docs/contents.yml")))
    unlinked = {page for page in pages if f"({page}.md)" not in read("README.md")}
    assert {page for page in unlinked if "/reference/" not in page} == set()


METHODS = {
    "Random effects": {"terms": " + (1 | g)"},
    "Absorbed effects": {"bar": " | g"},
    "GEE": {"cluster": "g", "correlation": "exchangeable"},
    "Matched sets": {"bar": " | g", "method": "conditional"},
    "Firth's method": {"method": "firth"},
    "A penalty": {"penalty": lf.ElasticNet(alpha=0.01)},
    "s()": {"smooth": " + s(z, k = 3)"},
    "cluster=": {"cluster": "g"},
    "survey=": {"survey": lf.SurveyDesign(ids="g")},
    "Imputation": {"imputed": True},
    "by=": {"by": "half"},
    "Bootstrap": {"resampled": True},
    "Posterior": {"fit": lf.bayes_glm},
}


def combinations():
    """Each cell of the table of what can be combined, with its row's and its column's headings."""
    section = read("docs/limits.md").partition("## What can be combined")[2].partition("\n##")[0]
    plain = re.sub(r"\]\([^)]*\)|[`[]", "", section)
    lines = [line.strip("|").split("|") for line in plain.splitlines() if line.startswith("|")]
    (_, *columns), _, *rows = [[cell.strip() for cell in line] for line in lines]
    return [
        (name, column, cell)
        for name, *cells in rows
        for column, cell in zip(columns, cells, strict=True)
        if cell
    ]


def fit_with(fit=lf.glm, terms="", smooth="", bar="", imputed=False, resampled=False, **options):
    rng, g = np.random.default_rng(0), np.arange(120) // 10
    x, z = rng.normal(size=(2, 120))
    y = x + np.sin(g) + rng.logistic(size=120) > 0
    data = pd.DataFrame({"y": y, "x": x, "z": z, "g": g, "half": g % 2})
    if imputed:
        data = [data, data.assign(x=x + (g == 0) * z / 10)]
    if fit is lf.bayes_glm:
        options = {"method": "prior", "draws": 50, **options}
    m = fit(f"y ~ x{terms}{smooth}{bar}", data, "binomial", **options)
    return lf.bootstrap(m, 20, seed=1) if resampled else m


@pytest.mark.filterwarnings("ignore::linkfit.LinkfitWarning")
@pytest.mark.parametrize(
    ("row", "column", "cell"), [*combinations(), *((name, name, "Yes") for name in METHODS)]
)
def test_methods_combine_as_the_limits_say(row, column, cell):
    options = METHODS[row] | METHODS[column]
    if cell == "Yes":
        assert "x" in fit_with(**options).coef
    else:
        with pytest.raises((lf.OptionError, lf.NotApplicableError)):
            fit_with(**options)


FILES = {
    "births.csv": "birthwt",
    "new.csv": "birthwt",
    "knees.csv": "recovery",
    "absences.csv": "quine",
    "air.csv": "airquality",
}


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/command-line.md",
        "docs/missing-data.md",
        "docs/guides/repeated-measures.md",
    ],
)
def test_the_commands_that_read_a_bundled_table_run(page, tmp_path):
    """Reports are left out, since they are slow and have their own tests."""
    for file, name in FILES.items():
        lf.datasets.load(name).to_csv(tmp_path / file, index=False)
    blocks = "".join(re.findall(r"```sh\n(.*?)```", read(page), re.DOTALL)).replace("\\\n", "")
    commands = re.findall(r"^linkfit (.*)", re.sub(r" --report \S+", "", blocks), re.MULTILINE)
    runnable = [line for line in commands if FILES.keys() & set(line.split())]
    assert runnable
    for line in runnable:
        status, _, errors = run(line, tmp_path)
        assert status == 0, errors
