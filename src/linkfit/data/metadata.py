"""What a file tells of its table besides the values. A data frame holds it in ``attrs``."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from linkfit.errors import DataError, counted, listing, read_option

_LISTS = "missing", "text"


@dataclass(frozen=True, kw_only=True)
class Notation:
    """How a file wrote its values. A model keeps this, to read new files in the same way."""

    delimiter: str | None = None
    """None, unless the file is text."""

    encoding: str | None = None
    """The one that the user named."""

    decimal: str | None = None
    date_order: str | None = None
    """``"dmY"`` or ``"mdY"``."""

    missing: tuple[str, ...] = ()
    value_labels: bool = True

    text: tuple[str, ...] = ()
    """The columns that were read as they were typed."""

    units: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The percent or currency sign of each column that has one.

    A model also lists, with "", those of its columns that were text and had none.
    """

    @staticmethod
    def of(entries: Mapping[str, Any]) -> "Notation":
        """The reverse of `entries`."""
        known = {each.name: entries[each.name] for each in fields(Notation) if each.name in entries}
        known.update((name, tuple(entries.get(name, ()))) for name in _LISTS)
        return Notation(**known)

    def entries(self) -> dict[str, Any]:
        """The fields that are not at their defaults, as JSON would hold them."""
        found = {name: value for name, value in vars(self).items() if value != vars(PLAIN)[name]}
        return found | {name: list(found[name]) for name in _LISTS if name in found}

    def for_columns(self, names: Iterable[str]) -> "Notation":
        """What a model keeps, whose columns of numbers are these. It says nothing of others."""
        is_text = self.delimiter is not None
        units = {name: self.units.get(name, "") for name in names if is_text or name in self.units}
        return replace(self, units=units)

    def restricted_to(self, names: Collection[str]) -> "Notation":
        """Without the units of other columns."""
        return replace(self, units={name: self.units[name] for name in self.units if name in names})


PLAIN = Notation()


@dataclass(frozen=True, kw_only=True)
class Metadata:
    """A table's labels and codes, and what the reader did to it. Each field is a key of attrs."""

    labels: Mapping[str, str] = field(default_factory=dict)
    """What the file calls its columns in words."""

    codes: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """The code of each value label, for the columns whose labels became levels."""

    non_answers: Mapping[str, list[str]] = field(default_factory=dict)
    """The labels, such as "Refused", of the codes that were made missing among numbers."""

    spellings: Mapping[str, list[str]] = field(default_factory=dict)
    """Two ways in which a column wrote one number, such as 1.1 and 1.10."""

    skipped: list[str] = field(default_factory=list)
    """The titles, notes, units and totals that were left out."""

    skipped_rows: int = 0
    """How many of those stood among the rows of the table."""

    not_unicode: str = ""
    """If the encoding had to be assumed, a label as it came out."""

    notation: Notation | None = None
    """None, unless the table was read from a file."""

    @staticmethod
    def of(attrs: Mapping[Any, Any]) -> "Metadata":
        """From a frame's attrs, in which users may keep anything else."""
        if not attrs:
            return NO_METADATA
        defaults = vars(NO_METADATA)
        found = {
            n: attrs[n] for n in defaults.keys() & attrs if type(attrs[n]) is type(defaults[n])
        }
        if isinstance(entries := attrs.get("notation"), dict):
            found["notation"] = Notation.of(entries)
        return Metadata(**found)

    def check_spellings(self, name: str, to_merge: str) -> None:
        """Refuse a column of numbers as levels or ids, if two that were typed became one."""
        if pair := self.spellings.get(name):
            raise DataError(
                f"{name!r} holds {listing(map(repr, pair))}, which were read as one number. If "
                f"they are different codes, use {read_option('text', name)}. If they are the "
                f"same, {to_merge}."
            )

    def notes(self, columns: Iterable[str], labels: Iterable[str]) -> Iterator[str]:
        """What the reader assumed or left out, for a result that uses these columns.

        A saved model keeps its notes, so the example comes from the ``labels`` that it holds.
        """
        if self.not_unicode:
            example = next((label for label in labels if not label.isascii()), None)
            shown = f", which gives {example!r}. If that is" if example else ". If its letters are"
            yield (
                f"The file is not Unicode, so it was read as Windows Western (cp1252){shown} "
                f"wrong, name its encoding, as with {read_option('encoding', 'cp1250')}."
            )
        if self.skipped_rows:
            yield (
                f"{counted(self.skipped_rows, 'row')} of totals, summaries or headings in the file "
                f"{'was' if self.skipped_rows == 1 else 'were'} left out."
            )
        for name in columns:
            if words := self.non_answers.get(name):
                labelled = listing(map(repr, words), conjunction="or")
                yield f"In {name!r}, a code labelled {labelled} was taken as missing."


NO_METADATA = Metadata()
