"""Choose the groups that an effect plot of a mixed model draws a line for."""

from collections.abc import Sequence

from linkfit.fitting.fit import Fit
from linkfit.present.mixed import grouping_columns, names_groups

MOST_LINES = 100

_MOST_COLOURED = 7


def grouping_to_line(
    fits: Sequence[Fit], named: Sequence[str], by: object, *, conditional: bool, panels: bool = False
) -> str | None:
    """The name of the grouping whose levels get a thin line each, if any does.

    That is the one in ``by``, if its levels are too many for colours. Or if a ``conditional`` plot
    has no group among its ``named`` variables, it is the first that has a slope in one of those.
    """
    groupings = [(fit, each) for fit in fits for each in fit.design.groupings]
    if isinstance(by, str) and not any(by in fit.design.variables for fit in fits):
        exact = [each for _, each in groupings if each.name == by]
        within = [each for fit, each in groupings if by in grouping_columns(fit, each)]
        for each in (exact or within)[:1]:
            if len(each.keys) > 1 or (each.size > _MOST_COLOURED and not panels):
                return each.name
    if not (conditional and groupings) or any(names_groups(fit, named) for fit in fits):
        return None
    sloped = (
        each
        for _, each in groupings
        for term in each.terms
        if any(set(named) & set(own.variables) for own in term.matrix.terms)
    )
    return next(sloped, groupings[0][1]).name
