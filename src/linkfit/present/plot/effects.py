"""Effect plots: how a fit's predictions change with its variables."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from linkfit.errors import NotApplicableError, OptionError, check_choice, counted, listing
from linkfit.fitting.fit import Fit
from linkfit.inference.effects.variables import parse_variables, term_variables
from linkfit.inference.prediction.view import (
    MEANINGS,
    apply_random,
    names_groups,
    view_with_variables,
)
from linkfit.present.exposure import Exposure
from linkfit.present.labels import Labels
from linkfit.present.plot import figure
from linkfit.present.plot.effects_axes import draw_panels, open_panels
from linkfit.present.plot.effects_data import HeldFit
from linkfit.present.plot.effects_layout import EffectLayout, EffectOptions, choose_variable
from linkfit.present.plot.figure import FigureOrAxes, Fits, Target

_DEFAULT_PANELS = 16

_MOST_COLOURED_GROUPS = 7


def effect(
    fit: Fits,
    variable: str | Mapping[str, Any] | None = None,
    by: str | Mapping[str, Any] | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    scale: str = "response",
    interval: str | None = "confidence",
    level: float = 0.95,
    weights: object = None,
    random: str | None = None,
    points: bool | str = True,
    rug: bool = False,
    panels: bool = False,
    residuals: bool = False,
    tangent: object = None,
    columns: int | None = None,
    names: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> FigureOrAxes:
    """Plot predictions against one variable, with the others at their mean or commonest level.

    Parameters
    ----------
    fit
        A fit, or a list or dict of fits to overlay. The data drawn are those of the first.
    variable
        A column, which may be left out if the model has only one; or ``{name: values}``, for some
        of its levels or the ends of its range.
    by
        A second variable, with a curve at each of its levels or at its 10th, 50th and 90th
        percentiles; or ``{name: values}``, with values as for `linkfit.grid`.
    at
        Where to hold other variables, as in ``{"age": 30}``. With an exposure offset the plot
        shows rates, unless this holds the exposure.
    scale, interval, level, weights
        As for `linkfit.predictions`. With ``interval=None`` there is no band.
    random
        For a mixed model: ``"marginal"`` averages over the random effects, and ``"zero"`` shows a
        typical group. ``"conditional"`` adds a thin line for each group to the marginal curve. The
        default is marginal, or conditional for groups that are named in ``by`` or ``at``. A
        grouping in ``by`` has thin lines, unless it has few levels, or ``panels``.
    points
        ``"data"``, ``"partial"`` for partial residuals, or False. By default they are the data,
        unless the link scale or an offset calls for partial residuals.
    rug
        Whether to mark each row's value along the axis.
    panels
        Whether each value of ``by`` has a panel to itself.
    residuals
        Whether to drop a line from each point to the curve.
    tangent
        A value of the variable at which to draw the curve's slope.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ lwt + smoke + age", lf.datasets.load("birthwt"), "binomial")
    >>> lf.plot.effect(m, "lwt", by="smoke").axes[0].get_ylabel()
    'Probability of low'
    """
    fits = figure.name_fits(figure.with_names(fit, names))
    lined, by = _choose_group_lines(fits.values(), _names(variable, at), by, random, panels=panels)
    options = EffectOptions(
        scale, interval, level, weights, points, rug, panels, residuals, tangent, lined
    )
    held_fits, fit_labels = _hold_variables(fits, at, labels, _names(variable, by), random, options)
    layout = EffectLayout.of(
        held_fits, choose_variable(fit_labels, variable), by, options, fit_labels
    )
    moved = [layout.x.name, *([layout.by.name] if layout.by else [])]
    _refuse_held(at, moved)
    held_fits = _as_rates(held_fits, [*moved, *(at or ())], options)
    layout = replace(layout, held_fits=held_fits)
    grid = open_panels(ax, layout.panels, columns)
    beyond = draw_panels(grid, layout.panels, layout)
    sentences = layout.sentences(layout.panels)
    return grid.close(
        figure.describe_held(list(held_fits.values()), fit_labels, moved),
        *sentences,
        beyond,
        legend=layout.legend,
    )


def effects(
    fit: Fits,
    variables: str | Sequence[str] | Mapping[str, Any] | None = None,
    by: str | Mapping[str, Any] | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    scale: str = "response",
    interval: str | None = "confidence",
    level: float = 0.95,
    weights: Any = None,
    random: str | None = None,
    points: bool | str = True,
    rug: bool = False,
    columns: int | None = None,
    names: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> FigureOrAxes:
    """Draw an `effect` plot of each variable, on a shared y axis; by default, of the first 16.

    The variable ``by`` has a curve for each of its values in every panel, and no panel of its own.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.lm("bwt ~ lwt + smoke + factor(race)", lf.datasets.load("birthwt"))
    >>> [panel.get_xlabel() for panel in lf.plot.effects(m).axes]
    ['lwt', 'smoke', 'race']
    """
    fits = figure.name_fits(figure.with_names(fit, names))
    lined, by = _choose_group_lines(fits.values(), _names(variables, at), by, random)
    options = EffectOptions(scale, interval, level, weights, points, rug, lined=lined)
    varied = _names(variables, by)
    held_fits, fit_labels = _hold_variables(fits, at, labels, varied, random, options)
    all_names = list(
        dict.fromkeys(n for each in held_fits.values() for n in term_variables(each.fit.design))
    )
    design = next(iter(held_fits.values())).design
    groups = [] if by is None else list(parse_variables(design, by))
    _refuse_held(at, groups)
    all_names = [name for name in all_names if name not in groups]
    wanted = (
        dict.fromkeys(all_names[:_DEFAULT_PANELS])
        if variables is None
        else parse_variables(design, variables)
    )
    if not wanted:
        raise NotApplicableError(
            "The model has no variables to show, so there are no effects to plot."
        )
    held_fits = _as_rates(held_fits, [*wanted, *groups, *(at or ())], options)
    layouts = [
        EffectLayout.of(held_fits, {name: values}, by, options, fit_labels)
        for name, values in wanted.items()
    ]
    panels = [panel for layout in layouts for panel in layout.panels]
    grid = open_panels(ax, panels, columns)
    beyond = draw_panels(grid, panels, layouts[0])

    curved = [layout for layout in layouts if layout.x.number is not None]
    moved, start = (
        (list(wanted), "Held at")
        if len(wanted) == 1
        else ([], "Variables not on the axis are held at")
    )
    omitted = len(all_names) - len(wanted) if variables is None else 0
    lead = (curved or layouts)[0]
    return grid.close(
        figure.describe_held(list(held_fits.values()), fit_labels, moved + groups, start),
        *lead.sentences(panels),
        beyond,
        f"Not shown: {counted(omitted, 'more variable')}." * bool(omitted),
        legend=lead.legend,
    )


def _names(*options: object) -> list[str]:
    """The names of variables in some options, each of which has one name or several."""
    listed = (each if isinstance(each, Mapping | list | tuple) else [each] for each in options)
    return [name for names in listed for name in names if isinstance(name, str)]


def _choose_group_lines(
    fits: Collection[Fit],
    named: Sequence[str],
    by: Any,
    random: str | None,
    *,
    panels: bool = False,
) -> tuple[str | None, Any]:
    """The grouping whose levels get a thin line each, if any does, and what is left of ``by``.

    That is the grouping in ``by``, if its levels are too many for colours. Or if a conditional plot
    has no group among its ``named`` variables, it is the first that has a slope in one of those.
    """
    groupings = [(fit, each) for fit in fits for each in fit.design.groupings]
    if isinstance(by, str) and not any(by in fit.design.variables for fit in fits):
        exact = [each for _, each in groupings if each.name == by]
        within = [each for fit, each in groupings if by in each.data_columns(fit.design.inputs)]
        for each in (exact or within)[:1]:
            if len(each.keys) > 1 or (each.size > _MOST_COLOURED_GROUPS and not panels):
                return each.name, None
    has_group = any(names_groups(fit, [*named, *_names(by)]) for fit in fits)
    if random != "conditional" or not groupings or has_group:
        return None, by
    sloped = (
        each
        for _, each in groupings
        for term in each.terms
        if any(set(named) & set(own.variables) for own in term.matrix.terms)
    )
    return next(sloped, groupings[0][1]).name, by


def _hold_variables(
    named: Mapping[str, Fit],
    at: Mapping[str, Any] | None,
    labels: Mapping[str, str] | None,
    varied: Sequence[str],
    random: str | None,
    options: EffectOptions,
) -> tuple[dict[str, HeldFit], Labels]:
    """Hold each fit's variables at ``at``, and collect the labels of the first fit."""
    first = next(iter(named.values()))
    check_choice("random", random, [None, *MEANINGS])
    if not any(fit.random for fit in named.values()):
        apply_random(first, random)  # which refuses it
    if options.lined and random == "conditional":  # the thin lines are, and the main one is not
        random = None
    responses = {fit.design.response.label for fit in named.values()}
    if len(responses) > 1 and all(not fit.family.kind.has_trials for fit in named.values()):
        raise OptionError(
            f"These models predict {listing(map(repr, sorted(responses)))}, which cannot share an "
            "axis. Plot each by itself."
        )
    own = {k: view_with_variables(fit, _names(at)).design.variables for k, fit in named.items()}
    known = {name for variables in own.values() for name in variables}

    def applicable(variables: Mapping[str, object]) -> Any:
        """The values in ``at``, less those of variables that only the other fits have."""
        if not isinstance(at, Mapping):
            return at
        return {name: value for name, value in at.items() if name in variables or name not in known}

    held_fits = {
        name: HeldFit.of(
            fit, applicable(own[name]), varied, random if fit.random else None, options.scale
        )
        for name, fit in named.items()
    }
    return held_fits, Labels.of(first, labels)


def _as_rates(
    held_fits: dict[str, HeldFit], chosen: Collection[str], options: EffectOptions
) -> dict[str, HeldFit]:
    """Hold the fits at one unit of exposure, if they share one that the user has not ``chosen``.

    A prediction interval is for a count, so it keeps the exposure at its mean.
    """
    if options.scale != "response" or options.interval == "prediction":
        return held_fits
    exposures = [each for held in held_fits.values() if (each := Exposure.of(held.fit))]
    is_shared = len(exposures) == len(held_fits) and len({each.keys for each in exposures}) == 1
    if not is_shared or set(exposures[0].columns) & set(chosen):
        return held_fits
    return {name: each.as_rates(exposures[0]) for name, each in held_fits.items()}


def _refuse_held(at: Mapping[str, Any] | None, moved: Sequence[str]) -> None:
    """Raise if ``at`` holds a variable that the plot varies."""
    for name in moved:
        if name in (at or {}):
            raise OptionError(
                f"{name!r} varies in this plot, so at= cannot hold it fixed. Remove it from at=."
            )
