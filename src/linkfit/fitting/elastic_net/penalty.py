"""The elastic-net penalty, and the standardised columns to which it applies."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from math import inf
from numbers import Integral, Real

import numpy as np

from linkfit.arrays import Booleans, Floats, Integers
from linkfit.data.summaries import ArrayMoments
from linkfit.design.model_matrix import Rows
from linkfit.engine.objective import Evaluation, ParameterLayout, RowBatch, RowLikelihood
from linkfit.engine.rank import ColumnBasis
from linkfit.errors import (
    SURVEY,
    ConvergenceError,
    OptionError,
    ResponseError,
    check_choice,
)
from linkfit.families import Family
from linkfit.fitting.folds import FoldOptions
from linkfit.fitting.maximize import Maximum, maximise
from linkfit.fitting.model import Model
from linkfit.fitting.problem import build_problem
from linkfit.fitting.statistics import Statistics
from linkfit.keywords import checked_methods
from linkfit.messages import mention, unwanted

MOST_ALPHAS = 1000


_CONSTANT_SD = 1e-13  # an SD this small, relative to the mean, is rounding error
_CENTRING_SDS = 100  # a mean this many SDs from 0 is subtracted, to keep precision


@checked_methods
@dataclass(frozen=True)
class ElasticNet:
    """A ridge, lasso or elastic-net penalty, for ``lf.glm(..., penalty=)``.

    The fit minimises ``deviance / (2 n) + alpha * (l1_ratio * sum(abs(b)) + (1 - l1_ratio) *
    sum(b ** 2) / 2)``, where ``n`` is the total weight of the rows, and ``b`` are the slopes of
    the columns once each has a standard deviation of 1. Coefficients come back on the data's
    scale.

    Parameters
    ----------
    alpha
        The strength of the penalty, or ``"cv"`` to choose it by cross-validation. 0 gives the
        ordinary fit.
    l1_ratio
        1 for the lasso, which sets some slopes to 0; 0 for ridge regression; or a mixture.
    standardize
        With False, the slopes are penalised in the columns' own units.
    alphas
        For ``"cv"``, the strengths to try, or how many of them.
    rule
        ``"one_se"`` takes the largest alpha whose cross-validated deviance is within one standard
        error of the least, and ``"min"`` the alpha with the least.
    folds, groups, seed
        How the rows are split, as for `cross_validate`.

    Examples
    --------
    >>> import linkfit as lf
    >>> births, lasso = lf.datasets.load("birthwt"), lf.ElasticNet(alpha=0.06)
    >>> lf.glm("low ~ age + lwt + smoke", births, "binomial", penalty=lasso).coef.round(3).tolist()
    [-0.48, 0.0, -0.003, 0.132]
    """

    alpha: float | str = "cv"
    l1_ratio: float = 1.0
    _: KW_ONLY
    standardize: bool = True
    alphas: int | Sequence[float] = 100
    rule: str = "one_se"
    folds: int | str = 10
    groups: str | Sequence[str] | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if not (self.is_tuned or _is_within(self.alpha, 0, inf)):
            raise OptionError(f"alpha must be a number of 0 or more, or 'cv', not {self.alpha!r}.")
        if not (_is_within(self.l1_ratio, 0, inf) and self.l1_ratio <= 1):
            raise OptionError(
                f"l1_ratio must be between 0 (ridge) and 1 (lasso), not {self.l1_ratio!r}."
            )
        check_choice("standardize", self.standardize, [True, False])
        check_choice("rule", self.rule, ["one_se", "min"])
        object.__setattr__(self, "alphas", validate_alphas(self.alphas))
        if isinstance(self.groups, list):
            object.__setattr__(self, "groups", tuple(self.groups))
        given = self.splitting, self.alphas, self.rule
        if not self.is_tuned and given != (FoldOptions(), ElasticNet.alphas, ElasticNet.rule):
            raise OptionError(
                "alphas, rule, folds, groups and seed apply only when alpha is cross-validated, "
                f"but alpha is {self.alpha!r}. Leave them out, or use alpha='cv'."
            )

    @property
    def is_tuned(self) -> bool:
        """Whether alpha is to be chosen by cross-validation."""
        return isinstance(self.alpha, str) and self.alpha == "cv"

    @property
    def splitting(self) -> FoldOptions:
        """How the rows are split for cross-validation."""
        return FoldOptions(self.folds, self.groups, self.seed)

    @property
    def name(self) -> str:
        """``"lasso"``, ``"ridge"`` or ``"elastic net"``."""
        return {1.0: "lasso", 0.0: "ridge"}.get(self.l1_ratio, "elastic net")


def validate_alphas(alphas: object) -> int | tuple[float, ...]:
    """Validate ``alphas``. Returns a count, or the strengths in decreasing order."""
    if isinstance(alphas, Integral) and 2 <= int(alphas) <= MOST_ALPHAS:
        return int(alphas)
    given = list(alphas) if isinstance(alphas, Iterable) else []
    if 0 < len(given) <= MOST_ALPHAS and all(_is_within(a, 0, inf) and a > 0 for a in given):
        return tuple(sorted(set(map(float, given)), reverse=True))
    raise OptionError(
        f"alphas must be a whole number from 2 to {MOST_ALPHAS:,}, or a list of at most that many "
        f"positive numbers, not {alphas!r:.80}."
    )


def check_penalty(penalty: object, family: Family, method: str, **error_options: object) -> None:
    """Refuse a family, a method or a choice of standard errors that does not suit a penalty."""
    if not isinstance(penalty, ElasticNet):
        raise OptionError(
            "penalty= takes lf.ElasticNet(alpha=, l1_ratio=), such as lf.ElasticNet(alpha='cv') "
            f"for the lasso, not {penalty!r:.80}."
        )
    if family.kind.is_categorical or len(family.predictors) > 1 or family.needs_prior:
        raise OptionError(
            "A penalty is for exponential families, which have one linear predictor and nothing "
            f"else to estimate; the {family.name} family has more. {family.remedies.no_penalty}"
        )
    if method != "ml":
        raise OptionError(
            f"{mention('penalty')} does not go with {unwanted('method', method)}. A penalty keeps "
            "the estimates finite by itself, so leave method out."
        )
    if given := [name for name, value in error_options.items() if value is not None]:
        named = SURVEY if given[0] == "survey" else mention(given[0])
        remedies = {
            "cluster": (
                " To keep clusters whole in cross-validation, use "
                f"{mention('groups', python='lf.ElasticNet(groups=)')}."
            ),
            "survey": (
                f" Give sampling weights as {mention('weights')}, and sampling units as "
                f"{mention('groups', python='lf.ElasticNet(groups=)')}."
            ),
        }
        raise OptionError(
            f"A penalised fit has no standard errors, so it takes no {named}."
            + remedies.get(given[0], "")
        )


def _is_within(value: object, low: float, high: float) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and low <= float(value) < high


@dataclass(frozen=True)
class StandardisedProblem:
    """The log-likelihood per unit of weight, as a function of standardised coefficients.

    Throughout this package, a *point* is a vector of those: each column's coefficient times its
    standard deviation.
    """

    model: Model
    objective: RowLikelihood
    """The likelihood over all the columns, after subtracting `shift` from them."""

    unit: Floats
    """Each column's standard deviation or, if it is constant, its absolute value."""

    shift: Floats
    """The mean of each column that is centred to keep its precision; otherwise 0."""

    free: int | None
    """The column that is not penalised: the intercept, or else the first constant other than 0."""

    penalty_factor: Floats
    """The factor from each entry of a point to the penalised slope; 0 for the `free` column."""

    origin: Statistics
    """The fit at which searches start: that of the `free` column alone.

    If that gives no valid means, as with an inverse link and no intercept, it is the unpenalised
    fit.
    """

    @staticmethod
    def of(model: Model, *, standardize: bool) -> "StandardisedProblem":
        """Standardise a model, by the means and standard deviations of its rows."""
        family, part = model.family, model.design.parts["mean"]
        moments = model.rows.reduce(partial(_column_moments, family), ArrayMoments.merge)
        mean, deviation = moments.mean, np.sqrt(moments.squares / moments.weight)
        part.check_squares(range(part.width), deviation)
        varies = deviation > _CONSTANT_SD * np.abs(mean)
        constants = np.flatnonzero(~varies & (mean != 0))[:1].tolist()
        unit = np.where(varies, deviation, np.where(mean == 0, 1.0, np.abs(mean)))
        needs_centring = varies & (np.abs(mean) > _CENTRING_SDS * deviation) & part.intercept

        origin = _fit_origin(model, constants)
        if origin.separation:
            raise ResponseError(
                f"{model.design.response.label!r} is {model.totals.average:g} in every row, so the "
                "intercept, which is not penalised, has no finite estimate."
            )
        rows, shift = model.rows, mean * needs_centring
        if needs_centring.any():
            shift *= rows.ask(_is_numeric)
            rows = rows.map(partial(_shift_columns, shift))
        layout = ParameterLayout(
            family, {"mean": ColumnBasis(part.width, tuple(range(part.width)))}
        )
        scale = replace(origin.objective.scale, norms=unit * model.totals.observations**0.5)
        return StandardisedProblem(
            model,
            RowLikelihood(family, model.batches(layout, rows), scale),
            unit,
            shift,
            constants[0] if constants else None,
            varies / (1.0 if standardize else unit),
            Statistics(origin.solution, origin),
        )

    @property
    def usable(self) -> Booleans:
        """The columns that may have a coefficient other than 0."""
        return (self.penalty_factor > 0) | (np.arange(len(self.unit)) == self.free)

    @property
    def start(self) -> Floats:
        """The point of the `origin`."""
        origin = self.origin.solution
        return origin.layout.transform @ origin.parameters * self.unit

    def coefficients(self, point: Floats) -> Floats:
        """The coefficients on the data's scale."""
        coefficients = point / self.unit
        coefficients[:1] -= coefficients @ self.shift
        return coefficients + 0.0  # no -0

    def evaluate(self, point: Floats) -> Evaluation:
        """The value and gradient, in one pass over the rows."""
        found, weight = self.objective.evaluate(point / self.unit, 1), self.model.totals.weight
        if not found.feasible:
            return found
        return replace(
            found, value=found.value / weight, gradient=found.gradient / self.unit / weight
        )

    def information(self, point: Floats, columns: Integers, *, fisher: bool) -> Floats:
        """The information matrix of some columns. The point must be 0 in the others."""
        objective, unit = self._restrict(columns), self.unit[columns]
        found = objective.evaluate(point[columns] / unit, 2, fisher=fisher)
        return found.information / self.model.totals.weight / unit / unit[:, None]

    def row_information(self) -> float:
        """The mean information of a row at the `start`, and so roughly that of each slope."""
        family, parameters = self.model.family, self.start / self.unit

        def total(batch: RowBatch) -> float:
            rows = family.derivatives(batch.outcome, batch.eta(parameters), 2, fisher=True)
            return float(batch.outcome.weigh(rows.information[0, 0]).sum())

        return self.objective.batches.sum(total) / self.model.totals.weight

    def _restrict(self, columns: Integers) -> RowLikelihood:
        """Restrict the objective to some of the columns."""
        if len(columns) == len(self.unit):
            return self.objective
        basis = ColumnBasis(len(self.unit), tuple(columns.tolist()))
        layout = ParameterLayout(self.model.family, {"mean": basis})

        def narrow(batch: RowBatch) -> RowBatch:
            return layout.batch(batch.rows, type(batch.matrices[0]))

        return replace(self.objective, batches=self.objective.batches.map(narrow))


def _column_moments(family: Family, rows: Rows) -> ArrayMoments:
    """The weighted moments of each column of one chunk."""
    weights, blocks = family.outcome_of(rows).weigh(1.0), rows.parts["mean"]
    weight, (mean, squares) = float(weights.sum()), np.zeros((2, blocks.width))
    if weight == 0:
        return ArrayMoments(np.full(blocks.width, weight), mean, squares)
    for numeric in blocks.numeric:
        mean[numeric.column] = centre = weights @ numeric.values / weight
        squares[numeric.column] = weights @ np.square(numeric.values - centre)
    for coded in blocks.coded:
        by_level = partial(np.bincount, coded.codes, minlength=len(coded.columns))
        shares = by_level(weights)
        if coded.values is None:
            centres = shares / shares.sum()
            inside = shares * (1 - centres) ** 2
        else:
            centres = by_level(weights * coded.values) / shares.sum()
            inside = by_level(weights * (coded.values - centres[coded.codes]) ** 2)
        own = coded.columns >= 0
        mean[coded.columns[own]] = centres[own]
        squares[coded.columns[own]] = (inside + (shares.sum() - shares) * centres**2)[own]
    return ArrayMoments(np.full(blocks.width, weight), mean, squares)


def _fit_origin(model: Model, constants: list[int]) -> Maximum:
    """Fit the constant column alone or, if there is none and that fails, the whole model."""
    try:
        return maximise(build_problem(model, {"mean": constants}))
    except ConvergenceError:
        if constants or (whole := maximise(build_problem(model))).separation:
            raise
        return whole


def _is_numeric(rows: Rows) -> Booleans:
    """Which columns are numeric, and not coded from a factor."""
    blocks = rows.parts["mean"]
    return np.isin(np.arange(blocks.width), [block.column for block in blocks.numeric])


def _shift_columns(shift: Floats, rows: Rows) -> Rows:
    """Subtract ``shift`` from the numeric columns of a chunk."""
    blocks = rows.parts["mean"]
    numeric = tuple(
        replace(block, values=block.values - shift[block.column]) if shift[block.column] else block
        for block in blocks.numeric
    )
    copied = 8 * blocks.rows * int(np.count_nonzero(shift))
    parts = {"mean": replace(blocks, numeric=numeric)}
    return replace(rows, parts=parts, owned_bytes=rows.owned_bytes + copied)
