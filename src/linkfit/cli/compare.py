"""``linkfit compare``."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated

import pandas as pd
from typer import Argument

import linkfit as lf
from linkfit.cli import documents, options
from linkfit.cli.common_rows import fits_to_common_rows
from linkfit.cli.computing import Computing
from linkfit.cli.modelling import Modelling
from linkfit.cli.options import option
from linkfit.cli.outputs import check_outputs, wrote
from linkfit.cli.printing import remark, print_result, show_json
from linkfit.cli.reading import Reading
from linkfit.cli.remedies import in_options
from linkfit.display import wrapped
from linkfit.errors import NotApplicableError, OptionError
from linkfit.fitting.uncertainty import critical_value


def compare(
    formulas: Annotated[list[str], Argument(help="The models, each in its own quotes.")],
    file: options.File,
    *,
    family: Annotated[
        list[str] | None, option("NAME", "As for fit. Give one for all, or one for each model.")
    ] = None,
    table: options.TablePath = None,
    json: options.Json = False,
    level: options.Level = 0.95,
    modelling: Modelling,
    reading: Reading,
    computing: Computing,
) -> None:
    """Fit several models to the same rows, and compare them.

    Prints them side by side, then their AIC and BIC (with --bayes, PSIS-LOO), and then, if they
    are nested, a test of each against the one before.

    \b
    Examples:
      linkfit compare "low ~ age" "low ~ age + smoke" births.csv --table models.docx
      linkfit compare "days ~ age" school.csv --family poisson --family negative_binomial
    """
    critical_value(level)
    pairs = _paired(formulas, family or [])
    modelling.check(family or [])
    check_outputs({"input": file}, table=table)
    with computing.opened(file, reading, [*formulas, *modelling.mentions]) as data:
        choices = [modelling.choose(formula, data, name) for formula, name in pairs]
        models, on_rows = fits_to_common_rows(modelling, choices, data)
        names = [f"Model {place}" for place in range(1, len(models) + 1)]
        criteria, no_criteria = _attempt(lambda: lf.compare(*models, names=names))
        tests, no_tests = _attempt(lambda: lf.anova(*models).assign(model=names))
        legend = [f"{name}: {model.formula}" for name, model in zip(names, models, strict=True)]
        side_by_side = lf.table(*models, names=names, level=level, notes=legend)
        fits = [documents.of_fit(model, level) for model in models if json]
    said = [*dict.fromkeys(choice.announcement for choice in choices if choice.reason), *on_rows]
    if table is not None:
        side_by_side.save(table)
        wrote("table", table)
    if json:
        for text in said:
            remark(text)
        notes = [*on_rows, *filter(None, [no_criteria, no_tests])]
        show_json({"models": fits, "criteria": criteria, "tests": tests, "notes": notes})
        return
    layout = side_by_side.layout
    print_result(
        *map(wrapped, said),
        replace(side_by_side, layout=replace(layout, notes=list(map(in_options, layout.notes)))),
        _titled("Criteria", criteria, no_criteria),
        ""
        if modelling.bayes or modelling.penalty
        else _titled("Tests of nested models", tests, no_tests),
    )


def _paired(formulas: Sequence[str], families: Sequence[str]) -> list[tuple[str, str | None]]:
    """Each model's formula and family. One of either serves for all."""
    names: Sequence[str | None] = families or [None]
    count = max(len(formulas), len(names))
    if count < 2:
        raise OptionError(
            "There is only one model to compare. Give two formulas and then the file, or give "
            "--family twice."
        )
    if {len(formulas), len(names)} - {1, count}:
        raise OptionError(
            f"There are {len(formulas)} formulas, but {len(names)} families. Give one --family "
            "for all, or one for each."
        )
    return [(formulas[place % len(formulas)], names[place % len(names)]) for place in range(count)]


def _titled(title: str, found: pd.DataFrame | None, reason: str | None) -> object:
    return wrapped(f"{title}: none. {reason}") if found is None else lf.table(found, title=title)


def _attempt(compute: Callable[[], pd.DataFrame]) -> tuple[pd.DataFrame | None, str | None]:
    """A table, or else the reason that these models have none."""
    try:
        return compute(), None
    except NotApplicableError as refusal:
        return None, in_options(str(refusal))
