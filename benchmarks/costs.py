"""What a large fit costs beside its time: memory, growth, profile intervals, separation, compiling.

    python benchmarks/costs.py [memory growth profile separation compiling]

Growth fits ten times the rows of each workload, and so needs 12 GB. The exit status is 1 if a
goal is missed.
"""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from timing import machine, race
from workloads import WORKLOADS, claims, dense, posterior, small, wide

import linkfit as lf

MEMORY_GOALS = {"dense": 0.5, "claims": 1.0}
GROWTH_GOAL = 1.2
PROFILE_GOAL = 30
SEPARATION_GOAL = 10
COMPILING_GOAL = 5.0


def fit(formula, family, frame):
    model = lf.glm(formula, frame, family)
    return model, model.se


def memory():
    """The peak of all that Python and NumPy allocate. The kernels allocate nothing."""
    for name, goal in MEMORY_GOALS.items():
        workload = WORKLOADS[name]()
        fit(*workload)
        tracemalloc.start()
        fit(*workload)
        peak, size = tracemalloc.get_traced_memory()[1], workload[2].memory_usage().sum()
        tracemalloc.stop()
        print(f"{name}: {peak / 1e6:.0f} MB, {peak / size:.2f} of the data (goal {goal})")
        yield peak / size <= goal


def growth():
    for name in "dense", "wide", "claims":
        seconds, _ = race({k: partial(fit, *WORKLOADS[name](k)) for k in (1, 10)}, repeats=3)
        ratio = seconds[10] / seconds[1] / 10
        print(f"{name}: at ten times the rows, {ratio:.2f} times as long for each")
        yield ratio <= GROWTH_GOAL


def profile():
    plain = partial(fit, *WORKLOADS["dense"](0.1))
    seconds, _ = race({"fit": plain, "both": lambda: plain()[0].confint()})
    fits = seconds["both"] / seconds["fit"] - 1
    print(f"dense at scale 0.1: all profile intervals cost {fits:.1f} fits (goal {PROFILE_GOAL})")
    yield fits <= PROFILE_GOAL


def separation():
    """Each separated fit, against that of the same columns to the workload's own response."""
    warnings.simplefilter("ignore", lf.SeparationWarning)
    for name, formula, family, frame, y in separated_cases():
        tables = {"plain": frame, "separated": frame.assign(y=y)}
        seconds, _ = race({k: partial(fit, formula, family, t) for k, t in tables.items()}, 3)
        fits = seconds["separated"] / seconds["plain"]
        print(f"{name}: costs {fits:.1f} ordinary fits (goal {SEPARATION_GOAL})")
        yield fits <= SEPARATION_GOAL


def separated_cases():
    for make, scale in (small, 1), (posterior, 0.25), (dense, 0.1), (dense, 1), (wide, 1):
        formula, family, frame = make(scale)
        x, name = frame.filter(regex="^x"), f"{len(frame):,} rows separated by"
        slopes = np.random.default_rng(0).normal(size=x.shape[1])
        for by, score in ("all columns", x @ slopes), ("one column", x.iloc[:, 0]):
            yield f"{name} {by}", formula, family, frame, 1 * (score > score.median())
        rare = 1 * (frame.index % 50 == 7)
        yield (
            f"{name} a dummy",
            f"{formula} + z",
            family,
            frame.assign(z=rare),
            frame.y * (1 - rare),
        )
    formula, family, frame = claims()
    counted = frame.f7.cat.codes < 170
    yield "claims with no count in 30 levels", formula, family, frame, frame.y * counted


def compiling():
    """How much longer a process's first fit takes than its second, with no cache and with one."""
    for name in "dense", "wide", "claims":
        with tempfile.TemporaryDirectory() as cache:
            run = partial(
                subprocess.check_output,
                [sys.executable, "-c", f"import costs; print(costs.first_fit({name!r}))"],
                cwd=Path(__file__).parent,
                env={**os.environ, "NUMBA_CACHE_DIR": cache},
            )
            first, later = float(run()), float(run())
        print(
            f"{name}: compiles in {first:.1f} s (goal {COMPILING_GOAL:g}), loads in {later:.1f} s"
        )
        yield first <= COMPILING_GOAL


def first_fit(name):
    workload, marks = WORKLOADS[name](0.25), []
    lf.glm("y ~ 1", {"y": [1.0, 2.0]})  # imports all that a small fit needs
    for _ in range(2):
        start = time.perf_counter()
        fit(*workload)
        marks.append(time.perf_counter() - start)
    return marks[0] - marks[1]


def main():
    measures = {
        measure.__name__: measure for measure in (memory, growth, profile, separation, compiling)
    }
    print(machine())
    met = [result for name in sys.argv[1:] or measures for result in measures[name]()]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
