"""A family whose predictions are averaged over a normal random effect in its first predictor."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from linkfit.arrays import Floats
from linkfit.errors import NotApplicableError
from linkfit.families.base import Family, Reading
from linkfit.families.links import Identity, Link, Log, Logit, product
from linkfit.families.normal_moments import normal_moments
from linkfit.families.outcome import Outcome
from linkfit.families.predictors import Predictor

ERROR, VARIANCE = "(error)", "(variance)"
"""The parts that give the two further predictors."""

_LEAST_SD = 1e-6  # the slope in the variance is a difference over at least this distance

_SPACINGS: dict[Link, float] = {Logit(): 0.6, Log(): 0.3}

_UNCHANGED = {
    *Family.__annotations__,
    *(name for name, member in vars(Family).items() if name[0] != "_" and not callable(member)),
    *("classes", "class_shares", "faults", "is_probability", "outcome", "scale_label", "subject"),
} - {"predictors"}
"""All that a family declares, and the methods that take no predictors."""


class AveragedFamily(Family):
    """A family with two more predictors, for predictions from a mixed model.

    The first is the error in a row's estimated effects. It is 0 at the estimates, and is there for
    its variance. The last is the variance of the effects that are unknown, over which every
    prediction is averaged. This family predicts and scores, but cannot be fitted.
    """

    def __init__(self, conditional: Family) -> None:
        self.conditional = conditional
        """The family of a row whose effects are known."""

    def __getattribute__(self, name: str) -> Any:
        if name in _UNCHANGED:
            return getattr(self.conditional, name)
        return super().__getattribute__(name)

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        own = Predictor(ERROR, ERROR), Predictor(VARIANCE, VARIANCE)
        return *self.conditional.predictors, *own

    def limit(self, eta: Floats, drift: Callable[[Floats], Floats]) -> Floats:
        own = self.conditional.limit(eta[:-2], lambda w: drift(np.pad(w, ((0, 2), (0, 0)))))
        return np.vstack([own, eta[-2:]])

    # Predictions

    @np.errstate(all="ignore")
    def readings(self, eta: Floats, scale: str) -> Mapping[str, Reading]:
        """Each outcome's average, on the same link scale as without random effects."""
        (centre, variance), found = _split(eta), {}
        readings, slopes_of = self.conditional.readings(centre, scale), self._linear_slopes(scale)
        curved = [name for name in readings if name not in slopes_of]
        rows = np.flatnonzero((variance > 0) & bool(curved))
        if len(rows):
            averages = self._average_readings(centre[:, rows], variance[rows], scale, curved)
        for name, (value, own, link) in readings.items():
            slopes = np.zeros_like(eta)
            slopes[:-2] = own
            if name in slopes_of:
                slopes[-1] = slopes_of[name] ** 2 / 2 * (link == Log())
                value = value + slopes[-1] * variance
            elif len(rows):
                mean, *changes = averages[curved.index(name)]
                linked, value = link.link(mean), value.copy()
                inside = np.isfinite(linked)  # otherwise it is at the limit, as without averaging
                value[rows[inside]] = linked[inside]
                changes.insert(-1, changes[0])
                slopes[:, rows[inside]] = (np.array(changes) / link.slope(linked))[:, inside]
            slopes[-2] = slopes[0]
            found[name] = Reading(value, slopes, link)
        return found

    def class_probabilities(self, eta: Floats) -> Floats:
        return self._average(self.conditional.class_probabilities, *_split(eta))

    def count_probabilities(self, eta: Floats, up_to: int) -> Floats:
        def probabilities(at: Floats) -> Floats:
            at[0] = at[0].clip(*self.bounds)
            return np.nan_to_num(self.conditional.count_probabilities(at, up_to))

        centre, variance = _split(eta)
        width = 0.5 / (up_to + 1) ** 0.5  # that of the largest count's peak, on the log scale
        found = self._average(probabilities, centre, variance, min(width, self._spacing))
        return np.where(np.isnan(centre).any(axis=0), np.nan, found)

    def mean(self, eta: Floats) -> Floats:
        self.conditional.mean(eta[:-2, :0])  # classes refuse
        return super().mean(eta)

    def variance_at(self, eta: Floats) -> Floats:
        """The conditional variance at the averaged mean. It leaves out that between groups."""
        return self.conditional.variance_at(self.at_average(eta))

    def law(self, eta: Floats, dispersion: float, precision: Floats | float = 1.0) -> NoReturn:
        self._refuse()

    # Scores

    def at_average(self, eta: Floats) -> Floats:
        """The conditional family's predictors, with the first giving its own average mean."""
        (centre, variance), link = _split(eta), self.link
        if link == Log():
            centre[0] += variance / 2
        elif link != Identity() and variance.any():
            linked = link.link(self._average(lambda at: link.inverse(at[0]), centre, variance))
            centre[0] = np.where(np.isfinite(linked) & (variance > 0), linked, centre[0])
        return centre

    def unit_deviance(self, outcome: Outcome, eta: Floats) -> Floats:
        """The deviance of the averaged prediction, comparable with that of any other model."""
        if not self.kind.is_categorical:
            return self.conditional.unit_deviance(outcome, self.at_average(eta))
        shares = self.class_shares(outcome)
        return -2 * product(shares, np.log(self.class_probabilities(eta))).sum(axis=0)

    def derivatives(
        self, outcome: Outcome, eta: Floats, order: int, *, fisher: bool = False
    ) -> Any:
        """Only the value, at the averaged prediction."""
        if order or self.kind.is_categorical:
            self._refuse()
        return self.conditional.derivatives(outcome, self.at_average(eta), 0)

    def log_likelihood(self, outcome: Outcome, eta: Floats, dispersion: float) -> NoReturn:
        self._refuse()

    def starts(self, outcome: Outcome, average: float) -> NoReturn:
        self._refuse()

    def margins(self, outcome: Outcome) -> NoReturn:
        self._refuse()

    def _refuse(self) -> NoReturn:
        raise NotApplicableError(
            "This needs a distribution for each row alone, but the rows of a group share its "
            "random effects. To draw responses from a mixed model, use lf.simulate."
        )

    # The integrals

    def _linear_slopes(self, scale: str) -> dict[str, float]:
        """The slope in the first predictor of each outcome whose average has a closed form."""
        probe = np.arange(1.0, len(self.predictors) - 1)[:, None].repeat(2, axis=1)
        probe[0, 1] = 0.25
        found = {}
        for name, (_, slopes, link) in self.conditional.readings(probe, scale).items():
            first, second = np.broadcast_to(slopes, probe.shape)[0]
            if first == second and (first == 0 or link in (Identity(), Log())):
                found[name] = float(first)
        return found

    def _average_readings(
        self, centre: Floats, variance: Floats, scale: str, names: Sequence[str]
    ) -> Floats:
        """For each outcome: its average, its slope in each predictor, and that in the variance."""

        def terms(at: Floats) -> Floats:
            readings, found = self.conditional.readings(at, scale), []
            for value, slopes, link in map(readings.__getitem__, names):
                changes = product(link.slope(value), np.broadcast_to(slopes, at.shape))
                found.append([link.inverse(value), *changes])
            return np.array(found)

        means, slopes = normal_moments(terms, centre, variance.clip(_LEAST_SD**2), self._spacing)
        return np.hstack([means, slopes[:, 1:2] / 2])  # which is half the second derivative

    @property
    def _spacing(self) -> float:
        """A spacing of nodes, in the first predictor, that gives about twelve digits."""
        return _SPACINGS.get(self.link, 0.2)

    def _average(
        self,
        function: Callable[[Floats], Floats],
        centre: Floats,
        variance: Floats,
        spacing: float | None = None,
    ) -> Floats:
        """Average a function of the predictors over the effect."""
        return normal_moments(function, centre, variance, spacing or self._spacing)[0]


def conditional_family(family: Family) -> Family:
    """The family of a row whose random effects, if it has any, are known."""
    return family.conditional if isinstance(family, AveragedFamily) else family


def conditional_eta(
    family: Family, eta: Floats, generator: np.random.Generator | None = None
) -> Floats:
    """The `conditional_family`'s predictors. Unknown effects are 0, or drawn for each row alone."""
    if not isinstance(family, AveragedFamily):
        return eta
    centre, variance = _split(eta)
    if generator:
        centre[0] += np.sqrt(variance) * generator.standard_normal(len(variance))
    return centre


def _split(eta: Floats) -> tuple[Floats, Floats]:
    """The conditional family's predictors, and the variance of the first."""
    centre = eta[:-2].copy()
    centre[0] += eta[-2]
    return centre, np.fmax(eta[-1], 0)
