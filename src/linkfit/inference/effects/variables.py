"""How a model uses each raw variable, and grids of values at which to predict."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast
from weakref import finalize

import numpy as np
import pandas as pd

from linkfit import limits
from linkfit.arrays import Floats, Integers
from linkfit.data.columns import (
    FACTOR_KINDS,
    Column,
    Factor,
    Kind,
    Numbers,
    NumbersKind,
    format_level,
    sort_levels,
)
from linkfit.data.convert import to_column
from linkfit.data.table import TableChunk
from linkfit.design.design import Design
from linkfit.errors import DataError, NotApplicableError, OptionError, listing, suggestion
from linkfit.fitting.fit import Fit, check_fits
from linkfit.formula.expressions import (
    DataColumn,
    Expression,
    Transform,
    evaluate_column,
    raw_columns,
)
from linkfit.formula.terms import random_variables
from linkfit.formula.values import (
    UnseenLevelError,
    as_numbers,
    column_of,
    parse_levels,
    recode,
    scalars_of,
)
from linkfit.inference.absorbed.views import check_not_absorbed, typical_levels, variables_view
from linkfit.inference.effects.population import Cell, Population, make_table
from linkfit.inference.prediction.view import view_with_variables

PERTURBED = "(moved)"
"""The name of the perturbed copy of a variable, used to differentiate a formula numerically.

It replaces the variable wherever the formula is continuous in it, so step functions stay fixed.
"""

_MOST_STEPS = 50
"""A rounded number with more steps than this is compared between its extremes."""


_MOST_ROWS = 1_000_000
POINTS = 50
"""How many evenly spaced values stand for a numeric variable's range."""

LIST_TYPES = (list, tuple, pd.Index)
"""The forms in which several names may be given."""

_ROUNDINGS = {"floor", "ceiling", "round", "trunc", "sign", "as.integer", "as.Date", "cut"}

_QUANTILES = {"min": [0.0], "median": [0.5], "max": [1.0], "quartiles": [0.25, 0.5, 0.75]}
_SUMMARY_NAMES = ("mean", "sd", *_QUANTILES)
_PERCENTILE = re.compile(r"(100|\d{1,2}(\.\d+)?) ?%")


def grid(fit: Fit, /, *variables: str | Mapping[str, Any], **values: Any) -> pd.DataFrame:
    """Every combination of some variables' values, with the others at their mean or mode.

    Parameters
    ----------
    *variables
        Names, which take all their levels or 50 points over their range; or a mapping to
        values, for names that are not Python identifiers. The grid has a mixed model's groups
        only if they are named.
    **values
        One value or a list. For a number these may be ``"mean"``, ``"median"``, ``"min"``,
        ``"max"``, a percentile such as ``"90%"``, ``"quartiles"``, or ``"sd"`` for the mean and
        one standard deviation each side.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.lm("bwt ~ age + lwt + smoke + factor(race)", lf.datasets.load("birthwt"))
    >>> lf.grid(m, "smoke", age=["10%", 30]).round(1)
       smoke  age    lwt  race
    0      0   17  129.8     1
    1      0   30  129.8     1
    2      1   17  129.8     1
    3      1   30  129.8     1
    """
    check_fits("lf.grid", [fit])
    wanted = [*variables, values]
    names = {name for each in wanted for name in ([each] if isinstance(each, str) else _keys(each))}
    levels, fit = typical_levels(fit), variables_view(view_with_variables(fit, names), names)
    population = Population.of(fit)
    columns = cross_values(fit, population, parse_variables(fit.design, wanted))
    first = np.zeros(max(map(len, columns.values()), default=1), dtype=np.intp)
    levels = {name: column.take(first) for name, column in levels.items() if name not in columns}
    table = fill_typical(fit, population, columns | levels)
    fit.design.new_rows(table)  # a value that the formula cannot take is refused now, not later
    held = (name for name, each in fit.design.variables.items() if not each.is_group)
    return pd.DataFrame(to_pandas_columns(fit, table, [*columns, *held, *levels]))


def _keys(variables: object) -> list[str]:
    """The names in a list or mapping. Anything else is left for `parse_variables` to refuse."""
    given = variables if isinstance(variables, (Mapping, *LIST_TYPES)) else ()
    return [name for name in given if isinstance(name, str)]


class Levels(NamedTuple):
    """Values of a variable to compare, the reference first, with their labels."""

    values: Column
    labels: Sequence[str]

    @staticmethod
    def of(values: Column) -> "Levels":
        """Label each value by its own text."""
        return Levels(values, [str(label) for label in scalars_of(values.factor)])


@dataclass(frozen=True)
class VariableUsage:
    """How a model uses one raw variable: every predictor and offset expression that contains it."""

    design: Design
    name: str
    expressions: Mapping[str, Expression]

    @staticmethod
    def of(design: Design, name: object) -> "VariableUsage":
        """Look up a variable by name, and refuse one that the model does not have."""
        if not isinstance(name, str) or name not in design.variables:
            check_not_absorbed(design, [name])
            if isinstance(name, str) and name in random_variables(design.formula):
                raise OptionError(
                    f"{name!r} is only in the random effects, so it has no effect on average. "
                    "m.random_effects() has each group's effects. To predict for given groups, use "
                    "lf.predictions, or lf.average_predictions with random='conditional'."
                )
            known = listing(map(repr, design.variables)) or "none"
            raise OptionError(
                f"The model has no variable {name!r}.{suggestion(str(name), design.variables)} "
                f"Name a column of the data, not a term. The model's variables are {known}."
            )
        return VariableUsage(design, name, find_occurrences(design)[name].expressions)

    @property
    def raw(self) -> DataColumn:
        """The column itself."""
        return DataColumn(self.name, self.design.variables[self.name].kind)

    @property
    def number(self) -> Expression | None:
        """The variable as a number: itself, or the conversion that the formula makes of it."""
        if self.raw.kind not in FACTOR_KINDS:
            return self.raw
        candidates = (node for node in self._nodes() if _column_names(node) == {self.name})
        return next(
            (node for node in candidates if node.kind not in {*FACTOR_KINDS, "boolean"}), None
        )

    @property
    def moving(self) -> dict[str, Expression]:
        """The expressions that are continuous in the variable, rewritten to use `PERTURBED`."""
        number = self.number
        rewritten = {key: _perturb(each, number) for key, each in self.expressions.items()}
        return {key: each for key, each in rewritten.items() if each is not None}

    @property
    def has_steps(self) -> bool:
        """Whether the variable enters through a step function, such as ``cut`` or ``floor``."""
        number = self.number
        steps = (node for node in self._nodes() if _is_step(node) and node != number)
        return any(self.name in _column_names(step) for step in steps)

    @property
    def companions(self) -> list[str]:
        """The other variables that share a term or an offset with it."""
        occurrences, parts = find_occurrences(self.design), self.design.parts
        terms = (
            parts[part].terms[k]
            for part, positions in occurrences[self.name].terms.items()
            for k in positions
        )
        names = {name for term in terms for name in term.variables}
        names = names.union(*map(_column_names, self.expressions.values())) - {self.name}
        return sorted(names, key=lambda name: occurrences[name].position)

    @property
    def is_linear_main_effect(self) -> bool:
        """Whether it enters only untransformed and in no interaction, so has a constant slope."""
        return not self.companions and all(
            isinstance(e, DataColumn) for e in self.expressions.values()
        )

    def as_number(self) -> Expression:
        """Return `number`, or refuse a variable that has no numeric form."""
        if (number := self.number) is None:
            raise NotApplicableError(
                f"{self.name!r} is not a number, and has too many values to take them all. "
                f"Choose some, as in {{{self.name!r}: ['a', 'b']}}."
            )
        return number

    def is_factor(self, population: Population) -> bool:
        """Whether the model treats its values as levels, or they are only 0 and 1."""
        if self.design.variables[self.name].levels:
            return True
        return self.raw.kind == "number" and population.is_indicator(self.raw)

    def levels(self, population: Population) -> Levels | None:
        """The levels to compare, for a variable that has no slope; otherwise None."""
        if levels := self.design.variables[self.name].levels:
            return Levels(Factor.of(np.arange(len(levels)), levels), levels)
        if self.is_factor(population):
            return Levels.of(column_of([0.0, 1.0], "number"))
        return None if self.moving else self._step_levels(population)

    def _nodes(self) -> Iterator[Expression]:
        return (
            node for expression in self.expressions.values() for node in _subexpressions(expression)
        )

    def _step_levels(self, population: Population) -> Levels:
        """Choose one value from each interval over which the model is constant."""
        candidates = [
            step
            for expression in self.expressions.values()
            for step in _step_functions(expression, self.name)
        ]
        steps = list({step.label: step for step in candidates}.values())
        most = limits.VALUES if all(s.kind in FACTOR_KINDS for s in steps) else _MOST_STEPS
        cells = None if self.raw in steps else population.cells(steps, most)
        if cells is None or len(cells) < 2:
            return self._extreme_levels(population)
        order = sort_cells(self.design, steps, cells)
        values = [scalars_of(cells[cell][self.name])[0] for cell in order]
        labels = [" & ".join(map(_step_label, steps, cell)) for cell in order]
        return Levels(column_of(values, self.raw.kind), labels)

    def _extreme_levels(self, population: Population) -> Levels:
        number = self.as_number()
        summary = population.summary(number)
        ends = summary.low, summary.high
        return Levels(
            column_of(ends, number.kind), [format_level(end, number.kind) for end in ends]
        )


def parse_variables(design: Design, variables: object) -> dict[str, Any]:
    """Parse a name, list or mapping of variables into a dict from name to values or None."""
    if isinstance(variables, Mapping):
        return {VariableUsage.of(design, name).name: values for name, values in variables.items()}
    if isinstance(variables, LIST_TYPES):
        return {name: v for each in variables for name, v in parse_variables(design, each).items()}
    return {VariableUsage.of(design, variables).name: None}


def term_variables(design: Design) -> list[str]:
    """List the variables that have coefficients, leaving out those only in an offset."""
    found = find_occurrences(design).items()
    return [name for name, each in found if each.terms and not design.variables[name].is_group]


def cross_values(fit: Fit, population: Population, wanted: Mapping[str, Any]) -> dict[str, Column]:
    """Make every combination of the variables' requested values. The last varies fastest."""
    axes = {
        n: resolve_values(VariableUsage.of(fit.design, n), population, v) for n, v in wanted.items()
    }
    positions = cross_positions({name: len(axis) for name, axis in axes.items()})
    return {name: axis.take(positions[name]) for name, axis in axes.items()}


def cross_positions(sizes: Mapping[str, int]) -> dict[str, Integers]:
    """Each variable's position among its values, in every combination. The last varies fastest."""
    varying = {name: size for name, size in sizes.items() if size > 1}
    rows = math.prod(varying.values())
    limits.check(rows, _MOST_ROWS, "The grid has {} rows", "Ask for fewer values.")
    places = dict(zip(varying, np.indices(list(varying.values())), strict=True))
    return {n: places[n].ravel() if n in places else np.zeros(rows, np.intp) for n in sizes}


def fill_typical(fit: Fit, population: Population, columns: Mapping[str, Column]) -> TableChunk:
    """Make a table of these columns, with every other variable at its typical value."""
    rows = np.zeros(max(map(len, columns.values()), default=1), dtype=np.intp)
    others = (
        VariableUsage.of(fit.design, name) for name in fit.design.variables if name not in columns
    )
    held = {usage.name: typical_value(usage, population).take(rows) for usage in others}
    return make_table({**columns, **held})


def resolve_values(usage: VariableUsage, population: Population, wanted: object) -> Column:
    """Resolve the values requested for a variable; given None, choose values that span it."""
    if wanted is None:
        return _spanning_values(usage, population)
    given: Any = wanted
    listed = list(given) if pd.api.types.is_list_like(given) else [given]
    if not listed or to_column(listed, usage.name).missing().any():
        raise OptionError(f"Give {usage.name!r} one value or a plain list, with none missing.")
    if levels := usage.design.variables[usage.name].levels:
        try:
            return Factor.of(recode(to_column(listed, usage.name), levels), levels)
        except UnseenLevelError as unseen:
            raise OptionError(
                f"{usage.name!r} has no level {unseen.level!r}.{suggestion(unseen.level, levels)} "
                f"Its levels are {listing(map(repr, levels))}."
            ) from None
    if (number := usage.number) is None or not any(map(_is_summary, listed)):
        return _to_fitted_type(usage, listed)
    values = [
        _summary_values(number, population, value)
        if _is_summary(value)
        else as_numbers(
            evaluate_column(number, make_table({usage.name: _to_fitted_type(usage, [value])}))
        )
        for value in listed
    ]
    return column_of(np.concatenate(values).tolist(), number.kind)


def sort_cells(
    design: Design, expressions: Sequence[Expression], cells: Mapping[Cell, Mapping[str, Column]]
) -> list[Cell]:
    """Sort combinations of levels in the model's order, or else the data's. Missing comes last."""
    known = {name: variable.levels for name, variable in design.variables.items()}
    known |= {key: p.levels for part in design.parts.values() for key, p in part.factors.items()}
    ranks = []
    for place, expression in enumerate(expressions):
        order = list(known.get(expression.label) or ())
        if expression.kind in ("categorical", "ordered"):
            order += evaluate_column(
                expression, make_table(next(iter(cells.values())))
            ).factor.levels
        order += sort_levels({level for cell in cells if (level := cell[place]) is not None})
        ranks.append({level: rank for rank, level in enumerate(dict.fromkeys([*order, None]))})
    return sorted(cells, key=lambda cell: [rank[c] for rank, c in zip(ranks, cell, strict=True)])


def to_pandas_column(column: Column, kind: Kind) -> Any:
    """Convert a column for pandas, restoring the data's own type if it holds level names."""
    if isinstance(column, Factor) and kind not in FACTOR_KINDS:
        values = parse_levels(column, cast(NumbersKind, kind))
        column = values if values.exact is None else column
    whole = isinstance(column, Numbers) and kind == "number" and np.all(column.values % 1 == 0)
    if whole and np.all(np.abs(as_numbers(column)) < 2**53):
        return as_numbers(column).astype(np.int64)
    return column.to_pandas()


def to_pandas_columns(
    fit: Fit, table: TableChunk | Mapping[str, Column], names: Iterable[str]
) -> dict[str, Any]:
    """Convert some of the model's variables for pandas."""
    return {name: to_pandas_column(table[name], fit.design.variables[name].kind) for name in names}


def _spanning_values(usage: VariableUsage, population: Population) -> Column:
    if levels := usage.levels(population):
        return levels.values
    number = usage.as_number()
    summary = population.summary(number)
    points = summary.values or np.linspace(summary.low, summary.high, POINTS).tolist()
    return column_of(points, number.kind)


def _is_summary(value: object) -> bool:
    return isinstance(value, str) and (
        value in _SUMMARY_NAMES or bool(_PERCENTILE.fullmatch(value))
    )


def _summary_values(number: Expression, population: Population, word: str) -> Floats:
    if word in ("mean", "sd"):
        offsets = population.sd(number) * np.array([-1, 0, 1]) if word == "sd" else [0.0]
        return np.add(population.summary(number).mean, offsets)
    probabilities = _QUANTILES.get(word) or [float(word.rstrip("% ")) / 100]
    return population.quantiles(number, np.array(probabilities))


def _to_fitted_type(usage: VariableUsage, listed: list[Any]) -> Column:
    """Convert values to the type of column that the model was fitted to."""
    try:
        return evaluate_column(usage.raw, make_table({usage.name: to_column(listed, usage.name)}))
    except DataError as error:
        words = listing(map(repr, [*_SUMMARY_NAMES, "90%"]), conjunction="or")
        raise OptionError(f"{error} In place of a value, you may give {words}.") from None


def typical_value(usage: VariableUsage, population: Population) -> Column:
    """The mode or the mean. A number that enters only by steps takes an observed value."""
    raw, number = usage.raw, usage.number
    if levels := usage.design.variables[usage.name].levels:
        return Factor.of(np.array([population.level_weights(usage.name, levels).argmax()]), levels)
    if number is None:
        return population.first_value(usage.name)
    summary = population.summary(number)
    if number == raw and usage.moving and not (raw.kind == "number" and summary.values == (0, 1)):
        return column_of([summary.mean], raw.kind)
    if number == raw and summary.values:
        return column_of(
            [min(summary.values, key=lambda value: abs(value - summary.mean))], raw.kind
        )
    return population.nearest(raw, number, summary.mean)


def _column_names(expression: Expression) -> set[str]:
    return {raw.label for raw in raw_columns(expression)}


def _subexpressions(expression: Expression) -> Iterator[Expression]:
    """Yield every subexpression, operands before the function that is applied to them."""
    for operand in expression.operands if isinstance(expression, Transform) else ():
        yield from _subexpressions(operand)
    yield expression


def _is_step(node: Expression) -> bool:
    return isinstance(node, Transform) and (
        node.kind in {*FACTOR_KINDS, "boolean"}
        or node.function in _ROUNDINGS
        or "%/%" in node.settings.get("symbols", ())
    )


def _perturb(node: Expression, number: Expression | None) -> Expression | None:
    """Substitute `PERTURBED` for ``number`` outside step functions; None if it is only inside."""
    if isinstance(node, DataColumn | Transform) and node == number:
        return DataColumn(PERTURBED, node.kind)
    if not isinstance(node, Transform) or _is_step(node):
        return None
    moved = [_perturb(operand, number) for operand in node.operands]
    if node.function == "ifelse":
        moved[0] = None  # the condition acts as a step, even if it is numeric
    operands = tuple(new or old for new, old in zip(moved, node.operands, strict=True))
    return replace(node, operands=operands) if any(moved) else None


def _step_functions(node: Expression, name: str) -> Iterator[Expression]:
    """Yield the outermost step functions of this variable alone, or else the variable itself."""
    if _column_names(node) == {name} and (isinstance(node, DataColumn) or _is_step(node)):
        yield node
    elif isinstance(node, Transform):
        for operand in node.operands:
            yield from _step_functions(operand, name)


def _step_label(step: Expression, level: str | None) -> str:
    if step.kind in FACTOR_KINDS:
        return str(level)
    text = step.label[2:-1] if step.label.startswith("I(") else step.label
    if step.kind == "boolean":
        return f"({text})" if level == "True" else f"!({text})"
    return f"({text} == {level})"


@dataclass(frozen=True)
class _Occurrences:
    """Where one variable occurs in a design."""

    position: int
    """Its position among the design's variables."""

    expressions: dict[str, Expression] = field(default_factory=dict)
    """The predictor and offset expressions that contain it."""

    terms: dict[str, list[int]] = field(default_factory=dict)
    """For each formula, the positions of the terms that contain it."""


_OCCURRENCES: dict[int, Mapping[str, _Occurrences]] = {}  # by identity, as a design has no hash


def find_occurrences(design: Design) -> Mapping[str, _Occurrences]:
    """Find where every variable occurs. The result is cached for the life of the design."""
    if (key := id(design)) not in _OCCURRENCES:
        _OCCURRENCES[key] = _index_variables(design)
        finalize(design, _OCCURRENCES.pop, key, None)
    return _OCCURRENCES[key]


def _index_variables(design: Design) -> dict[str, _Occurrences]:
    occurrences = {name: _Occurrences(place) for place, name in enumerate(design.variables)}
    for key, expression in design.new_inputs.expressions.items():
        for raw in raw_columns(expression):
            if raw.label in occurrences:  # which a column of absorbed levels is not
                occurrences[raw.label].expressions[key] = expression
    for formula, part in design.parts.items():
        for place, term in enumerate(part.terms):
            for name in term.variables:
                occurrences[name].terms.setdefault(formula, []).append(place)
    return occurrences
