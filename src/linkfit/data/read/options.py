"""The options that settle what a file leaves open."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from linkfit.data.metadata import PLAIN, Metadata, Notation
from linkfit.errors import OptionError, check_choice, check_whole

_NAMED_DELIMITERS = {"tab": "\t", r"\t": "\t", "space": " "}
_FORMATS_OF_OPTION = {
    "sheet": {"Excel or ODS"},
    **{option: {"text", "Excel or ODS"} for option in ("header", "skip", "keep", "decimal")},
    "text": {"text", "Excel or ODS"},
    "delimiter": {"text"},
    "encoding": {"text", "SPSS", "Stata", "SAS", "SAS transport"},
}


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The keyword options of `read`, checked."""

    sheet: str | int | None = None
    header: int | None = None
    rows: int | None = None
    skip: tuple[int, ...] = ()
    keep: tuple[int, ...] = ()
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    missing: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    value_labels: bool = True

    like: Notation = PLAIN
    """How the file that a model was fitted to was written. It settles what this one leaves open."""

    @staticmethod
    def of(**given: Any) -> "ReadOptions":
        """From the options as users give them, where one value may stand for a list of one."""
        for option in "missing", "text":
            given[option] = tuple(map(str, _several(given.get(option))))
        for option in "skip", "keep":
            given[option] = _several(given.get(option))
        return ReadOptions(**given)

    def __post_init__(self) -> None:
        check_whole("header", self.header, least=0, optional=True)
        check_whole("rows", self.rows, least=0, optional=True)
        for option in "skip", "keep":
            for line in getattr(self, option):
                check_whole(f"A line to {option}", line)
        if both := set(self.skip) & set(self.keep):
            raise OptionError(f"Line {min(both)} is given both to skip and to keep.")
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

    def following(self, fitted: Notation | None) -> "ReadOptions":
        """The options for new rows of a model, whose own file was written so."""
        if fitted is None:
            return self
        missing = tuple(dict.fromkeys([*fitted.missing, *self.missing]))
        labelled = self.value_labels and fitted.value_labels
        return replace(self, like=fitted, missing=missing, value_labels=labelled)

    def notation(self, **found: Any) -> dict[str, Any]:
        """The entries of a table's notation: what these options say, and what was ``found``."""
        stated = Notation(
            encoding=self.encoding,
            missing=self.missing,
            value_labels=self.value_labels,
            text=self.text,
        )
        return replace(stated, **found).entries()

    def recorded_in(self, attrs: Mapping[Any, Any]) -> dict[Any, Any]:
        """The attrs of a file whose columns have types. It may have been converted from text."""
        earlier = Metadata.of(attrs).notation or PLAIN
        kept = replace(earlier, delimiter=None).entries()
        return {**attrs, "notation": kept | self.notation()}

    def check_fit(self, kind: str) -> None:
        """Refuse an option that this kind of file would ignore."""
        for option, kinds in _FORMATS_OF_OPTION.items():
            if getattr(self, option) not in (None, ()) and kind not in kinds:
                raise OptionError(f"The option {option} does not apply to {kind} files.")


def _several(given: Any) -> tuple[Any, ...]:
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    return tuple(each for each in (given if is_list else [given]) if each is not None)
