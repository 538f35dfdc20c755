"""Format numbers and headings as journals do.

Nothing that is not 0 prints as 0, and NaN prints as a dash.
"""

from math import floor, inf, isfinite, isnan, log10, nan
from typing import NamedTuple

from linkfit.display import SUPERSCRIPTS

MINUS, TIMES, DASH = "\N{MINUS SIGN}", "\N{MULTIPLICATION SIGN}", "\N{EM DASH}"

_RAISED = str.maketrans("0123456789-", SUPERSCRIPTS)
_SMALLEST, _LARGEST = 1e-4, 1e9
"""Outside these, numbers are written with a power of ten."""


class FormattedEstimate(NamedTuple):
    """An estimate and the ends of its interval, to matching precision."""

    estimate: str
    low: str
    high: str

    @property
    def interval(self) -> str:
        """Such as ``1.40 to 1.59``; a dash if neither end is known."""
        return DASH if self.low == self.high == DASH else f"{self.low} to {self.high}"


def estimate(value: float, digits: int = 2) -> str:
    """Format a number to ``digits`` decimals, or as many as show two significant digits.

    >>> [estimate(v) for v in (1.4921, 0.0456, 0.0001, 2944.6, 1.136e-5, 0, float("inf"))]
    ['1.49', '0.046', '0.00010', '2,945', '1.1×10⁻⁵', '0.00', '∞']
    """  # noqa: RUF002
    return fixed(value, max(_default_decimals(value, digits), _decimals_for(value, 2)))


def with_interval(
    value: float, low: float = nan, high: float = nan, *, ratio: bool = False, digits: int = 2
) -> FormattedEstimate:
    """Format an estimate and its interval, with enough decimals to show the interval's width.

    A ratio's interval that excludes 1 never rounds to 1, and no other interval rounds to 0.

    >>> with_interval(1.4921, 1.4012, 1.5930, ratio=True).interval
    '1.40 to 1.59'
    >>> with_interval(1.00031, 1.00012, 1.00050, ratio=True)
    FormattedEstimate(estimate='1.00031', low='1.00012', high='1.00050')
    >>> with_interval(0.52, 0.27, 0.998, ratio=True).interval
    '0.270 to 0.998'
    """
    width, null = high - low, float(ratio)
    if isfinite(width) and width:
        needed = _decimals_for(2 * width, 2)  # steps of a fifth of the width, at most
    else:
        needed = _decimals_for(value - null, 1 if ratio else 2)
    places = max(_default_decimals(value, digits), needed)
    if ratio and (low > 1 or high < 1):
        nearest = min(abs(low - 1), abs(high - 1))
        places = next((p for p in range(places, places + 3) if round(nearest, p)), places + 3)

    def written(each: float) -> str:
        if _LARGEST <= abs(each) < inf:
            return _scientific(each, needed)
        if not ratio:
            return fixed(each, places)
        # A ratio is read by its leading digits, however far it is from the rest of its row.
        usual = places if each < 1000 else max(_default_decimals(each, digits), needed)
        return fixed(each, max(usual, _decimals_for(each, 2)) if each else 0)

    return FormattedEstimate(*map(written, (value, low, high)))


def correlation_decimals(value: float, usual: int) -> int:
    """Enough decimals that only a correlation of 1 or -1, which is singular, is written as one.

    >>> [correlation_decimals(each, 2) for each in (0.99, -0.99998, 1.0)]
    [2, 5, 2]
    """
    gap = 1 - abs(value)
    return usual if not gap > 1e-12 or round(gap, usual) else _decimals_for(gap, 1)


def fixed(value: float, decimals: int) -> str:
    """Format a number to so many decimals; but one that would round to 0 shows its first digit.

    >>> fixed(1234.5678, 1), fixed(0.0032, 2)
    ('1,234.6', '0.003')
    """
    if isnan(value):
        return DASH
    size, sign = abs(value), MINUS if value < 0 else ""
    if size == inf:
        return f"{sign}∞"
    if size >= _LARGEST or 0 < float(f"{size:.1e}") < _SMALLEST:
        return _scientific(value, decimals if size < 1 else _decimals_for(size, 3))
    if size and not round(size, decimals):
        decimals = _decimals_for(size, 1)
    return f"{sign}{size:,.{min(decimals, 15)}f}"


def short(value: float, digits: int = 3) -> str:
    """Format a value as one would type it, to so many significant digits or else a whole number.

    >>> short(23.238), short(2.0), short(1987.4), short(1 / 3, 4), short(1.7e9 + 0.5)
    ('23.2', '2', '1987', '0.3333', '1700000000')
    """
    is_whole = 10 ** (digits - 1) <= abs(value) < 1e15
    return (f"{value:.0f}" if is_whole else f"{value + 0.0:.{digits}g}").replace("-", MINUS)


def count(value: float) -> str:
    """Format a count or degrees of freedom, with decimals only if it has them.

    >>> count(8400), count(3.456)
    ('8,400', '3.46')
    """
    return fixed(value, 0 if not isfinite(value) or abs(value - round(value)) < 1e-9 else 2)


def percent(share: float, decimals: int = 1) -> str:
    """Format a proportion as a percentage, which reads 0% or 100% only if it is.

    >>> percent(0.3122), percent(0.99996), percent(1)
    ('31.2%', '>99.9%', '100.0%')
    """
    value, least = 100 * share, 10.0**-decimals
    if 0 < value < 100 and not 0 < round(value, decimals) < 100:
        return f"<{least:.{decimals}f}%" if value < 50 else f">{100 - least:.{decimals}f}%"
    return fixed(value, decimals) + ("" if isnan(value) else "%")


def p_value(value: float) -> str:
    """Format a p-value for a table. One that is below .05 never rounds up to it.

    >>> [p_value(v) for v in (0.5912, 0.04996, 0.0004, 1)]
    ['.591', '.04996', '<.001', '>.999']
    """
    if isnan(value):
        return DASH
    if not 0.001 <= value <= 0.999:
        return "<.001" if value < 0.001 else ">.999"
    places = next(p for p in range(3, 18) if value >= 0.05 or round(value, p) < 0.05 or p == 17)
    return f"{value:.{places}f}".removeprefix("0")


def p_phrase(value: float) -> str:
    """Format a p-value for a sentence.

    >>> p_phrase(0.0004), p_phrase(0.0423)
    ('p < .001', 'p = .042')
    """
    text = p_value(value)
    return f"p {text[0]} {text[1:]}" if text[0] in "<>" else f"p = {text}"


def level(share: float) -> str:
    """An interval's level, such as ``95%``."""
    return f"{100 * share:.10g}%"


def superscript(power: int) -> str:
    """A whole number in superscript."""
    return str(power).translate(_RAISED)


def _scientific(value: float, decimals: int) -> str:
    """Format in scientific notation, as precisely as so many decimals, in two digits at least."""
    shown = min(max(decimals + floor(log10(abs(value))), 1), 14)
    mantissa, exponent = f"{value:.{shown}e}".split("e")
    return f"{mantissa.replace('-', MINUS)}{TIMES}10{superscript(int(exponent))}"


def _default_decimals(value: float, digits: int) -> int:
    """The decimals to show by default: two fewer from 1,000 up."""
    return max(digits - 2, 0) if 1000 <= abs(value) < inf else digits


def _decimals_for(value: float, significant: int) -> int:
    """The decimals that show so many significant digits."""
    if not isfinite(value) or value == 0:
        return 0
    return significant - 1 - int(f"{value:.{significant - 1}e}".partition("e")[2])


def capitalise(text: str) -> str:
    """The text with its first letter in upper case, and the rest unchanged."""
    return text[:1].upper() + text[1:]
