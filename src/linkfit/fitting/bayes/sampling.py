"""A posterior fit, the record of how it was sampled, and the sampler's warnings."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.source import Source
from linkfit.errors import SamplingWarning, counted, listing
from linkfit.fitting.bayes.effects import PosteriorEffects
from linkfit.fitting.bayes.parameters import extra_draws
from linkfit.fitting.bayes.priors import JointPrior
from linkfit.fitting.bayes.sensitivity import Sensitivity
from linkfit.fitting.fit import Fit, PredictionRows
from linkfit.fitting.notes import Note
from linkfit.fitting.uncertainty import Convergence, DrawBlock, PosteriorDraws
from linkfit.messages import mention

HIGHEST_R_HAT = 1.01
FEWEST_EFFECTIVE = 400
"""Both as Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021) advise."""

HIGHEST_K = 0.7
LEAST_EFFICIENCY = 0.8


class Approximation(NamedTuple):
    """Importance-sampling diagnostics of the Laplace approximation."""

    pareto_k: float

    efficiency: float
    """The effective sample size as a share of the draws; 1 if the approximation is exact."""

    checked: int
    """The number of draws that the diagnostics used."""


@dataclass(frozen=True, repr=False)
class Sampling:
    """The prior, settings and diagnostics of a sampling run."""

    prior: JointPrior

    seed: int
    """The seed that was given or generated. It reproduces the run."""

    chains: int

    convergence: Convergence
    """Diagnostics for the coefficients, and then for the other named parameters."""

    statistics: Mapping[str, Any] = field(default_factory=dict)
    """The sampler's statistics, each chains by draws, under ArviZ's names."""

    warmup: int = 0
    target_accept: float | None = None
    approximation: Approximation | None = None

    effective_df: Floats | None = None
    """With smooths, each parameter's effective degrees of freedom."""

    sensitivity: Sensitivity | None = None
    """That of the named parameters to the priors; None for the prior alone, or an old file."""

    def prior_influence(self, draws: Mapping[str, Floats]) -> str | None:
        """Sentences on where the priors matter, if they do."""
        return self.sensitivity.describe(draws, self.prior) if self.sensitivity else None

    @property
    def divergences(self) -> int:
        """The number of divergent transitions after warm-up."""
        return int(np.sum(self.statistics.get("diverging", 0)))

    @property
    def slow_to_mix(self) -> bool:
        """Whether chains with no divergence have too high an R-hat or too few effective draws."""
        r_hat, bulk, tail, _ = self.convergence
        poor = (r_hat > HIGHEST_R_HAT) | (np.minimum(bulk, tail) < FEWEST_EFFECTIVE)
        return bool(self.statistics and not self.divergences and poor.any())

    def notes(self, names: list[str], *, bounded: bool) -> Iterator[Note]:
        """A warning, with its remedy, for each sign that the draws are unreliable."""
        problems = (
            self._chain_warnings(names, bounded) if self.statistics else self._laplace_warnings()
        )
        return (Note(text, SamplingWarning) for text in problems)

    def _chain_warnings(self, names: list[str], bounded: bool) -> Iterator[str]:
        total, draws = self.statistics["diverging"].size, self.statistics["diverging"].shape[1]
        if self.divergences:
            can_rise = (self.target_accept or 0) < 0.99
            advice = f"Set {mention('target_accept', 0.99)}, or use" if can_rise else "Use"
            link = ", or a link with an unbounded linear predictor" if bounded else ""
            yield (
                f"{self.divergences:,} of {counted(total, 'draw')} diverged, so part of the "
                f"posterior may be missing. {advice} narrower priors or fewer terms{link}."
            )
        r_hat, bulk, tail, _ = self.convergence

        def list_names(flagged: Any) -> str:
            return listing((repr(names[place]) for place in np.flatnonzero(flagged)), most=4)

        if (high := r_hat > HIGHEST_R_HAT).any():
            yield (
                f"The chains disagree on {list_names(high)}: R-hat reaches "
                f"{r_hat[high].max():.3f}, and should be at most {HIGHEST_R_HAT}. Set "
                f"{mention('draws', 4 * draws)}. If that does not help, the posterior may have "
                "several modes: use narrower priors, or fewer terms."
            )
        effective = np.minimum(bulk, tail)
        if (few := effective < FEWEST_EFFECTIVE).any():
            least = effective[few].min()
            enough = int(np.ceil(draws * 2 * FEWEST_EFFECTIVE / least / 500) * 500)
            yield (
                f"The effective sample size of {list_names(few)} is as low as {least:.0f}, and "
                "reliable "
                f"means and intervals need {FEWEST_EFFECTIVE}. Set {mention('draws', enough)}."
            )

    def _laplace_warnings(self) -> Iterator[str]:
        if self.approximation is None:
            return
        shape, efficiency, _ = self.approximation
        # Pareto k ignores scale, so it can be high for weights that differ only negligibly.
        if not efficiency >= LEAST_EFFICIENCY or (shape > HIGHEST_K and efficiency < 0.98):
            yield (
                f"The posterior is too far from normal for the Laplace approximation: Pareto k is "
                f"{shape:.2f} and the efficiency {efficiency:.0%}, where k should be at most "
                f"{HIGHEST_K} and the efficiency at least {LEAST_EFFICIENCY:.0%}. "
                f"Use {mention('method', 'nuts')}."
            )


class _MultilevelRows(PredictionRows):
    def draw_blocks(self, draws: Floats) -> Iterator[DrawBlock]:
        random = self.fit.random
        assert isinstance(random, PosteriorEffects) and len(draws) == len(random.groups[0].draws)
        for block in super().draw_blocks(draws):
            yield replace(block, deviations=random.deviations(self.batch.rows, block.rows))


@dataclass(frozen=True, eq=False)
class PosteriorFit(Fit):
    """A fit whose uncertainty is draws from a posterior."""

    uncertainty: PosteriorDraws

    sampling: Sampling = field(kw_only=True)
    """Its priors, and how it was drawn."""

    @property
    def constants(self) -> dict[str, tuple[float, float]]:
        """The posterior mean and standard deviation of theta, guess or sigma."""
        return {
            name.strip("()"): (float(values.mean()), float(values.std(ddof=1)))
            for name, values in extra_draws(self.solution, self.uncertainty).items()
        }

    def fitted_rows(self) -> Source[PredictionRows]:
        """With random effects, each draw of the coefficients goes with its own draw of those."""
        if not isinstance(self.random, PosteriorEffects):
            return super().fitted_rows()
        return self.solution.objective.batches.map(partial(_MultilevelRows, self, fitted=True))

    def coefficient_diagnostics(self) -> dict[str, Floats]:
        """R-hat, the effective sample sizes and the Monte Carlo standard error."""
        columns = self.sampling.convergence._asdict().items()
        return {name: each[: len(self.coefficients)] for name, each in columns}
