"""Refitting a prepared model, and what else can be built on a fit from outside the package."""

from dataclasses import dataclass

import numpy as np
import pytest
from fitting.cases import every_case
from numpy.testing import assert_allclose

import linkfit as lf
from linkfit.design.design import Design
from linkfit.engine.objective import Evaluation, ProblemScale
from linkfit.engine.optimize import newton
from linkfit.fitting import refit as refitting
from linkfit.fitting.refit import refit, refit_many
from linkfit.inference.covariance.sandwich import apply_same_standard_errors

BIRTHS = lf.datasets.load("birthwt")


def estimates(fit):
    return np.array(fit.coefficients.estimates(fit.uncertainty)[:2])


@pytest.mark.filterwarnings("ignore::linkfit.LinkfitWarning")
@every_case
def test_new_frequencies_give_the_fit_of_those_frequencies(case):
    counts = np.random.default_rng(0).integers(0, 4, len(case.data)).astype(float)
    found, expected = refit(case.plain, frequency=counts), case.fit(frequency=counts)
    assert_allclose(estimates(found), estimates(expected), rtol=1e-5, atol=1e-7)
    for name in "nobs", "df_resid", "deviance", "loglik":
        assert_allclose(*(getattr(each.statistics, name) for each in (found, expected)), rtol=1e-6)


@every_case
def test_refits_made_together_are_those_made_alone(case):
    m = case.plain
    counts = np.random.default_rng(0).integers(0, 4, (2, len(case.data))).astype(float)
    found = refit_many(m, "frequency", counts)
    alone = refit(m, frequency=counts[1])
    assert found.is_regular[1] == alone.coefficients.finite.all()
    assert_allclose(m.coefficients.combinations @ found.parameters[1], estimates(alone)[0], 1e-6)


def test_new_weights_take_the_place_of_the_old():
    d = BIRTHS.assign(lwt=BIRTHS.lwt.mask(BIRTHS.index % 9 == 0))
    m = lf.glm("cbind(ftv, 2 + ptl) ~ lwt", d, "quasibinomial", weights="age", frequency="race")
    weights = np.random.default_rng(0).exponential(size=(3, len(d))) * (d.age > 17).to_numpy()
    expected = [m.update(weights=each).coef for each in weights]
    assert_allclose(refit_many(m, "weights", weights).parameters, expected, rtol=1e-8)
    assert_allclose(refit(m, weights=weights[0]).parameters, expected[0], rtol=1e-8)


def test_irregular_refits_say_which_estimates_they_lack():
    m = lf.glm("low ~ age + ht", BIRTHS, "binomial")
    ht, low = BIRTHS.ht.to_numpy(), BIRTHS.low.to_numpy()
    found = refit_many(m, "frequency", [1 + 0 * ht, 1 - ht, 1 - ht * low, 0 * ht])
    assert found.is_regular.tolist() == [True, False, False, False]
    assert (np.abs(found.undetermined[1]) > 1e-9).tolist() == [False, False, True]
    assert_allclose(found.diverging[2], [0, 0, -1], atol=1e-9)
    assert_allclose(found.parameters[1:3, :2], [m.update("~ age", subset="ht == 0").coef] * 2)
    assert np.isnan(found.parameters[3]).all()
    assert "nothing to fit" in found.failures[0]


@pytest.mark.parametrize(
    ("formula", "family"), [("bwt ~ lwt", "gamma"), ("factor(race) ~ lwt", "multinomial")]
)
def test_a_new_response_gives_the_fit_of_that_response(formula, family):
    order = np.random.default_rng(0).permutation(len(BIRTHS))
    d = BIRTHS.assign(lwt=BIRTHS.lwt.mask(BIRTHS.index % 9 == 0))
    shuffled = d.assign(bwt=d.bwt.to_numpy()[order], race=d.race.to_numpy()[order])
    m, expected = (lf.glm(formula, each, family, vcov="HC3") for each in (d, shuffled))
    response = shuffled.bwt if family == "gamma" else shuffled.race - 1
    found = apply_same_standard_errors(refit(m, response=response.to_numpy()), like=m)
    assert_allclose(estimates(found), estimates(expected), rtol=1e-6)


def test_tools_see_the_new_frequencies():
    counts = np.random.default_rng(1).integers(0, 3, len(BIRTHS)).astype(float)
    m = lf.glm("low ~ age + smoke", BIRTHS, "binomial")
    found, expected = refit(m, frequency=counts), m.update(frequency=counts)
    for tool in lf.marginal_effects, lf.anova:
        assert_allclose(tool(found).p_value, tool(expected).p_value, rtol=1e-6)


def test_only_a_refit_that_loses_rank_or_separates_starts_afresh(monkeypatch):
    m, fresh, fit_model = lf.glm("low ~ age + ht", BIRTHS, "binomial"), [], refitting.fit_model
    monkeypatch.setattr(
        refitting, "fit_model", lambda *a, **k: fresh.append(1) or fit_model(*a, **k)
    )
    refit(m, frequency=1.0 + BIRTHS.smoke.to_numpy())
    assert not fresh
    assert np.isnan(estimates(refit(m, frequency=1.0 - BIRTHS.ht.to_numpy()))[0, 2])
    separated = refit(m, response=np.maximum(BIRTHS.low, BIRTHS.ht).to_numpy())
    assert estimates(separated)[0, 2] == np.inf
    assert len(fresh) == 2


@pytest.mark.parametrize(
    "changes", [{"vcov": "HC3"}, {"link": "probit"}, {"method": "firth"}, {"family": "poisson"}]
)
def test_update_learns_no_design_twice_and_changes_no_digit(changes, monkeypatch):
    options = {"formula": "low ~ poly(age, 2) * smoke", "data": BIRTHS, "family": "binomial"}
    m, expected = lf.glm(**options), lf.glm(**options | changes)
    monkeypatch.setattr(Design, "learn", pytest.fail)
    found = m.update(**changes)
    assert found.tidy().equals(expected.tidy())
    assert repr(found) == repr(expected)
    assert (found.solution is m.solution) == ("vcov" in changes)


def test_update_learns_again_what_has_changed():
    m = lf.glm("race ~ age", BIRTHS, "poisson", vcov="HC0")
    assert m.update(family="multinomial").coef.equals(
        lf.glm("race ~ age", BIRTHS, "multinomial").coef
    )
    assert m.update(data=BIRTHS[:100]).nobs == 100
    assert m.update(". ~ . + lwt", vcov="HC1").coef.size == 3
    assert m.update(frequency="ftv").update(vcov=None).nobs == BIRTHS.ftv.sum()


def test_newtons_method_takes_any_objective():
    @dataclass
    class Rosenbrock:
        scale = ProblemScale(np.ones(2), rows=1, eta=1)
        free, bounded, barrier, has_fisher = None, False, 0.0, False

        def evaluate(self, parameters, order, *, fisher=False):
            x, y = parameters
            slope = np.array([2 * (1 - x) + 40 * x * (y - x * x), -20 * (y - x * x)])
            bend = np.array([[2 - 40 * y + 120 * x * x, -40 * x], [-40 * x, 20]])
            return Evaluation(-1 - (1 - x) ** 2 - 10 * (y - x * x) ** 2, slope, bend)

    assert_allclose(newton(Rosenbrock(), np.array([-1.0, 2.0])).parameters, 1)
