"""The input file: how to read it, and how to say so in Python."""

import glob
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd
from typer import Option

from linkfit.cli.options import option
from linkfit.cli.printing import remark
from linkfit.cli.remedies import in_options
from linkfit.data.mentions import mentioned
from linkfit.data.metadata import Metadata, Notation
from linkfit.data.read.options import ReadOptions
from linkfit.data.scan import dask_frame, read_or_scan
from linkfit.data.source import Source
from linkfit.data.table import Table, open_data
from linkfit.errors import OptionError, counted, listing


@dataclass(frozen=True, kw_only=True)
class Reading:
    """The options of `lf.read`."""

    sheet: Annotated[str | None, option("NAME", "A workbook's sheet, by name or number.")] = None
    header: Annotated[int | None, option("LINE", "The line of column names, or 0 for none.")] = None
    rows: Annotated[int | None, option("COUNT", "How many rows of data to read.")] = None
    skip: Annotated[list[str] | None, option("LINES", "Leave out these lines, as 12,25.")] = None
    keep: Annotated[list[str] | None, option("LINES", "Read these as data, not as totals.")] = None
    delimiter: Annotated[str | None, option("CHARACTER", "Between cells; or tab, or space.")] = None
    decimal: Annotated[Literal[".", ","] | None, option("MARK", "The decimal mark: . or ,")] = None
    encoding: Annotated[str | None, option("NAME", "The text encoding, such as cp1250.")] = None
    missing: Annotated[list[str] | None, option("WORD", "Means missing. Repeatable.")] = None
    text: Annotated[list[str] | None, option("COLUMN", "Read it as typed. Repeatable.")] = None
    value_labels: Annotated[bool, Option(help="Take SPSS and Stata value labels as levels.")] = True

    def open(
        self,
        file: str,
        mentions: Sequence[str],
        *,
        progress: bool | None,
        like: Notation | None = None,
    ) -> tuple[Source[Table], Sequence[int]]:
        """The table, streamed if it is large, and the positions of the rows that were left out.

        Its rows count from 1, as messages then do.
        """
        options = self.options.following(like)
        data, omitted = read_or_scan(file, options, progress=progress, first_label=1)
        if isinstance(data, pd.DataFrame):
            data.index = pd.RangeIndex(1, len(data) + 1)
        source = replace(open_data(data, expect=mentions), origin=file)
        source = open_data(source, like=like)
        _remark_on(source.metadata, mentions)
        return source, omitted()

    def spread(self, file: str, mentions: Sequence[str]) -> Source[Table]:
        """The table on a Dask cluster."""
        source = open_data(dask_frame(file, self.options), expect=mentions)
        _remark_on(source.metadata, mentions)
        return source

    def code(self, file: str, *, whole: bool = True) -> str:
        """Python that reads the same table, and does not give away where it is kept."""
        path = Path(file).expanduser()
        comment = "# Give the table on standard input.\n" * (file == "-")
        if path.anchor or ".." in path.parts:
            magic = [] if path.exists() else list(map(glob.has_magic, path.parts))
            kept = path.parts[magic.index(True) :] if any(magic) else [path.name]
            path, comment = Path(*kept), "# Run this in the folder that holds the data.\n"
        options = "".join(f", {name}={value!r}" for name, value in self.given.items())
        return f"{comment}data = lf.{'read' if whole else 'scan'}({path.as_posix()!r}{options})"

    @property
    def options(self) -> ReadOptions:
        """The options as the readers take them."""
        return ReadOptions.of(**self.given)

    @property
    def given(self) -> dict[str, Any]:
        """The options that are not at their defaults."""
        defaults = {field.name: field.default for field in fields(self)}
        given = {n: value for n, value in vars(self).items() if value not in (defaults[n], [])}
        return given | {
            name: _lines(name, given[name]) for name in ("skip", "keep") if name in given
        }


def _lines(option: str, typed: Sequence[str]) -> list[int]:
    lines = [each.strip() for some in typed for each in some.split(",")]
    if wrong := [each for each in lines if not each.isdecimal()]:
        raise OptionError(f"--{option} takes the numbers of lines, as 12,25, not {wrong[0]!r}.")
    return list(map(int, lines))


def _remark_on(metadata: Metadata, mentions: Sequence[str]) -> None:
    """Say what the reader left out or assumed."""
    if skipped := metadata.skipped:
        shown = (repr(line if len(line) <= 60 else line[:57] + "...") for line in skipped)
        remark(
            f"Skipped {counted(len(skipped), 'line')} of titles, notes or totals: {listing(shown)}."
        )
    names = list(metadata.non_answers)
    columns = (names[place] for place in sorted(mentioned(names, mentions)))
    for note in replace(metadata, skipped_rows=0).notes(columns, [metadata.not_unicode]):
        remark(in_options(note))
