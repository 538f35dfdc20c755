"""``linkfit demo``."""

import linkfit as lf
from linkfit.cli import options
from linkfit.cli.outputs import check_outputs, wrote
from linkfit.cli.printing import print_result
from linkfit.display import wrapped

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
        wrapped(lf.interpret(model, "smoke").text),
    )
    if report is not None:
        wrote("report", report)
