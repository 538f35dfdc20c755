"""Draw new random effects for the rows of a simulation."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from linkfit.arrays import Floats, Integers
from linkfit.data.source import Source
from linkfit.data.table import TableChunk
from linkfit.fitting.bayes.effects import GroupDraws
from linkfit.fitting.fit import Fit
from linkfit.fitting.mixed.covariance import working_columns
from linkfit.fitting.mixed.effects import GroupEffects
from linkfit.formula.expressions import Expression, Transform, evaluate, evaluate_column
from linkfit.inference.prediction.distribution import ResponseDistributions
from linkfit.inference.prediction.groups import GroupTerms, allowing_new_levels


@dataclass(frozen=True)
class NewEffects:
    """One grouping's part in some rows' first predictor, as standard normals for each level."""

    effects: GroupEffects
    codes: Integers

    columns: Floats
    """By effect and then row. They are 0 where a row keeps its group's estimated effects."""

    @staticmethod
    def of(fit: Fit, data: Source[TableChunk] | None, treatment: str) -> list["NewEffects"]:
        """The effects that are to be drawn for new rows, or else for the fitted ones."""
        if fit.random is None or treatment == "zero":
            return []
        if data is not None:
            groups = (GroupTerms.of(fit.design, each) for each in fit.random.groups)
            return [_for_new_rows(fit, group, data, treatment) for group in groups]
        if treatment == "conditional":
            return []
        rows = fit.model.all_rows()
        return [
            NewEffects(each, own.codes, working_columns(own, each.transform))
            for each, own in zip(fit.random.groups, rows.groups, strict=True)
        ]

    def draw(self, generator: np.random.Generator, draw: int | None) -> Floats:
        """Each row's sum of effects; for a posterior, with the covariance of this draw."""
        own = self.effects
        factor = own.factors[draw] if isinstance(own, GroupDraws) else own.factor
        normals = generator.standard_normal((len(factor), self.codes.max(initial=0) + 1))
        return np.asarray((self.columns * (factor @ normals).take(self.codes, axis=1)).sum(axis=0))


def with_new_effects(
    sets: Iterable[ResponseDistributions],
    effects: Sequence[NewEffects],
    generator: np.random.Generator,
) -> Iterator[ResponseDistributions]:
    """Yield the rows' distributions in each set, with a new draw of the effects."""
    for responses in sets:
        eta = responses.eta.copy()
        for each in effects:
            eta[0] += each.draw(generator, responses.draw)[responses.origins]
        yield replace(responses, eta=eta)


def _for_new_rows(
    fit: Fit, group: GroupTerms, data: Source[TableChunk], treatment: str
) -> NewEffects:
    """Rows with the same labels share their effects. A row with no label has its own."""

    def unknown_columns(table: TableChunk) -> Floats:
        codes, columns = group.read(*(evaluate(each, table) for each in group.operands))
        return columns * ((codes < 0) | (treatment == "marginal"))

    keys = (fit.design.inputs.expressions[key] for key in group.effects.grouping.keys)
    names = [allowing_new_levels(each) for key in keys for each in _unlabelled(key)]
    labels = pd.concat(data.each(partial(_labels, names)), ignore_index=True)
    codes = (
        labels.groupby(list(labels), sort=False).ngroup().fillna(-1).to_numpy(np.intp, copy=True)
    )
    codes[codes < 0] = codes.max(initial=-1) + 1 + np.arange(np.count_nonzero(codes < 0))
    return NewEffects(group.effects, codes, np.hstack(list(data.each(unknown_columns))))


def _unlabelled(expression: Expression) -> Iterator[Expression]:
    """The expressions inside any functions, such as ``factor``, that know only fitted levels."""
    if isinstance(expression, Transform) and "levels" in expression.settings:
        for operand in expression.operands:
            yield from _unlabelled(operand)
    else:
        yield expression


def _labels(names: Sequence[Expression], table: TableChunk) -> pd.DataFrame:
    columns = (evaluate_column(each, table).to_pandas() for each in names)
    return pd.DataFrame(dict(enumerate(columns))).astype(object)
