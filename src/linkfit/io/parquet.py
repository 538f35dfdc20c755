"""Read Parquet and Feather files, and folders or globs of Parquet files.

The whole-table readers come first. The rest is shared with `linkfit.io.parquet_stream`: opening
files under one schema, converting Arrow types to pandas, and listing a folder's files and Hive
partition keys.
"""

import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from linkfit.data.columns import FactorKind
from linkfit.data.convert import (
    is_polars_categorical,
    merge_levels,
    with_sorted_levels,
    without_null_level,
)
from linkfit.errors import ReadError
from linkfit.io.cells import all_match, cast_or_none
from linkfit.io.formats import FileStamp
from linkfit.messages import in_python

_WERE_LEVELS = b"linkfit.levels"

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


def read_parquet(file: IO[bytes]) -> pd.DataFrame:
    """Read one whole Parquet file."""
    with _as_read_error("Parquet"):
        table = open_parquet(file).read()
        return to_frame_with_merged_levels(
            pa.table(table.columns, schema=with_levels_marked(table.schema))
        )


def read_feather(file: IO[bytes]) -> pd.DataFrame:
    """Read one whole Feather file."""
    with _as_read_error("Feather"):
        return to_frame(pa.ipc.open_file(pa.py_buffer(file.read())).read_all())


def read_parquet_parts(name: str) -> pd.DataFrame:
    """Stack the files of a folder or glob. Folders named like year=2024 become columns."""
    shards, schema = open_shards(name)
    tables = [read_groups(shard, range(len(shard.groups)), schema) for shard in shards]
    return to_frame_with_merged_levels(pa.concat_tables(tables))


@dataclass(frozen=True)
class Shard:
    """One Parquet file of a table that may have several."""

    stamp: FileStamp
    groups: tuple[int, ...]
    """The rows in each row group."""

    keys: dict[str, Any]
    """The Hive partition values in its folder names, such as year=2024."""

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Enclose a read: report a damaged file, and check afterwards that it has not changed."""
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            self.stamp.check()
            raise _unreadable_error(self.stamp.path, error) from None
        self.stamp.check()


@dataclass(frozen=True)
class RowGroupRun:
    """Row groups that are read together: several small ones, or one of any size."""

    shard: Shard
    groups: tuple[int, ...]
    rows: int


def gather_row_groups(
    shards: Sequence[Shard], most: int, wanted: int | None = None
) -> Iterator[RowGroupRun]:
    """Gather row groups into runs of up to ``most`` rows, stopping after ``wanted`` rows in all."""
    left = sum(sum(shard.groups) for shard in shards) if wanted is None else wanted
    for shard in shards:
        groups: list[int] = []
        rows = 0
        for group, whole in enumerate(shard.groups):
            if size := min(whole, left):
                if groups and rows + size > most:
                    yield RowGroupRun(shard, tuple(groups), rows)
                    groups, rows = [], 0
                groups.append(group)
                rows, left = rows + size, left - size
        if groups:
            yield RowGroupRun(shard, tuple(groups), rows)


def open_shards(name: str) -> tuple[list[Shard], pa.Schema]:
    """Read the footers of a file, folder or glob. Return the files and their common schema."""
    parts = parquet_parts(name)
    keys = pa.table({})
    shards: list[Shard] = []
    schemas: dict[tuple[bool, Any], tuple[Path, pa.Schema]] = {}
    for place, path in enumerate(parts or [Path(name).expanduser()]):
        stamp = FileStamp.of(path)
        try:
            with pa.OSFile(str(path)) as file, open_parquet(file) as parquet:
                footer, schema = parquet.metadata, parquet.schema_arrow
        except (pa.ArrowException, OSError) as error:
            raise _unreadable_error(path, error) from None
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
    return shards, with_levels_marked(_unify_schemas(filled or list(schemas.values())[:1]))


def index_columns(schema: pa.Schema) -> list[str]:
    """The columns in which pandas saved a frame's row labels."""
    saved = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in saved if name in schema.names]


def _with_wide_codes(field: pa.Field) -> pa.Field:
    if not pa.types.is_dictionary(kind := field.type):
        return field
    return field.with_type(pa.dictionary(pa.int32(), kind.value_type, kind.ordered))


def _unify_schemas(schemas: Sequence[tuple[Path, pa.Schema]]) -> pa.Schema:
    """Unify the files' schemas, or refuse. Arrow would impose the first file's on the others."""
    (first, schema), *others = schemas
    fields, setters = list(schema), dict.fromkeys(schema.names, first)
    for path, other in others:
        for lacking, present, name in _unshared_columns(first, schema, path, other):
            raise ReadError(
                f"Its files do not have the same columns: {name!r} is in {str(present)!r} but not "
                f"in {str(lacking)!r}. Give them the same columns, or choose the files with a glob."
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


def _unshared_columns(
    first: Path, ours: pa.Schema, second: Path, theirs: pa.Schema
) -> Iterator[tuple[Path, Path, str]]:
    """Yield (file without, file with, name) for each column only one has, apart from row labels."""
    for lacking, few, present, many in (
        (second, theirs, first, ours),
        (first, ours, second, theirs),
    ):
        known = {*few.names, *index_columns(many)}
        yield from ((lacking, present, name) for name in many.names if name not in known)


def _unreadable_error(path: Path, error: Exception) -> ReadError:
    if isinstance(error, OSError) and error.errno:
        return ReadError(f"{str(path)!r} cannot be opened: {os.strerror(error.errno)}.")
    return ReadError(f"{str(path)!r} is a damaged or incomplete Parquet file: {error}")


def to_frame_with_merged_levels(table: pa.Table) -> pd.DataFrame:
    """Convert to pandas, merging the row groups' dictionaries with `merge_levels`.

    Each row group has its own dictionary, and Arrow would list levels in order of appearance.
    """
    for place, field in enumerate(table.schema):
        if kind := declared_kind(field):
            parts = table[place].chunks
            orders = (part.dictionary.to_pylist() for part in parts)
            levels = pa.array(merge_levels(field.name, orders, kind), field.type.value_type)
            codes = [pc.index_in(part.dictionary, levels).take(part.indices) for part in parts]
            joined = pa.chunked_array(codes, pa.int32()).combine_chunks()
            column = pa.DictionaryArray.from_arrays(joined, levels, ordered=field.type.ordered)
            table = table.set_column(place, field.with_type(column.type), column)
    return to_frame(table)


def read_groups(shard: Shard, groups: Sequence[int], schema: pa.Schema) -> pa.Table:
    """Read the columns in ``schema`` from some of a file's row groups."""
    if not (rows := sum(shard.groups[group] for group in groups)):
        return schema.empty_table()
    stored = [name for name in schema.names if name not in shard.keys]
    with shard.reading(), pa.OSFile(str(shard.stamp.path)) as file:
        table = open_parquet(file).read_row_groups(list(groups), stored)
        for name, value in shard.keys.items():
            table = table.append_column(name, pa.repeat(value, rows))
        return pa.table(
            [cast_to_field(table[field.name], field) for field in schema], schema=schema
        )


def cast_to_field(values: pa.ChunkedArray, field: pa.Field) -> pa.ChunkedArray:
    """Cast one file's column to the type that all the files share. Long integers may be rounded."""
    if values.type == field.type:
        return values
    try:
        return values.cast(field.type, safe=not pa.types.is_floating(field.type))
    except pa.ArrowInvalid:
        raise ReadError(
            f"Its files have different types for {field.name!r}, and {field.type}, which suits the "
            f"others, cannot hold all the values of one that has {values.type}. Save them with "
            "the same types."
        ) from None


@contextmanager
def _as_read_error(kind: str) -> Iterator[None]:
    """Turn an Arrow error into a `ReadError`."""
    try:
        yield
    except pa.ArrowException as error:
        raise ReadError(f"It is a damaged or incomplete {kind} file: {error}") from None


def to_frame(table: pa.Table) -> pd.DataFrame:
    """Convert to pandas, with decimals as floats, and booleans and categoricals restored."""
    for position, field in enumerate(table.schema):
        if pa.types.is_decimal(field.type):
            # By way of text, because Arrow's direct cast does not give the nearest float.
            numbers = table.column(position).cast(pa.string()).cast(pa.float64())
            table = table.set_column(position, field.name, numbers)
        elif pa.types.is_dictionary(field.type):
            table = table.set_column(position, field, without_null_level(table.column(position)))
    frame = table.to_pandas(date_as_object=False)
    fields = {field.name: field for field in table.schema}
    for position, (name, column) in enumerate(frame.items()):
        if column.dtype == object and pd.api.types.infer_dtype(column) == "boolean":
            frame.isetitem(position, column.astype("boolean").array)
        elif column.dtype == object and name in fields and is_text(fields[name].type):
            frame.isetitem(position, column.mask(column.isna()).array)  # before pandas 3: not None
        elif name in fields and is_polars_categorical(fields[name]):
            frame.isetitem(position, with_sorted_levels(column))
        elif name in fields and (kind := marked_kind(fields[name])):
            frame.isetitem(position, pd.Categorical(column, ordered=kind == "ordered"))
    return frame


def open_parquet(file: Any, **options: Any) -> Any:
    """Open a ParquetFile with microsecond times. In nanoseconds, Spark's overflow after 2262."""
    from pyarrow.parquet import ParquetFile

    return ParquetFile(file, coerce_int96_timestamp_unit="us", **options)


def saved_as_text(schema: pa.Schema) -> set[str]:
    """Find the columns that were text in pandas, including those saved as partition folders."""
    return {
        saved["name"]
        for saved in _pandas_columns(schema)
        if saved["pandas_type"] == "unicode" or saved["numpy_type"] in ("str", "string")
    }


def _pandas_columns(schema: pa.Schema) -> list[dict[str, Any]]:
    return (schema.pandas_metadata or {}).get("columns", [])


def with_levels_marked(schema: pa.Schema) -> pa.Schema:
    """Mark the numeric and date columns that were categoricals in pandas.

    Parquet restores only categoricals of text. The others would be fitted as numeric predictors.
    """
    kinds = {
        saved["name"]: "ordered" if (saved.get("metadata") or {}).get("ordered") else "categorical"
        for saved in _pandas_columns(schema)
        if saved["pandas_type"] == "categorical"
    }

    def marked(field: pa.Field) -> pa.Field:
        is_amount = pa.types.is_primitive(field.type) and not pa.types.is_boolean(field.type)
        if field.name not in kinds or not is_amount:
            return field
        return field.with_metadata({_WERE_LEVELS: kinds[field.name]})

    return pa.schema(map(marked, schema), schema.metadata)


def marked_kind(field: pa.Field) -> FactorKind | None:
    """What kind of factor `with_levels_marked` found a column to be, if any."""
    return (field.metadata or {}).get(_WERE_LEVELS, b"").decode() or None


def declared_kind(field: pa.Field) -> FactorKind | None:
    """The kind of factor that a dictionary-encoded text column is; None for any other column."""
    if not (pa.types.is_dictionary(field.type) and is_text(field.type.value_type)):
        return None
    if is_polars_categorical(field):
        return "factor"
    return "ordered" if field.type.ordered else "categorical"


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def parquet_parts(name: str) -> list[Path]:
    """List the files in a folder or glob, in natural order; none if the name is a single file's."""
    if re.match(r"[A-Za-z][\w+.-]+://", name):
        raise ReadError("Only local files are read. Download it first.")
    path = Path(name).expanduser()
    is_folder = bool(name) and path.is_dir()
    if not is_folder and (path.exists() or not glob.has_magic(name)):
        return []
    root = _root(name)
    _refuse_table_formats(root)
    files = _list_folder(root) if is_folder else _match_glob(path, root)
    if not files:
        raise ReadError("No Parquet file was found there.")
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda run: run[0].zfill(20), str(file)))


def partition_keys(name: str, parts: Sequence[Path], texts: Collection[str]) -> pa.Table:
    """Parse folder names such as year=2024 into a table with a row for each file.

    Each column's type is inferred from its values, unless it is among the ``texts``.
    """
    depth = len(_root(name).parts)
    found = [
        dict(step.split("=", 1) for step in part.parts[depth:-1] if "=" in step) for part in parts
    ]
    for part, keys in zip(parts, found, strict=True):
        if keys.keys() != found[0].keys():
            raise ReadError(
                f"{str(parts[0])!r} and {str(part)!r} are not partitioned by the same columns. "
                "Move one away, or choose the files with a glob."
            )
    columns = {}
    for key in found[0]:
        written = [None if own[key] == _NO_KEY else unquote(own[key]) for own in found]
        values = pa.array(written, pa.string())
        columns[unquote(key)] = values if unquote(key) in texts else _infer_key_type(values)
    return pa.table(columns)


def _infer_key_type(values: pa.Array) -> pa.Array:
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


def _refuse_table_formats(root: Path) -> None:
    """Refuse a Delta Lake, Hudi or Iceberg table, or a partition of one."""
    table = root.resolve()
    while "=" in table.name:
        table = table.parent
    for mark, kind in _TABLE_FORMATS.items():
        if any(any(folder.glob(mark)) for folder in (root, table)):
            raise ReadError(
                f"It is a {kind} table, whose folder also holds rows that were deleted or "
                "replaced. Export it to plain Parquet first."
            )


def _list_folder(folder: Path) -> list[Path]:
    """List the files with a Parquet suffix, or else with its magic bytes: Hive's have no suffix."""
    named, others = [], []
    for file in _refuse_duplicates(_walk(folder)):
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
    """List files recursively. Unlike `Path.rglob`, follow links and fail on a locked folder."""
    for path in folder.iterdir():
        if not _is_hidden(path.name):
            yield from _walk(path) if path.is_dir() else [path]


def _match_glob(pattern: Path, root: Path) -> list[Path]:
    paths = map(Path, glob.iglob(str(pattern), recursive=True))  # noqa: PTH207
    shown = (path for path in paths if not any(map(_is_hidden, path.parts[len(root.parts) :])))
    files = list(_refuse_duplicates(path for path in shown if not path.is_dir()))
    if files and files[0].suffix.lower() not in _SUFFIXES and not _starts_as_parquet(files[0]):
        raise ReadError(
            f"{str(files[0])!r} is not Parquet, and only Parquet files are read as one table. "
            f"Convert each, as with {in_python('lf.scan(path)')}.to_parquet(...), or narrow the "
            "glob."
        )
    return files


def _refuse_duplicates(files: Iterable[Path]) -> Iterator[Path]:
    """Yield the files, and refuse any that links would include twice."""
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
    """Whether a name starts with . or _, as the bookkeeping files of writers such as Spark do."""
    return step.startswith(".") or (step.startswith("_") and "=" not in step)
