"""Linear hypotheses about the coefficients: parse them, estimate them and test them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import inf, isnan, nan
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import qr

from linkfit import display, formatting
from linkfit.arrays import Floats, Integers
from linkfit.display import Displayed, TextTable, number
from linkfit.errors import (
    FormulaError,
    NotApplicableError,
    OptionError,
    counted,
    listing,
    suggestion,
)
from linkfit.fitting.fit import Fit, check_fits
from linkfit.fitting.uncertainty import Quantity
from linkfit.inference.coefficients import exponentiate_table, table_attributes
from linkfit.inference.posterior.draws import posterior_of
from linkfit.inference.testing.wald import TestResult, Wald, check_testable

_FORMS = "an equation such as 'a - b = 0', a dict of weights, a row of weights, or a list of those"


DEEPEST = 50
"""The most brackets that may be open at once."""

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_UNKNOWN = r"(?:[^\s+\-*/=<>()\[]|\[[^\]]*\]?|(?<=\w)\([^)]*\)?)+"


@dataclass(frozen=True, repr=False, eq=False)
class PosteriorContrasts(Displayed):
    """What `contrast` gives for a posterior."""

    table: pd.DataFrame
    """The columns of ``tidy``, and the ``probability`` that each left side exceeds its right."""

    level: float
    exponentiated: bool

    @staticmethod
    def of(
        fit: Fit, parsed: "Hypotheses", level: float, *, exponentiate: bool
    ) -> "PosteriorContrasts":
        """Summarise each combination over the draws, then exponentiate the summary if asked."""
        draws, _ = posterior_of(fit)
        quantity = Quantity.linear(parsed.weights @ fit.coefficients.combinations)
        found = draws.summarise(quantity, level)
        above = (draws.of_quantity(quantity) > parsed.values[:, None]).mean(axis=1)
        columns = {**found._asdict(), "probability": above, **draws.diagnostics(quantity)}
        table = pd.DataFrame({"term": parsed.labels, **columns})
        table.attrs.update(table_attributes(fit, level), exponentiated=False)
        return PosteriorContrasts(
            exponentiate_table(table) if exponentiate else table, level, exponentiate
        )

    def blocks(self) -> Iterator[str | TextTable]:
        mean = "exp(Mean)" if self.exponentiated else "Mean"
        rows = [
            [term, number(estimate), number(sd), f"{number(low)} to {number(high)}", f"{above:.3f}"]
            for term, estimate, sd, low, high, above, *_ in self.table.itertuples(index=False)
        ]
        yield TextTable(
            ["", mean, "SD", f"{formatting.level(self.level)} HDI", "P(left > right)"], rows
        )


@dataclass(frozen=True, repr=False, eq=False)
class Contrasts(Displayed):
    """Linear hypotheses, tested singly in `table` and jointly by the other fields."""

    table: pd.DataFrame
    """One row for each hypothesis, with the columns of ``tidy``."""

    test: str
    """``"Wald"`` for a chi-square, ``"Wald F"``, or why there is no joint test."""

    statistic: float
    df: float
    p_value: float

    df_resid: float
    """The degrees of freedom of the t and F tests; infinite for z and chi-square. With clusters
    they are the F test's, and each t test has its own in the table's ``df``."""

    level: float
    exponentiated: bool
    errors: str | None
    """A description of the standard errors, unless they are model-based."""

    def blocks(self) -> Iterator[str | TextTable]:
        estimate = "exp(Estimate)" if self.exponentiated else "Estimate"
        test = "z" if self.df_resid == inf else "t"
        tests = [test, "df", "p"] if "df" in self.table else [test, "p"]
        header = ["", estimate, "Std. error", *tests, f"{formatting.level(self.level)} interval"]
        yield TextTable(header, [_cells(*row) for row in self.table.itertuples(index=False)])
        if isnan(self.statistic):
            yield f"No joint test: {self.test.removeprefix('none: ')}."
        elif len(self.table) > 1:
            name, df = "chi-square", f"{counted(self.df, 'degree')} of freedom"
            if self.df_resid < inf:
                name, df = "F", f"{self.df} and {round(self.df_resid, 2):,.10g} degrees of freedom"
            p = display.p_value(self.p_value)
            yield f"Joint Wald test: {name} {number(self.statistic)} on {df}, p {p}."
        if self.errors:
            yield f"Standard errors: {self.errors}."


def contrast(
    fit: Fit,
    hypotheses: object,
    *,
    equals: object = None,
    level: float = 0.95,
    exponentiate: bool = False,
) -> Contrasts | PosteriorContrasts:
    """Estimate linear combinations of the coefficients, and test them singly and jointly.

    Parameters
    ----------
    fit
        A fitted model. Its robust or survey standard errors are used, if it has them.
    hypotheses
        An equation in the coefficients' names, such as ``"a[q] - a[r] = 0"``; a dict of weights
        by name; a row of weights in the order of ``coef``; or several of these, as a list, a
        matrix, a DataFrame, or a dict by label.
    equals
        For hypotheses given as weights, their value or values. The default is 0.
    level
        The coverage of each interval. Neither intervals nor p-values are adjusted for their number.
    exponentiate
        Whether to give estimates and intervals as ratios. Standard errors stay on the link scale.

    Returns
    -------
    Contrasts
        ``table`` has a row for each hypothesis, whose ``estimate`` is the left side less the
        right, leaving out constants. ``statistic``, ``df`` and ``p_value`` are the joint test's.
        A posterior has no tests: its table has the ``probability`` that the left side is larger.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("breaks ~ wool + tension", lf.datasets.load("warpbreaks"), family="poisson")
    >>> lf.contrast(m, ["tension[M] = tension[H]", "wool[B] = -0.1"])
                             Estimate  Std. error       z       p         95% interval
    tension[M] = tension[H]   0.19717    0.068333   2.885  0.00391    0.06324 to 0.3311
    wool[B] = -0.1           -0.20599    0.051571  -2.055   0.0399  -0.3071 to -0.1049
    <BLANKLINE>
    Joint Wald test: chi-square 12.55 on 2 degrees of freedom, p 0.00188.
    """
    check_fits("lf.contrast", [fit])
    with fit.model.rows.numerical_context():
        parsed = Hypotheses.of(hypotheses, equals, fit.coefficients.names)
        _check_estimated(fit, parsed)
        if fit.can("posterior"):
            return PosteriorContrasts.of(fit, parsed, level, exponentiate=exponentiate)
        check_testable(fit)
        wald, combinations = Wald(fit), parsed.weights @ fit.coefficients.combinations
        table = _test_each(wald, parsed, combinations, level)
        chosen = parsed.independent()
        joint = (
            TestResult("none: the hypotheses contradict each other")
            if chosen is None
            else wald.test(combinations[chosen], parsed.values[chosen])
        )
    table = exponentiate_table(table) if exponentiate else table
    errors = None if fit.errors is None else str(fit.errors)
    if isnan(joint.statistic):
        joint = joint._replace(df_resid=fit.uncertainty.test_df)
    return Contrasts(table, *joint, level, exponentiate, errors)


def _check_estimated(fit: Fit, parsed: "Hypotheses") -> None:
    used = parsed.weights.any(axis=0) & fit.coefficients.aliased
    if used.any():
        names = [repr(fit.coefficients.names[place]) for place in np.flatnonzero(used)]
        raise NotApplicableError(
            f"The data cannot tell {listing(names)} from other coefficients, and a hypothesis on "
            "an aliased coefficient cannot be tested. Remove the redundant terms from the model."
        )


def _test_each(
    wald: Wald, parsed: "Hypotheses", combinations: Floats, level: float
) -> pd.DataFrame:
    """Build the table of estimates, with a separate test of each hypothesis."""
    fit = wald.fit
    quantity = Quantity.linear(combinations)
    estimate, *spread = fit.uncertainty.summarise(quantity, level)
    signs = fit.solution.limit_signs(combinations)
    estimate[signs != 0] = signs[signs != 0] * inf
    usable = [wald.obstacle(row[None]) is None for row in combinations]
    error, low, high = np.where(usable, spread, nan)
    statistic = (estimate - parsed.values) / error
    return pd.DataFrame(
        {
            "term": parsed.labels,
            "estimate": estimate,
            "std_error": error,
            **fit.normal.tests(quantity, statistic),
            "conf_low": low,
            "conf_high": high,
        }
    )


def _cells(term: str, estimate: float, error: float, statistic: float, *rest: float) -> list[str]:
    *df, p, low, high = rest
    if isnan(error):
        return [term, number(estimate, 5), *[""] * (4 + len(df))]
    tested = [number(statistic), *(f"{each:,.1f}" for each in df), display.p_value(p)]
    interval = f"{number(low)} to {number(high)}"
    return [term, number(estimate, 5), number(error, 5), *tested, interval]


class _Hypothesis(NamedTuple):
    """One hypothesis, as the user gave it."""

    label: str | None
    weights: Floats
    value: float | None = None
    """None unless an equation has stated it."""


@dataclass(frozen=True)
class Hypotheses:
    """The linear hypotheses ``weights @ coefficients == values``."""

    labels: list[str]
    weights: Floats
    values: Floats

    @staticmethod
    def of(given: object, equals: object, names: Sequence[str]) -> "Hypotheses":
        """Read hypotheses. ``equals`` has the values of those that are given as weights."""
        rows = list(_read_hypotheses(given, names))
        if not rows:
            raise OptionError(f"There is no hypothesis to test. Give {_FORMS}.")
        values = _values(rows, equals)
        labels = [
            row.label or _format_equation(row.weights, value, names)
            for row, value in zip(rows, values, strict=True)
        ]
        for label, row, value in zip(labels, rows, values, strict=True):
            if not np.isfinite([*row.weights, value]).all():
                raise OptionError(f"The hypothesis {label!r} has a missing or infinite number.")
            if not row.weights.any():
                raise OptionError(f"The hypothesis {label!r} gives no coefficient any weight.")
        return Hypotheses(labels, np.array([row.weights for row in rows]), values)

    def independent(self) -> Integers | None:
        """The indices of independent hypotheses that imply the rest; None if they contradict."""
        chosen = _independent_rows(self.weights)
        consistent = len(_independent_rows(np.column_stack([self.weights, self.values]))) == len(
            chosen
        )
        return chosen if consistent else None


def _read_hypotheses(given: Any, names: Sequence[str]) -> Iterator[_Hypothesis]:
    if isinstance(given, str):
        for label, row in read_equations(given, names):
            yield _Hypothesis(label, row[:-1], row[-1])
    elif isinstance(given, pd.DataFrame):
        for key, weights in given.iterrows():
            yield _Hypothesis(key if isinstance(key, str) else None, _by_name(weights, names))
    elif isinstance(given, Mapping | pd.Series):
        if len(given) and all(isinstance(weight, Real) for _, weight in given.items()):
            yield _Hypothesis(None, _by_name(given, names))
            return
        for key, inner in given.items():
            yield from (row._replace(label=str(key)) for row in _read_hypotheses(inner, names))
    elif not pd.api.types.is_list_like(given, allow_sets=False):
        raise OptionError(f"A hypothesis must be {_FORMS}, not {given!r}.")
    elif (items := list(given)) and all(isinstance(item, Real) for item in items):
        if len(items) != len(names):
            raise OptionError(
                f"A row of weights needs one for each of the {counted(len(names), 'coefficient')}, "
                f"in the order of coef, but it has {len(items)}. A dict can leave some out."
            )
        yield _Hypothesis(None, np.array(items, dtype=float))
    else:
        for item in items:
            yield from _read_hypotheses(item, names)


def _by_name(given: Any, names: Sequence[str]) -> Floats:
    weights = np.zeros(len(names))
    for name, weight in given.items():
        if name not in names:
            raise no_such_coefficient(str(name), names)
        if not isinstance(weight, Real):
            raise OptionError(f"The weight of {name!r} must be a number, not {weight!r}.")
        weights[names.index(name)] += float(weight)
    return weights


def _values(rows: Sequence[_Hypothesis], equals: object) -> Floats:
    if equals is None:
        return np.array([row.value or 0.0 for row in rows])
    if any(row.value is not None for row in rows):
        raise OptionError("equals is for weights. Write an equation's value in it, as in 'x = 1'.")
    try:
        return np.broadcast_to(np.asarray(equals, dtype=float), len(rows))
    except (TypeError, ValueError):
        wanted = f"a number, or a list of {counted(len(rows), 'number')}"
        raise OptionError(f"equals must be {wanted}, not {equals!r}.") from None


def _format_equation(weights: Floats, value: float, names: Sequence[str]) -> str:
    """Write a hypothesis given by weights as an equation."""
    terms = (
        f"{'-' if weight < 0 else '+'} {'' if abs(weight) == 1 else f'{abs(weight):g} * '}{name}"
        for name, weight in zip(names, weights, strict=True)
        if weight
    )
    left = re.sub(r"^\+ |(?<=^-) ", "", " ".join(terms))
    return f"{left or 0} = {value:g}"


def _independent_rows(rows: Floats) -> Integers:
    """The indices of a basis among the rows, whatever the units of rows and columns."""
    used = rows[:, rows.any(axis=0)]
    used = used / np.abs(used).max(axis=0)
    upper, order = qr(used.T / np.linalg.norm(used, axis=1), mode="r", pivoting=True)
    return np.sort(order[: np.count_nonzero(np.abs(upper.diagonal()) > 1e-13)])


def no_such_coefficient(name: str, names: Sequence[str]) -> FormulaError:
    """Build the error for an unknown coefficient name."""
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
    sides = _EquationParser(text, names).sides()
    if len(sides) == 1:
        sides.append(("0", np.zeros(len(names) + 1)))
    for (left, minuend), (right, subtrahend) in pairwise(sides):
        weights, value = minuend[:-1] - subtrahend[:-1], subtrahend[-1] - minuend[-1]
        yield f"{left} = {right}", np.append(weights, value)


class _EquationParser:
    """A recursive-descent parser. Each value is a weight for each coefficient, then a constant.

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
