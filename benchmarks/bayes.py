"""linkfit against Bambi with nutpie: effective draws a second, from a data frame to a posterior.

    python benchmarks/bayes.py [iris large groups sleep] [--repeats 3]

Both take the same priors on the same parameters, 4 chains of 1,000 draws, and their own default
warm-up. The measure is the least bulk ESS of any coefficient or sd over the seconds of one warm
call; linkfit's call includes its diagnostics. The exit status is 1 if a ratio misses its goal or
the posterior means differ.
"""

import argparse
import logging
import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

import arviz
import bambi
import numpy as np
import pandas as pd
from scipy import special
from timing import machine, race
from workloads import posterior

import linkfit as lf

AGREEMENT = 0.15  # posterior standard deviations


class Job(NamedTuple):
    frame: pd.DataFrame
    family: str
    coefficients: dict
    """The sd of each coefficient's normal prior."""

    effects: dict = {}  # noqa: RUF012
    """For each independent effect of the grouping ``g``, the scale of its sd's half-normal."""

    sigma: float | None = None

    @property
    def formula(self):
        slopes = [f"({'1' if term == 'Intercept' else f'0 + {term}'} | g)" for term in self.effects]
        return "y ~ " + " + ".join([*list(self.coefficients)[1:], *slopes])

    @property
    def names(self):
        """From each parameter's name in linkfit to that in Bambi."""
        sds = {f"sd({t} | g)": f"{t.replace('Intercept', '1')}|g_sigma" for t in self.effects}
        return {name: name for name in [*self.coefficients, *["sigma"] * bool(self.sigma)]} | sds


def iris():
    frame = lf.datasets.load("iris").query("species != 'virginica'")
    frame = frame.assign(y=(frame["species"] == "versicolor").astype(int))
    return Job(frame, "binomial", {"Intercept": 10, "sepal_length": 2, "sepal_width": 2})


def large():
    frame = posterior()[2]
    return Job(frame, "binomial", dict.fromkeys(["Intercept", *frame.columns.drop("y")], 2.5))


def groups():
    """Logistic, with a random intercept for 100 groups of 20."""
    random, g = np.random.default_rng(5), np.repeat(np.arange(100), 20)
    x = random.normal(size=len(g))
    y = random.binomial(1, special.expit(-0.5 + 0.5 * x + random.normal(size=100)[g]))
    frame = pd.DataFrame({"y": y, "x": x, "g": g.astype(str)})
    return Job(frame, "binomial", {"Intercept": 2.5, "x": 2.5}, {"Intercept": 2.5})


def sleep():
    """The sleep study. Its effects are independent, since Bambi has no correlated ones."""
    frame = pd.read_csv(Path(__file__).parents[1] / "tests/data/mixed/sleep.csv")
    frame = frame.assign(y=frame["Reaction"], g=frame["Subject"].astype(str))
    sds = {"Intercept": 500, "Days": 50}, {"Intercept": 100, "Days": 50}
    return Job(frame, "gaussian", *sds, sigma=100)


CASES = {"iris": (iris, 10), "large": (large, 3), "groups": (groups, 3), "sleep": (sleep, 3)}


def compare(name, repeats):
    make, goal = CASES[name]
    job = make()

    def ours():
        priors = {term: lf.priors.Normal(0, sd) for term, sd in job.coefficients.items()}
        priors |= {f"sd({term} | g)": lf.priors.HalfNormal(sd) for term, sd in job.effects.items()}
        priors |= {"sigma": lf.priors.HalfNormal(job.sigma)} if job.sigma else {}
        return lf.bayes_glm(
            job.formula, job.frame, job.family, priors=priors, seed=1, progress=False
        )

    def theirs():
        normal, half = partial(bambi.Prior, "Normal", mu=0), partial(bambi.Prior, "HalfNormal")
        priors = {term: normal(sigma=sd) for term, sd in job.coefficients.items()}
        for term, sd in job.effects.items():
            priors[f"{term.replace('Intercept', '1')}|g"] = normal(sigma=half(sigma=sd))
        priors |= {"sigma": half(sigma=job.sigma)} if job.sigma else {}
        family = job.family.replace("binomial", "bernoulli")
        # Centring would move the intercept's prior to another parameter.
        model = bambi.Model(
            job.formula, job.frame, family=family, priors=priors, center_predictors=False
        )
        return model.fit(chains=4, inference_method="nutpie", random_seed=1, progressbar=False)

    seconds, results = race({"linkfit": ours, "bambi": theirs}, repeats)
    draws = {
        "linkfit": np.array([results["linkfit"].to_arviz().posterior[n] for n in job.names]),
        "bambi": np.array([results["bambi"].posterior[n] for n in job.names.values()]),
    }
    ess = {who: min(float(arviz.ess(each)) for each in own) for who, own in draws.items()}
    ratio = (ess["linkfit"] / seconds["linkfit"]) / (ess["bambi"] / seconds["bambi"])
    gaps = (draws["linkfit"] - draws["bambi"]).mean(axis=(1, 2)) / draws["bambi"].std(axis=(1, 2))
    sides = "   ".join(f"{who} ESS {ess[who]:5.0f} in {seconds[who]:6.2f} s" for who in ess)
    print(
        f"{name:<6} {sides}   ratio {ratio:5.1f} (goal {goal})   "
        f"largest difference {np.abs(gaps).max():.2f} SD",
        flush=True,
    )
    return ratio >= goal and np.abs(gaps).max() <= AGREEMENT


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    logging.disable(logging.INFO)
    print(f"{machine()}, Bambi {bambi.__version__}")
    met = [compare(name, arguments.repeats) for name in arguments.cases]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
