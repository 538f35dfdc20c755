"""The call that made a fit, so that a loaded one can be updated. The data is no part of it."""

from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any

import numpy as np

from linkfit.api import glm
from linkfit.bayes import bayes_glm
from linkfit.data.source import Source
from linkfit.data.table import Table
from linkfit.discriminant import lda
from linkfit.families import Family, Link
from linkfit.fitting.bayes.naming import Inherited
from linkfit.fitting.penalised.net import ElasticNet
from linkfit.inference.covariance import SurveyDesign
from linkfit.saving.distributions import (
    read_family,
    read_prior,
    write_family,
    write_link,
    write_prior,
)
from linkfit.saving.numbers import Json
from linkfit.saving.penalties import read_penalty, write_penalty

_FUNCTIONS: dict[str, Callable[..., Any]] = {"glm": glm, "bayes_glm": bayes_glm, "lda": lda}
_NOT_THE_MODEL = {"formula", "data", "threads", "progress"}


def write_call(call: "partial[Any]") -> Json:
    """The function's name and the options that were given. An array is there only by its role."""
    options = {
        name: _write_option(name, value)
        for name, value in call.keywords.items()
        if name not in _NOT_THE_MODEL and value is not None
    }
    return {"function": call.func.__name__, "options": options}


def read_call(content: Json, data: Source[Table]) -> "partial[Any]":
    """The call, with these rows, waiting for a formula."""
    function = _FUNCTIONS[content["function"]]
    if unknown := content["options"].keys() - (
        signature(function).parameters.keys() - _NOT_THE_MODEL
    ):
        raise KeyError(min(unknown))
    options = {name: _read_option(name, value) for name, value in content["options"].items()}
    return partial(function, data=data, **options)


def _write_option(name: str, value: Any) -> Any:
    if isinstance(value, Family):
        return write_family(value)
    if isinstance(value, Link):
        return write_link(value)
    if isinstance(value, ElasticNet):
        return write_penalty(value)
    if isinstance(value, SurveyDesign):
        return {role: getattr(value, role) for role in ("ids", "strata", "weights", "fpc")}
    if name == "priors":
        return [{"name": str(key), **write_prior(prior)} for key, prior in value.items()]
    if name == "prior":
        return [{"class": str(key), "probability": float(share)} for key, share in value.items()]
    return np.asarray(value).tolist()  # a name, a number, or the names of crossed clusters


def _read_option(name: str, content: Any) -> Any:
    if name == "family" and not isinstance(content, str):
        return read_family(content)
    if name == "penalty":
        return read_penalty(content)
    if name == "survey":
        return SurveyDesign(**content)
    if name == "priors":
        return Inherited({each["name"]: read_prior(each) for each in content})
    if name == "prior":
        return {each["class"]: each["probability"] for each in content}
    return content
