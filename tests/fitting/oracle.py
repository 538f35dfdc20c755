"""An independent solution of a GLM: brute-force linear programs, then Newton at 60 digits.

It shares only the model matrix with linkfit. It starts from linkfit's predictors to save time,
which costs no independence: it stops only at a root of its own score equations.
"""

from dataclasses import dataclass

import mpmath
import numpy as np
from numpy.testing import assert_allclose
from scipy.optimize import linprog, nnls

from linkfit.engine.matrix import DenseMatrix

mp = mpmath.mp.clone()
mp.dps = 60


def _with_complement(mean, slope):
    return lambda eta: (mean(eta), 1 - mean(eta), slope(eta))


def _cloglog(eta):
    rate = mp.exp(min(eta, 50))
    return -mp.expm1(-rate), mp.exp(-rate), rate * mp.exp(-rate)


def _logit(eta):
    mean, complement = 1 / (1 + mp.exp(-eta)), 1 / (1 + mp.exp(eta))
    return mean, complement, mean * complement


# The mean, its complement and its slope.
LINKS = {
    "identity": _with_complement(lambda eta: eta, lambda eta: 1),
    "log": _with_complement(mp.exp, mp.exp),
    "sqrt": _with_complement(lambda eta: eta**2, lambda eta: 2 * eta),
    "inverse": _with_complement(lambda eta: 1 / eta, lambda eta: -(eta**-2)),
    "inverse_squared": _with_complement(lambda eta: eta**-0.5, lambda eta: -(eta**-1.5) / 2),
    "logit": _logit,
    "probit": lambda eta: (mp.ncdf(eta), mp.ncdf(-eta), mp.npdf(eta)),
    "cloglog": _cloglog,
    "cauchit": _with_complement(
        lambda eta: 0.5 + mp.atan(eta) / mp.pi, lambda eta: 1 / (mp.pi * (1 + eta**2))
    ),
}
POWERS = {"gaussian": 0, "poisson": 1, "gamma": 2, "inverse_gaussian": 3}


def _xlog(y, mean):
    return y * mp.log(y / mean) if y else 0


HALF_DEVIANCES = {
    "gaussian": lambda y, mean, _: (y - mean) ** 2 / 2,
    "binomial": lambda y, mean, complement: _xlog(y, mean) + _xlog(1 - y, complement),
    "poisson": lambda y, mean, _: _xlog(y, mean) - y + mean,
    "gamma": lambda y, mean, _: y / mean - 1 - mp.log(y / mean),
    "inverse_gaussian": lambda y, mean, _: (y - mean) ** 2 / (2 * y * mean**2),
}


@dataclass
class Problem:
    """The rows of positive weight."""

    family: str
    link: str
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    offset: np.ndarray
    start: np.ndarray

    @staticmethod
    def of(fit):
        (rows,) = fit.model.rows.each(lambda chunk: chunk)
        blocks, y = rows.parts["mean"], rows.response
        weights = np.ones(blocks.rows) * rows.extras.get("weights", 1)
        if y.ndim == 2:
            y, weights = y[0] / np.maximum(y.sum(axis=0), 1), weights * y.sum(axis=0)
        offset = np.zeros(blocks.rows) if blocks.offset is None else blocks.offset
        start = fit.predict(scale="link").to_numpy()
        arrays = DenseMatrix(blocks).dense(), y, weights, offset, start
        family = fit.family.name.removeprefix("quasi")
        return Problem(family, fit.family.link.name, *(array[weights > 0] for array in arrays))

    def row(self, index, eta):
        """One row's score, expected information, deviance and squared Pearson residual."""
        y, weight = mp.mpf(self.y[index]), mp.mpf(self.weights[index])
        mean, complement, slope = LINKS[self.link](eta)
        if self.family == "binomial":
            variance, error = mean * complement, y * complement - (1 - y) * mean
        else:
            variance, error = mean ** POWERS[self.family], y - mean
        half = HALF_DEVIANCES[self.family](y, mean, complement)
        terms = error * slope / variance, slope**2 / variance, 2 * half, error**2 / variance
        return [weight * term for term in terms]

    def escapes(self):
        """The way, if any, in which each row's predictor can run off while the row only gains."""
        down = (self.y <= 0) & (self.link in ("log", "logit", "probit", "cloglog", "cauchit"))
        up = (self.y == 1) & (self.link in ("logit", "probit", "cloglog", "cauchit"))
        return up - 1.0 * down


def exact(array):
    return np.vectorize(mp.mpf, otypes=[object])(array)


def independent_columns(X):
    """From left to right, the columns that are more than rounding away from earlier ones."""
    kept, basis = [], []
    for index, column in enumerate(exact(X).T):
        rest = column
        for unit in basis:
            rest = rest - unit * (unit @ rest)
        if rest @ rest > 1e-26 * (column @ column):
            kept.append(index)
            basis.append(rest / mp.sqrt(rest @ rest))
    return kept


def separation(X, escapes):
    """The rows that go to a limit, and each coefficient's limit: 0, an infinity, or NaN."""
    X = X / np.abs(X).max(axis=0)
    rows, width = X.shape
    free = escapes != 0
    cone = {"A_ub": -(escapes[:, None] * X)[free], "b_ub": np.zeros(free.sum())}
    fixed = {"A_eq": X[~free], "b_eq": np.zeros(rows - free.sum())}
    # Margins are capped at 1, so the largest sum has a 1 for each row that can escape.
    margins = linprog(
        np.r_[np.zeros(width), -np.ones(rows)],
        A_ub=np.c_[-escapes[:, None] * X, np.eye(rows)],
        b_ub=np.zeros(rows),
        A_eq=np.c_[X, np.zeros((rows, rows))][~free],
        b_eq=fixed["b_eq"],
        bounds=[(None, None)] * width + [(0, 1)] * rows,
    ).x[width:]
    gone, limits = margins > 0.5, np.zeros(width)
    for index, unit in enumerate(np.eye(width) if gone.any() else ()):
        for side in -1, 1:
            if linprog(-side * unit, **cone, **fixed, bounds=(-1, 1)).fun < -1e-7:
                limits[index] = np.nan if limits[index] else side * np.inf
    return gone, limits


def _solve(matrix, vector):
    scale = np.array([mp.sqrt(abs(entry)) for entry in matrix.diagonal()])
    scaled = mp.matrix((matrix / scale / scale[:, None]).tolist())
    return np.array(list(mp.lu_solve(scaled, list(vector / scale)))) / scale


def _maximum(problem, rows, columns):
    """The coefficients, unscaled variances, deviance and Pearson statistic of these rows."""
    X, offset = exact(problem.X[np.ix_(rows, columns)]), exact(problem.offset[rows])

    def at(eta):
        return np.array([problem.row(*pair) for pair in zip(rows, eta, strict=True)]).T

    if not columns:
        return [], [], *map(float, at(offset)[2:].sum(axis=1))
    start = exact(problem.start[rows])
    # Rows that are far out have predictors with few correct decimals, so they get little say.
    trust = X.T / (1 + start**2)
    coef = _solve(trust @ X, trust @ (start - offset))
    for _ in range(60):
        eta = X @ coef + offset
        score, expected, deviance, pearson = at(eta)
        nudge = (abs(eta) + mp.mpf(1e-20)) * 1e-20
        observed = (score - at(eta + nudge)[0]) / nudge
        step = _solve((X.T * observed) @ X, X.T @ score)
        coef = coef + step
        if (abs(X @ step) <= 1e-13 * abs(eta) + 1e-25).all():
            information = (X.T * expected) @ X
            variances = [_solve(information, unit) @ unit for unit in np.eye(len(columns))]
            return coef, variances, float(deviance.sum()), float(pearson.sum())
    raise AssertionError("There is no maximum near the fit.")


def assert_exact(fit, *, separated=False, rtol=1e-6):
    """Check the coefficients, errors and deviance of a fit that is not on a boundary."""
    problem = Problem.of(fit)
    rows, width = problem.X.shape
    kept = independent_columns(problem.X)
    gone, coef, se = np.zeros(rows, dtype=bool), np.full(width, np.nan), np.full(width, np.nan)
    coef[kept] = 0
    if separated:
        gone, coef[kept] = separation(problem.X[:, kept], problem.escapes())
    assert_allclose(np.where(np.isfinite(fit.coef), 0, fit.coef), coef)
    assert (np.isinf(problem.start) == gone).all()
    assert fit.df_resid == rows - len(kept)

    # Only a Gaussian response can lie beyond the limit of its mean.
    beyond = problem.weights[gone] @ np.minimum(problem.y[gone], 0) ** 2
    deviance, finite = 0, coef == 0
    if not gone.all():
        columns = independent_columns(problem.X[~gone])
        estimates, variances, deviance, pearson = _maximum(problem, np.flatnonzero(~gone), columns)
        dispersion = (pearson + beyond) / fit.df_resid if fit.df_resid else np.nan
        scale = dispersion if fit.family.estimates_dispersion else 1
        limits = np.full((2, width), np.nan)
        limits[:, columns] = estimates, variances
        coef[finite], se[finite] = limits[0, finite], np.sqrt(limits[1, finite] * scale)
    allowed = rtol * (np.abs(coef) + np.nan_to_num(se))
    assert (np.abs(fit.coef[finite] - coef[finite]) <= allowed[finite]).all(), (fit.coef, coef)
    assert_allclose(fit.se, se, rtol=10 * rtol)
    assert_allclose(fit.deviance, deviance + beyond, rtol=rtol, atol=1e-12 * (deviance < 1e-24))


def assert_on_boundary(fit):
    """Check the Kuhn-Tucker conditions: the score only presses rows against their bounds."""
    problem = Problem.of(fit)
    inner = np.isfinite(problem.start)
    X, eta = problem.X[inner][:, independent_columns(problem.X[inner])], problem.start[inner]
    low, high = (-np.inf, 0) if problem.link == "log" else (0, np.inf)
    if problem.family == "binomial" and problem.link == "identity":
        high = 1
    near = 1e-7 * max(np.abs(eta).mean(), 1e-2)
    outwards = (eta > high - near) - 1.0 * (eta < low + near)
    assert outwards.any() and (eta > low - near).all() and (eta < high + near).all()
    inside = zip(np.flatnonzero(inner), exact(eta) - outwards * 1e-20, strict=True)
    score, _, deviance, _ = np.array([problem.row(*pair) for pair in inside], dtype=float).T
    sizes = np.abs(X).T @ (np.abs(score) + 1e-3 * problem.weights[inner])
    _, unexplained = nnls((X.T * outwards) / sizes[:, None], X.T @ score / sizes)
    assert unexplained < 1e-4
    assert_allclose(fit.deviance, deviance.sum(), rtol=1e-6, atol=1e-6)
