"""The command ``missing``, and the imputation behind ``--impute``."""

from collections.abc import Sequence
from typing import Annotated, Any

from typer import Argument

import linkfit as lf
from linkfit.cli import options
from linkfit.cli.options import ComputeOptions, InputOptions
from linkfit.cli.printing import print_result, remark, show_json
from linkfit.data.source import Source
from linkfit.data.table import TableChunk, find_mentioned
from linkfit.errors import counted, listing
from linkfit.formula.parser import parse_formula
from linkfit.formula.terms import absorbed_sets, update_formula
from linkfit.inference.covariance.survey_design import SamplingStage, SurveyDesign, columns_of


def missing(
    file: options.File,
    columns: Annotated[
        list[str] | None, Argument(help="Columns. Default: all.", show_default=False)
    ] = None,
    *,
    json: options.Json = False,
    reading: InputOptions,
    computing: ComputeOptions,
) -> None:
    """Show how many values each column lacks, and which are missing together.

    \b
    Examples:
      linkfit missing air.csv
      linkfit missing air.csv Ozone Solar.R Wind --json
    """
    with computing.open(file, reading, columns or ["."]) as data:
        found = lf.missing(data, columns or None)
    if not json:
        print_result(found)
        return
    patterns = [
        {"rows": rows, "missing": lacks.index[lacks].tolist()}
        for rows, lacks in found.patterns.iterrows()
    ]
    show_json({"rows": found.rows, "columns": found.table, "patterns": patterns})


def imputation_options(
    data: Source[TableChunk],
    formulas: Sequence[str],
    mentions: Sequence[str],
    auxiliary: Sequence[str] | None,
    clusters: Sequence[str] | None,
    survey: SurveyDesign | None,
) -> dict[str, Any]:
    """The options of `lf.impute` that respect all these models, and their clusters or units."""
    formula, *others = formulas
    for other in map(parse_formula, others):
        sets = "".join(f" + {'^'.join(n.text for n in each)}" for each in absorbed_sets(other))
        formula = update_formula(formula, f". ~ . + ({other.right.text}) | .{sets}")
    found: dict[str, Any] = {"formula": formula, "cluster": clusters}
    if survey and survey.ids:
        found["cluster"] = ":".join(SamplingStage.all_of(survey)[0].unit_columns)
    names, roles = data.ask(lambda table: table.names), columns_of(survey) if survey else {}
    if auxiliary:
        found["columns"] = [
            *auxiliary,
            *(names[k] for k in sorted(find_mentioned(names, mentions))),
        ]
    elif "replicates" in roles.values():
        found["columns"] = [name for name in names if roles.get(name) != "replicates"]
    return found


def impute(data: Source[TableChunk], given: dict[str, Any]) -> tuple[Sequence[object], str]:
    """Impute, and say so. Also return the Python that does the same."""
    tables = lf.impute(data, **given)
    filled = listing(f"{count:,} of {name}" for name, count, _ in tables.table.to_numpy())
    remark(f"Imputed {filled}, in {counted(len(tables), 'table')}. Seed {tables.seed}.")
    written = given | {"seed": tables.seed, "progress": None}
    arguments = ", ".join(f"{name}={each!r}" for name, each in written.items() if each is not None)
    return tables, f"data = lf.impute(data, {arguments})"
