"""The printed summaries of fits: by likelihood, mixed, penalised, Bayesian and discriminant."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from math import inf, isnan

import numpy as np
import pandas as pd

from linkfit.display import Displayed, TextTable, number, p_clause, p_value
from linkfit.errors import NotApplicableError, counted, listing
from linkfit.fitting.elastic_net.fit import Shrinkage
from linkfit.fitting.fit import Fit
from linkfit.fitting.pooling import any_table
from linkfit.fitting.statistics import Coefficient
from linkfit.formatting import correlation_decimals
from linkfit.inference.coefficients import (
    consistent_tidy,
    exponentiate_table,
    find_disagreements,
    overall_f,
    ratio_of,
    tidy,
)
from linkfit.inference.diagnostics.check import advice
from linkfit.inference.metrics.r2 import r2
from linkfit.inference.missing.information import missing_data_advice, missing_information
from linkfit.inference.mixed.components import variance_components
from linkfit.inference.mixed.explained import icc
from linkfit.inference.posterior.draws import posterior_of, priors_table
from linkfit.inference.smooths import basis_names, smooths
from linkfit.messages import Message
from linkfit.present import mixed
from linkfit.present.labels import capitalise, family_in_prose

_MOST_SHOWN = 60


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
        if fit.absorbed:
            sets = zip(fit.absorbed.used, design.absorbed, strict=True)
            sizes = (f"{counted(used, 'level')} of {each.name}" for used, each in sets)
            yield f"Absorbed: {listing(sizes)}."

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
        if perfect := self.fit.absorbed and self.fit.absorbed.dropped:
            sentence += f"; {perfect:,} dropped as fitted perfectly"
        if not (dropped := design.rows_total - design.rows_used):
            return f"{sentence}." if perfect else f"{sentence}; none dropped."
        causes = listing(f"{count:,} in {name}" for name, count in design.missing.items() if count)
        return f"{sentence}; {dropped:,} dropped for missing values ({causes})."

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
                f"{100 * self.level:g}% interval{' of ratio' * len(ratio)}",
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
                    f"{_format_likelihood(source.deviance)} on {df} degrees of freedom",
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
            yield from self._linear_statistics()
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
            yield "REML criterion", _format_likelihood(-2 * statistics.loglik)
        else:
            yield "Log-likelihood", _format_likelihood(statistics.loglik)
        yield "AIC", _format_likelihood(statistics.aic)
        yield "BIC", _format_likelihood(statistics.bic)

    def _constants(self) -> Iterator[tuple[str, str]]:
        for name, (value, std_error) in self.fit.constants.items():
            suffix = "" if isnan(std_error) else f" (std. error {number(std_error)})"
            yield name.capitalize(), number(value, 5) + suffix

    def _variance_shares(self) -> Iterator[tuple[str, str]]:
        """The ICC and R-squared of a model with random effects."""
        fit = self.fit
        scale = "" if fit.is_linear else f" on the {fit.family.link.name} scale"
        with suppress(NotApplicableError):  # not every family has a residual variance
            yield "ICC", f"{icc(fit):.4f}{scale}"
            marginal, conditional = r2(fit, "marginal"), r2(fit, "conditional")
            yield "R-squared", f"{marginal:.4f} marginal, {conditional:.4f} conditional"

    def _linear_statistics(self) -> Iterator[tuple[str, str]]:
        """R-squared and the overall F test, as R's ``summary.lm`` reports them."""
        fit = self.fit
        surveyed = fit.statistics.design_df is not None
        adjusted = "" if surveyed else f" (adjusted {r2(fit, 'adjusted'):.4f})"
        yield "R-squared", f"{r2(fit):.4f}{adjusted}"
        if fit.absorbed:
            yield "Within R-squared", f"{r2(fit, 'within'):.4f}"
        if test := overall_f(fit):
            statistic, df, p = test
            degrees = f"{df:,} and {fit.statistics.df_resid:,} degrees of freedom"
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


@dataclass(frozen=True, repr=False)
class MixedSummary(Summary):
    """The summary of a mixed model, with its groups and variance components."""

    def blocks(self) -> Iterator[str | TextTable]:
        yield "\n".join([*self._heading(), f"Groups: {mixed.group_sizes(self.fit)}."])
        yield from self._warnings()
        yield self._components()
        yield from self._coefficients()
        if self.fit.model.has_smooths:
            yield self._smooth_table()
        yield TextTable((), list(self._fit_statistics()), align="left")
        yield "\n".join(self._footnotes())

    def _title(self) -> str:
        fit = self.fit
        name, link = capitalise(mixed.model_title(fit)), f"{fit.family.link.name} link"
        if fit.is_linear:
            return f"{name}, by {mixed.estimation(fit)}"
        return f"{name}{f', {link}' * (link not in name)}\nBy {mixed.estimation(fit)}"

    def _components(self) -> TextTable:
        rows = []
        table = variance_components(self.fit, self.level)
        for group, term, kind, estimate, low, high in table.itertuples(index=False):
            is_sd = kind == "sd"
            name = f"{'SD' if is_sd else 'correlation'} of {term}"
            label = f"{group}: {name}" if term else f"{group} SD"
            variance = number(estimate**2) if is_sd else ""
            digits = max(4 if is_sd else correlation_decimals(v, 4) for v in (estimate, low, high))
            interval = _format_interval(low, high, digits)
            rows.append([label, number(estimate, digits), interval, variance])
        header = ["Random effects", "Estimate", f"{100 * self.level:g}% interval", "Variance"]
        return TextTable(header, rows)

    def _fit_statistics(self) -> Iterator[tuple[str, str]]:
        fit, statistics = self.fit, self.fit.statistics
        if fit.family.estimates_dispersion and not fit.is_linear:
            yield "Dispersion", number(statistics.dispersion, 5)
        yield from self._constants()
        yield from self._criteria()
        yield from self._variance_shares()

    def _footnotes(self) -> Iterator[str]:
        fit, components = self.fit, variance_components(self.fit, self.level)
        yield f"Standard errors: {fit.errors}." if fit.fits else str(mixed.tests_sentence(fit))
        if fit.uncertainty.own_df is None:
            yield f"Intervals of coefficients: {self.table.attrs['intervals']}."
        yield f"Intervals of SDs and correlations: {components.attrs['intervals']}."
        if ratio_of(fit, fit.family.predictors[0]):
            yield mixed.CONDITIONAL_RATIOS + self._baseline_note()
        yield from (f"Note: {text}" for text in summary_notes(fit, self.level))


@dataclass(frozen=True, repr=False)
class PenalisedSummary(Summary):
    """The summary of a penalised fit: its penalty and nonzero coefficients, without tests."""

    shrinkage: Shrinkage

    def blocks(self) -> Iterator[str | TextTable]:
        kind, *rest = self._heading()
        yield "\n".join([f"{kind}, penalised", *rest])
        yield self.shrinkage.description
        yield from self._warnings()
        yield from self._coefficients()
        yield TextTable((), list(self._fit_statistics()), align="left")
        already_shown = self.shrinkage.description, self.fit.estimator.limitation
        notes = (
            f"Note: {text}"
            for text, warns in self.fit.notes
            if not warns and text not in already_shown
        )
        yield "\n".join(
            [f"{self.fit.estimator.limitation} {Message.of(self.fit.estimator.instead)}", *notes]
        )

    def _coefficients(self) -> Iterator[TextTable | str]:
        """The nonzero coefficients; if there are many, the largest per standard deviation."""
        terms, estimates = self.table["term"].to_numpy(), self.table["estimate"].to_numpy()
        scales, ratio = self.shrinkage.scales, ratio_of(self.fit, self.fit.family.predictors[0])
        nonzero = np.flatnonzero(estimates)
        sizes = np.where(scales > 0, np.abs(estimates * scales), np.inf)
        shown = np.sort(nonzero[np.argsort(-sizes[nonzero], kind="stable")[:_MOST_SHOWN]])
        with np.errstate(over="ignore"):
            rows = [
                [
                    terms[j],
                    number(estimates[j], 5),
                    number(estimates[j] * scales[j]) if scales[j] else "",
                    *([number(np.exp(estimates[j]))] if ratio else []),
                ]
                for j in shown
            ]
        yield TextTable(["", "Estimate", "Per SD", *([ratio.capitalize()] if ratio else [])], rows)
        lines = []
        if hidden := len(nonzero) - len(shown):
            lines.append(
                f"Not shown: {counted(hidden, 'coefficient')} with a smaller effect per SD."
            )
        if len(nonzero) < len(terms):
            lines.append(f"Set to 0: {listing(terms[estimates == 0], most=12)}.")
        yield "\n".join(lines)

    def _fit_statistics(self) -> Iterator[tuple[str, str]]:
        statistics, null = self.fit.statistics, self.fit.statistics.null.deviance
        share = f" ({abs(1 - statistics.deviance / null):.1%} explained)" if null > 0 else ""
        if not np.isnan(null):
            yield "Null deviance", _format_likelihood(null)
        yield "Residual deviance", _format_likelihood(statistics.deviance) + share
        yield "Effective df", f"{round(self.shrinkage.df, 2):,.10g}"
        if self.fit.family.estimates_dispersion and statistics.df_resid > 0:
            yield "Dispersion", number(statistics.dispersion, 5)


@dataclass(frozen=True, repr=False)
class PosteriorSummary(Summary):
    """The summary of a Bayesian fit: parameters, ratios, priors and sampler diagnostics.

    Its ``table`` lists any other parameters, such as theta or sigma, after the coefficients.
    """

    def blocks(self) -> Iterator[str | TextTable]:
        kind, *rest = self._heading()
        source = "posterior" if self.fit.can("training") else "prior alone"
        groups = [f"Groups: {mixed.group_sizes(self.fit)}."] if self.fit.random else []
        kind = kind.replace(" model", " mixed model" if groups else " model")
        yield "\n".join([f"{kind}: the {source}", *rest, *groups])
        yield from self._warnings()
        yield self._parameters()
        if self.fit.model.has_smooths and self.fit.can("training"):
            rows = [[term, f"{edf:.2f}"] for term, edf, *_ in smooths(self.fit).to_numpy()]
            yield TextTable(["Smooth", "Effective df"], rows)
        if groups and self.fit.can("training") and (shares := list(self._variance_shares())):
            yield TextTable((), shares, align="left")
        yield from self._ratios()
        yield self._priors()
        yield "\n".join(self._footnotes())

    @property
    def _interval(self) -> str:
        return f"{100 * self.level:g}% HDI"

    def _parameters(self) -> TextTable:
        header = ["", "Mean", "SD", self._interval, "MCSE", "Bulk ESS", "Tail ESS", "R-hat"]
        width, rows = len(header) if self.fit.can("chains") else 5, []
        shown = self.table[~self.table["term"].isin(basis_names(self.fit))]
        for term, mean, sd, low, high, r_hat, bulk, tail, mcse in shown.itertuples(False):
            # A mean that is far from 0 needs more digits, to show the width of its interval.
            digits = next((d for d in range(4, 10) if abs(mean) < sd * 10 ** (d - 2)), 10)
            cells = [number(sd), _format_interval(low, high, digits), number(mcse, 2)]
            cells += [f"{bulk:,.0f}", f"{tail:,.0f}", f"{r_hat:.3f}"]
            rows.append(
                [term, number(mean, digits), *("" if isnan(mean) else c for c in cells)][:width]
            )
        return TextTable(header[:width], rows)

    def _ratios(self) -> Iterator[TextTable]:
        table = exponentiate_table(tidy(self.fit, self.level))
        pairs = zip(self.fit.coefficients, table.itertuples(index=False), strict=True)
        hidden = basis_names(self.fit)
        slopes = (p for p in pairs if p[0].column.term is not None and p[0].name not in hidden)
        for ratio, group in groupby(slopes, lambda pair: ratio_of(self.fit, pair[0].predictor)):
            rows = [
                [t, number(mean), _format_interval(low, high)]
                for _, (t, mean, _, low, high, *_) in group
            ]
            if ratio:
                yield TextTable([ratio.capitalize(), "exp(Mean)", self._interval], rows)

    def _priors(self) -> TextTable:
        rows = [
            [
                term,
                repr(prior),
                "default, centred" if centred else "default" if default else "given",
            ]
            for term, prior, default, centred in priors_table(self.fit).itertuples(index=False)
        ]
        return TextTable(["Priors", "", ""], rows, align="left")

    def _footnotes(self) -> Iterator[str]:
        draws, sampling = posterior_of(self.fit)
        if self.fit.random and ratio_of(self.fit, self.fit.family.predictors[0]):
            yield mixed.CONDITIONAL_RATIOS
        if any(each.centred for each in sampling.prior.components):
            yield "A centred prior is on the parameter as it would be with centred predictors."
        total, seed = counted(len(draws.values), "draw"), f"Seed {sampling.seed}."
        if self.fit.can("chains"):
            target = sampling.target_accept
            steps = f"at a target acceptance of {target:g}" if target else "with a fixed step"
            yield (
                f"NUTS: {total} from {counted(sampling.chains, 'chain')}, each after "
                f"{sampling.warmup:,} warm-up draws, {steps}; "
                f"{counted(sampling.divergences, 'divergence')}. {seed}"
            )
        elif laplace := sampling.approximation:
            yield (
                f"Laplace approximation: {total}; Pareto k {laplace.pareto_k:.2f} and efficiency "
                f"{laplace.efficiency:.0%}, estimated from {laplace.checked:,} draws. {seed}"
            )
        else:
            yield f"{total} from the prior. {seed}"
        yield from (f"Note: {note.text}" for note in self.fit.notes if not note.category)


@dataclass(frozen=True, repr=False)
class DiscriminantSummary(Summary):
    """The summary of a discriminant analysis: class priors and means, and the discriminants."""

    classes: pd.DataFrame
    discriminants: pd.DataFrame

    def blocks(self) -> Iterator[str | TextTable]:
        yield "\n".join(
            ["Linear discriminant analysis", self.fit.design.formula, self._rows_used()]
        )
        yield from self._warnings()
        yield _frame_grid("Class means", self.classes)
        yield _frame_grid("Discriminants", self.discriminants)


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


def _format_likelihood(value: float) -> str:
    """Format a deviance or log-likelihood with enough decimals to take differences."""
    return f"{value:.2f}" if 100 <= abs(value) < 1e12 else number(value, 5)


def _format_interval(low: float, high: float, digits: int = 4) -> str:
    return "" if isnan(low) else f"{number(low, digits)} to {number(high, digits)}"


def _frame_grid(title: str, table: pd.DataFrame) -> TextTable:
    rows = [[str(name), *map(number, row)] for name, *row in table.itertuples()]
    return TextTable([title, *map(str, table.columns)], rows)
