"""Split a model's observations into folds, chunk by chunk, with no list of them anywhere.

A row is in a fold some number of times: 0 or 1, or any part of its frequency. So both sides of a
split are the model's own rows with other frequencies.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.ids import check_ids
from linkfit.data.source import Source
from linkfit.data.table import Table
from linkfit.design.blocks import Rows
from linkfit.errors import LinkfitError, OptionError, check_whole, counted, listing
from linkfit.families import Family
from linkfit.families.base import unbounded
from linkfit.families.outcome import Outcome
from linkfit.fitting.dealing import MOST_FOLDS, ByColumn, ByGroup, ByStratum, Chunk
from linkfit.fitting.problem import Model

_MOST_COLUMNS = 4


@dataclass(frozen=True)
class Splitting:
    """A user's choice of folds."""

    folds: int | str = 10
    groups: str | Sequence[str] | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.folds, str):
            check_whole("folds, unless it names a column,", self.folds, least=2, most=MOST_FOLDS)
        if self.groups is not None and not (
            0 < len(self.columns) <= _MOST_COLUMNS and all(isinstance(c, str) for c in self.columns)
        ):
            raise OptionError(
                f"groups must be the name of a column, or a list of up to {_MOST_COLUMNS} names, "
                f"not {self.groups!r:.80}."
            )
        if self.groups is not None and isinstance(self.folds, str):
            raise OptionError("A column of folds leaves nothing for groups= to decide. Give one.")
        check_whole("seed", self.seed, least=0)

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that decide the folds."""
        given: Any = self.folds if isinstance(self.folds, str) else self.groups
        if isinstance(given, list | tuple):
            return tuple(given)
        return () if given is None else (given,)


class Split(NamedTuple):
    """One chunk, and how many times each of the rows used is inside a fold and outside it."""

    table: Table
    rows: Rows
    inside: Floats
    outside: Floats

    def side(self, *, held_out: bool) -> Rows:
        """The rows, with the frequencies that they have in the fold, or else outside it."""
        rows, frequency = self.rows, self.inside if held_out else self.outside
        extras = {**rows.extras, "frequency": frequency}
        return replace(rows, extras=extras, owned_bytes=rows.owned_bytes + frequency.nbytes)


@dataclass(frozen=True)
class Folds:
    """A model's observations, each in one fold."""

    model: Model
    rule: ByColumn | ByGroup | ByStratum
    labels: tuple[str, ...]
    description: str

    @staticmethod
    def of(model: Model, splitting: Splitting) -> "Folds":
        """The folds that were asked for. They do not depend on how the rows are cut into chunks."""
        model.data.expect(splitting.columns)
        chunks, count, seed = model.data.zip(model.rows), splitting.folds, int(splitting.seed)
        if isinstance(count, str):
            check_ids(model.data, count, "folds")
            given = ByColumn.of(chunks, model.family, count)
            return Folds(model, given, given.labels, f"{len(given.labels)} folds given by {count}")
        rule: ByGroup | ByStratum
        if groups := splitting.columns:
            for name in groups:
                check_ids(model.data, name, "groups")
            rule = ByGroup.of(chunks, model.family, groups, int(count), seed)
            units, how = counted(len(rule.dealt), "group"), f" grouped by {listing(groups)}"
            too_few = len(rule.dealt) < count
        else:
            rule = ByStratum.of(chunks, model, int(count), seed)
            units, too_few = counted(rule.sizes.sum(), "observation"), rule.sizes.sum() < count
            how = " stratified by the response" if np.count_nonzero(rule.sizes) > 1 else ""
        if too_few:
            raise OptionError(f"{units} cannot fill {count} folds. Ask for fewer, with folds=.")
        labels = tuple(str(fold + 1) for fold in range(count))
        return Folds(model, rule, labels, f"{count} folds{how}, seed {seed}")

    @property
    def count(self) -> int:
        """The number of folds."""
        return len(self.labels)

    def split(self, fold: int) -> Source[Split]:
        """The model's rows, each divided between one fold and the others."""
        family, rule = self.model.family, self.rule

        def divided(chunk: Chunk) -> Split:
            outcome = family.outcome_of(chunk[1])
            inside = rule.inside(chunk, outcome, fold)
            return Split(*chunk, inside, outcome.copies - inside)

        return self.model.data.zip(self.model.rows).map(divided)


def held_out_deviance(family: Family, outcome: Outcome, eta: Floats) -> Floats:
    """Each row's unit deviance. It is infinite where there is no valid mean."""
    low, high = family.bounds
    deviance = unbounded(family.unit_deviance(outcome, eta))
    return np.where((eta[0] < low) | (eta[0] > high) | np.isnan(deviance), np.inf, deviance)


def mean_over_folds(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The weighted mean over the first axis, and its standard error, as ``cv.glmnet`` has them."""
    with np.errstate(all="ignore"):
        mean = np.average(values, axis=0, weights=weights)
        variance = np.average((values - mean) ** 2, axis=0, weights=weights)
        return mean, np.sqrt(variance / (len(weights) - 1))


def fold_failure(error: LinkfitError, folds: Folds, fold: int) -> LinkfitError:
    """The same error, saying at which fold it was met."""
    where = f"with fold {folds.labels[fold]} left out ({folds.description})"
    return type(error)(f"Cross-validation failed {where}. {error}")
