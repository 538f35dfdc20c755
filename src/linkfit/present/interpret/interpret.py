"""`interpret`: which sentences each variable gets, and in what order."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from math import inf, isnan
from numbers import Real
from typing import Any

from linkfit import formatting
from linkfit.design.model_matrix import Term
from linkfit.display import Displayed, Text
from linkfit.errors import OptionError, counted, listing, type_name
from linkfit.fitting.fit import Fit, check_fits
from linkfit.fitting.penalties import curves_of
from linkfit.fitting.uncertainty import critical_value
from linkfit.inference.effects.variables import Usage, chosen, in_terms
from linkfit.io.sources import open_data
from linkfit.messages import Message, in_python
from linkfit.present.interpret.equation import Equation, example_row, in_symbols, worked
from linkfit.present.interpret.sentences import Averages, Reader, averages_in_words
from linkfit.present.interpret.wording import Voice, takes_units
from linkfit.present.tables import models
from linkfit.present.tables.estimates import SMOOTHS, Reported

MOST_INTERACTIONS = 20


def paragraphs(
    voice: Voice, names: Sequence[str], units: Mapping[str, float]
) -> Iterator[list[str]]:
    """The sentences of each variable, and then those of each interaction among them."""
    readers = [Reader(voice, part, units) for part in voice.fit.design.parts]
    done: set[tuple[str, str]] = set()
    used = [name for name in names if name not in voice.unused]
    read = {name: _of_variable(voice, readers, name, units.get(name), done) for name in used}
    averages = averages_in_words(voice, [wanted for _, wanted in read.values() if wanted])
    yield from ([*sentences, *averages.get(name, ())] for name, (sentences, _) in read.items())
    crossed = [
        (reader, term)
        for reader in readers
        for term in reader.part.terms
        if len(reader.changed(term)) > 1 and set(term.variables) & set(names)
        if not all(map(voice.is_dropped, term.columns)) and reader.is_readable(term)
    ]
    yield from (list(reader.sentences(term)) for reader, term in crossed[:MOST_INTERACTIONS])
    if rest := crossed[MOST_INTERACTIONS:]:
        yield [f"The table of coefficients has {counted(len(rest), 'more interaction')}."]
    if unused := [voice.labels.variable(name) for name in names if name in voice.unused]:
        yield [
            f"The penalty left {listing(unused, most=12)} out of the model.",
            "That does not show that there is no association.",
        ]


def _of_variable(
    voice: Voice,
    readers: Sequence[Reader],
    name: str,
    stride: float | None,
    done: set[tuple[str, str]],
) -> tuple[list[str], Averages | None]:
    """What its coefficients say, or why they say nothing; and any averages that should follow."""
    usage, sentences = Usage.of(voice.fit.design, name), list[str]()
    alone = conditional = compound = False
    for reader in readers:
        keys = [key for key, each in reader.part.predictors.items() if name in each.variables]
        own = [
            term
            for term in reader.part.terms
            if len(changed := reader.changed(term)) == 1
            and changed[0] in keys
            and reader.is_readable(term)
        ]
        for term in own:
            conditional |= bool(reader.moderators(term))
            (key,) = reader.changed(term)
            compound |= len(reader.part.predictors[key].variables) > 1
            stride = stride or reader.member(key).stride
            if (reader.name, term.label) not in done:
                done.add((reader.name, term.label))
                sentences += reader.sentences(term)
        if keys and not own:
            alone = True
            sentences += _obstacle(reader, usage, keys)
    if _is_unbounded(voice, name):  # the errors of an average would take the limit as certain
        return sentences + ["Some of its coefficients have no finite estimate."] * alone, None
    parts = (r.name for r in readers if any(name in term.variables for term in r.part.terms))
    if len(readers) > 1 and not any(map(voice.fit.family.affects_mean, parts)):
        return sentences, None
    direct = voice.fit.family.link.name == "identity"  # its coefficients are on that scale already
    wanted = voice.has_rows and (alone or (not compound and (conditional or not direct)))
    return sentences, Averages(voice, usage, alone, stride) if wanted else None


def _is_unbounded(voice: Voice, name: str) -> bool:
    """Whether separation has left any of a variable's coefficients without a finite estimate."""
    parts, coefficients = voice.fit.design.parts, voice.fit.coefficients
    return any(
        name in parts[item.predictor.part or ""].terms[item.column.term].variables
        for item in compress(coefficients, ~coefficients.finite & ~coefficients.aliased)
        if item.column.term is not None
    )


def _obstacle(reader: Reader, usage: Usage, keys: Sequence[str]) -> Iterator[str]:
    """Why no coefficient is read out for a variable."""
    voice, name = reader.voice, reader.voice.labels.variable(usage.name)
    heading = voice.labels.group(voice.fit.family.predictor_of(reader.name))
    model = f"the {heading.lower()}" if len(voice.fit.design.parts) > 1 else "the model"
    curves = [term for term in reader.part.terms if term.smooth and term.label in keys]
    partners = listing(map(voice.labels.variable, usage.companions))
    if curves:
        tests = listing(_smoothness(voice, reader.name, curves))
        yield f"In {model}, {name} enters as a smooth curve, with no one slope: {tests}."
    elif obstacle := reader.member(keys[0]).obstacle:
        yield f"In {model}, {name} enters {obstacle}."
    elif not partners:
        yield f"In {model}, each level of {name} has a coefficient, and none is a comparison."
    if partners:
        yield f"The association with {name} is allowed to vary with {partners}."


def _smoothness(voice: Voice, part: str, terms: Sequence[Term]) -> Iterator[str]:
    entries = [entry for entry in voice.reported.entries if entry.group == SMOOTHS]
    for curve, entry in zip(curves_of(voice.fit.design, voice.fit.layout), entries, strict=True):
        if curve.part == part and curve.term in terms and entry.numbers:
            p = entry.numbers["p_value"]
            test = "" if isnan(p) else f" ({formatting.p_phrase(p)}, against a flat line)"
            edf = formatting.fixed(entry.numbers["estimate"], 1)
            yield f"{entry.term.label} has {edf} effective degrees of freedom{test}"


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
        call = in_python("lf.interpret(m, variables)")
        notes.insert(0, Message.of(f"The model has {left_out}; name any in {call}."))
    warnings = [note.text for note in fit.notes if note.category] + [_EXACT] * voice.is_exact
    return Interpretation(
        title=Text(models.title([voice.reported])),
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
    if fit.estimator.remark:
        yield fit.estimator.remark
    if fit.can("path"):
        yield from (note.text for note in fit.notes if not note.category)
    if fit.can("maximum"):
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
            f"not {type_name(given)}."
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
