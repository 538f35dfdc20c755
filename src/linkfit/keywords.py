"""Refuse an unknown option of a public function with a suggestion, in place of Python's TypeError.

Public functions are wrapped where they are exported, so their own modules know nothing of this.
"""

import inspect
from collections.abc import Callable, Collection
from functools import cache, wraps
from typing import Any, TypeVar, cast

from linkfit.errors import OptionError, listing, suggestion

F = TypeVar("F", bound=Callable[..., Any])
C = TypeVar("C", bound=type)

_SYNONYMS = (
    ("level", "conf_level", "confidence", "ci"),
    ("newdata", "new_data", "data"),
    ("scale", "type"),
    ("seed", "random_state"),
    ("by", "group", "hue"),
    ("exponentiate", "exp", "eform"),
    ("bins", "groups"),
    ("draws", "nsim", "n_draws", "iter"),
    ("variables", "terms"),
)
"""Words for one option, here or in other software, that are not spelled alike."""


class UnknownOptionError(OptionError, TypeError):
    """A call was given an option that it does not have."""


def checked(function: F, name: str | None = None) -> F:
    """Wrap a function so that it refuses unknown keywords. ``name`` is what the error calls it.

    >>> checked(round)(1.25, digits=1)
    Traceback (most recent call last):
    linkfit.keywords.UnknownOptionError: round has no option 'digits'. Did you mean 'ndigits'? ...
    """

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if options:
            is_constructor = function.__name__ == "__init__"
            check_keywords(
                function, options, type(arguments[0]).__name__ if is_constructor else name
            )
        return function(*arguments, **options)

    return cast(F, call)


def check_keywords(
    function: Callable[..., Any], given: Collection[str], name: str | None = None
) -> None:
    """Refuse keywords that a function lacks. Those that pass their options on call this first."""
    if (known := _keywords(function)) is None:
        return
    for word in given:
        if word not in known:
            hint = suggest_keyword(word, known)
            raise UnknownOptionError(
                f"{name or function.__name__} has no option {word!r}.{hint} "
                f"It takes {listing(known, most=len(known)) or 'none'}."
            )


def suggest_keyword(word: str, known: Collection[str]) -> str:
    """Suggest a known keyword that means the same or is spelled alike, as `suggestion` does."""
    alike = (each for words in _SYNONYMS if word in words for each in words)
    return suggestion(next((each for each in alike if each in known), word), known)


def checked_methods(cls: C) -> C:
    """Make a class's constructor and its own public methods `checked`."""
    for name, member in list(vars(cls).items()):
        if inspect.isfunction(member) and (name == "__init__" or not name.startswith("_")):
            setattr(cls, name, checked(member))
    return cls


def exported(value: Any, path: str) -> Any:
    """The public object ``lf.<path>``: a function is `checked`, and anything else is as it was."""
    return _export_function(value, path) if inspect.isfunction(value) else value


@cache
def _export_function(function: Callable[..., Any], path: str) -> Callable[..., Any]:
    public = checked(function, f"lf.{path}")
    public.__module__, public.__qualname__ = "linkfit", path  # where pickle looks for it
    return public


@cache
def _keywords(function: Callable[..., Any]) -> tuple[str, ...] | None:
    """The names that a function takes as keywords; None if it takes any."""
    parameters = inspect.signature(function).parameters.values()
    if any(each.kind is each.VAR_KEYWORD for each in parameters):
        return None
    named = (p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
    return tuple(each.name for each in named if each.name != "self")
