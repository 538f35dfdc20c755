"""Effect plots: what a fit predicts as one variable moves."""

from collections.abc import Mapping, Sequence
from typing import Any

from linkfit.errors import NotApplicableError, OptionError, counted, listing
from linkfit.inference.effects.variables import chosen, in_terms
from linkfit.inference.views.slices import Setting
from linkfit.present.labels import Labels
from linkfit.present.plot import wording
from linkfit.present.plot.layout import Layout, Options
from linkfit.present.plot.painting import paint
from linkfit.present.plot.sheet import Drawn, Sheet, Target
from linkfit.present.plot.wording import Fits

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
        wording.held(list(settings.values()), words, moved), *sentences, key=layout.key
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
        wording.held(list(settings.values()), words, moved, start),
        *lead.sentences(panels),
        f"Not shown: {counted(rest, 'more variable')}." * bool(rest),
        key=lead.key,
    )


def prepared(
    fits: Fits, at: Mapping[str, Any] | None, labels: Mapping[str, str] | None
) -> tuple[dict[str, Setting], Labels]:
    """Each fit with its variables held, and the labels of the first."""
    named = wording.named(fits)
    first = next(iter(named.values()))
    responses = {fit.design.response.label for fit in named.values()}
    if len(responses) > 1 and all(fit.family.support != "trials" for fit in named.values()):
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
