"""Whether one model's random effects are a special case of another's, and on which boundary."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.design.model_matrix import Rows
from linkfit.families import Family
from linkfit.fitting.fit import Fit
from linkfit.fitting.mixed.covariance import working_columns
from linkfit.inference.testing.nesting import paired_rows


def added_effects(small: Fit, large: Fit) -> int | None:
    """How many more random effects the larger model has; None if the smaller's are not among them.

    Each is a variance that is 0 in the smaller model, and so on its boundary. As for fixed terms,
    nesting is judged by what the models can fit, and not by how they are written.
    """
    inner, outer = (fit.random.groups if fit.random else () for fit in (small, large))
    spare = {
        (h, block): len(block) for h, each in enumerate(outer) for block in each.grouping.blocks
    }
    for g, effects in enumerate(inner):
        for h in (h for h, each in enumerate(outer) if each.grouping.size == effects.grouping.size):
            if (overlap := _Overlap.of(small, large, g, h)).same_levels:
                break
        else:
            return None
        for block in effects.grouping.blocks:
            homes = [each for each in outer[h].grouping.blocks if overlap.spans(block, each)]
            if not homes:
                return None
            spare[h, homes[0]] -= len(block)
    return sum(max(count, 0) for count in spare.values())


@dataclass(frozen=True)
class _Overlap:
    """A grouping of the smaller model beside one of the larger, over the same rows."""

    cells: Integers
    """The pairs of levels that occur."""

    products: Floats
    """The mean products of their working columns, which are orthonormal within each block."""

    @staticmethod
    def of(small: Fit, large: Fit, g: int, h: int) -> "_Overlap":
        assert small.random and large.random
        transforms = small.random.groups[g].transform, large.random.groups[h].transform
        chunk = partial(_Overlap._of_chunk, small.family, (g, h), transforms)
        cells, products = paired_rows(small.model, large.model).reduce(
            chunk, lambda left, right: (np.union1d(left[0], right[0]), left[1] + right[1])
        )
        return _Overlap(cells, products / small.model.totals.weight)

    @staticmethod
    def _of_chunk(
        family: Family,
        places: tuple[int, int],
        transforms: tuple[Floats, Floats],
        pair: tuple[Rows, Rows],
    ) -> tuple[Integers, Floats]:
        own = [rows.groups[place] for rows, place in zip(pair, places, strict=True)]
        left, right = map(working_columns, own, transforms)
        cells = np.unique(own[0].codes.astype(np.int64) << 32 | own[1].codes)
        return cells, left * family.outcome_of(pair[0]).weigh(1.0) @ right.T

    @property
    def same_levels(self) -> bool:
        """Whether they divide the rows alike, whatever their labels."""
        return all(len(np.unique(s)) == len(self.cells) for s in divmod(self.cells, 2**32))

    def spans(self, inner: range, outer: range) -> bool:
        """Whether one block of the larger grouping's columns spans one of the smaller's."""
        return bool((self.products[np.ix_(inner, outer)] ** 2).sum() > len(inner) - 1e-10)
