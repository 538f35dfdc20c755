"""The everyday fit, from a formula to standard errors, against R and statsmodels.

    python benchmarks/small.py

The goal is to take less time than R's glm with summary, which is timed if Rscript is on the PATH.
It also times the stages of linkfit's fit, and the least that NumPy and pandas need for this one
model: five Newton steps, with no formula and no check of anything. The exit status is 1 if R is
quicker or the answers differ.
"""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from timing import machine, race
from workloads import small

import linkfit as lf
from linkfit.fitting.maximize import maximise
from linkfit.fitting.problem import build_problem
from linkfit.fitting.refit import refit
from linkfit.result import open_model

AGREEMENT = 1e-6
CALLS = 200

FORMULA, FAMILY, FRAME = small()

# Timed as `race` times the others: the median of five rounds, after one untimed round.
R_PROGRAM = f"""
frame <- read.csv(file("stdin"), stringsAsFactors = TRUE)
fit <- function() coef(summary(glm({FORMULA}, {FAMILY}, frame)))
seconds <- replicate(6, system.time(for (call in 1:{CALLS}) fit())[["elapsed"]])
cat(sprintf("%.17g", c(median(seconds[-1]), fit()[, 1:2])))
"""


def ours():
    model = lf.glm(FORMULA, FRAME, FAMILY)
    return model.coef, model.se


def statsmodels():
    model = smf.glm(FORMULA, FRAME, family=sm.families.Binomial()).fit()
    return model.params, model.bse


def time_r(rscript):
    """The seconds that R takes for `CALLS` fits, and its estimates and standard errors."""
    command = [rscript, "--vanilla", "-e", "; ".join(R_PROGRAM.strip().splitlines())]
    table = FRAME.to_csv(index=False)
    printed = subprocess.run(command, input=table, stdout=subprocess.PIPE, text=True, check=True)
    seconds, *numbers = map(float, printed.stdout.split())
    return seconds, np.reshape(numbers, (2, -1))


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


FIT = lf.glm(FORMULA, FRAME, FAMILY)
RESAMPLE = np.bincount(
    np.random.default_rng(0).integers(len(FRAME), size=len(FRAME)), None, len(FRAME)
)
AGAIN = {
    "a bootstrap resample, afresh": lambda: lf.glm(FORMULA, FRAME, FAMILY, frequency=RESAMPLE),
    "the same by a warm refit": lambda: refit(FIT, frequency=RESAMPLE),
    "update with robust standard errors": lambda: FIT.update(vcov="HC0"),
}

STAGES = {
    "formula, columns and their checks": read,
    "rank and starts": lambda: build_problem(read()),
    "Newton's method": lambda: maximise(build_problem(read())),
    "standard errors, notes, two Series": ours,
}


def repeated(run):
    def runs():
        for _ in range(CALLS - 1):
            run()
        return run()

    return runs


def main():
    print(machine())
    rivals = {"linkfit": ours, "statsmodels": statsmodels, "bare": bare, **STAGES, **AGAIN}
    seconds, results = race({name: repeated(run) for name, run in rivals.items()})
    if rscript := shutil.which("Rscript"):
        seconds["R"], results["R"] = time_r(rscript)
    else:
        print("R is skipped, and the goal is not checked: there is no Rscript on the PATH.")
    each = {name: 1000 * total / CALLS for name, total in seconds.items()}
    print(f"linkfit {each['linkfit']:.2f} ms")
    for stage, spent in zip(STAGES, np.diff([0, *map(each.get, STAGES)]), strict=True):
        print(f"  {stage:<36}{spent:5.2f} ms")
    for name in AGAIN:
        print(f"{name} {each[name]:.2f} ms")
    print(f"bare NumPy and pandas {each['bare']:.2f} ms")
    passed = True
    for rival in ("statsmodels", "R") if rscript else ("statsmodels",):
        pairs = zip(results["linkfit"], results[rival], strict=True)
        difference = max(np.abs(np.sort(own) - np.sort(other)).max() for own, other in pairs)
        ratio, goal = each[rival] / each["linkfit"], " (goal: above 1)" if rival == "R" else ""
        print(f"{rival} {each[rival]:.2f} ms   ratio {ratio:.2f}{goal}", end="   ")
        print(f"largest difference {difference:.0e}")
        passed &= difference <= AGREEMENT and (ratio > 1 or not goal)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
