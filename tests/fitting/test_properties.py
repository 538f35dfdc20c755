"""What must hold of every fit, whatever its family."""

import warnings
import weakref
from functools import partial

import numpy as np
import pandas as pd
import pytest
from fitting.cases import CASES, every_case
from large import streamed
from numpy.testing import assert_allclose, assert_array_equal

import linkfit as lf
from linkfit.data import source
from linkfit.design.rows import _FEWEST_ROWS, sample_of
from linkfit.engine import matrix, optimize
from linkfit.inference import profile
from linkfit.io.sources import open_data

MEASURES = ["deviance", "null_deviance", "loglik", "aic", "bic", "dispersion", "nobs", "df_resid"]


def agree(actual, expected):
    assert_allclose(actual, expected, rtol=1e-6, atol=1e-8)


def predictions(fit, newdata=None):
    """With one row for each row of data, however many classes there are."""
    table = lf.predictions(fit, newdata)
    table = table.pivot(columns="outcome") if "outcome" in table else table
    return table.sort_index()


def assert_same_measures(fit, other):
    agree(*([getattr(each, name) for name in MEASURES] for each in (fit, other)))


def assert_same_fit(fit, other):
    assert list(fit.coef.index) == list(other.coef.index)
    agree(fit.coef, other.coef)
    agree(fit.vcov, other.vcov)
    assert_same_measures(fit, other)


@every_case
def test_the_score_equations_hold(case):
    """By differences of the objective's value, so that a wrong gradient cannot vouch for itself."""
    fit = case.plain
    for step in 1e-4 * fit.uncertainty.root.T:
        below, peak, above = (
            fit.maximum.objective.evaluate(fit.parameters + side * step, 0).value
            for side in (-1, 0, 1)
        )
        assert abs(above - below) < 0.01 * (2 * peak - above - below)


@every_case
def test_shuffling_the_rows_changes_nothing(case):
    fit = case.fit(case.data.sample(frac=1, random_state=0))
    assert_same_fit(fit, case.plain)
    agree(fit.fitted.loc[case.data.index], case.plain.fitted)


@every_case
def test_rescaling_columns_only_rescales_their_coefficients(case):
    data = case.data
    fit = case.fit(data.assign(x=data.x * 1e9, z=data.z * 1e-12))
    assert_same_measures(fit, case.plain)
    agree(fit.fitted, case.plain.fitted)
    agree(fit.coef / fit.se, case.plain.coef / case.plain.se)


@every_case
def test_shifting_columns_changes_no_prediction(case):
    data = case.data
    fit = case.fit(data.assign(x=data.x + 1e5, z=data.z - 2000))
    assert_same_measures(fit, case.plain)
    agree(predictions(fit), predictions(case.plain))


@every_case
def test_chunking_changes_nothing(case):
    data = case.data.sort_values("region")  # early chunks then lack some levels
    fit = case.fit(open_data(data, chunk_rows=7))
    assert_same_fit(fit, case.plain)
    agree(predictions(fit), predictions(case.plain))


@every_case
def test_the_thread_count_changes_no_bit(case, monkeypatch):
    def fit_on(count):
        monkeypatch.setattr(source, "thread_count", lambda: count)
        return case.fit(open_data(case.data, chunk_rows=25))

    one, many = fit_on(1), fit_on(4)
    assert_array_equal(one.coef, many.coef)
    assert_array_equal(one.vcov, many.vcov)


@every_case
def test_the_compiled_path_changes_nothing(case, monkeypatch):
    plain = case.plain
    monkeypatch.setattr(matrix, "DENSE_CELLS", 0)
    fit = case.fit()
    assert fit.model.matrix_kind() is matrix.BlockMatrix
    assert_same_fit(fit, plain)
    agree(predictions(fit, case.data), predictions(plain))


@every_case
def test_starting_from_a_sample_changes_nothing(case):
    repeats = _FEWEST_ROWS // len(case.data) + 1
    fit = case.fit(pd.concat([case.data] * repeats).sort_values("region"))
    assert fit.maximum.problem.pilot or fit.method != "ml"  # those penalties need every row
    assert_same_fit(fit, case.fit(case.data.assign(copies=repeats), frequency="copies"))


@every_case
def test_frequency_equals_repeated_rows(case):
    data = case.data
    counted = case.fit(frequency="copies")
    repeated = case.fit(data.loc[data.index.repeat(data.copies)])
    assert_same_fit(counted, repeated)
    agree(counted.tidy().set_index("term"), repeated.tidy().set_index("term"))
    rows = repeated.fitted.index
    agree(predictions(counted, data), predictions(repeated, data))
    for kind in ["response"] if counted.family.support == "classes" else ["deviance", "pearson"]:
        agree(counted.residuals(kind).loc[rows], repeated.residuals(kind))


@every_case
def test_rows_with_a_missing_value_are_dropped_but_still_predicted(case):
    data = case.data
    data.loc["r3", "x"], data.loc["r8", "region"] = np.nan, None
    fit, complete = case.fit(data), data.dropna()
    assert_same_fit(fit, case.fit(complete))
    assert fit.fitted.index.equals(complete.index)
    agree(fit.predict(data), fit.fitted.reindex(data.index))


@every_case
def test_the_data_and_the_fit_leave_each_other_alone(case):
    data = case.data
    arrays = {name: column.to_numpy(copy=True) for name, column in data.items()}
    fits = case.fit(data), case.fit(arrays)
    for after in data, pd.DataFrame(arrays, index=data.index):
        pd.testing.assert_frame_equal(after, case.data)
    for name, values in arrays.items():
        values[:] = values[0]
        data.loc[:, name] = values
    for fit in fits:
        assert_same_fit(fit, case.plain)
        assert_same_fit(fit.update(), case.plain)


@every_case
def test_update_keeps_every_option(case):
    bigger = case.plain.update(". ~ . + copies")
    assert bigger.loglik > case.plain.loglik or bigger.deviance < case.plain.deviance
    assert_same_fit(bigger.update(". ~ . - copies"), case.plain)


@every_case
def test_a_search_that_is_cut_short_raises(case, monkeypatch):
    monkeypatch.setattr(optimize, "MOST_ITERATIONS", 0)
    with pytest.raises(lf.ConvergenceError, match="no estimates"):
        case.fit()


@pytest.mark.parametrize("case", [c for c in CASES if "robust" not in str(c)], ids=str)
def test_ends_found_together_are_those_found_one_by_one(case, monkeypatch):
    fit = case.fit(case.data.assign(copies=200), frequency="copies")
    with monkeypatch.context() as patch:
        patch.setattr(profile._Profile, "root", None)  # so many rows leave nothing to search for
        together = profile.profile_intervals(fit, 0.95)
    monkeypatch.setattr(profile, "_is_regular", lambda fit: False)
    errors = fit.se.to_numpy()[:, None]
    assert_allclose(together / errors, profile.profile_intervals(fit, 0.95) / errors, atol=1e-6)


@pytest.mark.parametrize("strays", [0, 2], ids=["separated", "only the sample is"])
def test_a_separated_sample_does_not_decide_the_fit(strays, monkeypatch):
    x = np.random.default_rng(0).normal(size=_FEWEST_ROWS)
    data = pd.DataFrame({"x": x, "y": x > 0})
    data.loc[len(data) - 10 - np.arange(strays), "y"] ^= True

    def fit():
        with warnings.catch_warnings(action="ignore", category=lf.SeparationWarning):
            return lf.glm("y ~ x", data, "binomial")

    piloted = fit()
    assert np.isinf(piloted.coef["x"]) == (not strays)
    monkeypatch.setattr("linkfit.fitting.problem.sample_of", lambda *_: None)
    assert_allclose(piloted.coef, fit().coef, rtol=1e-7)


def test_a_sample_that_says_little_does_not_choose_among_maxima(monkeypatch):
    rng, rows = np.random.default_rng(1), 50_000
    x, z = rng.normal(size=rows), rng.normal(size=rows)
    # Rare zeros at both ends of z give the zero part a maximum for each.
    y = rng.poisson(np.exp(0.3 * x - 0.5)) * (rng.random(rows) > 0.036 * (abs(z) > 1.5))
    fit = partial(lf.glm, "y ~ x", {"x": x, "z": z, "y": y}, "zero_inflated_poisson", zero="~ z")
    piloted = fit()
    monkeypatch.setattr("linkfit.fitting.problem.sample_of", lambda *_: None)
    agree(piloted.coef, fit().coef)


def test_the_sample_is_of_whole_rows_from_all_over_the_table():
    x = np.arange(300_001.0)
    model = lf.glm("cbind(a, b) ~ x", {"x": x, "a": x % 7, "b": 1 + x % 3}, "binomial").model
    chunks = sample_of(model.rows, len(x), 2).gather()
    for chunk in chunks:
        assert_array_equal(chunk.parts["mean"].numeric[1].values, chunk.places)
        assert_array_equal(chunk.response, [chunk.places % 7, 1 + chunk.places % 3])
    counts, _ = np.histogram(np.concatenate([chunk.places for chunk in chunks]), 16, (0, len(x)))
    assert_allclose(counts, len(x) / 20 / 16, rtol=0.05)


def test_a_streams_sample_is_taken_from_one_chunk_at_a_time():
    x, read, held = np.arange(float(_FEWEST_ROWS)), [], []
    stream = streamed(pd.DataFrame({"x": x, "y": x % 7}), 16)

    def watch(chunk):
        held.append(sum(each() is not None for each in read))
        read.append(weakref.ref(chunk))
        return chunk

    sample = sample_of(lf.lm("y ~ x", stream, threads=1).model.rows.map(watch), len(x), 2)
    assert sample.sum(lambda chunk: len(chunk.places)) == pytest.approx(10_000, rel=0.05)
    assert max(held) == 0


def test_rare_levels_that_the_sample_misjudges_change_nothing(monkeypatch):
    rng, rows = np.random.default_rng(2), 100_000
    g = rng.choice(60, rows, p=(share := 1 / np.arange(1, 61)) / share.sum())
    y = rng.poisson(np.exp(rng.normal(-1, 0.3, 60))[g])
    renewals, scaled = [], optimize.scaled_information
    monkeypatch.setattr(
        optimize, "scaled_information", lambda *given: renewals.append(1) or scaled(*given)
    )
    found, events = lf.glm("y ~ factor(g)", {"g": g, "y": y}, "poisson"), np.bincount(g, y)
    assert len(renewals) == 1
    log_means = np.log(events / np.bincount(g))
    assert_allclose(found.coef.iloc[1:], log_means[1:] - log_means[0], atol=1e-11)
    assert_allclose(found.se.iloc[1:], np.sqrt(1 / events[1:] + 1 / events[0]), rtol=1e-7)


def test_heavy_rows_do_not_hide_the_error_of_light_ones():
    rng, rows = np.random.default_rng(0), 60_000
    data = pd.DataFrame({"x": rng.normal(size=rows), "y": rng.random(rows) < 0.3, "w": 1e7})
    data["rare"] = np.arange(rows) < 4
    data.loc[:3, ["y", "w"]] = [[False, 1], [True, 1], [True, 1], [True, 1]]
    fit = lf.glm("y ~ x + rare", data, "binomial", weights="w")
    chance = fit.fitted[:4]
    assert_allclose(fit.se.iloc[-1], (chance * (1 - chance)).sum() ** -0.5, rtol=1e-6)
