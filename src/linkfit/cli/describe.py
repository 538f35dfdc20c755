"""``linkfit describe``."""

from typing import Annotated

from typer import Argument

import linkfit as lf
from linkfit.cli import options
from linkfit.cli.computing import Computing
from linkfit.cli.options import option
from linkfit.cli.outputs import check_outputs, wrote
from linkfit.cli.printing import print_result, show_json
from linkfit.cli.reading import Reading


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
    frequency: options.Frequency = None,
    table: options.TablePath = None,
    json: options.Json = False,
    reading: Reading,
    computing: Computing,
) -> None:
    """Sum up a file's columns, as a paper's first table does.

    \b
    Examples:
      linkfit describe births.csv
      linkfit describe births.csv age lwt "factor(race)" --by low --table table1.docx
    """
    check_outputs({"input": file}, table=table)
    mentions = [*(columns or ["."]), *filter(None, [by, frequency])]
    with computing.opened(file, reading, mentions) as data:
        found = lf.describe(
            data, columns or None, by, continuous=continuous or (), frequency=frequency
        )
    if table is not None:
        lf.table(found).save(table)
        wrote("table", table)
    if json:
        show_json({"by": by, "summaries": found.table, "tests": found.tests})
    else:
        print_result(found)
