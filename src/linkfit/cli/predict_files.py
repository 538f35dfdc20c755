"""Copy a file with predictions beside its rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from itertools import chain, count, islice, tee
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linkfit.arrays import Booleans, Floats
from linkfit.data.columns import format_duration
from linkfit.data.source import Source
from linkfit.data.table import TableChunk
from linkfit.design.design import Design
from linkfit.errors import DataError, ReadError, WriteError, counted, listing, no_such_column
from linkfit.formula.expressions import Expression, Transform, evaluate, missing_in_data
from linkfit.formula.registry import COMPUTED
from linkfit.formula.values import code_map, infinite_rows
from linkfit.inference.absorbed.views import absorbed_columns
from linkfit.inference.prediction.rows import RowWise, positions_in_chunk
from linkfit.io.cells import PADDING, all_match, cast_or_none
from linkfit.io.csv import ROW_BYTES, TextBody, TextLayout, file_encoding
from linkfit.io.formats import ReadOptions, open_binary, open_decompressed
from linkfit.io.grid import blank_rows, column_names
from linkfit.io.labelled import read_with_missing_codes
from linkfit.io.layout import MARGIN
from linkfit.io.numbers import NUMBER_WITH, usual_mark
from linkfit.io.parquet import cast_to_field, open_parquet, open_shards
from linkfit.io.stream import default_chunk_rows
from linkfit.io.values import MISSING, replace_with_null


@dataclass(frozen=True)
class _ChunkPredictions:
    values: Floats
    """A row for each column of predictions."""

    causes: Counter[str]
    """How many rows lack a prediction, for each reason."""


class PredictionQueue:
    """A queue of predictions, which keeps count of the rows that have none."""

    def __init__(
        self,
        scorer: RowWise,
        data: Source[TableChunk],
        omitted: Sequence[int],
        *,
        skip_unseen: bool,
    ) -> None:
        """``omitted`` are the places, among the filled rows, of those that are not in the data."""
        self._omitted, self._filled = np.array(omitted, dtype=np.intp), 0
        self._scorer, self._skip_unseen = scorer, skip_unseen
        self._columns = data.ask(lambda table: table.names)
        design = scorer.fit.design
        needed = (name for name, each in design.variables.items() if not each.is_group)
        self._needed = list(dict.fromkeys([*needed, *absorbed_columns(design)]))
        if absent := [name for name in self._needed if name not in self._columns]:
            others = f" The model also needs {listing(map(repr, absent[1:]))}." * (len(absent) > 1)
            raise DataError(no_such_column(absent[0], self._columns) + others)
        self._chunks = self._count_causes(data.each(self._score))
        self._waiting = np.empty((len(scorer.names), 0))
        self._causes: Counter[str] = Counter()
        self._rows = 0

    def names(self, stem: str, endings: Sequence[str]) -> list[str]:
        """The new columns. Their stem gains a number if one would be mistaken for the file's."""
        known = {name.strip().casefold() for name in self._columns}
        stems = (f"{stem}{number}" if number > 1 else stem for number in count(1))
        choices = ([each + ending for ending in endings] for each in stems)
        return next(names for names in choices if known.isdisjoint(map(str.casefold, names)))

    def beside(self, filled: Booleans) -> Floats:
        """The predictions for the next rows of the file, of which the reader saw the filled ones.

        Totals get none, and nor do any rows after the end of the data.
        """
        places = np.flatnonzero(filled)
        is_omitted = np.isin(self._filled + np.arange(len(places)), self._omitted)
        self._filled += len(places)
        self._causes["blank"] += len(filled) - len(places)
        self._causes["not observations"] += int(is_omitted.sum())
        places = places[~is_omitted]
        while self._waiting.shape[1] < len(places) and (more := next(self._chunks, None)):
            self._waiting = np.hstack([self._waiting, more.values])
        taken, self._waiting = np.split(self._waiting, [len(places)], axis=1)
        values = np.full((len(taken), len(filled)), np.nan)
        values[:, places[: taken.shape[1]]] = taken
        self._rows += len(filled)
        self._causes["after the data"] += len(places) - taken.shape[1]
        return values

    def finish(self) -> str:
        """Check that every prediction found its row, and say how many rows have none."""
        if self._waiting.size or any(chunk.values.size for chunk in self._chunks):
            raise ReadError("The file changed while it was read. Try again once it is complete.")
        causes = [f"{rows:,} {cause}" for cause, rows in self._causes.items() if rows]
        if not (lacking := self._causes.total()):
            return f"Scored {counted(self._rows, 'row')}."
        scored = f"{self._rows - lacking:,} of {counted(self._rows, 'row')}"
        return f"Scored {scored}. Left empty: {listing(causes)}."

    def _count_causes(self, chunks: Iterator[_ChunkPredictions]) -> Iterator[_ChunkPredictions]:
        for chunk in chunks:
            self._causes += chunk.causes
            yield chunk

    def _score(self, table: TableChunk) -> _ChunkPredictions:
        values = np.full((len(self._scorer.names), table.rows), np.nan)
        places, causes = np.arange(table.rows), Counter[str]()
        for cause, find in self._row_checks():
            if (wrong := find(table)).any():
                causes[cause] = int(wrong.sum())
                table, places = table.take(np.flatnonzero(~wrong)), places[~wrong]
        if table.rows:
            values[:, places] = list(self._scorer(table).values())
        unexplained = np.isnan(values[0, places])
        for name in self._needed:
            lacking = unexplained & table[name].missing()
            causes[f"with no {name!r}"], unexplained = int(lacking.sum()), unexplained & ~lacking
        if unexplained.any():
            rows = self._scorer.fit.prediction_rows(table)
            refused = positions_in_chunk(rows, table)[self._scorer.refused(rows)]
            causes["where the model gives an impossible mean"] = len(refused)
            unexplained[refused] = False
        causes["that the model does not determine"] = int(unexplained.sum())
        return _ChunkPredictions(values, causes)

    def _row_checks(self) -> Iterator[tuple[str, Callable[[TableChunk], Booleans]]]:
        """Each reason that the model may refuse a row, with a function that finds such rows."""
        design = self._scorer.fit.design
        for name, variable in design.variables.items():
            if self._skip_unseen and variable.levels:
                yield f"with a new level of {name!r}", partial(_unseen, design, name)
        written = (part for e in design.new_inputs.expressions.values() for part in _as_written(e))
        for expression in {each.label: each for each in written}.values():
            cause = f"where {expression.label!r} is infinite or undefined"
            yield cause, partial(_unusable, expression)


def _as_written(expression: Expression) -> list[Expression]:
    """The expression; or, for one that a mixed model has computed, the user's own within it."""
    if not isinstance(expression, Transform):
        return [expression]
    parts = [part for operand in expression.operands for part in _as_written(operand)]
    is_own = expression.function != COMPUTED and parts == list(expression.operands)
    return [expression] if is_own else parts


def _unseen(design: Design, name: str, table: TableChunk) -> Booleans:
    factor, levels = table[name].factor, design.variables[name].levels or ()
    unseen: Booleans = code_map(factor.levels, levels)[factor.codes] == -2
    return unseen | design.matches_as_number(name, table)


def _unusable(expression: Expression, table: TableChunk) -> Booleans:
    with np.errstate(all="ignore"):
        value = evaluate(expression, table)
        if value.clean:
            return np.zeros(table.rows, dtype=bool)
        return (value.missing() | infinite_rows(value)) & ~missing_in_data(expression, table)


class FileBatch(NamedTuple):
    """Some rows, as the file has them."""

    table: pa.Table

    filled: Booleans
    """Which of them the reader takes for data: in text and sheets, those that are not blank."""

    @staticmethod
    def whole(table: pa.Table) -> "FileBatch":
        """Rows that are all data."""
        return FileBatch(table, np.ones(len(table), dtype=bool))


def parquet_batches(name: str) -> Iterator[FileBatch]:
    """The rows of a file, folder or glob, with the columns that the folders' names give."""
    shards, schema = open_shards(name)
    yield FileBatch.whole(schema.empty_table())
    for shard in shards:
        with shard.reading(), pa.OSFile(str(shard.stamp.path)) as file:
            parquet = open_parquet(file, buffer_size=1 << 20, pre_buffer=False)
            for rows in parquet.iter_batches(default_chunk_rows(len(schema))):
                table = pa.table(rows)
                for key, value in shard.keys.items():
                    table = table.append_column(key, pa.repeat(value, len(table)))
                if table.schema != schema:
                    table = pa.table(
                        [cast_to_field(table[f.name], f) for f in schema], schema=schema
                    )
                yield FileBatch.whole(table)


def read_whole(name: str, kind: str, options: ReadOptions) -> FileBatch:
    """Read a format that cannot be read in parts. Codes for missing values are kept."""
    with open_binary(name, name) as (file, _):
        if kind == "Parquet":
            return FileBatch.whole(open_parquet(file).read())
        if kind == "Feather":
            return FileBatch.whole(pa.ipc.open_file(pa.py_buffer(file.read())).read_all())
        if kind == "Excel or ODS":
            return _read_sheet(file, options)
        frame = read_with_missing_codes(file, kind, options)
    table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    return FileBatch.whole(pa.table(list(map(_narrow_type, table.columns)), table.column_names))


def write(
    batches: Iterable[FileBatch],
    scores: PredictionQueue,
    names: Sequence[str],
    file: IO[bytes],
    delimiter: str | None,
) -> None:
    """Write the rows and their predictions as delimited text or, with no delimiter, as Parquet."""
    from pyarrow.csv import CSVWriter, WriteOptions
    from pyarrow.parquet import ParquetWriter

    def joined(batch: FileBatch) -> pa.Table:
        table = batch.table
        for name, values in zip(names, scores.beside(batch.filled), strict=True):
            table = table.append_column(name, pa.array(values, from_pandas=True))
        return table if delimiter is None else _check_text_types(table)

    tables = map(joined, batches)
    first = next(tables)
    if delimiter is None:
        writer = ParquetWriter(file, first.schema)
    else:
        writer = CSVWriter(file, first.schema, write_options=WriteOptions(delimiter=delimiter))
    with writer:
        for table in filter(len, chain([first], tables)):
            writer.write_table(table)


def _read_sheet(file: IO[bytes], options: ReadOptions) -> FileBatch:
    from linkfit.io.excel import sheet_table

    heading, table, _ = sheet_table(file, options)
    names = column_names(heading.names, table.num_columns)
    kept = {
        place: name or f"V{place + 1}"
        for place, name in enumerate(names)
        if name or table[place].null_count < len(table)
    }
    filled = ~blank_rows(table)
    return FileBatch(
        pa.table([_narrow_type(table[at]) for at in kept], list(kept.values())), filled
    )


def _narrow_type(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Recover integers, dates and clock times, where the format has only floats and instants."""
    if pa.types.is_floating(column.type):
        whole = cast_or_none(column, pa.int64())
        return column if whole is None else whole
    if pa.types.is_duration(column.type):
        days = (each and each / timedelta(days=1) for each in column.to_pylist())
        return pa.chunked_array(
            [[None if d is None else format_duration(d or 0) for d in days]], pa.string()
        )
    if pa.types.is_timestamp(column.type):
        days = column.cast(pa.date32())
        return days if days.cast(column.type).equals(column) else column
    return column


def _check_text_types(table: pa.Table) -> pa.Table:
    """Return the table, or refuse a column that Arrow cannot write as text."""
    for field, column in zip(table.schema, table.columns, strict=True):
        if pa.types.is_primitive(field.type):
            continue
        try:
            column.cast(pa.large_string())
        except pa.ArrowException:
            raise WriteError(
                f"Text cannot hold the column {field.name!r}, whose type is {field.type}. Give "
                "--out a name that ends in .parquet."
            ) from None
    return table


_BATCH_CELLS = 2**19
_BYTE_ORDER_MARK = "\ufeff"
_WHOLE = "0|-?[1-9][0-9]{0,17}"
_REAL = "-?(?:0|[1-9][0-9]{0,14})(?:[%s][0-9]+)?(?:[eE][-+]?[0-9]{1,2})?"


@dataclass(frozen=True)
class TextFile:
    """A file of text, and how it is written."""

    path: Path
    encoding: str
    layout: TextLayout
    head_lines: int
    """Those before the first row of data."""

    @staticmethod
    def at(path: Path, options: ReadOptions) -> "TextFile":
        """Read as much as shows the dialect."""
        with open_decompressed(path) as (content, _):
            body = TextBody.of(content, options)
        with open_decompressed(path) as (content, _):
            encoding = file_encoding(content, options)
        return TextFile(path, encoding, body.layout, len(body.head.splitlines()))

    def copy(
        self, scores: PredictionQueue, names: Sequence[str], file: IO[bytes], decimal: str | None
    ) -> None:
        """Write the file again, with the predictions at the end of each row."""
        decimal, width = decimal or self._decimal(), self.layout.width
        head, padding = self._new_head(names)
        out = io.TextIOWrapper(file, self.encoding, "backslashreplace", newline="")
        out.write(head)
        with self._lines() as lines:
            typed, to_parse = tee(islice(lines, self.head_lines, None))
            reader, done = self._reader(to_parse, opens_file=not head), 0
            while found := [
                (reader.line_num - done - 1, len(cells) or 1, "".join(cells).strip(PADDING) != "")
                for cells in islice(reader, self._batch_rows)
            ]:
                last_lines, widths, filled = np.array(found).T
                batch, done = list(islice(typed, reader.line_num - done)), reader.line_num
                added = self._format_cells(
                    scores.beside(filled[widths == width] > 0), decimal, padding
                )
                for place, cells in zip(last_lines[widths == width].tolist(), added, strict=True):
                    batch[place] = _append_cells(batch[place], cells)
                out.write("".join(batch))
        out.detach()

    def tables(self, decimal: str | None) -> Iterator[FileBatch]:
        """The cells as Arrow tables. A column is numbers if that loses nothing, and else text."""
        decimal = decimal or self._decimal()
        patterns = {pa.int64(): _WHOLE, pa.float64(): _REAL % decimal}
        suited = [list(patterns)] * self.layout.width
        for table, _ in self._texts():
            present = (replace_with_null(column, MISSING) for column in table.columns)
            suited = [
                [kind for kind in kinds if all_match(column, patterns[kind])]
                for kinds, column in zip(suited, present, strict=True)
            ]
        for table, filled in self._texts():
            columns = [
                pc.replace_substring(replace_with_null(column, MISSING), ",", ".").cast(kinds[0])
                if kinds
                else column
                for kinds, column in zip(suited, table.columns, strict=True)
            ]
            yield FileBatch(pa.table(columns, table.column_names), filled)

    def _texts(self) -> Iterator[FileBatch]:
        names = column_names(self.layout.heading.names, self.layout.width)
        if len(names) < self.layout.width:
            names.insert(len(names) if self._ends_blank() else 0, "")
        names = [name or f"V{place}" for place, name in enumerate(names, 1)]
        rows, width = self._rows(), len(names)
        while True:
            cells = pa.array(chain.from_iterable(islice(rows, self._batch_rows)), pa.string())
            cells = pc.if_else(pc.equal(cells, ""), None, cells)
            table = pa.table([cells[at::width] for at in range(width)], names)
            yield FileBatch(table, ~blank_rows(table))
            if len(table) < self._batch_rows:
                return

    @property
    def _batch_rows(self) -> int:
        return max(_BATCH_CELLS // self.layout.width, 1)

    @contextmanager
    def _lines(self) -> Iterator[Iterator[str]]:
        """The lines with their own endings, while csv allows cells as long as the reader does."""
        limit = csv.field_size_limit(2 * ROW_BYTES)
        try:
            with open_decompressed(self.path) as (content, _):
                yield io.TextIOWrapper(content, self.encoding, newline="")
        finally:
            csv.field_size_limit(limit)

    def _reader(self, lines: Iterable[str], *, opens_file: bool) -> Any:
        lines = iter(lines)
        if opens_file:
            lines = chain([line.removeprefix(_BYTE_ORDER_MARK) for line in islice(lines, 1)], lines)
        if self.layout.delimiter == " ":
            lines = (" ".join(line.split()) + "\n" for line in lines)
        return csv.reader(lines, delimiter=self.layout.delimiter)

    def _rows(self, most: int | None = None) -> Iterator[list[str]]:
        """The cells of each row below the header that is as wide as the table."""
        with self._lines() as lines:
            body = islice(lines, self.head_lines, None)
            for cells in islice(self._reader(body, opens_file=not self.head_lines), most):
                if (len(cells) or 1) == self.layout.width:
                    yield cells or [""]

    def _new_head(self, added: Sequence[str]) -> tuple[str, str]:
        """The titles and header with the new names, and the delimiters that every row lacks."""
        delimiter, width, names = (
            self.layout.delimiter,
            self.layout.width,
            self.layout.heading.header or (),
        )
        with self._lines() as lines:
            head = list(islice(lines, self.head_lines))
        reader, padding, is_named = self._reader(head.copy(), opens_file=True), "", False
        for cells in reader:
            if cells[:1] == ["#"] and cells[1 : len(names) + 1] == list(names):
                cells = cells[1:]
            if not is_named and cells[: len(names)] == list(names):
                # A header that is short lacks a last delimiter, or else a name for R's row names.
                more = delimiter * (len(cells) < width and self._ends_blank())
                more += "".join(delimiter + _quote_name(name, delimiter) for name in added)
                padding, is_named = delimiter * (len(cells) - width), True
            else:
                empty = delimiter * len(added) if delimiter != " " else ""
                more = (padding + empty) * (len(cells) == width)
            head[reader.line_num - 1] = _append_cells(head[reader.line_num - 1], more)
        return "".join(head), padding

    def _ends_blank(self) -> bool:
        return not any(cells[-1].strip(PADDING) for cells in self._rows(MARGIN))

    def _decimal(self) -> str:
        """The mark that the file's numbers have; if they show none, the usual one."""
        cells = {cell.strip(PADDING) for row in self._rows(MARGIN) for cell in row}
        point, comma = (
            {cell for cell in cells if re.fullmatch(NUMBER_WITH[mark], cell)} for mark in ".,"
        )
        if bool(point - comma) != bool(comma - point):
            return "." if point - comma else ","
        return usual_mark(self.layout.delimiter)

    def _format_cells(self, values: Floats, decimal: str, padding: str) -> list[str]:
        """Format each row's new cells, with the fewest digits that read back exactly."""
        delimiter, columns = self.layout.delimiter, []
        for each in values:
            text = pc.replace_substring(pa.array(each, from_pandas=True).cast("str"), ".", decimal)
            if decimal == delimiter:
                text = pc.binary_join_element_wise('"', text, '"', "")
            columns.append(text.fill_null("NA" if delimiter == " " else ""))
        return pc.binary_join_element_wise(padding, *columns, delimiter).to_pylist()


def _append_cells(line: str, cells: str) -> str:
    content = line.rstrip("\r\n")
    return content + cells + line[len(content) :]


def _quote_name(name: str, delimiter: str) -> str:
    is_plain = set(name).isdisjoint(f'"\r\n{delimiter}')
    return name if is_plain else '"' + name.replace('"', '""') + '"'
