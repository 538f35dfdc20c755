"""Delimited text: every line is kept to the letter, and gains cells in the file's own dialect."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linkfit.arrays import Booleans, Floats
from linkfit.cli.scoring.scores import Scores
from linkfit.cli.scoring.tables import Batch
from linkfit.data.read.body import Body
from linkfit.data.read.delimited import ROW_BYTES, Layout
from linkfit.data.read.dialect import file_encoding
from linkfit.data.read.formats import unpacking
from linkfit.data.read.grid import column_names
from linkfit.data.read.layout import MARGIN
from linkfit.data.read.missing import MISSING, without
from linkfit.data.read.numbers import NUMBER_WITH
from linkfit.data.read.options import ReadOptions
from linkfit.data.read.text import PADDING, all_match

_BATCH_CELLS = 2**19
_BYTE_ORDER_MARK = "\ufeff"
_WHOLE = "0|-?[1-9][0-9]{0,17}"
_REAL = "-?(?:0|[1-9][0-9]{0,14})(?:[%s][0-9]+)?(?:[eE][-+]?[0-9]{1,2})?"


class _Record(NamedTuple):
    text: str
    """One line or, if a value holds line breaks, several; with the line's ending."""

    cells: list[str]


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
            encoding = options.encoding or file_encoding(content)
        return TextFile(path, encoding, body.layout, len(body.head.splitlines()))

    def copy(
        self, scores: Scores, names: Sequence[str], file: IO[bytes], decimal: str | None
    ) -> None:
        """Write the file again, with the predictions at the end of each row."""
        decimal, delimiter = decimal or self._decimal(), self.layout.delimiter
        empty = (delimiter + "NA" * (delimiter == " ")) * len(names)
        out = io.TextIOWrapper(file, self.encoding, "backslashreplace", newline="")  # type: ignore[type-var]
        with self._records() as (head, body):
            header, padding = self._header(head), ""
            for record in head:
                if record is header:
                    gap, padding = self._gaps(header)
                    cells = "".join(delimiter + _quoted(name, delimiter) for name in names)
                    out.write(_extended(record.text, gap + cells))
                else:
                    out.write(_extended(record.text, (padding + empty) * self._is_row(record)))
            for batch in self._batches(body):
                rows = [record for record in batch if self._is_row(record)]
                added = iter(self._cells(scores.beside(_filled(rows)), decimal))
                out.writelines(
                    _extended(each.text, padding + next(added)) if self._is_row(each) else each.text
                    for each in batch
                )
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
        names = column_names(self.layout.names, self.layout.width)
        if len(names) < self.layout.width:
            names.insert(len(names) if self._ends_blank() else 0, "")
        names = [name or f"V{place}" for place, name in enumerate(names, 1)]
        with self._records() as (_, body):
            for batch in self._batches(body):
                rows = [record for record in batch if self._is_row(record)]
                cells = ([row.cells[at] or None for row in rows] for at in range(len(names)))
                table = pa.table([pa.array(column, pa.string()) for column in cells], names)
                yield Batch(table, _filled(rows))

    @contextmanager
    def _records(self) -> Iterator[tuple[list[_Record], Iterator[_Record]]]:
        """What stands above the data, and the rest."""
        limit = csv.field_size_limit(2 * ROW_BYTES)
        try:
            with unpacking(self.path) as (content, _):
                lines = io.TextIOWrapper(content, self.encoding, newline="")  # type: ignore[type-var]
                head = list(self._parsed(islice(lines, self.head_lines), opens_file=True))
                yield head, self._parsed(lines, opens_file=not head)
        finally:
            csv.field_size_limit(limit)

    def _parsed(self, lines: Iterator[str], *, opens_file: bool) -> Iterator[_Record]:
        taken: list[str] = []
        aligned = self.layout.delimiter == " "

        def take(mark: str) -> Iterator[str]:
            for line in lines:
                taken.append(line)
                line, mark = line.removeprefix(mark), ""
                yield " ".join(line.split()) + "\n" if aligned else line

        parsed = csv.reader(take(_BYTE_ORDER_MARK * opens_file), delimiter=self.layout.delimiter)
        for cells in parsed:
            yield _Record("".join(taken), cells or [""])
            taken.clear()

    def _batches(self, records: Iterator[_Record]) -> Iterator[list[_Record]]:
        """At least one, of a size that does not grow with the file."""
        size = max(_BATCH_CELLS // self.layout.width, 1)
        yield list(islice(records, size))
        while batch := list(islice(records, size)):
            yield batch

    def _is_row(self, record: _Record) -> bool:
        return len(record.cells) == self.layout.width

    def _header(self, head: Sequence[_Record]) -> _Record | None:
        names = list(self.layout.names or ())
        found = (r for r in head if names in (r.cells[: len(names)], r.cells[1 : len(names) + 1]))
        return next(found, None)

    def _gaps(self, header: _Record) -> tuple[str, str]:
        """The delimiters that the header lacks at its end, and those that the rows lack."""
        named, delimiter = len(header.cells) - (header.cells[0] == "#"), self.layout.delimiter
        if named < self.layout.width and header.cells[0] != "#":  # or R's row names come first
            return delimiter * self._ends_blank(), ""
        return "", delimiter * (named - self.layout.width)

    def _first_rows(self) -> list[_Record]:
        with self._records() as (_, body):
            return list(filter(self._is_row, islice(body, MARGIN)))

    def _ends_blank(self) -> bool:
        return not any(row.cells[-1].strip(PADDING) for row in self._first_rows())

    def _decimal(self) -> str:
        """The mark that the file's numbers have; if they show none, the usual one."""
        cells = {cell.strip(PADDING) for row in self._first_rows() for cell in row.cells}
        point, comma = (
            {cell for cell in cells if re.fullmatch(NUMBER_WITH[mark], cell)} for mark in ".,"
        )
        if bool(point - comma) != bool(comma - point):
            return "." if point - comma else ","
        return "." if self.layout.point_is_usual else ","

    def _cells(self, values: Floats, decimal: str) -> list[str]:
        """What each row gains. Numbers have the fewest digits that read back exactly."""
        delimiter, columns = self.layout.delimiter, []
        for each in values:
            text = pc.replace_substring(pa.array(each, from_pandas=True).cast("str"), ".", decimal)
            if decimal == delimiter:
                text = pc.binary_join_element_wise('"', text, '"', "")
            columns.append(text.fill_null("NA" if delimiter == " " else ""))
        return pc.binary_join_element_wise("", *columns, delimiter).to_pylist()


def _filled(rows: Sequence[_Record]) -> Booleans:
    return np.array([bool("".join(row.cells).strip(PADDING)) for row in rows], dtype=bool)


def _extended(line: str, cells: str) -> str:
    content = line.rstrip("\r\n")
    return content + cells + line[len(content) :]


def _quoted(name: str, delimiter: str) -> str:
    is_plain = set(name).isdisjoint(f'"\r\n{delimiter}')
    return name if is_plain else '"' + name.replace('"', '""') + '"'
