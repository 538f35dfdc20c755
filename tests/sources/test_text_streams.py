"""Large text. Every case in tests/reading is also streamed, by `read_both`."""

import os
import pickle
import stat
import tempfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from reading.both import read_both

import linkfit as lf
from linkfit.io import csv, layout, read
from linkfit.io.csv_stream import TextCopy
from linkfit.io.formats import ReadOptions
from linkfit.io.sources import open_data


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(csv, "TAIL_BYTES", 100)
    monkeypatch.setattr(csv, "PIECE_BYTES", 256)
    monkeypatch.setattr(csv, "MARGIN", 60)


@pytest.fixture
def copies(monkeypatch):
    """The temporary files that are made."""
    files, make = [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: files.append(make()) or files[-1])
    return files


@pytest.fixture
def parsings(monkeypatch):
    """The columns that each parsing of a file copies."""
    found, copy = [], TextCopy._copy

    def counted(self, body, file, places, *more):
        found.append(sorted(places))
        return copy(self, body, file, places, *more)

    monkeypatch.setattr(TextCopy, "_copy", counted)
    return found


def table(rows=300, seed=0):
    random = np.random.default_rng(seed)
    x, g = random.normal(size=rows), np.sort(random.choice(list("cab"), rows))[::-1]
    return pd.DataFrame({"y": random.poisson(np.exp(x / 2)), "x": x, "g": g, "z": x**2})


def joined(source, name):
    return np.concatenate(list(source.each(lambda chunk: np.asarray(chunk[name].to_pandas()))))


def text(cells, last="", header="x;n"):
    return "".join([f"{header}\n", *(f"{cell};{at % 7}\n" for at, cell in enumerate(cells)), last])


@pytest.mark.parametrize(
    ("usual", "late", "kind"),
    [
        ("1", "2,5", "f"),
        ("1", "", "f"),
        ("1", "007", "O"),
        ("1", "unknown", "O"),
        ("", "3", "f"),
        ("NA", "true", "b"),
        ("1.234", "1.234,5", "f"),
        ("1.234", "0.5", "f"),
        ("5%", "5", "O"),
        ("$5", "€5", "O"),
        (str(2**60), "", "O"),
        ("01/02/2024", "13/02/2024", "M"),
        ("01/02/2024", "02/03/2024", "O"),
        ("NA", "EU", "O"),
    ],
)
def test_a_type_that_only_shows_late(usual, late, kind):
    assert read_both(text([usual] * 260 + [late, usual]))["x"].dtype.kind == kind


@pytest.mark.parametrize("seed", range(6))
def test_blocks_end_between_rows_whatever_the_quotes(seed):
    random, end = np.random.default_rng(seed), ["\n", "\r\n", "\r"][seed % 3]
    cells = ["a", '5" pipe', '"b;c"', f'"d{end}e"', f'"""{end}f;{end}"""', '""', "é"]
    rows = [";".join([str(at), *random.choice(cells, 2)]) for at in range(300)]
    frame = read_both(end.join(["n;one;two", *rows, "", "Source: a survey"]))
    assert frame["n"].tolist() == list(range(300))


@pytest.mark.parametrize(
    ("bad", "message"),
    [("1;2", "Line 282 has 3 cells"), ('"open', "Line 282 opens a quote")],
)
def test_a_bad_line_is_named_by_its_place_in_the_file(bad, message):
    with pytest.raises(lf.ReadError, match=message):
        read_both(text(["1"] * 280 + [bad] + ["1"] * 100))


def test_what_follows_the_wanted_rows_is_ignored():
    assert len(read_both(text(range(270), last='\n\na;b;c;"d\n' * 50), rows=270)) == 270


def test_a_row_of_totals():
    total = sum(at % 7 for at in range(300))
    frame = read_both(text(range(300), last=f"Total;{total}\n"))
    assert frame["x"].tolist() == list(range(300))
    assert frame.attrs["skipped"] == ["Total"]
    with pytest.raises(lf.ReadError, match="rows=300"):
        read_both(text(range(300), last=f";{total}\n"))


def test_a_row_of_totals_alone_in_its_chunk(tmp_path):
    (path := tmp_path / "t.csv").write_text("x;n\n" + "1;2\n" * 4 + "Total;8\n")
    assert list(lf.scan(path, chunk_rows=2).each(lambda chunk: chunk["x"].values.sum())) == [2, 2]


@pytest.mark.parametrize(("last", "columns"), [("r299", ["n"]), ("r0", ["V1", "n"])])
def test_row_names_are_distinct_over_the_whole_file(monkeypatch, last, columns):
    monkeypatch.setattr(layout, "_BLOCKS_AT_ONCE", 1)
    names = [f"r{at}" for at in range(299)]
    assert list(read_both(text([*names, last], header=";n")).columns) == columns


def test_an_encoding_that_only_shows_late(tmp_path):
    cells = ["plain"] * 280 + ["Århus"]
    assert read_both(text(cells).encode("cp1252"))["x"].tolist() == cells
    (path := tmp_path / "mixed.csv").write_bytes(text(["é", *cells[1:-1]]).encode() + b"\xe9;1\n")
    with pytest.raises(lf.ReadError, match=r"not utf-8 text near byte 2,24\d"):
        len(lf.scan(path))


def test_a_row_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(csv, "ROW_BYTES", 2_000)
    (path := tmp_path / "long.csv").write_text(text(["1"] * 300 + ["a" * 5_000]))
    with pytest.raises(lf.ReadError, match="longer than"):
        len(lf.scan(path))


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.tsv.zst"])
def test_a_large_file_streams_by_itself_and_is_parsed_once(tmp_path, monkeypatch, parsings, name):
    data = table()
    with pa.output_stream(path := tmp_path / name) as file:
        file.write(data.to_csv(index=False, sep="\t" if "tsv" in name else ",").encode())
    whole = lf.glm("y ~ x + g", path, "poisson")
    monkeypatch.setattr(read, "WHOLE_BYTES", 10_000)
    streamed = lf.glm("y ~ x + g", path, "poisson")
    assert (whole.model.data.in_memory, streamed.model.data.in_memory) == (True, False)
    assert_allclose(streamed.coef, whole.coef, rtol=1e-10)
    assert parsings == [[0, 1, 2]]
    assert_array_equal(joined(streamed.model.data, "z"), data["z"])
    assert parsings == [[0, 1, 2], [3]]


def test_an_unused_column_settles_the_decimal_mark_of_a_used_one(tmp_path):
    (path := tmp_path / "t.csv").write_text("x;other\n" + "1.250;7\n" * 40 + "2.500;0,5\n")
    source = open_data(lf.scan(path, chunk_rows=9), expect=["x"])
    assert joined(source, "x").tolist() == [1250] * 40 + [2500]


def test_missing_codes_reach_the_chunks(tmp_path):
    (path := tmp_path / "t.csv").write_text("x,g\n1,a\n-99.0,b\n3,Refused\n4,a\n")
    source = lf.scan(path, chunk_rows=2, missing=[-99, "Refused"])
    assert_array_equal(joined(source, "x"), [1, np.nan, 3, 4])
    assert pd.isna(joined(source, "g")).tolist() == [False, False, True, False]


def test_the_copy_is_private_nameless_and_goes_with_its_stream(tmp_path, monkeypatch, copies):
    table().to_csv(path := tmp_path / "t.csv", index=False)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    source = lf.scan(path)
    assert source.sum(lambda chunk: chunk["x"].values.size) == 300
    assert {stat.S_IMODE(os.fstat(file.fileno()).st_mode) for file in copies} == {0o600}
    assert not list(scratch.iterdir())
    del source
    assert all(file.closed for file in copies)


def test_the_copy_goes_when_a_parsing_fails_though_the_error_is_kept(tmp_path, copies):
    (path := tmp_path / "t.csv").write_text(text(["1"] * 900 + ["1;2"]))
    with pytest.raises(lf.ReadError) as kept:
        len(lf.scan(path, chunk_rows=50))
    assert [file.closed for file in copies] == [True], kept


def test_no_room_for_the_copy(tmp_path, monkeypatch):
    table().to_csv(path := tmp_path / "t.csv", index=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(lf.WriteError, match="TMPDIR"):
        len(lf.scan(path))


def test_a_pickled_stream_reads_the_file_again_unless_it_has_changed(tmp_path):
    table().to_csv(path := tmp_path / "t.csv", index=False)
    source = lf.scan(path, chunk_rows=100)
    x, packed = joined(source, "x"), pickle.dumps(source)
    assert len(packed) < 2_000
    assert_array_equal(joined(pickle.loads(packed), "x"), x)
    table(seed=1).to_csv(path, index=False)
    for stale in (source, pickle.loads(packed)):
        with pytest.raises(lf.ReadError, match=r"t\.csv' has changed since"):
            joined(stale, "x")


@pytest.mark.parametrize("index", [None, [f"r{at}" for at in range(300)]])
def test_text_is_converted_to_parquet(tmp_path, index):
    data = table().assign(late=[None] * 299 + ["a"], y=[1] * 299 + [-99])
    (data if index is None else data.set_axis(index)).to_csv(path := tmp_path / "t.csv")
    written = lf.scan(path, chunk_rows=100, missing=-99).to_parquet(tmp_path / "t.parquet")
    assert_frame_equal(lf.read(written), lf.read(path, missing=-99))


def test_what_cannot_be_converted(tmp_path):
    (path := tmp_path / "t.csv").write_text(content := text(range(5), header="x;x"))
    with pytest.raises(lf.OptionError, match="being read"):
        lf.scan(path).to_parquet(path)
    with pytest.raises(lf.DataError, match="2 columns named 'x'"):
        lf.scan(path).to_parquet(tmp_path / "t.parquet")
    assert [file.read_text() for file in tmp_path.iterdir()] == [content]


def test_large_text_is_not_sent_to_a_cluster(tmp_path, monkeypatch):
    table().to_csv(path := tmp_path / "t.csv", index=False)
    monkeypatch.setattr(read, "WHOLE_BYTES", 1_000)
    with pytest.raises(lf.LimitError, match="Convert it to Parquet"):
        read.dask_frame(path, ReadOptions())
