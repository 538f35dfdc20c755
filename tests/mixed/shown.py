"""Mixed fits of each kind, for the tests of summaries, tables, plots, sentences and reports."""

import warnings
from functools import cache
from pathlib import Path

import pandas as pd

import linkfit as lf

MODELS = {
    "sleep": ("Reaction ~ Days + (Days | Subject)", "gaussian"),
    "pastes": ("strength ~ 1 + (1 | batch/cask)", "gaussian"),
    "dyestuff": ("Yield ~ 1 + (1 | Batch)", "gaussian"),
    "herds": ("cbind(incidence, size - incidence) ~ factor(period) + (1 | herd)", "binomial"),
    "visits": ("ill ~ treated + visit + (1 | patient)", "binomial"),
    "owls": ("calls ~ food + arrival + offset(log(brood)) + (1 | nest)", "poisson"),
    "wine": ("rating ~ temp + contact + (1 | judge)", "ordinal"),
}


def data(name):
    return pd.read_csv(Path(__file__).parents[1] / "data" / "mixed" / f"{name}.csv")


@cache
def fitted(name, formula=None, **options):
    usual, family = MODELS[name]
    with warnings.catch_warnings(action="ignore", category=lf.BoundaryWarning):
        return lf.glm(formula or usual, data(name), family, **options)


def flat(text):
    """Text without its line breaks and padding."""
    return " ".join(str(text).split())
