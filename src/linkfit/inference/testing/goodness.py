"""Deviance, Pearson and Hosmer-Lemeshow tests of goodness of fit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf, nan

import numpy as np
import pandas as pd

from linkfit import display
from linkfit.arrays import Floats
from linkfit.data.summaries import Distribution
from linkfit.display import Displayed, TextTable, number
from linkfit.errors import NotApplicableError, check_whole, counted, listing
from linkfit.fitting.fit import Fit, PredictionRows, check_fits
from linkfit.inference.metrics.evaluation import TIE_TOLERANCE, EvaluationSet
from linkfit.inference.testing.wald import TestResult, chi_square_or_f_test

MOST_GROUPS = 1_000

_NAMES = "deviance", "Pearson", "Hosmer-Lemeshow"


@dataclass(frozen=True, repr=False, eq=False)
class GoodnessOfFit(Displayed):
    """The tests that are valid for a fit, and why the others are not."""

    table: pd.DataFrame
    """``test``, ``statistic``, ``df`` and ``p_value``: NaN where there is a ``reason``."""

    groups: pd.DataFrame | None
    """Hosmer and Lemeshow's groups: ``low``, ``high``, ``trials``, ``observed``, ``expected``."""

    def blocks(self) -> Iterator[str | TextTable]:
        valid = self.table[self.table["reason"] == ""].itertuples(index=False)
        rows = [
            [name, number(x, 5), number(df, 1), display.p_value(p)] for name, x, df, p, _ in valid
        ]
        if rows:
            yield TextTable(["", "Chi-square", "df", "p"], rows)
            yield "A small p is evidence that the model does not fit."
        for reason, tests in self.table.groupby("reason", sort=False)["test"]:
            if reason:
                yield f"No {listing(tests, conjunction='or')} test. {reason!s}"


def goodness_of_fit(fit: Fit, *, groups: int = 10) -> GoodnessOfFit:
    """Run the deviance, Pearson and Hosmer-Lemeshow tests, or say why one does not apply.

    The first two need Poisson or grouped binomial counts with large expected values. The third
    needs a binomial model with many distinct fitted probabilities.

    Parameters
    ----------
    fit
        A fitted model.
    groups
        How many groups Hosmer and Lemeshow's test makes, by quantiles of the fitted probability.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ lwt + smoke", lf.datasets.load("birthwt"), family="binomial")
    >>> lf.goodness_of_fit(m).table[["test", "statistic", "df", "p_value"]].round(3)
                  test  statistic   df  p_value
    0         deviance        NaN  NaN      NaN
    1          Pearson        NaN  NaN      NaN
    2  Hosmer-Lemeshow      6.891  8.0    0.548
    """
    check_fits("lf.goodness_of_fit", [fit])
    # Otherwise the table gives the reason for each test.
    if fit.can("posterior") or (fit.can("deviance") and not (fit.random or fit.absorbed)):
        instead = "Use lf.predictive_check." if fit.can("posterior") else None
        fit.require("maximum", "A test of goodness of fit", instead)
    check_whole("groups", groups, least=3, most=MOST_GROUPS)
    results: Sequence[TestResult | str]
    with fit.model.rows.numerical_context():
        if reason := _why_no_test(fit):
            results, grouped = [reason] * len(_NAMES), None
        else:
            binned, grouped = _hosmer_lemeshow(fit, groups)
            results = [*_against_saturated(fit), binned]
    rows = [
        (name, nan, nan, nan, result) if isinstance(result, str) else (name, *result[1:-1], "")
        for name, result in zip(_NAMES, results, strict=True)
    ]
    return GoodnessOfFit(pd.DataFrame(rows, columns=[*TestResult._fields[:-1], "reason"]), grouped)


def _why_no_test(fit: Fit) -> str | None:
    """The reason why none of the tests applies, or None."""
    family = fit.family
    if fit.random:
        return (
            "The residuals of a mixed model are taken about each group's estimated effects, so "
            "these statistics are not chi-square. Use lf.check, which simulates the effects."
        )
    if family.estimates_dispersion:
        return (
            f"The {family.name} family estimates its dispersion from the residuals, so their size "
            "cannot also test the model. Use lf.check."
        )
    if not family.kind.counts_events or len(family.predictors) > 1:
        return (
            f"These statistics are not chi-square for the {family.name} family. Use lf.check, or "
            "test the model against a larger one with lf.anova."
        )
    if not fit.rests_on_likelihood:
        return (
            "They assume independent rows with the family's own variance, which robust and survey "
            "standard errors do not. Test the model against a larger one with lf.anova."
        )
    return None


def _against_saturated(fit: Fit) -> list[TestResult | str]:
    """The deviance and Pearson tests, if the expected counts meet Cochran's (1954) rule."""
    statistics, df = fit.statistics, round(fit.statistics.df_resid)
    cells, under_five, under_one, bias, mixed, reweighted = fit.fitted_rows().sum(_sparseness)
    if fit.family.kind.has_trials and not mixed:
        reason = (
            "Each row has only successes or only failures, and then neither statistic is "
            "chi-square. If rows share their predictors, add them up into "
            "cbind(successes, failures)."
        )
    elif reweighted:
        reason = (
            "With prior weights the rows are not plain counts. If the weights count identical "
            "rows, give them as frequency."
        )
    elif df <= 0:
        reason = "The model is saturated: it has a coefficient for every row."
    elif under_one or under_five > cells / 5:
        reason = (
            f"Of {cells:,.0f} expected counts, {under_five:,.0f} fall below 5 and {under_one:,.0f} "
            "below 1; the test allows at most a fifth below 5, and none below 1. Use lf.check."
        )
    else:
        pearson, deviance = (
            chi_square_or_f_test("", x, df) for x in (statistics.pearson, statistics.deviance)
        )
        # Past a quarter of the statistic's SD, a 5% test would reject over 8% of true models.
        if bias <= (2 * df) ** 0.5 / 4:
            return [deviance, pearson]
        biased = (
            "With so many small counts, even a true model's deviance exceeds its df by "
            f"about {bias:,.0f}."
        )
        return [biased, pearson]
    return [reason, reason]


def _sparseness(rows: PredictionRows) -> Floats:
    """Sum what decides whether the chi-square approximation holds.

    In order: the expected counts, those below 5 and those below 1; the bias of the deviance; the
    rows with both successes and failures; and the rows with prior weights.
    """
    outcome, family = rows.batch.outcome, rows.fit.family
    used = outcome.copies > 0
    copies, y, eta = outcome.copies[used], outcome.y[used], rows.eta()[:, used]
    weight = np.broadcast_to(outcome.precision, used.shape)[used]
    if family.kind.has_trials:
        expected = weight * family.class_probabilities(eta)
        plain = weight if outcome.trials is None else outcome.trials[used]
        bias = (1 / expected).sum(axis=0) - 1 / weight
    else:
        expected, plain = family.mean(eta)[None], np.ones_like(weight)
        bias = 1 / expected[0]
    below = [(expected < bound).sum(axis=0) for bound in (np.inf, 5, 1)]
    # Williams (1976): the expected unit deviance is 1 + bias / 6.
    return np.array([*below, bias / 6, (y > 0) & (y < 1), weight != plain]) @ copies


def _hosmer_lemeshow(fit: Fit, count: int) -> tuple[TestResult | str, pd.DataFrame | None]:
    if not fit.family.kind.has_trials:
        return "It is for binomial models.", None
    if fit.solution.separation or fit.solution.boundary:
        return "Some fitted probabilities are exactly 0 or 1, so it is not chi-square.", None
    if not EvaluationSet.of(fit, None).counts_trials:
        return "It counts trials, but the weights are not whole numbers.", None
    try:
        groups = _risk_groups(fit, count)
    except NotApplicableError as obstacle:
        return str(obstacle), None
    events, others = groups["expected"], groups["trials"] - groups["expected"]
    if len(groups) < 3 or (np.minimum(events, others) < 1).mean() > 0.5:
        return "Too few of its groups expect at least one success and one failure.", groups
    terms = (groups["observed"] - events) ** 2 * (1 / events + 1 / others)
    return chi_square_or_f_test("", float(terms.sum()), len(groups) - 2), groups


def _risk_groups(fit: Fit, count: int) -> pd.DataFrame:
    """Observed and expected successes in at most ``count`` groups. Ties stay together.

    The cuts are R's default quantiles of the single trials, however rows group those. The
    weights must be whole numbers.
    """
    rows, most = fit.fitted_rows().map(_trials), max(count, fit.layout.size)
    lowest = rows.reduce(
        lambda chunk: _distinct(chunk[0])[: most + 1],
        lambda *both: _distinct(np.concatenate(both))[: most + 1],
    )
    if len(lowest) <= most:
        found = counted(len(lowest), "distinct fitted probability", "distinct fitted probabilities")
        raise NotApplicableError(
            f"The model has only {found}, and the test needs more than it has groups or "
            "coefficients. The deviance and Pearson tests suit such data, with one row of "
            "cbind(successes, failures) for each pattern of the predictors."
        )
    risks = Distribution("the fitted probability", rows.map(lambda chunk: (chunk[0], chunk[1])))
    cuts = _distinct(risks.quantiles(np.linspace(0, 1, count + 1)))[1:-1] * (1 + TIE_TOLERANCE)

    def tally(chunk: Floats) -> Floats:
        risk, trials, _ = chunk
        groups, ends = cuts.searchsorted(risk), np.full((2, len(cuts) + 1), -inf)
        np.maximum.at(ends[0], groups, -risk)
        np.maximum.at(ends[1], groups, risk)
        sums = [np.bincount(groups, each, len(cuts) + 1) for each in (*chunk[1:], trials * risk)]
        return np.vstack([ends, sums])

    tallies = rows.reduce(tally, lambda a, b: np.vstack([np.maximum(a[:2], b[:2]), a[2:] + b[2:]]))
    minus_low, high, trials, successes, expected = tallies[:, tallies[2] > 0]
    return pd.DataFrame(
        {
            "low": -minus_low,
            "high": high,
            "trials": np.rint(trials).astype(np.int64),
            "observed": np.rint(successes).astype(np.int64),
            "expected": expected,
        }
    )


def _trials(rows: PredictionRows) -> Floats:
    """The probability, the trials and the successes of each row that has trials."""
    outcome = rows.batch.outcome
    risk, trials = rows.fit.family.mean(rows.eta()), np.rint(outcome.weigh(1.0))
    return np.array([risk, trials, trials * outcome.y])[:, trials > 0]


def _distinct(risks: Floats) -> Floats:
    """Sort probabilities, and keep the first of each run of ties."""
    risks = np.sort(risks)
    return risks[np.diff(risks, prepend=-inf) > TIE_TOLERANCE * risks]
