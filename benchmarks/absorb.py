"""Absorbed effects, from a formula to standard errors, against pyfixest and R's fixest; and GEE.

    python benchmarks/absorb.py [WORKLOAD ...]

Every rival may use all the cores. pyfixest has two solvers, and is timed with the one that suits
each workload; the other takes minutes. fixest is timed if Rscript finds it, without the reading of
its table. The exit status is 1 if a goal is missed, or if the slopes disagree.

The workload gee is against statsmodels, which takes so long that it is timed only once.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyfixest
import statsmodels.api as sm
from timing import machine, race
from workloads_absorb import WORKLOADS

import linkfit as lf

GOALS = {"panel": 3, "gravity": 1.2, "gee": 10}
SOLVERS = {"panel": pyfixest.LsmrDemeaner(), "gravity": pyfixest.MapDemeaner()}
MOST_FOR_TEN_TIMES = 12

R_PROGRAM = """
given <- commandArgs(TRUE)
suppressMessages(library(fixest))
setFixest_nthreads(0)
values <- readBin(given[1], "double", file.size(given[1]) / 8)
frame <- as.data.frame(matrix(values, as.integer(given[4])))
names(frame) <- given[-(1:5)]
fitter <- if (given[3] == "gaussian") feols else fepois
run <- function() system.time(fit <<- fitter(as.formula(given[2]), frame, vcov = "iid"))
seconds <- replicate(as.integer(given[5]), run()[["elapsed"]])
cat(sprintf("%.17g", c(median(seconds), coef(fit))))
"""


def ours(formula, family, frame):
    model = lf.glm(formula, frame, family)
    return model.coef.to_numpy(), model.se


def peer(demeaner, formula, family, frame):
    fitter = pyfixest.feols if family == "gaussian" else pyfixest.fepois
    with warnings.catch_warnings(action="ignore"):
        model = fitter(formula, frame, vcov="iid", demeaner=demeaner, copy_data=False, lean=True)
    return model.coef().to_numpy(), model.se()


def time_fixest(formula, family, frame, repeats):
    """The median seconds and the slopes; None if fixest is not there."""
    if not (rscript := shutil.which("Rscript")):
        return None
    with tempfile.TemporaryDirectory() as folder:
        table, program = Path(folder, "table"), Path(folder, "fit.R")
        frame.to_numpy(float).T.tofile(table)
        program.write_text(R_PROGRAM)
        command = [rscript, program, table, formula, family, str(len(frame)), str(repeats), *frame]
        done = subprocess.run(command, capture_output=True, check=False)
    if done.returncode:
        return None
    seconds, *slopes = map(float, done.stdout.split())
    return seconds, slopes


def compare(name):
    workload = WORKLOADS[name]()
    rivals = {
        "linkfit": partial(ours, *workload),
        "pyfixest": partial(peer, SOLVERS[name], *workload),
    }
    seconds, results = race(rivals, repeats=3)
    slopes = {rival: result[0] for rival, result in results.items()}
    if found := time_fixest(*workload, repeats=5 if name == "gravity" else 1):
        seconds["fixest"], slopes["fixest"] = found
    own = seconds.pop("linkfit")
    print(f"{name}: linkfit {own:.2f} s (goal: {GOALS[name]} times the faster peer)")
    gaps = {rival: np.abs(slopes[rival] / slopes["linkfit"] - 1).max() for rival in seconds}
    for rival, taken in seconds.items():
        print(
            f"  {rival} {taken:.2f} s, {taken / own:.1f} times; gap={gaps[rival]:.1g}", flush=True
        )
    return min(seconds.values()) / own >= GOALS[name] and max(gaps.values()) < 1e-4


def gee(clusters=100_000, size=5):
    """A logistic fit with an exchangeable correlation, to rows in no order."""
    random = np.random.default_rng(0)
    cluster = random.permutation(np.repeat(range(clusters), size))
    frame = pd.DataFrame(random.normal(size=(len(cluster), 3)), columns=list("abc"))
    eta = frame @ [0.5, -0.3, 0.2] + random.normal(size=clusters)[cluster] - 0.5
    frame = frame.assign(y=1 * (random.logistic(eta) > 0), cluster=cluster)
    formula, options = "y ~ a + b + c", {"cluster": "cluster", "correlation": "exchangeable"}
    seconds, tables = race(
        {"linkfit": lambda: lf.glm(formula, frame, "binomial", **options).tidy()}
    )
    start, own = time.perf_counter(), seconds["linkfit"]
    family, structure = sm.families.Binomial(), sm.cov_struct.Exchangeable()
    theirs = sm.GEE.from_formula(
        formula, "cluster", frame, family=family, cov_struct=structure
    ).fit()
    taken, found = time.perf_counter() - start, tables["linkfit"][["estimate", "std_error"]]
    gap = np.abs(np.column_stack([theirs.params, theirs.bse]) / found.to_numpy() - 1).max()
    print(f"gee: linkfit {own:.2f} s (goal: {GOALS['gee']} times the peer)")
    print(f"  statsmodels {taken:.2f} s, {taken / own:.1f} times; gap={gap:.1g}", flush=True)
    return taken / own >= GOALS["gee"] and gap < 1e-4


def peak_bytes(scale):
    workload = WORKLOADS["panel"](scale)
    tracemalloc.start()
    ours(*workload)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def scaling():
    """What ten times the rows and levels cost in memory."""
    small, large = peak_bytes(0.1), peak_bytes(1)
    print(
        f"panel: {large / 2**20:.0f} MB, {large / small:.1f} times that for a tenth of the rows "
        f"(at most {MOST_FOR_TEN_TIMES})"
    )
    return large / small <= MOST_FOR_TEN_TIMES


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=list(GOALS))
    names = parser.parse_args().workloads
    print(machine())
    held = [gee() if name == "gee" else compare(name) for name in names]
    held += [scaling() for name in names if name == "panel"]
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
