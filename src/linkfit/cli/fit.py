"""``linkfit fit``."""

from typing import Annotated

from typer import Argument, Option

import linkfit as lf
from linkfit.cli import documents, options
from linkfit.cli.computing import Computing
from linkfit.cli.modelling import FAMILY_NAMES, Modelling
from linkfit.cli.options import flag, option
from linkfit.cli.outputs import check_outputs, wrote
from linkfit.cli.printing import remark, remarking, print_result, show_json
from linkfit.cli.reading import Reading
from linkfit.data.scan import is_large
from linkfit.display import wrapped
from linkfit.errors import OptionError
from linkfit.fitting.uncertainty import critical_value


def fit(
    formula: Annotated[str, Argument(help="The model in R's language, as 'y ~ x + factor(g)'.")],
    file: options.File,
    *,
    family: Annotated[str | None, option("NAME", f"One of {', '.join(FAMILY_NAMES)}.")] = None,
    save: Annotated[str | None, option("FILE", "Save the model as JSON, for predict.")] = None,
    report: options.Report = None,
    points: Annotated[bool, Option(help="Show single rows on the report's plots.")] = True,
    table: options.TablePath = None,
    interpret: Annotated[bool, flag("--interpret", "Also put the results into words.")] = False,
    json: options.Json = False,
    level: options.Level = 0.95,
    modelling: Modelling,
    reading: Reading,
    computing: Computing,
) -> None:
    """Fit a model to a file and print its summary.

    With no --family, a response of two values is binomial and a continuous one is gaussian.

    \b
    Examples:
      linkfit fit "low ~ age + factor(race)" births.csv --interpret
      linkfit fit "low ~ age" births.csv --report low.html --table low.docx --json
      linkfit fit "low ~ age + smoke" births.csv --save low.json
      linkfit fit "low ~ age + smoke" births.csv --bayes --seed 1
      linkfit fit "low ~ ." births.csv --penalty lasso
      linkfit fit "claims ~ area + offset(log(years))" policies.parquet --family poisson
      linkfit fit "cost ~ area" policies.parquet --family tweedie --power 1.5
      linkfit fit "cbind(dead, alive) ~ dose" trial.xlsx --sheet Day2 --link probit
      linkfit fit "score ~ meals" schools.dta --survey-ids district --survey-weights pw
      linkfit fit "species ~ ." iris.csv --family lda
    """
    critical_value(level)
    if report is None and not points:
        raise OptionError("--no-points goes with --report.")
    modelling.check([] if family is None else [family])
    check_outputs({"input": file}, save=save, table=table, report=report)
    with computing.opened(file, reading, [formula, *modelling.mentions]) as data:
        choice = modelling.choose(formula, data, family)
        model = modelling.fit(choice, data)
        # Files come first, so that a pipe which closes early does not cost them.
        if save is not None:
            with remarking():
                model.save(save)
            wrote("model", save)
        if table is not None:
            lf.table(model, level=level).save(table)
            wrote("table", table)
        if report is not None:
            code = reading.code(file, whole=not is_large(file))
            lf.report(model, report, level=level, points=points, data_code=code)
            wrote("report", report)
        words = lf.interpret(model, level=level) if interpret else None
        if json:
            if choice.announcement:
                remark(choice.announcement)
            sentences = {"sentences": words.paragraphs} if words else {}
            show_json(documents.of_fit(model, level) | sentences)
        else:
            print_result(wrapped(choice.announcement), model.summary(level), words)
