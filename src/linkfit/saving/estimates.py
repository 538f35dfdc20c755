"""Save and load the estimates, their covariance, and any separation.

Estimates are saved in the working columns in which they were found. Coefficients as reported would
lose the precision that those columns keep: with ``year + I(year^2)``, a prediction's standard error
would be mostly rounding error.

A separated fit is saved without revealing its rows. Whether a new row is predicted with certainty
depends on the cone of directions in which the likelihood rises, and each facet of that cone is a
fitted row. For a level with one outcome, the facet shows only that level; for a threshold on one
column, the nearest value on one side. But separation in several columns has whole rows as facets,
so only an *outline* is saved: ellipsoids that enclose the cone.
"""

from dataclasses import dataclass, replace
from math import comb

import numpy as np

from linkfit.arrays import Booleans, Floats
from linkfit.design.design import Design
from linkfit.engine.objective import ParameterLayout, ProblemScale, RowLikelihood
from linkfit.engine.rank import Alias, ColumnBasis
from linkfit.errors import MissingRowsError
from linkfit.families import Family
from linkfit.fitting.fit import Fit
from linkfit.fitting.maximize import BoundarySolution, Solution
from linkfit.fitting.mixed.degrees_of_freedom import BetweenWithinDf, SatterthwaiteDf
from linkfit.fitting.model import Model
from linkfit.fitting.separation.ellipsoids import Ellipsoid
from linkfit.fitting.separation.limit import SeparationLimit
from linkfit.fitting.separation.outline import (
    along_levels_or_one_column,
    outline_of,
    separated_coefficients,
)
from linkfit.fitting.uncertainty import DegreesOfFreedom, NormalApproximation
from linkfit.inference.covariance.sandwich import DeficientSandwich
from linkfit.inference.covariance.satterthwaite import (
    CovarianceMoments,
    DfBound,
    DimensionDf,
    Satterthwaite,
)
from linkfit.saving.file import (
    Json,
    absent,
    no_rows,
    read_array,
    read_number,
    write_array,
    write_number,
)

OVERCONFIDENT_WARNING = (
    "The data are separated along several columns, and this file, from linkfit 0.1, lacks the rows "
    "that border the gap between the outcomes. Near that gap it may predict an outcome with "
    "certainty where the original fit gives no prediction. To fix this, load it with data= and "
    "save it again."
)


def write_solution(solution: Solution) -> Json:
    """The working columns, the parameters, and any boundary that they are at."""
    layout, scale, edge = solution.layout, solution.objective.scale, solution.boundary
    return {
        "bases": {name: _write_basis(basis) for name, basis in layout.bases.items()},
        "predictors": _predictors(layout),
        "parameters": write_array(solution.parameters),
        "iterations": int(solution.iterations),
        "scale": {
            "column_norms": write_array(scale.norms),
            "observations": write_number(scale.rows),
            "predictor": write_number(scale.eta),
            "log_likelihood": write_number(scale.row_loglik),
            "rounding": write_number(scale.rounding),
        },
        "boundary": edge and {"before": write_array(edge.before), "after": write_array(edge.after)},
    }


def read_solution(content: Json, separation: Json | None, model: Model) -> Solution:
    """The reverse of `write_solution`, for a model that has no rows."""
    layout = _read_layout(content, model.family, model.design)
    size, sizes = layout.size, content["scale"]
    parameters = read_array(content["parameters"], size)
    scale = ProblemScale(
        norms=read_array(sizes["column_norms"], size),
        rows=float(sizes["observations"]),
        eta=float(sizes["predictor"]),
        row_loglik=float(sizes["log_likelihood"]),
        rounding=float(sizes["rounding"]),
    )
    limit, edge, vanished = None, None, np.zeros(len(layout.slices))
    if separation:
        limit = _read_separation(separation, size)
        vanished = read_array(separation["vanished"], len(vanished))
    if boundary := content["boundary"]:
        edge = BoundarySolution(
            read_array(boundary["before"], size), read_array(boundary["after"], size)
        )
    objective, iterations = RowLikelihood(model.family, no_rows(), scale), content["iterations"]
    return Solution(model, layout, objective, parameters, int(iterations), edge, limit, vanished)


def write_normal(normal: NormalApproximation) -> Json:
    """A square root of the covariance, and the degrees of freedom of tests and intervals."""
    content = {
        "root": write_array(normal.root),
        "test_df": write_number(normal.test_df),
        "interval_df": write_number(normal.interval_df),
    }
    if isinstance(normal.own_df, Satterthwaite):
        content["satterthwaite"] = [
            _write_clustering(clustering) for clustering in normal.own_df.dimensions
        ]
    if isinstance(normal.own_df, SatterthwaiteDf):
        content["variance_slopes"] = write_array(normal.own_df.slopes)
    if isinstance(normal.own_df, BetweenWithinDf):
        content["between_within"] = {
            "df": write_array(normal.own_df.by_column),
            "loadings": write_array(normal.own_df.loadings),
        }
    if isinstance(normal, DeficientSandwich):
        content |= {
            "model_root": write_array(normal.bread),
            "blind": write_array(normal.degenerate),
        }
    return content


def read_normal(content: Json, centre: Floats) -> NormalApproximation:
    """The reverse of `write_normal`."""

    def root(name: str) -> Floats:
        return read_array(content[name], len(centre), -1)

    plain = (
        centre,
        root("root"),
        read_number(content["test_df"]),
        read_number(content["interval_df"]),
        _read_own_df(content, root("root")),
    )
    if "blind" in content:
        return DeficientSandwich(*plain, bread=root("model_root"), degenerate=root("blind"))
    return NormalApproximation(*plain)


def _read_own_df(content: Json, root: Floats) -> DegreesOfFreedom | None:
    size, rank = root.shape
    if "variance_slopes" in content:
        slopes = read_array(content["variance_slopes"], -1, rank, rank)
        return SatterthwaiteDf(root, slopes, float(content["test_df"]))
    if own := content.get("between_within"):
        return BetweenWithinDf(read_array(own["df"], size), read_array(own["loadings"], size, size))
    ways = tuple(_read_clustering(each, size) for each in content.get("satterthwaite", ()))
    return Satterthwaite(ways) if ways else None


def _write_clustering(clustering: DimensionDf) -> Json:
    """Only sums over all the clusters, since one cluster's leverage would show its predictors."""
    variability = clustering.variability
    content = {"units": clustering.units, "most_df": clustering.most}
    content |= {"root": write_array(clustering.root), "mean": write_array(clustering.mean)}
    if isinstance(variability, CovarianceMoments):
        return content | {
            "moments": write_array(variability.matrix[np.triu_indices(len(variability.matrix))])
        }
    return content | {
        "bound": write_array(variability.matrix),
        "directions": write_array(variability.coefficients),
        "df": write_array(variability.coefficient_df),
    }


def _read_clustering(content: Json, parameters: int) -> DimensionDf:
    root = read_array(content["root"], parameters, -1)
    size = root.shape[1]
    mean = read_array(content["mean"], size, size)
    common = int(content["units"]), float(content["most_df"]), root, mean
    if "moments" in content:
        count = comb(size + 1, 2)
        matrix, (j, k) = np.zeros((count, count)), np.triu_indices(count)
        matrix[j, k] = matrix[k, j] = read_array(content["moments"], len(j))
        return DimensionDf(*common, CovarianceMoments(matrix))
    directions = read_array(content["directions"], -1, size)
    matrix, df = (
        read_array(content["bound"], size, size),
        read_array(content["df"], len(directions)),
    )
    return DimensionDf(*common, DfBound(matrix, directions, df, absent()))


def _predictors(layout: ParameterLayout) -> list[Json]:
    """The linear predictors in order, with the number of parameters in each."""
    return [
        {
            "name": predictor.threshold or predictor.name,
            "formula": predictor.part,
            "parameters": own.stop - own.start,
        }
        for predictor, own in zip(layout.family.predictors, layout.slices, strict=True)
    ]


def _read_layout(content: Json, family: Family, design: Design) -> ParameterLayout:
    bases = {
        name: _read_basis(content["bases"][name], part.width) for name, part in design.parts.items()
    }
    layout = ParameterLayout(family, bases)
    if content["predictors"] != _predictors(layout):
        raise ValueError(f"its parameters are not those of the {family.name} family")
    return layout


def _write_basis(basis: ColumnBasis) -> Json:
    return {
        "kept": list(map(int, basis.kept)),
        "replaced": [
            {"column": int(column), "combination": write_array(combination)}
            for column, combination in basis.replaced.items()
        ],
        "aliased": [
            {
                "column": int(column),
                "combination": write_array(alias.combination),
                "tolerance": write_number(alias.noise),
                "depends_on": list(alias.sources),
            }
            for column, alias in basis.aliased.items()
        ],
    }


def _read_basis(content: Json, width: int) -> ColumnBasis:
    def combination(each: Json) -> Floats:
        return read_array(each["combination"], width)

    return ColumnBasis(
        width=width,
        kept=tuple(content["kept"]),
        replaced={each["column"]: combination(each) for each in content["replaced"]},
        aliased={
            each["column"]: Alias(
                combination(each), float(each["tolerance"]), tuple(each["depends_on"])
            )
            for each in content["aliased"]
        },
    )


@dataclass(frozen=True, kw_only=True)
class OutlinedCone(SeparationLimit):
    """A separation cone of which only the outline was saved, with any facets that are levels."""

    constants: Floats
    """The sign of each parameter's limit if it is a constant of the family; otherwise 0."""

    def signs_of(self, combinations: Floats, norms: Floats) -> Floats:
        """The signs of constants' limits. The outline cannot decide others, which need the rows."""
        moves = super().signs_of(combinations, norms) != 0
        if combinations[moves][:, self.constants == 0].any():
            raise MissingRowsError
        signs = np.where(combinations != 0, np.sign(combinations) * self.constants, 0)
        return np.where(moves, signs.sum(axis=1), 0)


def write_separation(fit: Fit) -> Json | None:
    """The separation cone, or None if the fit is not separated."""
    if fit.solution.separation is None:
        return None
    limit = fit.solution.separation.prepared
    content = {
        "space": write_array(limit.space),
        "direction": write_array(limit.inside),
        "proved": bool(limit.proved),
        "tolerance": write_number(limit.zero_tolerance),
        "vanished": write_array(fit.solution.predictor_limits),
    }
    facets = limit.corners if limit.is_simplicial else limit.extreme
    if facets is not None and (
        along_levels_or_one_column(fit.design, fit.coefficients)
        or _reveals_no_row(fit, limit, facets).all()
    ):
        return content | {"facets": write_array(facets)}
    constants = np.zeros(fit.layout.size)
    for row, _ in fit.solution.constants().values():
        constants[row != 0] = fit.solution.limit_signs(row[None])
    if (ellipsoids := limit.outline) is None:
        ellipsoids = outline_of(fit.layout, limit)
    outline = {
        "ellipsoids": [
            {name: write_array(getattr(each, name)) for name in ("centre", "axes", "free")}
            for each in ellipsoids
        ],
        "encloses": True,
        "level_facets": write_array(limit.facets[_reveals_no_row(fit, limit, limit.facets)]),
        "constants": write_array(constants),
    }
    return content | {"outline": outline}


def _read_separation(content: Json, size: int) -> SeparationLimit:
    """The reverse of `write_separation`, for ``size`` parameters."""
    space = read_array(content["space"], size, -1)
    width, outline = space.shape[1], content.get("outline")
    common: Json = {
        "space": space,
        "inside": read_array(content["direction"], width),
        "proved": content["proved"],
        "zero_tolerance": float(content["tolerance"]),
    }
    if outline is None:
        limit = SeparationLimit(**common, facets=read_array(content["facets"], -1, width))
        return replace(limit, extreme=limit.facets)
    ellipsoids = (
        Ellipsoid(
            centre=read_array(each["centre"], width),
            axes=read_array(each["axes"], width, -1),
            free=read_array(each["free"], width, -1),
        )
        for each in outline["ellipsoids"]
    )
    return OutlinedCone(
        **common,
        facets=read_array(outline["level_facets"], -1, width),
        outline=tuple(ellipsoids),
        constants=read_array(outline["constants"], size),
    )


def is_overconfident(fit: Fit, content: Json) -> bool:
    """Whether a file's outline lies within the cone, as in version 1, and so overstates certainty.

    Not if all that is infinite is a whole predictor, such as a zero part that has vanished.
    """
    if "outline" not in (content["separation"] or ()):
        return False
    pairs = zip(fit.family.predictors, fit.solution.predictor_limits, strict=True)
    vanished = [predictor for predictor, sign in pairs if sign]
    predictors = (
        fit.coefficients.items[i].predictor for i in separated_coefficients(fit.coefficients)
    )
    within = not content["separation"]["outline"]["encloses"]
    return within and any(each not in vanished for each in predictors)


def _reveals_no_row(fit: Fit, limit: SeparationLimit, facets: Floats) -> Booleans:
    """Which facets involve only one coefficient, or only intercepts and one term of factors.

    These reveal no row of the data.
    """
    places = separated_coefficients(fit.coefficients)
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
