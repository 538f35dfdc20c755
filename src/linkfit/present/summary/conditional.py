"""The printed summary of a conditional logistic regression."""

from collections.abc import Iterator
from dataclasses import dataclass

from linkfit.display import number, p_clause
from linkfit.errors import counted
from linkfit.fitting.conditional.fit import matched_counts
from linkfit.inference.testing.wald import chi_square_or_f_test
from linkfit.present.summary.base import Summary


@dataclass(frozen=True, repr=False)
class ConditionalSummary(Summary):
    """The summary of a fit to matched sets, whose likelihood is the conditional one."""

    def _title(self) -> str:
        return "Conditional logistic regression"

    def _rows_used(self) -> str:
        used = super()._rows_used().replace("; none dropped", "")  # a note counts dropped sets
        sets, cases = (round(each.value) for each in matched_counts(self.fit.statistics))
        return f"{used} {counted(cases, 'case')} in {counted(sets, 'matched set')}."

    def _fit_statistics(self) -> Iterator[tuple[str, str]]:
        statistics = self.fit.statistics
        if (df := self.fit.layout.size) and not self.fit.fits:
            drop = max(statistics.null.deviance - statistics.deviance, 0.0)
            p_value = chi_square_or_f_test("LR", drop, df).p_value
            degrees = f"{counted(df, 'degree')} of freedom"
            yield "Likelihood ratio", f"{number(drop)} on {degrees}, {p_clause(p_value)}"
        yield from (row for row in super()._fit_statistics() if "deviance" not in row[0])
