"""The groups that effects are reported for, and the shape of their tables."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.data.source import Source
from linkfit.design.expression import Raw
from linkfit.design.values import column_of
from linkfit.errors import LimitError, OptionError, check_choice, listing
from linkfit.fitting.fit import Fit
from linkfit.fitting.uncertainty import Draws, Estimates, Quantity
from linkfit.inference.coefficients import table_attributes
from linkfit.inference.effects.grids import filled, shown
from linkfit.inference.effects.population import Population
from linkfit.inference.effects.variables import LISTS, ordered_cells
from linkfit.inference.frames import WholeFrame

MOST_GROUPS = 1_000

_RESERVED = {"outcome", "term", "contrast", "statistic", "p_value", *Estimates._fields}

Numbers = Mapping[str, Floats]


def tabulated(
    fit: Fit,
    sample: Population,
    compute: Callable[[Population], Numbers],
    *,
    at: object,
    by: str | Sequence[str] | None,
    outcomes: Sequence[str],
    labels: Mapping[str, Any],
) -> pd.DataFrame:
    """A long table: outcomes vary slowest, then what the ``labels`` name, and then the groups.

    ``compute`` gives one group's numbers, outcome by outcome.
    """
    if isinstance(at, str):
        check_choice("at", at, ["average", "mean"])
    names = grouping(by)
    groups, populations = _groups(
        fit, sample if isinstance(at, str) else Population.given(fit, at), names
    )
    if isinstance(at, str) and at == "mean":
        populations = (_at_mean(fit, population) for population in populations)
    with fit.model.rows.at_work():
        found = [compute(population) for population in populations]
    count = len(found[0]["estimate"]) // len(outcomes)
    outcome, label, group = np.indices((len(outcomes), count, len(found))).reshape(3, -1)
    columns: dict[str, Any] = {}
    if len(outcomes) > 1:
        columns["outcome"] = pd.Categorical.from_codes(outcome, pd.Index(outcomes))
    columns |= {name: pd.Index(values).take(label) for name, values in labels.items()}
    columns |= {name: values.take(group) for name, values in own_names(groups).items()}
    columns |= {name: np.column_stack([each[name] for each in found]).ravel() for name in found[0]}
    return pd.DataFrame(columns)


def grouping(by: Any) -> list[str]:
    """The columns that ``by`` names."""
    names = [] if by is None else list(by) if isinstance(by, LISTS) else [by]
    if not all(isinstance(name, str) for name in names):
        raise OptionError("by must be the name of a column of the data, or a list of names.")
    return list(dict.fromkeys(names))


def described(table: pd.DataFrame, fit: Fit, title: str, level: float) -> pd.DataFrame:
    """The table, with what a publication needs to know of it in its ``attrs``."""
    return WholeFrame.of(table, **table_attributes(fit, level), title=title)


def own_names(columns: Mapping[str, Any]) -> dict[str, Any]:
    """Users' columns, with an underscore after any name that a table has for itself."""
    return {f"{name}_" if name in _RESERVED else name: each for name, each in columns.items()}


def summarised(fit: Fit, quantity: Quantity, level: float) -> Estimates:
    """A quantity with its errors. One at a limit has none: a width of 0 would claim certainty."""
    estimate, *spread = fit.uncertainty.summarise(quantity, level)
    usable = np.isfinite(estimate) & ((spread[0] > 0) | (fit.maximum.limit is None))
    return Estimates(estimate, *(np.where(usable, each, np.nan) for each in spread))


def tested(fit: Fit, quantity: Quantity, estimates: Estimates) -> dict[str, Floats]:
    """The columns of ``tidy``: with a test of whether each estimate is 0, or else convergence."""
    estimate, error, low, high = estimates
    if isinstance(fit.uncertainty, Draws):
        return estimates._asdict() | fit.uncertainty.convergence(quantity)._asdict()
    statistic = estimate / (error * np.nan if fit.statistics.exact else error)
    tests = {"statistic": statistic, "p_value": fit.uncertainty.p_value(statistic)}
    return {"estimate": estimate, "std_error": error, **tests, "conf_low": low, "conf_high": high}


def _groups(
    fit: Fit, population: Population, names: Sequence[str]
) -> tuple[dict[str, Any], Iterator[Population]]:
    if not names:
        return {}, iter([population])
    columns = [Raw(name, population.row[name].kind) for name in names]
    cells = population.cells(columns, MOST_GROUPS)
    if cells is None:
        raise LimitError(
            f"Grouping by {listing(map(repr, names))} makes more than {MOST_GROUPS:,} groups, "
            "which is linkfit's limit. Cut it into bands, or choose values with at=lf.grid(...)."
        )
    order = ordered_cells(fit.design, columns, cells)
    labels = {
        column.label: shown(column_of(levels, "categorical"), column.kind)
        for column, levels in zip(columns, zip(*order, strict=True), strict=True)
    }
    return labels, (population.within(columns, cell) for cell in order)


def _at_mean(fit: Fit, population: Population) -> Population:
    return Population.given(fit, Source.of([filled(fit, population, {})]))
