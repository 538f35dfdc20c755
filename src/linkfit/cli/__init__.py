"""The command line. Bad input ends in one message and a non-zero exit, never a traceback."""

import os
import re
import sys
import warnings
from typing import Annotated

import typer

import linkfit as lf
from linkfit.cli import options
from linkfit.cli.family import evident_family
from linkfit.display import printable
from linkfit.fitting.uncertainty import critical_value
from linkfit.inference.covariance import SurveyDesign

app = typer.Typer(
    help="Fit generalized linear models to data files, with R's numbers.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def main() -> None:
    """Run the command in ``sys.argv``."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", lf.LinkfitWarning)  # the summary shows them
            try:
                app(prog_name="linkfit")
            finally:
                sys.stdout.flush()
    except lf.LinkfitError as error:
        sys.exit("Error: " + printable(_in_flags(str(error)), keep="\n"))
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would try to flush again at exit
        sys.exit(1 if isinstance(error, BrokenPipeError) else f"Error: {error.strerror or error}.")


def _in_flags(message: str) -> str:
    """A message's remedies as options: ``family='poisson'`` becomes ``--family poisson``."""
    return re.sub(r"\b(family|link|method|vcov|test)='(\w+)'", r"--\1 \2", message)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"linkfit {lf.__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def fit(
    formula: options.Formula,
    file: options.File,
    family: options.Family = None,
    link: options.Link = None,
    weights: options.Weights = None,
    frequency: options.Frequency = None,
    zero: options.Zero = None,
    event: options.Event = None,
    vcov: options.Vcov = None,
    cluster: options.Cluster = None,
    survey_ids: options.SurveyIds = None,
    survey_strata: options.SurveyStrata = None,
    survey_weights: options.SurveyWeights = None,
    survey_fpc: options.SurveyFpc = None,
    test: options.Test = None,
    method: options.Method = "ml",
    level: options.Level = 0.95,
    sheet: options.Sheet = None,
    header: options.Header = None,
    rows: options.Rows = None,
    delimiter: options.Delimiter = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    missing: options.Missing = None,
    value_labels: options.ValueLabels = True,
) -> None:
    """Fit a model to a file and print its summary.

    \b
    Examples:
      linkfit fit "low ~ age + factor(race)" births.csv --family binomial
      linkfit fit "claims ~ area + offset(log(years))" policies.parquet --family poisson
      linkfit fit "cbind(dead, alive) ~ dose" trial.xlsx --sheet Day2 --link probit
      linkfit fit "score ~ meals" schools.dta --survey-ids district --survey-weights pw
    """
    critical_value(level)  # refuses a bad level before the work, not after
    data = lf.read(
        file,
        sheet=sheet,
        header=header,
        rows=rows,
        delimiter=delimiter,
        decimal=decimal,
        encoding=encoding,
        missing=missing or (),
        value_labels=value_labels,
    )
    reason = None
    if family is None:
        family, reason = evident_family(formula, data, weighted=weights is not None)
    survey = SurveyDesign(
        ids=survey_ids, strata=survey_strata, weights=survey_weights, fpc=survey_fpc
    )
    model = lf.glm(
        formula,
        data,
        family,
        link=link,
        weights=weights,
        frequency=frequency,
        zero=zero,
        event=event,
        vcov=vcov,
        cluster=cluster,
        survey=None if survey == SurveyDesign() else survey,
        test=test,
        method=method,
    )
    if reason:
        print(f"No --family was given, so {family} is used: {printable(reason)}.\n")
    print(model.summary(level))


@app.command()
def demo() -> None:
    """Fit a bundled table: which mothers have babies of low birth weight?"""
    formula = "low ~ age + lwt + smoke + factor(race)"
    print(f">>> lf.glm({formula!r}, lf.datasets.load('birthwt'), 'binomial')\n")
    print(lf.glm(formula, lf.datasets.load("birthwt"), "binomial").summary())
