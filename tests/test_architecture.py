"""The rules of docs/architecture.md that the layer check cannot see."""

import ast
import re
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import linkfit as lf

ROOT = Path(lf.__file__).parent
SOURCES = {
    ".".join(("linkfit", *path.relative_to(ROOT).with_suffix("").parts)).removesuffix(
        ".__init__"
    ): (path.read_text(encoding="utf-8"))
    for path in ROOT.rglob("*.py")
}
TREES = {name: ast.parse(text) for name, text in SOURCES.items()}


@pytest.mark.parametrize(
    "pattern",
    [
        r"\.(method|estimator\.name|family\.name|family\.support) (==|!=|in |not in)",
        r"(?<!np)\.(maximum|optimum|record)\b",
    ],
)
def test_tools_ask_what_a_fit_can_do(pattern):
    tools = (name for name in SOURCES if name.startswith(("linkfit.inference", "linkfit.present")))
    assert [name for name in tools if re.search(pattern, SOURCES[name])] == []


def test_no_two_classes_share_a_name():
    """But for the distributions that are both a family and a prior."""
    classes = (node for tree in TREES.values() for node in tree.body)
    names = Counter(node.name.lstrip("_") for node in classes if isinstance(node, ast.ClassDef))
    assert {name for name, count in names.items() if count > 1} == {
        "Beta",
        "Exponential",
        "Gamma",
        "LogNormal",
    }


def test_imports_make_no_cycle():
    """Imports within functions count too, except those by which results are plotted and saved."""
    upward = {"linkfit.present.plot.dispatch", "linkfit.saving"}
    graph = {}
    for name, tree in TREES.items():
        imports = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
        pairs = (
            (f"{node.module}.{each.name}", node.module) for node in imports for each in node.names
        )
        graph[name] = {inner if inner in TREES else outer for inner, outer in pairs} - upward
    TopologicalSorter(graph).prepare()


def test_an_ordinary_fit_imports_no_other_kind_of_fitter():
    script = (
        "import sys, linkfit as lf; d = lf.datasets.load('birthwt')\n"
        "repr(lf.glm('low ~ age', d, 'binomial')), repr(lf.lm('bwt ~ age', d, vcov='HC3'))\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    kinds = "mixed", "absorbed", "gee", "conditional", "bayes", "pooling", "elastic_net.fit"
    others = tuple(f"linkfit.fitting.{kind}" for kind in kinds)
    assert "linkfit.fitting.fit" in loaded
    assert [name for name in loaded if name.startswith(others)] == []
