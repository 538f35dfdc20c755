"""Goodness-of-fit tests are given where they hold their size, and explained away elsewhere."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import linkfit as lf
from linkfit.io.sources import open_data

BIRTHWT, BREAKS = lf.datasets.load("birthwt"), lf.datasets.load("warpbreaks")
MENARCHE = lf.datasets.load("menarche")
GROUPED = "cbind(Menarche, Total - Menarche) ~ Age"


@pytest.mark.parametrize(
    ("formula", "data", "options", "reasons"),
    [
        ("low ~ lwt", BIRTHWT, {}, ["only successes", "only successes", ""]),
        ("low ~ smoke", BIRTHWT, {}, ["cbind", "cbind", "only 2 distinct"]),
        ("low ~ lwt", BIRTHWT, {"weights": "age / 7", "vcov": "HC0"}, ["robust"] * 3),
        ("low ~ lwt", BIRTHWT, {"vcov": "HC0"}, ["robust"] * 3),
        ("bwt ~ lwt", BIRTHWT, {"family": "gamma"}, ["estimates its dispersion"] * 3),
        ("ftv ~ age", BIRTHWT, {"family": "negative_binomial"}, ["not chi-square"] * 3),
        ("ftv ~ age", BIRTHWT, {"family": "poisson"}, ["below 5", "below 5", "binomial"]),
        ("breaks ~ wool", BREAKS, {"family": "poisson", "weights": "2"}, ["frequency"] * 2),
        ("breaks ~ wool", BREAKS[26:28], {"family": "poisson"}, ["saturated"] * 2),
        (GROUPED, MENARCHE, {}, ["below 1", "below 1", ""]),
    ],
)
def test_reasons(formula, data, options, reasons):
    found = lf.goodness_of_fit(lf.glm(formula, data, **{"family": "binomial", **options}))
    for row, reason in zip(found.table.itertuples(), reasons, strict=False):
        assert reason in row.reason and reason in " ".join(repr(found).split())
        assert np.isnan(row.p_value) == bool(reason)


def test_the_deviance_of_many_smallish_counts_is_withheld():
    fit = lf.glm("y ~ 1", {"y": np.random.default_rng(1).poisson(6, 50_000)}, "poisson")
    deviance, pearson, _ = lf.goodness_of_fit(fit).table.itertuples()
    assert fit.deviance > fit.df_resid + 4 * (2 * fit.df_resid) ** 0.5  # a false alarm
    assert "exceeds its df" in deviance.reason
    assert pearson.p_value > 0.05


def test_hosmer_lemeshow_counts_single_trials():
    d = pd.concat(
        [
            MENARCHE.assign(y=1, copies=MENARCHE.Menarche),
            MENARCHE.assign(y=0, copies=MENARCHE.Total - MENARCHE.Menarche),
        ],
        ignore_index=True,
    )
    single = lf.goodness_of_fit(lf.glm("y ~ Age", d.loc[d.index.repeat(d.copies)], "binomial"))
    for fit in (
        lf.glm(GROUPED, MENARCHE, "binomial"),
        lf.glm("y ~ Age", open_data(d, chunk_rows=7), "binomial", frequency="copies"),
        lf.glm("y ~ Age", open_data(d, chunk_rows=2), "binomial", weights="copies"),
    ):
        found = lf.goodness_of_fit(fit)
        assert_frame_equal(found.groups, single.groups)
        assert_frame_equal(found.table[2:], single.table[2:])


def test_frequencies_give_the_tests_of_the_repeated_rows():
    d = BREAKS.assign(copies=np.arange(len(BREAKS)) % 3)
    counted = lf.glm("breaks ~ tension", d, "poisson", frequency="copies")
    repeated = lf.glm("breaks ~ tension", d.loc[d.index.repeat(d.copies)], "poisson")
    table = lf.goodness_of_fit(counted).table
    assert table.p_value[:2].notna().all()
    assert_frame_equal(table, lf.goodness_of_fit(repeated).table)


def test_separation_has_no_test():
    with pytest.warns(lf.SeparationWarning):
        fit = lf.glm("low ~ lwt + factor(ptl)", BIRTHWT, "binomial")
    assert "exactly 0 or 1" in lf.goodness_of_fit(fit).table.reason[2]


@pytest.mark.parametrize("groups", [2, 4.5, 10**9, "ten"])
def test_bad_groups(groups):
    with pytest.raises(lf.OptionError, match="groups must be"):
        lf.goodness_of_fit(lf.glm("low ~ lwt", BIRTHWT, "binomial"), groups=groups)
