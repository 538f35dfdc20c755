"""The command ``predict``: its options, its input and its output."""

import io
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Annotated, Literal

import numpy as np
import pyarrow as pa

import linkfit as lf
from linkfit.cli import options, predict_files
from linkfit.cli.options import (
    InputOptions,
    check_outputs,
    flag,
    limit_threads,
    option,
    print_written,
)
from linkfit.cli.predict_files import PredictionQueue, TextFile
from linkfit.cli.printing import print_warnings, remark
from linkfit.data.source import Source
from linkfit.data.table import TableChunk
from linkfit.display import printable
from linkfit.errors import OptionError, ReadError, listing
from linkfit.files import atomic_writer
from linkfit.fitting.fit import Fit
from linkfit.inference.absorbed.views import absorbed_columns
from linkfit.inference.prediction.predict import make_scorer
from linkfit.inference.prediction.response import ResponseFunction
from linkfit.inference.prediction.view import describe_random
from linkfit.io.formats import (
    COMPRESSIONS,
    SIGNATURE_BYTES,
    ReadOptions,
    detect_format,
    open_decompressed,
)
from linkfit.io.parquet import parquet_parts
from linkfit.messages import encode


def predict(
    model: options.Model,
    file: options.File,
    *,
    out: Annotated[
        str | None, option("FILE", "Write to this .csv or .parquet file, not standard output.")
    ] = None,
    name: Annotated[str, option("COLUMN", "The new column. Default: prediction.")] = "prediction",
    scale: Annotated[str, option("NAME", "response (the default), or link.")] = "response",
    interval: Annotated[
        str | None, option("NAME", "confidence, for the mean; or prediction, for a new value.")
    ] = None,
    level: options.Level = 0.95,
    weights: Annotated[
        str | None, option("COLUMN", "A new value's weight or trials: a column or a number.")
    ] = None,
    random: Annotated[
        Literal["conditional", "marginal", "zero"] | None,
        option("NAME", "For random effects: conditional (the default), marginal or zero."),
    ] = None,
    skip_unseen: Annotated[
        bool, flag("--skip-unseen", "Give no prediction for a new level, rather than stop.")
    ] = False,
    reading: InputOptions,
    threads: options.Threads = None,
    progress: options.Progress = None,
) -> None:
    """Copy a file, with a saved model's predictions beside its rows.

    Every row and column is kept as it was typed. A row that is blank, lacks a value that the model
    needs, or has one that it cannot use, as in log(0), gets an empty prediction.

    \b
    Examples:
      linkfit predict model.json new.csv --out scored.csv
      linkfit predict model.json new.xlsx --interval confidence --level 0.9
      linkfit predict mixed.json new.csv --random marginal
      linkfit predict model.json "policies/*.parquet" --out scored.parquet --name risk
    """
    check_outputs({"input": file, "model's": model}, out=out)
    _delimiter_for(out)
    if not name.strip():
        raise OptionError("--name cannot be blank.")
    if interval is None and level != 0.95:
        raise OptionError("--level goes with --interval.")
    with print_warnings():
        fit = lf.load(model)
    if interval and np.isnan(fit.coefficients.estimates(fit.uncertainty).std_error).all():
        raise OptionError("This model has no standard errors, so leave --interval out.")
    score = make_scorer(
        fit, scale, interval, level=level, weights=_number_or_name(weights), random=random
    )
    columns = [*score.fit.design.variables, *absorbed_columns(fit.design), *filter(None, [weights])]
    like = fit.design.notation and fit.design.notation.restricted_to(columns)
    if like and like.missing:
        words = listing(map(repr, like.missing), conjunction="or")
        remark(f"As in the fit, {words} means missing.")
    with limit_threads(threads), _rereadable_path(file) as source:
        data, omitted = reading.open(source, columns, progress=progress, like=like)
        scores = PredictionQueue(score, data, omitted, skip_unseen=skip_unseen)
        names = scores.names(name, _column_suffixes(fit, scale, interval))
        remark(_write_predictions(source, reading.options.following(like), scores, names, out))
        if fit.random:
            remark(_describe_effects(score.fit, data))
    if out is not None:
        print_written(f"rows, with {listing(map(repr, names))},", out)


def _describe_effects(view: Fit, data: Source[TableChunk]) -> str:
    """Say how a mixed model's random effects were treated, and which groupings the file lacks."""
    variables = view.design.variables
    lacking = data.ask(lambda table: [repr(name) for name in variables if name not in table])
    cause = f"The file has no column {listing(lacking, conjunction='or')}. " if lacking else ""
    return cause + describe_random(view, data)["note"]


def _column_suffixes(fit: "lf.Result", scale: str, interval: str | None) -> list[str]:
    """The suffixes of the new columns, such as ``_setosa_low``, in the scorer's order."""
    outcomes = list(ResponseFunction(fit.family, scale).links)
    classes = [f"_{outcome}" for outcome in outcomes] if len(outcomes) > 1 else [""]
    parts = ["", "_se", "_low", "_high"] if interval else [""]
    return [each + part for each in classes for part in parts]


def _number_or_name(text: str | None) -> float | str | None:
    with suppress(ValueError):
        return None if text is None else float(text)
    return text


_DELIMITERS = {".csv": ",", ".txt": ",", ".dat": ",", ".tsv": "\t", ".tab": "\t"}
_PARQUET = ".parquet", ".parq", ".pq"


def _delimiter_for(out: str | None) -> str | None:
    """The delimiter that an output's extension implies; None, for Parquet."""
    path = Path(("out.csv" if out is None else out).lower())
    if path.suffix in _PARQUET:
        return None
    suffix = Path(path.stem).suffix if path.suffix in COMPRESSIONS else path.suffix
    if suffix not in _DELIMITERS:
        raise OptionError(
            f"Predictions are written as text or Parquet, and {out!r} names neither. End the name "
            "with .csv, .tsv, .txt or .parquet. Text may also end with .gz, .bz2 or .zst."
        )
    return _DELIMITERS[suffix]


@contextmanager
def _rereadable_path(name: str) -> Iterator[str]:
    """The name of a file; or for a pipe, which can be read only once, that of a copy."""
    path = Path(name).expanduser()
    if name != "-" and not path.is_fifo() and not path.is_char_device():
        yield name
        return
    with TemporaryDirectory() as folder, ExitStack() as closing:
        copy = Path(folder, path.name)
        pipe = sys.stdin.buffer if name == "-" else closing.enter_context(path.open("rb"))
        with copy.open("wb") as file:
            shutil.copyfileobj(pipe, file)
        try:
            yield str(copy)
        except ReadError as error:
            shown = "standard input" if name == "-" else repr(name)
            raise ReadError(encode(error).replace(repr(str(copy)), shown)) from None


def _write_predictions(
    name: str, options: ReadOptions, scores: PredictionQueue, names: Sequence[str], out: str | None
) -> str:
    """Write the file's rows with their predictions, whole or not at all; and count them."""
    path, delimiter = Path(name).expanduser(), _delimiter_for(out)
    kind, packed = "Parquet", False
    if not parquet_parts(name):
        with open_decompressed(path) as (content, raw):
            kind, packed = detect_format(content.read(SIGNATURE_BYTES), name), content is not raw
    text = TextFile.at(path, options) if kind == "text" else None
    with (
        _buffer_stdout(text.encoding if text else "utf-8")
        if out is None
        else _open_output(out) as file
    ):
        if text and delimiter:
            text.copy(scores, names, file, options.decimal)
        elif text:
            predict_files.write(text.tables(options.decimal), scores, names, file, delimiter)
        elif kind == "Parquet" and not packed:
            predict_files.write(predict_files.parquet_batches(name), scores, names, file, delimiter)
        else:
            predict_files.write(
                [predict_files.read_whole(name, kind, options)], scores, names, file, delimiter
            )
        return scores.finish()


@contextmanager
def _open_output(out: str) -> Iterator[IO[bytes]]:
    with atomic_writer(out) as file:
        if compression := COMPRESSIONS.get(Path(out).suffix.lower()):
            # Arrow closes what it compresses into, so it gets a handle of its own.
            own = open(file.fileno(), "wb", closefd=False)  # noqa: SIM115
            with pa.CompressedOutputStream(own, compression) as packing:
                yield packing
        else:
            yield file


@contextmanager
def _buffer_stdout(encoding: str) -> Iterator[IO[bytes]]:
    """Buffer standard output until it is complete, so that a pipeline never gets a part of it."""
    with TemporaryFile() as file:
        yield file
        file.seek(0)
        if sys.stdout.isatty():
            with io.TextIOWrapper(file, encoding) as lines:
                sys.stdout.writelines(printable(line, keep="\t\n") for line in lines)
        else:
            shutil.copyfileobj(file, sys.stdout.buffer)
