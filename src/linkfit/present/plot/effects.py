"""Effect plots and decision boundaries: what a fit predicts as its variables move."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from linkfit import formatting
from linkfit.errors import NotApplicableError, OptionError, counted, listing
from linkfit.fitting.fit import Fit, check_fits
from linkfit.fitting.uncertainty import critical_value
from linkfit.inference.effects.boundary import divided_classes
from linkfit.inference.effects.variables import Usage, chosen, in_terms
from linkfit.present.labels import Labels
from linkfit.present.plot import figure, style
from linkfit.present.plot import style as marks
from linkfit.present.plot.effects_data import (
    Axis,
    Regions,
    Setting,
    crossings,
    observed_classes,
    regions,
)
from linkfit.present.plot.figure import Drawn, Fits, Key, Sheet, Target
from linkfit.present.plot.panels import Layout, Options, paint

_USUAL_PANELS = 16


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
    points: bool | str = True,
    rug: bool = False,
    panels: bool = False,
    residuals: bool = False,
    tangent: object = None,
    columns: int | None = None,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> Drawn:
    """The prediction as one variable moves, with the others at their mean or commonest level.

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
        Where to hold other variables, as in ``{"age": 30}``.
    scale, interval, level, weights
        As for `linkfit.predictions`. With ``interval=None`` there is no band.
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
    options = Options(scale, interval, level, weights, points, rug, panels, residuals, tangent)
    settings, words = prepared(fit, at, labels)
    layout = Layout.of(settings, only_variable(words, variable), by, options, words)
    moved = [layout.x.name, *([layout.by.name] if layout.by else [])]
    _refuse_held(at, moved)
    sheet = Sheet.open(ax, len(layout.panels), columns=columns)
    paint(sheet, layout.panels, layout)
    sentences = layout.sentences(layout.panels)
    return sheet.close(
        figure.held(list(settings.values()), words, moved), *sentences, key=layout.key
    )


def effects(
    fit: Fits,
    variables: str | Sequence[str] | Mapping[str, Any] | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    scale: str = "response",
    interval: str | None = "confidence",
    level: float = 0.95,
    weights: Any = None,
    points: bool | str = True,
    rug: bool = False,
    columns: int | None = None,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> Drawn:
    """An `effect` plot of each variable, on one scale. By default, of the first 16.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.lm("bwt ~ lwt + smoke + factor(race)", lf.datasets.load("birthwt"))
    >>> [panel.get_xlabel() for panel in lf.plot.effects(m).axes]
    ['lwt', 'smoke', 'race']
    """
    options = Options(scale, interval, level, weights, points, rug)
    settings, words = prepared(fit, at, labels)
    every = list(dict.fromkeys(n for each in settings.values() for n in in_terms(each.fit.design)))
    wanted = (
        dict.fromkeys(every[:_USUAL_PANELS])
        if variables is None
        else chosen(words.fit.design, variables)
    )
    if not wanted:
        raise NotApplicableError("There are no variables here, so there are no effects to plot.")
    layouts = [
        Layout.of(settings, {name: own}, None, options, words) for name, own in wanted.items()
    ]
    panels = [panel for layout in layouts for panel in layout.panels]
    sheet = Sheet.open(ax, len(panels), columns=columns)
    paint(sheet, panels, layouts[0])

    curved = [layout for layout in layouts if layout.x.number is not None]
    moved, start = (
        (list(wanted), "Held at") if len(wanted) == 1 else ([], "Where not on the axis, held at")
    )
    rest = len(every) - len(wanted) if variables is None else 0
    lead = (curved or layouts)[0]
    return sheet.close(
        figure.held(list(settings.values()), words, moved, start),
        *lead.sentences(panels),
        f"Not shown: {counted(rest, 'more variable')}." * bool(rest),
        key=lead.key,
    )


def prepared(
    fits: Fits, at: Mapping[str, Any] | None, labels: Mapping[str, str] | None
) -> tuple[dict[str, Setting], Labels]:
    """Each fit with its variables held, and the labels of the first."""
    named = figure.named(fits)
    first = next(iter(named.values()))
    responses = {fit.design.response.label for fit in named.values()}
    if len(responses) > 1 and all(not fit.family.kind.has_trials for fit in named.values()):
        raise OptionError(
            f"These models predict {listing(map(repr, sorted(responses)))}, which cannot share an "
            "axis. Plot each by itself."
        )
    known = {name for fit in named.values() for name in fit.design.variables}

    def own(variables: Mapping[str, object]) -> Any:
        """What only another fit has is not for this one to refuse."""
        if not isinstance(at, Mapping):
            return at
        return {name: value for name, value in at.items() if name in variables or name not in known}

    settings = {name: Setting.of(fit, own(fit.design.variables)) for name, fit in named.items()}
    return settings, Labels.of(first, labels)


def only_variable(labels: Labels, variable: object) -> object:
    """The variable that was named, or else the model's only one."""
    if variable is not None:
        return variable
    if len(names := in_terms(labels.fit.design)) != 1:
        raise OptionError(
            f"Name the variable to plot. The model's are {listing(map(repr, names)) or 'none'}."
        )
    return names[0]


def _refuse_held(at: Mapping[str, Any] | None, moved: Sequence[str]) -> None:
    for name in moved:
        if name in (at or {}):
            raise OptionError(f"{name!r} moves in this plot, so at cannot hold it.")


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
) -> Drawn:
    """The decision boundary with its band, along one numeric variable or over two.

    Along one, the boundary and its interval are those of `linkfit.decision_boundary`. Over two,
    the band is where the interval for the leading class's advantage includes none.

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
    classes, words = divided_classes(fit, threshold), Labels.of(fit, labels)
    if threshold != 0.5 and len(classes) > 2:
        raise OptionError(
            "Of more than two classes the likeliest is predicted, so leave threshold= out."
        )
    if x is None and y is None and len(names := in_terms(fit.design)) == 2:
        x, y = names
    setting = Setting.of(fit, at)
    across = _axis(setting, only_variable(words, x))
    if y is None:
        options = Options(level=level, points=points)
        return _along(Layout({"": setting}, across, None, options, words), threshold, ax)
    if y == across.name:
        raise OptionError(f"x and y are both {y!r}. Name two variables, or leave y out.")
    return _over(setting, across, _axis(setting, y), words, threshold, level, points, ax)


def _axis(setting: Setting, name: object) -> Axis:
    fit = setting.fit
    axis = Axis.across(Usage.of(fit.design, name), setting.population, 60 if fit.sample else 160)
    if axis.number is None or np.ptp(axis.places) == 0:
        raise NotApplicableError(
            f"{name!r} does not vary continuously, so no value of it is a boundary. "
            f"Hold it at one with at={{{name!r}: ...}}, or use lf.plot.effect."
        )
    return axis


def _along(layout: Layout, threshold: float, target: Target) -> Drawn:
    setting, x, level = layout.settings[""], layout.x, layout.options.level
    found, panels = crossings(setting, x, threshold, level), layout.panels
    sheet = Sheet.open(target)
    paint(sheet, panels, layout)
    axes = sheet.axes[0]
    if len(panels[0].series) == 1:
        marks.guide(axes, y=threshold)
    texts = []
    for estimate, low, high in found:
        axes.axvline(estimate, color=style.MUTED, linewidth=1.3, gid="boundary")
        if not np.isnan(low):
            ends = np.clip([low, high], *axes.get_xlim())
            axes.axvspan(*ends, color=style.GREY, alpha=0.22, linewidth=0, gid="doubt")
        texts.append(_place(layout, estimate, low, high))
    axes.set_xlim(x.places[[0, -1]] + np.ptp(x.places) * np.array([-0.03, 0.03]))
    nowhere = "There is no boundary that the data determine in this range."
    return sheet.close(
        f"Boundary at {listing(texts)}." if texts else nowhere,
        figure.held([setting], layout.labels, [x.name]),
        *layout.sentences(panels),
        key=layout.key,
    )


def _place(layout: Layout, estimate: float, low: float, high: float) -> str:
    x, known = layout.x, not np.isnan(low)
    if x.values.kind in ("date", "instant"):
        known = bool(np.isfinite([low, high]).all())
        days = x.at(np.array([estimate, low, high] if known else [estimate] * 3)).values
        written = formatting.Written(*figure.values(layout.labels, x.name, days))
    else:
        written = formatting.with_interval(estimate, low, high)
    return f"{written.estimate} ({written.interval})" if known else written.estimate


def _over(
    setting: Setting,
    x: Axis,
    y: Axis,
    labels: Labels,
    threshold: float,
    level: float,
    points: bool,
    target: Target,
) -> Drawn:
    fit, response = setting.fit, setting.fit.design.response
    found = regions(setting, x, y, threshold, level)
    names = [labels.level(response.label, name) for name in fit.family.classes(response) or ()]
    colours = style.colours(len(names), ordered=fit.family.ordered)
    sheet = Sheet.open(target, size=(4.8, 4.0))
    axes = sheet.axes[0]
    doubt = _paint_regions(axes, x, y, found, colours)
    thinned = ""
    if points and not fit.model.data.in_memory:
        thinned = figure.no_points(fit)
    elif points:
        across, up, classes = observed_classes(setting, x, y)
        across, up = marks.parted(across, 1), marks.parted(up, 2)
        look = {"alpha": 0.8 if len(classes) < 300 else 0.5, "zorder": 3, "clip_on": False}
        for code, colour in enumerate(colours):
            x_own, y_own = across[classes == code], up[classes == code]
            marks.dots(axes, x_own, y_own, len(classes), colour, marker=style.marker(code), **look)
        thinned = figure.thinned(setting.sample.size, setting.sample.total)
    axes.grid(False)
    for axis, own in ((axes.xaxis, x), (axes.yaxis, y)):
        style.scale_for(axis, own.values.kind)
    axes.spines[["left", "bottom"]].set_position(("outward", 6))
    style.name(axes, labels.variable(x.name), labels.variable(y.name))
    rule = (
        "the likeliest class"
        if threshold == 0.5
        else f"the class predicted at a threshold of {threshold:g}"
    )
    return sheet.close(
        f"Colour: {rule}.",
        f"Grey: where {figure.intervals([fit], level)} leave it in doubt." * doubt,
        figure.held([setting], labels, [x.name, y.name]),
        figure.separation([fit]),
        thinned,
        key=Key.of(names, colours, labels.response, lines=False),
    )


def _paint_regions(axes: Axes, x: Axis, y: Axis, found: Regions, colours: list[Any]) -> bool:
    """Tint and outline each class's region, and say whether any part is in doubt."""
    plane = x.places, y.places
    for code, (lead, colour) in enumerate(zip(found.leads, colours, strict=True)):
        if (lead > 0).any():
            axes.contourf(*plane, lead, [0, np.inf], colors=[colour], alpha=0.11).set_gid("region")
            if (lead < 0).any() and (code or len(colours) > 2):
                line = axes.contour(*plane, lead, [0], colors=[style.MUTED], linewidths=1.4)
                line.set_gid("boundary")
    if doubt := bool((found.least_lead < 0).any()):
        band = axes.contourf(*plane, found.least_lead, [-np.inf, 0], colors=[style.GREY], alpha=0.3)
        band.set_gid("doubt")
    axes.set(xlim=x.places[[0, -1]], ylim=y.places[[0, -1]])
    return doubt
