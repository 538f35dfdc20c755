"""The kinds of response: amounts, proportions, counts, trials and classes."""

from dataclasses import dataclass
from math import inf


@dataclass(frozen=True, kw_only=True)
class ResponseKind:
    """What tools need to know about a response, whichever family models it."""

    is_continuous: bool = False
    """Whether it is a measurement, which has a density."""

    is_count: bool = False
    """Whether it is a whole number with no upper limit."""

    has_trials: bool = False
    """Whether it is the proportion of successes in one or more trials."""

    is_categorical: bool = False
    """Whether it is the code of a class, and so has no mean or variance."""

    safe_link: str = "log"
    """A link to suggest when another gives impossible means."""

    invalid_mean: str = "no valid mean"
    """What messages call an impossible prediction."""

    weight_unit: str = "cases"
    """What a whole-number weight counts."""

    largest_mean: float = inf
    """The largest mean at which responses can be simulated."""

    example_means: tuple[float, ...] = (1.0, 4.0, 10.0)
    """The means at which a family's distribution is plotted by default."""

    example_response: float = 1.0
    """A response that every family of this kind accepts."""

    @property
    def predicts_probability(self) -> bool:
        """Whether predictions are probabilities, and weights count observations."""
        return self.has_trials or self.is_categorical

    @property
    def counts_events(self) -> bool:
        """Whether the response records a whole number of events or successes."""
        return self.is_count or self.has_trials


KINDS = {
    "amounts": ResponseKind(is_continuous=True),
    "proportions": ResponseKind(
        is_continuous=True,
        safe_link="logit",
        invalid_mean="a proportion outside 0 to 1",
        example_means=(0.1, 0.5, 0.8),
        example_response=0.5,
    ),
    "counts": ResponseKind(is_count=True, largest_mean=1e15),
    "trials": ResponseKind(
        has_trials=True,
        safe_link="logit",
        invalid_mean="a probability outside 0 to 1",
        weight_unit="trials",
        example_means=(0.1, 0.5, 0.8),
    ),
    "classes": ResponseKind(is_categorical=True),
}
"""The kind of response for each value of `Family.support`."""
