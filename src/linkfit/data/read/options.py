"""The options that settle what a file leaves open."""

from collections.abc import Iterable
from dataclasses import dataclass

from linkfit.errors import OptionError, check_choice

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

    def __post_init__(self) -> None:
        for option, count in (("header", self.header), ("rows", self.rows)):
            if count is not None and not (isinstance(count, int) and count >= 0):
                raise OptionError(f"{option} must be a whole number, 0 or more, not {count!r}.")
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


def spellings(missing: str | float | Iterable[str | float]) -> tuple[str, ...]:
    """The option ``missing``, given as one word or number or as several."""
    return tuple(map(str, [missing] if isinstance(missing, str | int | float) else missing))


def setting(option: str, value: str | int) -> str:
    """An option as both Python and the command line spell it.

    >>> setting("decimal", ",")
    "decimal=',' (--decimal ',')"
    """
    return f"{option}={value!r} (--{option} {value!r})"
