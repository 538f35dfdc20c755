"""`univariable`: each term of a model fitted alone, for crude estimates beside adjusted ones."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import pandas as pd

from linkfit.data.columns import TEXT
from linkfit.design.design import Design, mask_unusable
from linkfit.design.groups import Grouping
from linkfit.design.model_matrix import Term
from linkfit.display import UntruncatedFrame
from linkfit.errors import ConvergenceError, DataError, NotApplicableError, check_choice, listing
from linkfit.fitting.fit import Fit, check_fits
from linkfit.inference.coefficients import exponentiate_table, tidy
from linkfit.messages import encode


@dataclass(frozen=True, repr=False, eq=False)
class Univariable:
    """The terms of a model, each fitted alone. ``result["age"]`` is one term's whole fit."""

    adjusted: Fit
    """The model that the terms come from."""

    fits: Mapping[str, Fit]
    """The fit of each term, by its label."""

    def __repr__(self) -> str:
        return repr(self.tidy())

    def _repr_html_(self) -> str:
        return self.tidy().to_html()

    def __getitem__(self, term: str) -> Fit:
        check_choice("term", term, list(self.fits))
        return self.fits[term]

    def __iter__(self) -> Iterator[str]:
        return iter(self.fits)

    @property
    def nobs(self) -> int:
        """The number of observations, which is the same in every fit."""
        return self.adjusted.statistics.nobs

    @property
    def coef(self) -> pd.Series:
        """The estimates, without intercepts or thresholds."""
        return self._series("estimate")

    @property
    def se(self) -> pd.Series:
        """The standard errors."""
        return self._series("std_error")

    def tidy(self, exponentiate: bool = False, level: float = 0.95) -> pd.DataFrame:
        """The coefficients, tests and intervals, each as its own fit's ``tidy`` gives it."""
        tables = {fit: tidy(fit, level) for fit in self.fits.values()}
        table = pd.DataFrame([tables[fit].iloc[index].to_dict() for fit, index in self.sources])
        table.attrs = dict(next(iter(tables.values())).attrs)
        for key in table.attrs.keys() & {"intervals", "tests", "errors"}:
            kinds = dict.fromkeys(str(each.attrs[key]) for each in tables.values())
            table.attrs[key] = listing(kinds, conjunction="or")
        return UntruncatedFrame.of(exponentiate_table(table) if exponentiate else table)

    @cached_property
    def sources(self) -> list[tuple[Fit, int]]:
        """The fit that each coefficient comes from, and its position there."""
        found = []
        for term in self.adjusted.design.parts["mean"].terms:
            fit = self.fits[term.label]
            terms = fit.design.parts["mean"].terms
            own = [set(each.factors) for each in terms].index(set(term.factors))
            found += [
                (fit.family.predictors.index(item.predictor), fit, index)
                for index, item in enumerate(fit.coefficients)
                if (item.predictor.part, item.column.term) == ("mean", own)
            ]
        return [(fit, index) for _, fit, index in sorted(found, key=lambda each: each[0])]

    def _series(self, name: str) -> pd.Series:
        estimates = {fit: fit.coefficients.estimates(fit.uncertainty) for fit in self.fits.values()}
        names = [fit.coefficients.items[index].name for fit, index in self.sources]
        values = [getattr(estimates[fit], name)[index] for fit, index in self.sources]
        return pd.Series(values, pd.Index(names, dtype=TEXT), name=name)


def univariable(fit: Fit) -> Univariable:
    """Fit each term of a model alone, on the same rows and with the same options.

    The result is one column of `table`, or one series of `plot.coefficients`. Offsets and further
    formulas, such as ``zero=``, stay in every fit. An interaction is fitted with the terms that it
    contains. Random intercepts stay too, but a random slope only where its variables do.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ smoke + factor(race)", lf.datasets.load("birthwt"), "binomial")
    >>> crude = lf.univariable(m)
    >>> crude.tidy(exponentiate=True)[["term", "estimate", "conf_low", "conf_high"]].round(2)
                  term  estimate  conf_low  conf_high
    0            smoke      2.02      1.08       3.80
    1  factor(race)[2]      2.33      0.93       5.77
    2  factor(race)[3]      1.89      0.96       3.76
    >>> crude["smoke"].formula
    'low ~ smoke'
    """
    check_fits("lf.univariable", [fit])
    design, part = fit.design, fit.design.parts["mean"]
    if not part.terms:
        raise NotApplicableError(f"{design.formula!r} has no terms to fit one at a time.")
    options: dict[str, object] = {}
    if design.rows_used < design.rows_total:
        tables = [own.model.data.map(partial(mask_unusable, [design])) for own in fit.fits or [fit]]
        options["data"] = tables if fit.fits else tables[0]
    refittable: Any = fit

    def fit_alone(term: Term) -> Fit:
        try:
            alone: Fit = refittable.update(_only(term, design), **options)
        except ConvergenceError as error:
            raise ConvergenceError(
                f"The fit of {term.label} alone failed. {encode(error)}"
            ) from None
        if alone.design.rows_used != design.rows_used:
            raise DataError(
                f"{term.label} alone cannot be given the same rows as the whole model. Drop the "
                "incomplete rows, and fit the model again."
            )
        return alone

    return Univariable(fit, {term.label: fit_alone(term) for term in part.terms})


def _only(term: Term, design: Design) -> str:
    """The change of formula that leaves a term, those that it contains, and an intercept."""
    part = design.parts["mean"]
    kept = [each for each in part.terms if set(each.factors) <= set(term.factors)]
    # The order in which variables first appear decides the names of an interaction's coefficients.
    kept.sort(key=lambda each: term.factors.index(each.factors[0]))
    spans_intercept = any(set(each.indicators) == set(each.factors) for each in kept)
    others = "".join(f" - {each.label}" for each in part.terms if each not in kept)
    first = " + ".join(each.label for each in kept)
    if not design.groupings:
        return f". ~ {first} + .{others}{' + 1' * (not spans_intercept)}"
    offsets = (f"offset({key})" for key in part.offsets)
    random = (each for grouping in design.groupings for each in _random_terms(grouping, term))
    return " + ".join([f". ~ {'0 + ' * spans_intercept}{first}", *offsets, *random])


def _random_terms(grouping: Grouping, term: Term) -> list[str]:
    """A grouping's terms, without the slopes that would have no coefficient as their mean."""
    group, found = ":".join(grouping.keys), []
    for each in grouping.terms:
        matrix = each.matrix
        slopes = [own.label for own in matrix.terms if set(own.variables) <= set(term.variables)]
        if slopes or matrix.intercept:
            side = " + ".join([str(int(matrix.intercept)), *slopes])
            found.append(f"({side} {'|' if each.correlated or not slopes else '||'} {group})")
    return found or [f"(1 | {group})"]
