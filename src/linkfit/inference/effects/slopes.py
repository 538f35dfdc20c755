"""The measures that effects average: slopes, and counterfactual predictions.

`PredictionSlopes` differentiates each row's prediction in a variable. `Counterfactuals` predicts
with variables set to other values, and `UnitIncrease` with one raised by 1. All rebuild only the
terms that use those variables.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, cast

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.data.columns import Column, Numbers
from linkfit.data.table import TableChunk
from linkfit.design.design import Design
from linkfit.design.model_frame import ModelFrameSpec
from linkfit.design.model_matrix import MatrixBlocks, ModelMatrixSpec, Rows
from linkfit.engine.objective import RowBatch
from linkfit.engine.rank import ALIASED
from linkfit.errors import DataError, listing
from linkfit.fitting.fit import Fit, PredictionRows
from linkfit.fitting.uncertainty import DrawBlock
from linkfit.formula.expressions import (
    DataColumn,
    Expression,
    evaluate,
    evaluate_column,
    raw_columns,
)
from linkfit.formula.values import arrays_of, as_numbers, column_of, recode
from linkfit.inference.effects.average import AveragingChunk
from linkfit.inference.effects.population import Population, make_table
from linkfit.inference.effects.variables import PERTURBED, VariableUsage, find_occurrences

_MARGIN = 1e3  # how far the rounding error of numerical slopes may exceed a model matrix's
_EPSILON = float(np.finfo(float).eps)
_TOLERANCE = 1e-7
_SHRINK, _ROUNDS = 8.0, 100

_RowFunction = Callable[[Floats, Integers], Floats]
"""Maps values of x for some rows, and those rows' positions, to an array of columns by rows."""


@dataclass(frozen=True)
class DesignDerivative:
    """The derivative of the model matrices and offsets in one variable."""

    usage: VariableUsage
    terms: Design
    continuous: Mapping[str, Expression]
    """The expressions that are continuous in the variable: see `VariableUsage.moving`."""
    sd: float
    """The variable's standard deviation, which sets the first finite-difference step."""

    @staticmethod
    def of(usage: VariableUsage, sd: float) -> "DesignDerivative":
        """Set up the derivative for a continuous variable."""
        terms = subset_design(usage.design, [usage.name], whole_offsets=False)
        return DesignDerivative(usage, terms, usage.moving, sd)

    def rows(self, table: TableChunk) -> Rows:
        """Differentiate each row, by the product rule over the factors of each term."""
        values = self.terms.new_inputs.frame(table).values
        columns = {key: arrays_of(value) for key, value in values.items()}
        derivatives = {
            key: self._slopes(expression, table) for key, expression in self.continuous.items()
        }
        parts = {}
        for name, part in self.terms.parts.items():
            codes = {
                key: recode(cast(Column, values[key]), factor.levels or ())
                for key, factor in part.factors.items()
            }
            whole = MatrixBlocks(table.rows, self.usage.design.parts[name].width, ())
            for term in part.terms:
                single_term = replace(part, terms=(term,), offsets=())
                moved = (
                    columns | {key: derivatives[key]} for key in term.factors if key in derivatives
                )
                if products := [single_term.blocks(table.rows, each, codes) for each in moved]:
                    numeric = _add_blocks([blocks.numeric for blocks in products])
                    coded = _add_blocks([blocks.coded for blocks in products])
                    whole = replace(
                        whole, numeric=whole.numeric + numeric, coded=whole.coded + coded
                    )
            offsets = [derivatives[key][0] for key in part.offsets if key in derivatives]
            parts[name] = replace(whole, offset=reduce(np.add, offsets) if offsets else None)
        return Rows(range(table.rows), parts, None, {}, 0)

    def _slopes(self, expression: Expression, table: TableChunk) -> tuple[Floats, ...]:
        if isinstance(expression, DataColumn):
            return (np.ones(table.rows),)
        number = self.usage.as_number()
        x = as_numbers(evaluate_column(number, table))
        present = np.flatnonzero(np.isfinite(x))  # a formula may fill in the rest, with no slope

        def function(values: Floats, rows: Integers) -> Floats:
            some = table if len(rows) == table.rows else table.take(present[rows])
            moved = some.with_columns({PERTURBED: Numbers(values, cast(Any, number.kind))})
            return np.array(arrays_of(evaluate(expression, moved)))

        present_slopes = _differentiate(function, x[present], self.sd)
        padded = np.zeros((len(present_slopes), table.rows))
        padded[:, present] = present_slopes
        return tuple(padded)


@dataclass(frozen=True)
class PredictionSlopes:
    """The slope of each row's prediction in each of several variables."""

    fit: Fit
    derivatives: Sequence[DesignDerivative]

    constant: Mapping[int, RowBatch]
    """The derivatives that are the same in every row, each stored as a single row."""

    @staticmethod
    def of(fit: Fit, usages: Sequence[VariableUsage], population: Population) -> "PredictionSlopes":
        """Set up the slopes of continuous variables, given the rows that were fitted."""
        derivatives, constant = [], {}
        has_unidentified = fit.solution.separation or any(
            basis.aliased for basis in fit.layout.bases.values()
        )
        for index, usage in enumerate(usages):
            number = usage.as_number()
            exact = all(expression == usage.raw for expression in usage.expressions.values())
            sd = 1.0 if exact and not has_unidentified else population.sd(number) or 1.0
            derivatives.append(DesignDerivative.of(usage, sd))
            if usage.is_linear_main_effect:
                anywhere = make_table({usage.name: column_of([0.0], number.kind)})
                constant[index] = make_batch(fit, derivatives[-1].rows(anywhere))
        return PredictionSlopes(fit, derivatives, constant)

    def sum_with_gradients(self, chunk: AveragingChunk) -> Floats:
        """Sum slopes by the chain rule. All variables share the derivatives of the inverse link."""
        fit, with_formula = self.fit, np.flatnonzero(formula_mask(self.fit))
        batch = make_batch(fit, chunk.rows)
        eta = PredictionRows(fit, batch).eta(chunk.parameters)
        slopes = chunk.response.values_and_slopes(eta)[:, 1:] * (chunk.weights * formula_mask(fit))
        curvatures = (
            np.array([chunk.response.second_derivatives(eta, k) for k in with_formula.tolist()])
            * chunk.weights
        )
        if self.constant:
            total_slopes = slopes.sum(axis=2, keepdims=True)
            curvature_sums = np.array(
                [
                    [batch.transpose_times(outcome) for outcome in curvature]
                    for curvature in curvatures
                ]
            )
        sums = []
        for index, derivative in enumerate(self.derivatives):
            if index in self.constant:
                derivative_rows, mean_slopes = self.constant[index], total_slopes
                eta_slope = derivative_rows.eta(chunk.parameters)
                curvature_term = np.einsum("k,kop->op", eta_slope[with_formula, 0], curvature_sums)
            else:
                derivative_rows, mean_slopes = make_batch(fit, derivative.rows(chunk.table)), slopes
                eta_slope = derivative_rows.eta(chunk.parameters)
                row_curvatures = np.einsum("kn,kojn->ojn", eta_slope[with_formula], curvatures)
                curvature_term = np.array(
                    [batch.transpose_times(outcome) for outcome in row_curvatures]
                )
            value = np.einsum("okn,kn->o", mean_slopes, eta_slope)
            for change in unidentified_changes(fit, derivative_rows):
                sensitivity = derivative.sd * np.abs((mean_slopes * change).sum(axis=1))
                value[(sensitivity > np.abs(mean_slopes).sum(axis=1)).any(axis=1)] = np.nan
            gradient = curvature_term + [
                derivative_rows.transpose_times(outcome) for outcome in mean_slopes
            ]
            sums.append(np.column_stack([value, gradient]))
        return np.stack(sums, axis=1)

    def sum_by_draw(self, chunk: AveragingChunk) -> Floats:
        fit, with_formula = self.fit, formula_mask(self.fit)
        derivative_rows = [
            make_batch(fit, derivative.rows(chunk.table)) for derivative in self.derivatives
        ]

        def row_slopes(eta_slopes: Sequence[DrawBlock], eta: Floats, draws: slice) -> Floats:
            mean_slopes = chunk.response.values_and_slopes(eta)[:, 1:] * with_formula
            return np.stack(
                [(mean_slopes * each.eta(draws)).sum(axis=1) for each in eta_slopes], axis=1
            )

        def of_sweep(sweep: DrawBlock) -> Floats:
            eta_slopes = [DrawBlock(batch, sweep.rows, sweep.draws) for batch in derivative_rows]
            return sweep.totals(partial(row_slopes, eta_slopes), chunk.weights[sweep.rows])

        sweeps = PredictionRows(fit, make_batch(fit, chunk.rows)).draw_blocks(chunk.parameters)
        sums = reduce(np.add, map(of_sweep, sweeps))
        # The slopes that aliasing leaves undetermined are the same in every draw.
        if any(basis.aliased for basis in fit.layout.bases.values()):
            at_estimates = self.sum_with_gradients(chunk._replace(parameters=fit.parameters))
            sums[np.isnan(at_estimates[..., 0])] = np.nan
        return sums


@dataclass(frozen=True)
class Counterfactuals:
    """Each row's prediction under each of several settings of some variables."""

    fit: Fit
    settings: Mapping[str, Column]
    terms: Design

    shift_groups: Sequence[Integers]
    """Groups of settings whose linear predictors differ by the same finite shift in every row."""

    example: RowBatch | None
    """One row per setting, with only these variables' terms, from which the shifts are found."""

    shift_jacobian: Floats | None
    """The Jacobian of ``example``: its model matrices for all predictors, side by side."""

    @staticmethod
    def of(fit: Fit, settings: Mapping[str, Column]) -> "Counterfactuals":
        """Set up the predictions for these settings."""
        count = max(map(len, settings.values()), default=1)
        terms, each = subset_design(fit.design, settings), np.arange(count)
        additive = all(
            set(VariableUsage.of(fit.design, n).companions) <= set(settings) for n in settings
        )
        # Under separation, a categorical model's predictors encode which classes remain possible.
        if not additive or (fit.solution.separation and fit.family.kind.is_categorical):
            return Counterfactuals(fit, settings, terms, list(each[:, None]), None, None)
        example = make_batch(fit, _isolate_terms(fit.design, settings))
        changes = np.vstack([np.zeros(count), *unidentified_changes(fit, example)])
        shift_groups = []
        while len(each):
            alike = (np.abs(changes[:, each] - changes[:, each[:1]]) <= 1).all(axis=0)
            shift_groups.append(each[alike])
            each = each[~alike]
        jacobian = example.jacobian(np.ones((1, 1)), slice(None))
        return Counterfactuals(fit, settings, terms, shift_groups, example, jacobian)

    def sum_with_gradients(self, chunk: AveragingChunk) -> Floats:
        sums = np.concatenate(
            [self._sum_shift_group(chunk, members) for members in self.shift_groups], axis=1
        )
        return sums[:, np.argsort(np.concatenate(self.shift_groups))]

    def sum_by_draw(self, chunk: AveragingChunk) -> Floats:
        settings = range(sum(map(len, self.shift_groups)))
        batches = (self._batch_for(chunk, setting) for setting in settings)
        return np.stack([_sums_by_draw(self.fit, chunk, batch) for batch in batches], axis=1)

    def _batch_for(self, chunk: AveragingChunk, setting: int) -> RowBatch:
        everywhere = np.full(chunk.table.rows, setting)
        values = {name: column.take(everywhere) for name, column in self.settings.items()}
        return make_batch(self.fit, set_variables(chunk.rows, self.terms, chunk.table, values))

    def _sum_shift_group(self, chunk: AveragingChunk, members: Integers) -> Floats:
        """Sum over one group: build rows for its first setting, and shift eta for the others."""
        fit, first = self.fit, members[0]
        batch = self._batch_for(chunk, first)
        eta = PredictionRows(fit, batch).eta(chunk.parameters)
        if self.example is None or self.shift_jacobian is None:
            return _weighted_sums(chunk, batch, eta)[:, None, : -len(eta)]
        shifts = self.example.eta(chunk.parameters)[:, members]
        shifts = shifts - shifts[:, :1]
        needed, mixture = chunk.response.interpolation_basis(eta, shifts)
        sums = np.stack(
            [_weighted_sums(chunk, batch, eta + shifts[:, [k]]) for k in needed], axis=1
        )
        sums = sums if mixture is None else mixture @ sums
        values_and_gradients, slopes = sums[..., : -len(eta)], sums[..., -len(eta) :]
        values_and_gradients[..., 1:] += slopes[..., _parameter_predictors(fit)] * (
            self.shift_jacobian[members] - self.shift_jacobian[first]
        )
        return values_and_gradients


@dataclass(frozen=True)
class UnitIncrease:
    """Each row's prediction as it is, and with a numeric variable raised by 1."""

    fit: Fit
    usage: VariableUsage

    def sum_with_gradients(self, chunk: AveragingChunk) -> Floats:
        sums = []
        for batch in self._batches(chunk):
            eta = PredictionRows(self.fit, batch).eta(chunk.parameters)
            sums.append(_weighted_sums(chunk, batch, eta)[:, : -len(eta)])
        return np.stack(sums, axis=1)

    def sum_by_draw(self, chunk: AveragingChunk) -> Floats:
        return np.stack([_sums_by_draw(self.fit, chunk, b) for b in self._batches(chunk)], axis=1)

    def _batches(self, chunk: AveragingChunk) -> list[RowBatch]:
        name, number = self.usage.name, self.usage.as_number()
        values = as_numbers(evaluate_column(number, chunk.table))
        raised = {name: Numbers(values + 1, cast(Any, number.kind))}
        rows = set_variables(
            chunk.rows, subset_design(self.fit.design, [name]), chunk.table, raised
        )
        return [make_batch(self.fit, each) for each in (chunk.rows, rows)]


def _sums_by_draw(fit: Fit, chunk: AveragingChunk, batch: RowBatch) -> Floats:
    """For each outcome, its total under each draw."""

    def values(eta: Floats, _: slice) -> Floats:
        return chunk.response.values(eta)

    blocks = PredictionRows(fit, batch).draw_blocks(chunk.parameters)
    return reduce(np.add, (each.totals(values, chunk.weights[each.rows]) for each in blocks))


def _weighted_sums(chunk: AveragingChunk, batch: RowBatch, eta: Floats) -> Floats:
    """For each outcome: its total, that total's gradient, and its total slope in each predictor."""
    weighted = chunk.response.values_and_slopes(eta)
    weighted *= chunk.weights
    sums = weighted.sum(axis=2)
    gradients = [batch.transpose_times(outcome[1:]) for outcome in weighted]
    return np.hstack([sums[:, :1], gradients, sums[:, 1:]])


def _parameter_predictors(fit: Fit) -> Integers:
    """The index of the linear predictor that each parameter belongs to."""
    widths = [span.stop - span.start for span in fit.layout.slices]
    return np.repeat(np.arange(len(widths)), widths)


def subset_design(design: Design, names: Collection[str], *, whole_offsets: bool = True) -> Design:
    """Reduce a design to the terms and offsets that use any of these variables.

    A formula's offsets are one sum, so by default they are all kept if any is.
    """
    expressions, parts = design.new_inputs.expressions, {}
    for name, part in design.parts.items():
        places = {k for each in names for k in find_occurrences(design)[each].terms.get(name, ())}
        terms = tuple(part.terms[k] for k in sorted(places))
        predictors = {key: part.predictors[key] for term in terms for key in term.factors}
        offsets = tuple(
            key
            for key in part.offsets
            if any(raw.label in names for raw in raw_columns(expressions[key]))
        )
        offsets = part.offsets if offsets and whole_offsets else offsets
        parts[name] = ModelMatrixSpec(part.formula, False, terms, predictors, offsets)
    keys = (key for part in parts.values() for key in (*part.predictors, *part.offsets))
    return replace(
        design, parts=parts, new_inputs=ModelFrameSpec({key: expressions[key] for key in keys})
    )


def set_variables(
    rows: Rows, terms: Design, table: TableChunk, values: Mapping[str, Column]
) -> Rows:
    """Rebuild model rows with variables set to new values. ``terms`` is their `subset_design`."""
    fresh, parts = _rows_with_values(terms, table, values), {}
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


def _isolate_terms(design: Design, values: Mapping[str, Column]) -> Rows:
    """Build model rows that are 0 but for these variables' terms, which must use no others."""
    rows = _rows_with_values(
        subset_design(design, values, whole_offsets=False), make_table(values), values
    )
    parts = {
        name: replace(blocks, width=design.parts[name].width) for name, blocks in rows.parts.items()
    }
    return replace(rows, parts=parts)


def make_batch(fit: Fit, rows: Rows) -> RowBatch:
    """Build the model matrices of some rows, stored in the same way as the fit's own."""
    count = len(rows.positions)
    return fit.layout.batch(rows, fit.model.matrix_kind(max(count, fit.design.rows_used)))


def formula_mask(fit: Fit) -> Floats:
    """A column vector with 1 for each predictor that has a formula, and 0 for each constant."""
    return np.array([[predictor.part is not None] for predictor in fit.family.predictors], float)


def unidentified_changes(fit: Fit, batch: RowBatch) -> Iterator[Floats]:
    """Yield the change in the linear predictors along each unidentified direction.

    These are the directions in the parameters that aliasing or separation leaves undetermined. The
    changes are scaled so that anything above 1 is surely not rounding error.
    """
    if (limit := fit.solution.separation) is not None:
        for direction in limit.space.T:
            yield formula_mask(fit) * batch.times(direction) / (_MARGIN * limit.zero_tolerance)
    for part, basis in fit.layout.bases.items():
        if basis.aliased:
            raw = type(batch.matrices[0])(batch.rows.parts[part])
            units = np.eye(len(batch.matrices))[[p.part == part for p in fit.family.predictors]]
            for combination, noise, _ in basis.aliased.values():
                change = raw.times(combination) / (_MARGIN * noise or ALIASED)
                yield from (unit[:, None] * change for unit in units)


def _rows_with_values(terms: Design, table: TableChunk, values: Mapping[str, Column]) -> Rows:
    """Build model rows with variables set to new values, and refuse if any row is lost."""
    try:
        rows = terms.new_rows(table.with_columns(values))
        if len(rows.positions) < table.rows:
            raise DataError("the formula makes some rows missing.")
    except DataError as error:
        raise DataError(
            f"Some rows cannot take the values requested for {listing(map(repr, values))}: {error} "
            "Choose other values, or other rows with at=."
        ) from None
    return rows


def _add_blocks(products: list[tuple[Any, ...]]) -> tuple[Any, ...]:
    """Add up the blocks that cover the same columns."""
    return tuple(
        replace(same[0], values=reduce(np.add, [block.values for block in same]))
        for same in zip(*products, strict=True)
    )


def _differentiate(function: _RowFunction, x: Floats, sd: float) -> Floats:
    """Differentiate each column of a function by finite differences; ``sd`` is that of ``x``.

    No one step will do: ``log(x)`` needs it small beside ``x``, and a timestamp needs it large
    beside its own rounding. So each row's step shrinks until two in a row agree. At the edge of
    the function's domain one side is used, and where the slope is infinite, so is the result.

    >>> with np.errstate(all="ignore"):
    ...     slopes = _differentiate(lambda x, rows: np.sqrt(x)[None], np.array([0, 1e-12, 4]), 2.0)
    >>> slopes.round(2).tolist()
    [[inf, 500000.0, 0.25]]
    """
    sd = sd or float(np.abs(x).max(initial=0)) or 1.0
    step = np.cbrt(_EPSILON * np.maximum(np.abs(x), sd) * sd**2)
    result = _adaptive_difference(function, x, np.arange(len(x)), step, (1, 1))
    for sides in (0, 1), (1, 0):
        if len(rows := np.flatnonzero(~np.isfinite(result).all(axis=0))):
            retried = _adaptive_difference(function, x, rows, step[rows], sides)
            result[:, rows] = np.where(np.isnan(retried), result[:, rows], retried)
    return result


def _adaptive_difference(
    function: _RowFunction, x: Floats, rows: Integers, step: Floats, sides: tuple[int, int]
) -> Floats:
    """Shrink each row's step until successive difference quotients agree.

    ``sides`` says whether to step below and above ``x``: (1, 1) is the central difference.
    """

    def quotient(places: Integers, step: Floats) -> tuple[Floats, Floats]:
        centre = x[rows[places]]
        low, high = centre - sides[0] * step, centre + sides[1] * step
        before, after = function(low, rows[places]), function(high, rows[places])
        noise = 4 * _EPSILON * np.abs(after).max(axis=0) / (high - low)
        return (after - before) / (high - low), noise

    pending, previous_gap = np.arange(len(rows)), np.full(len(rows), np.inf)
    result, _ = quotient(pending, step)
    for iteration in range(_ROUNDS):
        step = step / _SHRINK
        finer, noise = quotient(pending, step)
        coarser = result[:, pending]
        size, gap = np.abs(finer).max(axis=0), np.abs(finer - coarser).max(axis=0)
        # Once the gaps have been small, one that grows again is rounding.
        done = np.isfinite(gap) & (gap <= _TOLERANCE * size + noise)
        done |= (previous_gap < 1e-3 * size) & (gap > previous_gap)
        last = (step < 64 * np.spacing(np.abs(x[rows[pending]]))) | (iteration == _ROUNDS - 1)
        growing = last & (np.abs(finer) > 1.1 * np.abs(coarser))
        result[:, pending] = np.where(done, coarser, np.where(growing, finer * np.inf, finer))
        continuing = ~done & ~last
        pending, step, previous_gap = pending[continuing], step[continuing], gap[continuing]
        if not len(pending):
            break
    return result
