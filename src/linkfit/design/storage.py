"""A design as plain JSON values. Only the classes listed here can be made from a file."""

import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from linkfit.design.expression import Applied, Fixed, Raw
from linkfit.design.frame import Inputs
from linkfit.design.functions import FUNCTIONS
from linkfit.design.part import Part, Predictor, Term
from linkfit.design.smooth import Smooth
from linkfit.design.variables import Response, Variable

_CLASSES = {
    each.__name__: each
    for each in (Applied, Fixed, Inputs, Part, Predictor, Raw, Response, Smooth, Term, Variable)
}


def encoded(value: Any) -> Any:
    """Tuples become lists. All else that JSON lacks becomes ``{"its type": its content}``."""
    if is_dataclass(value):
        content = {field.name: encoded(getattr(value, field.name)) for field in fields(value)}
        return {type(value).__name__: content}
    if isinstance(value, Mapping):
        # As pairs, because their order matters and a JSON object's may not survive.
        return {"mapping": [[key, encoded(each)] for key, each in value.items()]}
    if isinstance(value, tuple):
        return [encoded(each) for each in value]
    if isinstance(value, range):
        return {"range": [value.start, value.stop]}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    return value


def decoded(value: Any) -> Any:
    """The reverse of `encoded`."""
    if isinstance(value, list):
        return tuple(decoded(each) for each in value)
    if not isinstance(value, dict):
        return value
    ((name, content),) = value.items()
    if name == "mapping":
        return {key: decoded(each) for key, each in content}
    if name == "range":
        return range(*content)
    if name == "float":
        return float(content)
    if name == "Applied" and content["function"] not in FUNCTIONS:
        raise KeyError(content["function"])
    return _CLASSES[name](**{field: decoded(each) for field, each in content.items()})
