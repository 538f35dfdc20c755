"""Save and load the random effects of a mixed model.

All that concerns single groups is in one section, ``groups``, which a file may leave out. That has
nothing about pairs of levels from different groupings, which would show the rows.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from linkfit.arrays import Floats
from linkfit.design.groups import Grouping
from linkfit.errors import NotApplicableError, OptionError
from linkfit.fitting.fit import Fit
from linkfit.fitting.maximize import Maximum, Solution
from linkfit.fitting.mixed.effects import GroupEffects, RandomEffects
from linkfit.fitting.mixed.fit import MixedStatistics, conditional_objective
from linkfit.fitting.mixed.maximize import restore_maximum
from linkfit.inference.coefficients import SAVED_LEVEL
from linkfit.inference.mixed.components import variance_components
from linkfit.inference.mixed.explained import VariancePartition, variance_partition
from linkfit.saving.design import without_group_levels
from linkfit.saving.file import Json, absent, no_groups_error, read_array, write_array, write_number


@dataclass(frozen=True)
class _SavedEffects(RandomEffects):
    """Random effects with the covariance of their estimates as it was saved."""

    joint_root: Floats = field(default_factory=absent)


def write_random(fit: Fit) -> Json:
    """The covariances of the effects, with their uncertainty, and each level's own estimates."""
    assert fit.random
    groups = fit.random.groups
    return {
        "random": {
            "nodes": fit.random.nodes,
            "covariances": [
                {"transform": write_array(each.transform), "factor": write_array(each.factor)}
                for each in groups
            ],
            "joint_root": write_array(fit.random.joint_root),
            "components": list(_write_components(fit)),
            "partition": _write_partition(fit),
        },
        "groups": list(map(_write_levels, groups)),
    }


def read_random(content: Json, solution: Solution) -> RandomEffects:
    """The reverse of `write_random`. Using what was left out raises an error that says so."""
    saved, groupings = content["random"], solution.model.design.groupings
    groups = []
    for g, (grouping, own) in enumerate(zip(groupings, saved["covariances"], strict=True)):
        width = len(grouping.columns)
        transform, factor = (read_array(own[key], width, width) for key in ("transform", "factor"))
        levels = _read_levels(content["groups"] and content["groups"][g], grouping)
        groups.append(GroupEffects(grouping, transform, factor, **levels))
    size = solution.layout.size + sum(each.factor.size for each in groups)
    nodes = None if solution.model.family.is_linear else int(saved["nodes"])
    root = read_array(saved["joint_root"], size, -1)
    random = _SavedEffects(tuple(groups), nodes, joint_root=root)
    if {len(each["table"]) for each in saved["components"]} != {random.parameters + (not nodes)}:
        raise ValueError("its variance components are not those of its formula")
    return random


def _write_levels(effects: GroupEffects) -> Json:
    return {
        "values": [each.tolist() for each in effects.grouping.values],
        "modes": write_array(effects.modes),
        "mode_covariances": write_array(effects.mode_covariances),
    }


def _read_levels(content: Json | None, grouping: Grouping) -> dict[str, Any]:
    shape = len(grouping.columns), grouping.size
    shapes = {"modes": shape, "mode_covariances": (shape[0], *shape)}
    if content is None:
        return dict.fromkeys(shapes, absent(no_groups_error))
    return {name: read_array(content[name], *each) for name, each in shapes.items()}


def _write_components(fit: Fit) -> Iterator[Json]:
    """The 95% intervals of the variance components: the default, Wald's, and any profile ones."""
    for method in None, "wald", "profile":
        if method != "profile" or fit.is_cached(("component profile", SAVED_LEVEL)):
            table = variance_components(fit, SAVED_LEVEL, method)
            names, numbers = table.select_dtypes(exclude=float), table.select_dtypes(float)
            rows = zip(names.to_dict("records"), write_array(numbers), strict=True)
            yield {
                "method": method,
                "intervals": table.attrs["intervals"],
                "table": [{**name, **dict(zip(numbers, row, strict=True))} for name, row in rows],
            }


def _write_partition(fit: Fit) -> Json:
    try:
        fixed, groups, residual = variance_partition(fit)
    except NotApplicableError as refusal:
        return {"refusal": str(refusal)}
    return {"fixed": write_number(fixed), "between": write_array(groups), "residual": residual}


def read_mixed_results(content: Json) -> dict[Hashable, Any]:
    """The results in the section ``random`` that needed the rows, by their keys in `Fit.cached`."""
    saved = content["partition"]
    partition = saved.get("refusal") or VariancePartition(
        float(saved["fixed"]),
        tuple(read_array(saved["between"], len(content["covariances"])).tolist()),
        float(saved["residual"]),
    )
    found: dict[Hashable, Any] = {"variance partition": partition}
    for each in content["components"]:
        ends = [[row["conf_low"], row["conf_high"]] for row in each["table"]]
        found["components", SAVED_LEVEL, each["method"]] = (
            read_array(ends, -1, 2),
            each["intervals"],
        )
    return found


def without_groups(content: Json) -> Json:
    """Remove from a model's JSON all that concerns single groups."""
    if "random" not in content:
        raise OptionError(
            "groups=False leaves out the levels of random effects, and this model has none. "
            "Leave it out."
        )
    return content | {"groups": None, "design": without_group_levels(content["design"])}


def attach_likelihood(fit: Fit, solution: Solution) -> dict[str, Any]:
    """The fields of a loaded mixed fit that need its rows, to which ``solution`` has access."""
    assert fit.random
    saved, design = fit.random, solution.model.design
    transforms, factors = zip(*((g.transform, g.factor) for g in saved.groups), strict=True)
    maximum = restore_maximum(
        Maximum.at(solution), transforms, factors, fit.statistics.dispersion, saved.nodes
    )
    groups = RandomEffects.at(maximum, design.groupings, transforms, saved.nodes).groups
    random = replace(saved, groups=groups, maximum=maximum)
    solution = replace(solution, objective=conditional_objective(solution, random))
    statistics = MixedStatistics(
        solution,
        marginal_loglik=fit.statistics.loglik,
        estimated_dispersion=fit.statistics.dispersion,
        covariance_parameters=random.parameters,
        root=fit.normal.root,
    )
    return {"solution": solution, "statistics": statistics, "random": random}
