"""The shapes of samples, as curves."""

from typing import Any

import numpy as np

from linkfit.arrays import Floats

_CELLS, _BARS, _MOST_RANKED = 256, 30, 100_000


def density(values: Floats) -> tuple[Floats, Floats]:
    """A Gaussian kernel density, with Silverman's bandwidth. It is empty for a constant.

    It is reflected at 0 or 1, rather than spill over a bound that the values keep to.
    """
    from scipy.ndimage import gaussian_filter1d

    least, lower, upper, most = np.quantile(values, [0, 0.25, 0.75, 1]) if len(values) else [0] * 4
    if not most - least > 1e-12 * abs(most):
        return np.empty(0), np.empty(0)
    spread = min(values.std(), (upper - lower) / 1.34 or np.inf)
    width = 0.9 * spread * len(values) ** -0.2
    low = max(least - 2.5 * width, lower - 10 * spread, 0 if least >= 0 else -np.inf)
    high = min(most + 2.5 * width, upper + 10 * spread, 1 if 0 <= least < most <= 1 else np.inf)
    counts, edges = np.histogram(values, _CELLS, (low, high))
    step = edges[1] - edges[0]
    return edges[:-1] + step / 2, gaussian_filter1d(counts / step, width / step) / len(values)


def running_quartiles(x: Floats, y: Floats) -> Floats:
    """Places along ``x``, and the three quartiles of ``y`` around each.

    Where ``x`` has a few values, these are its groups. Otherwise they are overlapping windows of
    up to a third of the points, smoothed.
    """
    from scipy.ndimage import gaussian_filter1d

    def summary(own: Any) -> list[float]:
        return [np.median(x[own]), *np.quantile(y[own], [0.25, 0.5, 0.75])]

    # Shuffled, so that ties are in no order of their own.
    chosen = np.random.default_rng(0).permutation(len(x))[:_MOST_RANKED]
    order = chosen[np.argsort(x[chosen], kind="stable")]
    x, y, count = x[order], y[order], len(order)
    starts = np.flatnonzero(np.diff(x) > 1e-9 * (x[-1] - x[0])) + 1
    if len(starts) < min(12, count / 5):
        return np.transpose([summary(own) for own in np.split(np.arange(count), starts)])
    least = min(max(count // 100, 7), count // 2)
    centres = np.linspace(least, count - least, 61).astype(np.intp)
    halves = np.minimum(np.minimum(centres, count - centres), max(count // 6, least))
    found = [summary(slice(c - half, c + half)) for c, half in zip(centres, halves, strict=True)]
    return gaussian_filter1d(np.transpose(found), 3, mode="nearest")


def ellipse(x: Floats, y: Floats, share: float) -> Floats:
    """The contour that holds this share of a normal distribution with the points' moments."""
    sizes, axes = np.linalg.eigh(np.cov(x, y))
    turn = np.linspace(0, 2 * np.pi, 100)
    circle = np.sqrt(-2 * np.log1p(-share)) * np.array([np.cos(turn), np.sin(turn)])
    return np.array([[x.mean()], [y.mean()]]) + (axes * np.sqrt(sizes.clip(0))) @ circle


def shares(observed: Floats, replicates: Floats, classes: int | None, level: float) -> Floats:
    """How often whole numbers occur in a sample, and in replicates of it, one to a column.

    The rows are the least number in each bin, the share observed, and the replicates' median share
    and central interval. The last bin holds all that is beyond it.
    """
    top = classes - 1 if classes else max(np.ceil(np.quantile(observed, 0.99)), 2)
    starts = np.arange(0, top + 1, 1 if classes else top // _BARS + 1)
    bins = starts.searchsorted(np.column_stack([observed, replicates]), "right") - 1
    found = np.array([np.bincount(own, minlength=len(starts)) for own in bins.T]) / len(observed)
    ends = np.quantile(found[1:], [0.5, (1 - level) / 2, (1 + level) / 2], axis=0)
    return np.vstack([starts, found[0], ends])
