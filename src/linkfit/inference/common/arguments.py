"""What every tool asks of its arguments."""

from collections.abc import Sequence

from linkfit.errors import OptionError
from linkfit.fitting.fit import Fit


def check_fits(tool: str, fits: Sequence[object]) -> None:
    """Refuse arguments that are not fitted models."""
    for place, fit in enumerate(fits, 1):
        if not isinstance(fit, Fit):
            hint = " Unpack it with a *." if isinstance(fit, list | tuple) else ""
            raise OptionError(
                f"{tool} needs a fitted model, such as lf.glm returns, but argument {place} is of "
                f"type {type(fit).__name__}.{hint} Give the model first, and options by name."
            )
