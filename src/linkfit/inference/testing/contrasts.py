"""Wald tests and intervals for linear combinations of the coefficients."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf, isnan, nan

import numpy as np
import pandas as pd

from linkfit import display
from linkfit.arrays import Floats
from linkfit.display import Displayed, Grid, number
from linkfit.errors import NotApplicableError, counted, listing
from linkfit.fitting.fit import Fit
from linkfit.fitting.uncertainty import Quantity
from linkfit.inference.common.arguments import check_fits
from linkfit.inference.estimates.coefficients import exponentiated
from linkfit.inference.testing.hypotheses import Hypotheses
from linkfit.inference.testing.posterior_contrasts import PosteriorContrasts
from linkfit.inference.testing.verdicts import Verdict, Wald, check_testable


@dataclass(frozen=True, repr=False, eq=False)
class Contrasts(Displayed):
    """Linear hypotheses, tested singly in `table` and jointly by the other fields."""

    table: pd.DataFrame
    """One row for each hypothesis, with the columns of ``tidy``."""

    test: str
    """``"Wald"`` for a chi-square, ``"Wald F"``, or why there is no joint test."""

    statistic: float
    df: float
    p_value: float

    df_resid: float
    """The degrees of freedom of the t and F tests; infinite for z and chi-square. With clusters
    they are the F test's, and each t test has its own in the table's ``df``."""

    level: float
    exponentiated: bool
    errors: str | None
    """What the standard errors are, if they are not the model's own."""

    def blocks(self) -> Iterator[str | Grid]:
        estimate = "exp(Estimate)" if self.exponentiated else "Estimate"
        test = "z" if self.df_resid == inf else "t"
        tests = [test, "df", "p"] if "df" in self.table else [test, "p"]
        header = ["", estimate, "Std. error", *tests, f"{100 * self.level:g}% interval"]
        yield Grid(header, [_cells(*row) for row in self.table.itertuples(index=False)])
        if isnan(self.statistic):
            yield f"No joint test: {self.test.removeprefix('none: ')}."
        elif len(self.table) > 1:
            name, df = "chi-square", f"{counted(self.df, 'degree')} of freedom"
            if self.df_resid < inf:
                name, df = "F", f"{self.df} and {round(self.df_resid, 2):,.10g} degrees of freedom"
            p = display.p_value(self.p_value)
            yield f"Joint Wald test: {name} {number(self.statistic)} on {df}, p {p}."
        if self.errors:
            yield f"Standard errors: {self.errors}."


def contrast(
    fit: Fit,
    hypotheses: object,
    *,
    equals: object = None,
    level: float = 0.95,
    exponentiate: bool = False,
) -> Contrasts | PosteriorContrasts:
    """Estimate linear combinations of the coefficients, and test them singly and jointly.

    Parameters
    ----------
    fit
        A fitted model. Its robust or survey errors are used, if it has them.
    hypotheses
        An equation in the coefficients' names, such as ``"a[q] - a[r] = 0"``; a dict of weights
        by name; a row of weights in the order of ``coef``; or several of these, as a list, a
        matrix, a DataFrame, or a dict by label.
    equals
        For hypotheses given as weights, their value or values. The default is 0.
    level
        The coverage of each interval. Neither intervals nor p-values are adjusted for their number.
    exponentiate
        Whether to give estimates and intervals as ratios. Errors are never exponentiated.

    Returns
    -------
    Contrasts
        ``table`` has a row for each hypothesis, whose ``estimate`` is the left side less the
        right, leaving out constants. ``statistic``, ``df`` and ``p_value`` are the joint test's.
        A posterior has no tests: its table has the ``probability`` that the left side is larger.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("breaks ~ wool + tension", lf.datasets.load("warpbreaks"), family="poisson")
    >>> lf.contrast(m, ["tension[M] = tension[H]", "wool[B] = -0.1"])
                             Estimate  Std. error       z       p         95% interval
    tension[M] = tension[H]   0.19717    0.068333   2.885  0.00391    0.06324 to 0.3311
    wool[B] = -0.1           -0.20599    0.051571  -2.055   0.0399  -0.3071 to -0.1049
    <BLANKLINE>
    Joint Wald test: chi-square 12.55 on 2 degrees of freedom, p 0.00188.
    """
    check_fits("lf.contrast", [fit])
    with fit.model.rows.at_work():
        claims = Hypotheses.of(hypotheses, equals, fit.coefficients.names)
        _check_estimated(fit, claims)
        if fit.is_posterior:
            return PosteriorContrasts.of(fit, claims, level, exponentiate=exponentiate)
        check_testable(fit)
        wald, combinations = Wald(fit), claims.weights @ fit.coefficients.combinations
        table = _singly(wald, claims, combinations, level)
        chosen = claims.independent()
        joint = (
            Verdict("none: the hypotheses contradict each other")
            if chosen is None
            else wald.test(combinations[chosen], claims.values[chosen])
        )
    table = exponentiated(table) if exponentiate else table
    errors = None if fit.errors is None else str(fit.errors)
    if isnan(joint.statistic):
        joint = joint._replace(df_resid=fit.uncertainty.test_df)
    return Contrasts(table, *joint, level, exponentiate, errors)


def _check_estimated(fit: Fit, claims: Hypotheses) -> None:
    used = claims.weights.any(axis=0) & fit.coefficients.aliased
    if used.any():
        names = [repr(fit.coefficients.names[place]) for place in np.flatnonzero(used)]
        raise NotApplicableError(
            f"The data cannot tell {listing(names)} from other coefficients, so a hypothesis on "
            "what is aliased has no test. Remove the redundant terms from the model."
        )


def _singly(wald: Wald, claims: Hypotheses, combinations: Floats, level: float) -> pd.DataFrame:
    fit, limit = wald.fit, wald.fit.maximum.limit
    quantity = Quantity.linear(combinations)
    estimate, *spread = fit.uncertainty.summarise(quantity, level)
    if limit:
        signs = limit.signs_of(combinations, fit.maximum.objective.scale.norms)
        estimate = np.where(signs == 0, estimate, signs * inf)
    usable = [wald.obstacle(row[None]) is None for row in combinations]
    error, low, high = np.where(usable, spread, nan)
    statistic = (estimate - claims.values) / error
    return pd.DataFrame(
        {
            "term": claims.labels,
            "estimate": estimate,
            "std_error": error,
            **fit.normal.tests(quantity, statistic),
            "conf_low": low,
            "conf_high": high,
        }
    )


def _cells(term: str, estimate: float, error: float, statistic: float, *rest: float) -> list[str]:
    *df, p, low, high = rest
    if isnan(error):
        return [term, number(estimate, 5), *[""] * (4 + len(df))]
    tested = [number(statistic), *(f"{each:,.1f}" for each in df), display.p_value(p)]
    interval = f"{number(low)} to {number(high)}"
    return [term, number(estimate, 5), number(error, 5), *tested, interval]
