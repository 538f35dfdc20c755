"""A linear model's analysis of variance in its usual form, with sums of squares."""

import pandas as pd

from linkfit.display import UntruncatedFrame
from linkfit.fitting.fit import Fit

_USUAL = ["term", "sum_sq", "df", "mean_sq", "statistic", "p_value", "partial_eta_sq"]
_REPEATED = ["df_resid", "deviance_drop", "test"]


class VarianceTable(UntruncatedFrame):
    """The tests of a linear model's terms. The residuals are printed, but are not a row."""

    def __repr__(self) -> str:
        return repr(UntruncatedFrame.of(self._shown()))

    def _repr_html_(self) -> str:
        return self._shown().to_html(na_rep="")

    def _shown(self) -> pd.DataFrame:
        shown = usual_form(self)
        return shown.set_axis([*self.index, ""][: len(shown)])


def with_sums_of_squares(table: pd.DataFrame, fit: Fit) -> pd.DataFrame:
    """Add sums of squares to a table of F tests of terms, or name them in one of models."""
    if "term" not in table:
        headings = {"deviance": "Residual sum of squares", "deviance_drop": "Sum of squares"}
        return UntruncatedFrame.of(table, labels=headings)
    squares, df = fit.statistics.deviance, fit.statistics.df_resid
    drop = table["deviance_drop"]
    whole = VarianceTable(
        table.assign(
            sum_sq=drop, mean_sq=drop / table["df"], partial_eta_sq=drop / (drop + squares)
        )
    )
    whole.attrs["residual"] = {"sum_sq": squares, "df": df, "mean_sq": squares / df}
    return whole


def usual_form(table: pd.DataFrame) -> pd.DataFrame:
    """An analysis of variance as it is published, with its residual row; else the same table."""
    if "residual" not in table.attrs or not {"term", "sum_sq"} <= set(table.columns):
        return table
    names = [name for name in _USUAL if name in table]
    names += [name for name in table.columns if name not in _USUAL + _REPEATED]
    rows = [*table.to_dict("records"), {"term": "Residuals", **table.attrs["residual"]}]
    usual = pd.DataFrame(rows, columns=names)
    usual.attrs["labels"] = {"statistic": "F", **table.attrs.get("labels", {})}
    return usual
