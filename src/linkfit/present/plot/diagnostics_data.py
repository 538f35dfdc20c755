"""The numbers behind diagnostic plots: residuals, frequencies and smoothed curves."""

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from linkfit.arrays import Floats, Integers
from linkfit.data.columns import FACTOR_KINDS
from linkfit.data.quantiles import POOLED_NOTE, Bands, describe_widening, sum_by_band
from linkfit.data.table import TableChunk
from linkfit.errors import NotApplicableError, check_whole
from linkfit.fitting.fit import Fit, PredictionRows
from linkfit.formula.values import as_numbers
from linkfit.inference.diagnostics.influence import influence, is_censored
from linkfit.inference.diagnostics.residuals import residuals
from linkfit.inference.prediction.distribution import (
    ResponseDistributions,
    prior_precision,
    unit_dispersion,
)
from linkfit.inference.prediction.rows import RowColumns, gather_rows, positions_in_chunk
from linkfit.present.labels import Labels
from linkfit.present.mixed import labelled_groups
from linkfit.present.plot.sampling import MOST_POINTS, sample_rows

_EXTREMES, _MOST_COPIES, _QQ_POINTS = 20, 200_000, 600

_MOST_USUAL_BINS = 40

MOST_BINS = 40

_MANY_ROWS, _POOLING_STEP = 5_000, 0.02
"""With more rows than this, a rootogram pools rows whose linear predictors agree to this step."""

_ROOTOGRAM_DRAWS = 40

_DENSITY_POINTS, _MOST_BARS, _MOST_RANKED = 256, 30, 100_000


@dataclass(frozen=True)
class RowResiduals:
    """The residuals of a fit's rows, to plot against fitted means or a numeric column."""

    fit: Fit
    against: str | None = None

    def __post_init__(self) -> None:
        self.fit.model.data.require_memory(
            "A plot of each row's residual",
            "Use lf.plot.binned_residuals, or write them to a file with m.residuals(out=...).",
        )

    @cached_property
    def rows(self) -> pd.DataFrame:
        """Each fitted row's frequency, response, and whether it is censored."""

        def columns(rows: PredictionRows) -> RowColumns:
            outcome, censored = rows.batch.outcome, is_censored(rows).astype(float)
            return {"copies": outcome.copies, "y": outcome.y, "censored": censored}

        return gather_rows(self.fit, None, columns)

    @cached_property
    def x(self) -> Floats:
        """Each row's position on the x axis."""
        rows = self.fit.model.data.zip(self.fit.fitted_rows())
        return np.concatenate(list(rows.each(lambda chunk: _x_values(self.against, *chunk)[0])))

    @cached_property
    def influence(self) -> pd.DataFrame:
        """The influence measures of the rows that have them."""
        return influence(self.fit)[self.rows["copies"].to_numpy() > 0].dropna(subset="cooks_d")

    @cached_property
    def kind(self) -> str:
        """The kind of residual that is nearest to standard normal if the model is right."""
        family = self.fit.family
        if family.kind.is_categorical:
            raise NotApplicableError(
                "A categorical response has no mean, and so no residuals to plot. "
                "Use lf.plot.binned_residuals or lf.plot.calibration."
            )
        if self.fit.can("path") or self.fit.working:  # these have no leverages to standardize by
            return "quantile" if family.has_likelihood else "pearson"
        exact = self.fit.is_linear and not self.fit.can("posterior")
        return "quantile" if family.has_likelihood and not exact else "standardized"

    @cached_property
    def observations(self) -> tuple[Floats, Floats]:
        """`x` and a residual for each observation, of which a row with a frequency has several."""
        fit, copies = self.fit, self.rows["copies"].to_numpy()
        rows = sample_rows(copies, max(len(copies), _MOST_COPIES))
        random = self.kind == "quantile"
        values = residuals(fit, self.kind, seed=0 if random else None).to_numpy()[rows]
        if self.kind == "pearson":
            values = values / fit.statistics.dispersion**0.5
        elif random and copies.max() > 1:
            values = self._randomise_copies(rows, values)
        x = self.x[rows]
        if not (known := np.isfinite(x + values)).any():
            raise NotApplicableError(
                "The fit leaves no residual variation, so there is none to plot."
            )
        return x[known], values[known]

    def _randomise_copies(self, rows: Integers, values: Floats) -> Floats:
        """Draw a separate randomised quantile residual for each observation in a row."""
        responses, table = ResponseDistributions.fitted(self.fit), self.rows
        known, ends = responses.known, np.full((2, len(table)), np.nan)
        y, is_censored = table[["y", "censored"]].to_numpy()[known].T
        with np.errstate(all="ignore"):
            law = responses.law()
            ends[:, known] = law.below(y), np.where(is_censored, 1.0, law.at_most(y))
        low, high = ends[:, rows]
        scores = special.ndtri(low + (high - low) * np.random.default_rng(0).random(len(rows)))
        return np.where(np.abs(scores) < 7, scores, values)  # further out, precision is lost


def normal_quantiles(values: Floats, level: float) -> pd.DataFrame:
    """The Q-Q plot's points, with the pointwise interval of each normal order statistic."""
    values = np.sort(values)
    size, ranks = len(values), np.arange(1.0, len(values) + 1)
    if size > MOST_POINTS:
        scores = special.ndtri(0.5 / size) * np.linspace(1, -1, _QQ_POINTS)
        ranks = np.unique(np.rint(size * special.ndtr(scores) + 0.5))
    offset = 3 / 8 if size <= 10 else 1 / 2
    tails = np.array([[1 - level], [1 + level]]) / 2
    low, high = special.ndtri(special.betaincinv(ranks, size + 1 - ranks, tails))
    expected = special.ndtri((ranks - offset) / (size + 1 - 2 * offset))
    observed = values[ranks.astype(np.intp) - 1]
    return pd.DataFrame({"expected": expected, "observed": observed, "low": low, "high": high})


def standardised_effects(labels: Labels) -> dict[str, Floats]:
    """Each kind of random effect that varies, divided by its sd, under its name."""
    return {
        f"{names.name}: {column}": values / sd
        for names, effects in labelled_groups(labels)
        for column, values, sd in zip(
            names.columns, effects.user_modes()[0], effects.sds, strict=True
        )
        if sd > 0
    }


def bin_residuals(fit: Fit, against: str | None, bins: int | None) -> list[pd.DataFrame]:
    """Average residuals in bins of equal weight. Return one table, or one for each class.

    The columns are ``x``, the mean ``residual``, its ``std_error`` if the model is right, and
    their ratio ``z``. In ``attrs``, "pooling" says how the bins differ from those in memory.
    """
    rows = fit.model.data.zip(fit.fitted_rows())
    terms = rows.map(partial(_residual_terms, against, unit_dispersion(fit)))
    return sum_by_band(terms, np.arcsinh, partial(_bin_table, bins))


def count_frequencies(fit: Fit, up_to: int | None = None) -> pd.DataFrame:
    """The ``observed`` and ``expected`` number of counts from ``low`` to ``high``, inclusive.

    The last bin holds all counts above ``up_to``. Zero always has a bin to itself.

    >>> import linkfit as lf
    >>> m = lf.glm("art ~ ment", lf.datasets.load("bioChemists"), "poisson")
    >>> count_frequencies(m, up_to=1).round()
       low  high  observed  expected
    0  0.0   0.0     275.0     186.0
    1  1.0   1.0     246.0     286.0
    2  2.0   inf     394.0     443.0
    """
    if not fit.family.kind.is_count:
        raise NotApplicableError(
            f"The {fit.family.name} family gives no probabilities of counts, so it has no "
            "rootogram. Use lf.plot.diagnostics, or a family such as 'negative_binomial'."
        )
    check_whole("up_to", up_to, least=0, optional=True)
    if up_to is None:
        counts = fit.fitted_rows().map(lambda rows: [_counts_and_weights(rows)])
        (up_to,) = sum_by_band(counts, np.arcsinh, _upper_count)
    round_widths = (step * 10**power for power in count() for step in (1, 2, 5))
    width = next(width for width in round_widths if width * MOST_BINS >= up_to)
    highs = np.arange(0.0, up_to + width, width)

    draws = fit.sample.values if fit.sample and fit.can("posterior") else fit.parameters[None]
    many = fit.design.rows_used > _MANY_ROWS
    draws = draws[:: ceil(len(draws) / (_ROOTOGRAM_DRAWS // 10 if many else _ROOTOGRAM_DRAWS))]
    chunks = fit.fitted_rows().map(partial(_rootogram_inputs, draws, highs))
    tally = partial(_observed_and_expected, fit, highs)
    totals = chunks.reduce(_pool_chunks, _pool_chunks, tally) if many else chunks.sum(tally)
    observed, below = totals
    # Weights are scaled to count the observations, which sampling weights would not.
    size = fit.model.totals.observations
    return pd.DataFrame(
        {
            "low": np.append(0, highs + 1),
            "high": np.append(highs, np.inf),
            "observed": size * observed / observed.sum(),
            "expected": size * np.diff(below / below[-1], prepend=0).clip(0),
        }
    )


def density(values: Floats) -> tuple[Floats, Floats]:
    """Estimate a Gaussian kernel density, with Silverman's bandwidth. It is empty for a constant.

    It is reflected at -1, 0 or 1, rather than spill over a bound that the values keep to.
    """
    from scipy.ndimage import gaussian_filter1d

    least, lower, upper, most = np.quantile(values, [0, 0.25, 0.75, 1]) if len(values) else [0] * 4
    if not most - least > 1e-12 * abs(most):
        return np.empty(0), np.empty(0)
    spread = min(values.std(), (upper - lower) / 1.34 or np.inf)
    width = 0.9 * spread * len(values) ** -0.2
    bound = 1 if max(-least, most) <= 1 else np.inf
    low = max(least - 2.5 * width, lower - 10 * spread, 0 if least >= 0 else -bound)
    high = min(most + 2.5 * width, upper + 10 * spread, bound)
    counts, edges = np.histogram(values, _DENSITY_POINTS, (low, high))
    step = edges[1] - edges[0]
    return edges[:-1] + step / 2, gaussian_filter1d(counts / step, width / step) / len(values)


def running_quartiles(x: Floats, y: Floats) -> Floats:
    """Positions along ``x``, and the three quartiles of ``y`` around each.

    Where ``x`` has a few values, these are its groups. Otherwise they are overlapping windows of
    up to a third of the points, smoothed.
    """
    from scipy.ndimage import gaussian_filter1d

    def summary(rows: Any) -> list[float]:
        return [np.median(x[rows]), *np.quantile(y[rows], [0.25, 0.5, 0.75])]

    # Shuffled, so that tied values are in random order.
    chosen = np.random.default_rng(0).permutation(len(x))[:_MOST_RANKED]
    order = chosen[np.argsort(x[chosen], kind="stable")]
    x, y, count = x[order], y[order], len(order)
    starts = np.flatnonzero(np.diff(x) > 1e-9 * (x[-1] - x[0])) + 1
    if len(starts) < min(12, count / 5):
        return np.transpose([summary(rows) for rows in np.split(np.arange(count), starts)])
    least = min(max(count // 100, 7), count // 2)
    centres = np.linspace(least, count - least, 61).astype(np.intp)
    halves = np.minimum(np.minimum(centres, count - centres), max(count // 6, least))
    summaries = [
        summary(slice(c - half, c + half)) for c, half in zip(centres, halves, strict=True)
    ]
    return gaussian_filter1d(np.transpose(summaries), 3, mode="nearest")


def normal_ellipse(x: Floats, y: Floats, share: float) -> Floats:
    """The contour that holds this share of a normal with the points' mean and covariance."""
    sizes, axes = np.linalg.eigh(np.cov(x, y))
    turn = np.linspace(0, 2 * np.pi, 100)
    circle = np.sqrt(-2 * np.log1p(-share)) * np.array([np.cos(turn), np.sin(turn)])
    return np.array([[x.mean()], [y.mean()]]) + (axes * np.sqrt(sizes.clip(0))) @ circle


def replicate_shares(
    observed: Floats, replicates: Floats, classes: int | None, level: float
) -> Floats:
    """The distribution of whole numbers in a sample and in its replicates, which are columns.

    The rows are the least number in each bin, the share observed, and the replicates' median share
    and central interval. The first bin holds only 0, and the last all that is beyond it.
    """
    top = classes - 1 if classes else max(np.ceil(np.quantile(observed, 0.99)), 2)
    starts = np.append(0, np.arange(1, top + 1, 1 if classes else top // _MOST_BARS + 1))
    bins = starts.searchsorted(np.column_stack([observed, replicates]), "right") - 1
    proportions = np.array([np.bincount(column, minlength=len(starts)) for column in bins.T]) / len(
        observed
    )
    ends = np.quantile(proportions[1:], [0.5, (1 - level) / 2, (1 + level) / 2], axis=0)
    return np.vstack([starts, proportions[0], ends])


def sample_with_extremes(*sizes: Floats) -> Integers:
    """The indices of `MOST_POINTS` random rows, and of the few largest in each of ``sizes``."""
    count = len(sizes[0])
    if count <= MOST_POINTS:
        return np.arange(count)
    extremes = [np.argpartition(size, -_EXTREMES)[-_EXTREMES:] for size in sizes]
    return np.unique(np.concatenate([sample_rows(np.ones(count), MOST_POINTS), *extremes]))


def _fitted_means(rows: PredictionRows) -> Floats:
    """A row of fitted means; for classes, a row of probabilities for each."""
    family = rows.fit.family
    read = family.class_probabilities if family.kind.is_categorical else family.mean
    return np.atleast_2d(rows.expected(read))


def _x_values(against: str | None, table: TableChunk, rows: PredictionRows) -> Floats:
    """The x values of a residual plot: `_fitted_means`, or a numeric column in the same shape."""
    if against is None:
        return _fitted_means(rows)
    if (kind := table[against].kind) in FACTOR_KINDS:
        raise NotApplicableError(f"against needs a column of numbers, but {against!r} is {kind}.")
    fit, values = rows.fit, as_numbers(table[against])[positions_in_chunk(rows, table)]
    classes = fit.family.classes(fit.design.response) if fit.family.kind.is_categorical else None
    return np.tile(values, (len(classes) if classes else 1, 1))


def _residual_terms(
    against: str | None, dispersion: float, chunk: tuple[TableChunk, PredictionRows]
) -> list[tuple[Floats, Floats]]:
    """For each class, a chunk's x values and the weighted terms that are summed in each bin."""
    table, rows = chunk
    family, outcome = rows.fit.family, rows.batch.outcome
    if is_censored(rows).any():
        raise NotApplicableError(
            "Censored times have no response residuals to average in bins. Use lf.plot.residuals, "
            "whose quantile residuals allow for censoring."
        )
    means, weight, precision = _fitted_means(rows), outcome.weigh(1.0), prior_precision(rows)
    if family.kind.is_categorical:
        deviations, variances = family.class_shares(outcome) - means, means * (1 - means)
    else:
        deviations, variances = (
            outcome.y - means,
            dispersion * family.variance_at(rows.eta())[None],
        )
    squares = weight**2 / outcome.copies * variances / precision
    size = outcome.copies * (precision if family.kind.predicts_probability else 1)
    terms, x_values = [], means if against is None else _x_values(against, table, rows)
    for x, deviation, square in zip(x_values, deviations, squares, strict=True):
        kept = np.isfinite(x + deviation + square)
        sums = np.array([weight, weight * x, weight * deviation, square, size])
        terms.append((x[kept], sums[:, kept]))
    return terms


def _bin_table(bins: int | None, bands: Bands) -> pd.DataFrame:
    """Merge narrow bands into bins of equal weight, keeping equal values together."""
    notes = [POOLED_NOTE] if bands.step else []
    if len(bands.low):
        count = bins or int(np.clip(ceil(bands.sums[-1].sum() ** 0.5), 1, _MOST_USUAL_BINS))
        shares = bands.sums[0].cumsum() / bands.sums[0].sum()
        lasts = shares.searchsorted(np.arange(1, count) / count - 1e-12)
        starts = bands.spaced(wanted := np.union1d(0, lasts[lasts < len(shares) - 1] + 1))
        notes += [describe_widening("bin")] * (len(starts) < len(wanted))
        bands = bands.joined(starts)
    total, x, residual, square, _ = bands.sums
    columns = {"x": x / total, "residual": residual / total, "std_error": np.sqrt(square) / total}
    table = pd.DataFrame(columns)
    table.attrs["pooling"] = notes
    return table.assign(z=table["residual"] / table["std_error"])


def _counts_and_weights(rows: PredictionRows) -> tuple[Floats, Floats]:
    outcome = rows.batch.outcome
    return outcome.y, outcome.weigh(1.0)[None]


def _upper_count(bands: Bands) -> int:
    """The 99.5th percentile of the counts, and at least 2."""
    weights = bands.sums[0].cumsum()
    return max(int(bands.high[weights.searchsorted(0.995 * weights[-1])]), 2)


def _rootogram_inputs(draws: Floats, highs: Floats, rows: PredictionRows) -> list[Floats]:
    """The weight observed in each bin; then, for each draw, the rows' weights and predictors."""
    y, (weights,) = _counts_and_weights(rows)
    inputs: list[Any] = [np.bincount(highs.searchsorted(y), weights, len(highs) + 1)]
    for eta in map(rows.eta, draws):
        inputs.append(np.vstack([weights, eta])[:, (weights > 0) & ~np.isnan(eta).any(axis=0)])
    return inputs


def _observed_and_expected(fit: Fit, highs: Floats, chunk: list[Floats]) -> Floats:
    """Two rows: the weight observed in each bin, and that expected up to it, over all draws."""
    (observed, *cells), cumulative = chunk, np.zeros(len(highs) + 1)
    for weights, *eta in (rows for rows in cells if rows.size):
        eta[0] = eta[0].clip(*fit.family.bounds)  # a fit on a bound may be past it by rounding
        with np.errstate(all="ignore"):
            law = fit.family.law(np.array(eta), 1.0)
            cumulative += [*(law.at_most(high) @ weights for high in highs), weights.sum()]
    return np.array([observed, cumulative])


def _pool_chunks(*chunks: list[Floats]) -> list[Floats]:
    """Combine the `_rootogram_inputs` of several chunks, pooling similar rows."""
    observed, *cells = zip(*chunks, strict=True)
    return [np.sum(observed, axis=0), *(_pool_rows(np.hstack(per_draw)) for per_draw in cells)]


def _pool_rows(rows: Floats) -> Floats:
    """Replace rows with nearly equal predictors by their total weight and weighted mean."""
    weights, keys = rows[0], np.rint(rows[1:] / _POOLING_STEP)
    totals = pd.DataFrame(np.vstack([weights, weights * rows[1:]]).T).groupby(list(keys)).sum()
    sums = totals.to_numpy().T
    return np.vstack([sums[0], sums[1:] / sums[0]])
