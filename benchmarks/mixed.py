"""Mixed models, from a formula to standard errors, against glmm, lme4 and glmmTMB.

    python benchmarks/mixed.py [--r] [WORKLOAD ...]

R's packages take minutes, so they are timed only with --r, once each. The exit status is 1 if a
goal is missed, or if linkfit's maximum is lower than a peer's.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import glmm
from timing import machine, race
from workloads_mixed import WORKLOADS

import linkfit as lf

GOALS = {"ratings": 1.5, "growth": 1.5, "trials": 2, "clinics": 2}
MOST_FOR_QUADRATURE, MOST_FOR_TEN_TIMES = 3, 12
R_MINUTES = 10

R_PROGRAM = """
given <- commandArgs(TRUE)
frame <- read.csv(given[1], stringsAsFactors = TRUE)
formula <- as.formula(given[2])
linear <- given[3] == "gaussian"
invisible(loadNamespace(given[4]))
seconds <- system.time({
  fit <- if (given[4] == "glmmTMB") glmmTMB::glmmTMB(formula, frame, get(given[3])(), REML = linear)
    else if (linear) lme4::lmer(formula, frame) else lme4::glmer(formula, frame, get(given[3])())
  coef(summary(fit))
})[["elapsed"]]
cat(sprintf("%.17g", c(seconds, logLik(fit))))
"""


def ours(formula, family, frame, exact=False):
    options = {} if family == "gaussian" or exact else {"quadrature": 1}
    model = lf.glm(formula, frame, family, **options)
    return model.loglik, model.se


def peer(formula, family, frame):
    """Without Satterthwaite's degrees of freedom, which linkfit too leaves for later."""
    return (glmm.fit(frame, formula, family, satterthwaite=False).loglik,)


def time_r(package, formula, family, frame):
    """The seconds and the log-likelihood, or else why there are none."""
    with tempfile.TemporaryDirectory() as folder:
        table, program = Path(folder, "table.csv"), Path(folder, "fit.R")
        frame.to_csv(table, index=False)
        program.write_text(R_PROGRAM)
        command = [shutil.which("Rscript"), program, table, formula, family, package]
        try:
            done = subprocess.run(command, capture_output=True, timeout=60 * R_MINUTES, check=False)
        except subprocess.TimeoutExpired:
            return f"over {R_MINUTES} minutes"
    return "not installed, or failed" if done.returncode else tuple(map(float, done.stdout.split()))


def compare(name, with_r):
    workload = WORKLOADS[name]()
    rivals = {"linkfit": partial(ours, *workload), "glmm": partial(peer, *workload)}
    if name == "clinics":
        rivals["quadrature"] = partial(ours, *workload, exact=True)
    seconds, results = race(rivals)
    own, ratio = seconds["linkfit"], seconds["glmm"] / seconds["linkfit"]
    gap = results["linkfit"][0] - results["glmm"][0]
    print(f"{name}: linkfit {own:.2f} s")
    print(f"  glmm {seconds['glmm']:.2f} s, {ratio:.1f} times (goal {GOALS[name]}); {gap=:.1g}")
    held = ratio >= GOALS[name] and gap > -1e-3
    if "quadrature" in seconds:
        cost = seconds["quadrature"] / own
        print(f"  quadrature takes {cost:.1f} times Laplace (at most {MOST_FOR_QUADRATURE})")
        held &= cost <= MOST_FOR_QUADRATURE
    for package in ["lme4", "glmmTMB"] if with_r and shutil.which("Rscript") else []:
        if not isinstance(found := time_r(package, *workload), str):
            gap = results["linkfit"][0] - found[1]
            found = f"{found[0]:.1f} s, {found[0] / own:.0f} times; {gap=:.1g}"
        print(f"  {package} {found}", flush=True)
    return held


def peak_bytes(run):
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def scaling(name):
    """What ten times the rows and groups cost, with the default options."""
    runs = {scale: partial(ours, *WORKLOADS[name](scale), exact=True) for scale in (1, 10)}
    seconds, _ = race(runs, repeats=3)
    time, memory = seconds[10] / seconds[1], peak_bytes(runs[10]) / peak_bytes(runs[1])
    print(
        f"{name}, ten times over: {time:.1f} times the time, and {memory:.1f} times the memory "
        f"(at most {MOST_FOR_TEN_TIMES})"
    )
    return max(time, memory) <= MOST_FOR_TEN_TIMES


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=list(GOALS))
    parser.add_argument("--r", action="store_true")
    arguments = parser.parse_args()
    print(machine())
    held = [compare(name, arguments.r) for name in arguments.workloads]
    held += [scaling(name) for name in ("growth", "clinics") if name in arguments.workloads]
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
