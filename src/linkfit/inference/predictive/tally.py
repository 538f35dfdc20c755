"""Events and non-events at each predicted probability."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from scipy import special

from linkfit.arrays import Floats
from linkfit.data.source import Source
from linkfit.errors import OptionError, check_choice, listing
from linkfit.inference.common.bands import Bands, banded
from linkfit.inference.predictive.judged import Judged, Pair, as_counts

T = TypeVar("T")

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
    bands: Bands

    @property
    def area(self) -> float:
        """The chance that an event is ranked above a non-event. A tie counts as half."""
        below = self.others.cumsum()
        return float(np.average(below - self.others / 2, weights=self.events) / below[-1])

    @property
    def area_error(self) -> float:
        """The most by which pooling can have moved the `area`, by tying the pairs in a band."""
        shares = self.events / self.events.sum() * self.others / self.others.sum()
        return float(shares[self.bands.low < self.bands.high].sum() / 2)

    @property
    def pooling(self) -> str:
        """The start of a sentence on the bands, if there are any."""
        return (
            "The rows are not in memory, so their probabilities were pooled into "
            f"{len(self.probability):,} narrow bands"
        ) * bool(self.bands.step)


def tallied(rows: Source[Sequence[Floats]], summary: Callable[[Tally], T]) -> T:
    """What ``summary`` makes of a tally, which is as good as the rows and stays where they are.

    Each chunk is three arrays: probabilities, and the weights of events and of others.
    """

    def columns(chunk: Sequence[Floats]) -> list[tuple[Floats, Floats]]:
        probability, events, others = chunk
        sums = np.array([events, others, (events + others) * probability])
        counted = events + others > 0
        return [(probability[counted], sums[:, counted])]

    def log_odds(probability: Floats) -> Floats:
        return special.logit(probability.clip(0, 1))

    return banded(rows.map(columns), log_odds, lambda bands: summary(_tally(bands)))[0]


@dataclass(frozen=True)
class Event:
    """One class against all the others."""

    judged: Judged
    place: int

    subject: str
    """What it is, in words."""

    @staticmethod
    def of(judged: Judged, outcome: object, tool: str) -> "Event":
        """The class that is named; by default, the second of two."""
        classes = judged.needed_classes(tool)
        if outcome is None and len(classes) > 2:
            raise OptionError(
                f"{tool} sets one class against the rest, and this response has {len(classes)}. "
                f"Choose with outcome={listing(map(repr, classes), conjunction='or')}."
            )
        name = classes[1] if outcome is None else str(outcome)
        check_choice("outcome", name, classes)
        place, response = classes.index(name), judged.fit.design.response
        subject = (
            f"{response.label} being {name!r}"
            if response.width == 1
            else f"the {('second', 'first')[place]} outcome in {response.label}"
        )
        return Event(judged, place, subject)

    def summarised(self, summary: Callable[[Tally], T]) -> T:
        """What ``summary`` makes of its tally. Tools share the one pass over a stream."""
        place, whole = self.place, self.judged.counts_trials

        def columns(pair: Pair) -> Sequence[Floats]:
            observed = pair.observed()
            others = np.delete(observed, place, axis=0).sum(axis=0)
            return pair.probabilities()[place], observed[place], others

        def of_counts(tally: Tally) -> T:
            events, others = as_counts(tally.events, whole), as_counts(tally.others, whole)
            return summary(replace(tally, events=events, others=others))

        rows = self.judged.pairs.map(columns)
        if rows.in_memory or rows.on_cluster:
            return tallied(rows, of_counts)
        return of_counts(self.judged.once(("tally", place), lambda: tallied(rows, lambda t: t)))


def _tally(bands: Bands) -> Tally:
    gaps = bands.low - np.append(-np.inf, bands.high[:-1])
    bands = bands.joined(np.flatnonzero(gaps > TIED * np.abs(bands.low)))
    events, others, expected = bands.sums
    if not bands.step:
        return Tally(bands.low, events, others, bands._replace(high=bands.low))
    return Tally((expected / (events + others)).clip(bands.low, bands.high), events, others, bands)
