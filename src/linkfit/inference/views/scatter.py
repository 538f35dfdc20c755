"""The residuals of single rows, thinned so that any number of them can be drawn."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from linkfit.arrays import Floats, Integers
from linkfit.data.columns import FACTOR_KINDS
from linkfit.data.table import Table
from linkfit.design.values import as_numbers
from linkfit.errors import NotApplicableError
from linkfit.fitting.fit import Fit, Placed
from linkfit.inference.diagnostics.deletion import censored
from linkfit.inference.diagnostics.measures import influence
from linkfit.inference.rowwise.residuals import residuals
from linkfit.inference.rowwise.responses import Responses
from linkfit.inference.rowwise.rows import Columns, by_row, within
from linkfit.inference.views.thinning import MOST_POINTS, repeated

_EXTREMES, _MOST_COPIES, _RANKS = 20, 200_000, 600


@dataclass(frozen=True)
class Scatter:
    """A fit's rows, against their fitted means or a numeric column."""

    fit: Fit
    against: str | None = None

    def __post_init__(self) -> None:
        self.fit.model.data.require_memory(
            "A plot of each row's residual",
            "Use lf.plot.binned_residuals, or write them to a file with m.residuals(out=...).",
        )

    @cached_property
    def rows(self) -> pd.DataFrame:
        """What was observed in each fitted row."""

        def columns(placed: Placed) -> Columns:
            outcome, is_censored = placed.batch.outcome, censored(placed).astype(float)
            return {"copies": outcome.copies, "y": outcome.y, "censored": is_censored}

        return by_row(self.fit, None, columns)

    @cached_property
    def x(self) -> Floats:
        """What the residuals are set against."""
        rows = self.fit.model.data.zip(self.fit.fitted_rows())
        return np.concatenate(list(rows.each(lambda chunk: abscissae(self.against, *chunk)[0])))

    @cached_property
    def influence(self) -> pd.DataFrame:
        """The influence measures of the rows that have them."""
        return influence(self.fit)[self.rows["copies"].to_numpy() > 0].dropna(subset="cooks_d")

    @cached_property
    def kind(self) -> str:
        """The kind of residual that is nearest to standard normal if the model is right."""
        family = self.fit.family
        if family.support == "classes":
            raise NotApplicableError(
                "A class has no mean, and so no residual of its own to plot. "
                "Use lf.plot.binned_residuals or lf.plot.calibration."
            )
        if self.fit.is_penalised:  # which has no leverages to standardize by
            return "quantile" if family.has_likelihood else "pearson"
        exact = self.fit.is_linear and not self.fit.is_posterior
        return "quantile" if family.has_likelihood and not exact else "standardized"

    @cached_property
    def observations(self) -> tuple[Floats, Floats]:
        """`x` and a residual for each observation, of which a row with a frequency has several."""
        fit, copies = self.fit, self.rows["copies"].to_numpy()
        rows = repeated(copies, max(len(copies), _MOST_COPIES))
        random = self.kind == "quantile"
        values = residuals(fit, self.kind, seed=0 if random else None).to_numpy()[rows]
        if self.kind == "pearson":
            values = values / fit.statistics.dispersion**0.5
        elif random and copies.max() > 1:
            values = self._redrawn(rows, values)
        x = self.x[rows]
        if not (known := np.isfinite(x + values)).any():
            raise NotApplicableError(
                "The fit leaves no residual variation, so there is none to plot."
            )
        return x[known], values[known]

    def normal_quantiles(self, level: float) -> pd.DataFrame:
        """Ranked residuals, the normal quantiles of their ranks, and each rank's own interval."""
        values = np.sort(self.observations[1])
        size, ranks = len(values), np.arange(1.0, len(values) + 1)
        if size > MOST_POINTS:
            scores = special.ndtri(0.5 / size) * np.linspace(1, -1, _RANKS)
            ranks = np.unique(np.rint(size * special.ndtr(scores) + 0.5))
        offset = 3 / 8 if size <= 10 else 1 / 2
        tails = np.array([[1 - level], [1 + level]]) / 2
        low, high = special.ndtri(special.betaincinv(ranks, size + 1 - ranks, tails))
        expected = special.ndtri((ranks - offset) / (size + 1 - 2 * offset))
        observed = values[ranks.astype(np.intp) - 1]
        return pd.DataFrame({"expected": expected, "observed": observed, "low": low, "high": high})

    def _redrawn(self, rows: Integers, values: Floats) -> Floats:
        """Each copy of a row takes its own random place within the probability of its response."""
        responses, table = Responses.fitted(self.fit), self.rows
        known, ends = responses.known, np.full((2, len(table)), np.nan)
        y, is_censored = table[["y", "censored"]].to_numpy()[known].T
        with np.errstate(all="ignore"):
            law = responses.law()
            ends[:, known] = law.below(y), np.where(is_censored, 1.0, law.at_most(y))
        low, high = ends[:, rows]
        scores = special.ndtri(low + (high - low) * np.random.default_rng(0).random(len(rows)))
        return np.where(np.abs(scores) < 7, scores, values)  # further out, the digits run out


def fitted_means(placed: Placed) -> Floats:
    """A row of fitted means; for classes, a row of probabilities for each."""
    family = placed.fit.family
    read = family.class_probabilities if family.support == "classes" else family.mean
    return np.atleast_2d(placed.expected(read))


def abscissae(against: str | None, table: Table, placed: Placed) -> Floats:
    """The `fitted_means`, or else a numeric column in the place of each."""
    if against is None:
        return fitted_means(placed)
    if (kind := table[against].kind) in FACTOR_KINDS:
        raise NotApplicableError(f"against needs a column of numbers, but {against!r} is {kind}.")
    fit, values = placed.fit, as_numbers(table[against])[within(placed, table)]
    classes = fit.family.classes(fit.design.response) if fit.family.support == "classes" else None
    return np.tile(values, (len(classes) if classes else 1, 1))


def with_extremes(*sizes: Floats) -> Integers:
    """The places of a random `MOST_POINTS`, and of the few that are greatest in each size."""
    count = len(sizes[0])
    if count <= MOST_POINTS:
        return np.arange(count)
    extremes = [np.argpartition(size, -_EXTREMES)[-_EXTREMES:] for size in sizes]
    return np.unique(np.concatenate([repeated(np.ones(count), MOST_POINTS), *extremes]))
