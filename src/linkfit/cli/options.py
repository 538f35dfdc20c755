"""The options that commands share: the input file, the output files, and where the work is done."""

import glob
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd
import pyarrow as pa
from typer import Argument, Option

from linkfit.cli.printing import OFFERED, for_command, remark
from linkfit.data.metadata import Metadata, Notation
from linkfit.data.source import Source
from linkfit.data.table import TableChunk, find_mentioned
from linkfit.errors import (
    LinkfitError,
    OptionError,
    ReadError,
    WriteError,
    check_whole,
    counted,
    import_optional,
    listing,
)
from linkfit.io.formats import ReadOptions
from linkfit.io.parquet import parquet_parts
from linkfit.io.read import dask_frame, read_or_scan
from linkfit.io.sources import open_data


def option(metavar: str, text: str, *names: str) -> Any:
    """An option that takes a value."""
    return Option(*names, help=text, metavar=metavar, show_default=False)


def flag(name: str, text: str) -> Any:
    """An option that is only present or absent."""
    return Option(name, help=text)


File = Annotated[
    str,
    Argument(
        help="Text, Excel, SPSS, Stata, SAS, Feather or Parquet, which may be a folder or a quoted "
        "glob; or - for standard input."
    ),
]
Level = Annotated[float, option("NUMBER", "The confidence level. Default: 0.95.")]
Frequency = Annotated[str | None, option("COLUMN", "Counts of identical rows.")]
Report = Annotated[str | None, option("FILE", "Write a one-page report to this .html file.")]
TablePath = Annotated[
    str | None, option("FILE", "Save the table as .docx, .tex, .html, .md, .csv, .xlsx or .txt.")
]
Json = Annotated[bool, flag("--json", "Print the results as JSON, and nothing else.")]
Model = Annotated[str, Argument(help="A file that fit --save wrote.")]
Threads = Annotated[int | None, option("COUNT", "The most threads. Default: one for each core.")]
Progress = Annotated[
    bool | None,
    Option(help="Show bars for a large file. Default: on a terminal.", show_default=False),
]


def flatten_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adapt a command to Typer, by replacing each dataclass parameter with its fields."""
    own = signature(command).parameters
    groups: dict[str, Any] = {n: p.annotation for n, p in own.items() if is_dataclass(p.annotation)}
    fields = {name: signature(group).parameters for name, group in groups.items()}

    @wraps(command)
    def run(**given: Any) -> None:
        OFFERED.set(set(given))
        made = {n: groups[n](**{field: given.pop(field) for field in fields[n]}) for n in groups}
        command(**given, **made)

    flat = [
        each.replace(kind=Parameter.KEYWORD_ONLY)
        for name, parameter in own.items()
        for each in (fields[name].values() if name in fields else [parameter])
    ]
    run.__signature__ = Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in flat}
    return run


@dataclass(frozen=True, kw_only=True)
class InputOptions:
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
    ) -> tuple[Source[TableChunk], Sequence[int]]:
        """Open the table, streamed if it is large. Also give the positions of rows left out.

        Its rows count from 1, as messages then do.
        """
        options = self.options.following(like)
        data, omitted = read_or_scan(file, options, progress=progress, first_label=1)
        if isinstance(data, pd.DataFrame):
            data.index = pd.RangeIndex(1, len(data) + 1)
        source = replace(open_data(data, expect=mentions), origin=file)
        source = open_data(source, like=like)
        _print_reader_notes(source.metadata, mentions)
        return source, omitted()

    def open_on_cluster(self, file: str, mentions: Sequence[str]) -> Source[TableChunk]:
        """Open the table on a Dask cluster."""
        source = open_data(dask_frame(file, self.options), expect=mentions)
        _print_reader_notes(source.metadata, mentions)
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
            name: _parse_lines(name, given[name]) for name in ("skip", "keep") if name in given
        }


def _parse_lines(option: str, typed: Sequence[str]) -> list[int]:
    lines = [each.strip() for some in typed for each in some.split(",")]
    if wrong := [each for each in lines if not each.isdecimal()]:
        raise OptionError(f"--{option} takes the numbers of lines, as 12,25, not {wrong[0]!r}.")
    return list(map(int, lines))


def _print_reader_notes(metadata: Metadata, mentions: Sequence[str]) -> None:
    """Say what the reader left out or assumed."""
    if skipped := metadata.skipped:
        shown = (repr(line if len(line) <= 60 else line[:57] + "...") for line in skipped)
        remark(
            f"Skipped {counted(len(skipped), 'line')} of titles, notes or totals: {listing(shown)}."
        )
    names = list(metadata.non_answers)
    columns = (names[place] for place in sorted(find_mentioned(names, mentions)))
    for note in replace(metadata, skipped_rows=0).notes(columns, [metadata.not_unicode]):
        remark(for_command(note))


_SCHEDULER_TIMEOUT = 5
"""The seconds that a scheduler has in which to answer."""


@dataclass(frozen=True, kw_only=True)
class ComputeOptions:
    """Options for threads, progress bars and clusters, which change no result."""

    threads: Threads = None
    progress: Progress = None
    scheduler: Annotated[
        str | None, option("ADDRESS", "Work on this Dask cluster, as tcp://HOST:8786.")
    ] = None

    @contextmanager
    def open(
        self, file: str, reading: InputOptions, mentions: Sequence[str]
    ) -> Iterator[Source[TableChunk]]:
        """Open a file's rows: in memory, streamed if they are many, or on the cluster.

        The mentions are the formulas and names that say which columns will be used.
        """
        if self.scheduler is None:
            with limit_threads(self.threads):
                yield reading.open(file, mentions, progress=self.progress)[0]
        elif self.threads is not None or self.progress:
            raise OptionError("--threads and --progress are for this machine, not for --scheduler.")
        else:
            with _connect(self.scheduler):
                yield reading.open_on_cluster(file, mentions)


@contextmanager
def limit_threads(threads: int | None) -> Iterator[None]:
    """Limit the threads of the whole command: the readers and BLAS, as well as the fit."""
    check_whole("--threads", threads, optional=True)
    with ExitStack() as undo:
        if threads is not None:
            from threadpoolctl import threadpool_limits

            undo.enter_context(threadpool_limits(threads))
            undo.callback(pa.set_cpu_count, pa.cpu_count())
            pa.set_cpu_count(threads)
            undo.callback(os.environ.update, os.environ.copy())
            undo.callback(os.environ.pop, "OMP_NUM_THREADS")
            os.environ["OMP_NUM_THREADS"] = str(threads)
        yield


@contextmanager
def _connect(address: str) -> Iterator[None]:
    import_optional("dask.dataframe", "--scheduler")
    distributed = import_optional("distributed", "--scheduler")
    # Given less, Dask would guess the rest, or start a cluster of its own.
    if not re.fullmatch(r"((tcp|tls|ws|wss)://)?([^\s:/]+|\[[\w:]+]):\d{1,5}", address):
        raise OptionError(
            f"--scheduler needs a host and a port, as in tcp://HOST:8786, not {address!r}."
        )
    try:
        client = distributed.Client(address, timeout=_SCHEDULER_TIMEOUT)
    except OSError:
        raise LinkfitError(
            f"No Dask scheduler answered at {address!r} within {_SCHEDULER_TIMEOUT} seconds. "
            "Check the address, and that the scheduler is running."
        ) from None
    with client:
        if not client.nthreads():
            raise LinkfitError(f"The scheduler at {address!r} has no workers. Start some first.")
        yield


def check_outputs(inputs: Mapping[str, str], **asked: str | None) -> None:
    """Refuse a path that cannot be written, that is an input, or that is asked for twice.

    The inputs are keyed by what they are called, and the outputs by their options.
    """
    # These are resolved as they will be for writing, where "absent/../data.csv" is "data.csv".
    paths = {
        flag: Path(os.path.realpath(Path(name).expanduser()))
        for flag, name in asked.items()
        if name is not None
    }
    first_use: dict[Path, str] = {}
    for flag, path in paths.items():
        for what, name in inputs.items():
            if path.exists() and any(
                os.path.samestat(path.stat(), each) for each in _stat_inputs(name)
            ):
                raise OptionError(
                    f"--{flag} {asked[flag]!r} is the {what} file, which would be lost. "
                    "Choose another name."
                )
        if obstacle := _why_unwritable(path):
            raise WriteError(f"Cannot write {asked[flag]!r}: {obstacle}")
        if (other := first_use.setdefault(path, flag)) != flag:
            raise OptionError(f"--{other} and --{flag} name the same file. Give each its own.")
    if (table := asked.get("table")) is not None:
        from linkfit.present.tables.table import format_of

        format_of(table)
    if (report := asked.get("report")) is not None:
        from linkfit.present.report.sections import check_report_path

        check_report_path(report)


def print_written(what: str, name: str) -> None:
    """Say which file an output was written to."""
    remark(f"Wrote the {what} to {name}.")


def _stat_inputs(file: str) -> list[os.stat_result]:
    """Stat the files that will be read. Any failure is left for the reader to report."""
    with suppress(OSError, ReadError):
        if file == "-":
            return [os.fstat(sys.stdin.fileno())]
        return [path.stat() for path in parquet_parts(file) or [Path(file).expanduser()]]
    return []


def _why_unwritable(path: Path) -> str | None:
    if not path.parent.is_dir():
        return "its folder does not exist. Create it, or choose another."
    if os.path.lexists(path) and not path.is_file():
        return "it is a folder or a device. Give the name of a file."
    if not os.access(path.parent, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        return "permission is denied. Save it elsewhere."
    return None
