"""Write a file whole or not at all."""

import os
import shutil
from pathlib import Path
from uuid import uuid4

from linkfit.errors import WriteError


def write_whole(path: str | os.PathLike[str], content: bytes | str) -> Path:
    """Write bytes, or text as UTF-8. If that fails, any earlier file is left as it was.

    A link is followed, and a file that is replaced keeps its permissions.
    """
    given = Path(path).expanduser()
    data = content.encode() if isinstance(content, str) else content
    try:
        _replace(given.resolve(), data)
    except OSError as error:
        raise WriteError(f"Cannot write {str(given)!r}: {_cause(error, given)}") from error
    return given


def _replace(target: Path, data: bytes) -> None:
    if exists := target.exists():
        # A rename asks only the folder's leave, so it would replace these without complaint.
        if not target.is_file():
            raise IsADirectoryError
        if not os.access(target, os.W_OK):
            raise PermissionError
    draft = target.with_name(f".linkfit-{uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if exists:
                shutil.copymode(target, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _cause(error: OSError, path: Path) -> str:
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return f"there is no folder {str(path.parent)!r}. Create it, or choose another."
    if isinstance(error, IsADirectoryError):
        return "it is a folder or a device. Give the name of a file."
    if isinstance(error, PermissionError):
        return "permission is denied. If another program has it open, close it; or save elsewhere."
    return f"{error.strerror or error}."
