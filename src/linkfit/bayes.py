"""Bayesian generalized linear models."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NoReturn

import pandas as pd

from linkfit.errors import (
    NotApplicableError,
    OptionError,
    check_choice,
    check_whole,
    choose_seed,
    options_of,
)
from linkfit.families import Family, Link, family_and_parts
from linkfit.fitting.bayes.fit import METHODS, MOST_CHAINS, MOST_DRAWS, fit_posterior
from linkfit.fitting.bayes.parameters import InheritedPriors
from linkfit.fitting.bayes.priors import KINDS
from linkfit.fitting.bayes.sample import SamplerSettings
from linkfit.fitting.bayes.sampling import PosteriorFit
from linkfit.fitting.model import check_whole_weights
from linkfit.inference.posterior import draws as parameters
from linkfit.inference.posterior.draws import to_arviz
from linkfit.io.sources import open_data
from linkfit.keywords import checked_methods
from linkfit.messages import in_python, mention
from linkfit.present.summary.posterior import PosteriorSummary
from linkfit.priors import Prior
from linkfit.result import Call, PreparedModel, Result, formula_options, issue_warnings, open_model

_FEWEST_DRAWS = 25
_LARGE_DATA_REMEDY = (
    f"Use {mention('method', 'laplace')}, which suits large data and needs only a few passes, or "
    f"load the rows with {in_python('lf.read')} or compute()."
)


@checked_methods
@dataclass(frozen=True, repr=False, eq=False)
class Posterior(Result, PosteriorFit):
    """A model's posterior, as `bayes_glm` returns it.

    `coef`, `se` and `vcov` are its means, standard deviations and covariances, and `predict` and
    `fitted` are posterior means of the mean. Deviances and residuals are taken at `coef`.
    `sampling` has the ``seed``, the ``divergences`` and the sampler's ``statistics``.
    """

    @property
    def draws(self) -> pd.DataFrame:
        """A row for each chain and draw; a column for each coefficient and any other parameter.

        The draws of each group's random effects are in `to_arviz`.
        """
        return parameters.draws_table(self)

    @property
    def priors(self) -> pd.DataFrame:
        """Each parameter's ``prior``, and whether that is a ``default`` and is ``centred``."""
        return parameters.priors_table(self)

    @property
    def prior_sensitivity(self) -> pd.DataFrame:
        """What giving the priors half their weight would do to each parameter, by power-scaling.

        ``shift`` is the change in its mean, in posterior SDs, and ``widening`` that in the log of
        its SD. The prior ``matters`` if either is beyond 0.25, and beyond its Monte Carlo error;
        or if the draws press against a limit of its range.
        """
        return parameters.sensitivity_table(self)

    @property
    def sigma(self) -> float | None:
        """The square root of any dispersion: for a linear model, the residual SD."""
        return self.constants.get("sigma", (None,))[0]

    @property
    def loglik(self) -> NoReturn:
        """Not available for a posterior, and neither are `aic` and `bic`."""
        raise NotApplicableError(
            "A posterior is not a maximum-likelihood fit, so it has no log-likelihood, AIC or "
            "BIC. Use lf.loo, or lf.compare for several models."
        )

    aic = bic = loglik

    def tidy(self, exponentiate: bool = False, level: float = 0.95) -> pd.DataFrame:
        """The coefficients' means, SDs, highest-density intervals and convergence diagnostics.

        A ratio is the exponential of its coefficient's mean and interval, so it inverts when the
        reference level is swapped. Standard deviations are never exponentiated.
        """
        return super().tidy(exponentiate, level)

    def summary(self, level: float = 0.95) -> PosteriorSummary:
        return PosteriorSummary(self, parameters.parameters_table(self, level), level)

    def to_arviz(self, *, log_likelihood: bool = False) -> Any:
        """The draws for ArviZ: an ``InferenceData`` or, from its version 1, a ``DataTree``.

        ``log_likelihood`` adds that of every observation in every draw, for ``arviz.loo``.
        """
        return to_arviz(self, log_likelihood=log_likelihood)


def bayes_glm(
    formula: str,
    data: object,
    family: str | Family = "gaussian",
    *,
    priors: Mapping[str, Prior] | None = None,
    default_prior: str = "normal",
    draws: int = 1000,
    chains: int = 4,
    seed: int | None = None,
    method: str = "nuts",
    warmup: int | None = None,
    target_accept: float | None = None,
    progress: bool | None = None,
    link: str | Link | None = None,
    weights: object = None,
    frequency: object = None,
    subset: object = None,
    offset: object = None,
    zero: str | None = None,
    dispersion: str | None = None,
    formulas: Mapping[str, str] | None = None,
    event: object = None,
) -> Posterior:
    """Draw from the posterior of a generalized linear model.

    Parameters
    ----------
    formula, data, family, link, weights, frequency, subset, offset, event
        As for `glm`, with random effects and smooths. The family must have a likelihood.
    zero, dispersion, formulas
        As for `glm`.
    priors
        Distributions from ``lf.priors``, by the name of a coefficient or a term. They apply to
        the coefficients as reported. Other names are ``theta``, ``guess``, ``power``, ``phi``,
        ``sigma`` or ``dispersion``, and ``thresholds``; and, for a predictor that is only an
        intercept, ``mean`` and ``zero_probability``. Random effects have ``sd`` and ``cor``, or
        for one grouping ``sd(g)`` and ``cor(g)``, or for one effect ``sd(x | g)``. The sd of a
        smooth is ``sd(s(x))``, and ``smooths`` covers them all.
    default_prior
        The shape of the other coefficients' priors, which take their scale from the data:
        ``"normal"`` or ``"student_t"``.
    draws, chains
        The draws to keep from each chain, and the number of chains.
    seed
        Makes the run repeatable, whatever the number of threads.
    method
        ``"nuts"`` samples. ``"laplace"`` draws at once from a normal approximation, which suits
        large data, in memory or not, and checks it; it takes no random effects or smooths.
        ``"prior"`` draws from the prior alone.
    warmup, target_accept
        The sampler's tuning draws and acceptance rate. By default a nearly normal posterior
        takes a fixed step and any other a rate of 0.8, and a run that diverges is repeated at
        0.95 and then 0.99.
    progress
        Whether to show a progress bar. By default, long runs do.

    Warns
    -----
    SamplingWarning
        If there are divergences, a high R-hat, few effective draws, or a poor approximation.

    Examples
    --------
    >>> import linkfit as lf
    >>> births = lf.datasets.load("birthwt")
    >>> priors = {"smoke": lf.priors.Normal(0, 1)}
    >>> m = lf.bayes_glm("low ~ age + smoke", births, "binomial", priors=priors, seed=1)
    >>> m.coef[["smoke"]].round(1).tolist(), m.draws.shape
    ([0.6], (4000, 3))
    """
    chosen, parts = family_and_parts(family, link, formulas, zero=zero, dispersion=dispersion)
    check_choice("method", method, METHODS)
    check_choice("default_prior", default_prior, KINDS)
    check_whole("draws", draws, least=_FEWEST_DRAWS, most=MOST_DRAWS)
    check_whole("chains", chains, most=MOST_CHAINS)
    used_seed = choose_seed(seed)
    check_whole("warmup", warmup, least=20, most=MOST_DRAWS, optional=True)
    _check_acceptance(target_accept)
    settings = SamplerSettings(int(draws), int(chains), used_seed, warmup, target_accept, progress)
    extras = {"weights": weights, "frequency": frequency, "event": event}
    extras |= {"subset": subset, "offset": offset}
    if method == "nuts":
        rows = (
            data.model.data
            if isinstance(data, PreparedModel)
            else (data := open_data(data, expect=()))
        )
        rows.require_memory(
            "Sampling, which goes over the rows many thousands of times,", _LARGE_DATA_REMEDY
        )
    with options_of("lf.glm", "family='quasi", "survey="):
        prepared, names = open_model(formula, data, chosen, extras, parts=parts)
        model = prepared.model
        check_whole_weights(model.design, model.family, model.data, model.rows)
    fit = fit_posterior(
        model, priors=priors, default_prior=default_prior, method=method, settings=settings
    )
    issue_warnings(fit)
    options: dict[str, Any] = {
        "family": family,
        "link": link,
        **formula_options(formulas, zero=zero, dispersion=dispersion),
        "method": method,
    }
    options |= {"priors": InheritedPriors(priors or {}), "default_prior": default_prior}
    options |= {"target_accept": target_accept, "progress": progress}
    options |= {"draws": draws, "chains": chains, "seed": seed, "warmup": warmup, **names}
    return Posterior(**fit.as_fields(), call=Call(bayes_glm, prepared, options))


def _check_acceptance(target_accept: object) -> None:
    if target_accept is not None and not (
        isinstance(target_accept, Real) and 0 < float(target_accept) < 1
    ):
        raise OptionError(
            f"target_accept must be between 0 and 1, such as 0.95, but it is {target_accept!r}."
        )
