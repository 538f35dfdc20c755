"""Averages of predictions and of their slopes, as functions of the parameters, in one pass.

A *jet* is a value followed by its derivatives in the parameters, along an array's last axis.
Sums and differences of jets are the jets of the sums and differences. For a posterior, the values
under all its draws take a jet's place.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple, Protocol

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.data.columns import Column
from linkfit.data.table import Table
from linkfit.design import limits
from linkfit.design.blocks import Rows
from linkfit.design.design import Design
from linkfit.design.values import column_of
from linkfit.engine.batch import Batch
from linkfit.fitting.bayes.sweep import Sweep
from linkfit.fitting.fit import Fit, Placed
from linkfit.fitting.uncertainty import Draws, Quantity
from linkfit.inference.effects.curves import Curves
from linkfit.inference.effects.groups import Groups
from linkfit.inference.effects.population import Piece, Population, table_of
from linkfit.inference.effects.terms import (
    Rate,
    alone,
    batch_of,
    blind_speeds,
    excerpt,
    in_formulas,
    switched,
)
from linkfit.inference.effects.variables import Usage

MOST_DERIVATIVES = 50_000_000
"""Estimates times parameters, in one group of one table: 400 MB."""

_IN_ONE_PASS = 2_000_000  # the same, over the groups that share a pass


class Chunk(NamedTuple):
    """Some of a population's rows, and the question that is asked of them."""

    table: Table
    weights: Floats
    rows: Rows
    curves: Curves
    parameters: Floats


class Measure(Protocol):
    """Several quantities that each row has."""

    def totals(self, chunk: Chunk) -> Floats:
        """The jets of their weighted sums: outcomes by quantities."""

    def drawn(self, chunk: Chunk) -> Floats:
        """The sums under each of the draws that are the chunk's parameters."""


@dataclass(frozen=True)
class Averaging:
    """Measures to be averaged on one of a fit's scales."""

    fit: Fit
    curves: Curves
    measures: Sequence[Measure]

    count: int
    """How many quantities they have between them."""

    def over(self, groups: Groups) -> Iterator[Floats]:
        """The jets of the averages in each group: outcomes by quantities."""
        size = _IN_ONE_PASS // _size(self.fit, self.curves, self.count)
        for batch in groups.batches(max(size, 1)):
            for sums, weight in batch.reduce(self._totals, lambda a, b: (a[0] + b[0], a[1] + b[1])):
                yield sums / weight

    def _totals(self, piece: Piece) -> tuple[Floats, float]:
        fit = self.fit
        own = fit.uncertainty.values if isinstance(fit.uncertainty, Draws) else fit.parameters
        chunk = Chunk(*piece, fit.design.new_rows(piece.table), self.curves, own)
        parts = [m.drawn(chunk) if fit.is_posterior else m.totals(chunk) for m in self.measures]
        return np.concatenate(parts, axis=1), float(piece.weights.sum())


def check_size(fit: Fit, curves: Curves, count: int) -> None:
    """Refuse more estimates than there is room for."""
    each = "draws" if fit.is_posterior else "parameters"
    what = f"The estimates, times the model's {each}, come to {{}}"
    remedy = "Ask for fewer variables or values at a time."
    limits.check(_size(fit, curves, count), MOST_DERIVATIVES, what, remedy)


def quantity(jets: Floats) -> Quantity:
    """The flat vector of which these are the jets, at the fit's own estimates or draws."""
    flat = jets.reshape(-1, jets.shape[-1])
    return Quantity(lambda _: flat[:, 0].copy(), lambda _: flat[:, 1:], lambda _: flat)


def _size(fit: Fit, curves: Curves, count: int) -> int:
    drawn = fit.uncertainty
    depth = len(drawn.values) if isinstance(drawn, Draws) else 1 + fit.layout.size
    return max(count, 1) * len(curves.links) * depth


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


@dataclass(frozen=True)
class Slopes:
    """The slope of each row's prediction in each of several variables."""

    fit: Fit
    rates: Sequence[Rate]

    constant: Mapping[int, Batch]
    """The rates that are the same in every row, each as a single row."""

    @staticmethod
    def of(fit: Fit, usages: Sequence[Usage], sample: Population) -> "Slopes":
        """The measure for variables that have slopes, given the rows that were fitted."""
        rates, constant = [], {}
        irregular = fit.maximum.limit or any(basis.aliased for basis in fit.layout.bases.values())
        for place, usage in enumerate(usages):
            number = usage.as_number()
            exact = all(reader == usage.raw for reader in usage.readers.values())
            spread = 1.0 if exact and not irregular else sample.deviation(number) or 1.0
            rates.append(Rate.of(usage, spread))
            if usage.is_plain:
                anywhere = table_of({usage.name: column_of([0.0], number.kind)})
                constant[place] = batch_of(fit, rates[-1].rows(anywhere))
        return Slopes(fit, rates, constant)

    def totals(self, chunk: Chunk) -> Floats:
        """By the chain rule, in which the family's curve and its bend serve every variable."""
        fit, moving = self.fit, np.flatnonzero(in_formulas(self.fit))
        batch = batch_of(fit, chunk.rows)
        eta = Placed(fit, batch).eta(chunk.parameters)
        slopes = chunk.curves.at(eta)[:, 1:] * (chunk.weights * in_formulas(fit))
        bends = np.array([chunk.curves.bends(eta, k) for k in moving.tolist()]) * chunk.weights
        if self.constant:
            whole = slopes.sum(axis=2, keepdims=True)
            turns = np.array([[batch.transpose_times(own) for own in bend] for bend in bends])
        jets = []
        for place, rate in enumerate(self.rates):
            if place in self.constant:
                moved, pulls = self.constant[place], whole
                speed = moved.eta(chunk.parameters)
                bent = np.einsum("k,kop->op", speed[moving, 0], turns)
            else:
                moved, pulls = batch_of(fit, rate.rows(chunk.table)), slopes
                speed = moved.eta(chunk.parameters)
                turned = np.einsum("kn,kojn->ojn", speed[moving], bends)
                bent = np.array([batch.transpose_times(own) for own in turned])
            value = np.einsum("okn,kn->o", pulls, speed)
            for blind in blind_speeds(fit, moved):
                felt = rate.spread * np.abs((pulls * blind).sum(axis=1))
                value[(felt > np.abs(pulls).sum(axis=1)).any(axis=1)] = np.nan
            gradient = bent + [moved.transpose_times(own) for own in pulls]
            jets.append(np.column_stack([value, gradient]))
        return np.stack(jets, axis=1)

    def drawn(self, chunk: Chunk) -> Floats:
        fit, moving = self.fit, in_formulas(self.fit)
        moved = [batch_of(fit, rate.rows(chunk.table)) for rate in self.rates]

        def slopes(speeds: Sequence[Sweep], eta: Floats, draws: slice) -> Floats:
            pulls = chunk.curves.at(eta)[:, 1:] * moving
            return np.stack([(pulls * each.eta(draws)).sum(axis=1) for each in speeds], axis=1)

        def of_sweep(sweep: Sweep) -> Floats:
            speeds = [Sweep(batch, sweep.rows, sweep.draws) for batch in moved]
            return sweep.totals(partial(slopes, speeds), chunk.weights[sweep.rows])

        sweeps = Placed(fit, batch_of(fit, chunk.rows)).sweeps(chunk.parameters)
        found = reduce(np.add, map(of_sweep, sweeps))
        # What aliasing leaves open is the same in every draw.
        if any(basis.aliased for basis in fit.layout.bases.values()):
            found[np.isnan(self.totals(chunk._replace(parameters=fit.parameters))[..., 0])] = np.nan
        return found
