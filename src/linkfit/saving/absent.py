"""Stand-ins for what a model that was loaded without its rows does not have."""

from typing import Any, NoReturn

from linkfit.data.source import Source
from linkfit.errors import MissingRowsError


class _Absent:
    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # which is how pickle, NumPy and notebooks ask what it can do
            raise AttributeError(name)
        self._refuse()

    def _refuse(self, *_: object) -> NoReturn:
        raise MissingRowsError

    __bool__ = __call__ = __getitem__ = __iter__ = __len__ = _refuse


def absent() -> Any:
    """An object of which any use says that it needs the rows.

    So no tool has to know of saved models, and none can mistake a gap for a value.
    """
    return _Absent()


def no_rows() -> Source[Any]:
    """A source that says so when it is read."""
    return Source([absent()])
