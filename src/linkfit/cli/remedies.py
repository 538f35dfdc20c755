"""The library words its remedies in Python. Here they become the command's own options."""

import re

_OPTIONS = (
    "family|link|method|vcov|cluster|test|weights|frequency|zero|event|draws|chains|interval|scale"
)
_AS_OPTIONS = {
    r"family=lf\.families\.Tweedie\(power=([\d.]+)\)": r"--family tweedie --power \1",
    rf"\b({_OPTIONS})='(\w+)'": r"--\1 \2",
    rf"\b({_OPTIONS})=(?=[,.]?(\s|$))": r"--\1",
    r"\bas in weights=1\b": "as in --weights 1",
    r"\bsurvey=(?=[,.]?(\s|$))": "survey design",
    r"\b(?:lf\.)?SurveyDesign\((\w+)=\.\.\.\)": r"--survey-\1",
    r"\blf\.bayes_glm\b(?!\()": "--bayes",
    r"\band give it as a number\b": "and give it as --alpha",
    r"\blf\.load opens only what m\.save\(path\) writes.*": "Give a file that fit --save wrote.",
}


def in_options(message: str) -> str:
    """A message for the command line.

    >>> in_options("Use family='poisson', and leave link= out.")
    'Use --family poisson, and leave --link out.'
    """
    for python, option in _AS_OPTIONS.items():
        message = re.sub(python, option, message)
    return message
