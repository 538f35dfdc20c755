"""Read a data file into a data frame."""

import io
import os
import sys
from pathlib import Path

import pandas as pd

from linkfit.errors import ReadError


def read(source: str | os.PathLike[str]) -> pd.DataFrame:
    """Read delimited text, aligned text or Parquet; "-" is standard input."""
    from charset_normalizer import from_bytes

    path = Path(source)
    if source != "-" and not path.exists():
        raise ReadError(f"There is no file {str(path)!r}.")
    if path.suffix == ".parquet":
        return pd.read_parquet(path)
    text = str(from_bytes(sys.stdin.buffer.read() if source == "-" else path.read_bytes()).best())
    delimiter = "," if "," in text.partition("\n")[0] else r"\s+"
    return pd.read_csv(
        io.StringIO(text),
        sep=delimiter,
        keep_default_na=False,
        na_values=["", "NA"],
    )
