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
from linkfit.design.model_matrix import Blocks, Coded, Numeric, Smooth, Term
from linkfit.design.smooths import KNOTS
from linkfit.display import p_clause
from linkfit.engine.matrix import Matrix
from linkfit.engine.objective import Batch
from linkfit.fitting.fit import Fit, Placed
from linkfit.formula.expressions import Applied
from linkfit.inference.diagnostics.finding import LEVEL, Finding
from linkfit.inference.diagnostics.influence import Quadratic, is_exact, residual_df

_LEAST_GAIN = 0.001  # the share of the deviance that a better form must remove


class _Curve(NamedTuple):
    """A square that could be added to a predictor: of a numeric term, or of the predictor."""

    predictor: int
    part: str
    term: Term | None


def non_linearity(quadratic: Quadratic) -> Finding:
    """Try the square of each numeric term, and of each linear predictor (Pregibon's link test)."""
    fit = quadratic.fit
    curves = list(_curves(fit))
    skipped = Finding("skipped", "The model leaves no room for a curve.")
    if not curves or is_exact(fit):
        return skipped
    extension = Extension.of(quadratic, _Squares.of(fit, curves).matrices)
    falls = extension.singly
    if np.isnan(falls).all() or not (test := extension.test([best := int(np.nanargmax(falls))])):
        return skipped
    p_value = min(test.p_value * np.count_nonzero(falls >= 0), 1.0)  # Bonferroni
    if p_value >= LEVEL or test.gain < _LEAST_GAIN:
        message = f"{_verdict(p_value, 'a curve on the link scale')} ({p_clause(p_value)})."
        return Finding("ok", message, test.gain, p_value)
    prefix, term = fit.family.predictors[curves[best].predictor].name, curves[best].term
    if term is None:
        subject = f"The linear predictor{f' of {prefix!r}' if prefix else ''} bends"
        remedy = "another link, an interaction, or a transformed predictor"
    else:
        subject = f"The effect of {f'{prefix}~' if prefix else ''}{term.label} is curved"
        smooth = f" s({term.label})," * _takes_smooth(fit, curves[best])
        remedy = f"poly({term.label}, 2),{smooth} or a transformation"
    message = (
        f"{subject} on the link scale: its square would remove about {test.gain:.1%} of the "
        f"deviance ({p_clause(p_value)}). Try {remedy}."
    )
    return Finding("problem", message, test.gain, p_value)


def proportional_odds(quadratic: Quadratic) -> Finding | None:
    """Let every threshold after the first have slopes of its own. None unless they are ordered."""
    fit = quadratic.fit
    later = range(1, len(fit.family.predictors))
    if not (fit.family.ordered and later and fit.design.parts["mean"].terms):
        return None
    extension = Extension.of(quadratic, lambda batch: dict.fromkeys(later, batch.matrices[0]))
    if not (test := extension.test(list(range(len(extension.score))))):
        return Finding("skipped", "The data cannot give each threshold slopes of its own.")
    evidence = f"score test on {test.df} degrees of freedom, {p_clause(test.p_value)}"
    if test.p_value >= LEVEL or test.gain < _LEAST_GAIN:
        message = f"{_verdict(test.p_value, 'slopes that differ by threshold')} ({evidence})."
        return Finding("ok", message, test.gain, test.p_value)
    message = (
        f"The slopes differ from one threshold to another ({evidence}), so a single set "
        "misdescribes them. Try another link, or family='multinomial'."
    )
    return Finding("problem", message, test.gain, test.p_value)


def _takes_smooth(fit: Fit, curve: _Curve) -> bool:
    """Whether s() would fit as it stands, which needs a different value for each of its knots."""

    def lowest(*values: Floats) -> Floats:
        return np.unique(np.concatenate(values))[:KNOTS]

    def of_chunk(placed: Placed) -> Floats:
        (values,) = _values(fit, [curve], placed.batch)
        return lowest(values[placed.batch.outcome.copies > 0])

    return (
        not fit.estimator.reduces_bias and len(fit.fitted_rows().reduce(of_chunk, lowest)) == KNOTS
    )


def _verdict(p_value: float, departure: str) -> str:
    if p_value >= LEVEL:
        return f"There is no clear sign of {departure}"
    return f"The rows are many enough to show {departure}, but the gain in fit would be negligible"


def _curves(fit: Fit) -> Iterator[_Curve]:
    for index, predictor in enumerate(fit.family.predictors):
        if predictor.part is None:
            continue
        part = fit.design.parts[predictor.part]
        main = [term for term in part.terms if len(term.factors) == 1]
        uses = Counter(term.variables for term in main)  # x + I(x^2) has its curve already
        straight = [
            term
            for term in main
            if len(term.columns) == uses[term.variables] == 1 and term.label not in part.factors
        ]
        yield from (_Curve(index, predictor.part, term) for term in straight)
        if len(part.terms) > (len(straight) == 1):
            yield _Curve(index, predictor.part, None)


class _Squares(NamedTuple):
    """The columns of some curves. They are centred first, or a timestamp's would be lost."""

    fit: Fit
    curves: list[_Curve]
    centres: Floats

    @staticmethod
    def of(fit: Fit, curves: list[_Curve]) -> "_Squares":
        def totals(placed: Placed) -> Floats:
            copies = placed.batch.outcome.copies
            return np.array([copies @ values for values in _values(fit, curves, placed.batch)])

        return _Squares(fit, curves, fit.fitted_rows().sum(totals) / fit.statistics.nobs)

    def matrices(self, batch: Batch) -> Mapping[int, Matrix]:
        columns: dict[int, list[Numeric]] = {}
        every = zip(self.curves, _values(self.fit, self.curves, batch), self.centres, strict=True)
        for curve, values, centre in every:
            own = columns.setdefault(curve.predictor, [])
            own.append(Numeric(len(own), (values - centre) ** 2))
        kind = type(batch.matrices[0])
        return {k: kind(Blocks(len(batch), len(own), tuple(own))) for k, own in columns.items()}


def _values(fit: Fit, curves: list[_Curve], batch: Batch) -> Iterator[Floats]:
    predictors = batch.times(fit.parameters)
    raw = {
        (name, block.column): block.values
        for name, blocks in batch.rows.parts.items()
        for block in blocks.numeric
    }
    for index, part, term in curves:
        yield predictors[index] if term is None else raw[part, term.columns.start]


Added = Callable[[Batch], Mapping[int, Matrix]]
"""Gives the extra columns of some predictors."""

_NEW = 1e-7  # the share of a column's information that must be its own, for it to be tested


class Test(NamedTuple):
    """What a group of columns would add to the fit."""

    gain: float
    """The share of the deviance that they would remove."""

    df: int
    p_value: float


@dataclass(frozen=True)
class Extension:
    """Extra columns, cleared of all that the model's own can do and scaled to unit information.

    Clearing the score as well as the information (Neyman's C(alpha) test) keeps the test valid
    at estimates that are penalised, as Firth's and a smooth's are.
    """

    quadratic: Quadratic
    added: Added

    directions: Floats
    """Each row takes the model's parameters and the extra ones to one cleared column."""

    score: Floats
    information: Floats

    @staticmethod
    def of(quadratic: Quadratic, added: Added) -> "Extension":
        """The extension of a fit by these columns."""
        sums = quadratic.fit.fitted_rows().sum(lambda placed: _sums(quadratic, added, placed))
        score, information, root = sums[0], sums[1:], quadratic.root
        own, extra = slice(len(root)), slice(len(root), None)
        inverse = np.linalg.pinv(root.T @ information[own, own] @ root, 1e-12, hermitian=True)
        explained = information[extra, own] @ root @ inverse @ root.T
        sizes = np.sqrt(np.abs(information.diagonal()[extra]))
        directions = np.hstack([-explained, np.eye(len(sizes))])
        directions /= np.where(sizes > 0, sizes, 1.0)[:, None]
        cleared = directions @ information @ directions.T
        return Extension(quadratic, added, directions, directions @ score, cleared)

    @property
    def singly(self) -> Floats:
        """The fall in deviance from each column alone; NaN if the model already spans it."""
        information = self.information.diagonal()
        return np.where(information > _NEW, self.score**2 / information, np.nan)

    def test(self, columns: Sequence[int]) -> Test | None:
        """The test of these columns together, or None if nothing is left to test them with."""
        fit = self.quadratic.fit
        values, vectors = np.linalg.eigh(self.information[np.ix_(columns, columns)])
        values, vectors = values[values > _NEW], vectors[:, values > _NEW]
        df, df_left = len(values), residual_df(fit) - len(values)
        if df == 0 or (fit.family.estimates_dispersion and df_left <= 0):
            return None
        step = vectors @ (self.score[columns] @ vectors / values)
        fall = float(step @ self.score[columns])
        if not fall > 0:
            return Test(0.0, df, 1.0)
        # The larger of the model's variance and the rows' own keeps a wrong variance, which is
        # another fault, from passing for this one.
        observed = self._observed_variance(step @ self.directions[columns], fall) / fall
        scale = np.fmax(observed, self._design_effect() if fit.errors else _scale(fit, fall, df))
        df_left = min(df_left if fit.family.estimates_dispersion else 1e9, fit.uncertainty.test_df)
        p_value = float(special.fdtrc(df, df_left, fall / scale / df))
        return Test(min(float(np.divide(fall, fit.statistics.deviance)), 1.0), df, p_value)

    def _observed_variance(self, step: Floats, fall: float) -> float:
        """The sum of the rows' squared scores along a step that has been taken, as in HC3."""

        def squares(placed: Placed) -> float:
            terms = self.quadratic.terms(placed)
            change = np.zeros_like(terms.score)
            for predictor, matrix, own in _blocks(self.added, placed.batch):
                change[predictor] += matrix.times(step[own])
            taken = terms.square(change)
            left = (change * terms.score).sum(axis=0) - taken
            scores = left / np.maximum(1 - taken / fall, 0.01)
            return float(placed.batch.outcome.copies @ scores**2)

        return self.quadratic.fit.fitted_rows().sum(squares)

    def _design_effect(self) -> float:
        """The most by which robust or survey errors inflate a coefficient's variance."""
        fit = self.quadratic.fit
        combinations = fit.coefficients.combinations[fit.coefficients.finite]
        robust, plain = (
            np.sum((combinations @ root) ** 2, axis=1)
            for root in (fit.uncertainty.root, self.quadratic.root)
        )
        return float(np.fmax.reduce(robust / plain, initial=0.0))


def _scale(fit: Fit, fall: float, df: int) -> float:
    """The dispersion once the deviance has fallen. A fixed one is raised if it is plainly wrong."""
    statistics, left = fit.statistics, residual_df(fit) - df
    if fit.family.estimates_dispersion:
        return (statistics.pearson - fall) / left
    misfit = np.minimum(statistics.pearson, statistics.deviance) - fall
    return float(np.fmax(misfit / max(left, 1), 1.0))


def _blocks(added: Added, batch: Batch) -> list[tuple[int, Matrix, slice]]:
    """The model's matrices and then the extra ones, each with its predictor and parameters."""
    matrices = [*enumerate(batch.matrices), *added(batch).items()]
    ends = pairwise(accumulate((matrix.blocks.width for _, matrix in matrices), initial=0))
    return [(*pair, slice(*end)) for pair, end in zip(matrices, ends, strict=True)]


def _sums(quadratic: Quadratic, added: Added, placed: Placed) -> Floats:
    """The score of the extended model, above its information."""
    terms, copies = quadratic.terms(placed), placed.batch.outcome.copies
    blocks = _blocks(added, placed.batch)
    score = np.concatenate([m.transpose_times(copies * terms.score[k]) for k, m, _ in blocks])
    information = np.zeros((len(score), len(score)))
    for (j, left, rows), (k, right, columns) in combinations_with_replacement(blocks, 2):
        if (weights := terms.information.get((min(j, k), max(j, k)))) is not None:
            block = left.cross(copies * weights, right)
            information[rows, columns], information[columns, rows] = block, block.T
    return np.vstack([score, information])


_LEAST_GAIN_FROM_KNOTS = (
    0.005  # the share of the deviance that finer knots must remove, beyond chance
)
_SPLITS = 2, 4, 8, 16  # pieces into which each gap between knots is cut
_ROWS_PER_KNOT = 4
_MOST_COLUMNS = 1_000


def too_few_knots(quadratic: Quadratic) -> Finding | None:
    """Try each smooth with its knots 2, 4, 8 and 16 times as close. None if there is no smooth."""
    fit = quadratic.fit
    if not (smooths := list(_Finer.all_of(fit))):
        return None
    found: list[tuple[Test, float, _Finer, int]] = []
    for finer in () if is_exact(fit) else (each for each in smooths if each.sizes):
        extension = Extension.of(quadratic, finer.matrices)
        for size, columns in zip(finer.sizes, finer.columns, strict=True):
            if test := extension.test(columns):
                found.append((test, test.gain - test.df / residual_df(fit), finer, size))
    if not found:
        return Finding("skipped", "The rows are too few, or the knots too many, to try more.")
    material = [each for each in found if each[1] >= _LEAST_GAIN_FROM_KNOTS]
    test, gain, finer, size = min(material or found, key=lambda each: (each[0].p_value, -each[1]))
    p_value = min(test.p_value * len(found), 1.0)  # Bonferroni
    if p_value >= LEVEL or not material:
        message = (
            f"There is no clear sign that a smooth needs a larger k ({p_clause(p_value)})."
            if p_value >= LEVEL
            else "The rows are many enough to show that a larger k would fit better, but the gain "
            f"would be negligible ({p_clause(p_value)})."
        )
        return Finding("ok", message, max(gain, 0.0), p_value)
    prefix = fit.family.predictors[finer.predictor].name
    message = (
        f"{f'{prefix}~' if prefix else ''}{finer.term.label} has too few knots to follow the data: "
        f"more would remove about {gain:.1%} of the deviance ({p_clause(p_value)}). Raise k from "
        f"{len(finer.knots)} to about {size}, or to the number of distinct values if that is less."
    )
    return Finding("problem", message, gain, p_value)


@dataclass(frozen=True)
class _Finer:
    """Piecewise linear curves in a smooth's variable, at each of several numbers of knots."""

    predictor: int
    part: str
    term: Term
    smooth: Smooth

    knots: Floats
    """The smooth's own, as values of its straight column."""

    constant: float
    """The value of its constant column, which it has only if a number multiplies it."""

    sizes: list[int]

    @staticmethod
    def all_of(fit: Fit) -> Iterator["_Finer"]:
        for index, predictor in enumerate(fit.family.predictors):
            for term in fit.design.parts[predictor.part].terms if predictor.part else ():
                if predictor.part and (smooth := term.smooth):
                    spline = fit.design.inputs.expressions[term.factors[0]]
                    assert isinstance(spline, Applied)
                    values = np.array(spline.settings["values"])
                    knots, curves = values[smooth.roughness.count(0) - 1], len(smooth.suffixes)
                    room = min(residual_df(fit) / _ROWS_PER_KNOT, _MOST_COLUMNS / 2) / curves
                    sizes = [split * (len(knots) - 1) + 1 for split in _SPLITS]
                    sizes = [s for s in sizes if s <= min(room, limits.SPLINE_COLUMNS)]
                    yield _Finer(index, predictor.part, term, smooth, knots, values[0, 0], sizes)

    @property
    def columns(self) -> list[range]:
        """The columns for each of the `sizes`."""
        widths = (size * len(self.smooth.suffixes) for size in self.sizes)
        return [range(*ends) for ends in pairwise(accumulate(widths, initial=0))]

    def matrices(self, batch: Batch) -> Mapping[int, Matrix]:
        """Each row is between two knots, and has a share in the column of each."""
        line, curve, multiplier = self._read(batch.rows.parts[self.part])
        place, coded = np.interp(line, self.knots, np.linspace(0, 1, len(self.knots))), []
        for size, columns in zip(self.sizes, self.columns, strict=True):
            left = np.minimum(place * (size - 1), size - 2).astype(np.intp)
            share = place * (size - 1) - left
            for step, values in enumerate([1 - share, share]):
                codes = curve * size + left + step
                coded.append(Coded(np.array(columns), codes, values * multiplier))
        blocks = Blocks(len(batch), self.columns[-1].stop, (), tuple(coded))
        return {self.predictor: type(batch.matrices[0])(blocks)}

    def _read(self, blocks: Blocks) -> tuple[Floats, Integers, Floats]:
        """Each row's value of the straight column, its curve, and what multiplies that."""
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
