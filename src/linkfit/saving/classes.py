"""The normal distributions of a discriminant analysis."""

from linkfit.design.design import Design
from linkfit.fitting.discriminant import Classes
from linkfit.saving.numbers import Json, read_array, write_array


def write_classes(classes: Classes) -> Json:
    """The classes' prior probabilities and means, and the discriminants."""
    return {
        "prior": write_array(classes.prior),
        "means": write_array(classes.means),
        "scaling": write_array(classes.scaling),
        "trace_shares": write_array(classes.shares),
    }


def read_classes(content: Json, design: Design) -> Classes:
    """The reverse of `write_classes`."""
    count, width = len(design.response.levels or ()), design.parts["mean"].width - 1
    shares = read_array(content["trace_shares"], -1)
    return Classes(
        prior=read_array(content["prior"], count),
        means=read_array(content["means"], count, width),
        scaling=read_array(content["scaling"], width, len(shares)),
        shares=shares,
    )
