"""Write sentences on effects that are averaged over the rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import isfinite, isnan, nan

import numpy as np
import pandas as pd

from linkfit import formatting
from linkfit.errors import DataError, LimitError, NotApplicableError, listing
from linkfit.inference.effects.marginal import VariableEffects, effects_by_variable
from linkfit.inference.effects.variables import VariableUsage
from linkfit.present.exposure import Exposure
from linkfit.present.interpret.changes import ComparedValues, NumericWording, PredictorChange
from linkfit.present.interpret.mixed import averaging_scope
from linkfit.present.interpret.settings import Setting
from linkfit.present.interpret.wording import (
    QuotedEstimate,
    ScaleWording,
    SentenceContext,
    in_brackets,
    response_scale,
)

_MOST_LEVELS, _MOST_GROUPS, _MOST_CLASSES = 8, 4, 5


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

    def _sentences(self, settings: Sequence[Setting], averages: VariableEffects) -> Iterator[str]:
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
        scale = response_scale(self.context)
        if not self._exposure:
            return scale
        per = self._exposure.per(self.context.labels)
        return replace(scale, noun="rate", subject=f"{scale.subject} {per}")

    @property
    def _exposure(self) -> Exposure | None:
        """The exposure by which averages become rates, unless it is the variable itself."""
        exposure = self.context.exposure
        return None if exposure and self.usage.name in exposure.columns else exposure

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
        # Under the identity link, the averages in each group would repeat its coefficients.
        repeats = self.context.fit.family.link.name == "identity" and not self.is_only_result
        if repeats or len(self.usage.companions) != 1:
            return None
        other = VariableUsage.of(self.usage.design, self.usage.companions[0])
        if other.has_steps and not other.design.variables[other.name].levels:
            return None
        levels = other.levels(self.context.population)
        return other.name if levels and len(levels.labels) <= _MOST_GROUPS else None

    @cached_property
    def comparison(self) -> ComparedValues:
        """The settings between which the prediction is compared; none, for a slope."""
        return ComparedValues.of(self.context, self.usage, spread=self.is_only_result)

    def _openings(self, table: pd.DataFrame) -> list[str]:
        scope = averaging_scope(self.context)
        if (by := self.by) is None:
            rows = "population" if self.context.population.is_survey else "sample"
            return [f"Averaged over the {rows}{scope}"]
        groups = table.iloc[:, list(table.columns).index("estimate") - 1].unique()
        settings = self.context.names.settings(by, list(map(str, groups)))
        return [f"Averaged over {each.group}{scope}" for each in settings.values()]

    def _nest_estimates(self, table: pd.DataFrame, groups: int) -> list[list[list[QuotedEstimate]]]:
        """Nest a long table's estimates by group, then by value of the variable, then by class."""
        rows = QuotedEstimate.rows(table)
        places = np.arange(len(rows)).reshape(len(self._classes) or 1, -1, groups).T
        exposures = self._exposure.means(self.by) if self._exposure else np.ones(groups)
        return [
            [[rows[index].multiply(1 / exposure) for index in value] for value in group]
            for group, exposure in zip(places, exposures.tolist(), strict=True)
        ]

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
        settings: Sequence[Setting],
        means: Sequence[QuotedEstimate],
        changes: Sequence[Sequence[QuotedEstimate]],
    ) -> Iterator[str]:
        width = min((each.high - each.low for (each,) in changes), default=nan)

        def write(mean: float) -> str:
            """Format a mean with decimals enough for the differences."""
            if self._scale.unit:
                return formatting.percent(mean)
            return formatting.with_interval(mean, mean, mean + width).estimate

        clauses: list[str] = []
        for setting, mean, (change,) in zip(settings[1:], means[1:], changes, strict=True):
            if self._is_quotable(change):
                value, remarks = self._format_estimate(change, slope=False)
                difference = value if clauses else f"a difference of {value}{self._scale.unit}"
                remark = in_brackets([difference, *remarks])
                clauses.append(f"{write(mean.estimate)} {setting.at}{remark}")
        if clauses:
            first = f"{write(means[0].estimate)} {settings[0].at}"
            yield f"{opening}, the model puts {self._scale} at {first}, against {listing(clauses)}."

    def _describe_classes(
        self, opening: str, settings: Sequence[Setting], changes: Sequence[Sequence[QuotedEstimate]]
    ) -> Iterator[str]:
        response = self.context.fit.design.response.label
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
                label = self.context.labels.level(response, name)
                clauses.append(f"{value}{unit} for {label}{in_brackets(remarks)}")
            if not clauses:
                continue
            if settings:
                change = PredictorChange.between(settings[0], settings[index + 1])
                what = f"the differences in probability for {change} are"
            else:
                what = f"the slope of the probability of each class {self._per} is"
            ends = " These are the extremes of the classes." * (len(estimates) > _MOST_CLASSES)
            yield (f"{opening}, {what} {listing(clauses)}.{ends}")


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
