"""What a sandwich cannot see.

If one row or cluster alone determines some direction of the parameters, the fit makes its score
there exactly 0. The sandwich then reports no variance at all for the least certain thing in the
model. Such a direction is called blind.
"""

from dataclasses import dataclass, field

import numpy as np

from linkfit.arrays import Booleans, Floats
from linkfit.fitting.fit import Fit
from linkfit.fitting.uncertainty import Estimates, Normal, Quantity
from linkfit.inference.covariance.meat import Meat
from linkfit.inference.covariance.scores import Scored

_GOLDEN = (5**0.5 - 1) / 2  # its multiples, modulo 1, keep as far apart as any can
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


def blind_directions(fit: Fit, meat: Meat, quiet: Floats) -> Floats:
    """The blind directions, among those ``quiet`` ones in which the scores do not vary.

    Scores also fail to vary for harmless reasons: more coefficients than clusters, or a group
    in which everyone has the event. To tell these apart without a matrix for each unit, give
    every unit a different mark. A direction's information is a distribution over the units, and
    it is all on one of them just when the marks have no variance under it. Every such direction
    is an eigenvector of the information weighted by the marks.

    The columns of ``quiet`` and of the result are orthonormal under the information.
    """

    def moments(chunk: Scored) -> Floats:
        numbers = meat.unit_numbers(chunk)
        marks = np.nan_to_num(numbers * _GOLDEN % 1)
        squares = marks**2 + np.isnan(numbers)  # several units: as if marked -1 and 1
        weighed = (
            {pair: chunk.copies * weight * part for pair, part in chunk.information.items()}
            for weight in (marks, squares)
        )
        return np.array([chunk.batch.gram(each) for each in weighed])

    if not quiet.size:
        return quiet
    first, second = quiet.T @ Scored.rows(fit).sum(moments) @ quiet
    means, directions = np.linalg.eigh(first)
    variances = np.einsum("ij,ij->j", directions, second @ directions) - means**2
    return quiet @ directions[:, np.abs(variances) < 1e-9]
