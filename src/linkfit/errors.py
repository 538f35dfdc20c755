"""Exceptions, warnings, and the helpers that build their messages.

A message says what is wrong, where, and what to do about it.
"""

import shlex
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from importlib import import_module
from numbers import Integral
from random import SystemRandom
from typing import Any

from linkfit.messages import Message, with_owner, worded

_EXTRAS = {
    "arviz": ("ArviZ", "bayes"),
    "nutpie": ("nutpie", "bayes"),
    "dask": ("Dask", "dask"),
    "distributed": ("Dask's distributed", "dask"),
    "sklearn": ("scikit-learn", "sklearn"),
}
"""What each optional package is called, and the extra that installs it."""

SURVEY = worded("survey=", "survey design")
CATEGORICAL_DTYPE = worded("a categorical dtype", "a categorical dtype in Python")


class LinkfitError(Exception):
    """The base of every error that linkfit raises on purpose."""

    def __init__(self, *args: object, **details: Any) -> None:
        super().__init__(*(Message.of(a) if isinstance(a, str) else a for a in args), **details)


class ReadError(LinkfitError):
    """A file cannot be read as a table, or as a saved model."""


class WriteError(LinkfitError):
    """A file cannot be written. Any earlier file of that name is as it was."""


class DataError(LinkfitError):
    """A column holds values that the model cannot use."""


class ResponseError(DataError):
    """The response does not suit the family."""


class FormulaError(LinkfitError):
    """A formula is malformed, or names something that does not exist."""


class LimitError(LinkfitError):
    """The input is past one of linkfit's stated limits."""


class OptionError(LinkfitError):
    """An argument has a value that is unknown, or that conflicts with another."""


class ConvergenceError(LinkfitError):
    """The search for an estimate failed, so there are no numbers to report."""


class NotApplicableError(LinkfitError):
    """The statistic that was asked for has no meaning for this fit."""


class MissingRowsError(LinkfitError):
    """A tool needs the rows that were fitted, and the model was loaded without them."""

    def __str__(self) -> str:
        return super().__str__() or (
            "This needs the rows that the model was fitted to, and a saved model holds none. Load "
            "it with them, as in lf.load(path, data=...), or give new data to a tool that takes it."
        )


class DependencyError(LinkfitError, ImportError):
    """An optional package is not installed, or cannot be imported."""


class LinkfitWarning(UserWarning):
    """The base of every warning. What a fit warns of is also kept on it."""


class SeparationWarning(LinkfitWarning):
    """The data are separated: some coefficients have no finite estimate."""


class AliasedWarning(LinkfitWarning):
    """Some columns are combinations of others, so their coefficients are NaN."""


class BoundaryWarning(LinkfitWarning):
    """An estimate lies on the edge of its parameter space."""


class PredictionWarning(LinkfitWarning):
    """The formula gives some rows a mean that the family cannot have, so they get NaN."""


class SamplingWarning(LinkfitWarning):
    """The draws may not represent the posterior or, for a bootstrap, the estimates' variation."""


def listing(items: Iterable[str], *, conjunction: str = "and", most: int = 8) -> str:
    """Join items as a sentence would, and count those past the first few.

    >>> listing(["a", "b", "c"], conjunction="or")
    'a, b or c'
    >>> listing("abcdef", most=2)
    'a, b and 4 more'
    """
    words = list(items)
    if len(words) > most + 1:
        words[most:] = [f"{len(words) - most:,} more"]
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}"


def counted(count: float, noun: str, plural: str | None = None) -> str:
    """Format a count with its noun, singular or plural.

    >>> counted(1, "row"), counted(8400, "row")
    ('1 row', '8,400 rows')
    """
    return f"{count:,.0f} {noun if count == 1 else plural or noun + 's'}"


def suggestion(word: str, known: Iterable[str]) -> str:
    """Suggest the nearest known word, in a sentence with a leading space; or return nothing.

    >>> suggestion("Widht", ["weight", "width"])
    " Did you mean 'width'?"
    """
    by_folded = {name.casefold(): name for name in known}
    nearest = get_close_matches(word.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def type_name(value: object) -> str:
    """The type of a value as users know it. linkfit's own frames and strings count as plain ones.

    >>> import linkfit as lf
    >>> type_name(lf.anova(lf.lm("bwt ~ smoke", lf.datasets.load("birthwt"))))
    'DataFrame'
    """
    kind = type(value)
    if kind.__module__.startswith("linkfit."):
        for base in kind.__mro__:
            if base is str or base.__module__.partition(".")[0] in ("pandas", "matplotlib"):
                return base.__name__
    return kind.__name__


def check_choice(
    option: str, value: object, choices: Sequence[object], synonyms: Mapping[str, str] = {}
) -> None:
    """Refuse a value that is not among an option's choices. ``synonyms`` guide the suggestion."""
    single = isinstance(value, str | int | None) or getattr(value, "shape", None) == ()
    if single and value in choices:
        return
    hint = ""
    if isinstance(value, str):
        hint = suggestion(synonyms.get(value.casefold(), value), map(str, choices))
    offered = listing(map(repr, choices), conjunction="or", most=len(choices))
    raise OptionError(f"There is no {option} {value!r}.{hint} The choices are {offered}.")


def check_whole(
    option: str, value: object, *, least: int = 1, most: int | None = None, optional: bool = False
) -> None:
    """Refuse anything but a whole number within bounds or, for an ``optional`` one, None."""
    if value is None and optional:
        return
    is_whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not (is_whole and least <= value and (most is None or value <= most)):  # type: ignore[operator]
        bounds = f", {least} or more" if most is None else f" from {least} to {most:,}"
        raise OptionError(f"{option} must be a whole number{bounds}, not {value!r:.80}.")


def choose_seed(seed: int | None) -> int:
    """Check a ``seed`` option. If it is None, draw one, so that the result can say which it was."""
    check_whole("seed", seed, least=0, optional=True)
    return SystemRandom().getrandbits(31) if seed is None else int(seed)


def check_names(names: Sequence[str] | None, count: int) -> list[str] | None:
    """Check a ``names=`` option, which needs a different name for each of ``count`` models."""
    if names is None:
        return None
    listed = list(map(str, names)) if isinstance(names, Iterable) else []
    listed = [names] if isinstance(names, str) else listed
    if not len(set(listed)) == len(listed) == count:
        raise OptionError(f"names must be a list of {counted(count, 'name')}, all different.")
    return listed


def read_option(option: str, value: str | int | Sequence[int]) -> str:
    """Name an option of `lf.read` in a message. Python's users are shown both spellings.

    >>> print(Message.of(read_option("decimal", ",") + " or " + read_option("skip", [3, 8])))
    lf.read's decimal=',' (--decimal ',') or lf.read's skip=[3, 8] (--skip 3,8)
    """
    typed = repr(value) if isinstance(value, str | int) else ",".join(map(str, value))
    if isinstance(value, str) and not set(value).isdisjoint("\\'"):
        typed = shlex.quote(value)
    flag = f"--{option} {typed}"
    return worded(f"lf.read's {option}={value!r} ({flag})", flag)


def listed_levels(levels: Sequence[str]) -> str:
    """Format levels for a formula's ``c()``; or as dots, if they are too many for a message."""
    return ", ".join(map(repr, levels)) if len(levels) <= 15 else "..."


def no_such_column(name: str, names: Sequence[str]) -> str:
    """Say that a column is absent, and what there is instead."""
    hint = suggestion(name, names) or f" Its columns are {listing(map(repr, names))}."
    return f"The data has no column {name!r}.{hint if names else ''}"


_OWNERS: ContextVar[tuple[tuple[str, tuple[str, ...]], ...]] = ContextVar("owners", default=())


@contextmanager
def options_of(owner: str, *options: str) -> Iterator[None]:
    """Have a block's errors and warnings say that these options belong to another call.

    Each option is given as Python begins to spell it, such as ``"family="``.
    """
    token = _OWNERS.set(((owner, options), *_OWNERS.get()))
    try:
        yield
    except LinkfitError as error:
        error.args = tuple(with_owner(each, owner, options) for each in error.args)
        raise
    finally:
        _OWNERS.reset(token)


_WITHHELD = ContextVar("warnings withheld", default=False)


@contextmanager
def withheld_warnings() -> Iterator[None]:
    """Silence `warn_caller` within a block. Unlike ``catch_warnings``, it spares other threads."""
    token = _WITHHELD.set(True)
    try:
        yield
    finally:
        _WITHHELD.reset(token)


def warn_caller(message: str, category: type[Warning]) -> None:
    """Warn at the nearest line of code outside linkfit."""
    if _WITHHELD.get():
        return
    for owner, options in _OWNERS.get():
        message = with_owner(message, owner, options)
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("linkfit."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def import_optional(module: str, needed_by: str) -> Any:
    """Import a module of an optional package, or raise an error that says how to install it."""
    package = module.partition(".")[0]
    try:
        if sys.modules.get(module):  # the filters of warnings are global, so leave them if we can
            return import_module(module)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # ArviZ 0.23 announces its next version once a day
            import_module(package)
            return import_module(module)
    except (Exception, SystemExit) as error:
        name, extra = _EXTRAS[package]
        install = f'pip install ".[{extra}]" in linkfit\'s checkout'
        if isinstance(error, ModuleNotFoundError) and error.name == package:
            fault = f"not installed. Run {install}."
        else:
            cause = " ".join(f"{type(error).__name__}: {error}".split()).rstrip(".: ")
            fault = (
                f"installed but fails to import ({cause:.400}). Run {install}. If that does not "
                "help, another package may be in conflict: run it in a new virtual environment."
            )
        raise DependencyError(
            f"{needed_by} needs {name}, which is {fault}", name=package
        ) from error
