"""Every tool on a stream and on Dask: the answer that it gives in memory, or a quick refusal.

The rows are sorted, so that chunks lack levels; some are incomplete; and a partition is empty.
"""

import dask.dataframe as dd
import large
import numpy as np
import pandas as pd
import pytest
from fitting.cases import CASES, TERMS, Case
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import linkfit as lf
from linkfit.data import quantiles
from linkfit.inference import profile
from linkfit.inference.prediction import rows
from linkfit.present.plot.diagnostics_data import bin_residuals, count_frequencies

DATA = CASES[0].data.sort_values("region").reset_index(drop=True)
DATA.loc[[0, 41, 77], "z"] = np.nan
DATA["flag"], DATA["shift"] = 1 * (DATA.index > 50), np.resize(["day", "night", None], len(DATA))

FAMILIES = {getattr(case.family, "name", case.family): case for case in CASES[::-1]}
FAMILIES["transforms"] = Case(
    "cbind(successes, trials - successes) ~ poly(x, 2) * flag + cut(z, 3) + log(exposure) + region",
    "binomial",
    {"frequency": "copies"},
)
FAMILIES["dispersion"] = Case(f"cover ~ {TERMS}", "beta", {"dispersion": "~ z"})
FAMILIES["survey"] = Case(
    f"event ~ {TERMS}", "binomial", {"survey": lf.SurveyDesign(weights="weight")}
)


@pytest.fixture(autouse=True)
def wald_intervals(monkeypatch):
    """As on many rows. Profiles have their own tests, and would take most of the time."""
    monkeypatch.setattr(profile, "PROFILE_LIMIT", 0)


def spread(frame):
    parts = [frame[:40], frame[:0], frame[40:80], frame[80:]]
    return dd.from_map(lambda place: parts[place], range(4), meta=frame[:0])


def computed(result):
    return result.compute() if hasattr(result, "compute") else result


def event(m):
    return {"outcome": "3"} if m.family.support == "classes" else {}


def ranking(m):
    roc, calibration = lf.roc(m, **event(m)), lf.calibration(m, bins=3, **event(m))
    return roc.auc, roc.best, calibration.table, calibration.line, calibration.brier


OF_THE_FAMILY = {
    "marginal_effects": lambda m, data: lf.marginal_effects(m),
    "ratios": lambda m, data: lf.ratios(m, "z"),
    "r2": lambda m, data: lf.r2(m),
    "ranking": lambda m, data: ranking(m),
    "binned": lambda m, data: bin_residuals(m, None, 3),
    "rootogram": lambda m, data: count_frequencies(m),
    "predict": lambda m, data: computed(m.predict(data)),
    "residuals": lambda m, data: computed(m.residuals("quantile", seed=1)),
}
TOOLS = OF_THE_FAMILY | {
    "by": lambda m, data: lf.marginal_effects(m, "x", by=["shift", "region"]),
    "at_means": lambda m, data: lf.marginal_effects(m, "x", at="mean", by="region"),
    "at_rows": lambda m, data: lf.average_predictions(m, "region", at=data),
    "pairwise": lambda m, data: lf.pairwise(m, "region"),
    "grid": lambda m, data: lf.grid(m, "region", x=["sd", "90%"]),
    "standardized": lambda m, data: lf.standardized(m),
    "boundary": lambda m, data: lf.decision_boundary(m, "x", between=("0", "1")),
    "correlation": lambda m, data: lf.r2(m, "correlation", newdata=data),
    "classify": lambda m, data: lf.classify(m, newdata=data).table,
    "table": lambda m, data: str(lf.table(m)),
    "interpret": lambda m, data: str(lf.interpret(m, "x")),
}
# To save time, the tools that treat all families alike, and Dask, meet only the hardest cases.
RUNS = [(name, "stream", OF_THE_FAMILY) for name in FAMILIES if name != "transforms"] + [
    ("transforms", "stream", TOOLS),
    ("transforms", "dask", TOOLS),
    ("multinomial", "dask", TOOLS),
    ("zero_inflated_poisson", "dask", OF_THE_FAMILY),
]


def answer(tool, m, data):
    try:
        return tool(m, data)
    except lf.NotApplicableError as refusal:
        return str(refusal)


def assert_same(found, expected):
    close = {"rtol": 1e-6, "atol": 1e-7}
    if isinstance(expected, pd.DataFrame):
        plain = pd.DataFrame(expected)
        pd.testing.assert_frame_equal(found, plain, check_index_type=False, **close)
    elif isinstance(expected, pd.Series):
        pd.testing.assert_series_equal(found, expected, check_index_type=False, **close)
    elif isinstance(expected, list | tuple):
        for own, other in zip(found, expected, strict=True):
            assert_same(own, other)
    else:
        assert found == (expected if isinstance(expected, str) else pytest.approx(expected))


def test_every_family_takes_part():
    assert FAMILIES.keys() >= set(lf.families.FAMILIES)


@pytest.mark.parametrize(("name", "kind", "tools"), RUNS, ids=[f"{n}-{k}" for n, k, _ in RUNS])
def test_each_tool_gives_what_it_gives_in_memory(name, kind, tools):
    whole = FAMILIES[name].fit(DATA)
    with large.pretend_cluster():
        data = large.streamed(DATA) if kind == "stream" else spread(DATA)
        m = FAMILIES[name].fit(data)
        for label, tool in tools.items():
            found, expected = answer(tool, m, data), answer(tool, whole, DATA)
            try:
                assert_same(found, expected)
            except AssertionError as error:
                raise AssertionError(label) from error


def scattered(size=3_000):
    """Rows whose probabilities all differ."""
    random = np.random.default_rng(2)
    x, z = np.sort(random.normal(size=size)), random.gamma(2, size=size)
    y, group = 1 * (x + random.logistic(size=size) > 1), random.integers(20, size=size)
    return pd.DataFrame({"x": x, "z": z, "y": y, "count": random.poisson(z), "group": group})


@pytest.mark.parametrize("kind", large.KINDS)
def test_many_probabilities_are_pooled_within_the_stated_bound(kind, monkeypatch):
    monkeypatch.setattr(quantiles, "MOST_BANDS", 300)
    frame = scattered()
    m = lf.glm("y ~ x + z", frame, "binomial")
    exact = lf.roc(m)
    with large.out_of_memory(kind, frame, most_bytes=30_000) as data:
        pooled, calibration = lf.roc(m, newdata=data), lf.calibration(m, newdata=data)
        drawn = lf.plot.binned_residuals(lf.glm(m.formula, data, "binomial"), ax=Figure())
    assert "were pooled" in " ".join(drawn.get_supxlabel().split())
    with large.out_of_memory(kind, frame.sample(frac=1, random_state=0), parts=10) as shuffled:
        assert_allclose(lf.roc(m, newdata=shuffled).curve, pooled.curve, rtol=1e-12)
    assert exact.auc_error == 0 and "pooled" not in str(exact)
    assert 0 < abs(pooled.auc - exact.auc) < pooled.auc_error < 0.005
    assert "pooled into" in str(pooled) and "pooled into" in str(calibration)
    for threshold, *rates in pooled.curve.to_numpy()[::20]:  # its points lie on the exact curve
        assert_allclose(exact.at(threshold).iloc[1:], rates, atol=1e-12)
    assert_allclose(calibration.brier, lf.calibration(m).brier, rtol=1e-3)


def test_curves_and_bins_spell_out_no_rows_of_a_cluster():
    frame = scattered(1_010)
    whole = lf.glm("y ~ x + z", frame, "binomial")
    exact = lf.roc(whole)
    assert_same(lf.roc(whole, newdata=large.streamed(frame)).curve, exact.curve)
    with large.out_of_memory("dask", frame, most_bytes=8 * len(frame)) as data:
        m = lf.glm("y ~ x + z", data, "binomial")
        roc, calibration = lf.roc(m), lf.calibration(m, bins=1_000)
        (residuals,) = bin_residuals(m, "x", 1_000)
    assert_same((roc.auc, roc.auc_se, roc.best), (exact.auc, exact.auc_se, exact.best))
    assert_same(roc.curve, exact.curve.iloc[[*range(0, 1_000, 20), -1]].reset_index(drop=True))
    assert roc.at(0.5)["threshold"] == pytest.approx(0.5, abs=0.02)
    assert calibration.table["n"].min() == 20 and 45 < len(residuals) <= 50
    for said in roc, calibration, residuals.attrs["pooling"]:
        assert "20 rows or more" in str(said)


@pytest.mark.parametrize("kind", large.KINDS)
def test_passes_do_not_grow_with_variables_or_groups(kind):
    frame = scattered().assign(a=lambda d: d.x**2, b=lambda d: 1 * (d.z > 2))
    with large.out_of_memory(kind, frame, most_bytes=20_000) as data:
        m = lf.glm("y ~ x + log(z) + a + b", data, "binomial")
        with large.counted_passes() as passes:
            lf.marginal_effects(m)
            assert len(passes) == 2
            lf.grid(m, "x"), lf.standardized(m), lf.ratios(m), lf.decision_boundary(m, "x")
            assert len(passes) == 2
            assert len(lf.average_predictions(m, "b", by="group")) == 40
            assert len(passes) == 4
            assert lf.interpret(m).text.count("Averaged over the sample") == 4
            assert len(passes) <= 9


def test_the_report_says_what_it_leaves_out(tmp_path):
    with large.out_of_memory("dask", scattered(6_000), most_bytes=20_000) as data:
        m = lf.glm("count ~ log(z)", data, "poisson")
        with large.counted_passes() as passes:
            page = lf.report(m, tmp_path / "report.html").read_text()
    assert len(passes) <= 25
    for words in "Prediction by z", "Binned residuals", "Rootogram", "single rows are left out":
        assert words in page
    assert "6,000 rows" in page and "/tmp" not in page


@pytest.mark.parametrize("kind", large.KINDS)
def test_what_needs_single_rows_is_refused_without_a_pass(kind):
    with large.out_of_memory(kind, DATA) as data:
        m = lf.glm("event ~ x + z", data, "binomial")
        drawn = lf.plot.decision_boundary(m, ax=Figure())
        assert "No points are drawn" in " ".join(drawn.get_supxlabel().split())
        refused = [
            lambda: lf.simulate(m),
            lambda: lf.simulate(m, data),
            lambda: lf.plot.qq(m, ax=Figure()),
            lambda: lf.plot.influence(m, ax=Figure()),
            lambda: lf.plot.effect(m, "x", rug=True, ax=Figure()),
            lambda: lf.plot.strip(data, "x", ax=Figure()),
            lambda: lf.ratios(m, at=data),
        ]
        with large.counted_passes() as passes:
            for call in refused:
                with pytest.raises(lf.LimitError, match=r"needs all the rows at once.*\. [A-Z]"):
                    call()
        assert not passes
        assert len(lf.simulate(m, DATA[:5], seed=1)) == 5


def test_a_file_has_one_row_for_each_row_of_the_data(tmp_path):
    stream, out = large.streamed(DATA), tmp_path / "scores.parquet"
    m = lf.glm(f"share ~ {TERMS}", stream, "binomial", weights="trials")
    whole = lf.glm(m.formula, DATA, "binomial", weights="trials")
    assert m.predict(out=out) == out
    assert_same(pd.read_parquet(out), whole.predict(DATA).to_frame("estimate"))
    for weights in None, 4, DATA.trials.to_numpy()[::-1]:
        lf.predictions(m, stream, interval="prediction", weights=weights, out=out)
        expected = lf.predictions(whole, DATA, interval="prediction", weights=weights)
        assert_same(pd.read_parquet(out), expected)
    for kind in "pearson", "studentized":
        written = pd.read_parquet(m.residuals(kind, out=out))
        assert_same(written[kind], whole.residuals(kind).reindex(DATA.index))
    counts = lf.glm("count ~ z", DATA, "poisson")
    written = pd.read_parquet(lf.count_probabilities(counts, stream, out=out))
    assert_same(written.rename(columns=int), lf.count_probabilities(counts, DATA))


def test_a_failure_leaves_the_earlier_file_and_the_data(tmp_path):
    m, out = lf.glm("event ~ region", DATA, "binomial"), tmp_path / "scores.parquet"
    DATA.to_parquet(out)
    with pytest.raises(lf.DataError, match="'south'"):
        m.predict(large.streamed(DATA.replace({"west": "south"})), out=out)
    for data in out, lf.scan(out), lf.scan(tmp_path):
        with pytest.raises(lf.OptionError, match="would replace"):
            m.predict(data, out=out)
    with pytest.raises(lf.OptionError, match="would replace"):
        lf.glm("event ~ region", out, "binomial").residuals(out=out)
    with pytest.raises(lf.OptionError, match=r"\.parquet"):
        m.predict(DATA, out=tmp_path / "scores.csv")
    assert list(tmp_path.iterdir()) == [out] and pd.read_parquet(out).shape == DATA.shape


def test_a_stream_too_large_to_gather_is_refused_with_the_remedy(monkeypatch):
    monkeypatch.setattr(rows, "MOST_GATHERED", 2 * len(DATA))
    m, stream = lf.lm("measure ~ x", DATA), large.streamed(DATA)
    assert len(m.predict(stream)) == len(DATA)
    with large.counted_passes() as passes, pytest.raises(lf.LimitError, match="out="):
        lf.predictions(m, stream)
    assert not passes


def test_results_on_dask_are_lazy_and_have_the_tables_index(tmp_path):
    labelled = DATA.set_axis(1_000 + 2 * DATA.index)
    m = lf.glm("grade ~ x + z", labelled, "multinomial")
    with large.pretend_cluster(), large.counted_passes() as passes:
        frame = spread(labelled)
        lazy = lf.predictions(m, frame)
        assert isinstance(lazy, dd.DataFrame) and not passes
        long = lf.predictions(m, labelled)
        expected = long[long.outcome == "2"].conf_low.rename("conf_low[2]")
        assert_same(lazy["conf_low[2]"].compute(), expected)
        with pytest.raises(lf.OptionError, match="to_parquet"):
            m.predict(frame, out=tmp_path / "scores.parquet")
