"""Save and load a pooled fit, as the fit of each of its tables. It is pooled again when read."""

from collections.abc import Sequence
from dataclasses import replace

from linkfit.fitting.fit import SavedResults
from linkfit.fitting.pooling import pool_fits
from linkfit.pooled import Pooled
from linkfit.result import Result
from linkfit.saving.file import Json
from linkfit.saving.measures import read_notes, write_coefficients, write_notes


def write_pooled(fit: Result) -> Json:
    """The section ``pooled``. Its coefficients are for other programs to read."""
    return {
        "standard_errors": str(fit.errors),
        "coefficients": write_coefficients(fit),
        "notes": write_notes(fit),
    }


def read_pooled(content: Json, fits: Sequence[Result], text: str | None) -> Pooled:
    """Pool the tables' fits. ``text`` is that of the whole file, unless they have their rows."""
    call = fits[0].call
    return Pooled(
        **pool_fits(fits, large_sample=call.options.get("test") == "z"),
        errors=str(content["standard_errors"]),
        notes=read_notes(content),
        record=None if text is None else SavedResults({}, text),
        call=call if text else replace(call, data=tuple(fit.call.table for fit in fits)),
    )
