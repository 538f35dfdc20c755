"""From scikit-learn's ``X`` to a table with named columns, checked by scikit-learn's rules."""

from typing import Any

import pandas as pd
from scipy import sparse
from sklearn.utils.validation import validate_data

from linkfit.errors import counted

MOST_DENSE_CELLS = 2**28
"""A sparse matrix is made dense, which takes 2 GB at this size."""


def table_of(estimator: Any, features: Any, *, reset: bool) -> pd.DataFrame:
    """The features, with no value missing. With ``reset``, the estimator learns their names."""
    if hasattr(features, "to_pandas"):
        features = features.to_pandas()
    if isinstance(features, pd.DataFrame) and not _is_numeric(features):
        validate_data(estimator, features, reset=reset, skip_check_array=True)
        _check_complete(features)
        table = features.reset_index(drop=True)
        # As a factor, a flag that is constant in one fold would have no contrast.
        for place, kind in enumerate(table.dtypes):
            if kind.kind == "b":
                table.isetitem(place, table.iloc[:, place].to_numpy(float))
    else:
        least = 2 if reset else 1
        numbers = validate_data(
            estimator, features, reset=reset, accept_sparse="csc", ensure_min_samples=least
        )
        table = pd.DataFrame(_dense(numbers) if sparse.issparse(numbers) else numbers, dtype=float)
    numbered = [f"x{place}" for place in range(table.shape[1])]
    return table.set_axis(list(getattr(estimator, "feature_names_in_", numbered)), axis=1)


def _is_numeric(frame: pd.DataFrame) -> bool:
    return all(kind.kind in "biufc" for kind in frame.dtypes)


def _check_complete(frame: pd.DataFrame) -> None:
    """`glm` would drop these rows, and an estimator must answer for every one."""
    for name, count in frame.isna().sum().items():
        if count:
            raise ValueError(
                f"Input X contains NaN: {name!r} is missing in {counted(count, 'row')}. Drop "
                "those rows, or put a SimpleImputer before this estimator."
            )


def _dense(matrix: Any) -> Any:
    rows, columns = matrix.shape
    if rows * columns > MOST_DENSE_CELLS:
        raise ValueError(
            f"A sparse X is made dense, and its {rows:,} by {columns:,} cells are past the limit "
            f"of {MOST_DENSE_CELLS:,}. Give categories as columns of a data frame, not one-hot."
        )
    return matrix.toarray()
