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
from linkfit.families.base import Predictor, explain_odds
from linkfit.fitting.statistics import Coefficient
from linkfit.formatting import MINUS
from linkfit.formula.expressions import Applied, Raw
from linkfit.inference.effects.variables import chosen, grid
from linkfit.inference.prediction.predict import predictions
from linkfit.inference.prediction.rows import impossible
from linkfit.io.sources import open_data
from linkfit.present.interpret.wording import (
    Figure,
    Spread,
    Voice,
    bracketed,
    plain,
    predictor_scale,
    response_scale,
    rounded,
)
from linkfit.present.labels import CROSS, capitalised

MOST_SUMMANDS = 24


class Summand(NamedTuple):
    """One piece of a linear predictor."""

    symbol: str
    """What the coefficient multiplies; empty for the intercept."""

    coefficient: float | None
    """None for a piece that is written whole: an offset or a smooth."""

    value: float

    @property
    def amount(self) -> float:
        """What it adds in the row."""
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
    summands: Sequence[Summand]

    @staticmethod
    def all(voice: Voice, rows: Rows | None) -> list["Equation"]:
        """One for each predictor that has a formula. With no row, every value is NaN."""
        predictors = [each for each in voice.fit.family.predictors if each.part]
        return [Equation(p, _left(voice, p), list(_summands(voice, p, rows))) for p in predictors]

    @property
    def total(self) -> float:
        """The linear predictor in the row."""
        return sum(each.amount for each in self.summands)

    @property
    def digits(self) -> int:
        """Enough to give the right total by hand, even where large pieces cancel."""
        if all(isnan(each.value) for each in self.summands):
            return 6
        gross = fsum(abs(each.amount) for each in self.summands if isfinite(each.amount))
        net = max(abs(self.total), 1.0) if isfinite(self.total) else gross
        return next((d for d in range(4, 15) if gross * 10.0 ** (1 - d) <= 0.01 * net), 15)

    def symbolic(self) -> str:
        """Such as ``log-odds of y = -1.2 + 0.4 x``."""
        pieces, digits = [], self.digits
        for symbol, coefficient, _ in self.summands[:MOST_SUMMANDS]:
            number = [] if coefficient is None else [_written(coefficient, digits)]
            pieces.append(CROSS.join(filter(None, [*number, symbol])))
        if (more := len(self.summands) - MOST_SUMMANDS) > 0:
            pieces.append(f"… ({counted(more, 'more term')})")
        return f"{self.left} = {_sum(pieces)}"

    def worked(self) -> str:
        """The same with the row's values, less the pieces that are 0 there, and the total."""
        present, pieces, digits = [each for each in self.summands if each.value], [], self.digits
        for symbol, coefficient, value in present[:MOST_SUMMANDS]:
            if coefficient is None:
                pieces.append(f"{plain(value, digits)} (from {symbol})")
            else:
                factor = plain(value, digits) if value > 0 else f"({plain(value, digits)})"
                pieces.append(plain(coefficient, digits) + (CROSS + factor) * bool(symbol))
        if rest := present[MOST_SUMMANDS:]:
            amount = plain(sum(each.amount for each in rest), digits)
            pieces.append(f"{amount} (from {counted(len(rest), 'more term')})")
        return " = ".join(dict.fromkeys([self.left, _sum(pieces), plain(self.total, 4)]))


def thresholds(voice: Voice) -> list[float]:
    """Those of an ordinal model, from the lowest."""
    pairs = zip(voice.fit.coefficients, voice.coefficients, strict=True)
    return [figure.estimate for item, figure in pairs if item.predictor.part is None]


def in_symbols(voice: Voice, equations: Sequence[Equation]) -> Iterator[str]:
    """The lines of the fitted equation."""
    fit, family = voice.fit, voice.fit.family
    yield from (equation.symbolic() for equation in equations)
    if family.ordered:
        key, link = fit.design.response.label, family.link.name
        for level, cut in zip(
            family.classes(fit.design.response) or (), thresholds(voice), strict=False
        ):
            event = f"{voice.labels.response} ≤ {voice.labels.level(key, level)}"
            yield f"{link}(probability of {event}) = {_written(cut, 4)} {MINUS} score"
    if any(part.factors for part in fit.design.parts.values()):
        yield "A condition in square brackets is 1 where it holds, and otherwise 0."


def _left(voice: Voice, predictor: Predictor) -> str:
    if voice.fit.family.ordered:
        return "score"
    scale = predictor_scale(voice, predictor)
    # With its offset added in, the predictor is that of a count, and no longer of a rate.
    noun = "expected count" if scale.noun == "rate" else scale.noun
    if scale.ratio and noun != "odds":
        return f"log({noun} of {scale.subject}{scale.among})"
    return f"{'log-odds' if scale.ratio else noun} of {scale.subject}{scale.among}"


def _summands(voice: Voice, predictor: Predictor, rows: Rows | None) -> Iterator[Summand]:
    fit, name = voice.fit, predictor.part or ""
    part, blocks = fit.design.parts[name], None if rows is None else rows.parts[name]
    values = fit.model.matrix_kind(1)(blocks).dense()[0].tolist() if blocks else [nan] * part.width
    row = dict(zip(part.columns, values, strict=True))
    curves: dict[str, float] = {}
    for place, item in enumerate(fit.coefficients):
        if (
            item.predictor != predictor
            or fit.coefficients.aliased[place]
            or voice.is_dropped(place)
        ):
            continue
        summand = Summand(
            _symbol(voice, item), voice.coefficients[place].estimate, row[item.column]
        )
        if item.column.term is not None and (term := part.terms[item.column.term]).smooth:
            label = voice.labels.term(term)
            curves[label] = curves.get(label, 0.0) + summand.amount
        else:
            yield summand
    yield from (Summand(label, None, amount) for label, amount in curves.items())
    if part.offsets:
        symbol = " + ".join(map(voice.labels.variable, part.offsets))
        offset = None if blocks is None else blocks.offset
        yield Summand(symbol, None, nan if offset is None else float(offset[0]))


def _symbol(voice: Voice, item: Coefficient) -> str:
    marked, words = {key for key, _ in item.column.levels}, []
    for key, detail in voice.labels.pieces(item):
        name, expression = voice.labels.variable(key), voice.fit.design.inputs.expressions[key]
        if key in marked:
            words.append(f"[{voice.equals(key, detail or '')}]")
        elif detail is not None:
            words.append(f"{name}[{detail}]")
        else:
            symbols = (
                expression.settings.get("symbols") if isinstance(expression, Applied) else None
            )
            words.append(f"({name})" if symbols and symbols != ("^",) and name != key else name)
    return CROSS.join(words)


def _written(coefficient: float, digits: int) -> str:
    return (
        "(undetermined)" if isnan(coefficient) else plain(coefficient, digits).replace("inf", "∞")
    )


def _sum(pieces: Sequence[str]) -> str:
    signed = (f" {MINUS} {each[1:]}" if each[0] == MINUS else f" + {each}" for each in pieces[1:])
    return pieces[0] + "".join(signed) if pieces else "0"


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


def example_row(voice: Voice, at: Mapping[str, Any]) -> pd.DataFrame | None:
    """The values that were asked for, and round means or modes of the other variables.

    Without the rows there are no means, so it is None unless every value is given.
    """
    if not voice.has_rows:
        return _given_row(voice, at)
    row = grid(voice.fit, at)
    if len(row) > 1:
        raise OptionError(_ONE_EACH)
    for name, variable in islice(voice.fit.design.variables.items(), _MOST_ROUNDED):
        if name in at or variable.levels:
            continue
        if variable.kind == "date":
            row[name] = row[name].dt.round("D")
        elif row[name].dtype == float:
            spread, mean = Spread.of(voice, Raw(name, variable.kind)), float(row[name].iloc[0])
            nearer = min(spread.low, spread.high, key=lambda end: abs(end - mean))
            row[name] = nearer if spread.two_valued else rounded(mean, spread.deviation)
    return row if len(row) else pd.DataFrame({"(row)": [0]})


def _given_row(voice: Voice, at: Mapping[str, Any]) -> pd.DataFrame | None:
    design = voice.fit.design
    if not at:
        return None
    given = chosen(design, [at])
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


def worked(voice: Voice, row: pd.DataFrame, equations: Sequence[Equation]) -> Iterator[str]:
    """The row, each step of the arithmetic, and the prediction with its interval."""
    fit = voice.fit
    settings = [voice.setting(name, _shown(row[name].iloc[0])) for name in fit.design.variables]
    yield f"For {listing(settings, most=_MOST_NAMED) or 'any row'}:"
    opening = "averaged over the posterior, " if fit.can("posterior") else "so "
    if all(isfinite(equation.total) for equation in equations):
        yield from (equation.worked() for equation in equations)
        with np.errstate(all="ignore"):
            yield from _steps(voice, equations, fit.place(open_data(row).first()).eta())
    else:
        yield "Some of the coefficients that this needs have no finite estimate."
        opening = "in the limit, "
    if impossible(fit.place(open_data(row).first())).any():
        yield f"That is not a possible value of {response_scale(voice)}, so there is no prediction."
        return
    table = predictions(fit, row, level=voice.reported.level)
    yield capitalised(f"{opening}{_predicted(voice, table)}.")


def _predicted(voice: Voice, table: pd.DataFrame) -> str:
    """A prediction for one row, with its interval, as the main clause of a sentence."""
    scale, figures, clauses = response_scale(voice), Figure.rows(table), []
    if any(isnan(figure.estimate) for figure in figures):
        return f"the data do not determine {scale}"
    response = voice.fit.design.response.label
    for figure, name in zip(figures, table.get("outcome", [None]), strict=True):
        ends = figure[:3]
        value, low, high = (
            map(formatting.percent, ends) if scale.unit else formatting.with_interval(*ends)
        )
        of = "" if name is None else f" for {voice.labels.level(response, name)}"
        clauses.append(f"{value}{of}{bracketed(voice.interval(figure, low, high))}")
    return f"the model puts {scale} at {listing(clauses)}"


def _shown(value: object) -> str:
    if isinstance(value, pd.Timestamp):
        return str(value.round("s")).removesuffix(" 00:00:00")
    return plain(value, 10) if isinstance(value, float) else str(value)


def _steps(voice: Voice, equations: Sequence[Equation], eta: Floats) -> Iterator[str]:
    fit, family = voice.fit, voice.fit.family
    total, noun = _short(equations[0].total), response_scale(voice).noun
    if family.kind.is_categorical:
        chances = family.class_probabilities(eta)[:, 0].tolist()
        if np.isfinite(chances).all():
            yield from (_ordered if family.ordered else _unordered)(voice, equations, chances)
    elif not isfinite(mean := float(family.mean(eta)[0])):
        return
    elif steps := family.explain_mean([each.total for each in equations], mean, _short):
        yield from steps
    elif "guess" in fit.constants:
        guess = _short(fit.constants["guess"][0])
        mixture = f"{guess} / 2 + (1 {MINUS} {guess}){CROSS}logistic({total})"
        yield f"{noun}, with guesses = {mixture} = {_short(mean)}"
    elif family.link.name == "logit":
        yield from explain_odds(equations[0].total, noun, _short)
    elif family.link.name != "identity":
        yield f"{noun} = {_inverse(voice, total)} = {_short(mean)}"


def _unordered(voice: Voice, equations: Sequence[Equation], chances: list[float]) -> Iterator[str]:
    names, against = _classes(voice), [1.0, *(np.exp(each.total) for each in equations)]
    for name, equation, value in zip(names[1:], equations, against[1:], strict=True):
        raised = f"exp({_short(equation.total)}) = {_short(value)}"
        yield f"odds of {name} rather than {names[0]} = {raised}"
    total = _short(sum(against))
    yield f"sum of the odds = {' + '.join(map(_short, against))} = {total}"
    for name, value, chance in zip(names, against, chances, strict=True):
        yield f"probability of {name} = {_short(value)} / {total} = {_short(chance)}"


def _ordered(voice: Voice, equations: Sequence[Equation], chances: list[float]) -> Iterator[str]:
    score = equations[0].total
    gap = f" {MINUS} {_short(score)}" if score >= 0 else f" + {_short(-score)}"
    for name, cut, below in zip(
        _classes(voice), thresholds(voice), accumulate(chances), strict=False
    ):
        if isfinite(cut):
            inverse = _inverse(voice, _short(cut) + gap)
            yield f"probability of {name} or lower = {inverse} = {_short(below)}"
    yield "Each class has the difference between its own and the one before."


def _classes(voice: Voice) -> list[str]:
    response = voice.fit.design.response
    return [voice.labels.level(response.label, each) for each in response.levels or ()]


def _inverse(voice: Voice, argument: str) -> str:
    name = voice.fit.family.link.name
    return _INVERSES[name].format(argument) if name in _INVERSES else f"inverse {name}({argument})"


def _short(value: float) -> str:
    return plain(value, 4)
