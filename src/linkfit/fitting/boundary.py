"""Maxima on the edge of the parameter space, such as a log-binomial probability of exactly 1."""

from dataclasses import dataclass, replace
from math import inf

import numpy as np

from linkfit.arrays import Booleans, Floats
from linkfit.engine.batch import Batch
from linkfit.engine.linear import null_space
from linkfit.engine.newton import Ending, Optimum, newton, spread
from linkfit.engine.objective import Objective, total


@dataclass(frozen=True)
class Edge:
    """Two successive points on a barrier path, between which the rows on the edge close in."""

    before: Floats
    after: Floats

    def rows(self, objective: Objective, batch: Batch) -> Booleans:
        """The rows that end on a bound."""
        before, after = (
            objective.slack(batch, objective.eta(batch, point))
            for point in (self.before, self.after)
        )
        return after < 0.3 * before

    def face(self, objective: Objective) -> Floats:
        """The directions that leave those rows on their bounds."""
        gram = objective.batches.sum(
            lambda batch: batch.gram({(0, 0): self.rows(objective, batch).astype(float)})
        )
        return null_space(gram, objective.scale.norms, objective.scale.rounding)

    def spread(self, objective: Objective) -> Floats:
        """A root of the covariance within that face. The rows on the edge add no information."""

        def inner_information(batch: Batch) -> Floats:
            edge, eta = self.rows(objective, batch), objective.eta(batch, self.after)
            rows = objective.family.derivatives(batch.outcome, eta, 2, fisher=True)
            inside = {pair: np.where(edge, 0.0, part) for pair, part in rows.information.items()}
            return total(batch, rows._replace(information=inside), 2).information

        norms = objective.scale.norms[:, None]
        face = self.face(objective) * norms
        across = np.linalg.svd(face)[0][:, face.shape[1] :] * norms
        return spread(objective.holding(across.T), objective.batches.sum(inner_information))


def climb(
    objective: Objective, start: Floats, *, patient: bool = False
) -> tuple[Optimum, Edge | None]:
    """The maximum nearest to a feasible start, and the edge that it is on, if any."""
    optimum = newton(objective, start, patient=patient)
    if not objective.bounded or (
        optimum.ending is Ending.CONVERGED and _room(objective, optimum.parameters) > 1e-6
    ):
        return optimum, None
    return _follow_barrier(objective, start, patient)


def _follow_barrier(
    objective: Objective, start: Floats, patient: bool
) -> tuple[Optimum, Edge | None]:
    """Maximise behind ever weaker barriers, until the rows that press on a bound touch it."""
    gain = objective.scale.gain or 1.0
    iterations, path, room = 0, [start], inf
    for weight in np.logspace(-1, -21, 11):
        behind = replace(objective, barrier=weight * gain)
        # Near its end the path is straight, so the last two points foretell the next.
        guess = path[-1] + (path[-1] - path[-2]) / 101 if len(path) > 2 else path[-1]
        inside = _room(objective, guess) > 0
        optimum = newton(behind, guess if inside else path[-1], patient=patient)
        iterations += optimum.iterations
        if optimum.ending is not Ending.CONVERGED:
            return replace(optimum, iterations=iterations), None
        path.append(optimum.parameters)
        room, before = _room(objective, optimum.parameters), room
        if (weight < 1e-6 and room < 1e-9) or (weight < 1e-10 and room > 0.9 * before):
            break
    edge = Edge(*path[-2:])
    if objective.batches.sum(lambda batch: int(edge.rows(objective, batch).sum())):
        value = objective.evaluate(optimum.parameters, 0).value
        evaluation = replace(optimum.evaluation, value=value)
        return replace(optimum, evaluation=evaluation, iterations=iterations), edge
    interior = newton(objective, optimum.parameters, patient=patient)
    return replace(interior, iterations=iterations + interior.iterations), None


def _room(objective: Objective, parameters: Floats) -> float:
    """How near any row is to a bound, beside the typical size of the predictor."""
    return objective.least_slack(parameters) / objective.scale.eta
