"""Conditional logistic regression: against survival::clogit and its definition, and its tools."""

import json
from functools import cache
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import as_json, flat
from numpy.testing import assert_allclose
from scipy import stats

import linkfit as lf

TESTS = Path(__file__).parents[1]
R = json.loads((TESTS / "reference" / "conditional.json").read_text())
MATCHED = pd.read_csv(TESTS / "data" / "matched.csv")  # sets of 1 to 90 rows, unsorted
INFERT = pd.read_csv(TESTS / "data" / "infert.csv")  # R's, from Trichopoulos and others (1976)


def clogit(formula="case ~ x + g | set", data=MATCHED, **options):
    return lf.glm(formula, data, **{"family": "binomial", "method": "conditional"} | options)


fitted = cache(clogit)


@pytest.mark.parametrize(
    ("name", "formula", "data"),
    [
        ("infert", "case ~ spontaneous + induced | stratum", INFERT),
        ("matched", "case ~ x + g | set", MATCHED),
        ("offset", "case ~ x * g + offset(z) | set", MATCHED),
    ],
)
def test_against_survival(name, formula, data):
    m, expected = clogit(formula, data), R[name]
    assert_allclose([m.coef, m.se], [expected["coef"], expected["se"]], rtol=1e-6)
    assert_allclose([-m.null_deviance / 2, m.loglik], expected["loglik"], rtol=1e-10)
    assert_allclose(m.aic, 2 * len(m.coef) - 2 * m.loglik)


def test_likelihood_ratios_and_profile_intervals_against_survival():
    m = fitted()
    assert_allclose(lf.anova(m).statistic, R["ratios"], rtol=1e-8)
    assert_allclose(lf.anova(m.update("~ x"), m).statistic[1], R["ratios"][1], rtol=1e-8)
    assert_allclose(lf.anova(m.update("~ 1"), m).statistic[1], m.null_deviance - m.deviance)
    assert_allclose(m.confint().loc["x"], R["profile"], rtol=1e-6)
    crossed = m.update("~ x * g")
    assert_allclose(lf.anova(crossed, type=3).statistic[2], m.deviance - crossed.deviance)


def test_tables_of_counts_give_the_exact_common_odds_ratio():
    rows = pd.DataFrame(R["admissions"]["rows"]).assign(y=lambda d: d.Admit == "Admitted")
    wide = rows.pivot(index=["Dept", "Gender"], columns="Admit", values="Freq").reset_index()
    trials = clogit("cbind(Admitted, Rejected) ~ Gender | Dept", wide)
    assert_allclose(np.exp(trials.coef), R["admissions"]["odds_ratio"], rtol=1e-4)  # R's tolerance
    for option in "frequency", "weights":
        m = clogit("y ~ Gender | Dept", rows, **{option: "Freq"})
        assert_allclose(m.tidy().iloc[:, 1:], trials.tidy().iloc[:, 1:], rtol=1e-6)
    (women, men), sizes = (
        wide[each].to_numpy().reshape(-1, 2).T for each in ("Admitted", "Rejected")
    )
    totals = sizes[0] + women + sizes[1] + men, sizes[1] + men, women + men
    law = stats.nchypergeom_fisher(*totals, np.exp(trials.coef.item()))
    assert_allclose(trials.loglik, law.logpmf(men).sum())


def test_fitted_values_are_those_of_enumeration():
    m = fitted()
    own = MATCHED.loc[m.fitted.index].query("set == 's25'")
    eta = (
        own.x * m.coef["x"] + own.g.map({"a": 0, "b": m.coef["g[b]"], "c": m.coef["g[c]"]})
    ).values
    ways = np.array(
        [np.isin(range(len(own)), c) for c in combinations(range(len(own)), own.case.sum())]
    )
    assert 1 < own.case.sum() < len(own) - 1
    assert_allclose(m.fitted[own.index], np.average(ways, 0, np.exp(ways @ eta)))


def test_sets_with_one_outcome_are_dropped_and_counted():
    m, shares = fitted(), MATCHED.groupby("set").case.transform("mean")
    used = MATCHED[shares.between(0, 1, "neither")]
    assert m.fitted.index.equals(used.index) and m.nobs == len(used)
    assert f"{used.case.sum()} cases in {used.set.nunique()} matched sets" in str(m)
    assert f"{30 - used.set.nunique()} sets" in m.notes[0].text and not m.notes[0].category
    assert f"Matched sets {used.set.nunique()} Cases {used.case.sum()}" in flat(str(lf.table(m)))


def test_what_a_set_shares_does_not_matter():
    number = MATCHED.set.str[1:].astype(int)
    rows = MATCHED.assign(x=(MATCHED.x + 1e6 * number) * 1e5, age=number / 7, set=number)
    with pytest.warns(lf.AliasedWarning, match="'age'"):
        m = clogit("case ~ x + age + g + offset(100 * age) | set", rows.sort_values("x"))
    assert_allclose(m.coef * [1e5, 1, 1, 1], np.insert(fitted().coef, 1, np.nan), rtol=1e-6)


def test_matched_pairs_give_the_ratio_of_discordant_pairs():
    x = [1, 0] * 12 + [0, 1] * 4 + [1, 1] * 5
    m = clogit("case ~ x | set", {"case": [1, 0] * 21, "x": x, "set": np.repeat(range(21), 2)})
    assert_allclose([m.coef.item(), m.se.item()], [np.log(3), (1 / 12 + 1 / 4) ** 0.5])


@pytest.mark.parametrize("rare", ["case == 1 & z > 0.9", "case == 1 & set == 's30'"])
def test_under_separation_the_rest_is_fitted_in_the_limit(rare):
    rows = MATCHED.assign(rare=1 * MATCHED.eval(rare))
    with pytest.warns(lf.SeparationWarning, match="'rare' is inf"):
        m = clogit("case ~ x + rare | set", rows)
    rest = clogit("case ~ x | set", rows[rows.rare == 0])
    assert_allclose([*m.coef, m.se["x"], m.loglik], [*rest.coef, np.inf, *rest.se, rest.loglik])
    (low, high), ends = m.confint().loc["rare"], m.confint().loc["x"]
    assert_allclose(ends, rest.confint().loc["x"], rtol=1e-5)
    held = clogit(f"case ~ x + offset({low} * rare) | set", rows)
    assert high == np.inf and (m.fitted[rows.rare == 1] == 1).all()
    assert_allclose(held.deviance - m.deviance, stats.chi2.ppf(0.95, 1), rtol=1e-5)
    assert_allclose(lf.anova(m).statistic[1], m.update("~ x").deviance - m.deviance)


def test_separation_within_sets_is_found_though_the_rows_overlap():
    rows = MATCHED.assign(x=MATCHED.set.str[1:].astype(int) + MATCHED.case + MATCHED.z / 2)
    with pytest.warns(lf.SeparationWarning):
        m = clogit("case ~ x | set", rows)
    assert m.coef.item() == np.inf and m.loglik == 0 and m.confint().conf_low.item() > 0


def test_odds_ratios_agree_across_tools():
    m = fitted()
    expected = np.exp(m.coef["g[c]"] - m.coef["g[b]"])
    assert_allclose(lf.ratios(m, {"g": ["b", "c"]}).estimate, expected)
    assert_allclose(lf.pairwise(m, "g", scale="link", exponentiate=True).estimate[2], expected)
    assert_allclose(lf.marginal_effects(m, "x", scale="link").std_error, m.se["x"])
    assert_allclose(lf.univariable(m).coef["x"], m.update("~ x").coef)
    assert_allclose(lf.standardized(m).sd[0], MATCHED.x[m.fitted.index].std())
    said = flat(lf.interpret(m, units={"x": 1}).text)
    assert f"{np.exp(m.coef['x']):.2f} times the odds" in said and "probability" not in said
    found = lf.subgroups(m, {"x": [0, 1]}, by="g").table.estimate[0]
    assert_allclose(found, np.exp(m.update("~ x * g").coef["x"]))


@pytest.mark.parametrize(
    "tool",
    [
        lambda m: m.predict(MATCHED, "link"),
        lambda m: m.residuals(),
        lambda m: lf.marginal_means(m, "g", scale="link"),
        lambda m: lf.average_predictions(m, "g"),
        lambda m: lf.plot.effect(m, "x"),
        *(lf.predictions, lf.marginal_effects, lf.r2, lf.roc, lf.influence, lf.simulate),
        lf.cross_validate,
    ],
)
def test_what_needs_an_intercept_is_refused(tool):
    with pytest.raises(lf.NotApplicableError, match="estimates no set's own risk"):
        tool(fitted())


def test_only_conditional_likelihoods_of_the_same_sets_compare():
    m = fitted()
    for other in m.update(method=None), m.update(". ~ . | substr(set, 1, 2)"):
        for tool in lf.compare, lf.anova:
            with pytest.raises(lf.NotApplicableError, match=r"same (method|sets)"):
                tool(m, other)


def test_saving_keeps_the_results_and_names_no_set(tmp_path):
    m = fitted()
    path = m.save(tmp_path / "m.json")
    assert "s16" not in path.read_text()
    for loaded in lf.load(path), lf.load(path, data=MATCHED):
        assert str(loaded) == str(m) and str(lf.table(loaded)) == str(lf.table(m))
    assert_allclose(lf.anova(loaded).statistic, R["ratios"])
    with pytest.raises(lf.NotApplicableError, match="no set's own risk"):
        lf.load(path).predict(MATCHED)


def test_the_command_line_and_the_report(tmp_path):
    line = f"fit 'case ~ x + g | set' matched.csv --method conditional --report {tmp_path}/r.html"
    found = as_json(line, TESTS / "data")
    assert_allclose([each["estimate"] for each in found["coefficients"]], R["matched"]["coef"])
    assert "Exact conditional likelihood" in (tmp_path / "r.html").read_text(encoding="utf-8")


REFUSED = {
    "needs the matched sets": {"formula": "case ~ x"},
    "the logit link": {"link": "probit"},
    "needs family='binomial'": {"family": "poisson"},
    "takes no cluster=": {"cluster": "g"},
    "write set.g": {"formula": "case ~ x | set + g"},
    "smoothness": {"formula": "case ~ s(x) | set"},
    "both outcomes": {"formula": "case ~ x | case2", "data": MATCHED.assign(case2=MATCHED.case)},
    "whole number": {"weights": "z"},
    "whole": {"formula": "z ~ x | set"},
    "random effects": {"formula": "case ~ x + (1 | g) | set"},
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(message):
    with pytest.raises(lf.LinkfitError, match=message):
        clogit(**REFUSED[message])
