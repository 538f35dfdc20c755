"""The library words its remedies in Python. Here they become the command's own options."""

import re
import shlex
from collections.abc import Collection
from contextvars import ContextVar

import linkfit as lf
from linkfit.design.parser import unquoted
from linkfit.errors import with_options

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
