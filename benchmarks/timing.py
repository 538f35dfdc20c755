"""Time rivals fairly: warm, in turn, in one process."""

import os
import platform
import time
from statistics import median


def race(rivals, repeats=5):
    """The median seconds and the last result of each callable, after one untimed call.

    The rivals take turns, so a slow spell of the machine falls on all of them.
    """
    results = {name: run() for name, run in rivals.items()}
    seconds = {name: [] for name in rivals}
    for _ in range(repeats):
        for name, run in rivals.items():
            time.sleep(0.2)  # let the threads of the last rival stop spinning
            start = time.perf_counter()
            results[name] = run()
            seconds[name].append(time.perf_counter() - start)
    return {name: median(times) for name, times in seconds.items()}, results


def machine():
    """A line that says where the figures were measured."""
    return f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
