"""The summary of a posterior."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from math import isnan

from linkfit.display import Grid, number
from linkfit.errors import counted
from linkfit.inference.estimates.coefficients import exponentiated, posterior_table
from linkfit.inference.estimates.risks import ratio_of
from linkfit.inference.posterior.parameters import posterior_of, priors_table
from linkfit.present.summary import Summary


@dataclass(frozen=True, repr=False)
class PosteriorSummary(Summary):
    """What was fitted, any problems, the parameters, their ratios, the priors and the sampling.

    Its ``table`` has theta, guess or sigma after the coefficients.
    """

    def blocks(self) -> Iterator[str | Grid]:
        kind, *rest = self._heading()
        source = "prior alone" if self.fit.method == "prior" else "posterior"
        yield "\n".join([f"{kind}: the {source}", *rest])
        yield from self._warnings()
        yield self._parameters()
        yield from self._ratios()
        yield self._priors()
        yield "\n".join(self._footnotes())

    @property
    def _interval(self) -> str:
        return f"{100 * self.level:g}% HDI"

    def _parameters(self) -> Grid:
        header = ["", "Mean", "SD", self._interval, "MCSE", "Bulk ESS", "Tail ESS", "R-hat"]
        width, rows = len(header) if self.fit.method == "nuts" else 5, []
        for term, mean, sd, low, high, r_hat, bulk, tail, mcse in self.table.itertuples(False):
            cells = [number(sd), _span(low, high), number(mcse, 2)]
            cells += [f"{bulk:,.0f}", f"{tail:,.0f}", f"{r_hat:.3f}"]
            rows.append([term, number(mean), *("" if isnan(mean) else c for c in cells)][:width])
        return Grid(header[:width], rows)

    def _ratios(self) -> Iterator[Grid]:
        table = exponentiated(posterior_table(self.fit, self.level))
        pairs = zip(self.fit.coefficients, table.itertuples(index=False), strict=True)
        slopes = (pair for pair in pairs if pair[0].column.term is not None)
        for ratio, group in groupby(slopes, lambda pair: ratio_of(self.fit, pair[0].predictor)):
            rows = [[t, number(mean), _span(low, high)] for _, (t, mean, _, low, high, *_) in group]
            if ratio:
                yield Grid([ratio.capitalize(), "exp(Mean)", self._interval], rows)

    def _priors(self) -> Grid:
        rows = [
            [
                term,
                repr(prior),
                "default, centred" if centred else "default" if default else "given",
            ]
            for term, prior, default, centred in priors_table(self.fit).itertuples(index=False)
        ]
        return Grid(["Priors", "", ""], rows, align="left")

    def _footnotes(self) -> Iterator[str]:
        draws, sampling = posterior_of(self.fit)
        if any(belief.centred for belief in sampling.prior.beliefs):
            yield "A centred prior is on the coefficient as it would be with centred predictors."
        total, seed = counted(len(draws.values), "draw"), f"Seed {sampling.seed}."
        if self.fit.method == "nuts":
            target = sampling.target_accept
            steps = f"at a target acceptance of {target:g}" if target else "with a fixed step"
            yield (
                f"NUTS: {total} from {counted(sampling.chains, 'chain')}, each after "
                f"{sampling.warmup:,} of warm-up, {steps}; "
                f"{counted(sampling.divergences, 'divergence')}. {seed}"
            )
        elif found := sampling.approximation:
            yield (
                f"Laplace approximation: {total}; Pareto k {found.pareto_k:.2f} and efficiency "
                f"{found.efficiency:.0%}, judged on {found.checked:,}. {seed}"
            )
        else:
            yield f"{total} from the prior. {seed}"
        yield from (f"Note: {note.text}" for note in self.fit.notes if not note.category)


def _span(low: float, high: float) -> str:
    return "" if isnan(low) else f"{number(low)} to {number(high)}"
