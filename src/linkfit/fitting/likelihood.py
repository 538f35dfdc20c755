"""Fit a model by maximum likelihood, plain or with Firth's correction."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from linkfit.errors import check_choice
from linkfit.fitting.coefficients import Coefficients
from linkfit.fitting.firth import Jeffreys, check_firth
from linkfit.fitting.fit import Fit, model_based
from linkfit.fitting.maximum import maximise
from linkfit.fitting.notes import notes_on
from linkfit.fitting.problem import Model, pose
from linkfit.fitting.statistics import Statistics


def fit_model(
    model: Model, *, method: str = "ml", columns: Mapping[str, Sequence[int]] | None = None
) -> Fit:
    """Fit the model, or only these columns of some of its formulas."""
    check_choice("method", method, ["ml", "firth"])
    with model.rows.at_work():
        problem = pose(model, columns)
        if method == "firth":
            check_firth(model.family)
            objective = replace(problem.objective, penalty=Jeffreys(problem.objective))
            problem = replace(problem, objective=objective)
        maximum = maximise(problem, finite=method == "firth")
        statistics, coefficients = Statistics(maximum), Coefficients.of(maximum)
        uncertainty = model_based(maximum, statistics)
        notes = tuple(notes_on(maximum, coefficients, statistics))
    return Fit(maximum, coefficients, uncertainty, statistics, method, notes)
