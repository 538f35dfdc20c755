"""Every marginal effect of a model, against the time that it took to fit.

    python benchmarks/effects.py [dense claims] [--scale 0.1]

Both are timed with their standard errors. The exit status is 1 if a ratio misses its goal.
"""

import argparse
import sys

from timing import machine, race
from workloads import WORKLOADS

import linkfit as lf

GOAL = 5.0


def compare(name, scale):
    formula, family, frame = WORKLOADS[name](scale)
    model = lf.glm(formula, frame, family)
    seconds, results = race(
        {
            "fit": lambda: lf.glm(formula, frame, family).se,
            "effects": lambda: lf.marginal_effects(model),
        }
    )
    ratio = seconds["effects"] / seconds["fit"]
    print(
        f"{name:<7} fit {seconds['fit']:6.3f} s   {len(results['effects']):3} effects "
        f"{seconds['effects']:6.3f} s   ratio {ratio:4.1f} (goal at most {GOAL:g})"
    )
    return ratio <= GOAL


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=["dense", "claims"])
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows")
    arguments = parser.parse_args()
    print(machine())
    met = [compare(name, arguments.scale) for name in arguments.workloads]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
