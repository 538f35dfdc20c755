"""Tables of effects: a row for each outcome, estimate and group."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.errors import check_choice
from linkfit.fitting.fit import Fit
from linkfit.fitting.uncertainty import Draws, Estimates, Quantity
from linkfit.inference.common.frames import WholeFrame
from linkfit.inference.effects.averages import Averaging
from linkfit.inference.effects.groups import Groups, grouping
from linkfit.inference.effects.population import Population
from linkfit.inference.estimates.coefficients import table_attributes

_RESERVED = {"outcome", "term", "contrast", "statistic", "df", "p_value", *Estimates._fields}

Numbers = Mapping[str, Floats]


def tabulated(
    averaging: Averaging,
    sample: Population,
    compute: Callable[[Floats], Numbers],
    *,
    at: object,
    by: str | Sequence[str] | None,
    labels: Mapping[str, Any],
) -> pd.DataFrame:
    """A long table: outcomes vary slowest, then what the ``labels`` name, and then the groups.

    ``compute`` gives one group's numbers, outcome by outcome, from the jets of its averages.
    """
    fit, outcomes, names = averaging.fit, list(averaging.curves.links), grouping(by)
    if isinstance(at, str):
        check_choice("at", at, ["average", "mean"])
    groups = Groups.of(fit, sample if isinstance(at, str) else Population.given(fit, at), names)
    batches = groups.at_means(fit) if isinstance(at, str) and at == "mean" else [groups]
    with fit.model.rows.at_work():
        found = [compute(jets) for batch in batches for jets in averaging.over(batch)]
    count = len(found[0]["estimate"]) // len(outcomes)
    outcome, label, group = np.indices((len(outcomes), count, len(found))).reshape(3, -1)
    columns: dict[str, Any] = {}
    if len(outcomes) > 1:
        columns["outcome"] = pd.Categorical.from_codes(outcome, pd.Index(outcomes))
    columns |= {name: pd.Index(values).take(label) for name, values in labels.items()}
    columns |= {name: values.take(group) for name, values in own_names(groups.labels).items()}
    columns |= {name: np.column_stack([each[name] for each in found]).ravel() for name in found[0]}
    return pd.DataFrame(columns)


def described(table: pd.DataFrame, fit: Fit, title: str, level: float) -> pd.DataFrame:
    """The table, with what a publication needs to know of it in its ``attrs``."""
    response = fit.design.response.label
    return WholeFrame.of(table, **table_attributes(fit, level), title=title, response=response)


def own_names(columns: Mapping[str, Any]) -> dict[str, Any]:
    """Users' columns, with an underscore after any name that a table has for itself."""
    return {f"{name}_" if name in _RESERVED else name: each for name, each in columns.items()}


def summarised(fit: Fit, quantity: Quantity, level: float) -> Estimates:
    """A quantity with its errors. One at a limit has none: a width of 0 would claim certainty."""
    estimate, *spread = fit.uncertainty.summarise(quantity, level)
    usable = np.isfinite(estimate) & ((spread[0] > 0) | (fit.maximum.limit is None))
    return Estimates(estimate, *(np.where(usable, each, np.nan) for each in spread))


def tested(fit: Fit, quantity: Quantity, estimates: Estimates) -> dict[str, Floats]:
    """The columns of ``tidy``: with a test of whether each estimate is 0, or else convergence."""
    estimate, error, low, high = estimates
    if isinstance(fit.uncertainty, Draws):
        return estimates._asdict() | fit.uncertainty.convergence(quantity)._asdict()
    statistic = estimate / (error * np.nan if fit.statistics.exact else error)
    tests = fit.uncertainty.tests(quantity, statistic)
    return {"estimate": estimate, "std_error": error, **tests, "conf_low": low, "conf_high": high}
