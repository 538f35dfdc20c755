"""The options that settle what a file leaves open."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from linkfit.errors import OptionError, check_choice, check_whole

_NAMED_DELIMITERS = {"tab": "\t", r"\t": "\t", "space": " "}
_FORMATS_OF_OPTION = {
    "sheet": {"Excel or ODS"},
    "header": {"text", "Excel or ODS"},
    "delimiter": {"text"},
    "decimal": {"text", "Excel or ODS"},
    "encoding": {"text", "SPSS", "Stata", "SAS", "SAS transport"},
}


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The keyword options of `read`, checked."""

    sheet: str | int | None = None
    header: int | None = None
    rows: int | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    missing: tuple[str, ...] = ()
    value_labels: bool = True

    @staticmethod
    def of(*, missing: Any = (), **others: Any) -> "ReadOptions":
        """From the options as users give them: ``missing`` is one word or number, or several."""
        several = isinstance(missing, Iterable) and not isinstance(missing, str)
        words = (str(word) for word in (missing if several else [missing]) if word is not None)
        return ReadOptions(missing=tuple(words), **others)

    def __post_init__(self) -> None:
        check_whole("header", self.header, least=0, optional=True)
        check_whole("rows", self.rows, least=0, optional=True)
        if self.decimal is not None:
            check_choice("decimal mark", self.decimal, [".", ","])
        mark = self.separator
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0'):
            raise OptionError(
                f"delimiter must be a character such as ';', or 'tab' or 'space', not {mark!r}."
            )
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise OptionError(
                f"There is no encoding {self.encoding!r}. Examples are 'utf-8' and 'cp1250'."
            ) from None

    @property
    def separator(self) -> str | None:
        """The delimiter as a character."""
        return self.delimiter and _NAMED_DELIMITERS.get(self.delimiter, self.delimiter)

    def check_fit(self, kind: str) -> None:
        """Refuse an option that this kind of file would ignore."""
        for option, kinds in _FORMATS_OF_OPTION.items():
            if getattr(self, option) is not None and kind not in kinds:
                raise OptionError(f"The option {option} does not apply to {kind} files.")


def setting(option: str, value: str | int) -> str:
    """An option as both Python and the command line spell it.

    >>> setting("decimal", ",")
    "decimal=',' (--decimal ',')"
    """
    return f"{option}={value!r} (--{option} {value!r})"
