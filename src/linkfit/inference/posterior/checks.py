"""Prior and posterior predictive distributions, and predictive checks."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from linkfit import formatting
from linkfit.arrays import Floats
from linkfit.display import Displayed, TextTable, number
from linkfit.errors import NotApplicableError, OptionError, check_whole, counted, listing
from linkfit.fitting.bayes.fit import draw_from_prior
from linkfit.fitting.bayes.sample import SamplerSettings
from linkfit.fitting.fit import Fit, PredictionRows
from linkfit.fitting.uncertainty import critical_value
from linkfit.inference.plottable import Plottable
from linkfit.inference.posterior.draws import posterior_of
from linkfit.inference.prediction.distribution import (
    MOST_SETS,
    ResponseDistributions,
    make_generator,
)
from linkfit.inference.prediction.rows import RowColumns, gather_rows
from linkfit.inference.prediction.simulate import simulate
from linkfit.inference.prediction.view import apply_random

Statistic = Callable[[Floats], float]

_EXTREME_TAIL = 0.005  # a tail probability below this marks a problem
_KEPT_REPLICATES = 50
_KEPT_ROWS = 20_000


_PRIOR_DRAWS = 4000


@dataclass(frozen=True, repr=False, eq=False)
class PredictiveCheck(Displayed, Plottable):
    """Statistics of the observed response, compared with those of simulated replicates."""

    table: pd.DataFrame
    """``statistic, observed``; the replicates' mean and central interval, as ``estimate, conf_low,
    conf_high``; and ``p_value``, the share of them that are larger, with half of any ties."""

    statistics: pd.DataFrame
    """A row for each replicate, and a column for each statistic."""

    observed: pd.Series
    """The responses as numbers, proportions or class codes; past 20,000, a sample of them."""

    replicates: pd.DataFrame
    """The first 50 replicates of those same rows."""

    classes: tuple[str, ...] | None
    """What the codes stand for, if the response is a class."""

    discrete: bool
    """Whether the responses are counts or classes."""

    source: str
    """``"posterior"`` or ``"prior"``."""

    level: float

    fitted: tuple[str, ...] = ()
    """The statistics that a parameter fits directly, so that agreement is no evidence."""

    @property
    def tested(self) -> list[str]:
        """The statistics that are not in `fitted`, and so can reveal a wrong model."""
        return [name for name in self.table["statistic"] if name not in self.fitted]

    @property
    def problems(self) -> list[str]:
        """The statistics whose observed values are in the extreme tails of the replicates."""
        p = self.table["p_value"]
        return self.table["statistic"][np.minimum(p, 1 - p) < _EXTREME_TAIL].tolist()

    def blocks(self) -> Iterator[str | TextTable]:
        count = counted(len(self.statistics), "replicate")
        yield f"{self.source.capitalize()} predictive check of {self.observed.name}, on {count}"
        rows = [
            [name, number(observed), number(mean), f"{number(low)} to {number(high)}", f"{p:.3f}"]
            for name, observed, mean, low, high, p in self.table.itertuples(index=False)
        ]
        interval = f"{formatting.level(self.level)} interval"
        yield TextTable(["", "Observed", "Replicated mean", interval, "Share larger"], rows)
        if self.problems:
            yield f"The model does not reproduce {listing(map(repr, self.problems))}."
        elif self.fitted:
            yield (
                f"The model reproduces these statistics. It matches "
                f"{listing(map(repr, self.fitted))} by construction, so that is no evidence of a "
                "good fit."
            )
        else:
            yield "The model reproduces these statistics."


def predictive_check(
    fit: Fit,
    statistics: Mapping[str, Statistic] | None = None,
    *,
    prior: bool = False,
    draws: int = 500,
    seed: int | None = None,
    level: float = 0.95,
) -> PredictiveCheck:
    """Run a posterior predictive check: compare statistics of the response with simulated ones.

    Parameters
    ----------
    statistics
        Functions of an array of responses, by name. The default is the share of each class or,
        for numbers, the mean, the SD, the extremes and the share of zeros.
    prior
        Whether to draw from the prior instead.
    draws
        How many replicates to draw. Only one is held at a time.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.bayes_glm("art ~ ment", lf.datasets.load("bioChemists"), "poisson", seed=1)
    >>> lf.predictive_check(m, {"zeros": lambda y: (y == 0).mean()}, seed=1).problems
    ['zeros']
    """
    posterior_of(fit, "A predictive check")
    critical_value(level)
    check_whole("draws", draws, most=MOST_SETS)
    instead = "Use lf.check on a fit by lf.glm, or check a fit to a sample of the rows."
    fit.model.data.require_memory("A predictive check", instead)
    random, responses = make_generator(seed), ResponseDistributions.fitted(fit).repeated(fit)
    observed, known = _observed_response(fit).iloc[responses.origins], responses.known
    single = not (responses.precision > 1).any() or fit.family.kind.is_categorical
    classes = fit.family.classes(fit.design.response) if single else None
    y = observed.to_numpy()[known]
    functions = (
        _default_statistics(y, classes, fit)
        if statistics is None
        else _check_statistics(statistics)
    )
    kept = np.sort(random.permutation(len(y))[:_KEPT_ROWS])
    simulated, replicates = [], {}
    with np.errstate(all="ignore"):
        source = _with_prior_draws(fit, random) if prior else fit
        view = apply_random(source, default="conditional", scale="link", errors=None)
        drawn = responses.drawn(view, None, draws, random)
        for place, each in enumerate(drawn, 1):
            new = each.law().draw(random).astype(float)
            simulated.append([float(function(new)) for function in functions.values()])
            if place <= _KEPT_REPLICATES:
                replicates[f"sim_{place}"] = new[kept]
        actual, values = np.array([float(f(y)) for f in functions.values()]), np.array(simulated)
        low, high = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0)
    tied = np.isclose(values, actual, rtol=1e-12, atol=0)
    table = pd.DataFrame({"statistic": list(functions), "observed": actual})
    table = table.assign(estimate=values.mean(axis=0), conf_low=low, conf_high=high)
    shown = observed[known].iloc[kept].rename(fit.design.response.label)
    from_prior = prior or not fit.can("training")
    return PredictiveCheck(
        table.assign(p_value=np.where(tied, 0.5, values > actual).mean(axis=0)),
        pd.DataFrame(values, columns=list(functions)),
        shown,
        pd.DataFrame(replicates, index=shown.index),
        classes,
        bool(classes) or fit.family.kind.is_count,
        "prior" if from_prior else "posterior",
        level,
        _directly_fitted(fit, list(functions)) if statistics is None and not from_prior else (),
    )


def posterior_predictive(
    fit: Fit,
    newdata: object = None,
    *,
    draws: int = 500,
    seed: int | None = None,
    trials: object = None,
    weights: object = None,
    random: str | None = None,
) -> pd.DataFrame:
    """Simulate from the posterior predictive distribution, with a column for each draw.

    This is `simulate` for a posterior, and takes its ``trials`` and ``weights`` for new rows. But
    ``random`` is by default ``"conditional"``: a known group has its own effects in each draw.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.bayes_glm("breaks ~ tension", lf.datasets.load("warpbreaks"), "poisson", seed=1)
    >>> new = lf.posterior_predictive(m, {"tension": ["L", "H"]}, draws=2000, seed=1)
    >>> new.shape, (new > 29).mean(axis=1).round(1).tolist()
    ((2, 2000), [0.9, 0.1])
    """
    posterior_of(fit, "lf.posterior_predictive")
    random = random or ("conditional" if fit.random and fit.random.has_levels else None)
    return pd.DataFrame(
        simulate(
            fit, newdata, draws=draws, seed=seed, trials=trials, weights=weights, random=random
        )
    )


def prior_predictive(
    fit: Fit,
    newdata: object = None,
    *,
    draws: int = 500,
    seed: int | None = None,
    trials: object = None,
    weights: object = None,
    random: str | None = None,
) -> pd.DataFrame:
    """Simulate from the prior predictive distribution, laid out as by `posterior_predictive`.

    To see them before any sampling, fit with ``method="prior"``.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.bayes_glm("bwt ~ age", lf.datasets.load("birthwt"), method="prior", seed=1)
    >>> lf.prior_predictive(m, draws=100, seed=1).shape
    (189, 100)
    """
    posterior_of(fit, "lf.prior_predictive")
    prior = _with_prior_draws(fit, make_generator(seed))
    return posterior_predictive(
        prior, newdata, draws=draws, seed=seed, trials=trials, weights=weights, random=random
    )


def _with_prior_draws(fit: Fit, random: np.random.Generator) -> Fit:
    """Copy a fit, with draws from its prior in place of its posterior."""
    settings = SamplerSettings(_PRIOR_DRAWS, 1, int(random.spawn(1)[0].integers(2**63)))
    return replace(fit, **draw_from_prior(fit.solution, posterior_of(fit)[1].prior, settings))


def _directly_fitted(fit: Fit, names: list[str]) -> tuple[str, ...]:
    """The default statistics that an intercept or a linear model's sigma fits directly."""
    parts = fit.design.parts
    if not parts["mean"].intercept:
        return ()
    if "mean" not in names:  # the shares of classes
        return tuple(names)
    zeros = fit.family.models_zeros and parts[fit.family.predictors[-1].part or "mean"].intercept
    matched = {"mean": True, "sd": fit.family.has_constant_variance, "share of zeros": zeros}
    return tuple(name for name in names if matched.get(name))


def _observed_response(fit: Fit) -> pd.Series:
    """The observed response. Censored times are refused."""

    def column(rows: PredictionRows) -> RowColumns:
        outcome = rows.batch.outcome
        if outcome.event is not None and outcome.weigh(1 - outcome.event).any():
            raise NotApplicableError(
                "Replicated times are never censored, so they cannot be compared with censored "
                "times. Use lf.loo, or quantile residuals."
            )
        return {"y": outcome.y}

    return gather_rows(fit, None, column)["y"]


def _check_statistics(statistics: object) -> Mapping[str, Statistic]:
    """Check that ``statistics=`` maps names to functions."""
    if not (
        isinstance(statistics, Mapping) and statistics and all(map(callable, statistics.values()))
    ):
        raise OptionError(
            "statistics must map names to functions of an array, as {'median': np.median} does."
        )
    return {str(name): function for name, function in statistics.items()}


def _default_statistics(
    y: Floats, classes: tuple[str, ...] | None, fit: Fit
) -> Mapping[str, Statistic]:
    """The default statistics for this kind of response."""
    if classes:
        codes = range(len(classes) == 2, len(classes))
        return {f"share of {classes[code]}": partial(_share, code) for code in codes}
    statistics: dict[str, Statistic] = {"mean": np.mean, "sd": np.std, "min": np.min, "max": np.max}
    if fit.family.kind.is_count or (y.min() == 0 and not fit.family.has_constant_variance):
        del statistics["min"]
        statistics["share of zeros"] = partial(_share, 0)
    return statistics


def _share(value: float, y: Floats) -> float:
    return float(np.mean(y == value))
