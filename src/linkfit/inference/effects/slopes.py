"""Slopes of predictions in a variable, and predictions with a variable set to other values."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, cast

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.data.columns import Column, Numbers
from linkfit.data.table import Table
from linkfit.design.design import Design
from linkfit.design.model_frame import Inputs
from linkfit.design.model_matrix import Blocks, Part, Rows
from linkfit.engine.objective import Batch
from linkfit.engine.rank import ALIASED
from linkfit.errors import DataError, listing
from linkfit.fitting.fit import Fit, Placed
from linkfit.fitting.uncertainty import Sweep
from linkfit.formula.expressions import Expression, Raw, evaluate, evaluate_column, raw_columns
from linkfit.formula.values import arrays_of, as_numbers, column_of, recoded
from linkfit.inference.effects.average import Chunk
from linkfit.inference.effects.population import Population, table_of
from linkfit.inference.effects.variables import MOVED, Usage, mentions

_MARGIN = 1e3  # over the rounding of a model matrix, for that of its numerical slopes


def excerpt(design: Design, names: Collection[str], *, whole_offsets: bool = True) -> Design:
    """The design of just those terms and offsets that read any of these variables.

    A formula's offsets are one sum, so by default they are all kept if any is.
    """
    expressions, parts = design.new_inputs.expressions, {}
    for name, part in design.parts.items():
        places = {k for each in names for k in mentions(design)[each].terms.get(name, ())}
        terms = tuple(part.terms[k] for k in sorted(places))
        predictors = {key: part.predictors[key] for term in terms for key in term.factors}
        offsets = tuple(
            key
            for key in part.offsets
            if any(raw.label in names for raw in raw_columns(expressions[key]))
        )
        offsets = part.offsets if offsets and whole_offsets else offsets
        parts[name] = Part(part.formula, False, terms, predictors, offsets)
    keys = (key for part in parts.values() for key in (*part.predictors, *part.offsets))
    return replace(design, parts=parts, new_inputs=Inputs({key: expressions[key] for key in keys}))


def switched(rows: Rows, terms: Design, table: Table, values: Mapping[str, Column]) -> Rows:
    """The rows of a table once these variables, whose `excerpt` is ``terms``, take these values."""
    fresh, parts = _under(terms, table, values), {}
    for name, old in rows.parts.items():
        new, stale = fresh.parts[name], np.zeros(old.width, dtype=bool)
        for term in terms.parts[name].terms:
            stale[term.columns.start : term.columns.stop] = True
        parts[name] = replace(
            old,
            numeric=(*(block for block in old.numeric if not stale[block.column]), *new.numeric),
            coded=(*(block for block in old.coded if not stale[block.columns.max()]), *new.coded),
            offset=old.offset if new.offset is None else new.offset,
        )
    return replace(rows, parts=parts)


def alone(design: Design, values: Mapping[str, Column]) -> Rows:
    """Rows with the terms of these variables, which must read no others, and 0 in every other."""
    rows = _under(excerpt(design, values, whole_offsets=False), table_of(values), values)
    parts = {name: replace(own, width=design.parts[name].width) for name, own in rows.parts.items()}
    return replace(rows, parts=parts)


def batch_of(fit: Fit, rows: Rows) -> Batch:
    """Rows ready for arithmetic. A chunk of large data is held as the fit's own chunks are."""
    count = len(rows.positions)
    return fit.layout.batch(rows, fit.model.matrix_kind(max(count, fit.design.rows_used)))


def in_formulas(fit: Fit) -> Floats:
    """A column with 1 for each predictor that has a formula, and 0 for a constant."""
    return np.array([[predictor.part is not None] for predictor in fit.family.predictors], float)


def blind_speeds(fit: Fit, batch: Batch) -> Iterator[Floats]:
    """How the predictors move along each direction that aliasing or separation leaves open.

    The unit is the least speed that is surely not rounding.
    """
    if (limit := fit.solution.separation) is not None:
        for direction in limit.space.T:
            yield in_formulas(fit) * batch.times(direction) / (_MARGIN * limit.still)
    for part, basis in fit.layout.bases.items():
        if basis.aliased:
            raw = type(batch.matrices[0])(batch.rows.parts[part])
            own = np.eye(len(batch.matrices))[[p.part == part for p in fit.family.predictors]]
            for combination, noise, _ in basis.aliased.values():
                speed = raw.times(combination) / (_MARGIN * noise or ALIASED)
                yield from (unit[:, None] * speed for unit in own)


@dataclass(frozen=True)
class Rate:
    """The derivative of the model matrices and offsets in one variable."""

    usage: Usage
    terms: Design
    moving: Mapping[str, Expression]
    spread: float
    """The variable's standard deviation, which sets the first steps."""

    @staticmethod
    def of(usage: Usage, spread: float) -> "Rate":
        """The rate for a variable that has a slope."""
        terms = excerpt(usage.design, [usage.name], whole_offsets=False)
        return Rate(usage, terms, usage.moving, spread)

    def rows(self, table: Table) -> Rows:
        """The derivative in each row, by the product rule over each term's predictors."""
        values = self.terms.new_inputs.frame(table).values
        columns = {key: arrays_of(value) for key, value in values.items()}
        rates = {key: self._slopes(expression, table) for key, expression in self.moving.items()}
        parts = {}
        for name, part in self.terms.parts.items():
            codes = {
                key: recoded(cast(Column, values[key]), factor.levels or ())
                for key, factor in part.factors.items()
            }
            whole = Blocks(table.rows, self.usage.design.parts[name].width, ())
            for term in part.terms:
                own = replace(part, terms=(term,), offsets=())
                moved = (columns | {key: rates[key]} for key in term.factors if key in rates)
                if products := [own.blocks(table.rows, each, codes) for each in moved]:
                    numeric = _summed([blocks.numeric for blocks in products])
                    coded = _summed([blocks.coded for blocks in products])
                    whole = replace(
                        whole, numeric=whole.numeric + numeric, coded=whole.coded + coded
                    )
            offsets = [rates[key][0] for key in part.offsets if key in rates]
            parts[name] = replace(whole, offset=reduce(np.add, offsets) if offsets else None)
        return Rows(range(table.rows), parts, None, {}, 0)

    def _slopes(self, expression: Expression, table: Table) -> tuple[Floats, ...]:
        if isinstance(expression, Raw):
            return (np.ones(table.rows),)
        number = self.usage.as_number()
        x = as_numbers(evaluate_column(number, table))
        present = np.flatnonzero(np.isfinite(x))  # a formula may fill in the rest, with no slope

        def function(values: Floats, rows: Integers) -> Floats:
            some = table if len(rows) == table.rows else table.take(present[rows])
            moved = some.with_columns({MOVED: Numbers(values, cast(Any, number.kind))})
            return np.array(arrays_of(evaluate(expression, moved)))

        found = slopes(function, x[present], self.spread)
        padded = np.zeros((len(found), table.rows))
        padded[:, present] = found
        return tuple(padded)


def _under(terms: Design, table: Table, values: Mapping[str, Column]) -> Rows:
    try:
        rows = terms.new_rows(table.with_columns(values))
        if len(rows.positions) < table.rows:
            raise DataError("the formula makes some rows missing.")
    except DataError as error:
        raise DataError(
            f"Not every row can take every value asked of {listing(map(repr, values))}: {error} "
            "Choose other values, or other rows with at=."
        ) from None
    return rows


def _summed(products: list[tuple[Any, ...]]) -> tuple[Any, ...]:
    """Blocks of the same columns, added up."""
    return tuple(
        replace(same[0], values=reduce(np.add, [block.values for block in same]))
        for same in zip(*products, strict=True)
    )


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
        irregular = fit.solution.separation or any(
            basis.aliased for basis in fit.layout.bases.values()
        )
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


_EPSILON = float(np.finfo(float).eps)
_AGREED = 1e-7
_SHRINK, _ROUNDS = 8.0, 100

Function = Callable[[Floats, Integers], Floats]
"""Takes values for some of the rows, and their places; returns one row for each column."""


def slopes(function: Function, x: Floats, spread: float) -> Floats:
    """The derivative of each column of a function, at values with this standard deviation.

    No one step will do: ``log(x)`` needs it small beside ``x``, and a timestamp needs it large
    beside its own rounding. So each row's step shrinks until two in a row agree. At the edge of
    the function's domain one side is used, and where the slope is infinite, so is the result.

    >>> with np.errstate(all="ignore"):
    ...     slopes(lambda x, rows: np.sqrt(x)[None], np.array([0, 1e-12, 4]), 2.0).round(2).tolist()
    [[inf, 500000.0, 0.25]]
    """
    spread = spread or float(np.abs(x).max(initial=0)) or 1.0
    step = np.cbrt(_EPSILON * np.maximum(np.abs(x), spread) * spread**2)
    found = _settled(function, x, np.arange(len(x)), step, (1, 1))
    for sides in (0, 1), (1, 0):
        if len(rows := np.flatnonzero(~np.isfinite(found).all(axis=0))):
            retried = _settled(function, x, rows, step[rows], sides)
            found[:, rows] = np.where(np.isnan(retried), found[:, rows], retried)
    return found


def _settled(
    function: Function, x: Floats, rows: Integers, step: Floats, sides: tuple[int, int]
) -> Floats:
    def quotient(places: Integers, step: Floats) -> tuple[Floats, Floats]:
        centre = x[rows[places]]
        low, high = centre - sides[0] * step, centre + sides[1] * step
        before, after = function(low, rows[places]), function(high, rows[places])
        noise = 4 * _EPSILON * np.abs(after).max(axis=0) / (high - low)
        return (after - before) / (high - low), noise

    pending, missed = np.arange(len(rows)), np.full(len(rows), np.inf)
    found, _ = quotient(pending, step)
    for turn in range(_ROUNDS):
        step = step / _SHRINK
        finer, noise = quotient(pending, step)
        coarser = found[:, pending]
        size, gap = np.abs(finer).max(axis=0), np.abs(finer - coarser).max(axis=0)
        # Once the gaps have been small, one that grows again is rounding.
        done = np.isfinite(gap) & (gap <= _AGREED * size + noise)
        done |= (missed < 1e-3 * size) & (gap > missed)
        last = (step < 64 * np.spacing(np.abs(x[rows[pending]]))) | (turn == _ROUNDS - 1)
        growing = last & (np.abs(finer) > 1.1 * np.abs(coarser))
        found[:, pending] = np.where(done, coarser, np.where(growing, finer * np.inf, finer))
        going = ~done & ~last
        pending, step, missed = pending[going], step[going], gap[going]
        if not len(pending):
            break
    return found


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
        if not additive or (fit.solution.separation and fit.family.kind.is_categorical):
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
