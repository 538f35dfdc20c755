"""The `Design`: a model's formulas, ready to turn any rows into a response and model matrices.

It plays the part of R's ``terms`` object with its ``xlevels`` and ``contrasts``. `learning` builds
it, `model_frame` evaluates its variables, and `model_matrix` lays out their columns.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any, NamedTuple, cast

import numpy as np

from linkfit.arrays import Booleans, Floats, Integers
from linkfit.data.columns import Column, Factor, Numbers, cached_attribute
from linkfit.data.metadata import DEFAULT_NOTATION, Notation
from linkfit.data.passes import Chunks, run_with_shared_passes
from linkfit.data.source import Source
from linkfit.data.table import TableChunk
from linkfit.design.groups import Grouping, grouping_columns
from linkfit.design.learning import learn_design_fields
from linkfit.design.model_frame import CompleteCases, ModelFrame, ModelFrameSpec
from linkfit.design.model_matrix import (
    GroupedRows,
    MatrixBlocks,
    ModelMatrixSpec,
    Rows,
    TermVariable,
)
from linkfit.design.variables import DataVariable, ResponseVariable, in_order_of
from linkfit.errors import DataError, check_choice
from linkfit.formula.binding import Schema, TrainingData
from linkfit.formula.expressions import (
    DataColumn,
    columns_of,
    raise_first_fault,
    raw_columns,
    unseen_level_error,
)
from linkfit.formula.parser import parse_formula
from linkfit.formula.values import (
    CONTRASTS,
    LevelCounts,
    UnseenLevelError,
    arrays_of,
    code_map,
    recode,
)
from linkfit.io.sources import open_data


class Estimable(NamedTuple):
    """A test of whether the sum of a row's absorbed effects was estimated, given its levels."""

    sets: tuple[Grouping, ...]
    test: Callable[[Sequence[Integers]], Booleans]


@dataclass(frozen=True)
class Design:
    """A model's formulas with the levels, knots and centres learned from the data, but no rows.

    Examples
    --------
    >>> data = open_data({"y": [1, 0, 1, 1], "x": [2, 3, None, 5], "g": list("abab")})
    >>> design = Design.learn("y ~ g * log(x)", data)
    >>> [column.name for column in design.parts["mean"].columns]
    ['Intercept', 'g[b]', 'log(x)', 'g[b]:log(x)']
    >>> design.missing, design.rows(data.first()).positions
    ({'log(x)': 1}, array([0, 1, 3]))
    """

    formula: str
    """The main formula, spaced as R prints it, and with ``.`` expanded."""

    typed: str
    """The main formula as it was given."""

    response: ResponseVariable
    parts: Mapping[str, ModelMatrixSpec]
    """The layout of each formula's model matrix: ``"mean"``, and any other, such as ``"zero"``."""

    variables: Mapping[str, DataVariable]
    """The columns that new data must have."""

    labels: Mapping[str, str]
    """The columns' descriptive labels, as SPSS and Stata files have them."""

    rows_total: int
    """The number of rows, less those outside the subset, or with a frequency of 0 or no trials."""

    rows_used: int
    """How many of `rows_total` are complete cases."""

    missing: Mapping[str, int]
    """The number of missing values in each variable that has any."""

    notes: tuple[str, ...]
    inputs: ModelFrameSpec
    """The variables that a fit evaluates."""

    new_inputs: ModelFrameSpec
    """The variables that a prediction evaluates: the predictors and offsets."""

    notation: Notation | None = None
    """How the training file wrote the model's columns, such as its decimal mark, if known."""

    groupings: tuple[Grouping, ...] = ()
    """The main formula's random effects. Their variables are in `inputs` alone."""

    absorbed: tuple[Grouping, ...] = ()
    """The sets of effects after the main formula's bar. Their variables are in `new_inputs` too.

    They carry the intercept. So the model matrix has none, but codes its factors as if it had.
    """

    estimable: Estimable | None = None
    """Once those effects are fitted, the rows that have estimates. Others count as incomplete."""

    @staticmethod
    def learn(
        formula: str,
        data: Source[TableChunk],
        *,
        parts: Mapping[str, str] = {},
        extras: Mapping[str, str] = {},
        required: Sequence[str] = (),
    ) -> "Design":
        """Learn levels, knots and centres from all the rows, and check that they can be used.

        Parameters
        ----------
        formula
            The main formula. Its right side becomes the part called ``"mean"``.
        data
            The table.
        parts
            Further one-sided formulas, by name.
        extras
            Numeric expressions or columns' names, by role. ``"weights"`` cannot be negative, and
            ``"frequency"`` counts each row so many times in all that is learned. ``"subset"`` is a
            condition, outside which rows do not count at all.
        required
            Further columns, of any type, in which a missing value makes the row incomplete.
        """
        parse_formula(formula)  # report a syntax error before reading any data
        schema = Schema(data)

        def attempt(chunks: Chunks[TableChunk]) -> tuple[dict[str, Any], CompleteCases]:
            return learn_design_fields(
                TrainingData(schema, chunks), formula, parts, extras, required
            )

        with np.errstate(all="ignore"):
            fields, cases = run_with_shared_passes(attempt, data)
        design = Design(**fields)
        return design.with_references_in(data) if cases.weightless else design

    def relearn(self, data: Source[TableChunk]) -> "Design":
        """Learn the same formulas from other rows. Random effects keep their columns."""
        others = {name: part.formula for name, part in self.parts.items() if name != "mean"}
        extras, required = self.inputs.extras, self.inputs.required
        new = Design.learn(self.formula, data, parts=others, extras=extras, required=required)
        pairs = zip(new.groupings, self.groupings, strict=True)
        return replace(new, groupings=tuple(replace(own, terms=old.terms) for own, old in pairs))

    def open(self, data: object, *, with_response: bool = False) -> Source[TableChunk]:
        """Open new data for the model. A file is read with the training file's notation."""
        inputs = self.inputs if with_response else self.new_inputs
        columns = [name for each in inputs.expressions.values() for name in columns_of(each)]
        like = self.notation and self.notation.restricted_to(columns)
        source = open_data(data, expect=columns, like=like)
        if "(offset)" in columns:
            source.ask(_check_offset)
        return source

    def rows(self, table: TableChunk) -> Rows:
        """Build the model matrices, response and extras for the complete rows of a chunk."""
        return self._rows(self.inputs, table, self.groupings)

    def new_rows(self, table: TableChunk) -> Rows:
        """Build the model matrices for the rows of new data with every predictor and offset."""
        if "(offset)" in self._numeric_columns:
            _check_offset(table)
        for name in self._numeric_columns:
            if (column := table[name]).kind == "text":
                from linkfit.io.ambiguity import check_decimal_mark  # which loads all the readers

                check_decimal_mark(name, compress(column.factor.levels, column.factor.occurs))
        for name in self.notation.text if self.notation else ():
            if name not in self.variables or self.variables[name].is_group:
                continue
            if (where := self.matches_as_number(name, table)).any():
                factor, known = table[name].factor, self.variables[name].levels or ()
                unseen = UnseenLevelError(factor.levels[factor.codes[where.argmax()]], where, known)
                raise unseen_level_error(name, unseen, table)
        return self._rows(self.new_inputs, table)

    def matches_as_number(self, name: str, table: TableChunk) -> Booleans:
        """Which rows of a text column match a level only as a number, as 7 matches 007."""
        column, levels = table[name], self.variables[name].levels
        if not (
            levels and column.kind == "text" and name in (self.notation or DEFAULT_NOTATION).text
        ):
            return np.zeros(table.rows, dtype=bool)
        labels, known = column.factor.levels, set(levels)
        is_new = np.array([*(label not in known for label in labels), False])
        found: Booleans = (is_new & (code_map(labels, levels) >= 0))[column.factor.codes]
        return found

    def with_contrasts(self, contrast: str) -> "Design":
        """Copy the design, with every factor coded by one contrast."""
        check_choice("contrast", contrast, CONTRASTS)
        parts = {name: part.with_contrasts(contrast) for name, part in self.parts.items()}
        return replace(self, parts=parts)

    def with_references_in(self, data: Source[TableChunk]) -> "Design":
        """Copy the design, so that factors are compared only with levels that have weight here.

        Where a contrast needs any other, the first level that has weight becomes the reference.
        """
        frames, variables = data.map(self.inputs.frame), dict(self.variables)
        parts = {name: _recode_factors(part, frames) for name, part in self.parts.items()}
        for name, part in parts.items():
            for key, factor in part.factors.items():
                if factor != self.parts[name].predictors[key]:
                    variables |= in_order_of(factor, self.inputs.expressions[key], variables)
        return replace(self, parts=parts, variables=variables)

    def with_classes(self, data: Source[TableChunk]) -> "Design":
        """Copy the design, with the values of a numeric response as ordered levels."""
        if self.response.levels is not None or self.response.width != 1:
            return self
        if isinstance(
            column := self.inputs.expressions.get(self.inputs.response or ""), DataColumn
        ):
            data.metadata.check_spellings(column.label, "write them alike in the file")
        responses = data.map(lambda table: Numbers(np.asarray(self.rows(table).response)))
        levels = responses.sum(partial(LevelCounts.occurring, self.response.label)).used()
        return replace(self, response=replace(self.response, levels=levels, ordered_by_user=True))

    @cached_attribute
    def _numeric_columns(self) -> list[str]:
        """The columns that predictions read as numbers, rather than as levels."""
        read = (raw for each in self.new_inputs.expressions.values() for raw in raw_columns(each))
        numeric = dict.fromkeys(raw.label for raw in read if raw.kind == "number")
        used = ((name, each) for name, each in self.variables.items() if name in numeric)
        return [name for name, each in used if not (each.levels or each.is_group)]

    def _rows(
        self, inputs: ModelFrameSpec, table: TableChunk, groupings: Sequence[Grouping] = ()
    ) -> Rows:
        with np.errstate(all="ignore"):
            frame = inputs.frame(table)
            raise_first_fault(frame.faults)
            frame, absorbed = self._with_absorbed(frame, table)
            numbers = {key: arrays_of(value) for key, value in frame.values.items()}

            def blocks(part: ModelMatrixSpec) -> MatrixBlocks:
                codes = {
                    key: self._codes(frame, key, predictor.levels)
                    for key, predictor in part.predictors.items()
                    if predictor.levels
                }
                return part.blocks(len(frame.positions), numbers, codes)

            parts = {name: blocks(part) for name, part in self.parts.items()}
            groups = tuple(
                [
                    GroupedRows(
                        grouping.codes(grouping_columns(grouping.keys, frame.values)),
                        tuple(blocks(term.matrix) for term in grouping.terms),
                    )
                    for grouping in groupings
                ]
            )
            response = None if inputs.response is None else self._response(frame, inputs.response)
        extras = {role: numbers[key][0] for role, key in inputs.extras.items()}
        owned = _owned_bytes(parts.values(), [response, *extras.values(), *absorbed])
        owned += 0 if isinstance(frame.positions, range) else frame.positions.nbytes
        owned += sum(_owned_bytes(each.terms, [each.codes]) for each in groups)
        return Rows(frame.positions, parts, response, extras, owned, groups, absorbed)

    def _with_absorbed(
        self, frame: ModelFrame, table: TableChunk
    ) -> tuple[ModelFrame, tuple[Integers, ...]]:
        """The rows that are `estimable`, and their levels. Differences need neither."""
        sets = self.estimable.sets if self.estimable else self.absorbed
        if not (sets and all(key in frame.values for each in sets for key in each.keys)):
            return frame, ()
        codes = {each.name: each.codes(grouping_columns(each.keys, frame.values)) for each in sets}
        kept: slice | Integers = slice(None)
        if self.estimable and not (known := self.estimable.test(list(codes.values()))).all():
            kept = np.flatnonzero(known)
            places = np.asarray(frame.positions)[kept]
            values = {key: value.take(kept) for key, value in frame.values.items()}
            rows = table.take(places - table.start)
            frame = ModelFrame(frame.spec, frame.scanned, rows, places, values)
        return frame, tuple([codes[each.name][kept] for each in self.absorbed])

    def _response(self, frame: ModelFrame, key: str) -> Floats:
        if self.response.levels is None:
            columns = arrays_of(frame.values[key])
            return columns[0] if len(columns) == 1 else np.array(columns)
        return self._codes(frame, key, self.response.levels).astype(np.float64)

    def _codes(self, frame: ModelFrame, key: str, levels: tuple[str, ...]) -> Integers:
        try:
            return recode(cast(Column, frame.values[key]), levels)
        except UnseenLevelError as unseen:
            label = self.inputs.expressions[key].label
            raise unseen_level_error(label, unseen, frame.complete_table()) from None


def usable_rows(designs: Sequence[Design], table: TableChunk) -> Booleans:
    """Which rows of a chunk all of these designs can use."""
    places = [np.asarray(design.rows(table).positions, np.intp) for design in designs]
    return np.bincount(np.concatenate(places) - table.start, minlength=table.rows) == len(designs)


def mask_unusable(designs: Sequence[Design], table: TableChunk) -> TableChunk:
    """Set the responses to missing in the rows that some design cannot use.

    The rows keep their places, which a survey's design needs, and the values that set knots.
    """
    names = {name for each in designs for name in each.response.variables}
    unwanted = ~usable_rows(designs, table)
    return table.with_columns({name: _set_missing(table[name], unwanted) for name in names})


def _check_offset(table: TableChunk) -> None:
    """Refuse new rows for a model whose offset is the column that was made from an array."""
    if "(offset)" not in table:
        raise DataError(
            "The model's offset was given as an array, so new rows have none. Put it in the table, "
            "and fit again with the column's name as the offset."
        )


def _recode_factors(part: ModelMatrixSpec, frames: Source[ModelFrame]) -> ModelMatrixSpec:
    for label, factor in part.factors.items():
        levels, terms = factor.levels or (), (term for term in part.terms if label in term.factors)
        if all(
            term.smooth.levels == levels if term.smooth else label in term.indicators
            for term in terms
        ):
            continue  # each level has its own columns, so none is compared with another
        occurs = frames.sum(partial(_count_levels, label, levels)) > 0
        if not (occurs[0] if factor.reference else occurs.all()):
            part = _with_reference(part, factor, levels[occurs.argmax()])
    return part


def _count_levels(label: str, levels: tuple[str, ...], frame: ModelFrame) -> Integers:
    codes = recode(cast(Column, frame.values[label]), levels)
    return np.bincount(codes[~frame.weightless()], minlength=len(levels))


def _with_reference(part: ModelMatrixSpec, factor: TermVariable, first: str) -> ModelMatrixSpec:
    """Put one of a factor's levels first, in its own columns and in any curves by its levels."""
    levels = first, *(each for each in factor.levels or () if each != first)
    terms = (
        replace(term, smooth=replace(smooth, levels=levels[-len(smooth.levels) :]))
        if (smooth := term.smooth) and smooth.by == factor.label
        else term
        for term in part.terms
    )
    recoded = {factor.label: replace(factor, levels=levels, contrast="treatment")}
    return replace(part, terms=tuple(terms), predictors={**part.predictors, **recoded})


def _set_missing(column: Column, where: Booleans) -> Column:
    if isinstance(column, Factor):
        return replace(column, codes=np.where(where, -1, column.codes))
    return replace(column, values=np.where(where, np.nan, column.values))


def _owned_bytes(parts: Iterable[MatrixBlocks], arrays: list[Floats | Integers | None]) -> int:
    """The total size of the arrays that own their memory, which views do not."""
    for blocks in parts:
        arrays += [block.values for block in blocks.numeric]
        arrays += [array for block in blocks.coded for array in (block.codes, block.values)]
        arrays.append(blocks.offset)
    return sum({id(a): a.nbytes for a in arrays if a is not None and a.base is None}.values())
