"""What readers see in place of the names of variables, terms and coefficients."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

from linkfit.design.model_matrix import ColumnInfo, Part, Term, TermVariable
from linkfit.errors import OptionError, type_name
from linkfit.families import base
from linkfit.fitting.fit import Fit
from linkfit.fitting.statistics import Coefficient
from linkfit.formatting import TIMES, raised
from linkfit.formula.expressions import Applied, Expression, Fixed, Raw
from linkfit.formula.values import contrast_names
from linkfit.inference.coefficients import ratio_of

CROSS = f" {TIMES} "
"""What joins the members of an interaction."""

_CURVES = ("ns(", "bs(", "poly(")
_SPELLINGS = {"_": " ", "zero ": "zero-", "quasi": "quasi-"} | {
    name: name.capitalize() for name in ("poisson", "gaussian", "tweedie")
}
_SAME_VARIABLE = ("factor", "as.factor", "ordered", "relevel", "C")
_AS_FACTOR = re.compile(
    rf"(?:{'|'.join(map(re.escape, _SAME_VARIABLE))})\((?P<inner>.*)\)(?P<level>\[.*\])?", re.DOTALL
)
_COLUMN = re.compile(r"(?:`(?P<quoted>[^`]+)`|(?P<plain>[\w.]+))(?:,.*)?", re.DOTALL)
_TRENDS = ("linear", "quadratic", "cubic")


class Piece(NamedTuple):
    """One predictor's share in a coefficient."""

    predictor: str
    """Its key in `Part.predictors`."""

    detail: str | None
    """Which of its columns this is: a level, a contrast, or a place in a basis."""


@dataclass(frozen=True)
class Labels:
    """A fit's names in words: the user's own labels, else the data's, else the names tidied.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.lm("bwt ~ factor(race) + log(lwt) + I(age^2)", lf.datasets.load("birthwt"))
    >>> labels = Labels.of(m, {"race": "Race", "factor(race)[2]": "Black", "age": "Age"})
    >>> [labels.coefficient(item) for item in m.coefficients]
    ['Intercept', 'Race: Black', 'Race: 3', 'log(lwt)', 'Age²']
    """

    fit: Fit
    given: Mapping[str, str]
    """Labels by the name of a column, a term, a coefficient, or a level as in ``sex[male]``."""

    @staticmethod
    def of(fit: Fit, labels: Mapping[str, str] | None = None) -> "Labels":
        """The labels of a fit. The user's come before those of an SPSS or Stata file."""
        given = checked_labels(labels)
        levels = {by_column(name): text for name, text in given.items() if name.endswith("]")}
        return Labels(fit, {**fit.design.labels, **levels, **given})

    @property
    def response(self) -> str:
        """The label of the left side."""
        return self.variable(self.fit.design.response.label)

    def variable(self, name: str) -> str:
        """The label of a column, or of a predictor such as ``factor(race)`` or ``log(age)``."""
        expression = self.fit.design.inputs.expressions.get(name)
        return self.given.get(name, name if expression is None else self._spelled(expression))

    def level(self, name: str, level: str) -> str:
        """The label of one level of a column or a predictor."""
        expression = self.fit.design.inputs.expressions.get(name)
        names = [name, _core(expression).label] if expression else [name]
        keys = (f"{each}[{level}]" for each in names)
        return next((self.given[key] for key in keys if key in self.given), level)

    def term(self, term: Term) -> str:
        """The label of a term, with a cross between the members of an interaction."""
        words = [self.variable(name) for name in term.factors]
        if term.smooth and words[0] == term.label:  # its options are no part of its name
            words[0] = self.given.get(term.smooth.name, term.smooth.name)
        return self.given.get(term.label, CROSS.join(words))

    def coefficient(self, item: Coefficient) -> str:
        """A label that stands alone, such as ``Race: Black``, but without its `group`."""
        words = (
            self.variable(name) + ("" if detail is None else f": {detail}")
            for name, detail in self.pieces(item)
        )
        return self.own(item) or CROSS.join(words) or item.column.name

    def own(self, item: Coefficient) -> str | None:
        """The label that was given to this very coefficient, if any.

        The name of a level, such as ``sex[male]``, labels the level even if a coefficient has it.
        """
        levels = {f"{name}[{level}]" for name, level in item.column.levels}
        keys = (name for name in (item.name, item.column.name) if name not in levels)
        return next((self.given[key] for key in keys if key in self.given), None)

    def pieces(self, item: Coefficient) -> tuple[Piece, ...]:
        """What a coefficient multiplies: nothing, for an intercept, a threshold or a smooth."""
        return self._pieces.get((item.predictor.part, item.column), ())

    def group(self, predictor: base.Predictor) -> str:
        """The heading of one linear predictor's coefficients; empty if there is only one."""
        family, response = self.fit.family, self.fit.design.response
        if predictor.part is None:
            return "Thresholds"
        if family.kind.is_categorical and not family.ordered:
            first = self.level(response.label, (family.classes(response) or ("",))[0])
            return f"{self.level(response.label, predictor.name)} vs. {first}"
        return predictor.heading or "Mean part" * (len(self.fit.design.parts) > 1)

    @cached_property
    def _pieces(self) -> dict[tuple[str | None, ColumnInfo], tuple[Piece, ...]]:
        return {
            (name, part.columns[index]): pieces
            for name, part in self.fit.design.parts.items()
            for term in part.terms
            if not term.smooth
            for index, pieces in zip(term.columns, self._columns(part, term), strict=True)
        }

    def _columns(self, part: Part, term: Term) -> Iterator[tuple[Piece, ...]]:
        choices = [
            [Piece(name, each) for each in self._details(part.predictors[name], term)]
            for name in reversed(term.factors)  # the first predictor varies fastest
        ]
        return (pieces[::-1] for pieces in product(*choices))

    def _details(self, predictor: TermVariable, term: Term) -> list[str] | list[None]:
        name, levels = predictor.label, predictor.levels
        if levels is None:
            return [None] if predictor.width == 1 else [str(k + 1) for k in range(predictor.width)]
        if name in term.indicators:
            return [self.level(name, level) for level in levels]
        if predictor.contrast == "poly":
            degrees = range(1, len(levels))
            return [_TRENDS[k - 1] if k <= len(_TRENDS) else f"degree {k}" for k in degrees]
        against = {"sum": " vs. mean", "helmert": " vs. earlier"}.get(predictor.contrast, "")
        return [
            self.level(name, each) + against for each in contrast_names(predictor.contrast, levels)
        ]

    def _spelled(self, expression: Expression) -> str:
        """Simple calls are rebuilt around their column's label. The rest stay as typed."""
        if expression.label in self.given:
            return self.given[expression.label]
        core = _core(expression)
        if not isinstance(core, Applied):
            return self.given.get(core.label, core.label)
        inner = [self._spelled(operand) for operand in core.operands]
        match core.settings.get("symbols"), core.operands:
            case ("^",), (Raw(), Fixed(scalars=(float() as power,))) if power.is_integer():
                return (inner[0] if inner[0].isidentifier() else f"({inner[0]})") + raised(
                    int(power)
                )
            case (symbol,), (Raw(), Raw() | Fixed(scalars=(_,))):
                return f" {TIMES if symbol == '*' else symbol} ".join(inner)
            case None, (Raw() as raw,) if raw.label in self.given and _is_plain_call(core):
                return f"{core.function}({inner[0]})"
        return core.label


def main_heading(fit: Fit, beside: Iterable[Fit]) -> str:
    """The heading of a fit's only formula, when it is shown beside fits that have several."""
    alike = (each for each in beside if each.family.kind == fit.family.kind)
    headings = (
        Labels(each, {}).group(each.family.predictors[0])
        for each in alike
        if len(each.design.parts) > 1
    )
    return next(headings, "")


def ratio_name(fit: Fit, predictor: base.Predictor, *, short: bool = False) -> str | None:
    """What a predictor's exponentiated coefficients are called; None if they mean nothing.

    >>> import linkfit as lf
    >>> m = lf.glm("breaks ~ wool", lf.datasets.load("warpbreaks"), "poisson")
    >>> ratio_name(m, *m.family.predictors), ratio_name(m, *m.family.predictors, short=True)
    ('incidence rate ratio', 'IRR')
    """
    if (ratio := ratio_of(fit, predictor)) is None:
        return None
    name = "incidence rate ratio" if ratio == "rate ratio" else ratio
    return "".join(word[0] for word in name.split()).upper() if short else name


def family_words(family: base.Family) -> str:
    """A family's name as prose has it, such as ``zero-inflated Poisson``."""
    words = family.name
    for written, spelled in _SPELLINGS.items():
        words = words.replace(written, spelled)
    return words


def capitalised(text: str) -> str:
    """The text with a capital first, and the rest as it was."""
    return text[:1].upper() + text[1:]


def checked_labels(labels: object) -> dict[str, str]:
    """The ``labels=`` of a call, as a dict of text."""
    if labels is None:
        return {}
    if not isinstance(labels, Mapping):
        raise OptionError(
            "labels= takes a dict from names to labels, such as {'lwt': 'Weight (lb)'}, "
            f"not {type_name(labels)}."
        )
    return {str(name): str(label) for name, label in labels.items()}


def by_column(name: str) -> str:
    """The name of a factor or of its level, without the calls that only say how to read a column.

    >>> by_column("relevel(factor(race), ref = 2)[3]"), by_column("factor(age > 30)")
    ('race[3]', 'factor(age > 30)')
    """
    if not (call := _AS_FACTOR.fullmatch(name)):
        return name
    inner = call["inner"]
    column = _COLUMN.fullmatch(inner)
    if column:
        return (column["quoted"] or column["plain"]) + (call["level"] or "")
    nested = inner[: inner.find(")") + 1]
    found = by_column(nested)
    return name if found == nested else found + (call["level"] or "")


def _core(expression: Expression) -> Expression:
    """The expression without the calls that only say how to read it."""
    while isinstance(expression, Applied) and expression.function in _SAME_VARIABLE:
        expression = expression.operands[0]
    return expression


def _is_plain_call(call: Applied) -> bool:
    """Whether the function's name says enough: it makes a basis, or was given no options."""
    bare = f"{call.function}({call.operands[0].label})"
    return bool(call.width) or not call.settings or call.label == bare


def term_cautions(fit: Fit) -> list[str]:
    """What a reader must know of coefficients that do not mean what they seem to."""
    crossed = curved = False
    for part in fit.design.parts.values():
        terms = [term for term in part.terms if not term.smooth]
        factors = [set(term.factors) for term in terms]
        margins = {frozenset(own - {name}) for own in factors for name in own}
        crossed |= any(frozenset(own) in margins for own in factors)
        curved |= any(name.startswith(_CURVES) for own in factors for name in own)
    cautions = {
        "A term that is also in an interaction is estimated where its partners are coded 0, "
        "as a reference level is.": crossed,
        "The coefficients of a spline or polynomial describe its curve only together.": curved,
    }
    return [text for text, applies in cautions.items() if applies]
