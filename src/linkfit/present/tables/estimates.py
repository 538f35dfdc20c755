"""One fit's content in a table: its coefficients, term by term, and its fit statistics."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Any, NamedTuple

import pandas as pd

from linkfit.errors import NotApplicableError
from linkfit.families import Predictor
from linkfit.fitting.fit import Fit
from linkfit.fitting.penalties import SmoothCurve, curves_of
from linkfit.fitting.statistics import Coefficient
from linkfit.inference.coefficients import LIKELIHOOD_RATIO, consistent_tidy, exponentiate_table
from linkfit.inference.smooths import smooths
from linkfit.present.labels import CROSS, Labels, ratio_name
from linkfit.present.tables.layout import TableCell
from linkfit.present.tables.statistics import statistic_cells, statistic_keys

SMOOTHS, THRESHOLDS = "Smooth terms", "Thresholds"


class KeyedLabel(NamedTuple):
    """A row's label, with a key that matches the same row in other fits."""

    key: Hashable
    label: str


class TableEntry(NamedTuple):
    """One row's numbers, and its position in the table."""

    group: str
    term: KeyedLabel
    level: KeyedLabel | None
    """Its row under the term's heading, if the term has one."""

    order: int
    """The order of its term: 0 for an intercept, 1 for a main effect, more for an interaction."""

    numbers: Mapping[str, float] | None
    """Named as in ``tidy``; None for a reference level."""

    ratio: bool = False

    predictor: Predictor | None = None
    """The linear predictor that it is in; None for a threshold or a smooth."""

    indices: tuple[int, ...] = ()
    """The positions of its coefficients; for a reference level, that of the next level's."""


@dataclass(frozen=True, eq=False)
class ReportedFit:
    """A fit, with its coefficients on the scale that is to be shown."""

    fit: Fit
    labels: Labels
    level: float
    exponentiated: bool

    @staticmethod
    def of(
        fit: Fit, labels: Mapping[str, str] | None, level: float, exponentiate: bool | None = None
    ) -> "ReportedFit":
        """Prepare a fit for reporting. By default it shows ratios if it has any."""
        has_ratios = any(item.predictor.ratio for item in fit.coefficients)
        if exponentiate and not has_ratios:
            raise NotApplicableError(
                f"The coefficients of a {fit.family.name} model with the {fit.family.link.name} "
                "link are not the logarithms of ratios. Leave exponentiate= out: by default, "
                "ratios are shown for each fit that has them."
            )
        return ReportedFit(
            fit, Labels.of(fit, labels), level, has_ratios and exponentiate is not False
        )

    @cached_property
    def tidy(self) -> pd.DataFrame:
        """The coefficients on the scale of the link, with tests that agree with the intervals."""
        return consistent_tidy(self.fit, self.level)

    @property
    def test(self) -> str:
        """The name of the test used for each coefficient. A Bayesian fit has none."""
        name = self.tidy.attrs.get("tests", "").partition(",")[0]
        return "t" if name == "Wald" and self.fit.uncertainty.test_df < inf else name

    @property
    def replaces_wald(self) -> bool:
        """Whether likelihood-ratio tests replace the Wald tests that the summary shows."""
        return self.tidy.attrs.get("tests") == LIKELIHOOD_RATIO

    @property
    def remarks_on_tests(self) -> list[str]:
        """A footnote on why the p-values differ from the summary's, if they do."""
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
    def entries(self) -> list[TableEntry]:
        """The rows of coefficients, with each factor's reference level first; then the smooths."""
        ratios = exponentiate_table(self.tidy)
        records: Any = zip(self.tidy.to_dict("records"), ratios.to_dict("records"), strict=True)
        entries: list[TableEntry] = []
        for index, (on_link, as_ratio) in enumerate(records):
            item = self.fit.coefficients.items[index]
            ratio = self.exponentiated and item.predictor.ratio is not None
            shown = as_ratio if ratio else on_link
            if (
                self.fit.statistics.exact
            ):  # its standard error is only rounding error, as a footnote says
                shown = {"estimate": shown["estimate"]}
            predictor = item.predictor if item.predictor.part else None
            entries += (
                e._replace(predictor=predictor, indices=(index,))
                for e in self._coefficient_entries(item, shown, ratio)
            )
        return [*entries, *self._smooth_entries()]

    @cached_property
    def measures(self) -> dict[str, TableCell]:
        """The fit statistics that go under the coefficients, by name."""
        found = statistic_cells(self.labels, statistic_keys([self.fit], default=True))
        return {each.label: each.cell for each in found}

    @cached_property
    def _unlabelled(self) -> Labels:
        return Labels(self.fit, {})

    def _coefficient_entries(
        self, item: Coefficient, values: Mapping[str, float], ratio: bool
    ) -> Iterator[TableEntry]:
        """A coefficient's row, preceded by the reference level's if it is a factor's first."""
        labels, group = self.labels, self.labels.group(item.predictor)
        if item.column.term is None:
            name = KeyedLabel(item.column.name, labels.coefficient(item))
            yield TableEntry(group, name, None, 0, values, ratio)
            return
        part = self.fit.design.parts[item.predictor.part or ""]
        term, pieces = part.terms[item.column.term], labels.pieces(item)
        if term.smooth:
            return
        key, order = frozenset(term.factors), len(term.factors)
        if all(piece.detail is None for piece in pieces):
            yield TableEntry(
                group, KeyedLabel(key, labels.coefficient(item)), None, order, values, ratio
            )
            return
        heading = KeyedLabel((key, "levels"), labels.term(term))
        first = part.columns[term.columns[0]] == item.column
        reference = part.predictors[term.factors[0]].reference
        if first and order == 1 and reference is not None and not term.indicators:
            level = KeyedLabel(
                frozenset([(term.label, reference)]), labels.level(term.label, reference)
            )
            yield TableEntry(group, heading, level, order, None, ratio)
        words = (labels.variable(name) if detail is None else detail for name, detail in pieces)
        label = labels.own(item) or CROSS.join(words)
        level = KeyedLabel(frozenset(self._unlabelled.pieces(item)), label)
        yield TableEntry(group, heading, level, order, values, ratio)

    def _smooth_entries(self) -> Iterator[TableEntry]:
        """A row for each smooth, with its effective degrees of freedom and its p-value."""
        fit, labels = self.fit, self.labels
        if not fit.model.has_smooths:
            return
        tests = smooths(fit)
        curves = curves_of(fit.design, fit.layout)
        for curve, edf, p in zip(curves, tests["edf"], tests["p_value"], strict=True):
            predictor, level = self._locate_smooth(curve)
            words = labels.group(predictor), labels.term(curve.term), level
            name = KeyedLabel(
                curve.name, labels.given.get(curve.name, ": ".join(filter(None, words)))
            )
            used = abs(fit.coefficients.combinations[:, curve.parameters]).sum(axis=1)
            indices = tuple(
                index
                for index, item in enumerate(fit.coefficients)
                if used[index] and item.predictor == predictor
                if item.column.term == fit.design.parts[curve.part].terms.index(curve.term)
            )
            numbers = {"estimate": edf, "p_value": p}
            yield TableEntry(SMOOTHS, name, None, 1, numbers, indices=indices)

    def _locate_smooth(self, curve: SmoothCurve) -> tuple[Predictor, str]:
        """The linear predictor that a smooth is in, and the label of its ``by`` level, if any."""
        predictors = zip(self.fit.family.predictors, self.fit.layout.slices, strict=True)
        predictor, where = next(each for each in predictors if each[1].stop > curve.parameters[0])
        column = self.fit.layout.bases[curve.part].kept[curve.parameters[0] - where.start]
        levels = self.fit.design.parts[curve.part].columns[column].levels
        return predictor, "".join(self.labels.level(*pair) for pair in levels)
