"""Formula functions that make factors, or set their levels and contrasts.

These are ``factor()`` and its variants, ``relevel()``, ``C()``, ``interaction()`` and ``cut()``.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import pairwise, product
from typing import Any

import numpy as np

from linkfit import limits
from linkfit.data.columns import Column, Factor, FactorKind, Numbers
from linkfit.data.passes import run_together
from linkfit.errors import DataError, listing, suggestion
from linkfit.formula.function import MANY, Arguments, Function, Settings
from linkfit.formula.training import TrainingColumn
from linkfit.formula.values import (
    CONTRASTS,
    ArgumentError,
    UnseenLevelError,
    as_numbers,
    code_map,
    recode,
)


def _factor(
    x: Column,
    *,
    levels: tuple[str, ...],
    labels: tuple[str | None, ...],
    kind: FactorKind,
    contrast: str | None = None,
) -> Factor:
    """Replace each level by its label. ``contrast`` is only stored, for the model matrix."""
    return Factor.of(recode(x, levels), labels, kind)


def _is_valid_factor(
    *,
    levels: tuple[str, ...],
    labels: tuple[str | None, ...],
    kind: FactorKind,
    contrast: str | None = None,
) -> bool:
    return len(set(levels)) == len(levels) == len(labels) and contrast in (None, *CONTRASTS)


def _kind_as_factor(sample: TrainingColumn) -> FactorKind:
    kinds: dict[str, FactorKind] = {"text": "factor", "factor": "factor", "ordered": "ordered"}
    return kinds.get(sample.kind, "categorical")


def _used_levels(sample: TrainingColumn) -> tuple[str, ...]:
    return tuple(level for level, count in sample.levels().items() if count)


def _learn_factor(arguments: Arguments, *, ordered: bool = False) -> Settings:
    sample, omitted = arguments.sample(), []
    if "levels" in arguments.options:
        levels, kind = arguments.labels("levels"), "categorical"
        omitted, _ = run_together(
            [partial(_find_omitted, sample, levels), partial(sample.check_near_duplicates, levels)]
        )
    else:
        levels, kind = _used_levels(sample), _kind_as_factor(sample)
    labels = arguments.labels("labels") if "labels" in arguments.options else levels
    if len(labels) != len(levels):
        raise ArgumentError(
            f"there are {len(labels)} labels for {len(levels)} levels: "
            f"{listing(map(repr, levels))}."
        )
    if arguments.flag("ordered", ordered):
        # Alphabetical order is not a ranking that the user chose.
        kind = "factor" if kind == "factor" else "ordered"
        _check_scale(arguments, levels)
    return {"levels": (*levels, *omitted), "labels": labels + (None,) * len(omitted), "kind": kind}


def _check_scale(arguments: Arguments, levels: tuple[str, ...]) -> None:
    """Refuse to order levels that include a non-answer, unless the formula lists them."""
    if "levels" not in arguments.options and (doubt := arguments.sample().scale_problem(levels)):
        raise DataError(doubt)


def _learn_ordered(arguments: Arguments) -> Settings:
    return _learn_factor(arguments, ordered=True)


def _find_omitted(sample: TrainingColumn, listed: tuple[str, ...]) -> list[str]:
    """The values that ``levels=`` leaves out. Raises an error if that looks like a typo."""
    if len(set(listed)) < len(listed):
        raise ArgumentError("levels has a level twice.")
    used = tuple(level for level, count in sample.counts().items() if count)
    codes = code_map(used, listed)[:-1].tolist()
    # 2.0 may stand for a listed 2, but not where 2 occurs too.
    omitted = [
        level
        for level, code in zip(used, codes, strict=True)
        if code < 0 or (level != listed[code] and listed[code] in used)
    ]
    absent = sorted(set(range(len(listed))) - set(codes))
    if omitted and absent:
        level = listed[absent[0]]
        raise ArgumentError(
            f"{sample.label!r} is never {level!r}, while the rows with "
            f"{listing(map(repr, omitted), conjunction='or')} would be dropped."
            f"{suggestion(level, omitted)}"
        )
    return omitted


def _find_level(arguments: Arguments, name: str, levels: tuple[str, ...]) -> int:
    """Find the level that an option picks: text by name and, as in R, a number by position."""
    label = arguments.label(name)
    named = int(code_map((label,), levels)[0])
    if arguments.options[name].kind == "number" and name != "reference":
        position = arguments.number(name)
        if position % 1 == 0 and 1 <= position <= len(levels):
            if named not in (-2, position - 1):
                raise ArgumentError(
                    f"{label} could be the level {levels[named]!r}, or the level in position "
                    f"{label}, which is {levels[int(position) - 1]!r}. Put the level in quotes."
                )
            return int(position) - 1
    if named < 0:
        raise ArgumentError(
            f"there is no level {label!r}.{suggestion(label, levels)} "
            f"The levels are {listing(map(repr, levels))}."
        )
    return named


def _with_reference(settings: Settings, arguments: Arguments, name: str) -> Settings:
    """Move the level that the option ``name`` picks to the front."""
    pairs = list(zip(settings["levels"], settings["labels"], strict=True))
    labels = tuple(label for label in dict.fromkeys(settings["labels"]) if label is not None)
    reference = labels[_find_level(arguments, name, labels)]
    pairs.sort(key=lambda pair: pair[1] != reference)
    return settings | dict(zip(("levels", "labels"), zip(*pairs, strict=True), strict=True))


def _learn_relevel(arguments: Arguments) -> Settings:
    return _with_reference(_learn_factor(arguments), arguments, "ref")


def _learn_contrast(arguments: Arguments) -> Settings:
    settings = _learn_factor(arguments)
    contrast = arguments.label("contr", "treatment").lower().removeprefix("contr.")
    if contrast not in CONTRASTS:
        offered = listing(CONTRASTS, conjunction="or")
        raise ArgumentError(f"there is no contrast {contrast!r}. Use {offered}.")
    if contrast == "poly":
        _check_scale(arguments, settings["levels"])
    for name in ("base", "reference"):
        if name in arguments.options:
            if contrast != "treatment":
                raise ArgumentError("only treatment contrasts have a reference level.")
            settings = _with_reference(settings, arguments, name)
    return settings | {"contrast": contrast}


def _interaction(*columns: Column, levels: tuple[tuple[str, ...], ...], separator: str) -> Factor:
    codes, missing, stride = np.intp(0), np.False_, 1
    for place, (column, known) in enumerate(zip(columns, levels, strict=True)):
        try:
            own: Any = recode(column, known).astype(np.intp)
        except UnseenLevelError as unseen:
            unseen.operand = place
            raise
        codes, missing, stride = codes + stride * own, missing | (own < 0), stride * len(known)
    return Factor(np.where(missing, -1, codes), _combinations(levels, separator), "factor")


@lru_cache(maxsize=32)
def _combinations(levels: tuple[tuple[str, ...], ...], separator: str) -> tuple[str, ...]:
    """The labels of all combinations of levels, with the first factor varying fastest."""
    return tuple(separator.join(reversed(cell)) for cell in product(*reversed(levels)))


def _is_valid_interaction(*, levels: tuple[tuple[str, ...], ...], separator: str) -> bool:
    count = math.prod(map(len, levels))
    return count <= limits.VALUES and len(set(_combinations(levels, separator))) == count


def _learn_interaction(arguments: Arguments) -> Settings:
    samples = map(arguments.sample, range(len(arguments.operands)))
    levels = tuple(run_together(partial(_used_levels, sample) for sample in samples))
    limits.check(math.prod(map(len, levels)), limits.VALUES, "An interaction() has {} levels")
    separator = arguments.label("sep", ".")
    if len(set(labels := _combinations(levels, separator))) < len(labels):
        raise ArgumentError("two combinations would share a name. Give another sep, such as '|'.")
    return {"levels": levels, "separator": separator}


def _cut(
    x: Column,
    *,
    breaks: tuple[float, ...],
    labels: tuple[str, ...] | None,
    right: bool,
    closed: bool,
    kind: FactorKind,
) -> Column:
    values, last = as_numbers(x), len(breaks) - 2
    codes = np.searchsorted(breaks, values, side="left" if right else "right") - 1
    codes[codes > last] = -1  # NaN sorts last
    if closed:
        codes[values == breaks[0 if right else -1]] = 0 if right else last
    if labels is None:
        return Numbers(np.where(codes < 0, np.nan, codes + 1.0))
    return Factor.of(codes, labels, kind)


def _is_valid_cut(
    *, breaks: tuple[float, ...], labels: tuple[str, ...] | None, **_: object
) -> bool:
    rising = len(breaks) > 1 and all(low < high for low, high in pairwise(breaks))
    return rising and (labels is None or len(labels) == len(breaks) - 1)


def _learn_cut(arguments: Arguments) -> Settings:
    breaks = np.sort(arguments.numbers("breaks", finite=False))
    if len(breaks) == 1:
        count = arguments.whole("breaks", least=2)
        limits.check(count, limits.VALUES, "A cut() has {} intervals")
        low, high = arguments.sample().numbers().range()
        if math.isinf(high - low):
            raise ArgumentError("the values are too large to be cut into intervals. Rescale them.")
        breaks = np.linspace(low, high, count + 1)
        breaks[[0, -1]] += np.array([-1, 1]) * (high - low) / 1000
    if (breaks[1:] == breaks[:-1]).any():
        raise ArgumentError("the breaks are not all different.")
    right, closed = arguments.flag("right", True), arguments.flag("include.lowest")
    labels: tuple[str, ...] | None = None
    if not arguments.is_flag("labels"):
        labels = arguments.labels("labels")
        if len(labels) != len(breaks) - 1:
            raise ArgumentError(f"there are {len(labels)} labels for {len(breaks) - 1} intervals.")
    elif arguments.flag("labels", True):
        labels = _label_intervals(breaks.tolist(), arguments.whole("dig.lab", 3), right, closed)
    return {
        "breaks": tuple(breaks.tolist()),
        "labels": labels,
        "right": right,
        "closed": closed,
        "kind": "ordered" if arguments.flag("ordered.result") else "categorical",
    }


def _label_intervals(
    breaks: list[float], digits: int, right: bool, closed: bool
) -> tuple[str, ...]:
    """Label intervals as R does, with more than ``digits`` digits if the breaks need them."""
    for precision in range(min(digits, 17), 18):
        ends = [f"{value + 0:.{precision}g}".replace("inf", "Inf") for value in breaks]
        if len(set(ends)) == len(ends):
            break
    labels = [f"({low},{high}]" if right else f"[{low},{high})" for low, high in pairwise(ends)]
    if closed:
        end = 0 if right else -1
        labels[end] = f"[{labels[end][1:-1]}]"
    return tuple(labels)


def _define_relabelling(learn: Callable[[Arguments], Settings], **details: Any) -> Function:
    """Define a function that only renames and reorders levels."""
    return Function(_factor, learn, keeps="levels", is_valid=_is_valid_factor, **details)


_LEVEL_OPTIONS = ("levels", "labels")

FUNCTIONS = {
    "factor": _define_relabelling(_learn_factor, omits=True, options=(*_LEVEL_OPTIONS, "ordered")),
    "as.factor": _define_relabelling(_learn_factor),
    "droplevels": _define_relabelling(_learn_factor),
    "ordered": _define_relabelling(_learn_ordered, omits=True, options=_LEVEL_OPTIONS),
    "as.ordered": _define_relabelling(_learn_ordered),
    "relevel": _define_relabelling(_learn_relevel, options=("ref",)),
    "C": _define_relabelling(
        _learn_contrast,
        omits=True,
        operands=("object",),
        options=("contr", *_LEVEL_OPTIONS, "base", "reference"),
        words=("contr",),
    ),
    # Internal: the placeholder for the functions above until they are learned.
    "(levels)": Function(lambda x: x.factor, keeps="levels"),
    # Combinations that never occur are dropped in any case, so drop= changes nothing.
    "interaction": Function(
        _interaction,
        _learn_interaction,
        operands=(MANY,),
        options=("sep", "drop"),
        is_valid=_is_valid_interaction,
    ),
    "cut": Function(
        _cut,
        _learn_cut,
        options=("breaks", "labels", "include.lowest", "right", "dig.lab", "ordered.result"),
        is_valid=_is_valid_cut,
        remedy="Those values lie outside the breaks. Start with -Inf and end with Inf, or, for a "
        "value on the outermost break, add include.lowest = TRUE. To leave those rows out of a "
        "fit, make them missing first, as in cut(ifelse(x <= 10, x, NA), ...).",
    ),
}
