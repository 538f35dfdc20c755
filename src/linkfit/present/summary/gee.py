"""The printed summary of a GEE fit."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from linkfit.display import TextTable, number
from linkfit.fitting.gee.fit import WorkingCorrelation
from linkfit.present.summary.base import Summary

_MOST_PAIRS = 45  # those of 10 times, which fill the width of a terminal


@dataclass(frozen=True, repr=False)
class GeeSummary(Summary):
    """The summary of a fit by estimating equations, with its working correlation and QIC."""

    @property
    def _working(self) -> WorkingCorrelation:
        assert self.fit.working
        return self.fit.working

    def _title(self) -> str:
        return f"{super()._title()}, by GEE with {self._working}"

    def _coefficients(self) -> Iterator[TextTable | str]:
        yield from super()._coefficients()
        if 1 < len(self._working.values) <= _MOST_PAIRS:
            yield self._correlations()

    def _correlations(self) -> TextTable:
        """The upper triangle of an unstructured correlation."""
        pairs = [name.split(":") for name in self._working.names]
        cells = ("" if np.isnan(value) else f"{value:.3f}" for value in self._working.values)
        rows = [
            [first, *[""] * place, *(next(cells) for _ in own)]
            for place, (first, own) in enumerate(groupby(pairs, lambda pair: pair[0]))
        ]
        return TextTable(["Correlation", *(later for _, later in pairs[: len(rows)])], rows)

    def _fit_statistics(self) -> Iterator[tuple[str, str]]:
        fit, values = self.fit, self._working.values
        if len(values) > _MOST_PAIRS:
            yield "Correlations", f"from {np.nanmin(values):.3f} to {np.nanmax(values):.3f}"
        for each in fit.declared_statistics():
            yield each.label, f"{each.value:.{each.decimals}f}"
        yield "Dispersion", number(fit.statistics.dispersion, 5)
        yield "Iterations", str(fit.solution.iterations)
