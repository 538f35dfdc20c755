"""Collinearity, measured by Fox and Monette's generalized variance inflation factor."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import qr, solve_triangular

from linkfit.arrays import Floats
from linkfit.design.model_matrix import Term
from linkfit.display import number
from linkfit.errors import NotApplicableError, listing
from linkfit.fitting.fit import Fit, check_fits
from linkfit.inference.diagnostics.finding import CheckResult
from linkfit.inference.diagnostics.influence import QuadraticApproximation

_MAX_VIF = 10  # for one column: the other terms explain nine tenths of it


class _FormulaSlopes(NamedTuple):
    """The coefficients of one formula's terms, in all the predictors that share it."""

    prefix: str
    has_intercept: bool
    terms: dict[Term, list[int]]


def vif(fit: Fit) -> pd.DataFrame:
    """The generalized variance inflation factor of each term, as ``car::vif``.

    It says how much the other terms of its formula inflate the variance of a term's
    coefficients. Terms that share a variable, as ``x`` and ``I(x^2)`` do, inflate each other
    harmlessly. The covariance is the fit's own, robust or not. A term is NaN if one of its
    coefficients has no standard error, as an infinite one has not.

    Returns
    -------
    DataFrame
        ``term``, ``gvif``, ``df``, and ``adjusted``, which is ``gvif ** (1 / (2 * df))``: the
        factor for a standard error, comparable between terms of different sizes.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ lwt + smoke + factor(race)", lf.datasets.load("birthwt"), "binomial")
    >>> lf.vif(m).round(3)
               term   gvif  df  adjusted
    0           lwt  1.095   1     1.046
    1         smoke  1.292   1     1.137
    2  factor(race)  1.410   2     1.090
    """
    check_fits("lf.vif", [fit])
    fit.require("standard errors", "Variance inflation")
    parts = fit.design.parts
    aliased = [
        repr(parts[name].columns[column].name)
        for name, basis in fit.layout.bases.items()
        for column in basis.aliased
    ]
    if aliased:
        raise NotApplicableError(
            f"The other terms determine {listing(aliased)} exactly, so the inflation is infinite. "
            "The fit's warning says how. Drop or merge those terms."
        )
    with fit.model.rows.numerical_context():
        rows = [
            (slopes.prefix + term.label, factor, size, factor ** (0.5 / size))
            for slopes in _slopes(fit)
            for term, size, factor in _by_term(fit, slopes)
        ]
    return pd.DataFrame(rows, columns=["term", "gvif", "df", "adjusted"])


def _by_term(fit: Fit, slopes: _FormulaSlopes) -> Iterator[tuple[Term, int, float]]:
    """Each term, its size and its factor, among the coefficients that have standard errors."""
    usable = fit.coefficients.have_std_errors
    kept = {
        t: [i for i in own if usable[i]] for t, own in slopes.terms.items() if usable[own].any()
    }
    places = [place for own in kept.values() for place in own]
    root = fit.coefficients.combinations[places] @ fit.uncertainty.root
    factors = _gvifs(root, [len(own) for own in kept.values()]) if kept else []
    if factors is None:
        raise NotApplicableError(
            "The slopes of this fit have no covariance of full rank, so variance inflation is "
            "not defined. Use a fit by maximum likelihood, with model-based standard errors."
        )
    found = dict(zip(kept, factors, strict=True))
    for term, own in slopes.terms.items():
        yield term, len(own), found[term] if usable[own].all() else np.nan


def check_collinearity(approximation: QuadraticApproximation) -> CheckResult:
    """Check the variables' main effects against each other, each with all of its terms."""
    found = {
        name: factor
        for slopes in _slopes(approximation.fit)
        for name, factor in _between_variables(approximation, slopes)
    }
    if not found:
        return CheckResult(
            "skipped", "It needs an intercept and two variables with standard errors."
        )
    names = sorted(found, key=lambda name: -round(np.log(found[name]), 6))
    largest = found[names[0]]
    if largest <= _MAX_VIF:
        message = (
            f"The largest variance inflation factor is {number(largest, 3)}; up to "
            f"{_MAX_VIF} is accepted."
        )
        return CheckResult("ok", message, largest)
    inflated = [f"{name} ({number(found[name], 3)})" for name in names if found[name] > _MAX_VIF]
    message = (
        f"Collinearity with other terms multiplies the variance of {listing(inflated, most=4)}, so "
        "their separate effects are poorly determined. Predictions do not suffer. Try dropping "
        "one, or combining them."
    )
    return CheckResult("problem", message, largest)


def _between_variables(
    approximation: QuadraticApproximation, slopes: _FormulaSlopes
) -> Iterator[tuple[str, float]]:
    """Each variable's variance inflation per column, as if the model had no interactions."""
    fit, usable = approximation.fit, approximation.fit.coefficients.have_std_errors
    groups: dict[frozenset[str], list[Term]] = {}
    for term, own in slopes.terms.items():
        if usable[own].any():
            groups.setdefault(frozenset(term.variables), []).append(term)
    main = [key for key in groups if not any(other < key for other in groups)]
    if len(main) < 2 or not slopes.has_intercept:
        return
    places = {
        key: [i for term in terms for i in slopes.terms[term] if usable[i]]
        for key, terms in groups.items()
    }
    first = [i for key in main for i in places[key]]
    rest = [i for key in groups.keys() - main for i in places[key]]
    # With the other terms first, the last block of the factor is the covariance given them.
    upper = _correlation_cholesky(
        fit.coefficients.combinations[sorted(rest) + first] @ approximation.root
    )
    if upper is None:
        return
    factors = _gvifs(upper[len(rest) :, len(rest) :].T, [len(places[key]) for key in main])
    for key, factor in zip(main, factors or (), strict=False):
        yield slopes.prefix + groups[key][0].label, factor ** (1 / len(places[key]))


def _slopes(fit: Fit) -> Iterator[_FormulaSlopes]:
    for name, part in fit.design.parts.items():
        terms: dict[Term, list[int]] = {}
        for place, (predictor, column) in enumerate(fit.coefficients):
            if predictor.part == name and column.term is not None:
                terms.setdefault(part.terms[column.term], []).append(place)
        if terms:
            is_centred = part.intercept or bool(fit.design.absorbed)
            yield _FormulaSlopes("" if name == "mean" else f"{name}~", is_centred, terms)


def _gvifs(root: Floats, sizes: Sequence[int]) -> list[float] | None:
    """The GVIF of each block of coefficients, whose covariance is ``root @ root.T``.

    It is the determinant of that block of the covariance, times that of the same block of
    its inverse. Working from the root keeps the digits that raw polynomials would lose.
    """
    upper = _correlation_cholesky(root)
    if upper is None:
        return None
    cuts = np.cumsum(sizes)[:-1]
    roots = np.split(upper.T, cuts), np.split(solve_triangular(upper, np.eye(len(upper))), cuts)
    return [
        float(np.exp(_log_determinant(covariance) + _log_determinant(precision)))
        for covariance, precision in zip(*roots, strict=True)
    ]


def _correlation_cholesky(root: Floats) -> Floats | None:
    """The Cholesky factor of the correlation matrix, or None if that is singular."""
    unit = root / np.linalg.norm(root, axis=1, keepdims=True)
    if len(unit) > unit.shape[1] or not np.isfinite(unit).all():
        return None
    upper = _upper(unit)
    return upper if np.abs(upper.diagonal()).min() > 1e-13 else None


def _upper(root: Floats) -> Floats:
    """The upper triangular ``U`` for which ``U.T @ U`` is ``root @ root.T``."""
    return qr(root.T, mode="r")[0][: len(root)]


def _log_determinant(root: Floats) -> float:
    """The log-determinant of ``root @ root.T``."""
    return 2 * float(np.log(np.abs(_upper(root).diagonal())).sum())
