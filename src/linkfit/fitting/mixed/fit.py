"""Fit a mixed model: check its options, and put together its estimates, statistics and notes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import exp, nan
from typing import Any

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.columns import cached_attribute
from linkfit.engine.objective import RowLikelihood
from linkfit.errors import (
    BoundaryWarning,
    FormulaError,
    OptionError,
    check_choice,
    check_whole,
    listing,
)
from linkfit.fitting.estimators import MIXED_ML, MIXED_REML, Estimator
from linkfit.fitting.maximize import Solution, maximise
from linkfit.fitting.mixed.degrees_of_freedom import (
    FEW_GROUPS,
    BetweenWithinDf,
    SatterthwaiteDf,
    group_level_notes,
)
from linkfit.fitting.mixed.effects import GroupEffects, RandomEffects
from linkfit.fitting.mixed.laplace import LaplaceLikelihood
from linkfit.fitting.mixed.maximize import MOST_NODES, coefficient_root, maximise_mixed
from linkfit.fitting.mixed.search import MixedMaximum
from linkfit.fitting.model import Model
from linkfit.fitting.notes import Note, notes_on
from linkfit.fitting.problem import build_problem
from linkfit.fitting.separation.outline import prepare_prediction
from linkfit.fitting.statistics import Coefficients, NullDeviance, Statistics
from linkfit.fitting.uncertainty import NormalApproximation
from linkfit.messages import in_python, mention, unwanted

_UNDETERMINED = Note(
    "The fixed terms predict every row perfectly, so the data say nothing of the random effects. "
    "Their variances are shown as 0, but any others fit as well.",
    BoundaryWarning,
)


def mixed_estimator(
    model: Model, method: str | None, quadrature: int | None, test: str | None
) -> Estimator:
    """Check that a model can have random effects, and choose how to fit and test it."""
    family, groupings = model.family, model.design.groupings
    check_random_effects(model)
    if method in ("reml", "REML", "firth") and (method == "firth" or not family.is_linear):
        what = "has no random effects" if method == "firth" else "is for linear mixed models"
        raise OptionError(f"{mention('method', method)} {what}. Leave {unwanted('method')} out.")
    check_choice("method", method, [None, "ml", "reml", "REML"])
    check_choice("test", test, [None, "t", "z", *["satterthwaite"] * family.is_linear])
    is_scalar = len(groupings) == len(groupings[0].columns) == 1
    if quadrature is not None:
        check_whole("quadrature", quadrature, least=1, most=MOST_NODES)
        if family.is_linear:
            raise OptionError(
                "The likelihood of a linear mixed model is exact, so it takes no "
                f"{unwanted('quadrature')}. Leave that out."
            )
        if quadrature > 1 and not is_scalar:
            raise OptionError(
                f"{mention('quadrature', quadrature)} needs one random effect for one grouping, as "
                f"in (1 | {groupings[0].name}). With more, the integral is by Laplace's method: "
                f"leave {unwanted('quadrature')} out."
            )
    elif not family.is_linear and (not is_scalar or np.isfinite(family.bounds).any()):
        quadrature = 1
    estimator = MIXED_REML if family.is_linear and method != "ml" else MIXED_ML
    if model.has_smooths:
        estimator = replace(
            estimator,
            capabilities=estimator.capabilities - {"likelihood ratios"},
            limitation="This is a mixed model with smooths, whose roughness is penalised.",
        )
    return replace(estimator, nodes=quadrature, test=test)


def check_random_effects(model: Model) -> None:
    """Refuse a family that cannot have random effects, and effects that fixed terms repeat."""
    family, groupings = model.family, model.design.groupings
    if not family.has_likelihood:
        raise OptionError(
            f"Random effects need a likelihood, and the {family.name} family has none. Use "
            f"{family.remedies.no_likelihood}. A random effect for each row, as in (1 | row), also "
            "allows for overdispersion."
        )
    if family.needs_prior or sum(each.part == "mean" for each in family.predictors) > 1:
        raise OptionError(
            f"The {family.name} family cannot have random effects, which need a likelihood with "
            f"one main predictor. Use another family, or allow for the groups with "
            f"{mention('cluster', groupings[0].keys[0])}."
        )
    if len(groupings) > 1 or not family.is_linear:
        model.rows.require_memory(
            "A mixed model, unless it is linear and has one grouping,",
            f"Load the columns that it uses with {in_python('lf.read')} or compute(), or fit a "
            "sample of the groups.",
        )
    mean, expressions = model.design.parts["mean"], model.design.inputs.expressions
    for grouping in groupings:
        names = {expressions[key].label for key in grouping.keys}
        for term in mean.terms if "Intercept" in grouping.columns else ():
            is_saturated = all(mean.predictors[key].levels for key in term.factors)
            if (
                is_saturated
                and set(term.variables) == names
                and len(term.columns) + 1 >= grouping.size
            ):
                raise FormulaError(
                    f"{term.label} is a fixed term, so each level of {grouping.name!r} has a "
                    "coefficient already, and its random intercept cannot be identified. Keep one "
                    "of the two."
                )


@dataclass(frozen=True)
class MixedStatistics(Statistics):
    """The likelihood is the marginal one. The deviance and residuals are given the effects."""

    marginal_loglik: float = field(kw_only=True)
    estimated_dispersion: float = field(kw_only=True)
    covariance_parameters: int = field(kw_only=True)
    root: Floats = field(kw_only=True)
    """A root of the coefficients' covariance."""

    @property
    def loglik(self) -> float:
        return self.marginal_loglik

    @property
    def dispersion(self) -> float:
        return self.estimated_dispersion

    @property
    def parameters(self) -> float:
        """Every parameter of the marginal likelihood. A smooth has its line, and one variance."""
        roughness, solution = self.roughness, self.solution
        integrated = (
            np.count_nonzero(roughness.diagonal) - len(roughness.curves) if roughness else 0
        )
        own = self.covariance_parameters + solution.layout.family.estimates_dispersion
        return solution.layout.size - int(integrated) + own

    @property
    def df_resid(self) -> float:
        """Observations less parameters, as in lme4. No test uses it."""
        return self.nobs - self.parameters

    @cached_attribute
    def effective_df(self) -> tuple[Floats, Floats]:
        if self.roughness is None:
            return (np.ones(self.solution.layout.size),) * 2
        return self.roughness.effective_df(self.root)

    @cached_attribute
    def null(self) -> NullDeviance:
        """NaN: a deviance that is conditional on the effects has no null model to match."""
        return NullDeviance(nan, nan)


def fit_mixed(model: Model, columns: Mapping[str, Sequence[int]] | None) -> dict[str, Any]:
    """Fit the model, or only these columns of its formulas. Returns the fields of a `Fit`."""
    estimator, family = model.estimator, model.family
    found = maximise_mixed(
        maximise(build_problem(model, columns)),
        restricted=estimator.is_restricted,
        nodes=estimator.nodes,
    )
    maximum, likelihood = found.maximum, found.maximum.likelihood
    nodes = likelihood.nodes if isinstance(likelihood, LaplaceLikelihood) else None
    random = RandomEffects.at(maximum, model.design.groupings, found.transforms, nodes)
    coefficients = Coefficients.of(found.fixed.solution)
    fixed = prepare_prediction(found.fixed, coefficients)
    solution = replace(fixed.solution, objective=conditional_objective(fixed.solution, random))
    dispersion = (
        exp(maximum.point[-1 - likelihood.structure.size]) if family.estimates_dispersion else 1.0
    )
    statistics = MixedStatistics(
        solution,
        marginal_loglik=_full_loglik(maximum),
        estimated_dispersion=dispersion,
        covariance_parameters=random.parameters,
        root=coefficient_root(maximum),
    )
    is_perfect = solution.separation and abs(statistics.loglik) < 1e-6
    singular = [_UNDETERMINED] if is_perfect else filter(None, map(_singular_note, random.groups))
    advice: Iterable[Note] = ()
    if isinstance(maximum.likelihood, LaplaceLikelihood):
        advice = group_level_notes(statistics.solution, maximum.likelihood.parts)
    return {
        "solution": solution,
        "coefficients": coefficients,
        "uncertainty": _uncertainty(maximum, statistics, estimator.test),
        "statistics": statistics,
        "estimator": estimator,
        "notes": (*singular, *notes_on(fixed, coefficients, statistics), *advice),
        "random": random,
    }


def conditional_objective(solution: Solution, random: RandomEffects) -> RowLikelihood:
    """The likelihood of the rows with the modes as an offset, which gives their fitted values."""
    rows = solution.model.rows.map(random.for_rows().condition)
    batch = partial(solution.layout.batch, kind=solution.model.matrix_kind())
    return replace(solution.objective, batches=rows.map(batch))


def _full_loglik(maximum: MixedMaximum) -> float:
    """The marginal log-likelihood with all its constants, and any smooths integrated out."""
    likelihood = maximum.likelihood
    if not isinstance(likelihood, LaplaceLikelihood):
        return maximum.value
    penalised, root = likelihood.ridge > 0, coefficient_root(maximum)
    smooths = 0.0
    if penalised.any():  # the covariance of their coefficients given the others, over the prior's
        given = np.linalg.qr(np.vstack([root[~penalised], root[penalised]]).T).R.diagonal()
        smooths = np.log(given[-penalised.sum() :] ** 2 * likelihood.ridge[penalised]).sum() / 2
    return maximum.value + likelihood.constant(maximum.evaluation) + smooths


def _uncertainty(
    maximum: MixedMaximum, statistics: MixedStatistics, test: str | None
) -> NormalApproximation:
    solution, root, likelihood = statistics.solution, statistics.root, maximum.likelihood
    normal, most = NormalApproximation(solution.parameters, root), float(statistics.nobs)
    if test == "z":
        return normal
    if not isinstance(likelihood, LaplaceLikelihood):
        return replace(
            normal, test_df=most, interval_df=most, own_df=SatterthwaiteDf(root, maximum, most)
        )
    if test is None and min(each.size for each in solution.model.design.groupings) >= FEW_GROUPS:
        return normal
    own_df = BetweenWithinDf.of(solution, likelihood.parts, root)
    return replace(normal, test_df=most, interval_df=most, own_df=own_df)


def _singular_note(effects: GroupEffects) -> Note | None:
    """The warning for a covariance that has lost rank, with a formula that might not."""
    grouping, findings = effects.grouping, []
    for block in grouping.blocks:
        sds = np.linalg.svd(effects.factor[np.ix_(block, block)], compute_uv=False)
        rank = np.count_nonzero(sds > 1e-12 * sds[0])
        names = listing(repr(grouping.columns[j]) for j in block)
        if rank == 0:
            findings.append(f"the standard deviation of {names} is 0")
        elif rank == 1 and len(block) == 2:
            findings.append(
                f"the correlation of {names} is {effects.correlations[block[0], block[1]]:.0f}"
            )
        elif rank < len(block):
            findings.append(
                f"the effects of {names} vary in only {rank} of {len(block)} directions"
            )
    if not findings:
        return None
    return Note(
        f"The fit is singular: for {grouping.name!r}, {listing(findings)}. That is the estimate, "
        "and the coefficients hold, but the data do not support so many random effects. "
        f"{_simpler_formula(effects)}",
        BoundaryWarning,
    )


def _simpler_formula(effects: GroupEffects) -> str:
    grouping, sds = effects.grouping, np.linalg.norm(effects.factor, axis=1)
    group = ":".join(grouping.keys)
    if not sds.any():
        return f"The model without random effects for {group} fits as well."
    if effects.correlated_pairs:
        terms = " + ".join(
            f"({term.matrix.formula.removeprefix('~ ')} || {group})" for term in grouping.terms
        )
        return f"Try {terms}, which has no correlations, or (1 | {group})."
    kept, start = [], 0
    for term in grouping.terms:
        matrix = term.matrix
        kept += ["1"] * bool(matrix.intercept and sds[start])
        kept += [each.label for each in matrix.terms if sds[start + np.array(each.columns)].any()]
        start += matrix.width
    side = " + ".join(kept if "1" in kept else ["0", *kept])
    return f"Try ({side} {'|' if len(kept) == 1 else '||'} {group})."
