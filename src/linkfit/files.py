"""Atomic writes: a file is written whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from uuid import uuid4

from linkfit.errors import WriteError


def write_atomic(path: str | os.PathLike[str], content: bytes | str) -> Path:
    """Write bytes, or text as UTF-8, atomically."""
    with atomic_writer(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)
    return Path(path).expanduser()


@contextmanager
def atomic_writer(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Open a temporary file that replaces ``path`` when the block ends without an error.

    A failure leaves any earlier file as it was. A symbolic link is followed, and a file that is
    replaced keeps its permissions.
    """
    given = Path(path).expanduser()
    try:
        with _replace_on_exit(given.resolve()) as file:
            yield file
    except OSError as error:
        raise WriteError(
            f"Cannot write {str(given)!r}: {_explain_failure(error, given)}"
        ) from error


@contextmanager
def _replace_on_exit(target: Path) -> Iterator[IO[bytes]]:
    if exists := target.exists():
        # A rename needs only the folder's permission, so it would replace these without complaint.
        if not target.is_file():
            raise IsADirectoryError
        if not os.access(target, os.W_OK):
            raise PermissionError
    draft = target.with_name(f".linkfit-{uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if exists:
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _explain_failure(error: OSError, path: Path) -> str:
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return f"there is no folder {str(path.parent)!r}. Create it, or choose another."
    if isinstance(error, IsADirectoryError):
        return "it is a folder or a device. Give the name of a file."
    if isinstance(error, PermissionError):
        return "permission is denied. If another program has it open, close it; or save elsewhere."
    return f"{error.strerror or error}."
