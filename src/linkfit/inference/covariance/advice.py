"""Advice on designs in which a few clusters or sampling units decide the result."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import special

from linkfit.arrays import Floats
from linkfit.data.groups import Members, over_units
from linkfit.errors import listing
from linkfit.fitting.fit import Fit
from linkfit.fitting.uncertainty import critical_value
from linkfit.inference.covariance.meat import Way
from linkfit.inference.covariance.satterthwaite import Satterthwaite
from linkfit.inference.covariance.scores import Scored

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
    if not ways[0].columns and "frequency" in fit.design.inputs.extras:
        return None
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
        "are too small there, and its intervals too narrow. test='satterthwaite' corrects them."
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
