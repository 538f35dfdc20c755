"""What the commands share of their arguments and options."""

from collections.abc import Callable
from dataclasses import is_dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

from typer import Argument, Option

from linkfit.cli.remedies import OFFERED


def option(metavar: str, text: str, *names: str) -> Any:
    """An option that takes a value."""
    return Option(*names, help=text, metavar=metavar, show_default=False)


def flag(name: str, text: str) -> Any:
    """An option that is only present or absent."""
    return Option(name, help=text)


File = Annotated[
    str,
    Argument(
        help="Text, Excel, SPSS, Stata, SAS, Feather or Parquet, which may be a folder or a quoted "
        "glob; or - for standard input."
    ),
]
Level = Annotated[float, option("NUMBER", "The level of intervals. Default: 0.95.")]
Frequency = Annotated[str | None, option("COLUMN", "Counts of identical rows.")]
Report = Annotated[str | None, option("FILE", "Write a one-page report to this .html file.")]
TablePath = Annotated[
    str | None, option("FILE", "Save the table as .docx, .tex, .html, .md, .csv, .xlsx or .txt.")
]
Json = Annotated[bool, flag("--json", "Print the results as JSON, and nothing else.")]
Model = Annotated[str, Argument(help="A file that fit --save wrote.")]
Threads = Annotated[int | None, option("COUNT", "The most threads. Default: one for each core.")]
Progress = Annotated[
    bool | None,
    Option(help="Show bars for a large file. Default: on a terminal.", show_default=False),
]


def ungrouped(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer needs it: each dataclass among its parameters becomes its fields."""
    own = signature(command).parameters
    groups: dict[str, Any] = {n: p.annotation for n, p in own.items() if is_dataclass(p.annotation)}
    fields = {name: signature(group).parameters for name, group in groups.items()}

    @wraps(command)
    def run(**given: Any) -> None:
        OFFERED.set(set(given))
        made = {n: groups[n](**{field: given.pop(field) for field in fields[n]}) for n in groups}
        command(**given, **made)

    flat = [
        each.replace(kind=Parameter.KEYWORD_ONLY)
        for name, parameter in own.items()
        for each in (fields[name].values() if name in fields else [parameter])
    ]
    run.__signature__ = Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in flat}
    return run
