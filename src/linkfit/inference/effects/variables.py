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
from linkfit.arrays import Floats
from linkfit.data.columns import (
    FACTOR_KINDS,
    Column,
    Factor,
    Kind,
    Numbers,
    NumbersKind,
    in_order,
    label_of,
)
from linkfit.data.convert import to_column
from linkfit.data.table import Table
from linkfit.design.design import Design
from linkfit.errors import DataError, NotApplicableError, OptionError, listing, suggestion
from linkfit.fitting.fit import Fit, check_fits
from linkfit.formula.expressions import Applied, Expression, Raw, evaluate_column, raw_columns
from linkfit.formula.values import UnseenError, as_numbers, column_of, parsed, recoded, scalars_of
from linkfit.inference.effects.population import Cell, Population, table_of

MOVED = "(moved)"
"""The column that stands in for a variable wherever a formula is continuous in it."""

MOST_STEPS = 50
"""A rounded number with more steps than this is compared between its extremes."""

LISTS = (list, tuple, pd.Index)
"""The forms in which several names may be given."""

_ROUNDINGS = {"floor", "ceiling", "round", "trunc", "sign", "as.integer", "as.Date", "cut"}


class Levels(NamedTuple):
    """Values of a variable, the reference first, and what to call them."""

    values: Column
    labels: Sequence[str]

    @staticmethod
    def of(values: Column) -> "Levels":
        """Values that are called what they are."""
        return Levels(values, [str(label) for label in scalars_of(values.factor)])


@dataclass(frozen=True)
class Usage:
    """One raw variable, with every predictor and offset that reads it."""

    design: Design
    name: str
    readers: Mapping[str, Expression]

    @staticmethod
    def of(design: Design, name: object) -> "Usage":
        """The variable of this name, which the model must have."""
        if not isinstance(name, str) or name not in design.variables:
            known = listing(map(repr, design.variables)) or "none"
            raise OptionError(
                f"The model has no variable {name!r}.{suggestion(str(name), design.variables)} "
                f"Name a column of the data, not a term. The model's are {known}."
            )
        return Usage(design, name, mentions(design)[name].readers)

    @property
    def raw(self) -> Raw:
        """The column itself."""
        return Raw(self.name, self.design.variables[self.name].kind)

    @property
    def number(self) -> Expression | None:
        """The variable as a number: itself, or the conversion that the formula makes of it."""
        if self.raw.kind not in FACTOR_KINDS:
            return self.raw
        own = (node for node in self._nodes() if _names(node) == {self.name})
        return next((node for node in own if node.kind not in {*FACTOR_KINDS, "boolean"}), None)

    @property
    def moving(self) -> dict[str, Expression]:
        """The readers that vary continuously, with their steps held still: see `MOVED`."""
        number = self.number
        found = {key: _moving(each, number) for key, each in self.readers.items()}
        return {key: each for key, each in found.items() if each is not None}

    @property
    def jumps(self) -> bool:
        """Whether some reader has a step in it."""
        number = self.number
        steps = (node for node in self._nodes() if _is_step(node) and node != number)
        return any(self.name in _names(step) for step in steps)

    @property
    def companions(self) -> list[str]:
        """The other variables that share a term or an offset with it."""
        found, parts = mentions(self.design), self.design.parts
        terms = (parts[part].terms[k] for part, own in found[self.name].terms.items() for k in own)
        names = {name for term in terms for name in term.variables}
        names = names.union(*map(_names, self.readers.values())) - {self.name}
        return sorted(names, key=lambda name: found[name].place)

    @property
    def is_plain(self) -> bool:
        """Whether it only ever enters as itself and alone, so that its slope is constant."""
        return not self.companions and all(isinstance(e, Raw) for e in self.readers.values())

    def as_number(self) -> Expression:
        """The `number`, where there is no other way to vary the variable."""
        if (number := self.number) is None:
            raise NotApplicableError(
                f"{self.name!r} is not a number, and has too many values to take them all. "
                f"Choose some, as in {{{self.name!r}: ['a', 'b']}}."
            )
        return number

    def levels(self, population: Population) -> Levels | None:
        """What to compare, for a variable that has no slope; otherwise None."""
        if levels := self.design.variables[self.name].levels:
            return Levels(Factor.of(np.arange(len(levels)), levels), levels)
        if self.raw.kind == "number" and population.is_indicator(self.raw):
            return Levels.of(column_of([0.0, 1.0], "number"))
        return None if self.moving else self._steps(population)

    def _nodes(self) -> Iterator[Expression]:
        return (node for reader in self.readers.values() for node in _inside_out(reader))

    def _steps(self, population: Population) -> Levels:
        """A value from each stretch over which the model is flat."""
        found = [step for reader in self.readers.values() for step in _own_steps(reader, self.name)]
        steps = list({step.label: step for step in found}.values())
        most = limits.VALUES if all(s.kind in FACTOR_KINDS for s in steps) else MOST_STEPS
        cells = None if self.raw in steps else population.cells(steps, most)
        if cells is None or len(cells) < 2:
            return self._extremes(population)
        order = ordered_cells(self.design, steps, cells)
        values = [scalars_of(cells[cell][self.name])[0] for cell in order]
        labels = [" & ".join(map(_step_label, steps, cell)) for cell in order]
        return Levels(column_of(values, self.raw.kind), labels)

    def _extremes(self, population: Population) -> Levels:
        number = self.as_number()
        found = population.summary(number)
        ends = found.low, found.high
        return Levels(column_of(ends, number.kind), [label_of(end, number.kind) for end in ends])


def chosen(design: Design, variables: object) -> dict[str, Any]:
    """Variables given by name, in a list or as a mapping, each with its values or None."""
    if isinstance(variables, Mapping):
        return {Usage.of(design, name).name: values for name, values in variables.items()}
    if isinstance(variables, LISTS):
        return {name: v for each in variables for name, v in chosen(design, each).items()}
    return {Usage.of(design, variables).name: None}


def in_terms(design: Design) -> list[str]:
    """The variables that have coefficients, as those that only make an offset have not."""
    return [name for name, found in mentions(design).items() if found.terms]


def ordered_cells(
    design: Design, expressions: Sequence[Expression], cells: Mapping[Cell, Mapping[str, Column]]
) -> list[Cell]:
    """Cells in the order of the model's levels, or else of the data's. Missing comes last."""
    known = {name: variable.levels for name, variable in design.variables.items()}
    known |= {key: p.levels for part in design.parts.values() for key, p in part.factors.items()}
    ranks = []
    for place, expression in enumerate(expressions):
        order = list(known.get(expression.label) or ())
        if expression.kind in ("categorical", "ordered"):
            order += evaluate_column(expression, table_of(next(iter(cells.values())))).factor.levels
        order += in_order({level for cell in cells if (level := cell[place]) is not None})
        ranks.append({level: rank for rank, level in enumerate(dict.fromkeys([*order, None]))})
    return sorted(cells, key=lambda cell: [rank[c] for rank, c in zip(ranks, cell, strict=True)])


def _names(expression: Expression) -> set[str]:
    return {raw.label for raw in raw_columns(expression)}


def _inside_out(expression: Expression) -> Iterator[Expression]:
    for operand in expression.operands if isinstance(expression, Applied) else ():
        yield from _inside_out(operand)
    yield expression


def _is_step(node: Expression) -> bool:
    return isinstance(node, Applied) and (
        node.kind in {*FACTOR_KINDS, "boolean"}
        or node.function in _ROUNDINGS
        or "%/%" in node.settings.get("symbols", ())
    )


def _moving(node: Expression, number: Expression | None) -> Expression | None:
    if isinstance(node, Raw | Applied) and node == number:
        return Raw(MOVED, node.kind)
    if not isinstance(node, Applied) or _is_step(node):
        return None
    moved = [_moving(operand, number) for operand in node.operands]
    if node.function == "ifelse":
        moved[0] = None  # a number is a test too
    operands = tuple(new or old for new, old in zip(moved, node.operands, strict=True))
    return replace(node, operands=operands) if any(moved) else None


def _own_steps(node: Expression, name: str) -> Iterator[Expression]:
    """The outermost steps that read this variable alone; or the variable, where there is none."""
    if _names(node) == {name} and (isinstance(node, Raw) or _is_step(node)):
        yield node
    elif isinstance(node, Applied):
        for operand in node.operands:
            yield from _own_steps(operand, name)


def _step_label(step: Expression, level: str | None) -> str:
    if step.kind in FACTOR_KINDS:
        return str(level)
    text = step.label[2:-1] if step.label.startswith("I(") else step.label
    if step.kind == "boolean":
        return f"({text})" if level == "True" else f"!({text})"
    return f"({text} == {level})"


@dataclass(frozen=True)
class Mentions:
    """Those of one variable."""

    place: int
    """Its own among the variables."""

    readers: dict[str, Expression] = field(default_factory=dict)
    """The predictors and offsets that read it."""

    terms: dict[str, list[int]] = field(default_factory=dict)
    """For each formula that has it in some terms, their places."""


_FOUND: dict[int, Mapping[str, Mentions]] = {}  # by identity, as a design has no hash


def mentions(design: Design) -> Mapping[str, Mentions]:
    """Those of every variable. They are kept for as long as the design is."""
    if (key := id(design)) not in _FOUND:
        _FOUND[key] = _search(design)
        finalize(design, _FOUND.pop, key, None)
    return _FOUND[key]


def _search(design: Design) -> dict[str, Mentions]:
    found = {name: Mentions(place) for place, name in enumerate(design.variables)}
    for key, expression in design.new_inputs.expressions.items():
        for raw in raw_columns(expression):
            found[raw.label].readers[key] = expression
    for formula, part in design.parts.items():
        for place, term in enumerate(part.terms):
            for name in term.variables:
                found[name].terms.setdefault(formula, []).append(place)
    return found


MOST_ROWS = 1_000_000
POINTS = 50
"""How many evenly spaced values stand for a numeric variable's range."""

_QUANTILES = {"min": [0.0], "median": [0.5], "max": [1.0], "quartiles": [0.25, 0.5, 0.75]}
_WORDS = ("mean", "sd", *_QUANTILES)
_PERCENTILE = re.compile(r"(100|\d{1,2}(\.\d+)?) ?%")


def grid(fit: Fit, /, *variables: str | Mapping[str, Any], **values: Any) -> pd.DataFrame:
    """Every combination of some variables' values, with the others at their mean or mode.

    Parameters
    ----------
    *variables
        Names, which take all their levels or 50 points over their range; or a mapping to
        values, for names that are not Python's.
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
    population = Population.of(fit)
    columns = crossed(fit, population, chosen(fit.design, [*variables, values]))
    table = filled(fit, population, columns)
    fit.design.new_rows(table)  # a value that the formula cannot take is refused now, not later
    return pd.DataFrame(shown_columns(fit, table, [*columns, *fit.design.variables]))


def crossed(fit: Fit, population: Population, wanted: Mapping[str, Any]) -> dict[str, Column]:
    """Every combination of the values wanted of each variable. The last varies fastest."""
    axes = {n: values_of(Usage.of(fit.design, n), population, v) for n, v in wanted.items()}
    shape = [len(axis) for axis in axes.values()]
    limits.check(math.prod(shape), MOST_ROWS, "The grid has {} rows", "Ask for fewer values.")
    places = np.indices(shape)
    return {n: axis.take(own.ravel()) for (n, axis), own in zip(axes.items(), places, strict=True)}


def filled(fit: Fit, population: Population, columns: Mapping[str, Column]) -> Table:
    """A table of these columns, and of every other variable at its typical value."""
    rows = np.zeros(max(map(len, columns.values()), default=1), dtype=np.intp)
    others = (Usage.of(fit.design, name) for name in fit.design.variables if name not in columns)
    held = {usage.name: _typical(usage, population).take(rows) for usage in others}
    return table_of({**columns, **held})


def values_of(usage: Usage, population: Population, wanted: object) -> Column:
    """The values that a user asks of a variable; given None, those that span it."""
    if wanted is None:
        return _span(usage, population)
    given: Any = wanted
    listed = list(given) if pd.api.types.is_list_like(given) else [given]
    if not listed or to_column(listed, usage.name).missing().any():
        raise OptionError(f"Give {usage.name!r} one value or a plain list, with none missing.")
    if levels := usage.design.variables[usage.name].levels:
        try:
            return Factor.of(recoded(to_column(listed, usage.name), levels), levels)
        except UnseenError as unseen:
            raise OptionError(
                f"{usage.name!r} has no level {unseen.level!r}.{suggestion(unseen.level, levels)} "
                f"Its levels are {listing(map(repr, levels))}."
            ) from None
    if (number := usage.number) is None or not any(map(_is_summary, listed)):
        return _as_fitted(usage, listed)
    values = [
        _summary(number, population, value)
        if _is_summary(value)
        else as_numbers(evaluate_column(number, table_of({usage.name: _as_fitted(usage, [value])})))
        for value in listed
    ]
    return column_of(np.concatenate(values).tolist(), number.kind)


def shown(column: Column, kind: Kind) -> Any:
    """A column for pandas, as the kind that the data has, even if it holds the names of levels."""
    if isinstance(column, Factor) and kind not in FACTOR_KINDS:
        values = parsed(column, cast(NumbersKind, kind))
        column = values if values.exact is None else column
    whole = isinstance(column, Numbers) and kind == "number" and np.all(column.values % 1 == 0)
    if whole and np.all(np.abs(as_numbers(column)) < 2**53):
        return as_numbers(column).astype(np.int64)
    return column.to_pandas()


def shown_columns(
    fit: Fit, table: Table | Mapping[str, Column], names: Iterable[str]
) -> dict[str, Any]:
    """Some of the model's variables, for pandas."""
    return {name: shown(table[name], fit.design.variables[name].kind) for name in names}


def _span(usage: Usage, population: Population) -> Column:
    if levels := usage.levels(population):
        return levels.values
    number = usage.as_number()
    found = population.summary(number)
    points = found.values or np.linspace(found.low, found.high, POINTS).tolist()
    return column_of(points, number.kind)


def _is_summary(value: object) -> bool:
    return isinstance(value, str) and (value in _WORDS or bool(_PERCENTILE.fullmatch(value)))


def _summary(number: Expression, population: Population, word: str) -> Floats:
    if word in ("mean", "sd"):
        spread = population.deviation(number) * np.array([-1, 0, 1]) if word == "sd" else [0.0]
        return np.add(population.summary(number).mean, spread)
    shares = _QUANTILES.get(word) or [float(word.rstrip("% ")) / 100]
    return population.quantiles(number, np.array(shares))


def _as_fitted(usage: Usage, listed: list[Any]) -> Column:
    """Values as the kind of column that the model was fitted to."""
    try:
        return evaluate_column(usage.raw, table_of({usage.name: to_column(listed, usage.name)}))
    except DataError as error:
        words = listing(map(repr, [*_WORDS, "90%"]), conjunction="or")
        raise OptionError(f"{error} In place of a value, you may give {words}.") from None


def _typical(usage: Usage, population: Population) -> Column:
    """The commonest level, or the mean. A number that only steps takes a value that it has."""
    raw, number = usage.raw, usage.number
    if levels := usage.design.variables[usage.name].levels:
        return Factor.of(np.array([population.level_weights(usage.name, levels).argmax()]), levels)
    if number is None:
        return population.first_value(usage.name)
    found = population.summary(number)
    if number == raw and usage.moving and not (raw.kind == "number" and found.values == (0, 1)):
        return column_of([found.mean], raw.kind)
    if number == raw and found.values:
        return column_of([min(found.values, key=lambda value: abs(value - found.mean))], raw.kind)
    return population.nearest(raw, number, found.mean)
