"""The draws of a multilevel posterior's random effects, and of their covariances."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from linkfit.arrays import Floats
from linkfit.design.groups import Grouping
from linkfit.design.model_matrix import Rows
from linkfit.fitting.bayes.variances import component_name
from linkfit.fitting.mixed.covariance import working_columns
from linkfit.fitting.mixed.effects import GroupEffects, RandomEffects


@dataclass(frozen=True)
class GroupDraws(GroupEffects):
    """One grouping's effects in a posterior. Their means and covariances stand in for the modes'.

    Its `factor` is that of the posterior means of the working sds and correlations.
    """

    factors: Floats
    """The factor in each draw."""

    draws: Floats
    """The working effects, by draw, effect and level."""

    @staticmethod
    def of(grouping: Grouping, transform: Floats, factors: Floats, draws: Floats) -> "GroupDraws":
        """Summarise the draws."""
        sds, correlations = (each.mean(axis=0) for each in _sds_and_correlations(factors))
        factor = sds[:, None] * np.linalg.cholesky(correlations)
        if not isinstance(draws, np.ndarray):  # they were not saved, and using them says so
            return GroupDraws(grouping, transform, factor, draws, draws, factors, draws)
        means = draws.mean(axis=0)
        covariances = np.einsum("sil,sjl->ijl", *[draws - means] * 2) / (len(draws) - 1)
        return GroupDraws(grouping, transform, factor, means, covariances, factors, draws)

    @property
    def sds(self) -> Floats:
        return np.asarray(_sds_and_correlations(self.transform @ self.factors)[0].mean(axis=0))

    @property
    def variances(self) -> Floats:
        return np.asarray(np.square(self.transform @ self.factors).sum(axis=2).mean(axis=0))

    @property
    def correlations(self) -> Floats:
        return np.asarray(_sds_and_correlations(self.transform @ self.factors)[1].mean(axis=0))

    @property
    def user_draws(self) -> Floats:
        """The same as `draws`, for the user's columns."""
        return self.transform @ self.draws

    def components(self) -> dict[str, Floats]:
        """The draws of each sd and then of each correlation, by name."""
        sds, correlations = _sds_and_correlations(self.transform @ self.factors)
        found = {component_name(self.grouping, j): each for j, each in enumerate(sds.T)}
        for j, i in self.correlated_pairs:
            found[component_name(self.grouping, j, i)] = correlations[:, j, i]
        return found


@dataclass(frozen=True)
class PosteriorEffects(RandomEffects):
    """The draws of every grouping's effects."""

    groups: tuple[GroupDraws, ...]

    def deviations(self, rows: Rows, some: slice) -> Callable[[slice], Floats]:
        """A function for what some draws add to these rows' `condition`, by draw and then row."""
        terms = [
            (each, working_columns(own, each.transform)[:, some], own.codes[some])
            for each, own in zip(self.groups, rows.groups, strict=True)
        ]

        def of_draws(draws: slice) -> Floats:
            sums = (
                ((each.draws[draws].take(codes, 2) - each.modes.take(codes, 1)) * z).sum(axis=1)
                for each, z, codes in terms
            )
            return np.asarray(sum(sums))

        return of_draws


def _sds_and_correlations(factors: Floats) -> tuple[Floats, Floats]:
    sds = np.linalg.norm(factors, axis=2)
    units = factors / sds[:, :, None]
    return sds, (units @ units.swapaxes(1, 2)).clip(-1, 1)
