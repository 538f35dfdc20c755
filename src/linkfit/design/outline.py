"""What can be told of a variable before the functions around it are learned.

``scale(x)`` is missing just where ``x`` is, and ``factor(k)`` has the levels of ``k`` under other
names. So the complete rows, and the levels in them, are counted in the pass that learns those
functions, and without evaluating them.
"""

import numpy as np

from linkfit.data.columns import FACTOR_KINDS, Factor
from linkfit.design.expression import Applied, Expression, Fixed, is_matrix
from linkfit.design.functions import FUNCTIONS, usual_name
from linkfit.design.summaries.tally import Tally
from linkfit.design.syntax import Call, Node, ungrouped

_STAND_INS = {"levels": "(levels)", "rows": "(+)"}


def outline(expression: Expression) -> Expression:
    """An expression with the same label, complete rows and `core`, and no more than that needs."""
    if (keeps := _keeps(expression)) is None:
        return expression
    assert isinstance(expression, Applied)
    inner = core(expression) if keeps == "levels" else expression.operands[0]
    return stand_in(expression.label, keeps, inner)


def likely_outline(node: Node) -> tuple[str, Node] | None:
    """What a call keeps of which node inside it, if learning it brings no surprise."""
    function = FUNCTIONS.get(usual_name(node.function)) if isinstance(node, Call) else None
    if function is None or function.keeps is None:
        return None
    assert isinstance(node, Call)
    inner = ungrouped(function.match(node.arguments)[0][0])
    deeper = likely_outline(inner)
    return deeper if deeper and deeper[0] == function.keeps == "levels" else (function.keeps, inner)


def can_stand_in(keeps: str, inner: Expression) -> bool:
    """Whether a function that keeps rows or levels could take this operand at all."""
    is_column = not isinstance(inner, Fixed) and not is_matrix(inner)
    return is_column and (keeps == "levels" or inner.kind not in FACTOR_KINDS)


def stand_in(label: str, keeps: str, inner: Expression) -> Applied:
    """The outline of a function that keeps the rows or the levels of an expression."""
    return Applied(
        label, "text" if keeps == "levels" else "number", _STAND_INS[keeps], (inner,), {}
    )


def core(expression: Expression) -> Expression:
    """What is left when the functions that only rename and reorder its levels are taken off."""
    while isinstance(expression, Applied) and _keeps(expression) == "levels":
        expression = expression.operands[0]
    return expression


def relabelled(expression: Expression, levels: tuple[str, ...]) -> Factor:
    """What functions that keep levels make of each of these levels of the innermost operand."""
    if not isinstance(expression, Applied) or FUNCTIONS[expression.function].keeps != "levels":
        return Factor(np.arange(len(levels)), levels)
    return _applied(expression, relabelled(expression.operands[0], levels))


def tally_from_core(expression: Expression, tally: Tally) -> Tally:
    """An expression's tally, given that of its `core`."""
    if not isinstance(expression, Applied) or _keeps(expression) != "levels":
        return tally
    inner = tally_from_core(expression.operands[0], tally)
    used = np.flatnonzero(inner.counts)
    factor = _applied(expression, Factor(used, inner.levels))
    counts = factor.weighted_counts(inner.counts[used].astype(np.float64))
    return Tally(expression.label, factor.kind, factor.levels, counts)


def _applied(expression: Applied, operand: Factor) -> Factor:
    value = FUNCTIONS[expression.function].apply(operand, **expression.settings)
    assert isinstance(value, Factor)
    return value


def _keeps(expression: Expression) -> str | None:
    if not isinstance(expression, Applied):
        return None
    leaves_out_levels = None in (expression.settings.get("labels") or ())
    may_overflow = expression.function == "poly" and "norms" not in expression.settings
    return None if leaves_out_levels or may_overflow else FUNCTIONS[expression.function].keeps
