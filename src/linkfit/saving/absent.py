"""Stand-ins for what a model that was loaded without its rows does not have."""

from typing import Any, NoReturn

from linkfit.data.source import Source
from linkfit.errors import MissingRowsError


class _Absent:
    def __init__(self, known: dict[str, object]) -> None:
        vars(self).update(known)

    def __getattr__(self, name: str) -> NoReturn:
        # Private names are how pickle, NumPy and notebooks ask what an object can do.
        raise AttributeError(name) if name.startswith("_") else MissingRowsError

    def _refuse(self, *_: object) -> NoReturn:
        raise MissingRowsError

    __bool__ = __call__ = __getitem__ = __iter__ = __len__ = _refuse


def absent(**known: object) -> Any:
    """An object that has only these attributes. Any other use says that it needs the rows.

    So no tool has to know of saved models, and none can mistake a gap for a value.
    """
    return _Absent(known)


def no_rows() -> Source[Any]:
    """A source that says so when it is read."""
    return Source([absent()])
