"""Write sentences on coefficients, on effects within subgroups, and on interactions."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby
from math import inf, isnan, nan

from linkfit import formatting
from linkfit.design.model_matrix import Term
from linkfit.errors import (
    ConvergenceError,
    MissingRowsError,
    NotApplicableError,
    counted,
    listing,
)
from linkfit.fitting.statistics import Coefficient
from linkfit.formatting import capitalise
from linkfit.inference.testing.terms import term_result
from linkfit.inference.testing.wald import TestResult
from linkfit.present.interpret.contrasts import Contrast, FormulaContrasts
from linkfit.present.interpret.mixed import comparison_scope
from linkfit.present.interpret.settings import within
from linkfit.present.interpret.wording import SentenceContext, in_brackets
from linkfit.present.tables.estimates import ReportedFit

REFIT_LIMIT = 5_000_000
"""Past this many rows times coefficients times terms, terms get Wald tests, which need no refit."""

_MOST_LEVELS, _MOST_IN_SUBGROUPS, _MOST_PRODUCTS = 12, 16, 4
"""With more estimates than this for a factor, in all its subgroups, or for an interaction, only
the lowest and the highest are described."""

_TESTS = {"LR": "likelihood-ratio", "penalised LR": "penalised likelihood-ratio"}


def prefers_wald(reported: ReportedFit) -> bool:
    """Whether a fit is so large that its terms are to be tested without fitting it again."""
    fit = reported.fit
    terms = sum(len(part.terms) for part in fit.design.parts.values())
    coefficients = sum(item.column.term is not None for item in fit.coefficients)
    return fit.design.rows_used * coefficients * terms > REFIT_LIMIT and not reported.replaces_wald


@dataclass(frozen=True)
class CoefficientSentences:
    """Writes sentences on the terms of one formula."""

    formula: FormulaContrasts
    _tests: dict[str, TestResult | None] = field(default_factory=dict)

    @property
    def context(self) -> SentenceContext:
        """The fit, with its labels and rows."""
        return self.formula.context

    @property
    def location(self) -> str:
        """``the model``, or the part of it that has this formula."""
        fit = self.context.fit
        heading = self.context.labels.group(fit.family.predictor_of(self.formula.name))
        return f"the {heading.lower()}" if len(fit.design.parts) > 1 else "the model"

    def association(self, term: Term) -> Iterator[str]:
        """Describe the predictor whose change a term measures, in each subgroup if it varies."""
        (key,) = self.formula.contrasted(term)
        if self.formula.moderators(key):
            yield from self._describe_subgroups(key)
            return
        if term.indicators:  # a penalty has removed it
            return
        every = list(self.formula.of_term(term))
        contrasts, shortened = self._shorten(every, _MOST_LEVELS, self.context.labels.term(term))
        yield from shortened
        yield from self._describe_effects(key, contrasts)
        yield from self._describe_dropped(every)

    def interaction(self, term: Term) -> Iterator[str]:
        """State an interaction's test and, unless a wider one contains it, its size."""
        if test := self._test(term):
            yield self._describe_test(term, test)
        formula = self.formula
        if (
            term.indicators
            or formula.interactions(*term.factors)
            or not formula.is_interpretable(term)
        ):
            return
        every = list(formula.of_term(term))
        contrasts, shortened = self._shorten(every, _MOST_PRODUCTS, self.context.labels.term(term))
        yield from shortened
        for each in contrasts:
            if each.has_estimate:
                # Beside the test of the whole, a second p for the same question would only confuse.
                yield self._describe_product(each, with_p=not test or len(every) > 1)
            else:
                yield self._describe_no_estimate(each)
        if not test and any(each.has_estimate and each.is_inconclusive for each in contrasts):
            null = int(bool(contrasts[0].scale.ratio))
            yield f"An interval that includes {null} leaves the direction of the interaction open."
        yield from self._caveats(contrasts)
        yield from self._describe_dropped(every)

    def _describe_subgroups(self, key: str) -> Iterator[str]:
        formula, name = self.formula, self.context.names.variable(key)
        widest = [
            term for term in formula.interactions(key) if not formula.interactions(*term.factors)
        ]
        partners = listing(dict.fromkeys(self._name_partners(term, key) for term in widest))
        place = f"in {self.location}, " * (len(self.context.fit.design.parts) > 1)
        yield capitalise(f"{place}the association with {name} is allowed to vary with {partners}.")
        every, remarks = formula.in_subgroups(key)
        contrasts, shortened = self._shorten(every, _MOST_IN_SUBGROUPS, name)
        yield from shortened
        if contrasts:
            yield from self._describe_effects(key, formula.with_intervals(contrasts))
        yield from remarks
        if len(contrasts) < len(every) and not shortened:
            yield "The penalty set the other estimates to 0."

    def _name_partners(self, term: Term, key: str) -> str:
        """Name what an interaction multiplies a predictor by, with the p of its test."""
        names = [self._name_predictor(other) for other in term.factors if other != key]
        test = self._test(term)
        remark = [f"{formatting.p_phrase(test.p_value)} for the interaction"] if test else []
        return listing(names) + " jointly" * (len(names) > 1) + in_brackets(remark)

    def _name_predictor(self, key: str) -> str:
        """Label a predictor; a curve such as ``ns(age, 3)`` by its variable."""
        predictor = self.formula.part.predictors[key]
        names = predictor.variables if predictor.width > 1 else [key]
        return listing(map(self.context.names.variable, names))

    def _shorten(
        self, every: Sequence[Contrast], most: int, name: str
    ) -> tuple[list[Contrast], list[str]]:
        """Leave out what a penalty removed, and all but the extremes of too many, saying so."""
        kept = [each for each in every if not all(map(self.context.is_dropped, each.weights))]
        if len(kept) <= most:
            return kept, []
        estimated = [each for each in kept if each.has_estimate]
        ranked = sorted(estimated, key=lambda each: each.quoted.estimate) or kept
        count = counted(len(every), "estimate")
        said = f"Of the {count} for {name}, only the lowest and the highest are given here."
        return ranked[:1] + ranked[1:][-1:], [said]

    def _describe_effects(self, key: str, contrasts: Sequence[Contrast]) -> Iterator[str]:
        """Write one comparison's subgroups in one sentence; or else each subgroup's comparisons."""
        estimated = [each for each in contrasts if each.has_estimate]
        is_single = len({each.steps[0] for each in estimated}) == 1
        is_adjusted = len(self.formula.part.predictors) > 1 + len(self.formula.moderators(key))
        for _, run in groupby(estimated, lambda each: (each.predictor, is_single or each.where)):
            group = list(run)
            is_first = group[0] is estimated[0]
            text = self._describe_run(group, key if is_first else None, len(estimated) > 1)
            scope = comparison_scope(self.context, self.formula.name, key)
            conditions = scope, "holding the other predictors constant" * is_adjusted
            yield ", ".join([text, *filter(None, conditions * is_first)]) + "."
        yield from self._describe_inconclusive(estimated)
        yield from (self._describe_no_estimate(each) for each in contrasts if not each.has_estimate)
        yield from self._caveats(contrasts)

    def _describe_run(self, run: Sequence[Contrast], key: str | None, has_others: bool) -> str:
        """Write a sentence, with no full stop, for contrasts that share a subgroup or a change.

        It names the predictor ``key``, if that is given and nothing else would name it.
        """
        step, scale = run[0].steps[0], run[0].scale
        by_subgroup = run[0].where != run[-1].where
        opening, against = "" if by_subgroup else within(run[0].where), step.reference
        is_named = bool(step.levels and step.levels[0].needs_variable)
        if key and not run[0].where and is_named:
            opening = f"by {self.context.names.variable(key)}"
        if not opening and not is_named:
            opening, against = against, ""
        if run[0].where and scale.among:  # or two restrictions would run together
            opening = ", ".join(filter(None, [scale.among.strip(), opening]))
            run = [replace(each, scale=replace(scale, among="")) for each in run]
        clauses: list[str] = []
        for each in run:
            value, remarks = self.context.format_estimate(each.quoted, ratio=bool(scale.ratio))
            if each.is_inconclusive and has_others and self.context.fit.can("posterior"):
                remarks.append(f"probability of {scale.higher} {self._probability(each)}")
            size = _write_size(each, value, in_full=not clauses)
            if is_named:
                words = _compare_levels(each, value, is_first=not clauses, by_subgroup=by_subgroup)
            elif not clauses:
                words = [step.name, "is associated with", size, against]
            else:
                words = [size] if by_subgroup else [each.steps[0].name, "with", size]
            words.append(within(each.where) * by_subgroup)
            clauses.append(" ".join(filter(None, words)) + in_brackets(remarks))
        joined = ", ".join(clauses[:-1]) + ", and " * (len(clauses) > 1) + clauses[-1]
        return capitalise(f"{opening}, {joined}" if opening else joined)

    def _describe_inconclusive(self, contrasts: Sequence[Contrast]) -> Iterator[str]:
        """Describe intervals that cover the null, without claiming that there is no effect."""
        if not (inconclusive := [each for each in contrasts if each.is_inconclusive]):
            return
        scale = contrasts[0].scale
        if self.context.fit.can("posterior"):
            if len(contrasts) == 1:
                yield f"The probability of {scale.higher} is {self._probability(contrasts[0])}."
            return
        which = "in each case, " * (len(contrasts) > 1)
        if len(inconclusive) < len(contrasts):
            which = f"where an interval includes {int(bool(scale.ratio))}, "
        yield capitalise(f"{which}the data are compatible with {scale.both_directions}.")

    def _probability(self, contrast: Contrast) -> str:
        share = self.context.probability_positive(
            contrast.multiplier * self.formula.dense(contrast)
        )
        return formatting.percent(min(max(share, 1e-6), 1 - 1e-6), 0)

    def _test(self, term: Term) -> TestResult | None:
        """The test that a term's predictors do not interact; None if the fit allows none.

        A term without its main effects has none: that it is 0 is then another hypothesis.
        """
        if term.label not in self._tests:
            fit, self._tests[term.label] = self.context.fit, None
            wald = not fit.has_rows or prefers_wald(self.context.reported)
            with suppress(ConvergenceError, MissingRowsError, NotApplicableError):
                if self.formula.has_margins(term) and not (term.indicators or term.smooth):
                    test = term_result(fit, self.formula.name, term, wald=wald)
                    self._tests[term.label] = None if isnan(test.p_value) else test
        return self._tests[term.label]

    def _describe_test(self, term: Term, test: TestResult) -> str:
        context, statistic = self.context, formatting.fixed(round(test.statistic, 2), 2)
        if test.df_resid < inf:
            denominator = formatting.count(round(test.df_resid, 1))
            figures = f"{test.test} = {statistic} on {test.df:,.0f} and {denominator} df"
        else:
            name = _TESTS.get(test.test, test.test)
            figures = f"{name} chi-square = {statistic} on {test.df:,.0f} df"
        is_clear = test.p_value < 1 - context.reported.level
        finding = "there is evidence of" if is_clear else "the data do not establish"
        place = f"in {self.location}, " * (len(context.fit.design.parts) > 1)
        place += "leaving aside wider interactions, " * bool(
            self.formula.interactions(*term.factors)
        )
        names = listing(map(self._name_predictor, term.factors))
        between = "between" if len(term.factors) == 2 else "among"
        ratio = self.formula.ratio
        scale = f" on the scale of the {ratio}" if ratio else ""
        remarks = in_brackets([figures, formatting.p_phrase(test.p_value)])
        return capitalise(f"{place}{finding} an interaction {between} {names}{scale}{remarks}.")

    def _describe_product(self, contrast: Contrast, *, with_p: bool) -> str:
        """Say by how much one predictor's ratio or difference changes with another."""
        quoted, scale = contrast.quoted, contrast.scale
        shown = quoted if with_p else quoted._replace(p_value=nan)
        value, remarks = self.context.format_estimate(shown, ratio=bool(scale.ratio))
        first, last, *more = contrast.steps
        if more:
            size = f"a ratio of {value}" if scale.ratio else f"{value}{scale.unit}"
            return capitalise(f"{_name_contrast(contrast)} is {size}{in_brackets(remarks)}.")
        if not last.levels:
            verb = "is multiplied by" if scale.ratio else "changes by"
            change = f"{verb} {value}{scale.unit} with {last.name}"
        elif scale.ratio:
            change = f"is {value} times as large {last.levels[1].within} as {last.levels[0].within}"
        else:
            start, end = last.levels
            change = f"changes by {value}{scale.unit} from {start.group} to {end.group}"
        return capitalise(f"{_name_measure(contrast)} for {first} {change}{in_brackets(remarks)}.")

    def _describe_no_estimate(self, contrast: Contrast) -> str:
        quoted, ratio = contrast.quoted, bool(contrast.scale.ratio)
        opening = capitalise(
            ", ".join(filter(None, [within(contrast.where), _name_contrast(contrast)]))
        )
        if contrast.is_aliased:
            return f"{opening} cannot be estimated: it is aliased with other terms."
        if isnan(quoted.estimate):
            return f"{opening} cannot be estimated: the data do not determine even its sign."
        limit = "infinity" if quoted.estimate > 0 else "0" if ratio else "minus infinity"
        _, remarks = self.context.format_estimate(quoted, ratio=ratio)
        return f"{opening} has no finite estimate: it runs to {limit}{in_brackets(remarks)}."

    def _describe_dropped(self, contrasts: Sequence[Contrast]) -> Iterator[str]:
        dropped = (
            each.item for each in contrasts if all(map(self.context.is_dropped, each.weights))
        )
        if names := [self.context.labels.coefficient(item) for item in dropped if item]:
            plural = "s" * (len(names) > 1)
            yield f"The penalty set the coefficient{plural} of {listing(names)} to 0."

    def _caveats(self, contrasts: Sequence[Contrast]) -> Iterator[str]:
        if not (estimated := [each for each in contrasts if each.has_estimate]):
            return
        if falling := estimated[0].scale.falling:
            yield f"On this scale, a positive difference goes with a fall in {falling}."
        absorbed = dict.fromkeys(
            self.context.labels.coefficient(Coefficient(each.predictor, column))
            for each in estimated
            if each.item
            for column in self.formula.absorbed.get(each.item.column, ())
        )
        if absorbed:
            yield (
                f"This cannot be told apart from the association of {listing(absorbed, most=3)}, "
                "which is aliased, and so is not held constant."
            )


def _write_size(contrast: Contrast, value: str, *, in_full: bool) -> str:
    """Such as ``1.50 times the odds of death``. A size whose direction is open is "estimated"."""
    scale = contrast.scale
    if scale.ratio:
        target = f"{scale}{scale.among}" if in_full else f"the {scale.noun}"
        return f"{'an estimated ' * contrast.is_inconclusive}{value} times {target}"
    article = "an estimated" if contrast.is_inconclusive else "a"
    return f"{article} difference of {value}{scale.unit}" + f" in {scale}{scale.among}" * in_full


def _compare_levels(
    contrast: Contrast, value: str, *, is_first: bool, by_subgroup: bool
) -> list[str]:
    """Such as ``the odds of y are 1.50 times as high for Women as for Men``.

    The quantity is the subject, since a level's name may be a plural or an adjective.
    """
    scale, step = contrast.scale, contrast.steps[0]
    assert step.levels
    start, end = step.levels
    size = "an estimated " * contrast.is_inconclusive + value + scale.unit
    size = f"{size} times as high" if scale.ratio else f"by {size}"
    if not is_first:
        return [size] if by_subgroup else [size, end.at]
    verb = ("is", "are") if scale.ratio else ("differs", "differ")
    against = f"as {start.at}" if scale.ratio else step.reference
    return [f"{scale}{scale.among}", verb[scale.is_plural], size, end.at, against]


def _name_measure(contrast: Contrast) -> str:
    scale = contrast.scale
    if scale.ratio:
        return f"the {scale.ratio} of {scale.subject}{scale.among}"
    return f"the difference in {scale}{scale.among}"


def _name_contrast(contrast: Contrast) -> str:
    """Name the ratio, difference or interaction that a contrast measures."""
    if len(contrast.steps) == 1:
        return f"{_name_measure(contrast)} for {contrast.steps[0]}"
    return f"the interaction of {listing(each.name for each in contrast.steps)} in {contrast.scale}"
