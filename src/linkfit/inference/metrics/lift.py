"""Lift: actual against expected rates by band of predicted rate, and Gini's index."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from math import isnan, nan

import numpy as np
import pandas as pd

from linkfit import formatting
from linkfit.arrays import Floats
from linkfit.data.quantiles import POOLED_NOTE, Bands, describe_widening, sum_by_band
from linkfit.display import Displayed, TextTable, UntruncatedFrame, number
from linkfit.errors import DataError, NotApplicableError, check_whole
from linkfit.fitting.fit import Fit
from linkfit.formula.expressions import Expression, evaluate_column
from linkfit.formula.values import as_numbers
from linkfit.inference.metrics.evaluation import EvaluationChunk, EvaluationSet, join_ties
from linkfit.inference.plottable import Plottable
from linkfit.inference.prediction.rows import positions_in_chunk

MOST_GROUPS = 1_000


@dataclass(frozen=True, repr=False, eq=False)
class Lift(Displayed, Plottable):
    """How well predicted rates sort the rows from low risk to high, and match what happened."""

    table: pd.DataFrame
    """For each ``band``, from the lowest predicted rate: its observations ``n``, its ``exposure``,
    the ``actual`` and ``expected`` totals, each of those over the exposure as ``actual_rate`` and
    ``expected_rate``, and ``ratio``, which is actual over expected."""

    gini: float
    """Twice the area between the diagonal and the Lorenz curve of actual totals against exposure,
    with rows in order of predicted rate. It is 0 for no ranking, and NaN for negative amounts."""

    response: str
    """The response's name."""

    has_exposure: bool
    """Whether rows have an exposure or a weight."""

    has_offset: bool
    """Whether the exposure includes an offset. If not, a rate is a mean of the response."""

    rows: str
    """Which rows were evaluated, in words."""

    notes: tuple[str, ...]

    def blocks(self) -> Iterator[str | TextTable]:
        yield f"Lift for {self.response}\n{self.rows}"
        lines = [
            [str(band), *map(formatting.count, (n, exposure)), *map(number, rates), f"{ratio:.3f}"]
            for band, n, exposure, _, _, *rates, ratio in self.table.itertuples()
        ]
        yield TextTable(["Band", "n", "Exposure", "Actual rate", "Expected rate", "Ratio"], lines)
        if not isnan(self.gini):
            yield TextTable((), [["Gini index", f"{self.gini:z.4f}"]], align="left")
        yield "\n".join(self.notes)


def lift(fit: Fit, groups: int = 10, *, newdata: object = None, random: str | None = None) -> Lift:
    """Actual against expected rates in bands of the predicted rate, with Gini's index.

    A row's exposure is its weight or number of trials, times its frequency and, under the log link,
    the exponential of its offset. Its rate is its total over that exposure.

    Parameters
    ----------
    groups
        The number of bands, which have about equal exposure. Equal rates stay together, so there
        may be fewer. On Dask, a band has 20 rows or more.
    newdata
        Rows to evaluate the fit on, with their response; by default, those that were fitted.
    random
        For a mixed model, as for `predictions`.

    Examples
    --------
    >>> import linkfit as lf
    >>> cars = lf.datasets.load("Insurance")
    >>> m = lf.glm("Claims ~ District + Group + Age + offset(log(Holders))", cars, "poisson")
    >>> result = lf.lift(m, groups=4)
    >>> round(result.gini, 3), result.table.actual_rate.round(3).tolist()
    (0.134, [0.104, 0.116, 0.136, 0.188])
    """
    check_whole("groups", groups, least=1, most=MOST_GROUPS)
    evaluation = EvaluationSet.of(fit, newdata, random)
    design, response = fit.design, fit.design.response
    if fit.family.kind.is_categorical:
        raise NotApplicableError(
            f"Lift needs a response with a mean, but {response.label!r} is in classes. "
            "Use lf.roc or lf.calibration, with outcome=."
        )
    if "event" in design.inputs.extras:
        raise NotApplicableError(
            "Lift needs every row's actual value, which a censored time lacks. Model the events as "
            "Poisson counts, with the logarithm of the time as an offset."
        )
    mean = design.parts["mean"]
    uses_offset = mean.has_offset and fit.family.link.name == "log"
    offsets = [design.inputs.expressions[key] for key in mean.offsets if uses_offset]
    has_exposure = uses_offset or "weights" in design.inputs.extras or response.width == 2
    optimistic = "Lift is optimistic on the fitted rows." * (not evaluation.is_new)
    words = response.label, has_exposure, uses_offset, evaluation.describe_rows(), optimistic
    chunks = evaluation.chunks.map(partial(_rates_and_sums, offsets))
    return sum_by_band(chunks, _log_scale, partial(_build_lift, groups, *words))[0]


def _rates_and_sums(
    offsets: list[Expression], chunk: EvaluationChunk
) -> list[tuple[Floats, Floats]]:
    """Each row's predicted rate, and its count, exposure, actual, expected and negative amounts."""
    outcome, rows = chunk.outcome, chunk.rows
    # These are the formula's own offsets. The rows' offset also has any random effects.
    logs = (as_numbers(evaluate_column(each, chunk.table)) for each in offsets)
    units = np.exp(sum(each[positions_in_chunk(rows, chunk.table)] for each in logs))
    mean, used = rows.expected(rows.fit.family.mean), outcome.copies > 0
    if not np.isfinite(mean[used]).all():
        raise DataError(
            "The fit has no finite prediction for some of these rows, so they cannot be ranked. "
            "Leave out the rows where predict() gives NaN or inf, or simplify the model."
        )
    sums = np.array([outcome.copies, *map(outcome.weigh, (units, outcome.y, mean)), outcome.y < 0])
    return [((mean / units)[used], sums[:, used])]


def _log_scale(rates: Floats) -> Floats:
    """An increasing transform that is logarithmic for rates of either sign and any unit."""
    return np.sign(rates) * (np.log(np.abs(rates).clip(min=1e-300)) - np.log(1e-300))


def _build_lift(
    groups: int,
    response: str,
    has_exposure: bool,
    has_offset: bool,
    rows: str,
    caveat: str,
    bands: Bands,
) -> Lift:
    bands = join_ties(bands)
    _, exposure, actual, _, negative = bands.sums
    midpoints = (exposure.cumsum() - exposure / 2) / exposure.sum()
    gini = nan
    if actual.any() and not negative.any():
        gini = 2 * float(np.average(midpoints, weights=actual)) - 1
    wanted = np.flatnonzero(np.diff(np.floor(midpoints * groups), prepend=-1))
    n, exposure, actual, expected, _ = bands.joined(starts := bands.spaced(wanted)).sums
    columns = {"n": n.round().astype(np.int64), "exposure": exposure}
    table = UntruncatedFrame(
        {**columns, "actual": actual, "expected": expected},
        index=pd.RangeIndex(1, len(n) + 1, name="band"),
    )
    table["actual_rate"], table["expected_rate"] = actual / exposure, expected / exposure
    table["ratio"] = table["actual"] / table["expected"]
    notes = POOLED_NOTE * bool(bands.step), describe_widening("band") * (len(starts) < len(wanted))
    return Lift(
        table, gini, response, has_exposure, has_offset, rows, tuple(filter(None, (*notes, caveat)))
    )
