"""Fit several models to the rows that every one of them can use."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

import linkfit as lf
from linkfit.arrays import Booleans
from linkfit.cli.family import TWO_PARTS, Choice
from linkfit.cli.modelling import Modelling
from linkfit.data.columns import Column, Factor
from linkfit.data.source import Source
from linkfit.data.table import Table
from linkfit.design.design import Design
from linkfit.errors import DataError, counted


def fits_to_common_rows(
    modelling: Modelling, choices: Sequence[Choice], data: Source[Table]
) -> tuple[list["lf.Result"], list[str]]:
    """The fits; and a sentence, if agreeing on the rows cost any."""
    some_two_part = any(choice.family in TWO_PARTS for choice in choices)

    def fit(choice: Choice, rows: Source[Table]) -> "lf.Result":
        spared = some_two_part and choice.family not in TWO_PARTS
        return (replace(modelling, zero=None) if spared else modelling).fit(choice, rows)

    models = [fit(choice, data) for choice in choices]
    designs = [model.design for model in models]
    if all(design.rows_used == design.rows_total for design in designs):
        return models, []
    common = data.sum(lambda table: int(_usable(designs, table).sum()))
    if all(design.rows_used == common for design in designs):
        return models, []
    if not common:
        raise DataError("No row is complete for every model, so they cannot be compared.")
    narrowed = data.map(partial(_narrowed, designs))
    models = [fit(choice, narrowed) for choice in choices]
    if any(model.design.rows_used != common for model in models):
        raise DataError("These models cannot be given the same rows. Drop the incomplete ones.")
    sentence = (
        f"The models lack values in different rows, so all are fitted to the "
        f"{counted(common, 'row')}, of {designs[0].rows_total:,}, that every one can use."
    )
    return models, [sentence]


def _usable(designs: Sequence[Design], table: Table) -> Booleans:
    places = [np.asarray(design.rows(table).positions, np.intp) for design in designs]
    return np.bincount(np.concatenate(places) - table.start, minlength=table.rows) == len(designs)


def _narrowed(designs: Sequence[Design], table: Table) -> Table:
    """The other rows lose their values but keep their places, which a survey's design needs."""
    names = {name for each in designs for name in (*each.response.variables, *each.variables)}
    unwanted = ~_usable(designs, table)
    return table.with_columns({name: _blanked(table[name], unwanted) for name in names})


def _blanked(column: Column, where: Booleans) -> Column:
    if isinstance(column, Factor):
        return replace(column, codes=np.where(where, -1, column.codes))
    return replace(column, values=np.where(where, np.nan, column.values))
