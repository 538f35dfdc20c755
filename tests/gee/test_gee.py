"""GEE: against geepack and its definition, and through the tools that treat it specially."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import as_json, flat, run
from large import KINDS, out_of_memory
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

import linkfit as lf
from linkfit.fitting.gee import clusters

TESTS = Path(__file__).parents[1]
R = json.loads((TESTS / "reference" / "gee.json").read_text())
CLINIC = pd.read_csv(TESTS / "data" / "clinic.csv")  # simulated; unsorted, with gaps
WHOLE = CLINIC.dropna(ignore_index=True)
STRUCTURES = ["independence", "exchangeable", "ar1", "unstructured"]
MODELS = {
    "linear": ("score ~ drug * visit + dose", "gaussian", None),
    "logistic": ("well ~ drug + visit", "binomial", None),
    "probit": ("well ~ drug + dose", "binomial", "probit"),
    "rates": ("attacks ~ drug + dose + offset(log(days))", "poisson", None),
    "gamma": ("bill ~ drug + dose", "gamma", "log"),
}


def gee(model="linear", correlation="ar1", data=CLINIC, **options):
    formula, family, link = MODELS.get(model, (model, "gaussian", None))
    given = {"family": family, "link": link, "cluster": "person", "time": "visit"} | options
    return lf.glm(formula, data, correlation=correlation, **given)


fitted = cache(gee)


def assert_same(one, other):
    assert_allclose(one.tidy().iloc[:, 1:], other.tidy().iloc[:, 1:], rtol=1e-6)
    assert_allclose(one.correlation, other.correlation, rtol=1e-7)
    assert_allclose([one.dispersion, one.qic], [other.dispersion, other.qic], rtol=1e-7)


@pytest.mark.parametrize("correlation", STRUCTURES)
@pytest.mark.parametrize("model", MODELS)
def test_against_geepack(model, correlation):
    m, expected = fitted(model, correlation), R["fits"][model][correlation]
    found = {"coef": m.coef, "se": m.se, "alpha": m.correlation, "dispersion": m.dispersion}
    for name, value in found.items():
        assert_allclose(value, expected[name], rtol=1e-7, err_msg=name)
    assert m.method == "gee" and np.isnan([m.loglik, m.aic]).all()


def test_criteria_and_sequential_tests_against_geepack():
    m, expected = fitted("logistic", "exchangeable"), R["criteria"]
    table = lf.compare(m, fitted("logistic", "ar1"))
    qic = 2 * expected["cic"] * expected["dispersion"] - 2 * expected["quasi"]
    assert_allclose([m.qic, table.qic[0], table.cic[0]], [qic, qic, expected["cic"]], rtol=1e-7)
    assert table.model.tolist() == ["drug + visit (exchangeable)", "drug + visit (ar1)"]
    assert_allclose(lf.anova(m.update(test="z"), type=1).statistic, R["wald"], rtol=1e-6)


def test_qic_ranks_alike_in_any_units():
    def excess(unit):
        m = gee(data=WHOLE.assign(score=WHOLE.score * unit))
        return lf.compare(m, m.update("~ drug + dose"), m.update("~ dose")).delta_qic / unit**2

    assert_allclose(excess(1e-3), excess(1), atol=1e-6)


@pytest.mark.parametrize("correlation", ["exchangeable", "ar1"])
def test_a_weighted_linear_fit_is_clustered_least_squares_on_whitened_rows(correlation):
    """So its corrected errors and its degrees of freedom are those of other clustered fits."""
    rows = WHOLE.sort_values("person").assign(visit=lambda rows: rows.visit**2 - 7)
    m = gee("score ~ dose", correlation, rows, weights="days", vcov="CR2")
    lags = [np.abs(np.subtract.outer(*[t.to_numpy()] * 2)) for _, t in rows.groupby("person").visit]
    powers = [lag if correlation == "ar1" else np.sign(lag) for lag in lags]
    root = np.linalg.cholesky(block_diag(*(m.correlation.item() ** each for each in powers)))
    columns = rows.assign(one=1)[["score", "one", "dose"]].mul(rows.days**0.5, axis=0)
    whitened = pd.DataFrame(np.linalg.solve(root, columns), columns=columns.columns)
    plain = lf.lm("score ~ 0 + one + dose", whitened, cluster=rows.person.to_numpy(), vcov="CR2")
    assert_allclose(m.tidy().iloc[:, 1:], plain.tidy().iloc[:, 1:], rtol=1e-6)
    assert_allclose(m.dispersion, (m.residuals("pearson") ** 2).mean())


@pytest.mark.parametrize("correlation", STRUCTURES)
def test_order_chunks_and_weightless_rows_do_not_matter(correlation, monkeypatch):
    rows = pd.concat([WHOLE.assign(person=WHOLE.person + each) for each in "abcde"])
    whole = gee("rates", correlation, rows)
    monkeypatch.setattr(clusters, "_CELLS", 1)
    spare = WHOLE[:9].assign(person=WHOLE.person + "a", w=0)
    mixed = pd.concat([rows.assign(w=1), spare]).sample(frac=1, random_state=1)
    assert_same(gee("rates", correlation, mixed, weights="w"), whole)


def test_a_frequency_repeats_a_row_within_its_cluster():
    rows = WHOLE.assign(n=np.arange(len(WHOLE)) % 3)
    repeated = rows.loc[rows.index.repeat(rows.n)]
    assert_same(
        gee("rates", "exchangeable", rows, frequency="n"), gee("rates", "exchangeable", repeated)
    )


def test_ar1_follows_the_unit_of_time_and_may_be_negative():
    m, slow = fitted(), gee(time=1_700_000_000 + 86_400 * CLINIC.visit.to_numpy())
    assert_allclose(slow.correlation**86_400, m.correlation, rtol=1e-7)
    assert_allclose(slow.se, m.se, rtol=1e-7)
    signs = (-1.0) ** WHOLE.visit
    flipped = gee("I(score * s) ~ 0 + s + s:dose", data=WHOLE.assign(s=signs))
    assert_allclose(flipped.correlation, -gee("score ~ dose", data=WHOLE).correlation)


def test_pairs_of_times_are_named_and_may_be_unobserved():
    early = WHOLE.person < "p040"
    m = gee("rates", "unstructured", WHOLE[WHOLE.visit != np.where(early, 0, 4)], time="visit * 5")
    assert m.correlation.index.tolist() == ["0:5", "0:10", "0:20", "5:10", "5:20", "10:20"]
    assert m.correlation.isna().tolist() == [False, False, True, False, False, False]
    assert f"5 {m.correlation['5:10']:.3f} {m.correlation['5:20']:.3f}" in flat(str(m))


def test_an_unstructured_correlation_of_few_clusters_has_a_note():
    assert not fitted("gamma", "unstructured").notes
    few = gee("logistic", "unstructured", WHOLE[WHOLE.person < "p036"])
    assert "needs about 40 clusters" in few.notes[0].text


def test_separation_and_aliasing_are_reported_as_in_any_fit():
    rows = WHOLE.assign(rare=WHOLE.person.isin(["p004", "p024"]), twice=2 * WHOLE.dose)
    rows.loc[rows.rare, "well"] = 0
    with pytest.warns(lf.SeparationWarning), pytest.warns(lf.AliasedWarning):
        m = gee("well ~ dose + twice + rare", "independence", rows, family="binomial")
    rest = gee("well ~ dose", "independence", rows[~rows.rare], family="binomial")
    assert_allclose(m.coef, [*rest.coef, np.nan, -np.inf])
    assert_allclose(m.se[:2], rest.se)
    with pytest.warns(lf.SeparationWarning):
        correlated = m.update(". ~ . - twice", correlation="exchangeable")
    assert correlated.coef.iloc[-1] == -np.inf and (correlated.se[:2] > 0).all()


def test_refits_keep_the_correlation():
    m = gee(data=WHOLE)
    assert_same(lf.univariable(m)["dose"], gee("score ~ dose", data=WHOLE))
    assert_same(m.update(correlation="unstructured"), gee("linear", "unstructured", WHOLE))
    halves = WHOLE.assign(half=WHOLE.person < "p040")
    errors = [
        (own.score - gee(data=halves.drop(own.index)).predict(own)) ** 2
        for _, own in halves.groupby("half")
    ]
    found = lf.cross_validate(gee(data=halves), folds="half")
    assert_allclose(found.deviance, pd.concat(errors).mean())


def test_new_rows_need_no_cluster_or_time():
    m = fitted("rates")
    assert_allclose(lf.r2(m, newdata=CLINIC.drop(columns=["person", "visit"])), lf.r2(m))


def test_saving_keeps_the_correlation_and_every_test(tmp_path):
    times = CLINIC.visit.to_numpy()
    m = gee("linear", "unstructured", time=times)
    path = m.save(tmp_path / "m.json")
    for loaded in lf.load(path), lf.load(path, data=CLINIC, time=times):
        assert_same(loaded, m)
        assert str(loaded) == str(m) and str(lf.table(loaded)) == str(lf.table(m))
    pd.testing.assert_frame_equal(lf.anova(loaded, type=1), lf.anova(m, type=1))


def test_summaries_and_tables_name_the_method():
    m = fitted("logistic")
    for shown in flat(str(m)), flat(str(lf.table(m))):
        assert "GEE" in shown and "an AR(1) working correlation" in shown and "AIC" not in shown
        assert f"Working correlation {m.correlation.item():.3f} QIC {m.qic:.1f}" in shown


def test_residual_plots_need_no_leverages():
    panels = lf.plot.diagnostics(fitted()).axes
    assert [each.get_title("left") for each in panels][:2] == ["Residuals", "Normal Q-Q"]


def test_the_command_line(tmp_path):
    WHOLE.to_csv(tmp_path / "d.csv", index=False)
    options = "d.csv --cluster person --correlation ar1 --time visit"
    m, found = gee("score ~ dose", data=WHOLE), as_json(f"fit 'score ~ dose' {options}", tmp_path)
    assert_allclose([each["std_error"] for each in found["coefficients"]], m.se)
    assert_allclose(found["correlation"]["estimates"]["alpha"], m.correlation.item())
    assert "QIC" in run(f"compare 'score ~ dose' 'score ~ dose + drug' {options}", tmp_path)[1]


OPPOSED = WHOLE.assign(score=WHOLE.score - WHOLE.groupby("person").score.transform("mean"))
REFUSED = {
    "needs cluster=": {"cluster": None},
    "needs time=": {"time": None},
    "goes with correlation=": {"correlation": None},
    "'exchangeable'": {"correlation": "exchangable"},
    "one column of clusters": {"cluster": ["person", "visit"]},
    "no method=": {"method": "ml"},
    "negative_binomial family has more": {"model": "rates", "family": "negative_binomial"},
    "smoothness": {"model": "score ~ s(dose)"},
    "random effects": {"model": "score ~ dose + (1 | person)"},
    "cannot absorb": {"model": "score ~ dose | visit"},
    "'dose' is not a whole number": {"time": "dose"},
    r"'visit > 2' is repeated in \d+ rows": {"time": "visit > 2"},
    "is repeated": {"frequency": "visit"},
    "No two of the rows": {"cluster": np.arange(len(CLINIC))},
    "more than 50 times": {"correlation": "unstructured", "time": np.arange(len(CLINIC))},
    "must lie between -0.333 and 1": {
        "model": "score ~ 1",
        "correlation": "exchangeable",
        "data": OPPOSED,
    },
    "fits every row exactly": {"model": "I(2 * dose) ~ dose"},
    "end of their range": {"model": "I(dose > 0.5) ~ dose", "family": "binomial", "link": "log"},
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(message):
    with pytest.raises(lf.LinkfitError, match=message):
        gee(**REFUSED[message])


def test_comparisons_that_have_no_meaning_are_refused():
    m = fitted("rates")
    with pytest.raises(lf.NotApplicableError, match="compare them by QIC"):
        lf.compare(m, m.update(correlation=None, time=None, cluster=None))
    with pytest.raises(lf.NotApplicableError, match="cannot compare families"):
        lf.compare(m, m.update(family="gaussian"))
    with pytest.raises(lf.NotApplicableError, match="different working correlations"):
        lf.anova(m, fitted("rates", "exchangeable"))
    assert_allclose(lf.compare(m, m.update(family="quasipoisson")).delta_qic, 0, atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_rows_out_of_memory_are_refused(kind):
    with out_of_memory(kind, WHOLE) as rows, pytest.raises(lf.LimitError, match="GEE needs all"):
        gee(data=rows)


def test_the_remedies_of_an_impossible_correlation_work():
    knees = lf.datasets.load("recovery")
    m = lf.lm("flexion ~ week * care", knees, cluster="patient", correlation="ar1", time="week")
    with pytest.raises(lf.ConvergenceError, match="Try correlation='ar1' or 'exchangeable'"):
        m.update(correlation="unstructured")
    with pytest.raises(lf.OptionError, match="give it time=None"):
        m.update(correlation=None)


def test_a_separated_fit_is_not_sent_to_firths_method_which_refuses_clusters():
    rows = WHOLE.assign(well=WHOLE.well.mask(WHOLE.visit == 1, 0))
    with pytest.warns(lf.SeparationWarning) as caught:
        gee("well ~ I(visit == 1)", "exchangeable", rows, family="binomial")
    assert "Firth" not in str(caught[0].message)
