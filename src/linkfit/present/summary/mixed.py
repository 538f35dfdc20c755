"""The printed summary of a mixed model."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from linkfit import formatting
from linkfit.display import TextTable, number
from linkfit.errors import NotApplicableError
from linkfit.fitting.fit import Fit
from linkfit.formatting import capitalise, correlation_decimals
from linkfit.inference.coefficients import ratio_of
from linkfit.inference.metrics.r2 import r2
from linkfit.inference.mixed.components import variance_components
from linkfit.inference.mixed.explained import icc
from linkfit.present import mixed
from linkfit.present.summary.base import Summary, format_interval, summary_notes


@dataclass(frozen=True, repr=False)
class MixedSummary(Summary):
    """The summary of a mixed model, with its groups and variance components."""

    def _heading(self) -> Iterator[str]:
        yield from super()._heading()
        yield f"Groups: {mixed.group_sizes(self.fit)}."

    def _coefficients(self) -> Iterator[TextTable | str]:
        yield self._components()
        yield from super()._coefficients()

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
            interval = format_interval(low, high, digits)
            rows.append([label, number(estimate, digits), interval, variance])
        header = [
            "Random effects",
            "Estimate",
            f"{formatting.level(self.level)} interval",
            "Variance",
        ]
        return TextTable(header, rows)

    def _fit_statistics(self) -> Iterator[tuple[str, str]]:
        fit, statistics = self.fit, self.fit.statistics
        if fit.family.estimates_dispersion and not fit.is_linear:
            yield "Dispersion", number(statistics.dispersion, 5)
        yield from self._constants()
        yield from self._criteria()
        yield from variance_shares(self.fit)

    def _footnotes(self) -> Iterator[str]:
        fit, components = self.fit, variance_components(self.fit, self.level)
        yield str(mixed.tests_sentence(fit))
        if fit.uncertainty.own_df is None:
            yield f"Intervals of coefficients: {self.table.attrs['intervals']}."
        yield f"Intervals of SDs and correlations: {components.attrs['intervals']}."
        if ratio_of(fit, fit.family.predictors[0]):
            yield mixed.CONDITIONAL_RATIOS + self._baseline_note()
        yield from (f"Note: {text}" for text in summary_notes(fit, self.level))


def variance_shares(fit: Fit) -> Iterator[tuple[str, str]]:
    """The ICC and R-squared of a model with random effects."""
    scale = "" if fit.is_linear else f" on the {fit.family.link.name} scale"
    with suppress(NotApplicableError):  # not every family has a residual variance
        yield "ICC", f"{icc(fit):.4f}{scale}"
        marginal, conditional = r2(fit, "marginal"), r2(fit, "conditional")
        yield "R-squared", f"{marginal:.4f} marginal, {conditional:.4f} conditional"
