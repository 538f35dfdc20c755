"""A treatment's effect within subgroups, with tests of interaction."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import nan
from operator import add
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linkfit import formatting
from linkfit.arrays import Floats
from linkfit.data.columns import FACTOR_KINDS
from linkfit.design.model_matrix import Term
from linkfit.display import Displayed, TextTable, UntruncatedFrame, p_value
from linkfit.errors import NotApplicableError, OptionError, listing
from linkfit.fitting.fit import Fit, any_table, check_fits
from linkfit.fitting.uncertainty import critical_value
from linkfit.formula.expressions import DataColumn
from linkfit.formula.parser import quote_name
from linkfit.formula.terms import update_formula
from linkfit.inference.coefficients import (
    consistent_tidy,
    estimates_risks,
    ratio_of,
    table_attributes,
)
from linkfit.inference.effects.average import Groups, parse_by
from linkfit.inference.effects.marginal import comparison_levels
from linkfit.inference.effects.mean_rows import batch_of_means, column_sums
from linkfit.inference.effects.population import Population, WeightedChunk
from linkfit.inference.effects.ratios import link_changes
from linkfit.inference.effects.slopes import set_variables, subset_design
from linkfit.inference.effects.variables import Levels, VariableUsage, parse_variables
from linkfit.inference.metrics.evaluation import EvaluationSet
from linkfit.inference.plottable import Plottable
from linkfit.inference.testing.anova import anova

MOST_SUBGROUPS = 50
"""The limit on the levels of one variable."""

_ENDS = ["estimate", "conf_low", "conf_high"]


@dataclass(frozen=True, repr=False, eq=False)
class Subgroups(Displayed, Plottable):
    """A treatment's effect in each subgroup, and whether it differs between them."""

    table: pd.DataFrame
    """For each ``variable`` and ``level``: its size ``n``, the ``estimate`` with ``conf_low`` and
    ``conf_high``, and the variable's ``p_interaction``. With more than two arms, a leading
    ``contrast`` says which is compared with the reference."""

    overall: pd.DataFrame
    """``n`` and the estimate for all the rows, from the model as it was given."""

    counts: pd.DataFrame
    """``n`` for each ``variable``, ``level`` and ``arm``, with its ``events`` if the response has
    those. The rows for the whole sample come first, with an empty variable and level."""

    treatment: str
    arms: tuple[str, ...]
    """The treatment's levels, the reference first."""

    measure: str
    """What the estimates are, such as "odds ratio"."""

    is_ratio: bool
    level: float
    method: str
    """Some sentences on the models, intervals and tests."""

    dropped: Mapping[str, int]
    """For each variable, the number of the model's rows that lack it."""

    fit: Fit
    """The model as it was given."""

    def by_arm(self) -> Iterator[tuple[str, pd.Series, pd.DataFrame]]:
        """Each arm but the reference, with its row of `overall` and its rows of `table`."""
        size = len(self.table) // len(self.overall)
        for place, arm in enumerate(self.arms[1:]):
            yield arm, self.overall.iloc[place], self.table.iloc[place * size : (place + 1) * size]

    def note(self, label: Callable[[str], str] = str) -> str:
        """The `method`, and the rows that were left out for each variable, named by ``label``."""
        lost = (f"{count:,} for {label(name)}" for name, count in self.dropped.items() if count)
        words = listing(lost, most=len(self.dropped))
        return self.method + f" Left out for a missing value: {words}." * bool(words)

    def blocks(self) -> Iterator[str | TextTable]:
        def cells(row: Any) -> list[str]:
            ends = formatting.with_interval(*(row[end] for end in _ENDS), ratio=self.is_ratio)
            return [formatting.count(row["n"]), ends.estimate, ends.interval]

        interval = f"{formatting.level(self.level)} {self.fit.uncertainty.terms.interval}"
        for arm, overall, table in self.by_arm():
            yield f"{self.treatment}: {arm} vs. {self.arms[0]}, {self.measure} by subgroup"
            lines = [["Overall", *cells(overall), ""]]
            for variable, rows in table.groupby("variable", sort=False):
                p = rows["p_interaction"].iloc[0]
                lines.append([str(variable), "", "", "", "" if np.isnan(p) else p_value(p)])
                lines += [[f"  {row['level']}", *cells(row), ""] for row in rows.to_dict("records")]
            yield TextTable(["", "n", "Estimate", interval, "p for interaction"], lines)
        yield self.note()


def subgroups(
    fit: Fit, treatment: str | Mapping[str, Any], by: str | Sequence[str], *, level: float = 0.95
) -> Subgroups:
    """A treatment's effect within the levels of each of some variables, as trials report it.

    For each variable in turn, the model is fitted again with that variable and its interaction
    with the treatment. The effects are ratios where the link gives them, and otherwise differences
    on the link scale. Their intervals are Wald's, and the test of interaction is that of `anova`.

    Parameters
    ----------
    treatment
        A variable of the model, whose levels are compared with its reference. A mapping such as
        ``{"dose": [0, 10]}`` compares chosen values with the first.
    by
        Columns of the data, or expressions such as ``"age >= 65"``. They need not be in the model.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ smoke + lwt", lf.datasets.load("birthwt"), "binomial")
    >>> lf.subgroups(m, "smoke", by=["ui", "age >= 25"]).table.round(2)
        variable  level    n  estimate  conf_low  conf_high  p_interaction
    0         ui      0  161      2.20      1.08       4.48           0.37
    1         ui      1   28      1.01      0.22       4.67           0.37
    2  age >= 25  False  120      2.12      0.97       4.66           0.74
    3  age >= 25   True   69      1.69      0.57       5.03           0.74
    """
    check_fits("lf.subgroups", [fit])
    critical_value(level)
    fit.require("standard errors", "A subgroup analysis")
    if not (variables := parse_by(by)):
        raise OptionError("Name at least one variable in by=, whose levels make the subgroups.")
    arms = _Treatment.of(fit, treatment)
    factors = [_as_factor(fit, arms, variable) for variable in variables]
    overall = _estimate(fit, arms, None, level)
    found, tests, dropped = {}, {}, {}
    for variable, (factor, replaced) in zip(variables, factors, strict=True):
        larger = fit.update(f". ~ . {replaced} + {arms.term.label} * {factor}")  # type: ignore[attr-defined]
        found[variable] = _estimate(larger, arms, factor, level)
        tests[variable] = _test_interaction(larger, arms.term.label, factor)
        dropped[variable] = fit.design.rows_used - larger.design.rows_used

    table = _stack({variable: each.effects for variable, each in found.items()})
    table["p_interaction"] = table["variable"].map({name: p for name, (_, p) in tests.items()})
    table = table.sort_values("contrast", kind="stable", ignore_index=True)
    counts = _stack({"": overall.counts} | {name: each.counts for name, each in found.items()})
    ratio = ratio_of(fit, fit.family.predictors[0])
    measure = _name_measure(fit, ratio)
    reference, *others = arms.levels.labels
    contrasts = np.array([f"{other} {'/' if ratio else '-'} {reference}" for other in others])

    def finish(frame: pd.DataFrame) -> pd.DataFrame:
        frame, places = frame.drop(columns="contrast"), frame["contrast"].to_numpy()
        if len(others) > 1:
            frame.insert(0, "contrast", contrasts[places])
        if ratio:
            with np.errstate(over="ignore"):
                frame[_ENDS] = np.exp(frame[_ENDS])
        return UntruncatedFrame.of(frame, **table_attributes(fit, level), exponentiated=bool(ratio))

    return Subgroups(
        finish(table),
        finish(overall.effects.drop(columns="level")),
        counts if _has_events(any_table(fit)) else counts.drop(columns="events"),
        arms.usage.name,
        tuple(arms.levels.labels),
        measure,
        bool(ratio),
        level,
        " ".join(_describe_method(fit, arms, [test for test, _ in tests.values()])),
        dropped,
        fit,
    )


class _Treatment(NamedTuple):
    """The variable whose effect is estimated, its term in the formula, and the values compared."""

    usage: VariableUsage
    term: Term
    levels: Levels

    has_arms: bool
    """Whether the rows have those values, rather than a range of numbers."""

    @staticmethod
    def of(fit: Fit, treatment: object) -> "_Treatment":
        if sum(predictor.part == "mean" for predictor in fit.family.predictors) > 1:
            raise NotApplicableError(
                f"In a {fit.family.name} model a treatment has an effect for each class, and so no "
                "single one to show by subgroup. Model one class against the rest, as binomial."
            )
        if len(wanted := parse_variables(fit.design, treatment)) != 1:
            raise OptionError("Name one treatment. The variables that make subgroups go in by=.")
        ((name, values),) = wanted.items()
        usage, terms = VariableUsage.of(fit.design, name), fit.design.parts["mean"].terms
        own = [term for term in terms if term.variables == (name,)]
        if len(own) != 1 or own[0].smooth:
            raise NotApplicableError(
                f"The treatment {name!r} must have one term of its own in the main formula, and "
                f"not a smooth. Write it as {quote_name(name)} or factor({quote_name(name)})."
            )
        population = Population.of(fit)
        if (levels := comparison_levels(usage, population, values)) is None:
            raise NotApplicableError(
                f"{name!r} is numeric, so it has no arms to compare. Choose two values, as in "
                f"{{{name!r}: [0, 1]}}."
            )
        return _Treatment(usage, own[0], levels, usage.is_factor(population))


def _as_factor(fit: Fit, treatment: _Treatment, variable: str) -> tuple[str, str]:
    """The term that makes a variable's subgroups, and the removal of any terms that it replaces."""
    if variable == treatment.usage.name:
        raise OptionError(f"{variable!r} is the treatment, so it cannot also be in by=.")
    part = fit.design.parts["mean"]
    if not any_table(fit).model.data.ask(lambda table: variable in table):
        terms = [_spelled(form.format(variable)) for form in ("factor({})", "I({})", "{}")]
        return next((term for term in terms if term in part.factors), terms[0]), ""
    for term, factor in part.factors.items():
        if factor.variables == (variable,):
            return term, ""
    population, name = Population.of(fit), quote_name(variable)
    column = DataColumn(variable, population.kind(variable))
    is_factor = column.kind in {*FACTOR_KINDS, "boolean"}
    if population.cells([column], MOST_SUBGROUPS if is_factor else 10) is None:
        remedy = (
            "Merge some of them."
            if is_factor
            else f"Divide it, as in by='{name} >= 65' or by='cut({name}, c(0, 40, 65, Inf))'."
        )
        raise OptionError(f"{variable!r} has too many values to make subgroups. {remedy}")
    if is_factor:
        return name, ""
    linear = (
        term.label for term in part.terms if set(term.factors) - {treatment.term.label} == {name}
    )
    return f"factor({name})", " ".join(f"- {label}" for label in linear)


def _spelled(term: str) -> str:
    """A term as the design labels it."""
    return update_formula("y ~ 1", f"~ {term}").partition("~")[2].strip()


class _Estimated(NamedTuple):
    """One model's effects on the link scale, by level and contrast, and counts by level and arm."""

    effects: pd.DataFrame
    counts: pd.DataFrame


def _estimate(fit: Fit, treatment: _Treatment, factor: str | None, level: float) -> _Estimated:
    """Estimate the effects in each level of a factor, or else in all the rows.

    Each is a mean over the subgroup's rows, which matters if the treatment has other interactions.
    """
    design, name, (values, arms) = fit.design, treatment.usage.name, treatment.levels
    groups, labels = Groups(Population.of(fit)), [""]
    if factor is not None:
        columns, part = [design.inputs.expressions[factor]], design.parts["mean"]
        if (cells := groups.population.cells(columns, MOST_SUBGROUPS)) is None:
            raise OptionError(f"{factor} makes over {MOST_SUBGROUPS} subgroups. Merge some.")
        labels = [each for each in part.factors[factor].levels or () if (each,) in cells]
        groups = Groups(groups.population, columns, [(each,) for each in labels])
    terms = subset_design(design, [name])
    weights_are_trials = (
        fit.family.kind.has_trials and EvaluationSet.of(any_table(fit), None).counts_trials
    )

    def sums(piece: WeightedChunk) -> Floats:
        """For each arm: its size and events, those of all arms, the weight, and the columns."""
        table, weights = piece
        rows = design.rows(table)
        outcome = fit.family.outcome_of(rows)
        trials = outcome.precision if weights_are_trials else outcome.trials
        size = outcome.copies * (1.0 if trials is None else trials) / max(len(fit.fits), 1)
        tally = np.array([size, size * (outcome.y if outcome.event is None else outcome.event)])
        members = dict(piece.cells([treatment.usage.raw]) if treatment.has_arms else ())
        result = []
        for place, arm in enumerate(arms):
            setting = {name: values.take(np.full(table.rows, place))}
            columns = column_sums(fit, set_variables(rows, terms, table, setting), weights)
            own = tally[:, members.get((arm,), np.arange(0))].sum(axis=1)
            result.append([*own, size.sum(), weights.sum(), *columns])
        return np.array(result)

    coefficients = None if factor else consistent_tidy(fit, level).set_index("term")
    effects, counts = [], []
    with fit.model.rows.numerical_context():
        for label, totals in zip(labels, groups.reduce(sums, add), strict=True):
            batch = batch_of_means(fit, totals[:, 4:] / totals[:, 3:4])
            for place, row in enumerate(link_changes(fit, batch, 0, coefficients, level)):
                effects.append([place, label, round(totals[0, 2]), *(row[end] for end in _ENDS)])
            if treatment.has_arms:
                counts += [
                    [label, arm, round(n), e]
                    for arm, (n, e) in zip(arms, totals[:, :2], strict=True)
                ]
    return _Estimated(
        pd.DataFrame(effects, columns=["contrast", "level", "n", *_ENDS]),
        pd.DataFrame(counts, columns=["level", "arm", "n", "events"]),
    )


def _test_interaction(fit: Fit, treatment: str, factor: str) -> tuple[str, float]:
    """The kind of test, and its p-value. A posterior has none."""
    if not fit.can("tests"):
        return "", nan
    terms = fit.design.parts["mean"].terms
    label = next(term.label for term in terms if set(term.factors) == {treatment, factor})
    row = anova(fit).set_index("term").loc[label]
    return str(row["test"]), float(row["p_value"])  # type: ignore[arg-type]


def _stack(frames: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Join each variable's rows, with its name in a leading column."""
    return pd.concat(frames, names=["variable"]).reset_index("variable").reset_index(drop=True)


def _has_events(fit: Fit) -> bool:
    """Whether each observation is an event or is not."""
    if fit.family.kind.has_trials:
        return EvaluationSet.of(fit, None).classes is not None
    return "event" in fit.design.inputs.extras or estimates_risks(fit)


def _name_measure(fit: Fit, ratio: str | None) -> str:
    link, heading = fit.family.link.name, fit.family.predictors[0].heading
    is_risk = fit.family.kind.has_trials or estimates_risks(fit)
    plain = f"{'risk' if is_risk else 'mean'} difference"
    words = ratio or (plain if link == "identity" else f"difference on the {link} scale")
    return words + f" ({heading.lower()})" * bool(heading)


def _describe_method(fit: Fit, treatment: _Treatment, tests: Sequence[str]) -> Iterator[str]:
    yield "Each variable's estimates come from the model with its interaction with the treatment."
    if fit.random:
        yield f"The effects are within a typical {listing(g.name for g in fit.design.groupings)}."
    if not fit.sample:
        yield "The subgroups' intervals are Wald intervals."
    kinds = (test.replace("LR", "likelihood-ratio") for test in tests if test)
    if used := [kind for kind in dict.fromkeys(kinds) if not kind.startswith("none")]:
        joint = " over all the arms" * (len(treatment.term.columns) > 1)
        yield f"Interactions have {listing(used)} tests{joint}, not adjusted for multiplicity."
    if fit.errors:
        kind = str(fit.errors).split(";")[0]  # its degrees of freedom differ between the models
        yield f"Standard errors: {kind}."
