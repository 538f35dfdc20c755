"""Families, links and priors. Each is saved by name, so only linkfit's own can be."""

from collections.abc import Callable
from dataclasses import astuple

from linkfit import priors
from linkfit.errors import WriteError
from linkfit.families import FAMILIES, LINKS, Family, Link, NegativeBinomial, Tweedie
from linkfit.saving.numbers import Json, write_number

_FAMILIES: dict[str, Callable[..., Family]] = {**FAMILIES, Tweedie.name: Tweedie}

_PRIORS: dict[str, type[priors.Prior]] = {
    "beta": priors.Beta,
    "cauchy": priors.Cauchy,
    "exponential": priors.Exponential,
    "gamma": priors.Gamma,
    "half_normal": priors.HalfNormal,
    "laplace": priors.Laplace,
    "log_normal": priors.LogNormal,
    "logistic": priors.Logistic,
    "normal": priors.Normal,
    "student_t": priors.StudentT,
    "uniform": priors.Uniform,
}


def write_family(family: Family) -> Json:
    """The family's name and link, and any constant that it was given."""
    if type(family) is not _FAMILIES.get(family.name):
        raise _not_ours("family", family)
    content: Json = {"name": family.name, "link": write_link(family.link)}
    if isinstance(family, Tweedie):
        content["power"] = family.power
    if isinstance(family, NegativeBinomial) and family._theta is not None:
        content["theta"] = write_number(family._theta)
    return content


def read_family(content: Json) -> Family:
    """The reverse of `write_family`."""
    constants = {name: float(content[name]) for name in ("power", "theta") if name in content}
    return _FAMILIES[content["name"]](link=LINKS[content["link"]], **constants)


def write_link(link: Link) -> str:
    """The link's name, if it is the link that the name would bring back."""
    if type(link) is not type(LINKS.get(link.name)):
        raise _not_ours("link", link)
    return link.name


def write_prior(prior: priors.Prior) -> Json:
    """The distribution's name, and its arguments in order."""
    for name, kind in _PRIORS.items():
        if type(prior) is kind:
            return {"distribution": name, "arguments": list(map(float, astuple(prior)))}
    raise _not_ours("prior", prior)


def read_prior(content: Json) -> priors.Prior:
    """The reverse of `write_prior`."""
    return _PRIORS[content["distribution"]](*content["arguments"])


def _not_ours(role: str, value: object) -> WriteError:
    return WriteError(
        f"This model cannot be saved: its {role}, {type(value).__name__}, is your own code, and a "
        "model's file holds none. Fit it with one of linkfit's own, or keep it with pickle."
    )
