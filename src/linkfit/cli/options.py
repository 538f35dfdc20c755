"""The arguments and options of the commands, each with its help."""

from typing import Annotated, Any, Literal

from typer import Argument, Option

from linkfit.families import FAMILIES, LINKS


def _option(metavar: str, text: str) -> Any:
    return Option(help=text, metavar=metavar, show_default=False)


Formula = Annotated[str, Argument(help="The model in R's language, such as 'y ~ x + factor(g)'.")]
File = Annotated[
    str,
    Argument(help="Text, Excel, SPSS, Stata, SAS, Parquet or Feather; or - for standard input."),
]

Family = Annotated[str | None, _option("NAME", f"One of {', '.join(FAMILIES)}.")]
Link = Annotated[str | None, _option("NAME", f"One of {', '.join(LINKS)}. Default: the family's.")]
Weights = Annotated[str | None, _option("COLUMN", "Prior weights: a column or an expression.")]
Frequency = Annotated[str | None, _option("COLUMN", "Counts of identical rows.")]
Zero = Annotated[str | None, _option("FORMULA", "The zero part of a count model, such as '~ age'.")]
Event = Annotated[str | None, _option("COLUMN", "Is 0 where an exponential time is censored.")]
Vcov = Annotated[str | None, _option("NAME", "Robust standard errors: HC0, HC1, HC2 or HC3.")]
Cluster = Annotated[str | None, _option("COLUMN", "Cluster the standard errors by this column.")]
SurveyIds = Annotated[str | None, _option("COLUMN", "A survey's primary sampling units.")]
SurveyStrata = Annotated[str | None, _option("COLUMN", "A survey's strata.")]
SurveyWeights = Annotated[str | None, _option("COLUMN", "A survey's sampling weights.")]
SurveyFpc = Annotated[
    str | None, _option("COLUMN", "Each stratum's population of units, or the fraction sampled.")
]
Test = Annotated[str | None, _option("NAME", "t or z, with robust, clustered or survey errors.")]
Method = Annotated[str, _option("NAME", "ml (the default), or firth for bias-reduced estimates.")]
Level = Annotated[float, _option("NUMBER", "The confidence level. Default: 0.95.")]

Sheet = Annotated[str | None, _option("NAME", "A workbook's sheet, by name or number.")]
Header = Annotated[int | None, _option("LINE", "The line of the column names, or 0 for none.")]
Rows = Annotated[int | None, _option("COUNT", "How many rows of data to read.")]
Delimiter = Annotated[str | None, _option("CHARACTER", "What separates cells; or tab, or space.")]
Decimal = Annotated[Literal[".", ","] | None, _option("MARK", "The decimal mark: . or ,")]
Encoding = Annotated[str | None, _option("NAME", "The text encoding, such as cp1250.")]
Missing = Annotated[list[str] | None, _option("WORD", "A value that means missing. Repeatable.")]
ValueLabels = Annotated[bool, Option(help="Use SPSS and Stata value labels as factor levels.")]
