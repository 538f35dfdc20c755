"""The distribution of each row's response, and the weight or number of trials that it has."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linkfit import limits
from linkfit.arrays import Booleans, Floats, Integers
from linkfit.data.convert import to_column
from linkfit.data.source import Source
from linkfit.data.table import TableChunk, row_name
from linkfit.design.design import Design
from linkfit.errors import DataError, NotApplicableError, OptionError, counted
from linkfit.families import Family
from linkfit.families.averaged import conditional_eta, conditional_family
from linkfit.families.base import restore_infinities
from linkfit.families.laws import Law
from linkfit.families.outcome import is_fractional
from linkfit.fitting.fit import Fit, PredictionRows, any_table
from linkfit.fitting.uncertainty import PosteriorDraws
from linkfit.formula.expressions import DataColumn, Expression, evaluate, raw_columns
from linkfit.formula.values import arrays_of
from linkfit.inference.effects.population import make_table
from linkfit.inference.prediction.rows import RowColumns, gather_rows, row_count
from linkfit.messages import mention

_LARGEST_COUNT = 1e15  # floats stop holding every whole number soon after
_LARGEST_DRAWN = 1e12  # a vague prior's mean count is cut off here, or far above the data's
MOST_SETS = 1_000_000  # of simulated responses
_MOST_VALUES = 200_000_000  # 1.6 GB
_BATCH_VALUES = 2**20  # rows times draws


@dataclass(frozen=True)
class ResponseDistributions:
    """The fitted distribution of each row's response: its family, predictors and dispersion."""

    family: Family
    index: pd.Index
    eta: Floats
    dispersion: float

    precision: Floats
    """Each row's trials or prior weight."""

    origins: Integers | slice = field(default_factory=lambda: slice(None))
    """For rows repeated by frequency, the position of the row that each is a copy of."""

    draw: int | None = None
    """For a posterior, which of its draws gave the predictors."""

    @staticmethod
    def of(fit: Fit, index: pd.Index, eta: Floats, precision: Floats) -> "ResponseDistributions":
        """The distributions at a fit's predictors. Any random effects that are unknown are 0."""
        family = conditional_family(fit.family)
        eta = eta[: len(family.predictors)]
        return ResponseDistributions(family, index, eta, unit_dispersion(fit), precision)

    @staticmethod
    def fitted(fit: Fit) -> "ResponseDistributions":
        """The distributions of the rows that were fitted."""
        trials = weights_are_trials(fit)

        def columns(rows: PredictionRows) -> RowColumns:
            return {"precision": precisions(rows, trials), **predictor_columns(rows.eta())}

        table = gather_rows(fit, None, columns)
        precision, *eta = table.to_numpy().T
        return ResponseDistributions.of(fit, table.index, np.array(eta), precision)

    def repeated(self, fit: Fit, draws: int = 1) -> "ResponseDistributions":
        """Repeat each fitted row by its frequency, so that each copy gets its own draw."""
        if "frequency" not in fit.design.inputs.extras:
            return self
        counts = gather_rows(
            fit, None, lambda chunk: {"count": chunk.batch.rows.extras["frequency"]}
        )
        check_simulation_size(counts["count"].sum(), draws)
        rows = np.repeat(np.arange(len(counts)), np.rint(counts["count"]).astype(np.intp))
        index, eta, precision = self.index.take(rows), self.eta[:, rows], self.precision[rows]
        return replace(self, index=index, eta=eta, precision=precision, origins=rows)

    def drawn(
        self, fit: Fit, data: object, count: int, random: np.random.Generator
    ) -> Iterator["ResponseDistributions"]:
        """Yield the distributions of the same rows under ``count`` random posterior draws.

        ``data`` holds those rows, or is None for the fitted ones.
        """
        assert isinstance(fit.uncertainty, PosteriorDraws)
        values, dispersions = fit.uncertainty.values, fit.uncertainty.dispersions
        chosen = np.resize(random.permutation(len(values)), count)
        source = None if data is None else fit.design.open(data)

        def etas(batch: Integers, rows: PredictionRows) -> RowColumns:
            each = (conditional_eta(fit.family, rows.eta(values[draw])) for draw in batch)
            return predictor_columns(np.vstack(list(each)))

        batch_size = max(_BATCH_VALUES // max(self.eta.size, 1), 1)
        for batch in np.split(chosen, range(batch_size, count, batch_size)):
            table = gather_rows(fit, source, partial(etas, batch)).to_numpy().T
            for draw, eta in zip(batch, np.split(table, len(batch)), strict=True):
                if self.family.kind.is_count:
                    eta = np.vstack([self._cap_mean(eta[0], fit), eta[1:]])
                eta = eta[:, self.origins]
                yield replace(self, eta=eta, dispersion=dispersions[draw], draw=draw)

    def _cap_mean(self, eta: Floats, fit: Fit) -> Floats:
        """Cap the linear predictor, so that counts drawn from it can be held exactly."""
        link = self.family.link
        most = np.clip(1e3 * fit.model.totals.average, _LARGEST_DRAWN, 0.99 * _LARGEST_COUNT)
        return np.where(link.inverse(eta) > most, link.link(np.array([most])), eta)

    @property
    def known(self) -> Booleans:
        """A mask of the rows that have a distribution: a positive weight, and no NaN predictor."""
        return (self.precision > 0) & ~np.isnan(self.eta).any(axis=0)

    def law(self) -> Law:
        """The distribution of the `known` rows."""
        family, known = self.family, self.known
        if not self.dispersion > 0:
            raise NotApplicableError(
                "The fit leaves no residual variation, so its responses have no distribution. "
                "Use fewer terms, or more rows."
            )
        eta = self.eta[:, known]
        inside = np.clip(eta[0], *family.bounds)  # a fit on a bound may be past it by rounding
        invalid = np.abs(eta[0] - inside) > 1e-9
        eta[0] = inside
        if not family.kind.is_categorical:
            most = _LARGEST_COUNT if family.kind.is_count else np.inf
            invalid |= ~(np.abs(family.mean(eta)) < most)
        if invalid.any():
            first = np.flatnonzero(known)[invalid.argmax()]
            value = restore_infinities(self.eta[0])[first]
            raise DataError(
                f"The linear predictor is {value:.4g} in "
                f"{row_name(self.index[first])}, which gives no usable {family.name} mean with "
                f"the {family.link.name} link. Check the coefficients and that row's values."
            )
        return family.law(eta, self.dispersion, self.precision[known])


def precisions(rows: PredictionRows, whole: bool = True) -> Floats:
    """The trials or prior weight of each fitted row, and 0 for a row that does not count.

    Sampling weights say nothing of a row's variance, and nor do trials that are not ``whole``
    numbers, so both are replaced by 1.
    """
    fit, outcome = rows.fit, rows.batch.outcome
    single = fit.family.kind.has_trials and fit.design.response.levels is not None
    weight = 1.0 if single or fit.statistics.is_survey else outcome.precision
    values = np.where(outcome.copies > 0, weight if outcome.trials is None else outcome.trials, 0.0)
    return values if whole else np.sign(values)


def prior_precision(rows: PredictionRows) -> Floats | float:
    """The weight that divides each row's variance. As in ``svyglm``, sampling weights do not."""
    outcome = rows.batch.outcome
    if not rows.fit.statistics.is_survey:
        return outcome.precision
    return 1.0 if outcome.trials is None else outcome.trials


def weights_are_trials(fit: Fit) -> bool:
    """False if a binomial fit has non-integer weights, which cannot be numbers of trials."""
    if not fit.family.kind.has_trials or not is_weighted(fit.design):
        return True
    fit = any_table(fit)
    has_fractions = fit.fitted_rows().map(
        lambda rows: bool(is_fractional(precisions(rows), 1e-3).any())
    )
    return fit.cached("are trials", lambda: not has_fractions.sum(int))


def is_weighted(design: Design) -> bool:
    """Whether rows have prior weights or trials."""
    return "weights" in design.inputs.extras or design.response.width == 2


def predictor_columns(eta: Floats) -> RowColumns:
    """Linear predictors as the columns of a table."""
    return {f"eta {k}": row for k, row in enumerate(eta)}


def unit_dispersion(fit: Fit) -> float:
    """The dispersion of a single observation, corrected for the scale of any sampling weights."""
    totals = fit.model.totals
    if not fit.statistics.is_survey or not fit.family.estimates_dispersion:
        return fit.statistics.dispersion
    return fit.statistics.dispersion * totals.observations / totals.weight


def check_simulation_size(rows: float, draws: int) -> None:
    """Refuse a simulation that would take too much memory."""
    remedy = "Ask for fewer draws at a time, or give fewer rows as data."
    limits.check(rows * draws, _MOST_VALUES, "The simulation would have {} values", remedy)


def make_generator(seed: int | np.random.Generator | None) -> np.random.Generator:
    """Make the random number generator for a seed."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise OptionError(f"seed must be a whole number of 0 or more, not {seed!r}.") from None


def row_uniforms(seed: int, places: Integers) -> Floats:
    """Give each row the random number of its place in the whole table, however that is chunked."""
    first = int(places.min())
    bits = np.random.PCG64(seed).advance(first)
    return np.random.Generator(bits).random(places.max() - first + 1)[places - first]


def check_distribution(fit: Fit, tool: str) -> None:
    """Refuse a fit that has not estimated the distribution of its responses."""
    if fit.working:
        fit.estimator.refuse("deviance", tool, "Use random effects, such as (1 | group), instead.")


def check_prediction_interval(fit: Fit, scale: str) -> None:
    """Refuse a prediction interval unless the response is a number with a distribution."""
    fit.require("standard errors", "A prediction interval")
    if fit.fits and fit.random_attributes.get("random") == "conditional":
        raise NotApplicableError(
            "A pooled fit has no interval for a new observation in a known group. For one in any "
            f"group, use {mention('random', 'marginal')}."
        )
    if not fit.family.estimates_dispersion:  # otherwise the spread of one row has been estimated
        check_distribution(fit, "A prediction interval")
    if fit.family.kind.is_categorical:
        raise NotApplicableError(
            "A new observation is a class, which has no interval. The probability of each class "
            f"is the whole prediction: leave {mention('interval')} out."
        )
    if scale != "response" and not (fit.is_linear and scale == "link"):
        raise NotApplicableError(
            f"A new observation is on the scale of the response, not {scale!r}. Leave "
            f"{mention('scale')} out."
        )
    family = conditional_family(fit.family)
    with np.errstate(all="ignore"):  # a quasi family refuses this
        family.law(np.ones((len(family.predictors), 1)), 1.0)


@dataclass(frozen=True)
class NewWeights:
    """The source of a new observation's prior weight or number of trials."""

    given: Expression | Floats
    """An expression to evaluate on the data, a single number, or one number per row."""

    from_fit: bool = False

    @staticmethod
    def of(fit: Fit, weights: Any) -> "NewWeights":
        """From a column's name, a number or an array; by default, as the fit found its own."""
        matters = fit.family.weights_divide_variance
        if weights is None:
            expression = _weights_expression(fit) if matters else None
            return NewWeights(expression, from_fit=True) if expression else NewWeights(np.ones(1))
        if not matters:
            raise OptionError(
                f"A {fit.family.name} distribution has no weight. Leave {mention('weights')} out."
            )
        if isinstance(weights, str):
            return NewWeights(DataColumn(weights, "number"))
        column = to_column(weights if pd.api.types.is_list_like(weights) else [weights], "weights")
        return NewWeights(
            _row_totals(DataColumn("weights", "number"), make_table({"weights": column}))
        )

    def values(self, table: TableChunk) -> Floats:
        """The weight or trials of each row of a chunk."""
        if isinstance(given := self.given, np.ndarray):
            values = given if len(given) == 1 else given[table.start : table.start + table.rows]
        elif self.from_fit and any(raw.label not in table for raw in raw_columns(given)):
            raise DataError(
                f"A new observation's variance depends on its weight or trials, which the fit took "
                f"from {given.label!r}. Add that to the data, or give {mention('weights')}, as in "
                f"{mention('weights', 1)}."
            )
        else:
            values = _row_totals(given, table)
        if (values < 0).any():
            raise DataError(f"A weight cannot be negative, but one is {np.nanmin(values):g}.")
        return np.broadcast_to(values, table.rows)


def check_weights_length(weights: Any, data: Source[TableChunk]) -> None:
    """Refuse an array of weights whose length is not the number of rows."""
    if data.on_cluster:
        raise OptionError("For a Dask table, weights must be a number or the name of a column.")
    if len(weights) != (rows := row_count(data)):
        raise DataError(
            f"'weights' has {counted(len(weights), 'value')}, but the data has "
            f"{counted(rows, 'row')}."
        )


def _weights_expression(fit: Fit) -> Expression | None:
    """The expression from which the fit took its trials or prior weights, if any."""
    inputs = fit.design.inputs
    if fit.design.response.width == 2:
        return inputs.expressions[inputs.response or ""]
    sampled = fit.statistics.is_survey
    return None if sampled else inputs.expressions.get(inputs.extras.get("weights", ""))


def _row_totals(expression: Expression, table: TableChunk) -> Floats:
    """Evaluate a number, or add up the two columns of a ``cbind``."""
    return np.sum(arrays_of(evaluate(expression, table)), axis=0)
