"""Limits on threads are kept, and fits that overlap do not disturb each other."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info

import linkfit as lf
from linkfit.data import source
from linkfit.engine import matrix
from linkfit.engine.kernels import kernel
from linkfit.engine.objective import RowLikelihood


def table(seed, rows=60_000):
    rng = np.random.default_rng(seed)
    x, g = rng.normal(size=rows), rng.integers(5, size=rows)
    return pd.DataFrame({"x": x, "g": g, "y": rng.random(rows) < 1 / (1 + np.exp(g / 4 - x))})


def blas_threads():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


@pytest.mark.parametrize("name", source.THREAD_VARIABLES)
def test_each_usual_variable_caps_the_threads(name, monkeypatch):
    for other in source.THREAD_VARIABLES:
        monkeypatch.delenv(other, raising=False)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    for text, count in {"3": 3, "2,4": 2, "99": 8, "": 8, "0": 8, "many": 8}.items():
        monkeypatch.setenv(name, text)
        assert source.thread_count() == count


@pytest.mark.parametrize("rows", [500, 60_000])
def test_one_thread_means_the_caller_alone(rows, monkeypatch):
    seen, share = set(), RowLikelihood._share

    def watched(*arguments):
        seen.add((threading.get_ident(), max(blas_threads(), default=1)))
        return share(*arguments)

    monkeypatch.setattr(RowLikelihood, "_share", watched)
    lf.glm("y ~ x", table(0, rows), "binomial", threads=1).update(". ~ . + g")
    assert seen == {(threading.get_ident(), 1)}


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_results_and_errors_come_in_order_on_no_more_threads_than_allowed(threads):
    used, results = set(), []

    def work(item):
        used.add(threading.get_ident())
        time.sleep(0.002 * (item % 3 == 0))
        if item >= 21:
            raise ValueError(item)
        return sum(source.threaded_map(abs, range(item), threads))

    with pytest.raises(ValueError, match="21"):
        results.extend(source.threaded_map(work, range(40), threads))
    assert results == [sum(range(item)) for item in range(21)]
    assert len(used) <= threads


def test_every_thread_works_in_the_callers_context():
    setting, together = ContextVar("setting", default="unset"), threading.Barrier(3, timeout=600)

    def work(_):
        together.wait()
        return setting.get()

    setting.set("the caller's")
    assert list(source.threaded_map(work, range(3), 3)) == ["the caller's"] * 3


def test_fits_that_overlap_are_those_made_alone(monkeypatch):
    monkeypatch.setattr(matrix, "DENSE_CELLS", 100_000)
    tables, before = [table(0), table(1, 300), table(2)], blas_threads()

    def fit(data):
        model = lf.glm("y ~ x + factor(g)", data, "binomial")
        return np.column_stack([model.coef, model.se, model.confint()])

    alone = list(map(fit, tables))
    with ThreadPoolExecutor(6) as pool:
        for found, expected in zip(pool.map(fit, 2 * tables), 2 * alone, strict=True):
            assert_array_equal(found, expected)
    assert blas_threads() == before


def test_a_kernel_that_cannot_be_kept_on_disk_still_runs():
    def double(x):
        return 2 * x

    double.__code__ = double.__code__.replace(co_filename="nowhere/at/all.py")
    assert kernel(double)(2) == 4
