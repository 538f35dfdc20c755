"""Inputs of the kinds that fill other packages' bug trackers, against an exact solution."""

import warnings

import numpy as np
import pandas as pd
import pytest
from fitting.oracle import assert_exact, assert_on_boundary

import linkfit as lf


def _table(rows=30):
    rng = np.random.default_rng(7)
    x, z = rng.normal(size=(2, rows)).round(3)
    columns = {
        "x": x,
        "z": z,
        "dose": np.arange(rows) % 10,
        "g": np.resize(list("abc"), rows),
        "h": np.resize(list("uv"), rows),
        "row": np.arange(rows),
        "w": rng.integers(1, 6, rows),
        "event": rng.binomial(1, 1 / (1 + np.exp(-x))),
        "count": rng.poisson(np.exp(1 + x / 2)),
        "amount": rng.gamma(3, np.exp(x / 2) / 3),
        "measure": 1 + x + rng.normal(size=rows),
    }
    return pd.DataFrame(columns)


TABLE = _table()
x, z, dose, g, h, row, w, event, count, amount, measure = (TABLE[name] for name in TABLE)


def model(formula, family, *, link=None, weights=None, **columns):
    """A model of the table, with these columns added or replaced."""
    return formula, TABLE.assign(**columns), family, {"link": link, "weights": weights}


def small(formula, family, *, link=None, **columns):
    """A model of these columns alone."""
    return formula, pd.DataFrame(columns), family, {"link": link}


def fit_expecting(case, *categories):
    formula, data, family, options = case
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = lf.glm(formula, data, family, **options)
    assert {warning.category for warning in caught} == set(categories)
    return fit


def each(cases):
    return pytest.mark.parametrize("case", cases.values(), ids=list(cases))


ORDINARY = {
    "one overlapping pair": model("y ~ row", "binomial", y=(row > 14) ^ row.isin([14, 15])),
    "overlap of 1e-6": small(
        "y ~ x", "binomial", x=[1, 2, 3 + 1e-6, 3, 4, 5], y=[0, 0, 0, 1, 1, 1]
    ),
    "overlap of 1e-9": small("y ~ x", "binomial", x=[-2, -1, 1e-9, 0, 1, 2], y=[0, 0, 0, 1, 1, 1]),
    "overlap in a light row": model(
        "y ~ row", "binomial", weights="w", y=(row > 14) | (row == 3), w=np.where(row == 3, 1, 1e9)
    ),
    "one event in a billion trials": small(
        "cbind(yes, no) ~ g", "binomial", g=list("aabb"), yes=[1, 0, 7, 2], no=[1e9, 1e9, 3, 8]
    ),
    "separated only with an intercept": model("y ~ 0 + dose", "binomial", y=dose > 4),
    "saturated binomial": model("cbind(w, count + 1) ~ factor(row %/% 5)", "binomial"),
    "zeros on both sides": small("y ~ x", "poisson", x=[1, 2, 3, 4, 5], y=[0, 0, 7, 0, 0]),
    **{
        f"{link} outlier at {far:g}": model(
            "event ~ x", "binomial", link=link, x=x.mask(row == 0, far), event=event | (row == 0)
        )
        for link, far in [("logit", 1e6), ("logit", 1e12), ("probit", 1e9), ("cloglog", 1e6)]
    },
    **{
        f"{link} outlier at {far:g} on the wrong side": model(
            "event ~ x", "binomial", link=link, x=x.mask(row == 0, far), event=event * (row > 0)
        )
        for link, far in [("logit", 1e6), ("logit", 1e12), ("probit", 1e9), ("cloglog", 1e6)]
    },
    "outlier in two columns": model(
        "event ~ x + z",
        "binomial",
        x=x.mask(row == 0, 1e9),
        z=z.mask(row == 0, 1e8),
        event=event | (row == 0),
    ),
    "far zero count": model(
        "count ~ x", "poisson", x=x.mask(row == 0, -1e9), count=count * (row > 0)
    ),
    "far positive count": model(
        "count ~ x", "poisson", x=x.mask(row == 0, 1e9), count=count + (row == 0)
    ),
    "one huge count": model("count ~ x + g", "poisson", count=count.mask(row == 4, 10**12)),
    "counts over 13 orders": model("y ~ row", "poisson", y=np.rint(np.exp(row) + count)),
    "gamma over 40 orders": model("y ~ row", "gamma", link="log", y=amount * np.exp(3 * row)),
    "gamma near zero": model("y ~ x", "gamma", link="log", y=amount.mask(row == 2, 1e-200)),
    "gamma with one huge value": model("y ~ x", "gamma", link="log", y=amount.mask(row == 2, 1e12)),
    "gamma with little noise": model("y ~ x", "gamma", link="log", y=np.exp(x + 1e-7 * z)),
    "gamma identity": model("y ~ dose", "gamma", link="identity", y=amount * np.exp(dose)),
    "inverse Gaussian": model("y ~ dose", "inverse_gaussian", y=amount * np.exp(dose / 2)),
    "inverse Gaussian log": model("y ~ x", "inverse_gaussian", link="log", y=amount**3),
    "Gaussian log with negatives": model("measure ~ x", "gaussian", link="log"),
    "Gaussian log, mean below 0": model("y ~ x", "gaussian", link="log", y=np.exp(x) - 1.5),
    "Gaussian inverse with zeros": model("count ~ x", "gaussian", link="inverse"),
    "identity Poisson inside": model("y ~ dose", "poisson", link="identity", y=count + dose**2),
    "cauchit": model("event ~ x + z", "binomial", link="cauchit"),
    **{
        f"{family} response times {scale:g}": model("y ~ x + g", family, y=amount * scale)
        for family in ["gaussian", "gamma", "inverse_gaussian", "quasipoisson"]
        for scale in [1e-15, 1e15]
    },
    **{
        f"{family} weights times {scale:g}": model(f"{y} ~ x", family, weights="w", w=w * scale)
        for y, family in [("event", "binomial"), ("count", "poisson"), ("amount", "gamma")]
        for scale in [1e-15, 1e15]
        if scale > 1 or family != "binomial"  # whose weights are trials
    },
    "quasibinomial weights times 1e-15": model(
        "event ~ x", "quasibinomial", weights="w", w=w * 1e-15
    ),
    "weights over 24 orders": model("count ~ x + z", "poisson", weights="w", w=10.0 ** (row % 25)),
    "one row of overwhelming weight": model(
        "measure ~ x + z", "gaussian", weights="w", w=np.where(row == 3, 1e14, 1)
    ),
    "columns of 1e-100 and 1e100": model("event ~ x + z", "binomial", x=x * 1e-100, z=z * 1e100),
    "response far from 0": model("y ~ x", "gaussian", y=1e10 + measure),
    "nanoseconds within an hour": model("event ~ t + z", "binomial", t=1.7e18 + 1e12 * x),
    "seconds within a minute": model("count ~ t * h", "poisson", t=1.7e9 + row),
    "raw cubic in ten years": model("event ~ t + I(t^2) + I(t^3)", "binomial", t=2010 + dose),
    "nearly the same column": model("event ~ x + near", "binomial", near=x + 1e-8 * z),
    "Poisson offset of 800": model("count ~ x + offset(z + 800)", "poisson"),
    "Poisson offset of -800": model("count ~ x + offset(z - 800)", "poisson"),
    "exposure not logged": model("count ~ x + offset(20 * dose)", "poisson"),
    "logit offsets of both signs": model("event ~ x + offset(100 * z)", "binomial"),
    "probit offset of 50": model("event ~ x + offset(50 + 5 * z)", "binomial", link="probit"),
    "cloglog offsets": model("event ~ x + offset(10 * z)", "binomial", link="cloglog"),
    "log-binomial offset": model("event ~ 1 + offset(3 + z / 10)", "binomial", link="log"),
    "identity offset below 0": model("y ~ x + offset(z - 50)", "poisson", link="identity", y=w + 5),
    "only an offset": model("count ~ 0 + offset(1 + x / 2)", "poisson"),
    "wild row of no weight": model(
        "count ~ x", "poisson", weights="w", x=x.mask(row == 0, 1e12), w=w * (row > 0)
    ),
    "invalid mean in a row of no weight": model(
        "amount ~ x", "gamma", weights="w", x=x.mask(row == 0, 50), w=w * (row > 0)
    ),
    "groups with no trials": model("cbind(count %/% 3, event) ~ x", "binomial"),
    "level seen only in dropped rows": model("count ~ g + x", "poisson", x=x.mask(g == "a")),
    "constant count": model("y ~ x", "poisson", y=3),
    "constant count, sqrt": model("y ~ x", "poisson", link="sqrt", y=3),
    "equal counts, saturated": small("y ~ g", "poisson", g=["a", "b", "c"], y=[3, 3, 3]),
    "counts that double exactly": model("y ~ dose", "poisson", y=2**dose),
    "single count": small("y ~ 1", "poisson", y=[4]),
    "single measure": small("y ~ 1", "gaussian", y=[4.5]),
    "two amounts": small("y ~ x", "gamma", x=[1, 2], y=[4.5, 1]),
}

ALIASED = {
    "constant column": model("event ~ k + x", "binomial", k=0.1),
    "column of zeros": model("count ~ k + x", "poisson", k=0),
    "only a column of zeros": model("count ~ 0 + k", "poisson", k=0),
    "copy of a column": model("amount ~ x + k + z", "gamma", k=x),
    "dummy trap": model("count ~ a + b + c + x", "poisson", **{k: 1 * (g == k) for k in "abc"}),
    "shares that sum to 1": model(
        "event ~ a + b + c", "binomial", a=x / 7, b=z / 3, c=1 - x / 7 - z / 3
    ),
    "nested factors": model("count ~ g + k", "poisson", k=g + h),
    "property of a group": model(
        "measure ~ g + k", "gaussian", k=g.map({"a": 0.3, "b": 7, "c": 1e5})
    ),
    "age, period and cohort": model("count ~ dose + t + I(t - dose)", "poisson", t=1990 + row),
    "duration of two timestamps": model(
        "event ~ start + end + w", "binomial", start=1.7e9 + 100 * row, end=1.7e9 + 100 * row + w
    ),
    "scales far apart": model("count ~ x + k", "poisson", k=x * 1e-12),
    "square of a dummy": model("count ~ event + I(event^2)", "poisson"),
    "level of no weight": model("count ~ g + x", "poisson", weights="w", w=w * (g != "b")),
    "reference of no weight": model("measure ~ g + x", "gaussian", weights="w", w=w * (g != "a")),
    "single row": small("y ~ x", "poisson", x=[2], y=[4]),
    "more columns than counts": small(
        "y ~ x * z", "poisson", x=[1, 2, 4], z=[3, 1, 2], y=[4, 1, 9]
    ),
}

SEPARATED = {
    **{
        f"threshold, {link}": model("y ~ dose", "binomial", link=link, y=dose > 4)
        for link in ["logit", "probit", "cloglog", "cauchit"]
    },
    **{
        f"level with no events, {link}": model(
            "y ~ g + h", "binomial", link=link, y=event * (g != "b")
        )
        for link in ["probit", "cloglog", "cauchit", "log"]
    },
    "reference level": model("y ~ g + x", "binomial", y=event * (g != "a")),
    "levels at both ends": model("y ~ g + x", "binomial", y=(event * (g != "b")) | (g == "c")),
    "ties at the threshold": model("y ~ dose", "binomial", y=(dose > 4) | (row == 4)),
    "ties, and a slope among them": model(
        "y ~ k + z", "binomial", k=row % 3 - 1, y=(g == "c") | ((g == "b") & event)
    ),
    "sum of two variables": model("y ~ x + z", "binomial", y=x + z > 0.5),
    "difference of two dummies": model(
        "y ~ a + b + x", "binomial", a=row < 20, b=row < 15, y=event | row.between(15, 19)
    ),
    "interaction cell": model("y ~ g * h", "binomial", y=(row < 12) & ((g != "b") | (h != "v"))),
    "slope within a level": model("y ~ h * x", "binomial", y=event.mask(h == "v", 1 * (x > 0))),
    "bystander": model("y ~ dose + z", "binomial", y=dose > 4),
    "gap of 1e-6": small("y ~ x", "binomial", x=[1, 2, 3, 3 + 1e-6, 4, 5], y=[0, 0, 0, 1, 1, 1]),
    "timestamp": model("y ~ t", "binomial", t=1.7e9 + 1000 * row, y=row > 11),
    "tiny column": model("y ~ t", "binomial", t=1e-12 * row, y=row > 11),
    "counterexample of no weight": model(
        "y ~ row", "binomial", weights="w", y=(row > 14) | (row == 3), w=w * (row != 3)
    ),
    "huge weights": model("y ~ g + x", "binomial", weights="w", y=event * (g != "c"), w=w * 1e12),
    "light level": model(
        "y ~ g + x", "binomial", weights="w", y=event * (g != "c"), w=np.where(g == "c", 1, 1e12)
    ),
    "grouped rows": small("cbind(y, 9 - y) ~ x", "binomial", x=[1, 2, 3, 4], y=[0, 0, 4, 9]),
    "proportions": model("y ~ g + x", "quasibinomial", y=(w / 6).mask(g == "b", 1)),
    "all ones": model("y ~ 1", "binomial", y=1),
    "all ones with a slope": model("y ~ x", "binomial", y=1),
    "all zeros with a factor": model("y ~ 0 + g", "binomial", y=0),
    "all zeros, log link": model("y ~ 1", "binomial", link="log", y=0),
    "single trial": small("y ~ 1", "binomial", y=[1]),
    "level of one row": model("event ~ x + k", "binomial", k=row == 5),
    "offset that hides it": model(
        "y ~ g + offset(-60 * (g == 'b'))", "binomial", y=event * (g != "b")
    ),
    "no counts in the reference": model("y ~ g + x", "poisson", y=count * (g != "a")),
    "no counts in a cell": model("y ~ g * h", "poisson", y=count * ((g != "c") | (h != "u"))),
    "counts only at the top dose": model("y ~ dose + z", "poisson", y=w * (dose == 9)),
    "no counts where two columns differ": model(
        "y ~ x + k", "poisson", k=x + dose * (row < 6), y=count * (row >= 6)
    ),
    "no counts beside huge ones": model("y ~ g + x", "poisson", y=count * 10**10 * (g != "b")),
    "quasi-Poisson level": model("y ~ g + x", "quasipoisson", y=count * (g != "b")),
    "Gaussian log level": model("y ~ g + x", "gaussian", link="log", y=amount * (g != "b")),
}

ON_BOUNDARY = {
    "identity Poisson": model("y ~ dose", "poisson", link="identity", y=count * (dose > 3)),
    "identity Poisson level": model("y ~ g", "poisson", link="identity", y=count * (g != "b")),
    "identity Poisson corner": model("y ~ g + x", "poisson", link="identity", y=count * (g != "b")),
    "identity Poisson, no counts": model("y ~ x", "poisson", link="identity", y=0),
    "sqrt Poisson": model("y ~ dose", "poisson", link="sqrt", y=count * (dose > 6)),
    "sqrt Poisson level": model("y ~ g", "poisson", link="sqrt", y=count * (g != "b")),
    "log-binomial level": model("y ~ g + x", "binomial", link="log", y=event | (g == "b")),
    "log-binomial threshold": model("y ~ dose", "binomial", link="log", y=dose > 4),
    "log-binomial, all ones": model("y ~ 1", "binomial", link="log", y=1),
    "log-binomial timestamp": model("y ~ t", "binomial", link="log", t=1.7e9 + dose, y=dose > 4),
    "risk difference": model("y ~ dose", "binomial", link="identity", y=dose > 4),
    "risk difference, weighted": model("event ~ x + z", "binomial", link="identity", weights="w"),
}


@each(ORDINARY)
def test_a_finite_maximum_is_found_with_no_false_alarm(case):
    assert_exact(fit_expecting(case))


@each(ALIASED)
def test_aliased_columns_are_nan(case):
    assert_exact(fit_expecting(case, lf.AliasedWarning))


@each(SEPARATED)
def test_separation_is_taken_to_its_limit(case):
    assert_exact(fit_expecting(case, lf.SeparationWarning), separated=True)


@each(ON_BOUNDARY)
def test_a_maximum_on_the_boundary_is_found(case):
    assert_on_boundary(fit_expecting(case, lf.BoundaryWarning))
