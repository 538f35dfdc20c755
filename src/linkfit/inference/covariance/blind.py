"""What a sandwich cannot see.

If one row or cluster alone determines some direction of the parameters, the fit makes its score
there exactly 0. The sandwich then reports no variance at all for the least certain thing in the
model. Such a direction is called blind.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from pandas.util import hash_array

from linkfit.arrays import Booleans, Floats
from linkfit.fitting.fit import Fit
from linkfit.fitting.uncertainty import Estimates, Normal, Quantity
from linkfit.inference.covariance.scores import Scored

_MOSTLY = 0.5


@dataclass(frozen=True)
class PartlyBlind(Normal):
    """A sandwich that gives no error for a quantity whose variance it mostly cannot see."""

    bread: Floats = field(kw_only=True)
    """A root of the inverse information."""

    blind: Floats = field(kw_only=True)
    """The same, within the blind directions."""

    def unseen(self, jacobian: Floats, share: float = _MOSTLY) -> Booleans:
        """Which linear functions have more than this share of their variance out of sight."""
        hidden, whole = (
            np.square(jacobian @ root).sum(axis=1) for root in (self.blind, self.bread)
        )
        return hidden > share * whole

    def covariance(self, quantity: Quantity) -> Floats:
        unseen = self.unseen(quantity.jacobian(self.centre))
        return np.where(unseen | unseen[:, None], np.nan, super().covariance(quantity))

    def summarise(self, quantity: Quantity, level: float = 0.95) -> Estimates:
        unseen = self.unseen(quantity.jacobian(self.centre))
        estimate, *spread = super().summarise(quantity, level)
        return Estimates(estimate, *(np.where(unseen, np.nan, each) for each in spread))


def blind_mixtures(fit: Fit, columns: Sequence[str], quiet: Floats) -> Floats:
    """The blind directions, as mixtures of those ``quiet`` ones in which the scores do not vary.

    Scores also fail to vary for harmless reasons: more coefficients than clusters, or a group
    in which everyone has the event. To tell these apart without a matrix for each unit, give
    every unit a different mark. A direction's information is a distribution over the units, and
    it is all on one of them just when the marks have no variance under it. Every such direction
    is an eigenvector of the information weighted by the marks. Marks are random, so two units'
    may all but agree; a second set of them rules that out.

    The units are those that the ``columns`` make, or else the observations. The columns of
    ``quiet`` are orthonormal under the information.
    """

    def moments(chunk: Scored) -> Floats:
        marks, several = _marks(chunk, columns), (chunk.copies > 1) & (not columns)
        marks[:, several] = 0  # and a square of 1, as if those units were marked -1 and 1
        squares = (marks**2).sum(axis=0) + several
        weighed = (
            {pair: chunk.copies * weight * part for pair, part in chunk.information.items()}
            for weight in (*marks, squares)
        )
        return np.array([chunk.batch.gram(each) for each in weighed])

    if not quiet.size:
        return np.empty((0, 0))
    moment = quiet.T @ Scored.rows(fit).sum(moments) @ quiet
    directions = np.linalg.eigh(moment[0]).eigenvectors
    first, second, squares = (directions * (moment @ directions)).sum(axis=1)
    return directions[:, np.abs(squares - first**2 - second**2) < 1e-9]


def _marks(chunk: Scored, columns: Sequence[str]) -> Floats:
    """Two unrelated numbers between 0 and 1 for each row's unit."""
    keys, marks = chunk.keys(columns), np.zeros((2, len(chunk.copies)))
    marks[:, chunk.counted] = np.array([keys, hash_array(keys)]) / 2.0**64
    return marks
