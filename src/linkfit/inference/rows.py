"""Results with one row for each row of data."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.data.table import Table, open_data, row_labels
from linkfit.fitting.fit import Fit, Placed

Columns = Mapping[str, Floats]


def by_row(fit: Fit, newdata: object, compute: Callable[[Placed], Columns]) -> pd.DataFrame:
    """Compute some columns chunk by chunk, and label their rows as the data does.

    New data give one row out for each row in, with NaN where an input is missing. Without new
    data, the rows are those that were fitted.
    """

    def fitted(placed: Placed) -> tuple[np.ndarray, Columns]:
        return placed.batch.rows.places, compute(placed)

    def new(table: Table) -> tuple[np.ndarray, Columns]:
        positions, columns = fitted(fit.place(table))
        padded = {name: np.full(table.rows, np.nan) for name in columns}
        for name, values in columns.items():
            padded[name][positions - table.start] = values
        return table.start + np.arange(table.rows), padded

    data = fit.model.data if newdata is None else open_data(newdata)
    pieces = fit.fitted_rows().each(fitted) if newdata is None else data.each(new)
    positions, chunks = zip(*pieces, strict=True)
    joined = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
    return pd.DataFrame(joined, index=row_labels(data, np.concatenate(positions)), copy=False)
