"""What one fit brings to a table: its coefficients, term by term, and its measures."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Any, NamedTuple

import pandas as pd

from linkfit import formatting
from linkfit.errors import ConvergenceError, DataError, NotApplicableError
from linkfit.families.base import Predictor
from linkfit.fitting.fit import Fit
from linkfit.fitting.penalties import Curve, curves_of
from linkfit.fitting.statistics import Coefficient
from linkfit.inference.coefficients import LIKELIHOOD_RATIO, consistent_tidy, exponentiated
from linkfit.inference.metrics.r2 import default_kind, r2
from linkfit.inference.smooths import smooths
from linkfit.present.labels import CROSS, Labels, capitalised, ratio_name
from linkfit.present.tables.layout import Cell, figure

SMOOTHS, THRESHOLDS = "Smooth terms", "Thresholds"

_R_SQUARED = {"tjur": "R² (Tjur)", "nagelkerke": "R² (Nagelkerke)", "deviance": "R² (deviance)"}


class Named(NamedTuple):
    """A label, and what tells whether two fits mean the same thing by it."""

    key: Hashable
    label: str


class Entry(NamedTuple):
    """One row's numbers, and where the row goes."""

    group: str
    term: Named
    level: Named | None
    """Its row under the term's heading, if the term has one."""

    order: int
    """How many predictors it multiplies."""

    numbers: Mapping[str, float] | None
    """Named as in ``tidy``; None for a reference level."""

    ratio: bool = False

    predictor: Predictor | None = None
    """The linear predictor that it is in; None for a threshold or a smooth."""


@dataclass(frozen=True)
class Reported:
    """A fit, with its coefficients on the scale that is to be shown."""

    fit: Fit
    labels: Labels
    level: float
    exponentiated: bool

    @staticmethod
    def of(
        fit: Fit, labels: Mapping[str, str] | None, level: float, exponentiate: bool | None = None
    ) -> "Reported":
        """By default, a fit shows ratios if it has any."""
        has_ratios = any(item.predictor.ratio for item in fit.coefficients)
        if exponentiate and not has_ratios:
            raise NotApplicableError(
                f"The coefficients of a {fit.family.name} model with the {fit.family.link.name} "
                "link are not the logarithms of ratios. Leave exponentiate out, and each fit that "
                "has ratios shows them."
            )
        return Reported(
            fit, Labels.of(fit, labels), level, has_ratios and exponentiate is not False
        )

    @cached_property
    def tidy(self) -> pd.DataFrame:
        """The coefficients on the scale of the link, with tests that agree with the intervals."""
        return consistent_tidy(self.fit, self.level)

    @property
    def test(self) -> str:
        """The name of the test of a coefficient. A posterior has none."""
        name = self.tidy.attrs["tests"].partition(",")[0]
        return "t" if name == "Wald" and self.fit.uncertainty.test_df < inf else name

    @property
    def replaces_wald(self) -> bool:
        """Whether likelihood-ratio tests stand in for the Wald tests of the summary."""
        return self.tidy.attrs.get("tests") == LIKELIHOOD_RATIO

    @property
    def remarks_on_tests(self) -> list[str]:
        """Why the p-values are not those of the summary, if they are not."""
        if self.tidy.attrs.get("withheld"):
            return [
                "A Wald p-value that contradicts its interval is left out; load the model with "
                "data= for likelihood-ratio tests."
            ]
        return [
            "The p-values are from likelihood-ratio tests, since a Wald test failed to agree with "
            "its interval."
        ] * self.replaces_wald

    @property
    def ratios(self) -> dict[str, Predictor]:
        """A predictor for each kind of ratio that is shown, by the ratio's name."""
        predictors = (item.predictor for item in self.fit.coefficients if self.exponentiated)
        return {name: each for each in predictors if (name := ratio_name(self.fit, each))}

    @property
    def mixes_scales(self) -> bool:
        """Whether its predictors show different kinds of ratio, or only some show ratios."""
        shown = {ratio_name(self.fit, each) for each in self.fit.family.predictors if each.part}
        return bool(self.ratios) and len(shown) > 1

    @cached_property
    def entries(self) -> list[Entry]:
        """The coefficients, each factor's after its reference level; then the smooths."""
        ratios = exponentiated(self.tidy)
        records: Any = zip(self.tidy.to_dict("records"), ratios.to_dict("records"), strict=True)
        entries: list[Entry] = []
        for item, (plain, raised) in zip(self.fit.coefficients, records, strict=True):
            ratio = self.exponentiated and item.predictor.ratio is not None
            shown = raised if ratio else plain
            if self.fit.statistics.exact:  # its spread is only rounding, as a footnote says
                shown = {"estimate": shown["estimate"]}
            own = item.predictor if item.predictor.part else None
            entries += (e._replace(predictor=own) for e in self._entries(item, shown, ratio))
        return [*entries, *self._smooths()]

    @cached_property
    def measures(self) -> dict[str, Cell]:
        """The rows under the coefficients."""
        fit = self.fit
        found = {"Observations": figure(fit.statistics.nobs, formatting.count)}
        grouped = fit.family.kind.has_trials and fit.statistics.design_df is None
        if grouped and (trials := fit.model.totals.weight) != fit.statistics.nobs:
            found["Trials"] = figure(trials, formatting.count)
        for name, (value, _) in fit.constants.items():
            found[capitalised(name)] = figure(value, formatting.estimate)
        with suppress(ConvergenceError, DataError, NotApplicableError):  # there may be none
            name = "R²" if fit.is_linear else _R_SQUARED[default_kind(fit)]
            found[name] = figure(r2(fit), _decimals(3))
        if fit.can("deviance"):
            found["AIC"] = figure(fit.statistics.aic, _decimals(1))
        return {name: cell for name, cell in found.items() if cell.text}

    @cached_property
    def _unlabelled(self) -> Labels:
        return Labels(self.fit, {})

    def _entries(
        self, item: Coefficient, values: Mapping[str, float], ratio: bool
    ) -> Iterator[Entry]:
        labels, group = self.labels, self.labels.group(item.predictor)
        if item.column.term is None:
            name = Named(item.column.name, labels.coefficient(item))
            yield Entry(group, name, None, 0, values, ratio)
            return
        part = self.fit.design.parts[item.predictor.part or ""]
        term, pieces = part.terms[item.column.term], labels.pieces(item)
        if term.smooth:
            return
        key, order = frozenset(term.factors), len(term.factors)
        if all(piece.detail is None for piece in pieces):
            yield Entry(group, Named(key, labels.coefficient(item)), None, order, values, ratio)
            return
        heading = Named((key, "levels"), labels.term(term))
        first = part.columns[term.columns[0]] == item.column
        reference = part.predictors[term.factors[0]].reference
        if first and order == 1 and reference is not None and not term.indicators:
            level = Named(frozenset([(term.label, reference)]), labels.level(term.label, reference))
            yield Entry(group, heading, level, order, None, ratio)
        words = (labels.variable(name) if detail is None else detail for name, detail in pieces)
        own = labels.own(item) or CROSS.join(words)
        level = Named(frozenset(self._unlabelled.pieces(item)), own)
        yield Entry(group, heading, level, order, values, ratio)

    def _smooths(self) -> Iterator[Entry]:
        """A row for each curve, with its effective degrees of freedom and its test."""
        fit, labels = self.fit, self.labels
        if not fit.model.has_smooths:
            return
        tests = smooths(fit)
        curves = curves_of(fit.design, fit.layout)
        for curve, edf, p in zip(curves, tests["edf"], tests["p_value"], strict=True):
            predictor, level = self._owner(curve)
            words = labels.group(predictor), labels.term(curve.term), level
            name = Named(curve.name, labels.given.get(curve.name, ": ".join(filter(None, words))))
            yield Entry(SMOOTHS, name, None, 1, {"estimate": edf, "p_value": p})

    def _owner(self, curve: Curve) -> tuple[Predictor, str]:
        """The linear predictor that a curve is in, and the level that it is for."""
        own = zip(self.fit.family.predictors, self.fit.layout.slices, strict=True)
        predictor, where = next(each for each in own if each[1].stop > curve.parameters[0])
        column = self.fit.layout.bases[curve.part].kept[curve.parameters[0] - where.start]
        levels = self.fit.design.parts[curve.part].columns[column].levels
        return predictor, "".join(self.labels.level(*pair) for pair in levels)


def _decimals(places: int) -> Callable[[float], str]:
    # What is left of an exact 0 by rounding is not worth a power of ten.
    return lambda value: formatting.fixed(round(value, places), places)
