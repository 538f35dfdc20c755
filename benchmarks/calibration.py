"""Simulation-based calibration of lf.bayes_glm (Talts and others, 2018).

    python benchmarks/calibration.py [logistic poisson gaussian zero_inflated] [--runs 500]

Each run draws parameters from the priors and responses from those, here and without linkfit, and
then samples the posterior. If that is right, the rank of each true value among the draws is
uniform. So is the rank of its log-likelihood, which exposes a sampler that ignores the data.
The exit status is 1 if a test of uniformity fails at the 1% level, after Bonferroni's correction.
"""

import argparse
import sys
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

import linkfit as lf
from linkfit.priors import Exponential, Logistic, Normal

ROWS = 40
KEPT = 99  # draws, thinned from five times as many so that they are nearly independent
LEVEL = 0.01


class Case(NamedTuple):
    family: str
    priors: dict

    def law(self, values, x):
        """A SciPy distribution, and the probability that a structural zero takes its place."""
        eta = values["Intercept"] + values["x"] * x
        if self.family == "binomial":
            return stats.bernoulli(special.expit(eta)), 0.0
        if self.family == "gaussian":
            return stats.norm(eta, values["sigma"]), 0.0
        return stats.poisson(np.exp(eta)), special.expit(values.get("zero~Intercept", -np.inf))

    def log_likelihood(self, values, x, y):
        law, zero = self.law(values, x)
        if self.family == "gaussian":
            return law.logpdf(y).sum(axis=-1)
        with np.errstate(divide="ignore"):
            rows = np.logaddexp(np.log(zero * (y == 0)), np.log1p(-zero) + law.logpmf(y))
        return rows.sum(axis=-1)


COUNTS = {"Intercept": Normal(1, 0.7), "x": Normal(0, 0.5)}
CASES = {
    "logistic": Case("binomial", {"Intercept": Normal(0, 1.5), "x": Normal(0, 2)}),
    "poisson": Case("poisson", COUNTS),
    "gaussian": Case(
        "gaussian", {"Intercept": Normal(0, 5), "x": Normal(0, 2), "sigma": Exponential(1)}
    ),
    "zero_inflated": Case("zero_inflated_poisson", {**COUNTS, "zero~Intercept": Logistic(-1, 0.7)}),
}


def ranks(case, runs, *, seed=1, kept=KEPT, thinning=5, **options):
    """A row for each run, with each true value's rank as a share; and the divergences in all."""
    random, found, divergences = np.random.default_rng(seed), [], 0
    for run in range(runs):
        truth = {k: prior.to_scipy().rvs(random_state=random) for k, prior in case.priors.items()}
        x = random.normal(0.5, 1, ROWS)
        law, zero = case.law(truth, x)
        y = law.rvs(random_state=random) * (random.random(ROWS) >= zero)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", lf.SamplingWarning)  # the chain is short by design
            settings = {"draws": kept * thinning, "chains": 1, "seed": run, **options}
            m = lf.bayes_glm("y ~ x", {"x": x, "y": y}, case.family, priors=case.priors, **settings)
        draws = {name: m.draws[name].to_numpy()[::thinning, None] for name in truth}
        below = {name: np.sum(draws[name] < truth[name]) for name in truth}
        heights = case.log_likelihood(draws, x, y)
        below["log-likelihood"] = np.sum(heights < case.log_likelihood(truth, x, y))
        found.append({k: (count + random.random()) / (kept + 1) for k, count in below.items()})
        divergences += m.sampling.divergences
    return pd.DataFrame(found), divergences


def uniformity(shares):
    """For each column: the coverage of central 90% intervals, and a p-value for uniformity.

    Kolmogorov's test of the ranks sees a bias, and that of their distances from the middle sees a
    wrong width. The p-value is twice the smaller.
    """
    folded = 2 * (shares - 0.5).abs()
    p = [each.apply(lambda own: stats.kstest(own, "uniform").pvalue) for each in (shares, folded)]
    return pd.DataFrame(
        {"coverage": (folded < 0.9).mean(), "p_value": (2 * np.minimum(*p)).clip(0, 1)}
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--runs", type=int, default=500)
    arguments, p_values = parser.parse_args(), []
    for name in arguments.cases:
        shares, divergences = ranks(CASES[name], arguments.runs)
        table = uniformity(shares)
        print(f"{name}: {arguments.runs} runs, {divergences} divergences")
        print(table.round(3), end="\n\n", flush=True)
        p_values += table["p_value"].tolist()
    return 0 if min(p_values) * len(p_values) > LEVEL else 1


if __name__ == "__main__":
    sys.exit(main())
