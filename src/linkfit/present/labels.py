"""Readable labels for the variables, terms and coefficients in tables, plots and sentences."""

import re
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

from linkfit.design.model_matrix import ColumnInfo, ModelMatrixSpec, Term, TermVariable
from linkfit.errors import OptionError, type_name
from linkfit.families import Family, Predictor
from linkfit.fitting.fit import Fit
from linkfit.fitting.statistics import Coefficient
from linkfit.formatting import TIMES, superscript
from linkfit.formula.expressions import DataColumn, Expression, FixedValues, Transform
from linkfit.formula.values import contrast_names
from linkfit.inference.coefficients import ratio_of
from linkfit.inference.effects.population import is_indicator

CROSS = f" {TIMES} "
"""The separator between the variables of an interaction."""

BASES = {"ns": "spline", "bs": "spline", "poly": "polynomial"}
_SPELLINGS = {"_": " ", "zero ": "zero-", "quasi": "quasi-", "beta ": "beta-"} | {
    name: name.capitalize() for name in ("poisson", "gaussian", "tweedie", "weibull")
}
_FACTOR_CALLS = ("factor", "as.factor", "ordered", "relevel", "C")
_AS_FACTOR = re.compile(
    rf"(?:{'|'.join(map(re.escape, _FACTOR_CALLS))})\((?P<inner>.*)\)(?P<level>\[.*\])?", re.DOTALL
)
_COLUMN = re.compile(r"(?:`(?P<quoted>[^`]+)`|(?P<plain>[\w.]+))(?:,.*)?", re.DOTALL)
_TRENDS = ("linear", "quadratic", "cubic")
_ANSWERS = {"0": "No", "1": "Yes", "False": "No", "True": "Yes"}

NEVER_ABSENT = re.compile(r"sex|gender|group|arm|type", re.IGNORECASE)
"""Names of variables whose 0 and 1 are two kinds, and not an absence and a presence."""


class CoefficientFactor(NamedTuple):
    """One of the variables whose product is a coefficient's column in the model matrix."""

    predictor: str
    """Its key in `ModelMatrixSpec.predictors`."""

    detail: str | None
    """Which of its columns this is: a level, a contrast, or the number of a basis function."""


@dataclass(frozen=True)
class Labels:
    """The labels of a fit: those that the user gave, else the data file's, else tidied names.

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
        """Collect a fit's labels. The user's override those of an SPSS or Stata file."""
        given = check_labels(labels)
        levels = {
            strip_factor_calls(name): text for name, text in given.items() if name.endswith("]")
        }
        return Labels(fit, {**fit.design.labels, **levels, **given})

    @property
    def response(self) -> str:
        """The label of the response."""
        return self.variable(self.fit.design.response.label)

    def variable(self, name: str) -> str:
        """The label of a column, or of a predictor such as ``factor(race)`` or ``log(age)``."""
        expression = self.fit.design.inputs.expressions.get(name)
        return self.given.get(name, name if expression is None else self.expression(expression))

    def level(self, name: str, level: str) -> str:
        """The label of one level of a column or a predictor, with those of `yes_and_no`."""
        column, given = self._column(name), self.given
        if level in _ANSWERS and column in given and is_indicator(self.fit, column):
            given = yes_and_no(given, [column])
        return given.get(f"{name}[{level}]", given.get(f"{column}[{level}]", level))

    def setting(self, name: str, value: str) -> str:
        """Write a variable at a labelled value, as in ``race = Black`` or ``ui absent``."""
        label, expression = self.variable(name), self.fit.design.inputs.expressions.get(name)
        if isinstance(expression, Transform) and expression.kind == "boolean":
            return {"True": label, "False": f"not ({label})"}.get(value, value)
        is_coded = value in _ANSWERS and not NEVER_ABSENT.fullmatch(label)
        if is_coded and is_indicator(self.fit, self._column(name)):
            return f"{label} {'present' if _ANSWERS[value] == 'Yes' else 'absent'}"
        return f"{label} {'= ' * (not value.startswith(('<', '>', '≤', '≥')))}{value}"

    def _column(self, name: str) -> str:
        """The column of a predictor such as ``factor(race)``; otherwise the same name."""
        expression = self.fit.design.inputs.expressions.get(name)
        return _unwrap_factor(expression).label if expression else name

    def term(self, term: Term) -> str:
        """The label of a term, with a multiplication sign between an interaction's variables."""
        words = [self.variable(name) for name in term.factors]
        if term.smooth and words[0] == term.label:  # its options are no part of its name
            words[0] = self.given.get(term.smooth.name, term.smooth.name)
        return self.given.get(term.label, CROSS.join(words))

    def whole_term(self, term: Term) -> str:
        """The label of a term whose columns are shown as one, such as ``Age (spline)``."""
        words = []
        for name in term.factors:
            call, word = self.fit.design.inputs.expressions[name], self.variable(name)
            if (kind := basis_kind(self.fit, name)) and isinstance(call, Transform):
                word = self.given.get(name, qualify(self.expression(call.operands[0]), kind))
            words.append(word)
        return self.given.get(term.label, CROSS.join(words))

    def coefficient(self, item: Coefficient) -> str:
        """The label of a coefficient, such as ``Race: Black``, without its `group` heading."""
        return self.own(item) or self._product(self.pieces(item)) or item.column.name

    def columns(self, matrix: ModelMatrixSpec) -> list[str]:
        """The labels of the columns of a model matrix that has no coefficients, such as ``Z``."""
        found = [column.name for column in matrix.columns]
        for term in matrix.terms:
            for index, pieces in zip(term.columns, self._column_factors(matrix, term), strict=True):
                found[index] = self._product(pieces)
        return found

    def _product(self, pieces: Iterable[CoefficientFactor]) -> str:
        return CROSS.join(
            self.variable(name) + ("" if detail is None else f": {detail}")
            for name, detail in pieces
        )

    def own(self, item: Coefficient) -> str | None:
        """The label that the user gave to this coefficient itself, if any.

        The name of a level, such as ``sex[male]``, labels the level even if a coefficient has it.
        """
        levels = {f"{name}[{level}]" for name, level in item.column.levels}
        keys = (name for name in (item.name, item.column.name) if name not in levels)
        return next((self.given[key] for key in keys if key in self.given), None)

    def pieces(self, item: Coefficient) -> tuple[CoefficientFactor, ...]:
        """The variables that a coefficient multiplies; none for intercepts and smooths."""
        return self._pieces.get((item.predictor.part, item.column), ())

    def group(self, predictor: Predictor) -> str:
        """The heading of one linear predictor's coefficients; empty if there is only one."""
        family, response = self.fit.family, self.fit.design.response
        if predictor.part is None:
            return "Thresholds"
        if family.kind.is_categorical and not family.ordered:
            first = self.level(response.label, (family.classes(response) or ("",))[0])
            return f"{self.level(response.label, predictor.name)} vs. {first}"
        return predictor.heading or "Mean part" * (len(self.fit.design.parts) > 1)

    @cached_property
    def _pieces(self) -> dict[tuple[str | None, ColumnInfo], tuple[CoefficientFactor, ...]]:
        return {
            (name, part.columns[index]): pieces
            for name, part in self.fit.design.parts.items()
            for term in part.terms
            if not term.smooth
            for index, pieces in zip(term.columns, self._column_factors(part, term), strict=True)
        }

    def _column_factors(
        self, part: ModelMatrixSpec, term: Term
    ) -> Iterator[tuple[CoefficientFactor, ...]]:
        """The variables and levels behind each of a term's columns, in the columns' order."""
        choices = [
            [
                CoefficientFactor(name, each)
                for each in self._column_details(part.predictors[name], term)
            ]
            for name in reversed(term.factors)  # the first predictor varies fastest
        ]
        return (pieces[::-1] for pieces in product(*choices))

    def _column_details(self, predictor: TermVariable, term: Term) -> list[str] | list[None]:
        """What distinguishes each of a variable's columns: a level, contrast or basis number."""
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

    def expression(self, expression: Expression) -> str:
        """Label a simple call or operation by its columns' labels. Others stay as typed."""
        if expression.label in self.given:
            return self.given[expression.label]
        core = _unwrap_factor(expression)
        if not isinstance(core, Transform):
            return self.given.get(core.label, core.label)
        inner = [self.expression(operand) for operand in core.operands]
        match core.settings.get("symbols"), core.operands:
            case ("^",), (DataColumn(), FixedValues(scalars=(float() as power,))) if (
                power.is_integer()
            ):
                return (inner[0] if inner[0].isidentifier() else f"({inner[0]})") + superscript(
                    int(power)
                )
            case (symbol,), (DataColumn(), DataColumn() | FixedValues(scalars=(_,))):
                return f" {TIMES if symbol == '*' else symbol} ".join(inner)
            case None, (operand,) if inner[0] != operand.label and _is_plain_call(core):
                return f"{core.function}({inner[0]})"
        return core.label


def main_heading(fit: Fit, beside: Iterable[Fit]) -> str:
    """The heading for a one-formula fit's coefficients, beside fits with several formulas."""
    alike = (each for each in beside if each.family.kind == fit.family.kind)
    headings = (
        Labels(each, {}).group(each.family.predictors[0])
        for each in alike
        if len(each.design.parts) > 1
    )
    return next(headings, "")


def ratio_name(fit: Fit, predictor: Predictor, *, short: bool = False) -> str | None:
    """The name of a predictor's exponentiated coefficients; None if they are not ratios.

    >>> import linkfit as lf
    >>> m = lf.glm("breaks ~ wool", lf.datasets.load("warpbreaks"), "poisson")
    >>> ratio_name(m, *m.family.predictors), ratio_name(m, *m.family.predictors, short=True)
    ('incidence rate ratio', 'IRR')
    """
    if (ratio := ratio_of(fit, predictor)) is None:
        return None
    name = "incidence rate ratio" if ratio == "rate ratio" else ratio
    return "".join(word[0] for word in name.split()).upper() if short else name


def family_in_prose(family: Family) -> str:
    """A family's name as it is written in prose, such as ``zero-inflated Poisson``."""
    words = family.name
    for written, spelled in _SPELLINGS.items():
        words = words.replace(written, spelled)
    return words


def model_name(family: Family) -> str:
    """The word before "regression", such as ``logistic`` or ``gamma (log link)``."""
    link = f" ({family.link.name} link)" * (family.link.name != family.default_link)
    return family.model_name or family_in_prose(family) + link


def qualify(label: str, remark: str) -> str:
    """Add a remark in brackets, which joins any unit: ``Age (years; spline)``."""
    has_unit = re.search(r" \([^()]*\)$", label)
    return f"{label[:-1]}; {remark})" if has_unit else f"{label} ({remark})"


def check_labels(labels: object) -> dict[str, str]:
    """Validate a ``labels=`` option, and return it as a dict of strings."""
    if labels is None:
        return {}
    if not isinstance(labels, Mapping):
        raise OptionError(
            "labels= takes a dict from names to labels, such as {'lwt': 'Weight (lb)'}, "
            f"not {type_name(labels)}."
        )
    return {str(name): str(label) for name, label in labels.items()}


def yes_and_no(labels: Mapping[str, str], indicators: Iterable[str]) -> dict[str, str]:
    """Add No and Yes for the levels of 0/1 columns that have a label, unless a level has one too.

    >>> yes_and_no({"ht": "Hypertension", "sex": "Sex"}, ["ht", "sex", "ui"])["ht[1]"]
    'Yes'
    """
    added: dict[str, str] = {}
    for name in indicators:
        answers = {f"{name}[{code}]": word for code, word in _ANSWERS.items()}
        is_named = labels.get(name, name) != name and not NEVER_ABSENT.fullmatch(labels[name])
        if is_named and answers.keys().isdisjoint(labels):
            added |= answers
    return {**labels, **added}


def strip_factor_calls(name: str) -> str:
    """Remove calls such as ``factor`` and ``relevel`` from the name of a variable or level.

    >>> strip_factor_calls("relevel(factor(race), ref = 2)[3]")
    'race[3]'
    >>> strip_factor_calls("factor(age > 30)")
    'factor(age > 30)'
    """
    if not (call := _AS_FACTOR.fullmatch(name)):
        return name
    inner = call["inner"]
    column = _COLUMN.fullmatch(inner)
    if column:
        return (column["quoted"] or column["plain"]) + (call["level"] or "")
    nested = inner[: inner.find(")") + 1]
    stripped = strip_factor_calls(nested)
    return name if stripped == nested else stripped + (call["level"] or "")


def _unwrap_factor(expression: Expression) -> Expression:
    """Remove calls such as ``factor`` and ``relevel`` from around an expression."""
    while isinstance(expression, Transform) and expression.function in _FACTOR_CALLS:
        expression = expression.operands[0]
    return expression


def _is_plain_call(call: Transform) -> bool:
    """Whether a label may omit the call's options: it makes a basis, or was given none."""
    bare = f"{call.function}({call.operands[0].label})"
    return bool(call.width) or not call.settings or call.label == bare


def basis_kind(fit: Fit, name: str) -> str | None:
    """``"spline"`` or ``"polynomial"``, if a predictor is the several columns of such a basis."""
    call = fit.design.inputs.expressions.get(name)
    if isinstance(call, Transform) and (call.width or 1) > 1:
        return BASES.get(call.function)
    return None


def term_cautions(fit: Fit, shown: Container[Term | None] | None = None) -> list[str]:
    """Footnotes for coefficients that are easily misread: in interactions, splines, polynomials.

    ``shown`` are the terms whose coefficients the reader sees; by default, all.
    """
    has_interaction = has_basis = False
    for part in fit.design.parts.values():
        terms = [term for term in part.terms if not term.smooth]
        margins = {frozenset(term.factors) - {name} for term in terms for name in term.factors}
        factors = [term.factors for term in terms if shown is None or term in shown]
        has_interaction |= any(frozenset(names) in margins for names in factors)
        has_basis |= any(basis_kind(fit, name) for names in factors for name in names)
    cautions = {
        "A term that is also in an interaction is estimated with the interaction's other "
        "variables at 0 or, for a factor, at the level coded 0.": has_interaction,
        "The coefficients of a spline or polynomial cannot be interpreted one by one.": has_basis,
    }
    return [text for text, applies in cautions.items() if applies]
