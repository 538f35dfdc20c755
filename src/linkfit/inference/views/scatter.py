"""Residuals, thinned or summarised so that any number of them can be drawn."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil

import numpy as np
import pandas as pd
from scipy import special

from linkfit.arrays import Floats, Integers
from linkfit.data.columns import FACTOR_KINDS
from linkfit.design.values import numbers
from linkfit.errors import NotApplicableError
from linkfit.fitting.fit import Fit, Placed
from linkfit.inference.diagnostics.deletion import censored
from linkfit.inference.diagnostics.measures import influence
from linkfit.inference.residuals import residuals
from linkfit.inference.responses import Responses
from linkfit.inference.rows import Columns, by_row
from linkfit.inference.views.thinning import MOST_POINTS, repeated

_EXTREMES, _MOST_COPIES, _RANKS = 20, 200_000, 600


@dataclass(frozen=True)
class Scatter:
    """A fit's rows, against their fitted means or a numeric column."""

    fit: Fit
    against: str | None = None

    @cached_property
    def rows(self) -> pd.DataFrame:
        """What was observed in each fitted row. A sampling weight is no precision."""
        sampled = self.fit.statistics.design_df is not None

        def columns(placed: Placed) -> Columns:
            outcome = placed.batch.outcome
            trials = 1.0 if outcome.trials is None else outcome.trials
            return {
                "copies": outcome.copies,
                "weight": outcome.weigh(1.0),
                "precision": np.broadcast_to(
                    trials if sampled else outcome.precision, len(outcome.y)
                ),
                "y": outcome.y,
                "censored": censored(placed).astype(float),
            }

        return by_row(self.fit, None, columns)

    @cached_property
    def means(self) -> Floats:
        """The fitted means; for classes, a row of probabilities for each."""
        family = self.fit.family
        read = family.class_probabilities if family.support == "classes" else family.mean
        return np.atleast_2d(
            np.hstack(list(self.fit.fitted_rows().each(lambda p: p.expected(read))))
        )

    @cached_property
    def x(self) -> Floats:
        """What the residuals are set against, shaped as `means`."""
        if (name := self.against) is None:
            return self.means
        data, rows = self.fit.model.data, self.fit.fitted_rows()
        if (kind := data.first()[name].kind) in FACTOR_KINDS:
            raise NotApplicableError(f"against needs a column of numbers, but {name!r} is {kind}.")
        values = np.concatenate(list(data.each(lambda table: numbers(table[name]))))
        places = np.concatenate(list(rows.each(lambda placed: placed.batch.rows.places)))
        return np.broadcast_to(values[places], self.means.shape)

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
        exact = self.fit.is_linear and not self.fit.is_posterior
        return "quantile" if family.has_likelihood and not exact else "standardized"

    @cached_property
    def observations(self) -> tuple[Floats, Floats]:
        """`x` and a residual for each observation, of which a row with a frequency has several."""
        fit, copies = self.fit, self.rows["copies"].to_numpy()
        rows = repeated(copies, max(len(copies), _MOST_COPIES))
        random = self.kind == "quantile"
        values = residuals(fit, self.kind, seed=0 if random else None).to_numpy()[rows]
        if random and copies.max() > 1:
            values = self._redrawn(rows, values)
        x = self.x[0, rows]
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

    def binned(self, bins: int | None = None) -> list[pd.DataFrame]:
        """Gelman and Hill's binned residuals, in bins of equal weight, for each of `means`.

        The columns are ``x``, the mean ``residual``, its ``std_error`` if the model is right, and
        their ratio ``z``.
        """
        family, responses = self.fit.family, Responses.fitted(self.fit)
        copies, weight, precision, y, is_censored = self.rows.to_numpy().T
        if is_censored.any():
            raise NotApplicableError(
                "A censored time has no error to average. Use lf.plot.residuals, whose quantile "
                "residuals allow for censoring."
            )
        with np.errstate(all="ignore"):
            if family.support == "classes":
                observed = (y == np.arange(len(self.means))[:, None]).astype(float)
                variances = self.means * (1 - self.means)
            else:
                observed = y[None]
                variances = (responses.dispersion * family.variance_at(responses.eta))[None]
            squares = weight**2 / copies * variances / precision
        size = (copies * precision if family.support in ("trials", "classes") else copies).sum()
        tables = []
        for x, error, square in zip(self.x, observed - self.means, squares, strict=True):
            kept = np.isfinite(x + error + square)
            own = _bins(x[kept], weight[kept], bins or int(np.clip(ceil(size**0.5), 1, 40)))
            columns = (weight, weight * x, weight * error, square)
            total, *sums, spread = (np.bincount(own, column[kept]) for column in columns)
            found = np.column_stack([*sums, np.sqrt(spread)]) / total[:, None]
            table = pd.DataFrame(found, columns=["x", "residual", "std_error"])
            tables.append(table.assign(z=table["residual"] / table["std_error"]))
        return tables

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


def with_extremes(*sizes: Floats) -> Integers:
    """The places of a random `MOST_POINTS`, and of the few that are greatest in each size."""
    count = len(sizes[0])
    if count <= MOST_POINTS:
        return np.arange(count)
    extremes = [np.argpartition(size, -_EXTREMES)[-_EXTREMES:] for size in sizes]
    return np.unique(np.concatenate([repeated(np.ones(count), MOST_POINTS), *extremes]))


def _bins(x: Floats, weights: Floats, count: int) -> Integers:
    """Each value's bin, of about equal weight. Equal values stay together."""
    if not len(x):
        return np.zeros(0, dtype=np.intp)
    order = np.argsort(x)
    ordered, shares = x[order], weights[order].cumsum() / weights.sum()
    edges = np.unique(ordered[shares.searchsorted(np.arange(1, count) / count - 1e-12)])
    return edges[edges < ordered[-1]].searchsorted(x)
