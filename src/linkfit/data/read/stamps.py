"""Notice when a file changes while it is in use."""

from dataclasses import dataclass
from pathlib import Path

from linkfit.errors import ReadError


@dataclass(frozen=True)
class Stamp:
    """A file as it was when it was first seen."""

    path: Path
    marks: tuple[int, ...] | None
    """Its size, time of last change and inode; None, if it is gone."""

    @staticmethod
    def of(path: Path) -> "Stamp":
        try:
            status = path.stat()
        except OSError:
            return Stamp(path, None)
        return Stamp(path.absolute(), (status.st_size, status.st_mtime_ns, status.st_ino))

    @property
    def size(self) -> int:
        """In bytes."""
        return self.marks[0] if self.marks else 0

    def for_other_machines(self) -> "Stamp":
        """Without the inode, which they need not see alike."""
        return Stamp(self.path, self.marks and self.marks[:2])

    def check(self) -> None:
        """Refuse to go on with a file that is no longer the same."""
        marks = Stamp.of(self.path).marks
        if (marks and marks[: len(self.marks or ())]) != self.marks:
            raise ChangedError(
                f"{str(self.path)!r} has {'changed' if marks else 'been moved or deleted'} since "
                "it was first read, and its rows are read again whenever they are needed. Start "
                "again when nothing is writing to it, or work on a copy."
            ) from None


class ChangedError(ReadError):
    """A file is not what it was. The message names it."""
