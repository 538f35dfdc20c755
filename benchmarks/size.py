"""How often each default test rejects a true null, and each default interval covers the truth.

    python benchmarks/size.py [--samples 1000] [WORD ...]

Words choose the designs whose names hold them. Every model is true and every tested effect is 0. A
sample that linkfit refuses, or whose summary warns or advises, is counted apart. The exit status is
1 if a test rejects over 10% of the other samples, by more than two standard errors of simulation.
"""

import argparse
import sys
import warnings
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import linkfit as lf
from linkfit.inference.diagnostics.check import advice
from linkfit.inference.missing.information import missing_data_advice

MOST_REJECTED = 0.10

# Responses, from a linear predictor.


def normal(random, eta):
    return eta + random.normal(size=len(eta))


def binary(random, eta):
    return random.binomial(1, expit(eta))


def poisson(random, eta):
    return random.poisson(np.exp(eta + 1))


def negative_binomial(random, eta):
    return random.poisson(np.exp(eta + 2) * random.gamma(1, 1, len(eta)))


def gamma(random, eta):
    return random.gamma(1, np.exp(eta))


def inverse_gaussian(random, eta):
    return random.wald(np.exp(eta), 2)


def tweedie(random, eta):
    return random.gamma(random.poisson(2 * np.exp(eta / 2)), np.exp(eta / 2) / 2)


def inflated(random, eta, counts=poisson):
    return counts(random, eta) * (random.random(len(eta)) < 0.7)


def grades(random, eta):
    return np.digitize(eta + random.logistic(size=len(eta)), [-0.7, 0.7])


# Tests, each of which gives a p-value and whether its interval covers the truth.


def read(row):
    return row.p_value, np.nan if np.isnan(row.conf_low) else row.conf_low <= 0 <= row.conf_high


def coefficient(model):
    table = model.tidy()
    return read(table[table.term.str.fullmatch(r"(.*~)?x")].iloc[0])


def effect(model):
    return read(lf.marginal_effects(model, "x").iloc[0])


def joint(model):
    return lf.anova(model).set_index("term").p_value["g"], np.nan


def joint_wald(model):
    return lf.anova(model, test="wald").set_index("term").p_value["g"], np.nan


def pairs(model):
    table = lf.pairwise(model, "g").head(6)  # those of one outcome
    return table.p_value.min(), ((table.conf_low <= 0) & (table.conf_high >= 0)).all()


def curve(model):
    return lf.smooths(model).p_value[0], np.nan


TESTS = {"coefficient": coefficient, "effect": effect, "joint": joint, "pairs": pairs}

# Designs, each of which gives a fit.


def independent(rows, respond, family, random, formula="y ~ x + z + g", **options):
    """Two slopes and a factor of four levels, of which only ``z`` matters."""
    x, z = random.normal(size=(2, rows))
    data = {"x": x, "z": z, "g": np.resize(list("abcd"), rows), "y": respond(random, z / 2)}
    return lf.glm(formula, data, family, **options)


def grouped(sizes, random, *, treated=None, within=0.0, respond=normal):
    """Clusters with effects of their own. ``g`` is constant in each, and so are ``x`` and ``z``
    but for noise of the size ``within``."""
    count = len(sizes)
    cluster = np.repeat(range(count), sizes)
    x, z = random.normal(size=(2, count))[:, cluster] + within * random.normal(size=(2, sum(sizes)))
    return pd.DataFrame(
        {
            "cluster": cluster,
            "x": x if treated is None else 1 * (cluster < treated),
            "z": z,
            "g": np.resize(list("abcd"), count)[cluster],
            "y": respond(random, random.normal(size=count)[cluster]),
            "weight": random.lognormal(0, 0.5, len(cluster)),
            "stratum": cluster // 2,
        }
    )


def clustered(sizes, formula, random, family="gaussian", vcov=None, **design):
    return lf.glm(formula, grouped(sizes, random, **design), family, cluster="cluster", vcov=vcov)


def mixed(sizes, formula, random, family="gaussian", test=None, **design):
    data = grouped(sizes, random, **design)
    return lf.glm(f"{formula} + (1 | cluster)", data, family, test=test)


def gee(sizes, correlation, random, family="gaussian", **design):
    data = grouped(sizes, random, **design)
    visit = data.groupby("cluster").cumcount().to_numpy()
    return lf.glm("y ~ x + z", data, family, cluster="cluster", correlation=correlation, time=visit)


def random_slopes(family, respond, random):
    group, x = np.repeat(range(12), 15), random.normal(size=180)
    intercept, slope = random.normal(size=(2, 12))[:, group]
    data = {"group": group, "x": x, "y": respond(random, intercept + slope * x / 2)}
    return lf.glm("y ~ x + (x | group)", data, family)


def crossed(random):
    firm, year = np.divmod(np.arange(200), 10)
    x, y = (random.normal(size=20)[firm] + random.normal(size=10)[year] for _ in "xy")
    data = {"firm": firm, "year": year, "x": normal(random, x), "y": normal(random, y)}
    return lf.lm("y ~ x", data, cluster=["firm", "year"])


def surveyed(sizes, formula, random, family="gaussian", strata=None, test=None, **design):
    survey = lf.SurveyDesign(ids="cluster", weights="weight", strata=strata)
    return lf.glm(formula, grouped(sizes, random, **design), family, survey=survey, test=test)


def weighted(rows, random):
    data = {"x": random.normal(size=rows), "y": random.normal(size=rows)}
    data["weight"] = random.lognormal(0, 1, rows)
    return lf.lm("y ~ x", data, survey=lf.SurveyDesign(weights="weight"))


def bootstrapped(design, random, kind=None):
    """Only warnings count as advice, since a parametric bootstrap always has a note."""
    found = lf.bootstrap(design(random), 500, int(random.integers(2**31)), kind=kind)
    return replace(found, notes=[note for note in found.notes if note.category])


def fanning(rows, random):
    x = random.normal(size=rows)
    return lf.lm("y ~ x", {"x": x, "y": random.normal(size=rows) * np.exp(x / 2)})


def incomplete(rows, formula, family, respond, random, *, groups=1, imputations=10):
    """A third of ``x`` is missing, more often where ``y`` is high.

    The offset is the true linear predictor, so that every coefficient is truly 0.
    """
    z, noise = random.normal(size=(2, rows))
    group = np.arange(rows) % groups
    x, effect = z / 2 + noise, random.normal(size=groups)[group] * (groups > 1)
    truth = "x + z" + " + x * z / 2" * ("*" in formula)
    data = pd.DataFrame({"x": x, "z": z, "cluster": group})
    data["y"] = y = respond(random, data.eval(truth).to_numpy() + effect)
    data["x"] = data.x.mask(random.random(rows) < expit((y - y.mean()) / y.std() - 0.8))
    if imputations:
        data = lf.impute(data, imputations, formula, seed=int(random.integers(2**32)))
    return lf.glm(formula, data, family, offset=truth)


def term(name, model):
    return read(model.tidy().set_index("term").loc[name])


def _designs():
    for name, rows, respond, family, options in [
        ("linear", 10, normal, "gaussian", {}),
        ("logistic", 120, binary, "binomial", {}),
        ("Firth", 120, binary, "binomial", {"method": "firth"}),
        ("Poisson", 20, poisson, "poisson", {}),
        ("quasi-Poisson", 16, lambda *given: 3 * poisson(*given), "quasipoisson", {}),
        ("gamma", 16, gamma, "gamma", {"link": "log"}),
        ("gamma", 70, gamma, "gamma", {"link": "log"}),
        ("inverse Gaussian", 16, inverse_gaussian, "inverse_gaussian", {"link": "log"}),
        ("inverse Gaussian", 100, inverse_gaussian, "inverse_gaussian", {"link": "log"}),
        ("Tweedie", 70, tweedie, lf.families.Tweedie(power=1.5), {}),
        ("negative binomial", 20, negative_binomial, "negative_binomial", {}),
        ("negative binomial", 105, negative_binomial, "negative_binomial", {}),
        ("zero-inflated Poisson", 40, inflated, "zero_inflated_poisson", {}),
        ("hurdle Poisson", 40, inflated, "hurdle_poisson", {}),
        (
            "zero-inflated negative binomial",
            80,
            partial(inflated, counts=negative_binomial),
            "zero_inflated_negative_binomial",
            {},
        ),
        ("exponential", 60, gamma, "exponential", {}),
        ("ordinal", 90, grades, "ordinal", {}),
        ("multinomial", 200, grades, "multinomial", {}),
    ]:
        yield f"{name}, {rows} rows", partial(independent, rows, respond, family, **options), TESTS

    single = {"coefficient": coefficient}
    unequal = np.ceil(np.geomspace(1, 100, 40)).astype(int).tolist()
    logistic = {"family": "binomial", "respond": binary}
    for name, sizes, formula, options, tests in [
        ("5 clusters", [12] * 5, "y ~ x", {"within": 0.5}, single),
        ("8 clusters", [12] * 8, "y ~ x", {"within": 0.5}, single),
        ("8 clusters, logistic", [12] * 8, "y ~ x", logistic, single | {"effect": effect}),
        ("12 clusters, 5 cluster-level slopes", [10] * 12, "y ~ x + z + g", {}, TESTS),
        (
            "12 clusters, 5 cluster-level slopes, CR2",
            [10] * 12,
            "y ~ x + z + g",
            {"vcov": "CR2"},
            TESTS,
        ),
        ("20 clusters, 5 cluster-level slopes", [10] * 20, "y ~ x + z + g", {}, TESTS),
        ("32 clusters, logistic", [10] * 32, "y ~ x + z + g", logistic, TESTS),
        ("2 treated clusters of 40", [10] * 40, "y ~ x", {"treated": 2}, single),
        ("4 treated clusters of 40", [10] * 40, "y ~ x", {"treated": 4}, single),
        ("40 clusters of 1 to 100 rows", unequal, "y ~ x + z + g", {}, TESTS),
        ("20 clusters, one with half the rows", [190] + [10] * 19, "y ~ x", {}, single),
    ]:
        yield name, partial(clustered, sizes, formula, **options), tests
    yield "20 by 10 crossed clusters", crossed, single

    for name, sizes, correlation, options in [
        ("8 clusters", [12] * 8, "exchangeable", {}),
        ("40 clusters of 1 to 100 rows, logistic", unequal, "exchangeable", logistic),
        ("20 clusters, logistic", [5] * 20, "ar1", logistic),
        ("25 clusters", [5] * 25, "unstructured", {"within": 1}),
        ("50 clusters", [5] * 50, "unstructured", {"within": 1}),
    ]:
        yield f"GEE, {correlation}, {name}", partial(gee, sizes, correlation, **options), single

    counts = {"family": "poisson", "respond": poisson}
    for name, sizes, formula, options, tests in [
        ("6 groups", [8] * 6, "y ~ x", {}, single),
        ("12 unequal groups", unequal[::3][:12], "y ~ x + z + g", {}, TESTS),
        ("10 groups, logistic", [20] * 10, "y ~ x", logistic, single | {"effect": effect}),
        ("10 groups, logistic, z", [20] * 10, "y ~ x", logistic | {"test": "z"}, single),
        ("10 groups, Poisson", [8] * 10, "y ~ x", counts, single | {"effect": effect}),
        ("20 groups, Poisson", [8] * 20, "y ~ x + z + g", counts, TESTS | {"joint F": joint_wald}),
        ("30 groups, logistic", [10] * 30, "y ~ x + z + g", logistic, TESTS),
    ]:
        yield f"mixed, {name}", partial(mixed, sizes, formula, **options), tests
    for family, respond in ("gaussian", normal), ("binomial", binary):
        yield f"mixed, 12 random slopes, {family}", partial(random_slopes, family, respond), single

    paired = logistic | {"strata": "stratum"}
    for name, sizes, formula, options, tests in [
        ("survey, 8 units", [12] * 8, "y ~ x", {}, single),
        ("survey, 30 units", [10] * 30, "y ~ x + z + g", {}, TESTS),
        ("survey, 60 units", [10] * 60, "y ~ x + z + g", {}, TESTS),
        ("survey, 15 strata of 2 units, logistic", [20] * 30, "y ~ x + z", paired, single),
        ("survey, 2 treated units of 40", [10] * 40, "y ~ x", {"treated": 2}, single),
    ]:
        yield name, partial(surveyed, sizes, formula, **options), tests
        corrected = partial(surveyed, sizes, formula, test="satterthwaite", **options)
        yield f"{name}, Satterthwaite", corrected, tests
    for rows in 50, 200:
        yield f"survey, {rows} rows with very unequal weights", partial(weighted, rows), single

    simple, overdispersed = {"formula": "y ~ x + z"}, lambda *given: 3 * poisson(*given)
    for name, design, kind, tests in [
        ("linear, 20 rows", partial(independent, 20, normal, "gaussian", **simple), None, single),
        ("unequal variances, 100 rows", partial(fanning, 100), None, single),
        ("logistic, 200 rows", partial(independent, 200, binary, "binomial"), None, TESTS),
        (
            "overdispersed Poisson, 100 rows",
            partial(independent, 100, overdispersed, "poisson", **simple),
            None,
            single,
        ),
        (
            "parametric, Poisson, 20 rows",
            partial(independent, 20, poisson, "poisson", **simple),
            "parametric",
            single,
        ),
        ("10 clusters", partial(clustered, [5] * 10, "y ~ x", within=0.5), None, single),
        ("40 clusters", partial(clustered, [5] * 40, "y ~ x", within=0.5), None, single),
        (
            "survey, 20 strata of 2 units",
            partial(surveyed, [5] * 40, "y ~ x", strata="stratum"),
            None,
            single,
        ),
    ]:
        yield f"bootstrap, {name}", partial(bootstrapped, design, kind=kind), tests

    slopes = single | {"intercept": partial(term, "Intercept")}
    crossed_slopes = slopes | {"interaction": partial(term, "x:z")}
    for name, design, tests in [
        ("linear", partial(incomplete, 300, "y ~ x + z", "gaussian", normal), slopes),
        ("logistic", partial(incomplete, 300, "y ~ x + z", "binomial", binary), slopes),
        ("interaction", partial(incomplete, 300, "y ~ x * z", "gaussian", normal), crossed_slopes),
        (
            "30 groups",
            partial(incomplete, 300, "y ~ x + z + (1 | cluster)", "gaussian", normal, groups=30),
            slopes,
        ),
    ]:
        yield f"missing, {name}, complete cases", partial(design, imputations=0), tests
        yield f"missing, {name}, imputed", design, tests

    smooth = {"formula": "y ~ s(x) + z"}
    for name, design in [
        ("smooth, 50 rows", partial(independent, 50, normal, "gaussian", **smooth)),
        ("smooth, logistic, 150 rows", partial(independent, 150, binary, "binomial", **smooth)),
        ("smooth, 40 clusters", partial(clustered, [25] * 40, "y ~ s(x)")),
        ("smooth, 20 clusters", partial(clustered, [25] * 20, "y ~ s(x)")),
        ("smooth, 10 clusters", partial(clustered, [25] * 10, "y ~ s(x)", within=0.5)),
        ("smooth, logistic, 40 clusters", partial(clustered, [25] * 40, "y ~ s(x)", **logistic)),
        ("smooth, survey, 40 units", partial(surveyed, [25] * 40, "y ~ s(x)")),
    ]:
        yield name, design, {"curve": curve}


DESIGNS = {name: rest for name, *rest in _designs()}


def simulate(samples, name):
    """For each test of a design, a row for each sample: advised, its p-value, and covered."""
    warnings.simplefilter("ignore")
    (design, tests), found = DESIGNS[name], defaultdict(list)
    for seed in range(samples):
        try:
            model = design(np.random.default_rng(seed))
            advised = bool(model.notes or advice(model) or any(missing_data_advice(model)))
            results = [(advised, *test(model)) for test in tests.values()]
        except lf.LinkfitError:
            results = [(True, np.nan, np.nan)] * len(tests)
        for test, result in zip(tests, results, strict=True):
            found[test].append(result)
    return {test: np.array(rows, dtype=float) for test, rows in found.items()}


def share(values):
    values = values[~np.isnan(values)]
    return f"{values.mean():.1%}" if len(values) else ""


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--samples", type=int, default=1000)
    arguments = parser.parse_args()
    names = [name for name in DESIGNS if any(word in name for word in arguments.words)]
    print(f"{'':<54}{'test':<12}{'advised':>8}{'rejects':>9}{'unadvised':>10}{'covers':>8}")
    held = True
    with ProcessPoolExecutor() as pool:
        results = pool.map(partial(simulate, arguments.samples), names)
        for name, tests in zip(names, results, strict=True):
            for test, rows in tests.items():
                advised, p, covered = rows.T
                rejected = np.where(np.isnan(p), np.nan, p < 0.05)
                plain = rejected[(advised == 0) & ~np.isnan(p)]
                margin = 2 * np.sqrt(MOST_REJECTED * (1 - MOST_REJECTED) * len(plain))
                holds = plain.sum() <= MOST_REJECTED * len(plain) + margin
                held &= holds
                print(
                    f"{name:<54}{test:<12}{share(advised):>8}{share(rejected):>9}"
                    f"{share(plain):>10}{share(covered):>8}{'' if holds else '  too many'}",
                    flush=True,
                )
    return 0 if held else 1


if __name__ == "__main__":
    sys.exit(main())
