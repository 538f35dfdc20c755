"""The limits of coefficients and predictions when the likelihood's supremum is at infinity.

A linear function of the parameters "rises" if it is not negative along any direction in the cone of
separating directions. That is so when it is a non-negative combination of the cone's facets.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy.linalg import qr

from linkfit.arrays import Booleans, Floats, Integers, run_starts
from linkfit.data.columns import cached_attribute
from linkfit.engine.objective import RowBatch, RowLikelihood
from linkfit.fitting.separation.certificates import decide_together, lengths, nonnegative_fit
from linkfit.fitting.separation.ellipsoids import Ellipsoid, ExtremeRays, covered


@dataclass(frozen=True)
class SeparationLimit:
    """The cone of directions along which the likelihood rises to its supremum.

    The cone spans ``space``, and in those coordinates it is ``facets @ u >= 0``.
    """

    space: Floats
    facets: Floats
    inside: Floats
    """The coordinates of one direction in the interior of the cone."""

    proved: bool
    """Whether separation is proved: along some direction, rows' likelihoods rise and none falls.

    If not, the optimiser diverged, and the likelihood in the limit is at least what it found.
    """

    zero_tolerance: float
    """A slope below this is rounding error."""

    complete: bool = True
    """Whether every distinct row is among the facets. Fewer facets only make the cone wider."""

    settled: Mapping[bytes, bool] = field(default_factory=dict)
    """If not, whether each coefficient rises, as checked against all the rows. See `row_key`."""

    preparation: "Callable[[], SeparationLimit] | None" = None
    """What finds the fields below, and any further facets, once they are needed."""

    extreme: Floats | None = None
    """If known, the few facets that imply the rest."""

    outline: tuple[Ellipsoid, ...] | None = None
    """Enclosing ellipsoids, used for prediction where the facets would be too slow."""

    edges: tuple[ExtremeRays, ...] = ()
    """Extreme rays in low-dimensional subspaces, for rows that the ellipsoids leave undecided."""

    @property
    def slack(self) -> float:
        """The distance within which rows of length 1 count as equal."""
        return max(1e-8, 100 * self.zero_tolerance)

    @property
    def direction(self) -> Floats:
        """The interior direction, in the parameters."""
        return self.space @ self.inside

    @cached_attribute
    def prepared(self) -> "SeparationLimit":
        """The limit with all that it needs to predict new rows."""
        return replace(self.preparation(), space=self.space) if self.preparation else self

    def applied_to(self, objective: RowLikelihood) -> RowLikelihood:
        """The objective in the limit, as a function of what is still finite."""
        constraints = self.space.T * objective.scale.norms**2
        return replace(objective.constrained(constraints), direction=self.direction)

    def finite_part(self, parameters: Floats, norms: Floats) -> Floats:
        """The parameters without their part in the cone's span, which no longer matters."""
        return parameters - self.space @ (parameters * norms**2 @ self.space)

    def signs_of(self, combinations: Floats, norms: Floats) -> Floats:
        """The sign of the limit of each linear combination of the parameters, one to a row.

        Each is 0 if it stays finite, -1 or 1 if it goes to that infinity along every direction
        in the cone, and NaN if the directions disagree.
        """
        return self._signs(self.slopes_of(combinations, norms), self._rises)

    def slopes_of(self, combinations: Floats, norms: Floats) -> Floats:
        """Their slopes in the cone's span, scaled to a typical row, as `zero_tolerance` is."""
        sizes = np.linalg.norm(combinations / norms, axis=1, keepdims=True)
        return 1e-3 * combinations @ self.space / np.where(sizes > 0, sizes, 1)

    def signs_in(self, batch: RowBatch, weights: Floats) -> Floats:
        """`signs_of` for a combination of each row's predictors. Ellipsoids give more NaNs."""
        if self.preparation:
            return self.prepared.signs_in(batch, weights)
        size = len(self.inside)
        rising = self._implied if self.outline is None else self._covered

        def slopes(rows: slice | Integers) -> Floats:
            return batch.jacobian(weights, rows) @ self.space

        if self.outline is not None and 2 * size > len(self.space):  # few rows are then alike
            return np.concatenate([self._signs(slopes(rows), rising) for rows in batch.pieces()])
        axes = self.space if size <= 2 else self.space @ _probes(size)
        projections = np.array([(weights * batch.times(axis)).sum(axis=0) for axis in axes.T]).T
        first, groups = distinct(projections, self.zero_tolerance)
        if size <= 2:
            return self._signs(projections[first], rising)[groups]
        pieces = (first[piece] for piece in batch.pieces() if piece.start <= len(first))
        return self._signs(np.vstack([slopes(rows) for rows in pieces]), rising)[groups]

    def oriented(self, slopes: Floats) -> tuple[Floats, Floats]:
        """Each row's sign along the interior direction; and those that move, turned to rise."""
        sizes = lengths(slopes)
        moving = sizes > self.zero_tolerance
        signs = np.where(slopes @ self.inside >= 0, 1.0, -1.0) * moving + 0.0
        rows = slopes if moving.all() else slopes[moving]
        return signs, rows * (signs[moving] / sizes[moving])[:, None]

    def _signs(self, slopes: Floats, rising: Callable[[Floats], Booleans]) -> Floats:
        signs, rows = self.oriented(slopes)
        signs[signs != 0] *= np.where(rising(rows), 1, np.nan)
        return signs

    def _rises(self, rows: Floats) -> Booleans:
        """Flag the rows that are `settled` as rising, or else that all known facets imply."""
        found = np.array([self.settled.get(row_key(row), np.nan) for row in rows], dtype=float)
        if (unknown := np.isnan(found)).any():
            found[unknown] = (self if self.complete else self.prepared)._implied(rows[unknown])
        return found == 1

    def _covered(self, rows: Floats) -> Booleans:
        """Flag the rows that the ellipsoids or rays show to rise, or that are facets."""
        found = covered([*(self.outline or ()), *self.edges], rows, self.slack)
        if len(self.facets):
            (facets, projections), own = self._sorted, rows @ generic_direction(len(self.inside))
            # A table of rounded products spares most rows the search.
            cells = (projections * 1e4 + [[-0.5], [0.5]]).astype(np.intp)
            some = np.flatnonzero(
                ~found & np.isin((own * 1e4).astype(np.intp), cells, kind="table")
            )
            nearest = facets[((projections[1:] + projections[:-1]) / 2).searchsorted(own[some])]
            found[some] = lengths(nearest - rows[some]) < self.slack
        return found

    @cached_attribute
    def _sorted(self) -> tuple[Floats, Floats]:
        """The facets in order of their products with `generic_direction`, and those products."""
        projections = self.facets @ generic_direction(len(self.inside))
        order = projections.argsort()
        return self.facets[order], projections[order]

    @cached_attribute
    def corners(self) -> Floats:
        """Independent facets that span the rest. If any such imply the rest, these do."""
        facets = self.facets[self.facets @ self.inside > 0]
        if not len(facets):
            return facets
        # On a slice through the facets, the longest is a vertex, and so on with that one removed.
        order = qr(facets.T / (facets @ self.inside), mode="r", pivoting=True)[1]
        order = order[: len(self.inside)]
        return facets[np.sort(order[: np.linalg.matrix_rank(facets[order], 1e-9)])]

    @cached_attribute
    def is_simplicial(self) -> bool:
        """Whether the `corners` imply every facet, as they do for levels with one outcome."""
        return bool(self._in_cone_of(self.facets, self.corners).all())

    def _implied(self, rows: Floats) -> Booleans:
        """Flag the non-negative combinations of the facets, which rise in the whole cone."""
        if self.is_simplicial:
            return self._in_cone_of(rows, self.corners)
        return lengths(self.counterexamples(rows)) == 0

    def counterexamples(self, rows: Floats) -> Floats:
        """For each row, a direction that the facets allow and along which it falls; or else 0."""
        facets, against, done = self.extreme, np.zeros_like(rows), np.zeros(len(rows), dtype=bool)
        if facets is None:  # among many facets, one row's certificate serves few others
            facets = self.facets
            done, against = decide_together(facets, self.inside, rows, self.slack)
        indices, pending = np.arange(len(rows)), ~done
        while left := np.count_nonzero(pending):
            if 2 * left < len(rows):
                indices, rows, pending = indices[pending], rows[pending], pending[pending]
            decided, counterexample = self.decide_row(int(pending.argmax()), rows, facets)
            if counterexample is not None:
                against[indices[decided & pending]] = counterexample
            pending &= ~decided
        return against

    def decide_row(self, one: int, rows: Floats, facets: Floats) -> tuple[Booleans, Floats | None]:
        """Decide one row; return the rows that its certificate decides, and any counterexample."""
        weights, distance = nonnegative_fit(facets, rows[one])
        if distance < self.slack:
            decided, counterexample = self._in_cone_of(rows, facets[weights > 0]), None
        else:
            counterexample = (weights @ facets - rows[one]) / distance
            decided = rows @ counterexample < -self.slack
        decided[one] = True
        return decided, counterexample

    def _in_cone_of(self, rows: Floats, facets: Floats) -> Booleans:
        """Flag the rows that are non-negative combinations of some independent facets."""
        inverse = np.linalg.pinv(facets)
        found = np.ones(len(rows), dtype=bool)
        if len(facets) < rows.shape[1]:
            across = generic_direction(rows.shape[1]) / rows.shape[1] ** 0.5
            found = np.abs(rows @ (across - inverse @ (facets @ across))) < self.slack
            rows = rows[found]
        weights = inverse.T @ rows.T
        fits = lengths(weights.T @ facets - rows) < self.slack
        found[found] = fits & (weights > -self.slack).all(axis=0)
        return found


def row_key(row: Floats) -> bytes:
    """What identifies a row of length 1, apart from rounding error."""
    return (row.round(12) + 0.0).tobytes()


def generic_direction(size: int, seed: int = 0) -> Floats:
    """A fixed direction in general position: distinct rows have distinct products with it."""
    return np.random.default_rng(seed).standard_normal(size)


def distinct(rows: Floats, tolerance: float) -> tuple[Integers, Integers]:
    """Group rows that are equal up to rounding: each group's first row, and each row's group."""
    projections = rows if rows.shape[1] <= 2 else rows @ _probes(rows.shape[1])
    bits = (np.rint(projections.T * (100 / tolerance)) + 0.0).view(np.uint64)
    groups = pd.factorize(bits[0] ^ pd.util.hash_array(bits[-1]))[0]
    return run_starts(np.maximum.accumulate(groups)), groups


def _probes(size: int) -> Floats:
    return np.column_stack([generic_direction(size, seed) for seed in (0, 1)])
