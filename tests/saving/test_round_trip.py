"""A model that is saved and loaded, or pickled, answers as it did, or says that it needs rows."""

import inspect
import json
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from operator import methodcaller

import pandas as pd
import pytest
from large import KINDS as PLACES
from large import out_of_memory
from saving.kinds import FILES, KINDS, Kind, new_rows, rows
from saving.tools import OTHERS, PICTURES, PREDICTING, TOOLS, WITHOUT_ROWS, answer, assert_same

import linkfit as lf
from linkfit.inference import profile
from linkfit.saving.file import upgrade


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def saved(name, path):
    return KINDS[name].plain.save(path)


def keys(value, place=""):
    """The path to every key within a JSON value."""
    if isinstance(value, list):
        return {key for each in value for key in keys(each, place)}
    pairs = value.items() if isinstance(value, dict) else ()
    return {place}.union(*(keys(each, f"{place}.{key}") for key, each in pairs))


@cache
def kept_keys(name):
    kept = json.loads((FILES / f"{name}.json").read_text())
    return keys(kept | {"model": upgrade(kept["model"], kept["version"])})


@pytest.mark.parametrize("name", KINDS)
def test_a_loaded_model_is_the_same_to_the_last_bit(name, path):
    fit, loaded = KINDS[name].plain, lf.load(saved(name, path))
    assert type(loaded) is type(fit)
    for tool in "summary", "table", "se", "confint", "predict" if fit.absorbed else "predictions":
        assert_same(answer(tool, loaded), answer(tool, fit), tolerance=1e-14)
    assert (loaded.parameters == fit.parameters).all()

    text = path.read_text()
    document = json.loads(text, parse_constant=pytest.fail)  # no NaN or Infinity: strict JSON
    assert keys(document) <= set().union(*map(kept_keys, KINDS))
    optional = ".model.notes", ".model.call.options.method"
    assert all(key.startswith(optional) for key in kept_keys(name) - keys(document))
    assert loaded.save(path).read_text() == text


def test_every_public_tool_is_tried():
    def tools(module):
        functions = inspect.getmembers(module, inspect.isfunction)
        first = {
            name: next(iter(inspect.signature(each).parameters), "") for name, each in functions
        }
        return {name for name in module.__all__ if first.get(name) in ("fit", "model", "results")}

    tried = {tool.split()[0] for tool in TOOLS}
    assert tools(lf) | {f"plot.{name}" for name in tools(lf.plot)} <= tried


SHARES = [
    "binomial",
    "survey-population",
    "smooth",
    "firth",
    "separated-level",
    "elastic-net-tuned",
    "posterior-approximate",
]
TRIALS = [
    *((name, tool) for name in SHARES[:2] for tool in [*WITHOUT_ROWS, *PREDICTING, *OTHERS]),
    *((name, tool) for name in SHARES[2:] for tool in ("anova", "check", "marginal_effects")),
    *(("posterior-approximate", tool) for tool in OTHERS if "predictive" in tool or tool == "loo"),
    *(("elastic-net-tuned", tool) for tool in ("plot.path", "cross_validate")),
    *((name, "anova") for name in ("boundary", "robust-binomial", "clusters-crossed", "arrays")),
    ("formula-text", "marginal_effects"),
    ("binomial", "plot.coefficients"),
]


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    """For each kind in the trials, the model without its rows and with them."""
    folder = tmp_path_factory.mktemp("models")
    paths = {name: saved(name, folder / name) for name in dict(TRIALS)}
    return {
        name: (lf.load(path), lf.load(path, rows(), **KINDS[name].given))
        for name, path in paths.items()
    }


@pytest.mark.parametrize(("name", "tool"), TRIALS)
def test_a_tool_gives_the_same_answer_or_asks_for_the_rows(name, tool, loaded):
    expected, (alone, whole) = answer(tool, KINDS[name].plain), loaded[name]
    assert_same(answer(tool, whole), expected, tolerance=1e-7)
    found = answer(tool, alone)
    if tool == "interpret":  # which says what it can
        assert "lf.load(path, data=" in " ".join(found.split())
    elif not isinstance(found, lf.MissingRowsError) or tool not in OTHERS | PICTURES:
        assert_same(found, expected)


def test_a_model_that_has_its_rows_again_saves_the_same_file(path):
    text = saved("survey", path).read_text()
    assert lf.load(path, rows()).save(path).read_text() == text


def test_levels_that_were_left_out_are_learned_again_beside_arrays(path):
    kind = Kind("measure ~ x + I(region == 'west')", arrays={"frequency": "copies"})
    assert "north" not in kind.plain.save(path).read_text()
    assert lf.load(path, rows(), **kind.given).design == kind.plain.design


def test_labels_of_unused_columns_come_back_with_the_rows(path):
    assert lf.load(saved("binomial", path)).design.labels == {"x": "Dose"}
    assert lf.load(path, rows()).design.labels == rows().attrs["labels"]


def test_costly_profile_intervals_are_saved_only_if_they_were_asked_for(path, monkeypatch):
    monkeypatch.setattr(profile, "PROFILE_LIMIT", 0)
    fit = KINDS["binomial"].fit()
    pd.testing.assert_frame_equal(lf.load(fit.save(path)).confint(), fit.confint())

    monkeypatch.setattr(profile, "SAVED_PROFILE_CELLS", 0)
    fit = KINDS["binomial"].fit()
    loaded = lf.load(fit.save(path))
    assert str(loaded) == str(fit)
    with pytest.raises(lf.MissingRowsError):
        loaded.confint()
    ends = fit.confint()
    pd.testing.assert_frame_equal(lf.load(fit.save(path)).confint(), ends)


@pytest.mark.parametrize("place", PLACES)
def test_rows_are_the_same_rows_in_memory_and_out_of_it(place, path):
    kind = KINDS["clusters"]
    with out_of_memory(place, rows().drop(columns="wait"), rows=False) as data:
        fit = kind.fit(data)
        assert str(lf.load(fit.save(path))) == str(fit)
        assert_same(answer("anova", lf.load(path, rows())), answer("anova", kind.plain), 1e-6)
        again = lf.load(saved("clusters", path), data)
        again = pickle.loads(pickle.dumps(again))
        assert not again.model.rows.in_memory
        assert_same(answer("anova", again), answer("anova", kind.plain), 1e-6)


@pytest.mark.parametrize("name", KINDS)
def test_a_fit_survives_pickle_before_and_after_use(name):
    fresh, used = KINDS[name].fit(), KINDS[name].plain
    expected = [answer(tool, used) for tool in ("r2", "predict", "residuals")]
    for copy in pickle.loads(pickle.dumps([fresh, used])):
        assert_same([answer(tool, copy) for tool in ("r2", "predict", "residuals")], expected)


def test_a_loaded_model_survives_pickle(loaded):
    for fit in pickle.loads(pickle.dumps(loaded["formula-text"] + loaded["survey-population"])):
        assert "Observations" in str(lf.table(fit))
    with pytest.raises(lf.MissingRowsError, match="data="):
        pickle.loads(pickle.dumps(loaded["binomial"][0])).residuals()


def test_fits_work_in_a_spawned_process(loaded):
    fits = [KINDS[name].plain for name in ("survey", "smooth", "lasso")] + [*loaded["firth"]]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        predicted = list(pool.map(methodcaller("predict", new_rows()), fits))
        smaller = pool.submit(methodcaller("update", ". ~ . - x"), fits[0]).result()
    for found, fit in zip(predicted, fits, strict=True):
        pd.testing.assert_series_equal(found, fit.predict(new_rows()))
    assert str(smaller) == str(fits[0].update(". ~ . - x"))
