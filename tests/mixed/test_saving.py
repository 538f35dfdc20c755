"""Saving a mixed model, with and without its groups. `saving` has the tests common to all fits."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from mixed.shown import data, fitted
from saving.tools import assert_same

import linkfit as lf
from linkfit.saving.file import serialise


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def visits(ids):
    """Six rows for each id."""
    random, codes = np.random.default_rng(0), np.repeat(np.arange(len(ids)), 6)
    x = random.normal(size=len(codes))
    y = x + 2 * random.normal(size=len(ids))[codes] + random.normal(size=len(codes))
    return pd.DataFrame({"id": pd.Series(ids).take(codes).array, "x": x, "y": y, "half": x > 0})


@pytest.mark.parametrize(
    "ids",
    [
        ["007", "7a", "x y", "größer", "a:b"],
        [0.1, 1.5, 2.0, -3.0, 1e300],
        [2**62, 2**62 + 1, 2**62 + 2, 5, -1],
        pd.Categorical(list("edcba"), list("edcba")),
        pd.date_range("2024-02-27", periods=5),
        pd.date_range("2024-02-27", periods=5, freq="7h", tz="UTC"),
        [True, False],
    ],
    ids=["text", "fractions", "long", "categories", "dates", "instants", "booleans"],
)
def test_groups_of_any_type_come_back(ids, path):
    rows = visits(ids)
    fit = lf.lm("y ~ x + (1 | id)", rows)
    loaded = lf.load(fit.save(path))
    assert_same(loaded.random_effects(), fit.random_effects())
    assert_same(loaded.predict(rows).to_numpy(), fit.fitted.to_numpy())


@pytest.mark.parametrize(
    "group", ["id", "factor(id)", "id:half", "interaction(id, half)", "toupper(factor(id))"]
)
def test_without_groups_no_name_is_in_the_file_until_the_rows_return(group, path):
    rows = visits([f"secret {number}" for number in range(12)])
    fit = lf.lm(f"y ~ x + (1 | {group})", rows)
    text = fit.save(path, groups=False).read_text()
    assert "secret" not in text.lower()
    assert lf.load(fit.save(path)).save(path, groups=False).read_text() == text

    alone, whole = pickle.loads(pickle.dumps([lf.load(path), lf.load(path, rows)]))
    assert str(alone) == str(fit)
    for random in "marginal", "zero":
        assert_same(*(lf.predictions(m, rows, random=random) for m in (alone, fit)))
    assert_same(lf.predictions(alone, rows), lf.predictions(fit, rows, random="marginal"))
    for tool in alone.random_effects, lambda: alone.predict(rows, random="conditional"):
        with pytest.raises(lf.MissingRowsError, match="saved without them, by groups=False"):
            tool()
    assert_same(whole.random_effects(), fit.random_effects())
    assert_same(lf.predictions(whole, rows), lf.predictions(fit, rows), 1e-7)


def test_without_groups_the_file_does_not_grow_with_them(path):
    def size(count):
        fit = lf.lm("y ~ x + (1 | id)", visits(np.arange(count)))
        return fit.save(path, groups=False).stat().st_size

    assert size(300) < 1.05 * size(10)


def test_the_file_does_not_say_which_levels_occur_together(path):
    def size(share):
        rows = visits(np.arange(400)).sample(frac=share, random_state=0)
        rows = rows.assign(a=rows.index % 19, b=rows.index % 23)
        rows["y"] += rows.a % 3 + rows.b % 4
        return lf.lm("y ~ x + (1 | a) + (1 | b)", rows).save(path).stat().st_size

    assert size(1) < 1.05 * size(0.1)


@pytest.mark.parametrize(
    "terms", ["(x | id)", "(x | id) + (1 | id:half)", "(1 | half:id) + (x | id)", "(1 | id/half/z)"]
)
def test_the_errors_of_predictions_need_no_rows_unless_groupings_cross(terms, path):
    rows = visits(np.arange(30) % 10).assign(z=np.arange(180) % 2)
    rows["y"] += np.sin(rows.id + 5 * rows.half) + np.cos(rows.id * rows.z + rows.half)
    rows["y"] += rows.x * np.cos(rows.id)
    fit, new = lf.lm(f"y ~ x + {terms}", rows), rows[::7].assign(id=lambda d: d.id + 3)
    loaded = lf.load(fit.save(path))
    for interval in "confidence", "prediction":
        assert_same(*(lf.predictions(m, new, interval=interval) for m in (loaded, fit)))


def test_with_crossed_groupings_only_the_errors_for_two_known_levels_need_the_rows(path):
    rows = visits(np.arange(20)).assign(item=np.arange(120) % 7)
    fit = lf.lm("I(y + item) ~ x + (1 | id) + (1 | item)", rows)
    loaded = lf.load(fit.save(path))
    assert_same(loaded.predict(rows).to_numpy(), fit.fitted.to_numpy())
    for new in rows.drop(columns="item"), rows.assign(id=99):
        assert_same(lf.predictions(loaded, new), lf.predictions(fit, new))
    with pytest.raises(lf.MissingRowsError, match="known id and a known item"):
        lf.predictions(loaded, rows)
    assert_same(lf.predictions(lf.load(path, rows), rows), lf.predictions(fit, rows))


def test_groups_that_cannot_be_left_out_are_refused(path):
    rows = visits(list("abcdef"))
    with pytest.raises(lf.OptionError, match="this model has none"):
        lf.lm("y ~ x + id", rows).save(path, groups=False)
    with pytest.raises(lf.WriteError, match="levels of 'id' cannot be left out"):
        lf.lm("y ~ id + (0 + x | id)", rows).save(path, groups=False)
    assert not path.exists()


def test_a_loaded_model_keeps_its_options_for_update(path):
    fit = fitted("herds", quadrature=3, test="z")
    again = lf.load(fit.save(path)).update(data=data("herds"))
    assert again.random.nodes == 3
    assert_same(again.tidy(), fit.tidy())


def test_other_groups_are_other_rows(path):
    rows = data("sleep")
    for groups in True, False:
        fitted("sleep").save(path, groups=groups)
        with pytest.raises(lf.DataError, match="not the table"):
            lf.load(path, rows.assign(Subject=np.roll(rows.Subject, 1)))


@pytest.mark.parametrize(
    "damage",
    [
        lambda model: model.pop("random"),
        lambda model: model.pop("groups"),
        lambda model: model["groups"].clear(),
        lambda model: model["design"].pop("groupings"),
        lambda model: model["design"]["groupings"][0].update(size=17),
        lambda model: model["design"]["groupings"][0].update(variables=["Person"]),
        lambda model: model["design"]["groupings"][0]["formulas"][0].update(intercept=False),
        lambda model: model["groups"][0]["values"][0].__setitem__(0, 309),
        lambda model: model["groups"][0]["values"][0].__setitem__(0, "308"),
        lambda model: model["groups"][0]["modes"].pop(),
        lambda model: model["groups"][0]["mode_covariances"][0][0].pop(),
        lambda model: model["random"]["covariances"][0]["factor"].pop(),
        lambda model: model["random"]["joint_root"].pop(),
        lambda model: model["random"]["components"][0]["table"].pop(),
        lambda model: model["covariance"]["variance_slopes"][0].pop(),
        lambda model: model.update(method="firth"),
    ],
)
def test_a_damaged_section_is_refused(damage, path):
    model = json.loads(fitted("sleep").save(path).read_text())["model"]
    damage(model)
    path.write_text(serialise(model))
    with pytest.raises(lf.ReadError, match="is damaged"):
        lf.load(path)
