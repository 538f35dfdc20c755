"""The Parquet files that make up one table: their row groups, and the columns that they share."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from linkfit.data.read.folders import parquet_parts, partition_keys
from linkfit.data.read.parquet_types import open_parquet, saved_as_text, with_levels_marked
from linkfit.data.read.stamps import Stamp
from linkfit.errors import ReadError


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


def open_shards(name: str) -> tuple[list[Shard], pa.Schema]:
    """The files of a path, folder or glob, and the columns that all of them have."""
    parts = parquet_parts(name)
    keys = pa.table({})
    shards: list[Shard] = []
    schemas: dict[tuple[bool, Any], tuple[Path, pa.Schema]] = {}
    for place, path in enumerate(parts or [Path(name).expanduser()]):
        stamp = Stamp.of(path)
        try:
            with pa.OSFile(str(path)) as file, open_parquet(file) as parquet:
                footer, schema = parquet.metadata, parquet.schema_arrow
        except (pa.ArrowException, OSError) as error:
            raise _damaged(path, error) from None
        if parts and place == 0:
            keys = partition_keys(name, parts, saved_as_text(schema))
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
    return shards, with_levels_marked(_agreed(filled or list(schemas.values())[:1]))


def index_columns(schema: pa.Schema) -> list[str]:
    """The columns in which pandas saved a frame's row labels."""
    saved = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in saved if name in schema.names]


def _with_wide_codes(field: pa.Field) -> pa.Field:
    if not pa.types.is_dictionary(kind := field.type):
        return field
    return field.with_type(pa.dictionary(pa.int32(), kind.value_type, kind.ordered))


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
    if isinstance(error, OSError) and error.errno:
        return ReadError(f"{str(path)!r} cannot be opened: {os.strerror(error.errno)}.")
    return ReadError(f"{str(path)!r} is not a whole Parquet file: {error}")
