"""Deviances and sandwich standard errors from textbook densities, with no code of the families."""

import numpy as np
from scipy import special, stats
from scipy.special import xlogy

INVERSE_LINKS = {
    "identity": lambda eta: eta,
    "log": np.exp,
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
    "cauchit": stats.cauchy.cdf,
    "sqrt": np.square,
    "inverse": np.reciprocal,
    "inverse_squared": lambda eta: eta**-0.5,
}
PARTS = {"zero": special.expit, "precision": np.exp, "dispersion": np.exp}


def response_and_weights(fit, data):
    if fit.formula.startswith("cbind"):
        successes = data[fit.formula.removeprefix("cbind(").partition(",")[0]]
        return (successes / data.trials).to_numpy(), data.trials.to_numpy()
    y, weights = data[fit.formula.split()[0]].to_numpy(), np.ones(len(data))
    if fit.statistics.design_df is not None:  # as svyglm scales them
        weights = (data.weight / data.weight.mean()).to_numpy()
    elif column := fit.design.inputs.extras.get("weights"):
        weights = data[column].to_numpy()
    return y, weights


def log_count(y, mean, theta):
    if theta is None:
        return xlogy(y, mean) - mean - special.gammaln(y + 1)
    ways = special.gammaln(y + theta) - special.gammaln(theta) - special.gammaln(y + 1)
    return ways - theta * np.log1p(mean / theta) + xlogy(y, mean / (mean + theta))


def log_density(
    fit, data, y, mean, *, zero=None, theta=None, precision=None, sigma=None, dispersion=None
):
    """For a weight of 1. For classes, ``mean`` has a column for each; for times, it is a scale."""
    name = fit.family.name.removeprefix("quasi")
    if dispersion is not None and name == "gaussian":
        weights = response_and_weights(fit, data)[1]
        return stats.norm.logpdf(y, mean, np.sqrt(dispersion / weights)) / weights
    theta = theta if dispersion is None else 1 / dispersion
    precision = theta if precision is None else precision
    if name.startswith("truncated"):
        return log_count(y, mean, theta) - np.log(-np.expm1(log_count(0, mean, theta)))
    if name in ("weibull", "lognormal"):
        law, shape = (stats.weibull_min, 1 / sigma) if name == "weibull" else (stats.lognorm, sigma)
        return np.where(data.event, law.logpdf(y, shape, 0, mean), law.logsf(y, shape, 0, mean))
    if name == "beta_binomial":
        trials, a, b = data.trials.to_numpy(), mean * theta, (1 - mean) * theta
        return (
            special.betaln(a + y * trials, b + (1 - y) * trials) - special.betaln(a, b)
        ) / trials
    if name.startswith("zero_inflated"):
        return np.log(zero * (y == 0) + (1 - zero) * np.exp(log_count(y, mean, theta)))
    if name.startswith("hurdle"):
        truncated = log_count(y, mean, theta) - np.log1p(-np.exp(log_count(0, mean, theta)))
        return np.where(y == 0, np.log(zero), np.log1p(-zero) + truncated)
    if name == "tweedie":
        p = fit.family.power
        ratio = np.divide(y, mean ** (p - 1), out=np.zeros(len(y)), where=y > 0)
        return ratio / (1 - p) - mean ** (2 - p) / (2 - p)
    return {
        "gaussian": lambda: -((y - mean) ** 2) / 2,
        "binomial": lambda: xlogy(y, mean) + xlogy(1 - y, 1 - mean),
        "poisson": lambda: log_count(y, mean, None),
        "negative_binomial": lambda: log_count(y, mean, theta),
        "gamma": lambda: -y / mean - np.log(mean),
        "inverse_gaussian": lambda: -y / (2 * mean**2) + 1 / mean,
        "exponential": lambda: -y / mean - data.event.to_numpy() * np.log(mean),
        "multinomial": lambda: np.log(mean[np.arange(len(y)), y]),
        "beta": lambda: stats.beta.logpdf(y, mean * precision, (1 - mean) * precision),
    }[{"robust_binomial": "binomial", "ordinal": "multinomial"}.get(name, name)]()


def row_deviances(fit, data):
    """Each row's weighted deviance, from the fit's predictions."""
    (y, weights), name, scales = response_and_weights(fit, data), fit.family.name, fit.family.scales
    others = {s: fit.predict(data, s).to_numpy() for s in PARTS if s in scales} | _shapes(fit)
    mean = fit.predict(data, "count" if "count" in scales else "response").to_numpy()
    mean = np.exp(fit.predict(data, "link").to_numpy()) if "sigma" in others else mean
    if name.startswith("hurdle") or mean.ndim == 2:
        saturated = 0
    elif name.startswith("zero_inflated"):
        saturated = log_count(y, y, None)
    elif name == "exponential":
        saturated = -data.event.to_numpy() * (1 + np.log(y))
    elif name.startswith(("beta", "truncated")) or "sigma" in others:  # not highest at a mean of y
        inverse = INVERSE_LINKS[fit.family.link.name]
        saturated = _highest(lambda eta: log_density(fit, data, y, inverse(eta), **others), len(y))
    else:
        saturated = log_density(fit, data, y, y, **others)
    return 2 * weights * (saturated - log_density(fit, data, y, mean, **others))


def _shapes(fit):
    return {name: fit.constants[name][0] for name in ("theta", "sigma") if name in fit.constants}


@np.errstate(all="ignore")
def _highest(function, rows):
    """The maximum of each row's function of a linear predictor, by ternary search."""
    low, high = np.full((2, rows), [[-30.0], [30.0]])
    for _ in range(60):
        left, right = (2 * low + high) / 3, (low + 2 * high) / 3
        rising = function(left) <= function(right)
        low, high = np.where(rising, left, low), np.where(rising, high, right)
    return function(low)


def _column(data, name):
    column = np.ones(len(data))
    for factor in name.split(":"):
        variable, _, level = factor.rstrip("]").partition("[")
        if variable != "Intercept":
            column = column * (data[variable] == level if level else data[variable]).to_numpy()
    return column


def sandwich_errors(fit, data):
    """HC0 standard errors from numerical scores and a numerical information matrix."""
    (y, weights), name = response_and_weights(fit, data), fit.family.name
    inverse, names = INVERSE_LINKS[fit.family.link.name], list(fit.coef.index)
    columns = {each: _column(data, each.split("~")[-1]) for each in names if "|" not in each}
    offset = np.log(data.exposure.to_numpy()) if "offset" in fit.formula else 0
    shapes = _shapes(fit)
    joint = bool(shapes) and name != "negative_binomial"  # only glm.nb takes its shape as known
    estimate = np.append(fit.coef, np.log([*shapes.values()]) if joint else [])

    def rows(values, y):
        eta = {}
        for each, value in zip(names, values, strict=False):
            if each in columns:
                part = each.rpartition("~")[0]
                eta[part] = eta.get(part, 0) + value * columns[each]
        others = shapes | dict(zip(shapes, np.exp(values[len(names) :]), strict=False))
        others |= {part: PARTS[part](eta[part]) for part in eta.keys() & PARTS}
        if name == "multinomial":
            mean = special.softmax([np.zeros(len(y)), *eta.values()], axis=0).T
        elif name == "ordinal":
            mean = np.diff(inverse(values[len(columns) :] - eta[""][:, None]), prepend=0, append=1)
        else:
            mean = inverse(eta[""] + offset)
        return weights * log_density(fit, data, y, mean, **others)

    def slopes(function, at):
        steps = np.diag(1e-3 * np.append(fit.se, [0.1] * joint))
        return np.array([(function(at + h) - function(at - h)) / (2 * h.sum()) for h in steps])

    # R's GLMs use the expected information, which is the observed one where y is its own mean.
    expected = name not in ("exponential", "truncated_poisson") and (
        len(fit.family.predictors) == 1 or "theta" in fit.constants
    )
    y_for_bread = fit.predict(data).to_numpy() if expected and not joint else y
    hessian = slopes(lambda at: slopes(lambda v: rows(v, y_for_bread).sum(), at), estimate)
    influence = np.linalg.solve(hessian, slopes(lambda values: rows(values, y), estimate))
    return np.linalg.norm(influence, axis=1)[: len(names)]
