"""Delimited text: every line is kept to the letter, and gains cells in the file's own dialect."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice, tee
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linkfit.arrays import Floats
from linkfit.cli.scoring.scores import Scores
from linkfit.cli.scoring.tables import Batch
from linkfit.data.read.body import Body
from linkfit.data.read.column_types import usual_mark
from linkfit.data.read.delimited import ROW_BYTES, Layout
from linkfit.data.read.dialect import file_encoding
from linkfit.data.read.formats import unpacking
from linkfit.data.read.grid import blank_rows, column_names
from linkfit.data.read.layout import MARGIN
from linkfit.data.read.missing import MISSING, without
from linkfit.data.read.numbers import NUMBER_WITH
from linkfit.data.read.options import ReadOptions
from linkfit.data.read.text import PADDING, all_match

_BATCH_CELLS = 2**19
_BYTE_ORDER_MARK = "\ufeff"
_WHOLE = "0|-?[1-9][0-9]{0,17}"
_REAL = "-?(?:0|[1-9][0-9]{0,14})(?:[%s][0-9]+)?(?:[eE][-+]?[0-9]{1,2})?"


@dataclass(frozen=True)
class TextFile:
    """A file of text, and how it is written."""

    path: Path
    encoding: str
    layout: Layout
    head_lines: int
    """Those before the first row of data."""

    @staticmethod
    def at(path: Path, options: ReadOptions) -> "TextFile":
        """Read as much as shows the dialect."""
        with unpacking(path) as (content, _):
            body = Body.of(content, options)
        with unpacking(path) as (content, _):
            encoding = file_encoding(content, options)
        return TextFile(path, encoding, body.layout, len(body.head.splitlines()))

    def copy(
        self, scores: Scores, names: Sequence[str], file: IO[bytes], decimal: str | None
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
                added = self._spelled(scores.beside(filled[widths == width] > 0), decimal, padding)
                for place, cells in zip(last_lines[widths == width].tolist(), added, strict=True):
                    batch[place] = _extended(batch[place], cells)
                out.write("".join(batch))
        out.detach()

    def tables(self, decimal: str | None) -> Iterator[Batch]:
        """The cells as Arrow tables. A column is numbers if that loses nothing, and else text."""
        decimal = decimal or self._decimal()
        patterns = {pa.int64(): _WHOLE, pa.float64(): _REAL % decimal}
        suited = [list(patterns)] * self.layout.width
        for table, _ in self._texts():
            present = (without(column, MISSING) for column in table.columns)
            suited = [
                [kind for kind in kinds if all_match(column, patterns[kind])]
                for kinds, column in zip(suited, present, strict=True)
            ]
        for table, filled in self._texts():
            columns = [
                pc.replace_substring(without(column, MISSING), ",", ".").cast(kinds[0])
                if kinds
                else column
                for kinds, column in zip(suited, table.columns, strict=True)
            ]
            yield Batch(pa.table(columns, table.column_names), filled)

    def _texts(self) -> Iterator[Batch]:
        names = column_names(self.layout.heading.names, self.layout.width)
        if len(names) < self.layout.width:
            names.insert(len(names) if self._ends_blank() else 0, "")
        names = [name or f"V{place}" for place, name in enumerate(names, 1)]
        rows, width = self._rows(), len(names)
        while True:
            cells = pa.array(chain.from_iterable(islice(rows, self._batch_rows)), pa.string())
            cells = pc.if_else(pc.equal(cells, ""), None, cells)
            table = pa.table([cells[at::width] for at in range(width)], names)
            yield Batch(table, ~blank_rows(table))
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
            with unpacking(self.path) as (content, _):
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
                more += "".join(delimiter + _quoted(name, delimiter) for name in added)
                padding, is_named = delimiter * (len(cells) - width), True
            else:
                empty = delimiter * len(added) if delimiter != " " else ""
                more = (padding + empty) * (len(cells) == width)
            head[reader.line_num - 1] = _extended(head[reader.line_num - 1], more)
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

    def _spelled(self, values: Floats, decimal: str, padding: str) -> list[str]:
        """What each row gains. Numbers have the fewest digits that read back exactly."""
        delimiter, columns = self.layout.delimiter, []
        for each in values:
            text = pc.replace_substring(pa.array(each, from_pandas=True).cast("str"), ".", decimal)
            if decimal == delimiter:
                text = pc.binary_join_element_wise('"', text, '"', "")
            columns.append(text.fill_null("NA" if delimiter == " " else ""))
        return pc.binary_join_element_wise(padding, *columns, delimiter).to_pylist()


def _extended(line: str, cells: str) -> str:
    content = line.rstrip("\r\n")
    return content + cells + line[len(content) :]


def _quoted(name: str, delimiter: str) -> str:
    is_plain = set(name).isdisjoint(f'"\r\n{delimiter}')
    return name if is_plain else '"' + name.replace('"', '""') + '"'
