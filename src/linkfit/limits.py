"""Limits on the size of a formula and its model. Each is checked before anything is allocated."""

from linkfit.errors import LimitError

CHARACTERS = 200_000
"""The most characters in one formula."""

NESTING = 40
"""The deepest nesting of parentheses, calls and signs."""

COEFFICIENTS = 5_000
"""The most coefficients in all the formulas of a model. Their covariance alone takes 200 MB."""

TERMS = 5_000
"""The most terms in one formula, at any stage of its expansion."""

PRODUCTS = 1_000_000
"""The most pairs of terms multiplied, repeats included, while one formula is expanded."""

VALUES = 10_000
"""The most values in one list or sequence, and the most levels that occur in one factor."""

FIXED_VALUES = 200_000
"""The most values in all the lists and sequences of one formula."""

IDENTIFIER_LEVELS, IDENTIFIER_SHARE = 200, 0.9
"""A factor with more levels than this, and more than this share of a level per row, is an ID."""

GROUPS = 5_000_000
"""The most levels in a grouping of random or absorbed effects."""

GROUP_EFFECTS = 30
"""The most random effects for each level of one grouping. Their covariance has 465 parameters."""

CROSSED_EFFECTS = 6_000
"""The most connected random effects outside the largest grouping and those that contain it.

They are solved for together, in 290 MB and a time that grows with the cube of their number.
"""

CONDITIONAL_EFFECTS = 3_000
"""The most random effects in a conditional average, whose standard error needs them jointly."""

WITHIN_CELLS = 250_000_000
"""The most rows times slopes and sets of absorbed effects, which are all held in memory: 2 GB."""

EXACT_RANK = 5_000
"""The most levels outside the largest of three or more absorbed sets, for their exact rank."""

DUMMY_EFFECTS = 2_000
"""The most absorbed levels that are given dummy columns, for their uncertainty or leverage."""

UNSTRUCTURED_TIMES = 50
"""The most distinct times in an unstructured working correlation. They make 1,225 parameters."""

TIME_PAIRS = 10_000_000
"""The most distinct pairs of times, within clusters, from which an AR(1) correlation is fitted."""

SEPARATED_PAIRS = 10_000_000
"""The most pairs of a case and a control in a matched set that is completely separated."""

DEGREE = 25
"""The highest degree of a polynomial or a spline."""

SPLINE_COLUMNS = 200
"""The most columns of one spline."""

KNOT_VALUES = 2**20
"""The most distinct values from which a smooth's knots are placed. More are sampled."""


ABSORB_LEVELS = "To give each of many groups its own intercept, absorb them, as in y ~ x | group."
"""The remedy for a factor that has too many levels."""


def identifies_rows(levels: int, rows: float) -> bool:
    """Whether a factor has so many levels that it is an ID."""
    return levels > max(IDENTIFIER_LEVELS, IDENTIFIER_SHARE * rows)


def check(count: float, limit: int, what: str, remedy: str = "") -> None:
    """Refuse a count that is past its limit. ``what`` has a ``{}`` where the limit goes."""
    if count > limit:
        raise LimitError(sentence(limit, what, remedy))


def sentence(limit: int, what: str, remedy: str = "") -> str:
    """The message that `check` raises."""
    said = f"more than {limit:,}".join(what.rsplit("{}", 1))
    return f"{said}, which is linkfit's limit. {remedy}".strip()
