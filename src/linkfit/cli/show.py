"""``linkfit show``."""

import linkfit as lf
from linkfit.cli import documents, options, printing
from linkfit.cli.outputs import check_outputs, wrote


def show(model: options.Model, *, table: options.TablePath = None, json: options.Json = False) -> None:
    """Print a saved model's summary again.

    \b
    Examples:
      linkfit show model.json
      linkfit show model.json --table low.docx --json
    """
    check_outputs({"model's": model}, table=table)
    fit = lf.load(model)
    if table is not None:
        lf.table(fit).save(table)
        wrote("table", table)
    if json:
        printing.show_json(documents.of_fit(fit, 0.95))
    else:
        printing.print_result(fit.summary())
