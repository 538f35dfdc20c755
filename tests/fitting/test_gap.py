"""New rows under a separated fit, saved or not, against a linear program for each row."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import optimize

import linkfit as lf
from linkfit.fitting.separation import certificates, outline, search
from linkfit.io.sources import open_data

pytestmark = pytest.mark.filterwarnings("ignore::linkfit.SeparationWarning")


def table(size, seed):
    random = np.random.default_rng(seed)
    data = pd.DataFrame(random.normal(size=(size, 6)), columns=list("uvwxyz"))
    return data.assign(g=random.choice(list("abc"), size), coin=random.random(size) < 0.5)


def saved(fit, folder):
    return lf.load(fit.save(folder / "model.json"))


def columns(data, names):
    parts = [pd.get_dummies(data.g).iloc[:, 1:] if name == "g" else data[name] for name in names]
    return np.column_stack([np.ones(len(data)), *parts]).astype(float)


def exact(x, y, new):
    """1 or 0 where no direction that separates the rows says otherwise, and else NaN."""

    def can_grow(row):
        against = x * (1 - 2 * y[:, None])
        return optimize.linprog(-row, against, np.zeros(len(x)), bounds=(-1, 1)).fun < -1e-9

    return np.array([np.nan if (up := can_grow(row)) == can_grow(-row) else up for row in new])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("names", ["x", "xg", "xy", "xyz", "xyg", "uvwxyz"])
def test_neither_a_fit_nor_its_file_is_surer_than_the_data(names, seed, tmp_path):
    data, new = table(120, seed), table(120, 99)
    outcome = data[list(names.strip("g"))].sum(axis=1) > 0
    outcome &= (data.g != "abc"[seed]) | ("g" not in names)
    fit = lf.glm(f"o ~ {' + '.join(names)}", data.assign(o=outcome), "binomial")
    truth = exact(columns(data, names), outcome.to_numpy(float), columns(new, names))
    own, loaded = fit.predict(new), saved(fit, tmp_path).predict(new)
    assert_array_equal(own.dropna(), truth[own.notna()])
    assert_array_equal(loaded.dropna(), own[loaded.notna()])
    assert loaded.notna().sum() > 0.7 * np.isfinite(truth).sum()
    assert_array_equal(fit.predict(data), outcome)
    if len(names) <= 3:
        assert_array_equal(own, truth)
    if names in ("x", "xg"):
        assert_array_equal(loaded, truth)


@pytest.mark.parametrize("family", ["multinomial", "ordinal"])
def test_separated_classes_are_predicted_away_from_their_gaps(family, tmp_path):
    data, new = table(300, 0), table(300, 1)

    def classes(rows):
        return np.digitize(rows.x + rows.y + rows.z, [-1.5, 0, 1.5])

    fit = lf.glm("o ~ x + y + z", data.assign(o=classes(data)), family)
    assert_array_equal(fit.predict(data), np.eye(4)[classes(data)])
    for model in fit, saved(fit, tmp_path):
        found = model.predict(new).dropna()
        assert len(found) > 240
        assert_array_equal(found, np.eye(4)[classes(new)[found.index]])


def test_a_level_stays_exact_in_a_file_that_outlines_another_gap(tmp_path):
    data, new = table(200, 0), table(200, 1)
    counts = (data.x + data.y + data.z > 0) * (1 + (data.g != "a") * (1 + data.coin))
    fit = lf.glm("o ~ g", data.assign(o=counts), "hurdle_poisson", zero="~ x + y + z")
    loaded = saved(fit, tmp_path)
    assert_array_equal(loaded.predict(new, "count"), fit.predict(new, "count"))
    assert loaded.predict(new, "count").notna().all()
    assert loaded.predict(new, "zero").notna().mean() > 0.7


@pytest.mark.parametrize("terms", ["x", "x + y", "u + v + w + x + y"])
def test_rows_that_no_program_saw_keep_their_outcomes(terms, monkeypatch):
    monkeypatch.setattr(search, "_FIRST_ROWS", 50)
    monkeypatch.setattr(search, "_FURTHER_ROWS", 10)
    data = table(1500, 0)
    fit = lf.glm(f"o ~ {terms}", data.assign(o=data.eval(terms) > 0), "binomial")
    assert_array_equal(fit.predict(data), data.eval(terms) > 0)


def test_new_rows_take_no_programs_in_many_columns(monkeypatch):
    data = table(300, 0).drop(columns=["g", "coin"])
    fit = lf.glm("o ~ .", data.assign(o=data.sum(axis=1) > 0), "binomial")
    fit.predict(data)
    monkeypatch.setattr(optimize, "nnls", None)
    assert fit.predict(table(500, 1)).notna().mean() > 0.8


@pytest.mark.parametrize("seed", range(4))
def test_signs_found_on_few_rows_hold_for_all_and_take_no_program(seed, monkeypatch):
    data = table(600, seed)
    outcome = data.u + 0.3 * data.v + 0.05 * data.w - 0.02 * data.x > 0.01
    truth = exact(columns(data, "guvwxyz"), outcome.to_numpy(float), np.eye(9))
    monkeypatch.setattr(search, "_FIRST_ROWS", 50)
    monkeypatch.setattr(optimize, "linprog", None)
    fit = lf.glm("o ~ g + u + v + w + x + y + z", data.assign(o=outcome), "binomial")
    assert_array_equal(fit.coef, (truth - 0.5) * np.inf)
    assert_array_equal(fit.predict(data), outcome)


def test_the_gap_is_outlined_once_and_only_when_it_is_needed(monkeypatch):
    calls, enclosing = [], outline.enclosing
    monkeypatch.setattr(outline, "enclosing", lambda *a: calls.append(1) or enclosing(*a))
    fit, new = lf.glm("I(x + y > 0) ~ x + y + z", table(80, 0), "binomial"), table(200, 1)
    assert "separated" in str(fit.summary()) and not calls
    found = fit.predict(open_data(new, chunk_rows=20, threads=4))
    assert_array_equal(pickle.loads(pickle.dumps(fit)).predict(new), found)
    assert len(calls) == 1


def test_a_fit_on_a_batch_of_facets_at_a_time_is_the_fit_on_all():
    random = np.random.default_rng(0)
    facets = random.normal(size=(1500, 8)) + 4 * np.eye(8)[0]
    for row in random.normal(size=(12, 8)) + 2 * np.eye(8)[0]:
        distance = certificates.nonnegative_fit(facets, row)[1]
        assert distance == pytest.approx(optimize.nnls(facets.T, row)[1], abs=1e-12)


def failing(methods):
    solve = optimize.linprog
    failure = optimize.OptimizeResult(success=False, status=4, x=None, message="It stalled.")
    return lambda *a, method, **k: failure if method in methods else solve(*a, method=method, **k)


def test_a_solver_that_fails_is_never_taken_for_an_answer(monkeypatch):
    def fit():
        return lf.glm("I(x + y > 0) ~ x + y + z", table(40, 0), "binomial")

    def stalls(*_, **__):
        raise RuntimeError("Maximum number of iterations reached.")

    expected = fit().coef
    monkeypatch.setattr(certificates, "_MOST_STEPS", 0)  # which leaves it to the linear programs
    monkeypatch.setattr(optimize, "linprog", failing({"highs-ds"}))
    monkeypatch.setattr(optimize, "nnls", stalls)
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert_array_equal(fit().coef, expected)
    assert [each.category for each in caught] == [lf.SeparationWarning]
    monkeypatch.setattr(optimize, "linprog", failing({"highs-ds", "highs-ipm"}))
    with pytest.raises(lf.ConvergenceError, match=r"may be separated.*It stalled.*firth"):
        fit()
