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
from linkfit.data.columns import Column, format_level
from linkfit.data.source import Source
from linkfit.data.table import TableChunk
from linkfit.design.design import Design
from linkfit.design.model_matrix import ModelMatrixSpec
from linkfit.engine.objective import RowBatch
from linkfit.errors import DataError, NotApplicableError, OptionError
from linkfit.families.averaged import VARIANCE, AveragedFamily
from linkfit.families.links import Log
from linkfit.fitting.fit import Fit, check_fits
from linkfit.fitting.statistics import Coefficient
from linkfit.fitting.uncertainty import Quantity
from linkfit.formula.expressions import DataColumn, evaluate_column
from linkfit.formula.values import as_numbers, column_of, scalars_of
from linkfit.inference.absorbed.views import check_not_absorbed, slopes_view
from linkfit.inference.coefficients import (
    LIKELIHOOD_RATIO,
    consistent_tidy,
    exponentiate_table,
    ratio_of,
)
from linkfit.inference.effects.average import (
    MOST_GROUPS,
    annotate_table,
    parse_by,
    summarise_quantity,
    tidy_with_tests,
)
from linkfit.inference.effects.marginal import comparison_levels
from linkfit.inference.effects.population import Population, make_table
from linkfit.inference.effects.slopes import make_batch, set_variables, subset_design
from linkfit.inference.effects.variables import (
    VariableUsage,
    cross_values,
    fill_typical,
    parse_variables,
    term_variables,
)
from linkfit.inference.prediction.view import apply_random, check_groups_given, mixed_source
from linkfit.io.sources import open_data
from linkfit.messages import mention


def ratios(
    fit: Fit,
    variables: str | Sequence[str] | Mapping[str, Any] | None = None,
    at: object = None,
    by: str | Sequence[str] | None = None,
    *,
    level: float = 0.95,
    random: str | None = None,
) -> pd.DataFrame:
    """Odds, risk, rate or mean ratios for a change in each variable.

    Where that depends on other values, as under an interaction or a curve, the ``at`` column
    says which it holds for. A ratio that is a power of one coefficient's has that coefficient's
    test and interval, as `table` shows them, and any other has Wald's. Standard errors are those
    of the logarithm, and so are the mean and the interval of a posterior, then exponentiated.

    Parameters
    ----------
    variables
        Names, or a mapping to a change, as in ``{"age": 10}``, or to values to compare with the
        first. By default a number rises by 1, and levels are compared with the reference.
    at
        A table of rows to start from, such as `grid` makes; by default, the means and modes.
    random
        For a mixed model. The default, ``"zero"``, gives the ratios within a typical group, as the
        coefficients do. ``"conditional"`` gives those within the groups of ``at``, and
        ``"marginal"`` compares the odds or means that are averaged over the groups.
    by
        Variables of the model, at each of whose levels to give the ratios that depend on them.
        It is short for ``at=lf.grid(fit, by)``.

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
    coefficients = consistent_tidy(mixed_source(fit), level).set_index("term")
    fit = (
        slopes_view(fit)
        if fit.design.absorbed and not random
        else apply_random(fit, random, default="zero")
    )
    wanted = parse_variables(
        fit.design, term_variables(fit.design) if variables is None else variables
    )
    if not wanted:
        raise NotApplicableError("There are no variables to compute ratios for.")
    check_not_absorbed(fit.design, wanted)
    if at is None and not fit.design.absorbed:
        check_groups_given(fit, (), lambda name: f"at=lf.grid(m, {name!r})")
    population = Population.of(fit)
    if by is not None and at is not None:
        raise OptionError("by= makes the rows of at=, so give only one. lf.grid can do both jobs.")
    groups = cross_values(fit, population, parse_variables(fit.design, parse_by(by)))
    data = Source.of([fill_typical(fit, population, groups)]) if at is None else open_data(at)
    data.require_memory("Computing a ratio for each row of at=", "Choose a few with lf.grid.")
    starts = Population.given(fit, data)
    everywhere = not _is_linear_in_predictors(fit)
    by_predictor: dict[int, list[dict[str, Any]]] = {}
    with fit.model.rows.numerical_context():
        for name, size in wanted.items():
            usage, terms = VariableUsage.of(fit.design, name), subset_design(fit.design, [name])
            for change in _ratio_contrasts(usage, size, population, starts, everywhere):
                table = change.row.take(np.zeros(len(change.values), dtype=np.intp))
                rows = set_variables(
                    fit.design.new_rows(table), terms, table, {name: change.values}
                )
                for k, predictor in enumerate(fit.family.predictors):
                    part = terms.parts.get(predictor.part or "")
                    moves = part and (part.terms or part.offsets)
                    if predictor.ratio and (moves or (k == 0 and _has_terms(terms, VARIANCE))):
                        logs = link_changes(fit, make_batch(fit, rows), k, coefficients, level)
                        term = f"{predictor.name}~{name}" if predictor.name else name
                        by_predictor.setdefault(k, []).extend(
                            {"term": term, "contrast": contrast, "at": change.at}
                            | {"ratio": ratio_of(fit, predictor), **estimates}
                            for contrast, estimates in zip(change.contrasts, logs, strict=True)
                        )
    log_ratios = pd.DataFrame([row for k in sorted(by_predictor) for row in by_predictor[k]])
    if coefficients.attrs.get("tests") == LIKELIHOOD_RATIO:
        log_ratios.attrs["tests"] = f"{LIKELIHOOD_RATIO} for one coefficient's ratio, else Wald"
    return annotate_table(exponentiate_table(log_ratios), fit, "Ratios", level)


def standardized(
    fit: Fit, *, response: bool = False, level: float = 0.95, weighted: bool | None = None
) -> pd.DataFrame:
    """Standardised coefficients: each slope per standard deviation of its predictor.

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
    population, design = Population.of(fit, weighted), fit.design
    by_part = {name: _column_sds(fit, population, part) for name, part in design.parts.items()}
    sds = np.array(
        [
            by_part.get(item.predictor.part or "", {}).get(item.column.name, np.nan)
            for item in fit.coefficients
        ]
    )
    slopes = ~np.isnan(sds)
    table, sds = consistent_tidy(fit, level)[slopes].reset_index(drop=True), sds[slopes]
    unit = 1.0
    if response:
        unit = population.sd(design.inputs.expressions[design.inputs.response or ""])
    for name in table.columns.intersection(
        ["estimate", "std_error", "conf_low", "conf_high", "mcse"]
    ):
        table[name] *= sds / (unit or np.nan)
    table.insert(1, "sd", sds)
    return annotate_table(table, fit, "Standardised coefficients", level)


def odds(probability: Any) -> Any:
    """The odds ``p / (1 - p)`` of a probability, or of an array, Series or table of them.

    Examples
    --------
    >>> import linkfit as lf
    >>> lf.odds(0.75), lf.odds([0, 0.5, 1])
    (3.0, array([ 0.,  1., inf]))
    """
    remedy = "Divide a percentage by 100."
    values = _check_range(probability, 1, "A probability lies between 0 and 1", remedy)
    with np.errstate(divide="ignore"):
        return _wrap_like(probability, values / (1 - values))


def probability(odds: Any) -> Any:
    """The probability ``odds / (1 + odds)`` of some odds, or of an array, Series or table of them.

    Examples
    --------
    >>> import linkfit as lf
    >>> lf.probability(3)
    0.75
    """
    values = _check_range(odds, np.inf, "Odds are 0 or more", "For log-odds, take np.exp first.")
    with np.errstate(invalid="ignore"):
        return _wrap_like(odds, np.where(values == np.inf, 1.0, values / (1 + values)))


class _RatioContrast(NamedTuple):
    """A starting row, and values of one variable, each to be compared with the first."""

    row: TableChunk
    values: Column
    contrasts: Sequence[str]
    at: str


def _ratio_contrasts(
    usage: VariableUsage, size: Any, population: Population, starts: Population, everywhere: bool
) -> Iterator[_RatioContrast]:
    """Yield the change to make from each starting row that can give a different ratio.

    With ``everywhere``, the ratio depends on all the variables, as a marginal odds ratio does.
    """
    is_increment = isinstance(size, Real)
    if is_increment and (not isfinite(size) or size == 0 or isinstance(size, bool)):
        raise OptionError(f"The change in {usage.name!r} must be a number other than 0.")
    if is_increment and (usage.number is None or usage.design.variables[usage.name].levels):
        raise OptionError(
            f"{usage.name!r} has levels, so it cannot change by {size}. Give None for them all, "
            "or a list of levels with the reference first."
        )
    levels = None if is_increment else comparison_levels(usage, population, size)
    curved = levels is None and any(
        expression != usage.raw for expression in usage.expressions.values()
    )
    names = [usage.name] * curved + usage.companions
    if everywhere:
        names = [name for name in usage.design.variables if name != usage.name or not levels]
    columns = [DataColumn(name, starts.kind(name)) for name in names]
    cells = starts.cells(columns, MOST_GROUPS, also=usage.design.variables)
    limits.check(len(cells or ()) or inf, MOST_GROUPS, "at= has {} different rows", "Use lf.grid.")
    for cell, example in (cells or {}).items():
        row = make_table(example)
        at = ", ".join(
            f"{n} = {_format_value(row[n], c)}" for n, c in zip(names, cell, strict=True)
        )
        if levels:
            reference, *others = levels.labels
            yield _RatioContrast(
                row, levels.values, [f"{other} / {reference}" for other in others], at
            )
        else:
            number = usage.as_number()
            step, start = float(size or 1), as_numbers(evaluate_column(number, row))[0]
            values = column_of([start, start + step], number.kind)
            yield _RatioContrast(row, values, ["+" * (step > 0) + format_level(step)], at)


def _format_value(column: Column, label: str | None) -> str | None:
    (value,) = scalars_of(column)
    return f"{value:.6g}" if column.kind == "number" and value and float(value) % 1 else label


def link_changes(
    fit: Fit, batch: RowBatch, k: int, coefficients: pd.DataFrame | None, level: float
) -> list[dict[str, float]]:
    """Estimate the change in predictor ``k`` from the first row to each other.

    Given the table of ``coefficients``, a multiple of one of them takes its test and interval.
    """
    predictor, unit = fit.family.predictors[k], np.eye(len(batch.matrices))[:, [k]]
    part = predictor.part or ""
    blocks, columns = batch.rows.parts[part], fit.design.parts[part].columns

    def changes(rows: Floats) -> Floats:
        return rows[1:] - rows[0]

    raw = changes(type(batch.matrices[k])(blocks).dense())
    working = changes(batch.jacobian(unit, slice(None)))
    offsets = changes(np.zeros(len(batch)) if blocks.offset is None else blocks.offset)
    change, is_fixed = Quantity.linear(working, offsets), np.ones(len(raw), dtype=bool)
    if k == 0 and isinstance(fit.family, AveragedFamily):
        values, gradients = map(changes, _with_random_effects(fit, batch))
        change = Quantity.linear(gradients, values - gradients @ fit.parameters)
        is_fixed = (gradients == working).all(axis=1)
    estimates = tidy_with_tests(fit, change, summarise_quantity(fit, change, level))
    limit_sign = fit.solution.limit_signs(working)
    for combination, noise, _ in fit.layout.bases[part].aliased.values():
        limit_sign[np.abs(raw @ combination) > 10 * noise] = np.nan
    rows = []
    for i, changed in enumerate(map(np.flatnonzero, raw)):
        row = {name: values[i] for name, values in estimates.items()}
        if limit_sign[i] != 0:
            row = dict.fromkeys(row, np.nan) | {"estimate": limit_sign[i] * inf}
        is_multiple = (
            is_fixed[i] and len(changed) == 1 and not (offsets[i] or np.isnan(limit_sign[i]))
        )
        if is_multiple and coefficients is not None and not fit.sample:
            coefficient = coefficients.loc[Coefficient(predictor, columns[changed[0]]).name]
            row = _rescale_row(dict(coefficient[list(row)]), raw[i, changed[0]])
        rows.append(row)
    return rows


def _has_terms(design: Design, part: str) -> bool:
    return part in design.parts and bool(design.parts[part].terms)


def _is_linear_in_predictors(fit: Fit) -> bool:
    """Whether a log ratio is a difference of linear predictors, as a marginal odds ratio is not."""
    return fit.random_attributes.get("random") != "marginal" or fit.family.link == Log()


def _with_random_effects(fit: Fit, batch: RowBatch) -> tuple[Floats, Floats]:
    """The link of each row's mean, allowing for a mixed model's effects, and its gradient."""
    eta, slopes = batch.eta(fit.parameters), np.zeros((len(batch.matrices), 1))
    if fit.family.link == Log() or not eta[-1].any():
        slopes[[0, -2, -1], 0] = 1, 1, 0.5
        return slopes[:, 0] @ eta, batch.jacobian(slopes, slice(None))
    if fit.family.kind.is_categorical:
        raise NotApplicableError(
            "Averaged over the groups, the odds ratio of an ordinal model differs from threshold "
            f"to threshold. Use {mention('random', 'zero')}, or lf.marginal_effects."
        )
    value, slopes, _ = fit.family.readings(eta, "response")["response"]
    return value, batch.jacobian(slopes, slice(None))


def _rescale_row(row: dict[str, Any], size: float) -> dict[str, float]:
    """Rescale a row of ``tidy`` to a multiple of its coefficient."""
    low, high = (size * row[end] for end in ("conf_low", "conf_high")[:: 1 if size > 0 else -1])
    return row | {
        "estimate": size * row["estimate"],
        "std_error": abs(size) * row["std_error"],
        "statistic": np.sign(size) * row["statistic"],
        "conf_low": low,
        "conf_high": high,
    }


def _column_sds(fit: Fit, population: Population, part: ModelMatrixSpec) -> dict[str, float]:
    """For each column, the product of the standard deviations of its numeric variables."""
    expressions = fit.design.new_inputs.expressions
    sds = {
        key: np.array([population.sd(expressions[key], k) for k in range(predictor.width)])
        for key, predictor in part.predictors.items()
        if predictor.levels is None
    }
    multipliers: dict[str, float] = {}
    for term in (term for term in part.terms if not term.smooth):
        widths = {
            key: len(part.predictors[key].levels or ()) - (key not in term.indicators)
            for key in term.factors
        }
        each: list[Any] = [sds[k] if k in sds else np.ones(widths[k]) for k in widths]
        names = (part.columns[column].name for column in term.columns)
        multipliers.update(zip(names, reduce(np.kron, each[::-1]).tolist(), strict=True))
    return multipliers


def _check_range(given: Any, most: float, rule: str, remedy: str) -> Any:
    """Convert to an array, and refuse values outside 0 to ``most``."""
    try:
        labelled = isinstance(given, pd.Series | pd.DataFrame)
        values = given.to_numpy(float, na_value=np.nan) if labelled else np.asarray(given, float)
    except (TypeError, ValueError):
        raise DataError(f"{rule}, but some of the values given are not numbers.") from None
    if (wrong := (values < 0) | (values > most)).any():
        raise DataError(f"{rule}, but one value is {values[wrong][0]:g}. {remedy}")
    return values


def _wrap_like(given: Any, values: Any) -> Any:
    """Give the values the container and labels of the input."""
    if isinstance(given, pd.Series):
        return pd.Series(values, index=given.index, name=given.name)
    if isinstance(given, pd.DataFrame):
        return pd.DataFrame(values, index=given.index, columns=given.columns)
    return values if values.ndim else float(values)
