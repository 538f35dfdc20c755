"""A penalised fit's path and its cross-validation, as results that print and plot."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd

from linkfit.arrays import Integers
from linkfit.display import Displayed, TextTable, number
from linkfit.fitting.elastic_net.fit import CrossValidatedPath, RegularisationPath, Shrinkage
from linkfit.fitting.fit import Fit
from linkfit.inference.plottable import Plottable

_SHOWN_ALPHAS = 12


@dataclass(frozen=True, repr=False, eq=False)
class CoefficientPath(Displayed, Plottable):
    """A regularisation path: a model's coefficients as its penalty weakens."""

    fit: Fit
    shrinkage: Shrinkage
    fits: RegularisationPath

    @property
    def coef(self) -> pd.DataFrame:
        """One row for each alpha, one column for each coefficient, on the data's scale."""
        alphas = pd.Index(self.fits.alphas, name="alpha")
        return pd.DataFrame(self.fits.coefficients, alphas, self.fit.coefficients.names)

    @property
    def standardized(self) -> pd.DataFrame:
        """The slopes per standard deviation of their columns."""
        scales = self.shrinkage.scales
        return (self.coef * scales).loc[:, scales > 0]

    @property
    def nonzero(self) -> Integers:
        """How many slopes are not 0, at each alpha."""
        return np.count_nonzero(self.fits.coefficients[:, self.shrinkage.scales > 0], axis=1)

    @property
    def table(self) -> pd.DataFrame:
        """For each ``alpha``: ``nonzero`` slopes, ``deviance``, and the share ``explained``."""
        fits, null = self.fits, self.fit.statistics.null.deviance
        with np.errstate(all="ignore"):
            explained = np.round(1 - fits.deviances / null, 12) + 0.0
        columns = {"deviance": fits.deviances, "explained": explained}
        return pd.DataFrame({"alpha": fits.alphas, "nonzero": self.nonzero, **columns})

    def blocks(self) -> Iterator[str | TextTable]:
        table = self.table
        shown = np.unique(np.linspace(0, len(table) - 1, _SHOWN_ALPHAS).round().astype(int))
        part = f" ({len(shown)} shown; see .table)" if len(shown) < len(table) else ""
        yield f"{self.shrinkage.penalty.name.capitalize()} path over {len(table)} alphas{part}"
        rows = [
            [
                number(alpha),
                f"{nonzero:,}",
                number(deviance, 5),
                "" if np.isnan(explained) else f"{explained:.1%}",
            ]
            for alpha, nonzero, deviance, explained in table.iloc[shown].itertuples(index=False)
        ]
        yield TextTable(["Alpha", "Non-zero slopes", "Deviance", "Explained"], rows)


@dataclass(frozen=True, repr=False, eq=False)
class AlphaSearch(Displayed, Plottable):
    """The cross-validation that chose a penalty's strength."""

    path: CoefficientPath
    tuning: CrossValidatedPath

    @property
    def alpha_min(self) -> float:
        """The alpha with the least cross-validated deviance."""
        return self.tuning.alpha("min")

    @property
    def alpha_one_se(self) -> float:
        """The largest alpha within one standard error of that."""
        return self.tuning.alpha("one_se")

    @property
    def table(self) -> pd.DataFrame:
        """For each ``alpha``: ``nonzero`` slopes, mean held-out ``deviance``, its ``std_error``."""
        tuning = self.tuning
        columns = {"deviance": tuning.deviances, "std_error": tuning.errors}
        return pd.DataFrame({"alpha": tuning.fits.alphas, "nonzero": self.path.nonzero, **columns})

    def blocks(self) -> Iterator[str | TextTable]:
        yield f"Cross-validation of {len(self.tuning.deviances)} alphas over {self.tuning.folds}"
        table, rows = self.table.set_index("alpha"), []
        for rule in "min", "one_se":
            nonzero, deviance, error = table.loc[alpha := self.tuning.alpha(rule)].to_numpy().flat
            name = rule + " (used)" * (rule == self.path.shrinkage.penalty.rule)
            rows.append(
                [name, number(alpha), f"{nonzero:,.0f}", number(deviance), number(error, 3)]
            )
        yield TextTable(["Rule", "Alpha", "Non-zero slopes", "Mean deviance", "Std. error"], rows)


class Tunable(Protocol):
    """A penalised fit, which has a path and may have a cross-validation."""

    def path(self) -> CoefficientPath: ...

    @property
    def cv(self) -> AlphaSearch: ...
