"""`report`, and what each of its sections says. A piece with no meaning for the fit is left out."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import cached_property
from math import isnan
from pathlib import Path
from typing import Any

import pandas as pd

import linkfit
from linkfit import formatting
from linkfit.errors import (
    ConvergenceError,
    DataError,
    LimitError,
    NotApplicableError,
    OptionError,
    check_choice,
    counted,
    listing,
    type_name,
)
from linkfit.files import write_whole
from linkfit.fitting.fit import Fit
from linkfit.inference.diagnostics.check import check
from linkfit.inference.effects.variables import Usage, chosen, in_terms
from linkfit.inference.metrics.classify import classify
from linkfit.inference.metrics.roc import calibration, roc
from linkfit.inference.posterior.draws import parameters_table, posterior_of, priors_table
from linkfit.inference.posterior.loo import Loo
from linkfit.inference.testing.anova import anova
from linkfit.present.interpret.interpret import Interpretation, interpret
from linkfit.present.interpret.wording import Voice
from linkfit.present.labels import CROSS
from linkfit.present.report import html
from linkfit.present.report.html import HALF, picture
from linkfit.present.report.reproduction import reproduction
from linkfit.present.tables.estimates import Reported
from linkfit.present.tables.table import table


def report(
    fit: Fit,
    path: str | os.PathLike[str],
    *,
    title: str | None = None,
    variables: str | Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    level: float = 0.95,
    points: bool = True,
    data_code: str | None = None,
) -> Path:
    """Write one web page that says what was fitted, what is wrong with it, and what it shows.

    The page opens offline, runs no script, and holds no table of raw rows.

    Parameters
    ----------
    path
        Where to write it, whole or not at all. The name must end in ``.html``.
    title
        In place of the kind of model and its response.
    variables
        The columns to write about and plot; by default, the model's first few.
    labels
        Words for columns and levels, as in `table`.
    level
        Of the intervals.
    points
        False leaves every single row off the plots, for data that must not be shown.
    data_code
        Python that makes the table, for the page's script: ``"data = lf.read('births.csv')"``.
        Without it, the script loads a bundled table, or else asks its reader for ``data``.

    Returns
    -------
    pathlib.Path
        The file.

    Examples
    --------
    >>> import linkfit as lf, pathlib, tempfile
    >>> m = lf.glm("low ~ smoke", lf.datasets.load("birthwt"), family="binomial")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     lf.report(m, pathlib.Path(folder, "low.html")).name
    'low.html'
    """
    check_name(path)
    check_choice("points", points, [True, False])
    words = interpret(fit, variables, labels=labels, level=level)
    sections = Sections(Reported.of(fit, labels, level), words, variables, points)
    call = getattr(fit, "call", None)
    contents = {
        "Model and data": sections.subject(),
        "Problems": sections.problems(),
        "Estimates": sections.estimates(),
        "In words": sections.sentences(),
        "Effect plots": sections.effects(),
        "Fit": sections.goodness(),
        "Diagnostics": sections.diagnostics(),
        "Code": [html.code(reproduction(fit, call, data_code, level))] if call else [],
    }
    footer = f"Made with linkfit {linkfit.__version__}."
    return write_whole(path, html.page(f"{title or words.title}", contents, footer))


def check_name(path: object) -> None:
    """Refuse a name that is not a web page's, as a data file's would not be."""
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"A report needs the name of a file, not {type_name(path)}.")
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise OptionError(
            f"A report cannot be saved as {Path(path).name!r}. End the name with .html; for a PDF, "
            "print that from a browser."
        )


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
        yield html.facts(subject(self.reported))

    def problems(self) -> Iterator[str]:
        """The fit's warnings, and what the checks found."""
        found = [("Warning", text) for text in self.words.warnings] + self._findings("problem")
        if found:
            yield html.facts(found, "problems")
        elif passed := len(self._findings("ok")):
            checks = counted(passed, "check")
            yield html.paragraph(f"None found: no warnings, and {checks} passed.")
        else:
            yield html.paragraph("No warnings. None of the usual checks applies to this fit.")

    def estimates(self) -> Iterator[str]:
        """The coefficients; and tests of whole terms, if some have several."""
        fit, labels = self._fit, self.reported.labels.given
        level = self.reported.level
        main = table(fit, labels=labels, level=level, title="Coefficients").html()
        terms = [term for part in fit.design.parts.values() for term in part.terms]
        coefficients = sum(item.column.term is not None for item in fit.coefficients)
        forest = self._forest() if fit.can("deviance") else ""
        yield html.gallery([main, forest], "beside")
        if fit.can("path"):
            yield html.gallery(self._shrinkage())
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
        yield from map(html.paragraph, self.words.paragraphs)
        yield html.paragraph(" ".join(self.words.notes), "aside")
        yield html.subheading("Fitted equation") + html.lines(self.words.equation)
        yield html.subheading("Worked prediction") + html.lines(self.words.prediction)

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
        yield html.gallery(pictures)
        if rest := len(wanted) - len(pictures):
            left_out = f"Not plotted: {counted(rest, 'variable')}. lf.plot.effect draws any one."
            yield html.paragraph(left_out, "aside")

    def goodness(self) -> Iterator[str]:
        """How well the model predicts its own rows."""
        yield html.facts(self._measures(), "measures")
        fit, level = self._fit, self.reported.level
        if 0 < len(self._classes) <= MOST_CLASSES:
            pictures = [self._picture("roc", "ROC curve")]
            if not self._is_saturated:
                pictures.append(self._picture("calibration", "Calibration", level=level))
            yield html.gallery(pictures)
            with _if_it_applies():
                yield table(classify(fit), labels=self.reported.labels.given).html()
        caution = "The fit is judged on the rows that it was fitted to; new rows may fare worse."
        yield html.paragraph(caution, "aside")

    def diagnostics(self) -> Iterator[str]:
        """The checks that found nothing, and the plots that may."""
        for status, heading in ("ok", "Checks passed"), ("skipped", "Not checked"):
            if found := self._findings(status):
                yield html.subheading(heading) + html.facts(found)
        yield html.gallery(self._panels())
        if whereabouts := self._fit.model.data.whereabouts:
            yield html.paragraph(
                f"The rows {whereabouts}, so the plots of single rows are left out: residuals, "
                "Q-Q and influence. For those, fit the model to a sample in memory.",
                "aside",
            )
        if self._fit.can("chains"):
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
        words = "Estimates and intervals" if self._fit.can("standard errors") else "Estimates"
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
        by = few[0] if few and not self._fit.family.kind.is_categorical else None
        words = f"Prediction by {CROSS.join(map(labels.variable, filter(None, [name, by])))}"
        return self._picture(
            "effect", words, name, by, level=self.reported.level, points=self.points
        )

    def _panels(self) -> Iterator[str]:
        from linkfit.present.plot.diagnostics import usual_panels

        panels = usual_panels(self._fit)
        # Replicates of single classes have the observed shares by construction.
        if self._fit.can("posterior") and not (self._classes and "binned" in panels):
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
        if fit.can("deviance"):
            yield from (
                (name, formatting.fixed(v, 1)) for name, v in figures.items() if not isnan(v)
            )
        if fit.can("posterior"):
            with _if_it_applies():
                loo = Loo.of(fit)
                yield (
                    "PSIS-LOO elpd (SE)",
                    f"{formatting.fixed(loo.elpd_loo, 1)} ({loo.std_error:.1f})",
                )
        elif fit.can("deviance"):
            yield "Residual df", formatting.count(statistics.df_resid)
            if fit.is_linear:
                yield "Residual SD", formatting.estimate(statistics.dispersion**0.5)
            elif fit.family.estimates_dispersion:
                yield "Dispersion", formatting.estimate(statistics.dispersion)
        if len(self._classes) == 2:
            with _if_it_applies():
                yield "Area under ROC", formatting.fixed(roc(fit).auc, 3)


def _if_it_applies() -> AbstractContextManager[None]:
    return suppress(ConvergenceError, DataError, LimitError, NotApplicableError)


_ROLES = {"weights": "Prior weights", "frequency": "Frequencies", "event": "Censored where 0"}


def subject(reported: Reported) -> Iterator[tuple[str, str]]:
    """Each fact about the model and its rows, under a name."""
    fit, design, family = reported.fit, reported.fit.design, reported.fit.family
    yield "Formula", design.formula
    for predictor in family.predictors:
        if predictor.part and predictor.is_secondary:
            yield predictor.heading, design.parts[predictor.part].formula
    if not fit.estimator.title:
        yield "Family", f"{family.name}, with the {family.link.name} link"
    if said := family.subject(design.response):
        yield "Response", said
    yield "Method", _method(reported)
    yield from _rows(reported)
    survey = fit.statistics.design_df is not None  # its weights are named with its design
    for role, key in design.inputs.extras.items():
        if not (survey and role == "weights"):
            yield _ROLES.get(role, role), "Given as an array" if key == f"({role})" else key
    if fit.errors:
        yield "Standard errors", str(fit.errors)
    if fit.can("posterior"):
        beliefs = priors_table(fit).itertuples(index=False)
        priors = [
            f"{term} ~ {prior}" + " (centred)" * centred for term, prior, _, centred in beliefs
        ]
        yield "Priors", listing(priors, most=12)


def _method(reported: Reported) -> str:
    fit = reported.fit
    if fit.can("posterior"):
        _, sampling = posterior_of(fit)
        chains = f"{counted(sampling.chains, 'chain')}, " * fit.can("chains")
        return f"{fit.estimator.description} ({chains}seed {sampling.seed})"
    if fit.estimator.is_plain and not fit.model.has_smooths:
        if fit.is_linear:
            return "Least squares"
        if not fit.family.has_likelihood:
            return "Quasi-likelihood"
    return fit.estimator.description


def _rows(reported: Reported) -> Iterator[tuple[str, str]]:
    design, nobs = reported.fit.design, reported.fit.statistics.nobs
    used, dropped = design.rows_used, design.rows_total - design.rows_used
    rows = f"{used:,} of {design.rows_total:,}" if dropped else f"All {used:,}"
    yield "Rows used", rows + f", which count as {counted(nobs, 'observation')}" * (nobs != used)
    if dropped:
        name = reported.labels.variable
        causes = listing(
            f"{count:,} in {name(key)}" for key, count in design.missing.items() if count
        )
        yield "Rows dropped", f"{dropped:,}, for missing values: {causes}"
