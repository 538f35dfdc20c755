"""Many refits of a logistic model of 200 rows and 4 coefficients, and imputation, against R.

    python benchmarks/refits.py [JOB ...]

Both start from a data frame, and neither is timed for loading it. R is the Rscript on the path. The
exit status is 1 if a goal is missed, or if the two do not find the same thing.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit
from timing import machine, race

import linkfit as lf

FORMULA = "y ~ x1 + x2 + x3"

R_PROGRAM = """
frame <- read.csv(commandArgs(TRUE)[1], na.strings = "", stringsAsFactors = TRUE)
job <- function() {{ {code} }}
seconds <- replicate(3, system.time(found <<- job())[["elapsed"]])
cat(sprintf("%.17g", c(median(seconds), found)))
"""


class Job(NamedTuple):
    """One task, in linkfit and in R. Each gives some numbers, which must agree to ``tolerance``."""

    title: str
    goal: float
    table: Callable[[], pd.DataFrame]
    ours: Callable[[pd.DataFrame], object]
    peer: str
    code: str
    tolerance: float


def logistic_rows(groups):
    rng = np.random.default_rng(19)
    x = rng.normal(size=(200 * groups, 3))
    y = rng.binomial(1, expit(-0.3 + x @ [0.8, -0.5, 0.2]))
    return pd.DataFrame(x, columns=["x1", "x2", "x3"]).assign(y=y, g=np.arange(len(y)) % groups)


def incomplete_rows():
    """Seven numbers, two binary columns and three levels. All but the response lack a tenth."""
    rng = np.random.default_rng(19)
    x = rng.normal(size=(2000, 9)) + 0.6 * rng.normal(size=(2000, 1))
    frame = pd.DataFrame(x, columns=[f"x{k}" for k in range(1, 10)])
    frame["x8"] = np.where(frame.x8 > 0, "yes", "no")
    frame["x9"] = np.array(list("abc"))[np.digitize(frame.x9, [-0.5, 0.5])]
    y = rng.binomial(1, expit(-0.3 + x[:, :3] @ [0.8, -0.5, 0.2]))
    return frame.mask(rng.random(x.shape) < 0.05 + 0.1 * y[:, None]).assign(y=y)


def imputed_means(frame):
    return np.mean([table.x1.abs().mean() for table in lf.impute(frame, 20, seed=1)])


JOBS = {
    "bootstrap": Job(
        "1,000 bootstrap refits",
        20,
        lambda: logistic_rows(1),
        lambda frame: lf.bootstrap(lf.glm(FORMULA, frame, "binomial"), 1000, seed=1).se,
        "boot with glm",
        f"refit <- function(d, i) coef(glm({FORMULA}, binomial, d[i, ]));"
        "apply(boot::boot(frame, refit, 1000)$t, 2, sd)",
        0.15,
    ),
    "groups": Job(
        "2,000 groups, with standard errors",
        10,
        lambda: logistic_rows(2000),
        lambda frame: lf.glm(FORMULA, frame, "binomial", by="g").tidy().std_error,
        "glm over split",
        f"errors <- function(d) coef(summary(glm({FORMULA}, binomial, d)))[, 2];"
        "sapply(split(frame, frame$g), errors)",
        1e-3,  # R's standard errors are from its last iteration but one
    ),
    "imputation": Job(
        "20 imputations, 2,000 by 10",
        5,
        incomplete_rows,
        imputed_means,  # after 10 iterations, to mice's 5
        "mice",
        "tables <- mice::mice(frame, 20, printFlag = FALSE, seed = 1);"
        "mean(abs(mice::complete(tables, 'long')$x1))",
        0.01,
    ),
}


def time_r(code, frame):
    """The median seconds, and the numbers found."""
    with tempfile.TemporaryDirectory() as folder:
        table, program = Path(folder, "table.csv"), Path(folder, "job.R")
        frame.to_csv(table, index=False)
        program.write_text(R_PROGRAM.format(code=code))
        command = [shutil.which("Rscript"), program, table]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    seconds, *found = map(float, output.split())
    return seconds, found


def compare(job):
    frame = job.table()
    seconds, results = race({"linkfit": lambda: job.ours(frame)})
    line = f"{job.title:<36} linkfit {seconds['linkfit']:6.3f} s"
    if not shutil.which("Rscript"):
        print(f"{line}   no Rscript on the path, so no ratio")
        return True
    theirs, found = time_r(job.code, frame)
    ratio, agree = (
        theirs / seconds["linkfit"],
        np.allclose(results["linkfit"], found, job.tolerance),
    )
    print(
        f"{line}   {job.peer} {theirs:6.2f} s   ratio {ratio:5.1f} (goal {job.goal:g})"
        + "   the results differ" * (not agree)
    )
    return agree and ratio >= job.goal


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    print(machine())
    met = [compare(JOBS[name]) for name in parser.parse_args().jobs]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
