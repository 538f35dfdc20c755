"""Points from which to start climbing, so that users never have to give one."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from math import isfinite

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.source import Source
from linkfit.engine.batch import Batch, Layout
from linkfit.engine.linear import factorised
from linkfit.engine.newton import rough_dispersion, spread
from linkfit.engine.objective import Evaluation, Objective, Scale, total
from linkfit.families.base import Derivatives
from linkfit.fitting.response import Totals


def least_squares_starts(
    layout: Layout, batches: Source[Batch], grams: Mapping[str, Floats], totals: Totals
) -> tuple[list[Floats], Scale]:
    """The parameters nearest to each of the family's guesses at ``eta``, and the problem's scale.

    ``grams`` are those of these batches, which may be a sample of the rows in ``totals``.
    """
    family = layout.family

    def sums(batch: Batch) -> Floats:
        weigh, offsets = batch.outcome.weigh, batch.eta(np.zeros(layout.size))
        guesses = family.starts(batch.outcome, totals.average)
        loss = family.derivatives(batch.outcome, guesses[-1], 0).value
        sizes = [weigh(1.0).sum(), weigh(np.abs(guesses[0]).max(axis=0)).sum(), weigh(loss).sum()]
        counted = [family.relevance(batch.outcome, p.part) for p in family.predictors]
        moments = [
            batch.transpose_times(
                [weigh(c * g) for c, g in zip(counted, guess - offsets, strict=True)]
            )
            for guess in guesses
        ]
        return np.concatenate([sizes, *moments])

    summed = batches.sum(sums)
    weight, eta, loss = summed[:3]
    starts = summed[3:].reshape(-1, layout.size) if layout.size else np.zeros((1, 0))
    squares = np.empty(layout.size)
    for predictor, own in zip(family.predictors, layout.slices, strict=True):
        gram = np.array([[weight]]) if predictor.part is None else grams[predictor.part]
        factor, squares[own] = factorised(gram), gram.diagonal()
        for start in starts:
            start[own] = factor.solve(start[own])
    rows = totals.observations
    norms = np.sqrt(squares * rows / weight)
    if batches.ask(lambda batch: batch.outcome.prior is not None):
        norms = column_norms(batches, rows)
    gain = abs(loss) / weight * totals.weight / rows
    cancellation = max(basis.cancellation for basis in layout.bases.values())
    return list(starts), Scale(norms, rows, eta / weight, gain, Scale.rounding * cancellation)


def column_norms(batches: Source[Batch], rows: float) -> Floats:
    """The length of each parameter's column over so many rows, judging by these batches."""

    def squares(batch: Batch) -> Floats:
        return np.append(_gram(batch).diagonal(), batch.outcome.copies.sum())

    summed = batches.sum(squares)
    return np.sqrt(summed[:-1] * rows / summed[-1])


def is_vague(objective: Objective, peak: Evaluation) -> bool:
    """Whether the predictors' standard errors at a maximum are near their own typical size."""
    scale, root = objective.scale, spread(objective, peak.information)
    dispersion = rough_dispersion(objective, peak)
    variance = dispersion * (objective.batches.sum(_gram) @ root * root).sum() / scale.rows
    return not variance < (scale.eta / 4) ** 2


def feasible(objective: Objective, start: Floats) -> Floats | None:
    """The start, moved inside the family's bounds if need be; None if nothing is inside.

    Rows are pushed to lie some room inside, by least squares on their shortfalls. Where that
    much room cannot be had, less is tried.
    """
    if not objective.bounded:
        return start
    room = 0.1 * min(objective.scale.eta, np.ptp(objective.family.bounds))
    for _ in range(7):
        for _ in range(10):
            if objective.least_slack(start) > 0.1 * room:
                return start
            here = objective.batches.sum(partial(_shortfall, objective, start, room))
            ridge = 1e-12 * np.diag(objective.scale.norms**2)
            root = spread(replace(objective, barrier=0.0), here.information + ridge)
            start = start + root @ (here.gradient @ root)
        room /= 8
    return None


def _gram(batch: Batch) -> Floats:
    return batch.gram({(k, k): batch.outcome.copies for k in range(len(batch.matrices))})


def _shortfall(objective: Objective, parameters: Floats, room: float, batch: Batch) -> Evaluation:
    eta = objective.eta(batch, parameters)
    low, high = objective.family.bounds
    push = np.zeros_like(eta)
    push[0] = np.clip(eta[0], low + room if isfinite(low) else low, high - room) - eta[0]
    return total(
        batch, Derivatives(-(push[0] ** 2) / 2, list(push), {(0, 0): 1.0 * (push[0] != 0)}), 2
    )
