"""Every family and link against the obvious formula at high precision, far into the tails."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from families.exact import MEANS, TRIALS, derivatives
from mpmath import mp
from numpy.testing import assert_allclose

from linkfit.families import DISPERSED, FAMILIES, LINKS, Tweedie
from linkfit.families.base import FAR
from linkfit.families.outcome import Outcome

POSITIVE = [1e-9, 0.4, 3.0, 1e6]
ETAS = {
    "identity": POSITIVE,
    "log": [-200, -3, 0.5, 40],
    "logit": [-300, -20, -0.3, 2, 45],
    "probit": [-30, -6, 0.4, 9],
    "cloglog": [-60, -8, 0.2, 5],
    "cauchit": [-1e9, -2, 0.3, 1e7],
    "sqrt": POSITIVE,
    "inverse": POSITIVE,
    "inverse_squared": POSITIVE,
}
FOR_AMOUNTS = ["identity", "log", "sqrt", "inverse", "inverse_squared"]
SHARES = [1e-9, 0.3, 1 - 1e-9]
SHAPES, ZEROS, COUNTS = [-12, 0.3, 3, 18], [-40, -0.5, 30], [0, 1, 7, 4000]


def classes(name, link=None):
    response = SimpleNamespace(
        label="y", levels=tuple("abcd"), width=1, ordered_by_user=True, scale_problem=None
    )
    return FAMILIES[name](link).for_response(response)


def cases():
    for link in LINKS:
        yield FAMILIES["gaussian"](link), [-2, 0.5], [ETAS[link]]
    for link in ["logit", "probit", "cloglog", "cauchit"]:
        yield FAMILIES["binomial"](link), [0, 1], [ETAS[link]]
        yield FAMILIES["quasibinomial"](link), [0, 0.25, 1], [ETAS[link]]
    for link, etas in {"log": [-300, -1, -1e-9], "identity": SHARES, "sqrt": SHARES[:2]}.items():
        yield FAMILIES["binomial"](link), [0, 0.25, 1], [etas]
    for link in FOR_AMOUNTS:
        yield FAMILIES["poisson"](link), COUNTS[:3], [ETAS[link]]
        yield FAMILIES["quasipoisson"](link), [0, 2.7, 3e12], [ETAS[link]]
        yield Tweedie(link, power=1.4), [0, 2.7], [ETAS[link]]
        for name in "gamma", "inverse_gaussian", "exponential":
            yield FAMILIES[name](link), [2e-3, 7], [ETAS[link]]
    for link in "log", "identity", "sqrt":
        yield FAMILIES["negative_binomial"](link), COUNTS, [ETAS[link], SHAPES]
    for kind in "zero_inflated", "hurdle":
        yield FAMILIES[f"{kind}_poisson"](), COUNTS, [[-12, 0.5, 6], ZEROS]
        yield FAMILIES[f"{kind}_negative_binomial"](), COUNTS[:3], [[-6, 2], SHAPES[::3], ZEROS[1:]]
    yield FAMILIES["truncated_poisson"](), COUNTS[1:], [[-60, -12, 0.5, 6]]
    yield FAMILIES["truncated_negative_binomial"](), COUNTS[1:], [[-12, 0.5, 6], SHAPES]
    for link in "logit", "cloglog":
        yield FAMILIES["beta"](link), SHARES, [ETAS[link][::2], SHAPES]
    yield FAMILIES["beta_binomial"](), [0, 0.25, 1], [[-40, -0.3, 20], SHAPES]
    yield FAMILIES["beta_binomial"]("probit"), [0.25], [ETAS["probit"][1:], SHAPES[1:3]]
    yield FAMILIES["weibull"](), [2e-3, 7, -7], [[-20, 0.5, 40], [-3, 0.3, 9]]
    yield FAMILIES["lognormal"](), [2e-3, -7], [[-20, 0.5, 40], [-5, 0.3, 9]]
    yield FAMILIES["tweedie"](), [0, 2.7], [[-30, 0.9], [-20, 0.3, 3], [-0.5, 8]]
    yield FAMILIES["tweedie"]("sqrt"), [40], [[6, 7], [0.4], [-1.1]]
    for name, y, link in ("gaussian", -2, "log"), ("gamma", 7, "inverse"), ("gamma", 2e-3, "log"):
        yield DISPERSED[FAMILIES[name]](link), [y], [ETAS[link], [-18, -3, 0.3, 12]]
    for name, y in ("negative_binomial", 7), ("beta", 0.3), ("beta_binomial", 0.25):
        yield DISPERSED[FAMILIES[name]](), [y], [[-9, 0.5], [-18, 0.3, 12]]
    yield FAMILIES["robust_binomial"](), [0, 0.25, 1], [ETAS["logit"], [-25, -1, 4]]
    yield classes("multinomial"), [0, 2], [[-60, 0.3], [-1, 45], [0.7]]
    for link in "logit", "probit", "cloglog":
        yield classes("ordinal", link), [0, 1, 2, 3], [[-2.5, 0.3, 25], [1e-3, 1], [2]]


CASES = list(cases())
each_case = pytest.mark.parametrize(
    ("family", "responses", "grids"), CASES, ids=[repr(c[0]) for c in CASES]
)


def computed(family, y, eta, **options):
    y = np.array(y, float)
    outcome = Outcome(y, trials=np.full_like(y, TRIALS))
    if family.takes_event:
        outcome = Outcome(np.abs(y), event=1.0 * (y > 0))
    with np.errstate(all="ignore"):
        return family.derivatives(outcome, np.array(eta, float), 2, **options)


def test_every_family_and_link_is_covered():
    assert {family.name for family, _, _ in CASES} >= set(FAMILIES)
    assert {family.link.name for family, _, _ in CASES} == set(LINKS)


@each_case
def test_derivatives_are_those_of_the_obvious_formula(family, responses, grids):
    points = list(product(*grids))
    # The derivatives of a shape, a truncation or a middle class are differences of terms near 1.
    differences = family.excludes_zero or (len(grids) > 1 and family.name != "multinomial")
    floor = 1e-13 if differences else 1e-300
    for y in responses:
        rows = [computed(family, [y], np.array(point)[:, None]) for point in points]
        base = derivatives(family, y, points[1])[0]
        for point, found in zip(points, rows, strict=True):
            value, scores, information = derivatives(family, y, point)
            size = max(abs(found.value[0]), abs(rows[1].value[0]))
            assert abs(found.value[0] - rows[1].value[0] - (value - base)) <= 1e-10 * size + 1e-14
            assert_allclose(np.ravel(found.score), scores, rtol=1e-7, atol=floor)
            for (j, k), exact in information.items():
                # A link's chain rule subtracts the score times the link's own curvature.
                rounding = 1e-12 * abs(scores[j]) * (1 + 1 / abs(point[k]))
                rounding += floor * max(map(abs, information.values()))
                own = found.information.get((j, k), 0.0)
                assert_allclose(own, exact, rtol=1e-6, atol=floor + rounding)


@each_case
def test_expected_information_is_the_observed_one_at_a_perfect_fit(family, responses, grids):
    eta = np.array([[grid[1] if len(grid) > 1 else grid[0]] for grid in grids], float)
    if family.has_fisher and family.name != "negative_binomial":
        y = family.mean(eta)
        expected = computed(family, y, eta, fisher=True).information[0, 0]
        assert_allclose(
            expected, family.link.slope(eta[0]) ** 2 / family.variance_at(eta), rtol=1e-9
        )
        assert_allclose(expected, computed(family, y, eta).information[0, 0], rtol=1e-6)
    elif not family.has_fisher:
        y = responses[-1:]
        expected, observed = (computed(family, y, eta, fisher=f).information for f in (True, False))
        assert_allclose(expected[0, 0], observed[0, 0], rtol=1e-9)


@pytest.mark.parametrize("name", LINKS)
def test_a_link_and_its_inverse_agree(name):
    link, eta = LINKS[name], np.array([0.2, 0.7, 1.5])
    assert_allclose(link.inverse(eta), [float(MEANS[name](value)) for value in eta], rtol=1e-14)
    assert_allclose(link.link(link.inverse(eta)), eta, rtol=1e-12)
    for order, found in enumerate([link.slope(eta), link.bend(eta)], start=1):
        exact = [float(mp.diff(MEANS[name], value, order)) for value in eta]
        assert_allclose(found, exact, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
@pytest.mark.parametrize("fisher", [False, True])
def test_a_row_at_its_limit_adds_nothing(link, fisher):
    rows = computed(FAMILIES["binomial"](link), [0, 1], [[-FAR, FAR]], fisher=fisher)
    assert_allclose([rows.value, rows.score[0], rows.information[0, 0]], 0, atol=1e-99)


@pytest.mark.parametrize("name", [n for n in FAMILIES if FAMILIES[n].support == "counts"])
def test_a_count_family_agrees_with_its_own_distribution(name):
    family, counts = FAMILIES[name](), np.arange(400.0)
    eta = np.tile(np.array([1.2, 0.4, -0.7][: len(family.predictors)])[:, None], len(counts))
    with np.errstate(all="ignore"):
        chances = np.exp(family.log_likelihood(Outcome(counts), eta, 1.0))
        law = family.law(eta, 1.0)
        assert_allclose(law.exactly(counts), chances, atol=1e-13)
        assert_allclose(chances.sum(), 1)
        assert_allclose(chances @ counts, family.mean(eta)[0])
        assert_allclose(chances @ (counts - chances @ counts) ** 2, family.variance_at(eta)[0])
        assert_allclose(law.quantile(law.at_most(counts) - 1e-9)[1:12], counts[1:12])
        assert (law.quantile(0.0) == family.excludes_zero).all()


@each_case
def test_readings_have_the_slopes_of_their_values(family, responses, grids):
    eta = np.array([[0.4], [1.1], [1.9]][: len(grids)]) * (-1 if family.bounds[1] == 0 else 1)
    for scale in family.scales:
        for k, nudge in enumerate(1e-6 * np.eye(len(eta))[:, :, None]):
            with np.errstate(all="ignore"):
                here, up, down = (family.readings(eta + h, scale) for h in (0, nudge, -nudge))
            for name, reading in here.items():
                slope = (up[name].value - down[name].value) / 2e-6
                assert_allclose(reading.slopes[k], slope, rtol=1e-6, atol=1e-8)
