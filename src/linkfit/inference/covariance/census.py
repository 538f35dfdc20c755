"""What a survey's design says of a whole table: each stratum's units and their share."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from math import inf
from typing import NamedTuple

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.columns import Numbers
from linkfit.data.groups import Members, keys_of, over_units
from linkfit.data.ids import check_ids
from linkfit.data.source import Source
from linkfit.data.table import Table
from linkfit.design.expression import evaluate_column
from linkfit.design.frame import Inputs
from linkfit.design.values import arrays_of
from linkfit.errors import DataError, counted, no_such_column
from linkfit.inference.covariance.design import SurveyDesign, columns_of, unit_columns, where
from linkfit.inference.covariance.strata import Strata


def census(
    design: SurveyDesign, data: Source[Table], inputs: Inputs
) -> tuple[dict[Hashable, float], dict[Hashable, float], float]:
    """Each stratum's units and the share of its population that they are; and the mean weight."""
    data.expect(columns_of(design).values())
    frequency = partial(_frequency, inputs)
    if "frequency" in inputs.extras:
        data = data.map(lambda table: table.take(np.flatnonzero(frequency(table) > 0)))
    _check_present(data, columns_of(design))
    for role, name in ("strata", design.strata), ("ids", design.ids):
        if name is not None:
            check_ids(data, name, role)
    strata = data.reduce(lambda table: _tallies(design, table, frequency(table)), _merged)
    rows = {label: each.rows for label, each in strata.items()}
    sizes = _units(design, data, list(strata)) if design.ids else rows
    fractions = _fractions(design, strata, sizes)
    weight = sum(each.weight for each in strata.values())
    if design.weights is None and design.fpc is not None:
        weight = sum(count / fractions[label] for label, count in rows.items())
    if not weight:
        raise DataError(f"The sampling weights in {design.weights!r} are all 0.")
    return sizes, fractions, weight / sum(rows.values())


class _Tally(NamedTuple):
    """Some rows of one stratum."""

    rows: float
    weight: float
    least_fpc: float
    most_fpc: float


def _tallies(design: SurveyDesign, table: Table, copies: Floats) -> dict[Hashable, _Tally]:
    strata = Strata.of(table, design.strata)
    weights = 1.0 if design.weights is None else _amounts(table, "weights", design.weights)
    least, most = np.full((2, len(strata.labels)), [[inf], [-inf]])
    if design.fpc is not None:
        given = _amounts(table, "fpc", design.fpc)
        np.minimum.at(least, strata.codes, given)
        np.maximum.at(most, strata.codes, given)
    tallies = np.column_stack([strata.sum(copies), strata.sum(copies * weights), least, most])
    return dict(zip(strata.labels, map(_Tally._make, tallies.tolist()), strict=True))


def _merged(left: dict[Hashable, _Tally], right: dict[Hashable, _Tally]) -> dict[Hashable, _Tally]:
    both = left | right
    for label in left.keys() & right.keys():
        rows, weight, least, most = zip(left[label], right[label], strict=True)
        both[label] = _Tally(sum(rows), sum(weight), min(least), max(most))
    return both


def _units(
    design: SurveyDesign, data: Source[Table], strata: Sequence[Hashable]
) -> dict[Hashable, float]:
    """The units in each stratum. A unit's stratum is the mean of those of its rows."""
    names, places = unit_columns(design), {label: place for place, label in enumerate(strata)}

    def members(table: Table) -> Members:
        own = Strata.of(table, design.strata).spread(places)
        return Members(keys_of(table, names), np.column_stack([own, np.ones_like(own)]).__getitem__)

    def count(totals: Floats) -> Floats:
        own = np.rint(totals[:, 0] / totals[:, 1]).astype(np.intp)
        return np.bincount(own, minlength=len(strata)).astype(np.float64)

    _, counts = over_units(data, members, count, width=2, names=names)
    return dict(zip(strata, counts.tolist(), strict=True))


def _fractions(
    design: SurveyDesign, strata: Mapping[Hashable, _Tally], sizes: Mapping[Hashable, float]
) -> dict[Hashable, float]:
    """The sampled share of each stratum, from population sizes or from the shares themselves."""
    if (name := design.fpc) is None:
        return dict.fromkeys(sizes, 0.0)
    given = {label: each.most_fpc for label, each in strata.items()}
    meaning = "It is the number of units in a stratum's population, or the fraction sampled."
    if varying := [label for label, each in strata.items() if each.least_fpc < each.most_fpc]:
        raise DataError(f"The fpc column {name!r} varies {where(design, varying)}. {meaning}")
    if max(given.values()) > 1:
        if small := [label for label, size in sizes.items() if given[label] < size]:
            raise DataError(
                f"The fpc column {name!r} is {given[small[0]]:g} {where(design, small[:1])}, "
                f"which is less than the {counted(sizes[small[0]], 'unit')} sampled. {meaning}"
            )
        given = {label: size / given[label] for label, size in sizes.items()}
    if design.weights is None and not all(given.values()):
        raise DataError(f"By {name!r}, a population is infinite. Give SurveyDesign(weights=...).")
    return given


def _frequency(inputs: Inputs, table: Table) -> Floats:
    """The frequency of every row, complete or not."""
    if "frequency" not in inputs.extras:
        return np.ones(table.rows)
    return arrays_of(evaluate_column(inputs.expressions[inputs.extras["frequency"]], table))[0]


def _check_present(data: Source[Table], columns: Mapping[str, str]) -> None:
    if not columns:
        return

    def gaps(table: Table) -> list[tuple[int, str | None]]:
        for role, name in columns.items():
            if name not in table:
                hint = no_such_column(name, table.names)
                raise DataError(f"SurveyDesign({role}=...) takes a column's name. {hint}")
        missing = (table[name].missing() for name in columns.values())
        return [(int(m.sum()), table.first_row(m) if m.any() else None) for m in missing]

    found = data.reduce(
        gaps, lambda *both: [(a[0] + b[0], a[1] or b[1]) for a, b in zip(*both, strict=True)]
    )
    for (role, name), (count, first) in zip(columns.items(), found, strict=True):
        if count:
            remedy = "Give them a weight of 0" if role == "weights" else "Fill it in"
            raise DataError(
                f"The {role} column {name!r} is missing in {counted(count, 'row')} (first: "
                f"{first}), but every row has its place in the design, even one that the model "
                f"drops. {remedy} or, if those rows are no part of the sample, leave them out."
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
