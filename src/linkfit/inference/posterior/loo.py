"""Leave-one-out cross-validation from one posterior, by Pareto-smoothed importance sampling."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import log, nan

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.data.table import row_name
from linkfit.display import Displayed, TextTable
from linkfit.errors import SamplingWarning, counted, warn_caller
from linkfit.fitting.bayes.psis import pareto_k_threshold, pareto_smooth
from linkfit.fitting.fit import Fit, PredictionRows
from linkfit.inference.posterior.draws import log_likelihoods, posterior_of
from linkfit.inference.prediction.rows import RowColumns, gather_rows
from linkfit.messages import worded


@dataclass(frozen=True, repr=False, eq=False)
class Loo(Displayed):
    """The result of PSIS leave-one-out cross-validation: how well each observation is predicted."""

    pointwise: pd.DataFrame
    """Each row's ``elpd_loo``, ``p_loo`` and ``pareto_k``, and the ``count`` that it stands for."""

    k_threshold: float
    """The Pareto k above which a row's estimate cannot be trusted."""

    @staticmethod
    def of(fit: Fit) -> "Loo":
        """Compute the estimate, without issuing its warning."""
        draws, _ = posterior_of(fit, "Leave-one-out cross-validation")
        fit.require("training", "Leave-one-out cross-validation")
        fit.model.data.require_memory(
            "Leave-one-out cross-validation",
            "With so many rows it ranks models as AIC does: "
            f"{worded('use lf.compare on fits by lf.glm', 'leave --bayes out')}.",
        )

        def columns(rows: PredictionRows) -> RowColumns:
            found = np.hstack([_pointwise_loo(each) for each in log_likelihoods(rows, draws)])
            named = dict(zip(("elpd_loo", "p_loo", "pareto_k"), found, strict=True))
            return named | {"count": rows.batch.outcome.copies}

        table = gather_rows(fit, None, columns)
        return Loo(table[table["count"] > 0], pareto_k_threshold(len(draws.values)))

    @property
    def elpd_loo(self) -> float:
        """The expected log predictive density, summed over the observations. Higher is better."""
        return self._total("elpd_loo")[0]

    @property
    def std_error(self) -> float:
        """The standard error of `elpd_loo`."""
        return self._total("elpd_loo")[1]

    @property
    def p_loo(self) -> float:
        """The effective number of parameters."""
        return self._total("p_loo")[0]

    @property
    def looic(self) -> float:
        """``-2 * elpd_loo``, which is on the scale of AIC."""
        return -2 * self.elpd_loo

    @property
    def unreliable(self) -> int:
        """The observations whose Pareto k is above `k_threshold`."""
        return round(self.pointwise["count"][self.pointwise["pareto_k"] > self.k_threshold].sum())

    @property
    def problem(self) -> str | None:
        """What is wrong with the estimate, if anything, and what to do."""
        if not self.unreliable:
            return None
        pareto_k, rows = self.pointwise["pareto_k"], counted(self.unreliable, "observation")
        return (
            f"Pareto k is above {self.k_threshold:.2g} for {rows} (worst: "
            f"{row_name(pareto_k.idxmax())}, at {pareto_k.max():.2f}). Leaving such a row out "
            "changes the posterior too much for importance sampling, so elpd_loo is too high. "
            "Check those rows, or use a family with heavier tails."
        )

    def blocks(self) -> Iterator[str | TextTable]:
        count = counted(self.pointwise["count"].sum(), "observation")
        yield f"Leave-one-out cross-validation (PSIS) of {count}"
        totals = {name: self._total(name) for name in ("elpd_loo", "p_loo")}
        totals["looic"] = self.looic, 2 * self.std_error
        rows = [[name, *(f"{each:.1f}" for each in pair)] for name, pair in totals.items()]
        yield TextTable(["", "Estimate", "Std. error"], rows)
        fine = f"Every Pareto k is at most {self.k_threshold:.2g}, so the estimate is reliable."
        yield f"Warning: {self.problem}" if self.problem else fine

    def _total(self, name: str) -> tuple[float, float]:
        return _total(self.pointwise[name].to_numpy(), self.pointwise["count"].to_numpy())


def loo(fit: Fit) -> Loo:
    """Estimate out-of-sample fit by PSIS leave-one-out cross-validation, without refitting.

    One copy of a row is left out at a time, with all the trials that it has.

    Warns
    -----
    SamplingWarning
        If some rows are too influential for the estimate to be trusted.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.bayes_glm("low ~ smoke", lf.datasets.load("birthwt"), "binomial", seed=1)
    >>> found = lf.loo(m)
    >>> round(found.elpd_loo), round(found.p_loo)
    (-117, 2)
    """
    found = Loo.of(fit)
    if found.problem:
        warn_caller(found.problem, SamplingWarning)
    return found


def compare_by_loo(fits: Sequence[Fit]) -> dict[str, Sequence[float] | Floats]:
    """Compare posteriors of the same rows by PSIS-LOO. Returns the columns of `compare`."""
    results = [Loo.of(fit) for fit in fits]
    for place, each in enumerate(results, 1):
        if each.problem:
            warn_caller(f"Model {place}: {each.problem}", SamplingWarning)
    rows = np.array([each.pointwise["elpd_loo"] for each in results])
    counts = results[0].pointwise["count"].to_numpy()
    best = rows[np.argmax(rows @ counts)]
    shortfalls, std_errors = zip(
        *(_total(best - pointwise, counts) for pointwise in rows), strict=True
    )
    columns = {
        n: [getattr(each, n) for each in results] for n in ("elpd_loo", "std_error", "p_loo")
    }
    return columns | {
        "delta_elpd": shortfalls,
        "delta_std_error": std_errors,
        "weight": _stacking_weights(rows, counts),
        "unreliable": [each.unreliable for each in results],
    }


def _pointwise_loo(log_likelihood: Floats) -> Floats:
    """Each row's elpd, effective parameters and Pareto k, from log-likelihoods of rows by draws."""
    weights, pareto_k = pareto_smooth(-log_likelihood)
    elpd = _log_sum_exp(weights + log_likelihood)
    in_sample = _log_sum_exp(log_likelihood) - log(log_likelihood.shape[1])
    return np.array([elpd, in_sample - elpd, pareto_k])


def _log_sum_exp(values: Floats) -> Floats:
    """The log-sum-exp of each row, in a third of the time that SciPy's takes."""
    most = values.max(axis=1)
    return most + np.log(np.exp(values - most[:, None]).sum(axis=1))


def _total(values: Floats, counts: Floats) -> tuple[float, float]:
    """A sum over observations, and its standard error."""
    total, size = float(values @ counts), float(counts.sum())
    squares = float((values - total / size) ** 2 @ counts)
    return total, (size * squares / (size - 1)) ** 0.5 if size > 1 else nan


def _stacking_weights(rows: Floats, counts: Floats) -> Floats:
    """Stacking weights: the mixture that best predicts left-out rows (Yao and others, 2018)."""
    from scipy.optimize import minimize

    densities, shares = np.exp(rows - rows.max(axis=0)), counts / counts.sum()

    def loss(weights: Floats) -> tuple[float, Floats]:
        """The loss and gradient. At its minimum the weights sum to 1 without a constraint."""
        mixture = np.maximum(weights @ densities, 1e-100)
        return weights.sum() - shares @ np.log(mixture), 1 - densities @ (shares / mixture)

    start, options = np.full(len(rows), 1 / len(rows)), {"ftol": 1e-15, "gtol": 1e-10}
    weights = minimize(loss, start, jac=True, bounds=[(0, None)] * len(rows), options=options).x
    return weights / weights.sum()
