"""Every function that a formula may call. There is no way to call any other.

A new one is one more `Function` in a module's table. A basis, such as a spline, learns its knots
in ``learn`` and returns a `Matrix` from ``apply``. Saved models name these functions and hold their
settings, so neither may change its meaning.
"""

from linkfit.formula import arithmetic, factors, splines, text
from linkfit.formula import arithmetic as constants
from linkfit.formula import arithmetic as operators
from linkfit.formula import factors as cuts
from linkfit.formula.function import Constant, Function

FUNCTIONS: dict[str, Function] = {
    **operators.OPERATORS,
    **arithmetic.FUNCTIONS,
    **text.FUNCTIONS,
    **factors.FUNCTIONS,
    **cuts.CUTS,
    **splines.FUNCTIONS,
    **splines.SMOOTHS,
}
"""Those that give a value for each row."""

CONSTANTS: dict[str, Constant] = constants.CONSTANTS
"""Those that give the same values for all rows."""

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


def usual_name(name: str) -> str:
    """A function's name in the tables, from any of its spellings.

    >>> usual_name("np.where"), usual_name("splines::ns")
    ('ifelse', 'ns')
    """
    module, _, rest = name.partition(".")
    # NumPy's var divides by n where R's divides by n - 1.
    if module in ("np", "numpy", "math") and rest != "var":
        return _NUMPY.get(rest, rest)
    return name.rpartition("::")[2]
