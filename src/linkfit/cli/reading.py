"""The input file: how to read it, and how to say so in Python."""

import glob
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd
from typer import Option

from linkfit.cli.options import option
from linkfit.cli.printing import remark
from linkfit.data.read.options import ReadOptions
from linkfit.data.scan import dask_frame, read_or_scan
from linkfit.data.source import Source
from linkfit.data.table import Table, open_data
from linkfit.errors import counted, listing


@dataclass(frozen=True, kw_only=True)
class Reading:
    """The options of `lf.read`."""

    sheet: Annotated[str | None, option("NAME", "A workbook's sheet, by name or number.")] = None
    header: Annotated[int | None, option("LINE", "The line of column names, or 0 for none.")] = None
    rows: Annotated[int | None, option("COUNT", "How many rows of data to read.")] = None
    delimiter: Annotated[str | None, option("CHARACTER", "Between cells; or tab, or space.")] = None
    decimal: Annotated[Literal[".", ","] | None, option("MARK", "The decimal mark: . or ,")] = None
    encoding: Annotated[str | None, option("NAME", "The text encoding, such as cp1250.")] = None
    missing: Annotated[list[str] | None, option("WORD", "Means missing. Repeatable.")] = None
    value_labels: Annotated[bool, Option(help="Take SPSS and Stata value labels as levels.")] = True

    def open(
        self, file: str, mentions: Sequence[str], *, progress: bool | None, quietly: bool = False
    ) -> Source[Table]:
        """The table, streamed if it is large. Its rows count from 1, as messages then do."""
        data = read_or_scan(file, progress=progress, first_label=1, **self.given)
        if isinstance(data, pd.DataFrame):
            data.index = pd.RangeIndex(1, len(data) + 1)
        source = open_data(data, expect=mentions)
        if not quietly:
            _say_skipped(data.attrs if isinstance(data, pd.DataFrame) else data.reader.attrs)
        return source

    def spread(self, file: str) -> object:
        """The table as a Dask DataFrame."""
        return dask_frame(file, **self.given)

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
        return {n: value for n, value in vars(self).items() if value not in (defaults[n], [])}


def _say_skipped(attrs: Mapping[Any, Any]) -> None:
    if skipped := attrs.get("skipped"):
        shown = (repr(line if len(line) <= 60 else line[:57] + "...") for line in skipped)
        remark(f"Skipped {counted(len(skipped), 'line')} around the table: {listing(shown)}.")
