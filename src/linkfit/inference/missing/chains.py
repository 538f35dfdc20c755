"""Chained equations: draw each column's missing values given the others, in turn.

A column that is in one of the analysis model's interactions or curves cannot be drawn from a
regression on the response, since no such regression agrees with that model. Its candidates come
from a regression on the other columns, and are weighted by the response's likelihood, as in
Bartlett et al.'s (2015) substantive-model-compatible imputation.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.data.columns import cached_attribute
from linkfit.data.table import TableChunk
from linkfit.families.outcome import Outcome
from linkfit.inference.missing.analysis import AnalysisModel, AnalysisRows
from linkfit.inference.missing.plan import CodedColumn
from linkfit.inference.missing.regression import DrawnRegression, EffectColumn, Regressors, choose

_DONORS = 5
_CANDIDATES = 20
_SMOOTHING = 0.5  # the share of a residual's sd that is drawn from a normal distribution
_ROWS_AT_ONCE = 100_000  # rows times candidates


@dataclass(frozen=True)
class ImputationPlan:
    """What all the chains share."""

    table: TableChunk
    columns: Mapping[str, CodedColumn]
    groups: Sequence[EffectColumn]
    analysis: AnalysisModel | None

    @cached_attribute
    def targets(self) -> list[CodedColumn]:
        """The columns to impute, in order. The response comes straight after the `weighted`."""
        responses = self.analysis.responses if self.analysis else ()
        return sorted(
            (each for each in self.columns.values() if len(each.missing)),
            key=lambda c: (c.name not in self.weighted, c.name not in responses, len(c.missing)),
        )

    @cached_attribute
    def weighted(self) -> frozenset[str]:
        """The columns whose candidates are weighted by the analysis model."""
        return (
            self.analysis.compound - set(self.analysis.responses) if self.analysis else frozenset()
        )

    @cached_attribute
    def response_predictors(self) -> list[str]:
        """The columns of the analysis model, with any others that are related to its response."""
        responses = self.analysis.responses if self.analysis else ()
        names = self.weighted.union(*(self.columns[name].predictors for name in responses))
        return [name for name in self.columns if name in names and name not in responses]

    @cached_attribute
    def has_response(self) -> Floats:
        """1 in the rows whose response was observed, and else 0."""
        names = self.analysis.responses if self.analysis else ()
        return 1.0 - np.any([self.table[name].missing() for name in names], axis=0)


@dataclass
class ImputationChain:
    """One imputation as it is drawn. It has its own random numbers, so threads change nothing."""

    plan: ImputationPlan
    generator: np.random.Generator

    drawn: dict[str, Integers] = field(default_factory=dict)
    """For each column, the donor of each of its `CodedColumn.unknown` rows."""

    regressions: dict[str | None, DrawnRegression] = field(default_factory=dict)
    """That of each column; and under None, the analysis model."""

    def __post_init__(self) -> None:
        for each in self.plan.targets:
            self.drawn[each.name] = self.generator.choice(each.observed, len(each.unknown))
            self.regressions[each.name] = DrawnRegression(each.family)
        if self.plan.analysis:
            self.regressions[None] = DrawnRegression(self.plan.analysis.family)

    @property
    def donors(self) -> dict[str, Integers]:
        """For each column, the donor of each of its missing values."""
        return {name: self.plan.columns[name].donors(own) for name, own in self.drawn.items()}

    @np.errstate(all="ignore")
    def sweep(self) -> dict[str, Integers]:
        """Draw every column once, and return the new `donors`."""
        state = _ChainState(self)
        for column in self.plan.targets:
            if len(column.unknown) and len(column.by_value) > 1:
                is_weighted = column.name in self.plan.weighted
                self.drawn[column.name] = (self._weigh if is_weighted else self._match)(
                    column, state
                )
                state.update(column)
        return self.donors

    def _match(self, column: CodedColumn, state: "_ChainState") -> Integers:
        """Draw from a regression on the other columns, fitted where this one was observed."""
        regression, generator = self.regressions[column.name], self.generator
        x = state.regressors(column, column.predictors, with_terms=True)
        known, unknown = x.take(column.observed), x.take(column.unknown)
        regression.draw(known, Outcome(column.values[column.observed]), generator)
        if not column.family.is_linear:
            return column.by_value[
                choose(_log_probabilities(regression, unknown, column), generator)
            ]
        means = regression.eta(known, regression.estimate)[0], regression.eta(unknown)[0]
        return column.observed[_match_means(*means, generator)]

    def _weigh(self, column: CodedColumn, state: "_ChainState") -> Integers:
        """Draw candidates without regard to the response, and choose among them by it."""
        analysis, regression = self.plan.analysis, self.regressions[column.name]
        assert analysis is not None
        others = [name for name in column.predictors if name not in analysis.responses]
        x, values = state.regressors(column, others, with_terms=False), column.values.copy()
        values[column.unknown] = values[self.drawn[column.name]]
        rows = np.concatenate([column.unknown, column.observed])
        x, values, count = x.take(rows), values[rows], len(column.unknown)
        regression.draw(x, Outcome(values), self.generator)
        if column.family.is_linear:
            fitted, drawn = (regression.eta(x, b)[0] for b in (regression.estimate, None))
            proposed = drawn[:count] + _local_residuals(fitted, values, count, self.generator)
            nearest = _nearest(column.values[column.by_value], proposed)
            # With the present value among the candidates, a few of them are enough to be exact.
            candidates = np.vstack([self.drawn[column.name], column.by_value[nearest]])
            weights = np.zeros(candidates.shape)
        else:
            candidates = np.repeat(column.by_value[:, None], count, axis=1)
            weights = _log_probabilities(regression, x.take(np.arange(count)), column)
        weights += self._likelihoods(column, candidates, state)
        return candidates[choose(weights, self.generator), np.arange(count)]

    def _likelihoods(
        self, column: CodedColumn, candidates: Integers, state: "_ChainState"
    ) -> Floats:
        """The log-likelihood of the observed responses under each candidate."""
        plan, model, (count, size) = self.plan, self.regressions[None], candidates.shape
        names = plan.response_predictors
        whole = Regressors(state.stack(names), plan.groups)
        start = len(state.stack(names[: names.index(column.name)]))

        def regressors(rows: Integers, donors: Integers) -> tuple[Regressors, Outcome]:
            assert plan.analysis is not None
            own = {column.name: column.pool.take(donors)}
            found, x = (
                plan.analysis.rows(state.table.take(rows).with_columns(own)),
                whole.take(rows),
            )
            x.columns[start : start + len(column.coding)] = column.coding[:, donors]
            columns, effects = np.vstack([x.columns, found.terms]), [*x.effects, *found.slopes]
            return Regressors(columns, effects, found.offset), found.outcome

        seen = np.flatnonzero(plan.has_response)
        donors = column.filled(column.donors(self.drawn[column.name]))
        model.draw(*regressors(seen, donors[seen]), self.generator)
        informative = plan.has_response[column.missing] > 0
        rows, options = column.missing[informative], column.donors(candidates)[:, informative]
        if not len(rows):
            return np.zeros(candidates.shape)
        if units := column.units:
            own = EffectColumn(units.codes[rows], units.size, np.ones(len(rows)))
            totals = [model.log_density(*regressors(rows, each), own) for each in options]
            return np.array(totals)[:, units.codes[column.unknown]]
        found = np.zeros((count, size))
        for some in np.array_split(range(count), min(options.size // _ROWS_AT_ONCE + 1, count)):
            x, outcome = regressors(np.tile(rows, len(some)), options[some].ravel())
            found[np.ix_(some, informative)] = model.log_density(x, outcome).reshape(len(some), -1)
        return found


class _ChainState:
    """A chain's completed columns. They are held only during a sweep, to bound the memory."""

    def __init__(self, chain: ImputationChain) -> None:
        self.chain, self.plan = chain, chain.plan
        self.codings = {name: each.coding for name, each in self.plan.columns.items()}
        for column in self.plan.targets:
            self.update(column)

    def update(self, column: CodedColumn) -> None:
        """Take up a column's new draws."""
        places = column.filled(column.donors(self.chain.drawn[column.name]))
        self.codings[column.name] = column.coding.take(places, axis=1)
        vars(self).pop("table", None)
        if column.name in self.plan.weighted:
            vars(self).pop("analysis_rows", None)

    @cached_attribute
    def table(self) -> TableChunk:
        """The completed table."""
        pairs = ((self.plan.columns[name], own) for name, own in self.chain.donors.items())
        filled = {each.name: each.pool.take(each.filled(own)) for each, own in pairs}
        return self.plan.table.with_columns(filled)

    @cached_attribute
    def analysis_rows(self) -> AnalysisRows | None:
        """The analysis model's terms, if it has any that the single columns lack."""
        analysis = self.plan.analysis
        return analysis.rows(self.table) if analysis and analysis.compound else None

    def stack(self, names: Iterable[str]) -> Floats:
        """An intercept, and then these columns."""
        ones = np.ones((1, self.plan.table.rows))
        return np.concatenate([ones, *(self.codings[name] for name in names)])

    def regressors(
        self, target: CodedColumn, names: Sequence[str], *, with_terms: bool
    ) -> Regressors:
        """The predictors of a column: others, their groups' means, and any model's terms."""
        columns, effects = self.stack(names), list(self.plan.groups)
        within = [name for name in names if self.plan.columns[name].units is None]
        means = [_group_means(self.stack(within)[1:], each) for each in effects]
        if with_terms and (found := self.analysis_rows):
            columns = np.vstack([columns, found.terms])
            if self.plan.analysis and target.name in self.plan.analysis.responses:
                effects += found.slopes
        if target.units:
            return Regressors(_group_means(columns, target.units))
        return Regressors(np.vstack([columns, *means]) if means else columns, effects)


def _group_means(columns: Floats, groups: EffectColumn) -> Floats:
    """Replace each value by the mean of its group."""
    sums = np.array([groups.totals(each) for each in columns]).reshape(len(columns), groups.size)
    return (sums / np.bincount(groups.codes))[:, groups.codes]


def _log_probabilities(regression: DrawnRegression, x: Regressors, column: CodedColumn) -> Floats:
    """The log-probability of each of a column's levels, by level and row."""
    count, eta = len(column.by_value), regression.eta(x)
    outcome = Outcome(np.arange(count, dtype=float).repeat(eta.shape[1]))
    return regression.family.derivatives(outcome, np.tile(eta, count), 0).value.reshape(count, -1)


def _match_means(known: Floats, wanted: Floats, generator: np.random.Generator) -> Integers:
    """For each wanted mean, draw one of the donors whose means are nearest.

    Donors that tie, as all in a cell of some factors do, share by a Bayesian bootstrap.
    """
    order = np.argsort(known := known.round(10))
    means, count = known[order], min(_DONORS, len(known))
    # The nearest are a run, which moves on when the donor after it is nearer than its first.
    first = np.searchsorted((means[:-count] + means[count:]) / 2, wanted)
    chosen = first + generator.integers(count, size=len(wanted))
    if (means[1:] == means[:-1]).any():
        order = np.argsort(known, kind="stable")
        shares = np.append(0, generator.exponential(size=len(means)).cumsum())
        low, high = (means.searchsorted(means[chosen], side) for side in ("left", "right"))
        places = shares.searchsorted(generator.uniform(shares[low], shares[high]), "right")
        chosen = (places - 1).clip(low, high - 1)
    return order[chosen]


def _local_residuals(
    fitted: Floats, values: Floats, count: int, generator: np.random.Generator
) -> Floats:
    """For each of the first ``count`` rows, the residuals of some rows with a similar mean.

    They are smoothed with their variance kept, so that a tail can grow where it is missing.
    """
    order = np.lexsort([generator.random(len(fitted)), fitted.round(10)])
    width = min(max(len(order) // 4, 50), len(order))
    first = (np.argsort(order)[:count] - width // 2).clip(0, len(order) - width)
    drawn = (values - fitted)[order[first + generator.integers(width, size=(_CANDIDATES, count))]]
    centre, noise = drawn.mean(axis=0), drawn.std(axis=0) * generator.standard_normal(drawn.shape)
    return np.asarray(centre + (1 - _SMOOTHING**2) ** 0.5 * (drawn - centre) + _SMOOTHING * noise)


def _nearest(ordered: Floats, values: Floats) -> Integers:
    """The index of the nearest of some ordered numbers to each value."""
    return np.searchsorted((ordered[:-1] + ordered[1:]) / 2, values)
