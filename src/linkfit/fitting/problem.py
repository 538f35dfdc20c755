"""Pose a model as an objective: check the response, decide the rank, and find starts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.source import Source
from linkfit.data.table import Table
from linkfit.design.blocks import Rows
from linkfit.design.design import Design
from linkfit.design.part import check_coefficients
from linkfit.engine.basis import ALIASED, Basis, orthogonalise
from linkfit.engine.batch import Batch, Layout
from linkfit.engine.matrix import Matrix, matrix_kind
from linkfit.engine.objective import Objective, Scale
from linkfit.errors import DataError, FormulaError, OptionError
from linkfit.families import Family
from linkfit.fitting.firth import Jeffreys
from linkfit.fitting.response import Totals, checked_totals
from linkfit.fitting.sample import sample_of
from linkfit.fitting.smoothing.roughness import Roughness
from linkfit.fitting.starts import column_norms, least_squares_starts
from linkfit.fitting.weak_prior import weak_prior


@dataclass(frozen=True)
class Model:
    """A family and a design, with the rows that they are to be fitted to."""

    family: Family
    design: Design
    data: Source[Table]
    rows: Source[Rows]
    totals: Totals

    method: str = "ml"
    """One of "ml", "firth", "lda", or "map" for a family that needs a prior."""

    @staticmethod
    def of(family: Family, design: Design, data: Source[Table]) -> "Model":
        """The model, if the response suits the family."""
        if family.support == "classes":
            design = design.with_classes(data)
        family = family.for_response(design.response)
        _check_parts(family, design)
        rows = data.map(design.rows).kept(lambda chunk: chunk.owned_bytes)
        totals = checked_totals(design, family, data, rows)
        return Model(family, design, data, rows, totals, "map" if family.needs_prior else "ml")

    @property
    def has_smooths(self) -> bool:
        """Whether any of the formulas has a smooth."""
        return any(part.has_smooths for part in self.design.parts.values())

    def matrix_kind(self, rows: int | None = None) -> type[Matrix]:
        """How to hold the model matrices of this many rows; by default, the model's own."""
        width = sum(part.width for part in self.design.parts.values())
        return matrix_kind(self.design.rows_used if rows is None else rows, width)

    def batches(self, layout: Layout, rows: Source[Rows] | None = None) -> Source[Batch]:
        """The model's rows, or a sample of them, ready for arithmetic."""
        batch = partial(layout.batch, kind=self.matrix_kind())
        return (rows or self.rows).map(batch).kept(lambda made: made.owned_bytes)


@dataclass(frozen=True)
class Problem:
    """An objective, and the points from which to climb it."""

    model: Model
    layout: Layout
    objective: Objective
    starts: Sequence[Floats]

    pilot: Objective | None
    """The same objective over a sample of the rows, if there are many."""


def pose(model: Model, columns: Mapping[str, Sequence[int]] | None = None) -> Problem:
    """The problem of fitting the model, or only these columns of some of its formulas.

    Smooths are given the penalty from which the search for their smoothness starts.
    """
    if model.has_smooths and model.method in ("firth", "lda"):
        method = "Firth's method" if model.method == "firth" else "Discriminant analysis"
        raise OptionError(
            f"{method} has no way to choose the smoothness of s(). Use a spline of fixed size, "
            "as ns(x, 4)."
        )
    whole = {
        name: Basis(part.width, tuple((columns or {}).get(name, range(part.width))))
        for name, part in model.design.parts.items()
    }
    sample = sample_of(model.rows, model.design.rows_used, Layout(model.family, whole).size)
    bases, grams = _orthogonalised(model, whole, sample or model.rows, partial(_weights, model))
    # Columns that a sample tells apart are distinct. Any that it cannot need all the rows.
    if sample and any(basis.aliased for basis in bases.values()):
        exact, exact_grams = _orthogonalised(model, whole, model.rows, partial(_weights, model))
        if any(exact[name].kept != bases[name].kept for name in bases):
            sample, bases, grams = None, exact, exact_grams
        else:
            bases = {name: replace(exact[name], replaced=bases[name].replaced) for name in bases}

    layout = Layout(model.family, bases)
    batches = model.batches(layout)
    few = model.batches(layout, sample) if sample else batches
    starts, scale = least_squares_starts(layout, few, grams, model.totals)
    objective = Objective(model.family, batches, scale)
    if model.method == "firth":
        objective = replace(objective, penalty=Jeffreys(objective))
    elif model.method == "map":
        prior, further = weak_prior(objective, model.totals.average)
        objective, starts = replace(objective, penalty=prior), [*further, *starts[:2]]
    pilot = _pilot(objective, few) if sample and not objective.penalty else None
    if roughness := Roughness.of(model.design, layout, objective, few, model.totals.average):
        objective = replace(objective, penalty=roughness)
        if pilot:
            weaker = roughness.log_strengths + np.log(pilot.scale.rows / scale.rows)
            pilot = replace(pilot, penalty=roughness.at(weaker))
    return Problem(model, layout, objective, starts, pilot)


def reweighted(problem: Problem, parameters: Floats) -> tuple[Problem, Floats]:
    """The problem in columns that are well conditioned under the information at this point.

    Returns it with the same point in the new parameters. Rows whose information differs by many
    orders can crowd columns that are far apart under the prior weights.
    """
    model, old = problem.model, problem.layout
    parts = [predictor.part for predictor in model.family.predictors]

    def information(rows: Rows, part: str) -> Floats:
        batch = old.batch(rows, model.matrix_kind())
        found = model.family.derivatives(batch.outcome, batch.eta(parameters), 2, fisher=True)
        own = (np.abs(found.information[k, k]) for k, name in enumerate(parts) if name == part)
        return batch.outcome.weigh(sum(own))

    bases, _ = _orthogonalised(model, old.bases, model.rows, information, tolerance=0)
    layout, moved = Layout(model.family, bases), parameters.copy()
    if layout.size < old.size:
        return problem, parameters
    for part, own in zip(parts, layout.slices, strict=True):
        if part is not None:
            kept, raw = list(bases[part].kept), old.bases[part].transform @ parameters[own]
            moved[own] = np.linalg.solve(bases[part].transform[kept], raw[kept])
    batches = model.batches(layout)
    norms = column_norms(batches, model.totals.observations)
    objective = Objective(model.family, batches, replace(problem.objective.scale, norms=norms))
    return Problem(model, layout, objective, [moved], None), moved


def _check_parts(family: Family, design: Design) -> None:
    mean, predictors = design.parts["mean"], family.predictors
    if predictors[0].threshold and not mean.intercept:
        raise FormulaError(
            "An ordinal model has thresholds in place of an intercept, so there is none to "
            "remove. Take the 0 or -1 out of the formula."
        )
    if mean.has_offset and sum(predictor.part == "mean" for predictor in predictors) > 1:
        raise FormulaError(
            f"An offset has no single meaning for the several classes of a {family.name} model. "
            "Use the variable as an ordinary term."
        )
    widths = [design.parts[p.part].width if p.part else 1 for p in predictors]
    check_coefficients(sum(widths), f"They are those of {len(widths)} linear predictors.")


def _weights(model: Model, rows: Rows, part: str) -> Floats:
    outcome = model.family.outcome_of(rows)
    return outcome.weigh(model.family.relevance(outcome, part))


def _orthogonalised(
    model: Model,
    bases: Mapping[str, Basis],
    rows: Source[Rows],
    weights: Callable[[Rows, str], Floats],
    tolerance: float = ALIASED,
) -> tuple[dict[str, Basis], dict[str, Floats]]:
    """Sound working columns for each formula, and their Gram matrices."""

    def gram_of(part: str, basis: Basis) -> Floats:
        def chunk_gram(chunk: Rows) -> Floats:
            matrix = basis.apply(chunk.parts[part], model.matrix_kind())
            return matrix.cross(weights(chunk, part), matrix)

        gram = rows.sum(chunk_gram)
        if not np.isfinite(gram.diagonal()).all():
            column = model.design.parts[part].columns[basis.kept[np.argmax(gram.diagonal())]]
            raise DataError(f"{column.name!r} is too large to be squared. Rescale it.")
        return gram

    weight = model.totals.weight / model.totals.observations
    sound, grams = {}, {}
    for part, basis in bases.items():
        gram, roughness = partial(gram_of, part), model.design.parts[part].roughness
        plain = replace(basis, kept=tuple(j for j in basis.kept if not roughness[j]))
        sound[part], grams[part] = orthogonalise(plain, gram, weight, tolerance=tolerance)
        if waves := [j for j in basis.kept if roughness[j]]:
            sound[part], grams[part] = _with_waves(sound[part], waves, gram)
    return sound, grams


def _with_waves(
    basis: Basis, waves: Sequence[int], gram_of: Callable[[Basis], Floats]
) -> tuple[Basis, Floats]:
    """The basis with the penalised columns of smooths, and a Gram matrix fit for starting from.

    A penalty determines what the rows do not, so such a column is never aliased; and it is never
    mixed with another, which keeps the penalty diagonal.
    """
    kept = np.sort([*basis.kept, *waves])
    gram = gram_of(replace(basis, kept=tuple(kept.tolist())))
    gram += np.diag(0.1 * gram.diagonal() * np.isin(kept, waves))
    used = gram.diagonal() > 0  # not so at a level whose rows all have a weight of 0
    return replace(basis, kept=tuple(kept[used].tolist())), gram[np.ix_(used, used)]


def _pilot(objective: Objective, sample: Source[Batch]) -> Objective:
    whole = objective.scale
    rows = max(sample.sum(lambda batch: float(batch.outcome.copies.sum())), 1.0)
    scale = Scale(whole.norms * (rows / whole.rows) ** 0.5, rows, whole.eta, whole.gain)
    return replace(objective, batches=sample, scale=scale)
