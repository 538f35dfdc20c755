"""How often lf.check raises an alarm, on sound models and on each fault.

    python benchmarks/checks.py [--repeats 200] [--rows 100 1000 100000]

Samples of over 10,000 rows get a twentieth of the repeats. The exit status is 1 if, over all
sizes, a test alarms on a sound model or misses a fault more often than its goal allows.
"""

import argparse
import sys
import warnings
from collections import Counter

import numpy as np
from scipy.special import expit

import linkfit as lf
from linkfit.inference.diagnostics.check import advice

FALSE_ALARMS, POWER = 0.03, 0.9
ENOUGH_ROWS = 1000  # the goal for power holds from here on
RULES = {
    "warning",
    "too_few_events",
    "too_few_rows",
}  # facts about a sample, true of small sound ones too


def poisson(random, eta):
    return random.poisson(np.exp(eta))


def negative_binomial(random, eta):
    return random.poisson(np.exp(eta) * random.gamma(2, 1 / 2, len(eta)))


def inflated(counts):
    return lambda random, eta: counts(random, eta) * (random.random(len(eta)) > 0.3)


def normal(random, eta):
    return eta + random.normal(size=len(eta))


def uneven_normal(random, eta):
    return eta + np.exp(eta) * random.normal(size=len(eta))


def gamma(random, eta):
    return np.exp(eta) * random.gamma(2, 1 / 2, len(eta))


def exponential(random, eta):
    return random.exponential(np.exp(eta))


def frail_exponential(random, eta):
    return exponential(random, eta + random.normal(size=len(eta)))


def binary(random, eta):
    return random.binomial(1, expit(eta))


def of_ten(random, eta):
    return random.binomial(10, expit(eta))


def uneven_of_ten(random, eta):
    return of_ten(random, eta + 0.7 * random.normal(size=len(eta)))


def unordered(random, eta):
    return (np.outer(eta, [0, 1, -1]) + random.gumbel(size=(len(eta), 3))).argmax(axis=1)


def ordered(random, eta):
    return np.digitize(eta + random.logistic(size=len(eta)), [-1, 0, 1])


def ordered_at_one_threshold(random, eta):
    return binary(random, 2 * eta) * random.integers(1, 4, len(eta))


def model(family, draw, *, intercept=0.0, curve=0.0, overlap=0.0, typo=False, **options):
    """A function from a generator and a number of rows to a fit of ``y ~ x + z + g``."""

    def fit(random, rows):
        x, noise = random.normal(size=(2, rows))
        z, g = overlap * x + (1 - overlap**2) ** 0.5 * noise, random.integers(3, size=rows)
        y = draw(random, intercept + 0.5 * x + curve * x**2 - 0.3 * z + 0.2 * (g - 1))
        if typo:
            x[y.argmin()] = 1000
        response = "cbind(y, 10 - y)" if draw in (of_ten, uneven_of_ten) else "y"
        data = {"y": y, "x": x, "z": z, "g": g}
        return lf.glm(f"{response} ~ x + z + factor(g)", data, family, **options)

    return fit


SOUND = {
    "linear": model("gaussian", normal),
    "logistic": model("binomial", binary),
    "grouped binomial": model("binomial", of_ten),
    "Poisson": model("poisson", poisson, intercept=1),
    "sparse Poisson": model("poisson", poisson, intercept=-2),
    "negative binomial": model("negative_binomial", negative_binomial, intercept=1),
    "zero-inflated Poisson": model("zero_inflated_poisson", inflated(poisson), intercept=1),
    "gamma": model("gamma", gamma, link="log"),
    "exponential": model("exponential", exponential),
    "multinomial": model("multinomial", unordered),
    "ordinal": model("ordinal", ordered),
}

FAULTY = {
    "Poisson, theta 2": ("overdispersion", model("poisson", negative_binomial, intercept=1)),
    "binomial, random effect": ("overdispersion", model("binomial", uneven_of_ten)),
    "zero-inflated Poisson, theta 2": (
        "overdispersion",
        model("zero_inflated_poisson", inflated(negative_binomial), intercept=1),
    ),
    "exponential, frailty": ("overdispersion", model("exponential", frail_exponential)),
    "linear, uneven variance": ("unequal_variance", model("gaussian", uneven_normal)),
    "Poisson, 30% zeros": ("excess_zeros", model("poisson", inflated(poisson), intercept=1)),
    "negative binomial, 30% zeros": (
        "excess_zeros",
        model("negative_binomial", inflated(negative_binomial), intercept=2),
    ),
    "linear, curved": ("non_linearity", model("gaussian", normal, curve=0.4)),
    "logistic, curved": ("non_linearity", model("binomial", binary, curve=-0.4)),
    "Poisson, curved": ("non_linearity", model("poisson", poisson, intercept=1, curve=-0.2)),
    "ordinal, one threshold": ("proportional_odds", model("ordinal", ordered_at_one_threshold)),
    "linear, mistyped x": ("influential_rows", model("gaussian", normal, typo=True)),
    "logistic, mistyped x": ("influential_rows", model("binomial", binary, typo=True)),
    "logistic, correlation 0.98": ("collinearity", model("binomial", binary, overlap=0.98)),
    "logistic, about 20 events": (
        "too_few_events",
        lambda random, rows: model("binomial", binary, intercept=np.log(17 / rows))(random, rows),
    ),
}

# How often a wrong variance passes for a curve. These models are not sound, and have no goal.
STRAIGHT = {name: FAULTY[name][1] for name in ("Poisson, theta 2", "linear, uneven variance")}


def rates(fit, rows, repeats):
    """The share of seeded samples in which each check, any test, and the advice raise an alarm."""
    alarms = Counter()
    for seed in range(repeats):
        with warnings.catch_warnings(action="ignore", category=lf.LinkfitWarning):
            fitted = fit(np.random.default_rng([seed, rows]), rows)
        problems = set(lf.check(fitted).problems)
        alarms.update(problems)
        alarms["any"] += bool(problems - RULES)
        alarms["advice"] += any("overdispersed" in sentence for sentence in advice(fitted))
    return Counter({name: count / repeats for name, count in alarms.items()})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--rows", type=int, nargs="+", default=[100, 1000, 100_000])
    arguments = parser.parse_args()
    sizes = arguments.rows
    repeats = [max(arguments.repeats // (20 if rows > 10_000 else 1), 1) for rows in sizes]

    def measure(name, fit, shown):
        found = [rates(fit, *size) for size in zip(sizes, repeats, strict=True)]
        print(f"{name:<52}", *(f"{each[shown]:8.1%}" for each in found), flush=True)
        return found

    def quiet(found, check):
        return np.average([each[check] for each in found], weights=repeats) <= FALSE_ALARMS

    met = []
    print(f"{'Sound models: any test alarms':<52}", *(f"{rows:8,}" for rows in sizes))
    for name, fit in SOUND.items():
        found = measure(name, fit, "any")
        met += [quiet(found, check) for check in set().union(*found) - RULES - {"any"}]
    print("\nA wrong variance: non_linearity alarms")
    for name, fit in STRAIGHT.items():
        measure(name, fit, "non_linearity")
    print("\nFaults: their own check alarms")
    for name, (check, fit) in FAULTY.items():
        found = zip(sizes, measure(f"{check}: {name}", fit, check), strict=True)
        met += [each[check] >= POWER for rows, each in found if rows >= ENOUGH_ROWS]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
