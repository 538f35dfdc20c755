"""The ways to code a factor's k levels in k - 1 columns."""

from functools import lru_cache

import numpy as np

from linkfit.arrays import Floats

CONTRASTS = ("treatment", "sum", "poly", "helmert")


def contrast_names(contrast: str, levels: tuple[str, ...]) -> tuple[str, ...]:
    """What each column is called: after the level that it sets apart, or its degree.

    >>> contrast_names("sum", ("a", "b", "c")), contrast_names("poly", ("a", "b", "c"))
    (('a', 'b'), ('.L', '.Q'))
    """
    if contrast == "poly":
        return (".L", ".Q", ".C", *(f"^{k}" for k in range(4, len(levels))))[: len(levels) - 1]
    return levels[:-1] if contrast == "sum" else levels[1:]


@lru_cache(maxsize=16)
def contrast_columns(contrast: str, count: int) -> Floats:
    """One row for each column of the contrast, holding its value at each level.

    Treatment contrasts need none: they stay as codes.
    """
    if contrast == "sum":
        return np.hstack([np.eye(count - 1), np.full((count - 1, 1), -1.0)])
    degrees = np.arange(1.0, count)
    if contrast == "helmert":
        return np.eye(count - 1, count, 1) * degrees[:, None] - np.tri(count - 1, count)
    # The eigenvectors of a recurrence's Jacobi matrix hold its orthonormal polynomials at the
    # points (Golub and Welsch, 1969). Unlike a QR of powers, this stays exact for many levels.
    recurrence = degrees * np.sqrt((count**2 - degrees**2) / (4 * degrees**2 - 1))
    vectors = np.linalg.eigh(np.diag(recurrence, -1)).eigenvectors
    return np.ascontiguousarray((vectors * np.sign(vectors[0]))[1:])
