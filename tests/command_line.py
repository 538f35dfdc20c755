"""Run the command line in this process."""

import io
import json
import shlex
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from importlib.resources import files
from unittest.mock import patch

import pytest

from linkfit.cli import main

TABLES = files("linkfit.datasets") / "tables"
COMMAND = [sys.executable, "-m", "linkfit"]


def run(line, folder=TABLES):
    """A command's status, output and errors; by default, in the folder of bundled tables."""
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", newline=""), io.StringIO()
    with (
        chdir(folder),
        patch.object(sys, "argv", ["linkfit", *shlex.split(line)]),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as stop,
    ):
        main()
    code, out, err = stop.value.code, out.buffer.getvalue().decode(), err.getvalue()
    return (1, out, err + code) if isinstance(code, str) else (code or 0, out, err)


def as_json(line, folder=TABLES):
    """What a command prints with --json, which must be strict JSON and nothing else."""
    status, out, err = run(f"{line} --json", folder)
    assert status == 0, err
    return json.loads(out, parse_constant=pytest.fail)


def flat(text):
    return " ".join(text.split())
