"""What ``fit`` prints and writes for one model in each group, with ``--by``."""

from pathlib import Path
from typing import Any

import linkfit as lf
from linkfit.cli.options import print_written
from linkfit.cli.printing import for_command, in_flags, print_result, remark, show_json
from linkfit.cli.tables import TableOptions
from linkfit.display import UntruncatedFrame, wrap
from linkfit.errors import OptionError

_MOST_PRINTED = 60


def refuse_for_groups(**given: object) -> None:
    """Refuse the options that are about a single fit."""
    for name in (name for name, value in given.items() if value):
        raise OptionError(
            f"--{name} is for one fit, and --by gives one for each group. Write their estimates "
            "with --table, or choose one group with --subset in place of --by."
        )


def show_groups(
    fits: Any, announcement: str, tabling: TableOptions, level: float, adjust: str, *, json: bool
) -> None:
    """Print the summary and the table, or JSON, and write any table that was asked for."""
    with in_flags():
        table = fits.tidy(level=level, adjust=adjust)
    table = table.astype(
        dict.fromkeys(table.select_dtypes(["datetime", "datetimetz", "timedelta"]), str)
    )
    if (path := tabling.table) is not None:
        if Path(path).suffix.lower() == ".csv":
            from linkfit.present.tables.spreadsheets import save_data

            save_data(table, path)
        else:
            tabling.make([table]).save(path)
        print_written("table", path)
    if not json:
        shown = "For each group's estimates, add --table estimates.csv." * (path is None)
        if len(table) <= _MOST_PRINTED:
            shown = repr(UntruncatedFrame.of(table.drop(columns="note")))
        print_result(wrap(announcement), fits, shown)
        return
    if announcement:
        remark(announcement)
    fit: lf.Result = fits.typical
    show_json(
        {
            "formula": fit.formula,
            "family": fit.family.name,
            "link": fit.family.link.name,
            "by": list(fits.groups.names),
            "level": level,
            "adjust": adjust,
            "coefficients": table,
            "warnings": [for_command(note.text) for note in fits.warnings()],
            "notes": list(map(for_command, fits.remarks())),
        }
    )
