"""Bad input is refused with what is wrong, where, and what to do."""

import numpy as np
import pandas as pd
import pytest

import linkfit as lf
from linkfit.io.sources import open_data

GOOD = pd.DataFrame(
    {"y": 1.0, "x": np.arange(12.0), "w": 2.0, "z": 3.0}, index=[f"r{row}" for row in range(12)]
)


def refusal(kind, *arguments, **options):
    with pytest.raises(kind) as raised:
        lf.glm(*arguments, **options)
    return str(raised.value)


@pytest.mark.parametrize("chunk_rows", [12, 5])
@pytest.mark.parametrize(
    ("formula", "family", "options", "column", "value", "advice"),
    [
        ("y ~ x", "gaussian", {}, "x", np.inf, "infinite"),
        ("y ~ x", "gaussian", {}, "y", -np.inf, "infinite"),
        ("y ~ x + offset(z)", "poisson", {}, "z", np.inf, "infinite"),
        ("y ~ x", "gaussian", {"weights": "w"}, "w", np.inf, "infinite"),
        ("y ~ x", "gaussian", {"weights": "w"}, "w", -1, "negative"),
        ("y ~ x", "gaussian", {"frequency": "w"}, "w", -1, "negative"),
        ("y ~ x", "gaussian", {"frequency": "w"}, "w", 1.5, "weights"),
        ("y ~ x", "poisson", {}, "y", -99, "missing"),
        ("y ~ x", "quasipoisson", {}, "y", -0.5, "negative"),
        ("y ~ x", "poisson", {}, "y", 2.5, "quasipoisson"),
        ("y ~ x", "zero_inflated_poisson", {}, "y", 2.5, "quasipoisson"),
        ("y ~ x", "gamma", {}, "y", 0, "positive"),
        ("y ~ x", "inverse_gaussian", {}, "y", -1, "positive"),
        ("y ~ x", "binomial", {}, "y", 2, "cbind"),
        ("y ~ x", "quasibinomial", {}, "y", -0.1, "between 0 and 1"),
        ("y ~ x", "binomial", {}, "y", 0.3, "quasibinomial"),
        ("y ~ x", "binomial", {"weights": "w"}, "y", 0.3, "quasibinomial"),
        ("cbind(y, z) ~ x", "binomial", {}, "z", -1, "not successes and trials"),
        ("cbind(y, z) ~ x", "binomial", {}, "y", 1.5, "quasibinomial"),
    ],
)
def test_a_bad_value_is_located(formula, family, options, column, value, advice, chunk_rows):
    data = GOOD.copy()
    data.loc[["r5", "r6", "r10"], column] = value
    chunks = open_data(data, chunk_rows=chunk_rows)
    message = refusal(lf.DataError, formula, chunks, family, **options)
    named = (f"'{column}'", f"'offset({column})'", "'cbind(y, z)'")
    assert any(name in message for name in named)
    assert "3 of 12 rows (first: row 'r5'" in message
    assert advice in message


@pytest.mark.parametrize(
    ("formula", "data", "options", "words"),
    [
        ("y ~ x", GOOD[:0], {}, "no rows"),
        ("y ~ x", GOOD.assign(x=np.nan), {}, "missing"),
        ("y ~ x", GOOD.assign(w=0), {"weights": "w"}, "weight of 0"),
        ("y ~ g", GOOD.assign(g="a"), {}, "'g' has only one level"),
        ("y ~ x", GOOD.assign(x=GOOD.x * 1e200), {}, "'x' is too large"),
        ("y ~ x", GOOD.assign(y=list("ab") * 6), {}, "family='binomial'"),
        ("y ~ x", GOOD.assign(y=list("abc") * 4), {"family": "binomial"}, "two levels"),
        ("cbind(y, z) ~ x", GOOD, {"family": "poisson"}, "two columns"),
    ],
)
def test_unfit_data_are_refused(formula, data, options, words):
    assert words in refusal(lf.DataError, formula, data, **options)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"family": "poison"}, "Did you mean 'poisson'?"),
        ({"family": "nbinom2"}, "Did you mean 'negative_binomial'?"),
        ({"family": "Logistic"}, "Did you mean 'binomial'?"),
        ({"link": "logti"}, "Did you mean 'logit'?"),
        ({"method": "Firth"}, "Did you mean 'firth'?"),
        ({"method": "firth"}, "not for gaussian"),
        ({"zero": "~ x"}, "zero_inflated_poisson"),
        ({"family": lf.families.Poisson(), "link": "sqrt"}, "Poisson(link='sqrt')"),
    ],
)
def test_a_bad_option_is_refused(options, words):
    assert words in refusal(lf.OptionError, "y ~ x", GOOD, **options)


def test_a_link_that_cannot_reach_the_response_is_refused():
    assert "logit" in refusal(lf.LinkfitError, "z ~ x", GOOD, "poisson", link="logit")


def test_a_model_with_no_valid_mean_raises():
    message = refusal(lf.ConvergenceError, "z ~ 0 + I(x - 5.5)", GOOD, "poisson", link="identity")
    assert "intercept" in message


def test_a_fit_refuses_what_it_cannot_give():
    fit = lf.glm("Days ~ Eth", lf.datasets.load("quine"), "quasipoisson")
    with pytest.raises(lf.NotApplicableError, match="wald"):
        fit.confint(method="profile")
    with pytest.raises(lf.OptionError, match="between 0 and 1"):
        fit.tidy(level=95)
    with pytest.raises(lf.OptionError, match="'pearson'"):
        fit.residuals("person")
    with pytest.raises(lf.OptionError, match="'response'"):
        fit.predict(scale="probability")
