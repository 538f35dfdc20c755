"""A fit with absorbed effects as the tools for predictions and their effects see it.

In a difference on the link scale the effects cancel, so the slopes' covariance is all that it
needs. Anything else is taken from the model with dummy columns.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from math import inf

import numpy as np
import pandas as pd

from linkfit.data.columns import Column
from linkfit.design.design import Design
from linkfit.design.groups import Grouping
from linkfit.design.model_frame import ModelFrameSpec
from linkfit.design.variables import DataVariable
from linkfit.engine.indicators import Indicators
from linkfit.errors import NotApplicableError
from linkfit.fitting.fit import Fit, any_table
from linkfit.fitting.rubin import pooled_df
from linkfit.formula.expressions import raw_columns, source_column
from linkfit.inference.absorbed.dummies import fitted_levels, with_dummies
from linkfit.inference.absorbed.table import estimated_effects
from linkfit.inference.covariance.sandwich import DeficientSandwich, apply_same_standard_errors
from linkfit.messages import in_python, mention

_INSTEAD = (
    f"{in_python('m.predict')} needs no standard errors, and the effects cancel in the differences "
    f"that {in_python('lf.marginal_effects')} gives with {mention('scale', 'link')}."
)


@dataclass(frozen=True, eq=False)
class DummyView(Fit):
    """The fit with a dummy column for every absorbed level."""

    @property
    def random_attributes(self) -> dict[str, str]:
        note = (
            "Some absorbed effects rest on a single row or cluster, so their variance cannot be "
            "estimated. An estimate that depends mostly on those has no standard error."
        )
        return {"note": note} if isinstance(self.uncertainty, DeficientSandwich) else {}


def dummy_view(fit: Fit, tool: str = "This", instead: str = _INSTEAD) -> Fit:
    """The fit with dummy columns, and the same kind of standard errors. Others are unchanged."""

    def build() -> Fit:
        if fit.fits:
            return _pooled_view(fit, [dummy_view(each, tool, instead) for each in fit.fits])
        wide = with_dummies(fit, range(len(fit.design.absorbed)), tool, instead)
        wide = apply_same_standard_errors(wide, like=fit)
        design = replace(wide.design, variables=_with_groups(fit))
        return DummyView(**_with_design(wide, design).as_fields())

    fit.require_predictions()
    return fit.cached("dummies", build) if fit.absorbed else fit


def _pooled_view(fit: Fit, tables: Sequence[Fit]) -> Fit:
    """Pool the tables' fits with dummy columns. What has no variance in those has none here."""
    from linkfit.fitting.pooling import pool_fits

    fields = pool_fits(tables, large_sample=pooled_df(fit).complete == inf)
    if isinstance(first := tables[0].uncertainty, DeficientSandwich):
        fields["uncertainty"] = replace(first, **vars(fields["uncertainty"]))
    return DummyView(**fields, errors=fit.errors)


def slopes_view(fit: Fit) -> Fit:
    """The fit for differences within any one level, for which new rows need not name theirs."""
    if not fit.design.absorbed:
        return fit
    design, mean = fit.design, fit.design.parts["mean"]
    expressions = {key: design.inputs.expressions[key] for key in (*mean.predictors, *mean.offsets)}
    absorbed = absorbed_columns(design)
    variables = {n: replace(v, is_group=n in absorbed) for n, v in design.variables.items()}
    return _with_design(
        fit, replace(design, new_inputs=ModelFrameSpec(expressions), variables=variables)
    )


def variables_view(fit: Fit, names: Collection[str]) -> Fit:
    """The fit whose variables can be given values, with the sets' columns among them."""
    design = fit.design
    if not fit.absorbed:
        return slopes_view(fit)
    is_named = not set(absorbed_columns(design)).isdisjoint(names)
    variables = _with_groups(fit, with_levels=is_named)
    return _with_design(fit, replace(slopes_view(fit).design, variables=variables))


def differences_view(fit: Fit, scale: str, at: object) -> Fit:
    """The fit for differences between predictions, if its absorbed effects cancel in those."""
    if fit.estimator.is_conditional and scale == "link" and fit.coefficients.finite.all():
        return _as_if_predicting(slopes_view(fit))
    if not fit.absorbed or not (scale == "link" or fit.family.link.name == "identity"):
        return dummy_view(fit)
    if fit.coefficients.finite.all():
        return slopes_view(fit)
    # Only a row's levels can tell whether its prediction depends on an aliased or infinite slope.
    if isinstance(at, str) and at == "average":
        return _with_design(fit, replace(slopes_view(fit).design, new_inputs=fit.design.new_inputs))
    return dummy_view(fit)


def typical_levels(fit: Fit) -> dict[str, Column]:
    """The absorbed columns in a typical fitted row: one whose effects add up to the median."""
    fit = any_table(fit)
    if not fit.absorbed:
        return {}
    effects, sizes = np.concatenate(estimated_effects(fit)), fit.absorbed.sizes
    chunks = list(fit.model.data.zip(fit.model.rows).each(lambda chunk: chunk))
    sums = [Indicators(rows.absorbed, sizes).times(effects) for _, rows in chunks]
    median = np.nanquantile(np.concatenate(sums), 0.5, method="nearest")
    (table, rows), own = next(pair for pair in zip(chunks, sums, strict=True) if median in pair[1])
    row = table.take(rows.places[own == median][:1] - table.start)
    return {name: row[name] for name in absorbed_columns(fit.design)}


def absorbed_columns(design: Design) -> list[str]:
    """The data columns that define the absorbed sets."""
    names = (name for each in design.absorbed for name in each.data_columns(design.inputs))
    return list(dict.fromkeys(names))


def check_not_absorbed(design: Design, names: Collection[object]) -> None:
    """Refuse to change a variable whose effects are absorbed, which slopes alone cannot show."""
    for name in absorbed_columns(design):
        if any(isinstance(each, str) and each == name for each in names):
            raise NotApplicableError(
                f"The effects of {name!r} are absorbed, so they cannot be compared here. See them "
                f"with {in_python('m.fixed_effects')}, or move it into the terms, as a factor."
            )


def describe_groups(
    design: Design, grouping: Grouping, *, with_levels: bool
) -> dict[str, DataVariable]:
    """Describe a grouping's columns, and perhaps the levels that tools may set them to."""
    found = dict[str, DataVariable]()
    for key, kind, values in zip(grouping.keys, grouping.kinds, grouping.values, strict=True):
        expression = design.inputs.expressions[key]
        found |= {
            raw.label: DataVariable(raw.kind, is_group=True) for raw in raw_columns(expression)
        }
        if with_levels and (raw := source_column(expression)):
            alone = replace(grouping, kinds=(kind,), values=(pd.unique(values),))
            found[raw.label] = DataVariable(raw.kind, tuple(alone.levels), is_group=True)
    return found


def _with_groups(fit: Fit, *, with_levels: bool = True) -> dict[str, DataVariable]:
    variables = dict(fit.design.variables)
    for k in range(len(fit.design.absorbed)):
        variables |= describe_groups(fit.design, fitted_levels(fit, k), with_levels=with_levels)
    return variables


def _with_design(fit: Fit, design: Design) -> Fit:
    solution = replace(fit.solution, model=replace(fit.model, design=design))
    return replace(fit, solution=solution, fits=tuple(_with_design(f, design) for f in fit.fits))


def _as_if_predicting(fit: Fit) -> Fit:
    estimator = replace(fit.estimator, is_conditional=False)
    return replace(fit, estimator=estimator, fits=tuple(map(_as_if_predicting, fit.fits)))
