"""The commands ``fit``, ``compare``, ``describe``, ``show`` and ``demo``."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Literal

import pandas as pd
from typer import Argument, Option

import linkfit as lf
from linkfit.cli import options
from linkfit.cli.fit_json import fit_to_json
from linkfit.cli.groups import refuse_for_groups, show_groups
from linkfit.cli.models import FAMILY_NAMES, ModelOptions, fit_to_common_rows
from linkfit.cli.options import (
    ComputeOptions,
    InputOptions,
    check_outputs,
    flag,
    option,
    print_written,
)
from linkfit.cli.printing import attempt, in_flags, print_result, print_warnings, remark, show_json
from linkfit.cli.surveys import SurveyOptions
from linkfit.cli.tables import TableOptions
from linkfit.display import wrap
from linkfit.errors import OptionError
from linkfit.fitting.uncertainty import critical_value
from linkfit.formula.terms import has_absorbed_effects, has_random_effects
from linkfit.io.read import is_large


def fit(
    formula: Annotated[str, Argument(help="The model in R's language, as 'y ~ x + factor(g)'.")],
    file: options.File,
    *,
    family: Annotated[str | None, option("NAME", f"One of {', '.join(FAMILY_NAMES)}.")] = None,
    save: Annotated[str | None, option("FILE", "Save the model as JSON, for predict.")] = None,
    save_groups: Annotated[
        bool, Option(help="Keep a mixed model's groups and their effects in that file.")
    ] = True,
    report: options.Report = None,
    points: Annotated[bool, Option(help="Show single rows on the report's plots.")] = True,
    interpret: Annotated[bool, flag("--interpret", "Also put the results into words.")] = False,
    validate: Annotated[bool, flag("--validate", "Correct measures for optimism.")] = False,
    adjust: Annotated[
        str | None, option("NAME", "With --by: fdr (the default), holm, bonferroni, sidak or none.")
    ] = None,
    json: options.Json = False,
    level: options.Level = 0.95,
    modelling: ModelOptions,
    tabling: TableOptions,
    reading: InputOptions,
    computing: ComputeOptions,
) -> None:
    """Fit a model to a file and print its summary.

    With no --family, a response of two values is binomial and a continuous one is gaussian.

    \b
    Examples:
      linkfit fit "low ~ age + factor(race)" births.csv --interpret
      linkfit fit "low ~ age" births.csv --report low.html --table low.docx --json
      linkfit fit "low ~ age + smoke" births.csv --table low.docx --univariable --counts
      linkfit fit "low ~ age + smoke" births.csv --save low.json
      linkfit fit "low ~ age + smoke" births.csv --bayes --seed 1
      linkfit fit "score ~ week + (1 + week | pupil)" tests.csv --family gaussian
      linkfit fit "low ~ age + smoke" births.csv --bootstrap 1000 --validate --seed 1
      linkfit fit "reads ~ treated" genes.csv --family quasipoisson --by gene --table out.csv
      linkfit fit "low ~ ." births.csv --penalty lasso
      linkfit fit "claims ~ area + offset(log(years))" policies.parquet --family poisson
      linkfit fit "cost ~ area" policies.parquet --family tweedie --power 1.5
      linkfit fit "cbind(dead, alive) ~ dose" trial.xlsx --sheet Day2 --link probit
      linkfit fit "score ~ meals" schools.dta --survey-ids district --survey-weights pw
      linkfit fit "Ozone ~ Wind + Temp" air.csv --family gaussian --impute 20 --seed 1
      linkfit fit "species ~ ." iris.csv --family lda
    """
    critical_value(level)
    if "~" in file[1:] and "~" not in formula[1:]:
        raise OptionError("The formula comes before the file, as in fit 'y ~ x' data.csv.")
    if report is None and not points:
        raise OptionError("--no-points goes with --report.")
    if not (
        save_groups or (save and (has_random_effects(formula) or has_absorbed_effects(formula)))
    ):
        raise OptionError("--no-save-groups goes with --save and random or absorbed effects.")
    modelling.check([] if family is None else [family], seeded=validate)
    if modelling.by:
        alone = tabling.univariable
        refuse_for_groups(
            save=save, report=report, interpret=interpret, validate=validate, univariable=alone
        )
    elif adjust is not None:
        raise OptionError("--adjust goes with --by.")
    tabling.check()
    check_outputs({"input": file}, save=save, table=(table := tabling.table), report=report)
    with computing.open(file, reading, [formula, *modelling.mentions]) as data:
        choice = modelling.choose(formula, data, family)
        tables, imputing = modelling.complete([choice], data, progress := computing.progress)
        model = modelling.fit(choice, data, tables, progress)
        if modelling.by:
            show_groups(model, choice.announcement, tabling, level, adjust or "fdr", json=json)
            return
        with in_flags():
            optimism = (
                lf.validate(model, seed=modelling.seed, progress=progress) if validate else None
            )
        # Files come first, so that a pipe which closes early does not cost them.
        if save is not None:
            with print_warnings():
                model.save(save, groups=save_groups)
            print_written("model", save)
        if table is not None:
            tabling.make(tabling.results([model]), level=level).save(table)
            print_written("table", table)
        if report is not None:
            code = reading.code(file, whole=not is_large(file)) + f"\n{imputing}" * bool(imputing)
            lf.report(model, report, level=level, points=points, data_code=code)
            print_written("report", report)
        with in_flags():
            words = lf.interpret(model, level=level) if interpret else None
        if json:
            if choice.announcement:
                remark(choice.announcement)
            sentences = {"sentences": words.paragraphs} if words else {}
            measures = {} if optimism is None else {"validation": optimism.to_dict("index")}
            show_json(fit_to_json(model, level) | sentences | measures)
        else:
            corrected = None if optimism is None else repr(optimism)
            print_result(wrap(choice.announcement), model.summary(level), corrected, words)


def compare(
    formulas: Annotated[list[str], Argument(help="The models, each in its own quotes.")],
    file: options.File,
    *,
    family: Annotated[
        list[str] | None, option("NAME", "As for fit. Give one for all, or one for each model.")
    ] = None,
    json: options.Json = False,
    level: options.Level = 0.95,
    modelling: ModelOptions,
    tabling: TableOptions,
    reading: InputOptions,
    computing: ComputeOptions,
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
    pairs = _pair_models(formulas, family or [])
    modelling.check(family or [])
    if modelling.by:
        raise OptionError("--by goes with fit. To compare models in one group, use --subset.")
    tabling.check(printed=not json)
    check_outputs({"input": file}, table=(table := tabling.table))
    with computing.open(file, reading, [*formulas, *modelling.mentions]) as data:
        choices = [modelling.choose(formula, data, name) for formula, name in pairs]
        models, on_rows = fit_to_common_rows(modelling, choices, data, computing.progress)
        names = [f"Model {place}" for place in range(1, len(models) + 1)]
        criteria, no_criteria = attempt(lambda: lf.compare(*models, names=names))
        tests, no_tests = attempt(lambda: lf.anova(*models, names=names))
        legend = [f"{name}: {model.formula}" for name, model in zip(names, models, strict=True)]
        side_by_side = partial(
            tabling.make, tabling.results(models), names=names, level=level, notes=legend
        )
        saved = None if table is None else side_by_side()
        with in_flags():
            printed = None if json else side_by_side()
        fits = [fit_to_json(model, level) for model in models if json]
    said = [*dict.fromkeys(choice.announcement for choice in choices if choice.reason), *on_rows]
    if saved is not None and table is not None:
        saved.save(table)
        print_written("table", table)
    if json:
        for text in said:
            remark(text)
        notes = [*on_rows, *filter(None, [no_criteria, no_tests])]
        show_json({"models": fits, "criteria": criteria, "tests": tests, "notes": notes})
        return
    print_result(
        *map(wrap, said),
        printed,
        _table_or_reason("Criteria", criteria, no_criteria),
        ""
        if modelling.bayes or modelling.penalty
        else _table_or_reason("Tests of nested models", tests, no_tests),
    )


def _pair_models(formulas: Sequence[str], families: Sequence[str]) -> list[tuple[str, str | None]]:
    """Pair each formula with its family. A single one of either serves for all."""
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


def _table_or_reason(title: str, found: pd.DataFrame | None, reason: str | None) -> object:
    if found is None:
        return wrap(f"{title}: none. {reason}")
    narrow = found.drop(columns=["delta_aicc", "aicc_weight"], errors="ignore")
    return lf.table(narrow, title=title)


def describe(
    file: options.File,
    columns: Annotated[
        list[str] | None, Argument(help="Columns or expressions. Default: all.", show_default=False)
    ] = None,
    *,
    by: Annotated[str | None, option("COLUMN", "Split by this, and test the groups.")] = None,
    continuous: Annotated[
        list[str] | None, option("COLUMN", "Give its mean, however few its values. Repeatable.")
    ] = None,
    median: Annotated[
        list[str] | None, option("COLUMN", "Give its median and a rank test. Repeatable.")
    ] = None,
    medians: Annotated[bool, flag("--medians", "Give medians in place of all means.")] = False,
    one_line: Annotated[bool, flag("--one-line", "One line for a variable of two levels.")] = False,
    overall: Annotated[bool, Option(help="Show a column for all the rows.")] = True,
    tests: Annotated[bool, Option(help="Show p-values.")] = True,
    effect_size: Annotated[
        Literal["auto", "smd", "none"], option("NAME", "auto (the default), smd or none.")
    ] = "auto",
    frequency: options.Frequency = None,
    surveyed: SurveyOptions,
    table: options.TablePath = None,
    json: options.Json = False,
    reading: InputOptions,
    computing: ComputeOptions,
) -> None:
    """Summarise a file's columns, as a paper's first table does.

    \b
    Examples:
      linkfit describe births.csv
      linkfit describe births.csv age lwt "factor(race)" --by low --table table1.docx
      linkfit describe births.csv age lwt ht --by smoke --medians --no-tests --effect-size smd
    """
    check_outputs({"input": file}, table=table)
    mentions = [*(columns or ["."]), *filter(None, [by, frequency]), *surveyed.survey_mentions]
    with computing.open(file, reading, mentions) as data:
        found = lf.describe(
            data,
            columns or None,
            by,
            continuous=continuous or (),
            median=medians or median or (),
            one_line=one_line,
            overall=overall,
            tests=tests,
            effect_size=None if effect_size == "none" else effect_size,
            frequency=frequency,
            survey=surveyed.survey(data),
        )
    if table is not None:
        lf.table(found).save(table)
        print_written("table", table)
    if json:
        show_json({"by": by, "summaries": found.table, "tests": found.tests})
    else:
        print_result(found)


def show(model: options.Model, *, json: options.Json = False, tabling: TableOptions) -> None:
    """Print a saved model's summary again.

    \b
    Examples:
      linkfit show model.json
      linkfit show model.json --table low.docx --json
    """
    tabling.check()
    if tabling.counts or tabling.univariable:
        raise OptionError(
            "--counts and --univariable need the rows, and a saved model holds none. Give them to "
            "linkfit fit."
        )
    check_outputs({"model's": model}, table=(table := tabling.table))
    fit = lf.load(model)
    if table is not None:
        tabling.make([fit]).save(table)
        print_written("table", table)
    if json:
        show_json(fit_to_json(fit, 0.95))
    else:
        print_result(fit.summary())


_FORMULA = "low ~ age + lwt + smoke + factor(race)"
_LABELS = {
    "low": "low birth weight",
    "age": "age (years)",
    "lwt": "weight (lb)",
    "smoke": "smoking",
    "race[1]": "White",
    "race[2]": "Black",
    "race[3]": "Other",
}


def demo(*, report: options.Report = None) -> None:
    """Fit a bundled table, of low birth weights, and explain the result.

    \b
    Example:
      linkfit demo --report demo.html
    """
    check_outputs({}, report=report)
    model = lf.glm(_FORMULA, lf.datasets.load("birthwt"), "binomial")
    if report is not None:
        lf.report(model, report, labels=_LABELS)
    print_result(
        f">>> m = lf.glm({_FORMULA!r}, lf.datasets.load('birthwt'), 'binomial')",
        model.summary(),
        ">>> lf.interpret(m, 'smoke').text",
        wrap(lf.interpret(model, "smoke").text),
    )
    if report is not None:
        print_written("report", report)
