"""Dense model matrices, which only tests need."""

from pathlib import Path

import numpy as np
import pandas as pd

from linkfit.design.design import Design
from linkfit.io.sources import open_data

TESTS = Path(__file__).parents[1]
GRAMMAR = pd.read_csv(TESTS / "data" / "grammar.csv")


def dense(blocks):
    """The matrix that blocks stand for, having checked what the engine takes on trust."""
    matrix, claimed = np.zeros((blocks.rows, blocks.width)), []
    floats = [blocks.offset, *(block.values for block in blocks.numeric + blocks.coded)]
    for values in floats:
        if values is not None:
            assert values.dtype == np.float64 and values.shape == (blocks.rows,)
            assert values.flags.c_contiguous and np.isfinite(values).all()
    for block in blocks.numeric:
        matrix[:, block.column] = block.values
        claimed.append(block.column)
    for block in blocks.coded:
        assert block.codes.dtype.kind == "i" and block.codes.flags.c_contiguous
        assert (block.codes >= 0).all()
        columns = block.columns[block.codes]
        rows = np.flatnonzero(columns >= 0)
        matrix[rows, columns[rows]] = 1 if block.values is None else block.values[rows]
        claimed += block.columns[block.columns >= 0].tolist()
    assert sorted(claimed) == list(range(blocks.width))
    return matrix


def learn(formula, data=GRAMMAR, *, chunk_rows=None, **options):
    return Design.learn(formula, open_data(data, chunk_rows=chunk_rows), **options)


def matrix(design, data=GRAMMAR, *, chunk_rows=None):
    chunks = open_data(data, chunk_rows=chunk_rows).each(design.rows)
    return np.vstack([dense(rows.parts["mean"]) for rows in chunks])


def new_matrix(design, data):
    """One row for each row of the data: NaN where an input is missing."""
    table = open_data(data).first()
    rows = design.new_rows(table)
    full = np.full((table.rows, design.parts["mean"].width), np.nan)
    full[rows.positions] = dense(rows.parts["mean"])
    return full


def names(design, part="mean"):
    return [column.name for column in design.parts[part].columns]
