"""Replace a fit's model-based covariance by the sandwich estimator, ``bread @ meat @ bread``.

If one row or cluster alone determines some direction of the parameters, its leverage there is 1 and
the fit makes its score exactly 0. The sandwich would then report no variance for the least certain
estimate in the model. Such directions are called degenerate here, and estimates that depend on them
get no standard error.

With clusters or a survey design, the smoothing parameters are also chosen again. REML treats rows
as independent, and so follows the noise that a cluster's rows share. The likelihood is therefore
divided by each smooth's design effect, as in Rao and Scott's (1981) tests.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf
from typing import TypeVar

import numpy as np
from pandas.util import hash_array
from scipy import special

from linkfit.arrays import Booleans, Floats
from linkfit.data.groups import GroupRows, sum_over_groups
from linkfit.errors import SURVEY, LinkfitWarning, NotApplicableError, counted, listing
from linkfit.fitting.fit import Fit, fit_at
from linkfit.fitting.notes import Note
from linkfit.fitting.reml import fit_reml
from linkfit.fitting.statistics import is_binary
from linkfit.fitting.uncertainty import Estimates, NormalApproximation, Quantity, critical_value
from linkfit.inference.covariance.absorbed import crossing_sets, needs_exact_df, through_dummies
from linkfit.inference.covariance.clusters import ClusterMeat, Leverages, summarise_leverages
from linkfit.inference.covariance.satterthwaite import Satterthwaite
from linkfit.inference.covariance.scores import (
    MIN_DF,
    ClusterDimension,
    Meat,
    MeatEstimator,
    RowMeat,
    ScoredChunk,
)
from linkfit.messages import mention

AnyFit = TypeVar("AnyFit", bound=Fit)

_NEGATIVE_VARIANCE_NOTE = (
    "Multiway clustering gave a negative variance for some combinations of the coefficients. For "
    "those, the overlap between the clusterings is not subtracted, so the standard errors are "
    "larger than R's."
)


_MAX_DEGENERATE_SHARE = 0.5  # the share of a variance in degenerate directions that makes it NaN
_MAX_REJECTION_RATE = 0.075  # the type I error rate, at the 5% level, that calls for a note
_FEW_CLUSTERS = 10


@dataclass(frozen=True)
class StandardErrors:
    """A choice of sandwich estimator and reference distribution, stored as `Fit.errors`."""

    meat_estimator: MeatEstimator
    test: str | None
    """``"satterthwaite"``, ``"t"`` or ``"z"``; or None, for t in a linear model and else z."""

    description: str = ""
    """The description that summaries print."""

    def __str__(self) -> str:
        return self.description


def apply_standard_errors(fit: Fit, errors: StandardErrors | None) -> Fit:
    """Give a fit these standard errors. With None, it keeps the model-based ones."""
    if errors is not None:
        with fit.model.rows.numerical_context():
            fit = (_apply_with_absorbed if fit.absorbed else _apply_sandwich)(fit, errors)
    if note := _relative_risk_note(fit):
        return replace(fit, notes=(*fit.notes, Note(note)))
    return fit


def apply_same_standard_errors(fit: Fit, *, like: Fit) -> Fit:
    """Give a new fit of the same rows the kind of standard errors that ``like`` has."""
    return (
        apply_standard_errors(fit, like.errors) if isinstance(like.errors, StandardErrors) else fit
    )


def restore_leverages(fit: AnyFit) -> AnyFit:
    """Recompute the leverages of clusters, which are not saved, for a fit loaded with its data."""
    if not (fit.uncertainty.own_df and isinstance(fit.errors, StandardErrors)):
        return fit
    with fit.model.rows.numerical_context():
        bread = fit.covariance_factor()
        own_df = Satterthwaite.of(fit, bread, fit.errors.meat_estimator.meat(fit, bread).dimensions)
    return replace(fit, uncertainty=replace(fit.normal, own_df=own_df))


def _apply_with_absorbed(fit: Fit, errors: StandardErrors) -> Fit:
    """The sandwich of the slopes, with the absorbed effects' leverages where those matter."""
    assert fit.absorbed
    estimator, sets = errors.meat_estimator, list(range(len(fit.design.absorbed)))
    assert isinstance(estimator, RowMeat | ClusterMeat)
    if isinstance(estimator, ClusterMeat):
        sets = crossing_sets(fit, estimator.columns)
        spent = fit.layout.slices[0].stop + 1 + sum(fit.absorbed.used[k] - 1 for k in sets)
        df = max(fit.statistics.nobs - spent, MIN_DF)
        errors = replace(errors, meat_estimator=replace(estimator, df_resid=df))
    sandwich = partial(_apply_sandwich, errors=errors)
    if sets and estimator.kind not in ("HC0", "HC1"):
        return through_dummies(fit, sets, sandwich, mention("vcov", estimator.kind))
    direct, is_one_way = sandwich(fit), len(fit.design.inputs.required) <= 1
    is_rough = sets and is_one_way and needs_exact_df(direct, sets)
    return through_dummies(fit, sets, sandwich) if is_rough else direct


def _apply_sandwich(fit: Fit, errors: StandardErrors) -> Fit:
    """Compute the sandwich covariance, its degrees of freedom and any notes on it."""
    _check_rows(fit)
    if fit.statistics.roughness and not isinstance(errors.meat_estimator, RowMeat):
        fit = _refit_smooths(fit, errors.meat_estimator)
    bread = fit.covariance_factor()
    meat = errors.meat_estimator.meat(fit, bread)
    root, degenerate, corrected = _covariance_root(fit, bread, meat)
    df, own_df = _degrees_of_freedom(fit, meat, errors.test), None
    tests = "z tests" if df == inf else f"t on {counted(df, 'degree')} of freedom"
    remarks = [meat.advice, corrected and _NEGATIVE_VARIANCE_NOTE]
    # Under complete separation, or with no parameters, no estimate has a variance to describe.
    if errors.test == "satterthwaite" and bread.size:
        own_df = Satterthwaite.of(fit, bread, meat.dimensions)
        tests = "t on Satterthwaite's degrees of freedom"
    elif meat.statistics.is_survey and bread.size:
        remarks.append(_few_units_note(fit, bread, meat.dimensions, df))
    remarks += [
        _unequal_clusters_note(fit, dimension) for dimension in meat.dimensions if dimension.columns
    ]
    fit = replace(
        fit,
        uncertainty=NormalApproximation(fit.parameters, root, df, df, own_df),
        errors=replace(errors, description=f"{meat.description}; {tests}"),
        statistics=meat.statistics,
        notes=(*fit.notes, *(Note(text) for text in remarks if text)),
    )
    return _withhold_degenerate(fit, bread, degenerate, meat.unit) if degenerate.size else fit


def _covariance_root(fit: Fit, bread: Floats, meat: Meat) -> tuple[Floats, Floats, bool]:
    """A square root of the sandwich covariance, and its degenerate directions.

    The third result says whether multiway clustering gave a negative variance that was corrected.
    """
    dispersion, bias = fit.statistics.dispersion, np.zeros((len(bread),) * 2)
    # A penalty is part of the score too. Without it, intervals would ignore its bias.
    if roughness := fit.statistics.roughness:
        bias = dispersion * roughness.bias(fit.parameters)
    elif penalty := fit.solution.objective.penalty:
        bias = dispersion * penalty(fit.parameters, 2).information
    # In the bread's coordinates, the model-based variances would all equal the dispersion.
    by_dimension = []
    for columns, matrix, *_ in meat.dimensions:
        variances, axes = np.linalg.eigh(bread.T @ (matrix + bias) @ bread)
        null_space = axes[:, variances <= 1e-8 * variances.max(initial=dispersion)]
        by_dimension.append(null_space @ _find_degenerate(fit, columns, bread @ null_space))
    if len(meat.dimensions) == 1:
        return bread @ axes * np.sqrt(variances.clip(0)), bread @ by_dimension[0], False

    # A direction that is degenerate in one dimension is understated by the others: exclude it.
    axes, lengths, _ = np.linalg.svd(np.hstack(by_dimension))
    degenerate, regular = np.hsplit(bread @ axes, [np.count_nonzero(lengths > 1e-6)])
    whole = regular.T @ (sum(dimension.matrix for dimension in meat.dimensions) + bias) @ regular
    variances, axes = np.linalg.eigh(whole - regular.T @ np.asarray(meat.overlap) @ regular)
    negative = variances < -1e-8 * variances.max(initial=dispersion)
    variances = np.where(negative, (axes * (whole @ axes)).sum(axis=0), variances)
    root = np.hstack([regular @ axes * np.sqrt(variances.clip(0)), np.zeros_like(degenerate)])
    return root, degenerate, bool(negative.any())


def _degrees_of_freedom(fit: Fit, meat: Meat, test: str | None) -> float:
    if test == "satterthwaite":
        return min(dimension.df for dimension in meat.dimensions)
    if test is None:
        return fit.statistics.df_resid if fit.is_linear else inf
    if test == "t" and (available := meat.statistics.design_df) and meat.df <= 0:
        raise NotApplicableError(
            f"The design has {counted(available, 'degree')} of freedom, which leaves none for t "
            f"tests of {available + 1 - meat.df:,.0f} coefficients. Use fewer terms or, if the "
            f"predictors vary within the sampling units, pass {mention('test', 'z')}."
        )
    return meat.df if test == "t" else inf


def _check_rows(fit: Fit) -> None:
    """Refuse a fit with too few residual degrees of freedom for a sandwich estimator."""
    rows, df_resid = fit.statistics.nobs, fit.statistics.df_resid
    if df_resid >= MIN_DF:
        return
    remedy = "Use model-based standard errors, or fewer terms."
    if fit.model.totals.weight > rows and fit.family.kind.predicts_probability:
        remedy = (
            "A row counts once, however many trials it sums up. If the trials are independent, "
            "use model-based standard errors, or give each outcome a row and its count as "
            f"{mention('frequency')}."
        )
    raise NotApplicableError(
        "Robust standard errors are estimated from the residuals, and "
        f"{counted(rows, 'row')} for {counted(rows - df_resid, 'coefficient')} are too few: at "
        f"least {rows - df_resid + MIN_DF:,.0f} rows are needed. {remedy}"
    )


def _withhold_degenerate(fit: Fit, bread: Floats, degenerate: Floats, unit: str) -> Fit:
    """Set to NaN the standard errors of coefficients that depend on a degenerate direction."""
    coefficients = fit.coefficients
    uncertainty = DeficientSandwich(**vars(fit.normal), bread=bread, degenerate=degenerate)
    usable = coefficients.have_std_errors
    affected = usable & uncertainty.is_degenerate(coefficients.combinations, share=1e-8)
    if not affected.any():
        return fit
    names = listing((repr(coefficients.names[i]) for i in np.flatnonzero(affected)), most=3)
    reason = (
        f"{'Each of ' if affected.sum() > 1 else ''}{names} rests on a single {unit}, which the "
        "fit matches exactly, so its variance cannot be estimated"
    )
    if (affected == usable).all():
        raise NotApplicableError(
            f"No coefficient can have a robust standard error. {reason}. Leave out the terms that "
            f"pick out single {unit}s, or merge their levels."
        )
    text = (
        f"{reason}, and its standard error is NaN. The other standard errors are valid. If it is "
        f"of interest, merge levels so that each has several {unit}s."
    )
    return replace(
        fit,
        uncertainty=uncertainty,
        coefficients=replace(coefficients, pinned=coefficients.pinned | affected),
        notes=(*fit.notes, Note(text, LinkfitWarning)),
    )


@dataclass(frozen=True)
class DeficientSandwich(NormalApproximation):
    """A sandwich covariance with degenerate directions, in which it wrongly has no variance.

    A quantity has a NaN standard error if most of its model-based variance lies in them.
    """

    bread: Floats = field(kw_only=True)
    """A square root of the inverse information."""

    degenerate: Floats = field(kw_only=True)
    """The part of `bread` that spans the degenerate directions."""

    def is_degenerate(self, jacobian: Floats, share: float = _MAX_DEGENERATE_SHARE) -> Booleans:
        """Which linear functions have over this share of their variance in `degenerate`."""
        part, whole = (
            np.square(jacobian @ root).sum(axis=1) for root in (self.degenerate, self.bread)
        )
        return part > share * whole

    def covariance(self, quantity: Quantity) -> Floats:
        undefined = self.is_degenerate(quantity.jacobian(self.centre))
        return np.where(undefined | undefined[:, None], np.nan, super().covariance(quantity))

    def summarise(self, quantity: Quantity, level: float = 0.95) -> Estimates:
        undefined = self.is_degenerate(quantity.jacobian(self.centre))
        estimate, *spread = super().summarise(quantity, level)
        return Estimates(estimate, *(np.where(undefined, np.nan, each) for each in spread))


def _find_degenerate(fit: Fit, columns: Sequence[str], null_space: Floats) -> Floats:
    """Find the degenerate directions, as combinations of the columns of ``null_space``.

    Those columns are the directions in which the scores do not vary, orthonormal under the
    information. Scores also fail to vary for harmless reasons: more coefficients than clusters, or
    a group in which everyone has the event.

    To tell the cases apart without a matrix for each unit, every unit gets a pseudo-random tag. The
    information in a direction is a distribution over the units, and it is all on one unit exactly
    when the tags have no variance under it. Every such direction is an eigenvector of the
    tag-weighted information. Two units' tags may nearly agree by chance, which a second set of tags
    rules out.

    The units are those that ``columns`` define, or else the observations.
    """

    def moments(chunk: ScoredChunk) -> Floats:
        tags, repeated = _random_tags(chunk, columns), (chunk.copies > 1) & (not columns)
        tags[:, repeated] = 0  # and a square of 1, as if those units were tagged -1 and 1
        squares = (tags**2).sum(axis=0) + repeated
        weighted = (
            {pair: chunk.copies * weight * part for pair, part in chunk.information.items()}
            for weight in (*tags, squares)
        )
        return np.array([chunk.batch.gram(each) for each in weighted])

    if not null_space.size:
        return np.empty((0, 0))
    moment = null_space.T @ ScoredChunk.rows(fit).sum(moments) @ null_space
    directions = np.linalg.eigh(moment[0]).eigenvectors
    first, second, squares = (directions * (moment @ directions)).sum(axis=1)
    return directions[:, np.abs(squares - first**2 - second**2) < 1e-9]


def _random_tags(chunk: ScoredChunk, columns: Sequence[str]) -> Floats:
    """Two independent pseudo-random numbers between 0 and 1 for each row's unit."""
    keys, tags = chunk.keys(columns), np.zeros((2, len(chunk.copies)))
    tags[:, chunk.counted] = np.array([keys, hash_array(keys)]) / 2.0**64
    return tags


def _refit_smooths(fit: Fit, estimator: MeatEstimator) -> Fit:
    """Choose the smoothing parameters again, allowing for each smooth's design effect."""
    problem, roughness = fit.likelihood.problem, fit.statistics.roughness
    assert roughness
    effects = _design_effects(fit, estimator, roughness.unit_penalties)
    if (effects == 1).all():
        return fit
    objective = replace(problem.objective, penalty=replace(roughness, design_effects=effects))
    return fit_at(fit_reml(replace(problem, objective=objective)))


def _design_effects(fit: Fit, estimator: MeatEstimator, shapes: Floats) -> Floats:
    """Each smooth's design effect: its roughness due to noise, over that with independent rows.

    It is at least 1, so that chance never makes a curve less smooth than plain REML would.
    """
    bread, effects = fit.likelihood.covariance_factor(), np.ones(len(shapes))
    uncorrected = (
        replace(estimator, kind="HC0") if isinstance(estimator, ClusterMeat) else estimator
    )
    for dimension in uncorrected.meat(fit, bread).dimensions:
        expected = summarise_leverages(fit, bread, dimension, Leverages.expected_meat) * (
            dimension.scale or 1
        )
        observed, independent = (
            shapes @ np.einsum("ij,ij->i", bread @ each, bread)
            for each in (bread.T @ dimension.matrix @ bread, expected * fit.statistics.dispersion)
        )
        effects = np.fmax(
            effects, np.divide(observed, independent, where=independent > 0, out=0 * observed)
        )
    return effects


def _relative_risk_note(fit: Fit) -> str | None:
    """A note for a Poisson fit to a binary outcome, whose model-based variance is too large."""
    fixed_variance = len(fit.family.predictors) == 1 and not fit.family.estimates_dispersion
    if not (fit.family.models_rates and fixed_variance) or not 0 < fit.model.totals.average <= 1:
        return None
    if not is_binary(fit.model):
        return None
    start = f"{fit.design.response.label!r} is always 0 or 1."
    if fit.errors is None:
        return (
            f"{start} If this fit is for relative risks, its standard errors are too large for "
            f"that purpose: pass {mention('vcov', 'HC0')}, or {mention('cluster')} or {SURVEY} if "
            "the rows were so sampled."
        )
    if fit.family.link.name == "log" and not fit.design.parts["mean"].offsets:
        return f"{start} The ratios are therefore relative risks."
    return None


def _unequal_clusters_note(fit: Fit, dimension: ClusterDimension) -> str | None:
    """A note if the cluster sizes are so unequal that p-values may be too small.

    Satterthwaite's method takes a cluster's variance to be proportional to its size. With
    correlated rows it grows faster, which matters where a few clusters hold most of the rows.
    """

    def members(chunk: ScoredChunk) -> GroupRows:
        return GroupRows(
            chunk.keys(dimension.columns), chunk.copies[chunk.counted, None].__getitem__
        )

    def moments(sizes: Floats) -> Floats:
        return np.array([sizes.sum(), np.square(sizes).sum()])

    _, (rows, squares) = sum_over_groups(
        ScoredChunk.rows(fit), members, moments, width=1, names=dimension.columns
    )
    if (effective := rows**2 / squares) >= min(_FEW_CLUSTERS, dimension.units / 2):
        return None
    return (
        f"The {dimension.units:,} clusters of {listing(map(repr, dimension.columns))} differ so "
        f"much in size that they count as only {effective:.1f} equal ones, and p-values may be too "
        "small. Check that the results hold without the largest."
    )


def _few_units_note(
    fit: Fit, bread: Floats, dimensions: Sequence[ClusterDimension], df: float
) -> str | None:
    """A note naming the terms of a survey fit whose tests on ``df`` would reject too often."""
    satterthwaite, combinations = (
        Satterthwaite.of(fit, bread, dimensions),
        fit.coefficients.combinations,
    )
    single_rates = 2 * special.stdtr(satterthwaite.single(combinations), -critical_value(0.95, df))

    def joint_rate(indices: list[int]) -> float:
        count, wishart = len(indices), satterthwaite.joint(combinations[indices])
        denominator_df, critical = wishart - count + 1, special.fdtri(count, min(df, 1e6), 0.95)
        return (
            float(special.fdtrc(count, denominator_df, critical * denominator_df / wishart))
            if denominator_df > 0
            else 1.0
        )

    affected = [
        repr(name)
        for name, indices in _terms(fit)
        if single_rates[indices].max() > _MAX_REJECTION_RATE
        or (len(indices) > 1 and joint_rate(indices) > _MAX_REJECTION_RATE)
    ]
    if not affected:
        return None
    return (
        f"Few sampling units inform {listing(affected, most=3)}, so the usual p-values for a "
        "survey are too small there, and its intervals too narrow. "
        f"{mention('test', 'satterthwaite')} corrects them."
    )


def _terms(fit: Fit) -> Iterator[tuple[str, list[int]]]:
    """Each term but a smooth, with the indices of its coefficients that have standard errors."""
    found: dict[str, list[int]] = {}
    for place in np.flatnonzero(fit.coefficients.have_std_errors).tolist():
        item = fit.coefficients.items[place]
        if (term := item.term_in(fit.design)) and not term.smooth:
            prefix = "" if item.predictor.part == "mean" else f"{item.predictor.part}~"
            found.setdefault(prefix + term.label, []).append(place)
    yield from found.items()
