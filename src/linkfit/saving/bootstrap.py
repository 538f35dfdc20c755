"""The section of a model's file that holds a bootstrap's refits."""

import numpy as np

from linkfit.arrays import Floats
from linkfit.fitting.bootstrap import Resampling
from linkfit.fitting.fit import Fit
from linkfit.fitting.refit import Refits
from linkfit.saving.file import Json, read_array, write_array


def write_resampling(resampling: Resampling) -> Json:
    """The section ``bootstrap``: each refit's working parameters, and what irregular ones lack."""
    parameters, diverging, undetermined, failures = resampling.refits
    return {
        "kind": resampling.kind,
        "seed": resampling.seed,
        "failures": list(map(str, failures)),
        "diverging": _write_directions(diverging),
        "undetermined": _write_directions(undetermined),
        "components": write_array(resampling.components) if resampling.components.size else None,
        "refits": write_array(parameters),
    }


def read_resampling(content: Json, fit: Fit) -> Resampling:
    """The reverse of `write_resampling`, for the fit that was bootstrapped."""
    parameters = read_array(content["refits"], -1, fit.layout.size)
    count, width = len(parameters), fit.random.parameters + fit.is_linear if fit.random else 0
    if content["kind"] not in ("nonparametric", "parametric") or count < 2:
        raise ValueError("its bootstrap is of no known kind, or has too few refits")
    refits = Refits(
        parameters,
        _read_directions(content["diverging"], parameters),
        _read_directions(content["undetermined"], parameters),
        tuple(map(str, content["failures"])),
    )
    components = read_array(content["components"] or np.zeros((count, 0)), count, width)
    return Resampling(content["kind"], int(content["seed"]), refits, components)


def _write_directions(directions: Floats) -> list[Json]:
    refits = np.flatnonzero(directions.any(axis=1)).tolist()
    return [{"refit": each, "direction": write_array(directions[each])} for each in refits]


def _read_directions(content: list[Json], parameters: Floats) -> Floats:
    directions = np.zeros_like(parameters)
    for each in content:
        directions[int(each["refit"])] = read_array(each["direction"], parameters.shape[1])
    return directions
