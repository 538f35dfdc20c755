"""Where things go when a likelihood has its supremum at infinity."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from linkfit.arrays import Booleans, Floats
from linkfit.engine.objective import Objective

_MOST_ROUNDS = 30


@dataclass(frozen=True)
class Limit:
    """The cone of directions along which the likelihood rises to its supremum.

    The cone spans ``space``, and in those coordinates it is ``facets @ u >= 0``.
    """

    space: Floats
    facets: Floats
    inside: Floats
    """The coordinates of one direction in the interior of the cone."""

    proved: bool
    """Whether the data are separated: along some direction, rows gain and none loses. If not,
    the search ran off, and the likelihood in the limit is at least what the search found."""

    still: float
    """A speed below this is rounding."""

    @property
    def direction(self) -> Floats:
        """The interior direction, in the parameters."""
        return self.space @ self.inside

    def applied_to(self, objective: Objective) -> Objective:
        """The objective in the limit, as a function of what is still finite."""
        held = self.space.T * objective.scale.norms**2
        return replace(objective.holding(held), direction=self.direction)

    def finite_part(self, parameters: Floats, norms: Floats) -> Floats:
        """The parameters without their part in the cone's span, which no longer matters."""
        return parameters - self.space @ (parameters * norms**2 @ self.space)

    def signs_of(self, combinations: Floats, norms: Floats) -> Floats:
        """`signs` for linear combinations of the parameters, one to a row."""
        # Scaled to the length of a typical row, for which `still` is the right tolerance.
        lengths = np.linalg.norm(combinations / norms, axis=1, keepdims=True)
        return self.signs(1e-3 * combinations @ self.space / np.where(lengths > 0, lengths, 1))

    def signs(self, speeds: Floats) -> Floats:
        """Where linear functions go, given their speeds along each column of `space`.

        Each is 0 if it stays finite, -1 or 1 if it goes to that infinity along every direction
        in the cone, and NaN if the directions disagree.
        """
        lengths = np.linalg.norm(speeds, axis=1)
        moving = np.flatnonzero(lengths > self.still)
        unit = speeds[moving] / lengths[moving, None]
        side = np.where(unit @ self.inside >= 0, 1.0, -1.0)
        _, first, copies = np.unique(
            np.round(unit @ probe(len(self.inside)), 12), return_index=True, return_inverse=True
        )
        signs = np.zeros(len(speeds))
        signs[moving] = np.where(self._implied((side[:, None] * unit)[first])[copies], side, np.nan)
        return signs

    def _implied(self, rows: Floats) -> Booleans:
        """Which rows are positive mixtures of the facets, and so positive in the whole cone.

        By Farkas' lemma each row has such a mixture or a direction that refutes it. Either one
        settles many rows at once.
        """
        from scipy.optimize import nnls

        slack = max(1e-8, 100 * self.still)
        implied, tried = np.zeros((2, len(rows)), dtype=bool)
        pending = np.arange(len(rows))
        while len(pending):
            candidates = rows[pending]
            mixture, distance = nnls(self.facets.T, candidates[0], maxiter=30 * len(self.facets))
            if distance < slack:
                used = self.facets[mixture > 0]
                mixtures = candidates @ np.linalg.pinv(used)
                misses = np.linalg.norm(mixtures @ used - candidates, axis=1)
                settled = (misses < slack) & (mixtures > -slack).all(axis=1)
                settled[0] = True
                implied[pending[settled]] = True
            else:
                refuter = (mixture @ self.facets - candidates[0]) / distance
                settled = candidates @ refuter < -slack
                settled[0] = True
                # In many dimensions one refuter serves few rows, so others get their own.
                if len(some := np.flatnonzero(~settled & ~tried[pending])[: len(self.inside)]):
                    settled[some] = self._refuted(candidates[some], slack)
                    tried[pending[some]] = True
            pending = pending[~settled]
        return implied

    def _refuted(self, rows: Floats, slack: float) -> Booleans:
        """The rows that a quick search shows to fall along some direction in the cone.

        It works on all the rows at once, by projected gradient steps with Nesterov's momentum:
        each direction is pushed a height of 1 above the facets, and kept where its row falls.
        """
        refuted, left = np.zeros(len(rows), dtype=bool), np.arange(len(rows))
        root, facets = self._whitened
        normals = rows @ root
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        points = before = np.zeros_like(normals)
        for turn in range(_MOST_ROUNDS):
            if not len(left):
                break
            ahead = points + turn / (turn + 3) * (points - before)
            ahead -= normals * np.maximum((ahead * normals).sum(axis=1, keepdims=True) + 0.2, 0)
            heights = ahead @ facets.T
            inside = heights.min(axis=1, initial=0) >= 0
            found = ahead[inside] @ root.T
            falls = (found * rows[left[inside]]).sum(axis=1)
            refuted[left[inside]] = falls < -slack * np.linalg.norm(found, axis=1)
            moved = ahead + np.maximum(1 - heights, 0) @ facets
            left, normals, before, points = (a[~inside] for a in (left, normals, points, moved))
        return refuted

    @cached_property
    def _whitened(self) -> tuple[Floats, Floats]:
        """A map from coordinates where the facets' columns are orthonormal; and those facets."""
        sizes, axes = np.linalg.eigh(self.facets.T @ self.facets)
        root = axes / np.sqrt(np.maximum(sizes, 1e-12))
        return root, self.facets @ root


def probe(size: int, seed: int = 0) -> Floats:
    """A fixed direction in general position: distinct rows have distinct products with it."""
    return np.random.default_rng(seed).standard_normal(size)
