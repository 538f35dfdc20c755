"""Resample a fit's independent units: its rows, its clusters, or a survey's units within strata."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from linkfit.arrays import Floats, Integers
from linkfit.data.groups import group_keys
from linkfit.data.table import TableChunk
from linkfit.errors import (
    NotApplicableError,
    check_choice,
    check_whole,
    choose_seed,
    counted,
    listing,
)
from linkfit.fitting.fit import Fit, check_fits
from linkfit.fitting.refit import check_refittable
from linkfit.fitting.statistics import is_binary
from linkfit.inference.covariance.survey import SurveySample
from linkfit.inference.prediction.rows import row_count
from linkfit.messages import encode, mention

_FEWEST_REFITS, MOST_REFITS = 2, 1_000_000
_HELD = 2**18  # frequencies that are drawn at a time


class _Stratum(NamedTuple):
    """Units that are resampled together, each of which may stand for several that are alike."""

    units: Integers

    size: int
    """The number of units, with those that have no row in the model."""

    drawn: int
    """How many of them one resample takes."""

    damping: float = 1.0
    """The share of each weight that is resampled: less than all, in a finite population."""


@dataclass(frozen=True)
class CaseSampler:
    """The source of a nonparametric bootstrap's frequencies."""

    frequency: Floats
    """The fit's own, for every row of the table; 0 where a row is not used."""

    unit: Integers
    """Each row's unit."""

    copies: Floats
    """How many independent units each unit stands for."""

    strata: list[_Stratum]

    noun: str
    """What a unit is called, and then any phrase that follows their number."""

    detail: str = ""

    @staticmethod
    def of(fit: Fit) -> "CaseSampler":
        """Find the units that the fit's own standard errors take to be independent."""
        clusters, rows = fit.design.inputs.required, fit.model.all_rows()
        sample = getattr(fit.errors, "meat_estimator", None)
        if len(clusters) > 1:
            raise NotApplicableError(
                f"Clusters of {listing(clusters)} cross, so the rows fall into no independent sets "
                "to resample. Keep the clustered standard errors, or give one "
                f"{mention('cluster')}."
            )
        frequency = np.zeros(row_count(fit.model.data))
        frequency[rows.places] = fit.family.outcome_of(rows).copies
        used = np.flatnonzero(frequency)
        if fit.statistics.is_survey:
            assert isinstance(sample, SurveySample)
            if sample.replicates or len(sample.stages) > 1:
                raise NotApplicableError(
                    "Only a survey's primary units can be resampled, and not its replicate weights "
                    "or a second stage. Keep the design's own standard errors."
                )
            return _for_survey(fit, sample, frequency, used)
        if clusters:
            unit, copies = _number_units(fit, clusters, used)
            noun, detail = "cluster", f" of {clusters[0]}"
        else:
            unit, copies = np.arange(len(used)), observations(fit)[used]
            noun, detail = "row" if (copies == 1).all() else "observation", ""
        size = round(copies.sum())
        strata = [_Stratum(np.arange(len(copies)), size, size)]
        return CaseSampler(frequency, _spread(unit, used, frequency), copies, strata, noun, detail)

    @property
    def size(self) -> int:
        """The number of units."""
        return sum(each.size for each in self.strata)

    @property
    def description(self) -> str:
        """What is resampled, such as "30 clusters of school"."""
        return counted(self.size, self.noun) + self.detail

    def draw(self, count: int, seed: int) -> Iterator[Floats]:
        """Yield the frequency of every row of the table, in each of ``count`` resamples."""
        generator, block = resampling_generator(seed), max(_HELD // len(self.frequency), 1)
        for start in range(0, count, block):
            factors = np.ones((min(block, count - start), len(self.copies)))
            for units, size, drawn, damping in self.strata:
                copies = self.copies[units]
                shares = np.append(copies, max(size - copies.sum(), 0))
                times = generator.multinomial(drawn, shares / shares.sum(), len(factors))[:, :-1]
                factors[:, units] = 1 - damping + damping * size / drawn * times / copies
            yield from factors.take(self.unit, axis=1) * self.frequency


def check_resampling(tool: str, fit: Fit, draws: int, seed: int | None, progress: object) -> int:
    """Refuse a fit that cannot be refitted to resamples, or bad options. Return the seed to use."""
    check_fits(tool, [fit])
    check_whole("draws", draws, least=_FEWEST_REFITS, most=MOST_REFITS)
    seed = choose_seed(seed)
    check_choice("progress", progress, [True, False, None])
    check_refittable(fit, tool)
    if fit.solution.separation:
        reasons = " ".join(encode(note.text) for note in fit.notes if note.category)
        raise NotApplicableError(
            f"{tool} needs finite estimates, since every resample would repeat an infinite one. "
            + reasons
        )
    return seed


def resampling_generator(seed: int) -> np.random.Generator:
    """A stream that differs from NumPy's for the same seed, which may have made the data."""
    return np.random.default_rng([seed, 1])


def weights_count_cases(fit: Fit) -> bool:
    """Whether each row has one outcome, and its weight is the number of cases that had it."""
    family, design = fit.family, fit.design
    if not (family.weighs_cases and "weights" in design.inputs.extras):
        return False
    rows = fit.model.all_rows()
    single = family.kind.is_categorical or (design.response.width == 1 and is_binary(fit.model))
    is_sampled = fit.statistics.is_survey
    return single and not is_sampled and not (rows.extras["weights"] % 1).any()


def observations(fit: Fit) -> Floats:
    """How many observations each row of the table stands for; 0 if it is not used."""
    rows, counts = fit.model.all_rows(), np.zeros(row_count(fit.model.data))
    outcome = fit.family.outcome_of(rows)
    counts[rows.places] = outcome.weigh(1.0) if weights_count_cases(fit) else outcome.copies
    return counts


def _for_survey(fit: Fit, sample: SurveySample, frequency: Floats, used: Integers) -> CaseSampler:
    """Rao and Wu's rescaling bootstrap, which draws one unit fewer than each stratum has."""
    if names := sample.unit_columns:
        unit, copies = _number_units(fit, names, used)
    else:
        unit, copies = np.arange(len(used)), frequency[used]
    labels = list((stage := sample.stages[0]).sizes)

    def places(table: TableChunk) -> Floats:
        return stage.per_row(table, {label: place for place, label in enumerate(labels)})

    stratum = np.zeros(len(copies), dtype=np.intp)
    stratum[unit] = np.concatenate(list(fit.model.data.each(places)))[used]
    strata = [
        _Stratum(np.flatnonzero(stratum == place), size, size - 1, (1 - fraction) ** 0.5)
        for place, label in enumerate(labels)
        if (size := round(stage.sizes[label])) > 1 and (fraction := stage.fractions[label]) < 1
    ]
    detail = f" within {len(strata):,} strata" * (len(strata) > 1) + ", rescaled as by Rao and Wu"
    unit = _spread(unit, used, frequency)
    return CaseSampler(frequency, unit, copies, strata, "sampling unit", detail)


def _number_units(fit: Fit, names: tuple[str, ...], used: Integers) -> tuple[Integers, Floats]:
    """Number the units that some columns make of the rows used. Each stands only for itself."""
    keys = np.concatenate(list(fit.model.data.each(lambda table: group_keys(table, names))))
    distinct, unit = np.unique(keys[used], return_inverse=True)
    return unit, np.ones(len(distinct))


def _spread(unit: Integers, used: Integers, frequency: Floats) -> Integers:
    """Give every row of the table a unit. That of an unused row does not matter."""
    every = np.zeros(len(frequency), dtype=np.intp)
    every[used] = unit
    return every
