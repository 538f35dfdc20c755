"""The weights that a survey design gives a fit, and the variance that it implies."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.groups import summed
from linkfit.data.source import Source
from linkfit.data.table import Table
from linkfit.design.syntax import quoted
from linkfit.engine.batch import Batch
from linkfit.errors import DataError, NotApplicableError, counted
from linkfit.fitting.fit import Fit
from linkfit.fitting.problem import Model
from linkfit.fitting.statistics import Statistics
from linkfit.inference.covariance.census import census
from linkfit.inference.covariance.design import SurveyDesign, columns_of, unit_columns, where
from linkfit.inference.covariance.meat import FEWEST_DF, Meat, Way
from linkfit.inference.covariance.scores import Scored, unit_squares
from linkfit.inference.covariance.strata import Strata, merged

_DERIVED = "(weights)"


@dataclass(frozen=True)
class Sample:
    """A design with what it says of the whole table, rows that a model drops included."""

    design: SurveyDesign
    sizes: Mapping[Hashable, float]
    """The units sampled in each stratum."""

    fractions: Mapping[Hashable, float]
    """The share of each stratum's population that they are."""

    mean_weight: float

    @staticmethod
    def of(design: SurveyDesign, model: Model) -> "Sample":
        """Count the units of each stratum, and check the design against a model's data."""
        return Sample(design, *census(design, model.data, model.design.inputs))

    def weighted(self, data: Source[Table]) -> tuple[Source[Table], str] | None:
        """The data and an expression for its weights, if it has any. As in R, they average 1."""
        if self.design.weights is not None:
            return data, f"{quoted(self.design.weights)} / {self.mean_weight!r}"
        return None if self.design.fpc is None else (data.map(self._with_weights), _DERIVED)

    def meat(self, fit: Fit, bread: Floats) -> Meat:
        """The variance of the units' total scores about the means of their strata."""
        design, names = self.design, unit_columns(self.design)
        totals = Scored.rows(fit).reduce(self._stratum_totals, merged)
        scales = self._scales(list(totals))
        rows = Scored.rows(fit).map(lambda chunk: self._scaled(chunk, scales))
        if names:
            units, squares = unit_squares(rows, names, fit.layout.size)
        else:
            units, squares = fit.statistics.nobs, rows.sum(Scored.squares)
        if (df := units - len(scales)) < FEWEST_DF:
            raise NotApplicableError(
                f"The rows used come from {_count(units, len(scales))}, which leaves "
                f"{counted(df, 'degree')} of freedom: at least {FEWEST_DF} are needed for "
                "design-based errors to mean anything. Check that SurveyDesign(ids=...) names the "
                "sampling units."
            )
        # A unit with no row in the model has a total of 0, but it still counts towards the mean.
        sums = np.array(list(totals.values()))
        centring = np.array([scale / self.sizes[stratum] for stratum, scale in scales.items()])
        statistics = SurveyStatistics(fit.maximum, df)
        roles = "".join(f", {role} {name}" for role, name in columns_of(design).items())
        return Meat(
            (Way(names, squares - (sums.T * centring) @ sums, units, df, units / (units - 1)),),
            f"survey design ({_count(sum(self.sizes.values()), len(self.sizes))}{roles})",
            statistics,
            df=statistics.df_resid,
            unit="sampling unit",
        )

    def _stratum_totals(self, chunk: Scored) -> Mapping[Hashable, Floats]:
        """The total score of each stratum that has rows which count."""
        labels, codes = Strata.of(chunk.counted_table, self.design.strata)
        totals = summed(codes, len(labels), chunk.batch.layout.size, chunk.parameter_scores)
        return dict(zip(labels, totals, strict=True))

    def _scaled(self, chunk: Scored, scales: Mapping[Hashable, float]) -> Scored:
        own = Strata.of(chunk.counted_table, self.design.strata).spread(scales)
        scores = chunk.scores.copy()
        scores[:, chunk.counted] *= np.sqrt(own)
        return replace(chunk, scores=scores)

    def _scales(self, strata: Sequence[Hashable]) -> dict[Hashable, float]:
        """What each stratum's sum of squares is multiplied by."""
        sampled = [stratum for stratum in strata if self.fractions[stratum] < 1]
        if not sampled:
            raise NotApplicableError(
                f"By {self.design.fpc!r}, the whole population was sampled, so there is no "
                "sampling error. To generalise beyond that population, leave out "
                "SurveyDesign(fpc=...)."
            )
        lonely = [stratum for stratum in sampled if self.sizes[stratum] == 1]
        if lonely and self.design.strata:
            raise DataError(
                f"There is only one sampling unit {where(self.design, lonely)}, and a stratum's "
                "variance takes two to estimate. Merge each such stratum with a similar one or, "
                "if its unit was certain to be chosen, say so with an fpc of 1."
            )
        sizes = {stratum: max(self.sizes[stratum], 2) for stratum in strata}
        return {key: (1 - self.fractions[key]) * size / (size - 1) for key, size in sizes.items()}

    def _with_weights(self, table: Table) -> Table:
        # A row that is in no stratum has a frequency of 0, or none, and is not fitted.
        fractions = Strata.of(table, self.design.strata).spread(self.fractions)
        return table.with_columns({_DERIVED: 1 / (fractions * self.mean_weight)})


@dataclass(frozen=True)
class SurveyStatistics(Statistics):
    """The measures of a survey fit, whose dispersion is that of ``summary.svyglm``."""

    @cached_property
    def dispersion(self) -> float:
        """1 where the family fixes it, and otherwise the weighted variance of Pearson residuals."""
        objective = self.maximum.objective
        if not objective.family.estimates_dispersion:
            return 1.0

        def moments(batch: Batch) -> Floats:
            outcome, eta = batch.outcome, objective.eta(batch, self.maximum.optimum.parameters)
            sampling = batch.rows.extras.get("weights", 1.0)
            pearson = objective.family.pearson(outcome, eta) * np.sqrt(outcome.precision / sampling)
            weights = outcome.copies * sampling
            sums = [np.sum(weights * pearson**power, where=weights > 0) for power in range(3)]
            rows = len(batch) if outcome.frequency is None else outcome.frequency.sum()
            return np.array([*sums, rows])

        # R divides by the rows, which is the total weight unless some were dropped.
        weight, first, second, rows = objective.batches.sum(moments)
        return float((second - first**2 / weight) / rows * self.nobs / (self.nobs - 1))


def _count(units: float, strata: int) -> str:
    return counted(units, "unit") + (f" in {strata:,} strata" if strata > 1 else "")
