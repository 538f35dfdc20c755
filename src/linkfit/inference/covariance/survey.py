"""Survey designs, and their variance estimator by Taylor linearisation, as in R's ``svyglm``."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import inf
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linkfit.arrays import Floats, Integers
from linkfit.data.columns import Factor, Numbers, format_level
from linkfit.data.groups import GroupRows, group_keys, sum_by_code, sum_over_groups
from linkfit.data.source import Source
from linkfit.data.table import TableChunk
from linkfit.design.model_frame import ModelFrameSpec
from linkfit.engine.objective import RowBatch
from linkfit.errors import (
    DataError,
    NotApplicableError,
    OptionError,
    counted,
    listing,
    no_such_column,
    type_name,
)
from linkfit.fitting.fit import Fit
from linkfit.fitting.model import Model
from linkfit.fitting.statistics import Statistics
from linkfit.formula.expressions import evaluate_column
from linkfit.formula.parser import quote_name
from linkfit.formula.values import arrays_of
from linkfit.inference.covariance.scores import (
    MIN_DF,
    ClusterDimension,
    Meat,
    ScoredChunk,
    sum_score_products,
)
from linkfit.io.ambiguity import check_ids
from linkfit.keywords import checked_methods
from linkfit.messages import mention


@checked_methods
@dataclass(frozen=True, kw_only=True)
class SurveyDesign:
    """How a sample was drawn, as the names of columns: R's ``svydesign`` with ``nest=TRUE``.

    Parameters
    ----------
    ids
        The primary sampling units. The same id in two strata is two units. By default, each row
        is a unit.
    strata
        The strata, within which units were drawn independently. By default there is one.
    weights
        The sampling weights. By default they follow from ``fpc``, or else are equal.
    fpc
        For the finite-population correction: the number of units in each stratum's population,
        or the fraction of them that was sampled. By default the population is infinite.

    Examples
    --------
    >>> import linkfit as lf
    >>> design = lf.SurveyDesign(strata="stype", weights="pw", fpc="fpc")
    >>> m = lf.glm("api00 ~ ell + meals", lf.datasets.load("apistrat"), survey=design)
    >>> m.se.round(3).tolist(), m.df_resid
    ([8.759, 0.388, 0.276], 195)
    """

    ids: str | None = None
    strata: str | None = None
    weights: str | None = None
    fpc: str | None = None

    def __post_init__(self) -> None:
        for role, name in vars(self).items():
            if name is not None and not isinstance(name, str):
                stages = " With several stages, name the first." if role in ("ids", "fpc") else ""
                raise OptionError(
                    f"{role}= takes the name of one column, not {type_name(name)}.{stages}"
                )


def columns_of(design: SurveyDesign) -> dict[str, str]:
    """The columns that a design names, by role."""
    return {role: name for role, name in vars(design).items() if name is not None}


def _unit_columns(design: SurveyDesign) -> tuple[str, ...]:
    """The columns that identify sampling units; none if each row is a unit."""
    if design.ids is None:
        return ()
    return (design.ids,) if design.strata is None else (design.strata, design.ids)


def _describe_strata(design: SurveyDesign, strata: Sequence[Hashable]) -> str:
    """Describe some strata for a message, as in "where 'region' is 1 or 2"."""
    if design.strata is None:
        return "in a sample with no strata"
    values = (format_level(value) if isinstance(value, float) else repr(value) for value in strata)
    return f"where {design.strata!r} is {listing(values, conjunction='or', most=5)}"


_FPC_WEIGHTS = "(weights)"


@dataclass(frozen=True)
class SurveySample:
    """A survey design with its stratum sizes, counted over all rows, even those a model drops."""

    design: SurveyDesign
    sizes: Mapping[Hashable, float]
    """The units sampled in each stratum."""

    fractions: Mapping[Hashable, float]
    """The sampling fraction of each stratum."""

    mean_weight: float

    @staticmethod
    def of(design: SurveyDesign, model: Model) -> "SurveySample":
        """Count the units of each stratum, and check the design against a model's data."""
        return SurveySample(design, *_summarise_design(design, model.data, model.design.inputs))

    @staticmethod
    def of_table(design: SurveyDesign, data: Source[TableChunk]) -> "SurveySample":
        """As `of`, for a table whose rows have no frequencies."""
        return SurveySample(design, *_summarise_design(design, data, ModelFrameSpec({})))

    @property
    def unit_columns(self) -> tuple[str, ...]:
        """The columns that identify primary sampling units; none if each row is a unit."""
        return _unit_columns(self.design)

    def per_row(self, table: TableChunk, values: Mapping[Hashable, float]) -> Floats:
        """Look up each row's value by its stratum."""
        return _Strata.of(table, self.design.strata).per_row(values)

    def weighted(self, data: Source[TableChunk]) -> tuple[Source[TableChunk], str] | None:
        """The data and an expression for the sampling weights, scaled to average 1 as in R.

        None if the design has no weights.
        """
        if self.design.weights is not None:
            return data, f"{quote_name(self.design.weights)} / {self.mean_weight!r}"
        return None if self.design.fpc is None else (data.map(self._with_weights), _FPC_WEIGHTS)

    def meat(self, fit: Fit, bread: Floats) -> Meat:
        """The variance of the units' total scores about the means of their strata."""
        design, names = self.design, _unit_columns(self.design)
        totals = ScoredChunk.rows(fit).reduce(self._stratum_totals, _merge_scores)
        scales = self._scales(list(totals))
        rows = ScoredChunk.rows(fit).map(lambda chunk: self._scaled(chunk, scales))
        if names:
            units, squares = sum_score_products(rows, names, fit.layout.size)
        else:
            units, squares = fit.statistics.nobs, rows.sum(ScoredChunk.squares)
        if (df := units - len(scales)) < MIN_DF:
            raise NotApplicableError(
                f"The rows used come from {_describe_units(units, len(scales))}, which leaves "
                f"{counted(df, 'degree')} of freedom: at least {MIN_DF} are needed for "
                "design-based standard errors. Check that "
                f"{_mention('ids')} names the sampling units."
            )
        # A unit with no row in the model has a total of 0, but it still counts towards the mean.
        sums = np.array(list(totals.values()))
        centring = np.array([scale / self.sizes[stratum] for stratum, scale in scales.items()])
        statistics = SurveyStatistics(fit.solution, fit.likelihood, df)
        roles = "".join(f", {role} {name}" for role, name in columns_of(design).items())
        return Meat(
            (
                ClusterDimension(
                    names, squares - (sums.T * centring) @ sums, units, df, units / (units - 1)
                ),
            ),
            f"survey design ({_describe_units(sum(self.sizes.values()), len(self.sizes))}{roles})",
            statistics,
            df=statistics.df_resid,
            unit="sampling unit",
        )

    def covariance_of_totals(
        self, rows: Source[tuple[TableChunk, Floats]], width: int
    ) -> tuple[Floats, float]:
        """The covariance of the totals of some rows' weighted values, and its degrees of freedom.

        Each chunk has a row of ``width`` values for each of its rows. Other rows count as 0.
        """
        strata, names = self.design.strata, _unit_columns(self.design)

        def by_stratum(chunk: tuple[TableChunk, Floats]) -> Mapping[Hashable, Floats]:
            labels, codes = _Strata.of(chunk[0], strata)
            sums = sum_by_code(codes, len(labels), width, chunk[1].__getitem__)
            return dict(zip(labels, sums, strict=True))

        totals = rows.reduce(by_stratum, _merge_scores)
        scales = self._scales(list(totals))

        def scaled(chunk: tuple[TableChunk, Floats]) -> Floats:
            return chunk[1] * np.sqrt(_Strata.of(chunk[0], strata).per_row(scales))[:, None]

        def members(chunk: tuple[TableChunk, Floats]) -> GroupRows:
            return GroupRows(group_keys(chunk[0], names), scaled(chunk).__getitem__)

        if names:
            units, squares = sum_over_groups(rows, members, _gram, width=width, names=names)
        else:
            units, squares = rows.sum(lambda chunk: chunk[0].rows), rows.map(scaled).sum(_gram)
        sums = np.array(list(totals.values()))
        centring = np.array([scale / self.sizes[stratum] for stratum, scale in scales.items()])
        return squares - (sums.T * centring) @ sums, units - len(scales)

    def _stratum_totals(self, chunk: ScoredChunk) -> Mapping[Hashable, Floats]:
        """The total score of each stratum that has rows which count."""
        labels, codes = _Strata.of(chunk.counted_table, self.design.strata)
        totals = sum_by_code(codes, len(labels), chunk.batch.layout.size, chunk.parameter_scores)
        return dict(zip(labels, totals, strict=True))

    def _scaled(self, chunk: ScoredChunk, scales: Mapping[Hashable, float]) -> ScoredChunk:
        """Multiply each row's score by the square root of its stratum's factor."""
        own = _Strata.of(chunk.counted_table, self.design.strata).per_row(scales)
        scores = chunk.scores.copy()
        scores[:, chunk.counted] *= np.sqrt(own)
        return replace(chunk, scores=scores)

    def _scales(self, strata: Sequence[Hashable]) -> dict[Hashable, float]:
        """Each stratum's factor ``(1 - f) * n / (n - 1)``, for n units and sampling fraction f."""
        sampled = [stratum for stratum in strata if self.fractions[stratum] < 1]
        if not sampled:
            raise NotApplicableError(
                f"By {self.design.fpc!r}, the whole population was sampled, so there is no "
                "sampling error. To generalise beyond that population, leave out "
                f"{_mention('fpc')}."
            )
        singletons = [stratum for stratum in sampled if self.sizes[stratum] == 1]
        if singletons and self.design.strata:
            raise DataError(
                f"There is only one sampling unit {_describe_strata(self.design, singletons)}, and "
                "a stratum's variance cannot be estimated from fewer than two. Merge each such "
                "stratum with a similar one or, if its unit was certain to be chosen, say so with "
                "an fpc of 1."
            )
        sizes = {stratum: max(self.sizes[stratum], 2) for stratum in strata}
        return {key: (1 - self.fractions[key]) * size / (size - 1) for key, size in sizes.items()}

    def _with_weights(self, table: TableChunk) -> TableChunk:
        # A row that is in no stratum has a frequency of 0, or none, and is not fitted.
        fractions = _Strata.of(table, self.design.strata).per_row(self.fractions)
        return table.with_columns({_FPC_WEIGHTS: 1 / (fractions * self.mean_weight)})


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
) -> tuple[dict[Hashable, float], dict[Hashable, float], float]:
    """Validate the design; return stratum sizes, sampling fractions and the mean weight."""
    data.expect(columns_of(design).values())
    frequency = partial(_frequency, inputs)
    if "frequency" in inputs.extras:
        data = data.map(lambda table: table.take(np.flatnonzero(frequency(table) > 0)))
    _check_present(data, columns_of(design))
    for role, name in ("strata", design.strata), ("ids", design.ids):
        if name is not None:
            check_ids(data, name, role)
    strata = data.reduce(
        lambda table: _total_by_stratum(design, table, frequency(table)), _merge_totals
    )
    rows = {label: each.rows for label, each in strata.items()}
    sizes = _count_units(design, data, list(strata)) if design.ids else rows
    fractions = _fractions(design, strata, sizes)
    weight = sum(each.weight for each in strata.values())
    if design.weights is None and design.fpc is not None:
        weight = sum(count / fractions[label] for label, count in rows.items())
    if not weight:
        raise DataError(f"The sampling weights in {design.weights!r} are all 0.")
    return sizes, fractions, weight / sum(rows.values())


class _StratumTotals(NamedTuple):
    """The row count, total weight and range of the fpc in some rows of one stratum."""

    rows: float
    weight: float
    min_fpc: float
    max_fpc: float


def _total_by_stratum(
    design: SurveyDesign, table: TableChunk, copies: Floats
) -> dict[Hashable, _StratumTotals]:
    strata = _Strata.of(table, design.strata)
    weights = (
        1.0 if design.weights is None else _read_non_negative(table, "weights", design.weights)
    )
    least, most = np.full((2, len(strata.labels)), [[inf], [-inf]])
    if design.fpc is not None:
        given = _read_non_negative(table, "fpc", design.fpc)
        np.minimum.at(least, strata.codes, given)
        np.maximum.at(most, strata.codes, given)
    tallies = np.column_stack([strata.sum(copies), strata.sum(copies * weights), least, most])
    return dict(zip(strata.labels, map(_StratumTotals._make, tallies.tolist()), strict=True))


def _merge_totals(
    left: dict[Hashable, _StratumTotals], right: dict[Hashable, _StratumTotals]
) -> dict[Hashable, _StratumTotals]:
    both = left | right
    for label in left.keys() & right.keys():
        rows, weight, least, most = zip(left[label], right[label], strict=True)
        both[label] = _StratumTotals(sum(rows), sum(weight), min(least), max(most))
    return both


def _count_units(
    design: SurveyDesign, data: Source[TableChunk], strata: Sequence[Hashable]
) -> dict[Hashable, float]:
    """Count the sampling units in each stratum.

    Only sums are kept for a unit, so its stratum's index is recovered as the mean over its rows.
    """
    names, places = _unit_columns(design), {label: place for place, label in enumerate(strata)}

    def members(table: TableChunk) -> GroupRows:
        own = _Strata.of(table, design.strata).per_row(places)
        return GroupRows(
            group_keys(table, names), np.column_stack([own, np.ones_like(own)]).__getitem__
        )

    def count(totals: Floats) -> Floats:
        own = np.rint(totals[:, 0] / totals[:, 1]).astype(np.intp)
        return np.bincount(own, minlength=len(strata)).astype(np.float64)

    _, counts = sum_over_groups(data, members, count, width=2, names=names)
    return dict(zip(strata, counts.tolist(), strict=True))


def _fractions(
    design: SurveyDesign, strata: Mapping[Hashable, _StratumTotals], sizes: Mapping[Hashable, float]
) -> dict[Hashable, float]:
    """Each stratum's sampling fraction, from an fpc column of population sizes or of fractions."""
    if (name := design.fpc) is None:
        return dict.fromkeys(sizes, 0.0)
    given = {label: each.max_fpc for label, each in strata.items()}
    meaning = "It is the number of units in a stratum's population, or the fraction sampled."
    if varying := [label for label, each in strata.items() if each.min_fpc < each.max_fpc]:
        raise DataError(
            f"The fpc column {name!r} varies {_describe_strata(design, varying)}. {meaning}"
        )
    if max(given.values()) > 1:
        if small := [label for label, size in sizes.items() if given[label] < size]:
            raise DataError(
                f"The fpc column {name!r} is {given[small[0]]:g} "
                f"{_describe_strata(design, small[:1])}, "
                f"which is less than the {counted(sizes[small[0]], 'unit')} sampled. {meaning}"
            )
        given = {label: size / given[label] for label, size in sizes.items()}
    if design.weights is None and not all(given.values()):
        raise DataError(f"By {name!r}, a population is infinite. Give {_mention('weights')}.")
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
        for role, name in columns.items():
            if name not in table:
                hint = no_such_column(name, table.names)
                raise DataError(f"{_mention(role)} takes a column's name. {hint}")
        missing = (table[name].missing() for name in columns.values())
        return [(int(m.sum()), table.first_row(m) if m.any() else None) for m in missing]

    found = data.reduce(
        count_missing,
        lambda *both: [(a[0] + b[0], a[1] or b[1]) for a, b in zip(*both, strict=True)],
    )
    for (role, name), (count, first) in zip(columns.items(), found, strict=True):
        if count:
            remedy = "Give them a weight of 0" if role == "weights" else "Fill it in"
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


def _merge_scores(
    left: Mapping[Hashable, Floats], right: Mapping[Hashable, Floats]
) -> Mapping[Hashable, Floats]:
    """Add up two chunks' totals for each stratum."""
    return {**left, **{s: left[s] + totals if s in left else totals for s, totals in right.items()}}


def _mention(role: str) -> str:
    return mention(f"survey_{role}", python=f"SurveyDesign({role}=...)")
