"""One column of numbers, as its distinct values and how often each was seen."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from linkfit.arrays import Booleans, Floats
from linkfit.data.columns import FACTOR_KINDS, label_of
from linkfit.data.source import Source
from linkfit.errors import DataError, LimitError, OptionError, counted
from linkfit.families.outcome import fractional
from linkfit.inference.descriptive.summing import Observations

UNNAMED = "values"


@dataclass(frozen=True)
class Tabulated:
    """At least two distinct values, in rising order, with their counts."""

    name: str
    values: Floats
    counts: Floats
    missing: int
    first_row: Callable[[str], str]
    """How a message names the first row that has a value."""

    @staticmethod
    def of(values: object, frequency: object) -> "Tabulated":
        """From anything that can be a column of a table."""
        if isinstance(values, Source) or hasattr(values, "__dask_graph__"):
            raise LimitError(
                "A check of a distribution needs the values in memory. Count them first, as with "
                "n = values.value_counts().compute(), and give n.index with frequency=n.to_numpy()."
            )
        if isinstance(values, str | Mapping) or len(getattr(values, "shape", ())) > 1:
            raise OptionError(
                f"values must be one column, as d['x'] is, not {type(values).__name__}."
            )
        name = getattr(values, "name", None)
        name = name if name and isinstance(name, str) else UNNAMED
        return Observations.summed(
            partial(Tabulated._from_rows, name), {name: values}, frequency, None
        )

    @staticmethod
    def _from_rows(name: str, rows: Observations) -> "Tabulated":
        expression = rows.variable(name)
        if expression.kind in FACTOR_KINDS:
            raise rows.learner.not_numbers(expression, "A distribution")
        sample = rows.learner.sample(expression)
        chunks = sample.numbers().chunks.each(lambda chunk: chunk)
        present, frequencies = np.hstack(list(chunks))
        distinct, codes = np.unique(present, return_inverse=True)
        counts = np.bincount(codes, frequencies).astype(float)
        if len(distinct) < 2:
            found = f"is always {label_of(distinct[0])}" if len(distinct) else "has no values"
            raise DataError(f"{name!r} {found}, so it has no distribution to check.")
        missing = int(rows.sizes(None).sum() - counts.sum())
        return Tabulated(name, distinct, counts, missing, sample.first_row)

    @property
    def size(self) -> int:
        """The number of observations."""
        return int(self.counts.sum())

    def ranked(self, ranks: Floats) -> Floats:
        """The values at these ranks, counted from 1."""
        return self.values[self.counts.cumsum().searchsorted(ranks)]

    def check_support(self, distribution: str, trials: int) -> None:
        """Refuse values that the distribution cannot give."""
        values = self.values

        def refuse(wrong: Booleans, needs: str, found: str, remedy: str) -> None:
            if wrong.any():
                example = label_of(values[wrong][0])
                raise DataError(
                    f"The {distribution} distribution needs {needs}, but {self.name!r} is {found} "
                    f"in {self.counts[wrong].sum():,.0f} of {counted(self.size, 'observation')} "
                    f"({self.first_row(example)} has {example}). {remedy}"
                )

        if distribution == "normal":
            return
        remedy = "If such values stand for missing, set them to missing."
        if distribution == "gamma":
            refuse(values <= 0, "positive values", "0 or negative", remedy)
            return
        refuse(values < 0, "values of 0 or more", "negative", remedy)
        if distribution == "exponential":
            return
        refuse(fractional(values), "counts", "not a whole number", "Try 'gamma' or 'normal'.")
        if distribution == "binomial":
            remedy = "Give the number of trials behind each value as trials=."
            refuse(values > trials, "no more successes than trials", f"above {trials}", remedy)
