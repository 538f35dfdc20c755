"""Every kind of table and column comes in with the same values."""

import datetime as dt
import pickle
import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from design.matrices import GRAMMAR, TESTS, learn, matrix, names
from numpy.testing import assert_allclose, assert_array_equal

from linkfit.data import convert
from linkfit.data.columns import as_text
from linkfit.data.table import row_labels
from linkfit.errors import DataError
from linkfit.io.sources import open_data

NAN = np.nan
FORMULA = "y ~ x * a + factor(k) + flag + gap"
TABLES = {
    "nullable": lambda: GRAMMAR.convert_dtypes(),
    "arrow dtypes": lambda: GRAMMAR.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda: GRAMMAR.astype(object),
    "categories": lambda: GRAMMAR.astype({"a": "category", "k": "category"}),
    "arrow": lambda: pa.Table.from_pandas(GRAMMAR),
    "arrow in batches": lambda: pa.Table.from_pandas(GRAMMAR).to_reader(max_chunksize=7),
    "polars": lambda: pl.from_pandas(GRAMMAR),
    "polars categorical": lambda: pl.from_pandas(GRAMMAR).cast({"a": pl.Categorical}),
    "lists": lambda: GRAMMAR.to_dict("list"),
    "series": lambda: GRAMMAR.to_dict("series"),
    "arrays": lambda: {name: np.array(values.tolist()) for name, values in GRAMMAR.items()},
    "polars series": lambda: pl.from_pandas(GRAMMAR).to_dict(),
    "arrow arrays": lambda: {name: pa.array(values) for name, values in GRAMMAR.items()},
    "path": lambda: TESTS / "data" / "grammar.csv",
}


def column(values):
    return open_data({"v": values}).first()["v"]


@pytest.mark.parametrize("kind", TABLES)
def test_every_kind_of_table_gives_the_same_design(kind):
    expected, design = learn(FORMULA), learn(FORMULA, TABLES[kind](), chunk_rows=50)
    assert names(design) == names(expected)
    assert_allclose(matrix(design, TABLES[kind]()), matrix(expected), rtol=1e-14)
    copied = pickle.loads(pickle.dumps(open_data(TABLES[kind](), attach={"w": range(120)})))
    assert_allclose(matrix(design, copied), matrix(expected), rtol=1e-14)
    assert copied.first()["w"].values[-1] == 119


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        (np.array([1, 2], np.uint8), "number", [1, 2]),
        (np.array([1.5, 2], np.float32), "number", [1.5, 2]),
        (np.array([1.5, 2], ">f8"), "number", [1.5, 2]),
        (np.ma.array([1, 2], mask=[True, False]), "number", [NAN, 2]),
        (range(2), "number", [0, 1]),
        ([1, True, None, 2.5, pd.NA], "number", [1, 1, NAN, 2.5, NAN]),
        ([Decimal("1.5"), None], "number", [1.5, NAN]),
        ([10**30, None], "number", [1e30, NAN]),
        ([None, None], "number", [NAN, NAN]),
        (pa.array([Decimal("1.5"), None]), "number", [1.5, NAN]),
        (pd.array([1, None], "Int8"), "number", [1, NAN]),
        (pd.array([1, None], "uint64[pyarrow]"), "number", [1, NAN]),
        (pd.array([Decimal(1), None], pd.ArrowDtype(pa.decimal128(3))), "number", [1, NAN]),
        (pd.arrays.SparseArray([0.0, 2.0], fill_value=0.0), "number", [0, 2]),
        ([True, None, False], "boolean", [1, NAN, 0]),
        (pl.Series([True, None]), "boolean", [1, NAN]),
        ([dt.date(1970, 1, 3), None], "date", [2, NAN]),
        ([dt.date(1, 1, 1)], "date", [-719_162]),
        ([dt.datetime(1970, 1, 1, 12), dt.date(1970, 1, 2)], "date", [0.5, 1]),
        (pl.Series([dt.date(1970, 1, 3), None]), "date", [2, NAN]),
        (pd.array([dt.date(1970, 1, 3), None], "date32[pyarrow]"), "date", [2, NAN]),
        (pd.period_range("1970-01", periods=2, freq="M"), "date", [0, 31]),
        (pd.to_datetime(["1970-01-01 09:00"]).tz_localize("Asia/Tokyo"), "instant", [0]),
        (pd.to_timedelta(["36h", None]), "duration", [1.5, NAN]),
        (pd.Series([dt.timedelta(hours=6), None], dtype=object), "duration", [0.25, NAN]),
    ],
)
def test_numbers_and_times_become_floats(values, kind, expected):
    converted = column(values)
    assert converted.kind == kind
    assert converted.values.dtype == np.float64 and converted.values.flags.c_contiguous
    assert_array_equal(converted.values, expected)
    again = column(open_data({"v": values}).first().to_pandas()["v"])
    assert again.kind == kind
    assert_array_equal(again.values, expected)


@pytest.mark.parametrize(
    ("values", "levels", "ordered_by_user"),
    [
        (["b", "C", "a", None], ("a", "b", "C"), False),
        (pd.Categorical(list("bab"), list("bza")), ("b", "a"), True),
        (pd.Categorical([10.0, 9.5]), ("9.5", "10"), True),
        (pd.cut([1, 3], [0, 2, 4]), ("(0, 2]", "(2, 4]"), True),
        (pl.Series(list("bab"), dtype=pl.Categorical), ("a", "b"), False),
        (pl.Series(list("abb"), dtype=pl.Enum(list("zba"))), ("b", "a"), True),
        ([b"b", b"a"], ("a", "b"), False),
        ([True, True], ("False", "True"), True),
        (["only", "only"], ("only",), False),
    ],
)
def test_levels_keep_the_users_order_if_there_is_one(values, levels, ordered_by_user):
    response = learn("v ~ 1", {"v": values}).response
    assert (response.levels, response.ordered_by_user) == (levels, ordered_by_user)


@pytest.mark.parametrize("make", [np.array, pl.Series, pa.array, lambda v: pd.array(v, "Int64")])
def test_long_identifiers_are_not_merged_by_rounding(make):
    ids = [2**60, 2**60 + 1] * 2
    design = learn("y ~ factor(id)", {"y": [1, 2, 3, 4], "id": make(ids)})
    assert names(design) == ["Intercept", f"factor(id)[{2**60 + 1}]"]


def test_floats_and_codes_are_not_copied(copy_on_write):
    data = GRAMMAR.astype({"a": "category"})
    source = open_data(data, chunk_rows=40)
    for rows in source.each(learn("y ~ x + a", data).rows):
        assert np.shares_memory(rows.parts["mean"].numeric[1].values, data["x"].to_numpy())
        assert np.shares_memory(rows.parts["mean"].coded[0].codes, data["a"].array.codes)
        assert rows.owned_bytes == 0
    assert learn("y ~ log(z)").rows(source.first()).owned_bytes == 40 * 8


def test_later_edits_do_not_reach_the_chunks():
    frame, array, weights = pd.DataFrame({"x": [1.0, 2.0]}), np.array([1.0, 2.0]), np.ones(2)
    frame.attrs["labels"] = {"x": "Dose"}
    source = open_data(frame, attach={"w": weights})
    first, second = source.first(), open_data({"x": array}).first()
    frame.loc[0, "x"] = array[0] = weights[0] = 9
    assert first["x"].values[0] == second["x"].values[0] == first["w"].values[0] == 1
    assert source.metadata.labels == frame.attrs["labels"] == {"x": "Dose"}


def test_unused_columns_of_any_type_are_harmless():
    odd = GRAMMAR.assign(lists=[[1]] * 120, roots=1j)
    polars = pl.from_pandas(GRAMMAR).with_columns(
        wide=pl.lit(1, pl.Int128), things=pl.Series([object()] * 120, dtype=pl.Object)
    )
    twice = pd.concat([GRAMMAR, GRAMMAR[["z"]]], axis=1)
    for data in (odd, polars, twice):
        assert learn("y ~ x", data).rows_used == 120
    for formula, data, message in [
        ("y ~ lists", odd, "'lists' holds values of type list"),
        ("y ~ roots", odd, "'roots' holds values of type complex"),
        ("y ~ wide", polars, "'wide' has a type that a model cannot use"),
        ("y ~ z", twice, "2 columns named 'z'"),
        ("y ~ .", twice, "2 columns named 'z'"),
    ]:
        with pytest.raises(DataError, match=message):
            learn(formula, data)


def test_names_need_not_be_text():
    data = pd.DataFrame(np.arange(12.0).reshape(4, 3) ** 2)
    assert names(learn("`0` ~ .", data)) == ["Intercept", "`1`", "`2`"]
    assert_array_equal(matrix(learn("`0` ~ `2`", data), data)[:, 1], data[2])


def test_labels_that_pandas_holds_equal_are_different_columns():
    labels = pd.Index([1, True, "x", "z", "z"], dtype=object)
    table = open_data(pd.DataFrame([range(5)], columns=labels)).first()
    assert [table[name].values.tolist() for name in ("1", "True", "x")] == [[0], [1], [2]]


def test_single_values_are_repeated():
    table = open_data(
        {"x": [1, 2], "g": "a", "when": dt.date(1970, 1, 2), "k": np.array(3)}
    ).first()
    assert table["g"].codes.tolist() == [0, 0]
    assert (table["when"].values.tolist(), table["k"].values.tolist()) == ([1, 1], [3, 3])
    assert open_data({"x": 1.5}).first().rows == 1


@pytest.mark.parametrize(
    ("rows", "chunks"), [(0, 1), (16_384, 1), (16_385, 2), (200_000, 16), (2_000_000, 32)]
)
def test_default_chunks_are_even_and_cover_the_table(rows, chunks):
    tables = list(open_data(pd.DataFrame(index=range(rows))).each(lambda table: table))
    sizes = [table.rows for table in tables]
    assert (len(sizes), sum(sizes)) == (chunks, rows) and max(sizes) - min(sizes) <= 1
    assert [table.start for table in tables] == [0, *np.cumsum(sizes)[:-1]]


def test_a_chunk_can_be_changed_and_picked_from():
    data = GRAMMAR.set_axis([f"r{i}" for i in range(120)])
    source = open_data(data, attach={"(weights)": range(120)}, chunk_rows=50)
    table = list(source.each(lambda table: table))[1]
    picked = table.with_columns({"x": 5, "a": "p"}).take([3, 1, 2]).take([0, 1])
    assert picked.to_pandas(["x", "a", "(weights)"]).to_dict("index") == {
        "r43": {"x": 5, "a": "p", "(weights)": 43},
        "r41": {"x": 5, "a": "p", "(weights)": 41},
    }
    assert table["x"].values[0] == data["x"].iloc[40] and "(weights)" not in table.names
    assert row_labels(source, np.array([0, 119])).tolist() == ["r0", "r119"]
    assert open_data(source) is source


def test_threads_share_one_conversion():
    tables = list(open_data({"k": range(4000)}, chunk_rows=100).each(lambda table: table))
    with ThreadPoolExecutor(8) as pool:
        assert len({id(base) for base in pool.map(lambda t: t["k"].values.base, tables)}) == 1


def test_any_kind_of_column_can_be_required():
    ids = [uuid.UUID(int=1), None, uuid.UUID(int=2)]
    design = learn("y ~ 1", {"y": [1, 2, 3], "id": ids}, required=["id"])
    assert (design.rows_used, design.missing) == (2, {"id": 1})


@pytest.mark.parametrize(
    ("data", "attach", "message"),
    [
        (GRAMMAR, {"(weights)": [1, 2]}, "has 2 values, but the data has 120 rows"),
        (GRAMMAR, {"(weights)": GRAMMAR["z"][::-1]}, "a Series whose index differs"),
        (GRAMMAR, {"(weights)": np.ones((120, 2))}, "has 2 dimensions"),
        ({"x": [1, 2], "y": [1]}, {}, "'y' has 1 value, but the data has 2 rows"),
        (np.ones((2, 2)), {}, "not ndarray"),
        (GRAMMAR["x"], {}, "not Series"),
        (pl.Series([1]), {}, "not Series"),
        (pl.LazyFrame({"x": [1]}), {}, r"not LazyFrame. Call its collect\(\)"),
    ],
)
def test_what_is_not_a_table_is_refused(data, attach, message):
    with pytest.raises(DataError, match=message):
        open_data(data, attach=attach)


def test_mixed_zones_are_refused():
    with pytest.raises(DataError, match="times with a zone and times without"):
        column([dt.datetime(2020, 1, 1), dt.datetime(2020, 1, 1, tzinfo=dt.UTC)])


def test_an_array_is_shared_out_among_chunks():
    source = open_data(open_data(GRAMMAR, chunk_rows=50), attach={"w": range(120)})
    assert_array_equal(np.concatenate([*source.each(lambda table: table["w"].values)]), range(120))


@pytest.mark.parametrize("dtype", ["str", object])
def test_text_of_many_values_is_coded_only_in_the_chunks_that_are_read(dtype, monkeypatch):
    text = pd.Series([f"id{row}" if row % 7 else None for row in range(30_000)], dtype=dtype)
    source, coded, code = open_data({"id": text}, chunk_rows=100), [], convert._factorize
    monkeypatch.setattr(convert, "_factorize", lambda rows: coded.append(len(rows)) or code(rows))
    assert source.first()["id"].levels[:2] == ("id1", "id2")
    assert coded == [100]
    assert source.first().take([8, 7])["id"].codes.tolist() == [0, -1]
    chunks = open_data({"id": text}).each(lambda table: table.to_pandas()["id"])
    assert pd.concat(chunks).equals(as_text(text))


@pytest.mark.parametrize("writer", ["write_parquet", "write_ipc"])
def test_polars_levels_keep_their_order_in_a_file(writer, tmp_path):
    words = ["z", "a", "m"]
    schema = {"y": pl.Float64, "g": pl.Categorical, "e": pl.Enum(words)}
    frame = pl.DataFrame({"y": [1.0, 2, 4], "g": words, "e": words}, schema)
    getattr(frame, writer)(path := tmp_path / "saved")
    expected = ["Intercept", "g[m]", "g[z]", "e[a]", "e[m]"]
    assert names(learn("y ~ g + e", path)) == names(learn("y ~ g + e", frame)) == expected
