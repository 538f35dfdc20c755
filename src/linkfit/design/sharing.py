"""Give the models of several completed tables the same columns.

A spline's knots and the centre of ``scale(x)`` are learned from the rows. Learned again from each
table, they would give each its own meaning of the coefficients, which could then not be pooled.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from linkfit.design.design import Design

_FIRST: ContextVar[Design | None] = ContextVar("shared design", default=None)


@contextmanager
def sharing_columns(design: Design) -> Iterator[None]:
    """Within this block, `with_shared_columns` gives others this design's levels and knots."""
    token = _FIRST.set(design)
    try:
        yield
    finally:
        _FIRST.reset(token)


def with_shared_columns(own: Design) -> Design:
    """The design being shared, if any, with this one's weights and counts of rows."""
    if (first := _FIRST.get()) is None:
        return own
    expressions = {
        key: first.inputs.expressions.get(key, each) for key, each in own.inputs.expressions.items()
    }
    return replace(
        first,
        inputs=replace(own.inputs, expressions=expressions),
        rows_total=own.rows_total,
        rows_used=own.rows_used,
        missing=own.missing,
        estimable=own.estimable,
    )
