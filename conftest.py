"""Settings for all tests, the examples in docstrings and in the manual among them."""

import sys

import pandas as pd
import pytest

pd.set_option("display.width", 100, "display.max_columns", None)


@pytest.fixture(autouse=True)
def _closed_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
