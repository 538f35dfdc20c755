"""A model remembers how its file wrote its columns, on the command line and in Python."""

import io

import pandas as pd
import pyreadstat
import pytest
from command_line import flat, run
from numpy.testing import assert_allclose

import linkfit as lf

DAYS = pd.date_range("2024-01-01", periods=12, freq="10D")
CITIES = ["Łódź", "Kraków"]


def lines(header, cells):
    return header + "".join(f"\n{cell}" for cell in cells) + "\n"


def scored(folder, fitted, new, options="", encoding="utf-8", formula="y ~ x"):
    """The command line's predictions, once Python's are seen to be the same."""
    (folder / "fitted.txt").write_text(fitted, encoding)
    (folder / "new.txt").write_text(new, encoding)
    status, _, err = run(
        f"fit '{formula}' fitted.txt --family gaussian --save m.json {options}", folder
    )
    assert status == 0, err
    status, _, err = run("predict m.json new.txt --out scored.parquet", folder)
    if status:
        with pytest.raises(lf.DataError):
            lf.load(folder / "m.json").predict(folder / "new.txt")
        return flat(err)
    found = pd.read_parquet(folder / "scored.parquet").prediction
    assert_allclose(lf.load(folder / "m.json").predict(folder / "new.txt"), found.dropna())
    return found.round(6).fillna(-1).tolist()


THOUSANDS = lines("x\ty", (f"{1 + n // 4}.{n % 4 * 250:03}\t{n},5" for n in range(12)))
PERCENTS = lines("x,y", (f"{10 + n}%,{n}.5" for n in range(12)))


@pytest.mark.parametrize("options", ["", "--decimal ,"])
def test_the_decimal_mark(tmp_path, options):
    assert scored(tmp_path, THOUSANDS, "id\tx\na\t1.250\nb\t2.500\n", options) == [1.5, 6.5]
    assert scored(tmp_path, THOUSANDS, "id\tx\na\t1250.0\nb\t2500\n", options) == [1.5, 6.5]
    assert "in doubt" in scored(tmp_path, THOUSANDS, "id,x\na,1.250\nb,2.500\n", options)


def test_the_order_of_day_and_month(tmp_path):
    fitted = lines("x,y", (f"{day:%d/%m/%Y},{10 * n}" for n, day in enumerate(DAYS)))
    assert scored(tmp_path, fitted, "id,x\na,02/01/2024\nb,01/02/2024\n") == [1, 31]


def test_the_encoding(tmp_path):
    fitted, new = lines("x,y", (f"{CITIES[n % 2]},{n}" for n in range(4))), "id,x\na,Łódź\n"
    assert scored(tmp_path, fitted, new, "--encoding cp1250", "cp1250") == [1]
    (tmp_path / "new.txt").write_text(new, "utf-8")
    assert_allclose(lf.load(tmp_path / "m.json").predict(tmp_path / "new.txt"), [1])


def test_an_assumed_encoding_is_said(tmp_path):
    (tmp_path / "t.csv").write_text(
        lines("x,y", (f"{CITIES[n % 2]},{n}" for n in range(4))), "cp1250"
    )
    for command in "describe t.csv", "fit y~x t.csv --family gaussian":
        assert "(cp1252), which gives '£ódŸ'" in flat(run(command, tmp_path)[2])


@pytest.mark.parametrize(
    ("fitted", "new"),
    [
        (PERCENTS, "id,x\na,12\n"),
        (PERCENTS, "id,x\na,0.5\n"),
        (PERCENTS.replace("%", ""), "id,x\na,12%\n"),
        (PERCENTS.replace("%", " €"), "id,x\na,$12\n"),
    ],
)
def test_another_unit_is_refused(tmp_path, fitted, new):
    assert "'x' was written with" in scored(tmp_path, fitted, new)


def test_the_same_unit_is_scored(tmp_path):
    assert scored(tmp_path, PERCENTS, "id,x\na,12%\n") == [2.5]
    assert scored(tmp_path, PERCENTS.replace("%", " €"), "id,x\na,12\n") == [2.5]


def test_numbers_that_may_have_been_converted_are_judged_by_their_size(tmp_path):
    m = lf.lm("y ~ x", lf.read(io.StringIO(PERCENTS)))
    for new in {"x": [0.12]}, lf.read(io.StringIO("x\n12\n")).assign(x=lambda d: d.x / 100):
        assert_allclose(m.predict(new), [2.5])
    pd.DataFrame({"x": [12]}).to_parquet(path := tmp_path / "new.parquet")
    for new in path, lf.scan(path), lf.read(io.StringIO("x\n12\n")):
        with pytest.raises(lf.DataError, match="a percent sign"):
            m.predict(new)


def test_codes_in_place_of_value_labels(tmp_path):
    frame = pd.DataFrame({"x": [1.0, 2, 4], "y": [1.0, 2, 4]})
    labels = {"x": {1: "low", 2: "mid", 4: "high"}}
    pyreadstat.write_sav(frame, path := tmp_path / "t.sav", variable_value_labels=labels)
    assert_allclose(lf.lm("y ~ x", lf.read(path, value_labels=False)).predict(path), [1, 2, 4])


def test_subtotals_get_no_prediction_and_move_no_other(tmp_path):
    rows = [
        "a,11%,203",
        "b,12%,411",
        "Subtotal,23%,614",
        "",
        "c,13%,150",
        "d,15%,99",
        "Subtotal,28%,249",
    ]
    assert scored(tmp_path, PERCENTS, lines("id,x,n", rows)) == [1.5, 2.5, -1, 3.5, 5.5, -1]
    _, out, err = run("predict m.json new.txt --skip 2,6", tmp_path)
    assert "Line 4 is labelled 'Subtotal'" in err and not out
    _, out, err = run("predict m.json new.txt --skip 2,4 --skip 8", tmp_path)
    assert [line.endswith(",") for line in out.split()[1:]] == [
        True,
        False,
        True,
        False,
        False,
        True,
    ]
    assert "Left empty: 2 not observations" in flat(err)


@pytest.mark.parametrize(
    ("content", "remedy"),
    [
        (lines("x,y", (f"{'éa'[n % 2]},{n}" for n in range(8))), "as with --encoding 'cp1250'."),
        ("x,y\n1,2\n3,4,5\n6,7\n8,9\n", "use --header, --rows or --delimiter."),
    ],
)
def test_remarks_on_reading_name_the_options_of_the_command(tmp_path, content, remedy):
    (tmp_path / "a.csv").write_text(content, "cp1252")
    said = flat(run("fit 'y ~ x' a.csv --family gaussian", tmp_path)[2])
    assert remedy in said
    assert "lf.read" not in said
