"""What each section of a report says. A piece that has no meaning for the fit is left out."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import cached_property
from math import isnan
from typing import Any

import pandas as pd

from linkfit.errors import ConvergenceError, DataError, LimitError, NotApplicableError, counted
from linkfit.fitting.fit import Fit
from linkfit.inference.diagnostics import check
from linkfit.inference.effects.variables import Usage, chosen, in_terms
from linkfit.inference.posterior.cross_validation import Loo
from linkfit.inference.posterior.parameters import parameters_table
from linkfit.inference.predictive import calibration, classify, roc
from linkfit.inference.testing import anova
from linkfit.present import numbers
from linkfit.present.interpret.interpretation import Interpretation
from linkfit.present.interpret.voice import Voice
from linkfit.present.labels import CROSS
from linkfit.present.report import markup
from linkfit.present.report.pictures import HALF, picture
from linkfit.present.report.subject import subject
from linkfit.present.tables import table
from linkfit.present.tables.estimates import Reported

MOST_PLOTTED, MOST_LEVELS, MOST_CLASSES = 8, 30, 6
MOST_IN_FOREST, MOST_TESTED, MOST_TRACED = 24, 30, 6
MANY_VARIABLES = 100
REFIT_LIMIT = 5_000_000
"""Past this many rows times coefficients times terms, terms get Wald tests, which fit nothing."""

_TITLES = {"non_linearity": "Curvature", "too_few_events": "Number of events"}
_PANELS = {
    "binned": "Binned residuals",
    "residuals": "Residuals against fitted values",
    "qq": "Normal Q-Q plot",
    "rootogram": "Rootogram",
    "spread": "Spread of residuals",
    "influence": "Influence",
}


@dataclass(frozen=True)
class Sections:
    """Each method gives one section's markup."""

    reported: Reported
    words: Interpretation
    variables: str | Sequence[str] | None
    points: bool

    def subject(self) -> Iterator[str]:
        """What was fitted to which rows."""
        yield markup.facts(subject(self.reported))

    def problems(self) -> Iterator[str]:
        """The fit's warnings, and what the checks found."""
        found = [("Warning", text) for text in self.words.warnings] + self._findings("problem")
        if found:
            yield markup.facts(found, "problems")
        elif passed := len(self._findings("ok")):
            checks = counted(passed, "check")
            yield markup.paragraph(f"None found: no warnings, and {checks} passed.")
        else:
            yield markup.paragraph("No warnings. None of the usual checks applies to this fit.")

    def estimates(self) -> Iterator[str]:
        """The coefficients; and tests of whole terms, if some have several."""
        fit, labels = self._fit, self.reported.labels.given
        level = self.reported.level
        main = table(fit, labels=labels, level=level, title="Coefficients").html()
        terms = [term for part in fit.design.parts.values() for term in part.terms]
        coefficients = sum(item.column.term is not None for item in fit.coefficients)
        forest = self._forest() if fit.method != "lda" else ""
        yield markup.gallery([main, forest], "beside")
        if fit.is_penalised:
            yield markup.gallery(self._shrinkage())
        elif len(terms) < coefficients and len(terms) <= MOST_TESTED and not fit.model.has_smooths:
            large = fit.design.rows_used * coefficients * len(terms) > REFIT_LIMIT
            large &= not self.reported.replaces_wald
            with _if_it_applies():
                tests = anova(fit, test="wald" if large else None)
                own = {term.label: self.reported.labels.term(term) for term in terms}
                shown = tests[["term", "test", "statistic", "df", "p_value"]]
                title = "Each term as a whole (type II tests)"
                yield table(shown, labels={**own, **labels}, title=title).html()

    def sentences(self) -> Iterator[str]:
        """The interpretation."""
        yield from map(markup.paragraph, self.words.paragraphs)
        yield markup.paragraph(" ".join(self.words.notes), "aside")
        yield markup.subheading("Fitted equation") + markup.lines(self.words.equation)
        yield markup.subheading("Worked prediction") + markup.lines(self.words.prediction)

    def effects(self) -> Iterator[str]:
        """The prediction along each variable, split by any that it interacts with."""
        design, given = self._fit.design, self.variables
        wanted = in_terms(design) if given is None else list(chosen(design, given))
        names = [name for name in wanted if len(design.variables[name].levels or ()) <= MOST_LEVELS]
        if given is None:
            unused = Voice(self.reported).unused
            names = [name for name in names if name not in unused]
            # Each plot has to find where to hold every other variable.
            del names[MOST_PLOTTED if len(design.variables) <= MANY_VARIABLES else 2 :]
        pictures = list(filter(None, map(self._effect, names)))
        yield markup.gallery(pictures)
        if rest := len(wanted) - len(pictures):
            left_out = f"Not plotted: {counted(rest, 'variable')}. lf.plot.effect draws any one."
            yield markup.paragraph(left_out, "aside")

    def goodness(self) -> Iterator[str]:
        """How well the model predicts its own rows."""
        yield markup.facts(self._measures(), "measures")
        fit, level = self._fit, self.reported.level
        if 0 < len(self._classes) <= MOST_CLASSES:
            pictures = [self._picture("roc", "ROC curve")]
            if not self._is_saturated:
                pictures.append(self._picture("calibration", "Calibration", level=level))
            yield markup.gallery(pictures)
            with _if_it_applies():
                yield table(classify(fit), labels=self.reported.labels.given).html()
        caution = "The fit is judged on the rows that it was fitted to; new rows may fare worse."
        yield markup.paragraph(caution, "aside")

    def diagnostics(self) -> Iterator[str]:
        """The checks that found nothing, and the plots that may."""
        for status, heading in ("ok", "Checks passed"), ("skipped", "Not checked"):
            if found := self._findings(status):
                yield markup.subheading(heading) + markup.facts(found)
        yield markup.gallery(self._panels())
        if whereabouts := self._fit.model.data.whereabouts:
            yield markup.paragraph(
                f"The rows {whereabouts}, so the plots of single rows are left out: residuals, "
                "Q-Q and influence. For those, fit the model to a sample in memory.",
                "aside",
            )
        if self._fit.method == "nuts":
            parameters = parameters_table(self._fit, self.reported.level)
            shown = parameters[["term", "r_hat", "ess_bulk", "ess_tail"]].dropna()
            worst = shown.nsmallest(MOST_TRACED, "ess_bulk").sort_index()
            of = f", for the {len(worst)} parameters that mixed worst" * (len(worst) < len(shown))
            yield table(worst, labels=self.reported.labels.given, title=f"Convergence{of}").html()
            yield self._picture("trace", "Each chain's draws", list(worst["term"]), size=None)

    @property
    def _fit(self) -> Fit:
        return self.reported.fit

    @property
    def _classes(self) -> tuple[str, ...]:
        return self._fit.family.classes(self._fit.design.response) or ()

    @cached_property
    def _checks(self) -> pd.DataFrame:
        refused = []
        with _if_it_applies():
            try:
                return check(self._fit).table
            except LimitError as error:
                refused = [("all", "skipped", str(error))]
        return pd.DataFrame(refused, columns=["check", "status", "message"])

    @cached_property
    def _is_saturated(self) -> bool:
        """Whether a model of classes matches the shares of its groups of rows by construction."""
        classes = self._classes
        with _if_it_applies():
            return bool(classes) and all(
                calibration(self._fit, outcome=each).saturated for each in classes[1:]
            )
        return False

    @property
    def _may_name_rows(self) -> bool:
        """A row may be named by its number. A label in words could be a person's name."""
        data = self._fit.model.data
        return self.points and data.ask(lambda table: pd.api.types.is_integer_dtype(table.index))

    def _findings(self, status: str) -> list[tuple[str, str]]:
        found = []
        for name, own, message in self._checks[["check", "status", "message"]].to_numpy():
            if own == status and name != "warning":
                if status == "problem" and name == "influential_rows" and not self._may_name_rows:
                    message = (
                        "Some rows sway the estimates. lf.check names them; this page does not."
                    )
                found.append((_TITLES.get(name, name.replace("_", " ").capitalize()), message))
        return found

    def _picture(self, plot: str, words: str, *arguments: Any, **options: Any) -> str:
        labels = self.reported.labels.given
        return picture(plot, self._fit, *arguments, words=words, labels=labels, **options)

    def _forest(self) -> str:
        """Without the coefficients of curves, which mean nothing singly and can dwarf the rest."""
        names, terms = [], set()
        for item in self._fit.coefficients:
            if item.predictor.part is not None and item.column.term is not None:
                part = self._fit.design.parts[item.predictor.part]
                term = part.terms[item.column.term]
                members = (part.predictors[name] for name in term.factors)
                if all(each.levels or each.width == 1 for each in members):
                    names.append(item.name)
                    terms.add((item.predictor.part, term.label))
        if not 1 < len(names) <= MOST_IN_FOREST:
            return ""
        size, level = (HALF[0], 1.3 + 0.3 * (len(names) + len(terms))), self.reported.level
        words = "Estimates" if self._fit.is_penalised else "Estimates and intervals"
        return self._picture("coefficients", words, terms=names, level=level, size=size)

    def _shrinkage(self) -> Iterator[str]:
        if self._fit.model.data.in_memory:
            yield self._picture("path", "Slopes as the penalty weakens")
        yield picture("alpha_search", self._fit, words="Cross-validated deviance")

    def _effect(self, name: str) -> str:
        design, labels = self._fit.design, self.reported.labels
        few = [
            other
            for other in Usage.of(design, name).companions
            if len(design.variables[other].levels or ()) <= MOST_CLASSES
        ]
        by = few[0] if few and self._fit.family.support != "classes" else None
        words = f"Prediction by {CROSS.join(map(labels.variable, filter(None, [name, by])))}"
        return self._picture(
            "effect", words, name, by, level=self.reported.level, points=self.points
        )

    def _panels(self) -> Iterator[str]:
        from linkfit.present.plot.checking import usual_panels

        panels = usual_panels(self._fit)
        # Replicates of single classes have the observed shares by construction.
        if self._fit.is_posterior and not (self._classes and "binned" in panels):
            yield self._picture("posterior_predictive", "Posterior predictive check")
        for name in panels:
            if name == "binned" and self._is_saturated:
                continue
            points = self._may_name_rows if name == "influence" else self.points
            yield self._picture("diagnostics", _PANELS[name], name, points=points)

    def _measures(self) -> Iterator[tuple[str, str]]:
        fit, statistics = self._fit, self._fit.statistics
        yield from ((name, cell.text) for name, cell in self.reported.measures.items())
        figures = {"BIC": statistics.bic, "Log-likelihood": statistics.loglik}
        if not fit.is_linear:
            with _if_it_applies():
                figures |= {
                    "Deviance": statistics.deviance,
                    "Null deviance": statistics.null.deviance,
                }
        if fit.method != "lda":
            yield from ((name, numbers.fixed(v, 1)) for name, v in figures.items() if not isnan(v))
        if fit.is_posterior:
            with _if_it_applies():
                loo = Loo.of(fit)
                yield (
                    "PSIS-LOO elpd (SE)",
                    f"{numbers.fixed(loo.elpd_loo, 1)} ({loo.std_error:.1f})",
                )
        elif fit.method != "lda":
            yield "Residual df", numbers.count(statistics.df_resid)
            if fit.is_linear:
                yield "Residual SD", numbers.estimate(statistics.dispersion**0.5)
            elif fit.family.estimates_dispersion:
                yield "Dispersion", numbers.estimate(statistics.dispersion)
        if len(self._classes) == 2:
            with _if_it_applies():
                yield "Area under ROC", numbers.fixed(roc(fit).auc, 3)


def _if_it_applies() -> AbstractContextManager[None]:
    return suppress(ConvergenceError, DataError, LimitError, NotApplicableError)
