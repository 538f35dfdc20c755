"""What summaries, tables, plots and reports say of a mixed model: its method, groups and tests."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from linkfit.design.groups import Grouping
from linkfit.errors import NotApplicableError, listing
from linkfit.fitting.fit import Fit
from linkfit.fitting.mixed.degrees_of_freedom import FEW_GROUPS
from linkfit.fitting.mixed.effects import GroupEffects
from linkfit.fitting.statistics import NamedStatistic
from linkfit.formatting import correlation_decimals
from linkfit.inference.prediction.view import apply_random
from linkfit.inference.testing.nesting import check_same_rows
from linkfit.messages import Message, mention
from linkfit.present.labels import Labels, model_name

CONDITIONAL_RATIOS = "Ratios are conditional on the random effects."


@dataclass(frozen=True)
class GroupingLabels:
    """The labels of a grouping, its effects and its levels."""

    labels: Labels
    grouping: Grouping

    @property
    def name(self) -> str:
        """The label of the grouping itself."""
        crossed = ":".join(map(self.labels.variable, self.grouping.keys))
        return self.labels.given.get(self.grouping.name, crossed)

    @cached_property
    def columns(self) -> list[str]:
        """The label of each effect that a level has."""
        return [name for term in self.grouping.terms for name in self.labels.columns(term.matrix)]

    def levels(self, codes: Iterable[int]) -> list[str]:
        """The labels of these levels."""
        return [self.labels.level(self.grouping.name, self.grouping.levels[k]) for k in codes]


def labelled_groups(labels: Labels) -> Iterator[tuple[GroupingLabels, GroupEffects]]:
    """Each grouping of a fit, with its labels; none if it is not a mixed model."""
    for effects in labels.fit.random.groups if labels.fit.random else ():
        yield GroupingLabels(labels, effects.grouping), effects


def group_statistics(labels: Labels) -> Iterator[NamedStatistic]:
    """The number of levels of each grouping, and the variances, sds and correlations in it."""
    for names, effects in labelled_groups(labels):
        yield NamedStatistic("groups", f"Groups ({names.name})", effects.grouping.size, 0)
        for column, sd, variance in zip(names.columns, effects.sds, effects.variances, strict=True):
            yield NamedStatistic("variance", f"Variance of {column} ({names.name})", variance)
            yield NamedStatistic("sd", f"SD of {column} ({names.name})", sd)
        for j, i in effects.correlated_pairs:
            label = f"Correlation of {names.columns[j]}, {names.columns[i]} ({names.name})"
            value = effects.correlations[j, i]
            yield NamedStatistic("correlation", label, value, correlation_decimals(value, 2))


def model_title(fit: Fit) -> str:
    """The model's name in prose, such as ``mixed-effects logistic regression``."""
    bayesian, is_additive = "Bayesian " * fit.can("posterior"), fit.model.has_smooths
    if fit.is_linear:
        return f"{bayesian}{'additive' if is_additive else 'linear'} mixed model"
    kind = "additive model" if is_additive else "regression"
    return f"{bayesian}mixed-effects {model_name(fit.family)} {kind}"


def estimation(fit: Fit) -> str:
    """How the model was fitted, in words that can follow "by"."""
    assert fit.random
    if fit.can("posterior"):
        return f"draws from {fit.estimator.source}"
    if (nodes := fit.random.nodes) is None:
        return "REML" if fit.estimator.is_restricted else "maximum likelihood"
    if nodes == 1:
        return "maximum likelihood, with the Laplace approximation"
    return f"maximum likelihood, with adaptive Gauss-Hermite quadrature at {nodes} nodes"


def group_sizes(fit: Fit) -> str:
    """The number of levels of each grouping, as in ``10 of batch and 30 of batch:cask``."""
    sizes = [f"{each.size:,} of {each.name}" for each in fit.design.groupings]
    return listing(sizes, most=len(sizes))


def degrees_of_freedom(fit: Fit) -> str | None:
    """The kind of degrees of freedom that the t tests have, unless `Fit.errors` names them."""
    if fit.uncertainty.own_df is None or fit.errors:
        return None
    if fit.is_linear:
        return "Satterthwaite's degrees of freedom"
    fewest = min(each.size for each in fit.design.groupings)
    reason = f", as there are under {FEW_GROUPS} groups" * (fewest < FEW_GROUPS)
    return f"between-within degrees of freedom{reason}"


def tests_sentence(fit: Fit) -> str:
    """A summary's sentence on the tests of the coefficients."""
    if fit.fits:
        return f"Standard errors: {fit.errors}."
    if tests := fit.uncertainty.terms.tests:
        return f"Tests: {tests}."
    if (df := degrees_of_freedom(fit)) is None:
        return "Tests: Wald z."
    other = "" if fit.is_linear else f"; {mention('test', 'z')} gives lme4's z tests"
    return Message.of(f"Tests and intervals: t on {df}{other}.")


def share_restricted_likelihood(fits: Sequence[Fit]) -> bool:
    """Whether all are by REML with the same rows and fixed columns, so that criteria compare."""
    if not all(fit.estimator.is_restricted for fit in fits):
        return False
    try:
        check_same_rows(fits)
    except NotApplicableError:
        return False
    return len({frozenset(fit.coefficients.names) for fit in fits}) == 1


def population_random(fit: Fit, scale: str = "response") -> str:
    """The ``random=`` that speaks of no one group: marginal, unless that has no finite mean."""
    try:
        apply_random(fit, "marginal", scale=scale)
    except NotApplicableError:
        return "zero"
    return "marginal"


def describe_treatment(labels: Labels, random: str, given: Collection[str]) -> str:
    """Words on how predictions treat the random effects, when these columns are given."""
    if random == "zero":
        return "for a typical group, whose random effects are 0"
    names: dict[bool, list[str]] = {True: [], False: []}
    for each in labels.fit.design.groupings:
        columns = each.data_columns(labels.fit.design.inputs)
        is_known = random == "conditional" and set(columns) <= set(given)
        names[is_known].append(GroupingLabels(labels, each).name)
    known, unknown = listing(names[True]), listing(names[False])
    clauses = (
        f"conditional on the estimated effects of {known}" * bool(known),
        f"averaged over the random effects of {unknown}" * bool(unknown),
    )
    return ", and ".join(filter(None, clauses)) + " (marginal)" * (not known)
