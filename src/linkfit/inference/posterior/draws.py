"""A posterior's draws: as a table, summarised, and exported to ArviZ."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linkfit import limits
from linkfit.arrays import Floats
from linkfit.errors import NotApplicableError, import_optional
from linkfit.fitting.bayes.effects import PosteriorEffects
from linkfit.fitting.bayes.parameters import named_draws
from linkfit.fitting.bayes.sampling import PosteriorFit, Sampling
from linkfit.fitting.dispersion import log_likelihood
from linkfit.fitting.fit import Fit, PredictionRows, check_fits
from linkfit.fitting.uncertainty import (
    DrawBlock,
    PosteriorDraws,
    critical_value,
    summarise_draws,
    tile_outcome,
)

_MOST_VALUES = 200_000_000  # 1.6 GB


def posterior_of(fit: Fit, tool: str = "This") -> tuple[PosteriorDraws, Sampling]:
    """A fit's posterior draws and sampling record. Any other kind of fit is refused."""
    check_fits(tool, [fit])
    fit.require("posterior", tool, "Fit the model with lf.bayes_glm.")
    assert isinstance(fit, PosteriorFit)
    return fit.uncertainty, fit.sampling


def draws_table(fit: Fit) -> pd.DataFrame:
    """The draws, with a column for each parameter and a row for each chain and draw."""
    draws, sampling = posterior_of(fit)
    ranges = [range(sampling.chains), range(len(draws.values) // sampling.chains)]
    index = pd.MultiIndex.from_product(ranges, names=["chain", "draw"])
    return pd.DataFrame(named_draws(fit.solution, draws), index=index)


def parameters_table(fit: Fit, level: float) -> pd.DataFrame:
    """The columns of ``tidy``, for the coefficients then theta, guess or sigma, then any sds."""
    critical_value(level)
    draws, sampling = posterior_of(fit)
    named = named_draws(fit.solution, draws)
    found = summarise_draws(np.array(list(named.values())), level)
    return pd.DataFrame({"term": list(named), **found._asdict(), **sampling.convergence._asdict()})


def priors_table(fit: Fit) -> pd.DataFrame:
    """The priors, with a row for each parameter under the name that its prior applies to."""
    # Of the partial correlations that share a name, the last has the prior of the whole matrix.
    parameters = {each.name: each for each in posterior_of(fit)[1].prior.components}.values()
    rows = [(each.name, each.prior, not each.given, bool(each.centred)) for each in parameters]
    return pd.DataFrame(rows, columns=["term", "prior", "default", "centred"])


def sensitivity_table(fit: Fit) -> pd.DataFrame:
    """Each named parameter's sensitivity to the priors."""
    draws, sampling = posterior_of(fit)
    fit.require("training", "Sensitivity to the priors")
    if sampling.sensitivity is None:
        raise NotApplicableError(
            "This posterior was saved without its sensitivity to the priors. Fit it again."
        )
    names = list(named_draws(fit.solution, draws))
    return pd.DataFrame({"term": names, **sampling.sensitivity._asdict()})


def log_likelihoods(rows: PredictionRows, draws: PosteriorDraws) -> Iterator[Floats]:
    """Yield the pointwise log-likelihood in blocks of rows, with a column for each draw.

    Each value is for one copy of its row.
    """
    family, (low, high) = rows.fit.family, rows.fit.family.bounds

    def of_sweep(sweep: DrawBlock) -> Floats:
        repeated = tile_outcome(rows.batch.outcome, sweep.rows)

        def values(eta: Floats, some: slice) -> Floats:
            dispersions = np.repeat(draws.dispersions[some], len(sweep))
            found = log_likelihood(family, repeated(eta), eta, dispersions)
            return np.where((low < eta[0]) & (eta[0] < high), found, -np.inf)

        return sweep.values(values)

    return map(of_sweep, rows.draw_blocks(draws.values))


def to_arviz(fit: Fit, *, log_likelihood: bool) -> Any:
    """Export the draws, sampler statistics and response to ArviZ, repeating rows by frequency."""
    (draws, sampling), arviz = posterior_of(fit), import_optional("arviz", "to_arviz")
    named = {_exported(k): v for k, v in named_draws(fit.solution, draws).items()}
    response = _exported(fit.design.response.label)
    nobs, remedy = fit.statistics.nobs, "Leave log_likelihood out, and use lf.loo."

    def copies(chunk: PredictionRows) -> Any:
        return np.rint(chunk.batch.outcome.copies).astype(np.intp)

    def observed(chunk: PredictionRows) -> Floats:
        return np.repeat(chunk.batch.outcome.y, copies(chunk))

    def pointwise(chunk: PredictionRows) -> Floats:
        return np.repeat(np.vstack(list(log_likelihoods(chunk, draws))), copies(chunk), axis=0)

    shape = sampling.chains, len(draws.values) // sampling.chains
    variables = {
        name: each.reshape(shape) for name, each in named.items() if not np.isnan(each).all()
    }
    coords, dims = {}, {}
    for each in (
        fit.random.groups
        if isinstance(fit.random, PosteriorEffects) and fit.random.has_levels
        else ()
    ):
        coords[dimension := _exported(f"{each.grouping.name} level")] = each.grouping.levels
        for column, values in zip(
            each.grouping.columns, each.user_draws.swapaxes(0, 1), strict=True
        ):
            name = _exported(f"{column} | {each.grouping.name}")
            variables[name], dims[name] = values.reshape(*shape, -1), [dimension]
    groups: dict[str, Any] = {"posterior" if fit.can("training") else "prior": variables}
    if sampling.statistics:
        groups["sample_stats"] = dict(sampling.statistics)
    if fit.has_rows and (rows := fit.fitted_rows()).in_memory and nobs <= _MOST_VALUES:
        groups["observed_data"] = {response: np.concatenate(list(rows.each(observed)))}
    if log_likelihood:
        rows = fit.fitted_rows()
        rows.require_memory("A log-likelihood for each row and draw", "Leave log_likelihood out.")
        what = "The log-likelihoods would be {} values"
        limits.check(nobs * len(draws.values), _MOST_VALUES, what, remedy)
        stacked = np.vstack(list(rows.each(pointwise)))
        groups["log_likelihood"] = {response: stacked.T.reshape(*shape, -1)}
    build = partial(arviz.from_dict, coords=coords, dims=dims)
    return build(**groups) if arviz.__version__ < "1" else build(groups)


def _exported(name: str) -> str:
    """A name that xarray keeps: a slash would be a path, and a dimension's name would be lost."""
    return f"({name})" if name in ("chain", "draw") else name.replace("/", "÷")
