"""A penalty as it was asked for, and what it came to."""

import numpy as np

from linkfit.fitting.penalised.fit import Shrinkage
from linkfit.fitting.penalised.net import ElasticNet
from linkfit.fitting.penalised.path import Trail, Tuning
from linkfit.saving.numbers import Json, read_array, write_array

_OPTIONS = "alpha", "l1_ratio", "standardize", "alphas", "rule", "folds", "groups", "seed"


def write_penalty(penalty: ElasticNet) -> Json:
    """The arguments of `ElasticNet`."""
    return {name: np.asarray(getattr(penalty, name)).tolist() for name in _OPTIONS}


def read_penalty(content: Json) -> ElasticNet:
    """The reverse of `write_penalty`."""
    return ElasticNet(**{name: content[name] for name in _OPTIONS})


def write_shrinkage(shrinkage: Shrinkage) -> Json:
    """The strength that was used, and any cross-validation that chose it."""
    tuning = shrinkage.tuning
    return {
        "alpha": float(shrinkage.alpha),
        "effective_df": float(shrinkage.df),
        "column_sds": write_array(shrinkage.scales),
        "cross_validation": tuning
        and {
            "folds": tuning.folds,
            "alphas": write_array(tuning.trail.alphas),
            "deviances": write_array(tuning.trail.deviances),
            "held_out_deviances": write_array(tuning.deviances),
            "held_out_errors": write_array(tuning.errors),
            "coefficients": write_array(tuning.trail.coefficients),
        },
    }


def read_shrinkage(content: Json, penalty: ElasticNet, width: int) -> Shrinkage:
    """The reverse of `write_shrinkage`, for a model of so many coefficients."""
    search = content["cross_validation"]
    return Shrinkage(
        penalty=penalty,
        alpha=float(content["alpha"]),
        df=float(content["effective_df"]),
        scales=read_array(content["column_sds"], width),
        tuning=search and _read_tuning(search, width),
    )


def _read_tuning(content: Json, width: int) -> Tuning:
    count = len(content["alphas"])
    return Tuning(
        trail=Trail(
            alphas=read_array(content["alphas"], count),
            coefficients=read_array(content["coefficients"], count, width),
            deviances=read_array(content["deviances"], count),
        ),
        deviances=read_array(content["held_out_deviances"], count),
        errors=read_array(content["held_out_errors"], count),
        folds=content["folds"],
    )
