"""`check`: every diagnostic that applies to a fit."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from linkfit.display import Displayed
from linkfit.errors import LimitError, NotApplicableError, SamplingWarning, counted, listing
from linkfit.fitting.fit import Fit, check_fits
from linkfit.inference.diagnostics.collinearity import collinearity
from linkfit.inference.diagnostics.distribution import (
    evident_overdispersion,
    excess_zeros,
    overdispersion,
    too_few_events,
    too_few_rows,
    unequal_variance,
)
from linkfit.inference.diagnostics.finding import Finding
from linkfit.inference.diagnostics.form import non_linearity, proportional_odds, too_few_knots
from linkfit.inference.diagnostics.influence import Quadratic, influential_rows
from linkfit.inference.posterior.checks import predictive_check
from linkfit.inference.posterior.draws import posterior_of
from linkfit.inference.posterior.loo import Loo

_HEADINGS = {"problem": "Problems", "ok": "Passed", "skipped": "Not checked"}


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
            if lines := [f"- {_title(row.check)}: {row.message}" for row in rows.itertuples()]:
                yield "\n".join([heading, *lines])


def _title(name: object) -> str:
    return str(name).replace("non_", "non-").replace("_", " ").capitalize()


def check(fit: Fit) -> Checks:
    """Look for the common ways in which a model is wrong, and say what to try.

    The checks are for overdispersion, unequal variance, excess zeros, non-linearity on the link
    scale, a smooth with too few knots, proportional odds, influential rows, collinearity and too
    few events, each where the model gives it a meaning. The fit's own warnings come first. A
    departure is a problem only if it is both significant at 1% and large enough to matter. Nothing
    is refitted.

    A posterior is checked instead on its sampling, by `predictive_check`, and by `loo`.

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
    findings = posterior_findings(fit) if fit.can("posterior") else _findings(fit)
    warnings = [("warning", Finding("problem", note.text)) for note in fit.notes if note.category]
    rows = [{"check": name, **vars(each)} for name, each in [*warnings, *findings.items()] if each]
    table = pd.DataFrame(rows, columns=["check", "status", "value", "p_value", "message"])
    return Checks(fit.design.formula, table)


def _findings(fit: Fit) -> dict[str, Finding | None]:
    quadratic = Quadratic.of(fit)
    with fit.model.rows.at_work():
        return {
            "overdispersion": overdispersion(fit),
            "unequal_variance": unequal_variance(fit),
            "excess_zeros": excess_zeros(quadratic),
            "non_linearity": non_linearity(quadratic),
            "too_few_knots": too_few_knots(quadratic),
            "proportional_odds": proportional_odds(quadratic),
            "influential_rows": influential_rows(quadratic),
            "collinearity": collinearity(quadratic),
            "too_few_events": too_few_events(fit),
            "too_few_rows": too_few_rows(fit),
        }


def advice(fit: Fit) -> list[str]:
    """Sentences for a summary, on the problems that show without any algebra on the rows.

    Examples
    --------
    >>> import linkfit as lf
    >>> advice(lf.glm("Days ~ Eth", lf.datasets.load("quine"), "poisson"))[0][:55]
    'The response is overdispersed: its variance is 14.9 tim'
    """
    return list(fit.cached("advice", lambda: _find_advice(fit)))


def _find_advice(fit: Fit) -> list[str]:
    if not fit.can("maximum"):
        return []  # the remedies are options of a fit by likelihood
    findings = evident_overdispersion(fit), too_few_events(fit), too_few_rows(fit)
    return [each.message for each in findings if each and each.status == "problem"]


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
    if not fit.can("training") or any(note.category is SamplingWarning for note in fit.notes):
        return None
    if not fit.can("chains"):
        return Finding("ok", "The posterior is close to its normal approximation.")
    return Finding("ok", "The chains agree, have enough effective draws, and did not diverge.")


def _replicates(fit: Fit) -> Finding:
    found = predictive_check(fit, seed=posterior_of(fit)[1].seed)
    if not (found.problems or found.tested):
        return Finding("skipped", f"Any such model reproduces the {listing(found.fitted)}.")
    if not found.problems:
        return Finding("ok", f"The model reproduces the {listing(found.tested)}.")
    remedy = f"Try {fit.family.remedies.poor_fit}."
    missed = listing(found.problems)
    return Finding(
        "problem", f"Data drawn from the model seldom have the observed {missed}. {remedy}"
    )


def _influence(fit: Fit) -> Finding:
    found = Loo.of(fit)
    worst = float(found.pointwise["pareto_k"].max())
    fine = f"No row sways the posterior: the largest Pareto k is {worst:.2f}."
    return Finding("problem" if found.problem else "ok", found.problem or fine, worst)
