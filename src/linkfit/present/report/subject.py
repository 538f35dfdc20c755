"""What was fitted, and to which rows."""

from collections.abc import Iterator

from linkfit.errors import counted, listing
from linkfit.inference.posterior.parameters import priors_table
from linkfit.present.tables.estimates import Reported

_METHODS = {
    "ml": "Maximum likelihood",
    "firth": "Firth's penalised likelihood",
    "map": "Posterior mode, under a weak prior",
    "reml": "Penalised likelihood, with smoothness chosen by REML",
    "penalised": "Likelihood with an elastic-net penalty",
    "lda": "Normal classes that share a covariance matrix",
    "nuts": "Draws from the posterior, by NUTS",
    "laplace": "Draws from the Laplace approximation to the posterior",
    "prior": "Draws from the prior alone, which has not seen the response",
}
_ROLES = {"weights": "Prior weights", "frequency": "Frequencies", "event": "Censored where 0"}


def subject(reported: Reported) -> Iterator[tuple[str, str]]:
    """Each fact about the model and its rows, under a name."""
    fit, design, family = reported.fit, reported.fit.design, reported.fit.family
    yield "Formula", design.formula
    if "zero" in design.parts:
        yield "Zero part", design.parts["zero"].formula
    if fit.method != "lda":
        yield "Family", f"{family.name}, with the {family.link.name} link"
    if said := family.subject(design.response):
        yield "Response", said
    yield "Method", _method(reported)
    yield from _rows(reported)
    survey = fit.statistics.design_df is not None  # its weights are named with its design
    for role, key in design.inputs.extras.items():
        if not (survey and role == "weights"):
            yield _ROLES.get(role, role), "Given as an array" if key == f"({role})" else key
    if fit.errors:
        yield "Standard errors", str(fit.errors)
    if fit.is_posterior:
        beliefs = priors_table(fit).itertuples(index=False)
        priors = [
            f"{term} ~ {prior}" + " (centred)" * centred for term, prior, _, centred in beliefs
        ]
        yield "Priors", listing(priors, most=12)


def _method(reported: Reported) -> str:
    fit = reported.fit
    if sampling := fit.sampling:
        chains = f"{counted(sampling.chains, 'chain')}, " * (fit.method == "nuts")
        return f"{_METHODS[fit.method]} ({chains}seed {sampling.seed})"
    if fit.method == "ml" and fit.is_linear:
        return "Least squares"
    if fit.method == "ml" and not fit.family.has_likelihood:
        return "Quasi-likelihood"
    return _METHODS.get(fit.method, fit.method)


def _rows(reported: Reported) -> Iterator[tuple[str, str]]:
    design, nobs = reported.fit.design, reported.fit.statistics.nobs
    used, dropped = design.rows_used, design.rows_total - design.rows_used
    rows = f"{used:,} of {design.rows_total:,}" if dropped else f"All {used:,}"
    yield "Rows used", rows + f", which count as {counted(nobs, 'observation')}" * (nobs != used)
    if dropped:
        name = reported.labels.variable
        causes = listing(
            f"{count:,} in {name(key)}" for key, count in design.missing.items() if count
        )
        yield "Rows dropped", f"{dropped:,}, for missing values: {causes}"
