"""Correct a fit's measures of predictive power for their optimism, by Harrell's bootstrap.

A model predicts its own rows better than new ones. Each refit is judged on its resample and on the
original rows, and the mean difference estimates by how much.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import nan

import numpy as np
import pandas as pd

from linkfit.arrays import Booleans, Floats, ones
from linkfit.data.source import Source, batched
from linkfit.design.model_matrix import MatrixBlocks, NumericBlock
from linkfit.display import UntruncatedFrame
from linkfit.engine.matrix import DenseMatrix
from linkfit.engine.objective import ParameterLayout, RowBatch
from linkfit.engine.rank import ColumnBasis
from linkfit.engine.stack import Stack, maximise_stack, stack_size
from linkfit.errors import check_choice, counted, listing
from linkfit.families.outcome import Outcome
from linkfit.fitting.bootstrap import FAR_STEPS
from linkfit.fitting.fit import Fit, check_fits
from linkfit.fitting.refit import can_stack, refit_many
from linkfit.inference.metrics import r2 as explained
from linkfit.inference.metrics.evaluation import EvaluationSet, count_by_probability
from linkfit.inference.metrics.held_out import auc_if_defined
from linkfit.inference.resampling.cases import CaseSampler, check_resampling
from linkfit.io.stream import Progress
from linkfit.messages import in_python

R2_NAMES = {
    "tjur": "Tjur's",
    "nagelkerke": "Nagelkerke's",
    "cox_snell": "Cox and Snell's",
    "deviance": "the share of the deviance explained",
}
_QUICK = 100_000
_MOST_SPREAD = 1.0  # of the refits' optimisms, beyond which their mean is ruled by a few
_LEAST_SHARE = 0.5  # of the refits, from which a measure's optimism may be estimated


def validate(
    fit: Fit,
    draws: int = 200,
    seed: int | None = None,
    *,
    r2: str | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Estimate how well a fit would predict new rows, by correcting its measures for optimism.

    The rows, clusters or sampling units are resampled as by `bootstrap`. Only the fitting of the
    coefficients is repeated, so any choice of terms or smoothness from these data is not allowed
    for. `cross_validate` repeats the latter, and takes penalised and mixed models too.

    Parameters
    ----------
    draws
        The number of refits.
    seed
        The same seed gives the same result.
    r2
        ``"tjur"``, ``"nagelkerke"``, ``"cox_snell"`` or ``"deviance"``. The default is `r2`'s.
    progress
        Whether to show a progress bar. By default, long runs in a terminal do.

    Returns
    -------
    pandas.DataFrame
        The ``apparent`` value, its ``optimism`` and the ``corrected`` value of each measure that
        applies: ``auc`` for two classes, ``brier`` for any number, ``calibration_slope`` and
        ``r2``. A slope below 1 means that predictions are too extreme.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ age + lwt + smoke", lf.datasets.load("birthwt"), family="binomial")
    >>> lf.validate(m, seed=1).round(2)
                       apparent  optimism  corrected
    auc                    0.65      0.03       0.62
    brier                  0.20     -0.01       0.21
    calibration_slope      1.00      0.17       0.83
    r2                     0.06      0.02       0.04
    """
    check_fits("lf.validate", [fit])
    fit.require_predictions()
    instead = f"Judge it on held-out rows, with {in_python('lf.cross_validate')}."
    fit.require("maximum", "lf.validate", None if fit.fits else instead)
    seed = check_resampling("lf.validate", fit, draws, seed, progress)
    check_choice("kind of R²", r2, [*R2_NAMES, None])
    kind, sampler = r2 or explained.default_kind(fit), CaseSampler.of(fit)
    explained.r2(fit, kind)  # which refuses a kind that does not apply
    with fit.model.rows.numerical_context():
        apparent, optimisms = _measure_refits(
            _Evaluator.of(fit, kind), sampler, draws, seed, progress
        )
    is_stable = (optimisms.count() >= _LEAST_SHARE * draws) & ~(optimisms.std() > _MOST_SPREAD)
    optimism = optimisms.mean().where(is_stable)
    table = pd.DataFrame(
        {"apparent": apparent, "optimism": optimism, "corrected": apparent - optimism}
    )
    source = f"From {counted(draws, 'resample')} of {sampler.description} (seed {seed})."
    remarks = source, f"R² is {R2_NAMES[kind]}.", *_describe_omissions(optimisms, is_stable)
    return UntruncatedFrame.of(
        table, title="Measures corrected for optimism", note=" ".join(remarks), r2=kind, seed=seed
    )


def _measure_refits(
    evaluator: "_Evaluator", sampler: CaseSampler, draws: int, seed: int, progress: bool | None
) -> tuple[pd.Series, pd.DataFrame]:
    """The apparent measures, and how much better each refit's are on its own resample."""
    fit, null = evaluator.fit, explained.null_fit(evaluator.fit)
    refits, nulls = (
        refit_many(each, "frequency", sampler.draw(draws, seed), count=draws, progress=progress)
        for each in (fit, null)
    )
    null_batch = null.layout.batch(null.model.all_rows(), null.model.matrix_kind())
    places, parts = evaluator.batch.rows.places, []
    original = sampler.frequency[places], null_batch.eta(null.parameters)
    apparent = evaluator.measure([(fit.parameters, *original)]).iloc[0].dropna()
    points = refits.parameters + FAR_STEPS * refits.diverging
    resamples = zip(points, sampler.draw(draws, seed), nulls.parameters, strict=True)
    with Progress(progress).bar("Validating", total=draws, unit=" refits") as bar:
        for some in batched(resamples, stack_size(len(sampler.frequency), fit.layout.size)):
            inside = evaluator.measure([(p, f[places], null_batch.eta(n)) for p, f, n in some])
            parts.append(inside - evaluator.measure([(point, *original) for point, _, _ in some]))
            bar.update(len(some))
    optimisms = pd.concat(parts, ignore_index=True)[apparent.index]
    # A separated refit gives some original row a probability of 0, and so no finite deviance.
    by_likelihood = ["calibration_slope", *["r2"] * (evaluator.r2_kind != "tjur")]
    optimisms.loc[
        evaluator.is_affected(refits.diverging), optimisms.columns.isin(by_likelihood)
    ] = nan
    return apparent, optimisms.where(np.isfinite(optimisms))


def is_quick_to_validate(fit: Fit) -> bool:
    """Whether `validate` takes no more than about a second, so that a report can afford it."""
    cost = fit.design.rows_used * (fit.layout.size + 10) * len(fit.family.predictors)
    is_sparse = fit.statistics.nobs < 10 * fit.layout.size  # many refits are then made alone
    return fit.model.rows.in_memory and can_stack(fit) and cost <= _QUICK and not is_sparse


def _describe_omissions(optimisms: pd.DataFrame, is_stable: pd.Series) -> Iterator[str]:
    """Count the refits that some measures lack, and name the measures that have no correction."""
    lacking = optimisms.isna().sum()
    for count in lacking[lacking > 0].unique():
        names = listing(lacking.index[lacking == count]).replace("_", " ")
        yield f"Left out of {names}: {counted(count, 'refit')} with no finite value."
    if not is_stable.all():
        names = listing(is_stable.index[~is_stable]).replace("_", " ")
        yield f"The refits are too erratic to correct {names}, as those of a weak model can be."


@dataclass(frozen=True)
class _Evaluator:
    """The measures of a model at any parameters, on its rows with any frequencies."""

    fit: Fit
    batch: RowBatch
    classes: int
    r2_kind: str

    @staticmethod
    def of(fit: Fit, r2_kind: str) -> "_Evaluator":
        batch = fit.layout.batch(fit.model.all_rows(), fit.model.matrix_kind())
        return _Evaluator(fit, batch, len(EvaluationSet.of(fit, None).classes or ()), r2_kind)

    def is_affected(self, directions: Floats) -> Booleans:
        """Whether each direction moves some coefficient, and not merely a constant."""
        moves = np.abs(directions @ self.fit.coefficients.combinations.T)
        return np.asarray(moves.max(axis=1, initial=0) > 1e-9)

    def measure(self, cases: Sequence[tuple[Floats, Floats, Floats]]) -> pd.DataFrame:
        """A row of measures for each point, frequency and null model's predictors."""
        points, frequencies, _ = map(np.array, zip(*cases, strict=True))
        table = pd.DataFrame([self._measure_one(*each) for each in cases])
        table.insert(len(table.columns) - 1, "calibration_slope", self._slopes(points, frequencies))
        return table

    def _measure_one(self, point: Floats, frequency: Floats, null: Floats) -> dict[str, float]:
        family, eta, found = self.fit.family, self.batch.eta(point), {}
        outcome = replace(self.batch.outcome, frequency=frequency)
        if self.classes:
            chances = family.class_probabilities(eta)
            observed = family.class_shares(outcome) * outcome.weigh(1.0)
            misses = (observed * (1 - 2 * chances + (chances**2).sum(axis=0))).sum()
            if self.classes == 2:
                rows = Source.of([(np.nan_to_num(chances[1]), observed[1], observed[0])])
                found["auc"] = count_by_probability(rows, auc_if_defined) + 0 * misses
            found["brier"] = misses / observed.sum() / (2 if self.classes == 2 else 1)
        if self.r2_kind == "tjur":
            return found | {"r2": explained.tjur_from(explained.tjur_sums(observed, chances[1]))}
        null = np.vstack([null, eta[len(null) :]])  # both have the same nuisance constants
        loss, null_loss = self._loss(outcome, eta), self._loss(outcome, null)
        is_survey = self.fit.statistics.is_survey
        size = (outcome.weigh(1.0) if self.classes or is_survey else outcome.copies).sum()
        return found | {"r2": explained.from_deviances(self.r2_kind, loss, null_loss, size)}

    def _loss(self, outcome: Outcome, eta: Floats) -> float:
        """The deviance that R² uses: for classes, that of single trials."""
        family = self.fit.family
        if not family.has_comparable_deviances:
            return explained.likelihood_loss(family, outcome, eta)
        within = explained.deviance_within(family, outcome) if self.classes else 0
        return outcome.weigh(family.unit_deviance(outcome, eta)).sum() + within

    def _slopes(self, points: Floats, frequencies: Floats) -> Floats | float:
        """Fit the response to each point's main predictor alone, and return the slopes."""
        layout, rows, count = self.fit.layout, self.batch.rows, len(self.batch)
        is_single = sum(each.part == "mean" for each in layout.family.predictors) == 1
        if layout.family.needs_prior or not is_single:
            return nan
        main = layout.slices[0]
        scores = np.array([self.batch.matrices[0].times(each[main]) for each in points])
        centres = scores.mean(axis=1, keepdims=True)
        pair = MatrixBlocks(
            count, 2, (NumericBlock(0, ones(count)),), (), rows.parts["mean"].offset
        )
        line = ParameterLayout(layout.family, {**layout.bases, "mean": ColumnBasis(2, (0, 1))})
        batch = line.batch(replace(rows, parts={**rows.parts, "mean": pair}), DenseMatrix)
        stack = Stack.sharing(batch, {"frequency": frequencies})
        columns = np.stack([np.ones_like(scores), scores - centres], axis=1)
        stack = replace(stack, columns=(columns, *stack.columns[1:]))
        starts = np.hstack([centres, np.ones_like(centres), points[:, main.stop :]])
        found = maximise_stack(stack, starts, self.fit.scale.eta)
        varies = np.ptp(scores, axis=1) > 1e-9 * self.fit.scale.eta
        return np.where(found.converged & varies, found.parameters[:, 1], nan)
