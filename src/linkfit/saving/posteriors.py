"""A posterior's draws, its priors, and the record of how it was sampled."""

import numpy as np

from linkfit.engine.batch import Layout
from linkfit.families import LINKS
from linkfit.fitting.bayes.convergence import Convergence
from linkfit.fitting.bayes.naming import _LogSquare
from linkfit.fitting.bayes.prior import Belief, JointPrior
from linkfit.fitting.bayes.sampling import Approximation, Sampling
from linkfit.fitting.uncertainty import Draws
from linkfit.saving.distributions import read_prior, write_prior
from linkfit.saving.numbers import Json, read_array, write_array, write_number

_SCALES = {**LINKS, "log_square": _LogSquare()}
_DIAGNOSTICS = "r_hat", "ess_bulk", "ess_tail", "mcse"
_TYPES = {"diverging": np.bool_, "tree_depth": np.uint64, "n_steps": np.uint64}


def write_posterior(draws: Draws, sampling: Sampling) -> Json:
    """The draws of the working parameters, chain after chain, and all that is known of them."""
    found, varies = sampling.approximation, (draws.dispersions != 1).any()
    return {
        "seed": int(sampling.seed),
        "chains": int(sampling.chains),
        "independent": draws.chains is None,
        "warmup": int(sampling.warmup),
        "target_accept": sampling.target_accept and float(sampling.target_accept),
        "priors": [_write_belief(belief) for belief in sampling.prior.beliefs],
        "positive": write_array(sampling.prior.gaps),
        "convergence": {
            name: write_array(getattr(sampling.convergence, name)) for name in _DIAGNOSTICS
        },
        "approximation": found
        and {
            "pareto_k": write_number(found.pareto_k),
            "efficiency": write_number(found.efficiency),
            "draws_checked": int(found.checked),
        },
        "sampler": {name: write_array(values) for name, values in sampling.statistics.items()},
        "dispersions": write_array(draws.dispersions) if varies else None,
        "draws": write_array(draws.values),
    }


def read_posterior(content: Json, layout: Layout) -> tuple[Draws, Sampling]:
    """The reverse of `write_posterior`."""
    values, chains = read_array(content["draws"], -1, layout.size), int(content["chains"])
    dispersions = read_array(content["dispersions"] or np.ones(len(values)), len(values))
    size, found = layout.size + layout.family.estimates_dispersion, content["approximation"]
    sampling = Sampling(
        prior=JointPrior(
            beliefs=tuple(_read_belief(each, size) for each in content["priors"]),
            gaps=read_array(content["positive"], -1, size),
        ),
        seed=int(content["seed"]),
        chains=chains,
        convergence=Convergence(
            **{name: read_array(content["convergence"][name], -1) for name in _DIAGNOSTICS}
        ),
        statistics={
            name: read_array(each, chains, len(values) // chains).astype(_TYPES.get(name, float))
            for name, each in content["sampler"].items()
        },
        warmup=int(content["warmup"]),
        target_accept=content["target_accept"],
        approximation=found
        and Approximation(
            pareto_k=float(found["pareto_k"]),
            efficiency=float(found["efficiency"]),
            checked=int(found["draws_checked"]),
        ),
    )
    return Draws(values, dispersions, None if content["independent"] else chains), sampling


def _write_belief(belief: Belief) -> Json:
    return {
        "name": belief.name,
        **write_prior(belief.prior),
        "given": bool(belief.given),
        "centred": bool(belief.centred),
        "link": belief.link.name,
        "combination": write_array(belief.row),
    }


def _read_belief(content: Json, size: int) -> Belief:
    return Belief(
        name=content["name"],
        prior=read_prior(content),
        row=read_array(content["combination"], size),
        link=_SCALES[content["link"]],
        given=content["given"],
        centred=content["centred"],
    )
