"""Analysis of deviance: choose the kind of test, and lay out its table."""

from collections.abc import Sequence

import pandas as pd

from linkfit.errors import NotApplicableError, OptionError, check_choice
from linkfit.fitting.fit import Fit
from linkfit.inference.common.arguments import check_fits
from linkfit.inference.common.frames import WholeFrame
from linkfit.inference.testing.by_model import model_rows
from linkfit.inference.testing.by_term import term_rows
from linkfit.inference.testing.verdicts import Verdict, check_testable

_TYPES = {1: 1, 2: 2, 3: 3, "I": 1, "II": 2, "III": 3, None: 2}
_NO_RATIO = {"map": "a prior", "reml": "smooths"}


def anova(
    fit: Fit, *others: Fit, type: int | str | None = None, test: str | None = None
) -> pd.DataFrame:
    """Test each term of one model, or each of several nested models against the one before.

    Parameters
    ----------
    fit, *others
        Models of the same rows, response and weights, in any order. Nesting is judged by what
        they can fit, so ``x`` is nested in ``factor(x)`` and in ``poly(x, 2)``.
    type
        For one model. 2, the default, tests each term after all that do not contain it; 1, after
        those before it; 3, after all others, with factors recoded to sum to zero.
    test
        ``"lr"`` for likelihood ratios, which are F tests if the dispersion is estimated, or
        ``"wald"``. The default is ``"wald"`` under robust or survey errors and with smooths,
        and otherwise ``"lr"``.

    Returns
    -------
    pandas.DataFrame
        A row for each ``term`` or ``model``, with ``df_resid``, ``deviance_drop``, the kind of
        ``test``, and its ``statistic``, ``df`` and ``p_value``. Models also have a ``deviance``.
        With clusters, ``df_resid`` is the denominator's degrees of freedom in that row's F test.

    Raises
    ------
    NotApplicableError
        If the models were fitted to different data, or are not nested.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ smoke + factor(race)", lf.datasets.load("birthwt"), family="binomial")
    >>> lf.anova(m).round(4)
               term  df_resid  deviance_drop test  statistic  df  p_value
    0         smoke       185         9.6869   LR     9.6869   1   0.0019
    1  factor(race)       185         9.8299   LR     9.8299   2   0.0073
    >>> lf.anova(m.update("~ 1"), m).p_value.round(4).tolist()
    [nan, 0.0021]
    """
    fits = fit, *others
    check_fits("lf.anova", fits)
    for each in fits:
        instead = "Compare posteriors with lf.compare, or read the intervals of lf.contrast."
        each.refuse_posterior("The tests of an analysis of deviance rest", instead)
        each.refuse_penalised()
    check_choice("type", type, list(_TYPES))
    check_choice("test", test, ["lr", "wald", None])
    if others and type is not None:
        raise OptionError("type is for the terms of one model. Leave it out to compare models.")
    if any(each.model.has_smooths for each in fits) and (others or _TYPES[type] == 1):
        raise NotApplicableError(
            "Each model chooses how smooth its own curves are, so one is not nested in another. "
            "lf.anova(m) tests each term within one model, and lf.compare ranks models by AIC."
        )
    with fit.model.rows.at_work():
        wald = _needs_wald(fits, test)
        check_testable(max(fits, key=lambda each: each.layout.size))
        if others:
            rows, leading = model_rows(fits, wald=wald), ["model", "df_resid", "deviance"]
        else:
            rows, leading = term_rows(fit, _TYPES[type], wald=wald), ["term", "df_resid"]
        return WholeFrame(list(rows), columns=[*leading, "deviance_drop", *Verdict._fields[:-1]])


def _needs_wald(fits: Sequence[Fit], test: str | None) -> bool:
    first = fits[0]
    for fit in fits:
        if fit.method != first.method:
            raise NotApplicableError(
                f"Fits by {first.method!r} and by {fit.method!r} maximise different things, so "
                "they cannot be tested against each other. Fit them by the same method."
            )
        if (fit.errors is None) != (first.errors is None):
            raise NotApplicableError(
                "Only some of the models have robust or survey errors, so it is not clear which "
                "test is meant. Give them all the same vcov, cluster or survey."
            )
    reason = "robust or survey errors" if first.errors else _NO_RATIO.get(first.method)
    if reason is None:
        return test == "wald"
    if test == "lr":
        raise NotApplicableError(
            f"A likelihood ratio is not chi-square for a fit with {reason}. Use test='wald'."
        )
    return True
