"""The checks of a Bayesian fit: its sampling, its priors, its replicates and influential rows."""

from linkfit.errors import LimitError, NotApplicableError, SamplingWarning, listing
from linkfit.fitting.bayes.parameters import named_draws
from linkfit.fitting.fit import Fit
from linkfit.inference.diagnostics.finding import CheckResult
from linkfit.inference.posterior.checks import predictive_check
from linkfit.inference.posterior.draws import posterior_of, sensitivity_table
from linkfit.inference.posterior.loo import Loo


def posterior_findings(fit: Fit) -> dict[str, CheckResult | None]:
    """Check a Bayesian fit: convergence, priors, predictive checks and influential rows."""
    found: dict[str, CheckResult | None] = {"sampling": _check_sampling(fit)}
    for name, run_check in (
        ("prior_sensitivity", _check_priors),
        ("predictive_check", _check_replicates),
        ("influential_rows", _check_influence),
    ):
        try:
            found[name] = run_check(fit)
        except (LimitError, NotApplicableError) as reason:
            found[name] = CheckResult("skipped", str(reason))
    return found


def _check_sampling(fit: Fit) -> CheckResult | None:
    """Report that sampling went well. A failure is already among the fit's warnings."""
    if not fit.can("training") or any(note.category is SamplingWarning for note in fit.notes):
        return None
    if not fit.can("chains"):
        return CheckResult("ok", "The posterior is close to its normal approximation.")
    return CheckResult("ok", "The chains agree, have enough effective draws, and did not diverge.")


def _check_priors(fit: Fit) -> CheckResult:
    table, (draws, sampling) = sensitivity_table(fit), posterior_of(fit)
    influence = sampling.prior_influence(named_draws(fit.solution, draws))
    fine = "Halving the weight of the priors would change no parameter much."
    worst = float(table["shift"].abs().max())
    return CheckResult("problem" if influence else "ok", influence or fine, worst)


def _check_replicates(fit: Fit) -> CheckResult:
    found = predictive_check(fit, seed=posterior_of(fit)[1].seed)
    if not (found.problems or found.tested):
        return CheckResult("skipped", f"Any such model reproduces the {listing(found.fitted)}.")
    if not found.problems:
        return CheckResult("ok", f"The model reproduces the {listing(found.tested)}.")
    remedy = f"Try {fit.family.remedies.poor_fit}."
    missed = listing(found.problems)
    return CheckResult(
        "problem", f"Data drawn from the model seldom have the observed {missed}. {remedy}"
    )


def _check_influence(fit: Fit) -> CheckResult:
    found = Loo.of(fit)
    worst = float(found.pointwise["pareto_k"].max())
    fine = f"No row has undue influence on the posterior: the largest Pareto k is {worst:.2f}."
    return CheckResult("problem" if found.problem else "ok", found.problem or fine, worst)
