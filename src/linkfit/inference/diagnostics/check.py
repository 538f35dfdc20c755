"""`check`: every diagnostic that applies to a fit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from linkfit.display import Displayed
from linkfit.errors import NotApplicableError, counted
from linkfit.fitting.estimators import MAXIMUM_LIKELIHOOD
from linkfit.fitting.fit import Fit, check_fits, fit_model
from linkfit.inference.absorbed.views import dummy_view
from linkfit.inference.covariance.sandwich import apply_same_standard_errors
from linkfit.inference.diagnostics.collinearity import check_collinearity
from linkfit.inference.diagnostics.distribution import (
    check_constant_variance,
    check_event_count,
    check_overdispersion,
    check_sample_size,
    check_zeros,
    screen_overdispersion,
)
from linkfit.inference.diagnostics.family import family_findings
from linkfit.inference.diagnostics.finding import CheckResult
from linkfit.inference.diagnostics.form import check_knots, check_linearity, check_proportional_odds
from linkfit.inference.diagnostics.influence import QuadraticApproximation, check_influence

_HEADINGS = {"problem": "Problems", "ok": "Passed", "skipped": "Not checked"}
_SUBJECTS = {
    "overdispersion": "Dispersion",
    "unequal_variance": "Constant variance",
    "excess_zeros": "Number of zeros",
    "non_linearity": "Linearity",
    "too_few_knots": "Number of knots",
    "influential_rows": "Influence",
    "too_few_events": "Number of events",
    "wrong_distribution": "Distribution",
    "non_normal_effects": "Normality of effects",
    "singular_fit": "Variance components",
    "too_few_groups": "Number of groups",
}


@dataclass(frozen=True, repr=False, eq=False)
class Checks(Displayed):
    """What `check` found."""

    formula: str

    table: pd.DataFrame
    """``check, status, value, p_value, message``. A status is problem, ok or skipped."""

    @property
    def problems(self) -> list[str]:
        """The names of the checks that found something."""
        return self.table["check"][self.table["status"] == "problem"].tolist()

    def blocks(self) -> Iterator[str]:
        count = len(self.problems)
        yield f"Checks of {self.formula}: {counted(count, 'problem') if count else 'no problems'}."
        for status, heading in _HEADINGS.items():
            rows = self.table[self.table["status"] == status]
            if lines := [
                f"- {check_title(row.check, status)}: {row.message}" for row in rows.itertuples()
            ]:
                yield "\n".join([heading, *lines])


def check_title(name: object, status: str) -> str:
    """The label of a check: the fault if one was found, and otherwise what was examined."""
    if status != "problem" and name in _SUBJECTS:
        return _SUBJECTS[str(name)]
    return str(name).replace("non_", "non-").replace("_", " ").capitalize()


def check(fit: Fit) -> Checks:
    """Look for the common ways in which a model is wrong, and say what to try.

    The checks are for overdispersion, unequal variance, excess zeros, non-linearity on the link
    scale, a smooth with too few knots, proportional odds, influential rows, collinearity and too
    few events, each where the model gives it a meaning. The fit's own warnings come first. A
    departure is a problem only if it is both significant at 1% and large enough to matter. Nothing
    is refitted. Signs that another family or a formula for the dispersion is needed are listed only
    if they are found.

    A mixed model is checked on residuals about a random draw of its effects, which is always the
    same draw. It also has checks of their distribution, of outliers in place of influential rows,
    and of the groups' number and normality. It is refitted with squares, to check linearity.

    A fit with absorbed effects is checked by the same model with dummy columns.

    A GEE fit is checked by the fit of the same mean with clustered standard errors alone.

    A pooled fit is checked in every completed table, and each finding is the median table's.

    A posterior is checked instead on its sampling and its sensitivity to the priors, by
    `predictive_check`, and by `loo`.

    Examples
    --------
    >>> import linkfit as lf
    >>> quine = lf.datasets.load("quine")
    >>> lf.check(lf.glm("Days ~ Eth + Age", quine, "poisson")).problems
    ['overdispersion', 'excess_zeros']
    >>> lf.check(lf.glm("Days ~ Eth + Age", quine, "negative_binomial")).problems
    []
    """
    check_fits("lf.check", [fit])
    warnings = [
        ("warning", CheckResult("problem", note.text)) for note in fit.notes if note.category
    ]
    findings = [*warnings, *_findings(fit).items()]
    rows = [{"check": name, **vars(each)} for name, each in findings if each]
    table = pd.DataFrame(rows, columns=["check", "status", "value", "p_value", "message"])
    return Checks(fit.design.formula, table)


def _pooled_findings(fit: Fit) -> dict[str, CheckResult | None]:
    """For each check, the finding in the median table: a problem only if most tables have it."""
    tables = list(map(_findings, fit.fits))

    def severity(found: CheckResult | None) -> tuple[bool, float]:
        return (found.status == "problem", -np.nan_to_num(found.p_value)) if found else (False, -1)

    middle = (len(tables) - 1) // 2
    return {name: sorted((t[name] for t in tables), key=severity)[middle] for name in tables[0]}


def _findings(fit: Fit) -> dict[str, CheckResult | None]:
    if fit.fits:
        return _pooled_findings(fit)
    if fit.can("posterior"):
        from linkfit.inference.diagnostics.posterior import posterior_findings

        return posterior_findings(fit)
    if fit.random:
        from linkfit.inference.diagnostics.mixed import mixed_findings

        return mixed_findings(fit)
    if fit.absorbed:
        return _absorbed_findings(fit)
    if fit.estimator.is_conditional:
        return {
            "collinearity": check_collinearity(QuadraticApproximation(fit, fit.normal.root)),
            "too_few_events": check_event_count(fit),
            "residuals": CheckResult("skipped", fit.estimator.limitation),
        }
    if fit.working:
        independent = fit_model(replace(fit.model, estimator=MAXIMUM_LIKELIHOOD))
        fit = apply_same_standard_errors(independent, like=fit)
    approximation = QuadraticApproximation.of(fit)
    with fit.model.rows.numerical_context():
        return {
            "overdispersion": check_overdispersion(fit),
            "unequal_variance": check_constant_variance(fit),
            "excess_zeros": check_zeros(approximation),
            **family_findings(fit),
            "non_linearity": check_linearity(approximation),
            "too_few_knots": check_knots(approximation),
            "proportional_odds": check_proportional_odds(approximation),
            "influential_rows": check_influence(approximation),
            "collinearity": check_collinearity(approximation),
            "too_few_events": check_event_count(fit),
            "too_few_rows": check_sample_size(fit),
        }


def _absorbed_findings(fit: Fit) -> dict[str, CheckResult | None]:
    """Check the model with dummy columns, if it is small enough. Collinearity is among slopes."""
    try:
        found = _findings(dummy_view(fit, "Every other check", "Check a sample of the groups."))
    except NotApplicableError as reason:
        skipped = CheckResult("skipped", str(reason))
        found = {"overdispersion": screen_overdispersion(fit), "residuals": skipped}
    return found | {
        "collinearity": check_collinearity(QuadraticApproximation(fit, fit.normal.root))
    }


def advice(fit: Fit) -> list[str]:
    """The warnings that a summary prints: the checks that are cheap enough to run on every fit.

    Examples
    --------
    >>> import linkfit as lf
    >>> advice(lf.glm("Days ~ Eth", lf.datasets.load("quine"), "poisson"))[0][:55]
    'The response is overdispersed: its variance is 14.9 tim'
    """
    return list(fit.cached("advice", lambda: _find_advice(fit)))


def _find_advice(fit: Fit) -> list[str]:
    if fit.fits:
        return sorted(map(advice, fit.fits), key=len)[(len(fit.fits) - 1) // 2]
    if not fit.can("tests"):
        return []  # the remedies are options of a fit by likelihood
    findings = screen_overdispersion(fit), check_event_count(fit), check_sample_size(fit)
    return [each.message for each in findings if each and each.status == "problem"]
