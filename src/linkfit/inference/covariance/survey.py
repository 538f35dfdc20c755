"""Survey designs, and their variance estimator by Taylor linearisation, as in R's ``svyglm``."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import inf
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from linkfit.arrays import Floats, Integers
from linkfit.data.columns import Factor, Numbers, format_level
from linkfit.data.groups import GroupRows, group_keys, sum_by_code, sum_over_groups
from linkfit.data.source import Source
from linkfit.data.summaries import merge_by_key
from linkfit.data.table import TableChunk
from linkfit.design.model_frame import ModelFrameSpec, is_true
from linkfit.engine.objective import RowBatch
from linkfit.errors import (
    DataError,
    NotApplicableError,
    counted,
    listing,
    no_such_column,
)
from linkfit.fitting.fit import Fit
from linkfit.fitting.model import Model
from linkfit.fitting.statistics import Statistics
from linkfit.formula.expressions import evaluate_column
from linkfit.formula.parser import quote_name
from linkfit.formula.values import arrays_of
from linkfit.inference.covariance.replicates import Replicates
from linkfit.inference.covariance.scores import (
    MIN_DF,
    ClusterDimension,
    Meat,
    ScoredChunk,
    sum_score_products,
)
from linkfit.inference.covariance.survey_design import (
    SamplingStage,
    SurveyDesign,
    columns_of,
    option,
    settings_of,
)
from linkfit.io.ambiguity import check_ids


def _describe_strata(stage: SamplingStage, strata: Sequence[Hashable]) -> str:
    """Describe some strata for a message, as in "where 'region' is 1 or 2"."""
    if stage.strata is None:
        return "in a sample with no strata"
    values = (format_level(value) if isinstance(value, float) else repr(value) for value in strata)
    return f"where {stage.strata!r} is {listing(values, conjunction='or', most=5)}"


_FPC_WEIGHTS = "(weights)"

RowValues: TypeAlias = tuple[TableChunk, Floats]
"""Some rows, with a row of values for each."""


@dataclass(frozen=True)
class SurveySample:
    """A survey design with its stratum sizes, counted over all rows, even those a model drops."""

    design: SurveyDesign
    stages: Sequence["CountedStage"]
    mean_weight: float
    replicates: Replicates | None = None

    @staticmethod
    def of(design: SurveyDesign, model: Model) -> "SurveySample":
        """Count the units of each stratum, and check the design against a model's data."""
        return _summarise_design(design, model.data, model.design.inputs)

    @staticmethod
    def of_table(design: SurveyDesign, data: Source[TableChunk]) -> "SurveySample":
        """As `of`, for a table whose rows have no frequencies."""
        return _summarise_design(design, data, ModelFrameSpec({}))

    def weighted(self, data: Source[TableChunk]) -> tuple[Source[TableChunk], str] | None:
        """The data and an expression for the sampling weights, scaled to average 1 as in R.

        None if the design has no weights.
        """
        if self.design.weights is not None:
            return data, f"{quote_name(self.design.weights)} / {self.mean_weight!r}"
        return None if self.design.fpc is None else (data.map(self._with_weights), _FPC_WEIGHTS)

    def meat(self, fit: Fit, bread: Floats) -> Meat:
        """The variance of the total score."""
        if self.replicates:
            inverse = np.linalg.pinv(bread * fit.scale.norms[:, None]) * fit.scale.norms
            root = inverse.T @ (inverse @ self.replicates.parameter_root(fit))
            matrix, units, df = root @ root.T, fit.statistics.nobs, self.replicates.df
            description = self.replicates.description
        else:
            matrix, units, df = self._linearised(fit)
            first, named = self.stages[0], settings_of(self.design).items()
            roles = (f", {role} {' and '.join(np.atleast_1d(names))}" for role, names in named)
            description = _describe_units(sum(first.sizes.values()), len(first.sizes))
            description += "".join(roles)
        statistics, names = SurveyStatistics(fit.solution, fit.likelihood, df), self.unit_columns
        return Meat(
            (ClusterDimension(names, matrix, units, df, units / (units - 1)),),
            f"survey design ({description})",
            statistics,
            df=statistics.df_resid,
            unit="sampling unit",
        )

    @property
    def unit_columns(self) -> tuple[str, ...]:
        """The columns that identify primary sampling units; none if each row is a unit."""
        return self.stages[0].columns.unit_columns

    def covariance_of_totals(self, rows: Source[RowValues], width: int) -> tuple[Floats, float]:
        """The covariance of the totals of some rows' weighted values, and its degrees of freedom.

        Each chunk has a row of ``width`` values for each of its rows. Other rows count as 0.
        """
        covariance, units, strata = self.stages[0].covariance(rows, width)
        return covariance + self._within_units(rows, width), units - strata

    def _linearised(self, fit: Fit) -> tuple[Floats, int, int]:
        """The variance of the units' total scores about the means of their strata.

        Also return the number of units, and that less the number of strata.
        """
        first, names, scored = self.stages[0], self.unit_columns, ScoredChunk.rows(fit)
        totals = scored.reduce(self._stratum_totals, merge_by_key)
        scales = first.scales(list(totals))
        rows = scored.map(lambda chunk: self._scaled(chunk, scales))
        if names:
            units, squares = sum_score_products(rows, names, fit.layout.size)
        else:
            units, squares = fit.statistics.nobs, rows.sum(ScoredChunk.squares)
        if (df := units - len(scales)) < MIN_DF:
            raise NotApplicableError(
                f"The rows used come from {_describe_units(units, len(scales))}, which leaves "
                f"{counted(df, 'degree')} of freedom: at least {MIN_DF} are needed for "
                f"design-based standard errors. Check that {option('ids')} names the sampling "
                "units."
            )
        values = scored.map(
            lambda chunk: (
                chunk.counted_table,
                chunk.parameter_scores(np.arange(len(chunk.counted))),
            )
        )
        within = self._within_units(values, fit.layout.size)
        if not (any(scales.values()) or np.any(within)):
            raise NotApplicableError(
                f"By {self.design.fpc!r}, the whole population was sampled, so there is no "
                "sampling error. To generalise beyond that population, leave out "
                f"{option('fpc')}."
            )
        return squares - first.centring(totals, scales) + within, units, df

    def _within_units(self, rows: Source[RowValues], width: int) -> Floats | float:
        """The variance from a second stage, times the first's sampling fraction."""
        if len(self.stages) == 1:
            return 0.0
        first, second = self.stages

        def scaled(chunk: RowValues) -> RowValues:
            shares = first.per_row(chunk[0], first.fractions)
            return _label_units(first.columns, chunk[0]), chunk[1] * np.sqrt(shares)[:, None]

        return second.covariance(rows.map(scaled), width)[0]

    def _stratum_totals(self, chunk: ScoredChunk) -> Mapping[Hashable, Floats]:
        """The total score of each stratum that has rows which count."""
        labels, codes = _Strata.of(chunk.counted_table, self.design.strata)
        totals = sum_by_code(codes, len(labels), chunk.batch.layout.size, chunk.parameter_scores)
        return dict(zip(labels, totals, strict=True))

    def _scaled(self, chunk: ScoredChunk, scales: Mapping[Hashable, float]) -> ScoredChunk:
        """Multiply each row's score by the square root of its stratum's factor."""
        scores = chunk.scores.copy()
        scores[:, chunk.counted] *= np.sqrt(self.stages[0].per_row(chunk.counted_table, scales))
        return replace(chunk, scores=scores)

    def _with_weights(self, table: TableChunk) -> TableChunk:
        # A row that is in no stratum has a frequency of 0, or none, and is not fitted.
        weights = 1 / (_probabilities(self.stages, table) * self.mean_weight)
        return table.with_columns({_FPC_WEIGHTS: weights})


@dataclass(frozen=True)
class CountedStage:
    """One stage of sampling, with the size of each of its strata."""

    columns: SamplingStage

    sizes: Mapping[Hashable, float]
    """The units sampled in each stratum."""

    fractions: Mapping[Hashable, float]
    """The sampling fraction of each stratum."""

    def per_row(self, table: TableChunk, values: Mapping[Hashable, float]) -> Floats:
        """Look up each row's value by its stratum."""
        return _Strata.of(table, self.columns.strata).per_row(values)

    def covariance(self, rows: Source[RowValues], width: int) -> tuple[Floats, int, int]:
        """This stage's covariance of some rows' totals, and how many units and strata they have."""
        names = self.columns.unit_columns

        def by_stratum(chunk: RowValues) -> Mapping[Hashable, Floats]:
            labels, codes = _Strata.of(chunk[0], self.columns.strata)
            sums = sum_by_code(codes, len(labels), width, chunk[1].__getitem__)
            return dict(zip(labels, sums, strict=True))

        totals = rows.reduce(by_stratum, merge_by_key)
        scales = self.scales(list(totals))

        def scaled(chunk: RowValues) -> Floats:
            return chunk[1] * np.sqrt(self.per_row(chunk[0], scales))[:, None]

        def members(chunk: RowValues) -> GroupRows:
            return GroupRows(group_keys(chunk[0], names), scaled(chunk).__getitem__)

        if names:
            units, squares = sum_over_groups(rows, members, _gram, width=width, names=names)
        else:
            units, squares = rows.sum(lambda chunk: chunk[0].rows), rows.map(scaled).sum(_gram)
        return squares - self.centring(totals, scales), units, len(scales)

    def centring(
        self, totals: Mapping[Hashable, Floats], scales: Mapping[Hashable, float]
    ) -> Floats:
        """What the means of the strata take from the units' scaled squares.

        A unit with no row in the model has a total of 0, but it still counts towards the mean.
        """
        sums = np.array(list(totals.values()))
        return np.asarray((sums.T * [scales[key] / self.sizes[key] for key in totals]) @ sums)

    def scales(self, strata: Sequence[Hashable]) -> dict[Hashable, float]:
        """Each stratum's factor ``(1 - f) * n / (n - 1)``, for n units and sampling fraction f."""
        singletons = [key for key in strata if self.sizes[key] == 1 and self.fractions[key] < 1]
        if singletons and self.columns.strata:
            raise DataError(
                f"There is only one sampling unit {_describe_strata(self.columns, singletons)}, "
                "and a stratum's variance cannot be estimated from fewer than two. Merge each such "
                "stratum with a similar one or, if its unit was certain to be chosen, say so with "
                "an fpc of 1."
            )
        sizes = {stratum: max(self.sizes[stratum], 2) for stratum in strata}
        return {key: (1 - self.fractions[key]) * size / (size - 1) for key, size in sizes.items()}


@dataclass(frozen=True)
class SurveyStatistics(Statistics):
    """The statistics of a survey fit, whose dispersion is that of ``summary.svyglm``."""

    @cached_property
    def dispersion(self) -> float:
        """1 where the family fixes it, and otherwise the weighted variance of Pearson residuals."""
        objective = self.solution.objective
        if not objective.family.estimates_dispersion:
            return 1.0

        def moments(batch: RowBatch) -> Floats:
            outcome, eta = batch.outcome, self.solution.eta(batch)
            sampling = batch.rows.extras.get("weights", 1.0)
            pearson = objective.family.pearson(outcome, eta) * np.sqrt(outcome.precision / sampling)
            weights = outcome.copies * sampling
            sums = [np.sum(weights * pearson**power, where=weights > 0) for power in range(3)]
            rows = len(batch) if outcome.frequency is None else outcome.frequency.sum()
            return np.array([*sums, rows])

        # R divides by the rows, which is the total weight unless some were dropped.
        weight, first, second, rows = objective.batches.sum(moments)
        return float((second - first**2 / weight) / rows * self.nobs / (self.nobs - 1))


def _gram(values: Floats) -> Floats:
    return values.T @ values


def _describe_units(units: float, strata: int) -> str:
    return counted(units, "unit") + (f" in {strata:,} strata" if strata > 1 else "")


def _summarise_design(
    design: SurveyDesign, data: Source[TableChunk], inputs: ModelFrameSpec
) -> SurveySample:
    """Validate the design, and find its stratum sizes, sampling fractions and mean weight."""
    data.expect(columns := columns_of(design))
    frequency = partial(_frequency, inputs)
    if "frequency" in inputs.extras:
        data = data.map(lambda table: table.take(np.flatnonzero(frequency(table) > 0)))
    _check_present(data, columns)
    for name in (name for name, role in columns.items() if role in ("strata", "ids")):
        check_ids(data, name, columns[name])
    first, *later = SamplingStage.all_of(design)
    stage, rows, weight = _count_stage(first, design.weights, data, frequency)
    stages = [stage]
    if later and any(stage.fractions.values()):  # with none, a second stage adds nothing
        labelled = data.map(partial(_label_units, first))
        stages.append(_count_stage(later[0], design.weights, labelled, frequency)[0])
    if design.weights is None and design.fpc is not None:
        weight = data.sum(
            lambda table: float(frequency(table) @ (1 / _probabilities(stages, table)))
        )
    if not weight:
        raise DataError(f"The sampling weights in {design.weights!r} are all 0.")
    if design.replicates is None:
        return SurveySample(design, stages, weight / rows)
    if subset := inputs.expressions.get(inputs.extras.get("subset", "")):
        data = data.map(lambda table: table.take(np.flatnonzero(is_true(subset, table))))
    return SurveySample(design, stages, weight / rows, Replicates.of(design, data, weight / rows))


def _count_stage(
    stage: SamplingStage,
    weights: str | None,
    data: Source[TableChunk],
    frequency: Callable[[TableChunk], Floats],
) -> tuple[CountedStage, float, float]:
    """Count a stage's units. Also return the number of rows, and their total weight."""
    strata = data.reduce(
        lambda table: _total_by_stratum(stage, weights, table, frequency(table)),
        partial(merge_by_key, merge=_StratumTotals.merge),
    )
    rows = {label: each.rows for label, each in strata.items()}
    sizes = _count_units(stage, data, list(strata)) if stage.ids else rows
    fractions = _fractions(stage, strata, sizes)
    if weights is None and stage.fpc is not None and not all(fractions.values()):
        raise DataError(f"By {stage.fpc!r}, a population is infinite. Give {option('weights')}.")
    weight = sum(each.weight for each in strata.values())
    return CountedStage(stage, sizes, fractions), sum(rows.values()), weight


def _label_units(first: SamplingStage, table: TableChunk) -> TableChunk:
    """Add the column that makes the first stage's units the strata of the second."""
    if first.strata is None:
        return table
    outer, inner = (table[name].factor for name in first.unit_columns)
    codes, pairs = pd.factorize(outer.codes.astype(np.int64) * len(inner.levels) + inner.codes)
    places = zip(*np.divmod(pairs, len(inner.levels)), strict=True)
    labels = [f"{outer.levels[i]}, {inner.levels[j]}" for i, j in places]
    return table.with_columns({", ".join(first.unit_columns): Factor.of(codes, labels)})


def _probabilities(stages: Sequence[CountedStage], table: TableChunk) -> Floats:
    """Each row's chance of being sampled."""
    if len(stages) > 1:
        table = _label_units(stages[0].columns, table)
    return np.asarray(np.prod([each.per_row(table, each.fractions) for each in stages], axis=0))


class _StratumTotals(NamedTuple):
    """The row count, total weight and range of the fpc in some rows of one stratum."""

    rows: float
    weight: float
    min_fpc: float
    max_fpc: float

    def merge(self, other: "_StratumTotals") -> "_StratumTotals":
        rows, weight, least, most = zip(self, other, strict=True)
        return _StratumTotals(sum(rows), sum(weight), min(least), max(most))


def _total_by_stratum(
    stage: SamplingStage, weights: str | None, table: TableChunk, copies: Floats
) -> dict[Hashable, _StratumTotals]:
    strata = _Strata.of(table, stage.strata)
    weighed = copies * (1.0 if weights is None else _read_non_negative(table, "weights", weights))
    least, most = np.full((2, len(strata.labels)), [[inf], [-inf]])
    if stage.fpc is not None:
        given = _read_non_negative(table, "fpc", stage.fpc)
        np.minimum.at(least, strata.codes, given)
        np.maximum.at(most, strata.codes, given)
    tallies = np.column_stack([strata.sum(copies), strata.sum(weighed), least, most])
    return dict(zip(strata.labels, map(_StratumTotals._make, tallies.tolist()), strict=True))


def _count_units(
    stage: SamplingStage, data: Source[TableChunk], strata: Sequence[Hashable]
) -> dict[Hashable, float]:
    """Count the sampling units in each stratum.

    Only sums are kept for a unit, so its stratum's index is recovered as the mean over its rows.
    """
    names, places = stage.unit_columns, {label: place for place, label in enumerate(strata)}

    def members(table: TableChunk) -> GroupRows:
        own = _Strata.of(table, stage.strata).per_row(places)
        return GroupRows(
            group_keys(table, names), np.column_stack([own, np.ones_like(own)]).__getitem__
        )

    def count(totals: Floats) -> Floats:
        own = np.rint(totals[:, 0] / totals[:, 1]).astype(np.intp)
        return np.bincount(own, minlength=len(strata)).astype(np.float64)

    _, counts = sum_over_groups(data, members, count, width=2, names=names)
    return dict(zip(strata, counts.tolist(), strict=True))


def _fractions(
    stage: SamplingStage, strata: Mapping[Hashable, _StratumTotals], sizes: Mapping[Hashable, float]
) -> dict[Hashable, float]:
    """Each stratum's sampling fraction, from an fpc column of population sizes or of fractions."""
    if (name := stage.fpc) is None:
        return dict.fromkeys(sizes, 0.0)
    given = {label: each.max_fpc for label, each in strata.items()}
    meaning = "It is the number of units in a stratum's population, or the fraction sampled."
    if varying := [label for label, each in strata.items() if each.min_fpc < each.max_fpc]:
        raise DataError(
            f"The fpc column {name!r} varies {_describe_strata(stage, varying)}. {meaning}"
        )
    if max(given.values()) > 1:
        if small := [label for label, size in sizes.items() if given[label] < size]:
            raise DataError(
                f"The fpc column {name!r} is {given[small[0]]:g} "
                f"{_describe_strata(stage, small[:1])}, "
                f"which is less than the {counted(sizes[small[0]], 'unit')} sampled. {meaning}"
            )
        given = {label: size / given[label] for label, size in sizes.items()}
    return given


def _frequency(inputs: ModelFrameSpec, table: TableChunk) -> Floats:
    """The frequency of every row, complete or not."""
    if "frequency" not in inputs.extras:
        return np.ones(table.rows)
    return arrays_of(evaluate_column(inputs.expressions[inputs.extras["frequency"]], table))[0]


def _check_present(data: Source[TableChunk], columns: Mapping[str, str]) -> None:
    """Refuse a design column that is absent or has missing values."""
    if not columns:
        return

    def count_missing(table: TableChunk) -> list[tuple[int, str | None]]:
        for name, role in columns.items():
            if name not in table:
                hint = no_such_column(name, table.names)
                raise DataError(f"{option(role)} takes a column's name. {hint}")
        missing = (table[name].missing() for name in columns)
        return [(int(m.sum()), table.first_row(m) if m.any() else None) for m in missing]

    found = data.reduce(
        count_missing,
        lambda *both: [(a[0] + b[0], a[1] or b[1]) for a, b in zip(*both, strict=True)],
    )
    for (name, role), (count, first) in zip(columns.items(), found, strict=True):
        if count:
            remedy = (
                "Give them a weight of 0" if role in ("weights", "replicates") else "Fill it in"
            )
            raise DataError(
                f"The {role} column {name!r} is missing in {counted(count, 'row')} (first: "
                f"{first}), but the design needs it for every row, even one that the model "
                f"drops. {remedy} or, if those rows are no part of the sample, leave them out."
            )


def _read_non_negative(table: TableChunk, role: str, name: str) -> Floats:
    """The values of a weights or fpc column, which must be non-negative numbers."""
    column = table[name]
    if not isinstance(column, Numbers) or column.kind != "number":
        raise DataError(f"The {role} column {name!r} must hold numbers, but it is {column.kind}.")
    values = column.values
    if (bad := (values < 0) | (np.isinf(values) & (role == "weights"))).any():
        raise DataError(
            f"The {role} column {name!r} cannot be {values[bad][0]:g}, as it is in "
            f"{table.first_row(bad)}. If that is a code for missing, replace it."
        )
    return values


class _Strata(NamedTuple):
    """The strata of one chunk, in order of appearance, and which of them each row is in."""

    labels: list[Hashable]
    codes: Integers

    @staticmethod
    def of(table: TableChunk, name: str | None) -> "_Strata":
        """The strata that a column makes. With no column there is one, whose label is None."""
        if name is None:
            return _Strata([None] if table.rows else [], np.zeros(table.rows, dtype=np.intp))
        column = table[name]
        if isinstance(column, Factor):
            codes, used = pd.factorize(column.codes)
            return _Strata([column.levels[c] if c >= 0 else None for c in used.tolist()], codes)
        values: Any = column.values if column.exact is None else column.exact
        codes, distinct = pd.factorize(values, use_na_sentinel=False)
        return _Strata([*distinct.tolist()], codes)

    def sum(self, values: Floats) -> Floats:
        """Each stratum's total of one value for each row."""
        return np.asarray(np.bincount(self.codes, values, len(self.labels)), dtype=np.float64)

    def per_row(self, values: Mapping[Hashable, float]) -> Floats:
        """Look up each row's value by its stratum, with 1 for a stratum that has none."""
        return np.array([values.get(label, 1.0) for label in self.labels])[self.codes]
