"""Cross-validate any fit, by repeating its call without each fold."""

import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from math import isinf, isnan
from typing import Any, cast

import numpy as np

from linkfit.arrays import Booleans, Floats, Integers
from linkfit.data.columns import Column
from linkfit.data.source import Source
from linkfit.data.table import TableChunk
from linkfit.design.design import Design
from linkfit.design.groups import Grouping
from linkfit.errors import (
    LinkfitError,
    LinkfitWarning,
    NotApplicableError,
    OptionError,
    counted,
    listing,
    warn_caller,
)
from linkfit.families.pseudo import PseudoPoisson
from linkfit.fitting.fit import PredictionRows, check_fits
from linkfit.fitting.folds import FoldOptions, Folds, Split, fold_failure, held_out_deviance
from linkfit.fitting.model import any_weights
from linkfit.formula.values import recode
from linkfit.inference.covariance.survey_design import SamplingStage
from linkfit.inference.metrics.evaluation import EvaluationSet
from linkfit.inference.metrics.held_out import CrossValidation, FoldScore
from linkfit.inference.prediction.view import apply_random
from linkfit.result import Result

_FREQUENCY, _WEIGHTS = "(frequency)", "(weights)"
_NOT_IN_FOLDS = "vcov", "cluster", "survey", "test", "subset"  # a fold's frequencies imply the last


def cross_validate(
    fit: Result,
    folds: int | str | None = None,
    *,
    groups: str | Sequence[str] | None = None,
    seed: int | None = None,
) -> CrossValidation:
    """Cross-validate a fit, giving its held-out deviance and, for two classes, its AUC.

    The model is fitted again without each fold, and judged on that fold. All that it learned from
    the data is learned again: knots, smoothness, default priors, and a cross-validated alpha.

    Parameters
    ----------
    folds
        Their number, or the name of a column that gives each row's fold. The default is 10.
        Folds are stratified by a class response, and otherwise by whether it is 0.
    groups
        A column, or several, whose rows must stay in one fold, such as a patient's visits. The
        default is the fit's clusters or sampling units, or a mixed model's first grouping (or one
        that contains it). A held-out row is averaged over the random effects of each group that
        the other folds lack, and is conditional on the rest.
    seed
        Decides the folds; 0 by default. With one seed, fits to the same rows get the same folds.
        For a fit whose alpha was cross-validated, all three defaults are those of its penalty.

    Returns
    -------
    CrossValidation
        With ``deviance``, ``auc``, their standard errors ``deviance_se`` and ``auc_se``, and a
        table of the ``folds``.

    Warns
    -----
    LinkfitWarning
        If some rows cannot be scored, as when all the rows of a level fall in one fold.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ lwt + smoke + ht", lf.datasets.load("birthwt"), family="binomial")
    >>> found = lf.cross_validate(m, folds=5)
    >>> round(found.deviance, 2), round(found.auc, 2)
    (1.17, 0.67)
    """
    check_fits("lf.cross_validate", [fit])
    fit.require("training", "Cross-validation")
    fit.require_predictions()
    split = Folds.of(fit.model, _choose_splitting(fit, folds, groups, seed))
    fold_data, options = _FoldData.of(split), _point_estimates_only(fit)
    binary = len(EvaluationSet.of(fit, None).classes or ()) == 2
    scores, warning_counts = {}, Counter[str]()
    sizes = np.array([each.size for each in fit.design.groupings], dtype=int)
    held_levels = 0 * sizes
    for fold, label in enumerate(split.labels):
        try:
            with warnings.catch_warnings(), any_weights():
                warnings.simplefilter("ignore", LinkfitWarning)
                training = fold_data.data(fold, held_out=False)
                trained = fit.call.repeat(
                    fit.formula, data=training, frequency=_FREQUENCY, **options
                )
            view = apply_random(trained, default="conditional", errors=None)
            scores[label] = FoldScore.of(view, fold_data.data(fold, held_out=True), binary=binary)
        except LinkfitError as error:
            raise fold_failure(error, split, fold) from error
        held_levels += sizes - np.array([each.size for each in trained.design.groupings], dtype=int)
        warning_counts.update({note.category.__name__ for note in trained.notes if note.category})

    totals = fit.model.totals
    unscored = round(totals.observations - sum(each.observations for each in scores.values()))
    notes = list(_notes(list(scores.values()), warning_counts, binary=binary))
    if unscored:
        notes.insert(0, _unscored_message(fold_data, unscored))
        if unscored == round(totals.observations):
            raise NotApplicableError(
                f"{notes[0]} Take it out of the formula, or choose other folds."
            )
        warn_caller(notes[0], LinkfitWarning)
    comparable = fit.family.has_comparable_deviances
    if fit.random:
        notes.append(_random_effects_note(fit.design, held_levels == sizes))
    if fit.random and (held_levels == sizes).all():
        own = apply_random(fit, "marginal").fitted_rows().sum(_loss)
    else:
        own = fit.statistics.deviance if comparable else fit.fitted_rows().sum(_loss)
    fitted = own / totals.weight
    return CrossValidation(split.description, scores, fitted, unscored, tuple(notes))


def _loss(rows: PredictionRows) -> float:
    """The total, over fitted rows, of the loss by which held-out rows are scored."""
    outcome = rows.batch.outcome
    return float(outcome.weigh(held_out_deviance(rows.fit.family, outcome, rows.eta())).sum())


def _choose_splitting(fit: Result, folds: Any, groups: Any, seed: Any) -> FoldOptions:
    """Decide how to split the rows: as asked, with defaults from the fit's penalty or clusters."""
    call = fit.call.options
    usual = call["penalty"].splitting if call.get("penalty") else FoldOptions()
    if fit.random and groups is None and not isinstance(folds, str):
        grouping = _outer_grouping(fit)
        groups = tuple(grouping.data_columns(fit.design.inputs))
        folds = min(FoldOptions.folds, grouping.size) if folds is None else folds
    if folds is None:
        folds = usual.folds if groups is None or isinstance(usual.folds, int) else FoldOptions.folds
    if groups is None and not isinstance(folds, str):
        survey, clusters = call.get("survey"), fit.design.inputs.required
        if len(clusters) > 1:
            raise OptionError(
                f"The folds cannot keep the clusters of both {listing(clusters[:2])} together. Set "
                "groups= to the one that will have new values when the model is used."
            )
        units = SamplingStage.all_of(survey)[0].unit_columns if survey else ()
        groups = usual.groups or units or clusters or None
    return FoldOptions(folds, groups, usual.seed if seed is None else seed)


def _outer_grouping(fit: Result) -> Grouping:
    """The first grouping, or else the coarsest of those that contain it."""
    groupings = fit.design.groupings
    if len(groupings) == 1:
        return groupings[0]
    codes = np.hstack(list(fit.model.rows.each(lambda rows: [g.codes for g in rows.groups])))
    outer = (
        grouping
        for grouping, own in zip(groupings, codes, strict=True)
        if len(np.unique(codes[0] * grouping.size + own)) == groupings[0].size
    )
    return min(outer, key=lambda grouping: grouping.size)


def _random_effects_note(design: Design, is_held_out: Booleans) -> str:
    """Say how the predictions treat each grouping, given those whose levels are held out whole."""
    names = [grouping.name for grouping in design.groupings]
    new, known = (listing(compress(names, which)) for which in (is_held_out, ~is_held_out))
    if not known:
        return f"Both deviances are marginal: averaged over the random effects of {new}."
    averaged = f"averaged over the random effects of {new}, and " * bool(new)
    return (
        f"Held-out predictions are {averaged}conditional on each {known} that the other folds "
        "have. The fitted rows are conditional on all their groups."
    )


def _point_estimates_only(fit: Result) -> dict[str, Any]:
    """The options that leave out the fit's standard errors, but keep a survey's weights."""
    call = fit.call.options
    options: dict[str, Any] = {k: None for k in _NOT_IN_FOLDS if k in call}
    if isinstance(fit.family, PseudoPoisson):  # which only robust errors would choose
        options |= {"family": fit.family, "link": None}
    if fit.working:  # its estimates depend on the clusters
        options |= {"cluster": call["cluster"], "test": "z"}
    if "weights" in fit.design.inputs.extras:
        options["weights"] = _WEIGHTS
    return options


@dataclass(frozen=True)
class _FoldData:
    """The training and held-out data of each fold.

    A fit has no prediction for a level that it has not seen. So a level whose rows all lie in one
    fold stays among the training rows, unscored, and every fold has the same columns.
    """

    folds: Folds
    confined: Mapping[str, Booleans]
    """For each factor, which levels lie in only one fold."""

    @staticmethod
    def of(folds: Folds) -> "_FoldData":
        design, present = folds.model.design, dict[str, Integers]()
        for fold in range(folds.count if _factors(design) else 0):
            found = folds.split(fold).reduce(partial(_held_out_levels, design), _merge_levels)
            present = {key: own.astype(int) + present.get(key, 0) for key, own in found.items()}
        confined = {key: own == 1 for key, own in present.items() if (own == 1).any()}
        if (response := design.inputs.response) in confined:
            classes = compress(design.response.levels or (), confined[response])
            raise NotApplicableError(
                f"The rows where {design.response.label!r} is {listing(map(repr, classes))} all "
                "fall in one fold, so the other folds cannot learn to predict them. Merge that "
                "class with another, or leave its rows out."
            )
        return _FoldData(folds, confined)

    def data(self, fold: int, *, held_out: bool) -> Source[TableChunk]:
        """The whole table, with each row's frequency in the training or the held-out set."""
        design, confined = self.folds.model.design, self.confined

        def side(split: Split) -> TableChunk:
            table, rows, inside, outside = split
            for key, codes in _codes(design, split) if confined else ():
                if key in confined:
                    stays = inside * confined[key][codes]
                    inside, outside = inside - stays, outside + stays
            columns = {_FREQUENCY: inside if held_out else outside}
            if "weights" in rows.extras:
                columns[_WEIGHTS] = rows.extras["weights"]
            places = rows.places - table.start
            return table.with_columns({k: _expand(v, places, table) for k, v in columns.items()})

        data = self.folds.split(fold).map(side)
        return data.held() if data.in_memory else data


def _factors(design: Design) -> dict[str, tuple[str, ...]]:
    """The levels of each factor, including a class response."""
    parts = *design.parts.values(), *(t.matrix for each in design.groupings for t in each.terms)
    found = {key: each.levels or () for part in parts for key, each in part.factors.items()}
    if design.response.levels and design.inputs.response:
        found[design.inputs.response] = design.response.levels
    return found


def _codes(design: Design, split: Split) -> Iterator[tuple[str, Integers]]:
    """Yield each factor's name and its level codes in the rows used."""
    values = design.inputs.frame(split.table.take(split.rows.places - split.table.start)).values
    for key, levels in _factors(design).items():
        yield key, recode(cast(Column, values[key]), levels)


def _held_out_levels(design: Design, split: Split) -> dict[str, Booleans]:
    """Which levels of each factor occur in the held-out fold."""
    levels = _factors(design)
    return {
        key: np.bincount(codes, split.inside, len(levels[key])) > 0
        for key, codes in _codes(design, split)
    }


def _merge_levels(left: dict[str, Booleans], right: dict[str, Booleans]) -> dict[str, Booleans]:
    """Merge two results of `_held_out_levels`."""
    return {key: own | right[key] for key, own in left.items()}


def _expand(values: Floats, places: Integers, table: TableChunk) -> Floats:
    """Expand values of the rows used to the whole table, with 0 for the other rows."""
    column = np.zeros(table.rows)
    column[places] = values
    return column


def _unscored_message(fold_data: _FoldData, count: int) -> str:
    """The message for observations that have no held-out prediction."""
    model = fold_data.folds.model
    names = listing(model.design.inputs.expressions[key].label for key in fold_data.confined)
    names = names or listing((each.name for each in model.design.absorbed), conjunction="or")
    cause = f"a level of {names}" if names else "a combination of the predictors"
    return (
        f"{count:,} of {counted(model.totals.observations, 'observation')} cannot be scored, as "
        f"they have {cause} that the other folds do not determine."
    )


def _notes(
    scores: Sequence[FoldScore], warning_counts: Counter[str], *, binary: bool
) -> Iterator[str]:
    """Notes on the folds' warnings, infinite deviances and missing AUCs."""
    for name, count in warning_counts.items():
        yield f"{count} of the {len(scores)} fits gave {'an' if name[0] == 'A' else 'a'} {name}."
    if any(isinf(each.deviance) for each in scores):
        yield (
            "The deviance is infinite because a fold's fit gives a held-out response a probability "
            "of 0 or an invalid mean, as can happen with separation or a bounded link. A penalty, "
            "Firth's method or the family's usual link avoids that."
        )
    if lacking := binary and sum(isnan(each.auc) for each in scores):
        yield f"There is no AUC for {counted(lacking, 'fold')} without both classes."
