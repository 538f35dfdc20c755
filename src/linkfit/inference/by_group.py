"""`GroupFits`: the fits of one model to each of many groups, as one table."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import inf, nan
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from scipy import special

from linkfit.data.columns import TEXT
from linkfit.display import Displayed, TextTable, UntruncatedFrame, number
from linkfit.errors import (
    LinkfitWarning,
    NotApplicableError,
    check_choice,
    counted,
    listing,
    suggestion,
)
from linkfit.fitting.fit import Fit
from linkfit.fitting.groups import STATISTICS, GroupEstimates
from linkfit.fitting.notes import Note
from linkfit.fitting.uncertainty import critical_value
from linkfit.inference.coefficients import exponentiate_table
from linkfit.inference.diagnostics.check import advice
from linkfit.inference.effects.multiplicity import ADJUSTMENTS, adjust_family
from linkfit.inference.plottable import Plottable
from linkfit.keywords import checked_methods
from linkfit.messages import Message, encode, mention

_COLUMNS = [
    *("term", "estimate", "std_error", "statistic", "df"),
    *("p_value", "p_adjusted", "conf_low", "conf_high", "note"),
]
_MOST_NAMED = 5


class UnknownGroupError(KeyError, NotApplicableError):
    """There is no such group."""

    __str__ = NotApplicableError.__str__


class _NotedFrame(UntruncatedFrame):
    """A table that prints only the start of each ``note``."""

    def __repr__(self) -> str:
        if "note" not in self:
            return super().__repr__()
        short = self["note"].str.replace(r"^(.{24}).{4,}$", r"\1...", regex=True)
        return repr(UntruncatedFrame.of(self.assign(note=short)))


@checked_methods
@dataclass(frozen=True, repr=False, eq=False)
class GroupFits(Displayed, Plottable, Mapping[Hashable, Any]):
    """One fit for each group, as `glm` returns them with ``by=``.

    ``fits[group]`` is that group's whole fit, which every tool takes. It is made when it is first
    asked for. With several columns in ``by``, a group is a tuple.

    Examples
    --------
    >>> import linkfit as lf
    >>> fits = lf.glm("breaks ~ wool", lf.datasets.load("warpbreaks"), "poisson", by="tension")
    >>> fits.coef["wool[B]"].round(2).to_dict()
    {'L': -0.46, 'M': 0.18, 'H': -0.27}
    >>> fits["M"].nobs
    18
    """

    groups: pd.Index
    """The groups in order, named after their columns."""

    terms: Sequence[str]
    estimates: GroupEstimates

    problems: Mapping[int, Sequence[Note]]
    """By position, the warnings of each group that has any, or why it could not be fitted."""

    ungrouped: int
    """The number of rows that are in no group, as its column is missing there."""

    fit_group: Callable[[int], Fit]
    refit: Callable[..., Any]
    _fits: dict[int, Fit] = field(default_factory=dict, init=False)

    __eq__, __hash__ = object.__eq__, object.__hash__  # a mapping's own would fit every group

    def __len__(self) -> int:
        return len(self.groups)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.groups.tolist())

    def __contains__(self, group: object) -> bool:
        return _spelled(group) in self._places

    def __getitem__(self, group: Hashable) -> Any:
        if group not in self:
            hint = suggestion(str(group), self.labels) or f" They are {listing(self.labels)}."
            raise UnknownGroupError(f"{group!r} is not among the groups of {self.by}.{hint}")
        return self._at(self._places[_spelled(group)])

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"The fits of several groups have no {name!r}. Take one group's fit, as in "
            "fits[group], or use tidy(), coef, se or statistics for them all."
        )

    @property
    def by(self) -> str:
        """The names of the grouping columns, in words."""
        return listing(map(str, self.groups.names))

    @cached_property
    def labels(self) -> list[str]:
        """Each group, in words."""
        return self.name_groups(lambda _, level: level)

    def name_groups(self, label: Callable[[str, str], str]) -> list[str]:
        """The same, given the label of any column's level."""
        names = list(map(str, self.groups.names))
        return [", ".join(map(label, names, _spelled(group))) for group in self]

    @property
    def coef(self) -> pd.DataFrame:
        """The estimates, with a row for each group."""
        return pd.DataFrame(self.estimates.estimate, self.groups, list(self.terms), copy=True)

    @property
    def se(self) -> pd.DataFrame:
        """The standard errors, with a row for each group."""
        return pd.DataFrame(self.estimates.std_error, self.groups, list(self.terms), copy=True)

    @property
    def statistics(self) -> pd.DataFrame:
        """Each group's ``nobs``, ``df_resid``, ``deviance``, ``dispersion`` and any constants."""
        names = [*STATISTICS, *self.typical.constants]
        table = pd.DataFrame(self.estimates.statistics, self.groups, names, copy=True)
        return table.drop(columns="pearson").astype({"nobs": "Int64"})

    @cached_property
    def typical(self) -> Fit:
        """The fit of the group with the median spread of residuals, which stands for the rest."""
        return self._at(self._typical_place)

    def tidy(
        self, exponentiate: bool = False, level: float = 0.95, *, adjust: str = "fdr"
    ) -> pd.DataFrame:
        """One long table: a row for each group and coefficient, with Wald tests and intervals.

        ``p_adjusted`` allows for testing the same coefficient in every group, by ``"fdr"``
        (Benjamini and Hochberg), ``"holm"``, ``"bonferroni"``, ``"sidak"`` or ``"none"``. Intervals
        are not adjusted. ``note`` has a group's warnings, or why it could not be fitted.
        """
        critical_value(level)
        check_choice("adjustment", adjust, [each for each in ADJUSTMENTS if each != "tukey"])
        estimate, std_error, df, _ = self.estimates
        with np.errstate(all="ignore"):
            statistic = np.where(np.isnan(df), nan, estimate / std_error)
        p = 2 * special.stdtr(df, -np.abs(statistic))
        adjusted = p.copy()
        for column in adjusted.T:
            column[~np.isnan(column)] = adjust_family(column[~np.isnan(column)], adjust)
        distinct, places = np.unique(df, return_inverse=True)
        half = special.stdtrit(distinct, (1 + level) / 2)[places].reshape(df.shape) * std_error
        numbers = estimate, std_error, statistic, df, p, adjusted, estimate - half, estimate + half
        notes = [""] * len(self)
        for place, own in self.problems.items():
            notes[place] = " ".join(str(note.text) for note in own)
        group, term = np.indices(estimate.shape).reshape(2, -1)
        keys = self.groups.to_frame(index=False).take(group).reset_index(drop=True)
        table = keys.rename(columns=lambda name: f"{name}_by" if name in _COLUMNS else name)
        table["term"] = pd.Index(list(self.terms), dtype=TEXT).take(term)
        table[_COLUMNS[1:-1]] = np.reshape(numbers, (len(numbers), -1)).T
        table["note"] = pd.Index(notes, dtype=TEXT).take(group)
        if not (df < inf).any():
            del table["df"]
        table.attrs.update(level=level, intervals="Wald", tests="Wald", p_adjusted=adjust)
        table = exponentiate_table(table) if exponentiate else table
        shown = _NotedFrame(table)
        shown.attrs = table.attrs
        return shown

    def update(self, formula: str = ". ~ .", **options: Any) -> Any:
        """Fit every group again, with a changed formula or changed options."""
        return self.refit(formula, **options)

    def save(self, path: object) -> NoReturn:
        """Not available: save the table, or one group's fit."""
        raise NotApplicableError(
            f"A model's file holds one fit, and {mention('by')} gives one for each group. Save "
            "the table of fits.tidy(), or one group's fit by fits[group].save(path)."
        )

    def summary(self) -> "GroupFits":
        """The fits, which print as their summary."""
        return self

    def warnings(self) -> Iterator[Note]:
        """One warning for each kind of problem, with the groups that have it."""
        kinds: dict[type[LinkfitWarning] | None, dict[int, str]] = {}
        for place, notes in sorted(self.problems.items()):
            for text, category in notes:
                kinds.setdefault(category, {}).setdefault(place, text)
        for category, texts in kinds.items():
            names = [repr(self.labels[place]) for place in texts]
            what = f"gave {category.__name__}s" if category else "could not be fitted"
            yield Note(
                f"{len(texts):,} of {counted(len(self), 'group')} {what}: "
                f"{listing(names, most=_MOST_NAMED)}. The table's notes have the details. For "
                f"{names[0]}: {encode(next(iter(texts.values())))}",
                category or LinkfitWarning,
            )

    def remarks(self) -> Iterator[str]:
        """The notes that go with the table, other than warnings."""
        if self.ungrouped:
            columns = listing(map(str, self.groups.names), conjunction="or")
            yield f"Left out: {counted(self.ungrouped, 'row')} with a missing {columns}."
        group = self.labels[self._typical_place]
        for text in advice(self.typical):
            yield Message.of(f"In a typical group, {group!r}: {encode(text)}")

    def blocks(self) -> Iterator[str | TextTable]:
        fit, table, sizes = self.typical, self.tidy(), self.statistics["nobs"]
        span = " to ".join(dict.fromkeys(f"{each:,}" for each in (sizes.min(), sizes.max())))
        yield (
            f"One {fit.family.name.replace('_', ' ')} model, {fit.family.link.name} link, for "
            f"each of {counted(len(self), 'group')} of {self.by}\n{fit.design.formula}\n"
            f"{sizes.sum():,} observations used, {span} in a group."
        )
        yield from (f"Warning: {note.text}" for note in self.warnings())
        rows = []
        for term, own in table.groupby("term", sort=False):
            known = own["estimate"].dropna().to_numpy()
            with np.errstate(invalid="ignore"):
                spread = [of(known) if len(known) else nan for of in (np.min, np.median, np.max)]
            counts = len(known), (own["p_value"] < 0.05).sum(), (own["p_adjusted"] < 0.05).sum()
            rows.append([str(term), *map(number, spread), *(f"{each:,}" for each in counts)])
        header = ["", "Lowest", "Median", "Highest", "Groups", "p < 0.05", "FDR < 0.05"]
        yield TextTable(header, rows)
        yield "\n".join(f"Note: {text}" for text in self.remarks())

    def _at(self, place: int) -> Fit:
        if place not in self._fits:
            self._fits[place] = self.fit_group(place)
        return self._fits[place]

    @cached_property
    def _places(self) -> dict[tuple[str, ...], int]:
        return {_spelled(group): place for place, group in enumerate(self)}

    @cached_property
    def _typical_place(self) -> int:
        table = pd.DataFrame(self.estimates.statistics[:, : len(STATISTICS)], columns=STATISTICS)
        fitted = table.dropna(subset="nobs")
        if len(plain := fitted.drop(list(self.problems), errors="ignore")):
            fitted = plain
        lacking = np.isnan(self.estimates.estimate[fitted.index]).sum(axis=1)
        fitted = fitted[lacking == lacking.min()]  # its coefficients name those of all the groups
        spreads = (fitted["pearson"] / fitted["df_resid"]).sort_values(kind="stable")
        return int(spreads.index[len(spreads) // 2])


def _spelled(group: object) -> tuple[str, ...]:
    """A group's values as text, so that 3, 3.0 and the category "3" are the same."""
    values = group if isinstance(group, tuple) else (group,)
    return tuple(
        str(each).removesuffix(".0" if isinstance(each, float) else "").removesuffix(" 00:00:00")
        for each in values
    )
