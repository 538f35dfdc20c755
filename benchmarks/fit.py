"""linkfit against glum, from a data frame to an answer.

    python benchmarks/fit.py [dense wide claims] [--scale 0.1]

linkfit is timed for coefficients and standard errors, glum for coefficients alone. The exit
status is 1 if a ratio misses its goal or the answers differ.
"""

import argparse
import sys

import numpy as np
from glum import GeneralizedLinearRegressor
from timing import machine, race
from workloads import WORKLOADS

import linkfit as lf

GOAL = 2.0
AGREEMENT = 1e-6


def compare(name, scale):
    formula, family, frame = WORKLOADS[name](scale)
    predictors = frame.drop(columns=["y", "log_exposure"], errors="ignore")

    def ours():
        model = lf.glm(formula, frame, family)
        return model.coef.to_numpy(), model.se

    def glum():
        model = GeneralizedLinearRegressor(
            family=family, alpha=0, drop_first=True, gradient_tol=1e-8
        ).fit(predictors, frame["y"], offset=frame.get("log_exposure"))
        return np.append(model.intercept_, model.coef_)

    seconds, results = race({"linkfit": ours, "glum": glum})
    ratio = seconds["glum"] / seconds["linkfit"]
    difference = np.abs(results["linkfit"][0] - results["glum"]).max()
    print(
        f"{name:<7} linkfit {seconds['linkfit']:6.3f} s   glum {seconds['glum']:6.3f} s   "
        f"ratio {ratio:5.1f} (goal {GOAL:g})   largest difference {difference:.0e}"
    )
    return ratio >= GOAL and difference <= AGREEMENT


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=["dense", "wide", "claims"])
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows")
    arguments = parser.parse_args()
    print(machine())
    met = [compare(name, arguments.scale) for name in arguments.workloads]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
