"""Give a fit the sandwich covariance, ``bread @ meat @ bread``.

What a sandwich cannot see.

If one row or cluster alone determines some direction of the parameters, the fit makes its score
there exactly 0. The sandwich then reports no variance at all for the least certain thing in the
model. Such a direction is called blind.

Choose the smoothness of curves when the rows are clustered, or come from a survey.

REML takes each row for new evidence, and so follows the noise that a cluster's rows share. Here the
likelihood is divided by each curve's design effect, as in Rao and Scott's (1981) tests.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from typing import TypeVar

import numpy as np
from pandas.util import hash_array
from scipy import special

from linkfit.arrays import Booleans, Floats
from linkfit.data.groups import Members, over_units
from linkfit.errors import SURVEY, LinkfitWarning, NotApplicableError, counted, listing
from linkfit.fitting.fit import Fit, fit_at
from linkfit.fitting.notes import Note
from linkfit.fitting.reml import smoothest_maximum
from linkfit.fitting.statistics import is_binary
from linkfit.fitting.uncertainty import Estimates, Normal, Quantity, critical_value
from linkfit.inference.covariance.clusters import ByCluster, Leverages, summarise_leverages
from linkfit.inference.covariance.satterthwaite import Satterthwaite
from linkfit.inference.covariance.scores import FEWEST_DF, ByRow, Filling, Meat, Scored, Way
from linkfit.messages import mention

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
        bread = fit.likelihood.spread()
        own_df = Satterthwaite.of(fit, bread, fit.errors.filling.meat(fit, bread).ways)
    return replace(fit, uncertainty=replace(fit.normal, own_df=own_df))


def _sandwiched(fit: Fit, errors: Errors) -> Fit:
    _check_rows(fit)
    if fit.statistics.roughness and not isinstance(errors.filling, ByRow):
        fit = smoothed_for_design(fit, errors.filling)
    bread = fit.likelihood.spread()
    meat = errors.filling.meat(fit, bread)
    root, blind, mended = _root(fit, bread, meat)
    df, own_df = _degrees_of_freedom(fit, meat, errors.test), None
    tests = "z tests" if df == inf else f"t on {counted(df, 'degree')} of freedom"
    remarks = [meat.advice, mended and _MENDED]
    # Under complete separation, or with no parameters, no estimate has a variance to describe.
    if errors.test == "satterthwaite" and bread.size:
        own_df = Satterthwaite.of(fit, bread, meat.ways)
        tests = "t on Satterthwaite's degrees of freedom"
    elif meat.statistics.design_df is not None and bread.size:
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
    elif penalty := fit.likelihood.objective.penalty:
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
            f"predictors vary within the sampling units, pass {mention('test', 'z')}."
        )
    return meat.df if test == "t" else inf


def _check_rows(fit: Fit) -> None:
    rows, spare = fit.statistics.nobs, fit.statistics.df_resid
    if spare >= FEWEST_DF:
        return
    remedy = "Use the model's own errors, or fewer terms."
    if fit.model.totals.weight > rows and fit.family.kind.predicts_probability:
        remedy = (
            "A row counts once, however many trials it sums up. If the trials are independent, "
            "use the model's own errors, or give each outcome a row and its count as "
            f"{mention('frequency')}."
        )
    raise NotApplicableError(
        f"Robust errors come from the scatter of the rows about the fit, and "
        f"{counted(rows, 'row')} for {counted(rows - spare, 'coefficient')} leave too little: at "
        f"least {rows - spare + FEWEST_DF:,.0f} are needed for them to mean anything. {remedy}"
    )


def _withheld(fit: Fit, bread: Floats, blind: Floats, unit: str) -> Fit:
    """The fit with no errors for the coefficients that cannot do without one particular unit."""
    coefficients = fit.coefficients
    uncertainty = PartlyBlind(**vars(fit.normal), bread=bread, blind=blind)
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
    fixed_variance = len(fit.family.predictors) == 1 and not fit.family.estimates_dispersion
    if not (fit.family.models_rates and fixed_variance) or not 0 < fit.model.totals.average <= 1:
        return None
    if not is_binary(fit.model):
        return None
    start = f"{fit.design.response.label!r} is always 0 or 1."
    if fit.errors is None:
        return (
            f"{start} If this fit is for relative risks, its standard errors are too wide for "
            f"that purpose: pass {mention('vcov', 'HC0')}, or {mention('cluster')} or {SURVEY} if "
            "the rows were so sampled."
        )
    if fit.family.link.name == "log" and not fit.design.parts["mean"].offsets:
        return f"{start} The ratios are therefore relative risks."
    return None


_MOSTLY = 0.5


@dataclass(frozen=True)
class PartlyBlind(Normal):
    """A sandwich that gives no error for a quantity whose variance it mostly cannot see."""

    bread: Floats = field(kw_only=True)
    """A root of the inverse information."""

    blind: Floats = field(kw_only=True)
    """The same, within the blind directions."""

    def unseen(self, jacobian: Floats, share: float = _MOSTLY) -> Booleans:
        """Which linear functions have more than this share of their variance out of sight."""
        hidden, whole = (
            np.square(jacobian @ root).sum(axis=1) for root in (self.blind, self.bread)
        )
        return hidden > share * whole

    def covariance(self, quantity: Quantity) -> Floats:
        unseen = self.unseen(quantity.jacobian(self.centre))
        return np.where(unseen | unseen[:, None], np.nan, super().covariance(quantity))

    def summarise(self, quantity: Quantity, level: float = 0.95) -> Estimates:
        unseen = self.unseen(quantity.jacobian(self.centre))
        estimate, *spread = super().summarise(quantity, level)
        return Estimates(estimate, *(np.where(unseen, np.nan, each) for each in spread))


def blind_mixtures(fit: Fit, columns: Sequence[str], quiet: Floats) -> Floats:
    """The blind directions, as mixtures of those ``quiet`` ones in which the scores do not vary.

    Scores also fail to vary for harmless reasons: more coefficients than clusters, or a group
    in which everyone has the event. To tell these apart without a matrix for each unit, give
    every unit a different mark. A direction's information is a distribution over the units, and
    it is all on one of them just when the marks have no variance under it. Every such direction
    is an eigenvector of the information weighted by the marks. Marks are random, so two units'
    may all but agree; a second set of them rules that out.

    The units are those that the ``columns`` make, or else the observations. The columns of
    ``quiet`` are orthonormal under the information.
    """

    def moments(chunk: Scored) -> Floats:
        marks, several = _marks(chunk, columns), (chunk.copies > 1) & (not columns)
        marks[:, several] = 0  # and a square of 1, as if those units were marked -1 and 1
        squares = (marks**2).sum(axis=0) + several
        weighed = (
            {pair: chunk.copies * weight * part for pair, part in chunk.information.items()}
            for weight in (*marks, squares)
        )
        return np.array([chunk.batch.gram(each) for each in weighed])

    if not quiet.size:
        return np.empty((0, 0))
    moment = quiet.T @ Scored.rows(fit).sum(moments) @ quiet
    directions = np.linalg.eigh(moment[0]).eigenvectors
    first, second, squares = (directions * (moment @ directions)).sum(axis=1)
    return directions[:, np.abs(squares - first**2 - second**2) < 1e-9]


def _marks(chunk: Scored, columns: Sequence[str]) -> Floats:
    """Two unrelated numbers between 0 and 1 for each row's unit."""
    keys, marks = chunk.keys(columns), np.zeros((2, len(chunk.copies)))
    marks[:, chunk.counted] = np.array([keys, hash_array(keys)]) / 2.0**64
    return marks


def smoothed_for_design(fit: Fit, filling: Filling) -> Fit:
    """A fit whose smoothness took the rows as independent, made again without that assumption."""
    problem, roughness = fit.likelihood.problem, fit.statistics.roughness
    assert roughness
    effects = _design_effects(fit, filling, roughness.shapes)
    if (effects == 1).all():
        return fit
    objective = replace(problem.objective, penalty=replace(roughness, design_effects=effects))
    return fit_at(smoothest_maximum(replace(problem, objective=objective)))


def _design_effects(fit: Fit, filling: Filling, shapes: Floats) -> Floats:
    """The roughness that noise gives each curve, over what it would with independent rows.

    None is below 1, so that chance never makes a curve wigglier than REML would have it.
    """
    bread, effects = fit.likelihood.spread(), np.ones(len(shapes))
    plain = replace(filling, kind="HC0") if isinstance(filling, ByCluster) else filling
    for way in plain.meat(fit, bread).ways:
        expected = summarise_leverages(fit, bread, way, Leverages.expected_meat) * (way.scale or 1)
        found, independent = (
            shapes @ np.einsum("ij,ij->i", bread @ each, bread)
            for each in (bread.T @ way.matrix @ bread, expected * fit.statistics.dispersion)
        )
        effects = np.fmax(
            effects, np.divide(found, independent, where=independent > 0, out=0 * found)
        )
    return effects


_TOO_MANY = 0.075  # of true nulls rejected at the 5% level
_FEW_CLUSTERS = 10


def on_unequal_clusters(fit: Fit, way: Way) -> str | None:
    """Satterthwaite's method takes a cluster's variance to grow only in step with its size.

    With correlated rows it grows faster, which matters where a few clusters hold most of them.
    """

    def members(chunk: Scored) -> Members:
        return Members(chunk.keys(way.columns), chunk.copies[chunk.counted, None].__getitem__)

    def moments(sizes: Floats) -> Floats:
        return np.array([sizes.sum(), np.square(sizes).sum()])

    _, (rows, squares) = over_units(Scored.rows(fit), members, moments, width=1, names=way.columns)
    if (effective := rows**2 / squares) >= min(_FEW_CLUSTERS, way.units / 2):
        return None
    return (
        f"The {way.units:,} clusters of {listing(map(repr, way.columns))} differ so much in size "
        f"that they count as only {effective:.1f} equal ones, and p-values may be too small. Check "
        "that the results hold without the largest."
    )


def on_few_units(fit: Fit, bread: Floats, ways: Sequence[Way], df: float) -> str | None:
    """Name the terms of a survey fit whose tests on ``df`` would reject too many true nulls."""
    own, combinations = Satterthwaite.of(fit, bread, ways), fit.coefficients.combinations
    singly = 2 * special.stdtr(own.single(combinations), -critical_value(0.95, df))

    def jointly(places: list[int]) -> float:
        count, wishart = len(places), own.joint(combinations[places])
        left, critical = wishart - count + 1, special.fdtri(count, min(df, 1e6), 0.95)
        return float(special.fdtrc(count, left, critical * left / wishart)) if left > 0 else 1.0

    few = [
        repr(name)
        for name, places in _terms(fit)
        if singly[places].max() > _TOO_MANY or (len(places) > 1 and jointly(places) > _TOO_MANY)
    ]
    if not few:
        return None
    return (
        f"Few sampling units inform {listing(few, most=3)}, so the usual p-values for a survey "
        f"are too small there, and its intervals too narrow. {mention('test', 'satterthwaite')} "
        "corrects them."
    )


def _terms(fit: Fit) -> Iterator[tuple[str, list[int]]]:
    """Each term but a smooth, with the places of those of its coefficients that have errors."""
    found: dict[str, list[int]] = {}
    for place in np.flatnonzero(fit.coefficients.have_errors).tolist():
        predictor, column = fit.coefficients.items[place]
        if predictor.part and column.term is not None:
            term = fit.design.parts[predictor.part].terms[column.term]
            if not term.smooth:
                prefix = "" if predictor.part == "mean" else f"{predictor.part}~"
                found.setdefault(prefix + term.label, []).append(place)
    yield from found.items()
