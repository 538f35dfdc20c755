"""`report`: the sections, in the order in which a careful reader wants them."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import linkfit
from linkfit.errors import OptionError, check_choice
from linkfit.files import write_whole
from linkfit.fitting.fit import Fit
from linkfit.present.interpret import interpret
from linkfit.present.report import markup
from linkfit.present.report.reproduction import reproduction
from linkfit.present.report.sections import Sections
from linkfit.present.tables.estimates import Reported


def report(
    fit: Fit,
    path: str | os.PathLike[str],
    *,
    title: str | None = None,
    variables: str | Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    level: float = 0.95,
    points: bool = True,
    data_code: str | None = None,
) -> Path:
    """Write one web page that says what was fitted, what is wrong with it, and what it shows.

    The page opens offline, runs no script, and holds no table of raw rows.

    Parameters
    ----------
    path
        Where to write it, whole or not at all. The name must end in ``.html``.
    title
        In place of the kind of model and its response.
    variables
        The columns to write about and plot; by default, the model's first few.
    labels
        Words for columns and levels, as in `table`.
    level
        Of the intervals.
    points
        False leaves every single row off the plots, for data that must not be shown.
    data_code
        Python that makes the table, for the page's script: ``"data = lf.read('births.csv')"``.
        Without it, the script loads a bundled table, or else asks its reader for ``data``.

    Returns
    -------
    pathlib.Path
        The file.

    Examples
    --------
    >>> import linkfit as lf, pathlib, tempfile
    >>> m = lf.glm("low ~ smoke", lf.datasets.load("birthwt"), family="binomial")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     lf.report(m, pathlib.Path(folder, "low.html")).name
    'low.html'
    """
    check_name(path)
    check_choice("points", points, [True, False])
    words = interpret(fit, variables, labels=labels, level=level)
    sections = Sections(Reported.of(fit, labels, level), words, variables, points)
    call = getattr(fit, "refit", None)
    contents = {
        "Model and data": sections.subject(),
        "Problems": sections.problems(),
        "Estimates": sections.estimates(),
        "In words": sections.sentences(),
        "Effect plots": sections.effects(),
        "Fit": sections.goodness(),
        "Diagnostics": sections.diagnostics(),
        "Code": [markup.code(reproduction(fit, call, data_code, level))] if call else [],
    }
    footer = f"Made with linkfit {linkfit.__version__}."
    return write_whole(path, markup.page(f"{title or words.title}", contents, footer))


def check_name(path: object) -> None:
    """Refuse a name that is not a web page's, as a data file's would not be."""
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"A report needs the name of a file, not {type(path).__name__}.")
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise OptionError(
            f"A report cannot be saved as {Path(path).name!r}. End the name with .html; for a PDF, "
            "print that from a browser."
        )
