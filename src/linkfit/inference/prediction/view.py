"""A mixed fit as an ordinary one, which predicts for a chosen treatment of its random effects.

A tool calls `apply_random` once, and then needs no code for mixed models. The modes of known groups
are offsets. The variance of all other effects, ``z'Gz``, is linear in the entries of ``G``, so it
is one more linear predictor, over which an `AveragedFamily` integrates. Its parameters are those
entries, so standard errors allow for their uncertainty.
"""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from linkfit import limits
from linkfit.arrays import Floats, Integers
from linkfit.data.columns import Factor, Numbers
from linkfit.data.source import Source
from linkfit.data.table import TableChunk
from linkfit.design.design import Design, mask_unusable
from linkfit.design.model_frame import ModelFrameSpec
from linkfit.design.model_matrix import ModelMatrixSpec, Term, TermVariable
from linkfit.design.variables import describe_variables
from linkfit.engine.objective import ParameterLayout
from linkfit.engine.rank import ColumnBasis
from linkfit.errors import NotApplicableError, OptionError, check_choice, counted, listing
from linkfit.families import Family
from linkfit.families.averaged import ERROR, VARIANCE, AveragedFamily
from linkfit.families.links import Log
from linkfit.fitting.bayes.effects import PosteriorEffects
from linkfit.fitting.bayes.sampling import PosteriorFit
from linkfit.fitting.bootstrap import BootstrapDraws
from linkfit.fitting.fit import Fit
from linkfit.fitting.maximize import Solution
from linkfit.fitting.mixed.effects import RandomEffects
from linkfit.fitting.model import Model
from linkfit.fitting.uncertainty import (
    HeavyTailedDraws,
    NormalApproximation,
    PosteriorDraws,
    Uncertainty,
    Unquantified,
)
from linkfit.formula.expressions import Expression, columns_of, computed, evaluate, width_of
from linkfit.formula.values import MatrixValue, Value, arrays_of
from linkfit.inference.absorbed.views import describe_groups, dummy_view
from linkfit.inference.prediction.groups import GroupTerms, ModeErrors
from linkfit.messages import mention

T = TypeVar("T")

Errors: TypeAlias = Literal["rows", "joint", "levels"] | None
"""The standard errors that conditional predictions need: each row's, any average's, or none.

With ``"levels"`` there are none, but the groupings list their levels, as they do with ``"joint"``.
"""

MEANINGS = {
    "conditional": "Conditional on each group's estimated random effects.",
    "zero": "Within a typical group, whose random effects are zero.",
    "marginal": "Marginal: averaged over the distribution of the random effects.",
}
"""What each value of ``random=`` means, as a note under a result."""

_MEDIANS = " Where a few extreme draws would decide a mean, the estimate is the median."
_NOT_BOOTSTRAPPED = " A bootstrap simulates new groups, so any intervals here are the model's own."
_OTHERS = "Averaged over those of any group that is new or missing."


@dataclass(frozen=True, eq=False)
class MixedView(Fit):
    """A mixed fit's predictions. Its `coefficients` and `statistics` are the mixed fit's own."""

    treatment: str = field(kw_only=True)
    """The value of ``random=``."""

    source: Fit | None = field(kw_only=True)
    """The mixed fit. It is not sent to a cluster's workers."""

    def __getstate__(self) -> dict[str, Any]:
        return self.as_fields() | {"source": None}

    @property
    def has_independent_rows(self) -> bool:
        return False

    @property
    def random_attributes(self) -> dict[str, str]:
        return {"random": self.treatment, "note": self.meaning(self.treatment)}

    def meaning(self, treatment: str) -> str:
        """The note under a result whose rows have this treatment."""
        may_be_median = isinstance(self.uncertainty, HeavyTailedDraws)
        is_apart = bool(self.source and self.source.sample and not self.sample)
        return MEANINGS[treatment] + _MEDIANS * may_be_median + _NOT_BOOTSTRAPPED * is_apart

    def cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Summaries of the rows are shared with the mixed fit, which may have them from a file."""
        if self.source and isinstance(key, tuple) and key[0] == "population":
            return self.source.cached(key, compute)
        return super().cached(key, compute)


@dataclass(frozen=True, eq=False)
class PosteriorView(MixedView, PosteriorFit):
    """A multilevel posterior's predictions, which use each draw's own effects and variances."""


def apply_random(
    fit: Fit,
    random: str | None = None,
    *,
    default: str = "marginal",
    scale: str = "response",
    errors: Errors = "joint",
) -> Fit:
    """The fit that predicts on this scale as ``random=`` asks. An ordinary fit is unchanged.

    Given a view, this keeps its treatment by default. So one tool can pass its view to another.
    Standard errors that involve absorbed effects come from the fit with dummy columns.
    """
    check_choice("random", random, [None, *MEANINGS])
    fit.require_predictions()
    if isinstance(fit, MixedView) and fit.source:
        random, fit = random or fit.treatment, fit.source
    if fit.random is None:
        if random is not None:
            raise OptionError(
                f"{mention('random')} is for a model with random effects, such as (1 | group), and "
                f"this fit has none. Leave {mention('random')} out."
            )
        return dummy_view(fit) if errors in ("rows", "joint") else fit
    default = default if fit.random.has_levels else "marginal"
    treatment, refusal = random or default, _no_marginal_mean(fit.family, scale)
    if treatment == "marginal" and refusal:
        raise NotApplicableError(refusal)
    if treatment != "conditional":
        errors = refusal = None
    build = partial(_build_view, fit, fit.random, treatment, errors, refusal)
    if fit.fits:
        tables = [apply_random(each, treatment, scale=scale, errors=errors) for each in fit.fits]
        build = partial(_pooled_view, fit, tables, treatment, errors, refusal)
    return fit.cached(("view", treatment, errors, refusal), build)


def mixed_source(fit: Fit) -> Fit:
    """The fit that a view was made from; or any other fit itself."""
    return fit.source if isinstance(fit, MixedView) and fit.source else fit


def view_with_variables(fit: Fit, names: Collection[str] = ()) -> Fit:
    """A fit whose variables include those of any random slopes, and any groups that are named."""
    if fit.random is None:
        return fit
    if not names_groups(fit, names):
        return apply_random(fit, "marginal", scale="link")
    return apply_random(fit, "conditional", scale="link", errors="levels")


def names_groups(fit: Fit, names: Collection[str]) -> bool:
    """Whether any of these is a column that only says which group a row is in."""
    design = fit.design
    columns = {name for each in design.groupings for name in each.data_columns(design.inputs)}
    return not (columns - set(design.variables)).isdisjoint(names)


def check_groups_given(fit: Fit, given: Collection[str], remedy: Callable[[str], str]) -> None:
    """Refuse to condition on the effects of a row of typical values, which is in no group."""
    for name, variable in fit.design.variables.items():
        if variable.is_group and name not in given:
            zero = f", or use {mention('random', 'zero')}" * isinstance(fit, MixedView)
            raise OptionError(
                f"A row of means and modes belongs to no {name}, so it has no effects of a group "
                f"to condition on. Add {remedy(name)}{zero}."
            )


def describe_random(fit: Fit, data: Source[TableChunk] | None) -> dict[str, str]:
    """The `Fit.random_attributes` for these rows, which may lack some groups or have new ones."""
    if not (isinstance(fit, MixedView) and fit.treatment == "conditional" and data is not None):
        return fit.random_attributes
    if not data.in_memory:
        return {"random": fit.treatment, "note": f"{fit.meaning(fit.treatment)} {_OTHERS}"}
    assert fit.source and fit.source.random
    groups = [GroupTerms.of(fit.source.design, each) for each in fit.source.random.groups]
    rows, *unknown = data.sum(partial(_count_unknown, groups))
    if min(unknown) == rows:
        return {"random": "marginal", "note": fit.meaning("marginal")}
    exceptions = [
        f"{count:,} of {counted(rows, 'row')} with a new or missing {group.effects.grouping.name}"
        for group, count in zip(groups, unknown, strict=True)
        if count
    ]
    note = f" Averaged over the unknown effects in {listing(exceptions)}." if exceptions else ""
    return {"random": fit.treatment, "note": fit.meaning(fit.treatment) + note}


def _count_unknown(groups: Sequence[GroupTerms], table: TableChunk) -> Integers:
    levels = (arrays_of(evaluate(group.level, table))[0] for group in groups)
    return np.array([table.rows, *(np.count_nonzero(each < 0) for each in levels)])


def _no_marginal_mean(family: Family, scale: str) -> str | None:
    """Why a prediction has no average over normal effects, if it has none."""
    with np.errstate(all="ignore"):
        ends = np.array(family.bounds, dtype=float)
        has_pole = (np.isfinite(ends) & np.isinf(family.link.inverse(ends))).any()
        has_pole |= np.isinf(family.link.inverse(np.zeros(1))).any()
    if scale != "response" or not has_pole:
        return None
    return (
        f"With the {family.link.name} link, the mean has no average over the random effects: some "
        "groups would have a linear predictor near 0, where the mean is infinite. Use "
        f"{mention('random', 'zero')} for a typical group, {mention('random', 'conditional')} for "
        "groups that were fitted, or fit with the log link."
    )


class _Part(NamedTuple):
    """A further predictor: its columns, its parameters, and a root of their covariance."""

    terms: Sequence[Sequence[Expression]] = ()
    """The expressions that each term multiplies. A factor has a column for every level."""

    parameters: Floats = np.zeros(0)

    shared: Floats | None = None
    """The part of the root that goes with the columns of the fit's `joint_root`; or the draws."""

    own: Floats = np.zeros((0, 0))
    intercept: bool = False

    def spec(self) -> ModelMatrixSpec:
        """Lay out the columns."""
        terms, predictors, start = [], {}, int(self.intercept)
        for factors in self.terms:
            size = 1
            for each in factors:
                is_factor = each.kind == "categorical"
                levels = _level_names(width_of(each)) if is_factor else None
                width = 1 if is_factor else width_of(each)
                predictors[each.label] = TermVariable(
                    each.label, columns_of(each), levels, width=width
                )
                size *= width_of(each)
            labels = tuple(each.label for each in factors)
            variables = tuple(dict.fromkeys(name for each in factors for name in columns_of(each)))
            indicators = tuple(label for label in labels if predictors[label].levels)
            columns = range(start, start := start + size)
            terms.append(Term(":".join(labels), columns, labels, variables, indicators))
        return ModelMatrixSpec("", self.intercept, tuple(terms), predictors, ())


def _build_view(
    fit: Fit, random: RandomEffects, treatment: str, errors: Errors, refusal: str | None
) -> MixedView:
    is_conditional, family, parts = treatment == "conditional", fit.family, dict[str, _Part]()
    groups = [GroupTerms.of(fit.design, each) for each in random.groups if treatment != "zero"]
    uncertainty = fit.sample or fit.normal.for_rows()
    if groups:
        variance = partial(_variance_part, groups, is_conditional, refusal)
        if isinstance(random, PosteriorEffects):
            parts, uncertainty = _drawn_parts(fit, random, groups * is_conditional, variance)
        else:
            parts, usual = _estimated_parts(fit, random, groups, errors, variance)
            uncertainty = usual if is_conditional else _with_refits(fit, random, usual, variance)
            if is_conditional and errors not in ("rows", "joint"):
                uncertainty = Unquantified.at(uncertainty.centre)
        family = AveragedFamily(family)
    offsets = list(map(_modes, groups)) if is_conditional else []
    design = _extend_design(
        fit.design, groups, parts, offsets, with_levels=errors in ("joint", "levels")
    )
    build: Callable[..., MixedView] = MixedView
    if isinstance(fit, PosteriorFit):
        build = partial(PosteriorView, sampling=fit.sampling)
    return build(
        _extend_solution(fit.solution, family, design, uncertainty.centre),
        fit.coefficients,
        uncertainty,
        fit.statistics,
        replace(fit.estimator, capabilities=fit.estimator.capabilities - {"random effects"}),
        fit.notes,
        treatment=treatment,
        source=fit,
    )


def _estimated_parts(
    fit: Fit,
    random: RandomEffects,
    groups: Sequence[GroupTerms],
    errors: Errors,
    variance_part: Callable[[Floats], _Part],
) -> tuple[dict[str, _Part], NormalApproximation]:
    """The further predictors of a fit by likelihood, and the covariance of all the parameters."""
    size, draws = fit.layout.size, fit.uncertainty
    usual = draws.usual if isinstance(draws, BootstrapDraws) else fit.normal
    error = _error_part(random, groups, errors, size) if errors in ("rows", "joint") else _Part()
    entries = np.concatenate([(each.factor @ each.factor.T).ravel() for each in random.groups])
    variance = variance_part(np.column_stack([entries, random.joint_root[size:]]))
    centre = np.concatenate([fit.parameters, error.parameters, variance.parameters])
    shared = [each for each in (error.shared, variance.shared) if each is not None]
    own = np.pad(error.own, ((size, len(variance.parameters)), (0, 0)))
    root = np.hstack([np.vstack([random.joint_root[:size], *shared]), own])
    uncertainty = replace(usual.for_rows(), centre=centre, root=root)
    return {ERROR: error, VARIANCE: variance}, uncertainty


def _with_refits(
    fit: Fit,
    random: RandomEffects,
    usual: NormalApproximation,
    variance_part: Callable[[Floats], _Part],
) -> Uncertainty:
    """For a bootstrapped fit's marginal predictions, each refit's coefficients and variances."""
    if not isinstance(draws := fit.uncertainty, BootstrapDraws):
        return usual
    variance = variance_part(draws.resampling.covariance_entries(random))
    return draws.extended(usual, np.c_[variance.parameters, variance.shared].T)


def _drawn_parts(
    fit: Fit,
    random: PosteriorEffects,
    known: Sequence[GroupTerms],
    variance_part: Callable[[Floats], _Part],
) -> tuple[dict[str, _Part], Uncertainty]:
    """The same for a posterior, with the draws of all the parameters."""
    assert isinstance(fit, PosteriorFit)
    draws, count = fit.uncertainty, len(fit.uncertainty.values)
    covariances = (each.factors @ each.factors.swapaxes(1, 2) for each in random.groups)
    entries = np.vstack([each.reshape(count, -1).T for each in covariances])
    variance = variance_part(np.column_stack([entries.mean(axis=1), entries]))
    errors = ((each.draws - each.modes).reshape(count, -1) for each in random.groups if known)
    values = np.hstack([draws.values, *errors, np.transpose(cast(Floats, variance.shared))])
    parts = {ERROR: _Part(list(map(_level_term, known))), VARIANCE: variance}
    kind = HeavyTailedDraws if fit.family.link == Log() else PosteriorDraws
    return parts, kind(values, draws.dispersions, draws.chains, draws.components)


def _pooled_view(
    fit: Fit, tables: Sequence[Fit], treatment: str, errors: Errors, refusal: str | None
) -> MixedView:
    """The errors of the modes are those of each table's own view, and are pooled from there."""
    assert fit.random
    kept: Errors = "levels" if errors in ("joint", "levels") else None
    view = _build_view(fit, fit.random, treatment, kept, refusal)
    uncertainty = replace(view.normal, own_df=fit.normal.own_df, test_df=fit.normal.test_df)
    return replace(view, uncertainty=uncertainty, errors=fit.errors, fits=tuple(tables))


# The predictors


def _modes(group: GroupTerms) -> Expression:
    """The offset of a row's known effects in one grouping."""
    label = f"(modes of {group.effects.grouping.name})"
    return computed(label, partial(_sum_of_modes, group), group.operands)


def _sum_of_modes(group: GroupTerms, *values: Value) -> Numbers:
    codes, columns = group.read(*values)
    return Numbers((columns * group.effects.modes.take(codes, axis=1)).sum(axis=0) * (codes >= 0))


def _variance_part(
    groups: Sequence[GroupTerms], is_conditional: bool, refusal: str | None, entries: Floats
) -> _Part:
    """The variance of a row's effects; if ``is_conditional``, only those of its unknown groups.

    ``entries`` has a row for each entry of each covariance: its estimate, then a root or its draws.
    """
    terms, chosen, start, constant = [], [], 0, np.zeros(len(entries))
    for group in groups:
        grouping, width = group.effects.grouping, len(group.effects.factor)
        pairs = np.array([(i, j) for b in grouping.blocks for j in b for i in b if i >= j]).T
        if is_conditional or group.slopes:
            function = partial(_products, pairs)
            if is_conditional:
                function = partial(_products_if_new, group, pairs, refusal)
            operands = group.operands if is_conditional else [group.columns]
            label = f"(variance of {grouping.name})"
            terms.append([computed(label, function, operands, pairs.shape[1])])
            chosen += (start + width * pairs[0] + pairs[1]).tolist()
        else:
            constant[start] = group.constant.item() ** 2
        start += width**2
    rows = np.vstack([constant @ entries, entries[chosen]])
    return _Part(terms, rows[:, 0], rows[:, 1:], intercept=True)


def _products(pairs: Integers, columns: Value) -> MatrixValue:
    z = arrays_of(columns)
    return MatrixValue(tuple(z[i] * z[j] * (1 + (i != j)) for i, j in pairs.T))


def _products_if_new(
    group: GroupTerms, pairs: Integers, refusal: str | None, *values: Value
) -> MatrixValue:
    codes, columns = group.read(*values)
    if refusal and (codes < 0).any():
        name = group.effects.grouping.name
        raise NotApplicableError(f"Some rows have a new level of {name!r}, or none. {refusal}")
    return _products(pairs, MatrixValue(tuple(columns * (codes < 0))))


def _error_part(
    random: RandomEffects, groups: Sequence[GroupTerms], errors: Errors, size: int
) -> _Part:
    """The error in a row's modes. Only the joint form has the covariances between rows."""
    coefficients = random.joint_root[:size]
    if errors == "rows":
        function = partial(_row_errors, ModeErrors.of(random), groups)
        operands = [each for group in groups for each in group.operands]
        shared, own = np.pad(coefficients, ((0, 1), (0, 0))), np.eye(size + 1)[:, -1:]
        return _Part([[computed(ERROR, function, operands, size + 1)]], own[:, 0] * 0, shared, own)
    limits.check(
        sum(each.modes.size for each in random.groups),
        limits.CONDITIONAL_EFFECTS,
        "A conditional average needs the joint covariance of {} random effects",
        f"Use {mention('random', 'marginal')}, or lf.predictions for single rows.",
    )
    slopes, own = ModeErrors.of(random).joint()
    return _Part(list(map(_level_term, groups)), np.zeros(len(slopes)), slopes @ coefficients, own)


def _level_term(group: GroupTerms) -> list[Expression]:
    """The term that has a column for each effect of each level."""
    name, (width, count) = group.effects.grouping.name, group.effects.modes.shape
    factor = partial(_as_factor, _level_names(count))
    levels = computed(f"(levels of {name})", factor, [group.level], count, "categorical")
    return [levels, computed(f"(known {name})", partial(_known, group), group.operands, width)]


def _row_errors(errors: ModeErrors, groups: Sequence[GroupTerms], *values: Value) -> MatrixValue:
    rest = iter(values)
    read = [group.read(next(rest), next(rest) if group.slopes else None) for group in groups]
    return MatrixValue(tuple(errors.of_rows(*zip(*read, strict=True))))


def _level_names(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def _as_factor(levels: tuple[str, ...], level: Value) -> Factor:
    return Factor(arrays_of(level)[0].astype(np.intp).clip(0), levels)


def _known(group: GroupTerms, *values: Value) -> MatrixValue:
    codes, columns = group.read(*values)
    return MatrixValue(tuple(columns * (codes >= 0)))


# The model around them


def _extend_design(
    design: Design,
    groups: Sequence[GroupTerms],
    parts: dict[str, _Part],
    offsets: Sequence[Expression],
    *,
    with_levels: bool,
) -> Design:
    """Replace the groupings by these further parts and offsets."""
    added = [*offsets, *(each for p in parts.values() for term in p.terms for each in term)]
    predicting = {**design.new_inputs.expressions, **{each.label: each for each in added}}
    inputs, mean = design.inputs, design.parts["mean"]
    observed = {
        key: inputs.expressions[key] for key in (inputs.response, *inputs.extras.values()) if key
    }
    matrices = [term.matrix for group in groups for term in group.effects.grouping.terms]
    variables = describe_variables(matrices, inputs.expressions, {})
    for group in groups if offsets else ():
        own = describe_groups(design, group.effects.grouping, with_levels=with_levels)
        variables = own | variables
    mean = replace(mean, offsets=(*mean.offsets, *(each.label for each in offsets)))
    return replace(
        design,
        parts={**design.parts, "mean": mean, **{name: p.spec() for name, p in parts.items()}},
        variables={**design.variables, **variables} | dict(design.variables),
        inputs=replace(inputs, expressions=observed | predicting),
        new_inputs=ModelFrameSpec(predicting),
        groupings=(),
    )


def _extend_solution(
    solution: Solution, family: Family, design: Design, centre: Floats
) -> Solution:
    """The same solution in the larger model, whose further parameters never go to a limit."""
    old, added = solution.model, len(centre) - len(solution.parameters)
    data = old.data
    if design.rows_used < design.rows_total:  # a row without its group was not fitted
        data = data.map(partial(mask_unusable, [old.design]))
    model: Model = replace(old, family=family, design=design, data=data, rows=data.map(design.rows))
    plain = {n: ColumnBasis(p.width, tuple(range(p.width))) for n, p in design.parts.items()}
    layout = ParameterLayout(family, plain | dict(solution.layout.bases))
    scale, separation = solution.objective.scale, solution.separation
    objective = replace(
        solution.objective,
        family=family,
        batches=model.rows.map(partial(layout.batch, kind=model.matrix_kind())),
        scale=replace(scale, norms=np.pad(scale.norms, (0, added), constant_values=1)),
    )
    if separation:
        separation = replace(separation, space=np.pad(separation.space, ((0, added), (0, 0))))
    further = len(family.predictors) - len(old.family.predictors)
    return replace(
        solution,
        model=model,
        layout=layout,
        objective=objective,
        parameters=centre,
        separation=separation,
        infinite_predictors=np.pad(solution.predictor_limits, (0, further)),
    )
