"""Events and non-events at each predicted probability."""

from dataclasses import dataclass

import numpy as np

from linkfit.arrays import Floats
from linkfit.errors import OptionError, check_choice, listing
from linkfit.inference.predictive.judged import Judged, Pair

TIED = 1e-11
"""Probabilities closer than this share of their size differ only by rounding, and are tied."""


@dataclass(frozen=True)
class Tally:
    """The distinct probabilities of one class, in rising order, and what was observed at each."""

    subject: str
    """What the event is, in words."""

    probability: Floats
    events: Floats
    others: Floats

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
        event = classes.index(name)

        def columns(pair: Pair) -> Floats:
            observed = judged.observed(pair.outcome)
            probability = pair.probabilities()[event]
            others = np.delete(observed, event, axis=0).sum(axis=0)
            return np.array([probability, observed[event], others])[:, observed.any(axis=0)]

        rows = np.hstack(list(judged.pairs.each(columns)))
        rows = rows[:, np.argsort(rows[0])]
        starts = np.flatnonzero(np.diff(rows[0], prepend=-np.inf) > TIED * np.abs(rows[0]))
        events, others = judged.as_counts(np.add.reduceat(rows[1:], starts, axis=1))
        response = judged.fit.design.response
        subject = (
            f"{response.label} being {name!r}"
            if response.width == 1
            else f"the {('second', 'first')[event]} outcome in {response.label}"
        )
        return Tally(subject, rows[0, starts], events, others)
