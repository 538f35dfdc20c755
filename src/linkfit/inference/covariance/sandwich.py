"""Give a fit the covariance ``bread @ meat @ bread``, where that means something."""

from dataclasses import dataclass, replace
from math import inf
from typing import TypeVar

import numpy as np

from linkfit.arrays import Floats
from linkfit.errors import LinkfitWarning, NotApplicableError, counted, listing
from linkfit.fitting.fit import Fit
from linkfit.fitting.notes import Note
from linkfit.fitting.statistics import is_binary
from linkfit.fitting.uncertainty import Normal
from linkfit.inference.covariance.advice import on_few_units, on_unequal_clusters
from linkfit.inference.covariance.blind import PartlyBlind, blind_mixtures
from linkfit.inference.covariance.meat import FEWEST_DF, ByRow, Filling, Meat
from linkfit.inference.covariance.satterthwaite import Satterthwaite
from linkfit.inference.covariance.smoothness import smoothed_for_design

AnyFit = TypeVar("AnyFit", bound=Fit)

_MENDED = (
    "Taking out what the kinds of cluster share would give some combinations of the coefficients "
    "a negative variance, so for those it is left in. The errors are therefore larger than R's."
)


@dataclass(frozen=True)
class Errors:
    """A choice of standard errors, as `Fit.errors` remembers it."""

    filling: Filling
    test: str | None
    """``"satterthwaite"``, ``"t"`` or ``"z"``; or None, for t in a linear model and else z."""

    words: str = ""

    def __str__(self) -> str:
        return self.words


def with_errors(fit: Fit, errors: Errors | None) -> Fit:
    """The fit with these standard errors; with None, it keeps the model's own."""
    if errors is not None:
        with fit.model.rows.at_work():
            fit = _sandwiched(fit, errors)
    if note := _on_risks(fit):
        return replace(fit, notes=(*fit.notes, Note(note)))
    return fit


def with_same_errors(fit: Fit, *, like: Fit) -> Fit:
    """A new fit to the same rows, with the kind of standard errors that ``like`` has."""
    return with_errors(fit, like.errors) if isinstance(like.errors, Errors) else fit


def with_leverages(fit: AnyFit) -> AnyFit:
    """A loaded fit that has its rows again, with what its file could not hold of single units."""
    if not (fit.uncertainty.own_df and isinstance(fit.errors, Errors)):
        return fit
    with fit.model.rows.at_work():
        bread = fit.maximum.spread()
        own_df = Satterthwaite.of(fit, bread, fit.errors.filling.meat(fit, bread).ways)
    return replace(fit, uncertainty=replace(fit.normal, own_df=own_df))


def _sandwiched(fit: Fit, errors: Errors) -> Fit:
    _check_rows(fit)
    if fit.statistics.roughness and not isinstance(errors.filling, ByRow):
        fit = smoothed_for_design(fit, errors.filling)
    bread = fit.maximum.spread()
    meat = errors.filling.meat(fit, bread)
    root, blind, mended = _root(fit, bread, meat)
    df, own_df = _degrees_of_freedom(fit, meat, errors.test), None
    tests = "z tests" if df == inf else f"t on {counted(df, 'degree')} of freedom"
    remarks = [meat.advice, mended and _MENDED]
    if errors.test == "satterthwaite":
        own_df = Satterthwaite.of(fit, bread, meat.ways)
        tests = "t on Satterthwaite's degrees of freedom"
    elif meat.statistics.design_df is not None:
        remarks.append(on_few_units(fit, bread, meat.ways, df))
    remarks += [on_unequal_clusters(fit, way) for way in meat.ways if way.columns]
    fit = replace(
        fit,
        uncertainty=Normal(fit.parameters, root, df, df, own_df),
        errors=replace(errors, words=f"{meat.words}; {tests}"),
        statistics=meat.statistics,
        notes=(*fit.notes, *(Note(text) for text in remarks if text)),
    )
    return _withheld(fit, bread, blind, meat.unit) if blind.size else fit


def _root(fit: Fit, bread: Floats, meat: Meat) -> tuple[Floats, Floats, bool]:
    """A root of the covariance, its blind directions, and whether it had to be `_MENDED`."""
    dispersion, bias = fit.statistics.dispersion, np.zeros((len(bread),) * 2)
    # A penalty is part of the score too. Without it, intervals would ignore its bias.
    if roughness := fit.statistics.roughness:
        bias = dispersion * roughness.bias(fit.parameters)
    elif penalty := fit.maximum.objective.penalty:
        bias = dispersion * penalty(fit.parameters, 2).information
    # In the bread's coordinates, the model's own variances would all equal the dispersion.
    unseen = []
    for columns, matrix, *_ in meat.ways:
        variances, axes = np.linalg.eigh(bread.T @ (matrix + bias) @ bread)
        quiet = axes[:, variances <= 1e-8 * variances.max(initial=dispersion)]
        unseen.append(quiet @ blind_mixtures(fit, columns, bread @ quiet))
    if len(meat.ways) == 1:
        return bread @ axes * np.sqrt(variances.clip(0)), bread @ unseen[0], False

    # What one kind of cluster cannot see, the others see only in part, so it is set aside.
    axes, lengths, _ = np.linalg.svd(np.hstack(unseen))
    blind, seen = np.hsplit(bread @ axes, [np.count_nonzero(lengths > 1e-6)])
    whole = seen.T @ (sum(way.matrix for way in meat.ways) + bias) @ seen
    variances, axes = np.linalg.eigh(whole - seen.T @ np.asarray(meat.overlap) @ seen)
    negative = variances < -1e-8 * variances.max(initial=dispersion)
    variances = np.where(negative, (axes * (whole @ axes)).sum(axis=0), variances)
    root = np.hstack([seen @ axes * np.sqrt(variances.clip(0)), np.zeros_like(blind)])
    return root, blind, bool(negative.any())


def _degrees_of_freedom(fit: Fit, meat: Meat, test: str | None) -> float:
    if test == "satterthwaite":
        return min(way.df for way in meat.ways)
    if test is None:
        return fit.statistics.df_resid if fit.is_linear else inf
    if test == "t" and (available := meat.statistics.design_df) and meat.df <= 0:
        raise NotApplicableError(
            f"The design has {counted(available, 'degree')} of freedom, which leaves none for t "
            f"tests of {available + 1 - meat.df:,.0f} coefficients. Use fewer terms or, if the "
            "predictors vary within the sampling units, pass test='z'."
        )
    return meat.df if test == "t" else inf


def _check_rows(fit: Fit) -> None:
    rows, spare = fit.statistics.nobs, fit.statistics.df_resid
    if spare >= FEWEST_DF:
        return
    remedy = "Use the model's own errors, or fewer terms."
    if fit.model.totals.weight > rows and fit.family.support in ("trials", "classes"):
        remedy = (
            "A row counts once, however many trials it sums up. If the trials are independent, "
            "use the model's own errors, or give each outcome a row and its count as frequency=."
        )
    raise NotApplicableError(
        f"Robust errors come from the scatter of the rows about the fit, and "
        f"{counted(rows, 'row')} for {counted(rows - spare, 'coefficient')} leave too little: at "
        f"least {rows - spare + FEWEST_DF:,.0f} are needed for them to mean anything. {remedy}"
    )


def _withheld(fit: Fit, bread: Floats, blind: Floats, unit: str) -> Fit:
    """The fit with no errors for the coefficients that cannot do without one particular unit."""
    coefficients = fit.coefficients
    uncertainty = PartlyBlind(**vars(fit.uncertainty), bread=bread, blind=blind)
    usable = coefficients.have_errors
    resting = usable & uncertainty.unseen(coefficients.combinations, share=1e-8)
    if not resting.any():
        return fit
    names = listing((repr(coefficients.names[i]) for i in np.flatnonzero(resting)), most=3)
    reason = (
        f"{'Each of ' if resting.sum() > 1 else ''}{names} rests on a single {unit}, which the fit "
        "matches exactly, so nothing shows how much it would vary"
    )
    if (resting == usable).all():
        raise NotApplicableError(
            f"No coefficient can have a robust error. {reason}. Leave out the terms that pick out "
            f"single {unit}s, or merge their levels."
        )
    text = (
        f"{reason}, and its standard error is NaN. The other errors stand. If it is of interest, "
        f"merge levels so that each has several {unit}s."
    )
    return replace(
        fit,
        uncertainty=uncertainty,
        coefficients=replace(coefficients, pinned=coefficients.pinned | resting),
        notes=(*fit.notes, Note(text, LinkfitWarning)),
    )


def _on_risks(fit: Fit) -> str | None:
    """A Poisson fit to a binary outcome estimates risks, but overstates their variance."""
    if fit.family.name != "poisson" or not 0 < fit.model.totals.average <= 1:
        return None
    if not is_binary(fit.model):
        return None
    start = f"{fit.design.response.label!r} is always 0 or 1."
    if fit.errors is None:
        return (
            f"{start} If this fit is for relative risks, its standard errors are too wide for "
            "that purpose: pass vcov='HC0', or cluster= or survey= if the rows were so sampled."
        )
    if fit.family.link.name == "log" and not fit.design.parts["mean"].offsets:
        return f"{start} The ratios are therefore relative risks."
    return None
