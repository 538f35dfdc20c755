"""Output files are checked before any work is done, and are never the input."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from linkfit.cli.printing import remark
from linkfit.data.read.shards import parquet_parts
from linkfit.errors import OptionError, ReadError, WriteError


def check_outputs(file: str | None, *, table: str | None = None, report: str | None = None) -> None:
    """Refuse a path that cannot be written, that is the input, or that is asked for twice."""
    asked = {"--table": table, "--report": report}
    # These are resolved as they will be for writing, where "absent/../data.csv" is "data.csv".
    paths = {
        flag: Path(os.path.realpath(Path(name).expanduser()))
        for flag, name in asked.items()
        if name is not None
    }
    inputs = _inputs(file) if paths and file is not None else []
    for flag, path in paths.items():
        if path.exists() and any(os.path.samestat(path.stat(), each) for each in inputs):
            raise OptionError(
                f"{flag} {asked[flag]!r} is the input file, which would be lost. "
                "Choose another name."
            )
        if obstacle := _obstacle(path):
            raise WriteError(f"Cannot write {asked[flag]!r}: {obstacle}")
    if len(set(paths.values())) < len(paths):
        raise OptionError("--table and --report name the same file. Give each its own.")
    if table is not None:
        from linkfit.present.tables.table import format_of

        format_of(table)
    if report is not None:
        from linkfit.present.report.assembly import check_name

        check_name(report)


def wrote(what: str, name: str) -> None:
    """Say where something went."""
    remark(f"Wrote the {what} to {name}.")


def _inputs(file: str) -> list[os.stat_result]:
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
