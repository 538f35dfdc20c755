"""Each likelihood written the obvious way, for mpmath to evaluate at any precision."""

from functools import cache
from itertools import combinations_with_replacement

from mpmath import mp

MEANS = {
    "identity": lambda eta: eta,
    "log": mp.exp,
    "logit": lambda eta: 1 / (1 + mp.exp(-eta)),
    "probit": mp.ncdf,
    "cloglog": lambda eta: -mp.expm1(-mp.exp(eta)),
    "cauchit": lambda eta: mp.atan(eta) / mp.pi + mp.mpf(1) / 2,
    "sqrt": lambda eta: eta**2,
    "inverse": lambda eta: 1 / eta,
    "inverse_squared": lambda eta: 1 / mp.sqrt(eta),
}
logistic, log_gamma = MEANS["logit"], cache(mp.loggamma)


def poisson(y, mean):
    return mp.exp(y * mp.log(mean) - mean - log_gamma(y + 1))


def negative_binomial(y, mean, log_shape):
    shape = mp.exp(log_shape)
    ways = log_gamma(y + shape) - log_gamma(shape) - log_gamma(y + 1)
    return mp.exp(ways - shape * mp.log1p(mean / shape) + y * mp.log(mean / (shape + mean)))


def bernoulli(y, mean):
    return y * mp.log(mean) + (1 - y) * mp.log(1 - mean)


TRIALS = 8
"""The trials of a beta-binomial row."""


def log_beta(a, b):
    return log_gamma(a) + log_gamma(b) - log_gamma(a + b)


def tweedie(y, mean, logit, log_phi):
    """A Poisson number of gamma amounts, summed until the terms are lost in the precision."""
    power, phi = 2 - (2 - mp.mpf(1.01)) * logistic(-logit), mp.exp(log_phi)
    rate, shape = mean ** (2 - power) / (phi * (2 - power)), (2 - power) / (power - 1)
    if y == 0:
        return -rate
    scale = phi * (power - 1) * mean ** (power - 1)
    step, logs = mp.log(rate) + shape * mp.log(y / scale), []
    while len(logs) < 2 or logs[-1] > max(logs) - 170:
        n = len(logs) + 1
        logs.append(n * step - log_gamma(n + 1) - log_gamma(n * shape))
    return mp.log(mp.fsum(map(mp.exp, logs))) - rate - y / scale


def log_likelihood(family, y, eta):
    """Up to a term that does not depend on the predictors."""
    y, inverse = mp.mpf(y), MEANS[family.link.name]
    name, mean = family.name.removeprefix("quasi"), inverse(eta[0])
    count = negative_binomial if "negative" in name else poisson
    if family.predictors[-1].name == "dispersion":
        eta = [eta[0], -eta[1]]
        shape = mp.exp(eta[1])
        if name == "gaussian":
            return (eta[1] - shape * (y - mean) ** 2) / 2
        if name == "gamma":
            return shape * (mp.log(shape * y / mean) - y / mean) - log_gamma(shape)
    if name.startswith("beta"):
        a, b = mean * mp.exp(eta[1]), (1 - mean) * mp.exp(eta[1])
        if name == "beta":
            return a * mp.log(y) + b * mp.log(1 - y) - log_beta(a, b)
        return (log_beta(a + y * TRIALS, b + (1 - y) * TRIALS) - log_beta(a, b)) / TRIALS
    if name.startswith("truncated"):
        return mp.log(count(y, mean, *eta[1:]) / (1 - count(0, mean, *eta[1:])))
    if name in ("weibull", "lognormal"):  # a negative time stands for a censored one
        z = (mp.log(abs(y)) - eta[0]) / mp.exp(eta[1])
        if name == "weibull":
            return (z - eta[1]) * (y > 0) - mp.exp(z)
        return -(z**2) / 2 - eta[1] if y > 0 else mp.log(mp.ncdf(-z))
    if name == "tweedie" and len(eta) == 3:
        return tweedie(y, mean, *eta[1:])
    if name == "gaussian":
        return -((y - mean) ** 2) / 2
    if name == "binomial":
        return bernoulli(y, mean)
    if name in ("poisson", "negative_binomial"):
        return mp.log(count(y, mean, *eta[1:]))
    if name in ("gamma", "exponential"):
        return -y / mean - mp.log(mean)
    if name in ("inverse_gaussian", "tweedie"):
        p = mp.mpf(family.power)
        return y * mean ** (1 - p) / (1 - p) - mean ** (2 - p) / (2 - p)
    if name.startswith("zero_inflated"):
        return mp.log(
            logistic(eta[-1]) * (y == 0) + logistic(-eta[-1]) * count(y, mean, *eta[1:-1])
        )
    if name.startswith("hurdle"):
        truncated = count(y, mean, *eta[1:-1]) / (1 - count(0, mean, *eta[1:-1]))
        return mp.log(logistic(-eta[-1]) * truncated if y else logistic(eta[-1]))
    if name == "robust_binomial":
        return bernoulli(y, logistic(eta[1]) / 2 + logistic(-eta[1]) * mean)
    if name == "multinomial":
        return [0, *eta][int(y)] - mp.log(1 + sum(map(mp.exp, eta)))
    assert name == "ordinal"
    cumulative = [0, *(inverse(gap - eta[0]) for gap in [0, *eta[1:]]), 1]
    return mp.log(cumulative[int(y) + 1] - cumulative[int(y)])


def derivatives(family, y, point):
    """The log-likelihood, its scores and its information, by differences over a step of 1e-25."""
    with mp.workdps(80 if len(point) == 3 and family.name == "tweedie" else 260):
        return _differences(family, y, point)


def _differences(family, y, point):
    step, axes = mp.mpf("1e-25"), range(len(point))

    @cache
    def at(*moves):
        shifts = [sum(size for axis, size in moves if axis == k) for k in axes]
        return log_likelihood(family, y, [p + step * s for p, s in zip(point, shifts, strict=True)])

    def information(j, k):
        if j == k:
            return (2 * at() - at((j, 1)) - at((j, -1))) / step**2
        return -sum(a * b * at((j, a), (k, b)) for a in (1, -1) for b in (1, -1)) / (2 * step) ** 2

    scores = [float((at((k, 1)) - at((k, -1))) / (2 * step)) for k in axes]
    pairs = combinations_with_replacement(axes, 2)
    return at(), scores, {pair: float(information(*pair)) for pair in pairs}
