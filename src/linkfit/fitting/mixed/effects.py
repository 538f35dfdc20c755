"""The estimated random effects of a fit: their covariance, and each level's conditional mode."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.linalg import block_diag

from linkfit.arrays import Floats
from linkfit.data.columns import cached_attribute
from linkfit.design.groups import Grouping
from linkfit.design.model_matrix import Rows
from linkfit.engine.block_cholesky import every_level
from linkfit.errors import MissingRowsError
from linkfit.fitting.mixed.covariance import working_columns
from linkfit.fitting.mixed.likelihood import transform_blocks
from linkfit.fitting.mixed.linear import LinearEvaluation
from linkfit.fitting.mixed.search import MixedMaximum


@dataclass(frozen=True)
class GroupEffects:
    """One grouping's effects. They are held in working columns, where arithmetic is safe."""

    grouping: Grouping

    transform: Floats
    """It takes working effects to the user's. Its transpose takes the user's columns to working."""

    factor: Floats
    """The covariance of a level's effects is ``factor @ factor.T``."""

    modes: Floats
    """The conditional modes, by effect and then level."""

    mode_covariances: Floats
    """Each level's conditional covariance, with the parameters taken as known."""

    @property
    def user_factor(self) -> Floats:
        """The same as `factor`, for the user's columns."""
        return self.transform @ self.factor

    @property
    def sds(self) -> Floats:
        """The standard deviation of each of the user's effects."""
        return np.linalg.norm(self.user_factor, axis=1)

    @property
    def variances(self) -> Floats:
        """The variance of each."""
        return self.sds**2

    @property
    def correlations(self) -> Floats:
        """Their correlation matrix; NaN for an effect that does not vary."""
        with np.errstate(all="ignore"):
            units = self.user_factor / self.sds[:, None]
        return np.asarray((units @ units.T).clip(-1, 1))

    @property
    def correlated_pairs(self) -> list[tuple[int, int]]:
        """The pairs of effects whose correlation is estimated: the lower triangle, by columns."""
        return [(j, i) for block in self.grouping.blocks for j in block for i in block if i > j]

    def user_modes(self) -> tuple[Floats, Floats]:
        """The user's effects and their conditional sds, by effect and then level."""
        variances = np.einsum(
            "ikl,ik->il", every_level(self.transform, self.mode_covariances), self.transform
        )
        return self.transform @ self.modes, np.sqrt(variances.clip(0))


@dataclass(frozen=True)
class RandomEffects:
    """What a mixed fit has beyond its coefficients."""

    groups: tuple[GroupEffects, ...]

    nodes: int | None
    """The number of quadrature nodes: 1 for Laplace's method, and None for a linear model."""

    maximum: MixedMaximum | None = None
    """If the rows are at hand. Tools use `likelihood`."""

    has_levels: bool = True
    """False for a model that was saved without its groups' names and effects."""

    nested_inverse: Mapping[tuple[int, int], Floats] = field(default_factory=dict)
    """Without the rows, all that is known across groupings: see `ModeErrors.nested_inverse`."""

    @staticmethod
    def at(
        maximum: MixedMaximum,
        groupings: Sequence[Grouping],
        transforms: Sequence[Floats],
        nodes: int | None,
    ) -> "RandomEffects":
        """Gather the effects from each independent part of the rows."""
        parts, groups = maximum.evaluation.modes, []
        for g, factor in enumerate(maximum.likelihood.structure.factors(maximum.point)):
            modes = np.hstack([factor @ part.standardised[g][:, 0] for part in parts])
            inverse = np.concatenate([part.precision.inverse[g, g] for part in parts], axis=2)
            covariances = transform_blocks({(0, 0): inverse}, [factor])[0, 0]
            groups.append(GroupEffects(groupings[g], transforms[g], factor, modes, covariances))
        return RandomEffects(tuple(groups), nodes, maximum)

    @property
    def has_likelihood(self) -> bool:
        """False once the rows are gone, as in a loaded model."""
        return self.maximum is not None

    @property
    def likelihood(self) -> MixedMaximum:
        """The marginal likelihood at its maximum, for tools that profile or differentiate it."""
        if self.maximum is None:
            raise MissingRowsError
        return self.maximum

    @property
    def parameters(self) -> int:
        """The number of variances and correlations."""
        return sum(len(each.factor) + len(each.correlated_pairs) for each in self.groups)

    @cached_attribute
    def joint_root(self) -> Floats:
        """A root of the covariance of all the estimates.

        Its rows are for the fit's parameters, and then for every entry of each grouping's working
        covariance matrix.
        """
        maximum = self.likelihood
        structure, found = maximum.likelihood.structure, maximum.evaluation
        slopes = structure.covariance_slopes([each.factor for each in self.groups])
        entries = block_diag(*(each.reshape(len(each), -1).T for each in slopes))
        own = entries @ maximum.root[-structure.size :]
        if isinstance(found, LinearEvaluation):
            return np.asarray(block_diag(found.coefficient_root(), own))
        return np.vstack([maximum.root[: len(found.coefficients)], own])

    @cached_attribute
    def mode_slopes(self) -> list[Floats]:
        """For each grouping, the modes' derivatives in the parameters: effect, parameter, level."""
        found, parts = self.likelihood.evaluation, []
        columns = self.likelihood.likelihood.weighted_columns(found)
        for modes, own in zip(found.modes, columns, strict=True):
            precision = modes.precision
            parts.append(precision.effects(precision.cholesky.solve(precision.standardise(own))))
        return [-np.concatenate(each, axis=2) for each in zip(*parts, strict=True)]

    def for_rows(self) -> "RandomEffects":
        """The same without the likelihood, which is too large to send to a cluster's workers."""
        return replace(self, maximum=None)

    def condition(self, rows: Rows) -> Rows:
        """Add the modes of these fitted rows' levels to their offset."""
        mean = rows.parts["mean"]
        offset = 0.0 if mean.offset is None else mean.offset
        for effects, own in zip(self.groups, rows.groups, strict=True):
            columns = working_columns(own, effects.transform)
            offset = offset + (columns * effects.modes.take(own.codes, axis=1)).sum(axis=0)
        return replace(rows, parts={**rows.parts, "mean": replace(mean, offset=np.asarray(offset))})
