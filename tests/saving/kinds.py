"""One small model of every kind that can be saved. Each has a file in ``files/``.

They are fitted to ``files/rows.csv``, which like those files never changes. A new family, link,
method, formula function or section of the format needs a new entry here; never edit an old one.
"""

import warnings
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

import pandas as pd

import linkfit as lf
from linkfit.priors import (
    LKJ,
    Beta,
    Cauchy,
    Exponential,
    Gamma,
    HalfNormal,
    Laplace,
    Logistic,
    LogNormal,
    Normal,
    StudentT,
    Uniform,
)

FILES = Path(__file__).with_name("files")


@cache
def _rows():
    rows = pd.read_csv(FILES / "rows.csv", engine="pyarrow", dtype={"day": "datetime64[s]"})
    rows["size"] = pd.Categorical(rows["size"], ["small", "medium", "large"], ordered=True)
    rows["stamp"] = rows["day"].dt.tz_localize("UTC") + pd.to_timedelta(rows["count"], "h")
    rows["wait"] = pd.to_timedelta(rows["trials"], "D")
    rows["lap"] = rows["count"].astype(str) + ":30"
    rows.attrs["labels"] = {"x": "Dose", "person": "Name of the patient"}
    return rows.set_index(rows["person"].str.replace("person", "label").rename(None))


def rows():
    """The fitted table."""
    return _rows().copy()


def new_rows():
    """Rows to predict for: between and beyond the fitted ones, and one that is incomplete."""
    new = rows().iloc[:7].reset_index(drop=True)
    return new.assign(x=[-0.9, -0.3, 0.001, 0.4, 0.8, 0.95, None], z=new["z"] * 0.9)


@dataclass(frozen=True, eq=False)
class Kind:
    """A call of ``function``, in which the ``arrays`` are columns that are given by value."""

    formula: str
    options: dict = field(default_factory=dict)
    function: str = "glm"
    arrays: dict = field(default_factory=dict)
    refits: int = 0
    imputations: int = 0

    def data(self):
        """The table; or several, each with another constant in the gaps of ``gappy``."""
        return [rows().fillna({"gappy": k / 2}) for k in range(self.imputations)] or rows()

    @property
    def given(self):
        """The arrays, by role."""
        return {role: rows()[name].to_numpy() for role, name in self.arrays.items()}

    def fit(self, data=None):
        """The model, fitted afresh."""
        call = getattr(lf, self.function)
        with warnings.catch_warnings(action="ignore", category=lf.LinkfitWarning):
            data = self.data() if data is None else data
            fit = call(self.formula, data, **self.options, **self.given)
            return lf.bootstrap(fit, self.refits, seed=1) if self.refits else fit

    @cached_property
    def plain(self):
        """The same, kept."""
        return self.fit()


def glm(formula, family="gaussian", **options):
    return Kind(formula, {"family": family, **options})


def bayes(formula, family, **options):
    return Kind(
        formula, {"family": family, "draws": 25, "chains": 2, "seed": 1, **options}, "bayes_glm"
    )


ARITHMETIC = (
    "log(amount, 3) + log2(amount) + log10(amount) + log1p(amount) + sqrt(amount) + abs(-x) "
    "+ sign(+x) + exp(x) + expm1(x) + floor(z) + trunc(z) + ceiling(z) + round(z, 1) + square(x) "
    "+ sin(x) + cos(x) + tan(x) + sinh(x) + cosh(x) + tanh(x) + asin(x) + acos(x) + atan(x) "
    "+ asinh(x) + acosh(trials) + atanh(x) + plogis(z) + qlogis(1 / trials) + pnorm(z) "
    "+ qnorm(1 / trials) + lgamma(trials) + power(amount, x) + pmin(x, gappy, na.rm = TRUE) "
    "+ pmax(x, -Inf) + (!flag) + trials %% 3 - trials %/% 3 + (x - mean(x)) / sd(x)"
)

KINDS = {
    "formula-arithmetic": glm(f"measure ~ I({ARITHMETIC}) + ifelse(is.na(gappy), 0, gappy)"),
    "formula-bases": glm(
        "measure ~ scale(weight) + poly(x, 2) + poly(exposure, 2, raw = TRUE) + ns(z, 3) "
        "+ bs(amount, df = 4)"
    ),
    "formula-factors": glm(
        "measure ~ C(region, sum) + C(size, poly) + C(copies, helmert) + relevel(answer, 'yes') "
        "+ interaction(flag, rare) + cut(z, c(-Inf, 0, Inf)) + as.factor(trials > 5) "
        "+ factor(stratum, levels = c('stratum 2', 'stratum 0'), labels = c('NaN', 'größer')) "
        "+ ordered(count > 5) + as.ordered(spread > 4) + droplevels(factor(amount > 3))"
    ),
    "formula-text": glm(
        "measure ~ tolower(substr(trimws(code), 1, 1)) + as.numeric(substr(code, 3, 5)) "
        "+ I(toupper(region) %in% c('EAST', 'WEST')) + I(size >= 'medium' & x < 0.5) "
        "+ as.double(size) + as.integer(as.character(trials))"
    ),
    "formula-times": glm(
        "measure ~ months(day) + I(weekdays(day) == 'Monday') + as.numeric(format(day, '%d')) "
        "+ I(day > as.Date('2024-02-10')) + I(as.Date(format(day, '%d/%m/%Y'), '%d/%m/%Y') "
        "> '2024-03-10') + stamp + wait + flag"
    ),
    "linear": Kind("measure ~ x * region + gappy", function="lm"),
    "linear-weighted": glm("measure ~ x + offset(z)", weights="weight"),
    "linear-exact": glm("I(2 * x + 1) ~ x"),
    "linear-constant": glm("I(0 * x) ~ x"),
    "linear-empty": glm("measure ~ 0 + offset(x)"),
    "linear-ill-conditioned": glm("measure ~ year + I(year^2) + I(year^3)"),
    "aliased": glm("count ~ x + I(2 * x) + region * rare", "poisson"),
    "binomial": glm("answer ~ x + region", "binomial"),
    "binomial-grouped": glm("cbind(successes, trials - successes) ~ x", "binomial", link="probit"),
    "binomial-proportions": glm(
        "successes / trials ~ x", "binomial", link="cloglog", weights="trials"
    ),
    "quasibinomial": glm("successes / trials ~ x", "quasibinomial", link="cauchit"),
    "poisson": glm("spread ~ x + offset(log(exposure))", "poisson", frequency="copies"),
    "quasipoisson": glm("count ~ x", "quasipoisson", link="sqrt"),
    "gamma": glm("amount ~ x", "gamma"),
    "inverse-gaussian": glm("amount ~ x", "inverse_gaussian"),
    "tweedie": glm("inflated ~ x", lf.families.Tweedie(power=1.5)),
    "exponential": glm("amount ~ x", "exponential", event="event"),
    "negative-binomial": glm("spread ~ x", "negative_binomial"),
    "negative-binomial-known": glm("spread ~ x", lf.families.NegativeBinomial(theta=2)),
    "negative-binomial-infinite": glm("event ~ x", "negative_binomial"),
    "zero-inflated-poisson": glm("inflated ~ x", "zero_inflated_poisson", zero="~ z"),
    "zero-inflated-vanished": glm("trials ~ x", "zero_inflated_poisson", zero="~ x + z"),
    "zero-inflated-negative-binomial": glm("both ~ x", "zero_inflated_negative_binomial"),
    "hurdle-poisson": glm("inflated ~ x", "hurdle_poisson", zero="~ z"),
    "hurdle-negative-binomial": glm("both ~ x", "hurdle_negative_binomial", zero="~ z"),
    "beta": glm("I(amount / (3 + amount)) ~ x", "beta", link="probit"),
    "beta-binomial": glm("cbind(spread, trials) ~ x", "beta_binomial"),
    "beta-binomial-infinite": glm("cbind(2 + event, 3 - event) ~ x", "beta_binomial"),
    "truncated-poisson": glm("I(count + 1) ~ x", "truncated_poisson"),
    "truncated-negative-binomial": glm("I(spread + 1) ~ x", "truncated_negative_binomial"),
    "weibull": glm("amount ~ x", "weibull", event="event"),
    "lognormal": glm("amount ~ x", "lognormal", event="event"),
    "tweedie-estimated": glm("I(amount * inflated) ~ x", "tweedie"),
    "tweedie-at-limit": glm("I(amount^4) ~ x", "tweedie"),
    "dispersion-gaussian": glm("measure ~ x", dispersion="~ z", weights="weight"),
    "dispersion-counts": glm("spread ~ x", "negative_binomial", dispersion="~ z"),
    "dispersion-survey": glm(
        "amount ~ x", "gamma", dispersion="~ z", survey=lf.SurveyDesign(weights="weight")
    ),
    "posterior-tweedie": bayes("I(amount * inflated) ~ x", "tweedie", method="laplace"),
    "multinomial": glm("region ~ x", "multinomial"),
    "ordinal": glm("grade ~ x", "ordinal"),
    "robust-binomial": glm("event ~ x", "robust_binomial"),
    "separated-level": glm("I(event == 1 & region != 'west') ~ x + region", "binomial"),
    "separated-threshold": glm("I(x > 0) ~ x", "binomial"),
    "separated-plane": glm("I(x + z > 0) ~ x + z", "binomial"),
    "separated-outline": glm("I(x + z > 0.5 & region != 'west') ~ x + z + region", "binomial"),
    "boundary": glm("I(event == 1 | x > 0.3) ~ x", "binomial", link="log"),
    "firth": glm("I(x > 0) ~ x", "binomial", method="firth"),
    "smooth": glm("measure ~ s(z, k=4, by=answer) + answer + x"),
    "smooth-counts": glm("count ~ s(x, k=4)", "poisson"),
    "robust-errors": glm("count ~ x", "poisson", vcov="HC3", test="t"),
    "robust-errors-withheld": glm("measure ~ x + I(person == 'person 003')", vcov="HC1"),
    "clusters": glm("event ~ x", "binomial", cluster="school"),
    "clusters-crossed": glm("measure ~ x", cluster=["school", "year"]),
    "clusters-cr2": glm("event ~ x", "binomial", cluster="school", vcov="CR2"),
    "absorbed": glm("measure ~ x | school + year", cluster="school"),
    "absorbed-ppml": glm("abs(measure) ~ x | stratum^year", "poisson", vcov="HC1"),
    "gee-exchangeable": glm("event ~ x", "binomial", cluster="school", correlation="exchangeable"),
    "gee-ar1": glm("measure ~ x", cluster="school", correlation="ar1", time="as.numeric(day)"),
    "conditional": glm("event ~ x + region | school", "binomial", method="conditional"),
    "clusters-wide": glm("measure ~ bs(x, 16)", cluster="school"),
    "survey": glm(
        "measure ~ x", survey=lf.SurveyDesign(ids="school", strata="stratum", weights="weight")
    ),
    "survey-population": glm(
        "event ~ x", "binomial", survey=lf.SurveyDesign(strata="stratum", fpc="population")
    ),
    "survey-replicates": glm(
        "event ~ x",
        "binomial",
        survey=lf.SurveyDesign(
            weights="weight",
            replicates=["exposure", "trials", "amount"],
            kind="jkn",
            rscales=[0.5, 1, 0.5],
            mse=True,
            df=20,
        ),
    ),
    "survey-fay": glm(
        "measure ~ x",
        survey=lf.SurveyDesign(
            weights="weight", replicates=["exposure", "trials", "amount"], kind="brr", rho=0.5
        ),
    ),
    "survey-stages": glm(
        "measure ~ x",
        survey=lf.SurveyDesign(
            ids=["school", "person"], strata="stratum", fpc="population", weights="weight"
        ),
    ),
    "pooled": Kind("event ~ x + gappy", {"family": "binomial"}, imputations=3),
    "pooled-mixed": Kind("measure ~ gappy + (1 | region)", imputations=2),
    "pooled-absorbed": Kind("measure ~ gappy | region", imputations=2),
    "subset-and-offset": glm(
        "count ~ scale(x) + region",
        "poisson",
        subset="z > -1 & size != 'small'",
        offset="log(exposure)",
    ),
    "arrays": Kind(
        "amount ~ x",
        {"family": "exponential"},
        arrays={"weights": "weight", "frequency": "copies", "event": "event", "cluster": "school"},
    ),
    "formula-units": glm(
        "measure ~ as.difftime(lap, '%M:%S') + as.numeric(wait, units = 'hours') "
        "+ as.numeric(size) + as.Date(copies, origin = '1899-12-30')"
    ),
    "bootstrap": Kind("event ~ x + I(z > 1)", {"family": "binomial"}, refits=25),
    "bootstrap-clusters": Kind("measure ~ x", {"cluster": "school"}, refits=10),
    "mixed-bootstrap": Kind("measure ~ x + (1 | year)", refits=5),
    "lasso": glm("event ~ x + z + region", "binomial", penalty=lf.ElasticNet(0.07)),
    "elastic-net-tuned": glm(
        "measure ~ x + z", penalty=lf.ElasticNet("cv", 0.5, alphas=[0.3, 0.1, 0.01], folds=3)
    ),
    "discriminant": Kind(
        "size ~ x + z", {"prior": {"small": 0.5, "medium": 0.25, "large": 0.25}}, "lda"
    ),
    "posterior": bayes(
        "measure ~ x", "gaussian", priors={"x": StudentT(3, 0, 2), "sigma": HalfNormal(2)}
    ),
    "posterior-multilevel": bayes(
        "count ~ s(z, k=4) + x + (x | year)", "poisson", priors={"cor": LKJ(1)}, warmup=40
    ),
    "posterior-natural": bayes(
        "count ~ 1", "poisson", priors={"mean": Gamma(2, 0.1)}, method="laplace"
    ),
    "posterior-approximate": bayes("grade ~ x", "ordinal", method="laplace"),
    "prior-alone": bayes(
        "spread ~ poly(x, 9)",
        "negative_binomial",
        method="prior",
        priors={
            f"poly(x, 9)[{place}]": prior
            for place, prior in enumerate(
                [
                    Beta(2, 3),
                    Cauchy(0, 0.01),
                    Exponential(2),
                    Gamma(2, 3),
                    Laplace(0, 1),
                    Logistic(0, 1),
                    Normal(0, 2),
                    Uniform(-1, 1),
                ],
                1,
            )
        }
        | {"theta": LogNormal(0, 1)},
    ),
}
