"""The penalty on the curves of a model's smooths."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.data.source import Source
from linkfit.design.design import Design
from linkfit.design.part import Term
from linkfit.engine.batch import Batch, Layout
from linkfit.engine.objective import Evaluation, Objective, Penalty

# The information in the data, as a share of the penalty's, at which a curve is a line; and the
# penalty's, as a share of the data's, at which there might as well be none.
_STRAIGHT, _FREE = 1e-6, 1e-9


class Curve(NamedTuple):
    """One function with a smoothness of its own: a term's, at one level and in one predictor."""

    name: str
    part: str
    term: Term

    parameters: Integers
    columns: Integers
    """Each parameter's place among the curve's own columns, of which some may be aliased."""


def curves_of(design: Design, layout: Layout) -> Iterator[Curve]:
    """Every curve that has parameters in the layout, in their order."""
    for predictor, own in zip(layout.family.predictors, layout.slices, strict=True):
        if predictor.part is None:
            continue
        kept = np.array(layout.bases[predictor.part].kept, dtype=np.intp)
        prefix = f"{predictor.name}~" if predictor.name else ""
        for term in design.parts[predictor.part].terms:
            if smooth := term.smooth:
                curve, column = np.divmod(kept - term.columns.start, len(smooth.roughness))
                for place, suffix in enumerate(smooth.suffixes):
                    if len(found := np.flatnonzero(curve == place)):
                        name = prefix + smooth.name + suffix
                        yield Curve(name, predictor.part, term, own.start + found, column[found])


@dataclass(frozen=True)
class Roughness:
    """Minus half the sum of each curve's roughness times its strength. Its matrix is diagonal."""

    curves: tuple[Curve, ...]

    shapes: Floats
    """One row for each curve: the roughness of every parameter in it."""

    log_strengths: Floats
    bounds: Floats
    """The least and the greatest of each of those that could make a difference."""

    prior: Penalty | None = None
    """Any other penalty that the family needs."""

    design_effects: Floats | None = None
    """For each curve, how many times its variance exceeds what independent rows would give it."""

    @staticmethod
    def of(
        design: Design, layout: Layout, objective: Objective, few: Source[Batch], average: float
    ) -> "Roughness | None":
        """The penalty from which a search starts, if any parameter has one.

        It outweighs the information in half of each curve's waves, judging by a ``few`` rows
        and their ``average`` response.
        """
        curves, shapes = [], []
        for curve in curves_of(design, layout):
            assert curve.term.smooth
            shape = np.zeros(layout.size)
            shape[curve.parameters] = np.take(curve.term.smooth.roughness, curve.columns)
            if shape.any():
                curves.append(curve)
                shapes.append(shape)
        if not curves:
            return None
        information = _information_per_row(few, average) * objective.scale.rows
        balances = [information[shape > 0] / shape[shape > 0] for shape in shapes]
        start, *bounds = np.log(
            [(np.median(each), _FREE * each.min(), each.sum() / _STRAIGHT) for each in balances]
        ).T
        return Roughness(
            tuple(curves), np.array(shapes), start, np.array(bounds), objective.penalty
        )

    def at(self, log_strengths: Floats) -> "Roughness":
        """The same penalty with other strengths."""
        return replace(self, log_strengths=log_strengths)

    @cached_property
    def shares(self) -> Floats:
        """One row for each curve: its part of the `diagonal`."""
        return np.exp(self.log_strengths)[:, None] * self.shapes

    @cached_property
    def diagonal(self) -> Floats:
        """The information that the penalty adds to each parameter."""
        return self.shares.sum(axis=0)

    def __call__(self, parameters: Floats, order: int) -> Evaluation:
        pull = self.diagonal * parameters
        own = Evaluation(-float(pull @ parameters) / 2, -pull, np.diag(self.diagonal))
        return own if self.prior is None else own + self.prior(parameters, order)

    def bias(self, parameters: Floats) -> Floats:
        """The variance that the curves' true roughness adds to the score, for a dispersion of 1."""
        found = self(parameters, 2).information
        if self.design_effects is None:
            return found
        return found + np.diag((self.design_effects - 1) @ self.shares)

    def freedom(self, root: Floats) -> tuple[Floats, Floats]:
        """Each parameter's effective degrees of freedom, given a root of the inverse information.

        They are the diagonal of ``F``, which takes unpenalised estimates to penalised ones. The
        second kind, from ``2F - FF``, also allows for the bias of smoothing.
        """
        scaled = np.sqrt(self.diagonal)[:, None] * root
        shrinkage = scaled @ scaled.T
        return (1 - shrinkage.diagonal()).clip(0), (1 - (shrinkage**2).sum(axis=1)).clip(0)


def roughness_of(objective: Objective) -> Roughness | None:
    """The objective's penalty, if it has smooths."""
    return objective.penalty if isinstance(objective.penalty, Roughness) else None


def _information_per_row(batches: Source[Batch], average: float) -> Floats:
    """The diagonal of the information where every row has the same predictors."""

    def sums(batch: Batch) -> Floats:
        family, outcome = batch.layout.family, batch.outcome
        level = family.starts(outcome, average)[-1]
        rows = family.derivatives(outcome, level, 2, fisher=True).information
        gram = batch.gram({(k, k): outcome.weigh(np.abs(rows[k, k])) for k in range(len(level))})
        return np.append(gram.diagonal(), outcome.copies.sum())

    summed = batches.sum(sums)
    return summed[:-1] / summed[-1]
