"""What cannot be saved, opened or given rows is refused in words, and nothing is lost."""

import gzip
import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from saving.kinds import FILES, KINDS, rows

import linkfit as lf
from linkfit.families.links import Log
from linkfit.saving.file import serialise

TEXT = (FILES / "binomial.json").read_text()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def test_a_file_that_is_cut_short_anywhere_is_damaged(path):
    for length in [*range(30), *range(30, len(TEXT) - 1, 97)]:
        path.write_text(TEXT[:length])
        with pytest.raises(lf.ReadError, match="truncated"):
            lf.load(path)


@pytest.mark.parametrize(
    "content",
    [
        b"y,x\n1,2\n",
        b'{"format": "other", "version": 1}',
        b'{"a": 1}\n{"a": 2}\n',
        b'["linkfit model"]',
        b'{"a":' * 100_000,
        pickle.dumps({"format": "linkfit model"}),
        gzip.compress(TEXT.encode()),
    ],
    ids=["table", "other", "lines", "list", "deep", "pickle", "gzip"],
)
def test_a_foreign_file_is_said_to_be_one(content, path):
    path.write_bytes(content)
    with pytest.raises(lf.ReadError, match="not a model that linkfit saved"):
        lf.load(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 3', "version 3 .* Upgrade linkfit"),
        ('"version": 1', '"version": "2"', "which version"),
        ('"logit"', '"probit"', "changed since it was saved"),
        ('"parameters": [', '"parameters": [1, ', "changed since it was saved"),
        ('"sha256"', '"sum"', "changed since it was saved"),
        ('"model"', '"modle"', "changed since it was saved"),
    ],
)
def test_an_edited_file_is_refused(old, new, message, path):
    path.write_text(TEXT.replace(old, new, 1))
    with pytest.raises(lf.ReadError, match=message):
        lf.load(path)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("binomial", '"name": "binomial"', '"name": "builtins.print"'),
        ("binomial", '"function": "glm"', '"function": "read"'),
        ("binomial", '"options": {', '"options": {"data": "other.csv", '),
        ("binomial", '"parameters": [', '"parameters": [1, '),
        ("binomial", '"kept": [0, 1, 2, 3]', '"kept": [1, 0, 2, 3]'),
        ("binomial", '"levels": ["east", "north"', '"levels": ["north", "east"'),
        ("binomial", '"statistics"', '"statistic"'),
        ("formula-bases", '"function": "ns"', '"function": "eval"'),
        ("formula-bases", '"knots"', '"knot"'),
        ("negative-binomial", '"name": "negative_binomial"', '"name": "poisson"'),
    ],
)
def test_a_file_that_is_whole_but_makes_no_sense_is_damaged(name, old, new, path):
    model = json.dumps(json.loads((FILES / f"{name}.json").read_text())["model"])
    assert old in model
    path.write_text(serialise(json.loads(model.replace(old, new))))
    with pytest.raises(lf.ReadError, match="is damaged"):
        lf.load(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_laid_out_afresh_is_the_same_model(encoding, path):
    original = FILES / "formula-factors.json"
    text = json.dumps(
        json.loads(original.read_text()), indent=4, sort_keys=True, ensure_ascii=False
    )
    path.write_text(text, encoding=encoding, newline="\r\n")
    assert str(lf.load(path)) == str(lf.load(original))


def test_a_path_must_lead_to_a_file(tmp_path):
    for missing in tmp_path, tmp_path / "absent.json":
        with pytest.raises(lf.ReadError, match="Cannot open the model"):
            lf.load(missing)
    with pytest.raises(lf.OptionError, match="not DataFrame"):
        lf.load(rows())
    with pytest.raises(lf.WriteError, match="no folder"):
        KINDS["gamma"].plain.save(tmp_path / "absent" / "model.json")


class OwnLink(Log):
    """It has the name of one of linkfit's, as which it must not come back."""


class OwnFamily(lf.families.Poisson):
    pass


class OwnPrior(lf.priors.Normal):
    pass


@pytest.mark.parametrize(
    ("role", "function", "options"),
    [
        ("link", lf.glm, {"family": "poisson", "link": OwnLink()}),
        ("family", lf.glm, {"family": OwnFamily()}),
        ("prior", lf.bayes_glm, {"priors": {"x": OwnPrior()}, "method": "prior", "draws": 25}),
    ],
)
def test_a_users_own_code_is_refused_and_the_old_file_stays(role, function, options, path):
    path.write_text(TEXT)
    with pytest.raises(lf.WriteError, match=f"its {role}, Own{role.capitalize()}, is your own"):
        function("count ~ x", rows(), **options).save(path)
    assert [each.read_text() for each in path.parent.iterdir()] == [TEXT]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-1], "59 rows, but the original had 60"),
        (lambda data: data.dropna(), "55 rows"),
        (lambda data: data[::-1], "another order"),
        (lambda data: data.drop(columns="region"), "no column 'region'"),
        (lambda data: data.assign(x=np.nextafter(data.x, 1)), "some value of"),
        (lambda data: data.assign(x=data.z, z=data.x), "some value of"),
        (lambda data: data.assign(region=data.region.replace("east", "East")), "some value of"),
        (lambda data: data.assign(gappy=data.gappy.fillna(0)), "some value of"),
    ],
)
def test_other_rows_are_refused(change, message):
    with pytest.raises(lf.DataError, match=f"not the table .*{message}"):
        lf.load(FILES / "linear.json", change(rows()))


@pytest.mark.parametrize(("name", "column"), [("clusters", "school"), ("survey", "stratum")])
def test_other_clusters_or_strata_are_other_rows(name, column):
    with pytest.raises(lf.DataError, match="not the table"):
        lf.load(FILES / f"{name}.json", rows().assign(**{column: np.roll(rows()[column], 1)}))


@pytest.mark.parametrize(
    "change",
    [
        lambda data: FILES / "rows.csv",
        lambda data: pl.from_pandas(data),
        lambda data: data.reset_index(drop=True).iloc[:, ::-1].assign(z=0, other=1),
        lambda data: data.assign(region=pd.Categorical(data.region, ["west", "north", "east"])),
    ],
)
def test_the_same_rows_in_another_form_are_accepted(change):
    fitted = lf.load(FILES / "linear.json", change(rows())).fitted
    np.testing.assert_allclose(fitted, KINDS["linear"].plain.fitted, 1e-10)


def test_arrays_are_asked_for_and_checked():
    path, given = FILES / "arrays.json", KINDS["arrays"].given
    with pytest.raises(lf.OptionError, match="given its weights as an array"):
        lf.load(path, rows())
    with pytest.raises(lf.DataError, match="not the table"):
        lf.load(path, rows(), **given | {"weights": 2 * given["weights"]})
    with pytest.raises(lf.OptionError, match="also needs data="):
        lf.load(path, **given)
    with pytest.raises(lf.OptionError, match="Leave weights= out"):
        lf.load(FILES / "linear.json", rows(), weights=given["weights"])
