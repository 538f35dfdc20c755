"""Fit a table that is not in memory: streamed from Parquet or CSV, and on a Dask cluster.

    python benchmarks/large.py [--rows 50000000] [--shared-rows 2000000] [--csv]

Every step runs in a process of its own, so that each peak of resident memory is that step's alone.
50 million rows take about 3 GB in the temporary folder. Linux and macOS only.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest.mock import patch

import numpy as np
from timing import machine

FORMULA = "y ~ x0 + x1 + x2 + x3 + x4 + log(size) + region + kind"
GOAL_BYTES = 10**9
BLOCK_ROWS = 1_000_000
BLOCKS_IN_FILE = 10


def block(number, rows):
    """Logistic, with 6 numeric columns, a categorical, a text column and one that is unused."""
    import pandas as pd

    rng = np.random.default_rng([8, number])
    frame = pd.DataFrame({f"x{j}": rng.normal(size=rows) for j in range(5)})
    eta = frame.to_numpy() @ [0.5, -0.3, 0.2, 0.1, 0.0]
    region, kind = rng.integers(20, size=rows), rng.integers(4, size=rows)
    frame["size"], frame["unused"] = rng.lognormal(size=rows), rng.normal(size=rows)
    frame["region"] = pd.Categorical.from_codes(region, [f"r{k:02}" for k in range(20)])
    frame["kind"] = pd.array(["flat", "house", "shop", "office"], dtype="str").take(kind)
    eta += 0.4 * np.log(frame["size"].to_numpy()) + 0.05 * region - 0.2 * kind - 1
    frame["y"] = rng.random(rows) < 1 / (1 + np.exp(-eta))
    return frame


def make(path, rows):
    """A CSV file, or a folder of Parquet files with a million rows to a row group."""
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    starts = list(enumerate(range(0, rows, BLOCK_ROWS)))
    schema = pa.Table.from_pandas(block(0, 1)).schema
    if path.suffix == ".csv":
        files = [(pa.csv.CSVWriter, path, starts)]
    else:
        path.mkdir()
        files = [
            (pa.parquet.ParquetWriter, path / f"part-{at}.parquet", starts[at:][:BLOCKS_IN_FILE])
            for at in range(0, len(starts), BLOCKS_IN_FILE)
        ]
    for writer, file, own in files:
        with writer(file, schema) as out:
            for number, start in own:
                out.write_table(pa.Table.from_pandas(block(number, min(BLOCK_ROWS, rows - start))))


def fitted(data):
    """The estimates and their standard errors, with the time and the memory that they took."""
    import linkfit as lf

    start = time.perf_counter()
    model = lf.glm(FORMULA, data(), "binomial")
    numbers = np.concatenate([model.coef, model.se])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    return {"numbers": numbers, "seconds": time.perf_counter() - start, "peak": peak}


def in_memory(path):
    import linkfit as lf

    return fitted(lambda: lf.read(path))


def streamed(path):
    """Passes are counted in whole readings of the table, so one over a sample is a fraction."""
    import linkfit as lf
    from linkfit.io.stream import Stream

    shares, each = [], Stream.each

    def counted(source, function):
        shares.append(len(source) / (len(source.reader.bounds) - 1))
        return each(source, function)

    with patch.object(Stream, "each", counted):
        return fitted(lambda: lf.scan(path)) | {"passes": sum(shares)}


def on_cluster(path):
    """The traffic is all that passes in and out of this process: the client and the scheduler."""
    import dask.dataframe as dd
    from distributed import Client, LocalCluster
    from distributed.comm import tcp

    from linkfit.io.dask import PersistedFrame

    rounds, sent, received = [], [], []
    compute, to_frames, from_frames = PersistedFrame.compute, tcp.to_frames, tcp.from_frames

    def counted(cluster, tasks):
        rounds.append(1)
        return compute(cluster, tasks)

    async def sending(*arguments, **options):
        frames = await to_frames(*arguments, **options)
        sent.extend(memoryview(frame).nbytes for frame in frames)
        return frames

    async def receiving(frames, **options):
        received.extend(memoryview(frame).nbytes for frame in frames)
        return await from_frames(frames, **options)

    local = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )
    with (
        local,
        Client(local),
        patch.object(PersistedFrame, "compute", counted),
        patch.multiple(tcp, to_frames=sending, from_frames=receiving),
    ):
        frame = dd.read_parquet(path, split_row_groups=True).repartition(npartitions=8)
        found = fitted(lambda: frame) | {"partitions": frame.npartitions}
        return found | {"rounds": len(rounds), "sent": sum(sent), "received": sum(received)}


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def report(how, rows, found, reference=None):
    passes = f"{found['passes']:.1f}" if "passes" in found else ""
    gap = ""
    if reference is not None:
        _, errors = np.split(reference["numbers"], 2)
        difference = np.abs(found["numbers"] - reference["numbers"])
        gap = f"{np.max(difference / np.tile(errors, 2)):.0e}"
    seconds, megabytes = found["seconds"], found["peak"] / 1e6
    print(f"| {how} | {rows:,} | {seconds:.1f} | {megabytes:.0f} | {passes} | {gap} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=50_000_000)
    parser.add_argument("--shared-rows", type=int, default=2_000_000, help="for every method")
    parser.add_argument("--csv", action="store_true", help="also stream all the rows as CSV")
    options = parser.parse_args()
    few, many = options.shared_rows, options.rows

    print(machine(), "", sep="\n")
    print("| data | rows | seconds | peak MB | passes | gap from memory, in standard errors |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        apart(make, folder / "few", few)
        apart(make, folder / "few.csv", few)
        apart(in_memory, folder / "few")  # so that no timed fit waits for the compiler
        report("Parquet, read whole", few, reference := apart(in_memory, folder / "few"))
        report("Parquet, streamed", few, apart(streamed, folder / "few"), reference)
        report("CSV, streamed", few, apart(streamed, folder / "few.csv"), reference)
        report("Dask (the client's MB)", few, dask := apart(on_cluster, folder / "few"), reference)
        apart(make, folder / "many", many)
        report("Parquet, streamed", many, large := apart(streamed, folder / "many"))
        if options.csv:
            apart(make, folder / "many.csv", many)
            report("CSV, streamed", many, apart(streamed, folder / "many.csv"))

    rounds = dask["rounds"]
    print(
        f"\nOn Dask, {dask['partitions']} partitions: {rounds} round trips, each with "
        f"{dask['sent'] / rounds / 1e3:.0f} kB out of the client and scheduler and "
        f"{dask['received'] / rounds / 1e3:.0f} kB in."
    )
    verdict = "met" if large["peak"] < GOAL_BYTES else "MISSED"
    print(f"The goal of under {GOAL_BYTES / 1e6:,.0f} MB at {many:,} rows is {verdict}.")
    return 0 if verdict == "met" else 1


if __name__ == "__main__":
    sys.exit(main())
