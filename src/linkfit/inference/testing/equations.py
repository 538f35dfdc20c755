"""Read linear equations in the names of coefficients. Nothing is evaluated as Python."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from linkfit.arrays import Floats
from linkfit.errors import FormulaError, listing, suggestion

DEEPEST = 50
"""The most brackets that may be open at once."""

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_UNKNOWN = r"(?:[^\s+\-*/=<>()\[]|\[[^\]]*\]?|(?<=\w)\([^)]*\)?)+"


def no_such_coefficient(name: str, names: Sequence[str]) -> FormulaError:
    """The error for a name that is no coefficient's."""
    levels = [known for known in names if known.partition("[")[0] == name.partition("[")[0]]
    hint = "" if levels else suggestion(name, names)
    hint = hint or f" It has {listing(map(repr, levels or names))}."
    return FormulaError(f"The model has no coefficient {name!r}.{hint}")


def read_equations(text: str, names: Sequence[str]) -> Iterator[tuple[str, Floats]]:
    """Each equation as typed, with its weights on the coefficients and then its value.

    An expression alone is equal to 0, and ``a = b = c`` is two equations.

    >>> list(read_equations("2 * (x - g[a-b]) = x + 1", ["x", "g[a-b]"]))
    [('2 * (x - g[a-b]) = x + 1', array([ 1., -2.,  1.]))]
    """
    sides = _Reader(text, names).sides()
    if len(sides) == 1:
        sides.append(("0", np.zeros(len(names) + 1)))
    for (left, minuend), (right, subtrahend) in pairwise(sides):
        weights, value = minuend[:-1] - subtrahend[:-1], subtrahend[-1] - minuend[-1]
        yield f"{left} = {right}", np.append(weights, value)


class _Reader:
    """Recursive descent. A value is a weight for each coefficient, and then a constant.

    Names hold signs, brackets and spaces, so they are found by trying the model's own, the
    longest first.
    """

    def __init__(self, text: str, names: Sequence[str]) -> None:
        self.text, self.names, self.at = text, list(names), 0
        spelled = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        self.name = rf"(?:{spelled})(?![\w.:~\[(])" if names else "(?!)"

    def sides(self) -> list[tuple[str, Floats]]:
        sides: list[tuple[str, Floats]] = []
        while not sides or self._take("==?"):
            start, value = self.at, self._sum(0)
            sides.append((self.text[start : self.at].strip(), value))
        if self._take("[<>!]"):
            raise self._error("has an inequality, but tests are two-sided. Write it with =.")
        if self.text[self.at :].strip():
            raise self._unexpected("+, -, *, / or =")
        return sides

    def _sum(self, depth: int) -> Floats:
        value = self._product(depth)
        while sign := self._take("[-+]"):
            value = value + self._product(depth) * (-1 if sign == "-" else 1)
        return value

    def _product(self, depth: int) -> Floats:
        value = self._factor(depth)
        while operator := self._take("[*/]"):
            other = self._factor(depth)
            if other[:-1].any() and (operator == "/" or value[:-1].any()):
                raise self._error(
                    "is not linear. Multiply and divide coefficients by numbers only."
                )
            if operator == "/":
                value = value / other[-1]
            else:
                value = other * value[-1] if other[:-1].any() else value * other[-1]
        return value

    def _factor(self, depth: int) -> Floats:
        if depth > DEEPEST:
            raise self._error(f"has more than {DEEPEST} brackets open at once.")
        sign = -1.0 if self._take(r"[-+]") == "-" else 1.0
        value = np.zeros(len(self.names) + 1)
        if name := self._take(self.name):
            value[self.names.index(name)] = sign
        elif number := self._take(_NUMBER):
            name = self._take(self.name)  # car's way to write a product: 2 x
            value[self.names.index(name) if name else -1] = sign * float(number)
        elif self._take(r"\("):
            value = sign * self._sum(depth + 1)
            if not self._take(r"\)"):
                raise self._unexpected("a closing bracket")
        elif unknown := self._take(_UNKNOWN):
            raise no_such_coefficient(unknown, self.names)
        else:
            raise self._unexpected("a coefficient or a number")
        return value

    def _take(self, pattern: str) -> str:
        found = re.compile(rf"\s*({pattern})").match(self.text, self.at)
        if not found:
            return ""
        self.at = found.end()
        return found[1]

    def _unexpected(self, wanted: str) -> FormulaError:
        rest = self.text[self.at :].strip()
        return self._error(f"needs {wanted} {f'before {rest!r}' if rest else 'at its end'}.")

    def _error(self, problem: str) -> FormulaError:
        return FormulaError(f"The hypothesis {self.text!r} {problem}")
