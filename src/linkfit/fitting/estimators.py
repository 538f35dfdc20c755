"""Estimators: how a fit was found, what it is called, and what it can therefore be used for.

Tools never ask which estimator a fit has. They ask `Fit.can` or `Fit.require` for a capability, and
take their wording from here. So a new estimator is one more entry in this file.
"""

from dataclasses import dataclass, replace
from typing import Literal, NoReturn, TypeAlias

from linkfit.errors import NotApplicableError
from linkfit.messages import in_python, mention

Capability: TypeAlias = Literal[
    "standard errors",
    "maximum",
    "tests",
    "likelihood ratios",
    "information criteria",
    "deviance",
    "training",
    "posterior",
    "chains",
    "path",
    "smooths",
    "random effects",
]

NEEDS: dict[Capability, str] = {
    "standard errors": "standard errors",
    "maximum": "a maximum of the likelihood",
    "tests": "a maximum of the likelihood",
    "likelihood ratios": "a likelihood-ratio statistic with a chi-square distribution",
    "information criteria": "a maximised likelihood of the response",
    "deviance": "a model of the response's likelihood",
    "training": "estimates that were fitted to the response",
    "posterior": "draws from a posterior",
    "chains": "Markov chains",
    "path": "a penalty whose strength can be varied",
    "smooths": "a way to choose the smoothness of s()",
    "random effects": "a model with random effects, such as (1 | group)",
}
"""Each capability in words.

"tests" need the curvature at a maximum, which may be a penalised one. A "maximum" is also that of a
sum over independent rows, which tools can refit, or differentiate row by row.
"""


@dataclass(frozen=True, repr=False)
class Estimator:
    """One way to estimate a model."""

    name: str
    """What `Fit.method` and a saved file call it."""

    description: str
    """Its name in a report."""

    capabilities: frozenset[Capability]

    limitation: str = ""
    """A sentence that says why it lacks the other capabilities."""

    instead: str = ""
    """What to advise when it refuses a test or another tool."""

    compare_by: str = f"Judge each on held-out rows, by {in_python('lf.r2(m, newdata=)')}."
    """How to choose between such fits, if they have no information criteria."""

    adjective: str = ""
    """What goes before the name of the model, as in "Bayesian logistic regression"."""

    title: tuple[str, str] | None = None
    """If the method replaces the family's name: its own name, and an abbreviation."""

    remark: str = ""
    """A caveat that is printed with the estimates."""

    source: str = ""
    """The distribution that its draws come from, if it has draws."""

    reduces_bias: bool = False
    """Whether it adds Firth's penalty, which smaller models must then share to be compared."""

    has_weak_prior: bool = False

    is_restricted: bool = False
    """Whether a mixed model's coefficients are integrated out, as by REML."""

    nodes: int | None = None
    """The quadrature nodes of a mixed model; None for as many as its likelihood needs."""

    test: str | None = None
    """The distribution of a mixed model's tests, if it was chosen."""

    correlation: str | None = None
    """The working correlation of estimating equations."""

    is_conditional: bool = False
    """Whether it conditions on the totals of matched sets, and so cannot predict."""

    without_maximum: str = "independent rows"
    """What a tool lacks, if this gives "tests" but no "maximum"."""

    def __repr__(self) -> str:
        return f"<Estimator {self.name!r}>"  # its advice holds encoded mentions of options

    @property
    def is_plain(self) -> bool:
        """Whether it maximises the likelihood with nothing added that keeps estimates finite."""
        return "information criteria" in self.capabilities

    def refuse(self, capability: Capability, tool: str, instead: str | None = None) -> NoReturn:
        """Raise an error that says what the tool needs, why it is lacking, and what to do."""
        only_rows = capability == "maximum" and "tests" in self.capabilities
        needs = self.without_maximum if only_rows else NEEDS[capability]
        sentences = f"{tool} needs {needs}.", self.limitation, instead or self.instead
        raise NotApplicableError(" ".join(filter(None, sentences)))


_MAXIMUM_CAPABILITIES: frozenset[Capability] = frozenset(
    {"standard errors", "maximum", "tests", "deviance", "training"}
)
_DRAWS_CAPABILITIES: frozenset[Capability] = frozenset({"standard errors", "posterior", "deviance"})

MAXIMUM_LIKELIHOOD = Estimator(
    "ml",
    "Maximum likelihood",
    _MAXIMUM_CAPABILITIES | {"likelihood ratios", "information criteria", "smooths"},
)

REML = Estimator(
    "reml",
    "Penalised likelihood, with smoothness chosen by REML",
    _MAXIMUM_CAPABILITIES | {"information criteria", "smooths"},
    limitation="This fit has smooths, whose roughness is penalised.",
)

FIRTH = Estimator(
    "firth",
    "Firth's penalised likelihood",
    _MAXIMUM_CAPABILITIES | {"likelihood ratios"},
    limitation="This fit is by Firth's method, which maximises a penalised likelihood.",
    compare_by=f"Test nested models with {in_python('lf.anova')}, or compare fits with "
    f"{mention('method', 'ml')}.",
    adjective="Firth",
    reduces_bias=True,
)

POSTERIOR_MODE = Estimator(
    "map",
    "Posterior mode, under a weak prior",
    _MAXIMUM_CAPABILITIES | {"smooths"},
    limitation="This fit is the mode of a posterior, under a weak prior.",
    compare_by=f"Fit each with {mention('bayes', python='lf.bayes_glm')} and compare those, or "
    f"test nested models with {in_python('lf.anova')}.",
    remark="Estimates are posterior modes, under a weak prior.",
    has_weak_prior=True,
)

MIXED_ML = Estimator(
    "ml",
    "Maximum likelihood, with the random effects integrated out",
    (MAXIMUM_LIKELIHOOD.capabilities - {"maximum"}) | {"random effects"},
    limitation="This is a mixed model, in which the rows of a group share its random effects.",
    adjective="mixed-effects",
)

MIXED_REML = replace(
    MIXED_ML, name="reml", description="Restricted maximum likelihood (REML)", is_restricted=True
)

ABSORBED = Estimator(
    "ml",
    "Maximum likelihood, with fixed effects absorbed",
    MAXIMUM_LIKELIHOOD.capabilities - {"maximum", "smooths"},
    limitation="This fit absorbs its fixed effects, which have no columns of their own.",
    instead="Move what follows the bar into the terms, as factors.",
    adjective="fixed-effects",
    remark="The estimates compare rows within the levels of the absorbed effects.",
    without_maximum="a column for every parameter",
)

CONDITIONAL = Estimator(
    "conditional",
    "Exact conditional likelihood, given each set's number of cases",
    MAXIMUM_LIKELIHOOD.capabilities - {"maximum", "smooths"},
    limitation="A conditional likelihood compares only the rows of a matched set, and estimates "
    "no set's own risk.",
    instead=f"{in_python('lf.ratios')} and {in_python('lf.contrast')} give odds ratios.",
    adjective="conditional",
    remark="The odds ratios compare rows of the same matched set.",
    is_conditional=True,
    without_maximum="an intercept for each set",
)

GEE = Estimator(
    "gee",
    "Generalized estimating equations",
    _MAXIMUM_CAPABILITIES - {"maximum"},
    limitation="This fit is by GEE, which models only the mean, and takes the rows of a cluster "
    "to be correlated.",
    instead=f"Leave {mention('correlation')} out, for the same mean with clustered errors alone.",
    compare_by=f"Give every model a {mention('correlation')}, to compare them by QIC.",
    adjective="GEE",
    remark="The estimates are population-averaged: they compare means over all the clusters.",
)

ELASTIC_NET = Estimator(
    "penalised",
    "Likelihood with an elastic-net penalty",
    frozenset({"deviance", "training", "path"}),
    limitation="A penalised fit has no standard errors, p-values or intervals: the penalty pulls "
    "the estimates towards 0 by an unknown amount, and any selection of terms has already used "
    "these data, so the usual formulas would claim too much.",
    instead=f"Judge its predictions with {in_python('lf.cross_validate')}. For inference, fit "
    "the chosen terms "
    f"without a penalty to new data, or use {mention('bayes', python='lf.bayes_glm')} with "
    "shrinking priors.",
    compare_by=f"Compare such fits with {in_python('lf.cross_validate')}.",
    adjective="penalised",
)

DISCRIMINANT = Estimator(
    "lda",
    "Normal classes that share a covariance matrix",
    frozenset({"training"}),
    limitation="Discriminant analysis does not maximise the likelihood of the classes, and has no "
    "standard errors.",
    instead="Fit the same formula with lf.glm's family='multinomial'.",
    compare_by="Compare lf.classify(m, newdata=) on held-out rows, or use lf.glm's "
    "family='multinomial'.",
    title=("linear discriminant", "LDA"),
    remark="The odds are those that the discriminant rule implies; it gives no intervals.",
)

NUTS = Estimator(
    "nuts",
    "Draws from the posterior, by NUTS",
    _DRAWS_CAPABILITIES | {"training", "chains"},
    limitation="This fit is a posterior.",
    instead=f"Compare posteriors with {in_python('lf.compare')}, or read the intervals of "
    f"{in_python('lf.contrast')}.",
    compare_by=f"Fit all the models with {mention('bayes', python='lf.bayes_glm')}, or all with "
    f"{in_python('lf.glm')}.",
    adjective="Bayesian",
    remark="Estimates are posterior means, with highest-density intervals; for a ratio, both are "
    "found on the log scale.",
    source="the posterior",
)

LAPLACE = replace(
    NUTS,
    name="laplace",
    description="Draws from the Laplace approximation to the posterior",
    capabilities=_DRAWS_CAPABILITIES | {"training"},
    source="a Laplace approximation to the posterior",
)

PRIOR = replace(
    NUTS,
    name="prior",
    description="Draws from the prior alone, which has not seen the response",
    capabilities=_DRAWS_CAPABILITIES,
    limitation="This fit is a posterior based on no data: its draws are from the prior alone.",
    instead=f"Fit the model with {mention('method', 'nuts')}.",
    remark="These numbers come from the prior alone, and say nothing of the data.",
    source="the prior alone",
)

ESTIMATORS = {
    each.name: each
    for each in (
        *(MAXIMUM_LIKELIHOOD, REML, FIRTH, POSTERIOR_MODE, GEE, CONDITIONAL),
        *(ELASTIC_NET, DISCRIMINANT, NUTS, LAPLACE, PRIOR),
    )
}
"""By name, for a model without random effects. A mixed model's comes from `mixed_estimator`."""
