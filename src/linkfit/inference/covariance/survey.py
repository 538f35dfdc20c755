"""Survey designs: the weights that they give a fit, and the variance that they imply."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.columns import Numbers, label_of
from linkfit.data.source import Source
from linkfit.data.table import Table, no_such_column
from linkfit.design.expression import evaluate_column
from linkfit.design.frame import Inputs
from linkfit.design.syntax import quoted
from linkfit.design.values import arrays_of
from linkfit.engine.batch import Batch
from linkfit.errors import DataError, NotApplicableError, OptionError, counted, listing
from linkfit.fitting.fit import Fit
from linkfit.fitting.problem import Model
from linkfit.fitting.statistics import Statistics
from linkfit.inference.covariance.groups import Groups, Key, merged
from linkfit.inference.covariance.meat import (
    FEWEST_DF,
    Meat,
    group_numbers,
    row_numbers,
)
from linkfit.inference.covariance.scores import Scored, score_totals

_DERIVED = "(weights)"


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
                    f"{role}= takes the name of one column, not {type(name).__name__}.{stages}"
                )

    @property
    def _columns(self) -> dict[str, str]:
        return {role: name for role, name in vars(self).items() if name is not None}

    @property
    def _stratum(self) -> list[str]:
        """The columns that tell strata apart."""
        return [] if self.strata is None else [self.strata]

    @property
    def _unit(self) -> list[str]:
        """The same for sampling units; without ids, only as far as their strata."""
        return self._stratum if self.ids is None else [*self._stratum, self.ids]


@dataclass(frozen=True)
class Sample:
    """A design with what it says of the whole table, rows that a model drops included."""

    design: SurveyDesign
    sizes: Mapping[Key, float]
    """The units sampled in each stratum."""

    fractions: Mapping[Key, float]
    """The share of each stratum's population that they are."""

    mean_weight: float

    @staticmethod
    def of(design: SurveyDesign, model: Model) -> "Sample":
        """Count the units of each stratum, and check the design against a model's data."""
        data, frequency = model.data, partial(_frequency, model.design.inputs)
        if "frequency" in model.design.inputs.extras:
            data = data.map(lambda table: table.take(np.flatnonzero(frequency(table) > 0)))
        for role, name in design._columns.items():
            _check_present(data, role, name)

        def tally(table: Table) -> tuple[list[Key], Floats]:
            groups = Groups.of(table, design._unit)
            copies = frequency(table)
            weights = 1.0 if design.weights is None else _amounts(table, "weights", design.weights)
            return groups.keys, np.column_stack([groups.sum(copies), groups.sum(copies * weights)])

        places, totals = merged(data.each(tally))
        (rows, weights), strata = totals.T, _strata_of(design, places)
        sizes = Counter(strata) if design.ids else dict(zip(strata, rows.tolist(), strict=True))
        fractions = _fractions(design, data, sizes)
        if design.weights is None and design.fpc is not None:
            weights = rows / np.array([fractions[stratum] for stratum in strata])
        if not weights.any():
            raise DataError(f"The sampling weights in {design.weights!r} are all 0.")
        return Sample(design, sizes, fractions, float(weights.sum() / rows.sum()))

    def weighted(self, data: Source[Table]) -> tuple[Source[Table], str] | None:
        """The data and an expression for its weights, if it has any. As in R, they average 1."""
        if self.design.weights is not None:
            return data, f"{quoted(self.design.weights)} / {self.mean_weight!r}"
        return None if self.design.fpc is None else (data.map(self._with_weights), _DERIVED)

    def meat(self, fit: Fit, bread: Floats) -> Meat:
        """The variance of the units' total scores about the means of their strata."""
        design, rows = self.design, Scored.rows(fit)
        places, totals = score_totals(rows, design._unit)
        strata = _strata_of(design, places)
        scales = self._scales(list(dict.fromkeys(strata)))
        units = len(places) if design.ids else fit.statistics.nobs
        if (df := units - len(scales)) < FEWEST_DF:
            raise NotApplicableError(
                f"The rows used come from {_count(units, len(scales))}, which leaves "
                f"{counted(df, 'degree')} of freedom: at least {FEWEST_DF} are needed for "
                "design-based errors to mean anything. Check that ids= names the sampling units."
            )
        if design.ids:
            scaled = totals * np.sqrt([scales[stratum] for stratum in strata])[:, None]
            squares = scaled.T @ scaled
        else:
            squares = rows.sum(lambda chunk: chunk.squares(chunk.by_group(design._stratum, scales)))
        # A unit with no row in the model has a total of 0, but it still counts towards the mean.
        sums = np.zeros((len(scales), totals.shape[1]))
        order = {stratum: place for place, stratum in enumerate(scales)}
        np.add.at(sums, [order[stratum] for stratum in strata], totals)
        centring = np.array([scale / self.sizes[stratum] for stratum, scale in scales.items()])
        statistics = SurveyStatistics(fit.maximum, df)
        roles = "".join(f", {role} {name}" for role, name in design._columns.items())
        return Meat(
            squares - (sums.T * centring) @ sums,
            f"survey design ({_count(sum(self.sizes.values()), len(self.sizes))}{roles})",
            statistics,
            df=statistics.df_resid,
            unit="sampling unit",
            unit_numbers=partial(group_numbers, design._unit, places)
            if design.ids
            else row_numbers,
        )

    def _scales(self, strata: list[Key]) -> dict[Key, float]:
        """What each stratum's sum of squares is multiplied by."""
        sampled = [stratum for stratum in strata if self.fractions[stratum] < 1]
        if not sampled:
            raise NotApplicableError(
                f"By {self.design.fpc!r}, the whole population was sampled, so there is no "
                "sampling error. To generalise beyond that population, leave out fpc=."
            )
        lonely = [stratum for stratum in sampled if self.sizes[stratum] == 1]
        if lonely and self.design.strata:
            raise DataError(
                f"There is only one sampling unit {_where(self.design, lonely)}, and a stratum's "
                "variance takes two to estimate. Merge each such stratum with a similar one or, "
                "if its unit was certain to be chosen, say so with an fpc of 1."
            )
        sizes = {stratum: max(self.sizes[stratum], 2) for stratum in strata}
        return {key: (1 - self.fractions[key]) * size / (size - 1) for key, size in sizes.items()}

    def _with_weights(self, table: Table) -> Table:
        # A row that is in no stratum has a frequency of 0, or none, and is not fitted.
        keys, codes = Groups.of(table, self.design._stratum)
        fractions = np.array([self.fractions.get(key, 1.0) for key in keys])
        return table.with_columns({_DERIVED: 1 / (fractions[codes] * self.mean_weight)})


@dataclass(frozen=True)
class SurveyStatistics(Statistics):
    """The measures of a survey fit, whose dispersion is that of ``summary.svyglm``."""

    @cached_property
    def dispersion(self) -> float:
        """1 where the family fixes it, and otherwise the weighted variance of Pearson residuals."""
        objective = self.maximum.objective
        if not objective.family.estimates_dispersion:
            return 1.0

        def moments(batch: Batch) -> Floats:
            outcome, eta = batch.outcome, objective.eta(batch, self.maximum.optimum.parameters)
            sampling = batch.rows.extras.get("weights", 1.0)
            residuals = objective.family.pearson(outcome, eta)
            residuals, weights = (
                residuals * np.sqrt(outcome.precision / sampling),
                outcome.copies * sampling,
            )
            sums = [np.sum(weights * residuals**power, where=weights > 0) for power in range(3)]
            return np.array(
                [*sums, len(batch) if outcome.frequency is None else outcome.frequency.sum()]
            )

        # R divides by the rows, which is the total weight unless some were dropped.
        weight, first, second, rows = objective.batches.sum(moments)
        return float((second - first**2 / weight) / rows * self.nobs / (self.nobs - 1))


def _frequency(inputs: Inputs, table: Table) -> Floats:
    """The frequency of every row, complete or not."""
    if "frequency" not in inputs.extras:
        return np.ones(table.rows)
    return arrays_of(evaluate_column(inputs.expressions[inputs.extras["frequency"]], table))[0]


def _check_present(data: Source[Table], role: str, name: str) -> None:
    if name not in (table := data.first()):
        raise DataError(f"{role}= takes a column's name. {no_such_column(name, table.names)}")

    def gaps(table: Table) -> tuple[int, str | None]:
        missing = table[name].missing()
        return int(missing.sum()), table.first_row(missing) if missing.any() else None

    count, first = data.reduce(gaps, lambda a, b: (a[0] + b[0], a[1] or b[1]))
    if count:
        remedy = "Give them a weight of 0" if role == "weights" else "Fill it in"
        raise DataError(
            f"The {role} column {name!r} is missing in {counted(count, 'row')} (first: {first}), "
            "but every row has its place in the design, even one that the model drops. "
            f"{remedy} or, if those rows are no part of the sample, leave them out."
        )


def _amounts(table: Table, role: str, name: str) -> Floats:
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


def _fractions(
    design: SurveyDesign, data: Source[Table], sizes: Mapping[Key, float]
) -> dict[Key, float]:
    """The sampled share of each stratum, from population sizes or from the shares themselves."""
    if (name := design.fpc) is None:
        return dict.fromkeys(sizes, 0.0)

    def distinct(table: Table) -> set[tuple[Key, float]]:
        keys, codes = Groups.of(table, design._stratum)
        pairs = np.unique(np.rec.fromarrays([codes, _amounts(table, "fpc", name)])).tolist()
        return {(keys[code], value) for code, value in pairs}

    pairs = {pair for found in data.each(distinct) for pair in found}
    given, counts = dict(pairs), Counter(stratum for stratum, _ in pairs)
    meaning = "It is the number of units in a stratum's population, or the fraction sampled."
    if varying := [stratum for stratum in sizes if counts[stratum] > 1]:
        raise DataError(f"The fpc column {name!r} varies {_where(design, varying)}. {meaning}")
    if max(given.values()) > 1:
        if small := [stratum for stratum, size in sizes.items() if given[stratum] < size]:
            raise DataError(
                f"The fpc column {name!r} is {given[small[0]]:g} {_where(design, small[:1])}, "
                f"which is less than the {counted(sizes[small[0]], 'unit')} sampled. {meaning}"
            )
        given = {stratum: size / given[stratum] for stratum, size in sizes.items()}
    if design.weights is None and not all(given.values()):
        raise DataError(f"By {name!r}, a population is infinite, so weights= is needed too.")
    return given


def _strata_of(design: SurveyDesign, units: Mapping[Key, int]) -> list[Key]:
    depth = len(design._stratum)
    return [unit[:depth] for unit in units]


def _where(design: SurveyDesign, strata: list[Key]) -> str:
    if design.strata is None:
        return "in a sample with no strata"
    values = (label_of(value) if isinstance(value, float) else repr(value) for (value,) in strata)
    return f"where {design.strata!r} is {listing(values, conjunction='or', most=5)}"


def _count(units: float, strata: int) -> str:
    return counted(units, "unit") + (f" in {strata:,} strata" if strata > 1 else "")
