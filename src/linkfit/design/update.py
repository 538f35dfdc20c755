"""Change a formula by another that refers to it."""

from linkfit.design import limits
from linkfit.design.parser import parse_formula
from linkfit.design.syntax import Chain, Dot, Formula, Node, Prefix, walk
from linkfit.design.terms import expand, has_dot
from linkfit.errors import FormulaError


def update_formula(old: str, change: str) -> str:
    """Change a formula as R's ``update`` does: a ``.`` is what stood on that side before.

    >>> update_formula("y ~ x * g", ". ~ . - x:g + z")
    'y ~ x + g + z'
    >>> update_formula("y ~ x", "log(.) ~ .")
    'log(y) ~ x'
    """
    before, after = parse_formula(old), parse_formula(change)
    if has_dot(before):
        raise FormulaError(f"Spell out the '.' in {old!r} before updating it.")
    left = before.left.text if before.left else ""
    if after.left is not None and not isinstance(after.left, Dot):
        needs_group = isinstance(before.left, Chain | Prefix) and isinstance(after.left, Chain)
        left = _filled(after, after.left, f"({left})" if needs_group else left)
    right = _filled(after, after.right, f"({before.right.text})")
    formula = parse_formula(f"{left} ~ {right}".strip())
    return f"{formula.left.text if formula.left else ''} ~ {expand(formula).text}".strip()


def _filled(formula: Formula, side: Node, filling: str) -> str:
    """One side as it was typed, with its dots replaced."""
    end = len(formula.typed)
    if side is formula.left:
        end = formula.typed.rindex("~", 0, formula.right.start)
    dots = [node.start for node in walk(side) if isinstance(node, Dot)]
    limits.check(len(dots) * len(filling), limits.CHARACTERS, "The formula has {} characters")
    starts = [side.start, *(dot + 1 for dot in dots)]
    pieces = (formula.typed[low:high] for low, high in zip(starts, [*dots, end], strict=True))
    return filling.join(pieces).strip()
