"""The fitted equation, in symbols and with one row's values put in."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import fsum, isfinite, isnan, nan
from typing import NamedTuple

from linkfit.design.blocks import Rows
from linkfit.design.expression import Applied
from linkfit.errors import counted
from linkfit.families.base import Predictor
from linkfit.fitting.coefficients import Coefficient
from linkfit.present.interpret.scales import predictor_scale
from linkfit.present.interpret.voice import Voice, plain
from linkfit.present.labels import CROSS
from linkfit.present.numbers import MINUS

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
