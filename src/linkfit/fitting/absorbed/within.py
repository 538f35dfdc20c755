"""The within transformation: a model matrix less its regression on the absorbed effects.

By the Frisch-Waugh-Lovell theorem, those columns give the slopes, and the slopes' covariance, of
the model with dummy columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.source import threaded_map
from linkfit.engine.indicators import PRECISE, WeightedIndicators
from linkfit.engine.rank import ALIASED, ColumnBasis, orthogonalise

_THREADED_ROWS = 20_000


@dataclass
class Within:
    """``X = values + D @ effects``, column by column. Each column is a row of these arrays."""

    values: Floats
    effects: Floats
    basis: ColumnBasis
    threads: int | None

    alias_effects: dict[int, Floats] = field(default_factory=dict)
    """The effects that each aliased column's combination is equal to, in every row."""

    @staticmethod
    def of(
        columns: Floats, kept: Sequence[int], system: WeightedIndicators, threads: int | None
    ) -> "Within":
        """Demean these columns, in place, and find which are aliased with the effects' help."""
        effects = np.zeros((len(columns), system.indicators.spans[-1].stop))
        threads = threads if columns.shape[1] >= _THREADED_ROWS else 1
        within = Within(columns, effects, ColumnBasis(len(columns), tuple(kept)), threads)
        weights, raw = system.weights, _norms(columns, system.weights)
        within.project(system)
        left = _norms(columns, weights)
        columns[(explained := left <= ALIASED * raw)] *= weights == 0

        def gram_of(basis: ColumnBasis) -> Floats:
            within.basis = basis
            within.refine(system)
            return within.gram(weights)

        # The rounding in a demeaned column is that of the raw one.
        cancellation = (raw / left)[~explained].max(initial=1.0)
        tolerance = max(ALIASED, 1e-14 * cancellation)
        basis, _ = orthogonalise(within.basis, gram_of, 1.0, tolerance=tolerance)
        sizes = 10 * ALIASED * raw / weights.sum() ** 0.5
        aliased = {
            j: alias._replace(noise=float(np.abs(alias.combination) @ sizes))
            for j, alias in basis.aliased.items()
        }
        within.basis = replace(basis, aliased=aliased)
        within.alias_effects = {j: each.combination @ effects for j, each in aliased.items()}
        return within

    @property
    def working(self) -> Floats:
        """The basis's well-conditioned columns."""
        is_plain = len(self.basis.kept) == self.basis.width and not self.basis.replaced
        return self.values if is_plain else self.basis.transform.T @ self.values

    def gram(self, weights: Floats) -> Floats:
        """The weighted cross products of the `working` columns, a few rows at a time."""
        working, gram = self.working, np.zeros((len(self.basis.kept),) * 2)
        for start in range(0, len(weights), 8192):
            some = working[:, start : start + 8192]
            gram += some * weights[start : start + 8192] @ some.T
        return gram

    def project(self, system: WeightedIndicators, precision: float = PRECISE) -> None:
        """Demean the kept columns under other weights, starting from where they are."""
        kept, demean = self.basis.kept, partial(system.demean, precision=precision)
        changes = threaded_map(demean, (self.values[j] for j in kept), self.threads)
        for j, change in zip(kept, changes, strict=True):
            self.effects[j] += change
        self.refine(system, precision)

    def refine(self, system: WeightedIndicators, precision: float = PRECISE) -> None:
        """Demean the combinations in which columns nearly cancel, and so their errors do not."""
        for j, combination in sorted(self.basis.replaced.items()):
            self.effects[j] += (change := system.demean(combination @ self.values, precision))
            self.values[j] -= system.indicators.times(change)

    def with_aliased(self, effects: Floats) -> Floats:
        """Given the kept columns' effects under any weights, fill in the aliased columns'."""
        for j, own in self.alias_effects.items():
            effects[j] += own - self.basis.aliased[j].combination @ effects
        return effects


def _norms(columns: Floats, weights: Floats) -> Floats:
    return np.sqrt([weights * column @ column for column in columns])
