"""Rows that are not observations are left out or refused, and no other row is."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from reading.both import read_both
from reading.clean_tables import clean_table
from reading.sheets import workbook

import linkfit as lf
from linkfit.io import summary_rows


def sites(seed=0, each=8):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "site": np.repeat(["North", "South", "West"], each),
            "x": random.integers(1, 30, 3 * each),
            "y": random.normal(20, 4, 3 * each).round(1),
        }
    )


def text(*parts):
    return "site,x,y\n" + "".join(
        part if isinstance(part, str) else part.to_csv(index=False, header=False) for part in parts
    )


def row(label, rows, statistic="sum"):
    x, y = rows[["x", "y"]].agg(statistic).round(2)
    return f"{label},{x:g},{y:g}\n"


def by_site(d, parts):
    return [part for name, rows in d.groupby("site") for part in parts(name, rows)]


CERTAIN = {
    "subtotals": lambda d: by_site(d, lambda name, g: [g, row(f"{name} Total", g)]),
    "subtotals above": lambda d: by_site(d, lambda name, g: [row(f"Total {name}", g), g]),
    "subtotals and a grand total": lambda d: [
        *by_site(d, lambda name, g: [g, row("Subtotal", g)]),
        row("Grand Total", d),
    ],
    "subtotals of some": lambda d: [d[:8], row("Sub-total", d[:8]), d[8:], row("Sub-total", d[8:])],
    "totals at the foot": lambda d: [d, *by_site(d, lambda name, g: [row(f"{name} total", g)])],
    "means of groups": lambda d: by_site(d, lambda name, g: [g, row(f"{name} Average", g, "mean")]),
    "mean and sd of groups": lambda d: by_site(
        d, lambda name, g: [g, row("Mean", g, "mean"), row("SD", g, "std")]
    ),
    "total on top": lambda d: [row("TOTAL", d), d],
    "total, then n": lambda d: [d, row("Total:", d), row("N", d, "count")],
    "mean, then sd": lambda d: [d, row("Mean", d, "mean"), row("Std. Dev.", d, "std")],
    "least and most": lambda d: [d, row("Average", d, "mean"), row("Min", d, "min"), "Max,,\n"],
    "pandas' margin": lambda d: [d, row("All", d)],
    "pandas' description": lambda d: [d, d.describe().round(3).reset_index()],
    "German": lambda d: [*by_site(d, lambda _, g: [g, row("Zwischensumme", g)]), row("Gesamt", d)],
    "Chinese": lambda d: [d, row("合计", d)],
    "a total of one column": lambda d: [d, f"Total (all sites),,{d.y.sum():.1f}\n"],
    "a total with a footnote": lambda d: [d, row("TOTAL*", d)],
    "a short mean": lambda d: [d, row("Avg.", d, "mean")],
    "LibreOffice": lambda d: by_site(d, lambda name, g: [g, row(f"{name} Result", g)]),
    "German Excel": lambda d: [
        *by_site(d, lambda name, g: [g, row(f"{name} Ergebnis", g)]),
        row("Gesamtergebnis", d),
    ],
    **{
        f"Excel's {name}": lambda d, name=name: [
            *by_site(d, lambda site, g: [g, row(f"{site} {name}", g, name.lower())]),
            row(f"Grand {name}", d, name.lower()),
        ]
        for name in ("Count", "Max", "Min")
    },
    "numbered columns": lambda d: ["1,2,3\n", d],
    "notes under a rule": lambda d: [d, '"---"\n', '"Dataset: Deaths"\n'],
    "the header again": lambda d: [d[:10], "site,x,y\n", d[10:]],
    "units": lambda d: [",kg,mg/L\n", d],
    "units in brackets": lambda d: ["(name),(count),[%]\n", d],
}
DOUBTFUL = {
    "median": lambda d: [d, row("Median", d, "median")],
    "medians of groups": lambda d: by_site(d, lambda name, g: [g, row("Median", g, "median")]),
    "a total that is out of date": lambda d: [d, row("Total", d[2:])],
    "a margin of unequal groups": lambda d: [d, "All,14.371,21.113\n"],
    "a weighted mean on top": lambda d: [
        f"Total,{d.x.mean() + 1.3:.2f},{d.y.mean() - 0.7:.2f}\n",
        d,
    ],
    "a total with no label": lambda d: [d, row("", d)],
    "a total by another name on top": lambda d: [row("World", d), d],
    "subtotals with no label": lambda d: by_site(d, lambda name, g: [g, row("", g)]),
    "subtotals under their group's name": lambda d: by_site(d, lambda name, g: [row(name, g), g]),
    "means with no label": lambda d: by_site(d, lambda name, g: [g, row("", g, "mean")]),
    "a mean with no label": lambda d: [d, row("", d, "mean")],
    "a mean and an sd with no label": lambda d: [d, row("", d, "mean"), row("", d, "std")],
    "a mean by another name on top": lambda d: [row("England", d, "mean"), d],
    "a grand total under subtotals with no label": lambda d: [
        *by_site(d, lambda name, g: [g, row("", g)]),
        row("Grand Total", d),
    ],
    "a pivot table": lambda d: [
        *by_site(d, lambda name, g: [row(name, g), g]),
        row("Grand Total", d),
    ],
    "a hierarchy": lambda d: [row("UK", d), *by_site(d, lambda name, g: [row(name, g), g])],
    "shares under the total": lambda d: [d, row("Total", d), "Share of last year,101,97.5\n"],
    "a second header": lambda d: ["Where it grew,Stems,Biomass\n", d],
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("form", CERTAIN)
def test_what_is_surely_no_observation_is_left_out_and_listed(form, seed):
    content = text(*CERTAIN[form](d := sites(seed)))
    table = read_both(content)
    assert_frame_equal(table, d)
    assert len(table.attrs["skipped"]) == content.count("\n") - 1 - len(d)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("form", DOUBTFUL)
def test_a_doubt_is_refused_with_the_options_that_settle_it(form, seed):
    content = text(*DOUBTFUL[form](d := sites(seed)))
    with pytest.raises(lf.ReadError, match=r"Line \d+") as caught:
        read_both(content)
    leave, keep = (
        {option: [int(line) for line in lines.split(",")]}
        for option, lines in re.findall(r"--(\w+) ([\d,]+)", str(caught.value))
    )
    leave = {"rows": leave["rows"][0]} if "rows" in leave else leave
    assert_frame_equal(read_both(content, **leave), d)
    assert len(read_both(content, **keep)) == len(d) + len(keep["keep"])


@pytest.mark.parametrize("form", ["subtotals", "total on top", "mean, then sd", "units"])
def test_a_sheet_and_a_decimal_comma_follow_the_same_rule(form):
    content = text(*CERTAIN[form](d := sites()))
    rows = [
        [pd.to_numeric(c, "coerce") if c[:1].isdigit() else c for c in line.split(",")]
        for line in content.splitlines()
    ]
    assert_frame_equal(lf.read(workbook(data=rows)), d)
    assert_frame_equal(read_both(re.sub(r"(\d)\.", r"\1,", content.replace(",", ";"))), d)


@pytest.mark.parametrize("form", ["subtotals", "total on top", "mean, then sd"])
def test_summaries_far_from_the_ends_of_a_long_table(form):
    assert_frame_equal(read_both(text(*CERTAIN[form](d := sites(each=1200)))), d)


@pytest.mark.parametrize("form", ["a total with no label", "a hierarchy"])
def test_an_unlabelled_total_of_a_long_table(form):
    with pytest.raises(lf.ReadError, match="holds the sums"):
        read_both(text(*DOUBTFUL[form](sites(each=1200))))


def test_an_unlabelled_mean_of_a_long_table():
    with pytest.raises(lf.ReadError, match="or their means"):
        read_both(text(*DOUBTFUL["a mean with no label"](sites(each=1200))))


def test_the_margins_of_a_long_form_table():
    d = pd.MultiIndex.from_product([["f", "m"], ["young", "old"], [2020, 2021]]).to_frame(False)
    d = d.set_axis(["sex", "age", "year"], axis=1).assign(
        n=[812, 845, 433, 461, 790, 802, 377, 395]
    )
    whole = pd.concat([d, d.groupby(["age", "year"], as_index=False).n.sum().assign(sex="Total")])
    margin = whole.groupby(["sex", "year"], as_index=False).n.sum().assign(age="Total")
    assert_frame_equal(read_both(pd.concat([whole, margin]).to_csv(index=False)), d)


def test_the_fit_is_that_of_the_observations_and_says_so(tmp_path):
    (path := tmp_path / "sites.csv").write_text(text(*CERTAIN["subtotals"](d := sites())))
    for data in path, lf.scan(path, chunk_rows=5):
        m = lf.lm("y ~ x", data)
        np.testing.assert_allclose(m.coef, lf.lm("y ~ x", d).coef)
        assert "3 rows of totals" in str(m)


def test_lines_are_counted_as_in_the_file():
    content = 'Trial\n\nsite,x,y\n"a\nb",1,2.5\n\nc,2,3.5\nd,9,1.5\n\nMedian,2,2.5\n'
    with pytest.raises(lf.ReadError, match="Line 10 is labelled 'Median'"):
        read_both(content)
    assert read_both(content, skip=[4, 10]).site.tolist() == ["c", "d"]
    with pytest.raises(lf.ReadError, match="No row of the table starts on line 6"):
        read_both(content, skip=6)
    with pytest.raises(lf.OptionError, match="both to skip and to keep"):
        lf.read(io.StringIO(content), skip=7, keep=[7])


def test_a_word_that_labels_very_many_rows_is_no_evidence(monkeypatch):
    content = "g,n\n" + "".join(f"a,{n}\nb,{2 * n}\nTotal,{3 * n}\n" for n in range(100, 130))
    assert len(read_both(content)) == 60
    monkeypatch.setattr(summary_rows, "MOST_LABELLED", 20)
    with pytest.raises(lf.ReadError, match="Line 4 holds the sums"):
        read_both(content)


@pytest.mark.parametrize(
    "content",
    [
        "firm,staff,sales\nShell,80,310\nTotal,100,200\nBP,66,240\nEni,31,130\n",
        "firm,staff,sales\nTotal,100,900\nShell,80,310\nBP,66,240\nEni,31,130\n",
        "name,x,y\na,1,2\nb,2,3\nc,3,5\nd,7,1\n",
        "a,b,c\n1,2,3\n4,7,6\n9,1,5\n",
        "g,y\nA,0\nA,0\nB,0\nB,0\n",
        "state,y\nND,4.1\nMN,2.2\nIA,3.0\nSD,5.3\n",
        "name,score\nAnn,absent\nBob,3\nCy,4\nMax,2\n",
        "id,Bus,Train\n1,Bus,Train\n2,Bus,\n3,,Train\n",
        "born,died,y\n1990,1995,a\n1920,1999,b\n1931,2001,a\n",
        "heat,time,yield\n150,10,71.2\n200,10,75.9\n150,20,74.1\n200,20,80.4\n175,15,79.3\n",
        "dose,y\n0,3\n1,3\n1,4\n2,5\n4,9\n8,9\n16,11\n",
    ],
)
def test_rows_that_only_look_odd_are_data(content):
    table = read_both(content)
    assert (",".join(table), len(table)) == (content.split("\n")[0], content.count("\n") - 1)


@pytest.mark.parametrize("start", range(0, 600, 100))
def test_random_clean_tables_lose_no_row_and_are_not_refused(start):
    for seed in range(start, start + 100):
        table = clean_table(seed)
        found = lf.read(io.StringIO(table.to_csv(index=False)))
        assert (list(found), len(found)) == (list(table), len(table)), seed


ANSWERS = [f"{900 + i},{['Yes', 'No'][i % 2]},{['North', 'South'][i // 2 % 2]}" for i in range(40)]


@pytest.mark.parametrize(
    "second",
    [",Response,Response", ",Response,Open-Ended Response", "Response ID,Do you cycle?,Where?"],
)
def test_the_second_header_of_a_survey_is_no_respondent(second):
    table = read_both("\n".join(["RespondentID,Cycles,Region", second, *ANSWERS]))
    assert (list(table), len(table)) == (["RespondentID", "Cycles", "Region"], 40)
    assert lf.crosstab(table, "Region", "Cycles").table.to_numpy().tolist() == [[10, 10], [10, 10]]


@pytest.mark.parametrize("second", [",Antwort,Antwort", "Who,Do you cycle?,Where do you live?"])
def test_a_second_header_in_other_words_is_refused(second):
    with pytest.raises(lf.ReadError, match=r"Line 2 is unlike.*skip=2"):
        read_both("\n".join(["RespondentID,Cycles,Region", second, *ANSWERS]))


def test_a_header_of_two_rows_names_every_column():
    head = "Respondent ID,Age?,How do you travel?,,Rate the bus,,Rate the train,\n"
    head += ",Open-Ended Response,Bus,Train,Speed,Price,Speed,Price\n"
    rows = [
        "1,31,Bus,,Good,Poor,Good,Good",
        "2,45,Bus,Train,Poor,Poor,Good,Poor",
        "3,22,,Train,,,,",
    ]
    table = read_both(head + "\n".join(rows))
    assert list(table) == [
        *["Respondent ID", "Age?", "Bus", "Train"],
        *[f"Rate the {what}: {how}" for what in ("bus", "train") for how in ("Speed", "Price")],
    ]
    assert table["Age?"].tolist() == [31, 45, 22]


@pytest.mark.parametrize(
    ("head", "names"),
    [
        ("SPENDING,,,\nDollars a person,,,\n,,,\n,2001,2002,2003\n", ["2001", "2002", "2003"]),
        ("Table 4,Spending,,\n,,,\nland,2001,2002,2003\n", ["land", "2001", "2002", "2003"]),
        (
            "land,Spending,,\n,2001,2002,2003\n",
            ["land", *(f"Spending: {y}" for y in (2001, 2002, 2003))],
        ),
    ],
)
def test_years_name_the_columns_under_a_title(head, names):
    rows = "Avalon,,,150\nBorland,90,95,99\nCorvia,,,210\nDunmark,,61,64\n"
    table = read_both(head + rows + ",,,\nLegend,,,\nb : break in series,,,\n")
    assert (list(table), len(table)) == (names, 4)


@pytest.mark.parametrize(
    "content",
    [
        "Total,2020,5400,2700\n0,2020,500,250\n5,2020,503,251\n10,2020,506,252\n",
        "unknown,61.5,170\n31,70.2,181\n45,55.0,160\n",
        "yes,North\nno,South\nyes,South\nno,North\n",
        "2024-01-01,a\n2024-01-02,b\n2024-01-03,a\n",
    ],
)
def test_a_first_row_of_data_is_no_header(content):
    with pytest.raises(lf.ReadError, match=r"Line 1 looks like data.*header=0"):
        read_both(content)
