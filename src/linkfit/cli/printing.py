"""What goes to the terminal: results on standard output, and remarks on standard error."""

import json
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import isfinite, isnan
from typing import Any

import numpy as np
import pandas as pd

from linkfit.cli.remedies import in_options
from linkfit.display import Displayed, as_text, encoding_of, legible, wrapped
from linkfit.errors import LinkfitWarning


def remark(text: str) -> None:
    """Say something that is no part of the results."""
    print(wrapped(legible(text, encoding_of(sys.stderr))), file=sys.stderr)


@contextmanager
def remarking() -> Iterator[None]:
    """Say the warnings of a step that has no results in which to show them."""
    with warnings.catch_warnings(record=True, action="always", category=LinkfitWarning) as caught:
        yield
    for warning in caught or ():
        remark(in_options(f"Warning: {warning.message}"))


def print_result(*results: object) -> None:
    """Print results, with a blank line between them. Empty ones are left out."""
    print(legible("\n\n".join(map(_text, filter(None, results)))))


def _text(result: object) -> str:
    """A result as it prints, but with this command's options in its warnings and notes."""
    if not isinstance(result, Displayed):
        return str(result)
    return as_text(in_options(each) if isinstance(each, str) else each for each in result.blocks())


def show_json(document: Mapping[str, Any]) -> None:
    """Print strict JSON, in ASCII, so that no locale can spoil it."""
    print(json.dumps(_plain(document), indent=2, allow_nan=False))


def _plain(value: Any) -> Any:
    """JSON has no NaN and no infinity. The first becomes null, and the second a string."""
    if isinstance(value, pd.DataFrame):
        return _plain(value.to_dict("records"))
    if isinstance(value, Mapping):
        return {str(name): _plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, np.generic):
        return _plain(value.item())
    if isinstance(value, float) and not isfinite(value):
        return None if isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return None if value is pd.NA else value
