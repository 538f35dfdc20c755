"""The JSON of a model's file: its header, checksum, numbers and upgrades, and the data's digest.

The digest identifies the fitted rows, however they are stored or chunked. It is part of the format,
so it depends on nothing that another library could change. There is one for the whole table, since
the digest of a single column with few values could be reversed by brute force.
"""

import hashlib
import json
from collections.abc import Callable, Iterable
from functools import partial
from math import isclose, isfinite, isnan, log
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

import linkfit
from linkfit.arrays import Floats
from linkfit.data.columns import Column, Factor
from linkfit.data.source import Source
from linkfit.data.table import TableChunk
from linkfit.design.design import Design
from linkfit.errors import MissingRowsError, ReadError
from linkfit.formula.expressions import DataColumn, evaluate_column, raw_columns
from linkfit.messages import mention, worded

Json: TypeAlias = dict[str, Any]


FORMAT = "linkfit model"
VERSION = 2

_OPENING = f'{{\n "format": "{FORMAT}"'
_BEFORE_JSON = b" \t\r\n\x00\xef\xbb\xbf\xfe\xff"  # white space and byte-order marks


Words = NDArray[np.uint64]

_MISSING = np.uint64(0x7FF8000000000000)


def serialise(model: Json) -> str:
    """Serialise a model, with a header that gives the format's version and a checksum."""
    header = {"format": FORMAT, "version": VERSION, "linkfit": linkfit.__version__}
    return _format_json({**header, "sha256": _checksum(model), "model": model}) + "\n"


def read_text(path: Path) -> str:
    """Read a file's text. One that does not start like JSON may be huge, so is refused unread."""
    try:
        with path.open("rb") as file:
            start = file.read(4096)
            if start and not start.lstrip(_BEFORE_JSON).startswith(b"{"):
                raise _not_a_model_error(path)
            return (start + file.read()).decode(json.detect_encoding(start), errors="replace")
    except OSError as error:
        raise ReadError(f"Cannot open the model {str(path)!r}: {error.strerror}.") from error


def deserialise(text: str, path: Path) -> Json:
    """Parse a file's text, check its version and checksum, and upgrade the model in it."""
    try:
        document = json.loads(text)
    except (RecursionError, ValueError) as error:
        if FORMAT in text or _OPENING.startswith(text):
            raise damaged_file_error(path, "it is truncated, or is no longer valid JSON") from error
        raise _not_a_model_error(path) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise _not_a_model_error(path)
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise damaged_file_error(path, "it does not say which version of the format it has")
    if version > VERSION:
        raise ReadError(
            f"{str(path)!r} has version {version} of the model format, and linkfit "
            f"{linkfit.__version__} reads only up to version {VERSION}. Upgrade linkfit."
        )
    if "model" not in document or document.get("sha256") != _checksum(document["model"]):
        raise damaged_file_error(path, "its contents have been changed since it was saved")
    try:
        return upgrade(document["model"], version)
    except (AttributeError, LookupError, TypeError) as error:
        raise damaged_file_error(path, f"{error} is missing or misplaced") from error


def damaged_file_error(path: Path, reason: str) -> ReadError:
    """The error for a saved model that has been damaged."""
    return ReadError(
        f"The saved model {str(path)!r} is damaged: {reason}. Use another copy, or save it again."
    )


def _not_a_model_error(path: Path) -> ReadError:
    """The error for a file that is not a saved model."""
    remedy = worded(
        "lf.load opens only what m.save(path) writes, and never a pickle. For a table of data, "
        "use lf.read.",
        "Give a file that fit --save wrote.",
    )
    return ReadError(f"{str(path)!r} is not a model that linkfit saved. {remedy}")


def _checksum(model: Any) -> str:
    """The SHA-256 of a model, which ignores white space, the order of keys and the encoding."""
    canonical = json.dumps(model, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()


def _format_json(value: Any, margin: str = "") -> str:
    """Format JSON so that a list or an object of plain values takes a single line."""
    members = value.values() if isinstance(value, dict) else value if type(value) is list else ()
    if not {dict, list} & set(map(type, members)):
        return json.dumps(value, allow_nan=False)
    inner = margin + " "
    lines, brackets = [_format_json(each, inner) for each in members], "[]"
    if isinstance(value, dict):
        keys = map(json.dumps, value)
        lines, brackets = [f"{key}: {line}" for key, line in zip(keys, lines, strict=True)], "{}"
    return f"{brackets[0]}\n{inner}" + f",\n{inner}".join(lines) + f"\n{margin}{brackets[1]}"


def upgrade(model: Json, version: int) -> Json:
    """Convert a model from an earlier version of the format to the current one."""
    if "pooled" in model:
        return model | {"tables": [upgrade(each, version) for each in model["tables"]]}
    for step in _UPGRADES[version - 1 :]:
        model = step(model)
    model["coefficients"].setdefault("signed_roots", None)
    if "estimates_risks" not in model:
        model["estimates_risks"] = _infer_estimates_risks(model)
    return model


def _infer_estimates_risks(model: Json) -> bool:
    """Infer whether a Poisson fit had a 0/1 response, for a file that does not say.

    The null deviance shows it, since ``y log y`` is then 0.
    """
    formula, null = model["design"]["formulas"][0], model["statistics"]["null_model"]
    weight, mean = (float(model["totals"][name]) for name in ("weight", "mean_response"))
    if model["family"]["name"] not in ("poisson", "quasipoisson") or formula["offsets"]:
        return False
    if not (null and 0 < mean <= 1):
        return False
    each = -mean * log(mean) if formula["intercept"] else 1 - mean
    return isclose(float(null["deviance"]), 2 * weight * each, rel_tol=1e-9)


def _from_version_1(model: Json) -> Json:
    """Upgrade from version 1, which kept only the missing-value codes of the data's notation.

    The outline of a separated fit was a single ellipsoid, within the cone and not around it.
    """
    if outline := (model["separation"] or {}).get("outline"):
        centre, axes = outline.pop("centre"), outline.pop("axes")
        ellipsoid = {"centre": centre, "axes": axes, "free": [[] for _ in centre]}
        outline.update(ellipsoids=[ellipsoid], encloses=False, level_facets=[])
    codes = model.pop("missing_codes")
    model["design"]["notation"] = {"missing": codes} if codes else None
    return model


_UPGRADES = [_from_version_1]


def write_number(value: float) -> float | str:
    """Encode a number, as a string if it is not finite."""
    if isinstance(value, int):
        return value
    if isfinite(value):
        return float(value)
    return "NaN" if isnan(value) else "Infinity" if value > 0 else "-Infinity"


def read_number(content: float | str) -> float:
    """The reverse of `write_number`, for a count that must stay an ``int``. Else use ``float``."""
    return content if isinstance(content, int) else float(content)


def write_array(values: ArrayLike) -> Any:
    """Nested lists of numbers. A matrix is a list of its rows."""
    array = np.asarray(values)
    if (non_finite := ~np.isfinite(array)).any():
        array = array.astype(object)
        array[non_finite] = [write_number(value) for value in array[non_finite]]
    return array.tolist()


def read_array(content: Any, *shape: int) -> Floats:
    """An array that must have this shape, in which -1 stands for any length."""
    array = np.array(content, dtype=float)
    if not array.size and array.ndim < len(shape):  # a matrix of no rows does not show its width
        array = array.reshape(*array.shape, *(max(each, 0) for each in shape[array.ndim :]))
    if any(wanted not in (-1, found) for wanted, found in zip(shape, array.shape, strict=True)):
        raise ValueError(f"an array has the shape {array.shape}, where {shape} is needed")
    return array


class _Absent:
    def __init__(self, error: Callable[[], Exception]) -> None:
        self._error = error

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # which is how pickle, NumPy and notebooks ask what it can do
            raise AttributeError(name)
        self._refuse()

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise self._error()

    __array__ = __bool__ = __call__ = __getitem__ = __iter__ = __len__ = _refuse


def absent(error: Callable[[], Exception] = MissingRowsError) -> Any:
    """A placeholder for what was not saved. Any use of it raises `MissingRowsError`.

    So no tool has to know of saved models, and none can mistake a gap for a value.
    """
    return _Absent(error)


def no_groups_error() -> MissingRowsError:
    """The error for a tool that needs the levels of groups, which the file left out."""
    option = worded("groups=False", "--no-save-groups")
    remedy = worded("Load it with its rows, as in lf.load(path, data=...)", "Fit it again")
    return MissingRowsError(
        f"This needs the names and effects of single groups, and the model was saved without them, "
        f"by {option}. {remedy}. A mixed model can predict with {mention('random', 'marginal')}."
    )


def no_rows() -> Source[Any]:
    """A source that raises `MissingRowsError` when it is read."""
    return Source([absent()])


def columns_read(design: Design, others: Iterable[str]) -> dict[str, DataColumn | None]:
    """The columns that a model reads, in sorted order, with their kinds where those matter."""
    raws = (raw for each in design.inputs.expressions.values() for raw in raw_columns(each))
    found = dict.fromkeys([*design.inputs.required, *others]) | {raw.label: raw for raw in raws}
    return {name: found[name] for name in sorted(found)}


def fingerprint(data: Source[TableChunk], columns: dict[str, DataColumn | None]) -> tuple[int, str]:
    """The number of rows, and a digest of their values and their order. It takes one pass."""
    rows, total = map(int, data.sum(partial(_hash_chunk, columns)))
    return rows, hashlib.sha256(total.to_bytes(8, "big")).hexdigest()


def _hash_chunk(columns: dict[str, DataColumn | None], table: TableChunk) -> Words:
    """A chunk's number of rows, and the sum of its rows' hashes."""
    hashes = np.arange(table.start, table.start + table.rows, dtype=np.uint64)
    for name, raw in columns.items():
        hashes = _mix(hashes) ^ _words(evaluate_column(raw, table) if raw else table[name])
    return np.array([table.rows, _mix(hashes).sum()], dtype=np.uint64)


def _words(column: Column) -> Words:
    """The bits of each number; for a level, the first eight bytes of the SHA-256 of its text."""
    if isinstance(column, Factor):
        texts = (level.encode(errors="surrogatepass") for level in column.levels)
        starts = b"".join(hashlib.sha256(text).digest()[:8] for text in texts)
        return np.append(np.frombuffer(starts, ">u8"), _MISSING)[column.codes]
    return np.where(column.missing(), _MISSING, (column.values + 0.0).view(np.uint64))


def _mix(words: Words) -> Words:
    """One step of SplitMix64, in which every bit of a word moves about half of the others."""
    words = words + np.uint64(0x9E3779B97F4A7C15)
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))
