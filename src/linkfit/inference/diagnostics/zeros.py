"""Whether counts have more zeros than their family expects."""

import numpy as np

from linkfit.arrays import Floats
from linkfit.display import number, p_clause
from linkfit.errors import counted
from linkfit.families import FAMILIES
from linkfit.families.links import product
from linkfit.families.outcome import Outcome
from linkfit.fitting.fit import Placed
from linkfit.inference.diagnostics.finding import LEVEL, Finding, upper_tail
from linkfit.inference.diagnostics.quadratic import Quadratic

_LEAST_EXCESS_ZEROS = 0.05  # of the expected zeros, or of the other counts if those are fewer


def excess_zeros(quadratic: Quadratic) -> Finding | None:
    """The check, or None unless the response is a count whose zeros have no part of their own."""
    fit = quadratic.fit
    if fit.family.support != "counts" or "zero" in fit.design.parts:
        return None
    if fit.errors:
        return Finding("skipped", "The standard errors do not rely on the family's distribution.")
    sums = fit.fitted_rows().sum(_sums)
    (weight, squared_weight, observed, expected, variance), slopes = sums[:5], sums[5:]
    # The expected number follows the observed one, through the estimates.
    variance -= np.sum((slopes @ quadratic.root) ** 2)
    unit, excess = squared_weight / weight, observed - expected
    # The skew is that of a rare count, which is the most that a sum of indicators has.
    variance = max(variance / unit, 1e-9)
    p_value = upper_tail(excess / unit - 0.5, variance, variance)
    ratio = observed / expected if observed else 0.0
    shown = f"{expected:,.0f}" if expected >= 100 else number(expected, 3)
    found = f"The data have {counted(observed, 'zero')}, and the model expects {shown}"
    found += f" ({p_clause(p_value)})."
    if p_value >= LEVEL or excess < _LEAST_EXCESS_ZEROS * min(expected, weight - expected):
        return Finding("ok", found, ratio, p_value)
    names = (f"{kind}_{fit.family.name}" for kind in ("zero_inflated", "hurdle"))
    remedy = " or ".join(repr(name) for name in names if name in FAMILIES) or "'hurdle_poisson'"
    if fit.family.name == "poisson":
        remedy = f"'negative_binomial', as overdispersion brings zeros too, and then {remedy}"
    return Finding("problem", f"{found} Try family={remedy}.", ratio, p_value)


def _sums(placed: Placed) -> Floats:
    """Totals over the rows, followed by the derivatives of the expected number of zeros."""
    family, outcome, eta = placed.fit.family, placed.batch.outcome, placed.eta()
    zeros = Outcome(np.zeros(len(outcome.y)))
    chance = np.exp(family.log_likelihood(zeros, eta, 1.0))
    scores = family.derivatives(zeros, eta, 1).score
    slopes = placed.batch.transpose_times([outcome.weigh(product(chance, s)) for s in scores])
    terms = 1.0, outcome.precision, 1.0 * (outcome.y == 0), chance, chance * (1 - chance)
    return np.concatenate([[outcome.weigh(term).sum() for term in terms], slopes])
