"""The beta-binomial family, for successes that vary more than a binomial's."""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
from scipy import special

from linkfit.arrays import Floats
from linkfit.data.columns import cached_attribute
from linkfit.families.base import Derivatives, Information, Margin, Response
from linkfit.families.beta import beta_shapes, check_proportion_link
from linkfit.families.binomial import Binomial
from linkfit.families.laws import Law
from linkfit.families.links import Log, product
from linkfit.families.negative_binomial import NegativeBinomial
from linkfit.families.outcome import Fault, Outcome
from linkfit.families.predictors import Predictor, Remedies
from linkfit.families.stirling import stirling_gap
from linkfit.families.varying_trials import VaryingTrials
from linkfit.messages import mention

_LOG_PRECISIONS = (-60, 60)  # beyond these, nothing that depends on the precision changes any more
_COUNTS = NegativeBinomial()


class BetaBinomial(Binomial):
    """Successes out of trials, whose probability varies from row to row as a beta variable does.

    ``theta`` is that variable's precision, so a row's trials have a correlation of
    ``1 / (1 + theta)``.

    Examples
    --------
    >>> import linkfit as lf
    >>> quine = lf.datasets.load("quine")
    >>> m = lf.glm("cbind(Days, 190 - Days) ~ Eth", quine, "beta_binomial")
    >>> m.coef.round(3).tolist(), round(m.theta, 1)
    ([-2.083, -0.573], 12.5)
    """

    name = "beta_binomial"
    limiting_families, remedies = ("binomial",), Remedies()

    @cached_attribute
    def predictors(self) -> tuple[Predictor, ...]:
        limits = {
            1: "The precision theta is infinite: the successes vary no more than a binomial's, so "
            "this is the binomial fit. Use the binomial family.",
            -1: "The precision theta is 0: in every row, all the trials have the same outcome. So "
            "this is the binomial fit that counts each row as one trial.",
        }
        precision = Predictor("theta", None, link=Log(), limits=limits, spread=True)
        return Predictor("", ratio=self.ratios.get(self.link.name)), precision

    def for_response(self, response: Response) -> Self:
        check_proportion_link(self)
        return super().for_response(response)

    def degeneracies(self, outcome: Outcome) -> Iterable[Fault]:
        yield Fault(
            _trials(outcome) == 1,
            "several trials in a row, to estimate how alike they are",
            "a single trial",
            "Give the trials, as cbind(successes, failures), or use "
            f"{mention('family', 'binomial')}.",
        )
        for end, found in enumerate(["without a success", "without a failure"]):
            remedy = "Check the response, and which rows were kept."
            yield Fault(outcome.y == end, "both successes and failures", found, remedy)

    def derivatives(
        self, outcome: Outcome, eta: Floats, order: int, *, fisher: bool = False
    ) -> Derivatives:
        """Those of one trial: the row's own, divided by its trials.

        Given their total, two negative binomial counts with the shapes ``a`` and ``b`` are
        beta-binomial. That family's arithmetic is exact however large the trials or the precision.
        """
        trials, log_theta = _trials(outcome), np.clip(eta[1], *_LOG_PRECISIONS)
        successes, log_trials = _successes(outcome), np.log(trials)
        total = _COUNTS.derivatives(Outcome(trials), np.array([log_trials, log_theta]), order)
        value, score = -total.value, [np.zeros_like(trials), -total.score[1] if order else trials]
        information = {(0, 0): score[0], (0, 1): score[0], (1, 1): score[0]}
        if order:
            information[1, 1] = -np.asarray(total.information[1, 1])
        sides = zip((successes, trials - successes), self.link.log_shares(eta[0]), strict=True)
        for count, (log_share, slope, bend) in sides:
            own = np.array([log_trials + log_share, log_theta + log_share])
            rows = _COUNTS.derivatives(Outcome(count), own, order)
            value = value + rows.value
            if order:  # a share moves both the mean and the shape of its count
                pull, parts = rows.score[0] + rows.score[1], rows.information
                cross = parts[0, 1] + parts[1, 1]
                curvature = product(parts[0, 0] + parts[0, 1] + cross, slope**2)
                score = [score[0] + product(pull, slope), score[1] + rows.score[1]]
                information = {
                    (0, 0): information[0, 0] + curvature - product(pull, bend),
                    (0, 1): information[0, 1] + product(cross, slope),
                    (1, 1): information[1, 1] + parts[1, 1],
                }
        if order == 0:
            return Derivatives(value / trials)
        shares = {pair: part / trials for pair, part in information.items()}
        return Derivatives(value / trials, [part / trials for part in score], shares)

    def expected_information(self, outcome: Outcome, eta: Floats) -> Information:
        trials = _trials(outcome)
        return self.information_over(outcome, eta, self.law(eta, 1.0, trials).nodes(1 / trials))

    def log_likelihood(self, outcome: Outcome, eta: Floats, dispersion: float) -> Floats:
        trials, successes = _trials(outcome), _successes(outcome)
        saturated = (
            stirling_gap(successes) + stirling_gap(trials - successes) - stirling_gap(trials)
        )
        return outcome.precision * (saturated / trials + self.derivatives(outcome, eta, 0).value)

    @property
    def concave(self) -> bool:
        return False

    @property
    def has_fisher(self) -> bool:
        return False

    def starts(self, outcome: Outcome, average: float) -> Sequence[Floats]:
        from_response, _, constant = super().starts(outcome, average)
        level = np.ones_like(constant)
        return np.vstack([from_response, 3 * level]), np.vstack([constant, level])

    def margins(self, outcome: Outcome) -> Sequence[Margin]:
        return Margin.with_fixed(super().margins(outcome))

    def pearson(self, outcome: Outcome, eta: Floats) -> Floats:
        inflation = 1 + (_trials(outcome) - 1) * special.expit(-eta[1])
        return super().pearson(outcome, eta) / np.sqrt(inflation)

    def law(self, eta: Floats, dispersion: float, precision: Floats | float = 1.0) -> Law:
        shapes = beta_shapes(self.link, eta[0], np.clip(eta[1], *_LOG_PRECISIONS))
        return VaryingTrials(*np.broadcast_arrays(np.maximum(np.rint(precision), 1), *shapes))


def _trials(outcome: Outcome) -> Floats:
    """Each row's trials. Where the response is one column, they are its weights."""
    trials = outcome.precision if outcome.trials is None else outcome.trials
    return np.maximum(np.rint(trials), np.ones_like(outcome.y))


def _successes(outcome: Outcome) -> Floats:
    return np.rint(_trials(outcome) * outcome.y)
