"""Average the rows of model matrices. A mean row gives the mean of the rows' linear predictors."""

import numpy as np

from linkfit.arrays import Floats
from linkfit.design.model_matrix import MatrixBlocks, NumericBlock, Rows
from linkfit.engine.objective import RowBatch
from linkfit.fitting.fit import Fit
from linkfit.inference.effects.slopes import make_batch


def column_sums(fit: Fit, rows: Rows, weights: Floats) -> Floats:
    """The weighted sum of each formula's columns and then of its offset, end to end."""
    kind, sums = fit.model.matrix_kind(max(len(weights), fit.design.rows_used)), []
    for name in fit.design.parts:
        blocks = rows.parts[name]
        offset = 0.0 if blocks.offset is None else weights @ blocks.offset
        sums.append(np.append(kind(blocks).transpose_times(weights), offset))
    return np.concatenate(sums)


def batch_of_means(fit: Fit, means: Floats) -> RowBatch:
    """Make model matrices from rows of `column_sums`, each for weights that add up to 1."""
    parts, rest = {}, np.ascontiguousarray(means.T)
    for name, part in fit.design.parts.items():
        columns, offset, rest = rest[: part.width], rest[part.width], rest[part.width + 1 :]
        numeric = tuple(NumericBlock(*each) for each in enumerate(columns))
        parts[name] = MatrixBlocks(
            len(means), part.width, numeric, offset=offset if part.has_offset else None
        )
    return make_batch(fit, Rows(range(len(means)), parts, None, {}, 0))
