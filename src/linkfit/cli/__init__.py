"""The command line. Bad input ends in one message and a non-zero exit, never a traceback."""

import io
import os
import sys
import warnings
from contextvars import copy_context
from typing import Annotated

import typer

import linkfit as lf
from linkfit.cli import commands, missing, predict
from linkfit.cli.options import flatten_options
from linkfit.cli.printing import for_command
from linkfit.display import encoding_of, legible, printable

app = typer.Typer(
    help="""Fit generalized linear models to data files, with R's numbers.

    \b
    Examples:
      linkfit demo --report demo.html
      linkfit describe births.csv --by low
      linkfit fit "low ~ age + smoke" births.csv --report low.html --save low.json
      linkfit predict low.json new.csv --out scored.csv
      linkfit compare "low ~ age" "low ~ age + smoke" births.csv
    """,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (
    commands.fit,
    predict.predict,
    commands.show,
    commands.compare,
    commands.describe,
    missing.missing,
    commands.demo,
):
    app.command()(flatten_options(_command))


def main() -> None:
    """Run the command in ``sys.argv``."""
    copy_context().run(_run)


def _run() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for rows that predict copies out
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", lf.LinkfitWarning)  # every output shows them
            try:
                app(prog_name="linkfit")
            finally:
                sys.stdout.flush()
    except lf.LinkfitError as error:
        message = printable(for_command(error), keep="\n")
        sys.exit("Error: " + legible(message, encoding_of(sys.stderr)))
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would try to flush again at exit
        sys.exit(1 if isinstance(error, BrokenPipeError) else f"Error: {error.strerror or error}.")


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
