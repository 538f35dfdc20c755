import datetime
import decimal
import pickle
import weakref

import large
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import linkfit as lf
from linkfit.data.table import row_labels
from linkfit.io import read as scan
from linkfit.io.formats import ReadOptions
from linkfit.io.output import write_rows
from linkfit.io.parquet_stream import OpenRun
from linkfit.io.sources import open_data

QUINE = lf.datasets.load("quine")


def gathered(source):
    return pd.concat(source.each(lambda chunk: chunk.to_pandas()))


def assert_streams_as_it_reads(path, chunk_rows=2, **options):
    whole = lf.read(path, **options)
    source = lf.scan(path, chunk_rows=chunk_rows, **options)
    seen = open_data(whole.reset_index(drop=True))
    assert_frame_equal(gathered(source), gathered(seen), check_exact=True)
    with large.pretend_cluster(rows=False):
        spread = open_data(scan.dask_frame(path, ReadOptions.of(**options)), chunk_rows=chunk_rows)
        assert_frame_equal(gathered(spread), gathered(seen), check_exact=True)
    return whole


def shards(folder, *columns, **options):
    for number, values in enumerate(columns):
        pq.write_table(pa.table({"v": values}), folder / f"part-{number}.parquet", **options)
    return folder


@pytest.mark.parametrize(("group_rows", "threads"), [(1, 1), (7, 2), (40, 5), (1_000, 3)])
def test_chunks_are_bounded_whatever_the_row_groups(tmp_path, group_rows, threads):
    QUINE.to_parquet(path := tmp_path / "q.parquet", row_group_size=group_rows)
    source = open_data(lf.scan(path, chunk_rows=16), threads=threads)
    assert source.reduce(lambda chunk: chunk.rows, max) <= 16
    assert_frame_equal(gathered(source), gathered(open_data(QUINE)))
    backwards = source.only(range(len(source))[::-3])
    for rows in backwards.each(lambda chunk: chunk.to_pandas(["Days"])):
        assert_array_equal(rows["Days"], QUINE["Days"][rows.index])


def test_a_pass_reads_only_the_columns_used_and_each_once(tmp_path, monkeypatch):
    QUINE.to_parquet(path := tmp_path / "q.parquet")
    read, pieces = [], OpenRun._pieces
    monkeypatch.setattr(OpenRun, "_pieces", lambda *a: read.append(a[1]) or pieces(*a))
    days = open_data(lf.scan(path, chunk_rows=3), threads=4).map(lambda t: t["Days"].values.sum())
    assert days.zip(days).sum(sum) == 2 * QUINE["Days"].sum()
    assert read == ["Days"]


def test_a_row_group_that_is_left_half_read_is_freed_at_once(tmp_path, monkeypatch):
    opened, start = [], OpenRun.__init__
    monkeypatch.setattr(
        OpenRun, "__init__", lambda run, *a: opened.append(weakref.ref(run)) or start(run, *a)
    )
    source = lf.scan(shards(tmp_path, range(9), range(9)), chunk_rows=3)
    assert source.only([0, 3]).sum(lambda chunk: chunk["v"].values.sum()) == 6
    assert [run() for run in opened] == [None, None]


def test_a_huge_row_group_is_never_held_whole(tmp_path):
    values = np.random.default_rng(0).normal(size=2_000_000)
    shards(tmp_path, values, row_group_size=len(values))
    before, source = pa.total_allocated_bytes(), open_data(lf.scan(tmp_path), threads=1)
    peak = source.reduce(lambda chunk: (chunk["v"], pa.total_allocated_bytes())[1], max)
    assert peak - before < values.nbytes / 2


def test_every_type_streams_as_it_reads(tmp_path):
    columns = {
        "small": pa.array([1, 2, None, None, 5], pa.int8()),
        "single": pa.array([0.1, 2, None, 4, 5], pa.float32()),
        "flag": [True, False, None, None, True],
        "cost": [None, None, decimal.Decimal("0.30"), decimal.Decimal("1.10"), None],
        "day": [None, None, datetime.date(2024, 1, 2), None, None],
        "at": pa.array([0, 1, 2, None, 4], pa.timestamp("s", "Europe/Oslo")),
        "clock": [None, None, datetime.time(9), None, datetime.time(10)],
        "raw": [None, None, b"a", b"b", None],
        "text": [None, None, "b", "a", "b"],
        "a.b": [1.5, 2, 3, 4, -99],
    }
    pq.write_table(pa.table(columns), path := tmp_path / "t.parquet", row_group_size=3)
    assert_streams_as_it_reads(path)
    assert len(assert_streams_as_it_reads(path, missing=[-99, "a"], rows=4)) == 4


def test_row_labels_that_pandas_saved_are_not_columns(tmp_path):
    frame = QUINE.iloc[[5, 3, 9]]
    frame.attrs["labels"] = {"Days": "Days absent"}
    frame.to_parquet(tmp_path / "a.parquet")
    QUINE.iloc[:2].to_parquet(tmp_path / "b.parquet")
    assert list(assert_streams_as_it_reads(tmp_path).columns) == list(QUINE.columns)
    assert lf.scan(tmp_path).metadata.labels == frame.attrs["labels"]


def test_a_partitioned_folder_with_its_writers_records(tmp_path):
    root = tmp_path / "run=1"
    places = ["year=2024/site=a%20b", "year=2024/site=__HIVE_DEFAULT_PARTITION__", "year=9/site=c"]
    for number, place in enumerate([*places, "_temporary/0", ".checkpoints"]):
        (root / place).mkdir(parents=True)
        shards(root / place, [number, 1], pa.array([], pa.string()), [0.5])
        (root / place / "_SUCCESS").touch()
        (root / place / ".part-0.parquet.crc").touch()
    for path in (root, root / "**" / "*"):
        whole = assert_streams_as_it_reads(path)
        assert list(whole.columns) == ["v", "year", "site"]
        assert whole["year"].tolist() == [9] * 3 + [2024] * 6
        assert whole["site"].fillna("").tolist() == ["c"] * 3 + [""] * 3 + ["a b"] * 3


def test_a_table_that_keeps_deleted_rows_is_refused(tmp_path):
    (tmp_path / "_delta_log").mkdir()
    (tmp_path / "year=1").mkdir()
    for path in (tmp_path, shards(tmp_path / "year=1", [1])):
        with pytest.raises(lf.ReadError, match="Delta Lake"):
            lf.scan(path)


@pytest.mark.parametrize(
    "values",
    [[0.5, 10.0], [False, True], pd.to_datetime(["2024-01-02", "2024-11-01"]), ["01", "1"]],
)
def test_folders_give_columns_of_the_type_that_was_written(tmp_path, values):
    frame = pd.DataFrame({"v": [1, 2], "key": values})
    for key in frame["key"].astype(str):
        (tmp_path / f"key={key}").mkdir()
        shards(tmp_path / f"key={key}", [1])
    assert assert_streams_as_it_reads(tmp_path)["key"].tolist() == frame["key"].tolist()


def test_no_file_of_a_folder_is_passed_over_or_counted_twice(tmp_path):
    (folder := tmp_path / "table").mkdir()
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (shards(folder, [1]) / "linked").symlink_to(shards(elsewhere, [2]))
    (folder / "README").write_text("Two rows.")
    assert sorted(lf.read(folder)["v"]) == [1, 2]
    for target, message in [(folder, "are the same file"), ("gone", "No such file")]:
        (link := folder / "link.parquet").symlink_to(target)
        with pytest.raises(lf.ReadError, match=message):
            lf.read(folder)
        link.unlink()
    (elsewhere / "part-0.parquet").rename(elsewhere / "000000_0")
    assert lf.read(elsewhere)["v"].tolist() == [2]
    with pytest.raises(lf.ReadError, match="000000_0' is Parquet but is not named like"):
        lf.read(folder)
    with pytest.raises(lf.ReadError, match="README' is not Parquet"):
        lf.read(folder / "R*")


def test_categoricals_of_numbers_stay_factors(tmp_path):
    frame = pd.DataFrame(
        {
            "dose": pd.Categorical([10.5, 10.5, 2.5, None, -99]),
            "grade": pd.Categorical([10, 10, 9, 9, 2], ordered=True),
            "site": ["7", "7", "10", "10", "10"],
        }
    )
    frame.to_parquet(path := tmp_path / "t.parquet", row_group_size=2)
    assert_frame_equal(assert_streams_as_it_reads(path), frame)
    assert list(assert_streams_as_it_reads(path, missing=-99)["dose"].cat.categories) == [2.5, 10.5]
    frame.to_parquet(path := tmp_path / "parts", partition_cols=["grade", "site"])
    assert assert_streams_as_it_reads(path).dtypes[1:].equals(frame.dtypes[1:])


def test_the_far_dates_of_spark_do_not_overflow(tmp_path):
    days = [datetime.datetime(2020, 1, 1), datetime.datetime(9999, 12, 31)]
    for path in (shards(tmp_path, days, flavor="spark"), tmp_path / "part-0.parquet"):
        assert assert_streams_as_it_reads(path)["v"].tolist() == days


@pytest.mark.parametrize(
    ("orders", "ordered", "levels"),
    [
        (["zma", "zma"], False, "zma"),
        (["za", "zma"], True, "zma"),
        (["ma", "zm"], False, "zma"),
        (["bc", "ab", "d"], False, "abcd"),
    ],
)
def test_levels_keep_their_order_across_shards(tmp_path, orders, ordered, levels):
    shards(tmp_path, *(pd.Categorical([own[-1]] * 3, list(own), ordered) for own in orders))
    assert assert_streams_as_it_reads(tmp_path)["v"].cat.categories.tolist() == list(levels)


def test_levels_keep_their_order_across_the_row_groups_of_one_file(tmp_path):
    orders = [["z", "a"], ["z", *(f"m{at}" for at in range(100)), "a"], ["z", "m0"]]
    orders.append(["a", *(f"n{at}" for at in range(100))])
    tables = [pa.table({"v": pd.Categorical(own[-1:], own)}) for own in orders]
    with pq.ParquetWriter(path := tmp_path / "t.parquet", tables[0].schema) as writer:
        for table in tables:
            writer.write_table(table)
    levels = assert_streams_as_it_reads(path)["v"].cat.categories.tolist()
    assert levels == [*orders[1], *orders[3][1:]]


def test_numbers_that_each_shard_has_alone_are_ordered_as_numbers(tmp_path):
    shards(tmp_path, *(pd.Categorical([level]) for level in ("10.5", "2.5", "-1")))
    assert lf.read(tmp_path)["v"].cat.categories.tolist() == ["-1", "2.5", "10.5"]


def test_ranks_that_contradict_each_other(tmp_path):
    shards(tmp_path, *(pd.Categorical(["a"], list(own), ordered=True) for own in ("ab", "ba")))
    for read in (lf.read, lambda path: gathered(lf.scan(path))):
        with pytest.raises(lf.DataError, match="'v'"):
            read(tmp_path)


def test_a_polars_categorical_is_sorted(tmp_path):
    frame = pl.DataFrame({"v": list("zzmaa")}, schema={"v": pl.Categorical})
    frame.write_parquet(path := tmp_path / "p.parquet", row_group_size=2)
    assert assert_streams_as_it_reads(path)["v"].cat.categories.tolist() == list("amz")


@pytest.mark.parametrize("read", [lf.read, lf.scan])
@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"v": ["a"]}, r"'v' is int64 in '.*part-0.parquet' but string in '.*z.parquet'"),
        ({"v": [1], "w": [1]}, r"'w' is in '.*z.parquet' but not in '.*part-0.parquet'"),
        ({"V": [1]}, r"'v' is in '.*part-0.parquet' but not in '.*z.parquet'"),
    ],
)
def test_shards_that_disagree(tmp_path, read, other, message):
    pq.write_table(pa.table(other), shards(tmp_path, [1], [2]) / "z.parquet")
    with pytest.raises(lf.ReadError, match=message):
        read(tmp_path)


def test_a_damaged_shard_is_named(tmp_path):
    (shards(tmp_path, [1]) / "z.parquet").write_bytes(b"PAR1")
    with pytest.raises(lf.ReadError, match=r"z\.parquet' is a damaged or incomplete Parquet file"):
        lf.scan(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda path: pq.write_table(pa.table({"v": [7, 8, 9]}), path), "has changed"),
        (lambda path: path.write_bytes(b""), "has changed"),
        (lambda path: path.unlink(), "has been moved or deleted"),
    ],
)
def test_a_file_that_changes_between_passes(tmp_path, change, message):
    source = lf.scan(shards(tmp_path, [1, 2], [3, 4]), chunk_rows=1)
    assert source.sum(lambda chunk: chunk["v"].values.sum()) == 10
    change(tmp_path / "part-1.parquet")
    with pytest.raises(lf.ReadError, match=rf"part-1\.parquet' {message} since"):
        source.sum(lambda chunk: chunk["v"].values.sum())


def test_a_large_file_streams_by_itself(tmp_path, monkeypatch):
    QUINE.to_parquet(path := tmp_path / "q.parquet")
    whole = lf.glm("Days ~ Age + Sex", path, "poisson")
    monkeypatch.setattr(scan, "WHOLE_CELLS", QUINE.size - 1)
    streamed = lf.glm("Days ~ Age + Sex", path, "poisson")
    assert (whole.model.data.in_memory, streamed.model.data.in_memory) == (True, False)
    assert_allclose(streamed.coef, whole.coef, rtol=1e-10)
    stream, _ = scan.read_or_scan(path, ReadOptions(), first_label=1)
    assert stream.ask(lambda chunk: chunk.index[0]) == 1


def test_rows_are_named_by_their_place_in_the_whole(tmp_path):
    source = lf.scan(shards(tmp_path, [1, 2, 3], [4, -5, 6]), chunk_rows=2)
    assert row_labels(source, [4, 0]).tolist() == [4, 0]
    with pytest.raises(lf.ResponseError, match="first: row 4,"):
        lf.glm("v ~ 1", source, "poisson")


def test_an_array_of_weights_and_a_file_with_no_rows(tmp_path):
    weights = np.arange(len(QUINE)) % 3
    fits = [lf.lm("Days ~ Sex", d, weights=weights) for d in (QUINE, large.streamed(QUINE))]
    assert_allclose(fits[1].coef, fits[0].coef, rtol=1e-12)
    with pytest.raises(lf.DataError, match="no rows"):
        lf.lm("Days ~ Sex", large.streamed(QUINE[:0]))


def test_a_stream_keeps_nothing_but_a_sample_can_be_held(tmp_path):
    values = lf.scan(shards(tmp_path, range(9)), chunk_rows=3).map(lambda chunk: chunk["v"].values)
    kept, sample = values.cached(lambda chunk: 0), values.only([0, 2]).map(min).held()
    assert pickle.loads(pickle.dumps(lf.scan(tmp_path))).sum(lambda t: t["v"].values.sum()) == 36
    (tmp_path / "part-0.parquet").unlink()
    assert (sample.in_memory, list(sample.each(float))) == (True, [0, 6])
    with pytest.raises(lf.ReadError):
        kept.sum(len)


@pytest.mark.parametrize(("progress", "shown"), [(None, False), (False, False), (True, True)])
def test_progress_goes_to_standard_error_when_asked_for(tmp_path, capsys, progress, shown):
    lf.scan(shards(tmp_path, [1, 2]), progress=progress).sum(lambda chunk: chunk.rows)
    out, err = capsys.readouterr()
    assert (out, "Pass 1" in err, bool(err)) == ("", shown, shown)


def test_rows_are_written_whole_or_not_at_all(tmp_path):
    source, path = large.streamed(QUINE), tmp_path / "out.parquet"
    assert write_rows(source, lambda chunk: chunk.to_pandas(["Days"]), path) == path
    with pytest.raises(lf.DataError):
        write_rows(source, lambda chunk: chunk.to_pandas(["no" if chunk.start else "Age"]), path)
    assert list(tmp_path.iterdir()) == [path]
    assert_array_equal(pd.read_parquet(path)["Days"], QUINE["Days"])


def test_what_cannot_be_scanned(tmp_path):
    QUINE.to_feather(tmp_path / "q.feather")
    QUINE.to_parquet(tmp_path / "q.parquet")
    for path, options, message in [
        (tmp_path / "q.feather", {}, "It is Feather"),
        (tmp_path / "q.parqet", {}, "Did you mean 'q.parquet'"),
        ("-", {}, "only once"),
        (QUINE, {}, "not a DataFrame"),
        (tmp_path, {"chunk_rows": 0}, "chunk_rows must be"),
        (tmp_path, {"progress": "yes"}, "progress"),
        (tmp_path, {"decimal": ","}, "does not apply"),
    ]:
        with pytest.raises(lf.LinkfitError, match=message):
            lf.scan(path, **options)
