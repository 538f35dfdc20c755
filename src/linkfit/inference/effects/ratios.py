"""Odds, rate and risk ratios, and standardised coefficients."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from math import inf, isfinite
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linkfit import limits
from linkfit.arrays import Floats
from linkfit.data.columns import Column, label_of
from linkfit.data.source import Source
from linkfit.data.table import Table
from linkfit.design.model_matrix import Part
from linkfit.engine.objective import Batch
from linkfit.errors import DataError, NotApplicableError, OptionError
from linkfit.fitting.fit import Fit, check_fits
from linkfit.fitting.statistics import Coefficient
from linkfit.fitting.uncertainty import Quantity
from linkfit.formula.expressions import Raw, evaluate_column
from linkfit.formula.values import as_numbers, column_of, scalars_of
from linkfit.inference.coefficients import (
    LIKELIHOOD_RATIO,
    consistent_tidy,
    exponentiated,
    ratio_of,
)
from linkfit.inference.effects.average import MOST_GROUPS, described, summarised, tested
from linkfit.inference.effects.marginal import compared
from linkfit.inference.effects.population import Population, table_of
from linkfit.inference.effects.slopes import batch_of, excerpt, switched
from linkfit.inference.effects.variables import Usage, chosen, filled, in_terms
from linkfit.io.sources import open_data


class _Change(NamedTuple):
    """One row, of which a variable takes several values. Each is compared with the first."""

    row: Table
    values: Column
    contrasts: Sequence[str]
    at: str


def ratios(
    fit: Fit,
    variables: str | Sequence[str] | Mapping[str, Any] | None = None,
    at: object = None,
    *,
    level: float = 0.95,
) -> pd.DataFrame:
    """What the odds, risk, rate or mean is multiplied by when a variable changes.

    Where that depends on other values, as under an interaction or a curve, the ``at`` column
    says which it holds for. A ratio that is a power of one coefficient's has that coefficient's
    test and interval, as `table` shows them, and any other has Wald's. Standard errors are those
    of the logarithm, and so are the mean and the interval of a posterior, which are then raised.

    Parameters
    ----------
    variables
        Names, or a mapping to a change, as in ``{"age": 10}``, or to values to compare with the
        first. By default a number rises by 1, and levels are compared with the reference.
    at
        A table of rows to start from, such as `grid` makes; by default, the means and modes.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ lwt + age * smoke", lf.datasets.load("birthwt"), "binomial")
    >>> table = lf.ratios(m, {"lwt": 10, "age": 5}, at=lf.grid(m, "smoke"))
    >>> table[["term", "contrast", "at", "ratio", "estimate"]].round(3)
      term contrast         at       ratio  estimate
    0  lwt      +10             odds ratio     0.886
    1  age       +5  smoke = 0  odds ratio     0.697
    2  age       +5  smoke = 1  odds ratio     1.006
    """
    check_fits("lf.ratios", [fit])
    if not any(predictor.ratio for predictor in fit.family.predictors):
        raise NotApplicableError(
            f"The coefficients of a {fit.family.name} model with the {fit.family.link.name} link "
            "are not the logarithms of ratios. Use lf.marginal_effects."
        )
    wanted = chosen(fit.design, in_terms(fit.design) if variables is None else variables)
    if not wanted:
        raise NotApplicableError("There are no variables here, so there are no ratios.")
    sample, coefficients = Population.of(fit), consistent_tidy(fit, level).set_index("term")
    data = Source.of([filled(fit, sample, {})]) if at is None else open_data(at)
    data.require_memory("Starting from each row of at=", "Choose a few with lf.grid.")
    starts = Population.given(fit, data)
    found: dict[int, list[dict[str, Any]]] = {}
    with fit.model.rows.at_work():
        for name, size in wanted.items():
            usage, terms = Usage.of(fit.design, name), excerpt(fit.design, [name])
            for change in _changes(usage, size, sample, starts):
                table = change.row.take(np.zeros(len(change.values), dtype=np.intp))
                rows = switched(fit.design.new_rows(table), terms, table, {name: change.values})
                for k, predictor in enumerate(fit.family.predictors):
                    part = terms.parts.get(predictor.part or "")
                    if predictor.ratio and part and (part.terms or part.offsets):
                        logs = _logarithms(fit, batch_of(fit, rows), k, coefficients, level)
                        term = f"{predictor.name}~{name}" if predictor.name else name
                        found.setdefault(k, []).extend(
                            {"term": term, "contrast": contrast, "at": change.at}
                            | {"ratio": ratio_of(fit, predictor), **own}
                            for contrast, own in zip(change.contrasts, logs, strict=True)
                        )
    logarithms = pd.DataFrame([row for k in sorted(found) for row in found[k]])
    if coefficients.attrs.get("tests") == LIKELIHOOD_RATIO:
        logarithms.attrs["tests"] = f"{LIKELIHOOD_RATIO} for one coefficient's ratio, else Wald"
    return described(exponentiated(logarithms), fit, "Ratios", level)


def _changes(usage: Usage, size: Any, sample: Population, starts: Population) -> Iterator[_Change]:
    """The change from each start that can give a different ratio."""
    stepping = isinstance(size, Real)
    if stepping and (not isfinite(size) or size == 0 or isinstance(size, bool)):
        raise OptionError(f"The change in {usage.name!r} must be a number other than 0.")
    if stepping and (usage.number is None or usage.design.variables[usage.name].levels):
        raise OptionError(
            f"{usage.name!r} has levels, so it cannot change by {size}. Give None for them all, "
            "or a list of levels with the reference first."
        )
    levels = None if stepping else compared(usage, sample, size)
    curved = levels is None and any(reader != usage.raw for reader in usage.readers.values())
    names = [usage.name] * curved + usage.companions
    columns = [Raw(name, starts.kind(name)) for name in names]
    cells = starts.cells(columns, MOST_GROUPS, also=usage.design.variables)
    limits.check(len(cells or ()) or inf, MOST_GROUPS, "at= has {} different rows", "Use lf.grid.")
    for cell, own in (cells or {}).items():
        row = table_of(own)
        at = ", ".join(f"{n} = {_short(row[n], c)}" for n, c in zip(names, cell, strict=True))
        if levels:
            reference, *others = levels.labels
            yield _Change(row, levels.values, [f"{other} / {reference}" for other in others], at)
        else:
            number = usage.as_number()
            step, start = float(size or 1), as_numbers(evaluate_column(number, row))[0]
            values = column_of([start, start + step], number.kind)
            yield _Change(row, values, ["+" * (step > 0) + label_of(step)], at)


def _short(column: Column, label: str | None) -> str | None:
    (value,) = scalars_of(column)
    return f"{value:.6g}" if column.kind == "number" and value and float(value) % 1 else label


def _logarithms(
    fit: Fit, batch: Batch, k: int, coefficients: pd.DataFrame, level: float
) -> list[dict[str, float]]:
    """The change in one predictor from a batch's first row to each of the others."""
    predictor, unit = fit.family.predictors[k], np.eye(len(batch.matrices))[:, [k]]
    part = predictor.part or ""
    blocks, columns = batch.rows.parts[part], fit.design.parts[part].columns

    def changes(rows: Floats) -> Floats:
        return rows[1:] - rows[0]

    raw = changes(type(batch.matrices[k])(blocks).dense())
    working = changes(batch.jacobian(unit, slice(None)))
    offsets = changes(np.zeros(len(batch)) if blocks.offset is None else blocks.offset)
    change = Quantity.linear(working, offsets)
    found = tested(fit, change, summarised(fit, change, level))
    fate = fit.solution.limit_signs(working)
    for combination, noise, _ in fit.layout.bases[part].aliased.values():
        fate[np.abs(raw @ combination) > 10 * noise] = np.nan
    rows = []
    for i, moved in enumerate(map(np.flatnonzero, raw)):
        row = {name: values[i] for name, values in found.items()}
        if fate[i] != 0:
            row = dict.fromkeys(row, np.nan) | {"estimate": fate[i] * inf}
        if len(moved) == 1 and not (offsets[i] or np.isnan(fate[i]) or fit.sample):
            own = coefficients.loc[Coefficient(predictor, columns[moved[0]]).name]
            row = _times(dict(own[list(row)]), raw[i, moved[0]])
        rows.append(row)
    return rows


def _times(row: dict[str, Any], size: float) -> dict[str, float]:
    """A row of ``tidy``, for a multiple of its coefficient."""
    low, high = (size * row[end] for end in ("conf_low", "conf_high")[:: 1 if size > 0 else -1])
    return row | {
        "estimate": size * row["estimate"],
        "std_error": abs(size) * row["std_error"],
        "statistic": np.sign(size) * row["statistic"],
        "conf_low": low,
        "conf_high": high,
    }


def standardized(
    fit: Fit, *, response: bool = False, level: float = 0.95, weighted: bool | None = None
) -> pd.DataFrame:
    """The slopes, each for a change of one standard deviation in its predictor.

    Factors keep their differences between levels. An interaction is scaled by each number in it,
    and nothing is centred. The tests are the fit's own, and ``sd`` is the multiplier. Intercepts,
    thresholds and smooths have no row.

    Parameters
    ----------
    response
        Whether to measure a linear model's response in its standard deviations too, which gives
        the usual beta weights.
    weighted
        As for `marginal_effects`.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ age + lwt", lf.datasets.load("birthwt"), "binomial")
    >>> lf.standardized(m)[["term", "sd", "estimate", "std_error"]].round(3)
      term      sd  estimate  std_error
    0  age   5.299    -0.211      0.171
    1  lwt  30.579    -0.391      0.190
    """
    check_fits("lf.standardized", [fit])
    if response and not fit.is_linear:
        raise NotApplicableError(
            "Only a linear model's coefficients are in the units of its response. "
            "Leave response=True out."
        )
    sample, design = Population.of(fit, weighted), fit.design
    by_part = {name: _multipliers(fit, sample, part) for name, part in design.parts.items()}
    spreads = np.array(
        [
            by_part.get(item.predictor.part or "", {}).get(item.column.name, np.nan)
            for item in fit.coefficients
        ]
    )
    slopes = ~np.isnan(spreads)
    table, spreads = consistent_tidy(fit, level)[slopes].reset_index(drop=True), spreads[slopes]
    unit = 1.0
    if response:
        unit = sample.deviation(design.inputs.expressions[design.inputs.response or ""])
    for name in table.columns.intersection(
        ["estimate", "std_error", "conf_low", "conf_high", "mcse"]
    ):
        table[name] *= spreads / (unit or np.nan)
    table.insert(1, "sd", spreads)
    return described(table, fit, "Standardised coefficients", level)


def _multipliers(fit: Fit, sample: Population, part: Part) -> dict[str, float]:
    """For each column, the product of the standard deviations of the numbers in it."""
    expressions = fit.design.new_inputs.expressions
    spreads = {
        key: np.array([sample.deviation(expressions[key], k) for k in range(predictor.width)])
        for key, predictor in part.predictors.items()
        if predictor.levels is None
    }
    found: dict[str, float] = {}
    for term in (term for term in part.terms if not term.smooth):
        widths = {
            key: len(part.predictors[key].levels or ()) - (key not in term.indicators)
            for key in term.factors
        }
        each: list[Any] = [spreads[k] if k in spreads else np.ones(widths[k]) for k in widths]
        names = (part.columns[column].name for column in term.columns)
        found.update(zip(names, reduce(np.kron, each[::-1]).tolist(), strict=True))
    return found


def odds(probability: Any) -> Any:
    """The odds ``p / (1 - p)`` of a probability, or of an array, Series or table of them.

    Examples
    --------
    >>> import linkfit as lf
    >>> lf.odds(0.75), lf.odds([0, 0.5, 1])
    (3.0, array([ 0.,  1., inf]))
    """
    remedy = "Divide a percentage by 100."
    values = _checked(probability, 1, "A probability lies between 0 and 1", remedy)
    with np.errstate(divide="ignore"):
        return _like(probability, values / (1 - values))


def probability(odds: Any) -> Any:
    """The probability ``odds / (1 + odds)`` of some odds, or of an array, Series or table of them.

    Examples
    --------
    >>> import linkfit as lf
    >>> lf.probability(3)
    0.75
    """
    values = _checked(odds, np.inf, "Odds are 0 or more", "For log-odds, take np.exp first.")
    with np.errstate(invalid="ignore"):
        return _like(odds, np.where(values == np.inf, 1.0, values / (1 + values)))


def _checked(given: Any, most: float, rule: str, remedy: str) -> Any:
    try:
        labelled = isinstance(given, pd.Series | pd.DataFrame)
        values = given.to_numpy(float, na_value=np.nan) if labelled else np.asarray(given, float)
    except (TypeError, ValueError):
        raise DataError(f"{rule}, but what was given is not all numbers.") from None
    if (wrong := (values < 0) | (values > most)).any():
        raise DataError(f"{rule}, but one value is {values[wrong][0]:g}. {remedy}")
    return values


def _like(given: Any, values: Any) -> Any:
    if isinstance(given, pd.Series):
        return pd.Series(values, index=given.index, name=given.name)
    if isinstance(given, pd.DataFrame):
        return pd.DataFrame(values, index=given.index, columns=given.columns)
    return values if values.ndim else float(values)
