"""Tables for penalised fits, R's answers, and the conditions that mark a minimum."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

import linkfit as lf
from linkfit.engine.matrix import DenseMatrix

FROM_R = json.loads((Path(__file__).parents[1] / "reference" / "penalised.json").read_text())
TERMS = "x0 + x1 + x2 + x3 + g"


def load_table(name):
    d = lf.datasets.load(name)
    return d.assign(w=1 + np.arange(len(d)) % 3, fold=np.arange(len(d)) % 5)


def simulated(rows=120, columns=4, seed=0):
    """Correlated numbers, a factor, and a response for each kind of family."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns)) + 0.7 * rng.normal(size=(rows, 1))
    eta = x[:, 0] - 0.7 * x[:, 1]
    others = {
        "g": rng.choice(list("abcd"), rows),
        "n": rng.integers(1, 4, rows),
        "unit": np.arange(rows) // 4,
        "event": rng.binomial(1, special.expit(eta)),
        "count": rng.poisson(np.exp(eta)),
        "amount": rng.gamma(3, np.exp(eta / 3)),
        "y": eta + rng.normal(size=rows),
    }
    return pd.DataFrame({f"x{j}": column for j, column in enumerate(x.T)} | others)


def net(formula, data, family="gaussian", alpha=0.02, l1_ratio=1.0, **options):
    return lf.glm(formula, data, family, penalty=lf.ElasticNet(alpha, l1_ratio), **options)


def violation(fit, coef=None, alpha=None):
    """How far the Karush-Kuhn-Tucker conditions are from holding, as a share of alpha."""
    alpha, ratio, rows = alpha or fit.alpha, fit.penalty.l1_ratio, fit.model.rows.first()
    coef, blocks = np.asarray(fit.coef if coef is None else coef), rows.parts["mean"]
    x, outcome = DenseMatrix(blocks).dense(), fit.family.outcome_of(rows)
    weights = outcome.weigh(1.0) / outcome.weigh(1.0).sum()
    eta = x @ coef + (0 if blocks.offset is None else blocks.offset)
    with np.errstate(all="ignore"):
        scores = weights * fit.family.derivatives(outcome, eta[None], 1).score[0]
    spread = np.sqrt(weights @ (x - weights @ x) ** 2)
    varies = spread > 1e-12
    slopes = (coef * spread)[varies]
    pull = (scores @ x)[varies] / spread[varies] - alpha * (1 - ratio) * slopes
    excess = np.where(
        slopes, abs(pull - alpha * ratio * np.sign(slopes)), abs(pull) - alpha * ratio
    )
    return max(*excess, *abs(scores @ x)[~varies], 0) / alpha
