"""The posterior of linear combinations of the coefficients."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from linkfit.display import Displayed, Grid, number
from linkfit.fitting.fit import Fit
from linkfit.fitting.uncertainty import Quantity
from linkfit.inference.estimates.coefficients import table_attributes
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
        """The combinations, or their ratios, draw by draw."""
        draws, _ = posterior_of(fit)
        quantity = Quantity.linear(claims.weights @ fit.coefficients.combinations)
        found = draws.summarise(quantity, level)
        if exponentiate:
            found = draws.summarise(quantity.exponentiated(), level)._replace(std_error=found[1])
        above = (draws.of_quantity(quantity) > claims.values[:, None]).mean(axis=1)
        columns = {**found._asdict(), "probability": above, **draws.convergence(quantity)._asdict()}
        table = pd.DataFrame({"term": claims.labels, **columns})
        table.attrs.update(table_attributes(fit, level), exponentiated=exponentiate)
        return PosteriorContrasts(table, level, exponentiate)

    def blocks(self) -> Iterator[str | Grid]:
        mean = "Mean of exp" if self.exponentiated else "Mean"
        rows = [
            [term, number(estimate), number(sd), f"{number(low)} to {number(high)}", f"{above:.3f}"]
            for term, estimate, sd, low, high, above, *_ in self.table.itertuples(index=False)
        ]
        yield Grid(["", mean, "SD", f"{100 * self.level:g}% HDI", "P(left > right)"], rows)
