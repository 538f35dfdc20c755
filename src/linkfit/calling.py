"""What every call that fits a model does first and last."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from linkfit.data.ids import check_ids
from linkfit.data.table import open_data
from linkfit.design.design import Design
from linkfit.errors import OptionError, warn_caller
from linkfit.families import Family
from linkfit.fitting.fit import Fit
from linkfit.fitting.problem import Model
from linkfit.fitting.response import check_classes
from linkfit.inference.covariance.choice import cluster_columns

_WORDING: ContextVar[Callable[[str], str]] = ContextVar("wording", default=str)


def open_model(
    formula: str,
    data: object,
    family: Family,
    extras: Mapping[str, Any],
    *,
    parts: Mapping[str, str] = {},
    expect: Iterable[str] = (),
    threads: int | None = None,
) -> tuple[Model, dict[str, Any]]:
    """The model of the user's data, and the name of each extra within the model's own table.

    An extra, such as the weights, is an expression, an array, or None if it was not given.
    The ``"cluster"`` is a column of any type, or several, which only have to be present.
    ``expect`` names any other columns that the call will read, as a survey's are.
    """
    given = {role: value for role, value in extras.items() if value is not None}
    if "event" in given and not family.takes_event:
        raise OptionError(
            f"The {family.name} family has no censoring, so it takes no event. "
            "For times to an event, use family='exponential'."
        )
    clusters = cluster_columns(given.get("cluster"))
    arrays = {
        f"({role})": value
        for role, value in given.items()
        if not (isinstance(value, str) or (role == "cluster" and clusters))
    }
    names = {role: f"({role})" if f"({role})" in arrays else given[role] for role in given}
    numeric = {role: name for role, name in names.items() if role != "cluster"}
    required = cluster_columns(names.get("cluster")) or ()
    mentions = [formula, *parts.values(), *numeric.values(), *required, *expect]
    source = open_data(data, attach=arrays, expect=map(str, mentions), threads=threads)
    design = Design.learn(formula, source, parts=parts, extras=numeric, required=required)
    for name in required:
        check_ids(source, name, "cluster")
    model = Model.of(family, design, source)
    if family.support == "classes":
        check_classes(model.design, model.family, model.rows)
    return model, names


@contextmanager
def reworded_warnings(wording: Callable[[str], str]) -> Iterator[None]:
    """Reword the warnings of fits in this block. Unlike catching them, it is safe on threads."""
    token = _WORDING.set(wording)
    try:
        yield
    finally:
        _WORDING.reset(token)


def warn_of(fit: Fit) -> None:
    """Raise the fit's warnings, at the nearest line of code outside linkfit."""
    for note in fit.notes:
        if note.category:
            warn_caller(_WORDING.get()(note.text), note.category)
