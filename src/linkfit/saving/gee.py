"""Save and load the working correlation of a GEE fit."""

from linkfit.fitting.gee.fit import WorkingCorrelation
from linkfit.saving.file import Json, read_array, write_array, write_number


def write_working(working: WorkingCorrelation) -> Json:
    """The correlation's parameters, and what QIC needs."""
    return {
        "names": list(working.names),
        "values": write_array(working.values),
        "independence_information": write_array(working.information),
        "independence_dispersion": write_number(working.dispersion),
    }


def read_working(content: Json, kind: str, parameters: int) -> WorkingCorrelation:
    """The reverse of `write_working`, for a model of so many parameters."""
    return WorkingCorrelation(
        kind=kind,
        names=tuple(map(str, content["names"])),
        values=read_array(content["values"], len(content["names"])),
        information=read_array(content["independence_information"], parameters, parameters),
        dispersion=float(content["independence_dispersion"]),
    )
