"""Every family and tool gives on a stream and on Dask what it gives in memory, or is refused.

The rows are sorted, so each chunk lacks some levels, and clusters span chunks. One chunk has no
complete row, and Dask also has an empty partition. To save time, the lists are shared out between
the two kinds; with LINKFIT_EVERY_SOURCE=1 in the environment, each kind takes them all.
"""

import os
from contextlib import contextmanager
from functools import cache
from itertools import cycle, pairwise

import dask.dataframe as dd
import large
import numpy as np
import pandas as pd
import pytest
from fitting.cases import CASES, TERMS, Case
from pandas.testing import assert_frame_equal

import linkfit as lf
from linkfit.data import groups as units
from linkfit.fitting.separation import search
from linkfit.io.sources import open_data

both_kinds = pytest.mark.parametrize("kind", large.KINDS)
pytestmark = pytest.mark.filterwarnings("ignore::linkfit.LinkfitWarning")


@cache
def table():
    d = CASES[0].data.sort_values("region").reset_index(drop=True)
    d = d.assign(
        firm=[f"f{row % 17}" for row in d.index],
        year=d.index // 13,
        population=500.0,
        flat=d["count"].clip(4, 6),
        apart=d.event.where(d.region != "west", 0),
        sure=d.event.where(d.region != "north", 1),
        split=1 * (d.x + d.z / 3 > 0),
    )
    gap = d.iloc[:40].assign(x=np.nan)
    return pd.concat([d.iloc[:40], gap, d.iloc[40:]], ignore_index=True)


@contextmanager
def rows_in(kind):
    if kind == "stream":
        yield large.streamed(table(), 4)
        return
    with large.pretend_cluster(most_bytes=30_000):
        ends = 0, 40, 80, 80, 120, 160
        parts = [table().iloc[low:high] for low, high in pairwise(ends)]
        yield dd.from_map(lambda part: part, parts, meta=table().iloc[:0])


def in_turn(items):
    """Each item on one kind, since both run the same functions; or, if asked, on both."""
    if os.environ.get("LINKFIT_EVERY_SOURCE"):
        return [(kind, item) for item in items for kind in large.KINDS]
    return list(zip(cycle(large.KINDS), items))


def assert_same(found, expected):
    assert_frame_equal(pd.DataFrame(found), pd.DataFrame(expected), rtol=1e-6, atol=1e-9)


def measures(m):
    names = "deviance", "null_deviance", "loglik", "dispersion", "nobs", "df_resid", "theta"
    found = {name: getattr(m, name) for name in names}
    return {"coef": m.coef, "se": m.se, **found, "notes": " ".join(note.text for note in m.notes)}


HARD = [
    Case(f"apart ~ {TERMS}", "binomial"),
    Case("split ~ x + z", "binomial"),
    Case("sure ~ region + offset(0 * x)", "binomial", {"link": "log"}),
    Case("flat ~ x", "negative_binomial"),
    Case("flat ~ x", "zero_inflated_poisson"),
    Case("measure ~ x + I(2 * x) + region", "gaussian", {"frequency": "copies"}),
    Case("measure ~ s(x, k = 5) + region", "gaussian"),
    Case("count ~ s(x, k = 5)", "quasipoisson"),
]
FIRTH = [case for case in CASES if "method" in case.options]
FAMILIES = [*{str(case.family): case for case in reversed(CASES)}.values(), *FIRTH]


@pytest.mark.parametrize(("kind", "case"), in_turn(FAMILIES + HARD), ids=str)
def test_a_fit_is_the_same(kind, case):
    with rows_in(kind) as data:
        assert_same(measures(case.fit(data)), measures(case.fit(table())))


ERRORS = [
    *({"vcov": f"HC{number}"} for number in range(4)),
    {"cluster": "firm"},
    {"cluster": ["firm", "year"], "vcov": "HC1"},
    {"survey": lf.SurveyDesign(ids="firm", strata="region", weights="weight")},
    {"survey": lf.SurveyDesign(strata="region", fpc="population")},
]


@pytest.mark.parametrize(("kind", "options"), in_turn(ERRORS), ids=str)
def test_errors_are_the_same(kind, options):
    case = Case("measure ~ x + z + I(firm == 'f3')", "gaussian", options)
    with rows_in(kind) as data:
        found, expected = case.fit(data), case.fit(table())
        assert_same(found.tidy(), expected.tidy())
        assert (str(found.errors), found.notes) == (str(expected.errors), expected.notes)


LOGISTIC = Case("event ~ x * region + z", "binomial")
COUNTS = Case(f"count ~ {TERMS}", "poisson")
SMOOTH = Case("measure ~ s(x, k = 5) + region", "gaussian")
CLUSTERED = Case(f"grade ~ {TERMS}", "ordinal", {"cluster": "firm"})

TOOLS = {
    "anova-1": (COUNTS, lambda m: lf.anova(m, type=1)),
    "anova-2": (COUNTS, lf.anova),
    "anova-3": (Case("measure ~ x * region", "gaussian"), lambda m: lf.anova(m, type=3)),
    "anova-wald-1": (CLUSTERED, lambda m: lf.anova(m, type=1)),
    "anova-wald-3": (LOGISTIC, lambda m: lf.anova(m, type=3, test="wald")),
    "anova-smooth": (SMOOTH, lf.anova),
    "anova-models": (COUNTS, lambda m: lf.anova(m.update("~ I(x + z)"), m)),
    "compare": (COUNTS, lambda m: lf.compare(m, m.update(family="negative_binomial"))),
    "contrast": (CLUSTERED, lambda m: lf.contrast(m, "x = z").table),
    "goodness": (COUNTS, lambda m: lf.goodness_of_fit(m).table),
    "hosmer": (LOGISTIC, lambda m: lf.goodness_of_fit(m, groups=5).groups),
    "vif": (LOGISTIC, lf.vif),
    "check-counts": (COUNTS, lambda m: lf.check(m).table),
    "check-classes": (CLUSTERED, lambda m: lf.check(m).table),
    "check-smooth": (SMOOTH, lambda m: lf.check(m).table),
    "check-separated": (HARD[0], lambda m: lf.check(m).table),
    "influence": (COUNTS, lf.influence),
    "dfbetas": (COUNTS, lf.dfbetas),
}


@pytest.mark.parametrize(("kind", "name"), in_turn(TOOLS))
def test_a_tool_gives_the_same(kind, name):
    case, tool = TOOLS[name]
    with rows_in(kind) as data:
        found = tool(case.fit(data))
        found = found.compute() if isinstance(found, dd.DataFrame) else found
        assert_same(found, tool(case.fit(table())))


def laplace(data):
    return lf.bayes_glm(f"measure ~ {TERMS}", data, method="laplace", draws=25, chains=1, seed=1)


CALLS = {
    "lda": lambda data: lf.lda("grade ~ x + z", data).coef,
    "laplace": lambda data: laplace(data).tidy(),
    "describe": lambda data: lf.describe(data, ["x", "event", "region"], by="z > 0").table,
    "crosstab": lambda data: lf.crosstab(data, "region", "x > 0", frequency="copies").table,
}


@pytest.mark.parametrize(("kind", "name"), in_turn(CALLS))
def test_a_call_on_the_data_gives_the_same(kind, name):
    with rows_in(kind) as data:
        assert_same(CALLS[name](data), CALLS[name](table()))


def test_a_description_takes_few_passes_however_many_the_columns():
    with rows_in("stream") as data, large.counted_passes() as passes:
        lf.describe(data)
    assert len(passes) <= 8 < table().shape[1]


@both_kinds
def test_what_needs_all_the_rows_is_refused_without_reading_them(kind):
    with rows_in(kind) as data:
        m, column = laplace(data), data if kind == "stream" else data["count"]
        refused = {
            "method='laplace'": lambda: lf.bayes_glm("count ~ x", data, "poisson"),
            "lf.compare on fits by lf.glm": lambda: lf.loo(m),
            "lf.check on a fit by lf.glm": lambda: lf.predictive_check(m),
            "frequency=": lambda: lf.check_distribution(column, "poisson"),
        }
        with large.counted_passes() as passes:
            for remedy, call in refused.items():
                with pytest.raises(lf.LimitError, match=remedy):
                    call()
            statuses = lf.check(m).table.set_index("check").status
        assert not passes
        assert set(statuses[["predictive_check", "influential_rows"]]) == {"skipped"}


def test_fits_to_other_rows_are_not_compared():
    with rows_in("stream") as data:
        m = COUNTS.fit(data)
        with pytest.raises(lf.NotApplicableError, match="120 and 160 rows"):
            lf.compare(m, m.update("~ z"))
        with pytest.raises(lf.NotApplicableError, match="responses differ"):
            lf.compare(m, m.update("flat ~ ."))
        with pytest.raises(lf.LimitError, match="same file or table"):
            lf.compare(m, COUNTS.fit(table()))


@both_kinds
def test_fits_that_lose_different_rows_are_told_a_remedy_that_works(kind):
    d = CASES[0].data.reset_index(drop=True)
    d = d.assign(x=d.x.mask(d.index == 0), z=d.z.mask(d.index == 100))
    complete = "!is.na(x) & !is.na(z)"
    with large.out_of_memory(kind, d) as data:
        fits = [lf.lm(formula, data) for formula in ("measure ~ x", "measure ~ z")]
        with pytest.raises(lf.NotApplicableError, match="lack x or z") as caught:
            lf.compare(*fits)
        with pytest.raises(lf.NotApplicableError, match="not the same ones"):
            lf.compare(lf.lm("x ~ 1", data), lf.lm("z ~ 1", data))
        found = lf.compare(*(m.update(subset=complete) for m in fits))
    assert (complete if kind == "stream" else "dropna(subset=['x', 'z'])") in str(caught.value)
    assert_same(found, lf.compare(*(m.update(data=d.dropna(subset=["x", "z"])) for m in fits)))


PASSES = {
    "wald": (lambda m: lf.anova(m, test="wald"), 0),
    "vif": (lf.vif, 0),
    "contrast": (lambda m: lf.contrast(m, "x = z"), 0),
    "compare": (lambda m: lf.compare(m, m), 2),
    "goodness": (lf.goodness_of_fit, 7),
    "check": (lf.check, 7),
}


@pytest.mark.parametrize(("tool", "most"), PASSES.values(), ids=PASSES)
def test_a_tool_takes_few_passes(tool, most):
    with rows_in("stream") as data:
        m = LOGISTIC.fit(data)
        with large.counted_passes() as passes:
            tool(m)
    assert len(passes) <= most


def test_the_totals_of_clusters_stay_on_the_workers():
    def received(clusters):
        d = pd.concat([table()] * 10, ignore_index=True).assign(g=lambda d: d.index % clusters)
        with large.pretend_cluster() as traffic:
            lf.lm("measure ~ x", large.dask_frame(d), cluster="g")
        return sum(traffic.received)

    assert received(1000) < received(10) + 100


@both_kinds
def test_clusters_that_do_not_fit_at_once_take_more_passes(kind, monkeypatch):
    case = Case("count ~ x", "poisson", {"cluster": ["firm", "year"]})
    expected = case.fit(table())
    monkeypatch.setattr(units, "HELD_CELLS", 45)
    with rows_in(kind) as data:
        found = case.fit(data)
    assert_same(found.vcov, expected.vcov)
    assert str(found.errors) == str(expected.errors)


def test_the_proof_of_separation_does_not_grow_with_the_chunks(monkeypatch):
    x = np.random.default_rng(0).normal(size=(2, 1500))
    d = {"y": x[0] + x[1] / 2 > 0.3, "x": x[0], "z": x[1]}
    monkeypatch.setattr(search, "_FIRST_ROWS", 50)
    monkeypatch.setattr(search, "_FURTHER_ROWS", 20)
    m = lf.glm("y ~ x + z", open_data(d, chunk_rows=50), "binomial")
    assert m.coef.tolist() == [-np.inf, np.inf, np.inf]
    assert (m.fitted == d["y"]).all() and len(m.maximum.separation.facets) < 500
