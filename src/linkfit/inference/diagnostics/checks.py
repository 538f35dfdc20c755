"""Every check of a fit, in words."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from linkfit.display import Displayed
from linkfit.errors import counted
from linkfit.fitting.fit import Fit
from linkfit.inference.common.arguments import check_fits
from linkfit.inference.diagnostics.collinearity import collinearity
from linkfit.inference.diagnostics.dispersion import evident_overdispersion, overdispersion
from linkfit.inference.diagnostics.events import too_few_events, too_few_rows
from linkfit.inference.diagnostics.finding import Finding
from linkfit.inference.diagnostics.form import non_linearity, proportional_odds
from linkfit.inference.diagnostics.knots import too_few_knots
from linkfit.inference.diagnostics.outliers import influential_rows
from linkfit.inference.diagnostics.posterior import posterior_findings
from linkfit.inference.diagnostics.quadratic import Quadratic
from linkfit.inference.diagnostics.variance import unequal_variance
from linkfit.inference.diagnostics.zeros import excess_zeros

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
    findings = posterior_findings(fit) if fit.is_posterior else _findings(fit)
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
    if fit.record:
        return list(fit.record.advice)
    if fit.is_posterior or fit.is_penalised or fit.method == "lda":
        return []  # the remedies are options of a fit by likelihood
    findings = evident_overdispersion(fit), too_few_events(fit), too_few_rows(fit)
    return [each.message for each in findings if each and each.status == "problem"]
