"""The registry of functions that a formula may call. No other function can be called.

To add one, put a `Function` in the table of the module for its topic. A basis, such as a spline,
learns its knots in ``learn`` and returns a `Matrix` from ``apply``. Saved models store these
functions' names and settings, so the meaning of neither may change.
"""

from linkfit.formula import arithmetic, factors, splines, text
from linkfit.formula.function import ConstantFunction, Function

COMPUTED = "(computed)"
"""Calls a function that a tool supplies. No formula can name it, and no saved model can hold it."""

FUNCTIONS: dict[str, Function] = {
    COMPUTED: Function(lambda *values, function: function(*values), is_valid=lambda **_: False),
    **arithmetic.OPERATORS,
    **arithmetic.FUNCTIONS,
    **text.FUNCTIONS,
    **factors.FUNCTIONS,
    **splines.FUNCTIONS,
}
"""The functions that give a value for each row. Names in parentheses are internal."""

CONSTANTS: dict[str, ConstantFunction] = arithmetic.CONSTANTS
"""The functions that give the same values for all rows."""

_NUMPY = {
    "absolute": "abs",
    "arccos": "acos",
    "arccosh": "acosh",
    "arcsin": "asin",
    "arcsinh": "asinh",
    "arctan": "atan",
    "arctanh": "atanh",
    "ceil": "ceiling",
    "isnan": "is.na",
    "maximum": "pmax",
    "minimum": "pmin",
    "where": "ifelse",
}


def canonical_name(name: str) -> str:
    """Translate a function's name, which may be NumPy's or have a package prefix, to its key.

    >>> canonical_name("np.where"), canonical_name("splines::ns")
    ('ifelse', 'ns')
    """
    module, _, rest = name.partition(".")
    # NumPy's var divides by n where R's divides by n - 1.
    if module in ("np", "numpy", "math") and rest != "var":
        return _NUMPY.get(rest, rest)
    return name.rpartition("::")[2]
