"""Robust standard errors for the slopes of a fit with absorbed effects.

The sandwich of the demeaned columns is the slopes' part of that with dummy columns. Leverages are
another matter. A set that is nested in the clusters adds nothing to them, since each cluster fits
its own effects exactly; any other set must be given its dummy columns.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from linkfit.arrays import Integers
from linkfit.data.groups import Keys
from linkfit.fitting.fit import Fit
from linkfit.inference.absorbed.dummies import count_levels, with_dummies
from linkfit.inference.covariance.satterthwaite import Satterthwaite
from linkfit.inference.covariance.scores import ScoredChunk
from linkfit.messages import mention

_ENOUGH_DF = 100  # from which t is close to normal, whatever the exact number
_MOST_COLUMNS, _MOST_WORK = 200, 5e8


def crossing_sets(fit: Fit, columns: tuple[str, ...]) -> list[int]:
    """The absorbed sets that are nested in none of these columns of clusters."""

    def gather(chunk: ScoredChunk) -> list[Integers | Keys]:
        codes = [each[chunk.counted] for each in chunk.batch.rows.absorbed]
        return [*codes, *(chunk.keys([column]) for column in columns)]

    def is_nested(codes: Integers, keys: Keys) -> bool:
        one_each = np.empty(codes.max() + 1, keys.dtype)
        one_each[codes] = keys
        return bool((one_each[codes] == keys).all())

    count = len(fit.design.absorbed)
    arrays = list(map(np.concatenate, zip(*ScoredChunk.rows(fit).each(gather), strict=True)))
    return [k for k in range(count) if not any(is_nested(arrays[k], c) for c in arrays[count:])]


def through_dummies(
    fit: Fit, sets: list[int], sandwich: Callable[[Fit], Fit], tool: str = "This"
) -> Fit:
    """Give a fit the errors that ``sandwich`` finds once these sets have dummy columns."""
    instead = f"Use {mention('vcov', 'HC1')}, which needs no leverages."
    wide, basis = with_dummies(fit, sets, tool, instead), fit.layout.bases["mean"]
    slopes = wide.coefficients.combinations[len(wide.coefficients) - basis.width :]
    found = sandwich(replace(wide, coefficients=replace(fit.coefficients, combinations=slopes)))
    kept, constants = list(basis.kept), np.eye(wide.layout.size)[wide.layout.slices[0].stop :]
    change = np.vstack([np.linalg.solve(basis.transform[kept], slopes[kept]), constants])

    normal = found.normal
    roots = {n: change @ v for n, v in vars(normal).items() if n in ("root", "bread", "degenerate")}
    if isinstance(own_df := normal.own_df, Satterthwaite):
        own_df = Satterthwaite(tuple(replace(d, root=change @ d.root) for d in own_df.dimensions))
    return replace(
        fit,
        uncertainty=replace(normal, centre=fit.parameters, own_df=own_df, **roots),
        coefficients=replace(fit.coefficients, pinned=found.coefficients.pinned),
        errors=found.errors,
        notes=(*fit.notes, *found.notes[len(wide.notes) :]),
    )


def needs_exact_df(fit: Fit, sets: list[int]) -> bool:
    """Whether Satterthwaite's degrees of freedom are few enough to matter, and cheap to refine."""
    own_df, size = fit.uncertainty.own_df, count_levels(fit, sets) + fit.layout.size
    if not own_df or size > _MOST_COLUMNS or fit.design.rows_used * size**2 > _MOST_WORK:
        return False
    usable = fit.coefficients.combinations[fit.coefficients.have_std_errors]
    return bool((own_df.single(usable) < _ENOUGH_DF).any())
