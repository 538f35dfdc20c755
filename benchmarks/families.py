"""Families with several predictors against their peers, at 200,000 rows and 20 columns.

    python benchmarks/families.py [FAMILY ...] [--rows 200000]

All are timed for coefficients and standard errors. linkfit and lifelines start from the data frame.
statsmodels starts from a ready array, with whichever of its optimisers is the quicker to reach the
same maximum. The exit status is 1 if a ratio misses its goal.
"""

import argparse
import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
from lifelines import WeibullAFTFitter
from scipy.special import expit
from statsmodels.othermod.betareg import BetaModel
from timing import machine, race

import linkfit as lf

GOAL = 5.0
COLUMNS = 20
SAME_MAXIMUM = 1e-3  # in log-likelihood

STATSMODELS = {
    "negative_binomial": sm.NegativeBinomial,
    "zero_inflated_poisson": lambda y, x: sm.ZeroInflatedPoisson(y, x, exog_infl=x[:, :3]),
    "multinomial": sm.MNLogit,
    "beta": BetaModel,
}
OPTIONS = {"zero_inflated_poisson": {"zero": "~ x0 + x1"}, "weibull": {"event": "event"}}


def simulate(family, rows):
    """The predictors, and the columns of the response."""
    rng = np.random.default_rng(5)
    x = rng.normal(size=(rows, COLUMNS)) + 0.5 * rng.normal(size=(rows, 1))
    eta = x @ rng.normal(0, 0.1, (COLUMNS, 4))
    if family == "multinomial":
        return x, {"y": (2 * eta + rng.gumbel(size=eta.shape)).argmax(axis=1)}
    if family == "beta":
        return x, {"y": rng.beta(*10 * expit([eta[:, 0], -eta[:, 0]]))}
    mean = np.exp(1 + eta[:, 0])
    if family == "weibull":
        time, end = mean * rng.weibull(1.5, rows), rng.exponential(7, rows)
        return x, {"y": np.minimum(time, end), "event": 1 * (time < end)}
    if family == "negative_binomial":
        return x, {"y": rng.poisson(mean * rng.gamma(2, 1 / 2, rows))}
    counts = rng.poisson(mean)
    return x, {"y": counts * (rng.random(rows) > expit(-1 + 0.5 * x[:, 0] - 0.5 * x[:, 1]))}


def compare(family, rows):
    x, response = simulate(family, rows)
    frame = pd.DataFrame({f"x{j}": x[:, j] for j in range(COLUMNS)} | response)
    formula, exog = "y ~ " + " + ".join(frame.columns[:COLUMNS]), sm.add_constant(x)

    def ours():
        model = lf.glm(formula, frame, family, **OPTIONS.get(family, {}))
        return model, model.coef, model.se

    def statsmodels(method):
        model = STATSMODELS[family](response["y"], exog).fit(method=method, maxiter=500, disp=False)
        return model.llf, model.params, model.bse

    def lifelines():
        model = WeibullAFTFitter().fit(frame, "y", "event")
        return model.log_likelihood_, model.params_, model.standard_errors_

    peers = {f"statsmodels ({name})": partial(statsmodels, name) for name in ("newton", "bfgs")}
    if family not in STATSMODELS:
        peers = {"lifelines": lifelines}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        seconds, results = race({"linkfit": ours} | peers, repeats=3)
    best = results["linkfit"][0].loglik
    arrived = [name for name in peers if abs(results[name][0] - best) < SAME_MAXIMUM]
    if not arrived:
        print(f"{family:<22} no peer reached the same maximum")
        return False
    peer = min(arrived, key=seconds.get)
    ratio = seconds[peer] / seconds["linkfit"]
    print(
        f"{family:<22} linkfit {seconds['linkfit']:6.3f} s   {peer:<20} {seconds[peer]:6.3f} s   "
        f"ratio {ratio:5.1f} (goal {GOAL:g})"
    )
    return ratio >= GOAL


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("families", nargs="*", default=[*STATSMODELS, "weibull"])
    parser.add_argument("--rows", type=int, default=200_000)
    arguments = parser.parse_args()
    print(machine())
    met = [compare(family, arguments.rows) for family in arguments.families]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
