"""Simulation-based calibration of lf.bayes_glm (Talts and others, 2018).

    python benchmarks/calibration.py [logistic poisson intercepts slopes ...] [--runs 500]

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
from linkfit.priors import LKJ, Exponential, HalfNormal, Logistic, Normal

ROWS = 40
GROUPS = np.repeat(np.arange(8), [1, 2, 3, 4, 5, 6, 9, 10])
KEPT = 99  # draws, thinned from five times as many so that they are nearly independent
LEVEL = 0.01


class Case(NamedTuple):
    family: str
    priors: dict

    @property
    def effects(self):
        """The terms that vary between groups."""
        return [term for term in ("Intercept", "x") if f"sd({term} | g)" in self.priors]

    @property
    def formula(self):
        return "y ~ x" + ["", " + (1 | g)", " + (1 + x | g)"][len(self.effects)]

    def draw(self, random):
        """The parameters, and each group's effects."""
        values = {k: prior.to_scipy().rvs(random_state=random) for k, prior in self.priors.items()}
        if self.effects:
            first, second = random.standard_normal((2, GROUPS.max() + 1))
            rho = values.get("cor(Intercept, x | g)", 0)
            normals = {"Intercept": first, "x": rho * first + np.sqrt(1 - rho**2) * second}
            values |= {f"{t} | g": values[f"sd({t} | g)"] * normals[t] for t in self.effects}
        return values

    def law(self, values, x):
        """A SciPy distribution, and the probability that a structural zero takes its place."""
        eta = values["Intercept"] + values["x"] * x
        for term in self.effects:
            eta = eta + values[f"{term} | g"][..., GROUPS] * (x if term == "x" else 1)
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
LOGITS = {"Intercept": Normal(0, 1.5), "x": Normal(0, 2)}
MEASURES = {"Intercept": Normal(0, 5), "x": Normal(0, 2), "sigma": Exponential(1)}
SLOPES = {
    "sd(Intercept | g)": HalfNormal(1),
    "sd(x | g)": HalfNormal(0.5),
    "cor(Intercept, x | g)": LKJ(2),
}
CASES = {
    "logistic": Case("binomial", LOGITS),
    "poisson": Case("poisson", COUNTS),
    "gaussian": Case("gaussian", MEASURES),
    "zero_inflated": Case("zero_inflated_poisson", {**COUNTS, "zero~Intercept": Logistic(-1, 0.7)}),
    "intercepts": Case("binomial", {**LOGITS, "sd(Intercept | g)": Exponential(1)}),
    "slopes": Case("gaussian", MEASURES | SLOPES),
    "poisson_slopes": Case("poisson", COUNTS | SLOPES),
}


def ranks(case, runs, *, seed=1, kept=KEPT, thinning=5, **options):
    """A row for each run, with each true value's rank as a share; and the divergences in all."""
    random, found, divergences = np.random.default_rng(seed), [], 0
    for run in range(runs):
        truth, x = case.draw(random), random.normal(0.5, 1, ROWS)
        law, zero = case.law(truth, x)
        y = law.rvs(random_state=random) * (random.random(ROWS) >= zero)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", lf.SamplingWarning)  # the chain is short by design
            settings = {"draws": kept * thinning, "chains": 1, "seed": run, **options}
            data = {"x": x, "y": y, "g": GROUPS}
            m = lf.bayes_glm(case.formula, data, case.family, priors=case.priors, **settings)
        posterior = m.to_arviz().posterior
        draws = {k: posterior[k].to_numpy()[0, ::thinning].reshape(kept, -1) for k in truth}
        # Of the effects, only the first group's are ranked.
        below = {k: np.sum(draws[k][:, 0] < np.ravel(truth[k])[0]) for k in truth}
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
