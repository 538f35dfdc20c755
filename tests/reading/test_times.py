"""Durations and times of day are numbers, and dates are dates, in every format."""

import datetime as dt

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from command_line import flat
from numpy.testing import assert_allclose
from reading.both import read_both
from reading.sheets import ods, workbook

import linkfit as lf

HOURS = [5.5, 29, 53.25]


def hours(column):
    return (column / pd.Timedelta(hours=1)).tolist()


def written(tmp_path, kind, values, shown):
    frame = pd.DataFrame({"y": np.arange(len(values)) ** 2.0, "t": np.array(values, float)})
    getattr(pyreadstat, f"write_{kind}")(
        frame, path := tmp_path / "t", variable_format={"t": shown}
    )
    return path


@pytest.mark.parametrize(
    ("kind", "shown", "per_hour"),
    [
        ("sav", "TIME8", 3600),
        ("sav", "DTIME12", 3600),
        ("xport", "TIME8.", 3600),
        ("xport", "HHMM5.", 3600),
        ("dta", "%tcHH:MM:SS", 3_600_000),
    ],
)
def test_a_duration_does_not_wrap(tmp_path, kind, shown, per_hour):
    assert hours(lf.read(written(tmp_path, kind, np.multiply(HOURS, per_hour), shown)).t) == HOURS


@pytest.mark.parametrize(
    ("kind", "shown", "value"),
    [
        *(("dta", shown, 21915) for shown in ("%td", "%tdDD/NN/CCYY", "%-tdMon_DD", "%dD_m_Y")),
        ("dta", "%tcDDmonCCYY_HH:MM", 21915 * 86_400e3),
        *(("sav", shown, 13_797_216_000) for shown in ("DATE11", "EDATE10", "DATETIME20", "MOYR8")),
        *(("xport", shown, 21915) for shown in ("DATE9.", "YYMMDD10.", "WORDDATE18.")),
        ("xport", "DATETIME20.", 21915 * 86_400),
    ],
)
def test_a_date_is_a_date_however_it_is_shown(tmp_path, kind, shown, value):
    dates = lf.read(written(tmp_path, kind, [value, np.nan], shown)).t
    assert dates[0] == pd.Timestamp("2020-01-01") and dates.isna()[1]


@pytest.mark.parametrize("wild", [6.3e12, 1e300])
def test_a_date_out_of_range_stops_only_a_formula_that_uses_it(tmp_path, wild):
    path = written(tmp_path, "sav", [13.9e9, 13.91e9, 13.92e9, wild], "DATETIME20")
    assert lf.lm("y ~ 1", path).nobs == 4
    with pytest.raises(lf.DataError, match=r"'t' holds dates, but also '(63|1e).*row 3"):
        lf.lm("y ~ t", path)


@pytest.mark.parametrize("shown", ["h:mm", "[h]:mm:ss"])
def test_durations_in_a_workbook(shown):
    rows = [["t", "y"], *([each / 24, 1] for each in [*HOURS, 24, 1700])]
    assert hours(lf.read(workbook(formats=[shown], data=rows)).t) == [*HOURS, 24, 1700]


def test_durations_in_an_ods_sheet():
    rows = [["t", "y"], ["PT05H30M00S", 1], ["PT29H00M00S", 2], ["PT53H15M00S", 4]]
    assert hours(lf.read(ods(Data=rows)).t) == HOURS


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["5:30:00", "29:00:00", "53:15:00.0"], HOURS),
        (["0 days 05:30:00", "1 days 05:00:00", "-1 days +18:00:00"], [5.5, 29, -6]),
        (["12:30 AM", "9:15:00 am", "12:00 PM", "5:30 PM"], [0.5, 9.25, 12, 17.5]),
    ],
)
def test_durations_in_text(cells, expected):
    assert hours(read_both("t,y\n" + "".join(f"{cell},1\n" for cell in cells)).t) == expected


def test_a_time_of_day_is_one_slope_in_a_unit_that_is_stated(tmp_path):
    times = [dt.time(6), dt.time(9, 30), None, dt.time(18)]
    table = pa.table({"t": times, "y": [6, 9.5, 0, 18]})
    pq.write_table(table, path := tmp_path / "t.parquet")
    for data in table, table.to_pandas(), path, lf.scan(path, chunk_rows=1):
        m = lf.lm("y ~ t", data)
        assert_allclose(m.coef, [0, 24], atol=1e-9)
        assert "'t' is counted in days. For another unit, write as.numeric(t, units=" in flat(
            str(m)
        )
    m = lf.lm("y ~ as.numeric(t, units='mins')", table)
    assert_allclose(m.coef, [0, 1 / 60], atol=1e-9)
    assert "counted in days" not in str(m)
    assert lf.lm("y ~ factor(t)", table).coef.index[1] == "factor(t)[09:30:00]"


def test_two_parts_may_be_hours_or_minutes():
    table = read_both("t,y\n05:30,5.5\n29:00,29\n1:00,1\n")
    with pytest.raises(lf.DataError, match=r"as.difftime\(t, '%H:%M'\) if that is hours"):
        lf.lm("y ~ t", table)
    for shown, slope in ("%H:%M", 24), ("%M:%S", 1440):
        assert_allclose(lf.lm(f"y ~ as.difftime(t, '{shown}')", table).coef, [0, slope], atol=1e-9)


def test_a_model_of_times_as_text_scores_them_as_durations():
    slots = ["00:00:00", "08:30:00"] * 2
    m = lf.lm("y ~ factor(t)", {"t": slots, "y": [1, 3, 1, 5]})
    assert_allclose(m.predict({"t": pd.to_timedelta(slots[:2])}), [1, 4])


def test_numbers_are_dates_only_from_a_stated_origin():
    data = {"day": 45292 + 100 * np.arange(6), "y": [1, 2, 4, 3, 7, 8]}
    with pytest.raises(lf.FormulaError, match=r"as.Date\(day, origin='1899-12-30'\)"):
        lf.lm("y ~ as.Date(day)", data)
    m = lf.lm("y ~ format(as.Date(day, origin='1899-12-30'), '%Y')", data)
    assert m.coef.index[1].endswith("[2025]")
    assert_allclose(m.coef, [2.5, 5])


def test_times_with_full_stops_and_those_of_sas_are_read():
    table = read_both("a,b\n9:30 a.m.,01JAN2020:10:30:00\n1:15 p.m.,15FEB2021:11:00:00\n")
    assert hours(table.a) == [9.5, 13.25]
    assert table.b.tolist() == [dt.datetime(2020, 1, 1, 10, 30), dt.datetime(2021, 2, 15, 11)]


@pytest.mark.parametrize(
    "form",
    [
        *("1h {}m", "PT1H{}M", "1.02:{}:04", "2024/01/{} 9:30:12 AM GMT+1"),
        *("Monday, January {}, 2024", "{}. 1. 2024", "{}. März 2024"),
    ],
)
def test_a_time_that_is_not_read_makes_no_factor_unless_it_recurs(form):
    def table(distinct):
        return {"y": np.sin(range(24)), "t": [form.format(10 + n % distinct) for n in range(24)]}

    with pytest.raises(lf.DataError, match="seems to hold dates or times"):
        lf.lm("y ~ t", table(18))
    assert len(lf.lm("y ~ factor(t)", table(18)).coef) == 18
    assert len(lf.lm("y ~ t", table(4)).coef) == 4
