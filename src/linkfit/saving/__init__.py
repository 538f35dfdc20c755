"""Save a fit as JSON, and load it again. ``docs/saving.md`` specifies the format.

Every later release must open the files that this one writes. So each section of the file has a
``write_`` and a ``read_`` function, side by side, that spell out its keys: renaming a class or a
field elsewhere changes these functions, and never the file.
"""

import os
import warnings
from pathlib import Path

from linkfit.errors import LinkfitError, OptionError, SeparationWarning
from linkfit.files import write_whole
from linkfit.result import Result
from linkfit.saving.envelope import damaged, read_text, sealed, unsealed
from linkfit.saving.reading import read_model, reunited
from linkfit.saving.separation import TOO_SURE, is_too_sure
from linkfit.saving.writing import write_model

__all__ = ["load", "save"]

_MALFORMED = ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError


def save(fit: Result, path: str | os.PathLike[str]) -> Path:
    """`Result.save`."""
    file = _path(path)
    if fit.record:
        return write_whole(file, fit.record.text)
    return write_whole(file, sealed(write_model(fit)))


def load(
    path: str | os.PathLike[str],
    data: object = None,
    *,
    weights: object = None,
    frequency: object = None,
    event: object = None,
    cluster: object = None,
) -> Result:
    """Open a model that `Result.save` wrote, in this release of linkfit or any earlier one.

    It gives the same summary, table, predictions and intervals as it did. The file holds no
    rows, so a tool that needs them, such as `anova`, raises a `MissingRowsError` unless they
    are given here. Nothing in the file is run as code.

    Parameters
    ----------
    path
        The model's file.
    data
        The table that was fitted, in any form that `glm` takes. It is checked against a digest
        in the file.
    weights, frequency, event, cluster
        With ``data``, those that were given to the fit as arrays, rather than by name.

    Raises
    ------
    ReadError
        If the file is not a model, is damaged, or needs a later release.
    DataError
        If ``data`` is not the table that was fitted.

    Examples
    --------
    >>> import linkfit as lf
    >>> from tempfile import TemporaryDirectory
    >>> births, folder = lf.datasets.load("birthwt"), TemporaryDirectory()
    >>> m = lf.glm("low ~ age + smoke", births, family="binomial")
    >>> path = m.save(f"{folder.name}/model.json")
    >>> lf.load(path).predict({"age": [20], "smoke": [1]}).round(3).tolist()
    [0.44]
    >>> lf.anova(lf.load(path, data=births)).p_value.round(3).tolist()
    [0.112, 0.031]
    >>> folder.cleanup()
    """
    arrays = {"weights": weights, "frequency": frequency, "event": event, "cluster": cluster}
    if data is None and (given := [role for role, each in arrays.items() if each is not None]):
        raise OptionError(f"{given[0]}= goes with data=, the table that was fitted.")
    file = _path(path).expanduser()
    text = read_text(file)
    content = unsealed(text, file)
    try:
        fit = read_model(content, text)
    except (*_MALFORMED, LinkfitError) as error:
        sign = f"it lacks {error}, or has it out of place" if type(error) is KeyError else error
        raise damaged(file, str(sign).rstrip(".")) from error
    if data is not None:
        return reunited(fit, content, data, arrays)
    if is_too_sure(fit, content):
        warnings.warn(TOO_SURE, SeparationWarning, stacklevel=2)
    return fit


def _path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise OptionError(
            f"A model's file is given by its path, such as 'model.json', not {type(path).__name__}."
        )
    return Path(path)
