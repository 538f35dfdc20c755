"""Plot a decision boundary and its uncertainty, along one variable or over two."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from linkfit import formatting
from linkfit.errors import NotApplicableError, OptionError, listing
from linkfit.fitting.fit import Fit, check_fits
from linkfit.fitting.uncertainty import critical_value
from linkfit.inference.effects.boundary import boundary_classes
from linkfit.inference.effects.variables import VariableUsage, term_variables
from linkfit.present.labels import Labels
from linkfit.present.mixed import describe_treatment
from linkfit.present.plot import figure, style
from linkfit.present.plot.boundary_data import (
    DecisionRegions,
    decision_regions,
    find_boundaries,
    observed_classes,
)
from linkfit.present.plot.effects_axes import draw_panels
from linkfit.present.plot.effects_data import HeldFit, VariableGrid
from linkfit.present.plot.effects_layout import EffectLayout, EffectOptions, choose_variable
from linkfit.present.plot.figure import FigureOrAxes, Legend, PanelGrid, Target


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
    x_grid = _continuous_grid(held_fit, choose_variable(fit_labels, x))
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
