"""The models that lack some of a fit's terms: where they lie within it, and how well they fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.linalg import block_diag

from linkfit.arrays import Floats
from linkfit.design.part import Part, Term
from linkfit.errors import NotApplicableError
from linkfit.fitting.fit import Fit
from linkfit.fitting.maximum import maximise
from linkfit.fitting.problem import Model, Problem, pose
from linkfit.inference.testing.heights import height, held_height, penalised_height
from linkfit.inference.testing.nesting import embedding, is_nested

_TANGLED = 1e6  # past this cancellation, coefficients are too alike to state a hypothesis in


class Effect(NamedTuple):
    """A term, and the formula that it is in."""

    part: str
    term: Term

    @property
    def name(self) -> str:
        return self.term.label if self.part == "mean" else f"{self.part}~{self.term.label}"

    def contains(self, other: "Effect") -> bool:
        """Whether this is an interaction of the other term with something more.

        A smooth is not: its curves are centred, so the effect of its ``by`` stands apart.
        """
        if self.term.smooth:
            return False
        return self.part == other.part and set(self.term.factors) > set(other.term.factors)


Dropped: TypeAlias = frozenset[Effect]


@dataclass(frozen=True)
class Submodels:
    """The models within a fit. Any that is fitted is then let go."""

    fit: Fit
    whole: Problem
    """The fit's own problem, in the coding from which terms are dropped."""

    def columns(self, dropped: Dropped) -> dict[str, list[int]]:
        """The columns of each formula that remain."""
        gone = {(effect.part, column) for effect in dropped for column in effect.term.columns}
        return {
            name: [column for column in range(part.width) if (name, column) not in gone]
            for name, part in self.whole.model.design.parts.items()
        }

    def constraints(self, dropped: Dropped) -> Floats:
        """The combinations of the fit's parameters that are 0 in the model without these terms.

        They are those terms' coefficients, and cost no pass over the rows, unless other columns
        can all but stand in for theirs.
        """
        full, layout, columns = self.fit.maximum.problem, self.whole.layout, self.columns(dropped)
        if dropped and self._tangled:
            small = pose(self.whole.model, columns)
            return embedding(small, full).constraints(full.objective.scale.norms)
        blocks = []
        for predictor in layout.family.predictors:
            if predictor.part is None:
                blocks.append(np.empty((0, 1)))
            else:
                basis, staying = layout.bases[predictor.part], set(columns[predictor.part])
                blocks.append(basis.transform[[j for j in basis.kept if j not in staying]])
        rows = block_diag(*blocks)
        return rows if self.whole is full else np.linalg.solve(self._recoding.T, rows.T).T

    def reached(self, dropped: Dropped) -> tuple[float, int]:
        """The greatest log-likelihood without these terms, and the parameters that it takes.

        As in R, a negative binomial's theta is held.
        """
        fit, known = self.fit, self.fit.maximum.conditional_model().family
        size = fit.layout.size - (len(fit.family.predictors) - len(known.predictors))
        if not dropped and (known is fit.family or not fit.maximum.limit):
            return height(fit.maximum), size
        # A fresh fit starts from a sample, which saves arithmetic but costs passes.
        if not self._tangled and (fit.is_linear or not fit.model.rows.in_memory):
            constraints = self.constraints(dropped)
            if (value := held_height(fit, constraints)) is not None:
                return value, size - len(constraints)
        problem = pose(replace(self.whole.model, family=known), self.columns(dropped))
        if not problem.layout.size and not problem.objective.evaluate(np.zeros(0), 0).feasible:
            return -inf, 0  # a predictor of 0 gives some row no valid mean
        firth = fit.method == "firth"
        value = penalised_height(problem, fit) if firth else height(maximise(problem))
        return value, problem.layout.size

    @property
    def _tangled(self) -> bool:
        bases = self.whole.layout.bases.values()
        return any(basis.aliased or basis.cancellation > _TANGLED for basis in bases)

    @cached_property
    def _recoding(self) -> Floats:
        """The map from the parameters of the `whole` to the fit's."""
        return embedding(self.whole, self.fit.maximum.problem).matrix


def sum_coded(fit: Fit, effects: Sequence[Effect]) -> Problem:
    """The fit's problem with sum-to-zero contrasts, if they make a difference and keep its span."""
    parts = {name: _recoded(part) for name, part in fit.design.parts.items()}
    for effect in effects:
        aliased = fit.layout.bases[effect.part].aliased.keys() & effect.term.columns
        if aliased and any(map(effect.contains, effects)):
            raise NotApplicableError(
                f"Type 3 tests average over every cell of an interaction, but {effect.name} has "
                "aliased coefficients, as an empty cell gives. Use type=2."
            )
    if parts == fit.design.parts:
        return fit.maximum.problem
    recoded = pose(Model.of(fit.family, replace(fit.design, parts=parts), fit.model.data))
    if recoded.layout.size != fit.layout.size or not is_nested(recoded, fit.maximum.problem):
        raise NotApplicableError(
            "An interaction in this model lacks a lower-order term, so the model itself depends "
            "on the reference levels and has no type 3 tests. Add the missing term, or use type=2."
        )
    return recoded


def _recoded(part: Part) -> Part:
    """Beside an intercept, a factor in no interaction keeps its codes, which are far cheaper."""
    crossed = {label for term in part.terms if len(term.factors) > 1 for label in term.factors}
    summed = part.with_contrasts("sum").predictors
    changed = {label: summed[label] for label in summed if label in crossed or not part.intercept}
    return replace(part, predictors={**part.predictors, **changed})
