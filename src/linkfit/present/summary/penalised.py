"""The printed summary of a ridge, lasso or elastic-net fit."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from linkfit.display import TextTable, number
from linkfit.errors import counted, listing
from linkfit.fitting.elastic_net.fit import Shrinkage
from linkfit.inference.coefficients import ratio_of
from linkfit.messages import Message
from linkfit.present.summary.base import Summary, format_likelihood

_MOST_SHOWN = 60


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
            yield "Null deviance", format_likelihood(null)
        yield "Residual deviance", format_likelihood(statistics.deviance) + share
        yield "Effective df", f"{round(self.shrinkage.df, 2):,.10g}"
        if self.fit.family.estimates_dispersion and statistics.df_resid > 0:
            yield "Dispersion", number(statistics.dispersion, 5)
