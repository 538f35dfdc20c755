"""Save and load the call that made a fit, and any posterior, penalty or discriminants."""

from collections.abc import Callable
from dataclasses import astuple
from inspect import signature
from typing import Any

import numpy as np

from linkfit import priors
from linkfit.api import glm
from linkfit.bayes import bayes_glm
from linkfit.data.source import Source
from linkfit.data.table import TableChunk
from linkfit.design.design import Design
from linkfit.discriminant import lda
from linkfit.engine.objective import ParameterLayout
from linkfit.errors import WriteError
from linkfit.families import FAMILIES, LINKS, VARIANTS, Family, Link
from linkfit.families.tweedie import POWER_LINK
from linkfit.fitting.bayes.parameters import InheritedPriors, LogSquare
from linkfit.fitting.bayes.priors import JointPrior, ParameterPrior
from linkfit.fitting.bayes.sampling import Approximation, Sampling
from linkfit.fitting.bayes.sensitivity import Sensitivity
from linkfit.fitting.bayes.variances import FisherZ
from linkfit.fitting.elastic_net.fit import CrossValidatedPath, RegularisationPath, Shrinkage
from linkfit.fitting.elastic_net.penalty import ElasticNet
from linkfit.fitting.lda import ClassDistributions
from linkfit.fitting.uncertainty import Convergence, PosteriorDraws
from linkfit.inference.covariance.survey_design import SurveyDesign, settings_of
from linkfit.result import Call
from linkfit.saving.file import Json, read_array, write_array, write_number

_FUNCTIONS: dict[str, Callable[..., Any]] = {"glm": glm, "bayes_glm": bayes_glm, "lda": lda}
_UNSAVED_OPTIONS = {"formula", "data", "threads", "progress"}


_PRIORS: dict[str, type[priors.Prior]] = {
    "beta": priors.Beta,
    "cauchy": priors.Cauchy,
    "exponential": priors.Exponential,
    "gamma": priors.Gamma,
    "half_normal": priors.HalfNormal,
    "laplace": priors.Laplace,
    "lkj": priors.LKJ,
    "log_normal": priors.LogNormal,
    "logistic": priors.Logistic,
    "normal": priors.Normal,
    "student_t": priors.StudentT,
    "uniform": priors.Uniform,
}


_PENALTY_OPTIONS = "alpha", "l1_ratio", "standardize", "alphas", "rule", "folds", "groups", "seed"


_PRIOR_LINKS = {
    **LINKS,
    "log_square": LogSquare(),
    "fisher_z": FisherZ(),
    POWER_LINK.name: POWER_LINK,
}
_DIAGNOSTICS = "r_hat", "ess_bulk", "ess_tail", "mcse"
_SENSITIVITY = "shift", "widening", "matters"
_STATISTIC_TYPES = {"diverging": np.bool_, "tree_depth": np.uint64, "n_steps": np.uint64}


def write_call(call: Call) -> Json:
    """The function's name and its options. An array is saved only as the name of its role."""
    options = {
        name: _write_option(name, value)
        for name, value in call.options.items()
        if name not in _UNSAVED_OPTIONS and value is not None
    }
    return {"function": call.function.__name__, "options": options}


def read_call(content: Json, data: Source[TableChunk]) -> Call:
    """The reverse of `write_call`, with these rows as the data."""
    function = _FUNCTIONS[content["function"]]
    if unknown := content["options"].keys() - (
        signature(function).parameters.keys() - _UNSAVED_OPTIONS
    ):
        raise KeyError(min(unknown))
    options = {name: _read_option(name, value) for name, value in content["options"].items()}
    return Call(function, data, options)


def _write_option(name: str, value: Any) -> Any:
    if isinstance(value, Family):
        return write_family(value)
    if isinstance(value, Link):
        return _write_link(value)
    if isinstance(value, ElasticNet):
        return _write_penalty(value)
    if isinstance(value, SurveyDesign):
        settings = dict.fromkeys(["ids", "strata", "weights", "fpc"]) | settings_of(value)
        return {role: np.asarray(each).tolist() for role, each in settings.items()}
    if name == "priors":
        return [{"name": str(key), **_write_prior(prior)} for key, prior in value.items()]
    if name == "prior":
        return [{"class": str(key), "probability": float(share)} for key, share in value.items()]
    return np.asarray(value).tolist()  # a name, a number, or the names of crossed clusters


def _read_option(name: str, content: Any) -> Any:
    if name == "family" and not isinstance(content, str):
        return read_family(content)
    if name == "penalty":
        return _read_penalty(content)
    if name == "survey":
        return SurveyDesign(**content)
    if name == "priors":
        return InheritedPriors({each["name"]: _read_prior(each) for each in content})
    if name == "prior":
        return {each["class"]: each["probability"] for each in content}
    return content


def write_family(family: Family) -> Json:
    """The family's name and link, and any constant that it was given."""
    variant = next((word for (_, word), kind in VARIANTS.items() if kind is type(family)), None)
    if variant is None and type(family) is not FAMILIES.get(family.name):
        raise _custom_code_error("family", family)
    content: Json = {"name": family.name, "link": _write_link(family.link)}
    for name, value in family.settings.items():
        content[name] = list(map(write_number, value)) if np.ndim(value) else write_number(value)
    return content if variant in (None, "given") else {**content, "variant": variant}


def read_family(content: Json) -> Family:
    """The reverse of `write_family`."""
    settings = {
        name: np.array(content[name], dtype=float).tolist()
        for name in ("power", "theta", "phi", "sampled")
        if name in content
    }
    name, variant = content["name"], content.get("variant", "power" in content and "given")
    kind: Callable[..., Family] = VARIANTS[name, variant] if variant else FAMILIES[name]
    return kind(link=LINKS[content["link"]], **settings)


def _write_link(link: Link) -> str:
    """The link's name. A user's own link is refused."""
    if type(link) is not type(LINKS.get(link.name)):
        raise _custom_code_error("link", link)
    return link.name


def _write_prior(prior: priors.Prior) -> Json:
    """The distribution's name, and its arguments in order."""
    for name, kind in _PRIORS.items():
        if type(prior) is kind:
            return {"distribution": name, "arguments": list(map(float, astuple(prior)))}
    raise _custom_code_error("prior", prior)


def _read_prior(content: Json) -> priors.Prior:
    """The reverse of `_write_prior`."""
    return _PRIORS[content["distribution"]](*content["arguments"])


def _custom_code_error(role: str, value: object) -> WriteError:
    return WriteError(
        f"This model cannot be saved: its {role}, {type(value).__name__}, is your own code, which "
        f"a model file cannot hold. Use a built-in {role}, or save the model with pickle."
    )


def _write_penalty(penalty: ElasticNet) -> Json:
    """The arguments of `ElasticNet`."""
    return {name: np.asarray(getattr(penalty, name)).tolist() for name in _PENALTY_OPTIONS}


def _read_penalty(content: Json) -> ElasticNet:
    """The reverse of `_write_penalty`."""
    return ElasticNet(**{name: content[name] for name in _PENALTY_OPTIONS})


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
            "alphas": write_array(tuning.fits.alphas),
            "deviances": write_array(tuning.fits.deviances),
            "held_out_deviances": write_array(tuning.deviances),
            "held_out_errors": write_array(tuning.errors),
            "coefficients": write_array(tuning.fits.coefficients),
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


def _read_tuning(content: Json, width: int) -> CrossValidatedPath:
    count = len(content["alphas"])
    return CrossValidatedPath(
        fits=RegularisationPath(
            alphas=read_array(content["alphas"], count),
            coefficients=read_array(content["coefficients"], count, width),
            deviances=read_array(content["deviances"], count),
        ),
        deviances=read_array(content["held_out_deviances"], count),
        errors=read_array(content["held_out_errors"], count),
        folds=content["folds"],
    )


def write_posterior(draws: PosteriorDraws, sampling: Sampling) -> Json:
    """The draws of the working parameters, chain after chain, with the priors and diagnostics."""
    approximation, varies = sampling.approximation, (draws.dispersions != 1).any()
    return {
        "seed": int(sampling.seed),
        "chains": int(sampling.chains),
        "independent": draws.chains is None,
        "warmup": int(sampling.warmup),
        "target_accept": sampling.target_accept and float(sampling.target_accept),
        "priors": [_write_parameter_prior(parameter) for parameter in sampling.prior.components],
        "positive": write_array(sampling.prior.gaps),
        "convergence": {
            name: write_array(getattr(sampling.convergence, name)) for name in _DIAGNOSTICS
        },
        "approximation": approximation
        and {
            "pareto_k": write_number(approximation.pareto_k),
            "efficiency": write_number(approximation.efficiency),
            "draws_checked": int(approximation.checked),
        },
        "sampler": {name: write_array(values) for name, values in sampling.statistics.items()},
        "dispersions": write_array(draws.dispersions) if varies else None,
        "draws": write_array(draws.values),
        "sensitivity": sampling.sensitivity
        and {name: write_array(getattr(sampling.sensitivity, name)) for name in _SENSITIVITY},
        "components": [
            {"name": name, "draws": write_array(each)} for name, each in draws.components.items()
        ],
        "effective_df": None
        if sampling.effective_df is None
        else write_array(sampling.effective_df),
    }


def read_posterior(content: Json, layout: ParameterLayout) -> tuple[PosteriorDraws, Sampling]:
    """The reverse of `write_posterior`."""
    values, chains = read_array(content["draws"], -1, layout.size), int(content["chains"])
    dispersions = read_array(content["dispersions"] or np.ones(len(values)), len(values))
    components = {
        each["name"]: read_array(each["draws"], len(values))
        for each in content.get("components", ())
    }
    size, sensitivity = len(content["priors"][0]["combination"]), content.get("sensitivity")
    if sensitivity:
        shift, widening, matters = (read_array(sensitivity[name], -1) for name in _SENSITIVITY)
        sensitivity = Sensitivity(shift, widening, matters != 0)
    approximation, df = content["approximation"], content.get("effective_df")
    sampling = Sampling(
        prior=JointPrior(
            components=tuple(_read_parameter_prior(each, size) for each in content["priors"]),
            gaps=read_array(content["positive"], -1, size),
        ),
        seed=int(content["seed"]),
        chains=chains,
        convergence=Convergence(
            **{name: read_array(content["convergence"][name], -1) for name in _DIAGNOSTICS}
        ),
        statistics={
            name: read_array(each, chains, len(values) // chains).astype(
                _STATISTIC_TYPES.get(name, float)
            )
            for name, each in content["sampler"].items()
        },
        warmup=int(content["warmup"]),
        target_accept=content["target_accept"],
        approximation=approximation
        and Approximation(
            pareto_k=float(approximation["pareto_k"]),
            efficiency=float(approximation["efficiency"]),
            checked=int(approximation["draws_checked"]),
        ),
        effective_df=df and read_array(df, layout.size),
        sensitivity=sensitivity,
    )
    independent = content["independent"]
    return PosteriorDraws(
        values, dispersions, None if independent else chains, components
    ), sampling


def _write_parameter_prior(parameter: ParameterPrior) -> Json:
    return {
        "name": parameter.name,
        **_write_prior(parameter.prior),
        "given": bool(parameter.given),
        "centred": bool(parameter.centred),
        "link": parameter.link.name,
        "combination": write_array(parameter.row),
    }


def _read_parameter_prior(content: Json, size: int) -> ParameterPrior:
    return ParameterPrior(
        name=content["name"],
        prior=_read_prior(content),
        row=read_array(content["combination"], size),
        link=_PRIOR_LINKS[content["link"]],
        given=content["given"],
        centred=content["centred"],
    )


def write_classes(classes: ClassDistributions) -> Json:
    """The classes' prior probabilities and means, and the discriminants."""
    return {
        "prior": write_array(classes.prior),
        "means": write_array(classes.means),
        "scaling": write_array(classes.scaling),
        "trace_shares": write_array(classes.shares),
    }


def read_classes(content: Json, design: Design) -> ClassDistributions:
    """The reverse of `write_classes`."""
    count, width = len(design.response.levels or ()), design.parts["mean"].width - 1
    shares = read_array(content["trace_shares"], -1)
    return ClassDistributions(
        prior=read_array(content["prior"], count),
        means=read_array(content["means"], count, width),
        scaling=read_array(content["scaling"], width, len(shares)),
        shares=shares,
    )
