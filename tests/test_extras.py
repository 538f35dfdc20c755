"""An optional package that is absent, or fails to import, is named with its cause and a remedy."""

import subprocess
import sys

import pytest

SAMPLE = "lf.bayes_glm('low ~ age', lf.datasets.load('birthwt'), 'binomial')"
CONNECT = "from linkfit.cli import main; sys.argv[1:] = 'describe f --scheduler=x'.split(); main()"
USES = {
    "arviz": (SAMPLE, "Sampling needs ArviZ", "bayes"),
    "nutpie": (SAMPLE, "Sampling needs nutpie", "bayes"),
    "dask": (CONNECT, "--scheduler needs Dask,", "dask"),
    "distributed": (CONNECT, "--scheduler needs Dask's distributed", "dask"),
    "sklearn": ("import linkfit.sklearn", "needs scikit-learn", "sklearn"),
}
FAULTS = {
    None: "which is not installed",
    "import absent_package": "(ModuleNotFoundError: No module named 'absent_package')",
    "from os import concat": "(ImportError: cannot import name 'concat' from 'os'",
    "raise ValueError('dtype size\\nchanged.')": "(ValueError: dtype size changed)",
    "type Alias = = int": "installed but fails to import (SyntaxError: ",
    "raise SystemExit('too old')": "(SystemExit: too old)",
}


SCRIPT = """
import importlib, pathlib, sys
import linkfit as lf
sys.path.insert(0, {folder!r})
{start}
for code in {codes!r}:
    sys.modules[{package!r}] = None
    if code is not None:
        del sys.modules[{package!r}]
        pathlib.Path({folder!r}, {package!r} + ".py").write_text(code)
        importlib.invalidate_caches()
    try:
        {use}
    except (ImportError, SystemExit) as error:
        print(type(error).__name__, error)
"""


def outcomes(folder, package, codes, use, start=""):
    """A line for each use, with some code or nothing in the place of a package.

    This takes a process of its own, as threads of other tests may be importing the real one.
    """
    script = SCRIPT.format(
        package=package, codes=list(codes), use=use, start=start, folder=str(folder)
    )
    done = subprocess.run([sys.executable, "-Bc", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.parametrize("package", USES)
def test_a_package_that_cannot_be_imported(package, tmp_path):
    use, subject, extra = USES[package]
    start = "SystemExit Error: " if use == CONNECT else "DependencyError "
    for cause, said in zip(FAULTS.values(), outcomes(tmp_path, package, FAULTS, use), strict=True):
        assert said.startswith(start)
        for words in subject, cause, f'pip install ".[{extra}]" in linkfit\'s checkout':
            assert words in said


def test_a_dask_table_needs_distributed_only_to_be_whole_or_absent(tmp_path):
    start = "import dask.dataframe as dd; rows = dd.from_pandas(lf.datasets.load('quine'), 2)"
    use = "print(lf.glm('Days ~ Eth', rows, 'poisson').nobs)"
    absent, broken = outcomes(tmp_path, "distributed", [None, "1 / 0"], use, start)
    assert absent == "146"
    assert "distributed, which is installed but fails to import (ZeroDivisionError" in broken
