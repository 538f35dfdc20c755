"""The packages of the ``bayes`` extra, which take seconds to import and so wait until needed."""

import importlib
import warnings
from functools import cache
from typing import Any

from linkfit.errors import LinkfitError


@cache
def load(name: str) -> Any:
    """``"nutpie"`` or ``"arviz"``."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # ArviZ 0.23 announces its next version once a day
            return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise LinkfitError(
            f"This needs {error.name}, which is not installed. Install linkfit's bayes extra: "
            "pip install 'linkfit[bayes]'."
        ) from None
