"""Whether single rows decide the fit."""

from heapq import nlargest
from math import inf
from typing import NamedTuple

import numpy as np
from scipy import special

from linkfit.data.table import row_labels, row_name
from linkfit.display import number
from linkfit.errors import counted, listing
from linkfit.fitting.fit import Placed
from linkfit.inference.diagnostics.deletion import Deletion
from linkfit.inference.diagnostics.finding import LEVEL, Finding
from linkfit.inference.diagnostics.quadratic import Quadratic, is_exact, residual_df

_NAMED = 3
_REMOTE = 10  # times the average leverage


class _Found(NamedTuple):
    """The influential rows of some chunks."""

    rows: float
    worst: list[tuple[float, int]]
    """Cook's distance and the position, for the few that will be named."""
    largest: float
    """The largest distance of any row."""

    def merged(self, other: "_Found") -> "_Found":
        worst = nlargest(_NAMED, self.worst + other.worst, key=lambda row: row[0])
        return _Found(self.rows + other.rows, worst, max(self.largest, other.largest))


def influential_rows(quadratic: Quadratic) -> Finding:
    """Find the rows that move the estimates far and are unlike the others.

    Far is R's rule, past the middle of Cook's F distribution. In a small table, ordinary rows
    often go that far, so the row must also have a significant residual or a remote position.
    """
    fit = quadratic.fit
    count, df = fit.statistics.coefficients, residual_df(fit)
    if df < 2 or count == 0 or is_exact(fit):
        return Finding("skipped", "The model leaves too little unexplained to judge a row by.")
    far, remote = special.fdtri(count, df, 0.5), _REMOTE * count / fit.statistics.nobs
    # About twice as many rows as coefficients can have a high leverage, so allow for so many.
    free = df - 1 if fit.family.estimates_dispersion else 1e9
    surprising = special.fdtri(1, free, 1 - LEVEL / (2 * count))

    def search(placed: Placed) -> _Found:
        deletion, copies = Deletion.of(quadratic, placed), placed.batch.outcome.copies
        alone = np.isnan(deletion.remaining) & ~np.isnan(deletion.hat)
        distance = np.where(alone, inf, np.nan_to_num(deletion.cooks_distance))
        scale = np.fmax(deletion.variance, 0.0 if fit.family.estimates_dispersion else 1.0)
        # Overdispersion, or weights on a large scale, would make every row look influential.
        allowance = 1.0 if fit.family.estimates_dispersion else scale
        unusual = (deletion.deviance_drop > surprising * scale) | (deletion.hat > remote)
        rows = np.flatnonzero((distance > far * allowance) & unusual | (distance == inf))
        pairs = zip(distance[rows], placed.batch.rows.places[rows], strict=True)
        worst = nlargest(_NAMED, pairs, key=lambda row: row[0])
        return _Found(copies[rows].sum(), worst, distance.max(initial=0))

    found = fit.fitted_rows().reduce(search, _Found.merged)
    if not found.rows:
        message = (
            "No row is both influential and unlike the rest (the largest Cook's distance "
            f"is {number(found.largest, 2)})."
        )
        return Finding("ok", message, found.largest)
    labels = row_labels(fit.model.data, [position for _, position in found.worst])
    named = [
        f"{row_name(label)} (Cook's distance {number(distance, 3)})"
        if distance < inf
        else f"{row_name(label)} (which alone decides a coefficient)"
        for label, (distance, _) in zip(labels, found.worst, strict=True)
    ]
    verb, them = ("sways", "it") if found.rows == 1 else ("sway", "them")
    among = ", above all" if found.rows > len(named) else ":"
    message = (
        f"{counted(found.rows, 'row')} {verb} the estimates{among} {listing(named)}. Check "
        f"{them} for errors, and compare the fit without {them}; lf.influence has every row."
    )
    return Finding("problem", message, found.largest)
