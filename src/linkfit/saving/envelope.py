"""The text of a model's file: JSON that says what it is, and shows whether it is whole."""

import hashlib
import json
from pathlib import Path
from typing import Any

import linkfit
from linkfit.errors import ReadError
from linkfit.saving.migrations import upgraded
from linkfit.saving.numbers import Json

FORMAT = "linkfit model"
VERSION = 2

_OPENING = f'{{\n "format": "{FORMAT}"'
_BEFORE_JSON = b" \t\r\n\x00\xef\xbb\xbf\xfe\xff"  # white space and byte-order marks


def sealed(model: Json) -> str:
    """The text of the file for a model."""
    header = {"format": FORMAT, "version": VERSION, "linkfit": linkfit.__version__}
    return _laid_out({**header, "sha256": _checksum(model), "model": model}) + "\n"


def read_text(path: Path) -> str:
    """The file's text. One that does not start as JSON does, and may be huge, is not read on."""
    try:
        with path.open("rb") as file:
            start = file.read(4096)
            if start and not start.lstrip(_BEFORE_JSON).startswith(b"{"):
                raise _foreign(path)
            return (start + file.read()).decode(json.detect_encoding(start), errors="replace")
    except OSError as error:
        raise ReadError(f"Cannot open the model {str(path)!r}: {error.strerror}.") from error


def unsealed(text: str, path: Path) -> Json:
    """The model in a file, if it is whole and of a version that this release can read."""
    try:
        document = json.loads(text)
    except (RecursionError, ValueError) as error:
        if FORMAT in text or _OPENING.startswith(text):
            raise damaged(path, "it is cut short, or is no longer valid JSON") from error
        raise _foreign(path) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise _foreign(path)
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise damaged(path, "it does not say which version of the format it has")
    if version > VERSION:
        raise ReadError(
            f"{str(path)!r} has version {version} of the model format, and linkfit "
            f"{linkfit.__version__} reads only up to version {VERSION}. Upgrade linkfit."
        )
    if "model" not in document or document.get("sha256") != _checksum(document["model"]):
        raise damaged(path, "its contents have been changed since it was saved")
    try:
        return upgraded(document["model"], version)
    except (AttributeError, LookupError, TypeError) as error:
        raise damaged(path, f"it lacks {error}, or has it out of place") from error


def damaged(path: Path, sign: str) -> ReadError:
    """The error for a file that was a model once."""
    return ReadError(
        f"The saved model {str(path)!r} is damaged: {sign}. Use another copy, or save it again."
    )


def _foreign(path: Path) -> ReadError:
    return ReadError(
        f"{str(path)!r} is not a model that linkfit saved. lf.load opens only what m.save(path) "
        "writes, and never a pickle. For a table of data, use lf.read."
    )


def _checksum(model: Any) -> str:
    """White space, the order of keys and the text's encoding make no difference."""
    canonical = json.dumps(model, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()


def _laid_out(value: Any, margin: str = "") -> str:
    """JSON in which a list or an object of plain values takes a single line."""
    members = value.values() if isinstance(value, dict) else value if type(value) is list else ()
    if not {dict, list} & set(map(type, members)):
        return json.dumps(value, allow_nan=False)
    inner = margin + " "
    lines, brackets = [_laid_out(each, inner) for each in members], "[]"
    if isinstance(value, dict):
        keys = map(json.dumps, value)
        lines, brackets = [f"{key}: {line}" for key, line in zip(keys, lines, strict=True)], "{}"
    return f"{brackets[0]}\n{inner}" + f",\n{inner}".join(lines) + f"\n{margin}{brackets[1]}"
