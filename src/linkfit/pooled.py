"""Fit a model to each of several completed tables, and pool the fits."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from linkfit.data.table import row_labels
from linkfit.design.sharing import sharing_columns
from linkfit.display import UntruncatedFrame
from linkfit.errors import (
    DataError,
    LinkfitError,
    LinkfitWarning,
    NotApplicableError,
    OptionError,
    counted,
    listing,
)
from linkfit.fitting.fit import Fit
from linkfit.fitting.notes import Note
from linkfit.fitting.pooling import pool_fits
from linkfit.fitting.rubin import PooledValues
from linkfit.fitting.statistics import NamedStatistic
from linkfit.inference.missing.information import missing_information
from linkfit.inference.missing.provenance import count_imputed, ignored_structure
from linkfit.io.sources import open_data
from linkfit.io.stream import Progress
from linkfit.messages import encode, unwanted
from linkfit.result import Result, issue_warnings


@dataclass(frozen=True, repr=False, eq=False)
class Pooled(Result):
    """The fits of several completed tables, pooled by Rubin's rules. ``fits`` has each table's.

    Examples
    --------
    >>> import linkfit as lf
    >>> first = lf.datasets.load("warpbreaks")
    >>> second = first.assign(breaks=first.breaks.mask(first.index < 3, 20))
    >>> m = lf.lm("breaks ~ wool", [first, second])
    >>> m.nobs, len(m.fits), m.pooling.columns.tolist()
    (54, 2, ['df', 'riv', 'fmi'])
    """

    @property
    def pooling(self) -> pd.DataFrame:
        """For each coefficient, what the missing values cost.

        ``df`` is Barnard and Rubin's degrees of freedom, ``riv`` the relative increase in variance,
        and ``fmi`` the fraction of missing information.
        """
        return UntruncatedFrame.of(missing_information(self))

    @property
    def constants(self) -> dict[str, tuple[float, float]]:
        found = super().constants
        for name in self.family.estimates:  # these are not among the parameters
            pooled = PooledValues.of(*np.transpose([fit.constants[name] for fit in self.fits]))
            found[name] = float(pooled.estimate), float(pooled.std_error)
        return found

    @property
    def correlation(self) -> pd.Series | None:
        each = [fit.correlation for fit in self.fits if isinstance(fit, Result) and fit.working]
        return (
            pd.concat(each, axis=1).mean(axis=1).rename(self.estimator.correlation)
            if each
            else None
        )

    @property
    def fitted(self) -> pd.Series | pd.DataFrame:
        if not self.estimator.is_conditional:
            return super().fitted
        each = [fit.fitted for fit in self.fits if isinstance(fit, Result)]
        return pd.Series(np.mean(each, axis=0), each[0].index, name="response")

    def declared_statistics(self) -> list[NamedStatistic]:
        count = NamedStatistic("imputations", "Imputations", len(self.fits), 0)
        return [count, *super().declared_statistics()]


def fit_and_pool(
    fit: Callable[..., Result], formula: str, tables: Sequence[object], options: Mapping[str, Any]
) -> Pooled:
    """Make a call with each completed table as its data, and pool the fits."""
    if len(tables) < 2:
        raise DataError(
            f"Pooling needs at least 2 completed tables, but the sequence has {len(tables)}. One "
            "imputation would treat guesses as data: draw several, as lf.impute does."
        )
    for name in "penalty", "by":
        if options.get(name) is not None:
            raise OptionError(
                f"Rubin's rules pool one set of estimates and standard errors, which "
                f"{unwanted(name)} does not give. Leave it out, or fit one table at a time."
            )
    sources = [open_data(table) for table in tables]
    for source in sources:
        source.require_memory("Pooling", "Read each completed table with lf.read.")
    bar = Progress(None).bar("Fitting", total=len(sources), unit=" tables")
    with bar, warnings.catch_warnings(action="ignore", category=LinkfitWarning):
        first = fit(formula, sources[0], **options)
        _check_poolable(first, 1, first)
        fits = [first]
        for number, source in enumerate(sources[1:], 2):
            bar.update()
            try:
                with sharing_columns(first.design):
                    fits.append(fit(formula, source, **options))
            except LinkfitError as error:
                raise type(error)(f"In completed table {number}: {encode(error)}") from None
            _check_poolable(fits[-1], number, first)
    rows = tuple(each.call.table for each in fits)
    imputed = count_imputed(fits)
    pooled = Pooled(
        **pool_fits(fits, large_sample=options.get("test") == "z"),
        errors=_describe(fits, imputed),
        notes=(*_shared_notes(fits), *ignored_structure(first, imputed)),
        call=replace(first.call, data=rows),
    )
    issue_warnings(pooled)
    return pooled


def _check_poolable(fit: Fit, number: int, first: Fit) -> None:
    """Refuse a table's fit unless it has ordinary estimates of the same things as the first's."""
    if fit.model.has_smooths:
        raise NotApplicableError(
            "Each completed table would choose its own smoothness for s(), so the curves cannot be "
            "pooled or tested together. Use a spline of fixed size, such as ns(x, 4)."
        )
    _check_same_rows(fit, number, first)
    coefficients = fit.coefficients
    irregular = (coefficients.aliased != first.coefficients.aliased) | ~(
        coefficients.have_std_errors | coefficients.aliased
    )
    if irregular.any() or fit.solution.separation:
        names = listing(repr(coefficients.names[i]) for i in np.flatnonzero(irregular))
        culprit = first if (first.coefficients.aliased & irregular).any() else fit
        reasons = " ".join(encode(note.text) for note in culprit.notes if note.category)
        raise NotApplicableError(
            "Pooling needs a finite estimate and standard error from every table, and table "
            f"{1 if culprit is first else number} has none for {names or 'a constant'}. {reasons}"
        )


def _check_same_rows(fit: Fit, number: int, first: Fit) -> None:
    """Refuse other rows than the first table's, or labels which show that they were reordered."""
    places = [np.hstack(list(f.model.rows.each(lambda rows: rows.places))) for f in (first, fit)]
    if not np.array_equal(places[0], places[1]):
        sizes = f"{len(places[0]):,} and {counted(len(places[1]), 'row')}"
        dropped = (
            " An imputed response can also change which levels after the bar are dropped: leave "
            "out the rows that lacked it."
        )
        raise DataError(
            f"Completed tables 1 and {number} give the model "
            f"{'different rows' if len(places[0]) == len(places[1]) else sizes}, but pooling needs "
            "the same rows in each. Leave out the original, incomplete table, and take any subset "
            f"by a column that was not imputed.{dropped * bool(fit.design.absorbed)}"
        )
    labels, own = (row_labels(each.model.data, places[0]) for each in (first, fit))
    if not own.equals(labels) and own.isin(labels).all():
        raise DataError(
            f"By their index, completed tables 1 and {number} have their rows in different orders, "
            "but pooling matches rows by their places. Sort each table, as with sort_index()."
        )


def _describe(fits: Sequence[Fit], imputed: Mapping[str, int]) -> str:
    """What every summary, table, plot and interpretation says of the standard errors."""
    counts = listing(f"{count:,} of {name}" for name, count in imputed.items())
    what = f"imputed values: {counts}" if imputed else "none of the model's values is imputed"
    own = str(fits[0].errors or "").partition(";")[0]
    return (
        f"{own}{', ' * bool(own)}pooled over {len(fits):,} imputations by Rubin's rules ({what}); "
        "t on Barnard and Rubin's degrees of freedom"
    )


def _shared_notes(fits: Sequence[Fit]) -> Iterator[Note]:
    """The first table's notes, and a warning of each kind that any table has."""
    yield from (note for note in fits[0].notes if not note.category)
    for category in dict.fromkeys(n.category for fit in fits for n in fit.notes if n.category):
        found = [[note for note in fit.notes if note.category is category] for fit in fits]
        found = list(filter(None, found))
        where = f"In {len(found)} of the {len(fits)} completed tables: " * (len(found) < len(fits))
        yield from (Note(f"{where}{encode(note.text)}", category) for note in found[0])
