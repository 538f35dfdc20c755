"""`SurveyDesign`: how a sample was drawn, as the user declares it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from math import inf
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from linkfit.errors import OptionError, check_choice, counted, listing, type_name
from linkfit.keywords import checked_methods
from linkfit.messages import mention

KINDS = {
    "jk1": "jackknife",
    "jkn": "stratified jackknife",
    "brr": "balanced repeated replication",
    "bootstrap": "bootstrap",
    "sdr": "successive differences",
}
"""The kinds of replicate weights, with their names in prose."""


@checked_methods
@dataclass(frozen=True, kw_only=True)
class SurveyDesign:
    """How a sample was drawn, as the names of columns.

    It is R's ``svydesign`` with ``nest=TRUE`` or, given ``replicates``, its ``svrepdesign``.

    Parameters
    ----------
    ids
        The primary sampling units, or a list of those and the units sampled within them. The same
        id in two strata is two units. By default, each row is a unit.
    strata
        The strata, within which units were drawn independently. By default there is one.
    weights
        The sampling weights. By default they follow from ``fpc``, or else are equal.
    fpc
        For the finite-population correction: the number of units in each stratum's population,
        or the fraction of them that was sampled; a list, for two stages. By default the population
        is infinite, and a second stage then adds no variance.
    replicates
        In place of ``ids``, ``strata`` and ``fpc``: columns that each hold complete weights. The
        model is refitted with each, and the covariance is a multiple of the sum of squared
        deviations of those estimates.
    kind
        How the R replicates were made, which sets that multiple: ``"jk1"``, (R - 1) / R; ``"jkn"``,
        each replicate's ``rscales``; ``"brr"``, 1 / (R (1 - ``rho``)²); ``"bootstrap"``,
        1 / (R - 1); or ``"sdr"``, for successive differences, 4 / R.
    rho
        Fay's factor, for ``"brr"``.
    rscales
        For ``"jkn"``, one number or one for each replicate.
    mse
        Whether deviations are from the full sample's estimate, rather than from the replicates'
        mean. For ``"sdr"`` they always are.
    df
        The design's degrees of freedom. The default is the replicates' rank, less 1.

    Examples
    --------
    >>> import linkfit as lf
    >>> design = lf.SurveyDesign(strata="stype", weights="pw", fpc="fpc")
    >>> m = lf.glm("api00 ~ ell + meals", lf.datasets.load("apistrat"), survey=design)
    >>> m.se.round(3).tolist(), m.df_resid
    ([8.759, 0.388, 0.276], 195)
    """

    ids: str | Sequence[str] | None = None
    strata: str | None = None
    weights: str | None = None
    fpc: str | Sequence[str] | None = None
    replicates: Sequence[str] | None = None
    kind: str | None = None
    rho: float = 0
    rscales: float | Sequence[float] = 1
    mse: bool = False
    df: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if pd.api.types.is_list_like(value) and name not in ("strata", "weights"):
                items = tuple(value)  # so that the design is hashable, and later edits miss it
                object.__setattr__(self, name, items[0] if len(items) == 1 else items)
        for role, most in ("ids", 2), ("strata", 1), ("weights", 1), ("fpc", 2):
            names = _names(value := getattr(self, role))
            if not all(isinstance(name, str) for name in names) or (most == 1 < len(names)):
                raise OptionError(f"{role}= takes the name of one column, not {type_name(value)}.")
            if len(names) > most or len(set(names)) < len(names):
                raise OptionError(
                    f"{option(role)} takes one column, or two different ones for two stages. Later "
                    "stages add little variance: name the first two, and give the weights."
                )
        if self.replicates is None:
            _check_stages(self)
        else:
            _check_replicates(self)


def option(role: str) -> str:
    """Mention one of a design's options in a message."""
    return mention(f"survey_{role}", python=f"SurveyDesign({role}=...)")


def settings_of(design: SurveyDesign) -> dict[str, Any]:
    """The options of a design that are not at their defaults."""
    pairs = ((field, getattr(design, field.name)) for field in fields(design))
    return {field.name: value for field, value in pairs if value != field.default}


def columns_of(design: SurveyDesign) -> dict[str, str]:
    """The role of each column that a design names."""
    roles = "ids", "strata", "weights", "fpc", "replicates"
    return {name: role for role in roles for name in _names(getattr(design, role))}


@dataclass(frozen=True)
class SamplingStage:
    """The columns of one stage of sampling."""

    ids: str | None
    strata: str | None
    fpc: str | None

    @staticmethod
    def all_of(design: SurveyDesign) -> list["SamplingStage"]:
        """A design's stages. The strata of the second are the first's units, in a new column."""
        (ids, inner, *_), (fpc, inner_fpc, *_) = (
            (*_names(each), None, None) for each in (design.ids, design.fpc)
        )
        first = SamplingStage(ids, design.strata, fpc)
        if inner is None:
            return [first]
        return [first, SamplingStage(inner, ", ".join(first.unit_columns), inner_fpc)]

    @property
    def unit_columns(self) -> tuple[str, ...]:
        """The columns that identify sampling units; none if each row is a unit."""
        if self.ids is None:
            return ()
        return (self.ids,) if self.strata is None else (self.strata, self.ids)


def _names(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else () if value is None else (value,)


def _check_stages(design: SurveyDesign) -> None:
    for name in settings_of(design).keys() - {"ids", "strata", "weights", "fpc"}:
        raise OptionError(f"{option(name)} goes with {option('replicates')}. Leave it out.")
    stages, corrected = len(_names(design.ids)), len(_names(design.fpc))
    if corrected > max(stages, 1):
        raise OptionError(f"{option('fpc')} has two stages, so {option('ids')} needs two too.")
    if 0 < corrected < stages and design.weights is None:
        raise OptionError(
            f"The weights of two stages cannot follow from the first's {option('fpc')}. Give the "
            f"second's too, or give {option('weights')}."
        )


def _check_replicates(design: SurveyDesign) -> None:
    given, names = settings_of(design), _names(design.replicates)
    if not all(isinstance(name, str) for name in names) or not 2 <= len(set(names)) == len(names):
        raise OptionError(f"{option('replicates')} takes a list of two or more different columns.")
    for name in sorted(given.keys() & {"ids", "strata", "fpc"}):
        raise OptionError(
            f"Replicate weights already allow for the design, so {option(name)} does not go with "
            "them. Give one or the other."
        )
    if design.weights is None or design.weights in names:
        raise OptionError(
            f"Replicate weights need the full sample's weights too, as {option('weights')}, in a "
            "column that is not among them."
        )
    if design.kind is None:
        raise OptionError(
            f"The variance depends on how the replicates were made. Give {option('kind')}, as the "
            f"survey's documentation says: {listing(map(repr, KINDS), conjunction='or')}."
        )
    check_choice("kind of replicates", design.kind, list(KINDS))
    check_choice("mse", design.mse, [True, False])
    for name, kind in ("rho", "brr"), ("rscales", "jkn"):
        if name in given and design.kind != kind:
            raise OptionError(f"{option(name)} is for the kind {kind!r}, not {design.kind!r}.")
    scales = _names(design.rscales)
    for name, values, high, allowed in (
        ("rho", [design.rho], 1, "a number from 0 to below 1"),
        ("rscales", scales, inf, "numbers of 0 or more"),
        ("df", _names(design.df), inf, "a positive number"),
    ):
        is_valid = all(isinstance(each, Real) and 0 <= float(each) < high for each in values)
        if not is_valid or (name in given and not np.any(values)) or isinstance(design.df, tuple):
            raise OptionError(
                f"{option(name)} must be {allowed}, not {getattr(design, name)!r:.80}."
            )
    if len(scales) not in (1, len(names)):
        raise OptionError(
            f"{option('rscales')} has {counted(len(scales), 'number')}, but there are "
            f"{len(names):,} replicates. Give one for each, or one for all."
        )
