"""Whether two models have the same rows and are nested, and the likelihood of one within the other.

Decide whether one model lies within another, and if so, where among its parameters.

The smaller model's columns, and the difference of the offsets, are regressed on the larger
model's columns. All are working columns, so a timestamp is no harder than a dummy.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from linkfit.arrays import Booleans, Floats
from linkfit.data.source import Source
from linkfit.data.table import Table, row_labels, row_name
from linkfit.design.model_matrix import Rows
from linkfit.engine.linalg import factorised
from linkfit.engine.matrix import Matrix
from linkfit.engine.optimize import Ending, newton, spread
from linkfit.engine.rank import ALIASED, Basis
from linkfit.errors import ConvergenceError, NotApplicableError, counted, listing
from linkfit.fitting.fit import Fit
from linkfit.fitting.model import Model
from linkfit.fitting.problem import Problem, WorkingModel, rebuilt
from linkfit.fitting.reml import nuisances
from linkfit.fitting.separation.limit import probe
from linkfit.formula.parser import quoted
from linkfit.messages import mention

_SOLVED = 1e-9  # the share of a column that rounding in the normal equations may leave over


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
    """Whether the larger model can give every predictor that the smaller can, in each formula."""
    return all(_Regression.of(small, large, part).is_exact() for part in small.layout.bases)


def embedding(small: WorkingModel, large: WorkingModel) -> Embedding:
    """Where a nested model of the same family lies."""
    solved = {part: _Regression.of(small, large, part).solution for part in small.layout.bases}
    constant = np.array([[1.0, 0.0]])
    blocks = [constant if p.part is None else solved[p.part] for p in small.model.family.predictors]
    matrix = block_diag(*(block[:, :-1] for block in blocks))
    return Embedding(matrix, np.concatenate([block[:, -1] for block in blocks]))


@dataclass(frozen=True)
class _Chunk:
    """One formula's matrix in each model, for the same rows."""

    small: Matrix
    large: Matrix
    weights: Floats

    @property
    def offsets(self) -> Floats:
        """The smaller model's offset, and the larger's."""
        given = self.small.blocks.offset, self.large.blocks.offset
        return np.array([np.zeros_like(self.weights) if each is None else each for each in given])

    def moments(self) -> list[Floats]:
        """What a `_Regression` needs: its Gram matrices, its targets, and the offsets' squares."""
        small, large, weights = self.small, self.large, self.weights
        gap = large.transpose_times(weights * np.subtract(*self.offsets))
        targets = np.column_stack([large.cross(weights, small), gap])
        grams = [matrix.cross(weights, matrix) for matrix in (small, large)]
        return [*grams, targets, self.offsets**2 @ weights]


@dataclass(frozen=True)
class _Regression:
    """One formula's columns in the smaller model, and last its offset, on those in the larger."""

    chunks: Source[_Chunk]
    solution: Floats

    noise: Floats
    """How long a residual rounding may leave of each column: as for an aliased one."""

    @staticmethod
    def of(small: WorkingModel, large: WorkingModel, part: str) -> "_Regression":
        inner, outer = small.layout.bases[part], large.layout.bases[part]
        kind = large.model.matrix_kind()

        def chunk(pair: tuple[Rows, Rows]) -> _Chunk:
            return _Chunk(
                inner.apply(pair[1].parts[part], kind),
                outer.apply(pair[0].parts[part], kind),
                large.model.family.outcome_of(pair[0]).weigh(1.0),
            )

        chunks = paired(weighing(large.model), weighing(small.model)).map(chunk)
        inner_gram, gram, targets, offsets = chunks.reduce(
            _Chunk.moments, lambda left, right: list(map(np.add, left, right))
        )
        factor = factorised(gram)
        solution = np.column_stack([factor.solve(target) for target in targets.T])
        own = _raw_norms(inner, inner_gram) @ np.abs(inner.transform)
        used = _raw_norms(outer, gram) @ np.abs(outer.transform @ solution)
        solved = np.sqrt(gram.diagonal()) @ np.abs(solution)
        noise = ALIASED * (np.append(own, np.sqrt(offsets).sum()) + used) + _SOLVED * solved
        return _Regression(chunks, solution, noise)

    def is_exact(self) -> bool:
        """Whether nothing but rounding is left over.

        One mixture of the columns in general position settles that for them all. Each enters
        in units of its own rounding, so that a noisy column cannot hide a real residual.
        """
        noise, shares = self.noise, probe(len(self.noise))
        mixture = np.divide(shares, noise, out=np.zeros_like(noise), where=noise > 0)
        explained = self.solution @ mixture

        def squares(chunk: _Chunk) -> float:
            target = chunk.small.times(mixture[:-1]) + mixture[-1] * np.subtract(*chunk.offsets)
            return float(chunk.weights @ (target - chunk.large.times(explained)) ** 2)

        return bool(self.chunks.sum(squares) ** 0.5 <= np.abs(shares).sum())


def _raw_norms(basis: Basis, gram: Floats) -> Floats:
    """The length of each raw column that is kept, from the Gram matrix of the working ones."""
    kept, norms = list(basis.kept), np.zeros(basis.width)
    raw = np.linalg.inv(basis.transform[kept])
    norms[kept] = np.sqrt(np.abs((gram @ raw * raw).sum(axis=0)))
    return norms


_MARK = "(mark)"


class _Difference(NamedTuple):
    """The first place where two models' outcomes differ."""

    role: str
    position: int
    one: float
    other: float


def check_same_rows(fits: Sequence[Fit]) -> None:
    """Refuse fits unless their rows, responses and weights are the same, in the same order."""
    first, *others = (fit.model for fit in fits)
    size = weighing_count(first) if others else 0
    for place, second in enumerate(others, 2):
        if (count := weighing_count(second)) != size:
            found = f"they were fitted to {size:,} and {counted(count, 'row')}."
            problem: str | None = f"{found} {_remedy(first, second)}"
        else:
            problem = _mismatch(first, second, size)
        if problem:
            raise NotApplicableError(f"Models 1 and {place} cannot be compared: {problem}")


def _mismatch(first: Model, second: Model, size: int) -> str | None:
    """Rows are the same if they have the same places and labels, or else the same predictors.

    The second holds for a table and its copy without the incomplete rows. The first holds
    for a table and its copy with a column recoded.
    """
    same, difference = _compared(first, second, _place)
    if not (same or _same_predictors(first, second)):
        order = "in one order" if first.data.in_memory else "in each chunk"
        found = f"each was fitted to {counted(size, 'row')}, but not the same ones {order}."
        return f"{found} {_remedy(first, second)}"
    return _described(first, second, difference) if difference else None


def _same_predictors(first: Model, second: Model) -> bool:
    read = shared = list({**first.design.variables, **second.design.variables})
    for model in first, second:
        present = model.data.ask(lambda table: {name for name in read if name in table})
        shared = [name for name in shared if name in present]
    if read and not shared:
        return False
    return _compared(first, second, lambda table: table.to_pandas(shared).assign(**{_MARK: 0}))[0]


def _remedy(first: Model, second: Model) -> str:
    designs = first.design, second.design
    gaps = [{name for name, count in design.missing.items() if count} for design in designs]
    if gaps[0] == gaps[1]:
        return "Fit them to the same table, with the same weights."
    causes = sorted(gaps[0] ^ gaps[1])
    lacking = listing(causes, conjunction="or")
    remedy = f"Only one drops the rows that lack {lacking}. Fit all to the complete rows"
    if not all(any(name in design.variables for design in designs) for name in causes):
        return f"{remedy}."
    if first.data.in_memory or first.data.on_cluster:
        return f"{remedy}, as in data.dropna(subset={causes!r})."
    complete = " & ".join(f"!is.na({quoted(name)})" for name in causes)
    return f"{remedy}, as with {mention('frequency', complete)}."


def _place(table: Table) -> pd.DataFrame:
    labels = pd.util.hash_pandas_object(table.index).to_numpy()
    return pd.DataFrame({"label": labels, "position": table.start + np.arange(table.rows)})


def _compared(
    first: Model, second: Model, marks: Callable[[Table], pd.DataFrame]
) -> tuple[bool, _Difference | None]:
    """In one pass: whether all the rows have the same marks, and how their outcomes differ."""

    def marked(model: Model) -> Source[Rows]:
        def mark(table: Table) -> Rows:
            rows = model.design.rows(table)
            hashes = pd.util.hash_pandas_object(marks(table), index=False).to_numpy()
            own = hashes[rows.places - table.start].astype(np.float64)
            return replace(rows, extras={**rows.extras, _MARK: own})

        return weighing(model, model.data.map(mark))

    def compare(pair: tuple[Rows, Rows]) -> tuple[bool, _Difference | None]:
        if len(pair[0].positions) != len(pair[1].positions):
            return False, None
        same = bool((pair[0].extras[_MARK] == pair[1].extras[_MARK]).all())
        ours, theirs = _observed(first, pair[0]), _observed(second, pair[1])
        for role in ours:
            one, other, places = np.broadcast_arrays(ours[role], theirs[role], pair[0].places)
            # A proportion that the user worked out may differ from ours in its last digit.
            if (differs := ~np.isclose(one, other, rtol=1e-14, atol=0)).any():
                row = differs.argmax()
                return same, _Difference(role, int(places[row]), one[row], other[row])
        return same, None

    pairs = paired(marked(first), marked(second))
    return pairs.reduce(compare, lambda left, right: (left[0] and right[0], left[1] or right[1]))


def _described(first: Model, second: Model, difference: _Difference) -> str:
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


def _observed(model: Model, rows: Rows) -> dict[str, Floats | float]:
    outcome = model.family.outcome_of(rows)
    return {
        "responses": outcome.y,
        "weights": outcome.precision,
        "trials": outcome.precision if outcome.trials is None else outcome.trials,
        "frequencies": outcome.copies,
        "events": rows.extras.get("event", 1.0),
    }


def weighing(model: Model, rows: Source[Rows] | None = None) -> Source[Rows]:
    """The model's rows without those of weight 0, which are as good as dropped."""

    def kept(chunk: Rows) -> Rows:
        ignored = model.family.outcome_of(chunk).ignored
        return chunk if ignored is None else _gathered([(chunk, ~ignored)])

    return (rows or model.rows).map(kept)


def weighing_count(model: Model) -> int:
    """How many rows `weighing` leaves."""
    if "weights" not in model.design.inputs.extras and model.design.response.width == 1:
        return model.design.rows_used
    return weighing(model).sum(_length)


def paired(first: Source[Rows], second: Source[Rows]) -> Source[tuple[Rows, Rows]]:
    """Each chunk of the first, with the same run of the equally long second.

    Out of memory it is with the second's own chunk, which `check_same_rows` finds to be as long.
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
        return first.makers[chunk](), _gathered(pieces)

    return Source(
        [partial(pair, chunk) for chunk in np.flatnonzero(np.diff(ends)).tolist()], first.threads
    )


def _length(rows: Rows) -> int:
    return len(rows.positions)


def _gathered(pieces: Sequence[tuple[Rows, slice | Booleans]]) -> Rows:
    """One chunk made of the chosen rows of several."""
    chunks, choices = zip(*pieces, strict=True)

    def join(arrays: list[Any]) -> Any:
        chosen = [array[..., choice] for array, choice in zip(arrays, choices, strict=True)]
        return np.concatenate(chosen, axis=-1)

    return rebuilt(chunks, join)


def held_height(full: Fit, constraints: Floats) -> float | None:
    """The height where some combinations are 0 and any shape is held; None if that is not plain.

    The search starts where the fit's own quadratic peaks. For least squares it ends there too.
    """
    maximum, objective = full.likelihood, full.likelihood.objective
    if maximum.limit or objective.penalty or objective.bounded:
        return None
    if not full.solution.conditional_model().family.concave:
        return None
    shapes = np.eye(full.layout.size)[nuisances(full.layout)]
    root = spread(objective.holding(shapes), maximum.information)
    axes, upper = np.linalg.qr((constraints @ root).T)
    gaps = np.linalg.solve(upper.T, constraints @ full.parameters)
    if full.is_linear:
        return maximum.value - float(gaps @ gaps) / 2
    held = objective.holding(np.vstack([constraints, shapes]))
    optimum = newton(held, full.parameters - root @ (axes @ gaps))
    return optimum.evaluation.value if optimum.ending is Ending.CONVERGED else None


def penalised_height(small: Problem, full: Fit) -> float:
    """The full model's penalised log-likelihood, maximised within the smaller model.

    Firth's penalty depends on the number and the units of the columns, so a smaller model's
    own penalised likelihood cannot be compared with the full one's.
    """
    objective, place = full.likelihood.objective, embedding(small, full.solution)
    held = objective.holding(place.constraints(objective.scale.norms))
    optimum = newton(held, place.matrix @ small.starts[-1] + place.shift, patient=True)
    if optimum.ending is not Ending.CONVERGED:
        raise ConvergenceError("The penalised likelihood of a smaller model has no clear maximum.")
    return optimum.evaluation.value


def model_names(fits: Sequence[Fit]) -> list[str]:
    """Each fit's right sides, with its family and link if those set it apart."""
    families, links = {type(fit.family) for fit in fits}, {fit.family.link for fit in fits}

    def name(fit: Fit) -> str:
        sides = [part.formula.partition("~")[2].strip() for part in fit.design.parts.values()]
        kind = [fit.family.name] * (len(families) > 1) + [fit.family.link.name] * (len(links) > 1)
        if len({repr(each.family) for each in fits if _same_names(each, fit)}) > 1:
            kind = [repr(fit.family)]
        return " | ".join(sides) + (f" ({', '.join(kind)})" if kind else "")

    return [name(fit) for fit in fits]


def _same_names(one: Fit, other: Fit) -> bool:
    """Even so, the families may differ in a setting, such as Tweedie's power."""
    return (type(one.family), one.family.link) == (type(other.family), other.family.link)
