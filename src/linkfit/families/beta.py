"""Beta regression, for proportions that are not counts of anything."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.columns import cached_attribute
from linkfit.errors import OptionError
from linkfit.families.base import Derivatives, Family, Information, Margin, Response
from linkfit.families.laws import Continuous, Law, scipy_law
from linkfit.families.links import Curve, Link, Log
from linkfit.families.outcome import Fault, Outcome
from linkfit.families.predictors import Predictor, Remedies, shared
from linkfit.families.stirling import LOG_ROOT_TWO_PI, stirling_error
from linkfit.messages import mention


class Beta(Family):
    """Proportions strictly between 0 and 1, as ``betareg::betareg``.

    The variance is ``mean * (1 - mean) / (1 + theta)``, where ``theta`` is the precision.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("I(Ozone / 200) ~ Temp", lf.datasets.load("airquality"), "beta")
    >>> m.coef.round(3).tolist(), round(m.theta, 1)
    ([-7.34, 0.076], 13.4)
    """

    name, default_link, support = "beta", "logit", "proportions"
    means, weighs_cases = (0, 1), True
    remedies = Remedies(poor_fit=f"{mention('dispersion', '~ x')}, or look for missing terms")

    @cached_attribute
    def predictors(self) -> tuple[Predictor, ...]:
        ratio = "odds ratio" if self.link.name == "logit" else None
        return Predictor("", ratio=ratio), Predictor("theta", None, link=Log(), spread=True)

    def for_response(self, response: Response) -> Self:
        check_proportion_link(self)
        return super().for_response(response)

    def faults(self, outcome: Outcome) -> Iterable[Fault]:
        y, needs = outcome.y, "values strictly between 0 and 1"
        yield Fault((y < 0) | (y > 1), needs, "outside that range", "Divide a percentage by 100.")
        choices = (
            f"To model the mean of such proportions, use {mention('family', 'quasibinomial')}. If "
            "they are successes out of trials, write cbind(successes, failures) and use "
            "'beta_binomial'. If 0 or 1 has a cause of its own, model that with 'binomial', and "
            "the other rows with 'beta'."
        )
        yield Fault((y == 0) | (y == 1), needs, "exactly 0 or 1", choices)

    def derivatives(
        self, outcome: Outcome, eta: Floats, order: int, *, fisher: bool = False
    ) -> Derivatives:
        """In Stirling's form, where the huge terms of a huge precision have already cancelled."""
        log_theta = shared(eta[1])
        theta = np.exp(log_theta)
        sides = _Side.both(self.link, eta[0], theta, order)
        logs = outcome.log_y, np.log1p(-outcome.y)
        gaps = [side.log_mean.value - log for side, log in zip(sides, logs, strict=True)]
        # The divergence of the mean from the response, times the precision.
        distance = sum(s.shape * (gap + np.expm1(-gap)) for s, gap in zip(sides, gaps, strict=True))
        common = stirling_error(theta, order) - sides[0].error - sides[1].error
        halves = (log_theta + gaps[0] + gaps[1] - logs[0] - logs[1]) / 2
        value = common[0] - distance + halves - LOG_ROOT_TWO_PI
        if order == 0:
            return Derivatives(value)
        pulls = [0.5 - s.error[1] - s.shape * gap for s, gap in zip(sides, gaps, strict=True)]
        score = [
            pulls[0] * sides[0].log_mean.slope + pulls[1] * sides[1].log_mean.slope,
            common[1] - distance + 0.5,
        ]
        if order == 1:
            return Derivatives(value, score)
        information = _expected(sides, theta)
        for pull, (_, slope, bend) in zip(pulls, (side.log_mean for side in sides), strict=True):
            information[0, 0] -= pull * (slope**2 + bend)
        information[0, 1] -= score[0]
        information[1, 1] -= score[1]
        return Derivatives(value, score, information)

    def expected_information(self, outcome: Outcome, eta: Floats) -> Information:
        theta = np.exp(shared(eta[1]))
        return _expected(_Side.both(self.link, eta[0], theta, 2), theta)

    def log_likelihood(self, outcome: Outcome, eta: Floats, dispersion: float) -> Floats:
        return outcome.precision * self.derivatives(outcome, eta, 0).value

    def starts(self, outcome: Outcome, average: float) -> Sequence[Floats]:
        guesses = (0.9 * outcome.y + 0.1 * average, 2.0), (np.full_like(outcome.y, average), 1.0)
        return [np.array([self.link.link(y), np.full_like(y, level)]) for y, level in guesses]

    def margins(self, outcome: Outcome) -> Sequence[Margin]:
        """None is free: a mean of 0 or 1 gives every response a density of 0."""
        return Margin.with_fixed([Margin(np.ones((1, len(outcome.y))), outcome.y > 1)])

    def variance_at(self, eta: Floats) -> Floats:
        mean, rest = self.link.log_mean(eta[0]), self.link.log_complement(eta[0])
        return np.exp(mean.value + rest.value - np.logaddexp(0, eta[1]))

    def law(self, eta: Floats, dispersion: float, precision: Floats | float = 1.0) -> Law:
        return Continuous(scipy_law("beta", *beta_shapes(self.link, eta[0], eta[1])))


def check_proportion_link(family: Family) -> None:
    """Refuse a link that could take a mean outside 0 to 1."""
    if tuple(family.link.means) != (0, 1):
        raise OptionError(
            f"The {family.link.name} link does not keep the mean between 0 and 1, as the "
            f"{family.name} family needs. Use the logit, probit, cloglog or cauchit link."
        )


def beta_shapes(link: Link, eta: Floats, log_theta: Floats) -> Floats:
    """The beta distribution's ``a`` and ``b``, kept off 0 and infinity."""
    logs = np.array([link.log_mean(eta).value, link.log_complement(eta).value]) + log_theta
    return np.exp(np.clip(logs, -700, 700))


class _Side(NamedTuple):
    """What the likelihood needs of the mean, or of its complement."""

    log_mean: Curve
    shape: Floats
    error: Floats

    @staticmethod
    def both(link: Link, eta: Floats, theta: Floats, order: int) -> list["_Side"]:
        pairs = ((curve, theta * np.exp(curve.value)) for curve in link.log_shares(eta))
        return [_Side(curve, shape, stirling_error(shape, order)) for curve, shape in pairs]


def _expected(sides: Sequence[_Side], theta: Floats) -> dict[tuple[int, int], Floats]:
    (a, first), (b, second) = ((0.5 + side.error[2], side.log_mean.slope) for side in sides)
    return {
        (0, 0): (sides[0].shape + a) * first**2 + (sides[1].shape + b) * second**2,
        (0, 1): a * first + b * second,
        (1, 1): a + b - 0.5 - stirling_error(theta)[2],
    }
