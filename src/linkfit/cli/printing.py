"""What goes to the terminal: results on standard output, and remarks on standard error."""

import json
import re
import shlex
import sys
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from math import isfinite, isnan
from typing import Any

import numpy as np
import pandas as pd

import linkfit as lf
from linkfit.display import Displayed, as_text, encoding_of, legible, wrapped
from linkfit.errors import LinkfitWarning, with_options
from linkfit.formula.parser import unquoted


def remark(text: str) -> None:
    """Say something that is no part of the results."""
    print(wrapped(legible(text, encoding_of(sys.stderr))), file=sys.stderr)


@contextmanager
def remarking() -> Iterator[None]:
    """Say the warnings of a step that has no results in which to show them."""
    with warnings.catch_warnings(record=True, action="always", category=LinkfitWarning) as caught:
        yield
    for warning in caught or ():
        remark(in_options(f"Warning: {warning.message}"))


def print_result(*results: object) -> None:
    """Print results, with a blank line between them. Empty ones are left out."""
    print(legible("\n\n".join(map(_text, filter(None, results)))))


def _text(result: object) -> str:
    """A result as it prints, but with this command's options in its warnings and notes."""
    if not isinstance(result, Displayed):
        return str(result)
    return as_text(in_options(each) if isinstance(each, str) else each for each in result.blocks())


def show_json(document: Mapping[str, Any]) -> None:
    """Print strict JSON, in ASCII, so that no locale can spoil it."""
    print(json.dumps(_plain(document), indent=2, allow_nan=False))


def _plain(value: Any) -> Any:
    """JSON has no NaN and no infinity. The first becomes null, and the second a string."""
    if isinstance(value, pd.DataFrame):
        return _plain(value.to_dict("records"))
    if isinstance(value, Mapping):
        return {str(name): _plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, np.generic):
        return _plain(value.item())
    if isinstance(value, float) and not isfinite(value):
        return None if isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return None if value is pd.NA else value


OFFERED: ContextVar[Collection[str]] = ContextVar("offered")
"""The options of the command that is running, as Python spells them."""

_OF_FIT = (
    *("family", "link", "method", "vcov", "cluster", "test", "weights", "frequency", "zero"),
    *("event", "draws", "chains", "target_accept", "default_prior", "folds", "groups"),
)
_OF_PREDICT = "interval", "scale"
_PHRASES = {
    r"\blf\.read's \w+=.*? \((--.*?)\)(?=[ .,;:]|$)": r"\1",
    r"\bgive lf\.read the option header, rows or delimiter": "use --header, --rows or --delimiter",
    r"\ba categorical dtype\b": "a categorical dtype in Python",
    r"\blf\.(?:glm|ElasticNet)'s (?=\w+=)": "",
    r"family=lf\.families\.Tweedie\(power=([\d.]+)\)": r"--family tweedie --power \1",
    r"\bsurvey=(?=[,.]?(\s|$))": "survey design",
    r"\b(?:survey=)?(?:lf\.)?SurveyDesign\((\w+)=\.\.\.\)": r"--survey-\1",
    r"\blf\.bayes_glm\b(?!\()": "--bayes",
    r"\band give it as a number\b": "and give it as --alpha",
    r"\blf\.load opens only what m\.save\(path\) writes.*": "Give a file that fit --save wrote.",
}
_IN_PYTHON = re.compile(rf"(?<![\w'`.])(?:lf\.(?:{'|'.join(lf.__all__)})\b|confint\()")
_FLAG = re.compile(r"(?<![\w'`-])--(family|bayes|survey-\w+)\b")


def in_options(message: str) -> str:
    """A message for the command line. What only another command, or Python, can do is marked so.

    >>> in_options("Use event='`a b` == 2', and leave link= out. Or try lf.check.")
    "Use --event '`a b` == 2', and leave --link out. Or try Python's lf.check."
    """
    for python, option in _PHRASES.items():
        message = re.sub(python, option, message)
    if "family" not in OFFERED.get(_OF_FIT):
        message = _FLAG.sub(r"fit \g<0>", message)
    return _IN_PYTHON.sub(r"Python's \g<0>", with_options(message, _as_flag))


def _as_flag(option: re.Match[str]) -> str:
    name, value = option["name"], option["value"]
    if name not in (*_OF_FIT, *_OF_PREDICT):
        return option[0]
    elsewhere = name in _OF_FIT and name not in OFFERED.get(_OF_FIT)
    flag = "fit " * elsewhere + "--" + name.replace("_", "-")
    if value is None or value[0].isdigit():
        return f"{flag} {value or ''}".rstrip()
    return f"{flag} {shlex.quote(unquoted(value))}"
