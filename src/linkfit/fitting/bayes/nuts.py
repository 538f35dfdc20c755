"""Draws by nutpie's No-U-Turn sampler."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.threads import single_threaded_blas, thread_count
from linkfit.errors import ConvergenceError
from linkfit.fitting.bayes.density import LogDensity
from linkfit.fitting.bayes.extra import load
from linkfit.fitting.bayes.fences import Chart

WARMUP = 150
"""Coordinates that are already fitted to the posterior leave little to be tuned."""

_ACCEPTANCES = 0.8, 0.95, 0.99
_STEPS = 7  # gradients in a typical draw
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
class Settings:
    """How to draw."""

    draws: int
    chains: int
    seed: int
    warmup: int | None = None
    target_accept: float | None = None
    progress: bool | None = None


@dataclass(frozen=True)
class Run:
    """The draws of every chain, one chain after another."""

    points: Floats

    statistics: Mapping[str, Any]
    """The sampler's own, chains by draws."""

    warmup: int
    target_accept: float


def sample(density: LogDensity, chart: Chart, settings: Settings, rows: int) -> Run:
    """Sample; and, unless the step was chosen, after any divergence do so again with more care.

    Each new attempt takes smaller steps, in coordinates fitted to the draws of the last.
    """
    given, random = settings.target_accept, np.random.default_rng(settings.seed)
    for attempt, target in enumerate(_ACCEPTANCES if given is None else [given]):
        warmup = settings.warmup or WARMUP * (1 if attempt == 0 and not chart.fences else 2)
        seed = int(random.integers(2**63))
        trace = _run(
            chart.pulled_back(density), len(chart.centre), settings, rows, warmup, target, seed
        )
        coordinates = np.asarray(trace.posterior["z"]).reshape(-1, len(chart.centre))
        statistics = {new: np.asarray(trace.sample_stats[old]) for old, new in _STATISTICS.items()}
        run = Run(chart.points(coordinates)[0], statistics, warmup, target)
        if not statistics["diverging"].any():
            break
        chart = chart.refitted(coordinates)
    return run


def _run(
    density: LogDensity,
    size: int,
    settings: Settings,
    rows: int,
    warmup: int,
    target: float,
    seed: int,
) -> Any:
    nutpie = load("nutpie")
    model = load("nutpie.compiled_pyfunc").from_pyfunc(
        size,
        lambda: density,
        lambda *_: lambda z: {"z": z},
        [np.dtype(float)],
        [(size,)],
        ["z"],
        make_initial_point_fn=lambda own: _start(density, size, own),
    )
    gradients = _STEPS * settings.chains * (warmup + settings.draws)
    long = gradients * min(_seconds(density, size) for _ in range(3)) > _LONG
    with single_threaded_blas():
        sampler = nutpie.sample(
            model,
            draws=settings.draws,
            tune=warmup,
            chains=settings.chains,
            cores=min(settings.chains, thread_count()) if rows >= _THREADED else 1,
            seed=seed,
            target_accept=target,
            save_warmup=False,
            progress_bar=long if settings.progress is None else settings.progress,
            # Left to block, nutpie would answer Ctrl-C with the draws so far, as if complete.
            blocking=False,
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


def _start(density: LogDensity, size: int, seed: int) -> Floats:
    """A point more scattered than the posterior, so that R-hat means something, yet not remote."""
    start, peak = np.random.default_rng(seed).uniform(-2, 2, size), density(np.zeros(size))[0]
    for _ in range(50):
        if density(start)[0] > peak - 10 - 4 * size:
            break
        start /= 2
    return start


def _seconds(density: LogDensity, size: int) -> float:
    start = time.perf_counter()
    density(np.zeros(size))
    return time.perf_counter() - start
