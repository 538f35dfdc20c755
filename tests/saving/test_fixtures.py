"""The promise: a file that any release wrote opens, whole, in this one."""

import json
import re
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from saving.fixtures import numbers
from saving.kinds import FILES, KINDS

import linkfit as lf
from linkfit.formula.registry import FUNCTIONS

pytestmark = pytest.mark.filterwarnings("ignore:.*lacks the rows:linkfit.SeparationWarning")

SAVED = {path.stem: path for path in sorted(FILES.glob("*.json"))}
WHOLE = [json.loads(path.read_text())["model"] for path in SAVED.values()]
MODELS = [model for each in WHOLE for model in each.get("tables", [each])]


def objects(value):
    """Every JSON object within a value."""
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from objects(each)


def values_of(key):
    return {each[key] for each in objects(MODELS) if isinstance(each.get(key), str)}


def test_every_kind_of_model_has_a_file():
    assert set(SAVED) == set(KINDS), "Run python -m saving.fixtures in tests/."
    assert {model["family"]["name"] for model in MODELS} == set(lf.families.FAMILIES)
    assert {model["family"]["link"] for model in MODELS} == set(lf.families.LINKS)
    assert values_of("function") >= set(FUNCTIONS) - {"(levels)", "(computed)"}  # never saved
    priors = {name.replace("_", "") for name in values_of("distribution")}
    assert priors == {name.lower() for name in lf.priors.__all__} - {"prior"}
    classes = {type(lf.load(path)) for path in SAVED.values()}
    assert classes == {lf.Result, *lf.Result.__subclasses__()}


@pytest.mark.parametrize("name", SAVED)
def test_an_old_file_gives_the_numbers_that_it_gave(name):
    expected = json.loads((FILES / "expected" / f"{name}.json").read_text())
    alone, whole = (
        lf.load(SAVED[name]),
        lf.load(SAVED[name], KINDS[name].data(), **KINDS[name].given),
    )
    assert alone.coef.index.tolist() == expected.pop("terms")
    assert_allclose(np.ravel(whole.fitted[:5]), expected.pop("fitted"), 1e-8, 1e-12)
    found = numbers(alone)
    assert found.keys() == expected.keys()
    for key, values in expected.items():
        assert_allclose(found[key], values, 1e-8, 1e-12, err_msg=key)
    assert alone.design.response.label in str(alone)
    assert "Observations" in str(lf.table(alone))


def test_only_an_outline_of_the_first_version_warns_that_it_is_too_sure():
    with pytest.warns(lf.SeparationWarning, match="save it again") as caught:
        lf.load(SAVED["separated-plane"])
    assert [each.filename for each in caught] == [__file__]
    with warnings.catch_warnings(action="error"):
        lf.load(SAVED["separated-outline"])


def test_every_key_of_the_format_is_in_the_manual():
    reference = Path(__file__).parents[2] / "docs" / "reference"
    page = (reference / "file-format.md").read_text(encoding="utf-8")
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", page))))
    free = [model["design"]["labels"] for model in MODELS]
    keys = {key for each in objects(WHOLE) if each not in free for key in each}
    assert keys - documented == set()
