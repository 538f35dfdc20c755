"""Lift, DeLong's test, AICc and QAIC, against tests/reference/comparisons.R."""

import io
import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from large import KINDS, out_of_memory
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import linkfit as lf

R = json.loads((Path(__file__).parents[1] / "reference" / "comparisons.json").read_text())
load = lf.datasets.load
CARS, BIRTHS = load("Insurance"), load("birthwt")
RATES = "Claims ~ District + Group + Age + offset(log(Holders))"
RISKS = "factor(race) * smoke + ui + ht + log(lwt) + poly(age, 2)", "smoke + factor(race)"


@cache
def rates():
    return lf.glm(RATES, CARS, "poisson")


def risks(data=BIRTHS, **options):
    return [lf.glm(f"low ~ {right}", data, "binomial", **options) for right in RISKS]


def test_lift_sums_the_rows_in_order_of_rate():
    result = lf.lift(rates(), groups=4)
    assert_allclose(result.gini, R["gini"])
    rows = CARS.assign(expected=rates().fitted, rate=rates().fitted / CARS.Holders)
    rows = rows.sort_values("rate")
    band = np.floor(4 * (rows.Holders.cumsum() - rows.Holders / 2) / rows.Holders.sum())
    sums = rows.groupby(band)[["Holders", "Claims", "expected"]].sum()
    assert_allclose(result.table[["exposure", "actual", "expected"]], sums)
    assert_allclose(result.table.ratio, sums.Claims / sums.expected)
    assert_allclose(lf.lift(rates(), 4, newdata=CARS[::-1]).table, result.table)


def test_an_offset_and_a_weight_are_the_same_exposure():
    formula = "I(Claims / Holders) ~ District + Group + Age"
    weighted = lf.lift(lf.glm(formula, CARS, "quasipoisson", weights="Holders"))
    assert_allclose(weighted.table, lf.lift(rates()).table, rtol=1e-7)


def test_equal_rates_stay_together():
    assert len(lf.lift(rates().update("~ Age + offset(log(Holders))"), 50).table) == 4
    flat = lf.lift(rates().update("~ offset(log(Holders))"))
    assert len(flat.table) == 1 and flat.gini == pytest.approx(0, abs=1e-12)


def test_gini_follows_from_the_area_and_needs_positive_amounts():
    m = risks()[0]
    assert_allclose(lf.lift(m).gini, (2 * lf.roc(m).auc - 1) * (1 - BIRTHS.low.mean()))
    signed = lf.lift(lf.lm("I(bwt - 3000) ~ lwt", BIRTHS))
    assert np.isnan(signed.gini) and "Gini" not in str(signed) + str(lf.table(signed))


def test_the_lift_table_and_chart_show_the_rates():
    result = lf.lift(rates(), 5)
    sheet = pd.read_csv(io.BytesIO(lf.table(result).render(".csv")))[:6]
    assert_allclose(sheet.iloc[:5, 1:].astype(float), result.table)
    assert_allclose(sheet.iloc[5, 2:4].astype(float), CARS[["Holders", "Claims"]].sum())
    for figure in result.plot(ax=Figure()), lf.plot.lift(rates(), 5, newdata=CARS, ax=Figure()):
        drawn = [line.get_ydata() for line in figure.axes[0].lines]
        assert_allclose(np.transpose(drawn), result.table[["actual_rate", "expected_rate"]])


def delong(result):
    last = result.table.iloc[-1]
    return [result.statistic, result.p_value, last.conf_low, last.conf_high]


def test_delong_against_proc():
    result = lf.roc(*risks(), names=["full", "small"])
    assert_allclose(delong(result), R["delong"], rtol=1e-9)
    assert_allclose(delong(lf.roc(*risks(), newdata=BIRTHS[::-1])), R["delong"], rtol=1e-9)
    assert "full" in str(result) and ".014" in str(lf.table(result))
    assert "p = .014" in result.plot(ax=Figure()).get_supxlabel().replace("\n", " ")


def test_delong_counts_trials_and_finds_no_difference_between_equal_rankings():
    cells = BIRTHS.groupby(["smoke", "race", "ui"]).low.agg(["sum", "size"]).reset_index()
    rights = "smoke + ui", "factor(race)"
    grouped = [lf.glm(f"cbind(sum, size - sum) ~ {r}", cells, "binomial") for r in rights]
    single = [lf.glm(f"low ~ {r}", BIRTHS, "binomial") for r in rights]
    assert_allclose(delong(lf.roc(*grouped)), delong(lf.roc(*single)))
    same = lf.roc(single[0], single[0])
    assert same.p_value == 1 and list(same.curves) == ["Model 1", "Model 2"]


def test_delong_refuses_rows_that_are_not_paired_or_not_independent():
    full, small = risks()
    with pytest.raises(lf.NotApplicableError, match="cannot be compared"):
        lf.roc(full, small.update(data=BIRTHS[1:]))
    with pytest.raises(lf.DataError, match="not of the same rows"):
        lf.roc(full, small, newdata=BIRTHS.assign(lwt=BIRTHS.lwt.where(BIRTHS.age > 16)))
    with pytest.raises(lf.DataError, match="different events"):
        lf.roc(full, small.update("ht ~ ."), newdata=BIRTHS)
    with pytest.raises(lf.NotApplicableError, match="clusters"):
        lf.roc(*risks(cluster="age"))


@pytest.mark.parametrize("kind", KINDS)
def test_rows_out_of_memory(kind):
    with out_of_memory(kind, CARS) as rows:
        result = lf.lift(lf.glm(RATES, rows, "poisson"))
    assert_allclose(result.gini, R["gini"])
    assert result.table.n.min() >= (20 if kind == "dask" else 1)
    with out_of_memory(kind, BIRTHS) as rows:
        test = lf.roc(*risks(rows))
    exact = lf.roc(*risks())
    assert_allclose(test.difference, exact.difference)
    assert_allclose(test.std_error, exact.std_error, rtol=0.1 if kind == "dask" else 1e-9)


def test_aicc():
    m = lf.lm("breaks ~ wool * tension", load("warpbreaks"))
    table = lf.compare(m, m.update("~ tension"))
    assert_allclose(table.aicc, R["aicc"])
    assert_allclose(table.aicc_weight[0], 1 / (1 + np.exp(-np.diff(R["aicc"])[0] / 2)))
    few = lf.lm("bwt ~ age + lwt", BIRTHS[:5])
    table = lf.compare(few, few.update("~ 1"))
    assert np.isnan(table.aicc[0]) and table.aicc_weight[1] == 1


def test_qaic():
    rights = "Eth", "Eth + Age", "Eth * Age"
    fits = [lf.glm(f"Days ~ {right}", load("quine"), "quasipoisson") for right in rights]
    table = lf.compare(*fits)
    assert_allclose(table[["qaic", "qaicc"]].T, [R["qaic"], R["qaicc"]], rtol=1e-8)
    assert f"dispersion of {fits[2].dispersion:.2f}" in lf.table(table).markdown()
    with pytest.raises(lf.NotApplicableError, match="QAIC needs every model"):
        lf.compare(fits[0], fits[1].update(family="poisson"))


def test_qaic_at_a_dispersion_of_one_is_aic_with_one_more_parameter():
    m = lf.glm("cbind(Menarche, Total - Menarche) ~ Age", load("menarche"), "binomial")
    fits = m, m.update(link="probit")
    table = lf.compare(*(each.update(family="quasibinomial") for each in fits), dispersion=1)
    assert_allclose(table.qaic, lf.compare(*fits).aic + 2)
    with pytest.raises(lf.OptionError, match="only for fits of a quasi family"):
        lf.compare(*fits, dispersion=2)
