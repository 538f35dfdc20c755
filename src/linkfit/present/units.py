"""Read the unit in a label such as ``Age (years)``, so that sentences can speak in it."""

import re
from typing import NamedTuple

_TIMES = "(?:year|month|week|day|hour|minute|second)s"
_WORDS = (
    rf"(?:\w+[-_ ])?{_TIMES}|(?:(?:kilo|centi|milli)?(?:gram|metre|meter|litre|liter)"
    "|pound|ounce|mile|acre|hectare|dollar|euro|point|degree)s"
)
_SYMBOL = (
    "(?:[kcdmµμunp]?(?:g|m|L|l|mol|Hz|Pa|W|Wh|J|cal|IU|U|Eq)|ms|s|min|hr?|yr|day|lbs?|oz|ft|ha"
    "|mmHg|bpm|ppm|ppb|dB|mph|°[CF]|USD|EUR|GBP)[²³23]?"
)
_WITH_UNIT = re.compile(
    rf"(?P<name>.+?) \((?:in )?(?:(?P<word>{_WORDS}|%)|(?P<symbol>{_SYMBOL}(?:/{_SYMBOL})*))\)"
)
_PERIOD = re.compile(rf"(?:(?:\w+-)|(?:person|patient|policy)[_ ])?{_TIMES}", re.IGNORECASE)


class Measure(NamedTuple):
    """What a variable measures, and in what. Other words in brackets stay part of its name.

    Examples
    --------
    >>> Measure.of("Age (years)").amount("1"), Measure.of("CRP (mg/L)").amount("10")
    ('year of Age', '10 mg/L of CRP')
    >>> Measure.of("Depression (PHQ-9)").amount("5")
    '5 units of Depression (PHQ-9)'
    """

    name: str
    singular: str = "unit"
    plural: str = "units"

    @staticmethod
    def of(label: str) -> "Measure":
        """Split a label that ends with a known unit in brackets."""
        if not (found := _WITH_UNIT.fullmatch(label)):
            return Measure(label)
        if symbol := found["symbol"]:
            return Measure(found["name"], symbol, symbol)
        word = found["word"].replace("%", "percentage points")
        return Measure(found["name"], word[:-1], word)

    @staticmethod
    def of_exposure(label: str) -> "Measure":
        """Like `of`, but a label such as ``person-years`` is itself the unit."""
        return Measure("", label[:-1], label) if _PERIOD.fullmatch(label) else Measure.of(label)

    def amount(self, count: str) -> str:
        """Write an amount to follow "each" or "per", which leave out a count of 1."""
        units = self.singular if count == "1" else f"{count} {self.plural}"
        return f"{units} of {self.name}" if self.name else units

    def value(self, number: str) -> str:
        """Write a value with its unit, if that is known."""
        unit = self.singular if number == "1" else self.plural
        if unit.startswith("percentage point"):
            return f"{number}%"
        return number if self.singular == "unit" else f"{number} {unit}"
