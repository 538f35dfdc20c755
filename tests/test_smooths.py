"""Smooths: against mgcv, against the criterion worked out by brute force, and on hard input."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import linkfit as lf
from linkfit import limits
from linkfit.design.design import Design
from linkfit.engine import matrix
from linkfit.engine.objective import RowLikelihood
from linkfit.engine.optimize import newton
from linkfit.inference.smooths import _p_value, term_test
from linkfit.io.sources import open_data
from linkfit.saving.design import check_design

CASES = json.loads((Path(__file__).parent / "reference" / "smooths.json").read_text())


def load_table(name):
    d = lf.datasets.load(name)
    d = d.assign(w=1 + np.arange(len(d)) % 3)
    if name == "airquality":
        season = np.where(d.Month.isin([7, 8]), "high", "low")
        d = d.assign(season=season, band=np.digitize(d.Temp, [75, 84]) + 1)
    return d


def simulated(rows=300, seed=1):
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(size=rows), rng.normal(size=rows)
    wave = np.sin(6 * x)
    counts = rng.poisson(np.exp(1 + wave))
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "g": rng.choice(list("abc"), rows),
            "wave": wave,
            "y": wave + 0.4 * rng.normal(size=rows),
            "yes": rng.binomial(1, special.expit(2 * wave)),
            "count": counts,
            "spread": rng.negative_binomial(2, 2 / (2 + np.exp(1 + wave))),
            "zeros": counts * rng.binomial(1, special.expit(1 + 1.5 * np.sin(2 * z))),
            "rank": np.digitize(2 * wave + rng.logistic(size=rows), [-1, 1]),
            "time": rng.exponential(np.exp(wave)),
            "copies": rng.integers(0, 4, rows),
        }
    )


D = simulated()


def assert_same_fit(first, second, rtol=1e-4):
    assert_allclose(first.predict(D), second.predict(D), rtol=rtol, atol=rtol)
    assert_allclose(lf.smooths(first).iloc[:, 1:4], lf.smooths(second).iloc[:, 1:4], rtol=10 * rtol)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_against_mgcv(case):
    family = lf.families.Tweedie(power=1.5) if case["family"] == "tweedie" else case["family"]
    data = load_table(case["table"])
    m = lf.glm(case["formula"], data, family, link=case["link"], weights=case["weights"])

    found = lf.predictions(m, case["new"], scale="link")
    if "outcome" in found:
        found = found.sort_values("outcome", kind="stable")
    eta, error = np.ravel(case["eta"], "F"), np.ravel(case["eta_se"], "F")
    assert_allclose((found.estimate - eta) / error, 0, atol=2e-4)
    assert_allclose(found.std_error, error, rtol=1e-4)
    plain = ~m.coef.index.str.contains(r"\bs\(")
    assert_allclose(m.coef[plain], case["coef"], rtol=1e-4)
    assert_allclose(m.se[plain], case["se"], rtol=1e-4)

    table, expected = lf.smooths(m).iloc[:, 1:].to_numpy(), np.array(case["smooths"])
    assert_allclose(table[:, :3], expected[:, :3], rtol=1e-4)
    assert_allclose(table[:, 3], expected[:, 3], atol=2e-5)  # the accuracy of mgcv's own
    assert_allclose(m.nobs - m.df_resid, case["edf"], rtol=1e-4)
    assert_allclose([m.dispersion, m.deviance], [case["dispersion"], case["deviance"]], rtol=1e-5)
    if case["theta"]:
        assert m.theta == pytest.approx(case["theta"], rel=1e-5)
    if case["family"] in ("gaussian", "binomial", "poisson", "negative_binomial"):
        assert m.loglik == pytest.approx(case["loglik"], abs=1e-3)
        # mgcv charges the reference degrees of freedom, or some way down to the effective ones.
        assert -1e-3 < m.aic - case["aic"] < 2 * (case["ref_df"] - case["edf"]) + 1e-3
        assert m.aic + 2 * m.loglik == pytest.approx(
            2 * (case["ref_df"] + (case["family"] in ("gaussian", "negative_binomial"))), abs=1e-3
        )


MODELS = {
    "gaussian": ("y ~ g + s(x, by = g)", {}),
    "binomial": ("yes ~ s(x) + z", {"link": "cloglog"}),
    "gamma": ("time ~ s(x)", {"link": "log"}),
    "quasipoisson": ("spread ~ s(x)", {}),
    "negative_binomial": ("spread ~ s(x)", {}),
    "exponential": ("time ~ s(x)", {"event": "z > -1"}),
    "zero_inflated_poisson": ("zeros ~ s(x)", {"zero": "~ s(z)"}),
    "zero_inflated_negative_binomial": ("I(spread * (zeros > 0)) ~ s(x)", {}),
    "hurdle_negative_binomial": ("spread ~ s(x)", {"zero": "~ s(x, k = 6)"}),
    "multinomial": ("rank ~ s(x)", {}),
    "ordinal": ("rank ~ s(x) + z", {}),
    "robust_binomial": ("yes ~ s(x)", {}),
}


@pytest.mark.parametrize("family", MODELS)
def test_frequency_is_repeated_rows(family):
    formula, options = MODELS[family]
    counted = lf.glm(formula, D, family, frequency="copies", **options)
    repeated = lf.glm(formula, D.loc[D.index.repeat(D.copies)], family, **options)
    assert_same_fit(counted, repeated)
    assert_allclose([counted.aic, counted.dispersion], [repeated.aic, repeated.dispersion], 1e-5)
    assert not counted.rests_on_likelihood
    assert counted.deviance < counted.null_deviance
    assert "Effective df" in repr(counted)
    assert "[line]" not in repr(counted)


@pytest.mark.parametrize(
    "family", [name for name in MODELS if name not in ("gaussian", "gamma", "quasipoisson")]
)
def test_the_strengths_maximise_the_criterion(family):
    """The criterion is worked out afresh, with none of the search's derivatives or guesses."""
    formula, options = MODELS[family]
    m = lf.glm(formula, D, family, **options)
    objective, roughness = m.maximum.objective, m.statistics.roughness
    smoothed = np.concatenate(
        [np.arange(m.layout.size)[own] for own in m.layout.slices if roughness.diagonal[own].any()]
    )
    held = np.eye(m.layout.size)[-1:] if family == "negative_binomial" else None

    def criterion(strengths):
        moved = RowLikelihood(
            m.family, objective.batches, objective.scale, roughness.at(strengths), held
        )
        top = moved.evaluate(newton(moved, m.parameters).parameters, 2)
        determinant = np.linalg.slogdet(top.information[np.ix_(smoothed, smoothed)]).logabsdet
        return (
            top.value + ((roughness.unit_penalties > 0).sum(axis=1) @ strengths - determinant) / 2
        )

    best = roughness.log_lambdas
    for step in 0.01 * np.eye(len(best)):
        above, below = criterion(best + step), criterion(best - step)
        assert abs(above - below) / 0.02 < 2e-4
        assert max(above, below) < criterion(best) + 1e-8


def test_chunks_and_their_order_do_not_matter():
    formula = "count ~ g + s(x, by = g) + s(z, k = 5)"
    chunked = lf.glm(formula, open_data(D.sort_values("x"), chunk_rows=37), "poisson")
    assert_same_fit(chunked, lf.glm(formula, D, "poisson"), rtol=1e-6)


def test_large_data_take_few_passes_to_the_same_fit(monkeypatch):
    data, formula = simulated(60_000), "yes ~ s(x, k = 8) + g + s(z, k = 4, by = g)"
    passes, evaluate = [], RowLikelihood.evaluate

    def counting(objective, parameters, order, **options):
        passes.append(order == 2 and objective.scale.rows == len(data))
        return evaluate(objective, parameters, order, **options)

    monkeypatch.setattr(RowLikelihood, "evaluate", counting)
    monkeypatch.setattr(matrix, "DENSE_CELLS", 0)
    quick = lf.glm(formula, data, "binomial")
    assert 0 < sum(passes) <= 8
    monkeypatch.undo()
    monkeypatch.setattr("linkfit.fitting.problem.sample_of", lambda *_: None)
    assert_same_fit(quick, lf.glm(formula, data, "binomial"))


def test_knots_from_a_sample_of_values_ignore_order_and_repeats(monkeypatch):
    def knots(data, **options):
        design = Design.learn("y ~ s(x, k = 5)", open_data(data, **options))
        return design.inputs.expressions["s(x, k = 5)"].settings["knots"]

    data = simulated(5000)
    monkeypatch.setattr(limits, "KNOT_VALUES", 400)
    sampled = knots(data)
    assert sampled == knots(pd.concat([data, data[:999]]).sort_values("x"), chunk_rows=300)
    assert (sampled[0], sampled[-1]) == (data.x.min(), data.x.max())
    assert_allclose(sampled, np.linspace(0, 1, 5), atol=0.08)


def test_the_design_is_sound():
    design = lf.lm("y ~ g + s(x, by = g) + s(z, by = copies)", D).design
    assert check_design(design) is None


def test_a_smooth_that_is_a_line_is_the_ordinary_fit():
    m, line = (
        lf.glm(f"passed_test ~ {term} + alcohol", load_table("students"), "binomial", link="probit")
        for term in ("s(hours_studied)", "hours_studied")
    )
    assert_allclose(m.fitted, line.fitted, atol=1e-5)
    assert_allclose([m.aic, m.df_resid], [line.aic, line.df_resid], atol=1e-4)
    (row,) = lf.smooths(m).itertuples()
    assert row.ref_df == 1
    assert row.statistic == pytest.approx(line.tidy().statistic[1] ** 2, rel=1e-4)


def test_curves_are_centred_and_carry_on_straight():
    m = lf.lm("y ~ s(x)", D)
    assert m.coef["Intercept"] == pytest.approx(D.y.mean())
    for end, outward in (D.x.min(), -1), (D.x.max(), 1):
        x = end + outward * np.array([-1e-5, 0, 1, 50])
        slopes = np.diff(m.predict({"x": x})) / np.diff(x)
        assert_allclose(slopes, slopes[1], rtol=1e-6)
    assert m.predict({"x": [np.nan, 0.5]}).isna().tolist() == [True, False]


@pytest.mark.parametrize(
    "x",
    [D.x + 1.7e9, D.x * 1e-200, D.x * -1e200, pd.Timestamp("2020") + pd.to_timedelta(D.x, "D")],
    ids=["timestamp", "tiny", "huge", "date"],
)
def test_the_units_of_x_do_not_matter(x):
    moved = lf.glm("yes ~ s(x)", D.assign(x=x), "binomial")
    assert_allclose(moved.fitted, lf.glm("yes ~ s(x)", D, "binomial").fitted, atol=1e-5)


@pytest.mark.parametrize(("shift", "scale"), [(1e9, 1), (0, 1e-60), (0, 1e60)])
def test_nor_do_those_of_y(shift, scale):
    moved = lf.lm("y ~ s(x)", D.assign(y=shift + scale * D.y))
    expected = lf.smooths(lf.lm("y ~ s(x)", D))
    assert_allclose(lf.smooths(moved).iloc[:, 1:4], expected.iloc[:, 1:4], rtol=1e-4)


@pytest.mark.parametrize("formula", ["y ~ s(x) + x", "y ~ x + s(x)"])
def test_a_line_beside_its_smooth_is_aliased(formula):
    with pytest.warns(lf.AliasedWarning, match=r"'s\(x\)\[line\]'"):
        m = lf.lm(formula, D)
    alone = lf.lm("y ~ s(x)", D)
    assert_allclose([*m.fitted, m.df_resid], [*alone.fitted, alone.df_resid], atol=1e-5)


def test_the_penalty_determines_what_the_rows_do_not():
    m = lf.lm("y ~ s(x) + s(z)", D[:12])
    assert m.coef.notna().all()
    assert len(m.coef) > m.nobs > m.nobs - m.df_resid


def test_an_exact_line_is_found_and_not_tested():
    m = lf.lm("y ~ s(x)", D.assign(y=1 + 2 * D.x))
    assert_allclose(lf.smooths(m).iloc[0, 1:].astype(float), [1, 1, np.nan, np.nan], atol=1e-4)
    assert "The fit is exact" in repr(m)


def test_huge_counts_need_no_penalty():
    data = D.assign(count=np.random.default_rng(0).poisson(1e12 * np.exp(D.wave)))
    assert lf.smooths(lf.glm("count ~ s(x)", data, "poisson")).edf[0] == pytest.approx(9)


@pytest.mark.parametrize(("family", "y"), [("binomial", "yes"), ("negative_binomial", "spread")])
def test_a_separated_level_leaves_the_fit_to_the_other_rows(family, y):
    # Every x occurs outside the level, so that the knots are the same without it.
    rest = D[D.g != "c"]
    data = pd.concat([rest, rest[:50].assign(g="c", **{y: 0})])
    with pytest.warns(lf.SeparationWarning, match=r"'g\[c\]' is -inf") as caught:
        m = lf.glm(f"{y} ~ g + s(x)", data, family)
    assert "firth" not in str(caught[0].message)
    assert_allclose(m.predict(rest), lf.glm(f"{y} ~ g + s(x)", rest, family).fitted, rtol=1e-4)


def test_separation_by_the_line_is_a_limit():
    with pytest.warns(lf.SeparationWarning, match=r"'s\(x\)\[line\]' is inf"):
        m = lf.glm("I(x > 0.5) ~ s(x)", D, "binomial")
    assert m.deviance == 0
    assert lf.smooths(m).p_value.isna().all()


@pytest.mark.parametrize("family", ["binomial", "quasibinomial"])
def test_separation_by_the_curve_is_refused(family):
    with pytest.raises(lf.ConvergenceError, match=r"separated by s\(x\)"):
        lf.glm("I(abs(x - 0.5) > 0.2) ~ s(x)", D, family)


@pytest.mark.parametrize(
    ("family", "words"),
    [("negative_binomial", "theta is infinite"), ("zero_inflated_poisson", "no excess zeros")],
)
def test_a_limit_that_is_the_poisson_gives_its_fit(family, words):
    data = D.assign(count=np.random.default_rng(0).binomial(8, 0.5 + 0.3 * D.wave))
    with pytest.warns(lf.BoundaryWarning, match=words):
        m = lf.glm("count ~ s(x)", data, family)
    assert_same_fit(m, lf.glm("count ~ s(x)", data, "poisson"))


def test_a_far_guess_that_misleads_is_reined_in():
    """A skewed variable, for which the first guesses overshoot. The value is mgcv's."""
    rng = np.random.default_rng(16)
    rng.choice(4)
    x, z, u = rng.uniform(size=200), rng.normal(size=200), rng.lognormal(size=200)
    eta = rng.choice([0, 0.5, 1.5]) * np.sin(rng.uniform(2, 12) * x)
    eta += rng.choice([0, 0.3]) * np.minimum(z**2, 4) + rng.choice([0, 0.4]) * np.log(u)
    rng.normal(size=200)  # like the first draw, this only leads to the hard case
    data = {"x": x, "z": z, "u": u, "y": rng.binomial(1, special.expit(eta))}
    m = lf.glm("y ~ s(x) + s(z) + s(u)", data, "binomial")
    assert m.nobs - m.df_resid == pytest.approx(5.3104, abs=2e-3)


def test_a_mean_on_its_bound_is_refused():
    with pytest.raises(lf.ConvergenceError, match="boundary of its range"):
        lf.glm("I(count * (x < 0.5)) ~ s(x)", D, "poisson", link="identity")


@pytest.mark.parametrize(
    ("right", "error", "words"),
    [
        ("s(x):g", lf.FormulaError, r"interaction.*by = g"),
        ("s(x) * z", lf.FormulaError, "interaction"),
        ("exp(s(x))", lf.FormulaError, "a term of its own"),
        ("s(x, z)", lf.FormulaError, "one variable"),
        ("s(x, k = 2)", lf.FormulaError, "3 or more"),
        ("s(x, bs = 'tp')", lf.FormulaError, "only basis"),
        ("s(x) + s(x, k = 5)", lf.FormulaError, "already this smooth"),
        ("s(poly(x, 2))", lf.FormulaError, "one number for each row"),
        ("s(x, by = poly(z, 2))", lf.FormulaError, "one column"),
        ("s(x, k = 1e9)", lf.LimitError, "smaller k"),
        ("s(g)", lf.DataError, "by = g"),
        ("s(copies)", lf.DataError, "only 4 .* k = 4"),
        ("s(yes)", lf.DataError, "only 2 .* ordinary term"),
        ("s(exp(40 * x))", lf.DataError, "too unevenly"),
    ],
)
def test_refusals(right, error, words):
    with pytest.raises(error, match=words):
        lf.lm(f"y ~ {right}", D)


def test_what_cannot_go_with_smooths():
    with pytest.raises(lf.OptionError, match=r"Firth.*ns\(x"):
        lf.glm("yes ~ s(x)", D, "binomial", method="firth")
    with pytest.raises(lf.OptionError, match="Discriminant"):
        lf.lda("g ~ s(x)", D)
    with pytest.raises(lf.DataError, match="no degrees of freedom remain"):
        lf.lm("y ~ s(x, k = 3) + z", D[:3])
    with pytest.raises(lf.NotApplicableError):
        lf.glm("yes ~ s(x)", D, "binomial", method="REML").confint(method="profile")
    with pytest.raises(lf.NotApplicableError, match="no smooths"):
        lf.smooths(lf.lm("y ~ x", D))


def test_a_by_factor_without_its_main_effect_is_noted():
    assert "add + g" in " ".join(repr(lf.lm("y ~ s(x, by = g)", D)).split())
    assert not lf.lm("y ~ g + s(x, by = g)", D).notes


def test_a_term_is_tested_as_a_whole():
    m = lf.lm("y ~ s(x) + g + s(z, by = g)", D)
    single, _, by_level = m.design.parts["mean"].terms
    table = lf.smooths(m)
    assert term_test(m, "mean", single)[:5] == tuple(table.iloc[0])
    whole = term_test(m, "mean", by_level)
    assert (whole.term, whole.edf) == ("s(z, by = g)", pytest.approx(table.edf[1:].sum()))
    assert whole.p_value > 0.05


@pytest.mark.parametrize("rank", [1.02, 1.5, 1.98])
@pytest.mark.parametrize("statistic", [0.01, 3, 200])
def test_tail_of_two_weighted_squares(rank, statistic):
    spread = np.sqrt(1 - (rank - 1) ** 2)
    large, small = (rank + spread) / 2, (rank - spread) / 2
    reach = np.sqrt(statistic / small)
    inside, _ = integrate.quad(
        lambda z: 2 * stats.norm.pdf(z) * special.chdtrc(1, (statistic - small * z**2) / large),
        *(0, min(reach, 40)),
        epsabs=0,
    )
    expected = inside + 2 * special.ndtr(-reach)
    assert _p_value(statistic, rank, np.inf) == pytest.approx(expected, rel=1e-5, abs=0)
