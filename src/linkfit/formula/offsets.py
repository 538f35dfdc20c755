"""The ``offset=`` option, which stands for an ``offset()`` term of the main formula."""

from linkfit.formula.parser import parse_expression, parse_formula, quote_name, walk
from linkfit.formula.terms import update_formula


def offset_term(offset: str, *, is_column: bool) -> str:
    """The term for an expression, or for a column's exact name, spaced as in a parsed formula."""
    return f"offset({quote_name(offset) if is_column else parse_expression(offset).text})"


def has_term(formula: str, term: str) -> bool:
    """Whether the right side of a formula mentions a term."""
    return any(node.text == term for node in walk(parse_formula(formula).right))


def add_offset(formula: str, term: str) -> str:
    """Add an offset, unless the formula has it, as it does when a fit is repeated.

    >>> add_offset("y ~ x", "offset(t)"), add_offset("y ~ offset(t) + x", "offset(t)")
    ('y ~ x + offset(t)', 'y ~ offset(t) + x')
    """
    if has_term(formula, term):
        return formula
    parsed = parse_formula(formula)
    if parsed.absorbed:
        return parsed.with_right(f"{parsed.right.text} + {term}")
    return f"{formula} + {term}"


def remove_offset(formula: str, term: str) -> str:
    """Remove an offset, if the formula has it."""
    return update_formula(formula, f". ~ . - {term}") if has_term(formula, term) else formula
