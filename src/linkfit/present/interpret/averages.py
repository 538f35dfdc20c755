"""Sentences on the scale of the response, averaged over the rows. These suit any term."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isfinite, isnan, nan
from typing import NamedTuple

import numpy as np
import pandas as pd

from linkfit.data.columns import label_of
from linkfit.errors import DataError, LimitError, NotApplicableError, listing
from linkfit.inference.effects.together import Averaged, averaged_together
from linkfit.inference.effects.variables import Levels, Usage
from linkfit.present import numbers
from linkfit.present.interpret.members import Spread
from linkfit.present.interpret.scales import Scale, response_scale
from linkfit.present.interpret.voice import Figure, Voice, bracketed, rounded
from linkfit.present.labels import capitalised

MOST_LEVELS, MOST_GROUPS, MOST_CLASSES = 8, 4, 5
_PERCENTILES = {0.5: "median", 0.1: "10th percentile", 0.9: "90th percentile"}


class Compared(NamedTuple):
    """Settings of a variable: in words, as values if they are not its levels, and as landmarks."""

    settings: Sequence[str]
    values: list[object] | None = None
    landmarks: Sequence[str] = ()


@dataclass(frozen=True)
class Averages:
    """The prediction, as one variable changes and the others stay as they were observed."""

    voice: Voice
    usage: Usage

    alone: bool
    """Whether no coefficient was read for it, so that these sentences must tell the whole story."""

    stride: float | None = None

    @property
    def is_averaged(self) -> bool:
        """Whether it has a slope, or a few settings to compare."""
        count = len(self.compared.settings)
        return count <= MOST_LEVELS and count != 1

    def sentences(self, found: Averaged | None) -> Iterator[str]:
        """A sentence for the sample, or for each group that the variable interacts with."""
        settings, _, landmarks = self.compared
        if len(settings) > MOST_LEVELS and self.alone:
            yield f"It has {len(settings):,} levels, which lf.pairwise can compare."
        elif found and (written := list(self._sentences(settings, found))):
            yield from written
            if landmarks:
                yield f"These values are about its {listing(landmarks)}."

    def _sentences(self, settings: Sequence[str], found: Averaged) -> Iterator[str]:
        table = found.changes
        groups = self._openings(table)
        changes = self._arranged(table, len(groups))
        if self._classes:
            for group, opening in enumerate(groups):
                yield from self._of_classes(opening, settings, changes[group])
        elif settings:
            means = self._arranged(found.means, len(groups))
            for group, opening in enumerate(groups):
                levels = [figure for (figure,) in means[group]]
                yield from self._of_levels(opening, settings, levels, changes[group])
        else:
            for opening, ((slope,),) in zip(groups, changes, strict=True):
                if self._usable(slope):
                    value, remarks = self._quoted(slope)
                    size = f"{value}{self._scale.unit} {self._per}{bracketed(remarks)}"
                    yield f"{opening}, the slope of {self._scale} is {size}."

    @cached_property
    def _scale(self) -> Scale:
        return response_scale(self.voice)

    @cached_property
    def _spread(self) -> Spread:
        return Spread.of(self.voice, self.usage.as_number())

    @property
    def _per(self) -> str:
        return f"per {self._spread.amount(self.stride or self._spread.stride)}"

    @property
    def _classes(self) -> Sequence[str]:
        fit = self.voice.fit
        return (
            fit.family.classes(fit.design.response) or () if fit.family.support == "classes" else ()
        )

    @property
    def by(self) -> str | None:
        """The one variable that this interacts with, if that makes a few groups."""
        if len(self.usage.companions) != 1:
            return None
        other = Usage.of(self.usage.design, self.usage.companions[0])
        if other.jumps and not other.design.variables[other.name].levels:
            return None
        levels = other.levels(self.voice.population)
        return other.name if levels and len(levels.labels) <= MOST_GROUPS else None

    @cached_property
    def compared(self) -> Compared:
        """The settings between which the prediction is compared; none, for a slope."""
        usage, voice = self.usage, self.voice
        if levels := usage.levels(voice.population):
            names_steps = list(levels.labels) != Levels.of(levels.values).labels  # as of cut()
            settings = (voice.setting(usage.name, label) for label in levels.labels)
            return Compared(list(levels.labels if names_steps else settings))
        spread, kind = self._spread, self._spread.expression.kind
        if spread.two_valued:
            points = {spread.low: "", spread.high: ""}
        elif self.alone:
            points = {}
            found = voice.population.quantiles(spread.expression, np.array(list(_PERCENTILES)))
            for value, name in zip(found.tolist(), _PERCENTILES.values(), strict=True):
                short = min(max(rounded(value, spread.deviation), spread.low), spread.high)
                points.setdefault(short, name)
            if len(points) == 1:  # nearly all of the rows have one value
                points = {spread.low: "least", spread.high: "greatest"}
        else:
            return Compared([])
        values: list[object] = [v if kind == "number" else label_of(v, kind) for v in points]
        landmarks = list(filter(None, points.values()))
        return Compared([spread.setting(v, 10) for v in points], values, landmarks)

    def _openings(self, table: pd.DataFrame) -> list[str]:
        if (by := self.by) is None:
            return [
                f"Averaged over the {'population' if self.voice.population.sampled else 'sample'}"
            ]
        groups = table.iloc[:, list(table.columns).index("estimate") - 1].unique()
        return [f"Averaged over the rows with {self.voice.setting(by, str(g))}" for g in groups]

    def _arranged(self, table: pd.DataFrame, groups: int) -> list[list[list[Figure]]]:
        """A long table's figures by group, then by value of the variable, and then by class."""
        rows = Figure.rows(table)
        places = np.arange(len(rows)).reshape(len(self._classes) or 1, -1, groups).T
        return [[[rows[place] for place in value] for value in group] for group in places]

    def _usable(self, figure: Figure) -> bool:
        """A number at a limit, which has no interval, would read as certain."""
        has_interval = not isnan(figure.low) or self.voice.fit.maximum.limit is None
        return isfinite(figure.estimate) and has_interval

    def _quoted(self, figure: Figure, *, slope: bool = True) -> tuple[str, list[str]]:
        size = self._scale.size * ((self.stride or self._spread.stride) if slope else 1)
        # Beside a coefficient's own test, a second p for the same question would only confuse.
        tested = figure if self.alone else figure._replace(p_value=nan)
        return self.voice.quoted(tested.times(size), digits=1 if self._scale.unit else 2)

    def _of_levels(
        self,
        opening: str,
        settings: Sequence[str],
        means: Sequence[Figure],
        changes: Sequence[Sequence[Figure]],
    ) -> Iterator[str]:
        write = numbers.percent if self._scale.unit else numbers.estimate
        clauses: list[str] = []
        for setting, mean, (change,) in zip(settings[1:], means[1:], changes, strict=True):
            if self._usable(change):
                value, remarks = self._quoted(change, slope=False)
                difference = value if clauses else f"a difference of {value}{self._scale.unit}"
                remark = bracketed([difference, *remarks])
                clauses.append(f"{write(mean.estimate)} at {setting}{remark}")
        if clauses:
            first = f"{write(means[0].estimate)} at {settings[0]}"
            yield f"{opening}, the model puts {self._scale} at {first}, against {listing(clauses)}."

    def _of_classes(
        self, opening: str, settings: Sequence[str], changes: Sequence[Sequence[Figure]]
    ) -> Iterator[str]:
        response, first = self.voice.fit.design.response.label, True
        for place, figures in enumerate(changes):
            pairs = [p for p in zip(figures, self._classes, strict=True) if self._usable(p[0])]
            if len(pairs) > MOST_CLASSES:
                pairs = [min(pairs), max(pairs)]
            clauses: list[str] = []
            for figure, name in pairs:
                value, remarks = self._quoted(figure, slope=not settings)
                unit = "" if clauses else self._scale.unit
                label = self.voice.setting(response, name)
                clauses.append(f"{value}{unit} for {label}{bracketed(remarks)}")
            if not clauses:
                continue
            if settings:
                pair = f"{settings[place + 1]}, against {settings[0]},"
                what = f"the difference in probability at {pair}"
            else:
                what = f"the slope of the probability {self._per}"
            ends = " These are the extremes of the classes." * (len(figures) > MOST_CLASSES)
            yield capitalised(f"{opening}, " * first + f"{what} is {listing(clauses)}.{ends}")
            first = False


def averages_in_words(voice: Voice, wanted: Sequence[Averages]) -> dict[str, list[str]]:
    """Each variable's sentences. Those that have the same groups share their passes."""
    try:
        found: dict[str, Averaged] = {}
        averaged = [each for each in wanted if each.is_averaged]
        for by in dict.fromkeys(each.by for each in averaged):
            values = {each.usage.name: each.compared.values for each in averaged if each.by == by}
            found |= averaged_together(voice.fit, values, by, voice.reported.level)
        return {a.usage.name: list(a.sentences(found.get(a.usage.name))) for a in wanted}
    except (DataError, LimitError, NotApplicableError):  # which need not cost the others theirs
        singly = (averages_in_words(voice, [each]) for each in wanted if len(wanted) > 1)
        return {name: sentences for each in singly for name, sentences in each.items()}
