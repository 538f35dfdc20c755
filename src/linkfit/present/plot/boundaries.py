"""Where a classifier changes its mind, along one variable or over two."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from linkfit.errors import NotApplicableError, OptionError, listing
from linkfit.fitting.fit import Fit
from linkfit.fitting.uncertainty import critical_value
from linkfit.inference.common.arguments import check_fits
from linkfit.inference.effects.boundary import divided_classes
from linkfit.inference.effects.variables import Usage, in_terms
from linkfit.inference.views.axis import Axis
from linkfit.inference.views.regions import Regions, crossings, observed_classes, regions
from linkfit.inference.views.slices import Setting
from linkfit.present import numbers
from linkfit.present.labels import Labels
from linkfit.present.plot import marks, style, wording
from linkfit.present.plot.layout import Layout, Options
from linkfit.present.plot.painting import paint
from linkfit.present.plot.predictions import only_variable
from linkfit.present.plot.sheet import Drawn, Key, Sheet, Target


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
    axis = Axis.across(
        Usage.of(fit.design, name), setting.population, 60 if fit.is_posterior else 160
    )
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
        wording.held([setting], layout.labels, [x.name]),
        *layout.sentences(panels),
        key=layout.key,
    )


def _place(layout: Layout, estimate: float, low: float, high: float) -> str:
    x, known = layout.x, not np.isnan(low)
    if x.values.kind in ("date", "instant"):
        known = bool(np.isfinite([low, high]).all())
        days = x.at(np.array([estimate, low, high] if known else [estimate] * 3)).values
        written = numbers.Written(*wording.values(layout.labels, x.name, days))
    else:
        written = numbers.with_interval(estimate, low, high)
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
        thinned = wording.no_points(fit)
    elif points:
        across, up, classes = observed_classes(setting, x, y)
        across, up = marks.parted(across, 1), marks.parted(up, 2)
        look = {"alpha": 0.8 if len(classes) < 300 else 0.5, "zorder": 3, "clip_on": False}
        for code, colour in enumerate(colours):
            x_own, y_own = across[classes == code], up[classes == code]
            marks.dots(axes, x_own, y_own, len(classes), colour, marker=style.marker(code), **look)
        thinned = wording.thinned(setting.sample.size, setting.sample.total)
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
        f"Grey: where {wording.intervals([fit], level)} leave it in doubt." * doubt,
        wording.held([setting], labels, [x.name, y.name]),
        wording.separation([fit]),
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
