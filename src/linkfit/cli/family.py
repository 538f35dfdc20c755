"""Choose a family for the command line, where the response leaves no doubt."""

import numpy as np

from linkfit.data.table import open_data
from linkfit.design.design import Design
from linkfit.errors import OptionError
from linkfit.families.outcome import fractional

_CHOICES = {
    "poisson": "counts",
    "negative_binomial": "counts that vary more than a Poisson's",
    "gaussian": "measurements",
    "ordinal": "a rating, or other ordered classes",
    "multinomial": "classes with no order",
}


def evident_family(formula: str, data: object, *, weighted: bool) -> tuple[str, str]:
    """The family and the reason for it; or an error that lists the families that could fit."""
    source = open_data(data)
    design = Design.learn(formula, source)
    response = design.response
    if response.width == 2:
        return "binomial", f"{response.label} gives successes and failures"
    responses = source.map(lambda table: np.asarray(design.rows(table).response))
    values = responses.reduce(np.unique, np.union1d)
    if len(values) <= 2 and (response.levels or len(values) == 2):
        return "binomial", f"{response.label} has two values"
    if not response.levels and weighted and values[0] >= 0 and values[-1] <= 1:
        raise OptionError(
            f"{response.label!r} lies between 0 and 1 and has weights, which leaves the family "
            "open. Say which it is:\n  --family binomial  proportions, weighted by their trials"
            "\n  --family gaussian  measurements"
        )
    if not response.levels and (fractional(values).any() or values[0] < 0):
        return "gaussian", f"{response.label} is continuous"
    fitting = ["ordinal", "multinomial"] if response.levels else list(_CHOICES)
    if len(values) > 20 and not response.levels:
        fitting = fitting[:3]
    choices = "".join(f"\n  --family {name:<18} {_CHOICES[name]}" for name in fitting)
    held = "classes" if response.levels else "whole numbers"
    raise OptionError(
        f"{response.label!r} holds {len(values):,} distinct {held}, which leaves the family open. "
        f"Say which it is:{choices}"
    )
