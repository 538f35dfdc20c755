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
from linkfit.inference.effects.variables import VariableUsage, parse_variables, term_variables
from linkfit.io.sources import open_data
from linkfit.messages import Message, in_python
from linkfit.present.interpret.averages import AverageSentences, describe_averages
from linkfit.present.interpret.changes import enters_linearly
from linkfit.present.interpret.contrasts import FormulaContrasts
from linkfit.present.interpret.equation import (
    Equation,
    example_row,
    write_equation,
    write_worked_prediction,
)
from linkfit.present.interpret.mixed import describe_variation, method_notes
from linkfit.present.interpret.sentences import CoefficientSentences
from linkfit.present.interpret.wording import SentenceContext
from linkfit.present.tables import models
from linkfit.present.tables.estimates import SMOOTHS, ReportedFit

MOST_VARIABLES = 20

MOST_INTERACTIONS = 20

_EXACT_FIT_WARNING = (
    "The model fits every row exactly, so there are no intervals or tests to quote."
)


@dataclass(frozen=True, repr=False)
class Interpretation(Displayed):
    """A fit in words. Every field is plain text, and no line is broken to fit a screen."""

    title: str
    warnings: Sequence[str]

    paragraphs: Sequence[str]
    """One for each variable, one for each interaction, and one on any random effects."""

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
        The confidence level of the intervals.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ lwt + smoke", lf.datasets.load("birthwt"), family="binomial")
    >>> print(lf.interpret(m, "smoke", labels={"low": "low birth weight"}).text)
    The presence of smoke is associated with 1.97 times the odds of low birth weight
    (95% CI 1.04 to 3.73, p = .037), holding the other predictors constant. Averaged over ...
    """
    check_fits("lf.interpret", [fit])
    critical_value(level)
    context = SentenceContext(ReportedFit.of(fit, labels, level))
    every = term_variables(fit.design)
    beyond = set([name for name in every if name not in context.unused][MOST_VARIABLES:])
    usual = [name for name in every if name not in beyond]
    names = usual if variables is None else list(parse_variables(fit.design, variables))
    increments = _check_units(fit, _check_mapping("units", units))
    row = example_row(context, _check_mapping("at", at))
    model_rows = None if row is None else context.typical.design.new_rows(open_data(row).first())
    equations = Equation.all(context, model_rows)
    written = [" ".join(each) for each in _write_paragraphs(context, names, increments) if each]
    notes = list(_write_notes(context))
    if not every:
        written = ["The model has no predictors, so there is no association to describe."]
    elif variables is None and beyond:
        left_out = counted(len(beyond), "more variable")
        call = in_python("lf.interpret(m, variables)")
        notes.insert(0, Message.of(f"The model has {left_out}; name any in {call}."))
    written += filter(None, [" ".join(describe_variation(context))])
    warnings = [note.text for note in fit.notes if note.category] + [
        _EXACT_FIT_WARNING
    ] * context.is_exact
    return Interpretation(
        title=Text(models.default_title([context.reported])),
        warnings=list(map(Text, warnings)),
        paragraphs=list(map(Text, written)),
        notes=list(map(Text, notes)),
        equation=list(map(Text, write_equation(context, equations))),
        prediction=[]
        if row is None
        else list(map(Text, write_worked_prediction(context, row, equations))),
    )


def _write_paragraphs(
    context: SentenceContext, names: Sequence[str], units: Mapping[str, float]
) -> Iterator[list[str]]:
    """Write the sentences of each variable, and then those of each interaction among them."""
    parts = context.fit.design.parts
    writers = [CoefficientSentences(FormulaContrasts(context, part, units)) for part in parts]
    done: set[tuple[str, str]] = set()
    used = [name for name in names if name not in context.unused]
    described = {
        name: _describe_variable(context, writers, name, units.get(name), done) for name in used
    }
    averages = describe_averages(context, [wanted for _, wanted in described.values() if wanted])
    yield from ([*sentences, *averages.get(name, ())] for name, (sentences, _) in described.items())
    crossed = [
        (writer, term)
        for writer in writers
        for term in writer.formula.interactions()
        if len(writer.formula.contrasted(term)) > 1 and set(term.variables) & set(names)
    ]
    yield from (list(writer.interaction(term)) for writer, term in crossed[:MOST_INTERACTIONS])
    if rest := crossed[MOST_INTERACTIONS:]:
        yield [f"The table of coefficients has {counted(len(rest), 'more interaction')}."]
    if unused := [context.labels.variable(name) for name in names if name in context.unused]:
        yield [
            f"The penalty left {listing(unused, most=12)} out of the model.",
            "That does not show that there is no association.",
        ]


def _describe_variable(
    context: SentenceContext,
    writers: Sequence[CoefficientSentences],
    name: str,
    increment: float | None,
    done: set[tuple[str, str]],
) -> tuple[list[str], AverageSentences | None]:
    """Describe a variable's coefficients, or say why not; and choose any averages to follow."""
    usage, sentences = VariableUsage.of(context.fit.design, name), list[str]()
    averages_only = conditional = compound = False
    for writer in writers:
        formula = writer.formula
        keys = [key for key, each in formula.part.predictors.items() if name in each.variables]
        main_terms = [
            term
            for term in formula.part.terms
            if len(changed := formula.contrasted(term)) == 1
            and changed[0] in keys
            and formula.is_interpretable(term)
        ]
        for term in main_terms:
            (key,) = formula.contrasted(term)
            conditional |= bool(formula.moderators(key))
            compound |= len(formula.part.predictors[key].variables) > 1
            increment = increment or formula.wording(key).increment
            if (formula.name, key) not in done:
                done.add((formula.name, key))
                sentences += writer.association(term)
        if keys and not main_terms:
            averages_only = True
            sentences += _explain_omission(writer, usage, keys)
    if _is_unbounded(context, name):  # an average's standard error would treat the limit as known
        return sentences + [
            "Some of its coefficients have no finite estimate."
        ] * averages_only, None
    parts = (
        key
        for key, part in context.fit.design.parts.items()
        if any(name in term.variables for term in part.terms)
    )
    if len(writers) > 1 and not any(map(context.fit.family.affects_mean, parts)):
        return sentences, None
    direct = (
        context.fit.family.link.name == "identity"
    )  # its coefficients are on that scale already
    wanted = context.has_rows and (averages_only or (not compound and (conditional or not direct)))
    return sentences, AverageSentences(context, usage, averages_only, increment) if wanted else None


def _is_unbounded(context: SentenceContext, name: str) -> bool:
    """Whether separation has left any of a variable's coefficients without a finite estimate."""
    design, coefficients = context.fit.design, context.fit.coefficients
    unbounded = compress(coefficients, ~coefficients.finite & ~coefficients.aliased)
    return any((term := item.term_in(design)) and name in term.variables for item in unbounded)


def _explain_omission(
    writer: CoefficientSentences, usage: VariableUsage, keys: Sequence[str]
) -> Iterator[str]:
    """Explain why none of a variable's coefficients is described."""
    context, name = writer.context, writer.context.labels.variable(usage.name)
    formula, model = writer.formula, writer.location
    curves = [term for term in formula.part.terms if term.smooth and term.label in keys]
    partners = listing(map(context.labels.variable, usage.companions))
    if curves:
        tests = listing(_describe_smooths(context, formula.name, curves))
        yield f"In {model}, {name} enters as a smooth curve, with no one slope: {tests}."
    elif limitation := formula.wording(keys[0]).limitation:
        yield f"In {model}, {name} enters {limitation}."
    elif not partners:
        yield f"In {model}, each level of {name} has a coefficient, and none is a comparison."
    if partners:
        yield f"The association with {name} is allowed to vary with {partners}."


def _describe_smooths(context: SentenceContext, part: str, terms: Sequence[Term]) -> Iterator[str]:
    entries = [entry for entry in context.reported.entries if entry.group == SMOOTHS]
    for curve, entry in zip(
        curves_of(context.fit.design, context.fit.layout), entries, strict=True
    ):
        if curve.part == part and curve.term in terms and entry.numbers:
            p = entry.numbers["p_value"]
            test = "" if isnan(p) else f" ({formatting.p_phrase(p)}, against a flat line)"
            edf = formatting.fixed(entry.numbers["estimate"], 1)
            yield f"{entry.term.label} has {edf} effective degrees of freedom{test}"


def _write_notes(context: SentenceContext) -> Iterator[str]:
    fit, about = context.fit, context.reported.tidy.attrs
    if fit.family.ordered:
        response = fit.design.response
        order = " < ".join(
            context.labels.level(response.label, each) for each in response.levels or ()
        )
        yield f"The classes of {context.labels.response} are ordered {order}."
    if fit.estimator.remark:
        yield fit.estimator.remark
    if fit.can("path"):
        yield from (note.text for note in fit.notes if not note.category)
    if fit.can("tests"):
        averages = (
            ""
            if fit.is_linear or fit.sample
            else "; for averages and predictions, by the delta method"
        )
        yield f"Intervals: {about['intervals']}{averages}. Tests: {context.reported.test}."
        yield from context.reported.remarks_on_tests
        if fit.errors:
            yield f"Standard errors: {fit.errors}."
    yield from method_notes(context)
    yield from context.notes
    if coded := context.names.coded:
        yield f"For {listing(coded)}, 1 is read as present and 0 as absent."
    if not context.has_rows:
        yield (
            "The model was loaded without its rows, so nothing is averaged over them, and a worked "
            "prediction needs every variable in at=. For the rest, use lf.load(path, data=)."
        )
    yield "These are associations, and do not show what would follow from changing a predictor."


def _check_mapping(option: str, given: object) -> Mapping[str, Any]:
    if not isinstance(given, Mapping | None):
        raise OptionError(
            f"{option}= takes a dict from columns to values, such as {{'age': 10}}, "
            f"not {type_name(given)}."
        )
    return given or {}


def _check_units(fit: Fit, units: Mapping[str, Any]) -> dict[str, float]:
    for name, size in units.items():
        usage = VariableUsage.of(fit.design, name)
        if isinstance(size, bool) or not isinstance(size, Real) or not 0 < float(size) < inf:
            raise OptionError(f"The unit of {name!r} must be a positive number, not {size!r}.")
        if not enters_linearly(usage):
            raise OptionError(
                f"The model is not linear in {name!r}, so a change of {size} has "
                "no single meaning. To compare chosen values, use lf.ratios or lf.marginal_effects."
            )
    return {name: float(size) for name, size in units.items()}
