"""What comparing models needs: the same rows, nesting, and constrained maxima of the likelihood.

Nesting is decided by regressing the smaller model's columns, and the difference of the offsets, on
the larger model's columns. The working columns are used, which are well conditioned even for a
predictor such as a timestamp.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from linkfit.arrays import Booleans, Floats
from linkfit.data.source import Source
from linkfit.data.table import TableChunk, row_labels, row_name
from linkfit.design.model_matrix import Rows
from linkfit.design.rows import combine_rows, concatenate_rows
from linkfit.engine.linalg import factorise
from linkfit.engine.matrix import Matrix
from linkfit.engine.optimize import Status, covariance_factor, newton
from linkfit.engine.rank import ALIASED, ColumnBasis
from linkfit.errors import ConvergenceError, NotApplicableError, counted, listing
from linkfit.fitting.fit import Fit
from linkfit.fitting.model import Model
from linkfit.fitting.problem import Problem, WorkingModel
from linkfit.fitting.reml import nuisance_indices
from linkfit.fitting.separation.limit import generic_direction
from linkfit.formula.parser import quote_name
from linkfit.inference.absorbed.nesting import regress_within
from linkfit.messages import in_python, mention

USE_COMPARE = f"{in_python('lf.compare')} ranks models by AIC and BIC, and needs no nesting."
_SOLVER_TOLERANCE = 1e-9  # the share of a column that rounding in the normal equations may leave


_ROW_ID = "(row id)"


@dataclass(frozen=True)
class Embedding:
    """The map ``matrix @ parameters + shift`` from a model's parameters to a larger one's."""

    matrix: Floats
    shift: Floats

    def constraints(self, norms: Floats) -> Floats:
        """The combinations of the larger model's parameters that the smaller one fixes."""
        orthogonal = np.linalg.qr(self.matrix * norms[:, None], mode="complete").Q
        return orthogonal[:, self.matrix.shape[1] :].T * norms


def is_nested(small: WorkingModel, large: WorkingModel) -> bool:
    """Whether, in each formula, the larger model's columns span the smaller model's."""
    if small.model.design.absorbed or large.model.design.absorbed:
        return _regress_within(small, large) is not None
    return all(_SpanRegression.of(small, large, part).is_exact() for part in small.layout.bases)


def embedding(small: WorkingModel, large: WorkingModel) -> Embedding:
    """Map the parameters of a nested model of the same family to those of the larger model."""
    if large.model.design.absorbed:
        solved = {"mean": cast(Floats, _regress_within(small, large))}
    else:
        solved = {p: _SpanRegression.of(small, large, p).solution for p in small.layout.bases}
    constant = np.array([[1.0, 0.0]])
    blocks = [constant if p.part is None else solved[p.part] for p in small.model.family.predictors]
    matrix = block_diag(*(block[:, :-1] for block in blocks))
    return Embedding(matrix, np.concatenate([block[:, -1] for block in blocks]))


def _regress_within(small: WorkingModel, large: WorkingModel) -> Floats | None:
    pairs = paired_rows(small.model, large.model).each(lambda pair: pair)
    return regress_within(small, large, *map(concatenate_rows, zip(*pairs, strict=True)))


@dataclass(frozen=True)
class _MatrixPair:
    """One formula's model matrix in each of two models, for the same chunk of rows."""

    small: Matrix
    large: Matrix
    weights: Floats

    @property
    def offsets(self) -> Floats:
        """The smaller model's offset, and the larger's."""
        given = self.small.blocks.offset, self.large.blocks.offset
        return np.array([np.zeros_like(self.weights) if each is None else each for each in given])

    def moments(self) -> list[Floats]:
        """The Gram matrices, right-hand sides and squared offsets for a `_SpanRegression`."""
        small, large, weights = self.small, self.large, self.weights
        gap = large.transpose_times(weights * np.subtract(*self.offsets))
        targets = np.column_stack([large.cross(weights, small), gap])
        grams = [matrix.cross(weights, matrix) for matrix in (small, large)]
        return [*grams, targets, self.offsets**2 @ weights]


@dataclass(frozen=True)
class _SpanRegression:
    """The regression of the smaller model's columns, then its offset, on the larger model's."""

    chunks: Source[_MatrixPair]
    solution: Floats

    tolerance: Floats
    """For each column, the residual norm that rounding can explain, as for aliasing."""

    @staticmethod
    def of(small: WorkingModel, large: WorkingModel, part: str) -> "_SpanRegression":
        inner, outer = small.layout.bases[part], large.layout.bases[part]
        kind = large.model.matrix_kind()

        def chunk(pair: tuple[Rows, Rows]) -> _MatrixPair:
            return _MatrixPair(
                inner.apply(pair[1].parts[part], kind),
                outer.apply(pair[0].parts[part], kind),
                large.model.family.outcome_of(pair[0]).weigh(1.0),
            )

        chunks = paired_rows(large.model, small.model).map(chunk)
        inner_gram, gram, targets, offsets = chunks.reduce(
            _MatrixPair.moments, lambda left, right: list(map(np.add, left, right))
        )
        factor = factorise(gram)
        solution = np.column_stack([factor.solve(target) for target in targets.T])
        own = _raw_norms(inner, inner_gram) @ np.abs(inner.transform)
        used = _raw_norms(outer, gram) @ np.abs(outer.transform @ solution)
        solved = np.sqrt(gram.diagonal()) @ np.abs(solution)
        tolerance = (
            ALIASED * (np.append(own, np.sqrt(offsets).sum()) + used) + _SOLVER_TOLERANCE * solved
        )
        return _SpanRegression(chunks, solution, tolerance)

    def is_exact(self) -> bool:
        """Whether every residual is zero, up to rounding.

        One generic linear combination of the columns decides that for them all. Each column is
        divided by its own tolerance, so that a noisy column cannot hide a real residual.
        """
        tolerance, shares = self.tolerance, generic_direction(len(self.tolerance))
        mixture = np.divide(shares, tolerance, out=np.zeros_like(tolerance), where=tolerance > 0)
        explained = self.solution @ mixture

        def squares(chunk: _MatrixPair) -> float:
            target = chunk.small.times(mixture[:-1]) + mixture[-1] * np.subtract(*chunk.offsets)
            return float(chunk.weights @ (target - chunk.large.times(explained)) ** 2)

        return bool(self.chunks.sum(squares) ** 0.5 <= np.abs(shares).sum())


def _raw_norms(basis: ColumnBasis, gram: Floats) -> Floats:
    """The length of each raw column that is kept, from the Gram matrix of the working ones."""
    kept, norms = list(basis.kept), np.zeros(basis.width)
    raw = np.linalg.inv(basis.transform[kept])
    norms[kept] = np.sqrt(np.abs((gram @ raw * raw).sum(axis=0)))
    return norms


class _OutcomeDifference(NamedTuple):
    """The first place where two models' outcomes differ."""

    role: str
    position: int
    one: float
    other: float


def check_same_rows(fits: Sequence[Fit]) -> None:
    """Refuse fits unless their rows, responses and weights are the same, in the same order."""
    sets = {tuple(frozenset(each.keys) for each in fit.design.absorbed) for fit in fits}
    conditional = [fit.estimator.is_conditional for fit in fits]
    if any(conditional) and (len(sets) > 1 or not all(conditional)):
        raise NotApplicableError(
            "A conditional likelihood is of the outcomes given each set's total, so it compares "
            "only with another of the same sets. Give every model the same method and bar."
        )
    first, *others = (fit.model for fit in fits)
    size = _count_weighted_rows(first) if others else 0
    for place, second in enumerate(others, 2):
        if (count := _count_weighted_rows(second)) != size:
            found = f"they were fitted to {size:,} and {counted(count, 'row')}."
            problem: str | None = f"{found} {_remedy(first, second)}"
        else:
            problem = _mismatch(first, second, size)
        if problem:
            raise NotApplicableError(f"Models 1 and {place} cannot be compared: {problem}")


def _mismatch(first: Model, second: Model, size: int) -> str | None:
    """Describe how two models' rows or outcomes differ, or return None if they do not.

    Rows match if they have the same positions and labels, as after recoding a column; or else the
    same predictors, as after dropping incomplete rows.
    """
    same, difference = _compare_rows(first, second, _row_identity)
    if not (same or _same_predictors(first, second)):
        order = "in one order" if first.data.in_memory else "in each chunk"
        found = f"each was fitted to {counted(size, 'row')}, but not the same ones {order}."
        return f"{found} {_remedy(first, second)}"
    return _describe_difference(first, second, difference) if difference else None


def _same_predictors(first: Model, second: Model) -> bool:
    read = shared = list({**first.design.variables, **second.design.variables})
    for model in first, second:
        present = model.data.ask(lambda table: {name for name in read if name in table})
        shared = [name for name in shared if name in present]
    if read and not shared:
        return False
    return _compare_rows(
        first, second, lambda table: table.to_pandas(shared).assign(**{_ROW_ID: 0})
    )[0]


def _remedy(first: Model, second: Model) -> str:
    designs = first.design, second.design
    incomplete = [{name for name, count in design.missing.items() if count} for design in designs]
    if incomplete[0] == incomplete[1] and any(design.absorbed for design in designs):
        return (
            "Absorbed effects drop the rows that they fit perfectly. Fit all the models to the "
            "rows that the largest one uses, as in data.loc[m.fitted.index]."
        )
    if incomplete[0] == incomplete[1]:
        return "Fit them to the same table, with the same weights."
    causes = sorted(incomplete[0] ^ incomplete[1])
    lacking = listing(causes, conjunction="or")
    remedy = f"Only one drops the rows that lack {lacking}. Fit all to the complete rows"
    if not all(any(name in design.variables for design in designs) for name in causes):
        return f"{remedy}."
    if first.data.in_memory or first.data.on_cluster:
        return f"{remedy}, as in data.dropna(subset={causes!r})."
    complete = " & ".join(f"!is.na({quote_name(name)})" for name in causes)
    return f"{remedy}, as with {mention('subset', complete)}."


def _row_identity(table: TableChunk) -> pd.DataFrame:
    """Each row's label and position, which identify it."""
    labels = pd.util.hash_pandas_object(table.index).to_numpy()
    return pd.DataFrame({"label": labels, "position": table.start + np.arange(table.rows)})


def _compare_rows(
    first: Model, second: Model, identify: Callable[[TableChunk], pd.DataFrame]
) -> tuple[bool, _OutcomeDifference | None]:
    """Find in one pass whether two models' rows match, and how their outcomes differ."""

    def with_ids(model: Model) -> Source[Rows]:
        def add_ids(table: TableChunk) -> Rows:
            rows = model.design.rows(table)
            hashes = pd.util.hash_pandas_object(identify(table), index=False).to_numpy()
            own = hashes[rows.places - table.start].astype(np.float64)
            return replace(rows, extras={**rows.extras, _ROW_ID: own})

        return _weighted_rows(model, model.data.map(add_ids))

    def compare(pair: tuple[Rows, Rows]) -> tuple[bool, _OutcomeDifference | None]:
        if len(pair[0].positions) != len(pair[1].positions):
            return False, None
        same = bool((pair[0].extras[_ROW_ID] == pair[1].extras[_ROW_ID]).all())
        ours, theirs = _outcome_columns(first, pair[0]), _outcome_columns(second, pair[1])
        for role in ours:
            one, other, places = np.broadcast_arrays(ours[role], theirs[role], pair[0].places)
            # A proportion that the user worked out may differ from ours in its last digit.
            if (differs := ~np.isclose(one, other, rtol=1e-14, atol=0)).any():
                row = differs.argmax()
                return same, _OutcomeDifference(role, int(places[row]), one[row], other[row])
        return same, None

    pairs = _pair_chunks(with_ids(first), with_ids(second))
    return pairs.reduce(compare, lambda left, right: (left[0] and right[0], left[1] or right[1]))


def _describe_difference(first: Model, second: Model, difference: _OutcomeDifference) -> str:
    role, position, one, other = difference
    where = row_name(row_labels(first.data, [position])[0])
    problem = f"their {role} differ (first in {where}: {one:.10g} and {other:.10g})."
    labels = first.design.response.label, second.design.response.label
    if role == "responses" and labels[0] != labels[1]:
        return (
            f"{problem} A likelihood for {labels[0]!r} says nothing of one for {labels[1]!r}. "
            "Keep one response, and change the family or the link instead."
        )
    return f"{problem} Fit them to the same table, with the same {role}."


def _outcome_columns(model: Model, rows: Rows) -> dict[str, Floats | float]:
    outcome = model.family.outcome_of(rows)
    return {
        "responses": outcome.y,
        "weights": outcome.precision,
        "trials": outcome.precision if outcome.trials is None else outcome.trials,
        "frequencies": outcome.copies,
        "events": rows.extras.get("event", 1.0),
    }


def _weighted_rows(model: Model, rows: Source[Rows] | None = None) -> Source[Rows]:
    """The model's rows that have a positive weight."""

    def kept(chunk: Rows) -> Rows:
        ignored = model.family.outcome_of(chunk).ignored
        return chunk if ignored is None else _gather_rows([(chunk, ~ignored)])

    return (rows or model.rows).map(kept)


def _count_weighted_rows(model: Model) -> int:
    """Count the rows that have a positive weight."""
    if "weights" not in model.design.inputs.extras and model.design.response.width == 1:
        return model.design.rows_used
    return _weighted_rows(model).sum(_length)


def paired_rows(first: Model, second: Model) -> Source[tuple[Rows, Rows]]:
    """The rows of positive weight in two models that `check_same_rows` accepts, side by side."""
    return _pair_chunks(_weighted_rows(first), _weighted_rows(second))


def _pair_chunks(first: Source[Rows], second: Source[Rows]) -> Source[tuple[Rows, Rows]]:
    """Pair each chunk of ``first`` with the same rows of ``second``, which is equally long.

    Out of memory, chunks are paired as they are: `check_same_rows` finds whether they match.
    """
    if not (first.in_memory and second.in_memory):
        return first.zip(second)
    ends, other_ends = (np.cumsum([0, *rows.each(_length)]) for rows in (first, second))

    def pair(chunk: int) -> tuple[Rows, Rows]:
        start, stop = ends[chunk : chunk + 2]
        low, high = np.searchsorted(other_ends, [start, stop - 1], side="right") - 1
        if (other_ends[low], other_ends[low + 1]) == (start, stop):
            return first.makers[chunk](), second.makers[low]()
        pieces = [
            (second.makers[k](), slice(max(start - other_ends[k], 0), stop - other_ends[k]))
            for k in range(low, high + 1)
        ]
        return first.makers[chunk](), _gather_rows(pieces)

    return Source(
        [partial(pair, chunk) for chunk in np.flatnonzero(np.diff(ends)).tolist()], first.threads
    )


def _length(rows: Rows) -> int:
    return len(rows.positions)


def _gather_rows(pieces: Sequence[tuple[Rows, slice | Booleans]]) -> Rows:
    """Join the chosen rows of several chunks into one chunk."""
    chunks, choices = zip(*pieces, strict=True)

    def join(arrays: list[Any]) -> Any:
        chosen = [array[..., choice] for array, choice in zip(arrays, choices, strict=True)]
        return np.concatenate(chosen, axis=-1)

    return combine_rows(chunks, join)


def constrained_max_loglik(full: Fit, constraints: Floats) -> float | None:
    """Maximise the log-likelihood subject to ``constraints @ parameters == 0``, from the full fit.

    Shape parameters stay fixed. The search starts at the maximum of the quadratic approximation,
    which is exact for least squares. Returns None if the model needs a fresh fit instead.
    """
    maximum, objective = full.peak, full.peak.objective
    if maximum.separation or objective.penalty or objective.bounded:
        return None
    if full.absorbed and not full.is_linear:  # the effects must move too
        return None
    if not full.solution.conditional_model().family.concave:
        return None
    shapes = np.eye(full.layout.size)[nuisance_indices(full.layout)]
    root = covariance_factor(objective.constrained(shapes), maximum.information)
    axes, upper = np.linalg.qr((constraints @ root).T)
    distances = np.linalg.solve(upper.T, constraints @ full.parameters)
    if full.is_linear:
        return maximum.value - float(distances @ distances) / 2
    constrained = objective.constrained(np.vstack([constraints, shapes]))
    optimum = newton(constrained, full.parameters - root @ (axes @ distances))
    return optimum.evaluation.value if optimum.status is Status.CONVERGED else None


def penalised_max_loglik(small: Problem, full: Fit) -> float:
    """The full model's penalised log-likelihood, maximised within the smaller model.

    Firth's penalty depends on the number and the units of the columns, so a smaller model's
    own penalised likelihood cannot be compared with the full one's.
    """
    objective, mapping = full.likelihood.objective, embedding(small, full.solution)
    constrained = objective.constrained(mapping.constraints(objective.scale.norms))
    optimum = newton(
        constrained, mapping.matrix @ small.starts[-1] + mapping.shift, ignore_divergence=True
    )
    if optimum.status is not Status.CONVERGED:
        raise ConvergenceError("The penalised likelihood of a smaller model has no clear maximum.")
    return optimum.evaluation.value


def model_names(fits: Sequence[Fit]) -> list[str]:
    """Name each fit by its right sides, and any family, link or correlation that differs."""
    families, links = {type(fit.family) for fit in fits}, {fit.family.link for fit in fits}

    def name(fit: Fit) -> str:
        sides = [part.formula.partition("~")[2].strip() for part in fit.design.parts.values()]
        kind = [fit.family.name] * (len(families) > 1) + [fit.family.link.name] * (len(links) > 1)
        if len({repr(each.family) for each in fits if _same_names(each, fit)}) > 1:
            kind = [repr(fit.family)]
        if len({each.estimator.correlation for each in fits}) > 1:
            kind += filter(None, [fit.estimator.correlation])
        return " | ".join(sides) + (f" ({', '.join(kind)})" if kind else "")

    return [name(fit) for fit in fits]


def _same_names(one: Fit, other: Fit) -> bool:
    """Whether two fits have the same family class and link. A setting may still differ."""
    return (type(one.family), one.family.link) == (type(other.family), other.family.link)
