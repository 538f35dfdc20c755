"""What users see of separation, aliasing and boundaries: messages, predictions and intervals."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fitting.oracle import assert_exact
from fitting.test_hard import ALIASED, ON_BOUNDARY, SEPARATED, TABLE, fit_expecting, model
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import linkfit as lf
from linkfit.engine import matrix
from linkfit.fitting.statistics import Coefficients
from linkfit.io.sources import open_data

CUT_OFF = stats.chi2.ppf(0.95, 1)


def separated(name):
    return fit_expecting(SEPARATED[name], lf.SeparationWarning)


def said(fit):
    """The fit's one warning, which its summary must repeat."""
    (text,) = (note.text for note in fit.notes if note.category)
    assert text in " ".join(str(fit.summary()).split())
    return text


@pytest.mark.parametrize("seed", range(40))
def test_separation_agrees_with_a_linear_program(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.integers(-2, 3, (12, 2)), columns=["x", "z"]).assign(g=list("abc") * 4)
    family, formula = ["binomial", "poisson"][seed % 2], rng.choice(["x + z", "x + g", "x * z"])
    counts = rng.poisson(np.exp(data.x - 1.5 * (data.g == "a") - 0.5))
    data["y"] = counts if family == "poisson" else counts > 0
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = lf.glm(f"y ~ {formula}", data, family)
    assert_exact(fit, separated=True)
    assert [w.category for w in caught] == [lf.SeparationWarning] * (
        not np.isfinite(fit.coef).all()
    )


@pytest.mark.parametrize(
    "case",
    [
        SEPARATED["reference level"],
        SEPARATED["bystander"],
        SEPARATED["no counts in a cell"],
        ALIASED["nested factors"],
        ALIASED["duration of two timestamps"],
        ON_BOUNDARY["log-binomial level"],
    ],
    ids=lambda case: case[0],
)
def test_limits_are_the_same_in_compiled_chunks(case, monkeypatch):
    formula, data, family, options = case
    with pytest.warns(lf.LinkfitWarning):
        plain = lf.glm(formula, data, family, **options)
        monkeypatch.setattr(matrix, "DENSE_CELLS", 0)
        chunked = lf.glm(formula, open_data(data.sort_values("g"), chunk_rows=7), family, **options)
    assert_allclose([chunked.coef, chunked.se], [plain.coef, plain.se], rtol=1e-6, atol=1e-7)
    assert chunked.notes == plain.notes


def test_the_message_names_the_level_and_the_remedies():
    message = said(separated("reference level"))
    for words in "g is 'a'", "10 of 30 rows", "'Intercept' is -inf", "firth", "prior", "merge":
        assert words in message


def test_the_message_names_the_value_of_a_dummy():
    case = model(
        "y ~ x + treated", "binomial", treated=1 * (TABLE.row < 6), y=TABLE.event | (TABLE.row < 6)
    )
    assert "treated is 1" in said(fit_expecting(case, lf.SeparationWarning))


def test_a_direction_that_is_not_unique_gives_no_number():
    fit = separated("bystander")
    assert_array_equal(fit.coef, [-np.inf, np.inf, np.nan])
    assert "not unique" in said(fit)
    assert_array_equal(fit.confint().loc["z"], [-np.inf, np.inf])


def test_predictions_go_to_their_limits_and_are_nan_in_the_gap():
    fit, new = separated("threshold, logit"), {"dose": [-9, 4, 4.5, 5, 99]}
    assert_array_equal(fit.predict(new), [0, 0, np.nan, 1, 1])
    assert_array_equal(fit.predict(new, "link"), [-np.inf, -np.inf, np.nan, np.inf, np.inf])
    assert_array_equal(fit.residuals(), 0)


def test_predictions_stay_finite_where_infinite_coefficients_cancel():
    fit, data = separated("reference level"), SEPARATED["reference level"][1]
    rest = data[data.g != "a"]
    assert_allclose(
        lf.predictions(fit, rest), lf.predictions(lf.glm(fit.formula, rest, "binomial")), rtol=1e-6
    )


@pytest.mark.parametrize(
    "name", ["reference level", "levels at both ends", "ties at the threshold", "threshold, logit"]
)
def test_profile_intervals_are_one_sided_roots(name):
    fit, data = separated(name), SEPARATED[name][1]
    X = matrix.DenseMatrix(fit.model.rows.first().parts["mean"]).dense()
    signed = X * np.where(data.y, 1, -1)[:, None]

    def fall(index, value):
        def deviance(others):
            return -2 * special.log_expit(signed @ np.insert(others, index, value)).sum()

        return optimize.minimize(deviance, np.zeros(X.shape[1] - 1), tol=1e-9).fun - fit.deviance

    for index, (estimate, ends) in enumerate(zip(fit.coef, fit.confint().to_numpy(), strict=True)):
        assert [*ends[np.isinf(ends)]] == [estimate] * int(np.isinf(estimate))
        for end in ends[np.isfinite(ends)]:
            assert_allclose(fall(index, end), CUT_OFF, atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_profiles_of_separated_ordered_classes_pass_their_coinciding_thresholds(seed):
    x = np.random.default_rng(seed).normal(size=(6, 2))
    y = (x @ [1, 0.5]).argsort().argsort() // 2
    with pytest.warns(lf.SeparationWarning):
        fit = lf.glm("y ~ a + b", {"y": y, "a": x[:, 0], "b": x[:, 1]}, "ordinal")

    def least_deviance(index, value):
        def deviance(others):
            a, b, lower, upper = np.insert(others, index, value)
            cuts = np.array([-np.inf, lower, upper, np.inf])[[y, y + 1]] - x @ [a, b]
            return -2 * np.log(np.diff(special.expit(cuts), axis=0).clip(1e-300)).sum()

        start = np.delete([0, 0, -1 - abs(value), 1 + abs(value)], index)
        options = {"xatol": 1e-7, "fatol": 1e-9, "maxiter": 2000}
        return optimize.minimize(deviance, start, method="Nelder-Mead", options=options).fun

    ends = fit.confint().to_numpy()
    assert_array_equal(np.isfinite(ends).sum(axis=1), np.isinf(fit.coef))
    for index, side in np.argwhere(np.isfinite(ends)):
        assert_allclose(least_deviance(index, ends[index, side]), CUT_OFF, atol=1e-4)


def test_no_events_bound_a_rate_from_above():
    with pytest.warns(lf.SeparationWarning):
        fit = lf.glm("y ~ offset(log(t))", {"y": [0, 0], "t": [3, 7]}, "poisson")
    assert_allclose(np.exp(fit.confint()), [[0, CUT_OFF / 2 / 10]], rtol=1e-6)


def test_firths_correction_adds_a_half_to_each_cell_of_a_saturated_table():
    data = {"g": ["a", "b"], "yes": [0, 7], "no": [9, 2]}
    odds = lf.glm("cbind(yes, no) ~ 0 + g", data, "binomial", method="firth")
    counts = lf.glm("yes ~ 0 + g", data, "poisson", method="firth")
    assert_allclose(np.exp([odds.coef, counts.coef]), [[0.5 / 9.5, 7.5 / 2.5], [0.5, 7.5]], 1e-6)


def test_the_message_says_what_an_aliased_column_depends_on():
    message = said(fit_expecting(ALIASED["age, period and cohort"], lf.AliasedWarning))
    assert "'I(t - dose)' is a linear combination of 'dose' and 't'" in message


def test_a_prediction_that_the_data_cannot_determine_is_nan():
    fit = fit_expecting(ALIASED["copy of a column"], lf.AliasedWarning)
    new = {"x": [0.5, 0.5], "k": [0.5, 0.6], "z": [0, 0]}
    found, expected = (lf.predictions(each, new) for each in (fit, fit.update(". ~ . - k")))
    assert_allclose(found.iloc[0], expected.iloc[0])
    assert found.iloc[1].isna().all()


def test_an_empty_cell_is_not_predicted():
    with pytest.warns(lf.AliasedWarning, match="no row has those levels"):
        fit = lf.glm("count ~ g * h", TABLE.query("g != 'c' or h != 'v'"), "poisson")
    assert fit.predict({"g": ["c", "c"], "h": ["u", "v"]}).isna().tolist() == [False, True]


def test_the_message_counts_the_rows_on_a_boundary():
    fit = fit_expecting(ON_BOUNDARY["identity Poisson level"], lf.BoundaryWarning)
    assert "exactly 0 in 10 rows" in said(fit)


def test_a_boundary_has_the_profile_intervals_that_its_warning_recommends():
    """With a chance of ``slope * x``, and 0 at 0, each end solves an equation in one unknown."""
    data = {"x": [0, 1, 2], "yes": [0, 3, 5], "no": [400, 2, 0]}
    with pytest.warns(lf.BoundaryWarning, match="profile"):
        fit = lf.glm("cbind(yes, no) ~ x", data, "binomial", link="identity")

    def excess(slope):
        return -2 * (8 * np.log(2 * slope) + 2 * np.log(2 - 2 * slope)) - CUT_OFF

    assert_allclose(fit.confint().loc["x"], [optimize.brentq(excess, 0.1, 0.5), 0.5], rtol=1e-5)


def test_counts_with_no_excess_zeros_give_the_poisson_fit():
    with pytest.warns(lf.BoundaryWarning, match="no excess zeros"):
        fit = lf.glm("w ~ x", TABLE, "zero_inflated_poisson")
    assert_allclose(fit.coef, [*lf.glm("w ~ x", TABLE, "poisson").coef, -np.inf], rtol=1e-6)


def test_a_perfect_fit_does_not_pass_off_rounding_as_evidence():
    fit = lf.lm("y ~ dose + x", TABLE.assign(y=1 + 2 * TABLE.dose))
    assert_allclose(fit.coef, [1, 2, 0], atol=1e-12)
    assert not fit.tidy().p_value[2] < 0.05


def test_a_zero_part_that_has_vanished_stays_so_for_new_rows():
    rng = np.random.default_rng(5)
    x = rng.normal(size=200)
    data = {"x": x, "y": 1 + rng.poisson(np.exp(0.3 * x))}
    with pytest.warns(lf.BoundaryWarning, match="no excess zeros"):
        fit = lf.glm("y ~ x", data, "zero_inflated_poisson", zero="~ x")
    beyond = {"x": [-9, 9]}
    assert_allclose(fit.predict(beyond), lf.glm("y ~ x", data, "poisson").predict(beyond))


@pytest.mark.parametrize("family", ["ordinal", "multinomial"])
def test_the_weights_of_classes_count_cases_and_no_class_may_lack_them(family):
    housing = lf.datasets.load("housing")
    fits = [
        lf.glm("Sat ~ Infl", housing, family, **{how: "Freq"}) for how in ("weights", "frequency")
    ]
    assert_allclose(*([fit.nobs, fit.df_resid, fit.bic] for fit in fits))
    with pytest.raises(
        lf.ResponseError, match="No row of positive weight has 'Sat' equal to 'Medium'"
    ):
        lf.glm("Sat ~ Infl", housing, family, weights="Freq * (Sat != 'Medium')")


def test_a_mixture_profile_is_not_ended_by_a_poor_plateau():
    """Simulated counts that need no zero inflation, so its coefficients have no lower bound."""
    data = lf.read(Path(__file__).parents[1] / "data" / "plateau.csv")
    ends = lf.glm("y ~ x + g", data, "zero_inflated_negative_binomial", zero="~ g").confint()
    assert (ends.conf_low[-3:] == -np.inf).all()
    assert (ends.conf_high[-2:] == np.inf).all()


@pytest.mark.parametrize(
    "family", ["negative_binomial", "zero_inflated_poisson", "hurdle_negative_binomial"]
)
def test_counts_that_are_all_zero_have_no_shape_or_zero_part(family):
    d = {"y": [0, 0, 0, 0, 3], "x": [1, 2, 3, 4, 5], "w": [1, 1, 1, 1, 0]}
    with pytest.raises(lf.ResponseError, match="'y' is 0 in every row used"):
        lf.glm("y ~ x", d, family, weights="w")


@pytest.mark.parametrize("seed", [1, 6])
def test_each_of_many_levels_with_no_event_is_infinite(seed):
    random = np.random.default_rng(seed)
    d = pd.DataFrame({"x": random.normal(size=3000), "g": random.integers(0, 300, 3000)})
    d = d.assign(g="l" + d.g.astype(str), y=random.random(3000) < 0.15)
    with pytest.warns(lf.SeparationWarning):
        m = lf.glm("y ~ x + g", d, "binomial")
    events = d.groupby("g").y.any()
    assert list(m.coef.index[m.coef == -np.inf]) == [f"g[{g}]" for g in events.index[~events]]


def test_signs_in_many_dimensions_agree_with_linear_programs_and_take_few_solves(monkeypatch):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(60, 40)), np.arange(60) % 2
    x[:6] = np.eye(6, 40) * (2 * y[:6, None] - 1)  # which makes six coefficients rise
    with pytest.warns(lf.SeparationWarning):
        fit = lf.glm("y ~ 0 + .", pd.DataFrame(x).add_prefix("x").assign(y=y), "binomial")
    solves, nnls = [], optimize.nnls
    monkeypatch.setattr(optimize, "nnls", lambda *a, **k: solves.append(1) or nnls(*a, **k))
    assert_array_equal(Coefficients.of(fit.solution).limit_value, fit.coef)

    def can_grow(goal):
        against = x * (1 - 2 * y[:, None])
        return optimize.linprog(-goal, against, np.zeros(60), bounds=(-1, 1)).fun < -1e-7

    limit_of = {(True, True): np.nan, (True, False): np.inf, (False, True): -np.inf}
    assert_array_equal(fit.coef, [limit_of[can_grow(unit), can_grow(-unit)] for unit in np.eye(40)])
    assert np.isinf(fit.coef[:6]).all() and len(solves) <= 10
