"""Fit one model to each of many groups of rows, by stacking the groups that are alike in size."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import inf, nan
from typing import NamedTuple

import numpy as np

from linkfit.arrays import Booleans, Floats, Integers
from linkfit.design.design import Design
from linkfit.design.model_matrix import Rows
from linkfit.design.rows import take_rows
from linkfit.engine.matrix import DENSE_CELLS, DenseMatrix
from linkfit.engine.objective import ParameterLayout
from linkfit.engine.stack import (
    Stack,
    StackOptima,
    inverse_roots,
    maximise_stack,
    solve_stack,
    stack_size,
)
from linkfit.fitting.fit import Fit
from linkfit.fitting.statistics import reported_coefficients

STATISTICS = "nobs", "df_resid", "deviance", "dispersion", "pearson"

_MOST_PADDING = 1.25


class GroupEstimates(NamedTuple):
    """What a table shows of some groups' fits. Each array has a row for each group."""

    estimate: Floats
    std_error: Floats

    df: Floats
    """Of each coefficient's t test; infinite for a z test."""

    statistics: Floats
    """Those named in `STATISTICS`, and then the family's constants."""

    @staticmethod
    def missing(groups: int, coefficients: int, constants: int) -> "GroupEstimates":
        """Make room for so many groups."""
        estimate, std_error, df = np.full((3, groups, coefficients), nan)
        statistics = np.full((groups, len(STATISTICS) + constants), nan)
        return GroupEstimates(estimate, std_error, df, statistics)

    @staticmethod
    def of(fit: Fit, omitted: Sequence[bool]) -> "GroupEstimates":
        """Summarise a group that was fitted alone, with NaN for some of its coefficients."""
        found = fit.coefficients.estimates(fit.uncertainty)
        estimate, std_error = np.where(omitted, nan, found[:2])
        df = np.broadcast_to(fit.normal.df(fit.coefficients.quantity), len(estimate))
        statistics = [getattr(fit.statistics, name) for name in STATISTICS]
        statistics += [value for value, _ in fit.constants.values()]
        df = np.where(fit.statistics.exact, nan, df)
        return GroupEstimates(estimate[None], std_error[None], df[None], np.array([statistics]))

    def fill(self, groups: Integers, found: "GroupEstimates") -> None:
        """Write some groups' rows."""
        for held, new in zip(self, found, strict=True):
            held[groups] = new


class GroupStacks(NamedTuple):
    """The rows of some groups, to be fitted a stack at a time by plain maximum likelihood."""

    layout: ParameterLayout
    design: Design
    average: float
    """The mean response of all the groups, from which families make their starting values."""

    def fit(self, rows: Rows, places: Integers, sizes: Integers) -> tuple[GroupEstimates, Booleans]:
        """Fit groups, and say which have ordinary estimates. The others must be fitted alone.

        ``places`` has the positions of each group's rows, padded with any to the same length.
        """
        chosen = take_rows(rows, places.ravel())
        is_own = (np.arange(places.shape[1]) < sizes[:, None]).ravel()
        frequency = np.where(is_own, chosen.extras.get("frequency", 1.0), 0.0)
        chosen = replace(chosen, extras={**chosen.extras, "frequency": frequency})
        stack = Stack.dividing(self.layout.batch(chosen, DenseMatrix), len(sizes))
        found = self._maximise(stack)
        estimates, is_regular = self._summarise(stack, found.parameters)
        return estimates, found.converged & is_regular

    def divide(self, sizes: Integers) -> Iterator[Integers]:
        """Divide the groups into stacks, leaving out any that are empty or large."""
        order, width = np.argsort(sizes, kind="stable"), self.layout.size
        order = order[(sizes[order] > 0) & (sizes[order] * width <= DENSE_CELLS)]
        ordered, start = sizes[order], 0
        while start < len(order):
            alike = np.searchsorted(ordered, _MOST_PADDING * ordered[start], side="right")
            stop = min(int(alike), start + stack_size(int(ordered[start]), width))
            yield order[start:stop]
            start = stop

    def _maximise(self, stack: Stack) -> StackOptima:
        """Keep each member's best maximum over the family's starts, as `maximise` does."""
        family, outcome = self.layout.family, stack.outcome
        guesses = family.starts(outcome, self.average)
        relevance = [family.relevance(outcome, each.part) for each in family.predictors]
        roots, _ = inverse_roots(stack.gram({(k, k): each for k, each in enumerate(relevance)}))
        sizes = stack.total(np.abs(guesses[0]).max(axis=0)) / stack.total(1.0)
        best = StackOptima(
            np.zeros((stack.members, self.layout.size)),
            np.full(stack.members, -inf),
            np.zeros(stack.members, dtype=bool),
        )
        for guess in guesses:
            waiting = np.flatnonzero(~best.converged | (not family.concave))
            if not len(waiting):
                break
            targets = guess - stack.offsets.reshape(len(guess), -1)
            moments = stack.transpose_times(list(map(np.multiply, relevance, targets)))
            starts = solve_stack(roots, moments)[waiting]
            found = maximise_stack(stack.take(waiting), starts, sizes[waiting])
            margin = np.where(best.converged[waiting], 1e-10, -1e-10 * found.converged)
            better = found.value - margin * np.abs(found.value) > best.value[waiting]
            for held, new in zip(best, found, strict=True):
                held[waiting[better]] = new[better]
        return best

    def _summarise(self, stack: Stack, points: Floats) -> tuple[GroupEstimates, Booleans]:
        """The estimates and statistics at these maxima, as `fit_at` would give them."""
        layout, family, outcome = self.layout, self.layout.family, stack.outcome
        roots, is_regular = inverse_roots(stack.evaluate(points, fisher=True).information)
        eta, is_categorical = stack.eta(points), family.kind.is_categorical
        nobs = np.rint(stack.total(1.0) if is_categorical else stack.observations)
        df_resid = nobs - layout.size + sum(each.nuisance for each in family.predictors)
        pearson = stack.total(nan if is_categorical else family.pearson(outcome, eta) ** 2)
        dispersion, df = np.ones(stack.members), np.full(stack.members, inf)
        if family.estimates_dispersion:
            dispersion, df = pearson / df_resid, df_resid
            is_regular &= (df > 0) & (dispersion > 0)
        constants = [
            each.link.inverse(points[:, indices.start])
            for each, indices in zip(family.predictors, layout.slices, strict=True)
            if each.is_constant
        ]
        deviance = stack.total(family.unit_deviance(outcome, eta))
        _, combinations = reported_coefficients(layout, self.design)
        std_error = np.linalg.norm(combinations @ roots, axis=2) * np.sqrt(dispersion)[:, None]
        found = GroupEstimates(
            points @ combinations.T,
            std_error,
            np.broadcast_to(df[:, None], std_error.shape),
            np.column_stack([nobs, df_resid, deviance, dispersion, pearson, *constants]),
        )
        return found, is_regular
