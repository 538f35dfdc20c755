"""What sentences compare: single coefficients or, under an interaction, effects in subgroups."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby, product
from math import isfinite, nan, prod
from typing import NamedTuple, cast

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.data.columns import Column
from linkfit.design.model_matrix import ColumnInfo, ModelMatrixSpec, Term
from linkfit.errors import listing
from linkfit.families import Predictor
from linkfit.fitting.statistics import Coefficient
from linkfit.formula.expressions import evaluate
from linkfit.formula.values import arrays_of, column_of, recode
from linkfit.inference.combinations import tidy_combinations
from linkfit.inference.effects.population import make_table
from linkfit.inference.effects.variables import VariableUsage
from linkfit.present.interpret.changes import (
    ComparedValues,
    NumericWording,
    PredictorChange,
    PredictorWording,
)
from linkfit.present.interpret.settings import Setting
from linkfit.present.interpret.wording import (
    QuotedEstimate,
    ScaleWording,
    SentenceContext,
    sentence_scale,
)
from linkfit.present.units import Measure

_MOST_CROSSED = 9
"""If moderators have more combinations than this, they are varied one at a time."""

_MOST_COMPARISONS = 500


@dataclass(frozen=True)
class Contrast:
    """A weighted sum of coefficients: the changes that it measures, and in which rows."""

    predictor: Predictor
    scale: ScaleWording
    steps: Sequence[PredictorChange]
    where: tuple[Setting, ...]

    weights: Mapping[int, float]
    """By the position of each coefficient."""

    on_link: QuotedEstimate
    is_aliased: bool

    item: Coefficient | None = None
    """The coefficient, if it is simply one of them."""

    @property
    def multiplier(self) -> float:
        """The multiplier that converts the sum to these changes and this scale."""
        return self.scale.multiplier * prod(step.multiplier for step in self.steps)

    @property
    def quoted(self) -> QuotedEstimate:
        """The ratio or difference to quote."""
        scaled = self.on_link.multiply(self.multiplier)
        return scaled.exponentiate() if self.scale.ratio else scaled

    @property
    def has_estimate(self) -> bool:
        """Whether the data give it a finite estimate."""
        return isfinite(self.on_link.estimate) and not self.is_aliased

    @property
    def is_inconclusive(self) -> bool:
        """Whether its interval includes both directions."""
        return self.on_link.covers(0.0)


class _Moderator(NamedTuple):
    """A factor or a column that an effect varies with, and its values in the subgroups."""

    name: str
    settings: Sequence[Setting]

    values: Column | None = None
    """None for a factor, whose settings are its levels."""

    usual: int = 0
    """Where it is held while another moderator varies."""

    remark: str = ""


@dataclass(frozen=True)
class FormulaContrasts:
    """Finds the contrasts that describe the terms of one formula."""

    context: SentenceContext
    name: str
    units: Mapping[str, float]
    _wordings: dict[str, PredictorWording] = field(default_factory=dict)

    @property
    def part(self) -> ModelMatrixSpec:
        """The formula's terms and columns."""
        return self.context.fit.design.parts[self.name]

    @property
    def ratio(self) -> str | None:
        """The name of the ratios that its coefficients give, if they give any."""
        return sentence_scale(self.context, self._places[0][0]).ratio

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

    def is_interpretable(self, term: Term) -> bool:
        """Whether each of a term's coefficients measures a change that can be named."""
        changed = self.contrasted(term)
        return bool(changed) and not (
            term.smooth or any(self.wording(k).limitation for k in changed)
        )

    def interactions(self, *keys: str) -> list[Term]:
        """The terms that multiply these predictors by others, unless a penalty removed them."""
        return [
            term
            for term in self.part.terms
            if set(keys) < set(term.factors) and not all(map(self.context.is_dropped, term.columns))
        ]

    def has_margins(self, term: Term) -> bool:
        """Whether the formula has each term of which this one is an interaction with one more."""
        present = [set(each.factors) for each in self.part.terms]
        return all(set(term.factors) - {key} in present for key in term.factors)

    def moderators(self, key: str) -> list[str]:
        """The other predictors with which a predictor's effect varies."""
        others = (other for term in self.interactions(key) for other in term.factors)
        return [other for other in dict.fromkeys(others) if other != key]

    def of_term(self, term: Term) -> Iterator[Contrast]:
        """A contrast for each of the coefficients of a term that has no indicators."""
        context, aliased = self.context, self.context.fit.coefficients.aliased
        choices = [self._changes(key) for key in reversed(term.factors)]
        steps = {  # the first predictor varies fastest
            self.part.columns[column]: changes[::-1]
            for column, changes in zip(term.columns, product(*choices), strict=True)
        }
        for predictor, places in self._places:
            scale = sentence_scale(context, predictor)
            for column, changes in steps.items():
                index = places[column]
                yield Contrast(
                    predictor,
                    scale,
                    changes,
                    where=(),
                    weights={index: 1.0},
                    on_link=context.coefficients[index],
                    is_aliased=bool(aliased[index]) or self._absorbs_empty_cell(column),
                    item=context.fit.coefficients.items[index],
                )

    def in_subgroups(self, key: str) -> tuple[list[Contrast], list[str]]:
        """A predictor's effects at its moderators' values, and remarks on those values.

        There are none if the subgroups are too many, or unknown for want of the rows, as the
        remark then says.
        """
        changes, moderators = self._changes(key), self._choose_values(self.moderators(key))
        if not moderators:
            return [], ["Its subgroups cannot be chosen without the model's rows."]
        if len(cells := _cells(moderators)) * len(changes) > _MOST_COMPARISONS:
            return [], ["It has too many comparisons to describe; lf.pairwise can make them."]
        differences = self._differences(key, moderators, cells, len(changes))
        aliased = self._are_aliased(differences)
        subgroups = [
            tuple(each.settings[place] for each, place in zip(moderators, cell, strict=True))
            for cell in cells.tolist()
        ]
        contrasts = []
        for predictor, places in self._places:
            scale = sentence_scale(self.context, predictor)
            for row, (where, change) in enumerate(product(subgroups, changes)):
                columns = np.flatnonzero(differences[row]).tolist()
                weights = {places[self.part.columns[j]]: differences[row, j] for j in columns}
                estimate = sum(
                    w * self.context.coefficients[i].estimate for i, w in weights.items()
                )
                rough = QuotedEstimate(nan if aliased[row] else float(estimate))
                contrasts.append(
                    Contrast(predictor, scale, [change], where, weights, rough, bool(aliased[row]))
                )
        return contrasts, list(dict.fromkeys(each.remark for each in moderators if each.remark))

    def with_intervals(self, contrasts: Sequence[Contrast]) -> list[Contrast]:
        """Give the contrasts of `in_subgroups` their intervals and tests, which can be slow."""
        context = self.context
        weights = np.array([self.dense(each) * (not each.is_aliased) for each in contrasts])
        table = tidy_combinations(context.fit, weights, context.reported.level)
        for kind in ("intervals", "tests"):
            method = table.attrs.get(kind)
            if method and method != context.reported.tidy.attrs.get(kind):
                context.notes[f"{kind.capitalize()} within subgroups: {method}."] = None
        pairs = zip(contrasts, QuotedEstimate.rows(table), strict=True)
        return [replace(contrast, on_link=quoted) for contrast, quoted in pairs]

    def dense(self, contrast: Contrast) -> Floats:
        """A contrast's weight on every coefficient."""
        weights = np.zeros(len(self.context.fit.coefficients))
        weights[list(contrast.weights)] = list(contrast.weights.values())
        return weights

    @cached_property
    def absorbed(self) -> dict[ColumnInfo, list[ColumnInfo]]:
        """For each column, the aliased columns whose effects its coefficient absorbs."""
        columns, absorbed = self.part.columns, dict[ColumnInfo, list[ColumnInfo]]()
        for column, alias in self.context.fit.layout.bases[self.name].aliased.items():
            for source in alias.sources:
                absorbed.setdefault(columns[source], []).append(columns[column])
        return absorbed

    @cached_property
    def _places(self) -> list[tuple[Predictor, dict[ColumnInfo, int]]]:
        """Each linear predictor with this formula, and the place of each column's coefficient."""
        items = enumerate(self.context.fit.coefficients)
        return [
            (predictor, {item.column: index for index, item in run})
            for predictor, run in groupby(items, lambda pair: pair[1].predictor)
            if predictor.part == self.name
        ]

    def _changes(self, key: str) -> list[PredictorChange]:
        """The step in a number, or the change to each level of a factor from its reference."""
        if step := self.wording(key).step:
            return [step]
        levels = self.part.predictors[key].levels or ()
        reference, *others = self.context.names.settings(key, levels).values()
        return [PredictorChange.between(reference, each) for each in others]

    def _absorbs_empty_cell(self, column: ColumnInfo) -> bool:
        """Whether its coefficient has an estimate, but not of what its name says."""
        terms = (each.term for each in self.absorbed.get(column, ()))
        return any(term is not None and len(self.part.terms[term].factors) > 1 for term in terms)

    def _choose_values(self, keys: Sequence[str]) -> list[_Moderator]:
        """Take a factor at its levels, and any other predictor at values of its columns."""
        context, predictors, chosen = self.context, self.part.predictors, dict[str, _Moderator]()
        names = [name for key in keys for name in predictors[key].variables]
        for key in keys:
            variables, levels = predictors[key].variables, predictors[key].levels
            if levels and all(names.count(name) == 1 for name in variables):
                chosen[key] = _Moderator(key, list(context.names.settings(key, levels).values()))
            elif context.has_rows:
                chosen |= {name: _spread_over_data(context, name) for name in variables}
            elif (zero := self.wording(key).zero) is not None:
                usage = VariableUsage.of(context.fit.design, variables[0])
                setting = NumericWording.of(context, usage.raw).setting(zero)
                remark = (
                    "Without the model's rows, it is not known whether the data have such values."
                )
                chosen[key] = _Moderator(
                    usage.name, [setting], column_of([zero], usage.raw.kind), 0, remark
                )
            else:
                return []
        return list(chosen.values())

    def _differences(
        self, key: str, moderators: Sequence[_Moderator], cells: Integers, changes: int
    ) -> Floats:
        """What each change adds to the model matrix in each subgroup, by subgroup and change."""
        fit, places = self.context.fit, cells.repeat(1 + changes, axis=0).T
        pairs = list(zip(moderators, places, strict=True))
        codes = {each.name: place for each, place in pairs if each.values is None}
        table = make_table({m.name: m.values.take(p) for m, p in pairs if m.values is not None})
        codes[key] = np.tile(np.arange(1 + changes), len(cells))
        numbers: dict[str, Sequence[Floats]] = {key: [codes[key].astype(float)]}
        for other in self.moderators(key):
            if other not in codes:
                values = evaluate(fit.design.new_inputs.expressions[other], table)
                if levels := self.part.predictors[other].levels:
                    codes[other] = recode(cast(Column, values), levels)
                else:
                    numbers[other] = arrays_of(values)
        terms = [term for term in self.part.terms if term.factors == (key,)] + self.interactions(
            key
        )
        rows = len(codes[key])
        blocks = replace(self.part, terms=tuple(terms), offsets=()).blocks(rows, numbers, codes)
        matrix = fit.model.matrix_kind(rows)(replace(blocks, width=self.part.width)).dense()
        by_cell = np.reshape(matrix, (len(cells), 1 + changes, -1))
        return np.reshape(by_cell[:, 1:] - by_cell[:, :1], (-1, self.part.width))

    def _are_aliased(self, differences: Floats) -> Floats:
        """Which rows the data cannot estimate, as for a combination of levels that never occurs."""
        found = np.zeros(len(differences))
        for column, alias in self.context.fit.layout.bases[self.name].aliased.items():
            involved = [*alias.sources, column]
            parts = differences[:, involved] * alias.combination[involved]
            found += np.abs(parts.sum(axis=1)) > 1e-6 * np.abs(parts).sum(axis=1)
        return found


def _spread_over_data(context: SentenceContext, name: str) -> _Moderator:
    """Take a column at its levels, or at its median and outer deciles in ascending order."""
    usage = VariableUsage.of(context.fit.design, name)
    compared = ComparedValues.of(context, usage, spread=True)
    values = compared.column(context, usage)
    if not compared.statistics:
        return _Moderator(name, compared.settings, values)
    order = np.argsort(arrays_of(evaluate(usage.as_number(), make_table({name: values})))[0])
    statistics = listing(compared.statistics[place] for place in order)
    label = Measure.of(context.labels.variable(name)).name
    remark = f"These values of {label} are about its {statistics}."
    settings = [compared.settings[place] for place in order]
    return _Moderator(name, settings, values.take(order), int(order.argmin()), remark)


def _cells(moderators: Sequence[_Moderator]) -> Integers:
    """The subgroups to describe, as a row each of positions among the moderators' values."""
    sizes, usual = [len(each.settings) for each in moderators], [each.usual for each in moderators]
    if prod(sizes) <= _MOST_CROSSED:
        return np.array(list(product(*map(range, sizes))))
    varied = (
        (*usual[:k], place, *usual[k + 1 :]) for k, n in enumerate(sizes) for place in range(n)
    )
    return np.array(list(dict.fromkeys(varied)))
