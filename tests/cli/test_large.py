"""Commands on rows that are not in memory: streamed, or on a cluster."""

import os
import socket

import large
import pandas as pd
import pyarrow as pa
import pytest
from command_line import TABLES, as_json, flat, run

import linkfit as lf
from linkfit.cli import options
from linkfit.data import source
from linkfit.io import read as scan

AIR = lf.read(TABLES / "airquality.csv")


@pytest.fixture
def folder(tmp_path):
    AIR.to_csv(tmp_path / "air.csv", index=False)
    (tmp_path / "air").mkdir()
    for month, rows in AIR.groupby("Month"):
        rows.to_parquet(tmp_path / f"air/{month}.parquet", index=False)
    return tmp_path


@pytest.fixture
def streaming(monkeypatch):
    """A switch that makes every file large, and any reading of a whole one a failure."""

    def start():
        monkeypatch.setattr(scan, "WHOLE_BYTES", 0)
        monkeypatch.setattr(scan, "read_table", lambda *_, **__: pytest.fail("It was read whole."))

    return start


def numbers(document):
    """All the floats of a JSON document, in order."""
    if isinstance(document, dict | list):
        values = document.values() if isinstance(document, dict) else document
        return [number for each in values for number in numbers(each)]
    return [document] if isinstance(document, float) else []


@pytest.mark.parametrize(
    "line",
    [
        "fit 'I(Temp > 80) ~ Wind + Ozone' air.csv --cluster Day",
        "compare 'Wind ~ Temp' 'Wind ~ Temp + Ozone' air",
        "describe 'air/*.parquet' Wind Ozone --by Month",
    ],
)
def test_a_large_file_is_streamed_to_the_same_numbers(folder, streaming, line):
    whole = as_json(line, folder)
    streaming()
    assert numbers(as_json(line, folder)) == pytest.approx(numbers(whole), rel=1e-6)


def test_every_output_works_on_a_stream_and_its_script_streams_too(folder, streaming):
    streaming()
    outputs = "--report r.html --table t.md --save m.json --interpret --progress"
    status, out, err = run(f"fit 'Wind ~ Temp' air {outputs}", folder)
    assert status == 0
    assert "Pass 1" in err
    assert "Fitted equation" in out
    assert "lf.scan(" in (folder / "r.html").read_text(encoding="utf-8")
    assert lf.load(folder / "m.json").coef.tolist() == pytest.approx(lf.lm("Wind ~ Temp", AIR).coef)


def test_what_needs_all_the_rows_is_refused_with_the_option_to_give(folder, streaming):
    streaming()
    assert "--alpha" in flat(run("fit 'Wind ~ Temp' air --penalty lasso", folder)[2])


def test_threads_limits_every_pool_and_only_for_the_command(monkeypatch):
    def limits():
        return source.thread_count(), pa.cpu_count(), os.environ.get("OMP_NUM_THREADS")

    before, seen, read = limits(), [], options.read_or_scan
    monkeypatch.setattr(
        options, "read_or_scan", lambda *a, **k: seen.append(limits()) or read(*a, **k)
    )
    assert run("fit 'low ~ age' birthwt.csv --threads 1")[0] == 0
    assert (seen, limits()) == ([(1, 1, "1")], before)


def test_no_rows_leave_the_cluster(folder, monkeypatch):
    line = "compare 'Wind ~ Temp' 'Wind ~ Temp + Ozone' air"
    whole = as_json(line, folder)
    monkeypatch.setattr(options, "_connect", lambda _: large.pretend_cluster())
    found = as_json(f"{line} --scheduler pretended", folder)
    assert numbers(found) == pytest.approx(numbers(whole), rel=1e-6)


def test_the_script_reads_whole_a_file_that_was_sent_to_the_cluster(tmp_path, monkeypatch):
    pd.DataFrame({"x": [1, 2, 3], "y": [1.5, 3, 2]}).to_stata(tmp_path / "d.dta")
    monkeypatch.setattr(options, "_connect", lambda _: large.pretend_cluster())
    monkeypatch.setattr("linkfit.report", lambda *_, data_code, **__: print(data_code))
    out = run("fit 'y ~ x' d.dta --scheduler pretended --report r.html", tmp_path)[1]
    assert "data = lf.read('d.dta')" in out


def test_a_scheduler_that_is_not_there_is_named(monkeypatch):
    monkeypatch.setattr(options, "_SCHEDULER_TIMEOUT", 0.2)
    with socket.socket() as held:  # ours, and never listening
        held.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{held.getsockname()[1]}"
        status, _, err = run(f"fit 'low ~ age' birthwt.csv --scheduler {address}")
    assert status == 1
    assert f"No Dask scheduler answered at {address!r}" in flat(err)


@pytest.mark.parametrize("address", ["", "8786", "127.0.0.1", "tcp://127.0.0.1:port"])
def test_an_address_needs_a_host_and_a_port(monkeypatch, address):
    monkeypatch.setattr("distributed.Client", lambda *_, **__: pytest.fail("It was tried."))
    assert "needs a host and a port" in run(f"describe birthwt.csv --scheduler={address}")[2]


@pytest.mark.xdist_group("cluster")
def test_a_real_cluster_gives_the_same_fit(folder):
    line, address = "fit 'Wind ~ Temp + Ozone' air", large.local_cluster().scheduler_address
    found = as_json(f"{line} --scheduler {address} --save m.json", folder)
    assert numbers(found) == pytest.approx(numbers(as_json(line, folder)), rel=1e-6)
    assert as_json("show m.json", folder) == found
