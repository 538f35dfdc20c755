"""The fitted equation, and one prediction worked by hand."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice
from math import fsum, isfinite, isnan, nan
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linkfit import formatting
from linkfit.arrays import Floats
from linkfit.design.model_matrix import Rows
from linkfit.errors import OptionError, counted, listing
from linkfit.families import Predictor
from linkfit.families.base import explain_odds
from linkfit.fitting.statistics import Coefficient
from linkfit.formatting import MINUS, capitalise
from linkfit.formula.expressions import DataColumn, Transform
from linkfit.inference.coefficients import estimates_risks
from linkfit.inference.effects.variables import grid, parse_variables
from linkfit.inference.prediction.predict import predictions
from linkfit.inference.prediction.rows import has_invalid_mean
from linkfit.io.sources import open_data
from linkfit.present.interpret.changes import NumericWording
from linkfit.present.interpret.mixed import describe_symbols, effect_summands
from linkfit.present.interpret.wording import (
    QuotedEstimate,
    SentenceContext,
    in_brackets,
    predictor_scale,
    response_scale,
    round_to_sd,
)
from linkfit.present.labels import CROSS

_MOST_SUMMANDS = 24


_MOST_NAMED, _MOST_ROUNDED = 12, 24
_ONE_EACH = "at= takes one value for each variable. For more, use lf.predictions."
_INVERSES = {
    "log": "exp({})",
    "logit": "logistic({})",
    "probit": "Φ({})",
    "cloglog": f"1 {MINUS} exp({MINUS}exp({{}}))",
    "cauchit": "1/2 + arctan({}) / π",
    "sqrt": "({})²",
    "inverse": "1 / ({})",
    "inverse_squared": "1 / √({})",
}


class _Summand(NamedTuple):
    """One term of a linear predictor: a coefficient times its value in a row."""

    symbol: str
    """What the coefficient multiplies; empty for the intercept."""

    coefficient: float | None
    """None for an offset or a smooth, which is written with no coefficient."""

    value: float

    @property
    def amount(self) -> float:
        """Its contribution to the linear predictor in the row."""
        return (
            self.value * (1 if self.coefficient is None else self.coefficient)
            if self.value
            else 0.0
        )


@dataclass(frozen=True)
class Equation:
    """One linear predictor, with its value in one row."""

    predictor: Predictor
    left: str
    summands: Sequence[_Summand]

    @staticmethod
    def all(context: SentenceContext, rows: Rows | None) -> list["Equation"]:
        """Build an equation for each predictor that has a formula. With no row, values are NaN."""
        predictors = [each for each in context.fit.family.predictors if each.part]
        return [
            Equation(p, _left_side(context, p), list(_summands(context, p, rows)))
            for p in predictors
        ]

    @property
    def total(self) -> float:
        """The linear predictor in the row."""
        return sum(each.amount for each in self.summands)

    @property
    def digits(self) -> int:
        """The digits needed to reproduce the total by hand, even where large terms cancel."""
        if all(isnan(each.value) for each in self.summands):
            return 6
        gross = fsum(abs(each.amount) for each in self.summands if isfinite(each.amount))
        net = max(abs(self.total), 1.0) if isfinite(self.total) else gross
        return next((d for d in range(4, 15) if gross * 10.0 ** (1 - d) <= 0.01 * net), 15)

    def symbolic(self) -> str:
        """Write the equation in symbols, such as ``log-odds of y = -1.2 + 0.4 x``."""
        pieces, digits = [], self.digits
        for symbol, coefficient, _ in self.summands[:_MOST_SUMMANDS]:
            number = [] if coefficient is None else [_format_coefficient(coefficient, digits)]
            pieces.append(CROSS.join(filter(None, [*number, symbol])))
        if (more := len(self.summands) - _MOST_SUMMANDS) > 0:
            pieces.append(f"… ({counted(more, 'more term')})")
        return f"{self.left} = {_join_terms(pieces)}"

    def with_values(self) -> str:
        """Write the equation with the row's values and the total, omitting terms that are 0."""
        present, pieces, digits = [each for each in self.summands if each.value], [], self.digits
        for symbol, coefficient, value in present[:_MOST_SUMMANDS]:
            if coefficient is None:
                pieces.append(f"{formatting.short(value, digits)} (from {symbol})")
            else:
                factor = (
                    formatting.short(value, digits)
                    if value > 0
                    else f"({formatting.short(value, digits)})"
                )
                pieces.append(
                    formatting.short(coefficient, digits) + (CROSS + factor) * bool(symbol)
                )
        if rest := present[_MOST_SUMMANDS:]:
            amount = formatting.short(sum(each.amount for each in rest), digits)
            pieces.append(f"{amount} (from {counted(len(rest), 'more term')})")
        return " = ".join(
            dict.fromkeys([self.left, _join_terms(pieces), formatting.short(self.total, 4)])
        )


def write_equation(context: SentenceContext, equations: Sequence[Equation]) -> Iterator[str]:
    """Write the lines of the fitted equation."""
    fit, family = context.fit, context.fit.family
    main, *others = (equation.symbolic() for equation in equations)
    yield " + ".join([main, *effect_summands(context)])
    yield from others
    yield from describe_symbols(context)
    if family.ordered:
        key, link = fit.design.response.label, family.link.name
        for level, cut in zip(
            family.classes(fit.design.response) or (), _thresholds(context), strict=False
        ):
            event = f"{context.labels.response} ≤ {context.labels.level(key, level)}"
            yield f"{link}(probability of {event}) = {_format_coefficient(cut, 4)} {MINUS} score"
    if any(part.factors for part in fit.design.parts.values()):
        yield "A condition in square brackets is 1 where it holds, and otherwise 0."


def example_row(context: SentenceContext, at: Mapping[str, Any]) -> pd.DataFrame | None:
    """Choose the row for the worked prediction: ``at``, and the others' rounded means or modes.

    Without the rows there are no means, so it is None unless every value is given.
    """
    if context.fit.design.absorbed:  # whose levels each have an intercept of their own
        if at:
            raise OptionError(
                "A model with absorbed effects has no worked prediction, so it takes no at=. Use "
                "m.predict, with the row's levels."
            )
        return None
    if not context.has_rows:
        return _given_row(context, at)
    row = grid(context.typical, at)
    if len(row) > 1:
        raise OptionError(_ONE_EACH)
    for name, variable in islice(context.fit.design.variables.items(), _MOST_ROUNDED):
        if name in at or variable.levels:
            continue
        if variable.kind == "date":
            row[name] = row[name].dt.round("D")
        elif row[name].dtype == float:
            wording, mean = (
                NumericWording.of(context, DataColumn(name, variable.kind)),
                float(row[name].iloc[0]),
            )
            nearer = min(wording.low, wording.high, key=lambda end: abs(end - mean))
            row[name] = nearer if wording.two_valued else round_to_sd(mean, wording.sd)
    return row if len(row) else pd.DataFrame({"(row)": [0]})


def write_worked_prediction(
    context: SentenceContext, row: pd.DataFrame, equations: Sequence[Equation]
) -> Iterator[str]:
    """Write the worked prediction: the row, each step of arithmetic, and the result's interval."""
    fit, labels = context.typical, context.labels
    settings = [
        labels.setting(name, labels.level(name, _format_setting(row[name].iloc[0])))
        for name in fit.design.variables
    ]
    group = ", in a typical group whose random effects are 0" * bool(context.fit.random)
    yield f"For {listing(settings, most=_MOST_NAMED) or 'any row'}{group}:"
    opening = "averaged over the posterior, " if fit.can("posterior") else "so "
    if all(isfinite(equation.total) for equation in equations):
        yield from (equation.with_values() for equation in equations)
        with np.errstate(all="ignore"):
            yield from _inverse_link_steps(
                context, equations, fit.prediction_rows(open_data(row).first()).eta()
            )
    else:
        yield "Some of the coefficients that this needs have no finite estimate."
        opening = "in the limit, "
    placed, is_risk = fit.prediction_rows(open_data(row).first()), estimates_risks(fit)
    if has_invalid_mean(placed).any() or (is_risk and (fit.family.mean(placed.eta()) > 1).any()):
        yield (
            f"That is not a possible value of {response_scale(context)}, so there is no prediction."
        )
        return
    table = predictions(fit, row, level=context.reported.level)
    if is_risk:  # a family for counts does not keep its mean below 1
        table[["estimate", "conf_high"]] = table[["estimate", "conf_high"]].clip(upper=1)
    rate = _describe_rate(context, row, QuotedEstimate.rows(table)[0])
    yield capitalise(f"{opening}{_describe_prediction(context, table)}{rate}.")


def _describe_rate(context: SentenceContext, row: pd.DataFrame, predicted: QuotedEstimate) -> str:
    """Write a prediction as a rate, to follow it; nothing, if the model has no exposure."""
    if not (exposure := context.exposure) or not isfinite(predicted.estimate):
        return ""
    rate = predicted.multiply(1 / float(exposure.amounts(open_data(row).first())[0]))
    value, low, high = formatting.with_interval(*rate[:3])
    interval = in_brackets(context.format_interval(rate, low, high))
    return f", a rate of {value} {exposure.per(context.labels)}{interval}"


def _thresholds(context: SentenceContext) -> list[float]:
    """The thresholds of an ordinal model, from the lowest."""
    pairs = zip(context.fit.coefficients, context.coefficients, strict=True)
    return [quoted.estimate for item, quoted in pairs if item.predictor.part is None]


def _left_side(context: SentenceContext, predictor: Predictor) -> str:
    if context.fit.family.ordered:
        return "score"
    scale = predictor_scale(context, predictor)
    # With its offset added in, the predictor is that of a count, and no longer of a rate.
    noun = "expected count" if scale.noun == "rate" else scale.noun
    noun = predictor.exact_quantity or noun
    if scale.ratio and noun != "odds":
        return f"log({noun} of {scale.subject}{scale.among})"
    return f"{'log-odds' if scale.ratio else noun} of {scale.subject}{scale.among}"


def _summands(
    context: SentenceContext, predictor: Predictor, rows: Rows | None
) -> Iterator[_Summand]:
    fit, name = context.fit, predictor.part or ""
    part, blocks = fit.design.parts[name], None if rows is None else rows.parts[name]
    values = fit.model.matrix_kind(1)(blocks).dense()[0].tolist() if blocks else [nan] * part.width
    row = dict(zip(part.columns, values, strict=True))
    curves: dict[str, float] = {}
    for index, item in enumerate(fit.coefficients):
        if (
            item.predictor != predictor
            or fit.coefficients.aliased[index]
            or context.is_dropped(index)
        ):
            continue
        summand = _Summand(
            _symbol(context, item), context.coefficients[index].estimate, row[item.column]
        )
        if item.column.term is not None and (term := part.terms[item.column.term]).smooth:
            label = context.labels.term(term)
            curves[label] = curves.get(label, 0.0) + summand.amount
        else:
            yield summand
    yield from (_Summand(label, None, amount) for label, amount in curves.items())
    if part.offsets:
        symbol = " + ".join(map(context.labels.variable, part.offsets))
        offset = None if blocks is None else blocks.offset
        yield _Summand(symbol, None, nan if offset is None else float(offset[0]))


def _symbol(context: SentenceContext, item: Coefficient) -> str:
    marked, words = {key for key, _ in item.column.levels}, []
    for key, detail in context.labels.pieces(item):
        name, expression = context.labels.variable(key), context.fit.design.inputs.expressions[key]
        if key in marked:
            words.append(f"[{context.labels.setting(key, detail or '')}]")
        elif detail is not None:
            words.append(f"{name}[{detail}]")
        else:
            symbols = (
                expression.settings.get("symbols") if isinstance(expression, Transform) else None
            )
            words.append(f"({name})" if symbols and symbols != ("^",) and name != key else name)
    return CROSS.join(words)


def _format_coefficient(coefficient: float, digits: int) -> str:
    return (
        "(undetermined)"
        if isnan(coefficient)
        else formatting.short(coefficient, digits).replace("inf", "∞")
    )


def _join_terms(pieces: Sequence[str]) -> str:
    signed = (f" {MINUS} {each[1:]}" if each[0] == MINUS else f" + {each}" for each in pieces[1:])
    return pieces[0] + "".join(signed) if pieces else "0"


def _given_row(context: SentenceContext, at: Mapping[str, Any]) -> pd.DataFrame | None:
    design = context.fit.design
    if not at:
        return None
    given = parse_variables(design, [at])
    if lacking := [repr(name) for name in design.variables if name not in given]:
        raise OptionError(
            f"The model was loaded without its rows, so at= must also give {listing(lacking)}."
        )
    if any(map(pd.api.types.is_list_like, at.values())):
        raise OptionError(_ONE_EACH)
    row = pd.DataFrame([at])
    if not design.new_rows(open_data(row).first()).places.size:
        raise OptionError("at= has a missing value, so there is no prediction to work out.")
    return row


def _describe_prediction(context: SentenceContext, table: pd.DataFrame) -> str:
    """Write one row's prediction and interval, as the main clause of a sentence."""
    scale, estimates, clauses = response_scale(context), QuotedEstimate.rows(table), []
    if any(isnan(quoted.estimate) for quoted in estimates):
        return f"the data do not determine {scale}"
    response = context.fit.design.response.label
    for quoted, name in zip(estimates, table.get("outcome", [None]), strict=True):
        ends = quoted[:3]
        value, low, high = (
            map(formatting.percent, ends) if scale.unit else formatting.with_interval(*ends)
        )
        of = "" if name is None else f" for {context.labels.level(response, name)}"
        clauses.append(f"{value}{of}{in_brackets(context.format_interval(quoted, low, high))}")
    return f"the model puts {scale} at {listing(clauses)}"


def _format_setting(value: object) -> str:
    if isinstance(value, pd.Timestamp):
        return str(value.round("s")).removesuffix(" 00:00:00")
    return formatting.short(value, 10) if isinstance(value, float) else str(value)


def _inverse_link_steps(
    context: SentenceContext, equations: Sequence[Equation], eta: Floats
) -> Iterator[str]:
    """Write the arithmetic that leads from the linear predictors to the prediction."""
    fit, family = context.fit, context.fit.family
    total, noun = _format_short(equations[0].total), response_scale(context).noun
    if family.kind.is_categorical:
        probabilities = family.class_probabilities(eta)[:, 0].tolist()
        if np.isfinite(probabilities).all():
            yield from (_ordinal_steps if family.ordered else _multinomial_steps)(
                context, equations, probabilities
            )
    elif not isfinite(mean := float(family.mean(eta)[0])):
        return
    elif steps := family.explain_mean([each.total for each in equations], mean, _format_short):
        yield from steps
    elif "guess" in fit.constants:
        guess = _format_short(fit.constants["guess"][0])
        mixture = f"{guess} / 2 + (1 {MINUS} {guess}){CROSS}logistic({total})"
        yield f"{noun}, with guesses = {mixture} = {_format_short(mean)}"
    elif family.link.name == "logit":
        yield from explain_odds(equations[0].total, noun, _format_short)
    elif family.link.name != "identity":
        yield f"{noun} = {_write_inverse_link(context, total)} = {_format_short(mean)}"


def _multinomial_steps(
    context: SentenceContext, equations: Sequence[Equation], probabilities: list[float]
) -> Iterator[str]:
    names, odds = _class_labels(context), [1.0, *(np.exp(each.total) for each in equations)]
    for name, equation, value in zip(names[1:], equations, odds[1:], strict=True):
        raised = f"exp({_format_short(equation.total)}) = {_format_short(value)}"
        yield f"odds of {name} rather than {names[0]} = {raised}"
    total = _format_short(sum(odds))
    yield f"sum of the odds = {' + '.join(map(_format_short, odds))} = {total}"
    for name, value, probability in zip(names, odds, probabilities, strict=True):
        yield (
            f"probability of {name} = {_format_short(value)} / {total} = "
            f"{_format_short(probability)}"
        )


def _ordinal_steps(
    context: SentenceContext, equations: Sequence[Equation], probabilities: list[float]
) -> Iterator[str]:
    score = equations[0].total
    gap = f" {MINUS} {_format_short(score)}" if score >= 0 else f" + {_format_short(-score)}"
    for name, cut, below in zip(
        _class_labels(context), _thresholds(context), accumulate(probabilities), strict=False
    ):
        if isfinite(cut):
            inverse = _write_inverse_link(context, _format_short(cut) + gap)
            yield f"probability of {name} or lower = {inverse} = {_format_short(below)}"
    yield "The probability of each class is the difference between successive cumulative ones."


def _class_labels(context: SentenceContext) -> list[str]:
    response = context.fit.design.response
    return [context.labels.level(response.label, each) for each in response.levels or ()]


def _write_inverse_link(context: SentenceContext, argument: str) -> str:
    name = context.fit.family.link.name
    return _INVERSES[name].format(argument) if name in _INVERSES else f"inverse {name}({argument})"


def _format_short(value: float) -> str:
    return formatting.short(value, 4)
