"""Write the Python script that reproduces a fit."""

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
from linkfit.fitting.bootstrap import BootstrapDraws
from linkfit.fitting.elastic_net.penalty import ElasticNet
from linkfit.fitting.fit import Fit
from linkfit.inference.covariance.survey_design import SurveyDesign
from linkfit.inference.prediction.rows import row_count
from linkfit.io.sources import open_data


class CallLike(Protocol):
    """The call that made a fit."""

    @property
    def function(self) -> Callable[..., object]: ...

    @property
    def options(self) -> Mapping[str, Any]: ...


_WIDTH = 80
_ARRAYS = "weights", "frequency", "event", "cluster", "subset", "offset", "time"


def write_script(fit: Fit, call: CallLike, data_code: str | None, level: float) -> str:
    """Write a script that makes the same fit as ``m``. Comments say what the user must supply."""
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
        elif (written := _to_code(value)) is not None:
            arguments.append(f"{name}={written}")
            continue
        else:
            needs.append(f"# Let `{name}` be your own {type(value).__name__}.")
        arguments.append(f"{name}={name}")
    opening = f"m = lf.{call.function.__name__}("
    fitting = f"{opening}{', '.join(arguments)})"
    if len(fitting) > _WIDTH:
        fitting = "\n".join([opening, *(f"    {each}," for each in arguments), ")"])
    if isinstance(draws := fit.uncertainty, BootstrapDraws):
        kind, seed, *_ = resampling = draws.resampling
        fitting += f"\nm = lf.bootstrap(m, {resampling.count}, seed={seed}, kind={kind!r})"
    summary = "print(m.summary())" if level == 0.95 else f"print(m.summary({level!r}))"
    loading = data_code or _loading_code(fit)
    return "\n".join(["import linkfit as lf", "", loading, *needs, fitting, summary])


def _is_default(value: object, default: object) -> bool:
    return type(value) is type(default) and value == default


def _to_code(value: Any) -> str | None:
    """Write a value as code, to the last digit; None if only the user's own code can make it."""
    kind = type(value)
    if isinstance(value, np.generic):
        return _to_code(value.item())
    if isinstance(value, str | int | float | None):
        return repr(value)
    if isinstance(value, list | tuple):
        items = [written for each in value if (written := _to_code(each))]
        return f"[{', '.join(items)}]" if len(items) == len(value) else None
    if isinstance(value, SurveyDesign | ElasticNet):
        settings = (
            (field.name, getattr(value, field.name), field.default) for field in fields(value)
        )
        given = (
            f"{name}={_to_code(v)}" for name, v, default in settings if not _is_default(v, default)
        )
        return f"lf.{kind.__name__}({', '.join(given)})"
    if getattr(priors, kind.__name__, None) is kind:
        return f"lf.priors.{kind.__name__}({', '.join(repr(float(v)) for v in astuple(value))})"
    if isinstance(value, families.Link):
        return repr(value.name) if _is_named(value) else None
    if getattr(families, kind.__name__, None) is kind:
        return _family_code(value)
    if isinstance(value, Mapping) or hasattr(value, "to_dict"):
        pairs = [(_to_code(key), _to_code(each)) for key, each in value.items()]
        if all(key and each for key, each in pairs):
            return "{" + ", ".join(f"{key}: {each}" for key, each in pairs) + "}"
    return None


def _family_code(family: families.Family) -> str | None:
    """Write a family as code. It keeps each constructor argument as ``name`` or ``_name``."""
    names = signature(type(family)).parameters
    given = {n: _to_code(getattr(family, n if hasattr(family, n) else f"_{n}")) for n in names}
    arguments = ", ".join(f"{name}={written}" for name, written in given.items())
    return f"lf.families.{type(family).__name__}({arguments})" if all(given.values()) else None


def _is_named(link: families.Link) -> bool:
    return link.name in families.LINKS and as_link(link.name) == link


def _loading_code(fit: Fit) -> str:
    """Write the line that loads a bundled table; for other data, a comment that asks for it."""
    if fit.fits:
        return f"# Let `data` be the {len(fit.fits)} completed tables, such as lf.impute gives."
    data = fit.model.data
    for name in _matching_datasets(fit) if data.in_memory else ():
        return f"data = lf.datasets.load({name!r})"
    example = "lf.read('file.csv')" if data.in_memory else "lf.scan('file.parquet')"
    example = "dd.read_parquet('folder')" if data.on_cluster else example
    rows = counted(row_count(data), "row")
    return f"# Let `data` be the table that was fitted ({rows}), such as {example}."


def _matching_datasets(fit: Fit) -> Iterator[str]:
    """Yield the names of the bundled tables that equal the data, value for value."""
    data = fit.model.data.first()
    for name in TABLES if len(fit.model.data) == 1 else ():
        table = open_data(datasets.load(name)).first()
        if (table.names, table.rows) == (data.names, data.rows) and all(
            _comparable_values(table[column]).equals(_comparable_values(data[column]))
            for column in data.names
        ):
            yield name


def _comparable_values(column: Column) -> pd.Series:
    """A column's values, then its kind and its levels, whose order sets the reference."""
    values = pd.Series(column.to_pandas())
    levels = column.levels if isinstance(column, Factor) else ()
    return pd.concat([values.astype(object), pd.Series([column.kind, *levels])])
