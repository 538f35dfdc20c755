"""The checks of a mixed model. Some are its own: of its effects, and of its simulated residuals.

Those that take a ``drawn`` fit need effects from `with_drawn_effects`.
"""

from dataclasses import replace
from functools import partial
from heapq import nsmallest
from math import inf

import numpy as np
from scipy import special

from linkfit.arrays import Floats
from linkfit.data.table import row_labels, row_name
from linkfit.design.model_matrix import NumericBlock, Rows, Term, TermVariable
from linkfit.display import p_clause
from linkfit.errors import BoundaryWarning, ConvergenceError, counted, listing
from linkfit.fitting.fit import Fit, PredictionRows, fit_model
from linkfit.fitting.statistics import is_binary
from linkfit.inference.diagnostics.collinearity import check_collinearity
from linkfit.inference.diagnostics.distribution import (
    check_constant_variance,
    check_event_count,
    check_overdispersion,
    check_sample_size,
    check_zeros,
)
from linkfit.inference.diagnostics.family import family_findings
from linkfit.inference.diagnostics.finding import LEVEL, CheckResult, explain_pass
from linkfit.inference.diagnostics.form import (
    NO_SQUARES,
    Squares,
    candidate_squares,
    check_knots,
    check_proportional_odds,
    judge_square,
)
from linkfit.inference.diagnostics.influence import QuadraticApproximation, is_censored
from linkfit.inference.mixed.conditional import refit_given_effects, with_drawn_effects
from linkfit.inference.prediction.distribution import precisions

_FEWEST_GROUPS = 5  # the usual minimum for estimating a variance
_LEVELS_FOR_A_SHAPE, _MOST_LEVELS = 8, 5_000  # Shapiro and Wilk's test holds up to the latter
_MOST_NON_NORMAL = 0.97  # the W above which a departure does no harm
_LEAST_DISTANCE = 0.03  # between the distribution functions of the residuals and of a uniform
_PROBABILITIES = np.arange(0.02, 0.99, 0.02)
_ROWS_TO_NAME = 3


def mixed_findings(fit: Fit) -> dict[str, CheckResult | None]:
    """Check a mixed model. Given a draw of its effects, it is an ordinary fit with an offset."""
    drawn = with_drawn_effects(fit)
    given = refit_given_effects(drawn)
    approximation = QuadraticApproximation.of(given)
    with fit.model.rows.numerical_context():
        dispersion = check_overdispersion(given)
        ratio = dispersion.value if dispersion and dispersion.p_value < LEVEL else 1.0
        return {
            "overdispersion": dispersion,
            "unequal_variance": check_constant_variance(given),
            "excess_zeros": check_zeros(approximation),
            **family_findings(given),
            "wrong_distribution": _check_uniformity(drawn),
            "outliers": _check_outliers(drawn),
            "non_linearity": _check_curves(fit, max(ratio, 1.0)),
            "too_few_knots": check_knots(approximation),
            "proportional_odds": check_proportional_odds(approximation),
            "non_normal_effects": _check_normal_effects(drawn),
            "singular_fit": _check_singularity(fit),
            "too_few_groups": _check_group_count(fit),
            "collinearity": check_collinearity(QuadraticApproximation(fit, fit.normal.root)),
            "too_few_events": check_event_count(fit),
            "too_few_rows": check_sample_size(fit),
        }


def _check_singularity(fit: Fit) -> CheckResult | None:
    """Report that the fit is not singular. If it is, that is among its warnings already."""
    if any(note.category is BoundaryWarning for note in fit.notes):
        return None
    return CheckResult("ok", "No variance is estimated as 0, and no correlation as -1 or 1.")


def _check_group_count(fit: Fit) -> CheckResult:
    """Check that every grouping has enough levels for a variance."""
    fewest = min(fit.design.groupings, key=lambda each: each.size)
    found = f"{fewest.name!r} has {counted(fewest.size, 'level')}"
    if fewest.size >= _FEWEST_GROUPS:
        message = f"{found}, which meets the guideline of {_FEWEST_GROUPS} for a variance."
        return CheckResult("ok", message, fewest.size)
    message = (
        f"{found}, where {_FEWEST_GROUPS} is the usual minimum, so its variance is poorly "
        "estimated, as are the standard errors of whatever differs only between its levels. "
        "Unless those are of interest, try it as a fixed factor."
    )
    return CheckResult("problem", message, fewest.size)


def _check_normal_effects(drawn: Fit) -> CheckResult:
    """Shapiro and Wilk's test of each kind of effect, with Bonferroni's correction."""
    from scipy.stats import shapiro

    assert drawn.random
    tests = []
    for effects in drawn.random.groups:
        grouping, stride = effects.grouping, -(-effects.grouping.size // _MOST_LEVELS)
        values = effects.transform @ effects.modes
        for column, own, sd in zip(grouping.columns, values, effects.sds, strict=True):
            if sd > 0 and grouping.size >= _LEVELS_FOR_A_SHAPE:
                w, p_value = shapiro(own[::stride] / sd)
                tests.append((w > _MOST_NON_NORMAL, p_value, w, column, grouping, own))
    if not tests:
        return CheckResult("skipped", "The groups are too few, or their effects do not vary.")
    is_slight, p_value, w, column, grouping, own = min(tests, key=lambda test: test[:2])
    p_value, subject = min(p_value * len(tests), 1.0), f"{column!r} for {grouping.name!r}"
    if is_slight or p_value >= LEVEL:
        reason = explain_pass(p_value, f"{1 - _MOST_NON_NORMAL:.2f} in 1 - W", "The departure")
        message = f"The effects of {subject} have a Shapiro-Wilk W of {w:.3f}. {reason}"
        return CheckResult("ok", message, w, p_value)
    furthest = grouping.levels[np.abs(own - np.median(own)).argmax()]
    message = (
        f"The effects of {subject} are not normal (Shapiro-Wilk W = {w:.3f}, {p_clause(p_value)}), "
        "so predictions for groups may mislead; the coefficients seldom suffer much. Look at "
        f"unusual levels, above all {furthest!r}, and for a missing predictor of the groups."
    )
    return CheckResult("problem", message, w, p_value)


def _check_uniformity(drawn: Fit) -> CheckResult | None:
    """Kolmogorov's test that the quantile residuals are uniform. None for a binary response.

    A discrete response's residual is spread evenly over its interval (Czado et al., 2009), which
    takes the noise out of a randomised one.
    """
    if _is_binary(drawn):
        return None

    def below(rows: PredictionRows) -> Floats:
        low, high, copies = _probability_intervals(rows)
        width = (high - low).clip(1e-300)
        return np.array([copies @ ((p - low) / width).clip(0, 1) for p in (*_PROBABILITIES, inf)])

    *counts, total = drawn.fitted_rows().sum(below)
    distance = float(np.abs(np.array(counts) / total - _PROBABILITIES).max())
    p_value = float(special.kolmogorov(distance * total**0.5))
    found = f"The simulated residuals are up to {distance:.1%} from a uniform distribution"
    if p_value >= LEVEL or distance < _LEAST_DISTANCE:
        reason = explain_pass(p_value, f"{_LEAST_DISTANCE:.0%}")
        return CheckResult("ok", f"{found}. {reason}", distance, p_value)
    message = (
        f"{found} ({p_clause(p_value)}), so the {drawn.family.name} family misdescribes the "
        f"response within groups. Try {drawn.family.remedies.poor_fit}."
    )
    return CheckResult("problem", message, distance, p_value)


def _check_outliers(drawn: Fit) -> CheckResult | None:
    """Find the rows that are too far out for a sample of this size. None for classes."""
    if _is_binary(drawn) or drawn.family.kind.is_categorical:
        return None
    size = drawn.statistics.nobs

    def search(rows: PredictionRows) -> tuple[float, list[tuple[float, int]]]:
        low, high, copies = _probability_intervals(rows)
        p_values = np.where(copies > 0, 2 * size * np.minimum(high, 1 - low), inf)
        worst = np.argsort(p_values)[:_ROWS_TO_NAME]
        places = rows.batch.rows.places[worst]
        return copies[p_values < LEVEL].sum(), list(zip(p_values[worst], places, strict=True))

    count, worst = drawn.fitted_rows().reduce(
        search, lambda a, b: (a[0] + b[0], nsmallest(_ROWS_TO_NAME, a[1] + b[1]))
    )
    p_value = min(float(worst[0][0]), 1.0)
    if not count:
        message = "No row is further from the rest of its group than chance explains."
        return CheckResult("ok", message, 0, p_value)
    labels = row_labels(drawn.model.data, [place for p, place in worst if p < LEVEL])
    verb, them = ("is", "it") if count == 1 else ("are", "them")
    message = (
        f"{counted(count, 'row')} {verb} further out than the model can explain"
        f"{', above all' if count > len(labels) else ':'} {listing(map(row_name, labels))}. "
        f"Check {them} for data errors, and compare the fit without {them}."
    )
    return CheckResult("problem", message, count, p_value)


def _is_binary(fit: Fit) -> bool:
    return fit.family.kind.has_trials and is_binary(fit.model)


def _probability_intervals(rows: PredictionRows) -> Floats:
    """The probability below each response and that up to it, and the copies of its row."""
    fit, outcome, eta, precision = rows.fit, rows.batch.outcome, rows.eta(), precisions(rows)
    known = (precision > 0) & ~np.isnan(eta).any(axis=0)
    found, y = np.zeros((3, len(known))), outcome.y[known]
    if known.any():
        law = fit.family.law(eta[:, known], fit.statistics.dispersion, precision[known])
        high = np.where(is_censored(rows)[known], 1.0, law.at_most(y))
        found[:, known] = law.below(y), high, outcome.copies[known]
    return np.where(np.isnan(found).any(axis=0), 0.0, found)


def _check_curves(fit: Fit, overdispersion: float) -> CheckResult:
    """Refit with the squares of the numeric terms, and then with those of the linear predictors.

    Residuals would hide a curve in a predictor of whole groups, since their effects take it up.
    Each square has a t test, with its variance raised by any overdispersion.
    """
    curves = list(candidate_squares(fit))
    tests = []
    for chosen in [c for c in curves if c.term], [c for c in curves if not c.term]:
        try:
            larger = _refit_with(Squares.of(fit, chosen)) if chosen else None
        except ConvergenceError:
            continue
        for place, curve in enumerate(chosen):
            assert larger
            index = [item.column.name for item in larger.coefficients].index(_label(place))
            if larger.coefficients.have_std_errors[index]:
                row = larger.coefficients.combinations[index]
                square = (row @ larger.parameters) ** 2 / np.sum((row @ larger.normal.root) ** 2)
                square, df = square / overdispersion, larger.normal.f_test(row[None])[1]
                tests.append((float(special.fdtrc(1, df, square)), square / (square + df), curve))
    if not tests:
        return NO_SQUARES
    p_value, gain, curve = min(tests, key=lambda test: test[0])
    return judge_square(fit, curve, gain, min(p_value * len(tests), 1.0))


def _label(place: int) -> str:
    return f"(square {place})"


def _refit_with(squares: Squares) -> Fit:
    """Fit the model with these columns added to their formulas."""
    model, parts = squares.fit.model, dict(squares.fit.design.parts)
    for place, curve in enumerate(squares.curves):
        part, label = parts[curve.part], _label(place)
        term = Term(label, range(part.width, part.width + 1), (label,), ())
        predictors = {**part.predictors, label: TermVariable(label, ())}
        parts[curve.part] = replace(part, terms=(*part.terms, term), predictors=predictors)
    rows = model.rows.map(partial(_add_squares, squares))
    design, estimator = replace(model.design, parts=parts), replace(model.estimator, test="t")
    return fit_model(replace(model, design=design, rows=rows, estimator=estimator))


def _add_squares(squares: Squares, rows: Rows) -> Rows:
    batch, parts = squares.fit.layout.batch(rows, squares.fit.model.matrix_kind()), dict(rows.parts)
    for curve, values in zip(squares.curves, squares.columns(batch), strict=True):
        blocks = parts[curve.part]
        numeric = *blocks.numeric, NumericBlock(blocks.width, values)
        parts[curve.part] = replace(blocks, width=blocks.width + 1, numeric=numeric)
    return replace(rows, parts=parts)
