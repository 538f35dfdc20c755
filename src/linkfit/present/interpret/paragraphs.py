"""Which sentences each variable gets, and in what order."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from math import isnan

from linkfit.design.part import Term
from linkfit.errors import counted, listing
from linkfit.fitting.smoothing.roughness import curves_of
from linkfit.inference.effects.variables import Usage
from linkfit.present import numbers
from linkfit.present.interpret.averages import Averages, averages_in_words
from linkfit.present.interpret.coefficients import Reader
from linkfit.present.interpret.voice import Voice
from linkfit.present.tables.estimates import SMOOTHS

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
    several = len(voice.fit.design.parts) > 1
    model = f"the {'zero' if reader.name == 'zero' else 'count'} part" if several else "the model"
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
            test = "" if isnan(p) else f" ({numbers.p_phrase(p)}, against a flat line)"
            edf = numbers.fixed(entry.numbers["estimate"], 1)
            yield f"{entry.term.label} has {edf} effective degrees of freedom{test}"
