"""Robust, clustered and survey errors: R's numbers, their invariances, and their refusals."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from responses import response_for
from scipy import special
from typer.testing import CliRunner

import linkfit as lf
from linkfit.cli import app
from linkfit.data import groups as units
from linkfit.engine import matrix
from linkfit.fitting.fit import fit_model
from linkfit.inference.covariance.sandwich import apply_same_standard_errors
from linkfit.inference.covariance.survey_design import SurveyDesign
from linkfit.io.sources import open_data

R = json.loads((Path(__file__).parents[1] / "reference" / "covariance.json").read_text())


@cache
def load(name):
    """A bundled table, with the columns that covariance.R derives."""
    d = lf.datasets.load(name)
    d = d.assign(g=d.index % 23, w=1 + d.index % 3)
    if name != "apistrat":
        return d
    return d.assign(
        fraction=d.groupby("stype", observed=True).fpc.transform("size") / d.fpc,
        certain=d.fpc.mask(d.stype == "H", 50),
        patchy=d.ell.mask(d.dnum % 3 == 0),
        no_high=d.ell.mask(d.stype == "H"),
        some=d.pw.mask(d.dnum % 4 == 0, 0),
    )


def simulated(rows=120, seed=1):
    random = np.random.default_rng(seed)
    x, g = random.normal(size=rows), random.integers(0, 12, rows)
    mean = np.exp(1 + x / 2)
    return pd.DataFrame(
        {
            "x": x,
            "g": g,
            "s": np.where(g < 5, "north", "south"),
            "pw": random.uniform(1, 5, rows),
            "population": 1000.0,
            "copies": random.integers(0, 4, rows),
            "amounts": random.gamma(4, 1, rows) * np.exp(x / 10),
            "counts": random.negative_binomial(3, 3 / (3 + mean)) * (random.random(rows) < 0.7),
            "trials": (random.random(rows) < special.expit(2 * x)) * 1,
            "classes": np.digitize(x + random.logistic(size=rows), [-1, 1]),
        },
        index=np.arange(rows)[::-1] * 2,
    )


CHOICES = {
    "HC1": {"vcov": "HC1"},
    "HC3": {"vcov": "HC3"},
    "cluster": {"cluster": "g", "vcov": "HC1"},
    "units": {"survey": SurveyDesign(ids="g", strata="s", weights="pw")},
    "rows": {"survey": SurveyDesign(strata="s", fpc="population")},
}
every_choice = pytest.mark.parametrize("choice", CHOICES.values(), ids=CHOICES)


# R's numbers


@pytest.mark.parametrize("case", R["robust"], ids=lambda case: str([*case["options"].values()]))
def test_sandwich_agrees_with_r(case):
    m = lf.glm(case["formula"], load(case["table"]), **case["options"])
    if "zero" in case["options"]:
        # pscl's Hessian is a finite difference, and its hurdle models the opposite event.
        opposite = case["options"]["family"] == "hurdle_poisson"
        signs = np.where(m.coef.index.str.startswith("zero~") & opposite, -1, 1)
        assert_allclose(m.vcov * np.outer(signs, signs), case["vcov"], rtol=1e-3)
        return
    assert_allclose(m.vcov, case["vcov"], rtol=1e-6)
    if "cluster" in case["options"]:
        m = m.update(test="z")
    assert_allclose(m.confint(), case["confint"], rtol=1e-6)
    assert_allclose(m.tidy().p_value, case["p_value"], rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("case", R["survey"], ids=lambda case: "-".join(case["design"].values()))
def test_survey_agrees_with_r(case):
    design = SurveyDesign(**case["design"])
    m = lf.glm(case["formula"], load("apistrat"), case["family"], survey=design)
    for name in ("coef", "vcov", "df_resid", "deviance", "null_deviance"):
        assert_allclose(getattr(m, name), case[name], rtol=1e-6, err_msg=name)
    assert_allclose(m.confint(), case["confint"], rtol=1e-6)
    assert_allclose(m.tidy().p_value, case["p_value"], rtol=1e-5)
    assert_allclose(m.update(test="z").tidy().p_value, case["z_p_value"], rtol=1e-5, atol=1e-100)
    assert_allclose(m.dispersion, 1 if case["family"] == "binomial" else case["dispersion"], 1e-6)
    assert np.isnan(m.aic)


@pytest.mark.parametrize(("kind", "power"), [("HC0", 0), ("HC2", 0.5), ("HC3", 1)])
def test_leverage_is_a_matrix_for_several_predictors(kind, power):
    d = simulated()
    plain = lf.glm("classes ~ x", d, "multinomial")
    bread, meat = plain.vcov.to_numpy(), 0
    for x, y, p in zip(d.x, d.classes, plain.fitted.to_numpy()[:, 1:], strict=True):
        jacobian = np.kron(np.eye(2), [1, x])
        leverage = (np.diag(p) - np.outer(p, p)) @ jacobian @ bread @ jacobian.T
        values, vectors = np.linalg.eig(np.eye(2) - leverage)
        score = (vectors * values**-power) @ np.linalg.solve(vectors, np.eye(3)[y, 1:] - p)
        meat += np.outer(score @ jacobian, score @ jacobian)
    assert_allclose(plain.update(vcov=kind).vcov, bread @ meat @ bread, rtol=1e-7)


# Invariances


@pytest.mark.filterwarnings("ignore::linkfit.BoundaryWarning")
@pytest.mark.parametrize("family", lf.families.FAMILIES)
def test_every_family_has_the_same_errors_by_three_routes(family):
    d = simulated().assign(own=range(120))
    m = lf.glm(f"{response_for(family)} ~ x", d, family, vcov="HC0")
    assert m.se.notna().any()
    if m.method == "ml":  # a prior's share of the variance is not scaled
        assert_allclose(m.update(cluster="own").vcov, m.vcov * 120 / 119, 1e-7, 1e-14)
        assert_allclose(
            m.update(vcov=None, survey=SurveyDesign()).vcov, m.vcov * 120 / 119, 1e-7, 1e-14
        )
    assert_allclose(m.update(vcov="HC3").se, m.se, rtol=0.3)


@every_choice
@pytest.mark.parametrize("family", ["quasipoisson", "zero_inflated_poisson"])
def test_frequency_gives_the_errors_of_repeated_rows(choice, family):
    d = simulated()
    d.loc[d.g == 3, "x"] = np.nan
    d.loc[d.g == 7, "copies"] = 0
    short = lf.glm("counts ~ x", d, family, frequency="copies * 1", **choice)
    long = lf.glm("counts ~ x", d.loc[d.index.repeat(d.copies)], family, **choice)
    for name in ("vcov", "df_resid", "dispersion", "deviance"):
        assert_allclose(getattr(short, name), getattr(long, name), rtol=1e-7, err_msg=name)
    assert str(short.errors) == str(long.errors)


@every_choice
def test_chunks_order_and_matrix_kind_change_nothing(choice, monkeypatch):
    d = simulated()
    d.loc[d.g == 3, "x"] = np.nan
    whole = lf.glm("counts ~ x + s", d, "poisson", **choice)
    monkeypatch.setattr(matrix, "DENSE_CELLS", 0)
    for rows in d.sort_values("g"), d.assign(g="id" + d.g.astype(str)):
        chunked = lf.glm("counts ~ x + s", open_data(rows, chunk_rows=7), "poisson", **choice)
        assert_allclose(chunked.vcov, whole.vcov, rtol=1e-8)


@pytest.mark.parametrize("name", ["HC1", "HC3", "cluster"])
def test_rows_of_weight_zero_do_not_count(name):
    d = simulated().assign(keep=lambda d: 1.0 * (d.g != 2))
    weighted = lf.lm("amounts ~ x", d, weights="keep", **CHOICES[name])
    assert_allclose(weighted.vcov, lf.lm("amounts ~ x", d[d.keep > 0], **CHOICES[name]).vcov)


@every_choice
def test_scale_and_aliasing_change_nothing(choice):
    d = simulated().assign(stamp=lambda d: 1.7e12 + 1e6 * d.x, huge=lambda d: 1e12 * d.amounts)
    with pytest.warns(lf.AliasedWarning):
        awkward = lf.lm("huge ~ stamp + I(2 * stamp)", d, **choice)
    assert_allclose(awkward.se["stamp"], 1e6 * lf.lm("amounts ~ x", d, **choice).se["x"], rtol=1e-7)


def test_a_cluster_may_be_any_column_or_an_array():
    d = simulated()
    expected = lf.lm("amounts ~ x", d, cluster="g").se
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(d.g, unit="D")
    for values in 2**60 + d.g, d.g / 7, d.g.astype("category"), dates, d.g.tolist():
        m = lf.lm("amounts ~ x + pw", d, cluster=values)
        assert_allclose(m.update(". ~ . - pw").se, expected)


def test_nested_clusters_count_as_the_largest():
    d = simulated().assign(inner=lambda d: 2 * d.g + (d.pw > 3))
    both = lf.lm("amounts ~ x", d, cluster=["inner", "g"], test="t")
    assert_allclose(both.vcov, lf.lm("amounts ~ x", d, cluster="g").vcov)
    assert str(both.errors).startswith("clustered by inner and g (24 and 12 clusters, HC0); t on")


def test_crossed_fixed_effects_keep_the_error_of_the_slope():
    d = simulated().assign(year=np.arange(120) % 9)
    with pytest.warns(lf.LinkfitWarning, match="single cluster"):
        m = lf.lm("amounts ~ x + factor(g) + factor(year)", d, cluster=["g", "year"])
    for name in "amounts", "x":
        d[name] = lf.lm(f"{name} ~ factor(g) + factor(year)", d).residuals()
    assert_allclose(m.se.dropna(), lf.lm("amounts ~ 0 + x", d, cluster=["g", "year"]).se)


def test_crossed_clusters_never_give_a_variance_below_zero():
    g, year = np.divmod(np.arange(36), 6)
    d = {"g": g, "year": year, "y": (-1.0) ** (g + year) + g / 10}  # errors cancel within both
    m = lf.lm("y ~ 1", d, cluster=["g", "year"])
    assert_allclose(m.vcov, m.update(cluster="g").vcov + m.update(cluster="year").vcov)
    assert "negative variance" in m.notes[-1].text


def test_a_whole_number_is_one_cluster_however_its_chunk_holds_it():
    ids = [3, 2**60, 2**60 + 1]
    small, large = (units.group_keys(open_data({"g": g}).first(), ["g"]) for g in ([3.0], ids))
    assert small[0] == large[0] and len(set(large)) == 3


@every_choice
def test_little_room_for_the_totals_changes_nothing(choice, monkeypatch):
    expected = lf.lm("amounts ~ x", simulated(), **choice)
    monkeypatch.setattr(units, "HELD_CELLS", 9)
    found = lf.lm("amounts ~ x", open_data(simulated(), chunk_rows=16), **choice)
    assert_allclose(found.vcov, expected.vcov)
    assert str(found.errors) == str(expected.errors)


def test_too_many_clusters_are_refused(monkeypatch):
    monkeypatch.setattr(units, "HELD_CELLS", 90)
    monkeypatch.setattr(units, "MOST_PASSES", 2)
    with pytest.raises(lf.LimitError, match=r"about 1\d0 groups by 'pw'.* is 60\."):
        lf.lm("amounts ~ x", simulated(), cluster="pw")


def test_rows_with_no_cluster_are_dropped_and_counted():
    d = simulated()
    m = lf.lm("amounts ~ x", d.assign(g=d.g.mask(d.g == 0)), cluster="g")
    assert_allclose(m.vcov, lf.lm("amounts ~ x", d[d.g > 0], cluster="g").vcov)
    assert f"({(d.g == 0).sum()} in g)" in repr(m)


@every_choice
def test_a_sub_model_gets_the_same_errors(choice):
    m = lf.glm("counts ~ x + pw", simulated(), "poisson", **choice)
    smaller, direct = fit_model(m.model, columns={"mean": [0, 1]}), m.update(". ~ . - pw")
    smaller = apply_same_standard_errors(smaller, like=m)
    assert_allclose(smaller.coefficients.covariance(smaller.uncertainty)[:2, :2], direct.vcov)
    assert str(smaller.errors) == str(direct.errors)


def test_separated_rows_leave_the_errors_of_the_rest():
    d = simulated().assign(rare=lambda d: (d.trials == 1) & (d.pw > 4))
    with pytest.warns(lf.SeparationWarning):
        m = lf.glm("trials ~ x + rare", d, "binomial", vcov="HC3")
    rest = lf.glm("trials ~ x", d[~d.rare], "binomial", vcov="HC3")
    assert_allclose(m.se, [*rest.se, np.nan], rtol=1e-6)


def test_rows_on_a_boundary_add_nothing():
    d = simulated().assign(trials=lambda d: d.trials.where(d.s == "north", 1))
    with pytest.warns(lf.BoundaryWarning):
        m = lf.glm("trials ~ s", d, "binomial", link="log", vcov="HC3")
    north = lf.glm("trials ~ 1", d[d.s == "north"], "binomial", link="log", vcov="HC3")
    assert_allclose(m.se, north.se.item(), rtol=1e-5)


# What a sandwich cannot see


@pytest.mark.parametrize("kind", ["HC0", "HC2", "HC3"])
def test_a_row_of_leverage_one_loses_only_its_own_error(kind):
    d = simulated().assign(odd=np.arange(120) == 5)
    with pytest.warns(lf.LinkfitWarning, match=r"'odd\[True\]' rests on a single row"):
        m = lf.lm("amounts ~ x + odd", d, vcov=kind)
    assert_allclose(m.se, [*lf.lm("amounts ~ x", d[~d.odd], vcov=kind).se, np.nan])
    errors = lf.predictions(m).std_error
    assert errors.isna().tolist() == d.odd.tolist()


@pytest.mark.parametrize("name", ["cluster", "units"])
def test_one_treated_cluster_has_no_error_but_two_have(name):
    d = simulated().assign(one=lambda d: d.g == 4, two=lambda d: d.g.isin([4, 9]))
    with pytest.warns(lf.LinkfitWarning, match="rests on a single"):
        m = lf.lm("amounts ~ x * one", d, **CHOICES[name])
    assert m.se.isna().tolist() == [False, False, True, True]
    assert m.update(". ~ x + two").se.notna().all()


def test_fixed_effects_keep_the_error_of_the_slope():
    d = simulated()
    with pytest.warns(lf.LinkfitWarning, match="single cluster"):
        m = lf.lm("amounts ~ x + factor(g)", d, cluster="g")
    within = d[["amounts", "x"]] - d.groupby("g")[["amounts", "x"]].transform("mean")
    assert_allclose(m.se.dropna(), lf.lm("amounts ~ 0 + x", within, cluster=d.g).se)
    with pytest.raises(lf.NotApplicableError, match="No coefficient can have"):
        m.update(". ~ . - x")


def test_more_coefficients_than_clusters_keep_their_errors():
    assert lf.lm("amounts ~ poly(x, 7) + poly(pw, 7)", simulated(), cluster="g").se.notna().all()


def test_a_group_in_which_all_have_the_event_keeps_its_risk_ratio():
    d = {"exposed": [0, 0, 1], "ill": [0, 1, 1], "n": [30, 10, 20]}
    m = lf.glm("ill ~ exposed", d, "poisson", frequency="n", vcov="HC0")
    assert_allclose(m.se["exposed"], np.sqrt(1 / 10 - 1 / 40 + 1 / 20 - 1 / 20))


# Too little to go on

CELLS = pd.DataFrame(
    {"a": list("ppqq"), "b": list("uvuv"), "yes": [90, 140, 60, 75], "no": [210, 180, 190, 160]}
)


@pytest.mark.parametrize("right", ["a + b", "1"])
@pytest.mark.parametrize("choice", [{"vcov": "HC0"}, {"vcov": "HC3"}, {"cluster": list("wxyz")}])
def test_four_grouped_rows_are_refused(right, choice):
    for left, weights in ("cbind(yes, no)", None), ("yes / (yes + no)", "yes + no"):
        with pytest.raises(lf.NotApplicableError, match=r"4 rows for .* frequency="):
            lf.glm(f"{left} ~ {right}", CELLS, "binomial", weights=weights, **choice)


def test_the_remedy_for_grouped_rows_works():
    long = CELLS.melt(["a", "b"], var_name="answer", value_name="n")
    m = lf.glm("answer ~ a + b", long, "binomial", frequency="n")
    assert_allclose(m.update(vcov="HC0").se, m.se, rtol=0.01)


def test_too_few_clusters_are_refused():
    d = simulated().assign(four=lambda d: d.g % 4, six=lambda d: d.g % 6)
    with pytest.raises(lf.NotApplicableError, match="'four' has only 4"):
        lf.lm("amounts ~ x", d, cluster="four")
    with pytest.raises(lf.NotApplicableError, match="4 units, which leaves 3 degrees"):
        lf.lm("amounts ~ x", d, survey=SurveyDesign(ids="four"))
    with pytest.raises(
        lf.NotApplicableError, match="the 6 of 'six' are too few for 4 coefficients"
    ):
        lf.lm("amounts ~ factor(six %% 2) + factor(six %% 3)", d, cluster="six")
    assert lf.lm("amounts ~ x + six", d, cluster="six").tidy().df.max() < 5


def test_a_survey_with_more_terms_than_units_needs_z():
    options = {"data": simulated(), "survey": SurveyDesign(ids="g")}
    with pytest.raises(lf.NotApplicableError, match=r"11 degrees .* 13 coefficients.*test='z'"):
        lf.lm("amounts ~ poly(x, 6) + poly(pw, 6)", **options)
    assert lf.lm("amounts ~ poly(x, 6) + poly(pw, 6)", test="z", **options).se.notna().all()


def test_a_stratum_of_one_unit_must_be_certain():
    d = simulated().assign(s=lambda d: d.s.mask(d.g == 0, "isle"))
    with pytest.raises(lf.DataError, match="one sampling unit where 's' is 'isle'"):
        lf.lm("amounts ~ x", d, survey=SurveyDesign(ids="g", strata="s"))
    d["population"] = d.population.mask(d.s == "isle", 1)
    m = lf.lm("amounts ~ x", d, survey=SurveyDesign(ids="g", strata="s", fpc="population"))
    assert (m.se > 0).all()


@pytest.mark.parametrize(
    ("role", "values", "message"),
    [
        ("ids", [np.nan, *range(119)], r"'bad' is missing in 1 row \(first: row 238\)"),
        ("strata", [None, "a"] * 60, "missing in 60 rows"),
        ("weights", [np.nan, 1] * 60, "a weight of 0"),
        ("weights", [1, -9] * 60, "cannot be -9, as it is in row 236"),
        ("weights", 0, "all 0"),
        ("weights", "heavy", "must hold numbers"),
        ("fpc", [500, 600] * 60, "varies"),
        ("fpc", 100, "less than the 120 units"),
        ("fpc", 1, "whole population"),
        ("fpc", 0, r"Give SurveyDesign\(weights="),
    ],
)
def test_a_faulty_design_is_refused(role, values, message):
    with pytest.raises(lf.LinkfitError, match=message):
        lf.lm("amounts ~ x", simulated().assign(bad=values), survey=SurveyDesign(**{role: "bad"}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vcov": "hc3"}, "Did you mean 'HC3'"),
        ({"vcov": "HC3", "cluster": "g"}, "does not go with cluster"),
        ({"vcov": "HC0", "method": "firth"}, "Firth"),
        ({"test": "z"}, "test= goes with"),
        ({"vcov": "HC0", "test": "F"}, "no test 'F'"),
        ({"cluster": [np.arange(120), np.arange(120)]}, "make them columns"),
        ({"cluster": ["g", "s"]}, "'s' has only 2"),
        ({"cluster": "copy"}, "no column 'copy'"),
        ({"survey": "pw"}, "takes a design"),
        ({"survey": SurveyDesign(weights="PW")}, "Did you mean 'pw'"),
        ({"survey": SurveyDesign(), "cluster": "g"}, "errors of its own"),
        ({"survey": SurveyDesign(), "weights": "pw"}, "takes no weights"),
    ],
)
def test_conflicting_options_are_refused(options, message):
    with pytest.raises(lf.LinkfitError, match=message):
        lf.glm("trials ~ x", simulated(), "binomial", **options)


# What users are told


def test_a_poisson_fit_to_a_binary_outcome_says_what_to_pass():
    m = lf.glm("low ~ smoke", load("birthwt"), "poisson")
    for fit, wide, risks in (m, True, False), (m.update(vcov="HC0"), False, True):
        text = " ".join(repr(fit).split())
        assert ("too large for that purpose: pass vcov='HC0'" in text) == wide
        assert ("therefore relative risks" in text) == risks
    assert not m.update("ptl ~ .").notes


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--vcov HC2", "robust (HC2); t on 118"),
        ("--cluster g --test z", "clustered by g (12 clusters, HC0); z tests"),
        ("--survey-ids g --survey-strata s", "12 units in 2 strata, ids g, strata s"),
        ("--survey-weights pw --survey-fpc population", "weights pw, fpc population"),
    ],
)
def test_the_command_line_takes_each_choice(flags, words, tmp_path):
    simulated().to_csv(path := tmp_path / "sample.csv", index=False)
    result = CliRunner().invoke(app, ["fit", "amounts ~ x", str(path), *flags.split()])
    assert words in " ".join(result.output.split())


def test_a_table_of_tests_names_the_clusters():
    births = lf.datasets.load("birthwt").assign(ward=lambda d: d.index % 12)
    m = lf.glm("low ~ smoke + age", births, "binomial", cluster="ward")
    for tests in lf.anova(m), lf.anova(m.update("~ smoke"), m):
        assert "clustered by ward" in " ".join(str(lf.table(tests)).split())


def test_clustered_smooths_are_not_sent_to_a_comparison_that_refuses_them():
    births = lf.datasets.load("birthwt").assign(ward=lambda d: d.index % 12)
    m = lf.lm("bwt ~ smoke + s(lwt)", births, cluster="ward")
    with pytest.raises(lf.NotApplicableError, match=r"within one model\.$"):
        lf.anova(m.update("~ smoke"), m)
