"""Output files are checked before any work is done, and are never the input."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from linkfit.cli.printing import remark
from linkfit.data.read.folders import parquet_parts
from linkfit.errors import OptionError, ReadError, WriteError


def check_outputs(inputs: Mapping[str, str], **asked: str | None) -> None:
    """Refuse a path that cannot be written, that is an input, or that is asked for twice.

    The inputs are keyed by what they are called, and the outputs by their options.
    """
    # These are resolved as they will be for writing, where "absent/../data.csv" is "data.csv".
    paths = {
        flag: Path(os.path.realpath(Path(name).expanduser()))
        for flag, name in asked.items()
        if name is not None
    }
    first_use: dict[Path, str] = {}
    for flag, path in paths.items():
        for what, name in inputs.items():
            if path.exists() and any(os.path.samestat(path.stat(), each) for each in _read(name)):
                raise OptionError(
                    f"--{flag} {asked[flag]!r} is the {what} file, which would be lost. "
                    "Choose another name."
                )
        if obstacle := _obstacle(path):
            raise WriteError(f"Cannot write {asked[flag]!r}: {obstacle}")
        if (other := first_use.setdefault(path, flag)) != flag:
            raise OptionError(f"--{other} and --{flag} name the same file. Give each its own.")
    if (table := asked.get("table")) is not None:
        from linkfit.present.tables.table import format_of

        format_of(table)
    if (report := asked.get("report")) is not None:
        from linkfit.present.report.assembly import check_name

        check_name(report)


def wrote(what: str, name: str) -> None:
    """Say where something went."""
    remark(f"Wrote the {what} to {name}.")


def _read(file: str) -> list[os.stat_result]:
    """The files that will be read. Whatever is wrong with them, reading will say."""
    with suppress(OSError, ReadError):
        if file == "-":
            return [os.fstat(sys.stdin.fileno())]
        return [path.stat() for path in parquet_parts(file) or [Path(file).expanduser()]]
    return []


def _obstacle(path: Path) -> str | None:
    if not path.parent.is_dir():
        return "its folder does not exist. Create it, or choose another."
    if os.path.lexists(path) and not path.is_file():
        return "it is a folder or a device. Give the name of a file."
    if not os.access(path.parent, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        return "permission is denied. Save it elsewhere."
    return None
