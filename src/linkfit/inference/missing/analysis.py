"""The model that completed tables are meant for, as far as their imputation must respect it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.data.columns import Column, Numbers
from linkfit.data.source import Source
from linkfit.data.table import TableChunk
from linkfit.design.design import Design
from linkfit.engine.matrix import DenseMatrix
from linkfit.errors import ConvergenceError, DataError, OptionError, ResponseError
from linkfit.families import Family, as_family
from linkfit.families.outcome import Outcome
from linkfit.fitting.fit import fit_model
from linkfit.fitting.model import Model
from linkfit.formula.expressions import columns_of, evaluate, evaluate_column, width_of
from linkfit.formula.parser import parse_formula
from linkfit.formula.terms import absorbed_sets, update_formula
from linkfit.formula.values import arrays_of
from linkfit.inference.effects.population import make_table
from linkfit.inference.missing.provenance import is_compound
from linkfit.inference.missing.regression import EffectColumn
from linkfit.messages import mention


class AnalysisRows(NamedTuple):
    """What the formula makes of some completed rows, beyond their single columns."""

    terms: Floats
    slopes: Sequence[EffectColumn]
    offset: Floats | None
    outcome: Outcome


@dataclass(frozen=True)
class AnalysisModel:
    """A formula and its family, learned from a table whose gaps were filled at random."""

    design: Design
    family: Family

    compound: frozenset[str]
    """The columns that are in an interaction, a curve or a random slope."""

    places: Integers
    """The columns of the model matrix that are made of those alone."""

    centre: Floats
    whitening: Floats
    """It makes those uncorrelated, so that a ridge does not flatten a curve."""

    slope_centres: Sequence[float]

    @staticmethod
    def of(formula: str, family: str | Family | None, table: TableChunk) -> "AnalysisModel":
        """Learn the formula. Without a family, the response decides it."""
        data = Source.of([table])
        design = Design.learn(formula, data)
        if design.absorbed:
            return AnalysisModel.of(_with_random_intercepts(design), family, table)
        if design.rows_used < table.rows:
            name = next(iter(design.missing))
            raise DataError(
                f"The formula needs {name!r}, which has too many levels to be imputed. Merge its "
                "levels, or drop the rows that lack it."
            )
        model = _model_for(design, data) if family is None else _named_model(family, design, data)
        part, rows = design.parts["mean"], design.rows(table)
        terms = [term for term in part.terms if is_compound(design, term)]
        terms += [t for g in design.groupings for random in g.terms for t in random.matrix.terms]
        compound = frozenset(name for term in terms for name in term.variables)
        own = (term.columns for term in part.terms if compound.issuperset(term.variables))
        places = np.array([column for columns in own for column in columns], dtype=np.intp)
        columns = DenseMatrix(rows.parts["mean"]).array.T[places]
        centre = columns.mean(axis=1, keepdims=True)
        sds = columns.std(axis=1).clip(1e-300)
        scaled = (columns - centre) / sds[:, None]
        sizes, axes = np.linalg.eigh(scaled @ scaled.T / table.rows)
        whitening = (axes[:, sizes > 1e-12] / np.sqrt(sizes[sizes > 1e-12])).T / sds
        found = AnalysisModel(model.design, model.family, compound, places, centre, whitening, ())
        return replace(found, slope_centres=[s.values.mean() for s in found.rows(table).slopes])

    @property
    def responses(self) -> tuple[str, ...]:
        """The columns that make the response."""
        return self.design.response.variables

    @property
    def groupings(self) -> list[list[str]]:
        """The columns that make each grouping of random effects."""
        return [each.data_columns(self.design.inputs) for each in self.design.groupings]

    def pool_of(self, name: str, column: Column) -> tuple[Column, Column]:
        """The values that a column may be given; and the same as the formula takes them.

        That is as levels, or through their one transformation.
        """
        if (variable := self.design.variables.get(name)) and variable.levels:
            return column, column.factor
        uses = [
            each for each in self.design.inputs.expressions.values() if name in columns_of(each)
        ]
        if not all(columns_of(each) == (name,) and each.kind == "number" for each in uses):
            return column, column
        if name in self.compound and isinstance(column, Numbers) and column.kind == "number":
            further = _beyond(column.values)
            for each in uses if len(further) else ():
                found = arrays_of(evaluate(each, make_table({name: Numbers(further)})))
                further = further[np.isfinite(found).all(axis=0)]
            column = Numbers(np.append(column.values, further))
        if len(uses) == 1 and width_of(uses[0]) == 1:
            scaled = evaluate_column(uses[0], make_table({name: column}))
            if (scaled.missing() == column.missing()).all():
                return column, scaled
        return column, column

    def rows(self, table: TableChunk) -> AnalysisRows:
        """Evaluate the formula in some completed rows."""
        rows, slopes = self.design.rows(table), []
        for grouping, own in zip(self.design.groupings, rows.groups, strict=True):
            for term, blocks in zip(grouping.terms, own.terms, strict=True):
                columns = DenseMatrix(blocks).array.T[int(term.matrix.intercept) :]
                slopes += [EffectColumn(own.codes, grouping.size, each) for each in columns]
        for place, centre in enumerate(self.slope_centres):
            slopes[place] = slopes[place]._replace(values=slopes[place].values - centre)
        mean = rows.parts["mean"]
        terms = self.whitening @ (DenseMatrix(mean).array.T[self.places] - self.centre)
        return AnalysisRows(terms, slopes, mean.offset, self.family.outcome_of(rows))


def _beyond(values: Floats) -> Floats:
    """Values past the ends of those observed, where a measurement may well have been missing.

    Without them, a curve would be bent to reach extreme responses from within the observed range.
    An end that several rows share is a limit, and so are 0, and 1 for a proportion.
    """
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) == 1 or not np.isnan(values).any():
        return np.zeros(0)
    low, high = distinct[[0, -1]]
    steps = (high - low) * np.linspace(0, 0.5, 51)[1:]
    further = np.append(
        low - steps[: 50 * (counts[0] == 1)], high + steps[: 50 * (counts[-1] == 1)]
    )
    if (distinct % 1 == 0).all():
        further = np.setdiff1d(further.round(), distinct)
    return further[((further > 0) | (low < 0)) & ((further < 1) | (high > 1) | (low < 0))]


def _named_model(family: str | Family, design: Design, data: Source[TableChunk]) -> Model:
    chosen = as_family(family, None)
    if chosen.takes_event:
        raise OptionError(
            f"Imputation takes no account of censoring, so has no use for the {chosen.name} "
            f"family. Leave {mention('family')} out: the time and the event are then predictors."
        )
    if np.isfinite(chosen.bounds).any():  # a draw of the coefficients might give no valid mean
        chosen = as_family(chosen.name, chosen.kind.safe_link)
    if parts := chosen.complete_formulas({}):
        design = Design.learn(design.formula, data, parts=parts)
    return Model.of(chosen, design, data)


def _with_random_intercepts(design: Design) -> str:
    """The formula with a random intercept in place of each absorbed set.

    The regressions also have the groups' means, so their slopes are those within the groups.
    """
    crossings = absorbed_sets(parse_formula(design.formula))
    sets = (":".join(node.text for node in nodes) for nodes in crossings)
    return update_formula(design.formula, f". ~ . {' '.join(f'+ (1 | {s})' for s in sets)} | 0")


def _model_for(design: Design, data: Source[TableChunk]) -> Model:
    """The model that suits the response. Whole numbers are counts if that fits them better."""
    response, y = design.response, np.asarray(design.rows(data.first()).response)
    if response.width == 2 or (np.isin(y, (0, 1)).all() and len(response.levels or "01") == 2):
        return _named_model("binomial", design, data)
    if response.levels:
        is_ordered = design.inputs.expressions[design.inputs.response or ""].kind == "ordered"
        return _named_model("ordinal" if is_ordered else "multinomial", design, data)
    linear = _named_model("gaussian", design, data)
    with suppress(ConvergenceError, ResponseError):
        counts, fixed = (
            _named_model("negative_binomial", design, data),
            replace(design, groupings=()),
        )
        aics = [fit_model(replace(each, design=fixed)).statistics.aic for each in (counts, linear)]
        return counts if aics[0] < aics[1] else linear
    return linear
