"""Events and non-events at each predicted probability."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from linkfit.arrays import Floats
from linkfit.data.source import Source
from linkfit.errors import OptionError, check_choice, listing
from linkfit.inference.common.bands import Bands, banded
from linkfit.inference.predictive.judged import Judged, Pair

TIED = 1e-11
"""Probabilities closer than this share of their size differ only by rounding, and are tied."""


@dataclass(frozen=True)
class Tally:
    """The distinct probabilities of one class, in rising order, and what was observed at each.

    Where the rows are not in memory and the probabilities are too many, they are in narrow bands.
    """

    probability: Floats
    """For a band, its mean."""

    events: Floats
    others: Floats

    low: Floats
    high: Floats
    """The ends of each band. They are the probability itself, unless the tally is pooled."""

    pooled: bool

    subject: str = ""
    """What the event is, in words."""

    @staticmethod
    def over(rows: Source[Sequence[Floats]]) -> "Tally":
        """From chunks of three arrays: probabilities, and the weights of events and of others."""

        def columns(chunk: Sequence[Floats]) -> list[tuple[Floats, Floats]]:
            probability, events, others = chunk
            sums = np.array([events, others, (events + others) * probability])
            counted = events + others > 0
            return [(probability[counted], sums[:, counted])]

        return banded(rows.map(columns), lambda p: special.logit(p.clip(0, 1)), _tally)[0]

    @staticmethod
    def of(judged: Judged, outcome: object, tool: str) -> "Tally":
        """One class against all the others; by default, the second of two."""
        classes = judged.needed_classes(tool)
        if outcome is None and len(classes) > 2:
            raise OptionError(
                f"{tool} sets one class against the rest, and this response has {len(classes)}. "
                f"Choose with outcome={listing(map(repr, classes), conjunction='or')}."
            )
        name = classes[1] if outcome is None else str(outcome)
        check_choice("outcome", name, classes)
        event, response = classes.index(name), judged.fit.design.response

        def columns(pair: Pair) -> Sequence[Floats]:
            observed = pair.observed()
            others = np.delete(observed, event, axis=0).sum(axis=0)
            return pair.probabilities()[event], observed[event], others

        rows = judged.pairs.map(columns)
        if rows.in_memory:  # where it is as long as the rows, and so not worth keeping
            found = Tally.over(rows)
        else:
            found = judged.once(("tally", event), lambda: Tally.over(rows))
        subject = (
            f"{response.label} being {name!r}"
            if response.width == 1
            else f"the {('second', 'first')[event]} outcome in {response.label}"
        )
        events, others = judged.as_counts(found.events), judged.as_counts(found.others)
        return replace(found, events=events, others=others, subject=subject)

    @property
    def area(self) -> float:
        """The chance that an event is ranked above a non-event. A tie counts as half."""
        below = self.others.cumsum()
        return float(np.average(below - self.others / 2, weights=self.events) / below[-1])

    @property
    def area_error(self) -> float:
        """The most by which pooling can have moved the `area`, by tying the pairs in a band."""
        shares = self.events / self.events.sum() * self.others / self.others.sum()
        return float(shares[self.low < self.high].sum() / 2)

    @property
    def pooling(self) -> str:
        """The start of a sentence on the bands."""
        return (
            "The rows are not in memory, so their probabilities were pooled into "
            f"{len(self.low):,} narrow bands"
        )


def _tally(bands: Bands) -> Tally:
    gaps = bands.low - np.append(-np.inf, bands.high[:-1])
    low, high, sums, step = bands.joined(np.flatnonzero(gaps > TIED * np.abs(bands.low)))
    events, others, expected = sums
    if not step:
        return Tally(low, events, others, low, low, pooled=False)
    mean = (expected / (events + others)).clip(low, high)
    return Tally(mean, events, others, low, high, pooled=True)
