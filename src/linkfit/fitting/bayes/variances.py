"""The variance parameters of a multilevel model: their names and their default priors.

They follow the other parameters in a point, in the layout of `engine.precisions`. A smooth has one:
its penalised coefficients are independent normal effects, whose sd falls with their roughness.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from linkfit.arrays import Floats
from linkfit.design.groups import Grouping
from linkfit.design.model_matrix import Rows
from linkfit.families.links import Link
from linkfit.fitting.bayes.priors import DEFAULT_SD, unit_of
from linkfit.fitting.mixed.covariance import working_columns
from linkfit.fitting.model import Model
from linkfit.fitting.penalties import roughness_of
from linkfit.fitting.problem import Problem
from linkfit.priors import Exponential, Prior, StudentT

CORRELATION_SHAPE = 2
"""That of the default LKJ prior."""

_SMOOTH_DF = 3  # a curve with many turns needs an sd far above the usual


class FisherZ(Link):
    """The link from a correlation to the real line."""

    name, means = "fisher_z", (-1, 1)

    def link(self, mean: Floats) -> Floats:
        return np.arctanh(mean)

    def inverse(self, eta: Floats) -> Floats:
        return np.tanh(eta)

    def slope(self, eta: Floats) -> Floats:
        return np.cosh(eta) ** -2

    def bend(self, eta: Floats) -> Floats:
        return -2 * np.tanh(eta) * self.slope(eta)


def component_name(grouping: Grouping, *columns: int) -> str:
    """The name of one effect's sd, as ``sd(x | g)``, or of a correlation, as ``cor(x, z | g)``."""
    effects = ", ".join(grouping.columns[j] for j in columns)
    return f"{'sd' if len(columns) == 1 else 'cor'}({effects} | {grouping.name})"


@dataclass(frozen=True)
class VarianceBlock:
    """Effects with one covariance matrix: a term's for every level, or a smooth's coefficients."""

    names: tuple[str, ...]
    """That of each sd."""

    defaults: tuple[Prior, ...]

    grouping: Grouping | None = None
    columns: range = range(0)

    means: Floats | None = None
    """If an intercept is correlated with slopes, the means of their columns, after a 0 for it.

    The default prior is for the intercept at those means, so no column's origin changes it.
    """

    @property
    def entries(self) -> list[tuple[int, int]]:
        """The row and column of each parameter."""
        return [(i, j) for i in range(len(self.names)) for j in range(i + 1)]


def variance_blocks(problem: Problem) -> Iterator[VarianceBlock]:
    """The blocks of each grouping in turn, and then that of each smooth."""
    model, layout = problem.model, problem.layout
    for g, grouping in enumerate(model.design.groupings):
        means, sds = _column_moments(model, g)
        for block in grouping.blocks:
            centred = len(block) > 1 and grouping.columns[block[0]] == "Intercept"
            sizes = sds[block] if centred else np.hypot(sds, means)[block]
            sizes[: int(centred)] = 1
            yield VarianceBlock(
                tuple(component_name(grouping, j) for j in block),
                tuple(Exponential(float(size) / unit_of(problem, 0)) for size in sizes),
                grouping,
                block,
                np.append(0, means[block[1:]]) if centred else None,
            )
    roughness, scale = roughness_of(problem.objective), problem.objective.scale
    if roughness is None:
        return
    for curve, penalty in zip(roughness.curves, roughness.unit_penalties, strict=True):
        k = np.searchsorted([each.stop for each in layout.slices], curve.parameters[0], "right")
        size = (scale.norms[penalty > 0] / np.sqrt(penalty[penalty > 0] * scale.rows)).max()
        spread = float(DEFAULT_SD * unit_of(problem, int(k)) / size)
        yield VarianceBlock((f"sd({curve.name})",), (StudentT(_SMOOTH_DF, 0, spread),))


def _column_moments(model: Model, g: int) -> tuple[Floats, Floats]:
    """The mean and the sd of each of a grouping's columns."""
    identity = np.eye(len(model.design.groupings[g].columns))

    def sums(origin: Floats, power: int, rows: Rows) -> Floats:
        columns = working_columns(rows.groups[g], identity) - origin[:, None]
        return columns**power @ model.family.outcome_of(rows).weigh(1 / model.totals.weight)

    means = model.rows.sum(partial(sums, np.zeros(len(identity)), 1))
    return means, np.sqrt(model.rows.sum(partial(sums, means, 2)))
