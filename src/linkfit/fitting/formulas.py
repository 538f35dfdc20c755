"""The formulas that a family takes besides the main one."""

from collections.abc import Mapping

from linkfit.errors import OptionError
from linkfit.families import Family


def other_formulas(family: Family, zero: str | None) -> Mapping[str, str]:
    """Each further formula by its part's name, with the default filled in."""
    if any(predictor.part == "zero" for predictor in family.predictors):
        return {"zero": "~ 1" if zero is None else zero if "~" in str(zero) else f"~ {zero}"}
    if zero is not None:
        raise OptionError(
            f"The {family.name} family has no zero part, so it takes no zero formula. "
            "For excess zeros, use family='zero_inflated_poisson'."
        )
    return {}
