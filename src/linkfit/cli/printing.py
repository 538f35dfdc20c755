"""Terminal output: results on standard output, and remarks on standard error."""

import json
import shlex
import sys
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from math import isfinite, isnan
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from linkfit.display import encoding_of, legible, wrap
from linkfit.errors import LinkfitWarning, NotApplicableError
from linkfit.messages import Mention, spelling

T = TypeVar("T")


def remark(text: str) -> None:
    """Print a remark, which is no part of the results, to standard error."""
    print(wrap(legible(text, encoding_of(sys.stderr))), file=sys.stderr)


@contextmanager
def print_warnings() -> Iterator[None]:
    """Print the warnings of a step that has no results in which to show them."""
    with warnings.catch_warnings(record=True, action="always", category=LinkfitWarning) as caught:
        yield
    for warning in caught or ():
        remark(f"Warning: {for_command(warning.message)}")


def print_result(*results: object) -> None:
    """Print results, with a blank line between them. Empty ones are left out."""
    print(legible("\n\n".join(map(for_command, filter(None, results)))))


def show_json(document: Mapping[str, Any]) -> None:
    """Print strict JSON, in ASCII, so that no locale can spoil it."""
    print(json.dumps(_to_json(document), indent=2, allow_nan=False))


def _to_json(value: Any) -> Any:
    """Convert to JSON's types. NaN becomes null, and an infinity a string."""
    if isinstance(value, pd.DataFrame):
        return _to_json(value.to_dict("records"))
    if isinstance(value, Mapping):
        return {str(name): _to_json(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_to_json, value))
    if isinstance(value, np.generic):
        return _to_json(value.item())
    if isinstance(value, float) and not isfinite(value):
        return None if isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return None if value is pd.NA else value


OFFERED: ContextVar[Collection[str]] = ContextVar("offered", default=())
"""The options of the command that is running, as Python spells them."""


def in_flags() -> AbstractContextManager[None]:
    """Have the messages that a block formats name this command's options, and not Python's."""
    return spelling(_as_flag)


def for_command(message: object) -> str:
    """The text of a message, an error or a warning, naming this command's options."""
    with in_flags():
        return str(message)


def _as_flag(named: Mention) -> str:
    """Spell a mention as a flag. One that this command lacks is shown as a flag of ``fit``."""
    if named.command is not None:
        return named.command
    flag = "fit " * (named.option not in OFFERED.get()) + "--" + named.option.replace("_", "-")
    return flag if named.value is None else f"{flag} {shlex.quote(named.value)}"


def attempt(compute: Callable[[], T]) -> tuple[T | None, str | None]:
    """Compute a result, or else give the reason that these models have none."""
    try:
        return compute(), None
    except NotApplicableError as refusal:
        return None, for_command(refusal)
