"""The covariance of the random effects: its parameters, and whether the data identify them.

A grouping's effects are ``b = factor @ u``, with ``u`` standard normal, in working columns of ``Z``
that are orthonormal, so that scale and collinearity do not matter. The parameters are the factor's
lower triangle, with no constraint: the likelihood is even in each column of the factor, so a
singular covariance is an ordinary stationary point.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import numpy as np
from scipy.linalg import block_diag

from linkfit.arrays import Floats
from linkfit.design.groups import Grouping
from linkfit.design.model_matrix import GroupedRows, Rows
from linkfit.engine.block_cholesky import Blocks
from linkfit.engine.linalg import factorise, find_collinear
from linkfit.engine.matrix import DenseMatrix
from linkfit.engine.rank import ColumnBasis, orthogonalise
from linkfit.errors import DataError, counted, listing
from linkfit.fitting.model import Model
from linkfit.messages import mention


@dataclass(frozen=True)
class CovarianceStructure:
    """The linear map from the covariance parameters to each grouping's factor."""

    bases: tuple[Floats, ...]
    """For each grouping, a matrix for each of its parameters. They are orthonormal."""

    @staticmethod
    def of(groupings: Sequence[Grouping]) -> "CovarianceStructure":
        """A lower triangle for each set of correlated effects."""
        bases = []
        for grouping in groupings:
            units = np.eye(len(grouping.columns))
            pairs = ((i, j) for block in grouping.blocks for j in block for i in block if i >= j)
            bases.append(np.array([np.outer(units[i], units[j]) for i, j in pairs]))
        return CovarianceStructure(tuple(bases))

    @property
    def size(self) -> int:
        """The number of parameters."""
        return sum(map(len, self.bases))

    @property
    def slices(self) -> list[slice]:
        """Each grouping's parameters."""
        ends = list(accumulate(map(len, self.bases), initial=0))
        return list(map(slice, ends, ends[1:]))

    def factors(self, point: Floats) -> list[Floats]:
        """The factors at a point, of which the covariance parameters are the last."""
        own = point[len(point) - self.size :]
        return [basis.T.dot(own[s]).T for basis, s in zip(self.bases, self.slices, strict=True)]

    def coordinates(self, matrices: Sequence[Floats]) -> Floats:
        """The parameters of these factors; or the gradient, from that in each factor's entries."""
        pairs = zip(self.bases, matrices, strict=True)
        return np.concatenate(
            [basis.reshape(len(basis), -1) @ each.ravel() for basis, each in pairs]
        )

    def rotated(self, g: int, rotation: Floats) -> "CovarianceStructure":
        """The same covariances, with one factor triangular in the rotation's columns."""
        bases = list(self.bases)
        bases[g] = rotation @ bases[g]
        return CovarianceStructure(tuple(bases))

    def covariance_slopes(self, factors: Sequence[Floats]) -> list[Floats]:
        """For each grouping, the derivative of its covariance in each of its parameters."""
        halves = (basis @ factor.T for basis, factor in zip(self.bases, factors, strict=True))
        return [half + half.swapaxes(1, 2) for half in halves]

    def curvature(
        self, factors: Sequence[Floats], gradients: Sequence[Floats], precisions: Sequence[float]
    ) -> Floats:
        """The information that comes from the covariance being the square of its factor.

        It is all that there is near a singular covariance. Taken in absolute value, it also keeps
        a small factor from more than doubling in a step. ``precisions`` has the information that
        a level of each grouping holds about its effects.
        """
        blocks = []
        for basis, factor, gradient, precision in zip(
            self.bases, factors, gradients, precisions, strict=True
        ):
            slope = gradient @ np.linalg.pinv(factor, 1e-8)
            sizes, axes = np.linalg.eigh((slope + slope.T) / 2)
            sizes = np.abs(sizes) + 0.01 / (1 / precision + (factor**2).sum())
            blocks.append(np.einsum("aij,ik,bkj->ab", basis, axes * sizes @ axes.T, basis))
        return block_diag(*blocks)


def lower_triangular(factor: Floats) -> Floats:
    """The lower-triangular factor of the same covariance, with no negative diagonal."""
    lower = np.linalg.qr(factor.T).R.T
    return np.asarray(lower * np.where(np.diagonal(lower) < 0, -1, 1))


def working_transforms(model: Model) -> tuple[Floats, ...]:
    """For each grouping, the matrix that makes correlated effects' columns orthonormal."""
    transforms, weight = [], model.totals.weight / model.totals.observations
    for g, grouping in enumerate(model.design.groupings):
        blocks = []
        for block in grouping.blocks:
            gram_of = partial(_gram, model, g)
            basis, gram = orthogonalise(
                ColumnBasis(len(grouping.columns), tuple(block)), gram_of, weight
            )
            for column in basis.aliased:
                raise DataError(
                    f"The random effect of {grouping.columns[column]!r} for {grouping.name!r} "
                    "cannot be estimated: that column is 0, or a combination of the term's other "
                    "columns, in every row used. Take it out of the term."
                )
            blocks.append(basis.transform @ factorise(gram / model.totals.weight).inverse_root())
        transforms.append(np.hstack(blocks))
    return tuple(transforms)


def _gram(model: Model, g: int, basis: ColumnBasis) -> Floats:
    family = model.family

    def of_chunk(rows: Rows) -> Floats:
        columns = working_columns(rows.groups[g], basis.transform)
        return columns * family.outcome_of(rows).weigh(1.0) @ columns.T

    return model.rows.sum(of_chunk)


def working_columns(rows: GroupedRows, transform: Floats) -> Floats:
    """A grouping's working columns of ``Z``, as an array of effects by rows."""
    raw = [DenseMatrix(term).array.T for term in rows.terms]
    return np.dot(transform.T, raw[0] if len(raw) == 1 else np.vstack(raw))


def check_identified(model: Model, cross: Blocks, structure: CovarianceStructure) -> None:
    """Refuse variances that the rows cannot tell apart, or tell from the residual variance.

    They can if the derivatives of the response's covariance in them are linearly independent.
    ``cross`` is ``Z'WZ``, under the prior weights.
    """
    groupings, rows, linear = (
        model.design.groupings,
        model.totals.observations,
        model.family.is_linear,
    )
    for grouping in groupings:
        if (effects := grouping.size * len(grouping.columns)) + linear > rows:
            raise _too_many_effects(grouping, effects, rows, linear=linear)
    units = [basis + basis.swapaxes(1, 2) for basis in structure.bases]
    places = [slice(each.start + 1, each.stop + 1) for each in structure.slices]
    gram = np.zeros((structure.size + 1,) * 2)
    gram[0, 0] = rows
    for (g, h), block in cross.items():
        flat = block.reshape(-1, block.shape[2])
        moments = (flat @ flat.T).reshape(block.shape[:2] * 2)
        products = np.tensordot(
            np.einsum("aik,ijkl->ajl", units[g], moments), units[h], ([1, 2], [1, 2])
        )
        gram[places[g], places[h]], gram[places[h], places[g]] = products, products.T
        if g == h and linear:
            gram[0, places[g]] = gram[places[g], 0] = np.tensordot(units[g], block.sum(axis=2))
    for combination in find_collinear(gram, 1e-10).values():
        sizes = np.abs(combination) * np.sqrt(gram.diagonal())
        involved = sizes >= 1e-4 * sizes.max()
        names = [
            each.name for each, own in zip(groupings, places, strict=True) if involved[own].any()
        ]
        raise DataError(_confounded_message(names, with_residual=bool(involved[0])))


def _too_many_effects(grouping: Grouping, effects: int, rows: float, *, linear: bool) -> DataError:
    if len(grouping.columns) == 1:
        known = (
            " Or, if each row has a known standard error, as in a meta-analysis, give "
            f"{mention('dispersion', '~ 0 + offset(log(se^2))')} and no weights."
        )
        return DataError(
            f"{grouping.name!r} has a level for each of the {counted(rows, 'row')}, so its "
            "variance cannot be told from the residual variance. Take that term out of the formula."
            + known
            * linear
        )
    return DataError(
        f"{grouping.name!r} has {effects:,} random effects ({len(grouping.columns)} for each of "
        f"{grouping.size:,} levels) and there are only {counted(rows, 'row')}, so their variances "
        f"cannot be identified. Use fewer random slopes, as in (1 | {grouping.name})."
    )


def _confounded_message(names: Sequence[str], *, with_residual: bool) -> str:
    if len(names) > 1:
        return (
            f"The variances for {listing(map(repr, names))} cannot be identified separately: "
            "those terms group the rows in the same way. Leave one of them out."
        )
    cause = (
        "from the residual variance: a level needs more rows than it has effects"
        if with_residual
        else "from each other, as when a slope's variable does not vary within the levels"
    )
    return (
        f"The variances for {names[0]!r} cannot be identified, or told {cause}. Use fewer random "
        f"slopes, as in (1 | {names[0]})."
    )
