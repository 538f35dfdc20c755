"""The posterior of linear combinations of the coefficients."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from linkfit.display import Displayed, Grid, number
from linkfit.fitting.fit import Fit
from linkfit.fitting.uncertainty import Quantity
from linkfit.inference.estimates.coefficients import exponentiated, table_attributes
from linkfit.inference.posterior.parameters import posterior_of
from linkfit.inference.testing.hypotheses import Hypotheses


@dataclass(frozen=True, repr=False, eq=False)
class PosteriorContrasts(Displayed):
    """What `contrast` gives for a posterior."""

    table: pd.DataFrame
    """The columns of ``tidy``, and the ``probability`` that each left side exceeds its right."""

    level: float
    exponentiated: bool

    @staticmethod
    def of(
        fit: Fit, claims: Hypotheses, level: float, *, exponentiate: bool
    ) -> "PosteriorContrasts":
        """The combinations draw by draw. A ratio is their mean and interval, exponentiated."""
        draws, _ = posterior_of(fit)
        quantity = Quantity.linear(claims.weights @ fit.coefficients.combinations)
        found = draws.summarise(quantity, level)
        above = (draws.of_quantity(quantity) > claims.values[:, None]).mean(axis=1)
        columns = {**found._asdict(), "probability": above, **draws.convergence(quantity)._asdict()}
        table = pd.DataFrame({"term": claims.labels, **columns})
        table.attrs.update(table_attributes(fit, level), exponentiated=False)
        return PosteriorContrasts(
            exponentiated(table) if exponentiate else table, level, exponentiate
        )

    def blocks(self) -> Iterator[str | Grid]:
        mean = "exp(Mean)" if self.exponentiated else "Mean"
        rows = [
            [term, number(estimate), number(sd), f"{number(low)} to {number(high)}", f"{above:.3f}"]
            for term, estimate, sd, low, high, above, *_ in self.table.itertuples(index=False)
        ]
        yield Grid(["", mean, "SD", f"{100 * self.level:g}% HDI", "P(left > right)"], rows)
