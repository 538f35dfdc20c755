"""Sentences on coefficients, and on effects averaged over the rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from math import isfinite, isnan, nan, prod
from typing import NamedTuple

import numpy as np
import pandas as pd

from linkfit import formatting
from linkfit.data.columns import label_of
from linkfit.design.model_matrix import ColumnInfo, Part, Term
from linkfit.errors import DataError, LimitError, NotApplicableError, counted, listing
from linkfit.fitting.statistics import Coefficient
from linkfit.inference.effects.marginal import Averaged, averaged_together
from linkfit.inference.effects.variables import Levels, Usage
from linkfit.present.interpret.wording import (
    Figure,
    Member,
    Scale,
    Spread,
    Step,
    Voice,
    Zero,
    bracketed,
    response_scale,
    rounded,
    sentence_scale,
)
from linkfit.present.labels import capitalised

MOST_READ = 12
"""A term with more coefficients than this has only its extremes read out."""


@dataclass(frozen=True)
class Claim:
    """One coefficient: the steps that it is for, and where the other predictors then stand."""

    place: int
    item: Coefficient
    scale: Scale
    steps: Sequence[Step]
    where: tuple[Zero, ...]

    @property
    def size(self) -> float:
        """What the coefficient is multiplied by, to be for these steps and on this scale."""
        return self.scale.size * prod(step.size for step in self.steps)


@dataclass(frozen=True)
class Reader:
    """Reads the terms of one formula."""

    voice: Voice
    name: str
    units: Mapping[str, float]
    _members: dict[str, Member] = field(default_factory=dict)

    @property
    def part(self) -> Part:
        """The formula's terms and columns."""
        return self.voice.fit.design.parts[self.name]

    def member(self, key: str) -> Member:
        """One of its predictors."""
        if key not in self._members:
            predictor = self.part.predictors[key]
            stride = self.units.get(predictor.variables[0]) if predictor.variables else None
            self._members[key] = Member.of(self.voice, self.part, predictor, stride)
        return self._members[key]

    def changed(self, term: Term) -> list[str]:
        """The predictors that a term compares. One with a column for each level only says where."""
        return [key for key in term.factors if key not in term.indicators]

    def moderators(self, term: Term) -> dict[str, Zero | None]:
        """The other predictors on which the term's reading depends, and where they drop out."""
        changed = set(self.changed(term))
        return {
            key: None if key in wider.indicators else self.member(key).zero
            for wider in self.part.terms
            if changed <= set(wider.factors)
            for key in wider.factors
            if key not in term.factors
        }

    def is_readable(self, term: Term) -> bool:
        """Whether each of a term's coefficients has a meaning that can be said."""
        changed = self.changed(term)
        if term.smooth or not changed or any(self.member(key).obstacle for key in changed):
            return False
        return None not in self.moderators(term).values()

    def sentences(self, term: Term) -> Iterator[str]:
        """A readable term in words."""
        every = list(self._claims(term))
        claims = [claim for claim in every if not self.voice.is_dropped(claim.place)]
        if len(claims) > MOST_READ:
            count = counted(len(every), "coefficient")
            yield f"Of the {count} of {self.voice.labels.term(term)}, these are the extremes."
            claims = self._extremes(claims)
        for _, run in groupby(claims, lambda claim: (claim.item.predictor, claim.where)):
            own = list(run)
            finite = list(filter(self._has_estimate, own))
            if len(self.changed(term)) > 1:
                yield from map(self._interaction, finite)
            elif finite:
                yield from self._association(term, finite)
            yield from (self._no_estimate(claim) for claim in own if claim not in finite)
        if estimated := list(filter(self._has_estimate, claims)):
            yield from self._caveats(estimated)
        if dropped := [claim.item for claim in every if self.voice.is_dropped(claim.place)]:
            names = listing(map(self.voice.labels.coefficient, dropped))
            yield f"The penalty set the coefficient{'s' * (len(dropped) > 1)} of {names} to 0."

    @cached_property
    def _items(self) -> dict[int | None, list[tuple[int, Coefficient]]]:
        found: dict[int | None, list[tuple[int, Coefficient]]] = {}
        for place, item in enumerate(self.voice.fit.coefficients):
            if item.predictor.part == self.name:
                found.setdefault(item.column.term, []).append((place, item))
        return found

    def _claims(self, term: Term) -> Iterator[Claim]:
        labels, zeros = self.voice.labels, tuple(filter(None, self.moderators(term).values()))
        for place, item in self._items[self.part.terms.index(term)]:
            steps, where = [], []
            for key, level in labels.pieces(item):
                member, setting = self.member(key), self.voice.equals(key, level or "")
                if key in term.indicators:
                    where.append(Zero(setting))
                else:
                    steps.append(member.step or Step(setting, member.zero and member.zero.setting))
            scale = sentence_scale(self.voice, item.predictor)
            yield Claim(place, item, scale, steps, (*where, *zeros))

    def _extremes(self, claims: list[Claim]) -> list[Claim]:
        def value(claim: Claim) -> float:
            return self.voice.coefficients[claim.place].estimate

        ranked = sorted(filter(self._has_estimate, claims), key=value) or claims
        return ranked[:1] + ranked[1:][-1:]

    @cached_property
    def _absorbed(self) -> dict[ColumnInfo, list[ColumnInfo]]:
        """For each column, the aliased ones whose part its coefficient also plays."""
        columns, found = self.part.columns, dict[ColumnInfo, list[ColumnInfo]]()
        for column, alias in self.voice.fit.layout.bases[self.name].aliased.items():
            for source in alias.sources:
                found.setdefault(columns[source], []).append(columns[column])
        return found

    def _is_aliased(self, claim: Claim) -> bool:
        """An empty cell leaves a number on some coefficients that is not what they stand for."""
        terms = (each.term for each in self._absorbed.get(claim.item.column, ()))
        crossed = any(term is not None and len(self.part.terms[term].factors) > 1 for term in terms)
        return crossed or bool(self.voice.fit.coefficients.aliased[claim.place])

    def _has_estimate(self, claim: Claim) -> bool:
        estimate = self.voice.coefficients[claim.place].estimate
        return isfinite(estimate) and not self._is_aliased(claim)

    def _figure(self, claim: Claim) -> Figure:
        return self.voice.multiple(claim.place, claim.size, ratio=bool(claim.scale.ratio))

    def _association(self, term: Term, claims: Sequence[Claim]) -> Iterator[str]:
        """One sentence for a slope, or for the levels that share a reference."""
        scale, start = claims[0].scale, claims[0].steps[0].start
        ratio, clauses, open_ended = bool(scale.ratio), list[str](), []
        for claim in claims:
            figure, subject = self._figure(claim), claim.steps[0].to
            value, remarks = self.voice.quoted(figure, ratio=ratio)
            target = f"the {scale.noun}" if clauses else f"{scale}{scale.among}"
            if unsure := figure.spans(float(ratio)):
                open_ended.append(claim)
            if ratio:
                size = f"{'an estimated ' * unsure}{value} times {target}"
            else:
                size = f"{'an estimated' if unsure else 'a'} difference of {value}{scale.unit}"
                size += "" if clauses else f" in {target}"
            verb = "with" if clauses else "is associated with"
            clauses.append(f"{subject} {verb} {size}{bracketed(remarks)}")
        opening = _where(claims[0]) + (f"compared with {start}, " if start else "")
        named = {*term.factors, *self.moderators(term)}
        held = ", holding the other predictors constant" * (len(self.part.predictors) > len(named))
        joined = ", ".join(clauses[:-1]) + ", and " * (len(clauses) > 1) + clauses[-1]
        yield capitalised(f"{opening}{joined}{held}.")
        if open_ended:
            yield self._doubt(open_ended, named=len(claims) > 1)

    def _doubt(self, claims: Sequence[Claim], *, named: bool) -> str:
        """What to say of intervals that cover no association, which is not that there is none."""
        scale, subjects = claims[0].scale, [claim.steps[0].to for claim in claims]
        if not self.voice.fit.can("posterior"):
            which = f"for {listing(subjects, most=MOST_READ)}, " * named
            return capitalised(f"{which}the data are compatible with {scale.either_way}.")
        chances = (self.voice.chance_of_rise(claim.place, claim.size) for claim in claims)
        shares = [formatting.percent(min(max(chance, 1e-6), 1 - 1e-6), 0) for chance in chances]
        each = (
            share + f" for {name}" * named for share, name in zip(shares, subjects, strict=True)
        )
        return f"The probability of {scale.higher} is {listing(each, most=MOST_READ)}."

    def _interaction(self, claim: Claim) -> str:
        figure, ratio = self._figure(claim), bool(claim.scale.ratio)
        value, remarks = self.voice.quoted(figure, ratio=ratio)
        *earlier, last = claim.steps
        if ratio:
            change = f"is {value} times as large"
            when = f"where {last.to} as where {last.start}" if last.start else f"with {last.to}"
        else:
            change = f"differs by {value}{claim.scale.unit}"
            when = f"where {last.to}, against {last.start}" if last.start else f"with {last.to}"
        text = f"{_where(claim)}{_quantity(claim.scale, earlier)} {change} {when}"
        text = capitalised(text) + bracketed(remarks)
        if figure.spans(float(ratio)):
            return f"{text}; the interval leaves the direction of this interaction open."
        return f"{text}."

    def _no_estimate(self, claim: Claim) -> str:
        figure, ratio = self._figure(claim), bool(claim.scale.ratio)
        opening = capitalised(_where(claim) + _quantity(claim.scale, claim.steps))
        if self._is_aliased(claim):
            return f"{opening} cannot be estimated: it is aliased with other terms."
        if isnan(figure.estimate):
            return f"{opening} cannot be estimated: the data leave even its direction open."
        limit = "infinity" if figure.estimate > 0 else "0" if ratio else "minus infinity"
        _, remarks = self.voice.quoted(figure, ratio=ratio)
        return f"{opening} has no finite estimate: it runs to {limit}{bracketed(remarks)}."

    def _caveats(self, claims: Sequence[Claim]) -> Iterator[str]:
        if falling := claims[0].scale.falling:
            yield f"On this scale, a positive difference goes with a fall in {falling}."
        for zero in dict.fromkeys(zero for claim in claims for zero in claim.where):
            if zero.outside:
                yield f"The value {zero.setting} is outside the data, so this is an extrapolation."
        absorbed = dict.fromkeys(
            self.voice.labels.coefficient(Coefficient(claim.item.predictor, column))
            for claim in claims
            for column in self._absorbed.get(claim.item.column, ())
        )
        if absorbed:
            yield (
                f"This cannot be told apart from the association of {listing(absorbed, most=3)}, "
                "which is aliased, and so is not held constant."
            )


def _where(claim: Claim) -> str:
    return f"where {listing(zero.setting for zero in claim.where)}, " if claim.where else ""


def _quantity(scale: Scale, steps: Sequence[Step]) -> str:
    """What the coefficient of some steps is called."""
    if len(steps) > 1:
        crossed = f" {formatting.TIMES} ".join(f"({step})" for step in steps)
        return f"the interaction {crossed} in {scale}"
    if scale.ratio:
        return f"the {scale.ratio} of {scale.subject}{scale.among} for {steps[0]}"
    return f"the difference in {scale}{scale.among} for {steps[0]}"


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
            fit.family.classes(fit.design.response) or () if fit.family.kind.is_categorical else ()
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
        has_interval = not isnan(figure.low) or self.voice.fit.solution.separation is None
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
        write = formatting.percent if self._scale.unit else formatting.estimate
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
