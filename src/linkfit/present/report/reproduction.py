"""Python that repeats a fit."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import astuple, fields
from inspect import signature
from typing import Any, Protocol

import numpy as np
import pandas as pd

from linkfit import datasets, families, priors
from linkfit.data.columns import Column, Factor
from linkfit.datasets import TABLES
from linkfit.errors import counted
from linkfit.families.links import as_link
from linkfit.fitting.bayes.sampling import PosteriorFit
from linkfit.fitting.elastic_net.penalty import ElasticNet
from linkfit.fitting.fit import Fit
from linkfit.inference.covariance.survey import SurveyDesign
from linkfit.inference.prediction.rows import row_count
from linkfit.io.sources import open_data


class CallLike(Protocol):
    """The call that made a fit."""

    @property
    def function(self) -> Callable[..., object]: ...

    @property
    def options(self) -> Mapping[str, Any]: ...


_WIDTH = 80
_ARRAYS = "weights", "frequency", "event", "cluster"


def reproduction(fit: Fit, call: CallLike, data_code: str | None, level: float) -> str:
    """A script that makes the same fit, as ``m``. It asks for whatever only the user has."""
    options = {
        name: call.options[name]
        for name, parameter in signature(call.function).parameters.items()
        if name in call.options and name not in ("data", "progress")
        if not _is_default(call.options[name], parameter.default)
    }
    if isinstance(fit, PosteriorFit):
        options["seed"] = fit.sampling.seed  # one was drawn, if none was given
    arguments, needs = [repr(fit.design.formula), "data"], []
    for name, value in options.items():
        if name in _ARRAYS and value == f"({name})":
            needs.append(f"# Let `{name}` be the array that was given, with a value for each row.")
        elif (written := _literal(value)) is not None:
            arguments.append(f"{name}={written}")
            continue
        else:
            needs.append(f"# Let `{name}` be your own {type(value).__name__}.")
        arguments.append(f"{name}={name}")
    opening = f"m = lf.{call.function.__name__}("
    fitting = f"{opening}{', '.join(arguments)})"
    if len(fitting) > _WIDTH:
        fitting = "\n".join([opening, *(f"    {each}," for each in arguments), ")"])
    summary = "print(m.summary())" if level == 0.95 else f"print(m.summary({level!r}))"
    loading = data_code or _loading(fit)
    return "\n".join(["import linkfit as lf", "", loading, *needs, fitting, summary])


def _is_default(value: object, default: object) -> bool:
    return type(value) is type(default) and value == default


def _literal(value: Any) -> str | None:
    """A value as code, to the last digit; None if only the user's own code can make it."""
    kind = type(value)
    if isinstance(value, np.generic):
        return _literal(value.item())
    if isinstance(value, str | int | float | None):
        return repr(value)
    if isinstance(value, list | tuple):
        items = [written for each in value if (written := _literal(each))]
        return f"[{', '.join(items)}]" if len(items) == len(value) else None
    if isinstance(value, SurveyDesign | ElasticNet):
        own = ((field.name, getattr(value, field.name), field.default) for field in fields(value))
        given = (f"{name}={_literal(v)}" for name, v, usual in own if not _is_default(v, usual))
        return f"lf.{kind.__name__}({', '.join(given)})"
    if getattr(priors, kind.__name__, None) is kind:
        return f"lf.priors.{kind.__name__}({', '.join(repr(float(v)) for v in astuple(value))})"
    if isinstance(value, families.Link):
        return repr(value.name) if _is_named(value) else None
    if getattr(families, kind.__name__, None) is kind:
        return _family(value)
    if isinstance(value, Mapping) or hasattr(value, "to_dict"):
        pairs = [(_literal(key), _literal(each)) for key, each in value.items()]
        if all(key and each for key, each in pairs):
            return "{" + ", ".join(f"{key}: {each}" for key, each in pairs) + "}"
    return None


def _family(family: families.Family) -> str | None:
    """A family keeps each argument of its constructor under that name, in public or in private."""
    names = signature(type(family)).parameters
    given = {n: _literal(getattr(family, n if hasattr(family, n) else f"_{n}")) for n in names}
    arguments = ", ".join(f"{name}={written}" for name, written in given.items())
    return f"lf.families.{type(family).__name__}({arguments})" if all(given.values()) else None


def _is_named(link: families.Link) -> bool:
    return link.name in families.LINKS and as_link(link.name) == link


def _loading(fit: Fit) -> str:
    """The line that loads a bundled table; for any other, a request for it."""
    data = fit.model.data
    for name in _bundled(fit) if data.in_memory else ():
        return f"data = lf.datasets.load({name!r})"
    example = "lf.read('file.csv')" if data.in_memory else "lf.scan('file.parquet')"
    example = "dd.read_parquet('folder')" if data.on_cluster else example
    rows = counted(row_count(data), "row")
    return f"# Let `data` be the table that was fitted ({rows}), such as {example}."


def _bundled(fit: Fit) -> Iterator[str]:
    """The bundled tables that have just the same columns as the data, value for value."""
    own = fit.model.data.first()
    for name in TABLES if len(fit.model.data) == 1 else ():
        table = open_data(datasets.load(name)).first()
        if (table.names, table.rows) == (own.names, own.rows) and all(
            _values(table[column]).equals(_values(own[column])) for column in own.names
        ):
            yield name


def _values(column: Column) -> pd.Series:
    """With a categorical's levels in their order, which decides the reference."""
    values = pd.Series(column.to_pandas())
    levels = column.levels if isinstance(column, Factor) else ()
    return pd.concat([values.astype(object), pd.Series([column.kind, *levels])])
