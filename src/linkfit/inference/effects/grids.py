"""Tables of chosen and typical values, to predict for."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, cast

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.data.columns import FACTOR_KINDS, Column, Factor, Kind, Numbers, NumbersKind
from linkfit.data.convert import to_column
from linkfit.data.table import Table
from linkfit.design import limits
from linkfit.design.expression import Expression, evaluate_column
from linkfit.design.values import UnseenError, column_of, as_numbers, parsed, recoded
from linkfit.errors import DataError, OptionError, listing, suggestion
from linkfit.fitting.fit import Fit
from linkfit.inference.common.arguments import check_fits
from linkfit.inference.effects.population import Population, table_of
from linkfit.inference.effects.variables import Usage, chosen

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
