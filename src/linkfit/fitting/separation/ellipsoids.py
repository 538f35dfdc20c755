"""The geometry of the cone of separating directions: enclosing ellipsoids and extreme rays.

A row "rises" along a direction if their inner product is not negative. One that rises along every
direction in an enclosing ellipsoid does so along every one in the cone. That takes one product to
test, where the cone itself takes an optimisation for each row. And an ellipsoid is, like a
covariance, a sum over the rows, so it can be saved, whereas each facet of the cone is a data row.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from linkfit.arrays import Booleans, Floats
from linkfit.fitting.separation.certificates import lengths, nonnegative_fit

_MOST_WORK = 10**9  # facets times squared dimensions, over all the steps of one search
_FEWEST_STEPS, _MOST_STEPS = 20, 60
_MOST_PAIRED = 200  # facets whose products tighten an ellipsoid
_MOST_ROUNDS = 120  # of tightening it
_MOST_ELLIPSOIDS = 40
_PATIENCE = 12  # facets that may lead to no new ellipsoid
_FEW_DIMENSIONS, _MOST_EDGES = 6, 2_000


@dataclass(frozen=True)
class Ellipsoid:
    """The directions ``centre + axes @ v + free @ w``, for ``|v| <= 1`` and any ``w``."""

    centre: Floats
    axes: Floats

    free: Floats
    """Orthonormal directions in which it is unbounded."""

    def raises(self, rows: Floats, tolerance: float) -> Booleans:
        """Which rows rise along all its directions, apart from the free ones."""
        return rows @ self.centre >= lengths(rows @ self.axes)


@dataclass(frozen=True)
class ExtremeRays:
    """A cone given by its extreme rays: their non-negative combinations, plus any of ``free``.

    In a few dimensions this is the separating cone itself. It discloses data rows, so it is never
    saved.
    """

    directions: Floats
    free: Floats

    def raises(self, rows: Floats, tolerance: float) -> Booleans:
        """Which rows rise along all its directions, apart from the free ones."""
        found = np.ones(len(rows), dtype=bool)
        for some in np.array_split(self.directions, len(self.directions) // 64 + 1):
            found[found] = (some @ rows[found].T).min(axis=0) > -tolerance
        return found


def covered(shapes: Sequence[Ellipsoid | ExtremeRays], rows: Floats, tolerance: float) -> Booleans:
    """Which rows, of length 1, rise along every direction of one of the shapes."""
    found, left = np.zeros(len(rows), dtype=bool), np.arange(len(rows))
    for each in shapes:
        # One product rules out nearly all the rows that have a part along the free directions.
        line = each.free.sum(axis=1)
        near = np.flatnonzero(np.abs(rows @ line) < tolerance) if each.free.size else slice(None)
        some = rows[near]
        found[
            left[near][each.raises(some, tolerance) & (lengths(some @ each.free) < tolerance)]
        ] = True
        if 4 * np.count_nonzero(done := found[left]) > len(left):
            left, rows = left[~done], rows[~done]
    return found


def enclosing(
    facets: Floats, inside: Floats, tolerance: float, subspaces: Iterable[Floats] = ()
) -> tuple[Ellipsoid, ...]:
    """Find ellipsoids that each enclose the cone ``facets @ u >= 0``, given an interior point.

    Some directions may move only certain rows, such as those of one level or one class. The other
    rows then lie in a subspace, which an ellipsoid for all the facets cannot cover. So a facet that
    is not covered is written as a positive sum of others, and their span gets one of its own.
    So does each of the ``subspaces``, which are given by rows that span them.
    """
    facets = facets[facets @ inside > 0]
    if not len(facets):
        return ()
    found: list[Ellipsoid] = []
    tried: list[Booleans] = []
    pending = np.ones(len(facets), dtype=bool)

    def add(spanning: Floats) -> bool:
        members = lengths(facets @ _span_and_complement(spanning)[1]) < tolerance
        if not members.any() or any(np.array_equal(members, each) for each in tried):
            return False
        tried.append(members)
        if (
            ellipsoid := _enclosing_ellipsoid(facets[members], inside, facets[members].mean(axis=0))
        ) is not None:
            found.append(ellipsoid)
            pending[covered([ellipsoid], facets, tolerance)] = False
        return ellipsoid is not None

    for spanning in np.eye(len(inside)), *subspaces:
        add(spanning)
    given = tried[::-1]
    patience, tries = _PATIENCE, _MOST_WORK // (facets.size * len(inside))
    for index in np.random.default_rng(0).permutation(len(facets)):
        if not (patience and tries) or len(found) >= _MOST_ELLIPSOIDS:
            break
        if pending[index]:
            others, tries = np.delete(facets, index, axis=0), tries - 1
            weights, distance = nonnegative_fit(others, facets[index])
            new = distance < tolerance and add(others[weights > tolerance])
            patience = _PATIENCE if new else patience - 1
    for members in given:
        further = list(_additional_ellipsoids(facets[members], pending[members], inside, tolerance))
        pending &= ~covered(further, facets, tolerance)
        found += further
    return tuple(found)


def _additional_ellipsoids(
    facets: Floats, pending: Booleans, inside: Floats, tolerance: float
) -> Iterator[Ellipsoid]:
    """Ellipsoids that are tight towards the facets not yet covered, while each covers some more.

    They are needed where the gap is wide, since most rows are then near the edge of the others.
    """
    whitened, patience = np.linalg.qr(facets @ _span_and_complement(facets)[0])[0], _PATIENCE // 2
    whitened /= lengths(whitened)[:, None]
    tries = min(_MOST_WORK // (facets.size * len(inside) * _MOST_STEPS), _MOST_ELLIPSOIDS)
    for index in np.random.default_rng(0).permutation(len(facets)):
        if not (patience and tries) or pending.mean() < 0.1:
            return
        if pending[index]:
            near = np.argsort(-whitened @ whitened[index])[: 2 * len(inside)]
            towards = 0.98 * facets[near].mean(axis=0) + 0.02 * facets.mean(axis=0)
            if (ellipsoid := _enclosing_ellipsoid(facets, inside, towards)) is None:
                return
            gained, tries = pending & covered([ellipsoid], facets, tolerance), tries - 1
            if gained.mean() > 0.005:
                pending = pending & ~gained
                yield ellipsoid
            else:
                patience -= 1


def rays_within(
    facets: Floats, inside: Floats, free: Floats, tolerance: float
) -> ExtremeRays | None:
    """The extreme rays of the facets orthogonal to ``free``; None unless they are few."""
    from scipy.spatial import ConvexHull, QhullError

    facets = facets[(lengths(facets @ free) < tolerance) & (facets @ inside > 0)]
    span, free = _span_and_complement(facets)
    if not 3 <= span.shape[1] <= _FEW_DIMENSIONS:
        return None
    facets = facets @ span
    centre, axes, _ = _analytic_centre(facets, inside @ span, facets.mean(axis=0), _FEWEST_STEPS)
    try:
        sides = ConvexHull(facets @ axes / (facets @ centre)[:, None]).equations
    except QhullError:
        return None
    sides = np.unique(sides, axis=0)
    found = (-sides[:, -1:] * centre - sides[:, :-1] @ axes.T) @ span.T
    return ExtremeRays(found / lengths(found)[:, None], free) if len(found) <= _MOST_EDGES else None


def _span_and_complement(rows: Floats) -> tuple[Floats, Floats]:
    """Orthonormal bases for the row space and for its orthogonal complement."""
    _, sizes, right = np.linalg.svd(rows, full_matrices=len(rows) < rows.shape[1])
    rank = np.count_nonzero(sizes > 1e-9 * sizes.max(initial=0))
    return right[:rank].T, right[rank:].T


def _enclosing_ellipsoid(facets: Floats, inside: Floats, towards: Floats) -> Ellipsoid | None:
    """One ellipsoid, within the span of some facets; or None if they are too few to give one.

    It is the least that can be found around the cone's slice across ``towards``.
    """
    span, free = _span_and_complement(facets)
    size = span.shape[1]
    # A subspace that few rows lie in would disclose those rows.
    if size == 1 or len(facets) <= size + (2 if free.size else 0):
        return None
    steps = min(max(_MOST_WORK // (len(facets) * size**2), _FEWEST_STEPS), _MOST_STEPS)
    centre, axes, weights = _analytic_centre(facets @ span, inside @ span, towards @ span, steps)
    slopes = facets @ span @ axes / (facets @ span @ centre)[:, None]
    if (shape := _ellipsoid_of_form(_tightest_form(slopes, weights))) is None:
        return None
    shift, root, _ = shape
    return Ellipsoid(span @ (centre + axes @ shift), span @ axes @ root, free)


def _analytic_centre(
    facets: Floats, point: Floats, across: Floats, steps: int
) -> tuple[Floats, Floats, Floats]:
    """Find the centre of a slice of the cone, axes that whiten it, and weights on the facets.

    Each step moves towards the weighted analytic centre, and shifts weight to the nearest facets.
    """
    weights, axes = np.ones(len(facets)), _span_and_complement(across[None])[1]
    for _ in range(steps):
        weights /= weights.sum()
        slopes = facets @ axes / (facets @ point)[:, None]
        whitening = np.linalg.inv(np.linalg.qr(np.sqrt(weights)[:, None] * slopes, mode="r"))
        axes, slopes = axes @ whitening, slopes @ whitening
        step = weights @ slopes
        point = point + axes @ step / max(1, -2 * (slopes @ step).min())
        if step @ step < 0.1:
            weights = weights * (1 + lengths(slopes) ** 2 / len(step)) / 2 + 1e-9
    return point, axes, weights / weights.sum()


def _tightest_form(slopes: Floats, weights: Floats) -> Floats:
    """A quadratic form in ``(1, v)`` that is not negative wherever ``1 + slopes @ v >= 0``.

    Any sum of products of two facets, with weights of 0 or more, is such a form. So the result is
    right however short the search. It starts from the sum that proves John's theorem, and shifts
    weight among the pairs of the nearest facets to shrink the volume.
    """
    facets, radius = np.insert(slopes, 0, 1, axis=1), lengths(slopes).max()
    mean, moments = weights @ facets, (weights * slopes.T) @ facets
    john = np.outer(mean, mean) - moments.T @ moments / radius**2
    near = np.argsort(-weights, kind="stable")[: min(8 * facets.shape[1], _MOST_PAIRED)]
    facets, slopes = facets[near], slopes[near]
    pairs = np.outer(weights[near], weights[near]) / (10 * radius**2)
    shape = _ellipsoid_of_form(john + facets.T @ pairs @ facets)
    rate = 1.0
    step = np.zeros_like(pairs)
    for _ in range(_MOST_ROUNDS):  # gradient steps with momentum, in the weights' logarithms
        if shape is None or rate < 1e-4:
            break
        shift, root, volume = shape
        scaled_slopes, at_centre = slopes @ root, 1 + slopes @ shift
        gains = -scaled_slopes @ scaled_slopes.T / len(shift) - np.outer(at_centre, at_centre)
        step = (0.8 * step + rate * gains / np.abs(gains).max()).clip(-1, 1)
        tried = pairs * np.exp(step)
        if (better := _ellipsoid_of_form(john + facets.T @ tried @ facets)) and better[2] < volume:
            pairs, shape, rate = tried, better, 1.2 * rate
        else:
            rate, step = rate / 2, 0 * step
    # A share of the sum over all the facets stays, so that no row can be read off the result.
    return (1 + pairs.sum() / 50) * john + facets.T @ pairs @ facets


def _ellipsoid_of_form(form: Floats) -> tuple[Floats, Floats, float] | None:
    """The centre, axes and log-volume of ``form >= 0``; None if that region is unbounded."""
    sizes, axes = np.linalg.eigh(-form[1:, 1:])
    if not sizes[0] > 1e-10 * abs(sizes[-1]):
        return None
    centre = axes @ (form[0, 1:] @ axes / sizes)
    radii = np.sqrt((form[0, 0] + form[0, 1:] @ centre) / sizes)
    return centre, axes * radii, float(np.log(radii).sum())
