"""How many new rows a separated fit leaves undetermined, and how long it takes to predict.

    python benchmarks/gap.py

The columns are standard normal, and the outcome is the sign of their sum.
"""

import tempfile
import timeit
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import linkfit as lf

SIZES = (100, 4), (100, 10), (5000, 12), (2000, 40)


def measure(rows, columns, folder):
    random = np.random.default_rng(0)
    data, new, many = (
        pd.DataFrame(random.normal(size=(size, columns))).add_prefix("x")
        for size in (rows, 1000, 200_000)
    )
    fit, ordinary = (
        lf.glm("y ~ .", data.assign(y=y), "binomial", threads=1)
        for y in (data.sum(axis=1) > 0, random.random(rows) < 0.5)
    )
    limit = replace(fit.solution.separation.prepared, outline=None)
    exact = replace(fit, solution=replace(fit.solution, separation=limit))
    models = exact, fit, lf.load(fit.save(folder / "model.json"))
    slow, quick = (
        min(timeit.repeat(lambda m=m: m.predict(many), number=1, repeat=5)) for m in (fit, ordinary)
    )
    return [f"{m.predict(new).isna().mean():.0%}" for m in models] + [f"{slow / quick:.0f}"]


def main():
    warnings.simplefilter("ignore", lf.SeparationWarning)
    print("rows", "columns", "exact", "fit", "saved", "time", sep="\t")
    with tempfile.TemporaryDirectory() as folder:
        for size in SIZES:
            print(*size, *measure(*size, Path(folder)), sep="\t")


if __name__ == "__main__":
    main()
