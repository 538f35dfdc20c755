"""What each row would have predicted for it, had some of its variables other values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.data.columns import Column
from linkfit.design.design import Design
from linkfit.engine.batch import Batch
from linkfit.fitting.fit import Fit, Placed
from linkfit.inference.effects.averages import Chunk
from linkfit.inference.effects.terms import alone, batch_of, blind_speeds, excerpt, switched
from linkfit.inference.effects.variables import Usage


@dataclass(frozen=True)
class Counterfactuals:
    """Each row's prediction under each of several settings of some variables."""

    fit: Fit
    settings: Mapping[str, Column]
    terms: Design

    kin: Sequence[Integers]
    """Sets of settings that differ by the same finite amount in the predictors of every row."""

    example: Batch | None
    """The settings' own terms in one row under each, from which to read those amounts."""

    moves: Floats | None
    """Its row of each predictor's matrix, side by side."""

    @staticmethod
    def of(fit: Fit, settings: Mapping[str, Column]) -> "Counterfactuals":
        """The measure for these settings."""
        count = max(map(len, settings.values()), default=1)
        terms, each = excerpt(fit.design, settings), np.arange(count)
        additive = all(set(Usage.of(fit.design, n).companions) <= set(settings) for n in settings)
        # In a limit, the predictors of classes are codes for which classes are left.
        if not additive or (fit.maximum.limit and fit.family.support == "classes"):
            return Counterfactuals(fit, settings, terms, list(each[:, None]), None, None)
        example = batch_of(fit, alone(fit.design, settings))
        speeds, kin = np.vstack([np.zeros(count), *blind_speeds(fit, example)]), []
        while len(each):
            alike = (np.abs(speeds[:, each] - speeds[:, each[:1]]) <= 1).all(axis=0)
            kin.append(each[alike])
            each = each[~alike]
        moves = example.jacobian(np.ones((1, 1)), slice(None))
        return Counterfactuals(fit, settings, terms, kin, example, moves)

    def totals(self, chunk: Chunk) -> Floats:
        jets = np.concatenate([self._of_kin(chunk, members) for members in self.kin], axis=1)
        return jets[:, np.argsort(np.concatenate(self.kin))]

    def drawn(self, chunk: Chunk) -> Floats:
        def values(eta: Floats, _: slice) -> Floats:
            return chunk.curves.values(eta)

        def of_setting(setting: int) -> Floats:
            sweeps = Placed(self.fit, self._under(chunk, setting)).sweeps(chunk.parameters)
            return reduce(
                np.add, (each.totals(values, chunk.weights[each.rows]) for each in sweeps)
            )

        return np.stack(list(map(of_setting, range(sum(map(len, self.kin))))), axis=1)

    def _under(self, chunk: Chunk, setting: int) -> Batch:
        everywhere = np.full(chunk.table.rows, setting)
        values = {name: column.take(everywhere) for name, column in self.settings.items()}
        return batch_of(self.fit, switched(chunk.rows, self.terms, chunk.table, values))

    def _of_kin(self, chunk: Chunk, members: Integers) -> Floats:
        """The rows are placed under the first setting. The others only shift the predictors."""
        fit, first = self.fit, members[0]
        batch = self._under(chunk, first)
        eta = Placed(fit, batch).eta(chunk.parameters)
        if self.example is None or self.moves is None:
            return _sums(chunk, batch, eta)[:, None, : -len(eta)]
        shifts = self.example.eta(chunk.parameters)[:, members]
        shifts = shifts - shifts[:, :1]
        needed, mixture = chunk.curves.skeleton(eta, shifts)
        sums = np.stack([_sums(chunk, batch, eta + shifts[:, [k]]) for k in needed], axis=1)
        sums = sums if mixture is None else mixture @ sums
        jets, slopes = sums[..., : -len(eta)], sums[..., -len(eta) :]
        jets[..., 1:] += slopes[..., _owners(fit)] * (self.moves[members] - self.moves[first])
        return jets


def _sums(chunk: Chunk, batch: Batch, eta: Floats) -> Floats:
    """For each outcome, the jet of its total, and then the total of its slope in each predictor."""
    weighed = chunk.curves.at(eta)
    weighed *= chunk.weights
    sums = weighed.sum(axis=2)
    gradients = [batch.transpose_times(outcome[1:]) for outcome in weighed]
    return np.hstack([sums[:, :1], gradients, sums[:, 1:]])


def _owners(fit: Fit) -> Integers:
    """The predictor that each parameter belongs to."""
    widths = [own.stop - own.start for own in fit.layout.slices]
    return np.repeat(np.arange(len(widths)), widths)
