"""Tables of a posterior's parameters, the coefficients and the rest."""

import numpy as np
import pandas as pd

from linkfit.errors import NotApplicableError
from linkfit.fitting.bayes.naming import named_draws
from linkfit.fitting.bayes.sampling import Sampling
from linkfit.fitting.fit import Fit
from linkfit.fitting.uncertainty import Draws, critical_value, summarise_draws
from linkfit.inference.common.arguments import check_fits


def posterior_of(fit: Fit, tool: str = "This") -> tuple[Draws, Sampling]:
    """A fit's draws and their record, for a tool that cannot do without them."""
    check_fits(tool, [fit])
    if not (isinstance(fit.uncertainty, Draws) and fit.sampling):
        raise NotApplicableError(
            f"{tool} needs draws from a posterior, and this fit has none. Fit it with lf.bayes_glm."
        )
    return fit.uncertainty, fit.sampling


def draws_table(fit: Fit) -> pd.DataFrame:
    """A column for each parameter, and a row for each chain and draw."""
    draws, sampling = posterior_of(fit)
    ranges = [range(sampling.chains), range(len(draws.values) // sampling.chains)]
    index = pd.MultiIndex.from_product(ranges, names=["chain", "draw"])
    return pd.DataFrame(named_draws(fit.maximum.problem, draws), index=index)


def parameters_table(fit: Fit, level: float) -> pd.DataFrame:
    """The columns of ``tidy``, for the coefficients and then for theta, guess or sigma."""
    critical_value(level)
    draws, sampling = posterior_of(fit)
    named = named_draws(fit.maximum.problem, draws)
    found = summarise_draws(np.array(list(named.values())), level)
    return pd.DataFrame({"term": list(named), **found._asdict(), **sampling.convergence._asdict()})


def priors_table(fit: Fit) -> pd.DataFrame:
    """A row for each parameter, under the name that its prior is on."""
    beliefs = posterior_of(fit)[1].prior.beliefs
    rows = [(each.name, each.prior, not each.given, bool(each.centred)) for each in beliefs]
    return pd.DataFrame(rows, columns=["term", "prior", "default", "centred"])
