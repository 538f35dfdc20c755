"""What becomes of a model matrix when raw variables change. Only their terms are worked again."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, cast

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.data.columns import Column, Numbers
from linkfit.data.table import Table
from linkfit.design.blocks import Blocks, Rows
from linkfit.design.design import Design
from linkfit.design.expression import Expression, Raw, evaluate, evaluate_column, raw_columns
from linkfit.design.frame import Inputs
from linkfit.design.part import Part
from linkfit.design.values import arrays_of, as_numbers, recoded
from linkfit.engine.basis import ALIASED
from linkfit.engine.batch import Batch
from linkfit.errors import DataError, listing
from linkfit.fitting.fit import Fit
from linkfit.inference.effects.differences import slopes
from linkfit.inference.effects.mentions import mentions
from linkfit.inference.effects.population import table_of
from linkfit.inference.effects.variables import MOVED, Usage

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
    if (limit := fit.maximum.limit) is not None:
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
