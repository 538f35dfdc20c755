"""Save and load the estimates of absorbed effects."""

from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from linkfit.arrays import Floats
from linkfit.design.design import Estimable
from linkfit.engine.indicators import Indicators
from linkfit.fitting.absorbed.effects import AbsorbedEffects, Estimability
from linkfit.fitting.fit import Fit
from linkfit.fitting.maximize import Solution
from linkfit.inference.absorbed.table import estimated_effects
from linkfit.saving.file import Json, absent, no_groups_error, read_array, write_array


@dataclass(frozen=True, eq=False)
class _SavedEstimability(Estimability):
    probe: Floats = field(default_factory=absent)


def write_absorbed(effects: AbsorbedEffects) -> Json:
    """The section ``absorbed``: counts that name no level."""
    return {
        "levels_used": list(effects.used),
        "rank": effects.rank,
        "exact_rank": effects.is_rank_exact,
        "dropped_rows": effects.dropped,
    }


def write_levels(fit: Fit) -> list[Json]:
    """The section ``groups``: each level's name and effect, and what its predictions need."""
    effects, estimable = fit.absorbed, fit.design.estimable
    assert effects and estimable
    test, basis = cast(Estimability, estimable.test), fit.layout.bases["mean"]
    # The columns' means show much of a small level's rows, so they are kept only if needed.
    is_regular = not (basis.aliased or fit.solution.separation)
    slopes = basis.transform @ fit.parameters[fit.layout.slices[0]]
    means = effects.means - slopes @ effects.column_means if is_regular else effects.means
    return [
        {
            "values": [each.tolist() for each in grouping.values],
            "effects": write_array(estimates),
            "means": write_array(means[span]),
            "column_means": None if is_regular else write_array(effects.column_means[:, span]),
            "probe": write_array(test.probe[span]),
        }
        for grouping, span, estimates in zip(
            estimable.sets, test.fitted.spans, estimated_effects(fit), strict=True
        )
    ]


def read_absorbed(
    content: Json, levels: list[Json] | None, solution: Solution
) -> tuple[Solution, AbsorbedEffects]:
    """Read both sections, and give a solution its effects. What was left out raises an error."""
    design = solution.model.design
    sizes = tuple(each.size for each in design.absorbed)

    def joined(name: str, *shape: int) -> Floats:
        if levels is None:
            return cast(Floats, absent(no_groups_error))
        if levels[0][name] is None:
            return np.zeros((*shape, sum(sizes)))
        pairs = zip(levels, sizes, strict=True)
        return np.concatenate([read_array(each[name], *shape, size) for each, size in pairs], -1)

    effects = AbsorbedEffects(
        sizes,
        joined("means"),
        joined("column_means", design.parts["mean"].width),
        tuple(int(used) for used, _ in zip(content["levels_used"], sizes, strict=True)),
        int(content["rank"]),
        bool(content["exact_rank"]),
        int(content["dropped_rows"]),
    )
    test = _SavedEstimability(Indicators((), sizes), joined("probe"))
    model = replace(
        solution.model, design=replace(design, estimable=Estimable(design.absorbed, test))
    )
    layout = replace(solution.layout, within=effects.within)
    return replace(solution, model=model, layout=layout), effects


def read_estimates(content: Json) -> list[Floats]:
    """The result of `estimated_effects`."""
    if (levels := content["groups"]) is None:
        return cast(list[Floats], absent(no_groups_error))
    return [read_array(each["effects"], len(each["values"][0])) for each in levels]
