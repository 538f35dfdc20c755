"""How large a formula and its model may be. Each limit is checked before anything is allocated."""

from linkfit.errors import LimitError

CHARACTERS = 200_000
"""In one formula."""

NESTING = 40
"""Parentheses, calls and signs inside one another."""

COEFFICIENTS = 5_000
"""In all the formulas of a model. Their covariance alone takes 200 MB."""

TERMS = 5_000
"""In one formula, at any stage of multiplying it out."""

PRODUCTS = 1_000_000
"""Pairs of terms multiplied, repeats included, in the course of multiplying one formula out."""

VALUES = 10_000
"""In one list or sequence; and the levels that occur in one factor."""

FIXED_VALUES = 200_000
"""In all the lists and sequences of one formula."""

IDENTIFIER_LEVELS, IDENTIFIER_SHARE = 200, 0.9
"""A factor with more levels than this, and more than this share of a level per row, is an ID."""

DEGREE = 25
"""Of a polynomial or a spline."""

SPLINE_COLUMNS = 200
"""Of one spline."""

KNOT_VALUES = 2**20
"""The different values of a variable from which a smooth's knots are placed. More are sampled."""


def identifies_rows(levels: int, rows: float) -> bool:
    """Whether a factor has so many levels that it is an ID."""
    return levels > max(IDENTIFIER_LEVELS, IDENTIFIER_SHARE * rows)


def check(count: float, limit: int, what: str, remedy: str = "") -> None:
    """Refuse a count that is past its limit. ``what`` has a ``{}`` where the limit goes."""
    if count > limit:
        raise LimitError(sentence(limit, what, remedy))


def sentence(limit: int, what: str, remedy: str = "") -> str:
    """The words of `check`."""
    said = f"more than {limit:,}".join(what.rsplit("{}", 1))
    return f"{said}, which is linkfit's limit. {remedy}".strip()
