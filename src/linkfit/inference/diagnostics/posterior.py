"""What `check` says of a posterior."""

from linkfit.errors import LimitError, NotApplicableError, SamplingWarning, listing
from linkfit.fitting.fit import Fit
from linkfit.inference.diagnostics.finding import Finding
from linkfit.inference.posterior.checks import predictive_check
from linkfit.inference.posterior.cross_validation import Loo
from linkfit.inference.posterior.parameters import posterior_of


def posterior_findings(fit: Fit) -> dict[str, Finding | None]:
    """Whether the draws can be trusted, the data are reproduced, and any row has too much say."""
    found: dict[str, Finding | None] = {"sampling": _sampling(fit)}
    for name, judge in ("predictive_check", _replicates), ("influential_rows", _influence):
        try:
            found[name] = judge(fit)
        except (LimitError, NotApplicableError) as reason:
            found[name] = Finding("skipped", str(reason))
    return found


def _sampling(fit: Fit) -> Finding | None:
    """A fault is already among the fit's warnings."""
    if fit.method == "prior" or any(note.category is SamplingWarning for note in fit.notes):
        return None
    if fit.method == "laplace":
        return Finding("ok", "The posterior is close to its normal approximation.")
    return Finding("ok", "The chains agree, have enough effective draws, and did not diverge.")


def _replicates(fit: Fit) -> Finding:
    found = predictive_check(fit, seed=posterior_of(fit)[1].seed)
    if not (found.problems or found.tested):
        return Finding("skipped", f"Any such model reproduces the {listing(found.fitted)}.")
    if not found.problems:
        return Finding("ok", f"The model reproduces the {listing(found.tested)}.")
    remedy = (
        "Try family='negative_binomial', or a zero-inflated family."
        if fit.family.name == "poisson"
        else "Try another family, or look for outliers and missing terms."
    )
    missed = listing(found.problems)
    return Finding(
        "problem", f"Data drawn from the model seldom have the observed {missed}. {remedy}"
    )


def _influence(fit: Fit) -> Finding:
    found = Loo.of(fit)
    worst = float(found.pointwise["pareto_k"].max())
    fine = f"No row sways the posterior: the largest Pareto k is {worst:.2f}."
    return Finding("problem" if found.problem else "ok", found.problem or fine, worst)
