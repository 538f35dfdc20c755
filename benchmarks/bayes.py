"""linkfit against Bambi with nutpie: effective draws a second, from a data frame to a posterior.

    python benchmarks/bayes.py [iris large] [--repeats 3]

Both take the same priors on the same coefficients, 4 chains of 1,000 draws, and their own default
warm-up. The measure is the least bulk ESS of any coefficient over the seconds of one warm call;
linkfit's call includes its diagnostics. The exit status is 1 if a ratio misses its goal or the
posterior means differ.
"""

import argparse
import logging
import sys

import arviz
import bambi
import numpy as np
from timing import machine, race
from workloads import posterior

import linkfit as lf

AGREEMENT = 0.15  # posterior standard deviations


def iris():
    frame = lf.datasets.load("iris").query("species != 'virginica'")
    frame = frame.assign(y=(frame["species"] == "versicolor").astype(int))
    return frame, {"Intercept": 10, "sepal_length": 2, "sepal_width": 2}


def large():
    frame = posterior()[2]
    return frame, dict.fromkeys(["Intercept", *frame.columns.drop("y")], 2.5)


CASES = {"iris": (iris, 10), "large": (large, 3)}


def compare(name, repeats):
    make, goal = CASES[name]
    frame, sds = make()
    formula = "y ~ " + " + ".join(list(sds)[1:])

    def ours():
        priors = {term: lf.priors.Normal(0, sd) for term, sd in sds.items()}
        return lf.bayes_glm(formula, frame, "binomial", priors=priors, seed=1, progress=False)

    def theirs():
        priors = {term: bambi.Prior("Normal", mu=0, sigma=sd) for term, sd in sds.items()}
        # Centring would move the intercept's prior to another parameter.
        model = bambi.Model(
            formula, frame, family="bernoulli", priors=priors, center_predictors=False
        )
        return model.fit(chains=4, inference_method="nutpie", random_seed=1, progressbar=False)

    seconds, results = race({"linkfit": ours, "bambi": theirs}, repeats)
    traces = {"linkfit": results["linkfit"].to_arviz(), "bambi": results["bambi"]}
    draws = {who: np.array([t.posterior[term] for term in sds]) for who, t in traces.items()}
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
