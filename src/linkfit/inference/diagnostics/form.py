"""Score tests of a model's form: linearity, proportional odds, and the size of a smooth's basis."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, combinations_with_replacement, pairwise
from typing import NamedTuple

import numpy as np
from scipy import special

from linkfit import limits
from linkfit.arrays import Floats, Integers
from linkfit.design.model_matrix import CodedBlock, MatrixBlocks, NumericBlock, Smooth, Term
from linkfit.design.smooths import KNOTS
from linkfit.display import p_clause
from linkfit.engine.matrix import Matrix
from linkfit.engine.objective import RowBatch
from linkfit.fitting.fit import Fit, PredictionRows
from linkfit.formula.expressions import Transform
from linkfit.inference.diagnostics.finding import LEVEL, CheckResult, explain_pass
from linkfit.inference.diagnostics.influence import QuadraticApproximation, is_exact, residual_df

_LEAST_GAIN = 0.001  # the share of the deviance that a better form must remove


_LEAST_GAIN_FROM_KNOTS = 0.005  # the same for more knots, beyond what chance would remove
_SPLITS = 2, 4, 8, 16  # pieces into which each gap between knots is cut
_ROWS_PER_KNOT = 4
_MOST_COLUMNS = 1_000
_MIN_NEW_INFORMATION = (
    1e-7  # the share of a column's information that must be its own, for it to be tested
)


NO_SQUARES = CheckResult(
    "skipped", "The model has no linear term to which a square could be added, or it fits exactly."
)


class SquaredTerm(NamedTuple):
    """A candidate square: of a numeric term or, if `term` is None, of the linear predictor."""

    predictor: int
    part: str
    term: Term | None


def check_linearity(approximation: QuadraticApproximation) -> CheckResult:
    """Score-test the square of each numeric term and linear predictor (Pregibon's link test)."""
    fit = approximation.fit
    curves = list(candidate_squares(fit))
    if not curves or is_exact(fit):
        return NO_SQUARES
    score_test = _ScoreTest.of(approximation, Squares.of(fit, curves).matrices)
    drops = score_test.deviance_drops
    if np.isnan(drops).all() or not (test := score_test.test([best := int(np.nanargmax(drops))])):
        return NO_SQUARES
    p_value = min(test.p_value * np.count_nonzero(drops >= 0), 1.0)  # Bonferroni
    return judge_square(fit, curves[best], test.gain, p_value)


def judge_square(fit: Fit, curve: SquaredTerm, gain: float, p_value: float) -> CheckResult:
    """The finding on the best square, given the share of the deviance that it would remove."""
    whole = "the unexplained variation" if fit.random else "the deviance"
    if p_value >= LEVEL or gain < _LEAST_GAIN:
        return _report_pass("The best squared term", gain, p_value, _LEAST_GAIN, whole)
    prefix, term = fit.family.predictors[curve.predictor].name, curve.term
    if term is None:
        subject = f"The linear predictor{f' of {prefix!r}' if prefix else ''} bends"
        remedy = "another link, an interaction, or a transformed predictor"
    else:
        subject = f"The effect of {f'{prefix}~' if prefix else ''}{term.label} is curved"
        smooth = f" s({term.label})," * _takes_smooth(fit, curve)
        remedy = f"poly({term.label}, 2),{smooth} or a transformation"
    message = (
        f"{subject} on the link scale: its square would remove about {gain:.1%} of "
        f"{whole} ({p_clause(p_value)}). Try {remedy}."
    )
    return CheckResult("problem", message, gain, p_value)


def check_proportional_odds(approximation: QuadraticApproximation) -> CheckResult | None:
    """Score-test separate slopes at each threshold. None unless the model is ordinal."""
    fit = approximation.fit
    later = range(1, len(fit.family.predictors))
    if not (fit.family.ordered and later and fit.design.parts["mean"].terms):
        return None
    score_test = _ScoreTest.of(approximation, lambda batch: dict.fromkeys(later, batch.matrices[0]))
    if not (test := score_test.test(list(range(len(score_test.score))))):
        return CheckResult("skipped", "The data cannot give each threshold slopes of its own.")
    evidence = f"score test on {test.df} degrees of freedom, {p_clause(test.p_value)}"
    if test.p_value >= LEVEL or test.gain < _LEAST_GAIN:
        change = f"Separate slopes at each threshold (a score test on {test.df} degrees of freedom)"
        return _report_pass(change, test.gain, test.p_value, _LEAST_GAIN)
    remedy = "more terms" if fit.random else "family='multinomial'"
    message = (
        f"The slopes differ from one threshold to another ({evidence}), so a single set "
        f"misdescribes them. Try another link, or {remedy}."
    )
    return CheckResult("problem", message, test.gain, test.p_value)


def check_knots(approximation: QuadraticApproximation) -> CheckResult | None:
    """Try each smooth with its knots 2, 4, 8 and 16 times as close. None if there is no smooth."""
    fit = approximation.fit
    if not (smooths := list(_FinerBasis.all_of(fit))):
        return None
    found: list[tuple[_ScoreTestResult, float, _FinerBasis, int]] = []
    for finer in () if is_exact(fit) else (each for each in smooths if each.sizes):
        score_test = _ScoreTest.of(approximation, finer.matrices)
        for size, columns in zip(finer.sizes, finer.columns, strict=True):
            if test := score_test.test(columns):
                found.append((test, test.gain - test.df / residual_df(fit), finer, size))
    if not found:
        return CheckResult("skipped", "The rows are too few, or the knots too many, to try more.")
    material = [each for each in found if each[1] >= _LEAST_GAIN_FROM_KNOTS]
    test, gain, finer, size = min(material or found, key=lambda each: (each[0].p_value, -each[1]))
    p_value = min(test.p_value * len(found), 1.0)  # Bonferroni
    if p_value >= LEVEL or not material:
        return _report_pass("A larger k", max(gain, 0.0), p_value, _LEAST_GAIN_FROM_KNOTS)
    prefix = fit.family.predictors[finer.predictor].name
    message = (
        f"{f'{prefix}~' if prefix else ''}{finer.term.label} has too few knots to follow the data: "
        f"more would remove about {gain:.1%} of the deviance ({p_clause(p_value)}). Raise k from "
        f"{len(finer.knots)} to about {size}, or to the number of distinct values if that is less."
    )
    return CheckResult("problem", message, gain, p_value)


def _report_pass(
    change: str, gain: float, p_value: float, least_gain: float, whole: str = "the deviance"
) -> CheckResult:
    """The finding that a change to the model is not needed, with the reason."""
    share = f"{gain:.2%}" if gain >= 1e-4 else "under 0.01%"
    reason = explain_pass(p_value, f"{least_gain:.1%}")
    return CheckResult("ok", f"{change} would remove {share} of {whole}. {reason}", gain, p_value)


def _takes_smooth(fit: Fit, curve: SquaredTerm) -> bool:
    """Whether to suggest s(), which needs as many distinct values as its default knots."""

    def lowest(*values: Floats) -> Floats:
        return np.unique(np.concatenate(values))[:KNOTS]

    def of_chunk(rows: PredictionRows) -> Floats:
        (values,) = _values(fit, [curve], rows.batch)
        return lowest(values[rows.batch.outcome.copies > 0])

    return (
        not fit.estimator.reduces_bias and len(fit.fitted_rows().reduce(of_chunk, lowest)) == KNOTS
    )


def candidate_squares(fit: Fit) -> Iterator[SquaredTerm]:
    """Each numeric term that has no curve already, and each linear predictor of several terms."""
    for index, predictor in enumerate(fit.family.predictors):
        if predictor.part is None:
            continue
        part = fit.design.parts[predictor.part]
        main = [term for term in part.terms if len(term.factors) == 1]
        uses = Counter(term.variables for term in main)  # x + I(x^2) has its curve already
        linear = [
            term
            for term in main
            if len(term.columns) == uses[term.variables] == 1 and term.label not in part.factors
        ]
        yield from (SquaredTerm(index, predictor.part, term) for term in linear)
        if len(part.terms) > (len(linear) == 1):
            yield SquaredTerm(index, predictor.part, None)


class Squares(NamedTuple):
    """The columns of the squared terms, centred first so that a timestamp keeps its precision."""

    fit: Fit
    curves: list[SquaredTerm]
    centres: Floats

    @staticmethod
    def of(fit: Fit, curves: list[SquaredTerm]) -> "Squares":
        def totals(rows: PredictionRows) -> Floats:
            copies = rows.batch.outcome.copies
            return np.array([copies @ values for values in _values(fit, curves, rows.batch)])

        return Squares(fit, curves, fit.fitted_rows().sum(totals) / fit.statistics.nobs)

    def columns(self, batch: RowBatch) -> list[Floats]:
        values = _values(self.fit, self.curves, batch)
        return [(each - centre) ** 2 for each, centre in zip(values, self.centres, strict=True)]

    def matrices(self, batch: RowBatch) -> Mapping[int, Matrix]:
        columns: dict[int, list[NumericBlock]] = {}
        for curve, values in zip(self.curves, self.columns(batch), strict=True):
            own = columns.setdefault(curve.predictor, [])
            own.append(NumericBlock(len(own), values))
        kind = type(batch.matrices[0])
        return {
            k: kind(MatrixBlocks(len(batch), len(own), tuple(own))) for k, own in columns.items()
        }


def _values(fit: Fit, curves: list[SquaredTerm], batch: RowBatch) -> Iterator[Floats]:
    predictors = batch.times(fit.parameters)
    raw = {
        (name, block.column): block.values
        for name, blocks in batch.rows.parts.items()
        for block in blocks.numeric
    }
    for index, part, term in curves:
        yield predictors[index] if term is None else raw[part, term.columns.start]


_AddedColumns = Callable[[RowBatch], Mapping[int, Matrix]]
"""A function from a chunk to the added columns, by the index of their linear predictor."""


class _ScoreTestResult(NamedTuple):
    """The result of a score test for a group of added columns."""

    gain: float
    """The share of the deviance that they would remove."""

    df: int
    p_value: float


@dataclass(frozen=True)
class _ScoreTest:
    """Score tests for added columns, made orthogonal to the model's and scaled to unit information.

    Projecting the score as well as the information (Neyman's C(alpha) test) keeps the test valid at
    penalised estimates, such as Firth's and a smooth's.
    """

    approximation: QuadraticApproximation
    added: _AddedColumns

    directions: Floats
    """One row for each orthogonalised column: its weights on the model's and the added columns."""

    score: Floats
    information: Floats

    @staticmethod
    def of(approximation: QuadraticApproximation, added: _AddedColumns) -> "_ScoreTest":
        """Compute the score and information of the added columns, in one pass."""
        sums = approximation.fit.fitted_rows().sum(lambda rows: _sums(approximation, added, rows))
        score, information, root = sums[0], sums[1:], approximation.root
        own, extra = slice(len(root)), slice(len(root), None)
        inverse = np.linalg.pinv(root.T @ information[own, own] @ root, 1e-12, hermitian=True)
        explained = information[extra, own] @ root @ inverse @ root.T
        sizes = np.sqrt(np.abs(information.diagonal()[extra]))
        directions = np.hstack([-explained, np.eye(len(sizes))])
        directions /= np.where(sizes > 0, sizes, 1.0)[:, None]
        orthogonal = directions @ information @ directions.T
        return _ScoreTest(approximation, added, directions, directions @ score, orthogonal)

    @property
    def deviance_drops(self) -> Floats:
        """The drop in deviance from each column alone; NaN if the model already spans it."""
        information = self.information.diagonal()
        return np.where(information > _MIN_NEW_INFORMATION, self.score**2 / information, np.nan)

    def test(self, columns: Sequence[int]) -> _ScoreTestResult | None:
        """Test these columns jointly. None if there are no degrees of freedom for the test."""
        fit = self.approximation.fit
        values, vectors = np.linalg.eigh(self.information[np.ix_(columns, columns)])
        values, vectors = (
            values[values > _MIN_NEW_INFORMATION],
            vectors[:, values > _MIN_NEW_INFORMATION],
        )
        df, df_left = len(values), residual_df(fit) - len(values)
        if df == 0 or (fit.family.estimates_dispersion and df_left <= 0):
            return None
        step = vectors @ (self.score[columns] @ vectors / values)
        drop = float(step @ self.score[columns])
        if not drop > 0:
            return _ScoreTestResult(0.0, df, 1.0)
        # Using the larger of the model-based and sandwich variances keeps a misspecified
        # variance from being mistaken for a misspecified mean.
        observed = self._observed_variance(step @ self.directions[columns], drop) / drop
        scale = np.fmax(observed, self._design_effect() if fit.errors else _scale(fit, drop, df))
        df_left = min(df_left if fit.family.estimates_dispersion else 1e9, fit.uncertainty.test_df)
        p_value = float(special.fdtrc(df, df_left, drop / scale / df))
        return _ScoreTestResult(
            min(float(np.divide(drop, fit.statistics.deviance)), 1.0), df, p_value
        )

    def _observed_variance(self, step: Floats, drop: float) -> float:
        """The sandwich variance of the score along ``step``, once taken, adjusted as in HC3."""

        def squares(rows: PredictionRows) -> float:
            terms = self.approximation.terms(rows)
            change = np.zeros_like(terms.score)
            for predictor, matrix, own in _blocks(self.added, rows.batch):
                change[predictor] += matrix.times(step[own])
            taken = terms.square(change)
            left = (change * terms.score).sum(axis=0) - taken
            scores = left / np.maximum(1 - taken / drop, 0.01)
            return float(rows.batch.outcome.copies @ scores**2)

        return self.approximation.fit.fitted_rows().sum(squares)

    def _design_effect(self) -> float:
        """The largest ratio of a coefficient's robust or survey variance to its model-based one."""
        fit = self.approximation.fit
        combinations = fit.coefficients.combinations[fit.coefficients.finite]
        robust, plain = (
            np.sum((combinations @ root) ** 2, axis=1)
            for root in (fit.uncertainty.root, self.approximation.root)
        )
        return float(np.fmax.reduce(robust / plain, initial=0.0))


def _scale(fit: Fit, drop: float, df: int) -> float:
    """The dispersion after a drop in deviance. A fixed one is raised if clearly too low."""
    statistics, left = fit.statistics, residual_df(fit) - df
    if fit.family.estimates_dispersion:
        return (statistics.pearson - drop) / left
    misfit = np.minimum(statistics.pearson, statistics.deviance) - drop
    return float(np.fmax(misfit / max(left, 1), 1.0))


def _blocks(added: _AddedColumns, batch: RowBatch) -> list[tuple[int, Matrix, slice]]:
    """The model's matrices and then the extra ones, each with its predictor and parameters."""
    matrices = [*enumerate(batch.matrices), *added(batch).items()]
    ends = pairwise(accumulate((matrix.blocks.width for _, matrix in matrices), initial=0))
    return [(*pair, slice(*end)) for pair, end in zip(matrices, ends, strict=True)]


def _sums(
    approximation: QuadraticApproximation, added: _AddedColumns, chunk: PredictionRows
) -> Floats:
    """One chunk's score for the extended model, stacked on its information matrix."""
    terms, copies = approximation.terms(chunk), chunk.batch.outcome.copies
    blocks = _blocks(added, chunk.batch)
    score = np.concatenate([m.transpose_times(copies * terms.score[k]) for k, m, _ in blocks])
    information = np.zeros((len(score), len(score)))
    for (j, left, rows), (k, right, columns) in combinations_with_replacement(blocks, 2):
        if (weights := terms.information.get((min(j, k), max(j, k)))) is not None:
            block = left.cross(copies * weights, right)
            information[rows, columns], information[columns, rows] = block, block.T
    return np.vstack([score, information])


@dataclass(frozen=True)
class _FinerBasis:
    """Piecewise linear bases in a smooth's variable, with several larger numbers of knots."""

    predictor: int
    part: str
    term: Term
    smooth: Smooth

    knots: Floats
    """The smooth's own knots, as values of its linear column."""

    constant: float
    """The value of its constant column, which it has only if a number multiplies it."""

    sizes: list[int]

    @staticmethod
    def all_of(fit: Fit) -> Iterator["_FinerBasis"]:
        for index, predictor in enumerate(fit.family.predictors):
            for term in fit.design.parts[predictor.part].terms if predictor.part else ():
                if predictor.part and (smooth := term.smooth):
                    spline = fit.design.inputs.expressions[term.factors[0]]
                    assert isinstance(spline, Transform)
                    values = np.array(spline.settings["values"])
                    knots, curves = values[smooth.roughness.count(0) - 1], len(smooth.suffixes)
                    room = min(residual_df(fit) / _ROWS_PER_KNOT, _MOST_COLUMNS / 2) / curves
                    sizes = [split * (len(knots) - 1) + 1 for split in _SPLITS]
                    sizes = [s for s in sizes if s <= min(room, limits.SPLINE_COLUMNS)]
                    yield _FinerBasis(
                        index, predictor.part, term, smooth, knots, values[0, 0], sizes
                    )

    @property
    def columns(self) -> list[range]:
        """The columns for each of the `sizes`."""
        widths = (size * len(self.smooth.suffixes) for size in self.sizes)
        return [range(*ends) for ends in pairwise(accumulate(widths, initial=0))]

    def matrices(self, batch: RowBatch) -> Mapping[int, Matrix]:
        """Build the bases: each row has interpolation weights on the two knots around it."""
        line, curve, multiplier = self._read(batch.rows.parts[self.part])
        place, coded = np.interp(line, self.knots, np.linspace(0, 1, len(self.knots))), []
        for size, columns in zip(self.sizes, self.columns, strict=True):
            left = np.minimum(place * (size - 1), size - 2).astype(np.intp)
            share = place * (size - 1) - left
            for step, values in enumerate([1 - share, share]):
                codes = curve * size + left + step
                coded.append(CodedBlock(np.array(columns), codes, values * multiplier))
        blocks = MatrixBlocks(len(batch), self.columns[-1].stop, (), tuple(coded))
        return {self.predictor: type(batch.matrices[0])(blocks)}

    def _read(self, blocks: MatrixBlocks) -> tuple[Floats, Integers, Floats]:
        """Each row's value of the linear column, its curve, and its ``by`` multiplier."""
        start, width = self.term.columns.start, len(self.smooth.roughness)
        if self.smooth.levels:
            (block,) = (each for each in blocks.coded if start in each.columns)
            assert block.values is not None
            column = block.columns[block.codes]
            return block.values, np.maximum(column - start, 0) // width, (column >= 0).astype(float)
        values = {each.column: each.values for each in blocks.numeric}
        first = np.zeros(blocks.rows, dtype=np.intp)
        if self.smooth.by is None:
            return values[start], first, np.ones(blocks.rows)
        by = values[start] / self.constant
        return values[start + 1] / np.where(by == 0, 1, by), first, by
