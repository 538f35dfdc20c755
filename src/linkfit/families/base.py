"""The `Family` base class, which gives each row's likelihood from its linear predictors.

Throughout, ``eta`` has one row for each predictor and one column for each row of data.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from math import inf
from types import MappingProxyType
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Self

import numpy as np

from linkfit.arrays import Booleans, Floats
from linkfit.errors import NotApplicableError, OptionError, ResponseError, check_choice, listing
from linkfit.families.kinds import KINDS, ResponseKind
from linkfit.families.laws import Law
from linkfit.families.links import Identity, Link, as_link, product
from linkfit.families.outcome import Fault, Outcome
from linkfit.families.predictors import Predictor, Remedies
from linkfit.messages import mention, unwanted


def explain_odds(logit: float, noun: str, show: Callable[[float], str]) -> tuple[str, str]:
    """Write out the two steps from log-odds to a probability, for a worked prediction."""
    chance, odds = 1 / (1 + np.exp(-logit)), show(np.exp(logit))
    return f"odds = exp({show(logit)}) = {odds}", f"{noun} = {odds} / (1 + {odds}) = {show(chance)}"


FAR = 1e100
"""A stand-in for an infinite predictor: every link is at its limit there, yet 0 * FAR is 0."""


def restore_infinities(values: Floats) -> Floats:
    """Replace values of the size of `FAR` with true infinities."""
    return np.where(np.abs(values) > FAR / 1e10, np.copysign(inf, values), values)


Information = Mapping[tuple[int, int], Floats | float]
"""Each row's information, for pairs of predictors ``j <= k``. Pairs left out are 0."""


class Derivatives(NamedTuple):
    """Each row's log-likelihood, for a weight of 1, and its derivatives in ``eta``."""

    value: Floats
    """Up to a term that does not depend on ``eta``. See `Family.relative_to_saturated`."""

    score: Sequence[Floats] = ()

    information: Information = MappingProxyType({})
    """Minus the second derivatives."""


class Margin(NamedTuple):
    """A linear combination of each row's predictors, used to detect separation.

    Where ``free``, the row's likelihood keeps rising as the margin grows without bound. Elsewhere
    the margin must stay finite. The data are separated if some free margins can grow while none of
    the rest move.
    """

    weights: Floats
    free: Booleans

    @staticmethod
    def with_fixed(margins: Sequence["Margin"]) -> list["Margin"]:
        """Extend margins to one more predictor, such as a shape, and add it as a fixed margin."""
        weights, free = margins[0]
        wider = [Margin(np.vstack([own, np.zeros(len(free))]), rows) for own, rows in margins]
        last = np.vstack([np.zeros_like(weights), np.ones(len(free))])
        return [*wider, Margin(last, np.zeros_like(free))]


class Reading(NamedTuple):
    """A prediction for each row, on the link scale where its interval is symmetric."""

    value: Floats
    slopes: Floats
    """The derivatives of ``value`` in each predictor, shaped to broadcast with ``eta``."""
    link: Link = Identity()
    """Its inverse takes ``value`` to the quantity itself."""


class Response(Protocol):
    """The description of the response variable that a family gets before it sees any row."""

    @property
    def label(self) -> str: ...
    @property
    def term(self) -> str: ...
    @property
    def levels(self) -> tuple[str, ...] | None: ...
    @property
    def ordered_by_user(self) -> bool: ...
    @property
    def scale_problem(self) -> str | None: ...
    @property
    def width(self) -> int: ...


class _RowChunk(Protocol):
    """A chunk of rows, as far as a family reads it: the response, and extras such as weights."""

    @property
    def response(self) -> Floats | None: ...
    @property
    def extras(self) -> Mapping[str, Floats]: ...


_MODEL_NAMES = {
    ("gaussian", "identity"): "linear",
    ("binomial", "logit"): "logistic",
    ("binomial", "probit"): "probit",
    ("binomial", "log"): "log-binomial",
    ("multinomial", "logit"): "multinomial logistic",
    ("ordinal", "logit"): "ordinal logistic",
    ("ordinal", "probit"): "ordinal probit",
    ("robust_binomial", "logit"): "robust logistic",
}
_MOST_STEPS = 500


class Family(ABC):
    """A distribution for the response, given its linear predictors. Families are immutable."""

    name: ClassVar[str]
    default_link: ClassVar[str]
    takes_other_links: ClassVar[bool] = True

    estimates_dispersion: ClassVar[bool] = False
    """Whether the variance has a free scale, which is then estimated from Pearson residuals."""

    has_likelihood: bool = True

    needs_prior: ClassVar[bool] = False
    """Whether the estimate is a posterior mode, the likelihood alone being ill behaved."""

    ordered: ClassVar[bool] = False
    """Whether the classes are in order, with the same slopes at every threshold."""

    takes_event: ClassVar[bool] = False
    """Whether some responses may be censored."""

    weighs_cases: ClassVar[bool] = False
    """Whether a prior weight can only be a number of trials or cases, and so must be whole."""

    weighs_precision: ClassVar[bool] = False
    """Whether `log_likelihood` takes a weight to divide the variance, not to repeat the row."""

    support: ClassVar[Literal["amounts", "proportions", "counts", "trials", "classes"]] = "amounts"
    """What the response is. With "classes" it is a class's code, and has no mean or variance."""

    means: ClassVar[tuple[float, float]] = (-inf, inf)
    """The open range of valid means."""

    relative_to_saturated: ClassVar[bool] = False
    """Whether the value in `derivatives` is minus half the unit deviance.

    Declaring it saves `unit_deviance` a search. A subclass that overrides `derivatives` does not
    inherit it.
    """

    has_constant_variance: ClassVar[bool] = False
    """Whether the variance is the same at every mean."""

    models_rates: ClassVar[bool] = False
    """Whether the mean is a rate of events, and so a risk when the response is 0 or 1."""

    models_zeros: ClassVar[bool] = False
    """Whether the probability of a zero count has a predictor of its own."""

    excludes_zero: ClassVar[bool] = False
    """Whether the response is a count that cannot be 0."""

    estimates: Mapping[str, tuple[float, float]] = {}
    """For a `settled` family, the constants that were estimated, with their standard errors."""

    special_cases: ClassVar[tuple[str, ...]] = ()
    """The names of the families that this becomes with one parameter at an ordinary value."""

    limiting_families: ClassVar[tuple[str, ...]] = ()
    """The names of the families that this becomes with one parameter on its boundary."""

    example_dispersion: ClassVar[float] = 0.25
    """The dispersion at which the distribution is plotted by default."""

    remedies: ClassVar[Remedies] = Remedies()
    """What messages suggest in place of this family."""

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        if "derivatives" in vars(cls) and "relative_to_saturated" not in vars(cls):
            cls.relative_to_saturated = False

    def __init__(self, link: str | Link | None = None) -> None:
        self._link = as_link(self.default_link if link is None else link)
        if not self.takes_other_links and self._link != as_link(self.default_link):
            raise OptionError(
                f"The {self.name} family has only the {self.default_link} link. Leave link out."
            )

    def __repr__(self) -> str:
        settings = "".join(f", {name}={value!r}" for name, value in self.settings.items())
        return f"{type(self).__name__}(link={self.link.name!r}{settings})"

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments beside the link that build this family again. They are saved with a fit."""
        return {}

    @property
    def link(self) -> Link:
        """The link of the first predictor."""
        return self._link

    @property
    def model_name(self) -> str | None:
        """The usual name of a regression with this family and link, such as "logistic"."""
        return _MODEL_NAMES.get((self.name, self.link.name))

    def is_limit_of(self, other: "Family") -> bool:
        """Whether this family is the other with one parameter on its boundary."""
        return self.name in other.limiting_families

    # The formulas

    def complete_formulas(self, given: Mapping[str, str]) -> dict[str, str]:
        """Check the formulas given beside the main one, and fill in ``~ 1`` for the rest."""
        parts = [p.part for p in self.predictors if p.part and p.is_secondary]
        for name in given:
            if name in parts:
                continue
            if name == "mean":
                raise OptionError("The formula for the mean is the first argument, not formulas=.")
            if parts:
                remedy = f"In formulas=, use {listing(map(repr, parts), conjunction='or')}."
            elif name == "zero":
                remedy = f"For excess zeros, use {mention('family', 'zero_inflated_poisson')}."
            else:
                remedy = f"Leave {unwanted('formulas')} out."
            raise OptionError(
                f"The {self.name} family has no {name} part, so it takes no {name} formula. "
                + remedy
            )
        written = {part: given.get(part, "~ 1") for part in parts}
        return {part: text if "~" in str(text) else f"~ {text}" for part, text in written.items()}

    def predictor_of(self, part: str) -> Predictor:
        """The first predictor that takes its columns from this formula."""
        return next(each for each in self.predictors if each.part == part)

    def affects_mean(self, part: str) -> bool:
        """Whether a formula changes the expected response, as one for a precision does not."""
        own = [each.part == part for each in self.predictors]
        return part == "mean" or bool(self._mean_depends_on()[own].any())

    def _mean_depends_on(self) -> Booleans:
        """For each predictor, whether the expected response has a slope in it."""
        eta = np.full((len(self.predictors), 1), 0.5)
        with np.errstate(all="ignore"):
            slopes = [reading.slopes for reading in self.readings(eta, "response").values()]
        return sum((np.abs(each) for each in slopes), np.zeros_like(eta))[:, 0] != 0

    # The response

    @property
    def kind(self) -> ResponseKind:
        """What tools know of the response. It follows from `support`."""
        return KINDS[self.support]

    def for_response(self, response: Response) -> Self:
        """Check the response's type and return the family for it. The default needs numbers."""
        if response.width != 1:
            raise ResponseError(
                f"The {self.name} family needs one response, but {response.label!r} has two "
                f"columns. For successes and failures, use {mention('family', 'binomial')}."
            )
        if response.levels not in (None, ("False", "True")):
            levels = listing(map(repr, response.levels or ()), most=4)
            raise ResponseError(
                f"The {self.name} family needs a numeric response, but {response.label!r} has "
                f"the levels {levels}. Use {mention('family', 'binomial')} for two levels, and "
                "'multinomial' or 'ordinal' for more."
            )
        return self

    def subject(self, response: Response) -> str | None:
        """A sentence that says what is modelled, if the formula does not make it clear."""
        return None

    def outcome(self, response: Floats, extras: Mapping[str, Floats]) -> Outcome:
        """Combine a chunk's response and weights into the form that the other methods take."""
        event = extras.get("event")
        return Outcome(response, extras.get("weights"), extras.get("frequency"), event=event)

    @property
    def weights_divide_variance(self) -> bool:
        """Whether a row's prior weight or trials are part of its distribution."""
        return self.estimates_dispersion or self.kind.has_trials

    def for_sampling_weights(self) -> Self:
        """Return the family in which a weight only multiplies its row's log-likelihood."""
        return self

    def outcome_of(self, rows: _RowChunk) -> Outcome:
        """The `outcome` of a chunk of rows, which must have a response."""
        assert rows.response is not None
        return self.outcome(rows.response, rows.extras)

    def faults(self, outcome: Outcome) -> Iterable[Fault]:
        """Check that the response lies in the support: a `Fault` for each requirement."""
        return ()

    def degeneracies(self, outcome: Outcome) -> Iterable[Fault]:
        """Valid responses that leave the likelihood with no maximum, if every row has one."""
        if self.kind.is_count and len(self.predictors) > 1:
            needs = "a positive count, to tell its mean from its shape or its probability of a zero"
            yield Fault(outcome.y == 0, needs, "0", "Check the response, and which rows were kept.")

    def relevance(self, outcome: Outcome, part: str | None) -> Floats | float:
        """1 for the rows that inform one formula's coefficients, and 0 for the others."""
        return 1.0

    # The likelihood

    def given(self, nuisance: Mapping[str, float]) -> Self:
        """Return the family with its nuisance parameters fixed at these values."""
        return self

    def settled(self, estimates: Mapping[str, tuple[float, float]]) -> "Family":
        """The family in which a fit by likelihood is reported, given its estimated constants.

        If that is another family, the model is fitted again in it.
        """
        return self

    def unsettled(self) -> "Family":
        """The family that was `settled` to give this one."""
        return self

    @property
    @abstractmethod
    def predictors(self) -> tuple[Predictor, ...]:
        """The linear predictors, in the order of their coefficients."""

    @abstractmethod
    def derivatives(
        self, outcome: Outcome, eta: Floats, order: int, *, fisher: bool = False
    ) -> Derivatives:
        """The log-likelihood and at least its first ``order`` derivatives.

        The information is the observed one. With ``fisher`` it is the one that standard errors
        use: expected where R's is, and otherwise the observed one again.
        """

    def information_slopes(
        self, outcome: Outcome, eta: Floats, known: Derivatives, scale: float
    ) -> Sequence[Floats]:
        """Third derivatives: the slope, in each predictor, of the first one's information.

        Mixed models need them. By default they are central differences, for a first predictor whose
        typical size is ``scale``. ``known`` has the `derivatives` at ``eta``.
        """
        low, high = self.bounds
        step = np.zeros_like(eta)
        step[0] = (
            3e-5 * np.minimum(eta[0] - low, high - eta[0]).clip(0, scale)
            if (low, high) != (-inf, inf)
            else 3e-5 * scale
        )
        above, below = (self.derivatives(outcome, eta + h, 2).information for h in (step, -step))
        changes = (above.get((0, k), 0.0) - below.get((0, k), 0.0) for k in range(len(eta)))
        return [change / (2 * step[0]) for change in changes]

    @abstractmethod
    def log_likelihood(self, outcome: Outcome, eta: Floats, dispersion: float) -> Floats:
        """The log-likelihood of one copy of each row, with its prior weight and all constants."""

    def expected_information(self, outcome: Outcome, eta: Floats) -> Information:
        """The information on which leverages and score tests rest, for a weight of 1.

        The observed information can make a leverage negative, and a score test erratic in a small
        sample. The default is the one that standard errors use.
        """
        return self.derivatives(outcome, eta, 2, fisher=True).information

    def information_over(
        self,
        outcome: Outcome,
        eta: Floats,
        responses: Iterable[tuple[Floats | float, Floats]],
    ) -> Information:
        """Average the observed information over some responses, each after its probability."""
        total: dict[tuple[int, int], Floats] = {}
        for probability, y in responses:
            for pair, part in self.derivatives(replace(outcome, y=y), eta, 2).information.items():
                total[pair] = total.get(pair, 0.0) + product(probability, part)
        return total

    def unit_deviance(self, outcome: Outcome, eta: Floats) -> Floats:
        """Twice each row's log-likelihood ratio against the saturated model, for a weight of 1."""
        if self.relative_to_saturated:
            return np.maximum(-2 * self.derivatives(outcome, eta, 0).value, 0)
        if self.kind.is_categorical:  # the saturated model gives each row's class probability 1
            return -2 * self.log_likelihood(Outcome(outcome.y), eta, 1.0)
        saturated = self.saturated_value(outcome, eta)
        return np.maximum(2 * (saturated - self.derivatives(outcome, eta, 0).value), 0)

    def residual_sign(self, outcome: Outcome, eta: Floats) -> Floats:
        """Positive where the saturated model has a larger mean than these predictors give."""
        if self.relative_to_saturated:
            return outcome.y - self.mean(eta)
        rising = np.copysign(1, self.link.slope(eta[0]))
        return rising * self.derivatives(outcome, eta, 1).score[0]

    @property
    def has_comparable_deviances(self) -> bool:
        """Whether a fit and its null model share a saturated model, as an R² needs.

        They do not if it depends on a predictor that each estimates anew, such as a precision.
        """
        if self.relative_to_saturated or self.kind.is_categorical:
            return True
        return all(predictor.nuisance for predictor in self.predictors[1:])

    @np.errstate(all="ignore")
    def saturated_value(self, outcome: Outcome, eta: Floats) -> Floats:
        """The most that each row's likelihood can be, with all predictors but the first held."""
        if self._mean_depends_on()[1:].any():
            raise self._unknown_deviance()
        (low, high), exact = self.bounds, self.link.link(outcome.y)
        start = np.where((low < exact) & (exact < high), exact, eta[0])
        return self.maximise_rows(outcome, np.vstack([start, eta[1:]]))

    @np.errstate(all="ignore")
    def maximise_rows(self, outcome: Outcome, point: Floats) -> Floats:
        """Maximise each row's log-likelihood over the first predictor, by damped Newton steps."""
        (low, high), damping = self.bounds, np.ones(len(outcome.y))
        for _ in range(_MOST_STEPS):
            value, score, information = self.derivatives(outcome, point, 2)
            reach = 1 + np.abs(point[0])
            step = damping * np.clip(score[0] / np.abs(information[0, 0]), -reach, reach)
            if not (step * score[0] > 1e-14 * (1 + np.abs(value))).any():
                return value
            trial = np.vstack([point[0] + step, point[1:]])
            better = self.derivatives(outcome, trial, 0).value > value
            better &= (low < trial[0]) & (trial[0] < high)
            point = np.where(better, trial, point)
            damping = np.where(better, np.minimum(2 * damping, 1), damping / 2)
        raise self._unknown_deviance()

    def _unknown_deviance(self) -> NotApplicableError:
        return NotApplicableError(
            f"The saturated model of the {self.name} family cannot be found from its first "
            "predictor, so its deviance is unknown. Give the family a unit_deviance method or, if "
            "the value in its derivatives is minus half the deviance, relative_to_saturated = True."
        )

    def likelihood_dispersion(self, deviance: float, rows: float, weight: float) -> float:
        """The dispersion at which R evaluates the log-likelihood."""
        return deviance / weight if self.estimates_dispersion else 1.0

    # The shape of the likelihood

    @property
    def is_linear(self) -> bool:
        """Whether this is least squares: the Gaussian family, of one variance and no link."""
        return (self.name, self.link.name) == ("gaussian", "identity") and self.estimates_dispersion

    @property
    def concave(self) -> bool:
        """Whether the log-likelihood is known to be concave. If not, every start is tried."""
        return False

    @property
    def has_fisher(self) -> bool:
        """Whether standard errors use an expected information unlike the observed."""
        return False

    @property
    def bounds(self) -> tuple[float, float]:
        """The open range in which the first predictor gives a valid mean."""
        return -inf, inf

    @abstractmethod
    def starts(self, outcome: Outcome, average: float) -> Sequence[Floats]:
        """Starting values of ``eta``, best first, given the mean response. The last is constant."""

    @abstractmethod
    def margins(self, outcome: Outcome) -> Sequence[Margin]:
        """The margins that determine each row's likelihood; none, to skip separation checks."""

    def limit(self, eta: Floats, drift: Callable[[Floats], Floats]) -> Floats:
        """The limit of the predictors as the coefficients of separated data tend to infinity.

        ``drift(weights)`` says where that combination of predictors goes in each row:
        -1 or 1 for an infinity, 0 if it stays, and NaN if the data do not say.
        """
        signs = np.array([drift(unit[:, None]) for unit in np.eye(len(eta))])
        return np.where(signs == 0, eta, signs * FAR)

    # Predictions

    @property
    def scales(self) -> tuple[str, ...]:
        """What can be predicted. A predictor with its own formula and link adds its name."""
        return "response", "link", *(each.name for each in self.predictors if each.has_own_scale)

    def scale_label(self, scale: str, response: str) -> str:
        """The axis label for one of the `scales` other than the response and the link."""
        return f"{scale.replace('_', ' ').capitalize()} of {response}"

    def is_probability(self, scale: str) -> bool:
        """Whether predictions on one of the `scales` are probabilities."""
        if scale in ("response", "link"):
            return scale == "response" and self.kind.predicts_probability
        with np.errstate(all="ignore"):
            readings = self.readings(np.ones((len(self.predictors), 1)), scale)
        return all(tuple(reading.link.means) == (0, 1) for reading in readings.values())

    def explain_mean(
        self, totals: Sequence[float], mean: float, show: Callable[[float], str]
    ) -> Sequence[str]:
        """The steps of a worked prediction, if the mean is more than the inverse link.

        ``totals`` has the value of each predictor that has a formula, and ``show`` formats numbers.
        """
        return ()

    def readings(self, eta: Floats, scale: str) -> Mapping[str, Reading]:
        """Predictions on one of the `scales`, by column name. Most scales have one column."""
        check_choice("scale", scale, self.scales)
        if scale not in ("response", "link"):
            k = [predictor.name for predictor in self.predictors].index(scale)
            return {scale: Reading(eta[k], np.eye(len(eta))[:, [k]], self.predictors[k].link)}
        first = np.eye(len(eta))[:, :1]
        return {scale: Reading(eta[0], first, self.link if scale == "response" else Identity())}

    def mean(self, eta: Floats) -> Floats:
        """The expected response."""
        (reading,) = self.readings(eta, "response").values()
        return reading.link.inverse(restore_infinities(reading.value))

    @abstractmethod
    def variance_at(self, eta: Floats) -> Floats:
        """The variance of the response, for a weight and a dispersion of 1."""

    def latent_variance(self, constants: Mapping[str, tuple[float, float]]) -> float | None:
        """If the response follows from the first predictor plus an error, that error's variance."""
        return self.link.latent_variance if self.kind.predicts_probability else None

    def law(self, eta: Floats, dispersion: float, precision: Floats | float = 1.0) -> Law:
        """The distribution of each row's response. ``precision`` is its prior weight or trials."""
        raise NotApplicableError(
            f"The {self.name} family gives a mean and a variance, but no distribution. "
            "Use a family with a likelihood."
        )

    def with_likelihood(self) -> "Family | None":
        """For a quasi family, the family that has its variance at a dispersion of 1, if any."""
        return None

    def count_probabilities(self, eta: Floats, up_to: int) -> Floats:
        """For a count, one row for each value from 0 to ``up_to``."""
        law = self.law(eta, 1.0)
        return np.array([law.exactly(float(count)) for count in range(up_to + 1)])

    def classes(self, response: Response) -> tuple[str, ...] | None:
        """The names of the classes, a non-event first; None if the response is not a class."""
        return None

    def class_probabilities(self, eta: Floats) -> Floats:
        """One row for each of the `classes`."""
        raise NotImplementedError

    def class_shares(self, outcome: Outcome) -> Floats:
        """One row for each of the `classes`: the share of each row's weight observed in it."""
        raise NotImplementedError

    def pearson(self, outcome: Outcome, eta: Floats) -> Floats:
        """Each row's Pearson residual, for a weight and a dispersion of 1."""
        return product(outcome.y - self.mean(eta), self.variance_at(eta) ** -0.5)
