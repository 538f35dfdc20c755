"""The manual's lists are held against the code."""

import re
from pathlib import Path
from pkgutil import resolve_name

import pytest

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
