"""A model before it is fitted, and the checks of its response."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from operator import add, and_

import numpy as np

from linkfit.arrays import ones
from linkfit.data.source import Source
from linkfit.data.table import TableChunk, row_labels, row_name
from linkfit.design.design import Design
from linkfit.design.model_matrix import MatrixBlocks, NumericBlock, Rows, check_coefficients
from linkfit.design.rows import concatenate_rows
from linkfit.engine.matrix import Matrix, matrix_kind
from linkfit.engine.objective import ParameterLayout, RowBatch
from linkfit.errors import DataError, FormulaError, ResponseError, counted, listing
from linkfit.families import Family
from linkfit.families.outcome import Fault, is_fractional
from linkfit.families.pseudo import for_robust_errors
from linkfit.fitting.estimators import MAXIMUM_LIKELIHOOD, POSTERIOR_MODE, Estimator
from linkfit.messages import mention

_ANY_WEIGHTS = ContextVar("any weights", default=False)


@dataclass(frozen=True)
class ResponseTotals:
    """Sums over the rows used."""

    observations: float
    """Rows of positive weight, each counted as often as its frequency says."""

    weight: float
    average: float
    """The weighted mean of the response."""


@dataclass(frozen=True)
class Model:
    """A family and a design, with the rows that they are to be fitted to."""

    family: Family
    design: Design
    data: Source[TableChunk]
    rows: Source[Rows]
    totals: ResponseTotals

    estimator: Estimator = MAXIMUM_LIKELIHOOD
    """It decides what is added to the likelihood."""

    @staticmethod
    def of(
        family: Family, design: Design, data: Source[TableChunk], *, robust: bool = False
    ) -> "Model":
        """Build the model, after checking that the response suits the family.

        With ``robust`` standard errors, it need only suit the family's mean.
        """
        if family.kind.is_categorical:
            design = design.with_classes(data)
        family = family.for_response(design.response)
        _check_parts(family, design)
        rows = data.map(design.rows).cached(lambda chunk: chunk.owned_bytes)
        try:
            totals = check_response(design, family, data, rows)
        except ResponseError:
            if not (robust and (wider := for_robust_errors(family))):
                raise
            family, totals = wider, check_response(design, wider, data, rows)
        return Model(family, design, data, rows, totals, default_estimator(family))

    @property
    def has_smooths(self) -> bool:
        """Whether any of the formulas has a smooth."""
        return any(part.has_smooths for part in self.design.parts.values())

    def matrix_kind(self, rows: int | None = None) -> type[Matrix]:
        """Choose the storage for model matrices of this many rows; by default, the model's own."""
        width = sum(part.width for part in self.design.parts.values())
        return matrix_kind(self.design.rows_used if rows is None else rows, width)

    def with_intercept_alone(self) -> "Model":
        """The model of the same rows with no terms or absorbed effects, but with its offset."""
        mean = replace(self.design.parts["mean"], intercept=True, terms=())
        design = replace(self.design, parts={**self.design.parts, "mean": mean}, absorbed=())

        def constant(rows: Rows) -> Rows:
            own = rows.parts["mean"]
            blocks = MatrixBlocks(own.rows, 1, (NumericBlock(0, ones(own.rows)),), (), own.offset)
            return replace(rows, parts={**rows.parts, "mean": blocks}, absorbed=())

        estimator = MAXIMUM_LIKELIHOOD if self.design.absorbed else self.estimator
        return replace(self, design=design, rows=self.rows.map(constant), estimator=estimator)

    def all_rows(self) -> Rows:
        """The rows as one chunk. They must be in memory."""
        return concatenate_rows(self.rows.gather())

    def batches(
        self, layout: ParameterLayout, rows: Source[Rows] | None = None
    ) -> Source[RowBatch]:
        """Build the model matrices of the model's rows, or of a sample of them."""
        batch = partial(layout.batch, kind=self.matrix_kind())
        return (rows or self.rows).map(batch).cached(lambda made: made.owned_bytes)


def default_estimator(family: Family) -> Estimator:
    """Maximum likelihood, unless the family needs a prior to have a maximum."""
    return POSTERIOR_MODE if family.needs_prior else MAXIMUM_LIKELIHOOD


def check_response(
    design: Design, family: Family, data: Source[TableChunk], rows: Source[Rows]
) -> ResponseTotals:
    """Check that the family accepts the response, and return its totals."""

    def inspect(chunk: Rows) -> tuple[np.ndarray, list[_InvalidResponses]]:
        outcome = family.outcome_of(chunk)
        sums = [len(outcome.y), len(outcome.y), outcome.weigh(outcome.y).sum()]
        if outcome.weight is not None:
            sums[:2] = outcome.copies.sum(), outcome.weight.sum()
        faults = [fault for fault in family.faults(outcome) if fault.rows.any()]
        return np.array(sums), [_InvalidResponses.of(fault, chunk) for fault in faults]

    (observations, weight, response), findings = rows.reduce(
        inspect, lambda left, right: (left[0] + right[0], left[1] + right[1])
    )
    if findings:
        first = findings[0]
        count = sum(finding.count for finding in findings if finding.found == first.found)
        row = row_name(row_labels(data, [first.position])[0])
        remedy = first.remedy.replace("{condition}", f"{design.response.term} == {first.value}")
        raise ResponseError(
            f"The {family.name} family needs {first.needs}, but {design.response.label!r} is "
            f"{first.found} in {count:,} of {counted(design.rows_used, 'row')} (first: "
            f"{row}, which has {first.value}). {remedy}"
        )
    if observations == 0:
        raise DataError(
            f"There is nothing to fit: all {counted(design.rows_used, 'row')} have a weight of 0, "
            "or no trials. Check the weights."
        )
    return ResponseTotals(float(observations), float(weight), float(response / weight))


def check_not_degenerate(model: Model) -> None:
    """Refuse valid responses that are all of one kind, if the likelihood then has no maximum."""
    family = model.family

    def universal(chunk: Rows) -> set[tuple[str, str, str]]:
        outcome = family.outcome_of(chunk)
        faults = family.degeneracies(outcome)
        return {fault[1:] for fault in faults if not outcome.copies[~fault.rows].any()}

    if model.rows.ask(universal) and (found := model.rows.reduce(universal, and_)):
        needs, value, remedy = min(found)
        raise ResponseError(
            f"{model.design.response.label!r} is {value} in every row used. The {family.name} "
            f"family needs {needs}. {remedy}"
        )


def check_whole_weights(
    design: Design, family: Family, data: Source[TableChunk], rows: Source[Rows]
) -> None:
    """Refuse weights that the likelihood would take for trials or cases, and that are not whole.

    Robust standard errors and penalised fits need no check: they ignore the weights' scale.
    """
    if _ANY_WEIGHTS.get() or not family.weighs_cases or "weights" not in design.inputs.extras:
        return

    def inspect(chunk: Rows) -> list[tuple[int, int, float]]:
        weights = chunk.extras["weights"]
        wrong = np.flatnonzero(is_fractional(weights, 1e-3) | ((weights > 0) & (weights < 0.5)))
        return [(len(wrong), int(chunk.positions[i]), float(weights[i])) for i in wrong[:1]]

    if found := rows.reduce(inspect, add):
        count, (_, position, value) = sum(each[0] for each in found), found[0]
        name, trials = design.inputs.extras["weights"], family.kind.has_trials
        quasi = f" For weights that divide a variance, use {mention('family', 'quasibinomial')}."
        raise ResponseError(
            f"The {family.name} family treats weights as numbers of {family.kind.weight_unit}, but "
            f"{'the weight' if name == '`(weights)`' else repr(name)} is not a whole number in "
            f"{count:,} of {counted(design.rows_used, 'row')} (first: "
            f"{row_name(row_labels(data, [position])[0])}, which has {value:.10g}). Sampling "
            "weights would then give wrong standard errors: they go in "
            f"{mention('survey_weights', python='survey=lf.SurveyDesign(weights=...)')}."
            f"{quasi * trials}"
        )


@contextmanager
def any_weights() -> Iterator[None]:
    """Skip `check_whole_weights` within a block, for fits whose standard errors go unused."""
    token = _ANY_WEIGHTS.set(True)
    try:
        yield
    finally:
        _ANY_WEIGHTS.reset(token)


def check_classes(design: Design, family: Family, rows: Source[Rows]) -> None:
    """Refuse a class with no weight, as its thresholds or odds could not be estimated."""

    def weights(chunk: Rows) -> np.ndarray:
        outcome = family.outcome_of(chunk)
        return family.class_shares(outcome) @ outcome.weigh(1.0)

    found = zip(family.classes(design.response) or (), rows.sum(weights), strict=True)
    if empty := [repr(name) for name, weight in found if weight == 0]:
        raise ResponseError(
            f"No row of positive weight has {design.response.label!r} equal to "
            f"{listing(empty, conjunction='or')}. Leave those rows out or, if the weights count "
            "rows, give them as frequency."
        )


@dataclass(frozen=True)
class _InvalidResponses:
    """Invalid responses of one kind in one chunk: how many, and the first of them."""

    needs: str
    found: str
    remedy: str
    count: int
    position: int
    value: str

    @staticmethod
    def of(fault: Fault, chunk: Rows) -> "_InvalidResponses":
        assert chunk.response is not None
        first = int(fault.rows.argmax())
        value = " and ".join(f"{v:.10g}" for v in np.atleast_1d(chunk.response[..., first]))
        count, position = int(fault.rows.sum()), int(chunk.positions[first])
        return _InvalidResponses(fault.needs, fault.found, fault.remedy, count, position, value)


def _check_parts(family: Family, design: Design) -> None:
    """Refuse an intercept, offset or number of coefficients that the family cannot have."""
    mean, predictors = design.parts["mean"], family.predictors
    if predictors[0].threshold and not mean.intercept:
        raise FormulaError(
            "An ordinal model has thresholds in place of an intercept, so there is none to "
            "remove. Take the 0 or -1 out of the formula."
        )
    if mean.has_offset and sum(predictor.part == "mean" for predictor in predictors) > 1:
        raise FormulaError(
            f"An offset has no single meaning for the several classes of a {family.name} model. "
            "Use the variable as an ordinary term."
        )
    widths = [design.parts[p.part].width if p.part else 1 for p in predictors]
    check_coefficients(sum(widths), f"That is the total over {len(widths)} linear predictors.")
