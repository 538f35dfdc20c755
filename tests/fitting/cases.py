"""Ordinary models, over which every property of a fit is tested. Each family joins `CASES`."""

from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np
import pandas as pd
import pytest

import linkfit as lf

ROWS = 120


@cache
def _table():
    """Seeded rows, with a response for each kind of family."""
    rng = np.random.default_rng(1)
    x, z = rng.uniform(-1, 1, ROWS), rng.normal(size=ROWS)
    region = rng.choice(["east", "north", "west"], ROWS)
    eta = 0.6 * x + 0.2 * z + 0.4 * (region == "north")
    exposure, trials = rng.uniform(0.5, 2, ROWS), rng.integers(2, 12, ROWS)
    chance = 1 / (1 + np.exp(0.7 - eta))
    successes = rng.binomial(trials, chance)
    columns = {
        "x": x,
        "z": z,
        "region": region,
        "exposure": exposure,
        "weight": rng.uniform(0.5, 3, ROWS),
        "copies": rng.integers(0, 4, ROWS),
        "measure": 3 + eta + rng.normal(scale=0.5, size=ROWS),
        "amount": rng.gamma(6, np.exp(1 + eta / 2) / 6),
        "event": rng.binomial(1, chance),
        "trials": trials,
        "successes": successes,
        "share": successes / trials,
        "count": rng.poisson(5 * exposure * np.exp(eta / 2)),
        "inflated": rng.poisson(4 * exposure * np.exp(eta)) * (rng.logistic(size=ROWS) + 0.6 > z),
    }
    columns["spread"] = rng.poisson(4 * np.exp(eta) * rng.gamma(3, 1 / 3, ROWS))
    columns["both"] = columns["spread"] * (columns["inflated"] > 0)
    columns["grade"] = np.digitize(2 * eta + rng.logistic(size=ROWS), [-1, 0.3, 1.5])
    columns["cover"] = rng.beta(*np.array([chance, 1 - chance]) * np.exp(2 - z / 3))
    columns["hits"] = rng.binomial(trials, columns["cover"] ** 1.5)
    columns["stay"] = 1 + rng.poisson(3 * np.exp(eta) * rng.gamma(2, 1 / 2, ROWS))
    columns["loss"] = rng.gamma(2 * rng.poisson(1.5 * np.exp(eta / 2)), np.exp(eta / 2))
    return pd.DataFrame(columns, index=[f"r{row}" for row in range(ROWS)])


@dataclass(frozen=True, eq=False)
class Case:
    """A model of the shared table. Its formulas use ``x``, ``z`` and the factor ``region``."""

    formula: str
    family: object
    options: dict = field(default_factory=dict)

    def __str__(self):
        words = [getattr(self.family, "name", self.family), self.formula.split(" ~")[0]]
        named = (f"{name}={value}" for name, value in self.options.items())
        return "-".join([*words, *named]).replace(" ", "")

    @property
    def data(self):
        """A copy of the table, for a test to change."""
        return _table().copy()

    def fit(self, data=None, **options):
        """The model, fitted to these data or with further options."""
        data = self.data if data is None else data
        return lf.glm(self.formula, data, self.family, **self.options, **options)

    @cached_property
    def plain(self):
        """The fit with nothing changed."""
        return self.fit()


TERMS = "x + z + region"
CASES = [
    Case("measure ~ x * region + z", "gaussian"),
    Case(f"measure ~ {TERMS}", "gaussian", {"link": "log", "weights": "weight"}),
    Case("event ~ x * z + region", "binomial"),
    Case(f"event ~ {TERMS}", "binomial", {"link": "probit"}),
    Case(f"event ~ {TERMS}", "binomial", {"method": "firth"}),
    Case(f"cbind(successes, trials - successes) ~ {TERMS}", "binomial", {"link": "log"}),
    Case(f"share ~ {TERMS}", "binomial", {"link": "cloglog", "weights": "trials"}),
    Case(f"share ~ {TERMS}", "quasibinomial", {"link": "cauchit", "weights": "weight"}),
    Case(f"count ~ {TERMS} + offset(log(exposure))", "poisson"),
    Case(f"count ~ {TERMS}", "poisson", {"link": "identity", "weights": "weight"}),
    Case(f"count ~ {TERMS}", "quasipoisson", {"link": "sqrt"}),
    Case(f"amount ~ {TERMS}", "gamma"),
    Case(f"amount ~ {TERMS}", "gamma", {"link": "log", "weights": "weight"}),
    Case(f"amount ~ {TERMS}", "inverse_gaussian", {"weights": "weight"}),
    Case(f"inflated ~ {TERMS} + offset(log(exposure))", "zero_inflated_poisson", {"zero": "~ z"}),
    Case(f"spread ~ {TERMS} + offset(log(exposure))", "negative_binomial"),
    Case(f"both ~ {TERMS}", "zero_inflated_negative_binomial", {"zero": "~ z"}),
    Case(f"inflated ~ {TERMS}", "hurdle_poisson", {"zero": "~ z", "weights": "trials"}),
    Case(f"both ~ {TERMS}", "hurdle_negative_binomial", {"zero": "~ z"}),
    Case(f"grade ~ {TERMS}", "multinomial"),
    Case(f"grade ~ {TERMS}", "ordinal", {"link": "probit"}),
    Case(f"event ~ {TERMS}", "robust_binomial"),
    Case(f"amount ~ {TERMS}", "exponential", {"event": "event"}),
    Case(f"inflated ~ {TERMS}", lf.families.Tweedie(power=1.5)),
    Case(f"cover ~ {TERMS}", "beta"),
    Case(f"cbind(hits, trials - hits) ~ {TERMS}", "beta_binomial"),
    Case(f"stay ~ {TERMS} + offset(log(exposure))", "truncated_poisson"),
    Case(f"stay ~ {TERMS}", "truncated_negative_binomial"),
    Case(f"amount ~ {TERMS}", "weibull", {"event": "event"}),
    Case(f"amount ~ {TERMS}", "lognormal", {"event": "event"}),
    Case(f"loss ~ {TERMS}", "tweedie"),
    Case(f"measure ~ {TERMS}", "gaussian", {"dispersion": "~ z", "weights": "weight"}),
    Case(f"stay ~ {TERMS}", "negative_binomial", {"dispersion": "~ z"}),
]

every_case = pytest.mark.parametrize("case", CASES, ids=str)
