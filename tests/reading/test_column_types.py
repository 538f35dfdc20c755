import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from reading.both import read_both

import linkfit as lf


def column(cells, *, beside="1", delimiter="\t", **options):
    text = "".join(f"{cell}{delimiter}{beside}\n" for cell in cells)
    return read_both(f"x{delimiter}other\n{text}", **options)["x"]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1", "Inf", "-Inf"], [1, np.inf, -np.inf]),
        (["+1", ".5", "1E3", "2."], [1, 0.5, 1000, 2]),
        (["1.234", "3.050"], [1.234, 3.05]),
        (["1.725", "1.803", "1.650", "0"], [1.725, 1.803, 1.65, 0]),
        (["1.125", "2", "3.375"], [1.125, 2, 3.375]),
        (["1", "1,5", "2", "4,5", "5"], [1, 1.5, 2, 4.5, 5]),
        (["1,3", "1,7", "2", "3,3"], [1.3, 1.7, 2, 3.3]),
        (["0,125", "1,234"], [0.125, 1.234]),
        (["1,234,567", "1,234"], [1234567, 1234]),
        (["1 234", "12"], [1234, 12]),
        (["1'234.5", "12"], [1234.5, 12]),
        (["$1,200.50", "-$3", "$-4", "5"], [1200.5, -3, -4, 5]),
        (["12,5 €", "3 €"], [12.5, 3]),
        (["12.3%", "7 %", "NA"], [0.123, 0.07, np.nan]),
        (["NA", ""], [np.nan, np.nan]),
    ],
)
def test_numbers(cells, numbers):
    assert_array_equal(column(cells), numbers)


@pytest.mark.parametrize(
    "cells",
    [
        ["1,234", "12"],
        ["1.5", "2,5"],
        ["950", "1.250", "12.400"],
        ["950", "1.253", "12.417"],
        ["5", "1.250", "12.400"],
        ["1", "2", "1,3", "3", "2,3"],
        ["1,2", "2,4", "1,4"],
        ["08:30", "14:15"],
        ["007", "120"],
        ["0x1F", "12"],
        ["12345678901234567890", "1"],
        ["$3", "€4"],
        ["12%", "0.3"],
        ["1", "2", "None"],
        ["1", "2", "-"],
        ["(1)", "(2)"],
        ["+", "-"],
        ["Na", "K", "none", "missing"],
        ["NA", "EU", "AS"],
        ["null", "present"],
        ["T", "F"],
        ["01/02/2024", "03/04/2024"],
        ["31/01/24", "15/02/24"],
        ["2024-02-30", "2024-02-01"],
        ["13/01/2024", "01/13/2024"],
    ],
    ids=str,
)
def test_labels_and_doubtful_columns_stay_as_written(cells):
    assert column(cells).tolist() == cells


def test_na_is_missing_among_ordinary_labels():
    assert column(["AL", "SL", "NA", "N/A", ""]).isna().tolist() == [False] * 2 + [True] * 3


@pytest.mark.parametrize(
    ("cell", "options", "value"),
    [
        ("1,234", {"beside": "2.5"}, 1234),
        ("1,234", {"beside": "2,5"}, 1.234),
        ("1.234", {"beside": "2,5"}, 1234),
        ("1.234", {"beside": "2.5", "delimiter": ";"}, 1.234),
        ("1.234", {"delimiter": ";"}, "1.234"),
        ("1,2", {"beside": "2.5"}, "1,2"),
        ("1,2", {"beside": "2.5", "decimal": ","}, 1.2),
        ("1,234", {"decimal": ","}, 1.234),
        ("1,234", {"decimal": "."}, 1234),
    ],
)
def test_the_file_or_the_user_settles_the_decimal_mark(cell, options, value):
    assert column([cell, cell], **options)[0] == value


@pytest.mark.parametrize(
    ("cells", "numbers"), [(["950", "1.250"], [950, 1250]), (["1", "3", "1,3"], [1, 3, 1.3])]
)
@pytest.mark.parametrize("term", ["x", "log(x)", "as.numeric(x)"])
def test_numbers_in_doubt_are_refused_until_the_mark_is_given(cells, numbers, term):
    data = {"x": column(cells, beside="2.5"), "y": range(len(cells))}
    with pytest.raises(lf.DataError, match="decimal=','"):
        lf.lm(f"y ~ {term}", data)
    assert column(cells, decimal=",").tolist() == numbers


def test_ticked_options_do_not_speak_for_the_files_decimal_mark():
    table = read_both('ticks,height\n"1,3",1.725\n3,1.803\n1,1.650\n')
    assert table.to_dict("list") == {"ticks": ["1,3", "3", "1"], "height": [1.725, 1.803, 1.65]}


@pytest.mark.parametrize("beside", ["7", "1.725", "2.5", '"4,2"'])
def test_options_ticked_in_any_order_stay_text_in_a_comma_delimited_file(beside):
    table = read_both(f'x,other\n"3,1",{beside}\n2,{beside}\n"1,4",{beside}\n')
    assert table.x.tolist() == ["3,1", "2", "1,4"]
    assert str(table.other[0]) == beside.strip('"')


@pytest.mark.parametrize(
    ("last", "options"),
    [("1,4", {"beside": '"0,5"'}), ("1,4", {"decimal": ","}), ("3,3", {}), ("36,6", {})],
)
def test_a_comma_delimited_file_can_still_show_a_decimal_comma(last, options):
    numbers = column(['"3,1"', "2", f'"{last}"'], delimiter=",", **options)
    assert numbers.tolist() == [3.1, 2, float(last.replace(",", "."))]


def test_as_numeric_never_loses_a_number():
    data = {"x": column(["1,5", "2", "unknown", "3,5"]), "y": range(4)}
    with pytest.raises(lf.DataError, match=r"'\d,5', which as.numeric\(\) would make missing"):
        lf.lm("y ~ as.numeric(x)", data)


def test_a_type_is_not_guessed_from_the_first_rows():
    assert column(["1"] * 5000 + ["2.5"]).iloc[-1] == 2.5
    assert column(["1"] * 5000 + ["007"]).iloc[-1] == "007"


def test_long_identifiers_lose_no_digits():
    assert column(["9007199254740993", "1"])[0] == 9007199254740993
    assert column(["9007199254740993", "NA"])[0] == "9007199254740993"


def test_booleans():
    assert column(["TRUE", "false"]).dtype == bool
    assert column(["True", "NA", "False"]).tolist() == [True, pd.NA, False]


def test_the_users_own_spellings_of_missing():
    options = {"missing": [-99, "refused", "NA"]}
    assert_array_equal(column(["1.5", "-99.0", "refused"], **options), [1.5, np.nan, np.nan])
    assert column(["EU", "NA", "refused"], **options).count() == 1


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (["2024-01-31", "2024-02-01 10:00"], "2024-01-31"),
        (["2024/1/31"], "2024-01-31"),
        (["2024-01-31T10:00:00+02:00"], "2024-01-31 08:00"),
        (["01/02/2024", "31/01/2024"], "2024-02-01"),
        (["1/2/2024", "1/31/2024"], "2024-01-02"),
        (["01.01.2024", "02.02.2024"], "2024-01-01"),
        (["1/31/2024 9:30 PM"], "2024-01-31 21:30"),
        (["3 May 2024", "31 Jan 2024"], "2024-05-03"),
        (["31JAN2024"], "2024-01-31"),
        (["January 31, 2024"], "2024-01-31"),
    ],
)
def test_dates_with_one_reading(cells, first):
    dates = column([*cells, "NA"])
    assert dates[0] == pd.Timestamp(first)
    assert dates.count() == len(cells)


@pytest.mark.parametrize("form", ["({})", "{}-", "$({})"])
@pytest.mark.parametrize("term", ["x", "as.numeric(x)"])
def test_the_negatives_of_accounts_are_neither_levels_nor_missing(form, term):
    cells = ["1.5", *(form.format(n / 2) for n in range(1, 6))] * 2
    with pytest.raises(lf.DataError, match="which may be negative"):
        lf.lm(f"y ~ {term}", {"y": np.sin(range(12)), "x": cells})
