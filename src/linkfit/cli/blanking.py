"""Make some of a column's values missing."""

from dataclasses import replace

import numpy as np

from linkfit.arrays import Booleans
from linkfit.data.columns import Column, Factor


def blanked(column: Column, where: Booleans) -> Column:
    """The column, with no value in these rows."""
    if isinstance(column, Factor):
        return replace(column, codes=np.where(where, -1, column.codes))
    return replace(column, values=np.where(where, np.nan, column.values))
