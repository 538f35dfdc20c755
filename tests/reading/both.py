"""Read text whole and as a stream of tiny blocks, which must give one table or one error."""

import io
import tempfile
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import linkfit as lf
from linkfit.io import csv


def read_both(content, **options):
    """What `lf.read` makes of some text or bytes, once a stream has been seen to agree."""
    content = content.encode() if isinstance(content, str) else content
    chunk_rows, piece_bytes = max(content.count(b"\n") // 3, 1), max(len(content) // 48, 4) * 4
    with tempfile.TemporaryDirectory() as folder, patch.object(csv, "PIECE_BYTES", piece_bytes):
        (path := Path(folder, "table.txt")).write_bytes(content)

        def streamed():
            return list(lf.scan(path, chunk_rows=chunk_rows, **options).frames())

        try:
            whole = lf.read(io.BytesIO(content), **options)
        except lf.LinkfitError as error:
            with pytest.raises(type(error)) as raised:
                streamed()
            assert str(raised.value).replace(repr(str(path)), "the data") == str(error)
            raise
        parts = streamed()
    assert all(part.dtypes.equals(whole.dtypes) for part in parts)
    assert_frame_equal(pd.concat(parts), whole, check_exact=True)
    assert parts[0].attrs == whole.attrs
    return whole
