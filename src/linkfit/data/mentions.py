"""Guess from a formula's text which columns it uses. A wrong guess costs only time."""

import re
from collections.abc import Iterable, Sequence

_WORD = re.compile(r"[\w.]+")


def mentioned(names: Sequence[str], mentions: Iterable[str]) -> set[int]:
    """The places of the names that occur in some formulas: of all, if one has a ``.``.

    >>> sorted(mentioned(["y", "x", "x1", "a b"], ["y ~ log(x1) + `a b`"]))
    [0, 2, 3]
    """
    text = "\n".join(mentions)
    words = set(_WORD.findall(text))
    return {
        place
        for place, name in enumerate(names)
        if "." in words or (name in words if _WORD.fullmatch(name) else name in text)
    }
