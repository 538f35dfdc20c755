"""Whether a smooth has knots enough: a score test of the curves that finer knots would allow."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.design import limits
from linkfit.design.blocks import Blocks, Coded
from linkfit.design.expression import Applied
from linkfit.design.part import Term
from linkfit.design.smooth import Smooth
from linkfit.display import p_clause
from linkfit.engine.batch import Batch
from linkfit.engine.matrix import Matrix
from linkfit.fitting.fit import Fit
from linkfit.inference.diagnostics.finding import LEVEL, Finding
from linkfit.inference.diagnostics.quadratic import Quadratic, is_exact, residual_df
from linkfit.inference.diagnostics.score import Extension, Test

_LEAST_GAIN_FROM_KNOTS = 0.005  # the share of the deviance that finer knots must remove, beyond chance
_SPLITS = 2, 4, 8, 16  # pieces into which each gap between knots is cut
_ROWS_PER_KNOT = 4
_MOST_COLUMNS = 1_000


def too_few_knots(quadratic: Quadratic) -> Finding | None:
    """Try each smooth with its knots 2, 4, 8 and 16 times as close. None if there is no smooth."""
    fit = quadratic.fit
    if not (smooths := list(_Finer.all_of(fit))):
        return None
    found: list[tuple[Test, float, _Finer, int]] = []
    for finer in () if is_exact(fit) else (each for each in smooths if each.sizes):
        extension = Extension.of(quadratic, finer.matrices)
        for size, columns in zip(finer.sizes, finer.columns, strict=True):
            if test := extension.test(columns):
                found.append((test, test.gain - test.df / residual_df(fit), finer, size))
    if not found:
        return Finding("skipped", "The rows are too few, or the knots too many, to try more.")
    material = [each for each in found if each[1] >= _LEAST_GAIN_FROM_KNOTS]
    test, gain, finer, size = min(material or found, key=lambda each: (each[0].p_value, -each[1]))
    p_value = min(test.p_value * len(found), 1.0)  # Bonferroni
    if p_value >= LEVEL or not material:
        message = (
            f"There is no clear sign that a smooth needs a larger k ({p_clause(p_value)})."
            if p_value >= LEVEL
            else "The rows are many enough to show that a larger k would fit better, but the gain "
            f"would be negligible ({p_clause(p_value)})."
        )
        return Finding("ok", message, max(gain, 0.0), p_value)
    prefix = fit.family.predictors[finer.predictor].name
    message = (
        f"{f'{prefix}~' if prefix else ''}{finer.term.label} has too few knots to follow the data: "
        f"more would remove about {gain:.1%} of the deviance ({p_clause(p_value)}). Raise k from "
        f"{len(finer.knots)} to about {size}, or to the number of distinct values if that is less."
    )
    return Finding("problem", message, gain, p_value)


@dataclass(frozen=True)
class _Finer:
    """Piecewise linear curves in a smooth's variable, at each of several numbers of knots."""

    predictor: int
    part: str
    term: Term
    smooth: Smooth

    knots: Floats
    """The smooth's own, as values of its straight column."""

    constant: float
    """The value of its constant column, which it has only if a number multiplies it."""

    sizes: list[int]

    @staticmethod
    def all_of(fit: Fit) -> Iterator["_Finer"]:
        for index, predictor in enumerate(fit.family.predictors):
            for term in fit.design.parts[predictor.part].terms if predictor.part else ():
                if predictor.part and (smooth := term.smooth):
                    spline = fit.design.inputs.expressions[term.factors[0]]
                    assert isinstance(spline, Applied)
                    values = np.array(spline.settings["values"])
                    knots, curves = values[smooth.roughness.count(0) - 1], len(smooth.suffixes)
                    room = min(residual_df(fit) / _ROWS_PER_KNOT, _MOST_COLUMNS / 2) / curves
                    sizes = [split * (len(knots) - 1) + 1 for split in _SPLITS]
                    sizes = [s for s in sizes if s <= min(room, limits.SPLINE_COLUMNS)]
                    yield _Finer(index, predictor.part, term, smooth, knots, values[0, 0], sizes)

    @property
    def columns(self) -> list[range]:
        """The columns for each of the `sizes`."""
        widths = (size * len(self.smooth.suffixes) for size in self.sizes)
        return [range(*ends) for ends in pairwise(accumulate(widths, initial=0))]

    def matrices(self, batch: Batch) -> Mapping[int, Matrix]:
        """Each row is between two knots, and has a share in the column of each."""
        line, curve, multiplier = self._read(batch.rows.parts[self.part])
        place, coded = np.interp(line, self.knots, np.linspace(0, 1, len(self.knots))), []
        for size, columns in zip(self.sizes, self.columns, strict=True):
            left = np.minimum(place * (size - 1), size - 2).astype(np.intp)
            share = place * (size - 1) - left
            for step, values in enumerate([1 - share, share]):
                codes = curve * size + left + step
                coded.append(Coded(np.array(columns), codes, values * multiplier))
        blocks = Blocks(len(batch), self.columns[-1].stop, (), tuple(coded))
        return {self.predictor: type(batch.matrices[0])(blocks)}

    def _read(self, blocks: Blocks) -> tuple[Floats, Integers, Floats]:
        """Each row's value of the straight column, its curve, and what multiplies that."""
        start, width = self.term.columns.start, len(self.smooth.roughness)
        if self.smooth.levels:
            (block,) = (each for each in blocks.coded if start in each.columns)
            assert block.values is not None
            column = block.columns[block.codes]
            return block.values, np.maximum(column - start, 0) // width, (column >= 0).astype(float)
        values = {each.column: each.values for each in blocks.numeric}
        first = np.zeros(blocks.rows, dtype=np.intp)
        if self.smooth.by is None:
            return values[start], first, np.ones(blocks.rows)
        by = values[start] / self.constant
        return values[start + 1] / np.where(by == 0, 1, by), first, by
