"""Settings for all tests, the examples in docstrings and in the manual among them."""

import re
import sys
from contextlib import nullcontext
from pathlib import Path

import pandas as pd
import pytest

pd.set_option("display.width", 100, "display.max_columns", None)

FIGURE = re.compile(r"!\[[^]]*]\(([^)]+)\)")


def pytest_addoption(parser):
    parser.addoption(
        "--figures", action="store_true", help="replace the manual's figures with those just drawn"
    )


@pytest.fixture
def copy_on_write():
    """What pandas 3 always does. Without it, a fit has to copy its table."""
    is_optional = pd.__version__.startswith("2.")
    with pd.option_context("mode.copy_on_write", True) if is_optional else nullcontext():
        yield


@pytest.fixture(autouse=True)
def _closed_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture(autouse=True)
def _page(request):
    """A page's examples run in an empty folder, and must save there each figure that it shows."""
    page = request.path
    if page.suffix != ".md":
        yield
        return
    import matplotlib

    folder = request.getfixturevalue("tmp_path")
    request.getfixturevalue("monkeypatch").chdir(folder)
    with matplotlib.rc_context({"savefig.dpi": 130}):
        yield
    for link in FIGURE.findall(page.read_text(encoding="utf-8")):
        drawn = folder / Path(link).name
        assert drawn.exists(), f"No example in {page.name} saves {drawn.name}, which it shows."
        if request.config.getoption("--figures"):
            _compress(drawn, page.parent / link)


def _compress(source, target):
    """A palette makes a plot's file a third of the size."""
    from PIL import Image

    with Image.open(source) as image:
        image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(target, optimize=True)
