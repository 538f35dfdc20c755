import csv
import io
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from reading.both import read_both

import linkfit as lf
from linkfit.errors import LimitError, LinkfitError, OptionError, ReadError
from linkfit.io.read import read

TEXT = """\
city,dose,count,treatment
Zürich,1234.5,3,None
São Paulo,0.25,12,drug
Malmö,NA,0,None
Zürich,-3.125,7,drug
"""
CLEAN = pd.DataFrame(
    {
        "city": ["Zürich", "São Paulo", "Malmö", "Zürich"],
        "dose": [1234.5, 0.25, np.nan, -3.125],
        "count": [3, 12, 0, 7],
        "treatment": ["None", "drug", "None", "drug"],
    }
)
HEADER, *BODY = LINES = TEXT.splitlines()


def read_text(text, **options):
    return read_both(text, **options)


def lines(*parts):
    return "\n".join(parts) + "\n"


def aligned(gap):
    return TEXT.replace(",", gap).replace("São Paulo", '"São Paulo"')


EUROPEAN = TEXT.replace(",", ";").replace(".", ",")
SAME_TABLE = {
    "as it is": TEXT,
    "tabs": TEXT.replace(",", "\t"),
    "bars": TEXT.replace(",", "|"),
    "semicolons": TEXT.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1234", "1.234"),
    "thousands spaces": EUROPEAN.replace("1234", "1\xa0234"),
    "thousands commas": TEXT.replace("1234.5", '"1,234.5"'),
    "typographic minus": TEXT.replace("-", "\u2212"),
    "aligned": aligned("   ").replace("\n", " \n  "),
    "aligned with decimal commas": aligned(" ").replace(".", ","),
    "aligned header over tabs": aligned("\t").replace("\t", " ", 3),
    "aligned under prose": "Doses, by city, as\nfound in four trials\n\n" + aligned(" "),
    "aligned over prose": aligned(" ") + "\nTaken from the survey of 1999\n",
    "CRLF": TEXT.replace("\n", "\r\n"),
    "CR": TEXT.replace("\n", "\r"),
    "no last line end": TEXT.rstrip(),
    "DOS end mark": TEXT + "\x1a",
    "blank rows": lines("", HEADER, "", BODY[0], "  ", ",,,", *BODY[1:], ",,,", ""),
    "title": "Doses, 2024\n" + TEXT,
    "title over semicolons": "Doses, 2024\n\n" + EUROPEAN,
    "title from a spreadsheet": "Doses,,,\n,,,\n" + TEXT,
    "export details": "# Exported: today\nRows,4\n" + TEXT,
    "group names": "Place,Measures,,Arm\n" + TEXT,
    "sep line": "sep=;\n" + EUROPEAN,
    "code fence": f"```csv\n{TEXT}```\n",
    "footnotes": TEXT + "Source: a trial, 2024\nDoses are in mg\n",
    "footnote from a spreadsheet": TEXT + ",,,\nProvisional,,,\n",
    "total": TEXT + "Total,1231.625,22,\n",
    "last delimiter": TEXT.replace("\n", ",\n"),
    "last delimiter in the rows": lines(HEADER, *(row + "," for row in BODY)),
    "last delimiter in the header": lines(HEADER + ",", *BODY),
    "empty first column": lines(*("," + row for row in LINES)),
    "write.csv": lines('"",' + HEADER, *(f'"{n}",{row}' for n, row in enumerate(BODY, 1))),
    "write.table": lines(HEADER, *(f'"{n}",{row}' for n, row in enumerate(BODY, 1))),
    "pandas index": CLEAN.to_csv(),
    "all quoted": CLEAN.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "quoted after a space": CLEAN.to_csv(index=False, quoting=csv.QUOTE_ALL).replace(",", ", "),
    "padded": TEXT.replace(",", "  , "),
    "no-break space": TEXT.replace(" ", "\xa0"),
    "separate accents": TEXT.replace("ü", "u\u0308", 1),
    **{
        f"missing as {word!r}": TEXT.replace("NA", word)
        for word in ["", " ", ".", "?", "N/A", "na", "NaN", "null", "#N/A", "#DIV/0!", "Missing"]
    },
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_a_file_as_people_save_it_gives_the_clean_table(form):
    assert_frame_equal(read_text(SAME_TABLE[form]), CLEAN, check_exact=True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_encodings(encoding):
    quoted = SAME_TABLE["all quoted"]
    assert_frame_equal(read_both(quoted.encode(encoding)), CLEAN)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("rows", [2, 300])
@pytest.mark.parametrize("word", ["España", "Århus", "Größe", "città", "µg", "20°C", "né", "a€"])
def test_short_western_words_survive(word, rows, encoding):
    text = "id,word\n" + "".join(f"{row},{word}\n" for row in range(rows))
    assert set(read_both(text.encode(encoding))["word"]) == {word}


def test_other_code_pages_are_named_by_the_user():
    content = ("город,y\n" + "Москва,1\n" * 40).encode("cp1251")
    assert read_both(content, encoding="cp1251")["город"][0] == "Москва"
    with pytest.raises(ReadError, match="not utf-8 text"):
        read(io.BytesIO(content), encoding="utf-8")


@pytest.mark.parametrize(
    ("page", "levels"),
    [("cp1254", ["İzmir", "Muğla"]), ("gbk", ["北京", "上海"]), ("cp1251", ["Москва", "Омск"])],
)
def test_an_assumed_code_page_is_said_with_a_label_of_the_model(page, levels):
    rows = "".join(f"{levels[1]} {n},{n * n},{levels[n % 2]}\n" for n in range(8))
    content = f"name,y,city\n{rows}".encode(page)
    table = read_both(content)
    assert table.attrs["not_unicode"] == table.name[0]
    summary = " ".join(str(lf.lm("y ~ city", table)).split())
    assert any(f"(cp1252), which gives {city!r}" in summary for city in table.city)
    assert "encoding=" in summary and table.name[0] not in summary
    assert "cp1252" not in str(lf.lm("y ~ city", read_both(content, encoding=page)))
    assert "cp1252" not in str(lf.lm("y ~ city", read_both(content.decode(page))))


def test_utf_16_without_its_mark_is_refused():
    with pytest.raises(ReadError, match="utf-16-le"):
        read(io.BytesIO(TEXT.encode("utf-16-le")))


def test_what_was_skipped_is_kept():
    frame = read_text("Doses\n\n" + SAME_TABLE["total"] + "\nSource: a trial\n")
    assert frame.attrs["skipped"] == ["Doses", "Source: a trial", "Total"]


def test_row_names_that_say_something_become_the_index():
    frame = read_text('x y\n"Mazda RX4" 1 2\n"Fiat 128" 3 4\n')
    assert frame.to_dict("index") == {"Mazda RX4": {"x": 1, "y": 2}, "Fiat 128": {"x": 3, "y": 4}}


def test_names_stay_duplicated_and_blank_ones_are_numbered():
    assert list(read_text("x,x,,y\n1,2,3,4\n5,6,7,8\n")) == ["x", "x", "V3", "y"]


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("x\n1\n2\n", ["x"], 2),
        ("x,y\n", ["x", "y"], 0),
        ("x,y\nNA,NA\n1,2\n", ["x", "y"], 2),
        ("x,y\nfew,2\n1,2\n3,4\n", ["x", "y"], 3),
        ("name\nAnn Cole\nBob Smith\n", ["name"], 2),
        ("plot\nsite 4\nsite 3\nControl\n", ["plot"], 3),
        ("x,y,z\n1,,\n1,2,3\n4,,\n", ["x", "y", "z"], 3),
        ("Survey\n\nsex,vote\nf,yes\n\nm,no\nf,no\n", ["sex", "vote"], 3),
        ("country,2019,2020\nPeru,1,2\nChad,3,4\n", ["country", "2019", "2020"], 2),
        ("Year,2020\n\ng,x\na,1\nb,2\n", ["g", "x"], 2),
        ("g,n\na,1\nb,2\nc,3\nd,6\n", ["g", "n"], 4),
        ("id,1,2\n1,5,6\n2,7,8\n", ["id", "1", "2"], 2),
        ("name,y\nAnn B Cole,1\nDan E Fox,2\n", ["name", "y"], 2),
        ("weight, kg;y\n1,5;2\n3,5;4\n", ["weight, kg", "y"], 2),
        ('y,note\n1,"a, b\nSource: c"\n2,"d\n\nNote: e f g"\n', ["y", "note"], 2),
        ("y,height\n1,5'11\"\n2,6'1\"\n", ["y", "height"], 2),
    ],
)
def test_no_row_of_data_is_taken_for_something_else(text, names, rows):
    frame = read_text(text)
    assert (list(frame), len(frame)) == (names, rows)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "Line 3 has 2 cells where the table has 3 columns: '4,5'"),
        ("a,b\r\n1,2\r\n\r\n3,4,5\r\n6,7\r\n", "Line 4 has 3 cells"),
        ("a,b,c\n1,2,3\n4,5,6\n7", "Line 4 has 1 cell "),
        ("a,b,c\nx,2,3\ny,5,6\nSouth of the", "Line 4 has 1 cell "),
        ("a b c\n1 2 3\n4   6\n7 8 9\n", "Line 3 has 2 cells.*Write NA"),
        ("a,b\n1,2,3,4\n5,6,7,8\n9,1,2,3\n", "no line above it names its 4 columns"),
        ("a,b\n1,2,5\n1,3,5\n", "header has 2 names, but the rows have 3"),
        ('a,b\n1,"x\n2,y\n3,z\n', "Line 2 opens a quote"),
        ("a,b\n" + "1,x\n" * 500 + '1,"x\n2,y\n3,"z"\n', "Line 502 opens a quote"),
        ("1.5,2\n3.5,4\n", r"Line 1 looks like data.*header=0 \(--header 0\)"),
        ("g,x\na,1\nb,2\nMean,1.9\n", r"'Mean'.*rows=2 \(--rows 2\)"),
        ("x,y\n1,0\n2,1\n4,1\n7,2\n", "sums of those above.*rows=3"),
        ("g,x,y\na,1,0\nb,2,1\nc,4,1\nKokku,7,2\n", "sums of those above"),
        ("", "empty"),
        (" \n\n", "empty"),
    ],
)
def test_a_broken_table_is_refused(text, message):
    with pytest.raises(ReadError, match=message):
        read_text(text)


def test_the_limit_on_columns():
    with pytest.raises(LimitError, match="100,000 columns"):
        read_text("a," * 100_000)


def test_options_settle_the_layout():
    assert read_text("1,2\n3,4\n", header=0).to_dict("list") == {"V1": [1, 3], "V2": [2, 4]}
    assert read_text("a,b\nc:d\n1:2\n", header=2, delimiter=":").to_dict("list") == {
        "c": [1],
        "d": [2],
    }
    assert read_text("a,b\n1,2\n\n3,4\nand so on\n", rows=2)["b"].tolist() == [2, 4]
    assert len(read_text("g,x\na,1\nb,2\nTotal,3\n", rows=3)) == 3


def test_a_level_called_total_is_kept():
    assert len(read_text("knee,x\nTotal,1\nPartial,2\nTotal,3\n")) == 3


@pytest.mark.parametrize(
    "options",
    [{"sheet": 1}, {"decimal": ";"}, {"delimiter": "ab"}, {"encoding": "hex"}, {"header": -1}],
    ids=str,
)
def test_bad_options_are_refused(options):
    with pytest.raises(OptionError, match=next(iter(options))):
        read(io.StringIO(TEXT), **options)


def test_sources(tmp_path, monkeypatch):
    path = tmp_path / "doses [1].CSV"
    path.write_text(TEXT, encoding="utf-8")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(TEXT.encode("utf-16"))))
    with path.open(encoding="utf-8") as file:
        for source in (path, str(path), file, "-"):
            assert_frame_equal(read(source), CLEAN)


@pytest.mark.parametrize("suffix", ["gz", "bz2", "zst"])
def test_compressed_text(tmp_path, suffix):
    path = tmp_path / f"doses.csv.{suffix}"
    with pa.output_stream(path) as file:
        file.write(TEXT.encode())
    assert_frame_equal(read(path), CLEAN)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ReadError):
        read(path)


def test_a_wrong_source_is_explained(tmp_path):
    (tmp_path / "doses.rds").write_bytes(b"X")
    for source, message in [
        (tmp_path / "dose.rds", "Did you mean 'doses.rds'"),
        (tmp_path / "doses.rds", "write.csv"),
        ((tmp_path / "doses.rds").as_uri(), "Only local files"),
        (tmp_path, "No Parquet file"),
        (42, "a path or an open file"),
    ]:
        with pytest.raises(ReadError, match=message):
            read(source)


def test_the_frame_can_be_edited():
    frame = read_text(TEXT)
    frame.loc[0, ["count", "dose"]] = 5
    assert frame["count"][0] == 5


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.text('01.,;\t "\n\r-ae%/\0é#', max_size=40).map(str.encode) | st.binary(max_size=40))
def test_any_bytes_give_a_table_or_a_linkfit_error(content):
    try:
        frame = read(io.BytesIO(content))
    except LinkfitError as error:
        assert str(error).startswith("Cannot read the data.")
    else:
        assert len(frame) <= len(content)


@pytest.mark.parametrize("seed", range(30))
def test_random_tables_come_back_exactly(seed):
    random = np.random.default_rng(seed)
    rows = random.integers(5, 40)
    words = ["a b", "c,d", 'e"f', "g;h", "i\nj", "None", "it's", "k|l"]
    columns = {
        "real": random.normal(size=rows) * 10.0 ** random.integers(-200, 200, rows),
        "gaps": np.where(np.arange(rows) % 3, random.normal(size=rows), np.nan),
        "whole": random.integers(-(2**62), 2**62, rows),
        "label": random.choice(words, rows),
        "flag": random.random(rows) < 0.5,
    }
    frame = pd.DataFrame(columns)[random.permutation(list(columns))[: random.integers(2, 6)]]
    delimiter, decimal = [",.", ";,", "\t.", "\t,", "|."][seed % 5]
    text = frame.to_csv(index=False, sep=delimiter, decimal=decimal)
    assert_frame_equal(read_text(text), frame, check_exact=True)


@pytest.mark.parametrize("question", ["Sex?", '"Your sex,\n\nif you will say"'])
@pytest.mark.parametrize("options", [{}, {"header": 1, "rows": 3}])
def test_the_descriptions_in_a_qualtrics_export_are_not_data(question, options):
    ids = ",".join(f'"{{""ImportId"":""QID{number}""}}"' for number in range(3))
    text = lines("Q1,Q2,Q3", f"Age?,Weight?,{question}", ids, "31,70,m", "45,61,f", "22,58,f")
    table = read_text(text, **options)
    assert table.to_dict("list") == {"Q1": [31, 45, 22], "Q2": [70, 61, 58], "Q3": list("mff")}
    assert len(table.attrs["skipped"]) == 2


@pytest.mark.parametrize(
    "text",
    [
        lines("| y | g |", "|---|:---:|", "| 1 | a |", "| 3 | b |"),
        lines(" y | g ", "---+---", " 1 | a", " 3 | b", "(2 rows)"),
        lines("y    g", "---  ---", "1    a", "3    b"),
        lines("# y g", "1 a", "3 b"),
    ],
)
def test_a_rule_under_the_header_or_a_mark_before_it(text):
    assert read_text(text).to_dict("list") == {"y": [1, 3], "g": ["a", "b"]}


def test_dashes_and_a_number_sign_may_be_data():
    table = read_text(lines("# g", "1 ---", "2 b"))
    assert table.to_dict("list") == {"#": [1, 2], "g": ["---", "b"]}
