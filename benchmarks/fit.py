"""linkfit against the fastest peer, from a data frame to an answer.

    python benchmarks/fit.py [dense wide claims] [--scale 0.1]

linkfit is timed for coefficients and standard errors, the peers for coefficients alone. The exit
status is 1 if a ratio misses its goal, or if linkfit's answer is not that of the peers.
"""

import argparse
import sys
from functools import partial

import numpy as np
from glum import GeneralizedLinearRegressor
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.preprocessing import OneHotEncoder
from timing import machine, race
from workloads import WORKLOADS

import linkfit as lf

GOALS = {"dense": 6, "wide": 3, "claims": 10}
TOLERANCE = 1e-8
AGREEMENT = 1e-6


def ours(formula, family, frame):
    model = lf.glm(formula, frame, family)
    return model.coef.to_numpy(), model.se


def glum(family, predictors, frame):
    model = GeneralizedLinearRegressor(
        family=family, alpha=0, drop_first=True, gradient_tol=TOLERANCE
    ).fit(predictors, frame["y"], offset=frame.get("log_exposure"))
    return np.append(model.intercept_, model.coef_)


def scikit_learn(solver, family, predictors, frame):
    options = {"solver": solver, "tol": TOLERANCE, "max_iter": 1000}
    if family == "binomial":
        model = LogisticRegression(C=np.inf, **options).fit(predictors, frame["y"])
        return np.append(model.intercept_, model.coef_)
    # It has no offsets, but rates weighted by their exposures give the same fit.
    exposure, factors = np.exp(frame["log_exposure"]), predictors.select_dtypes("category").columns
    matrix = make_column_transformer(
        ("passthrough", predictors.columns.difference(factors)),
        (OneHotEncoder(drop="first"), factors),
    ).fit_transform(predictors)
    model = PoissonRegressor(alpha=0, **options).fit(matrix, frame["y"] / exposure, exposure)
    return np.append(model.intercept_, model.coef_)


def compare(name, scale):
    formula, family, frame = WORKLOADS[name](scale)
    predictors = frame.drop(columns=["y", "log_exposure"], errors="ignore")
    peers = {"glum": partial(glum, family, predictors, frame)}
    for solver in "newton-cholesky", "lbfgs":
        peers[solver] = partial(scikit_learn, solver, family, predictors, frame)
    rivals = {"linkfit": partial(ours, formula, family, frame), **peers}
    if predictors.select_dtypes("category").columns.empty:
        matrix = np.column_stack([np.ones(len(frame)), predictors])
        rivals["X'X"] = lambda: matrix.T @ matrix

    seconds, results = race(rivals)
    own = seconds["linkfit"]
    floor = f", or {own / gram:.1f} times one X'X" if (gram := seconds.get("X'X")) else ""
    print(f"{name}: linkfit {own:.3f} s{floor}")
    differences = {peer: np.abs(results["linkfit"][0] - results[peer]).max() for peer in peers}
    for peer, difference in differences.items():
        print(f"  {peer:<16}{seconds[peer]:7.3f} s   largest difference {difference:.0e}")
    ratio = min(seconds[peer] for peer in peers) / own
    print(f"  {ratio:.1f} times the fastest peer (goal {GOALS[name]:g})")
    # L-BFGS also stops when its value stalls, which can be short of the tolerance.
    agreed = max(differences["glum"], differences["newton-cholesky"]) <= AGREEMENT
    return ratio >= GOALS[name] and agreed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=list(GOALS))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows")
    arguments = parser.parse_args()
    print(machine())
    met = [compare(name, arguments.scale) for name in arguments.workloads]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
