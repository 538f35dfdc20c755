"""A user's own link or family, in a few lines, does all that a built-in one does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import xlogy

import linkfit as lf

BIRTHS, SCHOOL = lf.datasets.load("birthwt"), lf.datasets.load("quine")


class LogLog(lf.families.Link):
    """The mirror image of the complementary log-log."""

    name, means = "loglog", (0, 1)

    def link(self, mean):
        return -np.log(-np.log(mean))

    def inverse(self, eta):
        return np.exp(-np.exp(-eta))

    def slope(self, eta):
        return np.exp(-eta - np.exp(-eta))


class Counts(lf.families.ExponentialFamily):
    """The quasi-Poisson family over again."""

    name, default_link, means = "counts", "log", (0, np.inf)

    def variance(self, mean):
        return mean

    def deviance(self, y, mean):
        return 2 * (xlogy(y, y) - xlogy(y, mean) - y + mean)


def assert_mirrors_cloglog(terms):
    own = lf.glm(f"low ~ {terms}", BIRTHS, "binomial", link=LogLog())
    mirror = lf.glm(f"1 - low ~ {terms}", BIRTHS, "binomial", link="cloglog")
    assert_allclose([own.coef, own.se], [-mirror.coef, mirror.se], rtol=1e-6)
    assert_allclose(own.confint(), -mirror.confint().iloc[:, ::-1], rtol=1e-5)
    assert_allclose(own.fitted, 1 - mirror.fitted, rtol=1e-6)
    assert_allclose(own.aic, mirror.aic)


def assert_matches_quasipoisson(data, link):
    own = lf.glm("Days ~ Eth + Age", data, Counts(link))
    known = lf.glm("Days ~ Eth + Age", data, "quasipoisson", link=link)
    assert_allclose(own.tidy().set_index("term"), known.tidy().set_index("term"), rtol=1e-6)
    assert_allclose([own.deviance, own.null_deviance], [known.deviance, known.null_deviance])
    assert_allclose(own.residuals(), known.residuals(), atol=1e-6)


def test_a_users_link():
    assert_mirrors_cloglog("age + smoke")


def test_a_users_link_under_separation():
    with pytest.warns(lf.SeparationWarning):
        assert_mirrors_cloglog("age + factor(ptl)")


@pytest.mark.parametrize("link", ["log", "identity", "sqrt"])
def test_a_users_family(link):
    assert_matches_quasipoisson(SCHOOL, link)


def test_a_users_family_under_separation():
    with pytest.warns(lf.SeparationWarning):
        assert_matches_quasipoisson(SCHOOL.assign(Days=SCHOOL.Days * (SCHOOL.Age != "F2")), "log")


def test_a_users_family_checks_its_support():
    with pytest.raises(lf.ResponseError, match="at least 0"):
        lf.glm("Days - 1 ~ Eth", SCHOOL, Counts())
