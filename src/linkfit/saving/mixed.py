"""Save and load the random effects of a mixed model.

All that concerns single groups is in one section, ``groups``, which a file may leave out. It does
not say which levels of two groupings occur together, unless their names do.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, cast

from linkfit.arrays import Floats
from linkfit.errors import MissingRowsError, NotApplicableError, OptionError
from linkfit.fitting.bayes.effects import GroupDraws, PosteriorEffects
from linkfit.fitting.bayes.fit import PosteriorStatistics
from linkfit.fitting.bayes.sampling import PosteriorFit
from linkfit.fitting.fit import Fit
from linkfit.fitting.maximize import Maximum, Solution
from linkfit.fitting.mixed.effects import GroupEffects, RandomEffects
from linkfit.fitting.mixed.fit import MixedStatistics, conditional_objective
from linkfit.fitting.mixed.maximize import restore_maximum
from linkfit.inference.coefficients import SAVED_LEVEL
from linkfit.inference.mixed.components import variance_components
from linkfit.inference.mixed.explained import VariancePartition, variance_partition
from linkfit.inference.prediction.groups import ModeErrors
from linkfit.messages import mention, worded
from linkfit.saving.design import without_group_levels
from linkfit.saving.file import Json, absent, no_groups_error, read_array, write_array, write_number


@dataclass(frozen=True)
class _SavedEffects(RandomEffects):
    """Random effects with the derivatives that were saved, in place of those from the rows."""

    joint_root: Floats = field(default_factory=absent)
    mode_slopes: list[Floats] = field(default_factory=absent)


def write_random(fit: Fit) -> Json:
    """The section ``random``: the covariances of the effects, and their uncertainty."""
    assert fit.random
    if isinstance(fit.random, PosteriorEffects):
        covariances = [
            {"transform": write_array(each.transform), "factors": write_array(each.factors)}
            for each in fit.random.groups
        ]
        return {"covariances": covariances, "components": [], "partition": _write_partition(fit)}
    return {
        "nodes": fit.random.nodes,
        "covariances": [
            {"transform": write_array(each.transform), "factor": write_array(each.factor)}
            for each in fit.random.groups
        ],
        "joint_root": write_array(fit.random.joint_root),
        "components": list(_write_components(fit)),
        "partition": _write_partition(fit),
    }


def write_groups(random: RandomEffects) -> list[Json]:
    """The section ``groups``: each level's name and effects, and their uncertainty."""
    if isinstance(random, PosteriorEffects):
        return [_write_levels(each) | {"draws": write_array(each.draws)} for each in random.groups]
    nested = ModeErrors.of(random).nested_inverse()
    return [
        {
            **_write_levels(effects),
            "modes": write_array(effects.modes),
            "mode_covariances": write_array(effects.mode_covariances),
            "mode_slopes": write_array(slopes),
            "nested_in": [
                {"grouping": outer, "covariances": write_array(blocks)}
                for (inner, outer), blocks in nested.items()
                if inner == g
            ],
        }
        for g, (effects, slopes) in enumerate(zip(random.groups, random.mode_slopes, strict=True))
    ]


def _write_levels(effects: GroupEffects) -> Json:
    return {"values": [each.tolist() for each in effects.grouping.values]}


def read_drawn_effects(
    content: Json, levels: list[Json] | None, solution: Solution
) -> PosteriorEffects:
    """Read both sections of a posterior."""
    groupings, groups = solution.model.design.groupings, []
    for g, (grouping, own) in enumerate(zip(groupings, content["covariances"], strict=True)):
        width, draws = len(grouping.columns), absent(_no_draws_error)
        transform = read_array(own["transform"], width, width)
        factors = read_array(own["factors"], -1, width, width)
        if levels is not None:
            draws = read_array(levels[g]["draws"], len(factors), width, grouping.size)
        groups.append(GroupDraws.of(grouping, transform, factors, draws))
    return PosteriorEffects(tuple(groups), None, has_levels=levels is not None)


def _no_draws_error() -> MissingRowsError:
    option = worded("groups=False", "--no-save-groups")
    return MissingRowsError(
        f"This needs the draws of each group's effects, and the posterior was saved without them, "
        f"by {option}. Fit it again, or predict for new rows with {mention('random', 'marginal')}."
    )


def read_random(content: Json, levels: list[Json] | None, solution: Solution) -> RandomEffects:
    """Read both sections. Using what was left out raises an error that says so."""
    groupings, size = solution.model.design.groupings, solution.layout.size
    widths, groups, slopes, nested = [len(each.columns) for each in groupings], [], [], {}

    def by_level(g: int, name: str, *shape: int) -> Floats:
        if levels is None:
            return cast(Floats, absent(no_groups_error))
        return read_array(levels[g][name], widths[g], *shape, groupings[g].size)

    for g, (grouping, own) in enumerate(zip(groupings, content["covariances"], strict=True)):
        width = widths[g]
        transform, factor = (read_array(own[key], width, width) for key in ("transform", "factor"))
        modes, covariances = by_level(g, "modes"), by_level(g, "mode_covariances", width)
        groups.append(GroupEffects(grouping, transform, factor, modes, covariances))
        slopes.append(by_level(g, "mode_slopes", size))
        for each in levels[g]["nested_in"] if levels else ():
            h = each["grouping"]
            nested[g, h] = read_array(each["covariances"], width, widths[h], grouping.size)
    nodes = None if solution.model.family.is_linear else int(content["nodes"])
    random = _SavedEffects(
        groups=tuple(groups),
        nodes=nodes,
        has_levels=levels is not None,
        nested_inverse=nested,
        joint_root=read_array(content["joint_root"], size + sum(q * q for q in widths), -1),
        mode_slopes=slopes,
    )
    if {len(each["table"]) for each in content["components"]} != {random.parameters + (not nodes)}:
        raise ValueError("its variance components are not those of its formula")
    return random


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
    if "groups" not in content:
        raise OptionError(
            "groups=False leaves out the levels of random or absorbed effects, and this model "
            "has none. Leave it out."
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
    found = RandomEffects.at(maximum, design.groupings, transforms, saved.nodes)
    random = _SavedEffects(
        found.groups,
        found.nodes,
        maximum,
        joint_root=saved.joint_root,
        mode_slopes=found.mode_slopes,
    )
    solution = replace(solution, objective=conditional_objective(solution, random))
    statistics = MixedStatistics(
        solution,
        marginal_loglik=fit.statistics.loglik,
        estimated_dispersion=fit.statistics.dispersion,
        covariance_parameters=random.parameters,
        root=fit.normal.root,
    )
    return {"solution": solution, "statistics": statistics, "random": random}


def attach_posterior(fit: PosteriorFit, solution: Solution) -> dict[str, Any]:
    """The same for a posterior, whose draws of any effects cannot be found again from its rows."""
    if fit.random and not fit.random.has_levels:
        raise _no_draws_error()
    if fit.random:
        solution = replace(solution, objective=conditional_objective(solution, fit.random))
    statistics = PosteriorStatistics.of(solution, fit.uncertainty, fit.sampling)
    return {"solution": solution, "statistics": statistics}
