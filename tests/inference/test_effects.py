"""Marginal effects and averages: on every family, and through every kind of term."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from responses import response_for

import linkfit as lf
from linkfit.inference.prediction import response
from linkfit.io.sources import open_data

NUMBERS = ["estimate", "std_error"]


def made(rows=240, seed=0, levels=3):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"x": rng.uniform(0.5, 3, rows), "z": rng.normal(size=rows)})
    d["g"] = pd.Categorical.from_codes(
        rng.integers(levels, size=rows), [chr(97 + k) for k in range(levels)]
    )
    d["k"], d["n"] = rng.integers(1, 5, rows), rng.integers(1, 4, rows)
    eta = 0.5 * d.x - 0.3 * d.z + 0.4 * np.sin(d.g.cat.codes.astype(float)) - 0.6
    d["amount"] = rng.gamma(6, np.exp(eta / 3) / 6)
    d["count"] = rng.negative_binomial(2, 2 / (2 + np.exp(eta + 1))) * (rng.random(rows) > 0.3)
    d["event"] = (eta + rng.logistic(size=rows) > 0).astype(int)
    d["rank"] = np.digitize(eta + rng.logistic(size=rows), [-0.5, 1])
    return d.set_axis(7 + 3 * np.arange(rows))


D = made()
FAMILIES = [*lf.families.FAMILIES, lf.families.Tweedie(power=1.5)]


def fitted(family, right, data=D, **options):
    left = response_for(family, "amount", "count", "event", "rank")
    if str(family).startswith(("zero", "hurdle")):
        options.setdefault("zero", "~ x + g")
    return lf.glm(f"{left} ~ {right}", data, family, **options)


def by_brute_force(m, measure):
    """A function of a fit, with its delta-method error from differences in the parameters."""

    def at(step):
        moved = replace(m, uncertainty=replace(m.uncertainty, centre=m.parameters + step))
        return np.ravel(measure(moved))

    changes = [(at(1e-3 * axis) - at(-1e-3 * axis)) / 2e-3 for axis in m.uncertainty.root.T]
    return np.column_stack([at(0), np.linalg.norm(changes, axis=0)])


def slope(m, data, name, step=1e-5, **options):
    moved = [data.assign(**{name: data[name] + side * step}) for side in (-1, 1)]
    low, high = (np.mean(m.predict(each, **options).to_numpy(), axis=0) for each in moved)
    return (high - low) / (2 * step)


def difference(m, data, name, level, reference):
    one, other = (m.predict(data.assign(**{name: v})).to_numpy() for v in (level, reference))
    return np.mean(one - other, axis=0)


@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_every_familys_effects_are_the_changes_in_its_predictions(family):
    m, some = fitted(family, "log(x) * z + g + k"), D[:25]
    tables = [some.assign(**{name: some[name] + s}) for name in "xk" for s in (-1e-5, 1e-5)]
    stacked = pd.concat([*tables, *(some.assign(g=level) for level in "abc")])

    def effects(fit):
        mean = fit.predict(stacked).to_numpy().reshape(7, len(some), -1).mean(axis=1)
        return np.vstack([(mean[[1, 3]] - mean[[0, 2]]) / 2e-5, mean[5:] - mean[4]]).T

    found = lf.marginal_effects(m, ["x", "k", "g"], at=some)
    assert_allclose(found[NUMBERS], by_brute_force(m, effects), rtol=1e-4)


@pytest.mark.parametrize("scale", ["count", "zero", "any_zero", "link"])
def test_further_scales_have_effects_and_predictions(scale):
    m = fitted("zero_inflated_poisson", "x + z")
    expected = by_brute_force(m, lambda fit: slope(fit, D[:20], "x", scale=scale))
    assert_allclose(lf.marginal_effects(m, "x", D[:20], scale=scale)[NUMBERS], expected, rtol=1e-4)
    expected = by_brute_force(m, lambda fit: fit.predict(D[:2], scale))
    assert_allclose(lf.predictions(m, D[:2], scale)[NUMBERS], expected, rtol=1e-5)


@pytest.mark.parametrize(
    "right",
    [
        "poly(x, 3) * g",
        "bs(x, df = 5) + x:z",
        "x + I(x^2) + I(x^2):x:C(g, sum)",
        "sqrt(x * exp(z)) + offset(log(x))",
        "pmax(x - 2, 0) + ifelse(z > 0, x, 1 / x)",
        "s(x, by = g) + g",
        "s(z, by = x)",
    ],
)
def test_slopes_go_through_any_term(right):
    m = fitted("poisson", right)
    expected = by_brute_force(m, lambda fit: slope(fit, D, "x"))
    assert_allclose(lf.marginal_effects(m, "x")[NUMBERS], expected, rtol=1e-4)


def test_a_step_does_not_cross_the_end_of_a_logarithm():
    d = D.assign(x=10.0 ** np.linspace(-12, 8, len(D)))
    m = lf.lm("amount ~ log(x)", d)
    expected = m.coef.iloc[1] * (1 / d.x).mean()
    assert_allclose(lf.marginal_effects(m).estimate, expected, rtol=1e-6)
    m = lf.lm("amount ~ log(x - 5)", near := D.assign(x=5 + 10.0 ** -np.linspace(0, 7, len(D))))
    expected = m.coef.iloc[1] * (1 / (near.x - 5)).mean()
    assert_allclose(lf.marginal_effects(m).estimate, expected, rtol=1e-6)


@pytest.mark.parametrize("right", ["x * z", "poly(x, 2)", "ns(x, 3)", "x + I(x^2)"])
def test_a_step_does_not_vanish_beside_a_timestamp(right):
    plain = lf.marginal_effects(fitted("binomial", right), "x")
    stamped = lf.marginal_effects(fitted("binomial", right, D.assign(x=1.7e12 + 1e9 * D.x)), "x")
    assert_allclose(stamped[NUMBERS] * 1e9, plain[NUMBERS], rtol=1e-5)


def test_dates_have_slopes_per_day_as_dates_and_as_text():
    d = D.assign(day=np.round(100 * D.x))
    d["date"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(d.day, unit="D")
    d["text"] = d.date.dt.strftime("%d/%m/%Y")
    rights = "poly(day, 2)", "poly(date, 2)", "poly(as.Date(text, format = '%d/%m/%Y'), 2)"
    first, *others = (lf.marginal_effects(fitted("binomial", right, d)) for right in rights)
    for other in others:
        assert_allclose(other[NUMBERS], first[NUMBERS], rtol=1e-6)


def test_rows_on_a_jump_or_a_kink_do_not_make_a_spike():
    m = lf.lm("amount ~ k + I(k > 2)", D)
    found = lf.marginal_effects(m).iloc[0]
    assert (found.contrast, found.estimate) == ("slope between steps", pytest.approx(m.coef["k"]))
    m = lf.lm("amount ~ I(k %% 3)", D)
    assert_allclose(lf.marginal_effects(m).estimate, m.coef.iloc[1])
    m = lf.lm("amount ~ pmax(k - 2, 0)", D)
    share = (D.k > 2).mean() + (D.k == 2).mean() / 2
    assert_allclose(lf.marginal_effects(m).estimate, share * m.coef.iloc[1])


def test_a_slope_that_is_infinite_in_some_rows_is_infinite():
    found = lf.marginal_effects(lf.lm("amount ~ sqrt(count)", D)).iloc[0]
    assert np.isinf(found.estimate) and np.isnan(found.std_error)


def test_values_that_a_formula_fills_in_have_no_slope():
    d = D.assign(x=D.x.where(D.k > 1))
    m = lf.lm("amount ~ ifelse(is.na(x), 0, x) + is.na(x)", d)
    assert_allclose(lf.marginal_effects(m).estimate, m.coef.iloc[1] * d.x.notna().mean())


@pytest.mark.parametrize(
    ("right", "name", "contrasts", "values"),
    [
        ("z * I(k == 4)", "k", ["(k == 4) - !(k == 4)"], [1, 4]),
        ("cut(x, c(0, 1, 2, 3))", "x", ["(1,2] - (0,1]", "(2,3] - (0,1]"], [1, 2, 3]),
        ("I(x > 2 & z > 0)", "x", ["(x > 2) - !(x > 2)"], [1, 3]),
        ("I(k %/% 3)", "k", ["(k%/%3 == 1) - (k%/%3 == 0)"], [1, 3]),
        ("I(k > x)", "k", ["4 - 1"], [1, 4]),
    ],
)
def test_a_number_that_only_steps_is_compared_between_its_steps(right, name, contrasts, values):
    m = fitted("binomial", right)
    found = lf.marginal_effects(m, name)
    assert list(found.contrast) == contrasts
    assert_allclose(found.estimate, [difference(m, D, name, v, values[0]) for v in values[1:]])


def test_indicators_booleans_and_chosen_values_are_differences():
    d = D.assign(one=(D.k > 2).astype(int), flag=D.n > 1)
    m = fitted("binomial", "one + flag + relevel(factor(k %% 2 + n), '3') + x", d)
    found = lf.marginal_effects(m, ["one", "flag", {"x": [1, 2.5]}])
    assert list(found.contrast) == ["1 - 0", "True - False", "2.5 - 1"]
    changes = ("one", 1, 0), ("flag", True, False), ("x", 2.5, 1)
    assert_allclose(found.estimate, [difference(m, d, *change) for change in changes])


def test_a_variable_of_the_offset_alone_has_an_effect_only_on_request():
    m = fitted("poisson", "z + offset(log(x))")
    assert list(lf.marginal_effects(m).term) == ["z"]
    assert_allclose(lf.marginal_effects(m, "x").estimate, (m.fitted / D.x).mean())
    found = lf.average_predictions(m, {"x": [1, 2]})
    assert_allclose(found.estimate, np.array([1, 2]) * (m.fitted / D.x).mean())


TOOLS = {
    "average": lambda m: lf.marginal_effects(m),
    "at the mean by group": lambda m: lf.marginal_effects(m, at="mean", by="k"),
    "averages": lambda m: lf.average_predictions(m, {"x": "quartiles"}, by="g"),
    "pairs": lambda m: lf.pairwise(m, "g"),
    "grid": lambda m: lf.grid(m, x=["10%", "sd"]),
    "standardized": lambda m: lf.standardized(m),
    "ratios": lambda m: lf.ratios(m),
    "boundary": lambda m: lf.decision_boundary(m, "x", along="g"),
}


@pytest.mark.parametrize("tool", TOOLS.values(), ids=list(TOOLS))
def test_frequencies_trials_chunks_and_idle_rows_change_nothing(tool):
    d, right = D[:100].sort_values("g"), "log(x) * z + g"
    repeated = d.loc[d.index.repeat(d.n)]
    expected = tool(fitted("binomial", right, repeated))
    idle = pd.concat([D[100:110].assign(n=0), d, D[110:120].assign(z=np.nan)])
    for m in (
        fitted("binomial", right, open_data(idle, chunk_rows=15), frequency="n"),
        fitted("binomial", right, idle, weights="n"),
        lf.glm(f"cbind(n * event, n - n * event) ~ {right}", d, "binomial"),
    ):
        assert_frame_equal(tool(m), expected, rtol=1e-5)


def test_precisions_count_in_averages_only_on_request():
    m = lf.lm("amount ~ x * z", D, weights="n")
    each = m.coef["x"] + m.coef["x:z"] * D.z
    assert_allclose(lf.marginal_effects(m, "x").estimate, each.mean())
    weighted = lf.marginal_effects(m, "x", weighted=True)
    assert_allclose(weighted.estimate, np.average(each, weights=D.n))


def test_groups_keep_their_order_and_type_and_may_be_missing():
    term = pd.Categorical(np.where(D.k > 3, None, np.where(D.k > 1, "long", "short")))
    d = D.assign(term=term.reorder_categories(["short", "long"]), flag=D.n > 1)
    m = fitted("poisson", "x", d)
    found = lf.marginal_effects(m, by=["term", "flag"])
    expected = (
        (m.fitted * m.coef["x"]).groupby([d.term, d.flag], dropna=False, observed=True).mean()
    )
    assert_allclose(found.estimate, expected)
    assert list(found.term_[:4]) == ["short", "short", "long", "long"]
    assert found.term_[4:].isna().all() and list(found.flag) == [False, True] * 3


def test_the_average_over_one_row_is_its_prediction():
    m = fitted("multinomial", "x + g")
    new = lf.grid(m, x=2)
    expected = lf.predictions(m, new).reset_index(drop=True)
    assert_frame_equal(lf.average_predictions(m, at=new), expected)


def test_predictions_of_classes_are_long_and_keep_every_row():
    m, new = fitted("ordinal", "x"), pd.DataFrame({"x": [1, np.nan]}, index=["p", "q"])
    found = lf.predictions(m, new)
    assert list(found.outcome) == list("001122") and list(found.index) == ["p", "q"] * 3
    expected = by_brute_force(m, lambda fit: fit.predict(new).to_numpy().T)
    assert_allclose(found[NUMBERS], expected, rtol=1e-5)


def test_discriminant_analysis_has_effects_without_errors():
    m = lf.lda("rank ~ x + z", D)
    found = lf.marginal_effects(m, "x")
    assert_allclose(found.estimate, slope(m, D, "x"), rtol=1e-6)
    assert found.std_error.isna().all()


@pytest.mark.parametrize("family", ["poisson", "binomial", "zero_inflated_poisson", "multinomial"])
def test_sharing_a_curve_between_levels_changes_nothing(family, monkeypatch):
    m = fitted(family, "x + z + g", made(3000, levels=20))
    shared = lf.marginal_effects(m, "g")
    monkeypatch.setattr(response, "_WORTH_SHARING", np.inf)
    assert_frame_equal(shared, lf.marginal_effects(m, "g"), rtol=1e-8, atol=1e-11)


def test_large_data_give_the_same_effects(monkeypatch):
    right = "poly(x, 2) * g + z + factor(k)"
    expected = lf.marginal_effects(fitted("binomial", right))
    monkeypatch.setattr("linkfit.engine.matrix.DENSE_CELLS", 0)
    assert_frame_equal(lf.marginal_effects(fitted("binomial", right)), expected, rtol=1e-7)


def test_aliasing_hides_only_the_effects_that_depend_on_it():
    d = D.assign(inches=D.x / 2.54)[(D.g != "c") | (D.k > 1)]
    with pytest.warns(lf.AliasedWarning):
        twins = fitted("binomial", "x + inches + z", d)
        twice = fitted("binomial", "x + poly(x, 2)", d)
        gap = fitted("binomial", "g * I(k > 1)", d)
    plain = lf.marginal_effects(fitted("binomial", "x + z", d), "z")
    assert_allclose(lf.marginal_effects(twins).estimate, [np.nan, np.nan, plain.estimate[0]])
    assert lf.ratios(twins).estimate.isna().tolist() == [True, True, False]
    once = lf.marginal_effects(fitted("binomial", "poly(x, 2)", d))
    assert_allclose(lf.marginal_effects(twice)[NUMBERS], once[NUMBERS], rtol=1e-6)
    assert lf.marginal_effects(gap, "g").estimate.isna().tolist() == [False, True]
    assert lf.marginal_effects(gap, "g", at=d[d.k > 1]).estimate.notna().all()


@pytest.mark.parametrize("family", ["binomial", "poisson", "multinomial"])
def test_a_level_with_no_events_has_the_effects_of_the_limit(family):
    d = D.copy()
    d.loc[d.g == "b", ["event", "count", "rank"]] = 0
    with pytest.warns(lf.SeparationWarning):
        m = fitted(family, "x + g", d)
    found = lf.marginal_effects(m)
    changes = [slope(m, d, "x"), *(difference(m, d, "g", level, "a") for level in "bc")]
    assert_allclose(found.estimate, np.transpose(changes).ravel(), rtol=1e-6)
    assert (found.std_error > 0).all()
    assert lf.average_predictions(m, "g").query("g == 'b'").conf_high.isna().all()
    assert (lf.ratios(m, "g").query("contrast == 'b / a'").estimate == 0).all()


def test_complete_separation_determines_no_slope_and_no_boundary():
    with pytest.warns(lf.SeparationWarning):
        m = lf.glm("I(x > 2) ~ x", D, "binomial")
    assert lf.marginal_effects(m)[NUMBERS].isna().all(axis=None)
    with pytest.raises(lf.NotApplicableError, match="do not determine"):
        lf.decision_boundary(m, "x")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda m: lf.marginal_effects(m, "log(x)"), "not a term"),
        (lambda m: lf.marginal_effects(m, at="means"), "Did you mean 'mean'"),
        (lambda m: lf.marginal_effects(m, at={"x": [1]}), "no column 'g'"),
        (lambda m: lf.marginal_effects(m, at={"x": [None], "g": ["a"]}), "no row"),
        (lambda m: lf.marginal_effects(m, by="G"), "Did you mean 'g'"),
        (lambda m: lf.marginal_effects(m, scale="odds"), "no scale"),
        (lambda m: lf.marginal_effects(m, level=95), "between 0 and 1"),
        (lambda m: lf.marginal_effects(m, {"x": 1}), "at least two"),
        (lambda m: lf.marginal_effects(m.update(". ~ 1")), "no variables"),
        (lambda m: lf.average_predictions(m, "g", by="g"), "in both"),
        (lambda m: lf.average_predictions(m, {"x": -1}), "logarithm"),
        (lambda m: lf.pairwise(m, "x"), "no levels"),
        (lambda m: lf.pairwise(m, ["x", "g"]), "one variable"),
        (lambda m: lf.pairwise(m, "g", adjust="scheffe"), "no adjustment"),
        (lambda m: lf.grid(m, g="B"), "Did you mean 'b'"),
        (lambda m: lf.grid(m, x="average"), "'mean'"),
        (lambda m: lf.grid(m, x=[]), "plain list"),
        (lambda m: lf.grid(m, x=0), "logarithm"),
        (lambda m: lf.grid(m, "g", x=np.linspace(1, 2, 400_000)), "limit"),
        (lambda m: lf.ratios(m, {"g": 2}), "has levels"),
        (lambda m: lf.ratios(m, {"x": 0}), "other than 0"),
        (lambda m: lf.ratios(m.update(link="probit")), "marginal_effects"),
        (lambda m: lf.standardized(m, response=True), "linear model"),
    ],
)
def test_bad_requests_are_refused_with_a_reason(call, words):
    with pytest.raises(lf.LinkfitError, match=words):
        call(fitted("binomial", "log(x) + g"))


def test_a_grid_holds_others_at_their_mean_or_mode():
    d = D.assign(one=(D.k > 1).astype(int), flag=D.k > 3)
    m = lf.lm("amount ~ x + z + g + one + flag + I(n == 2)", d)
    found = lf.grid(m, x=["min", "12.5%", "quartiles", 9])
    assert_allclose(found.x, [*D.x.quantile([0, 0.125, 0.25, 0.5, 0.75]), 9])
    held = {"z": pytest.approx(D.z.mean()), "g": D.g.mode()[0], "one": 1, "flag": False, "n": 2}
    assert found.drop(columns="x").drop_duplicates().to_dict("records") == [held]
    assert lf.grid(m, "x", "g").shape == (150, 6)
    assert m.predict(found).notna().all()


def test_ratios_say_where_they_hold():
    m = fitted("poisson", "log(x) + z * g")
    found = lf.ratios(m, {"x": [1, 2], "z": 2}, at=lf.grid(m, "g"))
    assert list(found["at"]) == ["", "g = a", "g = b", "g = c"]
    slopes = m.coef["z"] + np.array([0, m.coef["z:g[b]"], m.coef["z:g[c]"]])
    assert_allclose(found.estimate, [2 ** m.coef["log(x)"], *np.exp(2 * slopes)])
    error = 2 * np.sqrt(m.vcov.loc[["z", "z:g[b]"], ["z", "z:g[b]"]].to_numpy().sum())
    assert_allclose(found.std_error[2], error)


@pytest.mark.parametrize("family", ["zero_inflated_poisson", "multinomial", "ordinal"])
def test_ratios_for_one_unit_are_the_exponentiated_coefficients(family):
    m, columns = fitted(family, "x + g"), ["estimate", "p_value", "conf_low", "conf_high"]
    expected = m.tidy(exponentiate=True)
    slopes = [item.column.term is not None for item in m.coefficients]
    assert_allclose(lf.ratios(m)[columns], expected.loc[slopes, columns])


def test_standardizing_is_rescaling_each_number():
    found = lf.standardized(fitted("hurdle_poisson", "x * g + x:z"))
    scaled = fitted("hurdle_poisson", "x * g + x:z", D.assign(x=D.x / D.x.std(), z=D.z / D.z.std()))
    assert_allclose(found.estimate, scaled.coef[found.term], rtol=1e-6)


def test_a_smooth_has_no_standardized_coefficient():
    assert list(lf.standardized(fitted("poisson", "s(x) + z")).term) == ["z"]


def test_a_perfect_fit_has_no_tests():
    m = lf.lm("I(2 * x) ~ x + z", D)
    assert lf.marginal_effects(m).p_value.isna().all()
    saturated = lf.glm("amount ~ x", D[:2], "gamma")
    assert lf.predictions(saturated, interval="prediction").conf_low.isna().all()


def test_odds_and_probability_undo_each_other_and_keep_labels():
    chances = pd.Series([0, 0.2, np.nan, 1], index=list("abcd"))
    pd.testing.assert_series_equal(lf.probability(lf.odds(chances)), chances)
    assert lf.odds(0.2) == 0.25
    for call, value in (lf.odds, 20), (lf.probability, [-1]), (lf.odds, "half"):
        with pytest.raises(lf.DataError):
            call(value)
