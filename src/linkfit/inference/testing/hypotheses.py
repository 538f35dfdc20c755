"""Linear hypotheses on the coefficients, from any of the forms in which users give them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import qr

from linkfit.arrays import Floats, Integers
from linkfit.errors import OptionError, counted
from linkfit.inference.testing.equations import no_such_coefficient, read_equations

_FORMS = "an equation such as 'a - b = 0', a dict of weights, a row of weights, or a list of those"


class _Row(NamedTuple):
    label: str | None
    weights: Floats
    value: float | None = None
    """None unless an equation has stated it."""


@dataclass(frozen=True)
class Hypotheses:
    """The claims that ``weights @ coefficients == values``."""

    labels: list[str]
    weights: Floats
    values: Floats

    @staticmethod
    def of(given: object, equals: object, names: Sequence[str]) -> "Hypotheses":
        """Read hypotheses. ``equals`` has the values of those that are given as weights."""
        rows = list(_rows(given, names))
        if not rows:
            raise OptionError(f"There is no hypothesis to test. Give {_FORMS}.")
        values = _values(rows, equals)
        labels = [
            row.label or _written(row.weights, value, names)
            for row, value in zip(rows, values, strict=True)
        ]
        for label, row, value in zip(labels, rows, values, strict=True):
            if not np.isfinite([*row.weights, value]).all():
                raise OptionError(f"The hypothesis {label!r} has a missing or infinite number.")
            if not row.weights.any():
                raise OptionError(f"The hypothesis {label!r} gives no coefficient any weight.")
        return Hypotheses(labels, np.array([row.weights for row in rows]), values)

    def independent(self) -> Integers | None:
        """The places of hypotheses that imply the rest; None if they contradict each other."""
        chosen = _spanning(self.weights)
        consistent = len(_spanning(np.column_stack([self.weights, self.values]))) == len(chosen)
        return chosen if consistent else None


def _rows(given: Any, names: Sequence[str]) -> Iterator[_Row]:
    if isinstance(given, str):
        for label, row in read_equations(given, names):
            yield _Row(label, row[:-1], row[-1])
    elif isinstance(given, pd.DataFrame):
        for key, weights in given.iterrows():
            yield _Row(key if isinstance(key, str) else None, _by_name(weights, names))
    elif isinstance(given, Mapping | pd.Series):
        if len(given) and all(isinstance(weight, Real) for _, weight in given.items()):
            yield _Row(None, _by_name(given, names))
            return
        for key, inner in given.items():
            yield from (row._replace(label=str(key)) for row in _rows(inner, names))
    elif not pd.api.types.is_list_like(given, allow_sets=False):
        raise OptionError(f"A hypothesis must be {_FORMS}, not {given!r}.")
    elif (items := list(given)) and all(isinstance(item, Real) for item in items):
        if len(items) != len(names):
            raise OptionError(
                f"A row of weights needs one for each of the {counted(len(names), 'coefficient')}, "
                f"in the order of coef, but it has {len(items)}. A dict can leave some out."
            )
        yield _Row(None, np.array(items, dtype=float))
    else:
        for item in items:
            yield from _rows(item, names)


def _by_name(given: Any, names: Sequence[str]) -> Floats:
    weights = np.zeros(len(names))
    for name, weight in given.items():
        if name not in names:
            raise no_such_coefficient(str(name), names)
        if not isinstance(weight, Real):
            raise OptionError(f"The weight of {name!r} must be a number, not {weight!r}.")
        weights[names.index(name)] += float(weight)
    return weights


def _values(rows: Sequence[_Row], equals: object) -> Floats:
    if equals is None:
        return np.array([row.value or 0.0 for row in rows])
    if any(row.value is not None for row in rows):
        raise OptionError("equals is for weights. Write an equation's value in it, as in 'x = 1'.")
    try:
        return np.broadcast_to(np.asarray(equals, dtype=float), len(rows))
    except (TypeError, ValueError):
        wanted = f"a number, or a list of {counted(len(rows), 'number')}"
        raise OptionError(f"equals must be {wanted}, not {equals!r}.") from None


def _written(weights: Floats, value: float, names: Sequence[str]) -> str:
    terms = (
        f"{'-' if weight < 0 else '+'} {'' if abs(weight) == 1 else f'{abs(weight):g} * '}{name}"
        for name, weight in zip(names, weights, strict=True)
        if weight
    )
    left = re.sub(r"^\+ |(?<=^-) ", "", " ".join(terms))
    return f"{left or 0} = {value:g}"


def _spanning(rows: Floats) -> Integers:
    """The places of some rows that span them all, whatever the units of rows and columns."""
    used = rows[:, rows.any(axis=0)]
    used = used / np.abs(used).max(axis=0)
    upper, order = qr(used.T / np.linalg.norm(used, axis=1), mode="r", pivoting=True)
    return np.sort(order[: np.count_nonzero(np.abs(upper.diagonal()) > 1e-13)])
