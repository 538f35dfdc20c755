"""Refuse a text column whose values could be meant in more than one way."""

from collections.abc import Callable, Mapping

from linkfit.errors import DataError


def check_text(
    name: str, counts: Mapping[str, int], *, as_factor: bool, first_row: Callable[[str], str]
) -> None:
    """Raise a DataError unless the values of a text column are plainly the levels of a factor."""
    seen: dict[str, str] = {}
    for value in counts:
        if (other := seen.setdefault(value.strip().lower(), value)) != value:
            raise DataError(
                f"{name!r} has both {other!r} and {value!r} (first: {first_row(value)}). "
                f"Merge them with tolower(trimws({name}))."
            )
