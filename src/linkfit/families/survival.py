"""Times to an event, some of which may be censored."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from linkfit.arrays import Floats
from linkfit.families.base import Derivatives, Margin
from linkfit.families.laws import Continuous, Law, scipy_law
from linkfit.families.outcome import Fault, Outcome
from linkfit.families.power import PowerFamily


class Exponential(PowerFamily):
    """Times with a constant hazard. The link is for the mean time, as in ``survival::survreg``."""

    name, default_link, power = "exponential", "log", 2
    estimates_dispersion, has_likelihood, takes_event = False, True, True
    ratios: ClassVar[dict[str, str]] = {"log": "time ratio"}

    def outcome(self, response: Floats, extras: Mapping[str, Floats]) -> Outcome:
        return replace(super().outcome(response, extras), event=extras.get("event"))

    def faults(self, outcome: Outcome) -> Iterable[Fault]:
        remedy = "For an event on the first day, give half a day."
        yield Fault(outcome.y <= 0, "positive times", "0 or negative", remedy)

    def derivatives(
        self, outcome: Outcome, eta: Floats, order: int, *, fisher: bool = False
    ) -> Derivatives:
        event = 1.0 if outcome.event is None else outcome.event
        log_mean, slope, bend = self.link.log_mean(eta[0])
        log_hazard = np.log(outcome.y) - log_mean  # the hazard that each row has built up
        hazard = np.exp(log_hazard)
        score = hazard - event
        information = hazard * slope**2 - score * bend
        return Derivatives(event * log_hazard - score, [score * slope], {(0, 0): information})

    def log_likelihood(self, outcome: Outcome, eta: Floats, dispersion: float) -> Floats:
        perfect = -(1 + np.log(outcome.y)) * (1.0 if outcome.event is None else outcome.event)
        return outcome.precision * (perfect + self.derivatives(outcome, eta, 0).value)

    @property
    def has_fisher(self) -> bool:
        return False  # the expected information would depend on how censoring came about

    def margins(self, outcome: Outcome) -> Sequence[Margin]:
        """A censored time gains as its mean grows, as an infinite one would."""
        censored = False if outcome.event is None else outcome.event == 0
        return super().margins(Outcome(np.where(censored, np.inf, outcome.y)))

    def law(self, eta: Floats, dispersion: float, precision: Floats | float = 1.0) -> Law:
        return Continuous(scipy_law("expon", scale=self.mean(eta)))
