"""The Parquet files that make up one table: which they are, and that they agree."""

import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from linkfit.data.read.stamps import Stamp
from linkfit.errors import ReadError

_SUFFIXES = (".parquet", ".parq", ".pq")
# These keep files of deleted rows among the others, and only their logs tell which is which.
_TABLE_FORMATS = {
    "_delta_log": "Delta Lake",
    ".hoodie": "Hudi",
    "metadata/*.metadata.json": "Iceberg",
}
_NO_KEY = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Shard:
    """One Parquet file."""

    stamp: Stamp
    groups: tuple[int, ...]
    """The rows in each row group."""

    keys: dict[str, Any]
    """The columns that its folders give, as year=2024 does."""

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Around any reading of the file, which must be the same afterwards."""
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            self.stamp.check()
            raise _damaged(self.stamp.path, error) from None
        self.stamp.check()


@dataclass(frozen=True)
class Run:
    """Row groups that are read together: several small ones, or one of any size."""

    shard: Shard
    groups: tuple[int, ...]
    rows: int


def runs_of(shards: Sequence[Shard], most: int, wanted: int | None = None) -> Iterator[Run]:
    """The row groups, gathered up to so many rows; and only the first ``wanted`` rows of all."""
    left = sum(sum(shard.groups) for shard in shards) if wanted is None else wanted
    for shard in shards:
        groups: list[int] = []
        rows = 0
        for group, whole in enumerate(shard.groups):
            if size := min(whole, left):
                if groups and rows + size > most:
                    yield Run(shard, tuple(groups), rows)
                    groups, rows = [], 0
                groups.append(group)
                rows, left = rows + size, left - size
        if groups:
            yield Run(shard, tuple(groups), rows)


def parquet_parts(name: str) -> list[Path]:
    """The files that a folder or glob stands for; none if the name is that of a single file."""
    if re.match(r"[A-Za-z][\w+.-]+://", name):
        raise ReadError("Only local files are read. Download it first.")
    path = Path(name).expanduser()
    if name and path.is_dir():
        found = [part for part in path.rglob("*") if part.suffix.lower() in _SUFFIXES]
    elif not path.exists() and glob.has_magic(name):
        found = list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    else:
        return []
    root = _root(name)
    for mark, kind in _TABLE_FORMATS.items():
        if any(root.glob(mark)):
            raise ReadError(
                f"It is a {kind} table, whose folder also holds rows that were deleted or "
                "replaced. Export it to plain Parquet first."
            )
    files = [
        part
        for part in found
        if part.is_file() and not any(map(_is_hidden, part.parts[len(root.parts) :]))
    ]
    if not files:
        raise ReadError("No Parquet file is there.")
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda run: run[0].zfill(20), str(file)))


def open_shards(name: str) -> tuple[list[Shard], pa.Schema]:
    """The files of a path, folder or glob, and the columns that all of them have."""
    from pyarrow.parquet import ParquetFile

    parts = parquet_parts(name)
    keys = _partition_keys(parts, _root(name)) if parts else pa.table({})
    shards: list[Shard] = []
    schemas: dict[tuple[bool, Any], tuple[Path, pa.Schema]] = {}
    for place, path in enumerate(parts or [Path(name).expanduser()]):
        stamp = Stamp.of(path)
        try:
            with ParquetFile(pa.OSFile(str(path))) as file:
                footer, schema = file.metadata, file.schema_arrow
        except (pa.ArrowException, OSError) as error:
            raise _damaged(path, error) from None
        # Levels that fit in narrow codes in each row group may not do so all together.
        schema = pa.schema(map(_with_wide_codes, schema), schema.metadata)
        groups = tuple(footer.row_group(each).num_rows for each in range(footer.num_row_groups))
        own = {key: keys[key][place] for key in keys.column_names if key not in schema.names}
        shards.append(Shard(stamp, groups, own))
        for key, value in own.items():
            schema = schema.append(pa.field(key, value.type))
        # An empty file's types are a guess, and it has no rows for them to matter to.
        schemas.setdefault((footer.num_rows == 0, tuple(schema)), (path, schema))
    filled = [found for (is_empty, _), found in schemas.items() if not is_empty]
    return shards, _agreed(filled or list(schemas.values())[:1])


def index_columns(schema: pa.Schema) -> list[str]:
    """The columns in which pandas saved a frame's row labels."""
    saved = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in saved if name in schema.names]


def _with_wide_codes(field: pa.Field) -> pa.Field:
    if not pa.types.is_dictionary(kind := field.type):
        return field
    return field.with_type(pa.dictionary(pa.int32(), kind.value_type, kind.ordered))


def _root(name: str) -> Path:
    """The folder itself, or the last one before a glob's first wildcard."""
    path = Path(name).expanduser()
    if path.is_dir():
        return path
    return Path(*takewhile(lambda step: not glob.has_magic(step), path.parts))


def _is_hidden(step: str) -> bool:
    """Writers such as Spark leave their own records beside the data, under these prefixes."""
    return step.startswith(".") or (step.startswith("_") and "=" not in step)


def _partition_keys(parts: Sequence[Path], root: Path) -> pa.Table:
    """A row for each file, of the values in the names of its folders below the root."""
    folders = (part.parts[len(root.parts) : -1] for part in parts)
    found = [dict(step.split("=", 1) for step in steps if "=" in step) for steps in folders]
    for part, keys in zip(parts, found, strict=True):
        if keys.keys() != found[0].keys():
            raise ReadError(
                f"{str(parts[0])!r} and {str(part)!r} are not in folders of the same columns. "
                "Move one away, or choose the files with a glob."
            )
    columns = {}
    for key in found[0]:
        values = [None if keys[key] == _NO_KEY else unquote(keys[key]) for keys in found]
        columns[unquote(key)] = pa.array(values, pa.string()).cast(_key_type(values))
    return pa.table(columns)


def _key_type(values: Sequence[str | None]) -> pa.DataType:
    are_whole = all(re.fullmatch("-?[0-9]{1,15}", value) for value in values if value is not None)
    return pa.int64() if are_whole else pa.string()


def _agreed(schemas: Sequence[tuple[Path, pa.Schema]]) -> pa.Schema:
    """Left alone, Arrow would force the first file's columns and types on the others."""
    (first, schema), *others = schemas
    fields, setters = list(schema), dict.fromkeys(schema.names, first)
    for path, other in others:
        for lacking, present, name in _absent(first, schema, path, other):
            raise ReadError(
                f"Its files do not have the same columns: {name!r} is in {str(present)!r} but not "
                f"in {str(lacking)!r}. Save them alike, or choose the files with a glob."
            )
        for place, field in enumerate(fields):
            if field.name not in other.names or field == (theirs := other.field(field.name)):
                continue
            try:
                pair = [pa.schema([field]), pa.schema([theirs])]
                fields[place] = pa.unify_schemas(pair, promote_options="permissive").field(0)
            except pa.ArrowException:
                raise ReadError(
                    f"Its files do not have matching columns: {field.name!r} is {field.type} in "
                    f"{str(setters[field.name])!r} but {theirs.type} in {str(path)!r}. Save them "
                    "with the same types."
                ) from None
            if fields[place].type != field.type:
                setters[field.name] = path
    everywhere = [field for field in fields if all(field.name in s.names for _, s in others)]
    return pa.schema(everywhere, schema.metadata)


def _absent(
    first: Path, ours: pa.Schema, second: Path, theirs: pa.Schema
) -> Iterator[tuple[Path, Path, str]]:
    """The file that lacks a column, the file that has it, and its name. Row labels do not count."""
    for lacking, few, present, many in (
        (second, theirs, first, ours),
        (first, ours, second, theirs),
    ):
        known = {*few.names, *index_columns(many)}
        yield from ((lacking, present, name) for name in many.names if name not in known)


def _damaged(path: Path, error: Exception) -> ReadError:
    return ReadError(f"{str(path)!r} is not a whole Parquet file: {error}")
