"""Small example tables that ship with linkfit, each with its credit."""

from importlib.resources import files

import pandas as pd

from linkfit.datasets.catalog import TABLES
from linkfit.errors import check_choice

__all__ = ["available", "load"]


def load(name: str) -> pd.DataFrame:
    """A fresh copy of a bundled table. Its factors are categoricals, with R's order of levels.

    Parameters
    ----------
    name
        One of the names that `available` lists.

    Examples
    --------
    >>> from linkfit import datasets
    >>> datasets.load("warpbreaks").head(2)
       breaks wool tension
    0      26    A       L
    1      30    A       L
    """
    check_choice("bundled table", name, list(TABLES))
    table = TABLES[name]
    factors = {
        column: pd.CategoricalDtype(list(levels), ordered=column in table.ordered)
        for column, levels in table.levels.items()
    }
    with (files(__name__) / "tables" / f"{name}.csv").open("rb") as file:
        return pd.read_csv(file, dtype=factors)


def available() -> pd.DataFrame:
    """The bundled tables by name, with the `description` and `credit` of each.

    Examples
    --------
    >>> from linkfit import datasets
    >>> datasets.available().loc["menarche", "credit"]
    'Milicer and Szczotka (1966); from the R package MASS (GPL-2 | GPL-3)'
    """
    return pd.DataFrame(
        [(table.description, table.credit) for table in TABLES.values()],
        index=pd.Index(list(TABLES), name="name"),
        columns=["description", "credit"],
    )
