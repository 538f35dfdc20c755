"""How much each parameter's posterior depends on the priors, by power-scaling them.

The priors' density is raised to a power (Kallioinen, Paananen, Bürkner and Vehtari, 2024). The
slope of any posterior mean in the logarithm of that power is its covariance with the log-prior, so
the draws give it with no refit. No power moves the limit of a prior's range, so draws that press
against one are looked for separately.
"""

from collections.abc import Mapping
from dataclasses import astuple
from math import log
from typing import NamedTuple

import numpy as np

from linkfit import formatting
from linkfit.arrays import Booleans, Floats
from linkfit.errors import listing
from linkfit.fitting.bayes.priors import JointPrior, ParameterPrior
from linkfit.messages import Message, mention

_NOTABLE = 0.25  # a change in the mean or the SD, in posterior SDs
_MONTE_CARLO_ERRORS = 3

_CROWDED = 0.05
"""The share of a normal within `_NOTABLE` SDs of a limit that moves its mean by about as much."""


class Sensitivity(NamedTuple):
    """For each parameter, what halving the log-prior would do, to first order."""

    shift: Floats
    """The change in its mean, in posterior SDs."""

    widening: Floats
    """The change in the logarithm of its SD."""

    matters: Booleans
    """Whether either is notable, and beyond its Monte Carlo error; or a prior's limit binds."""

    @staticmethod
    @np.errstate(all="ignore")
    def of(prior: JointPrior, points: Floats, named: Mapping[str, Floats]) -> "Sensitivity":
        """Measure it for each of the ``named`` draws, which are functions of the points."""
        draws = np.array(list(named.values()))
        log_prior = np.zeros(len(points))
        for each in prior.components:  # on each one's own scale, so without a Jacobian
            values = each.link.inverse(points @ each.row)
            log_prior += each.prior.log_density(values, *astuple(each.prior)).value
        scores = (draws - draws.mean(axis=1, keepdims=True)) / draws.std(axis=1, keepdims=True)
        terms = np.array([scores, (scores**2 - 1) / 2]) * log(2) * (log_prior.mean() - log_prior)
        changes, errors = terms.mean(axis=2), terms.std(axis=2) / len(points) ** 0.5
        matters = np.abs(changes) > np.maximum(_NOTABLE, _MONTE_CARLO_ERRORS * errors)
        held = [each.name for each in prior.components if _is_at_limit(each, points)]
        return Sensitivity(changes[0], changes[1], matters.any(axis=0) | np.isin(list(named), held))

    def describe(self, draws: Mapping[str, Floats], prior: JointPrior) -> str | None:
        """Say where the priors matter, and how much, if they do for any parameter."""
        if not self.matters.any():
            return None
        names, places = list(draws), np.flatnonzero(self.matters)
        # An intercept mostly follows the slopes, so it makes a poor example.
        sizes = np.hypot(self.shift, self.widening)
        worst = max(places, key=lambda j: (not names[j].endswith("Intercept"), sizes[j]))
        where = f"The priors matter for {listing((repr(names[j]) for j in places), most=4)}."
        if max(abs(self.shift[worst]), abs(self.widening[worst])) <= _NOTABLE:
            return (
                f"{where} The draws of {names[worst]!r} press against a limit of its prior. Unless "
                "values beyond that are impossible, give a prior with a wider range."
            )
        mean, sd = draws[names[worst]].mean(), draws[names[worst]].std()
        change = f"widen the posterior of {names[worst]!r} by {np.expm1(self.widening[worst]):.0%}"
        if abs(self.shift[worst]) >= min(self.widening[worst], _NOTABLE):
            moved = mean + self.shift[worst] * sd
            before, _, after = formatting.with_interval(mean, mean, moved)
            change = f"move {names[worst]!r} from {before} to about {after}"
        advice = "Report them, and refit with others to see what changes."
        own = {each.name: each for each in prior.components}.get(names[worst])
        if own and not own.given:
            heavier = f", or try {mention('default_prior', 'student_t')}" * own.is_quadratic
            advice = f"Its prior is a default: give one of your own{heavier}."
        return Message.of(f"{where} At half their weight, they would {change}. {advice}")


def _is_at_limit(parameter: ParameterPrior, points: Floats) -> bool:
    """Whether the draws crowd against an end of the prior's range that the parameter could pass."""
    values = points @ parameter.row
    is_near = np.abs(np.subtract.outer(parameter.range, values)) < _NOTABLE * values.std()
    return bool(is_near.mean(axis=1).max() > _CROWDED)
