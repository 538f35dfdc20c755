"""A survey's variance from its replicate weights, as R's ``svrepdesign`` gives it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from linkfit.arrays import Floats
from linkfit.data.columns import Numbers
from linkfit.data.source import Source
from linkfit.data.table import TableChunk
from linkfit.engine.linalg import find_collinear
from linkfit.errors import DataError, NotApplicableError, listing
from linkfit.fitting.fit import Fit
from linkfit.fitting.refit import refit_many
from linkfit.inference.covariance.survey_design import KINDS, SurveyDesign, option

_RANK_TOLERANCE = 1e-5
_MOST_RATIO = 5.0  # of the replicates' mean weight to the full sample's, or the reverse


@dataclass(frozen=True)
class Replicates:
    """A design's replicate weights, once they have been checked against the data."""

    design: SurveyDesign
    df: float
    mean_weight: float

    @staticmethod
    def of(design: SurveyDesign, data: Source[TableChunk], mean_weight: float) -> "Replicates":
        """Check the columns in the rows of any subset, and find their degrees of freedom.

        A weight may be negative, as some from successive differences are.
        """
        names = [str(design.weights), *(design.replicates or ())]

        def products(table: TableChunk) -> Floats:
            for name in names:
                if not isinstance(column := table[name], Numbers) or np.isinf(column.values).any():
                    raise DataError(f"The replicate weights in {name!r} must be finite numbers.")
            columns = np.vstack([np.ones(table.rows), _read(table, names) / mean_weight])
            return columns @ columns.T

        gram = data.sum(products)
        if not 1 / _MOST_RATIO < (ratio := gram[0, 2:].mean() / gram[0, 1]) < _MOST_RATIO:
            raise DataError(
                f"The replicate weights average {ratio:.3g} times {names[0]!r}, so they are not "
                f"complete weights. If they are multipliers, multiply each by {names[0]!r}."
            )
        used = 2 + np.flatnonzero(gram.diagonal()[2:])
        if len(used) < len(gram) - 2:
            empty = names[np.argmin(gram.diagonal()) - 1]
            raise DataError(f"The replicate weights in {empty!r} are 0 in all the rows used.")
        rank = len(used) - len(find_collinear(gram[2:, 2:], _RANK_TOLERANCE**2))
        return Replicates(design, rank - 1 if design.df is None else design.df, mean_weight)

    @property
    def names(self) -> Sequence[str]:
        """The columns."""
        return self.design.replicates or ()

    @property
    def description(self) -> str:
        """Their number and kind, for a summary."""
        design = self.design
        kind = f"Fay's method with rho {design.rho:g}" if design.rho else KINDS[str(design.kind)]
        return f"{len(self.names):,} replicate weights by {kind}, weights {design.weights}"

    def relative_weights(self, table: TableChunk) -> Floats:
        """Each replicate's weights, on the scale on which the full sample's average 1."""
        return _read(table, self.names) / self.mean_weight

    def root(self, estimate: Floats, replicated: Floats) -> Floats:
        """A root of an estimate's covariance, given a row of it for each replicate."""
        design, count = self.design, len(self.names)
        factor = {
            "jk1": (count - 1) / count,
            "jkn": design.rscales,
            "brr": 1 / (count * (1 - design.rho) ** 2),
            "bootstrap": 1 / (count - 1),
            "sdr": 4 / count,
        }[str(design.kind)]
        factors = np.broadcast_to(np.asarray(factor, dtype=float), count)
        is_mse = design.mse or design.kind == "sdr"
        centre = estimate if is_mse else replicated[factors > 0].mean(axis=0)
        return np.asarray((replicated - centre).T * np.sqrt(factors))

    def parameter_root(self, fit: Fit) -> Floats:
        """Refit with each replicate, for a root of the covariance of a fit's parameters."""
        data = fit.model.data
        data.require_memory("Refitting with replicate weights", "Read the columns that it needs.")

        def weights(name: str) -> Floats:
            return np.hstack(list(data.each(lambda t: _read(t, [name])[0]))) / self.mean_weight

        found = refit_many(fit, "weights", map(weights, self.names), count=len(self.names))
        rows = fit.coefficients.combinations
        moves = np.abs(np.array([found.diverging, found.undetermined]) @ rows.T)
        sizes = np.linalg.norm(rows / fit.scale.norms, axis=1) * fit.scale.rows**0.5
        lost = (moves > 1e-6 * sizes).any(axis=0) & fit.coefficients.have_std_errors
        if (failed := lost.any(axis=1) | np.isnan(found.parameters).any(axis=1)).any():
            columns = listing((repr(self.names[int(i)]) for i in np.flatnonzero(failed)), most=3)
            terms = (repr(fit.coefficients.names[j]) for j in np.flatnonzero(lost.any(axis=0)))
            reason = f"{listing(terms, most=3)} cannot be estimated" if lost.any() else "it fails"
            raise NotApplicableError(
                f"A replicate variance needs the model under every one of {option('replicates')}, "
                f"and under {columns}, {reason}. Merge rare levels, or use fewer terms. "
                f"{' '.join(found.failures[:1])}".rstrip()
            )
        return self.root(fit.parameters, found.parameters)


def _read(table: TableChunk, names: Sequence[str]) -> Floats:
    return np.array([cast(Numbers, table[name]).values for name in names])
