"""The options that declare a survey's design."""

from dataclasses import dataclass, fields
from fnmatch import fnmatchcase
from typing import Annotated

from linkfit.cli.options import flag, option
from linkfit.data.source import Source
from linkfit.data.table import TableChunk
from linkfit.errors import OptionError
from linkfit.inference.covariance.survey_design import KINDS, SurveyDesign


@dataclass(frozen=True, kw_only=True)
class SurveyOptions:
    """The options of `lf.SurveyDesign`."""

    survey_ids: Annotated[
        list[str] | None, option("COLUMN", "A survey's sampling units. Repeat for a second stage.")
    ] = None
    survey_strata: Annotated[str | None, option("COLUMN", "A survey's strata.")] = None
    survey_weights: Annotated[str | None, option("COLUMN", "A survey's sampling weights.")] = None
    survey_fpc: Annotated[
        list[str] | None, option("COLUMN", "Each stratum's size, or fraction sampled, by stage.")
    ] = None
    survey_replicates: Annotated[
        list[str] | None, option("COLUMNS", "Replicate weights, as 'rep*'. Repeatable.")
    ] = None
    survey_kind: Annotated[str | None, option("NAME", f"Their kind: {', '.join(KINDS)}.")] = None
    survey_rho: Annotated[float | None, option("NUMBER", "Fay's factor, for brr.")] = None
    survey_rscales: Annotated[
        list[float] | None, option("NUMBER", "For jkn: once for all, or once for each replicate.")
    ] = None
    survey_mse: Annotated[bool, flag("--survey-mse", "Centre them on the full estimate.")] = False
    survey_df: Annotated[float | None, option("NUMBER", "Their degrees of freedom.")] = None

    @property
    def survey_mentions(self) -> list[str]:
        """The options' values that name columns."""
        named = [self.survey_strata, self.survey_weights, *(self.survey_replicates or ())]
        return [*(self.survey_ids or ()), *(self.survey_fpc or ()), *filter(None, named)]

    def survey(self, data: Source[TableChunk]) -> SurveyDesign | None:
        """The design, if there is one, with any wildcards matched to the data's columns."""
        values = {name.removeprefix("survey_"): getattr(self, name) for name in SURVEY}
        given = {
            name: each for name, each in values.items() if each is not None and each is not False
        }
        if patterns := self.survey_replicates:
            names = [name for name in data.ask(lambda t: t.names) if name != self.survey_weights]
            given["replicates"] = [name for each in patterns for name in _matching(each, names)]
        return SurveyDesign(**given) if given else None


SURVEY = tuple(field.name for field in fields(SurveyOptions))


def _matching(pattern: str, names: list[str]) -> list[str]:
    if pattern in names:
        return [pattern]
    if not (found := [name for name in names if fnmatchcase(name, pattern)]):
        raise OptionError(
            f"--survey-replicates {pattern!r} matches no column. Give a name, or a pattern in "
            "quotes, such as 'rep*'."
        )
    return found
