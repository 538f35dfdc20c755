"""The estimated effects, level by level."""

from functools import partial

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.data.columns import TEXT
from linkfit.engine.indicators import Indicators
from linkfit.errors import NotApplicableError, OptionError, check_choice, listing
from linkfit.fitting.fit import Fit


def fixed_effects(fit: Fit, name: str | None) -> pd.Series:
    """The effects of one set. See `Result.fixed_effects`."""
    if fit.absorbed is None:
        raise NotApplicableError(
            "This fit has no estimates of absorbed effects, which follow a bar, as in "
            "y ~ x | firm. Its coefficients are in coef."
        )
    names = [each.name for each in fit.design.absorbed]
    if name is None and len(names) > 1:
        raise OptionError(
            f"Name one set of effects: {listing(map(repr, names), conjunction='or')}."
        )
    check_choice("set of effects", name := name or names[0], names)
    values, grouping = estimated_effects(fit)[k := names.index(name)], fit.design.absorbed[k]
    series = pd.Series(values, pd.Index(grouping.levels, dtype=TEXT, name=name), name="estimate")
    return series[~np.isnan(values)]


def estimated_effects(fit: Fit) -> list[Floats]:
    """Each set's effects, which are NaN for a level that was dropped."""
    return fit.cached("fixed effects", partial(_estimate, fit))


def _estimate(fit: Fit) -> list[Floats]:
    if fit.fits:
        each = zip(*map(estimated_effects, fit.fits), strict=True)
        return [np.mean(tables, axis=0) for tables in each]
    effects, transform = fit.absorbed, fit.layout.bases["mean"].transform
    assert effects
    codes = zip(*fit.model.rows.each(lambda rows: rows.absorbed), strict=True)
    counted = np.concatenate(list(fit.fitted_rows().each(lambda rows: rows.batch.outcome.copies)))
    indicators = Indicators(list(map(np.concatenate, codes)), effects.sizes).take(counted > 0)

    def slopes_part(parameters: Floats) -> Floats:
        return transform @ parameters[: transform.shape[1]] @ effects.column_means

    values = _start_at_zero(indicators, effects.means - slopes_part(fit.parameters))
    if limit := fit.solution.separation:
        drift = _start_at_zero(indicators, -slopes_part(limit.direction))
        moves = np.abs(drift) > 1e-7 / fit.scale.rows**0.5
        values[moves] = drift[moves] * np.inf
    values[indicators.sums() == 0] = np.nan
    return [values[span] for span in indicators.spans]


def _start_at_zero(indicators: Indicators, effects: Floats) -> Floats:
    """Move to the first set what makes each later set 0 at the first level of each component."""
    first = effects[indicators.spans[0]]
    for k, span in enumerate(indicators.spans[1:], 1):
        outer, own = np.split(labels := indicators.components(0, k), [len(first)])
        shifts, (present, starts) = np.zeros(len(labels)), np.unique(own, return_index=True)
        shifts[present] = effects[span][starts]
        first += shifts[outer]
        effects[span] -= shifts[own]
    return effects
