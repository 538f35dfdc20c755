"""Refit a model to its own rows with other frequencies, weights or responses, as resampling needs.

The design, the rank and the model matrices are kept, and Newton's method starts at the estimates.
`refit` gives one whole fit. `refit_many` gives the estimates of thousands, and finds them together.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from math import nan
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from scipy.linalg import block_diag

from linkfit.arrays import Booleans, Floats
from linkfit.data.columns import Factor, Kind
from linkfit.data.source import batched, threaded_map
from linkfit.data.table import TableChunk
from linkfit.design.design import Design
from linkfit.design.model_matrix import Rows
from linkfit.engine.matrix import DenseMatrix
from linkfit.engine.objective import ParameterLayout, RowBatch
from linkfit.engine.stack import Stack, maximise_stack, stack_size
from linkfit.errors import ConvergenceError, DataError
from linkfit.fitting.fit import Fit, fit_at, fit_model
from linkfit.fitting.maximize import INEXACT, Maximum, Solution, maximize_from
from linkfit.fitting.model import Model, check_classes, check_response
from linkfit.fitting.penalties import roughness_of
from linkfit.fitting.problem import Problem, add_estimators_penalty
from linkfit.formula.expressions import DataColumn, Transform
from linkfit.io.stream import Progress
from linkfit.messages import encode, in_python

Role: TypeAlias = Literal["frequency", "weights", "response"]


def refit(fit: Fit, **changed: Floats) -> Fit:
    """Refit, with the model's own standard errors. It is fitted afresh if the warm start fails.

    Each keyword is a `Role`, with a value for every row of the table, used or not. It takes the
    place of the fit's own ``frequency``, prior ``weights`` or ``response``. A response is a number,
    the code of a level, or two rows for ``cbind``. What was learned from the rows, such as a
    spline's knots and its smoothness, stays as it was.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ smoke", lf.datasets.load("birthwt"), "binomial")
    >>> twice = refit(m, frequency=np.full(189, 2.0))
    >>> twice.statistics.nobs, np.allclose(twice.parameters, m.parameters)
    (378, True)
    """
    check_refittable(fit, "A refit")
    new_data, maximum = _RefitData(fit.design, changed), fit.maximum
    with fit.model.rows.numerical_context():
        model = new_data.model(fit.model)
        if model.family.kind.is_categorical:
            check_classes(model.design, model.family, model.rows)
        if (maximum and not (maximum.separation or fit.family.estimates)) and (
            found := _warm_start(maximum, model, new_data.rows)
        ):
            return fit_at(found)
    columns = {part: basis.kept for part, basis in fit.layout.bases.items()}
    return fit_model(replace(model, family=model.family.unsettled()), columns=columns)


class Refits(NamedTuple):
    """The estimates of many refits, one to a row, in the original fit's working parameters."""

    parameters: Floats
    """NaN where the refit failed. Otherwise they are finite, but see the next two."""

    diverging: Floats
    """0, or the direction in which a separated refit is infinitely far from its `parameters`.

    One step along it moves every separated row's predictor by at least 1.
    """

    undetermined: Floats
    """0, or a typical direction of those in which the refit's rows say nothing, as if aliased."""

    failures: tuple[str, ...] = ()
    """The error of each refit that failed."""

    @property
    def is_regular(self) -> Booleans:
        """Which refits have an ordinary estimate of every parameter."""
        irregular = np.isnan(self.parameters) | (self.diverging != 0) | (self.undetermined != 0)
        return np.asarray(~irregular.any(axis=1))

    @staticmethod
    def at(parameters: Floats) -> "Refits":
        """Ordinary refits with these estimates."""
        return Refits(parameters, np.zeros_like(parameters), np.zeros_like(parameters))

    def converted(self, old: ParameterLayout, new: ParameterLayout) -> "Refits":
        """The same refits in other working parameters for the same columns."""
        change = working_parameters(new, old.transform).T
        parameters, diverging, undetermined = (np.dot(each, change) for each in self[:3])
        return Refits(parameters, diverging, undetermined, self.failures)

    @staticmethod
    def join(parts: Iterable["Refits"]) -> "Refits":
        """Put several together, in order."""
        parameters, diverging, undetermined, failures = zip(*parts, strict=True)
        arrays = np.vstack(parameters), np.vstack(diverging), np.vstack(undetermined)
        return Refits(*arrays, tuple(each for part in failures for each in part))


def refit_many(
    fit: Fit,
    role: Role,
    vectors: Iterable[Floats],
    *,
    count: int | None = None,
    progress: bool | None = None,
    inspect: Callable[[Fit], object] | None = None,
) -> Refits:
    """Refit under each of these vectors, as `refit` would, and keep the estimates.

    The vectors are read a few at a time, in order and on the calling thread. So a generator keeps
    memory bounded, and its random numbers do not depend on the threads. ``count`` is their number,
    for the progress bar. ``inspect`` sees each refit that is made alone, as a mixed model's are.

    Examples
    --------
    >>> import linkfit as lf
    >>> births = lf.datasets.load("birthwt")
    >>> m = lf.lm("bwt ~ smoke", births)
    >>> found = refit_many(m, "weights", [1.0 * (births.race != k).to_numpy() for k in (1, 2, 3)])
    >>> (found.parameters @ m.coefficients.combinations.T).round()[:, 1].tolist()
    [-182.0, -274.0, -501.0]
    """
    check_refittable(fit, "A refit")
    rows, alone = fit.model.rows, partial(_refit_alone, fit, role, inspect)
    bar = Progress(progress).bar("Refitting", total=count, unit=" refits")
    with rows.numerical_context(), bar:
        if can_stack(fit):
            size = stack_size(fit.model.data.sum(lambda table: table.rows), fit.layout.size)
            together = _stacked_refitter(fit, role, alone)
            results: Any = threaded_map(together, batched(vectors, size), rows.threads)
        else:
            results = (alone(vector) for vector in vectors)
        with closing(results):  # so that Ctrl-C stops the threads at once
            parts = []
            for part in results:
                parts.append(part)
                bar.update(len(part.parameters))
    return Refits.join(parts)


def _refit_alone(
    fit: Fit, role: Role, inspect: Callable[[Fit], object] | None, vector: Floats
) -> Refits:
    try:
        found = refit(fit, **{role: vector})
    except (ConvergenceError, DataError) as error:
        return Refits.at(np.full((1, fit.layout.size), nan))._replace(failures=(encode(error),))
    if inspect:
        inspect(found)
    return _describe(found.solution, fit)


def _stacked_refitter(
    fit: Fit, role: Role, alone: Callable[[Floats], Refits]
) -> Callable[[Sequence[Floats]], Refits]:
    """Build the function that refits under one stack of vectors.

    Constants that the family settled, such as a Tweedie's power, are parameters again.
    """
    family, settled, roughness = (
        fit.family.unsettled(),
        fit.family.estimates,
        fit.statistics.roughness,
    )
    batch = ParameterLayout(family, fit.layout.bases).batch(fit.model.all_rows(), DenseMatrix)
    free = (each for each in family.predictors if each.name in settled)
    constants = (each.link.link(np.array(settled[each.name][:1])) for each in free)
    start = np.concatenate([fit.parameters, *constants])
    ridge = np.pad(roughness.diagonal, (0, len(settled))) if roughness else 0.0

    @np.errstate(all="ignore")
    def together(several: Sequence[Floats]) -> Refits:
        values = np.stack(several, axis=-2, dtype=float).take(batch.rows.places, axis=-1)
        stack = replace(Stack.sharing(batch, {role: values}), ridge=ridge)
        found = maximise_stack(stack, np.tile(start, (len(several), 1)), fit.scale.eta)
        refits = Refits.at(found.parameters[:, : fit.layout.size])
        for index in np.flatnonzero(~found.converged).tolist():
            own = alone(several[index])
            refits.parameters[index], refits.diverging[index], refits.undetermined[index] = own[:3]
            refits = refits._replace(failures=refits.failures + own.failures)
        return refits

    return together


def check_refittable(fit: Fit, tool: str) -> None:
    """Refuse a fit that its model and rows alone cannot make again, many times over."""
    if not (fit.random and fit.can("information criteria")):
        instead = "Keep the fit's own intervals." if fit.estimator.is_conditional else None
        fit.require("maximum", tool, instead)
    fit.model.rows.require_memory(
        tool, f"Load the columns that it uses with {in_python('lf.read')} or compute()."
    )


def can_stack(fit: Fit) -> bool:
    """Whether a fit's refits can be made together, and not one at a time."""
    model = fit.model
    is_plain = fit.can("maximum") and model.estimator.is_plain
    return is_plain and not fit.solution.separation and model.matrix_kind() is DenseMatrix


def _describe(solution: Solution, like: Fit) -> Refits:
    """Express a refit in the working parameters of a fit that has at least its columns."""
    own, scale, limit = solution.layout, solution.objective.scale, solution.separation
    diverging, cone = np.zeros(own.size), np.zeros((own.size, 0))
    if limit:

        def least_slope(batch: RowBatch) -> float:
            slopes = np.abs(batch.times(limit.direction))
            return float(slopes.min(initial=np.inf, where=scale.sign_of(slopes) > 0))

        diverging = limit.direction / solution.objective.batches.reduce(least_slope, min)
        cone = limit.space
    aliased = [
        np.zeros((1, 0)) if each.part is None else _aliases(own, each.part)
        for each in own.family.predictors
    ]
    raw = own.transform @ np.column_stack([solution.parameters, diverging, cone])
    found = working_parameters(like.layout, np.hstack([raw, block_diag(*aliased)]))
    # The flat directions are mixed in proportions that no contrast is likely to cancel.
    flat, size = found[:, 2:], like.scale.eta * like.scale.rows**0.5
    shares = size * np.sqrt(np.pi + np.arange(flat.shape[1])) / (like.scale.norms @ np.abs(flat))
    return Refits(found[None, :, 0], found[None, :, 1], (flat @ shares)[None])


def working_parameters(layout: ParameterLayout, raw: Floats) -> Floats:
    """The working parameters that give these columns of raw coefficients."""
    kept = layout.transform.any(axis=1)
    return np.asarray(np.linalg.solve(layout.transform[kept], raw[kept]))


def _aliases(layout: ParameterLayout, part: str) -> Floats:
    """The combinations of a formula's raw columns that are 0 in every row, one to a column."""
    basis = layout.bases[part]
    return np.reshape([each.combination for each in basis.aliased.values()], (-1, basis.width)).T


def _warm_start(old: Maximum, model: Model, change: Callable[[Rows], Rows]) -> Maximum | None:
    """Maximise from the old estimates; None if that fails or is ill conditioned."""
    layout, objective, start = old.problem.layout, old.problem.objective, old.optimum.parameters
    roughness = roughness_of(objective)
    batches = objective.batches.map(
        lambda batch: RowBatch(layout, change(batch.rows), batch.matrices)
    )
    scale = replace(objective.scale, rows=model.totals.observations)
    objective = replace(objective, batches=batches.cached(_new_bytes), scale=scale, penalty=None)
    objective, _ = add_estimators_penalty(objective, model)
    if roughness:
        objective = replace(objective, penalty=replace(roughness, prior=objective.penalty))
    found = Maximum(
        Problem(model, layout, objective, [start], None), *maximize_from(objective, start)
    )
    return found if found.conditioning >= INEXACT else None


def _new_bytes(batch: RowBatch) -> int:
    return 16 * len(batch)


class _RefitData:
    """New frequencies, weights and responses, for the table and for the rows made from it."""

    def __init__(self, design: Design, changed: Mapping[str, Floats]) -> None:
        self._design = design
        self._changed = {role: np.asarray(each, dtype=float) for role, each in changed.items()}

    def model(self, old: Model) -> Model:
        design, inputs = self._design, self._design.inputs
        keys = {role: _column_name(role) for role in self._changed}
        expressions = {**inputs.expressions, **{keys[r]: self._expression(r) for r in keys}}
        response = keys.pop("response", inputs.response)
        inputs = replace(
            inputs,
            expressions=expressions,
            extras={**inputs.extras, **keys},
            response=response,
            same_rows_as=inputs,
        )
        design, data = replace(design, inputs=inputs), old.data.map(self._table)
        rows = old.rows.map(self.rows)
        totals = check_response(design, old.family, data, rows)
        return replace(old, design=design, data=data, rows=rows, totals=totals)

    def rows(self, rows: Rows) -> Rows:
        changed = {role: each.take(rows.places, axis=-1) for role, each in self._changed.items()}
        response = changed.pop("response", rows.response)
        return replace(rows, response=response, extras={**rows.extras, **changed})

    def _expression(self, role: str) -> DataColumn | Transform:
        name = _column_name(role)
        if self._changed[role].ndim == 2:
            operands = DataColumn(name, "number"), DataColumn(_column_name("failures"), "number")
            return Transform(name, "number", "cbind", operands, {}, 2)
        kind: Kind = "factor" if role == "response" and self._design.response.levels else "number"
        return DataColumn(name, kind)

    def _table(self, table: TableChunk) -> TableChunk:
        own, levels = slice(table.start, table.start + table.rows), self._design.response.levels
        columns: dict[str, Any] = {role: each[..., own] for role, each in self._changed.items()}
        if (response := columns.get("response")) is not None and levels:
            columns["response"] = Factor(response.astype(np.intp), levels, "factor")
        elif response is not None and response.ndim == 2:
            columns["response"], columns["failures"] = response
        return table.with_columns({_column_name(role): each for role, each in columns.items()})


def _column_name(role: str) -> str:
    return f"(refit {role})"
