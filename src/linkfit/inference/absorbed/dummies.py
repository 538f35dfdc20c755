"""The same fit with dummy columns, for whatever needs the effects' own uncertainty or leverage."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from linkfit import limits
from linkfit.data.columns import Factor
from linkfit.design.design import Design
from linkfit.design.groups import Grouping, grouping_columns
from linkfit.design.model_frame import ModelFrameSpec
from linkfit.design.model_matrix import ModelMatrixSpec, TermVariable
from linkfit.errors import NotApplicableError
from linkfit.fitting.fit import Fit, fit_model
from linkfit.fitting.model import Model
from linkfit.formula.expressions import columns_of, computed
from linkfit.formula.values import Value
from linkfit.inference.absorbed.table import estimated_effects


def with_dummies(fit: Fit, sets: Sequence[int], tool: str, instead: str) -> Fit:
    """Refit with a dummy column for each level of these sets, and the others still absorbed.

    The slopes are its last coefficients. If the levels are too many, ``tool`` is refused.
    """
    design = fit.design
    if (count := count_levels(fit, sets)) > limits.DUMMY_EFFECTS:
        raise NotApplicableError(
            f"{tool} depends on the absorbed effects' own uncertainty. That takes a dummy column "
            f"for each level, and {count:,} are more than linkfit's limit of "
            f"{limits.DUMMY_EFFECTS:,}. {instead}"
        )
    wider = _with_factors(design, [fitted_levels(fit, k) for k in sets])
    return fit_model(Model.of(fit.family, wider, fit.model.data))


def count_levels(fit: Fit, sets: Sequence[int]) -> int:
    """The number of dummy columns that these sets would take."""
    return sum(fit.absorbed.used[k] for k in sets) if fit.absorbed else 0


def fitted_levels(fit: Fit, k: int) -> Grouping:
    """One set, without the levels that were dropped."""
    grouping, used = fit.design.absorbed[k], ~np.isnan(estimated_effects(fit)[k])
    return replace(grouping, values=tuple(each[used] for each in grouping.values))


def _with_factors(design: Design, sets: Sequence[Grouping]) -> Design:
    """Put these sets before the terms, so that a slope is aliased and never the effects."""
    expressions, mean = design.inputs.expressions, design.parts["mean"]
    factors, predictors = {}, {}
    for each in (each for each in sets if each.size > 1):
        label, operands = f"({each.name} effects)", [expressions[key] for key in each.keys]
        factors[label] = computed(label, partial(_as_factor, each), operands, kind="categorical")
        predictors[label] = TermVariable(label, columns_of(factors[label]), tuple(each.levels))
    products = [*((label,) for label in factors), *(term.factors for term in mean.terms)]
    is_plain = len(sets) == len(design.absorbed)
    part = ModelMatrixSpec.of(
        mean.formula, is_plain, products, predictors | dict(mean.predictors), mean.offsets, {}
    )
    return replace(
        design,
        parts={"mean": part},
        inputs=replace(design.inputs, expressions={**expressions, **factors}),
        new_inputs=ModelFrameSpec({**design.new_inputs.expressions, **factors}),
        absorbed=tuple(each for each in design.absorbed if all(each.keys != s.keys for s in sets)),
    )


def _as_factor(grouping: Grouping, *values: Value) -> Factor:
    columns = grouping_columns(grouping.keys, dict(zip(grouping.keys, values, strict=True)))
    return Factor(grouping.codes(columns).clip(0), tuple(grouping.levels))
