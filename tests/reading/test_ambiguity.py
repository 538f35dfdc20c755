from collections import Counter

import pytest

from linkfit.errors import DataError
from linkfit.io.ambiguity import check_text

AGES = [str(age) for age in range(200)]


def check(values, *, as_factor=False):
    def first_row(value):
        return f"row {values.index(value) + 1}"

    return check_text("x", Counter(values), term="x", as_factor=as_factor, first_row=first_row)


@pytest.mark.parametrize(
    "labels",
    [
        [],
        ["yes", "no", "None", "-"],
        ["1st", "2nd", "3rd", "Crew"],
        ["4th", "5th", "6th", "7th"],
        ["<5", "5-17", "18-24", "65+"],
        ["0", "1", "2", "3+"],
        ["0", "1", "2", "3 or more"],
        ["0", "1", "2", "More than 2"],
        ["before 2018", "2018", "2019", "2020", "2021+"],
        ["1", "2a", "2b", "3", "4"],
        ["0", "0", "0", "low", "high"],
        ["A1", "A2", "B1"],
        ["1.2.10", "1.3.11"],
        ["2019-20", "2020-21"],
        ["5 mg", "10 mg", "20 mg", "40 mg"] * 3,
        ["inf", "sup"],
        ["Jan", "Feb"],
        [f"site {number}" for number in range(200)],
    ],
    ids=lambda labels: str(labels[:4]),
)
def test_ordinary_labels_pass(labels):
    assert check(labels) is None


@pytest.mark.parametrize(
    ("values", "phrases"),
    [
        (["1", "2", "3", "unknown"], ["'unknown' (1 row, first: row 4)", "as.numeric(x)"]),
        (["1", "2", "3", "-"], ["missing='-' (--missing '-')", "factor(x)"]),
        (["1.5", "2.5", "3.1", "<0.5"], ["holds numbers, but also '<0.5'"]),
        (["12", "15", "33", "47", "<10"], ["holds numbers, but also '<10'"]),
        (["a", "b", ""], ["holds '' (1 row, first: row 3)", "c('')"]),
        (["a", "nan", "b", " "], ["ifelse(x %in% c('nan', ' '), NA, x)"]),
        (["1", "2", "3"], ["stored as text", "as.numeric(x)", "factor(x)"]),
        (["120", "007"], ["stored as text", "'007'"]),
        (["1,234", "12"], ["'1,234'", "decimal=','"]),
        (["1.5", "2,5"], ["both decimal marks", "'1.5'", "'2,5'"]),
        (["$3", "€4"], ["'$3'", "'€4'"]),
        (["61 kg", "70.5 kg", "82 kg", "55 kg"], ["unit", "'61 kg'"]),
        (["01/02/2024"], ["either way", "as.Date(x, '%d/%m/%Y')", "as.Date(x, '%m/%d/%Y')"]),
        (["01/02/2024 10:30"], ["either way", "as.Date(x, '%d/%m/%Y %H:%M')"]),
        (["31.01.24", "15.02.24"], ["dates as text", "as.Date(x, '%d.%m.%y')"]),
        (["2024-01-31"], ["dates as text", "as.Date(x, '%Y-%m-%d')"]),
        (["13/01/2024", "01/13/2024"], ["no one format"]),
        (["2024-01-31", "2024-02-01", "soon"], ["dates, but also 'soon'"]),
        (["EU", "NA"], ["'NA'", "factor(x)", "missing='NA'"]),
    ],
)
def test_doubts_that_factor_settles(values, phrases):
    with pytest.raises(DataError) as caught:
        check(values)
    assert [phrase for phrase in phrases if phrase not in str(caught.value)] == []
    assert check(values, as_factor=True) is None


@pytest.mark.parametrize("as_factor", [False, True])
@pytest.mark.parametrize(
    ("values", "phrases"),
    [
        ([*AGES, "old", "old"], ["'old' (2 rows, first: row 201)", "categorical dtype"]),
        ([*AGES, *["unknown"] * 999], ["'unknown' (999 rows"]),
        ([*AGES, "200+"], ["'200+'"]),
        (["Male", "female", "male"], ["letter case", "'Male'", "'male'", "tolower(x)"]),
        (["Aa", "aa"], ["factor(x, levels=c('Aa', 'aa'))"]),
        (["a", "a "], ["surrounding spaces", "write trimws(x)"]),
        (["É", " é", "é"], ["tolower(trimws(x))"]),
        (["é", "e\u0301"], ["accents"]),
        (["a b", "a\xa0b"], ["spaces are encoded"]),
        (["white", "other", "white."], ["final full stop", "'white.'", "correct the cells"]),
        (["ab", "\uff41\uff42"], ["Unicode form"]),
    ],
)
def test_doubts_that_factor_does_not_settle(values, phrases, as_factor):
    with pytest.raises(DataError) as caught:
        check(values, as_factor=as_factor)
    assert [phrase for phrase in phrases if phrase not in str(caught.value)] == []


def test_many_identifiers_may_be_a_factor_on_request():
    assert check(AGES, as_factor=True) is None
