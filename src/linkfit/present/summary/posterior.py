"""The printed summary of a Bayesian fit."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from math import isnan

from linkfit import formatting
from linkfit.display import TextTable, number
from linkfit.errors import counted
from linkfit.inference.coefficients import exponentiate_table, ratio_of, tidy
from linkfit.inference.posterior.draws import posterior_of, priors_table
from linkfit.inference.smooths import basis_names, smooths
from linkfit.present import mixed
from linkfit.present.summary.base import Summary, format_interval
from linkfit.present.summary.mixed import variance_shares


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
        if groups and self.fit.can("training") and (shares := list(variance_shares(self.fit))):
            yield TextTable((), shares, align="left")
        yield from self._ratios()
        yield self._priors()
        yield "\n".join(self._footnotes())

    @property
    def _interval(self) -> str:
        return f"{formatting.level(self.level)} HDI"

    def _parameters(self) -> TextTable:
        header = ["", "Mean", "SD", self._interval, "MCSE", "Bulk ESS", "Tail ESS", "R-hat"]
        width, rows = len(header) if self.fit.can("chains") else 5, []
        shown = self.table[~self.table["term"].isin(basis_names(self.fit))]
        for term, mean, sd, low, high, r_hat, bulk, tail, mcse in shown.itertuples(False):
            # A mean that is far from 0 needs more digits, to show the width of its interval.
            digits = next((d for d in range(4, 10) if abs(mean) < sd * 10 ** (d - 2)), 10)
            cells = [number(sd), format_interval(low, high, digits), number(mcse, 2)]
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
                [t, number(mean), format_interval(low, high)]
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
