"""The limit of a separated fit, less whatever of it is the rows themselves.

Whether a new row is predicted with certainty depends on the cone of directions in which the
likelihood rises, and each facet of that cone is a fitted row. For a level with one outcome it is
only that level, and for a threshold on one column it is the nearest value on one side. But the
gap between outcomes in several columns is bordered by whole rows, so only its outline is saved.
"""

import numpy as np

from linkfit.arrays import Booleans, Floats
from linkfit.fitting.fit import Fit
from linkfit.fitting.separation.limit import Limit
from linkfit.saving.absent import absent
from linkfit.saving.numbers import Json, read_array, write_array, write_number
from linkfit.saving.outline import Outline, ellipsoid

OUTLINED = (
    "The data are separated along several columns, and a saved model lacks the rows that border "
    "the gap. It gives every prediction that the fit gives; but near the edge of the gap, where "
    "the fit gives none, it may call an outcome certain. For a model with no gap, use "
    "method='firth', a penalty or lf.bayes_glm."
)

_NEGLIGIBLE = 1e-10


def write_separation(fit: Fit) -> Json | None:
    """The cone of directions, if the fit is in a limit."""
    if (limit := fit.maximum.limit) is None:
        return None
    content = {
        "space": write_array(limit.space),
        "direction": write_array(limit.inside),
        "proved": bool(limit.proved),
        "tolerance": write_number(limit.still),
        "vanished": write_array(fit.maximum.vanished),
    }
    if (facets := _harmless_facets(fit, limit)) is not None:
        return content | {"facets": write_array(facets)}
    (centre, axes), constants = ellipsoid(limit), np.zeros(fit.layout.size)
    for row, _ in fit.maximum.constants().values():
        constants[row != 0] = limit.signs_of(row[None], fit.maximum.objective.scale.norms)
    outline = {"centre": centre, "axes": axes, "constants": constants}
    return content | {"outline": {name: write_array(each) for name, each in outline.items()}}


def read_limit(content: Json, size: int) -> Limit:
    """The cone, in so many parameters."""
    space = read_array(content["space"], size, -1)
    width, outline = space.shape[1], content.get("outline")
    common: Json = {
        "space": space,
        "inside": read_array(content["direction"], width),
        "proved": content["proved"],
        "still": float(content["tolerance"]),
    }
    if outline is None:
        return Limit(**common, facets=read_array(content["facets"], -1, width))
    return Outline(
        **common,
        facets=absent(),
        centre=read_array(outline["centre"], width),
        axes=read_array(outline["axes"], width, -1),
        constants=read_array(outline["constants"], size),
    )


def predicts_by_outline(fit: Fit, content: Json) -> bool:
    """Not if all that is infinite is a whole predictor, such as a zero part that has vanished."""
    if "outline" not in (content["separation"] or ()):
        return False
    pairs = zip(fit.family.predictors, fit.maximum.vanished, strict=True)
    vanished = [predictor for predictor, sign in pairs if sign]
    return any(fit.coefficients.items[i].predictor not in vanished for i in _moving(fit))


def _harmless_facets(fit: Fit, limit: Limit) -> Floats | None:
    """The facets, if they say no more than which levels, or which threshold, part the outcomes."""
    _, first = np.unique(limit.facets.round(12) + 0.0, axis=0, return_index=True)
    facets = limit.facets[np.sort(first)]
    on_coefficients = np.linalg.pinv(fit.coefficients.combinations[_moving(fit)] @ limit.space)

    def mere_signs(facets: Floats) -> Booleans:
        """Which say only whether one coefficient is positive or negative."""
        sizes = np.abs(facets @ on_coefficients)
        return (sizes > 1e-8 * sizes.max(axis=1, keepdims=True)).sum(axis=1) == 1

    if not on_coefficients.size or mere_signs(facets).all():
        return facets
    simple = _along_levels_or_one_column(fit)
    if not simple and mere_signs(facets).sum() < facets.shape[1]:
        return None
    extreme = _extreme(facets, most=2 * facets.shape[1])
    return extreme if extreme is not None and (simple or mere_signs(extreme).all()) else None


def _along_levels_or_one_column(fit: Fit) -> bool:
    """Whether the terms in the limit read only factors, or one number and at most one factor."""
    design, columns = fit.design, set[str]()
    for predictor, column in (fit.coefficients.items[index] for index in _moving(fit)):
        if predictor.part and column.term is not None:
            columns.update(design.parts[predictor.part].terms[column.term].variables)
    numeric = sum(not design.variables[name].levels for name in columns)
    return numeric == 0 or (numeric == 1 and len(columns) <= 2)


def _moving(fit: Fit) -> list[int]:
    """The coefficients that have no finite estimate."""
    return np.flatnonzero(~fit.coefficients.finite & ~fit.coefficients.aliased).tolist()


def _extreme(facets: Floats, most: int) -> Floats | None:
    """The facets that the others do not imply, unless there are too many."""
    from scipy.optimize import nnls

    if len(facets) <= facets.shape[1]:
        return facets
    kept = np.ones(len(facets), dtype=bool)
    for place, facet in enumerate(facets):
        kept[place] = False
        others = facets[kept].T
        distance = nnls(others, facet, maxiter=30 * len(facets))[1] if others.size else 1.0
        kept[place] = distance > _NEGLIGIBLE
        if kept[: place + 1].sum() > most:
            return None
    return facets[kept]
