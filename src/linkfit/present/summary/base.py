"""The printed summary of an ordinary fit, from whose parts the others are made."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from math import inf, isnan

import numpy as np
import pandas as pd

from linkfit import formatting
from linkfit.display import Displayed, TextTable, number, p_clause, p_value
from linkfit.errors import counted, listing
from linkfit.fitting.fit import Fit, any_table
from linkfit.fitting.statistics import Coefficient
from linkfit.formatting import capitalise
from linkfit.inference.coefficients import (
    consistent_tidy,
    find_disagreements,
    overall_f,
    ratio_of,
    tidy,
)
from linkfit.inference.diagnostics.check import advice
from linkfit.inference.metrics.r2 import r2
from linkfit.inference.missing.information import missing_data_advice, missing_information
from linkfit.inference.smooths import basis_names, smooths
from linkfit.present.labels import family_in_prose


@dataclass(frozen=True, repr=False)
class Summary(Displayed):
    """The summary of a maximum-likelihood fit: model, warnings, coefficients, fit statistics."""

    fit: Fit
    table: pd.DataFrame
    """The fit's ``tidy`` table."""
    level: float

    def blocks(self) -> Iterator[str | TextTable]:
        yield "\n".join(self._heading())
        yield from self._warnings()
        yield from self._coefficients()
        if self.fit.model.has_smooths:
            yield self._smooth_table()
        yield TextTable((), list(self._fit_statistics()), align="left")
        yield "\n".join(self._footnotes())

    def _heading(self) -> Iterator[str]:
        """The lines that name the model, its formulas, and the rows used."""
        fit, design = self.fit, self.fit.design
        yield self._title()
        yield _shorten_formula(design.formula)
        yield from (
            f"{name} {part.formula}" for name, part in design.parts.items() if name != "mean"
        )
        if extras := design.inputs.extras:
            named = (
                f"{role}: {design.inputs.expressions[key].label}" for role, key in extras.items()
            )
            yield "; ".join(named)
        if subject := fit.family.subject(design.response):
            yield subject
        yield self._rows_used()

    def _title(self) -> str:
        fit = self.fit
        method = ", with Firth's correction" if fit.estimator.reduces_bias else ""
        kind = f"{capitalise(family_in_prose(fit.family))} model, {fit.family.link.name} link"
        if fit.model.has_smooths:
            kind = "Additive model" if fit.is_linear else kind
            return kind + ", with smoothness chosen by REML" * (not fit.can("posterior"))
        return "Linear model" if fit.is_linear else kind + method

    def _warnings(self) -> Iterator[str]:
        return (f"Warning: {note.text}" for note in self.fit.notes if note.category)

    def _rows_used(self) -> str:
        """A sentence on how many rows were used, and why any were dropped."""
        design, nobs = self.fit.design, self.fit.statistics.nobs
        sentence = f"{counted(design.rows_used, 'row')} used"
        if nobs != design.rows_used:
            sentence += f", which count as {counted(nobs, 'observation')}"
        if self.fit.fits:
            sentence += f" in each of {len(self.fit.fits):,} completed tables"
        return f"{sentence}; {'; '.join(self._rows_dropped()) or 'none dropped'}."

    def _rows_dropped(self) -> Iterator[str]:
        design = self.fit.design
        if dropped := design.rows_total - design.rows_used:
            causes = (f"{count:,} in {name}" for name, count in design.missing.items() if count)
            yield f"{dropped:,} dropped for missing values ({listing(causes)})"

    def _coefficients(self) -> Iterator[TextTable | str]:
        """The coefficient tables. A new one starts where the kind of ratio changes."""
        pairs = zip(self.fit.coefficients, self.table.itertuples(index=False), strict=True)
        hidden = basis_names(self.fit)
        rows = (pair for pair in pairs if pair[0].name not in hidden)
        test = "z" if self.fit.uncertainty.test_df == inf else "t"
        for ratio, group in groupby(rows, lambda pair: _ratio_heading(self.fit, pair[0])):
            header = [
                "",
                "Estimate",
                "Std. error",
                test,
                *["df"] * ("df" in self.table),
                "p",
                *ratio,
                f"{formatting.level(self.level)} interval{' of ratio' * len(ratio)}",
            ]
            yield TextTable(
                header, [_coefficient_cells(*row, ratio=bool(ratio)) for _, row in group]
            )

    def _smooth_table(self) -> TextTable:
        """The table of smooth terms, whose basis coefficients mean nothing one by one."""
        test = "Chi-square" if self.fit.uncertainty.test_df == inf else "F"
        rows = [
            [term, f"{edf:.2f}", f"{ref_df:.2f}", *_test_cells(statistic, p)]
            for term, edf, ref_df, statistic, p in smooths(self.fit).itertuples(index=False)
        ]
        return TextTable(["Smooth", "Effective df", "Reference df", test, "p"], rows)

    def _fit_statistics(self) -> Iterator[tuple[str, str]]:
        """The name and formatted value of each statistic of the whole fit."""
        statistics = self.fit.statistics
        for name, source in ("Null", statistics.null), ("Residual", statistics):
            df = f"{round(source.df_resid, 2):,.10g}"
            if not isnan(source.deviance):
                yield (
                    f"{name} deviance",
                    f"{format_likelihood(source.deviance)} on {df} degrees of freedom",
                )
        if self.fit.family.estimates_dispersion:
            sd = (
                f" (residual SD {number(statistics.dispersion**0.5)})" if self.fit.is_linear else ""
            )
            yield "Dispersion", number(statistics.dispersion, 5) + sd
        if (
            self.fit.is_linear
            and any_table(self.fit).statistics.null.deviance > 0 < statistics.df_resid
        ):
            yield from self._r_squared()
            yield from self._overall_test()
        yield from self._constants()
        yield from self._criteria()
        if not self.fit.fits:
            yield "Iterations", str(self.fit.solution.iterations)

    def _criteria(self) -> Iterator[tuple[str, str]]:
        """The likelihood and its criteria; or for a pooled fit, the missing information."""
        fit, statistics = self.fit, self.fit.statistics
        if fit.fits and len(shares := missing_information(fit)["fmi"].dropna()):
            yield "Missing information", f"up to {shares.max():.0%}, for {shares.idxmax()}"
        if isnan(statistics.loglik):
            return
        if fit.estimator.is_restricted:
            yield "REML criterion", format_likelihood(-2 * statistics.loglik)
        else:
            yield "Log-likelihood", format_likelihood(statistics.loglik)
        yield "AIC", format_likelihood(statistics.aic)
        yield "BIC", format_likelihood(statistics.bic)

    def _constants(self) -> Iterator[tuple[str, str]]:
        for name, (value, std_error) in self.fit.constants.items():
            suffix = "" if isnan(std_error) else f" (std. error {number(std_error)})"
            yield name.capitalize(), number(value, 5) + suffix

    def _r_squared(self) -> Iterator[tuple[str, str]]:
        fit = self.fit
        surveyed = fit.statistics.is_survey
        adjusted = "" if surveyed else f" (adjusted {r2(fit, 'adjusted'):.4f})"
        yield "R-squared", f"{r2(fit):.4f}{adjusted}"

    def _overall_test(self) -> Iterator[tuple[str, str]]:
        if test := overall_f(self.fit):
            statistic, df, p = test
            degrees = f"{df:,} and {self.fit.statistics.df_resid:,} degrees of freedom"
            yield "F", f"{number(statistic)} on {degrees}, p {'= ' * (p >= 2e-16)}{p_value(p)}"

    def _footnotes(self) -> Iterator[str]:
        if self.fit.errors:
            yield f"Standard errors: {self.fit.errors}."
        yield f"Intervals: {self.table.attrs['intervals']}.{self._baseline_note()}"
        if self.table.attrs["tests"] != "Wald":
            yield f"Tests: {self.table.attrs['tests']}."
        yield from (f"Note: {text}" for text in summary_notes(self.fit, self.level))

    def _baseline_note(self) -> str:
        baselines = any(c.predictor.ratio and c.column.term is None for c in self.fit.coefficients)
        return " The intercept's row shows the baseline, not a ratio." if baselines else ""


def summary_notes(fit: Fit, level: float) -> Iterator[str]:
    """The notes, other than warnings, that go with the ``tidy`` table at this confidence level."""
    yield from (note.text for note in fit.notes if not note.category)
    if (is_disputed := find_disagreements(fit, level)).any():
        yield from _wald_test_notes(
            tidy(fit, level)[is_disputed], consistent_tidy(fit, level)[is_disputed]
        )
    yield from advice(fit)
    yield from missing_data_advice(fit)


def _wald_test_notes(wald: pd.DataFrame, consistent: pd.DataFrame) -> Iterator[str]:
    """A note on the coefficients whose Wald test and profile interval disagree."""
    tested = consistent.dropna(subset="p_value")
    p_values = [f"{p_clause(p)} for {term}" for term, p in tested[["term", "p_value"]].to_numpy()]
    contradicted = listing(wald["term"][wald["p_value"].notna()])
    sentences = [
        f"The Wald test and the profile interval disagree about {contradicted}; trust the interval."
    ] * bool(contradicted)
    if p_values:
        sentences.append(
            "The likelihood-ratio test, which tables and interpretations use, gives "
            f"{listing(p_values)}."
        )
    if sentences:
        yield " ".join(sentences)


def _shorten_formula(formula: str) -> str:
    """Keep only the first and last terms of a very long formula, such as ``y ~ .`` can give."""
    terms = formula.split(" + ")
    return " + ".join([*terms[:12], "...", *terms[-3:]] if len(terms) > 60 else terms)


def _ratio_heading(fit: Fit, coefficient: Coefficient) -> list[str]:
    """The heading of the ratio column, in a list that is empty if there is no such column."""
    ratio = ratio_of(fit, coefficient.predictor)
    return [ratio.capitalize()] if ratio else []


def _coefficient_cells(
    term: str, estimate: float, std_error: float, statistic: float, *rest: float, ratio: bool
) -> list[str]:
    """Format one row of the ``tidy`` table. ``rest`` is any df, then p and the interval's ends."""
    (*df, p), ends = rest[:-2], rest[-2:]
    with np.errstate(over="ignore"):
        shown, low, high = np.exp([estimate, *ends]) if ratio else (estimate, *ends)
    return [
        term,
        number(estimate, 5),
        "" if isnan(std_error) else number(std_error, 5),
        *_test_cells(statistic, p, *df),
        *(["" if isnan(shown) else number(shown)] if ratio else []),
        "" if isnan(low) else f"{number(low)} to {number(high)}",
    ]


def _test_cells(statistic: float, p: float, *df: float) -> list[str]:
    """Format a test statistic, any degrees of freedom, and the p-value."""
    shown = f"{statistic:.3f}" if abs(statistic) < 1e6 else number(statistic)
    df_cells = ("" if isnan(each) else f"{each:,.1f}" for each in df)
    return ["" if isnan(statistic) else shown, *df_cells, "" if isnan(p) else p_value(p)]


def format_likelihood(value: float) -> str:
    """Format a deviance or log-likelihood with enough decimals to take differences."""
    return f"{value:.2f}" if 100 <= abs(value) < 1e12 else number(value, 5)


def format_interval(low: float, high: float, digits: int = 4) -> str:
    return "" if isnan(low) else f"{number(low, digits)} to {number(high, digits)}"
