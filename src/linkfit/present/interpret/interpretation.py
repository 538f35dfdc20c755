"""`interpret`, and what it returns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from numbers import Real
from typing import Any

from linkfit.data.table import open_data
from linkfit.display import Displayed, Text
from linkfit.errors import OptionError, counted
from linkfit.fitting.fit import Fit
from linkfit.fitting.uncertainty import critical_value
from linkfit.inference.common.arguments import check_fits
from linkfit.inference.effects.variables import Usage, chosen, in_terms
from linkfit.present.interpret.equation import Equation, in_symbols
from linkfit.present.interpret.members import takes_units
from linkfit.present.interpret.paragraphs import paragraphs
from linkfit.present.interpret.voice import Voice
from linkfit.present.interpret.worked import example_row, worked
from linkfit.present.tables import captions
from linkfit.present.tables.estimates import Reported

MOST_VARIABLES = 20

_EXACT = "The model fits every row exactly, so there are no intervals or tests to quote."


@dataclass(frozen=True, repr=False)
class Interpretation(Displayed):
    """A fit in words. Every field is plain text, and no line is broken to fit a screen."""

    title: str
    warnings: Sequence[str]

    paragraphs: Sequence[str]
    """One for each variable, and then one for each interaction."""

    notes: Sequence[str]
    """How the numbers were found, and what they do not show."""

    equation: Sequence[str]
    """The lines of the fitted equation."""

    prediction: Sequence[str]
    """The lines of a worked prediction."""

    @property
    def text(self) -> str:
        """The paragraphs, to paste into a paper."""
        return Text("\n\n".join(self.paragraphs))

    def blocks(self) -> Iterator[str]:
        yield self.title
        yield from (f"Warning: {text}" for text in self.warnings)
        yield from self.paragraphs
        yield " ".join(self.notes)
        yield "\n".join(["Fitted equation", *self.equation])
        if self.prediction:
            yield "\n".join(["Worked prediction", *self.prediction])


def interpret(
    fit: Fit,
    variables: str | Sequence[str] | None = None,
    *,
    units: Mapping[str, float] | None = None,
    at: Mapping[str, Any] | None = None,
    labels: Mapping[str, str] | None = None,
    level: float = 0.95,
) -> Interpretation:
    """Sentences for a results section, the fitted equation, and a worked prediction.

    Parameters
    ----------
    variables
        The columns to write about; by default, the model's first 20, not counting any that a
        penalty left out.
    units
        The change to quote for some numbers, such as ``{"age": 10}``. The default is 1 or, where
        1 is far too small or too large for the data, a power of ten.
    at
        The values for the worked prediction. The others are at their mean or commonest level.
    labels
        Words for columns and levels, as in `table`.
    level
        Of the intervals.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ lwt + smoke", lf.datasets.load("birthwt"), family="binomial")
    >>> print(lf.interpret(m, "smoke", labels={"low": "low birth weight"}).text)
    Compared with smoke = 0, smoke = 1 is associated with 1.97 times the odds of low birth weight
    (95% CI 1.04 to 3.73, p = .037), holding the other predictors constant. Averaged over ...
    """
    check_fits("lf.interpret", [fit])
    critical_value(level)
    voice = Voice(Reported.of(fit, labels, level))
    every = in_terms(fit.design)
    beyond = set([name for name in every if name not in voice.unused][MOST_VARIABLES:])
    usual = [name for name in every if name not in beyond]
    names = usual if variables is None else list(chosen(fit.design, variables))
    strides = _checked_units(fit, _mapping("units", units))
    row = example_row(voice, _mapping("at", at))
    placed = None if row is None else fit.design.new_rows(open_data(row).first())
    equations = Equation.all(voice, placed)
    written = [" ".join(each) for each in paragraphs(voice, names, strides) if each]
    notes = list(_notes(voice))
    if not every:
        written = ["The model has no predictors, so there is no association to describe."]
    elif variables is None and beyond:
        left_out = counted(len(beyond), "more variable")
        notes.insert(0, f"The model has {left_out}; name any in lf.interpret(m, variables).")
    warnings = [note.text for note in fit.notes if note.category] + [_EXACT] * voice.is_exact
    return Interpretation(
        title=Text(captions.title([voice.reported])),
        warnings=list(map(Text, warnings)),
        paragraphs=list(map(Text, written)),
        notes=list(map(Text, notes)),
        equation=list(map(Text, in_symbols(voice, equations))),
        prediction=[] if row is None else list(map(Text, worked(voice, row, equations))),
    )


def _notes(voice: Voice) -> Iterator[str]:
    fit, about = voice.fit, voice.reported.tidy.attrs
    if fit.family.ordered:
        response = fit.design.response
        order = " < ".join(
            voice.labels.level(response.label, each) for each in response.levels or ()
        )
        yield f"The classes of {voice.labels.response} are ordered {order}."
    if fit.method == "prior":
        yield "These numbers come from the prior alone, and say nothing of the data."
    elif fit.method == "lda":
        yield "The odds are those that the discriminant rule implies; it gives no intervals."
    elif fit.is_penalised:
        yield from (note.text for note in fit.notes if not note.category)
    elif fit.is_posterior:
        yield (
            "Estimates are posterior means, with highest-density intervals; "
            "for a ratio, both are found on the log scale."
        )
    else:
        if fit.method == "map":
            yield "Estimates are posterior modes, under a weak prior."
        averages = "" if fit.is_linear else "; for averages and predictions, by the delta method"
        yield f"Intervals: {about['intervals']}{averages}. Tests: {voice.reported.test}."
        yield from voice.reported.remarks_on_tests
        if fit.errors:
            yield f"Standard errors: {fit.errors}."
    if not voice.has_rows:
        yield (
            "The model was loaded without its rows, so nothing is averaged over them, and a worked "
            "prediction needs every variable in at=. For the rest, use lf.load(path, data=)."
        )
    yield "These are associations, and do not show what would follow from changing a predictor."


def _mapping(option: str, given: object) -> Mapping[str, Any]:
    if not isinstance(given, Mapping | None):
        raise OptionError(
            f"{option}= takes a dict from columns to values, such as {{'age': 10}}, "
            f"not {type(given).__name__}."
        )
    return given or {}


def _checked_units(fit: Fit, units: Mapping[str, Any]) -> dict[str, float]:
    for name, size in units.items():
        usage = Usage.of(fit.design, name)
        if isinstance(size, bool) or not isinstance(size, Real) or not 0 < float(size) < inf:
            raise OptionError(f"The unit of {name!r} must be a positive number, not {size!r}.")
        if not takes_units(usage):
            raise OptionError(
                f"The model does not take {name!r} as a straight line, so a change of {size} has "
                "no single meaning. To compare chosen values, use lf.ratios or lf.marginal_effects."
            )
    return {name: float(size) for name, size in units.items()}
