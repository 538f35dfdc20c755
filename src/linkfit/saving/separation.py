"""The limit of a separated fit, less whatever of it is the rows themselves.

Whether a new row is predicted with certainty depends on the cone of directions in which the
likelihood rises, and each facet of that cone is a fitted row. For a level with one outcome it is
only that level, and for a threshold on one column it is the nearest value on one side. But the
gap between outcomes in several columns is bordered by whole rows, so only its outline is saved:
ellipsoids that enclose the cone.
"""

from dataclasses import dataclass, replace

import numpy as np

from linkfit.arrays import Booleans, Floats
from linkfit.errors import MissingRowsError
from linkfit.fitting.fit import Fit
from linkfit.fitting.separation.ellipsoids import Ellipsoid
from linkfit.fitting.separation.limit import Limit
from linkfit.fitting.separation.outline import along_levels_or_one_column, moving, outline_of
from linkfit.saving.numbers import Json, read_array, write_array, write_number

TOO_SURE = (
    "The data are separated along several columns, and this file, from linkfit 0.1, lacks the rows "
    "that border the gap. Near the edge of the gap, where the fit gives no prediction, it may call "
    "an outcome certain. Load it with data= and save it again, and it will not."
)


@dataclass(frozen=True, kw_only=True)
class Outlined(Limit):
    """A cone that is known by its outline. Its only facets are any that stand for levels."""

    constants: Floats
    """For each parameter, where it goes if it is one of the family's constants; otherwise 0."""

    def signs_of(self, combinations: Floats, norms: Floats) -> Floats:
        """The outline could not tell a sign that the cone leaves open from one that it settles."""
        moves = super().signs_of(combinations, norms) != 0
        if combinations[moves][:, self.constants == 0].any():
            raise MissingRowsError
        signs = np.where(combinations != 0, np.sign(combinations) * self.constants, 0)
        return np.where(moves, signs.sum(axis=1), 0)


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
    facets = limit.corners if limit.is_simplicial else limit.extreme
    if facets is not None and (
        along_levels_or_one_column(fit.maximum, fit.coefficients)
        or _name_no_row(fit, limit, facets).all()
    ):
        return content | {"facets": write_array(facets)}
    constants = np.zeros(fit.layout.size)
    for row, _ in fit.maximum.constants().values():
        constants[row != 0] = limit.signs_of(row[None], fit.maximum.objective.scale.norms)
    if (ellipsoids := limit.outline) is None:
        ellipsoids = outline_of(fit.maximum, limit)
    outline = {
        "ellipsoids": [
            {name: write_array(getattr(each, name)) for name in ("centre", "axes", "free")}
            for each in ellipsoids
        ],
        "encloses": True,
        "level_facets": write_array(limit.facets[_name_no_row(fit, limit, limit.facets)]),
        "constants": write_array(constants),
    }
    return content | {"outline": outline}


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
        limit = Limit(**common, facets=read_array(content["facets"], -1, width))
        return replace(limit, extreme=limit.facets)
    ellipsoids = (
        Ellipsoid(
            centre=read_array(each["centre"], width),
            axes=read_array(each["axes"], width, -1),
            free=read_array(each["free"], width, -1),
        )
        for each in outline["ellipsoids"]
    )
    return Outlined(
        **common,
        facets=read_array(outline["level_facets"], -1, width),
        outline=tuple(ellipsoids),
        constants=read_array(outline["constants"], size),
    )


def is_too_sure(fit: Fit, content: Json) -> bool:
    """Whether a file predicts by an ellipsoid within the cone, as those of version 1 do.

    Not if all that is infinite is a whole predictor, such as a zero part that has vanished.
    """
    if "outline" not in (content["separation"] or ()):
        return False
    pairs = zip(fit.family.predictors, fit.maximum.vanished, strict=True)
    vanished = [predictor for predictor, sign in pairs if sign]
    predictors = (fit.coefficients.items[i].predictor for i in moving(fit.coefficients))
    within = not content["separation"]["outline"]["encloses"]
    return within and any(each not in vanished for each in predictors)


def _name_no_row(fit: Fit, limit: Limit, facets: Floats) -> Booleans:
    """Which facets involve only one coefficient, or only intercepts and one term of factors."""
    places = moving(fit.coefficients)
    sizes = np.abs(facets @ np.linalg.pinv(fit.coefficients.combinations[places] @ limit.space))
    involved = sizes > 1e-8 * sizes.max(axis=1, keepdims=True, initial=0)
    items = [fit.coefficients.items[place] for place in places]
    terms = [None if c.term is None else (p.part, c.term) for p, c in items]
    found = involved.sum(axis=1) <= 1
    for part, term in {each for each in terms if each}:
        variables = fit.design.parts[part or ""].terms[term].variables
        if all(fit.design.variables[name].levels for name in variables):
            found |= ~involved[:, [each not in (None, (part, term)) for each in terms]].any(axis=1)
    return found
