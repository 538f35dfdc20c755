"""A real cluster: two worker processes on this machine, shared by all of these tests."""

import os
import signal
import time
from unittest.mock import patch

import dask
import dask.dataframe as dd
import large
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from distributed.comm import tcp
from numpy.testing import assert_allclose

import linkfit as lf
from linkfit.io.dask import PersistedFrame
from linkfit.io.sources import open_data

FORMULA = "y ~ ns(x, 3) + g + h"


@pytest.fixture(scope="module")
def client():
    with Client(large.local_cluster(), set_as_default=False) as connected:
        yield connected


@pytest.fixture(autouse=True)
def _on_the_cluster(client):
    with dask.config.set(scheduler=client):
        yield


def table(sizes):
    """Rows that are made on the workers, and the same rows made here.

    Each partition lacks a level of each factor, and every firm has rows in all of them.
    """

    def partition(number):
        random, rows = np.random.default_rng(number), sizes[number]
        x, firm = random.normal(number, size=rows), random.integers(15, size=rows)
        g, h = (random.choice(np.delete(list("abc"), number % 3), rows) for _ in range(2))
        y = random.poisson(np.exp(x / 5 + (g == "b") / 2 + firm / 15))
        columns = {"y": y, "x": x, "g": pd.array(g, "str"), "h": pd.Categorical(h), "firm": firm}
        return pd.DataFrame(columns)

    here = pd.concat(map(partition, range(len(sizes))), ignore_index=True)
    meta = dd.utils.clear_known_categories(here[:0].astype({"h": "category"}))
    return dd.from_map(partition, range(len(sizes)), meta=meta, enforce_metadata=False), here


def assert_same(found, expected):
    assert list(found.coef.index) == list(expected.coef.index)
    assert_allclose(found.coef, expected.coef, rtol=1e-8)
    assert_allclose(found.se, expected.se, rtol=1e-8)


def test_a_fit_equals_the_fit_in_memory():
    frame, here = table([0, 150, 200, 0, 180, 170])
    found, expected = (lf.glm(FORMULA, d, "poisson", cluster="firm") for d in (frame, here))
    assert_same(found, expected)
    assert found.deviance == pytest.approx(expected.deviance, rel=1e-10)
    assert_allclose(found.predict(frame).compute(), expected.predict(here), rtol=1e-8)


def test_an_error_arrives_as_it_would_from_memory():
    frame, here = table([50, 60, 70])
    messages = []
    for data in (frame, here):
        with pytest.raises(lf.DataError) as raised:
            lf.glm("y ~ log(3.5 - x)", data, "poisson")
        messages.append(str(raised.value))
    assert messages[0] == messages[1]


def test_what_reaches_the_client_does_not_grow_with_the_rows():
    """Counted where bytes enter this process, which also holds the scheduler."""
    received, from_frames = [], tcp.from_frames

    async def counted(frames, **options):
        received.append(sum(memoryview(each).nbytes for each in frames))
        return await from_frames(frames, **options)

    frame, here = table([150_000] * 3)
    with patch.object(tcp, "from_frames", counted):
        found = lf.glm("y ~ x + g", frame, "poisson")
        during_fit = sum(received)
        frame[["y"]].compute()
    assert sum(received) - during_fit > 8 * len(here), "The count must be able to see rows."
    assert during_fit < 8 * len(here) / 2
    assert_same(found, lf.glm("y ~ x + g", here, "poisson"))


def test_the_users_graph_is_computed_once_and_freed_with_the_fit(client, tmp_path):
    def noted(part):
        if len(part):
            (tmp_path / os.urandom(8).hex()).touch()
        return part

    frame, _ = table([40, 41, 42])
    source = open_data(
        frame.map_partitions(noted, meta=frame, enforce_metadata=False), expect=["y"]
    )
    assert len({source.sum(lambda chunk: chunk["y"].values.sum()) for _ in range(3)}) == 1
    assert len(list(tmp_path.iterdir())) == 3
    keys = {partition.key for partition in source.cluster.partitions}
    assert keys <= client.futures.keys()
    del source
    client.submit(int, pure=False).result()
    assert not keys & client.futures.keys()


def test_a_closed_client_is_named_as_the_cause(client):
    address = client.scheduler.address
    with Client(address, set_as_default=False) as brief, dask.config.set(scheduler=brief):
        source = open_data(table([10, 11])[0])
        assert source.sum(lambda chunk: chunk.rows) == 21
    with pytest.raises(lf.LimitError, match="client that held them is closed"):
        source.sum(lambda chunk: chunk.rows)


@pytest.fixture
def restart(_on_the_cluster):
    """Work on a cluster of the test's own, which this function restarts."""
    where = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **where) as cluster,
        Client(cluster, set_as_default=False) as own,
        dask.config.set(scheduler=own),
    ):

        def restarted():
            # The worker is replaced here, since on a busy machine Dask may fail to bring it back.
            cluster.scale(0)
            while own.nthreads() or cluster.workers:
                time.sleep(0.01)
            own.restart()
            cluster.scale(1)
            own.wait_for_workers(1)

        yield restarted


def test_a_restart_loses_only_what_cannot_be_computed_again(restart, tmp_path):
    frame, here = table([61, 62, 63])
    (shift := tmp_path / "shift").write_text("0")
    edited = frame.map_partitions(
        lambda part: part.assign(x=part["x"] + int(shift.read_text())),
        meta=frame,
        enforce_metadata=False,
    )
    plain, persisted, changed, expected = (
        lf.glm("y ~ x + g", data, "poisson")
        for data in (frame, frame.assign(copy=2).persist(), edited, here)
    )
    shift.write_text("1")
    restart()
    assert plain.statistics.null.deviance == pytest.approx(expected.statistics.null.deviance)
    assert_allclose(plain.residuals().compute(), expected.residuals(), rtol=1e-7)
    with pytest.raises(lf.LimitError, match=r"lost the table's rows.*persisted"):
        lf.marginal_effects(persisted)
    with pytest.raises(lf.DataError, match="had different rows when it was computed again"):
        lf.marginal_effects(changed)


def test_a_restart_during_a_fit_changes_nothing(restart):
    frame, here = table([64, 65, 66])
    compute, rounds = PersistedFrame.compute, []

    def restarting(cluster, tasks):
        rounds.append(1)
        if len(rounds) == 4:
            restart()
        return compute(cluster, tasks)

    with patch.object(PersistedFrame, "compute", restarting):
        found = lf.glm("y ~ x + g", frame, "poisson")
    assert len(rounds) > 4
    assert_same(found, lf.glm("y ~ x + g", here, "poisson"))


def test_a_worker_that_is_killed_during_a_fit_changes_nothing(client):
    frame, _ = table([210, 220, 230, 240])
    compute, rounds, killed = PersistedFrame.compute, [], []

    def counting(cluster, tasks):
        rounds.append(1)
        return compute(cluster, tasks)

    def killing(cluster, tasks):
        rounds.pop()
        if len(rounds) == 3:  # within Newton's last steps
            (holder, *_), *_ = client.who_has(cluster.partitions).values()
            nannies = large.local_cluster().workers.values()
            (nanny,) = (each for each in nannies if each.worker_address == holder)
            nanny.close_gracefully()  # only so that it starts no other worker
            killed.append(nanny.pid)
            os.kill(nanny.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        return compute(cluster, tasks)

    with patch.object(PersistedFrame, "compute", counting):
        undisturbed = lf.glm("y ~ x + g", frame, "poisson")
    with patch.object(PersistedFrame, "compute", killing):
        disturbed = lf.glm("y ~ x + g", frame.assign(copy=1), "poisson")
    assert len(killed) == 1
    assert disturbed.coef.equals(undisturbed.coef)
    assert disturbed.se.equals(undisturbed.se)
    assert len(client.nthreads()) == 1
