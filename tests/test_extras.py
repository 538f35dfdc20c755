"""An optional package that is absent, or fails to import, is named with its cause and a remedy."""

import sys
from importlib import import_module

import pytest
from command_line import run

import linkfit as lf


def sample():
    lf.bayes_glm("low ~ age", lf.datasets.load("birthwt"), "binomial")


def connect():
    status, out, err = run("describe birthwt.csv --scheduler no-port")
    assert (status, out) == (1, "")
    raise lf.DependencyError(err)


USES = {
    "arviz": (sample, "Sampling needs ArviZ", "bayes"),
    "nutpie": (sample, "Sampling needs nutpie", "bayes"),
    "dask": (connect, "--scheduler needs Dask,", "dask"),
    "distributed": (connect, "--scheduler needs Dask's distributed", "dask"),
    "sklearn": (lambda: import_module("linkfit.sklearn"), "needs scikit-learn", "sklearn"),
}
FAULTS = {
    None: "which is not installed",
    "import absent_package": "(ModuleNotFoundError: No module named 'absent_package')",
    "from os import concat": "(ImportError: cannot import name 'concat' from 'os'",
    "raise ValueError('dtype size\\nchanged.')": "(ValueError: dtype size changed)",
    "type Alias = = int": "installed but fails to import (SyntaxError: ",
    "raise SystemExit('too old')": "(SystemExit: too old)",
}


@pytest.fixture
def replace(tmp_path, monkeypatch):
    """Put some code, or nothing, in the place of a package."""
    import_module("dask.dataframe")  # while its own imports are whole

    def replaced(package, code):
        for name in list(sys.modules):
            if name.partition(".")[0] == package or name == "linkfit.sklearn":
                monkeypatch.delitem(sys.modules, name)
        if code is None:
            monkeypatch.setitem(sys.modules, package, None)
        else:
            (tmp_path / f"{package}.py").write_text(code)
            monkeypatch.syspath_prepend(tmp_path)

    return replaced


@pytest.mark.parametrize("code", FAULTS)
@pytest.mark.parametrize("package", USES)
def test_a_package_that_cannot_be_imported(package, code, replace):
    use, subject, extra = USES[package]
    replace(package, code)
    with pytest.raises(lf.DependencyError) as caught:
        use()
    assert isinstance(caught.value, ImportError)
    for words in subject, FAULTS[code], f'pip install ".[{extra}]" in linkfit\'s checkout':
        assert words in str(caught.value)


def test_a_dask_table_needs_distributed_only_to_be_whole_or_absent(replace):
    frame = import_module("dask.dataframe").from_pandas(lf.datasets.load("quine"), npartitions=2)
    replace("distributed", "raise RuntimeError('too old')")
    with pytest.raises(lf.DependencyError, match=r"distributed.*RuntimeError: too old"):
        lf.glm("Days ~ Eth", frame, "poisson")
    replace("distributed", None)
    assert lf.glm("Days ~ Eth", frame, "poisson").nobs == 146
