"""Hand a posterior to ArviZ."""

from typing import Any

import numpy as np

from linkfit.arrays import Floats
from linkfit.design import limits
from linkfit.errors import import_optional
from linkfit.fitting.bayes.naming import named_draws
from linkfit.fitting.fit import Fit, Placed
from linkfit.inference.posterior.parameters import posterior_of
from linkfit.inference.posterior.pointwise import log_likelihoods

_MOST_VALUES = 200_000_000  # 1.6 GB


def to_arviz(fit: Fit, *, log_likelihood: bool) -> Any:
    """The draws, the sampler's statistics and the response, with a frequency's rows repeated."""
    (draws, sampling), arviz = posterior_of(fit), import_optional("arviz", "to_arviz")
    # A tree of data reads a slash as a step down.
    named = {k.replace("/", "÷"): v for k, v in named_draws(fit.maximum.problem, draws).items()}
    response = fit.design.response.label.replace("/", "÷")
    nobs, remedy = fit.statistics.nobs, "Leave log_likelihood out, and use lf.loo."

    def copies(placed: Placed) -> Any:
        return np.rint(placed.batch.outcome.copies).astype(np.intp)

    def observed(placed: Placed) -> Floats:
        return np.repeat(placed.batch.outcome.y, copies(placed))

    def pointwise(placed: Placed) -> Floats:
        return np.repeat(np.vstack(list(log_likelihoods(placed, draws))), copies(placed), axis=0)

    shape, rows = (sampling.chains, len(draws.values) // sampling.chains), fit.fitted_rows()
    own = {name: each.reshape(shape) for name, each in named.items() if not np.isnan(each).all()}
    groups: dict[str, Any] = {"prior" if fit.method == "prior" else "posterior": own}
    if sampling.statistics:
        groups["sample_stats"] = dict(sampling.statistics)
    if rows.in_memory and nobs <= _MOST_VALUES:
        groups["observed_data"] = {response: np.concatenate(list(rows.each(observed)))}
    if log_likelihood:
        rows.require_memory("A log-likelihood for each row and draw", "Leave log_likelihood out.")
        what = "The log-likelihoods would be {} values"
        limits.check(nobs * len(draws.values), _MOST_VALUES, what, remedy)
        whole = np.vstack(list(rows.each(pointwise)))
        groups["log_likelihood"] = {response: whole.T.reshape(*shape, -1)}
    return arviz.from_dict(**groups) if arviz.__version__ < "1" else arviz.from_dict(groups)
