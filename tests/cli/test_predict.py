"""Saving a model, showing it again, and scoring files with it."""

import csv
import gzip
import io
import os
import subprocess
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from command_line import COMMAND, TABLES, as_json, flat, run
from numpy.testing import assert_allclose

import linkfit as lf
from linkfit.cli import predict_files
from linkfit.io import csv as body
from linkfit.io import read

TRAINING = pd.DataFrame({"x": [0, 1, 2, 3, 4, 5], "g": list("aabbéé"), "y": [1, 3, 2, 5, 4, 9.5]})
LINE = lf.lm("y ~ x + g", TRAINING)


@pytest.fixture
def folder(tmp_path):
    LINE.save(tmp_path / "m.json")
    return tmp_path


def spelled(x, g):
    return repr(LINE.predict({"x": [x], "g": [g]}).item()).removesuffix(".0")


def scored(folder, content, options="", name="new.csv"):
    """The bytes that predict writes for a file of these bytes, and its remarks."""
    (folder / name).write_bytes(content)
    status, _, err = run(f"predict m.json {name} --out out.csv {options}", folder)
    assert status == 0, err
    return (folder / "out.csv").read_bytes(), flat(err)


@pytest.mark.parametrize(
    "lines",
    [
        # Each is the file that is expected, with what predict adds in braces.
        "id,x,g,when,note{,prediction}\n007,1.50,a,03/04/21,NA{,A}\n"
        '12345678901234567890,2.5," é ",,"say ""hi"",\nthen go"{,B}\n',
        "x;g;cost{;prediction}\r\n1,5;a;1.200,00{;a}\r\n2,5;é;-99{;b}",
        'x,g{,prediction}\n"1,5",a{,"a"}\n"2,5",é{,"b"}\n',
        "x\tg{\tprediction}\r1.5\ta{\tA}\r2.5\té{\tB}\r",
        "Trial 3\n\nx,g{,prediction}\n1.5,a{,A}\n\n,{,}\nNA,a{,}\n2.5,é{,B}\n\nSource: us\n",
        "x    g{ prediction}\n1.5  a{ A}\nNA   a{ NA}\n2.5  é{ B}\n",
        '"x","g"{,prediction}\n"one",1.5,"a"{,A}\n"two",2.5,"é"{,B}\n',
        "x,g{,,prediction}\n1.5,a,{,A}\n2.5,é,{,B}\n",
        "x,g,,{,prediction}\n1.5,a{,,,A}\n2.5,é{,,,B}\n",
        "g,x{,prediction}\na,1.5{,A}\né,2.5{,B}\na,1.5{,A}\nTotal,5.5{,}\n",
        "x,g, Prediction ,prediction2{,prediction3}\n1.5,a,1,2{,A}\n",
        "x,g{,prediction}\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_a_file_is_kept_to_the_byte_and_gains_cells_in_its_own_dialect(folder, lines, encoding):
    pieces = lines.replace("}", "{").split("{")
    values = {"A": spelled(1.5, "a"), "B": spelled(2.5, "é")}
    values |= {letter.lower(): value.replace(".", ",") for letter, value in values.items()}
    added = [
        each if "prediction" in each or "NA" in each else each.translate(str.maketrans(values))
        for each in pieces[1::2]
    ]
    expected = "".join(map("".join, zip(pieces[::2], [*added, ""], strict=True)))
    found, _ = scored(folder, "".join(pieces[::2]).encode(encoding))
    assert found == expected.encode(encoding)


def test_rows_with_no_prediction_are_counted_by_cause(folder):
    content = b"x,g\n1,a\n,\nNA,a\n2,\n3,z\n4,b\n"
    found, err = scored(folder, content, "--skip-unseen")
    assert [bool(row.split(",")[2]) for row in found.decode().split()[1:]] == [1, 0, 0, 0, 0, 1]
    assert "Scored 2 of 6 rows" in err
    for cause in "1 with no 'x'", "1 with no 'g'", "1 with a new level of 'g'", "1 blank":
        assert cause in err


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        ("x,g\n1,a\n2,z\n", "", "'g' has the level 'z' (first: row 2)"),
        ("X,h\n1,a\n", "", "no column 'x'. Did you mean 'X'? The model also needs 'g'."),
        ("x,g\n1,a\n2,a\n3,b\nlots,a\n", "", "such as 'lots'"),
        ("x,g\n1,a\n", "--level 0.9", "--level goes with --interval"),
        ("x,g\n1,a\n", "--weights 2", "--weights goes with --interval prediction"),
        ("x,g\n1,a\n", "--scale logit", "no scale 'logit'"),
        ("x,g\n1,a\n", "--out new.csv", "is the input file"),
        ("x,g\n1,a\n", "--out ./m.json", "is the model's file"),
        ("x,g\n1,a\n", "--out out.xlsx", "text or Parquet"),
    ],
)
@pytest.mark.parametrize("out", ["", "--out out.csv"])
def test_a_failure_says_why_and_writes_nothing(folder, content, options, words, out):
    (folder / "new.csv").write_text(content)
    (folder / "out.csv").write_text("earlier")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    status, printed, err = run(f"predict m.json new.csv {out} {options}", folder)
    assert (status, printed) == (1, "")
    assert words in flat(err)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize(
    ("fitting", "options", "keywords"),
    [
        ("'low ~ age + factor(race)' birthwt.csv", "--scale link", {"scale": "link"}),
        (
            "'Wind ~ Ozone' airquality.csv",
            "--interval prediction --level 0.8",
            {"interval": "prediction", "level": 0.8},
        ),
        ("'species ~ sepal_width' iris.csv --family multinomial", "", {}),
    ],
)
def test_intervals_are_pythons(tmp_path, fitting, options, keywords):
    path, file = tmp_path / "m.json", fitting.split("' ")[1].split()[0]
    run(f"fit {fitting} --save {path}")
    found = run(f"predict {path} {file} --name p --interval confidence {options}")[1]
    found = pd.read_csv(io.StringIO(found), engine="pyarrow")
    expected = lf.predictions(lf.load(path), TABLES / file, **keywords)
    groups = (
        expected.groupby("outcome", observed=True) if "outcome" in expected else [(None, expected)]
    )
    for outcome, own in groups:
        names = [
            f"p{f'_{outcome}' if outcome else ''}{end}" for end in ("", "_se", "_low", "_high")
        ]
        assert_allclose(found[names], own.iloc[:, -4:], rtol=1e-13)


def test_the_fits_codes_for_missing_values_carry_over(tmp_path):
    (tmp_path / "d.csv").write_text("x,y\n1,2.5\n-99,3\n2,4\n3,7\n")
    run("fit 'y ~ x' d.csv --missing -99 --save m.json", tmp_path)
    _, out, err = run("predict m.json d.csv", tmp_path)
    assert "\n-99,3,\n" in out
    assert "'-99' means missing" in err


@pytest.mark.parametrize("out", ["out.csv.gz", "out.parquet"])
def test_a_large_file_in_many_pieces_gets_the_same_predictions(folder, monkeypatch, out):
    rows = [f'{n:05},{n / 8 if n % 7 else ""},{"abé"[n % 3]},"a\nb"\n' for n in range(9000)]
    rows[::500] = [",,,\n"] * 18
    content = ("id,x,g,note\n" + "".join(rows)).encode()
    expected = pd.read_csv(io.BytesIO(scored(folder, content)[0]), dtype={"id": str})
    monkeypatch.setattr(read, "WHOLE_BYTES", 0)
    monkeypatch.setattr(body, "PIECE_BYTES", 1 << 13)
    monkeypatch.setattr(predict_files, "_BATCH_CELLS", 4 * 700)
    (folder / "big.csv.gz").write_bytes(gzip.compress(content))
    assert "Pass" in run(f"predict m.json big.csv.gz --out {out} --progress", folder)[2]
    if out.endswith("gz"):
        found = pd.read_csv(folder / out, dtype={"id": str})
    else:
        found = pd.read_parquet(folder / out).pipe(lambda rows: rows.mask(rows.isna()))
    pd.testing.assert_frame_equal(found, expected)
    assert_allclose(found.prediction, LINE.predict(found))


def test_text_becomes_parquet_numbers_only_where_nothing_is_lost(folder):
    (folder / "new.csv").write_text(
        "x,g,zip,long,count,day\n1.5,a,007,12345678901234567890,-99,1/2/21\n2,b,10,1,NA,\n"
    )
    run("predict m.json new.csv --out out.parquet --missing -99", folder)
    assert pq.read_table(folder / "out.parquet").drop_columns("prediction").to_pydict() == {
        "x": [1.5, 2],
        "g": ["a", "b"],
        "zip": ["007", "10"],
        "long": ["12345678901234567890", "1"],
        "count": [-99, None],
        "day": ["1/2/21", None],
    }


@pytest.mark.parametrize("whole_cells", [0, 10**6])
def test_parquet_keeps_its_types_and_its_folders_columns(folder, monkeypatch, whole_cells):
    monkeypatch.setattr(read, "WHOLE_CELLS", whole_cells)
    columns = {"x": [1.0, None], "id": [2**62 + 1, None], "cost": [Decimal("1.10"), None]}
    table = pa.table(columns | {"tags": [["u"], []]})
    for level in "ab":
        (folder / f"new/g={level}").mkdir(parents=True)
        pq.write_table(table, folder / f"new/g={level}/part.parquet")
    assert run("predict m.json new --out out.parquet", folder)[0] == 0
    found = pq.read_table(folder / "out.parquet")
    assert found.select(table.column_names).equals(pa.concat_tables([table, table]))
    assert found["prediction"].to_pylist()[2:] == [float(spelled(1, "b")), None]
    assert "cannot hold the column 'tags'" in run("predict m.json new", folder)[2]


@pytest.mark.parametrize("suffix", ["xlsx", "dta", "feather"])
def test_other_formats_come_out_as_text(folder, suffix):
    new = pd.DataFrame({"x": [1.5, np.nan, -99], "g": ["a", "", "b"], "zip": ["007", "", "1"]})
    save = {"xlsx": new.to_excel, "dta": new.to_stata, "feather": new.to_feather}[suffix]
    unlabelled = {"xlsx": {"index": False}, "dta": {"write_index": False}}.get(suffix, {})
    save(folder / f"new.{suffix}", **unlabelled)
    out = run(f"predict m.json new.{suffix} --missing -99", folder)[1]
    assert list(csv.reader(io.StringIO(out))) == [
        ["x", "g", "zip", "prediction"],
        ["1.5", "a", "007", spelled(1.5, "a")],
        ["", "", "", ""],
        ["-99", "b", "1", ""],
    ]


@pytest.mark.parametrize(("suffix", "code", "shown"), [("sav", 99, "99"), ("dta", "a", ".a")])
def test_codes_that_a_file_declares_missing_are_kept(folder, suffix, code, shown):
    new = pd.DataFrame({"x": [1.5, code, None, 1.5], "g": [1, 1, 2, code]})
    declared = {"x": [code], "g": [code]}
    write = {
        "sav": partial(pyreadstat.write_sav, missing_ranges=declared),
        "dta": partial(pyreadstat.write_dta, missing_user_values=declared),
    }[suffix]
    labels = {"g": {1: "a", 2: "b", code: "Refused"}}
    write(new, folder / f"new.{suffix}", variable_value_labels=labels)
    assert list(csv.reader(io.StringIO(run(f"predict m.json new.{suffix}", folder)[1])))[1:] == [
        ["1.5", "a", spelled(1.5, "a")],
        [shown, "a", ""],
        ["", "b", ""],
        ["1.5", "Refused", ""],
    ]


def test_a_value_that_a_term_cannot_take_empties_only_its_row(folder):
    fit = lf.lm("y ~ log(x) + g", TRAINING[1:])
    fit.save(folder / "m.json")
    found, err = scored(folder, b"x,g\n0,a\n2,b\n-1,a\n,a\nInf,b\n3,z\n", "--skip-unseen")
    expected = [np.nan, fit.predict({"x": [2], "g": ["b"]}).item(), *[np.nan] * 4]
    assert_allclose(pd.read_csv(io.BytesIO(found)).prediction, expected)
    assert "3 where 'log(x)' is infinite or undefined and 1 with no 'x'" in err


def test_a_pipe_in_and_a_pipe_out(folder):
    command = [*COMMAND, "predict", os.fspath(folder / "m.json"), "-"]
    done = subprocess.run(command, input=b"x,g\n1,a\n", capture_output=True)
    assert done.stdout.decode() == f"x,g,prediction\n1,a,{spelled(1, 'a')}\n"
    assert done.stderr == b"Scored 1 row.\n"


@pytest.mark.parametrize(
    "options", ["", "--cluster ftv --cluster lwt", "--penalty ridge --alpha 1"]
)
def test_a_saved_model_is_shown_as_it_was_fitted(tmp_path, options):
    line = f"fit 'low ~ age + smoke' birthwt.csv --family binomial {options}"
    out = run(f"{line} --save {tmp_path / 'm.json'}")[1]
    # A remedy's option is not one of show, which says whose it is.
    assert flat(run("show m.json", tmp_path)[1]).replace("fit --", "--") == flat(out)
    assert repr(as_json("show m.json", tmp_path)).replace("fit --", "--") == repr(as_json(line))


def test_a_separated_model_predicts_without_its_rows(tmp_path):
    path = tmp_path / "m.json"
    run(f"fit 'species ~ .' iris.csv --family multinomial --save {path}")
    _, out, err = run(f"predict {path} iris.csv")
    assert "that the model does not determine" in flat(err)  # the rows that border the gap
    found = pd.read_csv(io.StringIO(out)).dropna()
    assert len(found) > 75
    assert found.prediction_setosa.tolist() == (found.species == "setosa").tolist()


@pytest.mark.parametrize("options", ["--family lda", "--penalty ridge --alpha 1"])
def test_a_model_with_no_errors_gives_no_empty_intervals(tmp_path, options):
    run(f"fit 'low ~ age' birthwt.csv {options} --save {tmp_path / 'm.json'}")
    line = f"predict {tmp_path / 'm.json'} birthwt.csv --interval confidence"
    assert "no standard errors" in run(line)[2]


def test_an_impossible_mean_is_left_empty_and_counted(tmp_path):
    run(f"fit 'bwt ~ lwt' birthwt.csv --family gamma --save {tmp_path / 'm.json'}")
    (tmp_path / "new.csv").write_text("id,lwt\n1,\n2,900\n3,120\n")
    _, out, err = run("predict m.json new.csv --interval confidence", tmp_path)
    assert pd.read_csv(io.StringIO(out)).prediction_high.isna().tolist() == [True, True, False]
    assert "1 with no 'lwt' and 1 where the model gives an impossible mean" in flat(err)
