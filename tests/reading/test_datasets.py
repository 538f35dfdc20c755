import json
from importlib.resources import files
from pathlib import Path

import pytest

from linkfit import datasets
from linkfit.errors import OptionError

FROM_R = json.loads((Path(__file__).parents[1] / "reference" / "datasets.json").read_text())


@pytest.mark.parametrize("name", FROM_R)
def test_a_table_is_the_one_in_r(name):
    table, expected = datasets.load(name), FROM_R[name]
    factors = {name: column.cat for name, column in table.select_dtypes("category").items()}
    assert (len(table), list(table)) == (expected["rows"], expected["columns"])
    assert table.select_dtypes("number").sum().to_dict() == pytest.approx(expected["sums"])
    assert {name: list(f.categories) for name, f in factors.items()} == dict(expected["levels"])
    assert [name for name, factor in factors.items() if factor.ordered] == expected["ordered"]
    assert table[list(factors)].notna().all(axis=None)


@pytest.mark.parametrize("name", [name for name in FROM_R if FROM_R[name]["package"] != "datasets"])
def test_the_credit_gives_the_package_and_its_licence(name):
    credit = datasets.available().loc[name, "credit"]
    assert credit.endswith("{package} ({licence})".format(**FROM_R[name]))


def test_every_file_is_listed():
    stored = {file.name.removesuffix(".csv") for file in (files(datasets) / "tables").iterdir()}
    assert stored == set(datasets.available().index)


def test_each_load_is_a_fresh_copy():
    edited = datasets.load("tweets")
    edited.loc[0, "retweets"] = -1
    assert datasets.load("tweets")["retweets"].min() == 0


def test_an_unknown_name_suggests_the_nearest():
    with pytest.raises(OptionError, match="Did you mean 'Insurance'"):
        datasets.load("insurance")
