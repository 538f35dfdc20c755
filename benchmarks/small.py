"""The everyday fit, from a formula to standard errors, against statsmodels.

    python benchmarks/small.py

It also times the stages of linkfit's fit, and the least that NumPy and pandas need for this one
model: five Newton steps, with no formula and no check of anything. The exit status is 1 if the
ratio misses its goal or the answers differ.
"""

import sys

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from timing import machine, race
from workloads import small

import linkfit as lf
from linkfit.fitting.maximize import maximise
from linkfit.fitting.problem import pose
from linkfit.result import open_model

GOAL = 10
AGREEMENT = 1e-6
CALLS = 200

FORMULA, FAMILY, FRAME = small()


def ours():
    model = lf.glm(FORMULA, FRAME, FAMILY)
    return model.coef, model.se


def statsmodels():
    model = smf.glm(FORMULA, FRAME, family=sm.families.Binomial()).fit()
    return model.params, model.bse


def bare():
    x, y, g = FRAME["x"].to_numpy(), FRAME["y"].to_numpy(), FRAME["g"].array
    matrix = np.column_stack([np.ones(len(x)), x, np.eye(len(g.categories))[g.codes, 1:]])
    estimates = np.zeros(matrix.shape[1])
    for _ in range(5):
        mean = 1 / (1 + np.exp(-matrix @ estimates))
        covariance = np.linalg.inv(matrix.T * (mean * (1 - mean)) @ matrix)
        estimates += covariance @ ((y - mean) @ matrix)
    names = pd.Index(["Intercept", "x", *g.categories[1:]])
    return pd.Series(estimates, names), pd.Series(covariance.diagonal() ** 0.5, names)


def read():
    return open_model(FORMULA, FRAME, lf.families.Binomial(), {})[0].model


STAGES = {
    "formula, columns and their checks": read,
    "rank and starts": lambda: pose(read()),
    "Newton's method": lambda: maximise(pose(read())),
    "errors, notes and the two Series": ours,
}


def repeated(run):
    def runs():
        for _ in range(CALLS - 1):
            run()
        return run()

    return runs


def main():
    print(machine())
    rivals = {"linkfit": ours, "statsmodels": statsmodels, "bare": bare, **STAGES}
    seconds, results = race({name: repeated(run) for name, run in rivals.items()})
    each = {name: 1000 * total / CALLS for name, total in seconds.items()}
    pairs = zip(results["linkfit"], results["statsmodels"], strict=True)
    difference = max(np.abs(np.sort(own) - np.sort(other)).max() for own, other in pairs)
    ratio = each["statsmodels"] / each["linkfit"]
    print(f"linkfit {each['linkfit']:.2f} ms   statsmodels {each['statsmodels']:.2f} ms")
    print(f"ratio {ratio:.1f} (goal {GOAL})   largest difference {difference:.0e}")
    for stage, spent in zip(STAGES, np.diff([0, *map(each.get, STAGES)]), strict=True):
        print(f"  {stage:<36}{spent:5.2f} ms")
    print(f"bare NumPy and pandas {each['bare']:.2f} ms")
    return 0 if ratio >= GOAL and difference <= AGREEMENT else 1


if __name__ == "__main__":
    sys.exit(main())
