"""What a model learns from its complete rows: their levels and, as in mgcv, its smooths."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from linkfit.arrays import Floats
from linkfit.design import limits
from linkfit.design.census import Census
from linkfit.design.distribution import Distribution
from linkfit.design.expression import Applied, Expression, Raw, width_of
from linkfit.design.frame import Frame, Inputs
from linkfit.design.outline import core, outline, tally_from_core
from linkfit.design.passes import Waiting, together
from linkfit.design.roles import Roles
from linkfit.design.smooth import Smooth
from linkfit.design.smooth_learning import SmoothCall
from linkfit.design.values import LEVELLED_KINDS, arrays_of
from linkfit.design.variables import taken_as_levels
from linkfit.errors import DataError, LimitError, counted


@dataclass(frozen=True)
class Findings:
    """What the complete rows show."""

    census: Census
    missing: dict[str, int]
    """The rows that lack each variable, in the model's own order."""

    levels: dict[str, tuple[str, ...]]
    """Those of each factor, by its key."""

    values: dict[Expression, tuple[str, ...]]
    """Those of the columns that terms take as levels, unless they would name single rows."""

    smooths: dict[str, tuple[Applied, Smooth]]

    @staticmethod
    def of(roles: Roles, inputs: Inputs) -> "Findings":
        """One pass finds all but the centres of smooths, which take another."""
        rough, frequency = _outlined(inputs, roles.smooths), inputs.extras.get("frequency")
        frames = roles.learner.data.map(partial(Inputs.frame, rough))
        calls = list(roles.smooths.values())
        smoothed = [
            Distribution(call.x.label, frames.map(partial(_values, call.text, frequency)))
            for call in calls
        ]
        tasks: list[Callable[[], object]] = [
            partial(Census.take, frames, frequency, *_with_levels(rough)),
            *[partial(call.placed, x) for call, x in zip(calls, smoothed, strict=True)],
        ]
        if roles.is_outline:
            # An outline is a guess, so what is wrong with its rows need not be with the model's.
            with suppress(DataError, LimitError):
                together(tasks)
            raise Waiting
        census, *knots = together(tasks)
        levels = _levels(inputs, census)
        smooths = together(
            partial(call.learn, x, placed, _curves(call, inputs, levels))
            for call, x, placed in zip(calls, smoothed, knots, strict=True)
        )
        return Findings(
            census,
            _missing(inputs, census),
            levels,
            _values_inside(inputs, census),
            dict(zip(roles.smooths, smooths, strict=True)),
        )


def _outlined(inputs: Inputs, smooths: Iterable[str]) -> Inputs:
    exact = {*inputs.extras.values(), *smooths}  # whose very values are needed
    outlines = {
        key: each if isinstance(each, Raw) or key in exact else outline(each)
        for key, each in inputs.expressions.items()
    }
    return Inputs(outlines, inputs.response, inputs.extras, inputs.required)


def _with_levels(inputs: Inputs) -> tuple[tuple[tuple[str, str], ...], tuple[Raw, ...]]:
    """The key and label of each factor; and the other columns that terms take as levels."""
    expressions = inputs.expressions.items()
    cores = {key: core(each) for key, each in expressions if each.kind in LEVELLED_KINDS}
    inside = [
        raw
        for key, each in expressions
        if isinstance(each, Applied) and key != inputs.response
        for raw, _ in taken_as_levels(each)
    ]
    others = set(inside).difference(cores.values()) if inside else ()
    factors = tuple([(key, each.label) for key, each in cores.items()])
    return factors, tuple([raw for raw in dict.fromkeys(inside) if raw in others])


def _values(key: str, frequency: str | None, frame: Frame) -> tuple[Floats, Floats]:
    (x,) = arrays_of(frame.values[key])
    return x, arrays_of(frame.values[frequency])[0] if frequency else np.ones(len(x))


def _levels(inputs: Inputs, census: Census) -> dict[str, tuple[str, ...]]:
    # A row that counts many trials can support a level of its own.
    rows_are_groups = width_of(inputs.expressions[inputs.response or ""]) == 2
    found = {}
    for key, tally in census.factors.items():
        expression, rows = inputs.expressions[key], census.observations
        levels = found[key] = tally_from_core(expression, tally).used()
        if not rows_are_groups and limits.identifies_rows(len(levels), rows):
            raise LimitError(
                f"{expression.label!r} has {len(levels):,} levels in {counted(rows, 'row')}, so it "
                "identifies rows and does not group them. Leave it out of the formula or, if it is "
                "a measurement, use it as a number."
            )
    return found


def _curves(
    call: SmoothCall, inputs: Inputs, levels: Mapping[str, tuple[str, ...]]
) -> tuple[str, ...]:
    """The levels that have a curve of their own in a smooth."""
    if call.by is None or call.by.text not in levels:
        return ()
    return levels[call.by.text][inputs.expressions[call.by.text].kind == "ordered" :]


def _missing(inputs: Inputs, census: Census) -> dict[str, int]:
    if not census.missing:
        return {}
    labels = [*(each.label for each in inputs.expressions.values()), *inputs.required]
    return {label: census.missing[label] for label in labels if label in census.missing}


def _values_inside(inputs: Inputs, census: Census) -> dict[Expression, tuple[str, ...]]:
    found: dict[Expression, tuple[str, ...]] = {}
    for raw, tally in census.columns.items():
        if tally and not limits.identifies_rows(len(used := tally.used()), census.observations):
            found[raw] = used
    for key, tally in census.factors.items():
        if isinstance(expression := inputs.expressions[key], Applied):
            found[core(expression)] = tally.used()
    return found
