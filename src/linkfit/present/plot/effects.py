"""Effect plots and decision boundaries: how a fit's predictions change with its variables."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from linkfit import formatting
from linkfit.errors import NotApplicableError, OptionError, check_choice, counted, listing
from linkfit.fitting.fit import Fit, check_fits
from linkfit.fitting.uncertainty import critical_value
from linkfit.inference.effects.boundary import boundary_classes
from linkfit.inference.effects.variables import VariableUsage, parse_variables, term_variables
from linkfit.inference.prediction.view import MEANINGS, apply_random, view_with_variables
from linkfit.present.exposure import Exposure
from linkfit.present.labels import Labels
from linkfit.present.mixed import describe_treatment, grouping_columns, names_groups
from linkfit.present.plot import figure, style
from linkfit.present.plot.effects_axes import draw_panels, open_panels
from linkfit.present.plot.effects_data import (
    DecisionRegions,
    HeldFit,
    VariableGrid,
    decision_regions,
    find_boundaries,
    observed_classes,
)
from linkfit.present.plot.figure import FigureOrAxes, Fits, Legend, PanelGrid, Target
from linkfit.present.plot.panels import EffectLayout, EffectOptions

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
        held_fits, _choose_variable(fit_labels, variable), by, options, fit_labels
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


def decision_boundary(
    fit: Fit,
    x: str | None = None,
    y: str | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    threshold: float = 0.5,
    level: float = 0.95,
    points: bool = True,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> FigureOrAxes:
    """Plot the decision boundary and its uncertainty, along one numeric variable or over two.

    Along one, the boundary and its interval are those of `linkfit.decision_boundary`. Over two,
    the band is where the interval for the most probable class's lead over the next includes 0.

    Parameters
    ----------
    x, y
        The variables. They may be left out if the model has only one or two.
    at
        Where to hold other variables; by default, at their mean or commonest level.
    threshold
        For two classes, the probability of the second at which it is predicted.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.lda("species ~ sepal_length + sepal_width", lf.datasets.load("iris"))
    >>> lf.plot.decision_boundary(m).axes[0].get_ylabel()
    'sepal_width'
    """
    check_fits("This plot", [fit])
    critical_value(level)
    classes, fit_labels = boundary_classes(fit, threshold), Labels.of(fit, labels)
    if threshold != 0.5 and len(classes) > 2:
        raise OptionError(
            "With more than two classes the most probable is predicted, so leave threshold= out."
        )
    if x is None and y is None and len(names := term_variables(fit.design)) == 2:
        x, y = names
    held_fit = HeldFit.of(fit, at)
    x_grid = _continuous_grid(held_fit, _choose_variable(fit_labels, x))
    if y is None:
        options = EffectOptions(level=level, points=points)
        return _plot_boundary_1d(
            EffectLayout({"": held_fit}, x_grid, None, options, fit_labels), threshold, ax
        )
    if y == x_grid.name:
        raise OptionError(f"x and y are both {y!r}. Name two variables, or leave y out.")
    return _plot_boundary_2d(
        held_fit, x_grid, _continuous_grid(held_fit, y), fit_labels, threshold, level, points, ax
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
        within = [each for fit, each in groupings if by in grouping_columns(fit, each)]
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


def _choose_variable(labels: Labels, variable: object) -> object:
    """The variable that was named, or else the model's only one."""
    if variable is not None:
        return variable
    if len(names := term_variables(labels.fit.design)) != 1:
        raise OptionError(
            "Name the variable to plot. The model's variables are "
            f"{listing(map(repr, names)) or 'none'}."
        )
    return names[0]


def _refuse_held(at: Mapping[str, Any] | None, moved: Sequence[str]) -> None:
    """Raise if ``at`` holds a variable that the plot varies."""
    for name in moved:
        if name in (at or {}):
            raise OptionError(
                f"{name!r} varies in this plot, so at= cannot hold it fixed. Remove it from at=."
            )


def _continuous_grid(held_fit: HeldFit, name: object) -> VariableGrid:
    """Make a grid over a variable's range, which must be continuous."""
    fit = held_fit.fit
    axis = VariableGrid.across(
        VariableUsage.of(held_fit.design, name), held_fit.population, 60 if fit.sample else 160
    )
    if axis.number is None or np.ptp(axis.places) == 0:
        raise NotApplicableError(
            f"{name!r} does not vary continuously, so no value of it is a boundary. "
            f"Hold it fixed with at={{{name!r}: ...}}, or use lf.plot.effect."
        )
    return axis


def _plot_boundary_1d(layout: EffectLayout, threshold: float, target: Target) -> FigureOrAxes:
    """Draw an effect plot, with a line at each boundary and a band for its interval."""
    held_fit, x, level = layout.held_fits[""], layout.x, layout.options.level
    boundaries, panels = find_boundaries(held_fit, x, threshold, level), layout.panels
    grid = PanelGrid.open(target)
    draw_panels(grid, panels, layout)
    axes = grid.axes[0]
    if len(panels[0].series) == 1:
        style.draw_reference_line(axes, y=threshold)
    texts = []
    for estimate, low, high in boundaries:
        axes.axvline(estimate, color=style.MUTED, linewidth=1.3, gid="boundary")
        if not np.isnan(low):
            ends = np.clip([low, high], *axes.get_xlim())
            axes.axvspan(*ends, color=style.GREY, alpha=0.22, linewidth=0, gid="doubt")
        texts.append(_format_boundary(layout, estimate, low, high))
    axes.set_xlim(x.places[[0, -1]] + np.ptp(x.places) * np.array([-0.03, 0.03]))
    nowhere = "The data do not determine a decision boundary in this range."
    return grid.close(
        f"Boundary at {listing(texts)}." if texts else nowhere,
        "Grey: the boundary's interval." * bool((~np.isnan(boundaries[:, 1])).any()),
        figure.describe_held([held_fit], layout.labels, [x.name]),
        *layout.sentences(panels),
        legend=layout.legend,
    )


def _format_boundary(layout: EffectLayout, estimate: float, low: float, high: float) -> str:
    """Format a boundary and its interval, as numbers or dates."""
    x, has_interval = layout.x, not np.isnan(low)
    if x.values.kind in ("date", "instant"):
        has_interval = bool(np.isfinite([low, high]).all())
        days = x.at(np.array([estimate, low, high] if has_interval else [estimate] * 3)).values
        written = formatting.FormattedEstimate(*figure.format_values(layout.labels, x.name, days))
    else:
        written = formatting.with_interval(estimate, low, high)
    return f"{written.estimate} ({written.interval})" if has_interval else written.estimate


def _plot_boundary_2d(
    held_fit: HeldFit,
    x: VariableGrid,
    y: VariableGrid,
    labels: Labels,
    threshold: float,
    level: float,
    points: bool,
    target: Target,
) -> FigureOrAxes:
    """Draw the predicted class over the plane of two variables, with the observations."""
    fit, response = held_fit.fit, held_fit.fit.design.response
    predicted = decision_regions(held_fit, x, y, threshold, level)
    names = [labels.level(response.label, name) for name in fit.family.classes(response) or ()]
    colours = style.colours(len(names), ordered=fit.family.ordered)
    grid = PanelGrid.open(target, size=(4.8, 4.0))
    axes = grid.axes[0]
    is_uncertain = _draw_regions(axes, x, y, predicted, colours)
    points_note = ""
    if points and not fit.model.data.in_memory:
        points_note = figure.no_points_note(fit)
    elif points:
        x_data, y_data, classes = observed_classes(held_fit, x, y)
        x_data, y_data = style.jitter_if_discrete(x_data, 1), style.jitter_if_discrete(y_data, 2)
        props = {"alpha": 0.8 if len(classes) < 300 else 0.5, "zorder": 3, "clip_on": False}
        for code, colour in enumerate(colours):
            x_class, y_class = x_data[classes == code], y_data[classes == code]
            style.draw_points(
                axes, x_class, y_class, len(classes), colour, marker=style.marker(code), **props
            )
        points_note = figure.sampling_note(held_fit.sample.size, held_fit.sample.total)
    axes.grid(False)
    for axis, variable in ((axes.xaxis, x), (axes.yaxis, y)):
        style.set_date_ticks(axis, variable.values.kind)
    axes.spines[["left", "bottom"]].set_position(("outward", 6))
    style.label_axes(axes, labels.variable(x.name), labels.variable(y.name))
    rule = (
        "the most probable class"
        if threshold == 0.5
        else f"the class predicted at a threshold of {threshold:g}"
    )
    return grid.close(
        f"Colour: {rule}.",
        f"Grey: where the class is uncertain ({figure.describe_intervals([fit], level)})."
        * is_uncertain,
        figure.describe_held([held_fit], labels, [x.name, y.name]),
        f"Predictions are {describe_treatment(labels, held_fit.random, held_fit.names)}."
        if held_fit.random
        else "",
        figure.separation_note([fit]),
        points_note,
        figure.points_source_note(fit) * points,
        legend=Legend.of(names, colours, labels.response, lines=False),
    )


def _draw_regions(
    axes: Axes, x: VariableGrid, y: VariableGrid, regions: DecisionRegions, colours: list[Any]
) -> bool:
    """Shade and outline each class's region. Return whether any part of them is uncertain."""
    plane = x.places, y.places
    for code, (lead, colour) in enumerate(zip(regions.leads, colours, strict=True)):
        if (lead > 0).any():
            axes.contourf(*plane, lead, [0, np.inf], colors=[colour], alpha=0.11).set_gid("region")
            if (lead < 0).any() and (code or len(colours) > 2):
                line = axes.contour(*plane, lead, [0], colors=[style.MUTED], linewidths=1.4)
                line.set_gid("boundary")
    if is_uncertain := bool((regions.least_lead < 0).any()):
        band = axes.contourf(
            *plane, regions.least_lead, [-np.inf, 0], colors=[style.GREY], alpha=0.3
        )
        band.set_gid("doubt")
    axes.set(xlim=x.places[[0, -1]], ylim=y.places[[0, -1]])
    return is_uncertain
