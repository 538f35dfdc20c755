"""How a survey's sample was drawn, as the user states it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from linkfit.data.columns import label_of
from linkfit.errors import OptionError, listing


@dataclass(frozen=True, kw_only=True)
class SurveyDesign:
    """How a sample was drawn, as the names of columns: R's ``svydesign`` with ``nest=TRUE``.

    Parameters
    ----------
    ids
        The primary sampling units. The same id in two strata is two units. By default, each row
        is a unit.
    strata
        The strata, within which units were drawn independently. By default there is one.
    weights
        The sampling weights. By default they follow from ``fpc``, or else are equal.
    fpc
        For the finite-population correction: the number of units in each stratum's population,
        or the fraction of them that was sampled. By default the population is infinite.

    Examples
    --------
    >>> import linkfit as lf
    >>> design = lf.SurveyDesign(strata="stype", weights="pw", fpc="fpc")
    >>> m = lf.glm("api00 ~ ell + meals", lf.datasets.load("apistrat"), survey=design)
    >>> m.se.round(3).tolist(), m.df_resid
    ([8.759, 0.388, 0.276], 195)
    """

    ids: str | None = None
    strata: str | None = None
    weights: str | None = None
    fpc: str | None = None

    def __post_init__(self) -> None:
        for role, name in vars(self).items():
            if name is not None and not isinstance(name, str):
                stages = " With several stages, name the first." if role in ("ids", "fpc") else ""
                raise OptionError(
                    f"{role}= takes the name of one column, not {type(name).__name__}.{stages}"
                )


def columns_of(design: SurveyDesign) -> dict[str, str]:
    """The columns that a design names, by role."""
    return {role: name for role, name in vars(design).items() if name is not None}


def unit_columns(design: SurveyDesign) -> tuple[str, ...]:
    """The columns that tell sampling units apart; none, if each row is one."""
    if design.ids is None:
        return ()
    return (design.ids,) if design.strata is None else (design.strata, design.ids)


def where(design: SurveyDesign, strata: Sequence[Hashable]) -> str:
    """Some strata, for a message."""
    if design.strata is None:
        return "in a sample with no strata"
    values = (label_of(value) if isinstance(value, float) else repr(value) for value in strata)
    return f"where {design.strata!r} is {listing(values, conjunction='or', most=5)}"
