"""A whole small fit from a cold process, against only importing statsmodels' formula interface.

Run ``python benchmarks/cold.py``. The goal is a ratio of 1 or less.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from importlib.resources import files

from timing import machine, race

TABLE = files("linkfit.datasets") / "tables" / "birthwt.csv"
COMMANDS = {
    "linkfit fit": ["-m", "linkfit", "fit", "low ~ age + smoke + factor(race)", str(TABLE)],
    "import statsmodels.formula.api": ["-c", "import statsmodels.formula.api"],
}


def run(arguments, cache):
    """The CPU seconds of a new process that finds its bytecode compiled, as after an install."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
    before = os.times()
    subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, check=True)
    after = os.times()
    return sum(after[2:4]) - sum(before[2:4])  # the children's user and system time


def main():
    with tempfile.TemporaryDirectory() as cache:
        rivals = {name: partial(run, arguments, cache) for name, arguments in COMMANDS.items()}
        seconds, cpu = race(rivals, repeats=9)
    print(machine())
    for name in COMMANDS:
        print(f"{name:<32}{seconds[name]:6.2f} s (CPU in the last run: {cpu[name]:.2f} s)")
    ours, theirs = seconds.values()
    print(f"{'ratio':<32}{ours / theirs:6.2f}")


if __name__ == "__main__":
    main()
