"""The summary of a penalised fit."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from linkfit.display import Grid, number
from linkfit.errors import counted, listing
from linkfit.fitting.penalised.fit import Shrinkage
from linkfit.fitting.penalised.unquantified import INSTEAD, NO_INFERENCE
from linkfit.inference.estimates.risks import ratio_of
from linkfit.present.summary import Summary, amount

MOST_SHOWN = 60


@dataclass(frozen=True, repr=False)
class PenalisedSummary(Summary):
    """What was fitted, the penalty, the coefficients that it left, and why there are no tests."""

    shrinkage: Shrinkage

    def blocks(self) -> Iterator[str | Grid]:
        kind, *rest = self._heading()
        yield "\n".join([f"{kind}, penalised", *rest])
        yield self.shrinkage.description
        yield from self._warnings()
        yield from self._coefficients()
        yield Grid((), list(self._measures()), align="left")
        said = self.shrinkage.description, NO_INFERENCE
        notes = (
            f"Note: {text}" for text, warns in self.fit.notes if not warns and text not in said
        )
        yield "\n".join([f"{NO_INFERENCE} {INSTEAD}", *notes])

    def _coefficients(self) -> Iterator[Grid | str]:
        terms, estimates = self.table["term"].to_numpy(), self.table["estimate"].to_numpy()
        scales, ratio = self.shrinkage.scales, ratio_of(self.fit, self.fit.family.predictors[0])
        kept = np.flatnonzero(estimates)
        sizes = np.where(scales > 0, np.abs(estimates * scales), np.inf)
        shown = np.sort(kept[np.argsort(-sizes[kept], kind="stable")[:MOST_SHOWN]])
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
        yield Grid(["", "Estimate", "Per SD", *([ratio.capitalize()] if ratio else [])], rows)
        lines = []
        if rest := len(kept) - len(shown):
            lines.append(f"Not shown, being smaller per SD: {counted(rest, 'coefficient')}.")
        if len(kept) < len(terms):
            lines.append(f"Set to 0: {listing(terms[estimates == 0], most=12)}.")
        yield "\n".join(lines)

    def _measures(self) -> Iterator[tuple[str, str]]:
        statistics, null = self.fit.statistics, self.fit.statistics.null.deviance
        share = f" ({abs(1 - statistics.deviance / null):.1%} explained)" if null > 0 else ""
        if not np.isnan(null):
            yield "Null deviance", amount(null)
        yield "Residual deviance", amount(statistics.deviance) + share
        yield "Effective df", f"{round(self.shrinkage.df, 2):,.10g}"
        if self.fit.family.estimates_dispersion and statistics.df_resid > 0:
            yield "Dispersion", number(statistics.dispersion, 5)
