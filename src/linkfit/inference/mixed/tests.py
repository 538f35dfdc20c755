"""Likelihood-ratio tests between mixed models, and of each random term."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from math import nan

import pandas as pd

from linkfit.design.groups import Grouping, RandomTerm
from linkfit.design.model_matrix import ModelMatrixSpec, Term
from linkfit.display import UntruncatedFrame
from linkfit.errors import ConvergenceError, NotApplicableError
from linkfit.fitting.estimators import MAXIMUM_LIKELIHOOD
from linkfit.fitting.fit import Fit, check_fits, fit_model
from linkfit.inference.mixed.components import random_of
from linkfit.inference.mixed.likelihoods import common_likelihoods
from linkfit.inference.mixed.nesting import added_effects
from linkfit.inference.testing.nesting import USE_COMPARE, model_names
from linkfit.inference.testing.wald import (
    TestResult,
    marginal_likelihood_ratio,
)
from linkfit.messages import encode

_COLUMNS = ["parameters", "loglik", *TestResult._fields[:-1]]


def ranova(fit: Fit) -> pd.DataFrame:
    """Test each random term of a mixed model, by the likelihood ratio without it.

    As in lmerTest, each slope is taken out in turn with its correlations, and a term with no slope
    is taken out whole. Unlike lmerTest's, the p-values allow for a variance of 0 being on the
    boundary, which about halves them.

    Returns
    -------
    pandas.DataFrame
        A row for each ``term``: the ``parameters`` and ``loglik`` of the model without it, the kind
        of ``test``, and its ``statistic``, ``df`` and ``p_value``.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.lm("flexion ~ week + (1 + week | patient)", lf.datasets.load("recovery"))
    >>> lf.ranova(m)[["term", "test", "statistic", "df"]].round(1)
                               term               test  statistic  df
    0  week in (1 + week | patient)  REML LR, boundary       29.8   2
    """
    check_fits("lf.ranova", [fit])
    random_of(fit, "A test of random effects")
    instead = None if fit.can("posterior") else "Use ns(x, 4) in place of s(x)."
    fit.require("likelihood ratios", "A test of random effects", instead)
    rows, notes = [], dict[str, None]()
    with fit.model.rows.numerical_context():
        for name, groupings in _reductions(fit.design.groupings):
            small = _refit_with(fit, groupings, name)
            (low, high), is_restricted, note = common_likelihoods([small, fit])
            result = _test_between(small, fit, high - low, is_restricted)
            rows.append((name, small.statistics.parameters, low, *result[:-1]))
            notes[note] = None
    table = pd.DataFrame(rows, columns=["term", *_COLUMNS])
    return UntruncatedFrame.of(table, title="Tests of random effects", note=" ".join(notes).strip())


def compare_nested(fits: Sequence[Fit]) -> pd.DataFrame:
    """Test each model against the one before, given that their fixed parts are nested."""
    logliks, is_restricted, note = common_likelihoods(fits)
    results = [TestResult(df=nan)]
    for step in pairwise(range(len(fits))):
        small, large = sorted(step, key=lambda place: fits[place].statistics.parameters)
        gain = logliks[large] - logliks[small]
        results.append(_test_between(fits[small], fits[large], gain, is_restricted))
    rows = [
        (name, fit.statistics.parameters, loglik, *result[:-1])
        for name, fit, loglik, result in zip(model_names(fits), fits, logliks, results, strict=True)
    ]
    return UntruncatedFrame.of(pd.DataFrame(rows, columns=["model", *_COLUMNS]), note=note)


def _test_between(small: Fit, large: Fit, gain: float, is_restricted: bool) -> TestResult:
    if (added := added_effects(small, large)) is None:
        names = model_names([small, large])
        raise NotApplicableError(
            f"The random effects of {names[0]!r} are not among those of {names[1]!r}, so the "
            "models are not nested. Test each against a model with the terms of both. "
            f"Alternatively, {USE_COMPARE}"
        )
    return marginal_likelihood_ratio(
        gain,
        round(large.statistics.parameters - small.statistics.parameters),
        boundaries=added + small.family.is_limit_of(large.family),
        is_restricted=is_restricted,
    )


def _refit_with(fit: Fit, groupings: tuple[Grouping, ...], dropped: str) -> Fit:
    """Fit the same rows, with fewer random effects."""
    model, design = fit.model, replace(fit.design, groupings=groupings)
    rows = model.data.map(design.rows).cached(lambda chunk: chunk.owned_bytes)
    estimator = replace(model.estimator, test="z") if groupings else MAXIMUM_LIKELIHOOD
    try:
        return fit_model(replace(model, design=design, rows=rows, estimator=estimator))
    except ConvergenceError as error:
        raise ConvergenceError(
            f"The test of {dropped} needs a smaller model, which failed. {encode(error)}"
        ) from None


def _reductions(groupings: tuple[Grouping, ...]) -> Iterator[tuple[str, tuple[Grouping, ...]]]:
    """Yield the name of each thing that can be taken out, and the groupings without it."""
    for g, grouping in enumerate(groupings):
        for t, term in enumerate(grouping.terms):
            for name, matrix in _smaller_matrices(term):
                own = [replace(term, matrix=matrix)] * bool(matrix.width)
                terms = *grouping.terms[:t], *own, *grouping.terms[t + 1 :]
                rest = [replace(grouping, terms=terms)] * bool(terms)
                whole = term.label(grouping.name)
                yield (
                    f"{name} in {whole}" if matrix.width else whole,
                    (*groupings[:g], *rest, *groupings[g + 1 :]),
                )


def _smaller_matrices(term: RandomTerm) -> Iterator[tuple[str, ModelMatrixSpec]]:
    """Correlated effects keep what is marginal to another, and independent ones need not."""
    matrix = term.matrix
    if matrix.intercept and not (term.correlated and matrix.terms):
        yield "Intercept", _with_terms(matrix, False, matrix.terms)
    for each in matrix.terms:
        others = [other for other in matrix.terms if other is not each]
        if not (term.correlated and any(set(o.factors) > set(each.factors) for o in others)):
            implied = term.correlated and each.indicators == each.factors
            yield each.label, _with_terms(matrix, matrix.intercept or implied, others)


def _with_terms(matrix: ModelMatrixSpec, intercept: bool, terms: Sequence[Term]) -> ModelMatrixSpec:
    """The matrix of only these terms, each coded as it was."""
    start, kept = int(intercept), []
    for term in terms:
        kept.append(replace(term, columns=range(start, start := start + len(term.columns))))
    formula = "~ " + " + ".join([str(int(intercept)), *(term.label for term in terms)])
    return replace(matrix, formula=formula, intercept=intercept, terms=tuple(kept))
