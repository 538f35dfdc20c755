"""Penalised fits and cross-validation against R."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from penalised.nets import FROM_R, load_table

import linkfit as lf


def cases(kind):
    def name(case):
        return "-".join(str(case.get(key)) for key in ("family", "link", "l1_ratio", "weights"))

    return pytest.mark.parametrize("case", FROM_R[kind], ids=name)


def fitted(case, penalty=None):
    options = {"link": case.get("link"), "weights": case["weights"], "penalty": penalty}
    return lf.glm(case["formula"], load_table(case["table"]), case["family"], **options)


@cases("nets")
def test_coefficients(case):
    penalty = lf.ElasticNet(case["alphas"][-1], case["l1_ratio"], standardize=case["standardize"])
    fit = fitted(case, penalty)
    assert_allclose(fit.coef, case["coef"][-1], rtol=1e-5)
    assert_allclose(fit.deviance, case["deviance"][-1], rtol=1e-7)
    path = fit.path(case["alphas"])
    assert_allclose(path.coef, case["coef"], rtol=1e-5, atol=1e-8)
    assert_allclose(path.table.deviance, case["deviance"], rtol=1e-7)


@cases("searches")
def test_the_search_for_alpha(case):
    fit = fitted(case, lf.ElasticNet("cv", case["l1_ratio"], alphas=case["alphas"], folds="fold"))
    assert_allclose(fit.cv.table.deviance, case["deviance"], rtol=1e-6)
    assert_allclose(fit.cv.table.std_error, case["std_error"], rtol=1e-5)
    assert (fit.alpha, fit.cv.alpha_min) == (case["one_se"], case["min"])
    assert_allclose(fit.coef, fit.path().coef.loc[fit.alpha], rtol=1e-6, atol=1e-12)


@cases("searches")
def test_the_usual_alphas(case):
    alphas = fitted(case, lf.ElasticNet(1, case["l1_ratio"])).path().table.alpha
    shared = min(len(alphas), len(case["grid"]))  # glmnet's rule for ending varies by family
    assert shared > 50
    assert_allclose(alphas[:shared], case["grid"][:shared], rtol=1e-9)


@cases("validations")
def test_cross_validation_of_ordinary_fits(case):
    found = lf.cross_validate(fitted(case), "fold")
    assert_allclose(found.folds.deviance, case["deviance"], rtol=1e-8)
    assert_allclose(found.folds.auc, np.array(case["auc"], dtype=float), rtol=1e-10)
    assert_allclose(found.deviance, np.average(case["deviance"], weights=found.folds.weight))
