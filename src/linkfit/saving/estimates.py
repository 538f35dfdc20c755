"""The estimates and their covariance, in the working columns in which they were found.

Coefficients as reported would lose the digits that those columns are there to keep: with
``year + I(year^2)``, a prediction's standard error would be mostly rounding.
"""

from dataclasses import dataclass, field
from functools import cached_property
from math import comb

import numpy as np

from linkfit.arrays import Floats
from linkfit.design.design import Design
from linkfit.engine.basis import Alias, Basis
from linkfit.engine.batch import Layout
from linkfit.engine.newton import Ending, Optimum
from linkfit.engine.objective import Objective, Scale
from linkfit.families import Family
from linkfit.fitting.boundary import Edge
from linkfit.fitting.maximum import Maximum
from linkfit.fitting.problem import Model, Problem
from linkfit.fitting.uncertainty import Normal
from linkfit.inference.covariance.blind import PartlyBlind
from linkfit.inference.covariance.satterthwaite import Bound, Clustering, Moments, Satterthwaite
from linkfit.saving.absent import absent, no_rows
from linkfit.saving.numbers import Json, read_array, read_number, write_array, write_number
from linkfit.saving.separation import read_limit


@dataclass(frozen=True)
class SavedMaximum(Maximum):
    """A maximum that needs no rows to say which predictors have vanished."""

    directions: Floats = field(kw_only=True)

    @cached_property
    def vanished(self) -> Floats:
        return self.directions


def write_maximum(maximum: Maximum) -> Json:
    """The working columns, the parameters, and any boundary that they are at."""
    layout, scale, edge = maximum.problem.layout, maximum.objective.scale, maximum.edge
    return {
        "bases": {name: _write_basis(basis) for name, basis in layout.bases.items()},
        "predictors": _predictors(layout),
        "parameters": write_array(maximum.optimum.parameters),
        "iterations": int(maximum.optimum.iterations),
        "scale": {
            "column_norms": write_array(scale.norms),
            "observations": write_number(scale.rows),
            "predictor": write_number(scale.eta),
            "log_likelihood": write_number(scale.gain),
            "rounding": write_number(scale.rounding),
        },
        "boundary": edge and {"before": write_array(edge.before), "after": write_array(edge.after)},
    }


def read_maximum(content: Json, separation: Json | None, model: Model) -> Maximum:
    """The maximum, of an objective that has neither rows nor a penalty."""
    layout = _read_layout(content, model.family, model.design)
    size, sizes = layout.size, content["scale"]
    parameters = read_array(content["parameters"], size)
    scale = Scale(
        norms=read_array(sizes["column_norms"], size),
        rows=float(sizes["observations"]),
        eta=float(sizes["predictor"]),
        gain=float(sizes["log_likelihood"]),
        rounding=float(sizes["rounding"]),
    )
    limit, edge, vanished = None, None, np.zeros(len(layout.slices))
    if separation:
        limit = read_limit(separation, size)
        vanished = read_array(separation["vanished"], len(vanished))
    if boundary := content["boundary"]:
        edge = Edge(read_array(boundary["before"], size), read_array(boundary["after"], size))
    problem = Problem(model, layout, Objective(model.family, no_rows(), scale), [parameters], None)
    optimum = Optimum(parameters, absent(), Ending.CONVERGED, int(content["iterations"]))
    return SavedMaximum(problem, optimum, edge, limit, directions=vanished)


def write_normal(normal: Normal) -> Json:
    """The covariance as a root, and the degrees of freedom of tests and intervals."""
    content = {
        "root": write_array(normal.root),
        "test_df": write_number(normal.test_df),
        "interval_df": write_number(normal.interval_df),
    }
    if isinstance(normal.own_df, Satterthwaite):
        content["satterthwaite"] = [_write_clustering(way) for way in normal.own_df.ways]
    if isinstance(normal, PartlyBlind):
        content |= {"model_root": write_array(normal.bread), "blind": write_array(normal.blind)}
    return content


def read_normal(content: Json, centre: Floats) -> Normal:
    """The reverse of `write_normal`."""

    def root(name: str) -> Floats:
        return read_array(content[name], len(centre), -1)

    ways = tuple(_read_clustering(way, len(centre)) for way in content.get("satterthwaite", ()))
    plain = (
        centre,
        root("root"),
        read_number(content["test_df"]),
        read_number(content["interval_df"]),
        Satterthwaite(ways) if ways else None,
    )
    if "blind" in content:
        return PartlyBlind(*plain, bread=root("model_root"), blind=root("blind"))
    return Normal(*plain)


def _write_clustering(way: Clustering) -> Json:
    """Only sums over all the clusters, since one cluster's leverage would show its predictors."""
    held = way.variability
    content = {"units": way.units, "most_df": way.most}
    content |= {"root": write_array(way.root), "mean": write_array(way.mean)}
    if isinstance(held, Moments):
        return content | {"moments": write_array(held.matrix[np.triu_indices(len(held.matrix))])}
    return content | {
        "bound": write_array(held.matrix),
        "directions": write_array(held.coefficients),
        "df": write_array(held.coefficient_df),
    }


def _read_clustering(content: Json, parameters: int) -> Clustering:
    root = read_array(content["root"], parameters, -1)
    size = root.shape[1]
    mean = read_array(content["mean"], size, size)
    common = int(content["units"]), float(content["most_df"]), root, mean
    if "moments" in content:
        count = comb(size + 1, 2)
        matrix, (j, k) = np.zeros((count, count)), np.triu_indices(count)
        matrix[j, k] = matrix[k, j] = read_array(content["moments"], len(j))
        return Clustering(*common, Moments(matrix))
    directions = read_array(content["directions"], -1, size)
    matrix, df = (
        read_array(content["bound"], size, size),
        read_array(content["df"], len(directions)),
    )
    return Clustering(*common, Bound(matrix, directions, df))


def _predictors(layout: Layout) -> list[Json]:
    """Whose the parameters are, in their order."""
    return [
        {
            "name": predictor.threshold or predictor.name,
            "formula": predictor.part,
            "parameters": own.stop - own.start,
        }
        for predictor, own in zip(layout.family.predictors, layout.slices, strict=True)
    ]


def _read_layout(content: Json, family: Family, design: Design) -> Layout:
    bases = {
        name: _read_basis(content["bases"][name], part.width) for name, part in design.parts.items()
    }
    layout = Layout(family, bases)
    if content["predictors"] != _predictors(layout):
        raise ValueError(f"its parameters are not those of the {family.name} family")
    return layout


def _write_basis(basis: Basis) -> Json:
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


def _read_basis(content: Json, width: int) -> Basis:
    def combination(each: Json) -> Floats:
        return read_array(each["combination"], width)

    return Basis(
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
