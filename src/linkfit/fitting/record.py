"""What a saved model remembers of the rows that it no longer has."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from linkfit.arrays import Floats
from linkfit.errors import MissingRowsError, NotApplicableError


@dataclass(frozen=True, eq=False)
class Record:
    """The answers that summaries and tables need, as they were when the model was saved."""

    table: pd.DataFrame
    """The coefficients with their tests and 95% intervals."""

    profile: Floats | None
    """The 95% profile intervals, if the model has them and they were saved."""

    signed_roots: Floats | None
    """Those of the likelihood ratios, if a Wald test and a profile interval disagree."""

    risks: bool
    """Whether a model of counts was fitted to a 0/1 response, and so estimates risks."""

    smooths: pd.DataFrame | None
    advice: tuple[str, ...]

    r_squared_kind: str
    r_squared: Mapping[str, float | str]
    """The value of each kind, or the reason why there is none."""

    text: str
    """The whole file, which is what saving the model again writes."""

    def r2(self, kind: str | None) -> float:
        """One kind of R², or the default."""
        found = self.r_squared.get(kind or self.r_squared_kind)
        if found is None:
            raise MissingRowsError
        if isinstance(found, str):
            raise NotApplicableError(found)
        return found
