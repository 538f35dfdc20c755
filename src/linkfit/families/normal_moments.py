"""Average a function of each row's predictors over a normal error in the first of them.

The trapezoidal rule converges geometrically for a smooth function. Unlike Gauss-Hermite, it needs
nodes only in proportion to the standard deviation, and they may lie anywhere. So rows that differ
only in that predictor can share their nodes, which a posterior's many draws need.
"""

from collections.abc import Callable, Iterator
from math import ceil, hypot

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.families.base import FAR

_CELLS = 2**15  # rows times nodes, in one step
_MOST_NODES = 10_000  # on each side of 0
_WIDEST_STEP = 0.75  # in standard deviations
_FEWEST_SHARING, _MOST_SHARED = 32, 500  # rows, and nodes


def normal_moments(
    function: Callable[[Floats], Floats], centre: Floats, variance: Floats, spacing: float
) -> Floats:
    """The function's averages; and their slopes in the first predictor, by Stein's identity.

    ``spacing`` is that of nodes which resolve the function itself.
    """
    if not len(variance):
        return np.array([function(centre)] * 2)
    sds, pieces = np.sqrt(variance), []
    tops = np.where(sds > 0, 2 ** (np.ceil(2 * np.log2(sds.clip(0.05))) / 2), 0.0)
    for top in np.unique(tops):
        remaining = tops == top
        for rows in _runs(centre, np.flatnonzero(remaining & (sds > 0.6 * top))):
            shared = _on_shared_nodes(function, centre[:, rows], sds[rows], spacing)
            if shared is not None:
                pieces.append((rows, shared))
                remaining[rows] = False
        nodes, weights = _normal_rule(top, spacing)
        for rows in _blocks(np.flatnonzero(remaining), len(nodes)):
            at = np.repeat(centre[:, rows], len(nodes), axis=1)
            at[0] += np.outer(sds[rows] * (np.abs(centre[0, rows]) < FAR), nodes).ravel()
            values = function(at)
            values = values.reshape(*values.shape[:-1], len(rows), -1)
            slopes = values @ (weights * nodes) / (sds[rows] if top else 1)
            pieces.append((rows, np.array([values @ weights, slopes])))
    found = np.empty((*pieces[0][1].shape[:-1], len(sds)))
    for rows, moments in pieces:
        found[..., rows] = moments
    return found


def _runs(centre: Floats, rows: Integers) -> Iterator[Integers]:
    """The long runs of these rows in which only the first predictor changes."""
    changes = np.flatnonzero(np.diff(centre[1:, rows]).any(axis=0)) + 1
    ends = np.concatenate([[0], changes, [len(rows)]])
    return (rows[ends[k] : ends[k + 1]] for k in np.flatnonzero(np.diff(ends) >= _FEWEST_SHARING))


def _blocks(rows: Integers, nodes: int) -> Iterator[Integers]:
    stride = max(_CELLS // nodes, 1)
    return (rows[start : start + stride] for start in range(0, len(rows), stride))


def _on_shared_nodes(
    function: Callable[[Floats], Floats], centre: Floats, sds: Floats, spacing: float
) -> Floats | None:
    """The moments from one set of nodes; None if it would be large, or has an infinite value."""
    reach, first = _reach(sds.max()) * sds.max(), centre[0]
    low, high = first.min() - reach, first.max() + reach
    count = (high - low) * hypot(1 / (_WIDEST_STEP * sds.min()), 1 / spacing)
    if not count < _MOST_SHARED or not high < FAR or not low > -FAR:
        return None
    at = centre[:, :1].repeat(ceil(count) + 1, axis=1)
    at[0] = nodes = np.linspace(low, high, at.shape[1])
    if not np.isfinite(values := function(at)).all():
        return None
    flat, middle = values.reshape(-1, len(nodes)), (low + high) / 2
    terms = np.vstack([np.ones(len(nodes)), flat, flat * (nodes - middle)])
    sums = np.empty((len(terms), len(sds)))
    for rows in _blocks(np.arange(len(sds)), len(nodes)):
        weights = np.square(nodes[:, None] - first[rows])
        weights *= -0.5 / sds[rows] ** 2
        sums[:, rows] = terms @ np.exp(np.maximum(weights, -600, out=weights), out=weights)
    means, tilted = (sums[1:] / sums[0]).reshape(2, *values.shape[:-1], len(sds))
    return np.array([means, (tilted - means * (first - middle)) / sds**2])


def _reach(sd: float) -> float:
    """How many standard deviations the nodes must cover. An exponential tail moves the mass."""
    return 7.5 + min(sd, 12)


def _normal_rule(sd: float, spacing: float) -> tuple[Floats, Floats]:
    """Evenly spaced standard normal nodes and their weights, for effects of up to this sd."""
    if not sd:
        return np.zeros(1), np.ones(1)
    count = min(ceil(_reach(sd) * hypot(1 / _WIDEST_STEP, sd / spacing)), _MOST_NODES)
    nodes = np.linspace(-_reach(sd), _reach(sd), 2 * count + 1)
    weights = np.exp(-(nodes**2) / 2)
    return nodes, weights / weights.sum()
