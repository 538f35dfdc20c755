"""Draw from a posterior by NUTS or the Laplace approximation, or from the prior."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from math import cos, radians, sin
from typing import Any, NamedTuple

import numpy as np

from linkfit.arrays import Booleans, Floats
from linkfit.data.source import single_threaded_blas, thread_count
from linkfit.engine.objective import RowBatch, RowLikelihood
from linkfit.errors import ConvergenceError, import_optional
from linkfit.fitting.bayes.mode import Mode
from linkfit.fitting.bayes.priors import JointPrior
from linkfit.fitting.bayes.psis import pareto_smooth
from linkfit.fitting.bayes.sampling import Approximation
from linkfit.fitting.bayes.transforms import LogDensity, Reparameterisation
from linkfit.fitting.mixed.effects import RandomEffects
from linkfit.fitting.problem import Problem
from linkfit.fitting.uncertainty import DrawBlock, PosteriorDraws, tile_outcome

WARMUP = 150
"""The default warm-up. It is short because the coordinates are already standardised."""

_ACCEPTANCES = 0.8, 0.95, 0.99
_ANGLE = radians(68)  # just over a third of a U-turn
_FIXED_WARMUP = 50
_PROBES = 40
_MOST_DEPARTURE = 0.35  # the SD, under a normal, of the log-density's departure from it
_STEPS = 5  # gradients in a typical draw
_LONG = 3.0  # seconds, past which a run shows its progress
_THREADED = 8_000  # rows; with fewer, chains would only take turns at the interpreter's lock

_STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "logp": "lp",
    "depth": "tree_depth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "mean_tree_accept": "acceptance_rate",
}
"""From nutpie's names to ArviZ's."""


@dataclass(frozen=True)
class SamplerSettings:
    """The sampler's settings."""

    draws: int
    chains: int
    seed: int
    warmup: int | None = None
    target_accept: float | None = None
    progress: bool | None = None

    thinning: int = 1
    """The draws to make for each that is kept."""


@dataclass(frozen=True)
class SamplerRun:
    """The draws of every chain, one chain after another."""

    points: Floats

    statistics: Mapping[str, Any]
    """The sampler's statistics, each chains by draws."""

    warmup: int
    target_accept: float | None
    """None if the step was fixed."""


class Drawn(NamedTuple):
    """The draws of a whole model, by any method."""

    points: Floats
    draws: PosteriorDraws

    details: Mapping[str, Any]
    """The fields of `Sampling` that the method fills."""

    random: RandomEffects | None = None


def sample(
    density: LogDensity,
    reparameterisation: Reparameterisation,
    settings: SamplerSettings,
    rows: int,
) -> SamplerRun:
    """Run NUTS. After any divergence, run it again unless the user chose ``target_accept``.

    Each new attempt takes smaller steps, in coordinates standardised by the draws of the last.
    """
    given, random = settings.target_accept, np.random.default_rng(settings.seed)
    targets: list[float | None] = list(_ACCEPTANCES) if given is None else [given]
    if settings.thinning > 1:  # a posterior that needs this is a hard one
        targets = targets[1:] or targets
    elif given is None and _is_nearly_normal(
        reparameterisation.transform_density(density), len(reparameterisation.centre), random
    ):
        targets.insert(0, None)
    for target in targets:
        usual = (
            _FIXED_WARMUP
            if target is None
            else WARMUP * (2 if reparameterisation.transforms or target > 0.8 else 1)
        )
        warmup, seed = settings.warmup or usual, int(random.integers(2**63))
        attempt = replace(settings, seed=seed, warmup=warmup, target_accept=target)
        attempt = replace(attempt, draws=settings.draws * settings.thinning)
        trace = _run(
            reparameterisation.transform_density(density),
            len(reparameterisation.centre),
            attempt,
            rows,
        )
        coordinates, statistics = _read(trace, warmup, settings.thinning)
        coordinates = coordinates.reshape(-1, len(reparameterisation.centre))[:: settings.thinning]
        run = SamplerRun(reparameterisation.points(coordinates)[0], statistics, warmup, target)
        stuck = target is None and statistics["acceptance_rate"].mean(axis=1).min() < 0.75
        if not (stuck or statistics["diverging"].any()):
            break
        reparameterisation = (
            reparameterisation if target is None else reparameterisation.restandardise(coordinates)
        )
    return run


def _is_nearly_normal(density: LogDensity, size: int, random: np.random.Generator) -> bool:
    """Whether the posterior is normal enough for `_fixed_step_sampler` to be faster.

    In very few dimensions it never is, since tuned steps are as long as the fixed ones.
    """
    if size < 4:
        return False
    departures = [density(z)[0] + z @ z / 2 for z in random.standard_normal((_PROBES, size))]
    return bool(np.std(departures) < _MOST_DEPARTURE)


def _fixed_step_sampler(density: LogDensity) -> tuple[LogDensity, dict[str, Any]]:
    """The density and the options for leapfrog steps that follow a normal orbit without error.

    Leapfrog conserves not the energy of a normal but that of a slightly wider one, and the gap is
    what keeps its steps short. For steps that turn through an angle ``a``, a force that is larger
    by ``1 / cos(a / 2) ** 2`` closes the gap, so three of them make a U-turn in any dimension. The
    draws stay exact: leapfrog is reversible and preserves volume under any force, and points are
    weighed by the true density.
    """
    force = cos(_ANGLE / 2) ** -2

    def stronger(coordinates: Floats) -> tuple[float, Floats]:
        value, gradient = density(coordinates)
        return value, force * gradient

    # nutpie's mass matrix gives the orbit a frequency of 1, and a number here fixes the step.
    return stronger, {"step_size_adapt_method": str(2 * sin(_ANGLE / 2)), "step_size_jitter": 0.0}


def _run(density: LogDensity, size: int, settings: SamplerSettings, rows: int) -> Any:
    import_optional("arviz", "Sampling")  # it checks the chains, which would be too late to fail
    nutpie, length = import_optional("nutpie", "Sampling"), (settings.warmup or 0) + settings.draws
    options: dict[str, Any] = {"target_accept": settings.target_accept}
    if fixed := settings.target_accept is None:
        density, options = _fixed_step_sampler(density)
    model = import_optional("nutpie.compiled_pyfunc", "Sampling").from_pyfunc(
        size,
        lambda: density,
        lambda *_: _record,
        [np.dtype(float)],
        [(size,)],
        ["z"],
        make_initial_point_fn=partial(_start, density, size, fixed),
    )
    seconds = _STEPS * settings.chains * length * min(_seconds(density, size) for _ in range(3))
    with single_threaded_blas():
        sampler = nutpie.sample(
            model,
            draws=settings.draws,
            tune=settings.warmup,
            chains=settings.chains,
            cores=min(settings.chains, thread_count()) if rows >= _THREADED else 1,
            seed=settings.seed,
            return_raw_trace=True,
            progress_bar=seconds > _LONG if settings.progress is None else settings.progress,
            # Left to block, nutpie would answer Ctrl-C with the draws so far, as if complete.
            blocking=False,
            **options,
        )
        try:
            return sampler.wait()
        except KeyboardInterrupt:
            sampler.cancel()
            raise
        except RuntimeError as error:
            raise ConvergenceError(
                f"The sampler stopped: {str(error).splitlines()[0]}. Check that the priors suit "
                "the scale of the data, or try another link."
            ) from error


def _record(coordinates: Floats) -> dict[str, Floats]:
    """Tell nutpie what to keep of each draw: the coordinates themselves."""
    return {"z": coordinates}


def _read(trace: Any, warmup: int, thinning: int) -> tuple[Floats, dict[str, Any]]:
    """All the coordinates after warm-up, and the statistics of the draws to be kept."""
    import pyarrow

    draws, statistics = (
        [pyarrow.record_batch(chain).slice(warmup) for chain in tables]
        for tables in trace.get_arrow_trace()
    )
    coordinates = np.concatenate([chain["z"].flatten().to_numpy() for chain in draws])
    whole = {
        new: np.array([chain[old].to_numpy(zero_copy_only=False) for chain in statistics])
        for old, new in _STATISTICS.items()
    }
    kept: dict[str, Any] = {name: values[:, ::thinning] for name, values in whole.items()}
    # Thinning must hide no divergence.
    kept["diverging"] = whole["diverging"].reshape(len(draws), -1, thinning).any(axis=2)
    return coordinates, kept


def _start(density: LogDensity, size: int, fixed: bool, seed: int) -> Floats:
    """A start that is overdispersed, as R-hat requires, but not far in the tails."""
    start, peak = np.random.default_rng(seed).uniform(-2, 2, size), density(np.zeros(size))[0]
    if fixed:  # the first mass matrix comes from the gradient here, and no step makes up for it
        return np.sign(start)
    for _ in range(50):
        if density(start)[0] > peak - 10 - 4 * size:
            break
        start /= 2
    return start


def _seconds(density: LogDensity, size: int) -> float:
    """Time one evaluation of the density."""
    start = time.perf_counter()
    density(np.zeros(size))
    return time.perf_counter() - start


_CHECK_CELLS = 50_000_000  # rows times draws that the check of an approximation may take
_FEWEST_CHECKED = 100
_REJECTION_ROUNDS = 200


def laplace_draws(
    problem: Problem, prior: JointPrior, mode: Mode, count: int, random: np.random.Generator
) -> tuple[Floats, Approximation]:
    """Draw from the Laplace approximation, and check it by importance sampling."""
    objective, rows = problem.objective, problem.model.design.rows_used
    coordinates = random.standard_normal((count, len(mode.reparameterisation.centre)))
    points, log_jacobians = mode.reparameterisation.points(coordinates)
    checked = slice(max(_CHECK_CELLS // rows, _FEWEST_CHECKED))
    log_densities = _log_likelihoods(objective, points[checked])
    if mode.normaliser:
        normalisers = [mode.normaliser(each)[0] for each in points[checked, -1]]
        log_densities = log_densities * np.exp(-points[checked, -1]) + normalisers
    log_densities += [prior.value_and_gradient(point)[0] for point in points[checked]]
    ratios = log_densities + log_jacobians[checked] + (coordinates[checked] ** 2).sum(axis=1) / 2
    weights, shape = pareto_smooth(np.nan_to_num(ratios, nan=-np.inf)[None])
    efficiency = 1 / (len(ratios) * np.exp(2 * weights).sum())
    return points, Approximation(float(shape[0]), float(efficiency), len(ratios))


def prior_draws(
    objective: RowLikelihood, prior: JointPrior, count: int, random: np.random.Generator
) -> Floats:
    """Draw from the prior, rejecting draws with unordered thresholds or an invalid mean."""
    thresholds = [
        place for place, each in enumerate(prior.components) if len(prior.gaps) and each.row[0]
    ]
    # Thresholds that share a prior can be sorted, which is far quicker than rejection.
    alike = len({(prior.components[j].prior, prior.components[j].given) for j in thresholds}) == 1
    kept, used = np.empty((0, prior.size)), prior.rows.any(axis=0)
    sizes = np.abs(prior.rows).max(axis=1)
    for _ in range(_REJECTION_ROUNDS):
        values = np.array(
            [each.quantiles(random.random(max(count, 2000))) for each in prior.components]
        )
        if alike:
            values[thresholds] = np.sort(values[thresholds], axis=0)
        points, rows = np.zeros((values.shape[1], prior.size)), prior.rows[:, used]
        points[:, used] = np.linalg.solve(rows / sizes[:, None], values / sizes[:, None]).T
        points = points[(points @ prior.gaps.T > 0).all(axis=1)]
        kept = np.vstack(
            [kept, points[_within_bounds(objective, points)] if len(points) else points]
        )
        if len(kept) >= count:
            return kept[:count]
    raise ConvergenceError(
        f"Almost no draw from the priors gives every row a valid {objective.family.name} "
        "distribution. Choose priors that keep thresholds in order and means within their range."
    )


def _within_bounds(objective: RowLikelihood, points: Floats) -> Booleans:
    """Which points keep every row's linear predictor within the link's bounds."""
    if not objective.bounded:
        return np.ones(len(points), dtype=bool)
    low, high = objective.family.bounds

    def outside(batch: RowBatch) -> Floats:
        def count(sweep: DrawBlock) -> Floats:
            copies = batch.outcome.copies[sweep.rows]
            return sweep.totals(lambda eta, _: (eta[0] <= low) | (eta[0] >= high), copies)

        return sum(map(count, DrawBlock.over(batch, points)), np.zeros(len(points)))

    return objective.batches.sum(outside) == 0


def _log_likelihoods(objective: RowLikelihood, points: Floats) -> Floats:
    """The log-likelihood of each point at a dispersion of 1, up to a constant."""
    family, (low, high) = objective.family, objective.family.bounds

    def of_sweep(sweep: DrawBlock) -> Floats:
        outcome = sweep.batch.outcome
        weights = outcome.weigh(1.0)[sweep.rows]
        repeated = tile_outcome(replace(outcome, prior=None, frequency=None), sweep.rows)

        def values(eta: Floats, draws: slice) -> Floats:
            value = family.derivatives(repeated(eta), eta, 0).value
            if objective.bounded:
                value = np.where((low < eta[0]) & (eta[0] < high), value, -np.inf)
            return value

        return sweep.totals(values, weights)

    def of_batch(batch: RowBatch) -> Floats:
        return sum(map(of_sweep, DrawBlock.over(batch, points)), np.zeros(len(points)))

    return objective.batches.sum(of_batch)
