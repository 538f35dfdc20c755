"""Write sentences on coefficients, and on effects averaged over the rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from math import isfinite, isnan, nan, prod
from typing import NamedTuple

import numpy as np
import pandas as pd

from linkfit import formatting
from linkfit.data.columns import format_level
from linkfit.design.model_matrix import ColumnInfo, ModelMatrixSpec, Term
from linkfit.errors import DataError, LimitError, NotApplicableError, counted, listing
from linkfit.fitting.statistics import Coefficient
from linkfit.inference.effects.marginal import VariableEffects, effects_by_variable
from linkfit.inference.effects.variables import Levels, VariableUsage
from linkfit.present.interpret.wording import (
    NumericWording,
    PredictorChange,
    PredictorWording,
    QuotedEstimate,
    ScaleWording,
    SentenceContext,
    ZeroPoint,
    in_brackets,
    response_scale,
    round_to_sd,
    sentence_scale,
)
from linkfit.present.labels import capitalise

_MOST_DESCRIBED = 12
"""A term with more coefficients than this has only its smallest and largest described."""


_MOST_LEVELS, _MOST_GROUPS, _MOST_CLASSES = 8, 4, 5
_PERCENTILES = {0.5: "median", 0.1: "10th percentile", 0.9: "90th percentile"}


@dataclass(frozen=True)
class _CoefficientContrast:
    """What one coefficient measures: the changes in predictors, and the others' values."""

    index: int
    item: Coefficient
    scale: ScaleWording
    steps: Sequence[PredictorChange]
    where: tuple[ZeroPoint, ...]

    @property
    def multiplier(self) -> float:
        """The multiplier that converts the coefficient to these changes and this scale."""
        return self.scale.multiplier * prod(step.multiplier for step in self.steps)


@dataclass(frozen=True)
class CoefficientSentences:
    """Writes sentences on the coefficients of one formula's terms."""

    context: SentenceContext
    name: str
    units: Mapping[str, float]
    _wordings: dict[str, PredictorWording] = field(default_factory=dict)

    @property
    def part(self) -> ModelMatrixSpec:
        """The formula's terms and columns."""
        return self.context.fit.design.parts[self.name]

    def wording(self, key: str) -> PredictorWording:
        """The wording of one of its predictors."""
        if key not in self._wordings:
            predictor = self.part.predictors[key]
            increment = self.units.get(predictor.variables[0]) if predictor.variables else None
            self._wordings[key] = PredictorWording.of(self.context, self.part, predictor, increment)
        return self._wordings[key]

    def contrasted(self, term: Term) -> list[str]:
        """The predictors whose change a term measures.

        A factor with a column for every level is not one: it only says which group the term applies
        to.
        """
        return [key for key in term.factors if key not in term.indicators]

    def moderators(self, term: Term) -> dict[str, ZeroPoint | None]:
        """The other predictors that interact with the term, each with its zero point if any."""
        changed = set(self.contrasted(term))
        return {
            key: None if key in wider.indicators else self.wording(key).zero
            for wider in self.part.terms
            if changed <= set(wider.factors)
            for key in wider.factors
            if key not in term.factors
        }

    def is_interpretable(self, term: Term) -> bool:
        """Whether each of a term's coefficients can be interpreted singly."""
        changed = self.contrasted(term)
        if term.smooth or not changed or any(self.wording(key).limitation for key in changed):
            return False
        return None not in self.moderators(term).values()

    def sentences(self, term: Term) -> Iterator[str]:
        """Describe a term whose coefficients can be interpreted singly."""
        every = list(self._contrasts(term))
        contrasts = [contrast for contrast in every if not self.context.is_dropped(contrast.index)]
        if len(contrasts) > _MOST_DESCRIBED:
            count = counted(len(every), "coefficient")
            yield f"Of the {count} of {self.context.labels.term(term)}, these are the extremes."
            contrasts = self._extremes(contrasts)
        for _, run in groupby(contrasts, lambda each: (each.item.predictor, each.where)):
            group = list(run)
            finite = list(filter(self._has_estimate, group))
            if len(self.contrasted(term)) > 1:
                yield from map(self._describe_interaction, finite)
            elif finite:
                yield from self._describe_association(term, finite)
            yield from (
                self._describe_no_estimate(contrast) for contrast in group if contrast not in finite
            )
        if estimated := list(filter(self._has_estimate, contrasts)):
            yield from self._caveats(estimated)
        if dropped := [each.item for each in every if self.context.is_dropped(each.index)]:
            names = listing(map(self.context.labels.coefficient, dropped))
            yield f"The penalty set the coefficient{'s' * (len(dropped) > 1)} of {names} to 0."

    @cached_property
    def _items(self) -> dict[int | None, list[tuple[int, Coefficient]]]:
        by_term: dict[int | None, list[tuple[int, Coefficient]]] = {}
        for index, item in enumerate(self.context.fit.coefficients):
            if item.predictor.part == self.name:
                by_term.setdefault(item.column.term, []).append((index, item))
        return by_term

    def _contrasts(self, term: Term) -> Iterator[_CoefficientContrast]:
        labels, zeros = self.context.labels, tuple(filter(None, self.moderators(term).values()))
        for index, item in self._items[self.part.terms.index(term)]:
            steps, where = [], []
            for key, level in labels.pieces(item):
                wording, setting = self.wording(key), self.context.equals(key, level or "")
                if key in term.indicators:
                    where.append(ZeroPoint(setting))
                else:
                    steps.append(
                        wording.step
                        or PredictorChange(setting, wording.zero and wording.zero.setting)
                    )
            scale = sentence_scale(self.context, item.predictor)
            yield _CoefficientContrast(index, item, scale, steps, (*where, *zeros))

    def _extremes(self, contrasts: list[_CoefficientContrast]) -> list[_CoefficientContrast]:
        def value(contrast: _CoefficientContrast) -> float:
            return self.context.coefficients[contrast.index].estimate

        ranked = sorted(filter(self._has_estimate, contrasts), key=value) or contrasts
        return ranked[:1] + ranked[1:][-1:]

    @cached_property
    def _absorbed(self) -> dict[ColumnInfo, list[ColumnInfo]]:
        """For each column, the aliased columns whose effects its coefficient absorbs."""
        columns, absorbed = self.part.columns, dict[ColumnInfo, list[ColumnInfo]]()
        for column, alias in self.context.fit.layout.bases[self.name].aliased.items():
            for source in alias.sources:
                absorbed.setdefault(columns[source], []).append(columns[column])
        return absorbed

    def _is_aliased(self, contrast: _CoefficientContrast) -> bool:
        """Whether a coefficient is aliased, or absorbs an interaction's empty cell.

        In the second case it has an estimate, but not of what its name says.
        """
        terms = (each.term for each in self._absorbed.get(contrast.item.column, ()))
        crossed = any(term is not None and len(self.part.terms[term].factors) > 1 for term in terms)
        return crossed or bool(self.context.fit.coefficients.aliased[contrast.index])

    def _has_estimate(self, contrast: _CoefficientContrast) -> bool:
        quoted = self.context.coefficients[contrast.index].estimate
        return isfinite(quoted) and not self._is_aliased(contrast)

    def _estimate(self, contrast: _CoefficientContrast) -> QuotedEstimate:
        return self.context.scale_coefficient(
            contrast.index, contrast.multiplier, ratio=bool(contrast.scale.ratio)
        )

    def _describe_association(
        self, term: Term, contrasts: Sequence[_CoefficientContrast]
    ) -> Iterator[str]:
        """Write one sentence for a slope, or for the levels that share a reference."""
        scale, start = contrasts[0].scale, contrasts[0].steps[0].start
        ratio, clauses, inconclusive = bool(scale.ratio), list[str](), []
        for contrast in contrasts:
            quoted, subject = self._estimate(contrast), contrast.steps[0].to
            value, remarks = self.context.format_estimate(quoted, ratio=ratio)
            target = f"the {scale.noun}" if clauses else f"{scale}{scale.among}"
            if covers_null := quoted.covers(float(ratio)):
                inconclusive.append(contrast)
            if ratio:
                phrase = f"{'an estimated ' * covers_null}{value} times {target}"
            else:
                phrase = (
                    f"{'an estimated' if covers_null else 'a'} difference of {value}{scale.unit}"
                )
                phrase += "" if clauses else f" in {target}"
            verb = "with" if clauses else "is associated with"
            clauses.append(f"{subject} {verb} {phrase}{in_brackets(remarks)}")
        opening = _condition_phrase(contrasts[0]) + (f"compared with {start}, " if start else "")
        named = {*term.factors, *self.moderators(term)}
        held = ", holding the other predictors constant" * (len(self.part.predictors) > len(named))
        joined = ", ".join(clauses[:-1]) + ", and " * (len(clauses) > 1) + clauses[-1]
        yield capitalise(f"{opening}{joined}{held}.")
        if inconclusive:
            yield self._describe_inconclusive(inconclusive, named=len(contrasts) > 1)

    def _describe_inconclusive(
        self, contrasts: Sequence[_CoefficientContrast], *, named: bool
    ) -> str:
        """Describe intervals that cover the null, without claiming that there is no effect."""
        scale, subjects = contrasts[0].scale, [contrast.steps[0].to for contrast in contrasts]
        if not self.context.fit.can("posterior"):
            which = f"for {listing(subjects, most=_MOST_DESCRIBED)}, " * named
            return capitalise(f"{which}the data are compatible with {scale.both_directions}.")
        probabilities = (
            self.context.probability_positive(contrast.index, contrast.multiplier)
            for contrast in contrasts
        )
        shares = [
            formatting.percent(min(max(probability, 1e-6), 1 - 1e-6), 0)
            for probability in probabilities
        ]
        each = (
            share + f" for {name}" * named for share, name in zip(shares, subjects, strict=True)
        )
        return f"The probability of {scale.higher} is {listing(each, most=_MOST_DESCRIBED)}."

    def _describe_interaction(self, contrast: _CoefficientContrast) -> str:
        quoted, ratio = self._estimate(contrast), bool(contrast.scale.ratio)
        value, remarks = self.context.format_estimate(quoted, ratio=ratio)
        *earlier, last = contrast.steps
        if ratio:
            change = f"is {value} times as large"
            when = f"where {last.to} as where {last.start}" if last.start else f"with {last.to}"
        else:
            change = f"differs by {value}{contrast.scale.unit}"
            when = f"where {last.to}, against {last.start}" if last.start else f"with {last.to}"
        text = (
            f"{_condition_phrase(contrast)}{_name_contrast(contrast.scale, earlier)} "
            f"{change} {when}"
        )
        text = capitalise(text) + in_brackets(remarks)
        if quoted.covers(float(ratio)):
            return f"{text}; the interval leaves the direction of this interaction open."
        return f"{text}."

    def _describe_no_estimate(self, contrast: _CoefficientContrast) -> str:
        quoted, ratio = self._estimate(contrast), bool(contrast.scale.ratio)
        opening = capitalise(
            _condition_phrase(contrast) + _name_contrast(contrast.scale, contrast.steps)
        )
        if self._is_aliased(contrast):
            return f"{opening} cannot be estimated: it is aliased with other terms."
        if isnan(quoted.estimate):
            return f"{opening} cannot be estimated: the data do not determine even its sign."
        limit = "infinity" if quoted.estimate > 0 else "0" if ratio else "minus infinity"
        _, remarks = self.context.format_estimate(quoted, ratio=ratio)
        return f"{opening} has no finite estimate: it runs to {limit}{in_brackets(remarks)}."

    def _caveats(self, contrasts: Sequence[_CoefficientContrast]) -> Iterator[str]:
        if falling := contrasts[0].scale.falling:
            yield f"On this scale, a positive difference goes with a fall in {falling}."
        for zero in dict.fromkeys(zero for contrast in contrasts for zero in contrast.where):
            if zero.outside:
                yield f"The value {zero.setting} is outside the data, so this is an extrapolation."
        absorbed = dict.fromkeys(
            self.context.labels.coefficient(Coefficient(contrast.item.predictor, column))
            for contrast in contrasts
            for column in self._absorbed.get(contrast.item.column, ())
        )
        if absorbed:
            yield (
                f"This cannot be told apart from the association of {listing(absorbed, most=3)}, "
                "which is aliased, and so is not held constant."
            )


def _condition_phrase(contrast: _CoefficientContrast) -> str:
    return f"where {listing(zero.setting for zero in contrast.where)}, " if contrast.where else ""


def _name_contrast(scale: ScaleWording, steps: Sequence[PredictorChange]) -> str:
    """Name the ratio, difference or interaction that a coefficient measures."""
    if len(steps) > 1:
        crossed = f" {formatting.TIMES} ".join(f"({step})" for step in steps)
        return f"the interaction {crossed} in {scale}"
    if scale.ratio:
        return f"the {scale.ratio} of {scale.subject}{scale.among} for {steps[0]}"
    return f"the difference in {scale}{scale.among} for {steps[0]}"


class _ComparedValues(NamedTuple):
    """The values of a variable between which predictions are compared."""

    settings: Sequence[str]
    """Each value in words."""

    values: list[object] | None = None
    """The values themselves; None if they are the variable's levels."""

    statistics: Sequence[str] = ()
    """What each value is in the data, such as ``median``."""


@dataclass(frozen=True)
class AverageSentences:
    """Writes sentences on one variable's effect, averaged over the others' observed values."""

    context: SentenceContext
    usage: VariableUsage

    is_only_result: bool
    """Whether none of its coefficients was described, so that these are its only results."""

    increment: float | None = None

    @property
    def is_averaged(self) -> bool:
        """Whether it has a slope, or a few settings to compare."""
        count = len(self.comparison.settings)
        return count <= _MOST_LEVELS and count != 1

    def sentences(self, averages: VariableEffects | None) -> Iterator[str]:
        """Write a sentence for the sample, or for each group that the variable interacts with."""
        settings, _, statistics = self.comparison
        if len(settings) > _MOST_LEVELS and self.is_only_result:
            yield f"It has {len(settings):,} levels, which lf.pairwise can compare."
        elif averages and (written := list(self._sentences(settings, averages))):
            yield from written
            if statistics:
                yield f"These values are about its {listing(statistics)}."

    def _sentences(self, settings: Sequence[str], averages: VariableEffects) -> Iterator[str]:
        table = averages.effects
        groups = self._openings(table)
        changes = self._nest_estimates(table, len(groups))
        if self._classes:
            for group, opening in enumerate(groups):
                yield from self._describe_classes(opening, settings, changes[group])
        elif settings:
            means = self._nest_estimates(averages.means, len(groups))
            for group, opening in enumerate(groups):
                levels = [quoted for (quoted,) in means[group]]
                yield from self._describe_levels(opening, settings, levels, changes[group])
        else:
            for opening, ((slope,),) in zip(groups, changes, strict=True):
                if self._is_quotable(slope):
                    value, remarks = self._format_estimate(slope)
                    size = f"{value}{self._scale.unit} {self._per}{in_brackets(remarks)}"
                    yield f"{opening}, the slope of {self._scale} is {size}."

    @cached_property
    def _scale(self) -> ScaleWording:
        return response_scale(self.context)

    @cached_property
    def _variable(self) -> NumericWording:
        return NumericWording.of(self.context, self.usage.as_number())

    @property
    def _per(self) -> str:
        return f"per {self._variable.amount(self.increment or self._variable.increment)}"

    @property
    def _classes(self) -> Sequence[str]:
        fit = self.context.fit
        return (
            fit.family.classes(fit.design.response) or () if fit.family.kind.is_categorical else ()
        )

    @property
    def by(self) -> str | None:
        """The one variable that this interacts with, if that makes a few groups."""
        if len(self.usage.companions) != 1:
            return None
        other = VariableUsage.of(self.usage.design, self.usage.companions[0])
        if other.has_steps and not other.design.variables[other.name].levels:
            return None
        levels = other.levels(self.context.population)
        return other.name if levels and len(levels.labels) <= _MOST_GROUPS else None

    @cached_property
    def comparison(self) -> _ComparedValues:
        """The settings between which the prediction is compared; none, for a slope."""
        usage, context = self.usage, self.context
        if levels := usage.levels(context.population):
            names_steps = list(levels.labels) != Levels.of(levels.values).labels  # as with cut()
            settings = (context.setting(usage.name, label) for label in levels.labels)
            return _ComparedValues(list(levels.labels if names_steps else settings))
        variable, kind = self._variable, self._variable.expression.kind
        if variable.two_valued:
            points = {variable.low: "", variable.high: ""}
        elif self.is_only_result:
            points = {}
            quantiles = context.population.quantiles(
                variable.expression, np.array(list(_PERCENTILES))
            )
            for value, name in zip(quantiles.tolist(), _PERCENTILES.values(), strict=True):
                short = min(max(round_to_sd(value, variable.sd), variable.low), variable.high)
                points.setdefault(short, name)
            if len(points) == 1:  # nearly all of the rows have one value
                points = {variable.low: "least", variable.high: "greatest"}
        else:
            return _ComparedValues([])
        values: list[object] = [v if kind == "number" else format_level(v, kind) for v in points]
        statistics = list(filter(None, points.values()))
        return _ComparedValues([variable.setting(v, 10) for v in points], values, statistics)

    def _openings(self, table: pd.DataFrame) -> list[str]:
        if (by := self.by) is None:
            rows = "population" if self.context.population.is_survey else "sample"
            return [f"Averaged over the {rows}"]
        groups = table.iloc[:, list(table.columns).index("estimate") - 1].unique()
        return [f"Averaged over the rows with {self.context.setting(by, str(g))}" for g in groups]

    def _nest_estimates(self, table: pd.DataFrame, groups: int) -> list[list[list[QuotedEstimate]]]:
        """Nest a long table's estimates by group, then by value of the variable, then by class."""
        rows = QuotedEstimate.rows(table)
        places = np.arange(len(rows)).reshape(len(self._classes) or 1, -1, groups).T
        return [[[rows[index] for index in value] for value in group] for group in places]

    def _is_quotable(self, quoted: QuotedEstimate) -> bool:
        """Whether to quote an estimate. One at a separation limit would read as certain."""
        has_interval = not isnan(quoted.low) or self.context.fit.solution.separation is None
        return isfinite(quoted.estimate) and has_interval

    def _format_estimate(
        self, quoted: QuotedEstimate, *, slope: bool = True
    ) -> tuple[str, list[str]]:
        size = self._scale.multiplier * (
            (self.increment or self._variable.increment) if slope else 1
        )
        # Beside a coefficient's own test, a second p for the same question would only confuse.
        shown = quoted if self.is_only_result else quoted._replace(p_value=nan)
        return self.context.format_estimate(
            shown.multiply(size), digits=1 if self._scale.unit else 2
        )

    def _describe_levels(
        self,
        opening: str,
        settings: Sequence[str],
        means: Sequence[QuotedEstimate],
        changes: Sequence[Sequence[QuotedEstimate]],
    ) -> Iterator[str]:
        write = formatting.percent if self._scale.unit else formatting.estimate
        clauses: list[str] = []
        for setting, mean, (change,) in zip(settings[1:], means[1:], changes, strict=True):
            if self._is_quotable(change):
                value, remarks = self._format_estimate(change, slope=False)
                difference = value if clauses else f"a difference of {value}{self._scale.unit}"
                remark = in_brackets([difference, *remarks])
                clauses.append(f"{write(mean.estimate)} at {setting}{remark}")
        if clauses:
            first = f"{write(means[0].estimate)} at {settings[0]}"
            yield f"{opening}, the model puts {self._scale} at {first}, against {listing(clauses)}."

    def _describe_classes(
        self, opening: str, settings: Sequence[str], changes: Sequence[Sequence[QuotedEstimate]]
    ) -> Iterator[str]:
        response, first = self.context.fit.design.response.label, True
        for index, estimates in enumerate(changes):
            pairs = [
                p for p in zip(estimates, self._classes, strict=True) if self._is_quotable(p[0])
            ]
            if len(pairs) > _MOST_CLASSES:
                pairs = [min(pairs), max(pairs)]
            clauses: list[str] = []
            for quoted, name in pairs:
                value, remarks = self._format_estimate(quoted, slope=not settings)
                unit = "" if clauses else self._scale.unit
                label = self.context.setting(response, name)
                clauses.append(f"{value}{unit} for {label}{in_brackets(remarks)}")
            if not clauses:
                continue
            if settings:
                pair = f"{settings[index + 1]}, against {settings[0]},"
                what = f"the difference in probability at {pair}"
            else:
                what = f"the slope of the probability {self._per}"
            ends = " These are the extremes of the classes." * (len(estimates) > _MOST_CLASSES)
            yield capitalise(f"{opening}, " * first + f"{what} is {listing(clauses)}.{ends}")
            first = False


def describe_averages(
    context: SentenceContext, wanted: Sequence[AverageSentences]
) -> dict[str, list[str]]:
    """Write each variable's sentences. Variables with the same groups share their passes."""
    try:
        averages: dict[str, VariableEffects] = {}
        averaged = [each for each in wanted if each.is_averaged]
        for by in dict.fromkeys(each.by for each in averaged):
            values = {each.usage.name: each.comparison.values for each in averaged if each.by == by}
            averages |= effects_by_variable(context.fit, values, by, context.reported.level)
        return {a.usage.name: list(a.sentences(averages.get(a.usage.name))) for a in wanted}
    except (DataError, LimitError, NotApplicableError):  # retry singly, to keep the others
        singly = (describe_averages(context, [each]) for each in wanted if len(wanted) > 1)
        return {name: sentences for each in singly for name, sentences in each.items()}
