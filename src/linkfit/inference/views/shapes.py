"""The shapes of samples, as curves."""

import numpy as np

from linkfit.arrays import Floats

_CELLS, _BARS = 256, 30


def density(values: Floats) -> tuple[Floats, Floats]:
    """A Gaussian kernel density, with Silverman's bandwidth. It is empty for a constant.

    It is reflected at the extremes, so it spills over no bound that the values keep to.
    """
    from scipy.ndimage import gaussian_filter1d

    if not len(values):
        return np.empty(0), np.empty(0)
    low, lower, upper, high = np.quantile(values, [0, 0.25, 0.75, 1])
    spread = min(values.std(), (upper - lower) / 1.34 or np.inf)
    low, high = max(low, lower - 8 * spread), min(high, upper + 8 * spread)
    if not high - low > 1e-12 * abs(high):
        return np.empty(0), np.empty(0)
    counts, edges = np.histogram(values, _CELLS, (low, high))
    step = edges[1] - edges[0]
    heights = gaussian_filter1d(counts / step, 0.9 * spread * len(values) ** -0.2 / step)
    return edges[:-1] + step / 2, heights / len(values)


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
