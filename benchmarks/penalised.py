"""linkfit against glum, from a data frame to a 50-step lasso path.

    python benchmarks/penalised.py [wide claims] [--scale 0.1] [--repeats 3]

Both standardise the columns and take the same alphas, from the least that leaves no slope down to
a thousandth of it. Both paths are then scored by the NumPy code below. The exit status is 1 if
linkfit is the slower, or its objective is the higher at any alpha.
"""

import argparse
import sys

import numpy as np
import pandas as pd
from glum import GeneralizedLinearRegressor
from scipy import sparse, special
from timing import machine, race
from workloads import WORKLOADS

import linkfit as lf

GOAL = 1.0
STEPS, RATIO = 50, 1e-3
AGREEMENT = 1e-9
"""How far, as a share, linkfit's objective may be above glum's."""


def model_matrix(predictors):
    """The columns in the formula's order, which has the numbers first; sparse if it has factors."""
    numbers, factors = predictors.select_dtypes("number"), predictors.select_dtypes("category")
    if factors.empty:
        return numbers.to_numpy()
    dummies = pd.get_dummies(factors, drop_first=True, sparse=True, dtype=float)
    return sparse.csr_array(sparse.hstack([numbers.to_numpy(), dummies.sparse.to_coo()]))


class Lasso:
    """The objective of a logistic or Poisson lasso."""

    def __init__(self, family, predictors, y, offset):
        self.logistic, self.x, self.y = family == "binomial", model_matrix(predictors), y.to_numpy()
        self.offset = np.zeros(len(y)) if offset is None else offset.to_numpy()
        self.deviations = np.sqrt((self.x**2).mean(axis=0) - self.x.mean(axis=0) ** 2)

    def alphas(self):
        exposure = np.exp(self.offset)
        residuals = self.y - exposure * self.y.sum() / exposure.sum()
        largest = np.abs(residuals @ self.x / self.deviations).max() / len(self.y)
        return largest * np.geomspace(1, RATIO, STEPS)

    def objective(self, alpha, coefficients):
        y, eta = self.y, coefficients[0] + self.x @ coefficients[1:] + self.offset
        if self.logistic:
            loss = np.logaddexp(0, eta) - y * eta
        else:
            loss = special.xlogy(y, y) - y * eta - y + np.exp(eta)
        return loss.mean() + alpha * self.deviations @ np.abs(coefficients[1:])


def compare(name, scale, repeats, tolerance):
    formula, family, frame = WORKLOADS[name](scale)
    predictors = frame.drop(columns=["y", "log_exposure"], errors="ignore")
    lasso = Lasso(family, predictors, frame["y"], frame.get("log_exposure"))
    alphas = lasso.alphas()

    def ours():
        model = lf.glm(formula, frame, family, penalty=lf.ElasticNet(alpha=alphas[0], l1_ratio=1))
        return model.path(alphas).coef.to_numpy()

    def glum():
        # It penalises the slopes of standardised columns, but reports them on the data's scale.
        model = GeneralizedLinearRegressor(
            family=family,
            alpha=alphas.tolist(),
            alpha_search=True,
            l1_ratio=1,
            scale_predictors=True,
            drop_first=True,
            gradient_tol=tolerance,
        ).fit(predictors, frame["y"], offset=frame.get("log_exposure"))
        return np.column_stack([model.intercept_path_, model.coef_path_])

    seconds, paths = race({"linkfit": ours, "glum": glum}, repeats)
    values = {who: np.array([*map(lasso.objective, alphas, path)]) for who, path in paths.items()}
    ratio, excess = seconds["glum"] / seconds["linkfit"], values["linkfit"] / values["glum"] - 1
    print(
        f"{name:<7} linkfit {seconds['linkfit']:6.2f} s   glum {seconds['glum']:6.2f} s   "
        f"ratio {ratio:5.1f} (goal {GOAL:g})\n"
        f"        last objective: linkfit {values['linkfit'][-1]:.12f}, glum "
        f"{values['glum'][-1]:.12f}; ours / theirs - 1: {excess.min():.0e} to {excess.max():.0e}"
    )
    return ratio >= GOAL and excess.max() <= AGREEMENT


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=["wide", "claims"])
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs of each")
    parser.add_argument("--tolerance", type=float, default=1e-6, help="glum's gradient_tol")
    given = parser.parse_args()
    print(machine())
    met = [compare(name, given.scale, given.repeats, given.tolerance) for name in given.workloads]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
