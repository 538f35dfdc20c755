"""`describe`: a paper's "Table 1"."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from math import nan
from typing import NamedTuple

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.columns import FACTOR_KINDS, format_level
from linkfit.data.passes import run_together
from linkfit.data.quantiles import sum_by_band
from linkfit.errors import (
    DataError,
    LimitError,
    OptionError,
    check_choice,
    counted,
    listing,
    type_name,
)
from linkfit.formula.expressions import Expression, raw_columns
from linkfit.inference.covariance.survey_design import SurveyDesign
from linkfit.inference.describe import ranks
from linkfit.inference.describe.balance import SMD
from linkfit.inference.describe.description import Description
from linkfit.inference.describe.groups import MOST_LEVELS, Categories, GroupedValues, Observations
from linkfit.inference.describe.survey_tests import SurveyedVariable
from linkfit.inference.describe.tests import Comparison, compare_counts, compare_means
from linkfit.inference.describe.variables import (
    CategoricalVariable,
    ContinuousVariable,
    DescribedVariable,
)
from linkfit.messages import mention, worded

FEW_VALUES = 9
"""Numbers with no more distinct values than this, each seen twice on average, are categories."""


def describe(
    data: object,
    columns: str | Iterable[str] | None = None,
    by: str | None = None,
    *,
    continuous: str | Iterable[str] = (),
    median: bool | str | Iterable[str] = False,
    one_line: bool | str | Iterable[str] | Mapping[str, object] = False,
    overall: bool = True,
    tests: bool = True,
    effect_size: str | None = "auto",
    frequency: object = None,
    survey: SurveyDesign | None = None,
    equal_variances: bool = False,
    yates: bool = True,
) -> Description:
    """A paper's "Table 1": mean (SD), median (IQR) or n (%) for each variable, by group.

    Means are compared by a t test or an analysis of variance, medians by the rank-sum or the
    Kruskal-Wallis test, and categories by Pearson's chi-square test or, if any expected count is
    below 5, by Fisher's exact test.

    Parameters
    ----------
    data
        Any data that `glm` takes.
    columns
        Columns, or expressions such as ``"log(age)"``; by default, all other columns. Numbers
        with fewer than 10 distinct values, which recur, are counted as categories. For more,
        write ``"factor(x)"``.
    by
        The column or expression that makes the groups.
    continuous
        Those of the columns to give a mean, however few their values.
    median
        Those of the columns to give a median, its quartiles and a rank test; or True for all that
        would have a mean.
    one_line
        Those of the columns, of two levels, that show only the one that says yes, or else the
        last; True for all such columns; or a dict of the level to show, as ``{"sex": "female"}``.
    overall
        Whether a column for all the rows goes before the groups'.
    tests
        False gives no p-values, as at a trial's baseline.
    effect_size
        ``"auto"`` gives each test's usual measure, ``"smd"`` absolute standardised mean
        differences, and None no column.
    frequency
        Counts of identical rows, as in `glm`.
    survey
        A `SurveyDesign`. Summaries are then weighted, counts are not, and tests are design-based.
    equal_variances
        Whether to use Student's t test and the classical analysis of variance, not Welch's.
    yates
        Whether the chi-square test of a 2 by 2 table has Yates's correction, as R's does.

    Examples
    --------
    >>> import linkfit as lf
    >>> result = lf.describe(lf.datasets.load("birthwt"), ["lwt", "race"], by="low")
    >>> result.tests[["variable", "test", "p_value", "effect_size"]].round(3)
      variable             test  p_value  effect_size
    0      lwt   Welch's t test    0.013        0.369
    1     race  chi-square test    0.082        0.163
    """
    for name, value in {"tests": tests, "overall": overall}.items():
        check_choice(name, value, [True, False])
    check_choice("effect_size", effect_size, ["auto", "smd", None])
    if not isinstance(survey, SurveyDesign | None):
        raise OptionError(f"survey= takes an lf.SurveyDesign, not {type_name(survey)}.")
    if survey and frequency is not None:
        raise OptionError(
            f"A survey's rows are described one by one, so {mention('frequency')} cannot go with "
            "its design. Repeat the rows."
        )
    listed = None if columns is None else _as_list(columns)
    request = _DescriptionOptions(
        listed, by, _as_list(continuous), _choice(median), _choice(one_line)
    )
    work = partial(_summarise_variables, request)
    found, source = Observations.run(
        work, data, frequency, None if listed is None else [*listed, by], survey
    )
    effects = effect_size if tests or effect_size == "smd" else None
    heading = effects and {"auto": "Effect size", "smd": "SMD"}[effects]
    found = replace(found, overall=overall or by is None, tested=tests, effect_heading=heading)
    if source is None or not (tests or effects):
        return found
    tester, notes = _Tester(source, equal_variances, yates), list(found.notes)
    variables = []
    for variable in found.variables:
        test, note = tester.test(variable) if tests else (Comparison(""), "")
        if effects != "auto":
            size = variable.smd() if effects else nan
            test = replace(test, effect=effects and SMD, effect_size=size)
        variables.append(replace(variable, test=test))
        notes += [note] * bool(note and note not in notes)
    return replace(found, variables=tuple(variables), notes=tuple(notes))


class _DescriptionOptions(NamedTuple):
    """What to describe. True stands for all the columns to which an option applies."""

    columns: Sequence[str] | None
    by: str | None
    continuous: Sequence[str]
    median: Mapping[str, object] | bool
    one_line: Mapping[str, object] | bool


class _DescribedRows(NamedTuple):
    """The rows, groups and variables that were summarised, for tests that read them again."""

    rows: Observations
    groups: Categories
    expressions: Mapping[str, Expression]


@dataclass(frozen=True)
class _Tester:
    """Chooses and makes each variable's test of the groups."""

    source: _DescribedRows
    equal_variances: bool
    yates: bool

    def test(self, variable: DescribedVariable) -> tuple[Comparison, str]:
        """The test with its usual effect size, and any note on it."""
        rows, groups, expressions = self.source
        expression = expressions[variable.name]
        if isinstance(variable, CategoricalVariable):
            if not rows.sample:
                return compare_counts(variable.counts[:-1, :-1], yates=self.yates), ""
            codes = rows.weighted.grouped(Categories(expression, variable.levels), groups)
            surveyed = SurveyedVariable(rows.sample, codes, len(groups.levels))
            return _with_effect(surveyed.compare_counts(variable.totals[:-1, :-1]), variable), ""
        assert isinstance(variable, ContinuousVariable)
        if variable.quartiles is not None:
            return self._test_ranks(variable, expression)
        if not rows.sample:
            return compare_means(variable.moments, equal_variances=self.equal_variances), ""
        values = rows.weighted.grouped(expression, groups)
        surveyed = SurveyedVariable(rows.sample, values, len(groups.levels))
        return _with_effect(surveyed.compare_means(), variable), ""

    def _test_ranks(
        self, variable: ContinuousVariable, expression: Expression
    ) -> tuple[Comparison, str]:
        rows, groups, _ = self.source
        values, whole = (
            rows.weighted.grouped(expression, groups),
            next(variable.records(slice(None))),
        )
        by_group = values.map(partial(_weights_by_group, len(groups.levels)))
        grid = partial(
            ranks.standardised_grid, whole["mean"], whole["sd"] if whole["sd"] > 0 else 1
        )
        if not rows.sample:
            return sum_by_band(by_group, grid, ranks.compare_ranks)[0]
        values.require_memory(
            "A design-based rank test", f"Use {worded('tests=False', '--no-tests')}."
        )
        (bands,) = sum_by_band(by_group, grid, lambda each: each)
        test = SurveyedVariable(rows.sample, values, len(groups.levels)).compare_ranks(bands)
        scale = variable.sizes[:-1].sum() / (bands.sums.sum() or 1)
        plain, _ = ranks.compare_ranks(bands._replace(sums=bands.sums * scale))
        return replace(test, effect=plain.effect, effect_size=plain.effect_size), ""


def _with_effect(test: Comparison, variable: DescribedVariable) -> Comparison:
    effect, size = variable.effect_size()
    return replace(test, effect=effect, effect_size=size)


def _weights_by_group(groups: int, rows: GroupedValues) -> list[tuple[Floats, Floats]]:
    return [(rows.values, rows.weights * (rows.groups == np.arange(groups)[:, None]))]


def _summarise_variables(
    request: _DescriptionOptions, rows: Observations
) -> tuple[Description, _DescribedRows | None]:
    columns, by = request.columns, request.by
    groups = None if by is None else rows.categories(rows.variable(by))
    if groups and not groups.levels:
        raise DataError(f"{by!r} is missing in every row, so it makes no groups.")
    chosen, notes = (
        _other_columns(rows, groups) if columns is None else (_variables(rows, columns), [])
    )
    if not chosen:
        raise OptionError(" ".join(["There are no columns to describe.", *notes]))
    with_means = _named(rows, "continuous", dict.fromkeys(request.continuous), chosen)
    with_medians = _named(rows, "median", request.median, chosen)
    on_one_line = _named(rows, "one_line", request.one_line, chosen)

    def count(expression: Expression) -> DescribedVariable:
        name, categories = expression.label, rows.categories(expression)
        counts = rows.counts(categories, groups)
        totals = (
            rows.weighted.totals(categories, groups)
            if rows.sampling_weight
            else counts.astype(float)
        )
        found = CategoricalVariable(
            name, rows.label(expression), None, categories.levels, counts, totals
        )
        if name in on_one_line or (request.one_line is True and len(found.levels) == 2):
            return replace(found, shown=_level_to_show(found, on_one_line.get(name)))
        return found

    def summarise(expression: Expression) -> DescribedVariable:
        name = expression.label
        measured = name in with_means or name in with_medians
        if not measured and (name in on_one_line or _is_categorical(rows, expression, groups)):
            return count(expression)
        if expression.kind in FACTOR_KINDS:
            raise rows.learner.not_numbers(
                expression, "A median" if name in with_medians else "A mean"
            )
        plain = rows.summarise(expression, groups)
        summary = rows.weighted.summarise(expression, groups) if rows.sampling_weight else plain
        by_rank = request.median is True or name in with_medians
        quartiles = rows.weighted.quartiles(expression, groups) if by_rank else None
        return ContinuousVariable(
            name,
            rows.label(expression),
            None,
            expression.kind,
            summary,
            plain.moments.weight,
            quartiles,
        )

    sizes, *variables = run_together(
        [partial(rows.sizes, groups), *(partial(summarise, each) for each in chosen.values())]
    )
    name, levels = (groups.expression.label, groups.levels) if groups else (None, ())
    label = rows.label(groups.expression) if groups else ""
    notes += ["Counts are unweighted, and all else is weighted."] * bool(rows.sampling_weight)
    found = Description(tuple(variables), name, label, levels, sizes, tuple(notes))
    return found, _DescribedRows(rows, groups, chosen) if groups else None


def _choice(option: object) -> Mapping[str, object] | bool:
    """An option that names columns, as a mapping from them; or True for all."""
    if isinstance(option, bool | np.bool_ | None):
        return True if option else {}
    return option if isinstance(option, Mapping) else dict.fromkeys(_as_list(option))  # type: ignore[arg-type]


def _named(
    rows: Observations,
    option: str,
    given: Mapping[str, object] | bool,
    chosen: Mapping[str, Expression],
) -> dict[str, object]:
    """The variables that an option names, by their labels. All must be among the ``chosen``."""
    if isinstance(given, bool):
        return {}
    expressions = run_together(partial(rows.variable, name) for name in given)
    named = {each.label: value for each, value in zip(expressions, given.values(), strict=True)}
    if strays := named.keys() - chosen.keys():
        raise OptionError(
            f"{option} names {listing(map(repr, sorted(strays)))}, but columns does not. "
            "List it in both."
        )
    return named


def _level_to_show(variable: CategoricalVariable, level: object) -> str:
    if level is not None:
        text = format_level(level) if isinstance(level, float) else str(level)
        check_choice(f"level of {variable.name!r} called", text, variable.levels)
        return text
    if not 0 < len(variable.levels) <= 2:
        raise OptionError(
            f"{variable.name!r} has {counted(len(variable.levels), 'level')}, so one line cannot "
            f"show it all. To show one of them, describe a condition such as "
            f'"{variable.name} == ...".'
        )
    return variable.usual_level


def _as_list(names: str | Iterable[str]) -> list[str]:
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def _variables(rows: Observations, names: Iterable[str]) -> dict[str, Expression]:
    expressions = run_together(partial(rows.variable, name) for name in names)
    return {expression.label: expression for expression in expressions}


def _other_columns(
    rows: Observations, groups: Categories | None
) -> tuple[dict[str, Expression], list[str]]:
    """Every column that has no other role and is not a name or free text, and a note of those."""
    taken = rows.roles | {raw.label for raw in (raw_columns(groups.expression) if groups else ())}
    names = [name for name in rows.learner.schema.names if name not in taken]
    rows.learner.schema.expect(names)
    chosen = _variables(rows, names)

    def is_unwieldy(expression: Expression) -> bool:
        try:
            if expression.kind in FACTOR_KINDS:
                rows.categories(expression)
        except LimitError:
            return True
        return False

    unwieldy = list(
        compress(chosen, run_together(partial(is_unwieldy, e) for e in chosen.values()))
    )
    note = f"Columns with more than {MOST_LEVELS} levels are left out: {listing(unwieldy)}."
    return {n: e for n, e in chosen.items() if n not in unwieldy}, [note] * bool(unwieldy)


def _is_categorical(rows: Observations, expression: Expression, groups: Categories | None) -> bool:
    if expression.kind in FACTOR_KINDS or expression.kind == "boolean":
        return True
    if not 0 < (distinct := rows.distinct(expression)) <= FEW_VALUES:
        return False
    # In a handful of rows, measurements have few values too.
    return bool(rows.summarise(expression, groups).moments.weight.sum() >= 2 * distinct)
