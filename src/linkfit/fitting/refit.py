"""Refit a model to its own rows with other frequencies or responses, as resampling needs.

The design, the rank and the model matrices are kept, and Newton's method starts at the estimates.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.columns import Factor, Kind
from linkfit.data.table import TableChunk
from linkfit.design.design import Design
from linkfit.design.model_matrix import Rows
from linkfit.engine.objective import RowBatch
from linkfit.errors import OptionError
from linkfit.fitting.fit import Fit, fit_at, fit_model
from linkfit.fitting.maximize import INEXACT, Maximum, maximize_from
from linkfit.fitting.model import Model, check_response
from linkfit.fitting.problem import Problem, add_estimators_penalty
from linkfit.formula.expressions import DataColumn

_FREQUENCY, _RESPONSE = "(refit frequency)", "(refit response)"


def refit(fit: Fit, *, frequency: Floats | None = None, response: Floats | None = None) -> Fit:
    """Refit, with the model's own standard errors. It is fitted afresh if the warm start fails.

    Parameters
    ----------
    frequency
        For each row of the table, how often it now counts. What the formula learned from the
        rows, such as a spline's knots, stays as it was.
    response
        For each row of the table, its new response: a number, or the code of a level.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ smoke", lf.datasets.load("birthwt"), "binomial")
    >>> twice = refit(m, frequency=np.full(189, 2.0))
    >>> twice.statistics.nobs, np.allclose(twice.parameters, m.parameters)
    (378, True)
    """
    maximum, new_data = fit.likelihood, _RefitData(fit.design, frequency, response)
    with fit.model.rows.numerical_context():
        model = new_data.model(fit.model)
        if not (maximum.separation or model.has_smooths or fit.family.estimates) and (
            found := _warm_start(maximum, model, new_data.rows)
        ):
            return fit_at(found)
    return fit_model(replace(model, family=model.family.unsettled()))


def _warm_start(old: Maximum, model: Model, change: Callable[[Rows], Rows]) -> Maximum | None:
    """Maximise from the old estimates; None if that fails or is ill conditioned."""
    layout, objective, start = old.problem.layout, old.problem.objective, old.optimum.parameters
    batches = objective.batches.map(
        lambda batch: RowBatch(layout, change(batch.rows), batch.matrices)
    )
    scale = replace(objective.scale, rows=model.totals.observations)
    objective = replace(objective, batches=batches.cached(_new_bytes), scale=scale, penalty=None)
    objective, _ = add_estimators_penalty(objective, model)
    found = Maximum(
        Problem(model, layout, objective, [start], None), *maximize_from(objective, start)
    )
    return found if found.conditioning >= INEXACT else None


def _new_bytes(batch: RowBatch) -> int:
    return 16 * len(batch)


class _RefitData:
    """New frequencies and responses, for the table and for the rows already made from it."""

    def __init__(self, design: Design, frequency: Floats | None, response: Floats | None) -> None:
        if response is not None and design.response.width != 1:
            raise OptionError("A new response must replace a single column, not cbind().")
        self._design, self._frequency, self._response = design, frequency, response

    def model(self, old: Model) -> Model:
        design, inputs = self._design, self._design.inputs
        expressions = dict(inputs.expressions)
        extras = dict(inputs.extras)
        response = inputs.response
        if self._frequency is not None:
            expressions[_FREQUENCY], extras["frequency"] = (
                DataColumn(_FREQUENCY, "number"),
                _FREQUENCY,
            )
        if self._response is not None:
            kind: Kind = "number" if design.response.levels is None else "factor"
            expressions[_RESPONSE], response = DataColumn(_RESPONSE, kind), _RESPONSE
        inputs = replace(
            inputs, expressions=expressions, extras=extras, response=response, same_rows_as=inputs
        )
        design, data = replace(design, inputs=inputs), old.data.map(self._table)
        rows = old.rows.map(self.rows)
        totals = check_response(design, old.family, data, rows)
        return replace(old, design=design, data=data, rows=rows, totals=totals)

    def rows(self, rows: Rows) -> Rows:
        places, extras = rows.places, rows.extras
        if self._frequency is not None:
            extras = {**extras, "frequency": self._frequency[places].astype(float)}
        response = rows.response if self._response is None else self._response[places].astype(float)
        return replace(rows, response=response, extras=extras)

    def _table(self, table: TableChunk) -> TableChunk:
        own, columns = slice(table.start, table.start + table.rows), dict[str, object]()
        if self._frequency is not None:
            columns[_FREQUENCY] = self._frequency[own]
        if self._response is not None:
            values, levels = self._response[own], self._design.response.levels
            columns[_RESPONSE] = (
                values if levels is None else Factor(values.astype(np.intp), levels, "factor")
            )
        return table.with_columns(columns)
