"""Choose what to describe, and sum it up by group."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress

from linkfit.data.columns import FACTOR_KINDS
from linkfit.design.expression import Expression, raw_columns
from linkfit.design.passes import together
from linkfit.errors import DataError, LimitError, OptionError, listing
from linkfit.inference.descriptive.description import Counted, Description, Measured, Variable
from linkfit.inference.descriptive.summing import MOST_LEVELS, Categories, Observations

FEW_VALUES = 9
"""Numbers with no more distinct values than this, each seen twice on average, are categories."""


def describe(
    data: object,
    columns: str | Iterable[str] | None = None,
    by: str | None = None,
    *,
    continuous: str | Iterable[str] = (),
    frequency: object = None,
    equal_variances: bool = False,
    yates: bool = True,
) -> Description:
    """A paper's "Table 1": mean (SD) or n (%) for each variable, by group, with tests.

    Numbers are compared by a t test or an analysis of variance, and categories by Pearson's
    chi-square test or, if any expected count is below 5, by Fisher's exact test.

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
    frequency
        Counts of identical rows, as in `glm`.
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
    listed, with_means = None if columns is None else _listed(columns), _listed(continuous)

    def tested(variable: Variable) -> Variable:
        test = variable.compared(equal_variances=equal_variances, yates=yates)
        return replace(variable, test=test)

    work = partial(_untested, columns=listed, by=by, continuous=with_means)
    found = Observations.summed(work, data, frequency, None if listed is None else [*listed, by])
    return found if by is None else replace(found, variables=tuple(map(tested, found.variables)))


def _untested(
    rows: Observations, columns: Sequence[str] | None, by: str | None, continuous: Sequence[str]
) -> Description:
    groups = None if by is None else rows.categories(rows.variable(by))
    if groups and not groups.levels:
        raise DataError(f"{by!r} is missing in every row, so it makes no groups.")
    chosen, notes = (
        _other_columns(rows, groups) if columns is None else (_variables(rows, columns), [])
    )
    if not chosen:
        raise OptionError(" ".join(["There are no columns to describe.", *notes]))
    with_means = _variables(rows, continuous)
    if strays := with_means.keys() - chosen.keys():
        raise OptionError(
            f"continuous names {listing(map(repr, sorted(strays)))}, but columns does not. "
            "List it in both."
        )

    def summarise(expression: Expression) -> Variable:
        name, label = expression.label, rows.label(expression)
        if name not in with_means and _is_categorical(rows, expression, groups):
            categories = rows.categories(expression)
            return Counted(name, label, None, categories.levels, rows.counts(categories, groups))
        if expression.kind in FACTOR_KINDS:
            raise rows.learner.not_numbers(expression, "A mean")
        return Measured(name, label, None, expression.kind, rows.moments(expression, groups))

    sizes, *variables = together(
        [partial(rows.sizes, groups), *(partial(summarise, each) for each in chosen.values())]
    )
    name, levels = (groups.expression.label, groups.levels) if groups else (None, ())
    label = rows.label(groups.expression) if groups else ""
    return Description(tuple(variables), name, label, levels, sizes, tuple(notes))


def _listed(names: str | Iterable[str]) -> list[str]:
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def _variables(rows: Observations, names: Iterable[str]) -> dict[str, Expression]:
    expressions = together(partial(rows.variable, name) for name in names)
    return {expression.label: expression for expression in expressions}


def _other_columns(
    rows: Observations, groups: Categories | None
) -> tuple[dict[str, Expression], list[str]]:
    """Every column that has no other role and is not a name or free text, and a note of those."""
    roles = [groups and groups.expression, rows.learner.frequency]
    taken = {raw.label for role in roles if role for raw in raw_columns(role)}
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

    unwieldy = list(compress(chosen, together(partial(is_unwieldy, e) for e in chosen.values())))
    note = f"Left out, for having more than {MOST_LEVELS} levels: {listing(unwieldy)}."
    return {n: e for n, e in chosen.items() if n not in unwieldy}, [note] * bool(unwieldy)


def _is_categorical(rows: Observations, expression: Expression, groups: Categories | None) -> bool:
    if expression.kind in FACTOR_KINDS or expression.kind == "boolean":
        return True
    if not 0 < (distinct := rows.distinct(expression)) <= FEW_VALUES:
        return False
    # In a handful of rows, measurements have few values too.
    return bool(rows.moments(expression, groups).n.sum() >= 2 * distinct)
