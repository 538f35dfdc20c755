"""One prediction worked by hand, from the linear predictor to the response."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, islice
from math import isfinite, isnan
from typing import Any

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.data.table import open_data
from linkfit.design.expression import Raw
from linkfit.errors import OptionError, listing
from linkfit.inference.effects import grid
from linkfit.inference.effects.variables import chosen
from linkfit.inference.rowwise.possible import impossible
from linkfit.inference.rowwise.predictions import predictions
from linkfit.present import numbers
from linkfit.present.interpret.equation import Equation, thresholds
from linkfit.present.interpret.members import Spread
from linkfit.present.interpret.scales import is_hurdle, response_scale
from linkfit.present.interpret.voice import Figure, Voice, bracketed, plain, rounded
from linkfit.present.labels import CROSS, capitalised
from linkfit.present.numbers import MINUS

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
    opening = "averaged over the posterior, " if fit.is_posterior else "so "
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
            map(numbers.percent, ends) if scale.unit else numbers.with_interval(*ends)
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
    if family.support == "classes":
        chances = family.class_probabilities(eta)[:, 0].tolist()
        if np.isfinite(chances).all():
            yield from (_ordered if family.ordered else _unordered)(voice, equations, chances)
    elif not isfinite(mean := float(family.mean(eta)[0])):
        return
    elif "zero" in fit.design.parts:
        yield from _two_parts(voice, equations, mean)
    elif "guess" in fit.constants:
        guess = _short(fit.constants["guess"][0])
        mixture = f"{guess} / 2 + (1 {MINUS} {guess}){CROSS}logistic({total})"
        yield f"{noun}, with guesses = {mixture} = {_short(mean)}"
    elif family.link.name == "logit":
        yield from _through_odds(equations[0].total, noun)
    elif family.link.name != "identity":
        yield f"{noun} = {_inverse(voice, total)} = {_short(mean)}"


def _through_odds(logit: float, noun: str) -> Iterator[str]:
    chance, value = 1 / (1 + np.exp(-logit)), _short(np.exp(logit))
    yield f"odds = exp({_short(logit)}) = {value}"
    yield f"{noun} = {value} / (1 + {value}) = {_short(chance)}"


def _two_parts(voice: Voice, equations: Sequence[Equation], mean: float) -> Iterator[str]:
    count, zero = (equation.total for equation in equations)
    kind, other = "a zero" if is_hurdle(voice) else "a structural zero", 1 / (1 + np.exp(zero))
    yield f"mean of the count part = exp({_short(count)}) = {_short(np.exp(count))}"
    if is_hurdle(voice):
        yield f"mean of the count part, once its zeros are cut off = {_short(mean / other)}"
    yield from _through_odds(zero, f"probability of {kind}")
    product = f"(1 {MINUS} {_short(1 - other)}){CROSS}{_short(mean / other)}"
    yield f"expected count = {product} = {_short(mean)}"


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
