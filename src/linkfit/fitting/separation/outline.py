"""Prepare a separated fit to predict new rows, by its cone's facets or enclosing ellipsoids."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import combinations
from typing import Any

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.source import single_threaded_blas
from linkfit.design.design import Design
from linkfit.engine.objective import ParameterLayout, RowBatch
from linkfit.families import Multinomial
from linkfit.fitting.maximize import Maximum
from linkfit.fitting.separation.certificates import lengths, nonnegative_fit
from linkfit.fitting.separation.ellipsoids import Ellipsoid, ExtremeRays, enclosing, rays_within
from linkfit.fitting.separation.limit import SeparationLimit, distinct
from linkfit.fitting.statistics import Coefficients

_FEW_FACETS = 12
_MOST_PAIRED_CLASSES = 10
_MOST_ADDED_FACETS = 4_000  # fitted rows that join the facets because they would be undetermined


def prepare_prediction(maximum: Maximum, coefficients: Coefficients) -> Maximum:
    """Arrange for the limit to be prepared for prediction, which many fits never need."""
    if (limit := maximum.separation) is None:
        return maximum
    limit = replace(limit, preparation=None)
    preparation = _Once(partial(_prepared, limit, maximum, coefficients))
    if not (limit.complete or maximum.objective.batches.in_memory):
        preparation()  # it reads the rows, which may not be there later
    return replace(maximum, separation=replace(limit, preparation=preparation))


class _Once:
    """A preparation that runs once, however many threads ask. It is pickled as its result."""

    def __init__(self, prepare: Callable[[], SeparationLimit]) -> None:
        self.prepare, self.lock = cache(prepare), threading.Lock()

    def __call__(self) -> SeparationLimit:
        with self.lock:
            return self.prepare()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (replace, self())


def _prepared(
    limit: SeparationLimit, maximum: Maximum, coefficients: Coefficients
) -> SeparationLimit:
    """Add what the limit needs for prediction: its extreme facets if few, or else ellipsoids."""
    exact = along_levels_or_one_column(maximum.problem.model.design, coefficients)

    def prepare(limit: SeparationLimit) -> SeparationLimit:
        if limit.is_simplicial:
            return limit
        most = max(2 * len(limit.inside), _FEW_FACETS)
        if exact and (extreme := _extreme_facets(limit, most)) is not None:
            return replace(limit, extreme=extreme)
        outline = outline_of(maximum.problem.layout, limit)
        return replace(limit, outline=outline, edges=_extreme_rays(limit, outline))

    with np.errstate(all="ignore"), single_threaded_blas():  # the matrices are too thin to share
        ready = prepare(limit)
        if not limit.complete and len(further := _undetermined_facets(maximum, ready)):
            ready = prepare(replace(limit, facets=np.vstack([limit.facets, further])))
            if ready.outline is not None:  # the new one may leave out rows that the first covered
                further = _undetermined_facets(maximum, ready)
                ready = replace(ready, facets=np.vstack([ready.facets, further]))
    return ready


def outline_of(layout: ParameterLayout, limit: SeparationLimit) -> tuple[Ellipsoid, ...]:
    """Enclose the cone in ellipsoids. The odds of each pair of classes get one of their own."""
    classes = [limit.space[indices] for indices in layout.slices]
    few = isinstance(layout.family, Multinomial) and len(classes) < _MOST_PAIRED_CLASSES
    pairs = combinations([0 * classes[0], *classes] if few else [], 2)
    return enclosing(limit.facets, limit.inside, limit.slack, (a - b for a, b in pairs))


def _extreme_rays(
    limit: SeparationLimit, outline: tuple[Ellipsoid, ...]
) -> tuple[ExtremeRays, ...]:
    """The cone's extreme rays or, if too many, those within each ellipsoid's subspace."""
    within = partial(rays_within, limit.facets, limit.inside, tolerance=limit.slack)
    if whole := within(np.zeros((len(limit.inside), 0))):
        return (whole,)
    subspaces = {each.free.tobytes(): each.free for each in outline if each.free.size}
    return tuple(filter(None, map(within, subspaces.values())))


def along_levels_or_one_column(design: Design, coefficients: Coefficients) -> bool:
    """Whether the terms in the limit read only factors, or one number and at most one factor."""
    columns = set[str]()
    for predictor, column in (
        coefficients.items[index] for index in separated_coefficients(coefficients)
    ):
        if predictor.part and column.term is not None:
            columns.update(design.parts[predictor.part].terms[column.term].variables)
    numeric = sum(not design.variables[name].levels for name in columns)
    return numeric == 0 or (numeric == 1 and len(columns) <= 2)


def separated_coefficients(coefficients: Coefficients) -> list[int]:
    """The indices of the coefficients that have no finite estimate because of separation."""
    return np.flatnonzero(~coefficients.finite & ~coefficients.aliased).tolist()


def _extreme_facets(limit: SeparationLimit, most: int) -> Floats | None:
    """The facets that the others do not imply, unless there are too many.

    A direction that the ones found so far allow, but some facet does not, leads to the next: the
    first facet that is crossed on the way there from inside the cone (Clarkson, 1994).
    """
    kept, pending = limit.corners, limit.facets[limit.facets @ limit.inside > 0]
    while len(pending) and len(kept) <= 2 * most:
        settled, counterexample = limit.decide_row(0, pending, kept)
        if counterexample is None:
            pending = pending[~settled]
        else:
            first = np.argmin(pending @ counterexample / (pending @ limit.inside))
            kept, pending = np.vstack([kept, pending[first]]), np.delete(pending, first, axis=0)
    if len(pending):
        return None
    for index in reversed(range(len(kept))):  # a tie may have let in one that is not extreme
        if nonnegative_fit(others := np.delete(kept, index, axis=0), kept[index])[1] < 1e-10:
            kept = others
    return kept if len(kept) <= most else None


def _undetermined_facets(maximum: Maximum, limit: SeparationLimit) -> Floats:
    """The facets of the fitted rows that the limit would leave undetermined as new rows."""
    family, direction = maximum.objective.family, limit.direction

    def merge(*rows: Floats) -> Floats:
        stacked = np.vstack(rows)
        stacked = stacked[distinct(stacked, limit.zero_tolerance)[0]]
        return stacked[np.argsort(stacked @ limit.inside, kind="stable")[:_MOST_ADDED_FACETS]]

    def undetermined(batch: RowBatch) -> Floats:
        found = []
        for weights, _ in family.margins(batch.outcome):
            side = maximum.objective.scale.sign_of((weights * batch.times(direction)).sum(axis=0))
            weights = weights * side * (batch.outcome.copies > 0)
            rows = np.flatnonzero(np.isnan(limit.signs_in(batch, weights)))
            slopes = batch.jacobian(weights, rows) @ limit.space
            found.append(slopes / lengths(slopes)[:, None])
        return merge(*found)

    return maximum.objective.batches.reduce(undetermined, merge)
