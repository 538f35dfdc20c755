"""`report`, and the content of each section. Parts that do not apply to the fit are left out."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf, isnan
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
from linkfit.files import write_atomic
from linkfit.fitting.fit import Fit, any_table
from linkfit.formatting import capitalise
from linkfit.inference.diagnostics.check import check, check_title
from linkfit.inference.effects.population import Population
from linkfit.inference.effects.variables import VariableUsage, parse_variables, term_variables
from linkfit.inference.metrics.calibration import calibration
from linkfit.inference.metrics.classify import classify
from linkfit.inference.metrics.roc import roc
from linkfit.inference.mixed.components import variance_components
from linkfit.inference.posterior.draws import parameters_table, posterior_of, priors_table
from linkfit.inference.posterior.loo import Loo
from linkfit.inference.resampling.optimism import is_quick_to_validate, validate
from linkfit.inference.testing.anova import anova
from linkfit.present.interpret.interpret import Interpretation, interpret
from linkfit.present.interpret.sentences import prefers_wald
from linkfit.present.interpret.wording import SentenceContext
from linkfit.present.labels import family_in_prose
from linkfit.present.mixed import GroupingLabels, estimation
from linkfit.present.report import html
from linkfit.present.report.html import HALF_WIDTH_SIZE, render_plot
from linkfit.present.report.reproduction import write_script
from linkfit.present.tables.estimates import ReportedFit
from linkfit.present.tables.statistics import statistic_cells
from linkfit.present.tables.table import table

MOST_PLOTTED, MOST_LEVELS, MOST_CLASSES = 8, 30, 6
MOST_IN_FOREST, MOST_TESTED, MOST_TRACED = 40, 30, 6
MANY_VARIABLES = 100

_HALF_WIDTH_LETTERS = 60
"""An effect plot whose levels have more letters than this gets a row to itself."""

_PANELS = {
    "binned": "Binned residuals",
    "residuals": "Residuals against fitted values",
    "qq": "Normal Q-Q plot",
    "rootogram": "Rootogram",
    "spread": "Spread of residuals",
    "influence": "Influence",
    "effects": "Normal Q-Q plot of the random effects",
}


_MEASURES = {
    "auc": "Area under ROC",
    "brier": "Brier score",
    "calibration_slope": "Calibration slope",
    "r2": "R²",
}

_ROLES = {
    "weights": "Prior weights",
    "frequency": "Frequencies",
    "event": "Censored where 0",
    "subset": "Subset",
    "time": "Time",
}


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
        The confidence level of the intervals.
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
    check_report_path(path)
    check_choice("points", points, [True, False])
    interpretation = interpret(fit, variables, labels=labels, level=level)
    sections = _ReportSections(
        ReportedFit.of(fit, labels, level), interpretation, variables, points
    )
    call = getattr(fit, "call", None)
    contents = {
        "Model and data": sections.model_and_data(),
        "Problems": sections.problems(),
        "Estimates": sections.estimates(),
        "In words": sections.sentences(),
        "Effect plots": sections.effects(),
        "Random effects": sections.random_effects() if fit.random else [],
        "Fit": sections.goodness_of_fit(),
        "Diagnostics": sections.diagnostics(),
        "Code": [html.code(write_script(fit, call, data_code, level))] if call else [],
    }
    footer = f"Made with linkfit {linkfit.__version__}."
    return write_atomic(path, html.page(f"{title or interpretation.title}", contents, footer))


def check_report_path(path: object) -> None:
    """Refuse a file name that is not a web page's, so that no data file is overwritten."""
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"A report needs the name of a file, not {type_name(path)}.")
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise OptionError(
            f"A report cannot be saved as {Path(path).name!r}. End the name with .html; for a PDF, "
            "print that from a browser."
        )


@dataclass(frozen=True)
class _ReportSections:
    """Each method gives one section's markup."""

    reported: ReportedFit
    interpretation: Interpretation
    variables: str | Sequence[str] | None
    points: bool

    def model_and_data(self) -> Iterator[str]:
        """What was fitted to which rows."""
        yield html.definition_list(_describe_model(self.reported))

    def problems(self) -> Iterator[str]:
        """The fit's warnings, and what the checks found."""
        findings = [("Warning", text) for text in self.interpretation.warnings] + self._findings(
            "problem"
        )
        if findings:
            yield html.definition_list(findings, "problems")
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
        yield main
        yield self._forest_plot() if fit.can("deviance") else ""
        if fit.can("path"):
            yield html.gallery(self._penalty_plots())
        elif len(terms) < coefficients and len(terms) <= MOST_TESTED and not fit.model.has_smooths:
            with _skip_if_inapplicable():
                wald = prefers_wald(self.reported) or fit.uncertainty.own_df
                tests = anova(fit, test="wald" if wald else None)
                term_labels = {t.label: self.reported.labels.whole_term(t) for t in terms}
                denominator = ["df_resid"] if tests["test"].str.endswith("F").any() else []
                shown = tests[["term", "test", "statistic", "df", *denominator, "p_value"]]
                shown.attrs = {}  # the table of coefficients names the standard errors
                title = "Each term as a whole (type II tests)"
                yield table(shown, labels={**term_labels, **labels}, title=title).html()

    def sentences(self) -> Iterator[str]:
        """The interpretation."""
        yield from map(html.paragraph, self.interpretation.paragraphs)
        yield html.paragraph(" ".join(self.interpretation.notes), "aside")
        yield html.subheading("Fitted equation") + html.equation_lines(self.interpretation.equation)
        if lines := self.interpretation.prediction:
            yield html.subheading("Worked prediction") + html.equation_lines(lines)

    def effects(self) -> Iterator[str]:
        """The prediction along each variable, split by any that it interacts with."""
        design, given = self._fit.design, self.variables
        wanted = term_variables(design) if given is None else list(parse_variables(design, given))
        names = [name for name in wanted if len(design.variables[name].levels or ()) <= MOST_LEVELS]
        if given is None:
            unused = SentenceContext(self.reported).unused
            names = [name for name in names if name not in unused]
            # Each plot has to find where to hold every other variable.
            del names[MOST_PLOTTED if len(design.variables) <= MANY_VARIABLES else 2 :]
        pictures = {pair: self._effect_plot(*pair) for pair in self._pair_variables(names)}
        yield html.gallery(pictures.values())
        drawn = {name for pair, picture in pictures.items() if picture for name in pair}
        if rest := len(set(wanted) - drawn):
            left_out = f"Not plotted: {counted(rest, 'variable')}. lf.plot.effect draws any one."
            yield html.paragraph(left_out, "aside")

    def random_effects(self) -> Iterator[str]:
        """The variance components, and each grouping's estimated effects."""
        fit, labels, level = self._fit, self.reported.labels, self.reported.level
        components = variance_components(fit, level)
        yield table(components, labels=labels.given, title="Variance components").html()
        for grouping in fit.design.groupings if self.points else ():
            caption = f"Estimated effects of each {GroupingLabels(labels, grouping).name}"
            options = {"level": level, "named": False, "size": None}
            yield self._plot("random_effects", caption, grouping.name, **options)

    def goodness_of_fit(self) -> Iterator[str]:
        """Measures of fit, and of prediction on the fitted rows."""
        yield html.definition_list(self._measures(), "measures")
        fit, level = self._fit, self.reported.level
        if 0 < len(self._classes) <= MOST_CLASSES:
            pictures = [self._plot("roc", "ROC curve")]
            if not self._is_saturated:
                pictures.append(self._plot("calibration", "Calibration", level=level))
            yield html.gallery(pictures)
            with _skip_if_inapplicable():
                yield table(classify(fit), labels=self.reported.labels.given).html()
        caution = "These measures use the fitted rows, so performance on new data may be worse."
        if fit.can("maximum") and is_quick_to_validate(fit):
            with _skip_if_inapplicable():
                yield _table_of_optimism(fit)
                caution = (
                    "All but the corrected measures use the fitted rows, and so are optimistic."
                )
        yield html.paragraph(caution, "aside")

    def diagnostics(self) -> Iterator[str]:
        """The checks that passed or were skipped, and the diagnostic plots."""
        for status, heading in ("ok", "Checks passed"), ("skipped", "Not checked"):
            if findings := self._findings(status):
                yield html.subheading(heading) + html.definition_list(findings)
        if self._fit.fits:
            remark = "The checks are the median table's, and the plots are of the first table."
            yield html.paragraph(remark, "aside")
        one = replace(self.reported, fit=any_table(self._fit))
        yield html.gallery(replace(self, reported=one)._diagnostic_plots())
        if location := self._fit.model.data.location:
            yield html.paragraph(
                f"The rows {location}, so the plots of single rows are left out: residuals, "
                "Q-Q and influence. For those, fit the model to a sample in memory.",
                "aside",
            )
        if self._fit.can("chains"):
            parameters = parameters_table(self._fit, self.reported.level)
            shown = parameters[["term", "r_hat", "ess_bulk", "ess_tail"]].dropna()
            worst = shown.nsmallest(MOST_TRACED, "ess_bulk").sort_index()
            of = f", for the {len(worst)} parameters with the lowest bulk ESS" * (
                len(worst) < len(shown)
            )
            yield table(worst, labels=self.reported.labels.given, title=f"Convergence{of}").html()
            yield self._plot("trace", "Each chain's draws", list(worst["term"]), size=None)

    @property
    def _fit(self) -> Fit:
        return self.reported.fit

    @property
    def _classes(self) -> tuple[str, ...]:
        return self._fit.family.classes(self._fit.design.response) or ()

    @cached_property
    def _checks(self) -> pd.DataFrame:
        refused = []
        with _skip_if_inapplicable():
            try:
                return check(self._fit).table
            except LimitError as error:
                refused = [("all", "skipped", str(error))]
        return pd.DataFrame(refused, columns=["check", "status", "message"])

    @cached_property
    def _is_saturated(self) -> bool:
        """Whether a model of classes matches the shares of its groups of rows by construction."""
        classes = self._classes
        with _skip_if_inapplicable():
            return bool(classes) and all(
                calibration(self._fit, outcome=each).saturated for each in classes[1:]
            )
        return False

    @property
    def _may_name_rows(self) -> bool:
        """Whether rows may be identified: only by number, as a text label could be a name."""
        data = any_table(self._fit).model.data
        return self.points and data.ask(lambda table: pd.api.types.is_integer_dtype(table.index))

    def _findings(self, status: str) -> list[tuple[str, str]]:
        findings = []
        for name, outcome, message in self._checks[["check", "status", "message"]].to_numpy():
            if outcome == status and name != "warning":
                if status == "problem" and name == "influential_rows" and not self._may_name_rows:
                    message = "Some rows are influential. lf.check lists them; this page does not."
                findings.append((check_title(name, status), message))
        return findings

    def _plot(self, plot: str, caption: str, *arguments: Any, **options: Any) -> str:
        labels = self.reported.labels.given
        return render_plot(plot, self._fit, *arguments, caption=caption, labels=labels, **options)

    def _forest_plot(self) -> str:
        """Draw the forest plot of the coefficients.

        Those of curves are left out: they mean nothing singly, and can dwarf the rest.
        """
        names = []
        for item in self._fit.coefficients:
            if item.predictor.part is not None and item.column.term is not None:
                part = self._fit.design.parts[item.predictor.part]
                term = part.terms[item.column.term]
                members = (part.predictors[name] for name in term.factors)
                if all(each.levels or each.width == 1 for each in members):
                    names.append(item.name)
        if not 1 < len(names) <= MOST_IN_FOREST:
            return ""
        caption = "Estimates and intervals" if self._fit.can("standard errors") else "Estimates"
        return self._plot(
            "coefficients", caption, terms=names, level=self.reported.level, size=None
        )

    def _penalty_plots(self) -> Iterator[str]:
        if self._fit.model.data.in_memory:
            yield self._plot("path", "Coefficient paths as the penalty weakens")
        yield render_plot("alpha_search", self._fit, caption="Cross-validated deviance")

    def _pair_variables(self, names: Sequence[str]) -> list[tuple[str, str | None]]:
        """Choose each effect plot's axis and grouping, so that an interaction is drawn once."""
        design, population = self._fit.design, Population.of(self._fit)

        def count(name: str) -> float:
            levels = VariableUsage.of(design, name).levels(population)
            return len(levels.labels) if levels else inf

        pairs: dict[frozenset[str | None], tuple[str, str | None]] = {}
        for name in names:
            others = VariableUsage.of(design, name).companions
            plottable = [each for each in others if not MOST_LEVELS < count(each) < inf]
            # The one with more values goes on the axis. A number is grouped by three percentiles.
            ranked = (sorted([name, other], key=count, reverse=True) for other in plottable)
            found: list[tuple[str, str | None]] = [
                (x, by) if count(by) <= MOST_CLASSES or count(by) == inf else (by, x)
                for x, by in ranked
                if count(by) <= MOST_CLASSES or count(x) == inf
            ]
            if not found or self._fit.family.kind.is_categorical:
                found = [(name, None)]
            for pair in found:
                pairs.setdefault(frozenset(pair), pair)
        return list(pairs.values())[: max(MOST_PLOTTED, len(names))]

    def _effect_plot(self, name: str, by: str | None) -> str:
        labels, levels = self.reported.labels, self._fit.design.variables[name].levels or ()
        caption = f"Prediction by {' and '.join(map(labels.variable, filter(None, [name, by])))}"
        letters = sum(len(labels.level(name, each)) + 2 for each in levels)
        is_narrow = by is None and letters <= _HALF_WIDTH_LETTERS
        options = {"level": self.reported.level, "points": self.points}
        size = HALF_WIDTH_SIZE if is_narrow else None
        return self._plot("effect", caption, name, by, size=size, **options)

    def _diagnostic_plots(self) -> Iterator[str]:
        from linkfit.present.plot.diagnostics import default_panels

        panels = default_panels(self._fit)
        # Replicates of single classes have the observed shares by construction.
        if self._fit.can("posterior") and not (self._classes and "binned" in panels):
            yield self._plot("posterior_predictive", "Posterior predictive check")
        if self._fit.family.takes_event and self.points:  # its steps show single rows' times
            yield self._plot("survival", "Fitted and observed survival", level=self.reported.level)
        for name in panels:
            if name == "binned" and self._is_saturated:
                continue
            points = self._may_name_rows if name == "influence" else self.points
            yield self._plot("diagnostics", _PANELS[name], name, points=points)

    def _measures(self) -> Iterator[tuple[str, str]]:
        fit, statistics = self._fit, self._fit.statistics
        yield from ((name, cell.text) for name, cell in self.reported.measures.items())
        if fit.can("deviance"):
            last = ["df_resid", "sigma"] if fit.is_linear else ["deviance", "df_resid"]
            for each in statistic_cells(self.reported.labels, ["bic", "loglik", *last]):
                yield each.label, each.cell.text
        if fit.has_residual_deviance and not fit.is_linear:
            with _skip_if_inapplicable():
                if not isnan(null := statistics.null.deviance):
                    yield "Null deviance", formatting.fixed(null, 1)
        if fit.can("posterior"):
            with _skip_if_inapplicable():
                loo = Loo.of(fit)
                yield (
                    "PSIS-LOO elpd (SE)",
                    f"{formatting.fixed(loo.elpd_loo, 1)} ({loo.std_error:.1f})",
                )
        elif fit.can("deviance") and fit.family.estimates_dispersion and not fit.is_linear:
            yield "Dispersion", formatting.estimate(statistics.dispersion)
        if len(self._classes) == 2:
            with _skip_if_inapplicable():
                yield "Area under ROC", formatting.fixed(roc(fit).auc, 3)


def _table_of_optimism(fit: Fit) -> str:
    """The apparent measures beside those to be expected on new data."""
    found = validate(fit, seed=0, progress=False)
    shown = found.rename(index=_MEASURES, columns=str.capitalize).rename_axis("Measure")
    return table(shown, digits=3).html()


def _skip_if_inapplicable() -> AbstractContextManager[None]:
    """Skip the rest of a block whose tool does not apply to this fit, or fails on it."""
    return suppress(ConvergenceError, DataError, LimitError, NotApplicableError)


def _describe_model(reported: ReportedFit) -> Iterator[tuple[str, str]]:
    """List the facts about the model and its data, as names and values."""
    fit, design, family = reported.fit, reported.fit.design, reported.fit.family
    yield "Formula", design.formula
    for predictor in family.predictors:
        if predictor.part and predictor.is_secondary:
            yield predictor.heading, design.parts[predictor.part].formula
    if not fit.estimator.title:
        yield "Family", f"{family_in_prose(family)}, with the {family.link.name} link"
    if description := family.subject(design.response):
        yield "Response", description
    yield "Method", _describe_method(reported)
    yield from _describe_rows(reported)
    survey = fit.statistics.is_survey  # its weights are named with its design
    for role, key in design.inputs.extras.items():
        if not (survey and role == "weights"):
            yield _ROLES.get(role, role), "Given as an array" if key == f"({role})" else key
    if fit.errors:
        yield "Standard errors", str(fit.errors)
    if fit.can("posterior"):
        prior_rows = priors_table(fit).itertuples(index=False)
        priors = [
            f"{term} ~ {prior}" + " (centred)" * centred for term, prior, _, centred in prior_rows
        ]
        yield "Priors", listing(priors, most=12)


def _describe_method(reported: ReportedFit) -> str:
    fit = reported.fit
    if fit.can("posterior"):
        _, sampling = posterior_of(fit)
        chains = f"{counted(sampling.chains, 'chain')}, " * fit.can("chains")
        return f"{fit.estimator.description} ({chains}seed {sampling.seed})"
    if fit.random:
        return capitalise(estimation(fit))
    if fit.estimator.is_plain and not fit.model.has_smooths:
        if fit.is_linear:
            return "Least squares"
        if not fit.family.has_likelihood:
            return "Quasi-likelihood"
    return fit.estimator.description


def _describe_rows(reported: ReportedFit) -> Iterator[tuple[str, str]]:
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
