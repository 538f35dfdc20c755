"""`bootstrap`, and the fit that it returns."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import nan
from typing import Any

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.errors import (
    ConvergenceError,
    NotApplicableError,
    SamplingWarning,
    check_choice,
    counted,
    listing,
    warn_caller,
)
from linkfit.fitting.bootstrap import BootstrapDraws, Resampling, summarise_refits
from linkfit.fitting.fit import Fit
from linkfit.fitting.notes import Note, notes_on
from linkfit.fitting.refit import refit_many
from linkfit.fitting.uncertainty import MOST_MISSING, Quantity
from linkfit.inference.covariance.sandwich import StandardErrors
from linkfit.inference.covariance.scores import RowMeat
from linkfit.inference.mixed.components import component_estimates
from linkfit.inference.resampling.cases import CaseSampler, check_resampling
from linkfit.inference.resampling.responses import (
    check_simulable,
    draw_responses,
    with_single_observations,
)
from linkfit.keywords import checked_methods
from linkfit.messages import mention
from linkfit.result import Result

_FEW_UNITS = 30
_FEW_REFITS = 39  # under which even the extreme ones enclose less than 95%


@checked_methods
@dataclass(frozen=True, repr=False, eq=False)
class Bootstrapped(Result):
    """A fit whose standard errors, intervals and tests come from refits, as `bootstrap` returns it.

    Its estimates, predictions and residuals are those of the original fit.
    """

    uncertainty: BootstrapDraws

    @staticmethod
    def of(fit: Result, resampling: Resampling, errors: str | None) -> "Bootstrapped":
        """Give a fit these refits. ``errors`` describes them, unless they assume the model."""
        estimator = replace(
            fit.estimator,
            capabilities=fit.estimator.capabilities - {"likelihood ratios"},
            limitation=f"This fit is bootstrapped. {fit.estimator.limitation}".rstrip(),
            instead=fit.estimator.instead or "Use the fit from before the bootstrap.",
        )
        # Checks that refit a larger model give it the sandwich that the bootstrap resembles.
        like = fit.errors if isinstance(fit.errors, StandardErrors) else None
        changes: dict[str, Any] = {
            "estimator": estimator,
            "uncertainty": BootstrapDraws.of(resampling, fit.normal),
            "errors": errors
            and replace(like or StandardErrors(RowMeat("HC0"), None), description=errors),
        }
        return Bootstrapped(**fit.as_fields() | changes)

    @property
    def seed(self) -> int:
        """The seed that gives these refits again. One was chosen, if none was given."""
        return self.uncertainty.resampling.seed

    @property
    def draws(self) -> pd.DataFrame:
        """A row for each refit: its coefficients, then any constants and variance components.

        A value is infinite under separation, and NaN if the refit failed or did not determine it.
        """
        resampling = self.uncertainty.resampling
        columns = dict(zip(self.coefficients.names, self._drawn_coefficients(), strict=True))
        table = pd.DataFrame(columns | self._drawn_constants(), index=resampling.succeeded)
        table = table.reindex(pd.RangeIndex(resampling.count, name="draw"))
        if self.random:
            rows = component_estimates(self).itertuples(index=False)
            names = [
                f"{kind}({' | '.join(filter(None, [term, group]))})"
                for group, term, kind, _ in rows
            ]
            table[names] = resampling.components
        return table

    @property
    def constants(self) -> dict[str, tuple[float, float]]:
        """The estimate and bootstrap standard error of each of the family's constants."""
        found = super().constants
        for name, drawn in self._drawn_constants().items():
            error = summarise_refits(np.zeros(1), drawn[None], 0.95).std_error[0]
            found[name] = found[name][0], float(error)
        return found

    def update(self, formula: str = ". ~ .", **options: Any) -> "Bootstrapped":
        """Fit again with a changed formula or options, and bootstrap that fit in the same way."""
        kind, seed, *_ = resampling = self.uncertainty.resampling
        return bootstrap(super().update(formula, **options), resampling.count, seed, kind=kind)

    def _drawn(self, combinations: Floats) -> Floats:
        draws = self.uncertainty
        return draws.replicates(draws.of_quantity(Quantity.linear(combinations)))

    def _drawn_coefficients(self) -> Floats:
        drawn = self._drawn(self.coefficients.combinations)
        return np.where(self.coefficients.aliased[:, None], nan, drawn)

    @np.errstate(all="ignore")
    def _drawn_constants(self) -> dict[str, Floats]:
        links = {each.name: each.link for each in self.family.predictors}
        return {
            name: links[name].inverse(self._drawn(row[None])[0])
            for name, (row, _) in self.solution.constants().items()
        }


def bootstrap(
    fit: Result,
    draws: int = 1000,
    seed: int | None = None,
    *,
    kind: str | None = None,
    progress: bool | None = None,
) -> Bootstrapped:
    """Bootstrap a fit. Every tool then takes its standard errors and intervals from the refits.

    Intervals are percentile ones, and the p-value of an estimate is the level at which its interval
    reaches 0. Joint tests are Wald's, with the refits' covariance. Each refit keeps what the
    formula learned from the data, such as knots and smoothness.

    Parameters
    ----------
    draws
        The number of refits. A p-value below ``2 / (draws + 1)`` is Wald's.
    seed
        The same seed gives the same refits, on any number of threads.
    kind
        ``"nonparametric"`` resamples the rows; or the clusters, if the fit has them; or a survey's
        units within its strata, as Rao and Wu do. ``"parametric"`` simulates responses from the
        fit. The default is the first, except for a mixed model.
    progress
        Whether to show a progress bar. By default, long runs in a terminal do.

    Raises
    ------
    ConvergenceError
        If over 5% of the refits fail.

    Warns
    -----
    SamplingWarning
        If some refits fail, or have coefficients that are infinite or aliased; or if there are
        under 30 rows or clusters to resample.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ lwt + smoke", lf.datasets.load("birthwt"), family="binomial")
    >>> b = lf.bootstrap(m, seed=1)
    >>> b.confint().loc["smoke"].round(2).tolist()
    [0.04, 1.37]
    >>> lf.marginal_effects(b, "smoke")[["estimate", "conf_low", "conf_high"]].round(2)
       estimate  conf_low  conf_high
    0      0.14      0.01       0.27
    """
    seed = check_resampling("lf.bootstrap", fit, draws, seed, progress)
    check_choice("kind of bootstrap", kind, ["nonparametric", "parametric", None])
    if fit.sample:
        raise NotApplicableError("This fit is bootstrapped already. Bootstrap the original fit.")
    if kind == "parametric" or (kind is None and fit.random):
        check_simulable(fit)
        resampling, errors = _simulate(fit, draws, seed, progress), None
        source = f"{counted(draws, 'refit')} to responses simulated from the model (seed {seed})"
        notes = [*fit.notes, Note(f"Standard errors, intervals and tests come from {source}.")]
    elif fit.random:
        raise NotApplicableError(
            "The rows of a mixed model share their groups' effects, so they are not resampled. "
            f"Leave {mention('bootstrap_kind', python='kind=')} out, to simulate new groups."
        )
    else:
        sampler = CaseSampler.of(fit)
        frequencies = sampler.draw(draws, seed)
        refits = refit_many(fit, "frequency", frequencies, count=draws, progress=progress)
        refits = refits._replace(parameters=refits.parameters + _smoothing_bias(fit, draws, seed))
        resampling = Resampling("nonparametric", seed, refits, np.zeros((draws, 0)))
        errors = f"bootstrap ({counted(draws, 'resample')} of {sampler.description}, seed {seed})"
        # The other notes are about the standard errors that the bootstrap replaces.
        own = list(notes_on(fit.likelihood, fit.coefficients, fit.statistics))
        notes = [each for each in fit.notes if each.category or each in own]
        notes += [_few_units_note(sampler)] * (sampler.size < _FEW_UNITS)
    if len(failures := resampling.refits.failures) > MOST_MISSING * draws:
        raise ConvergenceError(
            f"{len(failures):,} of {counted(draws, 'refit')} failed, which is too many for the "
            f"rest to stand for them. Simplify the model. The first said: {failures[0]}"
        )
    found = Bootstrapped.of(fit, resampling, errors)
    notes += _irregular_notes(found)
    for text, category in notes:
        if category is SamplingWarning:
            warn_caller(text, category)
    return replace(found, notes=tuple(notes))


def _smoothing_bias(fit: Fit, draws: int, seed: int) -> Floats | float:
    """Draw the bias of any smooths, which refits share and so cannot reveal.

    Its variance is what the fit's own covariance adds for it. Without it, a curve's band would be
    too narrow, and its test would find curves in noise.
    """
    if (roughness := fit.statistics.roughness) is None:
        return 0.0
    root, variances = fit.likelihood.covariance_factor(), roughness.bias(fit.parameters).diagonal()
    scores = np.random.default_rng([seed, 2]).normal(size=(draws, len(root)))
    return np.asarray(scores * np.sqrt(fit.statistics.dispersion * variances) @ root @ root.T)


def _simulate(fit: Fit, draws: int, seed: int, progress: bool | None) -> Resampling:
    """Run a parametric bootstrap."""
    single, found = with_single_observations(fit), list[Floats]()

    def keep_components(refitted: Fit) -> None:
        found.append(component_estimates(refitted)["estimate"].to_numpy())

    refits = refit_many(
        single,
        "response",
        draw_responses(single, draws, seed),
        count=draws,
        progress=progress,
        inspect=keep_components if fit.random else None,
    )
    resampling = Resampling(
        "parametric", seed, refits.converted(single.layout, fit.layout), np.zeros((draws, 0))
    )
    if not found:
        return resampling
    components = np.full((draws, len(found[0])), nan)
    components[resampling.succeeded] = found
    return resampling._replace(components=components)


def _few_units_note(sampler: CaseSampler) -> Note:
    return Note(
        f"With only {counted(sampler.size, sampler.noun)} to resample, percentile intervals are "
        "too narrow. The intervals of the original fit allow for a small sample.",
        SamplingWarning,
    )


def _irregular_notes(fit: Bootstrapped) -> Iterator[Note]:
    """Say if the refits are too few, and count those that failed or lack some estimates."""
    resampling, table = fit.uncertainty.resampling, fit.draws
    total, failures = counted(resampling.count, "refit"), resampling.refits.failures
    if resampling.count < _FEW_REFITS:
        yield Note(f"{total} are too few for a 95% interval or a test. Use 1,000 or more.")
    if failures:
        yield Note(
            f"{len(failures):,} of {total} failed, and are left out. The first said: {failures[0]}",
            SamplingWarning,
        )
    names = np.array(fit.coefficients.names)[~fit.coefficients.aliased]
    drawn = table.loc[resampling.succeeded, list(names)]
    for lacking, what, treatment in (
        (np.isinf(drawn), "infinite", "Intervals count such values. A standard error leaves"),
        (drawn.isna(), "aliased or undetermined", "An interval or standard error leaves"),
    ):
        if len(counts := lacking.sum()[lambda each: each > 0]):
            which = listing((f"{name!r} in {count:,}" for name, count in counts.items()), most=5)
            yield Note(
                f"In {lacking.any(axis=1).sum():,} of {total}, an estimate is {what}: {which}. "
                f"{treatment} them out, and is NaN if they are over {MOST_MISSING:.0%}. Merge rare "
                "levels, or drop their terms.",
                SamplingWarning,
            )
    for name in fit.solution.constants():
        if count := np.isinf(table[name]).sum():
            yield Note(f"In {count:,} of {total}, {name} is infinite.")
