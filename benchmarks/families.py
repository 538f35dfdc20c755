"""Families with several predictors against statsmodels, at 200,000 rows and 20 columns.

    python benchmarks/families.py [--rows 200000]

Both are timed for coefficients and standard errors. linkfit starts from the data frame, and
statsmodels from a ready array, with whichever of its optimisers is the quicker to reach the same
maximum. The exit status is 1 if a ratio misses its goal.
"""

import argparse
import sys
import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import expit
from timing import machine, race

import linkfit as lf

GOAL = 5.0
COLUMNS = 20
SAME_MAXIMUM = 1e-3  # in log-likelihood

PEERS = {
    "negative_binomial": sm.NegativeBinomial,
    "zero_inflated_poisson": lambda y, x: sm.ZeroInflatedPoisson(y, x, exog_infl=x[:, :3]),
    "multinomial": sm.MNLogit,
}


def simulate(family, rows):
    rng = np.random.default_rng(5)
    x = rng.normal(size=(rows, COLUMNS)) + 0.5 * rng.normal(size=(rows, 1))
    eta = x @ rng.normal(0, 0.1, (COLUMNS, 4))
    if family == "multinomial":
        return x, (2 * eta + rng.gumbel(size=eta.shape)).argmax(axis=1)
    mean = np.exp(1 + eta[:, 0])
    if family == "negative_binomial":
        return x, rng.poisson(mean * rng.gamma(2, 1 / 2, rows))
    return x, rng.poisson(mean) * (rng.random(rows) > expit(-1 + 0.5 * x[:, 0] - 0.5 * x[:, 1]))


def compare(family, rows):
    x, y = simulate(family, rows)
    frame = pd.DataFrame({f"x{j}": x[:, j] for j in range(COLUMNS)} | {"y": y})
    options = {"zero": "~ x0 + x1"} if family.startswith("zero") else {}
    exog = sm.add_constant(x)

    def ours():
        model = lf.glm("y ~ .", frame, family, **options)
        return model, model.coef, model.se

    def peer(method):
        model = PEERS[family](y, exog).fit(method=method, maxiter=500, disp=False)
        return model, model.params, model.bse

    rivals = {"linkfit": ours, "newton": lambda: peer("newton"), "bfgs": lambda: peer("bfgs")}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        seconds, results = race(rivals, repeats=3)
    best = results["linkfit"][0].loglik
    arrived = [m for m in ("newton", "bfgs") if abs(results[m][0].llf - best) < SAME_MAXIMUM]
    if not arrived:
        print(f"{family:<22} statsmodels did not reach the same maximum")
        return False
    method = min(arrived, key=seconds.get)
    ratio = seconds[method] / seconds["linkfit"]
    print(
        f"{family:<22} linkfit {seconds['linkfit']:6.3f} s   statsmodels ({method}) "
        f"{seconds[method]:6.3f} s   ratio {ratio:5.1f} (goal {GOAL:g})"
    )
    return ratio >= GOAL


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("families", nargs="*", default=list(PEERS))
    parser.add_argument("--rows", type=int, default=200_000)
    arguments = parser.parse_args()
    print(machine())
    met = [compare(family, arguments.rows) for family in arguments.families]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
