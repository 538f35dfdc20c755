"""The slope of each row's prediction in a raw variable."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from linkfit.arrays import Floats
from linkfit.design.values import column_of
from linkfit.engine.batch import Batch
from linkfit.fitting.bayes.sweep import Sweep
from linkfit.fitting.fit import Fit, Placed
from linkfit.inference.effects.averages import Chunk
from linkfit.inference.effects.population import Population, table_of
from linkfit.inference.effects.terms import Rate, batch_of, blind_speeds, in_formulas
from linkfit.inference.effects.variables import Usage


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
