"""The Parquet files that a folder or glob stands for, and the columns that their folders give."""

import glob
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from linkfit.data.read.text import all_match, cast_or_none
from linkfit.errors import ReadError

_SUFFIXES = (".parquet", ".parq", ".pq")
# These keep files of deleted rows among the others, and only their logs tell which is which.
_TABLE_FORMATS = {
    "_delta_log": "Delta Lake",
    ".hoodie": "Hudi",
    "metadata/*.metadata.json": "Iceberg",
}
_NO_KEY = "__HIVE_DEFAULT_PARTITION__"
_WHOLE = "-?(0|[1-9][0-9]{0,14})"  # with leading zeros or more digits, it is an identifier
_KEY_TYPES = {
    _WHOLE: pa.int64(),
    rf"{_WHOLE}(\.0|\.[0-9]*[1-9])?": pa.float64(),
    "(?i:true|false)": pa.bool_(),
    "[0-9]{4}-[0-9]{2}-[0-9]{2}": pa.date32(),
}


def parquet_parts(name: str) -> list[Path]:
    """The files that a folder or glob stands for; none if the name is that of a single file."""
    if re.match(r"[A-Za-z][\w+.-]+://", name):
        raise ReadError("Only local files are read. Download it first.")
    path = Path(name).expanduser()
    is_folder = bool(name) and path.is_dir()
    if not is_folder and (path.exists() or not glob.has_magic(name)):
        return []
    root = _root(name)
    _check_plain(root)
    files = _in_folder(root) if is_folder else _matching(path, root)
    if not files:
        raise ReadError("No Parquet file is there.")
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda run: run[0].zfill(20), str(file)))


def partition_keys(name: str, parts: Sequence[Path], texts: Collection[str]) -> pa.Table:
    """A row for each file, of the values in folder names such as year=2024.

    Each column has the type that its values show, unless it is among the ``texts``.
    """
    depth = len(_root(name).parts)
    found = [
        dict(step.split("=", 1) for step in part.parts[depth:-1] if "=" in step) for part in parts
    ]
    for part, keys in zip(parts, found, strict=True):
        if keys.keys() != found[0].keys():
            raise ReadError(
                f"{str(parts[0])!r} and {str(part)!r} are not in folders of the same columns. "
                "Move one away, or choose the files with a glob."
            )
    columns = {}
    for key in found[0]:
        written = [None if own[key] == _NO_KEY else unquote(own[key]) for own in found]
        values = pa.array(written, pa.string())
        columns[unquote(key)] = values if unquote(key) in texts else _typed(values)
    return pa.table(columns)


def _typed(values: pa.Array) -> pa.Array:
    for pattern, kind in _KEY_TYPES.items():
        if all_match(values, pattern) and (typed := cast_or_none(values, kind)) is not None:
            return typed
    return values


def _root(name: str) -> Path:
    """The folder itself, or the last one before a glob's first wildcard."""
    path = Path(name).expanduser()
    if path.is_dir():
        return path
    return Path(*takewhile(lambda step: not glob.has_magic(step), path.parts))


def _check_plain(root: Path) -> None:
    """Refuse a table that is more than its files, or a partition of one."""
    table = root.resolve()
    while "=" in table.name:
        table = table.parent
    for mark, kind in _TABLE_FORMATS.items():
        if any(any(folder.glob(mark)) for folder in (root, table)):
            raise ReadError(
                f"It is a {kind} table, whose folder also holds rows that were deleted or "
                "replaced. Export it to plain Parquet first."
            )


def _in_folder(folder: Path) -> list[Path]:
    """Those named as Parquet; or else those that start as it does, as Hive's have no suffix."""
    named, others = [], []
    for file in _once(_walk(folder)):
        if file.suffix.lower() in _SUFFIXES:
            named.append(file)
        elif _starts_as_parquet(file):
            others.append(file)
    if named and others:
        raise ReadError(
            f"{str(others[0])!r} is Parquet but is not named like {str(named[0])!r}, so it may be "
            "more rows or only a copy. Rename it, move it away, or choose the files with a glob."
        )
    return named or others


def _walk(folder: Path) -> Iterator[Path]:
    """Unlike `Path.rglob`, this follows links, and does not pass over a folder that is locked."""
    for path in folder.iterdir():
        if not _is_hidden(path.name):
            yield from _walk(path) if path.is_dir() else [path]


def _matching(pattern: Path, root: Path) -> list[Path]:
    paths = map(Path, glob.iglob(str(pattern), recursive=True))  # noqa: PTH207
    shown = (path for path in paths if not any(map(_is_hidden, path.parts[len(root.parts) :])))
    files = list(_once(path for path in shown if not path.is_dir()))
    if files and files[0].suffix.lower() not in _SUFFIXES and not _starts_as_parquet(files[0]):
        raise ReadError(
            f"{str(files[0])!r} is not Parquet, and only Parquet files are read as one table. "
            "Convert each, as with lf.scan(path).to_parquet(...), or narrow the glob."
        )
    return files


def _once(files: Iterable[Path]) -> Iterator[Path]:
    """The files, unless links lead to one of them twice."""
    seen: dict[Path, Path] = {}
    for file in files:
        if (first := seen.setdefault(file.resolve(), file)) != file:
            raise ReadError(
                f"{str(first)!r} and {str(file)!r} are the same file, so its rows would count "
                "twice. Remove the link, or choose the files with a glob."
            )
        yield file


def _starts_as_parquet(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _is_hidden(step: str) -> bool:
    """Writers such as Spark leave their own records beside the data, under these prefixes."""
    return step.startswith(".") or (step.startswith("_") and "=" not in step)
