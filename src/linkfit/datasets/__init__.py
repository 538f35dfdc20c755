"""Small example tables that ship with linkfit, each with its credit.

tests/reference/datasets.R writes the files of those that come from R's packages.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files

import pandas as pd

from linkfit.errors import check_choice
from linkfit.keywords import checked

__all__ = ["available", "load"]


@checked
def load(name: str) -> pd.DataFrame:
    """Load a fresh copy of a bundled table. Factors are categoricals, with R's order of levels.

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
    """List the bundled tables by name, with the `description` and `credit` of each.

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


LICENCES = {
    "datasets": "GPL-2 | GPL-3",
    "MASS": "GPL-2 | GPL-3",
    "pscl": "GPL-2",
    "survey": "GPL-2 | GPL-3",
    "survival": "LGPL (>= 2)",
}


@dataclass(frozen=True)
class _BundledTable:
    """A table's description, its origin, and the levels of its factors, which CSV cannot hold."""

    description: str
    source: str
    package: str | None = None
    levels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    ordered: Sequence[str] = ()

    @property
    def credit(self) -> str:
        if self.package is None:
            return self.source
        return f"{self.source}; from the R package {self.package} ({LICENCES[self.package]})"


TABLES = {
    "airquality": _BundledTable(
        "Daily ozone and weather in New York in 1973, with missing values",
        "New York State Department of Conservation and the National Weather Service",
        "datasets",
    ),
    "apistrat": _BundledTable(
        "Test scores in a stratified sample of California schools, with sampling weights",
        "California's Academic Performance Index, by way of UCLA Academic Technology Services",
        "survey",
        levels={"sch.wide": ["No", "Yes"], "stype": ["E", "H", "M"]},
    ),
    "beetles": _BundledTable(
        "Beetles caught in traps at 24 sites: overdispersed counts in groups",
        "Simulated",
        levels={"grazing": ["ungrazed", "grazed"]},
    ),
    "bioChemists": _BundledTable(
        "Articles by doctoral students in biochemistry: counts with many zeros",
        "Long (1990)",
        "pscl",
        levels={"fem": ["Men", "Women"], "mar": ["Single", "Married"]},
    ),
    "birthwt": _BundledTable(
        "Low birth weight and its risk factors: a binary response",
        "Hosmer and Lemeshow (1989)",
        "MASS",
    ),
    "housing": _BundledTable(
        "Satisfaction with housing in Copenhagen: an ordinal response, with frequencies",
        "Madsen (1976)",
        "MASS",
        levels={
            "Sat": ["Low", "Medium", "High"],
            "Infl": ["Low", "Medium", "High"],
            "Type": ["Tower", "Apartment", "Atrium", "Terrace"],
            "Cont": ["Low", "High"],
        },
        ordered=["Sat"],
    ),
    "Insurance": _BundledTable(
        "Car insurance claims and numbers of policyholders: rates with an offset",
        "Baxter, Coutts and Ross (1980)",
        "MASS",
        levels={
            "District": ["1", "2", "3", "4"],
            "Group": ["<1l", "1-1.5l", "1.5-2l", ">2l"],
            "Age": ["<25", "25-29", "30-35", ">35"],
        },
        ordered=["Group", "Age"],
    ),
    "iris": _BundledTable(
        "Sepals and petals of three species of iris: a response with three classes",
        "Anderson (1935) and Fisher (1936)",
        "datasets",
        levels={"species": ["setosa", "versicolor", "virginica"]},
    ),
    "lung": _BundledTable(
        "Days of survival with lung cancer; status is 1 for a death and 0 if censored",
        "Loprinzi and others (1994), North Central Cancer Treatment Group",
        "survival",
    ),
    "mcycle": _BundledTable(
        "Head acceleration in a simulated motorcycle crash: a curve to smooth",
        "Silverman (1985)",
        "MASS",
    ),
    "menarche": _BundledTable(
        "Girls in Warsaw who had reached menarche, by age: a grouped binomial response",
        "Milicer and Szczotka (1966)",
        "MASS",
    ),
    "quine": _BundledTable(
        "Days absent from school in New South Wales: overdispersed counts",
        "Quine, quoted in Aitkin (1978)",
        "MASS",
        levels={
            "Eth": ["A", "N"],
            "Sex": ["F", "M"],
            "Age": ["F0", "F1", "F2", "F3"],
            "Lrn": ["AL", "SL"],
        },
    ),
    "recovery": _BundledTable(
        "Knee flexion at six visits in a trial of care after surgery: repeated measures",
        "Simulated",
        levels={"care": ["usual", "exercise"]},
    ),
    "students": _BundledTable("Study habits and passing a test: a binary response", "Simulated"),
    "tweets": _BundledTable("Retweets and how funny the tweet is: counts", "Simulated"),
    "warpbreaks": _BundledTable(
        "Breaks in yarn by wool and tension: counts in a two-way layout",
        "Tippett (1950)",
        "datasets",
        levels={"wool": ["A", "B"], "tension": ["L", "M", "H"]},
    ),
}
