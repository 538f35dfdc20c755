"""Options and calls that messages name, kept as data so that each front end can spell them.

A message is an f-string that names an option by `mention`:

>>> text = Message.of(f"Use {mention('family', 'binomial')}.")
>>> text
"Use family='binomial'."
>>> with spelling(lambda named: f"--{named.option} {named.value}"):
...     print(text)
Use --family binomial.

`mention`, `in_python` and `worded` return a `Mention` that is encoded as text, so that it survives
formatting and joining. Errors, notes and findings decode their text by `Message.of`, as anything
else that shows such text must. Only mentions are respelled, and so never the user's own text.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

_START, _END = "\ufdd0", "\ufdd1"
"""What encloses an encoded mention. Unicode reserves these noncharacters for internal use."""


class Mention(NamedTuple):
    """An option or a call, as a message names it."""

    python: str
    """Such as ``family='binomial'``."""

    option: str = ""
    value: str | None = None
    command: str | None = None
    """The words for the command line, where they do not follow from the option and its value."""

    owner: str = ""
    """The call that takes the option, if the user's own call does not."""

    is_unwanted: bool = False
    """Whether the message advises leaving the option out."""

    def in_python(self) -> str:
        """Such as ``lf.glm's family='binomial'``."""
        return f"{self.owner}'s {self.python}" if self.owner else self.python

    def encode(self) -> str:
        """The mention as text that `Message.of` decodes."""
        return f"{_START}{json.dumps(self)}{_END}"


def mention(option: str, value: str | float | None = None, *, python: str | None = None) -> str:
    """Name an option, and perhaps a value. Give ``python`` if it is not ``option=value`` there."""
    usual = f"{option}=" if value is None else f"{option}={value!r}"
    return Mention(python or usual, option, None if value is None else str(value)).encode()


def unwanted(option: str, value: str | float | None = None, *, command: str | None = None) -> str:
    """`mention` an option that the message advises leaving out."""
    (named,) = mentions_in(mention(option, value))
    return named._replace(command=command, is_unwanted=True).encode()


def in_python(call: str) -> str:
    """Name a call that the command line does not offer."""
    return worded(call, f"Python's {call}")


def worded(python: str, command: str) -> str:
    """Words that differ between Python and the command line."""
    return Mention(python, command=command).encode()


_SPELL: ContextVar[Callable[[Mention], str]] = ContextVar("spell", default=Mention.in_python)


class Message(str):
    """Text with mentions. Its value is Python's spelling, and it prints as `spelling` says."""

    parts: tuple[str | Mention, ...]

    def __new__(cls, parts: Iterable[str | Mention]) -> "Message":
        parts = tuple(parts)
        message = super().__new__(cls, _join(parts, Mention.in_python))
        message.parts = parts
        return message

    @staticmethod
    def of(text: str) -> str:
        """Decode the mentions in a text. One that has none is returned as it is."""
        if isinstance(text, Message) or _START not in text:
            return text
        first, *rest = text.split(_START)
        parts: list[str | Mention] = [first]
        for piece in rest:
            fields, _, after = piece.partition(_END)
            try:
                parts += [Mention(**dict(zip(Mention._fields, json.loads(fields), strict=True)))]
                parts += [after]
            except (TypeError, ValueError):  # the user's text has the same character
                parts += [_START + piece]
        return Message(parts)

    def __str__(self) -> str:
        return _join(self.parts, _SPELL.get())

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    def __reduce__(self) -> tuple[Any, ...]:
        return Message, (self.parts,)


def _join(parts: Iterable[str | Mention], spell: Callable[[Mention], str]) -> str:
    return "".join(part if isinstance(part, str) else spell(part) for part in parts)


@contextmanager
def spelling(spell: Callable[[Mention], str]) -> Iterator[None]:
    """Spell mentions by this function when a message is formatted in the block.

    The block should only present results. Text that it formats keeps this spelling.
    """
    token = _SPELL.set(spell)
    try:
        yield
    finally:
        _SPELL.reset(token)


def encode(message: object) -> str:
    """The text of a message or an error with its mentions encoded, to go inside another message."""
    with spelling(Mention.encode):
        return str(message)


def mentions_in(message: object) -> list[Mention]:
    """What a message or an error mentions, in order."""
    text = Message.of(encode(message))
    parts = text.parts if isinstance(text, Message) else ()
    return [part for part in parts if isinstance(part, Mention)]


def with_owner(text: str, owner: str, options: tuple[str, ...]) -> str:
    """The message, saying which call takes the options whose Python begins as one of these."""
    if not isinstance(text, Message):
        return text
    return Message(
        part._replace(owner=part.owner or owner)
        if isinstance(part, Mention) and part.python.startswith(options)
        else part
        for part in text.parts
    )


def restore_mentions(saved: str, endings: Iterable[str]) -> str:
    """Saved text is plain. If it ends in one of these fixed sentences, restore their mentions."""
    for ending in endings:
        if saved.endswith(plain := Message.of(ending)):
            return Message.of(saved.removesuffix(plain) + ending)
    return saved
