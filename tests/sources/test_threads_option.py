import threading

import large
import pytest

import linkfit as lf
from linkfit.io.sources import open_data

QUINE = lf.datasets.load("quine")


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", True])
def test_threads_must_be_a_count(threads):
    for data in (QUINE, open_data(QUINE)):
        with pytest.raises(lf.OptionError, match="threads must be a whole number"):
            lf.lm("Days ~ Age", data, threads=threads)


@pytest.mark.parametrize("opened", [lambda d: open_data(d, chunk_rows=10), large.streamed])
def test_threads_apply_to_a_source_and_to_refits(opened):
    fit = lf.lm("Days ~ Age", opened(QUINE), threads=1, weights=[2.0] * len(QUINE))
    for each in (fit, fit.update(". ~ . + Sex")):
        assert len(set(each.model.rows.each(lambda chunk: threading.get_ident()))) == 1
        assert each.model.data.threads == 1
