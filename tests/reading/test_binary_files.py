import datetime
import decimal
import io
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from pandas.testing import assert_frame_equal
from reading.sheets import ods, ods_cell, workbook

import linkfit as lf
from linkfit.errors import ReadError
from linkfit.io.read import read

CLEAN = pd.DataFrame(
    {"city": ["Bern", np.nan, "Oslo"], "dose": [1.234, 0.1, np.nan], "count": [3, 12, 0]}
)
ROWS = [["city", "dose", "count"], ["Bern", 1.234, 3], [None, 0.1, 12], ["Oslo", None, 0]]
WRITERS = {
    "xlsx": lambda frame, path: frame.to_excel(path, index=False, engine="openpyxl"),
    "parquet": pd.DataFrame.to_parquet,
    "feather": pd.DataFrame.to_feather,
    "sav": pyreadstat.write_sav,
    "dta": pyreadstat.write_dta,
    "old.dta": lambda frame, path: frame.to_stata(path, version=114, write_index=False),
    "xpt": pyreadstat.write_xport,
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_each_format_is_known_by_its_content(tmp_path, suffix):
    path = tmp_path / f"doses.{suffix}"
    WRITERS[suffix](CLEAN, path)
    assert_frame_equal(read(path), CLEAN)
    assert_frame_equal(read(io.BytesIO(path.read_bytes())), CLEAN)
    assert read(path, missing=[12, "Oslo"]).count().tolist() == [1, 2, 2]


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_file_that_was_cut_short_is_refused(tmp_path, suffix):
    path = tmp_path / f"doses.{suffix}"
    WRITERS[suffix](CLEAN, path)
    with pytest.raises(ReadError):
        read(io.BytesIO(path.read_bytes()[:300]))


@pytest.mark.parametrize(
    "rows",
    [
        [["Doses"], [], *ROWS, [], ["Source: a trial"]],
        [[], *([None, *row] for row in ROWS)],
        [*ROWS[:2], [], *ROWS[2:], ["Total", 1.334, 15]],
        [ROWS[0], [" Bern ", 1.234, "3"], ["NA", "0.1", 12], ["Oslo", "n/a", 0]],
        [*ROWS[:3], ["Oslo", "#DIV/0!", 0]],
    ],
    ids=["title and note", "offset", "blank row and total", "typed as text", "error cell"],
)
def test_a_sheet_as_people_lay_it_out(rows):
    assert_frame_equal(read(workbook(data=rows)), CLEAN, check_exact=True)


def test_choosing_a_sheet():
    sheets = {"About": [["A trial"], ["of doses"]], "Data": ROWS, "2024": [["x", "y"], [1, 2]]}
    assert_frame_equal(read(workbook(**sheets)), CLEAN)
    for sheet in ("2024", 2024, 3, "3"):
        assert list(read(workbook(**sheets), sheet=sheet)) == ["x", "y"]
    with pytest.raises(ReadError, match="Did you mean 'Data'"):
        read(workbook(**sheets), sheet="data")


def test_a_merged_cell_counts_in_each_of_its_rows():
    assert read(workbook("A2:A3", data=ROWS))["city"].tolist() == ["Bern", "Bern", "Oslo"]


def test_an_ods_sheet_and_its_merged_cells():
    gap = '<table:table-cell table:number-columns-repeated="2"/>'
    rows = [[gap, "g", "y"], [gap, ods_cell("A", 2), 1], [gap, None, 2.5], [gap, "B", 4]]
    other = [["note"], [ods_cell("merged elsewhere", 3)]]
    assert read(ods(About=other, Data=rows)).to_dict("list") == {"g": [*"AAB"], "y": [1, 2.5, 4]}


def test_a_hidden_sheet_is_read_only_by_name():
    sheets = {"Old": [["y", "x"], [9, 9]], "Data": [["y"], [1], [2]]}
    assert read(workbook(hidden=["Old"], **sheets)).y.tolist() == [1, 2]
    assert read(workbook(hidden=["Old"], **sheets), sheet="Old").y.tolist() == [9]


def test_a_workbook_whose_parts_have_two_dates_is_whole():
    content = bytearray((saved := workbook(data=ROWS)).getvalue())
    for part in zipfile.ZipFile(saved).infolist():
        content[part.header_offset + 10] ^= 1  # the time in the local header
    assert_frame_equal(read(io.BytesIO(content)), CLEAN)


def test_dates_and_booleans_in_a_sheet():
    days = [datetime.date(2024, 1, 2), datetime.datetime(2024, 3, 4, 5, 6)]
    frame = read(workbook(data=[["day", "flag"], [days[0], True], [days[1], False]]))
    assert frame["day"].tolist() == list(map(pd.Timestamp, days))
    assert frame["flag"].dtype == bool


@pytest.fixture(params=["sav", "dta"])
def labelled(request, tmp_path):
    def column(codes, labels, **options):
        path = tmp_path / "survey"
        frame = pd.DataFrame({"x": np.array(codes, dtype=float)})
        WRITERS[request.param](frame, path, variable_value_labels={"x": labels})
        return read(path, **options)["x"]

    return column


def test_value_labels_become_levels_in_code_order(labelled):
    labels = {10: "high", 1: "low", 2: "None"}
    column = labelled([10, 1, np.nan, 2], labels)
    assert list(column.cat.categories) == ["low", "None", "high"]
    assert column.cat.codes.tolist() == [2, 0, -1, 1]
    assert labelled([10, 1], labels, value_labels=False).tolist() == [10, 1]


def test_no_code_is_lost_or_merged(labelled):
    column = labelled([1, 2, 3, 4], {1: "yes", 2: "other", 3: "other"})
    assert column.tolist() == ["yes", "other (2)", "other (3)", "4"]


def test_a_scale_with_labelled_anchors_stays_numeric(labelled):
    scale = [1, 2, 3, 4, 5]
    assert labelled(scale, {1: "never", 5: "always"}).tolist() == scale
    assert labelled(scale, {1: "never", 3: "at times", 5: "always"}).tolist() == scale


def test_user_missing_codes_and_variable_labels(tmp_path):
    pyreadstat.write_sav(
        pd.DataFrame({"vote": [2.0, 9, 1], "age": [30.0, 998, 41], "sex": ["m", "f", "x"]}),
        path := tmp_path / "survey.sav",
        column_labels={"age": "Age in years"},
        variable_value_labels={"vote": {1: "yes", 2: "no", 9: "?"}, "sex": {"m": "male"}},
        missing_ranges={"vote": [9], "age": [{"lo": 900, "hi": 999}], "sex": ["x"]},
    )
    frame = read(path)
    assert list(frame["vote"].cat.categories) == ["yes", "no"]
    assert list(frame["sex"].cat.categories) == ["f", "male"]
    assert frame.count().tolist() == [2, 2, 2]
    assert frame.attrs["labels"] == {"age": "Age in years"}


def test_a_folder_or_glob_of_parquet_files(tmp_path):
    for year, part, x in [(2023, 2, [1]), (2023, 10, [2.5]), (2024, 1, [3])]:
        (folder := tmp_path / f"year={year}").mkdir(exist_ok=True)
        pq.write_table(pa.table({"x": x}), folder / f"part{part}.parquet")
    (tmp_path / "_SUCCESS").touch()
    for source in (tmp_path, tmp_path / "*" / "*.parquet"):
        assert read(source).to_dict("list") == {"x": [1, 2.5, 3], "year": [2023, 2023, 2024]}
    pq.write_table(pa.table({"x": ["a"]}), folder / "part2.parquet")
    with pytest.raises(ReadError, match="matching columns"):
        read(tmp_path)


@pytest.mark.parametrize(
    "columns",
    [
        [
            pa.array([datetime.datetime(y, 1, 1)], f"timestamp[{u}]")
            for y, u in [(9999, "us"), (2020, "ns")]
        ],
        [pa.array([2**63 + 5], pa.uint64()), pa.array([1])],
    ],
)
def test_parquet_files_whose_types_cannot_hold_each_other(tmp_path, columns):
    for name, column in zip("ab", columns, strict=True):
        pq.write_table(pa.table({"x": column}), tmp_path / f"{name}.parquet")
    for use in read, lambda path: lf.lm("x ~ 1", lf.scan(path)):
        with pytest.raises(ReadError, match="different types for 'x'"):
            use(tmp_path)


def test_a_null_in_an_arrow_dictionary_is_missing(tmp_path):
    g = pa.array(["a", "b", None, "a", "b"]).dictionary_encode(null_encoding="encode")
    table = pa.table({"y": [1.0, 2, 3, 5, 4], "g": g})
    with pa.ipc.new_file(path := tmp_path / "t.feather", table.schema) as writer:
        writer.write_table(table)
    for data in table, path:
        assert lf.lm("y ~ g", data).fitted.round(9).to_dict() == {0: 3, 1: 3, 3: 3, 4: 3}


def test_parquet_columns_get_types_that_a_model_can_use(tmp_path):
    columns = {
        "cost": [decimal.Decimal("0.30"), None],
        "day": [datetime.date(2024, 1, 2), None],
        "flag": [True, None],
    }
    pq.write_table(pa.table(columns), path := tmp_path / "typed.parquet")
    frame = read(path)
    assert [dtype.kind for dtype in frame.dtypes] == ["f", "M", "b"]
    assert frame["cost"][0] == 0.3


def test_the_questions_in_a_qualtrics_workbook_are_not_data(tmp_path):
    rows = [["Response ID", "Age?"], ["R_1", 31], ["R_2", 45]]
    pd.DataFrame(rows, columns=["ResponseId", "Q1"]).to_excel(tmp_path / "q.xlsx", index=False)
    table = read(tmp_path / "q.xlsx")
    assert table.Q1.tolist() == [31, 45]
    assert table.attrs["skipped"] == ["Response ID Age?"]
